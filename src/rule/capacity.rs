//! Whether devices fit: the one sum of slots by class and of memory, and what must stop to make room.

use std::collections::BTreeMap;

use super::snapshot::{Activity, Snapshot};
use crate::config::{Budget, Config};
use crate::model::{Chore, ClaimId, Class, Device, Megabytes, Pause};

/// What some devices take up together.
#[derive(Clone)]
pub struct Load<'a> {
    config: &'a Config,
    slots: BTreeMap<&'a Class, usize>,
    memory: Megabytes,
    budget: Option<Megabytes>,
}

/// What a request is short of.
#[derive(Clone, Debug, PartialEq, strum::Display)]
pub enum Shortage {
    #[strum(to_string = "too few {0} slots")]
    Slots(Class),
    #[strum(to_string = "too little memory")]
    Memory,
    #[strum(to_string = "too few devices")]
    Devices,
    #[strum(to_string = "{0}")]
    Paused(Pause),
    /// A `run --claim` must wait for its turn on this claim.
    #[strum(to_string = "the claim is in use")]
    Turn(ClaimId),
}

impl<'a> Load<'a> {
    /// The live claims alone.
    pub fn of_claims(snapshot: &Snapshot<'a>) -> Self {
        let mut load = Self {
            config: snapshot.config,
            slots: BTreeMap::new(),
            memory: Megabytes::ZERO,
            budget: snapshot.budget(),
        };
        for claim in &snapshot.claims {
            if claim.takes_slot {
                load.add(&claim.class);
            } else {
                load.memory = load.memory + load.config.memory.cost(&claim.class);
            }
        }
        load
    }

    fn of_claims_and_clones(snapshot: &Snapshot<'a>) -> Self {
        let load = Self::of_claims(snapshot);
        Self { memory: load.memory + snapshot.config.memory.ios.times(snapshot.test_clones), ..load }
    }

    /// What no housekeeping can free: the claims, the devices with stalled chores, and the memory of
    /// the running devices that we can't stop.
    pub fn lasting(snapshot: &Snapshot<'a>) -> Self {
        let mut load = Self::of_claims_and_clones(snapshot);
        for chore in snapshot.housekeeping().filter(|chore| chore.is_stalled()) {
            load.add(&chore.class);
        }
        for device in snapshot.devices.iter().filter(|device| takes_lasting_memory(snapshot, device)) {
            load.memory = load.memory + load.config.memory.cost(&device.class);
        }
        load
    }

    /// Everything that is held or running now.
    pub fn present(snapshot: &Snapshot<'a>) -> Self {
        let mut load = Self::of_claims_and_clones(snapshot);
        for device in snapshot.devices {
            if device.is_running() && snapshot.activity(device) != Activity::Held {
                load.add(&device.class);
            }
        }
        load
    }

    /// One more device of the class, with its slot and its memory.
    pub fn add(&mut self, class: &'a Class) {
        *self.slots.entry(class).or_default() += 1;
        self.memory = self.memory + self.config.memory.cost(class);
    }

    pub fn remove(&mut self, class: &'a Class) {
        self.slots.entry(class).and_modify(|slots| *slots = slots.saturating_sub(1));
        self.memory = self.memory - self.config.memory.cost(class);
    }

    /// Adds a free device to a [`lasting`](Self::lasting) load, which may have its memory already.
    pub fn add_device(&mut self, snapshot: &Snapshot, device: &'a Device) {
        self.add(&device.class);
        if takes_lasting_memory(snapshot, device) {
            self.memory = self.memory - self.config.memory.cost(&device.class);
        }
    }

    pub fn slots(&self, class: &Class) -> usize {
        self.slots.get(class).copied().unwrap_or(0)
    }

    pub fn memory(&self) -> Megabytes {
        self.memory
    }

    pub fn free_slots(&self, class: &Class) -> usize {
        self.config.capacity(class).saturating_sub(self.slots(class))
    }

    pub fn is_over_capacity(&self, class: &Class) -> bool {
        self.slots(class) > self.config.capacity(class)
    }

    pub fn is_over_budget(&self) -> bool {
        self.budget.is_some_and(|budget| self.memory > budget)
    }

