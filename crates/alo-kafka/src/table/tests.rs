use std::sync::Arc;
use std::time::{Duration, Instant};

use alo::{Error, ErrorKind};

use super::contents::{Cell, Contents, Row};
use super::freshness::Freshness;

fn row(value: Option<u8>, partition: i32, timestamp: i64) -> Row<u8> {
    Row {
        cell: value.map_or(Cell::Deleted, |value| Cell::Value(Arc::new(value))),
        partition,
        timestamp,
        payload_bytes: value.map_or(0, |_| 838),
    }
}

#[test]
fn offsets_decide_within_a_partition_and_timestamps_between_two() {
    let old = [(Some(1), 0, 20), (Some(2), 0, 10)];
    for newer in [Some(3), None] {
        for place in 0..=old.len() {
            let mut records = old.to_vec();
            records.insert(place, (newer, 1, 30));
            let mut contents = Contents::new(usize::MAX, 2);
            for (value, partition, timestamp) in records {
                contents
                    .put(b"k", row(value, partition, timestamp))
                    .unwrap();
            }
            contents.finish_loading().unwrap();
            assert_eq!(contents.get(b"k").as_deref(), newer.as_ref());
        }
    }
    let mut contents = Contents::new(usize::MAX, 2);
    for (value, partition, timestamp) in old {
        contents
            .put(b"k", row(value, partition, timestamp))
            .unwrap();
    }
    assert_eq!(contents.get(b"k").as_deref(), Some(&2));
}

#[test]
fn only_the_latest_values_count_against_the_bound() {
    // Each key with a value counts 1,000 bytes.
    let mut contents = Contents::new(2000, 2);
    for key in 0..=255 {
        for value in [Some(1), Some(2), None] {
            contents.put(&[key], row(value, 0, 0)).unwrap();
        }
    }
    contents.put(b"a", row(Some(1), 0, 0)).unwrap();
    contents.put(b"b", row(Some(1), 0, 0)).unwrap();
    let error = contents.put(b"c", row(Some(1), 0, 0)).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Capacity);
}

#[test]
fn a_bad_value_is_forgiven_only_if_it_is_replaced_during_the_load() {
    let bad = || Row {
        cell: Cell::Undecodable(Error::new(ErrorKind::Codec, "bad")),
        ..row(None, 0, 0)
    };
    let mut contents = Contents::new(usize::MAX, 1);
    contents.put(b"k", bad()).unwrap();
    assert!(contents.finish_loading().is_err());

    let mut contents = Contents::new(usize::MAX, 1);
    contents.put(b"k", bad()).unwrap();
    contents.put(b"k", row(Some(1), 0, 0)).unwrap();
    contents.finish_loading().unwrap();
    assert!(contents.put(b"k", bad()).is_err());
}

#[test]
fn a_table_answers_while_it_is_recent_and_fears_gaps_once_tombstones_may_be_gone() {
    let began = Instant::now();
    let at = |minutes| began + Duration::from_mins(minutes);
    let (staleness, retention) = (Duration::from_mins(5), Duration::from_mins(60));
    let mut freshness = Freshness::new(began, staleness, Some(retention));
    assert!(!freshness.may_answer(at(0)));
    assert!(freshness.check_gap(at(60)).is_ok() && freshness.check_gap(at(61)).is_err());

    freshness.up_to_date(at(10));
    assert!(freshness.may_answer(at(15)) && !freshness.may_answer(at(16)));
    assert!(freshness.check_gap(at(70)).is_ok() && freshness.check_gap(at(71)).is_err());

    let brief = Freshness::new(began, staleness, Some(Duration::ZERO));
    assert!(brief.check_gap(at(1)).is_ok() && brief.check_gap(at(2)).is_err());
    assert!(
        Freshness::new(began, staleness, None)
            .check_gap(at(9999))
            .is_ok()
    );
}
