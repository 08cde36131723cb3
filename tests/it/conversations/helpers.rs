use std::io::{Seek, Write};
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::support::{Claim, Client, Mac, Running, until};

pub const CLAIM_TOOL: &str = "mcp__simbroker__claim_simulator";

/// A conversation in Claude Code, or one of its subagents.
#[derive(Clone)]
pub struct Chat<'a> {
    mac: &'a Mac,
    /// The fields that every event has.
    common: Value,
}

impl<'a> Chat<'a> {
    /// One whose first turn is under way.
    pub fn begin(mac: &'a Mac, session: &str) -> Self {
        let chat = Self::silent(mac, session);
        chat.send("SessionStart", json!({ "source": "startup" }));
        chat.prompt();
        chat
    }

    pub fn silent(mac: &'a Mac, session: &str) -> Self {
        Self { mac, common: json!({ "session_id": session }) }
    }

    pub fn with(mut self, field: &str, value: &str) -> Self {
        self.common[field] = value.into();
        self
    }

    pub fn subagent(&self, id: &str) -> Self {
        let subagent = self.clone().with("agent_id", id);
        subagent.send("SubagentStart", json!({}));
        subagent
    }

    /// Runs the hook, and gives its answer, or null.
    #[track_caller]
    pub fn send(&self, name: &str, mut event: Value) -> Value {
        event["hook_event_name"] = name.into();
        event.as_object_mut().unwrap().extend(self.common.as_object().unwrap().clone());
        let mut input = tempfile::tempfile().unwrap();
        input.write_all(event.to_string().as_bytes()).unwrap();
        input.rewind().unwrap();
        let answer = Running::start(self.mac.command("guard").stdin(input)).finish().ok();
        if answer.is_empty() { Value::Null } else { serde_json::from_str(&answer).unwrap() }
    }

    /// Gives what the model is told.
    pub fn prompt(&self) -> String {
        told(&self.send("UserPromptSubmit", json!({ "prompt": "go on" })))
    }

    pub fn stop(&self) -> Value {
        let name = if self.common["agent_id"].is_null() { "Stop" } else { "SubagentStop" };
        self.send(name, json!({ "stop_hook_active": false }))
    }

    pub fn end(&self) {
        self.send("SessionEnd", json!({ "reason": "clear" }));
    }

    /// Reports a command without running it.
    pub fn before_command(&self, script: &str) -> Value {
        self.send("PreToolUse", shell_call(script))
    }

    /// Starts a shell of the conversation's, which lives until it is dropped.
    pub fn start(&self, script: &str) -> Running {
        let mut command = self.in_shell(self.mac.program("/bin/sh"));
        let script = format!("echo up; {script}; true");
        let running = Running::start(command.args(["-c", &script]).stdin(Stdio::piped()));
        until("it runs", || running.stdout().contains("up"));
        running
    }

    pub fn in_shell(&self, mut command: Command) -> Command {
        command.env("CLAUDE_CODE_SESSION_ID", self.common["session_id"].as_str().unwrap());
        command
    }

    /// Runs a command between its two events, and gives its output.
    #[track_caller]
    pub fn shell(&self, script: &str) -> String {
        self.before_command(script);
        let mut command = self.in_shell(self.mac.program("/bin/sh"));
        let stdout = Running::start(command.args(["-c", script])).finish().ok();
        self.after_command(script, &stdout);
        stdout
    }

    pub fn after_command(&self, script: &str, stdout: &str) -> Value {
        let mut after = shell_call(script);
        after["tool_response"] = json!({ "stdout": stdout });
        self.send("PostToolUse", after)
    }

    #[track_caller]
    pub fn claim(&self, options: &str) -> Claim {
        Claim::from(&serde_json::from_str(&self.shell(&format!("simbroker claim --json {options}"))).unwrap())
    }

    /// Calls `claim_simulator` between its two events.
    #[track_caller]
    pub fn claim_through(&self, server: &mut Client, arguments: Value) -> Claim {
        let id = call_id();
        let mut call = json!({ "tool_name": CLAIM_TOOL, "tool_input": arguments, "tool_use_id": id });
        self.send("PreToolUse", call.clone());
        server.meta = json!({ "claudecode/toolUseId": id });
        let result = server.call("claim_simulator", arguments);
        call["tool_response"] = result.to_string().into();
        self.send("PostToolUse", call);
        Claim::from(&result)
    }
}

fn shell_call(script: &str) -> Value {
    json!({ "tool_name": "Bash", "tool_input": { "command": script }, "tool_use_id": format!("call {script}") })
}

fn call_id() -> String {
    format!("call-{}", fastrand::u64(..))
}

pub fn told(answer: &Value) -> String {
    answer["hookSpecificOutput"]["additionalContext"].as_str().unwrap_or_default().to_owned()
}

/// With the declared class `phone`. Their ids are unlike any other test's, since all share one process table.
pub fn mac_with_phones(count: usize, max_idle_seconds: u32) -> Mac {
    let mac = Mac::bare();
    let ids: Vec<_> = (0..count).map(|_| format!("phone{}", fastrand::u64(..))).collect();
    mac.config(json!({ "devices": { "phone": ids }, "max_idle_seconds": max_idle_seconds }).to_string());
    mac
}

/// The claim's entry in `list`.
#[track_caller]
pub fn listed(mac: &Mac, claim: &Claim) -> Value {
    let list = mac.json("list");
    list["claims"]
        .as_array()
        .unwrap()
        .iter()
        .find(|it| it["claim_id"] == claim.id)
        .expect("it is live")
        .clone()
}

/// Whether `list` shows that it was last used over five minutes ago.
#[track_caller]
pub fn is_long_idle(mac: &Mac, claim: &Claim) -> bool {
    let time = |text: &str| chrono::DateTime::parse_from_rfc3339(text).unwrap().to_utc();
    listed(mac, claim)["idle_since"]
        .as_str()
        .is_some_and(|since| (chrono::Utc::now() - time(since)).num_minutes() >= 5)
}

/// Has the claims' last uses be this much longer ago.
pub fn pass_minutes(mac: &Mac, minutes: i64) {
    mac.database().execute("UPDATE claims SET idle_since = idle_since - ?", [minutes * 60_000_000]).unwrap();
}
