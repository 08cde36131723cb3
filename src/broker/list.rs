//! The whole picture, for `list` and `devices`, and who holds what, for the guard. Nothing is stopped.

use std::cmp::Reverse;

use super::base::Broker;
use super::claim::check_classes;
use super::discover::{Freshness, ListingLimit};
use super::housekeeping::PeriodicCheck;
use super::sweep::DueClaims;
use super::transaction::Transaction;
use super::view::{ClaimView, ClassView, DeviceView, MemoryView, Overview, WaiterView};
use crate::config::Config;
use crate::error::{Code, Result};
use crate::home::Home;
use crate::host::{Machine, ThisMachine};
use crate::model::{Claim, Class, ClassKind, Device, LiveClaim, Need, WorkspaceId, counted};
use crate::platform::ios;
use crate::rule::{Load, Queue, Snapshot};
use crate::store::{self, Tx};
use crate::workspace;

impl Broker {
    /// Of one class, or of all.
    pub fn overview(&self, only: Option<&Class>, limit: ListingLimit) -> Result<Overview> {
        let config = self.config()?;
        check_classes(&config, only)?;
        let is_shown = |class: &Class| only.is_none_or(|only| only == class);
        let gone = workspace::gone_among(self.store.read(|db| db.workspaces_with_devices())?);
        let test_clones = ios::running_test_clones();
        let fully = || {
            for class in config.classes().iter().filter(|class| is_shown(class)) {
                self.refresh_to_show(&config, class, limit)?;
            }
            self.sweep_and(|txn, swept| {
                txn.tidy_up().and_then(|()| txn.overview(swept.live, is_shown, &gone, test_clones.len()))
            })
        };
        let by_reading = || {
            let lapsed = self.lapsed_claims()?;
            self.look_only(|txn| {
                let mut live = txn.live_claims()?;
                live.retain(|claim| !lapsed.contains(&claim.id));
                txn.overview(live, is_shown, &gone, test_clones.len())
            })
        };
        let mut overview = self.answer(fully, by_reading)?;
        if is_shown(&Class::IOS) {
            overview.test_clones = test_clones;
        }
        Ok(overview)
    }

    fn refresh_to_show(&self, config: &Config, class: &Class, limit: ListingLimit) -> Result<()> {
        if let Freshness::NotInstalled(error) =
            self.refresh(config, class, limit, &PeriodicCheck::plain(self))?
            && error.code == Code::Device
            && config.capacity(class) > 0
        {
            self.warn(&format!("can't list the {class} devices: {error}; see `simbroker doctor`"));
        }
        Ok(())
    }
}

impl Transaction<'_> {
    /// Removes the waiters and the classes that are gone.
    fn tidy_up(&self) -> Result<()> {
        let config = self.config()?;
        self.drop_lost_waiters()?;
        for class in self.db.listed_classes()?.iter().filter(|class| !config.has_class(class)) {
            self.db.forget_class(class)?;
        }
        Ok(())
    }

    /// It changes nothing, so it serves a reader with no lock too.
    fn overview(
        &self,
        live: Vec<Claim>,
        is_shown: impl Fn(&Class) -> bool,
        gone_workspaces: &[WorkspaceId],
        test_clones: usize,
    ) -> Result<Overview> {
        let config = self.config()?;
        // A claim outlives its class's place in the config.
        let mut classes = config.classes();
        for claim in &live {
            if !classes.contains(&claim.class) {
                classes.push(claim.class.clone());
            }
        }
        let facts = self.facts(live, &Vec::from_iter(classes.iter().cloned().map(Need::any)))?;
        let snapshot = Snapshot { gone_workspaces, test_clones, ..facts.snapshot() };
        self.note_upkeep(&snapshot);
        let mut waiters = self.db.waiters()?;
        waiters.retain(|waiter| waiter.is_attentive(self.now.awake) && !self.is_gone(waiter.process));
        // What is free is what a request could get now, and that would go ahead of low-priority waiters.
        let ahead = waiters.iter().take_while(|waiter| waiter.is_take || waiter.rank <= self.now.awake);
        let queue = Queue::of(&snapshot, ahead.cloned());
        classes.retain(&is_shown);

        let mut devices = Vec::new();
        for class in &classes {
            let mut of_class: Vec<_> = snapshot.of_class(class).collect();
            of_class.sort_by_key(|it| (it.os.map(|os| os as u8), Reverse(it.version), &it.name));
            devices.extend(of_class.into_iter().map(|device| DeviceView::of(device, &snapshot)));
        }
        let claims = facts.claims.iter().filter(|claim| is_shown(&claim.class));
        let memory = snapshot.budget().map(|budget| MemoryView {
            budget_gb: budget.as_gb(),
            used_gb: Load::present(&snapshot).memory().as_gb(),
        });
        let waiters = waiters
            .into_iter()
            .zip(1..)
            .filter(|(waiter, _)| waiter.needs.iter().any(|need| is_shown(&need.class)));
        let listed_classes = self.db.listed_classes()?;
        let summary = |class: Class| {
            // Without its tools, or without an AVD to take the settings from, a class has nothing to give.
            let has_source =
                class.kind() == ClassKind::Simulator || snapshot.of_class(&class).next().is_some();
            let can_make = config.makes_devices(&class) && listed_classes.contains(&class) && has_source;
            let is_empty = config.makes_devices(&class) && !can_make;
            ClassView {
                capacity: config.capacity(&class),
                held: snapshot.held(&class),
                free: if is_empty { 0 } else { queue.free(&class) },
                why_full: why_full(&queue, &class),
                can_make: can_make && !config.is_closed(&class),
                paused: snapshot.pause_on(&class).is_some(),
                pause_reason: snapshot.pause_on(&class).map(|pause| pause.reason.clone()),
                class,
            }
        };
        Ok(Overview {
            classes: classes.into_iter().map(summary).collect(),
            claims: claims.map(|claim| ClaimView::load(claim, self.db, &self.now)).collect::<Result<_>>()?,
            waiters: waiters.map(|(waiter, position)| WaiterView::of(position, &waiter, &self.now)).collect(),
            devices,
            test_clones: Vec::new(),
            memory,
        })
    }
}

