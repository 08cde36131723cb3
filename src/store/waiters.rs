//! The queue. Waiters with the same needs form a *lane*. What a hand-over reads here is a few
//! index look-ups, however long the queue is.
//!
//! Most queries see only the *attentive* waiters: those that have given a sign of life in time.

use rusqlite::{Params, Row, named_params};

use super::columns::{Json, select_columns};
use super::tx::Tx;
use crate::error::Result;
use crate::model::{Awake, Caller, Class, Waiter};

// Format 1 named the column for a caller's own holders, and a column is never renamed.
select_columns!(
    rank,
    id,
    label,
    needs,
    priority,
    is_take,
    workspace,
    arrived,
    arrived_at,
    process,
    kin,
    agent,
    agent_pid,
    holds,
    heard,
    silent_from,
    announced,
    in_the_way,
);

/// A format 1 binary leaves `silent_from` empty, and is heard every few seconds.
const IS_ATTENTIVE: &str = "heard <= :now AND coalesce(silent_from > :now, heard > :silent_before)";

impl Tx<'_> {
    /// Everybody, in order.
    pub fn waiters(&self) -> Result<Vec<Waiter>> {
        self.select_waiters("ORDER BY rank, id", [])
    }

    pub fn has_waiters(&self) -> Result<bool> {
        Ok(self.first("SELECT 1 FROM waiters LIMIT 1", [], |_| Ok(()))?.is_some())
    }

    /// The last sign of life of the first waiter, attentive or not.
    pub fn first_waiter_heard(&self) -> Result<Option<Awake>> {
        self.first("SELECT heard FROM waiters ORDER BY rank, id LIMIT 1", [], |row| row.get("heard"))
    }

    /// Those that will be silent at `time` unless they are heard again.
    pub fn waiters_silent_by(&self, time: Awake) -> Result<Vec<Waiter>> {
        self.select_waiters("WHERE silent_from <= :time", named_params! { ":time": time })
    }

    /// The first attentive waiter behind `previous`, or in the whole queue.
    pub fn next_waiter(&self, previous: Option<&Waiter>, now: Awake) -> Result<Option<Waiter>> {
        let (rank, id) = previous.map_or((Awake(i64::MIN), ""), |waiter| (waiter.rank, waiter.id.as_str()));
        let condition = format!("WHERE (rank, id) > (:rank, :id) AND {IS_ATTENTIVE} ORDER BY rank, id");
        let values =
            named_params! { ":rank": rank, ":id": id, ":now": now, ":silent_before": now - Waiter::SILENCE };
        self.first_waiter(&condition, values)
    }

    /// The attentive waiter just ahead of this one.
    pub fn previous_waiter(&self, waiter: &Waiter, now: Awake) -> Result<Option<Waiter>> {
        let condition =
            format!("WHERE (rank, id) < (:rank, :id) AND {IS_ATTENTIVE} ORDER BY rank DESC, id DESC");
        let values = named_params! { ":rank": waiter.rank, ":id": waiter.id, ":now": now, ":silent_before": now - Waiter::SILENCE };
        self.first_waiter(&condition, values)
    }

    /// The first attentive waiter with the same needs as this one. One that holds a claim can't stand
    /// for its lane, since the rule treats it differently from those behind it.
    pub fn first_in_lane(&self, waiter: &Waiter, now: Awake) -> Result<Option<Waiter>> {
        let condition = format!("WHERE needs = :needs AND NOT holds AND {IS_ATTENTIVE} ORDER BY rank, id");
        let values = named_params! { ":needs": Json(&waiter.needs), ":now": now, ":silent_before": now - Waiter::SILENCE };
        self.first_waiter(&condition, values)
    }

    /// The attentive waiters that hold a claim, in order.
    pub fn waiting_holders(&self, now: Awake) -> Result<Vec<Waiter>> {
        let condition =
            format!("INDEXED BY waiters_that_hold WHERE holds AND {IS_ATTENTIVE} ORDER BY rank, id");
        self.select_waiters(
            &condition,
            named_params! { ":now": now, ":silent_before": now - Waiter::SILENCE },
        )
    }

    /// The classes that anybody is waiting for.
    pub fn awaited_classes(&self) -> Result<Vec<Class>> {
        // It steps from lane to lane through the index. DISTINCT would read every waiter.
        let sql = "WITH RECURSIVE lanes (needs) AS (
                       SELECT min(needs) FROM waiters
                       UNION ALL
                       SELECT (SELECT min(needs) FROM waiters WHERE needs > lanes.needs) FROM lanes WHERE needs NOT NULL)
                   SELECT DISTINCT value ->> 'class' AS class FROM lanes, json_each(needs) WHERE class NOT NULL";
        self.rows(sql, [], |row| row.get("class"))
    }

    /// From 1, among the attentive.
    pub fn position(&self, waiter: &Waiter, now: Awake) -> Result<usize> {
        let sql = format!("SELECT count(*) FROM waiters WHERE (rank, id) < (:rank, :id) AND {IS_ATTENTIVE}");
        let values = named_params! { ":rank": waiter.rank, ":id": waiter.id, ":now": now, ":silent_before": now - Waiter::SILENCE };
        let ahead: Option<u32> = self.first(&sql, values, |row| row.get(0))?;
        Ok(ahead.unwrap_or(0) as usize + 1)
    }

    pub fn save_waiter(&self, waiter: &Waiter) -> Result<()> {
        let sql = "INSERT INTO waiters (
                       rank, id, label, needs, priority, is_take, workspace, arrived, arrived_at, process, kin, agent,
                       agent_pid, holds, heard, silent_from, announced, in_the_way)
                   VALUES (:rank, :id, :label, :needs, :priority, :is_take, :workspace, :arrived, :arrived_at, :process,
                       :own_holders, :agent, :agent_pid, :holds, :heard, :silent_from, :announced, :in_the_way)
                   ON CONFLICT DO UPDATE SET kin = :own_holders, holds = :holds, heard = :heard,
                       silent_from = :silent_from, announced = :announced, in_the_way = :in_the_way";
        // A format 1 binary works the rank out again from the arrival and the priority, and must get the same.
        let arrived = if waiter.is_take { waiter.arrived - Waiter::TAKE_HEAD_START } else { waiter.arrived };
        let values = named_params! {
            ":rank": waiter.rank,
            ":id": waiter.id,
            ":label": waiter.label,
            ":needs": Json(&waiter.needs),
            ":priority": waiter.priority,
            ":is_take": waiter.is_take,
            ":workspace": waiter.workspace,
            ":arrived": arrived,
            ":arrived_at": waiter.arrived_at,
            ":process": waiter.process,
            ":own_holders": Json(&waiter.caller.own_holders),
            ":agent": waiter.caller.agent,
            ":agent_pid": waiter.caller.agent_pid,
            ":holds": waiter.holds,
            ":heard": waiter.heard,
            ":silent_from": waiter.silent_from,
            ":announced": waiter.announced,
            ":in_the_way": Json(&waiter.in_the_way),
        };
        self.execute(sql, values).map(drop)
    }

    /// Gives a waiter that was told to be heard only seldom less time to answer.
    pub fn expect_answer_by(&self, waiter: &Waiter, time: Awake) -> Result<()> {
        let sql =
            "UPDATE waiters SET silent_from = :time WHERE rank = :rank AND id = :id AND silent_from > :time";
        self.execute(sql, named_params! { ":rank": waiter.rank, ":id": waiter.id, ":time": time }).map(drop)
    }

    /// Tells whether it was in the queue.
    pub fn delete_waiter(&self, waiter: &Waiter) -> Result<bool> {
        let sql = "DELETE FROM waiters WHERE rank = :rank AND id = :id";
        Ok(self.execute(sql, named_params! { ":rank": waiter.rank, ":id": waiter.id })? == 1)
    }

    fn select_waiters(&self, rest: &str, values: impl Params) -> Result<Vec<Waiter>> {
        let rows =
            self.rows(&format!("SELECT {COLUMNS} FROM waiters {rest}"), values, |row| Ok(read(row).ok()))?;
        Ok(rows.into_iter().flatten().collect())
    }

    fn first_waiter(&self, rest: &str, values: impl Params) -> Result<Option<Waiter>> {
        let mut statement = self.0.prepare_cached(&format!("SELECT {COLUMNS} FROM waiters {rest}"))?;
        let mut rows = statement.query(values)?;
        while let Some(row) = rows.next()? {
            if let Ok(waiter) = read(row) {
                return Ok(Some(waiter));
            }
        }
        Ok(None)
    }
}

