-- A key's turn: it starts its share of a claim, and goes to the end of the line again unless it is
-- at its limit or has to wait for its timer. A key is strict while the job that it would start has
-- a limit of 1.

-- A job is available if this claim may start it: its key was told of it, and it is not locked.
CREATE OR REPLACE FUNCTION pgrondo._candidate(
    b pgrondo.blocked, default_limit int, seen pg_snapshot, unavailable bigint[]
) RETURNS pgrondo.key_candidate LANGUAGE sql STABLE AS $$
    SELECT ROW(
        b.id, b.priority, coalesce((b.traits -> 'key_limit')::int, default_limit),
        b.id <> ALL (unavailable) AND pgrondo._was_seen(b.stamp, seen)
    )::pgrondo.key_candidate
$$;

-- Decides what one key starts on its turn. candidates are its first jobs, by priority and id, with
-- one to spare in each priority.
CREATE OR REPLACE FUNCTION pgrondo._play_turn(
    INOUT state pgrondo.key_state, candidates pgrondo.key_candidate[], share int,
    OUT started bigint[]
) LANGUAGE plpgsql AS $$
DECLARE
    c pgrondo.key_candidate;
    lowest pgrondo.key_candidate := candidates[1];
    -- In a strict key the lowest id goes first whatever its priority, and so inherits the best one.
    is_strict boolean := coalesce(lowest.key_limit = 1, false);
    floors bigint[] := ARRAY[NULL, NULL, NULL, NULL, NULL]::bigint[];
    holders bigint[] := state.holders;
    parked bigint[] := state.parked;
    stopped boolean := false;
    at_limit boolean := false;
BEGIN
    started := '{}';
    IF lowest.priority <> (candidates[cardinality(candidates)]).priority THEN
        FOREACH c IN ARRAY candidates LOOP
            IF c.id < lowest.id THEN
                lowest := c;
            END IF;
        END LOOP;
        is_strict := is_strict OR coalesce(lowest.key_limit = 1, false);
    END IF;
    IF cardinality(parked) > 0 THEN
        -- Rechecks of different transactions can be served out of order, so one may be gone.
        parked := ARRAY(SELECT p FROM unnest(parked) p, pgrondo._ticket_of(p) t
                        WHERE t.place <> 'dead' AND t.queue = state.queue);
    END IF;

    FOREACH c IN ARRAY candidates LOOP
        IF NOT stopped AND (NOT is_strict OR c.id = lowest.id) THEN
            at_limit := coalesce(
                cardinality(holders) >= c.key_limit OR (c.key_limit = 1 AND c.id > ANY (parked)),
                false);
            stopped := at_limit OR NOT c.available OR cardinality(started) >= share
                OR (c.priority > state.turn_priority AND NOT is_strict)
                -- It came back before the recheck of its last run, which would free its new slot.
                OR (c.key_limit IS NOT NULL AND c.id = ANY (state.holders));
            IF NOT stopped THEN
                started := started || c.id;
                holders := holders || c.id;
                CONTINUE;
            END IF;
        ELSIF NOT stopped AND cardinality(started) > 0 THEN
            -- The limit of the job behind a strict one decides whether the key waits for a finish.
            stopped := true;
            at_limit := coalesce(c.key_limit = 1, false) AND c.priority = lowest.priority;
        END IF;
        floors[c.priority] := least(floors[c.priority], c.id);
    END LOOP;
    state := pgrondo._key_state(
        state.queue, state.key, state.version, turn => NULL,
        turn_priority => CASE WHEN NOT at_limit THEN pgrondo._best_priority(floors) END,
        holders => holders,
        parked => CASE WHEN parked = '{}' THEN parked ELSE pgrondo._without(parked, started) END,
        floors => floors);
END $$;

