-- The storage. docs/architecture.md explains how the parts fit.
--
-- Tables without a primary key have REPLICA IDENTITY FULL, or a publication of all tables would
-- refuse their deletes. Several indexes carry a predicate that every row meets: it keeps the planner,
-- whose statistics here are always stale, from using that index for another index's query.

CREATE TABLE pgrondo.version (
    version int PRIMARY KEY,
    oldest_client int NOT NULL,
    applied_at timestamptz NOT NULL DEFAULT now()
);
INSERT INTO pgrondo.version (version, oldest_client) VALUES (1, 1);

-- Jobs and batches draw from one sequence. It caches nothing, so ids rise across sessions.
CREATE SEQUENCE pgrondo.job_id;
-- Orders the internal tickets of one transaction, and names a key's turn.
CREATE SEQUENCE pgrondo.note_id CACHE 1000;
-- A sequence, so that a producer with an old snapshot still reads today's value. Only a hint.
CREATE SEQUENCE pgrondo.open_segment MAXVALUE 16;

-- The ring: segments 1 to 16, and the overflow segment 0 ------------------------------------------

CREATE TABLE pgrondo.segment (
    segment smallint PRIMARY KEY,
    state text NOT NULL CHECK (state IN ('overflow', 'free', 'open', 'sealed', 'retired')),
    first_id bigint,
    last_id bigint,
    bytes bigint,
    opened_at timestamptz,
    sealed_at timestamptz,
    retired_at timestamptz,
    retired_by xid8,
    next_try_at timestamptz NOT NULL DEFAULT '-infinity',
    carry_from bigint,
    older_readers text[],
    holders text[],
    held_since timestamptz,
    tries int NOT NULL DEFAULT 0,
    pruned bigint NOT NULL DEFAULT 0,
    blocked bigint NOT NULL DEFAULT 0,
    revived bigint NOT NULL DEFAULT 0,
    last_outcome text,
    last_attempt_at timestamptz,
    blocker_pid int,
    blocker_application text,
    blocker_query text,
    blocker_since timestamptz
);
INSERT INTO pgrondo.segment (segment, state, opened_at)
SELECT n, CASE n WHEN 0 THEN 'overflow' WHEN 1 THEN 'open' ELSE 'free' END, CASE n WHEN 1 THEN now() END
FROM generate_series(0, 16) n;

DO $ring$ BEGIN
    PERFORM setval('pgrondo.open_segment', 1);
    FOR n IN 0..16 LOOP
        EXECUTE format($segment$
            CREATE TABLE pgrondo.job_%1$s (
                id bigint PRIMARY KEY,
                enqueued_at timestamptz NOT NULL,
                queue text COLLATE "C" NOT NULL,
                kind text COLLATE "C" NOT NULL,
                args jsonb NOT NULL,
                options jsonb
            ) WITH (%2$s);

            -- One row for the jobs of a block whose attempt ended alike. A job has at most one final row.
            CREATE TABLE pgrondo.attempt_%1$s (
                block bigint NOT NULL,
                mask bigint NOT NULL,
                started_at timestamptz,
                ended_at timestamptz NOT NULL,
                retry_at timestamptz,
                worker uuid,
                attempt int NOT NULL,
                final boolean NOT NULL,
                outcome text NOT NULL,
                error text,
                result jsonb
            ) WITH (%2$s);
            CREATE INDEX ON pgrondo.attempt_%1$s (block);
            CREATE INDEX attempt_%1$s_cancelled ON pgrondo.attempt_%1$s (block) WHERE outcome = 'cancelled';
            ALTER TABLE pgrondo.attempt_%1$s REPLICA IDENTITY FULL;
        $segment$, n,
        -- Rows that will be truncated gain nothing from a vacuum, and its lock would block the prune.
        'vacuum_truncate = off, toast.vacuum_truncate = off' || CASE WHEN n > 0 THEN
            ', autovacuum_vacuum_insert_threshold = -1, autovacuum_analyze_scale_factor = 2' ELSE '' END);
    END LOOP;
