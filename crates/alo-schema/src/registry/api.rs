//! The part of Confluent's API that is used, over HTTP or in memory.

use alo::{Error, ErrorKind};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::http::Http;
use super::memory::Memory;
use crate::frame::Id;
use crate::schema::Language;

pub(super) const UNKNOWN_ID: &str = "the registry does not know this id";

pub(super) enum Backend {
    Http(Http),
    Memory(Mutex<Memory>),
}

#[derive(Clone, Copy)]
pub(super) enum Request<'a> {
    /// A subject picks the context in which Confluent's registry looks for the id.
    Schema(Id, Option<&'a str>),
    Version(&'a str, i32),
    Latest(&'a str),
    LookUp(&'a str, &'a Document),
    Register(&'a str, &'a Document),
}

/// A schema as it travels.
#[derive(Clone, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Document {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) schema: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) schema_type: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) references: Option<Vec<Link>>,
}

/// A reference as it travels.
#[derive(Clone, PartialEq, Deserialize, Serialize)]
pub(super) struct Link {
    pub(super) name: String,
    pub(super) subject: String,
    pub(super) version: i32,
}

/// Which fields it has depends on the request.
#[derive(Deserialize)]
pub(super) struct Answer {
    #[serde(flatten)]
    pub(super) document: Document,
    pub(super) id: Option<i32>,
    pub(super) version: Option<i32>,
}

/// Why there is no answer, and waiting would bring none.
pub(super) enum Refusal {
    /// The registry has no such id, subject, version or schema.
    Missing(String),
    /// The schema is invalid or incompatible, or the subject cannot be one.
    Invalid(String),
    OverLimit(String),
    /// The client or its settings are at fault, whatever it asks.
    Fatal(String),
}

impl Refusal {
    /// The error of a fatal refusal, or else that which `otherwise` makes of the cause.
    pub(super) fn or(self, otherwise: impl FnOnce(String) -> Error) -> Error {
        match self {
            Self::Fatal(cause) => Error::wrap(ErrorKind::Connect, alo::fatal(cause)),
            Self::Missing(cause) | Self::Invalid(cause) | Self::OverLimit(cause) => {
                otherwise(cause)
            }
        }
    }

    pub(super) fn lacks(field: &str) -> Self {
        Self::Fatal(format!(
            "the schema registry's answer has no `{field}`: is the URL that of a registry?"
        ))
    }

    pub(super) fn over(setting: &str, limit: usize) -> Self {
        Self::OverLimit(format!(
            "the schema, with its references, is over `{setting}`, which is {limit}"
        ))
    }
}

impl Backend {
    pub(super) async fn ask(&self, request: Request<'_>) -> Result<Answer, Refusal> {
        match self {
            Self::Http(http) => http.ask(request).await,
            Self::Memory(memory) => memory.lock().answer(request),
        }
    }
}

impl Language {
    /// Its `schemaType`. Avro is the default, and the oldest registries know no such field.
    pub(super) fn schema_type(self) -> Option<&'static str> {
        match self {
            Self::Avro => None,
            Self::Json => Some("JSON"),
            Self::Protobuf => Some("PROTOBUF"),
        }
    }

    pub(super) fn of(schema_type: Option<&str>) -> Result<Self, Refusal> {
        match schema_type {
            None | Some("" | "AVRO") => Ok(Self::Avro),
            Some("JSON") => Ok(Self::Json),
            Some("PROTOBUF") => Ok(Self::Protobuf),
            Some(other) => Err(Refusal::Invalid(format!(
                "the schema's type is {:?}, and not Avro, Protobuf or JSON",
                String::from_iter(other.chars().take(40))
            ))),
        }
    }
}
