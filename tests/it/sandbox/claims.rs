//! A sandbox on a claim that it did not make.

use std::fs;
use std::process::Command;

use nix::sys::signal::Signal;

use super::outcome::printed;
use crate::support::sandbox::Sandbox;
use crate::support::{Mac, Ran, Running, assert_has, is_alive, until};

const SNIPPET: &str = "simbroker sandbox run snippet.js --json";

/// A shell in which `simbroker sandbox` has its stand-ins.
fn shell(mac: &Mac, script: &str) -> Command {
    fs::write(mac.home.join("snippet.js"), "return 1").unwrap();
    let mut shell = mac.program("/bin/sh");
    let template = mac.sandbox_command("run");
    shell.args(["-ec", script]).envs(template.get_envs().filter_map(|(name, value)| Some((name, value?))));
    shell
}

fn sh(mac: &Mac, script: &str) -> Ran {
    Running::start(&mut shell(mac, script)).finish()
}

#[test]
fn a_named_claim_is_used_and_stays_live() {
    let (mac, udids) = Mac::with_iphones(2);
    let other = Sandbox::start(mac.sandbox_command("ios --json").env("SDKRUN_IOS_UDID", &udids[0]));
    let claim = mac.claim("");
    let named = format!("{SNIPPET} --claim {}", claim.id);
    for script in [&named, &format!("SIMBROKER_USE_CLAIM={} {SNIPPET}", claim.id)] {
        assert_eq!(printed(&sh(&mac, script))["logs"][0], udids[1]);
    }
    assert_has(&sh(&mac, &format!("{named} --port {}", other.port)).error("usage"), &["your claim"]);
    sh(&mac, &format!("SDKRUN_IOS_UDID={} {named}", udids[0])).error("no_match");

    let sandbox = Sandbox::start(&mut mac.sandbox_command(&format!("ios --json --claim {}", claim.id)));
    assert_eq!(printed(&sh(&mac, &named))["logs"][0], udids[1]);
    sh(&mac, &format!("simbroker sandbox ios --json --claim {}", claim.id)).error("busy");
    sandbox.process.signal(Signal::SIGTERM);
    sandbox.process.finish().ok();
    assert_eq!(mac.sql("SELECT end_reason FROM claim_history"), [""; 2]);

    let sandbox = Sandbox::start(&mut mac.sandbox_command(&format!("ios --json --claim {}", claim.id)));
    mac.release(&claim);
    assert_eq!(sandbox.process.finish().status, 5);
    assert!(!mac.host_apps(&udids[1]).into_iter().any(is_alive));
    sh(&mac, &named).error("claim_gone");
}

#[test]
fn inside_a_run_the_jobs_simulator_is_used() {
    let (mac, udids) = Mac::with_iphones(3);
    mac.lend_by_name(r#"{"capacity": {"ios": 3}, "devices": {"port": ["1"]}}"#);
    let _persons = Sandbox::start(mac.sandbox_command("ios --json").env("SDKRUN_IOS_UDID", &udids[0]));
    let [second, third] = [1, 2].map(|at| format!("--need ios,device={}", udids[at]));
    for (options, setting, expected) in [
        (second.clone(), String::new(), 1),
        (format!("--no-boot --need port {third} {second}"), String::new(), 2),
        (format!("{third} {second}"), format!("SDKRUN_IOS_UDID={}", udids[1]), 1),
        ("--need port".to_owned(), String::new(), 0),
    ] {
        let ran = sh(&mac, &format!("{setting} simbroker run {options} -- {SNIPPET}"));
        assert_eq!(printed(&ran)["logs"][0], udids[expected], "{options}");
    }
    assert_eq!(mac.sql("SELECT count(*) FROM claim_history WHERE label LIKE 'sandbox%'"), ["1"]);
}

#[test]
fn so_it_is_inside_a_run_on_a_borrowed_claim_by_one_sandbox_at_a_time() {
    let (mac, udids) = Mac::with_iphones(1);
    let claim = mac.claim("");
    let inside = format!("simbroker run --no-boot --claim {} --", claim.id);
    for option in [String::new(), format!("--claim {}", claim.id)] {
        assert_eq!(printed(&sh(&mac, &format!("{inside} {SNIPPET} {option}")))["logs"][0], udids[0]);
    }

    mac.hold("first");
    fs::write(mac.home.join("first.js"), "// step first").unwrap();
    let job = format!(
        "simbroker sandbox run first.js --timeout 5m >first & until [ -e go ]; do :; done; {SNIPPET}; wait"
    );
    let job = Running::start(&mut shell(&mac, &format!("{inside} /bin/sh -c '{job}'")));
    mac.await_held("first");
    fs::write(mac.home.join("go"), "").unwrap();
    until("the second is refused", || (job.stdout() + &job.stderr()).contains("another sandbox"));
    mac.mend("first");
    job.finish().ok();
    assert_has(&fs::read_to_string(mac.home.join("first")).unwrap(), &[&udids[0]]);
    assert_eq!(mac.sql("SELECT end_reason FROM claim_history"), [""]);
}

#[test]
fn exported_variables_are_no_job() {
    let (mac, _) = Mac::with_iphones(2);
    printed(&sh(&mac, &format!("eval \"$(simbroker claim --env)\"; {SNIPPET}")));
    assert_eq!(mac.sql("SELECT count(DISTINCT udid) FROM claim_history"), ["2"]);
}
