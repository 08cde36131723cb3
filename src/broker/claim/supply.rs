//! Getting a request a device of its own, in a class that has no fixed pool: choosing the model, and making one.

use super::applicant::Applicant;
use super::observe::SecondOpinion;
use crate::broker::base::Broker;
use crate::broker::failure::tool_failure;
use crate::broker::housekeeping::PeriodicCheck;
use crate::config::Config;
use crate::error::{Code, Error, Result};
use crate::model::{Chore, Class, ClassKind, ModelChoice, ModelQuery, Need, Supply};
use crate::store::CachedChoice;
use crate::wording::{NAME, OS};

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
    format!("change {NAME}, {OS} or their defaults in .simbroker.json, or {add_one}")
}
