//! Claiming, renewing and releasing.

use serde_json::json;

use crate::support::{Claim, Mac, Running, Screen, assert_has, column, until};

#[test]
fn a_claim_has_the_documented_fields_and_the_views_agree() {
    let (mac, udids) = Mac::with_iphones(1);
    let claim = mac.claim("--ttl 15m").json;
    let fields: Vec<_> = claim.as_object().unwrap().keys().map(String::as_str).collect();
    let expected = "claim_id udid device model class label pid hostname created_at expires_at last_renewed_at overdue \
         workspace same_device agent idle_since kept_by";
    assert_eq!(fields.join(" "), expected);
    assert_eq!([&claim["udid"], &claim["device"], &claim["class"]], [&udids[0], "iPhone 1", "ios"]);
    assert_eq!([&claim["pid"], &claim["overdue"]], [&json!(null), &json!(false)]);
    assert_eq!(claim["label"], mac.home.to_str().unwrap());

    let [created, expires] = ["created_at", "expires_at"].map(|field| claim[field].as_str().unwrap());
    let time = |text| chrono::DateTime::parse_from_rfc3339(text).unwrap();
    assert_eq!((time(expires) - time(created)).num_seconds(), 900);
    assert_eq!((created.len(), created.ends_with('Z')), ("2026-01-01T00:00:00.000Z".len(), true));
    assert_eq!(mac.sql("SELECT created_at, expires_at FROM active_claims"), [format!("{created}|{expires}")]);
}

#[test]
fn the_fourth_claim_is_told_who_holds_what() {
    let (mac, _) = Mac::with_iphones(5);
    let claims = ["a", "b", "c"].map(|label| mac.claim(&format!("--label job-{label}")));
    assert_has(
        &mac.refused("claim", "busy"),
        &["capacity reached", "job-a", "job-c", &claims[1].device, "--wait"],
    );
    mac.release(&claims[0]);
    mac.claim("");
    assert_eq!(
        mac.sql("SELECT kind FROM event_log"),
        ["claimed", "claimed", "claimed", "refused", "ended", "claimed"]
    );
}

#[test]
fn a_held_device_is_no_free_device() {
    let (mac, _) = Mac::with_iphones(2);
    mac.claim("--device 'iphone 2' --label first");
    assert_has(&mac.refused("claim --device 'iPhone 2'", "busy"), &["no free device", "first"]);
}

#[test]
fn twelve_racing_on_a_fresh_folder_get_three_grants() {
    for _ in 0..10 {
        let (mac, _) = Mac::with_iphones(5);
        let racers: Vec<_> = (0..12).map(|_| mac.spawn("claim --json")).collect();
        let (granted, refused): (Vec<_>, Vec<_>) =
            racers.into_iter().map(Running::finish).partition(|ran| ran.status == 0);
        refused.iter().for_each(|ran| assert_has(&ran.error("busy"), &["capacity reached"]));
        let udids: std::collections::HashSet<_> =
            granted.iter().map(|ran| Claim::from(&ran.json()).udid).collect();
        assert_eq!((granted.len(), udids.len(), refused.len()), (3, 3, 9));
        mac.assert_history_adds_up(3);
    }
}

