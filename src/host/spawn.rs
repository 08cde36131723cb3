//! Starting children: apart from the caller, or only once they are on record.

use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use nix::libc::{EAGAIN, EMFILE, ENFILE, ENOMEM};

use super::{process, signals};
use crate::model::Process;

/// Gives the child a session of its own and none of the caller's descriptors. An emulator or an
/// adb server outlives its caller, and would keep the caller's locks and pipes open.
pub fn detach(command: &mut Command) -> &mut Command {
    let prepare = || {
        close_fds::set_fds_cloexec(3, &[]);
        Ok(nix::unistd::setsid().map(drop)?)
    };
    // SAFETY: both calls are async-signal-safe, and neither allocates.
    unsafe { command.stdin(Stdio::null()).pre_exec(prepare) }
}

/// Whether this process, or the whole machine, has run out of descriptors, processes or memory.
pub fn is_shortage(cause: &io::Error) -> bool {
    matches!(cause.raw_os_error(), Some(EMFILE | ENFILE | EAGAIN | ENOMEM))
}

/// Forks, lets `record` record who the child is, and only then lets it execute. If `record` fails,
/// or this process dies first, the program never runs.
///
/// The outer error is that of `record`, and the inner one is the system's.
pub fn spawn_gated<E>(
    mut command: Command,
    record: impl FnOnce(Process) -> Result<(), E>,
) -> Result<io::Result<Child>, E> {
    let pipes = io::pipe().and_then(|first| Ok((first, io::pipe()?)));
    let ((mut pid_reader, pid_writer), (gate, mut gate_writer)) = match pipes {
        Ok(pipes) => pipes,
        Err(cause) => return Ok(Err(cause)),
    };
    let gate_writer_fd = gate_writer.as_raw_fd();
    let wait_at_gate = move || {
        // The gate must close for good when the parent dies, so the child keeps no copy of its end.
        nix::unistd::close(gate_writer_fd)?;
        signals::stop_catching();
        (&pid_writer).write_all(&std::process::id().to_ne_bytes())?;
        let mut admitted = [0];
        if (&gate).read_exact(&mut admitted).is_err() || admitted == [0] {
            // SAFETY: `_exit` is async-signal-safe. Returning an error would try to tell the
            // parent, and abort if it has died.
            unsafe { nix::libc::_exit(125) }
        }
        Ok(())
    };
    // SAFETY: the closure makes only async-signal-safe calls, and doesn't allocate.
    unsafe { command.pre_exec(wait_at_gate) };

    std::thread::scope(|scope| {
        // `spawn` returns only when the child has executed.
        let spawning = match std::thread::Builder::new().spawn_scoped(scope, move || command.spawn()) {
            Ok(spawning) => spawning,
            Err(cause) => return Ok(Err(cause)),
        };
        let mut pid = [0; 4];
        let admitted = pid_reader
            .read_exact(&mut pid)
            .map_or(Ok(()), |()| record(process::describe(i32::from_ne_bytes(pid))));
        let _ = gate_writer.write_all(if admitted.is_ok() { &[1] } else { &[0] });
        let child = spawning.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        match admitted {
            Ok(()) => Ok(child),
            Err(refusal) => {
                let _ = child.and_then(|mut child| child.wait());
                Err(refusal)
            }
        }
    })
}
