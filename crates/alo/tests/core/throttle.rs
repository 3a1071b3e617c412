use alo::Rate;

use crate::support::*;

/// Each value with the millisecond at which it came out.
async fn timed<S: AloStream<Value: Clone>>(stream: S) -> Vec<(u128, S::Value)> {
    let began = Instant::now();
    collect(stream.map(|value| (began.elapsed().as_millis(), value))).await
}

async fn times(rate: Rate, messages: u32) -> Vec<u128> {
    let all = timed(Topic::of(0..messages).source().throttle(rate)).await;
    assert!(all.iter().map(|(_, n)| *n).eq(0..messages));
    all.into_iter().map(|(at, _)| at).collect()
}

#[tokio::test(start_paused = true)]
async fn a_burst_passes_at_once_and_the_rest_at_the_rate() {
    let rate = Rate::per_second(10.0).with_burst(3);
    assert_eq!(times(rate, 5).await, [0, 0, 0, 100, 200]);
}

#[tokio::test(start_paused = true)]
async fn a_fractional_rate_works() {
    assert_eq!(times(Rate::per_second(0.5), 3).await, [0, 2000, 4000]);
}

#[tokio::test(start_paused = true)]
async fn a_rate_above_the_timers_resolution_is_kept() {
    let rate = Rate::per_second(5000.0).with_burst(1);
    assert!((1999..=2001).contains(&times(rate, 10_000).await[9_999]));
}

#[tokio::test(start_paused = true)]
async fn a_quiet_spell_saves_up_no_more_than_the_burst() {
    let (topic, rate) = (open([()]), Rate::per_second(1.0).with_burst(2));
    let _running = start(topic.source().throttle(rate).run()).await;
    sleep(HOUR).await;
    (0..9).for_each(|_| topic.send(()));
    idle().await;
    assert_eq!(topic.acked().len(), 1 + 2);
}

#[test]
fn no_limit_needs_no_timer() {
    let topic = Topic::of([(); 3]);
    futures::executor::block_on(topic.source().throttle(Rate::unlimited()).run()).unwrap();
    assert_eq!(topic.acked().len(), 3);
}

#[tokio::test(start_paused = true)]
async fn zero_pauses_and_a_live_change_reaches_the_waiting_message() {
    for by_key in [false, true] {
        let (topic, rate) = (open([(); 99]), Live::new(Rate::per_second(0.0)));
        let limited = match by_key {
            true => topic.source().throttle_by_key(&rate, |_| Some(0)).boxed(),
            false => topic.source().throttle(&rate).boxed(),
        };
        let _running = start(limited.run()).await;
        sleep(HOUR).await;
        assert_eq!(topic.acked().len(), 0);
        rate.set(Rate::per_second(0.001)).unwrap();
        idle().await;
        assert_eq!(topic.acked().len(), 1);
        rate.set(Rate::per_second(10.0)).unwrap();
        sleep(ms(1050)).await;
        assert_eq!(topic.acked().len(), 11);
        rate.set(Rate::unlimited()).unwrap();
        idle().await;
        assert_eq!(topic.acked().len(), 99);
    }
}

#[tokio::test(start_paused = true)]
async fn each_key_has_its_own_rate_and_keeps_its_order() {
    let topic = Topic::of(["a1", "a2", "a3", "b1", "", ""]);
    let limited = (topic.source()).throttle_by_key(Rate::per_second(1.0), |m| m.chars().next());
    let first = [(0, "a1"), (0, "b1"), (0, ""), (0, "")];
    let expected = [&first[..], &[(1000, "a2"), (2000, "a3")]].concat();
    assert_eq!(timed(limited).await, expected);
}

#[tokio::test(start_paused = true)]
async fn at_its_capacity_a_keyed_throttle_reads_no_more() {
    let limited = (open([(); 99]).source()).throttle_by_key(Rate::per_second(0.0), |_| Some(0));
    let running = start(limited.capacity(5).run()).await;
    assert_eq!(running.control.health().pending(), 5);
}

#[tokio::test(start_paused = true)]
async fn a_stop_does_not_wait_for_a_turn_that_would_come_too_late() {
    for by_key in [false, true] {
        let (topic, rate) = (open([1, 2]), Rate::per_second(0.001));
        let limited = match by_key {
            true => topic.source().throttle_by_key(rate, |_| Some(0)).boxed(),
            false => topic.source().throttle(rate).boxed(),
        };
        let handled = limited.process(1, Calls::new().taking(|_| secs(1)));
        let began = Instant::now();
        start(handled.map(drop).run()).await.stop().await.unwrap();
        assert_eq!(began.elapsed(), secs(1));
        assert_eq!((topic.acked(), topic.released()), (vec![1], vec![2]));
    }
}
