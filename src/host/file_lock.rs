//! Finding the process that has locked part of a file.

use std::fmt;
use std::fs::File;
use std::path::Path;

use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;

use super::process::{identify, invocation, is_stopped};

pub struct LockHolder {
    pid: i32,
    program: Option<String>,
    is_stopped: bool,
}

impl LockHolder {
    pub fn of(pid: i32) -> Option<Self> {
        let holder = identify(pid)?;
        let path = invocation(holder).and_then(|it| it.arguments.into_iter().next());
        let program =
            path.and_then(|path| Some(Path::new(&path).file_name()?.to_string_lossy().into_owned()));
        Some(Self { pid, program, is_stopped: is_stopped(holder) })
    }

    /// Whether it is a simbroker that is at work, and so will let go as soon as it gets a processor.
    pub fn is_only_slow(&self) -> bool {
        !self.is_stopped && self.program.as_deref() == Some("simbroker")
    }
}

fn lock_on(byte: i64, kind: libc::c_short) -> libc::flock {
    libc::flock { l_type: kind, l_whence: libc::SEEK_SET as libc::c_short, l_start: byte, l_len: 1, l_pid: 0 }
}

/// Takes a POSIX lock on this byte if it is free, until the file is closed.
pub fn lock_byte(file: &File, byte: i64) {
    let _ = fcntl(file, FcntlArg::F_SETLK(&lock_on(byte, libc::F_WRLCK as libc::c_short)));
}

/// The pid of the other process that has a POSIX write lock on this byte.
pub fn locking_pid(file: &File, byte: i64) -> Option<i32> {
    // Only a writer stands in the way of a read lock.
    let mut lock = lock_on(byte, libc::F_RDLCK as libc::c_short);
    fcntl(file, FcntlArg::F_GETLK(&mut lock)).ok()?;
    // The pid stays 0 if the byte is free, or if its holder is outside this pid namespace.
    (lock.l_pid > 0).then_some(lock.l_pid)
}

/// As in "process 81 (sqlite3)".
impl fmt::Display for LockHolder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let facts: Vec<_> =
            self.program.as_deref().into_iter().chain(self.is_stopped.then_some("stopped")).collect();
        write!(f, "process {}", self.pid)?;
        if facts.is_empty() { Ok(()) } else { write!(f, " ({})", facts.join(", ")) }
    }
}
