//! What each set of conditions has resolved to, so that a claim of a made device need start no tool.

use rusqlite::named_params;

use super::columns::Json;
use super::tx::Tx;
use crate::error::Result;
use crate::model::{ModelChoice, ModelQuery};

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
