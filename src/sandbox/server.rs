//! The sandbox's MCP server. It runs arbitrary code, so it is apart from the broker's.

use std::sync::{Arc, Mutex, RwLock};
use std::time::{Duration, Instant};

use anyhow::Context;
use base64::prelude::{BASE64_STANDARD, Engine};
use rmcp::model::{
    CallToolResult, ContentBlock, Implementation, JsonObject, ServerCapabilities, ServerConfig,
};
use rmcp::service::RequestContext;
use rmcp::{RoleServer, ServerHandler, tool, tool_handler, tool_router};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::watch;

use super::ios::{App, Sandbox, SandboxSettings, Supervisor};
use super::registry::{Registry, SandboxInfo, StartedBy};
use super::snippet::{MAX_MESSAGE_BYTES, SandboxDevice, Snippet, SnippetOutcome, SourceCode};
use super::verify::{OsVersion, Report};
use super::{Check, Sdk, macos, not_ready, prepare_in_time, registry, run_blocking};
use crate::broker::{Broker, Progress, Reporter};
use crate::error::{Code, Result};
use crate::home::Home;
use crate::host::{Interrupt, find_on_path};
use crate::model::{Wait, brief};
use crate::protocol;
use crate::protocol::{CALL_LIMIT, Refusal, arguments, bad_arguments, input_schema, output_schema, reply};
use crate::store::Store;
use crate::sync::lock;

/// Leaves part of a call for the check and the queue.
const LONGEST_RUN: Duration = Duration::from_secs(40);

/// Some clients keep only the first 512 characters, so those stand alone.
const INSTRUCTIONS: &str = "\
Learn how an iOS or macOS API really behaves by running JavaScript against it, with no Xcode project. \
Names are NativeScript's: a selector's parts are joined in camel case, as in \
rootVC.presentViewControllerAnimatedCompletion(vc, true, null). iOS snippets get a simulator by themselves, \
so don't claim one for them. If the answer is `pending`, \
nothing has run: make the same call again. Read `notices` in any result.";

pub fn serve(home: Home) -> Result<()> {
    let session = Arc::new(Session::new(home)?);
    protocol::serve(SandboxTools { session: Arc::clone(&session) }, MAX_MESSAGE_BYTES, move || {
        session.retire()
    })
}

