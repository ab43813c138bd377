-- Keys: limits, strict order and taking turns.
--
-- A due job with a key waits in blocked and goes from there straight to running. Whoever adds one, or
-- takes one out of running, leaves a recheck with events:
--
--     [key, 'in', id, priority]     jobs from this id on wait at this priority
--     [key, 'park', id, key_limit]  it stopped running and will run again
--     [key, 'out', id]              it ended, or left the queue
--
-- A claim, under the queue's lock, folds the events into key_state and gives each key that has jobs
-- waiting one turn: a ticket at the end of the line. On its turn a key starts its share, and goes to
-- the end again unless it is at its limit.

CREATE OR REPLACE FUNCTION pgrondo._tell_keys(tickets pgrondo.ticket[], event text, ring boolean DEFAULT true)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pgrondo._recheck(queue, jsonb_build_object('keys', jsonb_agg(jsonb_build_array(key, event, id, detail))), count(*), ring)
    FROM (
        SELECT queue, key, id, detail, row_number() OVER () / 1000 AS part FROM (
            SELECT t.queue, t.traits ->> 'key' AS key, min(pgrondo._first_id(t.block, t.mask)) AS id,
                   CASE event WHEN 'in' THEN t.priority ELSE (t.traits -> 'key_limit')::int END AS detail
            FROM unnest(tickets) t
            GROUP BY 1, 2, 4, CASE WHEN event <> 'in' THEN pgrondo._first_id(t.block, t.mask) END
            ORDER BY 3) events
    ) numbered GROUP BY queue, part ORDER BY part;
END $$;

-- The best priority at which a key has jobs waiting.
CREATE OR REPLACE FUNCTION pgrondo._best_priority(floors bigint[]) RETURNS smallint LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE WHEN floors[1] > 0 THEN 1 WHEN floors[2] > 0 THEN 2 WHEN floors[3] > 0 THEN 3
                WHEN floors[4] > 0 THEN 4 WHEN floors[5] > 0 THEN 5 END::smallint
$$;

-- Replaces the rows at the addresses by their next versions. A state with a turn_priority but no turn
-- gets a new turn. Versions follow the clock, so a key that was swept comes back above its dead rows.
CREATE OR REPLACE FUNCTION pgrondo._save_keys(addresses tid[], states pgrondo.key_state[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    at CONSTANT timestamptz := clock_timestamp();
    micros CONSTANT bigint := pgrondo._epoch() * 1e6;
BEGIN
    DELETE FROM pgrondo.key_state WHERE ctid = ANY (addresses);
    WITH next AS (
        SELECT s.*, CASE WHEN s.turn IS NULL AND s.turn_priority IS NOT NULL THEN nextval('pgrondo.note_id') END AS new_turn
        FROM unnest(states) s
    ), saved AS (
        INSERT INTO pgrondo.key_state
        SELECT greatest(version + 1, micros), coalesce(turn, new_turn), turn_priority,
               cardinality(holders) + cardinality(parked) = 0 AND pgrondo._best_priority(floors) IS NULL,
               queue, key, holders, parked, floors
        FROM next
    )
    INSERT INTO pgrondo.ready (first_id, mask, ready_at, lane, queue, traits)
    SELECT new_turn, 0, at, 5 + turn_priority, queue, jsonb_build_object('turn', key) FROM next WHERE new_turn IS NOT NULL;
END $$;

-- Hashed, the three arrays of each key take kilobytes, and a thousand keys spill to disk.
CREATE OR REPLACE FUNCTION pgrondo._fold_keys(q text, default_limit int, notes jsonb[])
RETURNS void LANGUAGE plpgsql SET enable_hashagg = off AS $$
DECLARE
    change record;
    state pgrondo.key_state;
    addresses tid[] := '{}';
    states pgrondo.key_state[] := '{}';
    best smallint;
BEGIN
    FOR change IN
        SELECT c.*, old.address, old.state FROM (
            SELECT key, min(id) AS first_id,
                   array_agg(id) FILTER (WHERE event <> 'in') AS stopped,
                   array_agg(id) FILTER (WHERE event = 'out') AS ended,
                   array_agg(id) FILTER (WHERE event = 'park' AND coalesce(detail, default_limit) = 1) AS parked,
                   min(id) FILTER (WHERE arrival = 1) AS floor_1, min(id) FILTER (WHERE arrival = 2) AS floor_2,
                   min(id) FILTER (WHERE arrival = 3) AS floor_3, min(id) FILTER (WHERE arrival = 4) AS floor_4,
                   min(id) FILTER (WHERE arrival = 5) AS floor_5
            FROM (
                SELECT (e ->> 0) COLLATE "C" AS key, e ->> 1 AS event, (e ->> 2)::bigint AS id, (e ->> 3)::int AS detail,
                       CASE WHEN e ->> 1 = 'in' THEN (e ->> 3)::int END AS arrival
                FROM (SELECT jsonb_array_elements(note) AS e FROM unnest(notes) note) elements OFFSET 0
            ) events GROUP BY key ORDER BY 2
        ) c LEFT JOIN LATERAL (
            SELECT s.ctid AS address, s AS state FROM pgrondo.key_state s WHERE s.queue = q AND s.key = c.key ORDER BY s.version DESC LIMIT 1
        ) old ON true
    LOOP
        state := coalesce(change.state, ROW(0, NULL, NULL, false, q, change.key, '{}', '{}', '{}')::pgrondo.key_state);
        state.holders := CASE WHEN state.holders <@ change.stopped THEN '{}' ELSE pgrondo._without(state.holders, change.stopped) END;
        IF change.parked IS NOT NULL OR cardinality(state.parked) > 0 THEN
            state.parked := pgrondo._without(pgrondo._without(state.parked, change.parked) || change.parked, change.ended);
        END IF;
        state.floors := ARRAY[least(state.floors[1], change.floor_1), least(state.floors[2], change.floor_2),
            least(state.floors[3], change.floor_3), least(state.floors[4], change.floor_4), least(state.floors[5], change.floor_5)];
        best := pgrondo._best_priority(state.floors);
        IF best < coalesce(state.turn_priority, 6) THEN
            state.turn := NULL;
            state.turn_priority := best;
        END IF;
        IF change.address IS NULL OR state <> change.state THEN
            addresses := addresses || change.address;
            states := states || state;
        END IF;
    END LOOP;
    IF cardinality(states) > 0 THEN
        PERFORM pgrondo._save_keys(addresses, states);
        PERFORM pgrondo._ring(q);
    END IF;
END $$;

-- After the queue's key_limit has changed, keys that were at their limit may not be any more.
CREATE OR REPLACE FUNCTION pgrondo._recheck_all_keys(q text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pgrondo._recheck(q, jsonb_build_object('keys', jsonb_agg(jsonb_build_array(key, 'out', 0))), count(*))
    FROM (SELECT key, row_number() OVER () / 1000 AS part FROM pgrondo.key_state
          WHERE queue = q AND turn IS NULL AND pgrondo._best_priority(floors) IS NOT NULL) waiting
    GROUP BY part;
END $$;

CREATE OR REPLACE FUNCTION pgrondo._sweep_keys(cutoff timestamptz) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    swept bigint;
BEGIN
    DELETE FROM pgrondo.key_state WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM (
            SELECT ctid, queue FROM pgrondo.key_state
            WHERE idle AND version < (date_part('epoch', cutoff) * 1e6)::bigint ORDER BY version LIMIT 5000) old
        WHERE pgrondo._try_lock_queue(queue)));
    GET DIAGNOSTICS swept = ROW_COUNT;
    RETURN swept >= 2500;
END $$;
