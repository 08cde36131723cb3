//! The claims that the server has delivered, and what the agent has been told of each.

use std::time::{Duration, Instant};

use rmcp::model::RequestId;

use crate::broker::ClaimView;
use crate::model::{Agent, DeviceId, Told};

pub struct Held {
    pub device: DeviceId,
    /// The conversation that claimed it. One server may serve several.
    pub session: Option<String>,
    pub call: RequestId,
    pub delivered: Instant,
    renew_every: Duration,
    /// `None` once the claim has ended, while the agent has yet to be told.
    pub renew_at: Option<Instant>,
    pub told: Told,
}

impl Held {
    pub fn new(claim: &ClaimView, call: &RequestId) -> Self {
        let (now, renew_every) = (Instant::now(), (claim.ttl / 3).max(Duration::from_millis(200)));
        Self {
            device: claim.udid.clone(),
            session: claim.agent.as_ref().map(|agent| agent.session.clone()),
            call: call.clone(),
            delivered: now,
            renew_every,
            renew_at: Some(now + renew_every),
            told: Told::default(),
        }
    }

    pub fn note_renewal(&mut self) {
        self.renew_at = Some(Instant::now() + self.renew_every);
    }

    /// False only if the claim is known to be another conversation's.
    pub fn concerns(&self, caller: Option<&Agent>) -> bool {
        self.session.as_ref().zip(caller).is_none_or(|(session, caller)| *session == caller.session)
    }
}
