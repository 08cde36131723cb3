//! The machine as the broker sees it: one trait, so that a simulation can stand in for it.

use std::io;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;
use std::time::Duration;

use super::system::wall_clock;
use super::tool::detach;
use super::{job, os, process, wake};
use crate::model::{Awake, BootId, Job, JobToken, Liveness, Now, Process, ProcessTable, Program, WaiterId};

pub trait Machine: ProcessTable {
    fn now(&self) -> Now;
    fn me(&self) -> Process;
    /// The process, its parent, and so on up.
    fn ancestry(&self, process: Process) -> Vec<Process>;
    /// The process table, or `None` if this process is kept from seeing it.
    fn programs(&self) -> Option<Vec<Program>>;
    fn is_part_of(&self, job: Job) -> bool;
    /// Ends the process and its descendants, with SIGTERM first if there is any `grace`. Tells whether all are gone.
    fn end(&self, process: Process, grace: Duration) -> bool;
    /// Ends the job of a `run` on the device with these ids, and calls `meanwhile` often while it waits. Tells
    /// whether all of it is gone.
    fn end_job(&self, job: Job, device_ids: Vec<String>, meanwhile: &dyn Fn()) -> bool;
    /// Starts a `simbroker gc` that outlives this process, on the state in `home`.
    fn start_gc(&self, home: &Path) -> io::Result<()>;
    fn wake(&self, waiter: &WaiterId);
}

pub struct ThisMachine {
    pub wake_pipes: PathBuf,
}

impl ProcessTable for ThisMachine {
    fn liveness(&self, process: Process) -> Liveness {
        process::liveness(process)
    }

    fn is_stopped(&self, process: Process) -> bool {
        process::is_stopped(process)
    }
}

impl Machine for ThisMachine {
    fn now(&self) -> Now {
        static BOOT: LazyLock<Option<BootId>> = LazyLock::new(|| os::boot_id().map(BootId::trusted));
        let awake = nix::time::clock_gettime(os::AWAKE_CLOCK).expect("every supported system has this clock");
        Now { wall: wall_clock(), awake: Awake(0) + Duration::from(awake), boot: BOOT.clone() }
    }

    fn me(&self) -> Process {
        process::me()
    }

    fn ancestry(&self, process: Process) -> Vec<Process> {
        process::ancestry(process)
    }

    fn programs(&self) -> Option<Vec<Program>> {
        os::sees_other_processes().then(process::programs)
    }

    fn is_part_of(&self, job: Job) -> bool {
        JobToken::of(job.runner).is_some_and(|token| job::enclosing_jobs().contains(&token))
            || process::ancestry(process::me()).contains(&job.command)
    }

    fn end(&self, process: Process, grace: Duration) -> bool {
        job::end_family(process, grace)
    }

    fn end_job(&self, job: Job, device_ids: Vec<String>, meanwhile: &dyn Fn()) -> bool {
        job::end_job(job, device_ids, meanwhile)
    }

    fn start_gc(&self, home: &Path) -> io::Result<()> {
        let program = std::env::current_exe().ok().filter(|program| program.exists());
        let mut gc = Command::new(program.unwrap_or_else(|| os::PROGRAM_AFTER_UPGRADE.into()));
        gc.arg0("simbroker")
            .arg("gc")
            .env("SIMBROKER_HOME", home)
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        let mut gc = detach(&mut gc).spawn()?;
        // A long-lived server must collect its exit status, or it would stay a zombie.
        std::thread::Builder::new().spawn(move || gc.wait()).map(drop)
    }

    fn wake(&self, waiter: &WaiterId) {
        wake::wake(&self.wake_pipes.join(waiter.as_str()));
    }
}
