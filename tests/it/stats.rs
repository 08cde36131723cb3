//! What `stats` says of demand, its replay, and its metrics.

use serde_json::{Value, json};

use crate::support::{Mac, assert_has};

fn phones(mac: &Mac, options: &str) -> Value {
    mac.json(&format!("stats {options}"))["classes"][2].take()
}

/// Claims of ten minutes each, all of which arrived an hour ago and were served in turn by one phone.
fn mac_after_a_burst(claims: u32) -> Mac {
    let mac = Mac::with_phones(1);
    mac.run("run --class phone -- /bin/echo").ok();
    mac.multiply_history(claims - 1);
    mac.sql(
        "UPDATE claims SET waited_ms = (seq - 1) * 600000, held_ms = 600000,
             created_at = created_at - 3600000 + (seq - 1) * 600000, ended_at = created_at - 3600000 + seq * 600000",
    );
    mac
}

#[test]
fn a_burst_shows_in_the_demand_and_a_replay_says_what_would_have_helped() {
    let mac = mac_after_a_burst(4);
    let stats = phones(&mac, "--capacity phone=2");
    assert_eq!(json!([stats["peak_demand"], stats["waited_total_ms"]]), json!([4, 3_600_000]));
    assert!((0.45..=0.5).contains(&stats["queued_share"].as_f64().unwrap()), "{stats}");
    let expected = json!({
        "capacity": 2, "wait_median_ms": 0, "wait_p95_ms": 600_000, "wait_worst_ms": 600_000,
        "waited_total_ms": 1_200_000, "turned_away": 0, "plain_requests": 0,
    });
    assert_eq!(stats["what_if"], expected);
    assert_eq!(phones(&mac, "").get("what_if"), None);
    assert_eq!(
        [mac.json("stats")["hostname"].as_str().unwrap()],
        *mac.sql("SELECT DISTINCT hostname FROM claim_history")
    );
    assert_has(
        &mac.run("stats --capacity phone=2").ok(),
        &["4 devices at its peak", "worst 30m, total 1h", "with a capacity of 2", "worst 10m, total 20m"],
    );
}

#[test]
fn claims_with_no_request_on_record_count_as_plain_ones_and_the_output_says_so() {
    let mac = mac_after_a_burst(3);
    mac.sql(
        "UPDATE claims SET request_id = NULL, needs = NULL, priority = NULL, arrived_at = NULL WHERE seq > 1",
    );
    let what_if = &phones(&mac, "--capacity phone=1")["what_if"];
    assert_eq!(json!([what_if["waited_total_ms"], what_if["plain_requests"]]), json!([1_800_000, 2]));
    assert_has(&mac.run("stats --capacity phone=1").ok(), &["2 claims counted as plain requests"]);
}

#[test]
fn those_who_gave_up_or_still_wait_are_demand_too() {
    let mac = Mac::with_phones(2);
    mac.claim("--class phone");
    let _pair = mac.enqueue("claim --need phone --need phone --wait=forever");
    mac.refused("claim --class phone --wait 2s", "busy");
    let [real, larger] = [2, 4].map(|capacity| phones(&mac, &format!("--capacity phone={capacity}")));
    assert_eq!(real["peak_demand"], 4);
    assert_eq!(json!([real["what_if"]["turned_away"], real["what_if"]["waited_total_ms"]]), json!([1, 0]));
    assert_eq!(larger["what_if"]["turned_away"], 0);
}

#[test]
fn at_the_real_capacity_a_replay_gives_back_the_real_waits() {
    let mac = Mac::with_phones(3);
    mac.config(r#"{"devices": {"phone": ["p1", "p2", "p3"]}, "capacity": {"phone": 2}}"#);
    mac.release(&mac.claim("--class phone"));
    mac.run("pause").ok();
    let kinds =
        ["--class phone", "--device p3", "--need phone --need phone", "--class phone --priority high"];
    let job = |number: usize| {
        mac.enqueue(&format!("run {} -- /bin/sleep 0.{}", kinds[number % kinds.len()], 3 + number % 5))
    };
    let jobs: Vec<_> = (0..16).map(job).collect();
    mac.run("resume").ok();
    for job in jobs {
        job.finish().ok();
    }
    let total = |stats: &Value| stats["waited_total_ms"].as_f64().unwrap();
    let [real, larger] = [2, 12].map(|capacity| phones(&mac, &format!("--capacity phone={capacity}")));
    println!("recorded {}, replayed {}", total(&real), total(&real["what_if"]));
    assert!((total(&real["what_if"]) / total(&real) - 1.0).abs() < 0.1, "{real}");
    assert!(total(&larger["what_if"]) < total(&real["what_if"]), "{larger}");
}

#[test]
fn a_capacity_that_makes_no_sense_is_refused() {
    let mac = Mac::with_phones(1);
    for (capacity, words) in
        [("4", "ios=4"), ("ios=0", "from 1 to 1000"), ("ios=1e9", "whole number"), ("=4", "empty")]
    {
        assert_has(&mac.refused(&format!("stats --capacity {capacity}"), "usage"), &[words]);
    }
    assert_has(&mac.refused("stats --capacity tablet=2", "no_match"), &["no class \"tablet\""]);
    assert_has(&mac.refused("stats --prometheus", "usage"), &["--json"]);
    assert_eq!(phones(&mac, "--capacity phone=2")["what_if"]["wait_worst_ms"], Value::Null);
}

#[test]
fn the_metrics_have_the_state_now_and_the_periods_figures() {
    let mac = mac_after_a_burst(2);
    mac.claim("--class phone");
    let _waiter = mac.enqueue("claim --device p1 --wait=forever");
    mac.run("pause --class phone").ok();
    let metrics = mac.run("stats --prometheus").ok();
    for sample in [
        r#"simbroker_held{class="phone"} 1"#,
        r#"simbroker_waiters{class="phone"} 1"#,
        r#"simbroker_waiters{class="ios"} 0"#,
        r#"simbroker_paused{class="phone"} 1"#,
        r#"simbroker_paused{class="ios"} 0"#,
        r#"simbroker_period_claims{class="phone"} 3"#,
        r#"simbroker_period_waited_seconds{class="phone"} 600"#,
        r#"simbroker_period_ended_claims{class="phone",reason="released"} 2"#,
    ] {
        assert!(metrics.lines().any(|line| line == sample), "{sample} is not in:\n{metrics}");
    }
}
