//! Keeping the table of devices true, at the least cost: from files if they suffice, else from the tool.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use tracing::debug;

use super::base::Broker;
use super::housekeeping::PeriodicCheck;
use crate::config::Config;
use crate::error::{Code, Error, Result};
use crate::model::{Class, Device, DeviceId, Now, brief};
use crate::platform::{CutOff, Listing, NotInstalled, Platform};
use crate::store::Tx;
use crate::wording::{CLASS, DEVICE, LIST_DEVICES};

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

/// What the database knows of a class.
#[derive(PartialEq)]
enum Known {
    Current,
    Dated,
    Empty,
}

impl Broker {
    /// The platform of a class, for work on one device.
    pub(super) fn platform(&self, db: &Tx, class: &Class) -> Result<Box<dyn Platform>> {
        Ok(self.platforms.of(class, &[], db.listed(class)?.map(|listed| listed.cache)))
    }

    /// Brings the table up to date for one class.
    pub(super) fn refresh(
        &self,
        config: &Config,
        class: &Class,
        listing_limit: ListingLimit,
        check: &PeriodicCheck,
    ) -> Result<Freshness> {
        if !config.may_ask_tool(class) {
            return self.refresh_without_tool(class).map(|()| Freshness::Cached);
        }
        let freshness = self.refresh_from_files_or_tool(config, class, listing_limit, check)?;
        self.ensure_one_class_per_id(config, class, check)?;
        Ok(freshness)
    }

    /// A closed class can still have running devices, and those take memory.
    pub(super) fn refresh_without_tool(&self, class: &Class) -> Result<()> {
        debug!("{class} is closed, so its files are read and its tool is not asked");
        self.record_files_if(class, |_, _| true)
    }

    /// Writes only if the files show that a device has started or stopped.
    pub(super) fn note_running_without_tool(&self, class: &Class) -> Result<()> {
        self.record_files_if(class, |listing, known| {
            let running = listing.devices.iter().filter(|it| it.status.boot.is_some()).map(|it| &it.id);
            let known = known.iter().filter(|it| it.is_running() && !it.has_vanished).map(|it| &it.id);
            BTreeSet::from_iter(running) != BTreeSet::from_iter(known)
        })
    }

    fn record_files_if(&self, class: &Class, is_news: impl Fn(&Listing, &[Device]) -> bool) -> Result<()> {
        let began = self.machine.now();
        let (platform, known) = self.store.read(|db| Ok((self.platform(db, class)?, db.devices(class)?)))?;
        let Some(listing) = platform.list_without_tool(&known).filter(|it| is_news(it, &known)) else {
            return Ok(());
        };
        self.sweep_and(|txn, _| {
            txn.record_listing(class, listing, &began, None)?;
            // The tool has not confirmed this listing, so it must be asked before the class is next used.
            txn.db.distrust_listing(class)
        })
    }

    /// Fails if `class` shares an id with another class. Two declared ones are caught when the config is read,
    /// but only a listing can show that a declared id is also a simulator's UDID or an AVD's name.
    pub(super) fn ensure_one_class_per_id(
        &self,
        config: &Config,
        class: &Class,
        check: &PeriodicCheck,
    ) -> Result<()> {
        if !config.has_declared_classes() {
            return Ok(());
        }
        for discovered in Class::BOOTABLE.iter().filter(|it| !config.is_closed(it)) {
            let find_clash = || {
                let devices = self.store.read(|db| db.devices(discovered))?;
                Ok::<_, Error>(devices.into_iter().filter(|it| !it.has_vanished).find_map(|device| {
                    let declared = config.class_declaring(&device.id)?;
                    (class == declared || class == discovered).then_some((declared, device.id))
                }))
            };
            if !(class.is_declared() || class == discovered) || find_clash()?.is_none() {
                continue;
            }
            // The device may have been deleted since its class was last listed.
            self.refresh_from_files_or_tool(config, discovered, ListingLimit::Normal, check)?;
            if let Some((declared, id)) = find_clash()? {
                let path = self.home.config();
                return Err(Code::Config
                    .because(format!(
                        "{}: the id \"{id}\" is in two classes: it is declared in {declared}, and is an {discovered} device",
                        path.display()
                    ))
                    .hint(format!("remove it from \"devices\", and ask for it with {CLASS} {discovered} {DEVICE}")));
            }
        }
        Ok(())
    }

