//! When a claim is idle, and what follows from that.

use serde_json::json;

use super::helpers::{Chat, is_long_idle, listed, mac_with_phones, pass_minutes, told};
use crate::support::{Claim, Client, Mac, Running, assert_has, until};

#[test]
fn a_claim_is_idle_from_its_last_use_whatever_else_its_agent_does() {
    let (mac, _) = Mac::with_iphones(1);
    let chat = Chat::begin(&mac, "a");
    let claim = chat.claim("");
    let edit =
        || chat.send("PreToolUse", json!({ "tool_name": "Edit", "tool_input": { "file_path": "a.swift" } }));
    pass_minutes(&mac, 9);
    assert_has(&mac.run("list").ok(), &["AGENT", "claude", "IDLE", "9m"]);
    assert_has(&mac.refused("claim", "busy"), &["idle for 9m"]);

    chat.before_command(&format!("xcrun simctl launch {} app", claim.udid));
    pass_minutes(&mac, 9);
    mac.refused("claim", "busy");

    pass_minutes(&mac, 2);
    edit();
    chat.shell("echo unrelated");
    chat.prompt();
    mac.claim("");
    assert_has(&told(&edit()), &[&claim.id, "idle", "Stop using"]);
}

#[test]
fn a_use_renews_a_claim_from_the_shell() {
    let (mac, _) = Mac::with_iphones(1);
    let chat = Chat::begin(&mac, "a");
    let claim = chat.claim("--ttl 1h");
    mac.run(&format!("renew {} --ttl 1m", claim.id)).ok();
    chat.before_command(&format!("xcrun simctl launch {} app", claim.udid));
    assert!(listed(&mac, &claim)["expires_at"].as_str() > claim.json["expires_at"].as_str());
}

#[test]
fn the_end_of_a_command_that_used_the_device_is_a_use_too() {
    let (mac, _) = Mac::with_iphones(1);
    let chat = Chat::begin(&mac, "a");
    let claim = chat.claim("");
    let test = format!("xcodebuild test -destination id={}", claim.udid);
    chat.before_command(&test);
    pass_minutes(&mac, 20);
    let sql = "UPDATE conversations SET state = json_set(state, '$.calls[0].began', (SELECT idle_since FROM claims))";
    mac.database().execute(sql, []).unwrap();
    chat.after_command(&test, "");
    assert!(!is_long_idle(&mac, &claim));
}

#[test]
fn anybodys_renewal_ends_the_idleness() {
    let mac = mac_with_phones(1, 600);
    let chat = Chat::begin(&mac, "a");
    let claim = chat.claim("--class phone");
    chat.end();
    pass_minutes(&mac, 20);
    mac.run(&format!("renew {}", claim.id)).ok();
    mac.refused("claim --class phone", "busy");
}

#[test]
fn an_event_that_is_lost_to_a_locked_database_counts_as_a_use() {
    let mac = mac_with_phones(1, 600);
    let chat = Chat::begin(&mac, "a");
    let claim = chat.claim("--class phone");
    pass_minutes(&mac, 20);
    let lock = mac.database();
    lock.execute_batch("BEGIN IMMEDIATE").unwrap();
    chat.before_command("make test");
    drop(lock);
    mac.refused("claim --class phone", "busy");
    assert!(!is_long_idle(&mac, &claim));

    chat.prompt();
    pass_minutes(&mac, 20);
    mac.claim("--class phone");
}

#[test]
fn a_waiter_gets_an_idle_device_at_the_limit() {
    let mac = mac_with_phones(1, 1);
    let chat = Chat::begin(&mac, "a");
    let mut server = Client::connect(mac.command("mcp"));
    let claim = chat.claim_through(&mut server, json!({ "class": "phone" }));
    let waiter = mac.enqueue("claim --class phone --wait=forever --label nightly");
    chat.stop();
    waiter.finish().ok();
    assert_eq!(mac.end_reason(&claim), "idle");
    assert_has(&chat.prompt(), &[&claim.id, "idle", "nightly", "Stop using"]);
    assert_eq!(chat.prompt(), "");
}

