//! Waiting until an emulator is usable, and noticing early when it never will be.
//!
//! A boot gets ten minutes. But some states that a sound boot passes through in a moment, such as
//! `unauthorized`, are also how a stuck one looks. Each of those is an [`BootDelay`] with a limit of its own.
//! Only this emulator is asked anything, so another that hangs can't hold it up.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use tracing::debug;

use super::adb::{ANSWER_LIMIT, Adb, DEVICES_LIMIT, Readiness};
use super::log::Log;
use crate::host::{self, CancelCheck};
use crate::model::{Boot, ChoreKind, Liveness, Port, brief};
use crate::platform::failure::CutOff;

const POLL: Duration = Duration::from_millis(200);
/// For a state that only a person can end.
const STUCK_LIMIT: Duration = Duration::from_secs(5);
const ADB_FAILURE_LIMIT: Duration = Duration::from_secs(30);
/// From `sys.boot_completed` until Android can be used.
const SERVICES_LIMIT: Duration = Duration::from_mins(2);

/// Why the emulator is not usable yet, and how long that may last.
struct BootDelay {
    cause: String,
    limit: Duration,
}

impl BootDelay {
    fn ordinary(cause: &str) -> Self {
        Self { cause: cause.to_owned(), limit: ChoreKind::Boot.limit() }
    }
}

/// `log` is there if simbroker launched this emulator. `find_port` is for one whose port is not known yet.
pub fn await_usable(
    adb: &Adb,
    mut boot: Boot,
    log: Option<&Path>,
    find_port: impl Fn() -> Result<Option<Port>>,
    cancel: &dyn CancelCheck,
) -> Result<Boot> {
    let began = Instant::now();
    // Obstacles with the same limit are of one kind, and are timed together.
    let (mut last_limit, mut since) = (Duration::ZERO, began);
    loop {
        if boot.port.is_none() {
            boot.port = find_port()?;
        }
        let obstacle = obstacle(adb, &boot, log, cancel)?;
        cancel.check()?;
        // Its port may have gone to another emulator, so this counts even when adb is content.
        if boot.process.is_some_and(|process| host::liveness(process) == Liveness::Gone) {
            match log {
                Some(log) => bail!("the emulator exited: {}", Log::read(log).decisive_lines()),
                None => bail!("the emulator exited while it was booting"),
            }
        }
        let Some(BootDelay { cause, limit }) = obstacle else { return Ok(boot) };
        if limit != last_limit {
            debug!("waiting up to {} for the emulator: {cause}", brief(limit));
            (last_limit, since) = (limit, Instant::now());
        }
        if began.elapsed() >= ChoreKind::Boot.limit() {
            let said = log.map(|log| format!("; it logged {}", Log::read(log).decisive_lines()));
            let limit = brief(ChoreKind::Boot.limit());
            bail!("it has not finished booting after {limit}: {cause}{}", said.unwrap_or_default());
        } else if since.elapsed() >= limit {
            bail!("it is stuck: {cause}");
        }
        std::thread::sleep(POLL);
    }
}

fn obstacle(
    adb: &Adb,
    boot: &Boot,
    log: Option<&Path>,
    cancel: &dyn CancelCheck,
) -> Result<Option<BootDelay>> {
    let attached = match adb.emulators(DEVICES_LIMIT, cancel) {
        Ok(attached) => attached.into_iter().find(|emulator| Some(emulator.port) == boot.port),
        Err(cause) if CutOff::find(&cause).is_some() => return Err(cause),
        Err(cause) => return Ok(Some(BootDelay { cause: format!("{cause:#}"), limit: ADB_FAILURE_LIMIT })),
    };
    let is_online = attached.as_ref().is_some_and(|emulator| emulator.is_online());
    if !is_online && let Some(line) = log.and_then(|log| Log::read(log).hopeless_line()) {
        return Ok(Some(BootDelay { cause: format!("the emulator logged {line}"), limit: STUCK_LIMIT }));
    }
    let Some(emulator) = attached else {
        // With no process to watch, leaving adb's list is the only sign of an exit.
        let limit = if boot.process.is_some() { ChoreKind::Boot.limit() } else { STUCK_LIMIT };
        return Ok(Some(BootDelay { cause: "`adb devices` does not list it".to_owned(), limit }));
    };
    let shown = format!("`adb devices` shows {} as {}", emulator.port.serial(), emulator.state);
    Ok(match emulator.state.as_str() {
        "device" => match adb.readiness(emulator.port, ANSWER_LIMIT, cancel) {
            Ok(Readiness::Usable) => None,
            Ok(Readiness::Booting) => Some(BootDelay::ordinary("sys.boot_completed is not 1")),
            Ok(Readiness::Starting(cause)) => Some(BootDelay { cause, limit: SERVICES_LIMIT }),
            Err(cause) if CutOff::find(&cause).is_some() => return Err(cause),
            Err(_) => Some(BootDelay::ordinary("`adb shell` gets no answer")),
        },
        "offline" | "connecting" | "authorizing" => Some(BootDelay::ordinary(&shown)),
        "unauthorized" => {
            let cause = format!("{shown}. Allow USB debugging on its screen, or wipe it with --erase");
            Some(BootDelay { cause, limit: STUCK_LIMIT })
        }
        _ => Some(BootDelay { cause: shown, limit: STUCK_LIMIT }),
    })
}
