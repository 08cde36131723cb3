//! `simbroker list` and `simbroker devices`

use serde_json::json;

use super::output::{BOLD, Page, cell, origin_cell};
use super::{Context, output};
use crate::broker::{ClaimView, ClassView, DeviceView, ListingLimit, Overview, WaiterView};
use crate::config::DeviceOrigin;
use crate::error::Result;
use crate::host;
use crate::model::{ChoreKind, Class, Priority, State, Timestamp, Trouble, brief, listed};
use crate::workspace::branch_of;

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

/// Who holds what and who waits come first, since those are what people look for.
fn describe(overview: &Overview) -> Page {
    let mut page = Page::default();
    for summary in overview.classes.iter().filter(|summary| summary.held > 0) {
        page.gap();
        page.tagged(BOLD, &format!("{}:", summary.class), class_summary(summary));
        let claims = overview.claims.iter().filter(|claim| claim.class == summary.class);
        page.table(
            ["DEVICE", "HOLDER", "AGENT", "HELD", "IDLE", "ENDS", "CLAIM"],
            claims.clone().map(claim_row),
        );
        for claim in claims {
            if let Some(loss) = claim.device_lost {
                page.line(format!("{} {loss}, and its claim goes on", claim.device));
            }
        }
    }
    if !overview.waiters.is_empty() {
        page.gap();
        page.tagged(BOLD, "queue:", format!("{} waiting", overview.waiters.len()));
        page.table(["#", "WAITER", "NEEDS", "FOR", "PRIORITY"], overview.waiters.iter().map(waiter_row));
    }
    for summary in &overview.classes {
        describe_the_rest(&mut page, summary, overview);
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
    page
}

/// A class's free devices, and those about which there is something to say.
fn describe_the_rest(page: &mut Page, summary: &ClassView, overview: &Overview) {
    let devices: Vec<_> = overview.devices.iter().filter(|device| device.class == summary.class).collect();
    let (remarkable, mut available): (Vec<&DeviceView>, Vec<_>) =
        devices.iter().partition(|device| !remarks(device).is_empty());
    available.retain(|device| device.in_pool && device.claim_id.is_none());
    available.sort_by_key(|device| device.state != State::Booted);

    let name = |device: &&DeviceView| match device.state {
        State::Booted => format!("{} (running)", device.name),
        _ => device.name.clone(),
    };
    let with_remarks = |device: &DeviceView| format!("{}: {}", device.name, remarks(device));
    let (persons, others): (Vec<_>, Vec<_>) = remarkable.into_iter().partition(|it| is_persons_and_off(it));
    let mut lines = Vec::new();
    lines
        .extend((!available.is_empty()).then(|| format!("Not held: {}", listed(available.iter().map(name)))));
    lines.extend(others.into_iter().map(with_remarks));
    lines.extend((!persons.is_empty()).then(|| listed(persons.into_iter().map(with_remarks))));

    let heading = match summary.held {
        0 if summary.can_make || !devices.is_empty() => class_summary(summary),
        _ if lines.is_empty() => return,
        _ => "other devices".to_owned(),
    };
    page.gap();
    page.tagged(BOLD, &format!("{}:", summary.class), heading);
    for line in lines {
        page.line(line);
    }
}

/// A Mac has dozens of these, so `list` and `watch` give them one line at most.
pub fn is_persons_and_off(device: &DeviceView) -> bool {
    device.origin == DeviceOrigin::Personal && device.state == State::Shutdown && device.claim_id.is_none()
}

pub fn class_summary(ClassView { capacity, held, free, pause_reason, why_full, .. }: &ClassView) -> String {
    match (pause_reason, why_full) {
        (Some(reason), _) => format!("{held} of {capacity} held, paused ({reason})"),
        (None, Some(reason)) => format!("{held} of {capacity} held, 0 free: {reason}"),
        (None, None) => format!("{held} of {capacity} held, {free} free"),
    }
}

fn claim_row(claim: &ClaimView) -> [String; 7] {
    let ends = match (&claim.kept_by, claim.pid) {
        (Some(keeper), _) => format!("after {} (pid {})", keeper.program, keeper.pid),
        (None, Some(pid)) => format!("with pid {pid}"),
        (None, None) if !claim.expires => "after its job".to_owned(),
        (None, None) if claim.overdue => "overdue".to_owned(),
        (None, None) => format!("in {}", brief(claim.left)),
    };
    let (holder, idle) = (origin_cell(&claim.origin), cell(claim.idle.map(brief)));
    let agent = cell(claim.agent.as_ref().map(|agent| &agent.client));
    [claim.device.clone(), holder, agent, brief(claim.held), idle, ends, claim.claim_id.to_string()]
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

/// A UDID takes 36 columns, and is no use when it is cut.
const WIDTH_FOR_UDIDS: usize = 130;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  simbroker devices\n  simbroker devices --class android --json")]
pub struct DevicesArgs {
    /// Only this class
    #[arg(long)]
    class: Option<Class>,
}

pub fn devices(args: &DevicesArgs, context: &Context) -> Result<()> {
    let broker = context.reading_broker()?;
    context.interrupt.cancel_on_signals();
    let devices = broker.overview(args.class.as_ref(), ListingLimit::Normal)?.devices;
    context.out.show(&json!({ "devices": devices }), |_| {
        if devices.is_empty() {
            return Page::of(
                "There are no devices yet. `simbroker doctor` says what the first claim would get.",
            );
        }
        let mut page = Page::default();
        let has_room = output::width_of(std::io::stdout()).is_none_or(|width| width >= WIDTH_FOR_UDIDS);
        page.table(
            ["CLASS", "NAME", "MODEL", "OS", "STATE", "POOL", "UDID", "WORKSPACE", "USED", "NOTE"],
            devices.iter().map(|device| row(device, has_room)),
        );
        if !has_room && devices.iter().any(|device| device.id.as_str() != device.name) {
            page.gap();
            page.line("For the UDIDs, use a wider terminal, a pipe or --json.");
        }
        page
    })
}

fn row(device: &DeviceView, with_udid: bool) -> [String; 10] {
    let pool = match (&device.claim_id, device.in_pool) {
        (Some(_), _) => "held",
        (None, true) => "yes",
        (None, false) => "no",
    };
    [
        device.class.to_string(),
        device.name.clone(),
        cell(device.model.as_ref().filter(|_| device.origin == DeviceOrigin::Made)),
        cell(device.os.map(|os| os.at(device.version))),
        cell((!device.class.is_declared()).then_some(device.state)),
        pool.to_owned(),
        cell(Some(&device.id).filter(|id| with_udid && id.as_str() != device.name)),
        cell(device.workspace.as_ref().map(|workspace| workspace.name_on(branch_of(workspace).as_ref()))),
        cell(device.last_used_at.filter(|_| device.claim_id.is_none()).map(how_long_ago)),
        remarks(device),
    ]
}

fn how_long_ago(time: Timestamp) -> String {
    match host::wall_clock().since(time).as_secs() / 60 {
        0 => "just now".to_owned(),
        minutes @ 1..60 => format!("{minutes}m ago"),
        minutes @ 60..2880 => format!("{}h ago", minutes / 60),
        minutes => format!("{}d ago", minutes / 1440),
    }
}

/// Whatever is out of the ordinary about a device.
fn remarks(device: &DeviceView) -> String {
    let trouble = |trouble| match trouble {
        Trouble::BootFailed => "its last boot failed".to_owned(),
        Trouble::StopFailed => "it would not stop".to_owned(),
    };
    let remarks = [
        device.disabled.as_ref().map(|reason| format!("disabled ({reason})")),
        device.started_outside.then(|| "started outside a claim".to_owned()),
        device.trouble.map(trouble),
        device
            .set_aside_until
            .map(|until| format!("set aside for {}", brief(until.since(host::wall_clock())))),
        device.housekeeping.map(ChoreKind::in_words).map(str::to_owned),
    ];
    remarks.into_iter().flatten().collect::<Vec<_>>().join(", ")
}
