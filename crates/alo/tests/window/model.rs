//! The operator against the definition, worked out the slow way.

use std::collections::BTreeMap;
use std::sync::Arc;

use alo::AloStream;
use alo::testing::{Collector, Topic, TopicSource};
use alo::window::{Builder, Late, Window};
use proptest::collection::vec;
use proptest::prelude::*;

use crate::support::{at, clock_from, second_of, secs, take};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Event {
    id: usize,
    partition: i32,
    key: u8,
    time: i64,
}

#[derive(Clone, Copy, Debug)]
struct Shape {
    interval: i64,
    length: i64,
    wait: i64,
    shift: i64,
}

/// The sorted events of each window's start and key.
type Answer = BTreeMap<(i64, u8), Vec<Event>>;

impl Shape {
    fn windows(self, topic: &Topic<Event>) -> Builder<TopicSource<Event>, Event, u8> {
        (topic.source().window(secs(self.interval as u64)))
            .length(secs(self.length as u64))
            .wait(secs(self.wait as u64))
            .shift(secs(self.shift as u64))
            .time(|event| at(event.time))
            .by_key(|event| Some(event.key))
    }

    /// The answer and the late events, given where T stood for each event when it came.
    fn answer(self, events: &[Event], t_for: impl Fn(&Event) -> i64) -> (Answer, Vec<Event>) {
        let (mut answer, mut late) = (Answer::new(), Vec::new());
        for event in events {
            let closes = (event.time..event.time + 100)
                .filter(|t| (t - self.shift) % self.interval == 0)
                .filter(|t| (t - self.wait - self.length..t - self.wait).contains(&event.time));
            let (open, closed): (Vec<_>, Vec<_>) = closes.partition(|t| *t > t_for(event));
            late.extend((open.is_empty() && !closed.is_empty()).then_some(*event));
            for t in open {
                let start = t - self.wait - self.length;
                answer.entry((start, event.key)).or_default().push(*event);
            }
        }
        (answer, late)
    }

    fn answer_in_event_time(self, events: &[Event]) -> (Answer, Vec<Event>) {
        self.answer(events, |event| {
            let so_far = events[..=event.id]
                .iter()
                .filter(|e| e.partition == event.partition);
            so_far.map(|e| e.time).max().unwrap()
        })
    }
}

fn shapes() -> impl Strategy<Value = Shape> {
    (1..8_i64, 1..20_i64, 0..8_i64, 0..10_i64).prop_map(|(interval, length, wait, shift)| Shape {
        interval,
        length,
        wait,
        shift,
    })
}

/// Partitions that start at different times and interleave at random. None leaps, and no event is
/// more than `disorder` behind its partition.
fn events(shape: Shape, disorder: i64) -> impl Strategy<Value = Vec<Event>> {
    let step = shape.interval + shape.wait;
    let moves = vec((0..4_usize, 0..3_u8, -disorder..=step), 0..120);
    (vec(-40..40_i64, 4), moves).prop_map(move |(mut progress, moves)| {
        let mut seen = [0; 4];
        let event = |(id, (partition, key, change)): (usize, (usize, u8, i64))| {
            // A partition's first two events vouch for each other.
            let time = progress[partition] + if seen[partition] < 2 { 1 } else { change };
            seen[partition] += 1;
            progress[partition] = progress[partition].max(time);
            let partition = partition as i32;
            Event {
                id,
                partition,
                key,
                time,
            }
        };
        moves.into_iter().enumerate().map(event).collect()
    })
}

fn topic_of(events: &[Event]) -> Topic<Event> {
    let topic = Topic::new();
    events
        .iter()
        .for_each(|event| topic.send_to(event.partition, *event));
    topic.close();
    topic
}

fn entry(window: &Window<Vec<Arc<Event>>, u8>) -> ((i64, u8), Vec<Event>) {
    let mut events: Vec<_> = window.value().iter().map(|event| **event).collect();
    events.sort();
    ((second_of(window.start()), *window.key().unwrap()), events)
}

