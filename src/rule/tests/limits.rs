//! Slots, memory, and the housekeeping that makes room.

use super::scene::{Scene, ScenePool, check, check_in};

#[test]
#[rustfmt::skip]
fn slots() {
    check(r#"{"capacity": 2}"#, &[
        ("pA held:ann, pB held:bob, t", &[], "cy ios now", "busy: too few ios slots; ann holds pA; bob holds pB"),
        ("pA, pB, t", &[], "cy ios ios ios", "never: too few ios slots"),
        ("pA", &[], "cy ios ios", "never: too few devices"),
        ("pA outside, pB outside, t", &[], "cy ios", "grant t"),
        ("pA warm used:1, pB warm used:9, t", &[], "cy ios,device=t", "stop pB to make room"),
        ("pA held:ann, pB stalled, t", &[], "cy ios now", "busy: too few devices; ann holds pA; pB is withheld (Stuck)"),
    ]);
}

#[test]
#[rustfmt::skip]
fn a_request_does_only_the_housekeeping_in_its_way() {
    check("{}", &[
        ("pA, e stopping", &[], "cy ios", "grant pA"),
        ("pA stopping, pB", &[], "cy ios", "grant pB"),
        ("pA stopping", &[], "cy ios now", "do the stop of pA, which is in the way"),
        ("e1 stopping, e2", &[], "cy android", "do the stop of e1, which is in the way"),
        ("pA held:ann, pB warm, pC stalled, t", &[], "cy ios,device=t now", "stop pB to make room"),
    ]);
}

#[test]
#[rustfmt::skip]
fn memory() {
    check_in(ScenePool::AsConfigured, r#"{"memory": {"budget_gb": 9}, "models": {"ios": ["pA", "pB", "*"], "android": ["e"]}}"#, &[
        ("pA held:ann, e", &[], "cy android", "grant e"),
        ("pA held:ann, pB held:bob, e", &[], "cy android now", "busy: too little memory; ann holds pA; bob holds pB"),
        ("pA held:ann, pB outside, e", &[], "cy android", "wait: too little memory; ann holds pA"),
        ("pA warm used:1, pB warm used:5, pC warm used:9, e", &[], "cy android", "stop pC, pB to make room"),
        ("pA, pB, e", &[], "cy ios ios android", "never: too little memory"),
        ("pA outside, pB outside, e", &[], "cy android", "grant e"),
        ("pA held:ann, pB outside, e held:bob", &[], "cy ios", "grant pB"),
        ("pA held:ann, pB held:dee, pC, e", &["bob android"], "cy ios", "wait: too little memory; ann holds pA; dee holds pB; bob came first"),
        ("pA held:ann, pB held:dee, pC warm, e", &["bob android"], "cy ios", "wait: too little memory; ann holds pA; dee holds pB; bob came first"),
        ("pA outside held:ann, pB outside, e", &["bob android"], "cy ios", "grant pB"),
        ("pA outside held:ann age:0, pB outside, e", &["bob android"], "cy ios", "wait: too little memory; ann holds pA; bob came first"),
        ("pA outside, pB outside, e", &["bob android"], "cy ios now", "busy: too little memory; bob came first"),
        ("pA held:ann age:0, pB outside, e", &["bob android"], "cy ios", "grant pB"),
        ("pA warm, pB in:web, e held:ann, t outside", &[], "cy ios in:web", "grant pA"),
    ]);
}

