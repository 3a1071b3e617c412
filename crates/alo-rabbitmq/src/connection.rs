//! Connecting, reconnecting, and telling faults that pass from those that do not.
//!
//! lapin's own recovery stays off: it restarts delivery tags at 1 on what looks like the same
//! channel, so that a late ack settles a different message.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use alo::handler::Backoff;
use alo::{Error, ErrorKind};
use futures::{Stream, StreamExt};
use lapin::protocol::constants::REPLY_SUCCESS;
use lapin::protocol::{AMQPErrorKind, AMQPHardError, AMQPSoftError};
use lapin::tcp::OwnedTLSConfig;
use lapin::{Connection, ConnectionProperties, Event};
use tokio::time::{Instant, sleep, timeout};

use crate::address::Address;
use crate::{RabbitMq, SYSTEM, Topology};

/// A blocked or silent connection never answers a close.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);

/// A connection that lasts this long starts the back-off afresh.
const STABLE: Duration = Duration::from_secs(10);

/// Why a connection or channel could not be made, or ended.
#[derive(Clone, Debug)]
pub(crate) struct Fault {
    text: String,
    lasting: bool,
}

impl Fault {
    /// One that reconnecting may mend.
    pub(crate) fn passing(text: impl Into<String>) -> Self {
        Self {
            text: text.into(),
            lasting: false,
        }
    }

    pub(crate) fn context(mut self, what: impl fmt::Display) -> Self {
        self.text = format!("{what}: {}", self.text);
        self
    }

    pub(crate) fn into_error(self, kind: ErrorKind) -> Error {
        Error::new(kind, self.text)
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        fault.into_error(ErrorKind::Connect)
    }
}

impl From<lapin::Error> for Fault {
    fn from(error: lapin::Error) -> Self {
        if let lapin::ErrorKind::ParsingError(_) = error.kind() {
            return Self {
                text: format!(
                    "the broker sent what the client cannot read, most likely a message whose \
                     routing key, header name or text property (such as a binary \
                     `correlation_id`) is not UTF-8: {error}"
                ),
                // It would come again and again.
                lasting: true,
            };
        }
        let lapin::ErrorKind::ProtocolError(refusal) = error.kind() else {
            return Self {
                text: error.to_string(),
                lasting: !error.can_be_recovered(),
            };
        };
        let text = refusal.get_message().as_str();
        // The broker uses one code for several causes, so only its text tells them apart.
        let lasting = match refusal.kind() {
            AMQPErrorKind::Soft(AMQPSoftError::ACCESSREFUSED) => true,
            // The other causes are a queue whose node is down or restarting.
            AMQPErrorKind::Soft(AMQPSoftError::NOTFOUND) => {
                text.contains("- no queue") || text.contains("- no exchange")
            }
            AMQPErrorKind::Soft(AMQPSoftError::PRECONDITIONFAILED) => {
                !text.contains("delivery acknowledgement")
            }
            AMQPErrorKind::Hard(AMQPHardError::NOTALLOWED) => !text.contains("limit ("),
            _ => false,
        };
        let text = text.to_owned();
        Self { text, lasting }
    }
}

/// Checked settings, from which connections are made.
#[derive(Clone, Debug)]
pub(crate) struct Connector {
    addresses: Vec<Address>,
    name: String,
    heartbeat: u16,
    timeout: Duration,
    backoff: Backoff,
    ca: Option<String>,
    topology: Topology,
}

impl Connector {
    pub(crate) fn new(client: &RabbitMq) -> Result<Self, Error> {
        let mut addresses = Vec::new();
        for (index, address) in client.addresses.iter().enumerate() {
            addresses.push(address.clone().map_err(|why| {
                Error::config(format!("RabbitMQ URI {} is not valid: {why}", index + 1))
            })?);
        }
        let heartbeat = u16::try_from(client.heartbeat.as_secs()).unwrap_or(0);
        if heartbeat == 0 {
            return Err(Error::config("`heartbeat` must be from 1 to 65,535 s"));
        }
        if client.connect_timeout.is_zero() {
            return Err(Error::config("`connect_timeout` must be more than zero"));
        }
        client.topology.check()?;
        Ok(Self {
            ca: read_ca(client, &addresses)?,
            addresses,
            name: client.name.clone(),
            heartbeat,
            timeout: client.connect_timeout,
            backoff: client.backoff,
            topology: client.topology.clone(),
        })
    }

    /// For a connection that must not bring back a queue that was deleted meanwhile.
    pub(crate) fn without_topology(&self) -> Self {
        Self {
            topology: Topology::new(),
            ..self.clone()
        }
    }

