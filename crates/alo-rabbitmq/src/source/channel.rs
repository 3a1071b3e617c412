//! The requests that a source makes on one queue's channel.

use std::sync::Arc;

use futures::future::try_join_all;
use lapin::options::{BasicAckOptions, BasicNackOptions, QueueDeclareOptions};
use lapin::protocol::constants::REPLY_SUCCESS;
use lapin::types::ShortString;
use lapin::{Channel, Connection, Consumer};

use super::ledger::Frames;
use crate::connection::Fault;

pub(super) struct QueueChannel {
    channel: Channel,
    queue: ShortString,
}

impl QueueChannel {
    /// Fails if the queue does not exist.
    pub(super) async fn open(
        connection: &Connection,
        queue: ShortString,
        prefetch: u16,
    ) -> Result<Self, Fault> {
        let channel = connection.create_channel().await?;
        channel.basic_qos(prefetch, Default::default()).await?;
        let this = Self { channel, queue };
        this.depth().await?;
        Ok(this)
    }

    /// How many messages wait in the queue, apart from those that consumers hold.
    pub(super) async fn depth(&self) -> Result<u64, Fault> {
        let passive = QueueDeclareOptions {
            passive: true,
            ..Default::default()
        };
        let (name, arguments) = (self.queue.clone(), Default::default());
        let queue = self.channel.queue_declare(name, passive, arguments).await?;
        Ok(queue.message_count().into())
    }

    pub(super) async fn subscribe(&self) -> Result<Consumer, Fault> {
        let (queue, tag) = (self.queue.clone(), ShortString::default());
        let (options, arguments) = Default::default();
        Ok((self.channel.basic_consume(queue, tag, options, arguments)).await?)
    }

    pub(super) async fn cancel(&self, tag: ShortString) -> Result<(), Fault> {
        Ok(self.channel.basic_cancel(tag, Default::default()).await?)
    }

    /// Resolves when the frames are written, which does not mean that the broker has them.
    ///
    /// Each delivery's own `Acker` would send from a task of its own, in any order.
    pub(super) async fn settle(self: Arc<Self>, frames: Frames) -> Result<(), Fault> {
        let nack = |(tag, requeue)| {
            let multiple = false;
            (self.channel).basic_nack(tag, BasicNackOptions { multiple, requeue })
        };
        let ack = |(tag, multiple)| self.channel.basic_ack(tag, BasicAckOptions { multiple });
        try_join_all(frames.nacks.into_iter().map(nack)).await?;
        try_join_all(frames.acks.into_iter().map(ack)).await?;
        Ok(())
    }

    /// Makes sure that the queue has the acks sent so far, when no consumer is to be cancelled.
    ///
    /// A channel that closes drops the acks that it has yet to pass to a quorum queue. Subscribing
    /// and cancelling both wait for that queue, and so push them through.
    pub(super) async fn fence(&self) -> Result<(), Fault> {
        self.channel.basic_qos(1, Default::default()).await?;
        let consumer = self.subscribe().await?;
        self.cancel(consumer.tag()).await
    }

    pub(super) async fn close(&self) -> Result<(), Fault> {
        Ok(self.channel.close(REPLY_SUCCESS, "OK".into()).await?)
    }
}
