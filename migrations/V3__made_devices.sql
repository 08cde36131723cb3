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

ALTER TABLE chores ADD COLUMN blueprint TEXT;
ALTER TABLE waiters ADD COLUMN workspace_stamp TEXT;
ALTER TABLE claims ADD COLUMN model TEXT;
ALTER TABLE claims ADD COLUMN takes_slot INTEGER;

-- A server of an earlier format would lend a person's device, or one that was made for another workspace.
CREATE TRIGGER no_grant_by_an_earlier_format BEFORE INSERT ON claims WHEN new.takes_slot IS NULL
BEGIN SELECT raise(ABORT, 'simbroker has been upgraded, so restart this agent or command'); END;
UPDATE claims SET takes_slot = 1 WHERE ended_at IS NULL;

-- The tools must be asked again, for the catalog and the models of the AVDs.
UPDATE listings SET asked_at = 0;
