//! The queue between callers and the host app. The app gets one job at a time, and each job once.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use tokio::sync::{Notify, oneshot};
use uuid::Uuid;

use crate::error::{Code, Error, Result};
use crate::sandbox::not_ready;
use crate::sandbox::snippet::{Finished, HostAnswer, Snippet, SnippetEnd, SourceCode};
use crate::sync::lock;

const MAX_WAITING: usize = 64;
/// A healthy app polls again at once. One that iOS has suspended never does.
const SILENCE_LIMIT: Duration = Duration::from_secs(5);
const RELAUNCH: &str = "the host app is launched afresh, so its globals are gone";

#[derive(Default)]
pub struct Relay {
    state: Mutex<RelayState>,
    changed: Notify,
}

#[derive(Default)]
struct RelayState {
    phase: Phase,
    /// Counts launches, so that a poll left open by an earlier process is given nothing.
    launch: u64,
    waiting: VecDeque<Waiting>,
    running: Option<ActiveJob>,
    /// A relaunch that no caller has been told of.
    warning: Option<String>,
    host_version: Option<String>,
}

#[derive(Default)]
enum Phase {
    #[default]
    Down,
    Launched,
    Connected {
        last_poll: Instant,
    },
    Closed(Error),
}

/// As the host app takes it.
#[derive(Serialize)]
pub struct HostJob {
    id: JobId,
    code: SourceCode,
    reset: bool,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct JobId(String);

type ReplySender = oneshot::Sender<Result<Finished>>;

struct Waiting {
    job: HostJob,
    limit: Duration,
    since: Instant,
    caller: ReplySender,
}

struct ActiveJob {
    id: JobId,
    limit: Duration,
    since: Instant,
    caller: ReplySender,
}

/// The callers' side.
impl Relay {
    pub async fn submit(&self, snippet: Snippet, start_by: Instant) -> Result<Finished> {
        let (id, limit) = (JobId(Uuid::new_v4().to_string()), snippet.time_limit());
        let job = HostJob { id: id.clone(), code: snippet.code, reset: snippet.reset };
        let (caller, mut finished) = oneshot::channel();
        self.change(|state| state.enqueue(Waiting { job, limit, since: Instant::now(), caller }))?;
        let finished = match tokio::time::timeout_at(start_by.into(), &mut finished).await {
            Ok(finished) => finished,
            Err(_) if self.withdraw(&id) => {
                return Err(not_ready("the host app is busy, or is being launched"));
            }
            Err(_) => finished.await,
        };
        finished.map_err(|_| Code::Internal.because("the snippet's job was dropped"))?
    }

    fn withdraw(&self, id: &JobId) -> bool {
        let waiting = &mut lock(&self.state).waiting;
        waiting.iter().position(|it| it.job.id == *id).and_then(|at| waiting.remove(at)).is_some()
    }

    pub fn is_connected(&self) -> bool {
        matches!(lock(&self.state).phase, Phase::Connected { .. })
    }

    pub fn host_version(&self) -> Option<String> {
        lock(&self.state).host_version.clone()
    }

    pub fn has_closed(&self) -> bool {
        matches!(lock(&self.state).phase, Phase::Closed(_))
    }

    pub async fn closed(&self) {
        self.wait_for(|state| matches!(state.phase, Phase::Closed(_)).then_some(())).await;
    }
}

/// The host app's side.
impl Relay {
    /// Waits for a job. Gives `None` when this poll can never have one.
    pub async fn next_job(&self, host_version: Option<String>) -> Option<HostJob> {
        let launch = {
            let mut state = lock(&self.state);
            if matches!(state.phase, Phase::Launched | Phase::Connected { .. }) {
                state.phase = Phase::Connected { last_poll: Instant::now() };
                state.host_version = host_version;
            }
            state.launch
        };
        self.wait_for(|state| match state.phase {
            Phase::Closed(_) => Some(None),
            _ if state.launch != launch => Some(None),
            Phase::Connected { .. } => state.start_next().map(Some),
            Phase::Down | Phase::Launched => None,
        })
        .await
    }

    /// An answer that is not for the running job is late, and is ignored.
    pub fn accept(&self, answer: &[u8]) {
        #[derive(Deserialize)]
        struct Addressed {
            id: JobId,
        }
        if let Ok(Addressed { id }) = serde_json::from_slice(answer) {
            self.finish(|running| running.id == id, |ran| HostAnswer::read(answer, ran));
        }
    }

    /// For an answer that is too large to read even its id.
    pub fn reject(&self) {
        self.finish(|_| true, |ran| (SnippetEnd::too_large(ran), Vec::new()));
    }

