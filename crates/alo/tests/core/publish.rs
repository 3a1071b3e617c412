//! `publish`. A value is a number, which is written as it is.

use alo::State;
use futures::FutureExt;

use crate::producer::{ANY, Broker, refuse};
use crate::support::*;

/// Publishes through `producer`, and gives what leaves.
async fn publishing(
    source: impl AloStream<Value = u64> + Send + 'static,
    producer: alo::Producer<u64, u64>,
) -> (Running, Collector<u64>) {
    let out = Collector::new();
    let published = source.publish(producer, |n| *n).map(|(n, receipt)| {
        assert_eq!(n, receipt);
        n
    });
    (start(published.forward(out.clone())).await, out)
}

#[tokio::test(start_paused = true)]
async fn writes_overlap_and_each_result_leaves_in_order_once_it_is_confirmed() {
    let (topic, broker) = (Topic::of([1, 2, 3]), Broker::default());
    let (running, out) = publishing(topic.source(), broker.producer(ANY, ANY)).await;
    assert_eq!(broker.taken(), [1, 2, 3]);
    broker.confirm([3]).await;
    assert_eq!((out.values(), topic.acked()), (vec![], vec![]));
    broker.confirm([1]).await;
    assert_eq!((out.values(), topic.acked()), (vec![1], vec![1]));
    broker.confirm([2]).await;
    running.end().await.unwrap();
    assert_eq!(out.values(), [1, 2, 3]);
    assert!(broker.is_closed());
}

#[tokio::test(start_paused = true)]
async fn a_refusal_an_error_and_a_panic_each_nack_their_own_message() {
    let (topic, broker) = (Topic::of(0..5), Collector::<u64>::new());
    broker.fail_if(|n| *n == 1);
    let producer = broker.producer(|position| position);
    let published = topic.source().skip_nacks().publish(producer, |n| {
        assert_ne!(*n, 2);
        (*n != 3).then_some(*n).ok_or("no form")
    });
    assert_eq!(collect(published).await, [(0, 0), (4, 1)]);
    assert_eq!(sorted(topic.nacked()), [1, 2, 3]);
}

#[tokio::test(start_paused = true)]
async fn a_nack_fails_the_pipeline_with_no_demand_and_nothing_is_sent_or_leaves_after_it() {
    let (topic, broker) = (Topic::of([1, 2, 3, 4]), Broker::default());
    let mut published = topic.source().publish(broker.producer(2, ANY), |n| *n);
    assert!(
        tokio::time::timeout(secs(1), published.recv())
            .await
            .is_err()
    );
    broker.settle(1, refuse).await;
    assert!(published.control().failure().is_some());
    broker.confirm([2]).await;
    assert!(in_time(published.recv()).await.is_err());
    assert_eq!((broker.taken(), topic.nacked()), (vec![1, 2], vec![1]));
    assert_eq!(topic.remaining(), [1, 2, 3, 4]);
}

#[tokio::test(start_paused = true)]
async fn a_failure_that_is_no_messages_fault_passes_every_policy_and_ends_behind_the_last_write() {
    let (topic, broker) = (Topic::of([1, 2]), Broker::default());
    let (source, producer) = (topic.source().skip_nacks(), broker.producer(ANY, ANY));
    let (running, out) = publishing(source, producer.clone()).await;
    broker.settle(1, Alo::release).await;
    sleep(secs(5)).await;
    assert!(!running.task.is_finished());
    broker.confirm([2]).await;
    assert_eq!(
        running.end().await.unwrap_err().to_string(),
        "not its fault"
    );
    assert_eq!((out.values(), topic.nacked()), (vec![], vec![]));
    assert_eq!(topic.remaining(), [1, 2]);
    assert!(!broker.is_closed());
}

#[tokio::test(start_paused = true)]
async fn a_closed_producer_fails_the_pipeline() {
    let (topic, producer) = (Topic::of([1]), Broker::default().producer(ANY, ANY));
    producer.close().await.unwrap();
    let error = failure(topic.source().skip_nacks().publish(producer, |n| *n)).await;
    assert_eq!(error.to_string(), "the producer is closed");
    assert_eq!(topic.remaining(), [1]);
}

#[tokio::test(start_paused = true)]
async fn reading_stops_at_the_capacity_at_64_mib_and_at_a_full_queue() {
    for (size, capacity, queue, read) in [(1, 5, ANY, 5), (32 << 20, 9, ANY, 2), (1, 9, 3, 4)] {
        let (topic, broker) = (Topic::of([size; 20]), Broker::default());
        let published = topic.source().publish(broker.producer(queue, ANY), |n| *n);
        let running = start(published.capacity(capacity).map(drop).run()).await;
        assert_eq!(running.control.health().pending(), read);
        broker.confirm([size; 20]).await;
        running.end().await.unwrap();
        assert_eq!(topic.acked().len(), 20);
    }
}

