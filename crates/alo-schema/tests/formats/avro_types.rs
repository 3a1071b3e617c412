//! Each Avro type as the Rust types that stand for it. The bytes are the specification's, or those
//! of `apache-avro`.

use std::collections::BTreeMap;
use std::fmt::Debug;

use apache_avro::types::Value as Avro;
use apache_avro::writer::datum::GenericDatumWriter;
use serde::de::DeserializeOwned;

use crate::support::*;

#[track_caller]
fn both_ways<T>(schema: &Value, body: &[u8], value: T)
where
    T: Serialize + DeserializeOwned + PartialEq + Debug + 'static,
{
    let written = Written::with(schema);
    assert_eq!(written.body(&value).unwrap(), body);
    assert_eq!(written.read::<T>(body).unwrap(), value);
}

fn theirs(schema: &Value, value: Avro) -> Vec<u8> {
    let schema = apache_avro::Schema::parse(schema.clone()).unwrap();
    let writer = GenericDatumWriter::builder(&schema).build().unwrap();
    writer.write_value_to_vec(value).unwrap()
}

#[test]
fn primitives() {
    both_ways(&json!("null"), &[], ());
    both_ways(&json!("boolean"), &[1], true);
    both_ways(&json!("int"), &[0x7F], -64_i8);
    both_ways(&json!("long"), &[0x80, 1], 64_u64);
    for number in [i64::MIN, i64::MAX] {
        both_ways(
            &json!("long"),
            &theirs(&json!("long"), Avro::Long(number)),
            number,
        );
    }
    both_ways(&json!("float"), &1.5_f32.to_le_bytes(), 1.5_f32);
    both_ways(
        &json!("double"),
        &f64::INFINITY.to_le_bytes(),
        f64::INFINITY,
    );
    both_ways(&json!("string"), b"\x06foo", "foo".to_owned());
    assert_permanent(Written::with(&json!("int")).read::<u8>(&[1]), "-1");
}

#[test]
fn bytes_have_a_length_except_as_the_whole_value() {
    both_ways(&json!("bytes"), &[0xFF; 200], vec![0xFF_u8; 200]);
    both_ways(
        &json!(["null", "bytes"]),
        &[2, 4, 0xFF, 0],
        Some(vec![0xFF_u8, 0]),
    );
    let fixed = json!({"type": "fixed", "name": "Two", "size": 2});
    both_ways(&fixed, &[1, 2], [1_u8, 2]);
    both_ways(&fixed, &[1, 2], json!([1, 2]));
}

#[test]
fn arrays_and_maps_in_any_blocks() {
    let longs = array(json!("long"));
    both_ways(&longs, &[4, 6, 0x36, 0], vec![3, 27]);
    both_ways(&longs, &[0], Vec::<i64>::new());
    let many = Avro::Array((0..100).map(Avro::Long).collect());
    both_ways(&longs, &theirs(&longs, many), Vec::from_iter(0..100));
    let with_a_size_then_without = [3, 4, 2, 4, 2, 6, 0];
    let read = Written::with(&longs).read::<[i64; 3]>(&with_a_size_then_without);
    assert_eq!(read.unwrap(), [1, 2, 3]);
    let too_many = Written::with(&longs).read::<[i64; 2]>(&with_a_size_then_without);
    assert_permanent(too_many, "more items");

    let map = json!({"type": "map", "values": "int"});
    both_ways(
        &map,
        b"\x02\x02a\x04\0",
        BTreeMap::from([("a".to_owned(), 2)]),
    );
}

#[test]
fn an_enum_goes_by_name_and_not_by_place() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    #[serde(rename_all = "UPPERCASE")]
    enum Suit {
        Hearts,
        Spades,
        #[serde(other)]
        Other,
    }
    let suit = json!({"type": "enum", "name": "Suit", "symbols": ["SPADES", "CLUBS", "HEARTS"]});
    both_ways(&suit, &[4], Suit::Hearts);
    both_ways(&json!(["null", suit]), &[2, 0], Some(Suit::Spades));
    both_ways(&suit, &[2], "CLUBS".to_owned());
    both_ways(&json!("string"), b"\x0CSPADES", Suit::Spades);
    assert_eq!(
        Written::with(&suit).read::<Suit>(&[2]).unwrap(),
        Suit::Other
    );
}

#[test]
fn a_union_goes_by_the_names_of_its_branches() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Id {
        id: i32,
    }
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    enum Event {
        String(String),
        Cancelled(Id),
        Paid { id: i32 },
        Long(i64),
        Ping,
    }
    let with_id = |name| record(name, json!([["id", "int"]]));
    let ping = record("Ping", json!([]));
    let events = json!([
        with_id("a.Paid"),
        "null",
        with_id("a.Cancelled"),
        "long",
        "string",
        ping
    ]);
    both_ways(&events, &[0, 2], Some(Event::Paid { id: 1 }));
    both_ways(&events, &[2], None::<Event>);
    both_ways(&events, &[4, 2], Event::Cancelled(Id { id: 1 }));
    both_ways(&events, &[6, 2], Event::Long(1));
    both_ways(&events, b"\x08\x02a", Event::String("a".to_owned()));
    both_ways(&events, &[10], Event::Ping);
    both_ways(&with_id("Paid"), &[2], Event::Paid { id: 1 });
    both_ways(&events, b"\x08\x08Ping", Event::String("Ping".to_owned()));
    let other = Written::with(&with_id("Refunded"));
    assert_permanent(other.read::<Event>(&[2]), "unknown variant `Refunded`");
}

