//! A make-believe machine: its clocks, its process table and its devices.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashSet};
use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;

use crate::host::{CancelCheck, Machine};
use crate::model::{
    Awake, Boot, BootId, Class, Device, DeviceId, ListedDevice, ListingCache, Liveness, Now, Os, PidSpace,
    Process, State, Status, Timestamp, Version, WaiterId,
};
use crate::platform::{ChoreContext, Listing, Platform, Platforms};

/// What a process unwinds with when it is killed in the middle of its work.
pub struct Crash;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Starter {
    Simbroker,
    Holder,
    /// After the deadline of a claim that was still live. It is a stranger, unless the holder shows up again.
    Latecomer,
    Stranger,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Effect {
    Boot,
    Stop,
    Erase,
}

pub struct FakeDevice {
    pub class: Class,
    pub id: DeviceId,
    pub version: Option<Version>,
    pub running: Option<(Boot, Starter)>,
}

/// A device tool that has started, and has yet to act.
pub struct Tool {
    pub process: Process,
    pub parent: Process,
    pub device: DeviceId,
    pub effect: Effect,
}

pub struct World {
    pub now: Now,
    /// The start time of each live pid.
    pub processes: BTreeMap<i32, u64>,
    pub devices: Vec<FakeDevice>,
    pub tools: Vec<Tool>,
    pub rung: HashSet<WaiterId>,
    /// The acting process is killed after this many more calls to the machine or a platform.
    pub fuse: Option<u32>,
    pub next_boot_fails: bool,
    /// Who may rightly stop or erase each held device: the process that is making its claim, if any.
    pub held: BTreeMap<DeviceId, Option<Process>>,
    serial: u64,
}

pub type Shared = Rc<RefCell<World>>;

impl World {
    pub fn new() -> Self {
        let device = |class: &Class, id: &str, version: &str| FakeDevice {
            class: class.clone(),
            id: DeviceId::trusted(id),
            version: Version::leading(version),
            running: None,
        };
        let ios = [("phone-a", "17"), ("phone-b", "18"), ("pad-a", "17"), ("pad-b", "18")];
        let mut devices: Vec<_> = ios.iter().map(|(id, version)| device(&Class::IOS, id, version)).collect();
        devices.extend([device(&Class::ANDROID, "phone-x", "17"), device(&Class::ANDROID, "pad-x", "18")]);
        Self {
            now: Now {
                wall: Timestamp(1_800_000_000_000),
                awake: Awake(3_600_000_000),
                boot: Some(BootId::trusted("0")),
            },
            processes: BTreeMap::new(),
            devices,
            tools: Vec::new(),
            rung: HashSet::new(),
            fuse: None,
            next_boot_fails: false,
            held: BTreeMap::new(),
            serial: 0,
        }
    }

    pub fn pass(&mut self, span: Duration) {
        (self.now.wall, self.now.awake) = (self.now.wall + span, self.now.awake + span);
    }

    /// Takes the lowest free pid, so pids are reused all the time.
    pub fn spawn(&mut self) -> Process {
        let pid = (2..).find(|pid| !self.processes.contains_key(pid)).unwrap();
        self.serial += 1;
        self.processes.insert(pid, self.serial);
        Process { pid, start: Some(self.serial), space: PidSpace::default() }
    }

    pub fn is_alive(&self, process: Process) -> bool {
        self.processes.get(&process.pid).copied() == process.start
    }

    pub fn kill(&mut self, process: Process) {
        if self.is_alive(process) {
            self.processes.remove(&process.pid);
            self.tools.retain(|tool| tool.process != process);
        }
    }

    pub fn reboot(&mut self) {
        self.serial += 1;
        let boot = Some(BootId::trusted(self.serial.to_string()));
        self.now = Now { wall: self.now.wall + Duration::from_mins(1), awake: Awake(20_000_000), boot };
        self.processes.clear();
        self.tools.clear();
        self.devices.iter_mut().for_each(|device| device.running = None);
    }

    pub fn device(&mut self, id: &DeviceId) -> &mut FakeDevice {
        self.devices.iter_mut().find(|device| device.id == *id).unwrap()
    }

    pub fn start(&mut self, id: &DeviceId, by: Starter) {
        self.pass(Duration::from_millis(1));
        self.serial += 1;
        let boot = Boot {
            mark: self.serial.to_string(),
            not_before: None,
            not_after: self.now.wall,
            process: None,
            port: None,
        };
        self.device(id).running.get_or_insert((boot, by));
    }

    pub fn holder_shows_up(&mut self, id: &DeviceId) {
        if let Some((_, starter @ Starter::Latecomer)) = &mut self.device(id).running {
            *starter = Starter::Holder;
        }
    }

    pub fn let_go(&mut self, id: &DeviceId) {
        self.holder_shows_up(id);
        self.held.remove(id);
    }

