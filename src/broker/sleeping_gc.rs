//! The one detached `gc` that sleeps until something is due, so that nobody needs cron.
//!
//! It holds nothing but a lock that keeps out a second one. If it is killed, the next command starts another.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, Instant};

use super::base::Broker;
use crate::error::Result;
use crate::home::Home;
use crate::host::Interrupt;
use crate::model::{Class, Need};
use crate::reporter::Silent;
use crate::rule::{self, Snapshot};
use crate::store::Store;
use crate::workspace;

pub const LOCK: &str = "gc";
/// Claims, the config and the memory pressure all change while it sleeps, so it looks this often.
const TICK: Duration = Duration::from_secs(2);
/// A command that only tests the lock has it for less than this.
const LOCK_WAIT: Duration = Duration::from_millis(200);
/// The pauses between tries at what stays due, such as a device that won't stop. After the last, that waits
/// until something else is due, or for the next command.
const PAUSES: [u64; 5] = [1, 4, 16, 64, 256];

impl Broker {
    pub(super) fn ensure_sleeping_gc(&self) {
        let is_free = matches!(self.home.lock(LOCK, Duration::ZERO, || Ok(())), Ok(Some(_)));
        // From an agent's sandbox it could stop nothing, and would keep out one that can.
        if is_free
            && self.machine.sees_other_processes()
            && let Err(cause) = self.machine.start_gc(self.home.folder(), &["--when-due"])
        {
            self.warn(&format!(
                "can't start `simbroker gc` ({cause}), so idle devices keep running until you run it"
            ));
        }
    }

    pub(super) fn gc_due_in(&self, since_last: Duration) -> Result<Vec<Duration>> {
        let gone_workspaces = &workspace::gone_among(self.store.read(|db| db.workspaces_with_devices())?);
        self.look_only(|txn| {
            let facts = txn.facts(txn.live_claims()?, &Class::BOOTABLE.map(Need::any))?;
            Ok(rule::gc_due_in(&Snapshot { gone_workspaces, ..facts.snapshot() }, since_last))
        })
    }
}

/// Runs `gc` whenever something is due, and returns when nothing is left to do.
pub fn collect_when_due(home: &Home) -> Result<()> {
    let interrupt = Interrupt::new()?;
    // A new one each time, so that the database is not kept open while a person moves or restores it.
    let broker = || {
        Store::open(home)
            .map(|store| Broker::new(home.clone(), store, Silent, interrupt.clone()).without_caller())
    };
    let (mut last, mut failures, mut left_undone) = (Instant::now(), 0, 0);
    while let Some(lock) = home.lock(LOCK, LOCK_WAIT, || Ok(()))? {
        // Otherwise each of many short claims would start a process, which found nothing to do.
        std::thread::sleep(TICK);
        while is_in_place(&lock, home) {
            // A locked database or a broken config counts as a failure of what may be due.
            let waits = broker()?.gc_due_in(last.elapsed()).unwrap_or(vec![Duration::ZERO]);
            let (due, later): (Vec<_>, Vec<_>) = waits.into_iter().partition(Duration::is_zero);
            if due.len() != std::mem::replace(&mut left_undone, due.len()) {
                failures = 0;
            }
            let next_try = PAUSES.get(failures).filter(|_| !due.is_empty());
            let next_try = next_try.map(|&pause| Duration::from_secs(pause).saturating_sub(last.elapsed()));
            match later.into_iter().chain(next_try).min() {
                None if due.is_empty() => break,
                None => return Ok(()),
                Some(Duration::ZERO) => {
                    let _ = broker()?.gc();
                    (last, failures) = (Instant::now(), failures + 1);
                }
                Some(wait) => std::thread::sleep(wait.min(TICK)),
            }
        }
        if !is_in_place(&lock, home) {
            break;
        }
        // A command that has just left work found the lock taken, and started nobody. So let go, and then look again.
        drop(lock);
        if broker()?.gc_due_in(last.elapsed())?.is_empty() {
            break;
        }
    }
    Ok(())
}

/// False once the state has been deleted, even if it has been made anew.
fn is_in_place(lock: &File, home: &Home) -> bool {
    lock.metadata().is_ok_and(|file| file.nlink() > 0) && home.database().exists()
}