/// It fails for a waiter whose needs only a newer simbroker understands, and callers skip that one.
fn read(row: &Row) -> rusqlite::Result<Waiter> {
    let (is_take, arrived, heard): (bool, Awake, Awake) =
        (Column::is_take.of(row)?, Column::arrived.of(row)?, Column::heard.of(row)?);
    Ok(Waiter {
        id: Column::id.of(row)?,
        rank: Column::rank.of(row)?,
        label: Column::label.of(row)?,
        needs: Column::needs.of::<Json<_>>(row)?.0,
        priority: Column::priority.of(row).unwrap_or_default(),
        is_take,
        workspace: Column::workspace.of(row)?,
        arrived: if is_take { arrived + Waiter::TAKE_HEAD_START } else { arrived },
        arrived_at: Column::arrived_at.of(row)?,
        process: Column::process.of(row)?,
        caller: Caller {
            own_holders: Column::kin.of::<Json<_>>(row)?.0,
            agent: Column::agent.of(row).unwrap_or_default(),
            agent_pid: Column::agent_pid.of(row)?,
        },
        holds: Column::holds.of(row)?,
        heard,
        silent_from: Column::silent_from.of::<Option<_>>(row)?.unwrap_or(heard + Waiter::SILENCE),
        announced: Column::announced.of(row)?,
        in_the_way: Column::in_the_way.of::<Json<_>>(row)?.0,
    })
}
