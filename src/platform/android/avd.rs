//! AVDs, as their files define them, and making and deleting one.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Result, ensure};

use super::sdk::AndroidSdk;
use crate::host::file_stamp;
use crate::model::{
    DataStamps, Device, DeviceId, DeviceModel, Form, Hardware, ListedDevice, ModelChoice, ModelQuery, Os,
    State, Status, Timestamp, Traces, Version, listed,
};

/// Every start writes the first two. The disk is the last resort, since it changes all the while that it runs.
const LEFT_BY_A_RUN: [&str; 3] = ["hardware-qemu.ini", "emu-launch-params.txt", "userdata-qemu.img.qcow2"];

/// In the `config.ini` of an AVD that simbroker made, this key names the one that its settings came from.
const SOURCE_KEY: &str = "simbroker.source";

pub struct Avd {
    pub id: DeviceId,
    pub folder: PathBuf,
    /// `NAME.ini`, which is beside the folder.
    pub pointer: Ini,
    pub config: Ini,
    pub api_level: Option<Version>,
    pub form: Form,
    /// Its folder or its system image has been deleted, and the emulator still lists it.
    pub is_broken: bool,
}

/// The same names as `emulator -list-avds` gives, without the log lines that it mixes in.
pub fn names_in(avd_home: &Path) -> Result<Vec<DeviceId>> {
    let entries = match fs::read_dir(avd_home).and_then(Iterator::collect::<io::Result<Vec<_>>>) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Vec::new(),
        entries => entries.with_context(|| format!("can't read {}", avd_home.display()))?,
    };
    let name = |entry: fs::DirEntry| parse_name(entry.file_name().to_str()?.strip_suffix(".ini")?);
    Ok(entries.into_iter().filter_map(name).collect())
}

pub fn parse_name(text: &str) -> Option<DeviceId> {
    let is_plain = text.chars().all(|c| c.is_alphanumeric() || "._-()".contains(c));
    text.parse().ok().filter(|_| is_plain && !text.starts_with(['.', '-']))
}

impl Avd {
    pub fn read(id: DeviceId, avd_home: &Path, sdk_root: &Path) -> Self {
        let pointer = Ini::read(&avd_home.join(format!("{id}.ini")));
        // The relative path is for an AVD home that has been moved.
        let relative = pointer.get("path.rel").map(|path| avd_home.with_file_name(path));
        let mut folders = pointer.get("path").map(PathBuf::from).into_iter().chain(relative);
        let folder =
            folders.find(|folder| folder.is_dir()).unwrap_or_else(|| avd_home.join(format!("{id}.avd")));
        let config = Ini::read(&folder.join("config.ini"));
        let image = config.get("image.sysdir.1");
        let targets = [image, pointer.get("target"), config.get("target")];
        // An SDK with no images at all keeps them somewhere that only the emulator knows.
        let lacks_image = image
            .is_some_and(|image| sdk_root.join("system-images").is_dir() && !sdk_root.join(image).exists());
        // A preview goes by a codename, as in `android-Baklava`, and only its image has the number.
        let level_of_image = || {
            let properties = Ini::read(&sdk_root.join(image?).join("source.properties"));
            Version::leading(properties.get("AndroidVersion.ApiLevel")?)
        };
        let api_level = targets.into_iter().flatten().find_map(api_level).or_else(level_of_image);
        Self {
            api_level,
            form: form(&config, config.get(SOURCE_KEY).unwrap_or(id.as_str())),
            is_broken: config.0.is_empty() || lacks_image,
            id,
            folder,
            pointer,
            config,
        }
    }

    /// Its status while no emulator runs it.
    pub fn status_when_down(&self) -> Status {
        if self.is_broken { Status { state: State::Unknown, boot: None } } else { Status::DOWN }
    }

    pub fn listed_as(&self, status: Status) -> ListedDevice {
        let model = self.config.get(SOURCE_KEY).unwrap_or(self.id.as_str());
        let model = (!self.config.0.is_empty()).then(|| model.to_owned());
        ListedDevice {
            id: self.id.clone(),
            name: self.id.to_string(),
            os: Some(Os::Android),
            version: self.api_level,
            hardware: Hardware { form: self.form, type_id: model.clone(), type_name: model },
            last_used: self.last_used(),
            status,
        }
    }

    fn last_used(&self) -> Option<Timestamp> {
        let written = |file: &&str| self.folder.join(file).metadata().ok()?.modified().ok();
        LEFT_BY_A_RUN.iter().find_map(written).map(Timestamp::from)
    }

    /// A wipe deletes the data partition. Until the first boot has made one, the folder stands for it.
    pub fn traces(&self) -> Traces {
        let mut files = ["userdata-qemu.img.qcow2", "userdata-qemu.img", "."].into_iter();
        let data = files.find_map(|file| file_stamp(&self.folder.join(file)));
        Traces { last_used: self.last_used(), stamps: DataStamps { data, while_down: None } }
    }
}

