-- Reading jobs: the view over all segments, and lookups that name the segments they need.
--
-- One query describes a job. It is installed twice: over all segments as the view, and over one at
-- a time in _describe.

-- Some rows of ready have no block, yet this has no WHERE. One would keep a join from using the
-- index, and each lookup would read every ticket.
CREATE OR REPLACE VIEW pgrondo._live AS
SELECT 'ready' AS state, block, mask, attempt, traits, ready_at AS due,
       NULL::timestamptz AS started_at
FROM pgrondo.ready
UNION ALL
SELECT 'running', block, mask, attempt + 1, traits, ready_at, started_at FROM pgrondo.running;

-- This serves the view, which cannot turn JIT off. As subqueries on every segment, its two lookups
-- per job look so costly that the server compiles for seconds, even when there are no jobs.
CREATE OR REPLACE FUNCTION pgrondo._all_attempts_of(job bigint) RETURNS SETOF pgrondo.attempt_0
LANGUAGE plpgsql STABLE COST 1 ROWS 1 AS $$
BEGIN
    RETURN QUERY
    SELECT * FROM pgrondo._all_attempts
    WHERE block = pgrondo._block_of(job) AND pgrondo._has(mask, job);
END $$;

DO $install$
DECLARE
    description text := $description$
        SELECT j.id, j.queue, j.kind, j.args,
               coalesce(
                   live.state,
                   CASE t.why WHEN 'retry' THEN 'retrying' WHEN 'signal' THEN 'blocked'
                              ELSE t.why END,
                   CASE WHEN b.id IS NOT NULL THEN 'blocked' END,
                   CASE last.outcome WHEN 'discarded' THEN 'dead' ELSE last.outcome END
               ) AS state,
               coalesce(live.attempt, t.attempt, b.attempt, last.attempt) AS attempt,
               greatest(
                   last.attempt,
                   coalesce(
                       (coalesce(live.traits, t.traits, b.traits) #> '{step, last}')::int,
                       coalesce(j.options -> 'step_attempts', j.options -> 'max_attempts',
                                '20')::int
                           + coalesce((coalesce(live.traits, t.traits, b.traits) -> 'spent')::int,
                                      0))
               ) AS max_attempts,
               coalesce((j.options -> 'priority')::int, 3) AS priority,
               j.options ->> 'key' AS key,
               j.enqueued_at,
               CASE WHEN t.id IS NOT NULL THEN nullif(t.due, 'infinity')
                    WHEN live.attempt > (live.state = 'running')::int THEN live.due
                    -- A retry has brought it forward, which leaves its options as they were.
                    WHEN (j.options ->> 'run_at')::timestamptz
                         > coalesce(live.started_at, last.started_at, now())
                         AND (b.why = 'key' OR num_nonnulls(live.due, last.started_at) > 0)
                    THEN coalesce(live.due, b.ready_at, last.started_at)
                    ELSE greatest(b.ready_at, (j.options ->> 'run_at')::timestamptz, j.enqueued_at)
               END AS run_at,
               last.ended_at AS finished_at,
               CASE WHEN last.outcome = 'completed' THEN NULL ELSE coalesce(last.error, (
                   SELECT a.error FROM pgrondo.attempt_N a WHERE a HOLDS j AND a.error IS NOT NULL
                   ORDER BY a.ended_at DESC LIMIT 1)) END AS error,
               last.result,
               coalesce(live.started_at, last.started_at, (
                   SELECT max(a.started_at) FROM pgrondo.attempt_N a WHERE a HOLDS j
               )) AS started_at,
               j.options -> 'meta' AS meta,
               (j.options -> 'batch')::bigint AS batch,
               coalesce(j.options - '{meta, erased, notice}'::text[], '{}') AS options,
               CASE WHEN num_nonnulls(p.fraction, p.message) > 0
                    THEN jsonb_build_object('fraction', p.fraction, 'message', p.message)
               END AS progress,
               p.checkpoint
        FROM pgrondo.job_N j
        LEFT JOIN pgrondo._live live ON live HOLDS j
        LEFT JOIN pgrondo.timer t ON t.id = j.id
        LEFT JOIN pgrondo.blocked b ON b.id = j.id
        LEFT JOIN pgrondo.progress p ON p.id = j.id
        LEFT JOIN pgrondo.attempt_N last ON last HOLDS j AND last.final
    $description$;
    over_all text;
BEGIN
    -- A view calls functions as its reader, who may not call _block_of or _has.
    description := regexp_replace(description, '([a-z]+) HOLDS j',
        E'\\1.block = j.id >> 6 AND (\\1.mask >> (j.id & 63)::int) & 1 = 1', 'g');
    over_all := replace(description, '.job_N', '._all_jobs');
    over_all := replace(over_all, '.attempt_N a ', '._all_attempts_of(j.id) a ');
    over_all := replace(over_all, '.attempt_N', '._all_attempts');
    EXECUTE 'CREATE OR REPLACE VIEW pgrondo.jobs AS ' || over_all;
    CALL pgrondo._define($define$
        CREATE OR REPLACE FUNCTION pgrondo._describe(source smallint, ids bigint[])
        RETURNS SETOF pgrondo.jobs LANGUAGE plpgsql STABLE
        SET enable_hashjoin = off SET enable_mergejoin = off SET enable_material = off
        SET join_collapse_limit = 1 AS $$
        BEGIN
            IN SEGMENT source:
                IF EXISTS (SELECT FROM pgrondo.job_N WHERE id = ANY (ids)) THEN
                    RETURN QUERY $define$ || description || $define$ WHERE j.id = ANY (ids);
                END IF;
            END IN SEGMENT;
        END $$
    $define$);
END $install$;

-- The rollback gives up the locks on the segments, which would otherwise last as long as the
-- caller's transaction and block their prune. The rows already returned stay.
CREATE OR REPLACE FUNCTION pgrondo._look_up(ids bigint[]) RETURNS SETOF pgrondo.jobs
LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF cardinality(ids) > 0 THEN
        RETURN QUERY
        SELECT j.* FROM (
            SELECT pgrondo._readable_segments()
            UNION
            SELECT t.segment FROM unnest(ids) id, pgrondo._ticket_of(id) t
        ) s (segment), pgrondo._describe(s.segment, ids) j;
        RAISE SQLSTATE 'PR000';
    END IF;
EXCEPTION WHEN SQLSTATE 'PR000' THEN
    RETURN;
END $$;

CREATE OR REPLACE FUNCTION pgrondo.job(id bigint) RETURNS SETOF pgrondo.jobs
LANGUAGE plpgsql STABLE ROWS 1 AS $$
BEGIN
    RETURN QUERY SELECT * FROM pgrondo._look_up(ARRAY[id]);
END $$;

CREATE OR REPLACE FUNCTION pgrondo.results(ids bigint[])
RETURNS TABLE (id bigint, state text, result jsonb, error text)
LANGUAGE plpgsql STABLE AS $$
DECLARE
    ended CONSTANT bigint[] := ARRAY(
        SELECT DISTINCT i FROM unnest(ids) i
        WHERE NOT EXISTS (SELECT FROM pgrondo._ticket_of(i) WHERE place <> 'dead'));
BEGIN
    RETURN QUERY
    SELECT i, j.state, j.result, j.error
    FROM unnest(ended) i LEFT JOIN pgrondo._look_up(ended) j ON j.id = i;
END $$;

CREATE OR REPLACE FUNCTION pgrondo.attempts(id bigint) RETURNS TABLE (
    attempt int, outcome text, started_at timestamptz, ended_at timestamptz, retry_at timestamptz,
    worker uuid, error text, result jsonb
) LANGUAGE plpgsql STABLE AS $$
BEGIN
    -- A run that cost nothing has the number of the attempt that it would have been.
    RETURN QUERY
    SELECT a.attempt + (a.outcome IN ('snoozed', 'crashed'))::int, a.outcome, a.started_at,
           a.ended_at, a.retry_at, a.worker, a.error, a.result
    FROM pgrondo._readable_segments() s, pgrondo._attempt_rows(s, ARRAY[pgrondo._block_of(id)]) a
    WHERE pgrondo._has(a.mask, id) AND a.outcome <> 'discarded' ORDER BY a.ended_at;
    RAISE SQLSTATE 'PR000';
EXCEPTION WHEN SQLSTATE 'PR000' THEN
    RETURN;
END $$;

CREATE OR REPLACE FUNCTION pgrondo._forget_state(ids bigint[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM pgrondo.step WHERE id = ANY (ids);
    DELETE FROM pgrondo.sent_signal WHERE id = ANY (ids);
    DELETE FROM pgrondo.progress WHERE id = ANY (ids);
END $$;
