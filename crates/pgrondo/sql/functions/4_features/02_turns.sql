-- A key's turn: which of its jobs start.

-- Decides what one key starts on its turn. candidates are its first jobs, by priority and id, with one
-- to spare in each priority.
CREATE OR REPLACE FUNCTION pgrondo._play_turn(
    INOUT state pgrondo.key_state, candidates pgrondo.key_candidate[], share int, OUT started bigint[]
) LANGUAGE plpgsql AS $$
DECLARE
    c pgrondo.key_candidate;
    lowest pgrondo.key_candidate;
    floors bigint[] := ARRAY[NULL, NULL, NULL, NULL, NULL]::bigint[];
    holders bigint[] := state.holders;
    stopped boolean := false;
    at_limit boolean := false;
BEGIN
    started := '{}';
    FOREACH c IN ARRAY candidates LOOP
        IF (lowest.id < c.id) IS NOT TRUE THEN
            lowest := c;
        END IF;
    END LOOP;
    IF cardinality(state.parked) > 0 THEN
        -- Rechecks of different transactions can be served out of order, so a parked job may be gone.
        state.parked := ARRAY(SELECT p FROM unnest(state.parked) p, pgrondo._ticket_of(p) t WHERE t.place <> 'dead' AND t.queue = state.queue);
    END IF;

    FOREACH c IN ARRAY candidates LOOP
        -- A strict key's lowest id goes first whatever its priority, and so inherits the key's best one.
        IF NOT stopped AND (lowest.key_limit IS DISTINCT FROM 1 OR c.id = lowest.id) THEN
            at_limit := coalesce(cardinality(holders) >= c.key_limit OR (c.key_limit = 1 AND c.id > ANY (state.parked)), false);
            -- A job that is still a holder came back before the recheck of its last run, which would free its new slot.
            stopped := at_limit OR NOT c.available OR cardinality(started) >= share OR (c.key_limit IS NOT NULL AND c.id = ANY (state.holders))
                OR (c.priority > state.turn_priority AND lowest.key_limit IS DISTINCT FROM 1);
            IF NOT stopped THEN
                started := started || c.id;
                holders := holders || c.id;
                CONTINUE;
            END IF;
        END IF;
        floors[c.priority] := least(floors[c.priority], c.id);
        -- The limit of the job behind a strict one decides whether the key waits for a finish.
        IF lowest.key_limit = 1 AND cardinality(started) > 0 AND NOT stopped THEN
            stopped := true;
            at_limit := coalesce(c.key_limit = 1, false) AND c.priority = lowest.priority;
        END IF;
    END LOOP;
    state := ROW(state.version, NULL, CASE WHEN NOT at_limit THEN pgrondo._best_priority(floors) END, false, state.queue, state.key,
                 holders, CASE WHEN state.parked = '{}' THEN '{}' ELSE pgrondo._without(state.parked, started) END, floors);
END $$;

-- Plays these turns and returns the jobs that start. seen is the snapshot whose rechecks were all served:
-- a job that committed since may have overtaken one of which the key has not been told.
CREATE OR REPLACE FUNCTION pgrondo._play_turns(
    q text, turns pgrondo.ticket[], share int, default_limit int, seen pg_snapshot, bytes bigint,
    OUT taken pgrondo.ticket[]
) LANGUAGE plpgsql AS $$
DECLARE
    turn record;
    played record;
    addresses tid[];
    states pgrondo.key_state[];
    planned bigint[];
    locked bigint[];
    unavailable bigint[] := '{}';
BEGIN
    LOOP
        addresses := '{}';
        states := '{}';
        planned := '{}';
        FOR turn IN
            SELECT k.address, k.state, ARRAY(
                SELECT ROW(b.id, b.priority, coalesce((b.traits -> 'key_limit')::int, default_limit),
                           b.id <> ALL (unavailable) AND pgrondo._was_seen(b.stamp, seen))::pgrondo.key_candidate
                FROM unnest(k.floors) WITH ORDINALITY f (floor, priority), LATERAL (
                    SELECT * FROM pgrondo.blocked b
                    WHERE b.queue = q AND b.key = k.key AND (b.priority, b.id) >= (f.priority::smallint, f.floor) AND b.priority <= f.priority::smallint
                    ORDER BY b.priority, b.id LIMIT share + 1) b
                WHERE f.floor IS NOT NULL) AS candidates
            FROM unnest(turns) t, LATERAL (
                SELECT s.ctid AS address, s AS state, s.key, s.floors, s.turn FROM pgrondo.key_state s
                WHERE s.queue = q AND s.key = t.traits ->> 'turn' ORDER BY s.version DESC LIMIT 1) k
            -- A turn lapses when its key gets one at a better priority.
            WHERE k.turn = t.block
        LOOP
            played := pgrondo._play_turn(turn.state, turn.candidates, share);
            addresses := addresses || turn.address;
            states := states || played.state;
            planned := planned || played.started;
        END LOOP;

        -- A job that is locked, gone or placed anew stops its key, as skipping it would break the order. So do
        -- large args past the budget. Then plan again.
        locked := ARRAY(
            SELECT id FROM (
                SELECT id, sum(size) OVER (ORDER BY id) - size AS before FROM (
                    SELECT id, coalesce((traits -> 'bytes')::bigint, 0) AS size FROM pgrondo.blocked
                    WHERE id = ANY (planned) AND pgrondo._was_seen(stamp, seen) FOR UPDATE SKIP LOCKED) free
            ) sized WHERE before < bytes);
        EXIT WHEN cardinality(locked) = cardinality(planned);
        unavailable := unavailable || ARRAY(SELECT unnest(planned) EXCEPT SELECT unnest(locked));
    END LOOP;

    PERFORM pgrondo._save_keys(addresses, states);
    WITH removed AS (DELETE FROM pgrondo.blocked WHERE id = ANY (planned) RETURNING *)
    SELECT coalesce(array_agg(pgrondo._ticket(id >> 6, pgrondo._bit(id), queue, priority, segment, attempt, traits, ready_at)), '{}')
    INTO taken FROM removed;
END $$;

-- The counterpart of _take for jobs with keys: rounds of turns, until enough have started.
CREATE OR REPLACE FUNCTION pgrondo._take_keyed(
    q text, priority int, default_limit int, seen pg_snapshot,
    INOUT spans pgrondo.span[], INOUT wanted int, INOUT bytes bigint, OUT taken pgrondo.ticket[]
) LANGUAGE plpgsql AS $$
DECLARE
    turns record;
    started pgrondo.ticket[];
BEGIN
    taken := '{}';
    FOR round IN 1..32 LOOP
        EXIT WHEN wanted <= 0 OR bytes <= 0;
        -- A turn costs more than a job, so a large claim starts by giving each key two.
        turns := pgrondo._take(q, 5 + priority, seen, spans, CASE WHEN round = 1 AND wanted >= 128 THEN wanted / 2 ELSE wanted END, 1);
        spans := turns.spans;
        EXIT WHEN cardinality(turns.taken) = 0;
        started := pgrondo._play_turns(q, turns.taken, wanted / cardinality(turns.taken), default_limit, seen, bytes);
        taken := taken || started;
        bytes := bytes - (SELECT coalesce(sum((traits -> 'bytes')::bigint), 0) FROM unnest(started));
        -- Every key had its turn, and none could start: the rest are locked.
        EXIT WHEN cardinality(started) = 0 AND turns.wanted > 0;
        wanted := wanted - cardinality(started);
    END LOOP;
END $$;
