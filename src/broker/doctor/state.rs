//! The state folder: can it be written, is it private, and does every caller use the same one?

use std::collections::BTreeSet;

use super::finding::Checkup;
use crate::broker::Holdings;
use crate::home::{Home, WRITE_ACCESS_HINT, is_same_file};
use crate::host;
use crate::model::counted;

impl Checkup {
    pub(super) fn state_folder(&mut self, home: &Home) {
        let (folder, shown) = (home.folder(), home.folder().display());
        if !host::is_writable(folder) {
            self.problem("state", format!("{shown} can't be written"), WRITE_ACCESS_HINT);
        } else if host::is_network_disk(folder) {
            let fix = "set SIMBROKER_HOME to a folder on a local disk, for every caller";
            self.problem(
                "state",
                format!("{shown} is on a network disk, where the database can't be locked"),
                fix,
            );
        } else {
            self.fine("state", shown.to_string());
        }

        if home.is_exposed() {
            let fix = "have its owner run `chmod 700` on it, or set SIMBROKER_HOME to a folder of your own";
            self.warning("state", format!("other accounts have access to {shown}"), fix);
        }
        if Home::named_folder().is_some() {
            self.claims_elsewhere(home);
        } else {
            self.other_callers(home);
        }

        let folders = [Some(folder.to_owned()), Home::default_folder()];
        if let Some(old) =
            folders.into_iter().flatten().map(|folder| folder.join("state.json")).find(|old| old.exists())
        {
            let message =
                format!("{} is from the Go simbroker, whose claims this one can't see", old.display());
            self.warning("state", message, "uninstall the Go simbroker, then delete the file");
        }
    }

    /// Whether every caller of the account gets this database and this config.
    fn other_callers(&mut self, home: &Home) {
        if let Some(default) = Home::default_folder().filter(|_| !home.is_default()) {
            let message = format!(
                "a caller without XDG_STATE_HOME would start a second database in {}",
                default.display()
            );
            let fix = "make that path writable, and run `simbroker doctor` again outside any sandbox";
            self.warning("state", message, fix);
        }
        let configs = Home::usual_folders().into_iter().map(|folder| Home::at(folder).config());
        for ignored in configs.filter(|config| config.exists() && !is_same_file(config, &home.config())) {
            let fix =
                format!("move the settings that you want to {}, and delete it", home.config().display());
            self.problem("state", format!("{} is ignored", ignored.display()), &fix);
        }
    }

    /// Whether callers without `SIMBROKER_HOME` hold devices that this folder knows nothing of.
    fn claims_elsewhere(&mut self, home: &Home) {
        let databases = Home::usual_folders().into_iter().map(|folder| Home::at(folder).database());
        let databases: BTreeSet<_> = databases.filter_map(|database| database.canonicalize().ok()).collect();
        let others = databases.iter().filter(|database| !is_same_file(database, &home.database()));
        for folder in others.filter_map(|database| database.parent()) {
            let live = Holdings::read(&Home::at(folder)).map_or(0, |holdings| holdings.held.len());
            if live > 0 {
                let (shown, claims) = (folder.display(), counted(live, "live claim"));
                let message = format!("{shown} has {claims}, whose devices can be granted again from here");
                self.warning("state", message, "unset SIMBROKER_HOME, or set it for every caller");
            }
        }
    }
}