END $ring$;
CREATE INDEX ON pgrondo.attempt_0 (ended_at) WHERE final AND outcome <> 'dead';

-- What the ids chunk * 1024 to chunk * 1024 + 1023 hold, so that a search can step over them.
CREATE TABLE pgrondo.summary (
    chunk bigint PRIMARY KEY,
    first_at timestamptz NOT NULL,
    last_at timestamptz NOT NULL,
    queues text[] NOT NULL,
    kinds text[] NOT NULL
);

-- Tickets: a live job is on exactly one ----------------------------------------------------------
--
-- (block, mask) stands for the jobs block * 64 + i, for each bit i of mask. attempt counts the attempts
-- used. traits is null for a plain job, and otherwise holds what the engine needs of its options.

-- Lane 0 holds rechecks, lanes 1 to 5 the jobs of that priority, lanes 6 to 10 the turns of keys.
-- Rechecks and turns have no block. mask is never indexed, so that shrinking a ticket is a HOT update.
CREATE TABLE pgrondo.ready (
    stamp xid8 NOT NULL DEFAULT pg_current_xact_id(),
    first_id bigint NOT NULL,
    block bigint,
    mask bigint NOT NULL,
    ready_at timestamptz NOT NULL,
    attempt int NOT NULL DEFAULT 0,
    lane smallint NOT NULL,
    segment smallint,
    queue text COLLATE "C" NOT NULL,
    traits jsonb
);
CREATE INDEX ready_order ON pgrondo.ready (queue, lane, stamp, first_id);
CREATE INDEX ready_block ON pgrondo.ready (block) WHERE block IS NOT NULL;
ALTER TABLE pgrondo.ready REPLICA IDENTITY FULL;

CREATE TABLE pgrondo.running (
    lease bigint NOT NULL,
    block bigint NOT NULL,
    mask bigint NOT NULL,
    ready_at timestamptz NOT NULL,
    started_at timestamptz NOT NULL,
    worker uuid NOT NULL,
    attempt int NOT NULL,
    priority smallint NOT NULL,
    segment smallint NOT NULL,
    queue text COLLATE "C" NOT NULL,
    traits jsonb
) WITH (fillfactor = 70);
CREATE INDEX running_lease ON pgrondo.running (lease, block) WHERE lease IS NOT NULL;
CREATE INDEX running_block ON pgrondo.running (block) WHERE block IS NOT NULL;
ALTER TABLE pgrondo.running REPLICA IDENTITY FULL;

-- why is 'scheduled', 'retry' or 'signal'. Whoever changes due must also set stamp.
CREATE TABLE pgrondo.timer (
    id bigint PRIMARY KEY,
    stamp xid8 NOT NULL DEFAULT pg_current_xact_id(),
    due timestamptz NOT NULL,
    attempt int NOT NULL,
    priority smallint NOT NULL,
    segment smallint NOT NULL,
    why text NOT NULL,
    queue text COLLATE "C" NOT NULL,
    traits jsonb
);
CREATE INDEX timer_due ON pgrondo.timer (queue, due, id) WHERE due IS NOT NULL;
CREATE INDEX timer_stamp ON pgrondo.timer (queue, stamp) WHERE stamp IS NOT NULL;
CREATE INDEX timer_why ON pgrondo.timer (why, id) WHERE why <> 'scheduled';

-- why is 'key', 'parents' or 'batch'. key is set only while the job waits for it.
CREATE TABLE pgrondo.blocked (
    id bigint PRIMARY KEY,
    stamp xid8 NOT NULL DEFAULT pg_current_xact_id(),
    ready_at timestamptz NOT NULL,
    last_live_block bigint,
    attempt int NOT NULL,
    priority smallint NOT NULL,
    segment smallint NOT NULL,
    why text NOT NULL,
    queue text COLLATE "C" NOT NULL,
    key text COLLATE "C",
    traits jsonb
);
CREATE INDEX blocked_key ON pgrondo.blocked (queue, key, priority, id) WHERE key IS NOT NULL;