    fn finish(&self, is_meant: impl FnOnce(&mut ActiveJob) -> bool, read: impl FnOnce(Duration) -> Finished) {
        let running = self.change(|state| {
            let running = state.running.take_if(is_meant)?;
            state.phase = Phase::Connected { last_poll: Instant::now() };
            // Keep the warning for the next caller if this one has left.
            let warning = state.warning.take_if(|_| !running.caller.is_closed());
            Some((running, warning))
        });
        if let Some((ActiveJob { since, caller, .. }, warning)) = running {
            let (ending, logs) = read(since.elapsed());
            let _ = caller.send(Ok((SnippetEnd { warning, ..ending }, logs)));
        }
    }
}

/// The supervisor's side.
impl Relay {
    pub fn note_launch(&self) {
        self.change(|state| {
            state.launch += 1;
            state.phase = Phase::Launched;
        });
    }

    /// Whether the app has died, hangs, or has stopped polling. If so, the job that it had is failed.
    pub fn needs_relaunch(&self, has_died: bool) -> bool {
        let mut state = lock(&self.state);
        let is_overdue =
            state.running.as_ref().is_some_and(|running| running.since.elapsed() >= running.limit);
        if !has_died && !is_overdue && !state.is_ignored() {
            return false;
        }
        state.phase = Phase::Down;
        let is_told = state.running.take().is_some_and(|ActiveJob { limit, since, caller, .. }| {
            let crash = SnippetEnd::failure(format!("the snippet crashed; {RELAUNCH}"), since.elapsed());
            let ending = if has_died {
                SnippetEnd { crashed: true, ..crash }
            } else {
                SnippetEnd::timeout(limit, RELAUNCH)
            };
            caller.send(Ok((ending, Vec::new()))).is_ok()
        });
        let what = if has_died { "exited" } else { "stopped answering" };
        state.warning = (!is_told)
            .then(|| format!("the host app {what} before this snippet, so earlier globals are gone"));
        true
    }

    /// Fails every job, now and from now on. The first reason given stays.
    pub fn close(&self, reason: &Error) {
        self.change(|state| {
            let running = state.running.take().map(|running| running.caller);
            for caller in state.waiting.drain(..).map(|waiting| waiting.caller).chain(running) {
                let _ = caller.send(Err(reason.clone()));
            }
            if !matches!(state.phase, Phase::Closed(_)) {
                state.phase = Phase::Closed(reason.clone());
            }
        });
    }
}

impl Relay {
    fn change<T>(&self, change: impl FnOnce(&mut RelayState) -> T) -> T {
        let value = change(&mut lock(&self.state));
        self.changed.notify_waiters();
        value
    }

    async fn wait_for<T>(&self, attempt: impl Fn(&mut RelayState) -> Option<T>) -> T {
        loop {
            // Subscribe before the attempt. Otherwise a change just after it could be missed.
            let changed = self.changed.notified();
            if let Some(value) = attempt(&mut lock(&self.state)) {
                return value;
            }
            changed.await;
        }
    }
}

impl RelayState {
    fn enqueue(&mut self, waiting: Waiting) -> Result<()> {
        if let Phase::Closed(reason) = &self.phase {
            return Err(reason.clone());
        }
        self.forget_abandoned();
        if self.waiting.len() >= MAX_WAITING {
            let cause = Code::Busy.because(format!("{MAX_WAITING} snippets are waiting already"));
            return Err(cause.hint("try again when they have run"));
        }
        self.waiting.push_back(waiting);
        Ok(())
    }

    fn start_next(&mut self) -> Option<HostJob> {
        if self.running.is_some() {
            return None;
        }
        self.forget_abandoned();
        let Waiting { job, limit, caller, .. } = self.waiting.pop_front()?;
        self.running = Some(ActiveJob { id: job.id.clone(), limit, since: Instant::now(), caller });
        Some(job)
    }

    fn forget_abandoned(&mut self) {
        self.waiting.retain(|waiting| !waiting.caller.is_closed());
    }

    /// Whether a job waits, and the app has nothing to do and still doesn't ask for it.
    fn is_ignored(&self) -> bool {
        let (Phase::Connected { last_poll }, None, Some(first)) =
            (&self.phase, &self.running, self.waiting.front())
        else {
            return false;
        };
        first.since.max(*last_poll).elapsed() >= SILENCE_LIMIT
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn start_job(relay: &Relay) -> oneshot::Receiver<Result<Finished>> {
        let (caller, finished) = oneshot::channel();
        let job = ActiveJob { id: JobId("job".into()), limit: Duration::MAX, since: Instant::now(), caller };
        lock(&relay.state).running = Some(job);
        finished
    }

    #[test]
    fn news_of_a_relaunch_is_kept_for_a_caller_that_is_still_there() {
        let answer = br#"{"id": "job", "ok": true}"#;
        let relay = Relay::default();
        assert!(relay.needs_relaunch(true));
        drop(start_job(&relay));
        relay.accept(answer);

        let mut finished = start_job(&relay);
        relay.accept(answer);
        let (ending, _) = finished.try_recv().unwrap().unwrap();
        assert!(ending.warning.unwrap().contains("globals are gone"));
    }
}
