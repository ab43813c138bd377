-- Sending: each message becomes a job of the default priority, alone on its ticket.

CREATE OR REPLACE FUNCTION pgmq._traits(message jsonb) RETURNS jsonb LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN NOT pgrondo._is_small(pgrondo._bytes(message))
                THEN '{"alone": true}' || pgrondo._size_trait(pgrondo._bytes(message))
                ELSE '{"alone": true}' END
$$;

-- Keeps the queue from being dropped before this transaction ends, and returns its throttle.
-- For a queue that has no throttle, only the name is set.
CREATE OR REPLACE FUNCTION pgmq._open_for_sending(queue_name text, vt timestamptz)
RETURNS pgmq._throttle LANGUAGE plpgsql AS $$
DECLARE
    q CONSTANT text COLLATE "C" := lower(queue_name COLLATE "default");
    throttle pgmq._throttle;
BEGIN
    IF NOT pg_try_advisory_xact_lock_shared('pgmq._queue'::regclass::int, hashtext(q)) THEN
        PERFORM pg_advisory_xact_lock_shared('pgmq._queue'::regclass::int, hashtext(q));
    END IF;
    SELECT known.name, t.throttle_interval_ms, t.last_notified_at INTO throttle
    FROM pgmq._queue known LEFT JOIN pgmq._throttle t ON t.name = q WHERE known.name = q;
    IF NOT FOUND THEN
        PERFORM pgmq._refuse_missing(queue_name);
    ELSIF vt IS NULL THEN
        PERFORM pgmq._refuse_null('vt', 'q_' || q);
    END IF;
    RETURN throttle;
END $$;

CREATE OR REPLACE FUNCTION pgmq._send(queue_name text, msg jsonb, headers jsonb, vt timestamptz)
RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    throttle CONSTANT pgmq._throttle := pgmq._open_for_sending(queue_name, vt);
    segment CONSTANT smallint := pgrondo._open_segment();
    traits jsonb := '{"alone": true}';
    options jsonb;
    id bigint;
    rang boolean;
BEGIN
    -- An expression is set up anew in each transaction that runs it, so these stand behind tests.
    IF pgrondo._is_small(pgrondo._bytes(msg)) IS NOT TRUE THEN
        PERFORM pgrondo._check_size(msg, 'a message');
        traits := pgmq._traits(msg);
    END IF;
    IF headers IS NOT NULL OR msg IS NULL THEN
        options := pgmq._options(msg, headers);
    END IF;
    id := pgrondo._insert_job(
        segment, now(), queue => throttle.name, kind => throttle.name,
        args => coalesce(msg, 'null'), options => options);
    IF vt > clock_timestamp() THEN
        INSERT INTO pgrondo.timer (id, due, attempt, priority, segment, why, queue, traits)
        VALUES (id, vt, 0, pgrondo._priority('{}'), segment, 'scheduled', throttle.name, traits);
    ELSE
        INSERT INTO pgrondo.ready (first_id, block, mask, ready_at, lane, segment, queue, traits)
        VALUES (id, pgrondo._block_of(id), pgrondo._bit(id), pgmq._bounded(vt),
                pgrondo._priority('{}'), segment, throttle.name, traits);
    END IF;
    rang := pgrondo._ring(throttle.name);
    IF throttle.throttle_interval_ms IS NOT NULL THEN
        PERFORM pgmq._notify(throttle);
    END IF;
    RETURN id;
END $$;

