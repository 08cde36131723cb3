//! The promises, checked by brute force and with none of the broker's own reasoning.

use std::collections::HashSet;
use std::time::Duration;

use super::Simulation;
use super::steps::Step;
use super::world::{Effect, Starter};
use crate::config::Config;
use crate::model::{Claim, ClaimId, Class, Device, EndReason, Need, Process, Waiter};

const CLASSES: [Class; 2] = [Class::IOS, Class::ANDROID];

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
        .filter(|&index| needs[index].accepts(device) && !needs[..index].contains(&needs[index]));
    takers.map(given_to).fold(most_met(needs, rest), usize::max)
}

impl Simulation {
    pub fn claim(&self, id: &ClaimId) -> Claim {
        self.store.read(|tx| tx.claim(id)).unwrap().unwrap()
    }

    pub fn live_claims(&self) -> Vec<Claim> {
        let now = self.world.borrow().now.clone();
        self.store
            .read(|tx| tx.standings(&now, None))
            .unwrap()
            .into_iter()
            .map(|standing| standing.claim)
            .collect()
    }

    fn config(&self) -> Config {
        Config::load(&self.home.config()).unwrap()
    }

    fn is_dead(&self, process: Option<Process>) -> bool {
        process.is_some_and(|process| !self.world.borrow().is_alive(process))
    }

    /// Whether the deadline that its caller was given has passed, with the grace and to within `slack`.
    fn has_expired(&self, claim: &Claim, slack: Duration) -> bool {
        let deadline = self.deadlines.get(&claim.id).copied().unwrap_or(claim.deadline);
        claim.holder.is_none() && deadline + self.config().grace < self.world.borrow().now.awake + slack
    }

    pub fn is_due(&self, claim: &Claim) -> bool {
        let was_rebooted = claim.boot != self.world.borrow().now.boot;
        was_rebooted
            || self.is_dead(claim.holder)
            || self.is_dead(claim.maker)
            || self.has_expired(claim, Duration::ZERO)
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
                let has_cause = match reason {
                    EndReason::Expired => self.has_expired(&claim, Duration::from_millis(5)),
                    EndReason::HolderDied => self.is_dead(claim.holder) || was_never_handed_over,
                    EndReason::Rebooted => claim.boot != self.world.borrow().now.boot,
                    EndReason::Revoked => matches!(step, Step::Revoke(_)),
                    EndReason::Released => {
                        was_never_handed_over || matches!(step, Step::Release(_) | Step::ReleaseLive(_))
                    }
                    _ => was_never_handed_over,
                };
                assert!(has_cause, "{claim:?} ended for no cause");
                self.ended.insert(id.clone(), reason);
            }
        }
    }

    /// How many of the needs could be met if exactly `held` were.
    fn most_met_beside(&self, needs: &[&Need], held: &[Claim]) -> usize {
        let in_class = |class: &Class| {
            let devices = self.store.read(|tx| tx.devices(class)).unwrap();
            let free: Vec<_> =
                devices.iter().filter(|device| held.iter().all(|claim| claim.device != device.id)).collect();
            let slots = self
                .config()
                .capacity(class)
                .saturating_sub(held.iter().filter(|it| it.class == *class).count());
            most_met(needs, &free).min(slots)
        };
        CLASSES.iter().map(in_class).sum()
    }

    fn can_be_met(&self, needs: &[Need], held: &[Claim]) -> bool {
        self.most_met_beside(&needs.iter().collect::<Vec<_>>(), held) == needs.len()
    }

    /// The live, attentive waiters, in order of arrival as priority shifts it.
    fn queue(&self) -> Vec<Waiter> {
        let now = self.world.borrow().now.awake;
        let mut waiters = self.store.read(|tx| tx.waiters()).unwrap();
        waiters.retain(|waiter| !self.is_dead(Some(waiter.process)) && waiter.is_attentive(now));
        waiters
    }

    fn needs_ahead_of(&self, waiter: &Waiter) -> Vec<Need> {
        self.queue()
            .into_iter()
            .filter(|other| other.rank() < waiter.rank())
            .flat_map(|other| other.needs)
            .collect()
    }

    /// Promises 2 and 7, and the ceiling.
    pub fn check_grant(&self, waiter: &Waiter, granted: &[Claim]) {
        let after = self.live_claims();
        let before: Vec<_> =
            after.iter().filter(|claim| granted.iter().all(|new| new.id != claim.id)).cloned().collect();
        assert_eq!(granted.len(), waiter.needs.len());
        for (claim, need) in granted.iter().zip(&waiter.needs) {
            assert!(
                need.accepts(&self.store.read(|tx| tx.device(&claim.class, &claim.device)).unwrap().unwrap())
            );
            let capacity = self.config().capacity(&claim.class);
            let held = after.iter().filter(|other| other.class == claim.class).count();
            assert!(held <= capacity, "{held} claims at capacity {capacity}");

            let mut world = self.world.borrow_mut();
            assert!(
                world.tools.iter().all(|tool| tool.device != claim.device || tool.effect == Effect::Boot),
                "a tool left running can still stop or erase {}",
                claim.device
            );
            if world.device(&claim.device).running.is_none() && !self.clock_was_shifted {
                let unheld = world
                    .devices
                    .iter()
                    .filter(|it| it.class == claim.class && after.iter().all(|c| c.device != it.id));
                let ours = unheld.filter(|it| matches!(it.running, Some((_, Starter::Simbroker)))).count();
                assert!(held + ours <= capacity, "{held} held and {ours} idle at capacity {capacity}");
            }
        }
        if !before.iter().any(|claim| claim.is_held_by(&waiter.kin)) {
            let ahead = self.needs_ahead_of(waiter);
            let ahead: Vec<_> = ahead.iter().collect();
            assert_eq!(
                self.most_met_beside(&ahead, &after),
                self.most_met_beside(&ahead, &before),
                "it jumped the queue"
            );
        }
    }

    /// With nobody ahead, a request is granted whenever some assignment fits.
    pub fn check_blocked(&self, waiter: &Waiter) {
        let live = self.live_claims();
        assert!(!live.iter().any(|claim| self.is_dead(claim.holder)), "a dead holder is in the way");
        let is_first = self.needs_ahead_of(waiter).is_empty();
        assert!(!(is_first && self.can_be_met(&waiter.needs, &live)), "{waiter:?} could have been granted");
    }

    pub fn check_impossible(&self, needs: &[Need]) {
        let needs: Vec<_> = needs.iter().map(|need| Need { erase: false, ..need.clone() }).collect();
        assert!(!self.can_be_met(&needs, &[]), "waiting could have helped {needs:?}");
    }

    /// No wake-up is lost: every waiter that is served even after all those ahead have been is rung.
    pub fn check_rung(&self) {
        let (live, mut so_far) = (self.live_claims(), Vec::new());
        for waiter in self.queue() {
            so_far.extend(waiter.needs);
            assert!(
                !self.can_be_met(&so_far, &live) || self.world.borrow().rung.contains(&waiter.id),
                "a waiter sleeps on"
            );
        }
    }
}
