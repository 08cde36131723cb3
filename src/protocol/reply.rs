//! Tool results: the same fields as `--json`, and schemas that admit a refusal too.

use std::sync::Arc;

use rmcp::model::{CallToolResult, JsonObject};
use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::error::{Code, Error, Result};
use crate::model::WaiterId;

#[derive(Serialize, JsonSchema)]
pub struct Refusal {
    #[serde(flatten)]
    pub error: Error,
    /// With the code `pending`: pass it to the next call.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ticket: Option<WaiterId>,
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self { error, ticket: None }
    }
}

/// `notices` go inside the structure, because some clients show a model nothing else.
pub fn reply(outcome: Result<impl Serialize, Refusal>, notices: Vec<String>) -> CallToolResult {
    let (mut content, wrap): (_, fn(Value) -> CallToolResult) = match outcome {
        Ok(result) => (json!(result), CallToolResult::structured),
        Err(refusal) => (json!({ "error": refusal }), CallToolResult::structured_error),
    };
    if !notices.is_empty() {
        content["notices"] = notices.into();
    }
    wrap(content)
}

/// Clients check a refusal against the output schema too, so it must describe both.
pub fn output_schema<T: JsonSchema>() -> Arc<JsonObject> {
    let mut generator = SchemaSettings::draft2020_12()
        .for_serialize()
        .with(|it| it.inline_subschemas = true)
        .into_generator();
    let refusal =
        json!({ "properties": { "error": generator.subschema_for::<Refusal>() }, "required": ["error"] });
    let notices = json!({
        "description": "Warnings, and news of your claims that have ended.",
        "type": "array",
        "items": { "type": "string" },
    });
    let schema = [
        ("type", json!("object")),
        ("properties", json!({ "notices": notices })),
        ("anyOf", json!([generator.subschema_for::<T>(), refusal])),
    ];
    Arc::new(schema.into_iter().map(|(key, value)| (key.to_owned(), value)).collect())
}

pub fn input_schema<T: JsonSchema + 'static>() -> Arc<JsonObject> {
    rmcp::handler::server::common::schema_for_input::<T>().expect("arguments are structs")
}

/// Done here and not by rmcp, so that bad arguments get the same form of refusal as all else.
pub fn arguments<T: DeserializeOwned>(mut given: JsonObject) -> Result<T> {
    // Models fill in what they mean to leave out.
    given.retain(|_, value| !value.is_null());
    serde_path_to_error::deserialize(Value::Object(given)).map_err(|cause| {
        Code::Usage.because(format!("bad arguments: {cause}")).hint("see the tool's input schema")
    })
}
