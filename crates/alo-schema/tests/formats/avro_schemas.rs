//! Schemas as other libraries write them.

use futures::executor::block_on;

use crate::support::*;

#[test]
fn any_names_are_read() {
    for name in [
        "my-server.public.Orders",
        "com.3m.Order",
        "com.x.Outer$.Inner",
    ] {
        let written = Written::with(&record(name, json!([["größe", "int"], ["__$op", "int"]])));
        let value = written.read_as(Format::generic().named(name), &[2, 4]);
        assert_eq!(value.unwrap(), json!({"größe": 1, "__$op": 2}));
    }
}

#[test]
fn a_name_is_looked_for_in_its_namespace_and_then_in_none() {
    let money = |name, size| json!({"type": "fixed", "name": name, "size": size});
    let fields = json!([
        ["a", money(".Money", 1)],
        ["b", "Money"],
        ["c", money("Money", 2)],
        ["d", "Money"]
    ]);
    let read = Written::with(&record("shop.Order", fields)).read::<Value>(&[1, 2, 3, 4, 5, 6]);
    assert_eq!(
        read.unwrap(),
        json!({"a": [1], "b": [2], "c": [3, 4], "d": [5, 6]})
    );
}

#[test]
fn odd_spellings_are_read() {
    for schema in [
        json!({"type": "long", "logicalType": null}),
        json!({"type": "long", "logicalType": "date", "connect.version": 1}),
        json!({"type": {"type": "long"}}),
    ] {
        assert_eq!(Written::with(&schema).read::<i64>(&[6]).unwrap(), 3);
    }
    let error = json!({"type": "error", "name": "E", "fields": []});
    assert_eq!(Written::with(&error).read::<Value>(&[]).unwrap(), json!({}));
}

#[test]
fn a_sloppy_decimal_is_still_a_decimal() {
    for (precision, scale, text) in [
        (json!(null), json!(2), "123.45"),
        (json!(5), json!(6), "0.012345"),
        (json!(9), json!(-2), "1234500"),
        (json!("9"), json!("2"), "123.45"),
    ] {
        let mut schema = decimal(1, 0);
        (schema["precision"], schema["scale"]) = (precision, scale);
        let written = Written::with(&schema);
        assert_eq!(written.read::<String>(&[0x30, 0x39]).unwrap(), text);
        assert_eq!(written.body(&text).unwrap(), [0x30, 0x39]);
    }
}

#[test]
fn of_two_versions_of_a_reference_the_first_counts() {
    let money = |first, second| avro(&record("Money", json!([[first, "int"], [second, "int"]])));
    let line = avro(&record("Line", json!([["price", "Money"]])));
    let order = avro(&record("Order", json!([["total", "Money"]])))
        .reference("Money", "money", money("units", "cents"))
        .reference(
            "Line",
            "line",
            line.reference("Money", "money", money("cents", "units")),
        );
    let registry = Registry::in_memory();
    let id = register(&registry, &order).id() as u8;
    let message = TestMessage::new(vec![0, 0, 0, 0, id, 2, 4]);
    let value = block_on(registry.reader(Format::generic()).value(&message));
    assert_eq!(
        value.unwrap().unwrap(),
        json!({"total": {"units": 1, "cents": 2}})
    );
}

#[test]
fn what_cannot_be_read_is_refused_with_the_cause() {
    for (schema, cause) in [
        (json!({}), "no `type`"),
        (json!(7), "no `type`"),
        (json!({"type": "array"}), "no `type`"),
        (json!({"type": "record", "fields": []}), "no `name`"),
        (json!({"type": "record", "name": "R"}), "no `fields`"),
        (
            record("R", json!([["a", "int"], ["a", "int"]])),
            "no `name` of its own",
        ),
        (
            json!({"type": "enum", "name": "E", "symbols": ["A", 1]}),
            "`symbols`",
        ),
        (
            json!({"type": "fixed", "name": "F", "size": -1}),
            "no `size`",
        ),
        (
            json!({"type": "bytes", "logicalType": "decimal", "scale": 1.5}),
            "`scale`",
        ),
        (json!(["null", ["int"]]), "a branch of a union"),
        (record(&"n".repeat(1_001), json!([])), "1000 bytes"),
    ] {
        let error = Format::<Value>::avro_as(&avro(&schema)).unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
}
