//! The hook that a client runs for every event of a conversation.
//!
//! Before a tool call it asks the guard. And if the conversation holds a claim or asks for one, it passes the
//! event on to the broker, and the broker's news to the model. For any other conversation it opens no database.

use std::path::PathBuf;
use std::sync::mpsc;
use std::time::{Duration, SystemTime};

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::guard::{Setting, ToolUse};
use super::identity::Client;
use super::notes::{Note, Topic};
use super::{guard, identity, setup};
use crate::aim::StandIns;
use crate::broker::{Broker, Silent, note_lost_event};
use crate::error::Result;
use crate::home::Home;
use crate::host::{self, Interrupt};
use crate::model::{Agent, CallEvent, ClaimId, ConversationEvent, Moment, printable};
use crate::store::Store;
use crate::workspace;

/// A client drops the answer of a hook that takes 5 s, and a denial must not be lost to a locked database.
const RECORD_TIMEOUT: Duration = Duration::from_millis(3500);
/// An event that takes longer than this to record may never be.
const HELD_UP: Duration = Duration::from_secs(1);
/// A larger tool call is passed unread, so that the guard is always quick.
const MAX_JUDGED_BYTES: usize = 1 << 20;

/// What to print for this event, if anything.
/// With `aims`, it gives a new conversation of Claude Code's the stand-ins.
pub fn respond(event: &[u8], aims: bool) -> Option<Value> {
    let is_judged = event.len() <= MAX_JUDGED_BYTES;
    let event: HookEvent = serde_json::from_slice(event).ok()?;
    let moment = event.moment()?;
    let used = ToolUse::new(event.tool_name.as_deref().unwrap_or_default(), &event.tool_input);
    let is_judged = is_judged && moment == Moment::BeforeTool;
    prepare_stand_ins(&event, &used, aims);
    let workspace = || workspace::find_from(Some(&event.folder()?.canonicalize().ok()?), None).ok();
    let setting = Setting { workspace: &workspace, is_aimed: &|| has_stand_ins(&event) };
    let denial = is_judged.then(|| guard::denial(&used, agent(&event).as_ref(), &setting)).flatten();
    let messages = report(&event, &used, moment, denial.is_some()).unwrap_or_default();
    let message = (!messages.is_empty()).then(|| format!("simbroker: {}", printable(&messages.join(" "))));
    let answer = match (denial, message) {
        (Some(denial), Some(message)) => Answer::Deny(format!("{denial}\n{message}")),
        (Some(denial), None) => Answer::Deny(denial),
        (None, Some(message)) if moment == Moment::Stop => Answer::Continue(message),
        (None, message) => Answer::Tell(message?),
    };
    Some(answer.for_client(&event))
}

fn agent(event: &HookEvent) -> Option<Agent> {
    identity::agent(event.client(), event.session()?, event.subagent())
}

/// Puts the stand-ins on the PATH of Claude Code's shell, and tells them where each command begins.
fn prepare_stand_ins(event: &HookEvent, used: &ToolUse, aims: bool) -> Option<()> {
    let is_start = event.name() == "SessionStart";
    let is_command = event.name() == "PreToolUse" && used.command().is_some();
    let home = (is_start || is_command).then(Home::locate)?.ok()?;
    let (stand_ins, note) = (StandIns::of(&home), |topic| Note::of(&home, event.session(), &topic));
    if is_command {
        let folder = event.folder().filter(|_| stand_ins.are_installed())?;
        note(Topic::WorkingFolder).save(folder.to_str());
    } else if let Some(file) = host::env_path("CLAUDE_ENV_FILE") {
        let is_aimed = aims
            && StandIns::are_needed()
            && stand_ins.install().is_ok()
            && std::fs::write(file, stand_ins.as_script()).is_ok();
        note(Topic::Aimed).save(is_aimed.then_some(""));
    } else if stand_ins.are_installed() || setup::is_codex_aimed(&home) {
        // Codex has them from its settings. They may be out of date, or have gone with the state folder.
        stand_ins.install().ok()?;
    }
    Some(())
}

fn has_stand_ins(event: &HookEvent) -> bool {
    let Ok(home) = Home::locate() else { return false };
    match event.client() {
        Client::Claude => Note::of(&home, event.session(), &Topic::Aimed).load().is_some(),
        Client::Codex => StandIns::of(&home).are_installed() && setup::is_codex_aimed(&home),
        _ => false,
    }
}

