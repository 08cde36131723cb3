//! A sandbox's life: claim, install, launch, relaunch as needed, and stop.

use std::cell::RefCell;
use std::fs::File;
use std::path::Path;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use serde_json::Value;

use super::app::{App, failed_to_start};
use super::relay::Relay;
use super::{Sandbox, SandboxSettings, app, http, is_lent_to_this_job};
use crate::broker::{Broker, ClaimView, Lease, ListingLimit, Progress, Reporter};
use crate::error::{Code, Result};
use crate::home::Home;
use crate::host::{CancelCheck, Tool, find_on_path};
use crate::model::{Class, DeviceId, Holder, Label, Liveness, Need, Process, Request, brief};
use crate::sandbox::registry::{HostApp, Registry, SandboxInfo, StartedBy};
use crate::sandbox::snippet::SandboxDevice;
use crate::sandbox::{Check, registry};
use crate::{host, workspace};

const CONNECT_LIMIT: Duration = Duration::from_mins(2);

/// When dropped, it stops serving, stops the host app, and only then releases the simulator.
pub struct Supervisor<'a> {
    pub sandbox: Arc<Sandbox>,
    registry: Registry,
    host_app: Option<Process>,
    server: Option<JoinHandle<()>>,
    app: App,
    claim: HeldClaim<'a>,
}

impl<'a> Supervisor<'a> {
    /// Returns when the host app is asking for work.
    pub fn start(
        broker: &'a Broker,
        home: &Home,
        settings: &SandboxSettings,
        check: Check,
        reporter: &dyn Reporter,
    ) -> Result<Self> {
        let listener = settings.listen()?;
        let port = listener.local_addr().context("can't tell the port")?.port();
        let registry = Registry::of(home);
        registry.stop_orphans();

        let claim = HeldClaim::take(broker, home, settings)?;
        let simulator = claim.simulator()?;
        reporter.progress(&Progress::of(format!("putting the host app on {}", simulator.name)));
        let app = App::on(simulator.udid.clone())?;
        if claim.lease.is_none() {
            app.boot(&claim)?;
        }
        app.install(&app::bundle(home, &claim)?, &claim)?;
        let simdeck_url = if settings.simdeck { simdeck_url(&simulator.udid, &claim) } else { Ok(None) };
        let simdeck_url = simdeck_url.unwrap_or_else(|cause| {
            reporter.warn(&format!("there is no SimDeck page: {cause}"));
            None
        });

        let (claim_id, label) = (claim.view.claim_id.clone(), claim.view.label.clone());
        let (pid, started_by) = (host::me().pid, settings.started_by);
        let sandbox = Arc::new(Sandbox {
            listing: SandboxInfo {
                port,
                simulator,
                claim_id,
                label,
                pid,
                started_by,
                simdeck_url,
                host_version: None,
            },
            check,
            relay: Relay::default(),
        });
        let server = http::serve(listener, Arc::clone(&sandbox)).context("can't start the HTTP server")?;
        let mut supervisor = Self { sandbox, registry, host_app: None, server: Some(server), app, claim };
        supervisor.launch()?;
        Ok(supervisor)
    }

    /// Keeps the host app going until `is_done`. It fails when the claim ends, when the caller
    /// interrupts, and when the app can't be launched again.
    pub fn supervise(&mut self, is_done: impl Fn() -> bool) -> Result<()> {
        let mut supervise = || {
            while !is_done() {
                if self.sandbox.relay.needs_relaunch(self.has_host_app_died()) {
                    // The caller has just been answered, and may want no more.
                    self.claim.pause()?;
                    if !is_done() {
                        self.launch()?;
                    }
                }
                self.claim.pause()?;
            }
            Ok(())
        };
        supervise().inspect_err(|reason| self.sandbox.relay.close(reason))
    }

