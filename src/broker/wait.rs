//! Waiting with no daemon.
//!
//! Whoever changes something rings the waiters who can now move. Nobody is there to ring when a
//! holder dies or a deadline passes, so the first waiter of each lane keeps watch for those. Each
//! of the others watches only the waiter just ahead of it, and takes over if that one dies.

use std::time::Duration;

use super::attempt::Applicant;
use super::board::{Board, Queue};
use super::turn::Transaction;
use super::{Broker, Progress};
use crate::error::Result;
use crate::host::WakePipe;
use crate::model::{Claim, Need, Process, Waiter, listed};
use crate::store::Urgency;

/// What a blocked request sleeps on.
pub struct WaitPlan {
    /// The exit of any of these may help.
    pub watched: Vec<Process>,
    /// When to try again, if nothing happens sooner. One that follows another waiter has no such time.
    pub retry_in: Option<Duration>,
    news: Option<Progress>,
}

impl WaitPlan {
    pub fn briefly(span: Duration) -> Self {
        Self { watched: Vec::new(), retry_in: Some(span), news: None }
    }

    pub fn over_housekeeping(board: &Board) -> Self {
        let devices = listed(board.devices.iter().filter(|device| board.chore_on(&device.id).is_some()));
        Self {
            watched: board.chores.iter().filter_map(|chore| chore.worker).collect(),
            retry_in: Some(Waiter::HEARTBEAT),
            news: Some(Progress::of(format!("waiting for housekeeping on {devices}"))),
        }
    }

    pub fn in_queue(turn: &Transaction, board: &Board, queue: &Queue, applicant: &Applicant) -> Result<Self> {
        let waiter = &applicant.waiter;
        if let Some(vigil) = Self::behind_another(turn, &board.claims, applicant)? {
            return Ok(vigil);
        }
        let claims = || board.claims.iter().filter(|claim| is_wanted(claim, &waiter.needs));
        let keepers = || queue.keepers(&waiter.needs);
        let holders = claims()
            .flat_map(|claim| {
                [claim.runner.filter(|&runner| !turn.is_gone(runner)).or(claim.holder), claim.maker]
            })
            .flatten();
        let expiries = claims().map(|claim| claim.deadline + board.config.grace);
        let revocations = claims().filter_map(|claim| Some(claim.granted + board.config.max_hold?));
        let silences = keepers().map(|keeper| keeper.heard + Waiter::SILENCE);
        let due = expiries.chain(revocations).chain(silences).filter(|&due| due >= turn.now.awake).min();
        let in_the_way = queue.in_the_way(&waiter.needs).into_iter().map(holding);
        let kept = keepers().map(|keeper| format!("\"{}\" came first", keeper.label));
        Ok(Self {
            watched: holders.chain(keepers().map(|keeper| keeper.process)).collect(),
            retry_in: Some(
                due.map_or(Waiter::HEARTBEAT, |due| due.since(turn.now.awake) + Duration::from_millis(1)),
            ),
            news: Some(news(turn, applicant, &board.claims, in_the_way.chain(kept))?),
        })
    }

    /// The vigil of a waiter that is not the first in its lane.
    fn behind_another(turn: &Transaction, claims: &[Claim], applicant: &Applicant) -> Result<Option<Self>> {
        let waiter = &applicant.waiter;
        while let Some(ahead) = turn.tx.predecessor(waiter, turn.now.awake)? {
            if !turn.is_gone(ahead.process) {
                let in_the_way = claims.iter().filter(|claim| is_wanted(claim, &waiter.needs)).map(holding);
                let news = Some(news(turn, applicant, claims, in_the_way)?);
                return Ok(Some(Self { watched: vec![ahead.process], retry_in: None, news }));
            }
            turn.give_up(&ahead, "died")?;
        }
        Ok(None)
    }
}

fn is_wanted(claim: &Claim, needs: &[Need]) -> bool {
    needs.iter().any(|need| need.class == claim.class)
}

