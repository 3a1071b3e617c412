//! `AloStream::holds`, which a window asks of each silent partition many times a second.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use alo::adapter::{Acknowledger, Assignment, Link};
use alo::stream::{BoxAloStream, Route};
use alo::{Outcome, Partition, Pick, Rate};

use crate::support::*;

type Stream = BoxAloStream<'static, u32>;
type Stage = fn(Stream) -> Stream;

/// Each keeps a message for ten seconds or more, and reads on meanwhile.
const STAGES: [(&str, Stage); 12] = [
    ("batch", |s| {
        s.batch(9_999, secs(10)).map(|batch| batch[0]).boxed()
    }),
    ("compact", |s| {
        s.compact(secs(10), |n| Some(*n), |_, _| Pick::Right)
            .boxed()
    }),
    ("reduce_by_key", |s| {
        s.reduce_by_key(secs(10), |n| Some(n % 7), |a, _| a).boxed()
    }),
    ("throttle_by_key", |s| {
        s.throttle_by_key(Rate::per_second(0.1), |_| Some(()))
            .boxed()
    }),
    ("process, running", |s| s.process(9_999, slowly).boxed()),
    ("process, waiting", |s| {
        s.process_by_key(9_999, |_| Some(()), slowly).boxed()
    }),
    ("process_batch", |s| {
        let handler = async |_| slowly(0).await.map(drop);
        s.process_batch(9_999, 2, ms(1), handler)
            .map(|()| 0)
            .boxed()
    }),
    ("window", |s| {
        let windows = s.window(secs(10)).clock(tokio_clock()).by_key(|n| Some(*n));
        windows.collect().map(|_| 0).boxed()
    }),
    ("process_ordered, running", |s| {
        s.process_ordered(9_999, slowly).boxed()
    }),
    ("process_ordered, waiting", |s| {
        // The results wait for a message that is of no partition.
        let first = futures::stream::iter([Alo::with_callbacks(u32::MAX, || {}, |_| {})]);
        let handler = async |n| {
            if n == u32::MAX {
                slowly(n).await
            } else {
                Ok(n)
            }
        };
        first.merge(s).process_ordered(9_999, handler).boxed()
    }),
    ("branch", |s| {
        let throttled = s.branch(Route::<_, u32>::Take, |all| {
            // Its first message keeps the branch from being read for ten seconds.
            let first = futures::stream::iter([Alo::with_callbacks(u32::MAX, || {}, |_| {})]);
            first.merge(all.capacity(9_999)).flat_map_stream(|n| {
                futures::stream::once(async move {
                    sleep(secs(if n == u32::MAX { 10 } else { 0 })).await;
                    n
                })
            })
        });
        throttled.otherwise(|none| none)
    }),
    ("publish", |s| {
        let broker = Collector::<u32>::new();
        broker.hold(9_999);
        let producer = broker.producer(drop);
        tokio::spawn(async move {
            sleep(secs(10)).await;
            broker.resume();
        });
        s.publish(producer, |n| *n).map(|(n, ())| n).boxed()
    }),
];

async fn slowly(n: u32) -> anyhow::Result<u32> {
    sleep(secs(10)).await;
    Ok(n)
}

fn tokio_clock() -> impl FnMut() -> std::time::SystemTime + Send {
    let began = Instant::now();
    move || std::time::UNIX_EPOCH + began.elapsed()
}

/// Counts how often an ack is asked where it is from.
struct Counted {
    assignment: Assignment,
    asked: AtomicUsize,
}

impl Acknowledger for Counted {
    fn settle(&self, _: u64, _: Outcome) {}

    fn assignment(&self, _: u64) -> Option<&Assignment> {
        self.asked.fetch_add(1, Ordering::Relaxed);
        Some(&self.assignment)
    }
}

fn counted(link: &Link, name: &str) -> Arc<Counted> {
    Arc::new(Counted {
        assignment: link.assign(Partition::of_queue("test", name)),
        asked: AtomicUsize::new(0),
    })
}

