//! One declared property: its key, its type's parser, and the `Live` that it feeds.

use super::supplier::Value;
use crate::Live;
use crate::ack::call_in;

/// A property with its type erased. `None` stands for the default.
pub(super) trait Property: Send {
    fn key(&self) -> &str;
    /// Whether the value parses, and every operator that uses the property would take it.
    fn check(&self, value: Option<&Value>) -> Result<(), String>;
    fn apply(&self, value: Option<&Value>) -> Result<(), String>;
    fn is_in_use(&self) -> bool;
}

type Parse<T> = Box<dyn Fn(&Value) -> Result<T, String> + Send>;

pub(super) struct Typed<T> {
    key: String,
    default: T,
    live: Live<T>,
    parse: Parse<T>,
}

impl<T: Clone> Typed<T> {
    pub(super) fn new(key: &str, live: Live<T>, parse: Parse<T>) -> Self {
        Self {
            key: key.to_owned(),
            default: live.get(),
            live,
            parse,
        }
    }

    fn typed(&self, value: Option<&Value>) -> Result<T, String> {
        let Some(value) = value else {
            return Ok(self.default.clone());
        };
        // A parser's panic would end the task that follows the file. humantime has one, on overflow.
        call_in(None, || (self.parse)(value)).map_err(|panic| panic.to_string())?
    }
}

impl<T: Clone + Send> Property for Typed<T> {
    fn key(&self) -> &str {
        &self.key
    }

    fn check(&self, value: Option<&Value>) -> Result<(), String> {
        let value = self.typed(value)?;
        self.live.check(&value).map_err(|error| error.to_string())
    }

    fn apply(&self, value: Option<&Value>) -> Result<(), String> {
        let value = self.typed(value)?;
        self.live.set(value).map_err(|error| error.to_string())
    }

    fn is_in_use(&self) -> bool {
        self.live.is_shared()
    }
}
