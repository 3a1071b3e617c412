//! The guarantee under faults, on real brokers. `docs/faults.md` describes the method.
//!
//! Only the worker, a process of its own, uses alo. Nothing in this folder does.

mod amqp_tap;
mod check;
mod fleet;
mod history;
mod kafka;
mod proxy;
mod rabbitmq;
mod report;
mod schedule;
mod stage;

use check::Property;
use history::Fate;
use kafka::Cluster;
use rabbitmq::Server;
use schedule::{Fault, Plan};
use stage::{Broker, Lane};

const SESSION: [&str; 2] = [
    "--set=session.timeout.ms=6000",
    "--set=heartbeat.interval.ms=500",
];
const EAGER: &str = "--set=partition.assignment.strategy=range";
const COOPERATIVE: &str = "--set=partition.assignment.strategy=cooperative-sticky";
const CONSUMER: &str = "--set=group.protocol=consumer";

const NATIVE: &str = "--set=alo.fetcher=native";
const LIBRDKAFKA: &str = "--set=alo.fetcher=librdkafka";

/// Kafka's part of the faults that `ALO_FAULTS` asks for. RabbitMQ has the rest.
const KAFKA_PERCENT: usize = 60;

fn setting(name: &str) -> Option<usize> {
    let text = std::env::var(name).ok()?;
    let number = text.parse();
    Some(number.unwrap_or_else(|_| panic!("{name} must be a whole number, not {text:?}")))
}

/// Each of `kinds` once, unless the environment asks for more, of which this broker gets a `share`.
fn plan(kinds: &[Fault], share: impl Fn(usize) -> usize) -> Plan {
    let seed = setting("ALO_FAULT_SEED").unwrap_or(1) as u64;
    let faults = setting("ALO_FAULTS").map_or(0, &share).max(kinds.len());
    let messages = setting("ALO_FAULT_MESSAGES").map_or(faults * 4_000, &share);
    Plan::draw(seed, kinds, faults, messages)
}

async fn assert_guarantee(broker: &impl Broker, lanes: &[Lane], plan: Plan) {
    let run = stage::run(broker, lanes, &plan).await;
    let findings: Vec<_> = run.histories.iter().map(check::check).collect();
    report::print(&plan, &run, &findings);
    for (lane, findings) in lanes.iter().zip(&findings) {
        assert!(findings.violations.is_empty(), "{} failed", lane.name);
        for (what, count) in findings.coverage() {
            assert!(count > 0, "{} never had {what}", lane.name);
        }
    }
    run.discard();
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn the_guarantee_holds_on_kafka() {
    let [timeout, heartbeat] = SESSION;
    let lanes = [
        Lane::new("eager", &[NATIVE, EAGER, timeout, heartbeat]),
        Lane::new("cooperative", &[NATIVE, COOPERATIVE, timeout, heartbeat]),
        Lane::new("consumer", &[NATIVE, CONSUMER]),
        Lane::new("remember-acks", &[NATIVE, CONSUMER, "--remember-acks"]),
        Lane::new("fallback", &[LIBRDKAFKA, COOPERATIVE, timeout, heartbeat]),
    ];
    let plan = plan(&Fault::ALL, |all| all * KAFKA_PERCENT / 100);
    assert_guarantee(&Cluster::up(3).await, &lanes, plan).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs RabbitMQ"]
async fn the_guarantee_holds_on_rabbitmq() {
    let lanes = [
        Lane::new("quorum", &[]),
        Lane::new("classic", &["--classic"]),
    ];
    // A lone server that is killed may lose what it has confirmed, which no client can help.
    let mut kinds = Fault::ALL.to_vec();
    kinds.retain(|kind| *kind != Fault::BrokerCrash);
    let plan = plan(&kinds, |all| all - all * KAFKA_PERCENT / 100);
    assert_guarantee(&Server::up().await, &lanes, plan).await;
}

/// Runs a pipeline with each of the worker's flaws, and expects the checker to name them all.
async fn assert_flaws_are_found(broker: &impl Broker, args: &[&'static str], flaws: usize) {
    use Property::*;
    let expected: [(_, _, &[_]); 3] = [
        ("early", "--flaw=acks-early", &[NothingLost, NoEarlyCommit]),
        ("keyless", "--flaw=ignores-keys", &[KeyOrder, OneAtATime]),
        ("abrupt", "--flaw=skips-last-commit", &[CleanStop]),
    ];
    let expected = &expected[..flaws];
    let lanes: Vec<_> = (expected.iter())
        .map(|(name, flaw, _)| Lane::new(name, &[args, &[*flaw]].concat()))
        .collect();
    let plan = Plan::draw(1, &[Fault::Kill, Fault::Terminate], 2, 16_000);
    let run = stage::run(broker, &lanes, &plan).await;

    for ((name, _, properties), history) in expected.iter().zip(&run.histories) {
        let violations = check::check(history).violations;
        for property in *properties {
            // An early ack also loses every message that fails, which would be too easy to find.
            let found = violations.iter().any(|violation| {
                violation.property == *property
                    && (*property == NothingLost || history.sent[violation.id].fate == Fate::Fine)
            });
            assert!(found, "the checker passed {name} on: {property}");
        }
    }
    run.discard();
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn the_checker_fails_flawed_pipelines_on_kafka() {
    // With commits this rare, a worker has uncommitted work whenever it is stopped.
    let args = [CONSUMER, "--commit-ms=2500"];
    assert_flaws_are_found(&Cluster::up(1).await, &args, 3).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs RabbitMQ"]
async fn the_checker_fails_flawed_pipelines_on_rabbitmq() {
    // Acks are sent at once, so there may be no last commit to skip.
    assert_flaws_are_found(&Server::up().await, &[], 2).await;
}
