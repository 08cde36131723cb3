//! A sandbox's life: claim, install, launch, relaunch as needed, and stop.

use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::Context;

use super::app::{App, failed_to_start};
use super::lease::Lease;
use super::relay::Relay;
use super::{Sandbox, Settings, http, release, simdeck};
use crate::broker::{Broker, Progress, Reporter};
use crate::error::{Code, Result};
use crate::home::Home;
use crate::host::{self, CancelCheck};
use crate::model::{Liveness, Process, brief};
use crate::sandbox::registry::{self, HostApp, Listing, Registry};
use crate::sandbox::{Check, Sdk};

const CONNECT_LIMIT: Duration = Duration::from_mins(2);

/// When dropped, it stops serving, stops the host app, and only then releases the simulator.
pub struct Keeper<'a> {
    pub sandbox: Arc<Sandbox>,
    registry: Registry,
    host_app: Option<Process>,
    server: Option<JoinHandle<()>>,
    lease: Lease<'a>,
}

impl<'a> Keeper<'a> {
    /// Returns when the host app is asking for work.
    pub fn start(
        broker: &'a Broker,
        home: &Home,
        settings: &Settings,
        reporter: &dyn Reporter,
    ) -> Result<Self> {
        let listener = settings.listen()?;
        let port = listener.local_addr().context("can't tell the port")?.port();
        let registry = Registry::of(home);
        registry.stop_orphans(|udid| App::on(udid.clone()).iter().for_each(App::terminate));

        let lease = Lease::take(broker, settings.device.clone())?;
        let (simulator, os_version) = lease.describe()?;
        reporter.progress(&Progress::of(format!("putting the host app on {}", simulator.name)));
        let app = App::on(simulator.udid.clone())?;
        app.install(&release::bundle(home, &lease)?, &lease)?;
        let simdeck_url = if settings.simdeck { simdeck::url(&simulator.udid, &lease) } else { Ok(None) };
        let simdeck_url = simdeck_url.unwrap_or_else(|cause| {
            reporter.warn(&format!("there is no SimDeck page: {cause}"));
            None
        });

        let (claim_id, label) = (lease.claim.claim_id.clone(), lease.claim.label.clone());
        let (pid, started_by) = (host::me().pid, settings.started_by);
        let sandbox = Arc::new(Sandbox {
            listing: Listing { port, simulator, claim_id, label, pid, started_by, simdeck_url },
            os_version,
            check: Check::new(home, Sdk::Ios),
            relay: Relay::default(),
            app,
        });
        let server = http::serve(listener, Arc::clone(&sandbox)).context("can't start the HTTP server")?;
        let mut keeper = Self { sandbox, registry, host_app: None, server: Some(server), lease };
        keeper.launch()?;
        Ok(keeper)
    }

    /// Keeps the host app going until `is_done`. It fails when the claim ends, when the caller
    /// interrupts, and when the app can't be launched again.
    pub fn tend(&mut self, is_done: impl Fn() -> bool) -> Result<()> {
        let mut tend = || {
            while !is_done() {
                if self.sandbox.relay.needs_relaunch(self.has_host_app_died()) {
                    // The caller has just been answered, and may want no more.
                    self.lease.pause()?;
                    if !is_done() {
                        self.launch()?;
                    }
                }
                self.lease.pause()?;
            }
            Ok(())
        };
        tend().inspect_err(|reason| self.sandbox.relay.close(reason))
    }

    /// Leaves in the moment that an MCP client allows, which is too short for simctl.
    pub fn retire(mut self) {
        self.host_app.take().into_iter().for_each(registry::kill);
        self.lease.retire();
    }

    fn launch(&mut self) -> Result<()> {
        let Sandbox { listing, relay, app, .. } = &*self.sandbox;
        self.host_app.take().into_iter().for_each(registry::kill);
        self.lease.check()?;
        let record = |simctl| Ok(self.registry.enter(listing, HostApp::Launching { simctl })?);
        let process = app.launch(listing.port, &self.lease, record)?;
        self.host_app = Some(process);
        self.registry.enter(listing, HostApp::Running(process))?;
        relay.note_launch();
        let began = Instant::now();
        while !relay.is_connected() {
            if self.has_host_app_died() {
                return Err(failed_to_start("exited before it connected"));
            } else if began.elapsed() >= CONNECT_LIMIT {
                return Err(failed_to_start(&format!("did not connect within {}", brief(CONNECT_LIMIT))));
            }
            self.lease.pause()?;
        }
        Ok(())
    }

    fn has_host_app_died(&self) -> bool {
        self.host_app.is_none_or(|process| host::liveness(process) == Liveness::Gone)
    }
}

impl Drop for Keeper<'_> {
    fn drop(&mut self) {
        self.sandbox.relay.close(&Code::Device.because("the sandbox has stopped").hint("start it again"));
        // Once the claim has ended, the app on that device may be somebody else's.
        if self.lease.is_live() {
            self.sandbox.app.terminate();
        }
        self.host_app.into_iter().for_each(registry::kill);
        self.registry.remove(&self.sandbox.listing);
        self.server.take().map(JoinHandle::join);
    }
}
