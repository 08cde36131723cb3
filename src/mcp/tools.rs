//! The four tools. Their comments, and those of their arguments, are the descriptions that the model reads.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use rmcp::model::{
    CallToolResult, CancelledNotificationParam, ContentBlock, Implementation, JsonObject, ServerCapabilities,
    ServerConfig,
};
use rmcp::service::{NotificationContext, RequestContext};
use rmcp::{RoleServer, ServerHandler, tool, tool_handler, tool_router};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::state::ServerState;
use super::tickets::{PendingClaim, Tickets};
use crate::agents::{Client, identity};
use crate::broker::{Broker, Choice, ClaimView, ClassView, DeviceView, ListingLimit, Overview};
use crate::error::{Code, Error, Result};
use crate::model::{
    ClaimId, Class, DeviceId, Holder, Label, NameGlob, OsRange, Priority, Request, Ttl, Wait, WaiterId,
    Workspace, brief, listed,
};
use crate::protocol::{CALL_LIMIT, Refusal, arguments, bad_arguments, input_schema, output_schema, reply};
use crate::{host, workspace};

/// Some clients keep only the first 512 characters, so those stand alone.
const INSTRUCTIONS: &str = "\
Other agents and CI jobs share this machine's iOS simulators and Android emulators. Before you use \
an emulator, or a simulator through another server, call claim_simulator. Then drive only that device, by \
its udid (or serial, for adb). In a shell, follow your rules; with none, claim first there too. Take one \
per task, and call release_simulator when you are done. If the answer is `busy`, call once more with \
wait_seconds; do not loop, and do not use an unclaimed device instead.

Each worktree has a device of its own; `name` and `os` pick its model and OS. Always install your build \
before you test: `same_device` says only that the device's data is as you left it, never that the app on \
it is current.

If the answer is `pending`, call again with its ticket. `no_match` means that waiting cannot help. \
Claims renew themselves, and end when this server exits. Read `notices` in any result: if one says \
that your claim has ended, stop using that device.";

pub struct Tools {
    state: Arc<ServerState>,
    tickets: Arc<Tickets>,
}

#[derive(Serialize, JsonSchema)]
#[serde(untagged)]
enum Claimed {
    One(Box<ClaimView>),
    Several { claims: Vec<ClaimView> },
}

#[derive(Serialize, JsonSchema)]
struct ReleaseResult {
    /// False if the claim was unknown, or had ended already.
    released: bool,
}

#[tool_router]
impl Tools {
    pub fn new(state: Arc<ServerState>, tickets: Arc<Tickets>) -> Self {
        Self { state, tickets }
    }

    /// Claim an iOS simulator, Android emulator or other shared device, before you use it. Drive only the
    /// device returned. The claim lasts until you release it or the conversation or this server ends; if you
    /// leave it idle, it may go to somebody who is waiting. If a wait or boot takes too long for one call, the
    /// answer is the error `pending` with a ticket, which is good for 120 s.
    #[tool(
        input_schema = input_schema::<ClaimArguments>(),
        output_schema = output_schema::<Claimed>(),
        annotations(title = "Claim a device", read_only_hint = false, destructive_hint = true, idempotent_hint = false, open_world_hint = false)
    )]
    async fn claim_simulator(&self, given: JsonObject, call: RequestContext<RoleServer>) -> CallToolResult {
        let claimed = async {
            let pending = self.pending_claim_for(arguments(given)?, meta(&call))?;
            let mut claims = self.tickets.wait_for(&pending, &call).await?;
            Ok(if pending.is_list {
                Claimed::Several { claims }
            } else {
                Claimed::One(claims.remove(0).into())
            })
        };
        let claimed = claimed.await;
        // The reply to a cancelled call is dropped, and its notices would go with it.
        if call.ct.is_cancelled() { reply(claimed, Vec::new()) } else { self.answer(claimed, &call).await }
    }

    /// Move a claim's deadline. Claims made through this server renew themselves, so use this for one made
    /// with the command line, or to learn whether a claim is still yours.
    #[tool(
        input_schema = input_schema::<RenewArguments>(),
        output_schema = output_schema::<ClaimView>(),
        annotations(title = "Renew a claim", read_only_hint = false, destructive_hint = false, idempotent_hint = true, open_world_hint = false)
    )]
    async fn renew_simulator(&self, given: JsonObject, call: RequestContext<RoleServer>) -> CallToolResult {
        let renewed = self.with_broker(move |broker| {
            let RenewArguments { claim_id, ttl_seconds } = arguments(given)?;
            broker.renew(&claim_id, ttl(ttl_seconds)?)
        });
        self.answer(renewed.await, &call).await
    }

    /// Give a device back, as soon as you are done with it. Others may be waiting.
    #[tool(
        input_schema = input_schema::<ReleaseArguments>(),
        output_schema = output_schema::<ReleaseResult>(),
        annotations(title = "Release a claim", read_only_hint = false, destructive_hint = false, idempotent_hint = true, open_world_hint = false)
    )]
    async fn release_simulator(&self, given: JsonObject, call: RequestContext<RoleServer>) -> CallToolResult {
        let (state, meta) = (Arc::clone(&self.state), meta(&call));
        let released = self.with_broker(move |broker| {
            let ReleaseArguments { claim_id } = arguments(given)?;
            let ids = std::slice::from_ref(&claim_id);
            if let Some(agent) = identity::of_mcp_call(&meta, broker)? {
                broker.expect_release(&agent.session, ids)?;
            }
            let released = broker.release(ids)?.iter().any(|released| released.was_live);
            if released {
                state.forget(&claim_id);
            }
            Ok(ReleaseResult { released })
        });
        self.answer(released.await, &call).await
    }

    /// Show what is free, who holds what, who is waiting, and every device. Seeing a device here does not
    /// make it yours: claim it.
    #[tool(
        output_schema = output_schema::<Overview>(),
        annotations(title = "List devices and claims", read_only_hint = true, destructive_hint = false, idempotent_hint = true, open_world_hint = false)
    )]
    async fn list_simulators(&self, call: RequestContext<RoleServer>) -> CallToolResult {
        let mut overview = self.with_broker(|broker| broker.overview(None, ListingLimit::Short)).await;
        let summary = overview.as_mut().ok().map(summarise);
        let mut result = self.answer(overview, &call).await;
        if let Some(summary) = summary {
            let notices = result.structured_content.as_ref().and_then(|content| content.get("notices"));
            let notices = notices.map(|notices| format!("\nnotices: {notices}")).unwrap_or_default();
            result.content = vec![ContentBlock::text(summary + &notices)];
        }
        result
    }
}

