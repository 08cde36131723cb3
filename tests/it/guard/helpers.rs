//! Calling the hook as a client does.

use std::io::{Seek, Write};
use std::process::Command;

use serde_json::{Value, json};

use crate::support::{Claim, Mac, Running};

/// A live process that stands for Claude Code.
pub struct Agent<'a> {
    mac: &'a Mac,
    pub process: Running,
}

impl<'a> Agent<'a> {
    pub fn on(mac: &'a Mac) -> Self {
        Self { mac, process: mac.holder() }
    }

    pub fn command(&self, arguments: &str) -> Command {
        let mut command = self.mac.command(arguments);
        command.env("CLAUDE_PID", self.process.pid().to_string());
        command
    }

    pub fn claim(&self, options: &str) -> Claim {
        Claim::from(&Running::start(&mut self.command(&format!("claim --json {options}"))).finish().json())
    }

    pub fn denial(&self, script: &str) -> Option<String> {
        answer(&mut self.command("guard"), &event(script))
    }

    pub fn tool_denial(&self, tool: &str, input: Value) -> Option<String> {
        answer(&mut self.command("guard"), &tool_event(json!({ "session_id": "s" }), tool, input))
    }

    #[track_caller]
    pub fn assert_denied(&self, scripts: &[&str]) {
        let passed: Vec<_> = scripts.iter().filter(|script| self.denial(script).is_none()).collect();
        assert!(passed.is_empty(), "not denied: {passed:#?}");
    }

    #[track_caller]
    pub fn assert_passed(&self, scripts: &[&str]) {
        let denied: Vec<_> = scripts.iter().filter(|script| self.denial(script).is_some()).collect();
        assert!(denied.is_empty(), "denied: {denied:#?}");
    }
}

pub fn event(script: &str) -> Vec<u8> {
    tool_event(json!({ "session_id": "s" }), "Bash", json!({ "command": script, "description": "A step" }))
}

/// `caller` has the fields that say who is calling.
pub fn tool_event(mut caller: Value, tool: &str, input: Value) -> Vec<u8> {
    caller["hook_event_name"] = "PreToolUse".into();
    caller["tool_name"] = tool.into();
    caller["tool_input"] = input;
    caller.to_string().into()
}

/// The reason for a denial. Whatever the input, the hook must exit 0 with nothing on stderr.
pub fn answer(guard: &mut Command, input: &[u8]) -> Option<String> {
    let mut stdin = tempfile::tempfile().unwrap();
    stdin.write_all(input).and_then(|()| stdin.rewind()).unwrap();
    let ran = Running::start(guard.stdin(stdin)).finish();
    assert_eq!((ran.status, ran.stderr.as_str()), (0, ""));
    let output: Value = (!ran.stdout.is_empty()).then(|| ran.json()["hookSpecificOutput"].clone())?;
    assert_eq!([&output["hookEventName"], &output["permissionDecision"]], ["PreToolUse", "deny"]);
    Some(output["permissionDecisionReason"].as_str().unwrap().to_owned())
}

/// The simulator `Taken` is held by "ci", and `Spare` by nobody.
pub fn mac_with_a_taken_simulator() -> (Mac, Claim) {
    let mac = Mac::new();
    mac.add_simulator("Taken", "iOS-18-2");
    mac.add_simulator("Spare", "iOS-18-2");
    let claim = mac.claim("--device Taken --label ci");
    (mac, claim)
}

pub const BOOT_TAKEN: &str = "xcrun simctl boot Taken";
