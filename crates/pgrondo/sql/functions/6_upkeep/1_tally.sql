-- The permanent tally.
--
-- Producers write nothing for it. Upkeep counts job rows up to a watermark, below which no
-- transaction can still commit an id, and a reader counts the rows above it. Endings arrive as
-- deltas.

CREATE OR REPLACE FUNCTION pgrondo._add_enqueued(queues text[], counts bigint[]) RETURNS void
LANGUAGE sql AS $$
    INSERT INTO pgrondo.tally_total AS old (queue, enqueued)
    SELECT queue, sum(jobs) FROM unnest(queues, counts) c (queue, jobs) GROUP BY 1
    ON CONFLICT (queue) DO UPDATE SET enqueued = old.enqueued + excluded.enqueued
$$;

CALL pgrondo._define($define$
CREATE OR REPLACE FUNCTION pgrondo._census(source smallint, above bigint, through bigint)
RETURNS TABLE (
    chunk bigint, queue text, kind text, jobs bigint, first_at timestamptz, last_at timestamptz
) LANGUAGE plpgsql STABLE AS $$
BEGIN
    IN SEGMENT source:
        RETURN QUERY
        SELECT pgrondo._chunk_of(j.id), j.queue, j.kind,
               count(*), min(j.enqueued_at), max(j.enqueued_at)
        FROM pgrondo.job_N j WHERE j.id > above AND j.id <= through GROUP BY 1, 2, 3;
    END IN SEGMENT;
END $$
$define$);

-- Returns the queues that had new jobs.
CREATE OR REPLACE FUNCTION pgrondo._count_enqueued(above bigint, through bigint) RETURNS text[]
LANGUAGE plpgsql AS $$
DECLARE
    names text[];
    counts bigint[];
BEGIN
    WITH census AS MATERIALIZED (
        SELECT c.* FROM pgrondo.segment s, pgrondo._census(s.segment, above, through) c
    ), summarised AS (
        INSERT INTO pgrondo.summary AS old
        SELECT chunk, min(first_at), max(last_at),
               array_agg(DISTINCT queue), array_agg(DISTINCT kind)
        FROM census GROUP BY chunk
        ON CONFLICT (chunk) DO UPDATE SET
            first_at = least(old.first_at, excluded.first_at),
            last_at = greatest(old.last_at, excluded.last_at),
            queues = ARRAY(SELECT DISTINCT unnest(old.queues || excluded.queues)),
            kinds = ARRAY(SELECT DISTINCT unnest(old.kinds || excluded.kinds))
    )
    SELECT array_agg(queue), array_agg(jobs) INTO names, counts
    FROM (SELECT queue, sum(jobs) AS jobs FROM census GROUP BY 1) c;
    PERFORM pgrondo._add_enqueued(names, counts);
    RETURN names;
END $$;

-- Counts a bounded part of the jobs above counted, and moves that up. It goes in slices, because a
-- queue's row costs far more to write than a job's to read, and any job may have a queue to itself.
CREATE OR REPLACE FUNCTION pgrondo._count_some_enqueued(
    INOUT counted bigint, through bigint, OUT queues text[]
) LANGUAGE plpgsql AS $$
DECLARE
    most_jobs CONSTANT int := 100000;
    most_queues CONSTANT int := 1000;
    few_queues CONSTANT int := 100;
    smallest_slice CONSTANT int := 1024;
    largest_slice CONSTANT int := 8192;
    slice_size int := smallest_slice;
    slice_end bigint;
    slice_queues text[];
    jobs int := 0;
BEGIN
    queues := '{}';
    WHILE counted < through AND jobs < most_jobs AND cardinality(queues) < most_queues LOOP
        -- Ids can leap, so a slice starts at the first one in use.
        slice_end := least(through, slice_size - 1 + (
            SELECT min(pgrondo._next_id(s.segment, counted)) FROM pgrondo.segment s));
        slice_queues := pgrondo._count_enqueued(above => counted, through => slice_end);
        queues := queues || slice_queues;
        counted := slice_end;
        jobs := jobs + slice_size;
        -- Each slice asks every segment, which small ones do not repay.
        slice_size := CASE WHEN cardinality(slice_queues) <= few_queues
                           THEN least(slice_size * 2, largest_slice) ELSE smallest_slice END;
    END LOOP;
END $$;

-- Folds a bounded number of deltas into the totals and the minutes.
CREATE OR REPLACE FUNCTION pgrondo._fold_some_deltas(OUT queues text[], OUT more boolean)
LANGUAGE plpgsql AS $$
DECLARE
    most_deltas CONSTANT int := 2000;
BEGIN
    WITH deltas AS (
        DELETE FROM pgrondo.tally_delta
        WHERE ctid = ANY (ARRAY(SELECT ctid FROM pgrondo.tally_delta LIMIT most_deltas))
        RETURNING *
    ), totals AS (
        INSERT INTO pgrondo.tally_total AS old
        SELECT queue, sum(enqueued), sum(completed), sum(cancelled), sum(dead), sum(failures),
               sum(rescues)
        FROM deltas GROUP BY queue
        ON CONFLICT (queue) DO UPDATE SET
            enqueued = old.enqueued + excluded.enqueued,
            completed = old.completed + excluded.completed,
            cancelled = old.cancelled + excluded.cancelled,
            dead = old.dead + excluded.dead,
            failures = old.failures + excluded.failures,
            rescues = old.rescues + excluded.rescues
    ), minutes AS (
        -- A replay or a move has negative counts, which change the tally but not what happened.
        INSERT INTO pgrondo.tally_minute AS old
        SELECT date_trunc('minute', at), queue, sum(greatest(completed, 0)),
               sum(greatest(cancelled, 0)), sum(least(greatest(dead, 0), failures)), sum(failures),
               sum(rescues), sum(runs), sum(wait_seconds::float8), sum(run_seconds::float8)
        FROM deltas GROUP BY 1, 2
        ON CONFLICT (minute, queue) DO UPDATE SET
            completed = old.completed + excluded.completed,
            cancelled = old.cancelled + excluded.cancelled,
            dead = old.dead + excluded.dead,
            failures = old.failures + excluded.failures,
            rescues = old.rescues + excluded.rescues,
            runs = old.runs + excluded.runs,
            wait_seconds = old.wait_seconds + excluded.wait_seconds,
            run_seconds = old.run_seconds + excluded.run_seconds
    )
    SELECT array_agg(DISTINCT queue), count(*) = most_deltas INTO queues, more FROM deltas;
