//! `.simbroker.json`

use std::fs;

use serde_json::json;

use crate::support::{Client, Mac, Running, assert_has};
use crate::workspaces::scene::*;

fn set(mac: &Mac, text: impl AsRef<[u8]>) {
    fs::write(format!("{}/.simbroker.json", worktree(mac, "app")), text).unwrap();
}

#[test]
fn it_gives_the_defaults_for_name_and_os() {
    let mac = Mac::unconfigured();
    let other = mac.add_simulator("Other", "iOS-26-0");
    set(&mac, r#"{"ios": {"name": "iPhone 15", "os": "18"}, "android": {"name": "Pixel_8"}}"#);
    for (options, model, version) in [
        ("", "iPhone 15", "18.2"),
        ("--need ios --workspace nightly", "iPhone 15", "18.2"),
        ("--name 'iPad*'", "iPad (A16)", "18.2"),
        ("--os 17", "iPhone 15", "17.5"),
        (&format!("--device {other}"), "iPhone 15", "26.0"),
    ] {
        let udid = run_in(&mac, "app", &format!("run --no-boot {options} -- echo {{udid}}")).ok();
        let device = mac.device(udid.trim());
        assert_eq!([&device["model"], &device["version"]], [model, version], "{options}");
    }
    let mut client = Client::connect(mac.command("mcp"));
    let claim = client.call("claim_simulator", json!({ "workspace": worktree(&mac, "app") }));
    assert_eq!([&claim["model"], &claim["same_device"]], [&json!("iPhone 15"), &json!(true)]);
}

#[test]
fn it_applies_in_a_subfolder_and_in_a_jj_workspace() {
    let mac = Mac::unconfigured();
    mac.sh(r#"mkdir -p jj/.jj jj/ios; echo '{"ios": {"name": "iPhone 8"}}' > jj/.simbroker.json"#).ok();
    let claim =
        Running::start(mac.command("claim --json").current_dir(mac.home.join("jj/ios"))).finish().json();
    assert_eq!([&claim["model"], &claim["device"]], ["iPhone 8", "simbroker jj 1"]);
}

#[test]
fn it_is_read_as_people_save_it_and_a_mistake_is_named() {
    let mac = Mac::unconfigured();
    let utf16: Vec<u8> =
        "\u{feff}{\"ios\": {\"os\": 17}}".encode_utf16().flat_map(u16::to_le_bytes).collect();
    for text in [&b"\xef\xbb\xbf// pinned\r\n{\"ios\": {\"os\": 17.5,},}\r\n"[..], &utf16] {
        set(&mac, text);
        assert_eq!(visit(&mac, "app", "").json["model"], "iPhone 15");
    }
    set(&mac, "");
    assert_eq!(visit(&mac, "app", "").json["model"], "iPhone 16");
    set(&mac, r#"{"ios": {"command": "make"}}"#);
    assert_has(
        &run_in(&mac, "app", "run -- true").stderr,
        &[".simbroker.json:1:10: unknown key \"command\""],
    );

    for (text, fault) in [
        (r#"{"ios": {"nmae": "iPhone 15"}}"#, "1:10: unknown key \"nmae\"; did you mean \"name\"?"),
        (r#"{"iOS": {}}"#, "did you mean \"ios\"?"),
        (r#"{"ios": "iPhone 15"}"#, "expected an object"),
        (r#"{"ios": {"os": "latest"}}"#, "expected an OS range"),
        (r#"{"ios": {"name": "[a"}}"#, "bad glob"),
    ] {
        set(&mac, text);
        assert_has(&run_in(&mac, "app", "claim --json").error("config"), &[".simbroker.json:", fault]);
    }
}

#[test]
fn a_name_that_is_no_model_here_never_picks_a_persons_device() {
    let mac = Mac::unconfigured();
    let own = super::add_used(&mac, "iPhone 15 Pro", "iOS-18-2");
    set(&mac, r#"{"ios": {"name": "iPhone 15 Pro"}}"#);
    assert_has(
        &run_in(&mac, "app", "claim --json").error("no_match"),
        &["no simulator model", ".simbroker.json"],
    );
    let typed = run_in(&mac, "app", "claim --json --name 'iPhone 15 Pro'");
    assert_eq!(typed.json()["udid"], own);
    assert_has(&typed.stderr, &["this is your own iPhone 15 Pro"]);
}

#[test]
fn doctor_reads_it_too() {
    let mac = Mac::unconfigured();
    for (text, status, said) in [
        (r#"{"ios": {"os": "17"}}"#, 0, "this workspace gets its own iPhone 15 on iOS 17.5"),
        (r#"{"ios": {"name": "iPhone15"}}"#, 1, "the nearest is \"iPhone 15\""),
        (r#"{"ios": {"model": "iPhone 15"}}"#, 1, "the key for the model is \"name\""),
        (r#"{"ios": {"command": "make"}}"#, 1, "unknown key \"command\""),
    ] {
        set(&mac, text);
        let ran = run_in(&mac, "app", "doctor");
        assert_eq!(ran.status, status, "{ran:#?}");
        assert_has(&ran.stdout, &[said]);
    }
}
