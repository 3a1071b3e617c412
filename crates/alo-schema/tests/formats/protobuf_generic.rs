//! Protobuf with no generated type.

use futures::executor::block_on;
use prost::Message;
use prost_reflect::prost_types::Any;

use crate::support::*;

fn generic(messages: &str, body: &[u8]) -> Result<Option<Value>, Error> {
    let text = format!(r#"syntax = "proto3"; import "google/protobuf/any.proto"; {messages}"#);
    let registry = Registry::in_memory();
    register(&registry, &Schema::protobuf(text));
    let message = TestMessage::new([&[0, 0, 0, 0, 1, 0], body].concat());
    block_on(registry.reader(Format::generic()).value(&message))
}

#[test]
fn empty_messages_cannot_stand_for_any_number_of_defaults() {
    let fields = String::from_iter((1..=500).map(|n| format!("int32 f{n} = {n};")));
    let messages = format!("message All {{ repeated Wide wide = 1; }} message Wide {{ {fields} }}");
    let few = generic(&messages, &[0x0A, 0].repeat(10)).unwrap().unwrap();
    assert_eq!(few["wide"][9]["f500"], 0);
    assert_permanent(generic(&messages, &[0x0A, 0].repeat(1_000)), "more memory");
}

#[test]
fn nesting_is_bounded_through_any_too() {
    let nested = |depth| {
        let wrap = |value, _| {
            let type_url = "x/Box".to_owned();
            let any = Any { type_url, value };
            [vec![0x0A], any.encode_length_delimited_to_vec()].concat()
        };
        let body = (0..depth).fold(Vec::new(), wrap);
        generic("message Box { google.protobuf.Any any = 1; }", &body)
    };
    assert_eq!(nested(1).unwrap(), Some(json!({"any": {"@type": "x/Box"}})));
    assert!(nested(50).is_ok());
    assert_permanent(nested(5_000), "100 deep");
}

#[test]
fn lists_and_the_names_of_enums_are_counted() {
    let name = "N".repeat(50_000);
    let messages = format!("message All {{ repeated E all = 1; }} enum E {{ {name} = 0; }}");
    let packed = |count| vec![0_u8; count].encode_to_vec();
    assert_eq!(
        generic(&messages, &packed(2)).unwrap().unwrap()["all"][1],
        name
    );
    assert_permanent(generic(&messages, &packed(1_000)), "more memory");
    let numbers = "message All { repeated int32 all = 1; }";
    assert_permanent(generic(numbers, &packed(4 << 20)), "more memory");
}

#[test]
fn each_type_has_its_json_form() {
    let messages = r#"import "google/protobuf/duration.proto";
        message All {
            uint64 big_one = 1; double ratio = 2; bytes raw = 3; E e = 4; map<int32, E> by_id = 5;
            google.protobuf.Duration time = 6; repeated google.protobuf.Any anys = 7;
            optional bool unset = 8; string empty = 9;
        }
        enum E { A = 0; B = 1; }"#;
    let any = |type_url: &str, value: &[u8]| {
        let (type_url, value) = (type_url.to_owned(), value.to_vec());
        [
            vec![0x3A],
            Any { type_url, value }.encode_length_delimited_to_vec(),
        ]
        .concat()
    };
    let body = [
        &[0x08, 7, 0x11][..],
        &f64::INFINITY.to_le_bytes(),
        &[0x1A, 1, 0xFF, 0x20, 9, 0x2A, 4, 8, 3, 16, 1, 0x32, 2, 8, 5],
        &any("x/google.protobuf.Duration", &[8, 1]),
        &any("x/other.Unknown", &[8, 1]),
    ];
    let expected = json!({
        "big_one": 7, "ratio": "Infinity", "raw": "/w==", "e": 9, "by_id": {"3": "B"}, "time": "5s",
        "anys": [
            {"@type": "x/google.protobuf.Duration", "value": "1s"},
            {"@type": "x/other.Unknown", "value": "CAE="},
        ],
        "empty": "",
    });
    assert_eq!(generic(messages, &body.concat()).unwrap(), Some(expected));
}

#[test]
fn custom_options_are_not_looked_at() {
    let deep = "a {".repeat(10_000) + &"}".repeat(10_000);
    let messages = format!(
        r#"import "google/protobuf/descriptor.proto"; import "confluent/meta.proto";
        message A {{ option (o) = {{ {deep} }}; A a = 1 [(confluent.field_meta).doc = "x"]; }}
        extend google.protobuf.MessageOptions {{ A o = 5000; }}"#
    );
    assert_eq!(
        generic(&messages, &[0x0A, 0]).unwrap(),
        Some(json!({"a": {}}))
    );
}

#[test]
fn a_group_costs_what_a_message_does() {
    let text =
        "message A { optional group G = 1 { optional string s = 1; optional float f = 2; } }";
    let registry = Registry::in_memory();
    register(&registry, &Schema::protobuf(text));
    let long = "x".repeat(400_000);
    let (start, float) = ([0, 0, 0, 0, 1, 0, 0x0B], 0.1_f32.to_le_bytes());
    let payload = [&start[..], &long.encode_to_vec(), &[0x15], &float, &[0x0C]].concat();
    let value = block_on(
        registry
            .reader(Format::generic())
            .value(&TestMessage::new(payload)),
    );
    assert_eq!(value.unwrap(), Some(json!({"g": {"s": long, "f": 0.1}})));
}
