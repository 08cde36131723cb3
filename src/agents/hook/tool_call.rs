//! What a tool call has to do with claims. A rough reading is enough, since the broker checks each id.

use serde_json::Value;

use super::event::Event;
use crate::model::{CallActivity, ClaimId};

/// Each client puts the server's name before a tool's, in a way of its own.
const CLAIM_TOOL: &str = "claim_simulator";
const RELEASE_TOOL: &str = "release_simulator";
/// These print other people's claims too.
const LISTING_VERBS: [&str; 5] = ["list", "devices", "check", "history", "watch"];
/// What stands before the id of a new claim: as JSON, for people, and with `--env`.
const ID_LABELS: [&str; 3] = ["claim_id", "claim id", "CLAIM_ID"];
const MAX_IDS: usize = 64;

/// `None` for a tool that can't make a claim.
pub fn call(event: &Event) -> Option<CallActivity> {
    let is_shell = command(event).is_some();
    let is_claiming = is_tool(event, CLAIM_TOOL) || verbs(event).any(|verb| matches!(verb, "claim" | "run"));
    let folder = event.folder().filter(|_| !is_shell);
    (is_shell || is_claiming).then(|| CallActivity {
        id: event.tool_use_id.clone(),
        is_claiming,
        is_shell,
        folder,
    })
}

/// The claims whose ids are in a command, or in the arguments of one of our tools.
pub fn named_claims(event: &Event) -> Vec<ClaimId> {
    let text = command(event).or(event.tool_input["claim_id"].as_str());
    ids_in(text.unwrap_or_default()).take(MAX_IDS).collect()
}

pub fn released_claims(event: &Event) -> Vec<ClaimId> {
    let is_release = is_tool(event, RELEASE_TOOL) || verbs(event).any(|verb| verb == "release");
    if is_release { named_claims(event) } else { Vec::new() }
}

/// The claims that this call may have made, going by its result.
pub fn printed_claims(event: &Event) -> Vec<ClaimId> {
    let only_claims =
        verbs(event).any(|verb| verb == "claim") && !verbs(event).any(|verb| LISTING_VERBS.contains(&verb));
    if !only_claims && !is_tool(event, CLAIM_TOOL) {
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

fn is_tool(event: &Event, name: &str) -> bool {
    event.tool_name.as_ref().is_some_and(|tool| tool.ends_with(name))
}

fn command(event: &Event) -> Option<&str> {
    ["command", "cmd"].iter().find_map(|key| event.tool_input.get(key).and_then(Value::as_str))
}

/// The word after each `simbroker` in a shell command.
fn verbs(event: &Event) -> impl Iterator<Item = &str> {
    command(event).unwrap_or_default().split("simbroker").skip(1).filter_map(|rest| {
        let rest = rest.trim_start_matches(['"', '\'']).strip_prefix(char::is_whitespace)?;
        let mut words = rest.split(|c: char| !c.is_ascii_alphanumeric() && c != '-');
        words.find(|word| !word.is_empty() && !word.starts_with('-'))
    })
}
