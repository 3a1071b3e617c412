//! Which fetcher a source gets, and the native one on a cluster that asks more of it.

use std::process::Command;

use alo::{AloStream, ErrorKind, State};
use alo_kafka::{Kafka, KafkaSource, SourceBuilder};
use alo_tests::{
    Child, PATIENCE, PrivateKafka, SASL_PASSWORD, SASL_USER, broker_env, eventually, example,
    unique,
};
use futures::future::join_all;
use tempfile::TempDir;

use crate::support::*;

const NEAREST_REPLICA: &str =
    "replica.selector.class=org.apache.kafka.common.replica.RackAwareReplicaSelector";

async fn tool(scene: &Scene, class: &str, args: &str) {
    let args: Vec<_> = args.split(' ').collect();
    scene.witness.tool(class, &args, "").await;
}

fn secure(cluster: &PrivateKafka, scene: &Scene, more: &[(&str, String)]) -> SourceBuilder {
    let source = scene
        .source()
        .set("bootstrap.servers", cluster.env("ALO_KAFKA_TLS"))
        .set("security.protocol", "SASL_SSL")
        .set("ssl.ca.location", cluster.env("ALO_KAFKA_CA"))
        .set("sasl.mechanism", "SCRAM-SHA-256")
        .set("sasl.username", SASL_USER)
        .set("sasl.password", SASL_PASSWORD);
    more.iter()
        .fold(source, |source, (key, value)| source.set(key, value))
}

/// What a program that ends by itself logs about fetching.
async fn log_of(command: &mut Command) -> Vec<String> {
    let mut child = Child::spawn(command.env("RUST_LOG", "info").env("NO_COLOR", "1"));
    assert!(child.wait().await.success(), "{:?}", child.stderr());
    let mut lines = [child.stdout(), child.stderr()].concat();
    lines.retain(|line| line.contains("fetching"));
    lines
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn the_choice_is_made_by_itself_and_logged_once() {
    let scene = Scene::new(1, 3).await;
    let (tls, ca) = (broker_env("ALO_KAFKA_TLS"), broker_env("ALO_KAFKA_CA"));
    let secure = [
        ("KAFKA_BOOTSTRAP_SERVERS", &*tls),
        ("KAFKA_SSL_CA_LOCATION", &*ca),
        ("KAFKA_SECURITY_PROTOCOL", "SASL_SSL"),
        ("KAFKA_SASL_MECHANISM", "SCRAM-SHA-512"),
        ("KAFKA_SASL_USERNAME", SASL_USER),
        ("KAFKA_SASL_PASSWORD", SASL_PASSWORD),
    ];
    let cases: [(&[_], _); 4] = [
        (&[], "natively"),
        (&secure, "natively"),
        (&[("KAFKA_SOCKET_MAX_FAILS", "3")], "`socket.max.fails`"),
        (&[("KAFKA_ALO_FETCHER", "librdkafka")], "asks for it"),
    ];
    let run = async |(variables, expected): (&[(&str, &str)], &str)| {
        let scene = scene.regrouped();
        let mut command = scene.reader(&["--until-caught-up"]);
        command.env_remove("KAFKA_ALO_FETCHER");
        let log = log_of(command.envs(variables.iter().copied())).await;
        assert!(
            matches!(&log[..], [line] if line.contains(expected)),
            "{log:?}"
        );
        assert_eq!(scene.commits().await, [3]);
    };
    join_all(cases.map(run)).await;
}

#[tokio::test]
#[ignore = "needs the examples, which tests/run builds"]
async fn the_in_process_cluster_is_fetched_from_natively() {
    let log = log_of(&mut example("locations")).await;
    assert!(
        !log.is_empty() && log.iter().all(|line| line.contains("natively")),
        "{log:?}"
    );
}

#[tokio::test]
async fn a_choice_that_cannot_be_kept_is_refused() {
    let source = || Kafka::new("127.0.0.1:1").source("group").topic("topic");
    let forced = source().set(FETCHER, "native").set("socket.max.fails", "3");
    let misspelt = source().set(FETCHER, "rdkafka");
    for (source, cause) in [(forced, "`socket.max.fails`"), (misspelt, "`librdkafka`")] {
        let error = source.connect().await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Config);
        assert_mentions(&error, &[FETCHER, cause]);
    }
}

