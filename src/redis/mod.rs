//! Limits shared through Redis or Valkey.
