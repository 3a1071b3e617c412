use proptest::collection::vec;
use proptest::prelude::*;

use super::*;

const OFFSET: i64 = 1000;

fn orders() -> PartitionId {
    PartitionId::new("orders", 3)
}

fn with(ranges: &[Range<i64>]) -> Metadata {
    let epoch = if ranges.is_empty() { -1 } else { 7 };
    let (topic, original) = (
        Some(TopicId {
            cluster: 5,
            uuid: 6,
        }),
        12,
    );
    Metadata {
        stamp: Some(Stamp { topic, original }),
        from_start: false,
        done: Done {
            ranges: ranges.to_vec(),
            epoch,
        },
    }
}

fn write(ranges: &[Range<i64>], max_bytes: usize) -> Vec<u8> {
    encode(&orders(), OFFSET, &with(ranges), max_bytes)
}

fn read(text: &[u8]) -> Option<Metadata> {
    decode(&orders(), OFFSET, text)
}

/// Rising ranges from the commit on, whose numbers take from one to six bytes.
fn ranges(count: Range<usize>) -> impl Strategy<Value = Vec<Range<i64>>> {
    let number = || prop_oneof![0..4i64, 0..20_000i64, 0..1i64 << 40];
    vec((number(), number()), count).prop_map(|steps| {
        let mut end = OFFSET;
        let next = |(gap, len)| {
            let start = end + gap;
            end = start + len + 1;
            start..end
        };
        steps.into_iter().map(next).collect()
    })
}

/// Each line's partition, offset and metadata, and its other fields.
fn samples(fixture: &str) -> Vec<(PartitionId, i64, &[u8], Vec<&str>)> {
    let mut samples = Vec::new();
    for line in fixture.lines().filter(|line| !line.starts_with('#')) {
        let fields: Vec<_> = line.split(' ').collect();
        let partition = PartitionId::new(fields[0], fields[1].parse().unwrap());
        let (offset, text) = (fields[2].parse().unwrap(), fields[3].as_bytes());
        samples.push((partition, offset, text, fields[4..].to_vec()));
    }
    assert!(!samples.is_empty());
    samples
}

fn parse_ranges(fields: &[&str]) -> Vec<Range<i64>> {
    let range = |text: &&str| {
        let (start, end) = text.split_once("..").unwrap();
        start.parse().unwrap()..end.parse().unwrap()
    };
    fields.iter().map(range).collect()
}

#[test]
fn metadata_of_version_1_is_read() {
    for (partition, offset, text, fields) in samples(include_str!("version-1.txt")) {
        let (ranges, epoch) = (parse_ranges(&fields), i32::MAX);
        let expected = Metadata {
            done: Done { ranges, epoch },
            ..Metadata::default()
        };
        assert_eq!(decode(&partition, offset, text), Some(expected));
    }
}

#[test]
fn metadata_of_version_2_is_read_and_written() {
    for (partition, offset, text, fields) in samples(include_str!("version-2.txt")) {
        let cluster = crc32fast::hash(fields[1].as_bytes());
        let uuid = u128::from_str_radix(fields[2], 16).unwrap();
        let expected = Metadata {
            from_start: fields[0] == "1",
            stamp: Some(Stamp {
                topic: (uuid != 0).then_some(TopicId { cluster, uuid }),
                original: fields[3].parse().unwrap(),
            }),
            done: Done {
                epoch: fields[4].parse().unwrap(),
                ranges: parse_ranges(&fields[5..]),
            },
        };
        assert_eq!(encode(&partition, offset, &expected, MAX_BYTES), text);
        assert_eq!(decode(&partition, offset, text), Some(expected));
    }
}

#[test]
fn the_stamp_is_written_whatever_the_cap_and_is_short() {
    let mut longest = with(&[1001..1002, 1003..1004]);
    longest.stamp.as_mut().unwrap().original = i32::MAX;
    let text = encode(&orders(), OFFSET, &longest, 0);
    assert_eq!(text.len(), MAX_STAMP_BYTES);
    assert_eq!(read(&text).unwrap().stamp, longest.stamp);
}

#[test]
fn metadata_of_another_commit_or_version_is_not_read() {
    let text = write(&[1001..1005, 1007..1009], MAX_BYTES);
    assert!(read(&text).is_some());
    for (topic, index, offset) in [
        ("orders2", 3, OFFSET),
        ("orders", 4, OFFSET),
        ("orders", 3, 9),
    ] {
        assert_eq!(decode(&PartitionId::new(topic, index), offset, &text), None);
    }
    for version in [VERSION_1, "alo3:"] {
        let relabelled = [version.as_bytes(), &text[VERSION_2.len()..]].concat();
        assert_eq!(read(&relabelled), None);
    }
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
        let after_a_stamp = [&[0; 23][..], &numbers].concat();
        assert_eq!(read(&seal(VERSION_1, &orders(), OFFSET, numbers)), None);
        assert_eq!(
            read(&seal(VERSION_2, &orders(), OFFSET, after_a_stamp)),
            None
        );
    }
}

#[test]
fn the_default_cap_holds_1520_small_ranges() {
    let every_other: Vec<_> = (0..5000).map(|n| 1001 + 2 * n..1002 + 2 * n).collect();
    let kept = read(&write(&every_other, MAX_BYTES)).unwrap();
    assert_eq!(kept.done.ranges, every_other[..1520]);
}

proptest! {
    #[test]
    fn metadata_comes_back_as_saved(ranges in ranges(0..200)) {
        let text = write(&ranges, MAX_BYTES);
        prop_assert!(text.is_ascii());
        prop_assert_eq!(read(&text), Some(with(&ranges)));
    }

    #[test]
    fn a_cap_keeps_as_many_of_the_lowest_as_fit(ranges in ranges(1..100), cap in 40..400usize) {
        let text = write(&ranges, cap);
        prop_assert!(text.len() <= cap);
        let kept = read(&text).unwrap().done.ranges;
        prop_assert_eq!(&kept[..], &ranges[..kept.len()]);
        if let Some(one_more) = ranges.get(..=kept.len()) {
            prop_assert!(write(one_more, MAX_BYTES).len() > cap);
        }
    }

    #[test]
    fn damaged_or_cut_metadata_is_not_read(
        ranges in ranges(0..20),
        at: prop::sample::Index,
        flip in 1..=255u8,
    ) {
        let mut text = write(&ranges, MAX_BYTES);
        let at = at.index(text.len());
        prop_assert_eq!(read(&text[..at]), None);
        text[at] ^= flip;
        prop_assert_eq!(read(&text), None);
    }

    #[test]
    fn foreign_bytes_are_not_read(bytes in vec(any::<u8>(), 0..64), text in "[A-Za-z0-9+/=]{0,64}") {
        prop_assert_eq!(read(&bytes), None);
        for version in [VERSION_1, VERSION_2] {
            prop_assert_eq!(read(&[version.as_bytes(), &bytes].concat()), None);
            prop_assert_eq!(read(format!("{version}{text}").as_bytes()), None);
        }
    }

    #[test]
    fn whatever_passes_the_checksum_gives_rising_ranges(body in vec(any::<u8>(), 0..96)) {
        for version in [VERSION_1, VERSION_2] {
            let metadata = read(&seal(version, &orders(), OFFSET, body.clone()));
            let mut end = OFFSET;
            for range in metadata.unwrap_or_default().done.ranges {
                prop_assert!(end <= range.start && range.start < range.end);
                end = range.end;
            }
        }
    }
}
