//! A tool's arguments, as models really write them.

use rmcp::model::JsonObject;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::schema::input_schema;
use crate::error::{Code, Error, Result};

/// Done here and not by rmcp, so that bad arguments get the same form of refusal as all else.
pub fn arguments<T: DeserializeOwned + JsonSchema>(mut given: JsonObject) -> Result<T> {
    let schema = Value::Object(input_schema::<T>().as_ref().clone());
    let is_required =
        |name: &str| schema["required"].as_array().is_some_and(|all| all.contains(&name.into()));
    // Models fill in what they mean to leave out.
    given.retain(|name, value| !value.is_null() && (is_required(name) || !is_blank(value)));
    for (name, value) in &mut given {
        convert(value, &schema["properties"][name]);
    }
    serde_path_to_error::deserialize(Value::Object(given)).map_err(bad_arguments)
}

pub fn bad_arguments(cause: impl std::fmt::Display) -> Error {
    Code::Usage.because(format!("bad arguments: {cause}")).hint("see the tool's input schema")
}

fn is_blank(value: &Value) -> bool {
    value.as_str().is_some_and(|text| text.trim().is_empty())
}

/// Gives a value the type that its schema asks for, where its meaning is plain: `18` for `"18"`,
/// `"30"` for `30`, or `"ios"` for `["ios"]`. Anything else is left to be refused.
fn convert(value: &mut Value, schema: &Value) {
    let wanted = schema["type"].as_str().or(schema["anyOf"][0]["type"].as_str());
    match (wanted, &mut *value) {
        (Some("string"), Value::Number(number)) => *value = number.to_string().into(),
        (Some("number" | "integer" | "boolean"), Value::String(text)) => {
            if let Ok(parsed @ (Value::Number(_) | Value::Bool(_))) = serde_json::from_str(text) {
                *value = parsed;
            }
        }
        (Some("array"), Value::String(text)) => {
            *value = Value::Array(serde_json::from_str(text).unwrap_or_else(|_| vec![text.as_str().into()]));
        }
        (Some("array"), Value::Array(items)) => items.retain(|item| !is_blank(item)),
        _ => {}
    }
}