    /// Tries each address once: connects, declares the topology, and runs `set_up`.
    pub(crate) async fn connect<T, F: Future<Output = Result<T, Fault>>>(
        &self,
        set_up: impl Fn(Arc<Connection>) -> F,
    ) -> Result<(Arc<Connection>, T), Fault> {
        let mut faults = Vec::new();
        for address in &self.addresses {
            let attempt = async {
                let connection = Arc::new(self.in_time(self.dial(address)).await?);
                self.topology.declare(&connection, self).await?;
                let made = self.in_time(set_up(Arc::clone(&connection))).await?;
                Ok::<_, Fault>((connection, made))
            };
            let fault = match attempt.await {
                Ok(connected) => return Ok(connected),
                Err(fault) => fault.context(format_args!("RabbitMQ at {address}")),
            };
            if fault.lasting {
                return Err(fault);
            }
            faults.push(fault.text);
        }
        Err(Fault::passing(faults.join("; ")))
    }

    async fn dial(&self, address: &Address) -> Result<Connection, Fault> {
        let mut uri = address.uri();
        uri.query.heartbeat.get_or_insert(self.heartbeat);
        let name = self.name.as_str().into();
        let properties = ConnectionProperties::default().with_connection_name(name);
        let tls = OwnedTLSConfig {
            identity: None,
            cert_chain: self.ca.clone(),
        };
        let runtime = lapin::runtime::default_runtime()?;
        let connection = Connection::connect_uri_with_config(uri, properties, tls, runtime).await?;
        tokio::spawn(log_blocking(
            connection.events_listener(),
            address.to_string(),
        ));
        Ok(connection)
    }

    /// Gives a step of connecting its deadline.
    pub(crate) async fn in_time<T, E: Into<Fault>>(
        &self,
        step: impl Future<Output = Result<T, E>>,
    ) -> Result<T, Fault> {
        match timeout(self.timeout, step).await {
            Ok(result) => result.map_err(Into::into),
            Err(_) => Err(Fault::passing(format!("no answer in {:?}", self.timeout))),
        }
    }

    pub(crate) fn pacer(&self) -> Pacer {
        Pacer {
            backoff: self.backoff,
            delays: Box::new(self.backoff.delays()),
            connected: Some(Instant::now()),
        }
    }
}

/// A blocked publisher just waits, which would otherwise look like a stall. Ends with the connection.
async fn log_blocking(events: impl Stream<Item = Event>, address: String) {
    let mut events = std::pin::pin!(events);
    while let Some(event) = events.next().await {
        match event {
            Event::ConnectionBlocked(reason) => {
                tracing::warn!(address, reason, "RabbitMQ has blocked publishing");
            }
            Event::ConnectionUnblocked => {
                tracing::info!(address, "RabbitMQ has unblocked publishing")
            }
            _ => {}
        }
    }
}

fn read_ca(client: &RabbitMq, addresses: &[Address]) -> Result<Option<String>, Error> {
    let Some(path) = &client.ca_file else {
        return Ok(None);
    };
    let bad =
        |why: &dyn fmt::Display| Error::config(format!("`ca_file` {}: {why}", path.display()));
    if !addresses.iter().all(Address::is_tls) {
        return Err(bad(&"it has no effect on amqp://; use amqps://"));
    }
    let pem = std::fs::read(path).map_err(|error| bad(&error))?;
    let pem = String::from_utf8_lossy(&pem);
    match pem.contains("-----BEGIN CERTIFICATE-----") {
        true => Ok(Some(pem.trim_start_matches('\u{feff}').to_owned())),
        false => Err(bad(&"it holds no certificate in PEM format")),
    }
}

/// Spaces out attempts to reconnect, also when each succeeds and is lost at once.
pub(crate) struct Pacer {
    backoff: Backoff,
    delays: Box<dyn Iterator<Item = Duration> + Send>,
    connected: Option<Instant>,
}

impl Pacer {
    /// Waits for the next attempt, or gives `fault` back if there must be none.
    pub(crate) async fn wait(&mut self, fault: Fault) -> Result<(), Fault> {
        if fault.lasting {
            return Err(fault);
        }
        if (self.connected.take()).is_some_and(|since| since.elapsed() > STABLE) {
            self.delays = Box::new(self.backoff.delays());
        }
        let Some(delay) = self.delays.next() else {
            return Err(fault.context("gave up reconnecting"));
        };
        tracing::warn!(%fault, ?delay, "reconnecting to RabbitMQ");
        sleep(delay).await;
        Ok(())
    }

    pub(crate) fn reconnected(&mut self) {
        self.connected = Some(Instant::now());
        tracing::info!("reconnected to RabbitMQ");
        metrics::counter!("alo_reconnects_total", "system" => SYSTEM).increment(1);
    }
}

/// The size of the largest frame that the broker takes.
pub(crate) fn frame_max(connection: &Connection) -> usize {
    match connection.configuration().frame_max() {
        0 => usize::MAX,
        bytes => bytes as usize,
    }
}

/// Says goodbye, if the connection can still hear it. Nothing depends on the answer.
pub(crate) async fn close(connection: &Connection) {
    let _ = timeout(CLOSE_TIMEOUT, connection.close(REPLY_SUCCESS, "OK".into())).await;
}
