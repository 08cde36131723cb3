//! What a blocked request watches while it sleeps, and what it tells its caller meanwhile.
//!
//! There is no daemon. Whoever changes something wakes the waiters that can now move. Nobody is there
//! to do that when a holder dies or a deadline passes, so the waiters share that work out:
//!
//! - The first in the queue watches every holder that somebody is waiting for.
//! - Each of the others watches only the waiter just ahead of it, and steps up if that one dies.
//! - The first in each *lane*, which is the waiters with the same needs, also minds the deadlines in
//!   its way, and tries again every few seconds. So does a waiter that holds a claim itself.
//! - The rest *follow*: they only give signs of life.

use std::time::Duration;

use super::applicant::Applicant;
use super::refusal;
use crate::broker::transaction::{Facts, Transaction};
use crate::error::Result;
use crate::model::{Awake, Chore, Claim, Now, Pause, Process, listed};
use crate::reporter::Progress;
use crate::rule::{self, Obstacles, Shortage, Snapshot};

#[derive(Default)]
pub struct WaitPlan {
    /// The exit of any of these may help.
    pub watched: Vec<Process>,
    /// When to try again at the latest.
    pub retry_at: Option<Awake>,
    pub is_following: bool,
    /// Whether the request has its devices, and sleeps past its deadline if need be.
    pub is_nearly_granted: bool,
    pub news: Option<Progress>,
    pub warning: Option<String>,
}

impl WaitPlan {
    pub fn until(time: Awake) -> Self {
        Self { retry_at: Some(time), ..Self::default() }
    }

    pub fn for_chores(snapshot: &Snapshot, chores: &[&Chore]) -> Self {
        let name =
            |chore: &&Chore| match snapshot.of_class(&chore.class).find(|device| device.id == chore.device) {
                Some(device) => device.to_string(),
                None => chore.device.to_string(),
            };
        Self {
            watched: chores.iter().filter_map(|chore| chore.worker()).collect(),
            is_nearly_granted: true,
            news: Some(Progress::of(format!(
                "waiting for housekeeping on {}",
                listed(chores.iter().map(name))
            ))),
            ..Self::default()
        }
    }

    pub fn in_queue(
        txn: &Transaction,
        facts: &Facts,
        snapshot: &Snapshot,
        obstacles: &Obstacles,
        applicant: &Applicant,
    ) -> Result<Self> {
        let (waiter, now) = (&applicant.waiter, txn.now.awake);
        let holdings = obstacles.claims.iter().copied().map(holding);
        let keepers =
            obstacles.keepers.iter().map(|keeper| format!("\"{}\" came first", keeper.origin().name()));
        let shortage = match &obstacles.shortage {
            Shortage::Memory => Some("there is too little memory".to_owned()),
            Shortage::Paused(pause) => Some(pause.to_string()),
            Shortage::Slots(_) | Shortage::Devices => None,
        };
        let in_the_way = shortage.into_iter().chain(holdings).chain(keepers);
        let mut plan = Self {
            news: Some(news(applicant, &facts.claims, in_the_way, &txn.now)),
            warning: obstacles
                .deadlock
                .as_ref()
                .map(|deadlock| refusal::deadlock_warning(deadlock, applicant)),
            ..Self::default()
        };

        let mut minded = obstacles.claims.clone();
        if let Some(previous) = txn.first_alive(|| txn.db.previous_waiter(waiter, now))? {
            plan.watched.push(previous.process);
            let first_in_lane = txn.first_alive(|| txn.db.first_in_lane(waiter, now))?;
            plan.is_following = !waiter.holds && first_in_lane.is_some_and(|first| first.id != waiter.id);
        } else {
            minded = facts.claims.iter().filter(|claim| facts.classes.contains(&claim.class)).collect();
            for claim in &minded {
                // While a `run` lives, it is the one to end its claim.
                let runner =
                    claim.holder.run().map(|run| run.runner()).filter(|&runner| !txn.is_gone(runner));
                plan.watched
                    .extend(runner.or(claim.holder.process()).into_iter().chain(claim.unconfirmed_by));
            }
        }
        if !plan.is_following {
            let expiries = minded.iter().map(|claim| claim.deadline + snapshot.config.grace);
            let silences = obstacles.keepers.iter().map(|keeper| keeper.silent_from);
            let times = expiries.chain(silences).chain(rule::next_reclaim(snapshot, &obstacles.claims));
            plan.retry_at =
                times.filter(|&time| time >= now).min().map(|time| time + Duration::from_millis(1));
        }
        Ok(plan)
    }

    pub fn following(
        previous: Process,
        applicant: &Applicant,
        claims: &[Claim],
        pause: Option<&Pause>,
        now: &Now,
    ) -> Self {
        let holdings =
            claims.iter().filter(|claim| pause.is_none() && is_wanted(claim, applicant)).map(holding);
        let in_the_way = pause.map(Pause::to_string).into_iter().chain(holdings);
        let news = Some(news(applicant, claims, in_the_way, now));
        Self { watched: vec![previous], is_following: true, news, ..Self::default() }
    }

    pub fn retry_by(&mut self, time: Awake) {
        self.retry_at = Some(self.retry_at.map_or(time, |earlier| earlier.min(time)));
    }
}

fn is_wanted(claim: &Claim, applicant: &Applicant) -> bool {
    applicant.waiter.needs.iter().any(|need| need.class == claim.class)
}

fn holding(claim: &Claim) -> String {
    format!("\"{}\" holds {}", claim.origin().name(), claim.device_name)
}

fn news(
    applicant: &Applicant,
    claims: &[Claim],
    in_the_way: impl Iterator<Item = String>,
    now: &Now,
) -> Progress {
    let position = applicant.position;
    let news = match listed(in_the_way) {
        nobody if nobody.is_empty() => format!("waiting at position {position}"),
        obstacles => format!("waiting at position {position}: {obstacles}"),
    };
    if applicant.is_paused {
        return Progress::of(news);
    }
    let ages = claims.iter().filter(|claim| is_wanted(claim, applicant)).map(|claim| claim.age(now));
    Progress {
        news,
        estimate: applicant.typical_hold.and_then(|typical| estimate(typical, ages.collect(), position)),
    }
}

/// When the waiter's turn comes, if every claim lasts the typical time and the devices go round in order.
fn estimate(typical: Duration, ages: Vec<Duration>, position: usize) -> Option<Duration> {
    let mut left: Vec<_> = ages.into_iter().map(|age| typical.saturating_sub(age)).collect();
    left.sort();
    let ahead = position - 1;
    let rounds = typical.checked_mul(ahead.checked_div(left.len())?.try_into().ok()?)?;
    // Once a claim has lasted longer than the typical one, the past says nothing of when it will end.
    Some(left[ahead % left.len()] + rounds).filter(|estimate| !estimate.is_zero())
}
