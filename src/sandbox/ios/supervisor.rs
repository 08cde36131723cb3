//! A sandbox's life: claim, install, launch, relaunch as needed, and stop.

use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::Context;

use super::app::{App, failed_to_start};
use super::claim::HeldClaim;
use super::relay::Relay;
use super::sandbox::Sandbox;
use super::settings::SandboxSettings;
use super::{app, http, simdeck};
use crate::broker::{Broker, Progress, Reporter};
use crate::error::{Code, Result};
use crate::home::Home;
use crate::host;
use crate::host::CancelCheck;
use crate::model::{Liveness, Process, brief};
use crate::sandbox::registry::{HostApp, Registry, SandboxInfo};
use crate::sandbox::{Check, registry};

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

        let claim = HeldClaim::take(broker, settings)?;
        let simulator = claim.simulator()?;
        reporter.progress(&Progress::of(format!("putting the host app on {}", simulator.name)));
        let app = App::on(simulator.udid.clone())?;
        app.install(&app::bundle(home, &claim)?, &claim)?;
        let simdeck_url =
            if settings.simdeck { simdeck::simdeck_url(&simulator.udid, &claim) } else { Ok(None) };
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
        self.claim.retire();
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
        if self.claim.is_live() {
            self.app.terminate();
        }
        self.host_app.into_iter().for_each(registry::kill);
        self.registry.remove(&self.sandbox.listing);
        self.server.take().map(JoinHandle::join);
    }
}
