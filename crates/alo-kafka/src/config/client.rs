//! Checks the settings, and lays them over the defaults that at-least-once delivery needs.

use alo::Error;
use rdkafka::{error::KafkaError, types::RDKafkaConfRes};

use super::{
    ClientConfig, Config, Notes, Setting,
    build::Build,
    fetcher, java,
    keys::{self, Role},
    mechanism, oauth, related, stores,
};

const CONSUMER_DEFAULTS: &[(&str, &str)] = &[
    ("enable.auto.commit", "false"),
    ("enable.auto.offset.store", "false"),
    // The client's own default skips a new group's backlog without a word.
    ("auto.offset.reset", "earliest"),
];

const PRODUCER_DEFAULTS: &[(&str, &str)] = &[
    ("acks", "all"),
    ("enable.idempotence", "true"),
    // The client's own default sends a key to another partition than Java's does.
    ("partitioner", "murmur2_random"),
];

/// Under `group.protocol=consumer` the broker decides these, and the client refuses them.
const CLASSIC_ONLY: &str =
    "group.protocol.type heartbeat.interval.ms partition.assignment.strategy session.timeout.ms";

impl Config {
    /// The settings for a member of `group`. The user's own lie over `defaults`.
    pub(crate) fn consumer(
        &self,
        group: &str,
        defaults: &[(&str, &str)],
    ) -> Result<ClientConfig, Error> {
        if group.trim().is_empty() || group.contains('\0') {
            return Err(Error::config(format!("{group:?} is no name for a group")));
        }
        let mut client = self.client(Role::Consumer, &[CONSUMER_DEFAULTS, defaults].concat())?;
        if let Some(unused) = self.get("group.id").filter(|id| *id != group) {
            let unused = self.redact(unused);
            tracing::warn!(group, unused, "the source's group overrides `group.id`");
        }
        client.set("group.id", group);
        Ok(client)
    }

    /// The settings for a producer. The user's own lie over `defaults`.
    pub(crate) fn producer(&self, defaults: &[(&str, &str)]) -> Result<ClientConfig, Error> {
        self.client(Role::Producer, &[PRODUCER_DEFAULTS, defaults].concat())
    }

    fn client(&self, role: Role, defaults: &[(&str, &str)]) -> Result<ClientConfig, Error> {
        let (client, notes) = self.prepare(role, defaults, Build::this())?;
        for (key, note) in notes {
            tracing::info!(setting = keys::printable(&key), "{note}");
        }
        Ok(client)
    }

    pub(super) fn prepare(
        &self,
        role: Role,
        defaults: &[(&str, &str)],
        build: Build,
    ) -> Result<(ClientConfig, Notes), Error> {
        // First, since what goes with a mechanism that we lack is refused in less telling words.
        mechanism::check_named(self, build)?;
        let (mut client, mut notes) = (ClientConfig::new(), self.notes.clone());
        let protocol = self.get("group.protocol").unwrap_or_default();
        for (key, value) in defaults {
            if !(protocol.eq_ignore_ascii_case("consumer") && keys::listed(CLASSIC_ONLY, key)) {
                client.set(keys::canonical(key), *value);
            }
        }
        for (key, setting) in &self.settings {
            if !oauth::claims(self, key, setting, build) {
                let applied = self.apply(role, key, setting, &mut client);
                applied.map_err(|cause| self.fault(key, cause))?;
            }
        }
        related::settle(self, role, &mut client, &mut notes)?;
        self.check_complete().map_err(Error::config)?;
        mechanism::check_default(self, build)?;
        client.tokens = oauth::tokens(self, build, &mut notes)?;
        Ok((client, notes))
    }

    fn apply(
        &self,
        role: Role,
        key: &str,
        setting: &Setting,
        client: &mut ClientConfig,
    ) -> Result<(), String> {
        if let Some(refusal) = setting.refusal {
            return Err(refusal.to_owned());
        }
        let value = setting.value.as_str();
        if key == fetcher::KEY {
            return fetcher::parse(value).map(drop);
        }
        if related::is_level(key) {
            return Ok(());
        }
        let keys = stores::resolve(self, key, value)?.unwrap_or_else(|| vec![key]);
        for key in keys {
            let understood = understand(key, value).map_err(|bad| bad.explain(key, value))?;
            if keys::only_for(key).is_none_or(|only| only == role) {
                check_value(key, &understood)?;
                client.set(key, value);
            }
        }
        Ok(())
    }

