//! Devices that take memory although no claim is using them.

use super::finding::Checkup;
use crate::model::{Class, ClassKind, Device, Trouble, listed};
use crate::platform::ios;

impl Checkup {
    pub(super) fn running(&mut self, class: &Class, devices: &[Device]) {
        let outside = listed(devices.iter().filter(|device| device.is_started_outside()));
        if !outside.is_empty() {
            let fix = "simbroker never stops these; shut down any that nobody is using";
            self.warning(class.as_str(), format!("started outside a claim: {outside}"), fix);
        }
        let stuck = listed(devices.iter().filter(|device| device.trouble == Some(Trouble::StopFailed)));
        if !stuck.is_empty() {
            self.warning(
                class.as_str(),
                format!("would not stop: {stuck}"),
                "stop them by hand, or run `simbroker gc`",
            );
        }
        let clones = if class.kind() == ClassKind::Simulator {
            listed(ios::running_test_clones())
        } else {
            String::new()
        };
        if !clones.is_empty() {
            let fix = "pass -parallel-testing-enabled NO to xcodebuild";
            self.warning(
                class.as_str(),
                format!("xcodebuild's clones are running outside the pool: {clones}"),
                fix,
            );
        }
    }
}
