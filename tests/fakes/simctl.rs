//! `xcrun simctl`, with its state in each device's plist.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::fail;
use crate::world::{BOOTED, RUNTIME_PREFIX, RUNTIMES, SHUTDOWN, SHUTTING_DOWN, Simulator, World};

const TYPE_PREFIX: &str = "com.apple.CoreSimulator.SimDeviceType.";

pub fn run(world: &World, arguments: &[&str]) {
    finish_abandoned_shutdowns(world);
    match arguments {
        ["list", "-j"] => {
            // Made first, so that a held listing is out of date when it is printed.
            let listing = list(world);
            world.step("list");
            println!("{listing:#}");
        }
        ["boot", udid] => {
            world.step("boot");
            change(world, udid, "boot device", SHUTDOWN, BOOTED, || world.log(format!("booted {udid}")));
        }
        ["bootstatus", udid, "-b"] => {
            println!("Monitoring boot status for {} ({udid}).", find(world, udid).name);
            if world.has_quirk("bootstatus-149-once")
                && std::fs::remove_file(world.file("bootstatus-149-once")).is_ok()
            {
                wrong_state("boot device", BOOTED);
            }
            if find(world, udid).state != BOOTED {
                change(world, udid, "boot device", SHUTDOWN, BOOTED, || world.log(format!("booted {udid}")));
            }
            println!(
                "[2026-01-01 00:00:00 +0000] Status=2, isTerminal=NO, Elapsed=00:01.\n\tWaiting on Data Migration\n"
            );
            world.step("migration");
            world.log(format!("usable {udid}"));
            println!(
                "[2026-01-01 00:00:01 +0000] Status=4294967295, isTerminal=YES, Elapsed=00:02.\n\tFinished\n"
            );
        }
        ["shutdown", udid] => shut_down(world, udid),
        ["erase", udid] => {
            world.step("erase");
            change(world, udid, "erase contents and settings", SHUTDOWN, SHUTDOWN, || {
                world.disturb("erased", udid)
            });
        }
        ["create", name, device_type, runtime] => {
            world.step("create");
            let runtime = runtime.trim_start_matches(RUNTIME_PREFIX);
            if !types(runtime).iter().any(|known| known["identifier"] == *device_type) {
                fail(147, "Incompatible device");
            }
            println!("{}", world.add_simulator(name, runtime));
        }
        _ => fail(64, &format!("the fake simctl does not know {arguments:?}")),
    }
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
    let simulator = find(world, udid);
    if simulator.state != from {
        wrong_state(action, simulator.state);
    }
    record();
    world.save(&Simulator { state: to, ..simulator });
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
        "iOS-18-2" => &["iPhone 15", "iPhone 16"],
        "iOS-26-0" => &["iPhone 15", "iPhone 16", "iPhone 17 Pro"],
        _ => &[],
    };
    names
        .iter()
        .map(|name| json!({ "name": name, "identifier": TYPE_PREFIX.to_owned() + &name.replace(' ', "-") }))
        .collect()
}

fn list(world: &World) -> Value {
    let mut devices = BTreeMap::<_, Vec<_>>::new();
    for Simulator { udid, name, runtime, state } in world.simulators() {
        let is_available = RUNTIMES.contains(&runtime.trim_start_matches(RUNTIME_PREFIX));
        let device =
            json!({ "udid": udid, "name": name, "state": state_name(state), "isAvailable": is_available });
        devices.entry(runtime).or_default().push(device);
    }
    let runtime = |key: &str| {
        let name = key.replacen('-', " ", 1).replace('-', ".");
        json!({
            "identifier": format!("{RUNTIME_PREFIX}{key}"),
            "version": name.split(' ').nth(1),
            "name": name,
            "isAvailable": true,
            "supportedDeviceTypes": types(key),
        })
    };
    json!({ "devicetypes": [], "runtimes": RUNTIMES.map(runtime), "devices": devices, "pairs": {} })
}
