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

use super::process::Entry;
use crate::model::{PidSpace, Timestamp};

/// It stops in sleep, which `CLOCK_MONOTONIC` does not do here.
pub const AWAKE_CLOCK: ClockId = ClockId::from_raw(libc::CLOCK_UPTIME_RAW);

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

/// Gives nothing for another user's process, or from a sandbox for one outside it.
pub fn inspect(pid: i32) -> Option<Entry> {
    const FIND_ZOMBIES: u64 = 1;
    let mut info = MaybeUninit::<libc::proc_bsdinfo>::zeroed();
    let size = size_of::<libc::proc_bsdinfo>() as i32;
    // SAFETY: the buffer is as large as `size` says.
    let written = unsafe {
        libc::proc_pidinfo(pid, libc::PROC_PIDTBSDINFO, FIND_ZOMBIES, info.as_mut_ptr().cast(), size)
    };
    // SAFETY: the struct is all integers, so zeroes are as valid as what the kernel wrote.
    let info = unsafe { info.assume_init() };
    (written == size).then(|| Entry {
        start: info.pbi_start_tvsec * 1_000_000 + info.pbi_start_tvusec,
        parent: info.pbi_ppid as i32,
        is_stopped: info.pbi_status == libc::SSTOP,
        is_zombie: info.pbi_status == libc::SZOMB,
    })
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

/// A signal from the terminal looks like any other here, so it is taken for one whenever this
/// process is in the terminal's foreground. Every call is async-signal-safe.
pub fn is_from_terminal(_: &libc::siginfo_t) -> bool {
    let terminal = nix::fcntl::open(c"/dev/tty", OFlag::O_RDONLY | OFlag::O_CLOEXEC, Mode::empty());
    terminal.and_then(nix::unistd::tcgetpgrp) == Ok(nix::unistd::getpgrp())
}

pub fn all_pids() -> Vec<i32> {
    // Pids stay below 100,000.
    let mut pids = vec![0_i32; 100_000];
    // SAFETY: the buffer is as large as is said.
    let count = unsafe { libc::proc_listallpids(pids.as_mut_ptr().cast(), size_of_val(&pids[..]) as i32) };
    pids.truncate(count.try_into().unwrap_or(0));
    pids
}
