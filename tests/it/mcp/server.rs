//! The tools, and the life of the server.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use super::helpers::{claim, connect};
use crate::support::{Client, Mac, SIMBROKER, assert_has, column, until};

#[test]
fn both_handshakes_lead_to_the_four_tools() {
    let (mac, _) = Mac::with_iphones(3);
    let mut old = Client::silent(mac.command("mcp"));
    let mut new = Client::silent(mac.command("mcp"));
    new.meta = json!({
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientInfo": { "name": "test", "version": "1" },
        "io.modelcontextprotocol/clientCapabilities": {},
    });
    let greetings = [old.initialize("2024-11-05"), new.request("server/discover", json!({}))];
    for (mut client, greeting) in [old, new].into_iter().zip(greetings) {
        let instructions = greeting["instructions"].as_str().unwrap();
        assert!(instructions.len() < 2048);
        assert_has(&instructions[..512], &["claim_simulator", "only that device", "release_simulator"]);
        assert_has(instructions, &["Always install your build", "a device of its own"]);
        let tools = &client.request("tools/list", json!({}))["tools"];
        assert_eq!(
            column(tools, "name"),
            ["claim_simulator", "list_simulators", "release_simulator", "renew_simulator"]
        );
        for tool in tools.as_array().unwrap() {
            assert_eq!([&tool["inputSchema"]["type"], &tool["outputSchema"]["type"]], ["object"; 2]);
            assert_eq!(tool["annotations"]["readOnlyHint"], tool["name"] == "list_simulators");
        }
        assert_eq!(claim(&mut client, json!({ "boot": true })).json["pid"], client.server.pid());
    }
}

#[test]
fn results_have_the_fields_of_the_cli() {
    let mac = Mac::with_phones(3);
    let mut client = connect(&mac);
    let held = claim(&mut client, json!({ "class": "phone", "label": "agent", "device": null }));
    assert_eq!(held.json, mac.json(&format!("check {}", held.id)));
    assert_eq!(client.call("list_simulators", json!({})), mac.json("list"));
    let renewed = client.call("renew_simulator", json!({ "claim_id": held.id, "ttl_seconds": 7200 }));
    assert!(renewed["expires_at"].as_str() > held.json["expires_at"].as_str());
    let pair = client.call("claim_simulator", json!({ "need": ["phone,device=p3", "phone"] }));
    assert_eq!(column(&pair["claims"], "udid"), ["p3", "p2"]);
    for released in [true, false] {
        assert_eq!(
            client.call("release_simulator", json!({ "claim_id": held.id })),
            json!({ "released": released })
        );
    }
}

