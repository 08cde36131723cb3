//! What any verb may do while it has the write lock. Each file adds its methods to [`Transaction`].

mod devices;
mod ending;
mod queue;

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

pub use self::ending::{Swept, live_claim};
pub use self::queue::{LeaveReason, request_detail};
use crate::config::Config;
use crate::error::{Error, Result};
use crate::host::Machine;
use crate::model::{
    Chore, ChoreKind, ChoreState, ChoreToken, Claim, Class, Device, Event, Liveness, MachineMemory, Need,
    Now, Pause, Process, Supply, Waiter, WaiterId,
};
use crate::rule::{self, Snapshot};
use crate::store::Tx;

pub struct Transaction<'a> {
    pub db: &'a Tx<'a>,
    pub machine: &'a dyn Machine,
    /// Read once the lock is held, so that transactions are in the order of their times.
    pub now: Now,
    /// A release must work while the config is broken, so its error is kept for whoever needs it.
    config: &'a Result<Arc<Config>>,
    pub(super) has_changed: Cell<bool>,
    /// Whether something will fall due later, for which a sleeping `gc` must be there.
    pub(super) needs_gc: Cell<bool>,
    /// The waiters that left the queue. The next waiter with the same needs takes over their watch.
    pub(super) leavers: RefCell<Vec<Waiter>>,
    /// Waiters to wake whether or not they can move.
    pub(super) to_wake: RefCell<Vec<Waiter>>,
    /// The waiter whose attempt this is. It is awake already.
    pub(super) awake_waiter: RefCell<Option<WaiterId>>,
}

impl<'a> Transaction<'a> {
    pub fn begin(db: &'a Tx<'a>, machine: &'a dyn Machine, config: &'a Result<Arc<Config>>) -> Self {
        Self {
            db,
            machine,
            now: machine.now(),
            config,
            has_changed: Cell::new(false),
            needs_gc: Cell::new(false),
            leavers: RefCell::default(),
            to_wake: RefCell::default(),
            awake_waiter: RefCell::default(),
        }
    }

    pub fn config(&self) -> Result<&'a Config> {
        self.config.as_deref().map_err(Error::clone)
    }

    pub fn record(&self, event: &Event) -> Result<()> {
        self.db.record(self.now.wall, event)
    }

    /// Notes a change that may let a waiter move.
    pub fn note_change(&self) {
        self.has_changed.set(true);
    }

    /// Notes that a device of the class is running for us, or soon may be.
    pub fn expect_idle(&self, class: &Class) {
        let stops_idle = class.can_boot() && self.config().is_ok_and(|config| config.idle_shutdown.is_some());
        self.needs_gc.set(self.needs_gc.get() || stops_idle || class.stops_on_release());
    }

    pub fn note_upkeep(&self, snapshot: &Snapshot) {
        self.needs_gc.set(self.needs_gc.get() || !rule::gc_due_in(snapshot, Duration::ZERO).is_empty());
    }

    pub fn is_gone(&self, process: Process) -> bool {
        self.machine.liveness(process) == Liveness::Gone
    }
}

/// The rows that a [`Snapshot`] borrows.
pub struct Facts<'a> {
    now: &'a Now,
    config: &'a Config,
    memory: MachineMemory,
    pub claims: Vec<Claim>,
    pub chores: Vec<Chore>,
    pauses: Vec<Pause>,
    /// The classes whose devices are loaded.
    pub classes: BTreeSet<Class>,
    devices: Vec<Device>,
    /// Empty when nobody is waiting.
    pub awaited_classes: Vec<Class>,
    pub waiting_holders: Vec<Waiter>,
}

