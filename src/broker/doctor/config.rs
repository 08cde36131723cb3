//! The config file: can it be read, and does every key in it mean something?

use super::finding::Checkup;
use crate::config::{Config, ProjectDefaults};
use crate::home::Home;
use crate::workspace;

impl Checkup {
    pub(super) fn config(&mut self, home: &Home) -> Option<Config> {
        let path = home.config();
        let config = Config::load(&path)
            .map_err(|error| self.problem("config", error.message, "mend the file"))
            .ok()?;
        let absent = if path.exists() { "" } else { " is absent, so the defaults hold" };
        self.fine("config", format!("{}{absent}", path.display()));
        self.unknown_keys(&config.unknown);
        Some(config)
    }

    /// That of the workspace in which `doctor` runs.
    pub(super) fn project_file(&mut self) -> ProjectDefaults {
        let folder = workspace::project_folder(workspace::find(None).unwrap_or_default().as_ref());
        let loaded = folder
            .and_then(|it| ProjectDefaults::load(&it).map_err(|error| self.failure("config", error)).ok());
        loaded.inspect(|project| self.unknown_keys(&project.unknown)).unwrap_or_default()
    }

    fn unknown_keys(&mut self, notes: &[String]) {
        for note in notes {
            self.problem("config", note.clone(), "remove it, or upgrade simbroker if it is a newer setting");
        }
    }
}
