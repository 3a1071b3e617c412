//! The core, through its public API and with no broker. Most tests run on a paused clock, where a
//! sleep is exact and ends only once every task is idle.

mod acks;
mod batch;
mod branch;
mod codecs;
mod compact;
mod compiles;
mod deadlines;
mod handlers;
mod holds;
mod kit;
mod lifecycle;
mod on_nack;
mod ordered;
mod plain;
mod prioritize;
mod process;
mod producer;
mod property;
mod publish;
mod revoke;
mod settings;
mod sinks;
mod supervise;
mod support;
mod threads;
mod throttle;
