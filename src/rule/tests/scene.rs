//! A situation for the rule, written in a line of text.
//!
//! A scene is a list of devices. Each is an id, whose first letter gives its kind (`p` a phone, `t` a
//! tablet, `w` a watch, `e` an emulator), and any words that describe it:
//!
//! | Word | The device |
//! |---|---|
//! | `held:ann` | is held by Ann's process. Also `server:ann`, by her MCP server |
//! | `age:5`, `idle:5` | has been held, or idle, for 5 minutes |
//! | `passed` | was granted by passing the waiters |
//! | `warm`, `outside` | is running for us, or was started outside a claim |
//! | `stopping`, `stalled` | has a stop that is owed, or that is stalled |
//! | `in:web`, `used:5` | was last claimed by the workspace web, 5 minutes ago |
//! | `personal`, `dirty`, `aside` | has been used by a person or by claims, or is set aside |
//! | `made`, `vanished`, `wiped` | was made for its workspace, is no longer listed, or was erased for a claim |
//! | `making`, `deleting` | is being made, or is to be deleted |
//! | `making stalled`, `tool` | has a making that was cut short, and whose tool would not die |
//! | `looked` | has a making that was cut short, and that a listing has found nothing of |
//! | `taken`, `failed` | is held with no slot, or failed at its first boot |
//! | `gone:5` | was made for a workspace that has been gone for 5 minutes |
//! | `paused`, `late` | is in a class that is paused, or was granted during that pause |
//!
//! Before the devices and a `;` may stand the machine: `ram:16` in GB, `critical` memory pressure, and `clones:2` of
//! xcodebuild's. With no RAM there is no default budget.
//!
//! A request is a name and its needs, with any of `in:web`, `erase`, `now` (it won't wait), `take`, `low`
//! and `queued` (it has been told to wait before). Where devices are made, it resolves to the model `p`, to the
//! one in `model:t`, or to `model:none`. With `unmakeable`, making one has failed.

use std::time::Duration;

use crate::config::{self, Config};
use crate::model::{
    Agent, Awake, Boot, Chore, ChoreKind, ChoreState, Claim, ClaimId, Class, Creator, Device, DeviceId,
    DeviceModel, Form, Hardware, Holder, Label, ListedDevice, MachineMemory, Made, Megabytes, Now, Os, Owner,
    Pause, PidSpace, Priority, Process, Recipient, Request, SetAside, State, Status, Supply, Timestamp,
    Trouble, Ttl, UsedBy, Waiter, Workspace, WorkspaceId, listed,
};
use crate::rule::{Ask, Snapshot, decide, due_for_deletion, due_for_stopping, gc_due_in};

pub const NOW: Now = Now { wall: Timestamp(1_800_000_000_000), awake: Awake(86_400_000_000), boot: None };

#[derive(Clone, Copy, PartialEq)]
pub enum ScenePool {
    /// Every device is lent.
    Lent,
    /// It is as the config says, which by default is to make devices on demand.
    AsConfigured,
}

pub struct Scene {
    config: Config,
    devices: Vec<Device>,
    pub claims: Vec<Claim>,
    chores: Vec<Chore>,
    pauses: Vec<Pause>,
    memory: MachineMemory,
    test_clones: usize,
}

/// Checks rows of: the devices, the earlier waiters, the request, and the whole decision. The reason
/// that every ordinary grant has is left out.
pub fn check(config: &str, rows: &[(&str, &[&str], &str, &str)]) {
    check_in(ScenePool::Lent, config, rows);
}

pub fn check_in(pool: ScenePool, config: &str, rows: &[(&str, &[&str], &str, &str)]) {
    let mut wrong = String::new();
    for &(devices, ahead, request, expected) in rows {
        let decision = Scene::new(pool, config, devices).decide(ahead, request);
        let decision = decision.trim_end_matches(": the best that is free and fits");
        if decision != expected {
            wrong +=
                &format!("{devices} | {ahead:?} | {request}\n     got: {decision}\nexpected: {expected}\n");
        }
    }
    assert!(wrong.is_empty(), "{wrong}");
}