/// From `android-35`, `system-images/android-36.1/google_apis/` or an add-on's `Google Inc.:Google APIs:23`.
fn api_level(target: &str) -> Option<Version> {
    // A preview's image has the release's code name in place of its level.
    const CODE_NAMES: [(&str, &str); 6] = [
        ("Sv2", "32"),
        ("Tiramisu", "33"),
        ("UpsideDownCake", "34"),
        ("VanillaIceCream", "35"),
        ("Baklava", "36"),
        ("CinnamonBun", "37"),
    ];
    let level = |platform: &str| {
        let named = CODE_NAMES.iter().find(|(name, _)| platform.starts_with(name));
        Version::leading(named.map_or(platform, |(_, level)| level))
    };
    let of_platform = target.split(['/', '\\']).find_map(|part| level(part.strip_prefix("android-")?));
    of_platform.or_else(|| target.rsplit_once(':')?.1.parse().ok())
}

/// The system image says what is no phone or tablet. The AVD's name counts only where its config is silent.
fn form(config: &Ini, name: &str) -> Form {
    let image = config.get("image.sysdir.1").and_then(|path| path.split(['/', '\\']).nth(2));
    let tags = [config.get("tag.id"), config.get("tag.ids"), image];
    let profile = config.get("hw.device.name");
    let said: Vec<_> = tags.into_iter().chain([profile]).flatten().collect();
    let described = if said.is_empty() { name.to_owned() } else { said.join(" ") }.to_lowercase();
    let has_any =
        |words: &[&str]| described.split(|c: char| !c.is_alphanumeric()).any(|it| words.contains(&it));
    if has_any(&["wear", "wearos", "watch"]) {
        Form::Watch
    } else if has_any(&["tv", "television"]) {
        Form::Tv
    } else if has_any(&["xr", "glasses"]) {
        Form::Headset
    } else if has_any(&["automotive", "desktop", "chromeos"]) {
        Form::Unknown
    } else if has_any(&["fold", "foldable", "resizable"]) {
        Form::Phone
    } else if has_any(&["tablet"]) || is_wide(config).unwrap_or(name.to_lowercase().contains("tablet")) {
        Form::Tablet
    } else {
        Form::Phone
    }
}

/// Android's own test for a tablet: the shorter side has 600 density-independent pixels or more.
fn is_wide(config: &Ini) -> Option<bool> {
    let number = |key| config.get(key)?.parse::<u32>().ok().map(u64::from);
    let shorter_side = number("hw.lcd.width")?.min(number("hw.lcd.height")?);
    Some(shorter_side * 160 >= 600 * number("hw.lcd.density")?)
}

/// One of the emulator's `key=value` files. One that can't be read is empty.
#[derive(Clone, Default)]
pub struct Ini(pub BTreeMap<String, String>);

impl Ini {
    pub fn read(path: &Path) -> Self {
        let bytes = fs::read(path).unwrap_or_default();
        let pair = |line: &str| {
            line.split_once('=').map(|(key, value)| (key.trim().to_owned(), value.trim().to_owned()))
        };
        Self(encoding_rs::UTF_8.decode(&bytes).0.lines().filter_map(pair).collect())
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str).filter(|value| !value.is_empty())
    }

    pub fn set(&mut self, key: &str, value: impl ToString) {
        self.0.insert(key.to_owned(), value.to_string());
    }

    pub fn text(&self) -> String {
        self.0.iter().map(|(key, value)| format!("{key}={value}\n")).collect()
    }
}

// Making an AVD from the settings of one of the person's, and deleting it again.
//
// Two text files are enough, since the emulator makes the data partition at the first boot. avdmanager is not
// used: it needs Java, and many SDKs lack it.

/// The AVD whose settings the query resolves to: a phone before a tablet, and then the newest.
pub fn choose_source(sdk: &AndroidSdk, query: &ModelQuery, known: &[Device]) -> Result<ModelChoice> {
    let is_disabled = |avd: &Avd| known.iter().any(|device| device.id == avd.id && device.disabled.is_some());
    let mut sources = sdk.avds()?;
    sources.retain(|avd| !avd.is_broken && avd.config.get(SOURCE_KEY).is_none() && !is_disabled(avd));
    sources.sort_by(|left, right| left.id.cmp(&right.id));
    let is_admitted = |avd: &&Avd| {
        query.admits(avd.api_level) && query.name.as_ref().is_none_or(|glob| glob.matches(avd.id.as_str()))
    };
    let preference = |avd: &&Avd| {
        let is_unusual = matches!(avd.form, Form::Watch | Form::Tv | Form::Headset);
        let form = (avd.form != Form::Phone, avd.form != Form::Tablet);
        (is_unusual, !suits_this_machine(avd), form, std::cmp::Reverse(avd.api_level))
    };
    Ok(match sources.iter().filter(is_admitted).min_by_key(preference) {
        Some(avd) => Ok(DeviceModel {
            id: avd.id.to_string(),
            name: avd.id.to_string(),
            os: Some(Os::Android),
            version: avd.api_level,
            runtime: None,
        }),
        None if sources.is_empty() => {
            Err("there is no AVD with a system image to take the settings from".into())
        }
        None => {
            let there_is =
                listed(sources.iter().map(|avd| format!("{} ({})", avd.id, Os::Android.at(avd.api_level))));
            Err(format!("there is no AVD{query} to take the settings from; there is {there_is}"))
        }
    })
}

