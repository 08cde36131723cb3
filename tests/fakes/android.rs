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
    let value_of = |flag| arguments.iter().skip_while(|&&argument| argument != flag).nth(1).copied();
    let avd_home = std::env::var_os("ANDROID_AVD_HOME").map_or_else(|| world.avd_home(), PathBuf::from);
    let avd = value_of("-avd").expect("an AVD");
    let port: u16 = value_of("-port").map_or(5554, |port| port.parse().expect("a port"));
    if !avd_home.join(format!("{avd}.ini")).exists() {
        fail(1, &format!("ERROR   | Unknown AVD name [{avd}], use -list-avds to see valid list."));
    }
    world.step("emulator");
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
    if arguments.contains(&"-wipe-data") {
        world.disturb("erased", avd);
    }
    world.log(format!("booted {avd}"));

    while !world.file(&format!("kill-{pid}")).exists() && !world.has_ended() {
        let booted = world.file(&format!("boot-completed-{pid}"));
        if !world.is_held("guest") && !booted.exists() {
            let _ = fs::write(booted, "");
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    world.step("snapshot");
    let _ = (fs::remove_file(lock), fs::remove_file(discovery));
    world.log(format!("stopped {avd}"));
}

pub fn adb(world: &World, arguments: &[&str]) {
    match arguments {
        ["devices"] => {
            world.step("devices");
            println!("List of devices attached\nadb-R5CT10 (2)._adb-tls-connect._tcp\tdevice");
            world.consoles().iter().for_each(|console| println!("emulator-{}\tdevice", console.port));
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
    match arguments {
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
