//! Everything that the rule may know: the time, the limits, the live claims, the devices and the chores.

use crate::config::Config;
use crate::model::{
    Chore, ChoreKind, Claim, ClaimId, Class, Device, DeviceId, MachineMemory, Megabytes, Now, Pause, State,
    Trouble, Waiter, Workspace, WorkspaceId,
};

#[derive(Clone)]
pub struct Snapshot<'a> {
    pub now: &'a Now,
    pub config: &'a Config,
    /// Oldest first.
    pub claims: Vec<&'a Claim>,
    pub chores: &'a [Chore],
    pub pauses: &'a [Pause],
    /// Every device of the classes in play, in the pool or not. With a memory budget, those include
    /// every class that takes memory.
    pub devices: &'a [Device],
    /// The classes that somebody in the queue needs.
    pub awaited_classes: &'a [Class],
    /// The waiters that hold a claim while they wait, in order.
    pub waiting_holders: &'a [Waiter],
    /// The workspaces whose folders have been removed or replaced.
    pub gone_workspaces: &'a [WorkspaceId],
    /// The claims whose users the caller can't see, and which it therefore never takes for idle.
    pub out_of_sight: &'a [ClaimId],
    /// The workspaces that somebody in the queue is working in.
    pub awaited_workspaces: &'a [Workspace],
    /// The ports on which something is listening.
    pub listened_on: &'a [DeviceId],
    pub memory: MachineMemory,
    /// How many of xcodebuild's clones for parallel tests are running. Each takes a simulator's memory.
    pub test_clones: usize,
}

/// What a device is doing, as far as slots and memory go.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Activity {
    Held,
    /// It has a chore that will soon be over.
    Housekeeping,
    /// It has a chore that is stalled. It keeps its slot.
    Stalled,
    /// It is running, nobody holds it, and it is ours to stop.
    Idle,
    /// It is idle, and the last attempt to stop it failed.
    WontStop,
    /// Somebody started it outside a claim.
    Outside,
    Off,
}

impl<'a> Snapshot<'a> {
    /// With nothing held, under way or awaited.
    pub fn idle(now: &'a Now, config: &'a Config, devices: &'a [Device], memory: MachineMemory) -> Self {
        Self {
            now,
            config,
            claims: Vec::new(),
            chores: &[],
            pauses: &[],
            devices,
            awaited_classes: &[],
            waiting_holders: &[],
            gone_workspaces: &[],
            out_of_sight: &[],
            awaited_workspaces: &[],
            listened_on: &[],
            memory,
            test_clones: 0,
        }
    }

    pub fn budget(&self) -> Option<Megabytes> {
        self.config.memory.budget.on(self.memory)
    }

    /// Whether memory can keep a request waiting.
    pub fn limits_memory(&self) -> bool {
        self.budget().is_some() || self.memory.is_critical
    }

    /// The same, as if the claims that do not `last` had ended.
    pub fn with_claims(&self, last: impl Fn(&Claim) -> bool) -> Self {
        let mut snapshot = self.clone();
        snapshot.claims.retain(|claim| last(claim));
        snapshot
    }

    pub fn of_class(&self, class: &Class) -> impl Iterator<Item = &'a Device> {
        self.devices.iter().filter(move |device| device.class == *class && !device.has_vanished)
    }

    pub fn device_of(&self, claim: &Claim) -> Option<&'a Device> {
        self.of_class(&claim.class).find(|device| device.id == claim.device)
    }

    pub fn claim(&self, id: &ClaimId) -> Option<&'a Claim> {
        self.claims.iter().copied().find(|claim| claim.id == *id)
    }

    pub fn claim_on(&self, device: &DeviceId) -> Option<&'a Claim> {
        self.claims.iter().copied().find(|claim| claim.device == *device)
    }

    /// The first of its chores.
    pub fn chore_on(&self, device: &DeviceId) -> Option<&'a Chore> {
        self.chores.iter().find(|chore| chore.device == *device)
    }

    /// How many of the class's slots are held.
    pub fn held(&self, class: &Class) -> usize {
        self.claims.iter().filter(|claim| claim.class == *class && claim.takes_slot).count()
    }

    pub fn pause_on(&self, class: &Class) -> Option<&'a Pause> {
        self.pauses.iter().find(|pause| pause.covers(class))
    }

    /// The pause that `waiter` must wait out.
    pub fn pause_against(&self, waiter: &Waiter) -> Option<&'a Pause> {
        let live = || self.claims.iter().copied();
        self.pauses.iter().find(|pause| pause.holds_back(waiter, &waiter.caller, live()))
    }

    /// Whether the class is paused for everybody, since no holder from before the pause is left.
    pub fn is_paused_for_all(&self, class: &Class) -> bool {
        let has_earlier_holder = |pause: &Pause| self.claims.iter().any(|claim| pause.began_after(claim));
        self.pauses.iter().any(|pause| pause.covers(class) && !has_earlier_holder(pause))
    }

    /// The workspace that the device belongs to.
    pub fn workspace_of<'d>(&self, device: &'d Device) -> Option<&'d WorkspaceId> {
        device.workspace().filter(|workspace| !self.gone_workspaces.contains(workspace))
    }

    pub fn has_lost_workspace(&self, device: &Device) -> bool {
        device.workspace().is_some() && self.workspace_of(device).is_none()
    }

    pub fn activity(&self, device: &Device) -> Activity {
        if self.claim_on(&device.id).is_some() {
            Activity::Held
        } else if let Some(chore) = self.chore_on(&device.id) {
            if chore.is_stalled() { Activity::Stalled } else { Activity::Housekeeping }
        } else if !device.is_running() {
            Activity::Off
        } else if !device.is_ours() {
            Activity::Outside
        } else if device.trouble == Some(Trouble::StopFailed) {
            Activity::WontStop
        } else {
            Activity::Idle
        }
    }

    /// Whether a device that nobody holds can't be granted, however long a request waits for housekeeping.
    pub fn is_stuck(&self, device: &Device) -> bool {
        let hangs_on_its_way_down =
            device.trouble == Some(Trouble::StopFailed) && device.status.state == State::ShuttingDown;
        hangs_on_its_way_down || self.chore_on(&device.id).is_some_and(Chore::is_stalled)
    }

    /// The first chore of each device that nobody holds, and that may be running. It may no longer be listed.
    pub fn housekeeping(&self) -> impl Iterator<Item = &'a Chore> {
        let is_first =
            |chore: &Chore| self.chore_on(&chore.device).is_some_and(|first| first.token == chore.token);
        let may_run = |chore: &Chore| match chore.kind {
            ChoreKind::Make => false,
            ChoreKind::Delete => {
                self.devices.iter().any(|device| device.id == chore.device && device.is_running())
            }
            _ => true,
        };
        self.chores
            .iter()
            .filter(move |it| is_first(it) && self.claim_on(&it.device).is_none() && may_run(it))
    }
}