    /// Stops quickly. An MCP client gives its server too little time to exit for a call to simctl.
    pub fn retire(mut self) {
        self.host_app.take().into_iter().for_each(registry::kill);
        // If this fails, the claim ends with this process.
        let _ = self.claim.broker.retire();
    }

    fn launch(&mut self) -> Result<()> {
        let Sandbox { listing, relay, .. } = &*self.sandbox;
        self.host_app.take().into_iter().for_each(registry::kill);
        self.claim.check()?;
        let record = |simctl| Ok(self.registry.record(listing, HostApp::Launching { simctl })?);
        let process = self.app.launch(listing.port, &self.claim, record)?;
        self.host_app = Some(process);
        self.registry.record(listing, HostApp::Running(process))?;
        relay.note_launch();
        let began = Instant::now();
        while !relay.is_connected() {
            if self.has_host_app_died() {
                return Err(failed_to_start("exited before it connected"));
            } else if began.elapsed() >= CONNECT_LIMIT {
                return Err(failed_to_start(&format!("did not connect within {}", brief(CONNECT_LIMIT))));
            }
            self.claim.pause()?;
        }
        // Now the listing has the app's version.
        self.registry.record(&self.sandbox.listing(), HostApp::Running(process))
    }

    fn has_host_app_died(&self) -> bool {
        self.host_app.is_none_or(|process| host::liveness(process) == Liveness::Gone)
    }
}

impl Drop for Supervisor<'_> {
    fn drop(&mut self) {
        self.sandbox.relay.close(&Code::Device.because("the sandbox has stopped").hint("start it again"));
        // Once the claim has ended, the app on that device may be somebody else's.
        if self.claim.broker.peek(&self.claim.view.claim_id).is_ok() {
            self.app.terminate();
        }
        self.host_app.into_iter().for_each(registry::kill);
        self.registry.remove(&self.sandbox.listing);
        self.server.take().map(JoinHandle::join);
    }
}

/// What the host app runs on.
const HOST_APP_OS: &str = "16+";

/// Released when dropped. It cancels slow work once the claim has ended or the caller has left.
pub struct HeldClaim<'a> {
    broker: &'a Broker,
    pub view: ClaimView,
    /// `None` inside a `run --claim`, which has borrowed the claim already and looks after it.
    lease: Option<RefCell<Lease>>,
    /// Keeps the sandboxes of such a job apart, since a simulator runs one host app.
    _turn: Option<File>,
}

impl<'a> HeldClaim<'a> {
    /// Claims or borrows a simulator for this process, and boots it.
    pub fn take(broker: &'a Broker, home: &Home, settings: &SandboxSettings) -> Result<Self> {
        let mut workspace = None;
        if let Some(id) = &settings.claim
            && let Some((claim, view)) = broker.look_up(id)?
        {
            let fits = claim.class == Class::IOS && settings.allows(&view.udid, &view.device);
            if fits && claim.ending.is_none() && is_lent_to_this_job(&claim) {
                let is_wanted = || Ok(check_interrupt(broker)?);
                let turn = home.lock(&format!("sandbox-{}", view.udid), settings.wait.0, is_wanted)?;
                let busy = Code::Busy.because("another sandbox is on this job's simulator");
                let turn = turn.ok_or(busy.hint("queue for it with --wait"))?;
                return Ok(Self { broker, view, lease: None, _turn: Some(turn) });
            }
            // A job's simulator is its own in any folder. Another claim may be another worktree's.
            if !host::inherited_claims().contains(id) {
                workspace = workspace::find(None)?;
            }
        }
        let needs = vec![Need {
            device: settings.device.clone(),
            os: HOST_APP_OS.parse().ok(),
            ..Need::any(Class::IOS)
        }];
        let label = Label::clipped(&format!("sandbox in {}", host::working_folder()));
        let request = Request {
            holder: Holder::Process(host::me()),
            agent_pid: host::agent_pid(),
            inherited: host::inherited_claims(),
            borrows: settings.claim.clone(),
            workspace,
            boot: true,
            wait: settings.wait,
            ..Request::new(needs, label)
        };
        let lease = broker.claim(&request).map_err(|error| match error.code {
            Code::Busy if settings.started_by == StartedBy::Serve => {
                error.hint("queue for a simulator with wait_seconds")
            }
            Code::Busy => error.hint("queue for a simulator with --wait"),
            Code::NoMatch if settings.claim.is_some() => error
                .hint("use a claim of this worktree on iOS 16 or later, which agrees with SDKRUN_IOS_UDID"),
            _ => error,
        })?;
        lease.confirm(broker, None)?;
        Ok(Self { broker, view: lease.claims[0].clone(), lease: Some(lease.into()), _turn: None })
    }

