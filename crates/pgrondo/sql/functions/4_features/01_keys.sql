-- Keys: limits, strict order and taking turns. This file keeps each key's state.
--
-- A due job with a key waits in blocked and goes from there straight to running. Whoever adds one,
-- or takes one out of running, leaves a recheck with events:
--
--     [key, 'in', id, priority]        jobs from this id on wait at this priority
--     [key, 'in', id, priority, true]  this one job has run before, and waits again
--     [key, 'park', id, key_limit]     it has run, is not running now, and will run again
--     [key, 'out', id]                 it ended, or left the queue
--
-- A claim, under the queue's lock, folds the events into key_state and gives each key that has jobs
-- waiting one turn: a ticket at the end of the line.
--
-- A state's floors[1:5] are the lowest id that may be waiting at each priority. A job that comes
-- back would drag its floor down, over all the dead rows that an old snapshot keeps. So up to 32 of
-- those are listed in floors[11:], and floors[6:10] are then the floors of all the other jobs.

CREATE OR REPLACE FUNCTION pgrondo._keeps_its_place(traits jsonb) RETURNS boolean
LANGUAGE sql IMMUTABLE AS $$
    SELECT traits ? 'key' AND traits ?| '{started, put_back}'
$$;

CREATE OR REPLACE FUNCTION pgrondo._tell_keys(
    tickets pgrondo.ticket[], event text, ring boolean DEFAULT true
) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pgrondo._recheck(queue, jsonb_build_object('keys', jsonb_agg(told)), count(*), ring)
    FROM (
        SELECT queue, row_number() OVER () / 1000 AS part,
               CASE WHEN is_back THEN jsonb_build_array(key, event, id, detail, true)
                    ELSE jsonb_build_array(key, event, id, detail) END AS told
        FROM (
            SELECT queue, key, min(id) AS id, detail, is_back FROM (
                SELECT t.queue COLLATE "C", (t.traits ->> 'key') COLLATE "C" AS key,
                       pgrondo._first_id(t.block, t.mask) AS id,
                       CASE event WHEN 'in' THEN t.priority ELSE (t.traits -> 'key_limit')::int END
                           AS detail,
                       event = 'in' AND t.traits ? 'started' AS is_back
                FROM unnest(tickets) t OFFSET 0) each
            GROUP BY CASE WHEN event <> 'in' OR is_back THEN id END, queue, key, detail, is_back
            ORDER BY 3) events
    ) numbered GROUP BY queue, part ORDER BY part;
END $$;

CREATE OR REPLACE FUNCTION pgrondo._tell_key(queue text, key text, job bigint, priority smallint)
RETURNS void LANGUAGE sql AS $$
    SELECT pgrondo._recheck(queue, ring => false, note => jsonb_build_object(
        'keys', jsonb_build_array(jsonb_build_array(key, 'in', job, priority))))
$$;

-- The best priority at which a key has jobs waiting.
CREATE OR REPLACE FUNCTION pgrondo._best_priority(floors bigint[]) RETURNS smallint
LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE WHEN floors[1] > 0 THEN 1 WHEN floors[2] > 0 THEN 2 WHEN floors[3] > 0 THEN 3
                WHEN floors[4] > 0 THEN 4 WHEN floors[5] > 0 THEN 5 END::smallint
$$;

CREATE OR REPLACE FUNCTION pgrondo._listed_jobs(floors bigint[]) RETURNS bigint[]
LANGUAGE sql IMMUTABLE AS $$
    SELECT floors[11:]
$$;

CREATE OR REPLACE FUNCTION pgrondo._floors_of_unlisted(floors bigint[]) RETURNS bigint[]
LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE WHEN cardinality(floors) > 5 THEN floors[6:10] ELSE floors END
$$;

CREATE OR REPLACE FUNCTION pgrondo._lower_floors(a bigint[], b bigint[]) RETURNS bigint[]
LANGUAGE sql IMMUTABLE AS $$
    SELECT ARRAY[least(a[1], b[1]), least(a[2], b[2]), least(a[3], b[3]), least(a[4], b[4]),
                 least(a[5], b[5])]
$$;

-- A key's floors after these events, each of which is an 'in'.
CREATE OR REPLACE FUNCTION pgrondo._floors_after(floors bigint[], arrivals jsonb[])
RETURNS bigint[] LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    listed bigint[] := pgrondo._listed_jobs(floors);
    unlisted bigint[] := pgrondo._lower_floors(pgrondo._floors_of_unlisted(floors), NULL);
    arrival jsonb;
    id bigint;
    priority int;
