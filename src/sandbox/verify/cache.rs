//! Builds a package's index once, and finds it again.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::MetadataExt;
use std::path::{self, Path, PathBuf};

use anyhow::{Context, Result};

use super::declarations::Declarations;
use super::index::{FORMAT, Index};
use crate::sandbox::download::{draft_of, sha256_hex};
use crate::sandbox::package::{Package, Pin, declaration_files};

/// The cached index of `package`. It is built first if it is absent, stale or unreadable.
pub fn open(package: &Package, cache: &Path) -> Result<Index> {
    let entry = CacheEntry::of(package, cache)?;
    if let Ok(index) = entry.open() {
        return Ok(index);
    }
    let _lock = entry.lock()?;
    // Whoever held the lock has probably just built it.
    entry.open().or_else(|_| entry.build())
}

/// Replaces an index that opened, but then turned out to be damaged.
pub fn rebuild(package: &Package, cache: &Path) -> Result<Index> {
    let entry = CacheEntry::of(package, cache)?;
    let _lock = entry.lock()?;
    entry.build()
}

/// A package's place in the cache.
struct CacheEntry<'a> {
    package: &'a Package,
    cache: &'a Path,
    path: PathBuf,
    /// Changes whenever the declarations do.
    stamp: String,
}

impl<'a> CacheEntry<'a> {
    fn of(package: &'a Package, cache: &'a Path) -> Result<Self> {
        let (identity, stamp) = match &package.folder {
            Some(folder) => {
                (sha256_hex(path::absolute(folder)?.as_os_str().as_encoded_bytes()), stamp_of(folder)?)
            }
            None => {
                let sha256 = Pin::of(package.sdk).sha256;
                (sha256.to_owned(), sha256.to_owned())
            }
        };
        let path = cache.join(format!("{}-{}-v{FORMAT}.index", package.sdk, &identity[..16]));
        Ok(Self { package, cache, path, stamp })
    }

    fn open(&self) -> Result<Index> {
        Index::open(&self.path, &self.stamp, self.package.sdk)
    }

    /// The lock only saves repeated downloads. Readers take none, since the file is replaced in one step.
    fn lock(&self) -> Result<File> {
        let unwritable = || format!("cannot write to {}", self.cache.display());
        fs::create_dir_all(self.cache).with_context(unwritable)?;
        let lock = File::create(self.path.with_extension("lock")).with_context(unwritable)?;
        lock.lock()?;
        Ok(lock)
    }

    fn build(&self) -> Result<Index> {
        let draft = draft_of(&self.path)?;
        if self.package.folder.is_none() {
            Pin::of(self.package.sdk).fetch(draft.path(), &|| Ok(()))?;
        }
        let files = declaration_files(self.package.folder.as_deref().unwrap_or(draft.path()))?;
        let file = draft.path().join("index");
        Index::write(&file, &self.stamp, &Declarations::read(&files, self.package.sdk)?)?;
        fs::rename(file, &self.path)?;
        self.open()
    }
}

/// Looks at metadata only, as reading the files would cost more than the check itself.
fn stamp_of(folder: &Path) -> Result<String> {
    let mut hasher = DefaultHasher::new();
    for file in declaration_files(folder)? {
        let stat = fs::metadata(&file).with_context(|| format!("cannot read {}", file.display()))?;
        // npm gives every file the same mtime, so only ctime shows a new version of the same size.
        (file.strip_prefix(folder)?, stat.ino(), stat.len(), stat.ctime(), stat.ctime_nsec())
            .hash(&mut hasher);
    }
    Ok(format!("{:016x}", hasher.finish()))
}
