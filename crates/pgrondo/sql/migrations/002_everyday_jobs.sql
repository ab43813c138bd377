-- An open transaction keeps running the functions of version 1, which build rows by position. So
-- this adds no field to a type or a table of that version.

INSERT INTO pgrondo.version (version, oldest_client) VALUES (2, 1);

-- Functions of this schema that workers call on time, as they fire schedules, for an interface that
-- is built on the engine. Each returns the seconds until it is due again, or null.
CREATE TABLE pgrondo.timed_routine (name text PRIMARY KEY);

-- Jobs that have been cancelled, and end once their ticket is free. It has no key, so that two
-- cancels of one job do not wait for each other.
CREATE TABLE pgrondo.late_cancel (id bigint NOT NULL, spent int, reason text)
WITH (vacuum_truncate = off);
CREATE INDEX ON pgrondo.late_cancel (id);
ALTER TABLE pgrondo.late_cancel REPLICA IDENTITY FULL;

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

-- Dependencies and batches ------------------------------------------------------------------------

-- The batch that a job is a callback of, for when the job is retried.
CREATE TABLE pgrondo.batch_callback (id bigint PRIMARY KEY, batch bigint NOT NULL)
WITH (vacuum_truncate = off);
INSERT INTO pgrondo.batch_callback
SELECT callback, id FROM pgrondo.batch, unnest(ARRAY[on_success, on_end]) callback
WHERE callback IS NOT NULL;

-- All of the batch's members below this block had ended. The highest row counts.
CREATE TABLE pgrondo.batch_cursor (batch bigint NOT NULL, block bigint NOT NULL)
WITH (vacuum_truncate = off);
CREATE INDEX ON pgrondo.batch_cursor (batch, block);
ALTER TABLE pgrondo.batch_cursor REPLICA IDENTITY FULL;

-- When upkeep last swept a batch's rows, and how far a sweep that is under way has come.
CREATE TABLE pgrondo.batch_sweep (
    batch bigint PRIMARY KEY,
    swept_at timestamptz NOT NULL,
    from_block bigint NOT NULL DEFAULT 0
) WITH (vacuum_truncate = off);
CREATE INDEX ON pgrondo.batch_sweep (swept_at);
INSERT INTO pgrondo.batch_sweep (batch, swept_at) SELECT id, created_at FROM pgrondo.batch;

-- Version 1 left a batch settled when a member of it was retried.
UPDATE pgrondo.batch b SET settled_at = NULL
WHERE settled_at IS NOT NULL AND 0 < (
    SELECT sum(total - completed - cancelled - dead) FROM pgrondo.batch_delta WHERE batch = b.id);

-- Version 1 noted only the parents that had completed before their child was enqueued, so a retry
-- of the child blamed any other that had been pruned. This notes the rest, for the children that
-- have never started. A parent that is pruned already counts as completed, unless the child was
-- first cancelled for a parent's sake. It uses the functions of version 1, which are still there.
DO $done$ BEGIN
    IF EXISTS (SELECT FROM pgrondo.edge) THEN
        WITH unstarted AS (
            SELECT block, mask, ended_at, error FROM pgrondo._all_attempts
            WHERE outcome = 'cancelled' AND attempt = 0
            UNION ALL
            SELECT block, mask, 'infinity', NULL FROM pgrondo._tickets(0, 1::bigint << 56)
            WHERE attempt = 0
        ), edges AS MATERIALIZED (
            SELECT DISTINCT ON (e.id, e.block) e.id, e.block, e.mask,
                   coalesce(u.error LIKE 'its parent, job %', false) AS blamed_a_parent
            FROM unstarted u, LATERAL (
                SELECT * FROM pgrondo.edge
                WHERE id BETWEEN pgrondo._first_id(u.block, u.mask)
                             AND pgrondo._last_id(u.block, u.mask)
                  AND u.mask & pgrondo._bit(id) <> 0 AND mask <> done OFFSET 0) e
            ORDER BY e.id, e.block, u.ended_at
        ), parents AS MATERIALIZED (
            SELECT s.* FROM (
                SELECT array_agg(block) AS blocks, array_agg(mask) AS masks
                FROM (SELECT block, bit_or(mask) AS mask FROM edges GROUP BY block) by_block
            ) asked, pgrondo._standing(asked.blocks, asked.masks) s
        ), known AS MATERIALIZED (
            -- Both sides have the same blocks. A full join cannot be planned as a nested loop.
            SELECT e.id, e.block, e.mask & CASE WHEN e.blamed_a_parent THEN p.completed
                                                ELSE ~(p.live | p.failed) END AS done
            FROM edges e FULL JOIN parents p ON p.block = e.block
        )
        UPDATE pgrondo.edge e SET done = e.done | k.done
        FROM known k WHERE e.id = k.id AND e.block = k.block AND k.done & ~e.done <> 0;
    END IF;
