//! Avro through alo beside a bare `apache-avro` loop: `cargo bench -p alo-benches --bench avro`.
//!
//! Both sides decode the same bytes into the same struct, and each case is the CPU time of one
//! record. alo's includes the source, the frame, the cache and the ack; the loop skips the five
//! bytes of the prefix and has its reader ready.

mod support;

use std::hint::black_box;
use std::time::Duration;

use alo::{AloStream, Message};
use alo_kafka::Record;
use alo_schema::{Format, Registry, Schema, SchemaStream, Subject};
use apache_avro::reader::datum::GenericDatumReader;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use self::support::{Source, cpu_time, median, rounds};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const DISTINCT: usize = 1_000;
const RECORDS: usize = 20_000;

#[derive(Debug, PartialEq, Deserialize, Serialize)]
struct Tick {
    id: i64,
    price: f64,
}

#[derive(Debug, PartialEq, Deserialize, Serialize)]
struct Order {
    id: i64,
    user: String,
    note: Option<String>,
    ticks: Vec<Tick>,
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(rename = "Order")]
struct NewerOrder {
    id: i64,
    user: String,
    ticks: Vec<Tick>,
    currency: String,
}

fn record_schema(name: &str, fields: &[(&str, Value)]) -> Value {
    let field = |(name, of): &(&str, Value)| json!({"name": name, "type": of});
    json!({"type": "record", "name": name, "fields": Vec::from_iter(fields.iter().map(field))})
}

fn tick_schema() -> Value {
    record_schema("Tick", &[("id", json!("long")), ("price", json!("double"))])
}

fn order_schema() -> Value {
    let fields = [
        ("id", json!("long")),
        ("user", json!("string")),
        ("note", json!(["null", "string"])),
        ("ticks", json!({"type": "array", "items": tick_schema()})),
    ];
    record_schema("Order", &fields)
}

fn newer_order_schema() -> Value {
    let mut schema = order_schema();
    schema["fields"][2] = json!({"name": "currency", "type": "string", "default": "EUR"});
    schema
}

fn tick(n: usize) -> Tick {
    let (id, price) = (n as i64 * 7_919, n as f64 / 8.0);
    Tick { id, price }
}

fn order(n: usize) -> Order {
    Order {
        id: n as i64 * 1_000_003,
        user: format!("user-{n:08}"),
        note: n
            .is_multiple_of(2)
            .then(|| "leave it at the door".to_owned()),
        ticks: (n..n + 3).map(tick).collect(),
    }
}

/// Prints one row. `reader` is a reader's schema, if the case has one.
fn compare<W: Serialize, T>(
    name: &str,
    writer: &Value,
    reader: Option<&Value>,
    make: fn(usize) -> W,
) where
    T: DeserializeOwned + PartialEq + std::fmt::Debug + 'static,
{
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .build();
    let (runtime, registry) = (runtime.unwrap(), Registry::in_memory());
    let schema = Schema::avro(writer.to_string());
    let encoder = runtime
        .block_on(registry.register(Subject::record(), &schema))
        .unwrap();
    let record = |n| {
        Record::builder("orders")
            .payload(encoder.encode(&make(n)).unwrap())
            .build()
    };
    let records = Vec::from_iter((0..DISTINCT).map(record));
    let format = match reader {
        Some(reader) => Format::avro_as(&Schema::avro(reader.to_string())).unwrap(),
        None => Format::<T>::avro(),
    };

    let parse = |schema: &Value| apache_avro::Schema::parse(schema.clone()).unwrap();
    let (writer, reader) = (parse(writer), reader.map(parse));
    let theirs = GenericDatumReader::builder(&writer).maybe_reader_schema(reader.as_ref());
    let theirs = theirs.build().unwrap();
    // It reads straight into a type only if there is no reader's schema.
    let bare = |mut body: &[u8]| -> T {
        match reader {
            Some(_) => apache_avro::from_value(&theirs.read_value(&mut body).unwrap()).unwrap(),
            None => theirs.read_deser(&mut body).unwrap(),
        }
    };
    let bodies = Vec::from_iter(records.iter().map(|record| &record.payload().unwrap()[5..]));
    let ours = registry.reader(format.clone());
    for (record, body) in records.iter().zip(&bodies) {
        assert_eq!(
            runtime.block_on(ours.value(record)).unwrap(),
            Some(bare(body))
        );
    }

    let source = || Source::<_>::new(records.iter().cycle().take(RECORDS).cloned());
    let round = |_| {
        let start = cpu_time();
        (bodies.iter().cycle().take(RECORDS)).for_each(|body| _ = black_box(bare(body)));
        let times = [
            cpu_time() - start,
            time(&runtime, source().decode(&registry, format.clone())),
            time(&runtime, source()),
        ];
        times.map(|time| time.as_secs_f64() * 1e9 / RECORDS as f64)
    };
    let rounds = Vec::from_iter((0..rounds()).map(round));
    let [bare, alo, floor] = [0, 1, 2].map(|side| median(rounds.iter().map(|round| round[side])));
    let ratio = median(rounds.iter().map(|[bare, alo, _]| bare / alo));
    println!("{name:24}{bare:12.1}{alo:12.1}{ratio:12.2}{floor:14.1}");
}

fn time<S: AloStream>(runtime: &Runtime, stream: S) -> Duration {
    let start = cpu_time();
    let pipeline = async { stream.map(|value| _ = black_box(value)).run().await };
    runtime.block_on(pipeline).unwrap();
    cpu_time() - start
}

fn main() {
    println!(
        "{:24}{:>12}{:>12}{:>12}{:>14}",
        "ns a record", "apache-avro", "alo", "speed", "no decoding"
    );
    let (written, newer) = (order_schema(), newer_order_schema());
    compare::<_, Tick>("two numbers", &tick_schema(), None, tick);
    compare::<_, Order>("an order", &written, None, order);
    compare::<_, NewerOrder>("an order, resolved", &written, Some(&newer), order);
}
