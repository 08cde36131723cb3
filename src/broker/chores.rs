//! Housekeeping: stops that are owed, revoked commands, and work whose process died.

use std::process::{Command, Stdio};
use std::time::Duration;

use serde::Serialize;
use serde_json::json;

use super::job::{ActiveChore, PeriodicCheck};
use super::turn::Transaction;
use super::{Broker, Progress, tool_failure};
use crate::error::{Code, Error, Result};
use crate::host::detach;
use crate::model::{
    Chore, ChoreKind, ChoreToken, Class, Device, DeviceId, EventKind, Liveness, State, Status, Trouble,
    millis,
};
use crate::platform::Platform;

/// How long until a program that would not die is tried again.
const STALL: Duration = Duration::from_secs(30);

/// A device that was stopped, or that should have been.
#[derive(Debug, Serialize)]
pub struct Stop {
    pub udid: DeviceId,
    pub device: String,
    pub class: Class,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

impl Stop {
    pub(super) fn of(device: &Device, error: Option<String>) -> Self {
        Self { udid: device.id.clone(), device: device.name.clone(), class: device.class.clone(), error }
    }
}

impl Transaction<'_> {
    /// Makes this process the worker of the oldest `wanted` chore that nobody is doing.
    pub fn take_chore(&self, chores: &[Chore], wanted: impl Fn(&Chore) -> bool) -> Result<Option<Chore>> {
        let is_next = |index: usize, chore: &Chore| {
            chores[..index].iter().all(|earlier| earlier.device != chore.device)
        };
        // A stalled chore has no worker, and waits for its tool.
        let is_left = |chore: &Chore| {
            chore.is_due(self.now.awake)
                || chore.worker.or(chore.tool).is_some_and(|process| self.is_gone(process))
        };
        let found = chores
            .iter()
            .enumerate()
            .find(|(index, chore)| wanted(chore) && is_next(*index, chore) && is_left(chore));
        let Some((_, chore)) = found else { return Ok(None) };
        let (worker, due) = (Some(self.machine.me()), self.now.awake + chore.task.allowance());
        let taken = Chore { token: ChoreToken::random(), worker, due, ..chore.clone() };
        self.tx.update_chore(&chore.token, &taken)?;
        Ok(Some(taken))
    }
}

impl Broker {
    /// Does the chore that this process has `taken`, if any, and then the `wanted` ones that nobody else is doing.
    pub(super) fn finish_chores(
        &self,
        mut taken: Option<Chore>,
        wanted: impl Fn(&Chore) -> bool,
    ) -> Result<Vec<Stop>> {
        let mut stops = Vec::new();
        let take = || self.decide(|turn| turn.take_chore(&turn.tx.chores()?, &wanted));
        while let Some(chore) = taken.take().map_or_else(take, |chore| Ok(Some(chore)))? {
            stops.extend(self.perform(chore, &PeriodicCheck::plain(self))?);
        }
        Ok(stops)
    }

    /// For a process that has no time left for the stops that are owed.
    pub(super) fn leave_chores_to_gc(&self) {
        let started = std::env::current_exe().and_then(|simbroker| {
            let mut gc = Command::new(simbroker);
            gc.arg("gc")
                .env("SIMBROKER_HOME", self.home.folder())
                .stdout(Stdio::null())
                .stderr(Stdio::null());
            detach(&mut gc).spawn()
        });
        match started {
            Ok(mut gc) => drop(std::thread::spawn(move || gc.wait())),
            Err(cause) => {
                self.warn(&format!("can't start `simbroker gc` ({cause}); the next claim or gc will tidy up"))
            }
        }
    }

    /// Does a chore that this process has taken. A device that won't stop is reported, and is no error.
    pub(super) fn perform(&self, chore: Chore, pulse: &PeriodicCheck) -> Result<Option<Stop>> {
        let work = ActiveChore::new(chore, pulse);
        let outcome = self.check_interrupt().and_then(|()| self.settle(&work));
        if outcome.as_ref().is_err_and(|error| error.code == Code::Interrupted) {
            self.put_off(&work, Duration::ZERO)?;
            self.leave_chores_to_gc();
        }
        match outcome {
            // Another process has taken the chore over.
            Err(error) if error.code == Code::Device => Ok(None),
            outcome => outcome,
        }
    }

