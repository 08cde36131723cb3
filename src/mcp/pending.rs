//! A claim on its way. It has a thread of its own, so it blocks no other call and can outlast its own.

use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::Context;
use rmcp::RoleServer;
use rmcp::model::ProgressNotificationParam;
use rmcp::service::RequestContext;
use tokio::sync::{Mutex as AsyncMutex, Notify, oneshot, watch};

use super::session::{Notices, Session};
use crate::broker::{Broker, ClaimView, Progress, Reporter};
use crate::error::{Code, Error, Result};
use crate::host::Interrupt;
use crate::model::{Request, WaiterId, brief};
use crate::protocol::CALL_LIMIT;
use crate::protocol::reply::Refusal;
use crate::sync::lock;

const COLLECT_WITHIN: Duration = Duration::from_mins(2);

type Outcome = Result<Vec<ClaimView>>;

pub struct PendingClaim {
    pub ticket: WaiterId,
    pub interrupt: Interrupt,
    /// Whether it was asked for with `need`, and so is answered with a list.
    pub is_list: bool,
    /// Locked by the call that is attending to it.
    outcome: AsyncMutex<oneshot::Receiver<Outcome>>,
    news: watch::Receiver<String>,
    resumed: Notify,
    thread: Mutex<Option<JoinHandle<()>>>,
}

struct ProgressSender {
    notices: Notices,
    news: watch::Sender<String>,
}

impl Reporter for ProgressSender {
    fn warn(&self, text: &str) {
        self.notices.warn(text);
    }

    fn progress(&self, progress: &Progress) {
        self.news.send_replace(progress.to_string());
    }
}

impl PendingClaim {
    pub fn start(
        session: &Arc<Session>,
        is_list: bool,
        request: impl FnOnce(&Broker) -> Result<Request> + Send + 'static,
    ) -> Result<Arc<Self>> {
        let interrupt = Interrupt::new().context("can't make a pipe")?;
        let ((deliver, outcome), (tell, news)) = (oneshot::channel(), watch::channel(String::new()));
        let (worker, hold) = (Arc::clone(session), interrupt.clone());
        let work = move || {
            let sender = ProgressSender { notices: worker.notices.clone(), news: tell };
            let outcome = worker.broker_for(sender, hold).and_then(|broker| {
                let handover = broker.claim(&request(&broker)?)?;
                broker.confirm(&handover, None).inspect_err(|_| broker.withdraw(&handover))?;
                Ok(handover.views)
            });
            if let Err(unwanted) = deliver.send(outcome) {
                give_back(&worker, unwanted);
            }
        };
        let thread = Some(std::thread::Builder::new().spawn(work).context("can't start a thread")?).into();
        let (ticket, outcome, resumed) = (WaiterId::random(), outcome.into(), Notify::new());
        let pending = Arc::new(Self { ticket, interrupt, is_list, outcome, news, resumed, thread });
        session.file(&pending);
        Ok(pending)
    }

    /// Waits for the outcome as long as one call may.
    pub async fn await_outcome(
        self: &Arc<Self>,
        session: &Arc<Session>,
        call: &RequestContext<RoleServer>,
    ) -> Result<Vec<ClaimView>, Refusal> {
        let Ok(mut outcome) = self.outcome.try_lock() else {
            return Err(Code::Usage
                .because("another call is using that ticket")
                .hint("wait for its result")
                .into());
        };
        let was_away = self.interrupt.is_away();
        self.interrupt.set_away(false);
        self.resumed.notify_waiters();
        let finished = tokio::select! {
            biased;
            () = call.ct.cancelled() => {
                self.abandon(session, &mut outcome);
                return Err(Code::Interrupted.because("the call was cancelled").into());
            }
            finished = &mut *outcome => finished,
            () = tokio::time::sleep(CALL_LIMIT) => return Err(self.put_off(session)),
            () = self.report_progress(call) => return Err(Code::Internal.because("progress ended").into()),
        };
        session.close(self);
        let claims = finished.context("the claim's thread failed").map_err(Error::from)??;
        if was_away {
            // They may have been revoked while they waited to be collected.
            let (session, claims) = (Arc::clone(session), claims.clone());
            let check = move || {
                let broker = session.broker()?;
                let checked = claims.iter().try_for_each(|claim| broker.peek(&claim.claim_id));
                checked.inspect_err(|_| give_back(&session, Ok(claims)))
            };
            tokio::task::spawn_blocking(check).await.context("the check failed").map_err(Error::from)??;
        }
        session.hold(&claims, &call.id);
        Ok(claims)
    }

    /// Never returns.
    async fn report_progress(&self, call: &RequestContext<RoleServer>) {
        let mut news = self.news.clone();
        if let Some(token) = call.meta.get_progress_token() {
            let mut count = 0.0;
            while news.changed().await.is_ok() {
                count += 1.0;
                let message = news.borrow_and_update().clone();
                let _ = call
                    .peer
                    .notify_progress(
                        ProgressNotificationParam::new(token.clone(), count).with_message(message),
                    )
                    .await;
            }
        }
        std::future::pending().await
    }

    fn put_off(self: &Arc<Self>, session: &Arc<Session>) -> Refusal {
        self.interrupt.set_away(true);
        let (pending, session) = (Arc::clone(self), Arc::clone(session));
        tokio::spawn(async move {
            if tokio::time::timeout(COLLECT_WITHIN, pending.resumed.notified()).await.is_err()
                && let Ok(mut outcome) = pending.outcome.try_lock()
            {
                pending.abandon(&session, &mut outcome);
            }
        });
        let news = Some(self.news.borrow().clone()).filter(|news| !news.is_empty());
        let error = Code::Pending
            .because(format!("not ready yet: {}", news.as_deref().unwrap_or("looking for devices")))
            .hint(format!("call claim_simulator again with this ticket, within {}", brief(COLLECT_WITHIN)));
        Refusal { error, ticket: Some(self.ticket.clone()) }
    }

    /// Whenever the claims come, before this or after, they are given back.
    fn abandon(&self, session: &Arc<Session>, outcome: &mut oneshot::Receiver<Outcome>) {
        session.close(self);
        self.interrupt.cancel();
        outcome.close();
        if let Ok(unwanted) = outcome.try_recv() {
            let session = Arc::clone(session);
            tokio::task::spawn_blocking(move || give_back(&session, unwanted));
        }
    }

    pub fn join(&self) {
        let thread = lock(&self.thread).take();
        thread.map(JoinHandle::join);
    }
}

fn give_back(session: &Session, outcome: Outcome) {
    let ids: Vec<_> = outcome.into_iter().flatten().map(|claim| claim.claim_id).collect();
    session.release_unseen(&ids);
}
