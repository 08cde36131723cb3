//! Passing on the signals that `run` gets, so that each reaches the command once.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;

use super::witness::{END_REQUEST, Witness};
use crate::host::signals::{Inbox, came_from_terminal};

/// A sender goes through a group one process at a time, and `timeout` signals its child just before
/// the group. So when only one of `run` and the witness has a signal, the other gets this long.
const SENDING_TIME: Duration = Duration::from_millis(20);
/// A flood of signals must not keep all of them from the command.
const MAX_GATHERING: Duration = Duration::from_millis(500);

pub struct SignalRelay {
    pub inbox: Inbox,
    /// Without one, only the terminal's signals are known to have gone to the whole group.
    pub witness: Option<Witness>,
}

/// The signals that have come since the last look.
#[derive(Default)]
pub struct Arrivals {
    pub to_run: BTreeSet<Signal>,
    /// Those of them that the rest of the process group got too.
    pub to_group: BTreeSet<Signal>,
    /// Another process has asked for the job to be ended.
    pub is_end_requested: bool,
}

impl SignalRelay {
    pub fn gather(&mut self) -> Arrivals {
        let mut arrivals = Arrivals { to_run: self.inbox.take(), ..Arrivals::default() };
        if arrivals.to_run.is_empty() && !self.witness.as_ref().is_some_and(Witness::has_news) {
            return arrivals;
        }
        let (began, mut has_waited) = (Instant::now(), false);
        while let Some(mut witnessed) = self.witness.as_mut().and_then(Witness::report) {
            arrivals.is_end_requested |= witnessed.remove(&END_REQUEST);
            arrivals.to_group.extend(witnessed);
            // The witness may have got these after its report, so it is asked again.
            let more = self.inbox.take();
            arrivals.to_run.extend(&more);
            if !more.is_empty() && began.elapsed() < MAX_GATHERING {
                continue;
            }
            if has_waited || arrivals.to_run == arrivals.to_group {
                arrivals.to_group.retain(|signal| arrivals.to_run.contains(signal));
                return arrivals;
            }
            std::thread::sleep(SENDING_TIME);
            has_waited = true;
        }
        self.witness = None;
        arrivals.to_group = arrivals.to_run.iter().copied().filter(|&it| came_from_terminal(it)).collect();
        arrivals
    }
}
