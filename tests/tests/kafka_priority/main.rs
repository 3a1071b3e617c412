//! Priority buckets on a real Kafka, and `prioritize` over real sources.

mod consuming;
mod failover;
mod in_one_process;
mod producing;
mod support;
