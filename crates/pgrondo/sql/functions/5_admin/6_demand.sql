-- What an autoscaler reads: how many jobs could start now, if only there were slots for them.
--
-- It takes no lock and writes nothing, and each of its reads stops at the caller's bound.

-- How many of a key's jobs its limit, its rate and its back-off would let start. due are the traits
-- of its jobs whose timers are due, which no claim has moved to blocked yet.
CREATE OR REPLACE FUNCTION pgrondo._startable_in_key(
    q text, of_key text, due jsonb[], default_limit int, defaults jsonb, up_to int
) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    at CONSTANT timestamptz := clock_timestamp();
    next CONSTANT jsonb := coalesce(
        (SELECT traits FROM pgrondo.blocked WHERE queue = q AND key = of_key
         ORDER BY priority, id LIMIT 1), due[1]);
    key_limit CONSTANT int := coalesce((next -> 'key_limit')::int, default_limit);
    terms CONSTANT jsonb := pgrondo._key_terms(next, defaults);
    room bigint := up_to;
    bucket pgrondo.key_bucket;
    per_second float8;
    burst float8;
BEGIN
    IF next IS NULL OR pgrondo._backed_off_until(q, of_key, at) IS NOT NULL THEN
        RETURN 0;
    END IF;
    IF key_limit IS NOT NULL THEN
        -- The state still lists jobs that have ended since a claim last served the key.
        room := least(room, key_limit - (
            SELECT count(*)
            FROM (SELECT holders || parked AS ids FROM pgrondo.key_state
                  WHERE queue = q AND key = of_key ORDER BY version DESC LIMIT 1) state,
                 unnest(state.ids) id, pgrondo._ticket_of(id) t
            WHERE t.place = 'running'
               OR (key_limit = 1 AND t.place = 'timer' AND t.ready_at > at)));
    END IF;
    IF terms IS NOT NULL THEN
        bucket := pgrondo._bucket_of_key(q, of_key);
        per_second := pgrondo._per_second(terms ->> 'key_rate');
        burst := pgrondo._burst((terms -> 'key_burst')::int, per_second);
        room := least(room, floor(
            pgrondo._refilled(bucket.tokens, bucket.counted_at, at, per_second, burst)
            / pgrondo._need(pgrondo._cost(next), burst)));
    END IF;
    room := greatest(room, 0);
    RETURN least(room, coalesce(cardinality(due), 0) + (
        SELECT count(*)
        FROM (SELECT FROM pgrondo.blocked WHERE queue = q AND key = of_key LIMIT room) waiting));
END $$;

-- The keys that a claim would turn to: those in line, those with news, and those with a due job.
CREATE OR REPLACE FUNCTION pgrondo._keys_to_serve(q text, due jsonb[], up_to int)
RETURNS TABLE (key text, due_jobs jsonb[]) LANGUAGE sql STABLE AS $$
    SELECT key, array_agg(job) FILTER (WHERE job IS NOT NULL) FROM (
        (SELECT traits ->> 'turn' AS key, NULL::jsonb AS job FROM pgrondo.ready
         WHERE queue = q AND lane = ANY (pgrondo._turn_lanes()) LIMIT up_to)
        UNION ALL
        (SELECT jsonb_array_elements(traits -> 'keys') ->> 0, NULL FROM pgrondo.ready
         WHERE queue = q AND lane = pgrondo._key_recheck_lane() LIMIT up_to)
        UNION ALL
        SELECT job ->> 'key', job FROM unnest(due) job WHERE job ? 'key'
    ) named GROUP BY key
$$;

-- The jobs that wait only for a worker, before the limits of the queue itself.
CREATE OR REPLACE FUNCTION pgrondo._waiting_for_workers(q text, default_limit int, up_to int)
RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    at CONSTANT timestamptz := clock_timestamp();
    defaults CONSTANT jsonb := pgrondo._queue_defaults(q);
    jobs bigint;
    due_with_keys jsonb[];
    has_key_timer boolean;
    k record;
