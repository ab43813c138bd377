-- Placing: where a job waits, and the rechecks that tell others of it.

-- An internal ticket that a worker serves after this transaction commits. A claim serves rechecks
-- up to a total weight, where 1 is about the work of one job.
CREATE OR REPLACE FUNCTION pgrondo._recheck(
    queue text, note jsonb, weight bigint DEFAULT 1, ring boolean DEFAULT true
) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO pgrondo.ready (first_id, mask, ready_at, lane, queue, traits)
    VALUES (nextval('pgrondo.note_id'), 0, clock_timestamp(), pgrondo._recheck_lane(note), queue,
            note || jsonb_build_object('weight', weight));
    IF current_setting(pgrondo._rechecked_setting(), true) <> '' THEN
        PERFORM pgrondo._note_rechecked(queue);
    END IF;
    IF ring THEN
        ring := pgrondo._ring(queue);
    END IF;
END $$;

CREATE OR REPLACE FUNCTION pgrondo._block(tickets pgrondo.ticket[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO pgrondo.blocked (id, ready_at, attempt, priority, segment, why, queue, key, traits)
    SELECT j.id, t.ready_at, t.attempt, t.priority, t.segment, t.why, t.queue,
           CASE t.why WHEN 'key' THEN t.traits ->> 'key' END, t.traits
    FROM unnest(tickets) t, pgrondo._ids(t.block, t.mask) j;
END $$;

-- A job that would expire first is due then, so that a claim finds it and ends it.
CREATE OR REPLACE FUNCTION pgrondo._due(ready_at timestamptz, traits jsonb) RETURNS timestamptz
LANGUAGE sql STABLE AS $$
    SELECT least(ready_at, (traits ->> 'expires_at')::timestamptz)
$$;

-- The table in which a job waits that has no parents or batch to wait for.
CREATE OR REPLACE FUNCTION pgrondo._place_for(due timestamptz, traits jsonb, at timestamptz)
RETURNS text LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE WHEN due > at THEN 'timer' WHEN traits ? 'key' THEN 'blocked' ELSE 'ready' END
$$;

-- Puts tickets in hand where their time and key send them.
CREATE OR REPLACE FUNCTION pgrondo._place(tickets pgrondo.ticket[], ring boolean DEFAULT true)
RETURNS void LANGUAGE plpgsql AS $$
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
            held.ready_at := pgrondo._due(held.ready_at, held.traits);
            IF held.ready_at <= at THEN
                held.traits :=
                    nullif(held.traits - '{signal, signals, calls, put_back}'::text[], '{}');
            END IF;
        END IF;
        CASE pgrondo._place_for(held.ready_at, held.traits, at)
        WHEN 'ready' THEN
            plain := plain || held;
        WHEN 'timer' THEN
            later := later || held;
        WHEN 'blocked' THEN
            held.why := 'key';
            -- A timer with a negative id is no job, but that of a key itself.
            IF held.block < 0 THEN
                PERFORM pgrondo._after_key_timer(held);
            ELSE
                keyed := keyed || held;
            END IF;
        END CASE;
        IF held.queue <> ALL (queues) THEN
            queues := queues || held.queue;
        END IF;
    END LOOP;

    IF cardinality(plain) > 0 THEN
        INSERT INTO pgrondo.ready (
            first_id, block, mask, ready_at, attempt, lane, segment, queue, traits)
        SELECT pgrondo._first_id(block, mask), block, mask, ready_at, attempt, priority, segment,
               queue, traits
        FROM unnest(plain);
    END IF;
    IF cardinality(later) > 0 THEN
        INSERT INTO pgrondo.timer (id, due, attempt, priority, segment, why, queue, traits)
        SELECT j.id, t.ready_at, t.attempt, t.priority, t.segment,
               CASE WHEN t.why IN ('retry', 'signal') THEN t.why ELSE 'scheduled' END,
               t.queue, t.traits
        FROM unnest(later) t, pgrondo._ids(t.block, t.mask) j;
        PERFORM pgrondo._after_postponing(later);
    END IF;
    IF cardinality(keyed) > 0 THEN
        PERFORM pgrondo._block(keyed), pgrondo._after_blocking(keyed);
    END IF;
    IF ring THEN
        FOREACH queue_name IN ARRAY queues LOOP
            ring := pgrondo._ring(queue_name);
        END LOOP;
    END IF;
END $$;

-- The same for one new job. Statements that unnest arrays would double the cost of its enqueue.
CREATE OR REPLACE FUNCTION pgrondo._place_new(
    job bigint, queue text, priority smallint, segment smallint, traits jsonb, due timestamptz,
    at timestamptz
) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    place CONSTANT text := pgrondo._place_for(due, traits, at);
BEGIN
    IF place = 'ready' THEN
        INSERT INTO pgrondo.ready (first_id, block, mask, ready_at, lane, segment, queue, traits)
        VALUES (job, pgrondo._block_of(job), pgrondo._bit(job), due,
                priority, segment, queue, traits);
    ELSIF place = 'timer' THEN
        INSERT INTO pgrondo.timer (id, due, attempt, priority, segment, why, queue, traits)
        VALUES (job, due, 0, priority, segment, 'scheduled', queue, traits);
    ELSE
        INSERT INTO pgrondo.blocked (
            id, ready_at, attempt, priority, segment, why, queue, key, traits)
        VALUES (job, due, 0, priority, segment, 'key', queue, traits ->> 'key', traits);
        RETURN pgrondo._after_blocking_one(job, queue, priority, traits);
    END IF;
    RETURN place;
END $$;
