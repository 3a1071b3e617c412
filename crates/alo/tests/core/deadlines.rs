//! `ack_deadline` and `idle_timeout`.

use alo::adapter::Link;

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn a_deadline_nacks_a_late_message_cancels_its_handler_and_frees_its_key() {
    let (topic, calls) = (open([999]), Calls::new());
    let limited = topic.source().skip_nacks().ack_deadline(secs(10));
    let handled = limited.process_by_key(9, |_| Some(()), calls.taking(|n| secs(*n)));
    let _running = start(handled.map(drop).run()).await;
    sleep(secs(9)).await;
    topic.send(1);
    assert!(topic.nacked().is_empty());
    sleep(secs(1)).await;
    assert_eq!(topic.errors()[0].kind(), ErrorKind::Timeout);
    assert_eq!(calls.cancelled.all(), [999]);
    sleep(HOUR).await;
    assert_eq!((topic.nacked(), topic.acked()), (vec![999], vec![1]));
    assert!(topic.released().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_deadline_fires_with_no_demand_and_a_later_verdict_does_nothing() {
    let topic = open([1, 2, 3, 4]);
    let mut limited = topic.source().skip_nacks().ack_deadline(secs(10));
    let late = [next(&mut limited).await, next(&mut limited).await];
    let dropped = next(&mut limited).await;
    next(&mut limited).await.ack();
    sleep(secs(11)).await;
    let [first, second] = late;
    first.ack();
    second.release();
    drop(dropped);
    assert_eq!((topic.nacked(), topic.acked()), (vec![1, 2, 3], vec![4]));
    assert!(topic.released().is_empty() && limited.control().failure().is_none());
}

#[tokio::test(start_paused = true)]
async fn a_deadline_is_never_early_and_at_most_a_slice_late() {
    let (topic, log) = (open([]), Log::new());
    let ages = log.clone();
    let guarded = topic.source().on_nack(move |sent: Instant, _| {
        ages.push(sent.elapsed());
        pass(())
    });
    let out = Collector::new();
    out.hold(999);
    let _running = start(guarded.ack_deadline(ms(3200)).forward(out)).await;
    for _ in 0..200 {
        topic.send(Instant::now());
        sleep(ms(33)).await;
    }
    sleep(secs(4)).await;
    let ages = sorted(log.all());
    assert!(ages.len() == 200 && ages[0] >= ms(3200) && ages[199] <= ms(3300));
}

#[tokio::test(start_paused = true)]
async fn a_deadline_starts_again_after_a_transactions_commit() {
    let (topic, (link, intake)) = (open([1]), Link::new());
    let source = alo::try_from_stream(topic.source().skip_nacks().into_stream());
    let mut limited = (source.controlled_by(intake.control())).ack_deadline(secs(10));
    let _held = next(&mut limited).await;
    link.set_committing(true);
    sleep(secs(60)).await;
    link.set_committing(false);
    sleep(secs(9)).await;
    assert!(topic.nacked().is_empty());
    sleep(secs(3)).await;
    assert_eq!(topic.nacked(), [1]);
}

#[tokio::test(start_paused = true)]
async fn a_live_deadline_reaches_messages_that_are_out() {
    let (topic, limit) = (open([1]), Live::new(HOUR));
    let mut limited = topic.source().ack_deadline(&limit);
    let _held = next(&mut limited).await;
    sleep(secs(5)).await;
    limit.set(secs(2)).unwrap();
    idle().await;
    assert_eq!(topic.nacked(), [1]);
}

#[tokio::test(start_paused = true)]
async fn a_revoked_message_is_not_nacked_for_being_late() {
    let topic = open([1]);
    let mut limited = topic.source().ack_deadline(secs(1));
    let _held = next(&mut limited).await;
    topic.revoke(0);
    sleep(secs(2)).await;
    assert_eq!((topic.nacked(), topic.released()), (vec![], vec![1]));
}

#[tokio::test(start_paused = true)]
async fn background_tasks_end_with_their_pipeline() {
    let guarded = open([1]).source().on_nack(|_, _| pass(()));
    let handled = guarded.ack_deadline(HOUR).process(1, pass);
    start(handled.map(drop).run()).await.stop().await.unwrap();
    idle().await;
    let runtime = tokio::runtime::Handle::current();
    assert_eq!(runtime.metrics().num_alive_tasks(), 0);
}

#[tokio::test(start_paused = true)]
async fn silence_fails_the_pipeline_and_each_message_starts_it_afresh() {
    let topic = open([]);
    let running = start(topic.source().idle_timeout(secs(8)).run()).await;
    for _ in 0..3 {
        sleep(secs(7)).await;
        topic.send(());
    }
    let last = Instant::now();
    assert_eq!(running.end().await.unwrap_err().kind(), ErrorKind::Timeout);
    assert_eq!((last.elapsed(), topic.acked().len()), (secs(8), 3));
}

#[tokio::test(start_paused = true)]
async fn a_pause_is_not_silence() {
    let running = start(open([]).source().idle_timeout(secs(8)).run()).await;
    running.control.pause();
    sleep(HOUR).await;
    running.control.resume();
    let resumed = Instant::now();
    assert!(running.end().await.is_err());
    assert_eq!(resumed.elapsed(), secs(8));
}

#[tokio::test(start_paused = true)]
async fn back_pressure_is_not_silence() {
    let (other, out) = (open([]), Collector::new());
    out.hold(1);
    let watched = open([]).source().idle_timeout(secs(8));
    let running = start(watched.merge(other.source()).forward(out.clone())).await;
    other.send(());
    sleep(HOUR).await;
    out.resume();
    let resumed = Instant::now();
    assert!(running.end().await.is_err());
    assert!((secs(7)..=secs(8)).contains(&resumed.elapsed()));
}

#[tokio::test(start_paused = true)]
async fn a_partition_that_is_held_back_is_not_silent() {
    let running = start(open([]).source().idle_timeout(secs(8)).run()).await;
    let _hold = running.control.assignments()[0].hold();
    sleep(HOUR).await;
    running.stop().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_live_idle_limit_counts_the_silence_so_far() {
    let limit = Live::new(HOUR);
    let running = start(open([]).source().idle_timeout(&limit).run()).await;
    sleep(secs(60)).await;
    limit.set(secs(8)).unwrap();
    let changed = Instant::now();
    assert!(running.end().await.is_err());
    assert!(changed.elapsed() <= secs(8));
}