fn why_full(queue: &Queue, class: &Class) -> Option<String> {
    let snapshot = queue.snapshot;
    if snapshot.held(class) >= snapshot.config.capacity(class) || queue.free(class) > 0 {
        return None;
    }
    let pool: Vec<_> = snapshot.of_class(class).filter(|device| snapshot.config.in_pool(device)).collect();
    let is_fixed = !snapshot.config.makes_devices(class);
    Some(if is_fixed && pool.is_empty() {
        "the pool is empty".to_owned()
    } else if is_fixed && pool.iter().all(|device| snapshot.claim_on(&device.id).is_some()) {
        format!("the pool has only {}", counted(pool.len(), "device"))
    } else if queue.reservers(|device| device.class == *class).next().is_some() {
        "the rest are reserved for waiters".to_owned()
    } else if queue.open(class) > 0 {
        "there is too little memory".to_owned()
    } else {
        "the rest are set aside, stuck, or given only by name".to_owned()
    })
}

/// Who holds what, read without a lock and without a change. The guard and the stand-ins ask this before a command.
pub struct Holdings {
    /// The live claims, less those that the next command would end.
    pub held: Vec<Holding>,
    /// The simulators and emulators, as they were last listed.
    pub devices: Vec<Device>,
    /// The default one, if the file is broken.
    pub config: Config,
}

pub struct Holding {
    pub claim: Claim,
    pub view: ClaimView,
}

impl Broker {
    pub fn holdings(&self) -> Result<Holdings> {
        Holdings::read_with(&self.home, |look| self.store.read(look))
    }
}

type HoldingsLook<'a> = &'a dyn Fn(&Tx) -> Result<(Holdings, DueClaims)>;

impl Holdings {
    /// It can't create or migrate the database.
    pub fn peek(home: &Home) -> Result<Self> {
        Self::read_with(home, |look| store::peek(home, look))
    }

    fn read_with(home: &Home, read: impl FnOnce(HoldingsLook) -> Result<(Self, DueClaims)>) -> Result<Self> {
        let machine = ThisMachine { wake_pipes: home.wake_pipes() };
        let config = Config::load(&home.config()).unwrap_or_default();
        let (mut holdings, due) = read(&|db| {
            let now = machine.now();
            let live = db.live_claims(&now, Some(config.grace))?;
            let due = DueClaims::among(&live, db, &machine)?;
            let mut held = Vec::new();
            for LiveClaim { claim, .. } in live {
                held.push(Holding { view: ClaimView::load(&claim, db, &now)?, claim });
            }
            let devices = [db.devices(&Class::IOS)?, db.devices(&Class::ANDROID)?].concat();
            Ok((Self { held, devices, config: config.clone() }, due))
        })?;
        let lapsed = due.unused(&machine, home);
        holdings.held.retain(|holding| !lapsed.contains(&holding.claim.id));
        Ok(holdings)
    }

    pub fn claims(&self) -> impl Iterator<Item = &Claim> {
        self.held.iter().map(|holding| &holding.claim)
    }

    pub fn device_of(&self, claim: &Claim) -> Option<&Device> {
        self.devices.iter().find(|device| device.id == claim.device && device.class == claim.class)
    }
}
