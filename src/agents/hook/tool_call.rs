//! What a tool call has to do with claims. Anything that looks like an id will do, since the broker checks each.

use super::event::HookEvent;
use crate::agents::guard::ToolUse;
use crate::model::{CallEvent, ClaimId};

/// Each client puts the server's name before a tool's, in a way of its own.
const CLAIM_TOOL: &str = "claim_simulator";
const RELEASE_TOOL: &str = "release_simulator";
/// These print other people's claims too.
const LISTING_VERBS: [&str; 5] = ["list", "devices", "check", "history", "watch"];
/// What stands before the id of a new claim: as JSON, for people, and with `--env`.
const ID_LABELS: [&str; 3] = ["claim_id", "claim id", "CLAIM_ID"];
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
        folder,
    })
}

/// The claims whose ids are in a command, or in the arguments of one of our tools.
pub fn named_claims(used: &ToolUse) -> Vec<ClaimId> {
    let text = used.command().or(used.input["claim_id"].as_str());
    ids_in(text.unwrap_or_default()).take(MAX_IDS).collect()
}

pub fn released_claims(used: &ToolUse) -> Vec<ClaimId> {
    let is_release = used.tool.ends_with(RELEASE_TOOL) || used.runs(&["release"]);
    if is_release { named_claims(used) } else { Vec::new() }
}

/// The claims that this call may have made, going by its result.
pub fn printed_claims(event: &HookEvent, used: &ToolUse) -> Vec<ClaimId> {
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
