//! This process's signal handler. A signal cancels the work in hand, or, while `run` has a command, is
//! kept to be passed on.

use std::collections::BTreeSet;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

use nix::errno::Errno;
use nix::libc::{self, c_int, c_void, siginfo_t};
use nix::sys::signal::Signal::{self, SIGALRM, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGWINCH};
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, raise, sigaction};

use super::interrupt::Interrupt;
use super::os;

const CANCELLING: [Signal; 3] = [SIGINT, SIGTERM, SIGHUP];
/// The signals that `run` passes on to its command.
pub(super) const RELAYED: [Signal; 8] =
    [SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2, SIGALRM, SIGWINCH];

static INTERRUPT: OnceLock<Interrupt> = OnceLock::new();
static IS_COLLECTING: AtomicBool = AtomicBool::new(false);
/// A bit for each signal that has been collected.
static COLLECTED: AtomicU64 = AtomicU64::new(0);
/// A bit for each signal that last came from the terminal.
static FROM_TERMINAL: AtomicU64 = AtomicU64::new(0);

impl Interrupt {
    /// Makes SIGINT, SIGTERM and SIGHUP cancel this, where they would have killed the process.
    pub fn cancel_on_signals(&self) {
        if INTERRUPT.set(self.clone()).is_ok() {
            set_unless_ignored(&CANCELLING, SigHandler::SigAction(on_signal));
        }
    }
}

/// While it lives, the relayed signals cancel nothing and are collected instead. They wake whoever
/// sleeps on the interrupt, and so does a child's exit.
pub(super) struct Inbox(());

impl Inbox {
    pub fn open(interrupt: &Interrupt) -> Self {
        interrupt.cancel_on_signals();
        IS_COLLECTING.store(true, SeqCst);
        set_unless_ignored(&RELAYED, SigHandler::SigAction(on_signal));
        // Even if it was ignored, since the system would then discard the command's status.
        set_handler(Signal::SIGCHLD, SigHandler::SigAction(on_signal));
        Self(())
    }

    /// The signals that have come since the last call.
    pub fn take(&self) -> BTreeSet<Signal> {
        let collected = COLLECTED.swap(0, SeqCst);
        RELAYED.into_iter().filter(|&signal| collected & bit(signal as c_int) != 0).collect()
    }
}

impl Drop for Inbox {
    fn drop(&mut self) {
        IS_COLLECTING.store(false, SeqCst);
        set_handler(Signal::SIGCHLD, SigHandler::SigDfl);
    }
}

pub(super) fn came_from_terminal(signal: Signal) -> bool {
    FROM_TERMINAL.load(SeqCst) & bit(signal as c_int) != 0
}

/// If Ctrl-C was pressed, dies of it. A shell only breaks out of a loop when its child dies so; the
/// status that it shows is 130 either way.
pub fn die_of_ctrl_c() {
    if came_from_terminal(SIGINT) {
        set_handler(SIGINT, SigHandler::SigDfl);
        let _ = raise(SIGINT);
    }
}

pub(super) fn is_ignored(signal: Signal) -> bool {
    let mut action = std::mem::MaybeUninit::<libc::sigaction>::zeroed();
    // SAFETY: with no new action the call only reads, and zeroes are a valid `sigaction` if it fails.
    unsafe {
        libc::sigaction(signal as c_int, std::ptr::null(), action.as_mut_ptr());
        action.assume_init().sa_sigaction == libc::SIG_IGN
    }
}

/// For a child that has yet to execute, and would swallow signals with its parent's handlers.
pub(super) fn stop_catching() {
    set_unless_ignored(&CANCELLING, SigHandler::SigDfl);
}

/// What `nohup` or a shell chose to ignore stays ignored, here and in children.
fn set_unless_ignored(signals: &[Signal], handler: SigHandler) {
    for &signal in signals {
        if !is_ignored(signal) {
            set_handler(signal, handler);
        }
    }
}

fn set_handler(signal: Signal, handler: SigHandler) {
    let action = SigAction::new(handler, SaFlags::SA_RESTART, SigSet::empty());
    // SAFETY: the only function passed is `on_signal`, which is async-signal-safe.
    let _ = unsafe { sigaction(signal, &action) };
}

fn bit(signal: c_int) -> u64 {
    1 << signal
}

/// Uses only atomics and calls that are async-signal-safe.
extern "C" fn on_signal(number: c_int, info: *mut siginfo_t, _: *mut c_void) {
    let Some(interrupt) = INTERRUPT.get() else { return };
    let errno = Errno::last_raw();
    // SAFETY: the kernel passes a valid siginfo to a handler installed with SA_SIGINFO.
    let info = unsafe { &*info };
    if [libc::SIGINT, libc::SIGQUIT, libc::SIGWINCH].contains(&number) && os::is_from_terminal(info) {
        FROM_TERMINAL.fetch_or(bit(number), SeqCst);
    } else {
        FROM_TERMINAL.fetch_and(!bit(number), SeqCst);
    }
    if IS_COLLECTING.load(SeqCst) {
        COLLECTED.fetch_or(bit(number), SeqCst);
        interrupt.notify();
    } else if ![libc::SIGWINCH, libc::SIGCHLD].contains(&number) {
        interrupt.cancel_by(number);
    }
    Errno::set_raw(errno);
}
