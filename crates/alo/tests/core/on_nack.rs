use crate::support::*;

async fn fail(_: u64) -> Result<(), &'static str> {
    Err("no")
}

/// A nack handler that takes as many seconds as its value says.
fn slowly(
    calls: &Calls<u64>,
) -> impl Fn(u64, Error) -> futures::future::BoxFuture<'static, anyhow::Result<()>> + use<> {
    let handler = calls.taking(|n| secs(*n));
    move |n, _| Box::pin(futures::TryFutureExt::map_ok(handler(n), drop))
}

#[tokio::test(start_paused = true)]
async fn the_handler_gets_the_value_and_the_error_and_its_success_acks() {
    let (topic, log) = (Topic::of(["1", "x"]), Log::new());
    let seen = log.clone();
    let guarded = topic.source().on_nack(move |text, error| {
        seen.push(format!("{text}: {error}"));
        pass(())
    });
    assert_eq!(collect(guarded.try_map(str::parse::<u8>)).await, [1]);
    let expected = "x: topic test, partition 0, offset 1: invalid digit found in string";
    assert_eq!(log.all(), [expected]);
    assert_eq!(topic.acked(), ["1", "x"]);
}

#[tokio::test(start_paused = true)]
async fn its_failure_goes_to_the_next_on_nack_upstream_and_then_to_the_source() {
    let topic = Topic::of([1]);
    let outer = (topic.source()).on_nack(async |_, error| Err(anyhow!("outer heard {error}")));
    let inner = outer.on_nack(async |_, _| -> anyhow::Result<()> { panic!("boom") });
    let text = failure(inner.process(1, fail)).await.to_string();
    assert!(text.contains("outer heard") && text.contains("boom"));
    assert_eq!(topic.nacked(), [1]);
}

#[tokio::test(start_paused = true)]
async fn a_release_never_reaches_it() {
    let (topic, calls) = (open([1]), Calls::new());
    let mut guarded = topic.source().on_nack(slowly(&calls));
    next(&mut guarded).await.release();
    idle().await;
    assert_eq!((calls.started.all(), topic.released()), (vec![], vec![1]));
}

#[tokio::test(start_paused = true)]
async fn it_does_not_start_on_a_message_that_is_not_current() {
    let (topic, calls) = (open([1]), Calls::new());
    let mut guarded = topic.source().on_nack(slowly(&calls));
    let message = next(&mut guarded).await;
    topic.revoke(0);
    message.nack("no");
    idle().await;
    assert_eq!((calls.started.all(), topic.released()), (vec![], vec![1]));
}

#[tokio::test(start_paused = true)]
async fn it_runs_with_no_demand_and_for_a_nack_from_another_thread() {
    let topic = open([1]);
    let mut guarded = topic.source().on_nack(slowly(&Calls::new()));
    let message = next(&mut guarded).await;
    std::thread::spawn(|| message.nack("no")).join().unwrap();
    idle().await;
    assert!(topic.acked().is_empty());
    sleep(secs(1)).await;
    assert_eq!(topic.acked(), [1]);
}

#[tokio::test(start_paused = true)]
async fn a_stop_waits_for_it_up_to_the_cut_off() {
    let (log, calls, began) = (Log::new(), Calls::new(), Instant::now());
    let messages = futures::stream::iter([5, 999].map(|n| logged(n, &log)));
    let pipeline = messages.on_nack(slowly(&calls)).process(1, fail).run();
    in_time(pipeline.drain_timeout(secs(40)).until(sleep(secs(1))))
        .await
        .unwrap();
    assert_eq!(began.elapsed(), secs(1 + 35));
    idle().await;
    assert_eq!(log.all(), ["ack", "release"]);
    assert_eq!(calls.cancelled.all(), [999]);
}

#[tokio::test(start_paused = true)]
async fn a_revoke_waits_for_it_and_then_cancels_it() {
    let (topic, calls) = (open([999]), Calls::new());
    let source = topic.source();
    let assignment = source.control().assignments().remove(0);
    let _running = start(source.on_nack(slowly(&calls)).process(1, fail).run()).await;
    topic.revoke(0);
    idle().await;
    assert!(assignment.is_busy() && calls.cancelled.all().is_empty());
    topic.lose(0);
    idle().await;
    assert!(!assignment.is_busy());
    assert_eq!(calls.cancelled.all(), [999]);
    assert_eq!(topic.released(), [999]);
}

#[tokio::test(start_paused = true)]
async fn at_its_limit_nothing_more_is_read() {
    let (topic, calls) = (Topic::of([1; 50]), Calls::new());
    let guarded = topic.source().on_nack(slowly(&calls)).limit(3);
    let running = start(guarded.try_map(|_| Err::<(), _>("no")).run()).await;
    assert_eq!(calls.started.all().len(), 3);
    assert_eq!(running.control.health().pending(), 3);
    running.end().await.unwrap();
    assert_eq!(topic.acked().len(), 50);
}

#[tokio::test(start_paused = true)]
async fn the_members_of_a_failed_batch_take_turns_within_the_limit() {
    let (topic, calls) = (Topic::of([1; 10]), Calls::new());
    let guarded = topic.source().on_nack(slowly(&calls)).limit(3);
    let running = start(guarded.batch(10, HOUR).process(1, |_| fail(0)).run()).await;
    assert_eq!(calls.started.all().len(), 3);
    running.end().await.unwrap();
    assert_eq!(topic.acked().len(), 10);
}

#[tokio::test(start_paused = true)]
async fn the_end_of_a_bounded_input_does_not_cut_it_short() {
    let topic = Topic::of([600]);
    let guarded = topic.source().on_nack(slowly(&Calls::new()));
    collect(guarded.process(1, fail)).await;
    assert_eq!(topic.acked(), [600]);
}
