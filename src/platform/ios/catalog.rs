//! The runtimes and device types that simulators can be made from.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::listing::{self, Availability};
use crate::error::{Code, Result};
use crate::host::wall_clock;
use crate::model::{ListedDevice, OsRange, Version, listed, same_name};

#[derive(Deserialize)]
pub struct Catalog {
    #[serde(skip)]
    pub devices: Vec<ListedDevice>,
    #[serde(default)]
    runtimes: Vec<Runtime>,
    #[serde(default)]
    devicetypes: Vec<DeviceType>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Runtime {
    pub identifier: String,
    pub name: String,
    version: String,
    #[serde(flatten)]
    availability: Availability,
    /// Old versions of Xcode don't say.
    supported_device_types: Option<Vec<DeviceType>>,
}

#[derive(Deserialize)]
pub struct DeviceType {
    pub identifier: String,
    pub name: String,
}

impl Catalog {
    pub fn parse(output: &str) -> anyhow::Result<Self> {
        Ok(Self { devices: listing::parse(output, wall_clock())?, ..listing::document(output)? })
    }

    /// The newest runtime in `range` that supports the type, which is given by name or identifier.
    pub fn choose(&self, wanted: &str, range: Option<OsRange>) -> Result<(&Runtime, &DeviceType)> {
        let is_wanted = |kind: &&DeviceType| same_name(&kind.name, wanted) || kind.identifier == wanted;
        let pairs =
            self.installed().filter_map(|runtime| Some((runtime, self.types_of(runtime).find(is_wanted)?)));
        let supporting: Vec<_> = pairs.collect();
        let in_range = |runtime: &Runtime| range.is_none_or(|range| range.contains(runtime.version()));
        let best = supporting
            .iter()
            .filter(|(runtime, _)| in_range(runtime))
            .max_by_key(|(runtime, _)| runtime.version());
        best.copied().ok_or_else(|| {
            let range = range.map_or_else(String::new, |range| format!(" in the range {range}"));
            let installed = match listed(self.installed().map(|runtime| &runtime.name)) {
                names if names.is_empty() => "none".to_owned(),
                names => names,
            };
            let hint = if supporting.is_empty() {
                format!("install a runtime for it in Xcode, or change \"type\"{}", self.suggestion(wanted))
            } else {
                let names = listed(supporting.iter().map(|(runtime, _)| &runtime.name));
                format!("install one in Xcode, or change \"os\": the type is supported by {names}")
            };
            Code::NoMatch
                .because(format!("no runtime{range} supports \"{wanted}\"; installed: {installed}"))
                .hint(hint)
        })
    }

    fn installed(&self) -> impl Iterator<Item = &Runtime> {
        self.runtimes.iter().filter(|runtime| runtime.availability.holds())
    }

    fn types_of<'a>(&'a self, runtime: &'a Runtime) -> impl Iterator<Item = &'a DeviceType> {
        let is_ios = runtime.name.starts_with("iOS");
        let guessed = if is_ios { self.devicetypes.as_slice() } else { &[] };
        runtime.supported_device_types.as_deref().unwrap_or(guessed).iter()
    }

    fn suggestion(&self, wanted: &str) -> String {
        let by_distance: BTreeMap<_, _> = self
            .installed()
            .flat_map(|runtime| self.types_of(runtime))
            .map(|kind| (strsim::levenshtein(&kind.name.to_lowercase(), &wanted.to_lowercase()), &kind.name))
            .collect();
        by_distance.values().next().map_or_else(String::new, |name| format!("; the nearest is \"{name}\""))
    }
}

impl Runtime {
    fn version(&self) -> Option<Version> {
        Version::leading(&self.version)
    }
}
