//! Starting an emulator that outlives its caller, waiting until it is usable, and noticing early when it
//! never will be.

use std::fs::File;
use std::io::{ErrorKind, Read, Seek, SeekFrom};
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use tracing::debug;

use super::adb::{ANSWER_LIMIT, Adb, DEVICES_LIMIT, Readiness};
use super::running::boot_of;
use super::sdk::AndroidSdk;
use crate::home::create_private;
use crate::host;
use crate::host::{CancelCheck, Tool, detach, is_shortage, spawn_gated};
use crate::model::{Boot, ChoreKind, DeviceId, Keep, Liveness, Port, brief, shorten};
use crate::platform::{ChoreContext, CutOff, HEALTH_LIMIT, Unresponsive};
use crate::wording::ERASE;

const CRASH_REPORT_MODE: &str = "-crash-report-mode";
const HELP_LIMIT: Duration = Duration::from_secs(10);

pub fn launch(
    sdk: &AndroidSdk,
    avd: &DeviceId,
    log: &Path,
    wipe: bool,
    chore: &dyn ChoreContext,
) -> Result<Boot> {
    let options = options(sdk, wipe, chore)?;
    let port = choose_port(sdk, chore)?;
    log.parent().map(create_private).transpose()?;
    // Appended to, so that `gc` can empty it while the emulator runs.
    let output = File::create(log)
        .and_then(|_| File::options().append(true).open(log))
        .with_context(|| format!("can't write {}", log.display()))?;

    let mut command = Command::new(sdk.emulator());
    command.args(["-avd", avd.as_str(), "-port", &port.0.to_string()]).args(options);
    // So that it finds the AVD that simbroker found, whatever the caller's environment.
    host::drop_callers_variables(&mut command)
        .env("ANDROID_HOME", &sdk.root)
        .env("ANDROID_SDK_ROOT", &sdk.root)
        .env("ANDROID_AVD_HOME", sdk.home_of(avd));
    debug!(log = %log.display(), "launching {:?} {:?}", sdk.emulator(), Vec::from_iter(command.get_args()));
    detach(&mut command).current_dir("/").stdout(output.try_clone()?).stderr(output);

    let began = Instant::now();
    let mut boot = None;
    let mut child = spawn_gated(command, |process| {
        chore.record_launch(Some(boot.insert(boot_of(process, Some(port))).clone()))
    })?
    .with_context(|| format!("can't start {}", sdk.emulator().display()))?;
    // Left a zombie under a long-lived server, it would seem to hold its AVD's lock.
    let _ = std::thread::Builder::new().spawn(move || {
        if let Ok(status) = child.wait() {
            debug!(pid = child.id(), ms = began.elapsed().as_millis(), "the emulator ended ({status})");
        }
    });
    boot.context("the emulator started unrecorded")
}

fn options(sdk: &AndroidSdk, wipe: bool, chore: &dyn ChoreContext) -> Result<Vec<String>> {
    let configured = chore.emulator_arguments();
    let mut options = Vec::new();
    if wipe {
        options.extend(["-wipe-data", "-no-snapshot-load"]);
    }
    if chore.is_headless() {
        options.extend(["-no-window", "-no-audio", "-no-boot-anim"]);
    }
    // After a crash, the next start waits for a person's consent to report it.
    if !configured.iter().any(|option| option == CRASH_REPORT_MODE) && accepts(sdk, CRASH_REPORT_MODE, chore)?
    {
        options.extend([CRASH_REPORT_MODE, "never"]);
    }
    // The config's come last, since the emulator hands all that follows `-qemu` to QEMU.
    Ok(options.into_iter().map(str::to_owned).chain(configured).collect())
}

/// An emulator exits at once on an option that it doesn't know.
fn accepts(sdk: &AndroidSdk, option: &str, chore: &dyn ChoreContext) -> Result<bool> {
    let help = Tool::new(sdk.emulator(), &["-help"]).run(HELP_LIMIT, chore);
    chore.check()?;
    Ok(help.is_ok_and(|help| help.mentions(option)))
}

fn choose_port(sdk: &AndroidSdk, chore: &dyn ChoreContext) -> Result<Port> {
    let attached = Adb::of(sdk).emulators(DEVICES_LIMIT, chore)?;
    let mut candidates = Vec::new();
    // The lowest come first, because a fresh adb server looks no further than 5585.
    for port in (5554..=5682).step_by(2).map(Port) {
        if attached.iter().all(|emulator| emulator.port != port) && can_bind(port.0)? && can_bind(port.0 + 1)?
        {
            candidates.push(port);
        }
    }
    chore.reserve_port(&candidates)?.context("no console port from 5554 to 5682 is free")
}