impl Tools {
    fn pending_claim_for(&self, arguments: ClaimArguments, meta: JsonObject) -> Result<Arc<PendingClaim>> {
        if let Some(ticket) = &arguments.ticket {
            return self.tickets.find(ticket);
        }
        let is_list = arguments.is_list();
        let request = move |broker: &Broker| {
            let request = arguments.into_request(broker, identity::folder_of_mcp_call(&meta, broker)?)?;
            Ok(Request { agent: identity::of_mcp_call(&meta, broker)?, ..request })
        };
        self.tickets.add(|| PendingClaim::start(Arc::clone(&self.state), is_list, request))
    }

    /// Work that takes longer than the call goes on without it.
    async fn with_broker<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Broker) -> Result<T> + Send + 'static,
    ) -> Result<T, Refusal> {
        let state = Arc::clone(&self.state);
        let working = tokio::task::spawn_blocking(move || work(&state.broker()?));
        let Ok(done) = tokio::time::timeout(CALL_LIMIT, working).await else {
            let cause = format!("a device tool has not finished within {}", brief(CALL_LIMIT));
            return Err(Code::Device
                .because(cause)
                .hint("the work goes on; call again to see its result")
                .into());
        };
        Ok(done.context("the call's thread failed").map_err(Error::from)??)
    }

    async fn answer(
        &self,
        outcome: Result<impl Serialize, Refusal>,
        call: &RequestContext<RoleServer>,
    ) -> CallToolResult {
        let (state, meta) = (Arc::clone(&self.state), meta(call));
        reply(
            outcome,
            tokio::task::spawn_blocking(move || state.take_notices(&meta)).await.unwrap_or_default(),
        )
    }
}

/// Cuts the labels, and gives the text that a model reads in place of every field of every device.
fn summarise(overview: &mut Overview) -> String {
    let claims = overview.claims.iter_mut().map(|claim| &mut claim.label);
    for label in claims.chain(overview.waiters.iter_mut().map(|waiter| &mut waiter.label)) {
        *label = Label::clipped(&label.short());
    }
    let mut lines = Vec::new();
    for ClassView { class, held, capacity, free, pause_reason, .. } in &overview.classes {
        let paused =
            pause_reason.as_ref().map(|reason| format!(", paused ({})", reason.short())).unwrap_or_default();
        lines.push(format!("{class}: {held} of {capacity} held, {free} free{paused}"));
        for claim in overview.claims.iter().filter(|claim| claim.class == *class) {
            let ClaimView { device, claim_id, origin, .. } = claim;
            let id = claim.serial_or_udid();
            lines.push(format!(
                "- {device} ({id}): claim {claim_id} of \"{origin}\", for {}",
                brief(claim.held)
            ));
        }
        let is_free = |it: &&DeviceView| it.class == *class && it.in_pool && it.claim_id.is_none();
        let unheld = listed(overview.devices.iter().filter(is_free).map(|device| &device.name));
        lines.extend((!unheld.is_empty()).then(|| format!("- not held: {unheld}")));
    }
    let waiting = listed(overview.waiters.iter().map(|waiter| format!("\"{}\"", waiter.origin)));
    lines.extend((!waiting.is_empty()).then(|| format!("waiting: {waiting}")));
    lines.join("\n")
}

/// The call's `_meta`, in which a client says who is calling.
fn meta(call: &RequestContext<RoleServer>) -> JsonObject {
    JsonObject::clone(&call.meta)
}

