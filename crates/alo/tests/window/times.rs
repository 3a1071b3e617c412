use std::time::Duration;

use alo::window::{Epoch, parse_time};
use proptest::prelude::*;

use crate::support::at;

const NOON: i64 = 1_714_564_800;

#[test]
fn one_instant_is_read_in_every_spelling() {
    for text in [
        "2024-05-01T12:00:00Z",
        "2024-05-01t12:00:00z",
        "2024-05-01 12:00:00Z",
        " 2024-05-01T12:00:00.000000000Z\r\n",
        "2024-05-01T12:00:00,0-00:00",
        "2024-05-01T12:00Z",
        "2024-05-01T17:45:00+05:45",
        "2024-05-02T02:00:00+14:00",
        "2024-05-01T08:30:00-0330",
        "2024-05-01 14:00:00+02",
        "2024-05-01 14:00:00 +0200",
        "2024-05-01 12:00:00 UTC",
        "2024-05-01T14:00:00+02:00[Europe/Berlin]",
        "20240501T120000Z",
    ] {
        assert_eq!(parse_time(text).unwrap(), at(NOON), "{text}");
        assert_eq!(Epoch::Millis.parse(text).unwrap(), at(NOON), "{text}");
    }
    assert_eq!(
        parse_time("2016-12-31T23:59:60Z").unwrap(),
        at(1_483_228_799)
    );
}

#[test]
fn numbers_are_read_exactly_in_their_unit() {
    let time = at(NOON) + Duration::from_millis(10);
    for (unit, text) in [
        (Epoch::Seconds, "1714564800.01"),
        (Epoch::Seconds, "1.71456480001E9"),
        (Epoch::Millis, "1714564800010"),
        (Epoch::Micros, "+1714564800010000.0"),
        (Epoch::Nanos, "1714564800010000000.9"),
    ] {
        assert_eq!(unit.parse(text).unwrap(), time, "{text}");
    }
    assert_eq!(
        Epoch::Seconds.parse("-0.5").unwrap(),
        at(0) - Duration::from_millis(500)
    );
    assert_eq!(Epoch::Millis.time(-1000).unwrap(), at(-1));
}

#[test]
fn what_could_only_be_guessed_is_refused_with_the_reason() {
    for (error, why) in [
        (parse_time("2024-05-01T12:00:00"), "an offset"),
        (parse_time("2024-05-01"), "a time of day"),
        (parse_time("1714564800"), "needs a unit"),
        (parse_time("01/05/2024 12:00"), "\"01/05/2024 12:00\""),
        (parse_time("2024-02-30T12:00:00Z"), "expected"),
        (parse_time(""), "expected"),
        (Epoch::Seconds.time(NOON * 1000), "the right unit"),
        (Epoch::Seconds.parse("1e2000000000"), "out of range"),
        (Epoch::Seconds.parse(".-5"), "expected"),
    ] {
        let error = error.unwrap_err();
        assert!(
            error.is_permanent() && error.to_string().contains(why),
            "{error}"
        );
    }
}

proptest! {
    #[test]
    fn a_number_gives_the_same_answer_as_text(count: i64, shift in 0..64) {
        for unit in [Epoch::Seconds, Epoch::Millis, Epoch::Micros, Epoch::Nanos] {
            let count = count >> shift;
            prop_assert_eq!(unit.time(count).ok(), unit.parse(&count.to_string()).ok());
        }
    }

    #[test]
    fn any_text_is_read_or_refused_for_good(text in "[-+0-9.eE:TZ é]{0,45}") {
        prop_assert!(Epoch::Seconds.parse(&text).err().is_none_or(|error| error.is_permanent()));
    }
}
