//! Reading and publishing persistent messages on a durable classic queue, with alo and with lapin.

use std::collections::VecDeque;
use std::hint::black_box;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use alo::{Alo, AloStream};
use alo_rabbitmq::{Outgoing, RabbitMq};
use anyhow::{Result, ensure};
use bytes::Bytes;
use futures::StreamExt;
use lapin::options::{BasicAckOptions, BasicPublishOptions, QueueDeclareOptions};
use lapin::{BasicProperties, Channel, Connection};

use super::{Job, Side, Work};
use crate::data::location;
use crate::meter::{Meter, Sample, Timing};

/// A larger prefetch makes the loop no faster.
const PREFETCH: u16 = 1000;
/// One ack covers this many, so that the broker has room to send while it travels.
const ACK_BATCH: usize = PREFETCH as usize / 4;
/// How long a batch that is not full waits for its ack.
const ACK_LINGER: Duration = Duration::from_millis(10);
/// Sizes the queue to read. A reader that is faster makes a further pass.
const READS_A_SECOND: f64 = 65_000.0;
const CONFIRMS_IN_FLIGHT: usize = 1000;

pub(super) async fn pass(job: &Job, timing: Timing) -> Result<Sample> {
    let (uri, queue) = (crate::env("ALO_AMQP")?, crate::unique("queue"));
    let payload = Bytes::from(location("user-000001", 1));
    let connection = Connection::connect(&uri, Default::default()).await?;
    let channel = connection.create_channel().await?;
    depth(&channel, &queue).await?;

    let timing = Timing {
        ramp: timing.ramp.min(10 * u64::from(PREFETCH)),
        ..timing
    };
    let total = match job.work {
        _ if job.input.smoke => 200,
        Work::RabbitPublish => 10_000_000,
        _ => (READS_A_SECOND * (timing.seconds + 1.0)) as u64,
    };
    if job.work == Work::RabbitRead {
        // alo's sink would fill it sooner, but its memory would count as the reader's.
        let untimed = Timing {
            ramp: total,
            ..timing
        };
        let fill = async |meter: &Arc<Meter>| publish(&connection, &queue, &payload, meter).await;
        Meter::pass(total, untimed, fill).await?;
    }
    let rabbit = RabbitMq::new(&uri);
    let mut counted = 0;
    let sample = Meter::pass(total, timing, async |meter| {
        match (job.work, job.side) {
            (Work::RabbitRead, Side::Alo) => {
                (rabbit.source(&queue).connect().await?)
                    .inspect(|_| meter.tick())
                    .map(|delivery| _ = black_box(delivery.payload_bytes().len()))
                    .run()
                    .until(meter.ended())
                    .await?;
            }
            (Work::RabbitRead, _) => read(&connection, &queue, meter).await?,
            (_, Side::Alo) => forward(&rabbit, &queue, &payload, meter).await?,
            _ => publish(&connection, &queue, &payload, meter).await?,
        }
        counted = meter.count();
        Ok(())
    })
    .await?;

    // What was prefetched and not acked takes a moment to return to the queue.
    let expected = if job.work == Work::RabbitRead {
        total - counted
    } else {
        counted
    };
    let started = Instant::now();
    while let held = depth(&channel, &queue).await?
        && held != expected
    {
        ensure!(
            started.elapsed() < Duration::from_secs(30),
            "the queue holds {held} and not {expected}"
        );
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    channel
        .queue_delete(queue.into(), Default::default())
        .await?;
    connection.close(200, "done".into()).await?;
    Ok(sample)
}

async fn depth(channel: &Channel, queue: &str) -> Result<u64> {
    let declared = channel.queue_declare(
        queue.into(),
        QueueDeclareOptions::durable(),
        Default::default(),
    );
    Ok(declared.await?.message_count().into())
}

async fn forward(rabbit: &RabbitMq, queue: &str, payload: &Bytes, meter: &Meter) -> Result<()> {
    let messages = std::iter::from_fn(|| {
        meter.wants_more().then(|| {
            meter.tick();
            let message = Outgoing::to_queue(queue).payload(payload.clone());
            Alo::with_callbacks(message, || {}, |_| {})
        })
    });
    let sink = rabbit.sink().connect().await?;
    Ok(alo::from_stream(futures::stream::iter(messages))
        .forward(sink)
        .await?)
}

async fn read(connection: &Connection, queue: &str, meter: &Meter) -> Result<()> {
    let channel = connection.create_channel().await?;
    channel.basic_qos(PREFETCH, Default::default()).await?;
    let consume = channel.basic_consume(
        queue.into(),
        "bare".into(),
        Default::default(),
        Default::default(),
    );
    let mut consumer = consume.await?;
    while meter.wants_more() {
        let linger = tokio::time::sleep(ACK_LINGER);
        let mut batch = pin!(consumer.by_ref().take(ACK_BATCH).take_until(linger));
        let mut last = None;
        while let Some(delivery) = batch.next().await {
            let delivery = delivery?;
            black_box(delivery.data.len());
            last = Some(delivery.delivery_tag);
            meter.tick();
        }
        if let Some(tag) = last {
            channel
                .basic_ack(tag, BasicAckOptions { multiple: true })
                .await?;
        }
    }
    channel
        .basic_cancel("bare".into(), Default::default())
        .await?;
    Ok(channel.close(200, "done".into()).await?)
}

async fn publish(
    connection: &Connection,
    queue: &str,
    payload: &[u8],
    meter: &Meter,
) -> Result<()> {
    let channel = connection.create_channel().await?;
    channel.confirm_select(Default::default()).await?;
    let mandatory = BasicPublishOptions {
        mandatory: true,
        ..Default::default()
    };
    let mut confirms = VecDeque::new();
    while meter.wants_more() || !confirms.is_empty() {
        if meter.wants_more() && confirms.len() < CONFIRMS_IN_FLIGHT {
            let persistent = BasicProperties::default().with_delivery_mode(2);
            let publish =
                channel.basic_publish("".into(), queue.into(), mandatory, payload, persistent);
            confirms.push_back(publish.await?);
            meter.tick();
        } else if let Some(confirm) = confirms.pop_front() {
            ensure!(confirm.await?.is_ack(), "the broker refused a message");
        }
    }
    Ok(channel.close(200, "done".into()).await?)
}
