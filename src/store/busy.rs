//! Waiting for the write lock. SQLite's own handler soon sleeps 100 ms at a time, so newcomers
//! overtake those who have waited.

use std::cell::Cell;
use std::time::{Duration, Instant};

/// A transaction takes under a millisecond, so this is for one whose process is stopped.
pub const BUSY_LIMIT: Duration = Duration::from_secs(10);

thread_local! {
    /// When the present wait for the lock began.
    static SINCE: Cell<Instant> = Cell::new(Instant::now());
    static URGENCY: Cell<Urgency> = const { Cell::new(Urgency::Prompt) };
}

/// How hard a thread tries for a lock that is taken.
#[derive(Clone, Copy)]
pub enum Urgency {
    /// Somebody is waiting for the outcome.
    Prompt,
    /// For what every waiter does every few seconds. If a long queue tried promptly, it would leave
    /// the lock's holder no processor to finish on.
    Routine,
    /// It doesn't wait at all.
    Optional,
}

impl Urgency {
    pub fn applied_to<T>(self, work: impl FnOnce() -> T) -> T {
        let before = URGENCY.replace(self);
        let value = work();
        URGENCY.set(before);
        value
    }

    /// How long to sleep before the next try, if there is to be one.
    fn pause(self, waited: Duration) -> Option<Duration> {
        let pause = match self {
            Self::Prompt => (waited / 4).clamp(Duration::from_micros(100), Duration::from_millis(10)),
            Self::Routine => waited.clamp(Duration::from_millis(5), Duration::from_millis(200)),
            Self::Optional => return None,
        };
        (waited < BUSY_LIMIT).then_some(pause)
    }
}

pub fn wait_for_lock(tries: i32) -> bool {
    if tries == 0 {
        SINCE.set(Instant::now());
    }
    let waited = SINCE.get().elapsed();
    let jitter = 0.5 + f64::from(waited.subsec_nanos() % 1000) / 1000.0;
    URGENCY.get().pause(waited).map(|pause| std::thread::sleep(pause.mul_f64(jitter))).is_some()
}