END $done$;

-- Calls and feeds ---------------------------------------------------------------------------------

-- A handler's call of other jobs, whose ids are in the order given. None of them above
-- last_live_block was live when the caller last looked.
CREATE TABLE pgrondo.job_call (
    id bigint NOT NULL,
    called_at timestamptz NOT NULL,
    last_live_block bigint NOT NULL,
    name text COLLATE "C" NOT NULL,
    jobs bigint[] NOT NULL,
    PRIMARY KEY (id, name)
) WITH (vacuum_truncate = off, toast.vacuum_truncate = off, fillfactor = 80);

-- The same jobs by block. Those in attached are cancelled with their caller.
CREATE TABLE pgrondo.call_edge (
    id bigint NOT NULL,
    block bigint NOT NULL,
    mask bigint NOT NULL,
    attached bigint NOT NULL,
    name text COLLATE "C" NOT NULL,
    PRIMARY KEY (id, name, block)
) WITH (vacuum_truncate = off, toast.vacuum_truncate = off);
CREATE INDEX call_edge_callers ON pgrondo.call_edge ((block + 0), id);

-- lease and nth name the entry within its run, so that a write which is repeated adds nothing.
CREATE TABLE pgrondo.feed_entry (
    id bigint NOT NULL,
    seq bigint NOT NULL,
    bytes bigint NOT NULL,
    at timestamptz NOT NULL,
    lease bigint NOT NULL,
    nth int,
    type text NOT NULL,
    value jsonb NOT NULL,
    PRIMARY KEY (id, seq)
) WITH (vacuum_truncate = off, toast.vacuum_truncate = off, autovacuum_vacuum_scale_factor = 0.02);

-- Jobs that have been deleted, whose feeds may not have been yet.
CREATE TABLE pgrondo.feed_sweep (id bigint PRIMARY KEY) WITH (vacuum_truncate = off);

-- It takes the place of job_filter.
CREATE TYPE pgrondo.job_search AS (
    queue text, kind text, key text, unique_key text, state text, batch bigint, since timestamptz,
    until timestamptz, error text, search text, cause text, ids bigint[], before bigint,
    page_size int, phrase text, failed boolean
);

-- Rates for keys, costs and back-offs -------------------------------------------------------------

-- The settings of a queue that stand in for options which its jobs lack.
CREATE TABLE pgrondo.queue_default (queue text COLLATE "C" PRIMARY KEY, options jsonb NOT NULL);

-- A key's tokens, and the timer that wakes it. From idle_at on the row says no more than its
-- absence would. It is versioned, as key_state is, and so is token_line.
CREATE TABLE pgrondo.key_bucket (
    version bigint NOT NULL,
    tokens float8,
    counted_at timestamptz,
    timer bigint,
    wakes_at timestamptz,
    idle_at timestamptz NOT NULL,
    queue text COLLATE "C" NOT NULL,
    key text COLLATE "C" NOT NULL,
    PRIMARY KEY (queue, key, version)
);
CREATE INDEX key_bucket_idle ON pgrondo.key_bucket (idle_at);

-- The queues for which a rate limit's next tokens are kept.
CREATE TABLE pgrondo.token_line (
    version bigint NOT NULL,
    bucket text COLLATE "C" NOT NULL,
    rate text NOT NULL,
    places jsonb NOT NULL,
    PRIMARY KEY (bucket, version)
);

-- The key is empty for a whole queue. Rows are only appended, and the latest time counts.
CREATE TABLE pgrondo.backed_off (
    until timestamptz NOT NULL,
    queue text COLLATE "C" NOT NULL,
    key text COLLATE "C" NOT NULL
);
CREATE INDEX backed_off_key ON pgrondo.backed_off (queue, key, until);
CREATE INDEX backed_off_any_key ON pgrondo.backed_off (queue, until) WHERE key <> '';
CREATE INDEX backed_off_passed ON pgrondo.backed_off (until) WHERE queue <> '';
ALTER TABLE pgrondo.backed_off REPLICA IDENTITY FULL;

