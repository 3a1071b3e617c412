//! Where values come from.

use std::{collections::BTreeMap, fmt};

use async_trait::async_trait;

use crate::BoxError;

/// A source of property values. Implement it, with `#[async_trait]`, for a configuration service.
#[async_trait]
pub trait PropertySupplier: Send + 'static {
    /// What logs and errors call this supplier.
    fn name(&self) -> String;

    /// Everything that it has now. Called at the start, and after each [`changed`](Self::changed).
    ///
    /// # Errors
    /// An error fails the start. Later, it is logged and the last good values stay.
    async fn read(&mut self) -> Result<Properties, BoxError>;

    /// Waits until it is worth reading again; to poll, sleep here. By default that is never.
    async fn changed(&mut self) {
        std::future::pending().await
    }
}

/// Keys and their values as text. As a supplier it is the static one, whose values never change.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Properties(pub(super) BTreeMap<String, Value>);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Value {
    Text(String),
    List(Vec<String>),
}

impl Properties {
    /// No keys.
    pub fn new() -> Self {
        Self::default()
    }

    /// Gives a key its value, written as in a file.
    pub fn set(mut self, key: impl Into<String>, value: impl ToString) -> Self {
        self.0.insert(key.into(), Value::Text(value.to_string()));
        self
    }

    /// Gives a key a list, whose items are taken exactly as they are.
    pub fn set_list(
        mut self,
        key: impl Into<String>,
        items: impl IntoIterator<Item = impl Into<String>>,
    ) -> Self {
        let items = items.into_iter().map(Into::into).collect();
        self.0.insert(key.into(), Value::List(items));
        self
    }
}

impl<K: Into<String>, V: ToString> FromIterator<(K, V)> for Properties {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        let set = |all: Self, (key, value)| all.set(key, value);
        pairs.into_iter().fold(Self::new(), set)
    }
}

#[async_trait]
impl PropertySupplier for Properties {
    fn name(&self) -> String {
        "the static settings".to_owned()
    }

    async fn read(&mut self) -> Result<Properties, BoxError> {
        Ok(self.clone())
    }
}

impl Value {
    pub(super) fn text(&self) -> Result<&str, String> {
        match self {
            Self::Text(text) => Ok(text),
            Self::List(_) => Err("expected one value, not a list".to_owned()),
        }
    }
}

/// Short enough for a log line.
impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Text(text) if text.chars().count() > 60 => write!(f, "`{text:.60}…`"),
            Self::Text(text) => write!(f, "`{text}`"),
            Self::List(items) => write!(f, "a list of {}", items.len()),
        }
    }
}

/// Supplies the environment variables that have a prefix. They are read once, at the start.
#[derive(Clone, Debug)]
pub struct Environment {
    prefix: String,
}

impl Environment {
    /// With the prefix `WORKER`, `WORKER_BATCH_SIZE` is the key `batch.size`. A variable that is
    /// empty counts as unset.
    pub fn prefixed(prefix: &str) -> Self {
        let prefix = format!("{}_", prefix.trim_end_matches('_'));
        Self { prefix }
    }
}

#[async_trait]
impl PropertySupplier for Environment {
    fn name(&self) -> String {
        format!("the {}* variables", self.prefix)
    }

    async fn read(&mut self) -> Result<Properties, BoxError> {
        let mut properties = Properties::new();
        for (name, value) in std::env::vars_os().filter(|(_, value)| !value.is_empty()) {
            let name = name.to_string_lossy();
            if let Some(key) = name.strip_prefix(&self.prefix) {
                let value = value.to_str().ok_or(format!("{name} is not UTF-8"))?;
                properties = properties.set(key, value);
            }
        }
        Ok(properties)
    }
}
