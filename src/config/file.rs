//! Reading `config.json` from disk.
//!
//! A file that is empty or missing means the defaults, and those may widen the pool. But a file that is
//! being saved is empty or missing for a moment too, so that is believed only once it has lasted.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Duration;

use super::parse;
use super::settings::Config;
use crate::error::{Code, Error, Result};
use crate::sync::lock;

const MAX_BYTES: u64 = 1 << 20;
/// Anybody waits this long for a save to finish.
const SAVE_TIME: Duration = Duration::from_secs(1);
/// A process that knows that there were settings waits this long before it believes that they are gone.
const DOUBT_TIME: Duration = Duration::from_secs(10);
const SAVING_HINT: &str = "if it is being saved, try again. The defaults apply once it has been so for 10s";

/// The files in which this process has found settings.
static HAD_SETTINGS: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());

enum Contents {
    Settings(Box<Config>),
    /// Nothing but white space and comments.
    Empty,
    Missing,
}

impl Config {
    /// Reads the file as it is this instant.
    pub fn load(path: &Path) -> Result<Self> {
        match read(path)? {
            Contents::Settings(config) => Ok(*config),
            Contents::Empty | Contents::Missing => Ok(Self::default()),
        }
    }

    /// Reads the file, and doesn't take one that is being saved for the defaults. It may wait a second.
    pub fn load_settled(path: &Path) -> Result<Self> {
        // The count is for a file that is emptied over and over.
        for tries_left in (0..=50).rev() {
            let contents = read(path)?;
            let had_settings = lock(&HAD_SETTINGS).contains(path);
            let (state, witness) = match contents {
                Contents::Settings(config) => {
                    lock(&HAD_SETTINGS).insert(path.to_owned());
                    return Ok(*config);
                }
                Contents::Missing if !had_settings => break,
                // Removing a file changes its folder.
                Contents::Missing => ("missing", path.parent().unwrap_or(path)),
                Contents::Empty => ("empty", path),
            };
            let age = age(witness);
            if age < SAVE_TIME && tries_left > 0 {
                std::thread::sleep(SAVE_TIME / 40);
            } else if age < SAVE_TIME || (had_settings && age < DOUBT_TIME) {
                let cause = format!("{} has just become {state}", path.display());
                return Err(Code::Config.because(cause).hint(SAVING_HINT));
            } else {
                break;
            }
        }
        lock(&HAD_SETTINGS).remove(path);
        Ok(Self::default())
    }
}

pub fn is_being_saved(error: &Error) -> bool {
    error.hint.as_deref() == Some(SAVING_HINT)
}

/// How far the file's last change is from now. It is ahead if the clock has been set back.
fn age(file: &Path) -> Duration {
    let changed = file.metadata().and_then(|file| file.modified());
    // A file that has gone since it was read has just changed.
    changed.map_or(Duration::ZERO, |time| time.elapsed().unwrap_or_else(|ahead| ahead.duration()))
}

fn read(path: &Path) -> Result<Contents> {
    let refuse = |cause: String| {
        Code::Config
            .because(format!("{}{cause}", path.display()))
            .hint("fix the file, then check it with `simbroker doctor`")
    };
    let mut bytes = Vec::new();
    match File::open(path).and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes)) {
        Ok(length) if length as u64 > MAX_BYTES => {
            return Err(refuse(": larger than the limit of 1 MiB".into()));
        }
        Ok(_) => {}
        Err(cause) if cause.kind() == io::ErrorKind::NotFound && !path.is_symlink() => {
            return Ok(Contents::Missing);
        }
        Err(cause) => return Err(refuse(format!(": {cause}"))),
    }
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    let parsed = parse::parse(&text).map_err(|fault| refuse(format!(":{fault}")))?;
    let Some(mut config) = parsed else { return Ok(Contents::Empty) };
    for note in &mut config.unknown {
        *note = format!("{}:{note}", path.display());
    }
    Ok(Contents::Settings(Box::new(config)))
}
