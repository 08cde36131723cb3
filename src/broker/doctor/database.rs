//! The database: is it sound, and is there room to write to it?

use super::finding::Checkup;
use crate::error::Result;
use crate::home::Home;
use crate::host::{Machine, ThisMachine};
use crate::store::{self, Store};

impl Checkup {
    pub(super) fn database(&mut self, home: &Home, store: Result<Store>) -> Option<Store> {
        let checked = store.and_then(|store| {
            store.read(|db| db.check_integrity(&ThisMachine { wake_pipes: home.wake_pipes() }.now()))?;
            store.write(|db| db.check_space()).map(|()| store)
        });
        let store = checked.map_err(|error| self.failure("database", error)).ok()?;
        if let Some(loss) = store.take_warning() {
            self.warning("database", loss, "never delete the -wal file");
        }
        self.fine(
            "database",
            format!("{} is sound (SQLite {})", home.database().display(), store::sqlite_version()),
        );
        Some(store)
    }
}
