//! One transaction, and the ending of claims, which any of them may do.

use std::cell::Cell;
use std::time::Duration;

use serde_json::json;

use super::board::Board;
use crate::config::Config;
use crate::error::{Code, Error, Result};
use crate::host::Machine;
use crate::model::{
    Boot, Chore, ChoreKind, Claim, ClaimId, Class, Device, DeviceId, EndReason, Ending, Event, EventKind,
    Liveness, Now, Process, Timestamp, Waiter, WaiterId, brief, millis,
};
use crate::store::{Standing, Tx};

/// How long `simctl boot` may take to start a device.
const LAUNCH_DELAY: Duration = Duration::from_secs(30);

/// A worker checks on its claim every second.
const NOTICE: Duration = Duration::from_secs(3);

pub struct Transaction<'a> {
    pub tx: &'a Tx<'a>,
    pub machine: &'a dyn Machine,
    /// Read once the lock is held, so that turns are in the order of their times.
    pub now: Now,
    config: &'a Result<Config>,
    stirred: Cell<bool>,
}

/// The claims that were live when a turn began.
#[derive(Default)]
pub struct Swept {
    pub live: Vec<Claim>,
    pub ended: Vec<Claim>,
}

impl<'a> Transaction<'a> {
    pub fn begin(tx: &'a Tx<'a>, machine: &'a dyn Machine, config: &'a Result<Config>) -> Self {
        Self { tx, machine, now: machine.now(), config, stirred: Cell::new(false) }
    }

    pub fn config(&self) -> Result<&'a Config> {
        self.config.as_ref().map_err(Error::clone)
    }

    pub fn record(&self, event: &Event) -> Result<()> {
        self.tx.record(self.now.wall, event)
    }

    /// Notes a change that may let a waiter move.
    pub fn stir(&self) {
        self.stirred.set(true);
    }

    pub fn waiters_to_wake(&self) -> Result<Vec<WaiterId>> {
        let (true, Ok(config)) = (self.stirred.get(), self.config) else { return Ok(Vec::new()) };
        let leaders = self.lane_leaders()?;
        if leaders.is_empty() {
            return Ok(Vec::new());
        }
        let board = Board::load(self, config, self.live_claims()?, &leaders)?;
        let mut to_wake = board.ready_waiters(self)?;
        // A lane's leader keeps watch on the holders, and those have just changed.
        to_wake.extend(leaders.into_iter().map(|leader| leader.id));
        Ok(to_wake)
    }

    pub fn is_gone(&self, process: Process) -> bool {
        self.machine.liveness(process) == Liveness::Gone
    }

    pub fn standings(&self) -> Result<Vec<Standing>> {
        self.tx.standings(&self.now, self.config.as_ref().ok().map(|config| config.grace))
    }

    pub fn live_claims(&self) -> Result<Vec<Claim>> {
        Ok(self.standings()?.into_iter().map(|standing| standing.claim).collect())
    }

    /// Ends the claims that are due.
    pub fn sweep(&self) -> Result<Swept> {
        let mut swept = Swept::default();
        for standing in self.standings()? {
            match due(&standing, self.machine) {
                Some(reason) => swept.ended.push(self.end(standing.claim, reason, None)?),
                None => swept.live.push(standing.claim),
            }
        }
        Ok(swept)
    }

    pub fn live_claim(&self, id: &ClaimId) -> Result<Result<Claim>> {
        live_claim(self.tx, id, self.now.wall)
    }

    /// Ends a live claim, and records whatever must be done before its device is granted again.
    pub fn end(&self, mut claim: Claim, reason: EndReason, note: Option<String>) -> Result<Claim> {
        let held = match reason {
            EndReason::Rebooted => self.now.wall.min(claim.expires_at).since(claim.created_at),
            // It was anybody's from then on, however long it took for somebody to come.
            EndReason::Expired => (claim.deadline + self.config()?.grace).since(claim.granted),
            _ => claim.age(&self.now),
        };
        let ending = Ending { at: self.now.wall, reason: reason.clone(), note, held };
        if !self.tx.end_claim(&claim.id, &ending)? {
            return Err(Code::Internal.because(format!("claim {} was about to be ended twice", claim.id)));
        }
        let detail = json!({ "reason": reason, "note": ending.note, "held_ms": millis(held) });
        self.record(&EventKind::Ended.of_claim(&claim, detail))?;
        self.stir();

        let covered_until = self.end_of_cover(&claim, &reason, &self.call_off_preparation(&claim)?);
        self.change_device(&claim.class, &claim.device, |device| {
            device.idle_since = Some(self.now.awake);
            device.close_cover(covered_until);
            // A boot that was judged while the claim still counted as live may have come too late after all.
            let is_late = |boot: &Boot| boot.not_after > claim.expires_at;
            device.ours &= !(reason.is_vanishing() && device.status.boot.as_ref().is_some_and(is_late));
        })?;
        if let Some(command) = claim.command().filter(|_| reason == EndReason::Revoked) {
            self.tx
                .insert_chore(&Chore { tool: Some(command), ..self.chore_for(&claim, ChoreKind::Evict) })?;
        }
        if self.owes_stop(&claim, &reason) {
            self.tx.insert_chore(&self.chore_for(&claim, ChoreKind::Stop))?;
        }
        claim.ending = Some(ending);
        Ok(claim)
    }

    /// Gives the worker of the claim's boot or erase a moment to notice its end, and gives those chores.
    fn call_off_preparation(&self, claim: &Claim) -> Result<Vec<Chore>> {
        let mut chores = if claim.maker.is_some() { self.tx.chores()? } else { Vec::new() };
        chores.retain(|chore| chore.device == claim.device);
        for chore in &chores {
            self.tx.update_chore(
                &chore.token,
                &Chore { due: chore.due.min(self.now.awake + NOTICE), ..chore.clone() },
            )?;
        }
        Ok(chores)
    }

    /// The last moment at which a boot could still have been the holder's doing.
    fn end_of_cover(&self, claim: &Claim, reason: &EndReason, preparing: &[Chore]) -> Option<Timestamp> {
        let is_out = |chore: &Chore| {
            chore.task == ChoreKind::Boot && chore.tool.is_some_and(|tool| !self.is_gone(tool))
        };
        match reason {
            EndReason::Rebooted => None,
            // A tool that is still out may yet boot it. Finishing that chore closes the cover.
            _ if preparing.iter().any(is_out) => Some(self.now.wall + LAUNCH_DELAY),
            _ if reason.is_vanishing() => Some(self.now.wall.min(claim.expires_at)),
            _ => Some(self.now.wall),
        }
    }

    fn owes_stop(&self, claim: &Claim, reason: &EndReason) -> bool {
        // With no config to say whether emulators are kept, nothing is stopped.
        self.config.as_ref().is_ok_and(|config| match reason {
            EndReason::Rebooted => false,
            EndReason::BootFailed => true,
            _ => claim.class == Class::ANDROID && !config.keep_emulator,
        })
    }

    pub fn chore_for(&self, claim: &Claim, task: ChoreKind) -> Chore {
        Chore {
            claim: Some(claim.id.clone()),
            ..Chore::owed(task, &claim.class, &claim.device, self.now.awake)
        }
    }

    /// Changes a device, unless it has vanished.
    pub fn change_device(
        &self,
        class: &Class,
        id: &DeviceId,
        change: impl FnOnce(&mut Device),
    ) -> Result<Option<Device>> {
        let Some(mut device) = self.tx.device(class, id)? else { return Ok(None) };
        change(&mut device);
        self.tx.save_device(&device)?;
        Ok(Some(device))
    }

    /// The first live waiter of each lane. Dead ones met on the way leave the queue.
    pub fn lane_leaders(&self) -> Result<Vec<Waiter>> {
        loop {
            let leaders = self.tx.lane_leaders(self.now.awake)?;
            match leaders.iter().find(|leader| self.is_gone(leader.process)) {
                Some(dead) => self.give_up(dead, "died")?,
                None => return Ok(leaders),
            }
        }
    }

    /// Takes a waiter out of the queue with no device.
    pub fn give_up(&self, waiter: &Waiter, why: &str) -> Result<()> {
        if self.tx.delete_waiter(waiter)? {
            self.stir();
            if waiter.announced {
                // One that was found dead stopped waiting some time after it was last heard.
                let until = if waiter.process == self.machine.me() { self.now.awake } else { waiter.heard };
                let needs: Vec<_> = waiter.needs.iter().map(ToString::to_string).collect();
                let waited = millis(until.since(waiter.arrived));
                let detail = json!({ "waiter": waiter.id, "label": waiter.label, "needs": needs, "why": why, "since": waiter.arrived_at, "waited_ms": waited, "in_the_way": waiter.in_the_way });
                self.record(&EventKind::GaveUp.of_need(waiter.needs.first(), detail))?;
            }
        }
        Ok(())
    }
}

