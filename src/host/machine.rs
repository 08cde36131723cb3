//! The machine as the broker sees it: one trait, so that a simulation can stand in for it.

use std::path::PathBuf;
use std::sync::LazyLock;
use std::time::Duration;

use super::{liveness, me, os, process, wake, wall_clock};
use crate::model::{Awake, BootId, Liveness, Now, Process, WaiterId};

pub trait Machine {
    fn now(&self) -> Now;
    fn me(&self) -> Process;
    fn liveness(&self, process: Process) -> Liveness;
    /// Whether the process is suspended, as by Ctrl-Z.
    fn is_stopped(&self, process: Process) -> bool;
    /// This process, its parent, and so on up.
    fn ancestry(&self) -> Vec<Process>;
    /// Ends the process and its descendants, with SIGTERM first if there is any `grace`. Tells whether all are gone.
    fn end(&self, process: Process, grace: Duration) -> bool;
    /// Wakes a waiter.
    fn wake(&self, waiter: &WaiterId);
}

pub struct ThisMachine {
    pub wake_pipes: PathBuf,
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

    fn liveness(&self, process: Process) -> Liveness {
        liveness(process)
    }

    fn is_stopped(&self, process: Process) -> bool {
        process::is_stopped(process)
    }

    fn ancestry(&self) -> Vec<Process> {
        process::ancestry(me())
    }

    fn end(&self, process: Process, grace: Duration) -> bool {
        super::job::end_family(process, grace)
    }

    fn wake(&self, waiter: &WaiterId) {
        wake::wake(&self.wake_pipes.join(waiter.as_str()));
    }
}
