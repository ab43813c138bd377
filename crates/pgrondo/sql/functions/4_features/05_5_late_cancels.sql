-- Cancels that could not wait for their job's ticket.
--
-- Each leaves a recheck, which ends the job once its ticket is free, and a row in late_cancel. A
-- claim may come to the job first, so while its queue has any waiter's recheck, it looks there.

-- An entry is [id, spent, reason]. A retry changes spent, and so is not undone by a late recheck.
CREATE OR REPLACE FUNCTION pgrondo._cancel_later(
    ids bigint[], reason text, again boolean DEFAULT false
) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO pgrondo.late_cancel (id, spent, reason)
    SELECT id, (t.traits -> 'spent')::int, reason FROM unnest(ids) id, pgrondo._ticket_of(id) t
    WHERE NOT again;
    PERFORM pgrondo._recheck_entries(
        t.queue, 'cancel', array_agg(jsonb_build_array(id, t.traits -> 'spent', reason)), again)
    FROM unnest(ids) id, pgrondo._ticket_of(id) t GROUP BY t.queue;
END $$;

CREATE OR REPLACE FUNCTION pgrondo._recheck_cancels(notes jsonb[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    entries CONSTANT jsonb[] := pgrondo._entries(notes, 'cancel');
    asked record;
    missed bigint[];
    put_back bigint[] := '{}';
BEGIN
    FOR asked IN
        SELECT e ->> 2 AS reason, array_agg((e -> 0)::bigint) AS ids
        FROM unnest(entries) e, pgrondo._ticket_of((e -> 0)::bigint) t
        WHERE coalesce(t.traits -> 'spent', 'null') = e -> 1 GROUP BY 1
    LOOP
        missed := (pgrondo._try_cancel(asked.ids, asked.reason)).missed;
        PERFORM pgrondo._cancel_later(missed, asked.reason, again => true);
        put_back := put_back || missed;
    END LOOP;
    DELETE FROM pgrondo.late_cancel WHERE ctid = ANY (ARRAY(
        SELECT c.ctid FROM unnest(entries) e, LATERAL (
            SELECT ctid FROM pgrondo.late_cancel
            WHERE id = (e -> 0)::bigint AND spent IS NOT DISTINCT FROM (e ->> 1)::int OFFSET 0) c
        WHERE (e -> 0)::bigint NOT IN (SELECT unnest(put_back))));
END $$;

-- Ends the jobs of these tickets in hand that have been cancelled, and returns the rest.
CREATE OR REPLACE FUNCTION pgrondo._drop_cancelled(tickets pgrondo.ticket[])
RETURNS pgrondo.ticket[] LANGUAGE plpgsql AS $$
DECLARE
    held record;
    t pgrondo.ticket;
    rest pgrondo.ticket[] := '{}';
    cancelled pgrondo.ticket[] := '{}';
BEGIN
    FOR held IN
        SELECT x.ticket, late.mask, late.reason FROM (SELECT unnest(tickets) AS ticket) x, LATERAL (
            SELECT coalesce(bit_or(pgrondo._bit(c.id)), 0) AS mask, min(c.reason) AS reason
            FROM pgrondo.late_cancel c
            WHERE c.id BETWEEN pgrondo._first_id((x.ticket).block, (x.ticket).mask)
                           AND pgrondo._last_id((x.ticket).block, (x.ticket).mask)
              AND pgrondo._has((x.ticket).mask, c.id)
              AND c.spent IS NOT DISTINCT FROM ((x.ticket).traits -> 'spent')::int) late
    LOOP
        t := held.ticket;
        t.mask := pgrondo._minus(t.mask, held.mask);
        IF t.mask <> 0 THEN
            rest := rest || t;
        END IF;
        IF held.mask <> 0 THEN
            t.mask := held.mask;
            t.outcome := 'cancelled';
            t.error := held.reason;
            cancelled := cancelled || t;
        END IF;
    END LOOP;
    IF cardinality(cancelled) > 0 THEN
        PERFORM pgrondo._settle(cancelled);
    END IF;
    RETURN rest;
END $$;
