//! macOS: libproc, sysctl and kqueue.

use std::ffi::CStr;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::ptr;

use nix::fcntl::OFlag;
use nix::libc;
use nix::sys::event::{EvFlags, EventFilter, FilterFlag, KEvent, Kqueue};
use nix::sys::stat::Mode;
use nix::time::ClockId;
use nix::unistd::{Pid, getpgrp, getsid, tcgetpgrp};

use super::process::ProcessEntry;
use crate::model::{Invocation, PidSpace, Timestamp};

/// It stops in sleep, which `CLOCK_MONOTONIC` does not do here.
pub const AWAKE_CLOCK: ClockId = ClockId::from_raw(libc::CLOCK_UPTIME_RAW);

/// How to run simbroker once this process's own file has been deleted: from `PATH`.
pub const PROGRAM_AFTER_UPGRADE: &str = "simbroker";

/// The boot time would not do: it moves when the clock is set.
pub fn boot_id() -> Option<String> {
    let mut buffer = [0_u8; 64];
    let mut length = buffer.len();
    let name = c"kern.bootsessionuuid";
    // SAFETY: the buffer is as long as `length` says, and no new value is passed.
    let status = unsafe {
        libc::sysctlbyname(name.as_ptr(), buffer.as_mut_ptr().cast(), &mut length, ptr::null_mut(), 0)
    };
    let id = CStr::from_bytes_until_nul(&buffer).ok()?.to_str().ok()?;
    (status == 0 && !id.is_empty()).then(|| id.to_owned())
}

/// A busy Mac works well at "warning", so only the highest level counts. An agent's sandbox can't read it.
pub fn is_memory_critical() -> bool {
    const CRITICAL: u32 = 4;
    let (mut level, mut length) = (0_u32, size_of::<u32>());
    let name = c"kern.memorystatus_vm_pressure_level";
    // SAFETY: the buffer is as long as `length` says, and no new value is passed.
    let status = unsafe {
        libc::sysctlbyname(name.as_ptr(), (&raw mut level).cast(), &mut length, ptr::null_mut(), 0)
    };
    status == 0 && level == CRITICAL
}

/// Gives nothing for another user's process, or from a sandbox for one outside it.
pub fn inspect(pid: i32) -> Option<ProcessEntry> {
    const FIND_ZOMBIES: u64 = 1;
    let mut info = MaybeUninit::<libc::proc_bsdinfo>::zeroed();
    let size = size_of::<libc::proc_bsdinfo>() as i32;
    // SAFETY: the buffer is as large as `size` says.
    let written = unsafe {
        libc::proc_pidinfo(pid, libc::PROC_PIDTBSDINFO, FIND_ZOMBIES, info.as_mut_ptr().cast(), size)
    };
    // SAFETY: the struct is all integers, so zeroes are as valid as what the kernel wrote.
    let info = unsafe { info.assume_init() };
    (written == size).then(|| ProcessEntry {
        start: info.pbi_start_tvsec * 1_000_000 + info.pbi_start_tvusec,
        parent: info.pbi_ppid as i32,
        is_stopped: info.pbi_status == libc::SSTOP,
        is_zombie: info.pbi_status == libc::SZOMB,
    })
}

/// Gives nothing for another user's process.
pub fn invocation(pid: i32) -> Option<Invocation> {
    // The kernel takes a buffer of up to `kern.argmax` bytes.
    let limit = nix::unistd::sysconf(nix::unistd::SysconfVar::ARG_MAX).ok()??;
    let mut buffer = vec![0_u8; limit.try_into().ok()?];
    let mut length = buffer.len();
    let mut name = [libc::CTL_KERN, libc::KERN_PROCARGS2, pid];
    // SAFETY: the name has three parts, the buffer is as long as `length` says, and no new value is passed.
    let status = unsafe {
        libc::sysctl(name.as_mut_ptr(), 3, buffer.as_mut_ptr().cast(), &mut length, ptr::null_mut(), 0)
    };
    Invocation::from_procargs(buffer.get(..length).filter(|_| status == 0)?)
}

/// Orphans always go to launchd here.
pub fn adopt_orphans() -> bool {
    false
}

pub fn start_time(start: u64) -> Option<Timestamp> {
    (start / 1000).try_into().ok().map(Timestamp)
}

pub fn pid_space() -> PidSpace {
    PidSpace::default()
}

/// A descriptor that turns readable when the process exits.
pub fn exit_notice(pid: i32) -> nix::Result<OwnedFd> {
    let queue = Kqueue::new()?;
    let exit =
        KEvent::new(pid as usize, EventFilter::EVFILT_PROC, EvFlags::EV_ADD, FilterFlag::NOTE_EXIT, 0, 0);
    queue.kevent(&[exit], &mut [], None)?;
    Ok(queue.into())
}

pub fn is_network_disk(path: &Path) -> bool {
    nix::sys::statfs::statfs(path)
        .is_ok_and(|disk| ["nfs", "smbfs", "afpfs", "webdav"].contains(&disk.filesystem_type_name()))
}

/// The kernel names a sender even for the terminal's signals. So a signal is taken for the terminal's
/// if this process is in its foreground, and the sender is not in this session. It makes only system
/// calls, so a signal handler may call it.
pub fn is_from_terminal(signal: &libc::siginfo_t) -> bool {
    // A sender such as /bin/kill may have exited already, which a terminal has not.
    let is_from_outside = signal.si_pid == 0
        || getsid(Some(Pid::from_raw(signal.si_pid))).is_ok_and(|its| Ok(its) != getsid(None));
    let terminal = nix::fcntl::open(c"/dev/tty", OFlag::O_RDONLY | OFlag::O_CLOEXEC, Mode::empty());
    is_from_outside && terminal.and_then(tcgetpgrp) == Ok(getpgrp())
}

/// False in an agent's sandbox, which shows only its own. Anybody else may ask this much about launchd.
pub fn sees_other_processes() -> bool {
    const SHORT_INFO: i32 = 13;
    let mut info = [0_u8; 64];
    // SAFETY: the buffer is as large as is said, and as the kernel's `proc_bsdshortinfo`.
    unsafe { libc::proc_pidinfo(1, SHORT_INFO, 0, info.as_mut_ptr().cast(), info.len() as i32) > 0 }
}

pub fn all_pids() -> Vec<i32> {
    // Pids stay below 100,000.
    let mut pids = vec![0_i32; 100_000];
    // SAFETY: the buffer is as large as is said.
    let count = unsafe { libc::proc_listallpids(pids.as_mut_ptr().cast(), size_of_val(&pids[..]) as i32) };
    pids.truncate(count.try_into().unwrap_or(0));
    pids
}
