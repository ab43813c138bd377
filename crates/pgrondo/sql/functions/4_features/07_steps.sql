-- Steps and sleeps: what a handler saves under its lease, so that a later run does not repeat it.

-- Stores a value unless one is there, and returns the stored one.
CREATE OR REPLACE FUNCTION pgrondo._remember(
    job bigint, of_topic text, of_name text, of_nth int, value jsonb
) RETURNS jsonb LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pgrondo._check_name(of_name, of_topic || '''s name');
    INSERT INTO pgrondo.step VALUES (job, of_topic, of_name, of_nth, clock_timestamp(), value)
    ON CONFLICT DO NOTHING;
    RETURN (SELECT result FROM pgrondo.step
            WHERE id = job AND topic = of_topic AND name = of_name AND nth = of_nth);
END $$;

CREATE OR REPLACE FUNCTION pgrondo.save_step(lease bigint, id bigint, name text, result jsonb)
RETURNS jsonb LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pgrondo._check_size(result, 'a step''s result'), pgrondo._require_lease(lease, id);
    RETURN pgrondo._remember(id, 'step', name, 1, coalesce(result, 'null'));
END $$;

-- Why a step cannot be saved, or null.
CREATE OR REPLACE FUNCTION pgrondo._step_fault(name text, result jsonb) RETURNS text
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pgrondo._check_size(result, 'a step''s result'),
            pgrondo._check_name(name, 'step''s name');
    RETURN NULL;
EXCEPTION WHEN invalid_parameter_value THEN
    RETURN SQLERRM;
END $$;

-- Saves the steps of many jobs, and returns a row for each that it did not save. The lock on a
-- job's ticket keeps a rescue from handing the job to another run before this commits.
CREATE OR REPLACE FUNCTION pgrondo.save_steps(
    leases bigint[], ids bigint[], names text[], results jsonb[]
) RETURNS TABLE (nth int, status text, result jsonb) LANGUAGE plpgsql AS $$
DECLARE
    stored text[];
    entry record;
BEGIN
    IF (cardinality(ids) = ALL (
        ARRAY[cardinality(leases), cardinality(names), cardinality(results)]
    )) IS NOT TRUE THEN
        PERFORM pgrondo._refuse(
            'save_steps needs leases, ids, names and results of the same length');
    END IF;
    WITH saved AS (
        INSERT INTO pgrondo.step
        SELECT a.id, 'step', a.name, 1, clock_timestamp(), coalesce(a.value, 'null')
        FROM unnest(leases, ids, names, results) a (lease, id, name, value), LATERAL (
            SELECT FROM pgrondo.running r
            WHERE r.lease = a.lease AND r.block = pgrondo._block_of(a.id)
              AND pgrondo._has(r.mask, a.id)
            FOR KEY SHARE SKIP LOCKED) held
        WHERE pgrondo._is_name(a.name) AND pgrondo._fits(a.value)
        ON CONFLICT DO NOTHING RETURNING id || ' ' || name AS step
    )
    SELECT array_agg(step) INTO stored FROM saved;
    IF cardinality(stored) = cardinality(ids) THEN
        RETURN;
    END IF;

    -- A new snapshot: a cancel may have moved a job to a ticket that the first one could not see.
    FOR entry IN
        SELECT *, id || ' ' || name AS step
        FROM unnest(leases, ids, names, results) WITH ORDINALITY a (lease, id, name, value, n)
    LOOP
        -- Of entries with one name, the first that could be stored was.
        IF entry.step = ANY (stored) AND pgrondo._fits(entry.value)
           AND pgrondo._holds(entry.lease, entry.id) THEN
            stored := array_remove(stored, entry.step);
            CONTINUE;
        END IF;
        nth := entry.n;
        result := to_jsonb(pgrondo._step_fault(entry.name, entry.value));
        IF result IS NOT NULL THEN
            status := 'refused';
        ELSIF NOT pgrondo._holds(entry.lease, entry.id) THEN
            status := 'stale';
        ELSE
            SELECT s.result INTO result FROM pgrondo.step s
            WHERE s.id = entry.id AND s.topic = 'step' AND s.name = entry.name;
            status := CASE WHEN FOUND THEN 'kept' ELSE 'locked' END;
        END IF;
        RETURN NEXT;
    END LOOP;
END $$;

-- The stored steps of the jobs on these tickets, as an object by id, for a claim to send with them.
-- A job's are null where they are large, and left out where it has none.
CREATE OR REPLACE FUNCTION pgrondo._stored_steps(tickets pgrondo.ticket[]) RETURNS jsonb
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (
        SELECT coalesce(jsonb_object_agg(id, CASE WHEN bytes <= 16384 THEN (
            SELECT CASE WHEN pg_column_size(jsonb_object_agg(name, result)) <= 65536
                        THEN jsonb_object_agg(name, result) END
            FROM pgrondo.step s WHERE s.id = sized.id AND s.topic = 'step') END), '{}')
        FROM (
            -- The stored size, which needs no value to be read, may be that of a compressed one.
            SELECT s.id, sum(s.bytes) AS bytes FROM unnest(tickets) t, LATERAL (
                SELECT id, pg_column_size(result) AS bytes FROM pgrondo.step
                WHERE id BETWEEN pgrondo._first_id(t.block, t.mask)
                             AND pgrondo._last_id(t.block, t.mask)
                  AND pgrondo._has(t.mask, id) AND topic = 'step' OFFSET 0) s
            GROUP BY s.id) sized);
END $$;

CREATE OR REPLACE FUNCTION pgrondo.steps(id bigint)
RETURNS TABLE (name text, result jsonb, saved_at timestamptz) LANGUAGE sql STABLE AS $$
    SELECT s.name, s.result, s.saved_at FROM pgrondo.step s
    WHERE s.id = steps.id AND s.topic = 'step' ORDER BY s.saved_at
$$;

CREATE OR REPLACE FUNCTION pgrondo.sleep_step(lease bigint, id bigint, name text, duration jsonb)
RETURNS float8 LANGUAGE plpgsql AS $$
DECLARE
    -- Read once, so that the first call returns the whole duration however slow the server is.
    -- In numeric, since a rounded sum could make a sleep of 0 last a microsecond.
    now CONSTANT numeric := extract(epoch FROM clock_timestamp());
    ends jsonb :=
        to_jsonb(now + pgrondo._seconds(coalesce(duration, 'null'), 'a sleep')::numeric);
BEGIN
    PERFORM pgrondo._require_lease(lease, id);
    ends := pgrondo._remember(id, 'sleep', name, 1, ends);
    RETURN greatest(0, ends::numeric - now);
END $$;
