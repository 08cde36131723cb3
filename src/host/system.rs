//! Plain facts about this machine and this process: the clock, names, paths and memory.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::SystemTime;

use crate::model::{Label, Megabytes, Timestamp};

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