    fn settle(&self, work: &ActiveChore) -> Result<Option<Stop>> {
        let chore = work.chore();
        if !self.end_tool(&chore) {
            return self.put_off(work, STALL).map(|()| None);
        }
        let (device, platform) = self
            .store
            .read(|tx| Ok((tx.device(&chore.class, &chore.device)?, self.platform(tx, &chore.class)?)))?;
        let Some(device) = device.filter(|_| chore.task != ChoreKind::Evict) else {
            return work.finish(|_, _| Ok(())).map(|()| None);
        };
        // The boot that was ours when the stop was decided may not be the one that is running now.
        let stopped = platform.status(&device, work).and_then(|status| match work.note(status)? {
            Some(device)
                if device.ours
                    && (chore.task == ChoreKind::Stop || device.status.state == State::ShuttingDown) =>
            {
                self.stop(&device, &*platform, work).map(|()| true)
            }
            _ => Ok(false),
        });
        match stopped.map_err(tool_failure) {
            Ok(stopped) => work
                .finish(|turn, chore| turn.drop_closed_cover(chore))
                .map(|()| stopped.then(|| Stop::of(&device, None))),
            Err(error) if error.code == Code::Device => self.give_up_on(&device, work, &error),
            Err(error) => Err(error),
        }
    }

    /// Sees to it that no program left by the chore can touch the device again.
    fn end_tool(&self, chore: &Chore) -> bool {
        let Some(tool) = chore.tool else { return true };
        match self.machine.liveness(tool) {
            Liveness::Gone => return true,
            Liveness::Alive => {}
            Liveness::InnerNamespace | Liveness::OuterNamespace => {
                self.warn(&format!("a program in another pid namespace may still be using {}", chore.device));
                return true;
            }
        }
        let grace = if chore.task == ChoreKind::Evict { ChoreKind::Evict.limit() } else { Duration::ZERO };
        let is_gone = self.machine.end(tool, grace);
        if !is_gone {
            self.warn(&format!(
                "can't end process {}; {} stays out of reach until it is gone",
                tool.pid, chore.device
            ));
        }
        is_gone
    }

    pub(super) fn stop(
        &self,
        device: &Device,
        platform: &dyn Platform,
        work: &ActiveChore,
    ) -> anyhow::Result<()> {
        let began = self.machine.now().awake;
        self.reporter.progress(&Progress::of(format!("stopping {device}")));
        platform.stop(device, work)?;
        Ok(work.step(|turn, chore| {
            turn.note(&device.class, &device.id, Status::DOWN)?;
            turn.record(
                &EventKind::Stopped
                    .of_chore(chore, json!({ "duration_ms": millis(turn.now.awake.since(began)) })),
            )
        })?)
    }

    /// The device goes back to the pool as a last resort, so that it can't block its class.
    fn give_up_on(&self, device: &Device, work: &ActiveChore, error: &Error) -> Result<Option<Stop>> {
        let is_stop = work.chore().task == ChoreKind::Stop || device.status.state == State::ShuttingDown;
        work.finish(|turn, chore| {
            if is_stop {
                turn.change_device(&device.class, &device.id, |device| {
                    device.trouble = Some(Trouble::StopFailed)
                })?;
                turn.record(&EventKind::StopFailed.of_chore(chore, json!({ "message": error.message })))?;
            }
            Ok(())
        })?;
        Ok(is_stop.then(|| {
            self.warn(&format!(
                "can't stop {device}: {error}. Stop it by hand, or `simbroker gc` will try again"
            ));
            Stop::of(device, Some(error.message.clone()))
        }))
    }

    pub(super) fn put_off(&self, work: &ActiveChore, span: Duration) -> Result<()> {
        work.step(|turn, chore| {
            turn.stir();
            (chore.worker, chore.due) = (None, turn.now.awake + span);
            Ok(())
        })
    }
}

impl Transaction<'_> {
    /// Once its tool is gone and the device has been seen, no later boot can be the chore's doing.
    fn drop_closed_cover(&self, chore: &Chore) -> Result<()> {
        let close = |device: &mut Device| device.cover = device.cover.filter(|cover| cover.until.is_none());
        self.change_device(&chore.class, &chore.device, close).map(drop)
    }
}
