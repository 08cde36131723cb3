//! The devices of a replay.

use crate::config::Config;
use crate::model::{Device, DeviceId, LastClaim, ListedDevice, Status, Timestamp, Workspace};

/// Today's pool, shut down and in good order. A class with fewer devices than its capacity gets copies
/// of them, as it would if somebody added a Mac like this one.
pub fn pool(config: &Config, devices: &[Device]) -> Vec<Device> {
    let mut pool = Vec::new();
    for class in config.classes() {
        let real: Vec<_> = devices.iter().filter(|it| it.class == class && config.in_pool(it)).collect();
        let count = real.len().max(config.capacity(&class));
        for (number, device) in real.iter().cycle().take(count).enumerate() {
            let mut listed = ListedDevice { status: Status::default(), ..device.listed_as() };
            if number >= real.len() {
                listed.id = DeviceId::trusted(format!("{} copy {number}", device.id));
                // The name of a declared device is its id, and a request for that must not get a copy.
                if class.is_declared() && config.models(&class).is_empty() {
                    listed.name = listed.id.to_string();
                }
            }
            let workspace = Some(preference_for(&listed.id));
            let last_claim = Some(LastClaim { workspace, at: Timestamp(0), is_as_left: true });
            pool.push(Device { last_claim, ..Device::first_seen(class.clone(), listed) });
        }
    }
    pool
}

/// Which device a request got depended on what was running, and the history does not say that. So in a
/// replay each device belongs to a workspace of its own, and a request prefers the one that it really got.
pub fn preference_for(device: &DeviceId) -> Workspace {
    Workspace::trusted(device.as_str())
}
