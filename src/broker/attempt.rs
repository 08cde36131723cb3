//! One try at a grant: the transaction at the heart of `claim`.

use std::time::Duration;

use serde_json::json;

use super::board::{Board, Queue};
use super::turn::Transaction;
use super::wait::WaitPlan;
use super::{ceiling, refusal};
use crate::error::{Code, Error, Result};
use crate::host::{Machine, agent_pid, hostname};
use crate::model::{
    Awake, Chore, ChoreKind, Claim, ClaimId, ClaimPeriod, Class, Device, EndReason, EventKind, Need,
    Obstacle, Request, State, Trouble, Waiter, WaiterId, brief, millis,
};

/// How long a waiter lets each earlier one, for whom a device is ready too, go first.
const COURTESY: Duration = Duration::from_secs(1);
/// The history keeps this many of the claims that were in a waiter's way.
const MAX_OBSTACLES: usize = 16;

/// A request on its way to a grant.
pub struct Applicant<'a> {
    pub request: &'a Request,
    pub waiter: Waiter,
    /// Whether it has a row in the queue.
    pub is_queued: bool,
    /// The classes whose devices could not be listed just now.
    pub stale: Vec<Class>,
    /// How long claims like the one that it wants have lasted, if there have been enough of them.
    pub typical_hold: Option<Duration>,
    deferring_since: Option<Awake>,
}

pub struct Grant {
    /// They end with this process until they are confirmed.
    pub claims: Vec<Claim>,
    pub warnings: Vec<String>,
}

pub enum Outcome {
    Granted(Grant),
    Refused(Error),
    /// A chore is now this process's to do, before it tries again.
    Chore(Chore),
    Blocked(WaitPlan),
}

impl<'a> Applicant<'a> {
    pub fn arrive(request: &'a Request, machine: &dyn Machine) -> Self {
        let now = machine.now();
        let waiter = Waiter {
            id: WaiterId::random(),
            label: request.label.clone(),
            needs: request.needs.clone(),
            priority: request.priority,
            arrived: now.awake,
            arrived_at: now.wall,
            process: machine.me(),
            kin: request.holder.into_iter().collect(),
            heard: now.awake,
            announced: false,
            in_the_way: Vec::new(),
        };
        Self {
            request,
            waiter,
            is_queued: false,
            stale: Vec::new(),
            typical_hold: None,
            deferring_since: None,
        }
    }

    /// How much longer it is willing to wait.
    pub fn patience(&self, now: Awake) -> Duration {
        (self.waiter.arrived + self.request.wait.0).since(now)
    }

    pub fn attempt(&mut self, turn: &Transaction) -> Result<Outcome> {
        let (config, needs) = (turn.config()?, &self.request.needs);
        let live = turn.sweep()?.live;
        self.waiter.heard = turn.now.awake;
        let enclosing = self.adopt_enclosing_runs(turn, &live);
        let mut in_play = turn.lane_leaders()?;
        let is_queue_empty = in_play.is_empty();
        in_play.push(self.waiter.clone());
        let board = Board::load(turn, config, live, &in_play)?;
        let mut queue = board.queue();
        if !is_queue_empty {
            queue.seat_ahead_of(turn, Some(&self.waiter))?;
        }
        let offer = queue.offer_to(&self.waiter);

        if let Some(holder) = self.request.holder.filter(|&holder| turn.is_gone(holder)) {
            let gone =
                Code::Usage.because(format!("process {}, which was to be the holder, is gone", holder.pid));
            return self.refuse(turn, gone.hint("name a process that will outlive the wait"));
        }
        if offer.is_none()
            && let Some(never) = refusal::never(&board, needs, &enclosing)
        {
            return self.refuse(turn, never);
        }
        if let Some(chore) = turn.take_chore(&board.chores, |_| true)? {
            self.stay(turn)?;
            return Ok(Outcome::Chore(chore));
        }
        match offer {
            Some(devices) => self.accept(turn, &board, &queue, &devices),
            None => self.wait_or_leave(turn, &board, &queue),
        }
    }

    /// Makes kin of the commands of `simbroker run` that this process descends from, and gives their claims.
    fn adopt_enclosing_runs(&mut self, turn: &Transaction, live: &[Claim]) -> Vec<Claim> {
        let mut runs: Vec<_> = live.iter().filter(|claim| claim.command().is_some()).cloned().collect();
        if !runs.is_empty() {
            let ancestry = turn.machine.ancestry();
            runs.retain(|claim| claim.is_held_by(&ancestry));
        }
        self.waiter.kin =
            self.request.holder.into_iter().chain(runs.iter().filter_map(Claim::command)).collect();
        runs
    }

    fn accept(
        &mut self,
        turn: &Transaction,
        board: &Board,
        queue: &Queue,
        devices: &[&Device],
    ) -> Result<Outcome> {
        let now = turn.now.awake;
        if let ahead @ 1.. = queue.ready() as u32
            && !self.patience(now).is_zero()
        {
            let courtesy = (*self.deferring_since.get_or_insert(now) + COURTESY * ahead).since(now);
            if !courtesy.is_zero() {
                self.stay(turn)?;
                return Ok(Outcome::Blocked(WaitPlan::briefly(courtesy.min(self.patience(now)))));
            }
        }
        let surplus = ceiling::surplus(board, devices);
        if !surplus.is_empty() {
            for device in surplus {
                turn.tx.insert_chore(&Chore::owed(ChoreKind::Stop, &device.class, &device.id, now))?;
            }
            return self.attempt(turn);
        }
        if !ceiling::is_ready(board, devices) {
            self.stay(turn)?;
            return Ok(Outcome::Blocked(WaitPlan::over_housekeeping(board)));
        }
        self.grant(turn, board, devices).map(Outcome::Granted)
    }

