//! This machine: its clocks, its processes, and child programs. All OS-specific and unsafe code is here.

mod bell;
mod interrupt;
mod process;
mod spawn;
mod tool;

#[cfg(target_os = "linux")]
#[path = "linux.rs"]
mod os;
#[cfg(target_os = "macos")]
#[path = "macos.rs"]
mod os;

use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, SystemTime};

pub use bell::Bell;
pub use interrupt::{Interrupt, die_of_ctrl_c, relay_signals_to};
pub use nix::sys::signal::Signal;
pub use os::is_network_disk;
pub use process::{await_exit, fate, identify, lineage, signal, started_at};
pub use spawn::{detach, spawn_gated};
pub use tool::{Output, Overseer, Tool, find_on_path, path_candidates};

use crate::model::{Awake, BootId, Fate, Note, Now, Process, Timestamp, WaiterId};

/// What the broker needs of the machine, so that a simulation can stand in for it.
pub trait Machine {
    fn now(&self) -> Now;
    fn me(&self) -> Process;
    fn fate(&self, process: Process) -> Fate;
    /// Whether the process is alive and not on its way out.
    fn carries_on(&self, process: Process) -> bool;
    /// This process, its parent, and so on up.
    fn lineage(&self) -> Vec<Process>;
    /// Ends the process and its descendants, with SIGTERM first if there is any `grace`. Tells whether all are gone.
    fn end(&self, process: Process, grace: Duration) -> bool;
    /// Wakes a waiter.
    fn ring(&self, waiter: &WaiterId);
}

pub struct ThisMachine {
    pub bells: PathBuf,
}

impl Machine for ThisMachine {
    fn now(&self) -> Now {
        static BOOT: LazyLock<Option<BootId>> = LazyLock::new(|| os::boot_id().map(BootId::trusted));
        let awake = nix::time::clock_gettime(os::AWAKE_CLOCK).expect("every supported system has this clock");
        Now { wall: wall_clock(), awake: Awake(0) + Duration::from(awake), boot: BOOT.clone() }
    }

    fn me(&self) -> Process {
        me()
    }

    fn fate(&self, process: Process) -> Fate {
        fate(process)
    }

    fn carries_on(&self, process: Process) -> bool {
        process::carries_on(process)
    }

    fn lineage(&self) -> Vec<Process> {
        process::lineage(me())
    }

    fn end(&self, process: Process, grace: Duration) -> bool {
        process::end_family(process, grace)
    }

    fn ring(&self, waiter: &WaiterId) {
        bell::ring(&self.bells.join(waiter.as_str()));
    }
}

pub fn me() -> Process {
    static ME: LazyLock<Process> = LazyLock::new(|| process::describe(nix::unistd::getpid().as_raw()));
    *ME
}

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
pub fn working_folder() -> Note {
    std::env::current_dir()
        .map_or_else(|_| Note::clipped("unknown"), |folder| Note::clipped(&folder.to_string_lossy()))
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
