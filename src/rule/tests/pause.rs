//! What a pause holds back, and what it lets through.

use super::scene::check;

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
        ("pA paused held:ann", &[], "cy ios,device=pA take", "wait: ios is paused (upgrade)"),
    ]);
}
