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

#[derive(Clone, Debug, PartialEq)]
pub enum Effect {
    Boot,
    Stop,
    Erase,
    /// With the `max_devices` of the moment at which the tool was started.
    Make(Box<FakeDevice>, usize),
    Delete,
}

/// How a `make` goes wrong.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum MakingFault {
    MakesNothing,
    /// The tool reports a failure, and has made the device all the same.
    MakesItAnyway,
}

/// What an erase would destroy.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Data {
    None,
    /// Only claims have used it since simbroker erased it.
    SinceErase,
    OfClaims,
    Personal,
}

/// A worktree's number, and how many were at its path before it.
pub type Worktree = (usize, usize);

/// What the platforms can make. Each comes with each of the `VERSIONS`, which are newest first.
pub const MODELS: [&str; 2] = ["phone", "pad"];
pub const VERSIONS: [&str; 2] = ["18", "17"];

#[derive(Clone, Debug, PartialEq)]
pub struct FakeDevice {
    pub class: Class,
    pub id: DeviceId,
    pub name: String,
    pub model: String,
    pub version: Option<Version>,
    pub running: Option<(Boot, Starter)>,
    pub last_used: Option<Timestamp>,
    pub is_made: bool,
    pub data: Data,
    /// The workspace of each request that it was granted to, but for `take`.
    pub served: Vec<Option<Worktree>>,
    pub granted_to: Option<Worktree>,
    /// Whom it was last handed over to, if nobody else has booted or wiped it since.
    pub as_left_by: Option<Worktree>,
}

impl FakeDevice {
    pub fn new(class: &Class, name: &str, model: &str, version: Option<Version>) -> Self {
        Self {
            class: class.clone(),
            id: DeviceId::trusted(name),
            name: name.to_owned(),
            model: model.to_owned(),
            version,
            running: None,
            last_used: None,
            is_made: false,
            data: Data::None,
            served: Vec::new(),
            granted_to: None,
            as_left_by: None,
        }
    }

    pub fn is_run_by_stranger(&self) -> bool {
        matches!(self.running, Some((_, Starter::Stranger)))
    }
}

/// A device tool that has started, and has yet to act.
pub struct FakeTool {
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
    pub tools: Vec<FakeTool>,
    pub jobs: Vec<FakeJob>,
    pub resists_signals: bool,
    /// Whether a tool acts and exits just as somebody looks whether it is alive.
    pub tools_act_when_inspected: bool,
    pub woken: HashSet<WaiterId>,
    /// The acting process is killed after this many more calls to the machine or a platform.
    pub fuse: Option<u32>,
    pub next_boot_fails: bool,
    /// What becomes of the next makings.
    pub making_faults: Vec<MakingFault>,
    /// The processes for which a making has failed.
    pub failed_makers: Vec<Process>,
    /// As the config has it, and never less than the capacity.
    pub max_devices: BTreeMap<Class, usize>,
    /// Who may rightly stop or erase each held device: the process that is making its claim, if any.
    pub held: BTreeMap<DeviceId, Option<Process>>,
    serial: u64,
}

/// Later than any real file's time, so that a run doesn't depend on the day on which it is played.
const START: Timestamp = Timestamp(8_000_000_000_000);

pub type Shared = Rc<RefCell<World>>;

