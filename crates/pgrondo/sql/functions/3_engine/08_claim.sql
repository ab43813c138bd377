-- Claiming: leasing what a pass over the queue took, and handing the jobs to the worker.

-- Checks a claim's options, and returns its max_bytes. Every claim of a fast queue comes here, so
-- it runs no query for options that are plainly right.
CREATE OR REPLACE FUNCTION pgrondo._check_claim_options(options jsonb) RETURNS bigint
LANGUAGE plpgsql AS $$
BEGIN
    IF NOT pgrondo._has_only(options, '{max_bytes, mark, steps}') THEN
        options := pgrondo._given(options, '{max_bytes, mark, steps}', 'claim option');
    END IF;
    IF jsonb_typeof(options -> 'mark') NOT IN ('array', 'null') THEN
        PERFORM pgrondo._refuse('mark must be what an earlier claim of this queue returned, not '
                                || pgrondo._shown(options -> 'mark'));
    ELSIF jsonb_typeof(options -> 'steps') NOT IN ('boolean', 'null') THEN
        PERFORM pgrondo._boolean(options -> 'steps', 'steps');
    END IF;
    RETURN CASE WHEN options -> 'max_bytes' <> 'null'
                THEN pgrondo._integer(options -> 'max_bytes', 'max_bytes', 1) END;
END $$;

-- In SQL this would be inlined, and so set up at every claim, though few jobs need it.
CREATE OR REPLACE FUNCTION pgrondo._claimed_options(options jsonb, traits jsonb) RETURNS jsonb
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN pgrondo._with(options, jsonb_strip_nulls(jsonb_build_object(
        'solo', nullif((traits -> 'crashes')::int >= 2, false),
        'max_attempts', CASE WHEN traits ?| '{spent, step, step_attempts}'
                             THEN pgrondo._max_attempts(traits) END)));
END $$;

-- A job's status, given the stored steps of a claim's jobs.
CREATE OR REPLACE FUNCTION pgrondo._claimed_steps(steps jsonb, job bigint) RETURNS jsonb
LANGUAGE plpgsql IMMUTABLE STRICT AS $$
BEGIN
    RETURN CASE
        WHEN NOT steps ? job::text THEN '{"steps": {}}'
        WHEN steps -> job::text <> 'null' THEN jsonb_build_object('steps', steps -> job::text) END;
END $$;

CALL pgrondo._define($define$
CREATE OR REPLACE FUNCTION pgrondo.claim(
    queue text, worker uuid, lease bigint, max_jobs int DEFAULT 1, options jsonb DEFAULT '{}'
) RETURNS SETOF pgrondo.claimed LANGUAGE plpgsql AS $$
DECLARE
    bytes bigint := 64 * 1024 * 1024;
    served record;
    tickets pgrondo.ticket[];
    at timestamptz;
    source smallint;
    steps jsonb;
BEGIN
    IF (pgrondo._is_name(queue) AND max_jobs BETWEEN 0 AND 100000 AND worker IS NOT NULL
        AND lease IS NOT NULL) IS NOT TRUE THEN
        PERFORM pgrondo._check_name(queue, 'queue');
        PERFORM pgrondo._refuse('a claim needs a worker, a lease, and max_jobs from 0 to 100000');
    END IF;
    IF current_setting('transaction_isolation') <> 'read committed' THEN
        PERFORM pgrondo._require_read_committed('claim');
    END IF;
    IF options <> '{}' THEN
        bytes := coalesce(pgrondo._check_claim_options(options), bytes);
    END IF;

    IF options -> 'mark' <> 'null' AND max_jobs > 0 AND NOT options @> '{"steps": true}' THEN
        served := pgrondo._claim_by_mark(queue, worker, lease, options -> 'mark');
        IF served.status IS NOT NULL THEN
            RETURN NEXT served.job;
            RETURN NEXT pgrondo._status_row(served.status);
            RETURN;
        END IF;
    END IF;

    served := pgrondo._serve_queue(queue, lease, max_jobs, bytes);
    tickets := served.taken;
    IF cardinality(tickets) > 0 THEN
        at := clock_timestamp();
        INSERT INTO pgrondo.running (
            lease, block, mask, ready_at, started_at, worker, attempt,
            priority, segment, queue, traits)
        SELECT claim.lease, t.block, t.mask, t.ready_at, at, claim.worker, t.attempt,
               t.priority, t.segment, t.queue, t.traits
        FROM unnest(tickets) t;
        IF options @> '{"steps": true}' THEN
            steps := pgrondo._steps_to_send(tickets);
        END IF;
        FOREACH source IN ARRAY pgrondo._segments_of(tickets) LOOP
            IN SEGMENT source:
                RETURN QUERY
                SELECT j.id, j.kind, j.args, t.attempt + 1, t.priority::int, j.enqueued_at,
                       greatest(t.ready_at, j.enqueued_at),
                       CASE WHEN t.is_amended THEN pgrondo._claimed_options(j.options, t.traits)
                            ELSE j.options END,
                       pgrondo._claimed_steps(steps, j.id)
                FROM (
                    SELECT mask, attempt, priority, ready_at, traits,
                           traits ?| '{crashes, spent, step, step_attempts}' AS is_amended,
                           pgrondo._first_id(block, mask) AS first_id,
                           pgrondo._last_id(block, mask) AS last_id
                    FROM unnest(tickets) WHERE segment = source ORDER BY priority, first_id
                ) t, LATERAL (
                    SELECT * FROM pgrondo.job_N
                    WHERE id BETWEEN t.first_id AND t.last_id AND pgrondo._has(t.mask, id) OFFSET 0
                ) j;
            END IN SEGMENT;
        END LOOP;
    END IF;
    RETURN NEXT pgrondo._status_row(served.status);
END $$
$define$);
