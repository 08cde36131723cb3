//! The hooks that run `simbroker guard`. Every client that has hooks takes them in Claude Code's
//! shape: for each event a list of groups, and in each group a matcher and a list of commands.

use anyhow::Result;
use jsonc_parser::cst::{CstInputValue, CstNode, CstObject};
use jsonc_parser::json;

use super::json::{self, array, object, remove_elements, remove_within, string_at};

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

pub fn remove_hooks(text: &str) -> Result<String> {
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