    /// What there would be too little of, if one device were added for each of `classes`. The default budget is
    /// left out, since it never refuses a caller that is alone.
    pub fn shortage_with(&self, classes: impl Iterator<Item = &'a Class> + Clone) -> Option<Shortage> {
        let mut load = self.clone();
        classes.clone().for_each(|class| load.add(class));
        if let Some(class) = classes.clone().find(|class| load.is_over_capacity(class)) {
            return Some(Shortage::Slots(class.clone()));
        }
        let is_over_budget = self.config.memory.budget != Budget::Default && load.is_over_budget();
        (is_over_budget && classes.into_iter().any(Class::can_boot)).then_some(Shortage::Memory)
    }
}

fn takes_lasting_memory(snapshot: &Snapshot, device: &Device) -> bool {
    match snapshot.activity(device) {
        Activity::Outside | Activity::WontStop => true,
        Activity::Housekeeping => device.is_started_outside(),
        Activity::Held | Activity::Stalled | Activity::Idle | Activity::Off => false,
    }
}

pub enum Room<'a> {
    Enough,
    /// These idle devices must be stopped first.
    AfterStopping(Vec<&'a Device>),
    /// These chores must be finished first.
    AfterChores(Vec<&'a Chore>),
}

/// What must stop or finish before a request takes the `offered` devices.
///
/// Running devices count here, and not only claims. All that runs must fit the budget. In a class with a device
/// to boot, the held devices and our idle ones must together fit the capacity too, unless the config sets none
/// and the budget can decide alone.
pub fn room_for<'a>(
    snapshot: &Snapshot<'a>,
    offered: &[&'a Device],
    reserved_ahead: &[&'a Device],
) -> Room<'a> {
    let is_offered = |device: &Device| offered.iter().any(|it| it.id == device.id);
    let is_cold = |device: &&Device| device.class.can_boot() && !device.is_running();
    let boots_in =
        |class: &Class| offered.iter().copied().filter(is_cold).any(|device| device.class == *class);
    let boots_any = offered.iter().any(is_cold);

    let mut load = Load::lasting(snapshot);
    for device in offered {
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

    // Longest idle first, but one that a waiter wants goes last, and last of all one that it is about to take.
    idle.sort_by_key(|device| {
        let is_awaited = device.workspace().is_some_and(|id| snapshot.awaited_workspaces.contains(&id.name));
        (reserved_ahead.iter().any(|reserved| reserved.id == device.id), is_awaited, device.idle_since)
    });
    let caps_idle = |class: &Class| snapshot.config.sets_capacity(class) || snapshot.budget().is_none();
    let mut to_stop = Vec::new();
    // Slots come first, since a stop that frees a slot frees memory too.
    idle.retain(|&device| {
        let must_stop =
            boots_in(&device.class) && caps_idle(&device.class) && load.is_over_capacity(&device.class);
        if must_stop {
            load.remove(&device.class);
            to_stop.push(device);
        }
        !must_stop
    });
    for device in idle {
        if boots_any && (load.is_over_budget() || snapshot.memory.is_critical) {
            load.remove(&device.class);
            to_stop.push(device);
        }
    }
    if !to_stop.is_empty() {
        return Room::AfterStopping(to_stop);
    }

    // A device in housekeeping has its slot and its memory until that is over.
    let is_on_offered = |chore: &Chore| offered.iter().any(|device| device.id == chore.device);
    let under_way: Vec<_> =
        snapshot.housekeeping().filter(|it| !it.is_stalled() && !is_on_offered(it)).collect();
    for chore in &under_way {
        load.add(&chore.class);
    }
    let is_in_the_way = |chore: &&Chore| {
        let is_class_offered = offered.iter().any(|device| device.class == chore.class);
        (is_class_offered && load.is_over_capacity(&chore.class))
            || (boots_any && chore.class.can_boot() && load.is_over_budget())
    };
    let on_offered = offered.iter().filter_map(|device| snapshot.chore_on(&device.id));
    let chores: Vec<_> = on_offered.chain(under_way.into_iter().filter(is_in_the_way)).collect();
    if chores.is_empty() { Room::Enough } else { Room::AfterChores(chores) }
}
