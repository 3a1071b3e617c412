//! Exactly once from Kafka to Kafka, judged by what a `read_committed` reader finds and by the
//! group's commits.
//!
//! Most of a case's time is spent waiting for the broker, so each test runs several side by side.

mod access;
mod commits;
mod fencing;
mod hooks;
mod late_failures;
mod operators;
mod policies;
mod rebalance;
mod refusals;
mod rewind;
mod rig;
mod slow;
