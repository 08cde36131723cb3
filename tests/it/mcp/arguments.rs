//! What models send, and what they and their clients read.

use serde_json::{Value, json};

use super::helpers::{claim, connect};
use crate::support::{Client, Mac, assert_has, column};

#[test]
fn values_of_the_wrong_type_are_understood_where_their_meaning_is_plain() {
    let mac = Mac::new();
    let (old, new) = (mac.add_simulator("Old", "iOS-17-5"), mac.add_simulator("New", "iOS-18-2"));
    mac.config(r#"{"devices": {"port": ["8081", "8082"]}}"#);
    let mut client = connect(&mac);
    let blanks = json!({
        "os": 18, "class": "", "device": " ", "name": "", "label": "", "ticket": "", "priority": "",
        "ttl_seconds": "", "need": [""], "boot": "",
    });
    for (arguments, udid) in [
        (blanks, new.as_str()),
        (json!({ "os": 17.5, "wait_seconds": "30", "boot": "false" }), old.as_str()),
        (json!({ "device": 8082 }), "8082"),
    ] {
        assert_eq!(claim(&mut client, arguments).udid, udid);
    }
    assert_eq!(
        column(&client.call("claim_simulator", json!({ "need": "port" }))["claims"], "udid"),
        ["8081"]
    );
    for (tool, arguments, cause) in [
        ("claim_simulator", json!({ "wait_seconds": "soon" }), "wait_seconds"),
        ("claim_simulator", json!({ "os": true }), "os"),
        ("release_simulator", json!({ "claim_id": "" }), "can't be empty"),
    ] {
        assert_has(&client.call(tool, arguments)["error"].to_string(), &["usage", cause]);
    }
}

#[test]
fn hints_name_arguments_and_tools() {
    let mac = Mac::with_phones(1);
    mac.claim("--class phone --label 'make --wait'");
    let mut client = connect(&mac);
    for (arguments, advice) in [
        (json!({ "class": "phone" }), "wait_seconds"),
        (json!({ "class": "phone", "wait_seconds": 0.01 }), "list_simulators"),
        (json!({ "class": "phone", "device": "p9" }), "list_simulators"),
        (json!({ "class": "ios" }), "class"),
    ] {
        let error = &client.call("claim_simulator", arguments)["error"];
        let hint = error["hint"].as_str().unwrap();
        assert!(hint.contains(advice) && !hint.contains("--"), "{error}");
    }
    assert_has(&client.call("claim_simulator", json!({ "class": "phone" })).to_string(), &["make --wait"]);
}

/// Clients warn of formats that they don't know, and of a list of types.
fn assert_plain(schema: &Value) {
    assert!(!schema["format"].is_string() && !schema["type"].is_array(), "{schema}");
    match schema {
        Value::Object(fields) => fields.values().for_each(assert_plain),
        Value::Array(items) => items.iter().for_each(assert_plain),
        _ => {}
    }
}

#[test]
fn schemas_have_nothing_that_clients_warn_of() {
    let mac = Mac::bare();
    let tools = Client::connect(mac.command("mcp")).request("tools/list", json!({}));
    assert_plain(&tools);
    // Some clients check the arguments before they send them.
    let os = &tools["tools"][0]["inputSchema"]["properties"]["os"];
    assert_eq!(column(&os["anyOf"], "type"), ["string", "number"]);
}
