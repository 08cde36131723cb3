//! Running an outside program: with a deadline, apart from the caller, or only once it is on record.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::io::{Read, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use nix::libc::{EAGAIN, EMFILE, ENFILE, ENOMEM};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use tracing::debug;

use super::wake::poll_readable;
use super::{os, process, signals};
use crate::model::{Keep, Process, brief, shorten};

const MAX_OUTPUT_BYTES: usize = 32 << 20;
const TICK: Duration = Duration::from_millis(50);

/// Tells slow work when its result is no longer wanted.
pub trait CancelCheck {
    /// Called many times a second. An error ends the work.
    fn check(&self) -> Result<()>;

    /// Sleeps for a moment, between two polls of something slow.
    fn pause(&self) -> Result<()> {
        std::thread::sleep(TICK);
        self.check()
    }
}

impl<F: Fn() -> Result<()>> CancelCheck for F {
    fn check(&self) -> Result<()> {
        self()
    }
}

pub struct Tool {
    command: Command,
    /// The command line, for messages.
    shown: String,
}

pub struct ToolOutput {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
    shown: String,
}

impl Tool {
    pub fn new(program: impl AsRef<Path>, arguments: &[&str]) -> Self {
        let program = program.as_ref();
        let mut command = Command::new(program);
        detach(command.args(arguments)).stdout(Stdio::piped()).stderr(Stdio::piped());
        let name = program.file_name().unwrap_or_default().to_string_lossy();
        Self { command, shown: format!("`{name} {}`", arguments.join(" ")) }
    }

    pub fn with_variable(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    /// For a tool that may leave a server behind.
    pub fn without_callers_variables(mut self) -> Self {
        drop_callers_variables(&mut self.command);
        self
    }

    #[cfg(feature = "sandbox")]
    pub fn in_folder(mut self, folder: &Path) -> Self {
        self.command.current_dir(folder);
        self
    }

    pub fn run(mut self, limit: Duration, cancel: &dyn CancelCheck) -> Result<ToolOutput> {
        let child = self.command.spawn();
        finish(child, self.shown, limit, cancel)
    }

    /// Runs a tool that changes a device. `record` records it first, so that whoever takes over
    /// from a dead caller can kill it.
    pub fn run_recorded(
        self,
        limit: Duration,
        cancel: &dyn CancelCheck,
        record: impl FnOnce(Process) -> Result<()>,
    ) -> Result<ToolOutput> {
        finish(spawn_gated(self.command, record)?, self.shown, limit, cancel)
    }
}

fn finish(
    child: std::io::Result<Child>,
    shown: String,
    limit: Duration,
    cancel: &dyn CancelCheck,
) -> Result<ToolOutput> {
    let began = Instant::now();
    let child = child.inspect_err(|cause| debug!("can't start {shown}: {cause}"));
    let mut child = child.with_context(|| format!("can't start {shown}"))?;
    // A tool that hangs would otherwise be missing from the log.
    debug!(pid = child.id(), "running {shown}");
    let collected = collect(&mut child, &shown, limit, cancel);
    if let Err(cause) = &collected {
        debug!(ms = began.elapsed().as_millis(), "killing {shown}: {cause}");
        let _ = killpg(Pid::from_raw(child.id() as i32), Signal::SIGKILL);
        let _ = child.wait();
    }
    let (status, [stdout, stderr]) = collected?;
    let text = |bytes: Vec<u8>| String::from_utf8_lossy(&bytes).into_owned();
    let output = ToolOutput { status, stdout: text(stdout), stderr: text(stderr), shown };
    debug!(
        ms = began.elapsed().as_millis(),
        "{} ended ({status}){}",
        output.shown,
        quote("", &output.stderr)
    );
    Ok(output)
}

/// Reads until the child exits, not until its pipes close: a server that it started may hold them.
fn collect(
    child: &mut Child,
    shown: &str,
    limit: Duration,
    cancel: &dyn CancelCheck,
) -> Result<(ExitStatus, [Vec<u8>; 2])> {
    let began = Instant::now();
    let exit = os::exit_notice(child.id() as i32).ok();
    let pipes = [child.stdout.take().map(OwnedFd::from), child.stderr.take().map(OwnedFd::from)];
    let mut open: Vec<_> = pipes.into_iter().flatten().map(File::from).enumerate().collect();
    let mut output = [Vec::new(), Vec::new()];
    let mut buffer = vec![0; 1 << 16];
    loop {
        let status = child.try_wait()?;
        let sources = open.iter().map(|(_, pipe)| pipe.as_fd()).chain(exit.iter().map(AsFd::as_fd));
        let mut ready =
            poll_readable(sources, if status.is_some() { Duration::ZERO } else { TICK }).into_iter();
        let mut more = false;
        open.retain_mut(|(stream, pipe)| {
            if ready.next() != Some(true) {
                return true;
            }
            let length = pipe.read(&mut buffer).unwrap_or(0);
            output[*stream].extend(&buffer[..length]);
            more |= length > 0;
            length > 0
        });
        if output.iter().any(|stream| stream.len() > MAX_OUTPUT_BYTES) {
            bail!("{shown} printed more than {} MiB", MAX_OUTPUT_BYTES >> 20);
        }
        match status {
            Some(status) if !more => return Ok((status, output)),
            _ if began.elapsed() >= limit => {
                let said = output.each_ref().map(|stream| String::from_utf8_lossy(stream));
                bail!("{shown} did not finish within {}{}", brief(limit + TICK), quote(&said[0], &said[1]));
            }
            _ => cancel.check()?,
        }
    }
}

impl ToolOutput {
    /// Its stdout, if it succeeded.
    pub fn checked(self) -> Result<String> {
        if self.status.success() { Ok(self.stdout) } else { Err(self.failure()) }
    }

