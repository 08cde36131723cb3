//! The sandbox's index of an SDK's names.
//!
//! It is a database file of its own, which is written once and then only read. Declarations and the
//! descriptions of types are stored as text, which only the sandbox interprets.

use std::path::Path;

use rusqlite::{Connection, OpenFlags, Params, Result, params};

const TABLES: &str = "
    CREATE TABLE source (stamp TEXT NOT NULL);
    CREATE TABLE globals (name TEXT PRIMARY KEY, declaration TEXT NOT NULL) WITHOUT ROWID;
    CREATE TABLE types (name TEXT PRIMARY KEY, description TEXT NOT NULL) WITHOUT ROWID;
    -- A type counts as its own ancestor, at distance 0.
    CREATE TABLE ancestors (
        type TEXT, ancestor TEXT, distance INTEGER NOT NULL, PRIMARY KEY (type, ancestor)
    ) WITHOUT ROWID;
    CREATE TABLE members (
        owner TEXT, is_static INTEGER, name TEXT, declaration TEXT NOT NULL, PRIMARY KEY (owner, is_static, name)
    ) WITHOUT ROWID;";

const INDEXES: &str = "
    CREATE INDEX descendants ON ancestors (ancestor);
    CREATE INDEX members_by_name ON members (name, is_static);";

pub struct SdkIndex(Connection);

impl SdkIndex {
    /// Writes a new file with the rows that `fill` adds. `stamp` identifies what they were read from.
    pub fn create(
        path: &Path,
        stamp: &str,
        fill: impl FnOnce(&Self) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let index = Self(Connection::open(path)?);
        // A file that is left unfinished is never used, so it needs no journal.
        index.0.execute_batch(&format!("PRAGMA journal_mode = OFF; BEGIN; {TABLES}"))?;
        index.insert("INSERT INTO source VALUES (?)", [stamp])?;
        fill(&index)?;
        Ok(index.0.execute_batch(&format!("{INDEXES} COMMIT"))?)
    }

    pub fn add_global(&self, name: &str, declaration: &str) -> Result<()> {
        self.insert("INSERT INTO globals VALUES (?, ?)", [name, declaration])
    }

    /// `ancestry` starts with the type itself.
    pub fn add_type(&self, name: &str, description: &str, ancestry: &[String]) -> Result<()> {
        for (distance, ancestor) in (0..).zip(ancestry) {
            self.insert("INSERT INTO ancestors VALUES (?, ?, ?)", params![name, ancestor, distance])?;
        }
        self.insert("INSERT INTO types VALUES (?, ?)", [name, description])
    }

    pub fn add_member(&self, owner: &str, is_static: bool, name: &str, declaration: &str) -> Result<()> {
        self.insert("INSERT INTO members VALUES (?, ?, ?, ?)", params![owner, is_static, name, declaration])
    }

    /// Gives `None` if the file was written with another stamp.
    pub fn open(path: &Path, stamp: &str) -> Result<Option<Self>> {
        let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let index = Self(Connection::open_with_flags(path, flags)?);
        // Nobody writes to the file, so one read transaction can last, and spares each query a lock.
        index.0.execute_batch("BEGIN")?;
        Ok((index.texts("SELECT stamp FROM source", [])? == [stamp]).then_some(index))
    }

    pub fn global(&self, name: &str) -> Result<Option<String>> {
        Ok(self.texts("SELECT declaration FROM globals WHERE name = ?", [name])?.pop())
    }

    pub fn global_names_starting(&self, start: &str) -> Result<Vec<String>> {
        self.texts("SELECT name FROM globals WHERE name BETWEEN ?1 AND ?1 || char(0x10FFFF)", [start])
    }

    pub fn type_description(&self, name: &str) -> Result<Option<String>> {
        Ok(self.texts("SELECT description FROM types WHERE name = ?", [name])?.pop())
    }

    /// The declarations of a member in a type and its ancestors, nearest first.
    pub fn member(&self, of_type: &str, is_static: bool, name: &str) -> Result<Vec<String>> {
        self.texts(
            "SELECT declaration FROM ancestors CROSS JOIN members ON owner = ancestor
             WHERE type = ? AND is_static = ? AND name = ? ORDER BY distance",
            params![of_type, is_static, name],
        )
    }

    /// Inherited members are included.
    pub fn member_names(&self, of_type: &str, is_static: bool) -> Result<Vec<String>> {
        self.texts(
            "SELECT DISTINCT name FROM ancestors CROSS JOIN members ON owner = ancestor
             WHERE type = ? AND is_static = ?",
            params![of_type, is_static],
        )
    }

    /// The types that themselves declare a member, shortest name first. With `below`, only those that
    /// a subtype of it is, extends or implements.
    pub fn owners(&self, is_static: bool, name: &str, below: Option<&str>) -> Result<Vec<String>> {
        self.texts(
            "SELECT owner FROM members WHERE is_static = ?1 AND name = ?2 AND (?3 IS NULL OR EXISTS (
                 SELECT 1 FROM ancestors subtype CROSS JOIN ancestors wanted USING (type)
                 WHERE subtype.ancestor = owner AND wanted.ancestor = ?3
             )) ORDER BY length(owner), owner",
            params![is_static, name, below],
        )
    }

    fn insert(&self, sql: &str, values: impl Params) -> Result<()> {
        self.0.prepare_cached(sql)?.execute(values).map(drop)
    }

    fn texts(&self, sql: &str, values: impl Params) -> Result<Vec<String>> {
        self.0.prepare_cached(sql)?.query_map(values, |row| row.get(0))?.collect()
    }
}
