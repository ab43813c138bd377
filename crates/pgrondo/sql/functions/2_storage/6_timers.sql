-- Due timers, found without reading the dead ones.
--
-- The session's timer bookmark says: as of the snapshot (horizon, holes), no timer of this queue
-- lay before (due, id) but those in skipped. A pass first moves that place back to the earliest
-- timer that the snapshot could not see, which the index on stamp finds.

CREATE OR REPLACE FUNCTION pgrondo._rewind_timers(q text, bookmark pgrondo.timer_bookmark)
RETURNS pgrondo.timer_bookmark LANGUAGE plpgsql AS $$
DECLARE
    earliest timestamptz;
BEGIN
    SELECT (SELECT min(due) FROM (
                SELECT t.due FROM pgrondo.timer t WHERE t.queue = q AND t.stamp >= bookmark.horizon
                UNION ALL
                SELECT t.due FROM unnest(bookmark.holes) hole, LATERAL (
                    SELECT due FROM pgrondo.timer WHERE queue = q AND stamp = hole OFFSET 0) t
                WHERE pg_visible_in_snapshot(hole, pg_current_snapshot())
                OFFSET 0) unseen),
           least(pg_snapshot_xmax(pg_current_snapshot()), pg_current_xact_id_if_assigned()),
           ARRAY(SELECT pg_snapshot_xip(pg_current_snapshot()))
    INTO earliest, bookmark.horizon, bookmark.holes;
    IF earliest <= bookmark.due THEN
        bookmark.due := earliest;
        -- Below every id: the timers of keys have negative ones.
        bookmark.id := -pgrondo._max_id();
    END IF;
    RETURN bookmark;
END $$;

-- Moves the bookmark up to the first visible timer. Cancelled far timers can make a look to the end
-- of time costly, so after a slow one it looks only a second ahead for a while.
CREATE OR REPLACE FUNCTION pgrondo._find_first_timer(q text, bookmark pgrondo.timer_bookmark)
RETURNS pgrondo.timer_bookmark LANGUAGE plpgsql AS $$
DECLARE
    began CONSTANT float8 := pgrondo._epoch();
    bound CONSTANT timestamptz :=
        CASE WHEN began < bookmark.look_far_at THEN pgrondo._from_now(1) ELSE 'infinity' END;
    cost float8;
BEGIN
    SELECT t.due, t.id INTO bookmark.due, bookmark.id FROM pgrondo.timer t
    WHERE t.queue = q AND (t.due, t.id) >= (bookmark.due, bookmark.id) AND t.due <= bound
    ORDER BY t.due, t.id LIMIT 1;
    IF NOT FOUND THEN
        bookmark.due := bound;
        bookmark.id := 0;
    END IF;
    cost := pgrondo._epoch() - began;
    IF bound = 'infinity' AND cost > 0.001 THEN
        bookmark.look_far_at := began + 100 * cost;
    END IF;
    bookmark.lapses_at := coalesce(bookmark.lapses_at, pgrondo._lapses_at(began));
    RETURN bookmark;
END $$;

CREATE OR REPLACE FUNCTION pgrondo._remove_timers(
    ids bigint[], of_queue text DEFAULT NULL, OUT taken pgrondo.ticket[]
) LANGUAGE plpgsql AS $$
BEGIN
    WITH removed AS (
        DELETE FROM pgrondo.timer r WHERE id = ANY (ids) AND (of_queue IS NULL OR queue = of_queue)
        RETURNING pgrondo._in_hand(r, NULL) AS t
    )
    SELECT coalesce(array_agg(t), '{}') INTO taken FROM removed;
END $$;

-- Locks up to room due timers that are more urgent than the worst of those in hand, which filled
-- the pass. Otherwise an urgent job would wait until a whole backlog before it had been promoted.
--
-- An index on priority would cost every delayed job a write. Reading ahead costs a fortieth of
-- promoting, so a session reads through a backlog once, a window for each pass, and remembers how
-- far it has come. It starts again only if it had to leave some behind.
CREATE OR REPLACE FUNCTION pgrondo._lock_urgent_timers(
    q text, in_hand bigint[], room int, at timestamptz
) RETURNS bigint[] LANGUAGE plpgsql AS $$
DECLARE
    window_size CONSTANT int := 60000;
    reached CONSTANT jsonb := pgrondo._recall('read_ahead', q);
    default_limit CONSTANT int := (SELECT key_limit FROM pgrondo.queue WHERE name = q);
    start record;
    read record;
    left_some boolean;
