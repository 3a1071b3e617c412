use std::ops::Range;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use super::{Fixture, check};
use crate::testing::{Topic, TopicSource};
use crate::{Alo, AloStream, Control, Outcome};

/// A source made by the function from an in-memory topic.
struct InMemory<S>(Topic<u64>, fn(&Topic<u64>) -> S);

impl<S: AloStream<Value = u64> + Unpin> Fixture for InMemory<S> {
    type Source = S;

    async fn publish(&self, numbers: Range<u64>) {
        numbers.for_each(|number| self.0.send(number));
    }

    async fn connect(&self) -> S {
        self.1(&self.0)
    }

    fn number(value: &u64) -> u64 {
        *value
    }
}

#[tokio::test(start_paused = true)]
async fn the_in_memory_source_conforms() {
    let fixture = async || InMemory(Topic::new(), Topic::source);
    check(fixture).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_source_that_skips_nacks_fails_that_case_alone() {
    let fixture = async || InMemory(Topic::new(), |topic| topic.source().skip_nacks());
    let failures = check(fixture).await.unwrap_err();
    let expected = ["a_nack_fails_the_source_at_once_and_the_message_stays"];
    assert!(failures.cases().eq(expected), "{failures}");
}

/// Takes a release for an ack.
struct Lossy(TopicSource<u64>);

impl AloStream for Lossy {
    type Value = u64;

    fn poll_recv(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Alo<u64>>> {
        let next = ready!(Pin::new(&mut self.0).poll_recv(cx));
        Poll::Ready(next.map(|message| {
            let (number, ack) = message.into_parts();
            let lossy = ack.intercept(|ack, outcome| match outcome {
                Outcome::Released => ack.ack(),
                outcome => ack.settle(outcome),
            });
            Alo::from_parts(number, lossy)
        }))
    }

    fn control(&self) -> Control {
        self.0.control()
    }
}

#[tokio::test(start_paused = true)]
async fn a_source_that_loses_released_messages_is_caught() {
    let fixture = async || InMemory(Topic::new(), |topic| Lossy(topic.source()));
    let failures = check(fixture).await.unwrap_err();
    for case in [
        "later_acks_never_cover_an_unsettled_message",
        "a_released_message_comes_again_while_running",
    ] {
        assert!(failures.cases().any(|failed| failed == case), "{failures}");
    }
}
