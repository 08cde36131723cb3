//! The devices of a replay.

use crate::config::Config;
use crate::model::{Class, Device, DeviceId, ListedDevice, Recipient, Status, Workspace, WorkspaceId};

/// Today's pool, shut down and in good order. A class with fewer devices than its capacity gets copies
/// of them, as it would if somebody added a Mac like this one. Where devices are made on demand, nobody waits
/// for one, so the config is changed to lend as many as there are slots.
pub fn pool(config: &mut Config, devices: &[Device]) -> Vec<Device> {
    let mut pool = Vec::new();
    for class in config.classes() {
        let mut real: Vec<_> =
            devices.iter().filter(|it| it.class == class && config.in_pool(it)).map(Device::clone).collect();
        if config.makes_devices(&class) {
            config.lend_all(class.clone());
            real = vec![Device::unlisted(class.clone(), made_id(&class))];
        }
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
            let mut copy = Device::first_seen(class.clone(), listed);
            copy.record.recipient = Some(Recipient { workspace, need: String::new(), is_as_left: true });
            pool.push(copy);
        }
    }
    pool
}

fn made_id(class: &Class) -> DeviceId {
    DeviceId::trusted(format!("any made {class} device"))
}

/// Whether any conditions can be met in the class, since its devices are really made on demand.
pub fn is_on_demand(pool: &[Device], class: &Class) -> bool {
    let made = made_id(class);
    pool.iter().any(|device| device.id == made)
}

/// Which device a request got depended on what was running, and the history does not say that. So in a
/// replay each device belongs to a workspace of its own, and a request prefers the one that it really got.
pub fn preference_for(device: &DeviceId) -> WorkspaceId {
    WorkspaceId { name: Workspace::trusted(device.as_str()), stamp: None }
}
