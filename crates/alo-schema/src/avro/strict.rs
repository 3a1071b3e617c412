//! What is registered from here must be readable by any library, so it is held to the specification.

use serde_json::{Value, json};

use crate::schema::{Language, Schema};

/// A schema of another language passes.
pub(crate) fn check_strictly(schema: &Schema) -> Result<(), String> {
    if schema.language != Language::Avro {
        return Ok(());
    }
    let invalid = |cause: &dyn std::error::Error| format!("the Avro schema is invalid: {cause}");
    // As the fields of one record, each schema can use the names of those before it.
    let mut fields = Vec::new();
    let imports = schema.imports().into_iter().map(|it| &it.schema);
    for (index, schema) in imports.chain([schema]).enumerate() {
        let of: Value = serde_json::from_str(&schema.text).map_err(|cause| invalid(&cause))?;
        fields.push(json!({"name": format!("_{index}"), "type": of}));
    }
    let all = json!({"type": "record", "name": "_with_references", "fields": fields});
    (apache_avro::Schema::parse(all).map(drop)).map_err(|cause| invalid(&cause))
}
