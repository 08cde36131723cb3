//! When each class was last listed.

use rusqlite::named_params;

use super::columns::select_columns;
use super::tx::Tx;
use crate::error::Result;
use crate::model::{Awake, Class, ListingCache, Timestamp};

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