struct SandboxTools {
    session: Arc<Session>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct VerifyArguments {
    #[serde(default)]
    platform: Sdk,
    #[schemars(with = "String")]
    code: SourceCode,
    /// The iOS version to check against, such as "18.2". The default is that of your simulator, if you have one.
    #[schemars(with = "Option<String>")]
    os_version: Option<OsVersion>,
}

#[derive(Serialize, JsonSchema)]
struct RuntimeInfo {
    /// Null until there is a sandbox.
    simulator: Option<SandboxDevice>,
    host_connected: bool,
    /// The version of the app that runs iOS snippets.
    host_version: Option<String>,
    /// The sandbox's HTTP port on 127.0.0.1.
    port: Option<u16>,
    /// Where to watch the simulator in a browser.
    simdeck_url: Option<String>,
    /// The Node that runs macOS snippets, if there is one.
    node: Option<String>,
}

#[tool_router]
impl SandboxTools {
    /// Run JavaScript against the live SDK. On ios it runs in an app on a simulator, and globals last from one
    /// snippet to the next. In scope are `rootVC`, a UIViewController, and the NativeScript views `page` and
    /// `stage`; add a UIView to `stage.ios`. There a struct comes back as {}, so return NSStringFromCGRect(rect)
    /// or its fields. On macos it runs in a new Node process, with all the rights of the user. It is checked
    /// first, as by verify_snippet. timeout_ms and pump_events_ms together are at most 40000. A result over
    /// 16 KiB is cut.
    #[tool(
        input_schema = input_schema::<Snippet>(),
        output_schema = output_schema::<SnippetOutcome>(),
        annotations(title = "Run a snippet", read_only_hint = false, destructive_hint = true, idempotent_hint = false, open_world_hint = true)
    )]
    async fn run_snippet(&self, given: JsonObject, call: RequestContext<RoleServer>) -> CallToolResult {
        let run = async {
            refuse_unknown(&given)?;
            let snippet: Snippet = arguments(given)?;
            if snippet.time_limit() > LONGEST_RUN {
                return Err(Code::Usage
                    .because(format!(
                        "over MCP a snippet has at most {}, pumping included",
                        brief(LONGEST_RUN)
                    ))
                    .hint("lower timeout_ms, or use `simbroker sandbox run --timeout`"));
            }
            let start_by = Instant::now() + (CALL_LIMIT - snippet.time_limit());
            let wait = Duration::try_from_secs_f64(snippet.wait_seconds)
                .map_err(|_| bad_arguments("wait_seconds: expected a number of seconds, 0 or more"))?;
            self.session.run(snippet, Wait(wait), start_by).await
        };
        match call.ct.run_until_cancelled(run).await {
            Some(mut outcome) => {
                let cuts = outcome.as_mut().map(shorten).unwrap_or_default();
                reply(outcome.map_err(Refusal::from), [self.session.take_notices(), cuts].concat())
            }
            // The reply to a cancelled call is dropped, and notices would go with it.
            None => CallToolResult::error(Vec::new()),
        }
    }

    /// Check a snippet against the SDK's declarations, without running it and without a simulator. It finds
    /// syntax errors, names that don't exist, wrong argument counts, and APIs that are too new or deprecated.
    #[tool(
        input_schema = input_schema::<VerifyArguments>(),
        output_schema = output_schema::<Report>(),
        annotations(title = "Check a snippet", read_only_hint = true, destructive_hint = false, idempotent_hint = true, open_world_hint = false)
    )]
    async fn verify_snippet(&self, given: JsonObject) -> CallToolResult {
        let report = async {
            let VerifyArguments { platform, code, os_version } = arguments(given)?;
            let own = self
                .session
                .listing()
                .filter(|_| platform == Sdk::Ios)
                .and_then(|it| it.simulator.os_version());
            self.session
                .check(platform)
                .report_by(Instant::now() + CALL_LIMIT, &code, os_version.or(own))
                .await
        };
        self.answer(report.await)
    }

    /// Show your simulator, if you have one yet, and where to watch it. This claims nothing.
    #[tool(
        output_schema = output_schema::<RuntimeInfo>(),
        annotations(title = "Describe the runtime", read_only_hint = true, destructive_hint = false, idempotent_hint = true, open_world_hint = false)
    )]
    async fn runtime_info(&self) -> CallToolResult {
        let listing = self.session.listing();
        let info = run_blocking(move || {
            let listing = listing.as_ref();
            Ok(RuntimeInfo {
                simulator: listing.map(|listing| listing.simulator.clone()),
                host_connected: listing.is_some_and(|listing| registry::is_host_connected(listing.port)),
                host_version: listing.and_then(|listing| listing.host_version.clone()),
                port: listing.map(|listing| listing.port),
                simdeck_url: listing.and_then(|listing| listing.simdeck_url.clone()),
                node: find_on_path("node").map(|node| node.display().to_string()),
            })
        });
        self.answer(info.await)
    }

    /// See the screen of the simulator that your iOS snippets run on.
    #[tool(annotations(
        title = "Take a screenshot",
        read_only_hint = true,
        destructive_hint = false,
        idempotent_hint = true,
        open_world_hint = false
    ))]
    async fn screenshot(&self) -> CallToolResult {
        let png = async {
            let none = Code::Usage.because("you have no simulator").hint("run an iOS snippet first");
            let listing = self.session.listing().ok_or(none)?;
            run_blocking(move || App::on(listing.simulator.udid)?.screenshot()).await
        };
        match png.await {
            Ok(png) => {
                CallToolResult::success(vec![ContentBlock::image(BASE64_STANDARD.encode(png), "image/png")])
            }
            Err(error) => self.answer(Err::<(), _>(error)),
        }
    }
}

impl SandboxTools {
    fn answer(&self, outcome: Result<impl Serialize>) -> CallToolResult {
        reply(outcome.map_err(Refusal::from), self.session.take_notices())
    }
}

#[tool_handler]
impl ServerHandler for SandboxTools {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("simbroker-sandbox", env!("CARGO_PKG_VERSION")))
            .with_instructions(INSTRUCTIONS)
    }
}

/// Over HTTP a snippet may come with fields for other servers. Here an unknown one is a mistake.
fn refuse_unknown(given: &JsonObject) -> Result<()> {
    let schema = input_schema::<Snippet>();
    match given.keys().find(|name| schema["properties"].get(name).is_none()) {
        Some(name) => Err(bad_arguments(format!("unknown field `{name}`"))),
        None => Ok(()),
    }
}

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
            exiting: Interrupt::new()?,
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
        let call = CancelOnDrop(Interrupt::new()?);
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

/// The most bytes of each field. A field that is not a string is measured as JSON.
const LIMITS: [(&str, usize); 6] = [
    ("result", 16 << 10),
    ("logs", 8 << 10),
    ("stdout", 8 << 10),
    ("stderr", 8 << 10),
    ("error", 4 << 10),
    ("stack", 4 << 10),
];

/// Cuts the fields that are too long, and gives a notice for each.
pub fn shorten(outcome: &mut Value) -> Vec<String> {
    let mut notices = Vec::new();
    for (field, limit) in LIMITS {
        let Some(value) = outcome.get_mut(field) else { continue };
        let text = match (&*value, field) {
            (Value::String(text), _) => text.clone(),
            (Value::Array(lines), "logs") => {
                lines.iter().filter_map(Value::as_str).collect::<Vec<_>>().join("\n")
            }
            (other, _) => other.to_string(),
        };
        if text.len() > limit {
            let kept = format!("{}[cut]", &text[..text.floor_char_boundary(limit)]);
            *value = if field == "logs" { kept.lines().collect() } else { kept.into() };
            let (limit, length) = (limit >> 10, text.len());
            notices.push(format!(
                "`{field}` was cut to its first {limit} KiB, of {length} bytes; ask for less at once"
            ));
        }
    }
    notices
}
