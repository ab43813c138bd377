-- Reading: take visible messages by id, and hide them until their vt.

-- How many messages may be taken: qty, within the queue's pause and rate limits. A null qty asks
-- for all of them. settings is null unless the read must be debited from a rate limit.
CREATE OR REPLACE FUNCTION pgmq._allowed(
    q text, qty int, OUT allowed int, OUT settings pgrondo.queue
) LANGUAGE plpgsql AS $$
BEGIN
    IF qty < 0 THEN
        RAISE invalid_row_count_in_limit_clause USING MESSAGE = 'LIMIT must not be negative';
    END IF;
    SELECT * INTO settings FROM pgrondo.queue WHERE name = q;
    allowed := CASE WHEN settings.paused_at IS NULL THEN least(qty, 1000000000) ELSE 0 END;
    IF allowed > 0 AND (settings.rate IS NOT NULL OR settings.rate_limits IS NOT NULL) THEN
        -- A reader holds no lease, so it counts against no cap.
        settings.max_running := NULL;
        allowed := (pgrondo._allowance(settings, allowed)).allowed;
    ELSE
        settings := NULL;
    END IF;
END $$;

-- Removes the due timers that are among the qty lowest visible ids: a lapsed message goes before
-- newer ones. Only those that have been due longest are weighed: qty of them, and some to spare.
CREATE OR REPLACE FUNCTION pgmq._take_lapsed(
    q text, mark pgrondo.timer_bookmark, spans pgrondo.span[], qty int
) RETURNS pgrondo.ticket[] LANGUAGE plpgsql AS $$
DECLARE
    at CONSTANT timestamptz := clock_timestamp();
    to_spare CONSTANT int := 256;
    lapsed CONSTANT bigint[] := mark.skipped || ARRAY(
        SELECT t.id FROM pgrondo.timer t
        WHERE t.queue = q AND (t.due, t.id) >= (mark.due, mark.id) AND t.due <= at
        ORDER BY t.due, t.id LIMIT qty + to_spare);
    share CONSTANT int := (
        SELECT count(*) FILTER (WHERE is_lapsed) FROM (
            SELECT DISTINCT unnest(lapsed) AS id, true AS is_lapsed
            UNION ALL
            SELECT r.first_id, false FROM unnest(spans) s, LATERAL (
                SELECT first_id FROM pgrondo.ready r
                WHERE r.queue = q AND r.lane = s.lane
                  AND (r.stamp, r.first_id) >= (s.stamp, s.first_id)
                  AND (r.stamp, r.first_id) <= (s.last_stamp, s.last_id)
                ORDER BY r.stamp, r.first_id LIMIT qty) r
            WHERE s.occupied AND s.lane = ANY (pgrondo._job_lanes())
            ORDER BY 1 LIMIT qty) lowest);
    ids CONSTANT bigint[] := ARRAY(
        SELECT id FROM pgrondo.timer
        WHERE id = ANY (lapsed) AND due + interval '0' <= at AND why <> 'key'
        ORDER BY id LIMIT share FOR UPDATE SKIP LOCKED);
BEGIN
    RETURN pgrondo._remove_timers(ids);
END $$;

CREATE OR REPLACE FUNCTION pgmq._take_visible(q text, qty int) RETURNS pgrondo.ticket[]
LANGUAGE plpgsql AS $$
DECLARE
    bookmarks CONSTANT record := pgrondo._open_bookmarks(q);
    timers CONSTANT record := pgrondo._take_timers(q, room => 0, bookmark => bookmarks.timers);
    heads CONSTANT record := pgrondo._find_heads(q, bookmarks.ready, keyed => false);
    bookmark pgrondo.bookmark := heads.bookmark;
    taken pgrondo.ticket[] := '{}';
    lane smallint;
    took record;
    saved boolean;
