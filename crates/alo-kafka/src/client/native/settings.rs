//! What the client's settings mean for fetching, or why they leave it to librdkafka.

use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use rdkafka::config::NativeClientConfig;

use super::net::{Address, Dialer, Family, FetchLimits, Sasl, Socket, Tls};
use crate::client::Reset;
use crate::config::ClientConfig;

/// The settings that are obeyed here. Any that is on neither list leaves fetching to librdkafka.
const OBEYED: &str = "
    auto.offset.reset bootstrap.servers broker.address.family broker.address.ttl check.crcs
    client.id client.rack connections.max.idle.ms enable.ssl.certificate.verification
    fetch.error.backoff.ms fetch.max.bytes fetch.min.bytes fetch.queue.backoff.ms fetch.wait.max.ms
    isolation.level max.in.flight.requests.per.connection max.partition.fetch.bytes
    metadata.max.age.ms metadata.recovery.rebootstrap.trigger.ms metadata.recovery.strategy
    queued.max.messages.kbytes queued.min.messages
    receive.message.max.bytes reconnect.backoff.max.ms reconnect.backoff.ms retry.backoff.max.ms
    retry.backoff.ms sasl.mechanism sasl.password sasl.username security.protocol
    socket.connection.setup.timeout.ms socket.keepalive.enable socket.nagle.disable
    socket.receive.buffer.bytes socket.send.buffer.bytes socket.timeout.ms ssl.ca.location
    ssl.ca.pem ssl.certificate.location ssl.certificate.pem ssl.cipher.suites ssl.crl.location
    ssl.curves.list ssl.endpoint.identification.algorithm ssl.key.location ssl.key.password
    ssl.key.pem ssl.keystore.location ssl.keystore.password ssl.sigalgs.list
    topic.metadata.refresh.interval.ms";

/// The settings for what librdkafka goes on doing: the group, commits, lookups, writes and its log.
const NOT_ABOUT_FETCHING: &str = "
    allow.auto.create.topics auto.commit.interval.ms
    coordinator.query.interval.ms debug enable.auto.commit enable.auto.offset.store
    enable.metrics.push enable.partition.eof group.id group.instance.id group.protocol
    group.protocol.type group.remote.assignor heartbeat.interval.ms log.connection.close
    log.thread.name log_level max.poll.interval.ms message.copy.max.bytes message.max.bytes
    offset.store.method partition.assignment.strategy session.timeout.ms statistics.interval.ms
    topic.metadata.propagation.max.ms";

/// The longest that a preferred replica is read before the leader is asked again.
const MAX_REPLICA_LEASE: Duration = Duration::from_mins(5);

/// What the answer to a fetch has beyond its batches.
const ENVELOPE_BYTES: usize = 512;

pub(super) struct Settings {
    pub(super) bootstrap: Vec<Address>,
    /// Whether those are still asked once the cluster has named its brokers.
    pub(super) rebootstraps: bool,
    pub(super) dialer: Dialer,
    pub(super) limits: FetchLimits,
    pub(super) checks_crcs: bool,
    reset: Reset,
    from_earliest: Vec<Arc<str>>,
    /// Nothing is fetched while this much is unread.
    pub(super) max_unread_bytes: usize,
    pub(super) max_unread_records: usize,
    pub(super) full_backoff: Duration,
    pub(super) error_backoff: Duration,
    pub(super) reconnect: Backoff,
    pub(super) retry: Backoff,
    pub(super) setup_timeout: Duration,
    pub(super) request_timeout: Duration,
    pub(super) max_idle: Option<Duration>,
    pub(super) refresh_interval: Duration,
    pub(super) replica_lease: Duration,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Backoff {
    first: Duration,
    longest: Duration,
}

/// Settings with librdkafka's defaults, and in its spelling.
struct Values(NativeClientConfig);

impl Settings {
    /// The error completes "the native fetcher does not cover".
    pub(super) fn new(config: &ClientConfig, from_earliest: &[Arc<str>]) -> Result<Self, String> {
        let values = Values(
            config
                .create_native_config()
                .map_err(|_| "these settings")?,
        );
        if let Some(key) = (config.config_map().into_keys()).find(|key| !values.is_covered(key)) {
            return Err(format!("the setting `{key}`"));
        }
        let servers = config.get("bootstrap.servers").unwrap_or_default();
        let servers = servers.split([',', ' ']).filter(|entry| !entry.is_empty());
        let bootstrap: Option<_> = servers.map(Address::parse).collect();
        let limits = FetchLimits {
            wait: values.millis("fetch.wait.max.ms")?,
            min_bytes: values.parse("fetch.min.bytes")?,
            max_bytes: values.parse("fetch.max.bytes")?,
            partition_bytes: values.parse("max.partition.fetch.bytes")?,
            read_committed: values.text("isolation.level")? == "read_committed",
            rack: config.get("client.rack").unwrap_or_default().to_owned(),
        };
        let max_age = values.millis("metadata.max.age.ms")?;
        let refresh = values.millis("topic.metadata.refresh.interval.ms").ok();
        let refresh = refresh.filter(|every| !every.is_zero());
        Ok(Self {
            bootstrap: bootstrap.ok_or("this form of `bootstrap.servers`")?,
            rebootstraps: values.text("metadata.recovery.strategy")? != "none",
            dialer: dialer(config, &values)?,
            limits,
            checks_crcs: values.parse("check.crcs")?,
            reset: Reset::parse(config.get("auto.offset.reset").unwrap_or_default()),
            from_earliest: from_earliest.to_vec(),
            max_unread_bytes: values.parse::<usize>("queued.max.messages.kbytes")? << 10,
            max_unread_records: values.parse("queued.min.messages")?,
            full_backoff: values.millis("fetch.queue.backoff.ms")?,
            error_backoff: values.millis("fetch.error.backoff.ms")?,
            reconnect: values.backoff("reconnect.backoff.ms", "reconnect.backoff.max.ms")?,
            retry: values.backoff("retry.backoff.ms", "retry.backoff.max.ms")?,
            setup_timeout: values.millis("socket.connection.setup.timeout.ms")?,
            request_timeout: values.millis("socket.timeout.ms")?,
            max_idle: Some(values.millis("connections.max.idle.ms")?).filter(|it| !it.is_zero()),
            refresh_interval: refresh.map_or(max_age, |every| every.min(max_age)),
            replica_lease: max_age.clamp(Duration::from_secs(1), MAX_REPLICA_LEASE),
        })
    }

