-- Rounds of chores: all of upkeep but the tally and the ring.
--
-- A chore is a JSON object that says what to "do" and, once it is under way, the place that it is
-- "at". It does a bounded part, and returns the chores that follow from it, which join the end of
-- the list. A step ends with the first chore that writes or has more to do. So each commits by
-- itself, and long ones take turns. The list is stored only when a step ends with some left, so an
-- idle round writes nothing.

-- The chore, to be done again from this place. Nothing if the place is null.
CREATE OR REPLACE FUNCTION pgrondo._go_on(chore jsonb, place jsonb) RETURNS jsonb
LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN place IS NULL THEN '[]'
                ELSE jsonb_build_array(chore || jsonb_build_object('at', place)) END
$$;

-- The chore of serving a lane of rechecks as far as this one.
CREATE OR REPLACE FUNCTION pgrondo._rechecks_chore(recheck pgrondo.ready) RETURNS jsonb
LANGUAGE sql STABLE AS $$
    SELECT jsonb_build_object('do', 'rechecks', 'queue', recheck.queue, 'lane', recheck.lane,
        'at', jsonb_build_object('stamp', recheck.stamp::text, 'id', recheck.first_id))
$$;

CREATE OR REPLACE FUNCTION pgrondo._is_unserved(chore jsonb) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN EXISTS (
        SELECT FROM pgrondo.ready
        WHERE queue = chore ->> 'queue' AND lane = (chore -> 'lane')::smallint
          AND stamp = (chore #>> '{at, stamp}')::xid8
          AND first_id = (chore #> '{at, id}')::bigint);
END $$;

-- Serves one pass of a queue whose workers are absent, paused or full, so that cancellations still
-- spread and batches still end. If the chore's recheck is gone, a worker is serving the queue.
--
-- It comes back only for the rechecks that the pass had no room for, or made, in whatever queue. To
-- come back for those that others have added meanwhile would be to spin beside a busy queue. Those
-- that met a lock, and were put back, wait for the next round.
CREATE OR REPLACE FUNCTION pgrondo._tend_queue(chore jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    rechecked text[];
BEGIN
    IF NOT (pgrondo._is_unserved(chore) AND pgrondo._try_lock_queue(chore ->> 'queue')) THEN
        RETURN '[]';
    END IF;
    PERFORM set_config(pgrondo._rechecked_setting(), '{}', true);
    PERFORM pgrondo._serve_queue(chore ->> 'queue', lease => NULL, wanted => 0, bytes => 1);
    rechecked := current_setting(pgrondo._rechecked_setting());
    PERFORM set_config(pgrondo._rechecked_setting(), '', true);
    IF pg_current_xact_id_if_assigned() IS NULL THEN
        -- It could take nothing, and would do no better at once.
        RETURN '[]';
    END IF;
    RETURN to_jsonb(ARRAY(SELECT chore WHERE pgrondo._is_unserved(chore)) || ARRAY(
        SELECT pgrondo._rechecks_chore(made.recheck)
        FROM unnest(rechecked) q, unnest(pgrondo._recheck_lanes()) of_lane, LATERAL (
            SELECT r AS recheck FROM pgrondo.ready r
            WHERE queue = q AND lane = of_lane AND stamp = pg_current_xact_id_if_assigned()
              AND NOT traits ? 'again'
            ORDER BY first_id DESC LIMIT 1) made));
END $$;

-- Looks for the lanes that need upkeep. It goes down those that hold tickets, so a queue with none
-- costs nothing: one probe finds the last ticket of the next such lane.
CREATE OR REPLACE FUNCTION pgrondo._tour_queues(chore jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    most_lanes CONSTANT int := 1000;
    most_chores CONSTANT int := 20;
    above_all_lanes CONSTANT smallint := 32767;
    last pgrondo.ready;
    following jsonb := '[]';
BEGIN
    last.queue := coalesce(chore #>> '{at, queue}', (SELECT max(queue) FROM pgrondo.ready));
    last.lane := coalesce((chore #> '{at, lane}')::smallint, above_all_lanes);
    FOR probe IN 1..most_lanes LOOP
        SELECT * INTO last FROM pgrondo.ready WHERE (queue, lane) < (last.queue, last.lane)
        ORDER BY queue DESC, lane DESC, stamp DESC, first_id DESC LIMIT 1;
        IF NOT FOUND THEN
            RETURN following;
        ELSIF last.lane = ANY (pgrondo._recheck_lanes()) THEN
            following := following || pgrondo._rechecks_chore(last);
        END IF;
        IF pgrondo._is_in_future(last.stamp) THEN
            following := following
                || jsonb_build_object('do', 'restamp', 'queue', last.queue, 'lane', last.lane);
        END IF;
        EXIT WHEN jsonb_array_length(following) >= most_chores;
    END LOOP;
    RETURN following
        || pgrondo._go_on(chore, jsonb_build_object('queue', last.queue, 'lane', last.lane));
END $$;

-- Returns the chores that follow. One that wants a row which somebody holds is undone and dropped,
-- with nothing in the server's log, and the next round tries it again.
CREATE OR REPLACE FUNCTION pgrondo._do_chore(chore jsonb, retention interval) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
    at CONSTANT timestamptz := clock_timestamp();
    -- A key that is forgotten costs its next user a walk over its dead rows, so it is kept a while.
    idle_since CONSTANT timestamptz := at - least(retention, interval '1 minute');
    more boolean := false;
BEGIN
    IF chore ->> 'do' IN ('dead', 'overflow', 'batches') AND pgrondo._is_held() THEN
        RETURN '[]';
    END IF;
    CASE chore ->> 'do'
        WHEN 'writers' THEN
            PERFORM pgrondo._watch_edge_writers();
        WHEN 'unique' THEN
            more := pgrondo._sweep_unique(idle_since);
        WHEN 'keys' THEN
            more := pgrondo._sweep_keys(idle_since);
        WHEN 'feeds' THEN
            more := pgrondo._sweep_feeds();
        WHEN 'key_buckets' THEN
            more := pgrondo._sweep_key_buckets(idle_since);
        WHEN 'back_offs' THEN
            more := pgrondo._sweep_back_offs(at);
        WHEN 'declarations' THEN
            more := pgrondo._sweep_declarations();
        WHEN 'minutes' THEN
            more := pgrondo._sweep_minutes(at - interval '1 day');
        WHEN 'kinds' THEN
            more := pgrondo._fold_kind_counts() OR pgrondo._sweep_kind_counts(at);
        WHEN 'dead' THEN
            more := pgrondo._sweep_dead(
                pgrondo._expiry_clock() - pgrondo._period('dead_retention'));
        WHEN 'batches' THEN
            more := pgrondo._sweep_batches(pgrondo._expiry_clock() - retention);
        WHEN 'overflow' THEN
            RETURN pgrondo._go_on(chore, pgrondo._utc_json(pgrondo._sweep_overflow_after(
                after => coalesce(chore ->> 'at', '-infinity')::timestamptz,
                cutoff => pgrondo._expiry_clock() - retention)));
        WHEN 'tour' THEN
            RETURN pgrondo._tour_queues(chore);
        WHEN 'rechecks' THEN
            RETURN pgrondo._tend_queue(chore);
        WHEN 'restamp' THEN
            RETURN pgrondo._go_on(chore, pgrondo._restamp_lane(
                chore ->> 'queue', (chore -> 'lane')::smallint, chore -> 'at'));
        WHEN 'timers' THEN
            RETURN pgrondo._go_on(chore, to_jsonb(pgrondo._restamp_timers(chore ->> 'at')));
    END CASE;
    RETURN CASE WHEN more THEN jsonb_build_array(chore) ELSE '[]' END;
EXCEPTION WHEN lock_not_available THEN
    RETURN '[]';
END $$;

-- Adds chores to a list, in which each stands once, at the latest place that is known for it.
CREATE OR REPLACE FUNCTION pgrondo._add_chores(chores jsonb, added jsonb) RETURNS jsonb
LANGUAGE sql STABLE AS $$
    SELECT coalesce(jsonb_agg(chore ORDER BY turn), '[]') FROM (
        SELECT min(nth) AS turn, (array_agg(chore ORDER BY chore ? 'at' DESC, nth DESC))[1] AS chore
        FROM jsonb_array_elements(chores || added) WITH ORDINALITY listed (chore, nth)
        GROUP BY chore - 'at') merged
$$;

-- A move to another cluster ends every session, so only a session's first round looks at timers.
CREATE OR REPLACE FUNCTION pgrondo._new_round(is_first boolean) RETURNS jsonb
LANGUAGE sql STABLE AS $$
    SELECT jsonb_agg(jsonb_build_object('do', name))
    FROM unnest('{writers, unique, keys, key_buckets, back_offs, declarations, minutes, dead,
                  overflow, feeds, kinds, batches, tour, timers}'::text[]) AS name
    WHERE name <> 'timers' OR is_first
$$;

-- Does one step's chores, and returns whether to come back at once. A chore that finds nothing may
-- still read many dead rows, so a session spends at most a fiftieth of its time on such.
CREATE OR REPLACE FUNCTION pgrondo._do_chores(retention interval) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    least_rest CONSTANT float8 := 0.5;
    setting CONSTANT text := pgrondo._session_setting('sweep');
    next_round float8 := nullif(current_setting(setting, true), '');
    stored CONSTANT jsonb := (SELECT r.chores FROM pgrondo.upkeep_round r);
    list jsonb := stored;
    following jsonb := '[]';
    wrote boolean := false;
    began float8;
BEGIN
    IF (next_round > pgrondo._epoch()) IS NOT TRUE THEN
        list := pgrondo._add_chores(list, pgrondo._new_round(is_first => next_round IS NULL));
        next_round := pgrondo._epoch() + least_rest;
    END IF;
    WHILE list <> '[]' AND following = '[]' AND NOT wrote LOOP
        began := pgrondo._epoch();
        following := pgrondo._do_chore(list -> 0, retention);
        list := pgrondo._add_chores(list - 0, following);
        wrote := pg_current_xact_id_if_assigned() IS NOT NULL;
        IF NOT wrote THEN
            next_round := next_round + 50 * (pgrondo._epoch() - began);
        END IF;
        IF list = '[]' THEN
            next_round := greatest(next_round, pgrondo._epoch() + least_rest);
        END IF;
    END LOOP;
    PERFORM set_config(setting, next_round::text, false);
    UPDATE pgrondo.upkeep_round SET chores = list WHERE list <> stored;
    RETURN wrote OR list <> '[]';
END $$;
