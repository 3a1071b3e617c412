//! The registry's keys in a `client.properties` file.

use tempfile::NamedTempFile;

use crate::credentials::{BASIC, assert_no_secret};
use crate::support::*;
use crate::tls::Certified;

const CONFLUENT_CLOUD: &str = "\
# Required connection configs for Kafka producer, consumer, and admin
bootstrap.servers=broker.invalid:9092
security.protocol=SASL_SSL
sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required \
username='kafka-key' password='kafka-secret';
sasl.mechanism=PLAIN
# Required for correctness in Apache Kafka clients prior to 2.6
client.dns.lookup=use_all_dns_ips

# Best practice for higher availability in Apache Kafka clients prior to 3.0
session.timeout.ms=45000

# Best practice for Kafka producer to prevent data loss
acks=all

# Required connection configs for Confluent Cloud Schema Registry
schema.registry.url=$URL
basic.auth.credentials.source=USER_INFO
basic.auth.user.info=me:s3cret
";

fn file(text: &str) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    file
}

/// With the URL on line 1, and `rest` from line 2.
fn builder(url: &str, rest: &str) -> Result<RegistryBuilder, Error> {
    let file = file(&format!("schema.registry.url={url}\n{rest}"));
    Ok(RegistryBuilder::from_file(file)?.request_timeout(REQUEST_TIMEOUT))
}

async fn connect(url: &str, rest: &str) {
    let registry = builder(url, rest).unwrap().build().expect(rest);
    assert_eq!(read(&registry, 1).await.expect(rest), 7);
}

#[tokio::test]
async fn the_file_that_confluent_cloud_hands_out() {
    let (log, mock) = (Log::capture(), Mock::new());
    let text = CONFLUENT_CLOUD.replace("$URL", &mock.url);
    let on_windows = format!("\u{feff}{}", text.replace('\n', " \r\n"));
    for text in [text, on_windows] {
        let registry = Registry::from_file(file(&text)).unwrap();
        assert_eq!(read(&registry, 1).await.unwrap(), 7);
    }
    assert_eq!(mock.authorizations(), [BASIC; 2]);
    assert_eq!(log.warnings(), [""; 0]);
}

#[tokio::test]
async fn each_way_to_give_credentials() {
    let (log, mock) = (Log::capture(), Mock::new());
    for (rest, expected) in [
        ("sasl.username=me\nsasl.password=s3cret", "none"),
        ("basic.auth.user.info=", "none"),
        ("basic.auth.user.info=me:s3cret", BASIC),
        ("basic.auth.user.info=me:a:b=", "Basic bWU6YTpiPQ=="),
        ("schema.registry.basic.auth.user.info=me:s3cret", BASIC),
        (
            "basic.auth.user.info=old:one\nbasic.auth.user.info=me:s3cret",
            BASIC,
        ),
        (
            "basic.auth.credentials.source=sasl_inherit\nsasl.username=me\nsasl.password=s3cret",
            BASIC,
        ),
        ("bearer.auth.token=t", "Bearer t"),
        (
            "schema.registry.bearer.auth.credentials.source=STATIC_TOKEN\n\
             schema.registry.bearer.auth.token=t",
            "Bearer t",
        ),
    ] {
        connect(&mock.url, rest).await;
        assert_eq!(mock.authorizations().last().unwrap(), expected, "{rest}");
    }
    let signed = mock.url.replace("//", "//me:s3cret@");
    let down = Mock::refusing();
    let urls = format!("{},\\\n  {signed}", down.url);
    connect(&urls, "basic.auth.credentials.source=URL").await;
    assert_eq!(mock.authorizations().last().unwrap(), BASIC);
    assert_eq!(log.warnings(), [""; 0]);
}

#[tokio::test]
async fn the_cluster_and_the_pool_go_beside_a_token_from_elsewhere() {
    let mock = Mock::new();
    let rest = "bearer.auth.credentials.source=OAUTHBEARER\n\
                bearer.auth.logical.cluster=lsrc-1\nbearer.auth.identity.pool.id=pool-2";
    let builder = builder(&mock.url, rest).unwrap();
    let builder = builder.bearer_token_from(async || anyhow::Ok("t".to_owned()));
    assert_eq!(read(&builder.build().unwrap(), 1).await.unwrap(), 7);
    let request = mock.requests().remove(0);
    assert_eq!(request.header("authorization"), Some("Bearer t"));
    assert_eq!(request.header("target-sr-cluster"), Some("lsrc-1"));
    assert_eq!(request.header("confluent-identity-pool-id"), Some("pool-2"));
}

