//! `history`. It ends no claim.

use serde::Serialize;

use super::base::Broker;
use crate::error::Result;
use crate::model::{
    Agent, Claim, ClaimId, Class, DeviceId, EndReason, Label, Liveness, Obstacle, Timestamp, Waiter,
    Workspace, millis,
};
use crate::store::{Filter, GaveUp};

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
}

impl Broker {
    /// A waiter that was killed is on record only once somebody has found it dead.
    pub(super) fn record_dead_waiters(&self) -> Result<()> {
        let is_dead = |waiter: &Waiter| self.machine.liveness(waiter.process) == Liveness::Gone;
        if self.store.read(|db| db.waiters())?.iter().any(is_dead) {
            self.transact(|txn| txn.drop_lost_waiters())
        } else {
            Ok(())
        }
    }

    pub fn history(&self, filter: &Filter) -> Result<History> {
        self.record_dead_waiters()?;
        self.store.read(|db| {
            let claims = db.claim_history(filter)?.into_iter().map(PastClaim::from).collect();
            Ok(History { claims, gave_up: db.waits_given_up(filter)? })
        })
    }
}

impl From<Claim> for PastClaim {
    fn from(claim: Claim) -> Self {
        let ending = claim.ending.as_ref();
        Self {
            pid: claim.holder.process().map(|holder| holder.pid),
            ended_at: ending.map(|ending| ending.at),
            end_reason: ending.map(|ending| ending.reason.clone()),
            held_ms: ending.map(|ending| millis(ending.held)),
            end_note: ending.and_then(|ending| ending.note.clone()),
            waited_ms: millis(claim.waited),
            claim_id: claim.id,
            udid: claim.device,
            device: claim.device_name,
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
