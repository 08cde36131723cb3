//! `history`, `stats`, pruning, and the public views.

use serde_json::json;

use crate::support::{Mac, assert_has, column};

/// Makes and releases a claim, and moves it into the past.
fn past_claim(mac: &Mac, options: &str, began_minutes_ago: u32, held_minutes: u32) {
    let claim = mac.claim(options);
    mac.release(&claim);
    let (ago, held) = (u64::from(began_minutes_ago) * 60_000, u64::from(held_minutes) * 60_000);
    let id = claim.id;
    mac.sql(&format!("UPDATE claims SET created_at = created_at - {ago}, ended_at = created_at - {ago} + {held}, held_ms = {held} WHERE id = '{id}'"));
    mac.sql(&format!("UPDATE events SET at = at - {ago} WHERE claim_id = '{id}'"));
}

#[test]
fn the_views_have_their_documented_columns_and_history_gives_their_rows() {
    let mac = Mac::with_phones(1);
    mac.release(&mac.claim("--class phone --pid 1 --workspace web"));
    let active = "claim_id udid device class label pid hostname created_at expires_at";
    let history = format!("{active} ended_at end_reason waited_ms held_ms workspace exit_status");
    for (view, columns) in [
        ("active_claims", format!("{active} workspace").as_str()),
        ("claim_history", &history),
        ("known_devices", "udid name class os version state seen_at"),
        ("event_log", "seq at kind claim_id udid class detail"),
    ] {
        assert_eq!(mac.sql(&format!("SELECT name FROM pragma_table_info('{view}')")).join(" "), columns);
    }
    let claims = &mac.json("history")["claims"];
    let row: Vec<_> = history.split(' ').flat_map(|field| column(claims, field)).collect();
    assert_eq!(mac.sql("SELECT * FROM claim_history"), [row.join("|").replace("null", "")]);
}

#[test]
fn history_filters() {
    let (mac, udids) = Mac::with_iphones(1);
    mac.config(r#"{"devices": {"phone": ["p1", "p2"]}}"#);
    past_claim(&mac, "--device p1 --label ci-old", 300, 10);
    past_claim(&mac, "--device p2 --label ci-long", 200, 150);
    past_claim(&mac, "--label agent", 30, 5);
    mac.claim("--device p1 --label CI-live");
    for (filters, labels) in [
        ("", &["CI-live", "agent", "ci-long", "ci-old"][..]),
        ("--limit 2", &["CI-live", "agent"]),
        ("--since 2h", &["CI-live", "agent", "ci-long"]),
        ("--class phone --label 'ci-l*'", &["CI-live", "ci-long"]),
        ("--label '[!c]*'", &["agent"]),
        ("--device 'iphone 1'", &["agent"]),
        (&format!("--device {}", udids[0]), &["agent"]),
        ("--device p3", &[]),
    ] {
        assert_eq!(column(&mac.json(&format!("history {filters}"))["claims"], "label"), labels, "{filters}");
    }
}

#[test]
fn history_says_who_was_in_the_way_also_of_waits_that_gave_up() {
    let mac = Mac::with_phones(1);
    let hog = mac.claim("--class phone --label hog");
    mac.refused("claim --class phone --label ci-1 --wait 1s", "busy");
    let patient = mac.enqueue("claim --class phone --label ci-2 --wait=forever");
    mac.release(&hog);
    patient.finish().ok();
    let shown = mac.run("history --label 'ci*' --since 1d --class phone --device p1").ok();
    for label in ["ci-1", "ci-2"] {
        assert!(shown.lines().any(|line| line.contains(label) && line.ends_with("hog")), "{shown}");
    }
    for filter in ["--class ios", "--device p2", "--label hog"] {
        assert_eq!(mac.json(&format!("history {filter}"))["gave_up"], json!([]), "{filter}");
    }
}

#[test]
fn stats_add_up() {
    let (mac, _) = Mac::with_iphones(2);
    mac.config(r#"{"capacity": 2}"#);
    // Of the first, 20 minutes lie in the last 100.
    past_claim(&mac, "--label early --boot", 130, 50);
    for (label, began) in [("ci", 70), ("ci", 50), ("ci", 30), ("agent", 15)] {
        past_claim(&mac, &format!("--label {label}"), began, 10);
    }
    mac.sql("UPDATE claims SET waited_ms = seq * 1000, warm = seq < 5, end_reason = iif(seq = 2, 'expired', end_reason)");
    mac.refused("claim --os 9", "no_match");

    let stats = &mac.json("stats --since 100m")["classes"][0];
    assert!((stats["utilisation"].as_f64().unwrap() - 0.3).abs() < 0.01, "{stats}");
    let fields =
        ["claims", "wait_median_ms", "wait_p95_ms", "wait_worst_ms", "refused", "warm_share", "end_reasons"];
    assert_eq!(
        json!(fields.map(|field| &stats[field])),
        json!([4, 3000, 5000, 5000, 1, 0.75, { "expired": 1, "released": 4 }])
    );
    assert_eq!(column(&stats["top_labels"], "label"), ["ci", "early", "agent"]);
    assert_has(
        &mac.run("stats --since 100m").ok(),
        &["30% of capacity 2", "median 3s", "ci: 30m in 3 claims"],
    );
}

#[test]
fn gc_prunes_old_history_and_nothing_that_is_live() {
    let mac = Mac::with_phones(2);
    let live = mac.claim("--class phone --label live");
    mac.sql("UPDATE events SET at = at - 9 * 86400000");
    past_claim(&mac, "--class phone --label old", 3 * 24 * 60, 1);
    mac.multiply_history(1200);
    past_claim(&mac, "--class phone --label recent", 60, 1);
    assert_eq!(mac.run("gc").ok(), "");

    mac.config(r#"{"history_days": 2}"#);
    assert_eq!(mac.run("gc --dry-run").ok(), "Would prune 1201 claims from the history\n");
    assert_eq!(mac.json("gc")["pruned"], 1201);
    assert_eq!(mac.sql("SELECT label FROM claim_history"), ["live", "recent"]);
    mac.release(&live);
    mac.assert_history_adds_up(2);
}

#[test]
fn old_claims_show_the_local_time_and_an_expired_one_counts_up_to_its_deadline() {
    let mac = Mac::with_phones(1);
    mac.claim("--class phone --ttl 1s");
    mac.sql(
        "UPDATE claims SET granted = granted - 10e6, deadline = deadline - 10e6, created_at = 1772816640000",
    );
    assert_eq!(mac.json("gc")["reclaimed"][0]["reason"], "expired");
    assert_eq!(mac.sql("SELECT held_ms FROM claim_history"), ["6000"]);
    assert_has(&mac.sh("TZ=XXX-2 simbroker history").ok(), &["Fri 2026-03-06 19:04"]);
}