fn process_of(name: &str) -> Process {
    Process { pid: name.bytes().map(i32::from).sum(), start: Some(1), space: PidSpace::default() }
}

fn value<'t>(words: &[&'t str], key: &str) -> Option<&'t str> {
    words.iter().find_map(|word| word.strip_prefix(key)?.strip_prefix(':'))
}

fn workspace(name: &str) -> WorkspaceId {
    WorkspaceId { name: Workspace::trusted(name), stamp: None }
}

/// A device's model is the first letter of its id.
fn model_called(letter: &str) -> DeviceModel {
    DeviceModel { id: letter.to_owned(), name: letter.to_owned(), os: None, version: None, runtime: None }
}

fn minutes(words: &[&str], key: &str) -> Option<Duration> {
    value(words, key).map(|count| Duration::from_mins(count.parse().unwrap()))
}

impl Scene {
    pub fn new(pool: ScenePool, config: &str, devices: &str) -> Self {
        let mut config = config::parse(config).unwrap().unwrap_or_default();
        if pool == ScenePool::Lent {
            Class::BOOTABLE.into_iter().for_each(|class| config.lend_all(class));
        }
        let (machine, devices) = devices.split_once(';').unwrap_or(("", devices));
        let machine: Vec<_> = machine.split_whitespace().collect();
        let ram = value(&machine, "ram").map(|ram| Megabytes::from_gb(ram.parse().unwrap()));
        let mut scene = Self {
            config,
            devices: Vec::new(),
            claims: Vec::new(),
            chores: Vec::new(),
            pauses: Vec::new(),
            memory: MachineMemory { ram, is_critical: machine.contains(&"critical") },
            test_clones: value(&machine, "clones").map_or(0, |count| count.parse().unwrap()),
        };
        let mut late = Vec::new();
        for description in devices.split_terminator(',') {
            let words: Vec<_> = description.split_whitespace().collect();
            let device = device(&words);
            scene.claims.extend(claim(&device, &words));
            let stop = Chore::owed(ChoreKind::Stop, &device.class, &device.id);
            if words.contains(&"stopping") {
                scene.chores.push(stop);
            } else if words.contains(&"stalled") && !words.contains(&"making") {
                scene.chores.push(Chore { state: ChoreState::Stalled { until: Awake(i64::MAX) }, ..stop });
            }
            if words.contains(&"deleting") {
                scene.chores.push(Chore::owed(ChoreKind::Delete, &device.class, &device.id));
            }
            if words.contains(&"making") {
                let creator = device.record.creator.clone().unwrap();
                let until = Awake(i64::MAX);
                let underway = ChoreState::Underway { worker: process_of("maker"), until };
                let mut making = Chore::making(&device.class, &device.id, model_called("p"), creator);
                making.blueprint.iter_mut().for_each(|it| it.was_looked_for = words.contains(&"looked"));
                scene.chores.push(Chore {
                    state: if words.contains(&"stalled") { ChoreState::Stalled { until } } else { underway },
                    tool: words.contains(&"tool").then(|| process_of("tool")),
                    ..making
                });
                continue;
            }
            if words.contains(&"paused") {
                let class = Some(device.class.clone());
                scene.pauses.push(Pause {
                    class,
                    reason: Label::trusted("upgrade"),
                    earlier_claims: Vec::new(),
                });
            }
            if words.contains(&"late") {
                late.push(device.id.clone());
            }
            scene.devices.push(device);
        }
        for pause in &mut scene.pauses {
            let earlier =
                scene.claims.iter().filter(|it| pause.covers(&it.class) && !late.contains(&it.device));
            pause.earlier_claims = earlier.map(|claim| claim.id.clone()).collect();
        }
        scene
    }

