//! The registry's keys in a `client.properties` file.

use std::collections::BTreeMap;
use std::path::Path;

use alo::Error;
use alo::properties::{Entry, load, read_capped};
use reqwest::header::HeaderValue;

use super::builder::{RegistryBuilder, authorities};
use super::credentials::{Authorization, Credentials};

const PREFIX: &str = "schema.registry.";

/// The keys of a client certificate, for Java and for librdkafka.
const IDENTITY: [&str; 4] = [
    "ssl.keystore.location",
    "ssl.keystore.key",
    "ssl.certificate.location",
    "ssl.key.location",
];

pub(super) fn read(path: &Path) -> Result<RegistryBuilder, Error> {
    let entries = load(path)?;
    let mut file = File::new(path, &entries);
    let Some(url) = file.take("url") else {
        let path = path.display();
        return Err(Error::config(format!("{path} has no `{PREFIX}url`")));
    };
    if let Some(entry) = IDENTITY.iter().find_map(|key| file.take(key)) {
        return Err(file.fault(entry, "client certificates are not supported"));
    }
    let mut builder = RegistryBuilder::new(url.value());
    builder.origin_of_urls = file.place(url);
    builder.credentials = file.credentials();
    builder.authorities = file.authorities();
    for (key, header) in [
        ("bearer.auth.logical.cluster", "target-sr-cluster"),
        ("bearer.auth.identity.pool.id", "confluent-identity-pool-id"),
    ] {
        if let Some(entry) = file.take(key) {
            let value = HeaderValue::try_from(entry.value());
            let value = value.map_err(|_| file.fault(entry, "it has a control character"))?;
            builder.headers.insert(header, value);
        }
    }
    if let Some(entry) = file.taken.iter().find(|entry| is_quoted(entry.value())) {
        return Err(file.fault(entry, "quotes count as part of the value: remove them"));
    }
    for entry in file.ours.values() {
        tracing::warn!(
            setting = file.place(entry),
            "a schema registry setting is not used"
        );
    }
    Ok(builder)
}

struct File<'a> {
    path: &'a Path,
    entries: &'a [Entry],
    /// The registry's keys that have not been read yet, without their prefix.
    ours: BTreeMap<&'a str, &'a Entry>,
    taken: Vec<&'a Entry>,
}

impl<'a> File<'a> {
    fn new(path: &'a Path, entries: &'a [Entry]) -> Self {
        let name = |key: &'a str| {
            let is_auth = key.starts_with("basic.auth.") || key.starts_with("bearer.auth.");
            key.strip_prefix(PREFIX).or(is_auth.then_some(key))
        };
        let named = entries.iter().filter_map(|it| Some((name(it.key())?, it)));
        let mut ours = BTreeMap::from_iter(named);
        ours.retain(|_, entry| !entry.value().is_empty());
        Self {
            path,
            entries,
            ours,
            taken: Vec::new(),
        }
    }

    fn take(&mut self, key: &str) -> Option<&'a Entry> {
        self.ours
            .remove(key)
            .inspect(|entry| self.taken.push(entry))
    }

    fn place(&self, entry: &Entry) -> String {
        // A line that lacks its `=` has the start of its value in its key.
        let is_plain = |c: char| c.is_ascii_lowercase() || c == '.';
        let key = entry.key().split(|c| !is_plain(c)).next();
        let (path, line) = (self.path.display(), entry.line());
        format!("`{}` ({path}, line {line})", key.unwrap_or_default())
    }

    fn fault(&self, entry: &Entry, cause: &str) -> Error {
        Error::config(format!("{}: {cause}", self.place(entry)))
    }

    fn credentials(&mut self) -> Result<Option<Credentials>, Error> {
        let (basic, bearer) = (self.basic(), self.bearer());
        match (basic?, bearer?) {
            (Some(_), Some(_)) => Err(Error::config(format!(
                "{} has both `basic.auth.` and `bearer.auth.` credentials: keep one",
                self.path.display()
            ))),
            (basic, bearer) => Ok(basic.or(bearer)),
        }
    }

    fn basic(&mut self) -> Result<Option<Credentials>, Error> {
        let source = self.take("basic.auth.credentials.source");
        let name = source.map(|source| source.value().to_uppercase());
        let (user, password) = match (source, name.as_deref().unwrap_or("USER_INFO")) {
            (_, "URL") => return Ok(None),
            (Some(source), "SASL_INHERIT") => {
                let value = |key| Some(self.entries.iter().rfind(|it| it.key() == key)?.value());
                let cause = "it needs `sasl.username` and `sasl.password`; or use USER_INFO";
                let pair = value("sasl.username").zip(value("sasl.password"));
                pair.ok_or_else(|| self.fault(source, cause))?
            }
            (Some(source), name) if name != "USER_INFO" => {
                return Err(self.fault(source, "expected USER_INFO, URL or SASL_INHERIT"));
            }
            _ => match (self.take("basic.auth.user.info"), source) {
                (Some(info), _) => (info.value().split_once(':'))
                    .ok_or_else(|| self.fault(info, "expected user:password"))?,
                (None, Some(source)) => {
                    return Err(self.fault(source, "it needs `basic.auth.user.info`"));
                }
                (None, None) => return Ok(None),
            },
        };
        let (user, password) = (user.to_owned(), password.to_owned());
        Ok(Some(Credentials::Basic { user, password }))
    }

    fn bearer(&mut self) -> Result<Option<Credentials>, Error> {
        let source = self.take("bearer.auth.credentials.source");
        match (source, self.take("bearer.auth.token")) {
            (Some(source), _) if !source.value().eq_ignore_ascii_case("STATIC_TOKEN") => {
                let cause = "expected STATIC_TOKEN; for tokens from elsewhere, \
                             call `RegistryBuilder::bearer_token_from`";
                Err(self.fault(source, cause))
            }
            (Some(source), None) => Err(self.fault(source, "it needs `bearer.auth.token`")),
            (_, Some(token)) => {
                Authorization::bearer(token.value()).map_err(|cause| self.fault(token, cause))?;
                Ok(Some(Credentials::Bearer(token.value().to_owned())))
            }
            (None, None) => Ok(None),
        }
    }

    fn authorities(&mut self) -> Result<Option<Vec<u8>>, Error> {
        // What the file is shows in the file.
        self.take("ssl.truststore.type");
        let (entry, pem) = if let Some(entry) = self.take("ssl.truststore.certificates") {
            (entry, with_line_breaks(entry.value()).into_bytes())
        } else if let Some(entry) =
            (self.take("ssl.ca.location")).or_else(|| self.take("ssl.truststore.location"))
        {
            let unreadable = |cause| self.fault(entry, &format!("cannot read it: {cause}"));
            (
                entry,
                read_capped(entry.value().as_ref()).map_err(unreadable)?,
            )
        } else {
            return Ok(None);
        };
        authorities(&pem).map_err(|cause| self.fault(entry, cause))?;
        Ok(Some(pem))
    }
}

fn is_quoted(value: &str) -> bool {
    let is_within = |quote| value.starts_with(quote) && value.ends_with(quote);
    is_within('"') || is_within('\'')
}

/// Continued lines are joined, and PEM needs its markers on lines of their own.
fn with_line_breaks(pem: &str) -> String {
    let pem = pem.replace("-----END", "\n-----END");
    pem.replace("CERTIFICATE-----", "CERTIFICATE-----\n")
        .replace(" -----BEGIN", "-----BEGIN")
}
