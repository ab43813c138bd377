-- Taking tickets from the spans of a bookmark, in order, without waiting.
--
-- Tickets that were committed since the spans were found are left alone: they may have followed a
-- late commit which has no span yet.

-- Whether a ticket counts for exactly one, whenever it is taken: one small job that cannot expire,
-- a key's turn, or a light recheck.
CREATE OR REPLACE FUNCTION pgrondo._counts_for_one(first_id bigint, mask bigint, traits jsonb)
RETURNS boolean LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE WHEN mask = 0 THEN coalesce(traits -> 'weight' = '1', true)
                ELSE mask = pgrondo._bit(first_id) AND (traits ?| '{bytes, expires_at}') IS NOT TRUE
           END
$$;

-- Takes up to wanted tickets that count for one, from the start of a span, and moves the span past
-- them. Single enqueues leave long rows of those, which cost a quarter as much when taken together.
CREATE OR REPLACE FUNCTION pgrondo._take_singles(
    q text, seen pg_snapshot, wanted int,
    INOUT span pgrondo.span, OUT taken pgrondo.ticket[], OUT size int, OUT is_last boolean
) LANGUAGE plpgsql AS $$
DECLARE
    last record;
    addresses tid[];
BEGIN
    -- This takes no lock, since a lock on a ticket that stays would let other claims overtake it.
    SELECT stamp, first_id INTO last FROM (
        SELECT stamp, first_id, pgrondo._counts_for_one(first_id, mask, traits) AS is_single,
               row_number() OVER (ORDER BY stamp, first_id ROWS UNBOUNDED PRECEDING) AS n
        FROM pgrondo.ready r
        WHERE r.queue = q AND r.lane = span.lane
          AND (r.stamp, r.first_id) >= (span.stamp, span.first_id)
          AND (r.stamp, r.first_id) <= (span.last_stamp, span.last_id)
    ) line WHERE n = wanted OR NOT is_single LIMIT 1;
    is_last := NOT FOUND;
    IF is_last THEN
        last.stamp := span.last_stamp;
        last.first_id := span.last_id;
    END IF;

    addresses := ARRAY(
        SELECT ctid FROM pgrondo.ready r
        WHERE r.queue = q AND r.lane = span.lane
          AND (r.stamp, r.first_id) >= (span.stamp, span.first_id)
          AND (r.stamp, r.first_id) <= (last.stamp, last.first_id)
          AND pgrondo._counts_for_one(first_id, mask, traits) AND pgrondo._was_seen(r.stamp, seen)
        ORDER BY r.stamp, r.first_id LIMIT wanted FOR UPDATE SKIP LOCKED);
    size := cardinality(addresses);
    span.stamp := last.stamp;
    span.first_id := last.first_id;

    WITH removed AS (DELETE FROM pgrondo.ready WHERE ctid = ANY (addresses) RETURNING *)
    SELECT ARRAY(
        SELECT pgrondo._ticket(block => coalesce(block, first_id), mask => bit_or(mask), queue => q,
                               priority => span.lane, segment => segment, attempt => attempt,
                               traits => traits, ready_at => min(ready_at))
        FROM removed
        GROUP BY coalesce(block, first_id),
                 CASE WHEN pgrondo._needs_own_ticket(traits) THEN mask END,
                 segment, attempt, traits)
    INTO taken;
END $$;

-- Takes tickets one at a time from the start of a span, and counts wanted and bytes down. It stops
-- early where _take_singles would do better; then rest is the span from there on.
CREATE OR REPLACE FUNCTION pgrondo._take_each(
    q text, seen pg_snapshot, span pgrondo.span, INOUT wanted int, INOUT bytes bigint,
    OUT taken pgrondo.ticket[], OUT took_head boolean, OUT rest pgrondo.span
) LANGUAGE plpgsql AS $$
DECLARE
    -- A cursor is fetched one row at a time; a loop over a query would lock ten or fifty ahead.
    tickets NO SCROLL CURSOR FOR
        SELECT ctid, * FROM pgrondo.ready r
        WHERE r.queue = q AND r.lane = span.lane
          AND (r.stamp, r.first_id) >= (span.stamp, span.first_id)
          AND (r.stamp, r.first_id) <= (span.last_stamp, span.last_id)
          AND pgrondo._was_seen(r.stamp, seen)
        ORDER BY r.stamp, r.first_id FOR UPDATE SKIP LOCKED;
    emptied tid[] := '{}';
    bits bigint;
    size int;
    room int;
    expired int := 0;
    singles int := 0;
