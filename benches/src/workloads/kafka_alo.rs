//! The Kafka workloads, through alo's public API and with its default settings.

use std::convert::Infallible;
use std::hint::black_box;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use alo::{Alo, AloStream, Control, Message, Pick};
use alo_kafka::{Kafka, KafkaSink, KafkaSource, Outgoing, SourceBuilder};
use anyhow::{Result, bail};

use super::{Job, Pass, Strain, Work};
use crate::data::{HEAD, Location};
use crate::meter::Meter;

fn user(location: &Location) -> Option<String> {
    Some(location.user.clone())
}

async fn wait(location: Location) -> Result<Location, Infallible> {
    tokio::time::sleep(Duration::from_millis(20)).await;
    Ok(location)
}

async fn both_ends(
    job: Job,
    kafka: &Kafka,
    source: SourceBuilder,
) -> Result<(KafkaSource, KafkaSink)> {
    if job.transactional {
        return Ok(source.connect_transactional().await?);
    }
    let sink = kafka.sink().connect().await?;
    Ok((source.connect().await?, sink))
}

/// Returns how many records came out of a compaction.
pub(super) async fn run(pass: &Pass<'_>, meter: &Arc<Meter>) -> Result<Option<u64>> {
    let (job, work) = (pass.job, pass.job.work);
    let mut kafka = Kafka::new(job.brokers()?);
    for (key, value) in job.security()? {
        kafka = kafka.set(key, value);
    }
    if job.librdkafka_fetcher {
        kafka = kafka.set("alo.fetcher", "librdkafka");
    }
    let source = kafka.source(&pass.group).topic(job.input.topic());
    let end = meter.ended();
    match work {
        Work::Read => {
            (source.connect().await?)
                .map(|record| record.payload().map_or(0, <[u8]>::len))
                .inspect(|_| meter.tick())
                .filter(|len| len % 2 == 0)
                .map(|len| _ = black_box(len))
                .run()
                .until(end)
                .await?;
        }
        Work::ByKey(strain) => {
            let scale = if strain == Strain::TenTimesInFlight {
                10
            } else {
                1
            };
            let stuck = (strain == Strain::StuckHeads).then(|| Arc::clone(meter));
            let handler = move |location: Location| {
                let stuck = stuck.as_ref().filter(|_| location.user.starts_with(HEAD));
                let stuck = stuck.map(|meter| {
                    let meter = Arc::clone(meter);
                    Box::pin(async move { meter.ended().await })
                });
                async move {
                    if let Some(stuck) = stuck {
                        stuck.await;
                    }
                    black_box(location);
                    Ok::<_, Infallible>(())
                }
            };
            let locations = source.connect().await?.json().inspect(|_| meter.tick());
            let mut handled = locations.process_by_key(256 * scale, user, handler);
            if scale > 1 {
                handled = handled.capacity(4352 * scale);
            }
            handled.run().until(end).await?;
        }
        Work::Compact(strain) => {
            let linger = Duration::from_secs(if strain == Strain::TenTimesInFlight {
                10
            } else {
                1
            });
            let newer = |left: &Location, right: &Location| {
                if left.timestamp > right.timestamp {
                    Pick::Left
                } else {
                    Pick::Right
                }
            };
            let locations = source.connect().await?.json().inspect(|_| meter.tick());
            let mut compacted = locations.compact(linger, user, newer);
            if strain == Strain::ManyKeys {
                compacted = compacted.max_keys(2_500_000);
            }
            let held = (strain == Strain::StuckHeads).then(Vec::new);
            let mut came_out = 0;
            let stream = HoldHeads {
                input: compacted,
                held,
            };
            stream.map(|_| came_out += 1).run().until(end).await?;
            return Ok(Some(came_out));
        }
        Work::WaitingHandlers => {
            (source.connect().await?.json())
                .process_by_key(10_000, user, |_| async {
                    tokio::time::sleep(Duration::from_millis(20)).await;
                    Ok::<_, Infallible>(())
                })
                .inspect(|()| meter.tick())
                .run()
                .until(end)
                .await?;
        }
        Work::ComputingHandlers => {
            (source.connect().await?.json())
                .process_by_key(256, user, |_| async { compute(Duration::from_micros(50)) })
                .inspect(|()| meter.tick())
                .run()
                .until(end)
                .await?;
        }
        Work::Relay => {
            let (source, sink) = both_ends(job, &kafka, source).await?;
            source
                .inspect(|_| meter.tick())
                .map(|record| Outgoing::copy(&record, pass.output))
                .forward(sink)
                .until(end)
                .await?;
        }
        Work::RelayJson => {
            let (source, sink) = both_ends(job, &kafka, source).await?;
            (source.json::<Location>())
                .inspect(|_| meter.tick())
                .try_map(|l| Outgoing::to(pass.output).key(l.user.clone()).json(&l))
                .forward(sink)
                .until(end)
                .await?;
        }
        Work::WaitingRelay => {
            let (source, sink) = both_ends(job, &kafka, source).await?;
            // The new key spreads even a few input partitions over all of the output's.
            let outgoing = |l: Location| {
                let key = l.timestamp.to_string();
                Outgoing::to(pass.output).key(key).json(&l)
            };
            (source.json())
                .process_by_key(1_000, user, wait)
                .inspect(|_| meter.tick())
                .try_map(outgoing)
                .forward(sink)
                .until(end)
                .await?;
        }
        _ => bail!("{work:?} is no workload of alo on Kafka"),
    }
    Ok(None)
}

/// Keeps the core busy. Time for which the thread was not running does not count as work.
fn compute(work: Duration) -> Result<(), Infallible> {
    let (mut done, mut last) = (Duration::ZERO, Instant::now());
    while done < work {
        let now = Instant::now();
        done += (now - std::mem::replace(&mut last, now)).min(Duration::from_micros(1));
    }
    Ok(())
}

/// Leaves each partition's first record unsettled until the stream ends, if `held` is `Some`.
struct HoldHeads<S> {
    input: S,
    held: Option<Vec<Alo<Location>>>,
}

impl<S: AloStream<Value = Location> + Unpin> AloStream for HoldHeads<S> {
    type Value = Location;

    fn poll_recv(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Alo<Location>>> {
        while let Some(message) = ready!(Pin::new(&mut self.input).poll_recv(cx)) {
            match &mut self.held {
                Some(held) if message.value().user.starts_with(HEAD) => held.push(message),
                _ => return Poll::Ready(Some(message)),
            }
        }
        Poll::Ready(self.held.as_mut().and_then(Vec::pop))
    }

    fn control(&self) -> Control {
        self.input.control()
    }
}
