//! Which device a request gets.

use super::scene::{ScenePool, check, check_in};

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
        ("w warm, e held:ann", &[], "cy android", "wait: too few android slots; ann holds e; w is withheld (ByNameOnly)"),
        ("w, e", &[], "cy android,name=w", "grant w"),
        ("w", &[], "cy android", "grant w"),
        ("pA aside, pB held:ann", &[], "cy ios now", "busy: too few devices; ann holds pB; pA is withheld (SetAside)"),
        ("pA aside, pB", &[], "cy ios,device=pA", "grant pA"),
    ]);
}

#[test]
#[rustfmt::skip]
fn an_erase_takes_only_what_has_nothing_to_lose_or_is_named_exactly() {
    check("{}", &[
        ("pA dirty warm, t", &[], "cy ios erase", "grant t"),
        ("pA dirty in:web, pB", &[], "cy ios erase in:web", "grant pB"),
        ("pA wiped in:web, pB", &[], "cy ios erase in:web", "grant pA"),
        ("pA personal, pB wiped held:ann", &[], "cy ios erase", "wait: too few devices; ann holds pB; pA is withheld (NotErasable)"),
        ("pA personal", &[], "cy ios erase", "never: too few devices"),
        ("pA personal", &[], "cy ios,device=pA erase take", "never: too few devices"),
        ("pA outside", &[], "cy ios erase", "never: too few devices"),
    ]);
    check_in(ScenePool::AsConfigured, r#"{"models": ["pA", "pB", "t*"]}"#, &[
        ("pA personal, t personal", &[], "cy ios erase", "grant pA"),
        ("pA personal in:web, pB dirty in:api", &[], "cy ios erase in:web", "grant pB"),
        ("pA dirty, t", &[], "cy ios erase", "grant t"),
        ("pA outside", &[], "cy ios erase", "wait: too few devices; pA is withheld (StartedOutside)"),
    ]);
}

#[test]
#[rustfmt::skip]
fn a_device_that_a_person_has_running_goes_only_to_who_names_it() {
    check_in(ScenePool::AsConfigured, r#"{"models": ["pA", "p*"], "capacity": 1}"#, &[
        ("pA outside, pB", &[], "cy ios", "grant pB"),
        ("pA outside", &[], "cy ios", "grant pA"),
        ("pB outside", &[], "cy ios", "wait: too few devices; pB is withheld (StartedOutside)"),
        ("pB outside", &[], "cy ios,name=pB", "wait: too few devices; pB is withheld (StartedOutside)"),
        ("pB outside", &[], "cy ios,device=pB", "grant pB"),
        ("pB outside, pC held:ann", &[], "cy ios,device=pB", "wait: too few ios slots; ann holds pC"),
        ("pB outside, pC held:ann", &["bob ios"], "me ios,device=pB take", "grant pB, which is running already and takes no slot"),
        ("pB outside held:me taken, pC", &[], "cy ios", "grant pC"),
    ]);
}
