//! Saying no, with the reason: `busy` when waiting can help, and `no_match` when it can't.

use super::Applicant;
use crate::config::{Config, Exclusion};
use crate::error::{Code, Error};
use crate::model::{
    Claim, Class, Device, Holder, Megabytes, Need, Now, Wait, Waiter, brief, first_few, listed,
};
use crate::rule::{
    Activity, Deadlock, Load, Never, Obstacles, Shortage, Snapshot, Withheld, withheld_for_good,
};
use crate::wording::{DEVICE, ERASE, LIST_CLAIMS, LIST_DEVICES, NAME, NEED, WAIT};

/// Fails at the first of the classes that the config does not have.
pub fn check_classes<'a>(config: &Config, classes: impl IntoIterator<Item = &'a Class>) -> Result<(), Error> {
    let Some(class) = classes.into_iter().find(|class| !config.has_class(class)) else { return Ok(()) };
    Err(Code::NoMatch
        .because(format!("there is no class \"{class}\"; the classes are {}", listed(config.classes())))
        .hint("choose one of those, or declare it under \"devices\" in config.json"))
}

pub fn never(snapshot: &Snapshot, never: &Never, waiter: &Waiter) -> Error {
    let needs = &waiter.needs;
    match never {
        Never::ClaimEnded(id) => Code::ClaimGone.because(format!("claim {id} has ended")),
        Never::EnclosingLoan(claim) => Code::NoMatch
            .because(format!("the enclosing `simbroker run` is using claim {} already", claim.id))
            .hint("run the command directly: it has $SIMBROKER_UDID"),
        Never::EnclosingRun(claims) => {
            let held = listed(claims.iter().map(|claim| &claim.device_name));
            Code::NoMatch
                .because(format!(
                    "only the enclosing `simbroker run`, which holds {held}, could free what this asks for"
                ))
                .hint(format!(
                    "use $SIMBROKER_UDID, {}, or give the outer run a {NEED} for each device",
                    claims.first().map_or_else(String::new, |claim| how_to_run_on(claim))
                ))
        }
        Never::TooLittle(Shortage::Memory) => {
            let (cost, budget) = (cost_of(snapshot.config, needs), snapshot.budget().unwrap_or_default());
            Code::NoMatch
                .because(format!("the request needs {cost} of memory, and the whole budget is {budget}"))
                .hint("ask for fewer devices, or see \"memory\" in config.json")
        }
        Never::TooLittle(_) => {
            let fault = |need| {
                let conditions = || ruled_out(snapshot, need);
                over_capacity(snapshot, need, needs)
                    .or_else(|| forbidden(snapshot, waiter, need))
                    .or_else(conditions)
            };
            needs.iter().find_map(fault).unwrap_or_else(|| too_few(snapshot, needs))
        }
    }
}

fn cost_of(config: &Config, needs: &[Need]) -> Megabytes {
    needs.iter().map(|need| config.memory.cost(&need.class)).sum()
}

fn too_few(snapshot: &Snapshot, needs: &[Need]) -> Error {
    let fits = |device: &&Device| {
        snapshot.config.is_in_reach(device) && needs.iter().any(|need| need.describes(device))
    };
    let pool = listed(snapshot.devices.iter().filter(fits));
    if needs.len() == 1 {
        return Code::NoMatch
            .because(format!("all that fits is {pool}, which goes only to a request that names it"))
            .hint(format!("pick it with {NAME} or {DEVICE}"));
    }
    let count = needs.len();
    Code::NoMatch
        .because(format!(
            "the pool has too few devices to meet all {count} needs at once; those that fit are {pool}"
        ))
        .hint("ask for fewer, or add devices to the pool")
}

fn over_capacity(snapshot: &Snapshot, need: &Need, needs: &[Need]) -> Option<Error> {
    let class = &need.class;
    let asked = needs.iter().filter(|other| other.class == *class).count();
    let cause = match snapshot.config.capacity(class) {
        _ if !snapshot.config.has_class(class) => return check_classes(snapshot.config, [class]).err(),
        capacity if asked <= capacity => return None,
        0 => format!("the class {class} is closed: its capacity is 0"),
        capacity => format!("{asked} {class} devices were asked for, and the capacity is {capacity}"),
    };
    Some(Code::NoMatch.because(cause).hint("see \"capacity\" in config.json"))
}

