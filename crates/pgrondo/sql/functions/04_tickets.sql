-- Tickets: finding them, locking them and putting them where they belong.

CREATE OR REPLACE FUNCTION pgrondo._bit(id bigint) RETURNS bigint LANGUAGE sql IMMUTABLE AS $$
    SELECT 1::bigint << (id & 63)::int
$$;

CREATE OR REPLACE FUNCTION pgrondo._count(mask bigint) RETURNS int LANGUAGE sql IMMUTABLE AS $$
    SELECT bit_count(mask::bit(64))::int
$$;

CREATE OR REPLACE FUNCTION pgrondo._first_id(block bigint, mask bigint) RETURNS bigint LANGUAGE sql IMMUTABLE AS $$
    SELECT block * 64 + CASE WHEN mask = 1::bigint << 63 THEN 63 ELSE bit_count((~mask & (mask - 1))::bit(64)) END
$$;

CREATE OR REPLACE FUNCTION pgrondo._last_id(block bigint, mask bigint) RETURNS bigint LANGUAGE sql IMMUTABLE AS $$
    SELECT block * 64 + 64 - position(B'1' IN mask::bit(64))
$$;

CREATE OR REPLACE FUNCTION pgrondo._ids(block bigint, mask bigint) RETURNS TABLE (id bigint) LANGUAGE sql IMMUTABLE AS $$
    SELECT i FROM generate_series(pgrondo._first_id(block, mask), pgrondo._last_id(block, mask)) i
    WHERE mask & pgrondo._bit(i) <> 0
$$;

CREATE OR REPLACE FUNCTION pgrondo._masks(ids bigint[]) RETURNS TABLE (block bigint, mask bigint) LANGUAGE sql IMMUTABLE AS $$
    SELECT id >> 6, bit_or(pgrondo._bit(id)) FROM unnest(ids) id GROUP BY 1 ORDER BY 1
$$;

CREATE OR REPLACE FUNCTION pgrondo._ticket(
    block bigint, mask bigint, queue text, priority smallint, segment smallint, attempt int, traits jsonb,
    ready_at timestamptz, why text DEFAULT NULL, place text DEFAULT NULL, address tid DEFAULT NULL,
    lease bigint DEFAULT NULL, worker uuid DEFAULT NULL, started_at timestamptz DEFAULT NULL
) RETURNS pgrondo.ticket LANGUAGE sql IMMUTABLE AS $$
    SELECT ROW(block, mask, queue, priority, segment, attempt, traits, ready_at, why, place, address, lease, worker,
               started_at, NULL, NULL, NULL)::pgrondo.ticket
$$;

-- The tickets of the blocks low to high, wherever they are.
CREATE OR REPLACE FUNCTION pgrondo._tickets(low bigint, high bigint) RETURNS TABLE (
    place text, block bigint, mask bigint, queue text, priority smallint, segment smallint, attempt int, traits jsonb,
    ready_at timestamptz, why text
) LANGUAGE sql STABLE AS $$
    SELECT 'ready', block, mask, queue, lane, segment, attempt, traits, ready_at, NULL
    FROM pgrondo.ready WHERE block BETWEEN low AND high
    UNION ALL
    SELECT 'running', block, mask, queue, priority, segment, attempt, traits, ready_at, NULL
    FROM pgrondo.running WHERE block BETWEEN low AND high
    UNION ALL
    SELECT 'timer', id >> 6, pgrondo._bit(id), queue, priority, segment, attempt, traits, due, why
    FROM pgrondo.timer WHERE id BETWEEN low * 64 AND high * 64 + 63
    UNION ALL
    SELECT 'blocked', id >> 6, pgrondo._bit(id), queue, priority, segment, attempt, traits, ready_at, why
    FROM pgrondo.blocked WHERE id BETWEEN low * 64 AND high * 64 + 63
    UNION ALL
    SELECT 'dead', id >> 6, pgrondo._bit(id), queue, priority, segment, attempt, traits, died_at, NULL
    FROM pgrondo.dead WHERE id BETWEEN low * 64 AND high * 64 + 63
$$;

