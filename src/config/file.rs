//! Reading `config.json`, and a project's `.simbroker.json`, from disk.
//!
//! A file that is empty or missing means the defaults, and those may widen the pool. But a file that is
//! being saved is empty or missing for a moment too, so that is believed only once it has lasted.

use std::collections::BTreeMap;
use std::fs::{File, Metadata};
use std::io;
use std::io::Read;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, UNIX_EPOCH};

use jsonc_parser::ast::Value;

use super::parse::{ConfigReader, Parsed, read_document};
use super::{Config, parse};
use crate::error::{Code, Error, Fault, Result};
use crate::model::{Class, NameGlob, Need, OsRange};
use crate::sync::lock;

const MAX_BYTES: u64 = 1 << 20;
/// Anybody waits this long for a save to finish.
const SAVE_TIME: Duration = Duration::from_secs(1);
/// A process that knows that there were settings waits this long before it believes that they are gone.
const DOUBT_TIME: Duration = Duration::from_secs(10);
/// A file that has changed this recently could change again and keep its times, which some disks round.
const TIME_RESOLUTION: Duration = Duration::from_secs(2);

/// The files in which this process has found settings.
static KNOWN: Mutex<BTreeMap<PathBuf, CachedConfig>> = Mutex::new(BTreeMap::new());

struct CachedConfig {
    config: Arc<Config>,
    /// Absent if the file was too new for a `stat` to be sure to show its next change.
    stamp: Option<Stamp>,
}

/// What a `stat` says of a version of the file.
#[derive(PartialEq)]
struct Stamp {
    inode: u64,
    bytes: u64,
    changed: (i64, i64),
}

impl Stamp {
    fn of(file: &Metadata) -> Self {
        Self { inode: file.ino(), bytes: file.len(), changed: (file.ctime(), file.ctime_nsec()) }
    }

    fn is_reliable(&self) -> bool {
        let long_ago = UNIX_EPOCH.elapsed().unwrap_or_default().saturating_sub(TIME_RESOLUTION);
        self.changed < (long_ago.as_secs() as i64, long_ago.subsec_nanos().into())
    }
}

impl Config {
    /// Reads the file as it is this instant.
    pub fn load(path: &Path) -> Result<Self> {
        Ok(if stat(path)?.is_some() { read(path)?.unwrap_or_default() } else { Self::default() })
    }

    /// The settings in force. It takes one `stat` if they have not changed, and it never sleeps: a file
    /// that is being saved is a fault.
    pub fn current(path: &Path) -> Result<Arc<Self>> {
        let mut known = lock(&KNOWN);
        let (state, witness) = match stat(path)? {
            Some(stamp) => {
                if let Some(known) = known.get(path).filter(|known| known.stamp.as_ref() == Some(&stamp)) {
                    return Ok(Arc::clone(&known.config));
                }
                let stamp = Some(stamp).filter(Stamp::is_reliable);
                if let Some(config) = read(path)?.map(Arc::new) {
                    known.insert(path.to_owned(), CachedConfig { config: Arc::clone(&config), stamp });
                    return Ok(config);
                }
                ("empty", path)
            }
            None if !known.contains_key(path) => return Ok(Arc::default()),
            // Removing a file changes its folder.
            None => ("missing", path.parent().unwrap_or(path)),
        };
        let fault = match age(witness) {
            age if age < SAVE_TIME => Fault::ConfigBeingSaved,
            age if age < DOUBT_TIME && known.contains_key(path) => Fault::ConfigBeingEdited,
            _ => {
                known.remove(path);
                return Ok(Arc::default());
            }
        };
        Err(Code::Config
            .because(format!("{} has just become {state}", path.display()))
            .hint("if it is being saved, try again. The defaults apply once it has been so for 10s")
            .fault(fault))
    }
}

/// How far the file's last change is from now. It is ahead if the clock has been set back.
fn age(file: &Path) -> Duration {
    let changed = file.metadata().and_then(|file| file.modified());
    // A file that has gone since it was read has just changed.
    changed.map_or(Duration::ZERO, |time| time.elapsed().unwrap_or_else(|ahead| ahead.duration()))
}

/// Gives nothing if the file is missing. A link to a missing file is an error.
fn stat(path: &Path) -> Result<Option<Stamp>> {
    let file = match path.symlink_metadata() {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(None),
        Ok(link) if link.is_symlink() => path.metadata(),
        file => file,
    };
    match file {
        // Opening it would block, perhaps while the database is locked.
        Ok(file) if file.file_type().is_fifo() => Err(refuse(path, ": it is a pipe, and not a file")),
        Ok(file) => Ok(Some(Stamp::of(&file))),
        Err(cause) => Err(refuse(path, &format!(": {cause}"))),
    }
}

