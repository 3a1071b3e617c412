//! At-least-once stream processing.