#[tool_handler]
impl ServerHandler for Tools {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("simbroker", env!("CARGO_PKG_VERSION")))
            .with_instructions(INSTRUCTIONS)
    }

    async fn on_cancelled(
        &self,
        cancelled: CancelledNotificationParam,
        from: NotificationContext<RoleServer>,
    ) {
        // opencode cancels every call once it has used the reply. Its model has the claim all the same.
        let client = from.peer.peer_info().and_then(|peer| Client::from_mcp_name(&peer.client_info.name));
        if client == Some(Client::Opencode) {
            return;
        }
        let state = Arc::clone(&self.state);
        tokio::task::spawn_blocking(move || cancelled.request_id.map(|call| state.take_back(&call)));
    }
}

// The arguments of the tools. Their comments are the descriptions that the model reads.

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ClaimArguments {
    /// ios (the default), android, or a class declared in the config.
    class: Option<Class>,
    /// What you are doing, for others to see. The default is your folder.
    label: Option<Label>,
    /// The id or name of one particular device that exists. To pick a model, use `name`.
    device: Option<DeviceId>,
    /// Picks the model, or for android the AVD: a name or a glob, such as "iPhone 17" or "iPad*".
    name: Option<NameGlob>,
    /// Picks the OS version or API level: "18", "18.2", "17+" or "17..18".
    #[schemars(extend("type" = ["string", "number"]))]
    os: Option<OsRange>,
    /// Several devices, granted together or not at all. Each is CLASS[,name=GLOB][,os=RANGE][,device=ID].
    #[serde(default)]
    need: Vec<String>,
    /// The folder or key whose device you want. Each worktree has a device of its own. The default is the
    /// worktree that your client reports, or else the server's, so pass yours if you use `cd` or `workdir` to work
    /// in another. "none" means no workspace.
    workspace: Option<Workspace>,
    /// Boot the device, and answer when it is usable.
    #[serde(default)]
    boot: bool,
    /// Wipe the device first.
    #[serde(default)]
    erase: bool,
    /// Start an emulator with no window.
    #[serde(default)]
    headless: bool,
    /// Sets expires_at. The claim renews itself, so this is rarely needed.
    ttl_seconds: Option<f64>,
    /// How long to queue if no device is free, over all calls with the ticket.
    #[serde(default)]
    wait_seconds: f64,
    #[serde(default)]
    priority: Priority,
    /// From a `pending` answer. It carries on that request, and the other arguments are ignored.
    pub ticket: Option<WaiterId>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RenewArguments {
    /// The claim_id of the claim, and not its device.
    pub claim_id: ClaimId,
    /// From now. The default is the claim's own TTL.
    pub ttl_seconds: Option<f64>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ReleaseArguments {
    /// The claim_id of the claim, and not its device.
    pub claim_id: ClaimId,
}

impl ClaimArguments {
    /// Whether the answer is a list of claims.
    pub fn is_list(&self) -> bool {
        !self.need.is_empty()
    }

    /// A request that this server holds, for an agent whose hook may have `reported` its folder.
    pub fn into_request(self, broker: &Broker, reported: Option<PathBuf>) -> Result<Request> {
        let Self { class, label, device, name, os, need, boot, erase, headless, priority, .. } = self;
        let parse = |spec: &String| spec.parse().map_err(|cause| bad_arguments(format!("need: {cause}")));
        let needs = need.iter().map(parse).collect::<Result<_>>()?;
        let (ttl, wait) = (ttl(self.ttl_seconds)?, Wait(seconds("wait_seconds", self.wait_seconds)?));
        let needs = broker.needs(Choice { class, device, name, os, needs, erase })?;
        let folder = agents_folder(reported);
        let label = label.or_else(|| folder.as_ref().map(|folder| Label::clipped(&folder.to_string_lossy())));
        Ok(Request {
            holder: Holder::Server(host::me()),
            workspace: workspace::find_from(folder.as_deref(), self.workspace)?,
            agent_pid: host::agent_pid(),
            inherited: host::inherited_claims(),
            job: host::enclosing_jobs().pop(),
            ttl,
            wait,
            priority,
            boot,
            headless,
            ..Request::new(needs, label.unwrap_or_else(host::working_folder))
        })
    }
}

/// The reported folder, unless only the server's is in a worktree, as when the agent has stepped out to /tmp.
fn agents_folder(reported: Option<PathBuf>) -> Option<PathBuf> {
    let reported = reported.and_then(|folder| folder.canonicalize().ok());
    let folders = Vec::from_iter(reported.into_iter().chain(std::env::current_dir().ok()));
    folders.iter().find(|folder| workspace::worktree_of(folder).is_some()).or(folders.first()).cloned()
}

pub fn ttl(given: Option<f64>) -> Result<Option<Ttl>> {
    let Some(count) = given else { return Ok(None) };
    let ttl = Ttl::try_from(seconds("ttl_seconds", count)?);
    ttl.map(Some).map_err(|cause| bad_arguments(format!("ttl_seconds: {cause}")))
}

fn seconds(argument: &str, count: f64) -> Result<Duration> {
    Duration::try_from_secs_f64(count)
        .map_err(|_| bad_arguments(format!("{argument}: expected a number of seconds, 0 or more")))
}
