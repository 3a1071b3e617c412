//! Gives a client its OAuth tokens.
//!
//! The client asks for one by an event, but some of ours are never polled. It takes a token at any
//! time and from any thread, so each is pushed to it as it comes, and the events are passed over.

use std::ffi::{CString, c_char};
use std::ptr::NonNull;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rdkafka::bindings as rd;
use rdkafka::config::NativeClientConfig;

use super::client::Client;
use super::owned;
use super::queue::Notice;
use crate::client::{Code, Failure};
use crate::sign_in::{Lease, Token, Tokens};

/// The client uses a token until it gets another, and wants a lifetime only to time its events. It
/// would refuse one that had just ended, and overflow on a very long one.
const NOMINAL_LIFETIME: Duration = Duration::from_hours(24);

struct Handle(NonNull<rd::rd_kafka_t>);

// SAFETY: librdkafka's handle may be used from any thread.
unsafe impl Send for Handle {}

/// # Safety
/// The client must outlive the lease.
pub(super) unsafe fn supply(client: NonNull<rd::rd_kafka_t>, tokens: &Tokens) -> Lease {
    let client = Handle(client);
    tokens.lease(move |token| {
        // SAFETY: this is called only while the lease lasts, whose drop waits for a call to end.
        if let Err(cause) = unsafe { set_token(&client, token) } {
            tracing::error!(cause, "librdkafka does not take the OAuth token");
        }
    })
}

/// # Safety
/// The client must be live.
unsafe fn set_token(client: &Handle, token: &Token) -> Result<(), String> {
    let c_text = |text: &str| CString::new(text).map_err(|_| "it has a NUL character");
    let value = c_text(token.value())?;
    let extensions = token.extensions().flat_map(|(key, value)| [key, value]);
    let extensions: Vec<_> = extensions.map(c_text).collect::<Result<_, _>>()?;
    let mut pointers = Vec::from_iter(extensions.iter().map(|text| text.as_ptr()));
    let now = SystemTime::now().duration_since(UNIX_EPOCH);
    let ends_at = (now.unwrap_or_default() + NOMINAL_LIFETIME).as_millis() as i64;
    let mut text = [0 as c_char; 256];
    // SAFETY: the client is live and copies the strings, and both arrays are as long as we say.
    // `text` was zeroed, and the client terminates what it writes.
    unsafe {
        let code = rd::rd_kafka_oauthbearer_set_token(
            client.0.as_ptr(),
            value.as_ptr(),
            ends_at,
            // It shows only in the log. The broker takes the principal from the token.
            c"the token's".as_ptr(),
            pointers.as_mut_ptr(),
            pointers.len(),
            text.as_mut_ptr(),
            text.len(),
        );
        Failure::check(code as i32).map_err(|_| token.redact(&owned(text.as_ptr())))
    }
}

/// The client cannot be told that its token has expired, and is then refused several times a
/// second. The warnings about the missing token say more.
pub(super) fn review(failure: Failure, tokens: &Tokens) -> Notice {
    const INFO: i32 = 6;
    let failure = tokens.review(failure);
    match failure.code == Code::TokenRefused && tokens.current().is_err() {
        true => Notice::Log(INFO, failure.text),
        false => Notice::Error(failure),
    }
}

/// Whether the client makes unsigned tokens for itself.
pub(super) fn makes_own_tokens(config: &NativeClientConfig) -> bool {
    let get = |key| config.get(key).unwrap_or_default();
    get("enable.sasl.oauthbearer.unsecure.jwt") == "true"
        && get("sasl.mechanism") == "OAUTHBEARER"
        && get("security.protocol").starts_with("sasl")
}

/// Such a client makes its next token when a callback is served, and we serve only events.
pub(super) fn refresh_in_background(client: &Client) -> Result<(), Failure> {
    // SAFETY: the client is live, and the error object is ours.
    unsafe { Failure::take(rd::rd_kafka_sasl_background_callbacks_enable(client.ptr())) }
}

#[cfg(all(test, feature = "tls"))]
mod tests {
    use std::sync::Arc;
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

    use super::*;
    use crate::Kafka;
    use crate::client::rdkafka::Producer;

    const WAIT: Duration = Duration::from_secs(60);

    #[test]
    fn clients_come_and_go_while_tokens_do() {
        let calls = Arc::new(AtomicUsize::new(0));
        let counted = Arc::clone(&calls);
        let kafka = Kafka::new("127.0.0.1:1").set("security.protocol", "SASL_PLAINTEXT");
        let kafka = kafka.oauth(move || {
            counted.fetch_add(1, SeqCst);
            let soon = || SystemTime::now() + Duration::from_millis(150);
            async move { Ok(Token::new("token", soon()).extension("name", "value")) }
        });
        let mut config = kafka.config.producer(&[]).unwrap();
        config.remove("bootstrap.servers");
        let new = || Producer::<()>::new(&config, &Arc::default()).unwrap().0;
        let (lasting, deadline) = (new(), std::time::Instant::now() + WAIT);
        while calls.load(SeqCst) < 4 {
            assert!(std::time::Instant::now() < deadline, "no new token comes");
            drop(new());
        }
        let token = Token::new("token", UNIX_EPOCH).extension("name", "value");
        let handle = Handle(NonNull::new(lasting.client().ptr()).unwrap());
        // SAFETY: the client is live.
        assert_eq!(unsafe { set_token(&handle, &token) }, Ok(()));
    }

    /// A source fails when its password is refused for long, and must not for a token.
    #[test]
    #[ignore = "needs Kafka"]
    fn a_refused_token_is_not_taken_for_a_wrong_password() {
        let brokers = std::env::var("ALO_KAFKA_OAUTH").expect("tests/run sets it");
        let kafka = Kafka::new(brokers).set("security.protocol", "SASL_PLAINTEXT");
        let kafka = kafka.oauth(|| async { Ok(Token::new("a.b.", SystemTime::now() + WAIT)) });
        let config = kafka.config.producer(&[]).unwrap();
        let (producer, _) = Producer::<()>::new(&config, &Arc::default()).unwrap();
        producer
            .client()
            .tokens()
            .unwrap()
            .await_valid(WAIT, WAIT)
            .unwrap();
        let mut notices = (0..600).flat_map(|_| {
            producer.client().ping(WAIT / 600).unwrap_err();
            std::thread::sleep(WAIT / 600);
            std::iter::from_fn(|| producer.next_event(|_, _| {}))
        });
        let refusal = notices.find_map(|notice| match notice {
            Notice::Error(failure) if failure.text.contains("invalid_token") => Some(failure.code),
            _ => None,
        });
        assert_eq!(refusal, Some(Code::TokenRefused));
    }
}
