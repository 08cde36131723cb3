//! Chores. An update names the token that its worker was given, so it fails once another has taken over.

use rusqlite::{Row, named_params};

use super::columns::select_columns;
use super::tx::Tx;
use crate::error::Result;
use crate::model::{Awake, Blueprint, Chore, ChoreKind, ChoreState, ChoreToken, Process};

select_columns!(token, udid, class, task, claim_id, worker, tool, job, port, due, blueprint);

impl Tx<'_> {
    /// Oldest first.
    pub fn chores(&self, now: Awake) -> Result<Vec<Chore>> {
        self.rows(&format!("SELECT {COLUMNS} FROM chores ORDER BY seq"), [], |row| read(row, now))
    }

    pub fn insert_chore(&self, chore: &Chore) -> Result<()> {
        let sql = "INSERT INTO chores (token, udid, class, task, claim_id, worker, tool, job, port, due, blueprint)
                   VALUES (:token, :udid, :class, :task, :claim, :worker, :tool, :job, :port, :due, :blueprint)";
        let values = named_params! {
            ":token": chore.token,
            ":udid": chore.device,
            ":class": chore.class,
            ":task": chore.kind,
            ":claim": chore.claim,
            ":worker": chore.worker(),
            ":tool": chore.tool,
            ":job": chore.job,
            ":blueprint": chore.blueprint.as_deref(),
            ":port": chore.port,
            ":due": owed_from(chore),
        };
        self.execute(sql, values).map(drop)
    }

    /// Tells whether the chore still had `token`.
    pub fn update_chore(&self, token: &ChoreToken, chore: &Chore) -> Result<bool> {
        let sql =
            "UPDATE chores SET token = :token, worker = :worker, tool = :tool, port = :port, due = :due,
                       blueprint = :blueprint
                   WHERE token = :old_token";
        let values = named_params! {
            ":old_token": token,
            ":blueprint": chore.blueprint.as_deref(),
            ":token": chore.token,
            ":worker": chore.worker(),
            ":tool": chore.tool,
            ":port": chore.port,
            ":due": owed_from(chore),
        };
        Ok(self.execute(sql, values)? == 1)
    }

    /// Tells whether the chore still had `token`.
    pub fn delete_chore(&self, token: &ChoreToken) -> Result<bool> {
        Ok(self.execute("DELETE FROM chores WHERE token = :token", named_params! { ":token": token })? == 1)
    }
}

fn owed_from(chore: &Chore) -> Awake {
    match chore.state {
        ChoreState::Owed => Awake(0),
        ChoreState::Underway { until, .. } | ChoreState::Stalled { until } => until,
    }
}

fn read(row: &Row, now: Awake) -> rusqlite::Result<Chore> {
    let kind: ChoreKind = Column::task.of(row)?;
    let until: Awake = Column::due.of(row)?;
    // A time further ahead than any that is ever set comes from before a reboot.
    let is_due = until <= now || until > now + kind.allowance();
    let state = match Column::worker.of::<Option<Process>>(row)? {
        _ if is_due => ChoreState::Owed,
        Some(worker) => ChoreState::Underway { worker, until },
        None => ChoreState::Stalled { until },
    };
    Ok(Chore {
        token: Column::token.of(row)?,
        device: Column::udid.of(row)?,
        class: Column::class.of(row)?,
        kind,
        state,
        claim: Column::claim_id.of(row)?,
        tool: Column::tool.of(row)?,
        job: Column::job.of(row)?,
        port: Column::port.of(row)?,
        blueprint: Column::blueprint.of::<Option<Blueprint>>(row)?.map(Box::new),
    })
}
