//! Who is asking, and which of the live claims are its own.

use super::agent::Agent;
use super::claim::Claim;
use super::holder::{Holder, Run};
use super::process::Process;

#[derive(Clone, Debug, Default)]
pub struct Caller {
    /// The holders that are the caller's own: its `--pid`, its ancestors, and its agent's MCP server.
    pub own_holders: Vec<Process>,
    pub agent: Option<Agent>,
    /// The process of the coding agent, which stands in where the conversation is unknown.
    pub agent_pid: Option<i32>,
}

impl Caller {
    /// Whether the claim can't be expected to end while this caller waits.
    pub fn owns(&self, claim: &Claim) -> bool {
        // A job that the caller is no part of ends by itself, whoever started it.
        if claim.runs().next().is_some() {
            return self.runs_inside(claim);
        }
        if let (Some(mine), Some(theirs)) = (&self.agent, &claim.agent) {
            let is_same_pid =
                matches!(claim.holder, Holder::Process(holder) if self.own_holders.contains(&holder));
            return mine.shares_claims_with(theirs) || (is_same_pid && mine.session != theirs.session);
        }
        let has_own_holder = claim.holder.process().is_some_and(|holder| self.own_holders.contains(&holder));
        has_own_holder || (self.agent_pid.is_some() && self.agent_pid == claim.agent_pid)
    }

    /// Whether the caller is part of a job that is running on the claim.
    pub fn runs_inside(&self, claim: &Claim) -> bool {
        claim.runs().filter_map(Run::job).any(|job| self.own_holders.contains(&job.command))
    }
}
