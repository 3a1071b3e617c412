//! Avro's schema resolution, done once for a pair of schemas and not for each value.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::graph::{Field, Graph, Shape, Source, Symbol, Type, TypeId, without_namespace};
use super::ser::Context;
use crate::Schema;

pub(crate) struct ReaderSchema {
    graph: Arc<Graph>,
    /// Each default as it would be written, by its record and its field's place.
    defaults: HashMap<(TypeId, usize), Arc<[u8]>>,
}

impl ReaderSchema {
    pub(crate) fn new(schema: &Schema) -> Result<Self, String> {
        let graph = Arc::new(Graph::parse(schema)?);
        let mut defaults = HashMap::default();
        for (id, record) in graph.types.iter().enumerate() {
            for (place, field) in record.fields().iter().enumerate() {
                let mut bytes = Vec::new();
                let has_default = Context::new(&graph).write_default(field, &mut bytes);
                if has_default.map_err(|fault| format!("{record}: {fault}"))? {
                    defaults.insert((id, place), bytes.into());
                }
            }
        }
        Ok(Self { graph, defaults })
    }

    /// A schema that reads the writer's bytes as this one's values. If the writer's is a union, it
    /// does so only for the branch at `path`.
    ///
    /// The error says that the writer's type is another altogether. What does not fit further in
    /// fails the values that have it.
    pub(crate) fn resolve(&self, writer: &Arc<Graph>, path: &[usize]) -> Result<Graph, String> {
        let mut resolver = Resolver {
            writer,
            reader: self,
            resolved: Graph::default(),
            pairs: HashMap::default(),
            unfinished: Vec::new(),
        };
        let mut root = resolver.pair(writer.type_at(path), self.graph.root);
        if let Shape::Mismatch(cause) = &resolver.resolved[root].shape {
            return Err(cause.clone());
        }
        while let Some((id, written, read)) = resolver.unfinished.pop() {
            resolver.resolved.types[id].shape = resolver.record(written, read);
        }
        let mut resolved = resolver.resolved;
        if let &[branch] = path {
            root = resolved.add(Type::new(Shape::Union(vec![root; branch + 1]), "union"));
        }
        (resolved.root, resolved.is_raw) = (root, writer.is_raw);
        Ok(resolved)
    }
}

struct Resolver<'a> {
    writer: &'a Arc<Graph>,
    reader: &'a ReaderSchema,
    resolved: Graph,
    /// What each type of the writer's has become as one of the reader's that it matches.
    pairs: HashMap<(TypeId, TypeId), TypeId>,
    /// Records whose fields are still to do: a chain of them can be longer than the stack.
    unfinished: Vec<(TypeId, TypeId, TypeId)>,
}

/// How well a writer's type suits a reader's. The first of the best branches of a union is taken.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Match {
    Same,
    OtherName,
    Promoted,
}

