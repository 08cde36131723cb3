//! The things that a client needs, each in one file, and how each is added and taken out.

use std::ops::Range;
use std::path::PathBuf;

use anyhow::{Result, bail};
use jsonc_parser::cst::{CstInputValue, CstNode, CstObject};
use jsonc_parser::json;

use super::json::{
    array, object, pin_state, property, remove_elements, remove_key, remove_within, string, string_at,
};
use super::layout::{STATE_VARIABLE, is_own_command, is_remote, is_stale};
use super::{TextFile, codex, json};
use crate::agents::identity::SERVER;
use crate::aim::StandIns;
use crate::home::Home;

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
    #[strum(to_string = "stand-ins")]
    CodexStandIns,
    #[strum(to_string = "approvals")]
    ClaudeApprovals,
    #[strum(to_string = "hooks")]
    Hooks(HookFormat),
    #[strum(to_string = "rules")]
    Rules,
}

/// What the parts say of this machine and of the user's choices.
#[derive(Clone)]
pub struct Wishes {
    pub home: Home,
    /// The state folder, unless it is the default one.
    pub pinned_state: Option<String>,
    /// Where simbroker is. A client that is started from the Dock has only the system's PATH.
    pub program: String,
    pub aims: bool,
}

impl SetupPart {
    /// How this part names simbroker and its state folder. A project's files go to other machines, so they name no path.
    pub fn paths<'a>(&self, wishes: &'a Wishes) -> (&'a str, Option<&'a str>) {
        if self.path.is_relative() {
            (SERVER, None)
        } else {
            (&wishes.program, wishes.pinned_state.as_deref())
        }
    }

    /// The file's text with this part in it, and up to date.
    pub fn added_to(&self, text: &str, wishes: &Wishes) -> Result<String> {
        let (program, pinned_state) = self.paths(wishes);
        match self.kind {
            PartKind::Server(format) => format.add(text, program, pinned_state),
            PartKind::CodexServer => codex::add_server(text, program, pinned_state),
            PartKind::CodexStandIns if wishes.aims => codex::add_stand_ins(text, &StandIns::of(&wishes.home)),
            PartKind::CodexStandIns => codex::remove_stand_ins(text),
            PartKind::ClaudeApprovals => add_approvals(text, self.path.is_relative(), pinned_state),
            PartKind::Hooks(format) => format.add(text, program, wishes.aims),
            PartKind::Rules => add_rules(text),
        }
    }

    pub fn removed_from(&self, text: &str) -> Result<String> {
        match self.kind {
            PartKind::Server(format) => format.remove(text),
            PartKind::CodexServer => codex::remove_server(text),
            PartKind::CodexStandIns => codex::remove_stand_ins(text),
            PartKind::ClaudeApprovals => remove_approvals(text),
            PartKind::Hooks(format) => format.remove(text),
            PartKind::Rules => remove_rules(text),
        }
    }

    /// Whether its file has it in any form, old or new.
    pub fn is_present(&self) -> bool {
        TextFile::read(&self.path)
            .is_ok_and(|file| self.removed_from(file.text()).is_ok_and(|rest| rest != file.text()))
    }

    /// Whether its file has an entry for the server, whoever wrote that.
    pub fn has_server_entry(&self) -> bool {
        let has_entry = |text: &str| match self.kind {
            PartKind::Server(format) => json::value(text)[format.servers_key()].get(SERVER).is_some(),
            _ => self.kind == PartKind::CodexServer && codex::has_server(text),
        };
        TextFile::read(&self.path).is_ok_and(|file| has_entry(file.text()))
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
    pub fn add(self, text: &str, program: &str, pinned_state: Option<&str>) -> Result<String> {
        json::add(text, |root| {
            let servers = object(root, self.servers_key())?;
            if property(&servers, SERVER)?.is_none() {
                let entry = match self {
                    Self::Standard => json!({ "type": "stdio", "command": program, "args": ["mcp"] }),
                    Self::Copilot => {
                        json!({ "type": "stdio", "command": program, "args": ["mcp"], "tools": ["*"] })
                    }
                    Self::Gemini => json!({ "command": program, "args": ["mcp"] }),
                    Self::Opencode => json!({ "type": "local", "command": [program, "mcp"] }),
                };
                servers.append(SERVER, entry);
            }
            let server = object(&servers, SERVER)?;
            // Without this, Gemini asks before every call, and offers no tool at all when it is headless.
            if self == Self::Gemini && server.get("trust").is_none() {
                server.append("trust", true.into());
            }
            let (command, _) = command_of(&server);
            let name = command.as_ref().and_then(string);
            if is_remote(name.as_deref()) {
                return Ok(());
            }
            if let Some(command) = command
                .and_then(|it| it.as_string_lit())
                .filter(|_| name.is_some_and(|it| is_stale(&it, program)))
            {
                command.replace_with(program.into());
            }
            pin_state(&server, self.variables_key(), pinned_state)
        })
    }

    fn variables_key(self) -> &'static str {
        if self == Self::Opencode { "environment" } else { "env" }
    }

    pub fn remove(self, text: &str) -> Result<String> {
        json::remove(text, |root| {
            remove_within(root, self.servers_key(), |servers| {
                let (command, arguments) =
                    servers.object_value(SERVER).map(|it| command_of(&it)).unwrap_or_default();
                let variables =
                    servers.object_value(SERVER).and_then(|it| it.object_value(self.variables_key()));
                let has_users_variables = variables
                    .is_some_and(|it| it.properties().len() > usize::from(it.get(STATE_VARIABLE).is_some()));
                if !has_users_variables
                    && command.as_ref().and_then(string).is_some_and(|it| is_own_command(&it, &arguments))
                {
                    remove_key(servers, SERVER);
                }
            });
            Ok(())
        })
    }
}

