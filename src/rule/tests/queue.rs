//! Who goes first, and whom a pause holds back.

use super::scene::{ScenePool, check, check_in};

const BOTH_PHONES: &[&str] = &["bob ios,name=p* ios,name=p*"];

#[test]
#[rustfmt::skip]
fn the_worked_example() {
    check("{}", &[
        ("pA held:ann, pB, t", BOTH_PHONES, "cy ios", "grant t"),
        ("pA held:ann, pB, t", BOTH_PHONES, "cy ios,name=p*", "wait: too few devices; ann holds pA; bob came first"),
        ("pA held:ann, pB, t", BOTH_PHONES, "ann ios,name=p*", "grant pB, passing waiters that its own claims block"),
        ("pA, pB held:ann passed, t", BOTH_PHONES, "ann ios,name=p*", "wait: too few devices; ann holds pB; bob came first; deadlock"),
    ]);
}

#[test]
#[rustfmt::skip]
fn an_earlier_waiter_reserves_what_it_can_use_and_no_more() {
    check(r#"{"capacity": 2}"#, &[
        ("pA held:ann, pB, t", BOTH_PHONES, "cy ios", "wait: too few devices; ann holds pA; bob came first"),
        ("pA held:ann, pB, t", &["bob ios,device=pA"], "cy ios", "grant pB"),
        ("pA held:ann, pB, e", BOTH_PHONES, "cy android", "grant e"),
        ("pA, pB", &["bob ios"], "cy ios,device=pA now", "grant pA"),
        ("pA, pB", &["bob ios"], "cy ios", "defer: earlier waiters have their devices too"),
        ("pA, t", &[], "cy ios ios,name=p*", "grant t, pA"),
    ]);
}

#[test]
#[rustfmt::skip]
fn only_a_claim_that_blocks_a_waiter_lets_its_holder_pass() {
    check("{}", &[
        ("pA held:ann, e", &["bob ios android"], "ann android", "grant e, passing waiters that its own claims block"),
        ("pA held:cy, t held:ann, e", &["bob ios,name=p* android"], "ann android", "wait: too few devices; bob came first"),
        ("pA held:ann, e", &["bob ios android", "cy android"], "ann android", "grant e, passing waiters that its own claims block"),
    ]);
}

#[test]
#[rustfmt::skip]
fn a_holder_passes_only_a_waiter_that_cannot_be_served_without_its_claim() {
    check("{}", &[
        ("pA held:ann, pB held:cy, pC", &["bob ios ios"], "ann ios", "wait: too few devices; ann holds pA; cy holds pB; bob came first"),
        ("pA held:ann, pB held:cy, pC", &["bob ios ios ios"], "ann ios", "grant pC, passing waiters that its own claims block"),
        ("pA held:ann, pB held:ann, pC", &["bob ios ios"], "ann ios", "grant pC, passing waiters that its own claims block"),
        // Dee will have B once Cy is done, if Ann doesn't keep taking whatever comes free.
        ("pA held:ann, pB held:cy, pC", &["bob ios,device=pA ios", "dee ios"], "ann ios", "wait: too few devices; ann holds pA; cy holds pB; bob came first"),
        ("pA held:ann, pC", &["bob ios,device=pA ios", "dee ios"], "ann ios", "grant pC, passing waiters that its own claims block"),
        // Cy's claim won't end either, while Cy waits behind Bob. The earlier of the two passes him.
        ("pA held:ann, pB held:cy, pC", &["bob ios ios", "cy ios low"], "ann ios", "grant pC, passing waiters that its own claims block"),
        ("pA held:ann, pB held:cy, pC", &["bob ios ios", "cy ios"], "ann ios", "wait: too few devices; ann holds pA; cy holds pB; bob came first"),
        ("pA held:ann, pB held:cy, pC, e held:dee", &["bob ios ios", "cy android low"], "ann ios", "wait: too few devices; ann holds pA; cy holds pB; bob came first"),
    ]);
    check(r#"{"memory": {"budget_gb": 9}}"#, &[
        ("pA held:ann, pB held:cy, pC, e", &["bob android"], "ann ios", "wait: too little memory; ann holds pA; cy holds pB; bob came first"),
        ("pA held:ann, pB held:ann, pC, e", &["bob android"], "ann ios", "grant pC, passing waiters that its own claims block"),
    ]);
}

