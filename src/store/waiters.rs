//! The queue. Waiters with the same needs form a *lane*. What a hand-over reads here is a few
//! index look-ups, however long the queue is.

use rusqlite::{Row, params};

use super::Tx;
use super::columns::Json;
use crate::error::Result;
use crate::model::{Awake, Waiter};

macro_rules! select {
    ($rest:literal) => {
        concat!(
            "SELECT id, label, needs, priority, arrived, arrived_at, process, kin, heard, announced, in_the_way
             FROM waiters ",
            $rest
        )
    };
}

impl Tx<'_> {
    /// Everybody, in order.
    pub fn waiters(&self) -> Result<Vec<Waiter>> {
        self.rows(select!("ORDER BY rank, id"), [], read)
    }

    /// The first attentive waiter behind `previous`, or in the whole queue.
    pub fn next_waiter(&self, previous: Option<&Waiter>, now: Awake) -> Result<Option<Waiter>> {
        let (rank, id) = previous.map_or((Awake(i64::MIN), ""), |waiter| (waiter.rank(), waiter.id.as_str()));
        let sql =
            select!("WHERE (rank, id) > (?1, ?2) AND heard BETWEEN ?3 AND ?4 ORDER BY rank, id LIMIT 1");
        self.first(sql, params![rank, id, now - Waiter::SILENCE, now], read)
    }

    /// The first attentive waiter of each lane.
    pub fn lane_leaders(&self, now: Awake) -> Result<Vec<Waiter>> {
        let sql = select!("WHERE needs > ?1 AND heard BETWEEN ?2 AND ?3 ORDER BY needs, rank, id LIMIT 1");
        let mut leaders = Vec::new();
        let mut lane = String::new();
        while let Some((leader, needs)) =
            self.first(sql, params![lane, now - Waiter::SILENCE, now], |row| Ok((read(row)?, row.get(2)?)))?
        {
            leaders.push(leader);
            lane = needs;
        }
        Ok(leaders)
    }

    /// The attentive waiter just ahead of this one in its lane.
    pub fn predecessor(&self, waiter: &Waiter, now: Awake) -> Result<Option<Waiter>> {
        let sql = select!(
            "WHERE needs = ?1 AND (rank, id) < (?2, ?3) AND heard BETWEEN ?4 AND ?5
             ORDER BY rank DESC, id DESC LIMIT 1"
        );
        self.first(
            sql,
            params![Json(&waiter.needs), waiter.rank(), waiter.id, now - Waiter::SILENCE, now],
            read,
        )
    }

    /// From 1, among the attentive.
    pub fn position(&self, waiter: &Waiter, now: Awake) -> Result<usize> {
        let sql = "SELECT count(*) FROM waiters WHERE (rank, id) < (?1, ?2) AND heard BETWEEN ?3 AND ?4";
        let ahead =
            self.first(sql, params![waiter.rank(), waiter.id, now - Waiter::SILENCE, now], |row| row.get(0))?;
        Ok(ahead.map_or(0, |ahead: u32| ahead as usize) + 1)
    }

    pub fn save_waiter(&self, waiter: &Waiter) -> Result<()> {
        let sql = "INSERT INTO waiters
                       (rank, id, label, needs, priority, arrived, arrived_at, process, kin, heard, announced, in_the_way)
                   VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12)
                   ON CONFLICT DO UPDATE SET kin = ?9, heard = ?10, announced = ?11, in_the_way = ?12";
        let Waiter {
            id, label, needs, priority, arrived, arrived_at, process, kin, heard, announced, ..
        } = waiter;
        let (rank, needs, kin, in_the_way) =
            (waiter.rank(), Json(needs), Json(kin), Json(&waiter.in_the_way));
        let values = params![
            rank, id, label, needs, priority, arrived, arrived_at, process, kin, heard, announced, in_the_way
        ];
        self.execute(sql, values).map(drop)
    }

    /// Tells whether it was in the queue.
    pub fn delete_waiter(&self, waiter: &Waiter) -> Result<bool> {
        Ok(self
            .execute("DELETE FROM waiters WHERE rank = ?1 AND id = ?2", params![waiter.rank(), waiter.id])?
            == 1)
    }
}

fn read(row: &Row) -> rusqlite::Result<Waiter> {
    Ok(Waiter {
        id: row.get(0)?,
        label: row.get(1)?,
        needs: row.get::<_, Json<_>>(2)?.0,
        priority: row.get(3)?,
        arrived: row.get(4)?,
        arrived_at: row.get(5)?,
        process: row.get(6)?,
        kin: row.get::<_, Json<_>>(7)?.0,
        heard: row.get(8)?,
        announced: row.get(9)?,
        in_the_way: row.get::<_, Json<_>>(10)?.0,
    })
}
