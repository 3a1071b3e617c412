//! From a schema's text to its [`Graph`].
//!
//! A record that is refused goes to the dead letters, so this takes what other libraries let
//! through: any names, and defaults that fit nothing.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use serde_json::Value;

use super::graph::{Field, Graph, Shape, Source, Type, TypeId};
use super::logical::Logical;
use crate::Schema;

/// Each type has a copy of its namespace.
const MAX_NAME_BYTES: usize = 1_000;

impl Graph {
    pub(crate) fn parse(schema: &Schema) -> Result<Self, String> {
        let mut parser = Parser::default();
        for reference in schema.imports() {
            let within = |cause| format!("in its reference {:?}: {cause}", reference.name);
            parser.text(&reference.schema.text).map_err(within)?;
        }
        let root = parser.text(&schema.text)?;
        let mut graph = parser.graph;
        (graph.root, graph.is_raw) = (root, matches!(graph[root].shape, Shape::Bytes));
        Ok(graph)
    }
}

#[derive(Default)]
struct Parser {
    graph: Graph,
    names: HashMap<Arc<str>, TypeId>,
}

impl Parser {
    /// The JSON parser's bound on nesting is this one's too.
    fn text(&mut self, text: &str) -> Result<TypeId, String> {
        let json = serde_json::from_str(text).map_err(|cause| format!("not JSON: {cause}"))?;
        self.any(&json, "")
    }

    fn any(&mut self, json: &Value, namespace: &str) -> Result<TypeId, String> {
        let word = match json {
            Value::Array(branches) => return self.union(branches, namespace),
            Value::String(word) => word,
            _ => match &json["type"] {
                Value::String(word) => word,
                Value::Null => return Err("a schema has no `type`".to_owned()),
                inner => return self.any(inner, namespace),
            },
        };
        let shape = match &**word {
            "null" => Shape::Null,
            "boolean" => Shape::Boolean,
            "int" => Shape::Int,
            "long" => Shape::Long,
            "float" => Shape::Float,
            "double" => Shape::Double,
            "string" => Shape::String,
            "bytes" => Shape::Bytes,
            _ if json.is_string() => return self.known(word, namespace),
            "array" => Shape::Array(self.any(&json["items"], namespace)?),
            "map" => Shape::Map(self.any(&json["values"], namespace)?),
            "record" | "error" => return self.record(json, namespace),
            "enum" => return self.named(enumeration(json)?, json, namespace),
            "fixed" => {
                let size = whole(&json["size"]).ok_or("a fixed has no `size`")?;
                return self.named(Shape::Fixed(size), json, namespace);
            }
            _ => return self.known(word, namespace),
        };
        Ok(self.graph.add(Type {
            logical: Logical::of(json, &shape)?,
            ..Type::new(shape, &**word)
        }))
    }

    /// Java writes the name of a type that has no namespace bare, even inside a namespace.
    fn known(&self, name: &str, namespace: &str) -> Result<TypeId, String> {
        let full = full_name(name, namespace)?;
        let found = self.names.get(&*full).or_else(|| self.names.get(name));
        found
            .copied()
            .ok_or_else(|| format!("the type {full:?} is not defined"))
    }

    fn named(&mut self, shape: Shape, json: &Value, namespace: &str) -> Result<TypeId, String> {
        let name = json["name"]
            .as_str()
            .ok_or("a record, enum or fixed has no `name`")?;
        let name = full_name(name, json["namespace"].as_str().unwrap_or(namespace))?;
        let id = self.graph.add(Type {
            aliases: texts(&json["aliases"]).collect(),
            logical: Logical::of(json, &shape)?,
            ..Type::new(shape, name)
        });
        self.names.insert(Arc::clone(&self.graph[id].name), id);
        Ok(id)
    }

    fn record(&mut self, json: &Value, namespace: &str) -> Result<TypeId, String> {
        // Its fields may refer to it.
        let id = self.named(Shape::Record(Vec::new()), json, namespace)?;
        let record = Arc::clone(&self.graph[id].name);
        let (namespace, _) = record.rsplit_once('.').unwrap_or_default();
        let invalid = |cause| format!("the record {record:?} {cause}");
        let (mut fields, mut names) = (Vec::new(), HashSet::default());
        for field in json["fields"]
            .as_array()
            .ok_or_else(|| invalid("has no `fields`"))?
        {
            let name = field["name"].as_str().filter(|name| names.insert(*name));
            let name = name.ok_or_else(|| invalid("has a field with no `name` of its own"))?;
            fields.push(Field {
                name: name.to_owned(),
                aliases: texts(&field["aliases"]).collect(),
                default: field.get("default").cloned(),
                of: self.any(&field["type"], namespace)?,
                source: Source::Body,
            });
        }
        self.graph.types[id].shape = Shape::Record(fields);
        Ok(id)
    }

    fn union(&mut self, branches: &[Value], namespace: &str) -> Result<TypeId, String> {
        let branches = branches.iter().map(|branch| self.any(branch, namespace));
        let mut branches: Vec<_> = branches.collect::<Result<_, _>>()?;
        let is_null = |id: &&TypeId| matches!(self.graph[**id].shape, Shape::Null);
        let has_several = branches.len() - branches.iter().filter(is_null).count() > 1;
        for id in &mut branches {
            let branch = &self.graph[*id];
            let shape = match &branch.shape {
                Shape::Union(_) => return Err("a union is a branch of a union".to_owned()),
                Shape::String if has_several => Shape::String,
                Shape::Enum { symbols, default } if has_several => Shape::Enum {
                    symbols: Arc::clone(symbols),
                    default: *default,
                },
                _ => continue,
            };
            *id = self.graph.add(branch.reshaped(shape).among_others());
        }
        Ok(self.graph.add(Type::new(Shape::Union(branches), "union")))
    }
}

fn enumeration(json: &Value) -> Result<Shape, String> {
    let symbols = Vec::from_iter(texts(&json["symbols"]));
    if json["symbols"].as_array().map(Vec::len) != Some(symbols.len()) {
        return Err("an enum's `symbols` are not a list of strings".to_owned());
    }
    Ok(Shape::Enum {
        default: symbols.iter().position(|it| json["default"] == **it),
        symbols: symbols.into_iter().map(Ok).collect(),
    })
}

fn full_name(name: &str, namespace: &str) -> Result<String, String> {
    if name.len() + namespace.len() > MAX_NAME_BYTES {
        return Err(format!(
            "a name is over the limit of {MAX_NAME_BYTES} bytes"
        ));
    }
    Ok(match name.contains('.') || namespace.is_empty() {
        true => name.trim_start_matches('.').to_owned(),
        false => format!("{namespace}.{name}"),
    })
}

fn texts(list: &Value) -> impl Iterator<Item = String> {
    let items = list.as_array().into_iter().flatten();
    items.filter_map(Value::as_str).map(str::to_owned)
}

/// Kafka Connect writes some numbers as strings.
pub(super) fn whole<N: TryFrom<i64>>(json: &Value) -> Option<N> {
    let number = json.as_i64().or_else(|| json.as_str()?.parse().ok());
    number?.try_into().ok()
}
