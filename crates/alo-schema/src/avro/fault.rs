use std::fmt;

/// Why a value could not be read or written, and in which field.
#[derive(Debug)]
pub(crate) struct Fault(Option<Box<Details>>);

#[derive(Debug)]
struct Details {
    text: String,
    /// From the innermost outwards.
    fields: Vec<String>,
}

/// A cause may quote a value, and a recursive type has many fields around it.
const MAX_TEXT_CHARS: usize = 500;
const MAX_FIELDS: usize = 16;

impl Fault {
    /// A value is not of a branch's type. Writing meets this in most unions, so it costs nothing.
    pub(super) const OTHER_BRANCH: Self = Self(None);

    #[cold]
    pub(super) fn new(text: impl fmt::Display) -> Self {
        Self(Some(Box::new(Details {
            text: text.to_string().chars().take(MAX_TEXT_CHARS).collect(),
            fields: Vec::new(),
        })))
    }

    pub(super) fn is_other_branch(&self) -> bool {
        self.0.is_none()
    }

    #[cold]
    pub(super) fn within(mut self, field: &str) -> Self {
        if let Some(details) = self.0.as_mut().filter(|it| it.fields.len() < MAX_FIELDS) {
            details.fields.push(field.to_owned());
        }
        self
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(details) = &self.0 else {
            return f.write_str("the value is of another branch");
        };
        if !details.fields.is_empty() {
            let path = Vec::from_iter(details.fields.iter().rev().map(String::as_str));
            write!(f, "in `{}`: ", path.join("."))?;
        }
        f.write_str(&details.text)
    }
}

impl std::error::Error for Fault {}

impl serde::de::Error for Fault {
    fn custom<T: fmt::Display>(text: T) -> Self {
        Self::new(text)
    }
}

impl serde::ser::Error for Fault {
    fn custom<T: fmt::Display>(text: T) -> Self {
        Self::new(text)
    }
}
