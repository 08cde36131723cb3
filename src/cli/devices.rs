//! `simbroker devices`

use serde_json::json;

use super::context::Context;
use super::output::{Page, cell, tail};
use crate::broker::{DeviceView, ListingLimit};
use crate::error::Result;
use crate::host;
use crate::model::{Class, Trouble, brief};

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  simbroker devices\n  simbroker devices --class android --json")]
pub struct Args {
    /// Only this class
    #[arg(long)]
    class: Option<Class>,
}

pub fn run(args: &Args, context: &Context) -> Result<()> {
    let broker = context.reading_broker()?;
    context.interrupt.cancel_on_signals();
    let devices = broker.overview(args.class.as_ref(), ListingLimit::Normal)?.devices;
    context.out.show(&json!({ "devices": devices }), |_| {
        if devices.is_empty() {
            return Page::of("There are no devices. `simbroker doctor` says what is missing.");
        }
        let mut page = Page::default();
        page.table(
            ["CLASS", "NAME", "OS", "STATE", "POOL", "UDID", "WORKSPACE", "NOTE"],
            devices.iter().map(row),
        );
        page
    })
}

fn row(device: &DeviceView) -> [String; 8] {
    let pool = match (&device.claim_id, device.in_pool) {
        (Some(_), _) => "held",
        (None, true) => "yes",
        (None, false) => "no",
    };
    [
        device.class.to_string(),
        device.name.clone(),
        cell(device.os.map(|os| os.at(device.version))),
        cell((!device.class.is_declared()).then_some(device.state)),
        pool.to_owned(),
        cell(Some(&device.id).filter(|id| id.as_str() != device.name)),
        cell(device.workspace.as_ref().map(|workspace| tail(workspace.as_str(), 30))),
        remarks(device),
    ]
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
