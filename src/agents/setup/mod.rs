//! Setting coding agents up to use simbroker.
//!
//! Every change is planned before any is made, so a file that can't be edited stops them all.

mod client;
mod codex;
mod file;
mod json;
mod rules;

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;

pub use self::client::Client;
use self::file::TextFile;
use crate::error::{Code, Error, Result};
use crate::home::Home;
use crate::host::Tool;

/// The name of the MCP server, and of the program that serves it.
pub const SERVER: &str = "simbroker";
const STATE_VARIABLE: &str = "SIMBROKER_HOME";
const CLIENT_LIMIT: Duration = Duration::from_secs(30);

pub struct Change {
    file: TextFile,
    edited: String,
    /// The client's own command, where that is to make the change.
    pub command: Option<Vec<String>>,
}

/// What is missing for these clients, in the current folder.
pub fn plan(clients: &[Client], home: &Home) -> Result<Vec<Change>> {
    let mut plan = Plan { pinned_state: pinned_state(home)?, changes: Vec::new(), faults: Vec::new() };
    for client in clients {
        client.add_to(&mut plan)?;
    }
    if plan.faults.is_empty() {
        return Ok(plan.changes);
    }
    Err(Code::Config
        .because(plan.faults.join("; "))
        .hint("nothing was changed. Mend the file and run setup again, or follow docs/agents.md by hand"))
}

/// A client may start with none of the shell's variables, and must still find the same database.
pub fn pinned_state(home: &Home) -> Result<Option<String>> {
    let real = |folder: &Path| folder.canonicalize().unwrap_or_else(|_| folder.to_owned());
    if Home::default_folder().is_some_and(|default| real(&default) == real(home.folder())) {
        return Ok(None);
    }
    let unwritable = || {
        Code::Config
            .because(format!("the path of the state folder is not UTF-8: {}", home.folder().display()))
            .hint("link to it from a path that is, and set SIMBROKER_HOME to the link")
    };
    home.folder().to_str().map(|folder| Some(folder.to_owned())).ok_or_else(unwritable)
}

struct Plan {
    pinned_state: Option<String>,
    changes: Vec<Change>,
    faults: Vec<String>,
}

impl Plan {
    /// Gives the change, if the edit makes one.
    fn edit(
        &mut self,
        path: impl Into<PathBuf>,
        edit: impl FnOnce(&str, Option<&str>) -> anyhow::Result<String>,
    ) -> Option<&mut Change> {
        let path = path.into();
        let planned = TextFile::read(&path).and_then(|file| {
            let edited = edit(file.text(), self.pinned_state.as_deref())?;
            if edited == file.text() || self.changes.iter().any(|change| change.file.is_same_as(&file)) {
                return Ok(None);
            }
            file.check_writable()?;
            Ok(Some(Change { file, edited, command: None }))
        });
        match planned {
            Ok(change) => change.map(|change| self.changes.push_mut(change)),
            Err(cause) => {
                let fault = format!("can't edit {}: {cause:#}", path.display());
                if !self.faults.contains(&fault) {
                    self.faults.push(fault);
                }
                None
            }
        }
    }
}

impl Change {
    pub fn path(&self) -> &Path {
        self.file.path()
    }

    /// The lines that go and come, each after a `-` or a `+`.
    pub fn diff(&self) -> Vec<String> {
        let diff = similar::TextDiff::from_lines(self.file.text(), &self.edited);
        let changed = diff.iter_all_changes().filter(|line| line.tag() != similar::ChangeTag::Equal);
        changed.map(|line| format!("{} {}", line.tag(), line.value()).trim_end().to_owned()).collect()
    }

    pub fn apply(&self) -> Result<()> {
        let applied = match self.command.as_deref() {
            Some([program, arguments @ ..]) => {
                let arguments: Vec<_> = arguments.iter().map(String::as_str).collect();
                Tool::new(program, &arguments)
                    .run(CLIENT_LIMIT, &|| Ok(()))
                    .and_then(|ran| ran.checked())
                    .map(drop)
            }
            _ => self.file.replace(&self.edited),
        };
        applied.with_context(|| format!("can't edit {}", self.path().display())).map_err(|cause| {
            Error::classify(Code::Config, cause)
                .hint("put that right and run setup again; it does only what is left")
        })
    }
}