-- The turn of a key whose state lists jobs that came back. candidates are the first of its others.
CREATE OR REPLACE FUNCTION pgrondo._play_turn_with_listed(
    INOUT state pgrondo.key_state, candidates pgrondo.key_candidate[], share int,
    default_limit int, seen pg_snapshot, unavailable bigint[], OUT started bigint[]
) LANGUAGE plpgsql AS $$
DECLARE
    unlisted bigint[] := pgrondo._floors_of_unlisted(state.floors);
    -- One that is above the floor of the others needs no listing.
    listed CONSTANT pgrondo.key_candidate[] := ARRAY(
        SELECT pgrondo._candidate(b, default_limit, seen, unavailable)
        FROM pgrondo.blocked b
        WHERE b.id = ANY (pgrondo._listed_jobs(state.floors))
          AND (b.queue, b.key) IS NOT DISTINCT FROM (state.queue, state.key)
          AND (b.id >= unlisted[b.priority]) IS NOT TRUE);
    played CONSTANT record := pgrondo._play_turn(
        state,
        ARRAY(SELECT c FROM unnest(listed || candidates) c ORDER BY c.priority, c.id),
        share);
    still_listed CONSTANT bigint[] :=
        ARRAY(SELECT c.id FROM unnest(listed) c WHERE c.id <> ALL (played.started));
BEGIN
    state := played.state;
    started := played.started;
    IF cardinality(still_listed) > 0 THEN
        unlisted := ARRAY(
            SELECT (SELECT min(c.id) FROM unnest(candidates) c
                    WHERE c.priority = p AND c.id <> ALL (started))
            FROM generate_series(1, 5) p);
        state.floors := state.floors || unlisted || still_listed;
    END IF;
END $$;

-- Plays these turns on paper: the keys' rows and their next states, the buckets that change, and
-- the jobs that would start.
CREATE OR REPLACE FUNCTION pgrondo._plan_turns(
    q text, turns pgrondo.ticket[], share int, default_limit int, seen pg_snapshot,
    unavailable bigint[], OUT addresses tid[], OUT states pgrondo.key_state[],
    OUT buckets pgrondo.key_bucket[], OUT jobs bigint[]
) LANGUAGE plpgsql AS $$
DECLARE
    defaults CONSTANT jsonb := pgrondo._queue_defaults(q);
    meters_all CONSTANT boolean :=
        defaults ? 'key_rate' OR pgrondo._any_key_backs_off(q, clock_timestamp());
    turn record;
    played record;
    meter record;
    state pgrondo.key_state;
    planned bigint[] := '{}';
    job bigint;
BEGIN
    addresses := '{}';
    states := '{}';
    FOR turn IN
        SELECT k.address, k.state, k.key, k.lists_jobs, coalesce(c.candidates, '{}') AS candidates,
               meters_all OR k.lists_jobs OR c.has_rate AS is_metered
        FROM unnest(turns) t, LATERAL (
            SELECT s.ctid AS address, s AS state, s.key, s.turn,
                   cardinality(s.floors) > 5 AS lists_jobs,
                   pgrondo._floors_of_unlisted(s.floors) AS scan_from
            FROM pgrondo.key_state s
            WHERE s.queue = q AND s.key = t.traits ->> 'turn' ORDER BY s.version DESC LIMIT 1
        ) k, LATERAL (
            SELECT array_agg(candidate) AS candidates, bool_or(has_rate) AS has_rate
            FROM (SELECT generate_series(1, 5)::smallint AS priority) p, LATERAL (
                SELECT pgrondo._candidate(b, default_limit, seen, unavailable) AS candidate,
                       b.traits ? 'key_rate' AS has_rate
                FROM pgrondo.blocked b
                WHERE b.queue = q AND b.key = k.key AND b.priority = p.priority
                  AND b.id >= k.scan_from[p.priority]
                ORDER BY b.priority, b.id LIMIT share + 1) b
            WHERE k.scan_from[p.priority] IS NOT NULL) c
        -- A turn lapses when its key gets one at a better priority.
        WHERE k.turn = t.block
    LOOP
        played := CASE
            WHEN turn.lists_jobs THEN pgrondo._play_turn_with_listed(
                turn.state, turn.candidates, share, default_limit, seen, unavailable)
            ELSE pgrondo._play_turn(turn.state, turn.candidates, share) END;
        IF turn.is_metered THEN
            meter := pgrondo._meter_key(q, turn.key, played.started, defaults);
            IF (meter.bucket).key IS NOT NULL THEN
                buckets := buckets || meter.bucket;
            END IF;
            -- It stops at the first job that it cannot pay for, so cheap jobs starve no costly one.
            IF meter.paid < cardinality(played.started) THEN
                played := pgrondo._play_turn_with_listed(
                    turn.state, turn.candidates, meter.paid, default_limit, seen, unavailable);
                state := played.state;
                state.turn_priority := NULL;
                played.state := state;
            END IF;
        END IF;
        addresses := addresses || turn.address;
        states := states || played.state;
        FOREACH job IN ARRAY played.started LOOP
            planned := planned || job;
        END LOOP;
    END LOOP;
    jobs := planned;
