//! The conformance suite, on the brokers' sources.

use std::ops::Range;

use alo::Message;
use alo::testing::conformance::{Fixture, check};
use alo_kafka::{Kafka, KafkaSource, Record};
use alo_rabbitmq::{Delivery, RabbitMq, RabbitMqSource};
use alo_tests::{KafkaWitness, RabbitWitness, TestRecord};

fn number(message: &impl Message) -> u64 {
    let text = str::from_utf8(message.payload().unwrap()).unwrap();
    text.parse().unwrap()
}

/// With the topic and the fetcher.
struct OnKafka(KafkaWitness, String, &'static str);

impl Fixture for OnKafka {
    type Source = KafkaSource;

    async fn publish(&self, numbers: Range<u64>) {
        let records = numbers.map(|number| TestRecord::new(number.to_string()));
        self.0.produce(&self.1, records).await;
    }

    async fn connect(&self) -> KafkaSource {
        let source = Kafka::new(self.0.brokers()).source(&self.1).topic(&self.1);
        source.set("alo.fetcher", self.2).connect().await.unwrap()
    }

    fn number(record: &Record) -> u64 {
        number(record)
    }
}

struct OnRabbitMq(RabbitWitness, String);

impl Fixture for OnRabbitMq {
    type Source = RabbitMqSource;

    async fn publish(&self, numbers: Range<u64>) {
        self.0.fill(&self.1, numbers).await;
    }

    async fn connect(&self) -> RabbitMqSource {
        let source = RabbitMq::new(self.0.uri()).source(&self.1);
        source.connect().await.unwrap()
    }

    fn number(delivery: &Delivery) -> u64 {
        number(delivery)
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs Kafka"]
async fn the_kafka_source_conforms_with_both_fetchers() {
    let with = async |fetcher| {
        let fixture = async || {
            let kafka = KafkaWitness::shared();
            let topic = kafka.topic("conformance", 1).await;
            OnKafka(kafka, topic, fetcher)
        };
        check(fixture).await.expect(fetcher);
    };
    tokio::join!(with("native"), with("librdkafka"));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs RabbitMQ"]
async fn the_rabbitmq_source_conforms_on_classic_and_quorum_queues() {
    let on = async |kind| {
        let fixture = async || {
            let rabbit = RabbitWitness::shared().await;
            let queue = rabbit.queue(kind).await;
            OnRabbitMq(rabbit, queue)
        };
        check(fixture).await.expect(kind);
    };
    tokio::join!(on("classic"), on("quorum"));
}
