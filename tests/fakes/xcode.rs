//! `xcodebuild`, and the listings of Xcode's other tools.

use serde_json::json;

use crate::simctl::pick;
use crate::world::World;

/// It has the shape of a simulator's id, as that of an Intel Mac does.
const MAC: &str = "4203018E-580F-C1B5-9525-B745CECA79EB";

pub fn xcodebuild(world: &World, arguments: &[&str]) {
    if arguments.contains(&"-showdestinations") {
        println!("\tAvailable destinations:\n\t\t{{ platform:macOS, id:{MAC}, name:My Mac }}");
        for simulator in world.simulators() {
            println!("\t\t{{ platform:iOS Simulator, id:{}, name:{} }}", simulator.udid, simulator.name);
        }
    }
    for pair in arguments.windows(2).filter(|pair| pair[0] == "-destination" && arguments.contains(&"test")) {
        let device =
            pair[1].split(',').find_map(|part| part.strip_prefix("id=").or(part.strip_prefix("name=")));
        world.log(format!("drove {}", pick(world, device.unwrap_or("booted")).udid));
        world.step("test");
    }
}

pub fn xcdevice(world: &World) {
    let mut devices = vec![
        json!({ "simulator": false, "identifier": MAC, "name": "My Mac", "available": true, "platform": "com.apple.platform.macosx" }),
    ];
    // In the order of simctl's listing, so that a test knows which one a tool would pick.
    let mut simulators = world.simulators();
    simulators.sort_by(|one, other| one.runtime.cmp(&other.runtime));
    devices.extend(simulators.into_iter().map(|simulator| {
        json!({ "simulator": true, "identifier": simulator.udid, "name": simulator.name, "available": true, "platform": "com.apple.platform.iphonesimulator" })
    }));
    println!("{:#}", json!(devices));
}

pub fn xctrace(world: &World) {
    println!("== Devices ==\nMy Mac ({MAC})\n\n== Simulators ==");
    world
        .simulators()
        .iter()
        .for_each(|simulator| println!("{} (26.0) ({})", simulator.name, simulator.udid));
}