BEGIN
    SELECT count(*) FILTER (WHERE id > 0 AND (traits ? 'key') IS NOT TRUE),
           array_agg(traits) FILTER (WHERE id > 0 AND traits ? 'key'),
           -- A key's timer outlives jobs that are cancelled or moved.
           bool_or((SELECT true FROM pgrondo.blocked b
                    WHERE b.queue = q AND b.key = t.traits ->> 'key'
                    ORDER BY b.priority, b.id LIMIT 1)) FILTER (WHERE id < 0)
    INTO jobs, due_with_keys, has_key_timer
    FROM (SELECT id, traits FROM pgrondo.timer WHERE queue = q AND due <= at LIMIT up_to) t
    WHERE NOT pgrondo._has_expired(traits);
    jobs := jobs + (
        SELECT coalesce(sum(pgrondo._count(mask)), 0)
        FROM (SELECT mask, traits FROM pgrondo.ready
              WHERE queue = q AND lane = ANY (pgrondo._job_lanes()) LIMIT up_to) r
        WHERE NOT pgrondo._has_expired(traits));
    FOR k IN SELECT * FROM pgrondo._keys_to_serve(q, due_with_keys, up_to) LOOP
        EXIT WHEN jobs >= up_to;
        jobs := jobs + pgrondo._startable_in_key(
            q, k.key, k.due_jobs, default_limit, defaults, up_to);
    END LOOP;
    -- Only a claim can tell what these would free, or what lies beyond the bound. They count for
    -- one, or a fleet that has scaled to zero would never come to make that claim.
    IF jobs = 0 AND (has_key_timer OR EXISTS (
        SELECT FROM pgrondo.ready WHERE queue = q AND lane = pgrondo._waiter_recheck_lane()
    ) OR EXISTS (
        SELECT FROM pgrondo.timer WHERE queue = q AND due <= at OFFSET up_to
    ) OR (
        SELECT bool_or(traits ? 'all_keys') OR sum(greatest(1, (traits -> 'weight')::int)) > up_to
        FROM (SELECT traits FROM pgrondo.ready WHERE queue = q LIMIT up_to + 1) unserved
    )) THEN
        RETURN 1;
    END IF;
    RETURN least(jobs, up_to);
END $$;

CREATE OR REPLACE FUNCTION pgrondo.demand(queues text[], up_to int DEFAULT 1000)
RETURNS TABLE (queue text, startable bigint, running bigint) LANGUAGE plpgsql AS $$
DECLARE
    at CONSTANT timestamptz := clock_timestamp();
    settings pgrondo.queue;
    room bigint;
BEGIN
    IF queues IS NULL OR (up_to BETWEEN 1 AND 100000) IS NOT TRUE THEN
        PERFORM pgrondo._refuse('demand needs a list of queues, and up_to from 1 to 100000');
    END IF;
    -- No more jobs run than the fleet has slots, which bounds this read.
    FOR queue, running IN
        SELECT asked.name, coalesce(r.jobs, 0)
        FROM (SELECT DISTINCT unnest(queues) COLLATE "C" AS name) asked LEFT JOIN (
            SELECT t.queue, sum(pgrondo._count(t.mask)) AS jobs FROM pgrondo.running t
            WHERE t.block IS NOT NULL GROUP BY 1
        ) r ON r.queue = asked.name ORDER BY 1
    LOOP
        PERFORM pgrondo._check_name(queue, 'queue');
        SELECT * INTO settings FROM pgrondo.queue WHERE name = demand.queue;
        room := least(up_to, settings.max_running - running,
                      (SELECT floor(min(b.spare)) FROM pgrondo._buckets(settings, at) b));
        IF room <= 0 OR settings.paused_at IS NOT NULL
           OR pgrondo._backed_off_until(queue, pgrondo._whole_queue(), at) IS NOT NULL THEN
            startable := 0;
        ELSE
            startable :=
                least(room, pgrondo._waiting_for_workers(queue, settings.key_limit, up_to));
        END IF;
        RETURN NEXT;
    END LOOP;
END $$;
