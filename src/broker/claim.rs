//! `claim`: wait for devices, make them ready, and hand them over.

use std::collections::BTreeSet;
use std::ops::ControlFlow::{self, Break, Continue};
use std::time::Duration;

use super::attempt::{Applicant, Outcome};
use super::discover::{Freshness, ListingLimit};
use super::job::PeriodicCheck;
use super::turn::Transaction;
use super::wait::WaitPlan;
use super::{Broker, ClaimView, refusal};
use crate::error::{Code, Error, Result};
use crate::home;
use crate::host::WakePipe;
use crate::model::{
    ChoreKind, Claim, ClaimId, Class, DeviceId, EndReason, NameGlob, Need, Now, OsRange, Process, Request,
};
use crate::store::Tx;

/// A caller's conditions, as the front doors take them: for one device, or a list of needs.
#[derive(Default)]
pub struct Choice {
    pub class: Option<Class>,
    pub device: Option<DeviceId>,
    pub name: Option<NameGlob>,
    pub os: Option<OsRange>,
    pub needs: Vec<Need>,
    pub erase: bool,
}

/// Claims that are ready, but that end with this process until they are confirmed.
#[must_use]
pub struct Handover {
    claims: Vec<Claim>,
    pub views: Vec<ClaimView>,
}

impl Broker {
    pub fn needs(&self, choice: Choice) -> Result<Vec<Need>> {
        let Choice { class, device, name, os, needs, erase } = choice;
        if needs.is_empty() {
            let class = match (class, &device) {
                (Some(class), _) => class,
                (None, Some(device)) => self.find_devices(device)?.swap_remove(0).class,
                (None, None) => Class::IOS,
            };
            return Ok(vec![Need { class, name, os, device, erase }]);
        }
        if class.is_some() || device.is_some() || name.is_some() || os.is_some() {
            let cause = Code::Usage
                .because("a need carries its own conditions, so it can't go with class, device, name or os");
            return Err(cause.hint("put them in the need, as in ios,name=iPad*,os=18"));
        }
        if needs.len() > Request::MAX_NEEDS {
            let cause =
                format!("a request takes at most {} devices, not {}", Request::MAX_NEEDS, needs.len());
            return Err(Code::Usage.because(cause).hint("ask for fewer"));
        }
        Ok(needs.into_iter().map(|need| Need { erase, ..need }).collect())
    }

    pub fn claim(&self, request: &Request) -> Result<Handover> {
        let mut applicant = Applicant::arrive(request, &*self.machine);
        let claims = self.acquire(&mut applicant).inspect_err(|error| {
            // A row that can't be removed goes silent, and so holds nobody up.
            if applicant.is_queued && error.code != Code::Storage {
                let why = if error.code == Code::Interrupted { "interrupted" } else { "failed" };
                let _ = self.decide(|turn| applicant.leave(turn, why));
            }
        })?;
        self.make_ready(claims, request)
    }

    /// Lets the claims outlive this process. With a `command`, that becomes their holder.
    pub fn confirm(&self, handover: &Handover, command: Option<Process>) -> Result<()> {
        self.decide(|turn| {
            if command.is_some() {
                turn.stir();
            }
            for claim in &handover.views {
                if !turn.tx.confirm_claim(&claim.claim_id, command)? {
                    turn.live_claim(&claim.claim_id)??;
                }
            }
            Ok(())
        })
    }

    /// Gives back claims that could not be handed over.
    pub fn withdraw(&self, handover: &Handover) {
        self.abandon(&handover.claims);
    }

    fn acquire(&self, applicant: &mut Applicant) -> Result<Vec<Claim>> {
        let mut wake = None;
        loop {
            match (self.advance(applicant, &mut wake)?, &wake) {
                (Break(claims), _) => return Ok(claims),
                (Continue(_), Some(wake)) if self.interrupt.is_away() => self.stand_aside(applicant, wake)?,
                (Continue(vigil), Some(wake)) => self.keep_vigil(applicant, vigil, wake)?,
                (Continue(_), None) => return Err(Code::Internal.because("a waiter has no bell")),
            }
        }
    }

    /// Goes as far as it can without sleeping: to a grant, a refusal, or a place in the queue.
    pub(super) fn advance(
        &self,
        applicant: &mut Applicant,
        wake: &mut Option<WakePipe>,
    ) -> Result<ControlFlow<Vec<Claim>, WaitPlan>> {
        loop {
            self.check_interrupt()?;
            let outcome = match self.look_for(applicant)? {
                Some(refusal) => self.decide(|turn| applicant.refuse(turn, refusal))?,
                None => self.decide(|turn| {
                    let outcome = applicant.attempt(turn)?;
                    // Hung before the row is committed, so that no ring can be missed.
                    if applicant.is_queued && wake.is_none() {
                        *wake = Some(self.hang_bell(applicant)?);
                    }
                    Ok(outcome)
                })?,
            };
            match outcome {
                Outcome::Granted(grant) => {
                    grant.warnings.iter().for_each(|warning| self.warn(warning));
                    return Ok(Break(grant.claims));
                }
                Outcome::Refused(refusal) => return Err(refusal),
                Outcome::Chore(chore) => drop(self.perform(chore, &self.pulse_of(applicant))?),
                Outcome::Blocked(vigil) => return Ok(Continue(vigil)),
            }
        }
    }

