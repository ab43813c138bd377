-- Serving the rechecks of waiters: children, batches and signals.
--
-- They are served inside claims, so one that raised would fail every claim of its queue. Instead it is
-- put back, with its error, and tried again by later claims until it works or its job is cancelled.

-- Returns the error if the data is at fault, with everything undone. A lost lock or a full disk still fails the claim.
CREATE OR REPLACE FUNCTION pgrondo._try_waiters(q text, notes jsonb[]) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pgrondo._recheck_waiters(q, notes);
    RETURN NULL;
EXCEPTION WHEN data_exception OR integrity_constraint_violation OR program_limit_exceeded OR plpgsql_error OR internal_error THEN
    RETURN SQLERRM;
END $$;

-- All in one subtransaction while that works: more than 64 of them slow down every snapshot on the server.
CREATE OR REPLACE FUNCTION pgrondo._serve_waiters(q text, notes jsonb[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    note jsonb;
    error text;
BEGIN
    IF pgrondo._try_waiters(q, ARRAY(SELECT n FROM unnest(notes) n WHERE NOT n ? 'error')) IS NULL THEN
        notes := ARRAY(SELECT n FROM unnest(notes) n WHERE n ? 'error');
    END IF;
    FOR note IN
        SELECT DISTINCT CASE WHEN child IS NULL THEN n ELSE jsonb_set(n, '{children}', jsonb_build_array(child)) END - '{weight, again}'::text[]
        FROM unnest(notes) n LEFT JOIN jsonb_array_elements(n -> 'children') child ON true ORDER BY 1
    LOOP
        error := pgrondo._try_waiters(q, ARRAY[note]);
        CONTINUE WHEN error IS NULL;
        IF error IS DISTINCT FROM note ->> 'error' THEN
            RAISE WARNING 'in the queue "%", the recheck % fails, so its job keeps waiting: %', q, note - 'error', error;
        END IF;
        PERFORM pgrondo._recheck(q, note || jsonb_build_object('again', true, 'error', error), 1, false);
    END LOOP;
END $$;

-- caught_up is false if some were left for the next claim. fresh is false if all had been put back before.
CREATE OR REPLACE FUNCTION pgrondo._serve_rechecks(
    q text, seen pg_snapshot, INOUT settings pgrondo.queue, INOUT spans pgrondo.span[], OUT caught_up boolean, OUT fresh boolean
) LANGUAGE plpgsql AS $$
DECLARE
    took record;
    note pgrondo.ticket;
    key_notes jsonb[] := '{}';
    waiter_notes jsonb[] := '{}';
    span pgrondo.span;
BEGIN
    took := pgrondo._take(q, 0, seen, spans, 5000, 1);
    spans := took.spans;
    caught_up := took.wanted > 0;
    fresh := false;
    FOREACH note IN ARRAY took.taken LOOP
        fresh := fresh OR NOT note.traits ? 'again';
        IF note.traits ? 'keys' THEN
            key_notes := key_notes || (note.traits -> 'keys');
        ELSE
            waiter_notes := waiter_notes || note.traits;
        END IF;
    END LOOP;
    IF cardinality(waiter_notes) > 0 THEN
        PERFORM pgrondo._serve_waiters(q, waiter_notes);
    END IF;
    IF cardinality(key_notes) > 0 THEN
        IF settings.keyed IS NOT TRUE THEN
            INSERT INTO pgrondo.queue AS old (name, keyed) VALUES (q, true)
            ON CONFLICT (name) DO UPDATE SET keyed = true RETURNING old.* INTO settings;
            spans := pgrondo._with_turn_lanes(spans);
        END IF;
        PERFORM pgrondo._fold_keys(q, settings.key_limit, key_notes);
    END IF;

    -- What this made ready lies in the tails.
    FOR i IN 1..cardinality(spans) LOOP
        span := spans[i];
        span.occupied := span.occupied OR pgrondo._is_tail(span.last_stamp);
        spans[i] := span;
    END LOOP;
END $$;
