//! What the server keeps between calls: its connections, and the claims that it has delivered.

use std::collections::HashMap;
use std::sync::{Condvar, Mutex};
use std::time::{Duration, Instant};

use anyhow::Context;
use rmcp::model::RequestId;

use super::notices::Notices;
use crate::broker::{Broker, ClaimView, Reporter};
use crate::error::{Code, Result};
use crate::home::Home;
use crate::host::Interrupt;
use crate::model::ClaimId;
use crate::store::Pool;
use crate::sync::lock;

/// A cancellation this soon after the reply has crossed it, so the client never saw the claim.
const CROSSING: Duration = Duration::from_secs(1);

pub struct ServerState {
    home: Home,
    pool: Mutex<Option<Pool>>,
    held: Mutex<HashMap<ClaimId, Held>>,
    /// Wakes the thread that renews them.
    changed: Condvar,
    pub notices: Notices,
}

struct Held {
    device: String,
    call: RequestId,
    delivered: Instant,
    renew_every: Duration,
    renewed: Instant,
}

impl ServerState {
    pub fn new(home: Home) -> Self {
        Self {
            home,
            pool: Mutex::default(),
            held: Mutex::default(),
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
        lock(&self.held).extend(claims.iter().map(|claim| (claim.claim_id.clone(), held(claim))));
        self.changed.notify_one();
    }

    pub fn forget(&self, claim: &ClaimId) {
        lock(&self.held).remove(claim);
    }

    /// Releases the claims of a call whose reply the client will ignore.
    pub fn take_back(&self, call: &RequestId) {
        let crossed =
            |_: &ClaimId, held: &mut Held| held.call == *call && held.delivered.elapsed() < CROSSING;
        let ids: Vec<_> = lock(&self.held).extract_if(crossed).map(|(id, _)| id).collect();
        self.release_unseen(&ids);
    }

    /// Releases claims that the agent was never given.
    pub fn give_back(&self, claims: &[ClaimView]) {
        self.release_unseen(&claims.iter().map(|claim| claim.claim_id.clone()).collect::<Vec<_>>());
    }

    fn release_unseen(&self, ids: &[ClaimId]) {
        if !ids.is_empty()
            && let Err(error) = self.broker().and_then(|broker| broker.release(ids))
        {
            self.notices.warn(&format!("can't release a claim that was never delivered: {error}"));
        }
    }

    /// Everything that the agent should hear with this reply.
    pub fn take_notices(&self) -> Vec<String> {
        let ids: Vec<_> = lock(&self.held).keys().cloned().collect();
        for id in ids {
            self.act_on(&id, |broker| broker.peek(&id));
        }
        self.notices.take()
    }

    /// Does something to one of the server's claims, and notes it if the claim turns out to have ended.
    fn act_on(&self, id: &ClaimId, action: impl FnOnce(&Broker) -> Result<()>) {
        if let Err(error) = self.broker().and_then(|broker| action(&broker))
            && error.code == Code::ClaimGone
            && let Some(held) = lock(&self.held).remove(id)
        {
            self.notices.warn(&format!("stop using {}: {error}", held.device));
        }
    }

    /// Renews claims as they fall due. It sleeps while there are none.
    pub fn renew_for_ever(&self) -> ! {
        loop {
            let mut all_held = lock(&self.held);
            let next = all_held.iter_mut().min_by_key(|(_, held)| held.renewed + held.renew_every);
            let left = match next {
                Some((id, held)) if held.renewed.elapsed() >= held.renew_every => {
                    held.renewed = Instant::now();
                    let id = id.clone();
                    drop(all_held);
                    self.act_on(&id, |broker| broker.keep_alive(&id));
                    continue;
                }
                Some((_, held)) => held.renew_every.saturating_sub(held.renewed.elapsed()),
                None => Duration::from_hours(24),
            };
            drop(self.changed.wait_timeout(all_held, left));
        }
    }

    pub fn end_own_claims(&self) {
        let has_worked = lock(&self.pool).is_some();
        if has_worked && let Err(error) = self.broker().and_then(|broker| broker.retire()) {
            let _ =
                std::io::Write::write_all(&mut std::io::stderr(), format!("simbroker: {error}\n").as_bytes());
        }
    }
}
