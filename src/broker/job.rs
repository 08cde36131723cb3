//! A chore in progress: what the platform may ask of the broker while it works.

use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

use super::Broker;
use super::turn::Transaction;
use crate::error::{Code, Result};
use crate::host::CancelCheck;
use crate::model::{Boot, Chore, Device, Port, Process, State, Status};
use crate::platform::ChoreContext;

/// Ends slow work when its caller leaves, and runs a check of its own each second.
pub struct PeriodicCheck<'a> {
    broker: &'a Broker,
    check: Box<dyn Fn() -> Result<()> + 'a>,
    checked: Cell<Instant>,
}

impl<'a> PeriodicCheck<'a> {
    pub fn new(broker: &'a Broker, check: impl Fn() -> Result<()> + 'a) -> Self {
        Self { broker, check: Box::new(check), checked: Cell::new(Instant::now()) }
    }

    pub fn plain(broker: &'a Broker) -> Self {
        Self::new(broker, || Ok(()))
    }

    pub fn beat(&self) -> Result<()> {
        self.broker.check_interrupt()?;
        if self.checked.get().elapsed() >= Duration::from_secs(1) {
            (self.check)()?;
            self.checked.set(Instant::now());
        }
        Ok(())
    }
}

impl CancelCheck for PeriodicCheck<'_> {
    fn check(&self) -> anyhow::Result<()> {
        Ok(self.beat()?)
    }
}

pub struct ActiveChore<'a> {
    pulse: &'a PeriodicCheck<'a>,
    chore: RefCell<Chore>,
    pub headless: bool,
    pub has_launched: Cell<bool>,
}

impl<'a> ActiveChore<'a> {
    pub fn new(chore: Chore, pulse: &'a PeriodicCheck<'a>) -> Self {
        Self { pulse, chore: RefCell::new(chore), headless: false, has_launched: Cell::new(false) }
    }

    pub fn chore(&self) -> Chore {
        self.chore.borrow().clone()
    }

    /// A transaction that happens only while the chore is still this worker's.
    pub fn step<T>(&self, change: impl FnOnce(&Transaction, &mut Chore) -> Result<T>) -> Result<T> {
        let mut chore = self.chore();
        let value = self.pulse.broker.decide(|turn| {
            let value = change(turn, &mut chore)?;
            if turn.tx.update_chore(&chore.token, &chore)? { Ok(value) } else { Err(taken_over(&chore)) }
        })?;
        self.chore.replace(chore);
        Ok(value)
    }

    /// The last transaction, on the same condition.
    pub fn finish(&self, change: impl FnOnce(&Transaction, &Chore) -> Result<()>) -> Result<()> {
        let chore = self.chore();
        self.pulse.broker.decide(|turn| {
            if !turn.tx.delete_chore(&chore.token)? {
                return Err(taken_over(&chore));
            }
            turn.stir();
            change(turn, &chore)
        })
    }

    /// Records a status that was just seen, and gives the device as it then stands.
    pub fn note(&self, status: Status) -> Result<Option<Device>> {
        self.step(|turn, chore| turn.note(&chore.class, &chore.device, status))
    }
}

fn taken_over(chore: &Chore) -> crate::error::Error {
    let cause =
        format!("the {} of {} took so long that another process took it over", chore.task, chore.device);
    Code::Device.because(cause).hint("try again")
}

impl CancelCheck for ActiveChore<'_> {
    fn check(&self) -> anyhow::Result<()> {
        self.pulse.check()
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
        self.step(|turn, chore| {
            turn.change_device(&chore.class, &chore.device, |device| {
                device.noted_at = Some(turn.now.awake);
                device.cover.iter_mut().for_each(|cover| cover.adopts = true);
                if boot.is_some() {
                    (device.status, device.ours) = (Status { state: State::Booting, boot }, true);
                }
            })
        })?;
        self.has_launched.set(true);
        Ok(())
    }

    fn reserve_port(&self, candidates: &[Port]) -> anyhow::Result<Option<Port>> {
        Ok(self.step(|turn, chore| {
            let mut taken: Vec<_> = turn.tx.devices(&chore.class)?.iter().filter_map(Device::port).collect();
            taken.extend(turn.tx.chores()?.iter().filter_map(|other| other.port));
            chore.port = candidates.iter().copied().find(|port| !taken.contains(port));
            Ok(chore.port)
        })?)
    }

    fn is_headless(&self) -> bool {
        self.headless
    }

    fn emulator_arguments(&self) -> Vec<String> {
        self.pulse.broker.config().map(|config| config.emulator_arguments).unwrap_or_default()
    }
}
