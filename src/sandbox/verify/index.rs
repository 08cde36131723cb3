//! The SDK's declarations, as the check looks them up.

use std::fs::File;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{fs, path};

use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::to_string;

use super::Availability;
use super::declarations::Declarations;
use crate::sandbox::Sdk;
use crate::sandbox::download::{draft_of, sha256_hex};
use crate::sandbox::package::{Package, Pin, declaration_files};
use crate::store::SdkIndex;

/// Raise this with any change to the tables, to their contents or to how declarations are read.
pub const FORMAT: u32 = 3;

/// Marks an error that building the index again would cure.
#[derive(Debug)]
pub struct Damaged;

impl std::fmt::Display for Damaged {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("the cached index is damaged")
    }
}

pub struct Index {
    pub sdk: Sdk,
    file: SdkIndex,
    /// The same file, until it has been compared with its checksum.
    unproven: Option<File>,
}

impl Index {
    pub fn write(path: &Path, stamp: &str, declarations: &Declarations) -> Result<()> {
        SdkIndex::create(path, stamp, |file| {
            for (name, global) in &declarations.globals {
                file.add_global(name, &to_string(global)?)?;
            }
            for (name, declared) in &declarations.types {
                let ancestry = declarations.ancestry(name);
                let is_complete = ancestry.iter().all(|ancestor| declarations.types.contains_key(ancestor));
                let described = Type { name: name.clone(), kind: declared.kind, ancestry, is_complete };
                file.add_type(name, &to_string(&described)?, &described.ancestry)?;
                for ((side, member), declaration) in &declared.members {
                    file.add_member(name, *side == Side::Static, member, &to_string(declaration)?)?;
                }
            }
            Ok(())
        })?;
        // SQLite keeps no checksum, and ignores what follows its last page.
        let sum = checksum(&fs::read(path)?);
        Ok(File::options().append(true).open(path)?.write_all(&sum)?)
    }

    pub fn open(path: &Path, stamp: &str, sdk: Sdk) -> Result<Self> {
        let file = SdkIndex::open(path, stamp)?.context("the index is out of date")?;
        Ok(Self { sdk, file, unproven: Some(File::open(path)?) })
    }

    pub fn is_proven_sound(&self) -> bool {
        self.unproven.is_none()
    }

    /// Reads the whole file the first time, which takes longer than a check does.
    pub fn prove_sound(&mut self) -> Result<()> {
        let Some(mut file) = self.unproven.take() else { return Ok(()) };
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes).context(Damaged)?;
        ensure!(bytes.split_last_chunk().is_some_and(|(pages, sum)| checksum(pages) == *sum), Damaged);
        Ok(())
    }

    pub fn global(&self, name: &str) -> Result<Option<Declaration>> {
        self.file.global(name).context(Damaged)?.map(parse).transpose()
    }

    pub fn global_names_starting(&self, start: &str) -> Result<Vec<String>> {
        self.file.global_names_starting(start).context(Damaged)
    }

    pub fn type_named(&self, name: &str) -> Result<Option<Type>> {
        self.file.type_description(name).context(Damaged)?.map(parse).transpose()
    }

    /// The declarations of a member in a type and its ancestors, nearest first.
    pub fn member(&self, of_type: &str, side: Side, name: &str) -> Result<Vec<Declaration>> {
        self.file
            .member(of_type, side == Side::Static, name)
            .context(Damaged)?
            .into_iter()
            .map(parse)
            .collect()
    }

    pub fn has_member(&self, of_type: &str, side: Side, name: &str) -> Result<bool> {
        Ok(!self.member(of_type, side, name)?.is_empty())
    }

    pub fn member_names(&self, of_type: &str, side: Side) -> Result<Vec<String>> {
        self.file.member_names(of_type, side == Side::Static).context(Damaged)
    }

    /// The types that declare a member of this name. `below` keeps those that a value of that type may have.
    pub fn owners(&self, side: Side, name: &str, below: Option<&str>) -> Result<Vec<String>> {
        self.file.owners(side == Side::Static, name, below).context(Damaged)
    }
}

fn checksum(bytes: &[u8]) -> [u8; 4] {
    let mut crc = flate2::Crc::new();
    crc.update(bytes);
    crc.sum().to_le_bytes()
}

fn parse<T: DeserializeOwned>(json: String) -> Result<T> {
    serde_json::from_str(&json).context(Damaged)
}

/// The type of a constant, a property or a call's result, as it is declared.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum TypeRef {
    Unknown,
    /// An instance of whichever class the member is reached through.
    Receiver,
    /// A type of the SDK, or one of `string`, `number`, `boolean` and `Date`.
    Named(String),
    /// An array or a set, and the type of its elements.
    Collection(String, String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Meaning {
    /// A class, protocol, struct or enum, which has a `Type` of the same name.
    Type,
    Value(TypeRef),
    Function(Signature),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Signature {
    pub arity: Arity,
    pub result: TypeRef,
    /// The position of the last parameter that is a function, and the types that it is called with.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub callback: Option<(usize, Vec<TypeRef>)>,
}

/// The least and the most arguments that a function takes. A variadic one has no most.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Arity(pub usize, pub Option<usize>);

impl Arity {
    pub const ANY: Self = Self(0, None);

    pub fn allows(self, count: usize) -> bool {
        count >= self.0 && self.1.is_none_or(|most| count <= most)
    }

    pub fn widest(self, other: Self) -> Self {
        Self(self.0.min(other.0), self.1.zip(other.1).map(|(a, b)| a.max(b)))
    }
}

/// A global, or a member of a type.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Declaration(pub Meaning, pub Availability);

impl Declaration {
    /// Takes in an overload or a repeat, keeping only what both agree on.
    pub fn merge(&mut self, other: Self) {
        self.0 = match (&self.0, other.0) {
            (mine, theirs) if *mine == theirs => theirs,
            // Some macOS classes share their name with a number.
            (Meaning::Type, Meaning::Value(_)) | (Meaning::Value(_), Meaning::Type) => Meaning::Type,
            _ => Meaning::Value(TypeRef::Unknown),
        };
        self.1 = self.1.widest(other.1);
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Side {
    Static,
    Instance,
}

/// When a name is declared in several ways, the kind that is later here wins.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum NameKind {
    #[default]
    Class,
    Protocol,
    Struct,
    Enum,
}

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Type {
    pub name: String,
    pub kind: NameKind,
    /// The type itself, then what it extends and implements, nearest first.
    pub ancestry: Vec<String>,
    /// False when an ancestor is not declared, so that any member may exist.
    pub is_complete: bool,
}

impl Type {
    pub fn is_a(&self, ancestor: &str) -> bool {
        self.ancestry.iter().any(|name| name == ancestor)
    }
}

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
