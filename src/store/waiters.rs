//! The queue. Waiters with the same needs form a *lane*. What a hand-over reads here is a few
//! index look-ups, however long the queue is.
//!
//! Most queries see only the *attentive* waiters: those that have written their heartbeat in time.

use rusqlite::types::{FromSql, FromSqlError, FromSqlResult, ToSqlOutput, Value, ValueRef};
use rusqlite::{Params, Row, ToSql, named_params};

use super::columns::{Json, select_columns};
use super::tx::Tx;
use crate::error::Result;
use crate::model::{Awake, Caller, Class, Need, Pause, Tier, Waiter, Workspace, WorkspaceId};

// `kin` has the caller's own holders, `heard` its last heartbeat, and `silent_from` the deadline for the next.
select_columns!(
    tier,
    rank,
    id,
    label,
    needs,
    priority,
    workspace,
    workspace_stamp,
    arrived,
    arrived_at,
    process,
    kin,
    agent,
    agent_pid,
    inherited,
    holds,
    heard,
    silent_from,
    announced,
    in_the_way,
);

const IS_ATTENTIVE: &str = "heard <= :now AND silent_from > :now";

impl Tx<'_> {
    /// Everybody, in order.
    pub fn waiters(&self) -> Result<Vec<Waiter>> {
        self.select_waiters("ORDER BY tier, rank, id", [])
    }

    pub fn has_waiters(&self) -> Result<bool> {
        Ok(self.first("SELECT 1 FROM waiters LIMIT 1", [], |_| Ok(()))?.is_some())
    }

    /// The last heartbeat of the first waiter, attentive or not.
    pub fn first_waiters_heartbeat(&self) -> Result<Option<Awake>> {
        self.first("SELECT heard FROM waiters ORDER BY tier, rank, id LIMIT 1", [], |row| row.get("heard"))
    }

    /// Those whose heartbeat deadline is no later than `time`.
    pub fn waiters_overdue_by(&self, time: Awake) -> Result<Vec<Waiter>> {
        self.select_waiters("WHERE silent_from <= :time", named_params! { ":time": time })
    }

    /// The first attentive waiter behind `previous`, or in the whole queue.
    pub fn next_waiter(&self, previous: Option<&Waiter>, now: Awake) -> Result<Option<Waiter>> {
        let (tier, rank, id) =
            previous.map_or((Tier::Take, Awake(i64::MIN), ""), |it| (it.tier(), it.rank, it.id.as_str()));
        let condition = format!(
            "WHERE (tier, rank, id) > (:tier, :rank, :id) AND {IS_ATTENTIVE} ORDER BY tier, rank, id"
        );
        let values = named_params! { ":tier": tier, ":rank": rank, ":id": id, ":now": now };
        self.first_waiter(&condition, values)
    }

    /// The attentive waiter just ahead of this one.
    pub fn previous_waiter(&self, waiter: &Waiter, now: Awake) -> Result<Option<Waiter>> {
        let condition = format!(
            "WHERE (tier, rank, id) < (:tier, :rank, :id) AND {IS_ATTENTIVE} ORDER BY tier DESC, rank DESC, id DESC"
        );
        let values =
            named_params! { ":tier": waiter.tier(), ":rank": waiter.rank, ":id": waiter.id, ":now": now };
        self.first_waiter(&condition, values)
    }

    /// The first attentive waiter with these needs. One that holds a claim can't stand
    /// for its lane, since the rule treats it differently from those behind it.
    pub fn first_in_lane(&self, needs: &[Need], now: Awake) -> Result<Option<Waiter>> {
        let condition =
            format!("WHERE needs = :needs AND NOT holds AND {IS_ATTENTIVE} ORDER BY tier, rank, id");
        let values = named_params! { ":needs": Json(needs), ":now": now };
        self.first_waiter(&condition, values)
    }

    /// The attentive waiters that hold a claim, in order.
    pub fn waiting_holders(&self, now: Awake) -> Result<Vec<Waiter>> {
        let condition =
            format!("INDEXED BY waiters_that_hold WHERE holds AND {IS_ATTENTIVE} ORDER BY tier, rank, id");
        self.select_waiters(&condition, named_params! { ":now": now })
    }

    /// What anybody is waiting for, once for each lane.
    pub fn awaited_needs(&self) -> Result<Vec<Need>> {
        // It steps from lane to lane through the index. DISTINCT would read every waiter.
        let sql = "WITH RECURSIVE lanes (needs) AS (
                       SELECT min(needs) FROM waiters
                       UNION ALL
                       SELECT (SELECT min(needs) FROM waiters WHERE needs > lanes.needs) FROM lanes WHERE needs NOT NULL)
                   SELECT needs FROM lanes WHERE needs NOT NULL";
        Ok(self.rows(sql, [], |row| Ok(row.get::<_, Json<Vec<Need>>>("needs")?.0))?.concat())
    }

    pub fn awaited_workspaces(&self) -> Result<Vec<Workspace>> {
        self.rows("SELECT DISTINCT workspace FROM waiters WHERE workspace NOT NULL", [], |row| row.get(0))
    }

    /// Among the attentive waiters that want a device. A `run --claim` is in nobody's way but that of its own lane.
    pub fn count_ahead_of(&self, waiter: &Waiter, now: Awake) -> Result<usize> {
        let sql = format!(
            "SELECT count(*) FROM waiters WHERE (tier, rank, id) < (:tier, :rank, :id) AND {IS_ATTENTIVE}
                 AND NOT instr(needs, '\"claim\":')"
        );
        let values =
            named_params! { ":tier": waiter.tier(), ":rank": waiter.rank, ":id": waiter.id, ":now": now };
        let ahead: Option<u32> = self.first(&sql, values, |row| row.get(0))?;
        Ok(ahead.unwrap_or(0) as usize)
    }

    pub fn save_waiter(&self, waiter: &Waiter) -> Result<()> {
        let sql = "INSERT INTO waiters (
                       tier, rank, id, label, needs, priority, workspace, arrived, arrived_at, process, kin, agent,
                       agent_pid, holds, heard, silent_from, announced, in_the_way, workspace_stamp, inherited)
                   VALUES (:tier, :rank, :id, :label, :needs, :priority, :workspace, :arrived, :arrived_at, :process,
                       :own_holders, :agent, :agent_pid, :holds, :heard, :silent_from, :announced, :in_the_way, :workspace_stamp,
                       :inherited)
                   ON CONFLICT DO UPDATE SET needs = :needs, kin = :own_holders, holds = :holds, heard = :heard,
                       silent_from = :silent_from, announced = :announced, in_the_way = :in_the_way";
        let values = named_params! {
            ":tier": waiter.tier(),
            ":rank": waiter.rank,
            ":id": waiter.id,
            ":label": waiter.label,
            ":needs": Json(&waiter.needs),
            ":priority": waiter.priority,
            ":workspace": waiter.workspace.as_ref().map(|it| &it.name),
            ":workspace_stamp": waiter.workspace.as_ref().and_then(|it| it.stamp.as_ref()),
            ":arrived": waiter.arrived,
            ":arrived_at": waiter.arrived_at,
            ":process": waiter.process,
            ":own_holders": Json(&waiter.caller.own_holders),
            ":agent": waiter.caller.agent,
            ":agent_pid": waiter.caller.agent_pid,
            ":inherited": Json(&waiter.caller.inherited),
            ":holds": waiter.holds,
            ":heard": waiter.last_heartbeat,
            ":silent_from": waiter.heartbeat_deadline,
            ":announced": waiter.announced,
            ":in_the_way": Json(&waiter.in_the_way),
        };
        self.execute(sql, values).map(drop)
    }

    /// Gives a waiter whose heartbeats are far apart less time to answer.
    pub fn expect_answer_by(&self, waiter: &Waiter, time: Awake) -> Result<()> {
        let sql = "UPDATE waiters SET silent_from = :time WHERE tier = :tier AND rank = :rank AND id = :id AND silent_from > :time";
        self.execute(
            sql,
            named_params! { ":tier": waiter.tier(), ":rank": waiter.rank, ":id": waiter.id, ":time": time },
        )
        .map(drop)
    }

    /// Tells whether it was in the queue.
    pub fn delete_waiter(&self, waiter: &Waiter) -> Result<bool> {
        let sql = "DELETE FROM waiters WHERE tier = :tier AND rank = :rank AND id = :id";
        Ok(self
            .execute(sql, named_params! { ":tier": waiter.tier(), ":rank": waiter.rank, ":id": waiter.id })?
            == 1)
    }

    /// Nothing is lost, since a waiter that is alive writes its row again with its next heartbeat.
    pub fn delete_damaged_waiters(&self) -> Result<()> {
        let damaged = |row: &Row| Ok(read(row).is_err().then_some(row.get::<_, Value>("id")?));
        for id in self.rows(&format!("SELECT {COLUMNS} FROM waiters"), [], damaged)?.into_iter().flatten() {
            self.execute("DELETE FROM waiters WHERE id = :id", named_params! { ":id": id })?;
        }
        Ok(())
    }

    fn select_waiters(&self, rest: &str, values: impl Params) -> Result<Vec<Waiter>> {
        self.rows(&format!("SELECT {COLUMNS} FROM waiters {rest}"), values, read)
    }

    fn first_waiter(&self, rest: &str, values: impl Params) -> Result<Option<Waiter>> {
        self.first(&format!("SELECT {COLUMNS} FROM waiters {rest}"), values, read)
    }
}

