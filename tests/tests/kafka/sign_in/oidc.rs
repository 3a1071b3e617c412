//! Tokens from an endpoint on loopback.

use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use alo::ErrorKind;
use alo_kafka::{Kafka, Oidc};
use alo_tests::{Child, PATIENCE, broker_env, eventually};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Redirect, Response};
use base64::{Engine, prelude::BASE64_STANDARD};
use futures::future::join_all;
use serde_json::json;
use tokio::net::TcpListener;

use super::{LONG_LIFE, jwt, listener};
use crate::connect::{refusals, round_trip};
use crate::support::*;

const SECRET: &str = "S3cret+/é %";

struct Endpoint {
    url: String,
    /// The credentials and the body of each.
    requests: Arc<Mutex<Vec<(String, String)>>>,
}

impl Endpoint {
    async fn answering(answer: impl Fn() -> Response + Clone + Send + Sync + 'static) -> Self {
        let socket = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}/token", socket.local_addr().unwrap());
        let requests = Arc::<Mutex<Vec<_>>>::default();
        let seen = Arc::clone(&requests);
        let handle = async move |headers: HeaderMap, body: String| {
            assert_eq!(
                headers[header::CONTENT_TYPE],
                "application/x-www-form-urlencoded"
            );
            let basic = headers[header::AUTHORIZATION].to_str().unwrap();
            let credentials = BASE64_STANDARD.decode(basic.strip_prefix("Basic ").unwrap());
            let credentials = String::from_utf8(credentials.unwrap()).unwrap();
            seen.lock().unwrap().push((credentials, body));
            answer()
        };
        let routes = axum::Router::new().route("/token", axum::routing::post(handle));
        tokio::spawn(axum::serve(socket, routes).into_future());
        Self { url, requests }
    }

    async fn granting() -> Self {
        Self::answering(|| grant(&jwt(SystemTime::now() + LONG_LIFE), json!("3599"))).await
    }

    #[track_caller]
    fn assert_asked_once(&self, credentials: &str, scope: &str) {
        let body = format!("grant_type=client_credentials&scope={scope}");
        assert_eq!(*self.requests.lock().unwrap(), [(credentials.into(), body)]);
    }
}

