//! `--erase` wipes what is cheapest to lose.

use super::scene::*;
use crate::support::Mac;

/// It has the newest OS, so a plain claim prefers it.
fn add_personal(mac: &Mac) -> String {
    crate::made::add_used(mac, "Personal", "iOS-26-0")
}

#[test]
fn it_keeps_the_three_steps_and_within_each_takes_those_with_nothing_to_lose() {
    let mac = Mac::new();
    add_personal(&mac);
    let names = ["Own wiped", "Own used", "Unused", "Used", "Their wiped", "Their used"];
    // Every second one has something to lose. It gets the newer OS, which a plain claim prefers.
    for (name, runtime) in names.into_iter().zip(["iOS-17-5", "iOS-18-2"].into_iter().cycle()) {
        mac.add_simulator(name, runtime);
    }
    mac.lend_by_name(r#"{"capacity": 9}"#);
    visit(&mac, "mine", "--device 'Own wiped' --erase --boot");
    visit(&mac, "mine", "--device 'Own used' --boot");
    mac.run("run --device Used -- true").ok();
    visit(&mac, "other", "--device 'Their used' --boot");
    visit(&mac, "other", "--device 'Their wiped' --erase --boot");

    for name in names {
        assert_eq!(claim_in(&mac, "mine", "--erase").device, name);
    }
    assert_eq!(claim_in(&mac, "mine", "--erase").device, "Personal");
}

#[test]
fn a_persons_simulator_goes_last_even_after_the_workspace_has_claimed_it() {
    let mac = Mac::with_iphones(1).0;
    let personal = add_personal(&mac);
    assert_eq!(visit(&mac, "mine", "--boot").udid, personal);
    assert_eq!(claim_in(&mac, "mine", "--erase").device, "iPhone 1");
    assert!(!mac.logged("erased").contains(&personal));
}

#[test]
fn a_provisioned_simulator_has_nothing_to_lose() {
    let mac = Mac::new();
    add_personal(&mac);
    mac.config(r#"{"models": ["Personal"], "provision": [{"name": "CI", "type": "iPhone 16", "os": "18"}]}"#);
    let udid = mac.json("provision")["created"][0]["udid"].as_str().unwrap().to_owned();
    mac.sh(&format!("xcrun simctl boot {udid} && xcrun simctl shutdown {udid}")).ok();
    assert_eq!(mac.claim("--erase").udid, udid);
}