#[tokio::test(start_paused = true)]
async fn a_revoke_waits_only_for_writes_and_holds_up_no_other_partition() {
    let (topic, broker) = (open([1, 2]), Broker::default());
    let (running, out) = publishing(topic.source(), broker.producer(ANY, 10)).await;
    let assignment = running.control.assignments().remove(0);
    broker.confirm([2]).await;
    topic.send_to(1, 3);
    broker.confirm([3]).await;
    topic.send(10);
    idle().await;

    topic.revoke(0);
    idle().await;
    assert_eq!(
        (sorted(topic.released()), out.values()),
        (vec![2, 10], vec![3])
    );
    assert!(assignment.is_busy());
    broker.confirm([1]).await;
    assert!(!assignment.is_busy());
    running.stop().await.unwrap();
    assert_eq!((broker.taken(), topic.acked()), (vec![1, 2, 3], vec![3]));
}

#[tokio::test(start_paused = true)]
async fn a_revoke_does_not_wait_for_a_handled_message_that_has_no_room_yet() {
    let (topic, broker) = (open([1]), Broker::default());
    let producer = broker.producer(1, ANY);
    let _in_the_way = producer.send(9);
    let (running, _) = publishing(topic.source().process(1, pass), producer).await;
    assert_eq!(running.control.health().pending(), 1);
    assert!(!running.control.assignments()[0].is_busy());
}

#[tokio::test(start_paused = true)]
async fn a_message_past_its_ack_deadline_holds_up_no_later_result() {
    let (topic, broker) = (open([1]), Broker::default());
    let source = topic.source().skip_nacks().ack_deadline(secs(60));
    let (_running, out) = publishing(source, broker.producer(ANY, ANY)).await;
    sleep(secs(50)).await;
    topic.send(2);
    broker.confirm([2]).await;
    sleep(secs(20)).await;
    assert_eq!((topic.nacked(), out.values()), (vec![1], vec![2]));
}

#[tokio::test(start_paused = true)]
async fn a_stop_waits_for_confirms_until_the_cut_off() {
    let (topic, broker) = (open([1, 2, 3]), Broker::default());
    let (running, out) = publishing(topic.source(), broker.producer(1, ANY)).await;
    running.control.stop();
    sleep(secs(10)).await;
    broker.confirm([1]).await;
    running.end().await.unwrap();
    assert_eq!(topic.released(), [2]);
    assert_eq!((out.values(), topic.remaining()), (vec![1], vec![2, 3]));
}

#[tokio::test(start_paused = true)]
async fn a_dropped_pipeline_releases_its_messages_and_sends_no_more() {
    let (log, broker) = (Log::new(), Broker::default());
    let messages = futures::stream::iter([1, 2, 9].map(|n| logged(n, &log)));
    let (running, _) = publishing(messages, broker.producer(ANY, 5)).await;
    broker.confirm([2]).await;
    running.task.abort();
    idle().await;
    assert_eq!(log.all(), ["release"; 3]);
    broker.confirm([1]).await;
    assert_eq!(
        (log.all(), broker.taken()),
        (vec!["release"; 3], vec![1, 2])
    );
}

#[tokio::test(start_paused = true)]
async fn a_dropped_pipeline_has_its_sink_dropped_unless_a_send_or_a_clone_is_left() {
    for (keeps_clone, sends) in [(false, false), (true, false), (false, true)] {
        let (topic, broker) = (open([1]), Broker::default());
        let producer = broker.producer(ANY, ANY);
        let (clone, sent) = (
            keeps_clone.then(|| producer.clone()),
            sends.then(|| producer.send(2)),
        );
        let (running, _) = publishing(topic.source(), producer).await;
        running.task.abort();
        idle().await;
        assert_eq!(broker.has_sink(), keeps_clone || sends);

        drop(clone);
        if let Some(sent) = sent {
            broker.confirm([2]).await;
            assert_eq!(sent.await.unwrap(), 2);
        }
        idle().await;
        assert!(!broker.has_sink() && !broker.is_closed());
        broker.settle(1, Alo::release).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_handler_skips_nothing_because_its_producer_is_closed() {
    let (topic, producer) = (Topic::of([1, 2]), Broker::default().producer(ANY, ANY));
    producer.close().await.unwrap();
    let send = move |n| producer.send(n).map(|sent| anyhow::Ok(sent?));
    let error = failure(topic.source().skip_nacks().process(1, send)).await;
    assert!(error.is_fatal(), "{error}");
    assert_eq!(topic.remaining(), [1, 2]);
}

#[tokio::test(start_paused = true)]
async fn health_names_a_producer_whose_confirm_is_slow_for_as_long_as_it_is() {
    let (topic, broker) = (open([1]), Broker::default());
    let producer = broker.producer(ANY, ANY);
    let (running, _) = publishing(topic.source(), producer.clone()).await;
    let (bystander, _) = publishing(open([]).source(), producer).await;
    sleep(secs(3)).await;
    assert_eq!(running.control.health().state(), State::Running);
    sleep(secs(5)).await;
    assert_eq!(running.control.health().waiting_for(), ["test producer"]);
    assert_eq!(bystander.control.health().state(), State::Running);
    broker.confirm([1]).await;
    sleep(secs(1)).await;
    assert_eq!(running.control.health().state(), State::Running);
}
