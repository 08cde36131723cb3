//! `disable` and `enable`: taking a device out of the pool by hand.

use serde_json::json;

use super::{Broker, DeviceView};
use crate::error::{Code, Result};
use crate::model::{Device, DeviceId, EventKind, Label, listed};

impl Broker {
    /// With a reason it disables the device, and with none it enables it. A holder keeps it either way.
    pub fn set_disabled(&self, called: &DeviceId, reason: Option<Label>) -> Result<DeviceView> {
        let device = match <[Device; 1]>::try_from(self.find_devices(called)?) {
            Ok([device]) => device,
            Err(twins) => {
                let ids = listed(twins.iter().map(|device| format!("{} is {device}", device.id)));
                let cause = format!("{} devices are called \"{called}\": {ids}", twins.len());
                return Err(Code::Usage.because(cause).hint("name one by its id"));
            }
        };
        self.decide(|turn| {
            if device.disabled != reason {
                turn.tx.set_disabled(&device.id, reason.as_ref())?;
                let kind = if reason.is_some() { EventKind::Disabled } else { EventKind::Enabled };
                turn.record(&kind.of_device(&device, json!({ "reason": reason })))?;
                turn.stir();
            }
            let claims = turn.sweep()?.live;
            let claim = claims.iter().find(|claim| claim.device == device.id);
            Ok(DeviceView::of(&Device { disabled: reason, ..device }, turn.config()?, claim, None))
        })
    }
}
