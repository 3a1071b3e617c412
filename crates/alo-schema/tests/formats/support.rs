pub(crate) use alo::testing::{TestMessage, Topic};
pub(crate) use alo::{AloStream, Error, ErrorKind};
pub(crate) use alo_schema::{Format, Registry, Schema, SchemaStream, Subject, Writer};
use futures::executor::block_on;
use serde::de::DeserializeOwned;
pub(crate) use serde::{Deserialize, Serialize};
pub(crate) use serde_json::{Value, json};

/// A record's schema. A field is `[name, type]` or `[name, type, default]`.
pub(crate) fn record(name: &str, fields: Value) -> Value {
    let field = |field: &Value| match field.get(2) {
        Some(default) => json!({"name": field[0], "type": field[1], "default": default}),
        None => json!({"name": field[0], "type": field[1]}),
    };
    let fields = Vec::from_iter(fields.as_array().unwrap().iter().map(field));
    json!({"type": "record", "name": name, "fields": fields})
}

pub(crate) fn logical(name: &str, of: &str) -> Value {
    json!({"type": of, "logicalType": name})
}

pub(crate) fn decimal(precision: u32, scale: u32) -> Value {
    json!({"type": "bytes", "logicalType": "decimal", "precision": precision, "scale": scale})
}

pub(crate) fn array(items: Value) -> Value {
    json!({"type": "array", "items": items})
}

pub(crate) fn avro(schema: &Value) -> Schema {
    Schema::avro(schema.to_string())
}

pub(crate) fn register(registry: &Registry, schema: &Schema) -> Writer {
    block_on(registry.register(Subject::topic("orders"), schema)).unwrap()
}

/// A registry whose schema 1 is that of a writer.
pub(crate) struct Written {
    pub(crate) registry: Registry,
    pub(crate) writer: Writer,
}

impl Written {
    pub(crate) fn with(schema: &Value) -> Self {
        let registry = Registry::in_memory();
        let writer = register(&registry, &avro(schema));
        Self { registry, writer }
    }

    pub(crate) fn body(&self, value: &impl Serialize) -> Result<Vec<u8>, Error> {
        Ok(self.writer.encode(value)?.split_off(5))
    }

    pub(crate) fn read_as<T>(&self, format: Format<T>, body: &[u8]) -> Result<T, Error> {
        let message = TestMessage::new([&[0, 0, 0, 0, 1], body].concat());
        Ok(block_on(self.registry.reader(format).value(&message))?.unwrap())
    }

    pub(crate) fn read<T: DeserializeOwned + 'static>(&self, body: &[u8]) -> Result<T, Error> {
        self.read_as(Format::avro(), body)
    }
}

#[track_caller]
pub(crate) fn assert_permanent<T: std::fmt::Debug>(result: Result<T, Error>, cause: &str) {
    let error = result.unwrap_err();
    assert!(
        error.kind() == ErrorKind::Codec && error.is_permanent(),
        "{error:?}"
    );
    assert!(
        !error.is_fatal() && error.to_string().contains(cause),
        "{error}"
    );
}
