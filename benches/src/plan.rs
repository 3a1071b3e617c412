//! The rows of the table: what runs against what, and the target.

use crate::data::{Data, Input};
use crate::workloads::{Job, Side, Strain, Work};

#[derive(Clone, Copy, Debug)]
pub(crate) enum Target {
    /// The job's rate is at least this many times the baseline's.
    Faster(f64),
    /// The job's rate is at least this share of a fixed limit, in records a second.
    OfLimit(f64, f64),
    /// The job's CPU a record is at most this many times the baseline's.
    Growth(f64),
    /// The job's 99th percentile is at most this many milliseconds above the baseline's.
    Latency(f64),
    /// The job uses at most this percentage of a core.
    Idle(f64),
    /// For comparison only.
    None,
}

#[derive(Debug)]
pub(crate) struct Row {
    pub(crate) id: String,
    pub(crate) title: String,
    pub(crate) job: Job,
    pub(crate) baseline: Option<Job>,
    pub(crate) target: Target,
}

impl Row {
    /// Whether it is one of the headline workloads.
    pub(crate) fn is_main(&self) -> bool {
        !self.id.contains('-') && matches!(self.target, Target::Faster(_) | Target::OfLimit(..))
    }
}

#[rustfmt::skip]
pub(crate) fn rows(smoke: bool) -> Vec<Row> {
    use Target::{Faster, Growth, OfLimit};
    use Work::*;

    let job = |side, work, data| Job { side, work, input: Input { data, smoke }, system_allocator: false, one_core: false };
    let alo = |work| job(Side::Alo, work, Data::Plain);
    let bare = |work| Some(job(Side::Bare, work, Data::Plain));
    let mut rows = Vec::new();
    let mut add = |id: &str, title: &str, job, baseline, target| {
        rows.push(Row { id: id.to_owned(), title: title.to_owned(), job, baseline, target });
    };

    add("read", "read: map, filter, run", alo(Read), bare(Read), Faster(1.3));
    add("bykey", "json, process_by_key", alo(ByKey(Strain::None)), bare(Decode), Faster(1.2));
    add("compact", "json, compact for 1 s", alo(Compact(Strain::None)), bare(Decode), Faster(1.0));
    add("waiting", "10,000 handlers that wait 20 ms", alo(WaitingHandlers), None, OfLimit(0.85, 500_000.0));
    add("relay", "Kafka to Kafka, bytes", alo(Relay), bare(Relay), Faster(2.2));
    add("recode", "Kafka to Kafka, JSON", alo(RelayJson), bare(RelayJson), Faster(1.8));
    add("consume", "RabbitMQ, read and ack", alo(RabbitRead), bare(RabbitRead), Faster(2.5));
    add("publish", "RabbitMQ, publish", alo(RabbitPublish), bare(RabbitPublish), Faster(0.9));
    add("java", "a Java KafkaConsumer loop, not alo", job(Side::Java, Read, Data::Plain), bare(Read), Target::None);

    let on_one_core = Job { one_core: true, ..alo(ComputingHandlers) };
    add("two-cores", "50 µs handlers, two cores against one", alo(ComputingHandlers), Some(on_one_core), Faster(1.7));

    let shapes = [
        ("large", "10 KB records", Data::TenKilobytes),
        ("zstd", "zstd", Data::Zstd),
        ("single", "batches of one record", Data::BatchesOfOne),
        ("system", "the system's allocator", Data::Plain),
    ];
    for (id, title, data) in shapes {
        for (name, work) in [("read", Read), ("relay", Relay)] {
            let shaped = |side| Job { system_allocator: data == Data::Plain, ..job(side, work, data) };
            add(&format!("shape-{id}-{name}"), &format!("{name}, {title}"), shaped(Side::Alo), Some(shaped(Side::Bare)), Faster(1.0));
        }
    }

    let strains = [
        ("keys", "ten times the keys", Data::TenTimesTheKeys, Strain::ManyKeys),
        ("partitions", "ten times the partitions", Data::TenTimesThePartitions, Strain::None),
        ("flight", "ten times in flight", Data::Plain, Strain::TenTimesInFlight),
        ("stuck", "a stuck head in each partition", Data::Plain, Strain::StuckHeads),
        ("hot", "half on one key", Data::HalfOnOneKey, Strain::None),
    ];
    for (id, title, data, strain) in strains {
        for (name, work) in [("process_by_key", ByKey as fn(Strain) -> Work), ("compact", Compact)] {
            add(&format!("growth-{id}-{name}"), &format!("{name}, {title}"), job(Side::Alo, work(strain), data), Some(alo(work(Strain::None))), Growth(1.5));
        }
    }

    add("latency", "99th percentile at 1,000 records a second", alo(Latency), bare(Latency), Target::Latency(1.0));
    add("idle", "an idle pipeline", alo(Idle), None, Target::Idle(1.0));
    rows
}