    fn check_complete(&self) -> Result<(), &'static str> {
        let has = |key| self.get(key).is_some();
        let sasl = mechanism::is_sasl(self);
        if !has("bootstrap.servers") {
            Err(
                "no Kafka brokers are given: set `bootstrap.servers` (in the environment, \
                 KAFKA_BOOTSTRAP_SERVERS) to a list of host:port",
            )
        } else if has("sasl.password") && !has("security.protocol") {
            Err(
                "a SASL password is given but would not be used: set `security.protocol` to \
                 SASL_SSL or SASL_PLAINTEXT",
            )
        } else if has("sasl.password") && sasl && !has("sasl.mechanism") {
            Err(
                "a SASL password is given with no `sasl.mechanism`: set it to PLAIN, \
                 SCRAM-SHA-256 or SCRAM-SHA-512",
            )
        } else {
            Ok(())
        }
    }
}

/// Why the client does not take a setting.
pub(super) enum Rejection {
    UnknownKey,
    BadValue(String),
}

impl Rejection {
    fn explain(self, key: &str, value: &str) -> String {
        match self {
            Self::UnknownKey if let Some(reason) = java::lacking(key) => reason.to_owned(),
            Self::UnknownKey => match keys::nearest(key) {
                Some(known) => format!("there is no such setting; did you mean `{known}`?"),
                None => "there is no such setting in librdkafka".to_owned(),
            },
            Self::BadValue(_) if value.starts_with(['"', '\'']) => {
                "quotes count as part of the value: remove them".to_owned()
            }
            Self::BadValue(_) if keys::is_secret(key, value) => {
                "the value is not valid, or this build lacks the feature that it needs".to_owned()
            }
            Self::BadValue(cause) if cause.contains("at build time") => {
                format!("{cause} (TLS and SCRAM need alo-kafka's feature `tls`, and zstd `zstd`)")
            }
            Self::BadValue(cause) => cause,
        }
    }
}

/// The value as the client reads it, so that `TRUE`, `t` and `1` are all `true`.
pub(super) fn understand(key: &str, value: &str) -> Result<String, Rejection> {
    let native = ClientConfig::new().set(key, value).create_native_config();
    let native = native.map_err(|error| match error {
        // The error's own text would include the value.
        KafkaError::ClientConfig(RDKafkaConfRes::RD_KAFKA_CONF_UNKNOWN, ..) => {
            Rejection::UnknownKey
        }
        KafkaError::ClientConfig(_, cause, ..) => Rejection::BadValue(cause.trim().to_owned()),
        _ => Rejection::BadValue("it contains a NUL character".to_owned()),
    })?;
    let understood = native.get(key).unwrap_or_else(|_| value.to_owned());
    // The client reads the digits and drops the rest, so `30s` would mean 30 milliseconds.
    let numeric = value.starts_with(|c: char| c.is_ascii_digit() || c == '-');
    if let (true, Ok(number)) = (numeric, understood.parse::<f64>())
        && value != understood
        && value.parse() != Ok(number)
    {
        let cause = format!("`{value}` would be read as {number}: write a plain number");
        return Err(Rejection::BadValue(cause));
    }
    Ok(understood)
}

fn check_value(key: &str, understood: &str) -> Result<(), String> {
    let harm = match (key, understood) {
        ("enable.auto.commit" | "enable.auto.offset.store", "true") => {
            "offsets would be committed before their records are processed"
        }
        ("offset.store.method", method) if method != "broker" => {
            "offsets would not be committed to the group"
        }
        ("acks", acks) if !matches!(acks, "-1" | "all") => {
            "unless it is `all`, a record counts as written before it is replicated"
        }
        ("enable.idempotence", "false") => "a retry could reorder a key's records",
        ("delivery.report.only.error", "true") => "no written record would ever be acked",
        ("transactional.id", _) => "only a source's `connect_transactional` makes transactions",
        ("bootstrap.servers", list) if list.contains('@') => {
            return Err("give credentials as `sasl.username` and `sasl.password`".to_owned());
        }
        ("bootstrap.servers", list) if list.contains(['"', '\'', '#', ';', '=']) => {
            return Err("expected host:port,host:port with no quotes or comment".to_owned());
        }
        _ => return Ok(()),
    };
    Err(format!(
        "this would break alo's delivery guarantee, because {harm}; remove the setting"
    ))
}
