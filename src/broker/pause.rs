//! `pause`, `resume`, `disable` and `enable`: taking a class or a device out of use by hand.

use std::time::Duration;

use serde::Serialize;
use serde_json::json;

use super::base::Broker;
use super::claim::check_classes;
use super::transaction::Transaction;
use super::view::{ClaimView, DeviceView};
use crate::error::{Code, Result};
use crate::model::{ChoreKind, Claim, Class, Device, DeviceId, EventKind, Label, Pause, Wait, listed};
use crate::reporter::Progress;

/// How often `pause --wait` looks at the claims. Nobody wakes it, since it is not in the queue.
const POLL: Duration = Duration::from_millis(200);

#[derive(Serialize)]
pub struct Paused {
    /// Null for the whole machine.
    pub class: Option<Class>,
    pub reason: Label,
    /// The claims that are still live in what is paused.
    pub claims: Vec<ClaimView>,
}

#[derive(Serialize)]
pub struct Resumed {
    /// The classes that were paused, and no longer are.
    pub resumed: Vec<Class>,
}

impl Broker {
    /// Pauses one class, or the whole machine. With `drain`, it returns once nothing there is held.
    pub fn pause(&self, class: Option<Class>, reason: Label, drain: bool) -> Result<Paused> {
        check_classes(&*self.config()?, class.as_ref())?;
        let mut pause = Pause { class, reason, earlier_claims: Vec::new() };
        let mut wait = if drain { Wait::FOREVER } else { Wait::NO };
        let mut claims = self.within(&mut wait, || {
            self.sweep_and(|txn, _| {
                let claims = txn.claims_under(&pause)?;
                pause.earlier_claims = claims.iter().map(|claim| claim.claim_id.clone()).collect();
                txn.begin_pause(&pause).map(|()| claims)
            })
        })?;
        if drain {
            self.within(&mut wait, || self.drain(&pause)).map_err(|error| match error.code {
                Code::Interrupted => error.hint("the pause stays until `simbroker resume`"),
                _ => error,
            })?;
            claims.clear();
        }
        Ok(Paused { class: pause.class, reason: pause.reason, claims })
    }

    /// Returns when nothing under the pause is held, and no job is left over from a claim that has ended.
    fn drain(&self, pause: &Pause) -> Result<()> {
        loop {
            let (claims, mut chores) =
                self.sweep_and(|txn, _| Ok((txn.claims_to_drain(pause)?, txn.chores()?)))?;
            chores.retain(|chore| pause.covers(&chore.class) && chore.kind == ChoreKind::Evict);
            if claims.is_empty() && chores.is_empty() {
                return Ok(());
            }
            let held = claims.iter().map(|claim| format!("\"{}\" holds {}", claim.origin, claim.device));
            let ending =
                chores.iter().map(|chore| format!("the last job on {} is being ended", chore.device));
            self.reporter
                .progress(&Progress::of(format!("paused, and waiting: {}", listed(held.chain(ending)))));
            if !chores.is_empty() {
                // A job is otherwise ended by the next request for its device, and now there may be none.
                self.finish_chores(None, |chore| chores.iter().any(|it| it.device == chore.device))?;
            }
            std::thread::sleep(POLL);
            self.check_interrupt()?;
        }
    }

    /// Resumes one class, or everything.
    pub fn resume(&self, only: Option<&Class>) -> Result<Resumed> {
        check_classes(&*self.config()?, only)?;
        self.transact(|txn| {
            let (classes, pauses) = (txn.config()?.classes(), txn.db.pauses()?);
            let is_chosen = |class: &Class| only.is_none_or(|only| only == class);
            for pause in pauses.iter().filter(|pause| only.is_none_or(|only| pause.covers(only))) {
                txn.db.delete_pause(pause.class.as_ref())?;
                txn.record(&EventKind::Resumed.of_class(pause.class.as_ref(), json!({})))?;
                // What is left of a pause of the whole machine goes on class by class.
                for other in classes.iter().filter(|class| pause.covers(class) && !is_chosen(class)) {
                    if pauses.iter().all(|pause| pause.class.as_ref() != Some(other)) {
                        txn.begin_pause(&Pause { class: Some(other.clone()), ..pause.clone() })?;
                    }
                }
            }
            let mut resumed = classes;
            resumed.retain(|class| is_chosen(class) && pauses.iter().any(|pause| pause.covers(class)));
            // Maintenance is what changes the tools and their devices.
            for class in resumed.iter().filter(|class| class.can_boot()) {
                txn.db.distrust_listing(class)?;
            }
            txn.note_change();
            Ok(Resumed { resumed })
        })
    }
}

impl Transaction<'_> {
    fn begin_pause(&self, pause: &Pause) -> Result<()> {
        if self.db.save_pause(pause)? {
            self.record(
                &EventKind::Paused.of_class(pause.class.as_ref(), json!({ "reason": pause.reason })),
            )?;
        }
        // A waiter that is now held back reserves nothing, which may let one behind it move.
        self.note_change();
        Ok(())
    }

    fn claims_under(&self, pause: &Pause) -> Result<Vec<ClaimView>> {
        let live = self.live_claims()?;
        let view = |claim: &Claim| ClaimView::load(claim, self.db, &self.now);
        live.iter().filter(|claim| pause.covers(&claim.class)).map(view).collect()
    }

    /// Fails if somebody has resumed, since an empty machine would then not stay empty.
    fn claims_to_drain(&self, pause: &Pause) -> Result<Vec<ClaimView>> {
        if !self.db.pauses()?.iter().any(|other| other.class.is_none() || other.class == pause.class) {
            let resumed = Code::Busy.because("somebody ran `simbroker resume` while this was waiting");
            return Err(resumed.hint("pause again before you start the maintenance"));
        }
        self.claims_under(pause)
    }
}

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
        self.sweep_and(|txn, swept| {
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
            let facts = txn.facts(swept.live, &[])?;
            Ok(DeviceView::of(&device, &facts.snapshot()))
        })
    }
}
