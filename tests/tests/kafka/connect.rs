//! Settings, security, and the ways in which `connect` fails.

use std::time::Duration;

use alo::{AloStream, Error, ErrorKind};
use alo_kafka::{Kafka, Outgoing};
use alo_tests::{Child, PATIENCE, SASL_PASSWORD, SASL_USER, broker_env, unique};
use tokio::net::{TcpListener, TcpSocket};

use crate::sink::write;
use crate::support::*;

/// Its own timeout is beyond the test's, so a failure in time is one that did not wait for it.
fn secure(mechanism: &str, password: &str) -> Kafka {
    Kafka::new(broker_env("ALO_KAFKA_TLS"))
        .connect_timeout(NEVER)
        .set(FETCHER, fetcher())
        .set("security.protocol", "SASL_SSL")
        .set("ssl.ca.location", broker_env("ALO_KAFKA_CA"))
        .set("sasl.mechanism", mechanism)
        .set("sasl.username", SASL_USER)
        .set("sasl.password", password)
}

pub(crate) async fn round_trip(kafka: Kafka) {
    let scene = Scene::new(1, 0).await;
    let record = Outgoing::to(&scene.topic).payload("v");
    write(kafka.sink().connect().await.unwrap(), [record]).await;
    let source = kafka.source(&scene.group).topic(&scene.topic);
    assert_eq!(offsets(&read_all(source).await), [0]);
    assert_eq!(scene.commits().await, [1]);
}

