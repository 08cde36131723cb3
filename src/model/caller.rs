//! Who is asking, and which of the live claims are its own.

use super::agent::Agent;
use super::claim::Claim;
use super::holder::{Holder, Run};
use super::ids::ClaimId;
use super::process::Process;

#[derive(Clone, Debug, Default)]
pub struct Caller {
    /// The holders that are the caller's own: its `--pid`, its ancestors, and its agent's MCP server.
    pub own_holders: Vec<Process>,
    pub agent: Option<Agent>,
    /// The process of the coding agent, which stands in where the conversation is unknown.
    pub agent_pid: Option<i32>,
    /// The claims that its environment names, as after `eval "$(simbroker claim --env)"`.
    pub inherited: Vec<ClaimId>,
}

/// What a claim is to a caller.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Relation {
    /// The caller is part of a job that runs on it.
    Enclosing,
    Own,
    /// It is the caller's, and a job that the caller is no part of runs on it. That job ends by itself.
    OwnJob,
    Other,
}

impl Caller {
    pub fn relation(&self, claim: &Claim) -> Relation {
        if claim.runs().filter_map(Run::job).any(|job| self.own_holders.contains(&job.command)) {
            Relation::Enclosing
        } else if !self.has_made(claim) {
            Relation::Other
        } else if claim.runs().next().is_some() {
            Relation::OwnJob
        } else {
            Relation::Own
        }
    }

    /// Whether the claim can't be expected to end while this caller waits.
    pub fn owns(&self, claim: &Claim) -> bool {
        matches!(self.relation(claim), Relation::Enclosing | Relation::Own)
    }

    fn has_made(&self, claim: &Claim) -> bool {
        let has_own_holder = claim.holder.process().is_some_and(|holder| self.own_holders.contains(&holder));
        self.inherited.contains(&claim.id)
            || match (&self.agent, &claim.agent) {
                // A claim made with the client's own `--pid` survives `/clear` and is never idle. If the next
                // conversation could not release it, it would be held until the client exits.
                (Some(mine), Some(theirs)) if mine.session != theirs.session => {
                    has_own_holder && matches!(claim.holder, Holder::Process(_))
                }
                (Some(mine), Some(theirs)) => mine.shares_claims_with(theirs),
                _ => has_own_holder || (self.agent_pid.is_some() && self.agent_pid == claim.agent_pid),
            }
    }
}
