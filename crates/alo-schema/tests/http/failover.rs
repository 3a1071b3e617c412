//! A registry with several URLs.

use crate::credentials::BASIC;
use crate::refusals::fails_the_pipeline;
use crate::support::*;

fn both(first: &Mock, second: &Mock) -> Registry {
    let builder = RegistryBuilder::new(format!("{}, {}/", first.url, second.url));
    builder.request_timeout(REQUEST_TIMEOUT).build().unwrap()
}

#[tokio::test]
async fn the_server_that_answered_last_is_asked_first() {
    let (log, first, second) = (Log::capture(), Mock::refusing(), Mock::new());
    let registry = both(&first, &second);
    assert_eq!(read(&registry, 1).await.unwrap(), 7);
    first.heal();
    assert_eq!(read(&registry, 2).await.unwrap(), 7);
    second.fail(Reply::new(503, ""));
    assert_eq!(read(&registry, 3).await.unwrap(), 7);
    assert_eq!((first.ids(), second.ids()), (vec![3], vec![1, 2, 3]));
    assert_eq!(log.warnings(), [""; 0]);
}

#[tokio::test]
async fn a_server_that_was_left_hanging_is_not_asked_first() {
    let (hanging, second) = (Mock::new(), Mock::new());
    hanging.hold();
    let registry = both(&hanging, &second);
    tokio::select! {
        result = read(&registry, 1) => panic!("it did not wait: {result:?}"),
        () = hanging.asked(1) => {}
    }
    hanging.heal();
    for id in [1, 2] {
        assert_eq!(read(&registry, id).await.unwrap(), 7);
    }
    assert_eq!((hanging.ids(), second.ids()), (vec![1], vec![1, 2]));
}

#[tokio::test]
async fn an_id_is_unknown_only_if_no_server_knows_it() {
    let (lagging, ahead) = (Mock::new(), Mock::new());
    ahead.schema(4, Reply::avro(LONG));
    let registry = both(&lagging, &ahead);
    assert_eq!(read(&registry, 4).await.unwrap(), 7);
    assert!(read(&registry, 5).await.unwrap_err().is_permanent());
    assert_eq!([lagging.ids(), ahead.ids()], [[4, 5, 5, 5, 5, 5]; 2]);
}

#[tokio::test]
async fn a_server_that_is_down_is_waited_for_if_the_other_lacks_the_id() {
    let (log, lagging, ahead) = (Log::capture(), Mock::new(), Mock::refusing());
    ahead.schema(4, Reply::avro(LONG));
    let (topic, registry) = (Topic::of(numbered(&[4])), both(&lagging, &ahead));
    let running = start(topic.source().skip_nacks().longs(&registry));
    until(|| !log.warnings().is_empty() || running.task.is_finished()).await;
    assert_eq!(topic.nacked(), []);
    assert_says(log.warning().await, &ahead.url);
    assert_says(log.warning().await, "does not know this id");
    ahead.heal();
    skip(BACKOFF).await;
    assert_eq!(running.end().await.unwrap(), [0]);
}

#[tokio::test]
async fn a_look_up_takes_one_servers_word_since_no_message_depends_on_it() {
    let (up, down) = (Mock::new(), Mock::refusing());
    let registry = both(&up, &down);
    let writer = in_time(registry.look_up(Subject::topic("a"), &Schema::avro(LONG))).await;
    assert_says(writer.unwrap_err(), "the registry does not have it");
}

#[tokio::test]
async fn a_refusal_of_the_client_outranks_an_unknown_id() {
    let (lagging, refusing) = (Mock::new(), Mock::new());
    refusing.fail(Reply::error(401, "Unauthorized"));
    for registry in [both(&lagging, &refusing), both(&refusing, &lagging)] {
        assert_says(fails_the_pipeline(&registry, long(4, 7)).await, "401");
    }
}

#[tokio::test]
async fn each_url_has_its_own_credentials_and_path() {
    let (first, second) = (Mock::new(), Mock::new());
    second.route("GET /apis/v7/schemas/ids/4", Reply::avro(LONG));
    let signed = first.url.replace("//", "//me:s3cret@");
    let builder = RegistryBuilder::new(format!("{signed},{}/apis/v7/", second.url));
    let registry = builder.request_timeout(REQUEST_TIMEOUT).build().unwrap();
    assert_eq!(read(&registry, 4).await.unwrap(), 7);
    assert_eq!(first.authorizations(), [BASIC]);
    assert_eq!(second.authorizations(), ["none"]);
}
