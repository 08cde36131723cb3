//! Slots, memory, and the housekeeping that makes room.

use super::scene::{ScenePool, check, check_in};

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
