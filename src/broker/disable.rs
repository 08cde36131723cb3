//! `disable` and `enable`: taking a device out of the pool by hand.

use serde_json::json;

use super::base::Broker;
use super::view::DeviceView;
use crate::error::{Code, Result};
use crate::model::{Device, DeviceId, EventKind, Label, listed};

impl Broker {
    /// With a reason it disables the device, and with none it enables it. A holder keeps it either way.
    pub fn set_disabled(&self, called: &DeviceId, reason: Option<Label>) -> Result<DeviceView> {
        let mut device = match <[Device; 1]>::try_from(self.find_devices(called)?) {
            Ok([device]) => device,
            Err(namesakes) => {
                let ids = listed(namesakes.iter().map(|device| format!("{} is {device}", device.id)));
                let cause = format!("{} devices are called \"{called}\": {ids}", namesakes.len());
                return Err(Code::Usage.because(cause).hint("name one by its id"));
            }
        };
        self.transact(|txn| {
            if reason.is_none() {
                device.forget_failures();
                txn.change_device(&device.class, &device.id, Device::forget_failures)?;
            }
            if device.disabled != reason {
                txn.db.set_disabled(&device.id, reason.as_ref())?;
                let kind = if reason.is_some() { EventKind::Disabled } else { EventKind::Enabled };
                txn.record(&kind.of_device(&device, json!({ "reason": reason })))?;
            }
            txn.note_change();
            device.disabled = reason;
            let facts = txn.facts(txn.sweep()?.live, [])?;
            Ok(DeviceView::of(&device, &facts.snapshot()))
        })
    }
}
