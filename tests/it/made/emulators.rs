//! Making an AVD from the settings of one of the person's.

use std::fs;

use super::remove_worktree;
use crate::support::{Mac, assert_has, column};
use crate::workspaces::scene::*;

fn mac_with(avds: &[(&str, u32)]) -> Mac {
    let mac = Mac::bare();
    mac.install_sdk("Library/Android/sdk");
    avds.iter().for_each(|(name, level)| mac.add_avd(name, *level));
    mac
}

fn lines(mac: &Mac, file: &str) -> Vec<String> {
    fs::read_to_string(mac.avd_home().join(file)).unwrap().lines().map(String::from).collect()
}

#[test]
fn one_avd_serves_as_many_claims_as_there_are_slots_and_is_never_run() {
    let mac = mac_with(&[("Pixel_8", 35)]);
    mac.config(r#"{"capacity": {"android": 2}}"#);
    let claims = ["login", "search"].map(|name| claim_in(&mac, name, "--class android --boot --erase"));
    assert_eq!(claims.each_ref().map(|claim| &claim.udid), ["simbroker_login_1", "simbroker_search_1"]);
    assert_eq!(claims.each_ref().map(|claim| &claim.json["model"]), ["Pixel_8", "Pixel_8"]);
    assert_eq!(mac.logged("booted"), ["simbroker_login_1", "simbroker_search_1"]);
    claims.iter().for_each(|claim| mac.release(claim));
    assert_eq!(visit(&mac, "login", "--class android --boot").json["same_device"], true);
    assert_eq!(visit(&mac, "login", "--class android").json["same_device"], true);
}

#[test]
fn it_gets_the_settings_and_nothing_that_leads_to_the_data() {
    let mac = mac_with(&[("Pixel_8", 35)]);
    mac.configure_avd(
        "Pixel_8",
        "AvdId=Pixel_8\navd.name=Pixel_8\nhw.ramSize=2048\nhw.sdCard=yes\nsdcard.path=/x/sdcard.img\n\
         fastboot.chosenSnapshotFile=mine\ndisk.dataPartition.path=/x/userdata.img\ndisk.dataPartition.size=6G\n\
         skin.name=pixel_8\nskin.path=/x/skins/pixel_8\nhw.lcd.width=1080\nhw.lcd.height=2400",
    );
    let pointer = "path.rel=avd/Pixel_8.avd\ntarget=android-35\n";
    fs::write(mac.avd_home().join("Pixel_8.ini"), pointer).unwrap();
    fs::write(mac.data_folder("Pixel_8").join("userdata-qemu.img"), "logins").unwrap();

    let name = visit(&mac, "a", "--class android").udid;
    assert_eq!(
        lines(&mac, "simbroker_a_1.avd/config.ini"),
        [
            "AvdId=simbroker_a_1",
            "avd.ini.displayname=simbroker_a_1",
            "disk.dataPartition.size=6G",
            "hw.lcd.height=2400",
            "hw.lcd.width=1080",
            "hw.ramSize=2048",
            "hw.sdCard=no",
            "image.sysdir.1=system-images/android-35/google_apis/arm64-v8a/",
            "simbroker.source=Pixel_8",
            "skin.name=1080x2400",
        ]
    );
    let path = format!("path={}", mac.data_folder(&name).display());
    assert_eq!(lines(&mac, "simbroker_a_1.ini"), ["avd.ini.encoding=UTF-8", &path, "target=android-35"]);
    assert_eq!(fs::read_dir(mac.data_folder(&name)).unwrap().count(), 1);
}

#[test]
fn a_name_and_a_range_pick_the_avd() {
    let mac = mac_with(&[("Pixel_6", 33), ("Pixel_8", 35), ("Pixel_Tablet", 36), ("Wear", 36)]);
    mac.configure_avd("Wear", "tag.id=android-wear");
    mac.configure_avd("Pixel_Tablet", "hw.device.name=pixel_tablet");
    for (options, model) in [
        ("", "Pixel_8"),
        ("--os 33", "Pixel_6"),
        ("--name '*tablet'", "Pixel_Tablet"),
        ("--name Wear", "Wear"),
    ] {
        let claim = visit(&mac, "a", &format!("--class android {options}"));
        assert_eq!([&claim.json["model"], &mac.device(&claim.udid)["origin"]], [model, "made"]);
    }
    assert_has(
        &mac.refused("claim --class android --os 21", "no_match"),
        &["range 21", "Pixel_6 (Android 33)"],
    );
    assert_has(&mac_with(&[]).refused("claim --class android", "no_match"), &["no AVD", "Device Manager"]);
}

#[test]
fn provision_is_about_simulators_so_an_erase_still_spares_the_persons_avd() {
    let mac = mac_with(&[("Pixel_8", 35)]);
    mac.config(r#"{"provision": [{"name": "CI", "type": "iPhone 16"}]}"#);
    mac.run("run --class android --erase -- true").ok();
    assert_eq!(mac.logged("erased"), ["simbroker_shared_1"]);
}

#[test]
fn it_is_deleted_with_its_worktree_unless_a_person_has_made_another_of_that_name() {
    let mac = mac_with(&[("Pixel_8", 35)]);
    mac.config(r#"{"keep_devices_seconds": 0}"#);
    let [ours, reused] = ["a", "b"].map(|name| visit(&mac, name, "--class android --boot").udid);
    fs::remove_dir_all(mac.data_folder(&reused)).unwrap();
    mac.add_avd(&reused, 35);
    ["a", "b"].iter().for_each(|name| remove_worktree(&mac, name));
    assert_eq!(column(&mac.json("gc")["deleted"], "udid"), [ours]);
    let mut left: Vec<_> = fs::read_dir(mac.avd_home()).unwrap().map(|it| it.unwrap().file_name()).collect();
    left.sort();
    assert_eq!(left, ["Pixel_8.avd", "Pixel_8.ini", "simbroker_b_1.avd", "simbroker_b_1.ini"]);
    assert_eq!(mac.device(&reused)["origin"], "personal");
}

#[test]
fn a_folder_that_is_in_the_way_is_left_alone() {
    let mac = mac_with(&[("Pixel_8", 35)]);
    let orphan = mac.avd_home().join("simbroker_a_1.avd");
    fs::create_dir(&orphan).and_then(|()| fs::write(orphan.join("userdata-qemu.img"), "logins")).unwrap();
    assert_eq!(visit(&mac, "a", "--class android").udid, "simbroker_a_2");
    assert!(orphan.join("userdata-qemu.img").exists());
}

#[test]
fn a_wipe_in_android_studio_ends_same_device() {
    let mac = mac_with(&[("Pixel_8", 35)]);
    let claim = claim_in(&mac, "a", "--class android --boot");
    let data = mac.data_folder(&claim.udid).join("userdata-qemu.img");
    fs::write(&data, "logins").unwrap();
    mac.release(&claim);
    assert_eq!(visit(&mac, "a", "--class android").json["same_device"], true);
    fs::remove_file(data).unwrap();
    assert_eq!(visit(&mac, "a", "--class android").json["same_device"], false);
}

#[test]
fn one_outlives_its_source_and_is_deleted_where_it_was_made() {
    let mac = mac_with(&[("Pixel_8", 35)]);
    let name = visit(&mac, "a", "--class android").udid;
    mac.sh("rm -r .android/avd/Pixel_8.*; mkdir elsewhere").ok();
    assert_eq!(visit(&mac, "a", "--class android").udid, name);

    remove_worktree(&mac, "a");
    mac.config(r#"{"keep_devices_seconds": 0}"#);
    assert_has(&mac.sh("ANDROID_AVD_HOME=~/elsewhere simbroker gc").ok(), &["Deleted", &name]);
    assert_eq!(fs::read_dir(mac.avd_home()).unwrap().count(), 0);
}
