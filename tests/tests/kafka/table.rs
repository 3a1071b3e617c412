//! Tables, and the `shop` example. What an outage does to them is in `reader/faults.rs`.

use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use alo::{AloStream, Error, ErrorKind, State};
use alo_kafka::{Table, TableBuilder};
use alo_tests::{Child, KafkaWitness, PATIENCE, TestRecord, eventually, eventually_some};
use alo_tests::{example, unique};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::support::*;

async fn compacted(partitions: i32) -> Scene {
    let settings = [("cleanup.policy", "compact")];
    Scene::on(KafkaWitness::shared(), partitions, &settings).await
}

/// An empty value stands for a tombstone.
async fn put(scene: &Scene, rows: &[(&str, &str)]) {
    let record = |&(key, value): &(&str, &str)| match value {
        "" => TestRecord::tombstone(key),
        _ => TestRecord::new(value).key(key),
    };
    scene
        .witness
        .produce(&scene.topic, rows.iter().map(record))
        .await;
}

fn numbers(scene: &Scene) -> TableBuilder<u32> {
    scene.kafka().table(&scene.topic).json()
}

async fn load<V: Send + Sync + 'static>(table: TableBuilder<V>) -> Result<Table<V>, Error> {
    let table = table.connect().await?;
    soon(table.ready()).await.map(|()| table)
}

fn values<const N: usize>(table: &Table<u32>, keys: [&str; N]) -> [Option<u32>; N] {
    keys.map(|key| table.get(key).unwrap().map(|value| *value))
}