fn grant(token: &str, expires_in: serde_json::Value) -> Response {
    axum::Json(json!({"access_token": token, "expires_in": expires_in})).into_response()
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_client_from_code_signs_in() {
    let endpoint = Endpoint::granting().await;
    let client = Oidc::new(&endpoint.url, "urn:orders", SECRET).scope("a&b=c d");
    let client = client.extension("identityPoolId", "pool-1,pool-2");
    let kafka = listener().oidc(client.clone());
    assert!(!format!("{client:?} {kafka:?}").contains("S3cret"));
    round_trip(kafka).await;
    endpoint.assert_asked_once("urn%3Aorders:S3cret%2B%2F%C3%A9%20%25", "a%26b%3Dc%20d");
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_file_in_any_dialect_signs_in() {
    let package = "org.apache.kafka.common.security.oauthbearer";
    let handler = format!("sasl.login.callback.handler.class={package}");
    let jaas = format!("sasl.jaas.config={package}.OAuthBearerLoginModule required");
    let dialects = [
        format!(
            "{handler}.secured.OAuthBearerLoginCallbackHandler
             {jaas} clientId='me' clientSecret='{SECRET}' \\
                 scope='api://kafka/.default' extension_logicalCluster='lkc-1';"
        ),
        format!(
            "{handler}.OAuthBearerLoginCallbackHandler
             sasl.oauthbearer.client.credentials.client.id=me
             sasl.oauthbearer.client.credentials.client.secret={SECRET}
             sasl.oauthbearer.scope=api://kafka/.default
             {jaas} clientId='outranked';"
        ),
        format!(
            "sasl.oauthbearer.method=oidc
             sasl.oauthbearer.client.id=me
             sasl.oauthbearer.client.secret={SECRET}
             sasl.oauthbearer.scope=api://kafka/.default
             sasl.oauthbearer.extensions=logicalCluster=lkc-1,identityPoolId=pool-1"
        ),
    ];
    let run = async |lines: String| {
        let (endpoint, brokers) = (Endpoint::granting().await, broker_env("ALO_KAFKA_OAUTH"));
        let text = format!(
            "bootstrap.servers={brokers}
             security.protocol=SASL_PLAINTEXT
             sasl.mechanism=OAUTHBEARER
             sasl.oauthbearer.token.endpoint.url={}
             {lines}",
            endpoint.url
        );
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        let kafka = Kafka::from_file(&file).unwrap().connect_timeout(PATIENCE);
        round_trip(kafka.set(FETCHER, fetcher())).await;
        endpoint.assert_asked_once(&format!("me:{SECRET}"), "api%3A%2F%2Fkafka%2F.default");
    };
    join_all(dialects.map(run)).await;
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn open_connections_sign_in_again_and_no_log_shows_a_secret() {
    let (scene, tokens) = (Scene::new(1, 3).await, Arc::<Mutex<Vec<_>>>::default());
    let issued = Arc::clone(&tokens);
    // Only the token itself tells how soon it ends.
    let endpoint = Endpoint::answering(move || {
        let token = jwt(SystemTime::now() + Duration::from_secs(4));
        issued.lock().unwrap().push(token.clone());
        grant(&token, json!(3600))
    });
    let endpoint = endpoint.await;
    let mut command = scene.reader(&[]);
    command.envs([
        ("KAFKA_BOOTSTRAP_SERVERS", &*broker_env("ALO_KAFKA_OAUTH")),
        ("KAFKA_SECURITY_PROTOCOL", "SASL_PLAINTEXT"),
        ("KAFKA_SASL_MECHANISM", "OAUTHBEARER"),
        ("KAFKA_SASL_OAUTHBEARER_TOKEN_ENDPOINT_URL", &endpoint.url),
        ("KAFKA_SASL_OAUTHBEARER_CLIENT_ID", "me"),
        ("KAFKA_SASL_OAUTHBEARER_CLIENT_SECRET", SECRET),
        ("KAFKA_GROUPID", "the program's own"),
        ("KAFKA_DEBUG", "all"),
        ("RUST_LOG", "trace"),
    ]);
    let reader = Child::spawn(&mut command);
    let again = match &*fetcher() {
        "native" => "signed in again on an open connection",
        _ => "REAUTH -> AUTH_HANDSHAKE",
    };
    let has_logged = |text: &str| reader.stderr().iter().any(|line| line.contains(text));
    let is_renewed = async || has_logged(again) && tokens.lock().unwrap().len() >= 3;
    eventually(PATIENCE, "the first token has been outlived", is_renewed).await;
    scene.write(0, "late", 1).await;
    scene.await_commits(&[4]).await;

    assert!(has_logged("did you mean KAFKA_GROUP_ID?") && has_logged("OAUTHBEARER"));
    let output = [reader.stdout(), reader.stderr()].concat().join("\n");
    let mut secrets = tokens.lock().unwrap().clone();
    secrets.extend([
        "S3cret".into(),
        BASE64_STANDARD.encode(format!("me:{SECRET}")),
    ]);
    assert!(secrets.iter().all(|secret| !output.contains(secret)));
}

#[tokio::test]
async fn what_goes_wrong_at_the_endpoint_is_named() {
    let broker = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let kafka = Kafka::new(broker.local_addr().unwrap().to_string()).connect_timeout(NEVER);
    let fails = async |kafka: Kafka, url: &str, cause: &str| {
        let kafka = kafka.oidc(Oidc::new(format!("{url}?key=S3cret"), "me", SECRET));
        let errors = refusals(kafka, ErrorKind::Connect, &[cause]).await;
        assert!(!format!("{errors:?}").contains("S3cret"), "{errors:?}");
    };
    let unknown = || {
        let text = format!("{SECRET} is\nwrong");
        let body = json!({"error": "invalid_client", "error_description": text});
        (StatusCode::UNAUTHORIZED, axum::Json(body)).into_response()
    };
    let answers: [(fn() -> Response, _); 7] = [
        (unknown, "401 Unauthorized: invalid_client: *** is wrong"),
        (
            || (StatusCode::BAD_GATEWAY, "<html>").into_response(),
            "502",
        ),
        (
            || Redirect::temporary("/token").into_response(),
            "not followed",
        ),
        (
            || r#"{"id_token": "S3cret"}"#.into_response(),
            "no `access_token`",
        ),
        (|| " ".repeat(2 << 20).into_response(), "larger than 1 MiB"),
        (|| grant("S3cret", json!(0)), "expired"),
        (|| grant("S3cret\0", json!(1e300)), "not printable"),
    ];
    let run = async |(answer, cause)| {
        fails(kafka.clone(), &Endpoint::answering(answer).await.url, cause).await;
    };
    let silent = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let silent_url = format!("http://{}/token", silent.local_addr().unwrap());
    let hasty = (kafka.clone().set("sasl.login.connect.timeout.ms", "2000"))
        .set("sasl.login.read.timeout.ms", "1");
    tokio::join!(
        join_all(answers.map(run)),
        fails(hasty, &silent_url, "none came within 2.001s")
    );
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn an_endpoint_must_have_a_certificate_that_is_trusted() {
    // The broker's TLS listener serves: it takes the handshake, and then gives no HTTP.
    let url = format!("https://{}/token", broker_env("ALO_KAFKA_TLS"));
    let kafka = listener().oidc(Oidc::new(url, "me", SECRET));
    let trusting = kafka
        .clone()
        .set("https.ca.location", broker_env("ALO_KAFKA_CA"));
    let (_, trusted) = tokio::join!(
        refusals(kafka, ErrorKind::Connect, &["certificate verify failed"]),
        refusals(
            trusting,
            ErrorKind::Connect,
            &["the request to the token endpoint"]
        ),
    );
    assert!(
        !format!("{trusted:?}").contains("certificate"),
        "{trusted:?}"
    );
}