END $$;

-- Plays these turns and returns the jobs that start. seen is the snapshot whose rechecks were all
-- served: a job that committed since may have overtaken one of which the key has not been told.
CREATE OR REPLACE FUNCTION pgrondo._play_turns(
    q text, turns pgrondo.ticket[], share int, default_limit int, seen pg_snapshot, bytes bigint,
    OUT taken pgrondo.ticket[]
) LANGUAGE plpgsql AS $$
DECLARE
    plan record;
    locked bigint[];
    rows tid[];
    unavailable bigint[] := '{}';
BEGIN
    LOOP
        plan := pgrondo._plan_turns(q, turns, share, default_limit, seen, unavailable);
        -- A job that is locked, gone or placed anew stops its key, as skipping it would break the
        -- order. So do args past the budget. Then the turns are planned again.
        SELECT coalesce(array_agg(id), '{}'), array_agg(ctid) INTO locked, rows FROM (
            SELECT id, ctid, sum(size) OVER (ROWS UNBOUNDED PRECEDING) - size AS before FROM (
                SELECT id, ctid, coalesce((traits -> 'bytes')::int, 0) AS size FROM pgrondo.blocked
                WHERE id = ANY (plan.jobs) AND pgrondo._was_seen(stamp, seen)
                ORDER BY id FOR UPDATE SKIP LOCKED) free
        ) sized WHERE before < bytes;
        EXIT WHEN cardinality(locked) = cardinality(plan.jobs);
        unavailable := unavailable || ARRAY(SELECT unnest(plan.jobs) EXCEPT SELECT unnest(locked));
    END LOOP;

    PERFORM pgrondo._save_keys(plan.addresses, plan.states);
    IF plan.buckets IS NOT NULL THEN
        PERFORM pgrondo._save_key_buckets(q, plan.buckets);
    END IF;
    WITH removed AS (
        DELETE FROM pgrondo.blocked b WHERE ctid = ANY (rows)
        RETURNING pgrondo._in_hand(b, NULL) AS t
    )
    SELECT coalesce(array_agg(t), '{}') INTO taken FROM removed;
END $$;

-- The counterpart of _take for jobs with keys: rounds of turns, until enough have started.
-- cleared_way says that it ran out of rounds, on keys that left the line and started nothing.
CREATE OR REPLACE FUNCTION pgrondo._take_by_turns(
    q text, priority int, default_limit int, seen pg_snapshot,
    INOUT spans pgrondo.span[], INOUT wanted int, INOUT bytes bigint, OUT taken pgrondo.ticket[],
    OUT cleared_way boolean
) LANGUAGE plpgsql AS $$
DECLARE
    most_rounds CONSTANT int := 32;
    turns record;
    started pgrondo.ticket[];
BEGIN
    taken := '{}';
    FOR round IN 1..most_rounds LOOP
        EXIT WHEN wanted <= 0 OR bytes <= 0;
        -- A turn costs more than a job, so a large claim starts by giving each key two.
        turns := pgrondo._take(
            q, pgrondo._turn_lane(priority), seen, spans, bytes => 1,
            wanted => CASE WHEN round = 1 AND wanted >= 128 THEN wanted / 2 ELSE wanted END);
        spans := turns.spans;
        EXIT WHEN cardinality(turns.taken) = 0;
        started := pgrondo._play_turns(
            q, turns.taken, share => wanted / cardinality(turns.taken),
            default_limit => default_limit, seen => seen, bytes => bytes);
        taken := taken || started;
        bytes := bytes
            - (SELECT coalesce(sum((traits -> 'bytes')::bigint), 0) FROM unnest(started));
        -- Every key had its turn, and none could start: the rest are locked.
        EXIT WHEN cardinality(started) = 0 AND turns.wanted > 0;
        wanted := wanted - cardinality(started);
        -- A key whose job is locked is back in line, and to hurry for that would be to spin.
        IF round = most_rounds THEN
            cleared_way := NOT EXISTS (
                SELECT FROM pgrondo.ready
                WHERE queue = q AND lane = pgrondo._turn_lane(priority)
                  AND stamp = pg_current_xact_id()
                  AND traits ->> 'turn' IN (SELECT t.traits ->> 'turn' FROM unnest(turns.taken) t));
        END IF;
    END LOOP;
END $$;
