//! The broker's part in `run`: lending it a claim, telling it when its job must end, and taking its claims back.

use std::time::Duration;

use super::base::Broker;
use super::claim::{Handover, Preparation};
use super::housekeeping::PeriodicCheck;
use super::transaction::Transaction;
use super::view::ClaimView;
use crate::deadline::LockWait;
use crate::error::{Code, Error, Result};
use crate::model::{
    Borrower, Chore, ChoreKind, Claim, ClaimId, Class, EndReason, Need, Process, Request, Run, WaiterId,
    brief,
};
use crate::reporter::Progress;

/// How often a `run --claim` that waits looks again, in case it can't see the process that it waits for.
const LOOK_INTERVAL: Duration = Duration::from_millis(500);

/// The result of one try to borrow a claim.
enum Lending {
    Lent(Box<Claim>),
    Refused(Error),
    DoChore(Box<Chore>),
    Wait { process: Option<Process>, news: String },
}

impl Broker {
    /// Borrows a live claim for a `run --claim`, and boots its device if the request says so. The
    /// device must meet the request's needs, of which there may be none.
    pub fn borrow(&self, id: &ClaimId, request: &Request) -> Result<Handover> {
        let (mut wait, mut was_lent) = (request.wait, false);
        let view = self.within(&mut wait, || {
            let claim = self.wait_to_borrow(id, request)?;
            was_lent = true;
            self.deadline.with_lock_wait(LockWait::Long, || self.boot_borrowed(&claim, request))
        });
        if view.is_err() && was_lent {
            self.deadline.clear();
            let _ = self.transact(|txn| txn.return_borrowed(id));
        }
        Ok(Handover { views: vec![view?], is_borrowed: true, receipts: Vec::new() })
    }

    fn boot_borrowed(&self, claim: &Claim, request: &Request) -> Result<ClaimView> {
        if request.boot && claim.class.can_boot() {
            let granted = std::slice::from_ref(claim);
            let boot = Preparation { kind: ChoreKind::Boot, claim, granted, headless: request.headless };
            // The claim is not this process's to end.
            self.prepare(&boot, |_, _| Ok(()))?;
        }
        self.store.read(|db| ClaimView::load(claim, db, &self.machine.now()))
    }

    /// The class of a claim, live or ended.
    pub fn class_of(&self, id: &ClaimId) -> Result<Option<Class>> {
        Ok(self.store.read(|db| db.claim(id))?.map(|claim| claim.class))
    }

    fn wait_to_borrow(&self, id: &ClaimId, request: &Request) -> Result<Claim> {
        let mut pipe = None;
        loop {
            self.check_interrupt()?;
            match self.transact(|txn| txn.lend(id, &request.needs))? {
                Lending::Lent(claim) => return Ok(*claim),
                Lending::Refused(refusal) => return Err(refusal),
                Lending::DoChore(chore) => drop(self.perform(*chore, &PeriodicCheck::plain(self))?),
                Lending::Wait { process, news } => {
                    self.check_interrupt()?;
                    let left = self.deadline.left();
                    if left.is_zero() {
                        let waited = if request.wait.0.is_zero() {
                            String::new()
                        } else {
                            format!("gave up after {}: ", brief(request.wait.0))
                        };
                        return Err(Code::Busy
                            .because(waited + &news)
                            .hint("wait longer, or run on a device of its own"));
                    }
                    self.reporter.progress(&Progress::of(format!("waiting: {news}")));
                    let pipe = match &pipe {
                        Some(pipe) => pipe,
                        None => pipe.insert(self.create_wake_pipe(&WaiterId::random())?),
                    };
                    pipe.sleep(process.as_slice(), &self.interrupt, left.min(LOOK_INTERVAL));
                }
            }
        }
    }

    /// Whether the job must end because one of its claims has. It takes no lock.
    pub fn must_end_job(&self, handover: &Handover) -> Result<bool> {
        let ended = self.ended_claims(handover)?;
        // A command may release its own claim early, and carry on with other work.
        let is_early_release =
            |claim: &Claim| claim.ending.as_ref().is_some_and(|it| it.reason == EndReason::Released);
        Ok(ended.iter().any(|claim| handover.is_borrowed || !is_early_release(claim)))
    }

