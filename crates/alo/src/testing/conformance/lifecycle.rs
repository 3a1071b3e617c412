//! Stopping, pausing and reporting.

use std::cell::RefCell;
use std::pin::pin;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::Fixture;
use super::reading::{Checked, Reader, eventually, expect_after_restart, in_time, require};
use crate::adapter::Supply;
use crate::{Ack, Alo, AloStream, State};

/// How long to watch for something that must not happen.
const A_WHILE: Duration = Duration::from_millis(300);

/// Acks the numbers below `done`, and gives the ack of the next.
async fn stuck_at<F: Fixture>(reader: &mut Reader<F>, done: u64) -> Checked<Ack> {
    reader.expect(0..done).await?.into_iter().for_each(Alo::ack);
    let (_, mut ack) = reader.expect(done..done + 1).await?.remove(0).into_parts();
    require(ack.start(), "a new message is not current")?;
    Ok(ack)
}

pub(super) async fn a_stop_lets_started_work_finish<F: Fixture>(f: &F) -> Checked {
    let mut reader = Reader::of(f, 10).await;
    let slow = stuck_at(&mut reader, 4).await?;
    let control = reader.0.control();
    control.stop();
    let mut pipeline = pin!(reader.0.map(drop).run());

    let early = timeout(A_WHILE, &mut pipeline).await;
    require(early.is_err(), "the pipeline did not wait for started work")?;
    let state = control.health().state();
    require(state == State::Draining, format!("draining, but {state}"))?;
    require(!slow.is_cancelled(), "a stop cancelled started work")?;
    slow.ack();
    in_time("the pipeline to end", pipeline).await??;
    expect_after_restart(f, 5, 5..10).await
}

pub(super) async fn the_drain_timeout_releases_stuck_work<F: Fixture>(f: &F) -> Checked {
    let mut reader = Reader::of(f, 10).await;
    let stuck = stuck_at(&mut reader, 4).await?;
    reader.0.control().stop();
    // A quarter of it is for the last commit, which must fit also on a loaded machine.
    let pipeline = (reader.0.map(drop).run()).drain_timeout(Duration::from_secs(12));
    in_time("the pipeline to end", pipeline).await??;
    require(stuck.is_cancelled(), "stuck work was not cancelled")?;
    stuck.release();
    expect_after_restart(f, 4, 4..10).await
}

pub(super) async fn a_dropped_pipeline_keeps_what_was_done_and_loses_nothing<F: Fixture>(
    f: &F,
) -> Checked {
    let source = Reader::of(f, 10).await.0;
    let (control, seen) = (source.control(), RefCell::new(Vec::new()));
    let pipeline = source
        .map(|value| F::number(&value))
        .inspect(|number| seen.borrow_mut().push(*number))
        .filter(|number| *number >= 4)
        .batch(100, Duration::from_secs(3_600))
        .map(drop)
        .run();
    tokio::select! {
        ended = pipeline => return Err(format!("the pipeline ended with {ended:?}").into()),
        read = eventually("ten messages", || seen.borrow().len() == 10) => read?,
    }
    in_time("the source to close", control.closed()).await??;
    expect_after_restart(f, 4, 4..10).await
}

pub(super) async fn a_pause_or_a_hold_delays_messages_and_loses_none<F: Fixture>(f: &F) -> Checked {
    let mut reader = Reader::of(f, 5).await;
    let first = stuck_at(&mut reader, 4).await?;
    let assignment = first.assignment().ok_or("no assignment")?.clone();
    let control = reader.0.control();

    let hold = assignment.hold();
    // Messages that are on their way may still come, so these are published only afterwards.
    sleep(A_WHILE).await;
    f.publish(5..10).await;
    let came = timeout(A_WHILE, reader.0.recv()).await;
    require(came.is_err(), "a message came from a held partition")?;
    drop(hold);
    reader.expect(5..7).await?.into_iter().for_each(Alo::ack);

    control.pause();
    let came = timeout(A_WHILE, reader.0.recv()).await;
    require(came.is_err(), "a message came during a pause")?;
    let state = control.health().state();
    require(state == State::Paused, format!("paused, but {state}"))?;
    require(first.is_current(), "a pause ended the assignment")?;
    first.ack();
    control.resume();

    let mut numbers = Vec::new();
    for _ in 7..10 {
        let (number, ack) = reader.next("the rest after a pause").await?.into_parts();
        numbers.push(number);
        ack.ack();
    }
    numbers.sort_unstable();
    require(
        numbers == [7, 8, 9],
        format!("{numbers:?} came after a pause"),
    )?;
    reader.close().await??;
    expect_after_restart(f, 10, []).await
}

pub(super) async fn health_and_supply_follow_the_messages<F: Fixture>(f: &F) -> Checked {
    let mut reader = Reader::of(f, 10).await;
    let control = reader.0.control();
    let mut messages = reader.expect(0..3).await?;
    let assignment = (messages[0].as_ack().assignment())
        .ok_or("no assignment")?
        .clone();
    let quiet = assignment.supply() == Supply::Drained && !reader.0.holds(&assignment);
    require(!quiet, "a partition with unread messages looks quiet")?;

    messages.extend(reader.expect(3..10).await?);
    let pending = || {
        let health = control.health();
        (health.state(), health.pending()) == (State::Running, 10)
            && health.oldest_unsettled().is_some()
    };
    eventually("`health` to show 10 pending messages", pending).await?;

    messages.into_iter().for_each(Alo::ack);
    let idle = || {
        let health = control.health();
        (health.pending(), health.oldest_unsettled()) == (0, None)
            && health.lag().is_none_or(|lag| lag == 0)
    };
    eventually("`health` to show nothing pending", idle).await?;
    let drained = || assignment.supply() == Supply::Drained && !reader.0.holds(&assignment);
    eventually("the partition to be drained", drained).await?;
    Ok(reader.close().await??)
}