/// Acks what comes within `time`.
async fn run_for(stream: &mut Stream, time: std::time::Duration) {
    let run = async {
        loop {
            next(stream).await.ack();
        }
    };
    let _ = tokio::time::timeout(time, run).await;
}

#[tokio::test(start_paused = true)]
async fn asking_again_looks_at_no_ack_however_many_are_held() {
    for (name, stage) in STAGES {
        let (link, _intake) = Link::new();
        let (busy, idle) = (counted(&link, "busy"), counted(&link, "idle"));
        let (sender, receiver) = futures::channel::mpsc::unbounded();
        let mut stream = stage(AloStream::boxed(receiver));
        for round in 0..3 {
            for n in 0..1_000 {
                let ack = Ack::new(Arc::clone(&busy) as _, 0);
                let message = Alo::from_parts(round * 1_000 + n, ack);
                sender.unbounded_send(message).unwrap();
            }
            run_for(&mut stream, secs(1)).await;
            let before = busy.asked.load(Ordering::Relaxed);
            assert!(!stream.holds(&idle.assignment), "{name}");
            assert!(stream.holds(&busy.assignment), "{name}");
            let asked = busy.asked.load(Ordering::Relaxed) - before;
            assert!(round == 0 || asked == 0, "{name} looked at {asked} acks");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_answer_follows_messages_in_and_out_and_through_a_revoke() {
    for (name, stage) in STAGES {
        let topic = Topic::new();
        (0..3).for_each(|partition| topic.add_partition(partition));
        let source = topic.source();
        let assignments = source.control().assignments();
        let mut stream = stage(source.boxed());
        let held = |stream: &Stream| [0, 1, 2].map(|index| stream.holds(&assignments[index]));
        assert_eq!(held(&stream), [false; 3], "{name}");

        for (partition, n) in [(0, 1), (0, 2), (1, 3), (1, 4)] {
            topic.send_to(partition, n);
        }
        run_for(&mut stream, secs(1)).await;
        assert_eq!(held(&stream), [true, true, false], "{name}");

        topic.lose(1);
        run_for(&mut stream, secs(1)).await;
        assert_eq!(held(&stream), [true, false, false], "{name}");

        topic.send_to(2, 5);
        run_for(&mut stream, secs(1)).await;
        assert_eq!(held(&stream), [true, false, true], "{name}");

        run_for(&mut stream, secs(60)).await;
        assert_eq!(held(&stream), [false; 3], "{name}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_compaction_holds_the_winner_and_not_the_loser() {
    for (pick, expected) in [(Pick::Left, [true, false]), (Pick::Right, [false, true])] {
        let topic = open([1]);
        topic.add_partition(1);
        let source = topic.source();
        let assignments = source.control().assignments();
        let compact = source.compact(HOUR, |_| Some(()), move |_, _| pick);
        let mut stream = compact.boxed();
        run_for(&mut stream, secs(1)).await;
        assert!(stream.holds(&assignments[0]));

        topic.send_to(1, 2);
        run_for(&mut stream, secs(1)).await;
        assert_eq!([0, 1].map(|at| stream.holds(&assignments[at])), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn results_are_held_until_the_next_stage_takes_them() {
    for (name, stage) in [STAGES[4], STAGES[7], STAGES[8], STAGES[11]] {
        let topic = open([1]);
        topic.send_to(1, 2);
        let source = topic.source();
        let assignments = source.control().assignments();
        let mut stream = stage(source.boxed());
        let count = |stream: &Stream| assignments.iter().filter(|a| stream.holds(a)).count();
        run_for(&mut stream, secs(1)).await;
        assert_eq!(count(&stream), 2, "{name}");

        sleep(secs(60)).await;
        for left in [2, 1] {
            assert_eq!(count(&stream), left, "{name}");
            next(&mut stream).await.ack();
        }
        assert_eq!(count(&stream), 0, "{name}");
    }
}
