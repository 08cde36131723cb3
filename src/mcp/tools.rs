//! The four tools.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use rmcp::model::{
    CallToolResult, CancelledNotificationParam, Implementation, JsonObject, ServerCapabilities, ServerConfig,
};
use rmcp::service::{NotificationContext, RequestContext};
use rmcp::{RoleServer, ServerHandler, tool, tool_handler, tool_router};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::pending::PendingClaim;
use super::session::Session;
use crate::broker::{Broker, Choice, ClaimView, ListingLimit, Overview};
use crate::error::{Code, Error, Result};
use crate::host;
use crate::model::{
    ClaimId, Class, DeviceId, Label, NameGlob, OsRange, Priority, Request, Ttl, Wait, WaiterId, brief,
};
use crate::protocol::CALL_LIMIT;
use crate::protocol::reply::{Refusal, arguments, input_schema, output_schema, reply};

/// Some clients keep only the first 512 characters, so those stand alone.
const INSTRUCTIONS: &str = "\
Other agents and CI jobs share this machine's iOS simulators and Android emulators. Before you boot, \
install to, test on or screenshot one, call claim_simulator. Then drive only that device, by its udid \
(or serial, for adb): never `booted`, never a name, never another device. Take one per task, and call \
release_simulator as soon as you are done. If the answer is `busy`, call once more with wait_seconds; \
do not loop, and do not use an unclaimed device instead.

If the answer is `pending`, call again with its ticket. `no_match` means that waiting cannot help. \
Claims renew themselves, and end when this server exits. Read `notices` in any result: if one says \
that your claim has ended, stop using that device.";

pub struct Tools {
    session: Arc<Session>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ClaimArguments {
    /// ios (the default), android, or a class declared in the config.
    class: Option<Class>,
    /// What you are doing, for others to see. The default is the server's folder.
    label: Option<Label>,
    /// The id or name of one particular device.
    device: Option<DeviceId>,
    /// A glob for the device's name, such as "iPad*".
    name: Option<NameGlob>,
    /// An OS range or API level: "18", "18.2", "17+" or "17..18".
    os: Option<OsRange>,
    /// Several devices, granted together or not at all. Each is CLASS[,name=GLOB][,os=RANGE][,device=ID].
    #[serde(default)]
    need: Vec<String>,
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
    ticket: Option<WaiterId>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct RenewArguments {
    claim_id: ClaimId,
    /// From now. The default is the claim's own TTL.
    ttl_seconds: Option<f64>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ReleaseArguments {
    claim_id: ClaimId,
}

#[derive(Serialize, JsonSchema)]
#[serde(untagged)]
enum Claimed {
    One(Box<ClaimView>),
    Several { claims: Vec<ClaimView> },
}

#[derive(Serialize, JsonSchema)]
struct Released {
    /// False if the claim was unknown, or had ended already.
    released: bool,
}

#[tool_router]
impl Tools {
    pub fn new(session: Arc<Session>) -> Self {
        Self { session }
    }

    /// Claim an iOS simulator, Android emulator or other shared device, before you use it. Drive only the
    /// device returned. The claim lasts until you release it or this server exits. If a wait or boot takes
    /// over 45 s, the answer is the error `pending` with a ticket, which is good for 120 s.
    #[tool(
        input_schema = input_schema::<ClaimArguments>(),
        output_schema = output_schema::<Claimed>(),
        annotations(title = "Claim a device", read_only_hint = false, destructive_hint = true, idempotent_hint = false, open_world_hint = false)
    )]
    async fn claim_simulator(&self, given: JsonObject, call: RequestContext<RoleServer>) -> CallToolResult {
        let claimed = async {
            let pending = self.pending_claim_for(arguments(given)?)?;
            let mut claims = pending.await_outcome(&self.session, &call).await?;
            Ok(if pending.is_list {
                Claimed::Several { claims }
            } else {
                Claimed::One(claims.remove(0).into())
            })
        };
        let claimed = claimed.await;
        // The reply to a cancelled call is dropped, and its notices would go with it.
        if call.ct.is_cancelled() { reply(claimed, Vec::new()) } else { self.answer(claimed).await }
    }

    /// Move a claim's deadline. Claims made through this server renew themselves, so use this for one made
    /// with the command line, or to learn whether a claim is still yours.
    #[tool(
        input_schema = input_schema::<RenewArguments>(),
        output_schema = output_schema::<ClaimView>(),
        annotations(title = "Renew a claim", read_only_hint = false, destructive_hint = false, idempotent_hint = true, open_world_hint = false)
    )]
    async fn renew_simulator(&self, given: JsonObject) -> CallToolResult {
        let renewed = self.with_broker(move |broker| {
            let RenewArguments { claim_id, ttl_seconds } = arguments(given)?;
            broker.renew(&claim_id, ttl(ttl_seconds)?)
        });
        self.answer(renewed.await).await
    }

    /// Give a device back, as soon as you are done with it. Others may be waiting.
    #[tool(
        input_schema = input_schema::<ReleaseArguments>(),
        output_schema = output_schema::<Released>(),
        annotations(title = "Release a claim", read_only_hint = false, destructive_hint = false, idempotent_hint = true, open_world_hint = false)
    )]
    async fn release_simulator(&self, given: JsonObject) -> CallToolResult {
        let session = Arc::clone(&self.session);
        let released = self.with_broker(move |broker| {
            let ReleaseArguments { claim_id } = arguments(given)?;
            let released =
                broker.release(std::slice::from_ref(&claim_id))?.iter().any(|released| released.was_live);
            if released {
                session.forget(&claim_id);
            }
            Ok(Released { released })
        });
        self.answer(released.await).await
    }

    /// Show what is free, who holds what, who is waiting, and every device. Seeing a device here does not
    /// make it yours: claim it.
    #[tool(
        output_schema = output_schema::<Overview>(),
        annotations(title = "List devices and claims", read_only_hint = true, destructive_hint = false, idempotent_hint = true, open_world_hint = false)
    )]
    async fn list_simulators(&self) -> CallToolResult {
        self.answer(self.with_broker(|broker| broker.overview(None, ListingLimit::Short)).await).await
    }
}

