//! `list` and `devices`: the whole picture. They end the claims that are due, and stop nothing.

use std::cmp::Reverse;

use super::board::Board;
use super::discover::{Freshness, ListingLimit};
use super::job::PeriodicCheck;
use super::turn::Transaction;
use super::{Broker, ClaimView, ClassView, DeviceView, Overview, WaiterView, refusal};
use crate::error::{Code, Result};
use crate::model::Class;
use crate::platform::ios;

impl Broker {
    /// Of one class, or of all.
    pub fn overview(&self, only: Option<&Class>, haste: ListingLimit) -> Result<Overview> {
        let config = self.config()?;
        if let Some(unknown) = only.filter(|class| !config.has_class(class)) {
            return Err(refusal::unknown_class(&config, unknown));
        }
        let is_shown = |class: &Class| only.is_none_or(|only| only == class);
        for class in config.classes().iter().filter(|class| is_shown(class)) {
            match self.refresh(&config, class, haste, &PeriodicCheck::plain(self))? {
                Freshness::NotInstalled(error)
                    if error.code == Code::Device && config.capacity(class) > 0 =>
                {
                    self.warn(&format!("can't list the {class} devices: {error}; see `simbroker doctor`"));
                }
                _ => {}
            }
        }
        let mut overview = self.decide(|turn| turn.overview(is_shown))?;
        if is_shown(&Class::IOS) {
            overview.test_clones = ios::running_test_clones();
        }
        Ok(overview)
    }
}

impl Transaction<'_> {
    fn overview(&self, is_shown: impl Fn(&Class) -> bool) -> Result<Overview> {
        let config = self.config()?;
        let live = self.sweep()?.live;
        self.drop_lost_waiters()?;
        for class in self.tx.listed_classes()?.iter().filter(|class| !config.has_class(class)) {
            self.tx.forget_class(class)?;
        }
        // A claim outlives its class's place in the config.
        let mut classes = config.classes();
        for claim in &live {
            if !classes.contains(&claim.class) {
                classes.push(claim.class.clone());
            }
        }
        let board = Board::of_classes(self, config, live, classes.clone())?;
        let mut queue = board.queue();
        queue.seat_ahead_of(self, None)?;
        classes.retain(&is_shown);

        let mut devices = Vec::new();
        for class in &classes {
            let mut of_class: Vec<_> = board.of_class(class).collect();
            of_class
                .sort_by_key(|device| (device.os.map(|os| os as u8), Reverse(device.version), &device.name));
            let view = |device| {
                DeviceView::of(device, config, board.claim_on(&device.id), board.chore_on(&device.id))
            };
            devices.extend(of_class.into_iter().map(view));
        }
        let claims = board.claims.iter().filter(|claim| is_shown(&claim.class));
        let waiters = self.tx.waiters()?.into_iter().filter(|waiter| waiter.is_attentive(self.now.awake));
        let waiters =
            waiters.zip(1..).filter(|(waiter, _)| waiter.needs.iter().any(|need| is_shown(&need.class)));
        let summary = |class: Class| ClassView {
            capacity: config.capacity(&class),
            held: board.held(&class),
            free: queue.shares.room(&class),
            class,
        };
        Ok(Overview {
            classes: classes.into_iter().map(summary).collect(),
            claims: claims.map(|claim| ClaimView::load(claim, self.tx, &self.now)).collect::<Result<_>>()?,
            waiters: waiters.map(|(waiter, position)| WaiterView::of(position, &waiter, &self.now)).collect(),
            devices,
            test_clones: Vec::new(),
        })
    }
}
