-- What simbroker has learnt of each device. A row outlasts a listing that leaves its device out.
CREATE TABLE device_records (
    class        TEXT NOT NULL,
    udid         TEXT NOT NULL,
    creator      TEXT,
    used_by      TEXT NOT NULL,
    explained_at INTEGER,
    claimed_at   INTEGER,
    recipient    TEXT,
    stamps       TEXT,
    set_aside    TEXT,
    PRIMARY KEY (class, udid)
) WITHOUT ROWID;

-- Format 2 noted a workspace at the grant, and not at the hand-over, so no device counts as left as it was.
-- The columns that this copies stay, unused: a format 2 server that is still running would call their
-- absence damage, and advise a new database.
INSERT INTO device_records (class, udid, used_by, explained_at, claimed_at, recipient, set_aside)
SELECT class, udid, coalesce(used_by, 'nobody'), explained_at, claimed_at,
       iif(workspace NOT NULL, json_object('workspace', json_object('name', workspace), 'is_as_left', json('false')), NULL),
       set_aside
FROM devices;

INSERT INTO device_records (class, udid, creator, used_by)
SELECT 'ios', udid, '"provision"', 'nobody' FROM provisioned WHERE true
ON CONFLICT DO UPDATE SET creator = excluded.creator;
DROP TABLE provisioned;

-- What each set of conditions resolves to, for as long as the tools' catalog stays the same.
CREATE TABLE model_choices (
    tools      TEXT NOT NULL,
    conditions TEXT NOT NULL,
    catalog    TEXT NOT NULL,
    choice     TEXT NOT NULL,
    PRIMARY KEY (tools, conditions)
) WITHOUT ROWID;

-- The queue is stored in its order, and that now begins with a tier: 0 for a `take`, and 1 for the rest.
-- `is_take` stays for a format 2 server.
ALTER TABLE waiters RENAME TO waiters_of_format_2;
CREATE TABLE waiters (
    rank        INTEGER NOT NULL,
    id          TEXT NOT NULL,
    label       TEXT NOT NULL,
    needs       TEXT NOT NULL,
    priority    TEXT NOT NULL,
    arrived     INTEGER NOT NULL,
    arrived_at  INTEGER NOT NULL,
    process     TEXT NOT NULL,
    kin         TEXT NOT NULL,
    heard       INTEGER NOT NULL,
    announced   INTEGER NOT NULL,
    in_the_way  TEXT NOT NULL,
    silent_from INTEGER,
    is_take     INTEGER DEFAULT 0,
    holds       INTEGER DEFAULT 0,
    workspace   TEXT,
    agent       TEXT,
    agent_pid   INTEGER,
    tier        INTEGER NOT NULL DEFAULT 1,
    PRIMARY KEY (tier, rank, id)
) WITHOUT ROWID;
INSERT INTO waiters SELECT *, 1 FROM waiters_of_format_2;
DROP TABLE waiters_of_format_2;
CREATE INDEX waiters_by_lane ON waiters (needs, tier, rank, id, heard);
CREATE INDEX waiters_that_hold ON waiters (holds) WHERE holds;

ALTER TABLE chores ADD COLUMN blueprint TEXT;
ALTER TABLE waiters ADD COLUMN workspace_stamp TEXT;
-- The ids of the claims that its environment names, as a JSON list.
ALTER TABLE waiters ADD COLUMN inherited TEXT;
UPDATE waiters SET inherited = '[]';
ALTER TABLE claims ADD COLUMN model TEXT;
ALTER TABLE claims ADD COLUMN takes_slot INTEGER;
ALTER TABLE claims ADD COLUMN conversation_ended INTEGER NOT NULL DEFAULT 0;
ALTER TABLE claims ADD COLUMN kept TEXT;
-- The pid namespace in which it was asked for. Null is the machine's own.
ALTER TABLE claims ADD COLUMN pid_space TEXT;
ALTER TABLE claims ADD COLUMN exit_status INTEGER;
ALTER TABLE claims ADD COLUMN is_implicit INTEGER NOT NULL DEFAULT 0;
ALTER TABLE claims ADD COLUMN job TEXT;
ALTER TABLE claims ADD COLUMN stands_for TEXT;

DROP VIEW claim_history;
CREATE VIEW claim_history AS
SELECT id AS claim_id, udid, device, class, label, json_extract(holder, '$.pid') AS pid, hostname,
       strftime('%Y-%m-%dT%H:%M:%fZ', created_at / 1000.0, 'unixepoch') AS created_at,
       strftime('%Y-%m-%dT%H:%M:%fZ', expires_at / 1000.0, 'unixepoch') AS expires_at,
       strftime('%Y-%m-%dT%H:%M:%fZ', ended_at / 1000.0, 'unixepoch') AS ended_at,
       end_reason, waited_ms, held_ms, workspace, exit_status
FROM claims;

-- A server of an earlier format would lend a person's device, or one that was made for another workspace.
CREATE TRIGGER no_grant_by_an_earlier_format BEFORE INSERT ON claims WHEN new.takes_slot IS NULL
BEGIN SELECT raise(ABORT, 'simbroker has been upgraded, so restart this agent or command'); END;
-- Its waiter would reserve a device that it can never take.
CREATE TRIGGER no_waiter_of_an_earlier_format BEFORE INSERT ON waiters WHEN new.inherited IS NULL
BEGIN SELECT raise(ABORT, 'simbroker has been upgraded, so restart this agent or command'); END;
UPDATE claims SET takes_slot = 1 WHERE ended_at IS NULL;

-- The tools must be asked again, for the catalog and the models of the AVDs.
UPDATE listings SET asked_at = 0;
