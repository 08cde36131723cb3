//! What the server keeps between calls: its sandbox, which starts on first use, and its Node children.

use std::sync::{Arc, Mutex, RwLock};
use std::time::Instant;

use anyhow::Context;
use tokio::sync::watch;

use crate::broker::{Broker, Progress, Reporter};
use crate::error::{Code, Result};
use crate::home::Home;
use crate::host::Interrupt;
use crate::sandbox::ios::{Keeper, Sandbox, Settings};
use crate::sandbox::outcome::Outcome;
use crate::sandbox::registry::Starter;
use crate::sandbox::{Check, Sdk, Snippet, macos, not_yet, prepared, unblocked};
use crate::store::Store;
use crate::sync::lock;

/// `None` while the sandbox is starting.
type Start = Option<Result<Arc<Sandbox>>>;

pub struct Session {
    home: Home,
    ios_check: Check,
    macos_check: Check,
    start: Mutex<Option<watch::Receiver<Start>>>,
    /// Cancelled as the server exits.
    leaving: Interrupt,
    /// Read-locked by each thread that has something to stop before the server exits.
    at_work: RwLock<()>,
    news: News,
}

/// What the agent has yet to be told.
#[derive(Clone, Default)]
struct News {
    notices: Arc<Mutex<Vec<String>>>,
    progress: Arc<Mutex<Option<String>>>,
}

impl Reporter for News {
    fn warn(&self, text: &str) {
        lock(&self.notices).push(text.to_owned());
    }

    fn progress(&self, progress: &Progress) {
        *lock(&self.progress) = Some(progress.to_string());
    }
}

/// Stops a call's work when the call is dropped.
struct CancelOnDrop(Interrupt);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.cancel();
    }
}

impl Session {
    pub fn new(home: Home) -> Result<Self> {
        Ok(Self {
            ios_check: Check::new(&home, Sdk::Ios),
            macos_check: Check::new(&home, Sdk::Macos),
            start: Mutex::default(),
            leaving: Interrupt::new().context("can't make a pipe")?,
            at_work: RwLock::default(),
            news: News::default(),
            home,
        })
    }

    pub fn check(&self, sdk: Sdk) -> &Check {
        match sdk {
            Sdk::Ios => &self.ios_check,
            Sdk::Macos => &self.macos_check,
        }
    }

    pub async fn run(self: &Arc<Self>, snippet: Snippet, start_by: Instant) -> Result<Outcome> {
        match snippet.platform {
            Sdk::Ios => self.started(start_by).await?.run(snippet, start_by).await,
            Sdk::Macos => self.run_on_macos(snippet, start_by).await,
        }
    }

    /// The sandbox, if it is up.
    pub fn sandbox(&self) -> Option<Arc<Sandbox>> {
        let start = lock(&self.start).as_ref()?.borrow().clone();
        start?.ok().filter(|sandbox| !sandbox.has_closed())
    }

    pub fn take_notices(&self) -> Vec<String> {
        std::mem::take(&mut lock(&self.news.notices))
    }

    /// Stops the host app and any Node child, and ends the claim.
    pub fn retire(&self) {
        self.leaving.cancel();
        drop(self.at_work.write());
    }

    async fn run_on_macos(self: &Arc<Self>, snippet: Snippet, start_by: Instant) -> Result<Outcome> {
        let session = Arc::clone(self);
        let prepare = move || {
            let _at_work = session.at_work.read();
            macos::Run::prepare(snippet, &session.macos_check, &session.home, &[&session.leaving])
        };
        let run = prepared(start_by, prepare).await?;
        let call = CancelOnDrop(Interrupt::new().context("can't make a pipe")?);
        let (session, cancelled) = (Arc::clone(self), call.0.clone());
        unblocked(move || {
            let _at_work = session.at_work.read();
            run.execute(&[&session.leaving, &cancelled])
        })
        .await
    }

    /// A start that outlasts the call goes on, and the next call finds it.
    async fn started(self: &Arc<Self>, deadline: Instant) -> Result<Arc<Sandbox>> {
        let mut start = self.start_if_needed()?;
        match tokio::time::timeout_at(deadline.into(), start.wait_for(Option::is_some)).await {
            Ok(started) => {
                started.ok().and_then(|start| start.clone()).context("the sandbox's thread failed")?
            }
            Err(_) => Err(not_yet(lock(&self.news.progress).as_deref().unwrap_or("looking for a simulator"))),
        }
    }

    fn start_if_needed(self: &Arc<Self>) -> Result<watch::Receiver<Start>> {
        let is_usable = |start: &watch::Receiver<Start>| match &*start.borrow() {
            None => true,
            Some(started) => started.as_ref().is_ok_and(|sandbox| !sandbox.has_closed()),
        };
        let mut slot = lock(&self.start);
        if let Some(start) = slot.clone().filter(is_usable) {
            return Ok(start);
        }
        let (announce, start) = watch::channel(None);
        let session = Arc::clone(self);
        let keep = move || {
            let _at_work = session.at_work.read();
            if let Err(error) = session.keep_sandbox(&announce) {
                // With no call left to fail, the next one would start afresh and never hear of it.
                if announce.receiver_count() == 1 {
                    session.news.warn(&format!("an earlier start of the sandbox failed: {error}"));
                }
                announce.send_replace(Some(Err(error)));
            }
        };
        std::thread::Builder::new().spawn(keep).context("can't start a thread")?;
        Ok(slot.insert(start).clone())
    }

    /// Lasts as long as the sandbox, and fails only if that never starts.
    fn keep_sandbox(&self, announce: &watch::Sender<Start>) -> Result<()> {
        let settings = Settings::from_env(Starter::Serve, None)?;
        let store = Store::open(&self.home)?;
        let broker = Broker::new(self.home.clone(), store, self.news.clone(), self.leaving.clone());
        let mut keeper = Keeper::start(&broker, &self.home, &settings, &self.news)?;
        announce.send_replace(Some(Ok(Arc::clone(&keeper.sandbox))));
        match keeper.tend(|| false) {
            Err(error) if error.code != Code::Interrupted => {
                let name = &keeper.sandbox.listing.simulator.name;
                self.news
                    .warn(&format!("stop using {name}: {error}. An iOS snippet claims a simulator afresh"));
            }
            _ => keeper.retire(),
        }
        Ok(())
    }
}
