//! Somebody's text file, to be changed whole or not at all.

use std::fs::{self, Permissions};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};

use crate::host::is_writable;

/// Claude Code keeps its own records in this file, next to the user's servers. It grows large, and holds secrets.
pub const CLAUDE_STATE_FILE: &str = ".claude.json";
const MAX_LINKS: usize = 32;
const BOM: &str = "\u{feff}";

pub struct TextFile {
    path: PathBuf,
    /// Where its links lead. It may not exist yet.
    target: PathBuf,
    /// As it is on disk. A missing file is an empty one.
    saved: String,
    /// With no BOM, and with plain line ends.
    text: String,
}

impl TextFile {
    pub fn read(path: &Path) -> anyhow::Result<Self> {
        let saved = read_text(path)?;
        let body = saved.strip_prefix(BOM).unwrap_or(&saved);
        let text = if is_crlf(body) { body.replace("\r\n", "\n") } else { body.to_owned() };
        Ok(Self { path: path.to_owned(), target: follow_links(path)?, saved, text })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn is_same_as(&self, other: &Self) -> bool {
        self.target == other.target
    }

    /// Renaming a draft over a read-only file would work, but its owner doesn't want it changed.
    pub fn check_writable(&self) -> anyhow::Result<()> {
        ensure!(!self.target.exists() || is_writable(&self.target), "it is read-only");
        Ok(())
    }

    /// Keeps its mode, its links, its BOM and its line ends. A plain file that is left with no text is deleted.
    pub fn replace(&self, text: &str) -> anyhow::Result<()> {
        ensure!(read_text(&self.path)? == self.saved, "it has changed since setup read it");
        if text.is_empty() && !self.path.is_symlink() {
            return self.delete();
        }
        let bom = if self.saved.starts_with(BOM) { BOM } else { "" };
        let body = if is_crlf(&self.saved) { text.replace('\n', "\r\n") } else { text.to_owned() };

        let folder = self.target.parent().context("it is in no folder")?;
        fs::create_dir_all(folder)?;
        // The umask narrows this for a new file.
        let mode = if self.path.ends_with(CLAUDE_STATE_FILE) { 0o600 } else { 0o666 };
        let mut draft =
            tempfile::Builder::new().permissions(Permissions::from_mode(mode)).tempfile_in(folder)?;
        if let Ok(old) = self.target.metadata() {
            draft.as_file().set_permissions(old.permissions())?;
        }
        write!(draft, "{bom}{body}")?;
        draft.as_file().sync_all()?;
        draft.persist(&self.target)?;
        Ok(())
    }

    fn delete(&self) -> anyhow::Result<()> {
        fs::remove_file(&self.path)?;
        // An empty `.codex` in a project would look like a sign of that client. One with other files stays.
        if let Some(folder) = self.path.parent().filter(|folder| folder.is_relative()) {
            let _ = fs::remove_dir(folder);
        }
        Ok(())
    }
}

fn read_text(path: &Path) -> anyhow::Result<String> {
    let file = match path.metadata() {
        Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(String::new()),
        file => file?,
    };
    ensure!(file.is_file(), "it is not a file");
    let max_mib = if path.ends_with(CLAUDE_STATE_FILE) { 64 } else { 1 };
    ensure!(file.len() <= max_mib << 20, "it is larger than {max_mib} MiB");
    let text = String::from_utf8(fs::read(path)?).ok().filter(|text| !text.contains('\0'));
    text.context("it is not UTF-8 text; save it as UTF-8")
}

fn is_crlf(text: &str) -> bool {
    text.contains("\r\n") && text.matches('\n').count() == text.matches("\r\n").count()
}

/// Unlike `canonicalize`, it also follows a link to a file that is still to be made.
fn follow_links(path: &Path) -> anyhow::Result<PathBuf> {
    let next = |link: &PathBuf| Some(link.with_file_name("").join(link.read_link().ok()?));
    let last = std::iter::successors(Some(std::path::absolute(path)?), next).take(MAX_LINKS).last();
    let last = last.context("it has no path")?;
    Ok(last.canonicalize().unwrap_or(last))
}
