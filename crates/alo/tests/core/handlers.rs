use alo::handler::{Backoff, permanent_if, retry, timeout, with_state};

use crate::support::*;

const DOUBLING: Backoff = Backoff::new().first_delay(secs(1)).without_jitter();

#[tokio::test(start_paused = true)]
async fn with_state_gives_each_call_the_state() {
    let handler = with_state(10, |base, n| pass(base + n));
    let handled = Topic::of([1, 2]).source().process(1, handler);
    assert_eq!(collect(handled).await, [11, 12]);
}

#[tokio::test(start_paused = true)]
async fn a_timeout_cancels_the_call_and_nacks_its_message() {
    let (topic, calls) = (Topic::of([1, 9]), Calls::new());
    let handler = timeout(secs(5), calls.taking(|n| secs(*n)));
    let error = failure(topic.source().process(2, handler)).await;
    assert_eq!(error.kind(), ErrorKind::Timeout);
    assert_eq!((calls.cancelled.all(), topic.nacked()), (vec![9], vec![9]));
}

#[tokio::test(start_paused = true)]
async fn a_live_timeout_applies_to_later_calls_and_cannot_become_zero() {
    let limit = Live::new(secs(5));
    let handler = timeout(&limit, Calls::new().taking(|n| secs(*n)));
    assert!(handler(9).await.is_err());
    limit.set(secs(10)).unwrap();
    assert!(limit.set(secs(0)).is_err());
    assert!(handler(9).await.is_ok());
}

#[tokio::test(start_paused = true)]
async fn during_a_retry_its_key_waits_and_other_keys_go_on() {
    let (log, began) = (Log::new(), Instant::now());
    let flaky = with_state(log.clone(), move |log: Log<_>, name: &'static str| {
        log.push((began.elapsed().as_secs(), name));
        let fails = name == "a1" && began.elapsed() < secs(3);
        async move { (!fails).then_some(()).ok_or("busy") }
    });
    let handler = retry(DOUBLING, |_| true, flaky);
    let source = Topic::of(["a1", "a2", "b1"]).source();
    collect(source.process_by_key(2, |m| m.chars().next(), handler)).await;
    let expected = [(0, "a1"), (0, "b1"), (1, "a1"), (3, "a1"), (3, "a2")];
    assert_eq!(log.all(), expected);
}

#[tokio::test(start_paused = true)]
async fn retry_asks_the_users_own_error_and_gives_up_with_the_last() {
    let parse = async |text: &'static str| anyhow::Ok(text.parse::<u8>()?);
    let is_empty = |error: &anyhow::Error| {
        let cause = error.downcast_ref::<std::num::ParseIntError>();
        cause.is_some_and(|cause| *cause.kind() == std::num::IntErrorKind::Empty)
    };
    let (handler, began) = (
        retry(DOUBLING.max_retries(2), is_empty, parse),
        Instant::now(),
    );
    assert!(handler("x").await.is_err());
    assert_eq!(began.elapsed(), secs(0));
    assert!(is_empty(&handler("").await.unwrap_err()));
    assert_eq!(began.elapsed(), secs(1 + 2));
}

#[tokio::test(start_paused = true)]
async fn a_timeout_inside_a_retry_limits_each_attempt() {
    let calls = Calls::new();
    let attempt = timeout(secs(1), calls.taking(|_| HOUR));
    let handler = retry(DOUBLING.max_retries(2), |_| true, attempt);
    let error = failure(Topic::of([1]).source().process(1, handler)).await;
    assert_eq!(error.kind(), ErrorKind::Timeout);
    assert_eq!(calls.cancelled.all().len(), 3);
}

#[test]
fn delays_double_up_to_their_cap_and_jitter_stays_under_it() {
    let exact = DOUBLING.max_delay(secs(5)).max_retries(5).delays();
    assert_eq!(exact.collect::<Vec<_>>(), [1, 2, 4, 5, 5].map(secs));
    let jittered = Backoff::new().first_delay(secs(8)).max_delay(secs(8));
    let delays = sorted(jittered.delays().take(1000).collect());
    assert!(secs(4) <= delays[0] && delays[0] < delays[999] && delays[999] <= secs(8));
}

#[tokio::test(start_paused = true)]
async fn permanent_if_marks_only_the_errors_that_it_is_told_to() {
    let topic = Topic::of(["bad", "busy"]);
    let handler = permanent_if(|e| *e == "bad", async |text| Err::<(), &str>(text));
    collect(topic.source().skip_nacks().process(1, handler)).await;
    let marks: Vec<_> = topic.errors().iter().map(Error::is_permanent).collect();
    assert_eq!(marks, [true, false]);
}