/// The emulator runs only images for the machine's own kind of processor.
fn suits_this_machine(avd: &Avd) -> bool {
    let wants_arm = std::env::consts::ARCH == "aarch64";
    avd.config.get("abi.type").is_none_or(|abi| abi.starts_with("arm") == wants_arm)
}

pub fn make(sdk: &AndroidSdk, name: &DeviceId, model: &DeviceModel) -> Result<Avd> {
    let source = sdk.avd(&DeviceId::trusted(&model.id));
    ensure!(!source.is_broken, "the AVD {} or its system image is gone", source.id);
    let (pointer_file, folder) = paths_of(sdk.home_of(name), name);
    ensure!(!pointer_file.exists(), "{} is there already", pointer_file.display());
    let unwritable = |path: &Path| format!("can't write {}", path.display());
    fs::create_dir(&folder).with_context(|| unwritable(&folder))?;
    let config = settings_for(name, &source, &sdk.root);
    fs::write(folder.join("config.ini"), config.text()).with_context(|| unwritable(&folder))?;

    // With a `path.rel` of the source's, the emulator would fall back on the source's data.
    let mut pointer = Ini::default();
    pointer.set("avd.ini.encoding", "UTF-8");
    pointer.set("path", folder.display());
    source.pointer.get("target").iter().for_each(|target| pointer.set("target", target));
    // This file makes the AVD exist, so it appears last, and whole.
    let draft = folder.join("pointer.draft");
    fs::write(&draft, pointer.text())
        .and_then(|()| fs::rename(&draft, &pointer_file))
        .with_context(|| unwritable(&pointer_file))?;
    Ok(sdk.avd(name))
}

/// The source's settings, less all that names its files or its snapshots.
fn settings_for(name: &DeviceId, source: &Avd, sdk_root: &Path) -> Ini {
    let mut config = source.config.clone();
    config.0.retain(|key, _| {
        let is_disk_file = key.starts_with("disk.") && (key.ends_with(".path") || key.ends_with(".initPath"));
        let is_snapshot =
            key.starts_with("fastboot.") || key.starts_with("firstboot.") || key == "snapshot.present";
        let is_card = matches!(key.as_str(), "sdcard.path" | "sdcard.size" | "hw.sdCard.path");
        !(is_disk_file || is_snapshot || is_card || key == "avd.id" || key == "avd.name")
    });
    config.set("AvdId", name);
    config.set("avd.ini.displayname", name);
    config.set("hw.sdCard", "no");
    config.set(SOURCE_KEY, &source.id);
    // The emulator won't start without its skin's folder, unless the skin is only a size.
    if config.get("skin.path").is_none_or(|skin| !sdk_root.join(skin).join("layout").exists()) {
        config.0.retain(|key, _| key != "skin.path" && key != "skin.name");
        if let Some((width, height)) =
            source.config.get("hw.lcd.width").zip(source.config.get("hw.lcd.height"))
        {
            config.set("skin.name", format!("{width}x{height}"));
        }
    }
    config
}

/// It never follows the AVD's `path`, which a person may have pointed anywhere.
pub fn delete(sdk: &AndroidSdk, device: &Device) -> Result<()> {
    let name = &device.id;
    let made_in = device.record.made().and_then(|made| made.folder.as_ref()?.parent());
    let home = made_in.unwrap_or_else(|| sdk.home_of(name));
    let (pointer_file, folder) = paths_of(home, name);
    let config = Avd::read(name.clone(), home, &sdk.root).config;
    // A deletion that was cut short may have removed the settings already.
    if !config.0.is_empty() && config.get(SOURCE_KEY).is_none() {
        tracing::debug!("{name} is not the AVD that simbroker made under that name, so it is left alone");
        return Ok(());
    }
    let unless_gone = |removed: io::Result<()>| match removed {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed,
    };
    unless_gone(fs::remove_file(pointer_file))
        .and_then(|()| unless_gone(fs::remove_dir_all(&folder)))
        .with_context(|| format!("can't remove {}", folder.display()))
}

/// A folder with anything else in it is not from `make`, and stays as it is.
pub fn remove_half_made(sdk: &AndroidSdk, name: &DeviceId) {
    let (pointer_file, folder) = paths_of(sdk.home_of(name), name);
    let is_from_make =
        |file: fs::DirEntry| file.file_name() == "config.ini" || file.file_name() == "pointer.draft";
    if !pointer_file.exists() && fs::read_dir(&folder).is_ok_and(|files| files.flatten().all(is_from_make)) {
        let _ = fs::remove_dir_all(folder);
    }
}

fn paths_of(home: &Path, name: &DeviceId) -> (PathBuf, PathBuf) {
    (home.join(format!("{name}.ini")), home.join(format!("{name}.avd")))
}