/// The refusal for a need whose devices are all there, and are all somebody else's business.
fn forbidden(snapshot: &Snapshot, waiter: &Waiter, need: &Need) -> Option<Error> {
    let meant = withheld_for_good(snapshot, waiter, need);
    let with = |why| meant.iter().filter(move |(_, it)| *it == Some(why)).map(|&(device, _)| device);
    if meant.iter().any(|(_, why)| why.is_none()) {
        None
    } else if with(Withheld::NotErasable).next().is_some() {
        let cause =
            format!("{ERASE} could destroy a person's data on {}", listed(with(Withheld::NotErasable)));
        let hint = format!(
            "leave out {ERASE}, ask for a device that simbroker makes, or allow it by giving the device's \
            exact name under \"models\" in config.json"
        );
        Some(Code::NoMatch.because(cause).hint(hint))
    } else {
        let device = with(Withheld::OtherWorkspace).next()?;
        let owner = device.workspace().map_or_else(
            || "requests that have no workspace".to_owned(),
            |id| format!("another workspace, {}", id.name),
        );
        Some(Code::NoMatch.because(format!("{} was made for {owner}", device.name)).hint(
            format!("ask by model with {NAME}, and you get one of your own. A person can have this one with `simbroker take`"),
        ))
    }
}

pub fn at_max_devices(snapshot: &Snapshot, class: &Class) -> Error {
    let most = snapshot.config.max_devices(class);
    Code::Device
        .because(format!("can't make another {class} device: max_devices is {most}, and all are in use"))
        .hint(format!("shut down those that {LIST_CLAIMS} shows as started outside a claim, or raise \"max_devices\" in config.json"))
}

/// Names the first condition that leaves no device, and what there was before it.
fn ruled_out(snapshot: &Snapshot, need: &Need) -> Option<Error> {
    let no = |cause: String, hint: &str| Some(Code::NoMatch.because(cause).hint(hint));
    let (class, config) = (&need.class, snapshot.config);
    if config.makes_devices(class) && !need.names_a_device() {
        return None;
    }
    let see_devices = &format!("{LIST_DEVICES} lists them all");
    let mut left: Vec<&Device> = snapshot.of_class(class).collect();
    left.sort_by_key(|device| &device.name);
    if left.is_empty() {
        return no(format!("there are no {class} devices"), "make one, then check with `simbroker doctor`");
    }
    if let Some(called) = &need.device {
        left.retain(|device| device.is_called(called));
        if left.is_empty() {
            return no(format!("no {class} device has the id or name \"{called}\""), see_devices);
        }
    }
    let (mut left, outside): (Vec<_>, Vec<_>) =
        left.into_iter().partition(|device| config.is_in_reach(device));
    if left.is_empty() {
        let why = |device: &&Device| match &device.disabled {
            Some(reason) => format!("{device}, as it is disabled ({reason})"),
            None => config.exclusion(device).map_or_else(String::new, |why| format!("{device}, as {why}")),
        };
        let example = outside.first().map(why).unwrap_or_default();
        let is_unprovisioned = |device: &&Device| config.exclusion(device) == Some(Exclusion::Unprovisioned);
        return match need.device {
            Some(_) if outside.iter().any(|device| device.disabled.is_some()) => {
                no(format!("outside the pool: {example}"), "`simbroker enable` brings it back")
            }
            Some(_) => no(
                format!("outside the pool: {example}"),
                &format!("pick one that {LIST_DEVICES} shows in the pool, or change config.json"),
            ),
            None if outside.iter().all(is_unprovisioned) => no(
                format!("the {class} pool is empty: the simulators under \"provision\" have not been made"),
                "run `simbroker provision`",
            ),
            None => no(
                format!("the {class} pool is empty: every device is left out, such as {example}"),
                "`simbroker doctor` says what to change",
            ),
        };
    }
    if let Some(glob) = &need.name {
        let there_is = listed(&left);
        left.retain(|device| glob.matches(&device.name));
        if left.is_empty() {
            return no(
                format!("no {class} device in the pool has a name like \"{glob}\"; there is {there_is}"),
                see_devices,
            );
        }
    }
    let range = need.os.filter(|range| !left.iter().any(|device| range.contains(device.version)))?;
    no(
        format!("no {class} device that fits has an OS in the range {range}; there is {}", listed(left)),
        see_devices,
    )
}