    fn refresh_from_files_or_tool(
        &self,
        config: &Config,
        class: &Class,
        listing_limit: ListingLimit,
        check: &PeriodicCheck,
    ) -> Result<Freshness> {
        let arrived = self.machine.now();
        let limit = match (self.refresh_from_files(config, class, &arrived)?, listing_limit) {
            (Known::Current, _) => return Ok(Freshness::Fresh),
            (Known::Empty, _) => LIMIT_WITHOUT_CACHE,
            (Known::Dated, ListingLimit::Normal) => LIMIT_WITH_CACHE,
            (Known::Dated, ListingLimit::Short) => Duration::from_secs(2),
        };
        let began = Instant::now();
        // Callers take turns, so that one answer serves all who came before it was asked for.
        let lock = format!("listing-{}", if class.is_declared() { "declared" } else { class.as_str() });
        // One that is stopped in its turn must leave the others time to ask for themselves.
        let _lock = self.home.lock(&lock, limit.min(LIMIT_WITH_CACHE) / 3, || check.run())?;
        if self.refresh_from_files(config, class, &arrived)? == Known::Current {
            return Ok(Freshness::Fresh);
        }

        debug!("asking for a new listing of {class}");
        let asked = self.machine.now();
        let cause = match self.list_with_tool(config, class, limit.saturating_sub(began.elapsed()), check) {
            Ok(listing) => {
                return self
                    .sweep_and(|txn, _| txn.record_listing(class, listing, &asked, None))
                    .map(|()| Freshness::Fresh);
            }
            Err(cause) => cause,
        };
        match self.refresh_from_files(config, class, &arrived)? {
            Known::Current => Ok(Freshness::Fresh),
            known => self.do_without(class, cause, known == Known::Dated),
        }
    }

    fn refresh_from_files(&self, config: &Config, class: &Class, arrived: &Now) -> Result<Known> {
        let Some(listed) = self.store.read(|db| db.listed(class))? else {
            debug!("there is no listing of {class} yet");
            return Ok(Known::Empty);
        };
        let now = self.machine.now();
        if !(now.awake.is_within(ASK_EVERY, listed.asked) && now.wall.is_within(ASK_EVERY, listed.asked_at)) {
            debug!("the listing of {class} is not trusted: it is over {} old, or in doubt", brief(ASK_EVERY));
            return Ok(Known::Dated);
        }
        if !class.is_declared() && (arrived.awake..=now.awake).contains(&listed.began) {
            debug!("the listing of {class} is trusted: another process has just made it");
            return Ok(Known::Current);
        }
        let platform = self.platforms.of(class, config.declared(class), Some(listed.cache.clone()));
        if platform.is_unchanged() {
            debug!("the listing of {class} is trusted: its files have not changed");
            return Ok(Known::Current);
        }
        let Some(listing) = platform.list_from_files(&self.store.read(|db| db.devices(class))?) else {
            debug!("the listing of {class} is not trusted: its files don't explain every change");
            return Ok(Known::Dated);
        };
        debug!("the listing of {class} is trusted: its files explain every change");
        self.sweep_and(|txn, _| txn.record_listing(class, listing, &now, Some(&listed)))?;
        Ok(Known::Current)
    }

    /// Asks the tool, and records nothing.
    pub(super) fn list_with_tool(
        &self,
        config: &Config,
        class: &Class,
        limit: Duration,
        check: &PeriodicCheck,
    ) -> anyhow::Result<Listing> {
        let (listed, known) = self.store.read(|db| Ok((db.listed(class)?, db.devices(class)?)))?;
        self.platforms
            .of(class, config.declared(class), listed.map(|listed| listed.cache))
            .list_with_tool(&known, limit, check)
    }

    /// Falls back on the last listing when the tool has failed. A failure never means that there are no devices.
    pub(super) fn do_without(
        &self,
        class: &Class,
        cause: anyhow::Error,
        has_cache: bool,
    ) -> Result<Freshness> {
        debug!(has_cache, "the listing of {class} failed: {cause:#}");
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
                .unwrap_or_else(|| format!("run `simbroker doctor`; other classes still work with {CLASS}")),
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
            let mut devices = self.store.read(|db| db.devices(class))?;
            devices.retain(|device| device.is_called(called) && !device.has_vanished);
            if !devices.is_empty() {
                return Ok(devices);
            }
        }
        let unknown = Code::NoMatch.because(format!("no device has the id or name \"{called}\""));
        Err(failure.unwrap_or_else(|| unknown.hint(format!("{LIST_DEVICES} lists them all"))))
    }
}

pub enum Failure {
    /// The device would not do it.
    Device(Error),
    /// This process can't reach the devices. Another could do the work.
    CutOff(Error),
    NotInstalled(Error),
    /// One of the broker's own errors, such as an interruption, that the platform only passed on.
    Broker(Error),
}

impl Failure {
    pub fn of(cause: anyhow::Error) -> Self {
        if let Some(error) = CutOff::find(&cause) {
            return Self::CutOff(error);
        }
        if let Some(NotInstalled(refusal)) = cause.downcast_ref() {
            return Self::NotInstalled(Error { code: Code::Device, ..refusal.clone() });
        }
        match Error::classify(Code::Device, cause) {
            error if error.code == Code::Device => Self::Device(error),
            error => Self::Broker(error),
        }
    }
}

/// The error to report, where it doesn't matter whose fault it is.
pub fn tool_failure(cause: anyhow::Error) -> Error {
    let (Failure::Device(error)
    | Failure::CutOff(error)
    | Failure::NotInstalled(error)
    | Failure::Broker(error)) = Failure::of(cause);
    error
}
