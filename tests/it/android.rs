//! Emulators: finding, starting and stopping them.

use nix::sys::signal::Signal;
use serde_json::json;

use crate::support::{Claim, Mac, Running, assert_has, column, is_alive, signal, until};

/// Starts an emulator as a person would.
fn start_by_hand(mac: &Mac, avd: &str, port: u16) -> Running {
    let mut command = mac.program(mac.home.join("Library/Android/sdk/emulator/emulator"));
    let emulator = Running::start(command.args(["-avd", avd, "-port", &port.to_string()]));
    until("it has booted", || mac.file(&format!("boot-completed-{}", emulator.pid())).exists());
    emulator
}

fn running(mac: &Mac) -> Vec<String> {
    mac.consoles().into_iter().map(|console| console.avd).collect()
}

#[test]
fn only_avds_are_devices() {
    let mac = Mac::with_avds(&["Pixel_8"]);
    for (file, content) in [
        ("Old.ini", "# moved\ntarget = android-28\n"),
        ("Next.ini", "target=android-Unheard"),
        ("INFO | x.ini", ""),
        ("._Old.ini", ""),
    ] {
        std::fs::write(mac.avd_home().join(file), content).unwrap();
    }
    let devices = &mac.json("devices")["devices"];
    assert_eq!(column(devices, "id"), ["Pixel_8", "Old", "Next"]);
    assert_eq!(
        (column(devices, "version"), &devices[0]["os"]),
        (["35", "28", "null"].map(String::from).to_vec(), &json!("Android"))
    );
    assert_eq!(mac.claim("--class android --os 28").udid, "Old");
}

#[test]
fn an_emulator_boots_detached_and_stops_when_its_claim_ends() {
    let mac = Mac::with_avds(&["Pixel"]);
    mac.hold("guest");
    let mut claimer = mac.spawn("claim --class android --boot --json");
    until("adb is asked twice", || {
        mac.journal().iter().filter(|line| line.ends_with("sys.boot_completed")).count() > 1
    });
    assert!(!claimer.has_exited());
    mac.mend("guest");
    let claim = Claim::from(&claimer.finish().json());
    let console = mac.consoles().remove(0);
    assert_eq!(claim.json["serial"], format!("emulator-{}", console.port));
    assert_eq!(
        nix::unistd::getsid(Some(nix::unistd::Pid::from_raw(console.pid as i32))).unwrap().as_raw(),
        console.pid as i32
    );
    assert_has(&std::fs::read_to_string(mac.state().join("logs/Pixel.log")).unwrap(), &["Storing crashdata"]);
    assert!(!mac.logged("call emulator -avd")[0].contains("-no-window"));

    mac.hold("snapshot");
    let mut release = mac.spawn(&format!("release {}", claim.id));
    mac.await_held("snapshot");
    assert!(!release.has_exited(), "`emu kill` returns before the emulator exits");
    mac.mend("snapshot");
    release.finish().ok();
    assert!(!is_alive(console.pid));
    assert_eq!(mac.sql("SELECT kind FROM event_log"), ["claimed", "booted", "ended", "stopped"]);
}

#[test]
fn no_tool_inherits_the_callers_descriptors() {
    let mac = Mac::with_avds(&["Pixel"]);
    let script = r#"exec 9>lock; job control 0; eval "$(simbroker claim --class android --boot --env)"; echo $ANDROID_SERIAL"#;
    assert_has(&mac.sh(script).ok(), &["emulator-55"]);
    assert_eq!(mac.logged("inherited"), ["job"]);
}

