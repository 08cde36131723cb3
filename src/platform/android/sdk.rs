//! Where the Android SDK and the AVDs are.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::avd::{self, Avd};
use crate::host::{env_path, find_on_path, user_home};
use crate::model::DeviceId;

/// Each is a variable, and a folder below the one that it names. The emulator and avdmanager both move there.
const MOVED_AVD_HOMES: [(&str, &str); 7] = [
    ("ANDROID_PREFS_ROOT", "avd"),
    ("ANDROID_PREFS_ROOT", ".android/avd"),
    ("ANDROID_SDK_HOME", "avd"),
    ("ANDROID_SDK_HOME", ".android/avd"),
    ("ANDROID_EMULATOR_HOME", "avd"),
    ("TEST_TMPDIR", ".android/avd"),
    ("USER_HOME", ".android/avd"),
];
/// avdmanager writes to these while the emulator goes on reading the usual one, so both can have AVDs.
const FURTHER_AVD_HOMES: [(&str, &str); 2] =
    [("ANDROID_USER_HOME", "avd"), ("XDG_CONFIG_HOME", ".android/avd")];

#[derive(Clone, Serialize, Deserialize)]
pub struct AndroidSdk {
    pub root: PathBuf,
    /// Where new AVDs go.
    avd_home: PathBuf,
    other_avd_homes: Vec<PathBuf>,
}

impl AndroidSdk {
    /// The environment comes first. A caller with a bare one gets what was last found.
    pub fn locate(remembered: Option<&Self>) -> Option<Self> {
        let named: Vec<_> = ["ANDROID_HOME", "ANDROID_SDK_ROOT"].into_iter().filter_map(env_path).collect();
        let root = std::path::absolute(find_root(&named, remembered)?).ok()?;
        let homes = find_avd_homes(!named.is_empty(), remembered);
        let mut homes = homes.into_iter().filter_map(|home| std::path::absolute(home).ok());
        Some(Self { root, avd_home: homes.next()?, other_avd_homes: homes.collect() })
    }

    pub fn adb(&self) -> PathBuf {
        self.root.join("platform-tools/adb")
    }

    pub fn emulator(&self) -> PathBuf {
        self.root.join("emulator/emulator")
    }

    pub fn avd_homes(&self) -> impl Iterator<Item = &PathBuf> {
        std::iter::once(&self.avd_home).chain(&self.other_avd_homes)
    }

    pub fn home_of(&self, avd: &DeviceId) -> &Path {
        self.avd_homes().find(|home| home.join(format!("{avd}.ini")).exists()).unwrap_or(&self.avd_home)
    }

    pub fn avd(&self, id: &DeviceId) -> Avd {
        Avd::read(id.clone(), self.home_of(id), &self.root)
    }

    /// Where two homes have an AVD of one name, the first counts.
    pub fn avds(&self) -> Result<Vec<Avd>> {
        let mut seen = HashSet::new();
        let mut avds = Vec::new();
        for home in self.avd_homes() {
            let names = avd::names_in(home)?.into_iter().filter(|name| seen.insert(name.clone()));
            avds.extend(names.map(|name| Avd::read(name, home, &self.root)));
        }
        Ok(avds)
    }
}

/// The first SDK that is complete, or else the first with adb, which can still reach emulators that are running.
fn find_root(named: &[PathBuf], remembered: Option<&AndroidSdk>) -> Option<PathBuf> {
    let usual = user_home()
        .into_iter()
        .flat_map(|home| ["Library/Android/sdk", "Android/Sdk", "Android/sdk"].map(|below| home.join(below)));
    let mut candidates = named.iter().cloned().chain(remembered.map(|sdk| sdk.root.clone())).chain(usual);
    let has_adb = |root: &PathBuf| root.join("platform-tools/adb").is_file();
    let is_complete = |root: &PathBuf| has_adb(root) && root.join("emulator/emulator").is_file();
    let on_path = ["emulator", "adb"].into_iter().filter_map(find_on_path).flat_map(roots_around);
    candidates.clone().chain(on_path).find(is_complete).or_else(|| candidates.find(has_adb))
}

/// The SDK that a tool would be part of, where it stands and where it is linked from.
fn roots_around(tool: PathBuf) -> impl Iterator<Item = PathBuf> {
    let linked = tool.canonicalize().ok();
    [Some(tool), linked].into_iter().filter_map(|tool| Some(tool?.parent()?.parent()?.to_owned()))
}

fn find_avd_homes(names_sdk: bool, remembered: Option<&AndroidSdk>) -> Vec<PathBuf> {
    // This one counts even when it is empty, since people set it to keep their own AVDs out of reach.
    if let Some(home) = env_path("ANDROID_AVD_HOME").filter(|home| home.is_dir()) {
        return vec![home.components().collect()];
    }
    if let Some(home) = with_avds(&MOVED_AVD_HOMES).next() {
        return vec![home];
    }
    let usual = user_home().map(|home| home.join(".android/avd"));
    let further: Vec<_> = with_avds(&FURTHER_AVD_HOMES).filter(|home| Some(home) != usual.as_ref()).collect();
    if !further.is_empty() {
        return further.into_iter().chain(usual).collect();
    }
    let last: Vec<_> = remembered.into_iter().flat_map(AndroidSdk::avd_homes).cloned().collect();
    if usual.as_ref().is_some_and(|usual| last.contains(usual)) {
        return last;
    }
    // A caller that names an SDK and no AVD home means the usual one, if that has any AVD.
    let means_usual = names_sdk && usual.as_deref().is_some_and(has_avds);
    if !means_usual && last.iter().any(|home| has_avds(home)) { last } else { usual.into_iter().collect() }
}

fn with_avds(places: &[(&str, &str)]) -> impl Iterator<Item = PathBuf> {
    places
        .iter()
        .filter_map(|(variable, below)| Some(env_path(variable)?.join(below)))
        .filter(|it| has_avds(it))
}

fn has_avds(folder: &Path) -> bool {
    avd::names_in(folder).is_ok_and(|names| !names.is_empty())
}
