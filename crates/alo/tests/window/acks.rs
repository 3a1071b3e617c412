use alo::testing::{Collector, Topic};
use alo::window::Epoch;
use alo::{AloStream, ErrorKind};

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn an_event_is_acked_once_every_window_that_holds_it_is() {
    let topic = Topic::of([1, 11]);
    let mut windows = tens(topic.source()).length(secs(20)).collect();
    let [first, second, third] = take(&mut windows, 100).await.try_into().unwrap();

    first.ack();
    assert_eq!(topic.acked(), [0; 0]);
    second.ack();
    assert_eq!(topic.acked(), [1]);
    third.ack();
    assert_eq!(topic.acked(), [1, 11]);
}

#[tokio::test(start_paused = true)]
async fn a_nack_of_one_key_fails_only_its_events() {
    let topic = Topic::of([1, 2, 3, 4, 11, 12]);
    let out = Collector::new();
    out.fail_if(|(key, sum)| (*key, *sum) == (Some(1), 4));
    tens(topic.source().skip_nacks())
        .by_key(|event| (*event != 4).then_some(event % 2))
        .fold(|| 0, |sum, event| *sum += event, |sum, other| *sum += other)
        .map(|window| (window.key().copied(), *window.value()))
        .forward(out.clone())
        .await
        .unwrap();

    assert_eq!(
        out.values(),
        [(Some(0), 2), (None, 4), (Some(1), 11), (Some(0), 12)]
    );
    assert_eq!(topic.nacked(), [1, 3]);
    assert_eq!(sorted(topic.acked()), [2, 4, 11, 12]);
}

#[tokio::test(start_paused = true)]
async fn a_large_window_settles_every_event() {
    let topic = Topic::of((0..5_000).map(|n| n / 1_000));
    let mut windows = tens(topic.source()).length(secs(20)).collect();
    assert_eq!(watch(&mut windows, 100).await.len(), 2);
    assert_eq!(topic.acked().len(), 5_000);
}

#[tokio::test(start_paused = true)]
async fn a_stop_finishes_closed_windows_and_releases_open_ones() {
    let (topic, out) = (Topic::new(), Collector::new());
    send(&topic, 0, &[1, 2, 11, 21]);
    let slowly = |window| async move {
        tokio::time::sleep(secs(3)).await;
        anyhow::Ok(seen(&window))
    };
    let windows = tens(topic.source()).collect().process(1, slowly);
    let pipeline = windows
        .forward(out.clone())
        .until(tokio::time::sleep(secs(1)));
    tokio::spawn(pipeline).await.unwrap().unwrap();

    assert_eq!(out.values(), [whole(0, &[1, 2]), whole(10, &[11])]);
    assert_eq!(
        (topic.acked(), topic.released()),
        (vec![1, 2, 11], vec![21])
    );
}

#[tokio::test(start_paused = true)]
async fn a_failure_emits_no_open_window() {
    let (topic, out) = (Topic::of([1, 2, 3]), Collector::new());
    let checked = topic
        .source()
        .try_map(|n| if n < 3 { Ok(n) } else { Err("bad") });
    assert!(tens(checked).collect().forward(out.clone()).await.is_err());
    assert_eq!((out.values().len(), topic.remaining()), (0, vec![1, 2, 3]));
}

#[tokio::test(start_paused = true)]
async fn an_event_whose_time_cannot_be_read_is_nacked_for_good() {
    let topic = Topic::of(["1", "soon", "panic", "huge", "2"]);
    let time = |text: &&str| match *text {
        "panic" => panic!("on purpose"),
        "huge" => Ok(at(1 << 50)),
        text => Epoch::Seconds.parse(text),
    };
    let windows = topic.source().skip_nacks().window(secs(10)).try_time(time);
    windows.collect().map(drop).run().await.unwrap();

    assert_eq!(topic.acked(), ["1", "2"]);
    let errors = topic.errors();
    let kinds: Vec<_> = errors
        .iter()
        .map(|e| (e.kind(), e.is_permanent()))
        .collect();
    let (codec, panic) = ((ErrorKind::Codec, true), (ErrorKind::Panic, false));
    assert_eq!(kinds, [codec, panic, codec]);
}

#[tokio::test(start_paused = true)]
async fn a_panic_in_a_fold_nacks_what_it_was_called_for() {
    let topic = Topic::of([3, 1, 3, 11, 12, 21]);
    let add = |sum: &mut i64, event| {
        assert_ne!(event, 3);
        *sum += event;
    };
    let windows = tens(topic.source().skip_nacks()).fold(|| 0, add, |_, sum| assert_ne!(*sum, 23));
    windows.map(drop).run().await.unwrap();
    assert_eq!(
        (topic.nacked(), topic.acked()),
        (vec![3, 3, 11, 12], vec![1, 21])
    );
}

#[tokio::test(start_paused = true)]
async fn a_revoked_partition_leaves_a_fold_and_the_others_stay() {
    let topic = Topic::new();
    send(&topic, 0, &[1]);
    send(&topic, 1, &[2]);
    let windows = tens(topic.source());
    let mut sums = windows.fold(|| 0, |sum, event| *sum += event, |sum, other| *sum += other);
    assert!(take(&mut sums, 100).await.is_empty());

    topic.revoke(1);
    let [result] = take(&mut sums, 20_000).await.try_into().unwrap();
    assert_eq!(
        (*result.value().value(), result.value().is_partial()),
        (1, true)
    );
    result.ack();
    assert_eq!((topic.acked(), topic.released()), (vec![1], vec![2]));
}

#[tokio::test(start_paused = true)]
async fn a_released_window_comes_again_with_each_event_once() {
    let topic = Topic::new();
    send(&topic, 0, &[1, 11]);
    send(&topic, 1, &[2, 12]);
    let mut windows = tens(topic.source()).collect();
    windows.recv().await.unwrap().unwrap().release();

    let results = watch(&mut windows, 20_000).await;
    assert_eq!(results, [partial(0, &[1, 2]), partial(10, &[11, 12])]);
    assert_eq!(topic.remaining(), [0; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_window_is_not_whole_without_what_a_stop_has_left_upstream() {
    let topic = Topic::new();
    send(&topic, 0, &[1, 2]);
    send(&topic, 1, &[14, 15, 16]);
    topic.close();
    let slow = |event| async move {
        let seconds = [(2, 1), (16, 20)].iter().find(|(it, _)| *it == event);
        tokio::time::sleep(secs(seconds.map_or(0, |(_, seconds)| *seconds))).await;
        anyhow::Ok(event)
    };
    let throttled =
        (topic.source().process(8, slow)).throttle(alo::Rate::per_second(0.001).with_burst(3));
    let mut windows = tens(throttled).collect().boxed();
    assert_eq!(watch(&mut windows, 2_000).await, []);
    windows.control().stop();
    let seen = watch(&mut windows, 25_000).await;
    assert_eq!(seen, [partial(0, &[1]), partial(10, &[14, 15])]);
}
