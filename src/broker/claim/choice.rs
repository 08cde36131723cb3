//! Turning a caller's conditions into needs.

use crate::broker::base::Broker;
use crate::broker::transaction::live_claim;
use crate::config::ProjectDefaults;
use crate::error::{Code, Result};
use crate::model::{ClaimId, Class, DeviceId, NameGlob, Need, OsRange, Request, listed};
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
    pub(super) fn complete(&self, request: &Request) -> Result<Request> {
        let mut request = request.clone();
        if let Some(id) = &request.borrows {
            return Ok(Request { needs: vec![self.need_to_borrow(id, &request)?], ..request });
        }
        let takes_defaults = request.needs.iter().any(|need| need.class.can_boot() && need.device.is_none());
        if let Some(folder) = workspace::project_folder(request.workspace.as_ref()).filter(|_| takes_defaults)
        {
            let defaults = ProjectDefaults::load(&folder)?;
            defaults.unknown.iter().for_each(|note| self.warn(note));
            request.needs.iter_mut().for_each(|need| defaults.fill_in(need));
        }
        Ok(request)
    }

    /// The claim's device must meet the request's needs, of which there may be none.
    fn need_to_borrow(&self, id: &ClaimId, request: &Request) -> Result<Need> {
        let (claim, device) = self.store.read(|db| {
            let claim = live_claim(db, id, self.now())??;
            db.device(&claim.class, &claim.device).map(|device| (claim, device))
        })?;
        let is_made = device.as_ref().is_some_and(|device| device.record.made().is_some());
        if let Some(owner) = claim
            .workspace
            .as_ref()
            .filter(|_| is_made && claim.is_of_another_worktree(request.workspace.as_ref()))
        {
            return Err(Code::NoMatch
                .because(format!("claim {id} is on {}, the device of another worktree, {owner}", claim.device_name))
                .hint("leave out --claim and SIMBROKER_USE_CLAIM to get this worktree's own, or name that one with --workspace"));
        }
        match request.needs.iter().find(|need| !device.as_ref().is_some_and(|device| need.describes(device)))
        {
            Some(need) => Err(Code::NoMatch
                .because(format!("claim {id} is on {}, which is not what {need} asks for", claim.device_name))
                .hint("leave out --claim and SIMBROKER_USE_CLAIM to get a device that fits")),
            None => Ok(Need::to_borrow(&claim)),
        }
    }

    /// The class of a claim, live or ended.
    pub fn class_of(&self, id: &ClaimId) -> Result<Option<Class>> {
        Ok(self.store.read(|db| db.claim(id))?.map(|claim| claim.class))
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
