//! The sandbox's checker and its relay.

use serde_json::Value;

use crate::measure::{output, race, timed};
use crate::rig::{CURRENT, Rig};

pub fn verify_and_run() {
    const SNIPPET: &str = "const f = NSNumberFormatter.new(); f.numberStyle = NSNumberFormatterStyle.CurrencyStyle; \
        return [f.stringFromNumber(3), UIDevice.currentDevice.systemVersion]";
    let rig = Rig::new(70);
    std::fs::write(rig.home.join("snippet.js"), SNIPPET).unwrap();
    let verify = || rig.command("sandbox verify snippet.js --os-version 18.0 --json");
    // The real declarations, for which npm needs this account's settings.
    let report = output(verify().envs(std::env::vars_os()).env("SIMBROKER_HOME", rig.state()));
    assert_eq!(serde_json::from_slice::<Value>(&report).unwrap()["checked"], true);
    let one_claim = || {
        let mut id = String::new();
        let taken = timed(|| id = rig.claim_id(""));
        output(&mut rig.command(&format!("release {id}")));
        taken
    };
    let [claim, verify] = race(300, [&one_claim, &|| timed(|| assert_eq!(output(&mut verify()), report))]);
    verify.report("sandbox verify with a warm index, against one claim", Some(&claim));

    let rig = Rig::fresh(&CURRENT, 1);
    let sandbox = rig.sandbox();
    let [status, run] = race(
        2000,
        [&|| timed(|| sandbox.status()), &|| timed(|| assert_eq!(sandbox.run("return 1")["ok"], true))],
    );
    run.report("POST /run with an instant host, against GET /status", Some(&status));
}
