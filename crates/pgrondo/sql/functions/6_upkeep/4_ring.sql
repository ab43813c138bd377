-- Turning the ring: sealing the open segment, and emptying a sealed one once its retention is over.
--
-- A segment may hold any number of jobs, so upkeep walks through it, a window of blocks at each
-- step. The first walk counts. Then the segment retires if nothing in it must stay. Otherwise a
-- second walk carries those jobs out or, where they are the larger part, thins out the expired.

CREATE OR REPLACE FUNCTION pgrondo._seal(retention interval) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    at CONSTANT timestamptz := clock_timestamp();
    enough_jobs CONSTANT bigint := least(10000, 10 * date_part('epoch', retention));
    open_now CONSTANT smallint := (SELECT segment FROM pgrondo.segment WHERE state = 'open');
    bounds CONSTANT record := pgrondo._id_range(open_now);
    age CONSTANT interval :=
        (SELECT at - enqueued_at FROM pgrondo._job_rows(open_now, ARRAY[bounds.first_id]));
    next_open smallint;
BEGIN
    -- The hint is not transactional: a crash, a rollback or a copy can leave it behind.
    IF pg_sequence_last_value('pgrondo.open_segment') IS DISTINCT FROM open_now THEN
        PERFORM setval('pgrondo.open_segment', open_now);
    END IF;
    -- A producer that followed such a hint may have written to a free segment.
    UPDATE pgrondo.segment SET state = 'sealed', opened_at = at, sealed_at = at
    WHERE CASE state WHEN 'free' THEN pgrondo._next_id(segment, above => 0) IS NOT NULL END;

    IF (age >= retention / 2
        OR (age >= retention / 8 AND bounds.last_id - bounds.first_id >= enough_jobs)) IS NOT TRUE
    THEN
        RETURN false;
    END IF;
    SELECT segment INTO next_open FROM pgrondo.segment WHERE state = 'free'
    ORDER BY segment < open_now, segment LIMIT 1;
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    UPDATE pgrondo.segment SET state = 'sealed', sealed_at = at WHERE segment = open_now;
    UPDATE pgrondo.segment SET state = 'open', opened_at = at WHERE segment = next_open;
    PERFORM setval('pgrondo.open_segment', next_open);
    RETURN true;
END $$;

-- The blocks that one step of a walk reads, from the first that holds a job. Nulls at the end.
CREATE OR REPLACE FUNCTION pgrondo._next_window(
    source smallint, from_block bigint, OUT low bigint, OUT high bigint
) LANGUAGE plpgsql STABLE AS $$
DECLARE
    most_blocks CONSTANT int := 256;
BEGIN
    low := pgrondo._block_of(
        pgrondo._next_id(source, above => pgrondo._block_start(from_block) - 1));
    high := low + most_blocks - 1;
END $$;

-- Carries one bounded part of the stragglers from a block on, and returns the block to go on from.
CREATE OR REPLACE FUNCTION pgrondo._carry(source smallint, from_block bigint, cutoff timestamptz)
RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    most_jobs CONSTANT int := 2000;
    blocks CONSTANT record := pgrondo._next_window(source, from_block);
    live_ids bigint[];
    ids bigint[];
    next_block bigint;
    t pgrondo.ticket;
BEGIN
    IF blocks.low IS NULL THEN
        RETURN NULL;
    END IF;
    WITH sized AS MATERIALIZED (
        SELECT *, sum(pgrondo._count(mask)) OVER (ORDER BY block) <= most_jobs AS fits
        FROM pgrondo._stragglers(source, blocks.low, blocks.high, cutoff)
    )
    SELECT ARRAY(SELECT j.id FROM sized, pgrondo._ids(block, mask) j WHERE fits AND live),
           ARRAY(SELECT j.id FROM sized, pgrondo._ids(block, mask) j WHERE fits AND NOT live),
           coalesce((SELECT min(block) FROM sized WHERE NOT fits), blocks.high + 1)
    INTO live_ids, ids, next_block;

    -- A ticket's lock keeps its jobs from writing to the old segment. One that another transaction
    -- has locked stays for the next walk.
    FOREACH t IN ARRAY
        pgrondo._try_lock_tickets(live_ids, '{ready, running, timer, blocked, dead}')
    LOOP
        t.segment := 0;
        PERFORM pgrondo._rewrite(t);
        ids := ids || pgrondo._id_array(t.block, t.mask);
    END LOOP;
    IF cardinality(ids) > 0 THEN
        PERFORM pgrondo._remove_rows(source, ids, keep => true);
    END IF;
    RETURN next_block;
