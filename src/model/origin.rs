//! Where a request comes from, in the few words by which people know it.

use std::fmt;
use std::path::Path;

use super::ids::{Label, Workspace};

pub struct Origin<'a> {
    pub label: &'a Label,
    pub workspace: Option<&'a Workspace>,
    pub branch: Option<&'a Label>,
}

impl Workspace {
    /// Its folder and branch, as in `shop (fix-login)`, or its key.
    pub fn name_on(&self, branch: Option<&Label>) -> String {
        let folder = self.folder().and_then(Path::file_name).map(|name| name.to_string_lossy());
        let name = folder.as_deref().unwrap_or(self.as_str());
        match branch.filter(|branch| branch.as_str() != name) {
            Some(branch) => format!("{name} ({branch})"),
            None => name.to_owned(),
        }
    }
}

impl Origin<'_> {
    fn place(&self) -> Option<String> {
        Some(self.workspace?.name_on(self.branch))
    }

    /// The default label is the working folder, which says no more than the place does.
    fn has_default_label(&self) -> bool {
        self.workspace
            .and_then(Workspace::folder)
            .is_some_and(|folder| Path::new(self.label.as_str()).starts_with(folder))
    }

    /// The label, or the place if the label is the default one.
    pub fn name(&self) -> String {
        self.place().filter(|_| self.has_default_label()).unwrap_or_else(|| self.label.to_string())
    }
}

/// Both the label and the place, where they differ.
impl fmt::Display for Origin<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.place() {
            Some(place) if !self.has_default_label() => write!(f, "{} in {place}", self.label),
            _ => f.write_str(&self.name()),
        }
    }
}
