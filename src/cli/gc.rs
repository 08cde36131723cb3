//! `simbroker gc`

use std::io::IsTerminal;

use super::context::Context;
use super::output::Page;
use crate::broker::Collected;
use crate::error::Result;
use crate::model::counted;

#[derive(clap::Args)]
#[command(after_help = "Off a terminal it prints nothing when it did nothing, so cron sends no mail.

Examples:
  simbroker gc
  simbroker gc --dry-run")]
pub struct GcArgs {
    /// Say what would be done, and do nothing
    #[arg(long)]
    dry_run: bool,
}

pub fn gc(args: &GcArgs, context: &Context) -> Result<()> {
    let broker = context.interruptible_broker()?;
    let collected = if args.dry_run { broker.rehearse_gc()? } else { broker.gc()? };
    context.out.show(&collected, |collected| describe_collected(collected, args.dry_run))
}

fn describe_collected(collected: &Collected, dry_run: bool) -> Page {
    let [reclaimed, stopped, deleted, pruned] = if dry_run {
        ["Would reclaim", "Would stop", "Would delete", "Would prune"]
    } else {
        ["Reclaimed", "Stopped", "Deleted", "Pruned"]
    };
    let mut page = Page::default();
    for claim in &collected.reclaimed {
        let why = claim.reason.explanation();
        page.line(format!(
            "{reclaimed} {} from \"{}\" (claim {}): {why}",
            claim.device, claim.origin, claim.claim_id
        ));
    }
    for stop in &collected.stopped {
        page.line(format!("{stopped} {}", stop.device));
    }
    for stop in &collected.failed_to_stop {
        page.line(format!("Could not stop {}", stop.device));
    }
    for deletion in &collected.deleted {
        page.line(format!("{deleted} {}", deletion.device));
    }
    if collected.pruned > 0 {
        page.line(format!("{pruned} {} from the history", counted(collected.pruned, "claim")));
    }
    if page.0.is_empty() && (dry_run || std::io::stdout().is_terminal()) {
        page.line("Nothing to do");
    }
    page
}
