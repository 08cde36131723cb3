//! A chore that this process is doing, and what it checks while it waits for a tool.

use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

use crate::broker::base::Broker;
use crate::broker::transaction::Transaction;
use crate::error::{Code, Error, Result};
use crate::host::CancelCheck;
use crate::model::{Boot, Chore, ChoreState, Device, Port, Process, State, Status};
use crate::platform::ChoreContext;

pub struct ActiveChore<'a> {
    pub(super) check: &'a PeriodicCheck<'a>,
    chore: RefCell<Chore>,
    pub headless: bool,
    pub has_launched: Cell<bool>,
    /// Whether another process has been found to have taken the chore over, or finished it.
    pub(super) is_lost: Cell<bool>,
}

impl<'a> ActiveChore<'a> {
    pub fn new(chore: Chore, check: &'a PeriodicCheck<'a>) -> Self {
        let (has_launched, is_lost) = (Cell::new(false), Cell::new(false));
        Self { check, chore: RefCell::new(chore), headless: false, has_launched, is_lost }
    }

    pub fn chore(&self) -> Chore {
        self.chore.borrow().clone()
    }

    /// A transaction that happens only while the chore is still this worker's.
    pub fn step<T>(&self, change: impl FnOnce(&Transaction, &mut Chore) -> Result<T>) -> Result<T> {
        let mut chore = self.chore();
        let value = self.check.broker.transact(|txn| {
            let value = change(txn, &mut chore)?;
            if txn.db.update_chore(&chore.token, &chore)? { Ok(value) } else { Err(self.taken_over()) }
        })?;
        self.chore.replace(chore);
        Ok(value)
    }

    /// The last transaction, on the same condition.
    pub fn finish<T>(&self, change: impl FnOnce(&Transaction, &Chore) -> Result<T>) -> Result<T> {
        let chore = self.chore();
        self.check.broker.transact(|txn| {
            if !txn.db.delete_chore(&chore.token)? {
                return Err(self.taken_over());
            }
            txn.note_change();
            change(txn, &chore)
        })
    }

    /// Leaves the chore for any process to do, once `span` has passed.
    pub fn put_off(&self, span: Duration) -> Result<()> {
        self.step(|txn, chore| {
            txn.note_change();
            chore.state = if span.is_zero() {
                ChoreState::Owed
            } else {
                ChoreState::Stalled { until: txn.now.awake + span }
            };
            Ok(())
        })
    }

    /// Records a status that was just seen, and gives the device as it then stands.
    pub fn record_status(&self, status: Status) -> Result<Option<Device>> {
        self.step(|txn, chore| txn.record_status(&chore.class, &chore.device, status))
    }

    fn taken_over(&self) -> Error {
        self.is_lost.set(true);
        let Chore { kind, device, .. } = self.chore();
        Code::Device
            .because(format!("the {kind} of {device} took so long that another process took it over"))
            .hint("try again")
    }
}

impl CancelCheck for ActiveChore<'_> {
    fn check(&self) -> anyhow::Result<()> {
        self.check.check()
    }
}

impl ChoreContext for ActiveChore<'_> {
    fn record_tool(&self, tool: Process) -> anyhow::Result<()> {
        Ok(self.step(|_, chore| {
            chore.tool = Some(tool);
            Ok(())
        })?)
    }

    fn record_launch(&self, boot: Option<Boot>) -> anyhow::Result<()> {
        self.step(|txn, chore| {
            txn.change_device(&chore.class, &chore.device, |device| {
                device.status_read = Some(txn.now.awake);
                device.ownership.note_launch(boot.is_some());
                if boot.is_some() {
                    device.status = Status { state: State::Booting, boot };
                }
            })
        })?;
        self.has_launched.set(true);
        Ok(())
    }

    fn reserve_port(&self, candidates: &[Port]) -> anyhow::Result<Option<Port>> {
        Ok(self.step(|txn, chore| {
            let mut taken: Vec<_> = txn.db.devices(&chore.class)?.iter().filter_map(Device::port).collect();
            taken.extend(txn.chores()?.iter().filter_map(|other| other.port));
            chore.port = candidates.iter().copied().find(|port| !taken.contains(port));
            Ok(chore.port)
        })?)
    }

    fn is_headless(&self) -> bool {
        self.headless
    }

    fn emulator_arguments(&self) -> Vec<String> {
        self.check.broker.config().map(|config| config.emulator_arguments.clone()).unwrap_or_default()
    }
}

/// Ends slow work when its caller leaves, and runs a check of its own once a second.
pub struct PeriodicCheck<'a> {
    pub(super) broker: &'a Broker,
    each_second: Box<dyn Fn() -> Result<()> + 'a>,
    checked: Cell<Instant>,
}

impl<'a> PeriodicCheck<'a> {
    pub fn new(broker: &'a Broker, each_second: impl Fn() -> Result<()> + 'a) -> Self {
        Self { broker, each_second: Box::new(each_second), checked: Cell::new(Instant::now()) }
    }

    pub fn plain(broker: &'a Broker) -> Self {
        Self::new(broker, || Ok(()))
    }

    pub fn run(&self) -> Result<()> {
        self.broker.check_interrupt()?;
        if self.checked.get().elapsed() >= Duration::from_secs(1) {
            (self.each_second)()?;
            self.checked.set(Instant::now());
        }
        Ok(())
    }
}

impl CancelCheck for PeriodicCheck<'_> {
    fn check(&self) -> anyhow::Result<()> {
        Ok(self.run()?)
    }
}
