use std::collections::BTreeMap;
use std::fmt;
use std::time::SystemTime;

/// An OAuth bearer token, for [`Kafka::oauth`](crate::Kafka::oauth). `Debug` hides its value.
#[derive(Clone)]
#[must_use]
pub struct Token {
    value: String,
    pub(super) expires_at: SystemTime,
    extensions: BTreeMap<String, String>,
}

impl Token {
    /// `value` comes without the word `Bearer`. Spaces and line breaks around it are dropped.
    pub fn new(value: impl Into<String>, expires_at: SystemTime) -> Self {
        Self {
            value: value.into().trim().to_owned(),
            expires_at,
            extensions: BTreeMap::new(),
        }
    }

    /// Adds a SASL extension, such as Confluent Cloud's `logicalCluster` and `identityPoolId`.
    /// A name is ASCII letters, and a value is printable ASCII.
    pub fn extension(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.extensions.insert(name.into(), value.into());
        self
    }

    pub(crate) fn value(&self) -> &str {
        &self.value
    }

    pub(crate) fn extensions(&self) -> impl Iterator<Item = (&str, &str)> {
        (self.extensions.iter()).map(|(name, value)| (name.as_str(), value.as_str()))
    }

    /// Adds those extensions that it does not have.
    pub(super) fn or_extensions(mut self, others: &BTreeMap<String, String>) -> Self {
        let own = std::mem::replace(&mut self.extensions, others.clone());
        self.extensions.extend(own);
        self
    }

    /// Whether it can be sent. The reason shows nothing of its value.
    pub(super) fn check(&self, now: SystemTime) -> Result<(), String> {
        if self.value.is_empty() {
            return Err("the token is empty".to_owned());
        }
        if !self.value.bytes().all(|byte| byte.is_ascii_graphic()) {
            let text = "the token has a space, or a character that is not printable ASCII: \
                        give it alone, without `Bearer`";
            return Err(text.to_owned());
        }
        if let Ok(ago) = now.duration_since(self.expires_at) {
            return Err(format!("the token expired {ago:.0?} ago"));
        }
        (self.extensions()).try_for_each(|(name, value)| check_extension(name, value))
    }

    /// What the client says first, by RFC 7628.
    pub(crate) fn first_message(&self) -> String {
        let mut message = format!("n,,\x01auth=Bearer {}\x01", self.value);
        for (name, value) in self.extensions() {
            message.extend([name, "=", value, "\x01"]);
        }
        message + "\x01"
    }

    pub(crate) fn redact(&self, text: &str) -> String {
        text.replace(&self.value, "***")
    }
}

pub(crate) fn check_extension(name: &str, value: &str) -> Result<(), String> {
    let is_printable = |byte| (b' '..=b'~').contains(&byte);
    if name.is_empty() || name == "auth" || !name.bytes().all(|byte| byte.is_ascii_alphabetic()) {
        Err(format!(
            "{name:?} is no name for a SASL extension: it takes ASCII letters, and is not `auth`"
        ))
    } else if value.is_empty() || !value.bytes().all(is_printable) {
        Err(format!(
            "the SASL extension `{name}` needs a value of printable ASCII"
        ))
    } else {
        Ok(())
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Token")
            .field("expires_at", &self.expires_at)
            .field("extensions", &self.extensions.keys())
            .finish_non_exhaustive()
    }
}