END $$;

-- Deletes one bounded part of the expired jobs from a block on, and returns the block to go on
-- from.
CREATE OR REPLACE FUNCTION pgrondo._thin(source smallint, from_block bigint, cutoff timestamptz)
RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    most_jobs CONSTANT int := 2000;
    blocks CONSTANT record := pgrondo._next_window(source, from_block);
    ids CONSTANT bigint[] := ARRAY(
        SELECT j.id FROM pgrondo._ended_jobs(source, blocks.low, blocks.high, cutoff) e,
                         pgrondo._ids(e.block, nullif(e.expired, 0)) j
        ORDER BY j.id LIMIT most_jobs);
BEGIN
    IF cardinality(ids) > 0 THEN
        PERFORM pgrondo._delete_jobs(source, ids);
    END IF;
    RETURN coalesce(pgrondo._block_of(ids[most_jobs]), blocks.high + 1);
END $$;

-- The writers are read before the rows: what one of them commits afterwards, the count would miss.
-- Whoever begins to write later draws ids above last_id.
CREATE OR REPLACE FUNCTION pgrondo._begin_walk(source smallint) RETURNS pgrondo.segment_walk
LANGUAGE plpgsql AS $$
DECLARE
    walk pgrondo.segment_walk;
BEGIN
    walk.segment := source;
    walk.had_writers := pgrondo._writing(('pgrondo.job_' || source)::regclass) <> '{}';
    walk.last_id := (pgrondo._id_range(source)).last_id;
    walk.thinning := false;
    walk.from_block := 0;
    walk.staying := 0;
    walk.expired := 0;
    walk.seconds := 0;
    RETURN walk;
END $$;

-- Adds one window's jobs to the counts. It reads tickets and endings in one snapshot, so a job that
-- ends meanwhile is counted. One that is retried behind the walk is counted by that retry.
CREATE OR REPLACE FUNCTION pgrondo._count_window(
    INOUT walk pgrondo.segment_walk, cutoff timestamptz
) LANGUAGE plpgsql AS $$
DECLARE
    blocks CONSTANT record := pgrondo._next_window(walk.segment, walk.from_block);
BEGIN
    SELECT walk.staying + coalesce(sum(pgrondo._count(e.kept)), 0) + (
               SELECT coalesce(sum(pgrondo._count(t.mask)), 0)
               FROM pgrondo._tickets(blocks.low, blocks.high) t WHERE t.segment = walk.segment),
           walk.expired + coalesce(sum(pgrondo._count(e.expired)), 0),
           least(walk.oldest_ending, min(e.oldest_ending))
    INTO walk.staying, walk.expired, walk.oldest_ending
    FROM pgrondo._ended_jobs(walk.segment, blocks.low, blocks.high, cutoff) e;
    walk.from_block := blocks.high + 1;
END $$;

-- Decides from a finished count what becomes of the segment. Returns whether to thin it.
CREATE OR REPLACE FUNCTION pgrondo._act_on_count(
    s pgrondo.segment, walk pgrondo.segment_walk, retention interval
) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    at CONSTANT timestamptz := clock_timestamp();
    bounds CONSTANT record := pgrondo._id_range(s.segment);
    few CONSTANT bigint := greatest(1000, (bounds.last_id - bounds.first_id + 1) / 20);
    overdue_at CONSTANT timestamptz := coalesce(walk.oldest_ending, at) + retention * 1.25;
    is_overdue CONSTANT boolean := walk.expired > 0 AND overdue_at <= at;