END $$;

-- Notes in this minute's rows how many live jobs these queues have.
CREATE OR REPLACE FUNCTION pgrondo._note_live(queues text[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    this_minute CONSTANT timestamptz := date_trunc('minute', clock_timestamp());
BEGIN
    INSERT INTO pgrondo.tally_minute
    SELECT this_minute, t.queue, 0, 0, 0, 0, 0, 0, 0, 0,
           greatest(t.enqueued - t.completed - t.cancelled - t.dead, 0)
    FROM pgrondo.tally_total t WHERE t.queue = ANY (queues)
    ON CONFLICT (minute, queue) DO UPDATE SET live = excluded.live;
END $$;

-- Brings the tally up to date, once a second or at once if eager. Returns whether it did anything.
-- It writes nothing when the queue is idle.
CREATE OR REPLACE FUNCTION pgrondo._fold_tally(eager boolean) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    pace CONSTANT interval := '1 second';
    old pgrondo.upkeep;
    new pgrondo.upkeep;
    drawn bigint;
    writing text[];
    jobs record;
    deltas record;
    behind boolean;
BEGIN
    SELECT * INTO old FROM pgrondo.upkeep;
    IF NOT eager AND clock_timestamp() BETWEEN old.folded_at AND old.folded_at + pace THEN
        RETURN false;
    END IF;
    new := old;
    -- The sequence is read before the locks, so whoever drew an id up to drawn has either ended or
    -- is among the writers.
    drawn := greatest(pg_sequence_last_value('pgrondo.job_id'), old.next_through);
    IF drawn > old.counted_through THEN
        writing := pgrondo._writing('pgrondo.job_id');
        new.producers := pgrondo._still_writing(old.producers, writing);
        IF old.next_through = old.counted_through OR writing = '{}' THEN
            new.next_through := drawn;
            new.producers := writing;
        END IF;
    END IF;

    jobs := pgrondo._count_some_enqueued(old.counted_through, through =>
        CASE new.producers WHEN '{}' THEN new.next_through ELSE old.counted_through END);
    new.counted_through := jobs.counted;
    deltas := pgrondo._fold_some_deltas();
    IF new = old AND deltas.queues IS NULL THEN
        RETURN false;
    END IF;
    PERFORM pgrondo._note_live(jobs.queues || deltas.queues);

    behind := deltas.more OR (new.producers = '{}' AND new.counted_through < new.next_through);
    IF new.counted_through = new.next_through AND drawn > new.next_through THEN
        new.next_through := drawn;
        new.producers := writing;
    END IF;
    UPDATE pgrondo.upkeep
    SET counted_through = new.counted_through, next_through = new.next_through,
        producers = new.producers, folded_at = clock_timestamp() - pace * behind::int;
    RETURN true;
END $$;

-- A retired segment is read only while it has rows that are not counted yet. The rollback gives up
-- the locks on the segments.
CREATE OR REPLACE FUNCTION pgrondo._uncounted() RETURNS TABLE (queue text, jobs bigint)
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN QUERY SELECT c.queue, sum(c.jobs)::bigint
    FROM (SELECT s.segment, u.counted_through FROM pgrondo.segment s, pgrondo.upkeep u
          WHERE s.state <> 'retired' OR s.last_id > u.counted_through OFFSET 0) s,
        pgrondo._census(s.segment, above => s.counted_through, through => pgrondo._max_id()) c
    GROUP BY 1;
    RAISE SQLSTATE 'PR000';
EXCEPTION WHEN SQLSTATE 'PR000' THEN
    RETURN;
END $$;

CREATE OR REPLACE VIEW pgrondo.tally AS
SELECT queue, sum(enqueued)::bigint AS enqueued, sum(completed)::bigint AS completed,
       sum(cancelled)::bigint AS cancelled, sum(dead)::bigint AS dead,
       sum(enqueued - completed - cancelled - dead)::bigint AS live,
       sum(failures)::bigint AS failures, sum(rescues)::bigint AS rescues
FROM (
    SELECT queue, enqueued, completed, cancelled, dead, failures, rescues FROM pgrondo.tally_total
    UNION ALL
    SELECT queue, enqueued, completed, cancelled, dead, failures, rescues FROM pgrondo.tally_delta
    UNION ALL
    SELECT queue COLLATE "C", jobs, 0, 0, 0, 0, 0 FROM pgrondo._uncounted()
) parts GROUP BY queue;

CREATE OR REPLACE VIEW pgrondo.history AS
SELECT minute, queue, completed, cancelled, dead, failures, rescues, runs, wait_seconds,
       run_seconds, live
FROM pgrondo.tally_minute;
