//! A writer's schema against a reader's.

use crate::support::*;

fn resolved(writer: &Value, value: Value, reader: &Value) -> Result<Value, Error> {
    let written = Written::with(writer);
    written.read_as(Format::avro_as(&avro(reader))?, &written.body(&value)?)
}

#[test]
fn fields_are_added_removed_and_moved() {
    let gone = record("Gone", json!([["all", array(json!(["null", "string"]))]]));
    let writer = record(
        "Order",
        json!([["a", "int"], ["x", gone], ["b", "string"], ["y", "long"]]),
    );
    let reader = record(
        "Order",
        json!([["new", "int", 5], ["b", "string"], ["a", "int"]]),
    );
    let value = json!({"a": 1, "x": {"all": [null, "z"]}, "b": "two", "y": 3});
    let expected = json!({"a": 1, "b": "two", "new": 5});
    assert_eq!(resolved(&writer, value, &reader).unwrap(), expected);
}

#[test]
fn every_type_has_defaults() {
    let suit = json!({"type": "enum", "name": "Suit", "symbols": ["A", "B"]});
    let inner = record("Inner", json!([["n", "int"], ["m", "int", 2]]));
    for (of, default, expected) in [
        (json!(["null", "string"]), json!(null), json!(null)),
        (json!(["null", "string"]), json!("a"), json!("a")),
        (json!(["double", "int"]), json!(1), json!(1.0)),
        (json!("bytes"), json!("\u{ff}\u{0}"), json!([255, 0])),
        (decimal(4, 2), json!("\u{4}\u{d2}"), json!("12.34")),
        (logical("date", "int"), json!(3), json!(3)),
        (suit, json!("B"), json!("B")),
        (array(json!("long")), json!([1, 2]), json!([1, 2])),
        (
            json!({"type": "map", "values": "boolean"}),
            json!({"k": true}),
            json!({"k": true}),
        ),
        (inner, json!({"n": 1}), json!({"n": 1, "m": 2})),
    ] {
        let reader = record("R", json!([["added", of, default]]));
        let value = resolved(&record("R", json!([])), json!({}), &reader);
        assert_eq!(value.unwrap(), json!({"added": expected}));
    }
}

#[test]
fn a_field_with_no_default_must_have_been_written() {
    let reader = record("R", json!([["needed", "int"]]));
    let result = resolved(&record("R", json!([])), json!({}), &reader);
    assert_permanent(result, "no field `needed`");
}

#[test]
fn a_bad_default_matters_only_in_the_readers_schema() {
    let sloppy = record("R", json!([["a", "string", null]]));
    assert_eq!(
        Written::with(&sloppy).read::<Value>(b"\x02x").unwrap(),
        json!({"a": "x"})
    );
    for schema in [sloppy, record("R", json!([["a", "R", {}]]))] {
        let error = Format::<Value>::avro_as(&avro(&schema)).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Config);
        assert!(error.to_string().contains("default of `a`"), "{error}");
    }
}

#[test]
fn numbers_and_strings_are_promoted_and_never_narrowed() {
    let field = |of: &str| record("R", json!([["n", of]]));
    let promote = |from, value: Value, to| resolved(&field(from), json!({"n": value}), &field(to));
    for (from, value, to, expected) in [
        ("int", json!(-3), "long", json!(-3)),
        ("int", json!(3), "float", json!(3.0)),
        ("long", json!(16_777_217), "float", json!(16_777_216.0)),
        ("long", json!(16_777_217), "double", json!(16_777_217.0)),
        ("float", json!(0.5), "double", json!(0.5)),
        ("string", json!("a"), "bytes", json!([97])),
        ("bytes", json!([97]), "string", json!("a")),
    ] {
        assert_eq!(
            promote(from, value, to).unwrap()["n"],
            expected,
            "{from} to {to}"
        );
    }
    for (from, to) in [
        ("long", "int"),
        ("double", "float"),
        ("float", "long"),
        ("int", "string"),
    ] {
        let cause = format!("in `n`: the writer's `{from}` cannot be read as `{to}`");
        assert_permanent(promote(from, json!(1), to), &cause);
    }
}

