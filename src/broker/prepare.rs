//! Booting and erasing a device for the claim that holds it.

use std::time::Duration;

use serde_json::json;

use super::job::{ActiveChore, PeriodicCheck};
use super::{Broker, Progress, tool_failure};
use crate::error::{Code, Error, Result};
use crate::model::{Chore, ChoreKind, Claim, Device, EndReason, EventKind, Status, Trouble, millis};
use crate::platform::Platform;

impl Broker {
    /// Does `task` to the device of `claim`, which is one of `all` those granted together.
    pub(super) fn prepare(
        &self,
        claim: &Claim,
        task: ChoreKind,
        all: &[Claim],
        headless: bool,
    ) -> Result<()> {
        let (chore, device, platform) = self.decide(|turn| {
            turn.start_ttls(all, task.allowance())?;
            let (worker, due) = (Some(turn.machine.me()), turn.now.awake + task.allowance());
            let chore = Chore { worker, due, ..turn.chore_for(claim, task) };
            let device = turn.tx.device(&claim.class, &claim.device)?.ok_or_else(|| {
                Code::Device
                    .because(format!("{} vanished as it was granted", claim.device_name))
                    .hint("claim again")
            })?;
            turn.tx.insert_chore(&chore)?;
            Ok((chore, device, self.platform(turn.tx, &claim.class)?))
        })?;

        let began = self.machine.now().awake;
        let news = Progress::of(format!(
            "{} {device}",
            if task == ChoreKind::Erase { "erasing" } else { "booting" }
        ));
        let report = || self.reporter.progress(&news);
        if task == ChoreKind::Erase || !device.is_running() {
            report();
        }
        let pulse = PeriodicCheck::new(self, || {
            report();
            all.iter().try_for_each(|claim| self.peek(&claim.id))
        });
        let mut work = ActiveChore::new(chore, &pulse);
        work.headless = headless;
        let result = match task {
            ChoreKind::Erase => self.erase(&device, &*platform, &work),
            _ => platform.boot(&device, &work),
        };

        match result.map_err(tool_failure) {
            Ok(status) => work.finish(|turn, chore| {
                turn.note(&device.class, &device.id, status)?;
                let detail = json!({ "duration_ms": millis(turn.now.awake.since(began)) });
                if task == ChoreKind::Erase {
                    turn.record(&EventKind::Erased.of_chore(chore, detail.clone()))?;
                }
                if work.has_launched.get() {
                    turn.record(&EventKind::Booted.of_chore(chore, detail))?;
                }
                turn.change_device(&device.class, &device.id, |device| device.trouble = None).map(drop)
            }),
            Err(error) if error.code == Code::Device => Err(self.fail(claim, &*platform, &work, error)),
            // The device may still be on its way up or down, so the chore stays owed until it has been seen.
            Err(error) => {
                let _ = self.put_off(&work, Duration::ZERO);
                Err(error)
            }
        }
    }

    fn erase(&self, device: &Device, platform: &dyn Platform, work: &ActiveChore) -> anyhow::Result<Status> {
        match work.note(platform.status(device, work)?)? {
            Some(device) if device.is_started_outside() => {
                anyhow::bail!("somebody has started it outside a claim")
            }
            Some(device) if device.is_running() => self.stop(&device, platform, work)?,
            _ => {}
        }
        platform.erase(&Device { status: Status::DOWN, ..device.clone() }, work)
    }

    /// Ends the claim on a device that would not boot or erase.
    fn fail(&self, claim: &Claim, platform: &dyn Platform, work: &ActiveChore, cause: Error) -> Error {
        let device = self.store.read(|tx| tx.device(&claim.class, &claim.device)).unwrap_or_default();
        let status = device.and_then(|device| platform.status(&device, &PeriodicCheck::plain(self)).ok());
        let error =
            Code::Device.because(format!("can't {} {}: {cause}", work.chore().task, claim.device_name)).hint(
                cause
                    .hint
                    .as_deref()
                    .unwrap_or("claim again, and another device is tried first if one is free"),
            );
        let ended = work.finish(|turn, _| {
            status.map(|status| turn.note(&claim.class, &claim.device, status)).transpose()?;
            if let Ok(claim) = turn.live_claim(&claim.id)? {
                turn.change_device(&claim.class, &claim.device, |device| {
                    device.trouble = Some(Trouble::BootFailed)
                })?;
                turn.end(claim, EndReason::BootFailed, Some(error.message.clone()))?;
            }
            Ok(())
        });
        // A chore that was taken over has most likely lost its claim, and that is the news.
        ended.or_else(|_| self.peek(&claim.id)).err().unwrap_or(error)
    }
}
