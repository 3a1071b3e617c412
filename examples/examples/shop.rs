//! A web service that publishes from its handlers, and enriches a stream from a table.
//!
//! Customers go to a compacted topic, which every instance holds as a table. Orders go to a topic
//! of their own, and a pipeline writes each to a third with its customer added.

use std::net::SocketAddr;

use alo::{AloStream, Control, Error};
use alo_examples::InProcessCluster;
use alo_kafka::{Kafka, Outgoing, Producer, Table, Topic, Topology};
use anyhow::Result;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Json, Router};
use clap::Parser;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

#[derive(Parser)]
#[command(about = "Takes customers and orders over HTTP, and joins them")]
struct Args {
    /// The Kafka cluster [default: one in this process].
    #[arg(long, value_name = "HOST:PORT")]
    brokers: Option<String>,
    /// The group, and the start of the topics' names.
    #[arg(long, default_value = "shop")]
    name: String,
    /// Where to serve.
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:8080")]
    listen: SocketAddr,
}

#[derive(Clone, Serialize, Deserialize)]
struct Customer {
    name: String,
}

#[derive(Serialize, Deserialize)]
struct Order {
    customer: String,
    item: String,
}

#[derive(Clone)]
struct Shop {
    customers_topic: String,
    orders_topic: String,
    producer: Producer,
    customers: Table<Customer>,
    pipeline: Control,
}

type Reply<T = Value> = Result<Json<T>, (StatusCode, String)>;

fn unavailable(error: Error) -> (StatusCode, String) {
    (StatusCode::SERVICE_UNAVAILABLE, error.to_string())
}

impl Shop {
    /// Answers once the broker has the record.
    async fn publish(&self, record: Result<Outgoing, Error>) -> Reply {
        let sent = self.producer.send(record.map_err(unavailable)?);
        let receipt = sent.await.map_err(|error| match error.is_permanent() {
            true => (StatusCode::UNPROCESSABLE_ENTITY, error.to_string()),
            false => unavailable(error),
        })?;
        let (partition, offset) = (receipt.partition(), receipt.offset());
        Ok(Json(json!({ "partition": partition, "offset": offset })))
    }
}

async fn post_order(shop: State<Shop>, Json(order): Json<Order>) -> Reply {
    let record = Outgoing::to(&shop.orders_topic).key(order.customer.clone());
    shop.publish(record.json(&order)).await
}

async fn put_customer(shop: State<Shop>, Path(id): Path<String>, it: Json<Customer>) -> Reply {
    let record = Outgoing::to(&shop.customers_topic).key(id);
    shop.publish(record.json(&*it)).await
}

async fn delete_customer(shop: State<Shop>, Path(id): Path<String>) -> Reply {
    let tombstone = Outgoing::to(&shop.customers_topic).key(id);
    shop.publish(Ok(tombstone)).await
}

async fn get_customer(shop: State<Shop>, Path(id): Path<String>) -> Reply<Customer> {
    match shop.customers.get(&id).map_err(unavailable)? {
        Some(customer) => Ok(Json(Customer::clone(&customer))),
        None => Err((StatusCode::NOT_FOUND, format!("there is no customer {id}"))),
    }
}

async fn health(shop: State<Shop>) -> (StatusCode, Json<Value>) {
    let both = [shop.pipeline.health(), shop.customers.health()];
    let status = match both.iter().all(|it| it.state() == alo::State::Running) {
        true => StatusCode::OK,
        false => StatusCode::SERVICE_UNAVAILABLE,
    };
    let [orders, customers] =
        both.map(|it| json!({ "state": it.state().to_string(), "lag": it.lag() }));
    (
        status,
        Json(json!({ "orders": orders, "customers": customers })),
    )
}

#[tokio::main]
async fn main() -> Result<()> {
    alo_examples::init_logging();
    let args = Args::parse();
    let [customers_topic, orders_topic, enriched_topic] =
        ["customers", "orders", "enriched"].map(|topic| format!("{}-{topic}", args.name));
    let cluster;
    let kafka = match args.brokers {
        Some(brokers) => Kafka::new(brokers),
        None => {
            let topics = [&customers_topic, &orders_topic, &enriched_topic];
            cluster = InProcessCluster::start(&topics.map(|topic| (topic.as_str(), 1)))?;
            Kafka::new(cluster.brokers())
        }
    };
    let topology = Topology::new()
        .topic(Topic::new(&customers_topic).compacted())
        .topic(Topic::new(&orders_topic))
        .topic(Topic::new(&enriched_topic));
    kafka.clone().topology(topology).declare().await?;

    let customers = kafka
        .table(&customers_topic)
        .json::<Customer>()
        .connect()
        .await?;
    customers.ready().await?;
    let orders = kafka
        .source(&args.name)
        .topic(&orders_topic)
        .connect()
        .await?;
    let shop = Shop {
        customers_topic,
        orders_topic,
        producer: kafka.producer().connect().await?,
        customers: customers.clone(),
        pipeline: orders.control(),
    };
    // If the table cannot answer, `get` fails the pipeline, and the order is read again at the next start.
    let pipeline = orders
        .json::<Order>()
        .try_map(move |order| {
            let customer = customers.get(&order.customer)?;
            let name = customer.as_ref().map(|customer| &customer.name);
            let enriched = json!({ "customer": order.customer, "name": name, "item": order.item });
            Outgoing::to(&enriched_topic)
                .key(order.customer)
                .json(&enriched)
        })
        .forward(kafka.sink().connect().await?)
        .until(alo::shutdown_signal());

    let customer = get(get_customer).put(put_customer).delete(delete_customer);
    let routes = Router::new()
        .route("/orders", post(post_order))
        .route("/customers/{id}", customer)
        .route("/health", get(health))
        .with_state(shop.clone());
    let listener = tokio::net::TcpListener::bind(args.listen).await?;
    println!("listening on http://{}", listener.local_addr()?);

    // The server ends with the pipeline, be it for a signal or a failure.
    let control = shop.pipeline.clone();
    let ended = async move { drop(control.closed().await) };
    let server = axum::serve(listener, routes).with_graceful_shutdown(ended);
    let (enriched, served) = tokio::join!(pipeline, server);
    shop.producer.close().await?;
    shop.customers.close().await?;
    served?;
    Ok(enriched?)
}
