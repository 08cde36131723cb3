//! The claims that the server has delivered, and what the agent has been told of each.

use std::time::Instant;

use rmcp::model::RequestId;

use crate::broker::ClaimView;
use crate::model::{Agent, DeviceId, Told};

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
    pub fn concerns(&self, caller: Option<&Agent>) -> bool {
        self.session.as_ref().zip(caller).is_none_or(|(session, caller)| *session == caller.session)
    }
}
