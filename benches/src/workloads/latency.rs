//! A slow trickle of records, and none at all.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use alo::{AloStream, Message, State};
use alo_kafka::{Kafka, Outgoing, Record};
use anyhow::{Context, Result, anyhow};
use rdkafka::producer::{BaseRecord, DefaultProducerContext, Producer, ThreadedProducer};

use super::{Job, Run, Side, kafka_bare};
use crate::data::{self, kafka_config};
use crate::meter::{Sample, WARM_UP, cpu_seconds};

/// Long enough for fifty records to lie above the 99th percentile.
const TIMED: Duration = Duration::from_secs(5);

/// When each record reached its handler, after the time in its payload.
#[derive(Clone)]
struct Arrivals {
    epoch: Instant,
    delays: Arc<Mutex<Vec<Duration>>>,
}

impl Arrivals {
    fn note(&self, payload: Option<&[u8]>) {
        let sent = payload
            .and_then(<[u8]>::first_chunk)
            .map_or(0, |nanos| u64::from_le_bytes(*nanos));
        let delay = self.epoch.elapsed() - Duration::from_nanos(sent);
        self.delays
            .lock()
            .expect("nothing panics under it")
            .push(delay);
    }

    fn count(&self) -> usize {
        self.delays.lock().expect("nothing panics under it").len()
    }

    /// One record, and once that has arrived 1,000 a second.
    fn produce(&self, topic: &str, records: usize) -> Result<()> {
        let producer: ThreadedProducer<DefaultProducerContext> =
            kafka_config()?.set("linger.ms", "0").create()?;
        let mut due = Instant::now();
        for number in 0..records {
            while number == 1 && self.count() == 0 {
                std::thread::sleep(Duration::from_millis(10));
                due = Instant::now();
            }
            due += Duration::from_millis(1);
            std::thread::sleep(due.saturating_duration_since(Instant::now()));
            let mut payload = [b' '; 110];
            payload[..8].copy_from_slice(&(self.epoch.elapsed().as_nanos() as u64).to_le_bytes());
            let key = number.to_le_bytes();
            let record = BaseRecord::to(topic).key(&key).payload(&payload);
            producer.send(record).map_err(|(error, _)| anyhow!(error))?;
        }
        Ok(producer.flush(Duration::from_secs(60))?)
    }
}

pub(super) async fn latency(job: &Job) -> Result<Sample> {
    let (topic, group) = (crate::unique("latency"), crate::unique("group"));
    data::create_topic(&topic, 8).await?;
    let (untimed, timed) = if job.input.smoke {
        (1, 50)
    } else {
        (WARM_UP.as_millis() as usize, TIMED.as_millis() as usize)
    };
    let arrivals = Arrivals {
        epoch: Instant::now(),
        delays: Arc::default(),
    };
    let (sender, to) = (arrivals.clone(), topic.clone());
    let producer = std::thread::spawn(move || sender.produce(&to, untimed + timed));

    if job.side == Side::Alo {
        let source = Kafka::new(crate::env("ALO_KAFKA")?)
            .source(group)
            .topic(&topic);
        let handler =
            alo::handler::with_state(arrivals.clone(), |arrivals, record: Record| async move {
                arrivals.note(record.payload());
                Ok::<_, Infallible>(())
            });
        let handled = source
            .connect()
            .await?
            .process_by_key(256, Record::key_bytes, handler);
        let control = handled.control();
        let stop_at_last = |()| {
            if arrivals.count() >= untimed + timed {
                control.stop();
            }
        };
        handled.map(stop_at_last).run().await?;
    } else {
        let consumer = kafka_bare::consumer(job, &group, &topic)?;
        while arrivals.count() < untimed + timed {
            arrivals.note(rdkafka::Message::payload(&consumer.recv().await?));
        }
    }
    producer.join().ok().context("the producer panicked")??;
    data::delete_topic(&topic).await?;

    let mut delays = arrivals
        .delays
        .lock()
        .expect("nothing panics under it")
        .split_off(untimed);
    delays.sort();
    Ok(Sample {
        records: timed as u64,
        seconds: TIMED.as_secs_f64(),
        p99_millis: delays[delays.len() * 99 / 100].as_secs_f64() * 1e3,
        ..Sample::default()
    })
}

pub(super) async fn idle(run: &Run) -> Result<Sample> {
    let topic = crate::unique("idle");
    data::create_topic(&topic, 8).await?;
    let kafka = Kafka::new(crate::env("ALO_KAFKA")?);
    let pipeline = (kafka
        .source(crate::unique("group"))
        .topic(&topic)
        .connect()
        .await?)
        .process_by_key(256, Record::key_bytes, |record| async {
            anyhow::Ok(record)
        })
        .map(|record| Outgoing::copy(&record, "unused"))
        .forward(kafka.sink().connect().await?);
    let control = pipeline.control();
    let mut sample = Sample::default();
    let measure = async {
        while control.health().state() != State::Running {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        tokio::time::sleep(run.warm_up()).await;
        let (since, cpu) = (Instant::now(), cpu_seconds());
        tokio::time::sleep(Duration::from_secs_f64(run.seconds)).await;
        (sample.seconds, sample.cpu_seconds) = (since.elapsed().as_secs_f64(), cpu_seconds() - cpu);
    };
    pipeline.until(measure).await?;
    data::delete_topic(&topic).await?;
    Ok(sample)
}
