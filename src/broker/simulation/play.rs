//! Making each step happen.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::time::Duration;

use proptest::prelude::*;
use proptest::sample::Index;

use super::state::{Simulation, TTL};
use super::steps::{Arrival, Happening, HeldBy, PoolKind, Settings, settings, steps};
use super::world::{Crash, Starter};
use crate::broker::base::Broker;
use crate::broker::discover::ListingLimit;
use crate::model::{Chore, ChoreKind, Claim, ClaimId, Class, DeviceId, Need};
use crate::properties::seeded;

fn pick<T: Clone>(index: &Index, items: &[T]) -> Option<T> {
    (!items.is_empty()).then(|| index.get(items).clone())
}

impl Simulation {
    fn play(&mut self, step: &Happening, fuse: Option<u32>) {
        self.world.borrow_mut().fuse = fuse;
        self.world.borrow_mut().woken.clear();
        self.revocable.clear();
        let outcome = catch_unwind(AssertUnwindSafe(|| self.take(step)));
        self.world.borrow_mut().fuse = None;
        if let Err(failure) = outcome
            && !failure.is::<Crash>()
        {
            resume_unwind(failure);
        }
        self.check_claims(step);
    }

    fn take(&mut self, step: &Happening) {
        let rightful = self.mark_held();
        let devices: Vec<_> = self.world.borrow().devices.iter().map(|device| device.id.clone()).collect();
        let waiter = |index: &Index| (!self.waiting.is_empty()).then(|| index.index(self.waiting.len()));
        match step {
            Happening::Arrive(ask) => _ = self.arrive(ask),
            Happening::AskFor(index, ask) => {
                let device = self.world.borrow_mut().device(index.get(&devices)).clone();
                let need =
                    Need { device: Some(device.id), erase: ask.needs[0].erase, ..Need::any(device.class) };
                self.arrive(&Arrival { needs: vec![need], ..ask.clone() });
            }
            Happening::FinishRun(index) | Happening::KillRunner(index) | Happening::KillJobsGroup(index)
                if !self.runs.is_empty() =>
            {
                let at = index.index(self.runs.len());
                let job = self.runs[at].job;
                if !matches!(step, Happening::FinishRun(_)) {
                    self.world.borrow_mut().kill(job.runner);
                }
                if !matches!(step, Happening::KillRunner(_)) {
                    let run = self.runs.remove(at);
                    self.finish_run(run);
                }
            }
            Happening::FinishRun(_) | Happening::KillRunner(_) | Happening::KillJobsGroup(_) => {}
            Happening::ResistSignals(resists) => self.world.borrow_mut().resists_signals = *resists,
            Happening::ClaimBeforeRelease(server) => self.claim_before_release(*server),
            Happening::AskBehindWaiter(holder, class) => self.ask_behind_waiter(*holder, class),
            Happening::ReplaceWorktree(number) => {
                let workspace = Some(self.workspace(*number));
                for caller in
                    self.waiting.extract_if(.., |caller| caller.applicant.request.workspace == workspace)
                {
                    self.world.borrow_mut().kill(caller.broker.machine.me());
                }
                self.replace_worktree(*number);
            }
            Happening::ListAndClaim(class) => self.list_and_claim(class),
            Happening::Retry(index) => {
                if let Some(at) = waiter(index) {
                    let caller = self.waiting.remove(at);
                    self.run_request(caller);
                }
            }
            Happening::Release(index) => {
                pick(index, &self.granted).into_iter().for_each(|id| self.release(&id))
            }
            Happening::ReleaseLive(index) => {
                pick(index, &rightful).into_iter().for_each(|claim| self.release(&claim.id))
            }
            Happening::Renew(index) => pick(index, &self.granted).into_iter().for_each(|id| self.renew(&id)),
            Happening::Revoke(index) => {
                if let Some(claim) = pick(index, &rightful) {
                    self.world.borrow_mut().let_go(&claim.device);
                    self.revocable.push(claim.id);
                    self.command(|broker| broker.revoke(&claim.device, None)).unwrap();
                }
            }
            Happening::KillHolder(index) => {
                let mut world = self.world.borrow_mut();
                world.kill(*index.get(&self.holders));
                *index.get_mut(&mut self.holders) = world.spawn();
            }
            Happening::KillWaiter(index) => {
                if let Some(at) = waiter(index) {
                    self.world.borrow_mut().kill(self.waiting.remove(at).broker.machine.me());
                }
            }
            Happening::Freeze(index) => {
                waiter(index).into_iter().for_each(|at| self.waiting[at].is_frozen = true)
            }
            Happening::Pass(span) => self.pass(*span),
            Happening::ShiftClock { hours } => {
                self.world.borrow_mut().now.wall.0 += hours * 3_600_000;
                self.clock_was_shifted = true;
            }
            Happening::Reboot => {
                let mut world = self.world.borrow_mut();
                world.reboot();
                self.holders.fill_with(|| world.spawn());
                self.waiting.clear();
                self.runs.clear();
            }
            Happening::Configure(settings) => self.configure(settings),
            Happening::Gc => self.sweep(|broker| drop(broker.gc().unwrap())),
            Happening::List => self.sweep(|broker| drop(broker.overview(None, ListingLimit::Short).unwrap())),
            Happening::BootByHand(index) => self.boot_by_hand(index.get(&devices)),
            Happening::StopByHand(index) => {
                self.world.borrow_mut().device(index.get(&devices)).running = None
            }
            Happening::OrphanActs(index) => {
                let mut world = self.world.borrow_mut();
                if let count @ 1.. = world.tools.len() {
                    let tool = world.tools.remove(index.index(count));
                    world.apply(&tool);
                }
            }
            Happening::FailNextBoot => self.world.borrow_mut().next_boot_fails = true,
            Happening::FailNextMakings(faults) => self.world.borrow_mut().making_faults = faults.clone(),
        }
    }