    pub(super) fn reset_of(&self, topic: &Arc<str>) -> Reset {
        if self.from_earliest.contains(topic) {
            Reset::Earliest
        } else {
            self.reset
        }
    }
}

fn dialer(config: &ClientConfig, values: &Values) -> Result<Dialer, String> {
    let socket = Socket {
        family: match &*values.text("broker.address.family")? {
            "v4" => Family::V4,
            "v6" => Family::V6,
            _ => Family::Any,
        },
        send_buffer: values.parse("socket.send.buffer.bytes")?,
        receive_buffer: values.parse("socket.receive.buffer.bytes")?,
        keepalive: values.parse("socket.keepalive.enable")?,
        no_delay: values.parse("socket.nagle.disable")?,
    };
    let protocol = values.text("security.protocol")?;
    let tls = protocol.ends_with("ssl").then(|| {
        let checks_certificate = values.parse("enable.ssl.certificate.verification")?;
        let checks_host = values.text("ssl.endpoint.identification.algorithm")? != "none";
        Tls::new(config, checks_certificate, checks_host)
    });
    let sasl = protocol.starts_with("sasl").then(|| {
        if let Some(tokens) = config.tokens() {
            return Ok(Sasl::bearer(tokens));
        }
        let given = |key| config.get(key).unwrap_or_default();
        let mechanism = values.text("sasl.mechanism")?;
        Sasl::new(&mechanism, given("sasl.username"), given("sasl.password"))
    });
    let mut max_answer_bytes: usize = values.parse("receive.message.max.bytes")?;
    if config.get("receive.message.max.bytes").is_none() {
        let fetch_bytes: usize = values.parse("fetch.max.bytes")?;
        max_answer_bytes = max_answer_bytes.max(fetch_bytes + ENVELOPE_BYTES);
    }
    let (client_id, security) = (
        values.text("client.id")?,
        (tls.transpose()?, sasl.transpose()?),
    );
    Ok(Dialer::new(&client_id, socket, security, max_answer_bytes))
}

impl Values {
    fn is_covered(&self, key: &str) -> bool {
        let is = |value| self.text(key).is_ok_and(|it| it == value);
        match key {
            "api.version.request" => is("true"),
            "client.dns.lookup" => is("use_all_dns_ips"),
            "socket.max.fails" => is("1"),
            "ssl.ca.location" => !is("probe"),
            // They count only under a mechanism that is not covered.
            _ if key.starts_with("sasl.kerberos.") => true,
            _ => [OBEYED, NOT_ABOUT_FETCHING]
                .iter()
                .any(|list| list.split_ascii_whitespace().any(|listed| listed == key)),
        }
    }

    fn text(&self, key: &str) -> Result<String, String> {
        self.0.get(key).map_err(|_| format!("the setting `{key}`"))
    }

    fn parse<T: FromStr>(&self, key: &str) -> Result<T, String> {
        let parsed = self.text(key)?.parse();
        parsed.map_err(|_| format!("this value of `{key}`"))
    }

    fn millis(&self, key: &str) -> Result<Duration, String> {
        self.parse(key).map(Duration::from_millis)
    }

    fn backoff(&self, first: &str, longest: &str) -> Result<Backoff, String> {
        let (first, longest) = (self.millis(first)?, self.millis(longest)?);
        Ok(Backoff { first, longest })
    }
}

impl Backoff {
    /// How long to wait after this many failures in a row: none after none.
    pub(super) fn after(self, failures: u32) -> Duration {
        let Some(doublings) = failures.checked_sub(1) else {
            return Duration::ZERO;
        };
        let wait = self.first.saturating_mul(1 << doublings.min(20));
        // The members of a group fail together, and should not all come back together.
        let wait = wait.min(self.longest).mul_f32(0.75 + fastrand::f32() / 4.0);
        wait.max(Duration::from_millis(1))
    }
}
