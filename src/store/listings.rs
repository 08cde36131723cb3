//! When each class was last listed, and what each set of conditions has resolved to, so that a claim need start no tool.

use rusqlite::named_params;

use super::columns::{Json, select_columns};
use super::tx::Tx;
use crate::error::Result;
use crate::model::{Awake, Class, ListingCache, ModelChoice, ModelQuery, Timestamp};

select_columns!(began, asked, asked_at, seen_at, memo);

/// The newest listing of a class.
#[derive(Clone, Debug)]
pub struct Listed {
    pub began: Awake,
    /// When the platform's tool was last asked, by both clocks. Listings since were read from files.
    pub asked: Awake,
    pub asked_at: Timestamp,
    pub seen_at: Timestamp,
    pub cache: ListingCache,
}

impl Tx<'_> {
    pub fn listed(&self, class: &Class) -> Result<Option<Listed>> {
        let sql = format!("SELECT {COLUMNS} FROM listings WHERE class = :class");
        self.first(&sql, named_params! { ":class": class }, |row| {
            Ok(Listed {
                began: Column::began.of(row)?,
                asked: Column::asked.of(row)?,
                asked_at: Column::asked_at.of(row)?,
                seen_at: Column::seen_at.of(row)?,
                cache: ListingCache(Column::memo.of(row)?),
            })
        })
    }

    pub fn save_listed(&self, class: &Class, listed: &Listed) -> Result<()> {
        let sql = "INSERT INTO listings (class, began, asked, asked_at, seen_at, memo)
                   VALUES (:class, :began, :asked, :asked_at, :seen_at, :cache)
                   ON CONFLICT DO UPDATE SET began = :began, asked = :asked, asked_at = :asked_at,
                       seen_at = :seen_at, memo = :cache";
        let values = named_params! {
            ":class": class,
            ":began": listed.began,
            ":asked": listed.asked,
            ":asked_at": listed.asked_at,
            ":seen_at": listed.seen_at,
            ":cache": listed.cache.0,
        };
        self.execute(sql, values).map(drop)
    }

    /// Notes that the listing of the class still holds.
    pub fn confirm_listed(&self, class: &Class, at: Timestamp) -> Result<()> {
        let sql = "UPDATE listings SET seen_at = :at WHERE class = :class";
        self.execute(sql, named_params! { ":class": class, ":at": at }).map(drop)
    }

    /// Makes the next listing of the class ask its tool, whatever the files show.
    pub fn distrust_listing(&self, class: &Class) -> Result<()> {
        self.execute(
            "UPDATE listings SET asked_at = 0 WHERE class = :class",
            named_params! { ":class": class },
        )
        .map(drop)
    }

    pub fn listed_classes(&self) -> Result<Vec<Class>> {
        self.rows("SELECT class FROM listings", [], |row| row.get("class"))
    }

    pub fn forget_class(&self, class: &Class) -> Result<()> {
        self.execute("DELETE FROM devices WHERE class = :class", named_params! { ":class": class })?;
        self.execute("DELETE FROM device_records WHERE class = :class", named_params! { ":class": class })?;
        self.execute("DELETE FROM listings WHERE class = :class", named_params! { ":class": class }).map(drop)
    }
}

pub struct CachedChoice {
    /// The version of the catalog that it was chosen from.
    pub catalog: String,
    pub choice: ModelChoice,
}

impl Tx<'_> {
    /// `tools` says which Xcode the choice is for.
    pub fn model_choice(&self, tools: &str, query: &ModelQuery) -> Result<Option<CachedChoice>> {
        let sql =
            "SELECT catalog, choice FROM model_choices WHERE tools = :tools AND conditions = :conditions";
        self.first(sql, named_params! { ":tools": tools, ":conditions": query.to_string() }, |row| {
            Ok(CachedChoice { catalog: row.get("catalog")?, choice: row.get::<_, Json<_>>("choice")?.0 })
        })
    }

    pub fn save_model_choice(&self, tools: &str, query: &ModelQuery, cached: &CachedChoice) -> Result<()> {
        let sql = "REPLACE INTO model_choices (tools, conditions, catalog, choice)
                   VALUES (:tools, :conditions, :catalog, :choice)";
        let values = named_params! {
            ":tools": tools, ":conditions": query.to_string(), ":catalog": cached.catalog, ":choice": Json(&cached.choice),
        };
        self.execute(sql, values).map(drop)
    }
}
