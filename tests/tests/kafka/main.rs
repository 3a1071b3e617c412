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
mod hooks;
mod locations;
mod outage;
mod payments;
mod producer;
mod reader;
mod rebalance;
mod recreated;
mod remember;
mod sign_in;
mod sink;
mod start_time;
mod static_members;
mod support;
mod table;
mod topics;
mod topology;
