//! Claims. Every update names a live claim by its id, so a late one can't touch a successor.

use std::time::Duration;

use rusqlite::{Row, named_params};

use super::columns::{Json, Millis, select_columns};
use super::tx::Tx;
use crate::error::{Code, Result};
use crate::model::{
    Awake, Borrower, Claim, ClaimId, Ending, Holder, Job, LiveClaim, Need, Now, PidSpace, Run, Wait, Waiter,
};

select_columns!(
    id,
    udid,
    device,
    model,
    class,
    takes_slot,
    label,
    hostname,
    holder,
    maker,
    runner,
    job_session,
    by_server,
    borrower,
    agent,
    agent_pid,
    idle_since,
    conversation_ended,
    kept,
    pid_space,
    exit_status,
    is_implicit,
    job,
    stands_for,
    workspace,
    branch,
    same_device,
    request_id,
    passed_rank,
    boot_id,
    ttl_ms,
    granted,
    deadline,
    created_at,
    renewed_at,
    expires_at,
    waited_ms,
    warm,
    in_the_way,
    ended_at,
    end_reason,
    end_note,
    held_ms,
);

/// A claim to be added, with the request that it came from.
pub struct NewClaim<'a> {
    pub claim: &'a Claim,
    pub request: &'a Waiter,
    pub wait: Wait,
}

