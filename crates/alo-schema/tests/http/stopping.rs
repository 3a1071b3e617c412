//! Stops, revocations and the end of the input, while the registry keeps a message waiting.

use std::convert::Infallible;

use alo::stream::{BoxAloStream, Route};
use futures::future::BoxFuture;
use futures::{FutureExt, poll};
use tokio::sync::watch;

use crate::support::*;

type Messages = BoxAloStream<'static, TestMessage>;
type Numbers = BoxAloStream<'static, i64>;
type Shape = fn(Messages, &Registry) -> Numbers;

async fn pass<T>(value: T) -> Result<T, Infallible> {
    Ok(value)
}

fn by_parity(message: TestMessage) -> Route<TestMessage, TestMessage> {
    match number(&message) % 2 {
        0 => Route::Take(message),
        _ => Route::Pass(message),
    }
}

/// Most read their source to its end while the first message waits.
const SHAPES: [(&str, Shape); 7] = [
    ("alone", |s, registry| s.longs(registry).boxed()),
    ("after process", |s, registry| {
        s.process(8, pass).longs(registry).boxed()
    }),
    ("after process_ordered", |s, registry| {
        s.process_ordered(8, pass).longs(registry).boxed()
    }),
    ("after batch", |s, registry| {
        let batches = s.batch(100, secs(1));
        batches.flat_map(|batch| batch).longs(registry).boxed()
    }),
    ("after merge", |s, registry| {
        let merged = Topic::of([]).source().merge(s.process(8, pass));
        merged.longs(registry).boxed()
    }),
    ("after branch", |s, registry| {
        let joined = s.branch(by_parity, |even| even.process(8, pass));
        joined.otherwise(|odd| odd).longs(registry).boxed()
    }),
    ("in a branch", |s, registry| {
        let even = s.branch(by_parity, |even| even.longs(registry));
        even.otherwise(|odd| odd.map(|message| number(&message)))
    }),
];

/// A registry that has given out the schema 1, and now answers nothing.
async fn hanging() -> (Mock, Registry) {
    let mock = Mock::new();
    let registry = mock.registry();
    read(&registry, 1).await.unwrap();
    mock.hold();
    (mock, registry)
}

/// A handler whose calls finish once the sender says `true`.
fn gated() -> (
    watch::Sender<bool>,
    impl Fn(i64) -> BoxFuture<'static, Result<i64, Infallible>> + Clone,
) {
    let (gate, is_open) = watch::channel(false);
    let handler = move |n| {
        let mut is_open = is_open.clone();
        let wait = async move { is_open.wait_for(|is_open| *is_open).await.is_ok() };
        wait.map(move |_| Ok(n)).boxed()
    };
    (gate, handler)
}

fn sorted(mut numbers: Vec<i64>) -> Vec<i64> {
    numbers.sort_unstable();
    numbers
}

#[tokio::test]
async fn a_stop_commits_what_has_passed_and_leaves_the_rest() {
    let (mock, registry) = hanging().await;
    let topic = open(&[1, 2, 1]);
    let running = start(topic.source().skip_nacks().longs(&registry));
    mock.asked(2).await;
    running.stop().await;
    let control = running.control.clone();
    assert_eq!(running.end().await.unwrap(), [0]);
    assert_eq!(numbers(topic.acked()), [0]);
    assert_eq!(numbers(topic.remaining()), [1, 2]);
    until(|| mock.hang_ups() == 1).await;
    assert!(control.health().waiting_for().is_empty());

    mock.heal();
    topic.close();
    let again = start(topic.source().longs(&registry));
    assert_eq!(again.end().await.unwrap(), [1, 2]);
}

#[tokio::test]
async fn a_stop_between_two_tries_ends_them() {
    let (log, mock) = (Log::capture(), Mock::new());
    mock.fail(Reply::new(429, "").header("retry-after", "60"));
    let topic = open(&[1, 1]);
    let running = start(topic.source().dead_letter().longs(&mock.registry()));
    log.warning().await;
    running.stop().await;
    assert!(running.end().await.unwrap().is_empty());
    assert_eq!(numbers(topic.remaining()), [0, 1]);
    skip(2 * BACKOFF).await;
    assert_eq!(mock.ids(), [1]);
}

#[tokio::test]
async fn a_stop_takes_a_schema_that_comes_in_time() {
    let (mock, registry) = hanging().await;
    let topic = open(&[2]);
    let running = start(topic.source().longs(&registry));
    mock.asked(2).await;
    let _clock = Frozen::new();
    running.control.stop();
    mock.heal();
    assert_eq!(running.end().await.unwrap(), [0]);
    assert_eq!(topic.remaining(), []);
}

