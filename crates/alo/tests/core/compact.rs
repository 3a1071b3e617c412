use alo::Pick;

use crate::support::*;

type Keyed = (&'static str, u8);

fn user(message: &Keyed) -> Option<&'static str> {
    Some(message.0)
}

fn newest(_: &Keyed, _: &Keyed) -> Pick {
    Pick::Right
}

fn add(left: Keyed, right: Keyed) -> Keyed {
    (left.0, left.1 + right.1)
}

#[tokio::test(start_paused = true)]
async fn the_loser_is_acked_at_once_and_the_winner_carries_its_ack_on() {
    for (pick, loser, winner) in [
        (Pick::Left, 2, 1),
        (Pick::Right, 1, 2),
        (Pick::Either, 1, 2),
    ] {
        let (topic, out) = (open([("a", 1), ("a", 2)]), Collector::new());
        out.hold(9);
        let compacted = topic.source().compact(secs(1), user, move |left, right| {
            assert_eq!((left.1, right.1), (1, 2));
            pick
        });
        let _running = start(compacted.forward(out.clone())).await;
        assert_eq!(topic.acked(), [("a", loser)]);
        sleep(secs(1)).await;
        assert_eq!((out.unconfirmed(), topic.acked().len()), (1, 1));
        out.resume();
        assert_eq!(out.values(), [("a", winner)]);
        assert_eq!(topic.acked(), [("a", loser), ("a", winner)]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_replacement_does_not_restart_its_keys_timer() {
    let (topic, out) = (open([("a", 1)]), Collector::new());
    let compacted = topic.source().compact(ms(100), user, newest);
    let _running = start(compacted.forward(out.clone())).await;
    sleep(ms(60)).await;
    topic.send(("b", 1));
    topic.send(("a", 2));
    sleep(ms(38)).await;
    assert!(out.values().is_empty());
    sleep(ms(2)).await;
    assert_eq!(out.values(), [("a", 2)]);
    sleep(ms(61)).await;
    assert_eq!(out.values(), [("a", 2), ("b", 1)]);
}

#[tokio::test(start_paused = true)]
async fn no_key_is_never_compacted_and_the_empty_key_is_a_key() {
    let topic = Topic::of([(None, 1), (None, 2), (Some(""), 3), (Some(""), 4)]);
    let compacted = topic.source().compact(HOUR, |m| m.0, |_, _| Pick::Right);
    assert_eq!(collect(compacted.map(|m| m.1)).await, [1, 2, 4]);
}

#[tokio::test(start_paused = true)]
async fn at_its_bound_compaction_sends_the_oldest_on_early() {
    let (topic, out) = (open([("a", 1), ("b", 1), ("a", 2)]), Collector::new());
    let bound = Live::new(2);
    let compacted = topic.source().compact(HOUR, user, newest).max_keys(&bound);
    let _running = start(compacted.forward(out.clone())).await;
    assert!(out.values().is_empty());
    topic.send(("c", 1));
    idle().await;
    assert_eq!(out.values(), [("a", 2)]);
    bound.set(1).unwrap();
    idle().await;
    assert_eq!(out.values(), [("a", 2), ("b", 1)]);
}

#[tokio::test(start_paused = true)]
async fn a_panic_in_pick_nacks_the_newcomer_and_keeps_the_held_message() {
    let topic = Topic::of([("a", 1), ("a", 2)]);
    let compacted = (topic.source().skip_nacks()).compact(HOUR, user, |_, _| panic!("boom"));
    assert_eq!(collect(compacted).await, [("a", 1)]);
    assert_eq!(topic.nacked(), [("a", 2)]);
}

/// Reassigns partition 0 in the middle of a poll, when the value 0 passes, so that the next stage
/// meets the redelivery before it has heard of the revoke.
fn reassigned_unnoticed(topic: &Topic<Keyed>) -> impl AloStream<Value = Keyed> + Unpin + use<> {
    let broker = topic.clone();
    topic.send_to(1, ("cue", 0));
    topic.source().filter(move |message| {
        if message.1 == 0 {
            broker.assign(0);
        }
        message.1 != 0
    })
}

#[tokio::test(start_paused = true)]
async fn a_message_never_wins_against_its_own_redelivery() {
    let topic = open([("a", 1)]);
    let mut compacted = reassigned_unnoticed(&topic).compact(secs(1), user, |_, _| Pick::Left);
    let winner = next(&mut compacted).await;
    assert!(winner.as_ack().is_current());
    assert_eq!(topic.remaining(), [("a", 1)]);
    assert_eq!(topic.released(), [("a", 1)]);
    winner.ack();
}

#[tokio::test(start_paused = true)]
async fn a_message_is_never_reduced_with_its_own_redelivery() {
    let topic = open([("a", 1)]);
    let never = |_, _| unreachable!("the only message of its key");
    let mut sums = reassigned_unnoticed(&topic).reduce_by_key(secs(1), user, never);
    next(&mut sums).await.ack();
    assert_eq!(topic.released(), [("a", 1)]);
}

#[tokio::test(start_paused = true)]
async fn a_retry_passes_by_and_supersedes_nothing() {
    struct Retries;
    impl alo::adapter::Acknowledger for Retries {
        fn settle(&self, _: u64, _: alo::Outcome) {}
        fn assignment(&self, _: u64) -> Option<&alo::adapter::Assignment> {
            None
        }
        fn is_retry(&self, token: u64) -> bool {
            token == 1
        }
    }
    let messages = || {
        let message =
            |n: u8| Alo::from_parts(("a", n), Ack::new(std::sync::Arc::new(Retries), n.into()));
        futures::stream::iter([2, 1].map(message))
    };
    let both = [("a", 1), ("a", 2)];
    assert_eq!(collect(messages().compact(HOUR, user, newest)).await, both);
    assert_eq!(
        collect(messages().reduce_by_key(HOUR, user, add)).await,
        both
    );
}

#[tokio::test(start_paused = true)]
async fn every_message_in_a_reduction_shares_its_outcome() {
    let topic = Topic::of([("a", 1), ("b", 5), ("a", 2)]);
    let mut sums = topic.source().skip_nacks().reduce_by_key(HOUR, user, add);
    let (a, b) = (next(&mut sums).await, next(&mut sums).await);
    assert_eq!((a.value().1, b.value().1, topic.acked()), (3, 5, vec![]));
    a.nack("no");
    b.ack();
    assert_eq!(topic.nacked(), [("a", 1), ("a", 2)]);
    assert_eq!(topic.acked(), [("b", 5)]);
}

#[tokio::test(start_paused = true)]
async fn a_reduction_is_bounded_in_keys_and_in_messages() {
    let topic = Topic::of([("a", 1), ("b", 1), ("a", 1)]);
    let sums = topic.source().reduce_by_key(HOUR, user, add).max_keys(1);
    assert_eq!(collect(sums).await, [("a", 1), ("b", 1), ("a", 1)]);

    let sums = Topic::of([("a", 1); 5])
        .source()
        .reduce_by_key(HOUR, user, add);
    assert_eq!(collect(sums.max_messages(2)).await, [("a", 3), ("a", 2)]);
}

#[tokio::test(start_paused = true)]
async fn a_panic_in_reduce_nacks_all_that_went_into_the_lost_value() {
    let topic = Topic::of([("a", 1), ("a", 2), ("a", 3)]);
    let sums = (topic.source().skip_nacks()).reduce_by_key(HOUR, user, |_, _| panic!("boom"));
    assert_eq!(collect(sums).await, [("a", 3)]);
    assert_eq!(topic.nacked(), [("a", 1), ("a", 2)]);
}

/// With this many keys held, several messages are read at once.
const MANY: u32 = 5_000;

#[tokio::test(start_paused = true)]
async fn many_keys_keep_their_winners_their_order_and_the_bound() {
    for (max_keys, rounds) in [(MANY, 2..3), (MANY - 1, 0..3)] {
        let topic = Topic::of((0..3).flat_map(|round| (0..MANY).map(move |key| (key, round))));
        let winners = (topic.source()).compact(HOUR, |m| Some(m.0), |_, _| Pick::Right);
        let expected = rounds.flat_map(|round| (0..MANY).map(move |key| (key, round)));
        let winners = collect(winners.max_keys(max_keys as usize)).await;
        assert!(winners.into_iter().eq(expected));
        assert!(topic.remaining().is_empty());
    }
}

#[tokio::test(start_paused = true)]
async fn an_input_of_many_keys_that_is_always_ready_does_not_keep_the_thread() {
    // The message that passes through puts the reads out of step with the input's budget.
    let key = |n: &u32| (*n != 2_000).then_some(*n);
    let mut winners = (Topic::of(0..MANY).source()).compact(HOUR, key, |_, _| Pick::Right);
    next(&mut winners).await.ack();
    assert!(futures::poll!(std::pin::pin!(winners.recv())).is_pending());
}

#[tokio::test(start_paused = true)]
async fn borrowed_keys_give_the_same_winners_and_ack_the_losers_at_once() {
    for keys in [3, MANY] {
        let round = |round| (0..keys).map(move |key| (key.to_string(), round));
        let topic = open(round(1).chain(round(3)).chain(round(2)));
        let mut winners = topic.source().compact_ref(
            HOUR,
            |m| Some(m.0.as_str()),
            |left, right| {
                if left.1 > right.1 {
                    Pick::Left
                } else {
                    Pick::Right
                }
            },
        );
        assert!(tokio::time::timeout(secs(1), winners.recv()).await.is_err());
        assert!(topic.acked().into_iter().eq(round(1).chain(round(2))));

        winners.control().stop();
        assert!(collect(winners).await.into_iter().eq(round(3)));
        assert!(topic.remaining().is_empty());
    }
}

#[tokio::test(start_paused = true)]
async fn borrowed_keys_with_the_same_hash_are_kept_apart() {
    let topic = Topic::of([(1, 'a'), (2, 'b'), (1, 'c')].map(|(key, m)| (Colliding(key), m)));
    let winners = (topic.source()).compact_ref(HOUR, |m| Some(&m.0), |_, _| Pick::Right);
    assert_eq!(collect(winners.map(|m| m.1)).await, ['c', 'b']);
}

#[tokio::test(start_paused = true)]
async fn a_panic_in_the_key_of_a_held_message_nacks_the_newcomer() {
    let (topic, has_newcomer) = (Topic::of([("a", 1), ("a", 2)]), std::cell::Cell::new(false));
    let winners = topic.source().skip_nacks().compact_ref(
        HOUR,
        |m| {
            assert!(!has_newcomer.replace(m.1 == 2));
            Some(m.0)
        },
        newest,
    );
    assert_eq!(collect(winners).await, [("a", 1)]);
    assert_eq!(topic.nacked(), [("a", 2)]);
}
