//! macOS snippets, in real Node with a stand-in for the bridge.

use std::fs;
use std::process::Command;
use std::time::Duration;

use serde_json::{Value, json};

use super::outcome::{error_of, printed};
use crate::support::{Client, Mac, Running, assert_has, is_alive, until, until_within};

/// Starts a child, notes both pids, and never ends.
const SPINNER: &str = "import { spawn } from 'node:child_process'; import fs from 'node:fs';
    console.log('started');
    fs.writeFileSync('pids', `${process.pid} ${spawn('/bin/sleep', ['100']).pid}\\n`);
    for (;;) {}";

fn mac_with_node() -> Mac {
    let mac = Mac::bare();
    mac.borrow("node");
    mac
}

fn run(mac: &Mac, options: &str, code: &str) -> Value {
    printed(&mac.snippet(&format!("run - --platform macos {options}"), code))
}

fn spinner_pids(mac: &Mac) -> Vec<u32> {
    let read = || fs::read_to_string(mac.home.join("pids")).unwrap_or_default();
    until("the snippet starts", || read().ends_with('\n'));
    let pids = read().split_whitespace().map(|pid| pid.parse().unwrap()).collect();
    fs::remove_file(mac.home.join("pids")).unwrap();
    pids
}

fn await_end(pids: &[u32]) {
    until("the process group is gone", || !pids.iter().copied().any(is_alive));
}

#[test]
fn without_node_the_error_says_so() {
    let mac = Mac::bare();
    let mut command = mac.snippet_command("run - --platform macos --json", "export default 1");
    assert_has(
        &Running::start(command.env("PATH", mac.home.join("bin"))).finish().error("device"),
        &["install Node"],
    );
}

#[test]
#[ignore = "needs Node"]
fn the_default_export_is_the_result() {
    let mac = mac_with_node();
    let code = "import '@nativescript/macos-node-api'; console.log('out'); console.error('err'); setInterval(() => {}, 9);
        export default Promise.resolve([NSHost.name, 2n ** 64n, new globalThis.NSObject(), '\\ud83d'])";
    let outcome = run(&mac, "--force", code);
    assert_eq!(outcome["result"], json!(["stand-in", "18446744073709551616", "<NSObject: 0x1>", "\u{fffd}"]));
    let rest = ["stdout", "stderr", "error", "crashed", "signal"].map(|field| outcome[field].clone());
    assert_eq!(json!(rest), json!(["out\n", "err\n", null, false, null]));
}

#[test]
#[ignore = "needs Node"]
fn native_callbacks_are_awaited_and_native_values_are_walked() {
    let mac = mac_with_node();
    let code = "const list = new NSArray([await new Promise(callBackLater), 240.54104212696714, {}]);
        export default new NSDictionary({ list, frame: NSScreen.mainScreen.frame })";
    let expected =
        r#"{"list":["called back",240.54104212696714,{}],"frame":{"size":{"width":1512,"height":982}}}"#;
    assert_eq!(run(&mac, "--no-verify", code)["result"].to_string(), expected);
    assert_eq!(run(&mac, "--timeout 2s", "await new Promise(() => {})")["timed_out"], true);
}

#[test]
#[ignore = "fetches the bridge with npm"]
fn the_library_of_an_unpacked_bridge_is_found_below_a_path_with_a_space() {
    let mac = mac_with_node();
    let folder = mac.home.join("my packages");
    fs::create_dir(&folder).unwrap();
    let unpack = "tar -xzf $(npm pack --loglevel=error @nativescript/macos-node-api@0.4.0)";
    assert!(Command::new("sh").args(["-c", unpack]).current_dir(&folder).status().unwrap().success());
    let mut command = mac.snippet_command("run - --platform macos --no-verify", "export default 1");
    let ran = Running::start(command.env("SIMBROKER_MACOS_BRIDGE", folder.join("package"))).finish();
    // Linux opens the library, and then finds that it is made for a Mac.
    assert!(ran.status == 0 || ran.stderr.contains("invalid ELF header"), "{ran:#?}");
}

