//! The coding agent that made a claim.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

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
    /// Whether the two may use each other's claims. A parent and its subagent may, and two subagents may not.
    pub fn shares_claims_with(&self, other: &Self) -> bool {
        let are_siblings =
            self.subagent.is_some() && other.subagent.is_some() && self.subagent != other.subagent;
        self.session == other.session && !are_siblings
    }
}
