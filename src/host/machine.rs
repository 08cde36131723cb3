//! The machine as the broker sees it: one trait, so that a simulation can stand in for it.

use std::io;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;
use std::time::Duration;

use super::system::{total_memory, try_port, wall_clock};
use super::tool::{detach, drop_callers_variables};
use super::{job, os, process, wake};
use crate::model::{
    Awake, BootId, Job, JobToken, Liveness, MachineMemory, Megabytes, Now, Process, ProcessTable, Program,
    WaiterId,
};

pub trait Machine: ProcessTable {
    fn now(&self) -> Now;
    fn me(&self) -> Process;
    /// The process, its parent, and so on up.
    fn ancestry(&self, process: Process) -> Vec<Process>;
    /// False in an agent's sandbox.
    fn sees_other_processes(&self) -> bool;
    /// The process table, or `None` if this process is kept from seeing it.
    fn programs(&self) -> Option<Vec<Program>>;
    fn is_part_of(&self, job: Job) -> bool;
    /// Ends the process and its descendants, with SIGTERM first if there is any `grace`. Tells whether all are gone.
    fn end(&self, process: Process, grace: Duration) -> bool;
    /// Ends the job of a `run` on the device with these ids, and calls `meanwhile` often while it waits. Tells
    /// whether all of it is gone.
    fn end_job(&self, job: Job, device_ids: Vec<String>, meanwhile: &dyn Fn()) -> bool;
    fn memory(&self) -> MachineMemory;
    fn has_listener(&self, port: u16) -> bool;
    /// Starts a `simbroker gc` that outlives this process, on the state in `home`.
    fn start_gc(&self, home: &Path, options: &[&str]) -> io::Result<()>;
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

    fn sees_other_processes(&self) -> bool {
        os::sees_other_processes()
    }

    fn programs(&self) -> Option<Vec<Program>> {
        self.sees_other_processes().then(process::programs)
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

    fn memory(&self) -> MachineMemory {
        static RAM: LazyLock<Option<Megabytes>> = LazyLock::new(total_memory);
        MachineMemory { ram: *RAM, is_critical: os::is_memory_critical() }
    }

    fn has_listener(&self, port: u16) -> bool {
        try_port(port).is_err_and(|cause| cause.kind() == io::ErrorKind::AddrInUse)
    }

    fn start_gc(&self, home: &Path, options: &[&str]) -> io::Result<()> {
        let program = std::env::current_exe().ok().filter(|program| program.exists());
        let mut gc = Command::new(program.unwrap_or_else(|| os::PROGRAM_AFTER_UPGRADE.into()));
        drop_callers_variables(&mut gc)
            .arg0("simbroker")
            .arg("gc")
            .args(options)
            .current_dir("/")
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
