//! A transactional source's producers, one after another.
//!
//! None is used after an abort. Its successor's start ends whatever it left open and fences
//! whatever it still has on the way, also when it is unknown how its last commit went.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering;
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use alo::{Control, Error, ErrorKind};

use super::builder::DEFAULTS;
use super::shared::Enlisted;
use super::writer::Writer;
use crate::background::{self, DROP_PATIENCE, Doorbell};
use crate::client::rdkafka::Transactional;
use crate::client::{Code, Commit, Failure, Identity};
use crate::config::{ClientConfig, MAX_SOCKET_TIMEOUT_MS};
use crate::{Kafka, Topology};

/// The first producer of a cluster waits for the topic that keeps all transactions to be created.
const FIRST_PATIENCE: Duration = Duration::from_secs(30);

/// How long after its timeout a commit is given up. The client's call that sends offsets never
/// returns if it has dropped the group's coordinator from its brokers, until another goes up or down.
const OVERDUE: Duration = Duration::from_secs(1);

/// The most that the client takes for `topic.metadata.propagation.max.ms`.
const MAX_PROPAGATION: Duration = Duration::from_secs(3600);

/// How a call went. After [`Producers::renew`] it has the new writer.
pub(crate) type Report<W> = Result<Option<W>, Failure>;

/// No call waits. Each of the first three is answered with one report, before the next is made.
pub(crate) trait Producers {
    type Writer;

    fn commit(&mut self, commits: Vec<Commit>, member: Identity);

    /// The report says whether the producer had been fenced, or denied a right.
    fn abort(&mut self, writer: Option<Self::Writer>);

    fn renew(&mut self);

    fn next_report(&mut self) -> Option<Report<Self::Writer>>;
}

/// All that it takes to make a producer, again and again.
pub(crate) struct Recipe {
    kafka: Kafka,
    config: ClientConfig,
    enlisted: Enlisted,
    /// The retry, shaping and dead-letter topics, unless the user has chosen a codec.
    compressed: Vec<String>,
    timeout: Duration,
}

impl Recipe {
    pub(crate) fn new(
        kafka: &Kafka,
        id: &str,
        timeout: Duration,
        side_topics: &[String],
        source: Control,
    ) -> Result<Self, Error> {
        let mut kafka = kafka.clone().set("transactional.id", "");
        kafka.topology = Topology::new();
        let whole = timeout.as_millis();
        let half = (timeout / 2).min(MAX_PROPAGATION).as_millis().to_string();
        let ours = [
            // The coordinator turns a transaction away while it finishes the one before.
            ("retry.backoff.ms", "10"),
            // A record for a missing topic must fail before its transaction does.
            ("topic.metadata.propagation.max.ms", &*half),
            // That drops the group's coordinator too. A successor bootstraps anyway.
            ("metadata.recovery.strategy", "none"),
        ];
        let mut config = kafka.config.producer(&[DEFAULTS, &ours].concat())?;
        // The client refuses longer ones, which settings for plain sinks often have.
        for key in ["delivery.timeout.ms", "socket.timeout.ms"] {
            let millis = config.get(key).and_then(|it| it.parse::<u128>().ok());
            if millis.is_some_and(|millis| millis > whole) {
                config.remove(key);
            }
        }
        // Unset, it follows the transaction's timeout even beyond its range, and from 36 minutes on
        // overflows, so that requests time out at once.
        if whole > MAX_SOCKET_TIMEOUT_MS.into() && config.get("socket.timeout.ms").is_none() {
            config.set("socket.timeout.ms", MAX_SOCKET_TIMEOUT_MS.to_string());
        }
        let limit = config.get("message.max.bytes").map(str::parse);
        let enlisted = Enlisted {
            source,
            max_record_bytes: limit.and_then(Result::ok).unwrap_or(1_000_000),
            seeks_culprit: Arc::default(),
        };
        // That setting also limits a batch.
        let batch = config.get("batch.size").and_then(|it| it.parse().ok());
        let batch = enlisted.max_record_bytes.min(batch.unwrap_or(1_000_000));
        config.set("batch.size", batch.to_string());
        config.set("message.max.bytes", "1000000000");
        config.set("transactional.id", id);
        config.set("transaction.timeout.ms", whole.to_string());
        let has_codec = config
            .get("compression.type")
            .is_some_and(|it| it != "none");
        Ok(Self {
            compressed: side_topics.iter().filter(|_| !has_codec).cloned().collect(),
            kafka,
            config,
            enlisted,
            timeout,
        })
    }

