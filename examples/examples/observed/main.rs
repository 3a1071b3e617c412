//! Runs a pipeline until it is stopped, and serves its `/metrics` and `/health`.
//!
//! It feeds itself on an in-process Kafka cluster. One order in fifty fails and is skipped.
//! `RUST_LOG=alo=debug` shows how each message ends.

use std::net::SocketAddr;
use std::time::Duration;

use alo::{Alo, AloStream, Control, Rate, State};
use alo_examples::InProcessCluster;
use alo_kafka::{Kafka, Outgoing};
use anyhow::{Context, Result, ensure};
use axum::http::{StatusCode, header};
use axum::routing::get;
use axum::{Json, Router};
use clap::Parser;
use metrics_exporter_prometheus::{Matcher, PrometheusBuilder, PrometheusHandle};
use serde::{Deserialize, Serialize};
use tokio::net::TcpListener;

#[derive(Parser)]
#[command(about = "Runs a pipeline and serves its /metrics and /health")]
struct Args {
    /// A loopback address to serve on. Port 0 picks a free one.
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:0")]
    listen: SocketAddr,
}

#[derive(Serialize, Deserialize)]
struct Order {
    id: u64,
}

/// Stands in for a call to a payment service.
async fn charge(order: Order) -> Result<()> {
    tokio::time::sleep(Duration::from_millis(150 + order.id % 7 * 30)).await;
    ensure!(!order.id.is_multiple_of(50), "the card was declined");
    Ok(())
}

async fn feed(kafka: &Kafka) -> Result<()> {
    let orders = (0..).map(|id| Alo::with_callbacks(Order { id }, || {}, |_| {}));
    alo::from_stream(futures::stream::iter(orders))
        .throttle(Rate::per_second(100.0))
        .try_map(|order| {
            Outgoing::to("orders")
                .key(order.id.to_string())
                .json(&order)
        })
        .forward(kafka.sink().connect().await?)
        .await?;
    Ok(())
}

fn install_recorder() -> Result<PrometheusHandle> {
    let buckets = [0.005, 0.025, 0.1, 0.25, 1.0, 5.0, 30.0];
    let metrics = PrometheusBuilder::new()
        .set_buckets_for_metric(Matcher::Full("alo_settle_seconds".into()), &buckets)?
        .install_recorder()?;
    // Without upkeep, the exporter keeps each histogram sample until the next scrape.
    let upkeep = metrics.clone();
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(Duration::from_secs(5)).await;
            upkeep.run_upkeep();
        }
    });
    Ok(metrics)
}

fn health(control: &Control) -> (StatusCode, Json<serde_json::Value>) {
    let health = control.health();
    let body = serde_json::json!({
        "state": health.state().to_string(),
        "pending": health.pending(),
        "lag": health.lag(),
        "oldest_unsettled_seconds": health.oldest_unsettled().map(|age| age.as_secs_f64()),
        "error": health.error().map(ToString::to_string),
    });
    let status = match health.state() {
        State::Failed | State::Stopped => StatusCode::SERVICE_UNAVAILABLE,
        _ => StatusCode::OK,
    };
    (status, Json(body))
}

fn routes(metrics: PrometheusHandle, control: Control) -> Router {
    let prometheus = [(header::CONTENT_TYPE, "text/plain; version=0.0.4")];
    Router::new()
        .route(
            "/metrics",
            get(move || async move { (prometheus, metrics.render()) }),
        )
        .route("/health", get(move || async move { health(&control) }))
        .fallback((StatusCode::NOT_FOUND, "try /metrics or /health\n"))
}

// On one thread no message moves during a scrape, so the counts on each page add up exactly.
#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let Args { listen } = Args::parse();
    ensure!(
        listen.ip().is_loopback(),
        "--listen {listen} is not a loopback address; use one such as 127.0.0.1:9000"
    );
    let listener =
        (TcpListener::bind(listen).await).with_context(|| format!("cannot listen on {listen}"))?;
    alo_examples::init_logging();
    let metrics = install_recorder()?;
    let stop = alo::shutdown_signal();

    let cluster = InProcessCluster::start(&[("orders", 3)])?;
    let kafka = Kafka::new(cluster.brokers());
    let source = kafka.source("billing").topic("orders").skip_nacks();
    let source = source.connect().await?;
    let control = source.control();
    let pipeline = source
        .decorate(alo_decorators::standard())
        .json::<Order>()
        .process(64, charge)
        .run()
        .until(stop);

    println!("listening on http://{}", listener.local_addr()?);
    tokio::select! {
        ended = pipeline => Ok(ended?),
        served = axum::serve(listener, routes(metrics, control)) => Ok(served?),
        fed = feed(&kafka) => fed,
    }
}
