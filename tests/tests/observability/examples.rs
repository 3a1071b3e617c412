use alo_tests::{Child, PATIENCE, eventually, example};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::{counts, total};

/// The status code and the body.
async fn get(address: &str, path: &str) -> (u16, String) {
    let mut server = TcpStream::connect(address).await.unwrap();
    let request = format!("GET {path} HTTP/1.1\r\nHost: {address}\r\nConnection: close\r\n\r\n");
    server.write_all(request.as_bytes()).await.unwrap();
    let mut response = String::new();
    server.read_to_string(&mut response).await.unwrap();
    let (head, body) = response.split_once("\r\n\r\n").unwrap();
    (head[9..12].parse().unwrap(), body.to_owned())
}

#[tokio::test]
async fn observed_serves_counts_that_add_up_until_it_is_stopped() {
    let mut observed = Child::spawn(&mut example("observed"));
    let line = observed.line_with("listening on http://127.0.0.1:").await;
    let (_, address) = line.split_once("//").unwrap();
    let _silent = TcpStream::connect(address).await.unwrap();

    eventually(PATIENCE, "every count and gauge to move", async || {
        let (status, page) = get(address, "/metrics").await;
        assert_eq!(status, 200);
        let mut series = page
            .lines()
            .filter(|l| !l.is_empty() && !l.starts_with('#'));
        assert!(series.all(|line| line.starts_with("alo_")), "{page}");
        let [received, acked, nacked, released, in_flight] = counts(&page);
        assert_eq!(received, acked + nacked + released + in_flight, "{page}");
        let gauges = ["alo_lag", "alo_committed_offset"].map(|name| total(&page, name, ""));
        acked > 100.0 && [nacked, in_flight].iter().chain(&gauges).all(|n| *n > 0.0)
    })
    .await;

    let (status, health) = get(address, "/health").await;
    let health: serde_json::Value = serde_json::from_str(&health).unwrap();
    assert_eq!((status, health["state"].as_str()), (200, Some("running")));
    assert_eq!(get(address, "/other").await.0, 404);

    let mut second = Child::spawn(example("observed").args(["--listen", address]));
    second
        .line_with(&format!("cannot listen on {address}"))
        .await;
    assert!(!second.wait().await.success());

    observed.terminate();
    assert!(observed.wait().await.success());
}

#[tokio::test]
async fn custom_decorator_ships_to_each_tenant_and_audits_each_order() {
    let mut run = Child::spawn(&mut example("custom_decorator"));
    assert!(run.wait().await.success());
    let mut lines = run.stdout();
    lines.sort();
    assert_eq!(
        lines,
        [
            "audit: the order of acme is done",
            "audit: the order of initech is done",
            "audit: the order of nobody failed: it names no tenant",
            "shipping anvil to acme",
            "shipping rope to acme",
            "shipping stapler to initech",
        ]
    );
}
