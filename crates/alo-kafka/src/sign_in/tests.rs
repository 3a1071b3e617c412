use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::time::{Duration, SystemTime};

use futures::FutureExt;
use parking_lot::Mutex;

use super::schedule::{Now, Schedule};
use super::tokens::now;
use super::*;

const SECOND: Duration = Duration::from_secs(1);
const WAIT: Duration = Duration::from_secs(60);

const TIMING: Timing = Timing {
    timeout: WAIT,
    first_backoff: Duration::from_millis(100),
    longest_backoff: Duration::from_secs(10),
};

fn after(start: Now, seconds: u32) -> Now {
    Now {
        steady: start.steady + SECOND * seconds,
        wall: start.wall + SECOND * seconds,
    }
}

/// With a token that was obtained at the time given, and lives for 90 s.
fn running() -> (Schedule, Now) {
    let start = now();
    let mut schedule = Schedule::new(TIMING, start);
    assert!(schedule.rest(start).is_zero() && schedule.is_overdue(start));
    let token = Token::new("first", after(start, 90).wall);
    schedule.obtained(Arc::new(token), start);
    (schedule, start)
}

#[test]
fn a_token_is_replaced_with_a_third_of_its_life_left() {
    let (mut schedule, start) = running();
    assert_eq!(schedule.rest(start), SECOND * 60);
    assert!(!schedule.is_overdue(after(start, 89)));
    assert!(schedule.is_overdue(after(start, 90)));

    let endless = Token::new("second", start.wall + SECOND * u32::MAX * 1000);
    schedule.obtained(Arc::new(endless), start);
    assert_eq!(schedule.rest(start), Duration::from_hours(24));
    assert_eq!(schedule.redact("first, second"), "***, ***");
}

#[test]
fn failures_back_off_and_leave_the_token_in_use_until_it_ends() {
    let (mut schedule, start) = running();
    let then = after(start, 60);
    let rests = [(); 40].map(|()| {
        schedule.failed("down".to_owned(), 0.0, then);
        schedule.rest(then).as_millis()
    });
    assert_eq!((&rests[..3], rests[39]), (&[100, 200, 400][..], 10_000));
    assert!(schedule.is_overdue(then) && schedule.valid(then).is_some());

    let expired = after(start, 90);
    schedule.failed("down".to_owned(), 1.0, expired);
    schedule.refused(expired);
    assert_eq!(schedule.rest(expired).as_millis(), 7500);
    assert!(schedule.valid(expired).is_none());
    schedule.hurry(expired);
    assert!(schedule.rest(expired).is_zero());
}

#[test]
fn a_refusal_or_a_jump_of_the_clock_brings_the_next_token_forward() {
    let (mut schedule, start) = running();
    let woken = Now {
        wall: after(start, 3600).wall,
        ..after(start, 1)
    };
    assert!(schedule.rest(woken).is_zero());
    assert!(!schedule.was_refused_lately(start));
    schedule.refused(start);
    assert_eq!(schedule.rest(start), SECOND * 10);
    assert!(schedule.was_refused_lately(after(start, 39)));
    assert!(!schedule.was_refused_lately(after(start, 40)));
}

#[test]
fn a_token_that_came_due_with_no_client_is_used_only_if_it_will_last_a_connect() {
    let (mut schedule, start) = running();
    for (seconds, is_used) in [(59, true), (60, true), (61, false)] {
        schedule.resume(after(start, seconds));
        assert_eq!(schedule.valid(after(start, seconds)).is_some(), is_used);
    }
}

#[test]
fn a_token_that_cannot_be_sent_is_refused_and_not_shown() {
    let now = SystemTime::now();
    let token = |value| Token::new(value, now + WAIT);
    for (token, cause) in [
        (token(" \n"), "empty"),
        (token("Bearer S3cret"), "without `Bearer`"),
        (token("S3cret\x01auth=x"), "printable"),
        (Token::new("S3cret", now - SECOND), "expired 1s ago"),
        (token("S3cret").extension("auth", "x"), "\"auth\""),
        (token("S3cret").extension("pool_id", "x"), "\"pool_id\""),
        (token("S3cret").extension("pool", "a\x01b"), "`pool`"),
    ] {
        let shown = format!("{} {token:?}", token.check(now).unwrap_err());
        assert!(
            shown.contains(cause) && !shown.contains("S3cret"),
            "{shown}"
        );
    }
}

#[test]
fn the_first_message_has_the_tokens_extensions_over_those_of_the_settings() {
    let given = [("a", "0"), ("b", "2")].map(|(name, value)| (name.into(), value.into()));
    let token = Token::new("t.t\n", SystemTime::now()).extension("a", "1");
    let message = token.or_extensions(&given.into()).first_message();
    assert_eq!(message, "n,,\x01auth=Bearer t.t\x01a=1\x01b=2\x01\x01");
}

#[test]
fn a_try_that_fails_panics_hangs_or_blocks_is_followed_by_another() {
    let (calls, (unblock, blocked)) = (AtomicUsize::new(0), mpsc::channel::<()>());
    let blocked = Mutex::new(blocked);
    let get = move || {
        let call = calls.fetch_add(1, SeqCst);
        assert!(call != 0, "in the function");
        if call == 1 {
            let _ = blocked.lock().recv();
        }
        let attempt = async move {
            match call {
                2 => panic!("in its future"),
                3 => std::future::pending().await,
                4 => Err("down".into()),
                5 => Ok(Token::new("stale", SystemTime::UNIX_EPOCH)),
                _ => Ok(Token::new("good", SystemTime::now() + WAIT * 10)),
            }
        };
        attempt.boxed()
    };
    let supplier = Supplier {
        get: Box::new(get),
        extensions: BTreeMap::new(),
        timing: Timing {
            timeout: Duration::from_millis(200),
            longest_backoff: Duration::ZERO,
            ..TIMING
        },
    };
    let (tokens, (give, given)) = (Tokens::start(supplier).unwrap(), mpsc::channel());
    let _lease = tokens.lease(move |token| drop(give.send(token.value().to_owned())));
    assert_eq!(given.recv_timeout(WAIT).unwrap(), "good");
    assert!(!tokens.is_overdue());
    drop(unblock);
}

#[test]
fn the_function_is_dropped_with_the_last_user_even_in_the_middle_of_a_call() {
    let (call, called) = mpsc::channel();
    let get = move || {
        let call = call.clone();
        let attempt = async move {
            call.send(()).unwrap();
            tokio::time::sleep(WAIT * 10).await;
            Err("late".into())
        };
        attempt.boxed()
    };
    let supplier = Supplier {
        get: Box::new(get),
        extensions: BTreeMap::new(),
        timing: TIMING,
    };
    let lease = Tokens::start(supplier).unwrap().lease(|_| {});
    called.recv_timeout(WAIT).unwrap();
    drop(lease);
    let end = called.recv_timeout(WAIT / 2);
    assert_eq!(end, Err(mpsc::RecvTimeoutError::Disconnected));
}

#[test]
fn the_settings_can_still_cross_threads_and_panics() {
    fn check<T: Send + Sync + Unpin + std::panic::UnwindSafe + std::panic::RefUnwindSafe>(_: &T) {}
    let kafka = Kafka::new("a:1").oauth(|| async { Err("unused".into()) });
    check(&kafka);
    assert_eq!(kafka.config.get("security.protocol"), Some("SASL_SSL"));
}
