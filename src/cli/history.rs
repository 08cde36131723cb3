//! `simbroker history`

use std::time::Duration;

use super::context::Context;
use super::output::{BOLD, Page, cell, tail};
use crate::broker::History;
use crate::error::Result;
use crate::host;
use crate::model::{Class, DeviceId, NameGlob, Obstacle, Timestamp, brief, listed, parse_duration};
use crate::store::Filter;

const SCREENFUL: u32 = 30;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  simbroker history --label 'ci*' --since 3d
  simbroker history --device 'iPhone 16' --limit 5 --json")]
pub struct Args {
    /// Only this device
    #[arg(long, value_name = "ID|NAME")]
    device: Option<DeviceId>,
    /// Only this class
    #[arg(long)]
    class: Option<Class>,
    /// Only labels that match
    #[arg(long, value_name = "GLOB")]
    label: Option<NameGlob>,
    /// Only what was going on in this last while, such as 2h
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    since: Option<Duration>,
    /// Only the newest N [default: 30, or all with --since or --json]
    #[arg(long, value_name = "N")]
    limit: Option<u32>,
}

pub fn run(args: Args, context: &Context) -> Result<()> {
    let Args { device, class, label, since, limit } = args;
    let broker = context.broker()?;
    let now = broker.now();
    let screenful = (limit.is_none() && since.is_none() && !context.out.json).then_some(SCREENFUL);
    let filter =
        Filter { device, class, label, since: since.map(|since| now - since), limit: limit.or(screenful) };
    context.out.show(&broker.history(&filter)?, |history| {
        let mut page = describe(history, now);
        if screenful.is_some_and(|rows| history.claims.len().max(history.gave_up.len()) == rows as usize) {
            page.gap();
            page.line("For more, use --since or --limit.");
        }
        page
    })
}

fn describe(history: &History, now: Timestamp) -> Page {
    // Further back, a time of day is what can be matched with a CI log.
    let when = |then| match now.since(then) {
        ago if ago < Duration::from_hours(1) => format!("{} ago", brief(ago)),
        _ => then.at_offset(host::utc_offset(then)),
    };
    let span = |millis: i64| brief(Duration::from_millis(millis.unsigned_abs()));
    let mut page = Page::default();
    let claims = history.claims.iter().map(|claim| {
        let note = cell(claim.end_note.as_ref().map(|note| format!(": {}", tail(note, 60))));
        [
            when(claim.created_at),
            claim.device.clone(),
            tail(&claim.label, 40),
            claim.held_ms.map_or_else(|| brief(now.since(claim.created_at)), span),
            claim
                .end_reason
                .as_ref()
                .map_or_else(|| "still held".to_owned(), |reason| format!("{reason}{note}")),
            cell((claim.waited_ms > 0).then(|| span(claim.waited_ms))),
            holders(&claim.in_the_way),
        ]
    });
    page.table(["CLAIMED", "DEVICE", "LABEL", "HELD", "END", "WAITED", "BEHIND"], claims);
    if !history.gave_up.is_empty() {
        page.gap();
        page.tagged(BOLD, "Waits that gave up:", history.gave_up.len());
    }
    let waits = history.gave_up.iter().map(|gave_up| {
        let wait = &gave_up.wait;
        let waited = brief(Duration::from_millis(wait.waited_ms));
        [
            when(wait.since),
            wait.needs.join(" + "),
            tail(&wait.label, 40),
            wait.why.clone(),
            waited,
            holders(&wait.in_the_way),
        ]
    });
    page.table(["ASKED", "NEEDS", "LABEL", "WHY", "WAITED", "BEHIND"], waits);
    if page.0.is_empty() {
        page.line("Nothing on record matches. `simbroker devices` has the names of devices and classes.");
    }
    page
}

fn holders(in_the_way: &[Obstacle]) -> String {
    let mut labels: Vec<_> = in_the_way.iter().map(|obstacle| tail(&obstacle.label, 24)).collect();
    labels.dedup();
    listed(labels)
}
