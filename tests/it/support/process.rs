//! Processes that a test starts, and what they printed.

use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Once};

use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;
use serde_json::Value;
use tempfile::{NamedTempFile, TempPath};

use super::until;

/// Under `nohup` or a script's `&`, children would inherit these as ignored. A handler is not inherited.
pub(super) fn stop_ignoring_signals() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        for signal in [Signal::SIGHUP, Signal::SIGINT, Signal::SIGQUIT] {
            signal_hook::flag::register_conditional_default(signal as i32, Arc::new(true.into())).unwrap();
        }
    });
}

/// Killed when dropped.
pub struct Running {
    pub child: Child,
    // Paths and not open files, since a Mac gives the whole suite 256 descriptors.
    stdout: TempPath,
    stderr: TempPath,
}

#[derive(Debug)]
pub struct Ran {
    /// Negative for a process that died of a signal.
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Running {
    /// In a process group of its own, so that it behaves alike whether or not the tests have a terminal.
    pub fn start(command: &mut Command) -> Self {
        let [(out_file, stdout), (err_file, stderr)] =
            [(); 2].map(|()| NamedTempFile::new().unwrap().into_parts());
        let child = command.process_group(0).stdout(out_file).stderr(err_file).spawn().unwrap();
        command.stdout(Stdio::null()).stderr(Stdio::null());
        Self { child, stdout, stderr }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn stdout(&self) -> String {
        read(&self.stdout)
    }

    pub fn stderr(&self) -> String {
        read(&self.stderr)
    }

    pub fn signal(&self, with: Signal) {
        signal(self.pid(), with);
    }

    /// Signals its whole process group. It must not have been seen to exit, or the group may be another's.
    pub fn signal_group(&self, with: Signal) {
        let _ = killpg(Pid::from_raw(self.pid() as i32), with);
    }

    pub fn has_exited(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    pub fn kill(self) -> Ran {
        self.signal(Signal::SIGKILL);
        self.finish()
    }

    #[track_caller]
    pub fn finish(mut self) -> Ran {
        until("the process exits", || self.has_exited());
        let status = self.child.wait().unwrap();
        let status = status.code().or(status.signal().map(|signal| -signal)).unwrap();
        let ran = Ran { status, stdout: self.stdout(), stderr: self.stderr() };
        assert!(!ran.stderr.contains("panicked"), "{ran:#?}");
        ran
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

impl Ran {
    /// Expects success, and gives stdout.
    #[track_caller]
    pub fn ok(&self) -> String {
        assert_eq!(self.status, 0, "{self:#?}");
        self.stdout.clone()
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.ok()).unwrap_or_else(|cause| panic!("{cause}: {self:#?}"))
    }

    /// Expects a failure under `--json`, with the exit status of its code, and gives its message and hint.
    #[track_caller]
    pub fn error(&self, code: &str) -> String {
        let codes = ["storage", "usage", "busy", "no_match", "claim_gone", "config", "device"];
        let status = codes.iter().position(|known| *known == code).expect("a known code") as i32 + 1;
        assert_eq!((self.status, self.stdout.as_str()), (status, ""), "{self:#?}");
        let last_line: Value = serde_json::from_str(self.stderr.lines().last().unwrap()).unwrap();
        let error = &last_line["error"];
        assert_eq!(error["code"], code, "{self:#?}");
        format!(
            "{}\n{}",
            error["message"].as_str().unwrap(),
            error["hint"].as_str().expect("every error has a hint")
        )
    }
}

pub fn signal(pid: u32, with: Signal) {
    let _ = kill(Pid::from_raw(pid as i32), with);
}

/// Whether processes are shown as on a Mac, which `.ci/as-macos` imitates.
pub fn is_like_macos() -> bool {
    cfg!(target_os = "macos") || std::env::var_os("SIMBROKER_TEST_PRELOAD").is_some()
}

/// A zombie is not.
pub fn is_alive(pid: u32) -> bool {
    state(pid).is_some_and(|state| state != b'Z')
}

pub fn is_stopped(pid: u32) -> bool {
    state(pid) == Some(b'T')
}

/// The letter that `ps` shows.
fn state(pid: u32) -> Option<u8> {
    let output = Command::new("ps").args(["-o", "stat=", "-p", &pid.to_string()]).output().unwrap();
    output.stdout.trim_ascii().first().copied()
}

fn read(path: &TempPath) -> String {
    String::from_utf8_lossy(&std::fs::read(path).unwrap()).into_owned()
}
