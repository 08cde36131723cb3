//! Tool results: the same fields as `--json`, or a refusal.

use rmcp::model::CallToolResult;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Value, json};

use crate::error::{Error, Result};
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
