//! config.json, as people save it and as they get it wrong.

use serde_json::json;

use crate::support::{Mac, assert_has, column};

#[test]
fn a_file_as_people_save_it_reads_like_a_clean_one() {
    let clean = "{\n\"devices\": {\"phone\": [\"é\", \"8082\"]},\n\"capacity\": {\"phone\": 1}\n}";
    let utf16: Vec<u8> = format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for file in [
        clean.into(),
        format!("\u{feff}{}\r\n", clean.replace('\n', "\r\n")).into_bytes(),
        format!("// ours, \u{fffd} and all\n{}/* end */", clean.replace("]}", ",],}")).into_bytes(),
        clean.replace("\"8082\"", "8082").replace(": 1}", ": 1.0}, \"models\": null").into_bytes(),
        clean.replace(": 1}", ": \"1\"}").into_bytes(),
        utf16,
    ] {
        let mac = Mac::bare();
        mac.config(&file);
        let list = mac.json("list");
        assert_eq!(
            list["classes"][2],
            json!({ "class": "phone", "capacity": 1, "held": 0, "free": 1, "paused": false })
        );
        assert_eq!(column(&list["devices"], "id"), ["8082", "é"]);
    }
}

#[test]
fn whatever_is_left_out_keeps_its_default() {
    let (mac, _) = Mac::with_iphones(4);
    for (file, capacities, pooled) in [
        ("", ["3", "1"], 0),
        (" // nothing yet\n", ["3", "1"], 0),
        (r#"{"capacity": 5, "models": []}"#, ["5", "1"], 0),
        (r#"{"capacity": {"android": 2}, "models": {"android": ["Pixel"]}}"#, ["3", "2"], 0),
        (r#"{"models": ["IPHONE 1 "]}"#, ["3", "1"], 1),
    ] {
        mac.config(file);
        let list = mac.json("list");
        assert_eq!(column(&list["classes"], "capacity"), capacities, "{file}");
        assert_eq!(
            column(&list["devices"], "in_pool").iter().filter(|it| *it == "true").count(),
            pooled,
            "{file}"
        );
    }
}

#[test]
fn a_bad_file_stops_claim_with_the_place_and_the_cause() {
    let mac = Mac::unconfigured();
    let huge = format!("{{{}}}", " ".repeat(1 << 20));
    let deep = "[".repeat(100_000);
    for (file, cause) in [
        (&b"{\n  \"capacity\": 2\n  \"models\": []}"[..], ":2:16: Expected comma"),
        (b"{\n  \"model\": []}", ":2:3: unknown key \"model\"; did you mean \"models\"?"),
        (br#"{"Capacity": 1}"#, "did you mean \"capacity\""),
        (b"```json\n{}\n```", ":1:1: Unexpected token at ```json"),
        (br#"{"capacity": {"iOS": 1}}"#, ":1:15: unknown class \"iOS\""),
        (br#"{"models": {"andriod": []}}"#, "did you mean \"android\""),
        (br#"{"devices": {"port": ["1"]}, "capacity": {"ports": 1}}"#, "did you mean \"port\""),
        (br#"{"capacity": -1}"#, "expected a whole number"),
        (br#"{"capacity": "three"}"#, "but found \"three\""),
        (br#"{"capacity": 1, "capacity": 2}"#, "given twice"),
        (br#"{"models": "iPhone 1"}"#, "expected a list"),
        (br#"{"models": [""]}"#, "expected a name"),
        (br#"{"devices": {"ios": ["x"]}}"#, "can't be declared"),
        (br#"{"devices": {"a": ["x"], "b": ["x"]}}"#, "declared twice"),
        (br#"{"default_ttl_seconds": 0}"#, "above zero"),
        (br#"{"grace_seconds": 1e999}"#, "number of seconds"),
        (br#"{"os": {"ios": "new"}}"#, "OS range"),
        (br#"{"provision": [{"name": "A"}]}"#, "\"type\" is missing"),
        (br#"{"provision": [{"name": "A", "type": "B", "cuont": 2}]}"#, "did you mean \"count\""),
        (b"{\"models\": [\"caf\xe9\"]}", ":1:17: this character is not UTF-8"),
        (b"// \xef\xbf\xbd\n{\"models\": [\"caf\xe9\"]}", ":2:17: this character is not UTF-8"),
        ("{“capacity”: 1}".as_bytes(), "straight quotes"),
        ("{\"models\": [\"iPhone”]}".as_bytes(), "straight quotes"),
        (b"[]", "expected an object"),
        (br#"{"max_idle_seconds": "10m"}"#, "number of seconds"),
        (br#"{"memory": {"ios": "NaN"}}"#, "gigabytes, above 0"),
        (br#"{"memory": 12}"#, "expected an object"),
        (br#"{"memory": {"budget_gb": -1}}"#, "gigabytes, above 0"),
        (br#"{"memory": {"android": "5 GB"}}"#, "but found \"5 GB\""),
        (br#"{"memory": {"budget_GB": 12}}"#, "did you mean \"budget_gb\""),
        (br#"{"memory": {"budget": 12}}"#, "did you mean \"budget_gb\""),
        (br#"{"android_emulator_args": "-gpu host"}"#, "expected a list"),
        (br#"{"android_emulator_args": ["-gpu host"]}"#, "write \"-gpu\", \"host\""),
        (br#"{"android_emulator_args": ["-port", 5600]}"#, "sets -port itself"),
        (br#"{"android_emulator_args": ["\u0000"]}"#, "NUL"),
        (br#"{"devices": {"port": {"from": 2, "to": 1}}}"#, "runs backwards"),
        (br#"{"devices": {"port": {"from": 1}}}"#, "\"to\" is missing"),
        (br#"{"devices": {"port": {"from": 1, "to": 1e9}}}"#, "at most 65536"),
        (
            br#"{"devices": {"a": {"from": 1, "to": 5}, "b": {"from": 5, "to": 9}}}"#,
            "\"5\" is declared twice",
        ),
        (br#"{"devices": {"a": [3], "b": {"from": 1, "to": 5}}}"#, "\"3\" is declared twice"),
        (br#"{"devices": {"a": {"from": 1, "to": 5}, "b": [3]}}"#, "\"3\" is declared twice"),
        (huge.as_bytes(), "limit of 1 MiB"),
        (deep.as_bytes(), "nesting"),
    ] {
        std::fs::write(mac.state().join("config.json"), file).unwrap();
        assert_has(&mac.refused("claim", "config"), &["config.json", cause]);
    }
    mac.sh("cd .simbroker; rm config.json; ln -s dotfiles/gone.json config.json").ok();
    mac.refused("claim", "config");
}

#[test]
fn a_bad_file_never_stops_renew_or_release() {
    let mac = Mac::with_phones(1);
    let claim = mac.claim("--class phone");
    mac.config("{oops");
    mac.json(&format!("renew {}", claim.id));
    mac.release(&claim);
    assert_eq!(mac.end_reason(&claim), "released");
}

#[test]
fn other_unknown_keys_warn_and_fail_doctor() {
    let (mac, _) = Mac::with_iphones(1);
    mac.config(r#"{"colour": "red", "capacity": {"toaster": 1}}"#);
    let ran = mac.run("claim");
    assert_eq!((ran.status, ran.stderr.lines().count()), (0, 2));
    assert_has(&ran.stderr, &["unknown key \"colour\"", "unknown class \"toaster\""]);
    assert_eq!(mac.run("doctor").status, 1);
}

#[test]
fn a_range_declares_each_of_its_numbers_in_order() {
    let mac = Mac::bare();
    for range in [r#"{"from": 998, "to": 1001}"#, r#"{"to": "1001", "from": " 998"}"#] {
        mac.config(format!(r#"{{"devices": {{"port": {range}, "other": ["0999"]}}}}"#));
        let claims = [(); 4].map(|()| mac.claim("--class port"));
        assert_eq!(claims.each_ref().map(|claim| &claim.udid), ["998", "999", "1000", "1001"]);
        mac.refused("claim --class port", "busy");
        claims.iter().for_each(|claim| mac.release(claim));
    }
}

#[test]
fn models_are_globs_and_a_name_with_brackets_is_still_itself() {
    let mac = Mac::new();
    for name in ["iPhone 16", "iPhone 16 Pro", "iPad Air", "Test [CI]", "Odd [one", "Mine"] {
        mac.add_simulator(name, "iOS-18-2");
    }
    mac.config(r#"{"capacity": 9, "models": ["IPAD*", "test [ci]", "* pro", "Odd [one", "iPhone 1?"]}"#);
    let order = [(); 5].map(|()| mac.claim("").device);
    assert_eq!(order, ["iPad Air", "Test [CI]", "iPhone 16 Pro", "Odd [one", "iPhone 16"]);
    mac.refused("claim --device Mine", "no_match");
}
