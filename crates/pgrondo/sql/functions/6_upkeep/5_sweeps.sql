-- The sweeps, which delete what the small tables no longer need. Each does a bounded part, and says
-- whether there is more.

-- Forgets a unique key if this job is its last. Returns false if the key is locked.
CREATE OR REPLACE FUNCTION pgrondo._forget_unique(of_digest bytea, job bigint) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM FROM pgrondo.unique_key WHERE digest = of_digest AND id = job FOR UPDATE SKIP LOCKED;
    IF NOT FOUND THEN
        RETURN NOT EXISTS (SELECT FROM pgrondo.unique_key WHERE digest = of_digest AND id = job);
    END IF;
    DELETE FROM pgrondo.unique_key WHERE digest = of_digest AND id = job;
    DELETE FROM pgrondo.unique_anchor WHERE digest = of_digest;
    RETURN true;
END $$;

-- Forgets unique keys whose job stopped counting before the cutoff. A key in use is locked, and
-- skipped. A producer of one that is taken here waits for the commit, so the part is small.
--
-- A dead job's key stays, so that signal_unique finds the job, and its discard leaves another row
-- in unique_end. The lock on the job keeps that discard from taking this row for its own.
CREATE OR REPLACE FUNCTION pgrondo._sweep_unique(cutoff timestamptz) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    most_keys CONSTANT int := 250;
    ended record;
    swept int := 0;
BEGIN
    FOR ended IN
        SELECT id, digest FROM pgrondo.unique_end WHERE until < cutoff
        ORDER BY until FOR UPDATE SKIP LOCKED
    LOOP
        IF EXISTS (SELECT FROM pgrondo.dead WHERE id = ended.id) THEN
            PERFORM FROM pgrondo.dead WHERE id = ended.id FOR KEY SHARE SKIP LOCKED;
            CONTINUE WHEN NOT FOUND;
        ELSE
            CONTINUE WHEN NOT pgrondo._forget_unique(ended.digest, ended.id);
        END IF;
        DELETE FROM pgrondo.unique_end WHERE id = ended.id;
        swept := swept + 1;
        EXIT WHEN swept = most_keys;
    END LOOP;
    RETURN swept = most_keys;
END $$;

-- Forgets keys that have been idle since the cutoff. A key's version is a time in microseconds.
CREATE OR REPLACE FUNCTION pgrondo._sweep_keys(cutoff timestamptz) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    most_keys CONSTANT int := 1000;
    most_queues CONSTANT int := 50;
    locked text[] := '{}';
    addresses tid[] := '{}';
    old record;
BEGIN
    FOR old IN
        SELECT ctid, queue FROM pgrondo.key_state
        WHERE idle AND version < (date_part('epoch', cutoff) * 1e6)::bigint
        ORDER BY version LIMIT most_keys
    LOOP
        IF old.queue <> ALL (locked) THEN
            CONTINUE WHEN cardinality(locked) = most_queues;
            CONTINUE WHEN NOT pgrondo._try_lock_queue(old.queue);
            locked := locked || old.queue;
        END IF;
        addresses := addresses || old.ctid;
    END LOOP;
    -- A key that came back into use before its queue was locked has a new row by now.
    DELETE FROM pgrondo.key_state WHERE ctid = ANY (addresses);
    RETURN cardinality(locked) = most_queues OR cardinality(addresses) >= most_keys / 2;
END $$;

-- Forgets the buckets of one queue's keys that have been full since the cutoff. With the last one,
-- the queue's workers may claim ahead again: see _mark_as_limited.
CREATE OR REPLACE FUNCTION pgrondo._sweep_key_buckets(cutoff timestamptz) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    most_keys CONSTANT int := 1000;
    idle record;
BEGIN
    FOR idle IN
        SELECT queue, array_agg(ctid) AS addresses FROM (
            SELECT queue, ctid FROM pgrondo.key_bucket WHERE idle_at < cutoff
            ORDER BY idle_at LIMIT most_keys) oldest
        GROUP BY queue
    LOOP
        CONTINUE WHEN NOT pgrondo._try_lock_queue(idle.queue);
        DELETE FROM pgrondo.key_bucket WHERE ctid = ANY (idle.addresses);
        UPDATE pgrondo.queue SET rate_limits = NULL
        WHERE name = idle.queue AND rate_limits = '{}'
          AND NOT pgrondo._queue_defaults(name) ? 'key_rate'
          AND NOT EXISTS (SELECT FROM pgrondo.key_bucket WHERE queue = idle.queue);
        RETURN true;
    END LOOP;
    RETURN false;
END $$;

CREATE OR REPLACE FUNCTION pgrondo._sweep_back_offs(cutoff timestamptz) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    most_rows CONSTANT int := 2000;
    swept int;
BEGIN
    DELETE FROM pgrondo.backed_off WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM pgrondo.backed_off WHERE queue <> '' AND until < cutoff
        ORDER BY until LIMIT most_rows FOR UPDATE SKIP LOCKED));
    GET DIAGNOSTICS swept = ROW_COUNT;
    RETURN swept = most_rows;
END $$;

CREATE OR REPLACE FUNCTION pgrondo._sweep_minutes(cutoff timestamptz) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    most_rows CONSTANT int := 2000;
    swept int;
BEGIN
    DELETE FROM pgrondo.tally_minute WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM pgrondo.tally_minute WHERE minute < cutoff LIMIT most_rows));
    GET DIAGNOSTICS swept = ROW_COUNT;
    RETURN swept = most_rows;
END $$;

CREATE OR REPLACE FUNCTION pgrondo._sweep_dead(cutoff timestamptz) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    most_jobs CONSTANT int := 250;
BEGIN
    RETURN most_jobs = pgrondo._discard(pgrondo._try_lock_tickets(ARRAY(
        SELECT id FROM pgrondo.dead WHERE died_at < cutoff
        ORDER BY died_at LIMIT most_jobs FOR UPDATE SKIP LOCKED), '{dead}'));
END $$;

-- The overflow segment is an ordinary table: its jobs are deleted as they expire. Parents that are
-- still needed stay, so this goes on from a time of ending, and returns the next, or null.
CREATE OR REPLACE FUNCTION pgrondo._sweep_overflow_after(after timestamptz, cutoff timestamptz)
RETURNS timestamptz LANGUAGE plpgsql AS $$
DECLARE
    most_endings CONSTANT int := 500;
    most_jobs CONSTANT int := 2000;
    through CONSTANT timestamptz := (
        SELECT ended_at FROM pgrondo.attempt_0
        WHERE final AND outcome <> 'dead' AND ended_at > after AND ended_at <= cutoff
        ORDER BY ended_at OFFSET most_endings - 1 LIMIT 1);
    ids CONSTANT bigint[] := ARRAY(
        SELECT j.id FROM (
            SELECT block, pgrondo._minus(mask, pgrondo._needed_parents(block, mask)) AS mask
            FROM pgrondo.attempt_0
            WHERE final AND outcome <> 'dead'
              AND ended_at > after AND ended_at <= coalesce(through, cutoff)
            ORDER BY ended_at OFFSET 0
        ) a, pgrondo._ids(a.block, nullif(a.mask, 0)) j LIMIT most_jobs);
BEGIN
    IF cardinality(ids) > 0 THEN
        PERFORM pgrondo._delete_jobs(source => 0::smallint, ids => ids);
    END IF;
    RETURN CASE cardinality(ids) WHEN most_jobs THEN after ELSE through END;
END $$;