BEGIN
    floors := pgrondo._lower_floors(floors, NULL);
    FOREACH arrival IN ARRAY arrivals LOOP
        id := (arrival -> 2)::bigint;
        priority := (arrival -> 3)::int;
        floors[priority] := least(floors[priority], id);
        IF arrival -> 4 = 'true' AND cardinality(listed) < 32 THEN
            listed := array_remove(listed, id) || id;
        ELSE
            unlisted[priority] := least(unlisted[priority], id);
        END IF;
    END LOOP;
    RETURN CASE WHEN listed = '{}' THEN floors ELSE floors || unlisted || listed END;
END $$;

-- A job that left the queue may have been moved back since, and events come in any order. So one
-- that is said to be out stays parked if it waits for its time here.
CREATE OR REPLACE FUNCTION pgrondo._parked_after(
    q text, parked bigint[], arrived bigint[], ended bigint[]
) RETURNS bigint[] LANGUAGE plpgsql STABLE AS $$
BEGIN
    parked := pgrondo._without(parked, arrived) || arrived;
    IF parked && ended THEN
        parked := ARRAY(
            SELECT p FROM unnest(parked) p
            WHERE p <> ALL (ended) OR (SELECT t.queue FROM pgrondo.timer t WHERE t.id = p) = q);
    END IF;
    RETURN parked;
END $$;

-- The one constructor of a key's state. holders are its running jobs, and parked those that keep
-- their place in a strict key while they wait to run again.
CREATE OR REPLACE FUNCTION pgrondo._key_state(
    queue text, key text, version bigint, turn bigint, turn_priority smallint, holders bigint[],
    parked bigint[], floors bigint[]
) RETURNS pgrondo.key_state LANGUAGE sql IMMUTABLE AS $$
    SELECT ROW(
        version, turn, turn_priority, false, queue, key, holders, parked, floors
    )::pgrondo.key_state
$$;

-- Replaces the rows at the addresses by their next versions. A state with a turn_priority but no
-- turn gets a new turn. Versions follow the clock, so that a key that was swept comes back above
-- its dead rows.
CREATE OR REPLACE FUNCTION pgrondo._save_keys(addresses tid[], states pgrondo.key_state[])
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    at CONSTANT timestamptz := clock_timestamp();
    micros CONSTANT bigint := pgrondo._epoch() * 1e6;
BEGIN
    DELETE FROM pgrondo.key_state WHERE ctid = ANY (addresses);
    WITH next AS (
        SELECT s.*, CASE WHEN s.turn IS NULL AND s.turn_priority IS NOT NULL
                         THEN nextval('pgrondo.note_id') END AS new_turn
        FROM unnest(states) s
    ), saved AS (
        INSERT INTO pgrondo.key_state (
            version, turn, turn_priority, idle, queue, key, holders, parked, floors)
        SELECT greatest(version + 1, micros), coalesce(turn, new_turn), turn_priority,
               cardinality(holders) + cardinality(parked) = 0
                   AND pgrondo._best_priority(floors) IS NULL,
               queue, key, holders, parked, floors
        FROM next
    )
    INSERT INTO pgrondo.ready (first_id, mask, ready_at, lane, queue, traits)
    SELECT new_turn, 0, at, pgrondo._turn_lane(turn_priority), queue,
           jsonb_build_object('turn', key)
    FROM next WHERE new_turn IS NOT NULL;
END $$;

-- Folds the events of these notes into the states of their keys. It groups them by sorting: in a
-- hash table the arrays of each key take kilobytes, and a thousand keys spill to disk.
CREATE OR REPLACE FUNCTION pgrondo._fold_keys(q text, default_limit int, notes jsonb[])
RETURNS void LANGUAGE plpgsql SET enable_hashagg = off AS $$
DECLARE
    addresses tid[];
    states pgrondo.key_state[];
    rang boolean;
