//! The one detached `gc` that sleeps until something is due, so that nobody needs cron.
//!
//! It holds nothing but a lock that keeps out a second one. If it is killed, the next command starts another.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, Instant};

use anyhow::Context;

use super::base::Broker;
use crate::error::Result;
use crate::home::Home;
use crate::host::Interrupt;
use crate::model::{Class, Need};
use crate::reporter::Silent;
use crate::rule::{self, Snapshot};
use crate::store::Store;
use crate::workspace;

const LOCK: &str = "gc";
/// Claims, the config and the memory pressure all change while it sleeps, so it looks this often.
const TICK: Duration = Duration::from_secs(2);
/// A command that only tests the lock has it for less than this.
const LOCK_WAIT: Duration = Duration::from_millis(200);
/// The pauses between tries at what stays due, such as a device that won't stop. After the last it leaves that
/// to the next command, whose environment may reach the tools better.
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

    pub(super) fn next_gc(&self, since_last: Duration) -> Result<Option<Duration>> {
        let gone_workspaces = &workspace::gone_among(self.store.read(|db| db.workspaces_with_devices())?);
        self.look_only(|txn| {
            let facts = txn.facts(txn.live_claims()?, &Class::BOOTABLE.map(Need::any))?;
            Ok(rule::next_gc(&Snapshot { gone_workspaces, ..facts.snapshot() }, since_last))
        })
    }
}

/// Runs `gc` whenever something is due, and returns when nothing is left to do.
pub fn collect_when_due(home: &Home) -> Result<()> {
    // A new one each time, so that the database is not kept open while a person moves or restores it.
    let interrupt = Interrupt::new().context("can't make a pipe")?;
    let broker = || {
        Store::open(home)
            .map(|store| Broker::new(home.clone(), store, Silent, interrupt.clone()).without_caller())
    };
    let (mut last, mut failures) = (Instant::now(), 0);
    while let Some(lock) = home.lock(LOCK, LOCK_WAIT, || Ok(()))? {
        while is_in_place(&lock, home) {
            let pause = Duration::from_secs(if failures == 0 { 0 } else { PAUSES[failures - 1] });
            // A locked database or a broken config counts as a failure of what may be due.
            let Some(wait) = broker()?.next_gc(last.elapsed()).unwrap_or(Some(Duration::ZERO)) else { break };
            if !wait.is_zero() {
                failures = 0;
                std::thread::sleep(wait.min(TICK));
            } else if last.elapsed() < pause {
                std::thread::sleep(pause.saturating_sub(last.elapsed()).min(TICK));
            } else if failures == PAUSES.len() {
                return Ok(());
            } else {
                let _ = broker()?.gc();
                (last, failures) = (Instant::now(), failures + 1);
            }
        }
        if !is_in_place(&lock, home) {
            break;
        }
        // A command that has just left work found the lock taken, and started nobody. So let go, and then look again.
        drop(lock);
        if broker()?.next_gc(last.elapsed())?.is_none() {
            break;
        }
    }
    Ok(())
}

/// False once the state has been deleted, even if it has been made anew.
fn is_in_place(lock: &File, home: &Home) -> bool {
    lock.metadata().is_ok_and(|file| file.nlink() > 0) && home.database().exists()
}