BEGIN
    IF timers.next_due <= clock_timestamp() THEN
        taken := pgmq._take_lapsed(q, timers.bookmark, bookmark.spans, qty);
        qty := qty - cardinality(taken);
    END IF;
    FOREACH lane IN ARRAY pgrondo._job_lanes() LOOP
        CONTINUE WHEN qty = 0 OR lane <> ALL (heads.lanes);
        took := pgrondo._take(q, lane, heads.seen, bookmark.spans, qty, bytes => pgrondo._max_id());
        bookmark.spans := took.spans;
        qty := took.wanted;
        taken := taken || took.taken;
    END LOOP;
    -- The lower ids that the lapsed ones gave way to were locked by other readers.
    IF qty > 0 AND timers.next_due <= clock_timestamp() THEN
        taken := taken || pgmq._take_lapsed(q, timers.bookmark, spans => '{}', qty => qty);
    END IF;
    saved := pgrondo._close_bookmarks(q, bookmark, timers.bookmark, bookmarks.frozen,
                                      removed => cardinality(taken) > 0);
    RETURN taken;
END $$;

-- Removes those of these messages that are visible and not locked.
CREATE OR REPLACE FUNCTION pgmq._try_take(ids bigint[]) RETURNS pgrondo.ticket[]
LANGUAGE plpgsql AS $$
DECLARE
    wanted CONSTANT jsonb := pgrondo._mask_index(ids);
    taken pgrondo.ticket[] := '{}';
    t pgrondo.ticket;
BEGIN
    FOREACH t IN ARRAY pgrondo._try_lock_tickets(ids, '{ready, timer}') LOOP
        CONTINUE WHEN t.ready_at > clock_timestamp();
        taken := taken || pgrondo._remove(t, (wanted -> t.block::text)::bigint);
    END LOOP;
    RETURN taken;
END $$;

-- Reads the queue from its start, a part at a time, until it has enough.
CREATE OR REPLACE FUNCTION pgmq._take_matching(q text, qty int, conditional jsonb)
RETURNS pgrondo.ticket[] LANGUAGE plpgsql AS $$
DECLARE
    ids_in_a_part CONSTANT int := 256;
    part pgrondo.ticket[];
    matches bigint[];
    room int;
    taken pgrondo.ticket[] := '{}';
BEGIN
    FOR part IN
        SELECT array_agg(ticket) FROM pgmq._tickets(q) WHERE vt <= clock_timestamp()
        GROUP BY first_id / ids_in_a_part ORDER BY first_id / ids_in_a_part
    LOOP
        matches := ARRAY(SELECT msg_id FROM pgmq._records(part) WHERE message @> conditional);
        LOOP
            room := qty - (SELECT coalesce(sum(pgrondo._count(mask)), 0) FROM unnest(taken));
            IF room = 0 THEN
                RETURN taken;
            END IF;
            EXIT WHEN cardinality(matches) = 0;
            taken := taken || pgmq._try_take(matches[:room]);
            matches := matches[room + 1:];
        END LOOP;
    END LOOP;
    RETURN taken;
END $$;

-- A group is open while its oldest message is visible, and whoever takes that one has the group.
-- how says in which way the groups share a read:
--
--     fill   one group after another
--     rr     one message of each in turn
--     head   only the oldest message of each
CREATE OR REPLACE FUNCTION pgmq._take_grouped(
    q text, qty int, how text, OUT taken pgrondo.ticket[], OUT in_order bigint[]
) LANGUAGE plpgsql AS $$
DECLARE
    ids bigint[];
    head pgrondo.ticket[];
    heads bigint[] := '{}';
    followers bigint[] := '{}';
    layers int[] := '{}';
    room int := qty;