#[test]
fn concurrent_boots_get_different_ports() {
    let mac = Mac::with_avds(&["A", "B", "C", "D", "Own"]);
    mac.config(r#"{"capacity": {"android": 4}}"#);
    let _own = start_by_hand(&mac, "Own", 5554);
    let claimers: Vec<_> = (0..4).map(|_| mac.spawn("claim --class android --boot --json")).collect();
    let serials: std::collections::HashSet<_> =
        claimers.into_iter().map(|it| it.finish().json()["serial"].to_string()).collect();
    assert_eq!((serials.len(), running(&mac).len(), mac.logged("VIOLATION").len()), (4, 5, 0));
}

#[test]
fn a_running_avd_is_recognised_whatever_its_console_says() {
    let faults: [&dyn Fn(&Mac); 4] = [
        &|_| {},
        &|mac| mac.reply("avd-name", 0, "", ""),
        &|mac| mac.reply("avd-name", 0, "KO: unknown command\r\n", ""),
        &|mac| mac.hold("avd-name"),
    ];
    for fault in faults {
        let mac = Mac::with_avds(&["Idle", "Pixel"]);
        ["no-lock-file", "no-discovery-file"].iter().for_each(|quirk| mac.set_quirk(quirk));
        let _emulator = start_by_hand(&mac, "Pixel", 5570);
        fault(&mac);
        assert_eq!(column(&mac.json("devices")["devices"], "state"), ["shutdown", "booted"]);
    }
}

#[test]
fn files_left_by_a_killed_emulator_mean_nothing_even_if_its_pid_is_reused() {
    let mac = Mac::with_avds(&["Pixel"]);
    start_by_hand(&mac, "Pixel", 5554).kill();
    assert_eq!(mac.device("Pixel")["state"], "shutdown");

    let stranger = mac.holder();
    let lock = mac.avd_home().join("Pixel.avd/hardware-qemu.ini.lock");
    std::fs::write(&lock, format!("{}\0", stranger.pid())).unwrap();
    std::fs::File::open(lock).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
    mac.release(&mac.claim("--class android"));
    assert_eq!((mac.device("Pixel")["state"].as_str(), is_alive(stranger.pid())), (Some("shutdown"), true));
}

#[test]
fn one_started_in_the_claim_is_stopped_and_one_started_before_it_is_not() {
    for quirk in ["no-lock-file", "no-discovery-file"] {
        let mac = Mac::with_avds(&["Mine", "Pixel"]);
        mac.set_quirk(quirk);
        let _mine = start_by_hand(&mac, "Mine", 5560);
        let borrowed = mac.claim("--device Mine --boot");
        assert_eq!(borrowed.json["serial"], "emulator-5560");
        mac.release(&borrowed);

        let claim = mac.claim("--class android");
        let _pixel = start_by_hand(&mac, &claim.udid, 5562);
        mac.release(&claim);
        assert_eq!(running(&mac), ["Mine"]);
    }
}

#[test]
fn a_reused_serial_is_not_killed() {
    let mac = Mac::with_avds(&["Pixel", "Stranger"]);
    let claim = mac.claim("--device Pixel --boot");
    let console = mac.consoles().remove(0);
    signal(console.pid, Signal::SIGKILL);
    until("it has gone", || !is_alive(console.pid));
    let _stranger = start_by_hand(&mac, "Stranger", console.port);
    mac.release(&claim);
    assert_eq!((running(&mac), mac.logged("stopping").len()), (vec!["Stranger".to_owned()], 0));
}

#[test]
fn the_emulator_is_kept_when_so_configured_or_when_the_config_is_broken() {
    for config in [r#"{"android_keep_emulator_on_release": true}"#, "{oops"] {
        let mac = Mac::with_avds(&["Pixel"]);
        let claim = mac.claim("--class android --boot");
        mac.config(config);
        mac.release(&claim);
        assert_eq!(running(&mac), ["Pixel"]);
        mac.config(r#"{"idle_shutdown_seconds": 0.001}"#);
        assert_eq!(mac.run("gc").ok(), "Stopped Pixel\n");
    }
}

#[test]
fn a_stop_owed_by_list_is_done_by_the_next_claim_of_any_class_or_gc() {
    for finisher in ["gc", "claim --class port"] {
        let mac = Mac::with_avds(&["Pixel"]);
        mac.config(r#"{"devices": {"port": ["8082"]}}"#);
        let holder = mac.holder();
        mac.claim(&format!("--class android --boot --pid {}", holder.pid()));
        holder.kill();
        assert_eq!(mac.json("list")["claims"], json!([]));
        assert_eq!(running(&mac), ["Pixel"]);
        mac.run(finisher).ok();
        // A claim leaves what is not in its own way to a detached gc.
        until("the emulator has stopped", || running(&mac).is_empty());
    }
}

#[test]
fn an_emulator_whose_console_is_deaf_is_signalled() {
    let mac = Mac::with_avds(&["Pixel"]);
    let claim = mac.claim("--class android --boot");
    mac.reply("kill", 1, "", "error: could not connect to TCP port");
    mac.release(&claim);
    assert_eq!(running(&mac), [""; 0]);
}

#[test]
#[ignore = "takes 30 s"]
fn an_emulator_stuck_on_its_way_out_is_killed() {
    let mac = Mac::with_avds(&["Pixel"]);
    let claim = mac.claim("--class android --boot");
    mac.hold("snapshot");
    mac.release(&claim);
    assert_eq!(running(&mac), [""; 0]);
}

#[test]
fn an_emulator_that_exits_is_quoted() {
    let mac = Mac::with_avds(&["Pixel"]);
    mac.reply("emulator", 1, "", "PANIC: Broken AVD system path.");
    assert_has(
        &mac.refused("claim --class android --boot", "device"),
        &["Broken AVD system path", "Pixel.log"],
    );
    assert_eq!(mac.sql("SELECT end_reason FROM claim_history"), ["boot_failed"]);
}

#[test]
fn erase_and_headless_reach_the_emulator() {
    let mac = Mac::with_avds(&["Pixel"]);
    mac.config(r#"{"android_keep_emulator_on_release": true, "models": {"android": ["Pixel"]}}"#);
    mac.release(&mac.claim("--class android --boot"));
    assert!(mac.claim("--class android --erase --headless").json["serial"].is_string());
    assert_has(&mac.logged("call emulator -avd")[1], &["-wipe-data", "-no-window"]);
    assert_eq!(
        mac.sql("SELECT kind FROM event_log WHERE seq > 3"),
        ["claimed", "stopped", "erased", "booted"]
    );
}

#[test]
fn either_variable_names_the_sdk() {
    for variable in ["ANDROID_HOME", "ANDROID_SDK_ROOT"] {
        let mac = Mac::bare();
        mac.install_sdk("opt/sdk");
        mac.add_avd("Pixel", 35);
        mac.refused("claim --class android", "no_match");
        assert_has(
            &mac.sh(&format!("{variable}=$HOME/opt/sdk simbroker claim --class android")).ok(),
            &["Pixel"],
        );
    }
}

#[test]
fn the_sdk_and_avd_home_are_remembered_for_a_bare_environment() {
    let mac = Mac::bare().lending();
    mac.install_sdk("opt/sdk");
    mac.add_avd("Pixel", 35);
    std::fs::rename(mac.avd_home(), mac.home.join("avds")).unwrap();
    mac.sh("ANDROID_HOME=$HOME/opt/sdk ANDROID_AVD_HOME=$HOME/avds simbroker devices").ok();
    let claim = mac.claim("--class android --boot");
    assert_has(&mac.sh("ANDROID_HOME=$HOME/opt/sdk simbroker devices").ok(), &["Pixel"]);
    mac.release(&claim);
    assert_eq!(mac.logged("stopped"), ["Pixel"]);
}

#[test]
fn a_failing_adb_is_not_no_devices() {
    let mac = Mac::with_avds(&["Pixel"]);
    mac.reply("devices", 1, "", "error: cannot connect to daemon");
    assert_has(&mac.refused("claim --class android", "device"), &["cannot connect to daemon"]);
}

#[test]
fn an_emulator_that_leaves_no_files_is_never_taken_for_ours() {
    let mac = Mac::with_avds(&["Pixel"]);
    ["no-lock-file", "no-discovery-file"].iter().for_each(|quirk| mac.set_quirk(quirk));
    for command in ["run --class android -- echo", "claim --class android --erase"] {
        mac.json("devices");
        let emulator = start_by_hand(&mac, "Pixel", 5560);
        mac.run(command);
        assert_eq!((running(&mac), mac.logged("erased")), (vec!["Pixel".to_owned()], vec![]));
        emulator.kill();
    }
}
