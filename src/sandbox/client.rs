//! Talks to a running sandbox over its port.

use std::time::Duration;

use serde_json::{Value, json};
use ureq::Agent;

use super::ios::{QUEUE_LIMIT, QUEUE_LIMIT_HEADER, code_of};
use super::snippet::Snippet;
use crate::error::{Code, Error, Result};

/// How long a sandbox may take to answer, beyond the limits that it enforces itself.
const ANSWER_MARGIN: Duration = Duration::from_secs(4);

/// Gives the outcome, as JSON. `queue_limit` shortens the time that the snippet may wait for its turn.
pub fn run(port: u16, snippet: &Snippet, queue_limit: Option<Duration>) -> Result<Value> {
    let queue_limit = queue_limit.unwrap_or(QUEUE_LIMIT);
    let exchange = || {
        let mut response = agent(queue_limit + snippet.time_limit())
            .post(format!("http://127.0.0.1:{port}/run"))
            .content_type("application/json")
            .header(QUEUE_LIMIT_HEADER, queue_limit.as_millis().to_string())
            .send(json!(snippet).to_string())?;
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
    Err(Error { hint: text("hint"), ..code_of(status).because(text("error").unwrap_or_default()) })
}

pub fn is_host_connected(port: u16) -> bool {
    let status = || {
        let mut response =
            agent(Duration::ZERO).get(format!("http://127.0.0.1:{port}/status")).call().ok()?;
        serde_json::from_reader::<_, Value>(response.body_mut().as_reader()).ok()
    };
    status().is_some_and(|status| status["hostConnected"] == true)
}

fn agent(limit: Duration) -> Agent {
    let config = Agent::config_builder().proxy(None).http_status_as_error(false);
    config.timeout_global(Some(limit + ANSWER_MARGIN)).build().into()
}
