//! SimDeck shows simulators in a browser. Its service is shared, so it is never stopped or replaced.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, ensure};
use serde_json::Value;

use crate::host::{CancelCheck, Tool, find_on_path};
use crate::model::DeviceId;

const LIMIT: Duration = Duration::from_secs(15);

/// The page for a device, or `None` if SimDeck is not installed.
pub fn simdeck_url(udid: &DeviceId, cancel: &dyn CancelCheck) -> anyhow::Result<Option<String>> {
    let Some(simdeck) = find_on_path("simdeck") else { return Ok(None) };
    let status = simdeck_service(&simdeck, "status", cancel)?;
    // `running` is false for a service that is unhealthy, but starting another would replace it.
    let address = if status["running"] == true || status["processRunning"] == true {
        ensure!(status["healthy"] != false, "its service is not healthy");
        status["service"]["httpUrl"].clone()
    } else {
        simdeck_service(&simdeck, "start", cancel)?["url"].clone()
    };
    let address = address.as_str().context("it gave no URL")?;
    let address = address.split_once('?').map_or(address, |(page, _)| page);
    Ok(Some(format!("{}/?device={udid}", address.trim_end_matches('/'))))
}

/// What SimDeck prints holds its access token, so no error quotes it.
fn simdeck_service(simdeck: &Path, verb: &str, cancel: &dyn CancelCheck) -> anyhow::Result<Value> {
    let output = Tool::new(simdeck, &["service", verb]).run(LIMIT, cancel).ok();
    output
        .and_then(|output| serde_json::from_str(&output.stdout).ok())
        .with_context(|| format!("`simdeck service {verb}` failed"))
}
