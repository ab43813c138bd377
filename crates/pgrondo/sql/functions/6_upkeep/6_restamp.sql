-- Putting a queue back in order after a move to another cluster.
--
-- A ticket's stamp is a transaction id, so in a younger cluster the copied stamps lie in the
-- future. New tickets would go before them, and no bookmark could pass them. They cannot be moved
-- back, since a ticket that appears behind a bookmark is hidden. So the whole line is rotated: each
-- step sends the new tickets to the back, further in the future, and then gives the first of those
-- in the future its own stamp. A stamp that the cluster has overtaken is already in its place.

CREATE OR REPLACE FUNCTION pgrondo._is_in_future(stamp xid8) RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT stamp >= pg_snapshot_xmax(pg_current_snapshot())
       AND stamp IS DISTINCT FROM pg_current_xact_id_if_assigned()
$$;

-- Sends to the back the tickets that are newer than a time, among the next so many after a place in
-- a lane. Returns the place to go on from, or nulls once it has reached the present.
CREATE OR REPLACE FUNCTION pgrondo._send_back(
    q text, of_lane smallint, newer_than timestamptz, back xid8, most_tickets int,
    INOUT after_stamp xid8, INOUT after_id bigint
) LANGUAGE plpgsql AS $$
BEGIN
    WITH next AS MATERIALIZED (
        SELECT ctid AS address, stamp, first_id, ready_at FROM pgrondo.ready
        WHERE queue = q AND lane = of_lane AND (stamp, first_id) > (after_stamp, after_id)
          AND stamp < pg_snapshot_xmax(pg_current_snapshot())
        ORDER BY stamp, first_id LIMIT most_tickets
    ), sent AS (
        UPDATE pgrondo.ready SET stamp = back WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM pgrondo.ready
            WHERE ctid = ANY (ARRAY(SELECT address FROM next WHERE ready_at > newer_than))
            FOR UPDATE SKIP LOCKED))
    )
    SELECT stamp, first_id INTO after_stamp, after_id FROM next
    ORDER BY stamp, first_id OFFSET most_tickets - 1;
END $$;

-- One step of a lane's rotation. progress is what the step before returned, if there was one.
-- Returns null at the end.
CREATE OR REPLACE FUNCTION pgrondo._restamp_lane(q text, of_lane smallint, progress jsonb)
RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    most_tickets CONSTANT int := 1000;
    -- The cluster must not overtake a ticket that was sent back, before its turn comes.
    far_ahead CONSTANT numeric := 2 ^ 32;
    own CONSTANT xid8 := pg_current_xact_id();
    back numeric;
    newer_than timestamptz;
    place record;
    pulled int;
BEGIN
    -- A ticket that was put back keeps its old time, so the last one alone does not tell how new
    -- the copy is.
    SELECT greatest(max(stamp::text::numeric), own::text::numeric + far_ahead) + 1,
           coalesce((progress ->> 'newer_than')::timestamptz, max(ready_at))
    INTO back, newer_than FROM (
        SELECT stamp, ready_at FROM pgrondo.ready
        WHERE queue = q AND lane = of_lane AND stamp >= pg_snapshot_xmax(pg_current_snapshot())
        ORDER BY stamp DESC, first_id DESC LIMIT 100 FOR UPDATE SKIP LOCKED
    ) last HAVING count(*) > 0;
    IF NOT FOUND THEN
        RETURN NULL;
    END IF;

    place := pgrondo._send_back(q, of_lane, newer_than, back::text::xid8, most_tickets,
        after_stamp => coalesce(progress ->> 'stamp', '0')::xid8,
        after_id => coalesce((progress -> 'id')::bigint, 0));
    IF place.after_stamp IS NULL THEN
        -- A ticket that has just come is left for the next step to send back.
        WITH restamped AS (
            UPDATE pgrondo.ready SET stamp = own WHERE ctid = ANY (ARRAY(
                SELECT ctid FROM pgrondo.ready
                WHERE queue = q AND lane = of_lane AND stamp > own
                  AND (ready_at <= newer_than OR pgrondo._is_in_future(stamp))
                ORDER BY stamp, first_id LIMIT most_tickets FOR UPDATE SKIP LOCKED))
            RETURNING 1
        )
        SELECT count(*) INTO pulled FROM restamped;
        IF pulled < most_tickets THEN
            RETURN NULL;
        END IF;
    END IF;
    RETURN jsonb_build_object('newer_than', pgrondo._utc_json(newer_than),
        'stamp', coalesce(place.after_stamp, own)::text,
        'id', coalesce(place.after_id, pgrondo._max_id()));
END $$;

-- Timers are ordered by their time, but every claim reads those whose stamp is in the future. This
-- goes down the queues that have timers, from one on, and returns the one to go on from, or null.
CREATE OR REPLACE FUNCTION pgrondo._restamp_timers(from_queue text) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    most_queues CONSTANT int := 500;
    most_timers CONSTANT int := 1000;
    -- The tests of stamp are for its partial index. PostgreSQL 17 would drop an IS NOT NULL.
    q text := coalesce(from_queue, (SELECT max(queue) FROM pgrondo.timer WHERE stamp >= '0'));
    restamped int;
BEGIN
    FOR visited IN 1..most_queues LOOP
        EXIT WHEN q IS NULL;
        UPDATE pgrondo.timer SET stamp = pg_current_xact_id() WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM pgrondo.timer WHERE queue = q AND pgrondo._is_in_future(stamp)
            LIMIT most_timers FOR UPDATE SKIP LOCKED));
        GET DIAGNOSTICS restamped = ROW_COUNT;
        EXIT WHEN restamped > 0;
        q := (SELECT max(queue) FROM pgrondo.timer WHERE queue < q AND stamp >= '0');
    END LOOP;
    RETURN q;
END $$;
