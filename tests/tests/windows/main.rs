//! Time windows on real brokers.

mod kafka;
mod rabbitmq;
