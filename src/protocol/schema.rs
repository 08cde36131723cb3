//! The tools' JSON schemas, in the plain form that every client takes without a warning.

use std::sync::Arc;

use rmcp::model::JsonObject;
use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema};
use serde_json::{Value, json};

use super::reply::Refusal;

/// Clients check a refusal against the output schema too, so it must describe both.
pub fn output_schema<T: JsonSchema>() -> Arc<JsonObject> {
    let notices = json!({
        "description": "Warnings, and news of your claims and their devices.",
        "type": "array",
        "items": { "type": "string" },
    });
    let of_output = || SchemaSettings::draft2020_12().for_serialize();
    let result = generate::<T>(of_output(), spell_out_types);
    let refusal = generate::<Refusal>(of_output(), spell_out_types);
    let schema = [
        ("type", json!("object")),
        ("properties", json!({ "notices": notices })),
        ("anyOf", json!([result, { "properties": { "error": refusal }, "required": ["error"] }])),
    ];
    Arc::new(schema.into_iter().map(|(key, value)| (key.to_owned(), value)).collect())
}

pub fn input_schema<T: JsonSchema>() -> Arc<JsonObject> {
    Arc::new(generate::<T>(SchemaSettings::draft2020_12(), leave_out_null))
}

fn generate<T: JsonSchema>(mut settings: SchemaSettings, simplify: fn(&mut Schema)) -> JsonObject {
    settings.inline_subschemas = true;
    settings.meta_schema = None;
    let settings = settings.with_transform(RecursiveTransform(move |schema: &mut Schema| {
        // These are Rust's names, such as `uint`, which are no part of JSON Schema.
        if schema.get("format").is_some_and(Value::is_string) {
            schema.remove("format");
        }
        simplify(schema);
    }));
    let mut schema = settings.into_generator().into_root_schema_for::<T>();
    schema.remove("title");
    std::mem::take(schema.ensure_object())
}

/// Turns `"type": ["string", "null"]`, which some clients can't read, into `anyOf`.
fn spell_out_types(schema: &mut Schema) {
    if let Some(Value::Array(types)) = schema.get("type").cloned() {
        schema.remove("type");
        schema.insert("anyOf".to_owned(), types.iter().map(|name| json!({ "type": name })).collect());
    }
}

/// An optional argument is simply left out. `arguments` still takes null for it.
fn leave_out_null(schema: &mut Schema) {
    if let Some(Value::Array(values)) = schema.get_mut("enum") {
        values.retain(|value| !value.is_null());
    }
    if let Some(Value::Array(choices)) = schema.get_mut("anyOf") {
        choices.retain(|choice| choice["type"] != "null");
    }
    if let Some(Value::Array(types)) = schema.get_mut("type") {
        types.retain(|name| name != "null");
        if let [only] = types.clone().as_slice() {
            schema.insert("type".to_owned(), only.clone());
        }
    }
    spell_out_types(schema);
}
