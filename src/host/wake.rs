//! How a waiter sleeps: on a named pipe of its own, because agents' sandboxes refuse sockets.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};
use std::{fs, io};

use nix::fcntl::AT_FDCWD;
use nix::libc::O_NONBLOCK;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::stat::{Mode, UtimensatFlags, utimensat};
use nix::sys::time::TimeSpec;

use super::os;
use super::process::liveness;
use super::signals::Interrupt;
use crate::model::{Liveness, Process};

pub struct WakePipe {
    path: PathBuf,
    pipe: File,
}

impl WakePipe {
    pub fn create(path: PathBuf) -> io::Result<Self> {
        nix::unistd::mkfifo(&path, Mode::S_IRUSR | Mode::S_IWUSR)?;
        // Open it for writing too. Otherwise it would stay readable for good once a waker had closed it.
        let pipe = File::options().read(true).write(true).custom_flags(O_NONBLOCK).open(&path)?;
        Ok(Self { path, pipe })
    }

    /// Sleeps until another process wakes it, the interrupt changes, or a `watched` process exits.
    /// Tells whether one of those happened within `limit`.
    pub fn sleep(&self, watched: &[Process], interrupt: &Interrupt, limit: Duration) -> bool {
        let mut exits = Vec::new();
        for &process in watched {
            // Subscribe to the exit before checking for it, so that an exit in between is not missed.
            let exit = os::exit_notice(process.pid);
            match liveness(process) {
                Liveness::Gone => return true,
                Liveness::Alive => exits.extend(exit),
                Liveness::OuterNamespace | Liveness::InnerNamespace => {}
            }
        }
        let sources = [self.pipe.as_fd(), interrupt.as_fd()].into_iter().chain(exits.iter().map(AsFd::as_fd));
        let has_news = poll_readable(sources, limit).contains(&true);
        // What came after the poll counts too. A signal always does: its handler runs once the poll has ended.
        let was_woken = (&self.pipe).read(&mut [0; 4096]).is_ok();
        let was_interrupted = interrupt.acknowledge();
        has_news || was_woken || was_interrupted
    }

    /// Shows for the next few seconds that the pipe's waiter is alive, though it can't write to the
    /// database. The mark is an access time in the future: it needs no disk space, and nothing else sets one.
    pub fn mark_held_up(path: &Path) {
        let until = TimeSpec::from(UNIX_EPOCH.elapsed().unwrap_or_default() + Duration::from_secs(5));
        let _ = utimensat(AT_FDCWD, path, &until, &TimeSpec::UTIME_OMIT, UtimensatFlags::NoFollowSymlink);
    }

    pub fn is_held_up(path: &Path) -> bool {
        path.metadata().and_then(|pipe| pipe.accessed()).is_ok_and(|until| until > SystemTime::now())
    }

    /// Removes the pipes in `folder` that killed waiters left.
    pub fn clear_abandoned(folder: &Path) {
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            // Spare young pipes, since a waiter opens its pipe a moment after it has made it.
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

/// Wakes the waiter that sleeps on this pipe. A failure does no harm: the waiter is gone, or its pipe
/// is full and so wakes it anyway, or it will look again at its next heartbeat.
pub(super) fn wake(path: &Path) {
    let _ = open_to_wake(path).and_then(|mut pipe| pipe.write(&[1]));
}

fn open_to_wake(path: &Path) -> io::Result<File> {
    File::options().write(true).custom_flags(O_NONBLOCK).open(path)
}

/// Waits up to `limit` for any source to have input or to end, and tells which did.
pub(super) fn poll_readable<'a>(
    sources: impl IntoIterator<Item = BorrowedFd<'a>>,
    limit: Duration,
) -> Vec<bool> {
    let mut polled: Vec<_> = sources.into_iter().map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
    // Rounded up, or the last millisecond before a deadline would be spent spinning.
    let limit = PollTimeout::try_from(limit.as_micros().div_ceil(1000)).unwrap_or(PollTimeout::MAX);
    // A signal ends the wait early, and every caller loops.
    let _ = poll(&mut polled, limit);
    polled.iter().map(|source| source.any().unwrap_or(true)).collect()
}
