//! `xcrun simctl`, with its state in each device's plist.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::fail;
use crate::world::{
    BOOTED, RUNTIME_PREFIX, Runtime, SHUTDOWN, SHUTTING_DOWN, Simulator, World, type_identifier,
};

const CUT_OFF: &str = "simctl[1:1] Error opening log file (CoreSimulator.log): Operation not permitted
simctl[1:1] CoreSimulatorService connection became invalid.  Simulator services will no longer be available.
Unable to locate device set";

pub fn run(world: &World, arguments: &[&str]) {
    // A test sets this variable for a caller that is in an agent's sandbox. With that prefix it reaches adb and `gc` too.
    if std::env::var_os("ADB_FAKE_SANDBOX").is_some() {
        fail(1, CUT_OFF);
    }
    world.log(format!(
        "xcode {} {}",
        arguments[0],
        std::env::var("DEVELOPER_DIR").unwrap_or("selected".into())
    ));
    if world.has_quirk("needs-developer-dir") {
        match std::env::var("DEVELOPER_DIR") {
            Ok(folder) => world.log(format!("developer-dir {folder}")),
            Err(_) => {
                fail(72, "xcrun: error: unable to find utility \"simctl\", not a developer tool or in PATH")
            }
        }
    }
    world.spend(|costs| costs.call);
    finish_abandoned_shutdowns(world);
    match arguments {
        ["list", "-j"] => {
            // Made first, so that a held listing is out of date when it is printed.
            let listing = list(world);
            world.step("list");
            println!("{listing:#}");
        }
        ["list", rest @ ..] if rest.contains(&"-j") || rest.contains(&"--json") => {
            // The real one has a space before each colon.
            println!("{}", format!("{:#}", list(world)).replace("\": ", "\" : "));
        }
        ["list", ..] => list_as_text(world),
        // It stands for any verb that drives a device.
        ["openurl", device, _] => world.log(format!("drove {}", pick(world, device).udid)),
        ["getenv", device, "SIMULATOR_UDID"] => println!("{}", pick(world, device).udid),
        ["boot", udid] => {
            world.step("boot");
            boot(world, udid);
        }
        ["bootstatus", udid, "-b"] => {
            println!("Monitoring boot status for {} ({udid}).", find(world, udid).name);
            if world.has_quirk("bootstatus-149-once")
                && std::fs::remove_file(world.file("bootstatus-149-once")).is_ok()
            {
                wrong_state("boot device", BOOTED);
            }
            if find(world, udid).state != BOOTED {
                boot(world, udid);
            }
            println!(
                "[2026-01-01 00:00:00 +0000] Status=2, isTerminal=NO, Elapsed=00:01.\n\tWaiting on Data Migration\n"
            );
            world.step("migration");
            if world.has_quirk("down-after-bootstatus") {
                world.save(&Simulator { state: SHUTDOWN, ..find(world, udid) });
            } else {
                world.log(format!("usable {udid}"));
            }
            println!(
                "[2026-01-01 00:00:01 +0000] Status=4294967295, isTerminal=YES, Elapsed=00:02.\n\tFinished\n"
            );
        }
        ["spawn", udid, "launchctl", "list"] => {
            world.step("launchctl");
            if find(world, udid).state != BOOTED {
                fail(149, "Process spawn via launchd failed because device is not booted.");
            }
            while world.has_quirk(&format!("hung-{udid}")) {
                std::thread::sleep(std::time::Duration::from_millis(50));
            }
            let is_dead = ["never-springboard", &format!("dead-{udid}")].iter().any(|it| world.has_quirk(it));
            let pid = if is_dead || world.is_held("migration") { "-" } else { "4711" };
            println!("PID\tStatus\tLabel\n93\t0\tcom.apple.backboardd\n{pid}\t0\tcom.apple.SpringBoard");
        }
        ["clone", udid, _] if find(world, udid).state == BOOTED => wrong_state("clone device", BOOTED),
        ["shutdown", udid] => shut_down(world, udid),
        ["erase", udid] => {
            world.step("erase");
            world.scripted_step(&format!("erase-{udid}"));
            change(world, udid, "erase contents and settings", SHUTDOWN, SHUTDOWN, || {
                world.disturb("erased", udid);
                let _ = std::fs::remove_dir_all(world.data_folder(udid));
                std::fs::create_dir(world.data_folder(udid)).unwrap();
            });
        }
        ["create", name, device_type, runtime] => {
            world.step("create");
            world.spend(|costs| costs.making);
            let runtime = runtime.trim_start_matches(RUNTIME_PREFIX);
            if !types(runtime).iter().any(|known| known["identifier"] == *device_type) {
                fail(147, "Incompatible device");
            }
            let service = world.lock_file("service");
            service.lock().unwrap();
            let udid = world.add_simulator_of_type(name, runtime, device_type);
            world.log(format!("created {udid} {name}"));
            world.log(format!("simulators {}", world.simulators().len()));
            drop(service);
            world.step("created");
            println!("{udid}");
        }
        ["delete", udid] => {
            world.step("delete");
            // The real one shuts a running device down first, and does not refuse.
            world.disturb("deleted", &find(world, udid).udid);
            let service = world.lock_file("service");
            service.lock().unwrap();
            // The service finishes a deletion whatever becomes of simctl.
            let trash = world.device_set().with_file_name(format!("trash-{udid}"));
            std::fs::rename(world.device_set().join(udid), &trash).unwrap();
            std::fs::remove_dir_all(trash).unwrap();
            drop(service);
            world.step("deleted");
        }
        _ => fail(64, &format!("the fake simctl does not know {arguments:?}")),
    }
}

