//! `simbroker run`

mod borrowing;
mod claims;
mod placeholders;

use std::ffi::OsString;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitCode, ExitStatus};
use std::time::Duration;

use anyhow::Context as _;

use super::context::Context;
use super::output::Cut;
use super::request::RequestArgs;
use super::terminal::{Terminal, announce};
use super::{env, live_line};
use crate::broker::{Broker, Lease, Reporter};
use crate::error::{Code, Result};
use crate::host;
use crate::host::{JobEnd, RunningJob, Signal};
use crate::model::{ClaimId, Holder, Request, Run, Wait, brief, parse_duration};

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
The command also gets SIMBROKER_UDID and the other variables of `claim --env`.
run exits with the command's status, or with 124 after --timeout, 125 if it
fails itself, 126 if the command can't be run, and 127 if it is not found.

If the job is cancelled, times out or is revoked, all that the command started
is ended before the device is granted again: with SIGTERM, and SIGKILL after 5s.
Daemons are spared.

Examples:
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
    placeholders::check_placeholders(&args.command, count)?;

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
    let borrows = borrowing::claim_to_borrow(args.claim, &request, has_conditions, broker)?;
    // The default of one iOS simulator is no condition on a claim that the caller has named.
    let needs = if borrows.is_some() && !has_conditions { Vec::new() } else { request.needs.clone() };
    let mut lease = broker.claim(&Request { borrows, needs, ..request })?;
    let end = execute(&args.command, args.timeout, &mut lease, is_list, broker);
    let timed_out = format!("timed out after {}", brief(args.timeout.unwrap_or_default()));
    // Claims that `run` leaves behind are freed only once the rest of their job has ended.
    if matches!(end, Ok(Err(_))) {
        lease.withdraw(broker);
    } else if !matches!(end, Ok(Ok(JobEnd::Survived))) {
        claims::give_back(&lease, matches!(end, Ok(Ok(JobEnd::TimedOut))).then(|| timed_out.clone()), broker);
    }
    match end? {
        Ok(JobEnd::Exited(status)) => Ok(exit_like(status)),
        Ok(JobEnd::HungUp) => Ok(status_of_signal(Signal::SIGHUP as i32)),
        Ok(JobEnd::TimedOut) => {
            // Under xargs, this line is all that tells which of the jobs it was.
            let words: Vec<_> = args.command.iter().map(|word| word.to_string_lossy()).collect();
            Terminal::default()
                .warn(&format!("`{}` {timed_out}, and was ended", Cut::Middle.shorten(&words.join(" "), 60)));
            Ok(ExitCode::from(TIMED_OUT))
        }
        Ok(JobEnd::Survived) => Err(Code::Internal
            .because("a process of the job outlived SIGKILL, so its device stays out of reach")
            .hint("end that process by hand; it may belong to another user, as under sudo")),
        Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {
            Err(Code::Interrupted.because("interrupted"))
        }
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

/// The inner error is the system's reason for not running the command.
fn execute(
    words: &[OsString],
    timeout: Option<Duration>,
    lease: &mut Lease,
    is_list: bool,
    broker: &Broker,
) -> Result<io::Result<JobEnd>> {
    let mut command = Command::new(&words[0]);
    command.args(placeholders::fill_in_placeholders(&words[1..], &lease.claims)?);
    for (name, value) in env::variables(&lease.claims, is_list) {
        match value {
            Some(value) => command.env(name, value),
            None => command.env_remove(name),
        };
    }
    if lease.is_borrowed() {
        command.env_remove(borrowing::VARIABLE);
    }
    live_line::clear_live_line();
    announce(&claims::running_on(&lease.claims));
    let job = RunningJob::start(command, broker.interrupt(), |job| lease.confirm(broker, Some(job)))?;
    let interval =
        lease.next_renewal_in().map_or(LOOK_INTERVAL, |left| left.clamp(LOOK_INTERVAL / 10, LOOK_INTERVAL));
    // A database that can't be read is no reason to end a job.
    let may_go_on =
        || !lease.keep_alive(broker).unwrap_or_default().iter().any(|ended| lease.is_lost_with(ended));
    Ok(job.map(|job| job.wait(timeout, interval, may_go_on)))
}

fn exit_like(status: ExitStatus) -> ExitCode {
    status.signal().map_or_else(
        || ExitCode::from(status.code().map_or(OWN_FAILURE, |code| code as u8)),
        status_of_signal,
    )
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
