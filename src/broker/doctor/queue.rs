//! The queue: is anybody waiting for something that will not come by itself?

use super::finding::Checkup;
use crate::broker::base::Broker;
use crate::broker::deadlocks;
use crate::model::Pause;

impl Checkup {
    pub(super) fn deadlocks(&mut self, broker: &Broker) {
        match broker.stuck_waiters() {
            Ok(stuck) => stuck.into_iter().for_each(|it| self.problem("queue", it, deadlocks::WAY_OUT)),
            Err(error) => self.failure("queue", error),
        }
    }

    /// Reports the pauses, since one is easily forgotten, and gives them.
    pub(super) fn pauses(&mut self, broker: &Broker) -> Vec<Pause> {
        let pauses = broker.store.read(|db| db.pauses()).map_err(|error| self.failure("queue", error));
        let pauses = pauses.unwrap_or_default();
        for pause in &pauses {
            let option = pause.class.as_ref().map(|class| format!(" --class {class}")).unwrap_or_default();
            self.warning("queue", pause.to_string(), &format!("`simbroker resume{option}` ends the pause"));
        }
        pauses
    }
}