impl Resolver<'_> {
    fn pair(&mut self, written: TypeId, read: TypeId) -> TypeId {
        let (writer, reader) = (&**self.writer, &*self.reader.graph);
        let theirs = &writer[written];
        if let Shape::Union(branches) = &theirs.shape {
            let branches = branches.iter().map(|it| self.pair(*it, read)).collect();
            return (self.resolved).add(Type::new(Shape::Union(branches), "union"));
        }
        let candidates = reader.branches(&read);
        let ranked = candidates
            .iter()
            .filter_map(|&id| Some((rank(theirs, &reader[id])?, id)));
        let Some((_, read)) = ranked.min_by_key(|(rank, _)| *rank) else {
            let ours = Vec::from_iter(candidates.iter().map(|id| reader[*id].to_string()));
            let cause = format!(
                "the writer's {theirs} cannot be read as {}",
                ours.join(" or ")
            );
            return (self.resolved)
                .add(Type::new(Shape::Mismatch(cause), Arc::clone(&theirs.name)));
        };
        if let Some(&done) = self.pairs.get(&(written, read)) {
            return done;
        }
        let ours = &reader[read];
        let shape = self.shape(theirs, ours);
        let id = self.resolved.add(Type {
            logical: ours.logical.or(theirs.logical),
            ..ours.reshaped(shape)
        });
        self.pairs.insert((written, read), id);
        if let Shape::Record(_) = ours.shape {
            self.unfinished.push((id, written, read));
        }
        id
    }

    /// For types that match. A record's fields come later.
    fn shape(&mut self, theirs: &Type, ours: &Type) -> Shape {
        match (&theirs.shape, &ours.shape) {
            (Shape::Array(written), Shape::Array(read)) => Shape::Array(self.pair(*written, *read)),
            (Shape::Map(written), Shape::Map(read)) => Shape::Map(self.pair(*written, *read)),
            (
                Shape::Enum {
                    symbols: written, ..
                },
                Shape::Enum { symbols, default },
            ) => Shape::Enum {
                symbols: resolve_symbols(written, symbols, *default),
                default: None,
            },
            (Shape::Float, _) => Shape::Float,
            (Shape::Double, _) => Shape::Double,
            (_, Shape::Float) => Shape::WholeFloat,
            (_, Shape::Double) => Shape::WholeDouble,
            (_, Shape::Boolean) => Shape::Boolean,
            (_, Shape::Int) => Shape::Int,
            (_, Shape::Long) => Shape::Long,
            (_, Shape::String) => Shape::String,
            (_, Shape::Bytes) => Shape::Bytes,
            (_, Shape::Fixed(size)) => Shape::Fixed(*size),
            _ => Shape::Null,
        }
    }

    fn record(&mut self, written: TypeId, read: TypeId) -> Shape {
        let (writer, reader) = (self.writer, self.reader);
        let (theirs, ours) = (writer[written].fields(), reader.graph[read].fields());
        let written_names = HashSet::from_iter(theirs.iter().map(|field| &field.name));
        // An alias counts only where the writer has no field of the reader's own name.
        let mut places = HashMap::from_iter(ours.iter().map(|field| &field.name).zip(0..));
        for (place, field) in ours.iter().enumerate() {
            let is_free =
                |alias: &&String| written_names.contains(alias) && !places.contains_key(alias);
            if !written_names.contains(&field.name)
                && let Some(alias) = field.aliases.iter().find(is_free)
            {
                places.insert(alias, place);
            }
        }
        let (mut fields, mut is_written) = (Vec::new(), vec![false; ours.len()]);
        for field in theirs {
            fields.push(match places.get(&field.name) {
                Some(&place) => {
                    is_written[place] = true;
                    ours[place].with(self.pair(field.of, ours[place].of), Source::Body)
                }
                None => field.with(field.of, Source::Skipped(Arc::clone(writer))),
            });
        }
        for (place, field) in ours.iter().enumerate().filter(|(at, _)| !is_written[*at]) {
            let Some(default) = reader.defaults.get(&(read, place)) else {
                return Shape::Mismatch(format!(
                    "the writer's {} has no field `{}`, and the reader's has no default for it",
                    writer[written], field.name
                ));
            };
            let source = Source::Default(Arc::clone(&reader.graph), Arc::clone(default));
            fields.push(field.with(field.of, source));
        }
        Shape::Record(fields)
    }
}

impl Field {
    fn with(&self, of: TypeId, source: Source) -> Self {
        Self {
            name: self.name.clone(),
            aliases: Vec::new(),
            default: None,
            of,
            source,
        }
    }
}

/// Logical types that disagree do not match, or milliseconds would be read as microseconds.
fn rank(theirs: &Type, ours: &Type) -> Option<Match> {
    if let (Some(written), Some(read)) = (theirs.logical, ours.logical)
        && !written.agrees_with(read)
    {
        return None;
    }
    match (&theirs.shape, &ours.shape) {
        (Shape::Fixed(written), Shape::Fixed(read)) if written != read => None,
        (written, read) if std::mem::discriminant(written) == std::mem::discriminant(read) => {
            let aliases = ours.aliases.iter().map(|alias| without_namespace(alias));
            let mut names = aliases.chain([ours.short_name()]);
            match theirs.name == ours.name {
                true => Some(Match::Same),
                false => names
                    .any(|it| it == theirs.short_name())
                    .then_some(Match::OtherName),
            }
        }
        (Shape::Int, Shape::Long)
        | (Shape::Int | Shape::Long, Shape::Float)
        | (Shape::Int | Shape::Long | Shape::Float, Shape::Double) => Some(Match::Promoted),
        // The text of a decimal or a UUID is not its bytes.
        (Shape::String, Shape::Bytes) | (Shape::Bytes, Shape::String) => theirs
            .logical
            .or(ours.logical)
            .is_none()
            .then_some(Match::Promoted),
        _ => None,
    }
}

fn resolve_symbols(written: &[Symbol], read: &[Symbol], default: Option<usize>) -> Arc<[Symbol]> {
    let known = HashSet::from_iter(read.iter().flatten());
    let resolve = |symbol: &String| match default {
        _ if known.contains(symbol) => Ok(symbol.clone()),
        Some(default) => read[default].clone(),
        None => Err(symbol.clone()),
    };
    written.iter().flatten().map(resolve).collect()
}
