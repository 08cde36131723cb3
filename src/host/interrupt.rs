//! Telling slow work that its caller has left.

use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering::SeqCst};

use nix::fcntl::{FcntlArg, OFlag, fcntl};

/// How a caller cancels work that is done for it. Any change wakes a sleeping waiter.
#[derive(Clone)]
pub struct Interrupt(Arc<InterruptState>);

struct InterruptState {
    cancelled: AtomicBool,
    away: AtomicBool,
    signal: AtomicI32,
    changes: PipeReader,
    notify: PipeWriter,
}

impl Interrupt {
    pub fn new() -> io::Result<Self> {
        let (changes, notify) = io::pipe()?;
        fcntl(&changes, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        fcntl(&notify, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        Ok(Self(Arc::new(InterruptState {
            cancelled: false.into(),
            away: false.into(),
            signal: 0.into(),
            changes,
            notify,
        })))
    }

    pub fn cancel(&self) {
        self.0.cancelled.store(true, SeqCst);
        self.notify();
    }

    /// A signal handler may call this.
    pub(super) fn cancel_by(&self, signal: i32) {
        self.0.signal.store(signal, SeqCst);
        self.cancel();
    }

    pub fn is_cancelled(&self) -> bool {
        self.0.cancelled.load(SeqCst)
    }

    /// The number of the signal that cancelled it.
    pub fn signal(&self) -> Option<i32> {
        Some(self.0.signal.load(SeqCst)).filter(|&number| number != 0)
    }

    /// While its caller is away, a waiter keeps its time of arrival but blocks nobody.
    pub fn set_away(&self, away: bool) {
        self.0.away.store(away, SeqCst);
        self.notify();
    }

    pub fn is_away(&self) -> bool {
        self.0.away.load(SeqCst)
    }

    /// Tells whether anything has changed since the last call.
    pub(super) fn acknowledge(&self) -> bool {
        (&self.0.changes).read(&mut [0; 64]).is_ok()
    }

    pub(super) fn notify(&self) {
        // A full pipe wakes its reader as well as one more byte would.
        let _ = (&self.0.notify).write(&[1]);
    }
}

impl AsFd for Interrupt {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.changes.as_fd()
    }
}