#[test]
#[rustfmt::skip]
fn the_default_budget_follows_the_ram() {
    check("{}", &[
        ("ram:8; pA held:ann, pB", &[], "cy ios now", "busy: too little memory; ann holds pA"),
        ("ram:16; pA held:ann, pB held:bob, pC", &[], "cy ios", "grant pC"),
        ("ram:16; pA held:ann, pB held:bob, e", &[], "cy android", "wait: too little memory; ann holds pA; bob holds pB"),
        ("ram:24; pA held:ann, pB held:bob, pC held:dee, e", &[], "cy android", "grant e"),
        ("ram:64; pA held:ann, pB held:bob, pC held:dee, t", &[], "cy ios now", "busy: too few ios slots; ann holds pA; bob holds pB; dee holds pC"),
        ("ram:16 clones:2; pA held:ann, pB", &[], "cy ios", "wait: too little memory; ann holds pA"),
        ("ram:16 clones:9; pA, pB", &[], "cy ios", "grant pA"),
    ]);
    check(r#"{"memory": {"budget_gb": 0}}"#, &[("ram:8; pA held:ann, pB held:bob, pC", &[], "cy ios", "grant pC")]);
}

#[test]
#[rustfmt::skip]
fn the_default_budget_refuses_nothing_to_the_only_holder() {
    check("{}", &[
        ("ram:8; e", &[], "cy android", "grant e"),
        ("ram:8; pA, pB, e", &[], "cy ios ios android", "grant pA, pB, e"),
        ("ram:8; pA held:ann, pB", &[], "ann ios", "grant pB"),
        ("ram:8; pA held:ann, pB, pC", &["bob ios"], "ann ios", "grant pB, passing waiters that its own claims block"),
        ("ram:8; pA, pB", &["bob ios"], "cy ios now", "busy: too little memory; bob came first"),
        ("ram:8; pA held:ann, pB held:bob, pC", &[], "ann ios now", "busy: too little memory; ann holds pA; bob holds pB"),
    ]);
    check(r#"{"memory": {"budget_gb": 4.8}}"#, &[("ram:8; e", &[], "cy android", "never: too little memory")]);
}

#[test]
#[rustfmt::skip]
fn under_critical_pressure_nothing_boots_beside_a_held_device() {
    for config in ["{}", r#"{"memory": {"budget_gb": 0}}"#] {
        check(config, &[
            ("ram:64 critical; pA held:ann, pB", &[], "cy ios", "wait: too little memory; ann holds pA"),
            ("ram:64 critical; pA held:ann, pB", &[], "ann ios", "wait: too little memory; ann holds pA"),
            ("ram:64 critical; pA held:ann, pB warm", &[], "cy ios", "grant pB"),
            ("ram:64 critical; pA, pB", &[], "cy ios", "grant pA"),
            ("ram:64 critical; pA warm, t", &[], "cy ios,device=t", "stop pA to make room"),
        ]);
    }
}

#[test]
#[rustfmt::skip]
fn idle_devices_run_on_past_the_default_capacity_while_there_is_memory() {
    let four = "pA made in:a warm used:9, pB made in:b warm used:5, pC made in:c warm used:2, pD made in:d warm used:1, pE made in:e";
    let [on_24, on_32] = [24, 32].map(|ram| format!("ram:{ram}; {four}"));
    check_in(ScenePool::AsConfigured, "{}", &[
        (&on_32, &[], "cy ios in:e", "grant pE"),
        (&on_24, &[], "cy ios in:e", "stop pA to make room"),
        (&on_24, &["ann ios in:a low"], "cy ios in:e", "stop pB to make room"),
    ]);
    for config in [r#"{"capacity": 3}"#, r#"{"memory": {"budget_gb": 0}}"#] {
        check_in(ScenePool::AsConfigured, config, &[(&on_32, &[], "cy ios in:e", "stop pA, pB to make room")]);
    }
}

#[test]
fn gc_is_needed_when_the_next_thing_is_due() {
    let never_idle = r#"{"idle_shutdown_seconds": 0}"#;
    for (config, devices, stops, minutes) in [
        ("{}", "pA, pB outside, pC outside held:ann", "", None),
        ("{}", "pA held:ann", "", Some(15)),
        ("{}", "e stopping", "", Some(0)),
        ("{}", "pA warm used:5, pB warm used:11", "", Some(4)),
        ("{}", "pA warm used:5, pB warm used:15", "pB", Some(0)),
        ("{}", "critical; pA warm used:1, pB warm held:ann, pC outside", "pA", Some(0)),
        ("{}", "pA warm held:ann", "", Some(15)),
        ("{}", "pA made in:deleted used:90", "", Some(0)),
        ("{}", "pA made in:deleted used:90 gone:20", "", Some(40)),
        ("{}", "pA made in:deleted outside, pB in:deleted", "", None),
        (never_idle, "pA warm used:99, pB warm held:ann", "", None),
        (never_idle, "e warm held:ann", "", Some(15)),
        (never_idle, "e warm", "e", Some(0)),
        (r#"{"android_keep_emulator_on_release": true}"#, "e warm used:5", "", Some(10)),
    ] {
        let upkeep = Scene::new(ScenePool::AsConfigured, config, devices).upkeep();
        assert_eq!(upkeep, (stops.to_owned(), minutes), "{devices}");
    }
}