BEGIN
    WITH events AS MATERIALIZED (
        SELECT e, (e ->> 0) COLLATE "C" AS key, (e ->> 1) COLLATE "C" AS event,
               (e -> 2)::bigint AS id
        FROM (SELECT jsonb_array_elements(note) AS e FROM unnest(notes) note) elements
    ), changes AS (
        SELECT key, min(id) AS first_id,
               array_agg(e) FILTER (WHERE event = 'in') AS arrivals,
               array_agg(id) FILTER (WHERE event <> 'in') AS stopped,
               array_agg(id) FILTER (WHERE event = 'out') AS ended,
               array_agg(id) FILTER (
                   WHERE event = 'park' AND coalesce((e ->> 3)::int, default_limit) = 1) AS parked
        FROM events GROUP BY key ORDER BY first_id
    ), folded AS (
        SELECT c.key, old.ctid AS address, old.version, old.turn, old.turn_priority,
               old.holders AS old_holders, old.parked AS old_parked, old.floors AS old_floors,
               CASE WHEN old.holders IS NULL OR old.holders <@ c.stopped THEN '{}'
                    ELSE pgrondo._without(old.holders, c.stopped) END AS holders,
               CASE WHEN c.parked IS NULL AND (cardinality(old.parked) > 0) IS NOT TRUE THEN '{}'
                    ELSE pgrondo._parked_after(q, old.parked, c.parked, c.ended)
               END AS parked,
               CASE WHEN c.arrivals IS NULL THEN coalesce(old.floors, '{}')
                    ELSE pgrondo._floors_after(coalesce(old.floors, '{}'), c.arrivals) END AS floors
        FROM changes c LEFT JOIN LATERAL (
            SELECT ctid, * FROM pgrondo.key_state s WHERE s.queue = q AND s.key = c.key
            ORDER BY s.version DESC LIMIT 1) old ON true
        OFFSET 0
    ), ranked AS (
        SELECT *, pgrondo._best_priority(floors) AS best FROM folded OFFSET 0
    )
    SELECT array_agg(address), array_agg(pgrondo._key_state(
        q, key, version => coalesce(version, 0),
        turn => CASE WHEN (best < turn_priority) IS NOT TRUE THEN turn END,
        turn_priority => least(best, turn_priority),
        holders => holders, parked => parked, floors => floors))
    INTO addresses, states
    FROM ranked
    WHERE least(best, turn_priority) IS DISTINCT FROM turn_priority
       OR (holders, parked, floors) IS DISTINCT FROM (old_holders, old_parked, old_floors);
    IF states IS NOT NULL THEN
        PERFORM pgrondo._save_keys(addresses, states);
        rang := pgrondo._ring(q);
    END IF;
END $$;

-- Brings the keys in line with a new key_limit of their queue, a bounded part at a time. A note
-- says where the last part ended: first among the keys, then among the timers.
CREATE OR REPLACE FUNCTION pgrondo._apply_key_limit(settings pgrondo.queue, note jsonb) RETURNS void
LANGUAGE plpgsql SET DateStyle = 'ISO' SET TimeZone = 'UTC' AS $$
DECLARE
    part CONSTANT int := 1000;
    events jsonb;
    next jsonb;
BEGIN
    IF NOT note ? 'after_timer' THEN
        -- A key that was at its limit may not be any more. Any event gives it a turn.
        SELECT jsonb_agg(jsonb_build_array(key, 'out', 0))
                   FILTER (WHERE turn IS NULL AND pgrondo._best_priority(floors) IS NOT NULL),
               CASE WHEN count(*) = part THEN jsonb_build_object('after_key', max(key))
                    WHEN settings.key_limit = 1 THEN '{"after_timer": ["-infinity", 0]}' END
        INTO events, next
        FROM (SELECT key, turn, floors FROM pgrondo.key_state
              WHERE queue = settings.name AND key > coalesce(note ->> 'after_key', '')
              ORDER BY key LIMIT part) keys;
    ELSE
        -- A key that has become strict must wait for the jobs that were backing off already.
        SELECT jsonb_agg(jsonb_build_array(traits -> 'key', 'park', id, traits -> 'key_limit'))
                   FILTER (WHERE pgrondo._keeps_its_place(traits)),
               CASE WHEN count(*) = part THEN jsonb_build_object(
                   'after_timer', jsonb_agg(jsonb_build_array(due, id) ORDER BY due, id) -> -1) END
        INTO events, next
        FROM (SELECT id, due, traits FROM pgrondo.timer
              WHERE queue = settings.name AND (due, id) > (
                  (note -> 'after_timer' ->> 0)::timestamptz, (note -> 'after_timer' -> 1)::bigint)
              ORDER BY due, id LIMIT part) timers;
    END IF;
    IF events IS NOT NULL THEN
        PERFORM pgrondo._fold_keys(settings.name, settings.key_limit, ARRAY[events]);
    END IF;
    IF next IS NOT NULL THEN
        PERFORM pgrondo._recheck(settings.name, next || '{"all_keys": true}', weight => part);
    END IF;
END $$;

-- Returns false while keys that have become strict are still learning what they wait for.
CREATE OR REPLACE FUNCTION pgrondo._serve_key_notes(settings pgrondo.queue, notes jsonb[])
RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    note jsonb;
    events jsonb[] := '{}';
    new_limits jsonb[] := '{}';
BEGIN
    FOREACH note IN ARRAY notes LOOP
        IF note ? 'keys' THEN
            events := events || (note -> 'keys');
        ELSE
            new_limits := new_limits || note;
        END IF;
    END LOOP;
    IF cardinality(events) > 0 THEN
        PERFORM pgrondo._fold_keys(settings.name, settings.key_limit, events);
    END IF;
    FOREACH note IN ARRAY new_limits LOOP
        PERFORM pgrondo._apply_key_limit(settings, note);
    END LOOP;
    RETURN cardinality(new_limits) = 0 OR settings.key_limit IS DISTINCT FROM 1;
END $$;
