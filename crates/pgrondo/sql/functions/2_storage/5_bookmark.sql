-- The bookmark: how a claim steps over the dead rows that an old snapshot keeps.
--
-- ready is ordered by (queue, lane, stamp, first_id), where stamp is the inserting transaction. A
-- session remembers spans of that order, and the holes: the transactions in progress when it last
-- looked. Every ticket lies in a span, unless a hole has since committed it. Each lane has a tail, the
-- span with no end. A late commit, or a ticket that stays locked, gets a span of its own, so neither
-- drags the tail back.
--
-- It lives in a custom setting, so it rolls back with its transaction and dies with its session.
-- Nothing stored depends on it, and it lapses after 30 s or 200 times what it cost to find.

CREATE OR REPLACE FUNCTION pgrondo._tail(lane int) RETURNS pgrondo.span LANGUAGE sql IMMUTABLE AS $$
    SELECT ROW(lane, '0', 0, '9223372036854775807', 0, true, false)::pgrondo.span
$$;

CREATE OR REPLACE FUNCTION pgrondo._is_tail(last_stamp xid8) RETURNS boolean LANGUAGE sql IMMUTABLE AS $$
    SELECT last_stamp = '9223372036854775807'
$$;

-- Adds the lanes of keys' turns, which a queue without keys never probes.
CREATE OR REPLACE FUNCTION pgrondo._with_turn_lanes(spans pgrondo.span[]) RETURNS pgrondo.span[] LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    s pgrondo.span;
BEGIN
    FOREACH s IN ARRAY spans LOOP
        IF s.lane > 5 THEN
            RETURN spans;
        END IF;
    END LOOP;
    RETURN spans || ARRAY[pgrondo._tail(6), pgrondo._tail(7), pgrondo._tail(8), pgrondo._tail(9), pgrondo._tail(10)];
END $$;

-- Reads the bookmark and moves each span up to its first visible ticket. The caller stores the result.
CREATE OR REPLACE FUNCTION pgrondo._find_heads(q text, prefix text, keyed boolean, OUT mark pgrondo.bookmark, OUT seen pg_snapshot)
LANGUAGE plpgsql AS $$
DECLARE
    began CONSTANT float8 := pgrondo._epoch();
    old pgrondo.bookmark := nullif(current_setting(prefix || '_ready', true), '')::pgrondo.bookmark;
    old_spans pgrondo.span[] := old.spans;
    spans pgrondo.span[];
    holes xid8[];
BEGIN
    IF (old.lapses_at > began) IS NOT TRUE THEN
        old := NULL;
        old_spans := ARRAY[pgrondo._tail(0), pgrondo._tail(1), pgrondo._tail(2), pgrondo._tail(3), pgrondo._tail(4), pgrondo._tail(5)];
    END IF;
    IF keyed THEN
        old_spans := pgrondo._with_turn_lanes(old_spans);
    END IF;

    -- One statement, so that the heads and the holes come from one snapshot. A tail stops at the first
    -- transaction that this snapshot knows nothing of, or at our own, which may yet add tickets.
    SELECT ARRAY(
        SELECT DISTINCT ROW(o.lane,
            CASE WHEN head.stamp < now.horizon OR NOT pgrondo._is_tail(o.last_stamp) THEN head.stamp ELSE now.horizon END,
            CASE WHEN head.stamp < now.horizon OR NOT pgrondo._is_tail(o.last_stamp) THEN head.first_id ELSE 0 END,
            o.last_stamp, o.last_id, head.stamp IS NOT NULL,
            coalesce(head.stamp = o.stamp AND head.first_id = o.first_id, false))::pgrondo.span
        FROM (
            SELECT s.lane, s.stamp, s.first_id, s.last_stamp, s.last_id FROM unnest(old_spans) s
            UNION ALL
            -- A hole is probed only once it has ended: a probe of a live one walks its uncommitted tickets.
            SELECT s.lane, hole, 0, hole, 9223372036854775807 FROM unnest(old.holes) hole, unnest(old_spans) s
            WHERE pgrondo._is_tail(s.last_stamp) AND hole <= s.stamp AND pg_visible_in_snapshot(hole, now.snapshot)
        ) o LEFT JOIN LATERAL (
            SELECT r.stamp, r.first_id FROM pgrondo.ready r
            WHERE r.queue = q AND r.lane = o.lane
              AND (r.stamp, r.first_id) >= (o.stamp, o.first_id) AND (r.stamp, r.first_id) <= (o.last_stamp, o.last_id)
            ORDER BY r.stamp, r.first_id LIMIT 1
        ) head ON true
        WHERE head.stamp IS NOT NULL OR pgrondo._is_tail(o.last_stamp)
        ORDER BY 1
    ), ARRAY(SELECT pg_snapshot_xip(now.snapshot)), now.snapshot
    INTO spans, holes, seen
    FROM (SELECT pg_current_snapshot() AS snapshot,
                 least(pg_snapshot_xmax(pg_current_snapshot()), pg_current_xact_id_if_assigned()) AS horizon OFFSET 0) now;

    mark := ROW(spans, holes, coalesce(old.lapses_at, began + greatest(30, 200 * (pgrondo._epoch() - began))));