#[test]
#[rustfmt::skip]
fn take_revokes_only_a_claim_whose_device_it_will_get() {
    check_in(ScenePool::AsConfigured, r#"{"models": {"ios": ["pA", "*"], "android": ["*"]}, "capacity": 2, "memory": {"budget_gb": 7}}"#, &[
        ("pA held:ann, pB held:bob, pC outside", &[], "me ios,device=pA take", "wait: too little memory; bob holds pB"),
        ("pA held:ann, pB warm, pC outside", &["you ios,device=pA take"], "me ios", "wait: too little memory; ann holds pA; pC is withheld (StartedOutside)"),
        ("pA held:ann warm, pB held:bob, pC outside", &[], "me ios,device=pA take", "end the claim on pA: it is being taken"),
        ("pA held:ann, pC outside", &[], "me ios,device=pA take", "end the claim on pA: it is being taken"),
        ("e held:ann warm, pB held:bob", &[], "me android,device=e take", "wait: too little memory; bob holds pB"),
        ("pA held:ann outside", &[], "me ios,device=pA take erase", "wait: too few devices; pA is withheld (StartedOutside)"),
        ("pA held:ann outside", &[], "me ios,device=pA take", "end the claim on pA: it is being taken"),
        ("pA held:ann warm, pB held:bob warm, pC warm", &["you ios,device=pC take"], "me ios,device=pA take", "wait: too few devices; bob holds pB; you came first"),
    ]);
}

#[test]
#[rustfmt::skip]
fn take_goes_first_and_revokes_only_the_claim_on_its_device() {
    check(r#"{"capacity": 1}"#, &[
        ("pA held:ann, pB", &["bob ios"], "me ios,device=pA take", "end the claim on pA: it is being taken"),
        ("pA held:ann age:0", &[], "me ios,device=pA take", "end the claim on pA: it is being taken"),
        ("pA held:ann age:0", &[], "me ios,device=pA take queued", "wait: too few ios slots; ann holds pA"),
        ("pA, pB", &["bob ios"], "me ios,device=pA take", "grant pA"),
        ("pA server:ann idle:60, pB", &[], "me ios,device=pB take", "wait: too few ios slots; ann holds pA"),
    ]);
}

#[test]
#[rustfmt::skip]
fn a_wait_that_cannot_end_is_named() {
    check("{}", &[
        ("pA held:ann", &[], "ann ios", "wait: too few devices; ann holds pA; deadlock"),
        ("pA held:ann, e held:bob", &["bob ios"], "ann android", "wait: too few android slots; bob holds e; deadlock"),
        ("pA held:ann, pB held:bob", &[], "ann ios", "wait: too few devices; ann holds pA; bob holds pB"),
    ]);
}

#[test]
#[rustfmt::skip]
fn an_idle_or_overheld_claim_gives_way() {
    check(r#"{"max_hold_seconds": 3600}"#, &[
        ("pA server:ann idle:9", &[], "cy ios", "wait: too few devices; ann holds pA"),
        ("pA server:ann idle:11, pB server:bob idle:20", &[], "cy ios now", "end the claim on pB: it is idle"),
        ("pA server:ann idle:11, t server:bob idle:20", &[], "cy ios,name=p*", "end the claim on pA: it is idle"),
        ("pA server:ann idle:11, pB", &[], "cy ios", "grant pB"),
        ("pA server:ann idle:11, pB held:bob", &[], "cy ios ios now", "busy: too few ios slots; ann holds pA; bob holds pB"),
        ("pA held:ann idle:11", &[], "cy ios", "wait: too few devices; ann holds pA"),
        ("pA held:ann age:61", &[], "cy ios", "end the claim on pA: it has been held for too long"),
        ("pA held:ann age:61", &[], "cy ios now", "busy: too few devices; ann holds pA"),
        ("pA held:ann age:61", &[], "ann ios", "wait: too few devices; ann holds pA; deadlock"),
        ("pA server:ann age:61", &[], "ann ios", "end the claim on pA: it has been held for too long"),
    ]);
}

#[test]
#[rustfmt::skip]
fn only_a_holder_from_before_the_pause_is_granted() {
    check("{}", &[
        ("pA paused", &[], "cy ios", "wait: ios is paused (upgrade)"),
        ("pA paused", &[], "cy ios now", "busy: ios is paused (upgrade)"),
        ("pA paused", &[], "cy ios,os=99", "wait: ios is paused (upgrade)"),
        ("pA paused, e", &[], "cy android", "grant e"),
        ("pA paused, e", &[], "cy android ios", "wait: ios is paused (upgrade)"),
        ("pA paused held:ann, pB", &[], "ann ios", "grant pB"),
        ("pA paused held:ann late, pB", &[], "ann ios", "wait: ios is paused (upgrade)"),
        ("pA paused, e held:ann", &[], "ann ios", "wait: ios is paused (upgrade)"),
    ]);
}

#[test]
#[rustfmt::skip]
fn a_request_that_is_held_back_reserves_nothing_and_ends_nothing() {
    check(r#"{"max_hold_seconds": 60}"#, &[
        ("pA paused, e", &["bob ios android"], "cy android", "grant e"),
        ("pA paused held:ann, pB", &["bob ios"], "ann ios", "grant pB"),
        ("pA paused held:ann age:60", &[], "cy ios", "wait: ios is paused (upgrade)"),
        ("pA paused server:ann idle:60", &[], "cy ios", "wait: ios is paused (upgrade)"),
        ("pA paused held:ann", &[], "cy ios,device=pA take", "end the claim on pA: it is being taken"),
    ]);
}
