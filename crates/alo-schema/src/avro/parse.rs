//! From a schema's text to its [`Graph`].

use std::collections::BTreeMap;

use apache_avro::Schema as Avro;
use apache_avro::schema::{FixedSchema, InnerDecimalSchema, Name, RecordSchema, UuidSchema};
use foldhash::HashMap;
use serde_json::{Value, json};

use super::graph::{Field, Graph, Shape, Source, Type, TypeId};
use super::logical::{Logical, Unit};
use crate::Schema;

// The parser is not shown these two keys under their own names. It would refuse a default that
// Java takes and no reader needs, and it copies a type for each alias.
const DEFAULT: &str = "alo.default";
const ALIASES: &str = "alo.aliases";

impl Graph {
    pub(crate) fn parse(schema: &Schema) -> Result<Self, String> {
        // As the fields of one record, each schema can use the names of those before it.
        let mut fields = Vec::new();
        for reference in schema.dependencies() {
            let within = |cause| format!("in its reference {:?}: {cause}", reference.name);
            fields.push(json_of(&reference.schema).map_err(within)?);
        }
        fields.push(json_of(schema)?);
        let field = |(index, schema)| json!({"name": format!("_{index}"), "type": schema});
        let fields = Vec::from_iter(fields.into_iter().enumerate().map(field));
        let all = json!({"type": "record", "name": "_with_references", "fields": fields});
        let all = Avro::parse(all).map_err(|cause| cause.to_string())?;

        let mut builder = Builder::default();
        if let Avro::Record(all) = &all {
            for field in &all.fields {
                builder.graph.root = builder.add(&field.schema)?;
            }
        }
        let mut graph = builder.graph;
        graph.is_raw = matches!(graph[graph.root].shape, Shape::Bytes);
        Ok(graph)
    }
}

fn json_of(schema: &Schema) -> Result<Value, String> {
    let mut json = serde_json::from_str(&schema.text).map_err(|e| format!("not JSON: {e}"))?;
    set_aside(&mut json);
    Ok(json)
}

fn set_aside(json: &mut Value) {
    match json {
        Value::Array(items) => items.iter_mut().for_each(set_aside),
        Value::Object(object) => {
            object.remove("doc");
            for (key, aside) in [("default", DEFAULT), ("aliases", ALIASES)] {
                if let Some(value) = object.remove(key) {
                    object.insert(aside.to_owned(), value);
                }
            }
            for key in ["type", "fields", "items", "values"] {
                object.get_mut(key).into_iter().for_each(set_aside);
            }
        }
        _ => {}
    }
}

fn aliases(attributes: &BTreeMap<String, Value>) -> Vec<String> {
    let listed = attributes.get(ALIASES).and_then(Value::as_array);
    let names = listed.into_iter().flatten().filter_map(Value::as_str);
    names.map(str::to_owned).collect()
}

#[derive(Default)]
struct Builder<'a> {
    graph: Graph,
    names: HashMap<&'a Name, TypeId>,
}

