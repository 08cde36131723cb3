//! Setting coding agents up to use simbroker, and undoing that.
//!
//! A client needs a few *parts*: the server, approvals, hooks and rules. `layout` says which file
//! each part goes in, and a `SetupPart` knows how to add itself to a file's text and how to take itself out.
//! Adding a part that is already there changes nothing, so the same code upgrades old settings and
//! tells `doctor` what is wired.
//!
//! Every change is planned before any is made, so a file that can't be edited stops them all.

mod codex;
mod json;
mod layout;
mod part;
mod warnings;

use std::cmp::Ordering;
use std::fs;
use std::fs::Permissions;
use std::io::{ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, ensure};
use clap::ValueEnum;

use self::layout::STATE_VARIABLE;
pub use self::layout::{SetupScope, is_in_use};
use self::layout::{add_command, parts, user_folder, wishes};
use self::part::{PartKind, SetupPart, Wishes};
pub use self::warnings::{Wiring, next_steps, warnings, why_hooks_are_off, wiring};
use super::identity::Client;
use crate::aim::StandIns;
use crate::error::{Code, Error, Result};
use crate::home::Home;
use crate::host::{Tool, is_writable};

/// What is missing or out of date for these clients.
pub fn plan_setup(clients: &[Client], scope: SetupScope, home: &Home, aims: bool) -> Result<Vec<Change>> {
    let mut plan = Plan::new(wishes(home, aims)?);
    let wishes = plan.wishes.clone();
    for &client in clients {
        for part in parts(client, scope)? {
            let change = plan.edit(&part, |text| part.added_to(text, &wishes));
            // A client's own command can only add a server. One that is there is mended in its file.
            if let Some(change) = change
                && part.is_server()
                && !part.has_server_entry()
                && let Some(command) = add_command(client, scope, part.paths(&wishes))
            {
                change.registration = Some(Registration { command, wishes: wishes.clone() });
            }
        }
    }
    plan.finish()
}

/// What setup added for these clients, less what another client still needs.
pub fn plan_removal(clients: &[Client], scope: SetupScope, home: &Home) -> Result<Vec<Change>> {
    let kept = parts_still_needed(clients, scope)?;
    let mut plan = Plan::new(wishes(home, true)?);
    for &client in clients {
        for part in parts(client, scope)?.iter().filter(|part| !kept.contains(part)) {
            plan.edit(part, |text| part.removed_from(text));
        }
    }
    plan.finish()
}

pub fn is_codex_aimed(home: &Home) -> bool {
    let (settings, stand_ins) =
        (user_folder(Client::Codex).map(|it| it.join("config.toml")), StandIns::of(home));
    let settings = settings.ok().and_then(|path| TextFile::read(&path).ok());
    settings.is_some_and(|file| codex::is_aimed(file.text(), &stand_ins))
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

struct Plan {
    wishes: Wishes,
    /// One for each file that was read, changed or not.
    changes: Vec<Change>,
    faults: Vec<String>,
}

impl Plan {
    fn new(wishes: Wishes) -> Self {
        Self { wishes, changes: Vec::new(), faults: Vec::new() }
    }

    /// Edits a file on top of the edits planned for it so far. A fault is noted, so that all are reported at once.
    fn edit(
        &mut self,
        part: &SetupPart,
        edit: impl FnOnce(&str) -> anyhow::Result<String>,
    ) -> Option<&mut Change> {
        let edited = TextFile::read(&part.path).and_then(|file| {
            let known = self.changes.iter().position(|change| change.file.is_same_as(&file));
            let index = known.unwrap_or_else(|| {
                let (edited, parts, ours) = (file.text().to_owned(), Vec::new(), String::new());
                self.changes.push(Change { edited, file, registration: None, parts, ours });
                self.changes.len() - 1
            });
            let change = &mut self.changes[index];
            change.edited = edit(&change.edited)?;
            change.ours = part.added_to(&change.ours, &self.wishes)?;
            change.parts.push(part.clone());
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
                "nothing was changed. Mend the file and run setup again, or follow docs/agents.md by hand",
            ));
        }
        self.changes.retain(|change| change.edited != change.file.text());
        Ok(self.changes)
    }
}