pub fn busy(snapshot: &Snapshot, obstacles: &Obstacles, applicant: &Applicant) -> Error {
    let cause = shortage(snapshot, &obstacles.shortage, &applicant.waiter().needs);
    let (cause, hint) = match applicant.request.wait {
        Wait::NO => (cause, format!("wait for a turn with {WAIT}, or try again later")),
        Wait(waited) => (
            format!("gave up after {}: {cause}", brief(waited)),
            format!("wait longer, or see who holds what with {LIST_CLAIMS}"),
        ),
    };
    if matches!(obstacles.shortage, Shortage::Turn(_)) {
        return Code::Busy.because(cause).hint("wait longer, or run on a device of its own");
    }
    let holdings = obstacles.claims.iter().map(|claim| holding(claim, snapshot));
    let reservers = obstacles.reservers.iter().map(|it| {
        format!("\"{}\" has waited longer, and what is free is reserved for it", it.origin().name())
    });
    let withheld =
        obstacles.withheld.iter().filter_map(|&(device, why)| withholding(device, why, snapshot.now));
    let mut takes_room = Vec::new();
    for device in
        snapshot.devices.iter().filter(|it| obstacles.withheld.iter().all(|(other, _)| other.id != it.id))
    {
        match (snapshot.activity(device), &obstacles.shortage) {
            (Activity::Outside, Shortage::Memory) => {
                takes_room.push(format!("{} was started outside a claim", device.name))
            }
            (_, Shortage::Paused(_)) => {}
            (Activity::Stalled, _) => takes_room.extend(withholding(device, Withheld::Stuck, snapshot.now)),
            _ => {}
        }
    }
    let (mut details, rest) = first_few(holdings.chain(reservers).chain(withheld).chain(takes_room));
    details.extend(rest);

    match &obstacles.deadlock {
        Some(deadlock) => {
            Code::Busy.because(cause).with_details(details).hint(deadlock_warning(deadlock, applicant))
        }
        None => Code::Busy.because(cause).with_details(details).hint(hint),
    }
}

fn shortage(snapshot: &Snapshot, shortage: &Shortage, needs: &[Need]) -> String {
    let config = snapshot.config;
    match shortage {
        Shortage::Slots(class) => {
            let (held, capacity) = (snapshot.held(class), config.capacity(class));
            let reached = format!("capacity reached: {held} of {capacity} {class} held");
            let asked = needs.iter().filter(|need| need.class == *class).count();
            if held < capacity {
                format!("{reached}, which leaves too few for the {asked} asked for")
            } else {
                reached
            }
        }
        Shortage::Memory if snapshot.memory.is_critical => {
            "too little memory: the system reports critical memory pressure".to_owned()
        }
        Shortage::Memory => {
            let (used, budget) = (Load::present(snapshot).memory(), snapshot.budget().unwrap_or_default());
            format!(
                "too little memory: {used} of {budget} is in use, and this needs {}",
                cost_of(config, needs)
            )
        }
        Shortage::Paused(pause) => pause.to_string(),
        Shortage::Turn(id) => snapshot.claim(id).map(claim_in_use).unwrap_or_default(),
        Shortage::Devices => {
            format!(
                "no free device for {}",
                needs.iter().map(Need::to_string).collect::<Vec<_>>().join(" and ")
            )
        }
    }
}

/// Why a `run --claim` can't have its turn.
pub fn claim_in_use(claim: &Claim) -> String {
    match claim.borrower {
        Some(it) => {
            format!("another `simbroker run` (pid {}) is using claim {}", it.run.runner().pid, claim.id)
        }
        None => format!("{} is in housekeeping, or another `simbroker run` came first", claim.device_name),
    }
}

