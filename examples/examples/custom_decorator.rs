//! A decorator of your own: it reads a tenant from a header, lets every handler downstream see it,
//! and writes an audit line when each message is settled.

use alo::decorate::{self, Arrival, Decorator};
use alo::testing::{TestMessage, Topic};
use alo::{AloStream, Message, Outcome};
use anyhow::{Context, Result};

#[derive(Clone, PartialEq)]
struct Tenant(String);

#[derive(Clone)]
struct Audit;

impl Decorator for Audit {
    fn decorate(&mut self, arrival: &mut Arrival<'_>) {
        let tenant = arrival.header("tenant");
        if let Some(name) = tenant {
            arrival.insert(Tenant(name.to_owned()));
        }
        let who = tenant.unwrap_or("nobody").to_owned();
        arrival.on_settle(move |outcome| match outcome {
            Outcome::Acked => println!("audit: the order of {who} is done"),
            Outcome::Nacked(error) => println!("audit: the order of {who} failed: {error}"),
            Outcome::Released => println!("audit: the order of {who} will come again"),
        });
    }
}

/// It is given only an item, and still knows whose order that came from.
async fn ship(item: String) -> Result<()> {
    tokio::task::yield_now().await;
    let Tenant(tenant) = decorate::get().context("it names no tenant")?;
    println!("shipping {item} to {tenant}");
    Ok(())
}

fn items(order: TestMessage) -> Vec<String> {
    let text = String::from_utf8_lossy(order.payload().unwrap_or_default());
    text.split(',').map(str::to_owned).collect()
}

#[tokio::main]
async fn main() -> Result<()> {
    alo_examples::init_logging();
    // A Kafka or RabbitMQ source takes the same decorator.
    let orders = Topic::of([
        TestMessage::new("anvil,rope").with_header("tenant", "acme"),
        TestMessage::new("stapler").with_header("tenant", "initech"),
        TestMessage::new("teapot"),
    ]);
    (orders.source().as_messages().skip_nacks())
        .decorate(Audit)
        .flat_map(items)
        .process(4, ship)
        .run()
        .await?;
    Ok(())
}
