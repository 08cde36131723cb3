//! Telling slow work that its caller has left, and passing signals on to the command of `run`.

use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::libc::{self, c_int, c_void, siginfo_t};
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, kill, raise, sigaction};
use nix::unistd::Pid;

use super::os;
use crate::model::Process;

const CANCELLING: [Signal; 3] = [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP];

/// A caller's hold on work done for it. Any change wakes a sleeping waiter.
#[derive(Clone)]
pub struct Interrupt(Arc<Shared>);

struct Shared {
    cancelled: AtomicBool,
    away: AtomicBool,
    signal: AtomicI32,
    changes: PipeReader,
    notify: PipeWriter,
}

static BY_SIGNAL: OnceLock<Interrupt> = OnceLock::new();
/// The pid that signals go on to, or 0.
static RELAY: AtomicI32 = AtomicI32::new(0);
static INTERRUPTED_AT_TERMINAL: AtomicBool = AtomicBool::new(false);

impl Interrupt {
    pub fn new() -> io::Result<Self> {
        let (changes, notify) = io::pipe()?;
        fcntl(&changes, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        fcntl(&notify, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        Ok(Self(Arc::new(Shared {
            cancelled: false.into(),
            away: false.into(),
            signal: 0.into(),
            changes,
            notify,
        })))
    }

    /// Makes SIGINT, SIGTERM and SIGHUP cancel this, where they would have killed the process.
    pub fn cancel_on_signals(&self) {
        if BY_SIGNAL.set(self.clone()).is_ok() {
            catch(&CANCELLING);
        }
    }

    pub fn cancel(&self) {
        self.0.cancelled.store(true, SeqCst);
        self.notify();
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

    pub(super) fn acknowledge(&self) {
        let _ = (&self.0.changes).read(&mut [0; 64]);
    }

    fn notify(&self) {
        // A full pipe wakes its reader as well as one more byte would.
        let _ = (&self.0.notify).write(&[1]);
    }
}

impl AsFd for Interrupt {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.changes.as_fd()
    }
}

/// While it lives, signals sent to this process go to a child instead.
pub struct Relay(());

pub fn relay_signals_to(Process { pid, .. }: Process, interrupt: &Interrupt) -> Relay {
    use Signal::{SIGALRM, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGWINCH};
    RELAY.store(pid, SeqCst);
    // One may have come while the child was starting.
    if let Some(early) = interrupt.signal() {
        let _ = kill(Pid::from_raw(pid), Signal::try_from(early).ok());
    }
    catch(&[SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2, SIGALRM, SIGWINCH]);
    Relay(())
}

/// If Ctrl-C was pressed, dies of it. A shell only breaks out of a loop when its child dies so; the
/// status that it shows is 130 either way.
pub fn die_of_ctrl_c() {
    if INTERRUPTED_AT_TERMINAL.load(SeqCst) {
        set_handler(Signal::SIGINT, SigHandler::SigDfl);
        let _ = raise(Signal::SIGINT);
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        RELAY.store(0, SeqCst);
    }
}

/// For a child that has yet to execute, and would swallow signals with its parent's handlers.
pub(super) fn stop_catching() {
    set_unless_ignored(&CANCELLING, SigHandler::SigDfl);
}

fn catch(signals: &[Signal]) {
    set_unless_ignored(signals, SigHandler::SigAction(on_signal));
}

/// What `nohup` or a shell chose to ignore stays ignored, here and in children.
fn set_unless_ignored(signals: &[Signal], handler: SigHandler) {
    for &signal in signals {
        if matches!(set_handler(signal, handler), Some(SigHandler::SigIgn)) {
            set_handler(signal, SigHandler::SigIgn);
        }
    }
}

fn set_handler(signal: Signal, handler: SigHandler) -> Option<SigHandler> {
    let action = SigAction::new(handler, SaFlags::SA_RESTART, SigSet::empty());
    // SAFETY: the only function passed is `on_signal`, which is async-signal-safe.
    unsafe { sigaction(signal, &action) }.ok().map(|before| before.handler())
}

/// Uses only atomics and calls that are async-signal-safe.
extern "C" fn on_signal(number: c_int, info: *mut siginfo_t, _: *mut c_void) {
    let errno = Errno::last_raw();
    // SAFETY: the kernel passes a valid siginfo to a handler installed with SA_SIGINFO.
    let info = unsafe { &*info };
    // A terminal sends these to its whole foreground group, so the child has had this one.
    let from_terminal =
        [libc::SIGINT, libc::SIGQUIT, libc::SIGWINCH].contains(&number) && os::is_from_terminal(info);
    INTERRUPTED_AT_TERMINAL.fetch_or(from_terminal && number == libc::SIGINT, SeqCst);
    match (RELAY.load(SeqCst), BY_SIGNAL.get()) {
        (0, Some(interrupt)) if number != libc::SIGWINCH => {
            interrupt.0.signal.store(number, SeqCst);
            interrupt.cancel();
        }
        (child, _) if child != 0 && !from_terminal => {
            let _ = kill(Pid::from_raw(child), Signal::try_from(number).ok());
        }
        _ => {}
    }
    Errno::set_raw(errno);
}