#[test]
fn the_longest_idle_goes_first_and_no_more_than_is_needed() {
    let mac = mac_with_phones(2, 600);
    let chats = ["a", "b"].map(|session| Chat::begin(&mac, session));
    let claims = chats.each_ref().map(|chat| chat.claim("--class phone"));
    mac.run(&format!("renew {}", claims[0].id)).ok();
    pass_minutes(&mac, 11);
    assert_eq!(mac.claim("--class phone").udid, claims[1].udid);
    assert_eq!(claims.map(|claim| mac.end_reason(&claim)), ["", "idle"]);
}

#[test]
fn a_limit_of_zero_ends_nothing() {
    let mac = mac_with_phones(1, 0);
    let chat = Chat::begin(&mac, "a");
    chat.claim("--class phone");
    chat.end();
    pass_minutes(&mac, 600);
    mac.refused("claim --class phone", "busy");
}

#[test]
fn a_foreground_command_keeps_the_claim_only_while_it_runs() {
    let mac = mac_with_phones(1, 600);
    let chat = Chat::begin(&mac, &format!("session-{}", fastrand::u64(..)));
    let claim = chat.claim("--class phone");
    chat.before_command("make test");
    let make = chat.start("job make 600000");
    pass_minutes(&mac, 80);
    assert_has(&mac.refused("claim --class phone", "busy"), &["kept by"]);
    let waiter = mac.enqueue("claim --class phone --wait=forever");
    make.signal_group(nix::sys::signal::Signal::SIGKILL);
    waiter.finish().ok();
    assert_eq!(mac.end_reason(&claim), "idle");
}

#[test]
fn a_command_that_claims_keeps_its_claims_except_while_it_waits_for_another() {
    let mac = mac_with_phones(1, 600);
    let chat = Chat::begin(&mac, &format!("session-{}", fastrand::u64(..)));
    let claim = chat.claim("--class phone");
    let script = "job make 600000; simbroker claim --class phone --wait=forever";
    chat.before_command(script);
    mac.hold("job");
    let command = chat.start(script);
    let make = mac.await_held("job");
    pass_minutes(&mac, 80);
    assert_has(&mac.refused("claim --class phone", "busy"), &["kept by"]);
    crate::support::signal(make, nix::sys::signal::Signal::SIGKILL);
    until("it waits", || command.stderr().contains("waiting") || !mac.end_reason(&claim).is_empty());
    pass_minutes(&mac, 11);
    command.finish().ok();
    assert_eq!(mac.end_reason(&claim), "idle");
}

#[test]
fn a_background_server_keeps_nothing_even_while_a_prompt_is_open() {
    let mac = mac_with_phones(1, 600);
    let chat = Chat::begin(&mac, &format!("session-{}", fastrand::u64(..)));
    let claim = chat.claim("--class phone");
    // This one was refused, which sends no event.
    chat.before_command("rm -r build");
    let call = json!({ "command": "npm start", "run_in_background": true });
    chat.send("PreToolUse", json!({ "tool_name": "Bash", "tool_input": call, "tool_use_id": "server" }));
    let mut server = chat.start("read line; job worker 600000");
    let began = std::time::Instant::now();
    until("the system can tell their start times apart", || began.elapsed().as_millis() > 30);
    chat.before_command("git push");
    drop(server.child.stdin.take());
    until("the server has started a worker", || !mac.logged("call job worker").is_empty());
    pass_minutes(&mac, 11);
    mac.claim("--class phone");
    assert_eq!(mac.end_reason(&claim), "idle");
    server.signal_group(nix::sys::signal::Signal::SIGKILL);
}

#[test]
fn a_client_with_no_hooks_is_never_idle() {
    let mac = mac_with_phones(1, 600);
    let chat = Chat::silent(&mac, "a");
    let claim = Running::start(&mut chat.in_shell(mac.command("claim --class phone --json"))).finish().json();
    pass_minutes(&mac, 600);
    assert!(listed(&mac, &Claim::from(&claim))["idle_since"].is_null());
}

#[test]
fn a_claim_with_a_pid_or_of_a_run_is_never_idle() {
    let mac = mac_with_phones(2, 600);
    let (chat, holder) = (Chat::begin(&mac, "a"), mac.holder());
    chat.claim(&format!("--class phone --pid {}", holder.pid()));
    let run = Running::start(
        &mut chat.in_shell(mac.command("run --class phone -- sh -c 'echo up; exec sleep 600'")),
    );
    until("the job runs", || run.stdout().contains("up"));
    chat.stop();
    chat.end();
    pass_minutes(&mac, 600);
    mac.refused("claim --class phone", "busy");
    run.signal(nix::sys::signal::Signal::SIGTERM);
    run.finish();
}

