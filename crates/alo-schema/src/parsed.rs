use std::panic::{AssertUnwindSafe, catch_unwind};
#[cfg(any(feature = "avro", feature = "protobuf"))]
use std::sync::Arc;

use serde_json::Value;

#[cfg(feature = "avro")]
use crate::avro::Graph;
use crate::frame::{Frame, Path};
#[cfg(feature = "protobuf")]
use crate::protobuf::ProtoFile;
use crate::schema::{Language, Schema};

/// A schema in the form in which records are read and written with it.
pub(crate) enum Parsed {
    #[cfg(feature = "avro")]
    Avro(Arc<Graph>),
    Json {
        title: Option<String>,
    },
    #[cfg(feature = "protobuf")]
    Protobuf(Arc<ProtoFile>),
}

impl Parsed {
    pub(crate) fn new(schema: &Schema) -> Result<Self, String> {
        let language = schema.language;
        let parsed = catch_unwind(AssertUnwindSafe(|| Self::parse(schema)));
        let parsed = parsed.unwrap_or_else(|_| Err("its parser panicked".to_owned()));
        parsed.map_err(|cause| format!("cannot use the {language} schema: {cause}"))
    }

    fn parse(schema: &Schema) -> Result<Self, String> {
        match schema.language {
            #[cfg(feature = "avro")]
            Language::Avro => Ok(Self::Avro(Arc::new(Graph::parse(schema)?))),
            Language::Json => {
                let json: Value = serde_json::from_str(&schema.text).map_err(|e| e.to_string())?;
                let title = json["title"].as_str().map(str::to_owned);
                Ok(Self::Json { title })
            }
            #[cfg(feature = "protobuf")]
            Language::Protobuf => Ok(Self::Protobuf(Arc::new(ProtoFile::new(schema)))),
            #[cfg(not(all(feature = "avro", feature = "protobuf")))]
            other => {
                let feature = other.to_string().to_lowercase();
                Err(format!("alo-schema's `{feature}` feature is off"))
            }
        }
    }

    pub(crate) fn language(&self) -> Language {
        match self {
            #[cfg(feature = "avro")]
            Self::Avro(_) => Language::Avro,
            Self::Json { .. } => Language::Json,
            #[cfg(feature = "protobuf")]
            Self::Protobuf(_) => Language::Protobuf,
        }
    }

    /// Which type the frame's body has. What is left of the body is what a decoder reads.
    #[inline]
    pub(crate) fn path_of(&self, frame: &mut Frame<'_>) -> Result<Path, &'static str> {
        match self {
            #[cfg(feature = "avro")]
            Self::Avro(graph) => (graph.path_of(frame.body))
                .ok_or("the body does not begin with a branch of the schema's union"),
            _ if self.language() == Language::Protobuf => {
                (frame.take_indexes()).ok_or("the Protobuf message indexes are malformed")
            }
            _ => Ok(Path::new()),
        }
    }

    /// The full name of the type at `path`, if it has one.
    #[cfg_attr(
        not(any(feature = "avro", feature = "protobuf")),
        expect(unused_variables)
    )]
    pub(crate) fn name_at(&self, path: &[usize]) -> Result<Option<String>, String> {
        match self {
            #[cfg(feature = "avro")]
            Self::Avro(graph) => Ok(graph.name_at(path).map(str::to_owned)),
            Self::Json { title } => Ok(title.clone()),
            #[cfg(feature = "protobuf")]
            Self::Protobuf(file) => file.name_at(path).map(Some),
        }
    }
}
