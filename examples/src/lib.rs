//! What the examples share: an allocator, logging, output, and a Kafka cluster that needs no set-up.

mod in_process;
mod inspect;
mod lines;

use alo_kafka::{Kafka, Topic, Topology};
use tracing_subscriber::EnvFilter;

pub use self::in_process::InProcessCluster;
pub use self::inspect::{committed, partition_count, written};
pub use self::lines::{lossy, print_lines};

/// librdkafka allocates each record on one thread and frees it on another, which glibc's `malloc`
/// does slowly. mimalloc's `override` feature replaces it for C code too.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Logs to standard error: warnings, or what `RUST_LOG` asks for.
pub fn init_logging() {
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new("warn"));
    tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(std::io::stderr)
        .init();
}

/// Creates the topics that do not exist, with these numbers of partitions.
pub async fn create_missing_topics(
    brokers: &str,
    topics: &[(&str, i32)],
) -> Result<(), alo::Error> {
    let topics = topics
        .iter()
        .map(|(name, count)| Topic::new(*name).partitions(*count));
    let topology = topics.fold(Topology::new(), Topology::topic);
    Kafka::new(brokers).topology(topology).declare().await
}
