//! Where the Android SDK and the AVDs are.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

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
        let last_avd_home = last_avd_home.filter(|folder| named.is_empty() && folder.is_dir());
        let usual = user_home()
            .into_iter()
            .flat_map(|home| [home.join("Library/Android/sdk"), home.join("Android/Sdk")]);
        let has_tools = |root: &PathBuf| root.join("platform-tools/adb").is_file();
        let root = named.into_iter().chain(last_root).chain(usual).find(has_tools)?;
        let avd_home =
            named_avd_home().or(last_avd_home).or_else(|| Some(user_home()?.join(".android/avd")))?;
        Some(Self { root: std::path::absolute(root).ok()?, avd_home: std::path::absolute(avd_home).ok()? })
    }

    pub fn adb(&self) -> PathBuf {
        self.root.join("platform-tools/adb")
    }

    pub fn emulator(&self) -> PathBuf {
        self.root.join("emulator/emulator")
    }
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