    /// A tool does its deed. This is where promise 6 is checked.
    pub fn apply(&mut self, tool: &Tool) {
        let Tool { device, effect, .. } = tool;
        if *effect == Effect::Boot {
            self.start(device, Starter::Simbroker);
        } else {
            let maker = self.held.get(device).copied();
            assert!(
                maker.is_none_or(|maker| maker == Some(tool.parent)),
                "{effect:?} of {device}, which is held"
            );
            let starter = self.device(device).running.take().map(|(_, starter)| starter);
            assert!(
                !matches!(starter, Some(Starter::Stranger | Starter::Latecomer)),
                "{effect:?} of {device}, which was started outside"
            );
        }
        self.kill(tool.process);
    }
}

/// The world as one process sees it.
#[derive(Clone)]
pub struct View {
    pub world: Shared,
    pub me: Process,
    pub class: Class,
}

impl View {
    fn risk_crash(&self) {
        let mut world = self.world.borrow_mut();
        world.pass(Duration::from_millis(1));
        if world.fuse == Some(0) {
            world.kill(self.me);
            drop(world);
            std::panic::resume_unwind(Box::new(Crash));
        }
        world.fuse = world.fuse.map(|calls| calls - 1);
    }

    fn status(&self, id: &DeviceId) -> Status {
        let running = self.world.borrow_mut().device(id).running.clone();
        running.map_or(Status::DOWN, |(boot, _)| Status { state: State::Booted, boot: Some(boot) })
    }

    /// A crash in the middle leaves the tool to act later, unless somebody kills it.
    fn run_tool(&self, device: &Device, effect: Effect, job: &dyn ChoreContext) -> Result<()> {
        let process = self.world.borrow_mut().spawn();
        job.record_tool(process)?;
        self.world.borrow_mut().tools.push(Tool {
            process,
            parent: self.me,
            device: device.id.clone(),
            effect,
        });
        self.risk_crash();
        let tool = self.world.borrow_mut().tools.pop().unwrap();
        self.world.borrow_mut().apply(&tool);
        self.risk_crash();
        Ok(())
    }
}

impl Machine for View {
    fn now(&self) -> Now {
        self.risk_crash();
        self.world.borrow().now.clone()
    }

    fn me(&self) -> Process {
        self.me
    }

    fn liveness(&self, process: Process) -> Liveness {
        if self.world.borrow().is_alive(process) { Liveness::Alive } else { Liveness::Gone }
    }

    fn is_stopped(&self, _: Process) -> bool {
        false
    }

    fn ancestry(&self) -> Vec<Process> {
        vec![self.me]
    }

    fn end(&self, process: Process, _: Duration) -> bool {
        self.risk_crash();
        self.world.borrow_mut().kill(process);
        true
    }

    fn wake(&self, waiter: &WaiterId) {
        self.world.borrow_mut().rung.insert(waiter.clone());
    }
}

impl Platforms for View {
    fn of(&self, class: &Class, _: &[DeviceId], _: Option<ListingCache>) -> Box<dyn Platform> {
        Box::new(Self { class: class.clone(), ..self.clone() })
    }
}

impl Platform for View {
    fn list_from_files(&self, _: &[Device]) -> Option<Listing> {
        let os = Some(if self.class == Class::IOS { Os::Ios } else { Os::Android });
        let of_class =
            |device: &FakeDevice| (device.class == self.class).then(|| (device.id.clone(), device.version));
        let found: Vec<_> = self.world.borrow().devices.iter().filter_map(of_class).collect();
        let listed_as = |(id, version): (DeviceId, _)| ListedDevice {
            name: id.to_string(),
            status: self.status(&id),
            id,
            os,
            version,
            hardware: Default::default(),
            last_used: None,
        };
        Some(Listing { devices: found.into_iter().map(listed_as).collect(), cache: ListingCache::default() })
    }

    fn list_with_tool(&self, known: &[Device], _: Duration, _: &dyn CancelCheck) -> Result<Listing> {
        Ok(self.list_from_files(known).unwrap())
    }

    fn status_from_files(&self, device: &Device) -> Option<Status> {
        (self.class == Class::IOS).then(|| self.status(&device.id))
    }

    fn status(&self, device: &Device, _: &dyn CancelCheck) -> Result<Status> {
        Ok(self.status(&device.id))
    }

    fn boot(&self, device: &Device, job: &dyn ChoreContext) -> Result<Status> {
        if self.status(&device.id).boot.is_none() {
            self.run_tool(device, Effect::Boot, job)?;
            job.record_launch(None)?;
        }
        anyhow::ensure!(
            !std::mem::take(&mut self.world.borrow_mut().next_boot_fails),
            "it never became usable"
        );
        Ok(self.status(&device.id))
    }

    fn stop(&self, device: &Device, job: &dyn ChoreContext) -> Result<()> {
        self.run_tool(device, Effect::Stop, job)
    }

    fn erase(&self, device: &Device, job: &dyn ChoreContext) -> Result<Status> {
        self.run_tool(device, Effect::Erase, job).map(|()| Status::DOWN)
    }
}
