//! The state folder: can it be written, and does every caller use the same one?

use std::path::Path;

use super::finding::Checkup;
use crate::home::{Home, WRITE_ACCESS_HINT};
use crate::host;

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

        let database = |folder: &Path| Home::at(folder).database().canonicalize().ok();
        if let Some((xdg, default)) = Home::xdg_folder().zip(Home::default_folder()) {
            let link = format!("ln -s {} {}", xdg.display(), default.display());
            match (database(&xdg), database(&default)) {
                (Some(one), Some(other)) if one != other => self.problem(
                    "state",
                    format!(
                        "{} and {} are different databases, so devices can be double-booked",
                        one.display(),
                        other.display()
                    ),
                    &format!("when no claim is live, move {} away, then: {link}", default.display()),
                ),
                (Some(_), None) if xdg == folder => self.warning(
                    "state",
                    format!(
                        "a caller without XDG_STATE_HOME would start a second database in {}",
                        default.display()
                    ),
                    &format!("move anything that is there away, then: {link}"),
                ),
                _ => {}
            }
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
}
