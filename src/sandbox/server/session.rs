//! What the server keeps between calls: its sandbox, which starts on first use, and its Node children.

use std::sync::{Arc, Mutex, RwLock};
use std::time::Instant;

use anyhow::Context;
use serde_json::{Value, json};
use tokio::sync::watch;

use crate::broker::{Broker, Progress, Reporter};
use crate::error::{Code, Result};
use crate::home::Home;
use crate::host::Interrupt;
use crate::model::Wait;
use crate::sandbox::ios::{Sandbox, SandboxSettings, Supervisor};
use crate::sandbox::registry::{Registry, SandboxInfo, StartedBy};
use crate::sandbox::snippet::{Snippet, SnippetOutcome};
use crate::sandbox::{Check, Sdk, macos, not_ready, prepare_in_time, registry, run_blocking};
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
    exiting: Interrupt,
    /// Read-locked by each thread that has something to stop before the server exits.
    at_work: RwLock<()>,
    reports: Reports,
}

/// What the agent has yet to be told.
#[derive(Clone, Default)]
struct Reports {
    notices: Arc<Mutex<Vec<String>>>,
    progress: Arc<Mutex<Option<String>>>,
}

impl Reporter for Reports {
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
            exiting: Interrupt::new().context("can't make a pipe")?,
            at_work: RwLock::default(),
            reports: Reports::default(),
            home,
        })
    }

    pub fn check(&self, sdk: Sdk) -> &Check {
        match sdk {
            Sdk::Ios => &self.ios_check,
            Sdk::Macos => &self.macos_check,
        }
    }

    /// Gives the outcome, as JSON. `wait` is how long to queue for a simulator.
    pub async fn run(self: &Arc<Self>, snippet: Snippet, wait: Wait, start_by: Instant) -> Result<Value> {
        if snippet.platform == Sdk::Macos {
            return Ok(json!(self.run_on_macos(snippet, start_by).await?));
        }
        if let Some(SandboxInfo { port, .. }) = self.shared_sandbox() {
            let queue_limit = start_by.saturating_duration_since(Instant::now());
            return run_blocking(move || registry::run_on_port(port, &snippet, Some(queue_limit))).await;
        }
        if snippet.verify && self.own_sandbox().is_none() {
            let report = self.ios_check.report_by(start_by, &snippet.code, None).await?;
            if let Some(blocked) = SnippetOutcome::blocked(&snippet, report) {
                return Ok(json!(blocked));
            }
        }
        Ok(json!(self.started(wait, start_by).await?.run(snippet, start_by).await?))
    }

    /// The sandbox that an iOS snippet would run in, if it is up.
    pub fn listing(&self) -> Option<SandboxInfo> {
        self.own_sandbox().map(|sandbox| sandbox.listing()).or_else(|| self.shared_sandbox())
    }

    fn own_sandbox(&self) -> Option<Arc<Sandbox>> {
        let start = lock(&self.start).as_ref()?.borrow().clone();
        start?.ok().filter(|sandbox| !sandbox.has_closed())
    }

    /// A running `sandbox ios`, unless this server has its own sandbox. An agent can't choose between
    /// several, so then it gets its own too.
    fn shared_sandbox(&self) -> Option<SandboxInfo> {
        if lock(&self.start).as_ref().is_some_and(is_usable) {
            return None;
        }
        let settings = SandboxSettings::from_env(StartedBy::Serve, None, Wait::NO).ok()?;
        settings.find_running(&Registry::of(&self.home)).ok()?
    }

    pub fn take_notices(&self) -> Vec<String> {
        std::mem::take(&mut lock(&self.reports.notices))
    }

    /// Stops the host app and any Node child, and ends the claim.
    pub fn retire(&self) {
        self.exiting.cancel();
        drop(self.at_work.write());
    }

    async fn run_on_macos(self: &Arc<Self>, snippet: Snippet, start_by: Instant) -> Result<SnippetOutcome> {
        let session = Arc::clone(self);
        let prepare = move || {
            let _at_work = session.at_work.read();
            macos::NodeRun::prepare(snippet, &session.macos_check, &session.home, &[&session.exiting])
        };
        let run = prepare_in_time(start_by, prepare).await?;
        let call = CancelOnDrop(Interrupt::new().context("can't make a pipe")?);
        let (session, cancelled) = (Arc::clone(self), call.0.clone());
        run_blocking(move || {
            let _at_work = session.at_work.read();
            run.execute(&[&session.exiting, &cancelled])
        })
        .await
    }

    /// A start that takes longer than the call goes on, and the next call finds it.
    async fn started(self: &Arc<Self>, wait: Wait, deadline: Instant) -> Result<Arc<Sandbox>> {
        let mut start = self.start_if_needed(wait)?;
        match tokio::time::timeout_at(deadline.into(), start.wait_for(Option::is_some)).await {
            Ok(started) => {
                started.ok().and_then(|start| start.clone()).context("the sandbox's thread failed")?
            }
            Err(_) => {
                Err(not_ready(lock(&self.reports.progress).as_deref().unwrap_or("looking for a simulator")))
            }
        }
    }

    fn start_if_needed(self: &Arc<Self>, wait: Wait) -> Result<watch::Receiver<Start>> {
        let mut slot = lock(&self.start);
        if let Some(start) = slot.clone().filter(is_usable) {
            return Ok(start);
        }
        let (announce, start) = watch::channel(None);
        let session = Arc::clone(self);
        let work = move || {
            let _at_work = session.at_work.read();
            if let Err(error) = session.run_sandbox(wait, &announce) {
                // No call is waiting for this start, so leave a notice of its failure for the next one.
                if announce.receiver_count() == 1 {
                    session.reports.warn(&format!("an earlier start of the sandbox failed: {error}"));
                }
                announce.send_replace(Some(Err(error)));
            }
        };
        std::thread::Builder::new().spawn(work).context("can't start a thread")?;
        Ok(slot.insert(start).clone())
    }

    /// Lasts as long as the sandbox, and fails only if that never starts.
    fn run_sandbox(&self, wait: Wait, announce: &watch::Sender<Start>) -> Result<()> {
        let settings = SandboxSettings::from_env(StartedBy::Serve, None, wait)?;
        let store = Store::open(&self.home)?;
        let broker = Broker::new(self.home.clone(), store, self.reports.clone(), self.exiting.clone());
        let mut supervisor =
            Supervisor::start(&broker, &self.home, &settings, self.ios_check.clone(), &self.reports)?;
        announce.send_replace(Some(Ok(Arc::clone(&supervisor.sandbox))));
        match supervisor.supervise(|| false) {
            Err(error) if error.code != Code::Interrupted => {
                let name = supervisor.sandbox.listing().simulator.name;
                self.reports
                    .warn(&format!("stop using {name}: {error}. An iOS snippet claims a simulator afresh"));
            }
            _ => supervisor.retire(),
        }
        Ok(())
    }
}

/// Whether the sandbox is starting or up.
fn is_usable(start: &watch::Receiver<Start>) -> bool {
    match &*start.borrow() {
        None => true,
        Some(started) => started.as_ref().is_ok_and(|sandbox| !sandbox.has_closed()),
    }
}
