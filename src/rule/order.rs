//! Which devices a request may have, and which of them suits it best.

use std::cmp::Reverse;
use std::sync::LazyLock;

use super::snapshot::Snapshot;
use crate::model::{
    Chore, ChoreKind, Class, ClassKind, Device, DeviceId, Form, Need, State, Supply, UsedBy, Waiter,
    WorkspaceId, same_name,
};

/// More could be seated only on a machine with a capacity that no Mac has.
const MAX_UNMADE: usize = 256;

/// A device that some request could have, with all that is the same whoever asks for it.
pub struct Candidate<'a> {
    pub device: &'a Device,
    pub is_held: bool,
    /// Whether its class makes devices on demand.
    is_on_demand: bool,
    is_stuck: bool,
    is_set_aside: bool,
    /// It goes only to a request that names it, as a watch does when there are phones.
    is_by_name_only: bool,
    is_named_by_config: bool,
    may_erase: bool,
    has_nothing_to_lose: bool,
    has_workspace: bool,
    drawbacks: Drawbacks,
    /// Where `models` names it.
    model_position: Option<usize>,
    declared_position: Option<usize>,
}

/// What makes a device a last resort, from the worst to the least bad.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Drawbacks {
    is_unmade: bool,
    is_started_outside: bool,
    has_failed: bool,
    is_stopping: bool,
    is_listened_on: bool,
}

/// What one request would take.
#[derive(Clone)]
pub struct Wants {
    pub needs: Vec<Need>,
    workspace: Option<WorkspaceId>,
    is_take: bool,
    pub scope: Scope,
    /// Whether to take only devices that are running, which need no more memory.
    pub only_running: bool,
    /// Whether every simulator and emulator that is held is the caller's own.
    pub is_only_holder: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Scope {
    /// The devices that are in good order now.
    Sound,
    /// Those that are set aside too, for a request that nothing else could meet.
    WithSetAside,
    /// The devices that will do some day, once whatever is running has stopped.
    Eventually { with_set_aside: bool },
}

/// Why a device that a need describes is not given to it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Withheld {
    /// It was made for another workspace.
    OtherWorkspace,
    /// The need would erase it, and a person's data may be on it.
    NotErasable,
    /// This request has tried it already.
    Failed,
    ByNameOnly,
    /// An erase moves on from a failed device only to one with nothing to lose.
    HasData,
    SetAside,
    Stuck,
    StartedOutside,
}

/// Stands for any device of the class that has yet to be made. Waiters reserve these as they do real ones,
/// and with them a slot and memory.
fn unmade(class: &Class) -> &'static Device {
    static UNMADE: LazyLock<[Device; 2]> =
        LazyLock::new(|| Class::BOOTABLE.map(|class| Device::unlisted(class, DeviceId::trusted(""))));
    &UNMADE[usize::from(*class != UNMADE[0].class)]
}

pub fn is_unmade(device: &Device) -> bool {
    std::ptr::eq(device, unmade(&device.class))
}

/// Watches, TVs and headsets are not what a plain request means, and nor is a simulator that is still being made.
fn is_unusual(device: &Device) -> bool {
    matches!(device.hardware.form, Form::Watch | Form::Tv | Form::Headset)
        || (device.class.kind() == ClassKind::Simulator && device.status.state == State::Unknown)
}

/// Whether a listing has come across a device whose maker has yet to put it on record.
fn is_being_made(snapshot: &Snapshot, device: &Device) -> bool {
    let is_for_it =
        |chore: &Chore| chore.kind == ChoreKind::Make && same_name(chore.device.as_str(), &device.name);
    device.record.creator.is_none() && snapshot.chores.iter().any(is_for_it)
}

impl<'a> Candidate<'a> {
    pub fn all(snapshot: &Snapshot<'a>) -> Vec<Self> {
        let config = snapshot.config;
        let is_in_reach = |device: &&Device| config.is_in_reach(device) && !is_being_made(snapshot, device);
        let mut devices: Vec<_> = snapshot.devices.iter().filter(is_in_reach).collect();
        for class in Class::BOOTABLE.iter().filter(|class| config.makes_devices(class)) {
            devices.extend(std::iter::repeat_n(unmade(class), config.capacity(class).min(MAX_UNMADE)));
        }
        let has_usual = |class: &Class| devices.iter().any(|it| it.class == *class && !is_unusual(it));
        let candidate = |&device: &&'a Device| Self {
            device,
            is_held: snapshot.claim_on(&device.id).is_some(),
            is_on_demand: config.makes_devices(&device.class),
            is_stuck: snapshot.is_stuck(device),
            is_set_aside: device.is_set_aside(snapshot.now.wall),
            is_by_name_only: is_unusual(device) && device.record.made().is_none() && has_usual(&device.class),
            is_named_by_config: config.names_exactly(device),
            may_erase: config.may_erase(device),
            has_nothing_to_lose: config.has_nothing_to_lose(device),
            has_workspace: snapshot.workspace_of(device).is_some(),
            drawbacks: Drawbacks {
                is_unmade: is_unmade(device),
                is_started_outside: device.is_started_outside(),
                has_failed: device.trouble.is_some() || device.is_broken(),
                is_stopping: snapshot.chore_on(&device.id).is_some()
                    || device.status.state == State::ShuttingDown,
                is_listened_on: snapshot.listened_on.contains(&device.id),
            },
            model_position: config.preference(device),
            declared_position: config.declared_position(device),
        };
        devices.iter().map(candidate).collect()
    }

    pub fn is_set_aside(&self) -> bool {
        self.is_set_aside
    }
}

