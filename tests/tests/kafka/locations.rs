//! The `locations` example, as a user runs it.

use std::collections::{HashMap, HashSet};
use std::fmt::Write;

use alo_tests::{Child, PATIENCE, eventually, example};
use serde::Deserialize;

use crate::support::Scene;

#[tokio::test]
async fn with_no_arguments_its_counts_add_up() {
    let mut example = Child::spawn(&mut example("locations"));
    assert!(example.wait().await.success());
    let count = async |name| -> u64 {
        let line = example.line_with(name).await;
        line.split_whitespace().last().unwrap().parse().unwrap()
    };
    let (produced, written) = (count("produced").await, count("written").await);
    let left_out = count("filtered").await + count("compacted").await;
    assert!(written > 0 && left_out > 0);
    assert_eq!(written + left_out, produced);
    assert_eq!(count("committed").await, produced);
}

#[derive(Deserialize)]
struct Located {
    user: String,
    timestamp: u64,
    latitude: f64,
    longitude: f64,
    accuracy: f64,
}

/// The producer's input, and the time of each user's newest location that passes the filter.
///
/// A later record would make up for a lost one, so every tenth is from a user who has no other.
fn locations(count: u64) -> (String, HashMap<String, u64>) {
    let (mut lines, mut newest) = (String::new(), HashMap::new());
    let mut random = fastrand::Rng::with_seed(3);
    for n in 0..count {
        let user = match n % 10 {
            0 => format!("once-{n}"),
            _ => format!("user-{}", random.u32(..2000)),
        };
        // Out of order, so that the newest is seldom the last.
        let (timestamp, accuracy) = (n + random.u64(..50_000), random.u32(..60));
        let place = r#""latitude":48.5,"longitude":11.25"#;
        let rest = format_args!(r#""timestamp":{timestamp},{place},"accuracy":{accuracy}"#);
        writeln!(lines, "{user}\t{{\"user\":\"{user}\",{rest}}}").unwrap();
        if accuracy < 50 {
            let best = newest.entry(user).or_insert(timestamp);
            *best = timestamp.max(*best);
        }
    }
    (lines, newest)
}

fn is_at_work(instance: &Child) -> bool {
    let busy = |line: &String| line.starts_with("running") && !line.ends_with(" 0 in flight");
    instance.stdout().last().is_some_and(busy)
}

async fn committed(input: &Scene) -> i64 {
    input.commits().await.iter().sum()
}

/// The deadline is for a stall and not for the whole, which a loaded machine can make very long.
async fn while_progressing(input: &Scene, what: &str, mut condition: impl AsyncFnMut() -> bool) {
    let mut done = false;
    while !done {
        let before = committed(input).await;
        eventually(PATIENCE, what, async || {
            done = condition().await;
            done || committed(input).await > before
        })
        .await;
    }
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_million_records_survive_two_kills_and_a_second_instance() {
    let (input, output) = (Scene::new(6, 0).await, Scene::new(6, 0).await);
    let kafka = &input.witness;
    let (lines, newest) = locations(1_000_000);
    let args = [
        "--topic",
        &input.topic,
        "--reader-property=parse.key=true",
        "--command-property=batch.size=262144",
    ];
    kafka.tool("ConsoleProducer", &args, lines).await;
    assert_eq!(kafka.lag(&input.group, &input.topic).await, 1_000_000);

    let start = |rate| {
        let mut command = example("locations");
        command.args(["--brokers", kafka.brokers(), "--group", &input.group]);
        command.args(["--from", &input.topic, "--to", &output.topic]);
        Child::spawn(command.args(["--until-caught-up", "--rate", rate]))
    };
    let kill_at_work = async |instance: &mut Child| {
        let goal = committed(&input).await + 50_000;
        let under_way = async || committed(&input).await > goal && is_at_work(instance);
        while_progressing(&input, "it has done some and holds more", under_way).await;
        instance.kill().await;
        println!("killed with {} committed", committed(&input).await);
        assert!(committed(&input).await < 1_000_000);
    };
    kill_at_work(&mut start("3000")).await;

    let mut restarted = start("3000");
    eventually(PATIENCE, "it takes over", async || is_at_work(&restarted)).await;
    let mut second = start("20000");
    eventually(PATIENCE, "it gets a share", async || is_at_work(&second)).await;
    kill_at_work(&mut restarted).await;
    while_progressing(&input, "it catches up", async || !second.is_running()).await;
    assert!(second.wait().await.success());

    assert_eq!(kafka.lag(&input.group, &input.topic).await, 0);
    let mut written = HashSet::new();
    for record in kafka.read(&output.topic).await {
        let location: Located = serde_json::from_str(record.text()).unwrap();
        assert_eq!(record.key_text(), location.user);
        assert_eq!((location.latitude, location.longitude), (48.5, 11.25));
        assert!(location.accuracy < 50.0);
        written.insert((location.user, location.timestamp));
    }
    println!(
        "{} users, {} locations written",
        newest.len(),
        written.len()
    );
    let lost: Vec<_> = newest
        .into_iter()
        .filter(|l| !written.contains(l))
        .collect();
    assert!(lost.is_empty(), "lost {}, like {:?}", lost.len(), lost[0]);
}