#[test]
fn a_union_fails_only_the_values_that_the_reader_lacks() {
    let (optional, plain) = (array(json!(["null", "int"])), array(json!("long")));
    assert_eq!(
        resolved(&optional, json!([1, 2]), &plain).unwrap(),
        json!([1, 2])
    );
    assert_permanent(
        resolved(&optional, json!([1, null]), &plain),
        "`null` cannot",
    );
    let widened = json!(["null", "double", "int"]);
    assert_eq!(
        resolved(&json!("int"), json!(1), &widened).unwrap(),
        json!(1)
    );
    assert_eq!(
        resolved(&json!(["string", "long"]), json!(1), &widened).unwrap(),
        json!(1.0)
    );
}

#[test]
fn records_with_the_same_fields_are_told_apart_by_name() {
    #[derive(Debug, PartialEq, Deserialize)]
    enum Event {
        Paid { id: i32 },
        Cancelled { id: i32 },
    }
    let with_id = |name| record(name, json!([["id", "int"]]));
    let written = Written::with(&json!([with_id("Paid"), with_id("Cancelled")]));
    let reader = avro(&json!([with_id("Cancelled"), with_id("Paid")]));
    let read = |body| written.read_as(Format::<Event>::avro_as(&reader).unwrap(), body);
    assert_eq!(read(&[0, 2]).unwrap(), Event::Paid { id: 1 });
    assert_eq!(read(&[2, 2]).unwrap(), Event::Cancelled { id: 1 });
}

#[test]
fn aliases_rename_records_and_fields() {
    let writer = record("old.Purchase", json!([["total", "int"]]));
    let mut reader = record("new.Order", json!([["amount", "int", 0]]));
    let value = || json!({"total": 7});
    assert_permanent(
        resolved(&writer, value(), &reader),
        "`old.Purchase` cannot be read as",
    );
    reader["aliases"] = json!(["old.Purchase"]);
    assert_eq!(
        resolved(&writer, value(), &reader).unwrap(),
        json!({"amount": 0})
    );
    reader["fields"][0]["aliases"] = json!(["total"]);
    assert_eq!(
        resolved(&writer, value(), &reader).unwrap(),
        json!({"amount": 7})
    );

    let has_both = record("Order", json!([["total", "int"], ["amount", "int"]]));
    let value = json!({"total": 7, "amount": 8});
    assert_eq!(
        resolved(&has_both, value, &reader).unwrap(),
        json!({"amount": 8})
    );
}

#[test]
fn an_unknown_symbol_becomes_the_enums_default() {
    let writer = json!({"type": "enum", "name": "E", "symbols": ["NEW", "A"]});
    let mut reader = json!({"type": "enum", "name": "E", "symbols": ["A", "OTHER"]});
    assert_eq!(resolved(&writer, json!("A"), &reader).unwrap(), "A");
    assert_permanent(resolved(&writer, json!("NEW"), &reader), "no `NEW`");
    reader["default"] = json!("OTHER");
    assert_eq!(resolved(&writer, json!("NEW"), &reader).unwrap(), "OTHER");
}

#[test]
fn logical_types_that_mean_different_things_do_not_match() {
    assert_permanent(
        resolved(&decimal(9, 2), json!(123.45), &json!("string")),
        "cannot be read",
    );
    assert_eq!(
        resolved(&decimal(9, 2), json!(123.37), &json!("bytes")).unwrap(),
        "123.37"
    );
    let [millis, micros] = ["timestamp-millis", "timestamp-micros"].map(|it| logical(it, "long"));
    assert_permanent(resolved(&millis, json!(1), &micros), "timestamp-millis");
    assert_eq!(resolved(&millis, json!(1), &json!("long")).unwrap(), 1);
    assert_eq!(resolved(&json!("long"), json!(1), &micros).unwrap(), 1);
    assert_permanent(
        resolved(&decimal(4, 2), json!("1.5"), &decimal(4, 3)),
        "decimal(4, 2)",
    );
    assert_eq!(
        resolved(&decimal(4, 2), json!("1.5"), &decimal(9, 2)).unwrap(),
        "1.50"
    );
}

#[test]
fn a_recursive_record_is_resolved_at_every_level() {
    let writer = record("Node", json!([["next", ["null", "Node"]]]));
    let reader = record("Node", json!([["next", ["Node", "null"]], ["n", "int", 1]]));
    let read = resolved(&writer, json!({"next": {"next": null}}), &reader);
    assert_eq!(
        read.unwrap(),
        json!({"n": 1, "next": {"n": 1, "next": null}})
    );
}
