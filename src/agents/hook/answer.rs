//! What the hook prints, in the form that each client obeys.

use serde_json::{Value, json};

use super::event::HookEvent;
use crate::agents::client::Client;

pub enum Answer {
    /// The tool call is not made, and the model is told why.
    Deny(String),
    /// The model reads this, and goes on.
    Tell(String),
    /// The model gets another turn, with this as its prompt.
    Continue(String),
}

impl Answer {
    pub fn for_client(self, event: &HookEvent) -> Value {
        match (self, event.client()) {
            (Self::Deny(reason), Client::Gemini) => json!({ "decision": "deny", "reason": reason }),
            (Self::Deny(reason), _) => json!({ "hookSpecificOutput": {
                "hookEventName": event.name(),
                "permissionDecision": "deny",
                "permissionDecisionReason": reason,
            }}),
            (Self::Tell(news), client) => {
                let mut answer = json!({ "hookSpecificOutput": { "hookEventName": event.name(), "additionalContext": news } });
                // Copilot documents it at the top. Codex refuses an answer with a field that it doesn't know.
                if client == Client::Copilot {
                    answer["additionalContext"] = news.into();
                }
                answer
            }
            (Self::Continue(reason), _) => json!({ "decision": "block", "reason": reason }),
        }
    }
}
