//! Requests in the simulation: their arrival, their attempts, and the jobs of `run`.

use std::ops::ControlFlow;

use super::state::{Caller, LiveRun, Simulation, TTL};
use super::steps::{Ask, Who};
use super::world::FakeJob;
use crate::broker::claim::{Applicant, Handover};
use crate::error::Code;
use crate::model::{Holder, Job, Label, Request, Run, Wait};

impl Simulation {
    /// Tells whether the request was granted.
    pub fn arrive(&mut self, ask: &Ask) -> bool {
        let broker = self.broker();
        let request = Box::leak(Box::new(Request {
            holder: match ask.who {
                Who::Nobody => Holder::Anonymous,
                Who::Process(index) => Holder::Process(self.holders[index]),
                Who::Server(index) => Holder::Server(self.holders[index]),
                Who::Run => Holder::Run(Run::Starting(broker.machine.me())),
            },
            workspace: ask.workspace.map(|number| self.workspace(number)),
            wait: if ask.waits { Wait::FOREVER } else { Wait::NO },
            priority: ask.priority,
            is_take: ask.is_take,
            boot: ask.boot,
            ..Request::new(ask.needs.clone(), Label::trusted("simulated"))
        }));
        let applicant = Applicant::arrive(request, &*broker.machine);
        let before = self.granted.len();
        self.pursue(Caller { broker, applicant, is_frozen: false });
        self.granted.len() > before
    }

    /// Takes a caller as far as it can go.
    pub fn pursue(&mut self, mut caller: Caller) {
        let (request, me) = (caller.applicant.request, caller.broker.machine.me());
        self.allow_revocations(&caller.applicant.waiter, !request.wait.0.is_zero());
        match caller.broker.advance(&mut caller.applicant) {
            Ok(ControlFlow::Continue(_)) => {
                self.check_blocked(&caller.applicant.waiter);
                self.check_overheld(&caller.applicant.waiter);
                return self.waiting.push(Caller { is_frozen: false, ..caller });
            }
            Ok(ControlFlow::Break(granted)) => {
                self.granted.extend(granted.claims.iter().map(|claim| claim.id.clone()));
                self.check_grant(&caller.applicant.waiter, &granted.claims);
                let held = granted.claims.iter().map(|claim| (claim.device.clone(), Some(me)));
                self.world.borrow_mut().held.extend(held);
                match caller.broker.make_ready(granted, &mut caller.applicant) {
                    Ok(Some(handover)) => return self.hand_over(caller, handover),
                    Ok(None) => {
                        self.mark_held();
                        return self.pursue(caller);
                    }
                    Err(error) => assert_eq!(error.code, Code::Device, "{error}"),
                }
            }
            Err(error) if error.code == Code::Busy => self.check_blocked(&caller.applicant.waiter),
            Err(error) if error.code == Code::NoMatch => self.check_impossible(&caller.applicant.waiter),
            Err(error) if error.code == Code::Device => self.check_failure(&caller.applicant.waiter, &error),
            Err(error) => {
                assert!(!self.world.borrow().is_alive(request.holder.process().unwrap()), "{error}")
            }
        }
        self.world.borrow_mut().kill(me);
    }

    fn hand_over(&mut self, Caller { broker, applicant, .. }: Caller, handover: Handover) {
        let (runner, promised) = (broker.machine.me(), self.world.borrow().now.awake + TTL);
        let job = applicant.request.holder.run().map(|_| Job {
            runner,
            command: self.world.borrow_mut().spawn(),
            session: None,
        });
        self.check_handover(&handover.views);
        broker.confirm(&handover, job).unwrap();
        self.deadlines.extend(handover.ids().into_iter().map(|id| (id, promised)));
        let mut world = self.world.borrow_mut();
        let Some(job) = job else { return world.kill(runner) };
        let (tool, devices) =
            (world.spawn(), handover.views.iter().map(|claim| claim.udid.clone()).collect());
        world.jobs.push(FakeJob { job, tool, devices });
        self.runs.push(LiveRun { broker, handover, job });
    }

    /// The job comes to its end, and its `run` gives the devices back if it is still there.
    pub fn finish_run(&mut self, LiveRun { broker, handover, job }: LiveRun) {
        if !self.world.borrow().is_alive(job.runner) {
            return self.world.borrow_mut().kill(job.command);
        }
        self.world.borrow_mut().end_job(job);
        for claim in self.live_claims().iter().filter(|claim| handover.ids().contains(&claim.id)) {
            self.world.borrow_mut().let_go(&claim.device);
        }
        broker.finish_run(&handover, None).unwrap();
        self.world.borrow_mut().kill(job.runner);
    }
}