impl Tx<'_> {
    /// Oldest first. With no `grace`, none is past it.
    pub fn live_claims(&self, now: &Now, grace: Option<Duration>) -> Result<Vec<LiveClaim>> {
        // Where a boot id is hidden, a clock that has gone back still proves a reboot.
        let sql = format!(
            "SELECT {COLUMNS}, seq, coalesce(boot_id <> :boot, granted > :now) AS was_rebooted,
                    deadline < :lapsed_before AS is_past_grace
             FROM claims WHERE ended_at IS NULL"
        );
        let lapsed_before = grace.map_or(Awake(i64::MIN), |grace| now.awake - grace);
        let values = named_params! { ":boot": now.boot, ":now": now.awake, ":lapsed_before": lapsed_before };
        let mut claims = self.rows(&sql, values, |row| {
            let (was_rebooted, is_past_grace) = (row.get("was_rebooted")?, row.get("is_past_grace")?);
            Ok((row.get::<_, i64>("seq")?, LiveClaim { claim: read(row)?, was_rebooted, is_past_grace }))
        })?;
        // Not in SQL, where an ORDER BY tempts the planner away from the index of live claims.
        claims.sort_by_key(|(seq, _)| *seq);
        Ok(claims.into_iter().map(|(_, live)| live).collect())
    }

    /// The live claims alone.
    pub fn claims(&self, now: &Now) -> Result<Vec<Claim>> {
        Ok(self.live_claims(now, None)?.into_iter().map(|live| live.claim).collect())
    }

    pub fn claim(&self, id: &ClaimId) -> Result<Option<Claim>> {
        self.first(&format!("SELECT {COLUMNS} FROM claims WHERE id = :id"), named_params! { ":id": id }, read)
    }

    /// The other live claims that were granted together with this one, in the order of its needs.
    pub fn claims_granted_with(&self, id: &ClaimId) -> Result<Vec<ClaimId>> {
        let sql = "SELECT id FROM claims
                   WHERE ended_at IS NULL AND id <> :id AND request_id = (SELECT request_id FROM claims WHERE id = :id)
                   ORDER BY +seq";
        self.rows(sql, named_params! { ":id": id }, |row| row.get("id"))
    }

    /// The statement itself checks the capacity, and the schema that the device is free.
    pub fn insert_claim(&self, new: &NewClaim, capacity: usize) -> Result<()> {
        let sql = "INSERT INTO claims (
                       id, udid, device, class, label, hostname, holder, maker, runner, by_server, agent, agent_pid,
                       pid_space, workspace, branch, same_device, request_id, needs, priority, arrived_at, wait_limit_ms,
                       passed_rank, boot_id, ttl_ms, granted, deadline, created_at, renewed_at, expires_at,
                       waited_ms, warm, in_the_way, model, takes_slot, is_implicit, job)
                   SELECT :id, :udid, :device, :class, :label, :hostname, :holder, :maker, :runner, :by_server,
                       :agent, :agent_pid, :pid_space, :workspace, :branch, :same_device, :request_id, :needs, :priority,
                       :arrived_at, :wait_limit_ms, :passed_rank, :boot_id, :ttl_ms, :granted, :deadline,
                       :created_at, :created_at, :expires_at, :waited_ms, :warm, :in_the_way, :model, :takes_slot,
                       :is_implicit, :job
                   WHERE NOT :takes_slot
                      OR (SELECT total(takes_slot) FROM claims WHERE ended_at IS NULL AND class = :class) < :capacity";
        let NewClaim { claim, request, wait } = new;
        let values = named_params! {
            ":id": claim.id,
            ":udid": claim.device,
            ":device": claim.device_name,
            ":model": claim.model,
            ":class": claim.class,
            ":takes_slot": claim.takes_slot,
            ":is_implicit": claim.is_implicit,
            ":job": claim.job,
            ":label": claim.label,
            ":hostname": claim.hostname,
            ":holder": claim.holder.process(),
            ":maker": claim.unconfirmed_by,
            ":runner": claim.holder.run().map(Run::runner),
            ":by_server": matches!(claim.holder, Holder::Server(_)),
            ":agent": claim.agent,
            ":agent_pid": claim.agent_pid,
            ":pid_space": Some(claim.space).filter(|space| *space != PidSpace::default()),
            ":workspace": claim.workspace,
            ":branch": claim.branch,
            ":same_device": claim.same_device,
            ":request_id": claim.request,
            ":needs": Json(request.needs.iter().map(Need::as_asked).collect::<Vec<_>>()),
            ":priority": request.priority,
            ":arrived_at": request.arrived_at,
            ":wait_limit_ms": (*wait != Wait::FOREVER).then_some(Millis(wait.0)),
            ":passed_rank": claim.passed_rank,
            ":boot_id": claim.boot,
            ":ttl_ms": claim.ttl,
            ":granted": claim.granted,
            ":deadline": claim.deadline,
            ":created_at": claim.created_at,
            ":expires_at": claim.expires_at,
            ":waited_ms": Millis(claim.waited),
            ":warm": claim.warm,
            ":in_the_way": Json(&claim.in_the_way),
            ":capacity": capacity as i64,
        };
        match self.execute(sql, values)? {
            1 => Ok(()),
            _ => Err(Code::Internal
                .because(format!("a grant would have taken {} above its capacity", claim.class))),
        }
    }

    /// Lets a claim outlive the process that was granted it. With a `job`, that becomes its holder.
    /// Tells whether the claim was live.
    pub fn confirm_claim(&self, id: &ClaimId, job: Option<Job>) -> Result<bool> {
        let sql =
            "UPDATE claims SET maker = NULL, holder = coalesce(:command, holder), job_session = :session
                   WHERE id = :id AND ended_at IS NULL";
        let (command, session) = (job.map(|job| job.command), job.and_then(|job| job.session));
        Ok(self.execute(sql, named_params! { ":id": id, ":command": command, ":session": session })? == 1)
    }

    /// For a claim whose device has turned out not to be as its workspace left it.
    pub fn unset_same_device(&self, id: &ClaimId) -> Result<()> {
        self.execute("UPDATE claims SET same_device = 0 WHERE id = :id", named_params! { ":id": id })
            .map(drop)
    }

    /// Saves its deadline, and what is known of its use.
    pub fn save_use(&self, claim: &Claim) -> Result<()> {
        let sql =
            "UPDATE claims SET deadline = :deadline, expires_at = :expires_at, renewed_at = :renewed_at,
                       idle_since = :idle_since, conversation_ended = :conversation_ended, kept = :kept,
                       stands_for = :stands_for
                   WHERE id = :id AND ended_at IS NULL";
        let values = named_params! {
            ":id": claim.id,
            ":deadline": claim.deadline,
            ":expires_at": claim.expires_at,
            ":renewed_at": claim.renewed_at,
            ":idle_since": claim.idle_since,
            ":conversation_ended": claim.has_conversation_ended,
            ":kept": claim.kept,
            ":stands_for": claim.stands_for,
        };
        self.execute(sql, values).map(drop)
    }

    /// Tells whether the claim was live.
    pub fn set_borrower(&self, id: &ClaimId, borrower: Option<Borrower>) -> Result<bool> {
        let sql = "UPDATE claims SET borrower = :borrower WHERE id = :id AND ended_at IS NULL";
        Ok(self.execute(sql, named_params! { ":id": id, ":borrower": borrower })? == 1)
    }

    pub fn set_exit_status(&self, id: &ClaimId, status: u8) -> Result<()> {
        let sql = "UPDATE claims SET exit_status = :status WHERE id = :id";
        self.execute(sql, named_params! { ":id": id, ":status": status }).map(drop)
    }

    /// Tells whether the claim was live.
    pub fn end_claim(&self, id: &ClaimId, ending: &Ending) -> Result<bool> {
        let sql = "UPDATE claims SET ended_at = :at, end_reason = :reason, end_note = :note, held_ms = :held
                   WHERE id = :id AND ended_at IS NULL";
        let values = named_params! {
            ":id": id,
            ":at": ending.at,
            ":reason": ending.reason,
            ":note": ending.note,
            ":held": Millis(ending.held),
        };
        Ok(self.execute(sql, values)? == 1)
    }
}

