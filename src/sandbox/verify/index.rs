//! The SDK's declarations, as the check looks them up.

use std::path::Path;

use anyhow::{Context, Result};
use serde::de::DeserializeOwned;
use serde_json::to_string;

use super::declarations::Declarations;
use super::model::{Declaration, Side, Type};
use crate::sandbox::sdk::Sdk;
use crate::store::SdkIndex;

/// Raise this with any change to the tables, to their contents or to how declarations are read.
pub const FORMAT: u32 = 2;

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
        })
    }

    pub fn open(path: &Path, stamp: &str, sdk: Sdk) -> Result<Self> {
        Ok(Self { sdk, file: SdkIndex::open(path, stamp)?.context("the index is out of date")? })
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

fn parse<T: DeserializeOwned>(json: String) -> Result<T> {
    serde_json::from_str(&json).context(Damaged)
}
