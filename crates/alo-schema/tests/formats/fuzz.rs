//! Any bytes give a value or a permanent error, and any value has `apache-avro`'s bytes.

use std::sync::LazyLock;

use alo_schema::Reader;
use apache_avro::reader::datum::GenericDatumReader;
use apache_avro::writer::datum::GenericDatumWriter;
use futures::executor::block_on;
use proptest::collection::vec;
use proptest::prelude::*;

use crate::support::*;

const PROTO: &str = r#"
    syntax = "proto3";
    import "google/protobuf/any.proto";
    import "google/protobuf/duration.proto";
    import "google/protobuf/timestamp.proto";
    message A { A a = 1; repeated sint64 n = 2; map<string, B> m = 3; message C { bytes b = 1; } }
    message B {
        google.protobuf.Timestamp t = 1; google.protobuf.Duration d = 2; google.protobuf.Any a = 3;
    }"#;

fn tree() -> Value {
    let fields = json!([
        ["children", array(json!("Tree"))],
        ["kind", {"type": "enum", "name": "Kind", "symbols": ["A", "B"]}],
        ["label", ["null", "string", "long", "boolean", "double"]],
        ["sizes", {"type": "map", "values": "int"}],
    ]);
    record("Tree", fields)
}

/// Its ids are 1 to 6.
static READERS: LazyLock<[Reader<Value>; 3]> = LazyLock::new(|| {
    let registry = Registry::in_memory();
    let times = json!([logical("date", "int"), logical("timestamp-nanos", "long")]);
    let decimals = json!([["a", decimal(9, 2)], ["b", logical("big-decimal", "bytes")]]);
    for schema in [tree(), times, record("D", decimals), array(json!("null"))] {
        register(&registry, &avro(&schema));
    }
    register(&registry, &Schema::protobuf(PROTO));
    register(&registry, &Schema::json("{}"));
    let pruned = record(
        "Tree",
        json!([["label", ["string", "float"]], ["new", "int", 1]]),
    );
    let resolved = Format::avro_as(&avro(&pruned)).unwrap();
    let as_text = Format::<String>::avro().map(Value::from);
    [Format::generic(), resolved, as_text].map(|format| registry.reader(format))
});

/// Mostly the small numbers that counts, indexes and tags are.
fn bytes(most: usize) -> impl Strategy<Value = Vec<u8>> {
    vec(
        prop_oneof![4 => 0..12_u8, 1 => Just(0xFF), 2 => any::<u8>()],
        0..most,
    )
}

fn framed(most: usize) -> impl Strategy<Value = Vec<u8>> {
    let with_id =
        (0..8_u8, bytes(most)).prop_map(|(id, rest)| [vec![0, 0, 0, 0, id], rest].concat());
    prop_oneof![4 => with_id, 1 => bytes(most)]
}

fn trees() -> impl Strategy<Value = Value> {
    let label = prop_oneof![
        Just(Value::Null),
        ".{0,4}".prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        any::<bool>().prop_map(Value::from),
        (-1e9..1e9).prop_map(Value::from),
    ];
    // `apache-avro` writes a map's entries in any order.
    let sizes = proptest::collection::btree_map(".{0,3}", any::<i32>(), 0..2);
    let leaf = ("[AB]", label, sizes).prop_map(|(kind, label, sizes)| {
        json!({"children": [], "kind": kind, "label": label, "sizes": sizes})
    });
    let leaf = leaf.boxed();
    leaf.clone().prop_recursive(3, 20, 4, move |inner| {
        (leaf.clone(), vec(inner, 0..4)).prop_map(|(mut tree, children)| {
            tree["children"] = children.into();
            tree
        })
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2_000, ..ProptestConfig::default() })]

    #[test]
    fn no_frame_or_body_panics(payload in framed(40), header in prop::option::weighted(0.2, framed(20))) {
        let mut message = TestMessage::new(payload.clone()).with_key(payload);
        if let Some(header) = header {
            message = message.with_header("__value_schema_id", header);
        }
        for reader in &*READERS {
            for result in [block_on(reader.value(&message)), block_on(reader.key(&message))] {
                match result {
                    Ok(value) => prop_assert!(value.is_some()),
                    Err(error) => prop_assert!(error.is_permanent() && !error.is_fatal(), "{error:?}"),
                }
            }
        }
    }
}

proptest! {
    #[test]
    fn apache_avro_reads_what_we_write_and_writes_the_same(value in trees()) {
        let (written, schema) = (Written::with(&tree()), apache_avro::Schema::parse(tree()).unwrap());
        let body = written.body(&value).unwrap();
        let read = GenericDatumReader::builder(&schema).build().unwrap().read_value(&mut &body[..]);
        let read = read.unwrap();
        prop_assert_eq!(&Value::try_from(read.clone()).unwrap(), &value);
        let theirs = GenericDatumWriter::builder(&schema).build().unwrap().write_value_to_vec(read);
        prop_assert_eq!(&theirs.unwrap(), &body);
        prop_assert_eq!(written.read::<Value>(&body).unwrap(), value);
    }
}
