use std::fmt;

const DEFAULT_PORT: u16 = 9092;

/// Where a broker listens.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Address {
    /// With no brackets.
    pub(crate) host: String,
    pub(crate) port: u16,
}

impl Address {
    /// One entry of `bootstrap.servers`. librdkafka has checked any `PROTOCOL://` before it.
    pub(crate) fn parse(entry: &str) -> Option<Self> {
        let entry = entry.split_once("://").map_or(entry, |(_, rest)| rest);
        let entry = entry.split('/').next()?;
        let (host, port) = match entry.rsplit_once(':') {
            Some((host, port)) if host.ends_with(']') || !host.contains(':') => {
                (host, port.parse().ok()?)
            }
            _ => (entry, DEFAULT_PORT),
        };
        Some(Self::new(host, port))
    }

    pub(crate) fn new(host: &str, port: u16) -> Self {
        let host = match host.trim_matches(['[', ']']) {
            "" => "localhost",
            host => host,
        };
        let host = host.to_owned();
        Self { host, port }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (host, port) = (self.host.escape_debug(), self.port);
        if self.host.contains(':') {
            write!(f, "[{host}]:{port}")
        } else {
            write!(f, "{host}:{port}")
        }
    }
}