BEGIN
    taken := '{}';
    FOR t IN tickets LOOP
        took_head := coalesce(took_head, (t.stamp, t.first_id) = (span.stamp, span.first_id));
        bits := t.mask;
        size := pgrondo._count(bits);
        room := wanted;
        IF bits = 0 THEN
            size := coalesce((t.traits -> 'weight')::int, 1);
        ELSIF t.traits ?| '{bytes, expires_at}' THEN
            IF t.traits ? 'bytes' THEN
                room := least(wanted, (bytes - 1) / (t.traits -> 'bytes')::bigint + 1);
                bytes := bytes - least(size, room) * (t.traits -> 'bytes')::bigint;
            END IF;
            IF expired < 1000 AND pgrondo._has_expired(t.traits) THEN
                -- The caller ends these, so they take no slot.
                expired := expired + 1;
                size := 0;
            END IF;
            singles := -1;
        END IF;
        IF size > room AND bits <> 0 THEN
            size := room;
            bits := (SELECT bit_or(pgrondo._bit(id))
                     FROM (SELECT id FROM pgrondo._ids(t.block, t.mask) LIMIT room) lowest);
            UPDATE pgrondo.ready SET mask = pgrondo._minus(mask, bits) WHERE ctid = t.ctid;
        ELSE
            emptied := emptied || t.ctid;
        END IF;
        taken := taken || pgrondo._ticket(
            block => coalesce(t.block, t.first_id), mask => bits, queue => q, priority => t.lane,
            segment => t.segment, attempt => t.attempt, traits => t.traits, ready_at => t.ready_at);
        wanted := greatest(wanted - size, 0);
        EXIT WHEN wanted = 0 OR bytes <= 0;

        singles := CASE size WHEN 1 THEN singles + 1 ELSE 0 END;
        IF singles >= 12 AND wanted >= 24 THEN
            rest := span;
            rest.stamp := t.stamp;
            rest.first_id := t.first_id;
            EXIT;
        END IF;
    END LOOP;
    IF cardinality(emptied) > 0 THEN
        DELETE FROM pgrondo.ready WHERE ctid = ANY (emptied);
    END IF;
END $$;

-- Removes up to wanted jobs from one lane, and counts wanted down. A recheck counts for its weight
-- and a turn for one. bytes is what is left of the budget for args that are not small.
CREATE OR REPLACE FUNCTION pgrondo._take(
    q text, of_lane int, seen pg_snapshot,
    INOUT spans pgrondo.span[], INOUT wanted int, INOUT bytes bigint, OUT taken pgrondo.ticket[]
) LANGUAGE plpgsql AS $$
DECLARE
    span pgrondo.span;
    rest pgrondo.span;
    took record;
    took_head boolean;
BEGIN
    taken := '{}';
    FOR i IN 1..cardinality(spans) LOOP
        span := spans[i];
        CONTINUE WHEN span.lane <> of_lane OR NOT span.occupied;
        EXIT WHEN wanted <= 0 OR bytes <= 0;
        rest := span;
        took_head := NULL;
        LOOP
            took := pgrondo._take_each(q, seen, rest, wanted, bytes);
            took_head := coalesce(took_head, took.took_head, false);
            taken := taken || took.taken;
            wanted := took.wanted;
            bytes := took.bytes;
            rest := took.rest;
            EXIT WHEN rest.lane IS NULL;
            took := pgrondo._take_singles(q, seen, wanted, rest);
            taken := taken || took.taken;
            wanted := wanted - took.size;
            rest := took.span;
            EXIT WHEN wanted = 0 OR took.is_last;
        END LOOP;

        -- The head is the same as last time, and locked. It is fenced off in a span of its own, so
        -- that the rest can move on.
        IF span.unmoved THEN
            IF NOT took_head AND span.first_id > 0 AND cardinality(spans) < 64
               AND (span.stamp, span.first_id) < (span.last_stamp, span.last_id) THEN
                spans := spans || pgrondo._span(span.lane, span.stamp, span.first_id,
                                                last_stamp => span.stamp, last_id => span.first_id);
                span.first_id := span.first_id + 1;
            END IF;
            span.unmoved := false;
            spans[i] := span;
        END IF;
    END LOOP;
END $$;
