//! Over random operator chains, settle orders, revokes and stops, every delivery is settled exactly
//! once, and never acked before all that came of it is done.

mod ledger;
mod stages;

use futures::TryStreamExt;
use futures::channel::mpsc;
use proptest::prelude::*;

use self::ledger::{Item, Ledger};
use self::stages::Stage;
use crate::support::*;

const PARTITIONS: i32 = 3;

#[derive(Clone, Copy, Debug)]
enum Event {
    Send(i32),
    Wait(u64),
    /// The sink takes one more message.
    Take,
    /// The sink settles the one at this place, modulo how many it has.
    Ack(usize),
    Nack(usize),
    Release(usize),
    Revoke(i32),
    Lose(i32),
    Assign(i32),
    Pause,
    Resume,
    Limit(usize),
}

#[derive(Clone, Copy, Debug)]
enum Ending {
    /// The topic gets all the time it needs.
    Finish,
    Stop,
    /// A stop whose time runs out.
    CutOff,
    Drop,
}

fn event() -> impl Strategy<Value = Event> {
    prop_oneof![
        12 => (0..PARTITIONS).prop_map(Event::Send),
        8 => (1..30u64).prop_map(Event::Wait),
        8 => Just(Event::Take),
        6 => any::<usize>().prop_map(Event::Ack),
        1 => any::<usize>().prop_map(Event::Nack),
        1 => any::<usize>().prop_map(Event::Release),
        1 => (0..PARTITIONS).prop_map(Event::Revoke),
        1 => (0..PARTITIONS).prop_map(Event::Lose),
        2 => (0..PARTITIONS).prop_map(Event::Assign),
        1 => prop_oneof![Just(Event::Pause), Just(Event::Resume), Just(Event::Resume)],
        1 => (1..6usize).prop_map(Event::Limit),
    ]
}

fn ending() -> impl Strategy<Value = Ending> {
    use Ending::*;
    proptest::sample::select(vec![Finish, Finish, Stop, CutOff, Drop])
}

/// The far side of the pipeline's sink.
struct Broker {
    receiver: mpsc::Receiver<Alo<Item>>,
    taken: Vec<Alo<Item>>,
    ledger: Ledger,
}

impl Broker {
    fn take(&mut self) -> bool {
        let message = self.receiver.try_recv();
        message.map(|message| self.taken.push(message)).is_ok()
    }

    fn remove(&mut self, place: usize) -> Option<Alo<Item>> {
        let place = place.checked_rem(self.taken.len())?;
        Some(self.taken.remove(place))
    }

    fn ack(&mut self, place: usize) {
        if let Some(message) = self.remove(place) {
            self.ledger.finish(message.value());
            message.ack();
        }
    }

    /// Acks all that comes, newest first, until `condition` holds.
    async fn serve_until(&mut self, condition: impl Fn() -> bool) {
        let began = Instant::now();
        loop {
            while self.take() {}
            while !self.taken.is_empty() {
                self.ack(self.taken.len() - 1);
            }
            if condition() {
                return;
            }
            assert!(began.elapsed() < secs(300), "the pipeline has stalled");
            sleep(ms(5)).await;
        }
    }
}

async fn run(stages: Vec<Stage>, events: Vec<Event>, skip_nacks: bool, ending: Ending) {
    let (topic, ledger, limit) = (Topic::new(), Ledger::default(), Live::new(3));
    (0..PARTITIONS).for_each(|partition| topic.add_partition(partition));
    let source = match skip_nacks {
        true => topic.source().skip_nacks(),
        false => topic.source(),
    };
    let (control, audit) = (source.control(), ledger.clone());
    let audited = source.into_stream().map_ok(move |m| audit.deliver(m));
    let mut stream = alo::try_from_stream(audited)
        .controlled_by(control.clone())
        .boxed();
    for stage in stages {
        stream = stage.apply(stream, &ledger, &limit);
    }
    let (sender, receiver) = mpsc::channel(2);
    let (taken, audit) = (Vec::new(), ledger.clone());
    let mut broker = Broker {
        receiver,
        taken,
        ledger: audit,
    };
    let timeout = if matches!(ending, Ending::CutOff) {
        ms(8)
    } else {
        secs(200)
    };
    let control = stream.control();
    let task = tokio::spawn(stream.forward(sender).drain_timeout(timeout));

    for (number, event) in (0..).zip(events) {
        match event {
            Event::Send(partition) => topic.send_to(partition, number),
            Event::Wait(millis) => sleep(ms(millis)).await,
            Event::Take => _ = broker.take(),
            Event::Ack(place) => broker.ack(place),
            Event::Nack(place) => _ = broker.remove(place).map(|m| m.nack("refused")),
            Event::Release(place) => _ = broker.remove(place).map(Alo::release),
            Event::Revoke(partition) => topic.revoke(partition),
            Event::Lose(partition) => topic.lose(partition),
            Event::Assign(partition) => topic.assign(partition),
            Event::Pause => control.pause(),
            Event::Resume => control.resume(),
            Event::Limit(n) => limit.set(n).unwrap(),
        }
    }
    match ending {
        Ending::Finish => {
            control.resume();
            (0..PARTITIONS).for_each(|partition| topic.assign(partition));
            let is_over = || topic.remaining().is_empty() || control.failure().is_some();
            broker.serve_until(is_over).await;
            topic.close();
        }
        Ending::Stop => control.stop(),
        Ending::CutOff => {
            control.stop();
            sleep(timeout).await;
            assert!(task.is_finished(), "the stop has outlasted its timeout");
        }
        Ending::Drop => task.abort(),
    }
    let ended = Instant::now();
    broker.serve_until(|| task.is_finished()).await;
    assert!(ended.elapsed() < secs(150), "the drain had to be cut off");
    idle().await;
    ledger.assert_balanced();
    match task.await {
        Ok(Ok(())) => assert!(skip_nacks || topic.nacked().is_empty()),
        Ok(Err(error)) => {
            let is_a_nack = matches!(
                error.kind(),
                ErrorKind::Handler | ErrorKind::Timeout | ErrorKind::Sink
            );
            assert!(is_a_nack && !skip_nacks, "{error:?}");
        }
        Err(error) => assert!(error.is_cancelled(), "{error}"),
    }
}

proptest! {
    #![proptest_config(ProptestConfig { failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn every_delivery_is_settled_once_and_never_acked_before_its_descendants(
        stages in proptest::collection::vec(stages::any_stage(), 0..7),
        events in proptest::collection::vec(event(), 0..200),
        skip_nacks in proptest::bool::weighted(0.75),
        ending in ending(),
    ) {
        let mut builder = tokio::runtime::Builder::new_current_thread();
        let runtime = builder.enable_time().start_paused(true).build().unwrap();
        runtime.block_on(run(stages, events, skip_nacks, ending));
    }
}