    fn snapshot<'a>(
        &'a self,
        waiting_holders: &'a [Waiter],
        gone_workspaces: &'a [WorkspaceId],
    ) -> Snapshot<'a> {
        static CLASSES: [Class; 2] = Class::BOOTABLE;
        Snapshot {
            claims: self.claims.iter().collect(),
            chores: &self.chores,
            awaited_classes: &CLASSES,
            waiting_holders,
            gone_workspaces,
            pauses: &self.pauses,
            test_clones: self.test_clones,
            ..Snapshot::idle(&NOW, &self.config, &self.devices, self.memory)
        }
    }

    /// The devices that `gc` would delete.
    pub fn due_for_deletion(&self, is_short_of_disk: bool) -> String {
        listed(
            due_for_deletion(&self.snapshot(&[], &[]), |_| is_short_of_disk).iter().map(|device| &device.id),
        )
    }

    /// What `gc` would stop, and in how many minutes it is next needed if it has just run.
    pub fn upkeep(&self) -> (String, Option<u64>) {
        let gone = [workspace("deleted")];
        let snapshot = Snapshot { awaited_classes: &[], ..self.snapshot(&[], &gone) };
        let next = gc_due_in(&snapshot, Duration::ZERO).iter().min().map(|wait| wait.as_secs() / 60);
        (listed(due_for_stopping(&snapshot).iter().map(|device| &device.id)), next)
    }

    pub fn decide(&self, others: &[&str], request: &str) -> String {
        let mut waiters: Vec<_> =
            others.iter().chain([&request]).zip(0..).map(|(text, at)| self.waiter(text, at)).collect();
        let holders: Vec<_> = waiters.iter().filter(|waiter| waiter.holds).cloned().collect();
        let gone = [workspace("deleted")];
        let awaited_workspaces =
            &Vec::from_iter(waiters.iter().filter_map(|it| Some(it.workspace.clone()?.name)));
        let snapshot = Snapshot { awaited_workspaces, ..self.snapshot(&holders, &gone) };
        let waiter = waiters.pop().unwrap();
        let may_wait = !request.split_whitespace().any(|word| word == "now");
        let ask =
            Ask { waiter: &waiter, may_wait, deferring_since: None, manner: crate::rule::Manner::Explicit };
        decide(&snapshot, waiters.into_iter().filter(|other| other.is_ahead_of(&waiter)), &ask).to_string()
    }

    /// The waiters came a second apart, and before any claim that passed them.
    fn waiter(&self, text: &str, at: u64) -> Waiter {
        let words: Vec<_> = text.split_whitespace().collect();
        let needs = words.iter().filter(|word| word.starts_with("ios") || word.starts_with("android"));
        let mut request =
            Request::new(needs.map(|need| need.parse().unwrap()).collect(), Label::trusted(words[0]));
        for need in &mut request.needs {
            need.erase = words.contains(&"erase");
            let model = model_called(value(&words, "model").unwrap_or("p"));
            need.supply = match value(&words, "model") {
                _ if need.device.is_some() || !self.config.makes_devices(&need.class) => Supply::Undecided,
                Some("none") => Supply::NoModel,
                _ if words.contains(&"unmakeable") => Supply::Spare(Some(model)),
                _ => Supply::Model(model),
            };
        }
        request.is_take = words.contains(&"take");
        let arrived = Now { awake: NOW.awake - Duration::from_secs(30 - at), ..NOW };
        request.priority = if words.contains(&"low") { Priority::Low } else { Priority::Normal };
        let mut waiter =
            Waiter::arrive(&request, value(&words, "in").map(workspace), process_of(text), &arrived);
        waiter.caller.own_holders.push(process_of(words[0]));
        waiter.announced = words.contains(&"queued");
        waiter.holds = self.claims.iter().any(|claim| waiter.caller.owns(claim));
        waiter
    }
}

