//! When a claim ends by itself, and when it must not.

use std::io::Write;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::Stdio;

use nix::sys::signal::Signal;

use crate::support::{Claim, Mac, Running, assert_has, column, is_alive, until};

fn strict_mac() -> Mac {
    let mac = Mac::bare();
    mac.config(r#"{"devices": {"phone": ["p1"]}, "grace_seconds": 0}"#);
    mac
}

#[test]
fn a_live_holder_keeps_its_device_past_the_deadline_and_a_dead_one_loses_it() {
    let mac = strict_mac();
    let holder = mac.holder();
    let claim = mac.claim(&format!("--class phone --ttl 1ms --pid {}", holder.pid()));
    assert_eq!(claim.json["pid"], holder.pid());
    holder.signal(Signal::SIGSTOP);
    until("it is overdue", || mac.json("list")["claims"][0]["overdue"] == true);
    mac.refused("claim --class phone", "busy");
    holder.kill();
    mac.claim("--class phone");
    assert_eq!(mac.end_reason(&claim), "holder_died");
}

#[test]
fn each_of_these_commands_ends_the_claim_of_a_zombie() {
    let mac = strict_mac();
    for command in ["gc", "list", "devices", "renew ID", "check ID"] {
        let holder = mac.holder();
        let claim = mac.claim(&format!("--class phone --pid {}", holder.pid()));
        holder.signal(Signal::SIGKILL);
        until("the holder is a zombie", || !is_alive(holder.pid()));
        mac.refused(&format!("claim --class phone --pid {}", holder.pid()), "usage");
        mac.run(&command.replace("ID", &claim.id));
        assert_eq!(mac.end_reason(&claim), "holder_died", "{command}");
    }
}

#[test]
fn a_reused_pid_is_not_the_holder() {
    let mac = strict_mac();
    let holder = mac.holder();
    mac.claim(&format!("--class phone --pid {}", holder.pid()));
    // As if the claim had been made by an earlier process with this pid.
    mac.sql("UPDATE claims SET holder = json_set(holder, '$.start', (holder ->> 'start') - 1)");
    assert_eq!(column(&mac.json("gc")["reclaimed"], "reason"), ["holder_died"]);
}

#[test]
fn a_reboot_ends_every_claim_but_a_hidden_boot_id_or_a_new_hostname_ends_none() {
    let mac = strict_mac();
    let holder = mac.holder();
    let claim = mac.claim(&format!("--class phone --pid {}", holder.pid()));
    mac.sql("UPDATE claims SET boot_id = NULL, hostname = 'renamed-by-dhcp'");
    assert_eq!(mac.run("gc").ok(), "");
    mac.sql("UPDATE claims SET boot_id = 'an earlier boot'");
    assert_has(&mac.refused(&format!("renew {}", claim.id), "claim_gone"), &["rebooted"]);

    mac.claim("--class phone");
    mac.sql("UPDATE claims SET boot_id = NULL, granted = granted + 86400e6");
    assert_has(&mac.run("gc").ok(), &["Reclaimed p1", "the machine rebooted"]);
}

#[test]
fn a_holder_that_may_not_be_signalled_is_alive() {
    let mac = strict_mac();
    let as_user = |arguments| Running::start(&mut mac.unprivileged(arguments)).finish();
    as_user("claim --class phone --pid 1 --ttl 1ms").ok();
    until("it is overdue", || as_user("list --json").json()["claims"][0]["overdue"] == true);
    as_user("claim --class phone --json").error("busy");
}

#[test]
fn a_claim_ends_with_the_process_that_is_still_making_it() {
    let (mac, _) = Mac::with_iphones(1);
    mac.hold("migration");
    let claimer = mac.spawn("claim --boot --ttl 1h");
    let tool = mac.await_held("migration");
    assert_eq!(claimer.kill().stdout, "");
    mac.claim("");
    assert_eq!(mac.sql("SELECT end_reason FROM claim_history ORDER BY created_at"), ["holder_died", ""]);
    assert!(!is_alive(tool));
}

#[test]
fn output_that_has_nowhere_to_go_is_an_internal_error() {
    let ran = Mac::with_phones(1).sh("simbroker claim --class phone --json >&-");
    assert_eq!(ran.status, 1, "{ran:#?}");
    assert_has(&ran.stderr, &[r#""code":"internal""#, "stdout"]);
}

#[test]
fn a_claim_that_cannot_be_printed_is_not_kept() {
    let mac = strict_mac();
    assert_eq!(mac.sh("simbroker claim --class phone >&-").status, 1);
    for (command, status) in [("claim --class phone", 1), ("list", 0), ("history --json", 0), ("--help", 0)] {
        let (reader, writer) = std::io::pipe().unwrap();
        // A child that another test is starting may have a copy of the reader for a moment.
        drop(reader);
        until("the pipe is broken", || (&writer).write(b"x").is_err());
        let output = mac.command(command).stdout(writer).output().unwrap();
        assert_eq!(output.status.code(), Some(status), "{output:?}");
    }
    assert_eq!(mac.sql("SELECT count(*) FROM active_claims"), ["0"]);
}

#[test]
fn a_claim_that_ends_while_it_is_being_printed_is_no_success() {
    let mac = strict_mac();
    mac.json("devices");
    let (mut reader, full) = UnixStream::pair().unwrap();
    full.set_nonblocking(true).unwrap();
    while (&full).write(b"\n").is_ok() {}
    full.set_nonblocking(false).unwrap();
    let claimer = mac
        .command("claim --class phone")
        .stdout(OwnedFd::from(full))
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    until("it is granted", || mac.sql("SELECT count(*) FROM active_claims") == ["1"]);
    mac.run(&format!("revoke {}", mac.sql("SELECT claim_id FROM active_claims")[0])).ok();
    std::io::copy(&mut reader, &mut std::io::sink()).unwrap();
    let output = claimer.wait_with_output().unwrap();
    assert_eq!(output.status.code(), Some(5));
    assert_has(&String::from_utf8_lossy(&output.stderr), &["revoked", "stop using its device"]);
}

#[test]
#[ignore = "needs Linux, and the right to make namespaces"]
fn across_pid_namespaces_only_the_deadline_counts_and_only_from_outside() {
    let mac = strict_mac();
    let enclosed = |script: &str| mac.sh(&format!("unshare --pid --fork --mount-proc sh -c '{script}'"));

    let inner = Claim::from(&enclosed("simbroker claim --class phone --json --pid $$ --ttl 1h").json());
    assert_eq!(mac.run("gc").ok(), "");
    mac.json(&format!("renew {} --ttl 1ms", inner.id));
    until("it expires", || column(&mac.json("gc")["reclaimed"], "reason") == ["expired"]);

    let holder = mac.holder();
    let outer = mac.claim(&format!("--class phone --ttl 1ms --pid {}", holder.pid()));
    until("it is overdue", || enclosed("simbroker list --json").json()["claims"][0]["overdue"] == true);
    enclosed("simbroker claim --class phone --json").error("busy");
    assert_eq!(mac.end_reason(&outer), "");
}

#[test]
#[ignore = "needs faketime"]
fn a_clock_set_forward_or_back_by_a_day_ends_nothing() {
    let mac = strict_mac();
    let claim = mac.claim("--class phone --ttl 1h");
    for (shift, is_later) in [("+1d", true), ("-1d", false)] {
        let shifted = |command: &str| {
            mac.sh(&format!("faketime --exclude-monotonic -f {shift} simbroker --json {command}"))
        };
        shifted("claim --class phone").error("busy");
        let renewed = shifted(&format!("renew {}", claim.id)).json();
        assert_eq!(renewed["expires_at"].as_str() > claim.json["expires_at"].as_str(), is_later);
        assert_eq!(mac.json("list")["claims"][0]["overdue"], false);
    }
}
