//! A rate limit service for Envoy.
