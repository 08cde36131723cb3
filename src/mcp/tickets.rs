//! Waiting for a pending claim, over as many calls as it takes.
//!
//! A call that runs out of time answers `pending` with a ticket, and the claim's thread goes on. The
//! next call with that ticket takes up the wait. If none comes, or a call is cancelled, the claim is
//! abandoned, and any device that it got is given back.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Context;
use rmcp::RoleServer;
use rmcp::service::RequestContext;
use tokio::sync::oneshot;

use super::call_limit::call_limit;
use super::pending::{Outcome, PendingClaim};
use super::state::ServerState;
use crate::broker::ClaimView;
use crate::error::{Code, Error, Result};
use crate::model::{WaiterId, brief};
use crate::protocol::Refusal;
use crate::sync::lock;

const TICKET_LIFE: Duration = Duration::from_mins(2);
/// Each takes about seven descriptors, and macOS gives a process 256. The rest are for the device tools,
/// the database and the other calls.
const MAX_PENDING: usize = 24;

pub struct Tickets {
    state: Arc<ServerState>,
    pending: Mutex<HashMap<WaiterId, Arc<PendingClaim>>>,
}

impl Tickets {
    pub fn new(state: Arc<ServerState>) -> Self {
        Self { state, pending: Mutex::default() }
    }

    /// Calls `start` only if there is room for another claim.
    pub fn add(&self, start: impl FnOnce() -> Result<PendingClaim>) -> Result<Arc<PendingClaim>> {
        let mut all = lock(&self.pending);
        if all.len() >= MAX_PENDING {
            return Err(Code::Busy
                .because(format!("{MAX_PENDING} claims are under way in this server, which is its limit"))
                .hint("wait for one of them to finish, or cancel it, and claim again"));
        }
        let pending = Arc::new(start()?);
        all.insert(pending.ticket.clone(), Arc::clone(&pending));
        Ok(pending)
    }

    pub fn find(&self, ticket: &WaiterId) -> Result<Arc<PendingClaim>> {
        lock(&self.pending).get(ticket).cloned().ok_or_else(|| {
            Code::Usage
                .because(format!("the ticket \"{ticket}\" is unknown, used up, or older than 120 s"))
                .hint("claim again, without a ticket")
        })
    }

    pub fn cancel_all(&self) -> Vec<Arc<PendingClaim>> {
        let all: Vec<_> = lock(&self.pending).values().cloned().collect();
        all.iter().for_each(|pending| pending.interrupt.cancel());
        all
    }

    /// Waits for the outcome as long as one call may.
    pub async fn wait_for(
        self: &Arc<Self>,
        pending: &Arc<PendingClaim>,
        call: &RequestContext<RoleServer>,
    ) -> Result<Vec<ClaimView>, Refusal> {
        let Ok(mut outcome) = pending.outcome.try_lock() else {
            return Err(Code::Usage
                .because("another call is using that ticket")
                .hint("wait for its result")
                .into());
        };
        let was_away = pending.interrupt.is_away();
        pending.interrupt.set_away(false);
        pending.resumed.notify_waiters();
        let finished = tokio::select! {
            biased;
            () = call.ct.cancelled() => {
                self.abandon(pending, &mut outcome);
                return Err(Code::Interrupted.because("the call was cancelled").into());
            }
            finished = &mut *outcome => finished,
            () = tokio::time::sleep(call_limit(call)) => return Err(self.answer_pending(pending)),
            () = pending.report_progress(call) => return Err(Code::Internal.because("progress ended").into()),
        };
        lock(&self.pending).remove(&pending.ticket);
        let claims = finished.context("the claim's thread failed").map_err(Error::from)??;
        if was_away {
            self.check_still_live(claims.clone()).await?;
        }
        self.state.hold(&claims, &call.id);
        Ok(claims)
    }

    /// Claims may have been revoked while they waited to be collected.
    async fn check_still_live(&self, claims: Vec<ClaimView>) -> Result<()> {
        let state = Arc::clone(&self.state);
        let check = move || {
            let broker = state.broker()?;
            let checked = claims.iter().try_for_each(|claim| broker.peek(&claim.claim_id));
            checked.inspect_err(|_| state.give_back(&claims))
        };
        tokio::task::spawn_blocking(check).await.context("the check failed")?
    }

    fn answer_pending(self: &Arc<Self>, pending: &Arc<PendingClaim>) -> Refusal {
        pending.interrupt.set_away(true);
        let (tickets, lapsing) = (Arc::clone(self), Arc::clone(pending));
        tokio::spawn(async move {
            if tokio::time::timeout(TICKET_LIFE, lapsing.resumed.notified()).await.is_err()
                && let Ok(mut outcome) = lapsing.outcome.try_lock()
            {
                tickets.abandon(&lapsing, &mut outcome);
            }
        });
        let error = Code::Pending.because(format!("not ready yet: {}", pending.latest_progress())).hint(format!(
            "call claim_simulator again now, with this ticket. It keeps your turn for 20s, and lapses after {}",
            brief(TICKET_LIFE)
        ));
        Refusal { error, ticket: Some(pending.ticket.clone()) }
    }

    /// Whenever the claims come, before this or after, they are given back.
    fn abandon(&self, pending: &PendingClaim, outcome: &mut oneshot::Receiver<Outcome>) {
        lock(&self.pending).remove(&pending.ticket);
        pending.interrupt.cancel();
        outcome.close();
        if let Ok(Ok(unwanted)) = outcome.try_recv() {
            let state = Arc::clone(&self.state);
            tokio::task::spawn_blocking(move || state.give_back(&unwanted));
        }
    }
}