    /// Tells the world which devices are held. One whose claim is due is nobody's, ended or not.
    pub fn mark_held(&self) -> Vec<Claim> {
        let rightful: Vec<_> = self.live_claims().into_iter().filter(|claim| !self.is_due(claim)).collect();
        self.world.borrow_mut().held =
            rightful.iter().map(|claim| (claim.device.clone(), claim.unconfirmed_by)).collect();
        rightful
    }

    fn release(&mut self, id: &ClaimId) {
        let own = self.live_claims().into_iter().find(|claim| claim.id == *id);
        let others = |simulation: &Self| -> Vec<_> {
            simulation
                .live_claims()
                .into_iter()
                .filter(|claim| claim.id != *id)
                .map(|claim| (claim.id, claim.deadline))
                .collect()
        };
        let before = others(self);
        if let Some(claim) = &own {
            let mut world = self.world.borrow_mut();
            world.let_go(&claim.device);
            // Whoever releases a job's claim says that the job is done with the device.
            world.jobs.iter_mut().for_each(|job| job.devices.retain(|device| *device != claim.device));
        }
        let released = self.command(|broker| broker.release(std::slice::from_ref(id))).unwrap();
        assert_eq!(
            (released[0].was_live, others(self)),
            (own.is_some(), before),
            "a release touches its own claim alone"
        );
        if own.is_some() {
            self.check_woken();
        }
    }

    fn renew(&mut self, id: &ClaimId) {
        let promised = self.world.borrow().now.awake + TTL;
        self.world.borrow_mut().holder_shows_up(&self.claim(id).device);
        match self.command(|broker| broker.renew(id, None)) {
            Ok(_) => {
                assert!(!self.ended.contains_key(id), "an ended claim was renewed");
                self.deadlines.insert(id.clone(), promised);
            }
            Err(error) => assert!(self.claim(id).ending.is_some(), "{error}"),
        }
    }

    fn sweep(&self, command: impl FnOnce(&Broker)) {
        let due: Vec<_> = self.live_claims().into_iter().filter(|claim| self.is_due(claim)).collect();
        self.command(command);
        assert!(
            due.iter().all(|claim| self.claim(&claim.id).ending.is_some()),
            "a claim that was due lives on"
        );
    }

    fn claim_before_release(&mut self, server: usize) {
        let phone: Need = "ios,name=phone*".parse().unwrap();
        let one = Arrival {
            needs: vec![phone.clone()],
            who: HeldBy::Server(server),
            ..Arrival::plain(&Class::IOS)
        };
        let mut last = None;
        for round in 0..3 {
            self.mark_held();
            if !self.arrive(&one) {
                return;
            }
            if let Some(previous) = std::mem::replace(&mut last, self.granted.last().cloned()) {
                self.mark_held();
                self.release(&previous);
            }
            if round == 0 {
                self.mark_held();
                self.arrive(&Arrival {
                    needs: vec![phone.clone(); 2],
                    waits: true,
                    ..Arrival::plain(&Class::IOS)
                });
            }
        }
    }