CREATE OR REPLACE FUNCTION pgrondo._ticket_of(job bigint) RETURNS TABLE (
    place text, queue text, priority smallint, segment smallint, attempt int, traits jsonb, ready_at timestamptz, why text
) LANGUAGE sql STABLE AS $$
    SELECT 'ready', queue, lane, segment, attempt, traits, ready_at, NULL
    FROM pgrondo.ready WHERE block = job >> 6 AND mask & pgrondo._bit(job) <> 0
    UNION ALL
    SELECT 'running', queue, priority, segment, attempt, traits, ready_at, NULL
    FROM pgrondo.running WHERE block = job >> 6 AND mask & pgrondo._bit(job) <> 0
    UNION ALL
    SELECT 'timer', queue, priority, segment, attempt, traits, due, why FROM pgrondo.timer WHERE id = job
    UNION ALL
    SELECT 'blocked', queue, priority, segment, attempt, traits, ready_at, why FROM pgrondo.blocked WHERE id = job
    UNION ALL
    SELECT 'dead', queue, priority, segment, attempt, traits, died_at, NULL FROM pgrondo.dead WHERE id = job
    LIMIT 1
$$;

CREATE OR REPLACE FUNCTION pgrondo._live_mask(of_block bigint, count_dead boolean) RETURNS bigint LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT coalesce(bit_or(mask), 0) FROM pgrondo._tickets(of_block, of_block) WHERE count_dead OR place <> 'dead');
END $$;

-- _lock_tickets waits for the tickets that hold these jobs, and _try_lock_tickets skips locked ones.
-- Both return whole tickets. A job that moves meanwhile is missed: the caller looks again.
DO $define$
DECLARE
    definition CONSTANT text := $definition$
    CREATE OR REPLACE FUNCTION pgrondo.%1$s(ids bigint[], places text[]) RETURNS pgrondo.ticket[] LANGUAGE plpgsql AS $$
    BEGIN
        RETURN ARRAY(
            SELECT t FROM pgrondo._masks(ids) m, LATERAL (
                SELECT pgrondo._ticket(block, mask, queue, lane, segment, attempt, traits, ready_at, NULL, 'ready', ctid) AS t
                FROM pgrondo.ready r WHERE r.block = m.block AND r.mask & m.mask <> 0 ORDER BY first_id FOR UPDATE %2$s
            ) r WHERE 'ready' = ANY (places)
            UNION ALL
            SELECT t FROM pgrondo._masks(ids) m, LATERAL (
                SELECT pgrondo._ticket(block, mask, queue, priority, segment, attempt, traits, ready_at, NULL, 'running', ctid,
                                       lease, worker, started_at) AS t
                FROM pgrondo.running r WHERE r.block = m.block AND r.mask & m.mask <> 0 ORDER BY lease FOR UPDATE %2$s
            ) r WHERE 'running' = ANY (places)
            UNION ALL
            SELECT t FROM (
                SELECT pgrondo._ticket(id >> 6, pgrondo._bit(id), queue, priority, segment, attempt, traits, due, why, 'timer', ctid) AS t
                FROM pgrondo.timer WHERE id = ANY (ids) AND 'timer' = ANY (places) ORDER BY id FOR UPDATE %2$s
            ) r
            UNION ALL
            SELECT t FROM (
                SELECT pgrondo._ticket(id >> 6, pgrondo._bit(id), queue, priority, segment, attempt, traits, ready_at, why, 'blocked', ctid) AS t
                FROM pgrondo.blocked WHERE id = ANY (ids) AND 'blocked' = ANY (places) ORDER BY id FOR UPDATE %2$s
            ) r
            UNION ALL
            SELECT t FROM (
                SELECT pgrondo._ticket(id >> 6, pgrondo._bit(id), queue, priority, segment, attempt, traits, died_at, NULL, 'dead', ctid) AS t
                FROM pgrondo.dead WHERE id = ANY (ids) AND 'dead' = ANY (places) ORDER BY id FOR UPDATE %2$s
            ) r);
    END $$
    $definition$;
BEGIN
    EXECUTE format(definition, '_lock_tickets', '');
    EXECUTE format(definition, '_try_lock_tickets', 'SKIP LOCKED');
END $define$;