impl<'a> Builder<'a> {
    fn add(&mut self, schema: &'a Avro) -> Result<TypeId, String> {
        let (shape, name) = match schema {
            Avro::Ref { name } => {
                let known = self.names.get(name).copied();
                return known.ok_or_else(|| format!("the type `{name}` is not defined"));
            }
            Avro::Record(record) => return self.record(record),
            Avro::Enum(of) => {
                let default = of.attributes.get(DEFAULT).and_then(Value::as_str);
                let shape = Shape::Enum {
                    symbols: of.symbols.iter().cloned().map(Ok).collect(),
                    default: default.map(str::to_owned),
                };
                return Ok(self.named(shape, &of.name, &of.attributes));
            }
            Avro::Fixed(fixed) | Avro::Duration(fixed) | Avro::Uuid(UuidSchema::Fixed(fixed)) => {
                return Ok(self.fixed(fixed, schema));
            }
            Avro::Decimal(decimal) => match &decimal.inner {
                InnerDecimalSchema::Fixed(fixed) => return Ok(self.fixed(fixed, schema)),
                InnerDecimalSchema::Bytes => (Shape::Bytes, "bytes"),
            },
            Avro::Array(array) => (Shape::Array(self.add(&array.items)?), "array"),
            Avro::Map(map) => (Shape::Map(self.add(&map.types)?), "map"),
            Avro::Union(union) => {
                let branches = union.variants().iter().map(|branch| self.add(branch));
                (Shape::Union(branches.collect::<Result<_, _>>()?), "union")
            }
            Avro::Null => (Shape::Null, "null"),
            Avro::Boolean => (Shape::Boolean, "boolean"),
            Avro::Float => (Shape::Float, "float"),
            Avro::Double => (Shape::Double, "double"),
            Avro::String | Avro::Uuid(UuidSchema::String) => (Shape::String, "string"),
            Avro::Bytes | Avro::BigDecimal | Avro::Uuid(UuidSchema::Bytes) => {
                (Shape::Bytes, "bytes")
            }
            Avro::Int | Avro::Date | Avro::TimeMillis => (Shape::Int, "int"),
            Avro::Long
            | Avro::TimeMicros
            | Avro::TimestampMillis
            | Avro::TimestampMicros
            | Avro::TimestampNanos
            | Avro::LocalTimestampMillis
            | Avro::LocalTimestampMicros
            | Avro::LocalTimestampNanos => (Shape::Long, "long"),
        };
        Ok(self.graph.add(Type {
            logical: logical(schema),
            ..Type::new(shape, name)
        }))
    }

    fn named(&mut self, shape: Shape, name: &'a Name, more: &BTreeMap<String, Value>) -> TypeId {
        let id = self.graph.add(Type {
            aliases: aliases(more),
            ..Type::new(shape, name.as_ref())
        });
        self.names.insert(name, id);
        id
    }

    fn fixed(&mut self, fixed: &'a FixedSchema, schema: &Avro) -> TypeId {
        let id = self.named(Shape::Fixed(fixed.size), &fixed.name, &fixed.attributes);
        self.graph.types[id].logical = logical(schema);
        id
    }

    fn record(&mut self, record: &'a RecordSchema) -> Result<TypeId, String> {
        // Its fields may refer to it.
        let id = self.named(Shape::Null, &record.name, &record.attributes);
        let mut fields = Vec::new();
        for field in &record.fields {
            fields.push(Field {
                name: field.name.clone(),
                aliases: aliases(&field.custom_attributes),
                default: field.custom_attributes.get(DEFAULT).cloned(),
                of: self.add(&field.schema)?,
                source: Source::Body,
            });
        }
        self.graph.types[id].shape = Shape::Record(fields);
        Ok(id)
    }
}

fn logical(schema: &Avro) -> Option<Logical> {
    Some(match schema {
        Avro::Decimal(decimal) => Logical::Decimal {
            precision: decimal.precision.get(),
            scale: decimal.scale,
        },
        Avro::BigDecimal => Logical::BigDecimal,
        Avro::Uuid(_) => Logical::Uuid,
        Avro::Date => Logical::Date,
        Avro::TimeMillis => Logical::Time(Unit::Millis),
        Avro::TimeMicros => Logical::Time(Unit::Micros),
        Avro::TimestampMillis => Logical::Timestamp(Unit::Millis),
        Avro::TimestampMicros => Logical::Timestamp(Unit::Micros),
        Avro::TimestampNanos => Logical::Timestamp(Unit::Nanos),
        Avro::LocalTimestampMillis => Logical::LocalTimestamp(Unit::Millis),
        Avro::LocalTimestampMicros => Logical::LocalTimestamp(Unit::Micros),
        Avro::LocalTimestampNanos => Logical::LocalTimestamp(Unit::Nanos),
        _ => return None,
    })
}
