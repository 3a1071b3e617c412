use alo::sink::{both, either};

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn a_message_is_acked_only_by_its_confirm_and_a_full_sink_pushes_back() {
    let (topic, out) = (Topic::of([1, 2, 3]), Collector::new());
    out.hold(2);
    let running = start(topic.source().forward(out.clone())).await;
    assert_eq!(
        (running.control.health().pending(), topic.acked()),
        (2, vec![])
    );
    out.confirm_next();
    idle().await;
    assert_eq!((out.unconfirmed(), topic.acked()), (2, vec![1]));
    assert!(!running.task.is_finished());
    out.resume();
    running.end().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_sink_that_buffers_is_flushed_when_the_input_goes_quiet() {
    let (topic, out) = (open([1]), Collector::new());
    let slow = futures::SinkExt::with(out.clone(), async |message| {
        sleep(secs(1)).await;
        anyhow::Ok(message)
    });
    let _running = start(topic.source().forward(slow)).await;
    sleep(secs(1)).await;
    assert_eq!(topic.acked(), [1]);
}

#[tokio::test(start_paused = true)]
async fn a_sinks_own_error_is_the_cause_though_it_dropped_its_message_first() {
    let topic = open([1]);
    let broken = futures::sink::unfold((), async |(), message: Alo<i32>| {
        drop(message);
        Err::<(), _>(std::io::Error::other("disk full"))
    });
    let error = in_time(topic.source().forward(broken)).await.unwrap_err();
    assert_eq!(
        (error.kind(), error.to_string()),
        (ErrorKind::Sink, "disk full".into())
    );
    assert_eq!((topic.released(), topic.nacked()), (vec![1], vec![]));
}

#[tokio::test(start_paused = true)]
async fn either_routes_by_its_condition_and_a_panic_there_nacks() {
    let (topic, large, small) = (Topic::of([1, 0, 9]), Collector::new(), Collector::new());
    let sink = either(|n| 9 / *n == 1, large.clone(), small.clone());
    in_time(topic.source().skip_nacks().forward(sink))
        .await
        .unwrap();
    assert_eq!((large.values(), small.values()), (vec![9], vec![1]));
    assert_eq!(topic.nacked(), [0]);
}

#[tokio::test(start_paused = true)]
async fn both_acks_only_when_each_has_confirmed() {
    let (topic, quick, slow) = (Topic::of([1, 2]), Collector::new(), Collector::new());
    slow.hold(9);
    let running = start(topic.source().forward(both(quick.clone(), slow.clone()))).await;
    assert_eq!((quick.values(), topic.acked()), (vec![1, 2], vec![]));
    slow.confirm_next();
    slow.fail_next();
    assert_eq!(running.end().await.unwrap_err().kind(), ErrorKind::Sink);
    assert_eq!((topic.acked(), topic.nacked()), (vec![1], vec![2]));
}
