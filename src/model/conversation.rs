//! What a client's hooks have said of one conversation, and when that makes its claims idle.
//!
//! Each event moves a claim's `idle_since`. The end of a turn sets it to now. Any other event sets it an
//! hour ahead, because a turn that the user interrupts has no event for its end.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::caller::Agent;
use super::claim::Claim;
use super::ids::ClaimId;
use super::time::Awake;

/// A conversation or subagent that sends no event for this long is no longer working.
const SILENCE: Duration = Duration::from_hours(1);
/// A call that is denied or interrupted has no event for its end, so old calls must make way.
const MAX_OPEN_CALLS: usize = 32;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Conversation {
    /// The claims that are live, and those of whose end the model has yet to be told.
    pub claims: BTreeMap<ClaimId, Followed>,
    /// The tool calls that have begun and not ended, oldest first.
    calls: Vec<ToolCall>,
    /// The subagents that have not stopped, with the time of each one's last event.
    subagents: BTreeMap<String, Awake>,
    /// False until an event has come. A client with no hooks is always silent, and that is no sign of idleness.
    has_hooks: bool,
    is_between_turns: bool,
    has_background_work: bool,
}

/// What is remembered of one of the conversation's claims.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Followed {
    user: User,
    /// A call of the conversation's has set out to release it, so its release is no news.
    pub is_being_released: bool,
    pub told: Told,
}

/// What an agent has been told of a live claim, so that each thing is said once.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Told {
    /// That its device has gone down or vanished, in these words, while that is still so.
    pub loss: Option<String>,
    pub of_expiry: bool,
    pub to_release: bool,
}

/// Whose work keeps a claim from being idle.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum User {
    /// The agent or subagent that made it.
    #[default]
    Maker,
    /// A subagent made it, and the rest of the conversation has used it too.
    Conversation,
    /// The subagent that made it has ended.
    Nobody,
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
    /// At a stop, whether work goes on in the background. `None` if the client doesn't say.
    pub has_background_work: Option<bool>,
    /// Before or after a tool call that runs a command or claims a device.
    pub call: Option<CallEvent>,
    /// The claims that the tool call names, or whose devices it may drive.
    pub uses: Vec<ClaimId>,
    /// The claims that the tool call sets out to release.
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
    /// See [`ToolCall::folder`].
    pub folder: Option<PathBuf>,
}

impl Conversation {
    /// Takes an event in. Gives the call that it ends, if the start of that was seen.
    pub fn on_hook_event(&mut self, event: &ConversationEvent, now: Awake) -> Option<ToolCall> {
        let ConversationEvent { agent, moment, .. } = event;
        self.has_background_work = event.has_background_work.unwrap_or(self.has_background_work);
        self.subagents.retain(|_, last_event| now.is_within(SILENCE, *last_event));
        match (moment, &agent.subagent) {
            (Moment::End, _) => {
                *self = Self {
                    claims: std::mem::take(&mut self.claims),
                    is_between_turns: true,
                    ..Self::default()
                }
            }
            (Moment::Stop, Some(subagent)) => drop(self.subagents.remove(subagent)),
            (_, Some(subagent)) => drop(self.subagents.insert(subagent.clone(), now)),
            (_, None) => self.is_between_turns = *moment == Moment::Stop,
        }
        self.has_hooks = true;
        match (moment, &event.call) {
            (Moment::Stop, _) => self.calls.retain(|call| call.caller.subagent != agent.subagent),
            (Moment::BeforeTool, Some(CallEvent { id, is_claiming, folder, .. })) => {
                if self.calls.len() >= MAX_OPEN_CALLS {
                    self.calls.remove(0);
                }
                let (id, caller, folder) = (id.clone(), agent.clone(), folder.clone());
                self.calls.push(ToolCall { id, caller, is_claiming: *is_claiming, folder, began: now });
            }
            (Moment::AfterTool, Some(ended)) => {
                let is_it = |call: &ToolCall| call.id == ended.id && call.is_claiming == ended.is_claiming;
                return self.calls.iter().rposition(is_it).map(|at| self.calls.remove(at));
            }
            _ => {}
        }
        None
    }

    /// From when one of its claims is idle, after an event that has just come.
    pub fn idle_since(&mut self, claim: &Claim, event: &ConversationEvent, now: Awake) -> Option<Awake> {
        let (while_working, has_background_work) = (self.idle_without_events(now), self.has_background_work);
        let is_at_rest = self.is_between_turns && self.subagents.is_empty() && !has_background_work;
        let maker = claim.agent.as_ref().and_then(|agent| agent.subagent.as_ref());
        let is_makers_event = maker.is_some() && maker == event.agent.subagent.as_ref();
        let user = &mut self.claims.entry(claim.id.clone()).or_default().user;

        if !is_makers_event && event.uses.contains(&claim.id) {
            *user = User::Conversation;
        } else if is_makers_event && *user != User::Conversation {
            *user = match event.moment {
                // The work may be this subagent's, and only the conversation's later stops will report on it.
                Moment::Stop if has_background_work => User::Conversation,
                Moment::Stop => User::Nobody,
                _ => User::Maker,
            };
        }
        match *user {
            User::Nobody if is_makers_event => Some(now),
            User::Nobody => claim.idle_since,
            _ if is_at_rest => Some(now),
            _ => while_working,
        }
    }

    /// From when a claim that is in use now is idle, if no event follows.
    pub fn idle_without_events(&self, now: Awake) -> Option<Awake> {
        (self.has_hooks && !self.has_background_work).then(|| now + SILENCE)
    }

    /// Whether a later event could matter to any claim.
    pub fn is_worth_following(&self) -> bool {
        !self.claims.is_empty() || self.calls.iter().any(|call| call.is_claiming)
    }

    /// When the oldest call began that could be using this claim, and that has not been seen to end.
    pub fn in_call_since(&self, claim: &ClaimId) -> Option<Awake> {
        let is_in_use = self.claims.get(claim).is_some_and(|followed| followed.user != User::Nobody);
        self.calls.first().map(|call| call.began).filter(|_| is_in_use)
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
