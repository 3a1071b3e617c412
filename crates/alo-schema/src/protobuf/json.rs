//! A message as a JSON value, with no generated type.

use alo::BoxError;
use prost_reflect::{DynamicMessage, MessageDescriptor, ReflectMessage, SerializeOptions, Value};

use crate::allowance::{Allowance, MAP_BYTES};

/// As prost allows. It counts anew within each `Any`, and this does not.
const MAX_DEPTH: usize = 100;

const VALUE_BYTES: usize = size_of::<serde_json::Value>();
const ENTRY_BYTES: usize = size_of::<String>() + VALUE_BYTES;

/// Protobuf's JSON form, with the schema's field names and with default values.
pub(crate) fn to_json(
    message: &MessageDescriptor,
    body: &[u8],
    max_payload_bytes: usize,
) -> Result<serde_json::Value, BoxError> {
    let options = SerializeOptions::new()
        .use_proto_field_name(true)
        .skip_default_fields(false)
        .stringify_64_bit_integers(false);
    let message = DynamicMessage::decode(message.clone(), body)?;
    pay_for_message(&message, 0, &mut Allowance::new(body, max_payload_bytes))?;
    Ok(message.serialize_with_options(serde_json::value::Serializer, &options)?)
}

/// Two bytes stand for a message with all of its fields' defaults.
fn pay_for_message(
    message: &DynamicMessage,
    depth: usize,
    allowance: &mut Allowance,
) -> Result<(), BoxError> {
    if depth > MAX_DEPTH {
        return Err(format!("messages are nested more than {MAX_DEPTH} deep").into());
    }
    let descriptor = message.descriptor();
    let entries = descriptor.fields().map(|it| ENTRY_BYTES + it.name().len());
    allowance.spend(MAP_BYTES + entries.sum::<usize>())?;
    let extensions = message.extensions().map(|(_, value)| value);
    for value in message.fields().map(|(_, value)| value).chain(extensions) {
        pay_for(value, depth + 1, allowance)?;
    }
    match unpack(message) {
        Some(packed) => pay_for_message(&packed, depth + 1, allowance),
        None => Ok(()),
    }
}

fn pay_for(value: &Value, depth: usize, allowance: &mut Allowance) -> Result<(), BoxError> {
    match value {
        Value::Message(message) => pay_for_message(message, depth, allowance)?,
        Value::List(items) => {
            allowance.spend(items.len() * VALUE_BYTES)?;
            (items.iter()).try_for_each(|item| pay_for(item, depth, allowance))?;
        }
        Value::Map(entries) => {
            allowance.spend(MAP_BYTES + entries.len() * ENTRY_BYTES)?;
            (entries.values()).try_for_each(|value| pay_for(value, depth, allowance))?;
        }
        Value::String(text) => allowance.spend(text.len())?,
        Value::Bytes(bytes) => allowance.spend(bytes.len())?,
        _ => {}
    }
    Ok(())
}

/// The message in an `Any`. If there is none to be had, making the JSON says why.
fn unpack(message: &DynamicMessage) -> Option<DynamicMessage> {
    let descriptor = Some(message.descriptor());
    let any = descriptor.filter(|it| it.full_name() == "google.protobuf.Any")?;
    let (url, bytes) = (
        message.get_field_by_number(1)?,
        message.get_field_by_number(2)?,
    );
    let (_, name) = url.as_str()?.rsplit_once('/')?;
    let packed = any.parent_pool().get_message_by_name(name)?;
    DynamicMessage::decode(packed, bytes.as_bytes()?.clone()).ok()
}