/// That of the newest runtime, unless `DEVELOPER_DIR` names a folder with another in its file `sdk-version`.
pub fn show_sdk_version(world: &World, sdk: &str) {
    world.step("sdk");
    let of_xcode = std::env::var("DEVELOPER_DIR").and_then(|folder| {
        std::fs::read_to_string(format!("{folder}/sdk-version")).map_err(|_| std::env::VarError::NotPresent)
    });
    let os = if sdk == "iphonesimulator" { "iOS" } else { "watchOS" };
    let newest =
        world.runtimes().into_iter().filter(|it| it.key.starts_with(os)).max_by_key(|it| it.key.clone());
    match of_xcode.ok().or(newest.map(|runtime| runtime.version)) {
        Some(version) => println!("{version}"),
        None => fail(1, &format!("xcrun: error: SDK \"{sdk}\" cannot be located")),
    }
}

fn boot(world: &World, udid: &str) {
    world.scripted_step(&format!("boot-{udid}"));
    if builds(world, &find(world, udid).runtime).is_empty() {
        eprintln!("An error was encountered processing the command (domain=NSPOSIXErrorDomain, code=2):");
        fail(2, "Unable to boot device because we cannot determine the runtime bundle.");
    }
    let is_first = find(world, udid).last_booted_at.is_none();
    change(world, udid, "boot device", SHUTDOWN, BOOTED, || world.log(format!("booted {udid}")));
    for ailment in ["hung", "dead"] {
        let _ = std::fs::remove_file(world.file(&format!("{ailment}-{udid}")));
    }
    world.spend(|costs| if is_first { costs.first_boot } else { costs.later_boot });
}

fn shut_down(world: &World, udid: &str) {
    world.step("shutdown");
    let attending = world.lock_file(&format!("shutdown-{udid}"));
    attending.lock().unwrap();
    change(world, udid, "shutdown device", BOOTED, SHUTTING_DOWN, || world.disturb("stopping", udid));
    world.step("shutting-down");
    change(world, udid, "shutdown device", SHUTTING_DOWN, SHUTDOWN, || world.log(format!("stopped {udid}")));
}

/// The real service goes on with a shutdown whose simctl has died.
fn finish_abandoned_shutdowns(world: &World) {
    for Simulator { udid, .. } in world.simulators().into_iter().filter(|it| it.state == SHUTTING_DOWN) {
        let attending = world.lock_file(&format!("shutdown-{udid}"));
        if !world.is_held("shutting-down")
            && attending.try_lock().is_ok()
            && find(world, &udid).state == SHUTTING_DOWN
        {
            change(world, &udid, "shutdown device", SHUTTING_DOWN, SHUTDOWN, || {
                world.log(format!("stopped {udid}"))
            });
        }
    }
}

fn change(world: &World, udid: &str, action: &str, from: u8, to: u8, record: impl FnOnce()) {
    let service = world.lock_file("service");
    service.lock().unwrap();
    let mut simulator = find(world, udid);
    if simulator.state != from {
        wrong_state(action, simulator.state);
    }
    record();
    if to == BOOTED && world.has_quirk("xcode-27") {
        simulator.last_used_at = Some(simulator.next_boot_time());
    } else if to == BOOTED {
        simulator.last_booted_at = Some(simulator.next_boot_time());
    }
    world.save(&Simulator { state: to, ..simulator });
}

