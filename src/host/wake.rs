//! How a waiter sleeps: on a named pipe of its own, because agents' sandboxes refuse sockets.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::libc::O_NONBLOCK;
use nix::sys::stat::Mode;

pub(super) use super::poll::poll_readable;
use super::{Interrupt, liveness, os};
use crate::model::{Liveness, Process};

pub struct WakePipe {
    path: PathBuf,
    pipe: File,
}

impl WakePipe {
    pub fn create(path: PathBuf) -> io::Result<Self> {
        nix::unistd::mkfifo(&path, Mode::S_IRUSR | Mode::S_IWUSR)?;
        // Being a writer too, it never sees the end of the pipe when a ringer closes.
        let pipe = File::options().read(true).write(true).custom_flags(O_NONBLOCK).open(&path)?;
        Ok(Self { path, pipe })
    }

    /// Sleeps until a ring, an interrupt, or the exit of a `watched` process, and says whether
    /// one of those came within `limit`.
    pub fn sleep(&self, watched: &[Process], interrupt: &Interrupt, limit: Duration) -> bool {
        let mut exits = Vec::new();
        for &process in watched {
            // Asking second means that an exit in between can't be missed.
            let exit = os::exit_notice(process.pid);
            match liveness(process) {
                Liveness::Gone => return true,
                Liveness::Alive => exits.extend(exit),
                Liveness::OuterNamespace | Liveness::InnerNamespace => {}
            }
        }
        let sources = [self.pipe.as_fd(), interrupt.as_fd()].into_iter().chain(exits.iter().map(AsFd::as_fd));
        let woken = poll_readable(sources, limit).contains(&true);
        let _ = (&self.pipe).read(&mut [0; 4096]);
        interrupt.acknowledge();
        woken
    }

    /// Removes the pipes in `folder` that killed waiters left.
    pub fn clear_abandoned(folder: &Path) {
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            // A new pipe has no listener for a moment.
            let age =
                entry.metadata().and_then(|pipe| pipe.modified()).ok().and_then(|made| made.elapsed().ok());
            if age > Some(Duration::from_secs(60)) && open_to_wake(&entry.path()).is_err() {
                let _ = fs::remove_file(entry.path());
            }
        }
    }
}

impl Drop for WakePipe {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

/// A ring that fails is no loss: the waiter is gone, or has rings enough, or will look by itself.
pub(super) fn wake(path: &Path) {
    let _ = open_to_wake(path).and_then(|mut pipe| pipe.write(&[1]));
}

fn open_to_wake(path: &Path) -> io::Result<File> {
    File::options().write(true).custom_flags(O_NONBLOCK).open(path)
}
