//! Devices that are made on demand.

use super::scene::{Scene, ScenePool, check_in};

#[test]
#[rustfmt::skip]
fn a_request_gets_a_device_of_its_own_workspace_and_otherwise_a_new_one() {
    check_in(ScenePool::AsConfigured, "{}", &[
        ("", &[], "cy ios in:web", "make simbroker web 1"),
        ("pA, pB personal, pC outside", &[], "cy ios in:web", "make simbroker web 1"),
        ("pA made in:web", &[], "cy ios in:web", "grant pA"),
        ("pA made in:api warm", &[], "cy ios in:web", "make simbroker web 1"),
        ("pA made in:api warm", &[], "cy ios", "make simbroker shared 1"),
        ("pA made", &[], "cy ios", "grant pA"),
        ("pA made", &[], "cy ios in:web", "make simbroker web 1"),
        ("pA made in:web", &[], "cy ios in:web model:t", "make simbroker web 1"),
        ("pA made in:web held:ann", &[], "cy ios in:web", "make simbroker web 1"),
        ("pA made in:web outside", &[], "cy ios in:web", "make simbroker web 1"),
        ("pA made in:web aside", &[], "cy ios in:web", "make simbroker web 1"),
        ("pA made in:web deleting", &[], "cy ios in:web", "do the delete of pA, which is in the way"),
        ("pA made in:web stopping", &[], "cy ios in:web", "do the stop of pA, which is in the way"),
        ("pA made in:web", &["bob ios in:web"], "cy ios in:web", "make simbroker web 1"),
        ("pA made in:web", &[], "cy ios ios in:web", "make simbroker web 1"),
        ("pA made in:web personal", &[], "cy ios in:web erase", "grant pA"),
        ("pA making in:web", &[], "cy ios in:web", "await the make of pA"),
        ("pA making in:api", &[], "cy ios in:web", "make simbroker web 1"),
        ("e", &[], "cy android in:web", "make simbroker_web_1"),
    ]);
}

#[test]
#[rustfmt::skip]
fn it_waits_for_a_slot_or_memory_before_it_makes_anything() {
    check_in(ScenePool::AsConfigured, r#"{"capacity": 2, "memory": {"budget_gb": 7}}"#, &[
        ("pA made held:ann, pB made held:bob", &[], "cy ios in:web", "wait: too few ios slots; ann holds pA; bob holds pB"),
        ("pA made held:ann", &["bob ios in:api"], "cy ios in:web", "wait: too few devices; ann holds pA; bob came first"),
        ("e made held:ann", &[], "cy ios in:web", "wait: too little memory; ann holds e"),
        ("", &[], "cy ios ios ios in:web", "never: too few ios slots"),
    ]);
}

#[test]
#[rustfmt::skip]
fn only_a_name_reaches_other_devices_and_only_take_those_of_another_workspace() {
    check_in(ScenePool::AsConfigured, "{}", &[
        ("pA personal", &[], "cy ios,device=pA in:web", "grant pA"),
        ("pA personal", &[], "cy ios,name=pA in:web model:none", "grant pA"),
        ("pA personal", &[], "cy ios,name=p* in:web", "make simbroker web 1"),
        ("pA outside", &[], "cy ios,name=pA in:web model:none", "wait: too few devices; pA is withheld (StartedOutside)"),
        ("pA made in:api", &[], "cy ios,device=pA in:web", "never: too few devices"),
        ("pA made in:api", &[], "cy ios,name=pA in:web model:none", "never: too few devices"),
        ("pA made in:api", &[], "cy ios,device=pA in:api", "grant pA"),
        ("pA made in:api", &[], "me ios,device=pA take", "grant pA"),
    ]);
    check_in(ScenePool::Lent, "{}", &[
        ("pA made in:api warm, pB", &[], "cy ios in:web", "grant pB"),
        ("pA made in:api", &[], "cy ios in:web", "never: too few devices"),
    ]);
}

#[test]
#[rustfmt::skip]
fn if_none_can_be_made_a_simulator_with_no_data_serves() {
    check_in(ScenePool::AsConfigured, "{}", &[
        ("pA personal, t, pB", &[], "cy ios in:web unmakeable", "grant pB"),
        ("pA personal, pB dirty in:api, pC made in:api", &[], "cy ios in:web unmakeable", "never: too few devices"),
        ("pA, pB dirty in:web", &[], "cy ios in:web unmakeable", "grant pB"),
        ("pA, pB made in:web", &[], "cy ios in:web unmakeable", "grant pB"),
        ("e", &[], "cy android in:web unmakeable", "never: too few devices"),
    ]);
}

#[test]
#[rustfmt::skip]
fn at_max_devices_the_least_useful_one_goes_first() {
    check_in(ScenePool::AsConfigured, r#"{"capacity": 2, "max_devices": 1}"#, &[
        ("pA made in:a, pB", &[], "cy ios in:web", "make simbroker web 1"),
        ("pA made in:a used:1, pB made in:b used:9 warm", &[], "cy ios in:web", "delete pB to stay within max_devices"),
        ("pA made in:deleted used:1, pB made in:b used:9", &[], "cy ios in:web", "delete pA to stay within max_devices"),
        ("pA made in:a used:1 vanished, pB made in:b used:9", &[], "cy ios in:web", "delete pA to stay within max_devices"),
        ("pA made in:a used:1 failed, pB made in:b used:9", &[], "cy ios in:web", "delete pA to stay within max_devices"),
        ("pA made in:a used:1, pB made in:b used:9 held:ann", &[], "cy ios in:web", "delete pA to stay within max_devices"),
        ("pA made in:a used:1, pB made in:b used:9 outside", &[], "cy ios in:web", "delete pA to stay within max_devices"),
        ("pA made in:a used:1, pB made in:b used:9", &["bob ios in:b"], "cy ios in:web", "delete pA to stay within max_devices"),
        ("pA made in:a used:1, pB made in:web used:9", &[], "cy ios ios in:web", "delete pA to stay within max_devices"),
        ("pA made in:a, pB made in:b deleting", &[], "cy ios in:web", "do the delete of pB, which is in the way"),
        ("pA made in:a, pB making in:b", &[], "cy ios in:web", "delete pA to stay within max_devices"),
        ("pA made in:a, pB making stalled looked in:b", &[], "cy ios in:web", "make simbroker web 1"),
        ("pA made in:a, pB making stalled in:b", &[], "cy ios in:web", "delete pA to stay within max_devices"),
        ("pA made in:a, pB making stalled tool in:b", &[], "cy ios in:web", "delete pA to stay within max_devices"),
        ("pA made in:a outside, pB made in:b outside, pC", &[], "cy ios in:web", "make nothing: at max_devices, and none can be deleted"),
    ]);
}

#[test]
fn gc_deletes_what_no_workspace_can_use_again() {
    let devices = "pA made in:a gone:61 used:90, pB made in:b gone:59 used:90, pC made in:c gone:61 used:5, \
        pD made in:d gone:61 used:90 held:ann, pE made in:e gone:61 used:90 outside, pF made in:f used:900, \
        pG made in:g vanished, pH in:h used:900 vanished, pI made in:i gone:61 used:90 warm";
    let scene = Scene::new(ScenePool::AsConfigured, "{}", devices);
    assert_eq!(scene.due_for_deletion(false), "pA, pI");
    assert_eq!(scene.due_for_deletion(true), "pA, pB, pC, pG, pI");
}