fn holding(claim: &Claim, snapshot: &Snapshot) -> String {
    let now = snapshot.now;
    let end = match (claim.keeper(), claim.holder.process()) {
        (Some(keeper), _) => format!("kept by {keeper}"),
        (None, Some(holder)) => format!("pid {}", holder.pid),
        (None, None) => format!("{} left", brief(claim.deadline.since(now.awake))),
    };
    let idle = claim
        .idle_from()
        .map(|from| format!(", idle for {}", brief(now.awake.since(from))))
        .unwrap_or_default();
    let (holder, age) = (claim.origin().name(), brief(claim.age(now)));
    let mut text = format!("{} is held by \"{holder}\" (for {age}, {end}{idle})", claim.device_name);
    if snapshot.out_of_sight.contains(&claim.id) {
        text += ". Other processes can't be seen from this sandbox, so only a request from outside it, such as \
                 through the MCP server, can tell whether that claim is still in use";
    }
    text
}

fn withholding(device: &Device, why: Withheld, now: &Now) -> Option<String> {
    let why = match why {
        Withheld::Stuck => "is stuck in housekeeping, which `simbroker gc` retries".to_owned(),
        Withheld::StartedOutside => "was started outside a claim, so somebody may be using it".to_owned(),
        Withheld::NotErasable => "may have a person's data, so it is not erased".to_owned(),
        Withheld::HasData => {
            "has data to lose, so it is not erased in place of the one that failed".to_owned()
        }
        Withheld::Failed | Withheld::SetAside => {
            format!(
                "failed to boot, and is set aside for {}",
                brief(device.record.set_aside?.until.since(now.wall))
            )
        }
        Withheld::ByNameOnly | Withheld::OtherWorkspace => return None,
    };
    Some(format!("{} {why}", device.name))
}

/// The refusal of a `run` that has been in a wait that can't end for long enough.
pub fn deadlocked(deadlock: &Deadlock, applicant: &Applicant) -> Error {
    Code::Busy.because(format!("gave up: {}", deadlock_cause(deadlock))).hint(way_out(deadlock, applicant))
}

pub fn deadlock_warning(deadlock: &Deadlock, applicant: &Applicant) -> String {
    format!("{}. To get on, {}", deadlock_cause(deadlock), way_out(deadlock, applicant))
}

fn deadlock_cause(deadlock: &Deadlock) -> String {
    let own = listed(deadlock.own.iter().map(|claim| format!("claim {} on {}", claim.id, claim.device_name)));
    if deadlock.theirs.is_empty() {
        return format!("waiting can't help, since all that is in the way is your own {own}");
    }
    let holding = |claim: &&Claim| {
        format!("\"{}\" holds {} (claim {})", claim.origin().name(), claim.device_name, claim.id)
    };
    format!(
        "this is a deadlock: {}, and is waiting for your own {own}",
        listed(deadlock.theirs.iter().map(holding))
    )
}

fn way_out(deadlock: &Deadlock, applicant: &Applicant) -> String {
    let together = format!("ask for all your devices in one request, with a {NEED} for each");
    match (deadlock.own.first(), applicant.request.holder) {
        (Some(own), Holder::Run(_)) if deadlock.theirs.is_empty() => {
            format!("run on it with --claim {0} (or SIMBROKER_USE_CLAIM={0}), or {together}", own.id)
        }
        (Some(own), Holder::Anonymous | Holder::Process(_)) if deadlock.theirs.is_empty() => {
            format!(
                "use that device, as with `simbroker run --claim {}`, or release it, or {together}",
                own.id
            )
        }
        _ => format!("use or release what you hold, or {together}"),
    }
}

/// What a `run` should do to use a claim that its caller holds.
pub fn how_to_run_on(claim: &Claim) -> String {
    match claim.borrower {
        // Only one `run --claim` can use a claim at a time, and the enclosing one already does.
        Some(_) => format!(
            "start the script as `SIMBROKER_USE_CLAIM={} SCRIPT`, with no `run --claim` around it",
            claim.id
        ),
        None => format!("pass --claim {}", claim.id),
    }
}