#[test]
fn a_struct_takes_fields_by_name_and_skips_the_rest() {
    #[derive(Debug, PartialEq, Deserialize)]
    struct Sku(String);
    #[derive(Debug, PartialEq, Deserialize)]
    struct Line {
        sku: Sku,
        #[serde(default)]
        count: u32,
        note: Option<String>,
    }
    let nested = record(
        "Box",
        json!([["sizes", array(json!("double"))], ["cost", decimal(4, 2)]]),
    );
    let written = Written::with(&record("Item", json!([["box", nested], ["sku", "string"]])));
    let value = json!({"box": {"sizes": [1.5, 2], "cost": "0.50"}, "sku": "x"});
    let line = written
        .read::<Line>(&written.body(&value).unwrap())
        .unwrap();
    assert_eq!(
        (line.sku, line.count, line.note),
        (Sku("x".to_owned()), 0, None)
    );
}

#[test]
fn decimals_are_exact() {
    let money = json!(["null", decimal(9, 2)]);
    for (text, unscaled) in [
        ("12.34", &[4, 0xD2][..]),
        ("-0.01", &[0xFF]),
        ("1.28", &[0, 0x80]),
    ] {
        let value = Avro::Union(
            1,
            Box::new(Avro::Decimal(apache_avro::Decimal::new(unscaled).unwrap())),
        );
        both_ways(&money, &theirs(&money, value), text.to_owned());
    }
    both_ways(&money, &[2, 4, 4, 0xD2], 12.34);
    let mut fixed = decimal(9, 2);
    (fixed["type"], fixed["name"], fixed["size"]) = (json!("fixed"), json!("Money"), json!(4));
    both_ways(&fixed, &[0xFF, 0xFF, 0xFF, 0x9C], json!("-1.00"));

    let big = array(logical("big-decimal", "bytes"));
    let value = Avro::Array(vec![Avro::BigDecimal("-1.234".parse().unwrap())]);
    both_ways(&big, &theirs(&big, value), ["-1.234".to_owned()]);

    let written = Written::with(&money);
    assert_eq!(written.body(&3).unwrap(), written.body(&"3.000").unwrap());
    for unfit in ["0.001", "10000000", "1e999999999", "NaN"] {
        assert_permanent(written.body(&unfit), "decimal");
    }
}

#[test]
fn a_time_is_its_number_or_its_text() {
    for (name, of, number, text) in [
        ("date", "int", -1, "1969-12-31"),
        ("time-millis", "int", 3_723_004, "01:02:03.004"),
        (
            "timestamp-millis",
            "long",
            253_402_300_799_000,
            "9999-12-31T23:59:59Z",
        ),
        ("time-micros", "long", 1, "00:00:00.000001"),
        (
            "timestamp-millis",
            "long",
            946_720_800_000,
            "2000-01-01T10:00:00Z",
        ),
        (
            "timestamp-micros",
            "long",
            -1,
            "1969-12-31T23:59:59.999999Z",
        ),
        (
            "timestamp-nanos",
            "long",
            1,
            "1970-01-01T00:00:00.000000001Z",
        ),
        (
            "local-timestamp-millis",
            "long",
            946_728_000_000,
            "2000-01-01T12:00:00",
        ),
    ] {
        let body = theirs(&json!("long"), Avro::Long(number));
        both_ways(&logical(name, of), &body, number);
        both_ways(&logical(name, of), &body, json!(number));
        both_ways(&logical(name, of), &body, text.to_owned());
    }
    let millis = logical("timestamp-millis", "long");
    both_ways(&millis, &[2], jiff::Timestamp::from_millisecond(1).unwrap());
    let written = Written::with(&millis);
    assert_eq!(
        written.body(&"1970-01-01T01:00:00.0019+01:00").unwrap(),
        [2]
    );
    let never = written.body(&i64::MAX).unwrap();
    assert_permanent(written.read::<String>(&never), "out of range");
}

#[test]
fn a_uuid_is_its_text() {
    let text = "00010203-0405-0607-0809-0a0b0c0d0e0f".to_owned();
    let fixed = json!({"type": "fixed", "name": "Id", "size": 16, "logicalType": "uuid"});
    both_ways(&fixed, &Vec::from_iter(0..16), text.clone());
    let as_string = [&[72], text.as_bytes()].concat();
    both_ways(
        &logical("uuid", "string"),
        &as_string,
        uuid::Uuid::parse_str(&text).unwrap(),
    );
}

#[test]
fn a_variant_that_is_named_like_its_type_is_still_a_value() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    enum Kind {
        String,
        Number,
        Null,
        #[serde(rename = "Kind")]
        Namesake,
        #[serde(other)]
        Other,
    }
    let kind = json!({"type": "enum", "name": "Kind", "symbols": ["Null", "Number"]});
    both_ways(&kind, &[2], Kind::Number);
    both_ways(&json!(["null", kind]), &[2, 0], Some(Kind::Null));
    both_ways(&json!("string"), b"\x0CNumber", Kind::Number);
    both_ways(
        &json!(["null", "string"]),
        b"\x02\x08Null",
        Some(Kind::Null),
    );
    both_ways(&json!("string"), b"\x0AOther", Kind::Other);
    assert_eq!(
        Written::with(&json!("string"))
            .read::<Kind>(b"\x02?")
            .unwrap(),
        Kind::Other
    );
    both_ways(&json!(["null", "string"]), &[0], Kind::Null);
    let among_others = Written::with(&json!(["int", "string"]));
    assert_permanent(among_others.read::<Kind>(b"\x02\x0CNumber"), "no content");
}
