-- A format 1 binary may go on using the database, so every new column has a default, and the
-- columns that it parses hold nothing new.

-- The request that a claim came from. All of its claims share request_id.
ALTER TABLE claims ADD COLUMN request_id TEXT;
ALTER TABLE claims ADD COLUMN needs TEXT;
ALTER TABLE claims ADD COLUMN priority TEXT;
ALTER TABLE claims ADD COLUMN arrived_at INTEGER;
ALTER TABLE claims ADD COLUMN wait_limit_ms INTEGER;
-- The request's rank in the queue, if it was granted by passing earlier waiters.
ALTER TABLE claims ADD COLUMN passed_rank INTEGER;
ALTER TABLE claims ADD COLUMN by_server INTEGER DEFAULT 0;
ALTER TABLE claims ADD COLUMN job_session INTEGER;
ALTER TABLE claims ADD COLUMN borrower TEXT;
ALTER TABLE claims ADD COLUMN workspace TEXT;
ALTER TABLE claims ADD COLUMN branch TEXT;
ALTER TABLE claims ADD COLUMN same_device INTEGER DEFAULT 0;
ALTER TABLE claims ADD COLUMN agent TEXT;
ALTER TABLE claims ADD COLUMN idle_since INTEGER;

ALTER TABLE devices ADD COLUMN form TEXT;
ALTER TABLE devices ADD COLUMN type_id TEXT;
ALTER TABLE devices ADD COLUMN type_name TEXT;
ALTER TABLE devices ADD COLUMN used_at INTEGER;
ALTER TABLE devices ADD COLUMN used_by TEXT;
ALTER TABLE devices ADD COLUMN explained_at INTEGER;
ALTER TABLE devices ADD COLUMN workspace TEXT;
ALTER TABLE devices ADD COLUMN claimed_at INTEGER;
ALTER TABLE devices ADD COLUMN as_left INTEGER;
ALTER TABLE devices ADD COLUMN set_aside TEXT;
ALTER TABLE devices ADD COLUMN went_down INTEGER DEFAULT 0;

-- Whatever has run so far on a device that was ever claimed is taken to have been the claims' doing.
UPDATE devices SET explained_at = unixepoch() * 1000, used_by = 'claims' WHERE ours OR idle_since NOT NULL;
UPDATE devices SET used_by = 'claims_since_erase' WHERE udid IN (SELECT udid FROM events WHERE kind = 'erased');
-- The tools must be asked again, to fill in the new columns.
UPDATE listings SET asked_at = 0;

ALTER TABLE chores ADD COLUMN job TEXT;

ALTER TABLE waiters ADD COLUMN silent_from INTEGER;
ALTER TABLE waiters ADD COLUMN is_take INTEGER DEFAULT 0;
ALTER TABLE waiters ADD COLUMN holds INTEGER DEFAULT 0;
ALTER TABLE waiters ADD COLUMN workspace TEXT;
ALTER TABLE waiters ADD COLUMN agent TEXT;
ALTER TABLE waiters ADD COLUMN agent_pid INTEGER;

CREATE INDEX waiters_that_hold ON waiters (holds) WHERE holds;

-- The device that each workspace was last given, so that it can be told when it gets another.
CREATE TABLE last_devices (workspace TEXT, class TEXT, udid TEXT, name TEXT, PRIMARY KEY (workspace, class)) WITHOUT ROWID;

-- The simulators that `provision` made, which are the only ones that it may delete unlisted.
CREATE TABLE provisioned (udid TEXT PRIMARY KEY) WITHOUT ROWID;

-- One row for each class that is paused. A null class is the whole machine.
CREATE TABLE pauses (class TEXT, reason TEXT NOT NULL, earlier_claims TEXT NOT NULL);

-- What the hooks have said of each agent's conversation that holds a claim or is asking for one.
CREATE TABLE conversations (session TEXT PRIMARY KEY, state TEXT NOT NULL, heard_at INTEGER NOT NULL) WITHOUT ROWID;

DROP VIEW claim_history;
CREATE VIEW claim_history AS
SELECT id AS claim_id, udid, device, class, label, json_extract(holder, '$.pid') AS pid, hostname,
       strftime('%Y-%m-%dT%H:%M:%fZ', created_at / 1000.0, 'unixepoch') AS created_at,
       strftime('%Y-%m-%dT%H:%M:%fZ', expires_at / 1000.0, 'unixepoch') AS expires_at,
       strftime('%Y-%m-%dT%H:%M:%fZ', ended_at / 1000.0, 'unixepoch') AS ended_at,
       end_reason, waited_ms, held_ms, workspace
FROM claims;

DROP VIEW active_claims;
CREATE VIEW active_claims AS
SELECT id AS claim_id, udid, device, class, label, json_extract(holder, '$.pid') AS pid, hostname,
       strftime('%Y-%m-%dT%H:%M:%fZ', created_at / 1000.0, 'unixepoch') AS created_at,
       strftime('%Y-%m-%dT%H:%M:%fZ', expires_at / 1000.0, 'unixepoch') AS expires_at,
       workspace
FROM claims WHERE ended_at IS NULL;