fn device(words: &[&str]) -> Device {
    let has = |word| words.contains(&word);
    let (class, os, form) = match &words[0][..1] {
        "p" => (Class::IOS, Os::Ios, Form::Phone),
        "t" => (Class::IOS, Os::Ios, Form::Tablet),
        "w" => (Class::ANDROID, Os::Android, Form::Watch),
        _ => (Class::ANDROID, Os::Android, Form::Phone),
    };
    let boot = Boot { mark: String::new(), not_before: None, not_after: NOW.wall, process: None, port: None };
    let is_ours = has("warm") || has("stopping");
    let listed = ListedDevice {
        id: DeviceId::trusted(words[0]),
        name: words[0].to_owned(),
        os: Some(os),
        version: None,
        hardware: Hardware { form, type_id: Some(words[0][..1].to_owned()), type_name: None },
        last_used: None,
        status: if is_ours || has("outside") {
            Status { state: State::Booted, boot: Some(boot) }
        } else {
            Status::DOWN
        },
    };
    let mut device = Device::first_seen(class, listed);
    device.ownership.owner = if is_ours { Owner::Us } else { Owner::Others };
    let unused = minutes(words, "used").unwrap_or_default();
    device.idle_since = Some(NOW.awake - unused);
    let workspace = value(words, "in").map(workspace);
    if has("made") || has("making") {
        let workspace_gone_since = minutes(words, "gone").map(|gone| NOW.wall - gone);
        let made = Made { workspace: workspace.clone(), workspace_gone_since, ..Made::default() };
        device.record.creator = Some(Creator::OnDemand(made));
    }
    device.record.claimed_at = Some(NOW.wall - unused);
    device.record.recipient = (workspace.is_some() && !has("failed")).then(|| Recipient {
        workspace,
        need: device.class.to_string(),
        is_as_left: true,
    });
    device.record.set_aside =
        (has("aside") || has("failed")).then(|| SetAside::after_failure(None, NOW.wall));
    device.trouble = has("failed").then_some(Trouble::BootFailed);
    device.has_vanished = has("vanished");
    if has("personal") || has("outside") {
        device.record.used_by = UsedBy::Person;
    } else if has("dirty") {
        device.record.used_by = UsedBy::Claims;
    } else if has("wiped") {
        device.record.used_by = UsedBy::ClaimsSinceErase;
    }
    device
}

fn claim(device: &Device, words: &[&str]) -> Option<Claim> {
    let name = value(words, "held").or(value(words, "server"))?;
    let holder = if value(words, "held").is_some() { Holder::Process } else { Holder::Server };
    let has_passed = words.contains(&"passed");
    let age =
        minutes(words, "age").unwrap_or(if has_passed { Duration::ZERO } else { Duration::from_mins(1) });
    Some(Claim {
        id: ClaimId::random(),
        device: device.id.clone(),
        device_name: device.name.clone(),
        model: None,
        class: device.class.clone(),
        takes_slot: !words.contains(&"taken"),
        label: Label::trusted(name),
        hostname: String::new(),
        holder: holder(process_of(name)),
        unconfirmed_by: None,
        borrower: None,
        agent: minutes(words, "idle").map(|_| Agent {
            client: "claude".into(),
            session: name.into(),
            subagent: None,
        }),
        agent_pid: None,
        idle_since: minutes(words, "idle").map(|idle| NOW.awake - idle),
        has_conversation_ended: false,
        kept: None,
        is_implicit: false,
        job: None,
        stands_for: None,
        space: Default::default(),
        workspace: None,
        branch: None,
        same_device: false,
        request: None,
        passed_rank: has_passed.then_some(NOW.awake),
        boot: None,
        ttl: Ttl::DEFAULT,
        granted: NOW.awake - age,
        deadline: NOW.awake + Ttl::DEFAULT.duration(),
        created_at: NOW.wall - age,
        renewed_at: NOW.wall - age,
        expires_at: NOW.wall + Ttl::DEFAULT.duration(),
        waited: Duration::ZERO,
        in_the_way: Vec::new(),
        warm: false,
        ending: None,
        exit_status: None,
    })
}