END $$;

-- False for a visible row that was committed after the snapshot seen. A stamp in the future is foreign.
CREATE OR REPLACE FUNCTION pgrondo._was_seen(stamp xid8, seen pg_snapshot) RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT pg_visible_in_snapshot(stamp, seen) OR stamp IS NOT DISTINCT FROM pg_current_xact_id_if_assigned()
        OR NOT pg_visible_in_snapshot(stamp, pg_current_snapshot())
$$;

-- Removes up to wanted jobs from one lane, in order, and counts wanted down. A recheck counts for its
-- weight and a turn for one. bytes is what is left of the budget for large args. It leaves what was
-- committed since the spans were found: that may have followed a late commit which has no span yet.
CREATE OR REPLACE FUNCTION pgrondo._take(
    q text, of_lane int, seen pg_snapshot, INOUT spans pgrondo.span[], INOUT wanted int, INOUT bytes bigint, OUT taken pgrondo.ticket[]
) LANGUAGE plpgsql AS $$
DECLARE
    -- A cursor is fetched one row at a time; a loop over a query would lock ten or fifty ahead.
    tickets NO SCROLL CURSOR (s pgrondo.span) FOR
        SELECT ctid, * FROM pgrondo.ready r
        WHERE r.queue = q AND r.lane = s.lane
          AND (r.stamp, r.first_id) >= (s.stamp, s.first_id) AND (r.stamp, r.first_id) <= (s.last_stamp, s.last_id)
          AND pgrondo._was_seen(r.stamp, seen)
        ORDER BY r.stamp, r.first_id FOR UPDATE SKIP LOCKED;
    span pgrondo.span;
    stuck boolean;
    emptied tid[];
    bits bigint;
    size int;
    room int;
    expired int := 0;
BEGIN
    taken := '{}';
    FOR i IN 1..cardinality(spans) LOOP
        span := spans[i];
        CONTINUE WHEN span.lane <> of_lane OR NOT span.occupied;
        EXIT WHEN wanted <= 0 OR bytes <= 0;
        stuck := span.unmoved;
        emptied := '{}';
        FOR t IN tickets (span) LOOP
            stuck := stuck AND (t.stamp, t.first_id) <> (span.stamp, span.first_id);
            bits := t.mask;
            size := pgrondo._count(bits);
            room := wanted;
            IF t.traits IS NOT NULL THEN
                IF t.traits ? 'bytes' THEN
                    room := least(wanted, (bytes - 1) / (t.traits -> 'bytes')::bigint + 1);
                    bytes := bytes - least(size, room) * (t.traits -> 'bytes')::bigint;
                END IF;
                IF bits = 0 THEN
                    size := coalesce((t.traits -> 'weight')::int, 1);
                ELSIF expired < 1000 AND (t.traits ->> 'expires_at')::timestamptz <= clock_timestamp() THEN
                    -- The caller ends these, so they take no slot.
                    expired := expired + 1;
                    size := 0;
                END IF;
            END IF;
            IF size > room AND bits <> 0 THEN
                size := room;
                bits := (SELECT bit_or(pgrondo._bit(id)) FROM (SELECT id FROM pgrondo._ids(t.block, t.mask) LIMIT room) low);
                UPDATE pgrondo.ready SET mask = mask & ~bits WHERE ctid = t.ctid;
            ELSE
                emptied := emptied || t.ctid;
            END IF;
            taken := taken || pgrondo._ticket(coalesce(t.block, t.first_id), bits, q, t.lane, t.segment, t.attempt, t.traits, t.ready_at);
            wanted := greatest(wanted - size, 0);
            EXIT WHEN wanted = 0 OR bytes <= 0;
        END LOOP;
        IF cardinality(emptied) > 0 THEN
            DELETE FROM pgrondo.ready WHERE ctid = ANY (emptied);
        END IF;

        span.unmoved := false;
        -- The same head as last time, and locked: fence it off, and let the rest of the span move on.
        IF stuck AND span.first_id > 0 AND (span.stamp, span.first_id) < (span.last_stamp, span.last_id) AND cardinality(spans) < 64 THEN
            spans := spans || ROW(span.lane, span.stamp, span.first_id, span.stamp, span.first_id, true, false)::pgrondo.span;
            span.first_id := span.first_id + 1;
        END IF;
        spans[i] := span;
    END LOOP;
END $$;

-- A set of lanes as bits.
CREATE OR REPLACE FUNCTION pgrondo._occupied_lanes(spans pgrondo.span[]) RETURNS int LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    span pgrondo.span;
    lanes int := 0;
BEGIN
    FOREACH span IN ARRAY spans LOOP
        lanes := lanes | (span.occupied::int << span.lane);
    END LOOP;
    RETURN lanes;
END $$;
