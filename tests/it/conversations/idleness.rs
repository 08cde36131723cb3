//! When a claim is idle, and what follows from that.

use serde_json::json;

use super::helpers::{Chat, is_idle, mac_with_phones, pass_minutes};
use crate::support::{Claim, Client, Running, assert_has, until};

#[test]
fn a_claim_is_idle_from_the_end_of_the_turn_until_the_next_event() {
    let mac = mac_with_phones(2, 600);
    let (chat, other) = (Chat::begin(&mac, "a"), Chat::begin(&mac, "b"));
    let (claim, others) = (chat.claim("--class phone"), other.claim("--class phone"));
    assert!(!is_idle(&mac, &claim));

    chat.stop();
    chat.send("Notification", json!({ "notification_type": "idle_prompt" }));
    assert!(is_idle(&mac, &claim) && !is_idle(&mac, &others));
    pass_minutes(&mac, 9);
    assert_has(&mac.run("list").ok(), &["IDLE", "9m"]);
    mac.refused("claim --class phone", "busy");

    chat.prompt();
    pass_minutes(&mac, 11);
    mac.refused("claim --class phone", "busy");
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
    chats[1].stop();
    chats[0].stop();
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
fn an_interrupted_turn_is_idle_after_an_hour() {
    let mac = mac_with_phones(1, 600);
    let chat = Chat::begin(&mac, "interrupted");
    let claim = chat.claim("--class phone");
    chat.before_command("make test");
    pass_minutes(&mac, 59);
    assert!(!is_idle(&mac, &claim));
    pass_minutes(&mac, 2);
    assert!(is_idle(&mac, &claim));
    mac.refused("claim --class phone", "busy");
    pass_minutes(&mac, 10);
    mac.claim("--class phone");
}

#[test]
fn background_work_keeps_a_claim_in_use_until_a_turn_ends_without_it() {
    let mac = mac_with_phones(1, 600);
    let chat = Chat::begin(&mac, "a");
    let claim = chat.claim("--class phone");
    for (tasks, prompts) in
        [(json!([{ "id": "t", "type": "shell" }]), json!([])), (json!([]), json!([{ "id": "c" }]))]
    {
        chat.send("Stop", json!({ "background_tasks": tasks, "session_crons": prompts }));
        pass_minutes(&mac, 600);
        assert!(!is_idle(&mac, &claim));
        chat.prompt();
    }
    chat.stop();
    assert!(is_idle(&mac, &claim));
}

#[test]
fn a_client_with_no_hooks_is_never_idle() {
    let mac = mac_with_phones(1, 600);
    let chat = Chat::silent(&mac, "a");
    let claim = Running::start(&mut chat.in_shell(mac.command("claim --class phone --json"))).finish().json();
    pass_minutes(&mac, 600);
    assert!(!is_idle(&mac, &Claim::from(&claim)));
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
    assert!(is_idle(&mac, &claim));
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