const CLIENT_LIMIT: Duration = Duration::from_secs(30);

pub struct Change {
    pub(super) file: TextFile,
    pub(super) edited: String,
    pub(super) registration: Option<Registration>,
    parts: Vec<SetupPart>,
    /// The file as it would be with those parts alone.
    ours: String,
}

/// Adding the server with the client's own command, in place of an edit.
pub(super) struct Registration {
    pub command: Vec<String>,
    pub wishes: Wishes,
}

impl Change {
    pub fn path(&self) -> &Path {
        self.file.path()
    }

    /// The client's own command, where that is to make the change.
    pub fn command(&self) -> Option<&[String]> {
        self.registration.as_ref().map(|registration| registration.command.as_slice())
    }

    /// Our own lines that go and come, each after a `-` or a `+`. A diff of the file would also show the user's lines
    /// that gain a comma, and those may hold secrets.
    pub fn diff(&self) -> Vec<String> {
        let bare = |text: &str| text.replace(|c: char| c.is_whitespace() || c == ',', "");
        let (before, after) = (bare(self.file.text()), bare(&self.edited));
        let mut lines = Vec::new();
        for line in self.ours.lines().filter(|line| line.contains(char::is_alphanumeric)) {
            let count = |text: &str| text.matches(&bare(line)).count();
            match count(&after).cmp(&count(&before)) {
                Ordering::Greater => lines.push(format!("+ {line}")),
                Ordering::Less => lines.push(format!("- {line}")),
                Ordering::Equal => {}
            }
        }
        // It names a folder that this setup doesn't know, and to lose it moves the agents to another database.
        let loses_pin = after.matches(STATE_VARIABLE).count() < before.matches(STATE_VARIABLE).count();
        if loses_pin && !lines.iter().any(|line| line.contains(STATE_VARIABLE)) {
            lines.push(format!("- {STATE_VARIABLE}"));
        }
        if lines.is_empty() { vec!["- what an earlier setup wrote".to_owned()] } else { lines }
    }

    pub fn apply(&self) -> Result<()> {
        let applied = match &self.registration {
            Some(registration) => registration.run(&self.parts),
            None => self.file.replace(&self.edited),
        };
        applied.with_context(|| format!("can't edit {}", self.path().display())).map_err(|cause| {
            Error::classify(Code::Config, cause)
                .hint("put that right and run setup again; it does only what is left")
        })
    }
}

impl Registration {
    fn run(&self, parts: &[SetupPart]) -> anyhow::Result<()> {
        let (program, arguments) = self.command.split_first().context("the command is empty")?;
        let arguments: Vec<_> = arguments.iter().map(String::as_str).collect();
        Tool::new(program, &arguments).run(CLIENT_LIMIT, &|| Ok(()))?.checked()?;
        // `codex mcp add` has no options for the rest of the entry, such as the approval mode.
        for part in
            parts.iter().filter(|part| matches!(part.kind, PartKind::CodexServer | PartKind::CodexStandIns))
        {
            let file = TextFile::read(&part.path)?;
            file.replace(&part.added_to(file.text(), &self.wishes)?)?;
        }
        Ok(())
    }
}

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
    fn check_writable(&self) -> anyhow::Result<()> {
        ensure!(!self.target.exists() || is_writable(&self.target), "it is read-only");
        Ok(())
    }

    /// Keeps its mode, its links, its BOM and its line ends. A plain file that is left with no text is deleted.
    pub fn replace(&self, text: &str) -> anyhow::Result<()> {
        ensure!(read_text(&self.path)? == self.saved, "it has changed since setup read it");
        if text.is_empty() && !self.path.is_symlink() {
            return self.delete();
        }
        // An empty file is no JSON.
        let is_json = self.path.extension().is_some_and(|it| it == "json" || it == "jsonc");
        let text = if text.is_empty() && is_json { "{}\n" } else { text };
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