impl ToSql for Tier {
    fn to_sql(&self) -> rusqlite::Result<ToSqlOutput<'_>> {
        Ok((*self as i64).into())
    }
}

impl FromSql for Tier {
    fn column_result(value: ValueRef) -> FromSqlResult<Self> {
        let number = value.as_i64()?;
        [Self::Take, Self::Ordinary]
            .into_iter()
            .find(|&it| it as i64 == number)
            .ok_or(FromSqlError::OutOfRange(number))
    }
}

fn read(row: &Row) -> rusqlite::Result<Waiter> {
    let (name, stamp): (Option<Workspace>, _) =
        (Column::workspace.of(row)?, Column::workspace_stamp.of(row)?);
    Ok(Waiter {
        id: Column::id.of(row)?,
        rank: Column::rank.of(row)?,
        label: Column::label.of(row)?,
        needs: Column::needs.of::<Json<_>>(row)?.0,
        priority: Column::priority.of(row)?,
        is_take: Column::tier.of::<Tier>(row)? == Tier::Take,
        workspace: name.map(|name| WorkspaceId { name, stamp }),
        arrived: Column::arrived.of(row)?,
        arrived_at: Column::arrived_at.of(row)?,
        process: Column::process.of(row)?,
        caller: Caller {
            own_holders: Column::kin.of::<Json<_>>(row)?.0,
            agent: Column::agent.of(row)?,
            agent_pid: Column::agent_pid.of(row)?,
            inherited: Column::inherited.of::<Json<_>>(row)?.0,
        },
        holds: Column::holds.of(row)?,
        last_heartbeat: Column::heard.of(row)?,
        heartbeat_deadline: Column::silent_from.of::<Option<_>>(row)?.unwrap_or(Awake(0)),
        announced: Column::announced.of(row)?,
        in_the_way: Column::in_the_way.of::<Json<_>>(row)?.0,
    })
}

impl Tx<'_> {
    /// Oldest first.
    pub fn pauses(&self) -> Result<Vec<Pause>> {
        self.rows("SELECT class, reason, earlier_claims FROM pauses", [], |row| {
            Ok(Pause { class: row.get(0)?, reason: row.get(1)?, earlier_claims: row.get::<_, Json<_>>(2)?.0 })
        })
    }

    /// If the same thing is paused already, only the reason changes. Tells whether the pause is new.
    pub fn save_pause(&self, pause: &Pause) -> Result<bool> {
        let Pause { class, reason, earlier_claims } = pause;
        let sql = "UPDATE pauses SET reason = :reason WHERE class IS :class";
        if self.execute(sql, named_params! { ":class": class, ":reason": reason })? > 0 {
            return Ok(false);
        }
        let sql = "INSERT INTO pauses (class, reason, earlier_claims) VALUES (:class, :reason, :claims)";
        self.execute(
            sql,
            named_params! { ":class": class, ":reason": reason, ":claims": Json(earlier_claims) },
        )?;
        Ok(true)
    }

    pub fn delete_pause(&self, class: Option<&Class>) -> Result<()> {
        self.execute("DELETE FROM pauses WHERE class IS :class", named_params! { ":class": class }).map(drop)
    }
}
