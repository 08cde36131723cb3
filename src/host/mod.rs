//! This machine: its clocks, its processes, and child programs. All OS-specific and unsafe code is here.

mod entry;
mod file_lock;
mod files;
mod hang_up;
mod interrupt;
mod job;
mod machine;
mod mentions;
mod poll;
mod process;
mod signals;
mod spawn;
mod suspend;
mod system;
mod tool;
mod wake;

#[cfg(target_os = "linux")]
#[path = "linux.rs"]
mod os;
#[cfg(target_os = "macos")]
#[path = "macos.rs"]
mod os;

pub use file_lock::{LockHolder, lock_byte, locking_pid};
pub use files::{content_stamp, disk_usage, file_stamp, free_space, last_change_near, mount_point};
pub use hang_up::{cancel_on_hang_up, has_stdout_hung_up};
pub use interrupt::Interrupt;
pub use job::{JobEnd, RunningJob};
pub use machine::{Machine, ThisMachine};
pub use mentions::has_program_since;
pub use nix::sys::signal::Signal;
pub use os::is_network_disk;
#[cfg(feature = "sandbox")]
pub use process::live_processes;
pub use process::{ancestry, await_exit, identify, invocation, liveness, me, signal, started_at};
pub use signals::die_of_ctrl_c;
pub use spawn::{detach, is_shortage, spawn_gated};
pub use suspend::NoSuspension;
pub use system::*;
pub use tool::{CancelCheck, Tool, ToolOutput, find_on_path, path_candidates};
pub use wake::WakePipe;
