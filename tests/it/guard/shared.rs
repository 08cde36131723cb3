//! A machine where the agent holds some devices and others hold the rest.
//!
//! In a command, `THEIRS` and `MINE` stand for simulators' UDIDs, `THEIR_SERIAL` and `MY_SERIAL` for
//! emulators' serials, and `THEIR_CLAIM` and `MY_CLAIM` for the ids of the claims on those simulators.

use super::helpers::Agent;
use crate::support::Mac;

/// Others hold `iPhone 15`, the AVDs `Pixel_8` and `test`, the phone `R5CT10` and the port 8082.
/// The agent holds `iPhone 15 Pro` and the AVD `Tablet`. Nobody holds `iPhone 16`.
pub struct Shared<'a> {
    pub agent: Agent<'a>,
    placeholders: Vec<(&'static str, String)>,
}

pub fn mac() -> Mac {
    let mac = Mac::with_avds(&["Pixel_8", "test", "Tablet"]);
    mac.install("bin/xcrun");
    for name in ["iPhone 15", "iPhone 15 Pro", "iPhone 16"] {
        mac.add_simulator(name, "iOS-18-2");
    }
    mac.config(r#"{"capacity": {"android": 3}, "devices": {"phone": ["R5CT10"], "port": ["8082", "8083"]}}"#);
    mac
}

impl<'a> Shared<'a> {
    pub fn on(mac: &'a Mac) -> Self {
        let agent = Agent::on(mac);
        let (theirs, mine) =
            (mac.claim("--device 'iPhone 15' --boot"), agent.claim("--device 'iPhone 15 Pro' --boot"));
        let emulators = [mac.claim("--device Pixel_8 --boot"), agent.claim("--device Tablet --boot")];
        let [their_serial, my_serial] =
            emulators.map(|claim| claim.json["serial"].as_str().unwrap().to_owned());
        for device in ["test", "R5CT10", "8082"] {
            mac.claim(&format!("--device {device}"));
        }
        let placeholders = vec![
            ("THEIR_SERIAL", their_serial),
            ("MY_SERIAL", my_serial),
            ("THEIR_CLAIM", theirs.id),
            ("MY_CLAIM", mine.id),
            ("THEIRS", theirs.udid),
            ("MINE", mine.udid),
        ];
        Self { agent, placeholders }
    }

    pub fn fill(&self, text: &str) -> String {
        self.placeholders.iter().fold(text.to_owned(), |text, (name, value)| text.replace(name, value))
    }

    pub fn denial(&self, command: &str) -> Option<String> {
        self.agent.denial(&self.fill(command))
    }
}
