//! Mechanisms, and the settings for tokens. No client is made, so no token is asked for.

use super::*;
use crate::config::{build::Build, keys::Role};

const OAUTH: &str = "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required";

const BUILD: Build = Build {
    tls: true,
    oidc: true,
    kerberos: false,
    librdkafkas_oidc: false,
};

/// Lines come after those that every client of a SASL cluster has, so the first is line 3.
fn sasl(lines: &str) -> Config {
    from_text(&format!(
        "bootstrap.servers=a:1\nsecurity.protocol=SASL_PLAINTEXT\n{lines}"
    ))
}

fn verdict(config: &Config, build: Build) -> Result<ClientConfig, String> {
    let prepared = config.prepare(Role::Producer, &[], build);
    prepared.map(|it| it.0).map_err(|error| error.to_string())
}

fn with_function(mut config: Config) -> Config {
    config.use_tokens(Some(Box::new(|| unreachable!("nothing holds a lease"))));
    config
}

const MSK: &str = "sasl.mechanism=AWS_MSK_IAM
    sasl.jaas.config=software.amazon.msk.auth.iam.IAMLoginModule required;
    sasl.client.callback.handler.class=software.amazon.msk.auth.iam.IAMClientCallbackHandler";

#[test]
fn a_mechanism_that_we_lack_is_refused_by_name() {
    let kerberos = "sasl.jaas.config=com.sun.security.auth.module.Krb5LoginModule required;";
    for (lines, expected) in [
        (
            "sasl.mechanism=gssapi",
            "line 3): alo lacks GSSAPI (Kerberos)",
        ),
        (
            "sasl.kerberos.service.name=kafka",
            "means GSSAPI (Kerberos)",
        ),
        (kerberos, "Kerberos (GSSAPI)"),
        (MSK, "AWS_MSK_IAM is for Java only"),
        ("sasl.mechanism=SCRAM-SHA-1", "the mechanism SCRAM-SHA-1"),
        ("sasl.mechanism='PLAIN'", "quotes"),
        (
            "sasl.mechanism=PLAIN\\\nsasl.password=x",
            "the mechanism ***",
        ),
        ("sasl.mechansim=PLAIN", "did you mean `sasl.mechanism`"),
        ("sasl.mechanism=OAUTHBEARER", "no source of tokens"),
    ] {
        assert_has(&verdict(&sasl(lines), BUILD).unwrap_err(), expected);
    }
    // It is Java's default, and so is in files that use no SASL.
    consumer(&with(&[("sasl.mechanism", "GSSAPI")]));
}

#[test]
fn a_missing_feature_is_named() {
    let oidc = sasl("sasl.mechanism=OAUTHBEARER\nsasl.oauthbearer.method=oidc");
    let without = |tls, oidc| Build { tls, oidc, ..BUILD };
    let error = |build| verdict(&oidc, build).unwrap_err();
    assert_has(&error(without(true, false)), "feature `oidc`");
    assert_has(&error(without(false, false)), "feature `tls`");
    let kerberos = Build {
        kerberos: true,
        ..BUILD
    };
    verdict(&sasl(""), kerberos).unwrap();
    assert_eq!(Build::this().tls, cfg!(feature = "tls"));
    assert!(!Build::this().kerberos && !Build::this().librdkafkas_oidc);
}

#[test]
fn a_function_takes_the_place_of_javas_classes() {
    let client = verdict(&with_function(sasl(MSK)), BUILD).unwrap();
    assert!(client.tokens().is_some());
    assert_eq!(client.get("sasl.mechanism"), Some("OAUTHBEARER"));
    assert_eq!(client.get("security.protocol"), Some("SASL_PLAINTEXT"));
}

#[test]
fn clones_share_their_tokens_unless_they_sign_in_otherwise() {
    let config = with_function(sasl(""));
    let (mut alike, mut other) = (config.clone(), config.clone());
    alike.set("client.id", "alike");
    alike.set("sasl.mechanism", "OAUTHBEARER");
    other.set("sasl.oauthbearer.extensions", "pool=other");
    verdict(&alike, BUILD).unwrap();
    assert!(config.tokens().is_some() && other.tokens().is_none());
}

