//! Saying no, with the reason: `busy` when waiting can help, and `no_match` when it can't.

use super::attempt::Applicant;
use super::board::{Board, Queue};
use crate::config::Config;
use crate::error::{Code, Error};
use crate::model::{Claim, Class, Device, Need, Now, Wait, brief, counted, listed};

pub fn unknown_class(config: &Config, class: &Class) -> Error {
    Code::NoMatch
        .because(format!("there is no class \"{class}\"; the classes are {}", listed(config.classes())))
        .hint("choose one of those, or declare it under \"devices\" in config.json")
}

/// Why the needs can never be met, if they can't. The `enclosing` claims outlast the request.
pub fn never(board: &Board, needs: &[Need], enclosing: &[Claim]) -> Option<Error> {
    if board.could_ever_meet(needs, &enclosing.iter().collect::<Vec<_>>()) {
        return None;
    }
    if board.could_ever_meet(needs, &[]) {
        let held = listed(enclosing.iter().map(|claim| &claim.device_name));
        let cause =
            format!("only the enclosing `simbroker run`, which holds {held}, could free what this asks for");
        return Some(
            Code::NoMatch
                .because(cause)
                .hint("use $SIMBROKER_UDID, or give the outer run a --need for each device"),
        );
    }
    let one_fault =
        needs.iter().find_map(|need| over_capacity(board, need, needs).or_else(|| ruled_out(board, need)));
    Some(one_fault.unwrap_or_else(|| {
        let pool = listed(board.devices.iter().filter(|device| {
            board.config.in_pool(device) && needs.iter().any(|need| need.describes(device))
        }));
        Code::NoMatch
            .because(format!(
                "the pool has too few devices to meet all {} needs at once; those that fit are {pool}",
                needs.len()
            ))
            .hint("ask for fewer, or add devices to the pool")
    }))
}

fn over_capacity(board: &Board, need: &Need, needs: &[Need]) -> Option<Error> {
    let class = &need.class;
    let asked = needs.iter().filter(|other| other.class == *class).count();
    let cause = match board.config.capacity(class) {
        _ if !board.config.has_class(class) => return Some(unknown_class(board.config, class)),
        capacity if asked <= capacity => return None,
        0 => format!("the class {class} is closed: its capacity is 0"),
        capacity => format!("{asked} {class} devices were asked for, and the capacity is {capacity}"),
    };
    Some(Code::NoMatch.because(cause).hint("see \"capacity\" in config.json"))
}

/// Names the first condition that leaves no device, and what there was before it.
fn ruled_out(board: &Board, need: &Need) -> Option<Error> {
    let no = |cause: String, hint: &str| Some(Code::NoMatch.because(cause).hint(hint));
    let (class, config) = (&need.class, board.config);
    let see_devices = "`simbroker devices` lists them all";
    let mut left: Vec<&Device> = board.of_class(class).collect();
    if left.is_empty() {
        return no(format!("there are no {class} devices"), "make one, then check with `simbroker doctor`");
    }
    if let Some(called) = &need.device {
        left.retain(|device| device.is_called(called));
        if left.is_empty() {
            return no(format!("no {class} device has the id or name \"{called}\""), see_devices);
        }
    }
    let (mut left, outside): (Vec<_>, Vec<_>) = left.into_iter().partition(|device| config.in_pool(device));
    if left.is_empty() {
        let why = |device: &&Device| match &device.disabled {
            Some(reason) => format!("{device}, as it is disabled ({reason})"),
            None => config.exclusion(device).map_or_else(String::new, |why| format!("{device}, as {why}")),
        };
        let example = outside.first().map(why).unwrap_or_default();
        return match need.device {
            Some(_) => {
                no(format!("outside the pool: {example}"), "change config.json, or `simbroker enable` it")
            }
            None => no(
                format!(
                    "the {class} pool is empty: it leaves out all {}, such as {example}",
                    counted(outside.len(), "device")
                ),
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

pub fn busy(board: &Board, queue: &Queue, applicant: &Applicant, now: &Now) -> Error {
    let needs = &applicant.request.needs;
    let asked = |class: &Class| needs.iter().filter(|need| need.class == *class).count();
    let is_full =
        |class: &&Class| asked(class) > 0 && board.held(class) + asked(class) > board.config.capacity(class);
    let mut causes = vec![match board.classes().find(is_full) {
        Some(class) => format!(
            "capacity reached: {} of {} {class} held",
            board.held(class),
            board.config.capacity(class)
        ),
        None => format!(
            "no free device for {}",
            needs.iter().map(Need::to_string).collect::<Vec<_>>().join(" and ")
        ),
    }];
    let holding = |claim: &&Claim| {
        let end = match claim.holder {
            Some(holder) => format!("pid {}", holder.pid),
            None => format!("{} left", brief(claim.deadline.since(now.awake))),
        };
        format!("{} is held by \"{}\" (for {}, {end})", claim.device_name, claim.label, brief(claim.age(now)))
    };
    let keepers = queue
        .keepers(needs)
        .map(|waiter| format!("\"{}\" has waited longer, and keeps a device", waiter.label));
    let wanted = board
        .devices
        .iter()
        .filter(|device| board.config.in_pool(device) && board.claim_on(&device.id).is_none());
    let withheld = wanted.filter_map(|device| match needs.iter().find(|need| need.describes(device))? {
        _ if !board.is_free(device) => {
            Some(format!("{} is stuck in housekeeping, which `simbroker gc` retries", device.name))
        }
        need if !need.accepts(device) => {
            Some(format!("{} was started outside a claim, so it is not erased", device.name))
        }
        _ => None,
    });
    causes.push(listed(queue.in_the_way(needs).iter().map(holding).chain(keepers).chain(withheld)));
    causes.retain(|cause| !cause.is_empty());
    match applicant.request.wait {
        Wait::NO => {
            Code::Busy.because(causes.join("; ")).hint("wait for a turn with --wait, or try again later")
        }
        Wait(waited) => Code::Busy
            .because(format!("gave up after {}: {}", brief(waited), causes.join("; ")))
            .hint("wait longer, or see who holds what with `simbroker list`"),
    }
}