    fn wait_or_leave(&mut self, turn: &Transaction, board: &Board, queue: &Queue) -> Result<Outcome> {
        let in_the_way = queue.in_the_way(&self.request.needs);
        if self.patience(turn.now.awake).is_zero() {
            return self.refuse(turn, refusal::busy(board, queue, self, &turn.now));
        }
        if let Some(limit) = board.config.max_hold
            && let Some(&old) = in_the_way.iter().find(|it| {
                it.age(&turn.now) > limit && it.maker.is_none() && !it.is_held_by(&self.waiter.kin)
            })
        {
            let note = format!(
                "held past max_hold_seconds ({}) while \"{}\" waited",
                brief(limit),
                self.waiter.label
            );
            turn.end(old.clone(), EndReason::Revoked, Some(note))?;
            return self.attempt(turn);
        }
        for obstacle in in_the_way.into_iter().map(Obstacle::from) {
            if self.waiter.in_the_way.len() < MAX_OBSTACLES && !self.waiter.in_the_way.contains(&obstacle) {
                self.waiter.in_the_way.push(obstacle);
            }
        }
        if !std::mem::replace(&mut self.waiter.announced, true) {
            // With conditions, the queue ahead says little of when its turn comes.
            if let [need @ Need { name: None, os: None, device: None, .. }] = &self.request.needs[..] {
                self.typical_hold = turn.tx.typical_hold(&need.class)?;
            }
            let detail = json!({
                "waiter": self.waiter.id,
                "label": self.waiter.label,
                "needs": self.request.needs.iter().map(Need::to_string).collect::<Vec<_>>(),
                "position": turn.tx.position(&self.waiter, turn.now.awake)?,
                "in_the_way": self.waiter.in_the_way,
                "kept_by": queue.keepers(&self.request.needs).map(|waiter| &waiter.label).collect::<Vec<_>>(),
            });
            turn.record(&EventKind::Queued.of_need(self.request.needs.first(), detail))?;
        }
        self.stay(turn)?;
        WaitPlan::in_queue(turn, board, queue, self).map(Outcome::Blocked)
    }

    fn stay(&mut self, turn: &Transaction) -> Result<()> {
        self.is_queued = true;
        turn.tx.save_waiter(&self.waiter)
    }

    pub fn refuse(&mut self, turn: &Transaction, refusal: Error) -> Result<Outcome> {
        self.leave(turn, if refusal.code == Code::Busy { "timed_out" } else { "refused" })?;
        if !self.waiter.announced {
            let detail =
                json!({ "label": self.waiter.label, "code": refusal.code, "message": refusal.message });
            turn.record(&EventKind::Refused.of_need(self.request.needs.first(), detail))?;
        }
        Ok(Outcome::Refused(refusal))
    }

    pub fn leave(&mut self, turn: &Transaction, why: &str) -> Result<()> {
        if std::mem::take(&mut self.is_queued) { turn.give_up(&self.waiter, why) } else { Ok(()) }
    }

    fn grant(&mut self, turn: &Transaction, board: &Board, devices: &[&Device]) -> Result<Grant> {
        if std::mem::take(&mut self.is_queued) {
            turn.tx.delete_waiter(&self.waiter)?;
        }
        // The waiters must hear of a new holder to watch, and one may have been deferring to this.
        turn.stir();
        let mut claims = Vec::new();
        for (need, &device) in self.request.needs.iter().zip(devices) {
            let claim = self.claim_on(turn, device, need)?;
            turn.tx.insert_claim(&claim, board.config.capacity(&device.class))?;
            let is_fresh = !self.stale.contains(&device.class);
            let adopts = is_fresh && (device.ours || device.status.state == State::Shutdown);
            let cover = Some(ClaimPeriod { since: turn.now.wall, until: None, adopts });
            let trouble = device.trouble.filter(|&trouble| trouble != Trouble::StopFailed);
            turn.tx.save_device(&Device { cover, trouble, ..device.clone() })?;
            if is_fresh {
                turn.tx.confirm_listed(&device.class, turn.now.wall)?;
            }
            let waiter = self.waiter.announced.then_some(&self.waiter.id);
            let detail = json!({ "label": claim.label, "warm": claim.warm, "waited_ms": millis(claim.waited), "waiter": waiter });
            turn.record(&EventKind::Claimed.of_claim(&claim, detail))?;
            claims.push(claim);
        }
        Ok(Grant { claims, warnings: ceiling::overcrowding(board, devices) })
    }

    fn claim_on(&self, turn: &Transaction, device: &Device, need: &Need) -> Result<Claim> {
        let (request, now) = (self.request, &turn.now);
        let ttl = request.ttl.unwrap_or(turn.config()?.default_ttl);
        Ok(Claim {
            id: ClaimId::random(),
            device: device.id.clone(),
            device_name: device.name.clone(),
            class: device.class.clone(),
            label: request.label.clone(),
            hostname: hostname(),
            holder: request.holder,
            maker: Some(self.waiter.process),
            runner: request.holder.filter(|_| request.for_command),
            agent_pid: agent_pid(),
            boot: now.boot.clone(),
            ttl,
            granted: now.awake,
            deadline: now.awake + ttl.duration(),
            created_at: now.wall,
            renewed_at: now.wall,
            expires_at: now.wall + ttl.duration(),
            waited: if self.waiter.announced { now.awake.since(self.waiter.arrived) } else { Duration::ZERO },
            in_the_way: self.waiter.in_the_way.clone(),
            warm: matches!(device.status.state, State::Booted | State::Booting) && !need.erase,
            ending: None,
        })
    }
}
