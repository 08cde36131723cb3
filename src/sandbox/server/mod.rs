//! The sandbox's MCP server. It runs arbitrary code, so it is apart from the broker's.

mod session;
mod tools;

use std::sync::Arc;

use self::session::Session;
use self::tools::Tools;
use super::snippet::MAX_MESSAGE_BYTES;
use crate::error::Result;
use crate::home::Home;
use crate::protocol::stdio;

pub fn serve(home: Home) -> Result<()> {
    let session = Arc::new(Session::new(home)?);
    stdio::serve(Tools::new(Arc::clone(&session)), MAX_MESSAGE_BYTES, move || session.retire())
}
