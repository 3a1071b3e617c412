use std::task::Poll;

use crate::support::*;

fn backlog(name: char, messages: usize) -> alo::testing::TopicSource<char> {
    Topic::of(vec![name; messages]).source()
}

fn count(values: &[char], name: char) -> usize {
    values.iter().filter(|value| **value == name).count()
}

#[tokio::test(start_paused = true)]
async fn a_yield_to_the_runtime_does_not_let_a_lower_priority_in() {
    let gold = backlog('a', 3000).map(|m| m).filter(|_| true);
    let all = (gold.prioritize(backlog('b', 3000))).prioritize(backlog('c', 3000));
    let values = collect(all).await;
    assert!(values.len() == 9000 && values.is_sorted());
}

#[tokio::test(start_paused = true)]
async fn nor_does_tokios_own_budget() {
    let (sender, mut receiver) = tokio::sync::mpsc::unbounded_channel();
    (0..1000).for_each(|_| {
        sender
            .send(Alo::with_callbacks('a', || {}, |_| {}))
            .unwrap()
    });
    drop(sender);
    let urgent = futures::stream::poll_fn(move |cx| receiver.poll_recv(cx));
    let all = tokio::spawn(collect(urgent.prioritize(backlog('b', 1000))));
    assert!(all.await.unwrap().is_sorted());
}

#[tokio::test(start_paused = true)]
async fn an_urgent_message_goes_next_and_the_rest_fills_the_gaps() {
    let urgent = open([]);
    let mut all = urgent.source().prioritize(backlog('b', 9));
    let mut taken = String::new();
    for turn in 0..4 {
        if turn == 2 {
            urgent.send('a');
        }
        let message = next(&mut all).await;
        taken.push(*message.value());
        message.ack();
    }
    assert_eq!((taken.as_str(), urgent.acked()), ("bbab", vec!['a']));
}

#[tokio::test(start_paused = true)]
async fn either_side_wakes_a_pipeline_that_is_waiting() {
    let (urgent, rest) = (open([]), open([]));
    let running = start(urgent.source().prioritize(rest.source()).run()).await;
    for topic in [&rest, &urgent] {
        topic.send(());
        idle().await;
        assert_eq!(topic.acked().len(), 1);
    }
    running.stop().await.unwrap();
}

#[tokio::test]
async fn a_stream_that_only_ever_yields_starves_no_other() {
    let restless = futures::stream::poll_fn(|cx| {
        cx.waker().wake_by_ref();
        Poll::<Option<Alo<char>>>::Pending
    });
    next(&mut restless.prioritize(backlog('b', 1))).await.ack();
}

#[tokio::test(start_paused = true)]
async fn weights_share_evenly_and_an_empty_side_leaves_its_share() {
    let shared = backlog('a', 3000).prioritize(backlog('b', 3000));
    let values = collect(shared.weights(3, 1)).await;
    assert!(values[..4000].chunks(4).all(|four| count(four, 'a') == 3));
    assert_eq!(count(&values[4000..], 'b'), 2000);
}

#[tokio::test(start_paused = true)]
async fn three_streams_share_by_nested_weights() {
    let lower = backlog('b', 999)
        .prioritize(backlog('c', 999))
        .weights(3, 1);
    let values = collect(backlog('a', 999).prioritize(lower).weights(6, 4)).await;
    let shares = ['a', 'b', 'c'].map(|name| count(&values[..1000], name));
    assert_eq!(shares, [600, 300, 100]);
}

#[tokio::test(start_paused = true)]
async fn weights_are_live_and_a_quiet_side_saves_up_no_credit() {
    let (urgent, weight) = (open([]), Live::new(1));
    let mut all = (urgent.source().prioritize(backlog('b', 999))).weights(&weight, 1);
    let mut urgent_among = async |messages| {
        let mut taken = Vec::new();
        for _ in 0..messages {
            let message = next(&mut all).await;
            taken.push(*message.value());
            message.ack();
        }
        count(&taken, 'a')
    };
    assert_eq!(urgent_among(100).await, 0);
    (0..999).for_each(|_| urgent.send('a'));
    assert_eq!(urgent_among(10).await, 5);
    weight.set(9).unwrap();
    assert_eq!(urgent_among(100).await, 90);
}