#[test]
#[ignore = "needs Node"]
fn each_way_to_fail_is_told_apart() {
    let mac = mac_with_node();
    for (code, expected) in [
        ("throw new Error('boom')", "boom"),
        ("setTimeout(() => { throw new Error('later') }); await new Promise(() => {})", "later"),
        ("process.exit(3)", "exit status: 3"),
        ("const a = {}; a.a = a; export default a", "circular"),
        ("export default 'x'.repeat(5 << 20)", "4 MiB"),
        ("export default NSHost.nmae", "Did you mean name?"),
    ] {
        let outcome = run(&mac, "", code);
        assert_has(error_of(&outcome), &[expected]);
        assert_eq!([&outcome["crashed"], &outcome["timed_out"]], [false, false]);
    }
    let crash = run(&mac, "", "console.log('x'.repeat(300_000)); process.kill(process.pid, 'SIGABRT')");
    assert_eq!((&crash["crashed"], &crash["signal"]), (&json!(true), &json!("SIGABRT")));
    assert!(crash["stdout"].as_str().unwrap().ends_with("x[cut at the limit of 256 KiB]"));

    fs::write(mac.home.join("bridge/index.js"), "throw new Error('wrong CPU')").unwrap();
    assert_has(
        &mac.snippet("run - --platform macos --json", "").error("device"),
        &["did not load: wrong CPU"],
    );
}

#[test]
#[ignore = "needs Node"]
fn a_timeout_kills_the_process_group_even_if_simbroker_is_gone() {
    let mac = mac_with_node();
    let outcome = run(&mac, "--timeout 4s", SPINNER);
    assert_eq!(
        json!([outcome["timed_out"], outcome["crashed"], outcome["stdout"]]),
        json!([true, false, "started\n"])
    );
    await_end(&spinner_pids(&mac));

    let mut command = mac.snippet_command("run - --platform macos --timeout 4s", SPINNER);
    let killed = Running::start(command.env("TMPDIR", &mac.home));
    let pids = spinner_pids(&mac);
    killed.kill();
    await_end(&pids);
}

#[test]
#[ignore = "needs Node"]
fn over_mcp_events_are_pumped_and_node_ends_with_its_call_or_its_server() {
    let mac = mac_with_node();
    let mut client = Client::connect(mac.sandbox_command("serve"));
    let code = "const seen = []; postEvent(() => seen.push('event')); export default seen";
    for (pump, seen) in [(0, json!([])), (300, json!(["event"]))] {
        let call = json!({ "platform": "macos", "code": code, "pump_events_ms": pump });
        assert_eq!(client.call("run_snippet", call)["result"], seen);
    }
    let spin = json!({ "platform": "macos", "code": SPINNER, "timeout_ms": 30_000 });
    let call = client.begin("run_snippet", spin.clone());
    let pids = spinner_pids(&mac);
    client.notify("notifications/cancelled", json!({ "requestId": call }));
    until_within(Duration::from_secs(15), "node is killed", || !is_alive(pids[0]));

    client.begin("run_snippet", spin);
    let pids = spinner_pids(&mac);
    client.close().ok();
    assert!(!is_alive(pids[0]));
}

#[test]
#[ignore = "fetches the bridge with npm"]
fn the_pinned_bridge_is_installed_once() {
    let mac = Mac::bare();
    let run = || {
        let mut command = mac.snippet_command("run - --platform macos --no-verify", "export default 1");
        // npm needs the user's own settings to find its registry.
        command
            .envs(std::env::vars_os())
            .env("SIMBROKER_HOME", mac.state())
            .env_remove("SIMBROKER_MACOS_BRIDGE");
        Running::start(&mut command).finish()
    };
    let ran = run();
    // Anywhere but on Apple silicon the library is found, and then does not load.
    assert!(ran.status == 0 || ran.stderr.contains("did not load"), "{ran:#?}");
    let package = mac.state().join("sandbox/cache/bridge-fa49477022566ede");
    assert!(!ran.stderr.contains("No such file"), "{ran:#?}");

    fs::write(package.join("index.js"), "").unwrap();
    assert_eq!(printed(&run())["result"], 1);
}
