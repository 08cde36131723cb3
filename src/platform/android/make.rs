//! Making an AVD from the settings of one of the person's, and deleting it again.
//!
//! Two text files are enough, since the emulator makes the data partition at the first boot. avdmanager is not
//! used: it needs Java, and many SDKs lack it.

use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Result, ensure};

use super::avd::{Avd, Ini, SOURCE_KEY};
use super::sdk::AndroidSdk;
use crate::model::{Device, DeviceId, DeviceModel, Form, ModelChoice, ModelQuery, Os, listed};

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
    let (pointer_file, folder) = paths_of(sdk, name);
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
pub fn delete(sdk: &AndroidSdk, name: &DeviceId) -> Result<()> {
    let (pointer_file, folder) = paths_of(sdk, name);
    let config = sdk.avd(name).config;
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
    let (pointer_file, folder) = paths_of(sdk, name);
    let is_from_make =
        |file: fs::DirEntry| file.file_name() == "config.ini" || file.file_name() == "pointer.draft";
    if !pointer_file.exists() && fs::read_dir(&folder).is_ok_and(|files| files.flatten().all(is_from_make)) {
        let _ = fs::remove_dir_all(folder);
    }
}

fn paths_of(sdk: &AndroidSdk, name: &DeviceId) -> (PathBuf, PathBuf) {
    let home = sdk.home_of(name);
    (home.join(format!("{name}.ini")), home.join(format!("{name}.avd")))
}
