use proptest::collection::vec;
use proptest::prelude::*;

use super::*;

const ANCHOR: Anchor<'static> = Anchor {
    topic: "orders",
    partition: 3,
    offset: 1000,
};

/// Rising ranges from the anchor on, whose numbers take from one to six bytes.
fn ranges(count: Range<usize>) -> impl Strategy<Value = Vec<Range<i64>>> {
    let number = || prop_oneof![0..4i64, 0..20_000i64, 0..1i64 << 40];
    vec((number(), number()), count).prop_map(|steps| {
        let mut end = ANCHOR.offset;
        let next = |(gap, len)| {
            let start = end + gap;
            end = start + len + 1;
            start..end
        };
        steps.into_iter().map(next).collect()
    })
}

/// Metadata with a good checksum around any numbers.
fn sealed(mut numbers: Vec<u8>) -> Vec<u8> {
    numbers.extend(ANCHOR.checksum(&numbers));
    format!("{PREFIX}{}", STANDARD_NO_PAD.encode(numbers)).into()
}

#[test]
fn metadata_of_version_1_is_read() {
    let lines = include_str!("version-1.txt").lines();
    let lines: Vec<_> = lines.filter(|line| !line.starts_with('#')).collect();
    assert!(!lines.is_empty());
    for line in lines {
        let fields: Vec<_> = line.split(' ').collect();
        let anchor = Anchor {
            topic: fields[0],
            partition: fields[1].parse().unwrap(),
            offset: fields[2].parse().unwrap(),
        };
        let range = |text: &&str| {
            let (start, end) = text.split_once("..").unwrap();
            start.parse().unwrap()..end.parse().unwrap()
        };
        let expected = fields[4..].iter().map(range).collect();
        let found = decode(anchor, fields[3].as_bytes());
        assert_eq!(found, Some(expected), "{line}");
    }
}

#[test]
fn no_ranges_make_no_metadata() {
    assert_eq!(encode(ANCHOR, &[], MAX_BYTES), b"");
}

#[test]
fn metadata_of_another_commit_or_version_is_not_read() {
    let metadata = encode(ANCHOR, &[1001..1005, 1007..1009], MAX_BYTES);
    assert!(decode(ANCHOR, &metadata).is_some());
    let (topic, partition, offset) = ("orders2", 4, 999);
    for other in [
        Anchor { topic, ..ANCHOR },
        Anchor {
            partition,
            ..ANCHOR
        },
        Anchor { offset, ..ANCHOR },
    ] {
        assert_eq!(decode(other, &metadata), None, "{other:?}");
    }
    let later = [b"alo2:", &metadata[PREFIX.len()..]].concat();
    assert_eq!(decode(ANCHOR, &later), None);
}

#[test]
fn numbers_that_overflow_or_break_off_are_not_read() {
    let mut beyond_the_last_offset = vec![1];
    write_number(&mut beyond_the_last_offset, i64::MAX as u64);
    for numbers in [
        beyond_the_last_offset,
        vec![0xff; 12],
        vec![1],
        vec![1, 0x80],
    ] {
        assert_eq!(decode(ANCHOR, &sealed(numbers)), None);
    }
}

#[test]
fn the_default_cap_holds_1532_small_ranges() {
    let every_other: Vec<_> = (0..5000).map(|n| 1001 + 2 * n..1002 + 2 * n).collect();
    let kept = decode(ANCHOR, &encode(ANCHOR, &every_other, MAX_BYTES));
    assert_eq!(kept.unwrap(), every_other[..1532]);
}

proptest! {
    #[test]
    fn ranges_come_back_as_saved(ranges in ranges(1..200)) {
        let metadata = encode(ANCHOR, &ranges, MAX_BYTES);
        prop_assert!(metadata.is_ascii());
        prop_assert_eq!(decode(ANCHOR, &metadata), Some(ranges));
    }

    #[test]
    fn a_cap_keeps_as_many_of_the_lowest_as_fit(ranges in ranges(1..100), cap in 0..400usize) {
        let metadata = encode(ANCHOR, &ranges, cap);
        prop_assert!(metadata.len() <= cap);
        let kept = decode(ANCHOR, &metadata).unwrap_or_default();
        prop_assert_eq!(&kept[..], &ranges[..kept.len()]);
        if let Some(one_more) = ranges.get(..=kept.len()) {
            prop_assert!(encode(ANCHOR, one_more, MAX_BYTES).len() > cap);
        }
    }

    #[test]
    fn damaged_or_cut_metadata_is_not_read(
        ranges in ranges(1..20),
        at: prop::sample::Index,
        flip in 1..=255u8,
    ) {
        let mut metadata = encode(ANCHOR, &ranges, MAX_BYTES);
        let at = at.index(metadata.len());
        prop_assert_eq!(decode(ANCHOR, &metadata[..at]), None);
        metadata[at] ^= flip;
        prop_assert_eq!(decode(ANCHOR, &metadata), None);
    }

    #[test]
    fn foreign_bytes_are_not_read(bytes in vec(any::<u8>(), 0..64), text in "[A-Za-z0-9+/=]{0,64}") {
        prop_assert_eq!(decode(ANCHOR, &bytes), None);
        prop_assert_eq!(decode(ANCHOR, &[PREFIX.as_bytes(), &bytes].concat()), None);
        prop_assert_eq!(decode(ANCHOR, format!("{PREFIX}{text}").as_bytes()), None);
    }

    #[test]
    fn whatever_passes_the_checksum_gives_rising_ranges(numbers in vec(any::<u8>(), 0..64)) {
        let mut end = ANCHOR.offset;
        for range in decode(ANCHOR, &sealed(numbers)).unwrap_or_default() {
            prop_assert!(end <= range.start && range.start < range.end);
            end = range.end;
        }
    }
}