-- Writes back the traits and segment of a locked ticket.
CREATE OR REPLACE FUNCTION pgrondo._rewrite(t pgrondo.ticket) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    CASE t.place
        WHEN 'ready' THEN UPDATE pgrondo.ready SET traits = t.traits, segment = t.segment WHERE ctid = t.address;
        WHEN 'running' THEN UPDATE pgrondo.running SET traits = t.traits, segment = t.segment WHERE ctid = t.address;
        WHEN 'timer' THEN UPDATE pgrondo.timer SET traits = t.traits, segment = t.segment WHERE ctid = t.address;
        WHEN 'blocked' THEN UPDATE pgrondo.blocked SET traits = t.traits, segment = t.segment WHERE ctid = t.address;
        WHEN 'dead' THEN UPDATE pgrondo.dead SET traits = t.traits, segment = t.segment WHERE ctid = t.address;
    END CASE;
END $$;

-- Takes the jobs in bits off a locked ticket. It shrinks by UPDATE: a caller that waits on the row
-- follows an update, but would miss a new row.
CREATE OR REPLACE FUNCTION pgrondo._remove(t pgrondo.ticket, bits bigint) RETURNS pgrondo.ticket LANGUAGE plpgsql AS $$
BEGIN
    IF t.mask & ~bits <> 0 AND t.place = 'ready' THEN
        UPDATE pgrondo.ready SET mask = mask & ~bits WHERE ctid = t.address;
    ELSIF t.mask & ~bits <> 0 THEN
        UPDATE pgrondo.running SET mask = mask & ~bits WHERE ctid = t.address;
    ELSE
        CASE t.place
            WHEN 'ready' THEN DELETE FROM pgrondo.ready WHERE ctid = t.address;
            WHEN 'running' THEN DELETE FROM pgrondo.running WHERE ctid = t.address;
            WHEN 'timer' THEN DELETE FROM pgrondo.timer WHERE ctid = t.address;
            WHEN 'blocked' THEN DELETE FROM pgrondo.blocked WHERE ctid = t.address;
            WHEN 'dead' THEN DELETE FROM pgrondo.dead WHERE ctid = t.address;
        END CASE;
    END IF;
    IF t.place IN ('ready', 'timer') THEN
        PERFORM pgrondo._freeze_bookmarks(t.queue);
    END IF;
    t.mask := t.mask & bits;
    RETURN t;
END $$;

-- The masks of these ids, by block, for a loop to look up.
CREATE OR REPLACE FUNCTION pgrondo._mask_index(ids bigint[]) RETURNS jsonb LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    RETURN (SELECT jsonb_object_agg(block, mask) FROM pgrondo._masks(ids));
END $$;

-- Takes these jobs off their tickets in the given places, waiting for locks.
CREATE OR REPLACE FUNCTION pgrondo._seize(ids bigint[], places text[]) RETURNS pgrondo.ticket[] LANGUAGE plpgsql AS $$
DECLARE
    wanted jsonb := pgrondo._mask_index(ids);
    seized pgrondo.ticket[] := '{}';
    t pgrondo.ticket;
BEGIN
    FOREACH t IN ARRAY pgrondo._lock_tickets(ids, places) LOOP
        seized := seized || pgrondo._remove(t, (wanted -> t.block::text)::bigint);
    END LOOP;
    RETURN seized;
END $$;

CREATE OR REPLACE FUNCTION pgrondo._segments_of(tickets pgrondo.ticket[]) RETURNS smallint[] LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    t pgrondo.ticket;
    segments smallint[] := '{}';
BEGIN
    FOREACH t IN ARRAY tickets LOOP
        IF t.segment <> ALL (segments) THEN
            segments := segments || t.segment;
        END IF;
    END LOOP;
    RETURN segments;
END $$;

-- Only plain jobs share a ticket: a lock held for one of these would block its neighbours.
CREATE OR REPLACE FUNCTION pgrondo._is_alone(traits jsonb) RETURNS boolean LANGUAGE sql IMMUTABLE AS $$
    SELECT coalesce(traits ?| '{key, unique, alone}', false)
$$;