impl Tools {
    fn pending_claim_for(&self, arguments: ClaimArguments) -> Result<Arc<PendingClaim>> {
        let ClaimArguments { class, label, device, name, os, need, boot, erase, headless, priority, .. } =
            arguments;
        if let Some(ticket) = &arguments.ticket {
            let unknown = Code::Usage
                .because(format!("the ticket \"{ticket}\" is unknown, used up, or older than 120 s"));
            return self.session.pending(ticket).ok_or_else(|| unknown.hint("claim again, without a ticket"));
        }
        let needs = need
            .iter()
            .map(|spec| spec.parse().map_err(|cause| bad("need", cause)))
            .collect::<Result<_>>()?;
        let (ttl, wait) =
            (ttl(arguments.ttl_seconds)?, Wait(seconds("wait_seconds", arguments.wait_seconds)?));
        PendingClaim::start(&self.session, !need.is_empty(), move |broker| {
            let needs = broker.needs(Choice { class, device, name, os, needs, erase })?;
            let (label, holder) = (label.unwrap_or_else(host::working_folder), Some(host::me()));
            Ok(Request { holder, ttl, wait, priority, boot, headless, ..Request::new(needs, label) })
        })
    }

    /// Work that outlasts the call goes on without it.
    async fn with_broker<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Broker) -> Result<T> + Send + 'static,
    ) -> Result<T, Refusal> {
        let session = Arc::clone(&self.session);
        let working = tokio::task::spawn_blocking(move || work(&session.broker()?));
        let Ok(done) = tokio::time::timeout(CALL_LIMIT, working).await else {
            let cause = format!("a device tool has not finished within {}", brief(CALL_LIMIT));
            return Err(Code::Device
                .because(cause)
                .hint("the work goes on; call again to see its result")
                .into());
        };
        Ok(done.context("the call's thread failed").map_err(Error::from)??)
    }

    async fn answer(&self, outcome: Result<impl Serialize, Refusal>) -> CallToolResult {
        let session = Arc::clone(&self.session);
        reply(outcome, tokio::task::spawn_blocking(move || session.take_notices()).await.unwrap_or_default())
    }
}

#[tool_handler]
impl ServerHandler for Tools {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("simbroker", env!("CARGO_PKG_VERSION")))
            .with_instructions(INSTRUCTIONS)
    }

    async fn on_cancelled(&self, cancelled: CancelledNotificationParam, _: NotificationContext<RoleServer>) {
        let session = Arc::clone(&self.session);
        tokio::task::spawn_blocking(move || cancelled.request_id.map(|call| session.take_back(&call)));
    }
}

fn ttl(given: Option<f64>) -> Result<Option<Ttl>> {
    let ttl = |count| seconds("ttl_seconds", count)?.try_into().map_err(|cause| bad("ttl_seconds", cause));
    given.map(ttl).transpose()
}

fn seconds(argument: &str, count: f64) -> Result<Duration> {
    Duration::try_from_secs_f64(count)
        .map_err(|_| bad(argument, "expected a number of seconds, 0 or more".to_owned()))
}

fn bad(argument: &str, cause: String) -> Error {
    Code::Usage.because(format!("bad arguments: {argument}: {cause}")).hint("see the tool's input schema")
}
