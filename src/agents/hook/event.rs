//! A hook's event, in the shape of any client.

use std::path::PathBuf;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use crate::agents::client::Client;
use crate::model::Moment;

/// Clients add fields, and change those that aren't needed here. So all but the name are optional,
/// and the less certain ones are read as plain JSON.
#[derive(Deserialize)]
pub struct HookEvent {
    hook_event_name: String,
    session_id: Option<String>,
    agent_id: Option<String>,
    #[serde(default)]
    cwd: Value,
    pub tool_name: Option<String>,
    #[serde(default)]
    pub tool_input: Value,
    #[serde(default, alias = "tool_result")]
    pub tool_response: Value,
    pub tool_use_id: Option<String>,
    #[serde(default)]
    background_tasks: Value,
    #[serde(default)]
    session_crons: Value,
    #[serde(default)]
    stop_hook_active: Value,
    turn_id: Option<IgnoredAny>,
    timestamp: Option<IgnoredAny>,
}

impl HookEvent {
    pub fn name(&self) -> &str {
        &self.hook_event_name
    }

    /// `None` for an event that says nothing of whether the model is working, such as a notification.
    pub fn moment(&self) -> Option<Moment> {
        Some(match self.name() {
            "SessionStart" => Moment::Start,
            // Without its id, a subagent's event would be taken for its parent's.
            "SubagentStart" if self.subagent().is_some() => Moment::Start,
            "SubagentStop" if self.subagent().is_some() => Moment::Stop,
            "UserPromptSubmit" | "BeforeAgent" => Moment::Prompt,
            "PreToolUse" | "BeforeTool" => Moment::BeforeTool,
            "PostToolUse" | "PostToolUseFailure" | "AfterTool" => Moment::AfterTool,
            "Stop" | "StopFailure" | "AfterAgent" => Moment::Stop,
            "SessionEnd" => Moment::End,
            _ => return None,
        })
    }

    /// No event names its client, so this goes by the fields that only one of them sends. It can be
    /// wrong for the start and the end of a conversation, where nothing depends on it.
    pub fn client(&self) -> Client {
        if matches!(self.name(), "BeforeAgent" | "BeforeTool" | "AfterTool" | "AfterAgent") {
            Client::Gemini
        } else if self.turn_id.is_some() {
            Client::Codex
        } else if self.timestamp.is_some() {
            Client::Copilot
        } else {
            Client::Claude
        }
    }

    pub fn session(&self) -> Option<&str> {
        self.session_id.as_deref().filter(|id| !id.is_empty())
    }

    pub fn subagent(&self) -> Option<&str> {
        self.agent_id.as_deref().filter(|id| !id.is_empty() && Some(*id) != self.session())
    }

    /// The folder that the agent or subagent is working in.
    pub fn folder(&self) -> Option<PathBuf> {
        self.cwd.as_str().map(PathBuf::from).filter(|folder| folder.is_absolute())
    }

    /// Whether work goes on after this stop, or `None` if the client doesn't say. A scheduled prompt counts,
    /// since it will carry on with the device.
    pub fn has_background_work(&self) -> Option<bool> {
        let is_other_work = |task: &Value| self.subagent().is_none_or(|stopping| task["id"] != stopping);
        let has_scheduled = self.session_crons.as_array().is_some_and(|prompts| !prompts.is_empty());
        let has_tasks = self.background_tasks.as_array().map(|tasks| tasks.iter().any(is_other_work));
        if has_scheduled { Some(true) } else { has_tasks }
    }

    /// Whether the client would pass a message on to the model in answer to this event.
    pub fn can_carry_news(&self) -> bool {
        match self.moment() {
            Some(Moment::Prompt | Moment::AfterTool) => true,
            Some(Moment::BeforeTool) => self.client() != Client::Gemini,
            _ => false,
        }
    }

    /// Whether the model can be given another turn. Not a subagent, whose last words are its report to its
    /// parent, and not if this turn was itself given by a hook.
    pub fn can_be_continued(&self) -> bool {
        matches!(self.name(), "Stop" | "AfterAgent")
            && self.subagent().is_none()
            && self.stop_hook_active != true
    }
}
