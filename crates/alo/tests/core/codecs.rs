use alo::WithRecord;
use alo::testing::{TestMessage, TopicSource};
use alo::{Decoded, Message};

use crate::support::*;

fn source(payload: &'static [u8]) -> TopicSource<TestMessage> {
    Topic::of([TestMessage::new(payload)]).source()
}

fn tombstone() -> TopicSource<TestMessage> {
    Topic::of([TestMessage::tombstone()]).source()
}

async fn assert_refused<S: AloStream>(stream: S, cause: &str) {
    let error = failure(stream).await;
    assert!(error.kind() == ErrorKind::Codec && error.is_permanent());
    assert!(
        error.origin().is_some() && error.to_string().contains(cause),
        "{error}"
    );
}

#[tokio::test(start_paused = true)]
async fn text_is_utf_8() {
    assert_eq!(collect(source("né".as_bytes()).text()).await, ["né"]);
    assert_refused(source(b"\xff").text(), "UTF-8").await;
    assert_refused(tombstone().text(), "`text_record`").await;
}

#[tokio::test(start_paused = true)]
async fn the_record_form_keeps_the_record_and_tells_a_tombstone_from_an_empty_payload() {
    let deleted = TestMessage::tombstone().with_key("k").with_header("h", "v");
    let decoded = collect(
        Topic::of([deleted, TestMessage::new("")])
            .source()
            .text_record(),
    )
    .await;
    assert_eq!(decoded[0].value, None);
    assert_eq!(decoded[0].record.key(), Some(&b"k"[..]));
    assert_eq!(decoded[0].record.header("h"), Some(&b"v"[..]));
    assert_eq!(decoded[1].value.as_deref(), Some(""));
}

#[cfg(feature = "json")]
#[tokio::test(start_paused = true)]
async fn json_is_decoded_with_or_without_a_byte_order_mark() {
    for payload in [&b"[1, 2]\r\n"[..], b"\xef\xbb\xbf[1,2]"] {
        assert_eq!(collect(source(payload).json::<(u8, u8)>()).await, [(1, 2)]);
    }
    assert_eq!(
        collect(source(b"7").json_record::<u8>()).await[0].value,
        Some(7)
    );
    assert_eq!(
        collect(tombstone().json_record::<u8>()).await[0].value,
        None
    );
}

#[cfg(feature = "json")]
#[tokio::test(start_paused = true)]
async fn bad_json_is_nacked_for_good() {
    for payload in [
        &b""[..],
        b"{",
        b"\"\xff\"",
        b"1 2",
        b"300",
        &[b'['; 100_000],
    ] {
        assert_refused(source(payload).json::<u8>(), "JSON for `u8`").await;
        assert_refused(source(payload).json_record::<u8>(), "JSON for `u8`").await;
    }
    assert_refused(tombstone().json::<Option<u8>>(), "`json_record`").await;
}

#[cfg(feature = "prost")]
#[tokio::test(start_paused = true)]
async fn protobuf_tells_a_tombstone_from_a_default_value() {
    assert_eq!(collect(source(&[8, 7]).protobuf::<u32>()).await, [7]);
    assert_eq!(
        collect(source(b"").protobuf_record::<u32>()).await[0].value,
        Some(0)
    );
    assert_eq!(
        collect(tombstone().protobuf_record::<u32>()).await[0].value,
        None
    );
    assert_refused(source(&[8]).protobuf::<u32>(), "protobuf").await;
    assert_refused(tombstone().protobuf::<u32>(), "`protobuf_record`").await;
}

#[cfg(all(feature = "json", feature = "prost"))]
#[tokio::test(start_paused = true)]
async fn a_schema_registrys_record_is_called_that() {
    let advice = "a schema registry's record, with the schema id 258, which the alo-schema crate";
    let framed = || source(b"\0\0\0\x01\x027");
    assert_refused(framed().json::<u8>(), advice).await;
    assert_refused(framed().json_record::<u8>(), advice).await;
    assert_refused(framed().protobuf_with_record::<u32>(), advice).await;
    let by_header = TestMessage::new("\x06").with_header("__value_schema_id", "");
    assert_refused(Topic::of([by_header]).source().json::<u8>(), "alo-schema").await;
    let plain = failure(source(b"{plain").json::<u8>()).await;
    assert!(!plain.to_string().contains("registry"), "{plain}");
}

#[tokio::test(start_paused = true)]
async fn the_form_without_an_option_keeps_the_record_and_refuses_a_tombstone() {
    let topic = Topic::of([TestMessage::new("").with_key("k")]);
    let decoded = collect(topic.source().text_with_record()).await.remove(0);
    assert_eq!(
        (decoded.record.key(), &*decoded.value),
        (Some(&b"k"[..]), "")
    );
    assert_refused(source(b"\xff").text_with_record(), "UTF-8").await;
    let advice = "`text_with_record` cannot decode; use `text_record`";
    assert_refused(tombstone().text_with_record(), advice).await;
    #[cfg(feature = "json")]
    assert_refused(
        tombstone().json_with_record::<Option<u8>>(),
        "`json_record`",
    )
    .await;
    #[cfg(feature = "prost")]
    assert_refused(
        tombstone().protobuf_with_record::<u32>(),
        "`protobuf_record`",
    )
    .await;
}

#[test]
fn mapping_the_value_keeps_the_record_and_passes_over_a_tombstone() {
    let with = |value| WithRecord { record: 'r', value };
    assert_eq!(with(1).map(|n| n + 1), with(2));
    assert_eq!(with(1).try_map(|n| Ok::<_, ()>(n + 1)), Ok(with(2)));
    assert_eq!(with(1).try_map(Err::<u8, _>), Err(1));

    let decoded = |value| Decoded { record: 'r', value };
    assert_eq!(decoded(Some(1)).map(|n| n + 1), decoded(Some(2)));
    assert_eq!(
        decoded(Some(1)).try_map(|n| Ok::<_, ()>(n + 1)),
        Ok(decoded(Some(2)))
    );
    assert_eq!(decoded(Some(1)).try_map(Err::<u8, _>), Err(1));
    assert_eq!(decoded(None).try_map(Err), Ok(decoded(None)));
}
