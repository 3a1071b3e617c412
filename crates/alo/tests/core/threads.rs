//! Handlers on a runtime with several threads, and so on the real clock.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use crate::support::*;

/// Keeps its thread, as a long computation does, until `condition` holds.
fn compute_until(condition: impl Fn() -> bool) -> anyhow::Result<()> {
    let began = std::time::Instant::now();
    while !condition() {
        anyhow::ensure!(began.elapsed() < secs(30), "the others made no progress");
        std::thread::sleep(ms(1));
    }
    Ok(())
}

/// Message `long` is done only when all the others are acked.
async fn one_computes_for_long(long: usize, after_an_await: bool) -> Result<(), Error> {
    const ALL: usize = 6000;
    let acked = Arc::new(AtomicUsize::new(0));
    let seen = Arc::clone(&acked);
    let handler = move |n| {
        let acked = Arc::clone(&seen);
        async move {
            if n == long && after_an_await {
                tokio::task::yield_now().await;
            }
            compute_until(|| n != long || acked.load(SeqCst) == ALL - 1)
        }
    };
    let handled = Topic::of(0..ALL).source().process(8, handler);
    handled.map(|()| _ = acked.fetch_add(1, SeqCst)).run().await
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_handler_that_computes_for_long_holds_up_no_other() {
    for (long, after_an_await) in [(0, false), (3000, false), (3000, true)] {
        one_computes_for_long(long, after_an_await).await.unwrap();
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn nor_does_it_when_the_pipeline_is_a_task() {
    for (long, after_an_await) in [(0, false), (3000, false), (3000, true)] {
        let task = tokio::spawn(one_computes_for_long(long, after_an_await));
        task.await.unwrap().unwrap();
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_long_handler_among_quick_ones_holds_up_its_own_key_and_no_other() {
    const ALL: usize = 6000;
    const LONG: usize = 3000;
    const SAME_KEY: [usize; 3] = [LONG, LONG + 1, LONG + 900];
    for blocks in [true, false] {
        let (others, log) = (Arc::new(AtomicUsize::new(0)), Log::new());
        let (counted, seen) = (Arc::clone(&others), log.clone());
        let handler = move |(_, n): (String, usize)| {
            let others = Arc::clone(&counted);
            async move {
                let may_end = || n != LONG || others.load(SeqCst) == ALL - SAME_KEY.len();
                while !blocks && !may_end() {
                    tokio::task::yield_now().await;
                }
                compute_until(may_end).map(|()| n)
            }
        };
        let key = |n| if SAME_KEY.contains(&n) { LONG } else { n };
        let source = Topic::of((0..ALL).map(|n| (key(n).to_string(), n))).source();
        let handled = source.process_by_key_ref(256, |(key, _)| Some(key.as_str()), handler);
        let ended = handled.map(|n| {
            if SAME_KEY.contains(&n) {
                seen.push((n, others.load(SeqCst)));
            } else {
                others.fetch_add(1, SeqCst);
            }
        });
        let result = tokio::time::timeout(secs(60), ended.run()).await;
        result.expect("the others made no progress").unwrap();
        assert_eq!(log.all(), SAME_KEY.map(|n| (n, ALL - SAME_KEY.len())));
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_result_leaves_a_crowd_of_waiting_handlers_while_the_next_one_computes() {
    const CROWD: usize = 1000;
    let (gate, left) = (Arc::new(tokio::sync::Notify::new()), Log::new());
    let (opened, seen, started) = (Arc::clone(&gate), left.clone(), Log::new());
    let counted = started.clone();
    let handler = move |n| {
        counted.push(n);
        let (gate, left) = (Arc::clone(&opened), seen.clone());
        async move {
            match n {
                0 => gate.notified().await,
                CROWD => compute_until(|| left.all() == [0])?,
                _ => std::future::pending().await,
            }
            anyhow::Ok(n)
        }
    };
    let (topic, out) = (open(0..=CROWD), left.clone());
    let handled = topic.source().process(CROWD, handler);
    let control = handled.control();
    let task = tokio::spawn(handled.map(move |n| out.push(n)).run());
    let all_are_read = || control.health().pending() == CROWD as u64 + 1;
    compute_until(|| started.all().len() == CROWD && all_are_read()).unwrap();
    gate.notify_one();
    compute_until(|| topic.acked() == [0, CROWD]).unwrap();
    task.abort();
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn handlers_use_every_thread() {
    let started = Arc::new(AtomicUsize::new(0));
    let handler = alo::handler::with_state(started, |started: Arc<AtomicUsize>, _| async move {
        started.fetch_add(1, SeqCst);
        compute_until(|| started.load(SeqCst) == 4)
    });
    let handled = Topic::of(0..4).source().process(4, handler);
    handled.run().await.unwrap();
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn key_order_holds_across_threads_while_the_limit_changes() {
    const KEYS: usize = 13;
    let (topic, limit) = (Topic::of(0..20_000), Live::new(8));
    let due: Arc<[_; KEYS]> = Arc::new(std::array::from_fn(AtomicUsize::new));
    let handler = move |n: usize| {
        let due = Arc::clone(&due);
        async move {
            anyhow::ensure!(due[n % KEYS].load(SeqCst) == n, "{n} is out of turn");
            if n.is_multiple_of(3) {
                tokio::task::yield_now().await;
            }
            due[n % KEYS].store(n + KEYS, SeqCst);
            Ok(n)
        }
    };
    let mut left: [_; KEYS] = std::array::from_fn(|key| key);
    let handled = (topic.source()).process_by_key(&limit, |n| Some(n % KEYS), handler);
    let checked = handled.map(|n| {
        assert_eq!(std::mem::replace(&mut left[n % KEYS], n + KEYS), n);
        limit.set(1 + n / 100 % 16).unwrap();
    });
    checked.run().await.unwrap();
    assert!(topic.remaining().is_empty());
}

/// A batch of two partitions is released when one is revoked, which rewinds the other. Until then
/// the key's next batch is still current, and must not start.
#[tokio::test(flavor = "multi_thread", worker_threads = 3)]
async fn a_key_does_not_overtake_a_message_that_is_being_released() {
    let topic = open([0]);
    topic.send_to(1, 1);
    topic.send_to(1, 2);
    let (mut source, log) = (topic.source(), Log::new());
    let (zero, one) = (next(&mut source).await, next(&mut source).await);
    let two = next(&mut source).await;

    let (gate, seen) = (Arc::new(tokio::sync::Notify::new()), log.clone());
    let (open_gate, watched) = (Arc::clone(&gate), log.clone());
    let whole = Ack::merge([zero.into_parts().1, one.into_parts().1]);
    let slow_to_release = whole.intercept(move |ack, outcome| {
        // Ends the key's running handler, and gives the next message time to start if it wrongly can.
        std::thread::spawn(move || open_gate.notify_one());
        let began = std::time::Instant::now();
        compute_until(|| watched.all().len() > 1 || began.elapsed() > ms(200)).unwrap();
        ack.settle(outcome);
    });
    let handler = move |n| {
        seen.push(n);
        let gate = Arc::clone(&gate);
        async move {
            if n == 9 {
                gate.notified().await;
            }
            anyhow::Ok(())
        }
    };
    let blocker = Alo::with_callbacks(9, || {}, |_| {});
    let messages = futures::stream::iter([blocker, Alo::from_parts(1, slow_to_release), two]);
    let stream = alo::from_stream(messages).controlled_by(source.control());
    let task = tokio::spawn(stream.process_by_key(3, |_| Some(()), handler).run());
    compute_until(|| log.all() == [9]).unwrap();
    topic.revoke(0);
    task.await.unwrap().unwrap();
    assert_eq!(log.all(), [9]);
}

#[tokio::test]
async fn the_cut_off_comes_even_if_the_work_always_spends_its_tasks_budget() {
    let busy = || {
        futures::stream::unfold((), async |()| {
            Some((tokio::task::coop::consume_budget().await, ()))
        })
    };
    let (topic, (started, is_started)) = (open([1]), futures::channel::mpsc::unbounded());
    let endless = topic.source().flat_map_stream(move |_| {
        started.unbounded_send(()).unwrap();
        busy()
    });
    let signal = futures::StreamExt::into_future(is_started);
    let task = tokio::spawn(endless.run().until(signal).drain_timeout(ms(20)));
    let result = tokio::time::timeout(secs(20), task).await;
    result.expect("the drain never ended").unwrap().unwrap();
    assert_eq!(topic.released(), [1]);
}
