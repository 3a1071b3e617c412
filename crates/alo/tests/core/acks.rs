use std::error::Error as _;

use alo::Outcome;

use crate::support::*;

type Verdict = (&'static str, fn(Ack));

/// From the lowest rank to the highest.
const VERDICTS: [Verdict; 3] = [
    ("ack", Ack::ack),
    ("release", Ack::release),
    ("nack", |ack| ack.nack("no")),
];

fn watched() -> (Ack, Log<&'static str>) {
    let log = Log::new();
    (logged((), &log).into_parts().1, log)
}

#[test]
fn callbacks_hear_each_outcome_once_from_any_thread() {
    for (name, settle) in VERDICTS {
        let (ack, log) = watched();
        std::thread::spawn(move || settle(ack)).join().unwrap();
        assert_eq!(log.all(), [name]);
    }
}

#[test]
fn dropping_a_message_releases_it() {
    let (ack, log) = watched();
    drop(ack);
    assert_eq!(log.all(), ["release"]);
}

#[test]
fn a_release_that_a_callback_passes_on_as_a_nack_stays_a_release() {
    let (outer, log) = watched();
    Alo::with_callbacks((), || {}, |error| outer.nack(error)).release();
    assert_eq!(log.all(), ["release"]);
}

#[test]
fn a_callback_that_panics_is_not_called_again() {
    let log = Log::new();
    let heard = log.clone();
    let message = Alo::with_callbacks((), || panic!("boom"), move |_| heard.push("again"));
    let settle = std::panic::AssertUnwindSafe(|| message.ack());
    assert!(std::panic::catch_unwind(settle).is_err());
    assert!(log.all().is_empty());
}

#[test]
fn a_split_with_no_children_acks_its_parent() {
    let (ack, log) = watched();
    ack.split().finish();
    assert_eq!(log.all(), ["ack"]);
}

#[test]
fn a_split_waits_until_its_children_are_all_out() {
    let (ack, log) = watched();
    let mut split = ack.split();
    split.child().ack();
    assert!(log.all().is_empty());
    split.finish();
    assert_eq!(log.all(), ["ack"]);
}

#[test]
fn a_parent_gets_the_highest_outcome_of_its_children_in_any_order() {
    for ranks in (0..27).map(|n| [n % 3, n / 3 % 3, n / 9]) {
        let (ack, log) = watched();
        let mut split = ack.split();
        let children = ranks.map(|rank| (split.child(), VERDICTS[rank].1));
        split.finish();
        for (child, settle) in children {
            assert!(log.all().is_empty(), "{ranks:?}");
            settle(child);
        }
        let highest = ranks.into_iter().max().unwrap();
        assert_eq!(log.all(), [VERDICTS[highest].0], "{ranks:?}");
    }
}

#[test]
fn a_split_that_is_given_up_is_never_an_ack() {
    let (ack, log) = watched();
    let mut split = ack.split();
    let child = split.child();
    drop(split);
    child.ack();
    assert_eq!(log.all(), ["release"]);
}

#[tokio::test(start_paused = true)]
async fn a_childs_fatal_nack_fails_the_source_without_waiting_for_its_siblings() {
    let topic = open([1, 2]);
    let mut source = topic.source();
    let mut split = next(&mut source).await.into_parts().1.split();
    let later = next(&mut source).await;
    let (first, second) = (split.child(), split.child());
    split.finish();
    first.nack("no");
    assert!(!later.as_ack().is_current());
    second.ack();
    assert_eq!((topic.nacked(), topic.acked()), (vec![1], vec![]));
}

#[test]
fn every_member_shares_the_outcome_of_a_merge() {
    for (name, settle) in VERDICTS {
        let log = Log::new();
        let whole = Ack::merge((0..3).map(|_| logged((), &log).into_parts().1));
        assert!(log.all().is_empty());
        settle(whole);
        assert_eq!(log.all(), [name; 3]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_merge_is_current_only_while_all_its_members_are() {
    let topic = open([1]);
    topic.send_to(1, 2);
    let mut source = topic.source();
    let members = [next(&mut source).await, next(&mut source).await];
    let whole = Ack::merge(members.map(|member| member.into_parts().1));
    assert!(whole.is_current());
    assert_eq!(whole.origin().unwrap().partition().index(), Some(0));
    topic.revoke(1);
    assert!(!whole.is_current() && !whole.is_cancelled());
    topic.lose(1);
    assert!(whole.is_cancelled());
}

#[tokio::test(start_paused = true)]
async fn the_nack_of_a_merge_names_each_member() {
    let topic = Topic::of([1, 2]);
    let mut batches = topic.source().skip_nacks().batch(2, HOUR);
    next(&mut batches).await.nack("no");
    let errors = topic.errors();
    let positions = errors
        .iter()
        .map(|error| error.origin().unwrap().position());
    assert_eq!(positions.collect::<Vec<_>>(), [0, 1]);
}

#[test]
fn an_interceptor_decides_what_its_parent_hears() {
    let (ack, log) = watched();
    let forgiving = ack.intercept(|ack, outcome| {
        assert!(matches!(outcome, Outcome::Nacked(_)));
        ack.ack();
    });
    forgiving.nack("no");
    assert_eq!(log.all(), ["ack"]);
}

fn only_child(ack: Ack) -> Ack {
    let mut split = ack.split();
    let child = split.child();
    split.finish();
    child
}

fn with_another(ack: Ack) -> Ack {
    Ack::merge([ack, Ack::merge([])])
}

/// More than linear time would not finish, and recursion would overflow a test's stack.
fn nest_a_million_deep(steps: &[fn(Ack) -> Ack], settle: fn(Ack), heard: &str) {
    let (ack, log) = watched();
    let steps = steps.iter().cycle().take(1_000_000);
    let deepest = steps.fold(ack, |ack, step| step(ack));
    assert!(deepest.is_current() && log.all().is_empty());
    settle(deepest);
    assert_eq!(log.all(), [heard]);
}

#[test]
fn a_million_nested_splits_can_be_acked() {
    nest_a_million_deep(&[only_child], Ack::ack, "ack");
}

#[test]
fn a_million_nested_merges_can_be_nacked() {
    nest_a_million_deep(&[with_another], |ack| ack.nack("no"), "nack");
}

#[test]
fn a_million_splits_and_merges_in_turn_can_be_dropped() {
    nest_a_million_deep(&[only_child, with_another], drop, "release");
}

#[tokio::test(start_paused = true)]
async fn a_message_dropped_from_a_running_pipeline_fails_it_by_name() {
    let topic = open([1, 2, 3]);
    let careless = futures::sink::unfold((), |(), message: Alo<i32>| async move {
        if *message.value() != 2 {
            message.ack();
        }
        anyhow::Ok(())
    });
    let error = in_time(topic.source().forward(careless)).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Dropped);
    assert!(error.to_string().contains("partition 0, offset 1"));
    assert_eq!(topic.remaining(), [2, 3]);
    assert!(topic.nacked().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_message_dropped_after_its_stream_is_only_released() {
    let topic = open([1]);
    let mut source = topic.source();
    let (control, message) = (source.control(), next(&mut source).await);
    drop(source);
    drop(message);
    in_time(control.closed()).await.unwrap();
    assert_eq!(topic.released(), [1]);
}

#[tokio::test(start_paused = true)]
async fn a_nack_ends_the_pipeline_with_the_users_error_as_its_source() {
    let topic = Topic::of(["1", "x", "3"]);
    let error = failure(topic.source().try_map(str::parse::<u8>)).await;
    assert_eq!(error.kind(), ErrorKind::Handler);
    assert!(error.source().unwrap().is::<std::num::ParseIntError>());
    assert_eq!(
        error.to_string(),
        "topic test, partition 0, offset 1: invalid digit found in string"
    );
    assert_eq!(topic.remaining(), ["x", "3"]);
}

#[test]
fn a_permanent_mark_survives_anyhow_and_its_context() {
    let wrap = |error: anyhow::Error| Error::wrap(ErrorKind::Handler, error);
    let marked = anyhow::Error::from(alo::permanent("bad"));
    assert!(wrap(marked.context("while charging")).is_permanent());
    assert!(!wrap(anyhow!("busy")).is_permanent());
}