/// The program of a server's entry, and its arguments.
fn command_of(server: &CstObject) -> (Option<CstNode>, Vec<String>) {
    let list = |key| server.array_value(key).map(|words| words.elements());
    let mut words = list("command")
        .unwrap_or_else(|| Vec::from_iter(server.get("command").and_then(|it| it.value())))
        .into_iter();
    (words.next(), words.chain(list("args").unwrap_or_default()).filter_map(|word| string(&word)).collect())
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

// The hooks that run `simbroker guard`. For each event there is a list of groups, and in each group a matcher and
// a list of commands. Cursor alone has no groups.

const GUARD: &str = " guard";
const NO_AIM: &str = " --no-aim";
/// For a teammate without simbroker this succeeds in silence. It still reads the event, because a
/// client reports a hook that closes its input early.
const QUIETLY: &str = " 2>/dev/null || cat >/dev/null 2>&1 || true";

#[derive(Clone, Copy, PartialEq)]
pub enum HookFormat {
    /// Copilot reads these too, in a project.
    Claude,
    Codex,
    Copilot,
    Cursor,
    Gemini,
}

impl HookFormat {
    fn events(self) -> Vec<&'static str> {
        let common = ["SessionStart", "UserPromptSubmit", "PreToolUse", "PostToolUse"];
        let rest: &[&str] = match self {
            Self::Claude => &["PostToolUseFailure", "SubagentStart", "SubagentStop", "Stop", "SessionEnd"],
            Self::Codex => &["SubagentStart", "SubagentStop", "Stop", "SessionEnd"],
            Self::Copilot => &["PostToolUseFailure", "Stop", "SessionEnd"],
            Self::Cursor => {
                return vec![
                    "sessionStart",
                    "beforeSubmitPrompt",
                    "preToolUse",
                    "postToolUse",
                    "stop",
                    "sessionEnd",
                ];
            }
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

    /// Leaves each event with one guard that sees every tool. A path to simbroker that the user has put in is
    /// kept, and is used for the events that have none.
    pub fn add(self, text: &str, program: &str, aims: bool) -> Result<String> {
        json::add(text, |root| {
            if self == Self::Cursor && root.get("version").is_none() {
                root.append("version", CstInputValue::Number("1".to_owned()));
            }
            let events = object(root, "hooks")?;
            let quoted = shlex::try_quote(program)?.into_owned();
            let program = custom_program(&events, program).unwrap_or(quoted);
            for event in self.events() {
                let option =
                    if self == Self::Claude && event == "SessionStart" && !aims { NO_AIM } else { "" };
                let (groups, command) =
                    (array(&events, event)?, format!("{program}{GUARD}{option}{QUIETLY}"));
                if groups.elements().iter().any(|group| is_up_to_date(group, &command)) {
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
                groups.append(if self == Self::Cursor { hook } else { json!({ "hooks": [hook] }) });
            }
            Ok(())
        })
    }

    fn remove(self, text: &str) -> Result<String> {
        json::remove(text, |root| {
            let had_hooks = root.get("hooks").is_some();
            remove_within(root, "hooks", |events| {
                for event in events.properties().iter().filter_map(|event| event.decoded_name()) {
                    remove_elements(events, &event, remove_guards);
                }
            });
            if self == Self::Cursor && had_hooks && root.properties().len() == 1 {
                remove_key(root, "version");
            }
            Ok(())
        })
    }
}

/// Takes the guard out of a group, unless the whole group is to go, which it then says.
fn remove_guards(group: &CstNode) -> bool {
    let hooks = hooks_of(group);
    let is_all_ours = !hooks.is_empty() && hooks.iter().all(|hook| guard_program(hook).is_some());
    for hook in hooks.into_iter().filter(|hook| !is_all_ours && guard_program(hook).is_some()) {
        hook.remove();
    }
    is_all_ours
}

fn is_up_to_date(group: &CstNode, command: &str) -> bool {
    let matcher = group.as_object().and_then(|group| string_at(&group, "matcher"));
    let has_command = |hook: &CstNode| {
        hook.as_object().and_then(|it| string_at(&it, "command")).as_deref() == Some(command)
    };
    matches!(matcher.as_deref(), None | Some("" | "*" | ".*")) && hooks_of(group).iter().any(has_command)
}

fn custom_program(events: &CstObject, program: &str) -> Option<String> {
    let groups = events.properties().into_iter().filter_map(|event| event.array_value());
    let hooks = groups.flat_map(|groups| groups.elements()).flat_map(|group| hooks_of(&group));
    hooks
        .filter_map(|hook| guard_program(&hook))
        .find(|it| it != SERVER && !is_stale(it.trim_matches('\''), program))
}

fn hooks_of(group: &CstNode) -> Vec<CstNode> {
    let hooks = group.as_object().and_then(|group| group.array_value("hooks"));
    hooks.map_or_else(|| vec![group.clone()], |hooks| hooks.elements())
}

/// What stands before `guard` in its command. A script of the user's that runs the guard among other commands is
/// not ours to copy or remove.
fn guard_program(hook: &CstNode) -> Option<String> {
    let command = string_at(&hook.as_object()?, "command")?;
    let program = command.trim_end_matches(QUIETLY).trim_end_matches(NO_AIM).strip_suffix(GUARD)?;
    let is_simbroker = program.trim_end_matches(['\'', '"']).ends_with(SERVER);
    (is_simbroker && !program.contains([';', '&', '|', '\n'])).then(|| program.to_owned())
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
