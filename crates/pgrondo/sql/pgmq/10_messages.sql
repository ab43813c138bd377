-- Finding a queue, and turning tickets into pgmq's records.

CREATE OR REPLACE FUNCTION pgmq.format_table_name(queue_name text, prefix text) RETURNS text
LANGUAGE plpgsql AS $$
BEGIN
    IF queue_name ~ '[$;'']|--' THEN
        RAISE EXCEPTION '%', E'queue name contains invalid characters: $, ;, --, or \\''';
    END IF;
    RETURN lower(prefix || '_' || queue_name);
END $$;

CREATE OR REPLACE FUNCTION pgmq._relation(name text) RETURNS regclass LANGUAGE sql STABLE AS $$
    SELECT to_regclass('pgmq.' || quote_ident(name))
$$;

CREATE OR REPLACE FUNCTION pgmq._refuse_missing(queue_name text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    -- format raises pgmq's error for a null name.
    PERFORM format('%I', pgmq.format_table_name(queue_name, 'q'));
    RAISE undefined_table USING
        MESSAGE = format('relation "pgmq.%s" does not exist',
                         pgmq.format_table_name(queue_name, 'q')),
        HINT = 'Create the queue with pgmq.create.';
END $$;

CREATE OR REPLACE FUNCTION pgmq._find(wanted text) RETURNS pgmq._queue LANGUAGE plpgsql AS $$
DECLARE
    q pgmq._queue;
BEGIN
    SELECT * INTO q FROM pgmq._queue WHERE name = lower(wanted COLLATE "default") COLLATE "C";
    IF NOT FOUND THEN
        PERFORM pgmq._refuse_missing(wanted);
    END IF;
    RETURN q;
END $$;

CREATE OR REPLACE FUNCTION pgmq._refuse_null(column_name text, relation text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    RAISE not_null_violation USING MESSAGE = format(
        'null value in column "%s" of relation "%s" violates not-null constraint',
        column_name, relation);
END $$;

CREATE OR REPLACE FUNCTION pgmq._from_now(seconds int) RETURNS timestamptz LANGUAGE sql AS $$
    SELECT clock_timestamp() + make_interval(secs => seconds)
$$;

-- A ticket's time is subtracted from others, which fails for -infinity before PostgreSQL 17.
CREATE OR REPLACE FUNCTION pgmq._bounded(vt timestamptz) RETURNS timestamptz
LANGUAGE sql IMMUTABLE AS $$
    SELECT greatest(vt, 'epoch')
$$;

-- Headers that are an object are the job's meta, which a handler sees.
CREATE OR REPLACE FUNCTION pgmq._options(message jsonb, headers jsonb) RETURNS jsonb
LANGUAGE sql STABLE AS $$
    SELECT pgrondo._with(
        CASE WHEN headers IS NOT NULL THEN jsonb_build_object(
            CASE jsonb_typeof(headers) WHEN 'object' THEN 'meta' ELSE 'headers' END, headers) END,
        CASE WHEN message IS NULL THEN '{"no_message": true}'::jsonb END)
$$;

CREATE OR REPLACE FUNCTION pgmq._message_of(args jsonb, options jsonb) RETURNS jsonb
LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE WHEN options -> 'no_message' IS NULL THEN args END
$$;

CREATE OR REPLACE FUNCTION pgmq._headers_of(options jsonb) RETURNS jsonb
LANGUAGE sql IMMUTABLE AS $$
    SELECT coalesce(options -> 'meta', options -> 'headers')
$$;

CALL pgrondo._define($define$
CREATE OR REPLACE FUNCTION pgmq._records_in(source smallint, tickets pgrondo.ticket[])
RETURNS SETOF pgmq.message_record
LANGUAGE plpgsql STABLE AS $$
BEGIN
    IN SEGMENT source:
        RETURN QUERY
        SELECT j.id, t.attempt, j.enqueued_at, (t.traits ->> 'read_at')::timestamptz, t.ready_at,
               pgmq._message_of(j.args, j.options), pgmq._headers_of(j.options)
        FROM unnest(tickets) t, LATERAL (
            SELECT * FROM pgrondo.job_N
            WHERE id BETWEEN pgrondo._first_id(t.block, t.mask)
                         AND pgrondo._last_id(t.block, t.mask)
              AND pgrondo._has(t.mask, id)
            OFFSET 0
        ) j
        WHERE t.segment = source ORDER BY j.id;
    END IN SEGMENT;
END $$
$define$);

-- The messages on these tickets, in the order of their ids.
CREATE OR REPLACE FUNCTION pgmq._records(tickets pgrondo.ticket[]) RETURNS SETOF pgmq.message_record
LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF cardinality(tickets) = 1 THEN
        RETURN QUERY SELECT * FROM pgmq._records_in(tickets[1].segment, tickets);
    ELSIF cardinality(tickets) > 1 THEN
        RETURN QUERY
        SELECT r.* FROM unnest(pgrondo._segments_of(tickets)) s, pgmq._records_in(s, tickets) r
        ORDER BY r.msg_id;
    END IF;
END $$;

-- The queue's tickets. A message that a worker is running is hidden until further notice.
CREATE OR REPLACE FUNCTION pgmq._tickets(q text)
RETURNS TABLE (first_id bigint, vt timestamptz, ticket pgrondo.ticket) LANGUAGE sql STABLE AS $$
    SELECT first_id, ready_at, pgrondo._in_hand(r, NULL)
    FROM pgrondo.ready r WHERE queue = q AND lane = ANY (pgrondo._job_lanes())
    UNION ALL
    SELECT id, due, pgrondo._in_hand(r, NULL)
    FROM pgrondo.timer r WHERE queue = q AND due <= 'infinity' AND why <> 'key'
    UNION ALL
    SELECT pgrondo._first_id(block, mask), 'infinity', pgrondo._ticket(
        block, mask, queue, priority, segment, attempt + 1, traits, ready_at => 'infinity')
    FROM pgrondo.running WHERE queue = q
$$;

-- All of a queue's messages. The rollback gives up the locks on the segments.
CREATE OR REPLACE FUNCTION pgmq._messages(q text) RETURNS SETOF pgmq.message_record
LANGUAGE plpgsql STABLE AS $$
DECLARE
    ids_in_a_part CONSTANT int := 16384;
    tickets pgrondo.ticket[];
BEGIN
    FOR tickets IN
        SELECT array_agg(ticket) FROM pgmq._tickets(q)
        GROUP BY first_id / ids_in_a_part ORDER BY first_id / ids_in_a_part
    LOOP
        RETURN QUERY SELECT * FROM pgmq._records(tickets);
    END LOOP;
    RAISE SQLSTATE 'PR000';
EXCEPTION WHEN SQLSTATE 'PR000' THEN
    RETURN;
END $$;
