mod java;
mod sign_in;

use std::io::Write;

use proptest::prelude::*;
use tempfile::NamedTempFile;

use super::*;
use crate::config::ClientConfig;

const PLAIN: &str = "org.apache.kafka.common.security.plain.PlainLoginModule required";

fn with(settings: &[(&str, &str)]) -> Config {
    let mut config = Config::new("127.0.0.1:9092");
    for (key, value) in settings {
        config.set(key, value);
    }
    config
}

fn saved(content: impl AsRef<[u8]>) -> NamedTempFile {
    let mut file = NamedTempFile::new().unwrap();
    file.write_all(content.as_ref()).unwrap();
    file
}

fn from_text(text: &str) -> Config {
    Config::from_file(saved(text).path()).unwrap()
}

fn from_variables(variables: &[(&str, &str)]) -> Result<Config, Error> {
    env::read(variables.iter().map(|&(k, v)| (k.into(), v.into())))
}

fn consumer(config: &Config) -> ClientConfig {
    config.consumer("group", &[]).unwrap()
}

/// The message with which either client is refused.
fn refusal(config: &Config) -> String {
    let clients = config.consumer("group", &[]).and(config.producer(&[]));
    clients.expect_err("a refusal").to_string()
}

#[track_caller]
fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in {text:?}");
}

#[test]
fn the_user_outranks_the_defaults_under_any_alias() {
    let config = with(&[("queue.buffering.max.ms", "7"), ("fetch.min.bytes", "9")]);
    let defaults = [("linger.ms", "1"), ("batch.size", "5000")];
    let producer = config.producer(&defaults).unwrap();
    assert_eq!(producer.get("linger.ms"), Some("7"));
    assert_eq!(producer.get("queue.buffering.max.ms"), None);
    assert_eq!(producer.get("batch.size"), Some("5000"));
    assert_eq!(producer.get("enable.idempotence"), Some("true"));
    assert_eq!(producer.get("partitioner"), Some("murmur2_random"));
    assert_eq!(producer.get("fetch.min.bytes"), None);

    let consumer = consumer(&config);
    assert_eq!(consumer.get("enable.auto.commit"), Some("false"));
    assert_eq!(consumer.get("auto.offset.reset"), Some("earliest"));
    assert_eq!(consumer.get("fetch.min.bytes"), Some("9"));
    assert_eq!(consumer.get("linger.ms"), None);
}

#[test]
fn defaults_of_the_classic_protocol_give_way_to_the_new_one() {
    let config = with(&[("group.protocol", "consumer")]);
    let client = config.consumer("g", &[("session.timeout.ms", "9000")]);
    assert_eq!(client.unwrap().get("session.timeout.ms"), None);
}

#[test]
fn what_breaks_the_guarantee_is_refused_in_every_spelling() {
    for setting in [
        ("enable.auto.commit", "true"),
        ("enable.auto.commit", " TRUE"),
        ("enable.auto.commit", "1"),
        ("auto.commit.enable", "t"),
        ("topic.auto.commit.enable", "true"),
        ("enable.auto.offset.store", "true"),
        ("acks", "0"),
        ("request.required.acks", "1"),
        ("topic.acks", "2"),
        ("enable.idempotence", "0"),
        ("delivery.report.only.error", "true"),
        ("transactional.id", "t"),
    ] {
        assert_has(&refusal(&with(&[setting])), "delivery guarantee");
    }
    for acks in ["all", "ALL", "-1"] {
        let config = with(&[("acks", acks), ("enable.auto.commit", "False")]);
        config.consumer("g", &[]).and(config.producer(&[])).unwrap();
    }
}

#[test]
fn a_mistake_is_named() {
    for (key, value, expected) in [
        ("sesion.timeout.ms", "1", "mean `session.timeout.ms`"),
        ("Client_Id", "a", "mean `client.id`"),
        ("colour", "red", "`colour`: there is no such setting"),
        ("compression.type", "zip", "\"zip\""),
        ("session.timeout.ms", "30s", "`30s` would be read as 30"),
        ("fetch.min.bytes", "1,000", "would be read as 1"),
        ("fetch.min.bytes", "010", "would be read as 8"),
        ("acks", "\"all\"", "quotes count"),
        ("client.id", "a\0", "NUL"),
        ("bootstrap.servers", " ", "no Kafka brokers"),
        ("bootstrap.servers", "\"a:1\"", "no quotes"),
        ("sasl.password", "p", "`security.protocol`"),
        ("interceptor.classes", "a.B", "Java classes"),
    ] {
        assert_has(&refusal(&with(&[(key, value)])), expected);
    }
}

