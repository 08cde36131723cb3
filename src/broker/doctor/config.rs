//! The config file: can it be read, and does every key in it mean something?

use super::finding::Checkup;
use crate::config::Config;
use crate::home::Home;

impl Checkup {
    pub(super) fn config(&mut self, home: &Home) -> Option<Config> {
        let path = home.config();
        let config = Config::load(&path)
            .map_err(|error| self.problem("config", error.message, "mend the file"))
            .ok()?;
        let absent = if path.exists() { "" } else { " is absent, so the defaults hold" };
        self.fine("config", format!("{}{absent}", path.display()));
        for note in &config.unknown {
            self.problem("config", note.clone(), "remove it, or upgrade simbroker if it is a newer setting");
        }
        Some(config)
    }
}