#[test]
#[cfg(feature = "oidc")]
fn the_files_that_providers_give_are_understood() {
    let handler = "sasl.login.callback.handler.class=org.apache.kafka.common.security.oauthbearer";
    let confluent = format!(
        "sasl.oauthbearer.token.endpoint.url=https://example.okta.com/oauth2/default/v1/token
         {handler}.secured.OAuthBearerLoginCallbackHandler
         sasl.login.connect.timeout.ms=15000
         sasl.jaas.config= \\
           {OAUTH} \\
           clientId='id' scope='kafka' clientSecret='S3cretS3' \\
           extension_logicalCluster='lkc-ab123' extension_identityPoolId='pool-1234';"
    );
    let event_hubs = format!(
        "sasl.oauthbearer.token.endpoint.url=https://login.microsoftonline.com/t/oauth2/v2.0/token
         {handler}.OAuthBearerLoginCallbackHandler
         sasl.jaas.config={OAUTH} clientId=\"id\" clientSecret=\"S3cretS3~\" \\
           scope=\"https://example.servicebus.windows.net/.default\";"
    );
    for lines in [confluent, event_hubs] {
        let config = sasl(&format!("sasl.mechanism=OAUTHBEARER\n{lines}"));
        let client = verdict(&config, BUILD).unwrap();
        assert!(client.tokens().is_some());
        assert!(!format!("{config:?} {client:?}").contains("S3cret"));
    }
}

#[test]
#[cfg(feature = "oidc")]
fn a_mistake_in_the_settings_for_oidc_is_named() {
    let right = "sasl.mechanism=OAUTHBEARER
        sasl.oauthbearer.method=OIDC
        sasl.oauthbearer.token.endpoint.url=https://localhost/token
        sasl.oauthbearer.client.id=id
        sasl.oauthbearer.client.secret=S3cretS3";
    verdict(&sasl(right), BUILD).unwrap();
    let jaas = |options| format!("sasl.jaas.config={OAUTH} {options};");
    for (line, expected) in [
        ("~token.endpoint.url=", "needs `sasl.oauthbearer.token."),
        (
            "~token.endpoint.url=localhost/token",
            "line 8): expected an https",
        ),
        ("~token.endpoint.url=file:///token", "`Kafka::oauth`"),
        ("~token.endpoint.url=https://a:S3cret@b/", "of their own"),
        ("~client.id=", "`clientId`"),
        ("~client.id=a:b", "colon"),
        ("~client.secret=", "`clientSecret`"),
        ("~client.secert=S3cretS3", "did you mean"),
        ("~extensions=pool", "name=value"),
        ("~extensions=pool_id=1", "\"pool_id\""),
        ("~method='oidc'", "no quotes"),
        ("~header.urlencode=yes", "`true` or `false`"),
        ("~assertion.file=jwt", "only the grant"),
        ("~metadata.authentication.type=azure_imds", "only the grant"),
        ("sasl.login.read.timeout.ms=5s", "milliseconds"),
        ("sasl.login.callback.handler.class=a.B", "`Kafka::oauth`"),
        ("https.ca.location=absent.pem", "cannot read"),
        ("https.ca.pem=none", "PEM"),
        ("security.protocol=", "would not be used"),
        (&jaas("oauth.client.id=a"), "it has oauth.client.id"),
        (&jaas("clientSecret=\"a\"S3cret=b"), "it has another"),
        (&jaas("clientSecret=\"S3cret"), "expected"),
    ] {
        let config = sasl(&format!(
            "{right}\n{}",
            line.replace('~', "sasl.oauthbearer.")
        ));
        let shown = format!("{} {config:?}", verdict(&config, BUILD).unwrap_err());
        assert_has(&shown, expected);
        assert!(!shown.contains("S3cret"), "{shown}");
    }
}
