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
use crate::error::{Code, Result};
use crate::host::find_on_path;
use crate::model::{Version, brief};
use crate::protocol::CALL_LIMIT;
use crate::protocol::arguments::arguments;
use crate::protocol::reply::{Refusal, reply};
use crate::protocol::schema::{input_schema, output_schema};
use crate::sandbox::outcome::Outcome;
use crate::sandbox::{Report, Sdk, Simulator, Snippet, Source, unblocked};

/// Leaves part of a call for the check and the queue.
const LONGEST_RUN: Duration = Duration::from_secs(40);

/// Some clients keep only the first 512 characters, so those stand alone.
const INSTRUCTIONS: &str = "\
Learn how an iOS or macOS API really behaves by running JavaScript against it, with no Xcode project. \
Names are NativeScript's: a selector's parts are joined in camel case, as in \
rootVC.presentViewControllerAnimatedCompletion(vc, true, null). The first iOS snippet claims and boots a \
simulator, which is yours until this server exits; don't claim another for it. If the answer is `pending`, \
nothing has run: make the same call again. Read `notices` in any result.";

pub struct Tools {
    session: Arc<Session>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct VerifyArguments {
    #[serde(default)]
    platform: Sdk,
    #[schemars(with = "String")]
    code: Source,
    /// The iOS version to check against, such as "18.2". The default is that of your simulator, if you have one.
    os_version: Option<Version>,
}

#[derive(Serialize, JsonSchema)]
struct RuntimeInfo {
    /// Null until the first iOS snippet.
    simulator: Option<Simulator>,
    host_connected: bool,
    /// The sandbox's HTTP port on 127.0.0.1.
    port: Option<u16>,
    /// Where to watch the simulator in a browser.
    simdeck_url: Option<String>,
    /// The Node that runs macOS snippets, if there is one.
    node: Option<String>,
}

#[tool_router]
impl Tools {
    pub fn new(session: Arc<Session>) -> Self {
        Self { session }
    }

    /// Run JavaScript against the live SDK. On ios it runs in an app on your own simulator, with `rootVC`
    /// (a UIViewController), `page`, `stage` and `frame` in scope, and globals last from one snippet to the
    /// next. On macos it runs in a new Node process, with all the rights of the user. It is checked first,
    /// as by verify_snippet. timeout_ms and pump_events_ms together are at most 40000.
    #[tool(
        input_schema = input_schema::<Snippet>(),
        output_schema = output_schema::<Outcome>(),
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
            self.session.run(snippet, start_by).await
        };
        match call.ct.run_until_cancelled(run).await {
            Some(outcome) => self.answer(outcome),
            // The reply to a cancelled call is dropped, and notices would go with it.
            None => CallToolResult::error(Vec::new()),
        }
    }

    /// Check a snippet against the SDK's declarations, without running it and without a simulator. It finds
    /// syntax errors, names that don't exist, and APIs that are too new or deprecated.
    #[tool(
        input_schema = input_schema::<VerifyArguments>(),
        output_schema = output_schema::<Report>(),
        annotations(title = "Check a snippet", read_only_hint = true, destructive_hint = false, idempotent_hint = true, open_world_hint = false)
    )]
    async fn verify_snippet(&self, given: JsonObject) -> CallToolResult {
        let report = async {
            let VerifyArguments { platform, code, os_version } = arguments(given)?;
            let own = self.session.sandbox().filter(|_| platform == Sdk::Ios).and_then(|it| it.os_version);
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
        let sandbox = self.session.sandbox();
        let listing = sandbox.as_ref().map(|sandbox| &sandbox.listing);
        self.answer(Ok(RuntimeInfo {
            simulator: listing.map(|listing| listing.simulator.clone()),
            host_connected: sandbox.as_ref().is_some_and(|sandbox| sandbox.is_host_connected()),
            port: listing.map(|listing| listing.port),
            simdeck_url: listing.and_then(|listing| listing.simdeck_url.clone()),
            node: find_on_path("node").map(|node| node.display().to_string()),
        }))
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
            let sandbox = self.session.sandbox().ok_or(none)?;
            unblocked(move || sandbox.screenshot()).await
        };
        match png.await {
            Ok(png) => {
                CallToolResult::success(vec![ContentBlock::image(BASE64_STANDARD.encode(png), "image/png")])
            }
            Err(error) => self.answer(Err::<(), _>(error)),
        }
    }
}

impl Tools {
    fn answer(&self, outcome: Result<impl Serialize>) -> CallToolResult {
        reply(outcome.map_err(Refusal::from), self.session.take_notices())
    }
}

#[tool_handler]
impl ServerHandler for Tools {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("simbroker-sandbox", env!("CARGO_PKG_VERSION")))
            .with_instructions(INSTRUCTIONS)
    }
}

/// Over HTTP a snippet may come with fields for other servers. Here an unknown one is a slip.
fn refuse_unknown(given: &JsonObject) -> Result<()> {
    let schema = input_schema::<Snippet>();
    given.keys().find(|name| schema["properties"].get(name).is_none()).map_or(Ok(()), |name| {
        Err(Code::Usage
            .because(format!("bad arguments: unknown field `{name}`"))
            .hint("see the tool's input schema"))
    })
}