/// Gives nothing if there is no such file, or if `parse` finds only white space and comments.
fn read_with<T>(path: &Path, parse: impl FnOnce(&str) -> Parsed<Option<T>>) -> Result<Option<T>> {
    let mut bytes = Vec::with_capacity(4096);
    match File::open(path).and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes)) {
        Ok(length) if length as u64 > MAX_BYTES => {
            return Err(refuse(path, ": larger than the limit of 1 MiB"));
        }
        Ok(_) => {}
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(None),
        Err(cause) => return Err(refuse(path, &format!(": {cause}"))),
    }
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    let parsed = if is_malformed { Err(malformed(&bytes, &text)) } else { parse(&text) };
    parsed.map_err(|cause| refuse(path, &format!(":{cause}")))
}

fn read(path: &Path) -> Result<Option<Config>> {
    let Some(mut config) = read_with(path, parse::parse)? else { return Ok(None) };
    for note in &mut config.unknown {
        *note = format!("{}:{note}", path.display());
    }
    Ok(Some(config))
}

/// Names the place of the first bad bytes. The decoder has put U+FFFD there, but the file may have its own.
fn malformed(bytes: &[u8], text: &str) -> String {
    let mark = char::REPLACEMENT_CHARACTER;
    let own = bytes.utf8_chunks().next().map_or(0, |start| start.valid().matches(mark).count());
    let offset = text.match_indices(mark).nth(own).map_or(0, |(offset, _)| offset);
    ConfigReader { text, config: Config::default() }
        .at_offset(offset, "this character is not UTF-8; save the file as UTF-8")
}

fn refuse(path: &Path, cause: &str) -> Error {
    Code::Config
        .because(format!("{}{cause}", path.display()))
        .hint("fix the file, then check it with `simbroker doctor`")
}

#[derive(Default)]
pub struct ProjectDefaults {
    classes: BTreeMap<Class, ClassDefaults>,
    /// A sentence for each key that means nothing to this version.
    pub unknown: Vec<String>,
}

struct ClassDefaults {
    name: Option<NameGlob>,
    os: Option<OsRange>,
}

impl ProjectDefaults {
    /// Those of the project whose top folder this is.
    pub fn load(folder: &Path) -> Result<Self> {
        let path = folder.join(".simbroker.json");
        let hint = r#"fix the file, which looks like {"ios": {"name": "iPhone 17", "os": "26"}}"#;
        let parsed =
            read_with(&path, |text| read_document(text, |reader, root| reader.project_defaults(root)));
        let Some((classes, notes)) = parsed.map_err(|error| error.hint(hint))? else {
            return Ok(Self::default());
        };
        let unknown = notes.unknown.iter().map(|note| format!("{}:{note}", path.display())).collect();
        Ok(Self { classes, unknown })
    }

    /// A need for one particular device takes no defaults, since they could only rule that device out.
    pub fn fill_in(&self, need: &mut Need) {
        if let Some(defaults) = self.classes.get(&need.class).filter(|_| need.device.is_none()) {
            need.is_name_pinned = need.name.is_none() && defaults.name.is_some();
            need.name = need.name.take().or_else(|| defaults.name.clone());
            need.os = need.os.or(defaults.os);
        }
    }
}

impl ConfigReader<'_> {
    fn project_defaults(&mut self, root: &Value) -> Parsed<BTreeMap<Class, ClassDefaults>> {
        let mut classes = BTreeMap::new();
        for (class, value) in self.known_fields(root, "class", &["ios", "android"])? {
            let fields = self.known_fields(value, "key", &["name", "os", "model"])?;
            // It is the natural guess, and to ignore it would run the tests on another model.
            if let Some(model) = fields.get("model") {
                return Err(self.at(*model, "the key for the model is \"name\""));
            }
            let glob =
                |name: &&Value| self.name(name)?.parse().map_err(|cause: String| self.at(*name, &cause));
            let name = fields.get("name").map(glob).transpose()?;
            let os = fields.get("os").map(|os| self.os_range(os)).transpose()?;
            classes.insert(Class::trusted(class), ClassDefaults { name, os });
        }
        Ok(classes)
    }
}
