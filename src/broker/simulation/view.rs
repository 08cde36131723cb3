//! The make-believe machine and device tools, as one simbroker process sees them.

use std::io;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;

use super::world::{Crash, Effect, FakeDevice, FakeTool, MODELS, MakingFault, Shared, VERSIONS};
use crate::host::{CancelCheck, Machine};
use crate::model::{
    Class, DataStamps, Device, DeviceId, DeviceModel, Hardware, Job, ListedDevice, ListingCache, Liveness,
    MachineMemory, ModelChoice, ModelQuery, Now, Os, Process, ProcessTable, Program, State, Status, Traces,
    Version, WaiterId,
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
        let running = self.world.borrow_mut().find(id).and_then(|device| device.running.clone());
        running.map_or(Status::DOWN, |(boot, _)| Status { state: State::Booted, boot: Some(boot) })
    }

    fn os(&self) -> Os {
        if self.class == Class::IOS { Os::Ios } else { Os::Android }
    }

    fn listed(&self, device: &FakeDevice) -> ListedDevice {
        let model = Some(device.model.clone());
        ListedDevice {
            id: device.id.clone(),
            name: device.name.clone(),
            os: Some(self.os()),
            version: device.version,
            hardware: Hardware { type_id: model.clone(), type_name: model, ..Hardware::default() },
            last_used: device.last_used,
            status: self.status(&device.id),
        }
    }

    /// A crash in the middle leaves the tool to act later, unless somebody kills it.
    fn run_tool(&self, device: &DeviceId, effect: Effect, chore: &dyn ChoreContext) -> Result<()> {
        let process = self.world.borrow_mut().spawn();
        chore.record_tool(process)?;
        self.world.borrow_mut().tools.push(FakeTool {
            process,
            parent: self.me,
            device: device.clone(),
            effect,
        });
        self.risk_crash();
        let tool = self.world.borrow_mut().tools.pop().unwrap();
        self.world.borrow_mut().apply(&tool);
        self.risk_crash();
        Ok(())
    }
}

impl ProcessTable for View {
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
}

impl Machine for View {
    fn now(&self) -> Now {
        self.risk_crash();
        self.world.borrow().now.clone()
    }

    fn me(&self) -> Process {
        self.me
    }

    fn ancestry(&self, process: Process) -> Vec<Process> {
        vec![process]
    }

    fn programs(&self) -> Option<Vec<Program>> {
        Some(Vec::new())
    }

    fn is_part_of(&self, _: Job) -> bool {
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

    fn end_job(&self, job: Job, _: Vec<String>, _: &dyn Fn()) -> bool {
        self.risk_crash();
        let mut world = self.world.borrow_mut();
        if !world.resists_signals {
            world.end_job(job);
        }
        !world.resists_signals
    }

    fn sees_other_processes(&self) -> bool {
        true
    }

    /// With no RAM to go by, there is a budget only where the settings have one.
    fn memory(&self) -> MachineMemory {
        MachineMemory::default()
    }

    fn has_listener(&self, _: u16) -> bool {
        false
    }

    /// That `gc` may be slow, or be killed. The steps have one of their own.
    fn start_gc(&self, _: &Path, _: &[&str]) -> io::Result<()> {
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
        let mut devices = self.world.borrow().devices.clone();
        devices.retain(|device| device.class == self.class);
        let devices = devices.iter().map(|device| self.listed(device)).collect();
        Some(Listing { devices, cache: ListingCache::default() })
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
            self.run_tool(&device.id, Effect::Boot, chore)?;
            chore.record_launch(None)?;
        }
        anyhow::ensure!(
            !std::mem::take(&mut self.world.borrow_mut().next_boot_fails),
            "it never became usable"
        );
        Ok(self.status(&device.id))
    }

    fn stop(&self, device: &Device, chore: &dyn ChoreContext) -> Result<()> {
        self.run_tool(&device.id, Effect::Stop, chore)
    }

    fn erase(&self, device: &Device, chore: &dyn ChoreContext) -> Result<Status> {
        self.run_tool(&device.id, Effect::Erase, chore).map(|()| Status::DOWN)
    }

    fn traces(&self, device: &DeviceId) -> Option<Traces> {
        let last_used = self.world.borrow_mut().find(device)?.last_used;
        Some(Traces { last_used, stamps: DataStamps::default() })
    }

    fn choose_model(&self, query: &ModelQuery, _: &[Device], _: &dyn CancelCheck) -> Result<ModelChoice> {
        let name = MODELS.into_iter().find(|name| query.name.as_ref().is_none_or(|glob| glob.matches(name)));
        let version = VERSIONS.into_iter().map(Version::leading).find(|&version| query.admits(version));
        let model = |(name, version): (&str, _)| DeviceModel {
            id: name.to_owned(),
            name: name.to_owned(),
            os: Some(self.os()),
            version,
            runtime: None,
        };
        Ok(name.zip(version).map(model).ok_or_else(|| "there is no such model".to_owned()))
    }

    fn make(&self, name: &str, model: &DeviceModel, chore: &dyn ChoreContext) -> Result<ListedDevice> {
        let mut world = self.world.borrow_mut();
        let (id, fault) = (world.new_id(&self.class, name), world.making_faults.pop());
        let device =
            FakeDevice { id, is_made: true, ..FakeDevice::new(&self.class, name, &model.id, model.version) };
        let effect = Effect::Make(Box::new(device.clone()), world.max_devices[&self.class]);
        if fault == Some(MakingFault::MakesNothing) {
            world.failed_makers.push(self.me);
            anyhow::bail!("it can't be made");
        }
        drop(world);
        self.run_tool(&device.id, effect, chore)?;
        anyhow::ensure!(fault.is_none(), "the service did not answer");
        Ok(self.listed(&device))
    }

    fn delete(&self, Device { id: device, .. }: &Device, chore: &dyn ChoreContext) -> Result<()> {
        self.run_tool(device, Effect::Delete, chore)
    }
}
