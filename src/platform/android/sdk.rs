//! Where the Android SDK and the AVDs are.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::files;
use crate::host::{env_path, user_home};

#[derive(Serialize, Deserialize)]
pub struct Sdk {
    pub root: PathBuf,
    pub avd_home: PathBuf,
}

impl Sdk {
    /// The environment comes first. A caller with a bare one gets what was last found.
    pub fn locate(remembered: Option<Self>) -> Option<Self> {
        let named: Vec<_> = ["ANDROID_HOME", "ANDROID_SDK_ROOT"].into_iter().filter_map(env_path).collect();
        let (last_root, last_avd_home) = remembered.map(|sdk| (sdk.root, sdk.avd_home)).unzip();
        let usual_avd_home = user_home().map(|home| home.join(".android/avd"));
        // A caller that names an SDK and no AVD home means the usual one, if that has any AVD.
        let means_usual = !named.is_empty() && usual_avd_home.as_deref().is_some_and(has_avds);
        let last_avd_home = last_avd_home.filter(|folder| !means_usual && folder.is_dir());
        let usual = user_home()
            .into_iter()
            .flat_map(|home| [home.join("Library/Android/sdk"), home.join("Android/Sdk")]);
        let has_tools = |root: &PathBuf| root.join("platform-tools/adb").is_file();
        let root = named.into_iter().chain(last_root).chain(usual).find(has_tools)?;
        let avd_home = named_avd_home().or(last_avd_home).or(usual_avd_home)?;
        Some(Self { root: std::path::absolute(root).ok()?, avd_home: std::path::absolute(avd_home).ok()? })
    }

    pub fn adb(&self) -> PathBuf {
        self.root.join("platform-tools/adb")
    }

    pub fn emulator(&self) -> PathBuf {
        self.root.join("emulator/emulator")
    }
}

fn has_avds(folder: &Path) -> bool {
    files::avds(folder).is_ok_and(|avds| !avds.is_empty())
}

/// The emulator's own order, then the places where only avdmanager puts AVDs.
fn named_avd_home() -> Option<PathBuf> {
    let places = [
        ("ANDROID_AVD_HOME", ""),
        ("ANDROID_PREFS_ROOT", "avd"),
        ("ANDROID_PREFS_ROOT", ".android/avd"),
        ("ANDROID_SDK_HOME", "avd"),
        ("ANDROID_SDK_HOME", ".android/avd"),
        ("ANDROID_EMULATOR_HOME", "avd"),
        ("ANDROID_USER_HOME", "avd"),
        ("XDG_CONFIG_HOME", ".android/avd"),
    ];
    let mut folders =
        places.into_iter().filter_map(|(variable, below)| Some(env_path(variable)?.join(below)));
    folders.find(|folder| folder.is_dir()).map(|folder| folder.components().collect())
}
