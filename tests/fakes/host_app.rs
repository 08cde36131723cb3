//! The sandbox's host app, and the simctl verbs that handle apps.
//!
//! The app speaks the real protocol, and runs no JavaScript. It answers `return <JSON>` with that value
//! and other code with the code itself, unless the first line is a comment that gives it an order.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};

use crate::fail;
use crate::world::World;

pub const VERBS: [&str; 4] = ["install", "launch", "terminate", "io"];
const BUNDLE_ID: &str = "run.sdk.host";

pub fn simctl(world: &World, arguments: &[&str]) {
    world.step(arguments[0]);
    let booted = |udid: &str| {
        if !world.is_booted(udid) {
            fail(149, "Unable to lookup in current state: Shutdown");
        }
    };
    match arguments {
        ["install", udid, bundle] => {
            booted(udid);
            let plist = fs::read_to_string(Path::new(bundle).join("Info.plist"));
            let plist = plist.unwrap_or_else(|_| fail(13, "Missing bundle ID."));
            fs::write(world.file(&format!("installed-{udid}")), plist).unwrap();
        }
        ["launch", "--terminate-running-process", udid, BUNDLE_ID, rest @ ..] => {
            booted(udid);
            if !world.file(&format!("installed-{udid}")).exists() {
                fail(4, &format!("Simulator device failed to launch {BUNDLE_ID}."));
            }
            terminate(world, udid);
            let pid = launch(world, udid, rest);
            fs::write(world.file(&format!("host-pid-{udid}")), pid.to_string()).unwrap();
            world.log(format!("launched {udid} {pid}"));
            println!("{BUNDLE_ID}: {pid}");
        }
        ["terminate", udid, BUNDLE_ID] => {
            if !terminate(world, udid) {
                fail(3, "found nothing to terminate");
            }
        }
        ["io", udid, "screenshot", "--type=png", file] => {
            booted(udid);
            fs::write(file, [b"\x89PNG", udid.as_bytes()].concat()).unwrap();
        }
        _ => fail(64, &format!("the fake simctl does not know {arguments:?}")),
    }
}

/// The app has the lock as its stdin, so it is held for exactly as long as the app lives.
fn life_lock(world: &World, udid: &str) -> File {
    world.lock_file(&format!("host-{udid}"))
}

fn launch(world: &World, udid: &str, arguments: &[&str]) -> u32 {
    let life = life_lock(world, udid);
    life.lock().unwrap();
    let mut app = Command::new(std::env::current_exe().unwrap());
    // As any app does, it runs from the simulator's own folder.
    app.arg0(world.data_folder(udid).join("sdkrunhost"))
        .arg(udid)
        .args(arguments)
        .stdin(life)
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    app.process_group(0).spawn().map(|app| app.id()).unwrap()
}

/// Tells whether the app was running.
fn terminate(world: &World, udid: &str) -> bool {
    let life = life_lock(world, udid);
    let is_running = life.try_lock().is_err();
    if is_running {
        let _ = kill(Pid::from_raw(world.read(&format!("host-pid-{udid}")).unwrap()), Signal::SIGKILL);
        life.lock().unwrap();
    }
    is_running
}

pub fn run(world: &World, udid: &str, port: &str) {
    world.step("host-start");
    std::thread::scope(|scope| {
        // The real app starts another loop each time that it comes to the foreground.
        for _ in 0..if world.has_quirk("three-polls") { 3 } else { 1 } {
            scope.spawn(|| poll(world, udid, port));
        }
        while !world.has_ended() {
            std::thread::sleep(Duration::from_millis(200));
        }
        std::process::exit(0)
    })
}

fn poll(world: &World, udid: &str, port: &str) {
    let agent: ureq::Agent =
        ureq::Agent::config_builder().proxy(None).http_status_as_error(false).build().into();
    let next = format!("http://127.0.0.1:{port}/host/next?hostVersion=0.1.0&platform=ios&os=iOS%2018.2");
    let post = |body: String| {
        let _ = agent
            .post(format!("http://127.0.0.1:{port}/host/result"))
            .content_type("application/json")
            .send(body);
    };
    loop {
        let job: Value = match agent.get(&next).call() {
            Ok(mut response) if response.status() == 200 => {
                serde_json::from_slice(&response.body_mut().read_to_vec().unwrap()).unwrap()
            }
            Ok(_) => continue,
            Err(_) => {
                std::thread::sleep(Duration::from_millis(20));
                continue;
            }
        };
        let (id, code) = (&job["id"], job["code"].as_str().unwrap());
        let answer = |id: &Value, result: Value| {
            let logs = [udid.to_owned(), format!("reset={}", job["reset"])];
            json!({ "id": id, "ok": true, "result": result, "logs": logs, "ms": 1 }).to_string()
        };
        let order = code.strip_prefix("// ").and_then(|code| code.lines().next());
        order.iter().for_each(|order| world.log(format!("job {order}")));
        match order.map(|order| order.split_once(' ').unwrap_or((order, ""))) {
            Some(("crash", _)) => std::process::exit(134),
            Some(("step", step)) => world.step(step),
            Some(("stale", _)) => post(answer(&json!("an-earlier-job"), json!("stale"))),
            Some(("then-suspend", _)) => return post(answer(id, Value::Null)),
            Some(("answer-with", file)) => {
                post(format!("{{\"id\":{id},{}}}", fs::read_to_string(world.file(file)).unwrap()));
                continue;
            }
            _ => {}
        }
        let returned = code.strip_prefix("return ").and_then(|value| serde_json::from_str(value).ok());
        post(answer(id, returned.unwrap_or_else(|| code.into())));
    }
}
