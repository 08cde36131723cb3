//! What a client's hooks have said of one conversation: the tool calls that are under way, and what the model has
//! been told of its claims.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::caller::Agent;
use super::ids::ClaimId;
use super::time::Awake;

/// Calls that begin within this long of each other may be running side by side.
const PARALLEL: Duration = Duration::from_secs(2);
/// A call that is denied or interrupted has no event for its end, so old calls must make way.
const MAX_OPEN_CALLS: usize = 32;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Conversation {
    /// The claims that are live, and those of whose end the model has yet to be told.
    pub claims: BTreeMap<ClaimId, Followed>,
    /// The tool calls that have begun and not ended, oldest first.
    calls: Vec<ToolCall>,
    /// False until an event has come. A client with no hooks shows none of its uses of a device.
    pub has_hooks: bool,
    /// It may be resumed.
    pub has_ended: bool,
}

/// What is remembered of one of the conversation's claims.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Followed {
    /// The conversation has set out to release it, so its release is no news.
    pub is_being_released: bool,
    pub told: Told,
}

/// What an agent has been told of a live claim, so that each thing is said once.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Told {
    /// That its device has gone down or vanished, in these words, while that is still so.
    pub loss: Option<String>,
    pub of_expiry: bool,
    pub to_release: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ToolCall {
    /// Gemini and Copilot give none.
    pub id: Option<String>,
    pub caller: Agent,
    /// Whether its text asks simbroker for a device.
    pub is_claiming: bool,
    /// Where the caller of `claim_simulator` is working, which the MCP server can't see for itself.
    pub folder: Option<PathBuf>,
    pub began: Awake,
    /// Whether it is a shell command whose end its caller is waiting for.
    #[serde(default)]
    pub is_foreground: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Moment {
    /// Of a conversation or a subagent.
    Start,
    Prompt,
    BeforeTool,
    AfterTool,
    /// Of the conversation's turn, or of a subagent.
    Stop,
    End,
}

/// One event from a client's hook.
#[derive(Clone, Debug)]
pub struct ConversationEvent {
    pub agent: Agent,
    pub moment: Moment,
    /// Before or after a tool call that runs a command or claims a device.
    pub call: Option<CallEvent>,
    /// The claims that the tool call names, or whose devices it may drive.
    pub uses: Vec<ClaimId>,
    /// The claims that a tool call which has just ended was to release.
    pub releases: Vec<ClaimId>,
    /// The claims that a call for a device printed.
    pub printed: Vec<ClaimId>,
    /// Whether the hook's answer can carry a message to the model.
    pub can_tell: bool,
    /// Whether the hook's answer can give the model another turn.
    pub can_ask: bool,
}

#[derive(Clone, Debug)]
pub struct CallEvent {
    pub id: Option<String>,
    pub is_claiming: bool,
    pub is_shell: bool,
    pub is_background: bool,
    /// See [`ToolCall::folder`].
    pub folder: Option<PathBuf>,
}

impl Conversation {
    /// Takes an event in. Gives the call that it ends, if the start of that was seen.
    pub fn on_hook_event(&mut self, event: &ConversationEvent, now: Awake) -> Option<ToolCall> {
        let ConversationEvent { agent, moment, .. } = event;
        self.has_hooks = true;
        self.has_ended = *moment == Moment::End;
        let is_callers = |call: &ToolCall| call.caller.subagent == agent.subagent;
        // A caller that has moved on is no longer waiting for a command, though no event may have said so.
        let starts_background = event.call.as_ref().is_some_and(|call| call.is_background);
        for call in self.calls.iter_mut().filter(|call| *moment == Moment::BeforeTool && is_callers(call)) {
            call.is_foreground &= now.is_within(PARALLEL, call.began) && !starts_background;
        }
        match (moment, &event.call) {
            (Moment::Prompt | Moment::Stop, _) => self.calls.retain(|call| !is_callers(call)),
            // A request that is on its way must still find that the conversation has ended.
            (Moment::End, _) => self.calls.retain(|call| call.is_claiming),
            (Moment::BeforeTool, Some(call)) => {
                if self.calls.len() >= MAX_OPEN_CALLS {
                    self.calls.remove(0);
                }
                self.calls.push(ToolCall {
                    id: call.id.clone(),
                    caller: agent.clone(),
                    is_claiming: call.is_claiming,
                    folder: call.folder.clone(),
                    began: now,
                    is_foreground: call.is_shell && !call.is_background,
                });
            }
            (Moment::AfterTool, Some(ended)) => {
                let is_it = |call: &ToolCall| call.id == ended.id && call.is_claiming == ended.is_claiming;
                return self.calls.iter().rposition(is_it).map(|at| self.calls.remove(at));
            }
            _ => {}
        }
        None
    }

    /// Whether a later event could matter to any claim.
    pub fn is_worth_following(&self) -> bool {
        !self.claims.is_empty() || self.calls.iter().any(|call| call.is_claiming)
    }

    /// When the oldest foreground command began of those who share the claims of `agent`.
    pub fn in_command_since(&self, agent: &Agent) -> Option<Awake> {
        let is_theirs = |call: &&ToolCall| call.is_foreground && call.caller.shares_claims_with(agent);
        self.calls.iter().find(is_theirs).map(|call| call.began)
    }

    pub fn call(&self, id: &str) -> Option<&ToolCall> {
        self.calls.iter().find(|call| call.id.as_deref() == Some(id))
    }

    /// The folder of this agent's latest call of `claim_simulator` that has not ended.
    pub fn claiming_folder(&self, agent: &Agent) -> Option<PathBuf> {
        let own_calls = self.calls.iter().filter(|call| call.caller.subagent == agent.subagent);
        own_calls.rev().find_map(|call| call.folder.clone())
    }

    /// The subagent that is asking for a device right now, if no other part of the conversation could be.
    pub fn claiming_subagent(&self) -> Option<String> {
        let subagent = &self.calls.iter().find(|call| call.is_claiming)?.caller.subagent;
        subagent.clone().filter(|_| self.calls.iter().all(|call| call.caller.subagent == *subagent))
    }
}
