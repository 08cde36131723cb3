//! The machine's RAM, beside what the config allows its devices to take.

use super::finding::{Checkup, Verdict};
use crate::config::Config;
use crate::host;
use crate::model::{Class, Megabytes};

/// The share of the RAM that a suggested budget takes. The rest is for the system and the builds.
const SUGGESTED_SHARE: f64 = 0.75;

impl Checkup {
    /// `classes` are those that have devices in their pools.
    pub(super) fn memory(&mut self, config: &Config, classes: &[Class]) {
        let Some(ram) = host::total_memory() else { return };
        let machine = format!("this machine has {:.0} GB of RAM", ram.as_gb());
        let cost = |class| config.memory.cost(class);
        let at_capacity: Megabytes = classes.iter().map(|it| cost(it).times(config.capacity(it))).sum();

        // A budget below the cost of one device would shut that class out.
        let open = classes.iter().filter(|class| !config.is_closed(class));
        let share = Megabytes::from_gb((ram.as_gb() * SUGGESTED_SHARE).floor());
        let suggested = open.map(cost).fold(share, Ord::max).as_gb();
        let fix = format!("set \"memory\": {{\"budget_gb\": {suggested}}} in config.json");
        match config.memory.budget {
            Some(budget) if budget.min(at_capacity) > ram => {
                self.warning("memory", format!("{machine}, which is less than its budget of {budget}"), &fix);
            }
            Some(budget) => self.fine("memory", format!("{machine}, and a budget of {budget}")),
            // The costs are only estimates, so this is advice and not a warning.
            None if at_capacity > ram => {
                let message = format!("{machine}, and at full capacity its devices could take {at_capacity}");
                self.add(Verdict::Ok, "memory", message, Some(&fix));
            }
            None => self.fine("memory", machine),
        }
    }
}