CREATE OR REPLACE FUNCTION pgmq._check_batch(msgs jsonb[], headers jsonb[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF coalesce(cardinality(msgs), 0) = 0 THEN
        RAISE EXCEPTION 'msgs cannot be NULL or empty';
    ELSIF cardinality(headers) <> cardinality(msgs) THEN
        RAISE EXCEPTION 'headers array length (%) must match msgs array length (%)',
            cardinality(headers), cardinality(msgs);
    END IF;
END $$;

CREATE OR REPLACE FUNCTION pgmq._send_many(
    queue_name text, msgs jsonb[], headers jsonb[], vt timestamptz
) RETURNS bigint[] LANGUAGE plpgsql AS $$
DECLARE
    segment CONSTANT smallint := pgrondo._open_segment();
    throttle pgmq._throttle;
    q text;
    plain boolean;
    ids bigint[];
BEGIN
    PERFORM pgmq._check_batch(msgs, headers);
    throttle := pgmq._open_for_sending(queue_name, vt);
    q := throttle.name;
    plain := NOT EXISTS (SELECT FROM (SELECT unnest(msgs) AS m) given
                         WHERE (pgrondo._is_small(pg_column_size(m))) IS NOT TRUE);
    IF NOT plain THEN
        PERFORM pgrondo._check_size(m, 'a message') FROM unnest(msgs) m;
    END IF;
    IF plain AND headers IS NULL THEN
        ids := pgrondo._insert_alike(
            segment, now(), queue => q, kind => q, args => msgs, options => NULL);
    ELSE
        ids := pgrondo._insert_each(segment, ARRAY(
            SELECT pgrondo._new_row(now(), queue => q, kind => q, args => coalesce(m, 'null'),
                                    options => pgmq._options(m, h))
            FROM unnest(msgs, headers) given (m, h)));
    END IF;

    IF vt > clock_timestamp() THEN
        INSERT INTO pgrondo.timer (id, due, attempt, priority, segment, why, queue, traits)
        SELECT id, vt, 0, pgrondo._priority('{}'), segment, 'scheduled', q, pgmq._traits(m)
        FROM (SELECT unnest(ids) AS id, unnest(msgs) AS m) sent;
    ELSE
        INSERT INTO pgrondo.ready (first_id, block, mask, ready_at, lane, segment, queue, traits)
        SELECT id, pgrondo._block_of(id), pgrondo._bit(id), pgmq._bounded(vt),
               pgrondo._priority('{}'), segment, q, pgmq._traits(m)
        FROM (SELECT unnest(ids) AS id, unnest(msgs) AS m) sent;
    END IF;
    PERFORM pgrondo._ring(q);
    IF throttle.throttle_interval_ms IS NOT NULL THEN
        PERFORM pgmq._notify(throttle);
    END IF;
    RETURN ids;
END $$;

-- Each of the three ways to send comes with and without headers. Each of those takes no delay,
-- a delay in seconds, or a time.
DO $$
DECLARE
    with_headers boolean;
    delay_type text;
    vt text;
    rest text;
    headers text;
BEGIN
    FOREACH with_headers IN ARRAY ARRAY[false, true] LOOP
        FOREACH delay_type IN ARRAY ARRAY[NULL, 'int', 'timestamptz'] LOOP
            vt := CASE delay_type WHEN 'int' THEN 'pgmq._from_now(delay)'
                                  WHEN 'timestamptz' THEN 'delay'
                                  ELSE 'clock_timestamp()' END;
            rest := concat(CASE WHEN with_headers THEN ', headers jsonb[]' END,
                           ', delay ' || delay_type);
            headers := CASE WHEN with_headers THEN 'headers' ELSE 'NULL' END;
            CALL pgmq._expose(
                format('send(queue_name text, msg jsonb%s)', replace(rest, '[]', '')),
                'SETOF bigint',
                format('pgmq._send(queue_name, msg, %s, %s)', headers, vt),
                '{INSERT q_}', one_row => true);
            CALL pgmq._expose(
                format('send_batch(queue_name text, msgs jsonb[]%s)', rest),
                'SETOF bigint',
                format('unnest(pgmq._send_many(queue_name, msgs, %s, %s))', headers, vt),
                '{INSERT q_}');
            CALL pgmq._expose(
                format('send_batch_topic(routing_key text, msgs jsonb[]%s)', rest),
                'TABLE (queue_name text, msg_id bigint)',
                format('pgmq._send_many_topic(routing_key, msgs, %s, %s)', headers, vt),
                '{INSERT q_}', queues => 'pgmq._routes(routing_key)');
        END LOOP;
    END LOOP;
END $$;
