//! The Kafka source and sink on Apache Kafka.

mod catch_up;
mod commits;
mod connect;
mod damage;
mod differential;
mod expiry;
mod fetchers;
mod flow;
mod growth;
mod locations;
mod outage;
mod rebalance;
mod recreated;
mod remember;
mod sink;
mod static_members;
mod support;
mod topics;
