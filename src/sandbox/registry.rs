//! The running sandboxes, with one file each in the state folder, and talking to one over its port.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use ureq::Agent;

use super::ios::{QUEUE_LIMIT, QUEUE_LIMIT_HEADER, code_of};
use super::snippet::{SandboxDevice, Snippet};
use crate::error::{Code, Error, Result};
use crate::home::Home;
use crate::host::Signal;
use crate::model::{ClaimId, Label, Liveness, Process};
use crate::{home, host};

/// Tells the host app which port to poll.
pub(super) const PORT_ARGUMENT: &str = "--sdkrun-port";

/// The command that started a sandbox.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum StartedBy {
    Ios,
    Run,
    Serve,
}

/// What others are shown of a sandbox.
#[derive(Clone, Serialize, Deserialize)]
pub struct SandboxInfo {
    pub port: u16,
    pub simulator: SandboxDevice,
    pub claim_id: ClaimId,
    pub label: Label,
    pub pid: i32,
    pub started_by: StartedBy,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub simdeck_url: Option<String>,
    /// What the host app gave as its version, once it has connected.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host_version: Option<String>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum HostApp {
    /// Its pid is not known yet.
    Launching {
        simctl: Process,
    },
    Running(Process),
}

#[derive(Serialize, Deserialize)]
struct RegistryFile {
    listing: SandboxInfo,
    owner: Process,
    host_app: HostApp,
}

pub struct Registry(PathBuf);

impl Registry {
    pub fn of(home: &Home) -> Self {
        Self(home.folder().join("sandbox/running"))
    }

    /// In order of port.
    pub fn running(&self) -> Vec<SandboxInfo> {
        let live = self.records().filter(|record| host::liveness(record.owner) != Liveness::Gone);
        let mut listings: Vec<_> = live.map(|record| record.listing).collect();
        listings.sort_by_key(|listing| listing.port);
        listings
    }

    /// Records a sandbox of this process.
    pub(super) fn record(&self, listing: &SandboxInfo, host_app: HostApp) -> Result<()> {
        home::create_private(&self.0)?;
        let record = RegistryFile { listing: listing.clone(), owner: host::me(), host_app };
        let path = self.file(listing);
        let draft = path.with_extension("draft");
        fs::write(&draft, serde_json::json!(record).to_string())
            .and_then(|()| fs::rename(&draft, &path))
            .map_err(|cause| home::failure("write", &path, &cause))
    }

    pub(super) fn remove(&self, listing: &SandboxInfo) {
        // A file that stays is ignored once its owner is gone.
        let _ = fs::remove_file(self.file(listing));
    }

    /// The host app of a killed sandbox polls its port for ever, and nothing in a poll says which simulator
    /// it is from. It would take the snippets of the next sandbox on that port.
    pub(super) fn stop_orphans(&self) {
        for record in self.records().filter(|record| host::liveness(record.owner) == Liveness::Gone) {
            match record.host_app {
                HostApp::Running(app) => kill(app),
                HostApp::Launching { simctl } => {
                    kill(simctl);
                    // If a live sandbox has that simulator, its own host app has replaced the orphan.
                    if !self.running().iter().any(|live| live.simulator.udid == record.listing.simulator.udid)
                    {
                        host::programs()
                            .into_iter()
                            .map(|program| program.process)
                            .filter(|it| is_host_app_of(&record.listing, *it))
                            .for_each(kill);
                    }
                }
            }
            self.remove(&record.listing);
        }
    }

    fn file(&self, listing: &SandboxInfo) -> PathBuf {
        self.0.join(format!("{}-{}.json", listing.port, listing.pid))
    }

    fn records(&self) -> impl Iterator<Item = RegistryFile> {
        let files = fs::read_dir(&self.0).into_iter().flatten().flatten().map(|entry| entry.path());
        files
            .filter(|file| file.extension().is_some_and(|ending| ending == "json"))
            .filter_map(|file| serde_json::from_slice(&fs::read(file).ok()?).ok())
    }
}

/// An app's first argument is its path, which is inside its simulator's folder and so has the UDID.
fn is_host_app_of(listing: &SandboxInfo, process: Process) -> bool {
    host::invocation(process).is_some_and(|invocation| {
        let arguments = invocation.arguments;
        arguments.ends_with(&[PORT_ARGUMENT.to_owned(), listing.port.to_string()])
            && arguments.iter().any(|argument| argument.contains(listing.simulator.udid.as_str()))
    })
}

/// An app in a simulator is an ordinary process of this user's. Unlike `simctl terminate`, a signal
/// can't hit the host app of the device's next holder.
pub(super) fn kill(process: Process) {
    host::signal(process, Signal::SIGKILL);
    host::await_exit(process, Duration::from_secs(2));
}

/// How long a sandbox may take to answer, beyond the limits that it enforces itself.
const ANSWER_MARGIN: Duration = Duration::from_secs(4);

/// Gives the outcome, as JSON. `queue_limit` shortens the time that the snippet may wait for its turn.
pub fn run_on_port(port: u16, snippet: &Snippet, queue_limit: Option<Duration>) -> Result<Value> {
    let queue_limit = queue_limit.unwrap_or(QUEUE_LIMIT);
    let exchange = || {
        let mut response = agent(queue_limit + snippet.time_limit())
            .post(format!("http://127.0.0.1:{port}/run"))
            .content_type("application/json")
            .header(QUEUE_LIMIT_HEADER, queue_limit.as_millis().to_string())
            .send(json!(snippet).to_string())?;
        anyhow::Ok((response.status(), serde_json::from_reader::<_, Value>(response.body_mut().as_reader())?))
    };
    let (status, body) = exchange().map_err(|cause| {
        Code::Device
            .because(format!("no answer from the sandbox on port {port}: {cause}"))
            .hint("`simbroker sandbox status` shows whether it still runs")
    })?;
    if status.is_success() {
        return Ok(body);
    }
    let text = |field: &str| body[field].as_str().map(String::from);
    Err(Error { hint: text("hint"), ..code_of(status).because(text("error").unwrap_or_default()) })
}

pub fn is_host_connected(port: u16) -> bool {
    let status = || {
        let mut response =
            agent(Duration::ZERO).get(format!("http://127.0.0.1:{port}/status")).call().ok()?;
        serde_json::from_reader::<_, Value>(response.body_mut().as_reader()).ok()
    };
    status().is_some_and(|status| status["hostConnected"] == true)
}

fn agent(limit: Duration) -> Agent {
    let config = Agent::config_builder().proxy(None).http_status_as_error(false);
    config.timeout_global(Some(limit + ANSWER_MARGIN)).build().into()
}
