//! The part of a sandbox that its callers share.

use std::time::Instant;

use super::relay::Relay;
use crate::error::Result;
use crate::sandbox::Check;
use crate::sandbox::registry::SandboxInfo;
use crate::sandbox::snippet::{Details, Snippet, SnippetEnd, SnippetOutcome};

pub struct Sandbox {
    pub(super) listing: SandboxInfo,
    pub(super) check: Check,
    pub(super) relay: Relay,
}

impl Sandbox {
    /// A snippet that has not begun by `start_by` never will.
    pub async fn run(&self, snippet: Snippet, start_by: Instant) -> Result<SnippetOutcome> {
        let SandboxInfo { simulator, simdeck_url, .. } = self.listing.clone();
        let mut report = None;
        if snippet.verify {
            report = Some(self.check.report_by(start_by, &snippet.code, simulator.os_version()).await?);
        }
        let (ending, logs) = match report.as_ref().and_then(|report| SnippetEnd::blocked(&snippet, report)) {
            Some(blocked) => (blocked, Vec::new()),
            None => self.relay.submit(snippet, start_by).await?,
        };
        let details = Details::Ios { logs, simulator: Some(simulator), simdeck_url };
        Ok(SnippetOutcome { ending, details, verify: report })
    }

    pub fn listing(&self) -> SandboxInfo {
        SandboxInfo { host_version: self.relay.host_version(), ..self.listing.clone() }
    }

    pub fn has_closed(&self) -> bool {
        self.relay.has_closed()
    }
}
