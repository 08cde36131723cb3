//! Turning a caller's conditions into needs.

use crate::broker::base::Broker;
use crate::config::ProjectDefaults;
use crate::error::{Code, Result};
use crate::model::{Class, DeviceId, NameGlob, Need, OsRange, Request, listed};
use crate::workspace;

/// A caller's conditions, as the front doors take them: for one device, or a list of needs.
#[derive(Default)]
pub struct Choice {
    pub class: Option<Class>,
    pub device: Option<DeviceId>,
    pub name: Option<NameGlob>,
    pub os: Option<OsRange>,
    pub needs: Vec<Need>,
    pub erase: bool,
}

impl Broker {
    pub fn needs(&self, choice: Choice) -> Result<Vec<Need>> {
        let Choice { class, device, name, os, needs, erase } = choice;
        if needs.is_empty() {
            let class = match (class, &device) {
                (Some(class), _) => class,
                (None, Some(device)) => self.find_devices(device)?.swap_remove(0).class,
                (None, None) => Class::IOS,
            };
            return Ok(vec![Need { name, os, device, erase, ..Need::any(class) }]);
        }
        if class.is_some() || device.is_some() || name.is_some() || os.is_some() {
            let cause = "a need carries its own conditions, so it can't go with class, device, name or os";
            return Err(Code::Usage.because(cause).hint("put them in the need, as in ios,name=iPad*,os=18"));
        }
        if needs.len() > Request::MAX_NEEDS {
            let cause =
                format!("a request takes at most {} devices, not {}", Request::MAX_NEEDS, needs.len());
            return Err(Code::Usage.because(cause).hint("ask for fewer"));
        }
        Ok(needs.into_iter().map(|need| Need { erase, ..need }).collect())
    }

    /// The request, with the conditions of its project's `.simbroker.json` where it has none of its own.
    pub(super) fn with_project_defaults(&self, request: &Request) -> Result<Request> {
        let mut request = request.clone();
        let takes_defaults = request.needs.iter().any(|need| need.class.can_boot() && need.device.is_none());
        if let Some(folder) = workspace::project_folder(request.workspace.as_ref()).filter(|_| takes_defaults)
        {
            let defaults = ProjectDefaults::load(&folder)?;
            defaults.unknown.iter().for_each(|note| self.warn(note));
            request.needs.iter_mut().for_each(|need| defaults.fill_in(need));
        }
        Ok(request)
    }

    /// Narrows the need of a `take`. Of several devices with one name, it means the one that is held.
    pub fn narrow_to_held(&self, need: &mut Need) -> Result<()> {
        let (claims, devices) = self.transact(|txn| Ok((txn.sweep()?.live, txn.db.devices(&need.class)?)))?;
        let is_described =
            |id: &DeviceId| devices.iter().any(|device| device.id == *id && need.describes(device));
        let held: Vec<_> = claims.iter().filter(|claim| is_described(&claim.device)).collect();
        match held[..] {
            [] => {}
            [claim] => need.device = Some(claim.device.clone()),
            [first, ..] => {
                let each = listed(
                    held.iter().map(|claim| format!("{} (\"{}\")", claim.device, claim.origin().name())),
                );
                let cause =
                    format!("{} held devices are called \"{}\": {each}", held.len(), first.device_name);
                return Err(Code::Usage.because(cause).hint("name one by its id"));
            }
        }
        Ok(())
    }
}
