//! Plain facts about this machine and this process: the clock, names, memory, files and disks.

use std::fs::File;
use std::net::{Ipv4Addr, Ipv6Addr, TcpListener};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{SystemTime, UNIX_EPOCH};
use std::{fmt, fs, io};

use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;

use super::process::{identify, invocation, is_stopped};
use crate::model::{ClaimId, FileStamp, Label, Megabytes, Timestamp};

pub fn wall_clock() -> Timestamp {
    SystemTime::now().into()
}

/// How many seconds the local clock was ahead of UTC. chrono would need an Apple framework for this.
pub fn utc_offset(at: Timestamp) -> i64 {
    let mut local = std::mem::MaybeUninit::<nix::libc::tm>::zeroed();
    // SAFETY: both pointers are valid, and zeroes are a valid `tm` if the call fails.
    unsafe {
        nix::libc::localtime_r(&(at.0 / 1000), local.as_mut_ptr());
        local.assume_init().tm_gmtoff
    }
}

pub fn hostname() -> String {
    nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into_owned()
}

/// The coding agent that this process works for. Claude Code tells its shells and its hooks.
pub fn agent_pid() -> Option<i32> {
    std::env::var("CLAUDE_PID").ok()?.parse().ok()
}

/// The claims of a `run` or a `claim --env` under which this process was started: `SIMBROKER_CLAIM_ID`, and
/// the same with a number.
pub fn inherited_claims() -> Vec<ClaimId> {
    let named =
        std::env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("SIMBROKER_CLAIM_ID"));
    named.filter_map(|(_, id)| id.to_str()?.parse().ok()).collect()
}

/// The default label.
pub fn working_folder() -> Label {
    std::env::current_dir()
        .map_or_else(|_| Label::clipped("unknown"), |folder| Label::clipped(&folder.to_string_lossy()))
}

/// A variable that names a path. An empty one counts as unset.
pub fn env_path(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

pub fn user_home() -> Option<PathBuf> {
    std::env::home_dir()
}

pub fn user_full_name() -> Option<String> {
    nix::unistd::User::from_uid(nix::unistd::getuid()).ok()??.gecos.into_string().ok()
}

pub fn user_id() -> u32 {
    nix::unistd::getuid().as_raw()
}

/// The machine's RAM.
pub fn total_memory() -> Option<Megabytes> {
    use nix::libc::{_SC_PAGESIZE, _SC_PHYS_PAGES, sysconf};
    // SAFETY: sysconf takes an integer, and answers -1 if it doesn't know it.
    let (pages, page_bytes) = unsafe { (sysconf(_SC_PHYS_PAGES), sysconf(_SC_PAGESIZE)) };
    // A Mac that is sold with 16 GB has 16 GiB.
    (pages > 0).then(|| Megabytes::from_gb(pages as f64 * page_bytes as f64 / f64::from(1 << 30)))
}

/// Fails as a server would that wanted the port. macOS lets one listen on the loopback address beside another on
/// all addresses, and the reverse, so each is tried.
pub fn try_port(port: u16) -> io::Result<()> {
    for address in [Ipv4Addr::LOCALHOST, Ipv4Addr::UNSPECIFIED] {
        TcpListener::bind((address, port))?;
    }
    for address in [Ipv6Addr::LOCALHOST, Ipv6Addr::UNSPECIFIED] {
        match TcpListener::bind((address, port)) {
            Err(cause) if cause.kind() == io::ErrorKind::AddrInUse => return Err(cause),
            // The machine may have no IPv6.
            _ => {}
        }
    }
    Ok(())
}

pub fn is_writable(path: &Path) -> bool {
    nix::unistd::access(path, nix::unistd::AccessFlags::W_OK).is_ok()
}

static STDOUT_WAS_CLOSED: AtomicBool = AtomicBool::new(false);

/// Whether the caller closed stdout. Rust's runtime then opens /dev/null in its place, so that
/// printing seems to work, and a claim would go to nobody.
pub fn stdout_was_closed() -> bool {
    STDOUT_WAS_CLOSED.load(Ordering::Relaxed)
}

#[used]
#[cfg_attr(target_os = "linux", unsafe(link_section = ".init_array"))]
#[cfg_attr(target_os = "macos", unsafe(link_section = "__DATA,__mod_init_func"))]
static BEFORE_RUNTIME: extern "C" fn() = {
    extern "C" fn check_stdout() {
        // SAFETY: F_GETFD takes no pointer, and only fails on a closed descriptor.
        let flags = unsafe { nix::libc::fcntl(nix::libc::STDOUT_FILENO, nix::libc::F_GETFD) };
        STDOUT_WAS_CLOSED.store(flags == -1, Ordering::Relaxed);
    }
    check_stdout
};

/// An inode alone won't do: some file systems give a new file the one that was freed last.
pub fn file_stamp(path: &Path) -> Option<FileStamp> {
    let file = path.metadata().ok()?;
    let born = file.created().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok()).unwrap_or_default();
    Some(FileStamp::trusted(format!("{}@{}", file.ino(), born.as_nanos())))
}

/// A stamp that also changes whenever the file is written.
pub fn content_stamp(path: &Path) -> Option<FileStamp> {
    let file = path.metadata().ok()?;
    Some(FileStamp::trusted(format!("{}@{}.{}", file.ino(), file.mtime(), file.mtime_nsec())))
}

/// When the nearest folder that exists, from `path` upwards, last gained or lost an entry or was moved.
pub fn last_change_near(path: &Path) -> Option<Timestamp> {
    let folder = path.ancestors().find_map(|folder| folder.metadata().ok())?;
    Some(Timestamp(folder.ctime() * 1000 + folder.ctime_nsec() / 1_000_000))
}

/// Where the volume is mounted that `path` is on, or would be on if it existed.
pub fn mount_point(path: &Path) -> Option<PathBuf> {
    let mut folders = path.ancestors().filter_map(|folder| Some((folder, folder.metadata().ok()?.dev())));
    let (nearest, volume) = folders.next()?;
    Some(folders.take_while(|&(_, other)| other == volume).last().map_or(nearest, |(top, _)| top).to_owned())
}

/// The free space of the volume that `path` is on, or would be on if it existed.
pub fn free_space(path: &Path) -> Option<Megabytes> {
    let volume = path.ancestors().find_map(|folder| nix::sys::statvfs::statvfs(folder).ok())?;
    Some(Megabytes::from_gb(volume.blocks_available() as f64 * volume.fragment_size() as f64 / 1e9))
}

/// The disk that a folder takes, as `du` counts it.
pub fn disk_usage(folder: &Path) -> Megabytes {
    let (mut blocks, mut unread) = (0, vec![folder.to_owned()]);
    while let Some(folder) = unread.pop() {
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            let Ok(file) = entry.metadata() else { continue };
            blocks += file.blocks();
            unread.extend(file.is_dir().then(|| entry.path()));
        }
    }
    Megabytes::from_gb(blocks as f64 * 512.0 / 1e9)
}

pub struct LockHolder {
    pid: i32,
    program: Option<String>,
    is_stopped: bool,
}

impl LockHolder {
    pub fn of(pid: i32) -> Option<Self> {
        let holder = identify(pid)?;
        let program = invocation(holder).map(|it| it.name().to_owned()).filter(|name| !name.is_empty());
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
