//! What the server keeps between calls: its connections, and the claims that it has delivered.

use std::collections::HashMap;
use std::sync::{Arc, Condvar, Mutex};
use std::time::{Duration, Instant};

use rmcp::model::{JsonObject, RequestId};

use crate::agents::identity;
use crate::broker::{Broker, ClaimView, Lease, Progress, Reporter, news_of_claim};
use crate::error::Result;
use crate::home::Home;
use crate::host::Interrupt;
use crate::model::{Agent, ClaimId, DeviceId, EndReason, Told};
use crate::store::Pool;
use crate::sync::lock;

/// A cancellation this soon after the reply has crossed it, so the client never saw the claim.
const CROSSING: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct ServerState {
    pool: Mutex<Option<(Home, Pool)>>,
    held: Mutex<HashMap<ClaimId, Held>>,
    leases: Mutex<Vec<Lease>>,
    /// Wakes the thread that renews the leases.
    changed: Condvar,
    pub notices: Notices,
}

impl ServerState {
    pub fn broker(&self) -> Result<Broker> {
        self.broker_for(self.notices.clone(), Interrupt::new()?)
    }

    /// The database is found and opened on first use, so that a fault in it reaches the agent as a tool error.
    pub fn broker_for(&self, reporter: impl Reporter + 'static, interrupt: Interrupt) -> Result<Broker> {
        let mut opened = lock(&self.pool);
        if let Some((home, _)) = opened.take_if(|(_, pool)| pool.is_stale()) {
            let folder = home.folder().display();
            self.notices.warn(&format!(
                "the database in {folder} was deleted or replaced; the new one is used from now on"
            ));
        }
        let (home, pool) = match &*opened {
            Some(opened) => opened,
            None => {
                let home = Home::locate()?;
                let pool = Pool::open(&home)?;
                opened.insert((home, pool))
            }
        };
        Ok(Broker::new(home.clone(), pool.store(), reporter, interrupt))
    }

    pub fn hold(&self, claims: &[ClaimView], call: &RequestId) {
        lock(&self.held).extend(claims.iter().map(|claim| (claim.claim_id.clone(), Held::new(claim, call))));
    }

    /// Renews the lease's claims from now on, and gives them.
    pub fn keep(&self, lease: Lease) -> Vec<ClaimView> {
        let claims = lease.claims.clone();
        lock(&self.leases).push(lease);
        self.changed.notify_one();
        claims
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
            && let Err(error) = self.broker().and_then(|broker| broker.release_unseen(ids))
        {
            self.notices.warn(&format!("can't release a claim that was never delivered: {error}"));
        }
    }

    /// Everything that the caller should be told with this reply.
    pub fn take_notices(&self, meta: &JsonObject) -> Vec<String> {
        let has_claims = !lock(&self.held).is_empty();
        if has_claims && let Ok(broker) = self.broker() {
            let caller = identity::of_mcp_call(meta, &broker).unwrap_or_default();
            let is_callers =
                |(id, held): (&ClaimId, &Held)| held.concerns(caller.as_ref()).then(|| id.clone());
            let ids: Vec<_> = lock(&self.held).iter().filter_map(is_callers).collect();
            for id in &ids {
                for notice in self.news_of(id, &broker).unwrap_or_default() {
                    self.notices.warn(&notice);
                }
            }
        }
        self.notices.take()
    }

    /// What has happened to one of the server's claims since the agent was last told.
    fn news_of(&self, id: &ClaimId, broker: &Broker) -> Option<Vec<String>> {
        let found = broker.look_up(id).ok()?;
        let mut all_held = lock(&self.held);
        let Some((claim, view)) = found else {
            return Some(vec![format!("stop using {}: there is no claim {id}", all_held.remove(id)?.device)]);
        };
        let has_device_again = all_held.get(id).is_some_and(|ended| {
            let is_again = |newer: &Held| newer.device == ended.device && newer.session == ended.session;
            all_held.values().any(|newer| is_again(newer) && newer.delivered > ended.delivered)
        });
        let told = &mut all_held.get_mut(id)?.told;
        let before = told.clone();
        let news = news_of_claim(&claim, &view, has_device_again, told);
        let has_changed = *told != before || claim.ending.is_some();
        if claim.ending.is_some() {
            all_held.remove(id);
        }
        drop(all_held);
        match (&claim.ending, &claim.agent) {
            // This call comes from a later conversation, which never had the claim.
            (Some(ending), _) if ending.reason == EndReason::ConversationEnded => None,
            // The conversation's own record says what its hook has told it already.
            (_, Some(agent)) if has_changed => broker.news_for(agent).ok().or(Some(news)),
            _ => Some(news),
        }
    }

    /// Renews claims as they fall due. It sleeps while there are none.
    pub fn renew_for_ever(&self) -> ! {
        loop {
            let mut leases = lock(&self.leases);
            let due =
                leases.iter().enumerate().filter_map(|(at, lease)| Some((lease.next_renewal_in()?, at)));
            match due.min() {
                Some((Duration::ZERO, at)) => {
                    let mut lease = leases.swap_remove(at);
                    drop(leases);
                    // The agent is told of an ended claim with its next call.
                    let _ = self.broker().and_then(|broker| lease.keep_alive(&broker));
                    if lease.next_renewal_in().is_some() {
                        // A try that was slow, or that found no database, must not be repeated at once.
                        lease.put_off_renewal();
                        lock(&self.leases).push(lease);
                    }
                }
                next => {
                    drop(self.changed.wait_timeout(leases, next.map_or(Duration::from_hours(24), |it| it.0)))
                }
            }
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

pub struct Held {
    pub device: DeviceId,
    /// The conversation that claimed it. One server may serve several.
    pub session: Option<String>,
    pub call: RequestId,
    pub delivered: Instant,
    pub told: Told,
}

impl Held {
    pub fn new(claim: &ClaimView, call: &RequestId) -> Self {
        Self {
            device: claim.udid.clone(),
            session: claim.agent.as_ref().map(|agent| agent.session.clone()),
            call: call.clone(),
            delivered: Instant::now(),
            told: Told::default(),
        }
    }

    /// False only if the claim is known to be another conversation's.
    fn concerns(&self, caller: Option<&Agent>) -> bool {
        self.session.as_ref().zip(caller).is_none_or(|(session, caller)| *session == caller.session)
    }
}

const MAX_NOTICES: usize = 20;

#[derive(Clone, Default)]
pub struct Notices(Arc<Mutex<Vec<String>>>);

impl Notices {
    pub fn take(&self) -> Vec<String> {
        std::mem::take(&mut lock(&self.0))
    }
}

impl Reporter for Notices {
    fn warn(&self, text: &str) {
        let text = text.to_owned();
        let mut notices = lock(&self.0);
        if notices.len() < MAX_NOTICES && !notices.contains(&text) {
            notices.push(text);
        }
    }

    fn progress(&self, _: &Progress) {}
}
