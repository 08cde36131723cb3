//! The MCP server. Its claims renew themselves while it lives, and end with it.
//!
//! `tools` answers the calls. A claim may take longer than a call may last, so each runs on a thread
//! of its own, and `tickets` lets a later call pick it up. `state` keeps what they all
//! share: the database connections, the delivered claims, and the notices for the agent.

mod state;
mod tickets;
mod tools;

use std::sync::Arc;

use self::state::ServerState;
use self::tickets::Tickets;
use self::tools::Tools;
use crate::error::Result;
use crate::{protocol, wording};

const MAX_MESSAGE_BYTES: usize = 1 << 20;

pub fn serve() -> Result<()> {
    wording::use_mcp_terms();
    let state = Arc::new(ServerState::default());
    let tickets = Arc::new(Tickets::new(Arc::clone(&state)));
    let renewer = Arc::clone(&state);
    std::thread::spawn(move || renewer.renew_for_ever());
    let tools = Tools::new(Arc::clone(&state), Arc::clone(&tickets));
    protocol::serve(tools, MAX_MESSAGE_BYTES, move || {
        let cancelled = tickets.cancel_all();
        state.end_own_claims();
        // A cancelled claim's thread kills its device tool before it ends.
        cancelled.iter().for_each(|pending| pending.join());
    })
}
