//! How far each client is set up, for `doctor`.

use clap::ValueEnum;

use super::file::TextFile;
use super::layout::{SetupScope, is_in_use, parts};
use super::part::SetupPart;
use super::state::pinned_state;
use crate::agents::client::Client;
use crate::error::Result;
use crate::home::Home;

pub struct Wiring {
    pub client: Client,
    /// Where it is set up best, or `None` if it has the server nowhere.
    pub scope: Option<SetupScope>,
    /// The names of the parts that are as setup would write them, such as "server" and "hooks".
    pub current: Vec<String>,
    /// The names of those that are missing or out of date.
    pub lacking: Vec<String>,
}

/// The clients that are installed or set up, as seen from the current folder.
pub fn wiring(home: &Home) -> Result<Vec<Wiring>> {
    let pinned_state = pinned_state(home)?;
    let mut found = Vec::new();
    for &client in Client::value_variants() {
        let is_used = is_in_use(client, SetupScope::User) || is_in_use(client, SetupScope::Project);
        if !is_used {
            continue;
        }
        let mut best = Wiring { client, scope: None, current: Vec::new(), lacking: Vec::new() };
        for scope in [SetupScope::User, SetupScope::Project] {
            let parts = parts(client, scope)?;
            if !parts.iter().any(|part| part.is_server() && part.is_present()) {
                continue;
            }
            let (current, lacking): (Vec<_>, Vec<_>) =
                parts.iter().partition(|part| is_current(part, pinned_state.as_deref()));
            if best.scope.is_none() || lacking.len() < best.lacking.len() {
                let names = |parts: Vec<&SetupPart>| parts.iter().map(|part| part.kind.to_string()).collect();
                best =
                    Wiring { client, scope: Some(scope), current: names(current), lacking: names(lacking) };
            }
        }
        found.push(best);
    }
    Ok(found)
}

fn is_current(part: &SetupPart, pinned_state: Option<&str>) -> bool {
    TextFile::read(&part.path)
        .is_ok_and(|file| part.added_to(file.text(), pinned_state).is_ok_and(|text| text == file.text()))
}
