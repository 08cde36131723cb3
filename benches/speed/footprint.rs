//! What simbroker costs those who only pass by it: the hook's time, and memory.

use std::fs::File;
use std::io::Write;
use std::process::Command;

use serde_json::json;

use crate::measure::{output, race, timed};
use crate::rig::{CURRENT, Rig, compare};
use crate::support::{Client, until};

pub fn guard() {
    let rig = Rig::new(70);
    let call = json!({ "hook_event_name": "PreToolUse", "tool_name": "Bash", "tool_input": { "command": "cargo test | tail" } });
    let input = rig.home.join("call.json");
    File::create(&input).unwrap().write_all(call.to_string().as_bytes()).unwrap();
    let run = |mut command: Command| timed(|| output(command.stdin(File::open(&input).unwrap())));
    let [base, guard] = race(1000, [&|| run(rig.flock(&["lock", "true"])), &|| run(rig.command("guard"))]);
    guard.report("guard on an unrelated command, against one flock", Some(&base));
    let set_up = |binary: &_| Rig::fresh(binary, 70).warmed_up(1);
    compare("guard on an unrelated command", 1000, set_up, |rig| run(rig.command("guard")));
}

pub fn stand_ins() {
    let rig = Rig::new(70);
    output(&mut rig.command("run -- true"));
    let real = rig.home.join("real");
    std::fs::create_dir(&real).unwrap();
    let folder = rig.state().join("simbroker-stand-ins");
    for (tool, arguments) in [("xcrun", "--show-sdk-path"), ("xcodebuild", "-version")] {
        std::os::unix::fs::symlink("/bin/true", real.join(tool)).unwrap();
        let call = |folder: &std::path::Path| {
            let mut command = rig.program(folder.join(tool));
            timed(|| output(command.arg(arguments).env("PATH", &real).env("CLAUDE_CODE_SESSION_ID", "a")))
        };
        let flock = || timed(|| output(&mut rig.flock(&["lock", "true"])));
        let [base, added] = race(1000, [&flock, &|| call(&folder).saturating_sub(call(&real))]);
        added.report(
            &format!("what the stand-in adds to `{tool} {arguments}`, against one flock"),
            Some(&base),
        );
    }
}

pub fn memory() {
    let rig = Rig::new(70);
    let report = |name: &str, kibibytes: &str| {
        println!("{name:68} {:6.1} MB", kibibytes.trim().parse::<f64>().unwrap() * 1024.0 / 1e6);
    };
    for (name, rig) in [
        ("peak memory of a claim", &rig),
        ("  of the first, which migrates and makes a simulator", &Rig::fresh(&CURRENT, 70)),
    ] {
        let measured = rig
            .program("/usr/bin/time")
            .args(["-f", "%M"])
            .arg(&*CURRENT)
            .args(["claim", "-q"])
            .output()
            .unwrap();
        report(name, &String::from_utf8(measured.stderr).unwrap());
    }

    let mut client = Client::connect(rig.command("mcp"));
    client.request("tools/list", json!({}));
    client.call("claim_simulator", json!({}));
    until("it holds a device", || rig.sql("SELECT 1 FROM active_claims").len() == 2);
    let status = std::fs::read_to_string(format!("/proc/{}/status", client.server.pid())).unwrap();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB")).unwrap();
    report("peak memory of an MCP server, idle with one claim", peak);
}