#[tokio::test]
async fn a_stop_leaves_what_stages_upstream_have_read_behind_the_waiting_message() {
    for (name, shape) in SHAPES {
        let (mock, registry) = hanging().await;
        let topic = open(&[2, 2, 1, 2, 1]);
        let running = start(shape(topic.source().skip_nacks().boxed(), &registry));
        skip(secs(2)).await;
        mock.asked(2).await;
        running.stop().await;
        // The odd ones of the last shape go round the operator.
        let (passed, left) = match name {
            "in a branch" => (vec![1, 3], vec![0, 2, 4]),
            _ => (vec![], vec![0, 1, 2, 3, 4]),
        };
        assert_eq!(running.end().await.unwrap(), passed, "{name}");
        assert_eq!(numbers(topic.remaining()), left, "{name}");
    }
}

#[tokio::test]
async fn a_stop_lets_work_downstream_finish() {
    for name in ["process", "process_ordered", "after a branch", "branch"] {
        let (mock, registry) = hanging().await;
        let (topic, (gate, handler)) = (open(&[1, 1, 2, 1]), gated());
        let source = topic.source().skip_nacks();
        // One call runs, and the other waits its turn, which a rewind would take from it.
        let running = start(match name {
            "process" => (source.longs(&registry))
                .process_by_key(8, |_| Some(()), handler)
                .boxed(),
            "process_ordered" => source.longs(&registry).process_ordered(8, handler).boxed(),
            "after a branch" => (source.branch(Route::<_, i64>::Take, |all| all.longs(&registry)))
                .otherwise(|none| none)
                .process_by_key(8, |_| Some(()), handler)
                .boxed(),
            _ => (source.longs(&registry))
                .branch(Route::<_, i64>::Take, |all| {
                    all.process_by_key(8, |_| Some(()), handler)
                })
                .otherwise(|none| none),
        });
        mock.asked(2).await;
        running.stop().await;
        assert_eq!(topic.acked(), [], "{name}");
        gate.send_replace(true);
        assert_eq!(running.end().await.expect(name), [0, 1], "{name}");
        assert_eq!(numbers(topic.acked()), [0, 1], "{name}");
        assert_eq!(numbers(topic.remaining()), [2, 3], "{name}");
    }
}

#[tokio::test]
async fn no_ack_deadline_fires_on_a_message_that_a_stop_has_left() {
    let (mock, registry) = hanging().await;
    let (slow, topic, (gate, handler)) = (open(&[1]), open(&[2, 1]), gated());
    let source = topic.source().skip_nacks().ack_deadline(secs(100));
    let other = slow.source().longs(&registry).process(1, handler);
    let running = start(source.longs(&registry).merge(other));
    mock.asked(2).await;
    running.stop().await;
    skip(secs(1000)).await;
    gate.send_replace(true);
    assert_eq!(running.end().await.unwrap(), [0]);
    assert_eq!(numbers(topic.remaining()), [0, 1]);
}

#[tokio::test]
async fn the_wait_of_a_merged_input_that_was_stopped_ends_with_its_drain() {
    let (mock, registry) = hanging().await;
    let (topic, stuck, (_gate, handler)) = (open(&[2, 1]), open(&[1]), gated());
    let source = topic.source().skip_nacks().ack_deadline(secs(100));
    let (control, other) = (source.control(), stuck.source().skip_nacks());
    let merged = (source.process_ordered(8, pass).longs(&registry)).merge(other.longs(&registry));
    let running = start(merged.ack_deadline(secs(100)).process(1, handler));
    mock.asked(2).await;
    control.stop();
    skip(REQUEST_TIMEOUT / 2).await;
    assert_eq!((stuck.nacked(), topic.released()), (vec![], vec![]));
    skip(REQUEST_TIMEOUT).await;
    assert!(running.waiting_for().is_empty());
    assert_eq!(numbers(stuck.nacked()), [0]);
    assert_eq!((topic.acked(), topic.nacked()), (vec![], vec![]));
    assert_eq!(numbers(topic.remaining()), [0, 1]);
    running.stop().await;
    assert!(running.end().await.unwrap().is_empty());
}

