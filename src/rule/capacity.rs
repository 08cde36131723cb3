//! The one sum for "does it fit": slots by class, and memory for the whole machine.

use std::collections::BTreeMap;

use super::snapshot::{Activity, Snapshot};
use crate::config::Config;
use crate::model::{ClaimId, Class, Device, Megabytes, Pause};

/// What some devices take up together.
#[derive(Clone)]
pub struct Load<'a> {
    config: &'a Config,
    slots: BTreeMap<&'a Class, usize>,
    memory: Megabytes,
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
        let mut load = Self { config: snapshot.config, slots: BTreeMap::new(), memory: Megabytes::ZERO };
        for claim in &snapshot.claims {
            if claim.takes_slot {
                load.add(&claim.class);
            } else {
                load.memory = load.memory + load.config.memory.cost(&claim.class);
            }
        }
        load
    }

    /// What no housekeeping can free: the claims, the devices with stalled chores, and the memory of
    /// the running devices that we can't stop.
    pub fn lasting(snapshot: &Snapshot<'a>) -> Self {
        let mut load = Self::of_claims(snapshot);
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
        let mut load = Self::of_claims(snapshot);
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
        self.config.memory.budget.is_some_and(|budget| self.memory > budget)
    }

    /// What there would be too little of, if one device were added for each of `classes`.
    pub fn shortage_with(&self, classes: impl Iterator<Item = &'a Class> + Clone) -> Option<Shortage> {
        let mut load = self.clone();
        classes.clone().for_each(|class| load.add(class));
        if let Some(class) = classes.clone().find(|class| load.is_over_capacity(class)) {
            return Some(Shortage::Slots(class.clone()));
        }
        (load.is_over_budget() && classes.into_iter().any(Class::can_boot)).then_some(Shortage::Memory)
    }
}

fn takes_lasting_memory(snapshot: &Snapshot, device: &Device) -> bool {
    match snapshot.activity(device) {
        Activity::Outside | Activity::WontStop => true,
        Activity::Housekeeping => device.is_started_outside(),
        Activity::Held | Activity::Stalled | Activity::Idle | Activity::Off => false,
    }
}
