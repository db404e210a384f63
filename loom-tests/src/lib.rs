//! The engine, compiled against loom.