#[test]
fn every_listed_key_exists_in_the_client() {
    let ours = [
        keys::OAUTH,
        keys::LEVELS,
        "ssl.truststore.location",
        fetcher::KEY,
    ];
    for key in keys::all().filter(|key| !ours.iter().any(|list| keys::listed(list, key))) {
        let unknown = matches!(
            client::understand(key, "1"),
            Err(client::Rejection::UnknownKey)
        );
        assert!(!unknown && keys::canonical(key) == key, "{key}");
    }
}

#[test]
fn a_file_written_for_java_works() {
    let config = from_text(&format!(
        "\u{FEFF}# Shared with the Java services\r\n\
         bootstrap.servers = a:9092,\\\r\n  b:9092 \r\n\
         security.protocol: SASL_PLAINTEXT\r\n\
         sasl.mechanism=PLAIN\r\n\
         sasl.jaas.config={PLAIN} \\\r\n  username='me' \\\r\n  password=\"a; b=\\\\\"c\";\r\n\
         key.serializer=org.apache.kafka.common.serialization.StringSerializer\r\n\
         schema.registry.url=unused\r\n\
         client.dns.lookup=use_all_dns_ips\r\n\
         interceptor.classes=\r\n\
         fetch.max.wait.ms=250\r\n\
         buffer.memory=33554432\r\n\
         auto.offset.reset=none\r\n\
         partition.assignment.strategy=org.apache.kafka.clients.consumer.RangeAssignor,\
         org.apache.kafka.clients.consumer.CooperativeStickyAssignor\r\n"
    ));
    let client = consumer(&config);
    for (key, value) in [
        ("bootstrap.servers", "a:9092,b:9092"),
        ("sasl.username", "me"),
        ("sasl.password", "a; b=\"c"),
        ("fetch.wait.max.ms", "250"),
        ("auto.offset.reset", "error"),
        ("partition.assignment.strategy", "range"),
    ] {
        assert_eq!(client.get(key), Some(value));
    }
    assert_eq!(config.get("queue.buffering.max.kbytes"), Some("32768"));
}

#[test]
fn a_files_mistake_names_its_line_and_code_can_put_it_right() {
    let mut config = from_text("bootstrap.servers=a:1\n\nenable.auto.commit=true\nodd.key=1\n");
    assert_has(&refusal(&config), ", line 3)");
    config.set("enable.auto.commit", "false");
    assert_has(&refusal(&config), ", line 4)");
    config.set("odd.key", "");
    consumer(&config);
}

#[test]
fn a_file_that_cannot_be_read_is_named() {
    let error = |path: &Path| Config::from_file(path).unwrap_err().to_string();
    assert_has(&error("absent.properties".as_ref()), "absent.properties");
    assert_has(&error(saved(vec![b'#'; 2 << 20]).path()), "1 MiB");
    assert_has(&error(saved("k=1\n".repeat(10_001)).path()), "10000 keys");
    assert_has(&error(saved("k".repeat(1_001) + "=").path()), "1000 bytes");
    assert_has(&error(saved("a=1\nb").path()), "line 2");
}

#[test]
#[cfg(feature = "tls")]
fn java_stores_are_used_if_pem_and_otherwise_refused_with_advice() {
    let (pem, jks) = (saved("-----BEGIN X-----"), saved([0xFE, 0xED, 0xFE, 0xED]));
    let (pem, jks) = (pem.path().to_str().unwrap(), jks.path().to_str().unwrap());
    for (java, native) in [
        ("ssl.truststore.location", "ssl.ca.location"),
        ("ssl.keystore.location", "ssl.key.location"),
    ] {
        assert_eq!(consumer(&with(&[(java, pem)])).get(native), Some(pem));
        assert_has(&refusal(&with(&[(java, jks)])), "keytool");
        let both = consumer(&with(&[(java, jks), (native, pem)]));
        assert_eq!((both.get(java), both.get(native)), (None, Some(pem)));
    }
    let inline = from_text(
        "ssl.truststore.certificates=-----BEGIN X----- \\\n AB \\\n CD \\\n -----END X-----\n\
         ssl.endpoint.identification.algorithm=",
    );
    let expected = "-----BEGIN X-----\nABCD\n-----END X-----";
    assert_eq!(inline.get("ssl.ca.pem"), Some(expected));
    let check = inline.get("ssl.endpoint.identification.algorithm");
    assert_eq!(check, Some("none"));
}

