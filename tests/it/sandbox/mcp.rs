//! `sandbox serve`

use base64::prelude::{BASE64_STANDARD, Engine};
use nix::sys::signal::Signal;
use serde_json::json;

use super::outcome::{error_of, printed};
use crate::support::{Client, Mac, assert_has, column, is_alive, until};

fn connect(mac: &Mac) -> Client {
    Client::connect(mac.sandbox_command("serve"))
}

#[test]
fn the_two_servers_share_no_tool() {
    let mac = Mac::bare();
    let tools = |mut client: Client| column(&client.request("tools/list", json!({}))["tools"], "name");
    let own = tools(connect(&mac));
    assert_eq!(own, ["run_snippet", "runtime_info", "screenshot", "verify_snippet"]);
    assert!(tools(Client::connect(mac.command("mcp"))).iter().all(|tool| !own.contains(tool)));
}

#[test]
fn the_first_ios_snippet_claims_and_the_claim_ends_with_the_server() {
    let (mac, udids) = Mac::with_iphones(2);
    let mut client = connect(&mac);
    let too_new = json!({ "code": "UIGlass.glass()" });
    assert_eq!(client.call("verify_snippet", too_new.clone())["ok"], true);
    assert_eq!(
        client.call("verify_snippet", json!({ "code": "UIGlass", "os_version": "iOS 18.2" }))["ok"],
        false
    );
    assert_eq!(client.call("runtime_info", json!({}))["simulator"], json!(null));
    assert_eq!(client.call("screenshot", json!({}))["error"]["code"], "usage");
    assert_has(error_of(&client.call("run_snippet", json!({ "code": "UINothing" }))), &["UINothing"]);
    assert_eq!(mac.logged("call xcrun").len(), 0);

    let calls =
        [1, 2].map(|number| client.begin("run_snippet", json!({ "code": format!("return {number}") })));
    let [first, second] = calls.map(|call| client.content(call));
    assert_eq!([&first["result"], &second["result"]], [1, 2]);
    let udid = mac.sql("SELECT udid FROM active_claims").concat();
    assert!(udids.contains(&udid) && first["simulator"]["udid"] == udid, "{first}");
    let info = client.call("runtime_info", json!({}));
    assert_eq!((&info["simulator"], &info["host_connected"]), (&first["simulator"], &json!(true)));
    assert_eq!(info["host_version"], "0.1.0");
    assert_eq!(client.call("verify_snippet", too_new)["findings"][0]["since"], "26.0");

    let image = &client.request("tools/call", json!({ "name": "screenshot" }))["content"][0];
    assert_eq!([&image["type"], &image["mimeType"]], ["image", "image/png"]);
    assert_eq!(image["data"], BASE64_STANDARD.encode([b"\x89PNG", udid.as_bytes()].concat()));

    assert_ne!(
        printed(&mac.snippet("run -", "return 1"))["simulator"]["udid"],
        udid,
        "it is the agent's own"
    );
    client.close().ok();
    assert!(!is_alive(mac.host_apps(&udid)[0]));
    assert_eq!(mac.json("list")["claims"], json!([]));
}