DO $vacuum$
DECLARE
    name text;
BEGIN
    FOREACH name IN ARRAY ARRAY['key_bucket', 'token_line', 'backed_off'] LOOP
        EXECUTE format(
            'ALTER TABLE pgrondo.%I SET (vacuum_truncate = off, toast.vacuum_truncate = off,'
            ' vacuum_index_cleanup = on, autovacuum_vacuum_scale_factor = 0.02,'
            ' autovacuum_vacuum_threshold = 1000, autovacuum_vacuum_cost_delay = 0)', name);
    END LOOP;
END $vacuum$;

-- Topics and declarations -------------------------------------------------------------------------

-- stem and pattern follow from the topic. ordinary holds the options in their stored form, if they
-- are all ordinary.
CREATE TABLE pgrondo.topic_subscriber (
    name text COLLATE "C" PRIMARY KEY,
    topic text NOT NULL,
    stem text COLLATE "C" NOT NULL,
    pattern text COLLATE "C",
    kind text NOT NULL,
    queue text COLLATE "C" NOT NULL,
    options jsonb NOT NULL,
    ordinary jsonb
) WITH (vacuum_truncate = off);
CREATE INDEX topic_subscriber_stem ON pgrondo.topic_subscriber (stem);

-- The app that owns a schedule or a subscription, and since when its declarations have lacked it.
CREATE TABLE pgrondo.declared_name (
    dropped_at timestamptz,
    what text COLLATE "C" NOT NULL,
    name text COLLATE "C" NOT NULL,
    app text COLLATE "C" NOT NULL,
    source text COLLATE "C" NOT NULL,
    PRIMARY KEY (what, name)
);
CREATE INDEX declared_name_dropped ON pgrondo.declared_name (dropped_at)
WHERE dropped_at IS NOT NULL;

-- What each worker declared last. names is an object with a key for each item.
CREATE TABLE pgrondo.worker_declaration (
    worker uuid NOT NULL,
    declared_at timestamptz NOT NULL,
    app text COLLATE "C" NOT NULL,
    source text COLLATE "C" NOT NULL,
    digest bytea NOT NULL,
    names jsonb NOT NULL,
    PRIMARY KEY (worker, app, source)
);
CREATE INDEX worker_declaration_age ON pgrondo.worker_declaration (declared_at);

-- What operators see ------------------------------------------------------------------------------

-- Workers that rescue found silent. jobs are the first of those that each held.
CREATE TABLE pgrondo.lost_worker (
    id uuid PRIMARY KEY,
    started_at timestamptz NOT NULL,
    beat_at timestamptz NOT NULL,
    lost_at timestamptz NOT NULL,
    rescued bigint NOT NULL,
    jobs bigint[] NOT NULL,
    info jsonb NOT NULL
) WITH (vacuum_truncate = off, toast.vacuum_truncate = off);
CREATE INDEX ON pgrondo.lost_worker (lost_at);

-- Counts of attempts by kind: counts[i] belongs to counters[i]. See 4_features/17_kind_counts.sql.
CREATE TABLE pgrondo.kind_delta (
    at timestamptz NOT NULL,
    kind text COLLATE "C" NOT NULL,
    counters smallint[] NOT NULL,
    counts bigint[] NOT NULL
) WITH (vacuum_truncate = off, toast.vacuum_truncate = off);
CREATE INDEX ON pgrondo.kind_delta (at);
ALTER TABLE pgrondo.kind_delta REPLICA IDENTITY FULL;

CREATE TABLE pgrondo.kind_total (
    period timestamptz NOT NULL,
    kind text COLLATE "C" PRIMARY KEY,
    counters smallint[] NOT NULL,
    counts bigint[] NOT NULL
) WITH (vacuum_truncate = off, toast.vacuum_truncate = off, fillfactor = 50);

CREATE TABLE pgrondo.kind_snapshot (
    period timestamptz NOT NULL,
    expires_at timestamptz NOT NULL,
    kind text COLLATE "C" NOT NULL,
    counters smallint[] NOT NULL,
    counts bigint[] NOT NULL,
    PRIMARY KEY (kind, period)
) WITH (vacuum_truncate = off, toast.vacuum_truncate = off);
CREATE INDEX ON pgrondo.kind_snapshot (expires_at);
