//! Waiting for input on several descriptors at once.

use std::os::fd::BorrowedFd;
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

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
