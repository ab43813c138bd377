-- Tickets: finding them, locking them, and taking jobs off them.

-- The one constructor of a ticket in hand. place and address say where it was read.
CREATE OR REPLACE FUNCTION pgrondo._ticket(
    block bigint, mask bigint, queue text, priority smallint, segment smallint, attempt int,
    traits jsonb, ready_at timestamptz, why text DEFAULT NULL, place text DEFAULT NULL,
    address tid DEFAULT NULL, lease bigint DEFAULT NULL, worker uuid DEFAULT NULL,
    started_at timestamptz DEFAULT NULL
) RETURNS pgrondo.ticket LANGUAGE sql IMMUTABLE AS $$
    SELECT ROW(block, mask, queue, priority, segment, attempt, traits, ready_at, why, place,
               address, lease, worker, started_at, NULL, NULL, NULL)::pgrondo.ticket
$$;

-- The ticket of a row of each table.
CREATE OR REPLACE FUNCTION pgrondo._in_hand(r pgrondo.ready, address tid) RETURNS pgrondo.ticket
LANGUAGE sql IMMUTABLE AS $$
    SELECT pgrondo._ticket(
        block => r.block, mask => r.mask, queue => r.queue, priority => r.lane,
        segment => r.segment, attempt => r.attempt, traits => r.traits, ready_at => r.ready_at,
        place => 'ready', address => address)
$$;

CREATE OR REPLACE FUNCTION pgrondo._in_hand(r pgrondo.running, address tid) RETURNS pgrondo.ticket
LANGUAGE sql IMMUTABLE AS $$
    SELECT pgrondo._ticket(
        block => r.block, mask => r.mask, queue => r.queue, priority => r.priority,
        segment => r.segment, attempt => r.attempt, traits => r.traits, ready_at => r.ready_at,
        place => 'running', address => address, lease => r.lease, worker => r.worker,
        started_at => r.started_at)
$$;

CREATE OR REPLACE FUNCTION pgrondo._in_hand(r pgrondo.timer, address tid) RETURNS pgrondo.ticket
LANGUAGE sql IMMUTABLE AS $$
    SELECT pgrondo._ticket(
        block => pgrondo._block_of(r.id), mask => pgrondo._bit(r.id), queue => r.queue,
        priority => r.priority, segment => r.segment, attempt => r.attempt, traits => r.traits,
        ready_at => r.due, why => r.why, place => 'timer', address => address)
$$;

CREATE OR REPLACE FUNCTION pgrondo._in_hand(r pgrondo.blocked, address tid) RETURNS pgrondo.ticket
LANGUAGE sql IMMUTABLE AS $$
    SELECT pgrondo._ticket(
        block => pgrondo._block_of(r.id), mask => pgrondo._bit(r.id), queue => r.queue,
        priority => r.priority, segment => r.segment, attempt => r.attempt, traits => r.traits,
        ready_at => r.ready_at, why => r.why, place => 'blocked', address => address)
$$;

CREATE OR REPLACE FUNCTION pgrondo._in_hand(r pgrondo.dead, address tid) RETURNS pgrondo.ticket
LANGUAGE sql IMMUTABLE AS $$
    SELECT pgrondo._ticket(
        block => pgrondo._block_of(r.id), mask => pgrondo._bit(r.id), queue => r.queue,
        priority => r.priority, segment => r.segment, attempt => r.attempt, traits => r.traits,
        ready_at => r.died_at, place => 'dead', address => address)
$$;

-- The tickets of the blocks low to high, wherever they are.
CREATE OR REPLACE FUNCTION pgrondo._tickets(low bigint, high bigint) RETURNS TABLE (
    place text, block bigint, mask bigint, queue text, priority smallint, segment smallint,
    attempt int, traits jsonb, ready_at timestamptz, why text
) LANGUAGE sql STABLE AS $$
    SELECT 'ready', block, mask, queue, lane, segment, attempt, traits, ready_at, NULL
    FROM pgrondo.ready WHERE block BETWEEN low AND high
    UNION ALL
    SELECT 'running', block, mask, queue, priority, segment, attempt, traits, ready_at, NULL
    FROM pgrondo.running WHERE block BETWEEN low AND high
    UNION ALL
    SELECT 'timer', pgrondo._block_of(id), pgrondo._bit(id), queue, priority, segment, attempt,
           traits, due, why
    FROM pgrondo.timer WHERE id BETWEEN pgrondo._block_start(low) AND pgrondo._block_end(high)
    UNION ALL
    SELECT 'blocked', pgrondo._block_of(id), pgrondo._bit(id), queue, priority, segment, attempt,
           traits, ready_at, why
    FROM pgrondo.blocked WHERE id BETWEEN pgrondo._block_start(low) AND pgrondo._block_end(high)
    UNION ALL
    SELECT 'dead', pgrondo._block_of(id), pgrondo._bit(id), queue, priority, segment, attempt,
           traits, died_at, NULL
    FROM pgrondo.dead WHERE id BETWEEN pgrondo._block_start(low) AND pgrondo._block_end(high)
