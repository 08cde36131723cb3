//! A claim on its way. It has a thread of its own, so it blocks no other call and can go on after its own.

use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::Context;
use rmcp::RoleServer;
use rmcp::model::ProgressNotificationParam;
use rmcp::service::RequestContext;
use tokio::sync::{Mutex as AsyncMutex, Notify, oneshot, watch};

use super::notices::Notices;
use super::state::ServerState;
use crate::broker::{Broker, ClaimView, Progress, Reporter};
use crate::error::Result;
use crate::host::Interrupt;
use crate::model::{Request, WaiterId};
use crate::sync::lock;

const QUIET_LIMIT: Duration = Duration::from_secs(15);

pub type Outcome = Result<Vec<ClaimView>>;

pub struct PendingClaim {
    pub ticket: WaiterId,
    pub interrupt: Interrupt,
    /// Whether it was asked for with `need`, and so is answered with a list.
    pub is_list: bool,
    /// Locked by the call that is waiting for it.
    pub outcome: AsyncMutex<oneshot::Receiver<Outcome>>,
    /// Notified when a call comes back with the ticket.
    pub resumed: Notify,
    progress: watch::Receiver<String>,
    thread: Mutex<Option<JoinHandle<()>>>,
}

struct ProgressSender {
    notices: Notices,
    progress: watch::Sender<String>,
}

impl Reporter for ProgressSender {
    fn warn(&self, text: &str) {
        self.notices.warn(text);
    }

    fn progress(&self, progress: &Progress) {
        self.progress.send_replace(progress.to_string());
    }
}

impl PendingClaim {
    pub fn start(
        state: Arc<ServerState>,
        is_list: bool,
        request: impl FnOnce(&Broker) -> Result<Request> + Send + 'static,
    ) -> Result<Self> {
        let interrupt = Interrupt::new().context("can't make a pipe")?;
        let (outcome_sender, outcome) = oneshot::channel();
        let (progress_sender, progress) = watch::channel(String::new());
        let reporter = ProgressSender { notices: state.notices.clone(), progress: progress_sender };
        let threads_interrupt = interrupt.clone();
        let work = move || {
            let outcome = state.broker_for(reporter, threads_interrupt).and_then(|broker| {
                let lease = broker.claim(&request(&broker)?)?;
                lease.confirm(&broker, None)?;
                Ok(state.keep(lease))
            });
            if let Err(Ok(unwanted)) = outcome_sender.send(outcome) {
                state.give_back(&unwanted);
            }
        };
        let thread = std::thread::Builder::new().spawn(work).context("can't start a thread")?;
        Ok(Self {
            ticket: WaiterId::random(),
            interrupt,
            is_list,
            outcome: outcome.into(),
            resumed: Notify::new(),
            progress,
            thread: Some(thread).into(),
        })
    }

    pub fn latest_progress(&self) -> String {
        let progress = self.progress.borrow();
        if progress.is_empty() { "looking for devices".to_owned() } else { progress.clone() }
    }

    /// Passes progress on to the client, if it asked for that. Never returns.
    pub async fn report_progress(&self, call: &RequestContext<RoleServer>) {
        let mut progress = self.progress.clone();
        if let Some(token) = call.meta.get_progress_token() {
            let mut count = 0.0;
            // Some clients give up on a call that goes quiet, so old news is repeated.
            while !matches!(tokio::time::timeout(QUIET_LIMIT, progress.changed()).await, Ok(Err(_))) {
                count += 1.0;
                let notification = ProgressNotificationParam::new(token.clone(), count);
                let _ = call.peer.notify_progress(notification.with_message(self.latest_progress())).await;
            }
        }
        std::future::pending().await
    }

    pub fn join(&self) {
        let thread = lock(&self.thread).take();
        thread.map(JoinHandle::join);
    }
}