BEGIN
    SELECT due, id, max(priority) OVER () AS worst INTO start FROM pgrondo.timer
    WHERE id = ANY (in_hand) ORDER BY due + interval '0' DESC, id DESC LIMIT 1;
    -- What it passed over while better jobs were in hand may be urgent now.
    IF ((reached ->> 'due')::timestamptz, (reached -> 'id')::bigint) > (start.due, start.id)
       AND (reached -> 'worst')::int >= start.worst THEN
        start.due := reached ->> 'due';
        start.id := reached -> 'id';
    END IF;
    -- A strict key's job must not pass the earlier ones of its key.
    SELECT array_agg(id ORDER BY priority, due, id) FILTER (
               WHERE priority < start.worst AND (
                   traits ? 'key' AND coalesce((traits -> 'key_limit')::int, default_limit) = 1
               ) IS NOT TRUE) AS ids,
           max(n) = window_size AS is_full,
           max(due) FILTER (WHERE n = window_size) AS due,
           max(id) FILTER (WHERE n = window_size) AS id
    INTO read FROM (
        SELECT id, due, priority, traits,
               row_number() OVER (ORDER BY due, id ROWS UNBOUNDED PRECEDING) AS n
        FROM pgrondo.timer t
        WHERE t.queue = q AND (t.due, t.id) > (start.due, start.id) AND t.due <= at
        ORDER BY t.due, t.id LIMIT window_size) ahead;

    left_some := coalesce(cardinality(read.ids) > room OR reached @> '{"left_some": true}', false);
    PERFORM pgrondo._memorize('read_ahead', q, CASE
        WHEN read.is_full THEN jsonb_build_object(
            'due', pgrondo._utc_json(read.due), 'id', read.id, 'worst', start.worst,
            'left_some', left_some)
        WHEN left_some THEN '{}'
        ELSE jsonb_build_object('due', pgrondo._utc_json(at), 'id', 0, 'worst', start.worst)
    END::text);
    RETURN ARRAY(
        SELECT t.id FROM (
            SELECT id, due, queue FROM pgrondo.timer WHERE id = ANY (read.ids[:room])
            FOR UPDATE SKIP LOCKED) t
        WHERE t.queue = q AND t.due <= at);
END $$;

-- Removes up to room due timers, earliest first, and as many more urgent ones. next_due is no later
-- than the next timer, and in the past if some are due but locked.
CREATE OR REPLACE FUNCTION pgrondo._take_timers(
    q text, room int,
    INOUT bookmark pgrondo.timer_bookmark, OUT taken pgrondo.ticket[], OUT next_due timestamptz
) LANGUAGE plpgsql AS $$
DECLARE
    at CONSTANT timestamptz := clock_timestamp();
    ids bigint[] := '{}';
BEGIN
    IF (bookmark.lapses_at > pgrondo._epoch()) IS NOT TRUE THEN
        bookmark := NULL;
        bookmark.due := '-infinity';
        bookmark.id := 0;
        bookmark.skipped := '{}';
    END IF;
    bookmark := pgrondo._rewind_timers(q, bookmark);
    IF bookmark.due <= at THEN
        bookmark := pgrondo._find_first_timer(q, bookmark);
    END IF;

    IF cardinality(bookmark.skipped) > 0 THEN
        bookmark.skipped := ARRAY(
            SELECT t.id
            FROM (SELECT * FROM pgrondo.timer WHERE id = ANY (bookmark.skipped) OFFSET 0) t
            WHERE t.queue = q AND t.due <= at);
        ids := ARRAY(
            SELECT t.id FROM (
                SELECT id, due, queue FROM pgrondo.timer WHERE id = ANY (bookmark.skipped)
                LIMIT room FOR UPDATE SKIP LOCKED) t
            WHERE t.queue = q AND t.due <= at);
    END IF;
    IF bookmark.due <= at AND (cardinality(ids) < room OR room = 0) THEN
        ids := ids || ARRAY(
            SELECT t.id FROM pgrondo.timer t
            WHERE t.queue = q AND (t.due, t.id) >= (bookmark.due, bookmark.id) AND t.due <= at
            ORDER BY t.due, t.id LIMIT room - cardinality(ids) FOR UPDATE SKIP LOCKED);
        IF cardinality(ids) = room AND room > 0 THEN
            ids := ids || pgrondo._lock_urgent_timers(q, ids, room, at);
        END IF;
        -- A head that stays locked must not hold the bookmark back.
        IF bookmark.id <> ALL (ids) AND cardinality(bookmark.skipped) < 64 THEN
            bookmark.skipped := bookmark.skipped || bookmark.id;
            bookmark.id := bookmark.id + 1;
        END IF;
    END IF;
    next_due := CASE WHEN cardinality(bookmark.skipped) > 0 THEN at
                     ELSE nullif(bookmark.due, 'infinity') END;
    taken := CASE WHEN cardinality(ids) > 0 THEN pgrondo._remove_timers(ids) ELSE '{}' END;
END $$;
