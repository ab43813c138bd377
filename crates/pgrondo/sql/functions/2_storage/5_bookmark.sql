-- The bookmark: how a claim steps over the dead rows that an old snapshot keeps.
--
-- ready is ordered by (queue, lane, stamp, first_id), where stamp is the inserting transaction. A
-- session remembers spans of that order, and the holes: the transactions in progress when it last
-- looked. Every ticket lies in a span, unless a hole has since committed it. Each lane has a tail,
-- the span with no end. A late commit, or a ticket that stays locked, gets a span of its own, so
-- neither drags the tail back.

-- A bookmark lapses only as a safeguard, and finding it again walks every dead row. So it lasts
-- 30 s, or 10,000 times what it cost. Beyond 15 minutes, which a mere stall could cause, 200 times.
CREATE OR REPLACE FUNCTION pgrondo._lapses_at(began float8) RETURNS float8 LANGUAGE sql AS $$
    SELECT began + greatest(30, least(10000 * (pgrondo._epoch() - began), 900),
                            200 * (pgrondo._epoch() - began))
$$;

CREATE OR REPLACE FUNCTION pgrondo._bookmark(spans pgrondo.span[], holes xid8[], lapses_at float8)
RETURNS pgrondo.bookmark LANGUAGE sql IMMUTABLE AS $$
    SELECT ROW(spans, holes, lapses_at)::pgrondo.bookmark
$$;

-- occupied says that a ticket was seen in it, and unmoved that it was the same one as last time.
CREATE OR REPLACE FUNCTION pgrondo._span(
    lane smallint, stamp xid8, first_id bigint, last_stamp xid8, last_id bigint,
    occupied boolean DEFAULT true, unmoved boolean DEFAULT false
) RETURNS pgrondo.span LANGUAGE sql IMMUTABLE AS $$
    SELECT ROW(lane, stamp, first_id, last_stamp, last_id, occupied, unmoved)::pgrondo.span
$$;

CREATE OR REPLACE FUNCTION pgrondo._end_of_time() RETURNS xid8 LANGUAGE sql IMMUTABLE AS $$
    SELECT '9223372036854775807'::xid8
$$;

CREATE OR REPLACE FUNCTION pgrondo._is_tail(last_stamp xid8) RETURNS boolean
LANGUAGE sql IMMUTABLE AS $$
    SELECT last_stamp = pgrondo._end_of_time()
$$;

CREATE OR REPLACE FUNCTION pgrondo._whole_lanes(lanes smallint[]) RETURNS pgrondo.span[]
LANGUAGE sql IMMUTABLE AS $$
    SELECT ARRAY(
        SELECT pgrondo._span(lane, stamp => '0', first_id => 0,
                             last_stamp => pgrondo._end_of_time(), last_id => 0)
        FROM unnest(lanes) lane)
$$;

-- Adds the lanes of keys' turns, which a queue without keys never probes.
CREATE OR REPLACE FUNCTION pgrondo._with_turn_lanes(spans pgrondo.span[]) RETURNS pgrondo.span[]
LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    s pgrondo.span;
BEGIN
    FOREACH s IN ARRAY spans LOOP
        IF s.lane = ANY (pgrondo._turn_lanes()) THEN
            RETURN spans;
        END IF;
    END LOOP;
    RETURN spans || pgrondo._whole_lanes(pgrondo._turn_lanes());
END $$;

-- Moves each span up to its first visible ticket. seen is the snapshot in which it looked, and
-- lanes are those that had a ticket.
CREATE OR REPLACE FUNCTION pgrondo._find_heads(
    q text, old pgrondo.bookmark, keyed boolean,
    OUT bookmark pgrondo.bookmark, OUT seen pg_snapshot, OUT lanes smallint[]
) LANGUAGE plpgsql AS $$
DECLARE
    began CONSTANT float8 := pgrondo._epoch();
    old_spans pgrondo.span[] := old.spans;
    spans pgrondo.span[];
    holes xid8[];
BEGIN
    IF (old.lapses_at > began) IS NOT TRUE THEN
        old := NULL;
        old_spans := pgrondo._whole_lanes(pgrondo._recheck_lanes() || pgrondo._job_lanes());
    END IF;
    IF keyed THEN
        old_spans := pgrondo._with_turn_lanes(old_spans);
    END IF;

    -- In one statement, the heads and the holes come from one snapshot. A tail stops at the
    -- first transaction that this snapshot knows nothing of, or at our own, which may add tickets.
    SELECT ARRAY(
        SELECT DISTINCT pgrondo._span(o.lane,
            stamp => CASE WHEN head.stamp < now.horizon OR NOT pgrondo._is_tail(o.last_stamp)
                          THEN head.stamp ELSE now.horizon END,
            first_id => CASE WHEN head.stamp < now.horizon OR NOT pgrondo._is_tail(o.last_stamp)
                             THEN head.first_id ELSE 0 END,
            last_stamp => o.last_stamp, last_id => o.last_id, occupied => head.stamp IS NOT NULL,
            unmoved => coalesce(head.stamp = o.stamp AND head.first_id = o.first_id, false))
        FROM (
            SELECT s.lane, s.stamp, s.first_id, s.last_stamp, s.last_id FROM unnest(old_spans) s
            UNION ALL
            -- A hole is probed only once it has ended, or the probe would walk its open inserts.
            SELECT s.lane, hole, 0, hole, pgrondo._max_id()
            FROM unnest(old.holes) hole, unnest(old_spans) s
            WHERE pgrondo._is_tail(s.last_stamp) AND hole <= s.stamp
              AND pg_visible_in_snapshot(hole, now.snapshot)
        ) o LEFT JOIN LATERAL (
            SELECT r.stamp, r.first_id FROM pgrondo.ready r
            WHERE r.queue = q AND r.lane = o.lane
              AND (r.stamp, r.first_id) >= (o.stamp, o.first_id)
              AND (r.stamp, r.first_id) <= (o.last_stamp, o.last_id)
            ORDER BY r.stamp, r.first_id LIMIT 1
        ) head ON true
        WHERE head.stamp IS NOT NULL OR pgrondo._is_tail(o.last_stamp)
        ORDER BY 1
    ), ARRAY(SELECT pg_snapshot_xip(now.snapshot)), now.snapshot
    INTO spans, holes, seen
    FROM (SELECT pg_current_snapshot() AS snapshot,
                 least(pg_snapshot_xmax(pg_current_snapshot()), pg_current_xact_id_if_assigned())
                     AS horizon
          OFFSET 0) now;

    bookmark := pgrondo._bookmark(spans, holes, coalesce(old.lapses_at, pgrondo._lapses_at(began)));
    lanes := pgrondo._lanes_with_tickets(spans);
END $$;

CREATE OR REPLACE FUNCTION pgrondo._lanes_with_tickets(spans pgrondo.span[]) RETURNS smallint[]
LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    span pgrondo.span;
    lanes smallint[] := '{}';
BEGIN
    FOREACH span IN ARRAY spans LOOP
        IF span.occupied THEN
            lanes := lanes || span.lane;
        END IF;
    END LOOP;
    RETURN lanes;
END $$;

-- False for a visible row that was committed after the snapshot seen. A stamp in the future comes
-- from another cluster, by a restore.
CREATE OR REPLACE FUNCTION pgrondo._was_seen(stamp xid8, seen pg_snapshot) RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT pg_visible_in_snapshot(stamp, seen)
        OR stamp IS NOT DISTINCT FROM pg_current_xact_id_if_assigned()
        OR NOT pg_visible_in_snapshot(stamp, pg_current_snapshot())
$$;
