//! RabbitMQ's side of the suite.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use alo_tests::{PrivateRabbit, RabbitWitness};
use tokio::sync::RwLock;

use crate::amqp_tap::Ledgers;
use crate::history::{Attempt, Sent, Testimony};
use crate::lane::Lane;
use crate::proxy::Proxy;
use crate::stage::Broker;

pub(crate) struct Server {
    /// A restart takes this for itself, so that no batch is left half confirmed.
    witness: RwLock<RabbitWitness>,
    ledgers: Arc<Ledgers>,
    proxy: Proxy,
    address: String,
    rabbit: PrivateRabbit,
}

impl Server {
    pub(crate) async fn up() -> Self {
        let rabbit = PrivateRabbit::up().await;
        hasten_dead_lettering(&rabbit);
        let ledgers = Arc::new(Ledgers::default());
        let (mut proxy, tapped) = (Proxy::default(), Arc::clone(&ledgers));
        let back = rabbit.uri().split('/').nth(2).unwrap();
        let front = proxy.relay("127.0.0.1:0", back, move || tapped.tap()).await;
        Self {
            witness: RwLock::new(RabbitWitness::at(rabbit.uri()).await),
            ledgers,
            proxy,
            address: format!("amqp://{front}"),
            rabbit,
        }
    }
}

/// When the server starts, a retry queue may be up before the queue that it feeds. Its messages
/// then wait for this timeout, whose default of three minutes would pass for a stall. The setting
/// is read at the next start.
fn hasten_dead_lettering(rabbit: &PrivateRabbit) {
    let path = Path::new(rabbit.env("ALO_AMQP_DIR")).join("advanced.config");
    let config = fs::read_to_string(&path).unwrap();
    let (before, after) = config.split_once("{rabbit,[").unwrap();
    let setting = "{dead_letter_worker_publisher_confirm_timeout,5000}";
    fs::write(path, format!("{before}{{rabbit,[{setting},{after}")).unwrap();
}

impl Broker for Server {
    const NAME: &str = "RabbitMQ";

    fn proxy(&self) -> &Proxy {
        &self.proxy
    }

    /// The workers declare the queues.
    async fn open(&self, _: &Lane) -> String {
        self.address.clone()
    }

    /// The server saves the names of new quorum queues lazily. One that it has not saved when it is
    /// killed comes back empty, whatever it had confirmed.
    async fn prepare(&self) {
        let save = "[ok = dets:sync(Table) || Table <- dets:all()].";
        self.rabbit.ctl(&["eval", save]).await;
    }

    async fn send(&self, lane: &str, messages: &[Sent]) {
        let ids = messages.iter().map(|message| Attempt::first(message.id));
        self.ledgers.with(lane, |ledger| ledger.owed.extend(ids));
        let payloads = (messages.iter()).map(|message| (message.payload(lane), Default::default()));
        self.witness.read().await.publish(lane, payloads).await;
    }

    async fn members(&self, lane: &str) -> usize {
        self.ledgers.with(lane, |ledger| ledger.consumers())
    }

    async fn at_rest(&self, lane: &Lane, workers: usize) -> Result<(), String> {
        let lane = lane.name;
        let members = self.members(lane).await;
        let ready = self.witness.read().await.ready(lane).await;
        let (owed, example) = self.ledgers.with(lane, |ledger| {
            (ledger.owed.len(), ledger.owed.iter().next().copied())
        });
        match (members, ready, owed) == (workers, 0, 0) {
            true => Ok(()),
            false => Err(format!(
                "{members} of {workers} workers consume, {ready} messages are ready, \
                 and {owed} were never acked, such as {example:?}"
            )),
        }
    }

    /// What was confirmed, and never acked or rejected on the wire, is the broker's to keep.
    async fn whereabouts(&self, lane: &str) -> String {
        let listing = ["list_queues", "--silent", "name", "messages"];
        let listing = self.rabbit.ctl(&listing).await;
        let queues = listing.lines().filter_map(|line| line.split_once('\t'));
        let held: usize = queues
            .filter(|(queue, _)| queue.trim_end_matches("-retry") == lane)
            .map(|(_, count)| count.parse::<usize>().unwrap())
            .sum();
        let owed = self.ledgers.with(lane, |ledger| ledger.owed.len());
        if held < owed {
            format!("the broker has lost {} that it had confirmed", owed - held)
        } else {
            format!("the broker still holds {held}")
        }
    }

    async fn restart(&self, _: &Lane, _: usize, crash: bool) {
        let mut witness = self.witness.write().await;
        if crash {
            self.rabbit.kill().await;
        } else {
            self.rabbit.stop().await;
        }
        self.rabbit.start().await;
        *witness = RabbitWitness::at(self.rabbit.uri()).await;
    }

    async fn testimony(&self, lane: &Lane) -> Testimony {
        let lane = lane.name;
        let (witness, queue) = (self.witness.read().await, format!("{lane}-dead"));
        let dead = witness
            .take(&queue, witness.ready(&queue).await as usize)
            .await;
        Testimony {
            dead: dead.iter().map(|d| Sent::identify(&d.data).1).collect(),
            ..(self.ledgers).with(lane, |ledger| std::mem::take(&mut ledger.testimony))
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs RabbitMQ"]
async fn a_loss_by_the_broker_is_told_from_a_stall() {
    let server = Server::up().await;
    let queue = server.witness.read().await.queue("classic").await;
    let draw = |id| Sent::draw(id, 0, 60_000, &mut Default::default());
    server.send(&queue, &[0, 1, 2].map(draw)).await;
    assert_eq!(server.whereabouts(&queue).await, "the broker still holds 3");

    // Past the proxy, so that no ack is seen.
    server.rabbit.ctl(&["purge_queue", &queue]).await;
    let lane = Lane::new(queue.clone().leak(), &[]);
    assert!(server.at_rest(&lane, 0).await.is_err());
    let lost = "the broker has lost 3 that it had confirmed";
    assert_eq!(server.whereabouts(&queue).await, lost);
}
