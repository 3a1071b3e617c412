//! The operators that keep no queue, and the ways in and out of a plain `Stream`.

use std::collections::HashSet;

use futures::{StreamExt, TryStreamExt, stream};

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn map_and_inspect_carry_the_ack_on() {
    let (topic, seen) = (Topic::of([1]), Log::new());
    let mut stream = topic.source().inspect(|n| seen.push(*n)).map(|n| n * 10);
    let message = next(&mut stream).await;
    assert_eq!((*message.value(), seen.all()), (10, vec![1]));
    assert!(topic.acked().is_empty());
    message.ack();
    assert_eq!(topic.acked(), [1]);
}

#[tokio::test(start_paused = true)]
async fn what_a_filter_leaves_out_is_acked() {
    let topic = Topic::of([1, 2, 3]);
    let odd = topic.source().filter(|n| n % 2 == 1);
    let mut stream = odd.filter_map(|n| (n > 1).then_some(-n));
    let message = next(&mut stream).await;
    assert_eq!((*message.value(), topic.acked()), (-3, vec![1, 2]));
    message.ack();
}

#[tokio::test(start_paused = true)]
async fn an_error_in_try_map_nacks_only_that_message() {
    let topic = Topic::of(["1", "x", "3"]);
    let numbers = topic.source().skip_nacks().try_map(str::parse::<u8>);
    assert_eq!(collect(numbers).await, [1, 3]);
    assert_eq!(topic.nacked(), ["x"]);
}

#[tokio::test(start_paused = true)]
async fn a_panic_in_any_closure_nacks_only_its_message() {
    fn check(n: &u8) -> Option<u8> {
        assert_ne!(*n, 2, "boom");
        Some(*n)
    }
    type Stage = fn(alo::testing::TopicSource<u8>) -> alo::stream::BoxAloStream<'static, u8>;
    let stages: [Stage; _] = [
        |s| s.map(|n| check(&n).unwrap()).boxed(),
        |s| s.inspect(|n| _ = check(n)).boxed(),
        |s| s.filter(|n| check(n).is_some()).boxed(),
        |s| s.filter_map(|n| check(&n)).boxed(),
        |s| s.try_map(|n| check(&n).ok_or("")).boxed(),
        |s| s.flat_map(|n| check(&n)).boxed(),
        |s| s.flat_map(|n| (n..=n).filter_map(|n| check(&n))).boxed(),
        |s| s.flat_map_stream(|n| stream::iter(check(&n))).boxed(),
        |s| s.block_keys(HashSet::from([9]), check).boxed(),
        |s| s.process(1, |n| pass(check(&n).unwrap())).boxed(),
        |s| s.process(1, async |n| check(&n).ok_or("")).boxed(),
        |s| s.process_by_key(1, check, pass).boxed(),
        |s| s.compact(HOUR, check, |_, _| alo::Pick::Either).boxed(),
        |s| s.reduce_by_key(HOUR, check, |a, _| a).boxed(),
        |s| s.throttle_by_key(alo::Rate::per_second(1.0), check).boxed(),
        |s| {
            let measure = |n: &u8| usize::from(check(n).unwrap());
            let batches = s.batch(9, HOUR).max_bytes(99, measure);
            batches.flat_map(|batch| batch).boxed()
        },
    ];
    for (index, stage) in stages.into_iter().enumerate() {
        let topic = Topic::of([1, 2, 3]);
        let out = collect(stage(topic.source().skip_nacks())).await;
        assert_eq!((out, topic.nacked()), (vec![1, 3], vec![2]), "{index}");
        assert_eq!(topic.errors()[0].kind(), ErrorKind::Panic);
        assert!(topic.errors()[0].to_string().contains("boom"));
    }
}

#[tokio::test(start_paused = true)]
async fn flat_map_acks_the_parent_after_its_last_child_and_at_once_with_none() {
    let topic = Topic::of([0, 2]);
    let mut stream = topic.source().flat_map(|n| 0..n);
    let (first, second) = (next(&mut stream).await, next(&mut stream).await);
    assert!(stream.recv().await.unwrap().is_none());
    second.ack();
    assert_eq!(topic.acked(), [0]);
    first.ack();
    assert_eq!(topic.acked(), [0, 2]);
}

#[tokio::test(start_paused = true)]
async fn flat_map_is_lazy_and_never_acks_a_parent_whose_children_are_not_all_out() {
    let topic = Topic::of(["endless"]);
    let mut stream = topic.source().flat_map(|_| 0u64..);
    for _ in 0..3 {
        next(&mut stream).await.ack();
    }
    drop(stream);
    assert_eq!((topic.acked(), topic.released()), (vec![], vec!["endless"]));
}