    fn make(&self, patience: Duration) -> Result<(Writer, Transactional), Failure> {
        let (mut config, enlisted) = (self.config.clone(), self.enlisted.clone());
        if enlisted.seeks_culprit.load(Ordering::Relaxed) {
            config.set("batch.num.messages", "1");
        }
        let started = self.kafka.sink().start(config, Some(enlisted));
        let (writer, client) = started.map_err(other)?;
        match Transactional::begin(&client, &self.compressed, patience) {
            Ok(producer) => {
                (self.enlisted.seeks_culprit).store(false, Ordering::Relaxed);
                Ok((writer, producer))
            }
            Err(failure) => {
                drop(client);
                writer.retire(Instant::now() + DROP_PATIENCE);
                Err(failure)
            }
        }
    }
}

type Outcome = Result<Option<(Writer, Transactional)>, Failure>;

/// Makes each call on a thread of its own.
pub(crate) struct Threads {
    recipe: Arc<Recipe>,
    producer: Option<Arc<Transactional>>,
    /// Where the call under way answers. Each has its own, since one that was given up still may.
    answer: Option<mpsc::Receiver<Outcome>>,
    give_up_at: Option<Instant>,
    doorbell: Arc<Doorbell>,
    /// Those that may be destroying a client. The process should not exit in the middle of that.
    retiring: Vec<JoinHandle<()>>,
}

impl Threads {
    /// Waits for the first producer.
    pub(crate) fn start(recipe: Recipe, doorbell: Arc<Doorbell>) -> Result<(Self, Writer), Error> {
        let kafka = &recipe.kafka;
        let (writer, producer) =
            (recipe.make(kafka.connect_timeout.max(FIRST_PATIENCE))).map_err(|failure| {
                let what = match failure.code {
                    Code::Other => {
                        "cannot begin transactions, which take as many brokers as the cluster's \
                         `transaction.state.log.replication.factor`"
                    }
                    // The client's text has the name of the broker's setting wrong.
                    Code::InvalidTransactionTimeout => {
                        "cannot begin transactions: `transaction.timeout.ms` is above the broker's \
                         `transaction.max.timeout.ms`"
                    }
                    _ => "cannot begin transactions",
                };
                kafka.error(ErrorKind::Connect, what, &failure)
            })?;
        let threads = Self {
            recipe: Arc::new(recipe),
            producer: Some(Arc::new(producer)),
            answer: None,
            give_up_at: None,
            doorbell,
            retiring: Vec::new(),
        };
        Ok((threads, writer))
    }

    /// `then` runs once the report is on its way.
    fn call(
        &mut self,
        call: impl FnOnce(&Recipe) -> Outcome + Send + 'static,
        then: impl FnOnce() + Send + 'static,
    ) -> Option<JoinHandle<()>> {
        let (recipe, doorbell) = (Arc::clone(&self.recipe), Arc::clone(&self.doorbell));
        let (answer, answers) = mpsc::channel();
        self.answer = Some(answers);
        let no_thread = answer.clone();
        let thread = background::spawn("alo-transaction", move || {
            let outcome = catch_unwind(AssertUnwindSafe(|| call(&recipe)));
            let _ = answer.send(outcome.unwrap_or_else(|_| Err(other(background::panicked()))));
            doorbell.ring();
            then();
        });
        let report = |error| drop(no_thread.send(Err(other(error))));
        thread.map_err(report).ok()
    }

    /// Waits for the clients' threads to end.
    pub(crate) fn finish(&mut self, writer: Option<Writer>, by: Instant) {
        // A commit that is still under way may be the last to hold its client.
        self.producer = None;
        writer.into_iter().for_each(|writer| writer.retire(by));
        for thread in &self.retiring {
            background::ends_by(thread, by);
        }
    }
}

