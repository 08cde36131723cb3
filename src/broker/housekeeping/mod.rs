//! Slow work on devices: making and deleting them, the stops that are owed, jobs that must end, and work whose process has died.

mod active;
mod making;

use std::time::Duration;

use serde::Serialize;
use serde_json::json;

pub use self::active::{ActiveChore, PeriodicCheck};
use super::base::Broker;
use super::discover::Failure;
use crate::error::{Code, Error, Result};
use crate::model::{
    Chore, ChoreKind, Class, Device, DeviceId, EventKind, Liveness, State, Status, Traces, Trouble, millis,
};
use crate::platform::Platform;
use crate::reporter::Progress;

/// How long until a program that would not die is tried again.
pub(super) const STALL: Duration = Duration::from_secs(30);

/// A device that was stopped or deleted, or that should have been.
#[derive(Debug, Serialize)]
pub struct ChoreReport {
    #[serde(skip)]
    pub kind: ChoreKind,
    pub udid: DeviceId,
    pub device: String,
    pub class: Class,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

impl ChoreReport {
    pub(in crate::broker) fn of(kind: ChoreKind, device: &Device, error: Option<String>) -> Self {
        Self {
            kind,
            udid: device.id.clone(),
            device: device.name.clone(),
            class: device.class.clone(),
            error,
        }
    }
}

impl Broker {
    /// Does the chore that this process has `taken`, if any, and then the `wanted` ones that nobody else is doing.
    pub(in crate::broker) fn finish_chores(
        &self,
        taken: Option<Chore>,
        wanted: impl Fn(&Chore) -> bool,
    ) -> Result<Vec<ChoreReport>> {
        self.finish_chores_with(taken, wanted, &PeriodicCheck::plain(self))
    }

    pub(in crate::broker) fn finish_chores_with(
        &self,
        mut taken: Option<Chore>,
        wanted: impl Fn(&Chore) -> bool,
        check: &PeriodicCheck,
    ) -> Result<Vec<ChoreReport>> {
        let (mut stops, mut out_of_reach) = (Vec::new(), Vec::new());
        loop {
            if taken.is_none() {
                let is_wanted = |chore: &Chore| wanted(chore) && !out_of_reach.contains(&chore.device);
                taken = self.transact(|txn| txn.take_next_chore(is_wanted))?;
            }
            let Some(chore) = taken.take() else { return Ok(stops) };
            let device = chore.device.clone();
            match self.perform(chore, check) {
                Ok(stop) => stops.extend(stop),
                Err(error) if error.code == Code::Device => {
                    let hint = error.hint.as_ref().map(|hint| format!(" ({hint})")).unwrap_or_default();
                    self.warn(&format!("{error}; that is left for another simbroker{hint}"));
                    out_of_reach.push(device);
                }
                Err(error) => return Err(error),
            }
        }
    }

    /// For chores that this process has no time for, or that are not in its way.
    pub(in crate::broker) fn leave_chores_to_gc(&self) {
        if let Err(cause) = self.machine.start_gc(self.home.folder(), &[]) {
            self.warn(&format!("can't start `simbroker gc` ({cause}); the next claim or gc will tidy up"));
        }
    }

    /// Does a chore that this process has taken. A device that won't stop is reported, and is no
    /// error. A device error means that this process is cut off from the devices, and the chore stays owed.
    pub(in crate::broker) fn perform(
        &self,
        chore: Chore,
        check: &PeriodicCheck,
    ) -> Result<Option<ChoreReport>> {
        let work = ActiveChore::new(chore, check);
        let outcome = self.check_interrupt().and_then(|()| self.settle(&work));
        self.conclude(&work, outcome)
    }

    /// Leaves the chore to others if this process can't finish it. One that they have taken over has no outcome.
    pub(super) fn conclude<T>(&self, work: &ActiveChore, outcome: Result<Option<T>>) -> Result<Option<T>> {
        if outcome.as_ref().is_err_and(|error| error.code == Code::Interrupted) {
            let _ = work.put_off(Duration::ZERO);
            self.leave_chores_to_gc();
            return outcome;
        }
        // This process will live on, so nobody else would know that it has dropped the chore.
        if outcome.as_ref().is_err_and(Error::may_pass) && !self.deadline.left().is_zero() {
            let _ = self.deadline.retry(|| work.put_off(Duration::ZERO));
        }
        if work.is_lost.get() { Ok(None) } else { outcome }
    }