/// Waits for it to fail, and checks that it says so in every way.
async fn failure(table: &Table<u32>) -> Error {
    let error = eventually_some(PATIENCE, "it fails", async || {
        table.health().error().cloned()
    })
    .await;
    assert_eq!(table.health().state(), State::Failed);
    for said in [
        table.get("a").unwrap_err(),
        table.ready().await.unwrap_err(),
    ] {
        assert_eq!(
            (said.to_string(), said.is_fatal()),
            (error.to_string(), true)
        );
    }
    error
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_table_loads_everything_at_each_start_and_follows_its_topic() {
    let scene = compacted(2).await;
    let first = load(numbers(&scene).set(REFRESH, "200")).await.unwrap();
    assert_eq!(values(&first, ["a"]), [None]);
    put(
        &scene,
        &[("a", "1"), ("b", "2"), ("c", "3"), ("a", "4"), ("b", "")],
    )
    .await;
    let aborted = scene.witness.transaction().await;
    aborted
        .produce(&scene.topic, [TestRecord::new("9").key("c")])
        .await;
    aborted.abort().await;
    let (keys, expected) = (["a", "b", "c"], [Some(4), None, Some(3)]);
    assert_eq!(
        values(&load(numbers(&scene)).await.unwrap(), keys),
        expected
    );
    eventually(PATIENCE, "it follows", async || {
        let health = first.health();
        (values(&first, keys), health.state(), health.lag()) == (expected, State::Running, Some(0))
    })
    .await;

    // Keys move when a topic grows.
    scene.witness.add_partitions(&scene.topic, 3).await;
    let moved = [TestRecord::tombstone("a"), TestRecord::new("5").key("c")];
    scene
        .witness
        .produce(&scene.topic, moved.map(|it| it.partition(2)))
        .await;
    let expected = [None, None, Some(5)];
    assert_eq!(
        values(&load(numbers(&scene)).await.unwrap(), keys),
        expected
    );
    eventually(PATIENCE, "it reads the new partition", async || {
        values(&first, keys) == expected
    })
    .await;

    soon(first.clone().close()).await.unwrap();
    assert_mentions(&first.get("c").unwrap_err(), &["closed"]);
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_table_that_is_loading_does_not_say_absent_and_its_thread_ends_with_it() {
    let scene = Scene::new(1, 1).await;
    put(&scene, &[("a", "1"), ("b", "2")]).await;
    let (go, wait) = mpsc::channel::<()>();
    let wait = Arc::new(Mutex::new(wait));
    let decoder = Arc::downgrade(&wait);
    let table = scene.kafka().table(&scene.topic).decode(move |bytes| {
        let _ = wait.lock().unwrap().recv_timeout(PATIENCE);
        String::from_utf8(bytes.to_vec())
    });
    let table = table.connect().await.unwrap();
    assert_mentions(&table.get("b").unwrap_err(), &[&scene.topic, "ready()"]);
    let health = table.health();
    assert_eq!((health.state(), health.lag()), (State::Waiting, Some(3)));
    assert_eq!(health.waiting_for(), [format!("table {}", scene.topic)]);

    // It is not the message's fault, so no policy may dispose of that.
    let (source, lookup) = (scene.source().skip_nacks(), table.clone());
    let lookups = source
        .connect()
        .await
        .unwrap()
        .try_map(move |_| lookup.get("b"));
    assert!(soon(lookups.map(drop).run()).await.unwrap_err().is_fatal());
    assert_eq!(scene.commits().await, [0]);

    drop(go);
    let clone = table.clone();
    drop(table);
    soon(clone.ready()).await.unwrap();
    assert_eq!(*clone.get("b").unwrap().unwrap(), "2");
    drop(clone);
    eventually(PATIENCE, "the thread ends", async || {
        decoder.strong_count() == 0
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_table_that_has_failed_answers_no_more() {
    let start = async || {
        let scene = compacted(1).await;
        put(&scene, &[("a", "1")]).await;
        let table = load(numbers(&scene).max_bytes(400)).await.unwrap();
        (scene, table)
    };
    let undecodable = async {
        let (scene, table) = start().await;
        put(&scene, &[("b", "two")]).await;
        let error = failure(&table).await;
        assert_eq!(error.kind(), ErrorKind::Codec);
        assert_mentions(&error, &[&scene.topic, "offset 1", "u32"]);
        assert_mentions(&load(numbers(&scene)).await.unwrap_err(), &["offset 1"]);
        put(&scene, &[("b", "\0\0\0\0\x012")]).await;
        assert_mentions(&load(numbers(&scene)).await.unwrap_err(), &["alo-schema"]);
        put(&scene, &[("b", "2")]).await;
        assert_eq!(
            values(&load(numbers(&scene)).await.unwrap(), ["b"]),
            [Some(2)]
        );

        let panicky = scene.kafka().table(&scene.topic);
        let panicky = panicky.decode(|_| -> Result<(), Error> { panic!("on purpose") });
        assert_eq!(load(panicky).await.unwrap_err().kind(), ErrorKind::Panic);
    };
    let too_large = async {
        let (scene, table) = start().await;
        put(&scene, &[("b", "2"), ("c", "3")]).await;
        let error = failure(&table).await;
        assert_eq!(error.kind(), ErrorKind::Capacity);
        assert_mentions(&error, &[&scene.topic, "3 keys", "`max_bytes` of 400"]);
        let hasty = numbers(&scene).max_staleness(Duration::ZERO);
        assert_eq!(load(hasty).await.unwrap_err().kind(), ErrorKind::Config);
    };
    let replaced = async {
        let (scene, table) = start().await;
        scene.witness.recreate_topic(&scene.topic, 1).await;
        assert_mentions(&failure(&table).await, &[&scene.topic, "deleted"]);
    };
    tokio::join!(undecodable, too_large, replaced);
}

/// The status and the body of the answer.
async fn http(address: &str, request: &str, body: &str) -> (u16, String) {
    let mut server = tokio::net::TcpStream::connect(address).await.unwrap();
    let head = "Host: shop\r\nConnection: close\r\nContent-Type: application/json";
    let len = body.len();
    let request = format!("{request} HTTP/1.1\r\n{head}\r\nContent-Length: {len}\r\n\r\n{body}");
    server.write_all(request.as_bytes()).await.unwrap();
    let mut answer = String::new();
    soon(server.read_to_string(&mut answer)).await.unwrap();
    let (head, body) = answer.split_once("\r\n\r\n").unwrap();
    (head[9..12].parse().unwrap(), body.to_owned())
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn the_shop_publishes_from_handlers_and_enriches_from_its_table_across_a_restart() {
    let (kafka, name) = (KafkaWitness::shared(), unique("shop"));
    let start = async || {
        let args = [
            "--brokers",
            kafka.brokers(),
            "--name",
            &name,
            "--listen",
            "127.0.0.1:0",
        ];
        let shop = Child::spawn(example("shop").args(args));
        let line = shop.line_with("listening on").await;
        (shop, line.split_once("http://").unwrap().1.to_owned())
    };
    let await_status = async |address: &str, request, status| {
        eventually(PATIENCE, request, async || {
            http(address, request, "").await.0 == status
        })
        .await;
    };
    let order = async |address: &str, customer| {
        let body = json!({"customer": customer, "item": "tea"}).to_string();
        let (status, receipt) = http(address, "POST /orders", &body).await;
        assert!(
            status == 200 && receipt.contains("offset"),
            "{status} {receipt}"
        );
    };

    let (mut shop, address) = start().await;
    for (id, body) in [("ann", r#"{"name":"Ann"}"#), ("bob", r#"{"name":"Bob"}"#)] {
        assert_eq!(
            http(&address, &format!("PUT /customers/{id}"), body)
                .await
                .0,
            200
        );
    }
    await_status(&address, "GET /customers/bob", 200).await;
    assert_eq!(http(&address, "DELETE /customers/bob", "").await.0, 200);
    await_status(&address, "GET /customers/bob", 404).await;
    let huge = json!({"customer": "ann", "item": "x".repeat(1_500_000)}).to_string();
    assert_eq!(http(&address, "POST /orders", &huge).await.0, 422);
    await_status(&address, "GET /health", 200).await;
    shop.terminate();
    assert!(shop.wait().await.success());

    let (_shop, address) = start().await;
    order(&address, "ann").await;
    order(&address, "bob").await;
    let enriched = eventually_some(PATIENCE, "both orders are enriched", async || {
        Some(kafka.read(&format!("{name}-enriched")).await).filter(|all| all.len() == 2)
    });
    let mut enriched = enriched.await;
    enriched.sort_by_key(|record| record.key.clone());
    let name = |json: &str| serde_json::from_str::<Value>(json).unwrap()["name"].take();
    let names = enriched.iter().map(|record| name(record.text()));
    assert_eq!(Vec::from_iter(names), [json!("Ann"), Value::Null]);
}