/// Why the claim must end now, if it must.
pub fn due(standing: &Standing, machine: &dyn Machine) -> Option<EndReason> {
    let Standing { claim, rebooted, lapsed } = standing;
    let liveness = |process: Option<Process>| process.map(|process| machine.liveness(process));
    if *rebooted {
        return Some(EndReason::Rebooted);
    } else if liveness(claim.maker) == Some(Liveness::Gone) {
        return Some(EndReason::HolderDied);
    }
    match liveness(claim.holder) {
        // A living `run` ends its own claim, once the rest of its job has ended.
        Some(Liveness::Gone) if liveness(claim.runner) == Some(Liveness::Alive) => {
            claim.runner.filter(|&runner| machine.is_stopped(runner)).map(|_| EndReason::Released)
        }
        Some(Liveness::Gone) => Some(EndReason::HolderDied),
        Some(Liveness::Alive | Liveness::OuterNamespace) => None,
        Some(Liveness::InnerNamespace) | None => lapsed.then_some(EndReason::Expired),
    }
}

/// The claim, or the refusal that says why it is gone.
pub fn live_claim(tx: &Tx, id: &ClaimId, now: Timestamp) -> Result<Result<Claim>> {
    let gone = |why: String| Code::ClaimGone.because(why).hint("stop using its device, and claim again");
    Ok(match tx.claim(id)? {
        None => Err(gone(format!("there is no claim {id}"))),
        Some(Claim { ending: Some(Ending { at, reason, note, .. }), device_name, .. }) => {
            let (ago, why) = (brief(now.since(at)), reason.explanation());
            let note = note.map_or_else(String::new, |note| format!(": {note}"));
            Err(gone(format!(
                "claim {id} on {device_name} ended {ago} ago, at {at}, as {why} ({reason}){note}"
            )))
        }
        Some(claim) => Ok(claim),
    })
}
