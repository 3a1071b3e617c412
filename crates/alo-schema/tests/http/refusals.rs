//! What fails the pipeline, and what fails only a message.

use std::convert::Infallible;

use crate::support::*;

/// Under each policy that would count a nacked message as done.
pub(crate) async fn fails_the_pipeline(registry: &Registry, message: TestMessage) -> Error {
    let mut last = None;
    for policy in ["skip_nacks", "dead_letter", "on_nack"] {
        let messages = [message.clone(), message.clone()];
        let topic = Topic::of(messages.clone());
        let source = match policy {
            "skip_nacks" => topic.source().skip_nacks().boxed(),
            "dead_letter" => topic.source().dead_letter().boxed(),
            _ => (topic.source())
                .on_nack(async |_, _| Ok::<_, Infallible>(()))
                .boxed(),
        };
        let error = start(source.longs(registry)).end().await.expect_err(policy);
        assert!(error.is_fatal(), "{policy}: {error}");
        assert_eq!(topic.remaining(), messages, "{policy}");
        assert_eq!((topic.acked(), topic.nacked()), (vec![], vec![]));
        assert!(topic.dead_letters().is_empty());
        last = Some(error);
    }
    last.unwrap()
}

async fn is_fatal(reply: Reply, cause: &str) {
    let mock = Mock::new();
    mock.fail(reply);
    let registry = mock.builder().max_schema_bytes(100).build().unwrap();
    let error = fails_the_pipeline(&registry, long(1, 7)).await;
    assert_eq!(error.kind(), ErrorKind::Connect);
    assert_says(error, cause);
    let schema = Schema::avro(LONG);
    let writer = in_time(registry.look_up(Subject::topic("a"), &schema)).await;
    assert_says(writer.unwrap_err(), "regist");
    mock.heal();
    assert_eq!(read(&registry, 1).await.unwrap(), 7, "it was cached");
}

#[tokio::test]
async fn refused_credentials() {
    let cause = "401 Unauthorized: Who are you?; no credentials are set";
    is_fatal(Reply::error(401, "Who are you?"), cause).await;
    is_fatal(Reply::error(40301, "User is denied"), "403 Forbidden").await;
    is_fatal(Reply::error(401, "No").ending(Ending::Cut), "401").await;
}

#[tokio::test]
async fn a_404_that_is_not_about_the_id() {
    for reply in [
        Reply::error(404, "HTTP 404 Not Found"),
        Reply::error(40401, "Subject not found"),
        Reply::new(404, "<html>Not Found</html>"),
        Reply::new(404, ""),
    ] {
        is_fatal(reply, "check the URL").await;
    }
}

#[tokio::test]
async fn a_redirect_which_is_not_followed() {
    let elsewhere = Mock::new();
    for status in [301, 302, 307] {
        let location = format!("{}/schemas/ids/1", elsewhere.url);
        let reply = Reply::new(status, "").header("location", &location);
        is_fatal(reply, &format!("answers {status}")).await;
    }
    assert_eq!(elsewhere.ids(), [0; 0]);
}

#[tokio::test]
async fn a_200_that_is_not_a_registrys() {
    for body in ["<html>Sign in</html>", "", "[]"] {
        is_fatal(Reply::new(200, body), "not as a schema registry does").await;
    }
    is_fatal(Reply::ok(json!({"status": "UP"})), "has no `schema`").await;
}

#[tokio::test]
async fn a_web_page_that_is_larger_than_any_schema() {
    let page = Reply::new(200, "<html>").ending(Ending::Endless);
    is_fatal(page, "not as a schema registry does").await;
}

#[tokio::test]
async fn an_unknown_id_nacks_its_message_until_it_is_registered() {
    let mock = Mock::new();
    let topic = open(&[1, 44, 2]);
    let running = start(topic.source().dead_letter().longs(&mock.registry()));
    until(|| topic.remaining().is_empty()).await;
    assert_eq!(numbers(topic.nacked()), [1]);
    assert_eq!(topic.dead_letters().len(), 1);
    let error = &topic.errors()[0];
    assert!(error.is_permanent() && !error.is_fatal());
    assert_says(error, "schema id 44: the registry does not know this id");
    assert!(!error.to_string().contains("credentials"));

    mock.schema(44, Reply::avro(LONG));
    topic.send(long(44, 3));
    topic.close();
    assert_eq!(running.end().await.unwrap(), [0, 2, 3]);
    assert_eq!(mock.ids(), [1, 44, 44, 44, 44, 44, 2, 44]);
}

#[tokio::test]
async fn a_negative_id_nacks_its_message_with_no_request() {
    let mock = Mock::new();
    let topic = Topic::of(numbered(&[-1, i32::MIN, 1]));
    let running = start(topic.source().skip_nacks().longs(&mock.registry()));
    assert_eq!(running.end().await.unwrap(), [2]);
    let errors = topic.errors();
    assert!(errors.iter().all(Error::is_permanent));
    assert_says(&errors[0], "schema id -1:");
    assert_says(&errors[1], "schema id -2147483648:");
    assert_eq!(mock.ids(), [1]);
}

#[tokio::test]
async fn a_schema_that_cannot_be_used_nacks_only_its_messages() {
    let mock = Mock::new();
    mock.schema(2, Reply::avro("{"));
    mock.schema(3, Reply::ok(json!({"schema": "", "schemaType": "XML"})));
    let topic = Topic::of(numbered(&[2, 3, 1]));
    let running = start(topic.source().skip_nacks().longs(&mock.registry()));
    assert_eq!(running.end().await.unwrap(), [2]);
    let errors = topic.errors();
    assert_says(&errors[0], "schema id 2: cannot use the Avro schema");
    assert_says(&errors[1], "schema id 3: the schema's type is \"XML\"");
}
