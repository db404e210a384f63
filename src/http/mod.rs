//! A tower layer that limits HTTP and gRPC requests.
