//! The things that a client needs, each in one file, and how each is added and taken out.

use std::ops::Range;
use std::path::PathBuf;

use anyhow::{Result, bail};
use jsonc_parser::cst::{CstInputValue, CstNode, CstObject};
use jsonc_parser::json;

use super::json::{
    array, object, pin_state, property, remove_elements, remove_key, remove_within, string, string_at,
};
use super::layout::is_remote;
use super::{TextFile, codex, json};
use crate::agents::identity::SERVER;

#[derive(Clone, PartialEq)]
pub struct SetupPart {
    /// Relative for a project's file, and absolute for the user's.
    pub path: PathBuf,
    pub kind: PartKind,
}

#[derive(Clone, Copy, PartialEq, strum::Display)]
pub enum PartKind {
    #[strum(to_string = "server")]
    Server(ServerFormat),
    #[strum(to_string = "server")]
    CodexServer,
    #[strum(to_string = "approvals")]
    ClaudeApprovals,
    #[strum(to_string = "hooks")]
    Hooks(HookFormat),
    #[strum(to_string = "rules")]
    Rules,
}

impl SetupPart {
    /// The file's text with this part in it, and up to date.
    pub fn added_to(&self, text: &str, pinned_state: Option<&str>) -> Result<String> {
        match self.kind {
            PartKind::Server(format) => format.add(text, pinned_state),
            PartKind::CodexServer => codex::add_server(text, pinned_state),
            PartKind::ClaudeApprovals => add_approvals(text, self.path.is_relative(), pinned_state),
            PartKind::Hooks(format) => format.add(text),
            PartKind::Rules => add_rules(text),
        }
    }

    pub fn removed_from(&self, text: &str) -> Result<String> {
        match self.kind {
            PartKind::Server(format) => format.remove(text),
            PartKind::CodexServer => codex::remove_server(text),
            PartKind::ClaudeApprovals => remove_approvals(text),
            PartKind::Hooks(_) => remove_hooks(text),
            PartKind::Rules => remove_rules(text),
        }
    }

    /// Whether its file has it in any form, old or new.
    pub fn is_present(&self) -> bool {
        TextFile::read(&self.path)
            .is_ok_and(|file| self.removed_from(file.text()).is_ok_and(|rest| rest != file.text()))
    }

