//! Who and what the port refuses.

use serde_json::json;

use super::outcome::error_of;
use crate::support::sandbox::Sandbox;
use crate::support::{Mac, assert_has};

const JSON: (&str, &str) = ("content-type", "application/json");
const SNIPPET: &str = r#"{"code":"// ran"}"#;

#[test]
fn only_allowed_origins_are_served_and_they_get_cors() {
    let (mac, _) = Mac::with_iphones(1);
    let mut command = mac.sandbox_command("ios --json");
    let sandbox = Sandbox::start(command.env("SDKRUN_ALLOWED_ORIGINS", "https://a.test, https://b.test/,"));
    for origin in
        ["https://c.test", "null", "", "https://sdk.run", "https://sdk.run.c.test", "http://localhost.c.test"]
    {
        for (route, body) in [("POST /run", SNIPPET), ("OPTIONS /run", ""), ("GET /status", "")] {
            let response = sandbox.request(route, &[JSON, ("origin", origin)], body);
            assert_eq!(response.status(), 403, "{route} from {origin}");
            assert_has(response.body(), &["SDKRUN_ALLOWED_ORIGINS"]);
            assert_eq!(response.headers().get("access-control-allow-origin"), None);
        }
    }
    assert_eq!(mac.logged("job ").len(), 0);

    for origin in
        ["https://a.test", "http://localhost:5173", "http://127.0.0.1", "http://[::1]:80", "https://b.test"]
    {
        let preflight = sandbox.request("OPTIONS /run", &[("origin", origin)], "");
        assert_eq!(preflight.headers()["access-control-allow-headers"], "content-type");
        let run = sandbox.request("POST /run", &[JSON, ("origin", origin)], SNIPPET);
        for response in [preflight, run] {
            assert!(response.status().is_success(), "{origin}");
            assert_eq!(response.headers()["access-control-allow-origin"], origin);
            assert_eq!(response.headers()["cache-control"], "no-store");
        }
    }
    assert_eq!(mac.logged("job ").len(), 5);
}

#[test]
fn a_foreign_host_header_and_a_browser_on_the_apps_routes_are_refused() {
    let (mac, _) = Mac::with_iphones(1);
    let sandbox = mac.sandbox();
    for (host, status) in [("c.test", 403), ("127.0.0.1.c.test:80", 403), ("localhost:1", 200)] {
        assert_eq!(sandbox.request("GET /status", &[("host", host)], "").status(), status, "{host}");
    }
    for header in
        [("origin", "https://sdk.run"), ("sec-fetch-site", "cross-site"), ("referer", "https://c.test/")]
    {
        assert_eq!(sandbox.request("GET /host/next", &[header], "").status(), 403);
        assert_eq!(sandbox.request("POST /host/result", &[header, JSON], "{}").status(), 403);
    }
}

#[test]
fn a_refusal_tells_the_client_not_to_reuse_the_connection() {
    let (mac, _) = Mac::with_iphones(1);
    let sandbox = mac.sandbox();
    for (route, header, status) in [
        ("POST /run", ("origin", "https://c.test"), 403),
        ("POST /nowhere", JSON, 404),
        ("POST /status", JSON, 405),
        ("POST /run", ("content-type", "text/plain"), 415),
        ("POST /run", JSON, 200),
    ] {
        let response = sandbox.request(route, &[header], SNIPPET);
        let closes = response.headers().get("connection").is_some_and(|value| value == "close");
        assert_eq!((response.status().as_u16(), closes), (status, status != 200));
    }
}

#[test]
fn run_takes_only_json_for_ios_within_the_limits() {
    let (mac, _) = Mac::with_iphones(1);
    let sandbox = mac.sandbox();
    assert_eq!(sandbox.request("POST /run", &[("content-type", "text/plain")], SNIPPET).status(), 415);
    assert_eq!(sandbox.request("POST /run", &[JSON], "{").status(), 400);
    for (body, expected) in [
        (json!({}), "code"),
        (json!({ "code": "// ran", "platform": "macos" }), "never runs over HTTP"),
        (json!({ "code": "// ran", "timeout_ms": 0 }), "from 1ms to 10m"),
        (json!({ "code": "// ran", "timeout_ms": u64::MAX }), "from 1ms to 10m"),
        (json!({ "code": " ".repeat((1 << 20) + 1), "verify": false }), "1 MiB"),
        (json!({ "code": "// ran", "timeout_ms": 0.5 }), "whole number"),
        (json!({ "code": "// ran", "timeout_ms": -1 }), "whole number"),
        (json!({ "code": "[".repeat(201) }), "200 open brackets"),
    ] {
        let (status, refusal) = sandbox.post(body);
        assert_eq!((status, &refusal["code"]), (400, &json!("usage")));
        assert_has(error_of(&refusal), &[expected]);
    }
    assert_eq!(mac.logged("job ").len(), 0);

    assert_eq!(
        sandbox.post(json!({ "code": "1", "timeout_ms": 5000.0, "pump_events_ms": 0.0 })).1["ok"],
        true
    );
    let longest = " ".repeat(1 << 20);
    assert!(sandbox.run(&longest)["result"] == longest);
}