#[tokio::test]
async fn a_revocation_releases_the_waiting_message_and_other_partitions_go_on() {
    let (mock, registry) = hanging().await;
    let topic = open(&[2, 1]);
    topic.send_to(1, long(1, 9));
    let running = start(topic.source().skip_nacks().longs(&registry));
    mock.asked(2).await;
    topic.revoke(0);
    until(|| mock.hang_ups() == 1 && running.out.values() == [9]).await;
    assert_eq!(numbers(topic.released()), [0]);
    assert_eq!(numbers(topic.remaining()), [0, 1]);
    assert!(running.waiting_for().is_empty());

    mock.heal();
    topic.assign(0);
    topic.close();
    assert_eq!(running.end().await.unwrap(), [9, 0, 1]);
}

#[tokio::test]
async fn the_revocation_of_another_partition_changes_nothing() {
    let (mock, registry) = hanging().await;
    let topic = Topic::of(numbered(&[2, 1]));
    topic.add_partition(1);
    let running = start(topic.source().longs(&registry));
    mock.asked(2).await;
    topic.revoke(1);
    skip(secs(10)).await;
    mock.heal();
    assert_eq!(running.end().await.unwrap(), [0, 1]);
    assert_eq!((topic.released(), mock.ids()), (vec![], vec![1, 2]));
}

#[tokio::test]
async fn dropping_the_pipeline_ends_its_request() {
    let (mock, registry) = hanging().await;
    let topic = open(&[1, 2, 1]);
    let running = start(topic.source().skip_nacks().longs(&registry));
    mock.asked(2).await;
    running.task.abort();
    until(|| mock.hang_ups() == 1).await;
    skip(BACKOFF).await;
    assert_eq!(mock.ids(), [1, 2]);
    assert_eq!(numbers(topic.released()), [1]);
    assert_eq!(numbers(topic.remaining()), [1, 2]);
    assert!(running.waiting_for().is_empty());
}

#[tokio::test]
async fn the_end_of_a_bounded_input_is_no_stop() {
    for (name, shape) in SHAPES {
        let (mock, registry) = hanging().await;
        let topic = Topic::of(numbered(&[2, 1, 3, 1, 2]));
        let running = start(shape(topic.source().skip_nacks().boxed(), &registry));
        mock.asked(2).await;
        skip(REQUEST_TIMEOUT / 2).await;
        mock.heal();
        let values = running.end().await.unwrap();
        assert_eq!(sorted(values), [0, 1, 2, 3, 4], "{name}");
        assert_eq!(sorted(numbers(topic.acked())), [0, 1, 2, 3, 4], "{name}");
    }
}

#[tokio::test]
async fn nor_is_it_for_a_stream_that_is_read_by_hand() {
    for (name, shape) in SHAPES {
        let (mock, registry) = hanging().await;
        let topic = Topic::of(numbered(&[2, 1, 3, 1, 2]));
        let mut stream = shape(topic.source().boxed(), &registry);
        let reading = tokio::spawn(async move {
            while let Some(message) = stream.recv().await.unwrap() {
                message.ack();
            }
        });
        mock.asked(2).await;
        skip(REQUEST_TIMEOUT / 2).await;
        mock.heal();
        in_time(reading).await.unwrap();
        assert_eq!(sorted(numbers(topic.acked())), [0, 1, 2, 3, 4], "{name}");
    }
}

#[tokio::test]
async fn the_end_of_one_merged_input_does_not_stop_the_other() {
    let (mock, registry) = hanging().await;
    let (waiting, done) = (Topic::of([long(2, 0)]), Topic::of([long(1, 1)]));
    let sides = [&waiting, &done].map(|it| it.source().process(8, pass).longs(&registry));
    let [first, second] = sides;
    let running = start(first.merge(second));
    mock.asked(2).await;
    skip(REQUEST_TIMEOUT / 2).await;
    mock.heal();
    assert_eq!(running.end().await.unwrap(), [1, 0]);
}

#[tokio::test]
async fn it_holds_the_waiting_message_and_what_its_input_holds() {
    let (mock, registry) = hanging().await;
    let topic = open(&[2]);
    topic.send_to(1, long(1, 1));
    topic.add_partition(2);
    let source = topic.source();
    let assignments = source.control().assignments();
    let mut stream = source.process_ordered(8, pass).longs(&registry).boxed();
    let held = |stream: &Numbers| [0, 1, 2].map(|index| stream.holds(&assignments[index]));
    assert_eq!(held(&stream), [false; 3]);
    tokio::select! {
        _ = stream.recv() => panic!("it did not wait"),
        () = mock.asked(2) => {}
    }
    assert!(poll!(stream.recv()).is_pending());
    assert_eq!(held(&stream), [true, true, false]);
    mock.heal();
    for expected in [[false, true, false], [false; 3]] {
        in_time(stream.recv()).await.unwrap().unwrap().ack();
        assert_eq!(held(&stream), expected);
    }
}
