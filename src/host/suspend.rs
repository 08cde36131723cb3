//! Putting off Ctrl-Z. A process that was suspended with the database's write lock would block everybody.

use std::sync::Once;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use nix::errno::Errno;
use nix::libc::c_int;
use nix::sys::signal::Signal::{self, SIGCONT, SIGTSTP};
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, raise, sigaction};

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
