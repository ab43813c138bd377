-- Cancelling: a waiting job ends at once; a running one is marked, and its worker told.

-- Cancels those of these jobs that the locked tickets hold, and returns them.
CREATE OR REPLACE FUNCTION pgrondo._cancel_held(tickets pgrondo.ticket[], ids bigint[], reason text)
RETURNS bigint[] LANGUAGE plpgsql AS $$
DECLARE
    wanted CONSTANT jsonb := pgrondo._mask_index(ids);
    bits bigint;
    t pgrondo.ticket;
    ended pgrondo.ticket[] := '{}';
    handled bigint[] := '{}';
BEGIN
    FOREACH t IN ARRAY tickets LOOP
        bits := t.mask & (wanted -> t.block::text)::bigint;
        handled := handled || ARRAY(SELECT id FROM pgrondo._ids(t.block, bits));
        IF t.place = 'running' THEN
            PERFORM pgrondo._split(t, bits, '{"cancel": true}');
            PERFORM pgrondo._announce(jsonb_build_object('cancel', jsonb_agg(id)))
            FROM pgrondo._ids(t.block, bits);
        ELSE
            t := pgrondo._remove(t, bits);
            t.outcome := 'cancelled';
            t.error := reason;
            ended := ended || t;
        END IF;
    END LOOP;
    PERFORM pgrondo._settle(ended);
    RETURN handled;
END $$;

CREATE OR REPLACE FUNCTION pgrondo._still_live(ids bigint[], handled bigint[]) RETURNS bigint[]
LANGUAGE plpgsql AS $$
BEGIN
    RETURN ARRAY(
        SELECT id FROM (SELECT unnest(ids) EXCEPT SELECT unnest(handled)) missed (id)
        WHERE EXISTS (SELECT FROM pgrondo._ticket_of(id) WHERE place <> 'dead'));
END $$;

-- Returns how many of the jobs were live.
CREATE OR REPLACE FUNCTION pgrondo._cancel(ids bigint[], reason text DEFAULT NULL) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    handled bigint[] := '{}';
BEGIN
    WHILE cardinality(ids) > 0 LOOP
        handled := handled || pgrondo._cancel_held(
            pgrondo._lock_tickets(ids, '{ready, running, timer, blocked}'), ids, reason);
        -- A job that moved between tables meanwhile was in none of them: look again.
        ids := pgrondo._still_live(ids, handled);
    END LOOP;
    RETURN cardinality(handled);
END $$;

CREATE OR REPLACE FUNCTION pgrondo.cancel(id bigint) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    RETURN pgrondo._cancel(array_remove(ARRAY[id], NULL)) > 0;
END $$;
