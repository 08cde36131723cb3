//! What must stop or finish before a request takes the devices that it has been offered.
//!
//! Running devices count here, and not only claims. In a class with a device to boot, the held
//! devices and our idle ones must together fit the capacity, and all that runs must fit the budget.

use super::capacity::Load;
use super::queue::Offer;
use super::snapshot::{Activity, Snapshot};
use crate::model::{Chore, Class, Device};

pub enum Room<'a> {
    Enough,
    /// These idle devices must be stopped first.
    AfterStopping(Vec<&'a Device>),
    /// These chores must be finished first.
    AfterChores(Vec<&'a Chore>),
}

pub fn room_for<'a>(snapshot: &Snapshot<'a>, offer: &Offer<'a>) -> Room<'a> {
    let is_offered = |device: &Device| offer.devices.iter().any(|offered| offered.id == device.id);
    let is_cold = |device: &&Device| device.class.can_boot() && !device.is_running();
    let boots_in =
        |class: &Class| offer.devices.iter().copied().filter(is_cold).any(|device| device.class == *class);
    let boots_any = offer.devices.iter().any(is_cold);

    let mut load = Load::lasting(snapshot);
    for device in &offer.devices {
        load.add_device(snapshot, device);
    }
    let mut idle = Vec::new();
    for device in snapshot.devices.iter().filter(|device| device.is_running() && !is_offered(device)) {
        let activity = snapshot.activity(device);
        // One that would not stop still takes its place, so another goes instead.
        if boots_any && matches!(activity, Activity::Idle | Activity::WontStop) {
            load.add_device(snapshot, device);
        }
        if activity == Activity::Idle {
            idle.push(device);
        }
    }

    // Longest idle first, but one that an earlier waiter is about to take goes last.
    idle.sort_by_key(|device| {
        (offer.reserved_ahead.iter().any(|reserved| reserved.id == device.id), device.idle_since)
    });
    let mut to_stop = Vec::new();
    // Slots come first, since a stop that frees a slot frees memory too.
    idle.retain(|&device| {
        let must_stop = boots_in(&device.class) && load.is_over_capacity(&device.class);
        if must_stop {
            load.remove(&device.class);
            to_stop.push(device);
        }
        !must_stop
    });
    for device in idle {
        if boots_any && load.is_over_budget() {
            load.remove(&device.class);
            to_stop.push(device);
        }
    }
    if !to_stop.is_empty() {
        return Room::AfterStopping(to_stop);
    }

    // A device in housekeeping has its slot and its memory until that is over.
    let is_on_offered = |chore: &Chore| offer.devices.iter().any(|device| device.id == chore.device);
    let under_way: Vec<_> =
        snapshot.housekeeping().filter(|it| !it.is_stalled() && !is_on_offered(it)).collect();
    for chore in &under_way {
        load.add(&chore.class);
    }
    let is_in_the_way = |chore: &&Chore| {
        let is_class_offered = offer.devices.iter().any(|device| device.class == chore.class);
        (is_class_offered && load.is_over_capacity(&chore.class))
            || (boots_any && chore.class.can_boot() && load.is_over_budget())
    };
    let on_offered = offer.devices.iter().filter_map(|device| snapshot.chore_on(&device.id));
    let chores: Vec<_> = on_offered.chain(under_way.into_iter().filter(is_in_the_way)).collect();
    if chores.is_empty() { Room::Enough } else { Room::AfterChores(chores) }
}
