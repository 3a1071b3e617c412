use std::sync::Arc;

use alo::{Message, Partition};
use fastrand::Rng;

use super::records::MAX_RECORD_BYTES;
use super::writer::{Batch, Codec, Entry, put_varint};
use super::*;
use crate::client::{Code, Failure, Position};
use crate::{Record, SYSTEM};

const RULES: Rules = Rules {
    from: 0,
    leader_epoch: 9,
    checks_crcs: true,
};

#[derive(Debug, Default)]
struct Read {
    entries: Vec<Entry>,
    lacking_headers: Vec<i64>,
    /// Each chunk's size and epoch.
    chunks: Vec<(usize, i32)>,
    next: Option<Position>,
    fault: Option<Failure>,
}

impl Read {
    fn offsets(&self) -> Vec<i64> {
        self.entries.iter().map(|entry| entry.offset).collect()
    }

    #[track_caller]
    fn assert_fails(&self, code: Code, text: &str) {
        let fault = self.fault.as_ref().expect("a fault");
        assert!(fault.code == code && fault.text.contains(text), "{fault:?}");
    }
}

fn read_with(bytes: &[u8], rules: Rules, aborted: Vec<Aborted>) -> Read {
    let checked = check(bytes, rules);
    let mut span = Span::new(bytes[..checked.bytes].to_vec().into(), rules, aborted);
    let mut read = Read {
        next: checked.next,
        fault: checked.fault,
        ..Read::default()
    };
    while !span.is_finished() {
        let (writer, epoch) = match span.next_chunk(&mut 1000) {
            Ok(Some(chunk)) => chunk,
            Ok(None) => continue,
            Err(fault) => {
                read.fault = Some(fault);
                break;
            }
        };
        let chunk = Arc::new(writer.finish(Partition::of_topic(SYSTEM, "t", 0), false));
        read.chunks.push((chunk.size(), epoch));
        for index in 0..chunk.entries.len() {
            let (record, lacks) = (Record::new(&chunk, index), chunk.lacks_headers(index));
            let headers = record.all_headers();
            let headers = headers.map(|(name, value)| (name.to_owned(), value.map(Vec::from)));
            read.lacking_headers.extend(lacks.then(|| record.offset()));
            read.entries.push(Entry {
                offset: record.offset(),
                timestamp: record.timestamp().unwrap_or(-1),
                key: record.key().map(Vec::from),
                payload: record.payload().map(Vec::from),
                headers: headers.collect(),
            });
        }
    }
    read
}

fn read(bytes: &[u8]) -> Read {
    read_with(bytes, RULES, Vec::new())
}

fn log(batches: &[Batch]) -> Vec<u8> {
    batches.iter().flat_map(Batch::bytes).collect()
}

fn random_bytes(rng: &mut Rng, longest: usize) -> Option<Vec<u8>> {
    let len = rng.choice([0, 1, 63, 64, 200, longest])?.min(longest);
    (rng.u8(..5) > 0).then(|| vec![rng.u8(..); len])
}

/// With gaps as compaction leaves them: in batches, at their ends, and between them.
fn random_log(rng: &mut Rng, longest: usize) -> Vec<Batch> {
    let (mut end, mut epoch) = (0, 0);
    let batch = |_| {
        let first = end + rng.i64(0..3);
        (end, epoch) = (first + rng.i64(1..9), epoch + rng.i32(0..2));
        let mut batch = Batch::of(first..end, epoch);
        batch.codec = *rng.choice(Codec::ALL).unwrap();
        batch.entries.retain(|_| rng.u8(..4) > 0);
        for entry in &mut batch.entries {
            entry.timestamp = rng.i64(-1..i64::MAX) >> rng.u8(..64);
            (entry.key, entry.payload) = (random_bytes(rng, 300), random_bytes(rng, longest));
            for _ in 0..rng.u8(..3) {
                let name = rng.choice(["", "twice", "é\0"]).unwrap();
                entry
                    .headers
                    .push((name.into(), random_bytes(rng, longest)));
            }
        }
        if batch.entries.is_empty() {
            batch.codec = Codec::None;
        }
        batch
    };
    (0..6).map(batch).collect()
}

