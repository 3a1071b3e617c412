//! Kafka for alo.