#[test]
fn a_run_on_the_claim_keeps_it_in_use_to_its_end() {
    let mac = mac_with_phones(1, 600);
    let chat = Chat::begin(&mac, "a");
    let claim = chat.claim("--class phone");
    let mut command = mac.command(&format!("run --claim {} -- sh -c 'echo up; cat'", claim.id));
    let mut run = Running::start(command.stdin(std::process::Stdio::piped()));
    until("the job runs", || run.stdout().contains("up"));
    chat.stop();
    pass_minutes(&mac, 20);
    mac.refused("claim --class phone", "busy");
    drop(run.child.stdin.take());
    run.finish().ok();
    mac.refused("claim --class phone", "busy");
    assert!(listed(&mac, &claim)["idle_since"].is_string() && !is_long_idle(&mac, &claim));
}

#[test]
fn the_end_of_a_conversation_ends_its_mcp_claims_and_leaves_the_others_to_whoever_asks() {
    let mac = mac_with_phones(3, 600);
    let (old, other) = (Chat::begin(&mac, "old"), Chat::begin(&mac, "other"));
    let mut server = Client::connect(mac.command("mcp"));
    let phone = json!({ "class": "phone" });
    let (by_mcp, by_shell) = (old.claim_through(&mut server, phone.clone()), old.claim("--class phone"));
    let others = other.claim_through(&mut server, phone.clone());
    old.end();
    assert_eq!([&by_mcp, &by_shell, &others].map(|it| mac.end_reason(it)), ["conversation_ended", "", ""]);
    assert!(!is_long_idle(&mac, &by_shell), "no time is made up");

    let new = Chat::begin(&mac, "new");
    let first = new.claim_through(&mut server, phone.clone());
    assert_eq!(first.udid, by_mcp.udid);
    assert!(first.json["notices"].is_null(), "{}", first.json);
    assert_eq!(new.claim_through(&mut server, phone).udid, by_shell.udid);
    assert_has(&old.prompt(), &[&by_mcp.id, "conversation ended", &by_shell.id, "idle"]);
}

#[test]
fn a_resumed_conversation_has_its_shell_claims_again() {
    let mac = mac_with_phones(1, 600);
    let claim = Chat::begin(&mac, "a").claim("--class phone");
    Chat::silent(&mac, "a").end();
    let resumed = Chat::begin(&mac, "a");
    mac.refused("claim --class phone", "busy");
    assert!(resumed.before_command(&format!("simbroker release {}", claim.id)).is_null());
}

#[test]
fn a_claim_that_is_granted_after_its_conversation_has_ended_ends() {
    let mac = mac_with_phones(1, 600);
    let (held, chat) = (mac.claim("--class phone"), Chat::begin(&mac, "a"));
    let mut server = Client::connect(mac.command("mcp"));
    let arguments = json!({ "class": "phone", "wait_seconds": 600 });
    chat.send(
        "PreToolUse",
        json!({ "tool_name": super::helpers::CLAIM_TOOL, "tool_input": arguments, "tool_use_id": "1" }),
    );
    server.meta = json!({ "claudecode/toolUseId": "1" });
    server.begin("claim_simulator", arguments);
    until("it waits", || mac.json("list")["waiters"][0].is_object());
    chat.end();
    mac.release(&held);
    until("it ends", || {
        mac.sql("SELECT end_reason FROM claim_history") == ["released", "conversation_ended"]
    });
}

#[test]
fn gc_forgets_a_conversation_that_was_never_resumed() {
    let mac = mac_with_phones(1, 600);
    let claim = Chat::begin(&mac, "a").claim("--class phone");
    mac.release(&claim);
    let left =
        || (mac.sql("SELECT 1 FROM conversations").len(), mac.state().join("conversations/a").exists());
    mac.json("gc");
    assert_eq!(left(), (1, true));
    mac.database().execute("UPDATE conversations SET heard_at = 0", []).unwrap();
    mac.json("gc");
    assert_eq!(left(), (0, false));
}