#[test]
fn what_is_written_is_read_from_any_offset_in_every_codec() {
    for seed in 0..60 {
        let rng = &mut Rng::with_seed(seed);
        let batches = random_log(rng, if seed < 6 { 150_000 } else { 500 });
        let (from, last) = (rng.i64(0..10), &batches[5]);
        let read = read_with(&log(&batches), Rules { from, ..RULES }, Vec::new());
        let written = batches.iter().flat_map(|batch| batch.entries.clone());
        let written: Vec<_> = written.filter(|entry| entry.offset >= from).collect();
        assert!(read.entries == written, "seed {seed}");
        assert_eq!(read.fault, None);
        assert_eq!(read.next, Some(Position::new(last.end, last.epoch)));
    }
}

#[test]
fn a_batch_that_is_cut_off_anywhere_is_left_for_the_next_fetch() {
    let (whole, last) = (Batch::of(0..2, 0).bytes(), Batch::of(2..4, 0).bytes());
    for len in 0..last.len() {
        let read = read(&[&whole, &last[..len]].concat());
        assert_eq!((read.offsets(), read.fault), (vec![0, 1], None));
        assert_eq!(read.next, Some(Position::new(2, 0)));
    }
}

#[test]
fn a_chunk_has_one_epoch_and_none_beyond_the_leaders() {
    let epochs = [(0..1, 1), (1..2, 1), (2..3, 4), (3..4, 77)];
    let read = read(&log(&epochs.map(|(at, epoch)| Batch::of(at, epoch))));
    let epochs: Vec<_> = read.chunks.iter().map(|(_, epoch)| *epoch).collect();
    assert_eq!(epochs, [1, 4, RULES.leader_epoch]);
}

#[test]
fn the_time_of_appending_replaces_the_producers() {
    let mut batch = Batch::of(0..2, 0);
    (batch.entries[1].timestamp, batch.appended_at) = (5, Some(1234));
    let entries = read(&batch.bytes()).entries;
    assert_eq!([entries[0].timestamp, entries[1].timestamp], [1234, 1234]);
}

#[test]
fn markers_and_each_producers_aborted_records_are_hidden() {
    let script = [
        (Some(1), false),
        (Some(2), false),
        (Some(2), true),
        (Some(2), false), // The second producer's next transaction is aborted too.
        (None, false),
        (Some(1), true),
        (Some(1), false),
        (Some(2), false),
        (Some(2), true),
        (Some(2), false),
    ];
    let batch = |(offset, (producer, is_marker))| Batch {
        producer,
        is_marker,
        ..Batch::of(offset..offset + 1, 0)
    };
    let bytes = log(&Vec::from_iter((10..).zip(script).map(batch)));
    // The first began before the fetch.
    let aborted = [(2, 13), (1, 3)].map(|(producer, first)| Aborted { producer, first });
    let committed = read_with(&bytes, RULES, aborted.to_vec());
    assert_eq!(committed.offsets(), [11, 14, 16, 19]);
    assert_eq!(read(&bytes).offsets(), [10, 11, 13, 14, 16, 17, 19]);
}

#[test]
fn no_damage_under_the_crc_gets_through() {
    let (sound, batch) = (Batch::of(0..2, 0).bytes(), Batch::of(2..4, 0).bytes());
    for at in 17..batch.len() {
        let mut damaged = batch.clone();
        damaged[at] ^= 1;
        let read = read(&[&sound[..], &damaged, &Batch::of(4..5, 0).bytes()].concat());
        assert_eq!(read.offsets(), [0, 1]);
        read.assert_fails(Code::BadMessage, "offset 2");
    }
}

#[test]
fn a_batch_that_seems_to_end_before_the_position_is_checked_too() {
    let mut damaged = Batch::of(0..9, 0).bytes();
    damaged[26] = 1;
    let checked = check(&damaged, Rules { from: 5, ..RULES });
    assert!(checked.fault.unwrap().text.contains("CRC"));
}

