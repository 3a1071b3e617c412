//! A schema as types that refer to each other by index. Resolving two schemas gives one more.

use std::fmt;
use std::ops::Index;
use std::sync::{Arc, LazyLock};

use serde_json::Value;

use super::logical::Logical;
use crate::frame::Path;
use crate::varint;

pub(super) type TypeId = usize;

pub(super) static MAP_KEY: LazyLock<Type> = LazyLock::new(|| Type::new(Shape::String, "string"));

#[derive(Default)]
pub(crate) struct Graph {
    pub(super) types: Vec<Type>,
    pub(super) root: TypeId,
    /// Confluent's serializers write a value of the schema `"bytes"` as it is, with no length.
    pub(super) is_raw: bool,
}

pub(crate) struct Type {
    pub(super) shape: Shape,
    /// The full name of a record, an enum or a fixed, and else Avro's word for the type.
    pub(super) name: Arc<str>,
    pub(super) aliases: Arc<[String]>,
    pub(super) logical: Option<Logical>,
    /// Whether it is a string or an enum in a union with more than it and `null`. A Rust enum's
    /// variant then stands for the branch, and elsewhere for the value.
    pub(super) is_among_others: bool,
}

// A plain tag is quicker to match than one that hides in a `Vec`.
#[repr(u8)]
pub(super) enum Shape {
    Null,
    Boolean,
    Int,
    Long,
    Float,
    Double,
    String,
    Bytes,
    Fixed(usize),
    Array(TypeId),
    Map(TypeId),
    Enum {
        symbols: Arc<[Symbol]>,
        /// The index of the symbol that stands for unknown ones.
        default: Option<usize>,
    },
    Record(Vec<Field>),
    Union(Vec<TypeId>),
    /// Only in a resolved schema: an integer that is read as a float.
    WholeFloat,
    /// Only in a resolved schema: an integer that is read as a double.
    WholeDouble,
    /// Only in a resolved schema: why the reader cannot take this, should a value have it.
    Mismatch(String),
}

/// `Err` has the writer's symbol that the reader lacks.
pub(super) type Symbol = Result<String, String>;

pub(super) struct Field {
    pub(super) name: String,
    pub(super) aliases: Vec<String>,
    pub(super) default: Option<Value>,
    pub(super) of: TypeId,
    pub(super) source: Source,
}

/// In a resolved schema, a field may be only the writer's or only the reader's. Its type is then
/// one of that schema's.
pub(super) enum Source {
    Body,
    Skipped(Arc<Graph>),
    Default(Arc<Graph>, Arc<[u8]>),
}

impl Index<TypeId> for Graph {
    type Output = Type;

    #[inline]
    fn index(&self, id: TypeId) -> &Type {
        &self.types[id]
    }
}

impl Graph {
    pub(super) fn add(&mut self, added: Type) -> TypeId {
        self.types.push(added);
        self.types.len() - 1
    }

    /// Those of a union, and else the type itself.
    pub(super) fn branches<'a>(&'a self, id: &'a TypeId) -> &'a [TypeId] {
        match &self[*id].shape {
            Shape::Union(branches) => branches,
            _ => std::slice::from_ref(id),
        }
    }

    /// The branch that `body` has if the schema is a union, and else nothing.
    #[inline]
    pub(crate) fn path_of(&self, mut body: &[u8]) -> Option<Path> {
        let Shape::Union(branches) = &self[self.root].shape else {
            return Some(Path::new());
        };
        let index = usize::try_from(varint::read(&mut body)?).ok()?;
        (index < branches.len()).then(|| Path::from_slice(&[index]))
    }

    pub(super) fn type_at(&self, path: &[usize]) -> TypeId {
        match (&self[self.root].shape, path) {
            (Shape::Union(branches), &[index]) => branches[index],
            _ => self.root,
        }
    }

    pub(crate) fn name_at(&self, path: &[usize]) -> Option<&str> {
        let found = &self[self.type_at(path)];
        found.is_named().then_some(&found.name)
    }
}

impl Type {
    pub(super) fn new(shape: Shape, name: impl Into<Arc<str>>) -> Self {
        Self {
            shape,
            name: name.into(),
            aliases: Arc::default(),
            logical: None,
            is_among_others: false,
        }
    }

    /// The same type, with its values in another form.
    pub(super) fn reshaped(&self, shape: Shape) -> Self {
        Self {
            shape,
            name: Arc::clone(&self.name),
            aliases: Arc::clone(&self.aliases),
            ..*self
        }
    }

    pub(super) fn among_others(mut self) -> Self {
        self.is_among_others = true;
        self
    }

    pub(super) fn is_named(&self) -> bool {
        matches!(
            self.shape,
            Shape::Record(_) | Shape::Enum { .. } | Shape::Fixed(_)
        )
    }

    pub(super) fn fields(&self) -> &[Field] {
        match &self.shape {
            Shape::Record(fields) => fields,
            _ => &[],
        }
    }

    pub(super) fn short_name(&self) -> &str {
        without_namespace(&self.name)
    }

    /// Whether an enum's variant of this name stands for the type: `Paid` or `shop.Paid`, `Long`.
    pub(super) fn answers_to(&self, variant: &str) -> bool {
        variant == &*self.name || variant.eq_ignore_ascii_case(self.short_name())
    }
}

pub(super) fn without_namespace(name: &str) -> &str {
    name.rsplit_once('.').map_or(name, |(_, short)| short)
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}`", self.name)?;
        if let Shape::Fixed(size) = self.shape {
            write!(f, " of {size} bytes")?;
        }
        (self.logical).map_or(Ok(()), |logical| write!(f, " ({logical})"))
    }
}