/// Tells the broker of the event, if it could concern a claim. Gives the messages for the model.
fn report(event: &HookEvent, used: &ToolUse, moment: Moment, is_denied: bool) -> Option<Vec<String>> {
    let agent = agent(event)?;
    let home = Home::locate().ok()?;
    let call = call(event, used).filter(|_| !is_denied);
    // A shell's environment names the conversation in all clients but Gemini, though not always the subagent.
    let needs_hook_to_name_caller = call.as_ref().is_some_and(|call| {
        call.is_claiming && (!call.is_shell || agent.subagent.is_some() || event.client() == Client::Gemini)
    });
    if !needs_hook_to_name_caller && !home.conversation_marker(&agent.session).exists() {
        return None;
    }

    let (began, mut uses) = (SystemTime::now(), Vec::new());
    if moment == Moment::BeforeTool && !is_denied {
        uses = guard::claims_in_use(used, Some(&agent));
    }
    let releases = if moment == Moment::AfterTool { released_claims(used) } else { Vec::new() };
    let reported = ConversationEvent {
        agent: agent.clone(),
        moment,
        call,
        uses,
        releases,
        printed: printed_claims(event, used),
        can_tell: is_denied || event.can_carry_news(),
        can_ask: event.can_be_continued(),
    };
    let (sender, receiver) = mpsc::channel();
    let threads_home = home.clone();
    std::thread::Builder::new().spawn(move || sender.send(tell_broker(threads_home, &reported))).ok()?;
    let recorded = receiver.recv_timeout(HELD_UP).ok();
    // A waiter may get the lock before this hook does, so it doesn't wait for the failure.
    if !matches!(recorded, Some(Ok(_))) && matches!(moment, Moment::BeforeTool | Moment::AfterTool) {
        note_lost_event(&home, &agent, began);
    }
    let recorded = recorded.or_else(|| receiver.recv_timeout(RECORD_TIMEOUT - HELD_UP).ok())?;
    recorded.inspect_err(|error| tracing::debug!("the hook can't record its event: {error}")).ok()
}

fn tell_broker(home: Home, reported: &ConversationEvent) -> Result<Vec<String>> {
    let store = Store::open(&home)?;
    Broker::new(home, store, Silent, Interrupt::new()?).on_hook_event(reported)
}

/// Clients add fields, and change those that aren't needed here. So all but the name are optional,
/// and the less certain ones are read as plain JSON.
#[derive(Deserialize)]
pub struct HookEvent {
    hook_event_name: String,
    session_id: Option<String>,
    conversation_id: Option<String>,
    agent_id: Option<String>,
    #[serde(default)]
    cwd: Value,
    pub tool_name: Option<String>,
    #[serde(default)]
    pub tool_input: Value,
    #[serde(default, alias = "tool_result", alias = "tool_output")]
    pub tool_response: Value,
    pub tool_use_id: Option<String>,
    #[serde(default)]
    stop_hook_active: Value,
    #[serde(default)]
    workspace_roots: Value,
    cursor_version: Option<IgnoredAny>,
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
            "SessionStart" | "sessionStart" => Moment::Start,
            // Without its id, a subagent's event would be taken for its parent's.
            "SubagentStart" if self.subagent().is_some() => Moment::Start,
            "SubagentStop" if self.subagent().is_some() => Moment::Stop,
            "UserPromptSubmit" | "BeforeAgent" | "beforeSubmitPrompt" => Moment::Prompt,
            "PreToolUse" | "BeforeTool" | "preToolUse" => Moment::BeforeTool,
            "PostToolUse" | "PostToolUseFailure" | "AfterTool" | "postToolUse" | "postToolUseFailure" => {
                Moment::AfterTool
            }
            "Stop" | "StopFailure" | "AfterAgent" | "stop" => Moment::Stop,
            "SessionEnd" | "sessionEnd" => Moment::End,
            _ => return None,
        })
    }

    /// No event names its client, so this goes by the fields that only one of them sends. It can be
    /// wrong for the start and the end of a conversation, where nothing depends on it.
    pub fn client(&self) -> Client {
        if matches!(self.name(), "BeforeAgent" | "BeforeTool" | "AfterTool" | "AfterAgent") {
            Client::Gemini
        } else if self.cursor_version.is_some() {
            Client::Cursor
        } else if self.turn_id.is_some() {
            Client::Codex
        } else if self.timestamp.is_some() {
            Client::Copilot
        } else {
            Client::Claude
        }
    }

    pub fn session(&self) -> Option<&str> {
        self.conversation_id
            .as_ref()
            .or(self.session_id.as_ref())
            .map(String::as_str)
            .filter(|id| !id.is_empty())
    }

    pub fn subagent(&self) -> Option<&str> {
        self.agent_id.as_deref().filter(|id| !id.is_empty() && Some(*id) != self.session())
    }

    /// The folder that the agent or subagent is working in.
    pub fn folder(&self) -> Option<PathBuf> {
        [&self.cwd, &self.workspace_roots[0]]
            .into_iter()
            .filter_map(Value::as_str)
            .map(PathBuf::from)
            .find(|it| it.is_absolute())
    }

    /// Whether the client would pass a message on to the model in answer to this event.
    fn can_carry_news(&self) -> bool {
        match self.moment() {
            _ if self.client() == Client::Cursor => self.name() == "postToolUse",
            Some(Moment::Prompt | Moment::AfterTool) => true,
            Some(Moment::BeforeTool) => self.client() != Client::Gemini,
            _ => false,
        }
    }

    /// Whether the model can be given another turn. Not a subagent, whose last words are its report to its
    /// parent, and not if this turn was itself given by a hook.
    fn can_be_continued(&self) -> bool {
        matches!(self.name(), "Stop" | "AfterAgent")
            && self.subagent().is_none()
            && self.stop_hook_active != true
    }
}

