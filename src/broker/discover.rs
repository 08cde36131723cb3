//! Keeping the table of devices true, at the least cost: from files if they suffice, else from the tool.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::job::PeriodicCheck;
use super::turn::Transaction;
use super::{Broker, tool_failure};
use crate::config::Config;
use crate::error::{Code, Error, Result};
use crate::model::{Class, Device, DeviceId, Now, Status};
use crate::platform::{Listing, NotInstalled, Platform};
use crate::store::{Listed, Tx};

/// The files can't show everything, such as a runtime that was removed.
const ASK_EVERY: Duration = Duration::from_mins(5);
pub const LIMIT_WITH_CACHE: Duration = Duration::from_secs(10);
pub const LIMIT_WITHOUT_CACHE: Duration = Duration::from_secs(45);

/// How long to wait for a tool when there is a cached list to fall back on.
#[derive(Clone, Copy)]
pub enum ListingLimit {
    Normal,
    /// For somebody who mainly wants to see the claims, or has waited for this tool before.
    Short,
}

pub enum Freshness {
    Fresh,
    Cached,
    /// The refusal for a claim in this class.
    NotInstalled(Error),
}

/// What the table holds of a class.
#[derive(PartialEq)]
enum Table {
    Current,
    Dated,
    Empty,
}

impl Broker {
    /// The platform of a class, for work on one device.
    pub(super) fn platform(&self, tx: &Tx, class: &Class) -> Result<Box<dyn Platform>> {
        Ok(self.platforms.of(class, &[], tx.listed(class)?.map(|listed| listed.cache)))
    }

    pub(super) fn refresh(
        &self,
        config: &Config,
        class: &Class,
        haste: ListingLimit,
        pulse: &PeriodicCheck,
    ) -> Result<Freshness> {
        let arrived = self.machine.now();
        let limit = match (self.refresh_from_files(config, class, &arrived)?, haste) {
            (Table::Current, _) => return Ok(Freshness::Fresh),
            (Table::Empty, _) => LIMIT_WITHOUT_CACHE,
            (Table::Dated, ListingLimit::Normal) => LIMIT_WITH_CACHE,
            (Table::Dated, ListingLimit::Short) => Duration::from_secs(2),
        };
        let began = Instant::now();
        // Callers take turns, so that one answer serves all who came before it was asked for.
        let lock = format!("listing-{}", if class.is_declared() { "declared" } else { class.as_str() });
        // One that is stopped in its turn must leave the others time to ask for themselves.
        let _turn = self.home.lock(&lock, limit.min(LIMIT_WITH_CACHE) / 3, || pulse.beat())?;
        if self.refresh_from_files(config, class, &arrived)? == Table::Current {
            return Ok(Freshness::Fresh);
        }

        let asked = self.machine.now();
        let cause = match self.list_with_tool(config, class, limit.saturating_sub(began.elapsed()), pulse) {
            Ok(listing) => {
                return self
                    .decide(|turn| turn.record_listing(class, listing, &asked, None))
                    .map(|()| Freshness::Fresh);
            }
            Err(cause) => cause,
        };
        match self.refresh_from_files(config, class, &arrived)? {
            Table::Current => Ok(Freshness::Fresh),
            table => self.do_without(class, cause, table == Table::Dated),
        }
    }

    fn refresh_from_files(&self, config: &Config, class: &Class, arrived: &Now) -> Result<Table> {
        let Some(listed) = self.store.read(|tx| tx.listed(class))? else { return Ok(Table::Empty) };
        let now = self.machine.now();
        if now.awake.is_within(ASK_EVERY, listed.asked) && now.wall.is_within(ASK_EVERY, listed.asked_at) {
            let platform = self.platforms.of(class, config.declared(class), Some(listed.cache.clone()));
            let is_shared = !class.is_declared() && (arrived.awake..=now.awake).contains(&listed.began);
            if is_shared || platform.is_unchanged() {
                return Ok(Table::Current);
            }
            if let Some(listing) = platform.list_from_files(&self.store.read(|tx| tx.devices(class))?) {
                return self
                    .decide(|turn| turn.record_listing(class, listing, &now, Some(&listed)))
                    .map(|()| Table::Current);
            }
        }
        Ok(Table::Dated)
    }

    /// Asks the tool, and records nothing.
    pub(super) fn list_with_tool(
        &self,
        config: &Config,
        class: &Class,
        limit: Duration,
        pulse: &PeriodicCheck,
    ) -> anyhow::Result<Listing> {
        let (listed, known) = self.store.read(|tx| Ok((tx.listed(class)?, tx.devices(class)?)))?;
        self.platforms
            .of(class, config.declared(class), listed.map(|listed| listed.cache))
            .list_with_tool(&known, limit, pulse)
    }

