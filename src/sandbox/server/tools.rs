//! The four tools.

use std::sync::Arc;
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use rmcp::model::{
    CallToolResult, ContentBlock, Implementation, JsonObject, ServerCapabilities, ServerConfig,
};
use rmcp::service::RequestContext;
use rmcp::{RoleServer, ServerHandler, tool, tool_handler, tool_router};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::session::Session;
use super::shorten::shorten;
use crate::error::{Code, Result};
use crate::home::Home;
use crate::host::find_on_path;
use crate::model::{Wait, brief};
use crate::protocol::{CALL_LIMIT, Refusal, arguments, bad_arguments, input_schema, output_schema, reply};
use crate::sandbox::ios::App;
use crate::sandbox::snippet::{MAX_MESSAGE_BYTES, SandboxDevice, Snippet, SnippetOutcome, SourceCode};
use crate::sandbox::verify::{OsVersion, Report};
use crate::sandbox::{Sdk, registry, run_blocking};
use crate::{protocol, sandbox};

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
