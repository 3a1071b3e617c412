use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;

use super::*;

fn finish(writer: ChunkWriter, counts_attempts: bool) -> Arc<Chunk> {
    Arc::new(writer.finish(Partition::of_topic(SYSTEM, "t", 0), counts_attempts))
}

#[test]
fn a_built_record_has_what_it_was_given() {
    let builder = Record::builder("orders").partition(2).offset(7).key("ann");
    let record = builder.timestamp(0).payload("").header("h", "v").build();
    let origin = record.origin().to_string();
    assert_eq!(origin, "topic orders, partition 2, offset 7");
    assert_eq!(record.timestamp(), Some(0));
    assert_eq!(record.key(), Some(&b"ann"[..]));
    assert_eq!(record.payload(), Some(&b""[..]));
    assert_eq!(record.header("h"), Some(&b"v"[..]));

    let bare = Record::builder("orders").build();
    let parts = (bare.key(), bare.payload(), bare.timestamp());
    assert_eq!(parts, (None, None, None));
}

#[test]
fn debug_leaves_the_payload_out() {
    let record = Record::builder("cards").payload("4111 1111").build();
    let shown = format!("{record:?}");
    assert!(
        shown.contains("cards") && !shown.contains("4111"),
        "{shown}"
    );
}

#[test]
fn the_last_header_of_a_name_counts_and_a_name_need_not_be_utf8() {
    let mut writer = ChunkWriter::with_capacity(1, 0);
    writer.header(b"a", Some(b"1"));
    writer.header(b"\xff", Some(b"2"));
    writer.header(b"a", Some(b"3"));
    writer.record(0, -1, None, None);
    let record = Record::new(&finish(writer, false), 0);
    assert_eq!(record.header("a"), Some(&b"3"[..]));
    assert_eq!(record.header("\u{fffd}"), Some(&b"2"[..]));
    assert_eq!(record.header("b"), None);
}

#[test]
fn attempts_count_only_in_a_retry_topic_and_only_as_a_number() {
    let attempts = |value: &[u8], in_retry_topic| {
        let mut writer = ChunkWriter::with_capacity(1, 0);
        writer.header(headers::ATTEMPTS.as_bytes(), Some(value));
        writer.record(0, -1, None, None);
        Record::new(&finish(writer, in_retry_topic), 0).failed_attempts()
    };
    assert_eq!(attempts(b"3", true), 3);
    assert_eq!(attempts(b"3", false), 0);
    for bad in [&b""[..], b"-1", b"three", b"99999999999", b"\xff"] {
        assert_eq!(attempts(bad, true), 0);
    }
}

fn part() -> impl Strategy<Value = Option<Vec<u8>>> {
    option::of(vec(any::<u8>(), 0..4))
}

proptest! {
    #[test]
    fn records_that_share_a_buffer_keep_their_own_parts(
        written in vec((part(), part(), vec(("[ab]{0,2}", part()), 0..4), any::<bool>()), 0..20),
    ) {
        let mut writer = ChunkWriter::with_capacity(0, 0);
        for (offset, (key, payload, headers, _)) in (0..).zip(&written) {
            for (name, value) in headers {
                writer.header(name.as_bytes(), value.as_deref());
            }
            writer.record(offset, offset * 10, key.as_deref(), payload.as_deref());
        }
        let mut chunk = writer.finish(Partition::of_topic(SYSTEM, "t", 0), false);
        chunk.retain(|_, entry| written[entry.offset as usize].3);
        let chunk = Arc::new(chunk);

        let kept: Vec<_> = (0..).zip(&written).filter(|(_, parts)| parts.3).collect();
        prop_assert_eq!(chunk.entries.len(), kept.len());
        for (index, (offset, (key, payload, headers, _))) in kept.into_iter().enumerate() {
            let record = Record::new(&chunk, index);
            prop_assert_eq!((record.offset(), record.timestamp()), (offset, Some(offset * 10)));
            prop_assert_eq!((record.key(), record.payload()), (key.as_deref(), payload.as_deref()));
            prop_assert_eq!(&record.key_bytes().map(Vec::from), key);
            prop_assert_eq!(&record.payload_bytes().map(Vec::from), payload);
            let all = record.all_headers().map(|(name, value)| (name.into(), value.map(Vec::from)));
            prop_assert_eq!(&all.collect::<Vec<(String, _)>>(), headers);
            let valued = headers.iter().filter_map(|(name, value)| Some((&**name, value.as_deref()?)));
            prop_assert!(record.headers().eq(valued));
        }
    }
}