BEGIN
    IF walk.staying = 0 AND (walk.had_writers OR bounds.last_id IS DISTINCT FROM walk.last_id) THEN
        PERFORM pgrondo._note_blocked(s.segment, 'blocked', pgrondo._lock_holder(s.segment));
    ELSIF walk.staying = 0 THEN
        UPDATE pgrondo.segment
        SET state = 'retired', retired_at = at, retired_by = pg_current_xact_id(),
            older_readers = NULL, tries = 0, first_id = bounds.first_id, last_id = bounds.last_id,
            bytes = pgrondo._segment_bytes(segment)
        WHERE segment = s.segment;
    ELSIF walk.staying <= few OR (is_overdue AND walk.staying <= walk.expired)
          OR (SELECT count(*) FROM pgrondo.segment WHERE state = 'free') < 2 THEN
        -- A second carry, for tickets that were locked, waits a little.
        UPDATE pgrondo.segment
        SET carry_from = 0, tries = tries + 1,
            next_try_at = at + least(tries, 5) * least(retention / 16, interval '1 second')
        WHERE segment = s.segment;
    ELSIF is_overdue THEN
        RETURN true;
    ELSE
        -- Many jobs must stay, and waiting for them to end is cheaper than copying them. It looks
        -- less often the longer that lasts, but again by the time that any history is overdue.
        UPDATE pgrondo.segment
        SET next_try_at = greatest(
            at + retention / 16, at + make_interval(secs => 10 * walk.seconds),
            least(at + (at - sealed_at - retention) / 4, overdue_at))
        WHERE segment = s.segment;
    END IF;
    RETURN false;
END $$;

-- One step for a sealed segment whose retention has passed.
CREATE OR REPLACE FUNCTION pgrondo._empty(s pgrondo.segment, retention interval) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    began CONSTANT float8 := pgrondo._epoch();
    cutoff CONSTANT timestamptz := pgrondo._expiry_clock() - retention;
    walk pgrondo.segment_walk;
BEGIN
    DELETE FROM pgrondo.segment_walk WHERE segment = s.segment RETURNING * INTO walk;
    IF s.carry_from IS NOT NULL THEN
        UPDATE pgrondo.segment SET carry_from = pgrondo._carry(s.segment, s.carry_from, cutoff)
        WHERE segment = s.segment;
        RETURN;
    ELSIF NOT FOUND THEN
        walk := pgrondo._begin_walk(s.segment);
    END IF;

    IF walk.thinning THEN
        walk.from_block := pgrondo._thin(s.segment, walk.from_block, cutoff);
    ELSE
        walk := pgrondo._count_window(walk, cutoff);
    END IF;
    walk.seconds := walk.seconds + pgrondo._epoch() - began;

    IF walk.from_block <= pgrondo._block_of(walk.last_id) THEN
        INSERT INTO pgrondo.segment_walk SELECT walk.*;
    ELSIF walk.thinning THEN
        -- With a short retention, a large segment that drains slowly would always be overdue.
        UPDATE pgrondo.segment
        SET next_try_at = clock_timestamp() + make_interval(secs => 4 * walk.seconds)
        WHERE segment = s.segment;
    ELSIF pgrondo._act_on_count(s, walk, retention) THEN
        walk.thinning := true;
        walk.from_block := 0;
        INSERT INTO pgrondo.segment_walk SELECT walk.*;
    END IF;
END $$;

-- One step for the oldest segment that is due, if there is one. Returns whether there was.
CREATE OR REPLACE FUNCTION pgrondo._recycle(retention interval) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    at CONSTANT timestamptz := clock_timestamp();
    s pgrondo.segment;
BEGIN
    SELECT * INTO s FROM pgrondo.segment
    WHERE next_try_at <= at
      AND (state = 'retired' OR (state = 'sealed' AND sealed_at + retention <= at))
    ORDER BY state = 'sealed', sealed_at LIMIT 1;
    IF NOT FOUND OR pgrondo._is_held() THEN
        RETURN false;
    END IF;

    -- Until a segment has retired, a new child may still name a parent in it.
    PERFORM pgrondo._watch_edge_writers();
    IF pgrondo._expiry_clock() < coalesce(s.retired_at, s.sealed_at + retention) THEN
        PERFORM pgrondo._note_blocked(s.segment, 'snapshot', pgrondo._pid_of(edge_writers[1]))
        FROM pgrondo.upkeep;
    ELSIF s.state = 'retired' THEN
        PERFORM pgrondo._prune(s);
    ELSE
        PERFORM pgrondo._empty(s, retention);
    END IF;
    RETURN true;
END $$;