impl World {
    pub fn new() -> Self {
        let device = |class: &Class, name: &str, version: &str, data: Data| FakeDevice {
            data,
            last_used: (data == Data::Personal).then_some(START - Duration::from_hours(100)),
            ..FakeDevice::new(class, name, name.split('-').next().unwrap(), Version::leading(version))
        };
        let devices = vec![
            device(&Class::IOS, "phone-a", "17", Data::Personal),
            device(&Class::IOS, "phone-b", "18", Data::None),
            device(&Class::IOS, "pad-a", "17", Data::None),
            device(&Class::IOS, "pad-b", "18", Data::Personal),
            device(&Class::ANDROID, "phone-x", "17", Data::Personal),
            device(&Class::ANDROID, "pad-x", "18", Data::None),
        ];
        Self {
            now: Now { wall: START, awake: Awake(3_600_000_000), boot: Some(BootId::trusted("0")) },
            processes: BTreeMap::new(),
            devices,
            tools: Vec::new(),
            jobs: Vec::new(),
            resists_signals: false,
            tools_act_when_inspected: false,
            woken: HashSet::new(),
            fuse: None,
            next_boot_fails: false,
            making_faults: Vec::new(),
            failed_makers: Vec::new(),
            max_devices: BTreeMap::new(),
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
        self.find(id).unwrap()
    }

    pub fn find(&mut self, id: &DeviceId) -> Option<&mut FakeDevice> {
        self.devices.iter_mut().find(|device| device.id == *id)
    }

    /// A simulator gets an id that was never used before. An AVD's is its name.
    pub fn new_id(&mut self, class: &Class, name: &str) -> DeviceId {
        self.serial += 1;
        DeviceId::trusted(if *class == Class::IOS {
            format!("made-{}", self.serial)
        } else {
            name.to_owned()
        })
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
        let now = self.now.wall;
        let Some(device) = self.find(id).filter(|device| device.running.is_none()) else { return };
        (device.running, device.last_used) = (Some((boot, by)), Some(now));
        if by == Starter::Stranger {
            device.data = Data::Personal;
        } else if device.data == Data::None {
            device.data = Data::OfClaims;
        }
        if by == Starter::Stranger || device.as_left_by != device.granted_to {
            device.as_left_by = None;
        }
    }

    pub fn holder_shows_up(&mut self, id: &DeviceId) {
        if let Some((_, starter @ Starter::Latecomer)) = self.find(id).and_then(|it| it.running.as_mut()) {
            *starter = Starter::Holder;
        }
    }

    pub fn let_go(&mut self, id: &DeviceId) {
        self.holder_shows_up(id);
        self.held.remove(id);
    }

    /// A tool does its deed.
    pub fn apply(&mut self, tool: &FakeTool) {
        let id = &tool.device;
        match &tool.effect {
            Effect::Boot => self.start(id, Starter::Simbroker),
            Effect::Make(device, max_devices) => self.make(device, *max_devices),
            Effect::Stop => self.stop_for(tool),
            Effect::Erase => {
                self.stop_for(tool);
                let device = self.device(id);
                (device.data, device.last_used, device.as_left_by) = (Data::SinceErase, None, None);
            }
            Effect::Delete => {
                self.stop_for(tool);
                assert!(self.find(id).is_none_or(|it| it.is_made), "promise 6: a person's {id} was deleted");
                self.devices.retain(|device| device.id != *id);
            }
        }
        self.kill(tool.process);
    }

    /// Promise 6 for a device that is in use.
    fn stop_for(&mut self, FakeTool { device, effect, parent, .. }: &FakeTool) {
        let preparer = self.held.get(device).copied();
        let is_for_holder = |preparer| preparer == Some(*parent) && *effect != Effect::Delete;
        assert!(preparer.is_none_or(is_for_holder), "{effect:?} of {device}, which is held");
        let starter = self.find(device).and_then(|it| it.running.take()).map(|(_, starter)| starter);
        assert!(
            !matches!(starter, Some(Starter::Stranger | Starter::Latecomer)),
            "{effect:?} of {device}, which was started outside"
        );
    }

    fn make(&mut self, device: &FakeDevice, max_devices: usize) {
        assert!(self.devices.iter().all(|it| it.name != device.name), "a second {} was made", device.name);
        self.devices.push(device.clone());
        let made = self.devices.iter().filter(|it| it.is_made && it.class == device.class).count();
        let limit = max_devices.max(self.max_devices[&device.class]);
        assert!(made <= limit, "{made} {} devices have been made, with max_devices at {limit}", device.class);
    }
}
