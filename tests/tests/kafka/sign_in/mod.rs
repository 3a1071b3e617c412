//! OAUTHBEARER, on the listener that takes unsigned tokens and ends a session with its token.

mod function;
mod oidc;

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use alo_kafka::Kafka;
use alo_tests::{PATIENCE, broker_env};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};

use crate::support::{FETCHER, fetcher};

/// Longer than any test.
const LONG_LIFE: Duration = Duration::from_secs(3600);

/// A token that the broker takes until `expires_at`.
fn jwt(expires_at: SystemTime) -> String {
    let exp = expires_at.duration_since(UNIX_EPOCH).unwrap().as_secs_f64();
    let claims = format!(r#"{{"sub":"alo","exp":{exp:.3}}}"#);
    let [header, claims] =
        [r#"{"alg":"none"}"#, &claims].map(|it| BASE64_URL_SAFE_NO_PAD.encode(it));
    format!("{header}.{claims}.")
}

fn listener() -> Kafka {
    Kafka::new(broker_env("ALO_KAFKA_OAUTH"))
        .connect_timeout(PATIENCE)
        .set(FETCHER, fetcher())
        .set("security.protocol", "SASL_PLAINTEXT")
        .set("reconnect.backoff.max.ms", "300")
}
