//! Which device a request gets.

use super::scene::check;

#[test]
#[rustfmt::skip]
fn a_workspace_gets_its_own_device_then_nobodys_then_the_longest_unused() {
    check("{}", &[
        ("pA warm, t in:web", &[], "cy ios in:web", "grant t"),
        ("pA in:web used:9, pB in:web used:1", &[], "cy ios in:web", "grant pB"),
        ("pA in:api warm, t", &[], "cy ios in:web", "grant t"),
        ("pA in:api used:1 warm, pB in:docs used:9", &[], "cy ios in:web", "grant pB"),
        ("pA, pB in:deleted warm", &[], "cy ios in:web", "grant pB"),
        ("pA in:web held:ann, pB in:api", &[], "cy ios in:web", "grant pB"),
        ("pA, pB in:api warm", &[], "cy ios", "grant pB"),
        ("pA in:web warm, pB", &["bob ios"], "cy ios in:web now", "grant pA"),
    ]);
}

#[test]
#[rustfmt::skip]
fn the_sound_and_ordinary_device_comes_first() {
    check("{}", &[
        ("t, pA", &[], "cy ios", "grant pA"),
        ("pA, t warm", &[], "cy ios", "grant t"),
        ("pA in:web outside, t", &[], "cy ios in:web", "grant t"),
        ("w warm, e held:ann", &[], "cy android", "wait"),
        ("w, e", &[], "cy android,name=w", "grant w"),
        ("w", &[], "cy android", "grant w"),
        ("pA aside, pB held:ann", &[], "cy ios now", "busy: too few devices; ann holds pB; pA is withheld"),
        ("pA aside, pB", &[], "cy ios,device=pA", "grant pA"),
    ]);
}

#[test]
#[rustfmt::skip]
fn an_erase_prefers_devices_with_nothing_to_lose() {
    check("{}", &[
        ("pA dirty warm, t", &[], "cy ios erase", "grant t"),
        ("pA dirty in:web, pB", &[], "cy ios erase in:web", "grant pA"),
        ("pA personal in:web, t dirty in:api", &[], "cy ios erase in:web", "grant t"),
        ("pA personal", &[], "cy ios erase", "grant pA"),
        ("pA outside", &[], "cy ios erase", "wait"),
    ]);
}
