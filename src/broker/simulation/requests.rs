//! Requests in the simulation: their arrival, their attempts, and the jobs of `run`.

use super::state::{LiveRun, Requester, Simulation, TTL};
use super::steps::{Arrival, HeldBy};
use super::world::FakeJob;
use crate::broker::claim::{Applicant, Lease, Step};
use crate::error::Code;
use crate::model::{Holder, Job, Label, Request, Run, Wait};

impl Simulation {
    /// Tells whether the request was granted.
    pub fn arrive(&mut self, ask: &Arrival) -> bool {
        let broker = self.broker();
        let request = Request {
            holder: match ask.who {
                HeldBy::Nobody => Holder::Anonymous,
                HeldBy::Process(index) => Holder::Process(self.holders[index]),
                HeldBy::Server(index) => Holder::Server(self.holders[index]),
                HeldBy::Run => Holder::Run(Run::Starting(broker.machine.me())),
            },
            workspace: ask.workspace.map(|number| self.workspace(number)),
            wait: if ask.waits { Wait::FOREVER } else { Wait::NO },
            priority: ask.priority,
            is_take: ask.is_take,
            boot: ask.boot,
            ..Request::new(ask.needs.clone(), Label::trusted("simulated"))
        };
        let applicant = Applicant::arrive(request, &*broker.machine);
        let before = self.granted.len();
        self.run_request(Requester { broker, applicant, is_frozen: false });
        self.granted.len() > before
    }

    /// Takes a caller as far as it can go.
    pub fn run_request(&mut self, mut caller: Requester) {
        let (request, me) = (caller.applicant.request.clone(), caller.broker.machine.me());
        self.allow_revocations(caller.applicant.waiter(), !request.wait.0.is_zero());
        let mut was_granted = false;
        let outcome = loop {
            match caller.broker.step(&mut caller.applicant) {
                Ok(Step::Again) if std::mem::take(&mut was_granted) => {
                    self.mark_held();
                    return self.run_request(caller);
                }
                Ok(Step::Again) => was_granted = self.note_grant(&caller),
                outcome => break outcome,
            }
        };
        match outcome {
            Ok(Step::Done(lease)) => return self.hand_over(caller, lease),
            Ok(_) => {
                self.check_blocked(caller.applicant.waiter());
                self.check_overheld(caller.applicant.waiter());
                return self.waiting.push(Requester { is_frozen: false, ..caller });
            }
            Err(error) if was_granted => assert_eq!(error.code, Code::Device, "{error}"),
            Err(error) if error.code == Code::Busy => self.check_blocked(caller.applicant.waiter()),
            Err(error) if error.code == Code::NoMatch => self.check_impossible(caller.applicant.waiter()),
            Err(error) if error.code == Code::Device => self.check_failure(caller.applicant.waiter(), &error),
            Err(error) => {
                assert!(!self.world.borrow().is_alive(request.holder.process().unwrap()), "{error}")
            }
        }
        self.world.borrow_mut().kill(me);
    }

    /// Checks the claims that the last step has granted, and tells whether there are any.
    fn note_grant(&mut self, Requester { broker, applicant, .. }: &Requester) -> bool {
        let mut claims = self.live_claims();
        claims.retain(|claim| claim.request.as_ref() == Some(&applicant.waiter().id));
        if claims.is_empty() {
            return false;
        }
        self.granted.extend(claims.iter().map(|claim| claim.id.clone()));
        self.check_grant(applicant.waiter(), &claims);
        let held = claims.iter().map(|claim| (claim.device.clone(), Some(broker.machine.me())));
        self.world.borrow_mut().held.extend(held);
        true
    }

    fn hand_over(&mut self, Requester { broker, applicant, .. }: Requester, lease: Lease) {
        let (runner, promised) = (broker.machine.me(), self.world.borrow().now.awake + TTL);
        let job = applicant.request.holder.run().map(|_| Job {
            runner,
            command: self.world.borrow_mut().spawn(),
            session: None,
        });
        self.check_handover(&lease.claims);
        lease.confirm(&broker, job).unwrap();
        self.deadlines.extend(lease.ids().into_iter().map(|id| (id, promised)));
        let mut world = self.world.borrow_mut();
        let Some(job) = job else { return world.kill(runner) };
        let (tool, devices) = (world.spawn(), lease.claims.iter().map(|claim| claim.udid.clone()).collect());
        world.jobs.push(FakeJob { job, tool, devices });
        self.runs.push(LiveRun { broker, lease, job });
    }

    /// The job comes to its end, and its `run` gives the devices back if it is still there.
    pub fn finish_run(&mut self, LiveRun { broker, lease, job }: LiveRun) {
        if !self.world.borrow().is_alive(job.runner) {
            return self.world.borrow_mut().kill(job.command);
        }
        self.world.borrow_mut().end_job(job);
        for claim in self.live_claims().iter().filter(|claim| lease.ids().contains(&claim.id)) {
            self.world.borrow_mut().let_go(&claim.device);
        }
        lease.finish(&broker, None, None).unwrap();
        self.world.borrow_mut().kill(job.runner);
    }
}
