use alo::stream::BoxAloStream;
use alo::{Pick, Rate};

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn started_work_gets_its_grace_and_waiting_work_is_released() {
    let (topic, calls) = (open([5, 6]), Calls::new());
    let handled = (topic.source()).process_by_key(9, |_| Some(()), calls.taking(|n| secs(*n)));
    let running = start(handled.map(drop).run()).await;
    let assignment = running.control.assignments().remove(0);
    topic.revoke(0);
    idle().await;
    assert!(assignment.is_busy());
    assert_eq!(topic.released(), [6]);
    sleep(secs(5)).await;
    assert!(!assignment.is_busy());
    assert_eq!((calls.started.all(), topic.acked()), (vec![5], vec![5]));
    running.stop().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn the_end_of_the_grace_cancels_handlers_of_that_partition_with_no_demand() {
    let (topic, calls, out) = (open([0, 500]), Calls::new(), Collector::new());
    topic.send_to(1, 600);
    out.hold(1);
    let handled = topic.source().process(9, calls.taking(|n| secs(*n)));
    let _running = start(handled.forward(out.clone())).await;
    topic.lose(0);
    idle().await;
    assert_eq!(calls.cancelled.all(), [500]);
    assert_eq!((topic.released(), topic.nacked()), (vec![500], vec![]));
    sleep(HOUR).await;
    assert_eq!(calls.finished.all(), [0, 600]);
}

#[tokio::test(start_paused = true)]
async fn a_reassigned_partition_is_handled_again() {
    let (topic, calls) = (open([5]), Calls::new());
    let source = topic.source();
    let handled = source.process_by_key(9, |_| Some(()), calls.taking(|n| secs(*n)));
    let _running = start(handled.map(drop).run()).await;
    topic.assign(0);
    sleep(secs(6)).await;
    assert_eq!(calls.started.all(), [5, 5]);
    assert_eq!((calls.cancelled.all(), topic.acked()), (vec![5], vec![5]));
}

#[tokio::test(start_paused = true)]
async fn every_stage_releases_what_is_only_waiting_and_is_never_waited_for() {
    type Stream = BoxAloStream<'static, u8>;
    const SHUT: Rate = Rate::per_second(0.0);
    let stages: [fn(Stream) -> Stream; _] = [
        |s| s.batch(9, HOUR).flat_map(|batch| batch).boxed(),
        |s| {
            s.process_batch(1, 9, HOUR, |_| pass(()))
                .map(|()| 0)
                .boxed()
        },
        |s| s.compact(HOUR, |n| Some(*n), |_, _| Pick::Left).boxed(),
        |s| s.reduce_by_key(HOUR, |n| Some(*n), |a, _| a).boxed(),
        |s| s.throttle(SHUT).boxed(),
        |s| s.throttle_by_key(SHUT, |n| Some(*n)).boxed(),
    ];
    for (index, stage) in stages.into_iter().enumerate() {
        let topic = open([1]);
        let source = topic.source();
        let assignment = source.control().assignments().remove(0);
        let mut stream = stage(source.process(1, pass).boxed());
        assert!(tokio::time::timeout(secs(1), stream.recv()).await.is_err());
        assert!(
            stream.holds(&assignment) && !assignment.is_busy(),
            "{index}"
        );

        let running = start(stream.map(drop).run()).await;
        topic.revoke(0);
        idle().await;
        assert_eq!(topic.released(), [1], "{index}");
        running.stop().await.unwrap();
        assert!(topic.acked().is_empty(), "{index}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_open_batch_keeps_the_members_of_other_partitions() {
    let (topic, out) = (open([1]), Collector::new());
    topic.send_to(1, 2);
    let running = start(topic.source().batch(9, HOUR).forward(out.clone())).await;
    topic.revoke(0);
    running.stop().await.unwrap();
    assert_eq!((out.values(), topic.released()), (vec![vec![2]], vec![1]));
}

#[tokio::test(start_paused = true)]
async fn a_spoilt_reduction_is_made_again_from_the_partitions_that_are_left() {
    let (topic, out) = (open([1]), Collector::new());
    topic.send_to(1, 20);
    let sums = (topic.source()).reduce_by_key(secs(1), |_| Some(()), |a, b| a + b);
    let _running = start(sums.forward(out.clone())).await;
    topic.revoke(0);
    sleep(secs(2)).await;
    assert_eq!((out.values(), topic.remaining()), (vec![20], vec![1]));
}

#[tokio::test(start_paused = true)]
async fn a_parent_whose_children_are_slow_to_come_is_released() {
    let topic = open([1]);
    let never = topic
        .source()
        .flat_map_stream(|_| futures::stream::pending());
    let _running = start(never.run()).await;
    topic.revoke(0);
    idle().await;
    assert_eq!(topic.released(), [1]);
}

#[tokio::test(start_paused = true)]
async fn a_sink_finishes_what_it_has_and_gets_nothing_that_is_not_current() {
    let (topic, out) = (open([1, 2]), Collector::new());
    out.hold(1);
    let running = start(topic.source().process(2, pass).forward(out.clone())).await;
    let assignment = running.control.assignments().remove(0);
    topic.revoke(0);
    assert!(assignment.is_busy());
    out.resume();
    idle().await;
    assert_eq!((out.values(), topic.released()), (vec![1], vec![2]));
    assert!(!assignment.is_busy());
}

#[tokio::test(start_paused = true)]
async fn work_stays_counted_through_splits_and_merges() {
    let mut source = open([1, 2]).source();
    let assignment = source.control().assignments().remove(0);
    let (_, mut ack) = next(&mut source).await.into_parts();
    assert!(ack.start());
    let mut split = Ack::merge([ack, next(&mut source).await.into_parts().1]).split();
    let child = split.child().intercept(Ack::settle);
    split.finish();
    assert!(assignment.is_busy());
    child.ack();
    assert!(!assignment.is_busy());
}

#[tokio::test(start_paused = true)]
async fn a_message_that_waits_for_a_free_handler_is_held_and_then_released() {
    let (topic, calls) = (open([500]), Calls::new());
    let source = topic.source();
    let mut handled = source.process_by_key(1, |n| Some(*n), calls.taking(|n| secs(*n)));
    assert!(tokio::time::timeout(secs(1), handled.recv()).await.is_err());
    topic.send_to(1, 1);
    assert!(tokio::time::timeout(secs(1), handled.recv()).await.is_err());
    let assignment = handled.control().assignments().remove(1);
    assert!(handled.holds(&assignment) && !assignment.is_busy());

    topic.revoke(1);
    idle().await;
    assert_eq!(
        (calls.started.all(), topic.released()),
        (vec![500], vec![1])
    );
}
