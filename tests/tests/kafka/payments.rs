//! The `payments` example, as a user runs it.

use std::ops::Range;

use alo_tests::{Child, KafkaWitness, PATIENCE, Stored, TestRecord, eventually, example};

use crate::support::Scene;

/// A record's key and payload.
type Entry = (String, String);

/// A payment as a producer spells it, and the entries that must come of it.
struct Payment {
    json: String,
    entries: [Entry; 2],
}

/// `id` is JSON.
fn payment(id: impl std::fmt::Display, from: &str, to: &str, cents: i64) -> Payment {
    let entry = |account: &str, cents: i64| {
        let json = format!(r#"{{"id":{id},"account":"{account}","cents":{cents}}}"#);
        (account.to_owned(), json)
    };
    Payment {
        json: format!(r#"{{"id": {id}, "from": "{from}", "to": "{to}", "cents": {cents}}}"#),
        entries: [entry(from, -cents), entry(to, cents)],
    }
}

fn payments(ids: Range<i64>) -> Vec<Payment> {
    let account = |n| format!("account-{n}");
    let one = |id| payment(id, &account(id % 50), &account(id % 37), id + 1);
    ids.map(one).collect()
}

struct Bank {
    input: Scene,
    kafka: KafkaWitness,
    to: String,
}

impl Bank {
    async fn new(partitions: i32) -> Self {
        let input = Scene::new(partitions, 0).await;
        let kafka = input.witness.clone();
        let to = kafka.topic("entries", 3).await;
        Self { input, kafka, to }
    }

    async fn send(&self, payments: &[Payment]) {
        let records = payments.iter().map(|it| TestRecord::new(&*it.json));
        self.kafka.produce(&self.input.topic, records).await;
    }

    fn start(&self, to: &str, more: &[&str]) -> Child {
        let Scene { group, topic, .. } = &self.input;
        let mut command = example("payments");
        command.args(["--brokers", self.kafka.brokers(), "--group", group]);
        Child::spawn(command.args(["--from", topic, "--to", to]).args(more))
    }

    async fn catch_up(&self) {
        let mut run = self.start(&self.to, &["--until-caught-up"]);
        assert!(run.wait().await.success());
        assert_eq!(self.lag().await, 0);
    }

    async fn lag(&self) -> i64 {
        self.kafka.lag(&self.input.group, &self.input.topic).await
    }

    /// What a `read_committed` reader finds once no transaction is open. The broker writes a
    /// commit's markers after it has answered.
    async fn settled(&self, topic: &str) -> Vec<Stored> {
        self.kafka.await_markers(topic).await;
        self.kafka.read(topic).await
    }

    async fn dead_letters(&self) -> Vec<Stored> {
        self.settled(&format!("{}-dlq", self.input.topic)).await
    }

    /// The topic holds each entry of these payments once, and nothing else.
    async fn assert_booked(&self, payments: &[Payment]) {
        let entry = |it: &Stored| (it.key_text().to_owned(), it.text().to_owned());
        let mut found = Vec::from_iter(self.settled(&self.to).await.iter().map(entry));
        let mut expected = Vec::from_iter(payments.iter().flat_map(|it| it.entries.clone()));
        found.sort();
        expected.sort();
        let difference = found.iter().zip(&expected).find(|(a, b)| a != b);
        assert_eq!((found.len(), difference), (expected.len(), None));
    }
}

#[tokio::test]
#[ignore = "needs the examples to be built"]
async fn with_no_arguments_it_books_its_own_payments() {
    let mut run = Child::spawn(&mut example("payments"));
    assert!(run.wait().await.success());
    let expected = [
        payment(1, "ann", "bob", 120),
        payment(2, "bob", "cat", 45),
        payment(3, "cat", "ann", 300),
    ];
    let expected = expected.into_iter().flat_map(|it| it.entries);
    let mut expected = Vec::from_iter(expected.map(|(_, json)| json));
    let mut printed = run.stdout();
    expected.sort();
    printed.sort();
    assert_eq!(printed, expected);
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn each_payment_gives_two_entries_and_a_second_run_adds_none() {
    let bank = Bank::new(2).await;
    let mut good = vec![
        payment(7, "a", "b", 120),
        // Only its offset tells a payment from another.
        payment(7, "a", "b", 120),
        payment(r#""4f-\u00e9""#, "zoë", "b", 1),
        payment("123456789012345678901234567890", "a", "b", 2),
        payment(-8, "a", "a", 3),
        payment(9, "a", "b", 0),
        payment(10, "a", "b", -120),
        payment(11, "a", "b", i64::MAX),
        payment(12, "a", "b", -i64::MAX),
    ];
    good.push(Payment {
        json: " {\"note\": [], \"cents\": 5, \"to\": \"b\", \"from\": \"a\", \"id\": 13 }\n".into(),
        ..payment(13, "a", "b", 5)
    });
    bank.send(&good).await;
    for _ in 0..2 {
        bank.catch_up().await;
        bank.assert_booked(&good).await;
    }
    assert_eq!(bank.dead_letters().await, []);
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn bad_input_is_dead_lettered_once_with_its_reason() {
    let text = |json: &str| Some(json.as_bytes().to_vec());
    let with_cents = |cents| {
        text(&format!(
            r#"{{"id":1,"from":"a","to":"b","cents":{cents}}}"#
        ))
    };
    let with_id = |id| text(&format!(r#"{{"id":{id},"from":"a","to":"b","cents":1}}"#));
    let bad = [
        (None, "tombstone"),
        (text(""), "JSON"),
        (text("not JSON"), "JSON"),
        (Some(vec![0xff, 0xfe]), "JSON"),
        (text("null"), "object"),
        (text(r#"[1, "a", "b", 120]"#), "object"),
        (text(r#"{"from":"a","to":"b","cents":1}"#), "field `id`"),
        (text(r#"{"id":1,"from":"a","cents":1}"#), "field `to`"),
        (text(r#"{"id":1,"from":2,"to":"b","cents":1}"#), "a string"),
        (with_id("null"), "the id"),
        (with_id("{}"), "the id"),
        (with_cents(r#""120""#), "i64"),
        (with_cents("1.5"), "i64"),
        (with_cents("9223372036854775808"), "i64"),
        (with_cents("-9223372036854775808"), "overflows"),
        (with_cents(r#"1,"cents":2"#), "duplicate"),
    ];
    let (bank, good) = (Bank::new(1).await, payments(0..bad.len() as i64));
    let records = bad.iter().zip(&good).flat_map(|((payload, _), good)| {
        let bad = payload.clone().map(TestRecord::new).unwrap_or_default();
        [bad, TestRecord::new(&*good.json)]
    });
    bank.kafka.produce(&bank.input.topic, records).await;
    bank.catch_up().await;

    bank.assert_booked(&good).await;
    let mut letters = bank.dead_letters().await;
    letters.sort_by_key(|it| it.header("alo-origin-offset").unwrap().parse::<i64>().ok());
    assert_eq!(letters.len(), bad.len());
    for (letter, (payload, reason)) in letters.iter().zip(bad) {
        assert_eq!(letter.payload, payload);
        let error = letter.header("alo-error").unwrap();
        assert!(error.contains(reason), "{reason:?} is not in {error:?}");
    }
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_payment_with_one_entry_too_large_leaves_a_dead_letter_and_no_entry() {
    // An entry has its account twice, as the key and in the payload, and 1 MB is the limit.
    let long = "x".repeat(600_000);
    let large = [payment(-1, "a", &long, 5), payment(-2, &long, "b", 5)];
    let (bank, good) = (Bank::new(1).await, payments(0..20));
    for some in [&good[..10], &large, &good[10..]] {
        bank.send(some).await;
    }
    bank.catch_up().await;

    bank.assert_booked(&good).await;
    let letters = bank.dead_letters().await;
    assert_eq!(letters.len(), large.len());
    for payment in large {
        assert!(letters.iter().any(|it| it.text() == payment.json));
    }
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn instances_that_start_together_all_catch_up() {
    let (bank, good) = (Bank::new(4).await, payments(0..2000));
    bank.send(&good).await;
    for mut instance in [(); 3].map(|()| bank.start(&bank.to, &["--until-caught-up"])) {
        assert!(instance.wait().await.success());
    }
    assert_eq!(bank.lag().await, 0);
    bank.assert_booked(&good).await;
    assert_eq!(bank.dead_letters().await, []);
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn instances_join_and_stop_while_payments_come() {
    let (bank, mut sent) = (Bank::new(4).await, Vec::new());
    let mut send_more = async || {
        let more = payments(sent.len() as i64..sent.len() as i64 + 100);
        bank.send(&more).await;
        sent.extend(more);
    };
    let mut instances = Vec::new();
    for count in 1..=2 {
        instances.push(bank.start(&bank.to, &[]));
        eventually(PATIENCE, "each instance has a share", async || {
            send_more().await;
            let members = bank.kafka.members(&bank.input.group).await;
            members.iter().filter(|m| !m.assignment.is_empty()).count() == count
        })
        .await;
    }
    // An instance handles signals once its pipeline runs, which this shows for both.
    send_more().await;
    eventually(PATIENCE, "both work", async || bank.lag().await == 0).await;

    send_more().await;
    instances.iter_mut().for_each(Child::terminate);
    for instance in &mut instances {
        assert!(instance.wait().await.success());
    }
    bank.catch_up().await;
    bank.assert_booked(&sent).await;
    assert_eq!(bank.dead_letters().await, []);
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn an_unusable_output_topic_is_an_error_before_any_payment_is_read() {
    let (bank, good) = (Bank::new(1).await, payments(0..5));
    bank.send(&good).await;
    let missing = format!("{}-missing", bank.to);
    let cases = [
        (&missing, format!("`{missing}` does not exist")),
        (&bank.input.topic, "--to must be neither".to_owned()),
    ];
    for (to, error) in cases {
        let mut run = bank.start(to, &[]);
        assert_eq!(run.wait().await.code(), Some(1));
        run.line_with(&error).await;
    }
    bank.catch_up().await;
    bank.assert_booked(&good).await;
    assert_eq!(bank.dead_letters().await, []);
}