pub enum Answer {
    /// The tool call is not made, and the model is told why.
    Deny(String),
    /// The model reads this, and goes on.
    Tell(String),
    /// The model gets another turn, with this as its prompt.
    Continue(String),
}

impl Answer {
    fn for_client(self, event: &HookEvent) -> Value {
        match (self, event.client()) {
            (Self::Deny(reason), Client::Gemini) => json!({ "decision": "deny", "reason": reason }),
            (Self::Deny(reason), client) => {
                let mut answer = json!({ "hookSpecificOutput": {
                    "hookEventName": "PreToolUse",
                    "permissionDecision": "deny",
                    "permissionDecisionReason": reason,
                }});
                // Cursor obeys Claude's form too, but this is its own.
                if client == Client::Cursor {
                    (answer["permission"], answer["agent_message"]) = ("deny".into(), reason.into());
                }
                answer
            }
            (Self::Tell(news), Client::Cursor) => json!({ "additional_context": news }),
            (Self::Tell(news), client) => {
                let mut answer = json!({ "hookSpecificOutput": { "hookEventName": event.name(), "additionalContext": news } });
                // Copilot documents it at the top. Codex refuses an answer with a field that it doesn't know.
                if client == Client::Copilot {
                    answer["additionalContext"] = news.into();
                }
                answer
            }
            (Self::Continue(reason), _) => json!({ "decision": "block", "reason": reason }),
        }
    }
}

// What a tool call has to do with claims. Anything that looks like an id will do, since the broker checks each.

/// Each client puts the server's name before a tool's, in a way of its own.
const CLAIM_TOOL: &str = "claim_simulator";
const RELEASE_TOOL: &str = "release_simulator";
/// These print other people's claims too.
const LISTING_VERBS: [&str; 5] = ["list", "devices", "check", "history", "watch"];
/// What stands before the id of a new claim: as JSON, for people, and with `--env`.
const ID_LABELS: [&str; 3] = ["claim_id", "claim id", "CLAIM_ID"];
/// How each client asks for a command that it won't wait for.
const BACKGROUND_KEYS: [&str; 2] = ["run_in_background", "is_background"];
const MAX_IDS: usize = 64;

/// `None` for a tool that can't make a claim.
pub fn call(event: &HookEvent, used: &ToolUse) -> Option<CallEvent> {
    let is_shell = used.command().is_some();
    let is_claiming = used.tool.ends_with(CLAIM_TOOL) || used.runs(&["claim", "run"]);
    let folder = event.folder().filter(|_| !is_shell);
    (is_shell || is_claiming).then(|| CallEvent {
        id: event.tool_use_id.clone(),
        is_claiming,
        is_shell,
        is_background: used.tool == "Monitor" || BACKGROUND_KEYS.iter().any(|key| used.input[key] == true),
        folder,
    })
}

/// The claims whose ids are in a command or a call that releases.
fn released_claims(used: &ToolUse) -> Vec<ClaimId> {
    let is_release = used.tool.ends_with(RELEASE_TOOL) || used.runs(&["release"]);
    let text = used.command().or(used.input["claim_id"].as_str()).filter(|_| is_release);
    ids_in(text.unwrap_or_default()).take(MAX_IDS).collect()
}

/// The claims that this call may have made, going by its result.
fn printed_claims(event: &HookEvent, used: &ToolUse) -> Vec<ClaimId> {
    let only_claims = used.runs(&["claim"]) && !used.runs(&LISTING_VERBS);
    if !only_claims && !used.tool.ends_with(CLAIM_TOOL) {
        return Vec::new();
    }
    let text = event.tool_response.to_string();
    let mut ids = Vec::new();
    for label in ID_LABELS {
        for after in text.split(label).skip(1).take(MAX_IDS) {
            // There is room for a number, quotes and their escapes between the label and the id.
            ids.extend(ids_in(&after[..after.floor_char_boundary(32)]).next());
        }
    }
    ids
}

fn ids_in(text: &str) -> impl Iterator<Item = ClaimId> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric());
    words
        .filter(|word| word.len() == 16 && word.bytes().all(|it| it.is_ascii_hexdigit()))
        .map(ClaimId::trusted)
}
