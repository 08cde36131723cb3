//! `simbroker run`

use std::ffi::OsString;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitCode, ExitStatus};
use std::time::Duration;

use anyhow::Context as _;

use super::claim::RequestArgs;
use super::output::Cut;
use super::terminal::{Terminal, announce};
use super::{Context, claim, terminal};
use crate::aim::{self, StandIns};
use crate::broker::{Broker, ClaimView, Lease, Reporter};
use crate::error::{Code, Error, Result};
use crate::host;
use crate::host::{JobEnd, RunningJob, Signal};
use crate::model::{ClaimId, Class, EndReason, Holder, Request, Run, Wait, brief, parse_duration};

pub const OWN_FAILURE: u8 = 125;
const TIMED_OUT: u8 = 124;
/// How often `run` looks whether its claims have been ended.
const LOOK_INTERVAL: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct RunArgs {
    #[command(flatten)]
    request: RequestArgs,
    /// Give up after a duration, or after 30s [default: forever]
    #[arg(long, value_name = "DURATION", num_args = 0..=1, default_missing_value = "30s")]
    wait: Option<Wait>,
    /// Fail at once if no device is free
    #[arg(long, conflicts_with = "wait")]
    no_wait: bool,
    /// Hand the device over as it is
    #[arg(long)]
    no_boot: bool,
    /// Let xcrun and xcodebuild see every simulator, and not only the job's own
    #[arg(long)]
    no_aim: bool,
    /// As claim takes it; here it is the default
    #[arg(long, hide = true, conflicts_with = "no_boot")]
    boot: bool,
    /// Run on a claim that you already have, and leave it live [default: $SIMBROKER_USE_CLAIM]
    #[arg(long, value_name = "CLAIM_ID")]
    claim: Option<ClaimId>,
    /// End the whole job this long after the command started, and exit with 124
    #[arg(long, value_name = "DURATION", value_parser = parse_timeout, allow_hyphen_values = true)]
    timeout: Option<Duration>,
    /// The command. {udid}, {serial}, {udid_N}, {serial_N} and {CLASS}, for a declared class, are
    /// replaced in its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

const EXAMPLES: &str = "\
The command sees only its own simulators: to xcrun and xcodebuild, `booted` and
a model's name mean those. It also gets ANDROID_SERIAL, SIMBROKER_UDID and the
other variables of `claim --env`.

run exits with the command's status, or with 124 after --timeout, 125 if it
fails itself, 126 if the command can't be run, and 127 if it is not found.

However the job ends, all that the command started is ended before the device
is granted again: with SIGTERM, and SIGKILL after 5s. Daemons are spared.

Examples:
  simbroker run -- make test
  simbroker run -- xcodebuild test -scheme App -destination 'id={udid}'
  simbroker run --class android -- ./gradlew connectedCheck
  simbroker run --need ios --need ios -- ./chat-test {udid_1} {udid_2}
  simbroker run --need ios --need port --timeout 20m -- ./e2e {udid} {port}
  simbroker run --claim 7f3a9c1e5b2d8a40 -- ./ui-tests {udid}";

pub fn run(args: RunArgs, context: &Context) -> Result<ExitCode> {
    let program = &args.command[0];
    // A typo should not have to wait its turn to be found out.
    if !program.as_encoded_bytes().contains(&b'/')
        && !host::path_candidates(program).any(|file| file.exists())
    {
        return Ok(cannot_run(program, &io::ErrorKind::NotFound.into(), context));
    }
    let (is_list, count) = (!args.request.needs.is_empty(), args.request.needs.len().max(1));
    check_placeholders(&args.command, count)?;

    let mut wait = args.wait.unwrap_or(if args.no_wait { Wait::NO } else { Wait::FOREVER });
    let broker = context.interruptible_broker()?;
    host::cancel_on_hang_up(&context.interrupt).context("can't start a thread")?;
    let has_conditions = args.request.has_conditions();
    let request = broker.within(&mut wait, || args.request.clone().into_request(broker))?;
    let request = Request {
        holder: Holder::Run(Run::Starting(host::me())),
        gives_up_on_deadlock: args.wait.is_none(),
        wait,
        boot: !args.no_boot,
        ..request
    };
    let borrows = claim_to_borrow(args.claim, &request, has_conditions, broker)?;
    // The default of one iOS simulator is no condition on a claim that the caller has named.
    let needs = if borrows.is_some() && !has_conditions { Vec::new() } else { request.needs.clone() };
    let mut lease = broker.claim(&Request { borrows, needs, ..request })?;
    let end = command_for(&args.command, &lease, is_list, args.no_aim, broker)
        .and_then(|command| execute(command, args.timeout, &mut lease, broker));
    let timed_out = format!("timed out after {}", brief(args.timeout.unwrap_or_default()));
    // Claims that `run` leaves behind are freed only once the rest of their job has ended.
    match end {
        Ok(Ok(JobEnd::Survived)) => {}
        Ok(Ok(JobEnd::Exited(status) | JobEnd::HungUp(status))) => give_back(&lease, status, None, broker),
        Ok(Ok(JobEnd::TimedOut(status))) => give_back(&lease, status, Some(timed_out.clone()), broker),
        Ok(Err(_)) | Err(_) => lease.withdraw(broker),
    }
    match end? {
        Ok(JobEnd::Exited(status)) => Ok(exit_like(status)),
        Ok(JobEnd::HungUp(_)) => Ok(status_of_signal(Signal::SIGHUP as i32)),
        Ok(JobEnd::TimedOut(_)) => {
            // Under xargs, this line is all that tells which of the jobs it was.
            let words: Vec<_> = args.command.iter().map(|word| word.to_string_lossy()).collect();
            Terminal::default()
                .warn(&format!("`{}` {timed_out}, and was ended", Cut::Middle.shorten(&words.join(" "), 60)));
            Ok(ExitCode::from(TIMED_OUT))
        }
        Ok(JobEnd::Survived) => Err(Code::Internal
            .because("a process of the job outlived SIGKILL, so its device stays out of reach")
            .hint("end that process by hand; it may belong to another user, as under sudo")),
        Err(cause) if cause.kind() == io::ErrorKind::Interrupted => Err(Error::interrupted()),
        Err(cause) => Ok(cannot_run(program, &cause, context)),
    }
}

fn parse_timeout(text: &str) -> Result<Duration, String> {
    let timeout = parse_duration(text)?;
    if timeout.is_zero() {
        Err("a timeout must be above zero; leave it out for none".to_owned())
    } else {
        Ok(timeout)
    }
}

fn command_for(
    words: &[OsString],
    lease: &Lease,
    is_list: bool,
    no_aim: bool,
    broker: &Broker,
) -> Result<Command> {
    let mut command = Command::new(&words[0]);
    command.args(fill_in_placeholders(&words[1..], &lease.claims)?);
    for (name, value) in claim::variables(&lease.claims, is_list) {
        match value {
            Some(value) => command.env(name, value),
            None => command.env_remove(name),
        };
    }
    if lease.is_borrowed() {
        command.env_remove(VARIABLE);
    }
    if no_aim {
        command.env(aim::SWITCH, "0");
    } else if !aim::is_switched_off() && StandIns::are_needed() {
        let stand_ins = StandIns::of(broker.home());
        stand_ins.install()?;
        command.envs(stand_ins.variables());
        // These tools go round the stand-ins, but can be told.
        if let Some(simulator) = lease.claims.iter().find(|claim| claim.class == Class::IOS) {
            command
                .envs(["XCODEBUILDMCP_SIMULATOR_ID", "IDB_UDID"].map(|name| (name, simulator.udid.as_str())));
            command.env("TUIST_TEST_DEVICE", &simulator.device);
            command.envs(simulator.version.map(|version| ("TUIST_TEST_OS", version.to_string())));
        }
    }
    Ok(command)
}

/// The inner error is the system's reason for not running the command.
fn execute(
    command: Command,
    timeout: Option<Duration>,
    lease: &mut Lease,
    broker: &Broker,
) -> Result<io::Result<JobEnd>> {
    terminal::clear_live_line();
    announce(&running_on(&lease.claims));
    let ids = lease
        .claims
        .iter()
        .flat_map(|claim| [claim.udid.to_string()].into_iter().chain(claim.serial.clone()));
    let is_borrowed = lease.is_borrowed();
    let job = RunningJob::start(command, ids.collect(), broker.interrupt(), |job| {
        lease.confirm(broker, Some(job))
    })?;
    let interval =
        lease.next_renewal_in().map_or(LOOK_INTERVAL, |left| left.clamp(LOOK_INTERVAL / 10, LOOK_INTERVAL));
    // A database that can't be read is no reason to end a job.
    let may_go_on =
        || !lease.keep_alive(broker).unwrap_or_default().iter().any(|ended| lease.is_lost_with(ended));
    Ok(job.map(|job| job.wait(is_borrowed, timeout, interval, may_go_on)))
}

pub fn exit_like(status: ExitStatus) -> ExitCode {
    status.signal().map_or_else(|| ExitCode::from(as_number(status)), status_of_signal)
}

fn as_number(status: ExitStatus) -> u8 {
    status.code().or(status.signal().map(|signal| 128 + signal)).map_or(OWN_FAILURE, |code| code as u8)
}

pub fn status_of_signal(signal: i32) -> ExitCode {
    if signal == Signal::SIGINT as i32 {
        host::die_of_ctrl_c();
    }
    ExitCode::from((128 + signal) as u8)
}

fn cannot_run(program: &OsString, cause: &io::Error, context: &Context) -> ExitCode {
    let (status, why, hint) = match cause.kind() {
        io::ErrorKind::NotFound => (127, "command not found".to_owned(), "check its name and PATH"),
        _ => (126, cause.to_string(), "check that it is an executable file"),
    };
    context.out.error(&Code::Usage.because(format!("can't run {}: {why}", program.display())).hint(hint));
    ExitCode::from(status)
}

pub const VARIABLE: &str = "SIMBROKER_USE_CLAIM";

/// The claim to run on, if any. `has_conditions` tells whether the caller said which device it wants.
fn claim_to_borrow(
    option: Option<ClaimId>,
    request: &Request,
    has_conditions: bool,
    broker: &Broker,
) -> Result<Option<ClaimId>> {
    let (id, source) = match option {
        Some(id) => (id, "--claim"),
        None => {
            let Some(id) = from_environment()? else { return Ok(None) };
            // The variable reaches every `run` in a script. One that wants only another class, such as
            // a port beside the caller's simulator, makes a claim of its own.
            if has_conditions
                && let Some(class) = broker.class_of(&id)?
                && request.needs.iter().all(|need| need.class != class)
            {
                return Ok(None);
            }
            (id, VARIABLE)
        }
    };
    if request.needs.len() > 1 {
        let cause = format!("{source} names one device, and this run asks for {}", request.needs.len());
        let hint = format!("drop {source}, or get the other devices from a `simbroker run` around this one");
        return Err(Code::Usage.because(cause).hint(hint));
    }
    // To erase would destroy the holder's work, and not to would give the job a device that it takes for clean.
    if request.needs.iter().any(|need| need.erase) {
        let cause = format!("--erase can't go with {source}: it would wipe a device that is in use");
        return Err(Code::Usage.because(cause).hint(format!("drop {source}, or erase when you claim")));
    }
    Ok(Some(id))
}

fn from_environment() -> Result<Option<ClaimId>> {
    let Some(id) = std::env::var_os(VARIABLE).filter(|id| !id.is_empty()) else { return Ok(None) };
    let bad = |cause| {
        Code::Usage
            .because(format!("{VARIABLE}: {cause}"))
            .hint("unset it, or set it to the id of your claim")
    };
    id.to_string_lossy().parse().map(Some).map_err(bad)
}

fn running_on(claims: &[ClaimView]) -> String {
    let name = |claim: &ClaimView| match claim.serial_or_udid() {
        id if id == claim.device => format!("{} {id}", claim.class),
        id => match &claim.kind {
            Some(kind) => format!("{} ({kind}, {id})", claim.device),
            None => format!("{} ({id})", claim.device),
        },
    };
    format!("running on {}", claims.iter().map(name).collect::<Vec<_>>().join(", "))
}

/// The command's status stands, whatever happens here: with the command gone, its claims end anyway.
fn give_back(lease: &Lease, status: ExitStatus, note: Option<String>, broker: &Broker) {
    match lease.finish(broker, Some(as_number(status)), note) {
        Ok(ended) => {
            for claim in ended.into_iter().filter(|claim| lease.is_lost_with(claim)) {
                let Some(ending) = claim.ending else { continue };
                let device = claim.device_name;
                if ending.reason == EndReason::Revoked {
                    let why = ending.note.map_or_else(String::new, |note| format!(": {note}"));
                    Terminal::default().warn(&format!("the claim on {device} was revoked{why}"));
                } else {
                    Terminal::default().warn(&format!("the claim on {device} ended because {ending}"));
                }
            }
        }
        Err(error) => Terminal::default()
            .warn(&format!("can't release: {error}. The next command will find the device free")),
    }
    terminal::clear_live_line();
}

/// Fails if a placeholder names a device that a request for `count` devices won't have.
fn check_placeholders(words: &[OsString], count: usize) -> Result<()> {
    let check = |name: &str| Numbered::parse(name).map(|it| it.index(count).map(|_| String::new()));
    words.iter().try_for_each(|word| replace(word, check).map(drop))
}

fn fill_in_placeholders(words: &[OsString], claims: &[ClaimView]) -> Result<Vec<OsString>> {
    let value = |name: &str| match Numbered::parse(name) {
        Some(placeholder) => Some(placeholder.value(claims)),
        None => {
            let is_named = |class: &Class| class.is_declared() && class.as_str() == name;
            claims.iter().find(|claim| is_named(&claim.class)).map(|claim| Ok(claim.udid.to_string()))
        }
    };
    words.iter().map(|word| replace(word, value)).collect()
}

/// `{udid}`, `{serial}`, `{udid_N}` or `{serial_N}`.
struct Numbered<'a> {
    name: &'a str,
    is_serial: bool,
    number: usize,
}

