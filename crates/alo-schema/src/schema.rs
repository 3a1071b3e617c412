use std::fmt;
use std::sync::Arc;

/// A schema's text, with the schemas that it refers to. It is checked where it is first used, and
/// is cheap to clone.
///
/// ```
/// # #[cfg(feature = "avro")] {
/// use alo_schema::Schema;
///
/// let money = Schema::avro(r#"{"type": "fixed", "name": "shop.Money", "size": 8}"#);
/// let prices = Schema::avro(r#"{"type": "array", "items": "shop.Money"}"#)
///     .reference("shop.Money", "money", money);
/// # }
/// ```
#[derive(Clone)]
#[must_use]
pub struct Schema {
    pub(crate) language: Language,
    pub(crate) text: Arc<str>,
    pub(crate) references: Arc<[Reference]>,
    /// The Protobuf message to write, unless it is the first.
    pub(crate) message: Option<Arc<str>>,
    pub(crate) origin: Option<Origin>,
}

/// Where `Registry::latest` found a schema.
#[derive(Clone)]
pub(crate) struct Origin {
    /// The registry's serial number.
    pub(crate) registry: u64,
    pub(crate) subject: Arc<str>,
    pub(crate) id: i32,
}

#[derive(Clone)]
pub(crate) struct Reference {
    pub(crate) name: String,
    pub(crate) subject: String,
    pub(crate) schema: Schema,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Language {
    Avro,
    Json,
    Protobuf,
}

impl fmt::Display for Language {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Avro => "Avro",
            Self::Json => "JSON",
            Self::Protobuf => "Protobuf",
        })
    }
}

impl Schema {
    /// An Avro schema, as in an `.avsc` file.
    #[cfg(feature = "avro")]
    pub fn avro(text: impl AsRef<str>) -> Self {
        Self::new(Language::Avro, text.as_ref())
    }

    /// A JSON Schema. Its `title` is its record's name.
    #[cfg(feature = "json")]
    pub fn json(text: impl AsRef<str>) -> Self {
        Self::new(Language::Json, text.as_ref())
    }

    /// A `.proto` file, whose first message is the one to write.
    #[cfg(feature = "protobuf")]
    pub fn protobuf(text: impl AsRef<str>) -> Self {
        Self::new(Language::Protobuf, text.as_ref())
    }

    /// Picks the Protobuf message to write by its full name, such as `shop.Order.Line`.
    #[cfg(feature = "protobuf")]
    pub fn message(mut self, name: impl AsRef<str>) -> Self {
        self.message = Some(name.as_ref().into());
        self
    }

    /// Adds a schema that this one refers to as `name`: an Avro type's full name, the path of a
    /// Protobuf import, or a JSON `$ref`. The registry has it under `subject`.
    pub fn reference(
        mut self,
        name: impl Into<String>,
        subject: impl Into<String>,
        schema: Schema,
    ) -> Self {
        let added = Reference {
            name: name.into(),
            subject: subject.into(),
            schema,
        };
        self.references = self.references.iter().cloned().chain([added]).collect();
        self.origin = None;
        self
    }

    /// The schema's own text.
    pub fn text(&self) -> &str {
        &self.text
    }

    pub(crate) fn new(language: Language, text: &str) -> Self {
        Self {
            language,
            // `include_str!` keeps the byte order mark of a file that was saved on Windows.
            text: text.trim_start_matches('\u{feff}').into(),
            references: Arc::new([]),
            message: None,
            origin: None,
        }
    }

    /// What it refers to, directly or not: each once, and after what that refers to.
    pub(crate) fn dependencies(&self) -> Vec<&Reference> {
        self.references_unless(Reference::is)
    }

    /// As `dependencies`, but of two versions under one name only the first, which is how
    /// Confluent's Java serializers read such a schema.
    #[cfg(any(feature = "avro", feature = "protobuf"))]
    pub(crate) fn imports(&self) -> Vec<&Reference> {
        self.references_unless(|one, other| one.name == other.name)
    }

    fn references_unless(&self, is_same: fn(&Reference, &Reference) -> bool) -> Vec<&Reference> {
        fn add<'a>(
            schema: &'a Schema,
            is_same: fn(&Reference, &Reference) -> bool,
            found: &mut Vec<&'a Reference>,
        ) {
            for reference in schema.references.iter() {
                if !found.iter().any(|other| is_same(other, reference)) {
                    add(&reference.schema, is_same, found);
                    found.push(reference);
                }
            }
        }
        let mut found = Vec::new();
        add(self, is_same, &mut found);
        found
    }
}

impl Reference {
    /// Whether both are clones of one schema, under one name and subject.
    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.schema.text, &other.schema.text)
            && Arc::ptr_eq(&self.schema.references, &other.schema.references)
            && (&self.name, &self.subject) == (&other.name, &other.subject)
    }
}

impl fmt::Debug for Schema {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let references = Vec::from_iter(self.references.iter().map(|it| &it.name));
        f.debug_struct("Schema")
            .field("language", &self.language)
            .field("text", &self.text)
            .field("references", &references)
            .finish_non_exhaustive()
    }
}