#[tokio::test(start_paused = true)]
async fn flat_map_stream_reads_one_stream_to_its_end_before_the_next() {
    let slowly = |n| stream::iter([n, n + 1]).then(|n| async move { (sleep(secs(1)).await, n).1 });
    let pages = Topic::of([10, 20]).source().flat_map_stream(slowly);
    assert_eq!(collect(pages).await, [10, 11, 20, 21]);
}

#[tokio::test(start_paused = true)]
async fn blocked_keys_are_acked_unprocessed_and_follow_the_live_set() {
    let (topic, out) = (open(["ann", "bob", ""]), Collector::new());
    let blocked = Live::new(HashSet::from(["bob", ""]));
    let key = |user: &&'static str| Some(*user).filter(|user| !user.is_empty());
    let running = start((topic.source().block_keys(&blocked, key)).forward(out.clone())).await;
    assert_eq!(out.values(), ["ann", ""]);

    blocked.set(HashSet::from(["ann"])).unwrap();
    topic.send("ann");
    topic.send("bob");
    topic.close();
    running.end().await.unwrap();
    assert_eq!(out.values(), ["ann", "", "bob"]);
    assert_eq!(topic.acked().len(), 5);
}

#[tokio::test(start_paused = true)]
async fn merge_takes_turns_and_ends_when_both_have() {
    let (left, right) = (Topic::of([1, 3]), Topic::of([2, 4, 5, 6]));
    let merged = left.source().merge(right.source());
    assert_eq!(collect(merged).await, [1, 2, 3, 4, 5, 6]);
    assert_eq!((left.acked().len(), right.acked().len()), (2, 4));
}

#[tokio::test(start_paused = true)]
async fn with_callbacks_the_pipeline_goes_on_after_a_nack() {
    let log = Log::new();
    let messages = stream::iter(["1", "x", "3"].map(|text| logged(text, &log)));
    assert_eq!(collect(messages.try_map(str::parse::<u8>)).await, [1, 3]);
    assert_eq!(log.all(), ["ack", "nack", "ack"]);
}

#[tokio::test(start_paused = true)]
async fn a_plain_stream_can_be_paused_and_stopped() {
    let (log, (sender, receiver)) = (Log::new(), futures::channel::mpsc::unbounded());
    let running = start(alo::from_stream(receiver).run()).await;
    running.control.pause();
    sender.unbounded_send(logged((), &log)).unwrap();
    idle().await;
    assert!(log.all().is_empty());
    running.control.resume();
    idle().await;
    assert_eq!(log.all(), ["ack"]);
    running.stop().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn the_first_error_of_a_fallible_stream_fails_the_pipeline() {
    let log = Log::new();
    let items = stream::iter([Ok(logged(1, &log)), Err("cut"), Ok(logged(2, &log))]);
    let error = failure(alo::try_from_stream(items)).await;
    assert_eq!(error.kind(), ErrorKind::Source);
    assert_eq!(log.all(), ["ack", "release"]);
}

#[tokio::test(start_paused = true)]
async fn into_stream_ends_with_the_failure() {
    let messages = Topic::of([1, 2]).source().into_stream();
    let results = messages.map_ok(|message| message.nack("no"));
    let results: Vec<_> = in_time(results.collect()).await;
    assert!(matches!(results[..], [Ok(()), Err(_)]));
}

#[tokio::test(start_paused = true)]
async fn a_stream_that_left_and_came_back_still_stops_its_source() {
    let topic = open([()]);
    let source = topic.source();
    let control = source.control();
    let back = alo::try_from_stream(source.into_stream()).controlled_by(control.clone());
    start(back.run()).await.stop().await.unwrap();
    assert_eq!(control.health().state(), alo::State::Stopped);
    assert_eq!(topic.acked().len(), 1);
}

#[tokio::test]
async fn an_endless_input_lets_other_tasks_run_whatever_is_done_with_it() {
    type Stream = alo::stream::BoxAloStream<'static, u8>;
    let stages: [fn(Stream) -> Stream; _] = [
        |s| s,
        |s| s.filter(|_| false).boxed(),
        |s| s.flat_map(|_| None).boxed(),
        |s| {
            s.compact(HOUR, |_| Some(()), |_, _| alo::Pick::Left)
                .boxed()
        },
        |s| s.process(4, pass).boxed(),
        |s| s.process(4, async |_| Err("no")).boxed(),
        |s| s.on_nack(|_, _| pass(())).try_map(|_| Err("no")).boxed(),
    ];
    for stage in stages {
        let endless = stream::repeat_with(|| Alo::with_callbacks(0, || {}, |_| {}));
        let pipeline = stage(alo::from_stream(endless).boxed()).map(drop).run();
        // The other task runs only if the pipeline gives up the thread.
        pipeline.until(tokio::spawn(async {})).await.unwrap();
    }
}
