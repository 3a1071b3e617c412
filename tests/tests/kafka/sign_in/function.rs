//! Tokens from a function.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, SystemTime};

use alo::{AloStream, Control, ErrorKind, State};
use alo_kafka::{Kafka, Outgoing, Token, Topic, Topology};
use alo_tests::{PATIENCE, eventually, unique};

use super::{LONG_LIFE, jwt, listener};
use crate::connect::{refusals, round_trip};
use crate::sink::write;
use crate::support::*;

const SHORT_LIFE: Duration = Duration::from_secs(3);

#[derive(Default)]
struct Provider {
    issued: AtomicUsize,
    is_down: AtomicBool,
    /// Its tokens have expired, though it says otherwise.
    is_stale: AtomicBool,
}

impl Provider {
    fn signs_in(self: &Arc<Self>, life: Duration) -> Kafka {
        let provider = Arc::clone(self);
        let kafka = listener().set("sasl.login.retry.backoff.max.ms", "200");
        kafka.oauth(move || {
            let provider = Arc::clone(&provider);
            async move {
                // It takes a runtime with timers.
                tokio::time::sleep(Duration::from_millis(1)).await;
                if provider.is_down.load(SeqCst) {
                    return Err("the provider is down".into());
                }
                provider.issued.fetch_add(1, SeqCst);
                let expires_at = SystemTime::now() + life;
                let is_stale = provider.is_stale.load(SeqCst);
                let value = jwt(if is_stale {
                    expires_at - LONG_LIFE
                } else {
                    expires_at
                });
                Ok(Token::new(value, expires_at).extension("logicalCluster", "lkc-1"))
            }
        })
    }
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_pipeline_outlives_its_tokens_and_a_time_with_none() {
    let (input, output) = tokio::join!(Scene::new(1, 0), Scene::new(1, 0));
    let provider = Arc::new(Provider::default());
    let (kafka, to) = (provider.signs_in(SHORT_LIFE), output.topic.clone());
    let source = kafka.source(&input.group).topic(&input.topic);
    let source = source.commit_interval(Duration::from_millis(50));
    let (source, sink) = tokio::try_join!(source.connect(), kafka.sink().connect()).unwrap();
    let control = source.control();
    let copies = source.map(move |record| Outgoing::copy(&record, &*to));
    let pipeline = tokio::spawn(copies.forward(sink));

    let reader = kafka.reader().topic(&input.topic).connect().await.unwrap();
    let (reading, seen) = (reader.control(), Seen::default());
    let noting = seen.clone();
    tokio::spawn(reader.map(move |record| noting.note(&record)).run());

    let mut written = Vec::new();
    let mut write_until = async |what, is_done: &dyn Fn() -> bool| {
        let write = async || {
            let label = format!("{}-", written.len());
            input.write(0, &label, 20).await;
            written.extend(labels(&label, 20));
            assert_eq!(control.failure().map(|error| error.to_string()), None);
            is_done()
        };
        eventually(PATIENCE, what, write).await;
        written.len() as i64
    };
    let issued = || provider.issued.load(SeqCst);
    let count = write_until("the fourth token", &|| issued() >= 4).await;
    input.await_commits(&[count]).await;

    provider.is_down.store(true, SeqCst);
    let waits = |control: &Control| control.health().waiting_for() == ["Kafka OAuth token"];
    let is_waiting = || waits(&control) && waits(&reading);
    write_until("health shows the failed refresh", &is_waiting).await;
    let is_cut_off = || control.health().state() == State::Connecting && is_waiting();
    write_until("the broker has ended the sessions", &is_cut_off).await;

    let before = issued();
    provider.is_down.store(false, SeqCst);
    let count = write_until("two more tokens", &|| issued() >= before + 2).await;
    input.await_commits(&[count]).await;
    await_running(&control).await;
    seen.await_len(written.len()).await;
    assert_eq!(seen.sorted(), places(1, count));
    stop(&reading).await;
    control.stop();
    soon(pipeline).await.unwrap().unwrap();
    let stored = output.witness.read(&output.topic).await;
    let stored = BTreeSet::from_iter(stored.iter().map(|record| record.text().to_owned()));
    assert_eq!(stored, BTreeSet::from_iter(written));
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_source_whose_later_tokens_are_refused_says_so_and_goes_on_with_a_good_one() {
    let (scene, seen) = (Scene::new(1, 1).await, Seen::default());
    let provider = Arc::new(Provider::default());
    let source = provider.signs_in(SHORT_LIFE).source(&scene.group);
    let control = seen.member(source.topic(&scene.topic)).await;
    seen.await_len(1).await;

    provider.is_stale.store(true, SeqCst);
    let says_so = async || {
        let health = control.health();
        health.state() == State::Connecting && health.waiting_for() == ["Kafka OAuth token"]
    };
    eventually(PATIENCE, "health names the token", says_so).await;
    provider.is_stale.store(false, SeqCst);
    scene.fill(1, 1).await;
    scene.await_commits(&[2]).await;
    stop(&control).await;
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn every_client_of_every_clone_has_the_one_token() {
    let (scene, provider) = (Scene::new(2, 2).await, Arc::new(Provider::default()));
    let kafka = provider.signs_in(LONG_LIFE);
    round_trip(kafka.clone().set("client.id", "clone")).await;

    let topic = unique("kafka");
    let declaring = kafka
        .clone()
        .topology(Topology::new().topic(Topic::new(&topic)));
    declaring.declare().await.unwrap();
    let producer = kafka.producer().connect().await.unwrap();
    let receipt = soon(producer.send(Outgoing::to(topic).payload("v"))).await;
    assert_eq!(receipt.unwrap().offset(), 0);
    soon(producer.close()).await.unwrap();

    // A bucket's source reads the other buckets' commits through clients that nothing polls.
    let buckets = alo_kafka::Buckets::builder()
        .bucket("a", 50)
        .bucket("b", 50);
    let buckets = buckets.build().unwrap();
    let source = kafka
        .source(&scene.group)
        .bucket(&scene.topic, buckets, "a");
    assert_eq!(offsets(&read_all(source).await), [0, 1]);
    assert_eq!(provider.issued.load(SeqCst), 1);
}

#[test]
#[ignore = "needs Kafka"]
fn tokens_come_after_the_runtime_that_connected_is_gone() {
    let runtime = || {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        runtime.enable_all().build().unwrap()
    };
    let provider = Arc::new(Provider::default());
    let connect = provider.signs_in(SHORT_LIFE).sink().connect();
    let sink = runtime().block_on(connect).unwrap();
    runtime().block_on(async {
        let scene = Scene::new(1, 0).await;
        let has_third = async || provider.issued.load(SeqCst) >= 3;
        eventually(PATIENCE, "the first token has expired", has_third).await;
        write(sink, [Outgoing::to(&scene.topic).payload("v")]).await;
    });
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_first_token_that_cannot_be_had_or_is_refused_fails_connect() {
    let kafka = || listener().connect_timeout(NEVER);
    let failing = kafka().oauth(|| async {
        let cause = std::io::Error::other("no such role");
        Err(anyhow::Error::new(cause).context("cannot sign").into())
    });
    let panicking = kafka().oauth(|| async { panic!("no region") });
    let hanging = kafka().oauth(std::future::pending);
    let hanging = hanging.connect_timeout(Duration::from_secs(1));
    let stale = jwt(SystemTime::now() - LONG_LIFE);
    let token = Token::new(&stale, SystemTime::now() + LONG_LIFE);
    let refused = kafka().oauth(move || std::future::ready(Ok(token.clone())));
    let (.., errors) = tokio::join!(
        refusals(
            failing,
            ErrorKind::Connect,
            &["OAuth token", "cannot sign: no such role"]
        ),
        refusals(panicking, ErrorKind::Connect, &["panicked: no region"]),
        refusals(
            hanging,
            ErrorKind::Connect,
            &["OAuth token", "none came within"]
        ),
        refusals(kafka(), ErrorKind::Config, &["Kerberos"]),
        refusals(refused, ErrorKind::Connect, &["invalid_token"]),
    );
    assert!(!format!("{errors:?}").contains(&stale));
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn librdkafkas_unsigned_tokens_work_beyond_the_first() {
    let scene = Scene::new(1, 0).await;
    let life = Duration::from_secs(6);
    let settings = format!("principal=alo lifeSeconds={}", life.as_secs());
    let kafka = listener()
        .set(FETCHER, "auto")
        .set("sasl.mechanism", "OAUTHBEARER")
        .set("enable.sasl.oauthbearer.unsecure.jwt", "true")
        .set("sasl.oauthbearer.config", settings);
    let source = kafka.source(&scene.group).topic(&scene.topic).connect();
    let mut source = source.await.unwrap();
    tokio::time::sleep(life).await;
    scene.write(0, "late", 1).await;
    assert_eq!(ack_until(&mut source, "late0").await, ["late0"]);
    scene.await_commits(&[1]).await;
    close(source, Vec::new()).await;
}
