//! The `windows` example against an offline computation.

use std::collections::BTreeMap;
use std::process::{Command, Stdio};

use alo_tests::{Child, KafkaWitness, PATIENCE, TestRecord, eventually, example, soon, unique};
use jiff::Timestamp;
use jiff::tz::Offset;
use serde::Deserialize;
use tokio::io::{AsyncBufReadExt, BufReader};

const INTERVAL: i64 = 10_000;
const LENGTH: i64 = 20_000;
const WAIT: i64 = 5_000;
const HOUR: i64 = 3_600_000;

/// Each partition's number of readings, and the minutes of the hour that they cover.
const PARTITIONS: [(i64, i64, i64); 6] = [
    (90_000, 0, 60),
    (9_000, 0, 60),
    (3_000, 20, 60),
    (700, 0, 12),
    (40, 0, 60),
    (0, 0, 0),
];

#[derive(Debug, Deserialize)]
struct Line {
    device: String,
    start: i64,
    end: i64,
    count: usize,
    mean: f64,
    partial: bool,
}

struct Backlog {
    kafka: KafkaWitness,
    topic: String,
    group: String,
    /// The count and sum of each window's start and device.
    expected: BTreeMap<(i64, String), (usize, f64)>,
    newest: i64,
}

impl Backlog {
    /// An hour of readings from a day ago, out of order by less than the wait.
    async fn new() -> Self {
        let kafka = KafkaWitness::shared();
        let topic = kafka.topic("readings", 6).await;
        let began = Timestamp::now().as_millisecond() - 25 * HOUR;
        let (mut records, mut expected, mut newest) = (Vec::new(), BTreeMap::new(), 0);
        let mut random = fastrand::Rng::with_seed(6);
        for (partition, (count, from, to)) in (0..).zip(PARTITIONS) {
            for n in 0..count {
                let time = began + from * 60_000 + n * (to - from) * 60_000 / count;
                let time = time - random.i64(0..WAIT);
                let (device, value) = (format!("d{}", random.u8(0..12)), random.i32(-50..50));
                let text = Timestamp::from_millisecond(time).unwrap();
                let text = text.display_with_offset(Offset::constant(random.i8(-11..12)));
                let json = format!(r#"{{"device":"{device}","time":"{text}","value":{value}}}"#);
                records.push(TestRecord::new(json).partition(partition));

                newest = newest.max(time);
                for t in (0..5).map(|k| (time / INTERVAL + k) * INTERVAL) {
                    if (t - WAIT - LENGTH..t - WAIT).contains(&time) {
                        let window = expected.entry((t - WAIT - LENGTH, device.clone()));
                        let (count, sum) = window.or_insert((0, 0.0));
                        (*count, *sum) = (*count + 1, *sum + f64::from(value));
                    }
                }
            }
        }
        kafka.produce(&topic, records).await;
        let group = unique("windows");
        Self {
            kafka,
            topic,
            group,
            expected,
            newest,
        }
    }

    fn command(&self) -> Command {
        let mut command = example("windows");
        command
            .args(["--brokers", self.kafka.brokers(), "--group", &self.group])
            .args(["--from", &self.topic, "--json"])
            .args(["--interval", "10s", "--length", "20s", "--wait", "5s"]);
        command
    }

    async fn run_to_the_end(&self) -> Vec<Line> {
        let mut child = Child::spawn(self.command().arg("--until-caught-up"));
        assert!(child.wait().await.success());
        assert_eq!(self.lag().await, 0);
        child.stdout().iter().map(|line| parse(line)).collect()
    }

    async fn lag(&self) -> i64 {
        self.kafka.lag(&self.group, &self.topic).await
    }

    fn is_whole(&self, line: &Line) -> bool {
        let (count, sum) = self.expected[&(line.start, line.device.clone())];
        assert!(
            line.count <= count && line.end == line.start + LENGTH,
            "{line:?}"
        );
        line.count == count && (line.mean - sum / count as f64).abs() < 1e-9
    }

    fn assert_each_window_came_whole(&self, lines: &[Line]) {
        let mut missing = self.expected.clone();
        for line in lines {
            match self.is_whole(line) {
                true => drop(missing.remove(&(line.start, line.device.clone()))),
                false => assert!(
                    line.partial,
                    "it lacks readings and is not marked: {line:?}"
                ),
            }
        }
        assert_eq!(missing.first_key_value(), None, "of {}", missing.len());
    }
}

fn parse(line: &str) -> Line {
    serde_json::from_str(line).unwrap()
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_day_old_backlog_gives_exactly_the_offline_windows() {
    let backlog = Backlog::new().await;
    let lines = backlog.run_to_the_end().await;

    backlog.assert_each_window_came_whole(&lines);
    assert_eq!(lines.len(), backlog.expected.len());
    for line in lines {
        assert_eq!(line.partial, line.end + WAIT > backlog.newest, "{line:?}");
    }
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn after_kill_9_each_window_comes_whole_and_each_delivery_that_is_not_is_marked() {
    let backlog = Backlog::new().await;
    let total = backlog.lag().await;
    let mut command = tokio::process::Command::from(backlog.command());
    let mut first = command
        .stdout(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .unwrap();
    let mut output = BufReader::new(first.stdout.take().unwrap()).lines();
    let mut next = async || {
        soon(output.next_line())
            .await
            .unwrap()
            .map(|line| parse(&line))
    };

    // The full pipe stops the program in mid-backlog: once to let it commit, and once to kill it.
    let mut lines = Vec::new();
    while lines.len() < 1_500 {
        if lines.len() == 1_000 {
            eventually(PATIENCE, "a commit", async || backlog.lag().await < total).await;
        }
        lines.push(next().await.unwrap());
    }
    first.kill().await.unwrap();
    while let Some(line) = next().await {
        lines.push(line);
    }
    assert!(lines.len() < backlog.expected.len());

    let second = backlog.run_to_the_end().await;
    assert!(second.iter().any(|line| !backlog.is_whole(line)));
    lines.extend(second);
    backlog.assert_each_window_came_whole(&lines);
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn the_last_windows_close_when_the_topic_is_quiet_and_a_wrong_clock_blocks_no_commit() {
    let kafka = KafkaWitness::shared();
    let (topic, group) = (kafka.topic("readings", 3).await, unique("windows"));
    let times = [
        "2024-05-01T12:00:00Z",
        "2099-01-01T00:00:00Z",
        "2024-05-01 14:00:00.5+02:00",
    ];
    let json = |time| format!(r#"{{"device":"d","time":"{time}","value":1}}"#);
    kafka
        .produce(
            &topic,
            times.map(|time| TestRecord::new(json(time)).partition(0)),
        )
        .await;

    let mut child = Child::spawn(
        example("windows")
            .args(["--brokers", kafka.brokers(), "--group", &group])
            .args(["--from", &topic, "--interval", "1s", "--json"]),
    );
    eventually(PATIENCE, "all committed", async || {
        kafka.lag(&group, &topic).await == 0
    })
    .await;
    child.terminate();
    assert!(child.wait().await.success());

    let lines = child.stdout().into_iter().map(|line| parse(&line));
    let lines: Vec<_> = lines
        .map(|line| (line.start, line.count, line.partial))
        .collect();
    assert_eq!(
        lines,
        [(4_070_908_800_000, 1, true), (1_714_564_800_000, 2, false)]
    );
}

#[tokio::test]
#[ignore = "needs the examples built"]
async fn the_example_runs_with_no_broker() {
    let mut child = Child::spawn(example("windows").arg("--json"));
    assert!(child.wait().await.success());
    assert_eq!(
        child
            .stdout()
            .iter()
            .map(|line| parse(line).count)
            .sum::<usize>(),
        180
    );
}