fn holding(claim: &Claim) -> String {
    format!("\"{}\" holds {}", claim.label, claim.device_name)
}

fn news(
    turn: &Transaction,
    applicant: &Applicant,
    claims: &[Claim],
    in_the_way: impl Iterator<Item = String>,
) -> Result<Progress> {
    let position = turn.tx.position(&applicant.waiter, turn.now.awake)?;
    let news = match listed(in_the_way) {
        nobody if nobody.is_empty() => format!("waiting at position {position}"),
        obstacles => format!("waiting at position {position}: {obstacles}"),
    };
    let ages = claims
        .iter()
        .filter(|claim| is_wanted(claim, &applicant.waiter.needs))
        .map(|claim| claim.age(&turn.now));
    Ok(Progress {
        news,
        estimate: applicant.typical_hold.and_then(|typical| estimate(typical, ages.collect(), position)),
    })
}

/// When the waiter's turn comes, if every claim lasts the typical time and the devices go round in order.
fn estimate(typical: Duration, ages: Vec<Duration>, position: usize) -> Option<Duration> {
    let mut left: Vec<_> = ages.into_iter().map(|age| typical.saturating_sub(age)).collect();
    left.sort();
    let ahead = position - 1;
    let rounds = typical.checked_mul(ahead.checked_div(left.len())?.try_into().ok()?)?;
    // Once a claim has outlasted the typical one, the past says nothing of when it will end.
    Some(left[ahead % left.len()] + rounds).filter(|estimate| !estimate.is_zero())
}

impl Broker {
    /// Sleeps until another attempt is worth making.
    pub(super) fn keep_vigil(
        &self,
        applicant: &Applicant,
        mut vigil: WaitPlan,
        wake: &WakePipe,
    ) -> Result<()> {
        let config = self.config()?;
        loop {
            let now = self.machine.now().awake;
            vigil.news.iter().for_each(|news| self.reporter.progress(news));
            // One that waits out housekeeping does so past the end of its patience.
            let patience =
                Some(applicant.patience(now)).filter(|left| !left.is_zero() || vigil.retry_in.is_none());
            let limit =
                [vigil.retry_in, patience].into_iter().flatten().fold(Waiter::HEARTBEAT, Duration::min);
            vigil.watched.extend(applicant.request.holder);
            if wake.sleep(&vigil.watched, &self.interrupt, limit)
                || vigil.retry_in.is_some()
                || limit < Waiter::HEARTBEAT
            {
                return Ok(());
            }
            // The cheap way round, for all but the first in a lane: nothing is listed, and no shares are worked out.
            let heartbeat = |turn: &Transaction| {
                turn.hear(&applicant.waiter)?;
                let is_unchanged = turn.config().is_ok_and(|now| *now == config);
                Ok(WaitPlan::behind_another(turn, &turn.live_claims()?, applicant)?.filter(|_| is_unchanged))
            };
            let Some(next) = Urgency::Routine.applied_to(|| self.decide(heartbeat))? else { return Ok(()) };
            vigil = next;
        }
    }

    /// Keeps the applicant's time of arrival, but blocks nobody, while its caller is away.
    pub(super) fn stand_aside(&self, applicant: &Applicant, wake: &WakePipe) -> Result<()> {
        self.decide(|turn| {
            turn.stir();
            turn.tx
                .save_waiter(&Waiter { heard: turn.now.awake - Waiter::SILENCE, ..applicant.waiter.clone() })
        })?;
        while self.interrupt.is_away() {
            self.check_interrupt()?;
            wake.sleep(&[], &self.interrupt, Duration::MAX);
        }
        Ok(())
    }
}

impl Transaction<'_> {
    /// Notes a waiter's sign of life.
    pub fn hear(&self, waiter: &Waiter) -> Result<()> {
        self.tx.save_waiter(&Waiter { heard: self.now.awake, ..waiter.clone() })
    }
}
