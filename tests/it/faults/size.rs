//! Long histories and large classes.

use std::collections::HashSet;

use crate::support::{Mac, column};

#[test]
fn a_history_of_several_pages_is_whole_and_in_order() {
    let mac = Mac::with_phones(1);
    let held = mac.claim("--class phone");
    mac.refused("claim --class phone --wait=300ms", "busy");
    mac.release(&held);
    mac.multiply_history(2499);
    // They share a time, so that a page must end between two that do.
    let copies = "INSERT INTO events (at, kind, detail)
                  SELECT at, 'gave_up', json_object('label', 'w' || claims.seq, 'needs', json('[]'), 'why', 'died',
                      'since', '2026-01-01T00:00:00.000Z', 'waited_ms', 1, 'in_the_way', json('[]'))
                  FROM claims, (SELECT max(at) + 1 AS at FROM events) ORDER BY claims.seq";
    mac.database().execute_batch(copies).unwrap();

    let history = mac.json("history");
    assert_eq!(column(&history["claims"], "claim_id"), mac.sql("SELECT id FROM claims ORDER BY seq DESC"));
    let labels: Vec<_> = (1..=2500).rev().map(|number| format!("w{number}")).collect();
    assert_eq!(column(&history["gave_up"], "label")[..2500], labels);
    for limit in [0, 1000, 1001] {
        let history = mac.json(&format!("history --limit {limit} --since 1h"));
        assert_eq!(column(&history["claims"], "claim_id").into_iter().collect::<HashSet<_>>().len(), limit);
        assert_eq!(column(&history["gave_up"], "label"), labels[..limit]);
    }
    assert_eq!(mac.sh("simbroker history --json | head -c 10").ok(), r#"{"claims":"#);
}

#[test]
#[ignore = "needs Linux"]
fn a_long_history_is_printed_in_little_memory() {
    let mac = Mac::with_phones(1);
    mac.release(&mac.claim("--class phone"));
    mac.multiply_history(50_000);
    // The output alone is over 20 MB.
    let ran = mac.sh("(ulimit -d 16000; simbroker history --json) | wc -c");
    assert!(ran.ok().trim().parse::<u32>().unwrap() > 20_000_000, "{ran:#?}");
}

#[test]
fn old_renewals_are_pruned_while_their_claim_lives() {
    let mac = Mac::bare();
    mac.config(r#"{"devices": {"phone": ["p1"]}, "history_days": 1}"#);
    let held = mac.claim("--class phone");
    mac.json(&format!("renew {}", held.id));
    mac.sql("UPDATE events SET at = at - 2 * 86400000");
    mac.json(&format!("renew {}", held.id));
    mac.json("gc");
    assert_eq!(mac.sql("SELECT kind FROM event_log ORDER BY seq"), ["claimed", "renewed"]);
}

#[test]
#[ignore = "takes 5 s of processor time without optimisation"]
fn a_class_of_fifty_thousand_is_claimed_and_listed() {
    let mac = Mac::bare();
    mac.config(r#"{"devices": {"port": {"from": 10000, "to": 59999}}}"#);
    assert_eq!([(); 2].map(|()| mac.claim("--class port").udid), ["10000", "10001"]);
    assert!(mac.run("list").ok().contains("2 of 50000 held, 49998 free"));
}
