//! The `peek` example.

use std::collections::BTreeSet;
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};

use alo_tests::{Child, KafkaWitness, PrivateKafka, example};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use super::*;

fn peek(brokers: &str, topic: &str, args: &[&str]) -> Command {
    let mut command = example("peek");
    command
        .args(["--brokers", brokers, "--topic", topic])
        .args(args);
    command.args(["--set", &format!("{FETCHER}={}", fetcher())]);
    command
}

async fn lines(mut command: Command) -> Vec<Value> {
    let mut child = Child::spawn(&mut command);
    assert!(child.wait().await.success(), "{:?}", child.stderr());
    let parse = |line: &String| serde_json::from_str(line).unwrap();
    child.stdout().iter().map(parse).collect()
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn peek_prints_any_record_and_takes_times_as_people_write_them() {
    const MAY: i64 = 1_714_521_600_000;
    let scene = Scene::on(KafkaWitness::shared(), 1, &[("retention.ms", "-1")]).await;
    let records = [
        TestRecord::new("a \"b\"\nc").timestamp(MAY - 1),
        TestRecord::tombstone("k").timestamp(MAY),
        TestRecord::new([b'x', 0xff]).key("").timestamp(MAY + 1000),
    ];
    scene.witness.produce(&scene.topic, records).await;
    let line = |offset, timestamp, key: Option<&str>, value: Option<&str>| json!({"partition": 0, "offset": offset, "timestamp": timestamp, "key": key, "value": value});
    let all = [
        line(0, MAY - 1, None, Some("a \"b\"\nc")),
        line(1, MAY, Some("k"), None),
        line(2, MAY + 1000, Some(""), Some("x\u{fffd}")),
    ];
    let peek = |args: &[&str]| peek(scene.witness.brokers(), &scene.topic, args);
    let check = async |args, expected: &[Value]| assert_eq!(lines(peek(args)).await, expected);
    tokio::join!(
        check(&[], &all),
        check(&["--since", "2024-05-01", "--until", "now"], &all[1..]),
        check(&["--until", "2024-05-01T02:00:01+02:00"], &all[..2]),
        check(
            &["--since", "1714521600001", "--until", "15m ago"],
            &all[2..]
        ),
    );

    let mut vague = Child::spawn(&mut peek(&["--since", "2024-05-01T12:00"]));
    vague.line_with("an offset, such as Z").await;
    assert!(!vague.wait().await.success());

    scene.fill(100, 10_000).await;
    let mut cut_short = peek(&[])
        .env("RUST_LOG", "error")
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    drop(cut_short.stdout.take());
    let ended = tokio::task::spawn_blocking(|| cut_short.wait_with_output());
    let ended = soon(ended).await.unwrap().unwrap();
    assert!(
        ended.status.success() && ended.stderr.is_empty(),
        "{ended:?}"
    );
}

/// The kinds of request that have passed a relay, and the bytes of the answers.
#[derive(Default)]
struct Traffic {
    requests: BTreeSet<i16>,
    answered: usize,
}

async fn relay(mut client: TcpStream, back: String, traffic: Arc<Mutex<Traffic>>) -> Option<()> {
    let mut broker = TcpStream::connect(back).await.ok()?;
    let ((mut asked, mut to_client), (mut answers, mut to_broker)) =
        (client.split(), broker.split());
    let up = async {
        loop {
            let len = asked.read_u32().await.ok()?;
            let mut request = vec![0; len as usize];
            asked.read_exact(&mut request).await.ok()?;
            let kind = i16::from_be_bytes([request[0], request[1]]);
            traffic.lock().unwrap().requests.insert(kind);
            let framed = [&len.to_be_bytes()[..], &request].concat();
            to_broker.write_all(&framed).await.ok()?;
        }
    };
    let down = async {
        let mut bytes = vec![0; 1 << 16];
        loop {
            let len = answers.read(&mut bytes).await.ok().filter(|len| *len > 0)?;
            traffic.lock().unwrap().answered += len;
            to_client.write_all(&bytes[..len]).await.ok()?;
        }
    };
    tokio::select! { ended = up => ended, ended = down => ended }
}

/// On a broker that is reached through a relay of the test's own.
pub(super) async fn it_asks_nothing_of_groups_and_fetches_little(cluster: &PrivateKafka) {
    const RECORDS: i64 = 100_000;
    const BYTES: usize = 200;
    let scene = Scene::on(cluster.witness().clone(), 2, &[]).await;
    let record = |n| {
        TestRecord::new([b'.'; BYTES])
            .partition(n as i32 % 2)
            .timestamp(base() + n)
    };
    let batches = [("batch.size", "16384"), ("max.in.flight", "5")];
    (scene
        .witness
        .produce_with(&scene.topic, &batches, (0..RECORDS).map(record)))
    .await;

    let (front, back) = (
        cluster.env("ALO_KAFKA_PROXY"),
        cluster.env("ALO_KAFKA_BEHIND_PROXY"),
    );
    let (listener, traffic) = (TcpListener::bind(front).await.unwrap(), Arc::default());
    let accept = async {
        while let Ok((client, _)) = listener.accept().await {
            tokio::spawn(relay(client, back.to_owned(), Arc::clone(&traffic)));
        }
    };
    let [since, until] = [30_000, 30_100].map(|millis| (base() + millis).to_string());
    let printed = lines(peek(
        front,
        &scene.topic,
        &["--since", &since, "--until", &until],
    ));
    let printed =
        tokio::select! { lines = printed => lines, () = accept => panic!("the relay ended") };
    let time = |line: &Value| line["timestamp"].as_i64().unwrap() - base();
    let mut times = Vec::from_iter(printed.iter().map(time));
    times.sort_unstable();
    assert_eq!(times, Vec::from_iter(30_000..30_100));

    let Traffic { requests, answered } = &*traffic.lock().unwrap();
    eprintln!("peek was sent {answered} bytes, for requests of the kinds {requests:?}");
    // Fetch, ListOffsets, Metadata, ApiVersions, OffsetForLeaderEpoch, GetTelemetrySubscriptions.
    assert!(
        requests.is_subset(&[1, 2, 3, 18, 23, 71].into()),
        "{requests:?}"
    );
    assert!(
        *answered < RECORDS as usize * BYTES / 10,
        "{answered} bytes"
    );
}
