//! This machine: its clocks, its processes, and child programs. All OS-specific and unsafe code is here.

mod job;
mod machine;
mod process;
mod signals;
mod system;
mod tool;
mod wake;

#[cfg(target_os = "linux")]
#[path = "linux.rs"]
mod os;
#[cfg(target_os = "macos")]
#[path = "macos.rs"]
mod os;

pub use nix::sys::signal::Signal;

pub use self::job::{JobEnd, RunningJob, enclosing_jobs};
pub use self::machine::{Machine, ThisMachine};
pub use self::os::is_network_disk;
#[cfg(feature = "sandbox")]
pub use self::process::programs;
pub use self::process::{ancestry, await_exit, identify, invocation, liveness, me, signal, started_at};
pub use self::signals::{Interrupt, NoSuspension, cancel_on_hang_up, die_of_ctrl_c, has_stdout_hung_up};
pub use self::system::{
    LockHolder, content_stamp, disk_usage, file_stamp, free_space, last_change_near, lock_byte, locking_pid,
    mount_point, *,
};
pub use self::tool::{
    CancelCheck, STAND_IN_FOLDER, Tool, ToolOutput, detach, drop_callers_variables, find_on_path,
    is_shortage, path_candidates, spawn_gated,
};
pub use self::wake::WakePipe;
