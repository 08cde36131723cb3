//! `simbroker history`

use std::io;
use std::time::Duration;

use serde::Serialize;

use super::output::{BOLD, Output, Page, cell, last_folder, origin_cell};
use super::{Context, output};
use crate::broker::{Broker, History};
use crate::error::Result;
use crate::host;
use crate::model::{
    Class, DeviceId, Keep, NameGlob, Obstacle, Timestamp, brief, listed, parse_duration, shorten,
};
use crate::store::Filter;

const SCREENFUL: u32 = 30;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  simbroker history --label 'ci*' --since 3d
  simbroker history --device 'iPhone 16' --limit 5 --json")]
pub struct HistoryArgs {
    /// Only this device
    #[arg(long, value_name = "ID|NAME")]
    device: Option<DeviceId>,
    /// Only this class
    #[arg(long)]
    class: Option<Class>,
    /// Only labels that match. The default label is the working folder's whole path
    #[arg(long, value_name = "GLOB")]
    label: Option<NameGlob>,
    /// Only what was going on in this last while, such as 2h
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    since: Option<Duration>,
    /// Only the newest N [default: 30, or all with --since or --json]
    #[arg(long, value_name = "N")]
    limit: Option<u32>,
}

pub fn run(args: HistoryArgs, context: &Context) -> Result<()> {
    let HistoryArgs { device, class, label, since, limit } = args;
    let broker = context.reading_broker()?;
    let now = broker.now();
    let screenful = (limit.is_none() && since.is_none() && !context.out.json).then_some(SCREENFUL);
    let filter =
        Filter { device, class, label, since: since.map(|since| now - since), limit: limit.or(screenful) };
    if context.out.json {
        return stream(broker, &filter, context.out);
    }
    context.out.show(&broker.history(&filter)?, |history| {
        let mut page = describe(history, now);
        if page.0.is_empty() {
            return Page::of(why_empty(&filter)).fitting(io::stdout());
        }
        if screenful.is_some_and(|rows| history.claims.len().max(history.gave_up.len()) == rows as usize) {
            page.gap();
            page.line("For more, use --since or --limit.");
        }
        page
    })
}

/// Prints the JSON of a [`History`] while it is being read, since there may be millions of claims.
fn stream(broker: &Broker, filter: &Filter, out: Output) -> Result<()> {
    let mut stream = JsonStream { out, unwritten: String::new(), has_reader: true };
    stream.list(r#"{"claims":"#, broker.past_claims(filter)?)?;
    stream.list(r#","gave_up":"#, broker.waits_given_up(filter))?;
    stream.unwritten += "}\n";
    stream.flush()
}

struct JsonStream {
    out: Output,
    unwritten: String,
    has_reader: bool,
}

impl JsonStream {
    fn list(&mut self, before: &str, items: impl Iterator<Item = Result<impl Serialize>>) -> Result<()> {
        self.unwritten += before;
        self.unwritten.push('[');
        for (index, item) in items.enumerate() {
            if !self.has_reader {
                break;
            }
            if index > 0 {
                self.unwritten.push(',');
            }
            self.unwritten += self.out.render(&item?, |_| Page::default())?.trim_end();
            if self.unwritten.len() > 64 << 10 {
                self.flush()?;
            }
        }
        self.unwritten.push(']');
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        match output::print(&std::mem::take(&mut self.unwritten)) {
            Ok(()) => {}
            // A reader that has seen enough, such as `head`, is no error.
            Err(cause) if cause.kind() == io::ErrorKind::BrokenPipe => self.has_reader = false,
            Err(cause) => return Err(output::unwritable(&cause)),
        }
        Ok(())
    }
}

fn describe(history: &History, now: Timestamp) -> Page {
    let is_narrow = output::width_of(io::stdout()).is_some_and(|width| width < 120);
    let format = if is_narrow { "%b %d %R" } else { "%a %F %R" };
    // Further back, a time of day is what can be matched with a CI log.
    let when = |then| match now.since(then) {
        ago if ago < Duration::from_hours(1) => format!("{} ago", brief(ago)),
        _ => then.at_offset(host::utc_offset(then), format),
    };
    let span = |millis: i64| brief(Duration::from_millis(millis.unsigned_abs()));
    let mut page = Page::default();
    let claims = history.claims.iter().map(|claim| {
        let note = cell(claim.end_note.as_ref().map(|note| format!(": {}", shorten(note, 60, Keep::End))));
        let status =
            cell(claim.exit_status.filter(|&status| status != 0).map(|status| format!(", exit {status}")));
        [
            when(claim.created_at),
            claim.device.clone(),
            origin_cell(&claim.origin),
            claim.held_ms.map_or_else(|| brief(now.since(claim.created_at)), span),
            claim
                .end_reason
                .as_ref()
                .map_or_else(|| "still held".to_owned(), |reason| format!("{reason}{status}{note}")),
            cell((claim.waited_ms > 0).then(|| span(claim.waited_ms))),
            holders(&claim.in_the_way),
        ]
    });
    page.table(["CLAIMED", "DEVICE", "HOLDER", "HELD", "END", "WAITED", "BEHIND"], claims);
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
            last_folder(&wait.label),
            wait.why.clone(),
            waited,
            holders(&wait.in_the_way),
        ]
    });
    page.table(["ASKED", "NEEDS", "LABEL", "WHY", "WAITED", "BEHIND"], waits);
    page
}

fn why_empty(filter: &Filter) -> &'static str {
    if filter.label.is_some() {
        "Nothing on record matches. The default label is a whole path, so to find a folder's claims, \
        use --label '*/FOLDER'."
    } else if filter.device.is_some() || filter.class.is_some() {
        "Nothing on record matches. `simbroker devices` has the names of devices and classes."
    } else if filter.since.is_some() || filter.limit == Some(0) {
        "Nothing on record matches."
    } else {
        "No claims are on record."
    }
}

fn holders(in_the_way: &[Obstacle]) -> String {
    let mut labels: Vec<_> = in_the_way.iter().map(|obstacle| last_folder(&obstacle.label)).collect();
    labels.dedup();
    listed(labels)
}