/// A client's certificate and key in each form, all under the password `secret`.
struct Identity(TempDir);

impl Identity {
    fn new(name: &str) -> Self {
        let folder = TempDir::new().unwrap();
        let key = "-newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -keyout key.pem";
        let make = format!("req -x509 -subj /CN={name} {key} -out cert.pem");
        let pack = "pkcs12 -export -in cert.pem -inkey key.pem -passin pass:secret -out store.p12";
        for args in [&make, pack] {
            let mut openssl = Command::new("openssl");
            openssl
                .args(args.split(' '))
                .args(["-passout", "pass:secret"]);
            let output = openssl.current_dir(&folder).output().unwrap();
            assert!(output.status.success(), "{output:?}");
        }
        Self(folder)
    }

    fn path(&self, name: &str) -> String {
        self.0.path().join(name).display().to_string()
    }

    fn forms(&self) -> [Vec<(&'static str, String)>; 3] {
        let text = |name| std::fs::read_to_string(self.path(name)).unwrap();
        let password = |key| (key, "secret".to_owned());
        [
            vec![
                ("ssl.certificate.location", self.path("cert.pem")),
                ("ssl.key.location", self.path("key.pem")),
                password("ssl.key.password"),
            ],
            vec![
                ("ssl.certificate.pem", text("cert.pem")),
                ("ssl.key.pem", text("key.pem")),
                password("ssl.key.password"),
            ],
            vec![
                ("ssl.keystore.location", self.path("store.p12")),
                password("ssl.keystore.password"),
            ],
        ]
    }
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn client_certificates_short_sessions_quotas_and_replicas() {
    let identity = Identity::new("client");
    let settings = [
        "listener.name.sasl_ssl.ssl.client.auth=required",
        "ssl.truststore.type=PEM",
        &format!("ssl.truststore.location={}", identity.path("cert.pem")),
        "connections.max.reauth.ms=3000",
        NEAREST_REPLICA,
    ];
    let cluster = PrivateKafka::with_settings(3, &settings).await;
    let scene = Scene::on(cluster.witness().clone(), 1, &[]).await;
    scene.write(0, "first", 10).await;

    let connect = |form: &Vec<_>| secure(&cluster, &scene.regrouped(), form).connect();
    let sources = join_all(identity.forms().iter().map(connect)).await;
    let mut sources: Vec<_> = sources.into_iter().map(Result::unwrap).collect();
    for source in &mut sources {
        assert_eq!(ack_until(source, "first9").await, labels("first", 10));
    }

    // Each of these steps takes longer than a session lasts.
    a_quota_only_slows_reading_down(&cluster).await;
    a_replica_is_read_and_its_loss_survived(&cluster, &scene).await;
    for mut source in sources {
        assert_eq!(ack_until(&mut source, "then9").await, labels("then", 10));
        assert_eq!(source.control().failure().map(|it| it.to_string()), None);
        close(source, Vec::new()).await;
    }
}

async fn a_quota_only_slows_reading_down(cluster: &PrivateKafka) {
    let scene = Scene::on(cluster.witness().clone(), 1, &[]).await;
    let quota = "--alter --add-config consumer_byte_rate=100000 --client throttled";
    let limit = tool(&scene, "ConfigCommand", quota);
    tokio::join!(limit, scene.fill(15, 100_000));
    let source = scene.source().set("client.id", "throttled");
    let records = read_all(source.set("max.partition.fetch.bytes", "100000")).await;
    assert_eq!(offsets(&records), Vec::from_iter(0..15));
}

async fn a_replica_is_read_and_its_loss_survived(cluster: &PrivateKafka, scene: &Scene) {
    let follower = scene.witness.leaders(&scene.topic).await[0] % 3 + 1;
    let mut command = scene.reader(&[]);
    command.env("KAFKA_CLIENT_RACK", format!("rack-{follower}"));
    command.env("NO_COLOR", "1");
    let reader = Child::spawn(command.env("RUST_LOG", "debug"));
    scene.await_commits(&[10]).await;
    let moved = format!(
        "replica partition=topic {}, partition 0 broker={follower}",
        scene.topic
    );
    let has_moved = async || reader.stderr().iter().any(|line| line.contains(&moved));
    eventually(PATIENCE, "the reader goes to the follower", has_moved).await;
    let (stranded, mut source) = with_one_replica(scene, follower).await;
    let is_in = |state| source.control().health().state() == state;
    cluster.stop(follower).await;
    eventually(PATIENCE, "health shows the wait", async || {
        is_in(State::Connecting)
    })
    .await;
    scene.write(0, "then", 10).await;
    scene.await_commits(&[20]).await;

    cluster.start(follower).await;
    await_running(&source.control()).await;
    stranded.write(0, "back", 1).await;
    assert_eq!(ack_until(&mut source, "back0").await, ["back0"]);
    close(source, Vec::new()).await;
}

/// A source that is running on a topic which only this broker has.
async fn with_one_replica(beside: &Scene, broker: i32) -> (Scene, KafkaSource) {
    let mut scene = beside.regrouped();
    scene.topic = unique("kafka");
    let create = format!(
        "--create --topic {} --replica-assignment {broker}",
        scene.topic
    );
    tool(&scene, "TopicCommand", &create).await;
    let source = scene.source().connect().await.unwrap();
    await_running(&source.control()).await;
    (scene, source)
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn the_native_fetcher_reads_wherever_librdkafkas_does() {
    let trusted = Identity::new("trusted");
    let settings = [
        "listener.name.sasl_ssl.ssl.client.auth=requested",
        "ssl.truststore.type=PEM",
        &format!("ssl.truststore.location={}", trusted.path("cert.pem")),
        NEAREST_REPLICA,
    ];
    let cluster = PrivateKafka::with_settings(3, &settings).await;
    let scene = async || {
        let scene = Scene::on(cluster.witness().clone(), 1, &[]).await;
        scene.write(0, "first", 10).await;
        scene
    };

    // librdkafka shows no certificate that the broker has not asked for.
    let foreign = Identity::new("foreign");
    let source = secure(&cluster, &scene().await, &foreign.forms()[0]).set(FETCHER, "auto");
    assert_eq!(texts(&read_all(source).await), labels("first", 10));

    a_rebalance_needs_no_new_connection(&cluster, &scene().await).await;
    a_replica_need_not_know_the_positions_epoch(&cluster, &scene().await).await;
}

async fn a_rebalance_needs_no_new_connection(cluster: &PrivateKafka, scene: &Scene) {
    let member = secure(cluster, scene, &[]).set("heartbeat.interval.ms", "200");
    let mut source = member.connect().await.unwrap();
    ack_until(&mut source, "first9").await;
    let rotate = "--alter --user alo --add-config SCRAM-SHA-256=[password=another]";
    tool(scene, "ConfigCommand", rotate).await;
    let before = source.control().assignments();
    let other = Scene::on(scene.witness.clone(), 1, &[]).await;
    let joiner = other.kafka().source(&scene.group).topic(&other.topic);
    let joiner = joiner.connect().await.unwrap();
    await_running(&joiner.control()).await;
    assert!(!before[0].is_current());
    scene.write(0, "then", 1).await;
    ack_until(&mut source, "then0").await;
    tokio::join!(close(source, Vec::new()), close(joiner, Vec::new()));
}

/// A follower hears of an epoch only through its records.
async fn a_replica_need_not_know_the_positions_epoch(cluster: &PrivateKafka, scene: &Scene) {
    let leader = async || scene.witness.leaders(&scene.topic).await[0];
    let first = leader().await;
    cluster.stop(first).await;
    eventually(PATIENCE, "an election", async || {
        ![first, -1].contains(&leader().await)
    })
    .await;
    let follower = 6 - first - leader().await;
    let reset = format!(
        "--reset-offsets --execute --to-offset 3 --group {} --topic {}",
        scene.group, scene.topic
    );
    tool(scene, "consumer.group.ConsumerGroupCommand", &reset).await;
    let near = scene
        .source()
        .set("client.rack", format!("rack-{follower}"));
    assert_eq!(texts(&read_all(near).await), labels("first", 10)[3..]);
}
