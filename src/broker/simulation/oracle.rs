//! The promises, checked by brute force and with none of the broker's own reasoning.

use std::collections::HashSet;
use std::time::Duration;

use super::state::Simulation;
use super::steps::{Happening, PoolKind};
use super::world::{Data, Effect, MODELS, Starter};
use crate::broker::view::ClaimView;
use crate::error::Error;
use crate::model::{
    Chore, ChoreKind, Claim, ClaimId, Class, Device, DeviceId, EndReason, Holder, Megabytes, Need, Process,
    Run, Supply, UsedBy, Waiter,
};

/// One need, and whose it is.
type Want<'a> = (&'a Need, &'a Waiter);

fn wants_of<'a>(waiters: impl IntoIterator<Item = &'a Waiter>) -> Vec<Want<'a>> {
    waiters.into_iter().flat_map(|waiter| waiter.needs.iter().map(move |need| (need, waiter))).collect()
}

/// The most wants that can each have a device of their own, by trying every way. Each want is given as
/// the devices that would do for it.
fn most_met(wants: &[Vec<&DeviceId>], devices: &[&DeviceId]) -> usize {
    let Some((device, rest)) = devices.split_first() else { return 0 };
    let given_to = |taker: usize| {
        let mut others = wants.to_vec();
        others.remove(taker);
        1 + most_met(&others, rest)
    };
    // Wants that are alike would give alike answers.
    let takers = (0..wants.len())
        .filter(|&index| wants[index].contains(device) && !wants[..index].contains(&wants[index]));
    takers.map(given_to).fold(most_met(wants, rest), usize::max)
}

/// Whether a want may have a device.
type Accepts = fn(&Simulation, Want, &Device) -> bool;

struct Leftovers {
    free: Vec<Device>,
    /// The class of each device that takes memory and that nobody can have, and whether it takes a slot.
    taken: Vec<(Class, bool)>,
    /// The class of each device that was started outside a claim.
    outside: Vec<Class>,
}

/// Whether the waiter has found that no device can be made for it.
fn does_without_making(waiter: &Waiter) -> bool {
    waiter.needs.iter().any(|need| matches!(need.supply, Supply::Spare(_)))
}

