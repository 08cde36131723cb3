//! Sending a snippet to a sandbox over its port.

use std::time::Duration;

use serde_json::{Value, json};

use super::Snippet;
use super::ios::http::{QUEUE_LIMIT, code_of};
use crate::error::{Code, Error, Result};

/// Gives the outcome, as JSON.
pub fn run(port: u16, snippet: &Snippet) -> Result<Value> {
    let limit = QUEUE_LIMIT + snippet.time_limit() + Duration::from_secs(10);
    let exchange = || {
        let request = ureq::post(format!("http://127.0.0.1:{port}/run")).content_type("application/json");
        let request = request.config().proxy(None).http_status_as_error(false).timeout_global(Some(limit));
        let mut response = request.build().send(json!(snippet).to_string())?;
        anyhow::Ok((response.status(), serde_json::from_reader::<_, Value>(response.body_mut().as_reader())?))
    };
    let (status, body) = exchange().map_err(|cause| {
        Code::Device
            .because(format!("no answer from the sandbox on port {port}: {cause}"))
            .hint("`simbroker sandbox status` shows whether it still runs")
    })?;
    if status.is_success() {
        return Ok(body);
    }
    let text = |field: &str| body[field].as_str().map(String::from);
    Err(Error { code: code_of(status), message: text("error").unwrap_or_default(), hint: text("hint") })
}
