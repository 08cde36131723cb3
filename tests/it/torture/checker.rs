//! Holds what the clients saw, and what the fake tools saw, against the promises.

use std::collections::HashMap;

use super::part::{AVDS, Count, MAX_MADE_SIMULATORS, Part, Pool, Visit};
use crate::made::assert_only_made_devices_were_touched;
use crate::support::world::Chaos;
use crate::support::{Mac, until};

fn capacity(class: &str) -> usize {
    if class == "android" { 1 } else { 3 }
}

pub fn check(part: &Part) {
    let (mac, outsiders_device) = (&part.mac, part.udids[0].as_str());
    mac.set_chaos(&Chaos { seed: 0, fail: 0, hang: 0, hang_for: Default::default() });
    let visits = part.visits.lock().unwrap();
    let mut visits: Vec<_> = visits.iter().collect();
    visits.sort_by_key(|visit| visit.from);
    assert!(visits.len() > 20, "too little happened to tell anything");
    nobody_shared(&visits);

    until("promise 5: every dead holder's device is free", || {
        // A making that was cut short is looked for again only after half a minute.
        mac.database()
            .execute("UPDATE chores SET due = 0 WHERE blueprint NOT NULL AND worker IS NULL", [])
            .unwrap();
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
    let journal = mac.journal().split_off(part.journal_start);
    let touched = |verb| journal.contains(&format!("{verb} {outsiders_device}"));
    assert!(!touched("stopping") && !touched("erased"), "promise 6: somebody's own device was disturbed");
    for class in ["ios", "port"] {
        nobody_was_passed(class, &visits, &grants);
    }
    if part.pool == Pool::Made {
        check_made_devices(part);
    }
    if part.count(Count::SlowSaves) == 0 {
        let left_the_pool = grants.values().any(|grant| grant.udid == part.outside_the_pool);
        assert!(!left_the_pool, "a config that was being saved widened the pool");
        // A device that runs already needs no more memory. The history doesn't say whether an erased one did.
        assert!(grants.values().all(|grant| grant.held_gb <= 13 || !grant.needs_memory), "promise 2: memory");
    }

    part.add(Count::Claims, grants.len() as u64);
    part.add(Count::Visits, visits.len() as u64);
    part.add(Count::ToolFailures, mac.logged("chaos fail").len() as u64);
    part.add(Count::ToolHangs, mac.logged("chaos hang").len() as u64);
}

/// Promises 6 and 9, and `max_devices`. Each caller has also looked for other worktrees' marks.
fn check_made_devices(part: &Part) {
    let mac = &part.mac;
    let simulators: Vec<_> = part.udids.iter().chain([&part.outside_the_pool]).cloned().collect();
    let personal: Vec<_> = simulators.iter().cloned().chain(AVDS.map(String::from)).collect();
    assert_only_made_devices_were_touched(mac, &personal, part.journal_start);
    let shared = mac.sql(
        "SELECT udid FROM claim_history WHERE class = 'ios'
         GROUP BY udid HAVING count(DISTINCT coalesce(workspace, '')) > 1",
    );
    assert_eq!(shared, [""; 0], "promise 9");

    let most = mac.logged("simulators ").iter().map(|count| count.parse::<usize>().unwrap()).max().unwrap();
    let is_within_limit = most <= simulators.len() + MAX_MADE_SIMULATORS;
    assert!(is_within_limit || part.count(Count::SlowSaves) > 0, "{most} simulators are past max_devices");
    part.add(Count::MadeSimulators, mac.logged("created ").len() as u64);
    assert!(
        part.add(Count::DeletedSimulators, mac.logged("deleted ").len() as u64) > 0,
        "nothing was deleted"
    );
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
    /// That of its request's first grant. A request is granted again after a boot that fails.
    first_order: usize,
    udid: String,
    /// The live claims of its class, itself included.
    held: usize,
    /// What all live claims cost.
    held_gb: usize,
    needs_memory: bool,
}

fn grants(mac: &Mac) -> HashMap<String, Grant> {
    let (mut grants, mut first_orders) = (HashMap::new(), HashMap::new());
    let mut held = HashMap::from([("ios", 0), ("android", 0), ("port", 0)]);
    let events = mac.sql(
        "SELECT kind, id, claims.udid, claims.class, request_id, warm OR needs LIKE '%\"erase\":true%'
         FROM event_log JOIN claims ON id = claim_id
         WHERE kind IN ('claimed', 'ended') ORDER BY event_log.seq",
    );
    for (order, event) in events.iter().enumerate() {
        let [kind, id, udid, class, request, warm] = event.split('|').collect::<Vec<_>>()[..] else {
            panic!("{event}")
        };
        if kind == "ended" {
            *held.get_mut(class).unwrap() -= 1;
            continue;
        }
        *held.get_mut(class).unwrap() += 1;
        assert!(held[class] <= capacity(class), "promise 2: {event}");
        let grant = Grant {
            order,
            first_order: *first_orders.entry(request).or_insert(order),
            udid: udid.to_owned(),
            held: held[class],
            held_gb: held["ios"] * 3 + held["android"] * 5,
            needs_memory: class != "port" && warm == "0",
        };
        grants.insert(id.to_owned(), grant);
    }
    grants
}

/// Promise 7: a request may be granted before one like it that was already waiting only if a slot is left
/// for each of that one's needs. That goes for a holder too, since no waiter here needs its claim.
fn nobody_was_passed(class: &str, visits: &[&Visit], grants: &HashMap<String, Grant>) {
    let visits: Vec<_> = visits.iter().copied().filter(|visit| visit.claim.json["class"] == class).collect();
    let waiters: Vec<_> = visits.iter().filter(|visit| visit.queued.is_some()).collect();
    assert!(!waiters.is_empty(), "nobody was seen waiting for {class}");
    for visit in visits.iter().filter(|visit| visit.is_plain) {
        let grant = &grants[&visit.claim.id];
        let came_first = |waiter: &&&&Visit| waiter.queued < Some(visit.asked) && waiter.from > visit.asked;
        let passed = waiters
            .iter()
            .filter(came_first)
            .filter(|waiter| grants[&waiter.claim.id].first_order > grant.order);
        assert!(
            grant.held + passed.count() <= capacity(class),
            "promise 7: {:?} jumped the queue",
            visit.claim
        );
    }
}
