//! What is particular to writing: `avro_types` has each type's bytes.

use crate::support::*;

#[test]
fn fields_may_come_in_any_order_and_those_left_out_get_their_defaults() {
    #[derive(Serialize)]
    struct Row {
        d: i32,
        a: i32,
        #[serde(skip_serializing_if = "Option::is_none")]
        c: Option<i32>,
    }
    let fields = json!([
        ["a", "int"],
        ["b", "int", 2],
        ["c", ["int", "null"]],
        ["d", "int"]
    ]);
    let body = Written::with(&record("R", fields)).body(&Row {
        d: 4,
        a: 1,
        c: None,
    });
    assert_eq!(body.unwrap(), [2, 4, 2, 8]);
    let fields = json!([["a", "int"], ["c", ["int", "null"], 5], ["d", "int"]]);
    let body = Written::with(&record("R", fields)).body(&Row {
        d: 4,
        a: 1,
        c: None,
    });
    assert_permanent(body, "null or its default");
}

#[test]
fn a_value_that_does_not_fit_is_refused_with_its_field() {
    let inner = record("Inner", json!([["n", "int"]]));
    let written = Written::with(&record("R", json!([["inner", ["null", inner]]])));
    for (inner, cause) in [
        (
            json!({"n": "1"}),
            "in `inner.n`: expected `int`, and found a string",
        ),
        (json!({"n": 1_u64 << 31}), "found the number 2147483648"),
        (json!({"n": 1.5}), "found the number 1.5"),
        (json!({"n": null}), "found null"),
        (json!({}), "in `inner.n`: it is missing"),
        (json!({"n": 1, "m": 2}), "no field `m`"),
        (json!(true), "none of `null`, `Inner`"),
    ] {
        assert_permanent(written.body(&json!({"inner": inner})), cause);
    }
}

#[test]
fn a_branch_of_the_values_own_type_comes_first() {
    let written = Written::with(&json!(["double", "long", "int", "bytes", "string"]));
    assert_eq!(written.body(&1_i32).unwrap(), [4, 2]);
    assert_eq!(written.body(&1_i64).unwrap(), [2, 2]);
    assert_eq!(written.body(&"a").unwrap(), b"\x08\x02a");
}

#[test]
fn a_value_never_becomes_another_record_by_chance() {
    #[derive(Serialize)]
    struct Cancelled<T> {
        id: T,
    }
    let paid = record("Paid", json!([["id", ["int", "string"]]]));
    let written = Written::with(&json!([paid, record("Cancelled", json!([["id", "int"]]))]));
    assert_eq!(written.body(&Cancelled { id: 1 }).unwrap(), [2, 2]);
    assert_permanent(written.body(&Cancelled { id: "a" }), "expected `int`");
    assert_permanent(
        written.body(&json!({"id": 1})),
        "fits both `Paid` and `Cancelled`",
    );
    assert_permanent(written.body(&json!({"id": "a"})), "fits both");

    #[derive(Serialize)]
    enum B {
        Other,
    }
    let with_other = |name| json!({"type": "enum", "name": name, "symbols": ["Other"]});
    let written = Written::with(&json!([with_other("A"), with_other("B")]));
    assert_eq!(written.body(&B::Other).unwrap(), [2, 0]);
    assert_permanent(written.body(&"Other"), "fits both");
}

#[test]
fn nothing_is_changed_to_make_it_fit() {
    let body = |schema: Value, value: Value| Written::with(&schema).body(&value);
    assert_eq!(
        body(json!(["null", "double", "int"]), json!(7)).unwrap(),
        [4, 14]
    );
    assert_permanent(body(json!("float"), json!(16_777_217)), "16777217");
    assert_permanent(
        body(json!("double"), json!((1_i64 << 53) + 1)),
        "9007199254740993",
    );
    assert_permanent(body(json!("float"), json!(1e300)), "expected `float`");
    assert_permanent(
        body(logical("time-millis", "int"), json!("10:00:00+02:00")),
        "an offset",
    );
    let price = || json!(["float", decimal(9, 2)]);
    assert_eq!(body(price(), json!(0.01)).unwrap(), [2, 2, 1]);
    assert_permanent(body(price(), json!(0.001)), "too many digits");
    let with_defaults = record("R", json!([["n", "int", 5]]));
    let map = json!({"type": "map", "values": "string"});
    assert_eq!(
        body(json!([with_defaults, map]), json!({})).unwrap(),
        [2, 0]
    );
    let [instant, local] =
        ["timestamp-millis", "local-timestamp-millis"].map(|it| logical(it, "long"));
    assert_permanent(
        body(local, json!("2000-01-01T10:00:00+02:00")),
        "has an offset",
    );
    assert_permanent(body(instant, json!("2000-01-01T10:00:00")), "has no offset");
}

#[test]
fn a_branch_is_chosen_by_its_keys_alone() {
    let (a, b) = (
        record("A", json!([["c", "N"], ["x", "int"]])),
        record("B", json!([["c", "N"], ["y", "int"]])),
    );
    let written = Written::with(&record("N", json!([["u", ["null", a, b]]])));
    // Trying each branch in full would take 2^50 steps.
    let value = (0..50).fold(
        json!({"u": null}),
        |inner, _| json!({"u": {"c": inner, "y": 1}}),
    );
    assert_eq!(
        written
            .read::<Value>(&written.body(&value).unwrap())
            .unwrap(),
        value
    );
}

#[test]
fn a_value_with_nothing_in_it_is_not_null() {
    #[derive(Serialize)]
    struct Marker;
    let (lax, strict) = (
        record("A", json!([["n", "int", 1]])),
        record("B", json!([["n", "int"]])),
    );
    let written = Written::with(&json!(["null", strict, lax]));
    assert_eq!(written.body(&Some(Marker)).unwrap(), [4, 2]);
    assert_eq!(written.body(&Marker).unwrap(), [4, 2]);
    assert_eq!(written.body(&json!({})).unwrap(), [4, 2]);

    #[derive(Serialize)]
    enum Kind {
        Null,
    }
    let other = json!({"type": "enum", "name": "Other", "symbols": ["Null"]});
    assert_eq!(
        Written::with(&json!(["null", other]))
            .body(&Kind::Null)
            .unwrap(),
        [2, 0]
    );
}
