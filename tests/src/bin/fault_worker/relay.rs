//! The pipeline that writes several outputs for each message, as the text `TOPIC ID NUMBER`.

use std::sync::Arc;
use std::time::Duration;

use alo::{AloStream, BoxError};
use alo_kafka::{KafkaSink, Outgoing};

use crate::handler;
use crate::job::Job;

/// Over the client's `message.max.bytes`.
const TOO_LARGE: usize = 2 << 20;

/// Comes before each output but the first, so that some message is nearly always part written.
const PAUSE: Duration = Duration::from_millis(20);

/// The topic has a partition for each of a message's `outputs`.
pub(crate) async fn run(
    jobs: impl AloStream<Value = Job>,
    sink: KafkaSink,
    topic: String,
    outputs: u32,
    limit: usize,
    stop: impl Future<Output = ()>,
) -> Result<(), alo::Error> {
    jobs.process_by_key(limit, |job| Some(job.key), handle)
        .flat_map(move |job| (0..outputs).map(move |number| (Arc::clone(&job), number)))
        .process_by_key(limit, |(job, _)| Some(job.id), pause)
        // The sink has been given a message's earlier outputs by the time that its last is here.
        .try_map(move |(job, number)| output(&job, &topic, number, outputs))
        .forward(sink)
        .until(stop)
        .await
}

async fn handle(job: Job) -> Result<Arc<Job>, BoxError> {
    let result = match job.step.as_str() {
        "handler" => job.meet_fate(),
        _ => Ok(()),
    };
    handler::work_on(&job, result).await?;
    Ok(Arc::new(job))
}

async fn pause((job, number): (Arc<Job>, u32)) -> Result<(Arc<Job>, u32), BoxError> {
    if number > 0 {
        tokio::time::sleep(PAUSE).await;
    }
    Ok((job, number))
}

fn output(job: &Job, topic: &str, number: u32, outputs: u32) -> Result<Outgoing, BoxError> {
    let record = Outgoing::to(topic)
        .partition(((job.key + number) % outputs) as i32)
        .payload(format!("{topic} {} {number}", job.id));
    match job.step.as_str() {
        _ if number + 1 < outputs => Ok(record),
        "sink" => Ok(record.header("ballast", vec![0; TOO_LARGE])),
        _ => job.meet_fate().map(|()| record),
    }
}