$$;

-- A timer with a negative id is a key's. No caller may take it for a job, here or in _lock_tickets.
CREATE OR REPLACE FUNCTION pgrondo._ticket_of(job bigint) RETURNS TABLE (
    place text, queue text, priority smallint, segment smallint, attempt int, traits jsonb,
    ready_at timestamptz, why text
) LANGUAGE sql STABLE AS $$
    SELECT 'ready', queue, lane, segment, attempt, traits, ready_at, NULL
    FROM pgrondo.ready WHERE block = pgrondo._block_of(job) AND pgrondo._has(mask, job)
    UNION ALL
    SELECT 'running', queue, priority, segment, attempt, traits, ready_at, NULL
    FROM pgrondo.running WHERE block = pgrondo._block_of(job) AND pgrondo._has(mask, job)
    UNION ALL
    SELECT 'timer', queue, priority, segment, attempt, traits, due, why
    FROM pgrondo.timer WHERE id = job AND job > 0
    UNION ALL
    SELECT 'blocked', queue, priority, segment, attempt, traits, ready_at, why
    FROM pgrondo.blocked WHERE id = job
    UNION ALL
    SELECT 'dead', queue, priority, segment, attempt, traits, died_at, NULL
    FROM pgrondo.dead WHERE id = job
    LIMIT 1
$$;

CREATE OR REPLACE FUNCTION pgrondo._live_mask(of_block bigint, count_dead boolean) RETURNS bigint
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT coalesce(bit_or(mask), 0) FROM pgrondo._tickets(of_block, of_block)
            WHERE count_dead OR place <> 'dead');
END $$;

-- _lock_tickets waits for the tickets that hold these jobs, and _try_lock_tickets skips locked
-- ones. Both return whole tickets. A job that moves meanwhile is missed: the caller looks again.
DO $define$
DECLARE
    definition CONSTANT text := $definition$
    CREATE OR REPLACE FUNCTION pgrondo.%1$s(ids bigint[], places text[]) RETURNS pgrondo.ticket[]
    LANGUAGE plpgsql AS $$
    BEGIN
        RETURN ARRAY(
            SELECT t FROM pgrondo._masks(ids) m, LATERAL (
                SELECT pgrondo._in_hand(r, ctid) AS t FROM pgrondo.ready r
                WHERE r.block = m.block AND pgrondo._overlap(r.mask, m.mask)
                ORDER BY first_id FOR UPDATE %2$s
            ) locked WHERE 'ready' = ANY (places)
            UNION ALL
            SELECT t FROM pgrondo._masks(ids) m, LATERAL (
                SELECT pgrondo._in_hand(r, ctid) AS t FROM pgrondo.running r
                WHERE r.block = m.block AND pgrondo._overlap(r.mask, m.mask)
                ORDER BY lease FOR UPDATE %2$s
            ) locked WHERE 'running' = ANY (places)
            UNION ALL
            SELECT t FROM (
                SELECT pgrondo._in_hand(r, ctid) AS t FROM pgrondo.timer r
                WHERE id = ANY (ids) AND why <> 'key' AND 'timer' = ANY (places)
                ORDER BY id FOR UPDATE %2$s
            ) locked
            UNION ALL
            SELECT t FROM (
                SELECT pgrondo._in_hand(r, ctid) AS t FROM pgrondo.blocked r
                WHERE id = ANY (ids) AND 'blocked' = ANY (places)
                ORDER BY id FOR UPDATE %2$s
            ) locked
            UNION ALL
            SELECT t FROM (
                SELECT pgrondo._in_hand(r, ctid) AS t FROM pgrondo.dead r
                WHERE id = ANY (ids) AND 'dead' = ANY (places)
                ORDER BY id FOR UPDATE %2$s
            ) locked);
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
    WHEN 'ready' THEN
        UPDATE pgrondo.ready SET traits = t.traits, segment = t.segment WHERE ctid = t.address;
    WHEN 'running' THEN
        UPDATE pgrondo.running SET traits = t.traits, segment = t.segment WHERE ctid = t.address;
    WHEN 'timer' THEN
        UPDATE pgrondo.timer SET traits = t.traits, segment = t.segment WHERE ctid = t.address;
    WHEN 'blocked' THEN
        UPDATE pgrondo.blocked SET traits = t.traits, segment = t.segment WHERE ctid = t.address;
    WHEN 'dead' THEN
        UPDATE pgrondo.dead SET traits = t.traits, segment = t.segment WHERE ctid = t.address;
    END CASE;