CREATE OR REPLACE FUNCTION pgrondo._merge(tickets pgrondo.ticket[]) RETURNS pgrondo.ticket[] LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    IF cardinality(tickets) < 2 THEN
        RETURN tickets;
    END IF;
    RETURN ARRAY(
        SELECT pgrondo._ticket(block, bit_or(mask), queue, priority, segment, attempt, traits, min(ready_at))
        FROM unnest(tickets)
        GROUP BY block, CASE WHEN pgrondo._is_alone(traits) THEN mask END, priority, segment, attempt, queue, traits);
END $$;

-- An internal ticket that a worker serves after this transaction commits. weight bounds a claim's work.
CREATE OR REPLACE FUNCTION pgrondo._recheck(queue text, note jsonb, weight bigint DEFAULT 1, ring boolean DEFAULT true)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO pgrondo.ready (first_id, mask, ready_at, lane, queue, traits)
    VALUES (nextval('pgrondo.note_id'), 0, clock_timestamp(), 0, queue, note || jsonb_build_object('weight', weight));
    ring := CASE WHEN ring THEN pgrondo._ring(queue) END;
END $$;

CREATE OR REPLACE FUNCTION pgrondo._block(tickets pgrondo.ticket[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO pgrondo.blocked (id, ready_at, attempt, priority, segment, why, queue, key, traits)
    SELECT j.id, t.ready_at, t.attempt, t.priority, t.segment, t.why, t.queue, CASE t.why WHEN 'key' THEN t.traits ->> 'key' END, t.traits
    FROM unnest(tickets) t, pgrondo._ids(t.block, t.mask) j;
END $$;

-- Puts tickets in hand where their time and key send them: timer, blocked or ready.
CREATE OR REPLACE FUNCTION pgrondo._place(tickets pgrondo.ticket[], ring boolean DEFAULT true) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    at CONSTANT timestamptz := clock_timestamp();
    later pgrondo.ticket[] := '{}';
    keyed pgrondo.ticket[] := '{}';
    plain pgrondo.ticket[] := '{}';
    queues text[] := '{}';
    queue_name text;
    held pgrondo.ticket;
BEGIN
    FOREACH held IN ARRAY tickets LOOP
        IF held.traits IS NOT NULL THEN
            held.ready_at := least(held.ready_at, (held.traits ->> 'expires_at')::timestamptz);
            IF held.ready_at <= at THEN
                held.traits := nullif(held.traits - '{signal, put_back}'::text[], '{}');
            END IF;
        END IF;
        IF held.ready_at > at THEN
            later := later || held;
        ELSIF held.traits ? 'key' THEN
            held.why := 'key';
            keyed := keyed || held;
        ELSE
            plain := plain || held;
        END IF;
        IF held.queue <> ALL (queues) THEN
            queues := queues || held.queue;
        END IF;
    END LOOP;

    IF cardinality(plain) > 0 THEN
        INSERT INTO pgrondo.ready (first_id, block, mask, ready_at, attempt, lane, segment, queue, traits)
        SELECT pgrondo._first_id(block, mask), block, mask, ready_at, attempt, priority, segment, queue, traits FROM unnest(plain);
    END IF;
    IF cardinality(later) > 0 THEN
        INSERT INTO pgrondo.timer (id, due, attempt, priority, segment, why, queue, traits)
        SELECT j.id, t.ready_at, t.attempt, t.priority, t.segment, CASE WHEN t.why IN ('retry', 'signal') THEN t.why ELSE 'scheduled' END,
               t.queue, t.traits
        FROM unnest(later) t, pgrondo._ids(t.block, t.mask) j;
        -- The signal may have been sent, and its recheck served, before the job was parked.
        PERFORM pgrondo._recheck(t.queue, jsonb_build_object('signal', j.id), 5, false)
        FROM unnest(later) t, pgrondo._ids(t.block, t.mask) j WHERE t.why = 'signal';
    END IF;
    IF cardinality(keyed) > 0 THEN
        PERFORM pgrondo._block(keyed);
        PERFORM pgrondo._tell_keys(keyed, 'in', false);
    END IF;
    IF ring THEN
        FOREACH queue_name IN ARRAY queues LOOP
            ring := pgrondo._ring(queue_name);
        END LOOP;
    END IF;
END $$;