CREATE TABLE pgrondo.dead (
    id bigint PRIMARY KEY,
    died_at timestamptz NOT NULL,
    attempt int NOT NULL,
    priority smallint NOT NULL,
    segment smallint NOT NULL,
    queue text COLLATE "C" NOT NULL,
    kind text COLLATE "C" NOT NULL,
    cause text COLLATE "C" NOT NULL,
    error text NOT NULL,
    traits jsonb
);
CREATE INDEX ON pgrondo.dead (died_at);

-- Workers and flow control -----------------------------------------------------------------------

CREATE TABLE pgrondo.worker (
    id uuid PRIMARY KEY,
    started_at timestamptz NOT NULL,
    beat_at timestamptz NOT NULL,
    reconnected_at timestamptz,
    lease interval NOT NULL,
    grace interval NOT NULL,
    held_at_death bigint,
    upkeep boolean NOT NULL,
    leases bigint[] NOT NULL,
    queues text[] NOT NULL,
    kinds text[],
    info jsonb NOT NULL
) WITH (fillfactor = 50);

-- A queue has a row only once it is configured, paused or keyed.
CREATE TABLE pgrondo.queue (
    name text COLLATE "C" PRIMARY KEY,
    keyed boolean NOT NULL DEFAULT false,
    key_limit int,
    max_running int,
    rate text,
    burst int,
    rate_limits text[],
    low_priority_share float8,
    paused_at timestamptz,
    paused_by text,
    pause_reason text
);

CREATE TABLE pgrondo.rate_limit (
    name text COLLATE "C" PRIMARY KEY,
    rate text NOT NULL,
    burst int
);

-- The next three tables are versioned: a change deletes the newest row and inserts the next, so that
-- the live row is the first one an index scan meets, however many dead ones an old snapshot keeps.

-- A rate limit's tokens, or the leases that count against a queue's cap.
CREATE TABLE pgrondo.bucket (
    name text COLLATE "C" NOT NULL,
    version bigint NOT NULL,
    tokens float8,
    counted_at timestamptz,
    leases bigint[],
    PRIMARY KEY (name, version)
);

-- floors holds, for each priority, the lowest id that may be waiting. parked are the jobs that keep
-- their place in a strict key while they wait to run again.
CREATE TABLE pgrondo.key_state (
    version bigint NOT NULL,
    turn bigint,
    turn_priority smallint,
    idle boolean NOT NULL,
    queue text COLLATE "C" NOT NULL,
    key text COLLATE "C" NOT NULL,
    holders bigint[] NOT NULL,
    parked bigint[] NOT NULL,
    floors bigint[] NOT NULL,
    PRIMARY KEY (queue, key, version)
);
CREATE INDEX key_state_idle ON pgrondo.key_state (version) WHERE idle;

-- The job's id is the version. The anchor keeps two first users of a key apart.
CREATE TABLE pgrondo.unique_key (
    digest bytea NOT NULL,
    id bigint NOT NULL,
    PRIMARY KEY (digest, id)
);
CREATE TABLE pgrondo.unique_anchor (digest bytea PRIMARY KEY);
-- Until when an ended job still counts.
CREATE TABLE pgrondo.unique_end (
    id bigint PRIMARY KEY,
    until timestamptz NOT NULL,
    digest bytea NOT NULL
);
CREATE INDEX ON pgrondo.unique_end (until);

-- Workflows --------------------------------------------------------------------------------------

-- The job id runs after the jobs (block, mask); those in done had completed when it was enqueued.
CREATE TABLE pgrondo.edge (
    id bigint NOT NULL,
    block bigint NOT NULL,
    mask bigint NOT NULL,
    done bigint NOT NULL,
    queue text COLLATE "C" NOT NULL,
    PRIMARY KEY (id, block)
);
CREATE INDEX edge_parents ON pgrondo.edge ((block + 0));

CREATE TABLE pgrondo.batch (
    id bigint PRIMARY KEY,
    name text,
    on_success bigint,
    on_end bigint,
    last_live_block bigint,
    created_at timestamptz NOT NULL,
    closed_at timestamptz,
    cancelled_at timestamptz,
    ended_at timestamptz,
    settled_at timestamptz
);
CREATE INDEX ON pgrondo.batch (settled_at) WHERE settled_at IS NOT NULL;