#[test]
fn what_waiting_cannot_help_is_refused_at_once() {
    let (mac, _) = Mac::with_iphones(4);
    mac.add_simulator("Apple Watch", "watchOS-11-2");
    mac.config(r#"{"models": ["iPhone*"], "devices": {"port": ["8082"], "none": []}, "capacity": {"android": 0, "none": 1}}"#);
    for (options, cause) in [
        ("--class toaster", "the classes are ios, android, none, port"),
        ("--device Nokia", "no device has the id or name \"Nokia\""),
        ("--class ios --device 8082", "no ios device has the id or name"),
        ("--device 'Apple Watch'", "outside the pool"),
        ("--class android", "closed"),
        ("--class none", "there are no none devices"),
        ("--name 'iPad*'", "name like \"iPad*\"; there is iPhone"),
        ("--os 26+", "range 26+; there is iPhone"),
        ("--need ios --need ios --need ios --need ios", "the capacity is 3"),
        ("--need 'ios,name=* 1' --need 'ios,device=iPhone 1'", "too few devices"),
    ] {
        assert_has(&mac.refused(&format!("claim --wait=forever {options}"), "no_match"), &[cause]);
    }
    assert_eq!(mac.json("list")["waiters"], json!([]));
}

#[test]
fn bad_arguments_are_usage_errors() {
    let mac = Mac::with_phones(1);
    let too_many = "--need phone ".repeat(65);
    let too_long = format!("--label {}", "x".repeat(1025));
    for (options, cause) in [
        ("--ttl 0", "above zero"),
        ("--ttl 31d", "at most 30 days"),
        ("--ttl -5", "expected a duration"),
        ("--ttl 99999999999999999999d", "expected a duration"),
        ("--wait=soon", "forever"),
        ("--pid 0", "no live process"),
        ("--pid -1", "no live process"),
        ("--pid 2147483647", "no live process"),
        ("--os 18.x", "OS range"),
        ("--os 18..17", "17..18"),
        ("--name '[a'", "bad glob"),
        ("--need name=x", "class comes first"),
        ("--need phone,colour=red", "not a condition"),
        ("--need phone,os=1,os=2", "given twice"),
        ("--need phone --class phone", "its own conditions"),
        ("--priority urgent", "urgent"),
        ("--device ''", "can't be empty"),
        (&too_many, "at most 64"),
        (&too_long, "1 KiB"),
    ] {
        assert_has(&mac.refused(&format!("claim {options}"), "usage"), &[cause]);
    }
    assert_has(&mac.refused("release ''", "usage"), &["can't be empty"]);
    assert_eq!(mac.json("history")["claims"], json!([]));
}

#[test]
fn durations_are_read_in_every_documented_form() {
    let mac = Mac::with_phones(1);
    for (ttl, millis) in [
        ("90s", 90_000),
        ("1h30m", 5_400_000),
        ("7d", 604_800_000),
        ("500ms", 500),
        ("45", 45_000),
        ("15M", 900_000),
    ] {
        let claim = mac.claim(&format!("--class phone --ttl {ttl}"));
        let length =
            "SELECT round((julianday(expires_at) - julianday(created_at)) * 86400000) FROM active_claims";
        assert_eq!(mac.sql(length), [millis.to_string()], "{ttl}");
        mac.release(&claim);
    }
}

#[test]
fn a_late_release_or_renewal_never_touches_the_successor() {
    let mac = Mac::with_phones(1);
    let first = mac.claim("--device p1");
    mac.release(&first);
    let second = mac.claim("--device p1");
    let late = mac.json(&format!("release {} never-was", first.id));
    assert_eq!(column(&late["claims"], "released"), ["false", "false"]);
    for command in ["renew", "check"] {
        assert_has(
            &mac.refused(&format!("{command} {}", first.id), "claim_gone"),
            &["released", "ago, at 20"],
        );
        assert_has(&mac.refused(&format!("{command} never-was"), "claim_gone"), &["there is no claim"]);
    }
    assert_eq!(mac.json(&format!("check {}", second.id)), second.json);
}

#[test]
fn a_claim_expires_only_after_its_grace_and_renews_until_it_is_ended() {
    let mac = Mac::bare();
    mac.config(r#"{"devices": {"phone": ["p1"]}, "grace_seconds": 3600}"#);
    let claim = mac.claim("--class phone --ttl 1ms");
    until("it is overdue", || mac.json("list")["claims"][0]["overdue"] == true);
    mac.refused("claim --class phone", "busy");

    mac.config(r#"{"devices": {"phone": ["p1"]}, "grace_seconds": 0}"#);
    assert_eq!(mac.json(&format!("renew {} --ttl 1h", claim.id))["overdue"], false);
    assert_eq!(mac.run("gc").ok(), "");
    // With no --ttl it gets its own again.
    mac.json(&format!("renew {}", claim.id));
    until("gc reclaims it", || column(&mac.json("gc")["reclaimed"], "reason") == ["expired"]);
    assert_has(&mac.refused(&format!("renew {}", claim.id), "claim_gone"), &["expired"]);
}

#[test]
fn lowering_the_capacity_evicts_nobody() {
    let (mac, _) = Mac::with_iphones(3);
    let claims = [mac.claim(""), mac.claim("")];
    mac.config(r#"{"capacity": 1}"#);
    assert_eq!(
        mac.json("list")["classes"][0],
        json!({ "class": "ios", "capacity": 1, "held": 2, "free": 0, "paused": false })
    );
    mac.release(&claims[0]);
    mac.refused("claim", "busy");
}

#[test]
fn an_id_that_moves_to_another_class_is_still_held() {
    let mac = Mac::with_phones(1);
    mac.claim("--class phone");
    mac.config(r#"{"devices": {"tablet": ["p1"]}}"#);
    mac.refused("claim --class tablet", "busy");
    assert_eq!(column(&mac.json("list")["claims"], "class"), ["phone"]);
}

#[test]
fn env_output_survives_any_name_and_a_refusal_fails_the_eval() {
    let mac = Mac::bare();
    let name = "it's $(touch pwned) `x` \"q\" \\ ;";
    mac.config(json!({ "devices": { "odd": [name], "port": ["8082"] } }).to_string());
    let script = r#"
        eval "$(simbroker claim --env --need odd --need port)" || exit 9
        printf '%s\n' "$SIMBROKER_UDID" "$SIMBROKER_DEVICE_1" "$SIMBROKER_CLASS_2 $SIMBROKER_UDID_2"
        eval "$(simbroker claim --env --class port)"
        echo "status $? [$SIMBROKER_CLAIM_ID$SIMBROKER_UDID$SIMBROKER_UDID_2]"
        eval "$(simbroker claim --env --ttl never)"
        echo "status $?""#;
    assert_eq!(mac.sh(script).ok(), format!("{name}\n{name}\nport 8082\nstatus 3 []\nstatus 2\n"));
    assert!(!mac.home.join("pwned").exists());
}

#[test]
fn no_control_character_of_a_label_reaches_the_terminal() {
    let mac = Mac::with_phones(1);
    let label = "a\u{1b}[2Jb\u{7}\u{9b}c\r'); DROP TABLE claims; --";
    let claim = Running::start(mac.command("claim --class phone --json --label").arg(label)).finish().json();
    assert_eq!(claim["label"], label);
    for command in
        ["list", "list --json", "history", "stats", "claim --class phone", "claim --ttl '\u{7}\u{9b}'"]
    {
        let ran = mac.run(command);
        assert!(!(ran.stdout + &ran.stderr).contains(|c: char| c.is_control() && c != '\n'), "{command}");
    }
}

#[test]
fn a_terminal_gets_colour_unless_no_color_is_set() {
    let mac = Mac::with_phones(2);
    for (arguments, shown) in
        [("claim --class phone", "Claimed"), ("claim --class toaster", "error:"), ("watch", "p2")]
    {
        for (no_color, is_coloured) in [("", true), ("1", false)] {
            let mut command = mac.command(arguments);
            command.env("TERM", "xterm-256color").env("NO_COLOR", no_color);
            let mut screen = Screen::start(command);
            screen.line_with(&[shown]);
            assert_eq!(screen.has_colour(), is_coloured, "NO_COLOR={no_color} {arguments}");
        }
    }
}

#[test]
fn list_shows_holders_and_time_left() {
    let mac = Mac::with_phones(2);
    let claim = mac.claim("--class phone --label nightly --ttl 2h30m59s");
    let shown = mac.run("list").ok();
    assert_has(&shown, &["phone: 1 of 2 held, 1 free", "nightly", "2h30m", &claim.id, "Not held: p2"]);
    assert_eq!(mac.device("p1")["claim_id"], claim.id);
}

#[test]
fn the_demo_runs_anywhere_reaches_no_real_tool_and_leaves_nothing() {
    let with_tools = Mac::as_sold();
    with_tools.install_sdk("sdk");
    for tool in ["bin/xcode-select", "bin/adb", "bin/emulator"] {
        with_tools.install(tool);
    }
    for mac in [Mac::bare(), with_tools] {
        let scratch = mac.home.join("tmp");
        std::fs::create_dir(&scratch).unwrap();
        let mut demo = mac.command("demo");
        demo.env("TMPDIR", &scratch).env("ANDROID_HOME", mac.home.join("sdk"));
        demo.env("SIMBROKER_HOME", mac.state()).env("SIMBROKER_WORKSPACE", "outer");
        let shown = Running::start(&mut demo).finish().ok();
        let logins: Vec<_> = shown.lines().filter(|line| line.contains("logged in")).collect();
        assert_eq!(logins, ["logged in as ann", "logged in as bob", "still logged in as ann"]);
        assert_has(&shown, &["making simbroker login 1", "2 of 2 held", "is gone too"]);
        let (_, devices) = shown.split_once("Deleted simbroker search 1").expect(&shown);
        assert_has(devices, &["My iPhone", "simbroker login 1", "simbroker payments 1"]);
        assert!(!devices.contains("search") && !shown.contains("warning"), "{shown}");
        assert_eq!(std::fs::read_dir(scratch).unwrap().count(), 0);
        assert!(!mac.state().exists());
        assert_eq!(mac.journal(), [""; 0]);
    }
}

#[test]
fn env_output_unsets_the_numbered_variables_of_an_earlier_request() {
    let script = r#"SIMBROKER_UDID_2=old; export SIMBROKER_UDID_2
        eval "$(simbroker claim --env --need phone)"; echo "$SIMBROKER_UDID_1 [$SIMBROKER_UDID_2]""#;
    assert_eq!(Mac::with_phones(1).sh(script).ok(), "p1 []\n");
}
