//! What `run` fills in, and what it says.

use crate::support::{Mac, assert_has};

#[test]
fn a_declared_class_that_was_asked_for_stands_for_its_device() {
    let mac = Mac::with_iphones(1).0;
    mac.config(
        r#"{"devices": {"port": {"from": 8082, "to": 8099}, "db_name": ["{port}"], "phone": ["p1"]}}"#,
    );
    let words = "{port} :{port}/{port} '${port}' '${udid}' {{port}} {db_name} {phone} {ios} {port";
    let ran = mac.run(&format!("run --no-boot --need ios --need port --need db_name -- echo {words}"));
    assert_eq!(ran.ok(), "8082 :8082/8082 ${port} ${udid} {8082} {port} {phone} {ios} {port\n");
    assert_eq!(mac.run("run --class port -- sh -c 'port=own; echo {port} ${port}'").ok(), "8082 own\n");
}

#[test]
fn it_names_its_devices_in_one_line_unless_it_is_quiet() {
    let (mac, udids) = Mac::with_iphones(1);
    mac.config(r#"{"devices": {"port": ["8082"]}}"#);
    let said = mac.run("run --no-boot --need ios --need port -- true").stderr;
    assert_eq!(said, format!("simbroker: running on iPhone 1 ({}), port 8082\n", udids[0]));
    let quiet = mac.run("run -q -- sh -c 'echo own >&2'");
    assert_eq!((quiet.status, quiet.stderr.as_str()), (0, "own\n"));
    assert_eq!(mac.run("run -q --class port -- echo -q").ok(), "-q\n");
}

#[test]
fn list_counts_down_only_the_claims_that_expire() {
    let mac = Mac::with_phones(2);
    mac.claim("--device p1 --ttl 3h");
    let listed = mac.run("run --device p2 --ttl 3h -- simbroker list").ok();
    let row = |device| listed.lines().find(|line| line.trim_start().starts_with(device)).unwrap();
    assert_has(&listed, &["HELD"]);
    let counts_down = |row: &str| row.contains(" in 2h") || row.contains(" in 3h");
    assert!(counts_down(row("p1")), "{listed}");
    assert!(row("p2").contains("with pid") && !counts_down(row("p2")), "{listed}");
}

#[test]
fn a_job_that_times_out_is_named_and_the_history_says_so() {
    let mac = Mac::with_phones(1);
    mac.hold("job");
    let ran = mac.run("run --class phone --timeout 200ms -- job shard-7 0");
    assert_has(&ran.stderr, &["`job shard-7 0` timed out after 200ms"]);
    assert_eq!(mac.json("history")["claims"][0]["end_note"], "timed out after 200ms");
}

#[test]
fn a_run_inside_a_run_on_a_claim_is_told_a_way_out_that_works() {
    let mac = Mac::with_phones(1);
    let claim = mac.claim("--class phone");
    let nested = mac.run(&format!("run --claim {} -- simbroker run --class phone -- true", claim.id));
    assert_has(&nested.stderr, &[&format!("SIMBROKER_USE_CLAIM={}", claim.id)]);
    mac.sh(&format!("SIMBROKER_USE_CLAIM={} simbroker run --class phone -- true", claim.id)).ok();
}