/// Whether the claim lasts for as long as the waiter waits.
fn is_held_by(claim: &Claim, waiter: &Waiter) -> bool {
    claim.holder.process().is_some_and(|holder| waiter.caller.own_holders.contains(&holder))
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
            && deadline + self.config.grace < self.world.borrow().now.awake + slack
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
        self.config.max_hold.is_some_and(|limit| claim.age(&self.world.borrow().now) > limit)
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
    pub fn check_claims(&mut self, step: &Happening) {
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
                    Happening::Release(_)
                        | Happening::ReleaseLive(_)
                        | Happening::FinishRun(_)
                        | Happening::ClaimBeforeRelease(_)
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

    /// Whether the chore keeps its device out of reach, however long a request waits.
    fn is_stuck(&self, chore: &Chore) -> bool {
        chore.is_stalled() && (chore.job.is_some() || (chore.tool.is_some() && !self.is_dead(chore.tool)))
    }

    /// Whether a new device would do for the need.
    fn can_be_made_for(&self, need: &Need) -> bool {
        let names_a_model = need.name.as_ref().is_none_or(|glob| MODELS.iter().any(|it| glob.matches(it)));
        self.pool == PoolKind::Made && need.device.is_none() && names_a_model
    }

    /// Whether the want may have this device some day, by what the database knows of it.
    fn may_have(&self, (need, waiter): Want, device: &Device) -> bool {
        let made = device.record.made();
        let has_nothing_to_lose = matches!(device.record.used_by, UsedBy::Nobody | UsedBy::ClaimsSinceErase);
        let is_in_pool = self.pool != PoolKind::Named || !device.name.starts_with("simbroker");
        need.describes(device)
            && is_in_pool
            && made.is_none_or(|made| waiter.is_take || made.workspace == waiter.workspace)
            && (!need.erase || self.pool == PoolKind::Named || made.is_some() || has_nothing_to_lose)
    }

    fn may_have_now(&self, want @ (need, _): Want, device: &Device) -> bool {
        let may_share = !need.erase && (need.device.is_some() || self.pool == PoolKind::Named);
        self.may_have(want, device) && (may_share || !device.is_started_outside())
    }

    /// What is left for new requests if these claims are `held`.
    fn leftovers(&self, held: &[Claim]) -> Leftovers {
        let (mut free, chores) = (self.devices(), self.chores());
        let outside = free.iter().filter(|it| it.is_started_outside()).map(|it| it.class.clone()).collect();
        let mut taken: Vec<_> = held.iter().map(|claim| (claim.class.clone(), claim.takes_slot)).collect();
        let mut gone: HashSet<_> = held.iter().map(|claim| &claim.device).collect();
        for chore in chores.iter().filter(|chore| self.is_stuck(chore) && chore.kind != ChoreKind::Make) {
            let is_running = free.iter().any(|device| device.id == chore.device && device.is_running());
            if gone.insert(&chore.device) && (chore.kind != ChoreKind::Delete || is_running) {
                taken.push((chore.class.clone(), true));
            }
        }
        let may_not_last = |device: &Device| {
            chores.iter().any(|chore| match chore.kind {
                ChoreKind::Make => chore.device.as_str() == device.name,
                kind => kind == ChoreKind::Delete && chore.device == device.id,
            })
        };
        free.retain(|device| !gone.contains(&device.id) && !device.has_vanished && !may_not_last(device));
        Leftovers { free, taken, outside }
    }

    /// How many of the wants could be met, if there were memory for all.
    fn most_met_from(&self, wants: &[Want], left: &Leftovers, accepts: Accepts) -> usize {
        let config = &self.config;
        let in_class = |class: &Class| {
            let of_class = wants.iter().copied().filter(|(need, _)| need.class == *class);
            let (new, existing): (Vec<Want>, Vec<Want>) =
                of_class.partition(|(need, _)| self.can_be_made_for(need));
            let choices =
                |want: Want| left.free.iter().filter(|it| accepts(self, want, it)).map(|it| &it.id).collect();
            let choices: Vec<Vec<_>> = existing.into_iter().map(choices).collect();
            let mut devices: Vec<_> = left.free.iter().map(|device| &device.id).collect();
            devices.retain(|id| choices.iter().any(|choice| choice.contains(id)));
            let held = left.taken.iter().filter(|(it, takes_slot)| it == class && *takes_slot).count();
            (new.len() + most_met(&choices, &devices)).min(config.capacity(class).saturating_sub(held))
        };
        Class::BOOTABLE.iter().map(in_class).sum()
    }

    fn most_met_now(&self, wants: &[Want], left: &Leftovers) -> usize {
        self.most_met_from(wants, left, Self::may_have_now)
    }

    fn cost<'c>(&self, classes: impl IntoIterator<Item = &'c Class>) -> Megabytes {
        let config = &self.config;
        classes.into_iter().map(|class| config.memory.cost(class)).sum()
    }

    fn fits_budget<'c>(&self, classes: impl IntoIterator<Item = &'c Class>) -> bool {
        self.config.memory.budget.on(Default::default()).is_none_or(|budget| self.cost(classes) <= budget)
    }

    /// Whether the wants can surely be met, with no device of a stranger's stopped.
    fn can_be_met(&self, wants: &[Want], left: &Leftovers) -> bool {
        let taken = left.taken.iter().map(|(class, _)| class);
        self.most_met_now(wants, left) == wants.len()
            && self.fits_budget(taken.chain(&left.outside).chain(wants.iter().map(|(need, _)| &need.class)))
    }

    /// While a device is set aside or none can be made, who may have what depends on what each has tried.
    /// The table tests cover that.
    fn is_order_in_doubt(&self, waiter: Option<&Waiter>) -> bool {
        let has_moved_on =
            |it: &Waiter| does_without_making(it) || it.needs.iter().any(|need| !need.failed.is_empty());
        // It queued for a lent pool, and has yet to find out whether its name means a model or a device.
        let has_open_name = |it: &Waiter| {
            self.pool == PoolKind::Made
                && it.needs.iter().any(|need| need.name.is_some() && need.supply == Supply::Undecided)
        };
        self.queue().iter().chain(waiter).any(|it| has_moved_on(it) || has_open_name(it))
            || self.devices().iter().any(|device| device.is_set_aside(self.world.borrow().now.wall))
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
            let fits =
                |device: &Device| device.id == claim.device && self.may_have_now((need, waiter), device);
            self.check_whose_device((need, waiter), claim);
            assert!(self.devices().iter().any(fits), "{} doesn't fit {need}", claim.device);
            self.check_device_is_clear(&claim.device);
            self.check_capacity(claim, &after);
        }
        self.check_budget(granted, &before);
        if !self.is_order_in_doubt(Some(waiter)) {
            self.check_order(waiter, granted, &before, &after);
        }
    }

    /// Promises 6 and 9, by what has really happened to the device.
    fn check_whose_device(&self, (need, waiter): Want, claim: &Claim) {
        let (worktree, mut world) = (self.worktree(claim.workspace.as_ref()), self.world.borrow_mut());
        let device = world.device(&claim.device);
        let id = &claim.device;
        // A person's use can't be told from a claim's if the clock has been set back.
        let is_personal = device.data == Data::Personal && !self.clock_was_shifted;
        if need.erase && !device.is_made && self.pool != PoolKind::Named {
            assert!(
                !is_personal && device.data != Data::OfClaims,
                "promise 6: {id} is to be erased, with its data"
            );
        }
        if device.is_run_by_stranger() && !self.clock_was_shifted {
            let is_named = need.device.is_some() || self.pool == PoolKind::Named;
            assert!(is_named && !need.erase, "promise 6: {id} was granted while a person has it running");
        }
        if self.can_be_made_for(need) && !device.is_made {
            assert!(
                does_without_making(waiter) && !is_personal,
                "promise 6: a person's {id} was granted unasked"
            );
        }
        if !waiter.is_take {
            device.served.push(worktree);
            let has_served_others = device.served.iter().any(|&it| it != worktree);
            assert!(!(device.is_made && has_served_others), "promise 9: {id} has served {:?}", device.served);
        }
        device.granted_to = worktree;
    }

    /// `same_device` is true only of a device that is as its workspace left it.
    pub fn check_handover(&self, claims: &[ClaimView]) {
        for claim in claims {
            let mut world = self.world.borrow_mut();
            let device = world.device(&claim.udid);
            let is_as_left = device.as_left_by.is_some() && device.as_left_by == device.granted_to;
            assert!(is_as_left || !claim.same_device || self.clock_was_shifted, "same_device of {device:?}");
            device.as_left_by = device.granted_to;
        }
    }

    /// Whether a request that needs a new device now may have to do without.
    pub fn may_fail_to_make(&self, class: &Class) -> bool {
        self.pool == PoolKind::Made
            && (!self.world.borrow().making_faults.is_empty() || self.has_undeletable_device(class))
    }

    /// `max_devices` is never less than the capacity, so only a device with no slot can fill it up.
    fn has_undeletable_device(&self, class: &Class) -> bool {
        let slotless: Vec<_> = self.live_claims().into_iter().filter(|claim| !claim.takes_slot).collect();
        let has_no_slot =
            |device: &Device| device.is_started_outside() || slotless.iter().any(|it| it.device == device.id);
        self.devices().iter().any(|it| it.class == *class && it.record.made().is_some() && has_no_slot(it))
            || self.chores().iter().any(|chore| chore.class == *class && self.is_stuck(chore))
    }

    /// A request fails with `device` only if a tool has failed for it, or if nothing could be deleted.
    pub fn check_failure(&self, waiter: &Waiter, error: &Error) {
        let has_cause = |need: &Need| !need.failed.is_empty() || self.has_undeletable_device(&need.class);
        let has_failed_to_make = self.world.borrow().failed_makers.contains(&waiter.process);
        assert!(has_failed_to_make || waiter.needs.iter().any(has_cause), "{error}");
    }

    /// Once `gc` has finished what killed processes left, the database has every made device, and no other.
    pub fn check_made_devices_are_on_record(&self) {
        let (world, devices) = (self.world.borrow(), self.devices());
        let made: HashSet<_> = world.devices.iter().filter(|it| it.is_made).map(|it| &it.id).collect();
        let recorded: HashSet<_> =
            devices.iter().filter(|it| it.record.made().is_some()).map(|it| &it.id).collect();
        assert_eq!(made, recorded, "the devices that were made, and those on record");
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
        let capacity = self.config.capacity(&claim.class);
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
        let (config, world) = (&self.config, self.world.borrow());
        // The devices of a closed class are not listed.
        let Some(budget) =
            config.memory.budget.on(Default::default()).filter(|_| config.capacity(&Class::IOS) > 0)
        else {
            return;
        };
        let is_in = |claims: &[Claim], id: &DeviceId| claims.iter().any(|claim| claim.device == *id);
        if world.devices.iter().all(|device| device.running.is_some() || !is_in(granted, &device.id)) {
            return;
        }
        // With nothing else held, one request is granted whatever a person has running.
        let known = self.devices();
        let is_ours = |id: &DeviceId| known.iter().any(|device| device.id == *id && device.is_ours());
        let counted = world.devices.iter().filter(|device| {
            let is_held = is_in(granted, &device.id) || is_in(before, &device.id);
            is_held || (device.running.is_some() && (!before.is_empty() || is_ours(&device.id)))
        });
        let used = self.cost(counted.map(|device| &device.class));
        assert!(used <= budget, "{used} in use with a budget of {budget}");
    }

    /// Promise 7: a grant costs an earlier waiter nothing, unless that one can't be served before the requester
    /// is, and the requester holds a claim that it did not get by passing that waiter.
    fn check_order(&mut self, waiter: &Waiter, granted: &[Claim], before: &[Claim], after: &[Claim]) {
        let ahead = self.ahead_of(waiter);
        // A person's running device takes no slot and no more memory, so `take` costs nobody anything else.
        let is_free_of_cost = granted.iter().all(|claim| !claim.takes_slot);
        if ahead.is_empty() || is_free_of_cost {
            return;
        }
        let (left_before, left_after) = (self.leftovers(before), self.leftovers(after));
        let loses = |at: &usize| {
            let wants = wants_of(&ahead[..=*at]);
            let met = self.most_met_now(&wants, &left_before);
            self.most_met_now(&wants, &left_after) < met
                || (met == wants.len() && self.takes_memory_from(&wants, granted, before))
        };
        let Some(first) = (0..ahead.len()).find(loses) else { return };
        let gives_the_right = |claim: &Claim| {
            is_held_by(claim, waiter)
                && self.passed.get(&claim.id).is_none_or(|it| !it.contains(&ahead[first].id))
        };
        assert!(before.iter().any(gives_the_right), "it jumped the queue");

        // Any claim but those of a waiting holder ends by itself.
        let (queue, mut lasting) = (self.queue(), before.to_vec());
        lasting.retain(|claim| queue.iter().chain([waiter]).any(|waiter| is_held_by(claim, waiter)));
        assert!(
            !self.can_be_met(&wants_of(&ahead[..=first]), &self.leftovers(&lasting)),
            "it passed a waiter that could be served without its claims"
        );
        let passed: Vec<_> = ahead[first..].iter().map(|earlier| earlier.id.clone()).collect();
        self.passed.extend(granted.iter().map(|claim| (claim.id.clone(), passed.clone())));
    }

    /// Whether the grant boots a device in memory that the wants need.
    fn takes_memory_from(&self, wants: &[Want], granted: &[Claim], before: &[Claim]) -> bool {
        let is_cold = |claim: &Claim| self.world.borrow_mut().device(&claim.device).running.is_none();
        let claimed = before.iter().chain(granted).map(|claim| &claim.class);
        granted.iter().any(is_cold)
            && !self.fits_budget(claimed.chain(wants.iter().map(|(need, _)| &need.class)))
    }

    /// With nobody ahead, a request is granted whenever some assignment fits.
    pub fn check_blocked(&self, waiter: &Waiter) {
        let live = self.live_claims();
        assert!(!live.iter().any(|claim| self.has_lost_its_holder(claim)), "a dead holder is in the way");
        if self.is_order_in_doubt(Some(waiter)) {
            return;
        }
        if self.ahead_of(waiter).is_empty() {
            assert!(
                !self.can_be_met(&wants_of([waiter]), &self.leftovers(&live)),
                "{waiter:?} could have been granted"
            );
        }
        if waiter.is_take && !self.chores().iter().any(|chore| self.is_stuck(chore)) {
            let is_revoked =
                |id: &ClaimId| self.claim(id).ending.is_some_and(|it| it.reason == EndReason::Revoked);
            assert!(
                !self.revocable.iter().any(is_revoked),
                "a take revoked a claim, and did not get its device"
            );
        }
    }

    /// The first waiter doesn't wait for claims that are past `max_hold_seconds`.
    pub fn check_overheld(&self, waiter: &Waiter) {
        if self.ahead_of(waiter).is_empty() && !self.is_order_in_doubt(Some(waiter)) && !waiter.is_take {
            let mut lasting = self.live_claims();
            lasting.retain(|claim| !self.revocable.contains(&claim.id) || !self.is_overheld(claim, waiter));
            assert!(
                !self.can_be_met(&wants_of([waiter]), &self.leftovers(&lasting)),
                "{waiter:?} could have revoked its way in"
            );
        }
    }

    pub fn check_impossible(&self, waiter: &Waiter) {
        let (wants, all) = (wants_of([waiter]), Leftovers { taken: Vec::new(), ..self.leftovers(&[]) });
        assert!(
            !self.fits_budget(waiter.needs.iter().map(|need| &need.class))
                || self.most_met_from(&wants, &all, Self::may_have) < wants.len(),
            "waiting could have helped {:?}",
            waiter.needs
        );
    }

    /// No wake-up is lost: every waiter that can be served along with all those ahead of it is woken.
    pub fn check_woken(&self) {
        let queue = self.queue();
        if queue.is_empty() || self.is_order_in_doubt(None) {
            return;
        }
        let left = self.leftovers(&self.live_claims());
        for (at, waiter) in queue.iter().enumerate() {
            assert!(
                !self.can_be_met(&wants_of(&queue[..=at]), &left)
                    || self.world.borrow().woken.contains(&waiter.id),
                "a waiter sleeps on"
            );
        }
    }
}