#[test]
fn a_server_has_a_port_of_its_own_that_no_web_page_can_use() {
    let (mac, _) = Mac::with_iphones(1);
    let wanted = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    for setting in [String::new(), wanted.to_string()] {
        let mut command = mac.sandbox_command("serve");
        command.env("SDKRUN_IOS_PORT", setting).env("SDKRUN_ALLOWED_ORIGINS", "https://a.test");
        let mut client = Client::connect(command);
        assert_eq!(
            client.call("run_snippet", json!({ "code": "return 1", "timeout_ms": 5000.0 }))["result"],
            1
        );
        let port = client.call("runtime_info", json!({}))["port"].clone();
        assert!(port != 7331 && port != wanted);
        let agent: ureq::Agent =
            ureq::Agent::config_builder().proxy(None).http_status_as_error(false).build().into();
        for origin in ["https://a.test", "http://localhost:5173"] {
            let request = agent.post(format!("http://127.0.0.1:{port}/run")).header("origin", origin);
            assert_eq!(
                request.content_type("application/json").send(r#"{"code":"1"}"#).unwrap().status(),
                403
            );
        }
        client.close().ok();
    }
}

#[test]
fn a_running_sandbox_is_used_for_as_long_as_it_runs() {
    let (mac, udids) = Mac::with_iphones(1);
    let sandbox = mac.sandbox();
    let mut client = connect(&mac);
    assert_eq!(client.call("run_snippet", json!({ "code": "return 1" }))["logs"][0], udids[0]);
    let info = client.call("runtime_info", json!({}));
    assert_eq!(
        json!([info["port"], info["host_connected"], info["host_version"]]),
        json!([sandbox.port, true, "0.1.0"])
    );
    assert_eq!(client.call("verify_snippet", json!({ "code": "UIGlass" }))["ok"], false);
    assert_eq!(client.request("tools/call", json!({ "name": "screenshot" }))["content"][0]["type"], "image");
    assert_eq!(mac.sql("SELECT count(*) FROM claim_history"), ["1"]);

    // A snippet that can't have its turn within the call is refused, and does not run later.
    mac.hold("first");
    std::thread::scope(|scope| {
        scope.spawn(|| sandbox.post(json!({ "code": "// step first", "timeout_ms": 300_000 })));
        mac.await_held("first");
        let late = client.call("run_snippet", json!({ "code": "// late", "timeout_ms": 40_000 }));
        mac.mend("first");
        assert_eq!(late["error"]["code"], "busy");
    });
    sandbox.process.signal(Signal::SIGTERM);
    sandbox.process.finish().ok();
    assert_eq!(client.call("run_snippet", json!({ "code": "// own" }))["ok"], true);
    assert_eq!(mac.logged("job "), ["step first", "own"]);
}

#[test]
fn wait_seconds_queues_for_a_simulator() {
    let (mac, _) = Mac::with_iphones(1);
    let other = mac.claim("");
    let mut client = connect(&mac);
    assert_has(&client.call("run_snippet", json!({ "code": "1" }))["error"].to_string(), &["wait_seconds"]);
    let call = client.begin("run_snippet", json!({ "code": "return 1", "wait_seconds": 300 }));
    until("the server queues", || mac.json("list")["waiters"][0].is_object());
    mac.release(&other);
    assert_eq!(client.content(call)["result"], 1);
}

#[test]
fn a_long_result_is_cut_and_the_model_is_told() {
    let (mac, _) = Mac::with_iphones(1);
    let code = format!("return {}", json!(vec!["é"; 50_000]));
    let outcome = connect(&mac).call("run_snippet", json!({ "code": code, "verify": false }));
    let result = outcome["result"].as_str().unwrap();
    assert!(result.starts_with(r#"["é","#) && result.ends_with("[cut]") && result.len() < 17_000);
    assert_has(&outcome["notices"].to_string(), &["`result` was cut", "250001 bytes"]);
}

#[test]
fn a_slow_start_is_pending_and_the_next_call_finds_it() {
    let (mac, _) = Mac::with_iphones(1);
    mac.hold("migration");
    let mut client = connect(&mac);
    let call = json!({ "code": "// once", "timeout_ms": 40_000 });
    assert_eq!(client.call("run_snippet", call)["error"]["code"], "pending");
    mac.mend("migration");
    assert_eq!(client.call("run_snippet", json!({ "code": "// once" }))["ok"], true);
    assert_eq!((mac.logged("job ").len(), mac.sql("SELECT 1 FROM claim_history").len()), (1, 1));
}

#[test]
fn a_cancelled_snippet_that_has_not_begun_never_runs() {
    let (mac, _) = Mac::with_iphones(1);
    mac.hold("first");
    let mut client = connect(&mac);
    let first = client.begin("run_snippet", json!({ "code": "// step first" }));
    mac.await_held("first");
    let second = client.begin("run_snippet", json!({ "code": "// second" }));
    client.call("verify_snippet", json!({ "code": "1" }));
    client.notify("notifications/cancelled", json!({ "requestId": second }));
    client.call("verify_snippet", json!({ "code": "1" }));
    mac.mend("first");
    assert_eq!(client.content(first)["ok"], true);
    client.call("run_snippet", json!({ "code": "// third" }));
    assert_eq!(mac.logged("job "), ["step first", "third"]);
}

#[test]
fn after_a_refusal_or_a_revocation_the_next_snippet_claims_afresh() {
    let (mac, udids) = Mac::with_iphones(1);
    let mut client = connect(&mac);
    let snippet = json!({ "code": "return 1" });
    let other = mac.claim("");
    assert_eq!(client.call("run_snippet", snippet.clone())["error"]["code"], "busy");
    mac.release(&other);
    assert_eq!(client.call("run_snippet", snippet.clone())["result"], 1);

    mac.run(&format!("revoke {}", udids[0])).ok();
    until("the sandbox stops", || mac.json("sandbox status")["sandboxes"] == json!([]));
    let outcome = client.call("run_snippet", snippet);
    assert_eq!(outcome["result"], 1);
    assert_has(&outcome["notices"].to_string(), &["stop using iPhone 1", "revoked"]);
}

#[test]
fn the_longest_code_fits_in_a_message_and_limits_are_refusals() {
    let (mac, _) = Mac::with_iphones(1);
    let mut client = connect(&mac);
    for (arguments, expected) in [
        (json!({ "code": "1", "timeout_ms": 40_001 }), "at most 40s"),
        (json!({ "code": "1", "platform": "macos", "pump_events_ms": 30_000 }), "at most 40s"),
        (json!({ "code": "1", "wait_seconds": -1 }), "wait_seconds"),
        (json!({ "code": "1", "timeout": 5 }), "unknown field `timeout`"),
        (json!({ "code": "1", "platform": "tvos" }), "platform"),
        (json!({ "code": " ".repeat((1 << 20) + 1) }), "1 MiB"),
    ] {
        assert_has(client.call("run_snippet", arguments)["error"]["message"].as_str().unwrap(), &[expected]);
    }
    assert_has(
        error_of(&client.call("run_snippet", json!({ "code": "\u{1}".repeat(1 << 20) }))),
        &["Syntax error"],
    );
}