    pub fn failure(&self) -> anyhow::Error {
        anyhow::anyhow!("{} failed ({}){}", self.shown, self.status, quote(&self.stdout, &self.stderr))
    }

    /// Like `failure`, but it quotes only the line of stderr in which `text` stands.
    pub fn failure_with_line(&self, text: &str) -> String {
        let line = self.stderr.lines().find(|line| line.contains(text)).unwrap_or(&self.stderr);
        format!("{} failed ({}){}", self.shown, self.status, quote("", line))
    }

    pub fn mentions(&self, text: &str) -> bool {
        self.stderr.contains(text) || self.stdout.contains(text)
    }
}

/// A tool's own words, on one line and short enough to read.
fn quote(stdout: &str, stderr: &str) -> String {
    const LENGTH: usize = 300;
    let one_line = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");
    match (one_line(stderr), stdout.trim()) {
        (error, "") if error.is_empty() => String::new(),
        // A log ends with its cause.
        (error, log) if error.is_empty() => format!(": {}", one_line(&shorten(log, LENGTH, Keep::End))),
        // An error begins with what failed, and ends with the underlying cause.
        (error, _) => format!(": {}", shorten(&error, 2 * LENGTH, Keep::BothEnds)),
    }
}

pub fn find_on_path(program: impl AsRef<OsStr>) -> Option<PathBuf> {
    let is_program = |file: &PathBuf| {
        file.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
    };
    path_candidates(program.as_ref()).find(is_program)
}

/// The name of the folder in which simbroker keeps its stand-ins for Apple's tools.
pub const STAND_IN_FOLDER: &str = "simbroker-stand-ins";

/// The files that exec would try, less the stand-ins.
pub fn path_candidates(program: &OsStr) -> impl Iterator<Item = PathBuf> {
    // With no PATH at all, it looks in these.
    let path = std::env::var_os("PATH").unwrap_or_else(|| "/usr/bin:/bin".into());
    let folders = std::env::split_paths(&path).filter(|folder| !folder.ends_with(STAND_IN_FOLDER));
    folders.map(|folder| folder.join(program)).collect::<Vec<_>>().into_iter()
}

/// Gives the child a session of its own and none of the caller's descriptors. An emulator or an
/// adb server outlives its caller, and would keep the caller's locks and pipes open.
pub fn detach(command: &mut Command) -> &mut Command {
    let prepare = || {
        close_fds::set_fds_cloexec(3, &[]);
        Ok(nix::unistd::setsid().map(drop)?)
    };
    // SAFETY: both calls are async-signal-safe, and neither allocates.
    unsafe { command.stdin(Stdio::null()).pre_exec(prepare) }
}

/// For a program that outlives its caller. It must not keep a CI job's secrets, nor the variable by which
/// the runner finds and kills what a job has left behind.
pub fn drop_callers_variables(command: &mut Command) -> &mut Command {
    const NAMES: &str = "HOME PATH USER LOGNAME TMPDIR LANG TZ DEVELOPER_DIR JAVA_HOME DISPLAY WAYLAND_DISPLAY \
        XAUTHORITY LD_LIBRARY_PATH http_proxy TEST_TMPDIR USER_HOME ANDROID_HOME ANDROID_SDK_ROOT ANDROID_SDK_HOME \
        ANDROID_AVD_HOME ANDROID_USER_HOME ANDROID_PREFS_ROOT ANDROID_TMP";
    // Not all of `ANDROID_`, under which jobs keep the passwords of their signing keys.
    const PREFIXES: [&str; 7] = ["LC_", "XDG_", "QT_", "QEMU_", "ADB_", "ANDROID_ADB_", "ANDROID_EMU"];
    let is_needed = |name: &str| {
        NAMES.split(' ').any(|it| it == name) || PREFIXES.iter().any(|prefix| name.starts_with(prefix))
    };
    command.env_clear().envs(std::env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_needed)))
}

