//! `simbroker provision`

use std::io::{self, IsTerminal};

use super::context::Context;
use super::output::{Page, eprint};
use super::terminal::confirm;
use crate::broker::{Provisioned, Prune};
use crate::error::{Code, Result};
use crate::model::{counted, listed};

#[derive(clap::Args)]
#[command(after_help = r#"With this in config.json it makes MyApp-1 to MyApp-3:
  "provision": [{"name": "MyApp", "type": "iPhone 17", "os": "26", "count": 3}]
Only --prune deletes simulators, and never one that is held or running."#)]
pub struct ProvisionArgs {
    /// Also delete the simulators whose type or OS is out of date, and those that it made and no longer lists
    #[arg(long)]
    prune: bool,
    /// Delete without asking
    #[arg(short, long)]
    yes: bool,
    /// Say what would be created and deleted, and change nothing
    #[arg(long)]
    dry_run: bool,
}

pub fn provision(args: &ProvisionArgs, context: &Context) -> Result<()> {
    let broker = context.broker()?;
    let mut prune = if args.prune { Prune::All } else { Prune::Nothing };
    let mut kept = Vec::new();
    if args.prune && !args.yes && !args.dry_run {
        let plan = broker.provision(&prune, true)?;
        if !plan.deleted.is_empty() && !is_agreed(&plan)? {
            return context.out.show(&Provisioned::default(), |_| Page::of("Nothing was changed."));
        }
        prune = Prune::Only(plan.deleted.into_iter().filter_map(|simulator| simulator.udid).collect());
        kept = plan.kept;
    }
    // Not before now, so that Ctrl-C at the question ends the command at once.
    context.interrupt.cancel_on_signals();
    let mut report = broker.provision(&prune, args.dry_run)?;
    report.kept.append(&mut kept);
    context.out.show(&report, |report| describe_provisioned(report, args.dry_run))
}

fn is_agreed(plan: &Provisioned) -> Result<bool> {
    if !io::stdin().is_terminal() {
        return Err(Code::Usage
            .because(format!(
                "--prune would delete {}, and there is no terminal to ask on",
                listed(&plan.deleted)
            ))
            .hint("see the changes with --dry-run, then make them with --yes"));
    }
    eprint(&describe_provisioned(plan, true).0);
    Ok(confirm(&format!("Delete {}, with all data?", counted(plan.deleted.len(), "simulator"))))
}

fn describe_provisioned(report: &Provisioned, is_plan: bool) -> Page {
    let (create, delete) = if is_plan { ("Would create", "Would delete") } else { ("Created", "Deleted") };
    let mut page = Page::default();
    for (verb, simulators) in
        [("Found", &report.existing), (create, &report.created), (delete, &report.deleted)]
    {
        for simulator in simulators {
            page.line(format!("{verb} {simulator}"));
        }
    }
    for kept in &report.kept {
        page.line(format!("Not deleting {}: it is {}", kept.simulator, kept.reason));
    }
    if page.0.is_empty() {
        page.line(
            "Nothing to create: config.json has no \"provision\". `simbroker provision --help` shows one.",
        );
    }
    page
}
