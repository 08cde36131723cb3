//! The judgement: whether an action would touch what is somebody else's.

use super::action::{DeviceAction, DeviceEffect, Target};
use super::devices::KnownDevice;
use super::owner::is_callers;
use crate::broker::{ClaimView, Holdings};
use crate::model::{Caller, Class, Device};

pub struct Trespass<'a> {
    pub action: &'a DeviceAction,
    pub on: Victims<'a>,
    /// The caller's claims in the same class, which it probably meant.
    pub own: Vec<&'a ClaimView>,
    pub class: &'a Class,
}

pub enum Victims<'a> {
    Holders(Vec<&'a ClaimView>),
    /// The devices are running because they were started outside a claim.
    Person(Vec<&'a Device>),
}

/// The first of `actions` that the caller must not take.
pub fn find_trespass<'a>(
    actions: &'a [DeviceAction],
    caller: &Caller,
    holdings: &'a Holdings,
) -> Option<Trespass<'a>> {
    let devices = &holdings.devices;
    let (own, others): (Vec<_>, Vec<_>) =
        holdings.held.iter().partition(|held| is_callers(&held.claim, caller));
    let others =
        Vec::from_iter(others.iter().map(|held| (KnownDevice::held(&held.claim, devices), &held.view)));
    let started_outside = Vec::from_iter(devices.iter().filter(|device| device.is_started_outside()));

    for action in actions {
        // A caller with a device of its own has most likely made that the server's default.
        if let Target::ServerDefault(kinds) = action.target
            && own.iter().any(|held| kinds.include(&held.claim.class))
        {
            continue;
        }
        let held = others.iter().filter(|(device, _)| device.is_at_stake(action, devices));
        let held = Vec::from_iter(held.map(|(_, view)| *view));
        let mut stopped = started_outside.clone();
        stopped.retain(|it| {
            action.effect == DeviceEffect::Stop && KnownDevice::listed(it).is_at_stake(action, devices)
        });

        let (class, on) = match (held.first().copied(), stopped.first().copied()) {
            (Some(claim), _) => (&claim.class, Victims::Holders(held)),
            (None, Some(device)) => (&device.class, Victims::Person(stopped)),
            (None, None) => continue,
        };
        let own = own.iter().map(|held| &held.view).filter(|claim| claim.class == *class).collect();
        return Some(Trespass { action, on, own, class });
    }
    None
}
