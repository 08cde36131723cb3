//! Seeded runs of the real broker on a real database, in a make-believe world. Processes are killed
//! between any two of their steps, and the promises are checked after each.

mod oracle;
mod steps;
mod world;

use std::cell::RefCell;
use std::collections::HashMap;
use std::ops::ControlFlow;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::rc::Rc;
use std::time::Duration;

use proptest::prelude::*;
use proptest::sample::Index;
use serde_json::json;
use tempfile::TempDir;

use self::steps::{Ask, HOLDERS, Step, steps};
use self::world::{Crash, Shared, Starter, View, World};
use super::attempt::Applicant;
use super::{Broker, ListingLimit, Nobody};
use crate::error::Code;
use crate::home::Home;
use crate::host::{Interrupt, WakePipe};
use crate::model::{Awake, Claim, ClaimId, Class, DeviceId, EndReason, Label, Process, Request, Wait};
use crate::properties::seeded;
use crate::store::Store;

const TTL: Duration = Duration::from_secs(60);

struct Simulation {
    home: Home,
    world: Shared,
    /// For looking only.
    store: Store,
    holders: Vec<Process>,
    waiting: Vec<Caller>,
    /// Every claim ever granted, in order.
    granted: Vec<ClaimId>,
    /// The deadlines that callers were promised.
    deadlines: HashMap<ClaimId, Awake>,
    ended: HashMap<ClaimId, EndReason>,
    /// After that, whose boot is whose may rightly be in doubt.
    clock_was_shifted: bool,
    _folder: TempDir,
}

struct Caller {
    broker: Broker,
    applicant: Applicant<'static>,
    wake: Option<WakePipe>,
    is_frozen: bool,
}

fn pick<T: Clone>(index: &Index, items: &[T]) -> Option<T> {
    (!items.is_empty()).then(|| index.get(items).clone())
}

impl Simulation {
    fn new() -> Self {
        let folder = TempDir::new().unwrap();
        let home = Home::at(folder.path());
        let world = Rc::new(RefCell::new(World::new()));
        let holders = (0..HOLDERS).map(|_| world.borrow_mut().spawn()).collect();
        let mut simulation = Self {
            store: Store::open(&home).unwrap(),
            home,
            world,
            holders,
            waiting: Vec::new(),
            granted: Vec::new(),
            deadlines: HashMap::new(),
            ended: HashMap::new(),
            clock_was_shifted: false,
            _folder: folder,
        };
        simulation.take(&Step::Configure { ios: 2, android: 1, keep_emulator: false });
        simulation
    }

    /// A new simbroker process.
    fn broker(&self) -> Broker {
        let view = View { world: self.world.clone(), me: self.world.borrow_mut().spawn(), class: Class::IOS };
        let store = Store::open(&self.home).unwrap();
        let real = Broker::new(self.home.clone(), store, Nobody, Interrupt::new().unwrap());
        Broker { machine: Box::new(view.clone()), platforms: Box::new(view), ..real }
    }

    /// Runs one short command in a process of its own.
    fn command<T>(&self, command: impl FnOnce(&Broker) -> T) -> T {
        let broker = self.broker();
        let result = command(&broker);
        self.world.borrow_mut().kill(broker.machine.me());
        result
    }

    fn play(&mut self, step: &Step, fuse: Option<u32>) {
        self.world.borrow_mut().fuse = fuse;
        self.world.borrow_mut().rung.clear();
        let outcome = catch_unwind(AssertUnwindSafe(|| self.take(step)));
        self.world.borrow_mut().fuse = None;
        if let Err(failure) = outcome
            && !failure.is::<Crash>()
        {
            resume_unwind(failure);
        }
        self.check_claims(step);
    }

    fn take(&mut self, step: &Step) {
        let rightful = self.mark_held();
        let devices: Vec<_> = self.world.borrow().devices.iter().map(|device| device.id.clone()).collect();
        let waiter = |index: &Index| (!self.waiting.is_empty()).then(|| index.index(self.waiting.len()));
        match step {
            Step::Arrive(list_with_tool) => self.arrive(list_with_tool),
            Step::Retry(index) => {
                if let Some(at) = waiter(index) {
                    let caller = self.waiting.remove(at);
                    self.pursue(caller);
                }
            }
            Step::Release(index) => pick(index, &self.granted).into_iter().for_each(|id| self.release(&id)),
            Step::ReleaseLive(index) => {
                pick(index, &rightful).into_iter().for_each(|claim| self.release(&claim.id))
            }
            Step::Renew(index) => pick(index, &self.granted).into_iter().for_each(|id| self.renew(&id)),
            Step::Revoke(index) => {
                if let Some(claim) = pick(index, &rightful) {
                    self.world.borrow_mut().let_go(&claim.device);
                    self.command(|broker| broker.revoke(&claim.device, None)).unwrap();
                }
            }
            Step::KillHolder(index) => {
                let mut world = self.world.borrow_mut();
                world.kill(*index.get(&self.holders));
                *index.get_mut(&mut self.holders) = world.spawn();
            }
            Step::KillWaiter(index) => {
                if let Some(at) = waiter(index) {
                    self.world.borrow_mut().kill(self.waiting.remove(at).broker.machine.me());
                }
            }
            Step::Freeze(index) => waiter(index).into_iter().for_each(|at| self.waiting[at].is_frozen = true),
            Step::Pass(span) => self.pass(*span),
            Step::ShiftClock { hours } => {
                self.world.borrow_mut().now.wall.0 += hours * 3_600_000;
                self.clock_was_shifted = true;
            }
            Step::Reboot => {
                let mut world = self.world.borrow_mut();
                world.reboot();
                self.holders.fill_with(|| world.spawn());
                self.waiting.clear();
            }
            Step::Configure { ios, android, keep_emulator } => {
                let config = json!({
                    "capacity": { "ios": ios, "android": android },
                    "android_keep_emulator_on_release": keep_emulator,
                    "default_ttl_seconds": TTL.as_secs(),
                    "idle_shutdown_seconds": 100,
                });
                std::fs::write(self.home.config(), config.to_string()).unwrap();
            }
            Step::Gc => self.sweep(|broker| drop(broker.gc().unwrap())),
            Step::List => self.sweep(|broker| drop(broker.overview(None, ListingLimit::Short).unwrap())),
            Step::BootByHand(index) => self.boot_by_hand(index.get(&devices)),
            Step::StopByHand(index) => self.world.borrow_mut().device(index.get(&devices)).running = None,
            Step::OrphanActs(index) => {
                let mut world = self.world.borrow_mut();
                if let count @ 1.. = world.tools.len() {
                    let tool = world.tools.remove(index.index(count));
                    world.apply(&tool);
                }
            }
            Step::FailNextBoot => self.world.borrow_mut().next_boot_fails = true,
        }
    }

