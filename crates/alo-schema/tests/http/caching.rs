//! A schema is fetched once, and order is kept.

use futures::poll;

use crate::support::*;

#[tokio::test]
async fn each_schema_is_fetched_once_and_order_is_kept() {
    let mock = Mock::new();
    mock.schema(2, Reply::avro(r#""boolean""#));
    let bodies = [(1, 2), (2, 1), (1, 4), (3, 6), (2, 0), (1, 8)];
    let messages = bodies.map(|(id, body)| TestMessage::new(framed(id, &[body])));
    let (topic, registry) = (Topic::of(messages.clone()), mock.registry());
    let values = start(topic.source().decode(&registry, Format::generic())).end();
    let values = Value::from(values.await.unwrap());
    assert_eq!(values, json!([1, true, 2, 3, false, 4]));
    assert_eq!(topic.acked(), messages);
    assert_eq!(read(&registry, 3).await.unwrap(), 7);
    assert_eq!(mock.ids(), [1, 2, 3]);
}

#[tokio::test]
async fn a_message_with_a_known_schema_does_not_overtake_one_that_waits() {
    let mock = Mock::new();
    let registry = mock.registry();
    read(&registry, 1).await.unwrap();
    mock.hold();
    let running = start(Topic::of(numbered(&[1, 2, 1])).source().longs(&registry));
    mock.asked(2).await;
    skip(secs(10)).await;
    assert_eq!(running.out.values(), [0]);
    mock.heal();
    assert_eq!(running.end().await.unwrap(), [0, 1, 2]);
}

#[tokio::test]
async fn pipelines_and_readers_share_a_fetch() {
    let mock = Mock::new();
    mock.hold();
    let registry = mock.registry();
    let pipeline = |()| start(Topic::of(numbered(&[1, 1])).source().longs(&registry));
    let pipelines = [(); 2].map(pipeline);
    let mut readers = Box::pin(futures::future::join(
        read(&registry, 1),
        read(&registry, 1),
    ));
    assert!(poll!(&mut readers).is_pending());
    until(|| pipelines.iter().all(|it| !it.waiting_for().is_empty())).await;
    mock.asked(1).await;
    mock.heal();
    for running in pipelines {
        assert_eq!(running.end().await.unwrap(), [0, 1]);
    }
    let (first, second) = readers.await;
    assert_eq!((first.unwrap(), second.unwrap()), (7, 7));
    assert_eq!(mock.ids(), [1]);
}

#[tokio::test]
async fn a_fetch_outlives_the_pipeline_that_began_it() {
    let mock = Mock::new();
    mock.hold();
    let registry = mock.registry();
    let first = start(open(&[1]).source().longs(&registry));
    mock.asked(1).await;
    let second = start(Topic::of(numbered(&[1, 1])).source().longs(&registry));
    skip(secs(1)).await;
    first.task.abort();
    until(|| first.waiting_for().is_empty()).await;
    mock.heal();
    assert_eq!(second.end().await.unwrap(), [0, 1]);
    assert_eq!((mock.ids(), mock.hang_ups()), (vec![1], 0));
}

#[tokio::test]
async fn a_fetch_outlives_the_reader_that_began_it() {
    let mock = Mock::new();
    mock.hold();
    let registry = mock.registry();
    let mut second = Box::pin(read(&registry, 1));
    {
        let mut first = Box::pin(read(&registry, 1));
        tokio::select! {
            result = &mut first => panic!("it did not wait: {result:?}"),
            () = mock.asked(1) => assert!(poll!(&mut second).is_pending()),
        }
    }
    mock.heal();
    assert_eq!(second.await.unwrap(), 7);
    assert_eq!(mock.ids(), [1]);
}

#[tokio::test]
async fn no_fetch_is_shared_with_another_runtime_which_may_shut_down() {
    let mock = Mock::new();
    mock.hold();
    let (registry, other) = (mock.registry(), tokio::runtime::Runtime::new().unwrap());
    let theirs = registry.clone();
    other.spawn(async move { read(&theirs, 1).await });
    mock.asked(1).await;
    let running = start(Topic::of(numbered(&[1])).source().longs(&registry));
    mock.asked(2).await;
    tokio::task::spawn_blocking(|| drop(other)).await.unwrap();
    mock.heal();
    assert_eq!(running.end().await.unwrap(), [0]);
    assert_eq!(mock.ids(), [1, 1]);
}

#[tokio::test]
async fn a_fetch_that_all_have_left_ends_and_can_begin_again() {
    let mock = Mock::new();
    mock.hold();
    let registry = mock.registry();
    tokio::select! {
        result = read(&registry, 1) => panic!("it did not wait: {result:?}"),
        () = mock.asked(1) => {}
    }
    until(|| mock.hang_ups() == 1).await;
    mock.heal();
    assert_eq!(read(&registry, 1).await.unwrap(), 7);
    assert_eq!(mock.ids(), [1, 1]);
}

#[tokio::test]
async fn the_oldest_schema_makes_room_and_is_fetched_again() {
    let ids = [1, 1, 2, 1, 3, 2, 1];
    for (limit, fetched) in [
        (1, &[1, 2, 1, 3, 2, 1][..]),
        (2, &[1, 2, 3, 1]),
        (3, &[1, 2, 3]),
    ] {
        let mock = Mock::new();
        let registry = mock.builder().max_cached_schemas(limit).build().unwrap();
        let running = start(Topic::of(numbered(&ids)).source().longs(&registry));
        assert_eq!(running.end().await.unwrap(), [0, 1, 2, 3, 4, 5, 6]);
        assert_eq!(mock.ids(), fetched, "with room for {limit}");
    }
}

#[tokio::test]
async fn calls_that_share_a_reader_with_room_for_one_schema_all_finish() {
    let mock = Mock::new();
    let registry = mock.builder().max_cached_schemas(1).build().unwrap();
    let (reader, messages) = (registry.reader(Format::avro()), numbered(&[1, 2, 3, 1]));
    let calls = futures::future::try_join_all(messages.iter().map(|it| reader.value(it)));
    assert_eq!(in_time(calls).await.unwrap(), [0, 1, 2, 3].map(Some));
    assert_eq!(mock.ids().len(), 3);
}
