//! What the source asks of a Kafka client, in types of our own, and the client that does it.
//!
//! Only [`rdkafka`] does any I/O. The rest is the vocabulary that it shares with the source's state
//! machine, and that the simulator speaks too.

mod cluster;
mod consumer;
mod failure;
#[allow(unsafe_code)]
pub(crate) mod rdkafka;

pub(crate) use self::cluster::{Commit, Layout, PartitionId, Position, TopicId, TopicInfo};
pub(crate) use self::consumer::{Answer, Consumer, Edge, Event, Fetched, Query, Request, Ticket};
pub(crate) use self::failure::{Code, Failure};
