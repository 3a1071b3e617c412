//! What the source asks of a Kafka client, in types of our own, and the client that does it.
//!
//! Only [`rdkafka`] and [`native`] do any I/O, and [`hybrid`] puts the two together. The rest is the
//! vocabulary that they share with the source's state machine, and that the simulator speaks too.

mod cluster;
mod consumer;
mod failure;
mod hybrid;
mod native;
#[allow(unsafe_code)]
pub(crate) mod rdkafka;

pub(crate) use self::cluster::{
    Commit, Layout, NewTopic, PartitionId, Position, TopicId, TopicInfo, is_topic_name,
};
pub(crate) use self::consumer::{
    Answer, Consumer, Edge, Event, Fetched, Identity, Query, Request, Reset, Ticket,
};
pub(crate) use self::failure::{Code, Failure};
pub(crate) use self::hybrid::Hybrid;
#[cfg(test)]
pub(crate) use self::native::{Fetcher, rig};
