//! The SDK's names, laid out as table rows for the questions that the check asks.
//!
//! | Key | Value |
//! |---|---|
//! | `g NAME` | a global's `Declaration` |
//! | `t TYPE` | its `Shape` |
//! | `i MEMBER TYPE`, `s MEMBER TYPE` | an instance or static member's `Declaration` |
//! | `I TYPE`, `S TYPE` | the names of those members, for suggestions |
//! | `d TYPE` | the types whose members a subclass adds |
//!
//! A member's name comes before its owner's, so that a walk up the ancestors stays in one block.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::to_string;

use super::{
    Sdk,
    declarations::Declarations,
    model::{Declaration, Shape, Side},
    table::{Damaged, Table},
};

/// Raise this with any change to the table's layout, the rows or how declarations are read.
pub const FORMAT: u32 = 1;

/// The macOS bridge's root, declared in another package. It adds no SDK members.
const BRIDGE_ROOT: &str = "NativeObject";

pub struct Index {
    pub(super) sdk: Sdk,
    pub(super) table: Table,
}

impl Index {
    pub(super) fn global(&self, name: &str) -> Result<Option<Declaration>> {
        self.row(&format!("g {name}"))
    }

    pub(super) fn globals_starting(&self, start: &str) -> Result<Vec<String>> {
        Ok(self.table.under(&format!("g {start}"))?.iter().map(|(rest, _)| [start, rest].concat()).collect())
    }

    pub(super) fn shape(&self, name: &str) -> Result<Option<Shape>> {
        self.row(&format!("t {name}"))
    }

    /// Every declaration of a member along the lineage, nearest first.
    pub(super) fn inherited(&self, shape: &Shape, side: Side, name: &str) -> Result<Vec<Declaration>> {
        shape.ancestry.iter().filter_map(|owner| self.member(owner, side, name).transpose()).collect()
    }

    pub(super) fn member(&self, owner: &str, side: Side, name: &str) -> Result<Option<Declaration>> {
        self.row(&member_key(side, name, owner))
    }

    /// The types that themselves declare a member of this name.
    pub(super) fn owners(&self, side: Side, name: &str) -> Result<Vec<&str>> {
        Ok(self.table.under(&member_key(side, name, ""))?.into_iter().map(|(owner, _)| owner).collect())
    }

    pub(super) fn member_names(&self, shape: &Shape, side: Side) -> Result<Vec<String>> {
        let mut names = Vec::new();
        for owner in &shape.ancestry {
            names.extend(self.row::<Vec<String>>(&names_key(side, owner))?.unwrap_or_default());
        }
        Ok(names)
    }

    /// The subclasses of a type, and the protocols that only they adopt.
    pub(super) fn downcasts(&self, name: &str) -> Result<BTreeSet<&str>> {
        Ok(self.row(&format!("d {name}"))?.unwrap_or_default())
    }

    fn row<'i, T: Deserialize<'i>>(&'i self, key: &str) -> Result<Option<T>> {
        self.table.get(key)?.map(serde_json::from_str).transpose().context(Damaged)
    }
}

fn member_key(side: Side, name: &str, owner: &str) -> String {
    format!("{} {name} {owner}", if side == Side::Static { 's' } else { 'i' })
}

fn names_key(side: Side, owner: &str) -> String {
    format!("{} {owner}", if side == Side::Static { 'S' } else { 'I' })
}

pub fn rows(declarations: &Declarations) -> Result<BTreeMap<String, String>> {
    let mut rows = Vec::new();
    for (name, global) in &declarations.globals {
        rows.push((format!("g {name}"), to_string(global)?));
    }

    let lineages: BTreeMap<&str, Vec<&str>> =
        declarations.types.keys().map(|name| (name.as_str(), ancestry(declarations, name))).collect();
    let mut downcasts = BTreeMap::<&str, BTreeSet<&str>>::new();
    for (name, declared) in &declarations.types {
        let ancestry = &lineages[name.as_str()];
        for ancestor in &ancestry[1..] {
            if let Some(inherited) = lineages.get(ancestor) {
                downcasts
                    .entry(ancestor)
                    .or_default()
                    .extend(ancestry.iter().filter(|t| !inherited.contains(t)));
            }
        }
        let shape = Shape {
            name: name.clone(),
            kind: declared.kind,
            ancestry: ancestry.iter().map(|name| name.to_string()).collect(),
            complete: ancestry.iter().all(|ancestor| lineages.contains_key(ancestor)),
        };
        rows.push((format!("t {name}"), to_string(&shape)?));

        let mut names = BTreeMap::<Side, Vec<&str>>::new();
        for ((side, member), declaration) in &declared.members {
            rows.push((member_key(*side, member, name), to_string(declaration)?));
            names.entry(*side).or_default().push(member);
        }
        for (side, names) in names {
            rows.push((names_key(side, name), to_string(&names)?));
        }
    }
    for (name, types) in downcasts {
        rows.push((format!("d {name}"), to_string(&types)?));
    }
    Ok(rows.into_iter().collect())
}

fn ancestry<'d>(declarations: &'d Declarations, name: &'d str) -> Vec<&'d str> {
    let mut ancestry = vec![name];
    let mut next = 0;
    while let Some(current) = ancestry.get(next) {
        for parent in declarations.types.get(*current).into_iter().flat_map(|declared| &declared.parents) {
            if parent != BRIDGE_ROOT && !ancestry.contains(&parent.as_str()) {
                ancestry.push(parent);
            }
        }
        next += 1;
    }
    ancestry
}
