-- Tickets: finding them, locking them and putting them where they belong.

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

CREATE OR REPLACE FUNCTION pgrondo._holds(of_lease bigint, job bigint) RETURNS boolean LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN EXISTS (SELECT FROM pgrondo.running WHERE lease = of_lease AND block = job >> 6 AND mask & pgrondo._bit(job) <> 0);
END $$;

CREATE OR REPLACE FUNCTION pgrondo._only(t pgrondo.ticket, job bigint) RETURNS pgrondo.ticket LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    t.mask := pgrondo._bit(job);
    RETURN t;
END $$;

-- Moves some jobs of a locked running ticket to a ticket of their own, with more traits.
CREATE OR REPLACE FUNCTION pgrondo._split(t pgrondo.ticket, bits bigint, more jsonb) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    t.traits := pgrondo._with(t.traits, more);
    IF t.mask & ~bits = 0 THEN
        PERFORM pgrondo._rewrite(t);
    ELSE
        t := pgrondo._remove(t, bits);
        INSERT INTO pgrondo.running
        VALUES (t.lease, t.block, t.mask, t.ready_at, t.started_at, t.worker, t.attempt, t.priority, t.segment, t.queue, t.traits);
    END IF;
END $$;

CREATE OR REPLACE FUNCTION pgrondo._lock_leased(of_lease bigint, job bigint) RETURNS pgrondo.ticket LANGUAGE plpgsql AS $$
DECLARE
    t pgrondo.ticket;
BEGIN
    -- A cancel may move the job to a new ticket while this waits for the old one.
    WHILE pgrondo._holds(of_lease, job) LOOP
        t := (pgrondo._lock_tickets(ARRAY[job], '{running}'))[1];
        IF t.lease = of_lease THEN
            RETURN t;
        END IF;
    END LOOP;
    RETURN NULL;
END $$;

-- The lock keeps a rescue from handing the job to another run before this write commits.
CREATE OR REPLACE FUNCTION pgrondo._require_lease(of_lease bigint, job bigint) RETURNS pgrondo.ticket LANGUAGE plpgsql AS $$
DECLARE
    t pgrondo.ticket := pgrondo._lock_leased(of_lease, job);
BEGIN
    IF t.block IS NULL THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('the lease on job %s is stale: the job has ended or was given to another worker', job);
    END IF;
    RETURN t;
END $$;
