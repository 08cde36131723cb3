//! Warnings that the agent has yet to be given.

use std::sync::{Arc, Mutex};

use crate::broker::{Progress, Reporter};
use crate::sync::lock;

const MAX_NOTICES: usize = 20;

#[derive(Clone, Default)]
pub struct Notices(Arc<Mutex<Vec<String>>>);

impl Notices {
    pub fn take(&self) -> Vec<String> {
        std::mem::take(&mut lock(&self.0))
    }
}

impl Reporter for Notices {
    fn warn(&self, text: &str) {
        let text = text.to_owned();
        let mut notices = lock(&self.0);
        if notices.len() < MAX_NOTICES && !notices.contains(&text) {
            notices.push(text);
        }
    }

    fn progress(&self, _: &Progress) {}
}
