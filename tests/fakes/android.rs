//! `emulator` and `adb`. A locked file stands in for each console port.

use std::fs;
use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use crate::fail;
use crate::world::{Console, World, replace};

const LOG_LINE: &str =
    "INFO    | Storing crashdata in: /tmp/emu-crash.db, detection is enabled for process: 1";

pub fn emulator(world: &World, arguments: &[&str]) {
    println!("{LOG_LINE}");
    let is_old = world.has_quirk("old-emulator");
    if arguments == ["-help"] {
        println!(
            "Android Emulator usage: emulator [options] [-qemu args]\n    -no-window  disable graphical window display"
        );
        if !is_old {
            println!("    -crash-report-mode <mode>  set the crash report mode");
        }
        return;
    } else if is_old && arguments.contains(&"-crash-report-mode") {
        fail(1, "unknown option: -crash-report-mode\nplease use -help for a list of valid options");
    }
    let value_of = |flag| arguments.iter().skip_while(|&&argument| argument != flag).nth(1).copied();
    let avd_home = std::env::var_os("ANDROID_AVD_HOME").map_or_else(|| world.avd_home(), PathBuf::from);
    let avd = value_of("-avd").expect("an AVD");
    let port: u16 = value_of("-port").map_or(5554, |port| port.parse().expect("a port"));
    if !avd_home.join(format!("{avd}.ini")).exists() {
        fail(1, &format!("ERROR   | Unknown AVD name [{avd}], use -list-avds to see valid list."));
    }
    world.step("emulator");
    world.scripted_step(&format!("emulator-{avd}"));
    if world.has_quirk("crash-to-report") && value_of("-crash-report-mode") != Some("never") {
        println!("INFO         | Showing crashdialog to get consent.");
        while !world.has_ended() {
            std::thread::sleep(Duration::from_millis(50));
        }
        return;
    }
    let instance = world.lock_file(&format!("avd-{avd}"));
    if instance.try_lock().is_err() {
        fail(1, "FATAL   | Running multiple emulators with the same AVD is an experimental feature.");
    }
    let pid = std::process::id();
    let mut console = world.lock_file(&format!("console-{port}"));
    // A reader holds the lock for a moment.
    if !(0..100)
        .any(|_| console.try_lock().inspect_err(|_| std::thread::sleep(Duration::from_millis(2))).is_ok())
    {
        world.log(format!("VIOLATION port {port}"));
        fail(1, "ERROR   | It seems too many emulator instances are running on this machine. Aborting.");
    }
    console.set_len(0).unwrap();
    console.write_all(&serde_json::to_vec(&Console { port, avd: avd.to_owned(), pid }).unwrap()).unwrap();

    let lock = avd_home.join(format!("{avd}.avd/hardware-qemu.ini.lock"));
    let discovery = world.discovery_folder().join(format!("pid_{pid}.ini"));
    if !world.has_quirk("no-lock-file") {
        replace(&lock, format!("{pid}\0").as_bytes());
    }
    if !world.has_quirk("no-discovery-file") {
        fs::create_dir_all(world.discovery_folder()).unwrap();
        replace(
            &discovery,
            format!("avd.name=A Phone\ngrpc.token=a=b==\nport.serial={port}\navd.id={avd}\n").as_bytes(),
        );
    }
    replace(&lock.with_file_name("hardware-qemu.ini"), b"hw.ramSize = 2048\n");
    if arguments.contains(&"-wipe-data") {
        world.disturb("erased", avd);
    }
    world.log(format!("booted {avd}"));
    if world.has_quirk("logs-much") {
        (0..100_000).for_each(|_| println!("{LOG_LINE}"));
        world.log(format!("logged {avd}"));
    }

    while !world.file(&format!("kill-{pid}")).exists() && !world.has_ended() {
        let booted = world.file(&format!("boot-completed-{pid}"));
        if !world.is_held("guest") && !booted.exists() {
            let _ = fs::write(booted, "");
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    println!("INFO    | Saving snapshot");
    world.step("snapshot");
    let _ = (fs::remove_file(lock), fs::remove_file(discovery));
    world.log(format!("stopped {avd}"));
}

pub fn adb(world: &World, arguments: &[&str]) {
    if std::env::var_os("ADB_FAKE_SANDBOX").is_some() {
        fail(
            1,
            "could not install *smartsocket* listener: Operation not permitted\nadb: cannot connect to daemon",
        );
    }
    match arguments {
        ["devices"] => {
            world.step("devices");
            println!("List of devices attached\nadb-R5CT10 (2)._adb-tls-connect._tcp\tdevice");
            let state = if world.has_quirk("unauthorized") { "unauthorized" } else { "device" };
            world.consoles().iter().for_each(|console| println!("emulator-{}\t{state}", console.port));
            println!();
        }
        ["-s", serial, rest @ ..] => {
            let console =
                world.consoles().into_iter().find(|console| format!("emulator-{}", console.port) == *serial);
            talk(
                world,
                &console.unwrap_or_else(|| fail(1, &format!("error: device '{serial}' not found"))),
                rest,
            );
        }
        _ => fail(64, &format!("the fake adb does not know {arguments:?}")),
    }
}

fn talk(world: &World, Console { avd, pid, .. }: &Console, arguments: &[&str]) {
    world.scripted_step(&format!("adb-{avd}"));
    match arguments {
        ["shell", ..] if world.has_quirk("unauthorized") => fail(1, "error: device unauthorized."),
        ["shell", "pm", "path", "android"] if world.is_held("package-service") => {
            fail(20, "cmd: Can't find service: package")
        }
        ["shell", "pm", "path", "android"] => println!("package:/system/framework/framework-res.apk"),
        ["shell", "getprop", "init.svc.bootanim"] => {
            println!("{}", if world.is_held("boot-animation") { "running" } else { "stopped" });
        }
        ["emu", "avd", "name"] => {
            world.step("avd-name");
            print!("{avd}\r\nOK\r\n");
        }
        ["emu", "kill"] => {
            world.step("kill");
            world.disturb("stopping", avd);
            fs::write(world.file(&format!("kill-{pid}")), "").unwrap();
            print!("OK: killing emulator, bye bye\r\nOK\r\n");
        }
        ["shell", "getprop", "sys.boot_completed"] => {
            println!("{}", if world.file(&format!("boot-completed-{pid}")).exists() { "1" } else { "" });
        }
        ["shell", "getprop", "ro.boot.qemu.avd_name"] => println!("{avd}"),
        ["shell", "getprop", _] => println!(),
        _ => fail(64, &format!("the fake adb does not know {arguments:?}")),
    }
}
