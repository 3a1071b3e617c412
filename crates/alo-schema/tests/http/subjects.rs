//! Requests that name a subject.

use crate::support::*;

#[tokio::test]
async fn a_subject_arrives_escaped() {
    let (mock, schema) = (Mock::new(), Schema::avro(LONG));
    let registry = mock.registry();
    for (subject, escaped) in [
        ("shop.orders_v2-value", "shop.orders_v2-value"),
        ("a/b?c#d%e f", "a%2Fb%3Fc%23d%25e%20f"),
        ("../config", "..%2Fconfig"),
        ("%2e%2e", "%252e%252e"),
        ("a\\b+c\n", "a%5Cb%2Bc%0A"),
        ("größe-値", "gr%C3%B6%C3%9Fe-%E5%80%A4"),
    ] {
        let path = format!("/subjects/{escaped}");
        mock.route(format!("POST {path}"), Reply::ok(json!({"id": 4})));
        mock.route(format!("POST {path}/versions"), Reply::ok(json!({"id": 5})));
        mock.route(format!("GET {path}/versions/latest"), Reply::avro(LONG));
        let found = registry.look_up(Subject::named(subject), &schema).await;
        let registered = registry.register(Subject::named(subject), &schema).await;
        assert_eq!((found.unwrap().id(), registered.unwrap().id()), (4, 5));
        assert_eq!(registry.latest(subject).await.unwrap().text(), LONG);
    }
}

#[tokio::test]
async fn a_subject_that_would_be_a_step_in_the_path_is_refused() {
    let (mock, schema) = (Mock::new(), Schema::avro(LONG));
    let registry = mock.registry();
    for subject in ["", ".", ".."] {
        let named = || Subject::named(subject);
        for error in [
            registry.look_up(named(), &schema).await.unwrap_err(),
            registry.register(named(), &schema).await.unwrap_err(),
            registry.latest(subject).await.unwrap_err(),
        ] {
            assert_eq!(error.kind(), ErrorKind::Config);
            assert_says(error, &format!("{subject:?} cannot be a subject"));
        }
    }
    assert!(mock.lines().is_empty());
}

#[tokio::test]
async fn references_are_registered_first_and_sent_with_their_versions() {
    let mock = Mock::new();
    mock.route("POST /subjects/b/versions", Reply::ok(json!({"id": 4})));
    mock.route("POST /subjects/b", Reply::ok(json!({"version": 3})));
    let escaped = "%3A.ctx%3Aa%26b";
    let register = format!("POST /subjects/{escaped}/versions");
    mock.route(register, Reply::ok(json!({"id": 5})));
    let links = json!([{"name": "b.json", "subject": "b", "version": 3}]);
    let outer = json!({"schema": "{}", "schemaType": "JSON", "references": links});
    let by_id = format!("GET /schemas/ids/5?subject={escaped}");
    mock.route(by_id, Reply::ok(outer.clone()));
    let schema = Schema::json("{}").reference("b.json", "b", Schema::json("true"));
    let subject = Subject::named(":.ctx:a&b");
    let writer = mock.registry().register(subject, &schema).await;
    assert_eq!(writer.unwrap().encode(&1).unwrap(), framed(5, b"1"));
    let requests = mock.requests();
    let inner = json!({"schema": "true", "schemaType": "JSON"});
    let bodies = Vec::from_iter(requests.iter().map(|request| &request.body));
    assert_eq!(bodies, [&inner, &inner, &outer, &json!(null)]);
    let media_type = requests[0].header("content-type");
    assert_eq!(media_type, Some("application/vnd.schemaregistry.v1+json"));
}

#[tokio::test]
async fn a_schema_that_the_registry_does_not_take_is_an_error_with_its_reason() {
    let (mock, schema) = (Mock::new(), Schema::avro(LONG));
    let registry = mock.registry();
    for (code, cause) in [
        (409, "incompatible with an earlier version: why"),
        (42201, "422 Unprocessable Entity: why"),
    ] {
        mock.fail(Reply::error(code, "why"));
        let writer = in_time(registry.register(Subject::topic("a"), &schema)).await;
        let error = writer.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Config);
        assert_says(&error, "subject \"a-value\"");
        assert_says(&error, cause);
    }
}

#[tokio::test]
async fn a_conflict_with_a_twin_that_registered_the_same_schema_is_no_failure() {
    let mock = Mock::new();
    mock.route("POST /subjects/a/versions", Reply::error(409, "exists"));
    mock.route("POST /subjects/a", Reply::ok(json!({"id": 4})));
    let writer = (mock
        .registry()
        .register(Subject::named("a"), &Schema::avro(LONG)))
    .await;
    assert_eq!(writer.unwrap().id(), 4);
}

#[tokio::test]
async fn the_latest_schema_keeps_its_id_for_its_own_registry_and_subject() {
    let mock = Mock::new();
    let latest = Reply::ok(json!({"id": 4, "schema": "{}", "schemaType": "JSON"}));
    mock.route("GET /subjects/a/versions/latest", latest);
    let (registry, other) = (mock.registry(), mock.registry());
    let schema = registry.latest("a").await.unwrap();
    let writer = registry.clone().look_up(Subject::named("a"), &schema).await;
    assert_eq!((writer.unwrap().id(), mock.lines().len()), (4, 1));

    let changed = (schema.clone()).reference("b.json", "b", Schema::json("true"));
    for writer in [
        other.look_up(Subject::named("a"), &schema).await,
        registry.look_up(Subject::named("b"), &schema).await,
        registry.look_up(Subject::named("a"), &changed).await,
    ] {
        assert_says(writer.unwrap_err(), "the registry does not have it");
    }
}

#[tokio::test]
async fn a_schema_that_some_libraries_cannot_read_is_not_registered() {
    let mock = Mock::new();
    let sloppy = r#"{"type": "record", "name": "R", "fields": [
        {"name": "a", "type": "string", "default": null}]}"#;
    for (text, cause) in [
        (
            r#"{"type": "fixed", "name": "my-server.F", "size": 1}"#,
            "my-server.F",
        ),
        (r#"["int", "int"]"#, "duplicate"),
        (sloppy, "default"),
    ] {
        let writer = (mock
            .registry()
            .register(Subject::named("a"), &Schema::avro(text)))
        .await;
        let error = writer.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Config);
        assert_says(error, cause);
    }
    assert!(mock.lines().is_empty());
}
