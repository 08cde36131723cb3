//! One thing that a client needs, in one file.

use std::path::PathBuf;

use anyhow::Result;

use super::file::TextFile;
use super::hooks::{self, HookFormat};
use super::server::ServerFormat;
use super::{claude, codex, rules};

#[derive(Clone, PartialEq)]
pub struct SetupPart {
    /// Relative for a project's file, and absolute for the user's.
    pub path: PathBuf,
    pub kind: PartKind,
}

#[derive(Clone, Copy, PartialEq, strum::Display)]
pub enum PartKind {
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

impl SetupPart {
    /// The file's text with this part in it, and up to date.
    pub fn added_to(&self, text: &str, pinned_state: Option<&str>) -> Result<String> {
        match self.kind {
            PartKind::Server(format) => format.add(text, pinned_state),
            PartKind::CodexServer => codex::add_server(text, pinned_state),
            PartKind::ClaudeApprovals => claude::add_approvals(text, self.path.is_relative(), pinned_state),
            PartKind::Hooks(format) => format.add(text),
            PartKind::Rules => rules::add_rules(text),
        }
    }

    pub fn removed_from(&self, text: &str) -> Result<String> {
        match self.kind {
            PartKind::Server(format) => format.remove(text),
            PartKind::CodexServer => codex::remove_server(text),
            PartKind::ClaudeApprovals => claude::remove_approvals(text),
            PartKind::Hooks(_) => hooks::remove_hooks(text),
            PartKind::Rules => rules::remove_rules(text),
        }
    }

    /// Whether its file has it in any form, old or new.
    pub fn is_present(&self) -> bool {
        TextFile::read(&self.path)
            .is_ok_and(|file| self.removed_from(file.text()).is_ok_and(|rest| rest != file.text()))
    }

    pub fn is_server(&self) -> bool {
        matches!(self.kind, PartKind::Server(_) | PartKind::CodexServer)
    }
}
