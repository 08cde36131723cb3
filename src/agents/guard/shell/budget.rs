//! The limit that keeps the reading of a command linear in its size.
//!
//! Parsing is linear by itself. But variables, loops, wrappers and `sh -c` all copy text, and copies of
//! copies can grow without bound. So each copy is paid for, and once the budget is spent the rest is unknown.

use super::call::UNKNOWN;

/// How many times its own size a command may grow to.
const GROWTH: usize = 32;

pub struct Budget(usize);

impl Budget {
    /// With `extra` bytes, so that a short command can afford long values and many rounds.
    pub fn for_text(text: &str, extra: usize) -> Self {
        Self(text.len() * GROWTH + extra)
    }

    pub fn is_spent(&self) -> bool {
        self.0 == 0
    }

    pub fn spend(&mut self, bytes: usize) {
        self.0 = self.0.saturating_sub(bytes);
    }

    pub fn copy(&mut self, text: &str) -> String {
        self.spend(text.len() + 1);
        if self.is_spent() { UNKNOWN } else { text }.to_owned()
    }
}
