//! What the hook remembers of a conversation between its calls, in small files in the state folder.
//!
//! Losing one costs a guess, or a denial that was not needed. So failures are ignored.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::home::Home;

const KEEP_FOR: Duration = Duration::from_hours(7 * 24);

pub struct Note(PathBuf);

#[derive(Hash)]
pub enum Topic<'a> {
    /// The device that it last gave to this MCP server. Its subagents share the server, and so the note.
    DefaultOf(&'a str),
    /// That its shell has the stand-ins first on its PATH.
    Aimed,
    /// Where its last command began.
    WorkingFolder,
}

impl Note {
    pub fn of(home: &Home, session: Option<&str>, topic: &Topic) -> Self {
        let mut hasher = DefaultHasher::new();
        (session, topic).hash(&mut hasher);
        Self(folder(home).join(format!("note-{:016x}", hasher.finish())))
    }

    pub fn load(&self) -> Option<String> {
        fs::read_to_string(&self.0).ok()
    }

    pub fn save(&self, text: Option<&str>) {
        match text {
            _ if self.load().as_deref() == text => return,
            Some(text) => replace(&self.0, text),
            None => drop(fs::remove_file(&self.0)),
        }
        let notes = self.0.parent().and_then(|folder| fs::read_dir(folder).ok());
        for note in notes.into_iter().flatten().flatten() {
            if note.metadata().is_ok_and(|file| is_older(&file, KEEP_FOR)) {
                let _ = fs::remove_file(note.path());
            }
        }
    }
}

pub fn working_folder(home: &Home, session: &str) -> Option<PathBuf> {
    Note::of(home, Some(session), &Topic::WorkingFolder).load().map(PathBuf::from)
}

pub(super) fn folder(home: &Home) -> PathBuf {
    home.folder().join("guard")
}

pub(super) fn is_older(file: &fs::Metadata, age: Duration) -> bool {
    file.modified().is_ok_and(|time| time.elapsed().is_ok_and(|elapsed| elapsed > age))
}

/// Another hook sees the old text or the new, and never a part.
pub(super) fn replace(path: &Path, text: &str) {
    let Some(folder) = path.parent() else { return };
    let _ = fs::create_dir(folder);
    if let Ok(mut file) = tempfile::NamedTempFile::new_in(folder)
        && file.write_all(text.as_bytes()).is_ok()
    {
        let _ = file.persist(path);
    }
}
