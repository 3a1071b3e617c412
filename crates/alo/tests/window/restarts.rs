use alo::testing::Topic;

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn a_restart_marks_the_windows_that_overlap_what_was_acked_and_no_later_ones() {
    let topic = Topic::new();
    send(&topic, 0, &[1, 9, 11, 12, 13, 21]);
    let mut windows = tens(topic.source()).length(secs(20)).collect();
    assert_eq!(watch(&mut windows, 100).await.len(), 2);
    drop(windows);

    send(&topic, 0, &[31, 41, 51]);
    let mut windows = tens(topic.source()).length(secs(20)).collect();
    let expected = [
        partial(0, &[11, 12, 13]),
        partial(10, &[11, 12, 13, 21]),
        partial(20, &[21, 31]),
        whole(30, &[31, 41]),
    ];
    assert_eq!(watch(&mut windows, 100).await, expected);
}

#[tokio::test(start_paused = true)]
async fn a_straggler_at_the_head_of_a_restart_does_not_hide_what_was_acked() {
    let topic = Topic::new();
    send(&topic, 0, &[101, 102]);
    assert_eq!(
        watch(&mut tens(topic.source()).collect(), 20_000)
            .await
            .len(),
        1
    );

    send(&topic, 0, &[5, 103, 104, 111]);
    let results = watch(&mut tens(topic.source()).collect(), 20_000).await;
    assert_eq!(
        results[1..],
        [partial(100, &[103, 104]), whole(110, &[111])]
    );
}

#[tokio::test(start_paused = true)]
async fn a_silent_partition_may_have_had_events_until_the_restart() {
    let topic = Topic::new();
    send(&topic, 1, &[5]);
    assert_eq!(
        watch(&mut tens(topic.source()).collect(), 20_000)
            .await
            .len(),
        1
    );

    send(&topic, 0, &[6, 11, 21]);
    let mut windows = tens(topic.source()).clock(clock_from(15)).collect();
    let expected = [partial(0, &[6]), partial(10, &[11]), whole(20, &[21])];
    assert_eq!(watch(&mut windows, 20_000).await, expected);
}

#[tokio::test(start_paused = true)]
async fn later_windows_are_not_acked_past_one_that_is_still_out() {
    for fails in [false, true] {
        let topic = Topic::of([1, 11, 21]);
        let [first, second, third] = take(&mut tens(topic.source()).collect(), 100)
            .await
            .try_into()
            .unwrap();
        third.ack();
        second.ack();
        assert_eq!(topic.acked(), [0; 0]);
        match fails {
            true => first.nack("no"),
            false => first.ack(),
        }
        assert_eq!(topic.remaining().len(), if fails { 3 } else { 0 });
    }
}

#[tokio::test(start_paused = true)]
async fn a_partition_that_first_speaks_long_after_a_restart_spoils_nothing() {
    let topic = Topic::new();
    topic.send(5);
    assert_eq!(
        watch(&mut tens(topic.source()).collect(), 20_000)
            .await
            .len(),
        1
    );

    let mut windows = tens(topic.source()).clock(clock_from(20)).collect();
    assert_eq!(watch(&mut windows, 45_000).await, []);
    topic.send(65);
    assert_eq!(watch(&mut windows, 20_000).await, [whole(60, &[65])]);
}
