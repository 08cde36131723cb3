//! Noticing that nobody reads this process's output any more. When the client of `ssh HOST COMMAND`
//! dies there is no terminal to send SIGHUP, and the closed pipes are the only sign.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SigSet, Signal};

use super::interrupt::Interrupt;
use super::signals::is_ignored;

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
