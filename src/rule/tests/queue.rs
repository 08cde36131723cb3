//! Who goes first.

use super::scene::{Pool, Scene, check};

const BOTH_PHONES: &[&str] = &["bob ios,name=p* ios,name=p*"];

#[test]
#[rustfmt::skip]
fn the_worked_example() {
    check("{}", &[
        ("pA held:ann, pB, t", BOTH_PHONES, "cy ios", "grant t:"),
        ("pA held:ann, pB, t", BOTH_PHONES, "cy ios,name=p*", "wait: too few devices; ann holds pA; bob came first"),
        ("pA held:ann, pB, t", BOTH_PHONES, "ann ios,name=p*", "grant pB, passing"),
        ("pA, pB held:ann passed, t", BOTH_PHONES, "ann ios,name=p*", "wait"),
    ]);
}

#[test]
#[rustfmt::skip]
fn an_earlier_waiter_keeps_what_it_can_use_and_no_more() {
    check(r#"{"capacity": 2}"#, &[
        ("pA held:ann, pB, t", BOTH_PHONES, "cy ios", "wait"),
        ("pA held:ann, pB, t", &["bob ios,device=pA"], "cy ios", "grant pB"),
        ("pA held:ann, pB, e", BOTH_PHONES, "cy android", "grant e"),
        ("pA, pB", &["bob ios"], "cy ios,device=pA now", "grant pA"),
        ("pA, pB", &["bob ios"], "cy ios", "defer"),
        ("pA, t", &[], "cy ios ios,name=p*", "grant t, pA"),
    ]);
}

#[test]
#[rustfmt::skip]
fn only_a_claim_that_blocks_a_waiter_lets_its_holder_pass() {
    check("{}", &[
        ("pA held:ann, e", &["bob ios android"], "ann android", "grant e, passing"),
        ("pA held:cy, t held:ann, e", &["bob ios,name=p* android"], "ann android", "wait"),
        ("pA held:ann, e", &["bob ios android", "cy android"], "ann android", "grant e, passing"),
    ]);
}

#[test]
#[rustfmt::skip]
fn take_goes_first_and_revokes_only_the_claim_on_its_device() {
    check(r#"{"capacity": 1}"#, &[
        ("pA held:ann, pB", &["bob ios"], "me ios,device=pA take", "end the claim on pA: it is being taken"),
        ("pA held:ann age:0", &[], "me ios,device=pA take", "end the claim on pA: it is being taken"),
        ("pA held:ann age:0", &[], "me ios,device=pA take queued", "wait"),
        ("pA, pB", &["bob ios"], "me ios,device=pA take", "grant pA"),
        ("pA server:ann idle:60, pB", &[], "me ios,device=pB take", "wait: too few ios slots"),
    ]);
}

#[test]
#[rustfmt::skip]
fn a_wait_that_cannot_end_is_named() {
    check("{}", &[
        ("pA held:ann", &[], "ann ios", "wait: too few devices; ann holds pA; deadlock"),
        ("pA held:ann, e held:bob", &["bob ios"], "ann android", "wait: too few android slots; bob holds e; deadlock"),
    ]);
    let ends_by_itself = Scene::new(Pool::Lent, "{}", "pA held:ann, pB held:bob").decide(&[], "ann ios");
    assert_eq!(ends_by_itself, "wait: too few devices; ann holds pA; bob holds pB");
}

#[test]
#[rustfmt::skip]
fn an_idle_or_overheld_claim_gives_way() {
    check(r#"{"max_hold_seconds": 3600}"#, &[
        ("pA server:ann idle:9", &[], "cy ios", "wait"),
        ("pA server:ann idle:11, pB server:bob idle:20", &[], "cy ios now", "end the claim on pB: it is idle"),
        ("pA server:ann idle:11, t server:bob idle:20", &[], "cy ios,name=p*", "end the claim on pA"),
        ("pA server:ann idle:11, pB", &[], "cy ios", "grant pB"),
        ("pA server:ann idle:11, pB held:bob", &[], "cy ios ios now", "busy"),
        ("pA held:ann idle:11", &[], "cy ios", "wait"),
        ("pA held:ann age:61", &[], "cy ios", "end the claim on pA: it is past max_hold_seconds"),
        ("pA held:ann age:61", &[], "cy ios now", "busy"),
        ("pA held:ann age:61", &[], "ann ios", "wait"),
        ("pA server:ann age:61", &[], "ann ios", "end the claim on pA"),
    ]);
}