CREATE TABLE pgrondo.batch_member (
    batch bigint NOT NULL,
    block bigint NOT NULL,
    mask bigint NOT NULL
);
CREATE INDEX ON pgrondo.batch_member (batch, block);
ALTER TABLE pgrondo.batch_member REPLICA IDENTITY FULL;

CREATE TABLE pgrondo.batch_delta (
    batch bigint NOT NULL,
    total bigint NOT NULL DEFAULT 0,
    completed bigint NOT NULL DEFAULT 0,
    cancelled bigint NOT NULL DEFAULT 0,
    dead bigint NOT NULL DEFAULT 0,
    discarded bigint NOT NULL DEFAULT 0
);
CREATE INDEX ON pgrondo.batch_delta (batch);
ALTER TABLE pgrondo.batch_delta REPLICA IDENTITY FULL;

-- topic is 'step', 'sleep' or 'signal': what a handler saved, and how far its waits have come.
CREATE TABLE pgrondo.step (
    id bigint NOT NULL,
    topic text COLLATE "C" NOT NULL,
    name text COLLATE "C" NOT NULL,
    nth int NOT NULL,
    saved_at timestamptz NOT NULL,
    result jsonb NOT NULL,
    PRIMARY KEY (id, topic, name, nth)
);

CREATE TABLE pgrondo.sent_signal (
    id bigint NOT NULL,
    sent_at timestamptz NOT NULL,
    taken_by int,
    name text COLLATE "C" NOT NULL,
    payload jsonb NOT NULL
);
CREATE INDEX ON pgrondo.sent_signal (id, name, sent_at);
ALTER TABLE pgrondo.sent_signal REPLICA IDENTITY FULL;

CREATE TABLE pgrondo.progress (
    id bigint PRIMARY KEY,
    fraction float8,
    message text,
    checkpoint jsonb
);

-- Counts and upkeep ------------------------------------------------------------------------------

-- Whoever ends jobs appends a row; upkeep folds the rows into tally_total and tally_minute.
CREATE TABLE pgrondo.tally_delta (
    at timestamptz NOT NULL DEFAULT clock_timestamp(),
    enqueued int NOT NULL DEFAULT 0,
    completed int NOT NULL DEFAULT 0,
    cancelled int NOT NULL DEFAULT 0,
    dead int NOT NULL DEFAULT 0,
    failures int NOT NULL DEFAULT 0,
    rescues int NOT NULL DEFAULT 0,
    runs int NOT NULL DEFAULT 0,
    wait_seconds real NOT NULL DEFAULT 0,
    run_seconds real NOT NULL DEFAULT 0,
    queue text COLLATE "C" NOT NULL
);
ALTER TABLE pgrondo.tally_delta REPLICA IDENTITY FULL;

CREATE TABLE pgrondo.tally_total (
    queue text COLLATE "C" PRIMARY KEY,
    enqueued bigint NOT NULL DEFAULT 0,
    completed bigint NOT NULL DEFAULT 0,
    cancelled bigint NOT NULL DEFAULT 0,
    dead bigint NOT NULL DEFAULT 0,
    failures bigint NOT NULL DEFAULT 0,
    rescues bigint NOT NULL DEFAULT 0
);

CREATE TABLE pgrondo.tally_minute (
    minute timestamptz NOT NULL,
    queue text COLLATE "C" NOT NULL,
    completed bigint NOT NULL,
    cancelled bigint NOT NULL,
    dead bigint NOT NULL,
    failures bigint NOT NULL,
    rescues bigint NOT NULL,
    runs bigint NOT NULL,
    wait_seconds float8 NOT NULL,
    run_seconds float8 NOT NULL,
    live bigint,
    PRIMARY KEY (minute, queue)
);