    pub fn simulator(&self) -> Result<SandboxDevice> {
        let devices = self.broker.overview(Some(&Class::IOS), ListingLimit::Short)?.devices;
        let device = devices.into_iter().find(|device| device.id == self.view.udid);
        let (os, version) = device.map_or((None, None), |device| (device.os, device.version));
        let runtime = os.map_or_else(|| "unknown".to_owned(), |os| os.at(version));
        Ok(SandboxDevice { udid: self.view.udid.clone(), name: self.view.device.clone(), runtime })
    }
}

impl CancelCheck for HeldClaim<'_> {
    fn check(&self) -> anyhow::Result<()> {
        check_interrupt(self.broker)?;
        // Trouble with the database ends no claim.
        let has_ended = |lease: &RefCell<Lease>| {
            lease.borrow_mut().keep_alive(self.broker).is_ok_and(|ended| !ended.is_empty())
        };
        if self.lease.as_ref().is_some_and(has_ended) {
            self.broker.peek(&self.view.claim_id).map_err(|gone| gone.hint("start a sandbox again"))?;
        }
        Ok(())
    }
}

impl Drop for HeldClaim<'_> {
    fn drop(&mut self) {
        // If this fails, the claim ends with this process.
        let _ = self.lease.take().map(|lease| lease.into_inner().finish(self.broker, None, None));
    }
}

fn check_interrupt(broker: &Broker) -> anyhow::Result<()> {
    ensure!(
        !broker.interrupt().is_cancelled(),
        Code::Interrupted.because("the sandbox was stopped").hint("start it again")
    );
    Ok(())
}

// SimDeck shows simulators in a browser. Its service is shared, so it is never stopped or replaced.

const LIMIT: Duration = Duration::from_secs(15);

/// The page for a device, or `None` if SimDeck is not installed.
pub fn simdeck_url(udid: &DeviceId, cancel: &dyn CancelCheck) -> anyhow::Result<Option<String>> {
    let Some(simdeck) = find_on_path("simdeck") else { return Ok(None) };
    let status = simdeck_service(&simdeck, "status", cancel)?;
    // `running` is false for a service that is unhealthy, but starting another would replace it.
    let address = if status["running"] == true || status["processRunning"] == true {
        ensure!(status["healthy"] != false, "its service is not healthy");
        status["service"]["httpUrl"].clone()
    } else {
        simdeck_service(&simdeck, "start", cancel)?["url"].clone()
    };
    let address = address.as_str().context("it gave no URL")?;
    let address = address.split_once('?').map_or(address, |(page, _)| page);
    Ok(Some(format!("{}/?device={udid}", address.trim_end_matches('/'))))
}

/// What SimDeck prints holds its access token, so no error quotes it.
fn simdeck_service(simdeck: &Path, verb: &str, cancel: &dyn CancelCheck) -> anyhow::Result<Value> {
    let output = Tool::new(simdeck, &["service", verb]).run(LIMIT, cancel).ok();
    output
        .and_then(|output| serde_json::from_str(&output.stdout).ok())
        .with_context(|| format!("`simdeck service {verb}` failed"))
}
