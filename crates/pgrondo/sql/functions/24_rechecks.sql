-- Serving the rechecks of waiters: children, batches and signals.
--
-- They are served inside claims, so one that raised would fail every claim of its queue. Instead it is
-- put back, with its error, and tried again by later claims until it works or its job is cancelled.

CREATE OR REPLACE FUNCTION pgrondo._recheck_waiters(q text, notes jsonb[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    note jsonb;
    batches bigint[] := '{}';
    batch bigint;
BEGIN
    FOREACH note IN ARRAY notes LOOP
        IF note ? 'batch' THEN
            batch := (note -> 'batch')::bigint;
            batches := array_remove(batches, batch) || batch;
        ELSIF note ? 'children' THEN
            PERFORM pgrondo._recheck_children(q, note);
        ELSIF note ? 'signal' THEN
            PERFORM pgrondo._recheck_signal(q, (note -> 'signal')::bigint);
        ELSIF note ? 'all_keys' THEN
            PERFORM pgrondo._recheck_all_keys(q);
        END IF;
    END LOOP;
    FOREACH batch IN ARRAY batches LOOP
        IF NOT pgrondo._recheck_batch(batch) THEN
            PERFORM pgrondo._recheck(q, jsonb_build_object('batch', batch, 'again', true), 5, false);
        END IF;
    END LOOP;
END $$;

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
