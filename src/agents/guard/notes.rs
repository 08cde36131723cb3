//! What the guard remembers between calls, in small files in the state folder.
//!
//! Losing one costs a look at the database, or a guess at a server's default. So failures are ignored.

use std::collections::HashSet;
use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::broker::Holdings;
use crate::home::Home;
use crate::model::folded_name;

/// File times advance in ticks, and a commit shows a moment after it is written. So a database that changed
/// more recently than this could change again and look the same.
const SETTLING: Duration = Duration::from_millis(100);
const KEEP_DEFAULTS_FOR: Duration = Duration::from_secs(7 * 24 * 3600);

/// The ids and names of the held devices, folded, for as long as the database's files don't change.
///
/// Any argument could be a device's name, and opening the database takes longer than all the rest of the hook.
pub struct HeldNames {
    path: PathBuf,
    /// The sizes and times of the database's files. `None` while they are too new to go by.
    stamp: Option<String>,
}

impl HeldNames {
    /// Call it before reading the database, so that a change during the reading shows next time.
    pub fn at(home: &Home) -> Self {
        let mut stamp = String::new();
        let mut is_settled = true;
        for file in [home.database(), home.database().with_extension("db-wal")] {
            // A reader leaves an empty log behind where there was none.
            if let Some(file) = fs::metadata(file).ok().filter(|file| file.len() > 0) {
                stamp += &format!("{} {} {}.{} ", file.ino(), file.len(), file.mtime(), file.mtime_nsec());
                is_settled &= is_older(&file, SETTLING);
            }
        }
        Self { path: folder(home).join("held-names"), stamp: is_settled.then_some(stamp) }
    }

    pub fn load(&self) -> Option<HashSet<String>> {
        let (stamp, names): (String, _) = serde_json::from_slice(&fs::read(&self.path).ok()?).ok()?;
        (Some(stamp) == self.stamp).then_some(names)
    }

    pub fn save(&self, holdings: &Holdings) {
        let Some(stamp) = &self.stamp else { return };
        let mut names = Vec::new();
        for holding in &holdings.held {
            let claim = &holding.claim;
            let listed = holdings.devices.iter().find(|device| device.id == claim.device);
            names.extend([claim.device.as_str(), &claim.device_name].map(folded_name));
            names.extend(listed.map(|device| folded_name(&device.name)));
        }
        replace(&self.path, &serde_json::json!([stamp, names]).to_string());
    }
}

/// The device that a conversation last gave to an MCP server. Its subagents share the server, and so the note.
pub struct ServerDefault(PathBuf);

impl ServerDefault {
    pub fn of(home: &Home, session: Option<&str>, server: &str) -> Self {
        let mut hasher = DefaultHasher::new();
        (session, server).hash(&mut hasher);
        Self(folder(home).join(format!("default-{:016x}", hasher.finish())))
    }

    pub fn load(&self) -> Option<String> {
        fs::read_to_string(&self.0).ok()
    }

    pub fn save(&self, device: Option<&str>) {
        match device {
            Some(device) => replace(&self.0, device),
            None => drop(fs::remove_file(&self.0)),
        }
        let notes = self.0.parent().and_then(|folder| fs::read_dir(folder).ok());
        for note in notes.into_iter().flatten().flatten() {
            if note.metadata().is_ok_and(|file| is_older(&file, KEEP_DEFAULTS_FOR)) {
                let _ = fs::remove_file(note.path());
            }
        }
    }
}

fn folder(home: &Home) -> PathBuf {
    home.folder().join("guard")
}

fn is_older(file: &fs::Metadata, age: Duration) -> bool {
    file.modified().is_ok_and(|time| time.elapsed().is_ok_and(|elapsed| elapsed > age))
}

/// Another hook sees the old text or the new, and never a part.
fn replace(path: &Path, text: &str) {
    let Some(folder) = path.parent() else { return };
    let _ = fs::create_dir(folder);
    if let Ok(mut file) = tempfile::NamedTempFile::new_in(folder)
        && file.write_all(text.as_bytes()).is_ok()
    {
        let _ = file.persist(path);
    }
}
