//! Every caller of an account finds the same database and config, and no other account can read them.

use std::os::unix::fs::{PermissionsExt, chown};

use serde_json::json;

use crate::support::{Client, Mac, Running, assert_has, column};

const BARE: &str = "";
const XDG: &str = "XDG_STATE_HOME=$HOME/xdg";
const OTHER_XDG: &str = "XDG_STATE_HOME=$HOME/other";

fn mode(mac: &Mac, folder: &str) -> u32 {
    mac.home.join(folder).metadata().unwrap().permissions().mode() & 0o7777
}

/// A script that declares the class `phone`, with one device, in this folder.
fn config_in(folder: &str) -> String {
    format!(r#"mkdir -p {folder}; echo '{{"devices": {{"phone": ["p1"]}}}}' > {folder}/config.json;"#)
}

/// A script that leaves a database in this folder, with one event of its own, and no link to it.
fn database_in(folder: &str) -> String {
    format!("SIMBROKER_HOME={folder} simbroker pause --class android --reason earlier;")
}

#[test]
fn it_is_where_the_environment_says_and_private_whoever_made_it() {
    for (environment, folder) in [
        ("SIMBROKER_HOME=$HOME/a/b XDG_STATE_HOME=$HOME/xdg", "a/b"),
        ("SIMBROKER_HOME= XDG_STATE_HOME=$HOME/xdg", "xdg/simbroker"),
        ("SIMBROKER_HOME= XDG_STATE_HOME=", ".simbroker"),
    ] {
        for before in [String::new(), format!("mkdir -p {folder}; chmod 775 {folder};")] {
            let mac = Mac::bare();
            mac.sh(&format!("{before} {environment} simbroker gc")).ok();
            assert!(mac.home.join(folder).join("simbroker.db").exists(), "{before} {environment}");
            assert_eq!(mode(&mac, folder), 0o700, "{before} {environment}");
        }
    }
}

#[test]
fn a_folder_that_is_not_this_accounts_alone_is_left_open_and_doctor_warns() {
    let (mac, _) = Mac::with_iphones(1);
    mac.sh("mkdir shared theirs; chmod 1777 shared; chmod 777 theirs").ok();
    let mut folders = vec![("shared", 0o1777)];
    // Only root can give a folder away, and only root could change it afterwards.
    if chown(mac.home.join("theirs"), Some(65534), None).is_ok() {
        folders.push(("theirs", 0o777));
    }
    for (folder, before) in folders {
        let report = mac.sh(&format!("SIMBROKER_HOME={folder} simbroker doctor")).ok();
        assert_has(&report, &["other accounts have access"]);
        assert_eq!(mode(&mac, folder), before);
    }
}

#[test]
fn all_callers_share_one_database_and_config_whatever_was_there_first() {
    let (default, xdg, customary) = (".simbroker", "xdg/simbroker", ".local/state/simbroker");
    let link = |target: &str| format!("ln -s $HOME/{target} .simbroker;");
    for (before, first) in [
        (config_in(default), XDG),
        (config_in(default), BARE),
        (config_in(default) + &database_in(default), XDG),
        (config_in(xdg), XDG),
        (config_in(xdg) + "mkdir .simbroker;", XDG),
        (config_in(xdg) + &database_in(xdg), XDG),
        (config_in(xdg) + &database_in(xdg) + &link(xdg), BARE),
        (config_in(xdg) + &database_in(xdg) + &link(xdg), OTHER_XDG),
        (config_in(xdg) + &database_in(xdg) + &link("nowhere"), XDG),
        (config_in(xdg) + &database_in(xdg) + "mkdir .simbroker;", XDG),
        (config_in(xdg) + &database_in(default), XDG),
        (config_in(default) + &database_in(xdg), XDG),
        (config_in("other/simbroker") + &database_in(xdg) + &link("other/simbroker"), XDG),
        (config_in(customary) + &database_in(customary), BARE),
    ] {
        let mac = Mac::bare();
        mac.sh(&format!("{before} {first} simbroker claim --class phone")).ok();
        for caller in [BARE, OTHER_XDG, XDG] {
            let second = mac.sh(&format!("{caller} simbroker claim --class phone"));
            assert_eq!(second.status, 3, "{before} {first}, then {caller}: {second:#?}");
            let findings = &mac.sh(&format!("{caller} simbroker doctor --json")).json()["findings"];
            assert!(column(findings, "verdict").iter().all(|it| it != "problem"), "{before} {findings}");
            assert!(!findings.to_string().contains("second database"), "{before} {findings}");
        }
        let is_earlier_data_there = mac.run("list --json").ok().contains("earlier");
        assert_eq!(is_earlier_data_there, before.contains("earlier"), "{before}");
        for folder in [default, xdg].into_iter().filter(|folder| mac.home.join(folder).exists()) {
            assert_eq!(mode(&mac, folder), 0o700, "{before} {folder}");
        }
    }
}

#[test]
fn a_config_that_is_written_later_counts_in_either_folder() {
    for (database, config) in [("xdg/simbroker", ".simbroker"), (".simbroker", "xdg/simbroker")] {
        let mac = Mac::bare();
        mac.sh(&format!("mkdir .simbroker; {} {XDG} simbroker list", database_in(database))).ok();
        mac.sh(&format!("{} {XDG} simbroker claim --class phone", config_in(config))).ok();
        mac.refused("claim --class phone", "busy");

        mac.sh(&format!("rm {config}/config.json")).ok();
        assert_has(&mac.refused("claim", "config"), &[&format!("{database}/config.json")]);
    }
}

#[test]
fn callers_that_begin_at_once_on_a_new_machine_share_one_database() {
    for _ in 0..10 {
        let (mac, _) = Mac::with_iphones(1);
        let callers = [XDG, BARE, OTHER_XDG, XDG].map(|caller| {
            let script = format!("{caller} simbroker claim --device 'iPhone 1'");
            Running::start(mac.program("/bin/sh").args(["-c", &script]))
        });
        let mut statuses = callers.map(|caller| caller.finish().status);
        statuses.sort_unstable();
        assert_eq!(statuses, [0, 3, 3, 3]);
    }
}

#[test]
fn a_deleted_xdg_folder_is_made_again_for_all() {
    let (mac, _) = Mac::with_iphones(1);
    mac.sh(&format!("{XDG} simbroker gc; rm -r xdg; simbroker claim --device 'iPhone 1'")).ok();
    assert_eq!(mac.sh(&format!("{XDG} simbroker claim --device 'iPhone 1'")).status, 3);
}

#[test]
fn two_databases_are_refused_until_one_is_moved_away() {
    for (dropped, kept) in [(".simbroker", "xdg/simbroker"), ("xdg/simbroker", ".simbroker")] {
        let mac = Mac::bare();
        mac.sh(&(config_in(dropped)
            + &database_in(kept)
            + &format!("SIMBROKER_HOME={dropped} simbroker gc")))
            .ok();
        let both = [".simbroker/simbroker.db", "xdg/simbroker/simbroker.db", "choose one"];
        assert_has(&mac.sh(&format!("{XDG} simbroker claim --class phone --json")).error("storage"), &both);
        let doctor = mac.sh(&format!("{XDG} simbroker doctor"));
        assert_eq!(doctor.status, 1);
        assert_has(&doctor.stdout, &both);
        let mut server = mac.command("mcp");
        server.env("XDG_STATE_HOME", mac.home.join("xdg"));
        let mut client = Client::connect(server);
        assert_has(&client.call("claim_simulator", json!({ "class": "phone" }))["error"].to_string(), &both);

        mac.sh(&format!("mv {dropped}/simbroker.db* .; {XDG} simbroker doctor")).ok();
        assert_eq!(client.call("claim_simulator", json!({ "class": "phone" }))["udid"], "p1");
        mac.refused("claim --class phone", "busy");
        assert_has(&mac.run("list --json").ok(), &["earlier"]);
    }
}

#[test]
fn a_second_config_fails_doctor() {
    let mac = Mac::with_phones(2);
    let doctor = mac.sh(&format!("{} {XDG} simbroker doctor", config_in("xdg/simbroker")));
    assert_eq!(doctor.status, 1);
    assert_has(&doctor.stdout, &["xdg/simbroker/config.json is ignored", "2 devices found"]);
}

#[test]
fn with_a_home_folder_that_cant_be_written_the_xdg_folder_serves_and_doctor_warns() {
    let mac = Mac::bare();
    mac.sh("mkdir xdg").ok();
    let mut doctor = mac.unprivileged("doctor");
    mac.sh("chmod a-w .").ok();
    let report = Running::start(doctor.env("XDG_STATE_HOME", mac.home.join("xdg"))).finish().stdout;
    mac.sh("chmod u+w .").ok();
    assert_has(&report, &["xdg/simbroker/simbroker.db is sound", "would start a second database"]);
}

#[test]
fn under_simbroker_home_doctor_warns_of_live_claims_in_the_usual_folder() {
    let mac = Mac::with_phones(1);
    let claim = mac.claim("--class phone");
    mac.sh(&config_in("own")).ok();
    let doctor = |folder: &str| mac.sh(&format!("SIMBROKER_HOME={folder} simbroker doctor")).ok();
    assert_has(&doctor("own"), &[".simbroker has 1 live claim"]);
    assert!(!doctor(".simbroker").contains("live claim"));
    mac.release(&claim);
    assert!(!doctor("own").contains("live claim"));
}

#[test]
fn the_locks_are_beside_the_database_and_never_beside_a_link_to_it() {
    let mac = Mac::with_phones(2);
    mac.sh(&format!("{} {XDG} simbroker list", database_in("xdg/simbroker"))).ok();
    mac.sh("simbroker claim --class phone && SIMBROKER_HOME=.simbroker simbroker claim --class phone").ok();
    mac.refused("claim --class phone", "busy");
    assert_eq!(mac.sh("ls .simbroker").ok(), "config.json\nsimbroker.db\n");
}