/// The errors of a source and of a sink.
pub(crate) async fn refusals(kafka: Kafka, kind: ErrorKind, words: &[&str]) -> [Error; 2] {
    let source = kafka.source(unique("kafka")).topic("any").connect();
    let (source, sink) = tokio::join!(soon(source), soon(kafka.sink().connect()));
    let errors = [source.unwrap_err(), sink.unwrap_err()];
    for error in &errors {
        assert_eq!(error.kind(), kind, "{error}");
        assert_mentions(error, words);
    }
    errors
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn tls_works_with_plain_and_scram() {
    let with = |mechanism| round_trip(secure(mechanism, SASL_PASSWORD));
    tokio::join!(with("PLAIN"), with("SCRAM-SHA-256"), with("SCRAM-SHA-512"));
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_properties_file_written_for_java_works() {
    let (brokers, ca) = (broker_env("ALO_KAFKA_TLS"), broker_env("ALO_KAFKA_CA"));
    let with = async |mechanism: &str, module: &str| {
        let lines = [
            "\u{feff}# The cluster".to_owned(),
            format!("  bootstrap.servers : {brokers}"),
            "! another comment".to_owned(),
            "security.protocol = SASL_SSL ".to_owned(),
            format!("sasl.mechanism={mechanism}"),
            format!("sasl.jaas.config=org.apache.kafka.common.security.{module} required \\"),
            format!("    username=\"{SASL_USER}\" \\"),
            format!("    password=\"{SASL_PASSWORD}\";"),
            "ssl.truststore.type=PEM".to_owned(),
            format!("ssl.truststore.location={ca}"),
            "key.serializer=org.apache.kafka.common.serialization.StringSerializer".to_owned(),
            "max.poll.records=500".to_owned(),
        ];
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, lines.join("\r\n")).unwrap();
        let kafka = Kafka::from_file(&file).unwrap();
        assert!(!format!("{kafka:?}").contains(SASL_PASSWORD));
        round_trip(kafka.connect_timeout(PATIENCE)).await;
    };
    tokio::join!(
        with("PLAIN", "plain.PlainLoginModule"),
        with("SCRAM-SHA-512", "scram.ScramLoginModule"),
    );
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn settings_come_from_the_environment_and_no_log_shows_the_password() {
    let topic = Scene::new(1, 3).await;
    let run = async |mechanism, password: &str| {
        let mut command = topic.regrouped().reader(&["--until-caught-up"]);
        command.envs([
            ("KAFKA_BOOTSTRAP_SERVERS", &*broker_env("ALO_KAFKA_TLS")),
            ("KAFKA_SSL_CA_LOCATION", &*broker_env("ALO_KAFKA_CA")),
            ("KAFKA_SECURITY_PROTOCOL", "SASL_SSL"),
            ("KAFKA_SASL_MECHANISM", mechanism),
            ("KAFKA_SASL_USERNAME", SASL_USER),
            ("KAFKA_SASL_PASSWORD", password),
            ("KAFKA_DEBUG", "all"),
            ("RUST_LOG", "trace"),
        ]);
        let mut reader = Child::spawn(&mut command);
        let succeeded = reader.wait().await.success();
        assert_eq!(succeeded, password == SASL_PASSWORD);
        let output = [reader.stdout(), reader.stderr()].concat().join("\n");
        assert_eq!(output.contains("started 3"), succeeded);
        assert!(output.contains("librdkafka") && output.contains("SASL"));
        assert!(!output.contains(password), "{output}");
    };
    tokio::join!(
        run("PLAIN", SASL_PASSWORD),
        run("SCRAM-SHA-256", SASL_PASSWORD),
        run("PLAIN", "not-the-password"),
    );
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn bad_credentials_and_an_untrusted_certificate_are_named() {
    for mechanism in ["PLAIN", "SCRAM-SHA-512"] {
        let kafka = secure(mechanism, "not-the-password");
        for error in refusals(kafka, ErrorKind::Connect, &["uthentication"]).await {
            assert!(!format!("{error} {error:?}").contains("not-the-password"));
        }
    }
    let untrusting = secure("PLAIN", SASL_PASSWORD).set("ssl.ca.location", "");
    refusals(untrusting, ErrorKind::Connect, &["certificate"]).await;
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn the_wrong_security_protocol_is_suggested_as_the_cause() {
    let plain_to_tls = Kafka::new(broker_env("ALO_KAFKA_TLS")).connect_timeout(NEVER);
    let tls_to_plain = secure("PLAIN", "x").set("bootstrap.servers", broker_env("ALO_KAFKA"));
    tokio::join!(
        refusals(plain_to_tls, ErrorKind::Connect, &["SSL"]),
        refusals(tls_to_plain, ErrorKind::Connect, &["SSL"]),
    );
}

#[tokio::test]
async fn a_port_that_refuses_or_never_answers_is_named() {
    let closed = TcpSocket::new_v4().unwrap();
    closed.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let silent = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let [closed_at, silent_at] =
        [closed.local_addr(), silent.local_addr()].map(|at| at.unwrap().to_string());
    let refusing = Kafka::new(&closed_at).connect_timeout(NEVER);
    let waiting = Kafka::new(&silent_at).connect_timeout(Duration::from_secs(1));
    let words = ([&closed_at, "refused"], [&silent_at, "no broker answered"]);
    tokio::join!(
        refusals(refusing, ErrorKind::Connect, &words.0),
        refusals(waiting, ErrorKind::Connect, &words.1),
    );
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_missing_topic_or_a_bad_subscription_is_named() {
    let (scene, missing) = (Scene::new(1, 0).await, unique("missing"));
    let source = || scene.kafka().connect_timeout(NEVER).source(&scene.group);
    let both = source().topics([&scene.topic, &missing]);
    for (source, kind, word) in [
        (both, ErrorKind::Connect, &*missing),
        (source(), ErrorKind::Config, "nothing to read"),
        (source().topic("a b"), ErrorKind::Config, "a b"),
        (source().topic("^a.*"), ErrorKind::Config, "^a.*"),
        (source().pattern("a)(b"), ErrorKind::Config, "a)(b"),
    ] {
        let error = soon(source.connect()).await.unwrap_err();
        assert_eq!(error.kind(), kind, "{error}");
        assert_mentions(&error, &[word]);
    }
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_setting_that_is_unknown_or_would_break_the_guarantee_is_named() {
    let scene = Scene::new(1, 0).await;
    let misspelt = scene.kafka().set("sesion.timeout.ms", "9000");
    let words = ["sesion.timeout.ms", "did you mean `session.timeout.ms`"];
    refusals(misspelt, ErrorKind::Config, &words).await;

    let source = scene.source().set("enable.auto.commit", "true").connect();
    let sink = scene.kafka().sink().set("acks", "1").connect();
    for (error, key) in [
        (source.await.unwrap_err(), "enable.auto.commit"),
        (sink.await.unwrap_err(), "acks"),
    ] {
        assert_eq!(error.kind(), ErrorKind::Config);
        assert_mentions(&error, &[key, "guarantee"]);
    }
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_group_that_refuses_the_member_fails_the_pipeline() {
    let scene = Scene::new(1, 1).await;
    let member = Seen::default().member(Protocol::Eager.source(&scene)).await;
    await_partitions(&member, 1).await;
    let other = scene.regrouped();
    let assignor = Protocol::Consumer.source(&other);
    for (source, word) in [
        (Protocol::Cooperative.source(&scene), "protocol"),
        (other.source().set("session.timeout.ms", "10"), "session"),
        (assignor.set("group.remote.assignor", "none"), "assignor"),
    ] {
        let pipeline = source.connect().await.unwrap().map(drop).run();
        assert_mentions(&soon(pipeline).await.unwrap_err(), &[word]);
    }
    stop(&member).await;
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn connecting_may_take_for_ever() {
    let scene = Scene::new(1, 3).await;
    let kafka = scene.kafka().connect_timeout(std::time::Duration::MAX);
    let records = read_all(kafka.source(&scene.group).topic(&scene.topic)).await;
    assert_eq!(records.len(), 3);
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn values_that_only_java_takes_work() {
    let settings = [
        ("batch.size", "0"),
        ("compression.type", "zstd"),
        ("compression.zstd.level", "19"),
        ("connections.max.idle.ms", "-1"),
        ("fetch.min.bytes", "0"),
        ("max.partition.fetch.bytes", "2147483647"),
        ("max.poll.interval.ms", "2147483647"),
        ("max.request.size", "2147483647"),
        ("metadata.max.age.ms", "2147483647"),
        ("request.timeout.ms", "2147483647"),
        ("retry.backoff.ms", "0"),
        ("sasl.login.connect.timeout.ms", "15000"),
        ("value.subject.name.strategy", "a.RecordNameStrategy"),
    ];
    let with = |more: &[(&str, &str)]| {
        let kafka = Kafka::new(broker_env("ALO_KAFKA")).connect_timeout(PATIENCE);
        let all = settings.iter().chain(more);
        round_trip(all.fold(kafka.set(FETCHER, fetcher()), |it, (key, value)| {
            it.set(key, value)
        }))
    };
    tokio::join!(
        with(&[("fetch.max.bytes", "2147483647")]),
        with(&[("fetch.max.bytes", "0"), ("group.protocol", "CONSUMER")]),
    );
}