    /// "Could not ask" is never "no devices".
    pub(super) fn do_without(
        &self,
        class: &Class,
        cause: anyhow::Error,
        has_cache: bool,
    ) -> Result<Freshness> {
        if !has_cache && let Some(NotInstalled(refusal)) = cause.downcast_ref() {
            return Ok(Freshness::NotInstalled(refusal.clone()));
        }
        let error = tool_failure(cause);
        if error.code != Code::Device {
            return Err(error);
        }
        let cause = format!("can't list the {class} devices: {error}");
        if has_cache {
            self.warn(&format!("{cause}; using the cached list"));
            return Ok(Freshness::Cached);
        }
        Err(Code::Device.because(cause).hint(
            error
                .hint
                .unwrap_or_else(|| "run `simbroker doctor`; other classes still work with --class".into()),
        ))
    }

    /// The devices with this id or name, in whichever class has any. Tools are asked only if none is known.
    pub(super) fn find_devices(&self, called: &DeviceId) -> Result<Vec<Device>> {
        let config = self.config()?;
        let (declared, discovered): (Vec<_>, Vec<_>) =
            config.classes().into_iter().partition(Class::is_declared);
        // Each class with whether to refresh it first, cheapest first.
        let places = [(&declared, true), (&discovered, false), (&discovered, true)];
        let mut failure = None;
        for (class, refreshed) in
            places.into_iter().flat_map(|(classes, it)| classes.iter().map(move |class| (class, it)))
        {
            if refreshed {
                failure = self
                    .refresh(&config, class, ListingLimit::Normal, &PeriodicCheck::plain(self))
                    .err()
                    .or(failure);
            }
            let mut devices = self.store.read(|tx| tx.devices(class))?;
            devices.retain(|device| device.is_called(called) && !device.has_vanished);
            if !devices.is_empty() {
                return Ok(devices);
            }
        }
        let unknown = Code::NoMatch.because(format!("no device has the id or name \"{called}\""));
        Err(failure.unwrap_or_else(|| unknown.hint("`simbroker devices` lists them all")))
    }
}

impl Transaction<'_> {
    /// Takes in a listing that was begun at `began`. One read from files names the tool's listing that it `extends`.
    pub fn record_listing(
        &self,
        class: &Class,
        listing: Listing,
        began: &Now,
        extends: Option<&Listed>,
    ) -> Result<()> {
        let is_newer = |time| began.awake < time && time <= self.now.awake;
        if self.tx.listed(class)?.is_some_and(|listed| is_newer(listed.began)) {
            return Ok(());
        }
        // A claim that should have ended must not make a new boot ours.
        self.sweep()?;
        let mut known: HashMap<_, _> =
            self.tx.devices(class)?.into_iter().map(|it| (it.id.clone(), it)).collect();
        for listed_as in listing.devices {
            let before = known.remove(&listed_as.id);
            let mut device =
                before.clone().unwrap_or_else(|| Device::first_seen(class.clone(), listed_as.clone()));
            (device.name, device.os, device.version) = (listed_as.name, listed_as.os, listed_as.version);
            device.has_vanished = false;
            if !device.noted_at.is_some_and(is_newer) {
                device.observe(listed_as.status, began.wall);
            }
            if before.as_ref() != Some(&device) {
                self.tx.save_device(&device)?;
                self.stir();
            }
        }
        for vanished in known.into_values().filter(|device| !device.noted_at.is_some_and(is_newer)) {
            if vanished.ours || vanished.cover.is_some_and(|cover| cover.until.is_none()) {
                self.tx.save_device(&Device { has_vanished: true, ..vanished })?;
            } else {
                self.tx.delete_device(&vanished)?;
            }
        }
        let (asked, asked_at) =
            extends.map_or((began.awake, began.wall), |listed| (listed.asked, listed.asked_at));
        self.tx.save_listed(
            class,
            &Listed { began: began.awake, asked, asked_at, seen_at: self.now.wall, cache: listing.cache },
        )
    }

    /// Takes in the status of one device, seen just now.
    pub fn note(&self, class: &Class, id: &DeviceId, status: Status) -> Result<Option<Device>> {
        self.change_device(class, id, |device| {
            device.observe(status, self.now.wall);
            device.noted_at = Some(self.now.awake);
        })
    }
}