#[test]
fn a_damaged_offset_is_found_by_its_neighbour() {
    let jump = read(&log(&[0..2, 902..904, 4..6].map(|at| Batch::of(at, 0))));
    assert_eq!(jump.offsets(), [0, 1]);
    jump.assert_fails(Code::BadMessage, "902 is followed by one at offset 4");
    let cut_off = [
        &Batch::of(902..904, 0).bytes(),
        &Batch::of(4..6, 0).bytes()[..8],
    ];
    assert_eq!(read(&cut_off.concat()).next, None);
    let fall = log(&[8..10, 2..4, 12..14].map(|at| Batch::of(at, 0)));
    let fall = read_with(&fall, Rules { from: 8, ..RULES }, Vec::new());
    assert_eq!((fall.next, fall.fault.is_some()), (None, true));
}

#[test]
fn a_wrong_count_or_offset_fails_after_the_records_before_it() {
    for &codec in Codec::ALL {
        let mut batch = Batch::of(1..4, 0);
        batch.codec = codec;
        let after = |bad: Vec<u8>| read(&[Batch::of(0..1, 0).bytes(), bad].concat());
        for (count, sound) in [(0, 1), (2, 3), (4, 4)] {
            let read = after(batch.around(count, &batch.records()));
            assert_eq!(read.offsets(), Vec::from_iter(0..sound));
            read.assert_fails(Code::BadMessage, "offset 1 is malformed");
        }
        for wrong in [1, 4] {
            batch.entries[1].offset = wrong;
            assert_eq!(after(batch.bytes()).offsets(), [0, 1]);
            after(batch.bytes()).assert_fails(Code::BadMessage, "from offset 2");
        }
    }
}

#[test]
fn an_older_format_is_left_to_librdkafka_and_a_later_one_is_refused() {
    for (magic, code) in [(1, Code::Uncovered), (3, Code::NotImplemented)] {
        let mut bytes = Batch::of(7..8, 0).bytes();
        bytes[16] = magic;
        read(&bytes).assert_fails(code, "offset 7");
    }
}

#[test]
fn a_length_past_the_limit_is_refused_and_one_within_it_is_not_believed() {
    for &codec in Codec::ALL {
        let mut batch = Batch::of(0..1, 0);
        batch.codec = codec;
        let claiming = |len: usize| {
            let mut record = Vec::new();
            put_varint(&mut record, len as i64);
            read(&batch.around(1, &record))
        };
        claiming(MAX_RECORD_BYTES).assert_fails(Code::BadMessage, "malformed");
        for len in [MAX_RECORD_BYTES + 1, 1 << 60] {
            claiming(len).assert_fails(Code::MessageSizeTooLarge, "the limit is 1000000000");
        }
    }
    let mut snappy = Batch::of(0..1, 0).around(1, b"\xff\xff\xff\xff\x0f");
    snappy[22] = 2;
    let unchecked = Rules {
        checks_crcs: false,
        ..RULES
    };
    read_with(&snappy, unchecked, Vec::new()).assert_fails(Code::BadCompression, "impossible");
}

#[test]
fn unreadable_headers_cost_only_their_own_record() {
    let mut batch = Batch::of(0..3, 0);
    batch.entries[0].headers = vec![(String::new(), None); 100_001];
    batch.entries[1].headers = vec![(String::new(), None); 100_000];
    batch.entries[2].headers = vec![("a".into(), None), ("b".into(), None)];
    let mut records = batch.records();
    // The last value now reaches beyond its record.
    *records.last_mut().unwrap() = 2;
    let read = read(&batch.around(3, &records));
    let counts: Vec<_> = read.entries.iter().map(|it| it.headers.len()).collect();
    assert_eq!(counts, [0, 100_000, 0]);
    assert_eq!((read.lacking_headers, read.fault), (vec![0, 2], None));
}