impl Wants {
    pub fn of(waiter: &Waiter) -> Self {
        Self { workspace: waiter.workspace.clone(), is_take: waiter.is_take, ..Self::plain(&waiter.needs) }
    }

    /// Those of a request that has no workspace.
    pub fn plain(needs: &[Need]) -> Self {
        Self {
            needs: needs.to_vec(),
            workspace: None,
            is_take: false,
            scope: Scope::Sound,
            only_running: false,
            is_only_holder: false,
        }
    }

    pub fn within(self, scope: Scope) -> Self {
        Self { scope, ..self }
    }

    pub fn accepts(&self, need: &Need, candidate: &Candidate) -> bool {
        let needs_memory = candidate.device.class.can_boot() && !candidate.device.is_running();
        self.is_meant(need, candidate)
            && self.withheld(need, candidate).is_none()
            && !(self.only_running && needs_memory)
    }

    /// Whether the candidate is what the need asks for, whatever state it is in.
    pub fn is_meant(&self, need: &Need, candidate: &Candidate) -> bool {
        let device = candidate.device;
        if need.class != device.class {
            return false;
        }
        if !candidate.is_on_demand || need.names_a_device() {
            return !candidate.drawbacks.is_unmade && need.describes(device);
        }
        let can_make = matches!(need.supply, Supply::Model(_) | Supply::Undecided);
        match device.record.made() {
            Some(made) => {
                // What it was made from may be gone, as when an AVD has been deleted.
                let outlives_model = need.supply == Supply::NoModel && need.describes(device);
                made.workspace == self.workspace
                    && (outlives_model || need.supply.model().is_some_and(|it| it.is_model_of(device)))
            }
            None if candidate.drawbacks.is_unmade => can_make,
            None => !can_make && self.is_spare(need, device) && need.describes(device),
        }
    }

    /// A simulator that has never been booted, or that has only stood in for this need of this workspace since then.
    fn is_spare(&self, need: &Need, device: &Device) -> bool {
        let has_served_us = || {
            device.record.used_by != UsedBy::Person
                && device.record.is_as_left_by(self.workspace.as_ref())
                && device.record.recipient.as_ref().is_some_and(|last| last.need == need.to_string())
        };
        device.class.kind() == ClassKind::Simulator
            && (device.record.used_by == UsedBy::Nobody || has_served_us())
    }

    pub fn withheld(&self, need: &Need, candidate: &Candidate) -> Option<Withheld> {
        let (is_now, takes_set_aside) = match self.scope {
            Scope::Sound => (true, false),
            Scope::WithSetAside => (true, true),
            Scope::Eventually { with_set_aside } => (false, with_set_aside),
        };
        let device = candidate.device;
        let may_share_with_person = !need.erase && (need.device.is_some() || candidate.is_named_by_config);
        if !self.is_take && device.record.made().is_some_and(|made| made.workspace != self.workspace) {
            Some(Withheld::OtherWorkspace)
        } else if need.erase && !candidate.may_erase {
            Some(Withheld::NotErasable)
        } else if need.failed.contains(&device.id) {
            Some(Withheld::Failed)
        } else if candidate.is_by_name_only && !need.is_by_name() {
            Some(Withheld::ByNameOnly)
        } else if need.erase && !need.failed.is_empty() && !candidate.has_nothing_to_lose {
            Some(Withheld::HasData)
        } else if candidate.is_set_aside && !takes_set_aside {
            Some(Withheld::SetAside)
        } else if is_now && candidate.is_stuck {
            Some(Withheld::Stuck)
        } else if is_now && device.is_started_outside() && !may_share_with_person {
            Some(Withheld::StartedOutside)
        } else {
            None
        }
    }

    pub fn is_own(&self, candidate: &Candidate) -> bool {
        // By name, since a database of format 2 knows no more of a device's workspace.
        let workspaces = self.workspace.as_ref().zip(candidate.device.workspace());
        workspaces.is_some_and(|(mine, its)| mine.name == its.name)
    }

    /// Lower is better. Ties keep the order of ids.
    pub fn preference(&self, need: &Need, candidate: &Candidate) -> impl Ord + use<> {
        let device = candidate.device;
        let last_claimed = device.record.claimed_at.map_or(0, |time| time.0);
        // The workspace's own, the most recently used first. Then nobody's. Then the one that
        // another workspace has left alone for longest.
        let (step, recency) = if self.is_own(candidate) {
            (1, -last_claimed)
        } else if self.workspace.is_none() || !candidate.has_workspace {
            (2, 0)
        } else {
            (3, last_claimed)
        };
        let would_erase_data = need.erase && !candidate.has_nothing_to_lose;
        let would_erase_personal = would_erase_data && device.record.used_by == UsedBy::Person;
        let plain_order = (
            device.record.made().is_none(),
            need.supply.model().is_some_and(|model| !model.is_model_of(device)),
            !device.is_running(),
            candidate.model_position,
            (device.hardware.form != Form::Phone, device.hardware.form != Form::Tablet),
            Reverse(device.version),
            candidate.declared_position,
        );
        (would_erase_personal, candidate.drawbacks, step, would_erase_data, recency, plain_order)
    }
}
