//! Which devices a request may have, and which of them suits it best.

use std::cmp::Reverse;

use super::snapshot::Snapshot;
use crate::config::Config;
use crate::model::{Class, ClassKind, Device, Form, Need, State, UsedBy, Waiter, Workspace};

/// A device in the pool, with all that is the same whoever asks for it.
pub struct Candidate<'a> {
    pub device: &'a Device,
    pub is_held: bool,
    is_stuck: bool,
    is_set_aside: bool,
    /// It goes only to a request that names it, as a watch does when there are phones.
    is_by_name_only: bool,
    has_nothing_to_lose: bool,
    is_personal: bool,
    workspace: Option<&'a Workspace>,
    /// From worst to least bad: somebody's own running device, one that has failed, one that is stopping.
    last_resorts: (bool, bool, bool),
    /// Where `models` names it.
    model_position: Option<usize>,
    declared_position: Option<usize>,
}

/// What one request would take.
#[derive(Clone)]
pub struct Wants {
    pub needs: Vec<Need>,
    workspace: Option<Workspace>,
    pub scope: Scope,
    /// Whether to take only devices that are running, which need no more memory.
    pub only_running: bool,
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
pub enum Refusal {
    /// This request has tried it already.
    Failed,
    ByNameOnly,
    /// An erase moves on from a failed device only to one with nothing to lose.
    HasData,
    SetAside,
    Stuck,
    /// It was started outside a claim, so it is not erased.
    StartedOutside,
}

/// Whether a person has used the device, so that an erase would destroy their data.
pub fn is_personal(device: &Device, config: &Config) -> bool {
    device.used_by == UsedBy::Person && !config.is_provisioned(device)
}

/// Watches, TVs and headsets are not what a plain request means, and nor is a simulator that is still being made.
fn is_unusual(device: &Device) -> bool {
    matches!(device.hardware.form, Form::Watch | Form::Tv | Form::Headset)
        || (device.class.kind() == ClassKind::Simulator && device.status.state == State::Unknown)
}

/// Its platform can't say that it is up or down, as with an AVD whose system image has been deleted.
fn is_broken(device: &Device) -> bool {
    device.class.can_boot() && device.status.state == State::Unknown
}

impl<'a> Candidate<'a> {
    pub fn all(snapshot: &Snapshot<'a>) -> Vec<Self> {
        let config = snapshot.config;
        let pool: Vec<_> = snapshot.devices.iter().filter(|device| config.in_pool(device)).collect();
        let has_usual =
            |class: &Class| pool.iter().any(|device| device.class == *class && !is_unusual(device));
        let mut candidates = Vec::with_capacity(pool.len());
        for &device in &pool {
            let model_position = config.preference(device);
            let is_stopping =
                snapshot.chore_on(&device.id).is_some() || device.status.state == State::ShuttingDown;
            candidates.push(Self {
                device,
                is_held: snapshot.claim_on(&device.id).is_some(),
                is_stuck: snapshot.is_stuck(device),
                is_set_aside: device.is_set_aside(snapshot.now.wall),
                is_by_name_only: is_unusual(device) && has_usual(&device.class),
                has_nothing_to_lose: matches!(device.used_by, UsedBy::Nobody | UsedBy::ClaimsSinceErase)
                    || config.is_provisioned(device),
                is_personal: is_personal(device, config),
                workspace: snapshot.workspace_of(device),
                last_resorts: (
                    device.is_started_outside() && model_position.is_none(),
                    device.trouble.is_some() || is_broken(device),
                    is_stopping,
                ),
                model_position,
                declared_position: config.declared_position(device),
            });
        }
        candidates
    }

    pub fn is_set_aside(&self) -> bool {
        self.is_set_aside
    }
}

impl Wants {
    pub fn of(waiter: &Waiter) -> Self {
        Self { workspace: waiter.workspace.clone(), ..Self::new(&waiter.needs, Scope::Sound) }
    }

    pub fn new(needs: &[Need], scope: Scope) -> Self {
        Self { needs: needs.to_vec(), workspace: None, scope, only_running: false }
    }

    pub fn accepts(&self, need: &Need, candidate: &Candidate) -> bool {
        let needs_memory = candidate.device.class.can_boot() && !candidate.device.is_running();
        need.describes(candidate.device)
            && self.refusal(need, candidate).is_none()
            && !(self.only_running && needs_memory)
    }

    pub fn refusal(&self, need: &Need, candidate: &Candidate) -> Option<Refusal> {
        let (is_now, takes_set_aside) = match self.scope {
            Scope::Sound => (true, false),
            Scope::WithSetAside => (true, true),
            Scope::Eventually { with_set_aside } => (false, with_set_aside),
        };
        if need.failed.contains(&candidate.device.id) {
            Some(Refusal::Failed)
        } else if candidate.is_by_name_only && !need.is_by_name() {
            Some(Refusal::ByNameOnly)
        } else if need.erase && !need.failed.is_empty() && !candidate.has_nothing_to_lose {
            Some(Refusal::HasData)
        } else if candidate.is_set_aside && !takes_set_aside {
            Some(Refusal::SetAside)
        } else if is_now && candidate.is_stuck {
            Some(Refusal::Stuck)
        } else if is_now && need.erase && candidate.device.is_started_outside() {
            Some(Refusal::StartedOutside)
        } else {
            None
        }
    }

    pub fn is_own(&self, candidate: &Candidate) -> bool {
        self.workspace.is_some() && self.workspace.as_ref() == candidate.device.workspace()
    }

    /// Lower is better. Ties keep the order of ids.
    pub fn preference(&self, need: &Need, candidate: &Candidate) -> impl Ord + use<> {
        let device = candidate.device;
        let last_claimed = device.last_claim.as_ref().map_or(0, |claim| claim.at.0);
        // The workspace's own, the most recently used first. Then nobody's. Then the one that
        // another workspace has left alone for longest.
        let (step, recency) = if self.is_own(candidate) {
            (1, -last_claimed)
        } else if self.workspace.is_none() || candidate.workspace.is_none() {
            (2, 0)
        } else {
            (3, last_claimed)
        };
        let would_erase_personal = need.erase && candidate.is_personal;
        let would_erase_data = need.erase && !candidate.has_nothing_to_lose;
        let plain_order = (
            !device.is_running(),
            candidate.model_position,
            (device.hardware.form != Form::Phone, device.hardware.form != Form::Tablet),
            Reverse(device.version),
            candidate.declared_position,
        );
        (would_erase_personal, candidate.last_resorts, step, would_erase_data, recency, plain_order)
    }
}
