//! A loopback relay that cuts or freezes the connections of chosen workers.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Harm {
    /// Connections are closed, and so is each new one.
    Cut,
    /// Connections stay open and carry nothing. What was written arrives afterwards.
    Freeze,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Side {
    Client,
    Broker,
}

/// Hears what one connection carries, just before it is passed on, and `None` when a side closes.
pub(crate) type Tap = Box<dyn FnMut(Side, Option<&[u8]>) + Send>;

/// By the worker's name.
type Harms = HashMap<String, Harm>;

#[derive(Default)]
pub(crate) struct Proxy {
    harms: watch::Sender<Harms>,
    listeners: JoinSet<()>,
}

impl Proxy {
    /// Relays from the address `front` to `back`, and gives the address that it listens on.
    pub(crate) async fn relay(
        &mut self,
        front: &str,
        back: &str,
        new_tap: impl Fn() -> Tap + Send + 'static,
    ) -> String {
        let listener = TcpListener::bind(front).await.unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let (back, harms) = (Arc::<str>::from(back), self.harms.subscribe());
        self.listeners.spawn(async move {
            loop {
                let (client, _) = listener.accept().await.unwrap();
                let connection = Connection {
                    harms: harms.clone(),
                    worker: OnceLock::new(),
                    tap: Mutex::new(new_tap()),
                };
                tokio::spawn(connection.serve(client, Arc::clone(&back)));
            }
        });
        address
    }

    /// Harms the connections of these workers until `period` is over.
    pub(crate) async fn during(&self, harm: Harm, workers: &[String], period: impl Future) {
        let harmed = workers.iter().map(|worker| (worker.clone(), harm));
        self.harms.send_modify(|harms| harms.extend(harmed));
        period.await;
        (self.harms).send_modify(|harms| harms.retain(|worker, _| !workers.contains(worker)));
    }
}

struct Connection {
    harms: watch::Receiver<Harms>,
    worker: OnceLock<String>,
    tap: Mutex<Tap>,
}

impl Connection {
    async fn serve(self, mut client: TcpStream, back: Arc<str>) -> Option<()> {
        let mut broker = TcpStream::connect(&*back).await.ok()?;
        client.set_nodelay(true).ok()?;
        broker.set_nodelay(true).ok()?;
        let ((from_client, to_client), (from_broker, to_broker)) = (client.split(), broker.split());
        tokio::select! {
            ended = self.carry(Side::Client, from_client, to_broker) => ended,
            ended = self.carry(Side::Broker, from_broker, to_client) => ended,
            cut = self.until(Some(Harm::Cut)) => cut,
        }
    }

    async fn until(&self, wanted: Option<Harm>) -> Option<()> {
        let harm = |harms: &Harms| harms.get(self.worker.get()?).copied();
        let mut harms = self.harms.clone();
        let reached = harms.wait_for(|harms| harm(harms) == wanted).await;
        reached.ok().map(drop)
    }

    /// Reads on during a freeze, so that the tap learns when the broker gives a worker up.
    async fn carry(&self, side: Side, mut from: ReadHalf<'_>, mut to: WriteHalf<'_>) -> Option<()> {
        let (queue, mut queued) = mpsc::unbounded_channel();
        let reading = async move {
            let mut buffer = vec![0; 64 << 10];
            while let Ok(length @ 1..) = from.read(&mut buffer).await {
                queue.send(buffer[..length].to_vec()).ok()?;
            }
            self.tap.lock().unwrap()(side, None);
            drop(queue);
            std::future::pending().await
        };
        let writing = async {
            loop {
                let bytes = queued.recv().await;
                if side == Side::Client
                    && self.worker.get().is_none()
                    && let Some(name) = bytes.as_deref().and_then(worker_named_in)
                {
                    let name = self.worker.get_or_init(|| name);
                    if self.harms.borrow().get(name) == Some(&Harm::Cut) {
                        return None;
                    }
                }
                // A freeze holds back the end of the connection too.
                let bytes = self.until(None).await.and(bytes)?;
                self.tap.lock().unwrap()(side, Some(&bytes));
                to.write_all(&bytes).await.ok()?;
            }
        };
        tokio::select! {
            ended = reading => ended,
            ended = writing => ended,
        }
    }
}

/// Both protocols have the client say its name early on: here, `worker-LANE-NNN`.
fn worker_named_in(bytes: &[u8]) -> Option<String> {
    let text = String::from_utf8_lossy(bytes);
    let name = &text[text.find("worker-")?..];
    let digits = name.find(|c: char| c.is_ascii_digit())?;
    name.get(..digits + 3).map(str::to_owned)
}
