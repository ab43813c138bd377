-- An open transaction keeps running the functions of version 1, which build rows by position. So this
-- adds no field to a type or a table of that version.

INSERT INTO pgrondo.version (version, oldest_client) VALUES (2, 1);

-- Functions of this schema that workers call on time, as they fire schedules, for an interface that is
-- built on the engine. Each returns the seconds until it is due again, or null.
CREATE TABLE pgrondo.timed_routine (name text PRIMARY KEY);

-- Firing reads only the schedules that it fires. The table is small, and no producer writes to it,
-- so building these holds nobody up.
CREATE INDEX schedule_due ON pgrondo.schedule (next_at, name) WHERE retry_at IS NULL;
CREATE INDEX schedule_retry ON pgrondo.schedule (retry_at) WHERE retry_at IS NOT NULL;

-- Version 1 did not note which waiting jobs had run before.
UPDATE pgrondo.timer SET traits = traits || '{"started": true}' WHERE id IN (
    SELECT id FROM pgrondo.timer t
    WHERE traits ?| '{key, unique}'
      AND (attempt > 0 OR why = 'signal' OR EXISTS (SELECT FROM pgrondo.step s WHERE s.id = t.id))
    FOR UPDATE SKIP LOCKED);

-- It could leave a key without a turn for good, after a change of its limit.
INSERT INTO pgrondo.ready (first_id, mask, ready_at, lane, queue, traits)
SELECT nextval('pgrondo.note_id'), 0, now(), 0, name, '{"all_keys": true}'
FROM pgrondo.queue WHERE keyed;

-- One row: where upkeep stopped. chores are what its present round has still to do. Every
-- transaction that was adding a child at safe_until has ended, and upkeep.edge_writers are those
-- that were doing so at writers_seen_at.
CREATE TABLE pgrondo.upkeep_round (
    singleton boolean PRIMARY KEY DEFAULT true CHECK (singleton),
    chores jsonb NOT NULL DEFAULT '[]',
    safe_until timestamptz NOT NULL DEFAULT '-infinity',
    writers_seen_at timestamptz NOT NULL DEFAULT '-infinity'
) WITH (vacuum_truncate = off, toast.vacuum_truncate = off);
INSERT INTO pgrondo.upkeep_round DEFAULT VALUES;

-- A walk through a segment that takes several steps, and what it has found so far. It either counts
-- the segment's jobs or, if thinning, deletes those that have expired.
CREATE TABLE pgrondo.segment_walk (
    segment smallint PRIMARY KEY,
    thinning boolean NOT NULL,
    from_block bigint,
    last_id bigint,
    had_writers boolean NOT NULL,
    staying bigint NOT NULL,
    expired bigint NOT NULL,
    oldest_ending timestamptz,
    seconds float8 NOT NULL
) WITH (vacuum_truncate = off);
