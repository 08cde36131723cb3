//! A denial in words: what is wrong, whose device it is, and what to do instead.

use super::action::{DeviceEffect, Target};
use super::trespass::{Trespass, Victims};
use crate::broker::ClaimView;
use crate::model::{Keep, brief, listed, printable, shorten};

/// A label is often a long path, whose end says most.
const MAX_LABEL_WIDTH: usize = 80;

pub fn reason(trespass: &Trespass) -> String {
    let (problem, way_out) = match &trespass.on {
        Victims::Holders(claims) => (
            format!("{}: {}", problem(trespass), listed(claims.iter().map(|it| held(it)))),
            way_out(trespass),
        ),
        Victims::Person(devices) => (
            format!(
                "this would shut down, erase or delete a device that was started outside a claim, probably by \
                 a person who is using it: {}",
                listed(devices.iter().map(|device| format!("{} ({})", device.name, device.id)))
            ),
            "Leave it running, or ask the user. For a clean device, claim one with `erase`".to_owned(),
        ),
    };
    printable(&format!("simbroker: {problem}. {way_out}. Do not work around this."))
}

fn problem(Trespass { action, .. }: &Trespass) -> &'static str {
    match action.target {
        _ if action.effect == DeviceEffect::UseClaim => "that claim is somebody else's",
        Target::All(_) => "this would reach all devices on the machine, with those that others hold",
        Target::Booted => "`booted` could be a simulator that somebody else holds",
        Target::Unaimed(..) | Target::ServerDefault(_) => {
            "this names no device, so it may land on one that somebody else holds"
        }
        _ => "this would drive a device that somebody else holds",
    }
}

fn way_out(Trespass { action, own, class, .. }: &Trespass) -> String {
    if action.effect == DeviceEffect::UseClaim {
        return "Only its holder or the user may end it or run on it. Claim a device of your own with the \
                claim_simulator tool or `simbroker claim`, and wait if none is free"
            .to_owned();
    }
    let get_one = if own.is_empty() {
        format!(
            "Claim one of your own with the claim_simulator tool, or wrap the command in \
             `simbroker run --class {class} -- COMMAND`, with {{udid}} or {{serial}} in place of the device"
        )
    } else {
        format!("Name your own device by its id: {}", listed(own.iter().map(|claim| device(claim))))
    };
    match action.target {
        Target::Unaimed(_, how_to_aim) => format!("{get_one}. To aim it, {how_to_aim}"),
        Target::ServerDefault(_) => format!(
            "{get_one}. Then give its id to this server, as an argument or with a tool such as \
             session_set_defaults"
        ),
        _ => get_one,
    }
}

fn held(claim: &ClaimView) -> String {
    let label = shorten(claim.label.as_str(), MAX_LABEL_WIDTH, Keep::End);
    format!("{}, held by \"{label}\" for {}", device(claim), brief(claim.held))
}

fn device(claim: &ClaimView) -> String {
    match claim.serial.as_deref().unwrap_or(claim.udid.as_str()) {
        id if id == claim.device => id.to_owned(),
        id => format!("{} ({id})", claim.device),
    }
}