#[test]
fn no_secret_shows_however_it_was_mistyped() {
    for line in [
        "sasl.password=S3cretS3",
        "sasl.pasword=S3cretS3",
        "ssl.keystore.key=S3cretS3\nacks=0",
        "bootstrap.servers=me:S3cretS3@a:1",
        "security.protocol=SASL_SSL\\\nsasl.password=S3cretS3",
        "S3cretS3+lineOfAPrivateKey==",
        &format!("sasl.jaas.config={PLAIN} username=me password=S3cretS3;"),
        &format!("sasl.jaas.config={PLAIN} username=me password=\"S3cretS3;"),
        &format!("sasl.jaas.config={PLAIN}\nusername=me\npassword=\"S3cretS3\";"),
    ] {
        let config = from_text(&format!("bootstrap.servers=a:1\n{line}"));
        let shown = format!("{config:?} {}", refusal(&config));
        assert!(!shown.contains("S3cret"), "{shown}");
    }
}

#[test]
fn redacting_hides_secrets_and_nothing_else() {
    let config = with(&[
        ("sasl.username", "me"),
        ("sasl.password", "abc"),
        ("ssl.key.password", "abcdef"),
        ("log.thread.name", "0"),
    ]);
    let text = config.redact("me at 127.0.0.1:9092: abcdef, abc");
    assert_eq!(text, "me at 127.0.0.1:9092: ***, ***");
}

#[test]
fn a_password_that_strayed_into_another_value_is_hidden() {
    let config = with(&[
        ("security.protocol", "SASL_SSLsasl.password: hunter2"),
        (
            "sasl.oauthbearer.token.endpoint.url",
            "https://me:hunter2@localhost/token",
        ),
    ]);
    assert!(!format!("{config:?}").contains("hunter2"));
}

#[test]
fn variables_of_other_programs_are_passed_over() {
    let config = from_variables(&[
        ("KAFKA_BOOTSTRAP_SERVERS", "a:1"),
        ("KAFKA_BOOTSTRAP_SERVER", "for a script"),
        ("KAFKA_FETCH_MAX_WAIT_MS", "5"),
        ("KAFKA_SASL_PASSWORD", ""),
        ("KAFKA_SSL_ENDPOINT_IDENTIFICATION_ALGORITHM", ""),
        ("KAFKA_DEBUG", "y"),
        ("KAFKA_LOG_LEVEL", "INFO"),
        ("KAFKA_HOME", "/opt/kafka"),
        ("KAFKA_HEAP_OPTS", "-Xmx1g"),
        ("KAFKA_OPTS", "-Da=b"),
        ("KAFKA_PORT", "tcp://kafka:9092"),
        ("KAFKA_BOOTSTRAP_SERVICE_HOST", "kafka"),
        ("KAFKA_TOPIC", "orders"),
        ("KAFKA_GROUPID", "billing"),
        ("KAFKA_BOOTSTRAP_CONTROLLERS", "for a script"),
        ("CLIENT_ID", "x"),
    ]);
    assert_eq!(
        format!("{:?}", config.unwrap()),
        r#"{"bootstrap.servers": "a:1", "fetch.wait.max.ms": "5"}"#
    );
}

#[test]
fn a_bad_variable_is_named() {
    let misspelt = from_variables(&[("KAFKA_SECURITY_PROTOCL", "SSL")]).unwrap_err();
    assert_has(&misspelt.to_string(), "KAFKA_SECURITY_PROTOCOL");
    let config = from_variables(&[("KAFKA_ACKS", "1")]).unwrap();
    assert_has(&config.producer(&[]).unwrap_err().to_string(), "KAFKA_ACKS");
}

proptest! {
    #[test]
    fn no_jaas_text_panics_or_gives_half_a_login(
        tail in "( |=|;|\"|'|\\\\|é|username|password){0,16}",
    ) {
        if let Ok(settings) = jaas::credentials(&format!("{PLAIN} {tail}")) {
            prop_assert_eq!(settings.len(), 2);
        }
    }
}