pub(super) fn read(row: &Row) -> rusqlite::Result<Claim> {
    Ok(Claim {
        id: Column::id.of(row)?,
        device: Column::udid.of(row)?,
        device_name: Column::device.of(row)?,
        model: Column::model.of(row)?,
        class: Column::class.of(row)?,
        takes_slot: Column::takes_slot.of::<Option<bool>>(row)?.unwrap_or(true),
        label: Column::label.of(row)?,
        hostname: Column::hostname.of(row)?,
        holder: read_holder(row)?,
        unconfirmed_by: Column::maker.of(row)?,
        borrower: Column::borrower.of(row)?,
        agent: Column::agent.of(row)?,
        agent_pid: Column::agent_pid.of(row)?,
        idle_since: Column::idle_since.of(row)?,
        has_conversation_ended: Column::conversation_ended.of(row)?,
        kept: Column::kept.of(row)?,
        is_implicit: Column::is_implicit.of(row)?,
        job: Column::job.of(row)?,
        stands_for: Column::stands_for.of(row)?,
        space: Column::pid_space.of::<Option<_>>(row)?.unwrap_or_default(),
        exit_status: Column::exit_status.of(row)?,
        workspace: Column::workspace.of(row)?,
        branch: Column::branch.of(row)?,
        same_device: Column::same_device.of(row)?,
        request: Column::request_id.of(row)?,
        passed_rank: Column::passed_rank.of(row)?,
        boot: Column::boot_id.of(row)?,
        ttl: Column::ttl_ms.of(row)?,
        granted: Column::granted.of(row)?,
        deadline: Column::deadline.of(row)?,
        created_at: Column::created_at.of(row)?,
        renewed_at: Column::renewed_at.of(row)?,
        expires_at: Column::expires_at.of(row)?,
        waited: Column::waited_ms.of::<Millis>(row)?.0,
        warm: Column::warm.of(row)?,
        in_the_way: Column::in_the_way.of::<Json<_>>(row)?.0,
        ending: read_ending(row)?,
    })
}

fn read_holder(row: &Row) -> rusqlite::Result<Holder> {
    Ok(match (Column::holder.of(row)?, Column::runner.of(row)?) {
        (None, _) => Holder::Anonymous,
        (Some(server), None) if Column::by_server.of(row)? => Holder::Server(server),
        (Some(process), None) => Holder::Process(process),
        (Some(process), Some(runner)) if process == runner => Holder::Run(Run::Starting(runner)),
        (Some(command), Some(runner)) => {
            Holder::Run(Run::Started(Job { runner, command, session: Column::job_session.of(row)? }))
        }
    })
}

fn read_ending(row: &Row) -> rusqlite::Result<Option<Ending>> {
    let Some(at) = Column::ended_at.of(row)? else { return Ok(None) };
    let held = Column::held_ms.of::<Millis>(row)?.0;
    Ok(Some(Ending { at, reason: Column::end_reason.of(row)?, note: Column::end_note.of(row)?, held }))
}
