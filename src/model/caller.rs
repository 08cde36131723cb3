//! Who is asking, which of the live claims are its own, and the few words by which people know it.

use std::fmt;
use std::path::Path;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::claim::{Claim, Holder, Run};
use super::ids::{ClaimId, Label, Workspace};
use super::process::Process;
use super::text::{Keep, shorten};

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
    /// It is the caller's, and a `run --claim` that the caller is no part of is using it.
    Lent,
    /// It is that of a `run` beside the caller, as under xargs, and ends with that job.
    OwnJob,
    Other,
}

impl Caller {
    pub fn relation(&self, claim: &Claim) -> Relation {
        if claim.runs().filter_map(Run::job).any(|job| self.own_holders.contains(&job.command)) {
            Relation::Enclosing
        } else if !self.has_made(claim) {
            Relation::Other
        } else if claim.holder.run().is_some() {
            Relation::OwnJob
        } else if claim.borrower.is_some() {
            Relation::Lent
        } else {
            Relation::Own
        }
    }

    /// Whether the claim can't be expected to end while this caller waits.
    pub fn owns(&self, claim: &Claim) -> bool {
        matches!(self.relation(claim), Relation::Enclosing | Relation::Own | Relation::Lent)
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

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Agent {
    /// Such as claude or codex.
    pub client: String,
    /// The client's id for the conversation.
    pub session: String,
    /// The client's id for the subagent, where it says which one is calling.
    pub subagent: Option<String>,
}

impl Agent {
    /// Whether its shell says which subagent is calling.
    pub fn is_told_apart(&self) -> bool {
        self.client == "codex"
    }

    /// Whether the two may use each other's claims. A parent and its subagent may, and two subagents may not.
    pub fn shares_claims_with(&self, other: &Self) -> bool {
        let are_siblings =
            self.subagent.is_some() && other.subagent.is_some() && self.subagent != other.subagent;
        self.session == other.session && !are_siblings
    }
}

pub struct Origin<'a> {
    pub label: &'a Label,
    pub workspace: Option<&'a Workspace>,
    pub branch: Option<&'a Label>,
}

impl Label {
    /// Other people's models read it, so it is cut. A label is often a long path, whose end says most.
    pub fn short(&self) -> String {
        shorten(self.as_str(), 80, if self.as_str().starts_with('/') { Keep::End } else { Keep::BothEnds })
    }
}

impl Workspace {
    /// Its folder and branch, as in `shop (fix-login)`, or its key.
    pub fn name_on(&self, branch: Option<&Label>) -> String {
        let folder = self.folder().and_then(Path::file_name).map(|name| name.to_string_lossy());
        let name = folder.as_deref().unwrap_or(self.as_str());
        match branch.filter(|branch| branch.as_str() != name) {
            Some(branch) => format!("{name} ({branch})"),
            None => name.to_owned(),
        }
    }
}

impl Origin<'_> {
    fn place(&self) -> Option<String> {
        Some(self.workspace?.name_on(self.branch))
    }

    /// The default label is the working folder, which says no more than the place does.
    fn has_default_label(&self) -> bool {
        self.workspace
            .and_then(Workspace::folder)
            .is_some_and(|folder| Path::new(self.label.as_str()).starts_with(folder))
    }

    /// The label, or the place if the label is the default one.
    pub fn name(&self) -> String {
        self.place().filter(|_| self.has_default_label()).unwrap_or_else(|| self.label.short())
    }
}

/// Both the label and the place, where they differ.
impl fmt::Display for Origin<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.place() {
            Some(place) if !self.has_default_label() => write!(f, "{} in {place}", self.label.short()),
            _ => f.write_str(&self.name()),
        }
    }
}
