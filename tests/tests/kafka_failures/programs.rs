//! The examples, and a worker that is killed.

use std::collections::{BTreeMap, BTreeSet};
use std::process::Command;
use std::time::{Duration, Instant};

use alo_tests::{Child, PATIENCE, Stored, TestRecord, eventually, example};

use crate::support::*;

fn run(name: &str, scene: &Scene, suffix: &str, more: &[&str]) -> Child {
    let mut command = example(name);
    command.args(["--brokers", scene.kafka.brokers(), "--group", &scene.topic]);
    command.args(["--from", &scene.name(suffix)]).args(more);
    Child::spawn(command.env("RUST_LOG", "alo=info"))
}

fn job(id: u32, failures: u32) -> TestRecord {
    TestRecord::new(format!(r#"{{"id": {id}, "failures": {failures}}}"#))
}

async fn stop(mut child: Child) -> Vec<String> {
    child.terminate();
    assert!(child.wait().await.success());
    child.stdout()
}

async fn await_lines(child: &Child, count: usize) {
    let enough = async || child.stdout().len() >= count;
    eventually(PATIENCE, &format!("{count} lines"), enough).await;
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn across_kills_each_record_is_handled_or_dead_lettered_and_none_is_early() {
    // Longer than a retry would spend behind the backlog anyway.
    const DELAY: u64 = 2000;
    let failures = |id: u32| match id % 100 {
        0 => 1000,
        n if n % 10 == 5 => 2,
        _ => 0,
    };
    let scene = Scene::new(4, &["-dlq"]).await;
    scene
        .kafka
        .create_topic(&scene.name("-retry"), 2, &[])
        .await;
    let record = |id| TestRecord::new(format!("{id} {}", failures(id)));
    let mut lines = Vec::new();
    for (ids, kill_at) in [(0..2000, Some(900)), (2000..4000, Some(1500)), (0..0, None)] {
        scene.kafka.produce(&scene.topic, ids.map(record)).await;
        let mut command = Command::new(env!("CARGO_BIN_EXE_flaky_kafka_worker"));
        command.args([
            scene.kafka.brokers(),
            &scene.topic,
            "1000",
            &DELAY.to_string(),
        ]);
        let mut worker = Child::spawn(&mut command);
        match kill_at {
            Some(count) => await_lines(&worker, count).await,
            None => scene.committed(&["", "-retry"]).await,
        }
        worker.kill().await;
        lines.extend(worker.stdout());
    }

    let (mut done, mut first_tried) = (BTreeSet::new(), BTreeMap::new());
    for line in &lines {
        let [id, failed, at, verdict] = line.split(' ').collect::<Vec<_>>()[..] else {
            panic!("{line}");
        };
        let (id, failed): (u32, u32) = (id.parse().unwrap(), failed.parse().unwrap());
        let at: u64 = at.parse().unwrap();
        first_tried.entry((id, failed)).or_insert(at);
        if let Some(before) = failed.checked_sub(1) {
            assert!(at >= first_tried[&(id, before)] + DELAY, "early: {line}");
        }
        done.extend((verdict == "done").then_some(id));
    }
    let dead = scene.kafka.read(&scene.name("-dlq")).await;
    assert!(dead.iter().all(|d| d.header("alo-attempts") == Some("4")));
    let id = |dead: &Stored| dead.text().split(' ').next().unwrap().parse().unwrap();
    let expected = (0..4000).partition(|id| failures(*id) < 4);
    assert_eq!((done, dead.iter().map(id).collect()), expected);
}

#[tokio::test]
#[ignore = "needs the examples to be built"]
async fn the_worker_runs_with_no_arguments() {
    let mut worker = Child::spawn(&mut example("worker"));
    assert!(worker.wait().await.success());
    let mut lines = worker.stdout();
    lines.sort();
    assert_eq!(lines[2..], ["done 1", "done 2", "done 3", "done 4"]);
    assert!(lines[0].starts_with("dead letter after attempt 1: not JSON"));
    assert!(lines[1].starts_with(r#"dead letter after attempt 4: {"id": 5,"#));
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn the_worker_creates_its_topics_and_counts_attempts_across_a_restart() {
    let scene = Scene::new(2, &[]).await;
    let jobs = [job(7, 3), job(8, 4), job(9, 0), TestRecord::new("{")];
    scene.kafka.produce(&scene.topic, jobs).await;
    let first = run("worker", &scene, "", &[]);
    first.line_with("job 7 fails attempt 2").await;
    let mut lines = stop(first).await;
    let second = run("worker", &scene, "", &[]);
    scene.committed(&["", "-retry"]).await;
    // It handles signals once it has joined, which it need not have if the first did it all.
    second.line_with("the group has rebalanced").await;
    lines.extend(stop(second).await);

    assert_eq!(lines, ["done 9", "done 7"]);
    assert_eq!(scene.count("-retry").await, 6);
    let dead = scene.kafka.read(&scene.name("-dlq")).await;
    let attempts = dead.iter().map(|d| d.header("alo-attempts").unwrap());
    assert_eq!(Vec::from_iter(attempts), ["1", "4"]);

    let mut misspelt = run("worker", &scene, "-missing", &[]);
    misspelt.line_with("-missing` does not exist").await;
    assert!(!misspelt.wait().await.success());
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn the_worker_follows_its_settings_file() {
    let scene = Scene::new(1, &[]).await;
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("worker.toml");
    let save = |rate: &str| {
        let text = format!("rate = {rate}\nconcurrency = 4\nblocked_keys = ['bob']\n");
        std::fs::write(&file, text).unwrap();
        Instant::now()
    };
    let produce = async |ids: std::ops::Range<u32>| {
        let blocked = ids.clone().map(|_| job(0, 0).key("bob"));
        let jobs = blocked.chain(ids.map(|id| job(id, 0)));
        scene.kafka.produce(&scene.topic, jobs).await;
    };
    // Load can only lower a rate, so a bound from the moment of the change always holds.
    let at_most =
        async |worker: &Child, lines: std::ops::Range<usize>, rate: f64, since: Instant| {
            eventually(PATIENCE, "the jobs are done", async || {
                let done = worker.stdout().len();
                let allowed = 20.0 + rate * since.elapsed().as_secs_f64();
                assert!((done - lines.start) as f64 <= allowed, "{done} are done");
                done == lines.end
            })
            .await;
        };

    let since = save("100");
    let worker = run(
        "worker",
        &scene,
        "",
        &["--settings", file.to_str().unwrap()],
    );
    produce(1..201).await;
    at_most(&worker, 0..200, 100.0, since).await;

    save("0");
    worker.line_with("`rate` is `0`").await;
    produce(201..2201).await;
    let since = Instant::now();
    eventually(PATIENCE, "a second in which nothing passes", async || {
        assert_eq!(worker.stdout().len(), 200);
        since.elapsed() > Duration::from_secs(1)
    })
    .await;

    at_most(&worker, 200..2200, 1000.0, save("1_000")).await;
    scene.committed(&[""]).await;
    assert!(!stop(worker).await.contains(&"done 0".to_owned()));
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn replay_sends_each_dead_letter_back_once_as_it_was() {
    let scene = Scene::new(3, &["-retry", "-dlq"]).await;
    let record = |n| {
        TestRecord::new([n])
            .key("k")
            .null_header("h")
            .partition(n.into())
    };
    scene.kafka.produce(&scene.topic, (0..3).map(record)).await;
    let source = (scene.source().retry([MOMENT])).dead_letter(scene.name("-dlq"));
    let worker = Worker::start(source, fail).await;
    scene.committed(&["", "-retry"]).await;
    worker.stop().await;

    for expected in ["replayed 3", "replayed 0"] {
        let mut replay = run("replay", &scene, "-dlq", &[]);
        assert!(replay.wait().await.success());
        assert_eq!(replay.stdout(), [expected]);
    }
    let records = scene.kafka.read(&scene.topic).await;
    assert_eq!(records.len(), 6);
    for pair in records.chunks(2) {
        let parts = |r: &Stored| {
            (
                r.partition,
                r.key.clone(),
                r.payload.clone(),
                r.headers.clone(),
            )
        };
        assert_eq!(parts(&pair[0]), parts(&pair[1]));
    }

    let stray = [TestRecord::new("stray")];
    scene.kafka.produce(&scene.name("-dlq"), stray).await;
    let mut replay = run("replay", &scene, "-dlq", &[]);
    replay.line_with("no `alo-origin-topic` header").await;
    assert!(!replay.wait().await.success());
    assert_eq!(scene.lag("-dlq").await, 1);
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn replay_lists_without_committing_and_leaves_what_does_not_match_for_later() {
    let scene = Scene::new(1, &["-dlq"]).await;
    let errors = [
        "timed out",
        "bad price",
        "it timed out",
        "bad name",
        "timed out again",
    ];
    let letter = |error: &&str| {
        let record = TestRecord::new(*error).header("alo-error", *error);
        (record.header("alo-origin-topic", &*scene.topic)).header("alo-origin-partition", "0")
    };
    let dlq = scene.name("-dlq");
    scene.kafka.produce(&dlq, errors.iter().map(letter)).await;
    let replay = async |args: &[&str]| {
        let mut replay = run("replay", &scene, "-dlq", args);
        assert!(replay.wait().await.success(), "{:?}", replay.stderr());
        replay.stdout()
    };
    let listed = async |args: &[&str]| {
        let parse = |line: &String| serde_json::from_str::<serde_json::Value>(line).unwrap();
        Vec::from_iter(
            replay(args)
                .await
                .iter()
                .map(|line| parse(line)["error"].take()),
        )
    };

    assert_eq!(listed(&["--list"]).await, errors);
    assert_eq!(
        listed(&["--list", "--matching", "bad"]).await,
        ["bad price", "bad name"]
    );
    assert!(scene.kafka.committed(&scene.topic, &dlq).await.is_empty());
    assert_eq!(scene.count("").await, 0);

    assert_eq!(replay(&["--matching", "timed out"]).await, ["replayed 3"]);
    assert_eq!(replay(&["--matching", "name"]).await, ["replayed 1"]);
    assert_eq!(replay(&[]).await, ["replayed 1"]);
    let sent = scene.kafka.read(&scene.topic).await;
    let order = [0, 2, 4, 3, 1].map(|index| errors[index]);
    assert_eq!(Vec::from_iter(sent.iter().map(Stored::text)), order);
    assert_eq!(scene.lag("-dlq").await, 0);
}
