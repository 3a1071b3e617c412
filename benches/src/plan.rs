//! The rows of the tables: what runs against what, and the targets.

use crate::data::{Data, Input};
use crate::workloads::{Job, Side, Strain, Work};

/// What a row's result is.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Measure {
    /// The job's rate over the fastest baseline's.
    Rate,
    /// The job's rate over a fixed limit, in records a second.
    ShareOf(f64),
    /// The job's rate over that of alo with no transactions.
    OverPlain,
    /// The job's CPU a record over the baseline's.
    Growth,
    /// How many milliseconds the job's 99th percentile is above the baseline's.
    Latency,
    /// The percentage of a core that the job uses.
    Idle,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Target {
    AtLeast(f64),
    AtMost(f64),
    /// At least this against the rdkafka loop, whichever loop is the fastest.
    OverRdkafka(f64),
    /// The most memory that the job may take.
    Megabytes(f64),
}

#[derive(Debug)]
pub(crate) struct Row {
    pub(crate) id: String,
    pub(crate) title: String,
    pub(crate) job: Job,
    pub(crate) baselines: Vec<Job>,
    pub(crate) measure: Measure,
    pub(crate) targets: Vec<Target>,
}

impl Row {
    /// Whether it is one of the workloads in the chart.
    pub(crate) fn is_main(&self) -> bool {
        !self.id.contains('-') && matches!(self.measure, Measure::Rate | Measure::ShareOf(_))
    }

    /// Whether `name` is a group that it is in, or the start of its id.
    pub(crate) fn answers_to(&self, name: &str) -> bool {
        let work = self.job.work;
        match name {
            "headline" => self.is_main() && work.reads_the_input(),
            "reads" => work == Work::Read,
            "relays" => matches!(work, Work::Relay | Work::RelayJson),
            "rabbitmq" => matches!(work, Work::RabbitRead | Work::RabbitPublish),
            "java" => self.id == "read",
            _ => self.id.starts_with(name),
        }
    }

    pub(crate) fn jobs(&self) -> impl Iterator<Item = &Job> {
        self.baselines.iter().chain([&self.job])
    }
}

#[rustfmt::skip]
pub(crate) fn rows(smoke: bool) -> Vec<Row> {
    use Measure::{Growth, OverPlain, Rate, ShareOf};
    use Target::{AtLeast, AtMost, Megabytes, OverRdkafka};
    use Work::*;

    let on = |data, work| Job {
        side: Side::Alo, work, input: Input { data, smoke },
        system_allocator: false, one_core: false, tls: false, librdkafka_fetcher: false,
        transactional: false, least_seconds: 0,
    };
    let alo = |work| on(Data::Plain, work);
    let loops = |job| Side::LOOPS.map(|side| Job { side, ..job }).to_vec();
    let bare = |work| vec![Job { side: Side::Bare, ..alo(work) }];
    let mut rows = Vec::new();
    let mut add = |id: &str, title: &str, job, baselines, measure, targets: &[Target]| {
        rows.push(Row { id: id.to_owned(), title: title.to_owned(), job, baselines, measure, targets: targets.to_vec() });
    };

    add("read", "read: map, filter, run", alo(Read), loops(alo(Read)), Rate, &[AtLeast(2.2)]);
    add("bykey", "json, process_by_key", alo(ByKey(Strain::None)), loops(alo(Decode)), Rate, &[AtLeast(1.5)]);
    add("compact", "json, compact for 1 s", alo(Compact(Strain::None)), loops(alo(Decode)), Rate, &[AtLeast(1.3)]);
    add("waiting", "10,000 handlers that wait 20 ms", alo(WaitingHandlers), Vec::new(), ShareOf(500_000.0), &[AtLeast(0.85)]);
    add("relay", "Kafka to Kafka, bytes", alo(Relay), loops(alo(Relay)), Rate, &[AtLeast(1.2)]);
    add("recode", "Kafka to Kafka, JSON", alo(RelayJson), loops(alo(RelayJson)), Rate, &[AtLeast(2.0)]);
    add("consume", "RabbitMQ, read and ack", alo(RabbitRead), bare(RabbitRead), Rate, &[]);
    add("publish", "RabbitMQ, publish", alo(RabbitPublish), bare(RabbitPublish), Rate, &[AtLeast(0.9)]);

    let transactions = [
        ("relay", "Kafka to Kafka, bytes, in transactions", Relay, 0.75),
        ("waiting", "1,000 handlers that wait 20 ms, in transactions", WaitingRelay, 0.7),
    ];
    for (id, title, work, target) in transactions {
        // Ten transactions of 500 ms, with time for their commits.
        let plain = Job { least_seconds: 8, ..alo(work) };
        let exact = Job { transactional: true, ..plain };
        add(&format!("transaction-{id}"), title, exact, vec![Job { side: Side::Java, ..exact }, plain], OverPlain, &[AtLeast(target)]);
    }

    let on_one_core = Job { one_core: true, ..alo(ComputingHandlers) };
    add("two-cores", "50 µs handlers, two cores against one", alo(ComputingHandlers), vec![on_one_core], Rate, &[AtLeast(1.7)]);

    // Only alo changes its allocator: the loops stay at their best.
    let on_system = |work| Job { system_allocator: true, ..alo(work) };
    add("shape-system-read", "read, the system's allocator", on_system(Read), loops(alo(Read)), Rate, &[AtLeast(2.0), Megabytes(64.0)]);
    add("shape-system-relay", "relay, the system's allocator", on_system(Relay), loops(alo(Relay)), Rate, &[OverRdkafka(1.0)]);

    let shapes = [
        ("large", "10 KB records", Data::TenKilobytes),
        ("zstd", "zstd", Data::Zstd),
        ("single", "batches of one record", Data::BatchesOfOne),
    ];
    for (id, title, data) in shapes {
        for (name, work) in [("read", Read), ("relay", Relay)] {
            add(&format!("shape-{id}-{name}"), &format!("{name}, {title}"), on(data, work), loops(on(data, work)), Rate, &[OverRdkafka(1.0)]);
        }
    }
    let over_tls = Job { tls: true, ..alo(Read) };
    add("shape-tls-read", "read, TLS", over_tls, loops(over_tls), Rate, &[OverRdkafka(1.0)]);
    let fallback = Job { librdkafka_fetcher: true, ..alo(Read) };
    add("fallback-read", "read, librdkafka's fetcher", fallback, loops(alo(Read)), Rate, &[]);

    let strains = [
        ("keys", "ten times the keys", Data::TenTimesTheKeys, Strain::ManyKeys),
        ("partitions", "ten times the partitions", Data::TenTimesThePartitions, Strain::None),
        ("flight", "ten times in flight", Data::Plain, Strain::TenTimesInFlight),
        ("stuck", "a stuck head in each partition", Data::Plain, Strain::StuckHeads),
        ("hot", "half on one key", Data::HalfOnOneKey, Strain::None),
    ];
    for (id, title, data, strain) in strains {
        for (name, work) in [("process_by_key", ByKey as fn(Strain) -> Work), ("compact", Compact)] {
            add(&format!("growth-{id}-{name}"), &format!("{name}, {title}"), on(data, work(strain)), vec![alo(work(Strain::None))], Growth, &[AtMost(1.5)]);
        }
    }

    add("latency", "99th percentile at 1,000 records a second", alo(Latency), bare(Latency), Measure::Latency, &[AtMost(1.0)]);
    add("idle", "an idle pipeline", alo(Idle), Vec::new(), Measure::Idle, &[AtMost(1.0)]);
    rows
}
