//! The MCP server. Its claims renew themselves while it lives, and end with it.

mod pending;
mod session;
mod tools;

use std::sync::Arc;

use self::session::Session;
use self::tools::Tools;
use crate::error::Result;
use crate::home::Home;
use crate::protocol::stdio;

const MAX_MESSAGE_BYTES: usize = 1 << 20;

pub fn serve(home: Home) -> Result<()> {
    let session = Arc::new(Session::new(home));
    let keeper = Arc::clone(&session);
    std::thread::spawn(move || keeper.renew_for_ever());
    stdio::serve(Tools::new(Arc::clone(&session)), MAX_MESSAGE_BYTES, move || session.retire())
}
