//! Who holds what, read without a lock and without a change. The guard asks this before an agent's command.

use std::time::Duration;

use super::view::ClaimView;
use crate::config::Config;
use crate::error::Result;
use crate::home::Home;
use crate::host::{Machine, ThisMachine};
use crate::model::{Claim, Class, Device};
use crate::rule::due;
use crate::store;

pub struct Holdings {
    /// The live claims, less those that the next command would end.
    pub held: Vec<Holding>,
    /// The simulators and emulators, as they were last listed.
    pub devices: Vec<Device>,
}

pub struct Holding {
    pub claim: Claim,
    pub view: ClaimView,
}

impl Holdings {
    pub fn read(home: &Home) -> Result<Self> {
        let machine = ThisMachine { wake_pipes: home.wake_pipes() };
        let grace = Config::load(&home.config()).map_or(Duration::ZERO, |config| config.grace);
        store::peek(home, |db| {
            let now = machine.now();
            let mut held = Vec::new();
            for live in db.live_claims(&now, Some(grace))? {
                if due(&live, &machine, now.awake).is_none() {
                    let view = ClaimView::load(&live.claim, db, &now)?;
                    held.push(Holding { claim: live.claim, view });
                }
            }
            let devices = [db.devices(&Class::IOS)?, db.devices(&Class::ANDROID)?].concat();
            Ok(Self { held, devices })
        })
    }
}
