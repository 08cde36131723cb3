//! A planned change to one file.

use std::path::Path;
use std::time::Duration;

use anyhow::Context;

use super::file::TextFile;
use super::part::{PartKind, SetupPart};
use crate::error::{Code, Error, Result};
use crate::host::Tool;

const CLIENT_LIMIT: Duration = Duration::from_secs(30);

pub struct Change {
    pub(super) file: TextFile,
    pub(super) edited: String,
    pub(super) registration: Option<Registration>,
}

/// Adding the server with the client's own command, in place of an edit.
pub(super) struct Registration {
    pub command: Vec<String>,
    pub part: SetupPart,
    pub pinned_state: Option<String>,
}

impl Change {
    pub fn path(&self) -> &Path {
        self.file.path()
    }

    /// The client's own command, where that is to make the change.
    pub fn command(&self) -> Option<&[String]> {
        self.registration.as_ref().map(|registration| registration.command.as_slice())
    }

    /// The lines that go and come, each after a `-` or a `+`.
    pub fn diff(&self) -> Vec<String> {
        let diff = similar::TextDiff::from_lines(self.file.text(), &self.edited);
        let changed = diff.iter_all_changes().filter(|line| line.tag() != similar::ChangeTag::Equal);
        changed.map(|line| format!("{} {}", line.tag(), line.value()).trim_end().to_owned()).collect()
    }

    pub fn apply(&self) -> Result<()> {
        let applied = match &self.registration {
            Some(registration) => registration.run(),
            None => self.file.replace(&self.edited),
        };
        applied.with_context(|| format!("can't edit {}", self.path().display())).map_err(|cause| {
            Error::classify(Code::Config, cause)
                .hint("put that right and run setup again; it does only what is left")
        })
    }
}

impl Registration {
    fn run(&self) -> anyhow::Result<()> {
        let (program, arguments) = self.command.split_first().context("the command is empty")?;
        let arguments: Vec<_> = arguments.iter().map(String::as_str).collect();
        Tool::new(program, &arguments).run(CLIENT_LIMIT, &|| Ok(()))?.checked()?;
        // `codex mcp add` has no options for the rest of the entry, such as the approval mode.
        if self.part.kind == PartKind::CodexServer {
            let file = TextFile::read(&self.part.path)?;
            file.replace(&self.part.added_to(file.text(), self.pinned_state.as_deref())?)?;
        }
        Ok(())
    }
}