#[test]
fn refusals_are_tool_errors_and_the_config_is_read_anew() {
    let mac = Mac::with_phones(1);
    mac.claim("--class phone");
    let mut client = connect(&mac);
    for (tool, arguments, code, cause) in [
        ("claim_simulator", json!({ "class": "phone" }), "busy", "capacity reached"),
        ("claim_simulator", json!({ "class": "toaster" }), "no_match", "no class"),
        ("claim_simulator", json!({ "ttl_seconds": 0 }), "usage", "ttl_seconds"),
        ("claim_simulator", json!({ "wait_seconds": -1 }), "usage", "wait_seconds"),
        ("claim_simulator", json!({ "os": "new" }), "usage", "os: expected an OS range"),
        ("claim_simulator", json!({ "need": ["phone,x"] }), "usage", "not a condition"),
        ("claim_simulator", json!({ "udid": "p1" }), "usage", "unknown field"),
        ("claim_simulator", json!({ "ticket": "made-up" }), "usage", "unknown"),
        ("renew_simulator", json!({ "claim_id": "x" }), "claim_gone", "no claim"),
        ("release_simulator", json!({}), "usage", "claim_id"),
    ] {
        let error = &client.call(tool, arguments)["error"];
        assert_eq!(error["code"], code, "{error}");
        assert_has(error["message"].as_str().unwrap(), &[cause]);
    }
    mac.config("{oops");
    assert_eq!(client.call("claim_simulator", json!({}))["error"]["code"], "config");
    mac.config(r#"{"devices": {"phone": ["p1", "p2"]}}"#);
    assert_eq!(claim(&mut client, json!({ "class": "phone" })).udid, "p2");
}

#[test]
fn claims_renew_themselves() {
    let mac = Mac::with_phones(1);
    let mut client = connect(&mac);
    let held = claim(&mut client, json!({ "class": "phone", "ttl_seconds": 0.3 }));
    until("it has been renewed twice", || {
        mac.sql("SELECT seq FROM event_log WHERE kind = 'renewed'").len() > 1
    });
    assert_eq!(mac.end_reason(&held), "");
}

#[test]
fn claims_and_waits_end_with_the_server_and_a_detached_gc_stops_the_emulator() {
    for dismissal in [None, Some(Signal::SIGINT), Some(Signal::SIGTERM), Some(Signal::SIGHUP)] {
        let mac = Mac::with_avds(&["Pixel"]);
        mac.config(r#"{"devices": {"phone": ["p1"]}}"#);
        mac.claim("--class phone");
        let mut client = connect(&mac);
        let held = claim(&mut client, json!({ "class": "android", "boot": true }));
        client.begin("claim_simulator", json!({ "class": "phone", "wait_seconds": 600 }));
        until("it queues", || mac.json("list --class phone")["waiters"] != json!([]));
        mac.hold("snapshot");
        dismissal.inspect(|&signal| client.server.signal(signal));
        if dismissal.is_some() { client.server.finish() } else { client.close() }.ok();
        assert_eq!(mac.end_reason(&held), "server_exit", "{dismissal:?}");
        mac.await_held("snapshot");
        mac.mend("snapshot");
        until("the stop is on record", || {
            mac.sql("SELECT kind FROM event_log WHERE kind = 'stopped'").len() == 1
        });
    }
}

#[test]
fn a_killed_server_loses_its_claims_and_one_never_spoken_to_exits_cleanly() {
    let mac = Mac::with_phones(1);
    let mut client = connect(&mac);
    let held = claim(&mut client, json!({ "class": "phone" }));
    client.server.kill();
    mac.claim("--class phone");
    assert_eq!(mac.end_reason(&held), "holder_died");
    assert_eq!(mac.run("mcp").ok(), "");
}

#[test]
fn a_waiting_call_reports_progress_and_blocks_no_other() {
    let mac = Mac::with_phones(1);
    let mut client = connect(&mac);
    let held = claim(&mut client, json!({ "class": "phone", "label": "first" }));
    client.meta = json!({ "progressToken": "t" });
    let waiting = client.begin("claim_simulator", json!({ "class": "phone", "wait_seconds": 600 }));
    until("progress is reported", || client.server.stdout().contains(r#"position 1: \"first\" holds p1"#));
    client.call("release_simulator", json!({ "claim_id": held.id }));
    assert_eq!(client.content(waiting)["udid"], "p1");
}

#[test]
fn a_cancelled_call_leaves_no_claim_whenever_it_is_cancelled() {
    let (mac, _) = Mac::with_iphones(1);
    let mut client = connect(&mac);
    let mut cancel_when = |arguments: Value, moment: &dyn Fn(&Client, u64) -> bool| {
        let call = client.begin("claim_simulator", arguments);
        until("the moment comes", || moment(&client, call));
        client.notify("notifications/cancelled", json!({ "requestId": call }));
        client.request("ping", json!({}));
    };
    let live = || mac.sql("SELECT count(*) FROM active_claims UNION ALL SELECT count(*) FROM waiters");

    let other = mac.claim("");
    cancel_when(json!({ "wait_seconds": 600 }), &|_, _| live() == ["1", "1"]);
    until("it has left the queue", || live() == ["1", "0"]);
    mac.release(&other);
    mac.hold("migration");
    cancel_when(json!({ "boot": true }), &|_, _| !mac.logged("held migration").is_empty());
    until("the boot is given up", || live() == ["0", "0"]);
    // The cancellation crosses the reply.
    cancel_when(json!({ "wait_seconds": 600 }), &|client, call| client.response(call).is_some());
    until("the claim is taken back", || live() == ["0", "0"]);
}

#[test]
fn opencode_keeps_its_claims_though_it_cancels_each_call_after_the_reply() {
    let mac = Mac::with_phones(3);
    let mut client = Client::silent(mac.command("mcp"));
    let opencode = json!({ "name": "opencode", "version": "1" });
    client.request(
        "initialize",
        json!({ "protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": opencode }),
    );
    client.notify("notifications/initialized", json!({}));
    for _ in 0..3 {
        let call = client.begin("claim_simulator", json!({ "class": "phone" }));
        client.content(call);
        client.notify("notifications/cancelled", json!({ "requestId": call }));
    }
    assert_eq!(mac.sql("SELECT count(*) FROM active_claims"), ["3"]);
}

#[test]
fn an_agent_learns_of_a_revocation_in_its_next_result_and_only_then() {
    let mac = Mac::with_phones(1);
    let mut client = connect(&mac);
    claim(&mut client, json!({ "class": "phone" }));
    mac.json("revoke p1 --reason 'release build'");
    assert_has(
        &client.call("list_simulators", json!({}))["notices"].to_string(),
        &["on p1 has ended", "Stop using", "release build"],
    );
    assert_eq!(client.call("list_simulators", json!({}))["notices"], json!(null));
}

#[test]
fn max_hold_revokes_a_servers_own_forgotten_claim_for_a_later_call() {
    let mac = Mac::bare();
    mac.config(r#"{"devices": {"phone": ["p1"]}, "max_hold_seconds": 1}"#);
    let mut client = connect(&mac);
    let forgotten = claim(&mut client, json!({ "class": "phone" }));
    let later = claim(&mut client, json!({ "class": "phone", "wait_seconds": 600 }));
    assert_eq!(mac.end_reason(&forgotten), "revoked");
    let notices = later.json["notices"].to_string();
    assert_has(&notices, &[&forgotten.id, "max_hold_seconds"]);
    assert!(!notices.contains("Stop using"), "it has just been given that device again: {notices}");
}

#[test]
fn with_the_256_descriptors_of_a_mac_too_many_waits_are_refused_and_the_rest_still_works() {
    let (mac, udids) = Mac::with_iphones(1);
    mac.config(r#"{"devices": {"phone": ["p1"]}}"#);
    let _held = mac.claim("--class phone");
    let mut shell = mac.program("/bin/sh");
    shell.args(["-c", r#"ulimit -n 256 && exec "$0" mcp"#, SIMBROKER]);
    let mut client = Client::connect(shell);
    let own = claim(&mut client, json!({}));
    let waiters = || mac.json("list")["waiters"].as_array().unwrap().len();

    let next = client.begin("claim_simulator", json!({ "boot": true, "wait_seconds": 600 }));
    until("it waits", || waiters() == 1);
    let wait = json!({ "class": "phone", "wait_seconds": 600 });
    let calls: Vec<_> = (0..49).map(|_| client.begin("claim_simulator", wait.clone())).collect();
    let answered = || calls.iter().copied().filter(|&call| client.response(call).is_some());
    until("24 wait, and the others are refused", || waiters() == 24 && answered().count() == 26);
    for call in answered() {
        assert_has(&client.content(call)["error"].to_string(), &["busy", "24 claims", "limit"]);
    }

    assert_eq!(client.call("release_simulator", json!({ "claim_id": own.id }))["released"], true);
    assert_eq!(client.content(next)["udid"], udids[0]);
    client.begin("claim_simulator", wait);
    until("there is room for another", || waiters() == 24);
}

#[test]
fn advice_names_arguments_and_tools_and_leaves_labels_alone() {
    let mac = Mac::with_phones(1);
    mac.claim("--class phone --label 'tests of --wait and `simbroker list`'");
    assert_has(&mac.refused("claim --class phone", "busy"), &["wait for a turn with --wait,"]);
    let mut client = connect(&mac);
    let mut refusal = |arguments| client.call("claim_simulator", arguments)["error"].to_string();
    let busy = refusal(json!({ "class": "phone" }));
    assert_has(&busy, &["wait for a turn with wait_seconds,", "tests of --wait and `simbroker list`"]);
    assert_has(&refusal(json!({ "class": "phone", "device": "p9" })), &["list_simulators lists them all"]);
}

#[test]
fn malformed_and_oversized_messages_do_not_end_the_server() {
    let mac = Mac::with_phones(1);
    let mut client = connect(&mac);
    let held = claim(&mut client, json!({ "class": "phone" }));
    for line in ["not json", "{\"jsonrpc\":", "[]", "{\"id\": 99}", &"[".repeat(100_000)] {
        client.write(line);
    }
    let huge = client.begin("claim_simulator", json!({ "label": "x".repeat(1 << 20) }));
    until("it is refused", || client.response(huge).is_some());
    assert_has(&client.response(huge).unwrap()["error"].to_string(), &["-32600", "at most 1 MiB"]);
    client.write(r#"{"jsonrpc": "2.0", "method": "tools/call", "params": {"name": "\ud83d"}, "id": 98}"#);
    until("half a character is refused", || client.response(98).is_some());
    assert_has(&client.server.stdout(), &["-32700", "not JSON", "not a JSON-RPC 2.0 message"]);
    assert_eq!(client.call("renew_simulator", json!({ "claim_id": held.id }))["udid"], "p1");
}

#[test]
fn a_server_that_cannot_answer_keeps_no_claim() {
    let mac = Mac::with_phones(1);
    let mut server = mac.command("mcp").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut input = server.stdin.take().unwrap();
    let mut send = |id, method, params: Value| {
        writeln!(input, "{}", json!({ "jsonrpc": "2.0", "id": id, "method": method, "params": params }))
            .unwrap()
    };
    let client = json!({ "name": "test", "version": "1" });
    send(
        1,
        "initialize",
        json!({ "protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client }),
    );
    BufReader::new(server.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
    send(2, "tools/call", json!({ "name": "claim_simulator", "arguments": { "class": "phone" } }));
    until("it exits", || server.try_wait().unwrap().is_some());
    assert_eq!(mac.sql("SELECT end_reason FROM claim_history"), ["server_exit"]);
}

#[test]
fn the_text_of_a_listing_is_short_and_labels_are_cut() {
    let (mac, _) = Mac::with_iphones(30);
    let claim = mac.claim(&format!("--label {}", "x".repeat(1000)));
    let mut client = Client::connect(mac.command("mcp"));
    let fields = client.call("list_simulators", json!({}));
    assert_eq!(fields["devices"].as_array().unwrap().len(), 30);
    assert!(fields["claims"][0]["label"].as_str().unwrap().len() < 100);
    let reply: serde_json::Value =
        serde_json::from_str(client.server.stdout().lines().last().unwrap()).unwrap();
    let text = reply["result"]["content"][0]["text"].as_str().unwrap();
    assert!(text.len() < 500 && text.contains(&claim.id), "{text}");
}
