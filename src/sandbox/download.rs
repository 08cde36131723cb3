//! Fetches something with an outside program, once, however many processes want it at the same time.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use sha2::{Digest, Sha256};
use tempfile::TempDir;

use crate::error::{Code, Error, Result};
use crate::home::{self, Home};
use crate::host::CancelCheck;

const LOCK_LIMIT: Duration = Duration::from_mins(10);

/// Holds what has been downloaded or built from a download. It is safe to delete.
pub fn cache_folder(home: &Home) -> PathBuf {
    home.folder().join("sandbox/cache")
}

/// The cache's entry `name`. If it is absent, `fetch` is given an empty folder, and says which folder
/// below that becomes the entry. So an entry is whole or not there.
pub fn once(
    home: &Home,
    name: &str,
    cancel: &dyn CancelCheck,
    fetch: impl FnOnce(&Path) -> Result<PathBuf>,
) -> Result<PathBuf> {
    let cache = cache_folder(home);
    let entry = cache.join(name);
    if entry.is_dir() {
        return Ok(entry);
    }
    home.create()?;
    home::create_private(&cache)?;
    let _lock = home.lock(&format!("sandbox/cache/{name}"), LOCK_LIMIT, || Ok(cancel.check()?))?.ok_or_else(
        || Code::Busy.because(format!("another simbroker is still fetching {name}")).hint("try again later"),
    )?;
    if !entry.is_dir() {
        let draft = draft_of(&entry).map_err(|cause| home::failure("write in", &cache, &cause))?;
        fs::rename(fetch(draft.path())?, &entry).map_err(|cause| home::failure("create", &entry, &cause))?;
    }
    Ok(entry)
}

/// An empty folder beside `entry`, whose lock the caller holds. Drafts that killed processes left are deleted.
pub fn draft_of(entry: &Path) -> io::Result<TempDir> {
    let drafts = entry.with_added_extension("drafts");
    let _ = fs::remove_dir_all(&drafts);
    fs::create_dir_all(&drafts)?;
    // A new name, since the npm of a killed process may still be writing to the old one.
    tempfile::tempdir_in(drafts)
}

pub fn sha256_hex(bytes: &[u8]) -> String {
    Sha256::digest(bytes).iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Makes a device error of an outside program's failure. One that began as an `Error` stays as it was.
pub fn tool_failure(hint: &str) -> impl Fn(anyhow::Error) -> Error {
    move |cause| {
        cause.downcast().unwrap_or_else(|cause| Code::Device.because(format!("{cause:#}")).hint(hint))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_draft_that_was_left_behind_goes_with_the_next() {
        let cache = TempDir::new().unwrap();
        let [left, others] = ["a", "b"].map(|name| draft_of(&cache.path().join(name)).unwrap().keep());
        let next = draft_of(&cache.path().join("a")).unwrap();
        assert_eq!([left.exists(), others.exists(), next.path().exists()], [false, true, true]);
    }
}
