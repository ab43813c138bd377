-- Due timers, found without reading the dead ones.
--
-- The session's timer bookmark says: as of the snapshot (horizon, holes), no timer of this queue lay
-- before (due, id) but those in skipped. A pass first moves that place back to the earliest timer
-- that the snapshot could not see, which the index on stamp finds.

CREATE OR REPLACE FUNCTION pgrondo._catch_up_timers(q text, mark pgrondo.timer_bookmark)
RETURNS pgrondo.timer_bookmark LANGUAGE plpgsql AS $$
DECLARE
    earliest timestamptz;
BEGIN
    SELECT (SELECT min(due) FROM (
                SELECT t.due FROM pgrondo.timer t WHERE t.queue = q AND t.stamp >= mark.horizon
                UNION ALL
                SELECT t.due FROM unnest(mark.holes) hole, LATERAL (
                    SELECT due FROM pgrondo.timer WHERE queue = q AND stamp = hole OFFSET 0) t
                WHERE pg_visible_in_snapshot(hole, pg_current_snapshot())
                OFFSET 0) unseen),
           least(pg_snapshot_xmax(pg_current_snapshot()), pg_current_xact_id_if_assigned()),
           ARRAY(SELECT pg_snapshot_xip(pg_current_snapshot()))
    INTO earliest, mark.horizon, mark.holes;
    IF earliest <= mark.due THEN
        mark.due := earliest;
        mark.id := 0;
    END IF;
    RETURN mark;
END $$;

-- Moves the bookmark up to the first visible timer. Cancelled far timers can make a look to the end of
-- time costly, so after a slow one it looks only a second ahead for a while.
CREATE OR REPLACE FUNCTION pgrondo._advance_timers(q text, mark pgrondo.timer_bookmark)
RETURNS pgrondo.timer_bookmark LANGUAGE plpgsql AS $$
DECLARE
    began CONSTANT float8 := pgrondo._epoch();
    bound CONSTANT timestamptz := CASE WHEN began < mark.look_far_at THEN clock_timestamp() + interval '1 second' ELSE 'infinity' END;
    cost float8;
BEGIN
    SELECT t.due, t.id INTO mark.due, mark.id FROM pgrondo.timer t
    WHERE t.queue = q AND (t.due, t.id) >= (mark.due, mark.id) AND t.due <= bound ORDER BY t.due, t.id LIMIT 1;
    IF NOT FOUND THEN
        mark.due := bound;
        mark.id := 0;
    END IF;
    cost := pgrondo._epoch() - began;
    IF bound = 'infinity' AND cost > 0.001 THEN
        mark.look_far_at := began + 100 * cost;
    END IF;
    mark.lapses_at := coalesce(mark.lapses_at, began + greatest(30, 200 * cost));
    RETURN mark;
END $$;

CREATE OR REPLACE FUNCTION pgrondo._remove_timers(ids bigint[], of_queue text DEFAULT NULL, OUT taken pgrondo.ticket[]) LANGUAGE plpgsql AS $$
BEGIN
    WITH removed AS (DELETE FROM pgrondo.timer WHERE id = ANY (ids) AND (of_queue IS NULL OR queue = of_queue) RETURNING *)
    SELECT coalesce(array_agg(pgrondo._ticket(id >> 6, pgrondo._bit(id), queue, priority, segment, attempt, traits, due)), '{}')
    INTO taken FROM removed;
END $$;

-- Removes up to room due timers, earliest first. next_due is no later than the next timer, and in the
-- past if some are due but locked. frozen says whether the bookmarks were frozen before this call.
CREATE OR REPLACE FUNCTION pgrondo._take_due(
    q text, prefix text, room int, OUT taken pgrondo.ticket[], OUT next_due timestamptz, OUT frozen boolean,
    OUT mark pgrondo.timer_bookmark
) LANGUAGE plpgsql SET DateStyle = 'ISO' AS $$
DECLARE
    at CONSTANT timestamptz := clock_timestamp();
    ids bigint[] := '{}';
    stored text;
BEGIN
    taken := '{}';
    mark := nullif(current_setting(prefix || '_timer', true), '')::pgrondo.timer_bookmark;
    IF (mark.lapses_at > pgrondo._epoch()) IS NOT TRUE THEN
        mark := ROW('-infinity', 0, NULL, '{}', '{}', 0, NULL);
    END IF;
    mark := pgrondo._catch_up_timers(q, mark);
    IF mark.due <= at THEN
        mark := pgrondo._advance_timers(q, mark);
    END IF;

    IF cardinality(mark.skipped) > 0 THEN
        mark.skipped := ARRAY(SELECT t.id FROM (SELECT * FROM pgrondo.timer WHERE id = ANY (mark.skipped) OFFSET 0) t
                              WHERE t.queue = q AND t.due <= at);
        ids := ARRAY(SELECT t.id FROM (SELECT id, due, queue FROM pgrondo.timer WHERE id = ANY (mark.skipped)
                                       LIMIT room FOR UPDATE SKIP LOCKED) t WHERE t.queue = q AND t.due <= at);
    END IF;
    IF mark.due <= at AND (cardinality(ids) < room OR room = 0) THEN
        ids := ids || ARRAY(
            SELECT t.id FROM pgrondo.timer t WHERE t.queue = q AND (t.due, t.id) >= (mark.due, mark.id) AND t.due <= at
            ORDER BY t.due, t.id LIMIT room - cardinality(ids) FOR UPDATE SKIP LOCKED);
        -- A head that stays locked must not hold the bookmark back.
        IF mark.id <> ALL (ids) AND cardinality(mark.skipped) < 64 THEN
            mark.skipped := mark.skipped || mark.id;
            mark.id := mark.id + 1;
        END IF;
    END IF;
    next_due := CASE WHEN cardinality(mark.skipped) > 0 THEN at ELSE nullif(mark.due, 'infinity') END;
    frozen := pgrondo._is_frozen(prefix);
    IF NOT frozen THEN
        stored := set_config(prefix || '_timer', mark::text, false);
    END IF;

    IF cardinality(ids) > 0 THEN
        taken := pgrondo._remove_timers(ids);
        stored := set_config(prefix || '_frozen', 'on', true);
    END IF;
END $$;
