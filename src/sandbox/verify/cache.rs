//! Builds a package's index once, and finds it again.

use std::{
    fs::{self, File},
    hash::{DefaultHasher, Hash, Hasher},
    os::unix::fs::MetadataExt,
    path::{self, Path, PathBuf},
};

use anyhow::{Context, Result, ensure};

use super::{
    declarations::Declarations,
    index::{self, FORMAT, Index},
    package::{Package, Pin, declaration_files, sha256_hex},
    table::Table,
};
use crate::sandbox::download::draft_of;

impl Index {
    /// The cached index of `package`. It is built first if it is absent, stale or unreadable.
    pub fn open(package: &Package, cache: &Path) -> Result<Self> {
        let slot = Slot::of(package, cache)?;
        if let Ok(index) = slot.open() {
            return Ok(index);
        }
        let _turn = slot.wait_for_turn()?;
        // Whoever held the lock has probably just built it.
        slot.open().or_else(|_| slot.build())
    }

    /// For damage in a part of the file that `open` does not read.
    pub(super) fn rebuild(package: &Package, cache: &Path) -> Result<Self> {
        let slot = Slot::of(package, cache)?;
        let _turn = slot.wait_for_turn()?;
        slot.build()
    }
}

/// A package's place in the cache.
struct Slot<'a> {
    package: &'a Package,
    cache: &'a Path,
    path: PathBuf,
    /// Changes whenever the declarations do.
    stamp: String,
}

impl<'a> Slot<'a> {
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
        Ok(Index { sdk: self.package.sdk, table: Table::open(&self.path, &self.stamp)? })
    }

    /// The lock only saves repeated downloads. Readers take none, since the file is replaced in one step.
    fn wait_for_turn(&self) -> Result<File> {
        let unwritable = || format!("cannot write to {}", self.cache.display());
        fs::create_dir_all(self.cache).with_context(unwritable)?;
        let lock = File::create(self.path.with_extension("lock")).with_context(unwritable)?;
        lock.lock()?;
        Ok(lock)
    }

    fn build(&self) -> Result<Index> {
        let declarations = match &self.package.folder {
            Some(folder) => Declarations::read(&declaration_files(folder)?)?,
            None => {
                let download = draft_of(&self.path)?;
                Pin::of(self.package.sdk).fetch(download.path(), &|| Ok(()))?;
                Declarations::read(&declaration_files(download.path())?)?
            }
        };
        ensure!(!declarations.globals.is_empty(), "the package declares nothing");
        Table::write(&self.path, &self.stamp, &index::rows(&declarations)?)?;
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