#[tokio::test]
async fn each_way_to_give_an_authority() {
    let (log, authority) = (Log::capture(), Certified::authority("ours"));
    let mock = authority.mock("127.0.0.1");
    let pem = Certified::authority("other").pem() + &authority.pem();
    let pem_file = file(&pem);
    let path = pem_file.path().display();
    for rest in [
        format!("ca.location={path}"),
        format!("truststore.location={path}\nschema.registry.ssl.truststore.type=PEM"),
        format!("truststore.certificates={}", pem.replace('\n', "\\n")),
        format!("truststore.certificates={}", pem.replace('\n', "\\\n  ")),
        format!("truststore.certificates={}", pem.replace('\n', " \\\n")),
    ] {
        connect(&mock.url, &format!("schema.registry.ssl.{rest}")).await;
    }
    assert_eq!(mock.ids(), [1; 5]);
    assert_eq!(log.warnings(), [""; 0]);
}

#[tokio::test]
async fn an_error_names_the_key_and_the_line() {
    let (mock, not_pem) = (Mock::new(), file("s3cret"));
    let path = not_pem.path().display();
    let (store, absent) = (path.to_string(), format!("{path}.absent"));
    let (source, bearer) = (
        "basic.auth.credentials.source",
        "bearer.auth.credentials.source",
    );
    for (key, value, cause) in [
        ("schema.registry.url", "me:s3cret@host", "neither http"),
        ("basic.auth.user.info", "s3cret", "expected user:password"),
        ("basic.auth.user.info", "\"me:s3cret\"", "quotes count"),
        ("bearer.auth.token", "'s3cret'", "quotes count"),
        (source, "\"USER_INFO\"", "quotes count"),
        (source, "s3cret", "expected USER_INFO, URL or SASL_INHERIT"),
        (source, "USER_INFO", "it needs `basic.auth.user.info`"),
        (source, "SASL_INHERIT", "it needs `sasl.username`"),
        (bearer, "OAUTHBEARER", "bearer_token_from"),
        (bearer, "STATIC_TOKEN", "it needs `bearer.auth.token`"),
        ("bearer.auth.token", "s3cret\\nx", "control character"),
        ("bearer.auth.logical.cluster", "a\\nb", "control character"),
        ("schema.registry.ssl.ca.location", &absent, "cannot read it"),
        ("schema.registry.ssl.truststore.location", &store, "keytool"),
        ("schema.registry.ssl.truststore.certificates", "x", "as PEM"),
        (
            "schema.registry.ssl.keystore.key",
            "s3cret",
            "not supported",
        ),
    ] {
        let builder = builder(&mock.url, &format!("# A comment\n{key}={value}"));
        let error = builder.and_then(RegistryBuilder::build).expect_err(cause);
        assert_eq!(error.kind(), ErrorKind::Config);
        for part in [&format!("`{key}` ("), ", line 3): ", cause] {
            assert_says(&error, part);
        }
        assert_no_secret(&format!("{error} {error:?}"));
    }
}

#[tokio::test]
async fn an_error_about_the_whole_file_names_it() {
    let url = Mock::new().url;
    let both = format!("schema.registry.url={url}\nbasic.auth.user.info=a:b\nbearer.auth.token=t");
    for (text, cause) in [
        ("acks=all", "has no `schema.registry.url`"),
        ("schema.registry.url=", "has no `schema.registry.url`"),
        ("acks=all\ns3cret", "line 2: expected key=value"),
        (&both, "keep one"),
    ] {
        let file = file(text);
        let error = Registry::from_file(&file).unwrap_err();
        assert_says(&error, file.path().to_str().unwrap());
        assert_says(&error, cause);
    }
}

#[tokio::test]
async fn a_key_that_is_not_used_is_named_in_a_warning() {
    let (log, mock) = (Log::capture(), Mock::new());
    let rest = "basic.auth.userinfo=me:s3cret\nschema.registry.ssl.truststore.password=s3cret";
    connect(&mock.url, rest).await;
    let warnings = log.warnings();
    assert_eq!(warnings.len(), 2);
    assert_says(&warnings[0], "`basic.auth.userinfo`");
    assert_says(&warnings[1], "line 3");
    assert_no_secret(&log.text());
}
