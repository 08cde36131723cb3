//! What people read, whole, on a terminal of 80 columns. After a change that is meant,
//! `INSTA_UPDATE=always cargo test output::` writes the snapshots anew.

use std::fs;

use crate::support::{Mac, Running, Screen, assert_has, until};

const LONG_NAME: &str = "iPad Pro 13-inch (M4) for the release candidates";

/// Two simulators and a port are held, from two worktrees and from CI.
fn busy_mac() -> Mac {
    let mac = Mac::new();
    for name in ["iPhone 16", LONG_NAME, "iPhone SE"] {
        mac.add_simulator(name, "iOS-18-2");
    }
    mac.config(r#"{"capacity": {"ios": 2, "port": 2}, "devices": {"port": ["8081"]}}"#);
    fs::create_dir_all(mac.home.join("shop/.git/worktrees/login")).unwrap();
    fs::create_dir_all(mac.home.join("shop-login/ios")).unwrap();
    for (file, text) in [
        ("shop/.git/HEAD", "ref: refs/heads/main\n"),
        ("shop/.git/worktrees/login/HEAD", "ref: refs/heads/fix-login\n"),
        ("shop-login/.git", "gitdir: ../shop/.git/worktrees/login\n"),
    ] {
        fs::write(mac.home.join(file), text).unwrap();
    }
    for (folder, options) in [
        ("shop-login/ios", "--device 'iPhone 16' --pid 1"),
        ("shop", "--name 'iPad*' --label screenshots --ttl 50h"),
        ("", "--class port --label nightly --ttl 100h"),
    ] {
        Running::start(mac.command(&format!("claim {options}")).current_dir(mac.home.join(folder)))
            .finish()
            .ok();
    }
    // Ages of days read the same however long the test takes.
    mac.sql(
        "UPDATE claims SET id = 'c1a10000000000a' || seq, granted = granted - 26.5 * 3600e6,
             deadline = deadline + 0.5 * 3600e6, created_at = 1772816640000 + seq * 60000",
    );
    mac
}

fn on_terminal(mac: &Mac, arguments: &str) -> String {
    let mut command = mac.command(arguments);
    command.env("TZ", "UTC").env("NO_COLOR", "1");
    let mut screen = Screen::with_rows(command, 100);
    screen.exit_status();
    // The rows as they are shown. A line that is too long would be broken in the middle of a word.
    format!("$ simbroker {arguments}\n{}", screen.rows().join("\n").trim_end())
}

#[test]
fn list() {
    let mac = busy_mac();
    let waiter = mac.enqueue("claim --need ios --need port --label e2e --priority high --wait=forever");
    mac.stop_between_transactions(waiter.pid());
    mac.sql("UPDATE waiters SET arrived = arrived - 24.5 * 3600e6, silent_from = silent_from + 3600e6");
    insta::assert_snapshot!(on_terminal(&mac, "list"));
}

#[test]
fn devices() {
    insta::assert_snapshot!(on_terminal(&busy_mac(), "devices"));
}

#[test]
fn a_pool_that_has_not_been_provisioned() {
    let (mac, _) = Mac::with_iphones(1);
    mac.config(r#"{"provision": [{"name": "Shop", "type": "iPhone 16", "count": 2}]}"#);
    insta::assert_snapshot!(on_terminal(&mac, "claim"));
    assert!(!mac.run("doctor").stdout.contains("install Xcode"));
}

#[test]
fn history() {
    let mac = busy_mac();
    mac.json("revoke 8081 --reason 'the release build needs this port, and needs it now'");
    mac.json("release c1a10000000000a1 c1a10000000000a2");
    insta::assert_snapshot!(on_terminal(&mac, "history"));
}

#[test]
fn history_keeps_every_holder_that_a_job_waited_behind() {
    let mac = busy_mac();
    let waiter = mac.enqueue("claim --need ios --need port --label 'ci 4711' --wait=forever");
    mac.json("release c1a10000000000a1 c1a10000000000a2 c1a10000000000a3");
    waiter.finish().ok();
    let shown = on_terminal(&mac, "history --label 'ci*' --class ios");
    let below = shown.lines().last().unwrap();
    assert_has(below, &["  behind ", "ios", "screenshots", "nightly"]);
}

#[test]
fn an_empty_history_says_why() {
    let mac = busy_mac();
    assert_has(&mac.run("history --label shop-login").ok(), &["--label '*/FOLDER'"]);
    assert_has(&mac.run("history --label '*/ios'").ok(), &["shop-login (fix-login)"]);
    assert_eq!(Mac::bare().run("history").ok().trim(), "No claims are on record.");
}

#[test]
fn a_holder_is_named_by_its_worktree_and_not_by_its_path() {
    let mac = busy_mac();
    Screen::start(mac.command("watch")).line_with(&["iPhone 16", " shop-login "]);
    let pause = mac.spawn("pause --wait");
    until("it says who holds what", || pause.stderr().contains("\"shop-login (fix-login)\" holds"));
    mac.json("resume");
    assert_has(&mac.run("take 'iPhone 16'").stderr, &["took it from \"shop-login (fix-login)\""]);
}

#[test]
fn refusals() {
    let mac = busy_mac();
    let mut shown: Vec<_> = [
        "claim",
        "claim --os 26",
        "claim --need ios --need ios --need ios",
        "claim --class tv",
        "release",
        "claim --ttl banana",
    ]
    .map(|arguments| on_terminal(&mac, arguments))
    .into();
    mac.json("release c1a10000000000a2");
    shown.push(on_terminal(&mac, "claim --need ios --need ios"));
    insta::assert_snapshot!(shown.join("\n\n"));
}

#[test]
fn a_claim_from_start_to_end() {
    let mac = Mac::with_phones(2);
    mac.release(&mac.claim("--class phone --workspace shop"));
    let shown = [
        "claim --class phone --workspace shop --label first",
        "take p1 --label me",
        "run --class phone --workspace shop -- true",
    ];
    let mut shown = shown.map(|arguments| on_terminal(&mac, arguments)).join("\n\n");
    for id in mac.sql("SELECT claim_id FROM claim_history") {
        shown = shown.replace(&id, "[claim id]");
    }
    insta::assert_snapshot!(shown);
}

#[test]
#[cfg(feature = "sandbox")]
fn help() {
    insta::assert_snapshot!(on_terminal(&Mac::bare(), "--help"));
}

#[test]
fn the_help_lists_every_command_and_hidden_flags_are_still_accepted() {
    let mac = Mac::bare();
    mac.run("man pages").ok();
    let help = mac.run("--help").ok();
    for page in fs::read_dir(mac.home.join("pages")).unwrap() {
        let name = page.unwrap().file_name().into_string().unwrap();
        if let Some(command) = name.strip_prefix("simbroker-").and_then(|rest| rest.split(['-', '.']).next())
        {
            assert_has(&help, &[&format!("\n  {command} ")]);
        }
    }
    assert!(!mac.run("mcp --help").ok().contains("--json"));
    mac.run("mcp --json --quiet").ok();
}

#[test]
fn output_to_a_pipe_is_not_cut_or_wrapped() {
    let mac = busy_mac();
    assert_has(&mac.run("list").ok(), &[LONG_NAME, "screenshots in shop (main)", "shop-login (fix-login)"]);
}
