//! How long a call to `claim_simulator` may take before it answers `pending`.

use std::time::Duration;

use rmcp::RoleServer;
use rmcp::service::RequestContext;

use crate::agents::Client;
use crate::protocol::CALL_LIMIT;

/// Of the clients that wait this long, Codex gives up first, at 300 s.
const LONG_CALL_LIMIT: Duration = Duration::from_mins(4);

pub fn call_limit(call: &RequestContext<RoleServer>) -> Duration {
    let client = call.client_info().and_then(|client| Client::from_mcp_name(&client.name));
    match client {
        Some(Client::Claude | Client::Codex | Client::Gemini) => LONG_CALL_LIMIT,
        // These wait only while progress notifications keep coming.
        Some(Client::Copilot | Client::Opencode) if call.meta.get_progress_token().is_some() => {
            LONG_CALL_LIMIT
        }
        _ => CALL_LIMIT,
    }
}