    pub fn is_server(&self) -> bool {
        matches!(self.kind, PartKind::Server(_) | PartKind::CodexServer)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum ServerFormat {
    /// Claude Code's, which Cursor shares, and Copilot in a project.
    Standard,
    Copilot,
    Gemini,
    Opencode,
}

impl ServerFormat {
    fn servers_key(self) -> &'static str {
        if self == Self::Opencode { "mcp" } else { "mcpServers" }
    }

    /// An entry that is there keeps its command, which may be a path or `ssh`.
    pub fn add(self, text: &str, pinned_state: Option<&str>) -> Result<String> {
        json::add(text, |root| {
            let servers = object(root, self.servers_key())?;
            if property(&servers, SERVER)?.is_none() {
                let entry = match self {
                    Self::Standard => json!({ "type": "stdio", "command": SERVER, "args": ["mcp"] }),
                    Self::Copilot => {
                        json!({ "type": "stdio", "command": SERVER, "args": ["mcp"], "tools": ["*"] })
                    }
                    Self::Gemini => json!({ "command": SERVER, "args": ["mcp"] }),
                    Self::Opencode => json!({ "type": "local", "command": [SERVER, "mcp"] }),
                };
                servers.append(SERVER, entry);
            }
            let server = object(&servers, SERVER)?;
            // Without this, Gemini asks before every call, and offers no tool at all when it is headless.
            if self == Self::Gemini && server.get("trust").is_none() {
                server.append("trust", true.into());
            }
            let command = match server.array_value("command") {
                Some(words) => words.elements().first().and_then(string),
                None => string_at(&server, "command"),
            };
            if is_remote(command.as_deref()) {
                return Ok(());
            }
            pin_state(&server, if self == Self::Opencode { "environment" } else { "env" }, pinned_state)
        })
    }

    pub fn remove(self, text: &str) -> Result<String> {
        json::remove(text, |root| {
            remove_within(root, self.servers_key(), |servers| remove_key(servers, SERVER));
            Ok(())
        })
    }
}

/// Not `run`, which would approve any command at all, nor `take` and `revoke`, which end other
/// people's claims, nor the sandbox.
const ALLOWED: [&str; 7] = [
    "mcp__simbroker__*",
    "Bash(simbroker claim *)",
    "Bash(simbroker renew *)",
    "Bash(simbroker release *)",
    "Bash(simbroker check *)",
    "Bash(simbroker list *)",
    "Bash(simbroker devices *)",
];
/// Claude Code asks about each server in a project's `.mcp.json` that is not listed here, and suggests no.
const ENABLED_SERVERS: &str = "enabledMcpjsonServers";

fn add_approvals(text: &str, is_project: bool, pinned_state: Option<&str>) -> Result<String> {
    json::add(text, |root| {
        let allowed = array(&object(root, "permissions")?, "allow")?;
        let present: Vec<_> = allowed.elements().iter().filter_map(permission).collect();
        for rule in ALLOWED {
            if !present.iter().any(|present| present == rule) {
                allowed.ensure_multiline();
                allowed.append(rule.into());
            }
        }
        if is_project {
            let enabled = array(root, ENABLED_SERVERS)?;
            if !enabled.elements().iter().any(is_our_server) {
                enabled.append(SERVER.into());
            }
        }
        // Claude Code gives these variables to its hooks and its shells.
        pin_state(root, "env", pinned_state)
    })
}

fn remove_approvals(text: &str) -> Result<String> {
    json::remove(text, |root| {
        let is_ours = |rule: &CstNode| permission(rule).is_some_and(|rule| ALLOWED.contains(&rule.as_str()));
        remove_within(root, "permissions", |permissions| remove_elements(permissions, "allow", is_ours));
        remove_elements(root, ENABLED_SERVERS, is_our_server);
        pin_state(root, "env", None)
    })
}

/// `Bash(x:*)` is the older spelling of `Bash(x *)`.
fn permission(rule: &CstNode) -> Option<String> {
    string(rule).map(|rule| rule.replace(":*)", " *)"))
}

fn is_our_server(name: &CstNode) -> bool {
    string(name).as_deref() == Some(SERVER)
}

// The hooks that run `simbroker guard`. Every client that has hooks takes them in Claude Code's
// shape: for each event a list of groups, and in each group a matcher and a list of commands.

const GUARD: &str = "simbroker guard";
/// For a teammate without simbroker this succeeds in silence. It still reads the event, because a
/// client reports a hook that closes its input early.
const QUIET_GUARD: &str = "simbroker guard 2>/dev/null || cat >/dev/null 2>&1 || true";

#[derive(Clone, Copy, PartialEq)]
pub enum HookFormat {
    /// Copilot reads these too, in a project.
    Claude,
    Codex,
    Copilot,
    Gemini,
}

impl HookFormat {
    fn events(self) -> Vec<&'static str> {
        let common = ["SessionStart", "UserPromptSubmit", "PreToolUse", "PostToolUse"];
        let rest: &[&str] = match self {
            Self::Claude => &["PostToolUseFailure", "SubagentStart", "SubagentStop", "Stop", "SessionEnd"],
            Self::Codex => &["SubagentStart", "SubagentStop", "Stop", "SessionEnd"],
            Self::Copilot => &["PostToolUseFailure", "Stop", "SessionEnd"],
            Self::Gemini => {
                return vec![
                    "SessionStart",
                    "BeforeAgent",
                    "BeforeTool",
                    "AfterTool",
                    "AfterAgent",
                    "SessionEnd",
                ];
            }
        };
        [&common, rest].concat()
    }

    fn timeout(self, event: &str) -> u32 {
        match self {
            // Gemini counts in milliseconds.
            Self::Gemini => 5000,
            // Codex warns of anything longer, at every start.
            Self::Codex if event == "SessionEnd" => 3,
            _ => 5,
        }
    }

    /// Leaves each event with one guard that sees every tool. A command that the user has changed, to
    /// a full path for example, is kept, and is used for the events that have none.
    pub fn add(self, text: &str) -> Result<String> {
        json::add(text, |root| {
            let events = object(root, "hooks")?;
            let command = custom_command(&events).unwrap_or_else(|| QUIET_GUARD.to_owned());
            for event in self.events() {
                let groups = array(&events, event)?;
                if groups.elements().iter().any(is_up_to_date) {
                    continue;
                }
                for group in groups.elements() {
                    if remove_guards(&group) {
                        group.remove();
                    }
                }
                let timeout = CstInputValue::Number(self.timeout(event).to_string());
                let hook = CstInputValue::Object(vec![
                    ("type".to_owned(), "command".into()),
                    ("command".to_owned(), command.as_str().into()),
                    ("timeout".to_owned(), timeout),
                ]);
                groups.append(json!({ "hooks": [hook] }));
            }
            Ok(())
        })
    }
}

