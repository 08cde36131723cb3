//! The grant rule from end to end, in the cases where fairness, housekeeping and limits meet.

use serde_json::json;

use crate::support::{Claim, Client, Mac, Running, assert_has, column, until};

#[test]
fn a_server_that_claims_its_next_device_before_it_releases_its_last_starves_nobody() {
    let mac = Mac::with_phones(2);
    let mut server = Client::connect(mac.command("mcp"));
    let claim = |server: &mut Client| server.call("claim_simulator", json!({ "class": "phone" }));
    let first = Claim::from(&claim(&mut server));
    let waiter = mac.enqueue("claim --need phone --need phone --wait=forever");

    let second = Claim::from(&claim(&mut server));
    mac.release(&first);
    assert_eq!(claim(&mut server)["error"]["code"], "busy", "it has passed this waiter once already");
    mac.release(&second);
    waiter.finish().ok();
}

#[test]
fn waiters_for_a_device_each_are_woken_only_when_they_can_move() {
    const WAITERS: usize = 20;
    let mac = Mac::bare();
    let ids: Vec<_> = (0..=WAITERS).map(|number| format!("p{number}")).collect();
    mac.config(json!({ "devices": { "phone": ids }, "capacity": { "phone": 1 } }).to_string());
    let held = mac.claim("--device p0");
    let enqueue = |id: &String| {
        let waiter =
            Running::start(mac.command(&format!("run --device {id} -- true")).env("SIMBROKER_LOG", "debug"));
        until("it queues", || waiter.stderr().contains("waiting at position"));
        waiter
    };
    let waiters: Vec<_> = ids[1..].iter().map(enqueue).collect();
    let attempts = |log: &str| log.matches(": wait: ").count();
    let before = attempts(&waiters[WAITERS - 1].stderr());
    let began = std::time::Instant::now();
    mac.release(&held);
    let last = waiters.into_iter().map(Running::finish).collect::<Vec<_>>().remove(WAITERS - 1);
    last.ok();

    // It also looks by itself every 3 s, and when the waiter just ahead of it leaves.
    let allowed = before + began.elapsed().as_secs() as usize / 3 + 6;
    assert!(attempts(&last.stderr) <= allowed, "{}", last.stderr);
    assert_eq!(mac.sql("SELECT udid FROM event_log WHERE kind = 'claimed' ORDER BY seq"), ids);
}

#[test]
fn a_slow_stop_holds_up_only_the_requests_that_it_is_in_the_way_of() {
    let (mac, _) = Mac::with_iphones(1);
    mac.install_sdk("Library/Android/sdk");
    mac.add_avd("Pixel", 35);
    mac.config(r#"{"devices": {"port": ["8082"]}}"#);
    let (simulator, holder) = (mac.claim(""), mac.holder());
    mac.claim(&format!("--class android --boot --pid {}", holder.pid()));
    let waiter = mac.enqueue("claim --wait=forever");

    mac.hold("snapshot");
    holder.kill();
    mac.claim("--class port");
    mac.await_held("snapshot");
    mac.release(&simulator);
    waiter.finish().ok();

    let emulator = mac.spawn("claim --class android");
    until("it waits for the stop", || emulator.stderr().contains("housekeeping on Pixel"));
    mac.mend("snapshot");
    emulator.finish().ok();
    assert!(mac.consoles().is_empty());
}

#[test]
fn list_and_claim_agree_while_a_chore_is_stalled() {
    let (mac, udids) = Mac::with_iphones(4);
    let claim = |number: usize, options: &str| mac.claim(&format!("--device {} {options}", udids[number]));
    claim(0, "");
    mac.release(&claim(1, "--boot"));
    // As it is left by a tool that outlives SIGKILL: no worker, and due again in half a minute.
    let stall = format!(
        "INSERT INTO chores (token, udid, class, task, due)
         SELECT 'stalled', '{}', 'ios', 'erase', max(granted) + 600e6 FROM claims",
        udids[2]
    );
    mac.sql(&stall);

    assert_eq!(mac.json("list --class ios")["classes"][0]["free"], 1);
    claim(3, "--boot");
    assert!(!mac.is_booted(&udids[1]), "the idle one made room");
    assert_eq!(mac.json("list --class ios")["classes"][0]["free"], 0);
    assert_has(&mac.refused("claim", "busy"), &["iPhone 3 is stuck in housekeeping"]);
}

#[test]
fn free_counts_what_a_low_priority_waiter_would_have_to_give_up() {
    let mac = Mac::with_phones(2);
    mac.claim("--class phone");
    let _waiter = mac.enqueue("claim --need phone --need phone --priority low --wait=forever");
    assert_eq!(mac.json("list --class phone")["classes"][0]["free"], 1);
    mac.claim("--class phone");
}

#[test]
fn names_are_compared_by_one_rule_everywhere() {
    let mac = Mac::bare();
    mac.config(r#"{"devices": {"screen": ["Écran"]}}"#);
    // The second spelling is an e and a separate accent.
    for name in ["écran", "E\u{301}CRAN"] {
        let claim = mac.claim(&format!("--device {name} --label Éva"));
        assert_eq!(mac.json(&format!("revoke {name}"))["revoked"], true);
        for filter in [format!("--device {name}"), "--label é*".to_owned()] {
            assert_eq!(column(&mac.json(&format!("history {filter}"))["claims"], "claim_id")[0], claim.id);
        }
    }
}

#[test]
fn claims_and_refusals_record_their_request() {
    let mac = Mac::with_phones(2);
    mac.json("claim --need phone --need phone,device=p1 --priority high");
    let recorded = "SELECT count(*), priority, needs ->> '$[1].device', max(arrived_at <= created_at) FROM claims GROUP BY request_id";
    assert_eq!(mac.sql(recorded), ["2|high|p1|1"]);

    mac.refused("claim --class phone --priority low", "busy");
    mac.refused("claim --device p2 --wait=200ms", "busy");
    let refusals = "SELECT detail ->> 'needs', detail ->> 'priority', length(detail ->> 'waiter'), detail ->> 'since' <= at
                    FROM event_log WHERE kind IN ('refused', 'gave_up') ORDER BY seq";
    assert_eq!(mac.sql(refusals), [r#"["phone"]|low|16|1"#, r#"["phone,device=p2"]|normal|16|1"#]);
}

#[test]
fn the_log_gives_each_decision_with_its_reason_and_is_off_by_default() {
    let mac = Mac::with_phones(1);
    let logged =
        |arguments| Running::start(mac.command(arguments).env("SIMBROKER_LOG", "debug")).finish().stderr;
    assert_has(&logged("claim --class phone --label 'first\x1b[2J'"), &["grant p1: the best that is free"]);
    let refusal = logged("claim --class phone");
    assert_has(&refusal, &["busy: too few phone slots; first"]);
    assert!(!refusal.contains('\x1b'), "{refusal}");
    assert_eq!(mac.run("list").stderr, "");
}
