use std::ops::Range;

use alo::ErrorKind;
use proptest::prelude::*;

use super::*;

/// Buckets named `b0`, `b1` and so on.
fn numbered(allocation: &[u32]) -> Buckets {
    let shares = allocation.iter().enumerate();
    let builder = shares.fold(Buckets::builder(), |b, (n, p)| {
        b.bucket(format!("b{n}"), *p)
    });
    builder.build().unwrap()
}

fn layout(count: i32, allocation: &[u32]) -> Result<Vec<Range<i32>>, alo::Error> {
    let buckets = numbered(allocation);
    let range = |n| buckets.partitions(&format!("b{n}"), count);
    (0..allocation.len()).map(range).collect()
}

fn tiers() -> Buckets {
    Buckets::parse("Platinum, Gold", "70%, 30%").unwrap()
}

fn router(routing: impl Into<BucketRouting>) -> Router {
    Router::new(routing.into(), 6).unwrap()
}

fn partition(router: &mut Router, key: impl AsRef<[u8]>) -> i32 {
    match router.route(Some(key.as_ref())) {
        Route::Send(Some(partition)) => partition,
        other => panic!("{other:?}"),
    }
}

#[test]
fn layouts_match_the_java_partitioner() {
    assert_eq!(layout(6, &[70, 30]).unwrap(), [0..4, 4..6]);
    assert_eq!(layout(10, &[20, 50, 30]).unwrap(), [8..10, 0..5, 5..8]);
    assert_eq!(layout(7, &[34, 33, 33]).unwrap(), [0..3, 3..5, 5..7]);
    assert_eq!(layout(3, &[50, 50]).unwrap(), [0..2, 2..3]);
    // Exact arithmetic would round 26.5 up.
    assert_eq!(layout(50, &[53, 47]).unwrap(), [0..26, 26..50]);
    // The remainder goes to the first buckets, one each.
    assert_eq!(layout(7, &[20; 5]).unwrap(), [0..2, 2..4, 4..5, 5..6, 6..7]);
}

#[test]
fn an_empty_bucket_is_an_error_that_says_how_many_partitions_would_do() {
    assert_eq!(
        layout(4, &[90, 10]).unwrap_err().to_string(),
        "4 partitions leave the bucket `b1` empty; 6 partitions would do"
    );
    for count in [0, -1, i32::MIN] {
        assert!(layout(count, &[100]).is_err());
    }
    assert_eq!(layout(i32::MAX, &[70, 30]).unwrap()[1].end, i32::MAX);
}

#[test]
fn lists_are_read_as_people_type_them() {
    let typed = Buckets::builder()
        .bucket("Platinum", 70)
        .bucket(" Gold", 30);
    let typed = typed.build().unwrap();
    for (names, allocations) in [
        ("Platinum,Gold", "70,30"),
        ("Gold, Platinum", "30%, 70"),
        ("  Platinum ,\tGold\r\n", " 70 % ,30%\r\n"),
        ("Platinum,\u{a0}Gold", "70\u{202f}%, 30\u{a0}%"),
        ("Platinum,\n  Gold,\n", "070, 30, "),
    ] {
        assert_eq!(Buckets::parse(names, allocations).unwrap(), typed);
    }
}

#[test]
fn bad_lists_are_errors_that_name_the_cause() {
    for (names, allocations, cause) in [
        ("A, B", "100", "2 bucket names and 1 allocations"),
        ("A; B", "70, 30", "with commas between"),
        ("A, A", "70, 30", "`A` is listed twice"),
        ("A, B", "100, 0%", "`B` has an allocation of zero"),
        ("A, B", "70, 20", "sum to 90%"),
        ("A, B", "4294967295, 101", "sum to 4294967396%"),
        (
            "A, B",
            "0.7, 0.3",
            "\"0.7\" of the bucket `A` is not a whole",
        ),
        ("A, B", "110, -10", "\"-10\" of the bucket `B`"),
        ("A B", "70% 30%", "\"70% 30%\""),
        ("A,,B", "50, 20, 30", "bucket 2 has no name"),
        ("", "", "sum to 0%"),
    ] {
        let error = Buckets::parse(names, allocations).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Config);
        assert!(error.to_string().contains(cause), "{error}");
    }
    let error = tiers().partitions("gold", 6).unwrap_err().to_string();
    assert_eq!(error, "there is no bucket `gold`, only Platinum, Gold");
}