fn remove_hooks(text: &str) -> Result<String> {
    json::remove(text, |root| {
        remove_within(root, "hooks", |events| {
            for event in events.properties().iter().filter_map(|event| event.decoded_name()) {
                remove_elements(events, &event, remove_guards);
            }
        });
        Ok(())
    })
}

/// Takes the guard out of a group, and says whether that left the group with no hooks.
fn remove_guards(group: &CstNode) -> bool {
    let hooks = hooks_of(group);
    let is_all_ours = !hooks.is_empty() && hooks.iter().all(|hook| guard_command(hook).is_some());
    for hook in hooks {
        if guard_command(&hook).is_some() {
            hook.remove();
        }
    }
    is_all_ours
}

/// The first release wrote the bare command, and only for the tool `Bash`.
fn is_up_to_date(group: &CstNode) -> bool {
    let matcher = group.as_object().and_then(|group| string_at(&group, "matcher"));
    matches!(matcher.as_deref(), None | Some("" | "*" | ".*"))
        && hooks_of(group).iter().filter_map(guard_command).any(|command| command != GUARD)
}

fn custom_command(events: &CstObject) -> Option<String> {
    let groups = events.properties().into_iter().filter_map(|event| event.array_value());
    let hooks = groups.flat_map(|groups| groups.elements()).flat_map(|group| hooks_of(&group));
    hooks.filter_map(|hook| guard_command(&hook)).find(|command| command != GUARD && command != QUIET_GUARD)
}

fn hooks_of(group: &CstNode) -> Vec<CstNode> {
    let hooks = group.as_object().and_then(|group| group.array_value("hooks"));
    hooks.map(|hooks| hooks.elements()).unwrap_or_default()
}

/// A script of the user's that runs the guard among other commands is not ours to copy or remove.
fn guard_command(hook: &CstNode) -> Option<String> {
    let command = string_at(&hook.as_object()?, "command")?;
    let core = command.strip_suffix(&QUIET_GUARD[GUARD.len()..]).unwrap_or(&command);
    (core.ends_with(GUARD) && !core.contains([';', '&', '|', '\n'])).then_some(command)
}

const BEGIN: &str = "<!-- simbroker:begin -->";
const END: &str = "<!-- simbroker:end -->";
const RULES: &str = include_str!("rules.md");

/// Adds the section at the end, or brings the one that is there up to date.
pub fn add_rules(text: &str) -> Result<String> {
    let section = format!("{BEGIN}\n{RULES}{END}\n");
    let Some(old) = find_section(text)? else {
        let line_ends = text.chars().rev().take_while(|&c| c == '\n').count();
        let gap = if text.is_empty() { 0 } else { 2_usize.saturating_sub(line_ends) };
        return Ok(format!("{text}{}{section}", "\n".repeat(gap)));
    };
    // A formatter may have wrapped the lines anew, and would only do so again.
    if text[old.clone()].split_whitespace().eq(section.split_whitespace()) {
        return Ok(text.to_owned());
    }
    Ok([&text[..old.start], &section, &text[old.end..]].concat())
}

/// Takes out the section, and the empty line that was put before it.
fn remove_rules(text: &str) -> Result<String> {
    let Some(section) = find_section(text)? else { return Ok(text.to_owned()) };
    let (before, after) = (&text[..section.start], &text[section.end..]);
    let has_gap_to_spare = before.ends_with("\n\n") && (after.is_empty() || after.starts_with('\n'));
    Ok([&before[..before.len() - usize::from(has_gap_to_spare)], after].concat())
}

/// The bytes of the section, with the lines of its markers.
pub fn find_section(text: &str) -> Result<Option<Range<usize>>> {
    let (mut begins, mut ends, mut offset) = (Vec::new(), Vec::new(), 0);
    for line in text.split_inclusive('\n') {
        match line.trim() {
            BEGIN => begins.push(offset),
            END => ends.push(offset + line.len()),
            _ => {}
        }
        offset += line.len();
    }
    match (&begins[..], &ends[..]) {
        ([], []) => Ok(None),
        (&[begin], &[end]) if begin < end => Ok(Some(begin..end)),
        _ => bail!("it must have one `{BEGIN}` line and then one `{END}` line, or neither"),
    }
}
