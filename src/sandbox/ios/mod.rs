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
use super::check::Admission;
use super::outcome::{Details, Outcome};
use super::registry::Listing;
use super::{Check, Snippet, prepared};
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
        let (check, target) = (self.check.clone(), self.os_version);
        let (Admission { report, refusal }, snippet) =
            prepared(start_by, move || Ok((check.admit(&snippet, target)?, snippet))).await?;
        let (ending, logs) = match refusal {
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
