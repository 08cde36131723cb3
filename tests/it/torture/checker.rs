//! Holds what the clients saw, and what the fake tools saw, against the promises.

use std::collections::HashMap;
use std::time::Instant;

use crate::support::{Claim, Mac, until};

#[derive(Default)]
pub struct Seen {
    pub visits: Vec<Visit>,
}

/// A time during which a client had every right to think a device its own.
pub struct Visit {
    pub claim: Claim,
    pub asked: Instant,
    /// When it was seen to be waiting for any iOS device, if it was.
    pub queued: Option<Instant>,
    pub from: Instant,
    pub to: Instant,
}

fn capacity(class: &str) -> usize {
    if class == "ios" { 3 } else { 1 }
}

pub fn check(mac: &Mac, seen: &Seen, outsiders_device: &str) {
    let mut visits: Vec<_> = seen.visits.iter().collect();
    visits.sort_by_key(|visit| visit.from);
    assert!(visits.len() > 20, "too little happened to tell anything");
    nobody_shared(&visits);

    until("promise 5: every dead holder's device is free", || {
        mac.run("gc").ok();
        mac.sql("SELECT claim_id FROM active_claims UNION ALL SELECT udid FROM chores").is_empty()
    });
    // So far a device may never have been idle long enough to be at risk.
    mac.config(r#"{"idle_shutdown_seconds": 0.001}"#);
    until("gc has stopped all that it thinks its own", || {
        mac.run("gc").ok();
        let devices = mac.json("devices --class ios")["devices"].clone();
        devices
            .as_array()
            .unwrap()
            .iter()
            .all(|it| it["state"] == "shutdown" || it["started_outside"] == true)
    });
    mac.assert_history_adds_up(3);
    let grants = grants(mac);
    for Visit { claim, .. } in &visits {
        assert_eq!(
            grants.get(&claim.id).map(|grant| &grant.udid),
            Some(&claim.udid),
            "promise 4: {claim:?} is not on record"
        );
    }

    assert_eq!(mac.logged("VIOLATION"), [""; 0], "promises 1, 6 and 8");
    let touched = |verb| mac.logged(verb).iter().any(|udid| udid == outsiders_device);
    assert!(!touched("stopping") && !touched("erased"), "promise 6: somebody's own device was disturbed");
    nobody_was_passed(&visits, &grants);
}

/// Promises 1 and 2, by the clients' own clocks.
fn nobody_shared(visits: &[&Visit]) {
    let mut present: Vec<&Visit> = Vec::new();
    for visit in visits {
        present.retain(|other| other.to > visit.from);
        assert!(
            present.iter().all(|other| other.claim.udid != visit.claim.udid),
            "promise 1: {:?}",
            visit.claim
        );
        present.push(visit);
        let class = visit.claim.json["class"].as_str().unwrap();
        assert!(
            present.iter().filter(|it| it.claim.json["class"] == class).count() <= capacity(class),
            "promise 2"
        );
    }
}

struct Grant {
    order: usize,
    udid: String,
    /// The live claims of its class, itself included.
    held: usize,
}

fn grants(mac: &Mac) -> HashMap<String, Grant> {
    let (mut grants, mut held) = (HashMap::new(), HashMap::<String, usize>::new());
    let events = mac.sql(
        "SELECT kind, claim_id, udid, class FROM event_log WHERE kind IN ('claimed', 'ended') ORDER BY seq",
    );
    for (order, event) in events.iter().enumerate() {
        let [kind, id, udid, class] = event.split('|').collect::<Vec<_>>()[..] else { panic!("{event}") };
        let held = held.entry(class.to_owned()).or_default();
        if kind == "ended" {
            *held -= 1;
        } else {
            *held += 1;
            assert!(*held <= capacity(class), "promise 2: {event}");
            grants.insert(id.to_owned(), Grant { order, udid: udid.to_owned(), held: *held });
        }
    }
    grants
}

/// Promise 7: a request may be granted before one that was already waiting only if a slot is left for that one.
fn nobody_was_passed(visits: &[&Visit], grants: &HashMap<String, Grant>) {
    let waiters: Vec<_> = visits.iter().filter(|visit| visit.queued.is_some()).collect();
    assert!(!waiters.is_empty(), "nobody was seen waiting");
    for visit in visits.iter().filter(|visit| visit.claim.json["class"] == "ios") {
        let grant = &grants[&visit.claim.id];
        let came_first = |waiter: &&&&Visit| waiter.queued < Some(visit.asked) && waiter.from > visit.asked;
        let passed =
            waiters.iter().filter(came_first).filter(|waiter| grants[&waiter.claim.id].order > grant.order);
        assert!(
            grant.held + passed.count() <= capacity("ios"),
            "promise 7: {:?} jumped the queue",
            visit.claim
        );
    }
}
