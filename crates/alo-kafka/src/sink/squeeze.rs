//! Further tries for a retry, a dead letter or a replay that was too large.
//!
//! A topic limits the size of a batch after compression, whereas the client limits a record before
//! it. So a record that was read from a topic may be refused by the client, or by a topic with the
//! same limit. It is then sent in a batch of its own by a client with no limit, with each codec in
//! turn, and then again with less of its error. These clients are made when they are first needed.

use std::collections::VecDeque;

use super::intake::{Unconfirmed, wire};
use super::shared::Shared;
use crate::client::rdkafka::{Producer, Refusal, Sender};
use crate::client::{Code, Failure};
use crate::config::ClientConfig;
use crate::{Outgoing, Receipt, headers};

/// Each at its highest level. Every reader has gzip, and zstd finds repeats that lie further apart.
const CODECS: &[(&str, &str)] = &[
    ("gzip", "9"),
    #[cfg(feature = "zstd")]
    ("zstd", "12"),
];

/// The lengths to which an error is cut in turn, before it is left out.
const ERROR_BYTES: [usize; 2] = [256, 64];

const SETTINGS: [(&str, &str); 6] = [
    ("message.max.bytes", "1000000000"),
    ("batch.num.messages", "1"),
    ("linger.ms", "0"),
    // The sink's own bound covers what waits here.
    ("queue.buffering.max.kbytes", "2147483647"),
    ("queue.buffering.max.messages", "0"),
    // It would make a refusal fatal to the client.
    ("enable.gapless.guarantee", "false"),
];

/// A full queue is meant only where it was empty, and so is smaller than the record.
pub(super) fn is_too_large(failure: &Failure) -> bool {
    matches!(
        failure.code,
        Code::MessageSizeTooLarge | Code::MessageBatchTooLarge | Code::QueueFull
    )
}

pub(super) struct Squeezer {
    config: ClientConfig,
    /// For the first few of [`CODECS`].
    clients: Vec<(Producer<Unconfirmed>, Sender<Unconfirmed>)>,
}

/// A message, the index of the codec that it was tried with, and how that went.
type Tried = (Unconfirmed, usize, Result<Receipt, Refusal>);

impl Squeezer {
    /// `config` is that of the sink's own client.
    pub(super) fn new(mut config: ClientConfig) -> Self {
        for (key, value) in SETTINGS {
            config.set(key, value);
        }
        let clients = Vec::new();
        Self { config, clients }
    }

    /// Takes the sink's oversized records, and does what can be done now. `end` gets each message
    /// that is written or given up, with the failure of its client if that cannot go on.
    pub(super) fn serve(
        &mut self,
        shared: &Shared,
        mut end: impl FnMut(Unconfirmed, Result<Receipt, Refusal>, Option<Failure>),
    ) {
        let mut tried = VecDeque::new();
        let fresh = std::mem::take(&mut *shared.oversized.lock());
        for message in fresh {
            tried.extend(self.send(message, 0, shared));
        }
        for (codec, (producer, _)) in self.clients.iter().enumerate() {
            let mut report = |message, result| tried.push_back((message, codec, result));
            while let Some(notice) = producer.next_report(&mut report) {
                shared.hear(producer.client(), notice);
            }
        }
        while let Some((mut message, codec, result)) = tried.pop_front() {
            let record = message.kept.as_deref_mut();
            let refused =
                record.filter(|_| result.as_ref().is_err_and(|r| is_too_large(&r.failure)));
            if let Some(codec) = refused.and_then(|record| next_try(record, codec)) {
                tried.extend(self.send(message, codec, shared));
            } else {
                let client = self.clients.get(codec);
                let fatal = client.and_then(|(producer, _)| producer.client().fatal_failure());
                end(message, result, fatal);
            }
        }
    }

    /// Gives the message back if it was not queued.
    fn send(&mut self, message: Unconfirmed, codec: usize, shared: &Shared) -> Option<Tried> {
        let record = message.kept.clone().expect("only kept records come here");
        let (failure, message) = match self.sender(codec, shared) {
            Ok(sender) => sender.send(wire(&record), message).err()?,
            Err(failure) => (failure, message),
        };
        let refusal = Refusal {
            failure,
            topic: record.topic().to_owned(),
            batch: 1,
        };
        Some((message, codec, Err(refusal)))
    }

    fn sender(
        &mut self,
        codec: usize,
        shared: &Shared,
    ) -> Result<&mut Sender<Unconfirmed>, Failure> {
        let released = || Failure::new(Code::PurgeQueue, "the sink writes no more");
        if shared.total.get().is_some() || shared.failure.get().is_some() {
            return Err(released());
        }
        for (name, level) in CODECS.iter().take(codec + 1).skip(self.clients.len()) {
            self.config.set("compression.type", *name);
            self.config.set("compression.level", *level);
            // That is no fault of the record's, so the sink fails.
            let client = Producer::new(&self.config, &shared.doorbell).map_err(|failure| {
                shared.fatal(&failure);
                released()
            });
            self.clients.push(client?);
        }
        Ok(&mut self.clients[codec].1)
    }

    /// Gives up on every record that is not confirmed. Their reports follow.
    pub(super) fn purge(&self) {
        for (producer, _) in &self.clients {
            producer.purge();
        }
    }
}

/// The codec for the next try of a record that was too large with `codec`, if there is any hope.
fn next_try(record: &mut Outgoing, codec: usize) -> Option<usize> {
    if codec + 1 < CODECS.len() {
        return Some(codec + 1);
    }
    let mut named = record.headers.iter().map(|(name, _)| name);
    let index = named.rposition(|name| name == headers::ERROR)?;
    let error = record.headers[index].1.take().unwrap_or_default();
    let text = String::from_utf8_lossy(&error);
    match ERROR_BYTES.into_iter().find(|bytes| *bytes < text.len()) {
        Some(bytes) => {
            let shorter = text[..text.floor_char_boundary(bytes)].to_owned();
            record.headers[index].1 = Some(shorter.into());
        }
        None => drop(record.headers.remove(index)),
    }
    Some(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_codec_is_tried_before_the_error_shrinks_and_the_tries_end() {
        let mut record = Outgoing::to("t").header(headers::ERROR, "€".repeat(300));
        let (mut codec, mut lengths) = (Some(0), Vec::new());
        while let Some(tried) = codec {
            let error = record.all_headers().find_map(|(_, value)| value);
            lengths.push(error.map(|text| str::from_utf8(&text).unwrap().len()));
            codec = next_try(&mut record, tried);
        }
        let each = [Some(900), Some(255), Some(63), None].map(|length| [length; CODECS.len()]);
        assert_eq!(lengths, each.concat());
    }
}
