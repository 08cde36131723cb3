//! `simbroker run`

use std::ffi::OsString;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitCode, ExitStatus};

use anyhow::Context as _;

use super::request::RequestArgs;
use super::terminal::{Terminal, clear_live_line};
use super::{Context, env};
use crate::broker::{Broker, ClaimView, Handover, Reporter};
use crate::error::{Code, Result};
use crate::host::{self, Signal};
use crate::model::{EndReason, Request, Wait};

pub const OWN_FAILURE: u8 = 125;

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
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
    /// The command. {udid}, {serial}, {udid_N} and {serial_N} are replaced in its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

const EXAMPLES: &str = "\
The command also gets SIMBROKER_UDID and the other variables of `claim --env`. run exits with the
command's status, or with 125 if it fails itself, 126 if the command can't be run, and 127 if it is
not found.

Examples:
  simbroker run -- xcodebuild test -scheme App -destination 'id={udid}'
  simbroker run --class android -- ./gradlew connectedCheck
  simbroker run --need ios --need ios -- ./chat-test {udid_1} {udid_2}";

pub fn run(args: Args, context: &Context) -> Result<ExitCode> {
    let program = &args.command[0];
    // A typo should not have to wait its turn to be found out.
    if !program.as_encoded_bytes().contains(&b'/')
        && !host::path_candidates(program).any(|file| file.exists())
    {
        return Ok(cannot_run(program, &io::ErrorKind::NotFound.into(), context));
    }
    let (is_list, count) = (!args.request.needs.is_empty(), args.request.needs.len().max(1));
    fill_in(&args.command, |placeholder| placeholder.index(count).map(|_| String::new()))?;

    let broker = context.interruptible_broker()?;
    let handover = broker.claim(&Request {
        holder: Some(host::me()),
        for_command: true,
        wait: args.wait.unwrap_or(if args.no_wait { Wait::NO } else { Wait::FOREVER }),
        boot: !args.no_boot,
        ..args.request.into_request(broker)?
    })?;
    let status = execute(&args.command, &handover, is_list, broker);
    release(&handover, broker);
    Ok(match status? {
        Ok(status) => exit_like(status),
        Err(cause) => cannot_run(program, &cause, context),
    })
}

/// The inner error is the system's reason for not running the command.
fn execute(
    words: &[OsString],
    handover: &Handover,
    is_list: bool,
    broker: &Broker,
) -> Result<io::Result<ExitStatus>> {
    let mut command = Command::new(&words[0]);
    command.args(fill_in(&words[1..], |placeholder| placeholder.value(&handover.views))?);
    for (name, value) in env::variables(&handover.views, is_list) {
        match value {
            Some(value) => command.env(name, value),
            None => command.env_remove(name),
        };
    }
    clear_live_line();
    let mut relay = None;
    let record = |process| {
        relay = Some(host::relay_signals_to(process, broker.interrupt()));
        broker.confirm(handover, Some(process))
    };
    let mut child = match host::spawn_gated(command, record)? {
        Ok(child) => child,
        Err(cause) => return Ok(Err(cause)),
    };
    Ok(Ok(child.wait().context("can't wait for the command")?))
}

/// The command's status stands, whatever happens here: with the command gone, its claims end anyway.
fn release(handover: &Handover, broker: &Broker) {
    let ids: Vec<_> = handover.views.iter().map(|claim| claim.claim_id.clone()).collect();
    match broker.release(&ids) {
        Ok(released) => {
            for claim in released.into_iter().filter_map(|released| released.claim) {
                if let Some(ending) = claim.ending.filter(|ending| ending.reason == EndReason::Revoked) {
                    let why = ending.note.map_or_else(String::new, |note| format!(": {note}"));
                    Terminal::default().warn(&format!("the claim on {} was revoked{why}", claim.device_name));
                }
            }
        }
        Err(error) => Terminal::default().warn(&format!("can't release: {error}")),
    }
    clear_live_line();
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

/// `{udid}`, `{serial}`, `{udid_N}` or `{serial_N}`.
struct Placeholder<'a> {
    written: &'a str,
    is_serial: bool,
    number: usize,
}

impl<'a> Placeholder<'a> {
    fn at_start_of(text: &'a str) -> Option<Self> {
        let written = &text[..=text.find('}')?];
        let inner = &written[1..written.len() - 1];
        let (word, number) = inner.split_once('_').unwrap_or((inner, "1"));
        let number = number.parse().ok().filter(|_| ["udid", "serial"].contains(&word))?;
        Some(Self { written, is_serial: word == "serial", number })
    }

    fn index(&self, claims: usize) -> Result<usize> {
        self.number.checked_sub(1).filter(|&index| index < claims).ok_or_else(|| {
            let cause = format!("{} names no device: they are numbered from 1 to {claims}", self.written);
            Code::Usage.because(cause).hint("give a --need for each device")
        })
    }

    fn value(&self, claims: &[ClaimView]) -> Result<String> {
        let claim = &claims[self.index(claims.len())?];
        let value = if self.is_serial { claim.serial.clone() } else { Some(claim.udid.to_string()) };
        value.ok_or_else(|| {
            let cause = format!("{} has no value: {} is not a booted emulator", self.written, claim.device);
            Code::Usage.because(cause).hint("use {udid}, or claim an android device without --no-boot")
        })
    }
}

/// Replaces the placeholders in one pass, so that none is found in a device's own name.
fn fill_in(words: &[OsString], value: impl Fn(&Placeholder) -> Result<String>) -> Result<Vec<OsString>> {
    let fill = |word: &OsString| {
        let Some(mut rest) = word.to_str() else { return Ok(word.clone()) };
        let mut filled = String::new();
        while let Some(brace) = rest.find('{') {
            let (text, length) = match Placeholder::at_start_of(&rest[brace..]) {
                Some(placeholder) => (value(&placeholder)?, placeholder.written.len()),
                None => ("{".to_owned(), 1),
            };
            filled.extend([&rest[..brace], &text]);
            rest = &rest[brace + length..];
        }
        Ok((filled + rest).into())
    };
    words.iter().map(fill).collect()
}
