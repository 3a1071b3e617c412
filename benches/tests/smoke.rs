//! Every benchmark works. Each checks its own count against the broker; none is timed here.

use std::process::Command;

#[test]
#[ignore = "needs Kafka, RabbitMQ and a JDK: run tests/run"]
fn every_row_runs_on_a_tiny_input() {
    let chart = std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join("smoke.svg");
    let mut bench = Command::new(env!("CARGO_BIN_EXE_bench"));
    let output = bench
        .args(["--smoke", "--chart"])
        .arg(&chart)
        .output()
        .unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );

    let table = String::from_utf8(output.stdout).unwrap();
    for row in [
        "read: map",
        "RabbitMQ, publish",
        "KafkaConsumer",
        "read, TLS",
        "compact, half on one key",
        "idle",
        "bytes, in transactions, beside Java",
        "wait 20 ms, in transactions, beside Java",
    ] {
        assert!(table.contains(row), "no row for {row} in {table}");
    }
    // It either ran, or is said to be left out.
    assert!(table.contains("franz-go"), "{table}");
    assert!(
        std::fs::read_to_string(chart)
            .unwrap()
            .contains("Kafka to Kafka")
    );
}
