-- What all waiters share: where a job belongs, and rechecks that carry a list of entries.
--
-- A recheck's weight says only how many entries it has. What an entry will read is not known until
-- it is served, so whoever serves them stops at a budget of its own, and puts the rest back at the
-- end of the line.

-- Above every id and every block.
CREATE OR REPLACE FUNCTION pgrondo._highest() RETURNS bigint LANGUAGE sql IMMUTABLE AS $$
    SELECT 9223372036854775807
$$;

-- The mask that an index, such as _mask_index makes, has for a block.
CREATE OR REPLACE FUNCTION pgrondo._mask_in(masks jsonb, block bigint) RETURNS bigint
LANGUAGE sql IMMUTABLE AS $$
    SELECT coalesce((masks -> block::text)::bigint, 0)
$$;

CREATE OR REPLACE FUNCTION pgrondo._entry_weight() RETURNS int LANGUAGE sql IMMUTABLE AS $$
    SELECT 5
$$;

-- Leaves entries of one kind, in rechecks light enough for a claim to take several. again says
-- that they met a lock, so that nobody hurries for them. extra adds to each entry's weight.
CREATE OR REPLACE FUNCTION pgrondo._recheck_entries(
    q text, kind text, entries jsonb[],
    again boolean DEFAULT false, ring boolean DEFAULT true, extra int[] DEFAULT NULL
) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    heaviest CONSTANT int := 1000;
    flags CONSTANT jsonb := CASE WHEN again THEN '{"again": true}' ELSE '{}' END;
BEGIN
    IF cardinality(entries) > 0 THEN
        PERFORM pgrondo._recheck(q, jsonb_build_object(kind, jsonb_agg(entry ORDER BY n)) || flags,
                                 weight => sum(weight), ring => ring AND NOT again)
        FROM (SELECT entry, n, weight, (sum(weight) OVER (ORDER BY n) - 1) / heaviest AS part
              FROM unnest(entries, extra) WITH ORDINALITY e (entry, more, n),
                   LATERAL (SELECT pgrondo._entry_weight() + coalesce(more, 0)) w (weight)) weighed
        GROUP BY part ORDER BY part;
    END IF;
END $$;

-- The entries of one kind in these rechecks, in order.
CREATE OR REPLACE FUNCTION pgrondo._entries(notes jsonb[], kind text) RETURNS jsonb[]
LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    RETURN ARRAY(SELECT jsonb_array_elements(note -> kind) FROM unnest(notes) note);
END $$;

-- The ids that these rechecks name under one kind, each once, in order.
CREATE OR REPLACE FUNCTION pgrondo._named_ids(notes jsonb[], kind text) RETURNS bigint[]
LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    RETURN ARRAY(SELECT (note -> kind)::bigint FROM unnest(notes) WITH ORDINALITY x (note, n)
                 WHERE note ? kind GROUP BY 1 ORDER BY min(n));
END $$;

CREATE OR REPLACE FUNCTION pgrondo._recheck_id(
    q text, kind text, id bigint, again boolean DEFAULT false, ring boolean DEFAULT true
) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pgrondo._recheck(
        q, jsonb_strip_nulls(jsonb_build_object(kind, id, 'again', nullif(again, false))),
        weight => pgrondo._entry_weight(), ring => ring AND NOT again);
END $$;

-- Puts tickets in hand where they belong. A job waits first for its parents or its batch, if its
-- why says so, and then for what _place knows of: a signal, its time and its key. What it waits for
-- may have come already, or may report to another queue, so it leaves a recheck in its own. Only an
-- enqueue, which leaves one recheck for all its jobs, does without.
CREATE OR REPLACE FUNCTION pgrondo._route(
    tickets pgrondo.ticket[], ring boolean DEFAULT true, recheck boolean DEFAULT true
) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    held pgrondo.ticket;
    waiting pgrondo.ticket[] := '{}';
    free pgrondo.ticket[] := '{}';
BEGIN
    FOREACH held IN ARRAY tickets LOOP
        IF held.why IN ('parents', 'batch') THEN
            waiting := waiting || held;
        ELSE
            free := free || held;
        END IF;
    END LOOP;
    IF cardinality(free) > 0 THEN
        PERFORM pgrondo._place(free, ring);
    END IF;
    IF cardinality(waiting) > 0 THEN
        PERFORM pgrondo._block(waiting);
    END IF;
    IF cardinality(waiting) > 0 AND recheck THEN
        PERFORM pgrondo._recheck_entries(
            t.queue, 'children', array_agg(jsonb_build_array(j.id, NULL)), ring => ring)
        FROM unnest(waiting) t, pgrondo._ids(t.block, t.mask) j
        WHERE t.why = 'parents' GROUP BY t.queue;
        PERFORM pgrondo._recheck_id(t.queue, 'batch', (t.traits -> 'awaits')::bigint, ring => ring)
        FROM unnest(waiting) t WHERE t.why = 'batch';
    END IF;
END $$;

-- Ends the wait of blocked jobs that the caller has locked. Each goes on to whatever it waits for
-- next, or is cancelled if it has an error.
CREATE OR REPLACE FUNCTION pgrondo._end_waits(ids bigint[], errors text[] DEFAULT NULL)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    error_of CONSTANT jsonb := (
        SELECT jsonb_object_agg(id, error) FROM unnest(ids, errors) given (id, error));
    t pgrondo.ticket;
    released pgrondo.ticket[] := '{}';
    cancelled pgrondo.ticket[] := '{}';
BEGIN
    FOREACH t IN ARRAY pgrondo._seize(ids, '{blocked}') LOOP
        t.why := NULL;
        t.ready_at := greatest(t.ready_at, clock_timestamp());
        t.error := error_of ->> pgrondo._first_id(t.block, t.mask)::text;
        IF t.error IS NULL THEN
            released := released || t;
        ELSE
            t.outcome := 'cancelled';
            cancelled := cancelled || t;
        END IF;
    END LOOP;
    PERFORM pgrondo._route(released);
    IF cardinality(cancelled) > 0 THEN
        PERFORM pgrondo._settle(cancelled);
    END IF;
END $$;
