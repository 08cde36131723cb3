//! A device that has yet to be made: its model, its name, and whom it is for.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::class::ClassKind;
use super::device::Device;
use super::ids::{Class, DeviceId, Workspace};
use super::listing::Os;
use super::need::NameGlob;
use super::record::Creator;
use super::version::{OsRange, Version};

const NAME_PREFIX: &str = "simbroker";
const MAX_WORKSPACE_CHARS: usize = 32;

/// One model on one OS.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DeviceModel {
    /// A simulator's type, or the AVD whose settings an emulator gets.
    pub id: String,
    pub name: String,
    pub os: Option<Os>,
    pub version: Option<Version>,
    /// The identifier of a simulator's runtime.
    pub runtime: Option<String>,
}

/// The conditions by which a platform chooses a model.
pub struct ModelQuery {
    pub name: Option<NameGlob>,
    /// The request's range, and the config's.
    pub os: Vec<OsRange>,
}

/// The model that a query resolves to, or why there is none.
pub type ModelChoice = Result<DeviceModel, String>;

/// What a chore is making. The chore's device is the new one's name, since its id is not known yet.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Blueprint {
    pub model: DeviceModel,
    pub creator: Creator,
    /// The making was cut short, and one listing since has not shown the device.
    pub was_looked_for: bool,
}

impl DeviceModel {
    /// A runtime's patch releases replace each other under its simulators, so they don't count.
    pub fn is_model_of(&self, device: &Device) -> bool {
        device.hardware.type_id.as_ref() == Some(&self.id)
            && device.version.map(Version::release) == self.version.map(Version::release)
    }
}

impl fmt::Display for DeviceModel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)?;
        self.os.iter().try_for_each(|os| write!(f, " on {}", os.at(self.version)))
    }
}

impl ModelQuery {
    pub fn admits(&self, version: Option<Version>) -> bool {
        self.os.iter().all(|range| range.contains(version))
    }
}

/// Completes "no model…". It is empty for a query with no conditions.
impl fmt::Display for ModelQuery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.name.iter().try_for_each(|name| write!(f, " named like \"{name}\""))?;
        for (range, joint) in self.os.iter().zip(["with an OS", "and"]) {
            write!(f, " {joint} in the range {range}")?;
        }
        Ok(())
    }
}

/// `simbroker login 1`, or for an AVD `simbroker_login_1`.
///
/// Tools that read simctl's listing as text trip over brackets and commas in a name, and fastlane skips one
/// that holds "unavailable" or "5s".
pub fn made_name(class: &Class, workspace: Option<&Workspace>, number: usize) -> DeviceId {
    let written = workspace.map_or_else(|| "shared".to_owned(), |it| it.name_on(None).to_lowercase());
    let words: Vec<_> =
        written.split(|c: char| !c.is_ascii_alphanumeric()).filter(|it| !it.is_empty()).collect();
    let mut short = words.join("-").replace("unavailable", "unavail").replace("5s", "5-s");
    short.truncate(MAX_WORKSPACE_CHARS);
    let short = Some(short.trim_end_matches('-')).filter(|it| !it.is_empty()).unwrap_or("worktree");
    DeviceId::trusted([NAME_PREFIX, short, &number.to_string()].join(name_divider(class)))
}

/// Whether [`made_name`] could have given this name. That proves nothing about who made the device.
pub fn is_named_like_made(device: &Device) -> bool {
    let parts: Vec<_> = device.name.split(name_divider(&device.class)).collect();
    matches!(parts[..], [NAME_PREFIX, _, number] if number.parse::<usize>().is_ok())
}

fn name_divider(class: &Class) -> &'static str {
    if class.kind() == ClassKind::Emulator { "_" } else { " " }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_has_only_what_every_tool_can_read() {
        for (workspace, name) in [
            (Some("/src/login"), "simbroker login 2"),
            (Some("/src/My App (iPhone, SE)"), "simbroker my-app-iphone-se 2"),
            (Some("feature/unavailable-in-15s"), "simbroker feature-unavail-in-15-s 2"),
            (Some("/src/ログイン"), "simbroker worktree 2"),
            (
                Some("/src/abcdefghij-abcdefghij-abcdefghi-jklmn"),
                "simbroker abcdefghij-abcdefghij-abcdefghi 2",
            ),
            (None, "simbroker shared 2"),
        ] {
            let workspace = workspace.map(Workspace::trusted);
            assert_eq!(made_name(&Class::IOS, workspace.as_ref(), 2).as_str(), name);
            assert_eq!(made_name(&Class::ANDROID, workspace.as_ref(), 2).as_str(), name.replace(' ', "_"));
        }
    }
}
