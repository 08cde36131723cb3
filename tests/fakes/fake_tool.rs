//! Stand-ins for `xcrun`, `xcodebuild`, `adb` and `emulator`, chosen by the name that the program is run under.
//! As `job` or `tool` it is a user's program, which notes when it uses its devices.

mod android;
mod host_app;
mod simctl;
mod user_tool;
mod world;
mod xcode;

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use world::World;

fn main() {
    let arguments: Vec<String> = std::env::args().collect();
    let arguments: Vec<&str> = arguments.iter().map(String::as_str).collect();
    let name = Path::new(arguments[0]).file_name().and_then(|name| name.to_str()).expect("a program name");
    // With this it is any program at all, under any name, and lives until its input ends.
    if std::env::var_os("FAKE_LINGERS").is_some() {
        println!("up");
        return drop(std::io::stdin().read_line(&mut String::new()));
    }
    let world = World::at(std::env::var_os("HOME").expect("HOME is set"));
    world.log(format!("call {name} {}", arguments[1..].join(" ")));
    if std::env::var_os("GITHUB_TOKEN").is_some() {
        world.log(format!("token {name} {}", arguments[1..].join(" ")));
    }
    if std::fs::metadata("/dev/fd/9").is_ok() {
        world.log(format!("inherited {name}"));
    }
    match (name, &arguments[1..]) {
        ("xcrun", ["simctl", rest @ ..]) if host_app::VERBS.iter().any(|verb| rest.starts_with(&[verb])) => {
            host_app::simctl(&world, rest)
        }
        ("sdkrunhost", [udid, "--sdkrun-port", port]) => host_app::run(&world, udid, port),
        ("simdeck", ["service", verb]) => world.step(&format!("simdeck-{verb}")),
        ("xcodebuild", rest) | ("xcrun", ["xcodebuild", rest @ ..]) => xcode::xcodebuild(&world, rest),
        ("xcrun", ["xcdevice", "list", ..]) => xcode::xcdevice(&world),
        ("xcrun", ["xctrace", "list", "devices"]) => xcode::xctrace(&world),
        ("xcrun", ["simctl", rest @ ..]) => simctl::run(&world, rest),
        ("xcrun", ["--sdk", sdk, "--show-sdk-version"]) => simctl::show_sdk_version(&world, sdk),
        ("adb", rest) => android::adb(&world, rest),
        ("emulator", rest) => android::emulator(&world, rest),
        ("job", [label, millis, devices @ ..]) => {
            job(&world, label, millis.parse().expect("milliseconds"), devices)
        }
        // A shell could do this, but macOS hides a shell's environment.
        ("parent", [program, rest @ ..]) => {
            std::process::exit(Command::new(program).args(rest).status().unwrap().code().unwrap_or(1))
        }
        ("tool", [label, manner, devices @ ..]) => user_tool::run(&world, label, manner, devices),
        _ => fail(64, &format!("the fake does not know {arguments:?}")),
    }
}

fn job(world: &World, label: &str, millis: u64, devices: &[&str]) {
    // The kernel drops these locks when the job dies, so they show who is really on a device.
    let _using: Vec<_> = devices.iter().map(|device| world.begin_use(device, label)).collect();
    world.step("job");
    std::thread::sleep(Duration::from_millis(millis));
    world.log(format!("done {label}"));
}

fn fail(status: i32, message: &str) -> ! {
    eprintln!("{message}");
    std::process::exit(status)
}
