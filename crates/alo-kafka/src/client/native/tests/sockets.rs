//! Our own connections, with no librdkafka to refuse anything first.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::time::Duration;

use bytes::BufMut;

use crate::client::native::buffers::Buffers;
use crate::client::native::net::{self, Address, Connection, Want};
use crate::client::native::settings::Settings;
use crate::client::{Code, Edge, Failure, PartitionId, Position};
use crate::config::ClientConfig;

const WAIT: Duration = Duration::from_secs(60);

fn settings(given: &[(&str, &str)]) -> Settings {
    let mut config = ClientConfig::new();
    config.extend(given.iter().map(|&(key, it)| (key.into(), it.into())));
    for (key, _) in given.iter().filter(|(_, value)| value.is_empty()) {
        config.remove(key);
    }
    Settings::new(&config, &[]).unwrap()
}

fn framed(request: i32, body: &[u8]) -> Vec<u8> {
    let len = body.len() as i32 + 4;
    [&len.to_be_bytes()[..], &request.to_be_bytes(), body].concat()
}

/// Connects to a server that has every version up to `newest`, and answers one more request.
fn talk<T>(
    settings: &Settings,
    (newest, answer): (i16, &[u8]),
    request: impl FnOnce(&mut Connection) -> Result<T, Failure>,
) -> Result<T, Failure> {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = Address::new("127.0.0.1", listener.local_addr().unwrap().port());
    let mut versions = vec![0, 0, 0, 0, 0, 3];
    (1..4).for_each(|key| [key, 0, newest].iter().for_each(|n| versions.put_i16(*n)));
    let serve = || -> std::io::Result<()> {
        let (mut socket, mut len) = (listener.accept()?.0, [0; 4]);
        for answer in [&framed(1, &versions), answer] {
            socket.read_exact(&mut len)?;
            socket.read_exact(&mut vec![0; u32::from_be_bytes(len) as usize])?;
            socket.write_all(answer)?;
        }
        Ok(())
    };
    std::thread::scope(|scope| {
        scope.spawn(serve);
        request(&mut settings.dialer.dial(&address, WAIT)?)
    })
}

fn want() -> Want {
    Want {
        partition: PartitionId::new("t", 0),
        topic_id: 0,
        from: Position::new(0, 0),
        leader_epoch: 0,
        first_batch: None,
        needs_leader: false,
    }
}

fn fetch(settings: &Settings, connection: &mut Connection) -> Result<Duration, Failure> {
    let answer = net::fetch(connection, &[want()], &settings.limits, &Buffers::default());
    answer.map(|(_, throttle)| throttle)
}

#[test]
fn a_broker_before_topic_ids_is_left_to_librdkafka() {
    let failure = talk(&settings(&[]), (12, &[]), |_| Ok(())).unwrap_err();
    assert_eq!(failure.code, Code::Uncovered);
    assert!(failure.text.contains("version 13 of Fetch"), "{failure}");
}

#[test]
fn an_answer_past_the_limit_is_refused_by_its_length() {
    let (settings, answer) = (settings(&[]), [0x7f, 0, 0, 0, 0, 0, 0, 2]);
    let failure = talk(&settings, (13, &answer), |it| fetch(&settings, it)).unwrap_err();
    assert_eq!(failure.code, Code::MessageSizeTooLarge);
    assert!(failure.text.contains("receive.message.max.bytes"));
}

#[test]
fn a_throttled_fetch_says_how_long_to_rest() {
    let answer = framed(2, &[0, 0, 0, 0, 250, 0, 0, 0, 0, 0, 0, 1, 0]);
    let settings = settings(&[]);
    let throttle = talk(&settings, (13, &answer), |it| fetch(&settings, it));
    assert_eq!(throttle, Ok(Duration::from_millis(250)));
}

#[test]
fn fuzzed_answers_are_read_or_refused() {
    let seeds = std::env::var("ALO_FUZZ_SEEDS").map_or(600, |seeds| seeds.parse().unwrap());
    let settings = settings(&[]);
    let is_read = |seed: &u64| {
        let mut rng = fastrand::Rng::with_seed(*seed);
        // Mostly zeros, which are valid anywhere, so that the odd bytes are met deep inside.
        let byte = |_| match rng.u8(..20) {
            0 => rng.u8(0x7e..),
            1..5 => rng.u8(1..4),
            _ => 0,
        };
        let answer = framed(2, &Vec::from_iter((0..seed % 400).map(byte)));
        let read = talk(&settings, (13, &answer), |connection| match seed % 3 {
            0 => fetch(&settings, connection).map(drop),
            1 => net::metadata(connection, &[]).map(drop),
            _ => net::list_offsets(connection, &[(want(), Edge::End)], true).map(drop),
        });
        read.is_ok()
    };
    let read = (0..seeds).filter(is_read).count() as u64;
    assert!((seeds / 20..seeds - seeds / 20).contains(&read), "{read}");
}

