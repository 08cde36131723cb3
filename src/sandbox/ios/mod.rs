//! Snippets on a claimed simulator.
//!
//! A host app in the simulator asks for work over HTTP. The [`Relay`] stands between it and the callers,
//! and the [`Keeper`] holds the claim and keeps the app alive.

mod app;
mod guard;
pub(super) mod http;
mod keeper;
mod lease;
mod relay;
mod release;
mod settings;
mod simdeck;

use std::time::Instant;

use self::app::App;
pub use self::keeper::Keeper;
use self::relay::Relay;
pub use self::settings::Settings;
use super::check::objection;
use super::outcome::{Details, Outcome};
use super::registry::Listing;
use super::{Check, Snippet};
use crate::error::Result;
use crate::model::Version;

/// The side of a sandbox that its callers share.
pub struct Sandbox {
    pub listing: Listing,
    pub os_version: Option<Version>,
    check: Check,
    relay: Relay,
    app: App,
}

impl Sandbox {
    /// A snippet that has not begun by `start_by` never will.
    pub(super) async fn run(&self, snippet: Snippet, start_by: Instant) -> Result<Outcome> {
        let report = if snippet.verify {
            Some(self.check.report_by(start_by, &snippet.code, self.os_version).await?)
        } else {
            None
        };
        let (ending, logs) = match objection(&snippet, report.as_ref()) {
            Some(refusal) => (refusal, Vec::new()),
            None => self.relay.submit(snippet, start_by).await?,
        };
        let Listing { simulator, simdeck_url, .. } = self.listing.clone();
        Ok(Outcome { ending, details: Details::Ios { logs, simulator, simdeck_url }, verify: report })
    }

    /// The simulator's screen, as a PNG.
    pub(super) fn screenshot(&self) -> Result<Vec<u8>> {
        self.app.screenshot()
    }

    pub(super) fn is_host_connected(&self) -> bool {
        self.relay.is_connected()
    }

    pub(super) fn has_closed(&self) -> bool {
        self.relay.has_closed()
    }
}
