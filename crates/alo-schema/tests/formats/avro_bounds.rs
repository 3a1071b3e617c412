//! Bodies and schemas that are wrong, or would take too much.

use serde::de::IgnoredAny;

use crate::support::*;

/// The long 2^62.
const HUGE: [u8; 10] = [0x80, 0x80, 0x80, 0x80, 0x80, 0x80, 0x80, 0x80, 0x80, 1];

#[test]
fn a_bad_body_is_a_permanent_error_that_names_the_id() {
    let suit = json!({"type": "enum", "name": "Suit", "symbols": ["A"]});
    for (schema, body, cause) in [
        (json!("long"), &[][..], "cut short"),
        (json!("long"), &[0xFF; 11], "too long"),
        (json!("long"), &[2, 2], "1 bytes follow"),
        (json!("int"), &HUGE, "over 32 bits"),
        (json!("boolean"), &[2], "neither 0 nor 1"),
        (json!("double"), &[0; 7], "cut short"),
        (json!("string"), &HUGE, "cut short"),
        (json!("string"), &[1], "negative"),
        (json!("string"), &[2, 0xFF], "not UTF-8"),
        (array(json!("long")), &HUGE, "cut short"),
        (array(json!(["null", "int"])), &[2, 4, 0], "no index 2"),
        (json!(["null", "int"]), &[1], "branch"),
        (suit, &[2], "Suit has no index 1"),
        (decimal(5, 0), &[1; 513], "over the limit"),
        (decimal(u32::MAX, u32::MAX), &[1], "over the limit"),
    ] {
        let result = Written::with(&schema).read_as(Format::generic(), body);
        assert_permanent(result.clone(), cause);
        assert_permanent(result, "schema id 1: ");
    }
}

#[test]
fn an_int_has_32_bits_whatever_type_reads_it() {
    let ints = Written::with(&json!("int"));
    assert_permanent(ints.read::<i64>(&HUGE), "over 32 bits");
}

#[test]
fn a_few_bytes_cannot_stand_for_any_number_of_values() {
    let endless = [&HUGE[..], &[0]].concat();
    let nulls = Written::with(&array(json!("null")));
    assert_permanent(nulls.read::<Value>(&endless), "more memory");
    assert_permanent(nulls.read::<IgnoredAny>(&endless), "more memory");

    // Each level has the one below it twice.
    let doubled = (1..25).fold(record("R0", json!([])), |below, level| {
        let again = format!("R{}", level - 1);
        record(&format!("R{level}"), json!([["a", below], ["b", again]]))
    });
    let doubled = Written::with(&doubled);
    assert_permanent(doubled.read::<Value>(&[]), "more memory");
    let skips_all = Format::<Value>::avro_as(&avro(&record("R24", json!([])))).unwrap();
    assert_permanent(doubled.read_as(skips_all, &[]), "more memory");
}

#[test]
fn a_large_honest_payload_is_within_the_bound() {
    let fields = Vec::from_iter((0..20).map(|n| json!([format!("field_{n}"), ["null", "long"]])));
    let written = Written::with(&array(record("Row", json!(fields))));
    let body = written.body(&vec![json!({}); 5_000]).unwrap();
    assert_eq!(written.read::<Vec<Value>>(&body).unwrap().len(), 5_000);
}

#[test]
fn nesting_is_bounded() {
    let list = Written::with(&record("Node", json!([["next", ["null", "Node"]]])));
    let of_length = |length: usize| [vec![2; length - 1], vec![0]].concat();
    assert!(list.read::<Value>(&of_length(128)).is_ok());
    assert_permanent(list.read::<Value>(&of_length(129)), "128 deep");
    assert_permanent(list.read::<IgnoredAny>(&of_length(100_000)), "128 deep");
    let endless = Written::with(&record("Node", json!([["next", "Node"]])));
    assert_permanent(endless.read::<Value>(&[]), "128 deep");
}

#[tokio::test]
async fn a_schema_nested_too_deep_is_an_error() {
    let nested =
        |depth| r#"{"type":"array","items":"#.repeat(depth) + "\"int\"" + &"}".repeat(depth);
    let registry = Registry::in_memory();
    let register =
        async |depth| (registry.register(Subject::topic("t"), &Schema::avro(nested(depth)))).await;
    assert!(register(127).await.is_ok());
    assert!(
        register(10_000)
            .await
            .unwrap_err()
            .to_string()
            .contains("recursion")
    );
}
