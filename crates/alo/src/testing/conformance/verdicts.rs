//! What an ack, a nack, a release and a drop each lead to.

use super::Fixture;
use super::reading::{Checked, Reader, expect_after_restart, in_time, require};
use crate::{Alo, AloStream, ErrorKind, State};

pub(super) async fn messages_come_in_order_and_know_their_origin<F: Fixture>(f: &F) -> Checked {
    let mut reader = Reader::of(f, 10).await;
    let mut messages = reader.expect(0..10).await?;
    f.publish(10..20).await;
    messages.extend(reader.expect(10..20).await?);

    let (assignments, mut last) = (reader.0.control().assignments(), None);
    for message in messages {
        let ack = message.as_ack();
        require(ack.is_current(), "a new message is not current")?;
        let listed = ack.assignment().is_some_and(|a| assignments.contains(a));
        require(listed, "a message's assignment is not among the source's")?;
        let position = ack.origin().map(|origin| origin.position());
        require(position > last, "positions do not rise")?;
        last = position;
        message.ack();
    }
    reader.close().await??;
    expect_after_restart(f, 20, []).await
}

pub(super) async fn acks_count_in_any_order_and_from_any_thread<F: Fixture>(f: &F) -> Checked {
    let mut reader = Reader::of(f, 100).await;
    let messages = reader.expect(0..100).await?.into_iter().rev();
    let (even, odd): (Vec<_>, _) = messages.partition(|m| m.value().is_multiple_of(2));
    std::thread::scope(|scope| {
        for half in [even, odd] {
            scope.spawn(|| half.into_iter().for_each(Alo::ack));
        }
    });
    let control = reader.0.control();
    reader.close().await??;
    let state = control.health().state();
    require(state == State::Stopped, format!("closed, but {state}"))?;
    expect_after_restart(f, 100, []).await
}

pub(super) async fn later_acks_never_cover_an_unsettled_message<F: Fixture>(f: &F) -> Checked {
    let mut reader = Reader::of(f, 20).await;
    let mut messages = reader.expect(0..20).await?;
    let held = [messages.remove(12), messages.remove(5)];
    messages.into_iter().for_each(Alo::ack);

    reader.0.control().stop();
    let end = in_time("the stream to end before all is settled", reader.0.recv()).await??;
    require(end.is_none(), "a message came after the stop")?;
    held.into_iter().for_each(Alo::release);
    reader.close().await??;
    expect_after_restart(f, 5, [5, 12]).await
}

pub(super) async fn a_released_message_comes_again_while_running<F: Fixture>(f: &F) -> Checked {
    let mut reader = Reader::of(f, 3).await;
    let mut messages = reader.expect(0..3).await?;
    let last = messages.remove(2);
    messages.into_iter().for_each(Alo::ack);
    last.release();

    let again = reader.expect(2..3).await?.remove(0);
    require(again.as_ack().is_current(), "the redelivery is not current")?;
    again.ack();
    reader.close().await??;
    expect_after_restart(f, 3, []).await
}

pub(super) async fn a_nack_fails_the_source_at_once_and_the_message_stays<F: Fixture>(
    f: &F,
) -> Checked {
    let mut reader = Reader::of(f, 10).await;
    reader.expect(0..4).await?.into_iter().for_each(Alo::ack);
    let mut messages = reader.expect(4..6).await?;
    let (failing, following) = (messages.remove(0), messages.remove(0));
    let origin = failing.as_ack().origin();

    failing.nack("the cause");
    let overtakes = following.as_ack().is_current();
    following.release();
    require(!overtakes, "the next message is still current after a nack")?;
    let error = (reader.close().await?.err()).ok_or("the source closed with no error")?;
    let named = error.origin() == origin.as_ref() && error.to_string().contains("the cause");
    require(named, format!("not the nack's error: {error}"))?;
    expect_after_restart(f, 4, 4..10).await
}

pub(super) async fn a_dropped_message_fails_the_source_and_stays<F: Fixture>(f: &F) -> Checked {
    let mut reader = Reader::of(f, 3).await;
    reader.expect(0..1).await?.into_iter().for_each(Alo::ack);
    drop(reader.expect(1..2).await?);
    let kind = reader.close().await?.map_err(|error| error.kind());
    require(
        kind == Err(ErrorKind::Dropped),
        format!("closed with {kind:?}"),
    )?;
    expect_after_restart(f, 1, 1..3).await
}