    /// Refreshes the classes that the applicant needs. Gives the refusal if one of them can't exist.
    fn look_for(&self, applicant: &mut Applicant) -> Result<Option<Error>> {
        let config = &self.config()?;
        let classes: BTreeSet<_> = applicant.request.needs.iter().map(|need| &need.class).collect();
        if let Some(unknown) = classes.iter().find(|class| !config.has_class(class)) {
            return Ok(Some(refusal::unknown_class(config, unknown)));
        }
        let mut stale = Vec::new();
        for class in classes.into_iter().filter(|class| config.capacity(class) > 0) {
            // A tool that has hung once must not hold up every later try by as long.
            let haste =
                if applicant.stale.contains(class) { ListingLimit::Short } else { ListingLimit::Normal };
            match self.refresh(config, class, haste, &self.pulse_of(applicant))? {
                Freshness::Fresh => {}
                Freshness::Cached => stale.push(class.clone()),
                Freshness::NotInstalled(refusal) => return Ok(Some(refusal)),
            }
        }
        applicant.stale = stale;
        Ok(None)
    }

    /// Keeps the applicant's place while it is busy with something slow.
    fn pulse_of<'a>(&'a self, applicant: &'a Applicant) -> PeriodicCheck<'a> {
        PeriodicCheck::new(self, || {
            let keeps_place = applicant.is_queued && !self.interrupt.is_away();
            if keeps_place { self.decide(|turn| turn.hear(&applicant.waiter)) } else { Ok(()) }
        })
    }

    fn hang_bell(&self, applicant: &Applicant) -> Result<WakePipe> {
        home::create_private(&self.home.wake_pipes())?;
        let path = self.home.wake_pipes().join(applicant.waiter.id.as_str());
        WakePipe::create(path.clone()).map_err(|cause| home::failure("create", &path, &cause))
    }

    /// Erases and boots as asked. If anything fails, no claim is left.
    pub(super) fn make_ready(&self, claims: Vec<Claim>, request: &Request) -> Result<Handover> {
        let mut steps = Vec::new();
        for (claim, need) in claims.iter().zip(&request.needs) {
            if !claim.class.is_declared() {
                steps.extend(
                    [(need.erase, ChoreKind::Erase), (request.boot, ChoreKind::Boot)]
                        .into_iter()
                        .filter_map(|(asked, task)| asked.then_some((claim, task))),
                );
            } else if need.erase {
                self.warn(&format!("{} is a declared device, so there is nothing to erase", claim.device));
            }
        }
        let handover = || {
            if steps.is_empty() {
                return self.store.read(|tx| Handover::of(claims.clone(), tx, &self.machine.now()));
            }
            steps
                .iter()
                .try_for_each(|&(claim, task)| self.prepare(claim, task, &claims, request.headless))?;
            // The claims may have been ended meanwhile. If not, their TTL starts now.
            self.decide(|turn| {
                let claims = turn.start_ttls(&claims, Duration::ZERO)?;
                Handover::of(claims, turn.tx, &turn.now)
            })
        };
        handover()
            .and_then(|handover| self.check_interrupt().map(|()| handover))
            .inspect_err(|_| self.abandon(&claims))
    }

    /// What can't be ended here ends with this process.
    fn abandon(&self, claims: &[Claim]) {
        let ids: Vec<ClaimId> = claims.iter().map(|claim| claim.id.clone()).collect();
        let _ = self.end_claims(&ids, EndReason::Released);
    }
}

impl Handover {
    fn of(claims: Vec<Claim>, tx: &Tx, now: &Now) -> Result<Self> {
        let views = claims.iter().map(|claim| ClaimView::load(claim, tx, now)).collect::<Result<_>>()?;
        Ok(Self { claims, views })
    }
}

impl Transaction<'_> {
    /// Moves the deadlines of claims that must all still be live, to their TTL after `delay`.
    pub fn start_ttls(&self, claims: &[Claim], delay: Duration) -> Result<Vec<Claim>> {
        let start = |claim: &Claim| {
            let mut claim = self.live_claim(&claim.id)??;
            claim.extend(delay + claim.ttl.duration(), &self.now);
            self.tx.save_deadline(&claim).map(|()| claim)
        };
        claims.iter().map(start).collect()
    }
}
