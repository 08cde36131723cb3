//! Asking the broker what is going on, over and over.

use std::sync::mpsc::Sender;
use std::time::{Duration, Instant};

use super::news::{News, SPAN, Update};
use crate::broker::{Broker, ListingLimit, Progress, Reporter};
use crate::error::Result;
use crate::home::Home;
use crate::host::Interrupt;
use crate::store::{Filter, Store};

const PERIOD: Duration = Duration::from_secs(1);

pub fn feed(home: &Home, interrupt: &Interrupt, sender: &Sender<News>) {
    while !interrupt.is_cancelled() {
        let news = match look(home, interrupt, sender) {
            Ok(snapshot) => News::Snapshot(Box::new(snapshot)),
            Err(error) => News::Failure(error),
        };
        if interrupt.is_cancelled() || sender.send(news).is_err() {
            return;
        }
        std::thread::park_timeout(PERIOD);
    }
}

/// With a new broker each time, so that a warning is repeated for as long as it holds.
fn look(home: &Home, interrupt: &Interrupt, sender: &Sender<News>) -> Result<Update> {
    let broker = Broker::new(home.clone(), Store::open(home)?, Footer(sender.clone()), interrupt.clone());
    let overview = broker.overview(None, ListingLimit::Short)?;
    let now = broker.now();
    let history = broker.history(&Filter { since: Some(now - SPAN), ..Filter::default() })?;
    Ok(Update { overview, history, now, taken: Instant::now() })
}

struct Footer(Sender<News>);

impl Reporter for Footer {
    fn warn(&self, text: &str) {
        let _ = self.0.send(News::Warning(text.to_owned()));
    }

    fn progress(&self, _: &Progress) {}
}
