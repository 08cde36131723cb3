//! The make-believe machine and device tools, as one simbroker process sees them.

use std::io;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;

use super::world::{Crash, Effect, FakeDevice, Shared, Tool};
use crate::host::{CancelCheck, Machine};
use crate::model::{
    Class, Device, DeviceId, Job, ListedDevice, ListingCache, Liveness, Now, Os, Process, State, Status,
    WaiterId,
};
use crate::platform::{ChoreContext, Listing, Platform, Platforms};

#[derive(Clone)]
pub struct View {
    pub world: Shared,
    pub me: Process,
    pub class: Class,
}

impl View {
    fn risk_crash(&self) {
        let mut world = self.world.borrow_mut();
        world.pass(Duration::from_millis(1));
        if world.fuse == Some(0) {
            world.kill(self.me);
            drop(world);
            std::panic::resume_unwind(Box::new(Crash));
        }
        world.fuse = world.fuse.map(|calls| calls - 1);
    }

    fn status(&self, id: &DeviceId) -> Status {
        let running = self.world.borrow_mut().device(id).running.clone();
        running.map_or(Status::DOWN, |(boot, _)| Status { state: State::Booted, boot: Some(boot) })
    }

    /// A crash in the middle leaves the tool to act later, unless somebody kills it.
    fn run_tool(&self, device: &Device, effect: Effect, chore: &dyn ChoreContext) -> Result<()> {
        let process = self.world.borrow_mut().spawn();
        chore.record_tool(process)?;
        self.world.borrow_mut().tools.push(Tool {
            process,
            parent: self.me,
            device: device.id.clone(),
            effect,
        });
        self.risk_crash();
        let tool = self.world.borrow_mut().tools.pop().unwrap();
        self.world.borrow_mut().apply(&tool);
        self.risk_crash();
        Ok(())
    }
}

impl Machine for View {
    fn now(&self) -> Now {
        self.risk_crash();
        self.world.borrow().now.clone()
    }

    fn me(&self) -> Process {
        self.me
    }

    fn liveness(&self, process: Process) -> Liveness {
        let mut world = self.world.borrow_mut();
        if world.tools_act_when_inspected
            && let Some(at) = world.tools.iter().position(|tool| tool.process == process)
        {
            let tool = world.tools.remove(at);
            world.apply(&tool);
        }
        if world.is_alive(process) { Liveness::Alive } else { Liveness::Gone }
    }

    fn is_stopped(&self, _: Process) -> bool {
        false
    }

    fn ancestry(&self, process: Process) -> Vec<Process> {
        vec![process]
    }

    fn is_named_by_a_program(&self, _: &str) -> bool {
        false
    }

    fn end(&self, process: Process, _: Duration) -> bool {
        self.risk_crash();
        let mut world = self.world.borrow_mut();
        if !world.resists_signals {
            world.kill(process);
        }
        !world.resists_signals
    }

    fn end_job(&self, job: Job, _: &dyn Fn()) -> bool {
        self.risk_crash();
        let mut world = self.world.borrow_mut();
        if !world.resists_signals {
            world.end_job(job);
        }
        !world.resists_signals
    }

    /// That `gc` may be slow, or be killed. The steps have one of their own.
    fn start_gc(&self, _: &Path) -> io::Result<()> {
        Ok(())
    }

    fn wake(&self, waiter: &WaiterId) {
        self.world.borrow_mut().woken.insert(waiter.clone());
    }
}

impl Platforms for View {
    fn of(&self, class: &Class, _: &[DeviceId], _: Option<ListingCache>) -> Box<dyn Platform> {
        Box::new(Self { class: class.clone(), ..self.clone() })
    }
}

impl Platform for View {
    fn list_from_files(&self, _: &[Device]) -> Option<Listing> {
        let os = Some(if self.class == Class::IOS { Os::Ios } else { Os::Android });
        let of_class =
            |device: &FakeDevice| (device.class == self.class).then(|| (device.id.clone(), device.version));
        let found: Vec<_> = self.world.borrow().devices.iter().filter_map(of_class).collect();
        let listed_as = |(id, version): (DeviceId, _)| ListedDevice {
            name: id.to_string(),
            status: self.status(&id),
            id,
            os,
            version,
            hardware: Default::default(),
            last_used: None,
        };
        Some(Listing { devices: found.into_iter().map(listed_as).collect(), cache: ListingCache::default() })
    }

    fn list_with_tool(&self, known: &[Device], _: Duration, _: &dyn CancelCheck) -> Result<Listing> {
        Ok(self.list_from_files(known).unwrap())
    }

    fn status_from_files(&self, device: &Device) -> Option<Status> {
        (self.class == Class::IOS).then(|| self.status(&device.id))
    }

    fn status(&self, device: &Device, _: &dyn CancelCheck) -> Result<Status> {
        Ok(self.status(&device.id))
    }

    fn boot(&self, device: &Device, chore: &dyn ChoreContext) -> Result<Status> {
        if self.status(&device.id).boot.is_none() {
            self.run_tool(device, Effect::Boot, chore)?;
            chore.record_launch(None)?;
        }
        anyhow::ensure!(
            !std::mem::take(&mut self.world.borrow_mut().next_boot_fails),
            "it never became usable"
        );
        Ok(self.status(&device.id))
    }

    fn stop(&self, device: &Device, chore: &dyn ChoreContext) -> Result<()> {
        self.run_tool(device, Effect::Stop, chore)
    }

    fn erase(&self, device: &Device, chore: &dyn ChoreContext) -> Result<Status> {
        self.run_tool(device, Effect::Erase, chore).map(|()| Status::DOWN)
    }
}