/// Whether this process, or the whole machine, has run out of descriptors, processes or memory.
pub fn is_shortage(cause: &io::Error) -> bool {
    matches!(cause.raw_os_error(), Some(EMFILE | ENFILE | EAGAIN | ENOMEM))
}

/// Forks, lets `record` record who the child is, and only then lets it execute. If `record` fails,
/// or this process dies first, the program never runs.
///
/// The outer error is that of `record`, and the inner one is the system's.
pub fn spawn_gated<E>(
    mut command: Command,
    record: impl FnOnce(Process) -> Result<(), E>,
) -> Result<io::Result<Child>, E> {
    let pipes = io::pipe().and_then(|first| Ok((first, io::pipe()?)));
    let ((mut pid_reader, pid_writer), (gate, mut gate_writer)) = match pipes {
        Ok(pipes) => pipes,
        Err(cause) => return Ok(Err(cause)),
    };
    let gate_writer_fd = gate_writer.as_raw_fd();
    let wait_at_gate = move || {
        // The gate must close for good when the parent dies, so the child keeps no copy of its end.
        nix::unistd::close(gate_writer_fd)?;
        signals::stop_catching();
        (&pid_writer).write_all(&std::process::id().to_ne_bytes())?;
        let mut admitted = [0];
        if (&gate).read_exact(&mut admitted).is_err() || admitted == [0] {
            // SAFETY: `_exit` is async-signal-safe. Returning an error would try to tell the
            // parent, and abort if it has died.
            unsafe { nix::libc::_exit(125) }
        }
        Ok(())
    };
    // SAFETY: the closure makes only async-signal-safe calls, and doesn't allocate.
    unsafe { command.pre_exec(wait_at_gate) };

    std::thread::scope(|scope| {
        // `spawn` returns only when the child has executed.
        let spawning = match std::thread::Builder::new().spawn_scoped(scope, move || command.spawn()) {
            Ok(spawning) => spawning,
            Err(cause) => return Ok(Err(cause)),
        };
        let mut pid = [0; 4];
        let admitted = pid_reader
            .read_exact(&mut pid)
            .map_or(Ok(()), |()| record(process::describe(i32::from_ne_bytes(pid))));
        let _ = gate_writer.write_all(if admitted.is_ok() { &[1] } else { &[0] });
        let child = spawning.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        match admitted {
            Ok(()) => Ok(child),
            Err(refusal) => {
                let _ = child.and_then(|mut child| child.wait());
                Err(refusal)
            }
        }
    })
}