/// Asks the broker's `SASL_SSL` listener for metadata, under the name `host`.
#[cfg(feature = "tls")]
fn sign_in(host: &str, changes: &[(&str, &str)]) -> Result<(), Failure> {
    let variable = |name| std::env::var(name).expect("tests/run sets it");
    let port = Address::parse(&variable("ALO_KAFKA_TLS")).unwrap().port;
    let authority = variable("ALO_KAFKA_CA");
    let right = [
        ("security.protocol", "SASL_SSL"),
        ("ssl.ca.location", &authority),
        ("sasl.mechanism", "PLAIN"),
        ("sasl.username", "alo"),
        ("sasl.password", "test-only"),
    ];
    let dialer = settings(&[&right, changes].concat()).dialer;
    let found = net::metadata(&mut dialer.dial(&Address::new(host, port), WAIT)?, &[])?;
    assert!(!found.brokers.is_empty());
    Ok(())
}

#[cfg(feature = "tls")]
#[track_caller]
fn assert_refused(result: Result<(), Failure>, code: Code, cause: &str) {
    let failure = result.unwrap_err();
    assert!(
        failure.code == code && failure.text.contains(cause),
        "{failure:?}"
    );
}

#[test]
#[cfg(feature = "tls")]
#[ignore = "needs Kafka"]
fn a_wrong_password_is_refused() {
    for mechanism in ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] {
        let mechanism = ("sasl.mechanism", mechanism);
        sign_in("127.0.0.1", &[mechanism]).unwrap();
        let wrong = sign_in("127.0.0.1", &[mechanism, ("sasl.password", "wrong")]);
        assert_refused(wrong, Code::Authentication, "authentication failed");
    }
}

#[test]
#[cfg(feature = "tls")]
#[ignore = "needs Kafka"]
fn a_wrong_authority_is_refused() {
    let make = "req -x509 -nodes -subj /CN=other -newkey ed25519 -keyout /dev/null";
    let other = std::process::Command::new("openssl")
        .args(make.split(' '))
        .output();
    let other = String::from_utf8(other.unwrap().stdout).unwrap();
    assert!(other.contains("BEGIN CERTIFICATE"));
    let right = std::fs::read_to_string(std::env::var("ALO_KAFKA_CA").unwrap()).unwrap();
    let trusting = |pem, checks| {
        let checks = ("enable.ssl.certificate.verification", checks);
        sign_in(
            "127.0.0.1",
            &[("ssl.ca.location", ""), ("ssl.ca.pem", pem), checks],
        )
    };
    for wrong in [&other, ""] {
        assert_refused(trusting(wrong, "true"), Code::Ssl, "certificate is refused");
    }
    trusting(&other, "false").unwrap();
    trusting(&(other.clone() + &right), "true").unwrap();
}

#[test]
#[cfg(feature = "tls")]
#[ignore = "needs Kafka"]
fn a_wrong_host_name_is_refused() {
    sign_in("localhost", &[("broker.address.family", "v4")]).unwrap();
    // Both lead to the broker, and neither is in its certificate.
    for (host, cause) in [("127.1", "name mismatch"), ("0.0.0.0", "address mismatch")] {
        assert_refused(sign_in(host, &[]), Code::Ssl, cause);
        sign_in(host, &[("ssl.endpoint.identification.algorithm", "none")]).unwrap();
    }
}

/// A refused password would hand fetching over to librdkafka.
#[test]
#[cfg(feature = "tls")]
#[ignore = "needs Kafka"]
fn a_wrong_token_is_refused_as_no_password_is() {
    let brokers = std::env::var("ALO_KAFKA_OAUTH").expect("tests/run sets it");
    let kafka = crate::Kafka::new(&brokers).set("security.protocol", "SASL_PLAINTEXT");
    let ends_at = std::time::SystemTime::now() + WAIT * 10;
    let kafka = kafka.oauth(move || async move { Ok(crate::Token::new("a.b.", ends_at)) });
    let config = kafka.config.consumer("group", &[]).unwrap();
    let dialer = Settings::new(&config, &[]).unwrap().dialer;
    config.tokens().unwrap().await_valid(WAIT, WAIT).unwrap();
    let dialed = dialer.dial(&Address::parse(&brokers).unwrap(), WAIT);
    assert_refused(dialed.map(drop), Code::TokenRefused, "invalid_token");
}