BEGIN
    taken := '{}';
    FOR ids IN
        SELECT visible FROM (
            SELECT min(msg_id) AS first_id,
                   array_agg(msg_id ORDER BY msg_id)
                       FILTER (WHERE vt <= clock_timestamp()) AS visible
            FROM pgmq._messages(q) GROUP BY headers ->> 'x-pgmq-group'
        ) groups WHERE visible[1] = first_id ORDER BY first_id
    LOOP
        IF how = 'fill' THEN
            room := qty - cardinality(heads) - cardinality(followers);
        END IF;
        EXIT WHEN room <= 0 OR cardinality(heads) >= qty;
        head := pgmq._try_take(ids[:1]);
        CONTINUE WHEN cardinality(head) = 0;
        taken := taken || head;
        heads := heads || ids[1];
        CONTINUE WHEN how = 'head';
        ids := ids[2:room];
        followers := followers || ids;
        layers := layers || ARRAY(SELECT generate_series(1, cardinality(ids)));
    END LOOP;
    followers := ARRAY(SELECT id FROM unnest(followers, layers) WITH ORDINALITY f (id, layer, n)
                       ORDER BY layer, n LIMIT qty - cardinality(heads));
    taken := taken || pgmq._try_take(followers);
    in_order := CASE how WHEN 'rr' THEN heads || followers END;
END $$;

-- Puts tickets in hand under a timer, and returns them as they now are. A read also counts.
CREATE OR REPLACE FUNCTION pgmq._hide(
    q text, tickets pgrondo.ticket[], vt timestamptz, is_read boolean
) RETURNS pgrondo.ticket[] LANGUAGE plpgsql AS $$
DECLARE
    read_at CONSTANT jsonb :=
        CASE WHEN is_read THEN jsonb_build_object('read_at', clock_timestamp()) END;
    rang boolean;
BEGIN
    IF vt IS NULL THEN
        PERFORM pgmq._refuse_null('vt', 'q_' || q);
    END IF;
    WITH hidden AS (
        INSERT INTO pgrondo.timer AS r (id, due, attempt, priority, segment, why, queue, traits)
        SELECT j.id, pgmq._bounded(vt), t.attempt + is_read::int, t.priority, t.segment,
               'scheduled', q, pgrondo._with(t.traits, read_at)
        FROM unnest(tickets) t, pgrondo._ids(t.block, t.mask) j
        RETURNING pgrondo._in_hand(r, NULL) AS ticket
    )
    SELECT array_agg(ticket) INTO tickets FROM hidden;
    rang := pgrondo._ring(q);
    RETURN tickets;
END $$;

-- Every way of reading comes here. how is 'plain', 'pop', or one of the ways of _take_grouped.
CREATE OR REPLACE FUNCTION pgmq._read(queue_name text, vt int, qty int, conditional jsonb, how text)
RETURNS SETOF pgmq.message_record LANGUAGE plpgsql AS $$
DECLARE
    first record;
    q text;
    room record;
    taken pgrondo.ticket[];
    in_order bigint[];
BEGIN
    IF qty = 1 AND how = 'plain' AND conditional = '{}' AND vt IS NOT NULL THEN
        first := pgmq._read_first(lower(queue_name COLLATE "default"), vt);
        IF first.is_empty THEN
            RETURN;
        ELSIF NOT first.is_empty THEN
            RETURN NEXT first.message;
            RETURN;
        END IF;
    END IF;
    q := (pgmq._find(queue_name)).name;
    room := pgmq._allowed(q, qty);
    IF room.allowed = 0 THEN
        RETURN;
    ELSIF conditional <> '{}' THEN
        taken := pgmq._take_matching(q, room.allowed, conditional);
    ELSIF how IN ('plain', 'pop') THEN
        taken := pgmq._take_visible(q, room.allowed);
    ELSE
        SELECT * INTO taken, in_order FROM pgmq._take_grouped(q, room.allowed, how);
    END IF;
    taken := pgrondo._drop_expired(taken);
    IF cardinality(taken) = 0 THEN
        RETURN;
    END IF;
    IF (room.settings).name IS NOT NULL THEN
        PERFORM pgrondo._debit(room.settings, lease => NULL,
                               jobs => (SELECT sum(pgrondo._count(mask))::int FROM unnest(taken)));
    END IF;

    IF how = 'pop' THEN
        PERFORM pgmq._end(taken, 'completed');
    ELSE
        taken := pgmq._hide(q, taken, pgmq._from_now(vt), is_read => true);
    END IF;
    IF in_order IS NULL THEN
        RETURN QUERY SELECT * FROM pgmq._records(taken);
    ELSE
        RETURN QUERY
        SELECT r.* FROM pgmq._records(taken) r ORDER BY array_position(in_order, r.msg_id);
    END IF;
