//! `.simbroker.json`: what a project's devices are, unless a request says otherwise.

use std::collections::BTreeMap;
use std::path::Path;

use jsonc_parser::ast::Value;

use super::file::read_with;
use super::parse::read_document;
use super::reader::{ConfigReader, Parsed};
use crate::error::Result;
use crate::model::{Class, NameGlob, Need, OsRange};

#[derive(Default)]
pub struct ProjectDefaults {
    classes: BTreeMap<Class, ClassDefaults>,
    /// A sentence for each key that means nothing to this version.
    pub unknown: Vec<String>,
}

struct ClassDefaults {
    name: Option<NameGlob>,
    os: Option<OsRange>,
}

impl ProjectDefaults {
    /// Those of the project whose top folder this is.
    pub fn load(folder: &Path) -> Result<Self> {
        let path = folder.join(".simbroker.json");
        let hint = r#"fix the file, which looks like {"ios": {"name": "iPhone 17", "os": "26"}}"#;
        let parsed =
            read_with(&path, |text| read_document(text, |reader, root| reader.project_defaults(root)));
        let Some((classes, notes)) = parsed.map_err(|error| error.hint(hint))? else {
            return Ok(Self::default());
        };
        let unknown = notes.unknown.iter().map(|note| format!("{}:{note}", path.display())).collect();
        Ok(Self { classes, unknown })
    }

    /// A need for one particular device takes no defaults, since they could only rule that device out.
    pub fn fill_in(&self, need: &mut Need) {
        if let Some(defaults) = self.classes.get(&need.class).filter(|_| need.device.is_none()) {
            need.name = need.name.take().or_else(|| defaults.name.clone());
            need.os = need.os.or(defaults.os);
        }
    }
}

impl ConfigReader<'_> {
    fn project_defaults(&mut self, root: &Value) -> Parsed<BTreeMap<Class, ClassDefaults>> {
        let mut classes = BTreeMap::new();
        for (class, value) in self.known_fields(root, "class", &["ios", "android"])? {
            let fields = self.known_fields(value, "key", &["name", "os"])?;
            let glob =
                |name: &&Value| self.name(name)?.parse().map_err(|cause: String| self.at(*name, &cause));
            let name = fields.get("name").map(glob).transpose()?;
            let os = fields.get("os").map(|os| self.os_range(os)).transpose()?;
            classes.insert(Class::trusted(class), ClassDefaults { name, os });
        }
        Ok(classes)
    }
}
