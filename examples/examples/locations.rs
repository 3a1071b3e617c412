//! Adds an address to each user's newest location, from one Kafka topic to another.
//!
//! With no arguments it runs on an in-process cluster that it feeds itself.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use alo::{Alo, AloStream, Pick, Rate};
use alo_examples::InProcessCluster;
use alo_kafka::{Kafka, Outgoing};
use anyhow::Result;
use clap::Parser;
use serde::{Deserialize, Serialize};

#[derive(Parser)]
#[command(about = "Adds an address to each user's newest location")]
struct Args {
    /// The Kafka cluster. Without it, an in-process one is started and fed.
    #[arg(long, value_name = "HOST:PORT", requires_all = ["group", "from", "to"])]
    brokers: Option<String>,
    /// The consumer group.
    #[arg(long, requires = "brokers")]
    group: Option<String>,
    /// The topic of locations: JSON with user, timestamp, latitude, longitude and accuracy.
    #[arg(long, value_name = "TOPIC", requires = "brokers")]
    from: Option<String>,
    /// The topic to write to.
    #[arg(long, value_name = "TOPIC", requires = "brokers")]
    to: Option<String>,
    /// End once all that the topic held at the start is done.
    #[arg(long)]
    until_caught_up: bool,
    /// How many addresses to look up a second.
    #[arg(long, default_value_t = 5_000.0)]
    rate: f64,
}

#[derive(Serialize, Deserialize)]
struct Location {
    user: String,
    /// Milliseconds since 1970.
    timestamp: i64,
    latitude: f64,
    longitude: f64,
    /// In metres.
    accuracy: f64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    address: Option<String>,
}

/// Stands in for a call to a geocoding service.
async fn add_address(mut location: Location) -> Result<Location> {
    tokio::time::sleep(Duration::from_millis(2)).await;
    let (latitude, longitude) = (location.latitude, location.longitude);
    location.address = Some(format!("block {latitude:.2}/{longitude:.2}"));
    Ok(location)
}

#[derive(Default)]
struct Counts {
    read: AtomicU64,
    accurate: AtomicU64,
    newest: AtomicU64,
}

struct Job<'a> {
    brokers: &'a str,
    group: &'a str,
    from: &'a str,
    to: &'a str,
    until_caught_up: bool,
    rate: f64,
}

#[tokio::main]
async fn main() -> Result<()> {
    alo_examples::init_logging();
    let args = Args::parse();
    let (Some(brokers), Some(group), Some(from), Some(to)) =
        (&args.brokers, &args.group, &args.from, &args.to)
    else {
        return demonstrate(args.rate).await;
    };
    let (until_caught_up, rate) = (args.until_caught_up, args.rate);
    track(&Job {
        brokers,
        group,
        from,
        to,
        until_caught_up,
        rate,
    })
    .await?;
    Ok(())
}

async fn track(job: &Job<'_>) -> Result<Arc<Counts>> {
    let counts = Arc::new(Counts::default());
    let count = |counter: &AtomicU64| _ = counter.fetch_add(1, Relaxed);

    // The partitions of an instance that is killed move on after its session has timed out.
    let kafka = Kafka::new(job.brokers)
        .set("client.id", "tracker")
        .set("session.timeout.ms", "10000");
    let mut source = kafka.source(job.group).topic(job.from);
    if job.until_caught_up {
        source = source.until_caught_up();
    }
    let pipeline = (source.connect().await?)
        .json::<Location>()
        .inspect(|_| count(&counts.read))
        .filter(|l| l.accuracy < 50.0)
        .inspect(|_| count(&counts.accurate))
        .compact(
            Duration::from_secs(1),
            |l| Some(l.user.clone()),
            |left, right| {
                if left.timestamp > right.timestamp {
                    Pick::Left
                } else {
                    Pick::Right
                }
            },
        )
        .inspect(|_| count(&counts.newest))
        .throttle(Rate::per_second(job.rate))
        .process_by_key(256, |l| Some(l.user.clone()), add_address)
        .try_map(|l| Outgoing::to(job.to).key(l.user.clone()).json(&l))
        .forward(kafka.sink().connect().await?)
        .until(alo::shutdown_signal());

    let progress = tokio::spawn(show_progress(pipeline.control(), Arc::clone(&counts)));
    pipeline.await?;
    progress.abort();
    Ok(counts)
}

async fn show_progress(control: alo::Control, counts: Arc<Counts>) {
    loop {
        tokio::time::sleep(Duration::from_millis(500)).await;
        let health = control.health();
        let (read, newest) = (counts.read.load(Relaxed), counts.newest.load(Relaxed));
        let (state, pending) = (health.state(), health.pending());
        println!("{state}: {read} read, {newest} passed on, {pending} in flight");
    }
}

async fn demonstrate(rate: f64) -> Result<()> {
    let (group, from, to) = ("tracker", "locations", "addresses");
    let cluster = InProcessCluster::start(&[(from, 4), (to, 4)])?;
    let brokers = &cluster.brokers();

    let locations = (0..60_000).map(|n| Location {
        user: format!("user-{}", n % 10_000),
        timestamp: 1_700_000_000_000 + n,
        latitude: 48.0 + (n % 97) as f64 / 100.0,
        longitude: 11.0 + (n % 89) as f64 / 100.0,
        accuracy: (n % 61) as f64,
        address: None,
    });
    let messages =
        locations.map(|l| Alo::with_callbacks(l, || {}, |e| eprintln!("not produced: {e}")));
    alo::from_stream(futures::stream::iter(messages))
        .try_map(|l| Outgoing::to(from).key(l.user.clone()).json(&l))
        .forward(Kafka::new(brokers).sink().connect().await?)
        .await?;

    let counts = track(&Job {
        brokers,
        group,
        from,
        to,
        until_caught_up: true,
        rate,
    })
    .await?;

    let (read, accurate) = (counts.read.load(Relaxed), counts.accurate.load(Relaxed));
    println!("produced  {}", alo_examples::written(brokers, from)?);
    println!("filtered  {}", read - accurate);
    println!("compacted {}", accurate - counts.newest.load(Relaxed));
    println!("written   {}", alo_examples::written(brokers, to)?);
    println!(
        "committed {}",
        alo_examples::committed(brokers, group, from)?
    );
    Ok(())
}
