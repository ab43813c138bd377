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
            FROM pgrondo._ids(t.block, bits) HAVING pgrondo._may_notify();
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

-- Cancels those of these jobs whose tickets are free. missed are the live ones that are left.
CREATE OR REPLACE FUNCTION pgrondo._try_cancel(
    ids bigint[], reason text, OUT cancelled bigint, OUT missed bigint[]
) LANGUAGE plpgsql AS $$
DECLARE
    handled CONSTANT bigint[] := pgrondo._cancel_held(
        pgrondo._try_lock_tickets(ids, '{ready, running, timer, blocked}'), ids, reason);
BEGIN
    cancelled := cardinality(handled);
    missed := pgrondo._still_live(ids, handled);
END $$;

-- Returns how many of the jobs were live.
--
-- A cancel locks its job's ticket until the caller commits, and with it the jobs that share that
-- ticket. Two transactions that each cancel jobs of their own could deadlock on those. So while
-- another transaction that has cancelled is open, this leaves a job on a locked, shared ticket to a
-- recheck. Each announces itself before it looks for others, so of any two, one never waits.
CREATE OR REPLACE FUNCTION pgrondo._cancel(ids bigint[], reason text DEFAULT NULL) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    -- A class of its own, since the doorbell's keys include 0.
    cancelling CONSTANT regclass := 'pgrondo.late_cancel';
    tried record;
    cancelled bigint;
    postponed bigint[];
    handled bigint[];
BEGIN
    PERFORM pg_advisory_xact_lock_shared(cancelling::int, 0);
    tried := pgrondo._try_cancel(ids, reason);
    cancelled := tried.cancelled;
    ids := tried.missed;
    WHILE cardinality(ids) > 0 LOOP
        postponed := ARRAY(
            SELECT id FROM unnest(ids) id
            WHERE NOT pgrondo._is_free(cancelling, 0) AND EXISTS (
                SELECT FROM pgrondo._tickets(pgrondo._block_of(id), pgrondo._block_of(id)) t
                WHERE pgrondo._has(t.mask, id) AND pgrondo._count(t.mask) > 1));
        IF cardinality(postponed) > 0 THEN
            PERFORM pgrondo._postpone_cancel(postponed, reason);
            ids := ARRAY(SELECT unnest(ids) EXCEPT SELECT unnest(postponed));
        END IF;
        handled := pgrondo._cancel_held(
            pgrondo._lock_tickets(ids, '{ready, running, timer, blocked}'), ids, reason);
        cancelled := cancelled + cardinality(handled) + cardinality(postponed);
        -- A job that moved between tables meanwhile was in none of them: look again.
        ids := pgrondo._still_live(ids, handled);
    END LOOP;
    RETURN cancelled;
END $$;

CREATE OR REPLACE FUNCTION pgrondo.cancel(id bigint) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    RETURN pgrondo._cancel(array_remove(ARRAY[id], NULL)) > 0;
END $$;
