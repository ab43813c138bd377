-- Placing: where a job waits, and the rechecks that tell others of it.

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