END $$;

-- Takes the jobs in bits off a locked ticket. It shrinks by UPDATE: a caller that waits on the row
-- follows an update, but would miss a new row.
CREATE OR REPLACE FUNCTION pgrondo._remove(t pgrondo.ticket, bits bigint) RETURNS pgrondo.ticket
LANGUAGE plpgsql AS $$
DECLARE
    rest CONSTANT bigint := pgrondo._minus(t.mask, bits);
    frozen text;
BEGIN
    IF rest <> 0 AND t.place = 'ready' THEN
        UPDATE pgrondo.ready SET mask = pgrondo._minus(mask, bits) WHERE ctid = t.address;
    ELSIF rest <> 0 THEN
        UPDATE pgrondo.running SET mask = pgrondo._minus(mask, bits) WHERE ctid = t.address;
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
        frozen := pgrondo._freeze_bookmarks(t.queue);
    END IF;
    t.mask := t.mask & bits;
    RETURN t;
END $$;

-- Takes these jobs off their tickets in the given places, waiting for locks.
CREATE OR REPLACE FUNCTION pgrondo._seize(ids bigint[], places text[]) RETURNS pgrondo.ticket[]
LANGUAGE plpgsql AS $$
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

CREATE OR REPLACE FUNCTION pgrondo._segments_of(tickets pgrondo.ticket[]) RETURNS smallint[]
LANGUAGE plpgsql IMMUTABLE AS $$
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

CREATE OR REPLACE FUNCTION pgrondo._merge(tickets pgrondo.ticket[]) RETURNS pgrondo.ticket[]
LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    IF cardinality(tickets) < 2 THEN
        RETURN tickets;
    END IF;
    RETURN ARRAY(
        SELECT pgrondo._ticket(block => block, mask => bit_or(mask), queue => queue,
                               priority => priority, segment => segment, attempt => attempt,
                               traits => traits, ready_at => min(ready_at))
        FROM unnest(tickets)
        GROUP BY block, CASE WHEN pgrondo._needs_own_ticket(traits) THEN mask END,
                 priority, segment, attempt, queue, traits);
END $$;

CREATE OR REPLACE FUNCTION pgrondo._only(t pgrondo.ticket, job bigint) RETURNS pgrondo.ticket
LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    t.mask := pgrondo._bit(job);
    RETURN t;
END $$;

-- Moves some jobs of a locked running ticket to a ticket of their own, with more traits.
CREATE OR REPLACE FUNCTION pgrondo._split(t pgrondo.ticket, bits bigint, more jsonb) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    t.traits := pgrondo._with(t.traits, more);
    IF pgrondo._minus(t.mask, bits) = 0 THEN
        PERFORM pgrondo._rewrite(t);
    ELSE
        t := pgrondo._remove(t, bits);
        INSERT INTO pgrondo.running (
            lease, block, mask, ready_at, started_at, worker, attempt,
            priority, segment, queue, traits)
        VALUES (t.lease, t.block, t.mask, t.ready_at, t.started_at, t.worker, t.attempt,
                t.priority, t.segment, t.queue, t.traits);
    END IF;
END $$;

CREATE OR REPLACE FUNCTION pgrondo._holds(of_lease bigint, job bigint) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN EXISTS (
        SELECT FROM pgrondo.running
        WHERE lease = of_lease AND block = pgrondo._block_of(job) AND pgrondo._has(mask, job));
END $$;

CREATE OR REPLACE FUNCTION pgrondo._lock_leased(of_lease bigint, job bigint) RETURNS pgrondo.ticket
LANGUAGE plpgsql AS $$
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

-- The lock keeps a rescue from handing the job to another run before the caller's write commits.
CREATE OR REPLACE FUNCTION pgrondo._require_lease(of_lease bigint, job bigint)
RETURNS pgrondo.ticket LANGUAGE plpgsql AS $$
DECLARE
    t pgrondo.ticket := pgrondo._lock_leased(of_lease, job);
BEGIN
    IF t.block IS NULL THEN
        RAISE object_not_in_prerequisite_state USING MESSAGE = format(
            'the lease on job %s is stale: the job has ended or was given to another worker', job);
    END IF;
    RETURN t;
END $$;
