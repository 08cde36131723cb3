//! Working out every change, without making any.

use clap::ValueEnum;

use super::change::{Change, Registration};
use super::file::TextFile;
use super::layout::{SetupScope, add_command, parts};
use super::part::SetupPart;
use super::state::pinned_state;
use crate::agents::client::Client;
use crate::error::{Code, Result};
use crate::home::Home;

/// What is missing or out of date for these clients.
pub fn plan_setup(clients: &[Client], scope: SetupScope, home: &Home) -> Result<Vec<Change>> {
    let pinned_state = pinned_state(home)?;
    let mut plan = Plan::default();
    for &client in clients {
        for part in parts(client, scope)? {
            let change = plan.edit(&part, |text| part.added_to(text, pinned_state.as_deref()));
            // A client's own command can only add a server. One that is there is mended in its file.
            if let Some(change) = change
                && part.is_server()
                && !part.is_present()
                && let Some(command) = add_command(client, scope, pinned_state.as_deref())
            {
                change.registration =
                    Some(Registration { command, part, pinned_state: pinned_state.clone() });
            }
        }
    }
    plan.finish()
}

/// What setup added for these clients, less what another client still needs.
pub fn plan_removal(clients: &[Client], scope: SetupScope) -> Result<Vec<Change>> {
    let kept = parts_still_needed(clients, scope)?;
    let mut plan = Plan::default();
    for &client in clients {
        for part in parts(client, scope)?.iter().filter(|part| !kept.contains(part)) {
            plan.edit(part, |text| part.removed_from(text));
        }
    }
    plan.finish()
}

/// Clients share some parts, such as the rules in AGENTS.md, and Codex has one server for both scopes.
/// A client counts as set up when a part that it shares with nobody is present.
fn parts_still_needed(leaving: &[Client], scope: SetupScope) -> Result<Vec<SetupPart>> {
    let mut layouts = Vec::new();
    for &client in Client::value_variants() {
        layouts.push((!leaving.contains(&client), parts(client, scope)?));
        if scope == SetupScope::Project {
            layouts.push((true, parts(client, SetupScope::User)?));
        }
    }
    let is_unshared =
        |part: &SetupPart| layouts.iter().filter(|(_, parts)| parts.contains(part)).count() == 1;
    let mut needed = Vec::new();
    for (stays, parts) in &layouts {
        if *stays && parts.iter().any(|part| is_unshared(part) && part.is_present()) {
            needed.extend(parts.iter().cloned());
        }
    }
    Ok(needed)
}

#[derive(Default)]
struct Plan {
    /// One for each file that was read, changed or not.
    changes: Vec<Change>,
    faults: Vec<String>,
}

impl Plan {
    /// Edits a file on top of the edits planned for it so far. A fault is noted, so that all are reported at once.
    fn edit(
        &mut self,
        part: &SetupPart,
        edit: impl FnOnce(&str) -> anyhow::Result<String>,
    ) -> Option<&mut Change> {
        let edited = TextFile::read(&part.path).and_then(|file| {
            let known = self.changes.iter().position(|change| change.file.is_same_as(&file));
            let index = known.unwrap_or_else(|| {
                self.changes.push(Change { edited: file.text().to_owned(), file, registration: None });
                self.changes.len() - 1
            });
            let change = &mut self.changes[index];
            change.edited = edit(&change.edited)?;
            if change.edited != change.file.text() {
                change.file.check_writable()?;
            }
            Ok(index)
        });
        match edited {
            Ok(index) => self.changes.get_mut(index),
            Err(cause) => {
                let fault = format!("can't edit {}: {cause:#}", part.path.display());
                if !self.faults.contains(&fault) {
                    self.faults.push(fault);
                }
                None
            }
        }
    }

    fn finish(mut self) -> Result<Vec<Change>> {
        if !self.faults.is_empty() {
            return Err(Code::Config.because(self.faults.join("; ")).hint(
                "nothing was changed. Mend the file and run setup again, or follow docs/clients.md by hand",
            ));
        }
        self.changes.retain(|change| change.edited != change.file.text());
        Ok(self.changes)
    }
}
