//! A replica that does not have a new schema yet.

use crate::support::*;

/// Waits until the client is in its `n`th pause before it asks again.
async fn pause(n: usize, clock: &Frozen, log: &Log) {
    let pauses = || log.text().matches("missing: asking again").count();
    clock.until(|| pauses() == n).await;
}

/// Lets the first `n` pauses pass.
async fn pass(n: usize, clock: &Frozen, log: &Log) {
    for n in 1..=n {
        pause(n, clock, log).await;
        clock.advance(510).await;
    }
}

#[tokio::test]
async fn an_id_and_its_reference_are_asked_for_again() {
    let (clock, log, mock) = (Frozen::new(), Log::capture(), Mock::new());
    let topic = Topic::of([TestMessage::new(framed(4, b"7"))]);
    let running = start(
        topic
            .source()
            .decode(&mock.registry(), Format::<i64>::json()),
    );
    let links = json!([{"name": "a", "subject": "a", "version": 1}]);
    let outer = json!({"schema": "{}", "schemaType": "JSON", "references": links});
    let inner = json!({"schema": "{}", "schemaType": "JSON"});
    pause(1, &clock, &log).await;
    mock.schema(4, Reply::ok(outer));
    clock.advance(510).await;
    pause(2, &clock, &log).await;
    mock.route("GET /subjects/a/versions/1?deleted=true", Reply::ok(inner));
    clock.advance(510).await;
    assert_eq!(running.end().await.unwrap(), [7]);
}

#[tokio::test]
async fn nothing_is_asked_again_for_ten_seconds_after_that_was_in_vain() {
    let (clock, log, mock) = (Frozen::new(), Log::capture(), Mock::new());
    let topic = open(&[44, 45]);
    let _running = start(topic.source().skip_nacks().longs(&mock.registry()));
    pass(4, &clock, &log).await;
    clock.until(|| topic.nacked().len() == 2).await;
    clock.advance(9_900).await;
    topic.send(long(46, 2));
    clock.until(|| topic.nacked().len() == 3).await;
    assert_eq!(mock.ids(), [44, 44, 44, 44, 44, 45, 46]);

    clock.advance(100).await;
    topic.send(long(47, 3));
    pause(5, &clock, &log).await;
}

#[tokio::test]
async fn a_stop_leaves_the_message_even_if_the_last_try_ends_in_time() {
    for passed in [0, 3] {
        let (clock, log, mock) = (Frozen::new(), Log::capture(), Mock::new());
        let topic = open(&[44, 1]);
        let running = start(topic.source().skip_nacks().longs(&mock.registry()));
        pass(passed, &clock, &log).await;
        pause(passed + 1, &clock, &log).await;
        running.control.stop();
        drop(clock);
        assert!(running.end().await.unwrap().is_empty());
        assert_eq!(topic.nacked(), []);
        assert_eq!(numbers(topic.remaining()), [0, 1]);
    }
}
