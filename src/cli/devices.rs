//! `simbroker devices`

use serde_json::json;

use super::context::Context;
use super::fit;
use super::output::{Page, cell};
use crate::broker::{DeviceView, ListingLimit};
use crate::config::DeviceOrigin;
use crate::error::Result;
use crate::host;
use crate::model::{Class, Timestamp, Trouble, brief};
use crate::workspace::branch_of;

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
        let has_room = fit::width_of(std::io::stdout()).is_none_or(|width| width >= WIDTH_FOR_UDIDS);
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
pub fn remarks(device: &DeviceView) -> String {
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
        device.housekeeping.as_ref().map(|task| format!("{task} under way")),
    ];
    remarks.into_iter().flatten().collect::<Vec<_>>().join(", ")
}
