//! The MCP server. Its claims renew themselves while it lives, and end with it.

pub mod errand;
pub mod reply;
pub mod session;
pub mod stdio;
mod tools;
mod wire;

use std::sync::Arc;

use self::session::Session;
use self::tools::Tools;
use crate::error::Result;
use crate::home::Home;

const MAX_MESSAGE_BYTES: usize = 1 << 20;

pub fn serve(home: Home) -> Result<()> {
    let session = Arc::new(Session::new(home));
    let keeper = Arc::clone(&session);
    std::thread::spawn(move || keeper.keep_house());
    stdio::serve(Tools::new(Arc::clone(&session)), MAX_MESSAGE_BYTES, move || session.retire())
}
