//! Linux: `/proc` and pidfds.

use std::fs;
use std::fs::File;
use std::io::{ErrorKind, Read};
use std::os::fd::{FromRawFd, OwnedFd, RawFd};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::LazyLock;
use std::time::Duration;

use nix::errno::Errno;
use nix::libc;
use nix::time::{ClockId, clock_gettime};

use super::process::{ProcessEntry, nul_terminated};
use super::system::wall_clock;
use crate::model::{Invocation, PidSpace, Timestamp};

/// It stops in suspend.
pub const AWAKE_CLOCK: ClockId = ClockId::CLOCK_MONOTONIC;

/// How to run simbroker once this process's own file has been deleted or replaced.
pub const PROGRAM_AFTER_UPGRADE: &str = "/proc/self/exe";

/// The kernel gives the machine's own pid namespace this fixed inode.
const INITIAL_PID_NAMESPACE: u64 = 0xEFFF_FFFC;
/// `/proc` counts in hundredths of a second, whatever the kernel's own tick.
const TICK: Duration = Duration::from_millis(10);

/// A namespace that was entered without mounting its own `/proc` sees other processes under its pids.
static PROC_IS_OURS: LazyLock<bool> = LazyLock::new(|| {
    fs::read_link("/proc/self").is_ok_and(|own| own.as_os_str() == std::process::id().to_string().as_str())
});

pub fn boot_id() -> Option<String> {
    read_proc("/proc/sys/kernel/random/boot_id").map(|id| id.trim().to_owned())
}

pub fn inspect(pid: i32) -> Option<ProcessEntry> {
    let stat = read_proc(&format!("/proc/{pid}/stat")).filter(|_| *PROC_IS_OURS)?;
    // The command name comes in brackets, and may hold brackets and spaces of its own.
    let fields: Vec<_> = stat.rsplit_once(')')?.1.split_whitespace().collect();
    let (state, parent, threads, start) = (fields.first()?, fields.get(1)?, fields.get(17)?, fields.get(19)?);
    // A process whose first thread has left shows as a zombie while its other threads run on.
    let is_zombie = matches!(*state, "Z" | "X") && matches!(*threads, "0" | "1");
    let is_stopped = *state == "T";
    Some(ProcessEntry { start: start.parse().ok()?, parent: parent.parse().ok()?, is_stopped, is_zombie })
}

pub fn invocation(pid: i32) -> Option<Invocation> {
    let read = |file| fs::read(format!("/proc/{pid}/{file}")).map(|bytes| nul_terminated(&bytes));
    // Another user's process shows its arguments, and not its environment.
    Some(Invocation { arguments: read("cmdline").ok()?, environment: read("environ").unwrap_or_default() })
}

/// Makes this process the parent of its descendants' orphans, in place of init. Tells whether it is.
pub fn adopt_orphans() -> bool {
    nix::sys::prctl::set_child_subreaper(true).is_ok()
}

pub fn start_time(start: u64) -> Option<Timestamp> {
    let uptime = Duration::from(clock_gettime(ClockId::CLOCK_BOOTTIME).ok()?);
    let started = TICK.checked_mul(start.try_into().ok()?)?;
    Some(wall_clock() - uptime.saturating_sub(started))
}

pub fn pid_space() -> PidSpace {
    match fs::metadata("/proc/self/ns/pid").map(|namespace| namespace.ino()) {
        Ok(INITIAL_PID_NAMESPACE) => PidSpace::default(),
        id => PidSpace { id: id.unwrap_or(0), born: inspect(1).map_or(u64::MAX, |first| first.start.max(1)) },
    }
}

/// A descriptor that turns readable when the process exits.
pub fn exit_notice(pid: i32) -> nix::Result<OwnedFd> {
    // SAFETY: pidfd_open takes two integers.
    let fd = Errno::result(unsafe { libc::syscall(libc::SYS_pidfd_open, pid, 0) })?;
    // SAFETY: the kernel has just made this descriptor, and nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(fd as RawFd) })
}

pub fn is_network_disk(path: &Path) -> bool {
    const NFS: u32 = 0x6969;
    const SMB: [u32; 3] = [0x517B, 0xFF53_4D42, 0xFE53_4D42];
    const AFS: u32 = 0x5346_414F;
    const CEPH: u32 = 0x00C3_6400;
    const PLAN_9: u32 = 0x0102_1997;
    nix::sys::statfs::statfs(path)
        .map(|disk| disk.filesystem_type().0 as u32)
        .is_ok_and(|kind| SMB.contains(&kind) || [NFS, AFS, CEPH, PLAN_9].contains(&kind))
}

/// These files have no size, and come whole in one read.
fn read_proc(path: &str) -> Option<String> {
    let mut buffer = [0; 1024];
    let length = File::open(path).ok()?.read(&mut buffer).ok()?;
    Some(String::from_utf8_lossy(&buffer[..length]).into_owned())
}

pub fn is_from_terminal(signal: &libc::siginfo_t) -> bool {
    signal.si_code == libc::SI_KERNEL
}

/// False where a look at them is refused. A `/proc` that only leaves out other users' processes shows enough.
pub fn sees_other_processes() -> bool {
    *PROC_IS_OURS
        && !File::open("/proc/1/stat").is_err_and(|cause| cause.kind() == ErrorKind::PermissionDenied)
}

/// Linux has no such level.
pub fn is_memory_critical() -> bool {
    false
}

pub fn all_pids() -> Vec<i32> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}
