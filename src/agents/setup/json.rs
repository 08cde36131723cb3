//! The JSON files of Claude Code and Cursor, edited in place so that order and comments stay.

use anyhow::{Context, Result, ensure};
use jsonc_parser::cst::{CstArray, CstNode, CstObject, CstObjectProp, CstRootNode};
use jsonc_parser::{ParseOptions, json};

use super::client::{Registered, is_remote};
use super::{SERVER, STATE_VARIABLE};

/// Not `run`, which would approve any command at all, nor `revoke`, nor the sandbox.
const ALLOWED: [&str; 7] = [
    "mcp__simbroker__*",
    "Bash(simbroker claim *)",
    "Bash(simbroker renew *)",
    "Bash(simbroker release *)",
    "Bash(simbroker check *)",
    "Bash(simbroker list *)",
    "Bash(simbroker devices *)",
];
const GUARD: &str = "simbroker guard";

/// An entry that is there keeps its command, which may be a path or `ssh`.
pub fn with_server(text: &str, pinned_state: Option<&str>) -> Result<Registered> {
    let mut is_new = false;
    let text = edit(text, |root| {
        let servers = object(root, "mcpServers")?;
        is_new = property(&servers, SERVER)?.is_none();
        if is_new {
            servers.append(SERVER, json!({ "type": "stdio", "command": SERVER, "args": ["mcp"] }));
        }
        let server = object(&servers, SERVER)?;
        let command = server.get("command").and_then(|command| string(&command.value()?));
        if is_remote(command.as_deref()) { Ok(()) } else { pin(&server, pinned_state) }
    })?;
    Ok(Registered { text, is_new })
}

pub fn with_claude_settings(text: &str, pinned_state: Option<&str>) -> Result<String> {
    edit(text, |root| {
        let allowed = array(&object(root, "permissions")?, "allow")?;
        // `Bash(x:*)` is the older spelling of `Bash(x *)`.
        let rules = allowed.elements().into_iter().filter_map(|rule| string(&rule));
        let present: Vec<_> = rules.map(|rule| rule.replace(":*)", " *)")).collect();
        for rule in ALLOWED.into_iter().filter(|rule| !present.iter().any(|present| present == rule)) {
            allowed.ensure_multiline();
            allowed.append(rule.into());
        }

        let matchers = array(&object(root, "hooks")?, "PreToolUse")?;
        if !matchers.elements().iter().any(runs_guard) {
            matchers.append(json!({
                "matcher": "Bash",
                "hooks": [{ "type": "command", "command": GUARD, "timeout": 5 }]
            }));
        }
        // Claude Code gives these variables to its hooks and its shells.
        pin(root, pinned_state)
    })
}

fn runs_guard(matcher: &CstNode) -> bool {
    let hooks = matcher.as_object().and_then(|matcher| matcher.array_value("hooks"));
    let command = |hook: CstNode| string(&hook.as_object()?.get("command")?.value()?);
    hooks.iter().flat_map(CstArray::elements).filter_map(command).any(|command| command.contains(GUARD))
}

fn pin(owner: &CstObject, state: Option<&str>) -> Result<()> {
    let Some(folder) = state else {
        // A pin from before would have the agents keep books of their own.
        owner
            .object_value("env")
            .and_then(|variables| variables.get(STATE_VARIABLE))
            .into_iter()
            .for_each(CstObjectProp::remove);
        return Ok(());
    };
    let variables = object(owner, "env")?;
    match property(&variables, STATE_VARIABLE)? {
        Some(pinned) if pinned.value().as_ref().and_then(string).as_deref() == Some(folder) => {}
        Some(pinned) => pinned.set_value(folder.into()),
        None => drop(variables.append(STATE_VARIABLE, folder.into())),
    }
    Ok(())
}

fn edit(text: &str, change: impl FnOnce(&CstObject) -> Result<()>) -> Result<String> {
    let options = ParseOptions {
        allow_missing_commas: false,
        allow_loose_object_property_names: false,
        allow_single_quoted_strings: false,
        ..ParseOptions::default()
    };
    let document = CstRootNode::parse(text, &options)?;
    change(&document.object_value_or_create().context("it is not a JSON object")?)?;
    Ok(document.to_string())
}

fn object(parent: &CstObject, key: &str) -> Result<CstObject> {
    property(parent, key)?;
    parent.object_value_or_create(key).with_context(|| format!("\"{key}\" is not an object"))
}

fn array(parent: &CstObject, key: &str) -> Result<CstArray> {
    property(parent, key)?;
    parent.array_value_or_create(key).with_context(|| format!("\"{key}\" is not a list"))
}

/// Of two with one name, a client would read the last and this library would edit the first.
fn property(parent: &CstObject, key: &str) -> Result<Option<CstObjectProp>> {
    let mut named = parent.properties();
    named.retain(|property| property.decoded_name().as_deref() == Some(key));
    ensure!(named.len() < 2, "\"{key}\" appears more than once");
    Ok(named.pop())
}

fn string(node: &CstNode) -> Option<String> {
    node.as_string_lit()?.decoded_value().ok()
}