END $$;

CREATE OR REPLACE FUNCTION pgmq._poll(
    queue_name text, vt int, qty int, conditional jsonb, how text, max_seconds int, interval_ms int
) RETURNS SETOF pgmq.message_record LANGUAGE plpgsql AS $$
DECLARE
    deadline CONSTANT timestamptz := pgmq._from_now(max_seconds);
    q CONSTANT text := (pgmq._find(queue_name)).name;
    is_last boolean;
BEGIN
    LOOP
        is_last := (clock_timestamp() < deadline) IS NOT TRUE;
        IF is_last OR NOT EXISTS (
            SELECT FROM pgrondo.queue
            WHERE name = q AND (rate IS NOT NULL OR rate_limits IS NOT NULL)
        ) THEN
            RETURN QUERY SELECT * FROM pgmq._read(queue_name, vt, qty, conditional, how);
            EXIT WHEN FOUND OR is_last;
        ELSE
            -- The rollback gives up the locks on the rate limits, which other queues may share.
            BEGIN
                RETURN QUERY SELECT * FROM pgmq._read(queue_name, vt, qty, conditional, how);
                EXIT WHEN FOUND;
                RAISE SQLSTATE 'PR000';
            EXCEPTION WHEN SQLSTATE 'PR000' THEN
            END;
        END IF;
        PERFORM pg_sleep(greatest(interval_ms, 1) / 1000.0);
    END LOOP;
END $$;

DO $$
DECLARE
    result CONSTANT text := 'SETOF pgmq.message_record';
    common CONSTANT text := 'queue_name text, vt int, qty int';
    polling CONSTANT text := 'max_poll_seconds int DEFAULT 5, poll_interval_ms int DEFAULT 100';
    filter CONSTANT text := 'conditional jsonb DEFAULT ''{}''';
    needs CONSTANT text[] := '{SELECT q_, UPDATE q_}';
    way record;
BEGIN
    CALL pgmq._expose(format('read(%s, %s)', common, filter), result,
                      'pgmq._read(queue_name, vt, qty, conditional, ''plain'')', needs);
    CALL pgmq._expose(format('read_with_poll(%s, %s, %s)', common, polling, filter), result,
                      'pgmq._poll(queue_name, vt, qty, conditional, ''plain'','
                      ' max_poll_seconds, poll_interval_ms)', needs);
    CALL pgmq._expose('pop(queue_name text, qty int DEFAULT 1)', result,
                      'pgmq._read(queue_name, NULL, qty, NULL, ''pop'')', '{SELECT q_, DELETE q_}');
    FOR way IN
        SELECT * FROM (
            VALUES ('read_grouped', 'fill'), ('read_grouped_rr', 'rr'),
                   ('read_grouped_head', 'head')
        ) w (name, how)
    LOOP
        CALL pgmq._expose(format('%s(%s)', way.name, common), result,
                          format('pgmq._read(queue_name, vt, qty, NULL, %L)', way.how), needs);
        CALL pgmq._expose(format('%s_with_poll(%s, %s)', way.name, common, polling), result,
                          format('pgmq._poll(queue_name, vt, qty, NULL, %L,'
                                 ' max_poll_seconds, poll_interval_ms)', way.how), needs);
    END LOOP;
END $$;
