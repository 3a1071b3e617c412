//! Each operator, with closures that write what they do in the ledger.

use std::collections::HashSet;
use std::sync::Arc;

use alo::stream::{BoxAloStream, Route};
use alo::{Pick, Rate};
use futures::StreamExt;
use proptest::prelude::*;

use super::ledger::{Item, Ledger};
use crate::support::*;

type Stream = BoxAloStream<'static, Item>;

#[derive(Clone, Copy, Debug)]
pub(super) enum Stage {
    Map,
    Filter,
    TryMap,
    FlatMap,
    FlatMapStream,
    BlockKeys,
    Process,
    ProcessByKey,
    Batch,
    ProcessBatchByKey,
    Compact,
    Reduce,
    Throttle,
    ThrottleByKey,
    OnNack,
    AckDeadline,
    Merge,
    Prioritize,
    ProcessOrdered,
    Publish,
    /// Three branches, each with the stage at this place in `PLAIN`.
    Branch([usize; 3]),
}

const PLAIN: &[Stage] = {
    use Stage::*;
    &[
        Map,
        Filter,
        TryMap,
        FlatMap,
        FlatMapStream,
        BlockKeys,
        Process,
        ProcessByKey,
        Batch,
        ProcessBatchByKey,
        Compact,
        Reduce,
        Throttle,
        ThrottleByKey,
        OnNack,
        AckDeadline,
        Merge,
        Prioritize,
        ProcessOrdered,
        Publish,
    ]
};

pub(super) fn any_stage() -> impl Strategy<Value = Stage> {
    prop_oneof![
        9 => proptest::sample::select(PLAIN),
        1 => proptest::array::uniform3(0..PLAIN.len()).prop_map(Stage::Branch),
    ]
}

/// One of three keys, or none.
fn key(item: &Item) -> Option<u64> {
    (item.name % 4).checked_sub(1)
}

fn verdict(item: Item) -> Result<Item, &'static str> {
    (!(item.name >> 8).is_multiple_of(16))
        .then_some(item)
        .ok_or("failed")
}

/// Ends at once or after a while.
async fn work(item: Item) -> Result<Item, &'static str> {
    if let Some(millis) = ((item.name >> 16) % 30).checked_sub(10) {
        sleep(ms(millis)).await;
    }
    verdict(item)
}

impl Stage {
    pub(super) fn apply(self, stream: Stream, ledger: &Ledger, limit: &Live<usize>) -> Stream {
        // A new name at each stage, so that the stages' choices are independent.
        let renamer = ledger.clone();
        let s = stream.map(move |item| renamer.replace(&[item], 1)[0]);
        let (ledger, linger, rate) = (ledger.clone(), ms(20), Rate::per_second(300.0));
        match self {
            Self::Map => s.boxed(),
            Self::Filter => s
                .filter(move |item| {
                    if key(item).is_none() {
                        ledger.finish(item);
                    }
                    key(item).is_some()
                })
                .boxed(),
            Self::TryMap => s.try_map(verdict).boxed(),
            Self::FlatMap => s
                .flat_map(move |item| ledger.replace(&[item], item.name % 4))
                .boxed(),
            Self::FlatMapStream => s
                .flat_map_stream(move |item| {
                    let children = futures::stream::iter(ledger.replace(&[item], item.name % 4));
                    children.then(async |child| work(child).await.unwrap_or(child))
                })
                .boxed(),
            Self::BlockKeys => s
                .block_keys(HashSet::from([0]), move |item| {
                    if key(item) == Some(0) {
                        ledger.finish(item);
                    }
                    key(item)
                })
                .boxed(),
            Self::Process => s.process(limit, work).boxed(),
            Self::ProcessByKey => {
                let keys: [_; 3] = std::array::from_fn(|_| Arc::new(()));
                let alone = move |item| {
                    let turn = key(&item).map(|key| Arc::clone(&keys[key as usize]));
                    let is_alone = turn.iter().all(|turn| Arc::strong_count(turn) == 2);
                    ledger.check(is_alone, "a key ran twice at once");
                    async move {
                        let _turn = turn;
                        work(item).await
                    }
                };
                s.process_by_key(limit, key, alone).capacity(8).boxed()
            }
            Self::Batch => (s
                .batch(limit, linger)
                .max_bytes(9, |item| item.name as usize % 7))
            .map(move |batch| ledger.replace(&batch, 1)[0])
            .boxed(),
            Self::ProcessBatchByKey => s
                .process_batch_by_key(2, limit, linger, key, async |batch: Vec<Item>| {
                    work(batch[0]).await?;
                    Ok::<Vec<_>, &str>(batch.into_iter().map(verdict).collect())
                })
                .boxed(),
            Self::Compact => s
                .compact(linger, key, move |left, right| {
                    ledger.check(left.name != right.name, "met its own redelivery");
                    let (pick, loser) = match left.name >= right.name {
                        true => (Pick::Left, right),
                        false => (Pick::Right, left),
                    };
                    ledger.finish(loser);
                    pick
                })
                .max_keys(limit)
                .boxed(),
            Self::Reduce => s
                .reduce_by_key(linger, key, move |a, b| {
                    ledger.check(a.name != b.name, "met its own redelivery");
                    ledger.replace(&[a, b], 1)[0]
                })
                .boxed(),
            Self::Throttle => s.throttle(rate).boxed(),
            Self::ThrottleByKey => s.throttle_by_key(rate, key).capacity(limit).boxed(),
            Self::OnNack => s
                .on_nack(move |item, error| {
                    let ledger = ledger.clone();
                    ledger.check(!error.is_released(), "a release reached `on_nack`");
                    async move { work(item).await.map(|item| ledger.finish(&item)) }
                })
                .limit(limit)
                .boxed(),
            Self::AckDeadline => s.ack_deadline(ms(60)).boxed(),
            Self::Merge => s.merge(Topic::of([]).source()).boxed(),
            Self::Prioritize => Topic::of([]).source().prioritize(s).boxed(),
            Self::ProcessOrdered => {
                let (mut came, mut left) = (0, 0);
                s.map(move |item| {
                    came += 1;
                    (came, item)
                })
                .process_ordered(limit, async |(place, item)| {
                    work(item).await.map(|item| (place, item))
                })
                .capacity(8)
                .map(move |(place, item)| {
                    let previous = std::mem::replace(&mut left, place);
                    ledger.check(previous < place, "a result left out of order");
                    item
                })
                .boxed()
            }
            Self::Publish => {
                let broker = Collector::<Item>::new();
                broker.hold(4);
                broker.fail_if(|item| verdict(*item).is_err());
                let (producer, mut last) = (broker.producer(|position| position), None);
                tokio::spawn(async move {
                    loop {
                        sleep(ms(3)).await;
                        broker.confirm_next();
                    }
                });
                s.publish(producer, |item| *item)
                    .capacity(limit)
                    .map(move |(item, position)| {
                        let previous = last.replace(position);
                        ledger.check(previous < last, "a receipt left out of order");
                        item
                    })
                    .boxed()
            }
            Self::Branch([first, second, third]) => {
                let take = |wanted| {
                    move |item| {
                        if key(&item) == Some(wanted) {
                            Route::Take(item)
                        } else {
                            Route::Pass(item)
                        }
                    }
                };
                let through = |place: usize| {
                    let ledger = &ledger;
                    move |branch: alo::stream::Branch<'static, Item>| {
                        PLAIN[place].apply(branch.capacity(limit).boxed(), ledger, limit)
                    }
                };
                s.branch(take(0), through(first))
                    .branch(take(1), through(second))
                    .otherwise(through(third))
            }
        }
    }
}
