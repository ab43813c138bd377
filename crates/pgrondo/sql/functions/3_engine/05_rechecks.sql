-- Serving rechecks, under the queue's lock.
--
-- They are served inside claims, so a waiter's that raised would fail every claim of its queue.
-- Instead it is put back, with its error, and tried again by later claims until it works or its job
-- is cancelled.

-- Returns the error if the data is at fault, with everything undone. A lost lock or a full disk
-- still fails the claim.
CREATE OR REPLACE FUNCTION pgrondo._try_waiters(q text, notes jsonb[]) RETURNS text
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pgrondo._recheck_waiters(q, notes);
    RETURN NULL;
EXCEPTION WHEN data_exception OR integrity_constraint_violation OR program_limit_exceeded
    OR plpgsql_error OR internal_error THEN
    RETURN SQLERRM;
END $$;

-- It serves all the notes in one subtransaction while that works, since more than 64 of those slow
-- down every snapshot on the server.
CREATE OR REPLACE FUNCTION pgrondo._serve_waiters(q text, notes jsonb[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    note jsonb;
    error text;
BEGIN
    error := pgrondo._try_waiters(q, ARRAY(SELECT n FROM unnest(notes) n WHERE NOT n ? 'error'));
    IF error IS NULL THEN
        notes := ARRAY(SELECT n FROM unnest(notes) n WHERE n ? 'error');
    END IF;
    FOR note IN
        SELECT DISTINCT part - '{weight, again}'::text[]
        FROM unnest(notes) n, pgrondo._recheck_parts(n) part ORDER BY 1
    LOOP
        error := pgrondo._try_waiters(q, ARRAY[note]);
        CONTINUE WHEN error IS NULL;
        IF error IS DISTINCT FROM note ->> 'error' THEN
            RAISE WARNING 'in the queue "%", the recheck % fails, so its job keeps waiting: %',
                q, note - 'error', error;
        END IF;
        PERFORM pgrondo._recheck(q, note || jsonb_build_object('again', true, 'error', error),
                                 ring => false);
    END LOOP;
END $$;

-- What a recheck has made ready lies in the tails, though they were empty when the claim looked.
CREATE OR REPLACE FUNCTION pgrondo._with_full_tails(spans pgrondo.span[]) RETURNS pgrondo.span[]
LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    span pgrondo.span;
BEGIN
    FOR i IN 1..cardinality(spans) LOOP
        span := spans[i];
        span.occupied := span.occupied OR pgrondo._is_tail(span.last_stamp);
        spans[i] := span;
    END LOOP;
    RETURN spans;
END $$;

-- Serves one claim's share of each lane of rechecks. caught_up says that no key has any left, and
-- fresh that some had not been put back before and that more are waiting.
CREATE OR REPLACE FUNCTION pgrondo._serve_rechecks(
    q text, seen pg_snapshot, INOUT settings pgrondo.queue, INOUT spans pgrondo.span[],
    OUT caught_up boolean, OUT fresh boolean
) LANGUAGE plpgsql AS $$
DECLARE
    weight_of_a_claim CONSTANT int := 5000;
    lane smallint;
    took record;
    note pgrondo.ticket;
    key_notes jsonb[] := '{}';
    waiter_notes jsonb[];
BEGIN
    fresh := false;
    -- Waiters first, so that a key hears of the jobs that they release before it starts another.
    FOREACH lane IN ARRAY ARRAY[pgrondo._waiter_recheck_lane(), pgrondo._key_recheck_lane()] LOOP
        took := pgrondo._take(q, lane, seen, spans, wanted => weight_of_a_claim, bytes => 1);
        spans := took.spans;
        caught_up := took.wanted > 0;
        waiter_notes := '{}';
        FOREACH note IN ARRAY took.taken LOOP
            fresh := fresh OR (took.wanted = 0 AND NOT note.traits ? 'again');
            -- By its content: version 1 wrote every recheck to one lane.
            IF pgrondo._recheck_lane(note.traits) = pgrondo._key_recheck_lane() THEN
                key_notes := key_notes || note.traits;
            ELSE
                waiter_notes := waiter_notes || note.traits;
            END IF;
        END LOOP;
        IF cardinality(waiter_notes) > 0 THEN
            PERFORM pgrondo._serve_waiters(q, waiter_notes);
            spans := pgrondo._with_full_tails(spans);
        END IF;
    END LOOP;
    IF cardinality(key_notes) > 0 THEN
        IF settings.keyed IS NOT TRUE THEN
            INSERT INTO pgrondo.queue AS old (name, keyed) VALUES (q, true)
            ON CONFLICT (name) DO UPDATE SET keyed = true RETURNING old.* INTO settings;
            spans := pgrondo._with_turn_lanes(spans);
        END IF;
        IF NOT pgrondo._recheck_keys(settings, key_notes) THEN
            caught_up := false;
            fresh := true;
        END IF;
    END IF;
    spans := pgrondo._with_full_tails(spans);
END $$;
