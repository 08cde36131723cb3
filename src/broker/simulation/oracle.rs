//! The promises, checked by brute force and with none of the broker's own reasoning.

use std::collections::HashSet;
use std::time::Duration;

use super::state::Simulation;
use super::steps::Step;
use super::world::{Effect, Starter};
use crate::config::Config;
use crate::model::{
    Chore, Claim, ClaimId, Class, Device, DeviceId, EndReason, Holder, Megabytes, Need, Process, Run, Waiter,
};

fn accepts(need: &Need, device: &Device) -> bool {
    need.describes(device) && !(need.erase && device.is_started_outside())
}

/// The most needs that can each have a device of their own, by trying every way.
fn most_met(needs: &[&Need], devices: &[&Device]) -> usize {
    let Some((device, rest)) = devices.split_first() else { return 0 };
    let given_to = |taker: usize| {
        let others: Vec<_> =
            needs.iter().enumerate().filter(|(index, _)| *index != taker).map(|(_, need)| *need).collect();
        1 + most_met(&others, rest)
    };
    // Needs that are alike would give alike answers.
    let takers = (0..needs.len())
        .filter(|&index| accepts(needs[index], device) && !needs[..index].contains(&needs[index]));
    takers.map(given_to).fold(most_met(needs, rest), usize::max)
}

impl Simulation {
    pub fn claim(&self, id: &ClaimId) -> Claim {
        self.store.read(|db| db.claim(id)).unwrap().unwrap()
    }

    pub fn live_claims(&self) -> Vec<Claim> {
        self.store.read(|db| db.claims(&self.world.borrow().now)).unwrap()
    }

    pub fn chores(&self) -> Vec<Chore> {
        self.store.read(|db| db.chores(self.world.borrow().now.awake)).unwrap()
    }

    fn devices(&self) -> Vec<Device> {
        Class::BOOTABLE.iter().flat_map(|class| self.store.read(|db| db.devices(class)).unwrap()).collect()
    }

    fn config(&self) -> Config {
        Config::load(&self.home.config()).unwrap()
    }

    fn is_dead(&self, process: Option<Process>) -> bool {
        process.is_some_and(|process| !self.world.borrow().is_alive(process))
    }

    /// A claim of `run` lasts as long as either that or its command.
    fn has_lost_its_holder(&self, claim: &Claim) -> bool {
        self.is_dead(claim.holder.process())
            && self.is_dead(claim.holder.run().map(Run::runner).or(claim.holder.process()))
    }

    /// Whether the deadline that its caller was given has passed, with the grace and to within `slack`.
    fn has_expired(&self, claim: &Claim, slack: Duration) -> bool {
        let deadline = self.deadlines.get(&claim.id).copied().unwrap_or(claim.deadline);
        claim.holder == Holder::Anonymous
            && deadline + self.config().grace < self.world.borrow().now.awake + slack
    }

    pub fn is_due(&self, claim: &Claim) -> bool {
        let was_rebooted = claim.boot != self.world.borrow().now.boot;
        was_rebooted
            || self.has_lost_its_holder(claim)
            || self.is_dead(claim.unconfirmed_by)
            || self.has_expired(claim, Duration::ZERO)
    }

    fn is_overheld(&self, claim: &Claim, waiter: &Waiter) -> bool {
        let is_waiters_own =
            matches!(claim.holder, Holder::Process(holder) if waiter.caller.own_holders.contains(&holder));
        self.config().max_hold.is_some_and(|limit| claim.age(&self.world.borrow().now) > limit)
            && !is_waiters_own
    }

    /// Notes the claims that this request may take from their holders.
    pub fn allow_revocations(&mut self, waiter: &Waiter, may_wait: bool) {
        for claim in self.live_claims() {
            let is_taken =
                waiter.is_take && waiter.needs.iter().any(|need| need.device.as_ref() == Some(&claim.device));
            if is_taken || (may_wait && self.is_overheld(&claim, waiter)) {
                self.world.borrow_mut().let_go(&claim.device);
                self.revocable.push(claim.id);
            }
        }
    }

    /// Promises 1, 3 and 5: one claim a device, no way back, and no end without a cause.
    pub fn check_claims(&mut self, step: &Step) {
        let live = self.live_claims();
        assert_eq!(live.iter().map(|claim| &claim.device).collect::<HashSet<_>>().len(), live.len());
        for id in &self.granted {
            let claim = self.claim(id);
            let reason = claim.ending.as_ref().map(|ending| ending.reason.clone());
            if let Some(before) = self.ended.get(id) {
                assert_eq!(reason.as_ref(), Some(before), "an ended claim changed");
            } else if let Some(reason) = reason {
                let was_never_handed_over = !self.deadlines.contains_key(id);
                let is_release = matches!(
                    step,
                    Step::Release(_)
                        | Step::ReleaseLive(_)
                        | Step::FinishRun(_)
                        | Step::ClaimBeforeRelease(_)
                );
                let has_cause = match reason {
                    EndReason::Expired => self.has_expired(&claim, Duration::from_millis(5)),
                    EndReason::HolderDied => self.has_lost_its_holder(&claim) || was_never_handed_over,
                    EndReason::Rebooted => claim.boot != self.world.borrow().now.boot,
                    EndReason::Revoked => self.revocable.contains(id),
                    EndReason::Released => was_never_handed_over || is_release,
                    _ => was_never_handed_over,
                };
                assert!(has_cause, "{claim:?} ended for no cause");
                self.ended.insert(id.clone(), reason);
            }
        }
    }