impl Transaction<'_> {
    /// Loads the devices that matter to these `needs` and to those of the waiters.
    pub fn facts(&self, claims: Vec<Claim>, needs: &[Need]) -> Result<Facts<'_>> {
        static DEFAULTS: LazyLock<Config> = LazyLock::new(Config::default);
        let config = match self.config() {
            // A loan grants nothing, so like a release it works while the config is broken.
            Err(_) if needs.iter().any(|need| need.claim.is_some()) => &DEFAULTS,
            config => config?,
        };
        let (mut awaited, mut waiting_holders) = (Vec::new(), Vec::new());
        if self.db.has_waiters()? {
            awaited = self.db.awaited_needs()?;
            waiting_holders = self.db.waiting_holders(self.now.awake)?;
            waiting_holders.retain(|waiter| !self.is_gone(waiter.process));
        }
        let awaited_classes: BTreeSet<_> = awaited.iter().map(|need| need.class.clone()).collect();
        let mut classes: BTreeSet<_> =
            needs.iter().map(|need| need.class.clone()).chain(awaited_classes.clone()).collect();
        let memory = self.machine.memory();
        if config.memory.budget.on(memory).is_some() && classes.iter().any(Class::can_boot) {
            classes.extend(Class::BOOTABLE);
        }
        let mut devices = Vec::new();
        for class in &classes {
            // Most of a Mac's simulators are a person's, and shut down. Reading them would be a sixth of a claim's work.
            let mut of_class = needs.iter().chain(&awaited).filter(|need| need.class == *class);
            let wants_only_made =
                config.makes_devices(class) && of_class.all(|it| matches!(it.supply, Supply::Model(_)));
            let mut of_class =
                if wants_only_made { self.db.devices_in_play(class)? } else { self.db.devices(class)? };
            // Mostly there is one class, whose devices then need not be copied.
            if devices.is_empty() {
                devices = of_class;
            } else {
                devices.append(&mut of_class);
            }
        }
        let chores = self.chores()?;
        Ok(Facts {
            now: &self.now,
            config,
            memory,
            claims,
            chores,
            pauses: self.db.pauses()?,
            classes,
            devices,
            awaited_classes: Vec::from_iter(awaited_classes),
            waiting_holders,
        })
    }
}

impl Facts<'_> {
    pub fn snapshot(&self) -> Snapshot<'_> {
        Snapshot {
            claims: self.claims.iter().collect(),
            chores: &self.chores,
            pauses: &self.pauses,
            awaited_classes: &self.awaited_classes,
            waiting_holders: &self.waiting_holders,
            ..Snapshot::idle(self.now, self.config, &self.devices, self.memory)
        }
    }
}

impl Transaction<'_> {
    /// Oldest first. One whose worker has died is owed again, and so is one whose stuck tool has.
    /// So is one that others wait for, if its worker is suspended: its token shuts it out when it resumes.
    pub fn chores(&self) -> Result<Vec<Chore>> {
        let mut chores = self.db.chores(self.now.awake)?;
        for chore in &mut chores {
            let awaited = match chore.state {
                ChoreState::Underway { worker, .. } => Some(worker),
                // A job can outlive its command, so only time says when to try that again.
                ChoreState::Stalled { .. } if chore.job.is_none() => chore.tool,
                ChoreState::Stalled { .. } | ChoreState::Owed => None,
            };
            let is_suspended = !matches!(chore.kind, ChoreKind::Boot | ChoreKind::Erase)
                && chore.worker().is_some_and(|worker| self.machine.is_stopped(worker));
            if is_suspended || awaited.is_some_and(|process| self.is_gone(process)) {
                chore.state = ChoreState::Owed;
            }
        }
        Ok(chores)
    }

    /// The state of a chore that this process begins now.
    fn underway(&self, kind: ChoreKind) -> ChoreState {
        ChoreState::Underway { worker: self.machine.me(), until: self.now.awake + kind.allowance() }
    }

    /// Makes this process the chore's worker. The new token shuts out any earlier one.
    pub fn take_chore(&self, chore: &Chore) -> Result<Chore> {
        let taken = Chore { token: ChoreToken::random(), state: self.underway(chore.kind), ..chore.clone() };
        self.db.update_chore(&chore.token, &taken)?;
        Ok(taken)
    }

    /// Records a chore that this process begins now.
    pub fn begin_chore(&self, chore: Chore) -> Result<Chore> {
        let chore = Chore { state: self.underway(chore.kind), ..chore };
        self.db.insert_chore(&chore).map(|()| chore)
    }

    /// Takes the oldest `wanted` chore that can start.
    pub fn take_next_chore(&self, wanted: impl Fn(&Chore) -> bool) -> Result<Option<Chore>> {
        let chores = self.chores()?;
        let next = chores.iter().find(|chore| wanted(chore) && chore.can_start(&chores));
        next.map(|chore| self.take_chore(chore)).transpose()
    }
}
