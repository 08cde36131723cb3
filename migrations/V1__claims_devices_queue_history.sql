-- Columns named *_at are wall-clock milliseconds since 1970. Other times are microseconds awake.
-- Processes, boots, covers and lists are JSON. Only the four views are public.

CREATE TABLE claims (
    seq        INTEGER PRIMARY KEY,
    id         TEXT NOT NULL UNIQUE,
    udid       TEXT NOT NULL,
    device     TEXT NOT NULL,
    class      TEXT NOT NULL,
    label      TEXT NOT NULL,
    hostname   TEXT NOT NULL,
    holder     TEXT,
    maker      TEXT,
    runner     TEXT,
    agent_pid  INTEGER,
    boot_id    TEXT,
    ttl_ms     INTEGER NOT NULL CHECK (ttl_ms > 0),
    granted    INTEGER NOT NULL,
    deadline   INTEGER NOT NULL,
    created_at INTEGER NOT NULL,
    renewed_at INTEGER NOT NULL,
    expires_at INTEGER NOT NULL,
    waited_ms  INTEGER NOT NULL,
    warm       INTEGER NOT NULL,
    in_the_way TEXT NOT NULL,
    ended_at   INTEGER,
    end_reason TEXT,
    end_note   TEXT,
    held_ms    INTEGER,
    CONSTRAINT an_end_has_a_reason CHECK ((ended_at IS NULL) = (end_reason IS NULL))
);

CREATE UNIQUE INDEX one_live_claim_per_device ON claims (udid) WHERE ended_at IS NULL;
CREATE INDEX claims_by_end ON claims (ended_at) WHERE ended_at IS NOT NULL;

CREATE TABLE devices (
    class      TEXT NOT NULL,
    udid       TEXT NOT NULL,
    name       TEXT NOT NULL,
    os         TEXT,
    version    TEXT,
    state      TEXT NOT NULL,
    boot       TEXT,
    ours       INTEGER NOT NULL,
    cover      TEXT,
    idle_since INTEGER,
    noted      INTEGER,
    trouble    TEXT,
    vanished   INTEGER NOT NULL,
    PRIMARY KEY (class, udid)
) WITHOUT ROWID;

-- Apart from devices, so that one stays disabled if it vanishes and comes back.
CREATE TABLE disabled (
    udid   TEXT PRIMARY KEY,
    reason TEXT NOT NULL
) WITHOUT ROWID;

CREATE TABLE listings (
    class    TEXT PRIMARY KEY,
    began    INTEGER NOT NULL,
    asked    INTEGER NOT NULL,
    asked_at INTEGER NOT NULL,
    seen_at  INTEGER NOT NULL,
    memo     TEXT NOT NULL
) WITHOUT ROWID;

CREATE TABLE chores (
    seq      INTEGER PRIMARY KEY,
    token    TEXT NOT NULL,
    udid     TEXT NOT NULL,
    class    TEXT NOT NULL,
    task     TEXT NOT NULL,
    claim_id TEXT,
    worker   TEXT,
    tool     TEXT,
    port     INTEGER,
    due      INTEGER NOT NULL
);

CREATE TABLE waiters (
    rank       INTEGER NOT NULL,
    id         TEXT NOT NULL,
    label      TEXT NOT NULL,
    needs      TEXT NOT NULL,
    priority   TEXT NOT NULL,
    arrived    INTEGER NOT NULL,
    arrived_at INTEGER NOT NULL,
    process    TEXT NOT NULL,
    kin        TEXT NOT NULL,
    heard      INTEGER NOT NULL,
    announced  INTEGER NOT NULL,
    in_the_way TEXT NOT NULL,
    PRIMARY KEY (rank, id)
) WITHOUT ROWID;

CREATE INDEX waiters_by_lane ON waiters (needs, rank, id, heard);

CREATE TABLE events (
    seq      INTEGER PRIMARY KEY,
    at       INTEGER NOT NULL,
    kind     TEXT NOT NULL,
    claim_id TEXT,
    udid     TEXT,
    class    TEXT,
    detail   TEXT NOT NULL
);

CREATE INDEX turned_away ON events (kind, at) WHERE kind = 'refused' OR kind = 'gave_up';

CREATE VIEW claim_history AS
SELECT id AS claim_id, udid, device, class, label, json_extract(holder, '$.pid') AS pid, hostname,
       strftime('%Y-%m-%dT%H:%M:%fZ', created_at / 1000.0, 'unixepoch') AS created_at,
       strftime('%Y-%m-%dT%H:%M:%fZ', expires_at / 1000.0, 'unixepoch') AS expires_at,
       strftime('%Y-%m-%dT%H:%M:%fZ', ended_at / 1000.0, 'unixepoch') AS ended_at,
       end_reason, waited_ms, held_ms
FROM claims;

CREATE VIEW active_claims AS
SELECT id AS claim_id, udid, device, class, label, json_extract(holder, '$.pid') AS pid, hostname,
       strftime('%Y-%m-%dT%H:%M:%fZ', created_at / 1000.0, 'unixepoch') AS created_at,
       strftime('%Y-%m-%dT%H:%M:%fZ', expires_at / 1000.0, 'unixepoch') AS expires_at
FROM claims WHERE ended_at IS NULL;

CREATE VIEW known_devices AS
SELECT udid, name, class, os, version, state,
       strftime('%Y-%m-%dT%H:%M:%fZ', seen_at / 1000.0, 'unixepoch') AS seen_at
FROM devices JOIN listings USING (class) WHERE NOT vanished;

CREATE VIEW event_log AS
SELECT seq, strftime('%Y-%m-%dT%H:%M:%fZ', at / 1000.0, 'unixepoch') AS at,
       kind, claim_id, udid, class, detail
FROM events;