    /// The devices that nobody can have, and that each take a slot: those of `held`, and those whose
    /// first chore has stalled.
    fn taken(&self, held: &[Claim]) -> Vec<(Class, DeviceId)> {
        let mut taken: Vec<_> =
            held.iter().map(|claim| (claim.class.clone(), claim.device.clone())).collect();
        for chore in self.chores() {
            let is_stuck = chore.is_stalled() && (chore.job.is_some() || !self.is_dead(chore.tool));
            if is_stuck && taken.iter().all(|(_, id)| *id != chore.device) {
                taken.push((chore.class, chore.device));
            }
        }
        taken
    }

    /// How many of the needs could be met beside the `taken` devices, if there were memory for all.
    fn most_met_beside(&self, needs: &[Need], taken: &[(Class, DeviceId)]) -> usize {
        let (devices, needs): (_, Vec<_>) = (self.devices(), needs.iter().collect());
        let in_class = |class: &Class| {
            let is_free =
                |device: &&Device| device.class == *class && taken.iter().all(|(_, id)| *id != device.id);
            let free: Vec<_> = devices.iter().filter(is_free).collect();
            let slots = self
                .config()
                .capacity(class)
                .saturating_sub(taken.iter().filter(|(it, _)| it == class).count());
            most_met(&needs, &free).min(slots)
        };
        Class::BOOTABLE.iter().map(in_class).sum()
    }

