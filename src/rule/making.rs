//! When a device is made, and when a made one is deleted again.

use super::queue::Offer;
use super::snapshot::{Activity, Snapshot};
use crate::model::{Chore, ChoreKind, Class, Creator, Device, DeviceId, Need, Waiter, made_name, same_name};

/// While simctl is down, every request leaves makings that no listing has checked. Only so many of them count
/// towards `max_devices`, or sound devices would be deleted to make room for them all.
const MAX_UNSEEN: usize = 2;

/// What must happen before one of a request's needs has its new device.
pub enum Making<'a> {
    Make(DeviceId),
    /// This one must go first, to stay within `max_devices`.
    Delete(&'a Device),
    AfterChores(Vec<&'a Chore>),
    /// The class is at `max_devices`, and none of them may be deleted.
    Impossible,
}

/// The next step towards a new device for `need`, to which the offer has given one that is still to be made.
pub fn step_to_make<'a>(
    snapshot: &Snapshot<'a>,
    offer: &Offer<'a>,
    waiter: &Waiter,
    need: &Need,
) -> Making<'a> {
    let class = &need.class;
    let chores_of = |kind| {
        let is_of_kind = move |chore: &&Chore| chore.class == *class && chore.kind == kind;
        snapshot.chores.iter().filter(is_of_kind)
    };
    let (stalled, makings): (Vec<_>, Vec<_>) =
        chores_of(ChoreKind::Make).partition(|chore| chore.is_stalled());
    // A tool that would not die may yet make its device, and one that was cut short may have made it, until a
    // listing shows otherwise. After that, a stalled making is only there to be looked for once more.
    let (with_tool, without): (Vec<&Chore>, Vec<_>) = stalled.iter().partition(|chore| chore.tool.is_some());
    let unseen = without.iter().filter(|chore| chore.blueprint.as_ref().is_some_and(|it| !it.was_looked_for));
    let to_come = makings.len() + with_tool.len() + unseen.take(MAX_UNSEEN).count();

    // What the workspace's other request is making may be just what this one needs.
    let is_for_same_workspace = |chore: &&Chore| {
        let creator = chore.blueprint.as_ref().map(|blueprint| &blueprint.creator);
        matches!(creator, Some(Creator::OnDemand(made)) if made.workspace == waiter.workspace)
    };
    let own_makings: Vec<_> = makings.iter().copied().filter(is_for_same_workspace).collect();
    if !own_makings.is_empty() {
        return Making::AfterChores(own_makings);
    }

    if made_devices(snapshot, class).count() + to_come < snapshot.config.max_devices(class) {
        let workspace = waiter.workspace.as_ref().map(|id| &id.name);
        let names = snapshot.devices.iter().map(|device| device.name.as_str());
        let taken: Vec<_> = names.chain(chores_of(ChoreKind::Make).map(|it| it.device.as_str())).collect();
        let mut names = (1..).map(|number| made_name(class, workspace, number));
        let name = names.find(|name| !taken.iter().any(|other| same_name(other, name.as_str())));
        return name.map_or(Making::Impossible, Making::Make);
    }

    // One deletion at a time, so that no more go than must. A making whose worker died may have made nothing.
    let abandoned = makings.iter().copied().filter(|chore| chore.can_start(snapshot.chores));
    let first: Vec<_> = chores_of(ChoreKind::Delete).filter(|it| !it.is_stalled()).chain(abandoned).collect();
    if !first.is_empty() {
        return Making::AfterChores(first);
    }
    match first_to_go(snapshot, offer, need) {
        Some(device) => match snapshot.chore_on(&device.id) {
            Some(chore) => Making::AfterChores(vec![chore]),
            None => Making::Delete(device),
        },
        None if makings.is_empty() => Making::Impossible,
        None => Making::AfterChores(makings),
    }
}

/// Those that no listing shows any longer count too. A simulator that has lost its runtime still takes its disk.
fn made_devices<'a>(snapshot: &Snapshot<'a>, class: &Class) -> impl Iterator<Item = &'a Device> {
    snapshot.devices.iter().filter(move |device| device.class == *class && device.record.made().is_some())
}

/// The device to delete so that `need` can have a new one.
fn first_to_go<'a>(snapshot: &Snapshot<'a>, offer: &Offer<'a>, need: &Need) -> Option<&'a Device> {
    let is_reserved =
        |device: &Device| offer.devices.iter().chain(&offer.reserved_ahead).any(|it| it.id == device.id);
    let may_go = |device: &&Device| {
        let is_out_of_reach = matches!(snapshot.activity(device), Activity::Held | Activity::Stalled);
        !is_out_of_reach
            && !device.is_started_outside()
            && !is_reserved(device)
            && !need.undeletable.contains(&device.id)
    };
    made_devices(snapshot, &need.class).filter(may_go).min_by_key(|device| {
        // Otherwise a Mac on which nothing boots would swap every workspace's device for a dead one.
        let has_never_worked = device.trouble.is_some() && device.record.recipient.is_none();
        (
            !(snapshot.has_lost_workspace(device) || has_lost_runtime(device)),
            !has_never_worked,
            device.used_at(),
        )
    })
}

pub(super) fn has_lost_runtime(device: &Device) -> bool {
    device.has_vanished || device.is_broken()
}
