//! Turning a caller's conditions into needs, and getting a need a device of its own: choosing the model, and making one.

use super::Applicant;
use super::observe::SecondOpinion;
use crate::broker::base::Broker;
use crate::broker::discover::tool_failure;
use crate::broker::housekeeping::PeriodicCheck;
use crate::broker::transaction::live_claim;
use crate::config::{Config, ProjectDefaults};
use crate::error::{Code, Error, Result};
use crate::model::{
    Chore, ClaimId, Class, ClassKind, DeviceId, ModelChoice, ModelQuery, NameGlob, Need, OsRange, Request,
    Supply, listed,
};
use crate::store::CachedChoice;
use crate::wording::{NAME, OS};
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
        let (claims, devices) =
            self.sweep_and(|txn, swept| Ok((swept.live, txn.db.devices(&need.class)?)))?;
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

/// How often a need's making may fail, or a deletion that would make room for it.
const MAX_FAILURES: usize = 2;
/// A request never makes more than this many for each need, even if others keep taking them first.
const MAX_MADE: usize = 8;

impl Broker {
    /// Resolves each of the request's needs to a model.
    pub(super) fn choose_models(&self, config: &Config, applicant: &mut Applicant) -> Result<()> {
        for at in 0..applicant.standing.waiter.needs.len() {
            let need = &applicant.standing.waiter.needs[at];
            let is_open = config.makes_devices(&need.class) && !config.is_closed(&need.class);
            if !is_open || need.device.is_some() || matches!(need.supply, Supply::Spare(_)) {
                continue;
            }
            // The tools have the last word before a request is told that there is no such model.
            let doubts_refusal = applicant.seen.second_opinion == SecondOpinion::Due;
            let choice = self.model_for(config, need, doubts_refusal, &self.keeping_place(applicant));
            match choice {
                Ok(Ok(model)) => applicant.standing.waiter.needs[at].supply = Supply::Model(model),
                Ok(Err(why)) => {
                    // A name with no model may still mean a device, so another need's failure says more.
                    if applicant.standing.cannot_make.as_ref().is_none_or(|it| it.code == Code::NoMatch) {
                        applicant.standing.cannot_make =
                            Some(Code::NoMatch.because(why).hint(how_to_get_a_model(&need.class)));
                    }
                    applicant.standing.waiter.needs[at].supply = Supply::NoModel;
                }
                Err(error) if error.code == Code::Device => applicant.standing.do_without_making(at, error),
                Err(error) => return Err(error),
            }
        }
        if applicant.seen.second_opinion == SecondOpinion::Due {
            applicant.seen.second_opinion = SecondOpinion::Given;
        }
        Ok(())
    }

    /// The one model and OS that a need resolves to. The tools are asked only if their catalog has changed.
    pub(in crate::broker) fn model_for(
        &self,
        config: &Config,
        need: &Need,
        doubts_refusal: bool,
        check: &PeriodicCheck,
    ) -> Result<ModelChoice> {
        let class = &need.class;
        let query =
            ModelQuery { name: need.name.clone(), os: need.os.into_iter().chain(config.os(class)).collect() };
        let platform = self.store.read(|db| self.platform(db, class))?;
        let (tools, catalog) =
            platform.catalog_version().and_then(|it| Some((platform.tools()?, it))).unzip();
        let cached = match &tools {
            Some(tools) => self.store.read(|db| db.model_choice(tools, &query))?,
            None => None,
        };
        let is_current = |it: &&CachedChoice| {
            Some(&it.catalog) == catalog.as_ref() && !(doubts_refusal && it.choice.is_err())
        };
        if let Some(cached) = cached.as_ref().filter(is_current) {
            return Ok(cached.choice.clone());
        }

        let known = self.store.read(|db| db.devices(class))?;
        let choice = match platform.choose_model(&query, &known, check).map_err(tool_failure) {
            Ok(choice) => choice,
            Err(error) if error.code != Code::Device => return Err(error),
            Err(error) => {
                let cause = format!("can't choose a model for a new {class} device: {error}");
                let last =
                    cached.and_then(|it| it.choice.ok()).ok_or(Error { message: cause.clone(), ..error })?;
                self.warn(&format!("{cause}; using the last choice"));
                return Ok(Ok(last));
            }
        };
        if let Some((tools, catalog)) = tools.zip(catalog) {
            let cached = CachedChoice { catalog, choice: choice.clone() };
            self.store.write(|db| db.save_model_choice(&tools, &query, &cached))?;
        }
        Ok(choice)
    }

    /// Makes a device for one of the needs. The request gets it by its next attempt, as it would any other.
    pub(super) fn make_for(&self, applicant: &mut Applicant, need: usize, chore: Chore) -> Result<()> {
        let outcome = self.make(chore, &self.keeping_place(applicant));
        applicant.standing.makings += 1;
        match outcome {
            Ok(_) if applicant.standing.makings >= MAX_MADE * applicant.standing.waiter.needs.len() => {
                let cause = format!(
                    "{} devices have been made for this request, and it got none",
                    applicant.standing.makings
                );
                applicant
                    .standing
                    .do_without_making(need, Code::Device.because(cause).hint("run `simbroker doctor`"));
            }
            Ok(_) => {}
            Err(error) if error.code == Code::Device => {
                applicant.standing.failed_makings += 1;
                if applicant.standing.failed_makings >= MAX_FAILURES {
                    applicant.standing.do_without_making(need, error);
                }
            }
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// Deletes a device so that one of the needs can have a new one.
    pub(super) fn delete_for(&self, applicant: &mut Applicant, need: usize, chore: Chore) -> Result<()> {
        let Some(report) = self.perform(chore, &self.keeping_place(applicant))? else { return Ok(()) };
        let Some(cause) = report.error else { return Ok(()) };
        let cause = format!("can't delete {} to stay within max_devices: {cause}", report.device);
        let undeletable = &mut applicant.standing.waiter.needs[need].undeletable;
        undeletable.push(report.udid);
        if undeletable.len() < MAX_FAILURES {
            self.warn(&cause);
        } else {
            let hint = "mend that, or raise \"max_devices\" in config.json";
            applicant.standing.do_without_making(need, Code::Device.because(cause).hint(hint));
        }
        Ok(())
    }
}

pub fn how_to_get_a_model(class: &Class) -> String {
    let add_one = match class.kind() {
        ClassKind::Emulator => "create such an AVD in Android Studio's Device Manager",
        _ => "install a runtime in Xcode's settings",
    };
    format!("change {NAME}, {OS} or their defaults in .simbroker.json or config.json, or {add_one}")
}
