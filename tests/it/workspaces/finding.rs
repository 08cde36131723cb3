//! Which workspace a claim has.

use serde_json::{Value, json};

use super::scene::*;
use crate::support::{Client, Mac, assert_has};

#[test]
fn it_is_the_nearest_worktree_unless_another_is_named() {
    let mac = Mac::with_phones(1);
    let (login, nested) = (worktree(&mac, "login"), worktree(&mac, "login/.claude/worktrees/fix"));
    mac.sh("mkdir -p login/ios/App clone/.git plain; ln -s login link").ok();
    let clone = mac.home.join("clone");
    for (prefix, options, expected) in [
        ("cd login;", "", json!(login)),
        ("cd login/ios/App;", "", json!(login)),
        ("cd link/ios;", "", json!(login)),
        ("cd login/.claude/worktrees/fix;", "", json!(nested)),
        ("cd clone;", "", json!(clone)),
        ("cd plain;", "", Value::Null),
        ("cd login;", "--workspace none", Value::Null),
        ("cd login;", "--workspace feature/login", json!("feature/login")),
        ("cd plain;", "--workspace ../link/", json!(login)),
        ("cd login; SIMBROKER_WORKSPACE=nightly", "", json!("nightly")),
        ("cd login; SIMBROKER_WORKSPACE=nightly", "--workspace weekly", json!("weekly")),
        ("cd login; SIMBROKER_WORKSPACE=none", "", Value::Null),
        ("cd login; SIMBROKER_WORKSPACE=", "", json!(login)),
    ] {
        let claim = mac.sh(&format!("{prefix} simbroker claim --json --class phone {options}")).json();
        assert_eq!(claim.get("workspace"), Some(&expected), "{prefix} {options}");
        mac.release(&(&claim).into());
    }
    mac.refused("claim --class phone --workspace ''", "usage");
    let too_long = format!("SIMBROKER_WORKSPACE={} simbroker claim --json --class phone", "x".repeat(9000));
    assert_has(&mac.sh(&too_long).error("usage"), &["SIMBROKER_WORKSPACE"]);
}

#[test]
fn over_mcp_it_is_the_servers_worktree_unless_another_is_named() {
    let mac = Mac::with_phones(4);
    let search = worktree(&mac, "search");
    let mut client = Client::connect(command_in(&mac, "login", "mcp"));
    for (arguments, expected) in [
        (json!({ "class": "phone" }), json!(worktree(&mac, "login"))),
        (json!({ "class": "phone", "workspace": search }), json!(search)),
        (json!({ "class": "phone", "workspace": "nightly" }), json!("nightly")),
        (json!({ "class": "phone", "workspace": "none" }), Value::Null),
    ] {
        assert_eq!(client.call("claim_simulator", arguments).get("workspace"), Some(&expected));
    }
}

#[test]
fn devices_and_the_views_show_it() {
    let mac = Mac::with_phones(2);
    let (claim, login) = (claim_in(&mac, "login", "--class phone"), worktree(&mac, "login"));
    for view in ["active_claims", "claim_history"] {
        assert!(mac.sql(&format!("SELECT workspace FROM {view}"))[0] == login, "{view}");
    }
    mac.release(&claim);
    assert_eq!(["p1", "p2"].map(|id| mac.device(id)["workspace"].clone()), [json!(login), Value::Null]);
    assert_has(&mac.run("devices").ok(), &["login"]);
}

#[test]
#[ignore = "needs Linux, and strace"]
fn finding_it_starts_no_program() {
    let mac = Mac::with_phones(1);
    visit(&mac, "other", "--class phone");
    let login = worktree(&mac, "login");
    let traced =
        "cd login; /usr/bin/strace -f -o ../trace -e trace=execve simbroker claim --json --class phone";
    assert_eq!(mac.sh(traced).json()["workspace"], login);
    let trace = std::fs::read_to_string(mac.home.join("trace")).unwrap();
    assert_eq!(trace.matches("execve(").count(), 1, "only simbroker itself:\n{trace}");
}

#[test]
fn finding_it_does_not_ask_git() {
    let mac = Mac::with_phones(1);
    let login = worktree(&mac, "login");
    mac.sh(r#"printf '#!/bin/sh\n: > "$HOME/asked"\n' > bin/git; chmod +x bin/git"#).ok();
    assert_eq!(claim_in(&mac, "login", "--class phone").json["workspace"], login);
    assert!(!mac.home.join("asked").exists());
}