CREATE TABLE pgrondo.setting (
    name text PRIMARY KEY,
    value text NOT NULL
);
INSERT INTO pgrondo.setting
VALUES ('retention', '24h'), ('dead_retention', 'forever'), ('reclaim', 'truncate'), ('snapshot_grace', '10m');

-- One row. Jobs up to counted_through are in tally_total; those up to next_through will be once
-- the transactions in producers have ended.
CREATE TABLE pgrondo.upkeep (
    singleton boolean PRIMARY KEY DEFAULT true CHECK (singleton),
    counted_through bigint NOT NULL DEFAULT 0,
    next_through bigint NOT NULL DEFAULT 0,
    producers text[] NOT NULL DEFAULT '{}',
    folded_at timestamptz NOT NULL DEFAULT '-infinity',
    edge_writers text[] NOT NULL DEFAULT '{}'
);
INSERT INTO pgrondo.upkeep DEFAULT VALUES;

-- These turn over all the time. Truncating their empty tail would take an exclusive lock.
DO $vacuum$
DECLARE
    name text;
BEGIN
    FOREACH name IN ARRAY ARRAY[
        'ready', 'running', 'timer', 'blocked', 'dead', 'worker', 'queue', 'bucket', 'key_state', 'unique_key',
        'unique_anchor', 'unique_end', 'edge', 'batch', 'batch_member', 'batch_delta', 'step', 'sent_signal',
        'progress', 'tally_delta', 'tally_total', 'tally_minute', 'summary', 'segment', 'upkeep'
    ] LOOP
        EXECUTE format(
            'ALTER TABLE pgrondo.%I SET (vacuum_truncate = off, toast.vacuum_truncate = off, vacuum_index_cleanup = on,'
            ' autovacuum_vacuum_scale_factor = 0.02, autovacuum_vacuum_threshold = 1000, autovacuum_vacuum_cost_delay = 0)',
            name);
    END LOOP;
END $vacuum$;

-- Types that the functions pass around -----------------------------------------------------------

-- A ticket in hand. place and address say where it was read; the last three say how its attempt ended.
CREATE TYPE pgrondo.ticket AS (
    block bigint, mask bigint, queue text, priority smallint, segment smallint, attempt int, traits jsonb,
    ready_at timestamptz, why text, place text, address tid, lease bigint, worker uuid, started_at timestamptz,
    outcome text, error text, result jsonb
);

CREATE TYPE pgrondo.span AS (
    lane smallint, stamp xid8, first_id bigint, last_stamp xid8, last_id bigint, occupied boolean, unmoved boolean
);
CREATE TYPE pgrondo.bookmark AS (spans pgrondo.span[], holes xid8[], lapses_at float8);

CREATE TYPE pgrondo.timer_bookmark AS (
    due timestamptz, id bigint, horizon xid8, holes xid8[], skipped bigint[], look_far_at float8, lapses_at float8
);

CREATE TYPE pgrondo.key_candidate AS (id bigint, priority smallint, key_limit int, available boolean);

CREATE TYPE pgrondo.claimed AS (
    id bigint, kind text, args jsonb, attempt int, priority int, enqueued_at timestamptz, run_at timestamptz,
    options jsonb, status jsonb
);

CREATE TYPE pgrondo.relative AS (id bigint, kind text, state text, result jsonb, error text);

CREATE TYPE pgrondo.job_filter AS (
    queue text, kind text, key text, state text, batch bigint, since timestamptz, until timestamptz,
    error text, search text, cause text, ids bigint[], before bigint, page_size int
);

-- Schedules --------------------------------------------------------------------------------------

-- next_at is null while it is paused. error and retry_at are set while it fails to enqueue.
CREATE TABLE pgrondo.schedule (
    name text COLLATE "C" PRIMARY KEY,
    spec text NOT NULL,
    timezone text NOT NULL,
    kind text NOT NULL,
    args jsonb NOT NULL,
    queue text NOT NULL,
    options jsonb NOT NULL,
    missed text NOT NULL,
    overlap text NOT NULL,
    next_at timestamptz,
    last_at timestamptz,
    last_job bigint,
    error text,
    retry_at timestamptz
);
