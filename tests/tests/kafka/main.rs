//! The Kafka source and sink on Apache Kafka.

mod catch_up;
mod commits;
mod connect;
mod flow;
mod locations;
mod outage;
mod rebalance;
mod remember;
mod sink;
mod support;
mod topics;
