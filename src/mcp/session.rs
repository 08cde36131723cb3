//! What the server keeps between calls: its connections, its claims, and its tickets.

use std::collections::HashMap;
use std::sync::{Arc, Condvar, Mutex};
use std::time::{Duration, Instant};

use anyhow::Context;
use rmcp::model::RequestId;

use super::pending::PendingClaim;
use crate::broker::{Broker, ClaimView, Progress, Reporter};
use crate::error::{Code, Result};
use crate::home::Home;
use crate::host::Interrupt;
use crate::model::{ClaimId, WaiterId};
use crate::store::Pool;
use crate::sync::lock;

/// A cancellation this soon after the reply has crossed it, so the client never saw the claim.
const CROSSING: Duration = Duration::from_secs(1);
const MAX_NOTICES: usize = 20;

pub struct Session {
    home: Home,
    pool: Mutex<Option<Pool>>,
    state: Mutex<State>,
    /// Wakes the thread that keeps house.
    changed: Condvar,
    pub notices: Notices,
}

#[derive(Default)]
struct State {
    held: HashMap<ClaimId, Held>,
    pending_claims: HashMap<WaiterId, Arc<PendingClaim>>,
}

struct Held {
    device: String,
    call: RequestId,
    delivered: Instant,
    renew_every: Duration,
    renewed: Instant,
}

/// What the agent has yet to be told.
#[derive(Clone, Default)]
pub struct Notices(Arc<Mutex<Vec<String>>>);

impl Reporter for Notices {
    fn warn(&self, text: &str) {
        let mut notices = lock(&self.0);
        if notices.len() < MAX_NOTICES && !notices.iter().any(|notice| notice == text) {
            notices.push(text.to_owned());
        }
    }

    fn progress(&self, _: &Progress) {}
}

impl Session {
    pub fn new(home: Home) -> Self {
        Self {
            home,
            pool: Mutex::default(),
            state: Mutex::default(),
            changed: Condvar::new(),
            notices: Notices::default(),
        }
    }

    pub fn broker(&self) -> Result<Broker> {
        self.broker_for(self.notices.clone(), Interrupt::new().context("can't make a pipe")?)
    }

    /// The database is opened on first use, so that a fault in it reaches the agent as a tool error.
    pub fn broker_for(&self, reporter: impl Reporter + 'static, interrupt: Interrupt) -> Result<Broker> {
        let mut pool = lock(&self.pool);
        if pool.take_if(|pool| pool.is_stale()).is_some() {
            let folder = self.home.folder().display();
            self.notices.warn(&format!(
                "the database in {folder} was deleted or replaced; the new one is used from now on"
            ));
        }
        let store = match &*pool {
            Some(pool) => pool.store(),
            None => pool.insert(Pool::open(&self.home)?).store(),
        };
        Ok(Broker::new(self.home.clone(), store, reporter, interrupt))
    }

    pub fn hold(&self, claims: &[ClaimView], call: &RequestId) {
        let now = Instant::now();
        let held = |claim: &ClaimView| Held {
            device: claim.device.clone(),
            call: call.clone(),
            delivered: now,
            renew_every: (claim.ttl / 3).max(Duration::from_millis(200)),
            renewed: now,
        };
        lock(&self.state).held.extend(claims.iter().map(|claim| (claim.claim_id.clone(), held(claim))));
        self.changed.notify_one();
    }

    pub fn forget(&self, claim: &ClaimId) {
        lock(&self.state).held.remove(claim);
    }

    /// Releases the claims of a call whose reply the client will ignore.
    pub fn take_back(&self, call: &RequestId) {
        let crossed =
            |_: &ClaimId, held: &mut Held| held.call == *call && held.delivered.elapsed() < CROSSING;
        let ids: Vec<_> = lock(&self.state).held.extract_if(crossed).map(|(id, _)| id).collect();
        self.release_unseen(&ids);
    }

    pub fn release_unseen(&self, ids: &[ClaimId]) {
        if !ids.is_empty()
            && let Err(error) = self.broker().and_then(|broker| broker.release(ids))
        {
            self.notices.warn(&format!("can't release a claim that was never delivered: {error}"));
        }
    }

    /// Everything that the agent should hear with this reply.
    pub fn take_notices(&self) -> Vec<String> {
        let ids: Vec<_> = lock(&self.state).held.keys().cloned().collect();
        for id in ids {
            self.act_on(&id, |broker| broker.peek(&id));
        }
        std::mem::take(&mut lock(&self.notices.0))
    }

    /// Does something to one of the server's claims, and notes it if the claim turns out to have ended.
    fn act_on(&self, id: &ClaimId, action: impl FnOnce(&Broker) -> Result<()>) {
        if let Err(error) = self.broker().and_then(|broker| action(&broker))
            && error.code == Code::ClaimGone
            && let Some(held) = lock(&self.state).held.remove(id)
        {
            self.notices.warn(&format!("stop using {}: {error}", held.device));
        }
    }

    pub fn file(&self, pending: &Arc<PendingClaim>) {
        lock(&self.state).pending_claims.insert(pending.ticket.clone(), Arc::clone(pending));
    }

    pub fn pending(&self, ticket: &WaiterId) -> Option<Arc<PendingClaim>> {
        lock(&self.state).pending_claims.get(ticket).cloned()
    }

    pub fn close(&self, pending: &PendingClaim) {
        lock(&self.state).pending_claims.remove(&pending.ticket);
    }

    /// Renews claims as they fall due. It sleeps while there are none.
    pub fn renew_for_ever(&self) -> ! {
        loop {
            let mut state = lock(&self.state);
            let next = state.held.iter_mut().min_by_key(|(_, held)| held.renewed + held.renew_every);
            let left = match next {
                Some((id, held)) if held.renewed.elapsed() >= held.renew_every => {
                    held.renewed = Instant::now();
                    let id = id.clone();
                    drop(state);
                    self.act_on(&id, |broker| broker.keep_alive(&id));
                    continue;
                }
                Some((_, held)) => held.renew_every.saturating_sub(held.renewed.elapsed()),
                None => Duration::from_hours(24),
            };
            drop(self.changed.wait_timeout(state, left));
        }
    }

    /// Ends the server's claims and waits.
    pub fn retire(&self) {
        let pending_claims: Vec<_> = lock(&self.state).pending_claims.values().cloned().collect();
        pending_claims.iter().for_each(|pending| pending.interrupt.cancel());
        let has_worked = lock(&self.pool).is_some();
        if has_worked && let Err(error) = self.broker().and_then(|broker| broker.retire()) {
            let _ =
                std::io::Write::write_all(&mut std::io::stderr(), format!("simbroker: {error}\n").as_bytes());
        }
        // An errand kills its device tool as it ends.
        pending_claims.iter().for_each(|pending| pending.join());
    }
}
