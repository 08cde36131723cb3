//! `simbroker list`

use super::context::Context;
use super::devices;
use super::output::{BOLD, Page, cell, origin_cell};
use crate::broker::{ClaimView, ClassView, DeviceView, ListingLimit, Overview, WaiterView};
use crate::error::Result;
use crate::model::{Class, Priority, State, brief, listed};

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  simbroker list\n  simbroker list --class ios --json")]
pub struct ListArgs {
    /// Only this class
    #[arg(long)]
    class: Option<Class>,
}

pub fn list(args: &ListArgs, context: &Context) -> Result<()> {
    let broker = context.reading_broker()?;
    context.interrupt.cancel_on_signals();
    context.out.show(&broker.overview(args.class.as_ref(), ListingLimit::Short)?, describe)
}

fn describe(overview: &Overview) -> Page {
    let mut page = Page::default();
    for summary @ ClassView { class, held, can_make, .. } in &overview.classes {
        let devices: Vec<_> = overview.devices.iter().filter(|device| device.class == *class).collect();
        if devices.is_empty() && *held == 0 && !can_make {
            continue;
        }
        page.gap();
        page.tagged(BOLD, &format!("{class}:"), class_summary(summary));
        let claims = overview.claims.iter().filter(|claim| claim.class == *class);
        page.table(["DEVICE", "HOLDER", "HELD", "IDLE", "ENDS", "CLAIM"], claims.clone().map(claim_row));
        for claim in claims {
            if let Some(loss) = claim.device_lost {
                page.line(format!("{} {loss}, and its claim goes on", claim.device));
            }
        }

        let unheld = || devices.iter().filter(|device| device.claim_id.is_none());
        let is_plain = |device: &DeviceView| device.in_pool && devices::remarks(device).is_empty();
        let mut available: Vec<_> = unheld().filter(|device| is_plain(device)).collect();
        available.sort_by_key(|device| device.state != State::Booted);
        if !available.is_empty() {
            let name = |device: &&&DeviceView| match device.state {
                State::Booted => format!("{} (running)", device.name),
                _ => device.name.clone(),
            };
            page.line(format!("Not held: {}", listed(available.iter().map(name))));
        }
        for device in devices.iter().filter(|device| !devices::remarks(device).is_empty()) {
            page.line(format!("{}: {}", device.name, devices::remarks(device)));
        }
    }
    if page.0.is_empty() {
        page.line("There are no devices. `simbroker doctor` says what is missing.");
    }
    if let Some(memory) = &overview.memory {
        page.gap();
        page.tagged(
            BOLD,
            "memory:",
            format!("{} of {} GB taken by held and running devices", memory.used_gb, memory.budget_gb),
        );
    }
    if !overview.test_clones.is_empty() {
        page.gap();
        page.tagged(BOLD, "xcodebuild clones running:", listed(&overview.test_clones));
    }
    if !overview.waiters.is_empty() {
        page.gap();
        page.tagged(BOLD, "queue:", format!("{} waiting", overview.waiters.len()));
        page.table(["#", "WAITER", "NEEDS", "FOR", "PRIORITY"], overview.waiters.iter().map(waiter_row));
    }
    page
}

pub fn class_summary(ClassView { capacity, held, free, pause_reason, why_full, .. }: &ClassView) -> String {
    match (pause_reason, why_full) {
        (Some(reason), _) => format!("{held} of {capacity} held, paused ({reason})"),
        (None, Some(reason)) => format!("{held} of {capacity} held, 0 free: {reason}"),
        (None, None) => format!("{held} of {capacity} held, {free} free"),
    }
}

fn claim_row(claim: &ClaimView) -> [String; 6] {
    let ends = match claim.pid {
        Some(pid) => format!("with pid {pid}"),
        None if !claim.expires => "after its job".to_owned(),
        None if claim.overdue => "overdue".to_owned(),
        None => format!("in {}", brief(claim.left)),
    };
    let (holder, idle) = (origin_cell(&claim.origin), cell(claim.idle.map(brief)));
    [claim.device.clone(), holder, brief(claim.held), idle, ends, claim.claim_id.to_string()]
}

fn waiter_row(waiter: &WaiterView) -> [String; 5] {
    let priority =
        if waiter.priority == Priority::Normal { String::new() } else { waiter.priority.to_string() };
    [
        waiter.position.to_string(),
        origin_cell(&waiter.origin),
        waiter.needs.join(" + "),
        brief(waiter.waited),
        priority,
    ]
}