    fn cost<'c>(&self, classes: impl IntoIterator<Item = &'c Class>) -> Megabytes {
        classes.into_iter().map(|class| self.config().memory.cost(class)).sum()
    }

    /// Whether the needs can surely be met beside `held`, with no device of a stranger's stopped.
    fn can_be_met(&self, needs: &[Need], held: &[Claim]) -> bool {
        let (taken, devices) = (self.taken(held), self.devices());
        let outside = devices.iter().filter(|device| device.is_started_outside()).map(|device| &device.class);
        let memory = self.cost(
            taken.iter().map(|(class, _)| class).chain(outside).chain(needs.iter().map(|need| &need.class)),
        );
        self.most_met_beside(needs, &taken) == needs.len()
            && self.config().memory.budget.is_none_or(|budget| memory <= budget)
    }

    /// While a device is set aside, who may have it depends on who asks. The table tests cover that.
    fn has_failed_devices(&self, waiter: Option<&Waiter>) -> bool {
        let queue = self.queue();
        let has_moved_on =
            queue.iter().chain(waiter).flat_map(|waiter| &waiter.needs).any(|need| !need.failed.is_empty());
        has_moved_on || self.devices().iter().any(|device| device.is_set_aside(self.world.borrow().now.wall))
    }

    /// The live, attentive waiters, in order.
    fn queue(&self) -> Vec<Waiter> {
        let now = self.world.borrow().now.awake;
        let mut waiters = self.store.read(|db| db.waiters()).unwrap();
        waiters.retain(|waiter| !self.is_dead(Some(waiter.process)) && waiter.is_attentive(now));
        waiters
    }

    fn ahead_of(&self, waiter: &Waiter) -> Vec<Waiter> {
        self.queue().into_iter().filter(|other| other.is_ahead_of(waiter)).collect()
    }

    pub fn check_grant(&mut self, waiter: &Waiter, granted: &[Claim]) {
        let after = self.live_claims();
        let before: Vec<_> =
            after.iter().filter(|claim| granted.iter().all(|new| new.id != claim.id)).cloned().collect();
        assert_eq!(granted.len(), waiter.needs.len());
        for (claim, need) in granted.iter().zip(&waiter.needs) {
            assert!(self.devices().iter().any(|device| device.id == claim.device && accepts(need, device)));
            self.check_device_is_clear(&claim.device);
            self.check_capacity(claim, &after);
        }
        self.check_budget(granted, &before);
        if !self.has_failed_devices(Some(waiter)) {
            self.check_order(waiter, granted, &before, &after);
        }
    }

    /// Promise 8, and nothing else that was left running can harm the new holder.
    fn check_device_is_clear(&self, device: &DeviceId) {
        let world = self.world.borrow();
        let can_harm = world.tools.iter().any(|tool| tool.device == *device && tool.effect != Effect::Boot);
        assert!(!can_harm, "a tool left running can still stop or erase {device}");
        let is_driven = world.jobs.iter().any(|job| job.devices.contains(device) && world.is_alive(job.tool));
        assert!(!is_driven, "an earlier job is still driving {device}");
    }

    /// Promise 2 for slots. A device that must be booted has room beside our idle ones too.
    fn check_capacity(&self, claim: &Claim, live: &[Claim]) {
        let capacity = self.config().capacity(&claim.class);
        let held = live.iter().filter(|other| other.class == claim.class && other.takes_slot).count();
        assert!(held <= capacity || !claim.takes_slot, "{held} claims at capacity {capacity}");
        let mut world = self.world.borrow_mut();
        if world.device(&claim.device).running.is_none() && !self.clock_was_shifted {
            let unheld = world
                .devices
                .iter()
                .filter(|it| it.class == claim.class && live.iter().all(|c| c.device != it.id));
            let ours = unheld.filter(|it| matches!(it.running, Some((_, Starter::Simbroker)))).count();
            assert!(held + ours <= capacity, "{held} held and {ours} idle at capacity {capacity}");
        }
    }

    /// Promise 2 for memory, by what is really running.
    fn check_budget(&self, granted: &[Claim], before: &[Claim]) {
        let (config, world) = (self.config(), self.world.borrow());
        // The devices of a closed class are not listed.
        let Some(budget) = config.memory.budget.filter(|_| config.capacity(&Class::IOS) > 0) else { return };
        let is_in = |claims: &[Claim], id: &DeviceId| claims.iter().any(|claim| claim.device == *id);
        if world.devices.iter().all(|device| device.running.is_some() || !is_in(granted, &device.id)) {
            return;
        }
        // With nothing else held, one request is granted whatever a person has running.
        let is_ours =
            |id: &DeviceId| self.devices().iter().any(|device| device.id == *id && device.is_ours());
        let counted = world.devices.iter().filter(|device| {
            let is_held = is_in(granted, &device.id) || is_in(before, &device.id);
            is_held || (device.running.is_some() && (!before.is_empty() || is_ours(&device.id)))
        });
        let used = self.cost(counted.map(|device| &device.class));
        assert!(used <= budget, "{used} in use with a budget of {budget}");
    }

    /// Promise 7: a grant costs an earlier waiter nothing, unless the requester holds a claim that it
    /// did not get by passing that waiter.
    fn check_order(&mut self, waiter: &Waiter, granted: &[Claim], before: &[Claim], after: &[Claim]) {
        let (mut needs, mut passed) = (Vec::new(), Vec::new());
        let (taken_before, taken_after) = (self.taken(before), self.taken(after));
        for earlier in self.ahead_of(waiter) {
            needs.extend(earlier.needs.iter().cloned());
            if !passed.is_empty()
                || self.most_met_beside(&needs, &taken_after) < self.most_met_beside(&needs, &taken_before)
            {
                passed.push(earlier.id);
            }
        }
        let Some(first) = passed.first() else { return };
        let gives_the_right = |claim: &Claim| {
            claim.holder.process().is_some_and(|holder| waiter.caller.own_holders.contains(&holder))
                && self.passed.get(&claim.id).is_none_or(|passed| !passed.contains(first))
        };
        assert!(before.iter().any(gives_the_right), "it jumped the queue");
        self.passed.extend(granted.iter().map(|claim| (claim.id.clone(), passed.clone())));
    }

    /// With nobody ahead, a request is granted whenever some assignment fits.
    pub fn check_blocked(&self, waiter: &Waiter) {
        let live = self.live_claims();
        assert!(!live.iter().any(|claim| self.has_lost_its_holder(claim)), "a dead holder is in the way");
        if self.ahead_of(waiter).is_empty() && !self.has_failed_devices(Some(waiter)) {
            assert!(!self.can_be_met(&waiter.needs, &live), "{waiter:?} could have been granted");
        }
    }

    /// The first waiter doesn't wait for claims that are past `max_hold_seconds`.
    pub fn check_overheld(&self, waiter: &Waiter) {
        if self.ahead_of(waiter).is_empty() && !self.has_failed_devices(Some(waiter)) && !waiter.is_take {
            let mut lasting = self.live_claims();
            lasting.retain(|claim| !self.revocable.contains(&claim.id) || !self.is_overheld(claim, waiter));
            assert!(!self.can_be_met(&waiter.needs, &lasting), "{waiter:?} could have revoked its way in");
        }
    }

    pub fn check_impossible(&self, needs: &[Need]) {
        let needs: Vec<_> = needs.iter().map(|need| Need { erase: false, ..need.clone() }).collect();
        let fits_budget = self
            .config()
            .memory
            .budget
            .is_none_or(|budget| self.cost(needs.iter().map(|need| &need.class)) <= budget);
        assert!(
            !fits_budget || self.most_met_beside(&needs, &[]) < needs.len(),
            "waiting could have helped {needs:?}"
        );
    }

    /// No wake-up is lost: every waiter that can be served along with all those ahead of it is woken.
    pub fn check_woken(&self) {
        let (live, mut so_far) = (self.live_claims(), Vec::new());
        for waiter in self.queue().into_iter().filter(|_| !self.has_failed_devices(None)) {
            so_far.extend(waiter.needs);
            assert!(
                !self.can_be_met(&so_far, &live) || self.world.borrow().woken.contains(&waiter.id),
                "a waiter sleeps on"
            );
        }
    }
}
