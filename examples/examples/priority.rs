//! Shows how long Platinum orders wait behind a backlog of Gold ones, without buckets and with.
//!
//! With no arguments it runs on an in-process cluster.

use std::collections::HashMap;
use std::time::{Duration, Instant, SystemTime};

use alo::{Alo, AloStream, Rate, State};
use alo_examples::InProcessCluster;
use alo_kafka::{Buckets, Kafka, Outgoing, Record, SinkBuilder};
use anyhow::Result;
use clap::Parser;
use serde::{Deserialize, Serialize};

const PARTITIONS: i32 = 6;

/// Small orders, so that the backlog fits the in-process cluster's 5 MiB a partition.
const GOLD: usize = 100_000;

/// These come one by one while the worker is busy with the backlog.
const PLATINUM: usize = 200;
const PLATINUM_RATE: Rate = Rate::per_second(100.0);

const WORKER_RATE: Rate = Rate::per_second(20_000.0);

#[derive(Parser)]
#[command(about = "Compares urgent orders' latency behind a backlog, without buckets and with")]
struct Args {
    /// The Kafka cluster, on which two new topics are created and left. Without it, an in-process
    /// one is started.
    #[arg(long, value_name = "HOST:PORT")]
    brokers: Option<String>,
}

/// Its number, and when it was sent, counted from the start of the run.
#[derive(Serialize, Deserialize)]
struct Order(usize, u128);

struct Run {
    topic: String,
    sink: SinkBuilder,
    start: Instant,
}

#[tokio::main]
async fn main() -> Result<()> {
    alo_examples::init_logging();
    let stamp = SystemTime::UNIX_EPOCH.elapsed()?.as_millis();
    let (plain, bucketed) = (format!("plain-{stamp}"), format!("buckets-{stamp}"));
    let topics = [(&*plain, PARTITIONS), (&*bucketed, PARTITIONS)];
    let cluster;
    let kafka = Kafka::new(match Args::parse().brokers {
        Some(brokers) => {
            alo_examples::create_missing_topics(&brokers, &topics).await?;
            println!("created the topics {plain} and {bucketed}");
            brokers
        }
        None => {
            cluster = InProcessCluster::start(&topics)?;
            cluster.brokers()
        }
    });
    println!(
        "{PLATINUM} Platinum orders behind {GOLD} Gold ones, for a worker that does {} a second",
        WORKER_RATE.as_per_second()
    );

    let run = Run::after_backlog(&plain, kafka.sink()).await?;
    let all = kafka.source(&plain).topic(&plain).connect().await?;
    run.measure("without buckets", all).await?;

    let buckets = Buckets::parse("Platinum, Gold", "70%, 30%")?;
    let sink = kafka.sink().buckets(&bucketed, buckets.clone());
    let run = Run::after_backlog(&bucketed, sink).await?;
    let bucket = |name| (kafka.source(&bucketed)).bucket(&bucketed, buckets.clone(), name);
    let platinum = bucket("Platinum").connect().await?;
    let gold = bucket("Gold").connect().await?;
    run.measure("with buckets", platinum.prioritize(gold)).await
}

impl Run {
    async fn after_backlog(topic: &str, sink: SinkBuilder) -> Result<Self> {
        let (topic, start) = (topic.to_owned(), Instant::now());
        let run = Self { topic, sink, start };
        run.send("Gold", 0..GOLD, Rate::unlimited()).await?;
        Ok(run)
    }

    async fn send(&self, bucket: &str, ids: std::ops::Range<usize>, rate: Rate) -> Result<()> {
        // Without its orders the comparison would never end.
        let give_up = |error| {
            eprintln!("cannot send an order: {error}");
            std::process::exit(1)
        };
        let ids = ids.map(|id| Alo::with_callbacks(id, || {}, give_up));
        alo::from_stream(futures::stream::iter(ids))
            .throttle(rate)
            .try_map(|id| {
                let order = Order(id, self.start.elapsed().as_millis());
                (Outgoing::to(&self.topic).key(format!("{bucket}-{id}"))).json(&order)
            })
            .forward(self.sink.clone().connect().await?)
            .await?;
        Ok(())
    }

    async fn measure(&self, label: &str, orders: impl AloStream<Value = Record>) -> Result<()> {
        let control = orders.control();
        // Joining the group is no part of an order's latency.
        while control.health().state() == State::Connecting {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        let mut waits = HashMap::new();
        let worker = (orders.throttle(WORKER_RATE).json::<Order>()).map(|Order(id, sent)| {
            waits.insert(id, self.start.elapsed().as_millis() - sent);
            if waits.len() == GOLD + PLATINUM {
                control.stop();
            }
        });
        let urgent = self.send("Platinum", GOLD..GOLD + PLATINUM, PLATINUM_RATE);
        tokio::try_join!(async { Ok(worker.run().await?) }, urgent)?;

        let mut urgent: Vec<_> = (GOLD..GOLD + PLATINUM).map(|id| waits[&id]).collect();
        urgent.sort();
        let (median, worst) = (urgent[PLATINUM / 2], urgent[PLATINUM - 1]);
        let handled = waits.len();
        println!("{label:>15}: Platinum median {median} ms, worst {worst} ms; {handled} handled");
        Ok(())
    }
}