    fn settle(&self, work: &ActiveChore) -> Result<Option<ChoreReport>> {
        let chore = work.chore();
        if !self.end_programs(work) {
            return work.put_off(STALL).map(|()| None);
        }
        let (device, platform) = self
            .store
            .read(|db| Ok((db.device(&chore.class, &chore.device)?, self.platform(db, &chore.class)?)))?;
        let device = match (chore.kind, device) {
            (ChoreKind::Make, _) => return self.look_for_made(&*platform, work).map(|_| None),
            (ChoreKind::Delete, Some(device)) if device.record.made().is_some() => {
                return self.delete(&device, &*platform, work);
            }
            // `provision --prune` was cut short. Whether to go on is for whoever runs it again to say.
            (ChoreKind::Delete, _) => {
                return work.finish(|txn, chore| txn.db.distrust_listing(&chore.class).map(|()| None));
            }
            (ChoreKind::Evict, _) | (_, None) => return work.finish(|_, _| Ok(())).map(|()| None),
            (_, Some(device)) => device,
        };
        match self.stop_if_ours(&device, &*platform, work).map_err(Failure::of) {
            Ok(was_stopped) => {
                // With its tool gone and the device seen, no later boot can be this chore's doing, unless the
                // service has been asked for one and has yet to begin it.
                let was_asked = chore.kind == ChoreKind::Boot && chore.tool.is_some();
                let forget = |device: &mut Device| {
                    if !was_asked || device.is_running() {
                        device.ownership.forget_ended_claim();
                    }
                };
                work.finish(|txn, chore| txn.change_device(&chore.class, &chore.device, forget).map(drop))?;
                Ok(was_stopped.then(|| ChoreReport::of(ChoreKind::Stop, &device, None)))
            }
            Err(Failure::Device(error) | Failure::NotInstalled(error)) => {
                self.give_up_on(&device, work, &error)
            }
            Err(Failure::CutOff(error)) => {
                work.put_off(Duration::ZERO)?;
                Err(Error { message: format!("can't stop {device}: {error}"), ..error })
            }
            Err(Failure::Broker(error)) => Err(error),
        }
    }

    /// Sees to it that no program left by the chore can touch the device again.
    fn end_programs(&self, work: &ActiveChore) -> bool {
        let chore = work.chore();
        let Some(tool) = chore.tool else { return true };
        let are_gone = match (chore.job, self.machine.liveness(tool)) {
            // An interruption doesn't stop this, since it takes only seconds.
            (Some(job), _) => {
                let device = self.store.read(|db| db.device(&chore.class, &chore.device)).ok().flatten();
                let ids = [chore.device.to_string()].into_iter().chain(device.and_then(|it| it.serial()));
                self.machine.end_job(job, ids.collect(), &|| drop(work.check.run()))
            }
            (None, Liveness::Gone) => true,
            (None, Liveness::Alive) if chore.kind == ChoreKind::Evict => {
                self.machine.end(tool, chore.kind.limit())
            }
            (None, Liveness::Alive) => self.machine.end(tool, Duration::ZERO),
            (None, Liveness::InnerNamespace | Liveness::OuterNamespace) => {
                self.warn(&format!("a program in another pid namespace may still be using {}", chore.device));
                true
            }
        };
        if !are_gone {
            self.warn(&format!(
                "can't end process {}; {} stays out of reach until it is gone",
                tool.pid, chore.device
            ));
        }
        are_gone
    }

    /// Looks at the device first: the boot that was ours when the stop was decided may not be the one
    /// that is running now. Tells whether it stopped the device.
    fn stop_if_ours(
        &self,
        device: &Device,
        platform: &dyn Platform,
        work: &ActiveChore,
    ) -> anyhow::Result<bool> {
        let Some(device) = work.record_status(platform.status(device, work)?)? else { return Ok(false) };
        let must_stop = device.is_ours() && is_to_stop(&device, work);
        if must_stop {
            self.stop(&device, platform, work)?;
        }
        Ok(must_stop)
    }

    pub(in crate::broker) fn stop(
        &self,
        device: &Device,
        platform: &dyn Platform,
        work: &ActiveChore,
    ) -> anyhow::Result<()> {
        let began = self.machine.now().awake;
        self.reporter.progress(&Progress::of(format!("stopping {device}")));
        platform.stop(device, work)?;
        let traces = platform.traces(&device.id).unwrap_or_else(|| Traces::unknown(self.now()));
        Ok(work.step(|txn, chore| {
            txn.record_status(&device.class, &device.id, Status::DOWN)?;
            txn.change_device(&device.class, &device.id, |device| device.record.note_own_traces(traces))?;
            let detail = json!({ "duration_ms": millis(txn.now.awake.since(began)) });
            txn.record(&EventKind::Stopped.of_chore(chore, detail))
        })?)
    }

    /// The device goes back to the pool as a last resort, so that it can't block its class.
    fn give_up_on(&self, device: &Device, work: &ActiveChore, error: &Error) -> Result<Option<ChoreReport>> {
        if !is_to_stop(device, work) {
            return work.finish(|_, _| Ok(())).map(|()| None);
        }
        work.finish(|txn, chore| {
            txn.change_device(&device.class, &device.id, |device| {
                device.trouble = Some(Trouble::StopFailed)
            })?;
            txn.record(&EventKind::StopFailed.of_chore(chore, json!({ "message": error.message })))
        })?;
        self.warn(&format!(
            "can't stop {device}: {error}. Stop it by hand, or `simbroker gc` will try again"
        ));
        Ok(Some(ChoreReport::of(ChoreKind::Stop, device, Some(error.message.clone()))))
    }
}

/// A boot or erase whose worker died is not done again. Only a stop that it had begun is seen through.
fn is_to_stop(device: &Device, work: &ActiveChore) -> bool {
    work.chore().kind == ChoreKind::Stop || device.status.state == State::ShuttingDown
}
