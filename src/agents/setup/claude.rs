//! What Claude Code may do without asking.

use anyhow::Result;
use jsonc_parser::cst::CstNode;

use super::json::{self, array, object, pin_state, remove_elements, remove_within, string};
use crate::agents::client::SERVER;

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

pub fn add_approvals(text: &str, is_project: bool, pinned_state: Option<&str>) -> Result<String> {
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

pub fn remove_approvals(text: &str) -> Result<String> {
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