impl Producers for Threads {
    type Writer = Writer;

    fn commit(&mut self, commits: Vec<Commit>, member: Identity) {
        let producer = self.producer.clone();
        let commit = move |recipe: &Recipe| {
            let producer = producer.ok_or_else(|| Failure::new(Code::Other, "no producer"))?;
            (producer.commit(commits, &member, recipe.timeout)).map(|()| None)
        };
        self.call(commit, || {});
        self.give_up_at = Some(Instant::now() + self.recipe.timeout + OVERDUE);
    }

    fn abort(&mut self, writer: Option<Writer>) {
        let producer = self.producer.take();
        let abort = move |recipe: &Recipe| {
            let aborted = producer.map_or(Ok(()), |it| it.abort(recipe.timeout / 4));
            aborted.map(|()| None)
        };
        let retire = |writer: Writer| writer.retire(Instant::now() + DROP_PATIENCE);
        let thread = self.call(abort, move || writer.into_iter().for_each(retire));
        self.retiring.retain(|thread| !thread.is_finished());
        self.retiring.extend(thread);
    }

    fn renew(&mut self) {
        self.call(|recipe| recipe.make(recipe.timeout).map(Some), || {});
    }

    fn next_report(&mut self) -> Option<Report<Writer>> {
        let outcome = match self.answer.as_ref()?.try_recv() {
            Ok(outcome) => outcome,
            Err(_) if Instant::now() < self.give_up_at? => return None,
            Err(_) => Err(Failure::new(
                Code::Other,
                "the client did not answer in time",
            )),
        };
        (self.answer, self.give_up_at) = (None, None);
        Some(match outcome {
            Ok(made) => Ok(made.map(|(writer, producer)| {
                self.producer = Some(Arc::new(producer));
                writer
            })),
            Err(Failure { code, text }) => {
                Err(Failure::new(code, self.recipe.kafka.config.redact(&text)))
            }
        })
    }
}

fn other(error: Error) -> Failure {
    Failure::new(Code::Other, error.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn recipe(kafka: &Kafka, timeout_seconds: u64) -> Recipe {
        let timeout = Duration::from_secs(timeout_seconds);
        Recipe::new(kafka, "one", timeout, &[], Control::default()).unwrap()
    }

    #[test]
    fn the_socket_timeout_stays_in_the_clients_range() {
        const KEY: &str = "socket.timeout.ms";
        let plain = Kafka::new("unused:9092");
        assert_eq!(recipe(&plain, 10).config.get(KEY), None);
        assert_eq!(recipe(&plain, 3600).config.get(KEY), Some("300000"));
        let chosen = plain.set(KEY, "20000");
        assert_eq!(recipe(&chosen, 10).config.get(KEY), None);
        assert_eq!(recipe(&chosen, 3600).config.get(KEY), Some("20000"));
    }

    #[test]
    fn a_call_that_was_given_up_does_not_answer_for_the_next() {
        let mut threads = Threads {
            recipe: Arc::new(recipe(&Kafka::new("unused:9092"), 10)),
            producer: None,
            answer: None,
            give_up_at: None,
            doorbell: Arc::default(),
            retiring: Vec::new(),
        };
        // It hangs until it is told how it went.
        let begin = |threads: &mut Threads| {
            let (end, outcome) = mpsc::channel();
            let thread = threads.call(move |_| outcome.recv().unwrap(), || {});
            move |outcome: Outcome| {
                assert!(end.send(outcome).is_ok());
                thread.unwrap().join().unwrap();
            }
        };
        let failure = |threads: &mut Threads| Some(threads.next_report()?.err()?.text);

        let end_first = begin(&mut threads);
        threads.give_up_at = Some(Instant::now());
        let given_up = failure(&mut threads);
        assert_eq!(given_up.unwrap(), "the client did not answer in time");

        let end_second = begin(&mut threads);
        end_first(Ok(None));
        assert!(threads.next_report().is_none());
        end_second(Err(Failure::new(Code::Other, "its own")));
        assert_eq!(failure(&mut threads).unwrap(), "its own");
    }
}