fn can_bind(port: u16) -> Result<bool> {
    match host::try_port(port) {
        Err(cause) if cause.kind() == ErrorKind::PermissionDenied => {
            bail!(CutOff::new(format!("can't listen on port {port}: {cause}"), "keeps loopback ports closed"))
        }
        Err(cause) if is_shortage(&cause) => Err(cause).context(format!("can't listen on port {port}")),
        bound => Ok(bound.is_ok()),
    }
}

// Waiting until an emulator is usable, and noticing early when it never will be.
//
// A boot gets ten minutes. But some states that a sound boot passes through in a moment, such as
// `unauthorized`, are also how a stuck one looks. Each of those is a `BootDelay` with a limit of its own.
// Only this emulator is asked anything, so another that hangs can't hold it up.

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
    had_booted: bool,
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
        } else if had_booted && limit > HEALTH_LIMIT && began.elapsed() >= HEALTH_LIMIT {
            bail!(Unresponsive(cause));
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
            let cause = format!("{shown}. Allow USB debugging on its screen, or wipe it with {ERASE}");
            Some(BootDelay { cause, limit: STUCK_LIMIT })
        }
        _ => Some(BootDelay { cause: shown, limit: STUCK_LIMIT }),
    })
}

/// With `-verbose` or `-logcat` a log grows without end, and only its last part is read.
const TAIL_BYTES: u64 = 256 << 10;
const MAX_QUOTED_CHARS: usize = 500;
/// After one of these the emulator will not boot, though it may not exit either.
const HOPELESS: [&str; 4] = ["Showing crashdialog to get consent", "FATAL ", "Fatal:", "PANIC:"];
/// A log that is longer than this is cut down to its last part.
const MAX_LOG_BYTES: u64 = 4 << 20;

pub struct Log<'a> {
    path: &'a Path,
    text: String,
}

impl<'a> Log<'a> {
    pub fn read(path: &'a Path) -> Self {
        let mut bytes = Vec::new();
        let _ = File::open(path).and_then(|mut file| {
            file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(TAIL_BYTES)))?;
            file.take(TAIL_BYTES).read_to_end(&mut bytes)
        });
        Self { path, text: String::from_utf8_lossy(&bytes).into_owned() }
    }

    /// Cuts down the logs in `folder` that have grown too long.
    pub fn trim_all(folder: &Path) {
        for entry in std::fs::read_dir(folder).into_iter().flatten().flatten() {
            if entry.metadata().is_ok_and(|file| file.len() > MAX_LOG_BYTES) {
                let _ = std::fs::write(entry.path(), Log::read(&entry.path()).text);
            }
        }
    }

    /// The line after which there is no use in waiting.
    fn hopeless_line(&self) -> Option<String> {
        let is_hopeless = |line: &&str| {
            // The guest's own log, which `-logcat` mixes in, has such words in the middle of its lines.
            let line = line.trim_start_matches("emulator: ");
            HOPELESS.iter().any(|start| line.starts_with(start) || without_level(line).starts_with(start))
        };
        self.lines().find(is_hopeless).map(|line| self.quote(&[line]))
    }

    /// The cause is seldom in the last lines, since the emulator goes on logging as it tidies up.
    fn decisive_lines(&self) -> String {
        self.hopeless_line().unwrap_or_else(|| {
            let is_error = |line: &&str| line.contains("ERROR") || line.starts_with("unknown option");
            // The crash handler tells only of its own troubles, as in `[71:72:20260101,101010.5:ERROR:file.cc:9]`.
            let is_crash_handlers = |line: &&str| line.starts_with('[') && line.contains(":ERROR");
            let own = || self.lines().filter(|line| !is_crash_handlers(line));
            let errors: Vec<_> = own().filter(is_error).collect();
            let lines = if errors.is_empty() { own().collect() } else { errors };
            self.quote(&lines[lines.len().saturating_sub(3)..])
        })
    }

    fn lines(&self) -> impl Iterator<Item = &str> {
        self.text.lines().map(str::trim).filter(|line| !line.is_empty())
    }

    fn quote(&self, lines: &[&str]) -> String {
        let words: Vec<_> = lines.iter().flat_map(|line| line.split_whitespace()).collect();
        let quoted = shorten(&words.join(" "), MAX_QUOTED_CHARS, Keep::Start);
        format!("\"{quoted}\" (from {})", self.path.display())
    }
}

/// The message of a line such as `INFO    | message`. The levels and their padding differ between versions.
fn without_level(line: &str) -> &str {
    let is_level = |text: &str| text.trim_end().chars().all(|c| c.is_ascii_uppercase() || c == '_');
    line.split_once('|')
        .filter(|(level, _)| is_level(level))
        .map_or(line, |(_, message)| message.trim_start())
}
