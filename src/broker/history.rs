//! `history`. It ends no claim.

use serde::Serialize;

use super::base::Broker;
use crate::error::Result;
use crate::model::{
    Agent, Claim, ClaimId, Class, DeviceId, EndReason, Label, Liveness, Obstacle, Timestamp, Waiter,
    Workspace, millis,
};
use crate::store::{Bookmark, Filter, GaveUp, Tx};

#[derive(Serialize)]
pub struct History {
    pub claims: Vec<PastClaim>,
    pub gave_up: Vec<GaveUp>,
}

/// A row of the view `claim_history`, and a little more.
#[derive(Serialize)]
pub struct PastClaim {
    pub claim_id: ClaimId,
    pub udid: DeviceId,
    pub device: String,
    pub model: Option<String>,
    pub class: Class,
    pub label: Label,
    pub pid: Option<i32>,
    pub hostname: String,
    pub created_at: Timestamp,
    pub expires_at: Timestamp,
    pub ended_at: Option<Timestamp>,
    pub end_reason: Option<EndReason>,
    pub waited_ms: i64,
    pub held_ms: Option<i64>,
    pub end_note: Option<String>,
    pub warm: bool,
    pub in_the_way: Vec<Obstacle>,
    pub workspace: Option<Workspace>,
    pub same_device: bool,
    pub agent: Option<Agent>,
    #[serde(skip)]
    pub origin: String,
}

impl Broker {
    /// A waiter that was killed is on record only once somebody has found it dead.
    pub(super) fn record_dead_waiters(&self) -> Result<()> {
        let is_dead = |waiter: &Waiter| self.machine.liveness(waiter.process) == Liveness::Gone;
        if self.store.read(|db| db.waiters())?.iter().any(is_dead) {
            self.answer(|| self.transact(|txn| txn.drop_lost_waiters()), || Ok(()))
        } else {
            Ok(())
        }
    }

    /// All that matches, at once.
    pub fn history(&self, filter: &Filter) -> Result<History> {
        let claims = self.past_claims(filter)?.collect::<Result<_>>()?;
        Ok(History { claims, gave_up: self.waits_given_up(filter).collect::<Result<_>>()? })
    }

    /// Newest first. They are read as they are asked for.
    pub fn past_claims<'a>(
        &'a self,
        filter: &'a Filter,
    ) -> Result<impl Iterator<Item = Result<PastClaim>> + 'a> {
        self.record_dead_waiters()?;
        let claims = self.paged(filter, |db, bookmark| db.claim_history(filter, bookmark));
        Ok(claims.map(|claim| claim.map(PastClaim::from)))
    }

    /// Newest first. They are read as they are asked for.
    pub fn waits_given_up<'a>(&'a self, filter: &'a Filter) -> impl Iterator<Item = Result<GaveUp>> + 'a {
        self.paged(filter, |db, bookmark| db.waits_given_up(filter, bookmark))
    }

    fn paged<'a, T: 'a>(
        &'a self,
        filter: &Filter,
        read_page: impl Fn(&Tx, &mut Bookmark) -> Result<Vec<T>> + 'a,
    ) -> impl Iterator<Item = Result<T>> + 'a {
        let (mut bookmark, mut page) = (Bookmark::at_start(filter), Vec::new().into_iter());
        std::iter::from_fn(move || {
            if page.len() == 0 && !bookmark.is_at_end() {
                match self.store.read(|db| read_page(db, &mut bookmark)) {
                    Ok(rows) => page = rows.into_iter(),
                    Err(error) => return Some(Err(error)),
                }
            }
            page.next().map(Ok)
        })
    }
}

impl From<Claim> for PastClaim {
    fn from(claim: Claim) -> Self {
        let ending = claim.ending.as_ref();
        Self {
            origin: claim.origin().to_string(),
            pid: claim.holder.process().map(|holder| holder.pid),
            ended_at: ending.map(|ending| ending.at),
            end_reason: ending.map(|ending| ending.reason.clone()),
            held_ms: ending.map(|ending| millis(ending.held)),
            end_note: ending.and_then(|ending| ending.note.clone()),
            waited_ms: millis(claim.waited),
            claim_id: claim.id,
            udid: claim.device,
            device: claim.device_name,
            model: claim.model,
            class: claim.class,
            label: claim.label,
            hostname: claim.hostname,
            created_at: claim.created_at,
            expires_at: claim.expires_at,
            warm: claim.warm,
            in_the_way: claim.in_the_way,
            workspace: claim.workspace,
            same_device: claim.same_device,
            agent: claim.agent,
        }
    }
}