/// The simulator that simctl would take for an id, a name or `booted`.
pub fn pick(world: &World, word: &str) -> Simulator {
    let is_it =
        |it: &Simulator| it.udid == word || it.name == word || (word == "booted" && it.state == BOOTED);
    world
        .simulators()
        .into_iter()
        .find(is_it)
        .unwrap_or_else(|| fail(148, &format!("Invalid device: {word}")))
}

fn find(world: &World, udid: &str) -> Simulator {
    world.simulator(udid).unwrap_or_else(|| fail(148, &format!("Invalid device: {udid}")))
}

fn wrong_state(action: &str, state: u8) -> ! {
    eprintln!(
        "An error was encountered processing the command (domain=com.apple.CoreSimulator.SimError, code=405):"
    );
    fail(149, &format!("Unable to {action} in current state: {}", state_name(state)))
}

fn state_name(state: u8) -> &'static str {
    ["Creating", "Shutdown", "Booting", "Booted", "Shutting Down"][usize::from(state)]
}

fn types(runtime: &str) -> Vec<Value> {
    let names: &[&str] = match runtime {
        "iOS-17-5" => &["iPhone 15", "iPhone 8"],
        "iOS-18-2" => &["iPhone 15", "iPhone 16", "iPad (A16)"],
        _ if runtime.starts_with("iOS-26") => &["iPhone 15", "iPhone 16", "iPhone 17 Pro", "iPad (A16)"],
        _ if runtime.starts_with("watchOS") => &["Apple Watch SE (44mm)"],
        _ => &[],
    };
    names.iter().map(|name| json!({ "name": name, "identifier": type_identifier(name) })).collect()
}

/// The installed builds of the runtime with this identifier.
fn builds(world: &World, identifier: &str) -> Vec<Runtime> {
    let mut runtimes = world.runtimes();
    runtimes.retain(|runtime| runtime.key == identifier.trim_start_matches(RUNTIME_PREFIX));
    runtimes
}

fn runtime_name(identifier: &str) -> String {
    identifier.trim_start_matches(RUNTIME_PREFIX).replacen('-', " ", 1).replace('-', ".")
}

fn by_runtime(world: &World) -> BTreeMap<String, Vec<Simulator>> {
    let mut simulators = BTreeMap::<_, Vec<_>>::new();
    for simulator in world.simulators() {
        simulators.entry(simulator.runtime.clone()).or_default().push(simulator);
    }
    simulators
}

fn list(world: &World) -> Value {
    let mut devices = BTreeMap::new();
    for (runtime, mut simulators) in by_runtime(world) {
        let builds = builds(world, &runtime).len();
        if builds > 1 {
            // The second build's empty list takes the place of the first's.
            simulators.clear();
        }
        let entries: Vec<_> = simulators.iter().map(|simulator| entry(simulator, builds > 0)).collect();
        devices.insert(runtime, entries);
    }
    let runtime = |Runtime { key, version }| {
        json!({
            "identifier": format!("{RUNTIME_PREFIX}{key}"),
            "version": version,
            "name": runtime_name(&key),
            "isAvailable": true,
            "supportedDeviceTypes": types(&key),
        })
    };
    let runtimes: Vec<_> = world.runtimes().into_iter().map(runtime).collect();
    json!({ "devicetypes": [], "runtimes": runtimes, "devices": devices, "pairs": {} })
}

fn entry(simulator: &Simulator, is_available: bool) -> Value {
    let mut entry = json!({
        "udid": simulator.udid,
        "name": simulator.name,
        "state": state_name(simulator.state),
        "isAvailable": is_available,
        "deviceTypeIdentifier": simulator.device_type,
    });
    for (key, time) in [("lastBootedAt", simulator.last_booted_at), ("lastUsedAt", simulator.last_used_at)] {
        if let Some(time) = time {
            entry[key] = time.to_xml_format().into();
        }
    }
    entry
}

fn list_as_text(world: &World) {
    println!("== Devices ==");
    for (runtime, simulators) in by_runtime(world) {
        let (heading, remark) = if builds(world, &runtime).is_empty() {
            (format!("Unavailable: {runtime}"), "(unavailable, runtime profile not found)")
        } else {
            (runtime_name(&runtime), "")
        };
        println!("-- {heading} --");
        for Simulator { name, udid, state, .. } in simulators {
            println!("    {name} ({udid}) ({}) {remark}", state_name(state));
        }
    }
}
