//! The SDK's declarations, as the check looks them up.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;
use serde_json::to_string;

use super::declarations::Declarations;
use super::model::{Declaration, Side, Type};
use crate::sandbox::sdk::Sdk;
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
