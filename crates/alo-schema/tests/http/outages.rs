//! A registry that is down is waited for, and it shows.

use alo::State;
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};

use crate::support::*;

fn metric(metrics: &PrometheusHandle, name: &str) -> usize {
    let value = |line: &str| line.strip_prefix(name)?.trim().parse().ok();
    metrics.render().lines().find_map(value).unwrap_or(0)
}

fn requests(metrics: &PrometheusHandle, outcome: &str) -> usize {
    let name = format!("alo_schema_requests_total{{outcome=\"{outcome}\"}}");
    metric(metrics, &name)
}

/// `go_wrong` ends when the first try has failed, or is sure to. The warning has `cause` in it.
async fn is_waited_for(mock: &Mock, go_wrong: impl Future<Output = ()>, cause: &str) {
    let (log, recorder) = (Log::capture(), PrometheusBuilder::new().build_recorder());
    let (_recording, metrics) = (
        metrics::set_default_local_recorder(&recorder),
        recorder.handle(),
    );
    let topic = Topic::of(numbered(&[1, 2, 1]));
    let running = start(topic.source().skip_nacks().longs(&mock.registry()));
    go_wrong.await;
    until(|| !log.warnings().is_empty() || running.task.is_finished()).await;
    assert_eq!(running.control.failure().map(|it| it.to_string()), None);
    assert_eq!(numbers(topic.remaining()), [0, 1, 2]);
    assert_eq!((topic.nacked(), topic.released()), (vec![], vec![]));
    for part in [cause, &mock.url, "/schemas/ids/1"] {
        assert_says(log.warning().await, part);
    }
    until(|| running.waiting_for() == ["schema registry"]).await;
    assert_eq!(running.control.health().state(), State::Waiting);
    assert_eq!(metric(&metrics, "alo_schema_requests_waiting"), 1);

    mock.heal();
    skip(BACKOFF).await;
    let control = running.control.clone();
    assert_eq!(running.end().await.unwrap(), [0, 1, 2]);
    assert_eq!(numbers(topic.acked()), [0, 1, 2]);
    assert!(control.health().waiting_for().is_empty());
    assert_says(log.text(), "the schema registry answers again");
    assert_eq!(metric(&metrics, "alo_schema_requests_waiting"), 0);
    let outcomes = ["answered", "refused", "unavailable"].map(|it| requests(&metrics, it));
    assert_eq!(outcomes, [2, 0, log.warnings().len()]);
}

async fn reply_is_waited_for(reply: Reply, cause: &str) {
    let mock = Mock::new();
    mock.fail(reply);
    is_waited_for(&mock, async {}, cause).await;
}

#[tokio::test]
async fn a_refused_connection() {
    is_waited_for(&Mock::refusing(), async {}, "refused").await;
}

#[tokio::test]
async fn a_request_that_hangs() {
    let mock = Mock::new();
    mock.hold();
    let time_out = async {
        mock.asked(1).await;
        skip(REQUEST_TIMEOUT).await;
        until(|| mock.hang_ups() == 1).await;
    };
    is_waited_for(&mock, time_out, "gave no answer in 3600s").await;
}

#[tokio::test]
async fn too_many_requests_with_a_time_to_come_back() {
    for (seconds, wait) in [("30", "wait=30s"), ("86400", "wait=60s"), ("soon", "429")] {
        let reply = Reply::error(42901, "slow down").header("retry-after", seconds);
        reply_is_waited_for(reply, wait).await;
    }
}

#[tokio::test]
async fn a_server_error() {
    let reply = Reply::error(50001, "Error in the backend data store");
    reply_is_waited_for(reply, "500 Internal Server Error: Error in the backend").await;
    reply_is_waited_for(Reply::new(503, "<html>no upstream</html>"), "503").await;
    reply_is_waited_for(Reply::new(408, ""), "408").await;
}

#[tokio::test]
async fn a_connection_that_closes_with_no_answer() {
    reply_is_waited_for(Reply::avro(LONG).ending(Ending::Unsent), "closed").await;
}

#[tokio::test]
async fn a_schema_that_is_cut_short() {
    reply_is_waited_for(Reply::avro(LONG).ending(Ending::Cut), "end of file").await;
}

#[tokio::test]
async fn a_schema_of_no_stated_length_that_is_cut_short() {
    let reply = Reply::avro(LONG).ending(Ending::CutUnannounced);
    reply_is_waited_for(reply, "cut short").await;
}

#[tokio::test]
async fn a_404_that_is_cut_short_before_it_says_what_is_missing() {
    let reply = || Reply::error(40403, "Schema not found");
    reply_is_waited_for(reply().ending(Ending::Cut), "end of file").await;
    reply_is_waited_for(reply().ending(Ending::CutUnannounced), "cut short").await;
}

#[tokio::test]
async fn a_long_outage_is_never_given_up() {
    let (log, mock) = (Log::capture(), Mock::new());
    mock.fail(Reply::new(503, ""));
    let running = start(Topic::of(numbered(&[1])).source().longs(&mock.registry()));
    for tries in 1..=20 {
        until(|| log.warnings().len() >= tries).await;
        skip(secs(11)).await;
    }
    mock.heal();
    skip(BACKOFF).await;
    assert_eq!(running.end().await.unwrap(), [0]);
}

#[tokio::test]
async fn no_ack_deadline_fires_meanwhile() {
    let mock = Mock::new();
    mock.hold();
    let topic = Topic::of(numbered(&[1, 1, 2]));
    let source = topic.source().skip_nacks().ack_deadline(secs(100));
    let batched = source.batch(3, secs(1)).flat_map(|batch| batch);
    let running = start(batched.longs(&mock.registry()));
    mock.asked(1).await;
    skip(secs(1000)).await;
    assert_eq!(topic.nacked(), []);
    mock.heal();
    assert_eq!(running.end().await.unwrap(), [0, 1, 2]);
    assert_eq!(numbers(topic.acked()), [0, 1, 2]);
}

#[tokio::test]
async fn a_fetch_shows_as_a_wait_only_once_it_is_slow() {
    let (clock, mock) = (Frozen::new(), Mock::new());
    mock.hold();
    let running = start(open(&[1]).source().longs(&mock.registry()));
    clock.until(|| mock.ids() == [1]).await;
    assert!(running.waiting_for().is_empty());
    clock.advance(110).await;
    clock.until(|| !running.waiting_for().is_empty()).await;
}

#[tokio::test]
async fn looking_up_and_registering_wait_too() {
    let (log, mock) = (Log::capture(), Mock::new());
    mock.route("POST /subjects/a", Reply::ok(json!({"id": 4})));
    mock.route("POST /subjects/b/versions", Reply::ok(json!({"id": 5})));
    mock.route("GET /subjects/c/versions/latest", Reply::avro(LONG));
    mock.fail(Reply::new(503, ""));
    let (registry, schema) = (mock.registry(), Schema::avro(LONG));
    let calls = tokio::spawn(async move {
        tokio::try_join!(
            registry.look_up(Subject::named("a"), &schema),
            registry.register(Subject::named("b"), &schema),
            registry.latest("c"),
        )
    });
    for subject in ["/subjects/a", "/subjects/b", "/subjects/c"] {
        until(|| log.warnings().concat().contains(subject)).await;
    }
    mock.heal();
    skip(BACKOFF).await;
    let (found, registered, latest) = in_time(calls).await.unwrap().unwrap();
    assert_eq!((found.id(), registered.id(), latest.text()), (4, 5, LONG));
}
