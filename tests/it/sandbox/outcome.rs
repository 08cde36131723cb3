//! Reads a snippet's outcome.

use serde_json::Value;

use crate::support::Ran;

/// What `sandbox run` or `sandbox verify --json` printed, whose `ok` must agree with the exit status.
#[track_caller]
pub fn printed(ran: &Ran) -> Value {
    let outcome: Value = serde_json::from_str(&ran.stdout).unwrap_or_else(|_| panic!("{ran:#?}"));
    assert_eq!(ran.status, i32::from(outcome["ok"] != true), "{ran:#?}");
    outcome
}

#[track_caller]
pub fn error_of(outcome: &Value) -> &str {
    assert_eq!(outcome["ok"], false, "{outcome}");
    outcome["error"].as_str().unwrap()
}