impl<'a> Numbered<'a> {
    fn parse(name: &'a str) -> Option<Self> {
        let (word, number) = name.split_once('_').unwrap_or((name, "1"));
        let number = number.parse().ok().filter(|_| ["udid", "serial"].contains(&word))?;
        Some(Self { name, is_serial: word == "serial", number })
    }

    fn index(&self, claims: usize) -> Result<usize> {
        self.number.checked_sub(1).filter(|&index| index < claims).ok_or_else(|| {
            let cause = format!("{{{}}} names no device: they are numbered from 1 to {claims}", self.name);
            Code::Usage.because(cause).hint("give a --need for each device")
        })
    }

    fn value(&self, claims: &[ClaimView]) -> Result<String> {
        let claim = &claims[self.index(claims.len())?];
        let value = if self.is_serial { claim.serial.clone() } else { Some(claim.udid.to_string()) };
        value.ok_or_else(|| {
            let cause = format!("{{{}}} has no value: {} is not a booted emulator", self.name, claim.device);
            Code::Usage.because(cause).hint("use {udid}, or claim an android device without --no-boot")
        })
    }
}

/// Replaces each `{name}` that has a value. It makes one pass, so that no placeholder is found in a
/// device's own name. `${name}` is a shell's variable, and is left alone.
fn replace(word: &OsString, value: impl Fn(&str) -> Option<Result<String>>) -> Result<OsString> {
    let Some(text) = word.to_str() else { return Ok(word.clone()) };
    let mut pieces = text.split('{');
    let mut before = pieces.next().unwrap_or_default();
    let mut filled = before.to_owned();
    for piece in pieces {
        let placeholder = piece.split_once('}').filter(|_| !before.ends_with('$'));
        match placeholder.and_then(|(name, rest)| Some((value(name)?, rest))) {
            Some((value, rest)) => filled.extend([&value?, rest]),
            None => filled.extend(["{", piece]),
        }
        before = piece;
    }
    Ok(filled.into())
}
