//! Telling slow work that its caller has left, and the signals that do so. While `run` has a command, a
//! signal cancels nothing and is kept to be passed on.

use std::collections::BTreeSet;
use std::io;
use std::io::{PipeReader, PipeWriter, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU64, AtomicUsize};
use std::sync::{Arc, Once, OnceLock};
use std::time::Duration;

use anyhow::Context;
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::libc;
use nix::libc::{c_int, c_void, siginfo_t};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::Signal::{
    SIGALRM, SIGCONT, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGUSR1, SIGUSR2, SIGWINCH,
};
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, raise, sigaction};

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
    pub fn new() -> anyhow::Result<Self> {
        let (changes, notify) = io::pipe().context("can't make a pipe")?;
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
    fn cancel_by(&self, signal: i32) {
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

// Noticing that nobody reads this process's output any more. When the client of `ssh HOST COMMAND`
// dies there is no terminal to send SIGHUP, and the closed pipes are the only sign.

const INTERVAL: Duration = Duration::from_secs(1);

/// From now on, the interrupt is cancelled as by SIGHUP once stdout and stderr have both hung up.
pub fn cancel_on_hang_up(interrupt: &Interrupt) -> io::Result<()> {
    let interrupt = interrupt.clone();
    let watch = move || {
        // Signals are for the thread that passes them on.
        let _ = SigSet::all().thread_block();
        while !interrupt.is_cancelled() {
            std::thread::sleep(INTERVAL);
            cancel_if_hung_up(&interrupt);
        }
    };
    std::thread::Builder::new().spawn(watch).map(drop)
}

/// A caller that ignores SIGHUP, as under `nohup`, wants the work to go on.
pub(super) fn cancel_if_hung_up(interrupt: &Interrupt) {
    if has_stdout_hung_up() && has_hung_up(io::stderr().as_fd()) && !is_ignored(Signal::SIGHUP) {
        tracing::debug!("stdout and stderr have both hung up");
        interrupt.cancel_by(Signal::SIGHUP as i32);
    }
}

pub fn has_stdout_hung_up() -> bool {
    has_hung_up(io::stdout().as_fd())
}

fn has_hung_up(output: BorrowedFd) -> bool {
    // macOS reports a hang-up only to a caller that asks for some event.
    let mut polled = [PollFd::new(output, PollFlags::POLLOUT)];
    let _ = poll(&mut polled, PollTimeout::ZERO);
    polled[0].revents().is_some_and(|events| events.intersects(PollFlags::POLLHUP | PollFlags::POLLERR))
}

static GUARDS: AtomicUsize = AtomicUsize::new(0);
static IS_PUT_OFF: AtomicBool = AtomicBool::new(false);

/// While one of these lives in any thread, SIGTSTP waits. It takes effect when the last is dropped.
///
/// It is a handler and not a signal mask, since a mask covers one thread only.
pub struct NoSuspension(());

impl NoSuspension {
    pub fn begin() -> Self {
        static CATCH: Once = Once::new();
        CATCH.call_once(|| {
            // What the caller chose to ignore stays ignored, here and in children.
            if matches!(swap_handler(SIGTSTP, SigHandler::Handler(on_suspend)), Some(SigHandler::SigIgn)) {
                swap_handler(SIGTSTP, SigHandler::SigIgn);
            }
        });
        GUARDS.fetch_add(1, SeqCst);
        Self(())
    }
}

impl Drop for NoSuspension {
    fn drop(&mut self) {
        GUARDS.fetch_sub(1, SeqCst);
        suspend_if_due();
    }
}

/// Returns when the process has been continued. It makes only async-signal-safe calls.
fn suspend_if_due() {
    if GUARDS.load(SeqCst) == 0 && IS_PUT_OFF.swap(false, SeqCst) {
        swap_handler(SIGTSTP, SigHandler::SigDfl);
        let _ = raise(SIGTSTP);
        swap_handler(SIGTSTP, SigHandler::Handler(on_suspend));
    }
}

extern "C" fn on_suspend(_: c_int) {
    let errno = Errno::last_raw();
    IS_PUT_OFF.store(true, SeqCst);
    // A SIGCONT that comes first must call it off, or nobody would continue the process again.
    swap_handler(SIGCONT, SigHandler::Handler(on_continue));
    suspend_if_due();
    Errno::set_raw(errno);
}

extern "C" fn on_continue(_: c_int) {
    IS_PUT_OFF.store(false, SeqCst);
}

/// Gives the handler that it replaces.
fn swap_handler(signal: Signal, handler: SigHandler) -> Option<SigHandler> {
    // SA_NODEFER lets `on_suspend` raise its own signal.
    let action = SigAction::new(handler, SaFlags::SA_RESTART | SaFlags::SA_NODEFER, SigSet::empty());
    // SAFETY: both handlers in this file are async-signal-safe.
    unsafe { sigaction(signal, &action) }.ok().map(|replaced| replaced.handler())
}