    /// Tells the world which devices are held. One whose claim is due is nobody's, ended or not.
    fn mark_held(&self) -> Vec<Claim> {
        let rightful: Vec<_> = self.live_claims().into_iter().filter(|claim| !self.is_due(claim)).collect();
        self.world.borrow_mut().held =
            rightful.iter().map(|claim| (claim.device.clone(), claim.maker)).collect();
        rightful
    }

    fn arrive(&mut self, list_with_tool: &Ask) {
        let request = Box::leak(Box::new(Request {
            needs: list_with_tool.needs.clone(),
            label: Label::trusted("simulated"),
            holder: list_with_tool.holder.map(|index| self.holders[index]),
            for_command: false,
            ttl: None,
            wait: if list_with_tool.waits { Wait::FOREVER } else { Wait::NO },
            priority: list_with_tool.priority,
            boot: list_with_tool.boot,
            headless: false,
        }));
        let broker = self.broker();
        let applicant = Applicant::arrive(request, &*broker.machine);
        self.pursue(Caller { broker, applicant, wake: None, is_frozen: false });
    }

    /// Takes a caller as far as it can go.
    fn pursue(&mut self, mut caller: Caller) {
        let (request, me) = (caller.applicant.request, caller.broker.machine.me());
        match caller.broker.advance(&mut caller.applicant, &mut caller.wake) {
            Ok(ControlFlow::Continue(_)) => {
                self.check_blocked(&caller.applicant.waiter);
                return self.waiting.push(Caller { is_frozen: false, ..caller });
            }
            Ok(ControlFlow::Break(claims)) => {
                self.granted.extend(claims.iter().map(|claim| claim.id.clone()));
                self.check_grant(&caller.applicant.waiter, &claims);
                self.world
                    .borrow_mut()
                    .held
                    .extend(claims.iter().map(|claim| (claim.device.clone(), Some(me))));
                match caller.broker.make_ready(claims, request) {
                    Ok(handover) => {
                        let promised = self.world.borrow().now.awake + TTL;
                        caller.broker.confirm(&handover, None).unwrap();
                        self.deadlines
                            .extend(handover.views.into_iter().map(|claim| (claim.claim_id, promised)));
                    }
                    Err(error) => assert_eq!(error.code, Code::Device, "{error}"),
                }
            }
            Err(error) if error.code == Code::Busy => self.check_blocked(&caller.applicant.waiter),
            Err(error) if error.code == Code::NoMatch => self.check_impossible(&request.needs),
            Err(error) => assert!(!self.world.borrow().is_alive(request.holder.unwrap()), "{error}"),
        }
        self.world.borrow_mut().kill(me);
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
        own.iter().for_each(|claim| self.world.borrow_mut().let_go(&claim.device));
        let released = self.command(|broker| broker.release(std::slice::from_ref(id))).unwrap();
        assert_eq!(
            (released[0].was_live, others(self)),
            (own.is_some(), before),
            "a release touches its own claim alone"
        );
        if own.is_some() {
            self.check_rung();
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

    fn pass(&mut self, span: Duration) {
        self.world.borrow_mut().fuse = None;
        self.world.borrow_mut().pass(span);
        for caller in self.waiting.iter().filter(|caller| !caller.is_frozen) {
            caller.broker.decide(|turn| turn.hear(&caller.applicant.waiter)).unwrap();
        }
    }

    fn boot_by_hand(&self, id: &DeviceId) {
        let claim = self.live_claims().into_iter().find(|claim| claim.device == *id);
        let has_chore = self.store.read(|tx| tx.chores()).unwrap().iter().any(|chore| chore.device == *id);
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
        self.world.borrow_mut().tools.clear();
        self.waiting.sort_by_key(|caller| caller.applicant.waiter.rank());
        for caller in std::mem::take(&mut self.waiting) {
            for claim in self.live_claims() {
                self.release(&claim.id);
            }
            self.mark_held();
            self.pursue(caller);
            assert!(self.waiting.is_empty(), "the first in the queue is still waiting");
        }
    }
}

proptest! {
    #![proptest_config(seeded(256))]

    #[test]
    fn the_promises_hold_whatever_happens(steps in steps()) {
        let mut simulation = Simulation::new();
        for (step, fuse) in &steps {
            simulation.play(step, *fuse);
        }
        simulation.drain();
    }
}
