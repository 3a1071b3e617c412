//! The operators between a transactional source and its sink.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use alo::stream::Route;
use alo::{AloStream, Pick};
use tokio::sync::Barrier;
use tokio::time::sleep;

use super::rig::*;
use crate::support::*;

#[tokio::test]
#[ignore = "needs Kafka"]
async fn each_input_has_its_outputs_once() {
    side_by_side!(
        map_filter_and_flat_map(),
        process_by_key_is_concurrent_within_a_partition(),
        process_ordered_keeps_the_order(),
        branch(),
    );
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn what_lingers_is_flushed_for_each_commit() {
    side_by_side!(batch(), compact(), reduce_by_key());
}

/// There are more inputs than the first transactions take.
async fn map_filter_and_flat_map() {
    let rig = Rig::new(3, 6000).await;
    let (source, sink) = connect(rig.job()).await;
    let stream = source.map(number).filter(|n| n % 5 > 0).flat_map(halves);
    rig.start(stream, sink).end().await.unwrap();
    let expected = (0..6000).filter(|n| n % 5 > 0).flat_map(halves);
    rig.assert_exact(expected, &[]).await;
}

async fn process_by_key_is_concurrent_within_a_partition() {
    let rig = Rig::new(1, 400).await;
    // Long enough that no barrier falls among the first eight.
    let (source, sink) = connect(unhurried(rig.job())).await;
    let all_keys = Arc::new(Barrier::new(8));
    let handle = move |n: u32| {
        let all_keys = Arc::clone(&all_keys);
        async move {
            match n {
                ..8 => _ = all_keys.wait().await,
                _ => sleep(Duration::from_millis(fastrand::u64(..4))).await,
            }
            anyhow::Ok(n)
        }
    };
    let stream = source
        .map(number)
        .process_by_key(8, |n| Some(n % 8), handle);
    rig.start(stream, sink).end().await.unwrap();
    rig.assert_exact(0..400, &[]).await;

    let outputs = rig.outputs().await;
    for key in 0..8 {
        let numbers = outputs.iter().map(|it| it.parse::<u32>().unwrap());
        assert!(numbers.filter(|n| n % 8 == key).is_sorted(), "{outputs:?}");
    }
}

async fn process_ordered_keeps_the_order() {
    let rig = Rig::new(1, 600).await;
    let (source, sink) = connect(rig.job()).await;
    let stream = source.map(number).process_ordered(32, after_a_while);
    rig.start(stream, sink).end().await.unwrap();
    assert_eq!(rig.outputs().await, strings(0..600));
    assert_eq!(rig.commits().await, [600]);
}

async fn branch() {
    let rig = Rig::new(2, 600).await;
    let (source, sink) = connect(rig.job()).await;
    let route = |n: u32| match n % 3 {
        0 => Route::Take(n),
        _ => Route::Pass(n),
    };
    let stream = (source.map(number))
        .branch(route, |it| it.process(32, after_a_while).flat_map(halves))
        .otherwise(|rest| rest.map(|n| n.to_string()));
    rig.start(stream, sink).end().await.unwrap();
    let expected = (0..600).flat_map(|n| match n % 3 {
        0 => halves(n).to_vec(),
        _ => vec![n.to_string()],
    });
    rig.assert_exact(expected, &[]).await;
}

async fn after_a_while(n: u32) -> anyhow::Result<u32> {
    sleep(Duration::from_millis(fastrand::u64(..10))).await;
    Ok(n)
}

/// Commits twice while it runs, and gives the outputs.
async fn two_rounds(rig: &Rig, running: Running) -> Vec<String> {
    rig.await_commits(&[25, 25]).await;
    rig.add(50..100).await;
    rig.await_commits(&[50, 50]).await;
    let outputs = rig.outputs().await;
    running.stop().await.unwrap();
    outputs
}

/// One batch feeds another, which must not wait either.
async fn batch() {
    let rig = Rig::new(2, 50).await;
    let (source, sink) = connect(rig.source()).await;
    let batches = source.map(number).batch(1000, NEVER).batch(1000, NEVER);
    let stream = batches.map(|batches| strings(batches.concat()).join(" "));
    let outputs = two_rounds(&rig, rig.start(stream, sink)).await;
    assert_eq!(sorted(outputs.join(" ").split(' ')), sorted(0..100));
    assert!(outputs.len() < 100);
}

async fn compact() {
    let rig = Rig::new(2, 50).await;
    let (source, sink) = connect(rig.source()).await;
    let stream = (source.map(number)).compact(NEVER, |n| Some(n % 2), |_, _| Pick::Right);
    let outputs = two_rounds(&rig, rig.start(stream, sink)).await;
    for (key, last) in [(0, [48, 98]), (1, [49, 99])] {
        let numbers = outputs.iter().map(|it| it.parse::<u32>().unwrap());
        let kept = Vec::from_iter(numbers.filter(|n| n % 2 == key));
        assert!(kept.is_sorted_by(|a, b| a < b), "{kept:?}");
        assert!(last.iter().all(|n| kept.contains(n)), "{kept:?}");
    }
    assert!(outputs.len() < 100);
}

async fn reduce_by_key() {
    let rig = Rig::new(2, 50).await;
    let (source, sink) = connect(rig.source()).await;
    let stream = (source.map(number).map(|n| (n % 2, n)))
        .reduce_by_key(NEVER, |it| Some(it.0), |a, b| (a.0, a.1 + b.1))
        .map(|(key, sum)| format!("{key} {sum}"));
    let outputs = two_rounds(&rig, rig.start(stream, sink)).await;
    let mut sums = BTreeMap::new();
    for (key, sum) in outputs.iter().map(|it| it.split_once(' ').unwrap()) {
        *sums.entry(key).or_insert(0) += sum.parse::<u32>().unwrap();
    }
    assert_eq!(sums, BTreeMap::from([("0", 2450), ("1", 2500)]));
    assert!(outputs.len() < 100);
}