fn paused<T>(test: impl Future<Output = T>) -> T {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime
        .enable_time()
        .start_paused(true)
        .build()
        .unwrap()
        .block_on(test)
}

proptest! {
    #[test]
    fn event_time_agrees_with_the_model_in_any_fetch_order(
        (shape, events) in shapes().prop_flat_map(|shape| (Just(shape), events(shape, 20))),
    ) {
        let (topic, out, late) = (topic_of(&events), Collector::new(), Collector::new());
        paused(async {
            let windows = shape.windows(&topic).late(Late::send_to(late.clone()));
            windows.collect().forward(out.clone()).await.unwrap();
        });

        let (expected, expected_late) = shape.answer_in_event_time(&events);
        prop_assert_eq!(out.values().len(), expected.len());
        prop_assert_eq!(out.values().iter().map(entry).collect::<Answer>(), expected);
        prop_assert_eq!(late.values(), expected_late);
        prop_assert_eq!(topic.acked().len(), events.len());
        let newest = events.iter().map(|event| event.time).max();
        for window in out.values() {
            let flushed = Some(second_of(window.end()) + shape.wait) > newest;
            prop_assert_eq!(window.is_partial(), flushed);
        }
    }

    #[test]
    fn the_wall_clock_agrees_with_the_model(
        shape in shapes(),
        moves in vec((0..3_i64, -25..10_i64, 0..3_u8), 0..40),
    ) {
        let (topic, late) = (Topic::new(), Collector::new());
        let (mut events, mut arrivals, mut now) = (Vec::new(), Vec::new(), 0);
        let results = paused(async {
            let windows = shape.windows(&topic).clock(clock_from(0));
            let mut windows = windows.wall_clock(Late::send_to(late.clone())).collect();
            let mut results = Vec::new();
            for (id, (pause, skew, key)) in moves.into_iter().enumerate() {
                events.push(Event { id, partition: 0, key, time: now + skew });
                arrivals.push(now);
                topic.send(events[id]);
                results.extend(take(&mut windows, pause as u64 * 1000).await);
                now += pause;
            }
            results.extend(take(&mut windows, 40_000).await);
            results
        });

        let (expected, expected_late) = shape.answer(&events, |event| arrivals[event.id]);
        prop_assert_eq!(results.len(), expected.len());
        prop_assert_eq!(results.iter().map(|r| entry(r.value())).collect::<Answer>(), expected);
        prop_assert_eq!(late.values(), expected_late);
        prop_assert!(results.iter().all(|result| !result.value().is_partial()));
    }

    /// Each run takes some results, acks some of those, and dies.
    #[test]
    fn across_crashes_each_window_comes_whole_once_and_is_marked_whenever_it_is_not(
        (shape, events) in shapes().prop_flat_map(|s| (Just(s), events(s, s.wait))),
        runs in vec(vec(prop::bool::weighted(0.9), 0..120), 1..4),
    ) {
        let topic = topic_of(&events);
        let mut delivered = Vec::new();
        paused(async {
            for verdicts in runs.into_iter().chain([vec![true; 10_000]]) {
                let mut windows = shape.windows(&topic).collect();
                let mut unsettled = Vec::new();
                for acked in verdicts {
                    let Some(result) = windows.recv().await.unwrap() else { break };
                    if acked {
                        delivered.push((entry(result.value()), result.value().is_partial()));
                        result.ack();
                    } else {
                        unsettled.push(result);
                    }
                }
                (0..4).for_each(|partition| topic.lose(partition));
            }
        });

        let (expected, _) = shape.answer_in_event_time(&events);
        for ((window, events), partial) in &delivered {
            prop_assert!(*partial || *events == expected[window], "{window:?} is not marked");
        }
        for window in expected {
            prop_assert!(delivered.iter().any(|(seen, _)| *seen == window), "{window:?}");
        }
        prop_assert_eq!(topic.remaining(), []);
    }
}
