//! One thing that a client needs, in one file.

use std::path::PathBuf;

use anyhow::Result;

use super::file::TextFile;
use super::hooks::{self, HookFormat};
use super::server::ServerFormat;
use super::{claude, codex, rules};

#[derive(Clone, PartialEq)]
pub struct Part {
    /// Relative for a project's file, and absolute for the user's.
    pub path: PathBuf,
    pub kind: Kind,
}

#[derive(Clone, Copy, PartialEq, strum::Display)]
pub enum Kind {
    #[strum(to_string = "server")]
    Server(ServerFormat),
    #[strum(to_string = "server")]
    CodexServer,
    #[strum(to_string = "approvals")]
    ClaudeApprovals,
    #[strum(to_string = "hooks")]
    Hooks(HookFormat),
    #[strum(to_string = "rules")]
    Rules,
}

impl Part {
    /// The file's text with this part in it, and up to date.
    pub fn added_to(&self, text: &str, pinned_state: Option<&str>) -> Result<String> {
        match self.kind {
            Kind::Server(format) => format.add(text, pinned_state),
            Kind::CodexServer => codex::add_server(text, pinned_state),
            Kind::ClaudeApprovals => claude::add_approvals(text, self.path.is_relative(), pinned_state),
            Kind::Hooks(format) => format.add(text),
            Kind::Rules => rules::add(text),
        }
    }

    pub fn removed_from(&self, text: &str) -> Result<String> {
        match self.kind {
            Kind::Server(format) => format.remove(text),
            Kind::CodexServer => codex::remove_server(text),
            Kind::ClaudeApprovals => claude::remove_approvals(text),
            Kind::Hooks(_) => hooks::remove(text),
            Kind::Rules => rules::remove(text),
        }
    }

    /// Whether its file has it in any form, old or new.
    pub fn is_present(&self) -> bool {
        TextFile::read(&self.path)
            .is_ok_and(|file| self.removed_from(file.text()).is_ok_and(|rest| rest != file.text()))
    }

    pub fn is_server(&self) -> bool {
        matches!(self.kind, Kind::Server(_) | Kind::CodexServer)
    }
}