    fn ask_behind_waiter(&mut self, holder: usize, class: &Class) {
        let own = Arrival { who: HeldBy::Process(holder), ..Arrival::plain(&Class::IOS) };
        let needs = vec![Need::any(class.clone()); if *class == Class::IOS { 2 } else { 1 }];
        let waiter = Arrival { needs, waits: true, ..Arrival::plain(class) };
        for ask in [&own, &Arrival::plain(&Class::IOS), &waiter, &own] {
            self.mark_held();
            self.arrive(ask);
        }
    }

    /// `list` and `claim` give one answer to whether a device is free.
    fn list_and_claim(&mut self, class: &Class) {
        let overview = self.command(|broker| broker.overview(None, ListingLimit::Short)).unwrap();
        let free = overview.classes.iter().find(|summary| summary.class == *class).unwrap().free;
        self.mark_held();
        // A chore may stall, and a making fail, only when the claim tries it.
        let may_fail = self.world.borrow().resists_signals || self.may_fail_to_make(class);
        let was_granted = self.arrive(&Arrival::plain(class));
        assert!(was_granted == (free > 0) || (!was_granted && may_fail), "{free} free");
    }

    fn pass(&mut self, span: Duration) {
        self.world.borrow_mut().fuse = None;
        self.world.borrow_mut().pass(span);
        for caller in self.waiting.iter_mut().filter(|caller| !caller.is_frozen) {
            caller.broker.write_heartbeat(&mut caller.applicant).unwrap();
        }
    }

    fn boot_by_hand(&self, id: &DeviceId) {
        let claim = self.live_claims().into_iter().find(|claim| claim.device == *id);
        let name = self.world.borrow_mut().device(id).name.clone();
        let is_on_it = |chore: &Chore| {
            chore.device == *id || (chore.kind == ChoreKind::Make && chore.device.as_str() == name)
        };
        let has_chore = self.chores().iter().any(is_on_it);
        let now = self.world.borrow().now.clone();
        let starter = match claim {
            Some(claim) if claim.boot == now.boot && now.awake > claim.deadline => Starter::Latecomer,
            Some(claim) if claim.boot == now.boot => Starter::Holder,
            // While an orphaned tool may be booting it, nobody could tell a stranger's boot from that one.
            _ if has_chore => return,
            _ => Starter::Stranger,
        };
        self.world.borrow_mut().start(id, starter);
    }

    /// Promise 7: once the holders have let go, every waiter is served or told that it never can be.
    fn drain(&mut self) {
        // A waiter that wants to erase may be waiting for a stranger.
        self.world.borrow_mut().devices.iter_mut().for_each(|device| device.running = None);
        self.world.borrow_mut().resists_signals = false;
        self.world.borrow_mut().tools.clear();
        self.pass(Duration::from_mins(1));
        self.revocable.clear();
        self.waiting
            .sort_by(|one, other| one.applicant.waiter().place().cmp(&other.applicant.waiter().place()));
        for caller in std::mem::take(&mut self.waiting) {
            for claim in self.live_claims() {
                self.release(&claim.id);
            }
            self.mark_held();
            self.run_request(caller);
            assert!(self.waiting.is_empty(), "the first in the queue is still waiting");
        }
        self.mark_held();
        self.sweep(|broker| drop(broker.gc().unwrap()));
        self.check_made_devices_are_on_record();
    }
}

#[test]
fn a_boot_is_ours_though_its_orphaned_tool_exits_while_the_claim_is_being_ended() {
    let settings = Settings {
        pool: PoolKind::Named,
        max_devices: 1,
        ios: 1,
        android: 1,
        keep_emulator: true,
        limits_holds: false,
        budget_gb: None,
    };
    let killed_while_booting = |fuse| {
        let mut simulation = Simulation::new(&settings);
        simulation
            .play(&Happening::Arrive(Arrival { boot: true, ..Arrival::plain(&Class::IOS) }), Some(fuse));
        let has_orphan = !simulation.world.borrow().tools.is_empty();
        has_orphan.then_some(simulation)
    };
    let mut simulation = (0..50).find_map(killed_while_booting).unwrap();
    simulation.world.borrow_mut().tools_act_when_inspected = true;
    simulation.play(&Happening::Gc, None);
    let devices = simulation.store.read(|db| db.devices(&Class::IOS)).unwrap();
    let running: Vec<_> = devices.iter().filter(|device| device.is_running()).collect();
    assert!(matches!(running[..], [device] if device.is_ours()), "{running:?}");
}

proptest! {
    #![proptest_config(seeded(256))]

    #[test]
    fn the_promises_hold_whatever_happens(settings in settings(), steps in steps()) {
        let mut simulation = Simulation::new(&settings);
        for (step, fuse) in &steps {
            simulation.play(step, *fuse);
        }
        simulation.drain();
    }
}
