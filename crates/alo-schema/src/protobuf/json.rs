//! A message as a JSON value, with no generated type.

use alo::BoxError;
use base64::prelude::{BASE64_STANDARD, Engine};
use prost::Message;
use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};
use prost_reflect::{DynamicMessage, Kind, MapKey, MessageDescriptor, ReflectMessage, Value};
use serde_json::{Map, Value as Json, json};

use crate::allowance::{Allowance, MAP_BYTES};

/// As prost allows. It counts anew within each `Any`, and this does not.
const MAX_DEPTH: usize = 100;

/// About what a decoded message takes, and what each of its values.
const MESSAGE_BYTES: usize = 800;
const VALUE_BYTES: usize = size_of::<Value>();

/// The types of `google.protobuf` with a JSON form of their own, but for `Any`.
const WELL_KNOWN: &str = "Timestamp Duration FieldMask Struct Value ListValue BoolValue BytesValue \
    StringValue FloatValue DoubleValue Int32Value Int64Value UInt32Value UInt64Value";

/// Protobuf's JSON form, with the schema's field names and with default values.
pub(crate) fn to_json(
    message: &MessageDescriptor,
    body: &[u8],
    max_payload_bytes: usize,
) -> Result<Json, BoxError> {
    let allowance = Allowance::new(body, max_payload_bytes);
    Conversion(allowance).bytes(message, body, 0)
}

struct Conversion(Allowance);

impl Conversion {
    fn bytes(
        &mut self,
        of: &MessageDescriptor,
        bytes: &[u8],
        depth: usize,
    ) -> Result<Json, BoxError> {
        self.pay_to_decode(of, bytes, depth)?;
        self.message(&DynamicMessage::decode(of.clone(), bytes)?, depth)
    }

    /// Two bytes can be a message, and one a value of a list.
    fn pay_to_decode(
        &mut self,
        of: &MessageDescriptor,
        mut bytes: &[u8],
        depth: usize,
    ) -> Result<(), BoxError> {
        if depth > MAX_DEPTH {
            return Err(format!("messages are nested more than {MAX_DEPTH} deep").into());
        }
        self.0.spend(MESSAGE_BYTES)?;
        while !bytes.is_empty() {
            let (number, wire_type) = decode_key(&mut bytes)?;
            if wire_type == WireType::EndGroup {
                break;
            }
            let mut content = bytes;
            skip_field(wire_type, number, &mut bytes, DecodeContext::default())?;
            content = &content[..content.len() - bytes.len()];
            let extension = || of.get_extension(number).map(|it| it.kind());
            let kind = of.get_field(number).map(|it| it.kind()).or_else(extension);
            let cost = match (wire_type, kind) {
                (WireType::LengthDelimited | WireType::StartGroup, Some(Kind::Message(inner))) => {
                    if wire_type == WireType::LengthDelimited {
                        decode_varint(&mut content)?;
                    }
                    self.pay_to_decode(&inner, content, depth + 1)?;
                    0
                }
                (WireType::LengthDelimited, None | Some(Kind::String | Kind::Bytes)) => {
                    content.len()
                }
                (WireType::LengthDelimited | WireType::StartGroup, _) => {
                    content.len().saturating_mul(VALUE_BYTES)
                }
                _ => 0,
            };
            self.0.spend(cost.saturating_add(VALUE_BYTES))?;
        }
        Ok(())
    }

    fn message(&mut self, message: &DynamicMessage, depth: usize) -> Result<Json, BoxError> {
        let of = message.descriptor();
        if of.full_name() == "google.protobuf.Any" {
            return self.any(message, depth);
        }
        if is_well_known(&of) {
            self.0.spend(message.encoded_len())?;
            let options = prost_reflect::SerializeOptions::new().stringify_64_bit_integers(false);
            return Ok(message.serialize_with_options(serde_json::value::Serializer, &options)?);
        }
        self.0.spend(MAP_BYTES)?;
        let mut object = Map::new();
        for field in of.fields() {
            self.0.spend(size_of::<String>() + field.name().len())?;
            if message.has_field(&field) || !field.supports_presence() {
                let value = self.value(&field.kind(), &message.get_field(&field), depth + 1)?;
                object.insert(field.name().to_owned(), value);
            }
        }
        for (field, value) in message.extensions() {
            self.0
                .spend(size_of::<String>() + field.json_name().len())?;
            let value = self.value(&field.kind(), value, depth + 1)?;
            object.insert(field.json_name().to_owned(), value);
        }
        Ok(object.into())
    }

    /// A schema need not import what its `Any`s hold, which then stays bytes.
    fn any(&mut self, message: &DynamicMessage, depth: usize) -> Result<Json, BoxError> {
        let any: prost_reflect::prost_types::Any = message.transcode_to()?;
        self.0
            .spend(MAP_BYTES + any.type_url.len() + any.value.len())?;
        let name = any.type_url.rsplit('/').next().unwrap_or_default();
        let mut json = match message.descriptor().parent_pool().get_message_by_name(name) {
            None => json!({"value": BASE64_STANDARD.encode(any.value)}),
            Some(of) => match self.bytes(&of, &any.value, depth + 1)? {
                json if is_well_known(&of) || name == "google.protobuf.Any" => {
                    Json::from_iter([("value", json)])
                }
                json => json,
            },
        };
        json["@type"] = any.type_url.into();
        Ok(json)
    }

    fn value(&mut self, kind: &Kind, value: &Value, depth: usize) -> Result<Json, BoxError> {
        let json = match value {
            Value::Bool(value) => json!(value),
            Value::I32(number) => json!(number),
            Value::I64(number) => json!(number),
            Value::U32(number) => json!(number),
            Value::U64(number) => json!(number),
            Value::F32(number) => float(number.to_string().parse()?),
            Value::F64(number) => float(*number),
            Value::String(text) => json!(text),
            Value::Bytes(bytes) => BASE64_STANDARD.encode(bytes).into(),
            Value::EnumNumber(number) => {
                let known = kind.as_enum().and_then(|of| of.get_value(*number));
                known.map_or(json!(number), |known| known.name().into())
            }
            Value::Message(message) => self.message(message, depth)?,
            Value::List(items) => {
                let items = items.iter().map(|item| self.value(kind, item, depth));
                items.collect::<Result<_, _>>()?
            }
            Value::Map(entries) => {
                let entry = kind.as_message().ok_or("a map has no type of entry")?;
                let kind = entry.map_entry_value_field().kind();
                let entries = entries.iter().map(|(key, value)| {
                    (self.value(&kind, value, depth)).map(|value| (key_text(key), value))
                });
                Json::Object(entries.collect::<Result<_, _>>()?)
            }
        };
        self.0
            .spend(size_of::<Json>() + json.as_str().map_or(0, str::len))?;
        Ok(json)
    }
}

fn is_well_known(of: &MessageDescriptor) -> bool {
    of.package_name() == "google.protobuf" && WELL_KNOWN.split(' ').any(|name| name == of.name())
}

fn float(number: f64) -> Json {
    match number {
        f64::INFINITY => "Infinity".into(),
        f64::NEG_INFINITY => "-Infinity".into(),
        _ if number.is_nan() => "NaN".into(),
        _ => number.into(),
    }
}

fn key_text(key: &MapKey) -> String {
    match key {
        MapKey::Bool(key) => key.to_string(),
        MapKey::I32(key) => key.to_string(),
        MapKey::I64(key) => key.to_string(),
        MapKey::U32(key) => key.to_string(),
        MapKey::U64(key) => key.to_string(),
        MapKey::String(key) => key.clone(),
    }
}
