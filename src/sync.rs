//! Locking a mutex without a way to fail.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// A thread that panicked with the lock leaves data that is still worth using: a server must go on
/// to release its claims.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
