//! Signing in, and keeping the secret.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use alo::BoxError;

use crate::refusals::fails_the_pipeline;
use crate::support::*;

/// `me:s3cret`
pub(crate) const BASIC: &str = "Basic bWU6czNjcmV0";

fn with_user(mock: &Mock, user: &str) -> RegistryBuilder {
    RegistryBuilder::new(mock.url.replace("//", &format!("//{user}@")))
        .request_timeout(REQUEST_TIMEOUT)
}

async fn token() -> Result<String, BoxError> {
    Ok("s3cret".to_owned())
}

#[track_caller]
pub(crate) fn assert_no_secret(text: &str) {
    for secret in ["s3cret", "bWU6czNjcmV0"] {
        assert!(!text.contains(secret), "a secret is in: {text}");
    }
}

#[tokio::test]
async fn each_kind_of_credentials_arrives() {
    let mock = Mock::new();
    for (builder, expected) in [
        (mock.builder(), "none"),
        (mock.builder().basic_auth("me", "s3cret"), BASIC),
        (mock.builder().basic_auth("me", "s3cret\r\n"), BASIC),
        (mock.builder().bearer_token("s3cret\n"), "Bearer s3cret"),
        (mock.builder().bearer_token_from(token), "Bearer s3cret"),
        (with_user(&mock, "me:s3cret"), BASIC),
        (with_user(&mock, "me:a%2Fb%2C%40"), "Basic bWU6YS9iLEA="),
        (with_user(&mock, "a:b").basic_auth("me", "s3cret"), BASIC),
    ] {
        assert_eq!(read(&builder.build().unwrap(), 1).await.unwrap(), 7);
        assert_eq!(mock.authorizations().last().unwrap(), expected);
    }
}

#[tokio::test]
async fn a_token_is_got_for_each_request_and_its_failure_is_waited_out() {
    let (log, mock, calls) = (Log::capture(), Mock::new(), AtomicUsize::new(0));
    let builder = mock.builder().bearer_token_from(move || {
        std::future::ready(match calls.fetch_add(1, Ordering::Relaxed) {
            0 => Err("the issuer is down"),
            call => Ok(format!("t{call}")),
        })
    });
    let topic = Topic::of(numbered(&[1, 2]));
    let running = start(topic.source().longs(&builder.build().unwrap()));
    assert_says(log.warning().await, "the issuer is down");
    skip(BACKOFF).await;
    assert_eq!(running.end().await.unwrap(), [0, 1]);
    assert_eq!(mock.authorizations(), ["Bearer t1", "Bearer t2"]);
}

#[tokio::test]
async fn a_fatal_failure_to_get_a_token_fails_the_pipeline() {
    let mock = Mock::new();
    let builder = (mock.builder()).bearer_token_from(async || Err(alo::fatal("no such client")));
    let error = fails_the_pipeline(&builder.build().unwrap(), long(1, 7)).await;
    assert_says(error, "token for the schema registry: no such client");
    assert!(mock.lines().is_empty());
}

#[tokio::test]
async fn a_panic_while_getting_a_token_fails_all_who_share_the_fetch() {
    let (mock, gate) = (Mock::new(), Arc::new(tokio::sync::Notify::new()));
    let opened = Arc::clone(&gate);
    let builder = mock.builder().bearer_token_from(move || {
        let opened = Arc::clone(&opened);
        async move {
            opened.notified().await;
            Ok::<_, BoxError>(Vec::<String>::new().remove(0))
        }
    });
    let (registry, topic) = (builder.build().unwrap(), open(&[1]));
    let running = start(topic.source().skip_nacks().longs(&registry));
    let mut reading = Box::pin(read(&registry, 1));
    assert!(futures::poll!(&mut reading).is_pending());
    skip(secs(1)).await;
    gate.notify_one();
    for error in [running.end().await.unwrap_err(), reading.await.unwrap_err()] {
        assert!(error.is_fatal());
        assert_says(error, "`bearer_token_from` panicked");
    }
    assert_eq!(numbers(topic.remaining()), [0]);
}

#[tokio::test]
async fn no_secret_shows_even_if_the_server_quotes_it() {
    let mock = Mock::new();
    for (builder, quote) in [
        (mock.builder().basic_auth("me", "s3cret"), BASIC),
        (with_user(&mock, "me:s3cret"), BASIC),
        (with_user(&mock, "s3cret"), "as a user"),
        (mock.builder().bearer_token("s3cret"), "as a token"),
        (mock.builder().bearer_token_from(token), "as a token"),
    ] {
        let (log, quote) = (Log::capture(), format!("got s3cret {quote}"));
        let registry = builder.clone().build().unwrap();
        let stream = open(&[1]).source().longs(&registry);
        let reader = registry.reader(Format::generic());
        assert_no_secret(&format!("{builder:?} {registry:?} {stream:?} {reader:?}"));

        mock.fail(Reply::error(500, &quote));
        let running = start(stream);
        assert_says(log.warning().await, "got ***");
        mock.fail(Reply::error(401, &quote));
        skip(BACKOFF).await;
        let mut errors = vec![running.end().await.unwrap_err()];
        assert_says(&errors[0], "it refuses the credentials");
        for code in [400, 404, 40401, 409, 42201] {
            mock.fail(Reply::error(code, &quote));
            let writer = (registry.register(Subject::topic("a"), &Schema::avro(LONG))).await;
            errors.push(writer.unwrap_err());
        }
        for error in errors {
            assert_says(&error, "got ***");
            assert_no_secret(&format!("{error} {error:?}"));
        }
        assert_no_secret(&log.text());
    }
}

#[tokio::test]
async fn an_error_about_a_setting_shows_no_secret() {
    let mock = Mock::new();
    let passwords = ["s3cret/", "1/s3cret", "1?s3cret", "1#s3cret", "1,s3cret"];
    let urls = passwords.map(|it| (with_user(&mock, &format!("me:{it}")), "registry's URL"));
    for (builder, cause) in urls.into_iter().chain([
        (RegistryBuilder::new("me:s3cret@127.0.0.1"), "neither http"),
        (RegistryBuilder::new(" , "), "it is empty"),
        (mock.builder().bearer_token("s3cret\0"), "control character"),
        (mock.builder().bearer_token(" "), "token is empty"),
        (mock.builder().ca_pem("s3cret"), "CA as PEM"),
    ]) {
        let error = builder.build().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Config);
        assert_says(&error, cause);
        assert_no_secret(&format!("{error} {error:?}"));
    }
}

#[tokio::test]
async fn an_unknown_id_may_be_one_that_the_credentials_may_not_read() {
    let registry = with_user(&Mock::new(), "me:s3cret").build().unwrap();
    let error = read(&registry, 44).await.unwrap_err();
    assert!(error.is_permanent() && !error.is_fatal());
    assert_says(error, "or the credentials may lack the right to read it");
}