#[test]
fn a_chunk_stays_small_wherever_the_bytes_are() {
    type Shape = fn(&mut Entry);
    let shapes: [(i64, Shape); 5] = [
        (30_000, |entry| entry.payload = None),
        (100, |entry| entry.payload = Some(vec![0; 20_000])),
        (100, |entry| entry.key = Some(vec![0; 20_000])),
        (100, |entry| {
            entry.headers = vec![("".into(), Some(vec![0; 20_000]))]
        }),
        (100, |entry| entry.headers = vec![("".into(), None); 1_000]),
    ];
    for (count, shape) in shapes {
        let mut batch = Batch::of(0..count, 0);
        batch.entries.iter_mut().for_each(shape);
        batch.codec = Codec::Lz4;
        let read = read(&batch.bytes());
        assert_eq!(read.entries.len(), count as usize);
        assert!(read.chunks.iter().all(|(size, _)| *size <= 256 << 10));
    }
}

#[test]
fn passing_over_a_large_batch_takes_many_short_steps() {
    let mut batch = Batch::of(0..100, 0);
    (batch.entries.iter_mut()).for_each(|entry| entry.payload = Some(vec![0; 50_000]));
    batch.codec = Codec::Lz4;
    let rules = Rules { from: 99, ..RULES };
    let mut span = Span::new(batch.bytes().into(), rules, Vec::new());
    let is_empty = |_: &usize| span.next_chunk(&mut 100_000).unwrap().is_none();
    assert!((0..).take_while(is_empty).count() > 25);
}

fn mutate(bytes: &mut Vec<u8>, rng: &mut Rng) {
    for _ in 0..rng.u8(1..4) {
        let at = rng.usize(..=bytes.len());
        let end = bytes.len().min(at + rng.usize(..5));
        let mut other = Vec::new();
        match rng.u8(..5) {
            0 => put_varint(&mut other, rng.i64(..) >> rng.u8(..64)),
            1 => other.extend(
                rng.choice([i32::MIN, -1, 0, i32::MAX])
                    .unwrap()
                    .to_be_bytes(),
            ),
            2 => other.extend(bytes[at..end].iter().map(|byte| byte ^ 1 << rng.u8(..8))),
            3 => other.extend((at..end).map(|_| rng.choice([0, 1, 0x7f, 0x80, 0xff]).unwrap())),
            _ => {}
        }
        bytes.splice(at..end, other);
    }
}

/// `ALO_FUZZ_SEEDS` asks for a longer run.
#[test]
fn fuzzed_batches_give_rising_offsets_or_an_error() {
    let seeds = std::env::var("ALO_FUZZ_SEEDS").map_or(300, |seeds| seeds.parse().unwrap());
    let (mut failed, mut passed) = (0, 0);
    for seed in 0..seeds {
        let rng = &mut Rng::with_seed(seed);
        let batches = random_log(rng, 70);
        let sound: Vec<_> = batches.iter().map(Batch::bytes).collect();
        for _ in 0..20 {
            let (mut all, at) = (sound.clone(), rng.usize(..sound.len()));
            // Inside the compression, or outside.
            if rng.bool() {
                let mut records = batches[at].records();
                mutate(&mut records, rng);
                all[at] = batches[at].around(batches[at].entries.len(), &records);
            } else {
                mutate(&mut all[at], rng);
            }
            let rules = Rules {
                from: rng.i64(0..10),
                leader_epoch: rng.i32(-1..9),
                checks_crcs: false,
            };
            let read = read_with(&all.concat(), rules, Vec::new());
            let (offsets, next) = (read.offsets(), read.next.map_or(0, |next| next.offset));
            let is_inside = |offset| (rules.from..next).contains(offset);
            assert!(offsets.is_sorted_by(|a, b| a < b), "seed {seed}");
            assert!(offsets.iter().all(is_inside), "seed {seed}");
            match read.fault {
                Some(fault) if fault.is_unreadable() || fault.code == Code::Uncovered => {
                    failed += 1
                }
                Some(fault) => panic!("seed {seed}: {fault:?} would be tried again"),
                None => passed += 1,
            }
        }
    }
    println!("{failed} inputs were refused, and {passed} read");
    assert!(failed > seeds && passed > seeds);
}
