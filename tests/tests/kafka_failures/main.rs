//! Retries, dead letters, skipping and quotas on a real Kafka, and the warnings of transactions.

mod dead_letters;
mod limits;
mod policy;
mod programs;
mod quota;
mod retries;
mod support;
mod transactions;
