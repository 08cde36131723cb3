//! The commands that look after the pool: `gc`, `provision`, `disable`, `enable`, `pause` and `resume`.

use std::io;
use std::io::IsTerminal;

use super::Context;
use super::output::{Page, eprint};
use super::terminal::Terminal;
use super::terminal::confirm;
use crate::broker::{Broker, Collected, Paused, Provisioned, Prune, collect_when_due};
use crate::error::{Code, Result};
use crate::home::Home;
use crate::model::{Class, DeviceId, Label, counted, listed};
use crate::store::Store;

#[derive(clap::Args)]
#[command(after_help = "Off a terminal it prints nothing when it did nothing, so cron sends no mail.

Examples:
  simbroker gc
  simbroker gc --dry-run")]
pub struct GcArgs {
    /// Say what would be done, and do nothing
    #[arg(long)]
    dry_run: bool,
    /// Sleep until something is due, as the `gc` does that other commands start
    #[arg(long, hide = true, conflicts_with = "dry_run")]
    when_due: bool,
}

pub fn gc(args: &GcArgs, context: &Context) -> Result<()> {
    let home = Home::locate()?;
    if args.when_due {
        return collect_when_due(&home.only_if_present());
    }
    let store = Store::open(&home)?;
    let broker = Broker::new(home, store, Terminal::default(), context.interrupt.clone()).without_caller();
    context.interrupt.cancel_on_signals();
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

#[derive(clap::Args)]
#[command(after_help = "Its present holder keeps it.

Example:
  simbroker disable 'iPhone 16' --reason 'keychain is broken'")]
pub struct DisableArgs {
    /// Its id or name
    device: DeviceId,
    /// Why; list shows it
    #[arg(long, value_name = "TEXT", default_value = "no reason given", hide_default_value = true)]
    reason: Label,
}

#[derive(clap::Args)]
#[command(after_help = "Example:\n  simbroker enable 'iPhone 16'")]
pub struct EnableArgs {
    /// Its id or name
    device: DeviceId,
}

pub fn disable(args: DisableArgs, context: &Context) -> Result<()> {
    let device = context.broker()?.set_disabled(&args.device, Some(args.reason))?;
    let kept = if device.claim_id.is_some() { "; its holder keeps it" } else { "" };
    context.out.show(&device, |device| Page::of(format!("Disabled {}{kept}", device.name)))
}

pub fn enable(args: &EnableArgs, context: &Context) -> Result<()> {
    let device = context.broker()?.set_disabled(&args.device, None)?;
    let still_out = if device.in_pool { "" } else { ", but config.json leaves it out of the pool" };
    context.out.show(&device, |device| Page::of(format!("Enabled {}{still_out}", device.name)))
}

#[derive(clap::Args)]
#[command(after_help = "\
Live claims go on, and their holders may still claim more. A pause survives a
restart.

Example:
  simbroker pause --reason 'upgrading Xcode' --wait")]
pub struct PauseArgs {
    /// Only this class [default: the whole machine]
    #[arg(long)]
    class: Option<Class>,
    /// Why; list and waiting jobs show it
    #[arg(long, value_name = "TEXT", default_value = "no reason given", hide_default_value = true)]
    reason: Label,
    /// Return only when nothing that is paused is held
    #[arg(long)]
    wait: bool,
}

#[derive(clap::Args)]
#[command(after_help = "Example:\n  simbroker resume")]
pub struct ResumeArgs {
    /// Only this class [default: everything that is paused]
    #[arg(long)]
    class: Option<Class>,
}

pub fn pause(args: PauseArgs, context: &Context) -> Result<()> {
    let paused = context.interruptible_broker()?.pause(args.class, args.reason, args.wait)?;
    context.out.show(&paused, |Paused { class, claims, .. }| {
        let what = class.as_ref().map_or("this machine", Class::as_str);
        match claims.len() {
            0 => Page::of(format!("Paused {what}. Nothing is held.")),
            held => Page::of(format!("Paused {what}, with {} still held.", counted(held, "device"))),
        }
    })
}

pub fn resume(args: &ResumeArgs, context: &Context) -> Result<()> {
    let resumed = context.broker()?.resume(args.class.as_ref())?;
    context.out.show(&resumed, |resumed| match (&resumed.resumed[..], &args.class) {
        ([], Some(class)) => Page::of(format!("{class} was not paused.")),
        ([], None) => Page::of("Nothing was paused."),
        (classes, _) => Page::of(format!("Resumed {}.", listed(classes))),
    })
}
