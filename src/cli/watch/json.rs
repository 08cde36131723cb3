//! `watch --json`: the object of `list --json`, at the start and after each change.

use std::io;
use std::time::Duration;

use crate::broker::{ListingLimit, Overview};
use crate::cli::context::Context;
use crate::cli::output::{self, Page, unwritable};
use crate::error::{Code, Result};
use crate::host;
use crate::model::Timestamp;

const JSON_PERIOD: Duration = Duration::from_millis(500);

/// An error ends the stream. A reader that heard nothing would go on believing the last line.
pub fn stream_json(context: &Context) -> Result<()> {
    let broker = context.interruptible_broker()?;
    let render = |overview: &Overview| context.out.render(overview, |_| Page::default());
    let mut last_state = String::new();
    while !context.interrupt.is_cancelled() {
        let mut overview = broker.overview(None, ListingLimit::Short)?;
        let line = render(&overview)?;
        // This time is worked out from two clocks at each look, so its last digit wavers.
        for claim in &mut overview.claims {
            claim.idle_since = claim.idle_since.and(Some(Timestamp(0)));
        }
        let state = render(&overview)?;
        if state != last_state {
            match output::print(&line) {
                Err(cause) if cause.kind() == io::ErrorKind::BrokenPipe => return Ok(()),
                printed => printed.map_err(|cause| unwritable(&cause))?,
            }
            last_state = state;
        }
        std::thread::sleep(JSON_PERIOD);
        if host::has_stdout_hung_up() {
            return Ok(());
        }
    }
    Err(Code::Interrupted.because("interrupted"))
}
