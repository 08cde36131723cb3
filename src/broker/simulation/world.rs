//! A make-believe machine: its clocks, its process table and its devices.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashSet};
use std::rc::Rc;
use std::time::Duration;

use crate::model::{
    Awake, Boot, BootId, Class, DeviceId, Job, Now, PidSpace, Process, Timestamp, Version, WaiterId,
};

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

/// The job of a `run`: its command, and a tool that the command started, which drives the devices.
pub struct FakeJob {
    pub job: Job,
    pub tool: Process,
    pub devices: Vec<DeviceId>,
}

pub struct World {
    pub now: Now,
    /// The start time of each live pid.
    pub processes: BTreeMap<i32, u64>,
    pub devices: Vec<FakeDevice>,
    pub tools: Vec<Tool>,
    pub jobs: Vec<FakeJob>,
    pub resists_signals: bool,
    /// Whether a tool acts and exits just as somebody looks whether it is alive.
    pub tools_act_when_inspected: bool,
    pub woken: HashSet<WaiterId>,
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
            jobs: Vec::new(),
            resists_signals: false,
            tools_act_when_inspected: false,
            woken: HashSet::new(),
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

    pub fn end_job(&mut self, job: Job) {
        self.kill(job.command);
        if let Some(tool) = self.jobs.iter().find(|fake| fake.job == job).map(|fake| fake.tool) {
            self.kill(tool);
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
            let preparer = self.held.get(device).copied();
            assert!(
                preparer.is_none_or(|preparer| preparer == Some(tool.parent)),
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
