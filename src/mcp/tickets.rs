//! Waiting for a pending claim, over as many calls as it takes.
//!
//! A call that runs out of time answers `pending` with a ticket, and the claim's thread goes on. The
//! next call with that ticket takes up the wait. If none comes, or a call is cancelled, the claim is
//! abandoned, and any device that it got is given back.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::Context;
use rmcp::RoleServer;
use rmcp::model::ProgressNotificationParam;
use rmcp::service::RequestContext;
use tokio::sync::{Mutex as AsyncMutex, Notify, oneshot, watch};

use super::state::{Notices, ServerState};
use crate::agents::Client;
use crate::broker::{Broker, ClaimView, Progress, Reporter};
use crate::error::{Code, Error, Result};
use crate::host::Interrupt;
use crate::model::{Request, WaiterId, brief};
use crate::protocol::{CALL_LIMIT, Refusal};
use crate::sync::lock;

const TICKET_LIFE: Duration = Duration::from_mins(2);
/// Each takes about seven descriptors, and macOS gives a process 256. The rest are for the device tools,
/// the database and the other calls.
const MAX_PENDING: usize = 24;

pub struct Tickets {
    state: Arc<ServerState>,
    pending: Mutex<HashMap<WaiterId, Arc<PendingClaim>>>,
}

impl Tickets {
    pub fn new(state: Arc<ServerState>) -> Self {
        Self { state, pending: Mutex::default() }
    }

    /// Calls `start` only if there is room for another claim.
    pub fn add(&self, start: impl FnOnce() -> Result<PendingClaim>) -> Result<Arc<PendingClaim>> {
        let mut all = lock(&self.pending);
        if all.len() >= MAX_PENDING {
            return Err(Code::Busy
                .because(format!("{MAX_PENDING} claims are under way in this server, which is its limit"))
                .hint("wait for one of them to finish, or cancel it, and claim again"));
        }
        let pending = Arc::new(start()?);
        all.insert(pending.ticket.clone(), Arc::clone(&pending));
        Ok(pending)
    }

    pub fn find(&self, ticket: &WaiterId) -> Result<Arc<PendingClaim>> {
        lock(&self.pending).get(ticket).cloned().ok_or_else(|| {
            Code::Usage
                .because(format!("the ticket \"{ticket}\" is unknown, used up, or older than 120 s"))
                .hint("claim again, without a ticket")
        })
    }

    pub fn cancel_all(&self) -> Vec<Arc<PendingClaim>> {
        let all: Vec<_> = lock(&self.pending).values().cloned().collect();
        all.iter().for_each(|pending| pending.interrupt.cancel());
        all
    }

    /// Waits for the outcome as long as one call may.
    pub async fn wait_for(
        self: &Arc<Self>,
        pending: &Arc<PendingClaim>,
        call: &RequestContext<RoleServer>,
    ) -> Result<Vec<ClaimView>, Refusal> {
        let Ok(mut outcome) = pending.outcome.try_lock() else {
            return Err(Code::Usage
                .because("another call is using that ticket")
                .hint("wait for its result")
                .into());
        };
        let was_away = pending.interrupt.is_away();
        pending.interrupt.set_away(false);
        pending.resumed.notify_waiters();
        let finished = tokio::select! {
            biased;
            () = call.ct.cancelled() => {
                self.abandon(pending, &mut outcome);
                return Err(Code::Interrupted.because("the call was cancelled").into());
            }
            finished = &mut *outcome => finished,
            () = tokio::time::sleep(call_limit(call)) => return Err(self.answer_pending(pending)),
            () = pending.report_progress(call) => return Err(Code::Internal.because("progress ended").into()),
        };
        lock(&self.pending).remove(&pending.ticket);
        let claims = finished.context("the claim's thread failed").map_err(Error::from)??;
        if was_away {
            self.check_still_live(claims.clone()).await?;
        }
        self.state.hold(&claims, &call.id);
        Ok(claims)
    }

    /// Claims may have been revoked while they waited to be collected.
    async fn check_still_live(&self, claims: Vec<ClaimView>) -> Result<()> {
        let state = Arc::clone(&self.state);
        let check = move || {
            let broker = state.broker()?;
            let checked = claims.iter().try_for_each(|claim| broker.peek(&claim.claim_id));
            checked.inspect_err(|_| state.give_back(&claims))
        };
        tokio::task::spawn_blocking(check).await.context("the check failed")?
    }

    fn answer_pending(self: &Arc<Self>, pending: &Arc<PendingClaim>) -> Refusal {
        pending.interrupt.set_away(true);
        let (tickets, lapsing) = (Arc::clone(self), Arc::clone(pending));
        tokio::spawn(async move {
            if tokio::time::timeout(TICKET_LIFE, lapsing.resumed.notified()).await.is_err()
                && let Ok(mut outcome) = lapsing.outcome.try_lock()
            {
                tickets.abandon(&lapsing, &mut outcome);
            }
        });
        let error = Code::Pending.because(format!("not ready yet: {}", pending.latest_progress())).hint(format!(
            "call claim_simulator again now, with this ticket. It keeps your turn for 20s, and lapses after {}",
            brief(TICKET_LIFE)
        ));
        Refusal { error, ticket: Some(pending.ticket.clone()) }
    }

    /// Whenever the claims come, before this or after, they are given back.
    fn abandon(&self, pending: &PendingClaim, outcome: &mut oneshot::Receiver<Outcome>) {
        lock(&self.pending).remove(&pending.ticket);
        pending.interrupt.cancel();
        outcome.close();
        if let Ok(Ok(unwanted)) = outcome.try_recv() {
            let state = Arc::clone(&self.state);
            tokio::task::spawn_blocking(move || state.give_back(&unwanted));
        }
    }
}

const QUIET_LIMIT: Duration = Duration::from_secs(15);

pub type Outcome = Result<Vec<ClaimView>>;

/// A claim on its way. It has a thread of its own, so it blocks no other call and can go on after its own.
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
        let interrupt = Interrupt::new()?;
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

    fn latest_progress(&self) -> String {
        let progress = self.progress.borrow();
        if progress.is_empty() { "looking for devices".to_owned() } else { progress.clone() }
    }

    /// Passes progress on to the client, if it asked for that. Never returns.
    async fn report_progress(&self, call: &RequestContext<RoleServer>) {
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

/// Of the clients that wait this long, Codex gives up first, at 300 s.
const LONG_CALL_LIMIT: Duration = Duration::from_mins(4);

fn call_limit(call: &RequestContext<RoleServer>) -> Duration {
    let client = call.client_info().and_then(|client| Client::from_mcp_name(&client.name));
    match client {
        Some(Client::Claude | Client::Codex | Client::Gemini) => LONG_CALL_LIMIT,
        // These wait only while progress notifications keep coming.
        Some(Client::Copilot | Client::Opencode) if call.meta.get_progress_token().is_some() => {
            LONG_CALL_LIMIT
        }
        _ => CALL_LIMIT,
    }
}
