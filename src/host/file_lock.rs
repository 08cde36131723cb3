//! Finding the process that has locked part of a file.

use std::fs::File;
use std::path::Path;

use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;

use super::process::{identify, invocation, is_stopped};

/// Describes the other process that has a POSIX lock on this byte, as in "process 81 (sqlite3)".
pub fn lock_holder(file: &File, byte: i64) -> Option<String> {
    let (l_type, l_whence) = (libc::F_WRLCK as libc::c_short, libc::SEEK_SET as libc::c_short);
    let mut lock = libc::flock { l_type, l_whence, l_start: byte, l_len: 1, l_pid: 0 };
    fcntl(file, FcntlArg::F_GETLK(&mut lock)).ok()?;
    // The pid stays 0 if the byte is free, or if its holder is outside this pid namespace.
    let holder = identify(lock.l_pid)?;
    let mut facts = Vec::new();
    if let Some(invocation) = invocation(holder)
        && let Some(program) = invocation.arguments.first().and_then(|path| Path::new(path).file_name())
    {
        facts.push(program.to_string_lossy().into_owned());
    }
    if is_stopped(holder) {
        facts.push("stopped".to_owned());
    }
    let pid = holder.pid;
    Some(if facts.is_empty() {
        format!("process {pid}")
    } else {
        format!("process {pid} ({})", facts.join(", "))
    })
}
