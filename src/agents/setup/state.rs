//! Naming the state folder in a client's settings.

use std::path::Path;

use crate::error::{Code, Result};
use crate::home::Home;

pub const STATE_VARIABLE: &str = "SIMBROKER_HOME";

/// The state folder, unless it is the default one. A client may start with none of the shell's
/// variables, and must still find the same database.
pub fn pinned_state(home: &Home) -> Result<Option<String>> {
    if home.is_default() {
        return Ok(None);
    }
    let unwritable = || {
        Code::Config
            .because(format!("the path of the state folder is not UTF-8: {}", home.folder().display()))
            .hint("link to it from a path that is, and set SIMBROKER_HOME to the link")
    };
    home.folder().to_str().map(|folder| Some(folder.to_owned())).ok_or_else(unwritable)
}

/// A server that is started through `ssh` uses the folders and variables of another machine.
pub fn is_remote(command: Option<&str>) -> bool {
    command.is_some_and(|command| Path::new(command).ends_with("ssh"))
}
