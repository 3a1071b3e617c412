//! Bodies whose generic value would take too much.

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
