//! The MCP server. Its claims renew themselves while it lives, and end with it.

mod errand;
mod reply;
mod session;
pub mod stdio;
mod tools;

use std::sync::Arc;

use self::session::Session;
use self::tools::Tools;
use crate::error::Result;
use crate::home::Home;

pub fn serve(home: Home) -> Result<()> {
    let session = Arc::new(Session::new(home));
    let keeper = Arc::clone(&session);
    std::thread::spawn(move || keeper.keep_house());
    stdio::serve(Tools::new(Arc::clone(&session)), move || session.retire())
}