    fn ended_claims(&self, handover: &Handover) -> Result<Vec<Claim>> {
        let claims: Result<Vec<_>> =
            self.store.read(|db| handover.ids().iter().map(|id| db.claim(id)).collect());
        Ok(claims?.into_iter().flatten().filter(|claim| claim.ending.is_some()).collect())
    }

    /// Releases the claims of a `run` whose job is over, or returns the one that it borrowed. Gives
    /// those that had ended already. The `note` is for the history.
    pub fn finish_run(&self, handover: &Handover, note: Option<String>) -> Result<Vec<Claim>> {
        if handover.is_borrowed {
            self.transact(|txn| {
                txn.finish_own_evictions()?;
                handover.ids().iter().try_for_each(|id| txn.return_borrowed(id))
            })?;
            return self.ended_claims(handover);
        }
        let released = self.end_claims_after(
            |txn| txn.finish_own_evictions(),
            &handover.ids(),
            EndReason::Released,
            note,
        )?;
        Ok(released.into_iter().filter(|it| !it.was_live).filter_map(|it| it.claim).collect())
    }
}

impl Transaction<'_> {
    fn lend(&self, id: &ClaimId, needs: &[Need]) -> Result<Lending> {
        self.sweep()?;
        let mut claim = match self.live_claim(id)? {
            Ok(claim) => claim,
            Err(gone) => return Ok(Lending::Refused(gone)),
        };
        let device = self.db.device(&claim.class, &claim.device)?;
        if let Some(need) =
            needs.iter().find(|need| !device.as_ref().is_some_and(|device| need.describes(device)))
        {
            let cause = Code::NoMatch.because(format!(
                "claim {id} is on {}, which is not what {need} asks for",
                claim.device_name
            ));
            return Ok(Lending::Refused(
                cause.hint("leave out --claim and SIMBROKER_USE_CLAIM to get a device that fits"),
            ));
        }
        // A fault may have broken off this process's last try, after it had borrowed the claim or begun a boot.
        let me = self.machine.me();
        if let Some(Borrower { run, .. }) = claim.borrower.filter(|borrower| borrower.run.runner() != me) {
            if run.job().is_some_and(|job| self.machine.ancestry(me).contains(&job.command)) {
                let cause = Code::NoMatch
                    .because(format!("the enclosing `simbroker run` is using claim {id} already"));
                return Ok(Lending::Refused(cause.hint("run the command directly: it has $SIMBROKER_UDID")));
            }
            let runner = Some(run.runner()).filter(|&runner| !self.is_gone(runner));
            let news = format!("another `simbroker run` (pid {}) is using claim {id}", run.runner().pid);
            return Ok(Lending::Wait { process: runner.or(run.job().map(|job| job.command)), news });
        }
        let chores = self.chores()?;
        if let Some(chore) = chores.iter().find(|chore| chore.device == claim.device) {
            if chore.can_start(&chores) || chore.worker() == Some(me) {
                return Ok(Lending::DoChore(Box::new(self.take_chore(chore)?)));
            }
            return Ok(Lending::Wait {
                process: chore.worker(),
                news: format!("{} is in housekeeping", claim.device_name),
            });
        }
        claim.borrower = Some(Borrower { run: Run::Starting(me), heard: self.now.awake });
        self.db.set_borrower(id, claim.borrower)?;
        Ok(Lending::Lent(Box::new(claim)))
    }

    /// The claim's holder gets a whole TTL from now, however long the job took.
    fn return_borrowed(&self, id: &ClaimId) -> Result<()> {
        let Ok(mut claim) = self.live_claim(id)? else { return Ok(()) };
        if claim.borrower.is_some_and(|borrower| borrower.run.runner() == self.machine.me()) {
            self.db.set_borrower(id, None)?;
            self.db.set_idle_since(id, claim.idle_since.map(|since| since.max(self.now.awake)))?;
            if !claim.is_deadline_far_off(self.now.awake) {
                claim.renew(claim.ttl, &self.now);
                self.db.save_deadline(&claim)?;
            }
            // A waiter may be in a deadlock with the claim now, or free to end it as idle.
            self.note_change();
        }
        Ok(())
    }

    /// A `run` that has seen its job end knows better than whoever else is trying to end it.
    fn finish_own_evictions(&self) -> Result<()> {
        for chore in self.chores()? {
            if chore.job.is_some_and(|job| job.runner == self.machine.me()) {
                self.db.delete_chore(&chore.token)?;
                self.note_change();
            }
        }
        Ok(())
    }
}