#[test]
fn records_go_round_robin_within_the_bucket_that_starts_their_key() {
    let mut router = router(tiers());
    let keys = "Platinum,Gold-1,Platinum-001,Platinum-Group01-001,Gold,Platinum-, Gold -1,Platinum";
    let partitions: Vec<_> = keys.split(',').map(|k| partition(&mut router, k)).collect();
    assert_eq!(partitions, [0, 4, 1, 2, 5, 3, 4, 0]);
}

#[test]
fn the_delimiter_is_literal() {
    for delimiter in ["|", ".", "::", "→"] {
        let mut router = router(BucketRouting::new(tiers()).delimiter(delimiter));
        assert_eq!(partition(&mut router, format!("Gold{delimiter}a-b")), 4);
        assert!(matches!(router.route(Some(b"Gold-1")), Route::Refuse(_)));
    }
}

#[test]
fn a_keys_hash_never_changes() {
    let mut router = router(BucketRouting::new(tiers()).by_key_hash());
    let partitions =
        ["a", "b", "c", "d", "a"].map(|k| partition(&mut router, format!("Platinum-{k}")));
    assert_eq!(partitions, [1, 3, 1, 2, 1]);
}

#[test]
fn a_record_with_no_bucket_follows_the_fallback() {
    let keys: [Option<&[u8]>; 5] = [
        None,
        Some(b""),
        Some(b"gold-1"),
        Some(b"Golden"),
        Some(b"-Gold"),
    ];
    for key in keys {
        let route = |fallback| router(BucketRouting::new(tiers()).fallback(fallback)).route(key);
        assert!(matches!(route(Fallback::default()), Route::Refuse(e) if e.is_permanent()));
        assert!(matches!(route(Fallback::Discard), Route::Discard));
        assert!(matches!(route(Fallback::Partitioner), Route::Send(None)));
        assert!(matches!(
            route(Fallback::Bucket("Gold".into())),
            Route::Send(Some(4))
        ));
    }
}

#[test]
fn routing_that_cannot_work_is_refused() {
    let routing = || BucketRouting::new(tiers());
    for (routing, count, cause) in [
        (routing().delimiter(""), 6, "as the delimiter"),
        (
            routing().delimiter("ol"),
            6,
            "no key can name the bucket `Gold`",
        ),
        (
            routing().fallback(Fallback::Bucket("Tin".into())),
            6,
            "no bucket `Tin`",
        ),
        (routing(), 1, "2 partitions would do"),
    ] {
        let error = Router::new(routing, count).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

/// Percentages that sum to 100.
fn allocation() -> impl Strategy<Value = Vec<u32>> {
    prop::collection::btree_set(1..100u32, 0..8).prop_map(|cuts| {
        let edges: Vec<_> = [0].into_iter().chain(cuts).chain([100]).collect();
        edges.windows(2).map(|pair| pair[1] - pair[0]).collect()
    })
}

proptest! {
    #[test]
    fn each_partition_is_in_one_bucket_or_the_error_gives_a_count_that_works(
        allocation in allocation(),
        count in 1..300,
    ) {
        let (count, ranges) = match numbered(&allocation).layout(count) {
            Ok(ranges) => (count, ranges),
            Err(error) => {
                let enough = error.to_string().rsplit(' ').nth(3).unwrap().parse().unwrap();
                prop_assert!(enough > count);
                (enough, numbered(&allocation).layout(enough).unwrap())
            }
        };
        prop_assert!(!ranges.iter().any(Range::is_empty));
        prop_assert!(ranges.into_iter().flatten().eq(0..count));
    }

    #[test]
    fn any_key_stays_in_its_bucket_as_the_topic_grows(
        rest in prop::collection::vec(any::<u8>(), 0..16),
        hashed: bool,
        count in 6..100,
    ) {
        let routing = BucketRouting::new(tiers());
        let mut router = router(if hashed { routing.by_key_hash() } else { routing });
        router.resize(count).unwrap();
        for bucket in ["Platinum", "Gold"] {
            let chosen = partition(&mut router, [bucket.as_bytes(), b"-", &rest].concat());
            prop_assert!(tiers().partitions(bucket, count).unwrap().contains(&chosen));
        }
    }
}
