-- Dumped from database version 14.23
-- Dumped by pg_dump version 14.23

SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;

CREATE SCHEMA pgmq;

CREATE SCHEMA pgrondo;

CREATE SCHEMA test;

CREATE TYPE pgmq.message_record AS (
	msg_id bigint,
	read_ct integer,
	enqueued_at timestamp with time zone,
	last_read_at timestamp with time zone,
	vt timestamp with time zone,
	message jsonb,
	headers jsonb
);

CREATE TYPE pgmq.metrics_result AS (
	queue_name text,
	queue_length bigint,
	newest_msg_age_sec integer,
	oldest_msg_age_sec integer,
	total_messages bigint,
	scrape_time timestamp with time zone,
	queue_visible_length bigint,
	default_partition_length bigint
);

CREATE TYPE pgmq.queue_record AS (
	queue_name character varying,
	is_partitioned boolean,
	is_unlogged boolean,
	created_at timestamp with time zone
);

CREATE TYPE pgrondo.span AS (
	lane smallint,
	stamp xid8,
	first_id bigint,
	last_stamp xid8,
	last_id bigint,
	occupied boolean,
	unmoved boolean
);

CREATE TYPE pgrondo.bookmark AS (
	spans pgrondo.span[],
	holes xid8[],
	lapses_at double precision
);

CREATE TYPE pgrondo.claimed AS (
	id bigint,
	kind text,
	args jsonb,
	attempt integer,
	priority integer,
	enqueued_at timestamp with time zone,
	run_at timestamp with time zone,
	options jsonb,
	status jsonb
);

CREATE TYPE pgrondo.job_filter AS (
	queue text,
	kind text,
	key text,
	state text,
	batch bigint,
	since timestamp with time zone,
	until timestamp with time zone,
	error text,
	search text,
	cause text,
	ids bigint[],
	before bigint,
	page_size integer
);

CREATE TYPE pgrondo.key_candidate AS (
	id bigint,
	priority smallint,
	key_limit integer,
	available boolean
);

CREATE TYPE pgrondo.relative AS (
	id bigint,
	kind text,
	state text,
	result jsonb,
	error text
);

CREATE TYPE pgrondo.ticket AS (
	block bigint,
	mask bigint,
	queue text,
	priority smallint,
	segment smallint,
	attempt integer,
	traits jsonb,
	ready_at timestamp with time zone,
	why text,
	place text,
	address tid,
	lease bigint,
	worker uuid,
	started_at timestamp with time zone,
	outcome text,
	error text,
	result jsonb
);

CREATE TYPE pgrondo.timer_bookmark AS (
	due timestamp with time zone,
	id bigint,
	horizon xid8,
	holes xid8[],
	skipped bigint[],
	look_far_at double precision,
	lapses_at double precision
);

SET default_tablespace = '';

SET default_table_access_method = heap;

CREATE TABLE pgrondo.queue (
    name text NOT NULL COLLATE pg_catalog."C",
    keyed boolean DEFAULT false NOT NULL,
    key_limit integer,
    max_running integer,
    rate text,
    burst integer,
    rate_limits text[],
    low_priority_share double precision,
    paused_at timestamp with time zone,
    paused_by text,
    pause_reason text
)
WITH (vacuum_truncate=off, vacuum_index_cleanup='on', autovacuum_vacuum_scale_factor='0.02', autovacuum_vacuum_threshold='1000', autovacuum_vacuum_cost_delay='0', toast.vacuum_truncate=off);

CREATE FUNCTION pgmq._allowed(q text, qty integer, OUT allowed integer, OUT settings pgrondo.queue) RETURNS record
    LANGUAGE plpgsql
    AS $$
BEGIN
    IF qty < 0 THEN
        RAISE invalid_row_count_in_limit_clause USING MESSAGE = 'LIMIT must not be negative';
    END IF;
    SELECT * INTO settings FROM pgrondo.queue WHERE name = q;
    allowed := CASE WHEN settings.paused_at IS NULL THEN least(qty, 1000000000) ELSE 0 END;
    IF allowed > 0 AND (settings.rate IS NOT NULL OR settings.rate_limits IS NOT NULL) THEN
        -- A reader holds no lease, so it counts against no cap.
        settings.max_running := NULL;
        allowed := (pgrondo._allowance(settings, allowed)).allowed;
    ELSE
        settings := NULL;
    END IF;
END $$;

COMMENT ON FUNCTION pgmq._allowed(q text, qty integer, OUT allowed integer, OUT settings pgrondo.queue) IS 'Part of the job queue';

CREATE FUNCTION pgmq._bounded(vt timestamp with time zone) RETURNS timestamp with time zone
    LANGUAGE sql IMMUTABLE
    AS $$
    SELECT greatest(vt, 'epoch')
$$;

COMMENT ON FUNCTION pgmq._bounded(vt timestamp with time zone) IS 'Part of the job queue';

CREATE FUNCTION pgmq._channel(q text) RETURNS text
    LANGUAGE sql IMMUTABLE
    AS $$
    SELECT 'pgmq.q_' || q || '.INSERT'
$$;

COMMENT ON FUNCTION pgmq._channel(q text) IS 'Part of the job queue';

CREATE FUNCTION pgmq._check_batch(msgs jsonb[], headers jsonb[]) RETURNS void
    LANGUAGE plpgsql
    AS $$
BEGIN
    IF coalesce(cardinality(msgs), 0) = 0 THEN
        RAISE EXCEPTION 'msgs cannot be NULL or empty';
    ELSIF cardinality(headers) <> cardinality(msgs) THEN
        RAISE EXCEPTION 'headers array length (%) must match msgs array length (%)', cardinality(headers), cardinality(msgs);
    END IF;
END $$;

COMMENT ON FUNCTION pgmq._check_batch(msgs jsonb[], headers jsonb[]) IS 'Part of the job queue';

CREATE FUNCTION pgmq._check_dotted(value text, what text, wildcards boolean) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
DECLARE
    fault CONSTANT text := CASE
        WHEN wildcards AND value COLLATE "C" ~ '[^a-zA-Z0-9._*#-]'
            THEN 'contains invalid characters. Only alphanumeric, dots, hyphens, underscores, *, and # are allowed'
        WHEN NOT wildcards AND value COLLATE "C" ~ '[^a-zA-Z0-9._-]'
            THEN 'contains invalid characters. Only alphanumeric, dots, hyphens, and underscores are allowed'
        WHEN left(value, 1) = '.' THEN 'cannot start with a dot'
        WHEN right(value, 1) = '.' THEN 'cannot end with a dot'
        WHEN strpos(value, '..') > 0 THEN 'cannot contain consecutive dots'
        WHEN strpos(value, '**') > 0 THEN 'cannot contain consecutive stars (**). Use # for multi-segment matching'
        WHEN strpos(value, '##') > 0 THEN 'cannot contain consecutive hashes (##). A single # already matches zero or more segments'
        WHEN value ~ '[*#]{2}' THEN 'cannot contain adjacent wildcards (*# or #*). Separate wildcards with dots' END;
BEGIN
    PERFORM pgmq._check_given(value, what);
    IF length(value) > 255 THEN
        RAISE EXCEPTION '% length cannot exceed 255 characters, got % characters', what, length(value);
    ELSIF fault IS NOT NULL THEN
        RAISE EXCEPTION '% %. Got: %', what, fault, value;
    END IF;
    RETURN true;
END $$;

COMMENT ON FUNCTION pgmq._check_dotted(value text, what text, wildcards boolean) IS 'Part of the job queue';

CREATE FUNCTION pgmq._check_given(value text, what text) RETURNS void
    LANGUAGE plpgsql
    AS $$
BEGIN
    IF coalesce(value, '') = '' THEN
        RAISE EXCEPTION '% cannot be NULL or empty', what;
    END IF;
END $$;

COMMENT ON FUNCTION pgmq._check_given(value text, what text) IS 'Part of the job queue';

CREATE FUNCTION pgmq._create(queue_name text, partitioned boolean, unlogged boolean) RETURNS void
    LANGUAGE plpgsql
    AS $$
DECLARE
    view CONSTANT text := format('pgmq.%I', pgmq.format_table_name(queue_name, 'q'));
    q CONSTANT text := lower(queue_name COLLATE "default");
BEGIN
    PERFORM pgmq.validate_queue_name(queue_name), pgrondo._check_name(q, 'queue');
    IF octet_length(pgmq._channel(q)) > 63 THEN
        PERFORM pgrondo._refuse(format('queue name is %s bytes long, which does not fit the name of its channel: the limit is 49', octet_length(q)));
    END IF;
    -- Consumers create their queue as they start, and must wait for nobody.
    IF pgmq._exists(q) THEN
        RETURN;
    END IF;
    PERFORM pgmq.acquire_queue_lock(q);
    INSERT INTO pgmq._queue VALUES (q, queue_name, partitioned, unlogged, now(), -pgmq._enqueued(q)) ON CONFLICT DO NOTHING;
    IF FOUND THEN
        EXECUTE format('CREATE VIEW %s AS SELECT * FROM pgmq._messages(%L)', view, q);
        EXECUTE format('CREATE TABLE pgmq.%I (msg_id bigint PRIMARY KEY, read_ct int NOT NULL DEFAULT 0,'
            ' enqueued_at timestamptz NOT NULL DEFAULT now(), last_read_at timestamptz, archived_at timestamptz NOT NULL DEFAULT now(),'
            ' vt timestamptz NOT NULL, message jsonb, headers jsonb)', 'a_' || q);
        EXECUTE format('CREATE INDEX ON pgmq.%I (archived_at)', 'a_' || q);
    END IF;
END $$;

COMMENT ON FUNCTION pgmq._create(queue_name text, partitioned boolean, unlogged boolean) IS 'Part of the job queue';

CREATE TABLE pgmq._queue (
    name text NOT NULL COLLATE pg_catalog."C",
    queue_name character varying NOT NULL,
    is_partitioned boolean NOT NULL,
    is_unlogged boolean NOT NULL,
    created_at timestamp with time zone NOT NULL,
    sent_offset bigint NOT NULL,
    imported_through bigint DEFAULT 0 NOT NULL
);

CREATE FUNCTION pgmq._current_ids(q pgmq._queue, ids bigint[]) RETURNS bigint[]
    LANGUAGE plpgsql
    AS $$
BEGIN
    IF (q.imported_through >= ANY (ids)) IS NOT TRUE THEN
        RETURN ids;
    END IF;
    RETURN ARRAY(SELECT CASE WHEN given > q.imported_through THEN given ELSE (SELECT id FROM pgmq._imported WHERE name = q.name AND old_id = given) END
                 FROM unnest(ids) given);
END $$;

COMMENT ON FUNCTION pgmq._current_ids(q pgmq._queue, ids bigint[]) IS 'Part of the job queue';

CREATE FUNCTION pgmq._end(tickets pgrondo.ticket[], outcome text) RETURNS void
    LANGUAGE plpgsql
    AS $$
DECLARE
    t pgrondo.ticket;
    ended pgrondo.ticket[] := '{}';
BEGIN
    -- Ended, they can share their rows like any plain jobs.
    IF cardinality(tickets) > 1 THEN
        tickets := ARRAY(
            SELECT pgrondo._ticket(block, bit_or(mask), queue, priority, segment, attempt, rest, min(ready_at), NULL, place)
            FROM (SELECT *, nullif(traits - '{alone, read_at, bytes}'::text[], '{}') AS rest FROM unnest(tickets)) x
            GROUP BY block, CASE WHEN pgrondo._is_alone(rest) THEN mask END, priority, segment, attempt, queue, place, rest);
    END IF;
    FOREACH t IN ARRAY tickets LOOP
        t.traits := nullif(t.traits - '{alone, read_at, bytes}'::text[], '{}');
        t.outcome := outcome;
        ended := ended || t;
    END LOOP;
    PERFORM pgrondo._settle(ended);
END $$;

COMMENT ON FUNCTION pgmq._end(tickets pgrondo.ticket[], outcome text) IS 'Part of the job queue';

CREATE FUNCTION pgmq._enqueued(q text) RETURNS bigint
    LANGUAGE sql STABLE
    AS $$
    SELECT coalesce((SELECT enqueued FROM pgrondo.tally WHERE queue = q), 0)
$$;

COMMENT ON FUNCTION pgmq._enqueued(q text) IS 'Part of the job queue';

CREATE FUNCTION pgmq._exists(wanted text) RETURNS boolean
    LANGUAGE sql STABLE
    AS $$
    SELECT EXISTS (SELECT FROM pgmq._queue WHERE name = lower(wanted COLLATE "default") COLLATE "C")
$$;

COMMENT ON FUNCTION pgmq._exists(wanted text) IS 'Part of the job queue';

CREATE FUNCTION pgmq._find(wanted text) RETURNS pgmq._queue
    LANGUAGE plpgsql
    AS $$
DECLARE
    q pgmq._queue;
BEGIN
    SELECT * INTO q FROM pgmq._queue WHERE name = lower(wanted COLLATE "default") COLLATE "C";
    IF NOT FOUND THEN
        PERFORM pgmq._refuse_missing(wanted);
    END IF;
    RETURN q;
END $$;

COMMENT ON FUNCTION pgmq._find(wanted text) IS 'Part of the job queue';

CREATE PROCEDURE pgmq._forward(IN signature text, IN result text, IN call text)
    LANGUAGE plpgsql
    AS $_$
BEGIN
    EXECUTE format('CREATE OR REPLACE FUNCTION pgmq.%s RETURNS %s LANGUAGE plpgsql AS $body$ BEGIN %s %s; END $body$', signature, result,
        CASE WHEN result = 'void' THEN 'PERFORM' WHEN result ~ '^(SETOF|TABLE)' THEN 'RETURN QUERY SELECT * FROM' ELSE 'RETURN' END, call);
END $_$;

COMMENT ON PROCEDURE pgmq._forward(IN signature text, IN result text, IN call text) IS 'Part of the job queue';

CREATE FUNCTION pgmq._from_now(seconds integer) RETURNS timestamp with time zone
    LANGUAGE sql
    AS $$
    SELECT clock_timestamp() + make_interval(secs => seconds)
$$;

COMMENT ON FUNCTION pgmq._from_now(seconds integer) IS 'Part of the job queue';

CREATE FUNCTION pgmq._grab(q text, ids bigint[], places text[]) RETURNS pgrondo.ticket[]
    LANGUAGE plpgsql
    AS $$
DECLARE
    taken pgrondo.ticket[];
    stored text;
BEGIN
    -- Most were read first, and so are in timer.
    taken := pgrondo._remove_timers(ids, q);
    stored := pgrondo._freeze_bookmarks(q);
    IF cardinality(taken) = cardinality(ids) THEN
        RETURN taken;
    END IF;
    -- A message that another reader moves meanwhile is in no table, so this looks until none is left.
    LOOP
        ids := ARRAY(SELECT id FROM unnest(ids) id, pgrondo._ticket_of(id) t WHERE t.queue = q AND t.place = ANY (places));
        EXIT WHEN cardinality(ids) = 0;
        taken := taken || pgrondo._seize(ids, places);
    END LOOP;
    RETURN taken;
END $$;

COMMENT ON FUNCTION pgmq._grab(q text, ids bigint[], places text[]) IS 'Part of the job queue';

CREATE FUNCTION pgmq._hide(q text, tickets pgrondo.ticket[], vt timestamp with time zone, is_read boolean) RETURNS pgrondo.ticket[]
    LANGUAGE plpgsql
    AS $$
DECLARE
    mark CONSTANT jsonb := CASE WHEN is_read THEN jsonb_build_object('read_at', clock_timestamp()) END;
    rang boolean;
BEGIN
    IF vt IS NULL THEN
        PERFORM pgmq._refuse_null('vt', 'q_' || q);
    END IF;
    WITH hidden AS (
        INSERT INTO pgrondo.timer (id, due, attempt, priority, segment, why, queue, traits)
        SELECT j.id, pgmq._bounded(vt), t.attempt + is_read::int, t.priority, t.segment, 'scheduled', q, pgrondo._with(t.traits, mark)
        FROM unnest(tickets) t, pgrondo._ids(t.block, t.mask) j RETURNING *
    )
    SELECT array_agg(pgrondo._ticket(id >> 6, pgrondo._bit(id), queue, priority, segment, attempt, traits, due)) INTO tickets FROM hidden;
    rang := pgrondo._ring(q);
    RETURN tickets;
END $$;

COMMENT ON FUNCTION pgmq._hide(q text, tickets pgrondo.ticket[], vt timestamp with time zone, is_read boolean) IS 'Part of the job queue';

CREATE FUNCTION pgmq._import(old_schema text) RETURNS void
    LANGUAGE plpgsql
    AS $_$
DECLARE
    queues pgmq.queue_record[];
    last_ids bigint[] := '{}';
    meta pgmq.queue_record;
    source text;
    last_id bigint;
    throttle int;
BEGIN
    -- pgmq keeps a row for each spelling of a name, and some for queues that are gone.
    EXECUTE format('SELECT ARRAY(SELECT DISTINCT ON (lower(queue_name)) ROW(queue_name, is_partitioned, is_unlogged, created_at)::pgmq.queue_record'
                   ' FROM %I.meta WHERE to_regclass(format(''%%I.%%I'', $1, lower(''q_'' || queue_name))) IS NOT NULL'
                   ' ORDER BY lower(queue_name), created_at)', old_schema) INTO queues USING old_schema;
    FOREACH meta IN ARRAY queues LOOP
        source := format('%I.%I', old_schema, lower('q_' || meta.queue_name));
        EXECUTE format('SELECT coalesce(greatest(max(msg_id), pg_sequence_last_value(pg_get_serial_sequence($1, ''msg_id''))), 0) FROM %s', source)
        INTO last_id USING source;
        last_ids := last_ids || last_id;
    END LOOP;
    -- New ids must lie above all of pgmq's. The margin keeps other producers from passing the new value before it is set.
    last_id := (SELECT max(id) FROM unnest(last_ids) id);
    IF nextval('pgrondo.job_id') <= last_id THEN
        PERFORM setval('pgrondo.job_id', last_id + 1000000);
    END IF;
    FOR i IN 1..cardinality(queues) LOOP
        PERFORM pgmq._import_queue(old_schema, queues[i], last_ids[i]);
    END LOOP;

    IF to_regclass(format('%I.topic_bindings', old_schema)) IS NOT NULL THEN
        EXECUTE format('INSERT INTO pgmq.topic_bindings SELECT b.pattern, q.queue_name, b.bound_at, b.compiled_regex'
                       ' FROM %I.topic_bindings b JOIN pgmq._queue q ON q.name = lower(b.queue_name) ON CONFLICT DO NOTHING', old_schema);
    END IF;
    -- The triggers tell which queues notify: a crash empties pgmq's table of throttles.
    FOR source IN
        SELECT q.name FROM pgmq._queue q
        WHERE EXISTS (SELECT FROM pg_trigger t JOIN pg_proc p ON p.oid = t.tgfoid
                      WHERE t.tgrelid = format('%I.%I', old_schema, 'q_' || q.name)::regclass AND p.proname = 'notify_queue_listeners')
    LOOP
        throttle := NULL;
        IF to_regclass(format('%I.notify_insert_throttle', old_schema)) IS NOT NULL THEN
            EXECUTE format('SELECT max(throttle_interval_ms) FROM %I.notify_insert_throttle WHERE lower(queue_name) = $1', old_schema) INTO throttle USING source;
        END IF;
        PERFORM pgmq.enable_notify_insert(source, coalesce(throttle, 250));
    END LOOP;
END $_$;

COMMENT ON FUNCTION pgmq._import(old_schema text) IS 'Part of the job queue';

CREATE FUNCTION pgmq._import_messages(source text, q text, old_ids bigint[], OUT ids bigint[]) RETURNS bigint[]
    LANGUAGE plpgsql
    AS $_$
DECLARE
    segment CONSTANT smallint := pgrondo._open_segment();
    messages pgmq.message_record[];
BEGIN
    EXECUTE format('SELECT array_agg(jsonb_populate_record(NULL::pgmq.message_record, to_jsonb(m) - ''{message, headers}''::text[]) ORDER BY msg_id)'
                   ' FROM %s m WHERE msg_id = ANY ($1)', source) INTO messages USING old_ids;
    -- In an older pgmq, whose queues have no headers, the name falls through to the outer query's null.
    EXECUTE format('SELECT pgrondo._insert_each($1, ARRAY(SELECT ROW(NULL, enqueued_at, $2, $2, coalesce(message, ''null''),'
                   ' pgmq._options(message, headers))::pgrondo.job_0 FROM %s WHERE msg_id = ANY ($3) ORDER BY msg_id))'
                   ' FROM (SELECT NULL::jsonb AS headers) absent', source) INTO ids USING segment, q, old_ids;
    INSERT INTO pgmq._imported SELECT q, unnest(old_ids), unnest(ids);
    PERFORM pgrondo._place(ARRAY(
        SELECT pgrondo._ticket(id >> 6, pgrondo._bit(id), q, 3::smallint, segment, (m).read_ct,
                               jsonb_strip_nulls(jsonb_build_object('alone', true, 'read_at', (m).last_read_at)), pgmq._bounded((m).vt))
        FROM (SELECT unnest(ids) AS id, unnest(messages) AS m) imported));
END $_$;

COMMENT ON FUNCTION pgmq._import_messages(source text, q text, old_ids bigint[], OUT ids bigint[]) IS 'Part of the job queue';

CREATE FUNCTION pgmq._import_queue(old_schema text, meta pgmq.queue_record, last_id bigint) RETURNS void
    LANGUAGE plpgsql
    AS $_$
DECLARE
    q CONSTANT text := lower(meta.queue_name);
    source CONSTANT text := format('%I.%I', old_schema, 'q_' || q);
    archive CONSTANT regclass := to_regclass(format('%I.%I', old_schema, 'a_' || q));
    old_ids bigint[];
BEGIN
    PERFORM pgmq._create(meta.queue_name, meta.is_partitioned, meta.is_unlogged);
    FOR old_ids IN EXECUTE format('SELECT array_agg(msg_id ORDER BY msg_id) FROM %s GROUP BY msg_id >> 8 ORDER BY msg_id >> 8', source) LOOP
        PERFORM pgmq._import_messages(source, q, old_ids);
    END LOOP;
    UPDATE pgmq._queue SET created_at = meta.created_at, imported_through = last_id, sent_offset = last_id - pgmq._enqueued(q) WHERE name = q;
    IF archive IS NOT NULL THEN
        EXECUTE (SELECT format('INSERT INTO pgmq.%1$I (%2$s) SELECT %2$s FROM %3$s', 'a_' || q, string_agg(quote_ident(attname), ', '), archive)
                 FROM pg_attribute WHERE attrelid = archive AND NOT attisdropped
                   AND attname IN (SELECT attname FROM pg_attribute WHERE attrelid = format('pgmq.%I', 'a_' || q)::regclass AND attnum > 0));
    END IF;
END $_$;

COMMENT ON FUNCTION pgmq._import_queue(old_schema text, meta pgmq.queue_record, last_id bigint) IS 'Part of the job queue';

CREATE FUNCTION pgmq._messages(q text) RETURNS SETOF pgmq.message_record
    LANGUAGE plpgsql STABLE SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET max_parallel_workers_per_gather TO '0'
    SET plan_cache_mode TO 'force_generic_plan'
    SET extra_float_digits TO '1'
    AS $$
DECLARE
    tickets pgrondo.ticket[];
BEGIN
    FOR tickets IN SELECT array_agg(ticket) FROM pgmq._tickets(q) GROUP BY first_id >> 14 ORDER BY first_id >> 14 LOOP
        RETURN QUERY SELECT * FROM pgmq._records(tickets);
    END LOOP;
    RAISE SQLSTATE 'PR000';
EXCEPTION WHEN SQLSTATE 'PR000' THEN
    RETURN;
END $$;

COMMENT ON FUNCTION pgmq._messages(q text) IS 'Part of the job queue';

CREATE TABLE pgmq._throttle (
    name text NOT NULL COLLATE pg_catalog."C",
    throttle_interval_ms integer NOT NULL,
    last_notified_at timestamp with time zone DEFAULT '1970-01-01 00:00:00+00'::timestamp with time zone NOT NULL
)
WITH (fillfactor='50', vacuum_truncate=off);

CREATE FUNCTION pgmq._notify(t pgmq._throttle) RETURNS void
    LANGUAGE plpgsql
    AS $$
BEGIN
    -- An older snapshot could neither trust the window nor move it without a serialization failure.
    IF t.throttle_interval_ms > 0 AND current_setting('transaction_isolation') = 'read committed' THEN
        IF clock_timestamp() >= pgmq._window_end(t) THEN
            UPDATE pgmq._throttle SET last_notified_at = clock_timestamp()
            WHERE name = (SELECT name FROM pgmq._throttle WHERE name = t.name FOR UPDATE SKIP LOCKED);
            PERFORM pgrondo._announce('{"schedules": true}') WHERE FOUND;
        ELSIF EXISTS (SELECT FROM pgrondo.worker WHERE upkeep AND beat_at + lease > clock_timestamp()) THEN
            INSERT INTO pgmq._owed_bell VALUES (t.name);
            -- Again, now that the insert holds the table: a worker that looks after the window sees that lock.
            IF clock_timestamp() < pgmq._window_end(t) THEN
                RETURN;
            END IF;
        END IF;
    END IF;
    PERFORM pg_notify(pgmq._channel(t.name), '');
END $$;

COMMENT ON FUNCTION pgmq._notify(t pgmq._throttle) IS 'Part of the job queue';

CREATE FUNCTION pgmq._open_for_sending(queue_name text, vt timestamp with time zone) RETURNS pgmq._throttle
    LANGUAGE plpgsql
    AS $$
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

COMMENT ON FUNCTION pgmq._open_for_sending(queue_name text, vt timestamp with time zone) IS 'Part of the job queue';

CREATE FUNCTION pgmq._options(message jsonb, headers jsonb) RETURNS jsonb
    LANGUAGE sql STABLE
    AS $$
    SELECT pgrondo._with(
        CASE WHEN headers IS NOT NULL THEN jsonb_build_object(CASE jsonb_typeof(headers) WHEN 'object' THEN 'meta' ELSE 'headers' END, headers) END,
        CASE WHEN message IS NULL THEN '{"no_message": true}'::jsonb END)
$$;

COMMENT ON FUNCTION pgmq._options(message jsonb, headers jsonb) IS 'Part of the job queue';

CREATE FUNCTION pgmq._poll(queue_name text, vt integer, qty integer, conditional jsonb, how text, max_seconds integer, interval_ms integer) RETURNS SETOF pgmq.message_record
    LANGUAGE plpgsql
    AS $$
DECLARE
    deadline CONSTANT timestamptz := pgmq._from_now(max_seconds);
    q CONSTANT text := (pgmq._find(queue_name)).name;
    is_last boolean;
BEGIN
    LOOP
        is_last := (clock_timestamp() < deadline) IS NOT TRUE;
        IF is_last OR NOT EXISTS (SELECT FROM pgrondo.queue WHERE name = q AND (rate IS NOT NULL OR rate_limits IS NOT NULL)) THEN
            RETURN QUERY SELECT * FROM pgmq._read(queue_name, vt, qty, conditional, how);
            EXIT WHEN FOUND OR is_last;
        ELSE
            -- The rollback gives up the locks on the rate limits, which other queues may share.
            BEGIN
                RETURN QUERY SELECT * FROM pgmq._read(queue_name, vt, qty, conditional, how);
                EXIT WHEN FOUND;
                RAISE SQLSTATE 'PR000';
            EXCEPTION WHEN SQLSTATE 'PR000' THEN
            END;
        END IF;
        PERFORM pg_sleep(greatest(interval_ms, 1) / 1000.0);
    END LOOP;
END $$;

COMMENT ON FUNCTION pgmq._poll(queue_name text, vt integer, qty integer, conditional jsonb, how text, max_seconds integer, interval_ms integer) IS 'Part of the job queue';

CREATE FUNCTION pgmq._read(queue_name text, vt integer, qty integer, conditional jsonb, how text) RETURNS SETOF pgmq.message_record
    LANGUAGE plpgsql
    AS $$
DECLARE
    q CONSTANT text := (pgmq._find(queue_name)).name;
    room CONSTANT record := pgmq._allowed(q, qty);
    taken pgrondo.ticket[];
    in_order bigint[];
BEGIN
    IF room.allowed = 0 THEN
        RETURN;
    ELSIF conditional <> '{}' THEN
        taken := pgmq._take_matching(q, room.allowed, conditional);
    ELSIF how IN ('plain', 'pop') THEN
        taken := pgmq._take_visible(q, room.allowed);
    ELSE
        SELECT * INTO taken, in_order FROM pgmq._take_grouped(q, room.allowed, how);
    END IF;
    taken := pgrondo._drop_expired(taken);
    IF cardinality(taken) = 0 THEN
        RETURN;
    END IF;
    IF (room.settings).name IS NOT NULL THEN
        PERFORM pgrondo._debit(room.settings, NULL, (SELECT sum(pgrondo._count(mask))::int FROM unnest(taken)));
    END IF;

    IF how = 'pop' THEN
        PERFORM pgmq._end(taken, 'completed');
    ELSE
        taken := pgmq._hide(q, taken, pgmq._from_now(vt), true);
    END IF;
    IF in_order IS NULL THEN
        RETURN QUERY SELECT * FROM pgmq._records(taken);
    ELSE
        RETURN QUERY SELECT r.* FROM pgmq._records(taken) r ORDER BY array_position(in_order, r.msg_id);
    END IF;
END $$;

COMMENT ON FUNCTION pgmq._read(queue_name text, vt integer, qty integer, conditional jsonb, how text) IS 'Part of the job queue';

CREATE FUNCTION pgmq._records(tickets pgrondo.ticket[]) RETURNS SETOF pgmq.message_record
    LANGUAGE plpgsql STABLE
    AS $$
BEGIN
    IF cardinality(tickets) = 1 THEN
        RETURN QUERY SELECT * FROM pgmq._records_in(tickets[1].segment, tickets);
    ELSIF cardinality(tickets) > 1 THEN
        RETURN QUERY SELECT r.* FROM unnest(pgrondo._segments_of(tickets)) s, pgmq._records_in(s, tickets) r ORDER BY r.msg_id;
    END IF;
END $$;

COMMENT ON FUNCTION pgmq._records(tickets pgrondo.ticket[]) IS 'Part of the job queue';

CREATE FUNCTION pgmq._records_in(source smallint, tickets pgrondo.ticket[]) RETURNS SETOF pgmq.message_record
    LANGUAGE plpgsql STABLE
    AS $$
BEGIN
    IF source <= 8 THEN IF source <= 4 THEN IF source <= 2 THEN IF source <= 1 THEN IF source <= 0 THEN 
        RETURN QUERY
        SELECT j.id, t.attempt, j.enqueued_at, (t.traits ->> 'read_at')::timestamptz, t.ready_at,
               CASE WHEN j.options -> 'no_message' IS NULL THEN j.args END, coalesce(j.options -> 'meta', j.options -> 'headers')
        FROM unnest(tickets) t, LATERAL (
            SELECT * FROM pgrondo.job_0 WHERE id BETWEEN pgrondo._first_id(t.block, t.mask) AND pgrondo._last_id(t.block, t.mask)
                AND t.mask & pgrondo._bit(id) <> 0 OFFSET 0) j
        WHERE t.segment = source ORDER BY j.id;
     ELSE 
        RETURN QUERY
        SELECT j.id, t.attempt, j.enqueued_at, (t.traits ->> 'read_at')::timestamptz, t.ready_at,
               CASE WHEN j.options -> 'no_message' IS NULL THEN j.args END, coalesce(j.options -> 'meta', j.options -> 'headers')
        FROM unnest(tickets) t, LATERAL (
            SELECT * FROM pgrondo.job_1 WHERE id BETWEEN pgrondo._first_id(t.block, t.mask) AND pgrondo._last_id(t.block, t.mask)
                AND t.mask & pgrondo._bit(id) <> 0 OFFSET 0) j
        WHERE t.segment = source ORDER BY j.id;
     END IF; ELSE 
        RETURN QUERY
        SELECT j.id, t.attempt, j.enqueued_at, (t.traits ->> 'read_at')::timestamptz, t.ready_at,
               CASE WHEN j.options -> 'no_message' IS NULL THEN j.args END, coalesce(j.options -> 'meta', j.options -> 'headers')
        FROM unnest(tickets) t, LATERAL (
            SELECT * FROM pgrondo.job_2 WHERE id BETWEEN pgrondo._first_id(t.block, t.mask) AND pgrondo._last_id(t.block, t.mask)
                AND t.mask & pgrondo._bit(id) <> 0 OFFSET 0) j
        WHERE t.segment = source ORDER BY j.id;
     END IF; ELSE IF source <= 3 THEN 
        RETURN QUERY
        SELECT j.id, t.attempt, j.enqueued_at, (t.traits ->> 'read_at')::timestamptz, t.ready_at,
               CASE WHEN j.options -> 'no_message' IS NULL THEN j.args END, coalesce(j.options -> 'meta', j.options -> 'headers')
        FROM unnest(tickets) t, LATERAL (
            SELECT * FROM pgrondo.job_3 WHERE id BETWEEN pgrondo._first_id(t.block, t.mask) AND pgrondo._last_id(t.block, t.mask)
                AND t.mask & pgrondo._bit(id) <> 0 OFFSET 0) j
        WHERE t.segment = source ORDER BY j.id;
     ELSE 
        RETURN QUERY
        SELECT j.id, t.attempt, j.enqueued_at, (t.traits ->> 'read_at')::timestamptz, t.ready_at,
               CASE WHEN j.options -> 'no_message' IS NULL THEN j.args END, coalesce(j.options -> 'meta', j.options -> 'headers')
        FROM unnest(tickets) t, LATERAL (
            SELECT * FROM pgrondo.job_4 WHERE id BETWEEN pgrondo._first_id(t.block, t.mask) AND pgrondo._last_id(t.block, t.mask)
                AND t.mask & pgrondo._bit(id) <> 0 OFFSET 0) j
        WHERE t.segment = source ORDER BY j.id;
     END IF; END IF; ELSE IF source <= 6 THEN IF source <= 5 THEN 
        RETURN QUERY
        SELECT j.id, t.attempt, j.enqueued_at, (t.traits ->> 'read_at')::timestamptz, t.ready_at,
               CASE WHEN j.options -> 'no_message' IS NULL THEN j.args END, coalesce(j.options -> 'meta', j.options -> 'headers')
        FROM unnest(tickets) t, LATERAL (
            SELECT * FROM pgrondo.job_5 WHERE id BETWEEN pgrondo._first_id(t.block, t.mask) AND pgrondo._last_id(t.block, t.mask)
                AND t.mask & pgrondo._bit(id) <> 0 OFFSET 0) j
        WHERE t.segment = source ORDER BY j.id;
     ELSE 
        RETURN QUERY
        SELECT j.id, t.attempt, j.enqueued_at, (t.traits ->> 'read_at')::timestamptz, t.ready_at,
               CASE WHEN j.options -> 'no_message' IS NULL THEN j.args END, coalesce(j.options -> 'meta', j.options -> 'headers')
        FROM unnest(tickets) t, LATERAL (
            SELECT * FROM pgrondo.job_6 WHERE id BETWEEN pgrondo._first_id(t.block, t.mask) AND pgrondo._last_id(t.block, t.mask)
                AND t.mask & pgrondo._bit(id) <> 0 OFFSET 0) j
        WHERE t.segment = source ORDER BY j.id;
     END IF; ELSE IF source <= 7 THEN 
        RETURN QUERY
        SELECT j.id, t.attempt, j.enqueued_at, (t.traits ->> 'read_at')::timestamptz, t.ready_at,
               CASE WHEN j.options -> 'no_message' IS NULL THEN j.args END, coalesce(j.options -> 'meta', j.options -> 'headers')
        FROM unnest(tickets) t, LATERAL (
            SELECT * FROM pgrondo.job_7 WHERE id BETWEEN pgrondo._first_id(t.block, t.mask) AND pgrondo._last_id(t.block, t.mask)
                AND t.mask & pgrondo._bit(id) <> 0 OFFSET 0) j
        WHERE t.segment = source ORDER BY j.id;
     ELSE 
        RETURN QUERY
        SELECT j.id, t.attempt, j.enqueued_at, (t.traits ->> 'read_at')::timestamptz, t.ready_at,
               CASE WHEN j.options -> 'no_message' IS NULL THEN j.args END, coalesce(j.options -> 'meta', j.options -> 'headers')
        FROM unnest(tickets) t, LATERAL (
            SELECT * FROM pgrondo.job_8 WHERE id BETWEEN pgrondo._first_id(t.block, t.mask) AND pgrondo._last_id(t.block, t.mask)
                AND t.mask & pgrondo._bit(id) <> 0 OFFSET 0) j
        WHERE t.segment = source ORDER BY j.id;
     END IF; END IF; END IF; ELSE IF source <= 12 THEN IF source <= 10 THEN IF source <= 9 THEN 
        RETURN QUERY
        SELECT j.id, t.attempt, j.enqueued_at, (t.traits ->> 'read_at')::timestamptz, t.ready_at,
               CASE WHEN j.options -> 'no_message' IS NULL THEN j.args END, coalesce(j.options -> 'meta', j.options -> 'headers')
        FROM unnest(tickets) t, LATERAL (
            SELECT * FROM pgrondo.job_9 WHERE id BETWEEN pgrondo._first_id(t.block, t.mask) AND pgrondo._last_id(t.block, t.mask)
                AND t.mask & pgrondo._bit(id) <> 0 OFFSET 0) j
        WHERE t.segment = source ORDER BY j.id;
     ELSE 
        RETURN QUERY
        SELECT j.id, t.attempt, j.enqueued_at, (t.traits ->> 'read_at')::timestamptz, t.ready_at,
               CASE WHEN j.options -> 'no_message' IS NULL THEN j.args END, coalesce(j.options -> 'meta', j.options -> 'headers')
        FROM unnest(tickets) t, LATERAL (
            SELECT * FROM pgrondo.job_10 WHERE id BETWEEN pgrondo._first_id(t.block, t.mask) AND pgrondo._last_id(t.block, t.mask)
                AND t.mask & pgrondo._bit(id) <> 0 OFFSET 0) j
        WHERE t.segment = source ORDER BY j.id;
     END IF; ELSE IF source <= 11 THEN 
        RETURN QUERY
        SELECT j.id, t.attempt, j.enqueued_at, (t.traits ->> 'read_at')::timestamptz, t.ready_at,
               CASE WHEN j.options -> 'no_message' IS NULL THEN j.args END, coalesce(j.options -> 'meta', j.options -> 'headers')
        FROM unnest(tickets) t, LATERAL (
            SELECT * FROM pgrondo.job_11 WHERE id BETWEEN pgrondo._first_id(t.block, t.mask) AND pgrondo._last_id(t.block, t.mask)
                AND t.mask & pgrondo._bit(id) <> 0 OFFSET 0) j
        WHERE t.segment = source ORDER BY j.id;
     ELSE 
        RETURN QUERY
        SELECT j.id, t.attempt, j.enqueued_at, (t.traits ->> 'read_at')::timestamptz, t.ready_at,
               CASE WHEN j.options -> 'no_message' IS NULL THEN j.args END, coalesce(j.options -> 'meta', j.options -> 'headers')
        FROM unnest(tickets) t, LATERAL (
            SELECT * FROM pgrondo.job_12 WHERE id BETWEEN pgrondo._first_id(t.block, t.mask) AND pgrondo._last_id(t.block, t.mask)
                AND t.mask & pgrondo._bit(id) <> 0 OFFSET 0) j
        WHERE t.segment = source ORDER BY j.id;
     END IF; END IF; ELSE IF source <= 14 THEN IF source <= 13 THEN 
        RETURN QUERY
        SELECT j.id, t.attempt, j.enqueued_at, (t.traits ->> 'read_at')::timestamptz, t.ready_at,
               CASE WHEN j.options -> 'no_message' IS NULL THEN j.args END, coalesce(j.options -> 'meta', j.options -> 'headers')
        FROM unnest(tickets) t, LATERAL (
            SELECT * FROM pgrondo.job_13 WHERE id BETWEEN pgrondo._first_id(t.block, t.mask) AND pgrondo._last_id(t.block, t.mask)
                AND t.mask & pgrondo._bit(id) <> 0 OFFSET 0) j
        WHERE t.segment = source ORDER BY j.id;
     ELSE 
        RETURN QUERY
        SELECT j.id, t.attempt, j.enqueued_at, (t.traits ->> 'read_at')::timestamptz, t.ready_at,
               CASE WHEN j.options -> 'no_message' IS NULL THEN j.args END, coalesce(j.options -> 'meta', j.options -> 'headers')
        FROM unnest(tickets) t, LATERAL (
            SELECT * FROM pgrondo.job_14 WHERE id BETWEEN pgrondo._first_id(t.block, t.mask) AND pgrondo._last_id(t.block, t.mask)
                AND t.mask & pgrondo._bit(id) <> 0 OFFSET 0) j
        WHERE t.segment = source ORDER BY j.id;
     END IF; ELSE IF source <= 15 THEN 
        RETURN QUERY
        SELECT j.id, t.attempt, j.enqueued_at, (t.traits ->> 'read_at')::timestamptz, t.ready_at,
               CASE WHEN j.options -> 'no_message' IS NULL THEN j.args END, coalesce(j.options -> 'meta', j.options -> 'headers')
        FROM unnest(tickets) t, LATERAL (
            SELECT * FROM pgrondo.job_15 WHERE id BETWEEN pgrondo._first_id(t.block, t.mask) AND pgrondo._last_id(t.block, t.mask)
                AND t.mask & pgrondo._bit(id) <> 0 OFFSET 0) j
        WHERE t.segment = source ORDER BY j.id;
     ELSE 
        RETURN QUERY
        SELECT j.id, t.attempt, j.enqueued_at, (t.traits ->> 'read_at')::timestamptz, t.ready_at,
               CASE WHEN j.options -> 'no_message' IS NULL THEN j.args END, coalesce(j.options -> 'meta', j.options -> 'headers')
        FROM unnest(tickets) t, LATERAL (
            SELECT * FROM pgrondo.job_16 WHERE id BETWEEN pgrondo._first_id(t.block, t.mask) AND pgrondo._last_id(t.block, t.mask)
                AND t.mask & pgrondo._bit(id) <> 0 OFFSET 0) j
        WHERE t.segment = source ORDER BY j.id;
     END IF; END IF; END IF; END IF;
END $$;

COMMENT ON FUNCTION pgmq._records_in(source smallint, tickets pgrondo.ticket[]) IS 'Part of the job queue';

CREATE FUNCTION pgmq._refuse_missing(queue_name text) RETURNS void
    LANGUAGE plpgsql
    AS $$
BEGIN
    -- format raises pgmq's error for a null name.
    PERFORM format('%I', pgmq.format_table_name(queue_name, 'q'));
    RAISE undefined_table USING MESSAGE = format('relation "pgmq.%s" does not exist', pgmq.format_table_name(queue_name, 'q')),
        HINT = 'Create the queue with pgmq.create.';
END $$;

COMMENT ON FUNCTION pgmq._refuse_missing(queue_name text) IS 'Part of the job queue';

CREATE FUNCTION pgmq._refuse_null(column_name text, relation text) RETURNS void
    LANGUAGE plpgsql
    AS $$
BEGIN
    RAISE not_null_violation USING MESSAGE = format('null value in column "%s" of relation "%s" violates not-null constraint', column_name, relation);
END $$;

COMMENT ON FUNCTION pgmq._refuse_null(column_name text, relation text) IS 'Part of the job queue';

CREATE FUNCTION pgmq._remove(queue_name text, given bigint[], archive boolean) RETURNS bigint[]
    LANGUAGE plpgsql
    AS $_$
DECLARE
    q CONSTANT pgmq._queue := pgmq._find(queue_name);
    ids CONSTANT bigint[] := pgmq._current_ids(q, given);
    taken CONSTANT pgrondo.ticket[] := pgmq._grab(q.name, ids, '{ready, timer, running}');
BEGIN
    IF cardinality(taken) = 0 THEN
        RETURN '{}';
    END IF;
    IF archive THEN
        EXECUTE format('INSERT INTO pgmq.%I (msg_id, read_ct, enqueued_at, last_read_at, vt, message, headers) SELECT * FROM pgmq._records($1)',
                       'a_' || q.name) USING taken;
    END IF;
    PERFORM pgmq._end(taken, 'completed');
    IF cardinality(taken) = cardinality(given) THEN
        RETURN given;
    END IF;
    RETURN ARRAY(SELECT DISTINCT asked FROM unnest(given, ids) g (asked, id)
                 WHERE id IN (SELECT j.id FROM unnest(taken) t, pgrondo._ids(t.block, t.mask) j) ORDER BY 1);
END $_$;

COMMENT ON FUNCTION pgmq._remove(queue_name text, given bigint[], archive boolean) IS 'Part of the job queue';

CREATE FUNCTION pgmq._require(queue_name text) RETURNS void
    LANGUAGE plpgsql
    AS $$
BEGIN
    IF NOT pgmq._exists(queue_name) THEN
        RAISE EXCEPTION 'Queue "%" does not exist. Create the queue first using pgmq.create()', queue_name;
    END IF;
END $$;

COMMENT ON FUNCTION pgmq._require(queue_name text) IS 'Part of the job queue';

CREATE FUNCTION pgmq._routes(routing_key text) RETURNS text[]
    LANGUAGE sql
    AS $$
    SELECT ARRAY(SELECT DISTINCT queue_name FROM pgmq.test_routing(routing_key) ORDER BY 1)
$$;

COMMENT ON FUNCTION pgmq._routes(routing_key text) IS 'Part of the job queue';

CREATE FUNCTION pgmq._send(queue_name text, msg jsonb, headers jsonb, vt timestamp with time zone) RETURNS bigint
    LANGUAGE plpgsql
    AS $$
DECLARE
    throttle CONSTANT pgmq._throttle := pgmq._open_for_sending(queue_name, vt);
    segment CONSTANT smallint := pgrondo._open_segment();
    id bigint;
    rang boolean;
BEGIN
    IF pg_column_size(msg) > 65536 THEN
        PERFORM pgrondo._check_size(msg, 'a message');
    END IF;
    id := pgrondo._insert_job(segment, now(), throttle.name, throttle.name, coalesce(msg, 'null'), pgmq._options(msg, headers));
    IF vt > clock_timestamp() THEN
        INSERT INTO pgrondo.timer (id, due, attempt, priority, segment, why, queue, traits)
        VALUES (id, vt, 0, 3, segment, 'scheduled', throttle.name, pgmq._traits(msg));
    ELSE
        INSERT INTO pgrondo.ready (first_id, block, mask, ready_at, lane, segment, queue, traits)
        VALUES (id, id >> 6, pgrondo._bit(id), pgmq._bounded(vt), 3, segment, throttle.name, pgmq._traits(msg));
    END IF;
    rang := pgrondo._ring(throttle.name);
    IF throttle.throttle_interval_ms IS NOT NULL THEN
        PERFORM pgmq._notify(throttle);
    END IF;
    RETURN id;
END $$;

COMMENT ON FUNCTION pgmq._send(queue_name text, msg jsonb, headers jsonb, vt timestamp with time zone) IS 'Part of the job queue';

CREATE FUNCTION pgmq._send_many(queue_name text, msgs jsonb[], headers jsonb[], vt timestamp with time zone) RETURNS bigint[]
    LANGUAGE plpgsql
    AS $$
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
    plain := NOT EXISTS (SELECT FROM (SELECT unnest(msgs) AS m) given WHERE (pg_column_size(m) <= 2048) IS NOT TRUE);
    IF NOT plain THEN
        PERFORM pgrondo._check_size(m, 'a message') FROM unnest(msgs) m;
    END IF;
    IF plain AND headers IS NULL THEN
        ids := pgrondo._insert_alike(segment, now(), q, q, msgs, NULL);
    ELSE
        ids := pgrondo._insert_each(segment, ARRAY(
            SELECT ROW(NULL, now(), q, q, coalesce(m, 'null'), pgmq._options(m, h))::pgrondo.job_0 FROM unnest(msgs, headers) given (m, h)));
    END IF;

    IF vt > clock_timestamp() THEN
        INSERT INTO pgrondo.timer (id, due, attempt, priority, segment, why, queue, traits)
        SELECT id, vt, 0, 3, segment, 'scheduled', q, pgmq._traits(m) FROM (SELECT unnest(ids) AS id, unnest(msgs) AS m) sent;
    ELSE
        INSERT INTO pgrondo.ready (first_id, block, mask, ready_at, lane, segment, queue, traits)
        SELECT id, id >> 6, pgrondo._bit(id), pgmq._bounded(vt), 3, segment, q, pgmq._traits(m) FROM (SELECT unnest(ids) AS id, unnest(msgs) AS m) sent;
    END IF;
    PERFORM pgrondo._ring(q);
    IF throttle.throttle_interval_ms IS NOT NULL THEN
        PERFORM pgmq._notify(throttle);
    END IF;
    RETURN ids;
END $$;

COMMENT ON FUNCTION pgmq._send_many(queue_name text, msgs jsonb[], headers jsonb[], vt timestamp with time zone) IS 'Part of the job queue';

CREATE FUNCTION pgmq._send_many_topic(routing_key text, msgs jsonb[], headers jsonb[], vt timestamp with time zone) RETURNS TABLE(queue_name text, msg_id bigint)
    LANGUAGE plpgsql
    AS $$
DECLARE
    queues CONSTANT text[] := pgmq._routes(routing_key);
BEGIN
    PERFORM pgmq._check_batch(msgs, headers);
    RETURN QUERY SELECT q, unnest(pgmq._send_many(q, msgs, headers, vt)) FROM unnest(queues) q;
END $$;

COMMENT ON FUNCTION pgmq._send_many_topic(routing_key text, msgs jsonb[], headers jsonb[], vt timestamp with time zone) IS 'Part of the job queue';

CREATE FUNCTION pgmq._set_throttle(q text, interval_ms integer) RETURNS void
    LANGUAGE plpgsql
    AS $$
BEGIN
    IF interval_ms IS NULL THEN
        PERFORM pgmq._refuse_null('throttle_interval_ms', 'notify_insert_throttle');
    END IF;
    -- Every consumer calls this as it starts. Writing nothing, they wait for no sender and for no other consumer.
    IF NOT EXISTS (SELECT FROM pgmq._throttle WHERE name = q AND throttle_interval_ms = interval_ms) THEN
        INSERT INTO pgmq._throttle VALUES (q, interval_ms)
        ON CONFLICT (name) DO UPDATE SET throttle_interval_ms = interval_ms, last_notified_at = 'epoch';
        PERFORM pgrondo._announce('{"schedules": true}');
    END IF;
END $$;

COMMENT ON FUNCTION pgmq._set_throttle(q text, interval_ms integer) IS 'Part of the job queue';

CREATE FUNCTION pgmq._set_vt(queue_name text, ids bigint[], vt timestamp with time zone) RETURNS SETOF pgmq.message_record
    LANGUAGE plpgsql
    AS $$
DECLARE
    q CONSTANT pgmq._queue := pgmq._find(queue_name);
    taken pgrondo.ticket[] := pgmq._grab(q.name, pgmq._current_ids(q, ids), '{ready, timer}');
BEGIN
    IF cardinality(taken) > 0 THEN
        taken := pgmq._hide(q.name, taken, vt, false);
        RETURN QUERY SELECT * FROM pgmq._records(taken);
    END IF;
END $$;

COMMENT ON FUNCTION pgmq._set_vt(queue_name text, ids bigint[], vt timestamp with time zone) IS 'Part of the job queue';

CREATE FUNCTION pgmq._take_grouped(q text, qty integer, how text, OUT taken pgrondo.ticket[], OUT in_order bigint[]) RETURNS record
    LANGUAGE plpgsql
    AS $$
DECLARE
    ids bigint[];
    head pgrondo.ticket[];
    heads bigint[] := '{}';
    followers bigint[] := '{}';
    layers int[] := '{}';
BEGIN
    taken := '{}';
    FOR ids IN
        SELECT visible FROM (
            SELECT min(msg_id) AS first_id, array_agg(msg_id ORDER BY msg_id) FILTER (WHERE vt <= clock_timestamp()) AS visible
            FROM pgmq._messages(q) GROUP BY headers ->> 'x-pgmq-group'
        ) groups WHERE visible[1] = first_id ORDER BY first_id
    LOOP
        EXIT WHEN cardinality(heads) + CASE how WHEN 'fill' THEN cardinality(followers) ELSE 0 END >= qty;
        head := pgmq._try_take(ids[:1]);
        CONTINUE WHEN cardinality(head) = 0;
        taken := taken || head;
        heads := heads || ids[1];
        CONTINUE WHEN how = 'head';
        ids := ids[2:qty - CASE how WHEN 'fill' THEN cardinality(heads) - 1 + cardinality(followers) ELSE 0 END];
        followers := followers || ids;
        layers := layers || ARRAY(SELECT generate_series(1, cardinality(ids)));
    END LOOP;
    followers := ARRAY(SELECT id FROM unnest(followers, layers) WITH ORDINALITY f (id, layer, n) ORDER BY layer, n LIMIT qty - cardinality(heads));
    taken := taken || pgmq._try_take(followers);
    in_order := CASE how WHEN 'rr' THEN heads || followers END;
END $$;

COMMENT ON FUNCTION pgmq._take_grouped(q text, qty integer, how text, OUT taken pgrondo.ticket[], OUT in_order bigint[]) IS 'Part of the job queue';

CREATE FUNCTION pgmq._take_lapsed(q text, mark pgrondo.timer_bookmark, spans pgrondo.span[], qty integer) RETURNS pgrondo.ticket[]
    LANGUAGE plpgsql
    AS $$
DECLARE
    at CONSTANT timestamptz := clock_timestamp();
    lapsed CONSTANT bigint[] := mark.skipped || ARRAY(
        SELECT t.id FROM pgrondo.timer t WHERE t.queue = q AND (t.due, t.id) >= (mark.due, mark.id) AND t.due <= at
        ORDER BY t.due, t.id LIMIT qty + 256);
    share CONSTANT int := (
        SELECT count(*) FILTER (WHERE is_lapsed) FROM (
            SELECT DISTINCT unnest(lapsed) AS id, true AS is_lapsed
            UNION ALL
            SELECT r.first_id, false FROM unnest(spans) s, LATERAL (
                SELECT first_id FROM pgrondo.ready r WHERE r.queue = q AND r.lane = s.lane
                  AND (r.stamp, r.first_id) >= (s.stamp, s.first_id) AND (r.stamp, r.first_id) <= (s.last_stamp, s.last_id)
                ORDER BY r.stamp, r.first_id LIMIT qty) r
            WHERE s.occupied AND s.lane BETWEEN 1 AND 5
            ORDER BY 1 LIMIT qty) lowest);
    ids CONSTANT bigint[] := ARRAY(
        SELECT id FROM pgrondo.timer WHERE id = ANY (lapsed) AND due + interval '0' <= at ORDER BY id LIMIT share FOR UPDATE SKIP LOCKED);
BEGIN
    RETURN pgrondo._remove_timers(ids);
END $$;

COMMENT ON FUNCTION pgmq._take_lapsed(q text, mark pgrondo.timer_bookmark, spans pgrondo.span[], qty integer) IS 'Part of the job queue';

CREATE FUNCTION pgmq._take_matching(q text, qty integer, conditional jsonb) RETURNS pgrondo.ticket[]
    LANGUAGE plpgsql
    AS $$
DECLARE
    part pgrondo.ticket[];
    matches bigint[];
    room int;
    taken pgrondo.ticket[] := '{}';
BEGIN
    FOR part IN SELECT array_agg(ticket) FROM pgmq._tickets(q) WHERE vt <= clock_timestamp() GROUP BY first_id >> 8 ORDER BY first_id >> 8 LOOP
        matches := ARRAY(SELECT msg_id FROM pgmq._records(part) WHERE message @> conditional);
        LOOP
            room := qty - (SELECT coalesce(sum(pgrondo._count(mask)), 0) FROM unnest(taken));
            IF room = 0 THEN
                RETURN taken;
            END IF;
            EXIT WHEN cardinality(matches) = 0;
            taken := taken || pgmq._try_take(matches[:room]);
            matches := matches[room + 1:];
        END LOOP;
    END LOOP;
    RETURN taken;
END $$;

COMMENT ON FUNCTION pgmq._take_matching(q text, qty integer, conditional jsonb) IS 'Part of the job queue';

CREATE FUNCTION pgmq._take_visible(q text, qty integer) RETURNS pgrondo.ticket[]
    LANGUAGE plpgsql
    AS $$
DECLARE
    prefix CONSTANT text := pgrondo._setting_prefix(q);
    due CONSTANT record := pgrondo._take_due(q, prefix, 0);
    heads CONSTANT record := pgrondo._find_heads(q, prefix, false);
    mark pgrondo.bookmark := heads.mark;
    lanes CONSTANT int := pgrondo._occupied_lanes(mark.spans);
    taken pgrondo.ticket[] := '{}';
    took record;
    stored text;
BEGIN
    IF due.next_due <= clock_timestamp() THEN
        taken := pgmq._take_lapsed(q, due.mark, mark.spans, qty);
        qty := qty - cardinality(taken);
    END IF;
    FOR lane IN 1..5 LOOP
        CONTINUE WHEN qty = 0 OR lanes & (1 << lane) = 0;
        took := pgrondo._take(q, lane, heads.seen, mark.spans, qty, 9223372036854775807);
        mark.spans := took.spans;
        qty := took.wanted;
        taken := taken || took.taken;
    END LOOP;
    -- The lower ids that the lapsed ones gave way to were locked by other readers.
    IF qty > 0 AND due.next_due <= clock_timestamp() THEN
        taken := taken || pgmq._take_lapsed(q, due.mark, '{}', qty);
    END IF;
    IF NOT due.frozen THEN
        stored := set_config(prefix || '_ready', mark::text, false);
    END IF;
    IF cardinality(taken) > 0 THEN
        stored := set_config(prefix || '_frozen', 'on', true);
    END IF;
    RETURN taken;
END $$;

COMMENT ON FUNCTION pgmq._take_visible(q text, qty integer) IS 'Part of the job queue';

CREATE FUNCTION pgmq._tickets(q text) RETURNS TABLE(first_id bigint, vt timestamp with time zone, ticket pgrondo.ticket)
    LANGUAGE sql STABLE
    AS $$
    SELECT first_id, ready_at, pgrondo._ticket(block, mask, queue, lane, segment, attempt, traits, ready_at)
    FROM pgrondo.ready WHERE queue = q AND lane BETWEEN 1 AND 5
    UNION ALL
    SELECT id, due, pgrondo._ticket(id >> 6, pgrondo._bit(id), queue, priority, segment, attempt, traits, due)
    FROM pgrondo.timer WHERE queue = q AND due <= 'infinity'
    UNION ALL
    SELECT pgrondo._first_id(block, mask), 'infinity', pgrondo._ticket(block, mask, queue, priority, segment, attempt + 1, traits, 'infinity')
    FROM pgrondo.running WHERE queue = q
$$;

COMMENT ON FUNCTION pgmq._tickets(q text) IS 'Part of the job queue';

CREATE FUNCTION pgmq._traits(message jsonb) RETURNS jsonb
    LANGUAGE sql STABLE
    AS $$
    SELECT CASE WHEN pg_column_size(message) > 2048 THEN '{"alone": true}' || pgrondo._size_trait(pg_column_size(message))
                ELSE '{"alone": true}' END
$$;

COMMENT ON FUNCTION pgmq._traits(message jsonb) IS 'Part of the job queue';

CREATE FUNCTION pgmq._try_take(ids bigint[]) RETURNS pgrondo.ticket[]
    LANGUAGE plpgsql
    AS $$
DECLARE
    wanted CONSTANT jsonb := pgrondo._mask_index(ids);
    taken pgrondo.ticket[] := '{}';
    t pgrondo.ticket;
BEGIN
    FOREACH t IN ARRAY pgrondo._try_lock_tickets(ids, '{ready, timer}') LOOP
        CONTINUE WHEN t.ready_at > clock_timestamp();
        taken := taken || pgrondo._remove(t, (wanted -> t.block::text)::bigint);
    END LOOP;
    RETURN taken;
END $$;

COMMENT ON FUNCTION pgmq._try_take(ids bigint[]) IS 'Part of the job queue';

CREATE FUNCTION pgmq._window_end(t pgmq._throttle) RETURNS timestamp with time zone
    LANGUAGE sql STABLE
    AS $$
    SELECT t.last_notified_at + t.throttle_interval_ms * interval '1 millisecond'
$$;

COMMENT ON FUNCTION pgmq._window_end(t pgmq._throttle) IS 'Part of the job queue';

CREATE FUNCTION pgmq.acquire_queue_lock(queue_name text) RETURNS void
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET max_parallel_workers_per_gather TO '0'
    SET plan_cache_mode TO 'force_generic_plan'
    SET extra_float_digits TO '1'
    AS $$ BEGIN PERFORM pg_advisory_xact_lock('pgmq._throttle'::regclass::int, hashtext(lower(queue_name))); END $$;

COMMENT ON FUNCTION pgmq.acquire_queue_lock(queue_name text) IS 'Part of the job queue';

CREATE FUNCTION pgmq.archive(queue_name text, msg_ids bigint[]) RETURNS SETOF bigint
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET max_parallel_workers_per_gather TO '0'
    SET plan_cache_mode TO 'force_generic_plan'
    SET extra_float_digits TO '1'
    AS $$ BEGIN RETURN QUERY SELECT * FROM unnest(pgmq._remove(queue_name, msg_ids, true)); END $$;

COMMENT ON FUNCTION pgmq.archive(queue_name text, msg_ids bigint[]) IS 'Part of the job queue';

CREATE FUNCTION pgmq.archive(queue_name text, msg_id bigint) RETURNS boolean
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET max_parallel_workers_per_gather TO '0'
    SET plan_cache_mode TO 'force_generic_plan'
    SET extra_float_digits TO '1'
    AS $$ BEGIN RETURN pgmq._remove(queue_name, ARRAY[msg_id], true) <> '{}'; END $$;

COMMENT ON FUNCTION pgmq.archive(queue_name text, msg_id bigint) IS 'Part of the job queue';

CREATE FUNCTION pgmq.bind_topic(pattern text, queue_name text) RETURNS void
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET max_parallel_workers_per_gather TO '0'
    SET plan_cache_mode TO 'force_generic_plan'
    SET extra_float_digits TO '1'
    AS $_$
BEGIN
    PERFORM pgmq.validate_topic_pattern(pattern), pgmq._check_given(queue_name, 'queue_name'), pgmq._require(queue_name);
    INSERT INTO pgmq.topic_bindings
    VALUES (pattern, (pgmq._find(queue_name)).queue_name, now(), '^' || replace(replace(replace(pattern, '.', E'\\.'), '*', '[^.]+'), '#', '.*') || '$')
    ON CONFLICT DO NOTHING;
END $_$;

COMMENT ON FUNCTION pgmq.bind_topic(pattern text, queue_name text) IS 'Part of the job queue';

CREATE FUNCTION pgmq.convert_archive_partitioned(table_name text, partition_interval text DEFAULT '10000'::text, retention_interval text DEFAULT '100000'::text, leading_partition integer DEFAULT 10) RETURNS void
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET max_parallel_workers_per_gather TO '0'
    SET plan_cache_mode TO 'force_generic_plan'
    SET extra_float_digits TO '1'
    AS $$ BEGIN PERFORM NULL; END $$;

COMMENT ON FUNCTION pgmq.convert_archive_partitioned(table_name text, partition_interval text, retention_interval text, leading_partition integer) IS 'Part of the job queue';

CREATE FUNCTION pgmq."create"(queue_name text) RETURNS void
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET max_parallel_workers_per_gather TO '0'
    SET plan_cache_mode TO 'force_generic_plan'
    SET extra_float_digits TO '1'
    AS $$ BEGIN PERFORM pgmq._create(queue_name, false, false); END $$;

COMMENT ON FUNCTION pgmq."create"(queue_name text) IS 'Part of the job queue';

CREATE FUNCTION pgmq.create_fifo_index(queue_name text) RETURNS void
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET max_parallel_workers_per_gather TO '0'
    SET plan_cache_mode TO 'force_generic_plan'
    SET extra_float_digits TO '1'
    AS $$ BEGIN PERFORM pgmq._find(queue_name); END $$;

COMMENT ON FUNCTION pgmq.create_fifo_index(queue_name text) IS 'Part of the job queue';

CREATE FUNCTION pgmq.create_fifo_indexes_all() RETURNS void
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET max_parallel_workers_per_gather TO '0'
    SET plan_cache_mode TO 'force_generic_plan'
    SET extra_float_digits TO '1'
    AS $$ BEGIN PERFORM NULL; END $$;

COMMENT ON FUNCTION pgmq.create_fifo_indexes_all() IS 'Part of the job queue';

CREATE FUNCTION pgmq.create_non_partitioned(queue_name text) RETURNS void
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET max_parallel_workers_per_gather TO '0'
    SET plan_cache_mode TO 'force_generic_plan'
    SET extra_float_digits TO '1'
    AS $$ BEGIN PERFORM pgmq._create(queue_name, false, false); END $$;

COMMENT ON FUNCTION pgmq.create_non_partitioned(queue_name text) IS 'Part of the job queue';

CREATE FUNCTION pgmq.create_partitioned(queue_name text, partition_interval text DEFAULT '10000'::text, retention_interval text DEFAULT '100000'::text, premake integer DEFAULT 4) RETURNS void
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET max_parallel_workers_per_gather TO '0'
    SET plan_cache_mode TO 'force_generic_plan'
    SET extra_float_digits TO '1'
    AS $$ BEGIN PERFORM pgmq._create(queue_name, true, false); END $$;

COMMENT ON FUNCTION pgmq.create_partitioned(queue_name text, partition_interval text, retention_interval text, premake integer) IS 'Part of the job queue';

CREATE FUNCTION pgmq.create_unlogged(queue_name text) RETURNS void
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET max_parallel_workers_per_gather TO '0'
    SET plan_cache_mode TO 'force_generic_plan'
    SET extra_float_digits TO '1'
    AS $$ BEGIN PERFORM pgmq._create(queue_name, false, true); END $$;

COMMENT ON FUNCTION pgmq.create_unlogged(queue_name text) IS 'Part of the job queue';

CREATE FUNCTION pgmq.delete(queue_name text, msg_ids bigint[]) RETURNS SETOF bigint
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET max_parallel_workers_per_gather TO '0'
    SET plan_cache_mode TO 'force_generic_plan'
    SET extra_float_digits TO '1'
    AS $$ BEGIN RETURN QUERY SELECT * FROM unnest(pgmq._remove(queue_name, msg_ids, false)); END $$;

COMMENT ON FUNCTION pgmq.delete(queue_name text, msg_ids bigint[]) IS 'Part of the job queue';

CREATE FUNCTION pgmq.delete(queue_name text, msg_id bigint) RETURNS boolean
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET max_parallel_workers_per_gather TO '0'
    SET plan_cache_mode TO 'force_generic_plan'
    SET extra_float_digits TO '1'
    AS $$ BEGIN RETURN pgmq._remove(queue_name, ARRAY[msg_id], false) <> '{}'; END $$;

COMMENT ON FUNCTION pgmq.delete(queue_name text, msg_id bigint) IS 'Part of the job queue';

CREATE FUNCTION pgmq.detach_archive(queue_name text) RETURNS void
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET max_parallel_workers_per_gather TO '0'
    SET plan_cache_mode TO 'force_generic_plan'
    SET extra_float_digits TO '1'
    AS $$ BEGIN PERFORM NULL; END $$;

COMMENT ON FUNCTION pgmq.detach_archive(queue_name text) IS 'Part of the job queue';

CREATE FUNCTION pgmq.disable_notify_insert(queue_name text) RETURNS void
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET max_parallel_workers_per_gather TO '0'
    SET plan_cache_mode TO 'force_generic_plan'
    SET extra_float_digits TO '1'
    AS $$
BEGIN
    DELETE FROM pgmq._throttle WHERE name = lower(queue_name);
    DELETE FROM pgmq._owed_bell WHERE name = lower(queue_name);
END $$;

COMMENT ON FUNCTION pgmq.disable_notify_insert(queue_name text) IS 'Part of the job queue';

CREATE FUNCTION pgmq.drop_queue(queue_name text) RETURNS boolean
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET max_parallel_workers_per_gather TO '0'
    SET plan_cache_mode TO 'force_generic_plan'
    SET extra_float_digits TO '1'
    AS $$
DECLARE
    view CONSTANT text := pgmq.format_table_name(queue_name, 'q');
    q CONSTANT text COLLATE "C" := lower(queue_name COLLATE "default");
BEGIN
    PERFORM pgmq.acquire_queue_lock(q);
    IF NOT pgmq._exists(q) THEN
        RAISE NOTICE 'pgmq queue `%` does not exist', queue_name;
        RETURN false;
    END IF;
    -- Waits for this queue's senders, so that the purge sees their messages.
    PERFORM pg_advisory_xact_lock('pgmq._queue'::regclass::int, hashtext(q));
    PERFORM pgmq.purge_queue(q), pgmq.disable_notify_insert(q);
    DELETE FROM pgmq.topic_bindings b WHERE lower(b.queue_name) = q;
    DELETE FROM pgmq._queue WHERE name = q;
    EXECUTE format('DROP VIEW IF EXISTS pgmq.%I', view);
    EXECUTE format('DROP TABLE IF EXISTS pgmq.%I', 'a_' || q);
    RETURN true;
END $$;

COMMENT ON FUNCTION pgmq.drop_queue(queue_name text) IS 'Part of the job queue';

CREATE FUNCTION pgmq.drop_queue(queue_name text, partitioned boolean) RETURNS boolean
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET max_parallel_workers_per_gather TO '0'
    SET plan_cache_mode TO 'force_generic_plan'
    SET extra_float_digits TO '1'
    AS $$ BEGIN RETURN pgmq.drop_queue(queue_name) IS NOT NULL; END $$;

COMMENT ON FUNCTION pgmq.drop_queue(queue_name text, partitioned boolean) IS 'Part of the job queue';

CREATE FUNCTION pgmq.enable_notify_insert(queue_name text, throttle_interval_ms integer DEFAULT 250) RETURNS void
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET max_parallel_workers_per_gather TO '0'
    SET plan_cache_mode TO 'force_generic_plan'
    SET extra_float_digits TO '1'
    AS $$
BEGIN
    IF throttle_interval_ms < 0 THEN
        RAISE EXCEPTION 'throttle_interval_ms must be non-negative';
    ELSIF NOT pgmq._exists(queue_name) THEN
        RAISE EXCEPTION 'Queue "%" does not exist. Create it first using pgmq.create()', queue_name;
    END IF;
    PERFORM pgmq._set_throttle(lower(queue_name), throttle_interval_ms);
END $$;

COMMENT ON FUNCTION pgmq.enable_notify_insert(queue_name text, throttle_interval_ms integer) IS 'Part of the job queue';

CREATE FUNCTION pgmq.format_table_name(queue_name text, prefix text) RETURNS text
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET max_parallel_workers_per_gather TO '0'
    SET plan_cache_mode TO 'force_generic_plan'
    SET extra_float_digits TO '1'
    AS $_$
BEGIN
    IF queue_name ~ '[$;'']|--' THEN
        RAISE EXCEPTION '%', E'queue name contains invalid characters: $, ;, --, or \\''';
    END IF;
    RETURN lower(prefix || '_' || queue_name);
END $_$;

COMMENT ON FUNCTION pgmq.format_table_name(queue_name text, prefix text) IS 'Part of the job queue';

CREATE FUNCTION pgmq.list_notify_insert_throttles() RETURNS TABLE(queue_name text, throttle_interval_ms integer, last_notified_at timestamp with time zone)
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET max_parallel_workers_per_gather TO '0'
    SET plan_cache_mode TO 'force_generic_plan'
    SET extra_float_digits TO '1'
    AS $$ BEGIN RETURN QUERY SELECT * FROM (SELECT t.queue_name::text, t.throttle_interval_ms, t.last_notified_at FROM pgmq.notify_insert_throttle t ORDER BY 1) listed; END $$;

COMMENT ON FUNCTION pgmq.list_notify_insert_throttles() IS 'Part of the job queue';

CREATE FUNCTION pgmq.list_queues() RETURNS SETOF pgmq.queue_record
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET max_parallel_workers_per_gather TO '0'
    SET plan_cache_mode TO 'force_generic_plan'
    SET extra_float_digits TO '1'
    AS $$ BEGIN RETURN QUERY SELECT * FROM pgmq.meta ORDER BY created_at, queue_name; END $$;

COMMENT ON FUNCTION pgmq.list_queues() IS 'Part of the job queue';

CREATE FUNCTION pgmq.list_topic_bindings() RETURNS TABLE(pattern text, queue_name text, bound_at timestamp with time zone, compiled_regex text)
    LANGUAGE sql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET max_parallel_workers_per_gather TO '0'
    SET plan_cache_mode TO 'force_generic_plan'
    SET extra_float_digits TO '1'
    AS $$
    SELECT * FROM pgmq.topic_bindings ORDER BY bound_at DESC, pattern, queue_name
$$;

COMMENT ON FUNCTION pgmq.list_topic_bindings() IS 'Part of the job queue';

CREATE FUNCTION pgmq.list_topic_bindings(queue_name text) RETURNS TABLE(pattern text, queue_name text, bound_at timestamp with time zone, compiled_regex text)
    LANGUAGE sql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET max_parallel_workers_per_gather TO '0'
    SET plan_cache_mode TO 'force_generic_plan'
    SET extra_float_digits TO '1'
    AS $_$
    SELECT * FROM pgmq.list_topic_bindings() b WHERE lower(b.queue_name) = lower($1)
$_$;

COMMENT ON FUNCTION pgmq.list_topic_bindings(queue_name text) IS 'Part of the job queue';

CREATE FUNCTION pgmq.metrics(queue_name text) RETURNS pgmq.metrics_result
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET max_parallel_workers_per_gather TO '0'
    SET plan_cache_mode TO 'force_generic_plan'
    SET extra_float_digits TO '1'
    AS $$
DECLARE
    q CONSTANT pgmq._queue := pgmq._find(queue_name);
    result pgmq.metrics_result;
BEGIN
    -- Ids rise with time, so the two ends are the only messages whose rows need reading.
    WITH counted AS (
        SELECT coalesce(sum(jobs), 0) AS length, coalesce(sum(jobs) FILTER (WHERE vt <= clock_timestamp()), 0) AS visible,
               ARRAY[min(id), max(id)] AS ends
        FROM (SELECT vt, pgrondo._count((ticket).mask) AS jobs, pgrondo._first_id((ticket).block, (ticket).mask) AS id FROM pgmq._tickets(q.name)) t
    )
    SELECT metrics.queue_name, c.length, date_part('epoch', now() - e.newest)::int, date_part('epoch', now() - e.oldest)::int,
           pgmq._enqueued(q.name) + q.sent_offset, now(), c.visible, NULL
    INTO result FROM counted c, LATERAL (SELECT max(enqueued_at) AS newest, min(enqueued_at) AS oldest FROM pgrondo._look_up(c.ends)) e;
    RETURN result;
END $$;

COMMENT ON FUNCTION pgmq.metrics(queue_name text) IS 'Part of the job queue';

CREATE FUNCTION pgmq.metrics_all() RETURNS SETOF pgmq.metrics_result
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET max_parallel_workers_per_gather TO '0'
    SET plan_cache_mode TO 'force_generic_plan'
    SET extra_float_digits TO '1'
    AS $$ BEGIN RETURN QUERY SELECT * FROM (SELECT m.* FROM pgmq.list_queues() q, pgmq.metrics(q.queue_name) m) listed; END $$;

COMMENT ON FUNCTION pgmq.metrics_all() IS 'Part of the job queue';

CREATE FUNCTION pgmq.pop(queue_name text, qty integer DEFAULT 1) RETURNS SETOF pgmq.message_record
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET max_parallel_workers_per_gather TO '0'
    SET plan_cache_mode TO 'force_generic_plan'
    SET extra_float_digits TO '1'
    AS $$ BEGIN RETURN QUERY SELECT * FROM pgmq._read(queue_name, NULL, qty, NULL, 'pop'); END $$;

COMMENT ON FUNCTION pgmq.pop(queue_name text, qty integer) IS 'Part of the job queue';

CREATE FUNCTION pgmq.purge_queue(queue_name text) RETURNS bigint
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET max_parallel_workers_per_gather TO '0'
    SET plan_cache_mode TO 'force_generic_plan'
    SET extra_float_digits TO '1'
    AS $$
DECLARE
    q CONSTANT text := (pgmq._find(queue_name)).name;
    ids bigint[];
    taken pgrondo.ticket[];
    purged bigint := 0;
BEGIN
    FOR ids IN SELECT array_agg(j.id) FROM pgmq._tickets(q) t, pgrondo._ids((t.ticket).block, (t.ticket).mask) j GROUP BY j.id >> 12 ORDER BY j.id >> 12 LOOP
        taken := pgmq._grab(q, ids, '{ready, timer, running}');
        purged := purged + (SELECT coalesce(sum(pgrondo._count(mask)), 0) FROM unnest(taken));
        PERFORM pgmq._end(taken, 'cancelled');
    END LOOP;
    DELETE FROM pgmq._imported WHERE name = q;
    RETURN purged;
END $$;

COMMENT ON FUNCTION pgmq.purge_queue(queue_name text) IS 'Part of the job queue';

CREATE FUNCTION pgmq.read(queue_name text, vt integer, qty integer, conditional jsonb DEFAULT '{}'::jsonb) RETURNS SETOF pgmq.message_record
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET max_parallel_workers_per_gather TO '0'
    SET plan_cache_mode TO 'force_generic_plan'
    SET extra_float_digits TO '1'
    AS $$ BEGIN RETURN QUERY SELECT * FROM pgmq._read(queue_name, vt, qty, conditional, 'plain'); END $$;

COMMENT ON FUNCTION pgmq.read(queue_name text, vt integer, qty integer, conditional jsonb) IS 'Part of the job queue';

CREATE FUNCTION pgmq.read_grouped(queue_name text, vt integer, qty integer) RETURNS SETOF pgmq.message_record
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET max_parallel_workers_per_gather TO '0'
    SET plan_cache_mode TO 'force_generic_plan'
    SET extra_float_digits TO '1'
    AS $$ BEGIN RETURN QUERY SELECT * FROM pgmq._read(queue_name, vt, qty, NULL, 'fill'); END $$;

COMMENT ON FUNCTION pgmq.read_grouped(queue_name text, vt integer, qty integer) IS 'Part of the job queue';

CREATE FUNCTION pgmq.read_grouped_head(queue_name text, vt integer, qty integer) RETURNS SETOF pgmq.message_record
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET max_parallel_workers_per_gather TO '0'
    SET plan_cache_mode TO 'force_generic_plan'
    SET extra_float_digits TO '1'
    AS $$ BEGIN RETURN QUERY SELECT * FROM pgmq._read(queue_name, vt, qty, NULL, 'head'); END $$;

COMMENT ON FUNCTION pgmq.read_grouped_head(queue_name text, vt integer, qty integer) IS 'Part of the job queue';

CREATE FUNCTION pgmq.read_grouped_head_with_poll(queue_name text, vt integer, qty integer, max_poll_seconds integer DEFAULT 5, poll_interval_ms integer DEFAULT 100) RETURNS SETOF pgmq.message_record
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET max_parallel_workers_per_gather TO '0'
    SET plan_cache_mode TO 'force_generic_plan'
    SET extra_float_digits TO '1'
    AS $$ BEGIN RETURN QUERY SELECT * FROM pgmq._poll(queue_name, vt, qty, NULL, 'head', max_poll_seconds, poll_interval_ms); END $$;

COMMENT ON FUNCTION pgmq.read_grouped_head_with_poll(queue_name text, vt integer, qty integer, max_poll_seconds integer, poll_interval_ms integer) IS 'Part of the job queue';

CREATE FUNCTION pgmq.read_grouped_rr(queue_name text, vt integer, qty integer) RETURNS SETOF pgmq.message_record
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET max_parallel_workers_per_gather TO '0'
    SET plan_cache_mode TO 'force_generic_plan'
    SET extra_float_digits TO '1'
    AS $$ BEGIN RETURN QUERY SELECT * FROM pgmq._read(queue_name, vt, qty, NULL, 'rr'); END $$;

COMMENT ON FUNCTION pgmq.read_grouped_rr(queue_name text, vt integer, qty integer) IS 'Part of the job queue';

CREATE FUNCTION pgmq.read_grouped_rr_with_poll(queue_name text, vt integer, qty integer, max_poll_seconds integer DEFAULT 5, poll_interval_ms integer DEFAULT 100) RETURNS SETOF pgmq.message_record
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET max_parallel_workers_per_gather TO '0'
    SET plan_cache_mode TO 'force_generic_plan'
    SET extra_float_digits TO '1'
    AS $$ BEGIN RETURN QUERY SELECT * FROM pgmq._poll(queue_name, vt, qty, NULL, 'rr', max_poll_seconds, poll_interval_ms); END $$;

COMMENT ON FUNCTION pgmq.read_grouped_rr_with_poll(queue_name text, vt integer, qty integer, max_poll_seconds integer, poll_interval_ms integer) IS 'Part of the job queue';

CREATE FUNCTION pgmq.read_grouped_with_poll(queue_name text, vt integer, qty integer, max_poll_seconds integer DEFAULT 5, poll_interval_ms integer DEFAULT 100) RETURNS SETOF pgmq.message_record
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET max_parallel_workers_per_gather TO '0'
    SET plan_cache_mode TO 'force_generic_plan'
    SET extra_float_digits TO '1'
    AS $$ BEGIN RETURN QUERY SELECT * FROM pgmq._poll(queue_name, vt, qty, NULL, 'fill', max_poll_seconds, poll_interval_ms); END $$;

COMMENT ON FUNCTION pgmq.read_grouped_with_poll(queue_name text, vt integer, qty integer, max_poll_seconds integer, poll_interval_ms integer) IS 'Part of the job queue';

CREATE FUNCTION pgmq.read_with_poll(queue_name text, vt integer, qty integer, max_poll_seconds integer DEFAULT 5, poll_interval_ms integer DEFAULT 100, conditional jsonb DEFAULT '{}'::jsonb) RETURNS SETOF pgmq.message_record
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET max_parallel_workers_per_gather TO '0'
    SET plan_cache_mode TO 'force_generic_plan'
    SET extra_float_digits TO '1'
    AS $$ BEGIN RETURN QUERY SELECT * FROM pgmq._poll(queue_name, vt, qty, conditional, 'plain', max_poll_seconds, poll_interval_ms); END $$;

COMMENT ON FUNCTION pgmq.read_with_poll(queue_name text, vt integer, qty integer, max_poll_seconds integer, poll_interval_ms integer, conditional jsonb) IS 'Part of the job queue';

CREATE FUNCTION pgmq.send(queue_name text, msg jsonb) RETURNS SETOF bigint
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET max_parallel_workers_per_gather TO '0'
    SET plan_cache_mode TO 'force_generic_plan'
    SET extra_float_digits TO '1'
    AS $$ BEGIN RETURN QUERY SELECT * FROM pgmq._send(queue_name, msg, NULL, clock_timestamp()); END $$;

COMMENT ON FUNCTION pgmq.send(queue_name text, msg jsonb) IS 'Part of the job queue';

CREATE FUNCTION pgmq.send(queue_name text, msg jsonb, delay integer) RETURNS SETOF bigint
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET max_parallel_workers_per_gather TO '0'
    SET plan_cache_mode TO 'force_generic_plan'
    SET extra_float_digits TO '1'
    AS $$ BEGIN RETURN QUERY SELECT * FROM pgmq._send(queue_name, msg, NULL, pgmq._from_now(delay)); END $$;

COMMENT ON FUNCTION pgmq.send(queue_name text, msg jsonb, delay integer) IS 'Part of the job queue';

CREATE FUNCTION pgmq.send(queue_name text, msg jsonb, headers jsonb) RETURNS SETOF bigint
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET max_parallel_workers_per_gather TO '0'
    SET plan_cache_mode TO 'force_generic_plan'
    SET extra_float_digits TO '1'
    AS $$ BEGIN RETURN QUERY SELECT * FROM pgmq._send(queue_name, msg, headers, clock_timestamp()); END $$;

COMMENT ON FUNCTION pgmq.send(queue_name text, msg jsonb, headers jsonb) IS 'Part of the job queue';

CREATE FUNCTION pgmq.send(queue_name text, msg jsonb, delay timestamp with time zone) RETURNS SETOF bigint
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET max_parallel_workers_per_gather TO '0'
    SET plan_cache_mode TO 'force_generic_plan'
    SET extra_float_digits TO '1'
    AS $$ BEGIN RETURN QUERY SELECT * FROM pgmq._send(queue_name, msg, NULL, delay); END $$;

COMMENT ON FUNCTION pgmq.send(queue_name text, msg jsonb, delay timestamp with time zone) IS 'Part of the job queue';

CREATE FUNCTION pgmq.send(queue_name text, msg jsonb, headers jsonb, delay integer) RETURNS SETOF bigint
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET max_parallel_workers_per_gather TO '0'
    SET plan_cache_mode TO 'force_generic_plan'
    SET extra_float_digits TO '1'
    AS $$ BEGIN RETURN QUERY SELECT * FROM pgmq._send(queue_name, msg, headers, pgmq._from_now(delay)); END $$;

COMMENT ON FUNCTION pgmq.send(queue_name text, msg jsonb, headers jsonb, delay integer) IS 'Part of the job queue';

CREATE FUNCTION pgmq.send(queue_name text, msg jsonb, headers jsonb, delay timestamp with time zone) RETURNS SETOF bigint
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET max_parallel_workers_per_gather TO '0'
    SET plan_cache_mode TO 'force_generic_plan'
    SET extra_float_digits TO '1'
    AS $$ BEGIN RETURN QUERY SELECT * FROM pgmq._send(queue_name, msg, headers, delay); END $$;

COMMENT ON FUNCTION pgmq.send(queue_name text, msg jsonb, headers jsonb, delay timestamp with time zone) IS 'Part of the job queue';

CREATE FUNCTION pgmq.send_batch(queue_name text, msgs jsonb[]) RETURNS SETOF bigint
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET max_parallel_workers_per_gather TO '0'
    SET plan_cache_mode TO 'force_generic_plan'
    SET extra_float_digits TO '1'
    AS $$ BEGIN RETURN QUERY SELECT * FROM unnest(pgmq._send_many(queue_name, msgs, NULL, clock_timestamp())); END $$;

COMMENT ON FUNCTION pgmq.send_batch(queue_name text, msgs jsonb[]) IS 'Part of the job queue';

CREATE FUNCTION pgmq.send_batch(queue_name text, msgs jsonb[], headers jsonb[]) RETURNS SETOF bigint
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET max_parallel_workers_per_gather TO '0'
    SET plan_cache_mode TO 'force_generic_plan'
    SET extra_float_digits TO '1'
    AS $$ BEGIN RETURN QUERY SELECT * FROM unnest(pgmq._send_many(queue_name, msgs, headers, clock_timestamp())); END $$;

COMMENT ON FUNCTION pgmq.send_batch(queue_name text, msgs jsonb[], headers jsonb[]) IS 'Part of the job queue';

CREATE FUNCTION pgmq.send_batch(queue_name text, msgs jsonb[], delay integer) RETURNS SETOF bigint
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET max_parallel_workers_per_gather TO '0'
    SET plan_cache_mode TO 'force_generic_plan'
    SET extra_float_digits TO '1'
    AS $$ BEGIN RETURN QUERY SELECT * FROM unnest(pgmq._send_many(queue_name, msgs, NULL, pgmq._from_now(delay))); END $$;

COMMENT ON FUNCTION pgmq.send_batch(queue_name text, msgs jsonb[], delay integer) IS 'Part of the job queue';

CREATE FUNCTION pgmq.send_batch(queue_name text, msgs jsonb[], delay timestamp with time zone) RETURNS SETOF bigint
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET max_parallel_workers_per_gather TO '0'
    SET plan_cache_mode TO 'force_generic_plan'
    SET extra_float_digits TO '1'
    AS $$ BEGIN RETURN QUERY SELECT * FROM unnest(pgmq._send_many(queue_name, msgs, NULL, delay)); END $$;

COMMENT ON FUNCTION pgmq.send_batch(queue_name text, msgs jsonb[], delay timestamp with time zone) IS 'Part of the job queue';

CREATE FUNCTION pgmq.send_batch(queue_name text, msgs jsonb[], headers jsonb[], delay integer) RETURNS SETOF bigint
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET max_parallel_workers_per_gather TO '0'
    SET plan_cache_mode TO 'force_generic_plan'
    SET extra_float_digits TO '1'
    AS $$ BEGIN RETURN QUERY SELECT * FROM unnest(pgmq._send_many(queue_name, msgs, headers, pgmq._from_now(delay))); END $$;

COMMENT ON FUNCTION pgmq.send_batch(queue_name text, msgs jsonb[], headers jsonb[], delay integer) IS 'Part of the job queue';

CREATE FUNCTION pgmq.send_batch(queue_name text, msgs jsonb[], headers jsonb[], delay timestamp with time zone) RETURNS SETOF bigint
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET max_parallel_workers_per_gather TO '0'
    SET plan_cache_mode TO 'force_generic_plan'
    SET extra_float_digits TO '1'
    AS $$ BEGIN RETURN QUERY SELECT * FROM unnest(pgmq._send_many(queue_name, msgs, headers, delay)); END $$;

COMMENT ON FUNCTION pgmq.send_batch(queue_name text, msgs jsonb[], headers jsonb[], delay timestamp with time zone) IS 'Part of the job queue';

CREATE FUNCTION pgmq.send_batch_topic(routing_key text, msgs jsonb[]) RETURNS TABLE(queue_name text, msg_id bigint)
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET max_parallel_workers_per_gather TO '0'
    SET plan_cache_mode TO 'force_generic_plan'
    SET extra_float_digits TO '1'
    AS $$ BEGIN RETURN QUERY SELECT * FROM pgmq._send_many_topic(routing_key, msgs, NULL, clock_timestamp()); END $$;

COMMENT ON FUNCTION pgmq.send_batch_topic(routing_key text, msgs jsonb[]) IS 'Part of the job queue';

CREATE FUNCTION pgmq.send_batch_topic(routing_key text, msgs jsonb[], headers jsonb[]) RETURNS TABLE(queue_name text, msg_id bigint)
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET max_parallel_workers_per_gather TO '0'
    SET plan_cache_mode TO 'force_generic_plan'
    SET extra_float_digits TO '1'
    AS $$ BEGIN RETURN QUERY SELECT * FROM pgmq._send_many_topic(routing_key, msgs, headers, clock_timestamp()); END $$;

COMMENT ON FUNCTION pgmq.send_batch_topic(routing_key text, msgs jsonb[], headers jsonb[]) IS 'Part of the job queue';

CREATE FUNCTION pgmq.send_batch_topic(routing_key text, msgs jsonb[], delay integer) RETURNS TABLE(queue_name text, msg_id bigint)
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET max_parallel_workers_per_gather TO '0'
    SET plan_cache_mode TO 'force_generic_plan'
    SET extra_float_digits TO '1'
    AS $$ BEGIN RETURN QUERY SELECT * FROM pgmq._send_many_topic(routing_key, msgs, NULL, pgmq._from_now(delay)); END $$;

COMMENT ON FUNCTION pgmq.send_batch_topic(routing_key text, msgs jsonb[], delay integer) IS 'Part of the job queue';

CREATE FUNCTION pgmq.send_batch_topic(routing_key text, msgs jsonb[], delay timestamp with time zone) RETURNS TABLE(queue_name text, msg_id bigint)
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET max_parallel_workers_per_gather TO '0'
    SET plan_cache_mode TO 'force_generic_plan'
    SET extra_float_digits TO '1'
    AS $$ BEGIN RETURN QUERY SELECT * FROM pgmq._send_many_topic(routing_key, msgs, NULL, delay); END $$;

COMMENT ON FUNCTION pgmq.send_batch_topic(routing_key text, msgs jsonb[], delay timestamp with time zone) IS 'Part of the job queue';

CREATE FUNCTION pgmq.send_batch_topic(routing_key text, msgs jsonb[], headers jsonb[], delay integer) RETURNS TABLE(queue_name text, msg_id bigint)
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET max_parallel_workers_per_gather TO '0'
    SET plan_cache_mode TO 'force_generic_plan'
    SET extra_float_digits TO '1'
    AS $$ BEGIN RETURN QUERY SELECT * FROM pgmq._send_many_topic(routing_key, msgs, headers, pgmq._from_now(delay)); END $$;

COMMENT ON FUNCTION pgmq.send_batch_topic(routing_key text, msgs jsonb[], headers jsonb[], delay integer) IS 'Part of the job queue';

CREATE FUNCTION pgmq.send_batch_topic(routing_key text, msgs jsonb[], headers jsonb[], delay timestamp with time zone) RETURNS TABLE(queue_name text, msg_id bigint)
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET max_parallel_workers_per_gather TO '0'
    SET plan_cache_mode TO 'force_generic_plan'
    SET extra_float_digits TO '1'
    AS $$ BEGIN RETURN QUERY SELECT * FROM pgmq._send_many_topic(routing_key, msgs, headers, delay); END $$;

COMMENT ON FUNCTION pgmq.send_batch_topic(routing_key text, msgs jsonb[], headers jsonb[], delay timestamp with time zone) IS 'Part of the job queue';

CREATE FUNCTION pgmq.send_topic(routing_key text, msg jsonb) RETURNS integer
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET max_parallel_workers_per_gather TO '0'
    SET plan_cache_mode TO 'force_generic_plan'
    SET extra_float_digits TO '1'
    AS $$ BEGIN RETURN pgmq.send_topic(routing_key, msg, NULL, 0); END $$;

COMMENT ON FUNCTION pgmq.send_topic(routing_key text, msg jsonb) IS 'Part of the job queue';

CREATE FUNCTION pgmq.send_topic(routing_key text, msg jsonb, delay integer) RETURNS integer
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET max_parallel_workers_per_gather TO '0'
    SET plan_cache_mode TO 'force_generic_plan'
    SET extra_float_digits TO '1'
    AS $$ BEGIN RETURN pgmq.send_topic(routing_key, msg, NULL, delay); END $$;

COMMENT ON FUNCTION pgmq.send_topic(routing_key text, msg jsonb, delay integer) IS 'Part of the job queue';

CREATE FUNCTION pgmq.send_topic(routing_key text, msg jsonb, headers jsonb, delay integer) RETURNS integer
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET max_parallel_workers_per_gather TO '0'
    SET plan_cache_mode TO 'force_generic_plan'
    SET extra_float_digits TO '1'
    AS $$
DECLARE
    queues CONSTANT text[] := pgmq._routes(routing_key);
BEGIN
    IF msg IS NULL THEN
        RAISE EXCEPTION 'msg cannot be NULL';
    ELSIF delay < 0 THEN
        RAISE EXCEPTION 'delay cannot be negative, got: %', delay;
    END IF;
    PERFORM pgmq._send(q, msg, headers, pgmq._from_now(delay)) FROM unnest(queues) q;
    RETURN cardinality(queues);
END $$;

COMMENT ON FUNCTION pgmq.send_topic(routing_key text, msg jsonb, headers jsonb, delay integer) IS 'Part of the job queue';

CREATE FUNCTION pgmq.set_vt(queue_name text, msg_ids bigint[], vt integer) RETURNS SETOF pgmq.message_record
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET max_parallel_workers_per_gather TO '0'
    SET plan_cache_mode TO 'force_generic_plan'
    SET extra_float_digits TO '1'
    AS $$ BEGIN RETURN QUERY SELECT * FROM pgmq._set_vt(queue_name, msg_ids, pgmq._from_now(vt)); END $$;

COMMENT ON FUNCTION pgmq.set_vt(queue_name text, msg_ids bigint[], vt integer) IS 'Part of the job queue';

CREATE FUNCTION pgmq.set_vt(queue_name text, msg_ids bigint[], vt timestamp with time zone) RETURNS SETOF pgmq.message_record
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET max_parallel_workers_per_gather TO '0'
    SET plan_cache_mode TO 'force_generic_plan'
    SET extra_float_digits TO '1'
    AS $$ BEGIN RETURN QUERY SELECT * FROM pgmq._set_vt(queue_name, msg_ids, vt); END $$;

COMMENT ON FUNCTION pgmq.set_vt(queue_name text, msg_ids bigint[], vt timestamp with time zone) IS 'Part of the job queue';

CREATE FUNCTION pgmq.set_vt(queue_name text, msg_id bigint, vt integer) RETURNS SETOF pgmq.message_record
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET max_parallel_workers_per_gather TO '0'
    SET plan_cache_mode TO 'force_generic_plan'
    SET extra_float_digits TO '1'
    AS $$ BEGIN RETURN QUERY SELECT * FROM pgmq._set_vt(queue_name, ARRAY[msg_id], pgmq._from_now(vt)); END $$;

COMMENT ON FUNCTION pgmq.set_vt(queue_name text, msg_id bigint, vt integer) IS 'Part of the job queue';

CREATE FUNCTION pgmq.set_vt(queue_name text, msg_id bigint, vt timestamp with time zone) RETURNS SETOF pgmq.message_record
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET max_parallel_workers_per_gather TO '0'
    SET plan_cache_mode TO 'force_generic_plan'
    SET extra_float_digits TO '1'
    AS $$ BEGIN RETURN QUERY SELECT * FROM pgmq._set_vt(queue_name, ARRAY[msg_id], vt); END $$;

COMMENT ON FUNCTION pgmq.set_vt(queue_name text, msg_id bigint, vt timestamp with time zone) IS 'Part of the job queue';

CREATE FUNCTION pgmq.test_routing(routing_key text) RETURNS TABLE(pattern text, queue_name text, compiled_regex text)
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET max_parallel_workers_per_gather TO '0'
    SET plan_cache_mode TO 'force_generic_plan'
    SET extra_float_digits TO '1'
    AS $$
BEGIN
    PERFORM pgmq.validate_routing_key(routing_key);
    RETURN QUERY SELECT b.pattern, b.queue_name, b.compiled_regex FROM pgmq.topic_bindings b WHERE routing_key ~ b.compiled_regex ORDER BY 1, 2;
END $$;

COMMENT ON FUNCTION pgmq.test_routing(routing_key text) IS 'Part of the job queue';

CREATE FUNCTION pgmq.unbind_topic(pattern text, queue_name text) RETURNS boolean
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET max_parallel_workers_per_gather TO '0'
    SET plan_cache_mode TO 'force_generic_plan'
    SET extra_float_digits TO '1'
    AS $$
BEGIN
    PERFORM pgmq._check_given(pattern, 'pattern'), pgmq._check_given(queue_name, 'queue_name');
    DELETE FROM pgmq.topic_bindings b WHERE b.pattern = unbind_topic.pattern AND lower(b.queue_name) = lower(unbind_topic.queue_name);
    RETURN FOUND;
END $$;

COMMENT ON FUNCTION pgmq.unbind_topic(pattern text, queue_name text) IS 'Part of the job queue';

CREATE FUNCTION pgmq.update_notify_insert(queue_name text, throttle_interval_ms integer) RETURNS void
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET max_parallel_workers_per_gather TO '0'
    SET plan_cache_mode TO 'force_generic_plan'
    SET extra_float_digits TO '1'
    AS $$
BEGIN
    IF throttle_interval_ms < 0 THEN
        RAISE EXCEPTION 'throttle_interval_ms must be non-negative, got: %', throttle_interval_ms;
    END IF;
    PERFORM pgmq._require(queue_name);
    IF NOT EXISTS (SELECT FROM pgmq._throttle WHERE name = lower(queue_name)) THEN
        RAISE EXCEPTION 'Queue "%" does not have notify_insert enabled. Enable it first using pgmq.enable_notify_insert()', queue_name;
    END IF;
    PERFORM pgmq._set_throttle(lower(queue_name), throttle_interval_ms);
END $$;

COMMENT ON FUNCTION pgmq.update_notify_insert(queue_name text, throttle_interval_ms integer) IS 'Part of the job queue';

CREATE FUNCTION pgmq.validate_queue_name(queue_name text) RETURNS void
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET max_parallel_workers_per_gather TO '0'
    SET plan_cache_mode TO 'force_generic_plan'
    SET extra_float_digits TO '1'
    AS $$
BEGIN
    IF length(queue_name) > 47 THEN
        RAISE EXCEPTION 'queue name is too long, maximum length is 47 characters';
    END IF;
END $$;

COMMENT ON FUNCTION pgmq.validate_queue_name(queue_name text) IS 'Part of the job queue';

CREATE FUNCTION pgmq.validate_routing_key(routing_key text) RETURNS boolean
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET max_parallel_workers_per_gather TO '0'
    SET plan_cache_mode TO 'force_generic_plan'
    SET extra_float_digits TO '1'
    AS $$ BEGIN RETURN pgmq._check_dotted(routing_key, 'routing_key', false); END $$;

COMMENT ON FUNCTION pgmq.validate_routing_key(routing_key text) IS 'Part of the job queue';

CREATE FUNCTION pgmq.validate_topic_pattern(pattern text) RETURNS boolean
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET max_parallel_workers_per_gather TO '0'
    SET plan_cache_mode TO 'force_generic_plan'
    SET extra_float_digits TO '1'
    AS $$ BEGIN RETURN pgmq._check_dotted(pattern, 'pattern', true); END $$;

COMMENT ON FUNCTION pgmq.validate_topic_pattern(pattern text) IS 'Part of the job queue';

CREATE TABLE pgrondo.attempt_0 (
    block bigint NOT NULL,
    mask bigint NOT NULL,
    started_at timestamp with time zone,
    ended_at timestamp with time zone NOT NULL,
    retry_at timestamp with time zone,
    worker uuid,
    attempt integer NOT NULL,
    final boolean NOT NULL,
    outcome text NOT NULL,
    error text,
    result jsonb
)
WITH (vacuum_truncate=off, toast.vacuum_truncate=off);

ALTER TABLE ONLY pgrondo.attempt_0 REPLICA IDENTITY FULL;

CREATE FUNCTION pgrondo._all_attempts_of(job bigint) RETURNS SETOF pgrondo.attempt_0
    LANGUAGE plpgsql STABLE SECURITY DEFINER COST 1 ROWS 1
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET max_parallel_workers_per_gather TO '0'
    SET plan_cache_mode TO 'force_generic_plan'
    SET extra_float_digits TO '1'
    AS $$
BEGIN
    RETURN QUERY SELECT * FROM pgrondo._all_attempts WHERE block = job >> 6 AND mask & pgrondo._bit(job) <> 0;
END $$;

COMMENT ON FUNCTION pgrondo._all_attempts_of(job bigint) IS 'Part of the job queue';

CREATE TABLE pgrondo.attempt_1 (
    block bigint NOT NULL,
    mask bigint NOT NULL,
    started_at timestamp with time zone,
    ended_at timestamp with time zone NOT NULL,
    retry_at timestamp with time zone,
    worker uuid,
    attempt integer NOT NULL,
    final boolean NOT NULL,
    outcome text NOT NULL,
    error text,
    result jsonb
)
WITH (vacuum_truncate=off, autovacuum_vacuum_insert_threshold='-1', autovacuum_analyze_scale_factor='2', toast.vacuum_truncate=off);

ALTER TABLE ONLY pgrondo.attempt_1 REPLICA IDENTITY FULL;

CREATE TABLE pgrondo.attempt_10 (
    block bigint NOT NULL,
    mask bigint NOT NULL,
    started_at timestamp with time zone,
    ended_at timestamp with time zone NOT NULL,
    retry_at timestamp with time zone,
    worker uuid,
    attempt integer NOT NULL,
    final boolean NOT NULL,
    outcome text NOT NULL,
    error text,
    result jsonb
)
WITH (vacuum_truncate=off, autovacuum_vacuum_insert_threshold='-1', autovacuum_analyze_scale_factor='2', toast.vacuum_truncate=off);

ALTER TABLE ONLY pgrondo.attempt_10 REPLICA IDENTITY FULL;

CREATE TABLE pgrondo.attempt_11 (
    block bigint NOT NULL,
    mask bigint NOT NULL,
    started_at timestamp with time zone,
    ended_at timestamp with time zone NOT NULL,
    retry_at timestamp with time zone,
    worker uuid,
    attempt integer NOT NULL,
    final boolean NOT NULL,
    outcome text NOT NULL,
    error text,
    result jsonb
)
WITH (vacuum_truncate=off, autovacuum_vacuum_insert_threshold='-1', autovacuum_analyze_scale_factor='2', toast.vacuum_truncate=off);

ALTER TABLE ONLY pgrondo.attempt_11 REPLICA IDENTITY FULL;

CREATE TABLE pgrondo.attempt_12 (
    block bigint NOT NULL,
    mask bigint NOT NULL,
    started_at timestamp with time zone,
    ended_at timestamp with time zone NOT NULL,
    retry_at timestamp with time zone,
    worker uuid,
    attempt integer NOT NULL,
    final boolean NOT NULL,
    outcome text NOT NULL,
    error text,
    result jsonb
)
WITH (vacuum_truncate=off, autovacuum_vacuum_insert_threshold='-1', autovacuum_analyze_scale_factor='2', toast.vacuum_truncate=off);

ALTER TABLE ONLY pgrondo.attempt_12 REPLICA IDENTITY FULL;

CREATE TABLE pgrondo.attempt_13 (
    block bigint NOT NULL,
    mask bigint NOT NULL,
    started_at timestamp with time zone,
    ended_at timestamp with time zone NOT NULL,
    retry_at timestamp with time zone,
    worker uuid,
    attempt integer NOT NULL,
    final boolean NOT NULL,
    outcome text NOT NULL,
    error text,
    result jsonb
)
WITH (vacuum_truncate=off, autovacuum_vacuum_insert_threshold='-1', autovacuum_analyze_scale_factor='2', toast.vacuum_truncate=off);

ALTER TABLE ONLY pgrondo.attempt_13 REPLICA IDENTITY FULL;

CREATE TABLE pgrondo.attempt_14 (
    block bigint NOT NULL,
    mask bigint NOT NULL,
    started_at timestamp with time zone,
    ended_at timestamp with time zone NOT NULL,
    retry_at timestamp with time zone,
    worker uuid,
    attempt integer NOT NULL,
    final boolean NOT NULL,
    outcome text NOT NULL,
    error text,
    result jsonb
)
WITH (vacuum_truncate=off, autovacuum_vacuum_insert_threshold='-1', autovacuum_analyze_scale_factor='2', toast.vacuum_truncate=off);

ALTER TABLE ONLY pgrondo.attempt_14 REPLICA IDENTITY FULL;

CREATE TABLE pgrondo.attempt_15 (
    block bigint NOT NULL,
    mask bigint NOT NULL,
    started_at timestamp with time zone,
    ended_at timestamp with time zone NOT NULL,
    retry_at timestamp with time zone,
    worker uuid,
    attempt integer NOT NULL,
    final boolean NOT NULL,
    outcome text NOT NULL,
    error text,
    result jsonb
)
WITH (vacuum_truncate=off, autovacuum_vacuum_insert_threshold='-1', autovacuum_analyze_scale_factor='2', toast.vacuum_truncate=off);

ALTER TABLE ONLY pgrondo.attempt_15 REPLICA IDENTITY FULL;

CREATE TABLE pgrondo.attempt_16 (
    block bigint NOT NULL,
    mask bigint NOT NULL,
    started_at timestamp with time zone,
    ended_at timestamp with time zone NOT NULL,
    retry_at timestamp with time zone,
    worker uuid,
    attempt integer NOT NULL,
    final boolean NOT NULL,
    outcome text NOT NULL,
    error text,
    result jsonb
)
WITH (vacuum_truncate=off, autovacuum_vacuum_insert_threshold='-1', autovacuum_analyze_scale_factor='2', toast.vacuum_truncate=off);

ALTER TABLE ONLY pgrondo.attempt_16 REPLICA IDENTITY FULL;

CREATE TABLE pgrondo.attempt_2 (
    block bigint NOT NULL,
    mask bigint NOT NULL,
    started_at timestamp with time zone,
    ended_at timestamp with time zone NOT NULL,
    retry_at timestamp with time zone,
    worker uuid,
    attempt integer NOT NULL,
    final boolean NOT NULL,
    outcome text NOT NULL,
    error text,
    result jsonb
)
WITH (vacuum_truncate=off, autovacuum_vacuum_insert_threshold='-1', autovacuum_analyze_scale_factor='2', toast.vacuum_truncate=off);

ALTER TABLE ONLY pgrondo.attempt_2 REPLICA IDENTITY FULL;

CREATE TABLE pgrondo.attempt_3 (
    block bigint NOT NULL,
    mask bigint NOT NULL,
    started_at timestamp with time zone,
    ended_at timestamp with time zone NOT NULL,
    retry_at timestamp with time zone,
    worker uuid,
    attempt integer NOT NULL,
    final boolean NOT NULL,
    outcome text NOT NULL,
    error text,
    result jsonb
)
WITH (vacuum_truncate=off, autovacuum_vacuum_insert_threshold='-1', autovacuum_analyze_scale_factor='2', toast.vacuum_truncate=off);

ALTER TABLE ONLY pgrondo.attempt_3 REPLICA IDENTITY FULL;

CREATE TABLE pgrondo.attempt_4 (
    block bigint NOT NULL,
    mask bigint NOT NULL,
    started_at timestamp with time zone,
    ended_at timestamp with time zone NOT NULL,
    retry_at timestamp with time zone,
    worker uuid,
    attempt integer NOT NULL,
    final boolean NOT NULL,
    outcome text NOT NULL,
    error text,
    result jsonb
)
WITH (vacuum_truncate=off, autovacuum_vacuum_insert_threshold='-1', autovacuum_analyze_scale_factor='2', toast.vacuum_truncate=off);

ALTER TABLE ONLY pgrondo.attempt_4 REPLICA IDENTITY FULL;

CREATE TABLE pgrondo.attempt_5 (
    block bigint NOT NULL,
    mask bigint NOT NULL,
    started_at timestamp with time zone,
    ended_at timestamp with time zone NOT NULL,
    retry_at timestamp with time zone,
    worker uuid,
    attempt integer NOT NULL,
    final boolean NOT NULL,
    outcome text NOT NULL,
    error text,
    result jsonb
)
WITH (vacuum_truncate=off, autovacuum_vacuum_insert_threshold='-1', autovacuum_analyze_scale_factor='2', toast.vacuum_truncate=off);

ALTER TABLE ONLY pgrondo.attempt_5 REPLICA IDENTITY FULL;

CREATE TABLE pgrondo.attempt_6 (
    block bigint NOT NULL,
    mask bigint NOT NULL,
    started_at timestamp with time zone,
    ended_at timestamp with time zone NOT NULL,
    retry_at timestamp with time zone,
    worker uuid,
    attempt integer NOT NULL,
    final boolean NOT NULL,
    outcome text NOT NULL,
    error text,
    result jsonb
)
WITH (vacuum_truncate=off, autovacuum_vacuum_insert_threshold='-1', autovacuum_analyze_scale_factor='2', toast.vacuum_truncate=off);

ALTER TABLE ONLY pgrondo.attempt_6 REPLICA IDENTITY FULL;

CREATE TABLE pgrondo.attempt_7 (
    block bigint NOT NULL,
    mask bigint NOT NULL,
    started_at timestamp with time zone,
    ended_at timestamp with time zone NOT NULL,
    retry_at timestamp with time zone,
    worker uuid,
    attempt integer NOT NULL,
    final boolean NOT NULL,
    outcome text NOT NULL,
    error text,
    result jsonb
)
WITH (vacuum_truncate=off, autovacuum_vacuum_insert_threshold='-1', autovacuum_analyze_scale_factor='2', toast.vacuum_truncate=off);

ALTER TABLE ONLY pgrondo.attempt_7 REPLICA IDENTITY FULL;

CREATE TABLE pgrondo.attempt_8 (
    block bigint NOT NULL,
    mask bigint NOT NULL,
    started_at timestamp with time zone,
    ended_at timestamp with time zone NOT NULL,
    retry_at timestamp with time zone,
    worker uuid,
    attempt integer NOT NULL,
    final boolean NOT NULL,
    outcome text NOT NULL,
    error text,
    result jsonb
)
WITH (vacuum_truncate=off, autovacuum_vacuum_insert_threshold='-1', autovacuum_analyze_scale_factor='2', toast.vacuum_truncate=off);

ALTER TABLE ONLY pgrondo.attempt_8 REPLICA IDENTITY FULL;

CREATE TABLE pgrondo.attempt_9 (
    block bigint NOT NULL,
    mask bigint NOT NULL,
    started_at timestamp with time zone,
    ended_at timestamp with time zone NOT NULL,
    retry_at timestamp with time zone,
    worker uuid,
    attempt integer NOT NULL,
    final boolean NOT NULL,
    outcome text NOT NULL,
    error text,
    result jsonb
)
WITH (vacuum_truncate=off, autovacuum_vacuum_insert_threshold='-1', autovacuum_analyze_scale_factor='2', toast.vacuum_truncate=off);

ALTER TABLE ONLY pgrondo.attempt_9 REPLICA IDENTITY FULL;

CREATE VIEW pgrondo._all_attempts AS
 SELECT attempt_0.block,
    attempt_0.mask,
    attempt_0.started_at,
    attempt_0.ended_at,
    attempt_0.retry_at,
    attempt_0.worker,
    attempt_0.attempt,
    attempt_0.final,
    attempt_0.outcome,
    attempt_0.error,
    attempt_0.result
   FROM pgrondo.attempt_0
UNION ALL
 SELECT attempt_1.block,
    attempt_1.mask,
    attempt_1.started_at,
    attempt_1.ended_at,
    attempt_1.retry_at,
    attempt_1.worker,
    attempt_1.attempt,
    attempt_1.final,
    attempt_1.outcome,
    attempt_1.error,
    attempt_1.result
   FROM pgrondo.attempt_1
UNION ALL
 SELECT attempt_2.block,
    attempt_2.mask,
    attempt_2.started_at,
    attempt_2.ended_at,
    attempt_2.retry_at,
    attempt_2.worker,
    attempt_2.attempt,
    attempt_2.final,
    attempt_2.outcome,
    attempt_2.error,
    attempt_2.result
   FROM pgrondo.attempt_2
UNION ALL
 SELECT attempt_3.block,
    attempt_3.mask,
    attempt_3.started_at,
    attempt_3.ended_at,
    attempt_3.retry_at,
    attempt_3.worker,
    attempt_3.attempt,
    attempt_3.final,
    attempt_3.outcome,
    attempt_3.error,
    attempt_3.result
   FROM pgrondo.attempt_3
UNION ALL
 SELECT attempt_4.block,
    attempt_4.mask,
    attempt_4.started_at,
    attempt_4.ended_at,
    attempt_4.retry_at,
    attempt_4.worker,
    attempt_4.attempt,
    attempt_4.final,
    attempt_4.outcome,
    attempt_4.error,
    attempt_4.result
   FROM pgrondo.attempt_4
UNION ALL
 SELECT attempt_5.block,
    attempt_5.mask,
    attempt_5.started_at,
    attempt_5.ended_at,
    attempt_5.retry_at,
    attempt_5.worker,
    attempt_5.attempt,
    attempt_5.final,
    attempt_5.outcome,
    attempt_5.error,
    attempt_5.result
   FROM pgrondo.attempt_5
UNION ALL
 SELECT attempt_6.block,
    attempt_6.mask,
    attempt_6.started_at,
    attempt_6.ended_at,
    attempt_6.retry_at,
    attempt_6.worker,
    attempt_6.attempt,
    attempt_6.final,
    attempt_6.outcome,
    attempt_6.error,
    attempt_6.result
   FROM pgrondo.attempt_6
UNION ALL
 SELECT attempt_7.block,
    attempt_7.mask,
    attempt_7.started_at,
    attempt_7.ended_at,
    attempt_7.retry_at,
    attempt_7.worker,
    attempt_7.attempt,
    attempt_7.final,
    attempt_7.outcome,
    attempt_7.error,
    attempt_7.result
   FROM pgrondo.attempt_7
UNION ALL
 SELECT attempt_8.block,
    attempt_8.mask,
    attempt_8.started_at,
    attempt_8.ended_at,
    attempt_8.retry_at,
    attempt_8.worker,
    attempt_8.attempt,
    attempt_8.final,
    attempt_8.outcome,
    attempt_8.error,
    attempt_8.result
   FROM pgrondo.attempt_8
UNION ALL
 SELECT attempt_9.block,
    attempt_9.mask,
    attempt_9.started_at,
    attempt_9.ended_at,
    attempt_9.retry_at,
    attempt_9.worker,
    attempt_9.attempt,
    attempt_9.final,
    attempt_9.outcome,
    attempt_9.error,
    attempt_9.result
   FROM pgrondo.attempt_9
UNION ALL
 SELECT attempt_10.block,
    attempt_10.mask,
    attempt_10.started_at,
    attempt_10.ended_at,
    attempt_10.retry_at,
    attempt_10.worker,
    attempt_10.attempt,
    attempt_10.final,
    attempt_10.outcome,
    attempt_10.error,
    attempt_10.result
   FROM pgrondo.attempt_10
UNION ALL
 SELECT attempt_11.block,
    attempt_11.mask,
    attempt_11.started_at,
    attempt_11.ended_at,
    attempt_11.retry_at,
    attempt_11.worker,
    attempt_11.attempt,
    attempt_11.final,
    attempt_11.outcome,
    attempt_11.error,
    attempt_11.result
   FROM pgrondo.attempt_11
UNION ALL
 SELECT attempt_12.block,
    attempt_12.mask,
    attempt_12.started_at,
    attempt_12.ended_at,
    attempt_12.retry_at,
    attempt_12.worker,
    attempt_12.attempt,
    attempt_12.final,
    attempt_12.outcome,
    attempt_12.error,
    attempt_12.result
   FROM pgrondo.attempt_12
UNION ALL
 SELECT attempt_13.block,
    attempt_13.mask,
    attempt_13.started_at,
    attempt_13.ended_at,
    attempt_13.retry_at,
    attempt_13.worker,
    attempt_13.attempt,
    attempt_13.final,
    attempt_13.outcome,
    attempt_13.error,
    attempt_13.result
   FROM pgrondo.attempt_13
UNION ALL
 SELECT attempt_14.block,
    attempt_14.mask,
    attempt_14.started_at,
    attempt_14.ended_at,
    attempt_14.retry_at,
    attempt_14.worker,
    attempt_14.attempt,
    attempt_14.final,
    attempt_14.outcome,
    attempt_14.error,
    attempt_14.result
   FROM pgrondo.attempt_14
UNION ALL
 SELECT attempt_15.block,
    attempt_15.mask,
    attempt_15.started_at,
    attempt_15.ended_at,
    attempt_15.retry_at,
    attempt_15.worker,
    attempt_15.attempt,
    attempt_15.final,
    attempt_15.outcome,
    attempt_15.error,
    attempt_15.result
   FROM pgrondo.attempt_15
UNION ALL
 SELECT attempt_16.block,
    attempt_16.mask,
    attempt_16.started_at,
    attempt_16.ended_at,
    attempt_16.retry_at,
    attempt_16.worker,
    attempt_16.attempt,
    attempt_16.final,
    attempt_16.outcome,
    attempt_16.error,
    attempt_16.result
   FROM pgrondo.attempt_16;

CREATE TABLE pgrondo.job_0 (
    id bigint NOT NULL,
    enqueued_at timestamp with time zone NOT NULL,
    queue text NOT NULL COLLATE pg_catalog."C",
    kind text NOT NULL COLLATE pg_catalog."C",
    args jsonb NOT NULL,
    options jsonb
)
WITH (vacuum_truncate=off, toast.vacuum_truncate=off);

CREATE TABLE pgrondo.job_1 (
    id bigint NOT NULL,
    enqueued_at timestamp with time zone NOT NULL,
    queue text NOT NULL COLLATE pg_catalog."C",
    kind text NOT NULL COLLATE pg_catalog."C",
    args jsonb NOT NULL,
    options jsonb
)
WITH (vacuum_truncate=off, autovacuum_vacuum_insert_threshold='-1', autovacuum_analyze_scale_factor='2', toast.vacuum_truncate=off);

CREATE TABLE pgrondo.job_10 (
    id bigint NOT NULL,
    enqueued_at timestamp with time zone NOT NULL,
    queue text NOT NULL COLLATE pg_catalog."C",
    kind text NOT NULL COLLATE pg_catalog."C",
    args jsonb NOT NULL,
    options jsonb
)
WITH (vacuum_truncate=off, autovacuum_vacuum_insert_threshold='-1', autovacuum_analyze_scale_factor='2', toast.vacuum_truncate=off);

CREATE TABLE pgrondo.job_11 (
    id bigint NOT NULL,
    enqueued_at timestamp with time zone NOT NULL,
    queue text NOT NULL COLLATE pg_catalog."C",
    kind text NOT NULL COLLATE pg_catalog."C",
    args jsonb NOT NULL,
    options jsonb
)
WITH (vacuum_truncate=off, autovacuum_vacuum_insert_threshold='-1', autovacuum_analyze_scale_factor='2', toast.vacuum_truncate=off);

CREATE TABLE pgrondo.job_12 (
    id bigint NOT NULL,
    enqueued_at timestamp with time zone NOT NULL,
    queue text NOT NULL COLLATE pg_catalog."C",
    kind text NOT NULL COLLATE pg_catalog."C",
    args jsonb NOT NULL,
    options jsonb
)
WITH (vacuum_truncate=off, autovacuum_vacuum_insert_threshold='-1', autovacuum_analyze_scale_factor='2', toast.vacuum_truncate=off);

CREATE TABLE pgrondo.job_13 (
    id bigint NOT NULL,
    enqueued_at timestamp with time zone NOT NULL,
    queue text NOT NULL COLLATE pg_catalog."C",
    kind text NOT NULL COLLATE pg_catalog."C",
    args jsonb NOT NULL,
    options jsonb
)
WITH (vacuum_truncate=off, autovacuum_vacuum_insert_threshold='-1', autovacuum_analyze_scale_factor='2', toast.vacuum_truncate=off);

CREATE TABLE pgrondo.job_14 (
    id bigint NOT NULL,
    enqueued_at timestamp with time zone NOT NULL,
    queue text NOT NULL COLLATE pg_catalog."C",
    kind text NOT NULL COLLATE pg_catalog."C",
    args jsonb NOT NULL,
    options jsonb
)
WITH (vacuum_truncate=off, autovacuum_vacuum_insert_threshold='-1', autovacuum_analyze_scale_factor='2', toast.vacuum_truncate=off);

CREATE TABLE pgrondo.job_15 (
    id bigint NOT NULL,
    enqueued_at timestamp with time zone NOT NULL,
    queue text NOT NULL COLLATE pg_catalog."C",
    kind text NOT NULL COLLATE pg_catalog."C",
    args jsonb NOT NULL,
    options jsonb
)
WITH (vacuum_truncate=off, autovacuum_vacuum_insert_threshold='-1', autovacuum_analyze_scale_factor='2', toast.vacuum_truncate=off);

CREATE TABLE pgrondo.job_16 (
    id bigint NOT NULL,
    enqueued_at timestamp with time zone NOT NULL,
    queue text NOT NULL COLLATE pg_catalog."C",
    kind text NOT NULL COLLATE pg_catalog."C",
    args jsonb NOT NULL,
    options jsonb
)
WITH (vacuum_truncate=off, autovacuum_vacuum_insert_threshold='-1', autovacuum_analyze_scale_factor='2', toast.vacuum_truncate=off);

CREATE TABLE pgrondo.job_2 (
    id bigint NOT NULL,
    enqueued_at timestamp with time zone NOT NULL,
    queue text NOT NULL COLLATE pg_catalog."C",
    kind text NOT NULL COLLATE pg_catalog."C",
    args jsonb NOT NULL,
    options jsonb
)
WITH (vacuum_truncate=off, autovacuum_vacuum_insert_threshold='-1', autovacuum_analyze_scale_factor='2', toast.vacuum_truncate=off);

CREATE TABLE pgrondo.job_3 (
    id bigint NOT NULL,
    enqueued_at timestamp with time zone NOT NULL,
    queue text NOT NULL COLLATE pg_catalog."C",
    kind text NOT NULL COLLATE pg_catalog."C",
    args jsonb NOT NULL,
    options jsonb
)
WITH (vacuum_truncate=off, autovacuum_vacuum_insert_threshold='-1', autovacuum_analyze_scale_factor='2', toast.vacuum_truncate=off);

CREATE TABLE pgrondo.job_4 (
    id bigint NOT NULL,
    enqueued_at timestamp with time zone NOT NULL,
    queue text NOT NULL COLLATE pg_catalog."C",
    kind text NOT NULL COLLATE pg_catalog."C",
    args jsonb NOT NULL,
    options jsonb
)
WITH (vacuum_truncate=off, autovacuum_vacuum_insert_threshold='-1', autovacuum_analyze_scale_factor='2', toast.vacuum_truncate=off);

CREATE TABLE pgrondo.job_5 (
    id bigint NOT NULL,
    enqueued_at timestamp with time zone NOT NULL,
    queue text NOT NULL COLLATE pg_catalog."C",
    kind text NOT NULL COLLATE pg_catalog."C",
    args jsonb NOT NULL,
    options jsonb
)
WITH (vacuum_truncate=off, autovacuum_vacuum_insert_threshold='-1', autovacuum_analyze_scale_factor='2', toast.vacuum_truncate=off);

CREATE TABLE pgrondo.job_6 (
    id bigint NOT NULL,
    enqueued_at timestamp with time zone NOT NULL,
    queue text NOT NULL COLLATE pg_catalog."C",
    kind text NOT NULL COLLATE pg_catalog."C",
    args jsonb NOT NULL,
    options jsonb
)
WITH (vacuum_truncate=off, autovacuum_vacuum_insert_threshold='-1', autovacuum_analyze_scale_factor='2', toast.vacuum_truncate=off);

CREATE TABLE pgrondo.job_7 (
    id bigint NOT NULL,
    enqueued_at timestamp with time zone NOT NULL,
    queue text NOT NULL COLLATE pg_catalog."C",
    kind text NOT NULL COLLATE pg_catalog."C",
    args jsonb NOT NULL,
    options jsonb
)
WITH (vacuum_truncate=off, autovacuum_vacuum_insert_threshold='-1', autovacuum_analyze_scale_factor='2', toast.vacuum_truncate=off);

CREATE TABLE pgrondo.job_8 (
    id bigint NOT NULL,
    enqueued_at timestamp with time zone NOT NULL,
    queue text NOT NULL COLLATE pg_catalog."C",
    kind text NOT NULL COLLATE pg_catalog."C",
    args jsonb NOT NULL,
    options jsonb
)
WITH (vacuum_truncate=off, autovacuum_vacuum_insert_threshold='-1', autovacuum_analyze_scale_factor='2', toast.vacuum_truncate=off);

CREATE TABLE pgrondo.job_9 (
    id bigint NOT NULL,
    enqueued_at timestamp with time zone NOT NULL,
    queue text NOT NULL COLLATE pg_catalog."C",
    kind text NOT NULL COLLATE pg_catalog."C",
    args jsonb NOT NULL,
    options jsonb
)
WITH (vacuum_truncate=off, autovacuum_vacuum_insert_threshold='-1', autovacuum_analyze_scale_factor='2', toast.vacuum_truncate=off);

CREATE VIEW pgrondo._all_jobs AS
 SELECT job_0.id,
    job_0.enqueued_at,
    job_0.queue,
    job_0.kind,
    job_0.args,
    job_0.options
   FROM pgrondo.job_0
UNION ALL
 SELECT job_1.id,
    job_1.enqueued_at,
    job_1.queue,
    job_1.kind,
    job_1.args,
    job_1.options
   FROM pgrondo.job_1
UNION ALL
 SELECT job_2.id,
    job_2.enqueued_at,
    job_2.queue,
    job_2.kind,
    job_2.args,
    job_2.options
   FROM pgrondo.job_2
UNION ALL
 SELECT job_3.id,
    job_3.enqueued_at,
    job_3.queue,
    job_3.kind,
    job_3.args,
    job_3.options
   FROM pgrondo.job_3
UNION ALL
 SELECT job_4.id,
    job_4.enqueued_at,
    job_4.queue,
    job_4.kind,
    job_4.args,
    job_4.options
   FROM pgrondo.job_4
UNION ALL
 SELECT job_5.id,
    job_5.enqueued_at,
    job_5.queue,
    job_5.kind,
    job_5.args,
    job_5.options
   FROM pgrondo.job_5
UNION ALL
 SELECT job_6.id,
    job_6.enqueued_at,
    job_6.queue,
    job_6.kind,
    job_6.args,
    job_6.options
   FROM pgrondo.job_6
UNION ALL
 SELECT job_7.id,
    job_7.enqueued_at,
    job_7.queue,
    job_7.kind,
    job_7.args,
    job_7.options
   FROM pgrondo.job_7
UNION ALL
 SELECT job_8.id,
    job_8.enqueued_at,
    job_8.queue,
    job_8.kind,
    job_8.args,
    job_8.options
   FROM pgrondo.job_8
UNION ALL
 SELECT job_9.id,
    job_9.enqueued_at,
    job_9.queue,
    job_9.kind,
    job_9.args,
    job_9.options
   FROM pgrondo.job_9
UNION ALL
 SELECT job_10.id,
    job_10.enqueued_at,
    job_10.queue,
    job_10.kind,
    job_10.args,
    job_10.options
   FROM pgrondo.job_10
UNION ALL
 SELECT job_11.id,
    job_11.enqueued_at,
    job_11.queue,
    job_11.kind,
    job_11.args,
    job_11.options
   FROM pgrondo.job_11
UNION ALL
 SELECT job_12.id,
    job_12.enqueued_at,
    job_12.queue,
    job_12.kind,
    job_12.args,
    job_12.options
   FROM pgrondo.job_12
UNION ALL
 SELECT job_13.id,
    job_13.enqueued_at,
    job_13.queue,
    job_13.kind,
    job_13.args,
    job_13.options
   FROM pgrondo.job_13
UNION ALL
 SELECT job_14.id,
    job_14.enqueued_at,
    job_14.queue,
    job_14.kind,
    job_14.args,
    job_14.options
   FROM pgrondo.job_14
UNION ALL
 SELECT job_15.id,
    job_15.enqueued_at,
    job_15.queue,
    job_15.kind,
    job_15.args,
    job_15.options
   FROM pgrondo.job_15
UNION ALL
 SELECT job_16.id,
    job_16.enqueued_at,
    job_16.queue,
    job_16.kind,
    job_16.args,
    job_16.options
   FROM pgrondo.job_16;

CREATE TABLE pgrondo.ready (
    stamp xid8 DEFAULT pg_current_xact_id() NOT NULL,
    first_id bigint NOT NULL,
    block bigint,
    mask bigint NOT NULL,
    ready_at timestamp with time zone NOT NULL,
    attempt integer DEFAULT 0 NOT NULL,
    lane smallint NOT NULL,
    segment smallint,
    queue text NOT NULL COLLATE pg_catalog."C",
    traits jsonb
)
WITH (vacuum_truncate=off, vacuum_index_cleanup='on', autovacuum_vacuum_scale_factor='0.02', autovacuum_vacuum_threshold='1000', autovacuum_vacuum_cost_delay='0', toast.vacuum_truncate=off);

ALTER TABLE ONLY pgrondo.ready REPLICA IDENTITY FULL;

CREATE TABLE pgrondo.running (
    lease bigint NOT NULL,
    block bigint NOT NULL,
    mask bigint NOT NULL,
    ready_at timestamp with time zone NOT NULL,
    started_at timestamp with time zone NOT NULL,
    worker uuid NOT NULL,
    attempt integer NOT NULL,
    priority smallint NOT NULL,
    segment smallint NOT NULL,
    queue text NOT NULL COLLATE pg_catalog."C",
    traits jsonb
)
WITH (fillfactor='70', vacuum_truncate=off, vacuum_index_cleanup='on', autovacuum_vacuum_scale_factor='0.02', autovacuum_vacuum_threshold='1000', autovacuum_vacuum_cost_delay='0', toast.vacuum_truncate=off);

ALTER TABLE ONLY pgrondo.running REPLICA IDENTITY FULL;

CREATE VIEW pgrondo._live AS
 SELECT 'ready'::text AS state,
    ready.block,
    ready.mask,
    ready.attempt,
    ready.traits,
    ready.ready_at AS due,
    NULL::timestamp with time zone AS started_at
   FROM pgrondo.ready
UNION ALL
 SELECT 'running'::text AS state,
    running.block,
    running.mask,
    (running.attempt + 1) AS attempt,
    running.traits,
    running.ready_at AS due,
    running.started_at
   FROM pgrondo.running;

CREATE TABLE pgrondo.blocked (
    id bigint NOT NULL,
    stamp xid8 DEFAULT pg_current_xact_id() NOT NULL,
    ready_at timestamp with time zone NOT NULL,
    last_live_block bigint,
    attempt integer NOT NULL,
    priority smallint NOT NULL,
    segment smallint NOT NULL,
    why text NOT NULL,
    queue text NOT NULL COLLATE pg_catalog."C",
    key text COLLATE pg_catalog."C",
    traits jsonb
)
WITH (vacuum_truncate=off, vacuum_index_cleanup='on', autovacuum_vacuum_scale_factor='0.02', autovacuum_vacuum_threshold='1000', autovacuum_vacuum_cost_delay='0', toast.vacuum_truncate=off);

CREATE TABLE pgrondo.progress (
    id bigint NOT NULL,
    fraction double precision,
    message text,
    checkpoint jsonb
)
WITH (vacuum_truncate=off, vacuum_index_cleanup='on', autovacuum_vacuum_scale_factor='0.02', autovacuum_vacuum_threshold='1000', autovacuum_vacuum_cost_delay='0', toast.vacuum_truncate=off);

CREATE TABLE pgrondo.timer (
    id bigint NOT NULL,
    stamp xid8 DEFAULT pg_current_xact_id() NOT NULL,
    due timestamp with time zone NOT NULL,
    attempt integer NOT NULL,
    priority smallint NOT NULL,
    segment smallint NOT NULL,
    why text NOT NULL,
    queue text NOT NULL COLLATE pg_catalog."C",
    traits jsonb
)
WITH (vacuum_truncate=off, vacuum_index_cleanup='on', autovacuum_vacuum_scale_factor='0.02', autovacuum_vacuum_threshold='1000', autovacuum_vacuum_cost_delay='0', toast.vacuum_truncate=off);

CREATE VIEW pgrondo.jobs AS
 SELECT j.id,
    j.queue,
    j.kind,
    j.args,
    COALESCE(live.state,
        CASE t.why
            WHEN 'retry'::text THEN 'retrying'::text
            WHEN 'signal'::text THEN 'blocked'::text
            ELSE t.why
        END,
        CASE
            WHEN (b.id IS NOT NULL) THEN 'blocked'::text
            ELSE NULL::text
        END,
        CASE last.outcome
            WHEN 'discarded'::text THEN 'dead'::text
            ELSE last.outcome
        END) AS state,
    COALESCE(live.attempt, t.attempt, b.attempt, last.attempt) AS attempt,
    GREATEST(last.attempt, (COALESCE(((j.options -> 'max_attempts'::text))::integer, 20) + COALESCE(((COALESCE(live.traits, t.traits, b.traits) -> 'spent'::text))::integer, 0))) AS max_attempts,
    COALESCE(((j.options -> 'priority'::text))::integer, 3) AS priority,
    (j.options ->> 'key'::text) AS key,
    j.enqueued_at,
        CASE
            WHEN (t.id IS NOT NULL) THEN NULLIF(t.due, 'infinity'::timestamp with time zone)
            WHEN (live.attempt > ((live.state = 'running'::text))::integer) THEN live.due
            ELSE GREATEST(b.ready_at, ((j.options ->> 'run_at'::text))::timestamp with time zone, j.enqueued_at)
        END AS run_at,
    last.ended_at AS finished_at,
        CASE
            WHEN (last.outcome = 'completed'::text) THEN NULL::text
            ELSE COALESCE(last.error, ( SELECT a.error
               FROM pgrondo._all_attempts_of(j.id) a(block, mask, started_at, ended_at, retry_at, worker, attempt, final, outcome, error, result)
              WHERE ((a.block = (j.id >> 6)) AND (((a.mask >> ((j.id & (63)::bigint))::integer) & (1)::bigint) = 1) AND (a.error IS NOT NULL))
              ORDER BY a.ended_at DESC
             LIMIT 1))
        END AS error,
    last.result,
    COALESCE(live.started_at, last.started_at, ( SELECT max(a.started_at) AS max
           FROM pgrondo._all_attempts_of(j.id) a(block, mask, started_at, ended_at, retry_at, worker, attempt, final, outcome, error, result)
          WHERE ((a.block = (j.id >> 6)) AND (((a.mask >> ((j.id & (63)::bigint))::integer) & (1)::bigint) = 1)))) AS started_at,
    (j.options -> 'meta'::text) AS meta,
    ((j.options -> 'batch'::text))::bigint AS batch,
    COALESCE((j.options - 'meta'::text), '{}'::jsonb) AS options,
        CASE
            WHEN (num_nonnulls(p.fraction, p.message) > 0) THEN jsonb_build_object('fraction', p.fraction, 'message', p.message)
            ELSE NULL::jsonb
        END AS progress,
    p.checkpoint
   FROM (((((pgrondo._all_jobs j
     LEFT JOIN pgrondo._live live ON (((live.block = (j.id >> 6)) AND (((live.mask >> ((j.id & (63)::bigint))::integer) & (1)::bigint) = 1))))
     LEFT JOIN pgrondo.timer t ON ((t.id = j.id)))
     LEFT JOIN pgrondo.blocked b ON ((b.id = j.id)))
     LEFT JOIN pgrondo.progress p ON ((p.id = j.id)))
     LEFT JOIN pgrondo._all_attempts last ON (((last.block = (j.id >> 6)) AND (((last.mask >> ((j.id & (63)::bigint))::integer) & (1)::bigint) = 1) AND last.final)));

CREATE FUNCTION pgrondo._abridged(j pgrondo.jobs) RETURNS jsonb
    LANGUAGE plpgsql STABLE
    AS $$
DECLARE
    -- Stored values may be compressed, so only their text tells their size.
    large CONSTANT text[] := ARRAY(
        SELECT name FROM (VALUES ('args', j.args), ('result', j.result), ('checkpoint', j.checkpoint)) v (name, value)
        WHERE CASE WHEN pg_column_size(value) > 65536 THEN true ELSE octet_length(value::text) > 65536 END);
BEGIN
    j.args := CASE WHEN 'args' <> ALL (large) THEN j.args END;
    j.result := CASE WHEN 'result' <> ALL (large) THEN j.result END;
    j.checkpoint := CASE WHEN 'checkpoint' <> ALL (large) THEN j.checkpoint END;
    RETURN to_jsonb(j) || CASE WHEN large = '{}' THEN '{}' ELSE '{"abridged": true}' END::jsonb;
END $$;

COMMENT ON FUNCTION pgrondo._abridged(j pgrondo.jobs) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._add_enqueued(queues text[], counts bigint[]) RETURNS void
    LANGUAGE sql
    AS $$
    INSERT INTO pgrondo.tally_total AS old (queue, enqueued) SELECT queue, sum(jobs) FROM unnest(queues, counts) c (queue, jobs) GROUP BY 1
    ON CONFLICT (queue) DO UPDATE SET enqueued = old.enqueued + excluded.enqueued
$$;

COMMENT ON FUNCTION pgrondo._add_enqueued(queues text[], counts bigint[]) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._admit(tickets pgrondo.ticket[], options jsonb) RETURNS void
    LANGUAGE plpgsql
    AS $$
DECLARE
    ring CONSTANT boolean := coalesce((options -> 'notify')::boolean, true);
BEGIN
    IF options ? 'batch' THEN
        PERFORM pgrondo._join_batch((options -> 'batch')::bigint, tickets);
    END IF;
    IF options ? 'after' THEN
        PERFORM pgrondo._wait_for_parents(tickets, pgrondo._id_list(options -> 'after', 'after'), ring);
    ELSE
        PERFORM pgrondo._place(tickets, ring);
    END IF;
END $$;

COMMENT ON FUNCTION pgrondo._admit(tickets pgrondo.ticket[], options jsonb) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._advance_timers(q text, mark pgrondo.timer_bookmark) RETURNS pgrondo.timer_bookmark
    LANGUAGE plpgsql
    AS $$
DECLARE
    began CONSTANT float8 := pgrondo._epoch();
    bound CONSTANT timestamptz := CASE WHEN began < mark.look_far_at THEN clock_timestamp() + interval '1 second' ELSE 'infinity' END;
    cost float8;
BEGIN
    SELECT t.due, t.id INTO mark.due, mark.id FROM pgrondo.timer t
    WHERE t.queue = q AND (t.due, t.id) >= (mark.due, mark.id) AND t.due <= bound ORDER BY t.due, t.id LIMIT 1;
    IF NOT FOUND THEN
        mark.due := bound;
        mark.id := 0;
    END IF;
    cost := pgrondo._epoch() - began;
    IF bound = 'infinity' AND cost > 0.001 THEN
        mark.look_far_at := began + 100 * cost;
    END IF;
    mark.lapses_at := coalesce(mark.lapses_at, began + greatest(30, 200 * cost));
    RETURN mark;
END $$;

COMMENT ON FUNCTION pgrondo._advance_timers(q text, mark pgrondo.timer_bookmark) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._after_ending(tickets pgrondo.ticket[]) RETURNS void
    LANGUAGE plpgsql
    AS $$
DECLARE
    held pgrondo.ticket;
    keyed pgrondo.ticket[] := '{}';
    members pgrondo.ticket[] := '{}';
    parents pgrondo.ticket[] := '{}';
BEGIN
    FOREACH held IN ARRAY tickets LOOP
        IF held.outcome = 'dead' THEN
            INSERT INTO pgrondo.dead
            SELECT j.id, clock_timestamp(), held.attempt, held.priority, held.segment, held.queue, j.kind,
                   pgrondo._cause(held.error), held.error, nullif(held.traits - 'crashes', '{}')
            FROM pgrondo._job_rows(held.segment, ARRAY(SELECT id FROM pgrondo._ids(held.block, held.mask))) j;
        END IF;
        IF held.traits ? 'unique' AND held.outcome <> 'discarded' THEN
            INSERT INTO pgrondo.unique_end
            VALUES (pgrondo._first_id(held.block, held.mask),
                    clock_timestamp() + make_interval(secs => coalesce((held.traits -> 'unique_for')::float8, 0)),
                    decode(held.traits ->> 'unique', 'hex'))
            ON CONFLICT DO NOTHING;
        END IF;
        IF held.traits ? 'key' AND held.outcome <> 'discarded' THEN
            keyed := keyed || held;
        END IF;
        IF held.traits ? 'batch' THEN
            members := members || held;
        END IF;
        IF held.traits ? 'watched' THEN
            parents := parents || held;
        END IF;
    END LOOP;
    IF cardinality(keyed) > 0 THEN
        PERFORM pgrondo._tell_keys(keyed, 'out');
    END IF;
    IF cardinality(members) > 0 THEN
        PERFORM pgrondo._tell_batches(members, 1);
    END IF;
    IF cardinality(parents) > 0 THEN
        PERFORM pgrondo._tell_children(parents);
    END IF;
END $$;

COMMENT ON FUNCTION pgrondo._after_ending(tickets pgrondo.ticket[]) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._allowance(settings pgrondo.queue, wanted integer, OUT allowed integer, OUT held text, OUT wait double precision) RETURNS record
    LANGUAGE plpgsql
    AS $$
DECLARE
    tokens float8;
BEGIN
    allowed := 0;
    IF settings.max_running IS NOT NULL THEN
        IF NOT pgrondo._try_lock_bucket('running:' || settings.name) THEN
            RETURN;
        END IF;
        wanted := least(wanted, settings.max_running - (pgrondo._count_running(settings.name)).jobs);
        IF wanted <= 0 THEN
            -- A finish rings, unless it began before the cap was set.
            SELECT 'queue_limit', 5 INTO held, wait;
            RETURN;
        END IF;
    END IF;
    IF EXISTS (SELECT FROM pgrondo._rates(settings) r WHERE NOT pgrondo._try_lock_bucket(r.bucket)) THEN
        RETURN;
    END IF;
    SELECT min(t.tokens), max(t.wait) INTO tokens, wait FROM pgrondo._tokens(settings, clock_timestamp()) t;
    allowed := least(wanted, floor(tokens));
    IF allowed <= 0 THEN
        held := 'rate_limit';
    ELSE
        wait := NULL;
    END IF;
END $$;

COMMENT ON FUNCTION pgrondo._allowance(settings pgrondo.queue, wanted integer, OUT allowed integer, OUT held text, OUT wait double precision) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._announce(message jsonb) RETURNS void
    LANGUAGE sql
    AS $$
    SELECT pg_notify(pgrondo.control_channel(), message::text)
$$;

COMMENT ON FUNCTION pgrondo._announce(message jsonb) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._array(value jsonb, what text) RETURNS jsonb
    LANGUAGE plpgsql
    AS $$
BEGIN
    IF jsonb_typeof(value) <> 'array' THEN
        PERFORM pgrondo._refuse(format('%s must be an array, not %s', what, pgrondo._shown(value)));
    END IF;
    RETURN value;
END $$;

COMMENT ON FUNCTION pgrondo._array(value jsonb, what text) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._at(moment timestamp with time zone) RETURNS text
    LANGUAGE sql STABLE
    AS $$
    SELECT to_char(moment AT TIME ZONE 'UTC', 'YYYY-MM-DD HH24:MI:SS "UTC"')
$$;

COMMENT ON FUNCTION pgrondo._at(moment timestamp with time zone) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._attempt_rows(segment smallint, blocks bigint[]) RETURNS SETOF pgrondo.attempt_0
    LANGUAGE plpgsql STABLE
    AS $$
BEGIN
    IF segment <= 8 THEN IF segment <= 4 THEN IF segment <= 2 THEN IF segment <= 1 THEN IF segment <= 0 THEN 
        RETURN QUERY SELECT * FROM pgrondo.attempt_0 WHERE block = ANY (blocks);
     ELSE 
        RETURN QUERY SELECT * FROM pgrondo.attempt_1 WHERE block = ANY (blocks);
     END IF; ELSE 
        RETURN QUERY SELECT * FROM pgrondo.attempt_2 WHERE block = ANY (blocks);
     END IF; ELSE IF segment <= 3 THEN 
        RETURN QUERY SELECT * FROM pgrondo.attempt_3 WHERE block = ANY (blocks);
     ELSE 
        RETURN QUERY SELECT * FROM pgrondo.attempt_4 WHERE block = ANY (blocks);
     END IF; END IF; ELSE IF segment <= 6 THEN IF segment <= 5 THEN 
        RETURN QUERY SELECT * FROM pgrondo.attempt_5 WHERE block = ANY (blocks);
     ELSE 
        RETURN QUERY SELECT * FROM pgrondo.attempt_6 WHERE block = ANY (blocks);
     END IF; ELSE IF segment <= 7 THEN 
        RETURN QUERY SELECT * FROM pgrondo.attempt_7 WHERE block = ANY (blocks);
     ELSE 
        RETURN QUERY SELECT * FROM pgrondo.attempt_8 WHERE block = ANY (blocks);
     END IF; END IF; END IF; ELSE IF segment <= 12 THEN IF segment <= 10 THEN IF segment <= 9 THEN 
        RETURN QUERY SELECT * FROM pgrondo.attempt_9 WHERE block = ANY (blocks);
     ELSE 
        RETURN QUERY SELECT * FROM pgrondo.attempt_10 WHERE block = ANY (blocks);
     END IF; ELSE IF segment <= 11 THEN 
        RETURN QUERY SELECT * FROM pgrondo.attempt_11 WHERE block = ANY (blocks);
     ELSE 
        RETURN QUERY SELECT * FROM pgrondo.attempt_12 WHERE block = ANY (blocks);
     END IF; END IF; ELSE IF segment <= 14 THEN IF segment <= 13 THEN 
        RETURN QUERY SELECT * FROM pgrondo.attempt_13 WHERE block = ANY (blocks);
     ELSE 
        RETURN QUERY SELECT * FROM pgrondo.attempt_14 WHERE block = ANY (blocks);
     END IF; ELSE IF segment <= 15 THEN 
        RETURN QUERY SELECT * FROM pgrondo.attempt_15 WHERE block = ANY (blocks);
     ELSE 
        RETURN QUERY SELECT * FROM pgrondo.attempt_16 WHERE block = ANY (blocks);
     END IF; END IF; END IF; END IF;
END $$;

COMMENT ON FUNCTION pgrondo._attempt_rows(segment smallint, blocks bigint[]) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._backoff(traits jsonb, attempt integer) RETURNS double precision
    LANGUAGE plpgsql
    AS $$
DECLARE
    first CONSTANT float8 := coalesce((traits -> 'backoff')::float8, 1);
BEGIN
    RETURN least(first * 2 ^ least(attempt - coalesce((traits -> 'spent')::int, 0) - 1, 60), greatest(first, 3600)) * (1 + random() / 4);
END $$;

COMMENT ON FUNCTION pgrondo._backoff(traits jsonb, attempt integer) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._bell_key(queue text) RETURNS integer
    LANGUAGE sql IMMUTABLE
    AS $$
    SELECT hashtext(queue COLLATE "C") & 1023
$$;

COMMENT ON FUNCTION pgrondo._bell_key(queue text) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._best_priority(floors bigint[]) RETURNS smallint
    LANGUAGE sql IMMUTABLE
    AS $$
    SELECT CASE WHEN floors[1] > 0 THEN 1 WHEN floors[2] > 0 THEN 2 WHEN floors[3] > 0 THEN 3
                WHEN floors[4] > 0 THEN 4 WHEN floors[5] > 0 THEN 5 END::smallint
$$;

COMMENT ON FUNCTION pgrondo._best_priority(floors bigint[]) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._bit(id bigint) RETURNS bigint
    LANGUAGE sql IMMUTABLE
    AS $$
    SELECT 1::bigint << (id & 63)::int
$$;

COMMENT ON FUNCTION pgrondo._bit(id bigint) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._block(tickets pgrondo.ticket[]) RETURNS void
    LANGUAGE plpgsql
    AS $$
BEGIN
    INSERT INTO pgrondo.blocked (id, ready_at, attempt, priority, segment, why, queue, key, traits)
    SELECT j.id, t.ready_at, t.attempt, t.priority, t.segment, t.why, t.queue, CASE t.why WHEN 'key' THEN t.traits ->> 'key' END, t.traits
    FROM unnest(tickets) t, pgrondo._ids(t.block, t.mask) j;
END $$;

COMMENT ON FUNCTION pgrondo._block(tickets pgrondo.ticket[]) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._boolean(value jsonb, what text) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
BEGIN
    IF jsonb_typeof(value) <> 'boolean' THEN
        PERFORM pgrondo._refuse(format('%s must be true or false, not %s', what, pgrondo._shown(value)));
    END IF;
    RETURN value::boolean;
END $$;

COMMENT ON FUNCTION pgrondo._boolean(value jsonb, what text) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._cancel(ids bigint[], reason text DEFAULT NULL::text) RETURNS bigint
    LANGUAGE plpgsql
    AS $$
DECLARE
    wanted jsonb;
    bits bigint;
    t pgrondo.ticket;
    ended pgrondo.ticket[];
    handled bigint[] := '{}';
BEGIN
    WHILE cardinality(ids) > 0 LOOP
        wanted := pgrondo._mask_index(ids);
        ended := '{}';
        FOREACH t IN ARRAY pgrondo._lock_tickets(ids, '{ready, running, timer, blocked}') LOOP
            bits := t.mask & (wanted -> t.block::text)::bigint;
            handled := handled || ARRAY(SELECT id FROM pgrondo._ids(t.block, bits));
            IF t.place = 'running' THEN
                PERFORM pgrondo._split(t, bits, '{"cancel": true}');
                PERFORM pgrondo._announce(jsonb_build_object('cancel', jsonb_agg(id))) FROM pgrondo._ids(t.block, bits);
            ELSE
                t := pgrondo._remove(t, bits);
                t.outcome := 'cancelled';
                t.error := reason;
                ended := ended || t;
            END IF;
        END LOOP;
        PERFORM pgrondo._settle(ended);
        -- A job that moved between tables meanwhile was in none of them: look again.
        ids := ARRAY(
            SELECT id FROM (SELECT unnest(ids) EXCEPT SELECT unnest(handled)) missed (id)
            WHERE EXISTS (SELECT FROM pgrondo._ticket_of(id) WHERE place <> 'dead'));
    END LOOP;
    RETURN cardinality(handled);
END $$;

COMMENT ON FUNCTION pgrondo._cancel(ids bigint[], reason text) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._carry(source smallint, from_block bigint, cutoff timestamp with time zone) RETURNS bigint
    LANGUAGE plpgsql
    AS $$
DECLARE
    low CONSTANT bigint := pgrondo._next_id(source, from_block * 64 - 1) >> 6;
    high bigint := low + 511;
    live_ids bigint[];
    ids bigint[];
    t pgrondo.ticket;
BEGIN
    IF low IS NULL THEN
        RETURN NULL;
    END IF;
    WITH sized AS MATERIALIZED (
        SELECT *, sum(pgrondo._count(mask)) OVER (ORDER BY block) AS running_total FROM pgrondo._stragglers(source, low, high, cutoff)
    )
    SELECT ARRAY(SELECT j.id FROM sized s, pgrondo._ids(s.block, s.mask) j WHERE s.running_total <= 2000 AND s.live),
           ARRAY(SELECT j.id FROM sized s, pgrondo._ids(s.block, s.mask) j WHERE s.running_total <= 2000 AND NOT s.live),
           coalesce((SELECT min(block) - 1 FROM sized WHERE running_total > 2000), high)
    INTO live_ids, ids, high;

    -- A ticket's lock keeps its jobs from writing to the old segment. One that is locked stays for the next round.
    FOREACH t IN ARRAY pgrondo._try_lock_tickets(live_ids, '{ready, running, timer, blocked, dead}') LOOP
        t.segment := 0;
        PERFORM pgrondo._rewrite(t);
        ids := ids || ARRAY(SELECT id FROM pgrondo._ids(t.block, t.mask));
    END LOOP;
    IF cardinality(ids) > 0 THEN
        PERFORM pgrondo._remove_rows(source, ids, true);
    END IF;
    RETURN high + 1;
END $$;

COMMENT ON FUNCTION pgrondo._carry(source smallint, from_block bigint, cutoff timestamp with time zone) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._catch_up_timers(q text, mark pgrondo.timer_bookmark) RETURNS pgrondo.timer_bookmark
    LANGUAGE plpgsql
    AS $$
DECLARE
    earliest timestamptz;
BEGIN
    SELECT (SELECT min(due) FROM (
                SELECT t.due FROM pgrondo.timer t WHERE t.queue = q AND t.stamp >= mark.horizon
                UNION ALL
                SELECT t.due FROM unnest(mark.holes) hole, LATERAL (
                    SELECT due FROM pgrondo.timer WHERE queue = q AND stamp = hole OFFSET 0) t
                WHERE pg_visible_in_snapshot(hole, pg_current_snapshot())
                OFFSET 0) unseen),
           least(pg_snapshot_xmax(pg_current_snapshot()), pg_current_xact_id_if_assigned()),
           ARRAY(SELECT pg_snapshot_xip(pg_current_snapshot()))
    INTO earliest, mark.horizon, mark.holes;
    IF earliest <= mark.due THEN
        mark.due := earliest;
        mark.id := 0;
    END IF;
    RETURN mark;
END $$;

COMMENT ON FUNCTION pgrondo._catch_up_timers(q text, mark pgrondo.timer_bookmark) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._cause(error text) RETURNS text
    LANGUAGE sql IMMUTABLE
    AS $$
    SELECT coalesce(nullif(btrim(regexp_replace(regexp_replace(regexp_replace(
        left(split_part(btrim(error, E' \t\r\n'), E'\n', CASE WHEN strpos(error, 'Traceback (most recent call last)') > 0 THEN -1 ELSE 1 END), 300),
        '[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}|[[:alnum:]._+-]+@[[:alnum:].-]+', '#', 'g'),
        E'(?=[[:alnum:]]*[0-9])\\m[[:alnum:]]{8,}\\M|(?<=_)(?=[[:alnum:]]*[0-9])[[:alnum:]]{6,}\\M', '#', 'g'),
        '[0-9]+([.:,-][0-9]+)*', '#', 'g'), E' \t\r'), ''), 'no message')
$$;

COMMENT ON FUNCTION pgrondo._cause(error text) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._census(source smallint, above bigint, through bigint) RETURNS TABLE(chunk bigint, queue text, kind text, jobs bigint, first_at timestamp with time zone, last_at timestamp with time zone)
    LANGUAGE plpgsql STABLE
    AS $$
BEGIN
    IF source <= 8 THEN IF source <= 4 THEN IF source <= 2 THEN IF source <= 1 THEN IF source <= 0 THEN 
        RETURN QUERY SELECT j.id >> 10, j.queue, j.kind, count(*), min(j.enqueued_at), max(j.enqueued_at)
        FROM pgrondo.job_0 j WHERE j.id > above AND j.id <= through GROUP BY 1, 2, 3;
     ELSE 
        RETURN QUERY SELECT j.id >> 10, j.queue, j.kind, count(*), min(j.enqueued_at), max(j.enqueued_at)
        FROM pgrondo.job_1 j WHERE j.id > above AND j.id <= through GROUP BY 1, 2, 3;
     END IF; ELSE 
        RETURN QUERY SELECT j.id >> 10, j.queue, j.kind, count(*), min(j.enqueued_at), max(j.enqueued_at)
        FROM pgrondo.job_2 j WHERE j.id > above AND j.id <= through GROUP BY 1, 2, 3;
     END IF; ELSE IF source <= 3 THEN 
        RETURN QUERY SELECT j.id >> 10, j.queue, j.kind, count(*), min(j.enqueued_at), max(j.enqueued_at)
        FROM pgrondo.job_3 j WHERE j.id > above AND j.id <= through GROUP BY 1, 2, 3;
     ELSE 
        RETURN QUERY SELECT j.id >> 10, j.queue, j.kind, count(*), min(j.enqueued_at), max(j.enqueued_at)
        FROM pgrondo.job_4 j WHERE j.id > above AND j.id <= through GROUP BY 1, 2, 3;
     END IF; END IF; ELSE IF source <= 6 THEN IF source <= 5 THEN 
        RETURN QUERY SELECT j.id >> 10, j.queue, j.kind, count(*), min(j.enqueued_at), max(j.enqueued_at)
        FROM pgrondo.job_5 j WHERE j.id > above AND j.id <= through GROUP BY 1, 2, 3;
     ELSE 
        RETURN QUERY SELECT j.id >> 10, j.queue, j.kind, count(*), min(j.enqueued_at), max(j.enqueued_at)
        FROM pgrondo.job_6 j WHERE j.id > above AND j.id <= through GROUP BY 1, 2, 3;
     END IF; ELSE IF source <= 7 THEN 
        RETURN QUERY SELECT j.id >> 10, j.queue, j.kind, count(*), min(j.enqueued_at), max(j.enqueued_at)
        FROM pgrondo.job_7 j WHERE j.id > above AND j.id <= through GROUP BY 1, 2, 3;
     ELSE 
        RETURN QUERY SELECT j.id >> 10, j.queue, j.kind, count(*), min(j.enqueued_at), max(j.enqueued_at)
        FROM pgrondo.job_8 j WHERE j.id > above AND j.id <= through GROUP BY 1, 2, 3;
     END IF; END IF; END IF; ELSE IF source <= 12 THEN IF source <= 10 THEN IF source <= 9 THEN 
        RETURN QUERY SELECT j.id >> 10, j.queue, j.kind, count(*), min(j.enqueued_at), max(j.enqueued_at)
        FROM pgrondo.job_9 j WHERE j.id > above AND j.id <= through GROUP BY 1, 2, 3;
     ELSE 
        RETURN QUERY SELECT j.id >> 10, j.queue, j.kind, count(*), min(j.enqueued_at), max(j.enqueued_at)
        FROM pgrondo.job_10 j WHERE j.id > above AND j.id <= through GROUP BY 1, 2, 3;
     END IF; ELSE IF source <= 11 THEN 
        RETURN QUERY SELECT j.id >> 10, j.queue, j.kind, count(*), min(j.enqueued_at), max(j.enqueued_at)
        FROM pgrondo.job_11 j WHERE j.id > above AND j.id <= through GROUP BY 1, 2, 3;
     ELSE 
        RETURN QUERY SELECT j.id >> 10, j.queue, j.kind, count(*), min(j.enqueued_at), max(j.enqueued_at)
        FROM pgrondo.job_12 j WHERE j.id > above AND j.id <= through GROUP BY 1, 2, 3;
     END IF; END IF; ELSE IF source <= 14 THEN IF source <= 13 THEN 
        RETURN QUERY SELECT j.id >> 10, j.queue, j.kind, count(*), min(j.enqueued_at), max(j.enqueued_at)
        FROM pgrondo.job_13 j WHERE j.id > above AND j.id <= through GROUP BY 1, 2, 3;
     ELSE 
        RETURN QUERY SELECT j.id >> 10, j.queue, j.kind, count(*), min(j.enqueued_at), max(j.enqueued_at)
        FROM pgrondo.job_14 j WHERE j.id > above AND j.id <= through GROUP BY 1, 2, 3;
     END IF; ELSE IF source <= 15 THEN 
        RETURN QUERY SELECT j.id >> 10, j.queue, j.kind, count(*), min(j.enqueued_at), max(j.enqueued_at)
        FROM pgrondo.job_15 j WHERE j.id > above AND j.id <= through GROUP BY 1, 2, 3;
     ELSE 
        RETURN QUERY SELECT j.id >> 10, j.queue, j.kind, count(*), min(j.enqueued_at), max(j.enqueued_at)
        FROM pgrondo.job_16 j WHERE j.id > above AND j.id <= through GROUP BY 1, 2, 3;
     END IF; END IF; END IF; END IF;
END $$;

COMMENT ON FUNCTION pgrondo._census(source smallint, above bigint, through bigint) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._check_choice(word text, known text[], what text) RETURNS void
    LANGUAGE plpgsql
    AS $$
BEGIN
    IF word = ANY (known) THEN
        RETURN;
    END IF;
    PERFORM pgrondo._refuse(
        format('unknown %s %s: did you mean "%s"?', what, pgrondo._shown(to_jsonb(word)), pgrondo._nearest(coalesce(word, ''), known)),
        'Choose from: ' || array_to_string(known, ', ') || '.');
END $$;

COMMENT ON FUNCTION pgrondo._check_choice(word text, known text[], what text) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._check_claim_options(options jsonb) RETURNS bigint
    LANGUAGE plpgsql
    AS $$
BEGIN
    IF (CASE jsonb_typeof(options) WHEN 'object' THEN options - '{max_bytes, mark}'::text[] <> '{}' ELSE true END) THEN
        options := pgrondo._given(options, '{max_bytes, mark}', 'claim option');
    END IF;
    IF jsonb_typeof(options -> 'mark') NOT IN ('array', 'null') THEN
        PERFORM pgrondo._refuse('mark must be what an earlier claim of this queue returned, not ' || pgrondo._shown(options -> 'mark'));
    END IF;
    IF NOT options ? 'max_bytes' OR (options -> 'max_bytes' BETWEEN '1' AND '1e18' AND strpos(options ->> 'max_bytes', '.') = 0) THEN
        RETURN (options -> 'max_bytes')::bigint;
    END IF;
    RETURN pgrondo._integer(nullif(options -> 'max_bytes', 'null'), 'max_bytes', 1);
END $$;

COMMENT ON FUNCTION pgrondo._check_claim_options(options jsonb) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._check_job(job jsonb) RETURNS void
    LANGUAGE plpgsql
    AS $$
BEGIN
    PERFORM pgrondo._check_keys(job, '{kind, args, queue, options}', 'job field');
    PERFORM pgrondo._check_names(pgrondo._text(nullif(job -> 'kind', 'null'), 'kind'),
                                 coalesce(pgrondo._text(nullif(job -> 'queue', 'null'), 'queue'), 'default'));
END $$;

COMMENT ON FUNCTION pgrondo._check_job(job jsonb) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._check_keys(object jsonb, known text[], what text) RETURNS void
    LANGUAGE plpgsql
    AS $$
BEGIN
    IF jsonb_typeof(object) <> 'object' THEN
        PERFORM pgrondo._refuse(format('expected a JSON object of %ss, not %s', what, pgrondo._shown(object)));
    END IF;
    IF object - known <> '{}' THEN
        PERFORM pgrondo._check_choice((SELECT min(k) FROM jsonb_object_keys(object - known) k), known, what);
    END IF;
END $$;

COMMENT ON FUNCTION pgrondo._check_keys(object jsonb, known text[], what text) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._check_name(value text, what text) RETURNS void
    LANGUAGE plpgsql
    AS $$
BEGIN
    IF coalesce(value, '') = '' THEN
        PERFORM pgrondo._refuse(format('the %s is empty: give it a name of 1 to 1000 bytes', what));
    ELSIF NOT pgrondo._is_name(value) THEN
        PERFORM pgrondo._refuse(format('the %s is %s bytes long: the limit is 1000', what, octet_length(value)));
    END IF;
END $$;

COMMENT ON FUNCTION pgrondo._check_name(value text, what text) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._check_names(kind text, queue text) RETURNS void
    LANGUAGE plpgsql
    AS $$
BEGIN
    PERFORM pgrondo._check_name(kind, 'kind');
    PERFORM pgrondo._check_name(queue, 'queue');
END $$;

COMMENT ON FUNCTION pgrondo._check_names(kind text, queue text) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._check_rate_limits(names text[]) RETURNS text[]
    LANGUAGE plpgsql STRICT
    AS $$
DECLARE
    missing text;
BEGIN
    -- The lock keeps them from being dropped before this commits.
    SELECT n INTO missing FROM unnest(names) n WHERE NOT EXISTS (SELECT FROM pgrondo.rate_limit WHERE name = n FOR KEY SHARE);
    IF FOUND THEN
        PERFORM pgrondo._refuse(format('there is no rate limit named %s', to_jsonb(missing)),
            coalesce('Did you mean "' || pgrondo._nearest(missing, ARRAY(SELECT name FROM pgrondo.rate_limit)) || '"? ', '')
            || 'Create it with set_rate_limit.');
    END IF;
    RETURN nullif(names, '{}');
END $$;

COMMENT ON FUNCTION pgrondo._check_rate_limits(names text[]) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._check_size(value jsonb, what text) RETURNS integer
    LANGUAGE plpgsql
    AS $$
DECLARE
    size int := pgrondo._large_size(value);
BEGIN
    IF size > 33554432 THEN
        PERFORM pgrondo._refuse(format('%s bytes is too large for %s: the limit is 32 MiB', size, what),
            'Store the data elsewhere and pass a reference to it.');
    END IF;
    RETURN size;
END $$;

COMMENT ON FUNCTION pgrondo._check_size(value jsonb, what text) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._check_timezone(zone text) RETURNS void
    LANGUAGE plpgsql
    AS $_$
BEGIN
    PERFORM pgrondo._check_name(zone, 'time zone');
    IF zone COLLATE "C" ~* '^(utc|gmt|etc/gmt([+]([0-9]|1[0-2])|-([0-9]|1[0-4]))|(?!posix/|right/)[a-z]+(/[a-z_-]+){1,2})$' THEN
        BEGIN
            PERFORM now() AT TIME ZONE zone;
            RETURN;
        EXCEPTION WHEN invalid_parameter_value THEN
            NULL;
        END;
    END IF;
    PERFORM pgrondo._refuse(
        format('unknown time zone "%s"%s', zone, '; did you mean "' || pgrondo._suggest_timezone(zone) || '"?'),
        'Use UTC or an IANA name of the form Area/City, as listed in pg_timezone_names.');
END $_$;

COMMENT ON FUNCTION pgrondo._check_timezone(zone text) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._claim_only_job(q text, of_worker uuid, of_lease bigint, source smallint, horizon xid8, holes xid8[], OUT job pgrondo.claimed) RETURNS pgrondo.claimed
    LANGUAGE plpgsql
    AS $$
BEGIN
    IF source <= 8 THEN IF source <= 4 THEN IF source <= 2 THEN IF source <= 1 THEN IF source <= 0 THEN 
        WITH taken AS (
            DELETE FROM pgrondo.ready WHERE ctid = (
                SELECT ctid FROM pgrondo.ready
                WHERE ctid = (SELECT min(ctid) FROM (
                          SELECT ctid FROM pgrondo.ready
                          WHERE queue = q AND lane = ANY ('{0,1,2,3,4,5,6,7,8,9,10}') AND stamp >= horizon LIMIT 2
                      ) new HAVING count(*) = 1)
                  AND mask = pgrondo._bit(first_id) AND traits IS NULL AND segment = source
                  AND NOT EXISTS (SELECT FROM pgrondo.timer WHERE queue = q AND stamp >= horizon)
                  AND NOT EXISTS (SELECT FROM pgrondo.queue WHERE name = q AND num_nonnulls(paused_at, max_running, rate, rate_limits) > 0)
                  AND (holes = '{}' OR pgrondo._left_nothing(q, holes))
                FOR UPDATE SKIP LOCKED)
            RETURNING first_id, block, mask, ready_at, attempt, lane
        ), leased AS (
            INSERT INTO pgrondo.running
            SELECT of_lease, block, mask, ready_at, clock_timestamp(), of_worker, attempt, lane, source, q FROM taken
        )
        SELECT j.id, j.kind, j.args, t.attempt + 1, t.lane::int, j.enqueued_at, greatest(t.ready_at, j.enqueued_at), j.options, NULL::jsonb
        INTO job FROM taken t, LATERAL (SELECT * FROM pgrondo.job_0 WHERE id = t.first_id OFFSET 0) j;
     ELSE 
        WITH taken AS (
            DELETE FROM pgrondo.ready WHERE ctid = (
                SELECT ctid FROM pgrondo.ready
                WHERE ctid = (SELECT min(ctid) FROM (
                          SELECT ctid FROM pgrondo.ready
                          WHERE queue = q AND lane = ANY ('{0,1,2,3,4,5,6,7,8,9,10}') AND stamp >= horizon LIMIT 2
                      ) new HAVING count(*) = 1)
                  AND mask = pgrondo._bit(first_id) AND traits IS NULL AND segment = source
                  AND NOT EXISTS (SELECT FROM pgrondo.timer WHERE queue = q AND stamp >= horizon)
                  AND NOT EXISTS (SELECT FROM pgrondo.queue WHERE name = q AND num_nonnulls(paused_at, max_running, rate, rate_limits) > 0)
                  AND (holes = '{}' OR pgrondo._left_nothing(q, holes))
                FOR UPDATE SKIP LOCKED)
            RETURNING first_id, block, mask, ready_at, attempt, lane
        ), leased AS (
            INSERT INTO pgrondo.running
            SELECT of_lease, block, mask, ready_at, clock_timestamp(), of_worker, attempt, lane, source, q FROM taken
        )
        SELECT j.id, j.kind, j.args, t.attempt + 1, t.lane::int, j.enqueued_at, greatest(t.ready_at, j.enqueued_at), j.options, NULL::jsonb
        INTO job FROM taken t, LATERAL (SELECT * FROM pgrondo.job_1 WHERE id = t.first_id OFFSET 0) j;
     END IF; ELSE 
        WITH taken AS (
            DELETE FROM pgrondo.ready WHERE ctid = (
                SELECT ctid FROM pgrondo.ready
                WHERE ctid = (SELECT min(ctid) FROM (
                          SELECT ctid FROM pgrondo.ready
                          WHERE queue = q AND lane = ANY ('{0,1,2,3,4,5,6,7,8,9,10}') AND stamp >= horizon LIMIT 2
                      ) new HAVING count(*) = 1)
                  AND mask = pgrondo._bit(first_id) AND traits IS NULL AND segment = source
                  AND NOT EXISTS (SELECT FROM pgrondo.timer WHERE queue = q AND stamp >= horizon)
                  AND NOT EXISTS (SELECT FROM pgrondo.queue WHERE name = q AND num_nonnulls(paused_at, max_running, rate, rate_limits) > 0)
                  AND (holes = '{}' OR pgrondo._left_nothing(q, holes))
                FOR UPDATE SKIP LOCKED)
            RETURNING first_id, block, mask, ready_at, attempt, lane
        ), leased AS (
            INSERT INTO pgrondo.running
            SELECT of_lease, block, mask, ready_at, clock_timestamp(), of_worker, attempt, lane, source, q FROM taken
        )
        SELECT j.id, j.kind, j.args, t.attempt + 1, t.lane::int, j.enqueued_at, greatest(t.ready_at, j.enqueued_at), j.options, NULL::jsonb
        INTO job FROM taken t, LATERAL (SELECT * FROM pgrondo.job_2 WHERE id = t.first_id OFFSET 0) j;
     END IF; ELSE IF source <= 3 THEN 
        WITH taken AS (
            DELETE FROM pgrondo.ready WHERE ctid = (
                SELECT ctid FROM pgrondo.ready
                WHERE ctid = (SELECT min(ctid) FROM (
                          SELECT ctid FROM pgrondo.ready
                          WHERE queue = q AND lane = ANY ('{0,1,2,3,4,5,6,7,8,9,10}') AND stamp >= horizon LIMIT 2
                      ) new HAVING count(*) = 1)
                  AND mask = pgrondo._bit(first_id) AND traits IS NULL AND segment = source
                  AND NOT EXISTS (SELECT FROM pgrondo.timer WHERE queue = q AND stamp >= horizon)
                  AND NOT EXISTS (SELECT FROM pgrondo.queue WHERE name = q AND num_nonnulls(paused_at, max_running, rate, rate_limits) > 0)
                  AND (holes = '{}' OR pgrondo._left_nothing(q, holes))
                FOR UPDATE SKIP LOCKED)
            RETURNING first_id, block, mask, ready_at, attempt, lane
        ), leased AS (
            INSERT INTO pgrondo.running
            SELECT of_lease, block, mask, ready_at, clock_timestamp(), of_worker, attempt, lane, source, q FROM taken
        )
        SELECT j.id, j.kind, j.args, t.attempt + 1, t.lane::int, j.enqueued_at, greatest(t.ready_at, j.enqueued_at), j.options, NULL::jsonb
        INTO job FROM taken t, LATERAL (SELECT * FROM pgrondo.job_3 WHERE id = t.first_id OFFSET 0) j;
     ELSE 
        WITH taken AS (
            DELETE FROM pgrondo.ready WHERE ctid = (
                SELECT ctid FROM pgrondo.ready
                WHERE ctid = (SELECT min(ctid) FROM (
                          SELECT ctid FROM pgrondo.ready
                          WHERE queue = q AND lane = ANY ('{0,1,2,3,4,5,6,7,8,9,10}') AND stamp >= horizon LIMIT 2
                      ) new HAVING count(*) = 1)
                  AND mask = pgrondo._bit(first_id) AND traits IS NULL AND segment = source
                  AND NOT EXISTS (SELECT FROM pgrondo.timer WHERE queue = q AND stamp >= horizon)
                  AND NOT EXISTS (SELECT FROM pgrondo.queue WHERE name = q AND num_nonnulls(paused_at, max_running, rate, rate_limits) > 0)
                  AND (holes = '{}' OR pgrondo._left_nothing(q, holes))
                FOR UPDATE SKIP LOCKED)
            RETURNING first_id, block, mask, ready_at, attempt, lane
        ), leased AS (
            INSERT INTO pgrondo.running
            SELECT of_lease, block, mask, ready_at, clock_timestamp(), of_worker, attempt, lane, source, q FROM taken
        )
        SELECT j.id, j.kind, j.args, t.attempt + 1, t.lane::int, j.enqueued_at, greatest(t.ready_at, j.enqueued_at), j.options, NULL::jsonb
        INTO job FROM taken t, LATERAL (SELECT * FROM pgrondo.job_4 WHERE id = t.first_id OFFSET 0) j;
     END IF; END IF; ELSE IF source <= 6 THEN IF source <= 5 THEN 
        WITH taken AS (
            DELETE FROM pgrondo.ready WHERE ctid = (
                SELECT ctid FROM pgrondo.ready
                WHERE ctid = (SELECT min(ctid) FROM (
                          SELECT ctid FROM pgrondo.ready
                          WHERE queue = q AND lane = ANY ('{0,1,2,3,4,5,6,7,8,9,10}') AND stamp >= horizon LIMIT 2
                      ) new HAVING count(*) = 1)
                  AND mask = pgrondo._bit(first_id) AND traits IS NULL AND segment = source
                  AND NOT EXISTS (SELECT FROM pgrondo.timer WHERE queue = q AND stamp >= horizon)
                  AND NOT EXISTS (SELECT FROM pgrondo.queue WHERE name = q AND num_nonnulls(paused_at, max_running, rate, rate_limits) > 0)
                  AND (holes = '{}' OR pgrondo._left_nothing(q, holes))
                FOR UPDATE SKIP LOCKED)
            RETURNING first_id, block, mask, ready_at, attempt, lane
        ), leased AS (
            INSERT INTO pgrondo.running
            SELECT of_lease, block, mask, ready_at, clock_timestamp(), of_worker, attempt, lane, source, q FROM taken
        )
        SELECT j.id, j.kind, j.args, t.attempt + 1, t.lane::int, j.enqueued_at, greatest(t.ready_at, j.enqueued_at), j.options, NULL::jsonb
        INTO job FROM taken t, LATERAL (SELECT * FROM pgrondo.job_5 WHERE id = t.first_id OFFSET 0) j;
     ELSE 
        WITH taken AS (
            DELETE FROM pgrondo.ready WHERE ctid = (
                SELECT ctid FROM pgrondo.ready
                WHERE ctid = (SELECT min(ctid) FROM (
                          SELECT ctid FROM pgrondo.ready
                          WHERE queue = q AND lane = ANY ('{0,1,2,3,4,5,6,7,8,9,10}') AND stamp >= horizon LIMIT 2
                      ) new HAVING count(*) = 1)
                  AND mask = pgrondo._bit(first_id) AND traits IS NULL AND segment = source
                  AND NOT EXISTS (SELECT FROM pgrondo.timer WHERE queue = q AND stamp >= horizon)
                  AND NOT EXISTS (SELECT FROM pgrondo.queue WHERE name = q AND num_nonnulls(paused_at, max_running, rate, rate_limits) > 0)
                  AND (holes = '{}' OR pgrondo._left_nothing(q, holes))
                FOR UPDATE SKIP LOCKED)
            RETURNING first_id, block, mask, ready_at, attempt, lane
        ), leased AS (
            INSERT INTO pgrondo.running
            SELECT of_lease, block, mask, ready_at, clock_timestamp(), of_worker, attempt, lane, source, q FROM taken
        )
        SELECT j.id, j.kind, j.args, t.attempt + 1, t.lane::int, j.enqueued_at, greatest(t.ready_at, j.enqueued_at), j.options, NULL::jsonb
        INTO job FROM taken t, LATERAL (SELECT * FROM pgrondo.job_6 WHERE id = t.first_id OFFSET 0) j;
     END IF; ELSE IF source <= 7 THEN 
        WITH taken AS (
            DELETE FROM pgrondo.ready WHERE ctid = (
                SELECT ctid FROM pgrondo.ready
                WHERE ctid = (SELECT min(ctid) FROM (
                          SELECT ctid FROM pgrondo.ready
                          WHERE queue = q AND lane = ANY ('{0,1,2,3,4,5,6,7,8,9,10}') AND stamp >= horizon LIMIT 2
                      ) new HAVING count(*) = 1)
                  AND mask = pgrondo._bit(first_id) AND traits IS NULL AND segment = source
                  AND NOT EXISTS (SELECT FROM pgrondo.timer WHERE queue = q AND stamp >= horizon)
                  AND NOT EXISTS (SELECT FROM pgrondo.queue WHERE name = q AND num_nonnulls(paused_at, max_running, rate, rate_limits) > 0)
                  AND (holes = '{}' OR pgrondo._left_nothing(q, holes))
                FOR UPDATE SKIP LOCKED)
            RETURNING first_id, block, mask, ready_at, attempt, lane
        ), leased AS (
            INSERT INTO pgrondo.running
            SELECT of_lease, block, mask, ready_at, clock_timestamp(), of_worker, attempt, lane, source, q FROM taken
        )
        SELECT j.id, j.kind, j.args, t.attempt + 1, t.lane::int, j.enqueued_at, greatest(t.ready_at, j.enqueued_at), j.options, NULL::jsonb
        INTO job FROM taken t, LATERAL (SELECT * FROM pgrondo.job_7 WHERE id = t.first_id OFFSET 0) j;
     ELSE 
        WITH taken AS (
            DELETE FROM pgrondo.ready WHERE ctid = (
                SELECT ctid FROM pgrondo.ready
                WHERE ctid = (SELECT min(ctid) FROM (
                          SELECT ctid FROM pgrondo.ready
                          WHERE queue = q AND lane = ANY ('{0,1,2,3,4,5,6,7,8,9,10}') AND stamp >= horizon LIMIT 2
                      ) new HAVING count(*) = 1)
                  AND mask = pgrondo._bit(first_id) AND traits IS NULL AND segment = source
                  AND NOT EXISTS (SELECT FROM pgrondo.timer WHERE queue = q AND stamp >= horizon)
                  AND NOT EXISTS (SELECT FROM pgrondo.queue WHERE name = q AND num_nonnulls(paused_at, max_running, rate, rate_limits) > 0)
                  AND (holes = '{}' OR pgrondo._left_nothing(q, holes))
                FOR UPDATE SKIP LOCKED)
            RETURNING first_id, block, mask, ready_at, attempt, lane
        ), leased AS (
            INSERT INTO pgrondo.running
            SELECT of_lease, block, mask, ready_at, clock_timestamp(), of_worker, attempt, lane, source, q FROM taken
        )
        SELECT j.id, j.kind, j.args, t.attempt + 1, t.lane::int, j.enqueued_at, greatest(t.ready_at, j.enqueued_at), j.options, NULL::jsonb
        INTO job FROM taken t, LATERAL (SELECT * FROM pgrondo.job_8 WHERE id = t.first_id OFFSET 0) j;
     END IF; END IF; END IF; ELSE IF source <= 12 THEN IF source <= 10 THEN IF source <= 9 THEN 
        WITH taken AS (
            DELETE FROM pgrondo.ready WHERE ctid = (
                SELECT ctid FROM pgrondo.ready
                WHERE ctid = (SELECT min(ctid) FROM (
                          SELECT ctid FROM pgrondo.ready
                          WHERE queue = q AND lane = ANY ('{0,1,2,3,4,5,6,7,8,9,10}') AND stamp >= horizon LIMIT 2
                      ) new HAVING count(*) = 1)
                  AND mask = pgrondo._bit(first_id) AND traits IS NULL AND segment = source
                  AND NOT EXISTS (SELECT FROM pgrondo.timer WHERE queue = q AND stamp >= horizon)
                  AND NOT EXISTS (SELECT FROM pgrondo.queue WHERE name = q AND num_nonnulls(paused_at, max_running, rate, rate_limits) > 0)
                  AND (holes = '{}' OR pgrondo._left_nothing(q, holes))
                FOR UPDATE SKIP LOCKED)
            RETURNING first_id, block, mask, ready_at, attempt, lane
        ), leased AS (
            INSERT INTO pgrondo.running
            SELECT of_lease, block, mask, ready_at, clock_timestamp(), of_worker, attempt, lane, source, q FROM taken
        )
        SELECT j.id, j.kind, j.args, t.attempt + 1, t.lane::int, j.enqueued_at, greatest(t.ready_at, j.enqueued_at), j.options, NULL::jsonb
        INTO job FROM taken t, LATERAL (SELECT * FROM pgrondo.job_9 WHERE id = t.first_id OFFSET 0) j;
     ELSE 
        WITH taken AS (
            DELETE FROM pgrondo.ready WHERE ctid = (
                SELECT ctid FROM pgrondo.ready
                WHERE ctid = (SELECT min(ctid) FROM (
                          SELECT ctid FROM pgrondo.ready
                          WHERE queue = q AND lane = ANY ('{0,1,2,3,4,5,6,7,8,9,10}') AND stamp >= horizon LIMIT 2
                      ) new HAVING count(*) = 1)
                  AND mask = pgrondo._bit(first_id) AND traits IS NULL AND segment = source
                  AND NOT EXISTS (SELECT FROM pgrondo.timer WHERE queue = q AND stamp >= horizon)
                  AND NOT EXISTS (SELECT FROM pgrondo.queue WHERE name = q AND num_nonnulls(paused_at, max_running, rate, rate_limits) > 0)
                  AND (holes = '{}' OR pgrondo._left_nothing(q, holes))
                FOR UPDATE SKIP LOCKED)
            RETURNING first_id, block, mask, ready_at, attempt, lane
        ), leased AS (
            INSERT INTO pgrondo.running
            SELECT of_lease, block, mask, ready_at, clock_timestamp(), of_worker, attempt, lane, source, q FROM taken
        )
        SELECT j.id, j.kind, j.args, t.attempt + 1, t.lane::int, j.enqueued_at, greatest(t.ready_at, j.enqueued_at), j.options, NULL::jsonb
        INTO job FROM taken t, LATERAL (SELECT * FROM pgrondo.job_10 WHERE id = t.first_id OFFSET 0) j;
     END IF; ELSE IF source <= 11 THEN 
        WITH taken AS (
            DELETE FROM pgrondo.ready WHERE ctid = (
                SELECT ctid FROM pgrondo.ready
                WHERE ctid = (SELECT min(ctid) FROM (
                          SELECT ctid FROM pgrondo.ready
                          WHERE queue = q AND lane = ANY ('{0,1,2,3,4,5,6,7,8,9,10}') AND stamp >= horizon LIMIT 2
                      ) new HAVING count(*) = 1)
                  AND mask = pgrondo._bit(first_id) AND traits IS NULL AND segment = source
                  AND NOT EXISTS (SELECT FROM pgrondo.timer WHERE queue = q AND stamp >= horizon)
                  AND NOT EXISTS (SELECT FROM pgrondo.queue WHERE name = q AND num_nonnulls(paused_at, max_running, rate, rate_limits) > 0)
                  AND (holes = '{}' OR pgrondo._left_nothing(q, holes))
                FOR UPDATE SKIP LOCKED)
            RETURNING first_id, block, mask, ready_at, attempt, lane
        ), leased AS (
            INSERT INTO pgrondo.running
            SELECT of_lease, block, mask, ready_at, clock_timestamp(), of_worker, attempt, lane, source, q FROM taken
        )
        SELECT j.id, j.kind, j.args, t.attempt + 1, t.lane::int, j.enqueued_at, greatest(t.ready_at, j.enqueued_at), j.options, NULL::jsonb
        INTO job FROM taken t, LATERAL (SELECT * FROM pgrondo.job_11 WHERE id = t.first_id OFFSET 0) j;
     ELSE 
        WITH taken AS (
            DELETE FROM pgrondo.ready WHERE ctid = (
                SELECT ctid FROM pgrondo.ready
                WHERE ctid = (SELECT min(ctid) FROM (
                          SELECT ctid FROM pgrondo.ready
                          WHERE queue = q AND lane = ANY ('{0,1,2,3,4,5,6,7,8,9,10}') AND stamp >= horizon LIMIT 2
                      ) new HAVING count(*) = 1)
                  AND mask = pgrondo._bit(first_id) AND traits IS NULL AND segment = source
                  AND NOT EXISTS (SELECT FROM pgrondo.timer WHERE queue = q AND stamp >= horizon)
                  AND NOT EXISTS (SELECT FROM pgrondo.queue WHERE name = q AND num_nonnulls(paused_at, max_running, rate, rate_limits) > 0)
                  AND (holes = '{}' OR pgrondo._left_nothing(q, holes))
                FOR UPDATE SKIP LOCKED)
            RETURNING first_id, block, mask, ready_at, attempt, lane
        ), leased AS (
            INSERT INTO pgrondo.running
            SELECT of_lease, block, mask, ready_at, clock_timestamp(), of_worker, attempt, lane, source, q FROM taken
        )
        SELECT j.id, j.kind, j.args, t.attempt + 1, t.lane::int, j.enqueued_at, greatest(t.ready_at, j.enqueued_at), j.options, NULL::jsonb
        INTO job FROM taken t, LATERAL (SELECT * FROM pgrondo.job_12 WHERE id = t.first_id OFFSET 0) j;
     END IF; END IF; ELSE IF source <= 14 THEN IF source <= 13 THEN 
        WITH taken AS (
            DELETE FROM pgrondo.ready WHERE ctid = (
                SELECT ctid FROM pgrondo.ready
                WHERE ctid = (SELECT min(ctid) FROM (
                          SELECT ctid FROM pgrondo.ready
                          WHERE queue = q AND lane = ANY ('{0,1,2,3,4,5,6,7,8,9,10}') AND stamp >= horizon LIMIT 2
                      ) new HAVING count(*) = 1)
                  AND mask = pgrondo._bit(first_id) AND traits IS NULL AND segment = source
                  AND NOT EXISTS (SELECT FROM pgrondo.timer WHERE queue = q AND stamp >= horizon)
                  AND NOT EXISTS (SELECT FROM pgrondo.queue WHERE name = q AND num_nonnulls(paused_at, max_running, rate, rate_limits) > 0)
                  AND (holes = '{}' OR pgrondo._left_nothing(q, holes))
                FOR UPDATE SKIP LOCKED)
            RETURNING first_id, block, mask, ready_at, attempt, lane
        ), leased AS (
            INSERT INTO pgrondo.running
            SELECT of_lease, block, mask, ready_at, clock_timestamp(), of_worker, attempt, lane, source, q FROM taken
        )
        SELECT j.id, j.kind, j.args, t.attempt + 1, t.lane::int, j.enqueued_at, greatest(t.ready_at, j.enqueued_at), j.options, NULL::jsonb
        INTO job FROM taken t, LATERAL (SELECT * FROM pgrondo.job_13 WHERE id = t.first_id OFFSET 0) j;
     ELSE 
        WITH taken AS (
            DELETE FROM pgrondo.ready WHERE ctid = (
                SELECT ctid FROM pgrondo.ready
                WHERE ctid = (SELECT min(ctid) FROM (
                          SELECT ctid FROM pgrondo.ready
                          WHERE queue = q AND lane = ANY ('{0,1,2,3,4,5,6,7,8,9,10}') AND stamp >= horizon LIMIT 2
                      ) new HAVING count(*) = 1)
                  AND mask = pgrondo._bit(first_id) AND traits IS NULL AND segment = source
                  AND NOT EXISTS (SELECT FROM pgrondo.timer WHERE queue = q AND stamp >= horizon)
                  AND NOT EXISTS (SELECT FROM pgrondo.queue WHERE name = q AND num_nonnulls(paused_at, max_running, rate, rate_limits) > 0)
                  AND (holes = '{}' OR pgrondo._left_nothing(q, holes))
                FOR UPDATE SKIP LOCKED)
            RETURNING first_id, block, mask, ready_at, attempt, lane
        ), leased AS (
            INSERT INTO pgrondo.running
            SELECT of_lease, block, mask, ready_at, clock_timestamp(), of_worker, attempt, lane, source, q FROM taken
        )
        SELECT j.id, j.kind, j.args, t.attempt + 1, t.lane::int, j.enqueued_at, greatest(t.ready_at, j.enqueued_at), j.options, NULL::jsonb
        INTO job FROM taken t, LATERAL (SELECT * FROM pgrondo.job_14 WHERE id = t.first_id OFFSET 0) j;
     END IF; ELSE IF source <= 15 THEN 
        WITH taken AS (
            DELETE FROM pgrondo.ready WHERE ctid = (
                SELECT ctid FROM pgrondo.ready
                WHERE ctid = (SELECT min(ctid) FROM (
                          SELECT ctid FROM pgrondo.ready
                          WHERE queue = q AND lane = ANY ('{0,1,2,3,4,5,6,7,8,9,10}') AND stamp >= horizon LIMIT 2
                      ) new HAVING count(*) = 1)
                  AND mask = pgrondo._bit(first_id) AND traits IS NULL AND segment = source
                  AND NOT EXISTS (SELECT FROM pgrondo.timer WHERE queue = q AND stamp >= horizon)
                  AND NOT EXISTS (SELECT FROM pgrondo.queue WHERE name = q AND num_nonnulls(paused_at, max_running, rate, rate_limits) > 0)
                  AND (holes = '{}' OR pgrondo._left_nothing(q, holes))
                FOR UPDATE SKIP LOCKED)
            RETURNING first_id, block, mask, ready_at, attempt, lane
        ), leased AS (
            INSERT INTO pgrondo.running
            SELECT of_lease, block, mask, ready_at, clock_timestamp(), of_worker, attempt, lane, source, q FROM taken
        )
        SELECT j.id, j.kind, j.args, t.attempt + 1, t.lane::int, j.enqueued_at, greatest(t.ready_at, j.enqueued_at), j.options, NULL::jsonb
        INTO job FROM taken t, LATERAL (SELECT * FROM pgrondo.job_15 WHERE id = t.first_id OFFSET 0) j;
     ELSE 
        WITH taken AS (
            DELETE FROM pgrondo.ready WHERE ctid = (
                SELECT ctid FROM pgrondo.ready
                WHERE ctid = (SELECT min(ctid) FROM (
                          SELECT ctid FROM pgrondo.ready
                          WHERE queue = q AND lane = ANY ('{0,1,2,3,4,5,6,7,8,9,10}') AND stamp >= horizon LIMIT 2
                      ) new HAVING count(*) = 1)
                  AND mask = pgrondo._bit(first_id) AND traits IS NULL AND segment = source
                  AND NOT EXISTS (SELECT FROM pgrondo.timer WHERE queue = q AND stamp >= horizon)
                  AND NOT EXISTS (SELECT FROM pgrondo.queue WHERE name = q AND num_nonnulls(paused_at, max_running, rate, rate_limits) > 0)
                  AND (holes = '{}' OR pgrondo._left_nothing(q, holes))
                FOR UPDATE SKIP LOCKED)
            RETURNING first_id, block, mask, ready_at, attempt, lane
        ), leased AS (
            INSERT INTO pgrondo.running
            SELECT of_lease, block, mask, ready_at, clock_timestamp(), of_worker, attempt, lane, source, q FROM taken
        )
        SELECT j.id, j.kind, j.args, t.attempt + 1, t.lane::int, j.enqueued_at, greatest(t.ready_at, j.enqueued_at), j.options, NULL::jsonb
        INTO job FROM taken t, LATERAL (SELECT * FROM pgrondo.job_16 WHERE id = t.first_id OFFSET 0) j;
     END IF; END IF; END IF; END IF;
END $$;

COMMENT ON FUNCTION pgrondo._claim_only_job(q text, of_worker uuid, of_lease bigint, source smallint, horizon xid8, holes xid8[], OUT job pgrondo.claimed) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._claimed_options(options jsonb, traits jsonb) RETURNS jsonb
    LANGUAGE plpgsql STABLE
    AS $$
BEGIN
    RETURN pgrondo._with(options, jsonb_strip_nulls(jsonb_build_object(
        'solo', nullif((traits -> 'crashes')::int >= 2, false),
        'max_attempts', CASE WHEN traits ? 'spent' THEN pgrondo._max_attempts(traits) END)));
END $$;

COMMENT ON FUNCTION pgrondo._claimed_options(options jsonb, traits jsonb) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._clamp_error(error text) RETURNS text
    LANGUAGE sql IMMUTABLE
    AS $$
    -- The cause is at the start of some errors and at the end of others.
    SELECT CASE WHEN length(error) > 65536 THEN left(error, 32760) || E'\n[... cut ...]\n' || right(error, 32760) ELSE error END
$$;

COMMENT ON FUNCTION pgrondo._clamp_error(error text) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._clock_change(early timestamp with time zone, late timestamp with time zone, zone text) RETURNS timestamp with time zone
    LANGUAGE plpgsql STABLE
    AS $$
DECLARE
    middle timestamptz;
BEGIN
    WHILE late - early > interval '1 second' LOOP
        middle := to_timestamp(floor((extract(epoch FROM early) + extract(epoch FROM late)) / 2));
        IF pgrondo._utc_offset(middle, zone) = pgrondo._utc_offset(early, zone) THEN
            early := middle;
        ELSE
            late := middle;
        END IF;
    END LOOP;
    RETURN late;
END $$;

COMMENT ON FUNCTION pgrondo._clock_change(early timestamp with time zone, late timestamp with time zone, zone text) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._contains(haystack text, lowered_needle text) RETURNS boolean
    LANGUAGE sql IMMUTABLE
    AS $$
    SELECT strpos(lower(haystack COLLATE "default"), lowered_needle COLLATE "default") > 0
$$;

COMMENT ON FUNCTION pgrondo._contains(haystack text, lowered_needle text) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._count(mask bigint) RETURNS integer
    LANGUAGE sql IMMUTABLE
    AS $$
    SELECT bit_count(mask::bit(64))::int
$$;

COMMENT ON FUNCTION pgrondo._count(mask bigint) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._count_enqueued(above bigint, through bigint) RETURNS text[]
    LANGUAGE plpgsql
    AS $$
DECLARE
    names text[];
    counts bigint[];
BEGIN
    WITH census AS MATERIALIZED (
        SELECT c.* FROM pgrondo.segment s, pgrondo._census(s.segment, above, through) c
    ), summarised AS (
        INSERT INTO pgrondo.summary AS old
        SELECT chunk, min(first_at), max(last_at), array_agg(DISTINCT queue), array_agg(DISTINCT kind) FROM census GROUP BY chunk
        ON CONFLICT (chunk) DO UPDATE SET first_at = least(old.first_at, excluded.first_at), last_at = greatest(old.last_at, excluded.last_at),
            queues = ARRAY(SELECT DISTINCT unnest(old.queues || excluded.queues)), kinds = ARRAY(SELECT DISTINCT unnest(old.kinds || excluded.kinds))
    )
    SELECT array_agg(queue), array_agg(jobs) INTO names, counts FROM (SELECT queue, sum(jobs) AS jobs FROM census GROUP BY 1) c;
    PERFORM pgrondo._add_enqueued(names, counts);
    RETURN names;
END $$;

COMMENT ON FUNCTION pgrondo._count_enqueued(above bigint, through bigint) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._count_running(q text, OUT jobs bigint, OUT leases bigint[]) RETURNS record
    LANGUAGE plpgsql
    AS $$
DECLARE
    listed CONSTANT bigint[] := (
        SELECT b.leases FROM pgrondo._newest_bucket('running:' || q) b WHERE b.counted_at IS NULL);
BEGIN
    IF listed IS NULL THEN
        SELECT sum(pgrondo._count(mask)), array_agg(DISTINCT lease) INTO jobs, leases FROM pgrondo.running WHERE queue = q;
    ELSE
        SELECT sum(pgrondo._count(mask)), array_agg(DISTINCT lease) INTO jobs, leases FROM pgrondo.running WHERE lease = ANY (listed) AND queue = q;
    END IF;
    jobs := coalesce(jobs, 0);
END $$;

COMMENT ON FUNCTION pgrondo._count_running(q text, OUT jobs bigint, OUT leases bigint[]) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._cron_field(list text, field text, low integer, high integer, names text[] DEFAULT NULL::text[]) RETURNS integer[]
    LANGUAGE plpgsql
    AS $_$
DECLARE
    item text;
    parts text[];
    found_values int[] := '{}';
BEGIN
    FOREACH item IN ARRAY string_to_array(list, ',') LOOP
        IF field = 'day of month' AND item ~ '^l(-([12]?[0-9]|30))?$' THEN
            found_values := found_values || (coalesce(nullif(substr(item, 2), '')::int, 0) - 1);
        ELSIF field = 'day of week' AND item ~ '^[a-z0-9]+(l|#[1-5])$' THEN
            parts := regexp_match(item, '^(.+)(?:l|#(.))$');
            found_values := found_values
                || (10 * coalesce(parts[2]::int, 6) + pgrondo._cron_value(parts[1], field, low, high, names) % 7);
        ELSE
            found_values := found_values || pgrondo._cron_range(item, field, low, high, names);
        END IF;
    END LOOP;
    RETURN ARRAY(
        SELECT DISTINCT CASE WHEN field = 'day of week' AND value = 7 THEN 0 ELSE value END
        FROM unnest(found_values) AS value ORDER BY 1);
END $_$;

COMMENT ON FUNCTION pgrondo._cron_field(list text, field text, low integer, high integer, names text[]) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._cron_fields(spec text) RETURNS text[]
    LANGUAGE plpgsql
    AS $$
DECLARE
    words CONSTANT jsonb := '{
        "@yearly": "0 0 1 1 *", "@annually": "0 0 1 1 *", "@monthly": "0 0 1 * *", "@weekly": "0 0 * * 0",
        "@daily": "0 0 * * *", "@midnight": "0 0 * * *", "@hourly": "0 * * * *", "@minutely": "* * * * *"}';
    fields CONSTANT text[] := string_to_array(coalesce(words ->> spec, spec), ' ');
BEGIN
    IF spec LIKE '@%' AND NOT words ? spec THEN
        PERFORM pgrondo._refuse('that word is unknown',
            'The words are @yearly, @monthly, @weekly, @daily, @hourly, @minutely, and @every with a duration.');
    END IF;
    IF cardinality(fields) NOT IN (5, 6) THEN
        PERFORM pgrondo._refuse(format('it needs 5 fields, or 6 with the seconds first, and has %s', cardinality(fields)),
            'The fields are minute, hour, day of month, month and day of week. For an interval, write "@every 90s".');
    END IF;
    RETURN array_replace(CASE cardinality(fields) WHEN 5 THEN '0'::text || fields ELSE fields END, '?', '*');
END $$;

COMMENT ON FUNCTION pgrondo._cron_fields(spec text) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._cron_has_day(cron record, day date) RETURNS boolean
    LANGUAGE plpgsql IMMUTABLE
    AS $$
DECLARE
    of_month CONSTANT int := extract(day FROM day);
    of_week CONSTANT int := extract(dow FROM day);
    from_end CONSTANT int := day - (date_trunc('month', day::timestamp) + interval '1 month')::date;
BEGIN
    RETURN (cron.days IS NULL AND cron.weekdays IS NULL) OR coalesce(
        cron.days && ARRAY[of_month, from_end]
        OR cron.weekdays && ARRAY[of_week, 10 * ((of_month + 6) / 7) + of_week]
        OR (from_end >= -7 AND 60 + of_week = ANY (cron.weekdays)),
        false);
END $$;

COMMENT ON FUNCTION pgrondo._cron_has_day(cron record, day date) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._cron_range(item text, field text, low integer, high integer, names text[]) RETURNS integer[]
    LANGUAGE plpgsql
    AS $_$
DECLARE
    parts CONSTANT text[] := regexp_match(item, '^(?:[*]|([a-z0-9]+)(?:-([a-z0-9]+))?)(?:/([0-9]{1,9}))?$');
    step CONSTANT int := coalesce(parts[3]::int, 1);
    first_value int := low;
    last_value int := high;
BEGIN
    IF parts IS NULL THEN
        PERFORM pgrondo._refuse(format('the %s field cannot hold "%s"', field, item),
            'A field is *, a value, a range such as 1-5, a step such as */10, or a list of those.');
    END IF;
    IF step NOT BETWEEN 1 AND high - low + 1 THEN
        PERFORM pgrondo._refuse(format('a step in the %s field is from 1 to %s, not %s', field, high - low + 1, step),
            'For any other interval, write a spec such as "@every 90m".');
    END IF;
    IF parts[1] IS NOT NULL THEN
        first_value := pgrondo._cron_value(parts[1], field, low, high, names);
        IF parts[2] IS NOT NULL THEN
            last_value := pgrondo._cron_value(parts[2], field, low, high, names);
        ELSIF parts[3] IS NULL THEN
            last_value := first_value;
        END IF;
    END IF;
    -- Sunday is both 0 and 7, so fri-sun runs forwards.
    IF field = 'day of week' AND last_value = 0 AND first_value > 0 THEN
        last_value := 7;
    END IF;
    IF first_value > last_value THEN
        PERFORM pgrondo._refuse(format('the range "%s" in the %s field runs backwards', item, field),
            format('To wrap around, write two ranges: %s-%s,%s-%s.', first_value, high, low, last_value));
    END IF;
    RETURN ARRAY(SELECT generate_series(first_value, last_value, step));
END $_$;

COMMENT ON FUNCTION pgrondo._cron_range(item text, field text, low integer, high integer, names text[]) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._cron_value(word text, field text, low integer, high integer, names text[]) RETURNS integer
    LANGUAGE plpgsql
    AS $_$
DECLARE
    value int;
BEGIN
    IF word ~ '^[0-9]{1,9}$' THEN
        value := word::int;
    ELSE
        SELECT low + place - 1 INTO value
        FROM unnest(names) WITH ORDINALITY AS known (name, place)
        WHERE word IN (name, left(name, 3));
    END IF;
    IF value IS NULL OR value NOT BETWEEN low AND high THEN
        PERFORM pgrondo._refuse(format('the %s field takes %s to %s%s, not "%s"', field, low, high,
            ' or a name such as ' || left(names[2], 3), word));
    END IF;
    RETURN value;
END $_$;

COMMENT ON FUNCTION pgrondo._cron_value(word text, field text, low integer, high integer, names text[]) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._cron_wall_time(cron record, wall timestamp without time zone) RETURNS timestamp without time zone
    LANGUAGE plpgsql IMMUTABLE
    AS $$
BEGIN
    LOOP
        IF extract(month FROM wall)::int <> ALL (cron.months) THEN
            wall := date_trunc('month', wall) + interval '1 month';
        ELSIF NOT pgrondo._cron_has_day(cron, wall::date) THEN
            wall := date_trunc('day', wall) + interval '1 day';
        ELSIF extract(hour FROM wall)::int <> ALL (cron.hours) THEN
            wall := date_trunc('hour', wall) + interval '1 hour';
        ELSE
            WHILE extract(minute FROM wall)::int <> ALL (cron.minutes) AND extract(minute FROM wall) < 59 LOOP
                wall := date_trunc('minute', wall) + interval '1 minute';
            END LOOP;
            WHILE extract(second FROM wall)::int <> ALL (cron.seconds) AND extract(second FROM wall) < 59 LOOP
                wall := wall + interval '1 second';
            END LOOP;
            IF extract(minute FROM wall)::int = ANY (cron.minutes) AND extract(second FROM wall)::int = ANY (cron.seconds) THEN
                RETURN wall;
            END IF;
            wall := date_trunc('minute', wall) + interval '1 minute';
        END IF;
    END LOOP;
END $$;

COMMENT ON FUNCTION pgrondo._cron_wall_time(cron record, wall timestamp without time zone) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._debit(settings pgrondo.queue, lease bigint, jobs integer) RETURNS void
    LANGUAGE plpgsql
    AS $$
DECLARE
    at CONSTANT timestamptz := clock_timestamp();
    cap pgrondo.bucket;
    new_since timestamptz;
BEGIN
    PERFORM pgrondo._save_bucket(t.bucket, t.tokens - jobs, at, NULL) FROM pgrondo._tokens(settings, at) t;
    IF settings.max_running IS NOT NULL THEN
        -- A cap's counted_at is its first use, and is cleared once it is no longer new.
        SELECT * INTO cap FROM pgrondo._newest_bucket('running:' || settings.name);
        new_since := CASE WHEN NOT FOUND THEN at WHEN cap.counted_at > at - interval '10 seconds' THEN cap.counted_at END;
        PERFORM pgrondo._save_bucket('running:' || settings.name, NULL, new_since, (pgrondo._count_running(settings.name)).leases || lease);
    END IF;
END $$;

COMMENT ON FUNCTION pgrondo._debit(settings pgrondo.queue, lease bigint, jobs integer) IS 'Part of the job queue';

CREATE PROCEDURE pgrondo._define(IN definition text)
    LANGUAGE plpgsql
    AS $$
DECLARE
    part text[] := regexp_match(definition, 'IN SEGMENT ([a-z_.]+):(.*)END IN SEGMENT;');
BEGIN
    EXECUTE replace(definition, 'IN SEGMENT ' || part[1] || ':' || part[2] || 'END IN SEGMENT;',
        pgrondo._dispatch(part[1], part[2], 0, 16));
END $$;

COMMENT ON PROCEDURE pgrondo._define(IN definition text) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._delete_jobs(source smallint, ids bigint[]) RETURNS void
    LANGUAGE plpgsql
    AS $$
BEGIN
    PERFORM pgrondo._remove_rows(source, ids, false), pgrondo._forget_state(ids);
    DELETE FROM pgrondo.edge WHERE id = ANY (ids);
    PERFORM pgrondo._forget_summaries(chunk * 1024, chunk * 1024) FROM (SELECT DISTINCT id >> 10 FROM unnest(ids) id) c (chunk);
END $$;

COMMENT ON FUNCTION pgrondo._delete_jobs(source smallint, ids bigint[]) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._describe(source smallint, ids bigint[]) RETURNS SETOF pgrondo.jobs
    LANGUAGE plpgsql STABLE
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET enable_material TO 'off'
    SET join_collapse_limit TO '1'
    AS $$
        BEGIN
            IF source <= 8 THEN IF source <= 4 THEN IF source <= 2 THEN IF source <= 1 THEN IF source <= 0 THEN 
                IF EXISTS (SELECT FROM pgrondo.job_0 WHERE id = ANY (ids)) THEN
                    RETURN QUERY 
        SELECT j.id, j.queue, j.kind, j.args,
               coalesce(live.state, CASE t.why WHEN 'retry' THEN 'retrying' WHEN 'signal' THEN 'blocked' ELSE t.why END,
                        CASE WHEN b.id IS NOT NULL THEN 'blocked' END, CASE last.outcome WHEN 'discarded' THEN 'dead' ELSE last.outcome END) AS state,
               coalesce(live.attempt, t.attempt, b.attempt, last.attempt) AS attempt,
               greatest(last.attempt, coalesce((j.options -> 'max_attempts')::int, 20)
                   + coalesce((coalesce(live.traits, t.traits, b.traits) -> 'spent')::int, 0)) AS max_attempts,
               coalesce((j.options -> 'priority')::int, 3) AS priority,
               j.options ->> 'key' AS key,
               j.enqueued_at,
               CASE WHEN t.id IS NOT NULL THEN nullif(t.due, 'infinity')
                    WHEN live.attempt > (live.state = 'running')::int THEN live.due
                    ELSE greatest(b.ready_at, (j.options ->> 'run_at')::timestamptz, j.enqueued_at) END AS run_at,
               last.ended_at AS finished_at,
               CASE WHEN last.outcome = 'completed' THEN NULL ELSE coalesce(last.error, (
                   SELECT a.error FROM pgrondo.attempt_0 a WHERE a.block = j.id >> 6 AND (a.mask >> (j.id & 63)::int) & 1 = 1 AND a.error IS NOT NULL
                   ORDER BY a.ended_at DESC LIMIT 1)) END AS error,
               last.result,
               coalesce(live.started_at, last.started_at, (
                   SELECT max(a.started_at) FROM pgrondo.attempt_0 a WHERE a.block = j.id >> 6 AND (a.mask >> (j.id & 63)::int) & 1 = 1)) AS started_at,
               j.options -> 'meta' AS meta,
               (j.options -> 'batch')::bigint AS batch,
               coalesce(j.options - 'meta', '{}') AS options,
               CASE WHEN num_nonnulls(p.fraction, p.message) > 0 THEN jsonb_build_object('fraction', p.fraction, 'message', p.message) END AS progress,
               p.checkpoint
        FROM pgrondo.job_0 j
        LEFT JOIN pgrondo._live live ON live.block = j.id >> 6 AND (live.mask >> (j.id & 63)::int) & 1 = 1
        LEFT JOIN pgrondo.timer t ON t.id = j.id
        LEFT JOIN pgrondo.blocked b ON b.id = j.id
        LEFT JOIN pgrondo.progress p ON p.id = j.id
        LEFT JOIN pgrondo.attempt_0 last ON last.block = j.id >> 6 AND (last.mask >> (j.id & 63)::int) & 1 = 1 AND last.final
     WHERE j.id = ANY (ids);
                END IF;
             ELSE 
                IF EXISTS (SELECT FROM pgrondo.job_1 WHERE id = ANY (ids)) THEN
                    RETURN QUERY 
        SELECT j.id, j.queue, j.kind, j.args,
               coalesce(live.state, CASE t.why WHEN 'retry' THEN 'retrying' WHEN 'signal' THEN 'blocked' ELSE t.why END,
                        CASE WHEN b.id IS NOT NULL THEN 'blocked' END, CASE last.outcome WHEN 'discarded' THEN 'dead' ELSE last.outcome END) AS state,
               coalesce(live.attempt, t.attempt, b.attempt, last.attempt) AS attempt,
               greatest(last.attempt, coalesce((j.options -> 'max_attempts')::int, 20)
                   + coalesce((coalesce(live.traits, t.traits, b.traits) -> 'spent')::int, 0)) AS max_attempts,
               coalesce((j.options -> 'priority')::int, 3) AS priority,
               j.options ->> 'key' AS key,
               j.enqueued_at,
               CASE WHEN t.id IS NOT NULL THEN nullif(t.due, 'infinity')
                    WHEN live.attempt > (live.state = 'running')::int THEN live.due
                    ELSE greatest(b.ready_at, (j.options ->> 'run_at')::timestamptz, j.enqueued_at) END AS run_at,
               last.ended_at AS finished_at,
               CASE WHEN last.outcome = 'completed' THEN NULL ELSE coalesce(last.error, (
                   SELECT a.error FROM pgrondo.attempt_1 a WHERE a.block = j.id >> 6 AND (a.mask >> (j.id & 63)::int) & 1 = 1 AND a.error IS NOT NULL
                   ORDER BY a.ended_at DESC LIMIT 1)) END AS error,
               last.result,
               coalesce(live.started_at, last.started_at, (
                   SELECT max(a.started_at) FROM pgrondo.attempt_1 a WHERE a.block = j.id >> 6 AND (a.mask >> (j.id & 63)::int) & 1 = 1)) AS started_at,
               j.options -> 'meta' AS meta,
               (j.options -> 'batch')::bigint AS batch,
               coalesce(j.options - 'meta', '{}') AS options,
               CASE WHEN num_nonnulls(p.fraction, p.message) > 0 THEN jsonb_build_object('fraction', p.fraction, 'message', p.message) END AS progress,
               p.checkpoint
        FROM pgrondo.job_1 j
        LEFT JOIN pgrondo._live live ON live.block = j.id >> 6 AND (live.mask >> (j.id & 63)::int) & 1 = 1
        LEFT JOIN pgrondo.timer t ON t.id = j.id
        LEFT JOIN pgrondo.blocked b ON b.id = j.id
        LEFT JOIN pgrondo.progress p ON p.id = j.id
        LEFT JOIN pgrondo.attempt_1 last ON last.block = j.id >> 6 AND (last.mask >> (j.id & 63)::int) & 1 = 1 AND last.final
     WHERE j.id = ANY (ids);
                END IF;
             END IF; ELSE 
                IF EXISTS (SELECT FROM pgrondo.job_2 WHERE id = ANY (ids)) THEN
                    RETURN QUERY 
        SELECT j.id, j.queue, j.kind, j.args,
               coalesce(live.state, CASE t.why WHEN 'retry' THEN 'retrying' WHEN 'signal' THEN 'blocked' ELSE t.why END,
                        CASE WHEN b.id IS NOT NULL THEN 'blocked' END, CASE last.outcome WHEN 'discarded' THEN 'dead' ELSE last.outcome END) AS state,
               coalesce(live.attempt, t.attempt, b.attempt, last.attempt) AS attempt,
               greatest(last.attempt, coalesce((j.options -> 'max_attempts')::int, 20)
                   + coalesce((coalesce(live.traits, t.traits, b.traits) -> 'spent')::int, 0)) AS max_attempts,
               coalesce((j.options -> 'priority')::int, 3) AS priority,
               j.options ->> 'key' AS key,
               j.enqueued_at,
               CASE WHEN t.id IS NOT NULL THEN nullif(t.due, 'infinity')
                    WHEN live.attempt > (live.state = 'running')::int THEN live.due
                    ELSE greatest(b.ready_at, (j.options ->> 'run_at')::timestamptz, j.enqueued_at) END AS run_at,
               last.ended_at AS finished_at,
               CASE WHEN last.outcome = 'completed' THEN NULL ELSE coalesce(last.error, (
                   SELECT a.error FROM pgrondo.attempt_2 a WHERE a.block = j.id >> 6 AND (a.mask >> (j.id & 63)::int) & 1 = 1 AND a.error IS NOT NULL
                   ORDER BY a.ended_at DESC LIMIT 1)) END AS error,
               last.result,
               coalesce(live.started_at, last.started_at, (
                   SELECT max(a.started_at) FROM pgrondo.attempt_2 a WHERE a.block = j.id >> 6 AND (a.mask >> (j.id & 63)::int) & 1 = 1)) AS started_at,
               j.options -> 'meta' AS meta,
               (j.options -> 'batch')::bigint AS batch,
               coalesce(j.options - 'meta', '{}') AS options,
               CASE WHEN num_nonnulls(p.fraction, p.message) > 0 THEN jsonb_build_object('fraction', p.fraction, 'message', p.message) END AS progress,
               p.checkpoint
        FROM pgrondo.job_2 j
        LEFT JOIN pgrondo._live live ON live.block = j.id >> 6 AND (live.mask >> (j.id & 63)::int) & 1 = 1
        LEFT JOIN pgrondo.timer t ON t.id = j.id
        LEFT JOIN pgrondo.blocked b ON b.id = j.id
        LEFT JOIN pgrondo.progress p ON p.id = j.id
        LEFT JOIN pgrondo.attempt_2 last ON last.block = j.id >> 6 AND (last.mask >> (j.id & 63)::int) & 1 = 1 AND last.final
     WHERE j.id = ANY (ids);
                END IF;
             END IF; ELSE IF source <= 3 THEN 
                IF EXISTS (SELECT FROM pgrondo.job_3 WHERE id = ANY (ids)) THEN
                    RETURN QUERY 
        SELECT j.id, j.queue, j.kind, j.args,
               coalesce(live.state, CASE t.why WHEN 'retry' THEN 'retrying' WHEN 'signal' THEN 'blocked' ELSE t.why END,
                        CASE WHEN b.id IS NOT NULL THEN 'blocked' END, CASE last.outcome WHEN 'discarded' THEN 'dead' ELSE last.outcome END) AS state,
               coalesce(live.attempt, t.attempt, b.attempt, last.attempt) AS attempt,
               greatest(last.attempt, coalesce((j.options -> 'max_attempts')::int, 20)
                   + coalesce((coalesce(live.traits, t.traits, b.traits) -> 'spent')::int, 0)) AS max_attempts,
               coalesce((j.options -> 'priority')::int, 3) AS priority,
               j.options ->> 'key' AS key,
               j.enqueued_at,
               CASE WHEN t.id IS NOT NULL THEN nullif(t.due, 'infinity')
                    WHEN live.attempt > (live.state = 'running')::int THEN live.due
                    ELSE greatest(b.ready_at, (j.options ->> 'run_at')::timestamptz, j.enqueued_at) END AS run_at,
               last.ended_at AS finished_at,
               CASE WHEN last.outcome = 'completed' THEN NULL ELSE coalesce(last.error, (
                   SELECT a.error FROM pgrondo.attempt_3 a WHERE a.block = j.id >> 6 AND (a.mask >> (j.id & 63)::int) & 1 = 1 AND a.error IS NOT NULL
                   ORDER BY a.ended_at DESC LIMIT 1)) END AS error,
               last.result,
               coalesce(live.started_at, last.started_at, (
                   SELECT max(a.started_at) FROM pgrondo.attempt_3 a WHERE a.block = j.id >> 6 AND (a.mask >> (j.id & 63)::int) & 1 = 1)) AS started_at,
               j.options -> 'meta' AS meta,
               (j.options -> 'batch')::bigint AS batch,
               coalesce(j.options - 'meta', '{}') AS options,
               CASE WHEN num_nonnulls(p.fraction, p.message) > 0 THEN jsonb_build_object('fraction', p.fraction, 'message', p.message) END AS progress,
               p.checkpoint
        FROM pgrondo.job_3 j
        LEFT JOIN pgrondo._live live ON live.block = j.id >> 6 AND (live.mask >> (j.id & 63)::int) & 1 = 1
        LEFT JOIN pgrondo.timer t ON t.id = j.id
        LEFT JOIN pgrondo.blocked b ON b.id = j.id
        LEFT JOIN pgrondo.progress p ON p.id = j.id
        LEFT JOIN pgrondo.attempt_3 last ON last.block = j.id >> 6 AND (last.mask >> (j.id & 63)::int) & 1 = 1 AND last.final
     WHERE j.id = ANY (ids);
                END IF;
             ELSE 
                IF EXISTS (SELECT FROM pgrondo.job_4 WHERE id = ANY (ids)) THEN
                    RETURN QUERY 
        SELECT j.id, j.queue, j.kind, j.args,
               coalesce(live.state, CASE t.why WHEN 'retry' THEN 'retrying' WHEN 'signal' THEN 'blocked' ELSE t.why END,
                        CASE WHEN b.id IS NOT NULL THEN 'blocked' END, CASE last.outcome WHEN 'discarded' THEN 'dead' ELSE last.outcome END) AS state,
               coalesce(live.attempt, t.attempt, b.attempt, last.attempt) AS attempt,
               greatest(last.attempt, coalesce((j.options -> 'max_attempts')::int, 20)
                   + coalesce((coalesce(live.traits, t.traits, b.traits) -> 'spent')::int, 0)) AS max_attempts,
               coalesce((j.options -> 'priority')::int, 3) AS priority,
               j.options ->> 'key' AS key,
               j.enqueued_at,
               CASE WHEN t.id IS NOT NULL THEN nullif(t.due, 'infinity')
                    WHEN live.attempt > (live.state = 'running')::int THEN live.due
                    ELSE greatest(b.ready_at, (j.options ->> 'run_at')::timestamptz, j.enqueued_at) END AS run_at,
               last.ended_at AS finished_at,
               CASE WHEN last.outcome = 'completed' THEN NULL ELSE coalesce(last.error, (
                   SELECT a.error FROM pgrondo.attempt_4 a WHERE a.block = j.id >> 6 AND (a.mask >> (j.id & 63)::int) & 1 = 1 AND a.error IS NOT NULL
                   ORDER BY a.ended_at DESC LIMIT 1)) END AS error,
               last.result,
               coalesce(live.started_at, last.started_at, (
                   SELECT max(a.started_at) FROM pgrondo.attempt_4 a WHERE a.block = j.id >> 6 AND (a.mask >> (j.id & 63)::int) & 1 = 1)) AS started_at,
               j.options -> 'meta' AS meta,
               (j.options -> 'batch')::bigint AS batch,
               coalesce(j.options - 'meta', '{}') AS options,
               CASE WHEN num_nonnulls(p.fraction, p.message) > 0 THEN jsonb_build_object('fraction', p.fraction, 'message', p.message) END AS progress,
               p.checkpoint
        FROM pgrondo.job_4 j
        LEFT JOIN pgrondo._live live ON live.block = j.id >> 6 AND (live.mask >> (j.id & 63)::int) & 1 = 1
        LEFT JOIN pgrondo.timer t ON t.id = j.id
        LEFT JOIN pgrondo.blocked b ON b.id = j.id
        LEFT JOIN pgrondo.progress p ON p.id = j.id
        LEFT JOIN pgrondo.attempt_4 last ON last.block = j.id >> 6 AND (last.mask >> (j.id & 63)::int) & 1 = 1 AND last.final
     WHERE j.id = ANY (ids);
                END IF;
             END IF; END IF; ELSE IF source <= 6 THEN IF source <= 5 THEN 
                IF EXISTS (SELECT FROM pgrondo.job_5 WHERE id = ANY (ids)) THEN
                    RETURN QUERY 
        SELECT j.id, j.queue, j.kind, j.args,
               coalesce(live.state, CASE t.why WHEN 'retry' THEN 'retrying' WHEN 'signal' THEN 'blocked' ELSE t.why END,
                        CASE WHEN b.id IS NOT NULL THEN 'blocked' END, CASE last.outcome WHEN 'discarded' THEN 'dead' ELSE last.outcome END) AS state,
               coalesce(live.attempt, t.attempt, b.attempt, last.attempt) AS attempt,
               greatest(last.attempt, coalesce((j.options -> 'max_attempts')::int, 20)
                   + coalesce((coalesce(live.traits, t.traits, b.traits) -> 'spent')::int, 0)) AS max_attempts,
               coalesce((j.options -> 'priority')::int, 3) AS priority,
               j.options ->> 'key' AS key,
               j.enqueued_at,
               CASE WHEN t.id IS NOT NULL THEN nullif(t.due, 'infinity')
                    WHEN live.attempt > (live.state = 'running')::int THEN live.due
                    ELSE greatest(b.ready_at, (j.options ->> 'run_at')::timestamptz, j.enqueued_at) END AS run_at,
               last.ended_at AS finished_at,
               CASE WHEN last.outcome = 'completed' THEN NULL ELSE coalesce(last.error, (
                   SELECT a.error FROM pgrondo.attempt_5 a WHERE a.block = j.id >> 6 AND (a.mask >> (j.id & 63)::int) & 1 = 1 AND a.error IS NOT NULL
                   ORDER BY a.ended_at DESC LIMIT 1)) END AS error,
               last.result,
               coalesce(live.started_at, last.started_at, (
                   SELECT max(a.started_at) FROM pgrondo.attempt_5 a WHERE a.block = j.id >> 6 AND (a.mask >> (j.id & 63)::int) & 1 = 1)) AS started_at,
               j.options -> 'meta' AS meta,
               (j.options -> 'batch')::bigint AS batch,
               coalesce(j.options - 'meta', '{}') AS options,
               CASE WHEN num_nonnulls(p.fraction, p.message) > 0 THEN jsonb_build_object('fraction', p.fraction, 'message', p.message) END AS progress,
               p.checkpoint
        FROM pgrondo.job_5 j
        LEFT JOIN pgrondo._live live ON live.block = j.id >> 6 AND (live.mask >> (j.id & 63)::int) & 1 = 1
        LEFT JOIN pgrondo.timer t ON t.id = j.id
        LEFT JOIN pgrondo.blocked b ON b.id = j.id
        LEFT JOIN pgrondo.progress p ON p.id = j.id
        LEFT JOIN pgrondo.attempt_5 last ON last.block = j.id >> 6 AND (last.mask >> (j.id & 63)::int) & 1 = 1 AND last.final
     WHERE j.id = ANY (ids);
                END IF;
             ELSE 
                IF EXISTS (SELECT FROM pgrondo.job_6 WHERE id = ANY (ids)) THEN
                    RETURN QUERY 
        SELECT j.id, j.queue, j.kind, j.args,
               coalesce(live.state, CASE t.why WHEN 'retry' THEN 'retrying' WHEN 'signal' THEN 'blocked' ELSE t.why END,
                        CASE WHEN b.id IS NOT NULL THEN 'blocked' END, CASE last.outcome WHEN 'discarded' THEN 'dead' ELSE last.outcome END) AS state,
               coalesce(live.attempt, t.attempt, b.attempt, last.attempt) AS attempt,
               greatest(last.attempt, coalesce((j.options -> 'max_attempts')::int, 20)
                   + coalesce((coalesce(live.traits, t.traits, b.traits) -> 'spent')::int, 0)) AS max_attempts,
               coalesce((j.options -> 'priority')::int, 3) AS priority,
               j.options ->> 'key' AS key,
               j.enqueued_at,
               CASE WHEN t.id IS NOT NULL THEN nullif(t.due, 'infinity')
                    WHEN live.attempt > (live.state = 'running')::int THEN live.due
                    ELSE greatest(b.ready_at, (j.options ->> 'run_at')::timestamptz, j.enqueued_at) END AS run_at,
               last.ended_at AS finished_at,
               CASE WHEN last.outcome = 'completed' THEN NULL ELSE coalesce(last.error, (
                   SELECT a.error FROM pgrondo.attempt_6 a WHERE a.block = j.id >> 6 AND (a.mask >> (j.id & 63)::int) & 1 = 1 AND a.error IS NOT NULL
                   ORDER BY a.ended_at DESC LIMIT 1)) END AS error,
               last.result,
               coalesce(live.started_at, last.started_at, (
                   SELECT max(a.started_at) FROM pgrondo.attempt_6 a WHERE a.block = j.id >> 6 AND (a.mask >> (j.id & 63)::int) & 1 = 1)) AS started_at,
               j.options -> 'meta' AS meta,
               (j.options -> 'batch')::bigint AS batch,
               coalesce(j.options - 'meta', '{}') AS options,
               CASE WHEN num_nonnulls(p.fraction, p.message) > 0 THEN jsonb_build_object('fraction', p.fraction, 'message', p.message) END AS progress,
               p.checkpoint
        FROM pgrondo.job_6 j
        LEFT JOIN pgrondo._live live ON live.block = j.id >> 6 AND (live.mask >> (j.id & 63)::int) & 1 = 1
        LEFT JOIN pgrondo.timer t ON t.id = j.id
        LEFT JOIN pgrondo.blocked b ON b.id = j.id
        LEFT JOIN pgrondo.progress p ON p.id = j.id
        LEFT JOIN pgrondo.attempt_6 last ON last.block = j.id >> 6 AND (last.mask >> (j.id & 63)::int) & 1 = 1 AND last.final
     WHERE j.id = ANY (ids);
                END IF;
             END IF; ELSE IF source <= 7 THEN 
                IF EXISTS (SELECT FROM pgrondo.job_7 WHERE id = ANY (ids)) THEN
                    RETURN QUERY 
        SELECT j.id, j.queue, j.kind, j.args,
               coalesce(live.state, CASE t.why WHEN 'retry' THEN 'retrying' WHEN 'signal' THEN 'blocked' ELSE t.why END,
                        CASE WHEN b.id IS NOT NULL THEN 'blocked' END, CASE last.outcome WHEN 'discarded' THEN 'dead' ELSE last.outcome END) AS state,
               coalesce(live.attempt, t.attempt, b.attempt, last.attempt) AS attempt,
               greatest(last.attempt, coalesce((j.options -> 'max_attempts')::int, 20)
                   + coalesce((coalesce(live.traits, t.traits, b.traits) -> 'spent')::int, 0)) AS max_attempts,
               coalesce((j.options -> 'priority')::int, 3) AS priority,
               j.options ->> 'key' AS key,
               j.enqueued_at,
               CASE WHEN t.id IS NOT NULL THEN nullif(t.due, 'infinity')
                    WHEN live.attempt > (live.state = 'running')::int THEN live.due
                    ELSE greatest(b.ready_at, (j.options ->> 'run_at')::timestamptz, j.enqueued_at) END AS run_at,
               last.ended_at AS finished_at,
               CASE WHEN last.outcome = 'completed' THEN NULL ELSE coalesce(last.error, (
                   SELECT a.error FROM pgrondo.attempt_7 a WHERE a.block = j.id >> 6 AND (a.mask >> (j.id & 63)::int) & 1 = 1 AND a.error IS NOT NULL
                   ORDER BY a.ended_at DESC LIMIT 1)) END AS error,
               last.result,
               coalesce(live.started_at, last.started_at, (
                   SELECT max(a.started_at) FROM pgrondo.attempt_7 a WHERE a.block = j.id >> 6 AND (a.mask >> (j.id & 63)::int) & 1 = 1)) AS started_at,
               j.options -> 'meta' AS meta,
               (j.options -> 'batch')::bigint AS batch,
               coalesce(j.options - 'meta', '{}') AS options,
               CASE WHEN num_nonnulls(p.fraction, p.message) > 0 THEN jsonb_build_object('fraction', p.fraction, 'message', p.message) END AS progress,
               p.checkpoint
        FROM pgrondo.job_7 j
        LEFT JOIN pgrondo._live live ON live.block = j.id >> 6 AND (live.mask >> (j.id & 63)::int) & 1 = 1
        LEFT JOIN pgrondo.timer t ON t.id = j.id
        LEFT JOIN pgrondo.blocked b ON b.id = j.id
        LEFT JOIN pgrondo.progress p ON p.id = j.id
        LEFT JOIN pgrondo.attempt_7 last ON last.block = j.id >> 6 AND (last.mask >> (j.id & 63)::int) & 1 = 1 AND last.final
     WHERE j.id = ANY (ids);
                END IF;
             ELSE 
                IF EXISTS (SELECT FROM pgrondo.job_8 WHERE id = ANY (ids)) THEN
                    RETURN QUERY 
        SELECT j.id, j.queue, j.kind, j.args,
               coalesce(live.state, CASE t.why WHEN 'retry' THEN 'retrying' WHEN 'signal' THEN 'blocked' ELSE t.why END,
                        CASE WHEN b.id IS NOT NULL THEN 'blocked' END, CASE last.outcome WHEN 'discarded' THEN 'dead' ELSE last.outcome END) AS state,
               coalesce(live.attempt, t.attempt, b.attempt, last.attempt) AS attempt,
               greatest(last.attempt, coalesce((j.options -> 'max_attempts')::int, 20)
                   + coalesce((coalesce(live.traits, t.traits, b.traits) -> 'spent')::int, 0)) AS max_attempts,
               coalesce((j.options -> 'priority')::int, 3) AS priority,
               j.options ->> 'key' AS key,
               j.enqueued_at,
               CASE WHEN t.id IS NOT NULL THEN nullif(t.due, 'infinity')
                    WHEN live.attempt > (live.state = 'running')::int THEN live.due
                    ELSE greatest(b.ready_at, (j.options ->> 'run_at')::timestamptz, j.enqueued_at) END AS run_at,
               last.ended_at AS finished_at,
               CASE WHEN last.outcome = 'completed' THEN NULL ELSE coalesce(last.error, (
                   SELECT a.error FROM pgrondo.attempt_8 a WHERE a.block = j.id >> 6 AND (a.mask >> (j.id & 63)::int) & 1 = 1 AND a.error IS NOT NULL
                   ORDER BY a.ended_at DESC LIMIT 1)) END AS error,
               last.result,
               coalesce(live.started_at, last.started_at, (
                   SELECT max(a.started_at) FROM pgrondo.attempt_8 a WHERE a.block = j.id >> 6 AND (a.mask >> (j.id & 63)::int) & 1 = 1)) AS started_at,
               j.options -> 'meta' AS meta,
               (j.options -> 'batch')::bigint AS batch,
               coalesce(j.options - 'meta', '{}') AS options,
               CASE WHEN num_nonnulls(p.fraction, p.message) > 0 THEN jsonb_build_object('fraction', p.fraction, 'message', p.message) END AS progress,
               p.checkpoint
        FROM pgrondo.job_8 j
        LEFT JOIN pgrondo._live live ON live.block = j.id >> 6 AND (live.mask >> (j.id & 63)::int) & 1 = 1
        LEFT JOIN pgrondo.timer t ON t.id = j.id
        LEFT JOIN pgrondo.blocked b ON b.id = j.id
        LEFT JOIN pgrondo.progress p ON p.id = j.id
        LEFT JOIN pgrondo.attempt_8 last ON last.block = j.id >> 6 AND (last.mask >> (j.id & 63)::int) & 1 = 1 AND last.final
     WHERE j.id = ANY (ids);
                END IF;
             END IF; END IF; END IF; ELSE IF source <= 12 THEN IF source <= 10 THEN IF source <= 9 THEN 
                IF EXISTS (SELECT FROM pgrondo.job_9 WHERE id = ANY (ids)) THEN
                    RETURN QUERY 
        SELECT j.id, j.queue, j.kind, j.args,
               coalesce(live.state, CASE t.why WHEN 'retry' THEN 'retrying' WHEN 'signal' THEN 'blocked' ELSE t.why END,
                        CASE WHEN b.id IS NOT NULL THEN 'blocked' END, CASE last.outcome WHEN 'discarded' THEN 'dead' ELSE last.outcome END) AS state,
               coalesce(live.attempt, t.attempt, b.attempt, last.attempt) AS attempt,
               greatest(last.attempt, coalesce((j.options -> 'max_attempts')::int, 20)
                   + coalesce((coalesce(live.traits, t.traits, b.traits) -> 'spent')::int, 0)) AS max_attempts,
               coalesce((j.options -> 'priority')::int, 3) AS priority,
               j.options ->> 'key' AS key,
               j.enqueued_at,
               CASE WHEN t.id IS NOT NULL THEN nullif(t.due, 'infinity')
                    WHEN live.attempt > (live.state = 'running')::int THEN live.due
                    ELSE greatest(b.ready_at, (j.options ->> 'run_at')::timestamptz, j.enqueued_at) END AS run_at,
               last.ended_at AS finished_at,
               CASE WHEN last.outcome = 'completed' THEN NULL ELSE coalesce(last.error, (
                   SELECT a.error FROM pgrondo.attempt_9 a WHERE a.block = j.id >> 6 AND (a.mask >> (j.id & 63)::int) & 1 = 1 AND a.error IS NOT NULL
                   ORDER BY a.ended_at DESC LIMIT 1)) END AS error,
               last.result,
               coalesce(live.started_at, last.started_at, (
                   SELECT max(a.started_at) FROM pgrondo.attempt_9 a WHERE a.block = j.id >> 6 AND (a.mask >> (j.id & 63)::int) & 1 = 1)) AS started_at,
               j.options -> 'meta' AS meta,
               (j.options -> 'batch')::bigint AS batch,
               coalesce(j.options - 'meta', '{}') AS options,
               CASE WHEN num_nonnulls(p.fraction, p.message) > 0 THEN jsonb_build_object('fraction', p.fraction, 'message', p.message) END AS progress,
               p.checkpoint
        FROM pgrondo.job_9 j
        LEFT JOIN pgrondo._live live ON live.block = j.id >> 6 AND (live.mask >> (j.id & 63)::int) & 1 = 1
        LEFT JOIN pgrondo.timer t ON t.id = j.id
        LEFT JOIN pgrondo.blocked b ON b.id = j.id
        LEFT JOIN pgrondo.progress p ON p.id = j.id
        LEFT JOIN pgrondo.attempt_9 last ON last.block = j.id >> 6 AND (last.mask >> (j.id & 63)::int) & 1 = 1 AND last.final
     WHERE j.id = ANY (ids);
                END IF;
             ELSE 
                IF EXISTS (SELECT FROM pgrondo.job_10 WHERE id = ANY (ids)) THEN
                    RETURN QUERY 
        SELECT j.id, j.queue, j.kind, j.args,
               coalesce(live.state, CASE t.why WHEN 'retry' THEN 'retrying' WHEN 'signal' THEN 'blocked' ELSE t.why END,
                        CASE WHEN b.id IS NOT NULL THEN 'blocked' END, CASE last.outcome WHEN 'discarded' THEN 'dead' ELSE last.outcome END) AS state,
               coalesce(live.attempt, t.attempt, b.attempt, last.attempt) AS attempt,
               greatest(last.attempt, coalesce((j.options -> 'max_attempts')::int, 20)
                   + coalesce((coalesce(live.traits, t.traits, b.traits) -> 'spent')::int, 0)) AS max_attempts,
               coalesce((j.options -> 'priority')::int, 3) AS priority,
               j.options ->> 'key' AS key,
               j.enqueued_at,
               CASE WHEN t.id IS NOT NULL THEN nullif(t.due, 'infinity')
                    WHEN live.attempt > (live.state = 'running')::int THEN live.due
                    ELSE greatest(b.ready_at, (j.options ->> 'run_at')::timestamptz, j.enqueued_at) END AS run_at,
               last.ended_at AS finished_at,
               CASE WHEN last.outcome = 'completed' THEN NULL ELSE coalesce(last.error, (
                   SELECT a.error FROM pgrondo.attempt_10 a WHERE a.block = j.id >> 6 AND (a.mask >> (j.id & 63)::int) & 1 = 1 AND a.error IS NOT NULL
                   ORDER BY a.ended_at DESC LIMIT 1)) END AS error,
               last.result,
               coalesce(live.started_at, last.started_at, (
                   SELECT max(a.started_at) FROM pgrondo.attempt_10 a WHERE a.block = j.id >> 6 AND (a.mask >> (j.id & 63)::int) & 1 = 1)) AS started_at,
               j.options -> 'meta' AS meta,
               (j.options -> 'batch')::bigint AS batch,
               coalesce(j.options - 'meta', '{}') AS options,
               CASE WHEN num_nonnulls(p.fraction, p.message) > 0 THEN jsonb_build_object('fraction', p.fraction, 'message', p.message) END AS progress,
               p.checkpoint
        FROM pgrondo.job_10 j
        LEFT JOIN pgrondo._live live ON live.block = j.id >> 6 AND (live.mask >> (j.id & 63)::int) & 1 = 1
        LEFT JOIN pgrondo.timer t ON t.id = j.id
        LEFT JOIN pgrondo.blocked b ON b.id = j.id
        LEFT JOIN pgrondo.progress p ON p.id = j.id
        LEFT JOIN pgrondo.attempt_10 last ON last.block = j.id >> 6 AND (last.mask >> (j.id & 63)::int) & 1 = 1 AND last.final
     WHERE j.id = ANY (ids);
                END IF;
             END IF; ELSE IF source <= 11 THEN 
                IF EXISTS (SELECT FROM pgrondo.job_11 WHERE id = ANY (ids)) THEN
                    RETURN QUERY 
        SELECT j.id, j.queue, j.kind, j.args,
               coalesce(live.state, CASE t.why WHEN 'retry' THEN 'retrying' WHEN 'signal' THEN 'blocked' ELSE t.why END,
                        CASE WHEN b.id IS NOT NULL THEN 'blocked' END, CASE last.outcome WHEN 'discarded' THEN 'dead' ELSE last.outcome END) AS state,
               coalesce(live.attempt, t.attempt, b.attempt, last.attempt) AS attempt,
               greatest(last.attempt, coalesce((j.options -> 'max_attempts')::int, 20)
                   + coalesce((coalesce(live.traits, t.traits, b.traits) -> 'spent')::int, 0)) AS max_attempts,
               coalesce((j.options -> 'priority')::int, 3) AS priority,
               j.options ->> 'key' AS key,
               j.enqueued_at,
               CASE WHEN t.id IS NOT NULL THEN nullif(t.due, 'infinity')
                    WHEN live.attempt > (live.state = 'running')::int THEN live.due
                    ELSE greatest(b.ready_at, (j.options ->> 'run_at')::timestamptz, j.enqueued_at) END AS run_at,
               last.ended_at AS finished_at,
               CASE WHEN last.outcome = 'completed' THEN NULL ELSE coalesce(last.error, (
                   SELECT a.error FROM pgrondo.attempt_11 a WHERE a.block = j.id >> 6 AND (a.mask >> (j.id & 63)::int) & 1 = 1 AND a.error IS NOT NULL
                   ORDER BY a.ended_at DESC LIMIT 1)) END AS error,
               last.result,
               coalesce(live.started_at, last.started_at, (
                   SELECT max(a.started_at) FROM pgrondo.attempt_11 a WHERE a.block = j.id >> 6 AND (a.mask >> (j.id & 63)::int) & 1 = 1)) AS started_at,
               j.options -> 'meta' AS meta,
               (j.options -> 'batch')::bigint AS batch,
               coalesce(j.options - 'meta', '{}') AS options,
               CASE WHEN num_nonnulls(p.fraction, p.message) > 0 THEN jsonb_build_object('fraction', p.fraction, 'message', p.message) END AS progress,
               p.checkpoint
        FROM pgrondo.job_11 j
        LEFT JOIN pgrondo._live live ON live.block = j.id >> 6 AND (live.mask >> (j.id & 63)::int) & 1 = 1
        LEFT JOIN pgrondo.timer t ON t.id = j.id
        LEFT JOIN pgrondo.blocked b ON b.id = j.id
        LEFT JOIN pgrondo.progress p ON p.id = j.id
        LEFT JOIN pgrondo.attempt_11 last ON last.block = j.id >> 6 AND (last.mask >> (j.id & 63)::int) & 1 = 1 AND last.final
     WHERE j.id = ANY (ids);
                END IF;
             ELSE 
                IF EXISTS (SELECT FROM pgrondo.job_12 WHERE id = ANY (ids)) THEN
                    RETURN QUERY 
        SELECT j.id, j.queue, j.kind, j.args,
               coalesce(live.state, CASE t.why WHEN 'retry' THEN 'retrying' WHEN 'signal' THEN 'blocked' ELSE t.why END,
                        CASE WHEN b.id IS NOT NULL THEN 'blocked' END, CASE last.outcome WHEN 'discarded' THEN 'dead' ELSE last.outcome END) AS state,
               coalesce(live.attempt, t.attempt, b.attempt, last.attempt) AS attempt,
               greatest(last.attempt, coalesce((j.options -> 'max_attempts')::int, 20)
                   + coalesce((coalesce(live.traits, t.traits, b.traits) -> 'spent')::int, 0)) AS max_attempts,
               coalesce((j.options -> 'priority')::int, 3) AS priority,
               j.options ->> 'key' AS key,
               j.enqueued_at,
               CASE WHEN t.id IS NOT NULL THEN nullif(t.due, 'infinity')
                    WHEN live.attempt > (live.state = 'running')::int THEN live.due
                    ELSE greatest(b.ready_at, (j.options ->> 'run_at')::timestamptz, j.enqueued_at) END AS run_at,
               last.ended_at AS finished_at,
               CASE WHEN last.outcome = 'completed' THEN NULL ELSE coalesce(last.error, (
                   SELECT a.error FROM pgrondo.attempt_12 a WHERE a.block = j.id >> 6 AND (a.mask >> (j.id & 63)::int) & 1 = 1 AND a.error IS NOT NULL
                   ORDER BY a.ended_at DESC LIMIT 1)) END AS error,
               last.result,
               coalesce(live.started_at, last.started_at, (
                   SELECT max(a.started_at) FROM pgrondo.attempt_12 a WHERE a.block = j.id >> 6 AND (a.mask >> (j.id & 63)::int) & 1 = 1)) AS started_at,
               j.options -> 'meta' AS meta,
               (j.options -> 'batch')::bigint AS batch,
               coalesce(j.options - 'meta', '{}') AS options,
               CASE WHEN num_nonnulls(p.fraction, p.message) > 0 THEN jsonb_build_object('fraction', p.fraction, 'message', p.message) END AS progress,
               p.checkpoint
        FROM pgrondo.job_12 j
        LEFT JOIN pgrondo._live live ON live.block = j.id >> 6 AND (live.mask >> (j.id & 63)::int) & 1 = 1
        LEFT JOIN pgrondo.timer t ON t.id = j.id
        LEFT JOIN pgrondo.blocked b ON b.id = j.id
        LEFT JOIN pgrondo.progress p ON p.id = j.id
        LEFT JOIN pgrondo.attempt_12 last ON last.block = j.id >> 6 AND (last.mask >> (j.id & 63)::int) & 1 = 1 AND last.final
     WHERE j.id = ANY (ids);
                END IF;
             END IF; END IF; ELSE IF source <= 14 THEN IF source <= 13 THEN 
                IF EXISTS (SELECT FROM pgrondo.job_13 WHERE id = ANY (ids)) THEN
                    RETURN QUERY 
        SELECT j.id, j.queue, j.kind, j.args,
               coalesce(live.state, CASE t.why WHEN 'retry' THEN 'retrying' WHEN 'signal' THEN 'blocked' ELSE t.why END,
                        CASE WHEN b.id IS NOT NULL THEN 'blocked' END, CASE last.outcome WHEN 'discarded' THEN 'dead' ELSE last.outcome END) AS state,
               coalesce(live.attempt, t.attempt, b.attempt, last.attempt) AS attempt,
               greatest(last.attempt, coalesce((j.options -> 'max_attempts')::int, 20)
                   + coalesce((coalesce(live.traits, t.traits, b.traits) -> 'spent')::int, 0)) AS max_attempts,
               coalesce((j.options -> 'priority')::int, 3) AS priority,
               j.options ->> 'key' AS key,
               j.enqueued_at,
               CASE WHEN t.id IS NOT NULL THEN nullif(t.due, 'infinity')
                    WHEN live.attempt > (live.state = 'running')::int THEN live.due
                    ELSE greatest(b.ready_at, (j.options ->> 'run_at')::timestamptz, j.enqueued_at) END AS run_at,
               last.ended_at AS finished_at,
               CASE WHEN last.outcome = 'completed' THEN NULL ELSE coalesce(last.error, (
                   SELECT a.error FROM pgrondo.attempt_13 a WHERE a.block = j.id >> 6 AND (a.mask >> (j.id & 63)::int) & 1 = 1 AND a.error IS NOT NULL
                   ORDER BY a.ended_at DESC LIMIT 1)) END AS error,
               last.result,
               coalesce(live.started_at, last.started_at, (
                   SELECT max(a.started_at) FROM pgrondo.attempt_13 a WHERE a.block = j.id >> 6 AND (a.mask >> (j.id & 63)::int) & 1 = 1)) AS started_at,
               j.options -> 'meta' AS meta,
               (j.options -> 'batch')::bigint AS batch,
               coalesce(j.options - 'meta', '{}') AS options,
               CASE WHEN num_nonnulls(p.fraction, p.message) > 0 THEN jsonb_build_object('fraction', p.fraction, 'message', p.message) END AS progress,
               p.checkpoint
        FROM pgrondo.job_13 j
        LEFT JOIN pgrondo._live live ON live.block = j.id >> 6 AND (live.mask >> (j.id & 63)::int) & 1 = 1
        LEFT JOIN pgrondo.timer t ON t.id = j.id
        LEFT JOIN pgrondo.blocked b ON b.id = j.id
        LEFT JOIN pgrondo.progress p ON p.id = j.id
        LEFT JOIN pgrondo.attempt_13 last ON last.block = j.id >> 6 AND (last.mask >> (j.id & 63)::int) & 1 = 1 AND last.final
     WHERE j.id = ANY (ids);
                END IF;
             ELSE 
                IF EXISTS (SELECT FROM pgrondo.job_14 WHERE id = ANY (ids)) THEN
                    RETURN QUERY 
        SELECT j.id, j.queue, j.kind, j.args,
               coalesce(live.state, CASE t.why WHEN 'retry' THEN 'retrying' WHEN 'signal' THEN 'blocked' ELSE t.why END,
                        CASE WHEN b.id IS NOT NULL THEN 'blocked' END, CASE last.outcome WHEN 'discarded' THEN 'dead' ELSE last.outcome END) AS state,
               coalesce(live.attempt, t.attempt, b.attempt, last.attempt) AS attempt,
               greatest(last.attempt, coalesce((j.options -> 'max_attempts')::int, 20)
                   + coalesce((coalesce(live.traits, t.traits, b.traits) -> 'spent')::int, 0)) AS max_attempts,
               coalesce((j.options -> 'priority')::int, 3) AS priority,
               j.options ->> 'key' AS key,
               j.enqueued_at,
               CASE WHEN t.id IS NOT NULL THEN nullif(t.due, 'infinity')
                    WHEN live.attempt > (live.state = 'running')::int THEN live.due
                    ELSE greatest(b.ready_at, (j.options ->> 'run_at')::timestamptz, j.enqueued_at) END AS run_at,
               last.ended_at AS finished_at,
               CASE WHEN last.outcome = 'completed' THEN NULL ELSE coalesce(last.error, (
                   SELECT a.error FROM pgrondo.attempt_14 a WHERE a.block = j.id >> 6 AND (a.mask >> (j.id & 63)::int) & 1 = 1 AND a.error IS NOT NULL
                   ORDER BY a.ended_at DESC LIMIT 1)) END AS error,
               last.result,
               coalesce(live.started_at, last.started_at, (
                   SELECT max(a.started_at) FROM pgrondo.attempt_14 a WHERE a.block = j.id >> 6 AND (a.mask >> (j.id & 63)::int) & 1 = 1)) AS started_at,
               j.options -> 'meta' AS meta,
               (j.options -> 'batch')::bigint AS batch,
               coalesce(j.options - 'meta', '{}') AS options,
               CASE WHEN num_nonnulls(p.fraction, p.message) > 0 THEN jsonb_build_object('fraction', p.fraction, 'message', p.message) END AS progress,
               p.checkpoint
        FROM pgrondo.job_14 j
        LEFT JOIN pgrondo._live live ON live.block = j.id >> 6 AND (live.mask >> (j.id & 63)::int) & 1 = 1
        LEFT JOIN pgrondo.timer t ON t.id = j.id
        LEFT JOIN pgrondo.blocked b ON b.id = j.id
        LEFT JOIN pgrondo.progress p ON p.id = j.id
        LEFT JOIN pgrondo.attempt_14 last ON last.block = j.id >> 6 AND (last.mask >> (j.id & 63)::int) & 1 = 1 AND last.final
     WHERE j.id = ANY (ids);
                END IF;
             END IF; ELSE IF source <= 15 THEN 
                IF EXISTS (SELECT FROM pgrondo.job_15 WHERE id = ANY (ids)) THEN
                    RETURN QUERY 
        SELECT j.id, j.queue, j.kind, j.args,
               coalesce(live.state, CASE t.why WHEN 'retry' THEN 'retrying' WHEN 'signal' THEN 'blocked' ELSE t.why END,
                        CASE WHEN b.id IS NOT NULL THEN 'blocked' END, CASE last.outcome WHEN 'discarded' THEN 'dead' ELSE last.outcome END) AS state,
               coalesce(live.attempt, t.attempt, b.attempt, last.attempt) AS attempt,
               greatest(last.attempt, coalesce((j.options -> 'max_attempts')::int, 20)
                   + coalesce((coalesce(live.traits, t.traits, b.traits) -> 'spent')::int, 0)) AS max_attempts,
               coalesce((j.options -> 'priority')::int, 3) AS priority,
               j.options ->> 'key' AS key,
               j.enqueued_at,
               CASE WHEN t.id IS NOT NULL THEN nullif(t.due, 'infinity')
                    WHEN live.attempt > (live.state = 'running')::int THEN live.due
                    ELSE greatest(b.ready_at, (j.options ->> 'run_at')::timestamptz, j.enqueued_at) END AS run_at,
               last.ended_at AS finished_at,
               CASE WHEN last.outcome = 'completed' THEN NULL ELSE coalesce(last.error, (
                   SELECT a.error FROM pgrondo.attempt_15 a WHERE a.block = j.id >> 6 AND (a.mask >> (j.id & 63)::int) & 1 = 1 AND a.error IS NOT NULL
                   ORDER BY a.ended_at DESC LIMIT 1)) END AS error,
               last.result,
               coalesce(live.started_at, last.started_at, (
                   SELECT max(a.started_at) FROM pgrondo.attempt_15 a WHERE a.block = j.id >> 6 AND (a.mask >> (j.id & 63)::int) & 1 = 1)) AS started_at,
               j.options -> 'meta' AS meta,
               (j.options -> 'batch')::bigint AS batch,
               coalesce(j.options - 'meta', '{}') AS options,
               CASE WHEN num_nonnulls(p.fraction, p.message) > 0 THEN jsonb_build_object('fraction', p.fraction, 'message', p.message) END AS progress,
               p.checkpoint
        FROM pgrondo.job_15 j
        LEFT JOIN pgrondo._live live ON live.block = j.id >> 6 AND (live.mask >> (j.id & 63)::int) & 1 = 1
        LEFT JOIN pgrondo.timer t ON t.id = j.id
        LEFT JOIN pgrondo.blocked b ON b.id = j.id
        LEFT JOIN pgrondo.progress p ON p.id = j.id
        LEFT JOIN pgrondo.attempt_15 last ON last.block = j.id >> 6 AND (last.mask >> (j.id & 63)::int) & 1 = 1 AND last.final
     WHERE j.id = ANY (ids);
                END IF;
             ELSE 
                IF EXISTS (SELECT FROM pgrondo.job_16 WHERE id = ANY (ids)) THEN
                    RETURN QUERY 
        SELECT j.id, j.queue, j.kind, j.args,
               coalesce(live.state, CASE t.why WHEN 'retry' THEN 'retrying' WHEN 'signal' THEN 'blocked' ELSE t.why END,
                        CASE WHEN b.id IS NOT NULL THEN 'blocked' END, CASE last.outcome WHEN 'discarded' THEN 'dead' ELSE last.outcome END) AS state,
               coalesce(live.attempt, t.attempt, b.attempt, last.attempt) AS attempt,
               greatest(last.attempt, coalesce((j.options -> 'max_attempts')::int, 20)
                   + coalesce((coalesce(live.traits, t.traits, b.traits) -> 'spent')::int, 0)) AS max_attempts,
               coalesce((j.options -> 'priority')::int, 3) AS priority,
               j.options ->> 'key' AS key,
               j.enqueued_at,
               CASE WHEN t.id IS NOT NULL THEN nullif(t.due, 'infinity')
                    WHEN live.attempt > (live.state = 'running')::int THEN live.due
                    ELSE greatest(b.ready_at, (j.options ->> 'run_at')::timestamptz, j.enqueued_at) END AS run_at,
               last.ended_at AS finished_at,
               CASE WHEN last.outcome = 'completed' THEN NULL ELSE coalesce(last.error, (
                   SELECT a.error FROM pgrondo.attempt_16 a WHERE a.block = j.id >> 6 AND (a.mask >> (j.id & 63)::int) & 1 = 1 AND a.error IS NOT NULL
                   ORDER BY a.ended_at DESC LIMIT 1)) END AS error,
               last.result,
               coalesce(live.started_at, last.started_at, (
                   SELECT max(a.started_at) FROM pgrondo.attempt_16 a WHERE a.block = j.id >> 6 AND (a.mask >> (j.id & 63)::int) & 1 = 1)) AS started_at,
               j.options -> 'meta' AS meta,
               (j.options -> 'batch')::bigint AS batch,
               coalesce(j.options - 'meta', '{}') AS options,
               CASE WHEN num_nonnulls(p.fraction, p.message) > 0 THEN jsonb_build_object('fraction', p.fraction, 'message', p.message) END AS progress,
               p.checkpoint
        FROM pgrondo.job_16 j
        LEFT JOIN pgrondo._live live ON live.block = j.id >> 6 AND (live.mask >> (j.id & 63)::int) & 1 = 1
        LEFT JOIN pgrondo.timer t ON t.id = j.id
        LEFT JOIN pgrondo.blocked b ON b.id = j.id
        LEFT JOIN pgrondo.progress p ON p.id = j.id
        LEFT JOIN pgrondo.attempt_16 last ON last.block = j.id >> 6 AND (last.mask >> (j.id & 63)::int) & 1 = 1 AND last.final
     WHERE j.id = ANY (ids);
                END IF;
             END IF; END IF; END IF; END IF;
        END $$;

COMMENT ON FUNCTION pgrondo._describe(source smallint, ids bigint[]) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._discard(dead pgrondo.ticket[]) RETURNS integer
    LANGUAGE plpgsql
    AS $$
DECLARE
    t pgrondo.ticket;
    discarded pgrondo.ticket[] := '{}';
BEGIN
    FOREACH t IN ARRAY dead LOOP
        PERFORM pgrondo._reopen(t);
        t.outcome := 'discarded';
        discarded := discarded || pgrondo._remove(t, t.mask);
    END LOOP;
    PERFORM pgrondo._settle(discarded);
    RETURN cardinality(discarded);
END $$;

COMMENT ON FUNCTION pgrondo._discard(dead pgrondo.ticket[]) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._dispatch(variable text, statements text, low integer, high integer) RETURNS text
    LANGUAGE plpgsql IMMUTABLE
    AS $$
BEGIN
    IF low = high THEN
        RETURN replace(replace(statements, '.job_N', '.job_' || low), '.attempt_N', '.attempt_' || low);
    END IF;
    RETURN format('IF %s <= %s THEN %s ELSE %s END IF;', variable, (low + high) / 2,
        pgrondo._dispatch(variable, statements, low, (low + high) / 2),
        pgrondo._dispatch(variable, statements, (low + high) / 2 + 1, high));
END $$;

COMMENT ON FUNCTION pgrondo._dispatch(variable text, statements text, low integer, high integer) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._distance(a text, b text) RETURNS integer
    LANGUAGE plpgsql IMMUTABLE
    AS $$
DECLARE
    above int[] := ARRAY(SELECT generate_series(0, length(b)));
    here int[];
BEGIN
    FOR i IN 1..length(a) LOOP
        here := ARRAY[i];
        FOR j IN 1..length(b) LOOP
            here := here || least(here[j] + 1, above[j + 1] + 1, above[j] + (substr(a, i, 1) <> substr(b, j, 1))::int);
        END LOOP;
        above := here;
    END LOOP;
    RETURN above[length(b) + 1];
END $$;

COMMENT ON FUNCTION pgrondo._distance(a text, b text) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._drop_expired(tickets pgrondo.ticket[]) RETURNS pgrondo.ticket[]
    LANGUAGE plpgsql
    AS $$
DECLARE
    fresh pgrondo.ticket[] := '{}';
    expired pgrondo.ticket[] := '{}';
    t pgrondo.ticket;
BEGIN
    FOREACH t IN ARRAY tickets LOOP
        IF t.traits ? 'expires_at' AND (t.traits ->> 'expires_at')::timestamptz <= clock_timestamp() THEN
            t.outcome := 'cancelled';
            t.error := 'expired at ' || (t.traits ->> 'expires_at');
            expired := expired || t;
        ELSE
            fresh := fresh || t;
        END IF;
    END LOOP;
    IF cardinality(expired) > 0 THEN
        PERFORM pgrondo._settle(expired);
    END IF;
    RETURN fresh;
END $$;

COMMENT ON FUNCTION pgrondo._drop_expired(tickets pgrondo.ticket[]) IS 'Part of the job queue';

CREATE TABLE pgrondo.edge (
    id bigint NOT NULL,
    block bigint NOT NULL,
    mask bigint NOT NULL,
    done bigint NOT NULL,
    queue text NOT NULL COLLATE pg_catalog."C"
)
WITH (vacuum_truncate=off, vacuum_index_cleanup='on', autovacuum_vacuum_scale_factor='0.02', autovacuum_vacuum_threshold='1000', autovacuum_vacuum_cost_delay='0', toast.vacuum_truncate=off);

CREATE FUNCTION pgrondo._edges_to(of_block bigint, of_mask bigint) RETURNS SETOF pgrondo.edge
    LANGUAGE sql STABLE
    AS $$
    SELECT * FROM pgrondo.edge WHERE block + 0 = of_block AND mask & of_mask <> 0 OFFSET 0
$$;

COMMENT ON FUNCTION pgrondo._edges_to(of_block bigint, of_mask bigint) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._eligible(action text, ids bigint[], ended_too boolean, target text) RETURNS bigint[]
    LANGUAGE sql STABLE
    AS $$
    SELECT ARRAY(
        SELECT id FROM unnest(ids) id LEFT JOIN LATERAL pgrondo._ticket_of(id) t ON true
        WHERE CASE action
            WHEN 'cancel' THEN t.place <> 'dead'
            WHEN 'retry' THEN t.place = 'dead' OR t.why IN ('scheduled', 'retry') OR (t.place IS NULL AND ended_too)
            WHEN 'move' THEN t.place <> 'running' AND t.queue <> target AND t.traits -> 'unique' IS NULL
            ELSE t.place = 'dead' END
        ORDER BY id)
$$;

COMMENT ON FUNCTION pgrondo._eligible(action text, ids bigint[], ended_too boolean, target text) IS 'Part of the job queue';

CREATE TABLE pgrondo.segment (
    segment smallint NOT NULL,
    state text NOT NULL,
    first_id bigint,
    last_id bigint,
    bytes bigint,
    opened_at timestamp with time zone,
    sealed_at timestamp with time zone,
    retired_at timestamp with time zone,
    retired_by xid8,
    next_try_at timestamp with time zone DEFAULT '-infinity'::timestamp with time zone NOT NULL,
    carry_from bigint,
    older_readers text[],
    holders text[],
    held_since timestamp with time zone,
    tries integer DEFAULT 0 NOT NULL,
    pruned bigint DEFAULT 0 NOT NULL,
    blocked bigint DEFAULT 0 NOT NULL,
    revived bigint DEFAULT 0 NOT NULL,
    last_outcome text,
    last_attempt_at timestamp with time zone,
    blocker_pid integer,
    blocker_application text,
    blocker_query text,
    blocker_since timestamp with time zone,
    CONSTRAINT segment_state_check CHECK ((state = ANY (ARRAY['overflow'::text, 'free'::text, 'open'::text, 'sealed'::text, 'retired'::text])))
)
WITH (vacuum_truncate=off, vacuum_index_cleanup='on', autovacuum_vacuum_scale_factor='0.02', autovacuum_vacuum_threshold='1000', autovacuum_vacuum_cost_delay='0', toast.vacuum_truncate=off);

CREATE FUNCTION pgrondo._empty(s pgrondo.segment, retention interval) RETURNS void
    LANGUAGE plpgsql
    AS $$
DECLARE
    at CONSTANT timestamptz := clock_timestamp();
    writing text[];
    bounds record;
    staying bigint;
    rows_in_all bigint;
BEGIN
    IF s.carry_from IS NOT NULL THEN
        UPDATE pgrondo.segment SET carry_from = pgrondo._carry(s.segment, s.carry_from, at - retention) WHERE segment = s.segment;
        RETURN;
    END IF;
    -- Writers first: what one of them commits afterwards, the count below would miss.
    writing := pgrondo._writers(('pgrondo.job_' || s.segment)::regclass);
    bounds := pgrondo._id_range(s.segment);
    SELECT coalesce(sum(pgrondo._count(mask)), 0) INTO staying FROM pgrondo._stragglers(s.segment, bounds.first_id >> 6, bounds.last_id >> 6, at - retention);
    rows_in_all := bounds.last_id - bounds.first_id + 1;

    IF staying = 0 AND cardinality(writing) = 0 THEN
        UPDATE pgrondo.segment SET state = 'retired', retired_at = at, retired_by = pg_current_xact_id(), older_readers = NULL, tries = 0,
            first_id = bounds.first_id, last_id = bounds.last_id, bytes = pgrondo._segment_bytes(segment)
        WHERE segment = s.segment;
    ELSIF staying = 0 THEN
        PERFORM pgrondo._note_blocked(s.segment, 'blocked', pgrondo._lock_holder(s.segment));
    ELSIF staying <= greatest(1000, rows_in_all / 20) OR (SELECT count(*) FROM pgrondo.segment WHERE state = 'free') < 2 THEN
        -- A second round, for tickets that were locked, waits a little.
        UPDATE pgrondo.segment SET carry_from = 0, tries = tries + 1, next_try_at = at + least(tries, 5) * least(retention / 16, interval '1 second')
        WHERE segment = s.segment;
    ELSE
        -- Mostly live: waiting is cheaper than copying. It looks less often the longer that lasts.
        UPDATE pgrondo.segment SET next_try_at = at + greatest(retention / 16, (at - sealed_at - retention) / 4) WHERE segment = s.segment;
    END IF;
END $$;

COMMENT ON FUNCTION pgrondo._empty(s pgrondo.segment, retention interval) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._endings(blocks bigint[]) RETURNS SETOF pgrondo.attempt_0
    LANGUAGE sql STABLE
    AS $$
    SELECT a.* FROM pgrondo._readable_segments() s, pgrondo._attempt_rows(s, blocks) a WHERE a.final
$$;

COMMENT ON FUNCTION pgrondo._endings(blocks bigint[]) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._enqueue_callback(job jsonb, what text) RETURNS bigint
    LANGUAGE plpgsql STRICT
    AS $$
DECLARE
    q CONSTANT text := coalesce(job ->> 'queue', 'default');
    segment CONSTANT smallint := pgrondo._open_segment();
    at CONSTANT timestamptz := clock_timestamp();
    options jsonb;
    size int;
    id bigint;
    t pgrondo.ticket;
BEGIN
    PERFORM pgrondo._check_job(job);
    options := pgrondo._options(job -> 'options');
    size := greatest(pgrondo._check_size(job -> 'args', 'args'), pg_column_size(job -> 'args'));
    IF options ?| '{after, unique_key}' THEN
        PERFORM pgrondo._refuse(format('%s cannot have the options after or unique_key', what));
    END IF;
    id := pgrondo._insert_job(segment, at, q, job ->> 'kind', coalesce(job -> 'args', '{}'), pgrondo._stored_options(options));
    t := pgrondo._new_ticket(id >> 6, pgrondo._bit(id), q, segment, options, at, size);
    t.why := 'batch';
    IF options ? 'batch' THEN
        PERFORM pgrondo._join_batch((options -> 'batch')::bigint, ARRAY[t]);
    END IF;
    PERFORM pgrondo._block(ARRAY[t]);
    RETURN id;
END $$;

COMMENT ON FUNCTION pgrondo._enqueue_callback(job jsonb, what text) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._enqueue_each(jobs pgrondo.job_0[], common jsonb) RETURNS bigint[]
    LANGUAGE plpgsql
    AS $$
DECLARE
    segment CONSTANT smallint := pgrondo._open_segment();
    ids CONSTANT bigint[] := pgrondo._insert_each(segment, jobs);
    tickets pgrondo.ticket[] := '{}';
    t pgrondo.ticket;
    job pgrondo.job_0;
    last pgrondo.job_0;
BEGIN
    FOR i IN 1..cardinality(ids) LOOP
        job := jobs[i];
        IF t.block = ids[i] >> 6 AND job.queue = last.queue AND job.options IS NOT DISTINCT FROM last.options
           AND pg_column_size(job.args) <= greatest(2048, (t.traits -> 'bytes')::int) THEN
            t.mask := t.mask | pgrondo._bit(ids[i]);
        ELSE
            IF i > 1 THEN
                tickets := tickets || t;
            END IF;
            t := pgrondo._new_ticket(ids[i] >> 6, pgrondo._bit(ids[i]), job.queue, segment, job.options, job.enqueued_at,
                                     pg_column_size(job.args));
            last := job;
        END IF;
    END LOOP;
    PERFORM pgrondo._admit(tickets || t, common);
    RETURN ids;
END $$;

COMMENT ON FUNCTION pgrondo._enqueue_each(jobs pgrondo.job_0[], common jsonb) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._enqueue_one(kind text, args jsonb, queue text, options jsonb, traits jsonb DEFAULT NULL::jsonb, OUT id bigint, OUT duplicate boolean) RETURNS record
    LANGUAGE plpgsql
    AS $$
DECLARE
    size CONSTANT int := greatest(pgrondo._check_size(args, 'args'), pg_column_size(args));
    digest bytea;
    segment smallint;
    at timestamptz;
    t pgrondo.ticket;
BEGIN
    IF NOT (pgrondo._is_name(kind) AND pgrondo._is_name(queue)) THEN
        PERFORM pgrondo._check_names(kind, queue);
    END IF;
    args := coalesce(args, '{}');
    IF options ? 'unique_key' THEN
        digest := pgrondo._unique_digest(queue, kind, options ->> 'unique_key');
        id := pgrondo._find_duplicate(digest, args, options);
        traits := pgrondo._with(traits, jsonb_build_object('unique', encode(digest, 'hex')));
    END IF;
    duplicate := id IS NOT NULL;
    IF duplicate THEN
        RETURN;
    END IF;

    segment := pgrondo._open_segment();
    at := clock_timestamp();
    id := pgrondo._insert_job(segment, at, queue, kind, args, pgrondo._stored_options(options));
    IF digest IS NOT NULL THEN
        INSERT INTO pgrondo.unique_key VALUES (digest, id);
    END IF;
    t := pgrondo._new_ticket(id >> 6, pgrondo._bit(id), queue, segment, options, at, size);
    t.traits := pgrondo._with(t.traits, traits);
    PERFORM pgrondo._admit(ARRAY[t], options);
END $$;

COMMENT ON FUNCTION pgrondo._enqueue_one(kind text, args jsonb, queue text, options jsonb, traits jsonb, OUT id bigint, OUT duplicate boolean) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._enqueue_pinned(kind text, args jsonb, queue text, options jsonb) RETURNS bigint
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET max_parallel_workers_per_gather TO '0'
    SET plan_cache_mode TO 'force_generic_plan'
    SET extra_float_digits TO '1'
    AS $$
BEGIN
    RETURN (pgrondo._enqueue_one(kind, args, queue, pgrondo._options(options))).id;
END $$;

COMMENT ON FUNCTION pgrondo._enqueue_pinned(kind text, args jsonb, queue text, options jsonb) IS 'Part of the job queue';

CREATE TABLE pgrondo.schedule (
    name text NOT NULL COLLATE pg_catalog."C",
    spec text NOT NULL,
    timezone text NOT NULL,
    kind text NOT NULL,
    args jsonb NOT NULL,
    queue text NOT NULL,
    options jsonb NOT NULL,
    missed text NOT NULL,
    overlap text NOT NULL,
    next_at timestamp with time zone,
    last_at timestamp with time zone,
    last_job bigint,
    error text,
    retry_at timestamp with time zone
);

CREATE FUNCTION pgrondo._enqueue_scheduled(s pgrondo.schedule, instant timestamp with time zone) RETURNS bigint
    LANGUAGE plpgsql
    AS $$
DECLARE
    meta CONSTANT jsonb := coalesce(s.options -> 'meta', '{}') || jsonb_build_object(
        'schedule', s.name, 'scheduled_at', (to_jsonb(instant AT TIME ZONE 'UTC') #>> '{}') || 'Z');
BEGIN
    RETURN pgrondo.enqueue(s.kind, s.args, s.queue, s.options || jsonb_build_object('meta', meta));
END $$;

COMMENT ON FUNCTION pgrondo._enqueue_scheduled(s pgrondo.schedule, instant timestamp with time zone) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._epoch() RETURNS double precision
    LANGUAGE sql
    AS $$
    SELECT date_part('epoch', clock_timestamp())
$$;

COMMENT ON FUNCTION pgrondo._epoch() IS 'Part of the job queue';

CREATE FUNCTION pgrondo._explain_key(j pgrondo.jobs, key_limit integer, OUT reason text, OUT detail text) RETURNS record
    LANGUAGE plpgsql STABLE
    AS $$
DECLARE
    holders bigint[] := ARRAY(SELECT pgrondo._first_id(block, mask) FROM pgrondo.running WHERE queue = j.queue AND traits ->> 'key' = j.key ORDER BY 1);
    ahead record;
BEGIN
    IF key_limit = 1 AND cardinality(holders) = 0 THEN
        holders := ARRAY(
            SELECT p FROM (SELECT k.holders || k.parked AS ids FROM pgrondo.key_state k WHERE queue = j.queue AND key = j.key ORDER BY version DESC LIMIT 1) s,
                unnest(s.ids) p WHERE p < j.id AND EXISTS (SELECT FROM pgrondo.timer WHERE id = p));
    END IF;
    SELECT count(*) AS jobs, min(id) AS first_id INTO ahead FROM (
        SELECT id FROM pgrondo.blocked b WHERE b.queue = j.queue AND b.key = j.key
          AND CASE key_limit WHEN 1 THEN b.id < j.id ELSE (b.priority, b.id) < (j.priority, j.id) END LIMIT 100000) waiting;
    IF cardinality(holders) >= key_limit THEN
        reason := 'key_limit';
        detail := format('The key %s has a limit of %s, held by %s. Of those that wait for it, %s ahead.',
                         to_jsonb(j.key), key_limit, pgrondo._name_jobs(holders), pgrondo._how_many(ahead.jobs, ahead.jobs));
    ELSIF ahead.jobs > 0 THEN
        reason := 'key_turn';
        detail := format('Keys take turns, and within the key %s %s ahead, starting with job %s.',
                         to_jsonb(j.key), pgrondo._how_many(ahead.jobs, ahead.jobs), ahead.first_id);
    END IF;
END $$;

COMMENT ON FUNCTION pgrondo._explain_key(j pgrondo.jobs, key_limit integer, OUT reason text, OUT detail text) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._explain_limits(settings pgrondo.queue, OUT reason text, OUT detail text) RETURNS record
    LANGUAGE plpgsql
    AS $$
BEGIN
    IF settings.max_running IS NOT NULL AND (pgrondo._count_running(settings.name)).jobs >= settings.max_running THEN
        reason := 'queue_limit';
        detail := format('The queue %s may run %s at once, and is running %s.', to_jsonb(settings.name), settings.max_running, pgrondo._name_jobs(
            ARRAY(SELECT x.id FROM pgrondo.running r, pgrondo._ids(r.block, r.mask) x WHERE r.queue = settings.name ORDER BY 1)));
        RETURN;
    END IF;
    -- A bucket that is being drained holds a whole token for moments at a time.
    SELECT 'rate_limit', format('%s is limited to %s. The next token comes in %s.',
        coalesce('The shared limit ' || to_jsonb(t.shared_name)::text, 'The queue ' || to_jsonb(settings.name)::text), t.rate, pgrondo._in_words(t.wait))
    INTO reason, detail FROM pgrondo._tokens(settings, clock_timestamp()) t LEFT JOIN pgrondo._newest_bucket(t.bucket) b ON true
    WHERE t.tokens < 1 OR (b.tokens < 1 AND b.counted_at > clock_timestamp() - interval '250 milliseconds') ORDER BY t.wait DESC LIMIT 1;
END $$;

COMMENT ON FUNCTION pgrondo._explain_limits(settings pgrondo.queue, OUT reason text, OUT detail text) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._explain_line(j pgrondo.jobs, OUT reason text, OUT detail text) RETURNS record
    LANGUAGE plpgsql STABLE
    AS $$
DECLARE
    mine record;
    ahead record;
BEGIN
    SELECT stamp, first_id, pgrondo._count(mask & ~(-1::bigint << (j.id & 63)::int)) AS before INTO mine
    FROM pgrondo.ready WHERE block = j.id >> 6 AND mask & pgrondo._bit(j.id) <> 0;
    SELECT coalesce(sum(greatest(pgrondo._count(mask), 1)), 0) + coalesce(mine.before, 0) AS jobs, count(*) AS rows_read INTO ahead FROM (
        SELECT mask FROM pgrondo.ready r WHERE r.queue = j.queue AND r.lane > 0 AND (
            (r.lane - 1) % 5 + 1 < j.priority
            OR (r.lane = j.priority AND j.key IS NULL AND ((r.stamp, r.first_id) < (mine.stamp, mine.first_id)) IS NOT FALSE)
            OR (r.lane = j.priority + 5 AND r.traits ->> 'turn' <> j.key))
        LIMIT 100000) line;
    reason := 'workers_busy';
    detail := format('It waits for a free slot: %s ahead of it in the queue %s, where %s running.',
        pgrondo._how_many(ahead.jobs, ahead.rows_read), to_jsonb(j.queue),
        pgrondo._how_many((SELECT coalesce(sum(pgrondo._count(mask)), 0) FROM pgrondo.running WHERE queue = j.queue), 0));
END $$;

COMMENT ON FUNCTION pgrondo._explain_line(j pgrondo.jobs, OUT reason text, OUT detail text) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._explain_wait(j pgrondo.jobs, its_place text, its_why text, its_traits jsonb, due timestamp with time zone, OUT reason text, OUT detail text) RETURNS record
    LANGUAGE plpgsql STABLE
    AS $$
DECLARE
    live bigint[];
    dead bigint[];
BEGIN
    IF its_why = 'parents' THEN
        SELECT array_agg(p.id ORDER BY p.id) FILTER (WHERE x.place <> 'dead'), array_agg(p.id ORDER BY p.id) FILTER (WHERE x.place = 'dead')
        INTO live, dead FROM pgrondo.edge e, pgrondo._tickets(e.block, e.block) x, pgrondo._ids(e.block, nullif(e.mask & x.mask, 0)) p
        WHERE e.id = j.id AND (x.place <> 'dead' OR its_traits ->> 'on_parent_failure' IS DISTINCT FROM 'run');
        IF live IS NOT NULL OR dead IS NOT NULL THEN
            reason := 'parents';
            detail := concat_ws(' ', format('It waits for its parents: %s.', pgrondo._name_jobs(live || dead)),
                                'Dead, and waiting for a replay: ' || pgrondo._name_jobs(dead) || '.');
        END IF;
    ELSIF its_why = 'batch' THEN
        SELECT 'batch', format('It waits for batch %s, which %s %s of %s jobs pending and %s dead.', b.id,
            CASE b.state WHEN 'open' THEN 'is not closed yet and has' ELSE 'has' END, b.pending, b.total, b.dead)
        INTO reason, detail FROM pgrondo.batches b WHERE b.id = (its_traits -> 'awaits')::bigint;
    ELSIF its_place = 'timer' AND due > clock_timestamp() THEN
        IF its_why = 'retry' THEN
            reason := 'backoff';
            detail := format('Attempt %s of %s failed. The next is due at %s.', j.attempt, j.max_attempts, pgrondo._soon(due));
        ELSIF its_why = 'scheduled' THEN
            reason := 'scheduled';
            detail := format('It is due at %s.', pgrondo._soon(due));
        ELSIF its_why = 'signal' AND NOT EXISTS (
            SELECT FROM pgrondo.sent_signal s WHERE s.id = j.id AND s.name = its_traits ->> 'signal' AND s.taken_by IS NULL) THEN
            reason := 'signal';
            detail := format('It waits for the signal %s%s.', its_traits -> 'signal',
                             CASE WHEN isfinite(due) THEN ' until ' || pgrondo._soon(due) END);
        END IF;
    END IF;
END $$;

COMMENT ON FUNCTION pgrondo._explain_wait(j pgrondo.jobs, its_place text, its_why text, its_traits jsonb, due timestamp with time zone, OUT reason text, OUT detail text) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._explain_workers(j pgrondo.jobs, put_back boolean, OUT reason text, OUT detail text) RETURNS record
    LANGUAGE plpgsql STABLE
    AS $$
DECLARE
    serving record;
BEGIN
    SELECT count(DISTINCT w.id) AS workers, bool_or(w.kinds IS NULL) AS any_kind, array_remove(array_agg(DISTINCT k), NULL) AS kinds
    INTO serving FROM pgrondo.worker w LEFT JOIN unnest(w.kinds) k ON true
    WHERE w.beat_at + w.lease > clock_timestamp() AND j.queue = ANY (w.queues);
    IF serving.workers = 0 THEN
        reason := 'no_worker';
        detail := concat(format('No live worker serves the queue %s.', to_jsonb(j.queue)), ' The nearest queue that has one is ' || to_jsonb(pgrondo._nearest(
            j.queue, ARRAY(SELECT DISTINCT unnest(queues) FROM pgrondo.worker WHERE beat_at + lease > clock_timestamp() LIMIT 500)))::text || '.');
    ELSIF j.kind <> ALL (serving.kinds) AND (put_back OR NOT serving.any_kind) THEN
        reason := 'unknown_kind';
        detail := concat(format('No worker of the queue %s knows the kind %s.', to_jsonb(j.queue), to_jsonb(j.kind)),
                         ' The nearest kind that one knows is ' || to_jsonb(pgrondo._nearest(j.kind, serving.kinds[:500]))::text || '.');
    END IF;
END $$;

COMMENT ON FUNCTION pgrondo._explain_workers(j pgrondo.jobs, put_back boolean, OUT reason text, OUT detail text) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._filter(filter jsonb) RETURNS pgrondo.job_filter
    LANGUAGE plpgsql
    AS $$
DECLARE
    f pgrondo.job_filter;
BEGIN
    filter := pgrondo._given(filter, '{queue, kind, key, state, batch, since, until, error, search, cause, ids, before, limit}', 'filter');
    f := ROW(pgrondo._text(filter -> 'queue', 'queue'), pgrondo._text(filter -> 'kind', 'kind'), filter ->> 'key',
        CASE WHEN filter ? 'cause' THEN coalesce(filter ->> 'state', 'dead') ELSE filter ->> 'state' END,
        pgrondo._integer(filter -> 'batch', 'batch', 1),
        pgrondo._timestamp(filter -> 'since', 'since'), pgrondo._timestamp(filter -> 'until', 'until'),
        lower(filter ->> 'error'), lower(filter ->> 'search'), pgrondo._text(filter -> 'cause', 'cause'),
        pgrondo._id_list(filter -> 'ids', 'ids'), pgrondo._integer(filter -> 'before', 'before', 1),
        coalesce(pgrondo._integer(filter -> 'limit', 'limit', 1, 1000), 50));
    IF f.state IS NOT NULL THEN
        PERFORM pgrondo._check_choice(f.state, '{scheduled, blocked, ready, running, retrying, completed, cancelled, dead}', 'state');
    END IF;
    RETURN f;
END $$;

COMMENT ON FUNCTION pgrondo._filter(filter jsonb) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._find_duplicate(of_digest bytea, args jsonb, options jsonb) RETURNS bigint
    LANGUAGE plpgsql
    AS $$
DECLARE
    last record;
BEGIN
    LOOP
        SELECT k.id, k.address, t.place, t.traits ->> 'unique_while' = 'waiting' AND (t.place = 'running' OR t.attempt > 0) AS lapsed,
               (SELECT e.until FROM pgrondo.unique_end e WHERE e.id = k.id) AS until
        INTO last
        FROM (SELECT id, ctid AS address FROM pgrondo.unique_key WHERE digest = of_digest ORDER BY id DESC LIMIT 1) k
        LEFT JOIN LATERAL (SELECT * FROM pgrondo._ticket_of(k.id) WHERE traits ->> 'unique' = encode(of_digest, 'hex')) t ON true;

        IF NOT FOUND THEN
            INSERT INTO pgrondo.unique_anchor VALUES (of_digest) ON CONFLICT DO NOTHING;
            EXIT WHEN FOUND;
        ELSIF last.until > clock_timestamp() OR (last.place = 'running' AND last.lapsed IS NOT TRUE) THEN
            RETURN last.id;
        ELSIF last.place IN ('ready', 'timer', 'blocked') AND last.lapsed IS NOT TRUE THEN
            IF options ->> 'on_duplicate' = 'replace' THEN
                IF pgrondo._replace(last.id, last.place, args, options) THEN
                    RETURN last.id;
                END IF;
            ELSIF pgrondo._pin(last.id, last.place) THEN
                RETURN last.id;
            END IF;
        ELSE
            -- By address: a replay since the read above has written a new row with the same id.
            DELETE FROM pgrondo.unique_key WHERE ctid = last.address;
            EXIT WHEN FOUND;
        END IF;
    END LOOP;
    RETURN NULL;
END $$;

COMMENT ON FUNCTION pgrondo._find_duplicate(of_digest bytea, args jsonb, options jsonb) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._find_heads(q text, prefix text, keyed boolean, OUT mark pgrondo.bookmark, OUT seen pg_snapshot) RETURNS record
    LANGUAGE plpgsql
    AS $$
DECLARE
    began CONSTANT float8 := pgrondo._epoch();
    old pgrondo.bookmark := nullif(current_setting(prefix || '_ready', true), '')::pgrondo.bookmark;
    old_spans pgrondo.span[] := old.spans;
    spans pgrondo.span[];
    holes xid8[];
BEGIN
    IF (old.lapses_at > began) IS NOT TRUE THEN
        old := NULL;
        old_spans := ARRAY[pgrondo._tail(0), pgrondo._tail(1), pgrondo._tail(2), pgrondo._tail(3), pgrondo._tail(4), pgrondo._tail(5)];
    END IF;
    IF keyed THEN
        old_spans := pgrondo._with_turn_lanes(old_spans);
    END IF;

    -- One statement, so that the heads and the holes come from one snapshot. A tail stops at the first
    -- transaction that this snapshot knows nothing of, or at our own, which may yet add tickets.
    SELECT ARRAY(
        SELECT DISTINCT ROW(o.lane,
            CASE WHEN head.stamp < now.horizon OR NOT pgrondo._is_tail(o.last_stamp) THEN head.stamp ELSE now.horizon END,
            CASE WHEN head.stamp < now.horizon OR NOT pgrondo._is_tail(o.last_stamp) THEN head.first_id ELSE 0 END,
            o.last_stamp, o.last_id, head.stamp IS NOT NULL,
            coalesce(head.stamp = o.stamp AND head.first_id = o.first_id, false))::pgrondo.span
        FROM (
            SELECT s.lane, s.stamp, s.first_id, s.last_stamp, s.last_id FROM unnest(old_spans) s
            UNION ALL
            -- A hole is probed only once it has ended: a probe of a live one walks its uncommitted tickets.
            SELECT s.lane, hole, 0, hole, 9223372036854775807 FROM unnest(old.holes) hole, unnest(old_spans) s
            WHERE pgrondo._is_tail(s.last_stamp) AND hole <= s.stamp AND pg_visible_in_snapshot(hole, now.snapshot)
        ) o LEFT JOIN LATERAL (
            SELECT r.stamp, r.first_id FROM pgrondo.ready r
            WHERE r.queue = q AND r.lane = o.lane
              AND (r.stamp, r.first_id) >= (o.stamp, o.first_id) AND (r.stamp, r.first_id) <= (o.last_stamp, o.last_id)
            ORDER BY r.stamp, r.first_id LIMIT 1
        ) head ON true
        WHERE head.stamp IS NOT NULL OR pgrondo._is_tail(o.last_stamp)
        ORDER BY 1
    ), ARRAY(SELECT pg_snapshot_xip(now.snapshot)), now.snapshot
    INTO spans, holes, seen
    FROM (SELECT pg_current_snapshot() AS snapshot,
                 least(pg_snapshot_xmax(pg_current_snapshot()), pg_current_xact_id_if_assigned()) AS horizon OFFSET 0) now;

    mark := ROW(spans, holes, coalesce(old.lapses_at, began + greatest(30, 200 * (pgrondo._epoch() - began))));
END $$;

COMMENT ON FUNCTION pgrondo._find_heads(q text, prefix text, keyed boolean, OUT mark pgrondo.bookmark, OUT seen pg_snapshot) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._fire_schedule(s pgrondo.schedule, moment timestamp with time zone) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
DECLARE
    cron record := pgrondo._parse_cron(s.spec);
    overlapping boolean := s.overlap = 'skip' AND s.last_job IS NOT NULL;
BEGIN
    IF overlapping THEN
        overlapping := NOT EXISTS (SELECT FROM pgrondo.results(ARRAY[s.last_job]));
    END IF;
    IF s.missed <> 'all' OR s.overlap = 'skip' THEN
        s.next_at := pgrondo._latest_instant(cron, s.timezone, s.next_at, moment);
    END IF;
    FOR turn IN 1..1000 LOOP
        IF NOT overlapping AND (s.missed <> 'skip' OR s.next_at >= moment - interval '1 minute') THEN
            s.last_job := pgrondo._enqueue_scheduled(s, s.next_at);
            s.last_at := s.next_at;
        END IF;
        s.next_at := pgrondo._next_instant(cron, s.timezone, s.next_at);
        EXIT WHEN s.next_at > moment;
    END LOOP;
    UPDATE pgrondo.schedule
    SET next_at = s.next_at, last_at = s.last_at, last_job = s.last_job, error = NULL, retry_at = NULL
    WHERE name = s.name;
    RETURN s.next_at <= moment;
END $$;

COMMENT ON FUNCTION pgrondo._fire_schedule(s pgrondo.schedule, moment timestamp with time zone) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._fire_schedules(moment timestamp with time zone) RETURNS double precision
    LANGUAGE plpgsql
    SET lock_timeout TO '250ms'
    AS $$
DECLARE
    s pgrondo.schedule;
    behind boolean := false;
BEGIN
    FOR s IN
        SELECT * FROM pgrondo.schedule
        WHERE next_at <= moment AND coalesce(retry_at <= moment, true)
        ORDER BY next_at, name FOR UPDATE SKIP LOCKED
    LOOP
        BEGIN
            behind := pgrondo._fire_schedule(s, moment) OR behind;
        EXCEPTION WHEN OTHERS THEN
            IF s.error IS DISTINCT FROM SQLERRM THEN
                RAISE WARNING 'the schedule "%" could not enqueue its job: %', s.name, SQLERRM;
            END IF;
            UPDATE pgrondo.schedule SET error = SQLERRM, retry_at = moment + interval '5 seconds' WHERE name = s.name;
        END;
    END LOOP;
    IF behind THEN
        RETURN 0;
    END IF;
    -- What is still due is locked by a caller that may yet roll back, so look again soon.
    RETURN (
        SELECT min(CASE WHEN due <= moment THEN 0.5 ELSE greatest(0, extract(epoch FROM due - clock_timestamp())) END)
        FROM pgrondo.schedule, greatest(next_at, retry_at) AS due
        WHERE next_at IS NOT NULL);
END $$;

COMMENT ON FUNCTION pgrondo._fire_schedules(moment timestamp with time zone) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._first_id(block bigint, mask bigint) RETURNS bigint
    LANGUAGE sql IMMUTABLE
    AS $$
    SELECT block * 64 + CASE WHEN mask = 1::bigint << 63 THEN 63 ELSE bit_count((~mask & (mask - 1))::bit(64)) END
$$;

COMMENT ON FUNCTION pgrondo._first_id(block bigint, mask bigint) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._fold_deltas(busy_queues text[]) RETURNS void
    LANGUAGE plpgsql
    AS $$
DECLARE
    this_minute CONSTANT timestamptz := date_trunc('minute', clock_timestamp());
BEGIN
    WITH deltas AS (DELETE FROM pgrondo.tally_delta RETURNING *), totals AS (
        INSERT INTO pgrondo.tally_total AS old
        SELECT queue, sum(enqueued), sum(completed), sum(cancelled), sum(dead), sum(failures), sum(rescues) FROM deltas GROUP BY queue
        ON CONFLICT (queue) DO UPDATE SET enqueued = old.enqueued + excluded.enqueued, completed = old.completed + excluded.completed,
            cancelled = old.cancelled + excluded.cancelled, dead = old.dead + excluded.dead,
            failures = old.failures + excluded.failures, rescues = old.rescues + excluded.rescues
    ), minutes AS (
        -- A replay or a move changes the tally, not what happened.
        INSERT INTO pgrondo.tally_minute AS old
        SELECT date_trunc('minute', at), queue, sum(greatest(completed, 0)), sum(greatest(cancelled, 0)), sum(least(greatest(dead, 0), failures)),
               sum(failures), sum(rescues), sum(runs), sum(wait_seconds::float8), sum(run_seconds::float8)
        FROM deltas GROUP BY 1, 2
        ON CONFLICT (minute, queue) DO UPDATE SET completed = old.completed + excluded.completed, cancelled = old.cancelled + excluded.cancelled,
            dead = old.dead + excluded.dead, failures = old.failures + excluded.failures, rescues = old.rescues + excluded.rescues,
            runs = old.runs + excluded.runs, wait_seconds = old.wait_seconds + excluded.wait_seconds, run_seconds = old.run_seconds + excluded.run_seconds
    )
    SELECT busy_queues || array_agg(DISTINCT queue) INTO busy_queues FROM deltas;

    INSERT INTO pgrondo.tally_minute
    SELECT this_minute, t.queue, 0, 0, 0, 0, 0, 0, 0, 0, greatest(t.enqueued - t.completed - t.cancelled - t.dead, 0)
    FROM pgrondo.tally_total t WHERE t.queue = ANY (busy_queues)
    ON CONFLICT (minute, queue) DO UPDATE SET live = excluded.live;
END $$;

COMMENT ON FUNCTION pgrondo._fold_deltas(busy_queues text[]) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._fold_keys(q text, default_limit integer, notes jsonb[]) RETURNS void
    LANGUAGE plpgsql
    SET enable_hashagg TO 'off'
    AS $$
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

COMMENT ON FUNCTION pgrondo._fold_keys(q text, default_limit integer, notes jsonb[]) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._fold_tally(eager boolean) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
DECLARE
    old pgrondo.upkeep;
    new pgrondo.upkeep;
    drawn bigint;
    writing text[];
BEGIN
    SELECT * INTO old FROM pgrondo.upkeep;
    IF NOT eager AND clock_timestamp() BETWEEN old.folded_at AND old.folded_at + interval '1 second' THEN
        RETURN false;
    END IF;
    new := old;
    -- In this order: whoever drew an id up to drawn has ended, or is in writing.
    drawn := greatest(pg_sequence_last_value('pgrondo.job_id'), old.next_through);
    IF drawn > old.counted_through THEN
        writing := pgrondo._writers('pgrondo.job_id');
        IF old.next_through = old.counted_through OR cardinality(writing) = 0 THEN
            new.next_through := drawn;
            new.producers := writing;
        END IF;
        IF NOT (new.producers && writing OR 'prepared' = ANY (writing)) THEN
            -- Ids can leap, so the bound on the work starts at the first one in use.
            new.counted_through := least(new.next_through, 250000 + (
                SELECT min(pgrondo._next_id(s.segment, old.counted_through)) FROM pgrondo.segment s));
        END IF;
    END IF;
    IF new = old AND NOT EXISTS (SELECT FROM pgrondo.tally_delta) THEN
        RETURN false;
    END IF;

    PERFORM pgrondo._fold_deltas(pgrondo._count_enqueued(old.counted_through, new.counted_through));
    IF new.counted_through = new.next_through AND drawn > new.next_through THEN
        new.next_through := drawn;
        new.producers := writing;
    END IF;
    UPDATE pgrondo.upkeep SET counted_through = new.counted_through, next_through = new.next_through, producers = new.producers,
        folded_at = CASE WHEN new.counted_through >= old.counted_through + 250000 THEN folded_at ELSE clock_timestamp() END;
    RETURN true;
END $$;

COMMENT ON FUNCTION pgrondo._fold_tally(eager boolean) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._forget_side_rows(s pgrondo.segment) RETURNS boolean
    LANGUAGE plpgsql
    AS $_$
DECLARE
    side text;
    deleted bigint;
BEGIN
    FOREACH side IN ARRAY ARRAY['step', 'sent_signal', 'progress', 'edge'] LOOP
        EXECUTE format('DELETE FROM pgrondo.%1$s WHERE ctid = ANY (ARRAY(SELECT ctid FROM pgrondo.%1$s x WHERE id BETWEEN $1 AND $2'
                       ' AND EXISTS (SELECT FROM pgrondo.job_%2$s j WHERE j.id = x.id OFFSET 0) LIMIT 10000))', side, s.segment)
        USING s.first_id, s.last_id;
        GET DIAGNOSTICS deleted = ROW_COUNT;
        IF deleted = 10000 THEN
            RETURN true;
        END IF;
    END LOOP;
    RETURN false;
END $_$;

COMMENT ON FUNCTION pgrondo._forget_side_rows(s pgrondo.segment) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._forget_state(ids bigint[]) RETURNS void
    LANGUAGE plpgsql
    AS $$
BEGIN
    DELETE FROM pgrondo.step WHERE id = ANY (ids);
    DELETE FROM pgrondo.sent_signal WHERE id = ANY (ids);
    DELETE FROM pgrondo.progress WHERE id = ANY (ids);
END $$;

COMMENT ON FUNCTION pgrondo._forget_state(ids bigint[]) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._forget_summaries(first_id bigint, last_id bigint) RETURNS void
    LANGUAGE plpgsql
    AS $$
BEGIN
    DELETE FROM pgrondo.summary WHERE chunk BETWEEN first_id >> 10 AND last_id >> 10 AND NOT EXISTS (
        SELECT FROM pgrondo.segment s WHERE pgrondo._next_id(s.segment, chunk * 1024 - 1) < chunk * 1024 + 1024);
END $$;

COMMENT ON FUNCTION pgrondo._forget_summaries(first_id bigint, last_id bigint) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._freeze_bookmarks(queue text) RETURNS text
    LANGUAGE sql
    AS $$
    SELECT set_config(pgrondo._setting_prefix(queue) || '_frozen', 'on', true)
$$;

COMMENT ON FUNCTION pgrondo._freeze_bookmarks(queue text) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._given(object jsonb, known text[], what text) RETURNS jsonb
    LANGUAGE plpgsql
    AS $$
BEGIN
    IF object IS NULL OR object IN ('{}', 'null') THEN
        RETURN '{}';
    END IF;
    PERFORM pgrondo._check_keys(object, known, what);
    RETURN object - ARRAY(SELECT key FROM jsonb_each(object) WHERE value = 'null');
END $$;

COMMENT ON FUNCTION pgrondo._given(object jsonb, known text[], what text) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._holds(of_lease bigint, job bigint) RETURNS boolean
    LANGUAGE plpgsql STABLE
    AS $$
BEGIN
    RETURN EXISTS (SELECT FROM pgrondo.running WHERE lease = of_lease AND block = job >> 6 AND mask & pgrondo._bit(job) <> 0);
END $$;

COMMENT ON FUNCTION pgrondo._holds(of_lease bigint, job bigint) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._how_many(jobs bigint, rows_read bigint) RETURNS text
    LANGUAGE sql IMMUTABLE
    AS $$
    SELECT CASE WHEN rows_read >= 100000 THEN 'at least ' ELSE '' END || CASE jobs WHEN 1 THEN '1 job is' ELSE jobs || ' jobs are' END
$$;

COMMENT ON FUNCTION pgrondo._how_many(jobs bigint, rows_read bigint) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._hurry_upkeep() RETURNS boolean
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET max_parallel_workers_per_gather TO '0'
    SET plan_cache_mode TO 'force_generic_plan'
    SET extra_float_digits TO '1'
    AS $$
BEGIN
    PERFORM pgrondo._require_read_committed('upkeep');
    PERFORM pgrondo._fold_tally(true) WHERE pg_try_advisory_xact_lock('pgrondo.upkeep'::regclass::int, 0);
    RETURN set_config(pgrondo._setting_prefix('') || '_sweep', '', false) = '';
END $$;

COMMENT ON FUNCTION pgrondo._hurry_upkeep() IS 'Part of the job queue';

CREATE FUNCTION pgrondo._id_list(value jsonb, what text) RETURNS bigint[]
    LANGUAGE sql STRICT
    AS $$
    SELECT ARRAY(SELECT pgrondo._integer(e, 'each id in ' || what, 1) FROM jsonb_array_elements(pgrondo._array(value, what)) e)
$$;

COMMENT ON FUNCTION pgrondo._id_list(value jsonb, what text) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._id_range(segment smallint, OUT first_id bigint, OUT last_id bigint) RETURNS record
    LANGUAGE plpgsql STABLE
    AS $$
BEGIN
    IF segment <= 8 THEN IF segment <= 4 THEN IF segment <= 2 THEN IF segment <= 1 THEN IF segment <= 0 THEN 
        SELECT (SELECT id FROM pgrondo.job_0 ORDER BY id LIMIT 1), (SELECT id FROM pgrondo.job_0 ORDER BY id DESC LIMIT 1)
        INTO first_id, last_id;
     ELSE 
        SELECT (SELECT id FROM pgrondo.job_1 ORDER BY id LIMIT 1), (SELECT id FROM pgrondo.job_1 ORDER BY id DESC LIMIT 1)
        INTO first_id, last_id;
     END IF; ELSE 
        SELECT (SELECT id FROM pgrondo.job_2 ORDER BY id LIMIT 1), (SELECT id FROM pgrondo.job_2 ORDER BY id DESC LIMIT 1)
        INTO first_id, last_id;
     END IF; ELSE IF segment <= 3 THEN 
        SELECT (SELECT id FROM pgrondo.job_3 ORDER BY id LIMIT 1), (SELECT id FROM pgrondo.job_3 ORDER BY id DESC LIMIT 1)
        INTO first_id, last_id;
     ELSE 
        SELECT (SELECT id FROM pgrondo.job_4 ORDER BY id LIMIT 1), (SELECT id FROM pgrondo.job_4 ORDER BY id DESC LIMIT 1)
        INTO first_id, last_id;
     END IF; END IF; ELSE IF segment <= 6 THEN IF segment <= 5 THEN 
        SELECT (SELECT id FROM pgrondo.job_5 ORDER BY id LIMIT 1), (SELECT id FROM pgrondo.job_5 ORDER BY id DESC LIMIT 1)
        INTO first_id, last_id;
     ELSE 
        SELECT (SELECT id FROM pgrondo.job_6 ORDER BY id LIMIT 1), (SELECT id FROM pgrondo.job_6 ORDER BY id DESC LIMIT 1)
        INTO first_id, last_id;
     END IF; ELSE IF segment <= 7 THEN 
        SELECT (SELECT id FROM pgrondo.job_7 ORDER BY id LIMIT 1), (SELECT id FROM pgrondo.job_7 ORDER BY id DESC LIMIT 1)
        INTO first_id, last_id;
     ELSE 
        SELECT (SELECT id FROM pgrondo.job_8 ORDER BY id LIMIT 1), (SELECT id FROM pgrondo.job_8 ORDER BY id DESC LIMIT 1)
        INTO first_id, last_id;
     END IF; END IF; END IF; ELSE IF segment <= 12 THEN IF segment <= 10 THEN IF segment <= 9 THEN 
        SELECT (SELECT id FROM pgrondo.job_9 ORDER BY id LIMIT 1), (SELECT id FROM pgrondo.job_9 ORDER BY id DESC LIMIT 1)
        INTO first_id, last_id;
     ELSE 
        SELECT (SELECT id FROM pgrondo.job_10 ORDER BY id LIMIT 1), (SELECT id FROM pgrondo.job_10 ORDER BY id DESC LIMIT 1)
        INTO first_id, last_id;
     END IF; ELSE IF segment <= 11 THEN 
        SELECT (SELECT id FROM pgrondo.job_11 ORDER BY id LIMIT 1), (SELECT id FROM pgrondo.job_11 ORDER BY id DESC LIMIT 1)
        INTO first_id, last_id;
     ELSE 
        SELECT (SELECT id FROM pgrondo.job_12 ORDER BY id LIMIT 1), (SELECT id FROM pgrondo.job_12 ORDER BY id DESC LIMIT 1)
        INTO first_id, last_id;
     END IF; END IF; ELSE IF segment <= 14 THEN IF segment <= 13 THEN 
        SELECT (SELECT id FROM pgrondo.job_13 ORDER BY id LIMIT 1), (SELECT id FROM pgrondo.job_13 ORDER BY id DESC LIMIT 1)
        INTO first_id, last_id;
     ELSE 
        SELECT (SELECT id FROM pgrondo.job_14 ORDER BY id LIMIT 1), (SELECT id FROM pgrondo.job_14 ORDER BY id DESC LIMIT 1)
        INTO first_id, last_id;
     END IF; ELSE IF segment <= 15 THEN 
        SELECT (SELECT id FROM pgrondo.job_15 ORDER BY id LIMIT 1), (SELECT id FROM pgrondo.job_15 ORDER BY id DESC LIMIT 1)
        INTO first_id, last_id;
     ELSE 
        SELECT (SELECT id FROM pgrondo.job_16 ORDER BY id LIMIT 1), (SELECT id FROM pgrondo.job_16 ORDER BY id DESC LIMIT 1)
        INTO first_id, last_id;
     END IF; END IF; END IF; END IF;
END $$;

COMMENT ON FUNCTION pgrondo._id_range(segment smallint, OUT first_id bigint, OUT last_id bigint) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._ids(block bigint, mask bigint) RETURNS TABLE(id bigint)
    LANGUAGE sql IMMUTABLE
    AS $$
    SELECT i FROM generate_series(pgrondo._first_id(block, mask), pgrondo._last_id(block, mask)) i
    WHERE mask & pgrondo._bit(i) <> 0
$$;

COMMENT ON FUNCTION pgrondo._ids(block bigint, mask bigint) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._in_state(f pgrondo.job_filter, segments smallint[], low bigint, high bigint) RETURNS SETOF bigint
    LANGUAGE plpgsql STABLE
    AS $$
BEGIN
    IF f.state = 'dead' THEN
        RETURN QUERY SELECT id FROM pgrondo.dead WHERE id BETWEEN low AND high AND (f.cause IS NULL OR cause = f.cause)
            AND (f.error IS NULL OR pgrondo._contains(error, f.error));
    ELSIF f.state IN ('completed', 'cancelled') THEN
        RETURN QUERY SELECT j.id
        FROM unnest(segments) s, pgrondo._attempt_rows(s, ARRAY(SELECT generate_series(low >> 6, high >> 6))) a, pgrondo._ids(a.block, a.mask) j
        WHERE a.final AND a.outcome = f.state;
    ELSE
        RETURN QUERY SELECT j.id FROM pgrondo._tickets(low >> 6, high >> 6) t, pgrondo._ids(t.block, t.mask) j
        WHERE f.state = CASE WHEN t.place <> 'timer' THEN t.place WHEN t.why = 'retry' THEN 'retrying' WHEN t.why = 'signal' THEN 'blocked' ELSE t.why END;
    END IF;
END $$;

COMMENT ON FUNCTION pgrondo._in_state(f pgrondo.job_filter, segments smallint[], low bigint, high bigint) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._in_words(seconds double precision) RETURNS text
    LANGUAGE sql IMMUTABLE
    AS $$
    SELECT CASE WHEN seconds < 1 THEN ceil(greatest(seconds, 0) * 1000) || ' ms' WHEN seconds < 120 THEN round(seconds) || ' s'
                WHEN seconds < 7200 THEN round(seconds / 60) || ' min' WHEN seconds < 172800 THEN round(seconds / 3600) || ' h'
                ELSE round(seconds / 86400) || ' days' END
$$;

COMMENT ON FUNCTION pgrondo._in_words(seconds double precision) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._insert_alike(segment smallint, at timestamp with time zone, queue text, kind text, args jsonb[], options jsonb, OUT ids bigint[]) RETURNS bigint[]
    LANGUAGE plpgsql
    AS $$
BEGIN
    IF segment <= 8 THEN IF segment <= 4 THEN IF segment <= 2 THEN IF segment <= 1 THEN IF segment <= 0 THEN 
        WITH added AS (
            INSERT INTO pgrondo.job_0
            SELECT nextval('pgrondo.job_id'), at, queue, kind, coalesce(a, '{}'), options FROM (SELECT unnest(args) AS a) given
            RETURNING id
        )
        SELECT array_agg(id) INTO ids FROM added;
     ELSE 
        WITH added AS (
            INSERT INTO pgrondo.job_1
            SELECT nextval('pgrondo.job_id'), at, queue, kind, coalesce(a, '{}'), options FROM (SELECT unnest(args) AS a) given
            RETURNING id
        )
        SELECT array_agg(id) INTO ids FROM added;
     END IF; ELSE 
        WITH added AS (
            INSERT INTO pgrondo.job_2
            SELECT nextval('pgrondo.job_id'), at, queue, kind, coalesce(a, '{}'), options FROM (SELECT unnest(args) AS a) given
            RETURNING id
        )
        SELECT array_agg(id) INTO ids FROM added;
     END IF; ELSE IF segment <= 3 THEN 
        WITH added AS (
            INSERT INTO pgrondo.job_3
            SELECT nextval('pgrondo.job_id'), at, queue, kind, coalesce(a, '{}'), options FROM (SELECT unnest(args) AS a) given
            RETURNING id
        )
        SELECT array_agg(id) INTO ids FROM added;
     ELSE 
        WITH added AS (
            INSERT INTO pgrondo.job_4
            SELECT nextval('pgrondo.job_id'), at, queue, kind, coalesce(a, '{}'), options FROM (SELECT unnest(args) AS a) given
            RETURNING id
        )
        SELECT array_agg(id) INTO ids FROM added;
     END IF; END IF; ELSE IF segment <= 6 THEN IF segment <= 5 THEN 
        WITH added AS (
            INSERT INTO pgrondo.job_5
            SELECT nextval('pgrondo.job_id'), at, queue, kind, coalesce(a, '{}'), options FROM (SELECT unnest(args) AS a) given
            RETURNING id
        )
        SELECT array_agg(id) INTO ids FROM added;
     ELSE 
        WITH added AS (
            INSERT INTO pgrondo.job_6
            SELECT nextval('pgrondo.job_id'), at, queue, kind, coalesce(a, '{}'), options FROM (SELECT unnest(args) AS a) given
            RETURNING id
        )
        SELECT array_agg(id) INTO ids FROM added;
     END IF; ELSE IF segment <= 7 THEN 
        WITH added AS (
            INSERT INTO pgrondo.job_7
            SELECT nextval('pgrondo.job_id'), at, queue, kind, coalesce(a, '{}'), options FROM (SELECT unnest(args) AS a) given
            RETURNING id
        )
        SELECT array_agg(id) INTO ids FROM added;
     ELSE 
        WITH added AS (
            INSERT INTO pgrondo.job_8
            SELECT nextval('pgrondo.job_id'), at, queue, kind, coalesce(a, '{}'), options FROM (SELECT unnest(args) AS a) given
            RETURNING id
        )
        SELECT array_agg(id) INTO ids FROM added;
     END IF; END IF; END IF; ELSE IF segment <= 12 THEN IF segment <= 10 THEN IF segment <= 9 THEN 
        WITH added AS (
            INSERT INTO pgrondo.job_9
            SELECT nextval('pgrondo.job_id'), at, queue, kind, coalesce(a, '{}'), options FROM (SELECT unnest(args) AS a) given
            RETURNING id
        )
        SELECT array_agg(id) INTO ids FROM added;
     ELSE 
        WITH added AS (
            INSERT INTO pgrondo.job_10
            SELECT nextval('pgrondo.job_id'), at, queue, kind, coalesce(a, '{}'), options FROM (SELECT unnest(args) AS a) given
            RETURNING id
        )
        SELECT array_agg(id) INTO ids FROM added;
     END IF; ELSE IF segment <= 11 THEN 
        WITH added AS (
            INSERT INTO pgrondo.job_11
            SELECT nextval('pgrondo.job_id'), at, queue, kind, coalesce(a, '{}'), options FROM (SELECT unnest(args) AS a) given
            RETURNING id
        )
        SELECT array_agg(id) INTO ids FROM added;
     ELSE 
        WITH added AS (
            INSERT INTO pgrondo.job_12
            SELECT nextval('pgrondo.job_id'), at, queue, kind, coalesce(a, '{}'), options FROM (SELECT unnest(args) AS a) given
            RETURNING id
        )
        SELECT array_agg(id) INTO ids FROM added;
     END IF; END IF; ELSE IF segment <= 14 THEN IF segment <= 13 THEN 
        WITH added AS (
            INSERT INTO pgrondo.job_13
            SELECT nextval('pgrondo.job_id'), at, queue, kind, coalesce(a, '{}'), options FROM (SELECT unnest(args) AS a) given
            RETURNING id
        )
        SELECT array_agg(id) INTO ids FROM added;
     ELSE 
        WITH added AS (
            INSERT INTO pgrondo.job_14
            SELECT nextval('pgrondo.job_id'), at, queue, kind, coalesce(a, '{}'), options FROM (SELECT unnest(args) AS a) given
            RETURNING id
        )
        SELECT array_agg(id) INTO ids FROM added;
     END IF; ELSE IF segment <= 15 THEN 
        WITH added AS (
            INSERT INTO pgrondo.job_15
            SELECT nextval('pgrondo.job_id'), at, queue, kind, coalesce(a, '{}'), options FROM (SELECT unnest(args) AS a) given
            RETURNING id
        )
        SELECT array_agg(id) INTO ids FROM added;
     ELSE 
        WITH added AS (
            INSERT INTO pgrondo.job_16
            SELECT nextval('pgrondo.job_id'), at, queue, kind, coalesce(a, '{}'), options FROM (SELECT unnest(args) AS a) given
            RETURNING id
        )
        SELECT array_agg(id) INTO ids FROM added;
     END IF; END IF; END IF; END IF;
END $$;

COMMENT ON FUNCTION pgrondo._insert_alike(segment smallint, at timestamp with time zone, queue text, kind text, args jsonb[], options jsonb, OUT ids bigint[]) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._insert_attempts(target smallint, tickets pgrondo.ticket[], at timestamp with time zone) RETURNS void
    LANGUAGE plpgsql
    AS $$
BEGIN
    IF target <= 8 THEN IF target <= 4 THEN IF target <= 2 THEN IF target <= 1 THEN IF target <= 0 THEN 
        INSERT INTO pgrondo.attempt_0
        SELECT t.block, t.mask, t.started_at, at, CASE WHEN t.outcome IN ('failed', 'snoozed') THEN t.ready_at END, t.worker,
               t.attempt, t.outcome IN ('completed', 'cancelled', 'dead', 'discarded'), t.outcome, t.error, t.result
        FROM unnest(tickets) t WHERE t.segment = target;
     ELSE 
        INSERT INTO pgrondo.attempt_1
        SELECT t.block, t.mask, t.started_at, at, CASE WHEN t.outcome IN ('failed', 'snoozed') THEN t.ready_at END, t.worker,
               t.attempt, t.outcome IN ('completed', 'cancelled', 'dead', 'discarded'), t.outcome, t.error, t.result
        FROM unnest(tickets) t WHERE t.segment = target;
     END IF; ELSE 
        INSERT INTO pgrondo.attempt_2
        SELECT t.block, t.mask, t.started_at, at, CASE WHEN t.outcome IN ('failed', 'snoozed') THEN t.ready_at END, t.worker,
               t.attempt, t.outcome IN ('completed', 'cancelled', 'dead', 'discarded'), t.outcome, t.error, t.result
        FROM unnest(tickets) t WHERE t.segment = target;
     END IF; ELSE IF target <= 3 THEN 
        INSERT INTO pgrondo.attempt_3
        SELECT t.block, t.mask, t.started_at, at, CASE WHEN t.outcome IN ('failed', 'snoozed') THEN t.ready_at END, t.worker,
               t.attempt, t.outcome IN ('completed', 'cancelled', 'dead', 'discarded'), t.outcome, t.error, t.result
        FROM unnest(tickets) t WHERE t.segment = target;
     ELSE 
        INSERT INTO pgrondo.attempt_4
        SELECT t.block, t.mask, t.started_at, at, CASE WHEN t.outcome IN ('failed', 'snoozed') THEN t.ready_at END, t.worker,
               t.attempt, t.outcome IN ('completed', 'cancelled', 'dead', 'discarded'), t.outcome, t.error, t.result
        FROM unnest(tickets) t WHERE t.segment = target;
     END IF; END IF; ELSE IF target <= 6 THEN IF target <= 5 THEN 
        INSERT INTO pgrondo.attempt_5
        SELECT t.block, t.mask, t.started_at, at, CASE WHEN t.outcome IN ('failed', 'snoozed') THEN t.ready_at END, t.worker,
               t.attempt, t.outcome IN ('completed', 'cancelled', 'dead', 'discarded'), t.outcome, t.error, t.result
        FROM unnest(tickets) t WHERE t.segment = target;
     ELSE 
        INSERT INTO pgrondo.attempt_6
        SELECT t.block, t.mask, t.started_at, at, CASE WHEN t.outcome IN ('failed', 'snoozed') THEN t.ready_at END, t.worker,
               t.attempt, t.outcome IN ('completed', 'cancelled', 'dead', 'discarded'), t.outcome, t.error, t.result
        FROM unnest(tickets) t WHERE t.segment = target;
     END IF; ELSE IF target <= 7 THEN 
        INSERT INTO pgrondo.attempt_7
        SELECT t.block, t.mask, t.started_at, at, CASE WHEN t.outcome IN ('failed', 'snoozed') THEN t.ready_at END, t.worker,
               t.attempt, t.outcome IN ('completed', 'cancelled', 'dead', 'discarded'), t.outcome, t.error, t.result
        FROM unnest(tickets) t WHERE t.segment = target;
     ELSE 
        INSERT INTO pgrondo.attempt_8
        SELECT t.block, t.mask, t.started_at, at, CASE WHEN t.outcome IN ('failed', 'snoozed') THEN t.ready_at END, t.worker,
               t.attempt, t.outcome IN ('completed', 'cancelled', 'dead', 'discarded'), t.outcome, t.error, t.result
        FROM unnest(tickets) t WHERE t.segment = target;
     END IF; END IF; END IF; ELSE IF target <= 12 THEN IF target <= 10 THEN IF target <= 9 THEN 
        INSERT INTO pgrondo.attempt_9
        SELECT t.block, t.mask, t.started_at, at, CASE WHEN t.outcome IN ('failed', 'snoozed') THEN t.ready_at END, t.worker,
               t.attempt, t.outcome IN ('completed', 'cancelled', 'dead', 'discarded'), t.outcome, t.error, t.result
        FROM unnest(tickets) t WHERE t.segment = target;
     ELSE 
        INSERT INTO pgrondo.attempt_10
        SELECT t.block, t.mask, t.started_at, at, CASE WHEN t.outcome IN ('failed', 'snoozed') THEN t.ready_at END, t.worker,
               t.attempt, t.outcome IN ('completed', 'cancelled', 'dead', 'discarded'), t.outcome, t.error, t.result
        FROM unnest(tickets) t WHERE t.segment = target;
     END IF; ELSE IF target <= 11 THEN 
        INSERT INTO pgrondo.attempt_11
        SELECT t.block, t.mask, t.started_at, at, CASE WHEN t.outcome IN ('failed', 'snoozed') THEN t.ready_at END, t.worker,
               t.attempt, t.outcome IN ('completed', 'cancelled', 'dead', 'discarded'), t.outcome, t.error, t.result
        FROM unnest(tickets) t WHERE t.segment = target;
     ELSE 
        INSERT INTO pgrondo.attempt_12
        SELECT t.block, t.mask, t.started_at, at, CASE WHEN t.outcome IN ('failed', 'snoozed') THEN t.ready_at END, t.worker,
               t.attempt, t.outcome IN ('completed', 'cancelled', 'dead', 'discarded'), t.outcome, t.error, t.result
        FROM unnest(tickets) t WHERE t.segment = target;
     END IF; END IF; ELSE IF target <= 14 THEN IF target <= 13 THEN 
        INSERT INTO pgrondo.attempt_13
        SELECT t.block, t.mask, t.started_at, at, CASE WHEN t.outcome IN ('failed', 'snoozed') THEN t.ready_at END, t.worker,
               t.attempt, t.outcome IN ('completed', 'cancelled', 'dead', 'discarded'), t.outcome, t.error, t.result
        FROM unnest(tickets) t WHERE t.segment = target;
     ELSE 
        INSERT INTO pgrondo.attempt_14
        SELECT t.block, t.mask, t.started_at, at, CASE WHEN t.outcome IN ('failed', 'snoozed') THEN t.ready_at END, t.worker,
               t.attempt, t.outcome IN ('completed', 'cancelled', 'dead', 'discarded'), t.outcome, t.error, t.result
        FROM unnest(tickets) t WHERE t.segment = target;
     END IF; ELSE IF target <= 15 THEN 
        INSERT INTO pgrondo.attempt_15
        SELECT t.block, t.mask, t.started_at, at, CASE WHEN t.outcome IN ('failed', 'snoozed') THEN t.ready_at END, t.worker,
               t.attempt, t.outcome IN ('completed', 'cancelled', 'dead', 'discarded'), t.outcome, t.error, t.result
        FROM unnest(tickets) t WHERE t.segment = target;
     ELSE 
        INSERT INTO pgrondo.attempt_16
        SELECT t.block, t.mask, t.started_at, at, CASE WHEN t.outcome IN ('failed', 'snoozed') THEN t.ready_at END, t.worker,
               t.attempt, t.outcome IN ('completed', 'cancelled', 'dead', 'discarded'), t.outcome, t.error, t.result
        FROM unnest(tickets) t WHERE t.segment = target;
     END IF; END IF; END IF; END IF;
END $$;

COMMENT ON FUNCTION pgrondo._insert_attempts(target smallint, tickets pgrondo.ticket[], at timestamp with time zone) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._insert_each(segment smallint, jobs pgrondo.job_0[], OUT ids bigint[]) RETURNS bigint[]
    LANGUAGE plpgsql
    AS $$
BEGIN
    IF segment <= 8 THEN IF segment <= 4 THEN IF segment <= 2 THEN IF segment <= 1 THEN IF segment <= 0 THEN 
        WITH added AS (
            INSERT INTO pgrondo.job_0
            SELECT nextval('pgrondo.job_id'), j.enqueued_at, j.queue, j.kind, j.args, j.options FROM unnest(jobs) j
            RETURNING id
        )
        SELECT array_agg(id) INTO ids FROM added;
     ELSE 
        WITH added AS (
            INSERT INTO pgrondo.job_1
            SELECT nextval('pgrondo.job_id'), j.enqueued_at, j.queue, j.kind, j.args, j.options FROM unnest(jobs) j
            RETURNING id
        )
        SELECT array_agg(id) INTO ids FROM added;
     END IF; ELSE 
        WITH added AS (
            INSERT INTO pgrondo.job_2
            SELECT nextval('pgrondo.job_id'), j.enqueued_at, j.queue, j.kind, j.args, j.options FROM unnest(jobs) j
            RETURNING id
        )
        SELECT array_agg(id) INTO ids FROM added;
     END IF; ELSE IF segment <= 3 THEN 
        WITH added AS (
            INSERT INTO pgrondo.job_3
            SELECT nextval('pgrondo.job_id'), j.enqueued_at, j.queue, j.kind, j.args, j.options FROM unnest(jobs) j
            RETURNING id
        )
        SELECT array_agg(id) INTO ids FROM added;
     ELSE 
        WITH added AS (
            INSERT INTO pgrondo.job_4
            SELECT nextval('pgrondo.job_id'), j.enqueued_at, j.queue, j.kind, j.args, j.options FROM unnest(jobs) j
            RETURNING id
        )
        SELECT array_agg(id) INTO ids FROM added;
     END IF; END IF; ELSE IF segment <= 6 THEN IF segment <= 5 THEN 
        WITH added AS (
            INSERT INTO pgrondo.job_5
            SELECT nextval('pgrondo.job_id'), j.enqueued_at, j.queue, j.kind, j.args, j.options FROM unnest(jobs) j
            RETURNING id
        )
        SELECT array_agg(id) INTO ids FROM added;
     ELSE 
        WITH added AS (
            INSERT INTO pgrondo.job_6
            SELECT nextval('pgrondo.job_id'), j.enqueued_at, j.queue, j.kind, j.args, j.options FROM unnest(jobs) j
            RETURNING id
        )
        SELECT array_agg(id) INTO ids FROM added;
     END IF; ELSE IF segment <= 7 THEN 
        WITH added AS (
            INSERT INTO pgrondo.job_7
            SELECT nextval('pgrondo.job_id'), j.enqueued_at, j.queue, j.kind, j.args, j.options FROM unnest(jobs) j
            RETURNING id
        )
        SELECT array_agg(id) INTO ids FROM added;
     ELSE 
        WITH added AS (
            INSERT INTO pgrondo.job_8
            SELECT nextval('pgrondo.job_id'), j.enqueued_at, j.queue, j.kind, j.args, j.options FROM unnest(jobs) j
            RETURNING id
        )
        SELECT array_agg(id) INTO ids FROM added;
     END IF; END IF; END IF; ELSE IF segment <= 12 THEN IF segment <= 10 THEN IF segment <= 9 THEN 
        WITH added AS (
            INSERT INTO pgrondo.job_9
            SELECT nextval('pgrondo.job_id'), j.enqueued_at, j.queue, j.kind, j.args, j.options FROM unnest(jobs) j
            RETURNING id
        )
        SELECT array_agg(id) INTO ids FROM added;
     ELSE 
        WITH added AS (
            INSERT INTO pgrondo.job_10
            SELECT nextval('pgrondo.job_id'), j.enqueued_at, j.queue, j.kind, j.args, j.options FROM unnest(jobs) j
            RETURNING id
        )
        SELECT array_agg(id) INTO ids FROM added;
     END IF; ELSE IF segment <= 11 THEN 
        WITH added AS (
            INSERT INTO pgrondo.job_11
            SELECT nextval('pgrondo.job_id'), j.enqueued_at, j.queue, j.kind, j.args, j.options FROM unnest(jobs) j
            RETURNING id
        )
        SELECT array_agg(id) INTO ids FROM added;
     ELSE 
        WITH added AS (
            INSERT INTO pgrondo.job_12
            SELECT nextval('pgrondo.job_id'), j.enqueued_at, j.queue, j.kind, j.args, j.options FROM unnest(jobs) j
            RETURNING id
        )
        SELECT array_agg(id) INTO ids FROM added;
     END IF; END IF; ELSE IF segment <= 14 THEN IF segment <= 13 THEN 
        WITH added AS (
            INSERT INTO pgrondo.job_13
            SELECT nextval('pgrondo.job_id'), j.enqueued_at, j.queue, j.kind, j.args, j.options FROM unnest(jobs) j
            RETURNING id
        )
        SELECT array_agg(id) INTO ids FROM added;
     ELSE 
        WITH added AS (
            INSERT INTO pgrondo.job_14
            SELECT nextval('pgrondo.job_id'), j.enqueued_at, j.queue, j.kind, j.args, j.options FROM unnest(jobs) j
            RETURNING id
        )
        SELECT array_agg(id) INTO ids FROM added;
     END IF; ELSE IF segment <= 15 THEN 
        WITH added AS (
            INSERT INTO pgrondo.job_15
            SELECT nextval('pgrondo.job_id'), j.enqueued_at, j.queue, j.kind, j.args, j.options FROM unnest(jobs) j
            RETURNING id
        )
        SELECT array_agg(id) INTO ids FROM added;
     ELSE 
        WITH added AS (
            INSERT INTO pgrondo.job_16
            SELECT nextval('pgrondo.job_id'), j.enqueued_at, j.queue, j.kind, j.args, j.options FROM unnest(jobs) j
            RETURNING id
        )
        SELECT array_agg(id) INTO ids FROM added;
     END IF; END IF; END IF; END IF;
END $$;

COMMENT ON FUNCTION pgrondo._insert_each(segment smallint, jobs pgrondo.job_0[], OUT ids bigint[]) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._insert_job(segment smallint, at timestamp with time zone, queue text, kind text, args jsonb, options jsonb, OUT new_id bigint) RETURNS bigint
    LANGUAGE plpgsql
    AS $$
BEGIN
    IF segment <= 8 THEN IF segment <= 4 THEN IF segment <= 2 THEN IF segment <= 1 THEN IF segment <= 0 THEN 
        INSERT INTO pgrondo.job_0 VALUES (nextval('pgrondo.job_id'), at, queue, kind, args, options) RETURNING id INTO new_id;
     ELSE 
        INSERT INTO pgrondo.job_1 VALUES (nextval('pgrondo.job_id'), at, queue, kind, args, options) RETURNING id INTO new_id;
     END IF; ELSE 
        INSERT INTO pgrondo.job_2 VALUES (nextval('pgrondo.job_id'), at, queue, kind, args, options) RETURNING id INTO new_id;
     END IF; ELSE IF segment <= 3 THEN 
        INSERT INTO pgrondo.job_3 VALUES (nextval('pgrondo.job_id'), at, queue, kind, args, options) RETURNING id INTO new_id;
     ELSE 
        INSERT INTO pgrondo.job_4 VALUES (nextval('pgrondo.job_id'), at, queue, kind, args, options) RETURNING id INTO new_id;
     END IF; END IF; ELSE IF segment <= 6 THEN IF segment <= 5 THEN 
        INSERT INTO pgrondo.job_5 VALUES (nextval('pgrondo.job_id'), at, queue, kind, args, options) RETURNING id INTO new_id;
     ELSE 
        INSERT INTO pgrondo.job_6 VALUES (nextval('pgrondo.job_id'), at, queue, kind, args, options) RETURNING id INTO new_id;
     END IF; ELSE IF segment <= 7 THEN 
        INSERT INTO pgrondo.job_7 VALUES (nextval('pgrondo.job_id'), at, queue, kind, args, options) RETURNING id INTO new_id;
     ELSE 
        INSERT INTO pgrondo.job_8 VALUES (nextval('pgrondo.job_id'), at, queue, kind, args, options) RETURNING id INTO new_id;
     END IF; END IF; END IF; ELSE IF segment <= 12 THEN IF segment <= 10 THEN IF segment <= 9 THEN 
        INSERT INTO pgrondo.job_9 VALUES (nextval('pgrondo.job_id'), at, queue, kind, args, options) RETURNING id INTO new_id;
     ELSE 
        INSERT INTO pgrondo.job_10 VALUES (nextval('pgrondo.job_id'), at, queue, kind, args, options) RETURNING id INTO new_id;
     END IF; ELSE IF segment <= 11 THEN 
        INSERT INTO pgrondo.job_11 VALUES (nextval('pgrondo.job_id'), at, queue, kind, args, options) RETURNING id INTO new_id;
     ELSE 
        INSERT INTO pgrondo.job_12 VALUES (nextval('pgrondo.job_id'), at, queue, kind, args, options) RETURNING id INTO new_id;
     END IF; END IF; ELSE IF segment <= 14 THEN IF segment <= 13 THEN 
        INSERT INTO pgrondo.job_13 VALUES (nextval('pgrondo.job_id'), at, queue, kind, args, options) RETURNING id INTO new_id;
     ELSE 
        INSERT INTO pgrondo.job_14 VALUES (nextval('pgrondo.job_id'), at, queue, kind, args, options) RETURNING id INTO new_id;
     END IF; ELSE IF segment <= 15 THEN 
        INSERT INTO pgrondo.job_15 VALUES (nextval('pgrondo.job_id'), at, queue, kind, args, options) RETURNING id INTO new_id;
     ELSE 
        INSERT INTO pgrondo.job_16 VALUES (nextval('pgrondo.job_id'), at, queue, kind, args, options) RETURNING id INTO new_id;
     END IF; END IF; END IF; END IF;
END $$;

COMMENT ON FUNCTION pgrondo._insert_job(segment smallint, at timestamp with time zone, queue text, kind text, args jsonb, options jsonb, OUT new_id bigint) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._inspect_parents(child bigint, only_blocks bigint[], count_dead boolean, OUT missed bigint[], OUT last_live bigint, OUT failed bigint) RETURNS record
    LANGUAGE plpgsql
    AS $$
DECLARE
    -- The mark differs by transaction, so the row is always rewritten, once: a handler at REPEATABLE READ,
    -- whose snapshot lacks this edge, then fails to complete instead of missing its child.
    mark CONSTANT jsonb := jsonb_build_object('watched', pg_current_xact_id()::text);
    blocks bigint[];
    masks bigint[];
    locked pgrondo.ticket[];
    held pgrondo.ticket;
    locked_masks jsonb;
BEGIN
    IF only_blocks IS NULL THEN
        SELECT array_agg(block), array_agg(mask & ~done) INTO blocks, masks FROM pgrondo.edge WHERE id = child AND mask <> done;
    ELSE
        SELECT array_agg(block), array_agg(mask & ~done) INTO blocks, masks FROM pgrondo.edge
        WHERE id = child AND block = ANY (only_blocks) AND mask <> done;
    END IF;
    locked := pgrondo._try_lock_tickets(ARRAY(SELECT j.id FROM unnest(blocks, masks) e (block, mask), pgrondo._ids(e.block, e.mask) j),
                                        '{ready, running, timer, blocked, dead}');
    FOREACH held IN ARRAY locked LOOP
        CONTINUE WHEN held.traits @> mark;
        held.traits := pgrondo._with(held.traits, mark);
        PERFORM pgrondo._rewrite(held);
    END LOOP;
    locked_masks := (SELECT jsonb_object_agg(block, mask) FROM (SELECT block, bit_or(mask) AS mask FROM unnest(locked) GROUP BY 1) l);

    SELECT array_agg(s.block) FILTER (WHERE s.live & ~coalesce((locked_masks -> s.block::text)::bigint, 0) <> 0),
           max(s.block) FILTER (WHERE s.live <> 0 AND (count_dead OR s.live & pgrondo._live_mask(s.block, false) <> 0)),
           min(pgrondo._first_id(s.block, nullif(s.mask & ~(s.live | s.completed), 0)))
    INTO missed, last_live, failed FROM pgrondo._standing(blocks, masks) s;
END $$;

COMMENT ON FUNCTION pgrondo._inspect_parents(child bigint, only_blocks bigint[], count_dead boolean, OUT missed bigint[], OUT last_live bigint, OUT failed bigint) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._integer(value jsonb, what text, low bigint, high bigint DEFAULT '9223372036854775807'::bigint) RETURNS bigint
    LANGUAGE plpgsql
    AS $_$
DECLARE
    number numeric := CASE WHEN jsonb_typeof(value) = 'number' THEN value::numeric
                           WHEN value #>> '{}' ~ '^[0-9]{1,19}$' THEN (value #>> '{}')::numeric END;
BEGIN
    IF value IS NOT NULL AND (number BETWEEN low AND high AND number = trunc(number)) IS NOT TRUE THEN
        PERFORM pgrondo._refuse(format('%s must be a whole number from %s%s, not %s',
            what, low, CASE WHEN high < 9223372036854775807 THEN ' to ' || high ELSE ' up' END, pgrondo._shown(value)));
    END IF;
    RETURN number;
END $_$;

COMMENT ON FUNCTION pgrondo._integer(value jsonb, what text, low bigint, high bigint) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._is_alone(traits jsonb) RETURNS boolean
    LANGUAGE sql IMMUTABLE
    AS $$
    SELECT coalesce(traits ?| '{key, unique, alone}', false)
$$;

COMMENT ON FUNCTION pgrondo._is_alone(traits jsonb) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._is_free(class regclass, key integer) RETURNS boolean
    LANGUAGE sql
    AS $$
    SELECT CASE WHEN pg_try_advisory_lock(class::int, key) THEN pg_advisory_unlock(class::int, key) ELSE false END
$$;

COMMENT ON FUNCTION pgrondo._is_free(class regclass, key integer) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._is_frozen(prefix text) RETURNS boolean
    LANGUAGE sql
    AS $$
    SELECT coalesce(current_setting(prefix || '_frozen', true), '') = 'on'
$$;

COMMENT ON FUNCTION pgrondo._is_frozen(prefix text) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._is_held() RETURNS boolean
    LANGUAGE sql
    AS $$
    SELECT coalesce(pgrondo._setting_value('held_until')::timestamptz > clock_timestamp(), false)
$$;

COMMENT ON FUNCTION pgrondo._is_held() IS 'Part of the job queue';

CREATE FUNCTION pgrondo._is_in_use(s pgrondo.segment) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
BEGIN
    RETURN (
        SELECT pgrondo._next_id(s.segment, coalesce(s.last_id, 0)) IS NOT NULL
            OR EXISTS (SELECT FROM pgrondo._tickets(s.first_id >> 6, s.last_id >> 6) t WHERE t.segment = s.segment)
            OR EXISTS (SELECT FROM pgrondo.edge e WHERE e.block + 0 BETWEEN s.first_id >> 6 AND s.last_id >> 6
                       AND CASE WHEN EXISTS (SELECT FROM pgrondo._ticket_of(e.id)) THEN
                           EXISTS (SELECT FROM pgrondo._job_rows(s.segment, ARRAY(SELECT id FROM pgrondo._ids(e.block, e.mask)))) END));
END $$;

COMMENT ON FUNCTION pgrondo._is_in_use(s pgrondo.segment) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._is_name(value text) RETURNS boolean
    LANGUAGE sql IMMUTABLE
    AS $$
    SELECT coalesce(octet_length(value), 0) BETWEEN 1 AND 1000
$$;

COMMENT ON FUNCTION pgrondo._is_name(value text) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._is_repeated(instant timestamp with time zone, zone text) RETURNS boolean
    LANGUAGE plpgsql STABLE
    AS $$
DECLARE
    put_back CONSTANT interval :=
        pgrondo._utc_offset(instant - interval '24 hours', zone) - pgrondo._utc_offset(instant, zone);
BEGIN
    RETURN put_back > interval '0' AND (instant - put_back) AT TIME ZONE zone = instant AT TIME ZONE zone;
END $$;

COMMENT ON FUNCTION pgrondo._is_repeated(instant timestamp with time zone, zone text) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._is_tail(last_stamp xid8) RETURNS boolean
    LANGUAGE sql IMMUTABLE
    AS $$
    SELECT last_stamp = '9223372036854775807'
$$;

COMMENT ON FUNCTION pgrondo._is_tail(last_stamp xid8) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._job_rows(segment smallint, ids bigint[]) RETURNS SETOF pgrondo.job_0
    LANGUAGE plpgsql STABLE
    AS $$
BEGIN
    IF segment <= 8 THEN IF segment <= 4 THEN IF segment <= 2 THEN IF segment <= 1 THEN IF segment <= 0 THEN 
        RETURN QUERY SELECT * FROM pgrondo.job_0 WHERE id = ANY (ids);
     ELSE 
        RETURN QUERY SELECT * FROM pgrondo.job_1 WHERE id = ANY (ids);
     END IF; ELSE 
        RETURN QUERY SELECT * FROM pgrondo.job_2 WHERE id = ANY (ids);
     END IF; ELSE IF segment <= 3 THEN 
        RETURN QUERY SELECT * FROM pgrondo.job_3 WHERE id = ANY (ids);
     ELSE 
        RETURN QUERY SELECT * FROM pgrondo.job_4 WHERE id = ANY (ids);
     END IF; END IF; ELSE IF segment <= 6 THEN IF segment <= 5 THEN 
        RETURN QUERY SELECT * FROM pgrondo.job_5 WHERE id = ANY (ids);
     ELSE 
        RETURN QUERY SELECT * FROM pgrondo.job_6 WHERE id = ANY (ids);
     END IF; ELSE IF segment <= 7 THEN 
        RETURN QUERY SELECT * FROM pgrondo.job_7 WHERE id = ANY (ids);
     ELSE 
        RETURN QUERY SELECT * FROM pgrondo.job_8 WHERE id = ANY (ids);
     END IF; END IF; END IF; ELSE IF segment <= 12 THEN IF segment <= 10 THEN IF segment <= 9 THEN 
        RETURN QUERY SELECT * FROM pgrondo.job_9 WHERE id = ANY (ids);
     ELSE 
        RETURN QUERY SELECT * FROM pgrondo.job_10 WHERE id = ANY (ids);
     END IF; ELSE IF segment <= 11 THEN 
        RETURN QUERY SELECT * FROM pgrondo.job_11 WHERE id = ANY (ids);
     ELSE 
        RETURN QUERY SELECT * FROM pgrondo.job_12 WHERE id = ANY (ids);
     END IF; END IF; ELSE IF segment <= 14 THEN IF segment <= 13 THEN 
        RETURN QUERY SELECT * FROM pgrondo.job_13 WHERE id = ANY (ids);
     ELSE 
        RETURN QUERY SELECT * FROM pgrondo.job_14 WHERE id = ANY (ids);
     END IF; ELSE IF segment <= 15 THEN 
        RETURN QUERY SELECT * FROM pgrondo.job_15 WHERE id = ANY (ids);
     ELSE 
        RETURN QUERY SELECT * FROM pgrondo.job_16 WHERE id = ANY (ids);
     END IF; END IF; END IF; END IF;
END $$;

COMMENT ON FUNCTION pgrondo._job_rows(segment smallint, ids bigint[]) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._join_batch(of_batch bigint, tickets pgrondo.ticket[]) RETURNS void
    LANGUAGE plpgsql
    AS $$
DECLARE
    joined pgrondo.batch;
BEGIN
    SELECT * INTO joined FROM pgrondo.batch WHERE id = of_batch FOR KEY SHARE;
    IF NOT FOUND THEN
        PERFORM pgrondo._refuse_unknown_batch(of_batch);
    ELSIF joined.cancelled_at IS NOT NULL THEN
        PERFORM pgrondo._refuse(format('batch %s was cancelled and takes no more jobs', of_batch));
    ELSIF joined.settled_at IS NOT NULL THEN
        PERFORM pgrondo._refuse(format('batch %s has ended and takes no more jobs', of_batch));
    END IF;
    INSERT INTO pgrondo.batch_member SELECT of_batch, block, bit_or(mask) FROM unnest(tickets) GROUP BY block;
    INSERT INTO pgrondo.batch_delta (batch, total) SELECT of_batch, sum(pgrondo._count(mask)) FROM unnest(tickets);
END $$;

COMMENT ON FUNCTION pgrondo._join_batch(of_batch bigint, tickets pgrondo.ticket[]) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._judge(t pgrondo.ticket, report jsonb) RETURNS pgrondo.ticket
    LANGUAGE plpgsql
    AS $$
DECLARE
    outcome text := report ->> 'outcome';
    delay CONSTANT float8 := pgrondo._parse_duration(report -> 'delay');
    crashes CONSTANT int := coalesce((t.traits -> 'crashes')::int, 0);
BEGIN
    t.error := pgrondo._clamp_error(report ->> 'error');
    IF outcome = 'completed' THEN
        t.result := nullif(report -> 'result', 'null');
        IF pgrondo._large_size(t.result) <= 33554432 THEN
            t.outcome := outcome;
            t.attempt := t.attempt + 1;
            t.error := NULL;
            RETURN t;
        END IF;
        t.result := NULL;
        t.error := 'the result is too large: the limit is 32 MiB';
        outcome := 'failed';
    ELSIF (outcome IN ('failed', 'snoozed', 'released', 'unknown_kind', 'crashed', 'cancelled')
           OR (outcome = 'waiting' AND pgrondo._is_name(report ->> 'signal'))) IS NOT TRUE
       OR (delay IS NULL AND report -> 'delay' <> 'null') THEN
        t.error := 'the worker reported an outcome that makes no sense: ' || pgrondo._shown(report);
        outcome := 'failed';
    -- A worker that never runs a marked job alone must not keep it crashing for ever.
    ELSIF outcome = 'crashed' AND (report -> 'alone' = 'true' OR crashes >= 5) THEN
        outcome := 'failed';
        t.error := coalesce(t.error, 'its process died');
    END IF;

    IF t.traits ? 'cancel' OR outcome = 'cancelled' THEN
        t.attempt := t.attempt + (outcome NOT IN ('released', 'unknown_kind'))::int;
        t.outcome := 'cancelled';
        RETURN t;
    END IF;
    t.outcome := outcome;
    CASE outcome
        WHEN 'failed' THEN
            t.attempt := t.attempt + 1;
            t.error := coalesce(nullif(t.error, ''), 'failed without a message');
            IF report -> 'fatal' = 'true' OR t.attempt >= pgrondo._max_attempts(t.traits) THEN
                t.outcome := 'dead';
            ELSE
                t.why := 'retry';
                t.ready_at := clock_timestamp() + make_interval(secs => coalesce(delay, pgrondo._backoff(t.traits, t.attempt)));
            END IF;
        WHEN 'snoozed', 'unknown_kind' THEN
            t.ready_at := clock_timestamp() + make_interval(secs => coalesce(delay, CASE outcome WHEN 'snoozed' THEN 0 ELSE 5 END));
            t.traits := pgrondo._with(t.traits, CASE outcome WHEN 'unknown_kind' THEN '{"put_back": true}'::jsonb END);
        WHEN 'waiting' THEN
            t.why := 'signal';
            t.traits := pgrondo._with(t.traits, jsonb_build_object('signal', report ->> 'signal'));
            t.ready_at := coalesce(clock_timestamp() + make_interval(secs => delay), 'infinity');
        WHEN 'crashed' THEN
            t.traits := pgrondo._with(t.traits, jsonb_build_object('crashes', crashes + 1));
        ELSE NULL;
    END CASE;
    RETURN t;
END $$;

COMMENT ON FUNCTION pgrondo._judge(t pgrondo.ticket, report jsonb) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._large_size(value jsonb) RETURNS integer
    LANGUAGE sql STABLE
    AS $$
    SELECT CASE WHEN pg_column_size(value) > 65536 THEN octet_length(value::text) ELSE 0 END
$$;

COMMENT ON FUNCTION pgrondo._large_size(value jsonb) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._last_ended(source smallint, of_outcome text, high bigint) RETURNS bigint
    LANGUAGE plpgsql STABLE
    AS $$
BEGIN
    IF source <= 8 THEN IF source <= 4 THEN IF source <= 2 THEN IF source <= 1 THEN IF source <= 0 THEN 
        IF of_outcome = 'cancelled' THEN
            RETURN (SELECT block FROM pgrondo.attempt_0 WHERE outcome = 'cancelled' AND block <= high >> 6 ORDER BY block DESC LIMIT 1) * 64 + 63;
        END IF;
        RETURN (SELECT block FROM pgrondo.attempt_0 WHERE block <= high >> 6 ORDER BY block DESC LIMIT 1) * 64 + 63;
     ELSE 
        IF of_outcome = 'cancelled' THEN
            RETURN (SELECT block FROM pgrondo.attempt_1 WHERE outcome = 'cancelled' AND block <= high >> 6 ORDER BY block DESC LIMIT 1) * 64 + 63;
        END IF;
        RETURN (SELECT block FROM pgrondo.attempt_1 WHERE block <= high >> 6 ORDER BY block DESC LIMIT 1) * 64 + 63;
     END IF; ELSE 
        IF of_outcome = 'cancelled' THEN
            RETURN (SELECT block FROM pgrondo.attempt_2 WHERE outcome = 'cancelled' AND block <= high >> 6 ORDER BY block DESC LIMIT 1) * 64 + 63;
        END IF;
        RETURN (SELECT block FROM pgrondo.attempt_2 WHERE block <= high >> 6 ORDER BY block DESC LIMIT 1) * 64 + 63;
     END IF; ELSE IF source <= 3 THEN 
        IF of_outcome = 'cancelled' THEN
            RETURN (SELECT block FROM pgrondo.attempt_3 WHERE outcome = 'cancelled' AND block <= high >> 6 ORDER BY block DESC LIMIT 1) * 64 + 63;
        END IF;
        RETURN (SELECT block FROM pgrondo.attempt_3 WHERE block <= high >> 6 ORDER BY block DESC LIMIT 1) * 64 + 63;
     ELSE 
        IF of_outcome = 'cancelled' THEN
            RETURN (SELECT block FROM pgrondo.attempt_4 WHERE outcome = 'cancelled' AND block <= high >> 6 ORDER BY block DESC LIMIT 1) * 64 + 63;
        END IF;
        RETURN (SELECT block FROM pgrondo.attempt_4 WHERE block <= high >> 6 ORDER BY block DESC LIMIT 1) * 64 + 63;
     END IF; END IF; ELSE IF source <= 6 THEN IF source <= 5 THEN 
        IF of_outcome = 'cancelled' THEN
            RETURN (SELECT block FROM pgrondo.attempt_5 WHERE outcome = 'cancelled' AND block <= high >> 6 ORDER BY block DESC LIMIT 1) * 64 + 63;
        END IF;
        RETURN (SELECT block FROM pgrondo.attempt_5 WHERE block <= high >> 6 ORDER BY block DESC LIMIT 1) * 64 + 63;
     ELSE 
        IF of_outcome = 'cancelled' THEN
            RETURN (SELECT block FROM pgrondo.attempt_6 WHERE outcome = 'cancelled' AND block <= high >> 6 ORDER BY block DESC LIMIT 1) * 64 + 63;
        END IF;
        RETURN (SELECT block FROM pgrondo.attempt_6 WHERE block <= high >> 6 ORDER BY block DESC LIMIT 1) * 64 + 63;
     END IF; ELSE IF source <= 7 THEN 
        IF of_outcome = 'cancelled' THEN
            RETURN (SELECT block FROM pgrondo.attempt_7 WHERE outcome = 'cancelled' AND block <= high >> 6 ORDER BY block DESC LIMIT 1) * 64 + 63;
        END IF;
        RETURN (SELECT block FROM pgrondo.attempt_7 WHERE block <= high >> 6 ORDER BY block DESC LIMIT 1) * 64 + 63;
     ELSE 
        IF of_outcome = 'cancelled' THEN
            RETURN (SELECT block FROM pgrondo.attempt_8 WHERE outcome = 'cancelled' AND block <= high >> 6 ORDER BY block DESC LIMIT 1) * 64 + 63;
        END IF;
        RETURN (SELECT block FROM pgrondo.attempt_8 WHERE block <= high >> 6 ORDER BY block DESC LIMIT 1) * 64 + 63;
     END IF; END IF; END IF; ELSE IF source <= 12 THEN IF source <= 10 THEN IF source <= 9 THEN 
        IF of_outcome = 'cancelled' THEN
            RETURN (SELECT block FROM pgrondo.attempt_9 WHERE outcome = 'cancelled' AND block <= high >> 6 ORDER BY block DESC LIMIT 1) * 64 + 63;
        END IF;
        RETURN (SELECT block FROM pgrondo.attempt_9 WHERE block <= high >> 6 ORDER BY block DESC LIMIT 1) * 64 + 63;
     ELSE 
        IF of_outcome = 'cancelled' THEN
            RETURN (SELECT block FROM pgrondo.attempt_10 WHERE outcome = 'cancelled' AND block <= high >> 6 ORDER BY block DESC LIMIT 1) * 64 + 63;
        END IF;
        RETURN (SELECT block FROM pgrondo.attempt_10 WHERE block <= high >> 6 ORDER BY block DESC LIMIT 1) * 64 + 63;
     END IF; ELSE IF source <= 11 THEN 
        IF of_outcome = 'cancelled' THEN
            RETURN (SELECT block FROM pgrondo.attempt_11 WHERE outcome = 'cancelled' AND block <= high >> 6 ORDER BY block DESC LIMIT 1) * 64 + 63;
        END IF;
        RETURN (SELECT block FROM pgrondo.attempt_11 WHERE block <= high >> 6 ORDER BY block DESC LIMIT 1) * 64 + 63;
     ELSE 
        IF of_outcome = 'cancelled' THEN
            RETURN (SELECT block FROM pgrondo.attempt_12 WHERE outcome = 'cancelled' AND block <= high >> 6 ORDER BY block DESC LIMIT 1) * 64 + 63;
        END IF;
        RETURN (SELECT block FROM pgrondo.attempt_12 WHERE block <= high >> 6 ORDER BY block DESC LIMIT 1) * 64 + 63;
     END IF; END IF; ELSE IF source <= 14 THEN IF source <= 13 THEN 
        IF of_outcome = 'cancelled' THEN
            RETURN (SELECT block FROM pgrondo.attempt_13 WHERE outcome = 'cancelled' AND block <= high >> 6 ORDER BY block DESC LIMIT 1) * 64 + 63;
        END IF;
        RETURN (SELECT block FROM pgrondo.attempt_13 WHERE block <= high >> 6 ORDER BY block DESC LIMIT 1) * 64 + 63;
     ELSE 
        IF of_outcome = 'cancelled' THEN
            RETURN (SELECT block FROM pgrondo.attempt_14 WHERE outcome = 'cancelled' AND block <= high >> 6 ORDER BY block DESC LIMIT 1) * 64 + 63;
        END IF;
        RETURN (SELECT block FROM pgrondo.attempt_14 WHERE block <= high >> 6 ORDER BY block DESC LIMIT 1) * 64 + 63;
     END IF; ELSE IF source <= 15 THEN 
        IF of_outcome = 'cancelled' THEN
            RETURN (SELECT block FROM pgrondo.attempt_15 WHERE outcome = 'cancelled' AND block <= high >> 6 ORDER BY block DESC LIMIT 1) * 64 + 63;
        END IF;
        RETURN (SELECT block FROM pgrondo.attempt_15 WHERE block <= high >> 6 ORDER BY block DESC LIMIT 1) * 64 + 63;
     ELSE 
        IF of_outcome = 'cancelled' THEN
            RETURN (SELECT block FROM pgrondo.attempt_16 WHERE outcome = 'cancelled' AND block <= high >> 6 ORDER BY block DESC LIMIT 1) * 64 + 63;
        END IF;
        RETURN (SELECT block FROM pgrondo.attempt_16 WHERE block <= high >> 6 ORDER BY block DESC LIMIT 1) * 64 + 63;
     END IF; END IF; END IF; END IF;
END $$;

COMMENT ON FUNCTION pgrondo._last_ended(source smallint, of_outcome text, high bigint) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._last_id(block bigint, mask bigint) RETURNS bigint
    LANGUAGE sql IMMUTABLE
    AS $$
    SELECT block * 64 + 64 - position(B'1' IN mask::bit(64))
$$;

COMMENT ON FUNCTION pgrondo._last_id(block bigint, mask bigint) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._last_live_member(of_batch bigint, from_block bigint) RETURNS bigint
    LANGUAGE plpgsql
    AS $$
BEGIN
    RETURN (SELECT block FROM pgrondo.batch_member
            WHERE batch = of_batch AND block <= coalesce(from_block, 9223372036854775807) AND mask & pgrondo._live_mask(block, false) <> 0
            ORDER BY block DESC LIMIT 1);
END $$;

COMMENT ON FUNCTION pgrondo._last_live_member(of_batch bigint, from_block bigint) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._latest_instant(cron record, zone text, known timestamp with time zone, moment timestamp with time zone) RETURNS timestamp with time zone
    LANGUAGE plpgsql STABLE
    AS $$
DECLARE
    bound timestamptz := moment;
    middle timestamptz;
    instant timestamptz;
BEGIN
    LOOP
        instant := pgrondo._next_instant(cron, zone, known);
        EXIT WHEN instant > moment;
        middle := to_timestamp((extract(epoch FROM instant) + extract(epoch FROM bound)) / 2);
        known := pgrondo._next_instant(cron, zone, middle);
        IF known > moment THEN
            known := instant;
            bound := middle;
        END IF;
    END LOOP;
    RETURN known;
END $$;

COMMENT ON FUNCTION pgrondo._latest_instant(cron record, zone text, known timestamp with time zone, moment timestamp with time zone) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._left_nothing(q text, holes xid8[]) RETURNS boolean
    LANGUAGE plpgsql STABLE
    AS $$
DECLARE
    hole xid8;
BEGIN
    FOREACH hole IN ARRAY holes LOOP
        CONTINUE WHEN NOT pg_visible_in_snapshot(hole, pg_current_snapshot());
        IF EXISTS (SELECT FROM pgrondo.ready WHERE queue = q AND lane = ANY ('{0,1,2,3,4,5,6,7,8,9,10}') AND stamp = hole)
           OR EXISTS (SELECT FROM pgrondo.timer WHERE queue = q AND stamp = hole) THEN
            RETURN false;
        END IF;
    END LOOP;
    RETURN true;
END $$;

COMMENT ON FUNCTION pgrondo._left_nothing(q text, holes xid8[]) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._live_mask(of_block bigint, count_dead boolean) RETURNS bigint
    LANGUAGE plpgsql STABLE
    AS $$
BEGIN
    RETURN (SELECT coalesce(bit_or(mask), 0) FROM pgrondo._tickets(of_block, of_block) WHERE count_dead OR place <> 'dead');
END $$;

COMMENT ON FUNCTION pgrondo._live_mask(of_block bigint, count_dead boolean) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._lock_holder(n smallint) RETURNS integer
    LANGUAGE sql
    AS $$
    SELECT l.pid FROM pg_locks l LEFT JOIN pg_stat_activity a ON a.pid = l.pid
    WHERE l.relation IN (('pgrondo.job_' || n)::regclass, ('pgrondo.attempt_' || n)::regclass) AND l.granted
      AND l.database = (SELECT oid FROM pg_database WHERE datname = current_database()) AND l.pid IS DISTINCT FROM pg_backend_pid()
    ORDER BY a.xact_start LIMIT 1
$$;

COMMENT ON FUNCTION pgrondo._lock_holder(n smallint) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._lock_leased(of_lease bigint, job bigint) RETURNS pgrondo.ticket
    LANGUAGE plpgsql
    AS $$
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

COMMENT ON FUNCTION pgrondo._lock_leased(of_lease bigint, job bigint) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._lock_schedule(wanted text) RETURNS pgrondo.schedule
    LANGUAGE plpgsql
    AS $$
DECLARE
    s pgrondo.schedule;
BEGIN
    PERFORM pgrondo._check_name(wanted, 'schedule''s name');
    SELECT * INTO s FROM pgrondo.schedule WHERE name = wanted FOR UPDATE;
    IF NOT FOUND THEN
        PERFORM pgrondo._refuse(format('there is no schedule "%s"', wanted));
    END IF;
    RETURN s;
END $$;

COMMENT ON FUNCTION pgrondo._lock_schedule(wanted text) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._lock_segment(s pgrondo.segment) RETURNS boolean
    LANGUAGE plpgsql
    SET lock_timeout TO '100ms'
    AS $_$
DECLARE
    held_since CONSTANT timestamptz := pgrondo._watch_holders(s);
    wait_ms CONSTANT int := CASE WHEN s.tries >= 3 THEN least(200 * 2 ^ least(s.tries - 3, 10), 5000) END;
BEGIN
    IF wait_ms IS NULL OR held_since < clock_timestamp() - interval '5 seconds' OR EXISTS (
        SELECT FROM pg_stat_activity WHERE pid = pgrondo._lock_holder(s.segment)
          AND (usesysid IS NULL OR xact_start < clock_timestamp() - interval '5 seconds')) THEN
        EXECUTE format('LOCK pgrondo.job_%1$s, pgrondo.attempt_%1$s IN ACCESS EXCLUSIVE MODE NOWAIT', s.segment);
    ELSE
        PERFORM set_config('lock_timeout', wait_ms::text, true);
        EXECUTE format('LOCK pgrondo.job_%s IN ACCESS EXCLUSIVE MODE', s.segment);
        -- Short, so that in a deadlock with a reader it is this that gives up.
        PERFORM set_config('lock_timeout', '100', true);
        EXECUTE format('LOCK pgrondo.attempt_%s IN ACCESS EXCLUSIVE MODE', s.segment);
    END IF;
    RETURN true;
EXCEPTION WHEN lock_not_available OR deadlock_detected THEN
    RETURN false;
END $_$;

COMMENT ON FUNCTION pgrondo._lock_segment(s pgrondo.segment) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._lock_settings(queue text) RETURNS pgrondo.queue
    LANGUAGE plpgsql
    AS $$
DECLARE
    settings pgrondo.queue;
BEGIN
    PERFORM pgrondo._check_name(queue, 'queue');
    IF NOT EXISTS (SELECT FROM pgrondo.queue WHERE name = _lock_settings.queue AND keyed) THEN
        PERFORM pg_advisory_xact_lock('pgrondo.queue'::regclass::int, hashtext(queue COLLATE "C"));
    END IF;
    INSERT INTO pgrondo.queue (name) VALUES (queue) ON CONFLICT DO NOTHING;
    SELECT * INTO settings FROM pgrondo.queue WHERE name = _lock_settings.queue FOR UPDATE;
    RETURN settings;
END $$;

COMMENT ON FUNCTION pgrondo._lock_settings(queue text) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._lock_tickets(ids bigint[], places text[]) RETURNS pgrondo.ticket[]
    LANGUAGE plpgsql
    AS $$
    BEGIN
        RETURN ARRAY(
            SELECT t FROM pgrondo._masks(ids) m, LATERAL (
                SELECT pgrondo._ticket(block, mask, queue, lane, segment, attempt, traits, ready_at, NULL, 'ready', ctid) AS t
                FROM pgrondo.ready r WHERE r.block = m.block AND r.mask & m.mask <> 0 ORDER BY first_id FOR UPDATE 
            ) r WHERE 'ready' = ANY (places)
            UNION ALL
            SELECT t FROM pgrondo._masks(ids) m, LATERAL (
                SELECT pgrondo._ticket(block, mask, queue, priority, segment, attempt, traits, ready_at, NULL, 'running', ctid,
                                       lease, worker, started_at) AS t
                FROM pgrondo.running r WHERE r.block = m.block AND r.mask & m.mask <> 0 ORDER BY lease FOR UPDATE 
            ) r WHERE 'running' = ANY (places)
            UNION ALL
            SELECT t FROM (
                SELECT pgrondo._ticket(id >> 6, pgrondo._bit(id), queue, priority, segment, attempt, traits, due, why, 'timer', ctid) AS t
                FROM pgrondo.timer WHERE id = ANY (ids) AND 'timer' = ANY (places) ORDER BY id FOR UPDATE 
            ) r
            UNION ALL
            SELECT t FROM (
                SELECT pgrondo._ticket(id >> 6, pgrondo._bit(id), queue, priority, segment, attempt, traits, ready_at, why, 'blocked', ctid) AS t
                FROM pgrondo.blocked WHERE id = ANY (ids) AND 'blocked' = ANY (places) ORDER BY id FOR UPDATE 
            ) r
            UNION ALL
            SELECT t FROM (
                SELECT pgrondo._ticket(id >> 6, pgrondo._bit(id), queue, priority, segment, attempt, traits, died_at, NULL, 'dead', ctid) AS t
                FROM pgrondo.dead WHERE id = ANY (ids) AND 'dead' = ANY (places) ORDER BY id FOR UPDATE 
            ) r);
    END $$;

COMMENT ON FUNCTION pgrondo._lock_tickets(ids bigint[], places text[]) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._lock_upkeep(what text) RETURNS void
    LANGUAGE plpgsql
    AS $$
BEGIN
    PERFORM pgrondo._require_read_committed(what);
    PERFORM pg_advisory_xact_lock('pgrondo.upkeep'::regclass::int, 0);
END $$;

COMMENT ON FUNCTION pgrondo._lock_upkeep(what text) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._look_up(ids bigint[]) RETURNS SETOF pgrondo.jobs
    LANGUAGE plpgsql STABLE
    AS $$
BEGIN
    IF cardinality(ids) > 0 THEN
        RETURN QUERY SELECT j.* FROM (
            SELECT pgrondo._readable_segments() UNION SELECT t.segment FROM unnest(ids) id, pgrondo._ticket_of(id) t
        ) s (segment), pgrondo._describe(s.segment, ids) j;
        RAISE SQLSTATE 'PR000';
    END IF;
EXCEPTION WHEN SQLSTATE 'PR000' THEN
    RETURN;
END $$;

COMMENT ON FUNCTION pgrondo._look_up(ids bigint[]) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._mark(timers pgrondo.timer_bookmark) RETURNS jsonb
    LANGUAGE plpgsql STABLE
    AS $$
BEGIN
    RETURN jsonb_build_array(timers.horizon::text, timers.holes::text, nullif(date_part('epoch', timers.due), 'infinity'));
END $$;

COMMENT ON FUNCTION pgrondo._mark(timers pgrondo.timer_bookmark) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._mask_index(ids bigint[]) RETURNS jsonb
    LANGUAGE plpgsql IMMUTABLE
    AS $$
BEGIN
    RETURN (SELECT jsonb_object_agg(block, mask) FROM pgrondo._masks(ids));
END $$;

COMMENT ON FUNCTION pgrondo._mask_index(ids bigint[]) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._masks(ids bigint[]) RETURNS TABLE(block bigint, mask bigint)
    LANGUAGE sql IMMUTABLE
    AS $$
    SELECT id >> 6, bit_or(pgrondo._bit(id)) FROM unnest(ids) id GROUP BY 1 ORDER BY 1
$$;

COMMENT ON FUNCTION pgrondo._masks(ids bigint[]) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._matching_rows(source smallint, f pgrondo.job_filter, low bigint, high bigint) RETURNS SETOF bigint
    LANGUAGE plpgsql STABLE
    AS $$
BEGIN
    IF source <= 8 THEN IF source <= 4 THEN IF source <= 2 THEN IF source <= 1 THEN IF source <= 0 THEN 
        RETURN QUERY SELECT j.id FROM pgrondo.job_0 j
        WHERE j.id BETWEEN low AND high AND (f.queue IS NULL OR j.queue = f.queue) AND (f.kind IS NULL OR j.kind = f.kind)
          AND (f.key IS NULL OR j.options ->> 'key' = f.key) AND (f.batch IS NULL OR (j.options -> 'batch')::bigint = f.batch)
          AND (f.since IS NULL OR j.enqueued_at >= f.since) AND (f.until IS NULL OR j.enqueued_at < f.until)
          AND (f.ids IS NULL OR j.id = ANY (f.ids))
          AND (f.error IS NULL OR j.id IN (
              SELECT x.id FROM pgrondo.attempt_0 a, pgrondo._ids(a.block, a.mask) x
              WHERE a.block BETWEEN low >> 6 AND high >> 6 AND pgrondo._contains(a.error, f.error)))
          AND (f.search IS NULL OR pgrondo._contains(concat(j.kind, E'\n', j.options ->> 'key', E'\n', j.args), f.search) OR j.id IN (
              SELECT x.id FROM pgrondo.attempt_0 a, pgrondo._ids(a.block, a.mask) x
              WHERE a.block BETWEEN low >> 6 AND high >> 6 AND pgrondo._contains(a.error, f.search)));
     ELSE 
        RETURN QUERY SELECT j.id FROM pgrondo.job_1 j
        WHERE j.id BETWEEN low AND high AND (f.queue IS NULL OR j.queue = f.queue) AND (f.kind IS NULL OR j.kind = f.kind)
          AND (f.key IS NULL OR j.options ->> 'key' = f.key) AND (f.batch IS NULL OR (j.options -> 'batch')::bigint = f.batch)
          AND (f.since IS NULL OR j.enqueued_at >= f.since) AND (f.until IS NULL OR j.enqueued_at < f.until)
          AND (f.ids IS NULL OR j.id = ANY (f.ids))
          AND (f.error IS NULL OR j.id IN (
              SELECT x.id FROM pgrondo.attempt_1 a, pgrondo._ids(a.block, a.mask) x
              WHERE a.block BETWEEN low >> 6 AND high >> 6 AND pgrondo._contains(a.error, f.error)))
          AND (f.search IS NULL OR pgrondo._contains(concat(j.kind, E'\n', j.options ->> 'key', E'\n', j.args), f.search) OR j.id IN (
              SELECT x.id FROM pgrondo.attempt_1 a, pgrondo._ids(a.block, a.mask) x
              WHERE a.block BETWEEN low >> 6 AND high >> 6 AND pgrondo._contains(a.error, f.search)));
     END IF; ELSE 
        RETURN QUERY SELECT j.id FROM pgrondo.job_2 j
        WHERE j.id BETWEEN low AND high AND (f.queue IS NULL OR j.queue = f.queue) AND (f.kind IS NULL OR j.kind = f.kind)
          AND (f.key IS NULL OR j.options ->> 'key' = f.key) AND (f.batch IS NULL OR (j.options -> 'batch')::bigint = f.batch)
          AND (f.since IS NULL OR j.enqueued_at >= f.since) AND (f.until IS NULL OR j.enqueued_at < f.until)
          AND (f.ids IS NULL OR j.id = ANY (f.ids))
          AND (f.error IS NULL OR j.id IN (
              SELECT x.id FROM pgrondo.attempt_2 a, pgrondo._ids(a.block, a.mask) x
              WHERE a.block BETWEEN low >> 6 AND high >> 6 AND pgrondo._contains(a.error, f.error)))
          AND (f.search IS NULL OR pgrondo._contains(concat(j.kind, E'\n', j.options ->> 'key', E'\n', j.args), f.search) OR j.id IN (
              SELECT x.id FROM pgrondo.attempt_2 a, pgrondo._ids(a.block, a.mask) x
              WHERE a.block BETWEEN low >> 6 AND high >> 6 AND pgrondo._contains(a.error, f.search)));
     END IF; ELSE IF source <= 3 THEN 
        RETURN QUERY SELECT j.id FROM pgrondo.job_3 j
        WHERE j.id BETWEEN low AND high AND (f.queue IS NULL OR j.queue = f.queue) AND (f.kind IS NULL OR j.kind = f.kind)
          AND (f.key IS NULL OR j.options ->> 'key' = f.key) AND (f.batch IS NULL OR (j.options -> 'batch')::bigint = f.batch)
          AND (f.since IS NULL OR j.enqueued_at >= f.since) AND (f.until IS NULL OR j.enqueued_at < f.until)
          AND (f.ids IS NULL OR j.id = ANY (f.ids))
          AND (f.error IS NULL OR j.id IN (
              SELECT x.id FROM pgrondo.attempt_3 a, pgrondo._ids(a.block, a.mask) x
              WHERE a.block BETWEEN low >> 6 AND high >> 6 AND pgrondo._contains(a.error, f.error)))
          AND (f.search IS NULL OR pgrondo._contains(concat(j.kind, E'\n', j.options ->> 'key', E'\n', j.args), f.search) OR j.id IN (
              SELECT x.id FROM pgrondo.attempt_3 a, pgrondo._ids(a.block, a.mask) x
              WHERE a.block BETWEEN low >> 6 AND high >> 6 AND pgrondo._contains(a.error, f.search)));
     ELSE 
        RETURN QUERY SELECT j.id FROM pgrondo.job_4 j
        WHERE j.id BETWEEN low AND high AND (f.queue IS NULL OR j.queue = f.queue) AND (f.kind IS NULL OR j.kind = f.kind)
          AND (f.key IS NULL OR j.options ->> 'key' = f.key) AND (f.batch IS NULL OR (j.options -> 'batch')::bigint = f.batch)
          AND (f.since IS NULL OR j.enqueued_at >= f.since) AND (f.until IS NULL OR j.enqueued_at < f.until)
          AND (f.ids IS NULL OR j.id = ANY (f.ids))
          AND (f.error IS NULL OR j.id IN (
              SELECT x.id FROM pgrondo.attempt_4 a, pgrondo._ids(a.block, a.mask) x
              WHERE a.block BETWEEN low >> 6 AND high >> 6 AND pgrondo._contains(a.error, f.error)))
          AND (f.search IS NULL OR pgrondo._contains(concat(j.kind, E'\n', j.options ->> 'key', E'\n', j.args), f.search) OR j.id IN (
              SELECT x.id FROM pgrondo.attempt_4 a, pgrondo._ids(a.block, a.mask) x
              WHERE a.block BETWEEN low >> 6 AND high >> 6 AND pgrondo._contains(a.error, f.search)));
     END IF; END IF; ELSE IF source <= 6 THEN IF source <= 5 THEN 
        RETURN QUERY SELECT j.id FROM pgrondo.job_5 j
        WHERE j.id BETWEEN low AND high AND (f.queue IS NULL OR j.queue = f.queue) AND (f.kind IS NULL OR j.kind = f.kind)
          AND (f.key IS NULL OR j.options ->> 'key' = f.key) AND (f.batch IS NULL OR (j.options -> 'batch')::bigint = f.batch)
          AND (f.since IS NULL OR j.enqueued_at >= f.since) AND (f.until IS NULL OR j.enqueued_at < f.until)
          AND (f.ids IS NULL OR j.id = ANY (f.ids))
          AND (f.error IS NULL OR j.id IN (
              SELECT x.id FROM pgrondo.attempt_5 a, pgrondo._ids(a.block, a.mask) x
              WHERE a.block BETWEEN low >> 6 AND high >> 6 AND pgrondo._contains(a.error, f.error)))
          AND (f.search IS NULL OR pgrondo._contains(concat(j.kind, E'\n', j.options ->> 'key', E'\n', j.args), f.search) OR j.id IN (
              SELECT x.id FROM pgrondo.attempt_5 a, pgrondo._ids(a.block, a.mask) x
              WHERE a.block BETWEEN low >> 6 AND high >> 6 AND pgrondo._contains(a.error, f.search)));
     ELSE 
        RETURN QUERY SELECT j.id FROM pgrondo.job_6 j
        WHERE j.id BETWEEN low AND high AND (f.queue IS NULL OR j.queue = f.queue) AND (f.kind IS NULL OR j.kind = f.kind)
          AND (f.key IS NULL OR j.options ->> 'key' = f.key) AND (f.batch IS NULL OR (j.options -> 'batch')::bigint = f.batch)
          AND (f.since IS NULL OR j.enqueued_at >= f.since) AND (f.until IS NULL OR j.enqueued_at < f.until)
          AND (f.ids IS NULL OR j.id = ANY (f.ids))
          AND (f.error IS NULL OR j.id IN (
              SELECT x.id FROM pgrondo.attempt_6 a, pgrondo._ids(a.block, a.mask) x
              WHERE a.block BETWEEN low >> 6 AND high >> 6 AND pgrondo._contains(a.error, f.error)))
          AND (f.search IS NULL OR pgrondo._contains(concat(j.kind, E'\n', j.options ->> 'key', E'\n', j.args), f.search) OR j.id IN (
              SELECT x.id FROM pgrondo.attempt_6 a, pgrondo._ids(a.block, a.mask) x
              WHERE a.block BETWEEN low >> 6 AND high >> 6 AND pgrondo._contains(a.error, f.search)));
     END IF; ELSE IF source <= 7 THEN 
        RETURN QUERY SELECT j.id FROM pgrondo.job_7 j
        WHERE j.id BETWEEN low AND high AND (f.queue IS NULL OR j.queue = f.queue) AND (f.kind IS NULL OR j.kind = f.kind)
          AND (f.key IS NULL OR j.options ->> 'key' = f.key) AND (f.batch IS NULL OR (j.options -> 'batch')::bigint = f.batch)
          AND (f.since IS NULL OR j.enqueued_at >= f.since) AND (f.until IS NULL OR j.enqueued_at < f.until)
          AND (f.ids IS NULL OR j.id = ANY (f.ids))
          AND (f.error IS NULL OR j.id IN (
              SELECT x.id FROM pgrondo.attempt_7 a, pgrondo._ids(a.block, a.mask) x
              WHERE a.block BETWEEN low >> 6 AND high >> 6 AND pgrondo._contains(a.error, f.error)))
          AND (f.search IS NULL OR pgrondo._contains(concat(j.kind, E'\n', j.options ->> 'key', E'\n', j.args), f.search) OR j.id IN (
              SELECT x.id FROM pgrondo.attempt_7 a, pgrondo._ids(a.block, a.mask) x
              WHERE a.block BETWEEN low >> 6 AND high >> 6 AND pgrondo._contains(a.error, f.search)));
     ELSE 
        RETURN QUERY SELECT j.id FROM pgrondo.job_8 j
        WHERE j.id BETWEEN low AND high AND (f.queue IS NULL OR j.queue = f.queue) AND (f.kind IS NULL OR j.kind = f.kind)
          AND (f.key IS NULL OR j.options ->> 'key' = f.key) AND (f.batch IS NULL OR (j.options -> 'batch')::bigint = f.batch)
          AND (f.since IS NULL OR j.enqueued_at >= f.since) AND (f.until IS NULL OR j.enqueued_at < f.until)
          AND (f.ids IS NULL OR j.id = ANY (f.ids))
          AND (f.error IS NULL OR j.id IN (
              SELECT x.id FROM pgrondo.attempt_8 a, pgrondo._ids(a.block, a.mask) x
              WHERE a.block BETWEEN low >> 6 AND high >> 6 AND pgrondo._contains(a.error, f.error)))
          AND (f.search IS NULL OR pgrondo._contains(concat(j.kind, E'\n', j.options ->> 'key', E'\n', j.args), f.search) OR j.id IN (
              SELECT x.id FROM pgrondo.attempt_8 a, pgrondo._ids(a.block, a.mask) x
              WHERE a.block BETWEEN low >> 6 AND high >> 6 AND pgrondo._contains(a.error, f.search)));
     END IF; END IF; END IF; ELSE IF source <= 12 THEN IF source <= 10 THEN IF source <= 9 THEN 
        RETURN QUERY SELECT j.id FROM pgrondo.job_9 j
        WHERE j.id BETWEEN low AND high AND (f.queue IS NULL OR j.queue = f.queue) AND (f.kind IS NULL OR j.kind = f.kind)
          AND (f.key IS NULL OR j.options ->> 'key' = f.key) AND (f.batch IS NULL OR (j.options -> 'batch')::bigint = f.batch)
          AND (f.since IS NULL OR j.enqueued_at >= f.since) AND (f.until IS NULL OR j.enqueued_at < f.until)
          AND (f.ids IS NULL OR j.id = ANY (f.ids))
          AND (f.error IS NULL OR j.id IN (
              SELECT x.id FROM pgrondo.attempt_9 a, pgrondo._ids(a.block, a.mask) x
              WHERE a.block BETWEEN low >> 6 AND high >> 6 AND pgrondo._contains(a.error, f.error)))
          AND (f.search IS NULL OR pgrondo._contains(concat(j.kind, E'\n', j.options ->> 'key', E'\n', j.args), f.search) OR j.id IN (
              SELECT x.id FROM pgrondo.attempt_9 a, pgrondo._ids(a.block, a.mask) x
              WHERE a.block BETWEEN low >> 6 AND high >> 6 AND pgrondo._contains(a.error, f.search)));
     ELSE 
        RETURN QUERY SELECT j.id FROM pgrondo.job_10 j
        WHERE j.id BETWEEN low AND high AND (f.queue IS NULL OR j.queue = f.queue) AND (f.kind IS NULL OR j.kind = f.kind)
          AND (f.key IS NULL OR j.options ->> 'key' = f.key) AND (f.batch IS NULL OR (j.options -> 'batch')::bigint = f.batch)
          AND (f.since IS NULL OR j.enqueued_at >= f.since) AND (f.until IS NULL OR j.enqueued_at < f.until)
          AND (f.ids IS NULL OR j.id = ANY (f.ids))
          AND (f.error IS NULL OR j.id IN (
              SELECT x.id FROM pgrondo.attempt_10 a, pgrondo._ids(a.block, a.mask) x
              WHERE a.block BETWEEN low >> 6 AND high >> 6 AND pgrondo._contains(a.error, f.error)))
          AND (f.search IS NULL OR pgrondo._contains(concat(j.kind, E'\n', j.options ->> 'key', E'\n', j.args), f.search) OR j.id IN (
              SELECT x.id FROM pgrondo.attempt_10 a, pgrondo._ids(a.block, a.mask) x
              WHERE a.block BETWEEN low >> 6 AND high >> 6 AND pgrondo._contains(a.error, f.search)));
     END IF; ELSE IF source <= 11 THEN 
        RETURN QUERY SELECT j.id FROM pgrondo.job_11 j
        WHERE j.id BETWEEN low AND high AND (f.queue IS NULL OR j.queue = f.queue) AND (f.kind IS NULL OR j.kind = f.kind)
          AND (f.key IS NULL OR j.options ->> 'key' = f.key) AND (f.batch IS NULL OR (j.options -> 'batch')::bigint = f.batch)
          AND (f.since IS NULL OR j.enqueued_at >= f.since) AND (f.until IS NULL OR j.enqueued_at < f.until)
          AND (f.ids IS NULL OR j.id = ANY (f.ids))
          AND (f.error IS NULL OR j.id IN (
              SELECT x.id FROM pgrondo.attempt_11 a, pgrondo._ids(a.block, a.mask) x
              WHERE a.block BETWEEN low >> 6 AND high >> 6 AND pgrondo._contains(a.error, f.error)))
          AND (f.search IS NULL OR pgrondo._contains(concat(j.kind, E'\n', j.options ->> 'key', E'\n', j.args), f.search) OR j.id IN (
              SELECT x.id FROM pgrondo.attempt_11 a, pgrondo._ids(a.block, a.mask) x
              WHERE a.block BETWEEN low >> 6 AND high >> 6 AND pgrondo._contains(a.error, f.search)));
     ELSE 
        RETURN QUERY SELECT j.id FROM pgrondo.job_12 j
        WHERE j.id BETWEEN low AND high AND (f.queue IS NULL OR j.queue = f.queue) AND (f.kind IS NULL OR j.kind = f.kind)
          AND (f.key IS NULL OR j.options ->> 'key' = f.key) AND (f.batch IS NULL OR (j.options -> 'batch')::bigint = f.batch)
          AND (f.since IS NULL OR j.enqueued_at >= f.since) AND (f.until IS NULL OR j.enqueued_at < f.until)
          AND (f.ids IS NULL OR j.id = ANY (f.ids))
          AND (f.error IS NULL OR j.id IN (
              SELECT x.id FROM pgrondo.attempt_12 a, pgrondo._ids(a.block, a.mask) x
              WHERE a.block BETWEEN low >> 6 AND high >> 6 AND pgrondo._contains(a.error, f.error)))
          AND (f.search IS NULL OR pgrondo._contains(concat(j.kind, E'\n', j.options ->> 'key', E'\n', j.args), f.search) OR j.id IN (
              SELECT x.id FROM pgrondo.attempt_12 a, pgrondo._ids(a.block, a.mask) x
              WHERE a.block BETWEEN low >> 6 AND high >> 6 AND pgrondo._contains(a.error, f.search)));
     END IF; END IF; ELSE IF source <= 14 THEN IF source <= 13 THEN 
        RETURN QUERY SELECT j.id FROM pgrondo.job_13 j
        WHERE j.id BETWEEN low AND high AND (f.queue IS NULL OR j.queue = f.queue) AND (f.kind IS NULL OR j.kind = f.kind)
          AND (f.key IS NULL OR j.options ->> 'key' = f.key) AND (f.batch IS NULL OR (j.options -> 'batch')::bigint = f.batch)
          AND (f.since IS NULL OR j.enqueued_at >= f.since) AND (f.until IS NULL OR j.enqueued_at < f.until)
          AND (f.ids IS NULL OR j.id = ANY (f.ids))
          AND (f.error IS NULL OR j.id IN (
              SELECT x.id FROM pgrondo.attempt_13 a, pgrondo._ids(a.block, a.mask) x
              WHERE a.block BETWEEN low >> 6 AND high >> 6 AND pgrondo._contains(a.error, f.error)))
          AND (f.search IS NULL OR pgrondo._contains(concat(j.kind, E'\n', j.options ->> 'key', E'\n', j.args), f.search) OR j.id IN (
              SELECT x.id FROM pgrondo.attempt_13 a, pgrondo._ids(a.block, a.mask) x
              WHERE a.block BETWEEN low >> 6 AND high >> 6 AND pgrondo._contains(a.error, f.search)));
     ELSE 
        RETURN QUERY SELECT j.id FROM pgrondo.job_14 j
        WHERE j.id BETWEEN low AND high AND (f.queue IS NULL OR j.queue = f.queue) AND (f.kind IS NULL OR j.kind = f.kind)
          AND (f.key IS NULL OR j.options ->> 'key' = f.key) AND (f.batch IS NULL OR (j.options -> 'batch')::bigint = f.batch)
          AND (f.since IS NULL OR j.enqueued_at >= f.since) AND (f.until IS NULL OR j.enqueued_at < f.until)
          AND (f.ids IS NULL OR j.id = ANY (f.ids))
          AND (f.error IS NULL OR j.id IN (
              SELECT x.id FROM pgrondo.attempt_14 a, pgrondo._ids(a.block, a.mask) x
              WHERE a.block BETWEEN low >> 6 AND high >> 6 AND pgrondo._contains(a.error, f.error)))
          AND (f.search IS NULL OR pgrondo._contains(concat(j.kind, E'\n', j.options ->> 'key', E'\n', j.args), f.search) OR j.id IN (
              SELECT x.id FROM pgrondo.attempt_14 a, pgrondo._ids(a.block, a.mask) x
              WHERE a.block BETWEEN low >> 6 AND high >> 6 AND pgrondo._contains(a.error, f.search)));
     END IF; ELSE IF source <= 15 THEN 
        RETURN QUERY SELECT j.id FROM pgrondo.job_15 j
        WHERE j.id BETWEEN low AND high AND (f.queue IS NULL OR j.queue = f.queue) AND (f.kind IS NULL OR j.kind = f.kind)
          AND (f.key IS NULL OR j.options ->> 'key' = f.key) AND (f.batch IS NULL OR (j.options -> 'batch')::bigint = f.batch)
          AND (f.since IS NULL OR j.enqueued_at >= f.since) AND (f.until IS NULL OR j.enqueued_at < f.until)
          AND (f.ids IS NULL OR j.id = ANY (f.ids))
          AND (f.error IS NULL OR j.id IN (
              SELECT x.id FROM pgrondo.attempt_15 a, pgrondo._ids(a.block, a.mask) x
              WHERE a.block BETWEEN low >> 6 AND high >> 6 AND pgrondo._contains(a.error, f.error)))
          AND (f.search IS NULL OR pgrondo._contains(concat(j.kind, E'\n', j.options ->> 'key', E'\n', j.args), f.search) OR j.id IN (
              SELECT x.id FROM pgrondo.attempt_15 a, pgrondo._ids(a.block, a.mask) x
              WHERE a.block BETWEEN low >> 6 AND high >> 6 AND pgrondo._contains(a.error, f.search)));
     ELSE 
        RETURN QUERY SELECT j.id FROM pgrondo.job_16 j
        WHERE j.id BETWEEN low AND high AND (f.queue IS NULL OR j.queue = f.queue) AND (f.kind IS NULL OR j.kind = f.kind)
          AND (f.key IS NULL OR j.options ->> 'key' = f.key) AND (f.batch IS NULL OR (j.options -> 'batch')::bigint = f.batch)
          AND (f.since IS NULL OR j.enqueued_at >= f.since) AND (f.until IS NULL OR j.enqueued_at < f.until)
          AND (f.ids IS NULL OR j.id = ANY (f.ids))
          AND (f.error IS NULL OR j.id IN (
              SELECT x.id FROM pgrondo.attempt_16 a, pgrondo._ids(a.block, a.mask) x
              WHERE a.block BETWEEN low >> 6 AND high >> 6 AND pgrondo._contains(a.error, f.error)))
          AND (f.search IS NULL OR pgrondo._contains(concat(j.kind, E'\n', j.options ->> 'key', E'\n', j.args), f.search) OR j.id IN (
              SELECT x.id FROM pgrondo.attempt_16 a, pgrondo._ids(a.block, a.mask) x
              WHERE a.block BETWEEN low >> 6 AND high >> 6 AND pgrondo._contains(a.error, f.search)));
     END IF; END IF; END IF; END IF;
END $$;

COMMENT ON FUNCTION pgrondo._matching_rows(source smallint, f pgrondo.job_filter, low bigint, high bigint) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._max_attempts(traits jsonb) RETURNS integer
    LANGUAGE sql IMMUTABLE
    AS $$
    SELECT coalesce((traits -> 'spent')::int, 0) + coalesce((traits -> 'max_attempts')::int, 20)
$$;

COMMENT ON FUNCTION pgrondo._max_attempts(traits jsonb) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._merge(tickets pgrondo.ticket[]) RETURNS pgrondo.ticket[]
    LANGUAGE plpgsql IMMUTABLE
    AS $$
BEGIN
    IF cardinality(tickets) < 2 THEN
        RETURN tickets;
    END IF;
    RETURN ARRAY(
        SELECT pgrondo._ticket(block, bit_or(mask), queue, priority, segment, attempt, traits, min(ready_at))
        FROM unnest(tickets)
        GROUP BY block, CASE WHEN pgrondo._is_alone(traits) THEN mask END, priority, segment, attempt, queue, traits);
END $$;

COMMENT ON FUNCTION pgrondo._merge(tickets pgrondo.ticket[]) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._move(ids bigint[], target text) RETURNS integer
    LANGUAGE plpgsql
    AS $$
DECLARE
    wanted CONSTANT jsonb := pgrondo._mask_index(ids);
    t pgrondo.ticket;
    again pgrondo.ticket[] := '{}';
    changed int := 0;
BEGIN
    PERFORM pgrondo._lock_upkeep('move');
    FOREACH t IN ARRAY pgrondo._lock_tickets(ids, '{ready, timer, blocked, dead}') LOOP
        CONTINUE WHEN t.queue = target OR t.traits ? 'unique';
        IF t.place = 'dead' THEN
            UPDATE pgrondo.dead SET queue = target WHERE ctid = t.address;
        ELSIF t.why IN ('parents', 'batch') THEN
            UPDATE pgrondo.blocked SET queue = target WHERE ctid = t.address;
            PERFORM pgrondo._recheck(target, jsonb_build_object('children', ARRAY[jsonb_build_array(pgrondo._first_id(t.block, t.mask), NULL)]), 5);
        ELSE
            t := pgrondo._remove(t, (wanted -> t.block::text)::bigint);
            IF t.traits ? 'key' THEN
                PERFORM pgrondo._tell_keys(ARRAY[t], 'out');
            END IF;
        END IF;
        PERFORM pgrondo._move_rows(t, target);
        changed := changed + pgrondo._count(t.mask);
        IF t.place IN ('ready', 'timer') OR t.why = 'key' THEN
            t.queue := target;
            again := again || t;
        END IF;
    END LOOP;
    PERFORM pgrondo._place(again);
    RETURN changed;
END $$;

COMMENT ON FUNCTION pgrondo._move(ids bigint[], target text) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._move_rows(t pgrondo.ticket, target text) RETURNS void
    LANGUAGE plpgsql
    AS $_$
DECLARE
    ids CONSTANT bigint[] := ARRAY(SELECT id FROM pgrondo._ids(t.block, t.mask));
    counted CONSTANT int := (SELECT count(*) FROM unnest(ids) id, pgrondo.upkeep WHERE id <= counted_through);
    dead CONSTANT int := (t.place = 'dead')::int;
BEGIN
    EXECUTE format('UPDATE pgrondo.job_%s SET queue = $1 WHERE id = ANY ($2)', t.segment) USING target, ids;
    UPDATE pgrondo.edge SET queue = target WHERE id = ANY (ids);
    UPDATE pgrondo.summary SET queues = queues || target WHERE chunk = t.block >> 4 AND target <> ALL (queues);
    INSERT INTO pgrondo.tally_delta (queue, enqueued, dead) VALUES (t.queue, -counted, -dead), (target, counted, dead);
END $_$;

COMMENT ON FUNCTION pgrondo._move_rows(t pgrondo.ticket, target text) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._name_jobs(ids bigint[]) RETURNS text
    LANGUAGE sql STABLE
    AS $$
    SELECT CASE cardinality(ids) WHEN 1 THEN 'job ' ELSE 'jobs ' END || array_to_string(ids[:10], ', ')
        || CASE WHEN cardinality(ids) > 10 THEN format(' and %s more', cardinality(ids) - 10) ELSE '' END
$$;

COMMENT ON FUNCTION pgrondo._name_jobs(ids bigint[]) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._namespace() RETURNS regnamespace
    LANGUAGE sql STABLE
    AS $$
    SELECT relnamespace::regnamespace FROM pg_class WHERE oid = 'pgrondo.ready'::regclass
$$;

COMMENT ON FUNCTION pgrondo._namespace() IS 'Part of the job queue';

CREATE FUNCTION pgrondo._nearest(word text, known text[]) RETURNS text
    LANGUAGE sql IMMUTABLE
    AS $$
    SELECT k FROM unnest(known) k
    ORDER BY pgrondo._distance(lower(left(word, 40)), lower(left(k, 40))) - 2 * starts_with(k, word)::int, k LIMIT 1
$$;

COMMENT ON FUNCTION pgrondo._nearest(word text, known text[]) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._needed_parents(of_block bigint, of_mask bigint) RETURNS bigint
    LANGUAGE plpgsql STABLE
    AS $$
BEGIN
    RETURN (SELECT coalesce(bit_or(e.mask), 0) & of_mask FROM pgrondo._edges_to(of_block, of_mask) e WHERE EXISTS (SELECT FROM pgrondo._ticket_of(e.id)));
END $$;

COMMENT ON FUNCTION pgrondo._needed_parents(of_block bigint, of_mask bigint) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._new_ticket(block bigint, mask bigint, queue text, segment smallint, options jsonb, at timestamp with time zone, bytes integer) RETURNS pgrondo.ticket
    LANGUAGE sql STABLE
    AS $$
    SELECT pgrondo._ticket(block, mask, queue, coalesce((options -> 'priority')::smallint, 3::smallint), segment, 0,
                           pgrondo._with(pgrondo._traits(options), pgrondo._size_trait(bytes)),
                           greatest((options ->> 'run_at')::timestamptz, at))
$$;

COMMENT ON FUNCTION pgrondo._new_ticket(block bigint, mask bigint, queue text, segment smallint, options jsonb, at timestamp with time zone, bytes integer) IS 'Part of the job queue';

CREATE TABLE pgrondo.bucket (
    name text NOT NULL COLLATE pg_catalog."C",
    version bigint NOT NULL,
    tokens double precision,
    counted_at timestamp with time zone,
    leases bigint[]
)
WITH (vacuum_truncate=off, vacuum_index_cleanup='on', autovacuum_vacuum_scale_factor='0.02', autovacuum_vacuum_threshold='1000', autovacuum_vacuum_cost_delay='0', toast.vacuum_truncate=off);

CREATE FUNCTION pgrondo._newest_bucket(of_name text) RETURNS SETOF pgrondo.bucket
    LANGUAGE sql STABLE
    AS $$
    SELECT * FROM pgrondo.bucket WHERE name = of_name ORDER BY version DESC LIMIT 1
$$;

COMMENT ON FUNCTION pgrondo._newest_bucket(of_name text) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._next_id(source smallint, above bigint) RETURNS bigint
    LANGUAGE plpgsql STABLE
    AS $$
BEGIN
    IF source <= 8 THEN IF source <= 4 THEN IF source <= 2 THEN IF source <= 1 THEN IF source <= 0 THEN 
        RETURN (SELECT id FROM pgrondo.job_0 WHERE id > above ORDER BY id LIMIT 1);
     ELSE 
        RETURN (SELECT id FROM pgrondo.job_1 WHERE id > above ORDER BY id LIMIT 1);
     END IF; ELSE 
        RETURN (SELECT id FROM pgrondo.job_2 WHERE id > above ORDER BY id LIMIT 1);
     END IF; ELSE IF source <= 3 THEN 
        RETURN (SELECT id FROM pgrondo.job_3 WHERE id > above ORDER BY id LIMIT 1);
     ELSE 
        RETURN (SELECT id FROM pgrondo.job_4 WHERE id > above ORDER BY id LIMIT 1);
     END IF; END IF; ELSE IF source <= 6 THEN IF source <= 5 THEN 
        RETURN (SELECT id FROM pgrondo.job_5 WHERE id > above ORDER BY id LIMIT 1);
     ELSE 
        RETURN (SELECT id FROM pgrondo.job_6 WHERE id > above ORDER BY id LIMIT 1);
     END IF; ELSE IF source <= 7 THEN 
        RETURN (SELECT id FROM pgrondo.job_7 WHERE id > above ORDER BY id LIMIT 1);
     ELSE 
        RETURN (SELECT id FROM pgrondo.job_8 WHERE id > above ORDER BY id LIMIT 1);
     END IF; END IF; END IF; ELSE IF source <= 12 THEN IF source <= 10 THEN IF source <= 9 THEN 
        RETURN (SELECT id FROM pgrondo.job_9 WHERE id > above ORDER BY id LIMIT 1);
     ELSE 
        RETURN (SELECT id FROM pgrondo.job_10 WHERE id > above ORDER BY id LIMIT 1);
     END IF; ELSE IF source <= 11 THEN 
        RETURN (SELECT id FROM pgrondo.job_11 WHERE id > above ORDER BY id LIMIT 1);
     ELSE 
        RETURN (SELECT id FROM pgrondo.job_12 WHERE id > above ORDER BY id LIMIT 1);
     END IF; END IF; ELSE IF source <= 14 THEN IF source <= 13 THEN 
        RETURN (SELECT id FROM pgrondo.job_13 WHERE id > above ORDER BY id LIMIT 1);
     ELSE 
        RETURN (SELECT id FROM pgrondo.job_14 WHERE id > above ORDER BY id LIMIT 1);
     END IF; ELSE IF source <= 15 THEN 
        RETURN (SELECT id FROM pgrondo.job_15 WHERE id > above ORDER BY id LIMIT 1);
     ELSE 
        RETURN (SELECT id FROM pgrondo.job_16 WHERE id > above ORDER BY id LIMIT 1);
     END IF; END IF; END IF; END IF;
END $$;

COMMENT ON FUNCTION pgrondo._next_id(source smallint, above bigint) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._next_instant(cron record, zone text, after timestamp with time zone) RETURNS timestamp with time zone
    LANGUAGE plpgsql STABLE
    AS $$
DECLARE
    here timestamptz := to_timestamp(floor(extract(epoch FROM after)));
    earliest timestamp := (here AT TIME ZONE zone) + interval '1 second';
    wall timestamp;
    instant timestamptz;
    ahead timestamptz;
BEGIN
    IF cron.period IS NOT NULL THEN
        RETURN to_timestamp((div(extract(epoch FROM after), cron.period) + 1) * cron.period);
    END IF;
    LOOP
        wall := pgrondo._cron_wall_time(cron, earliest);
        instant := (wall - pgrondo._utc_offset(here, zone)) AT TIME ZONE 'UTC';
        ahead := least(instant, here + interval '24 hours');
        IF pgrondo._utc_offset(ahead, zone) <> pgrondo._utc_offset(here, zone) THEN
            here := pgrondo._clock_change(here, ahead, zone);
            earliest := here AT TIME ZONE zone;
            IF cron.fixed_times AND wall < earliest THEN
                RETURN here;  -- The clocks jumped over it.
            END IF;
        ELSIF ahead < instant THEN
            here := greatest(ahead, instant - interval '48 hours');
            earliest := here AT TIME ZONE zone;
        ELSIF cron.fixed_times AND pgrondo._is_repeated(instant, zone) THEN
            here := instant;
            earliest := wall + interval '1 second';
        ELSE
            RETURN instant;
        END IF;
    END LOOP;
END $$;

COMMENT ON FUNCTION pgrondo._next_instant(cron record, zone text, after timestamp with time zone) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._note_blocked(n smallint, outcome text, blocker integer) RETURNS void
    LANGUAGE sql
    AS $$
    UPDATE pgrondo.segment SET blocked = blocked + (outcome = 'blocked')::int, tries = tries + (outcome = 'blocked')::int,
        last_outcome = outcome, last_attempt_at = clock_timestamp(), blocker_pid = blocker,
        next_try_at = clock_timestamp() + make_interval(secs => CASE outcome WHEN 'blocked' THEN least(0.1 * 2 ^ least(tries, 10), 10) ELSE 0.5 END),
        (blocker_application, blocker_query, blocker_since) = (
            SELECT application_name, query, xact_start FROM pg_stat_activity WHERE pid = blocker)
    WHERE segment = n
$$;

COMMENT ON FUNCTION pgrondo._note_blocked(n smallint, outcome text, blocker integer) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._occupied_lanes(spans pgrondo.span[]) RETURNS integer
    LANGUAGE plpgsql IMMUTABLE
    AS $$
DECLARE
    span pgrondo.span;
    lanes int := 0;
BEGIN
    FOREACH span IN ARRAY spans LOOP
        lanes := lanes | (span.occupied::int << span.lane);
    END LOOP;
    RETURN lanes;
END $$;

COMMENT ON FUNCTION pgrondo._occupied_lanes(spans pgrondo.span[]) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._older_reader(s pgrondo.segment) RETURNS integer
    LANGUAGE plpgsql
    AS $$
DECLARE
    readers text[];
BEGIN
    IF s.older_readers = '{}' OR clock_timestamp() > s.retired_at + pgrondo._period('snapshot_grace') THEN
        RETURN NULL;
    END IF;
    readers := ARRAY(
        SELECT name FROM pg_stat_activity a JOIN pg_locks l ON l.pid = a.pid AND l.virtualxid = l.virtualtransaction,
            concat(l.pid, ':', l.virtualtransaction) name
        WHERE a.datname = current_database() AND a.usesysid IS NOT NULL AND a.pid <> pg_backend_pid()
          AND age(a.backend_xmin) >= age(s.retired_by::xid) AND (s.older_readers IS NULL OR name = ANY (s.older_readers))
        ORDER BY age(a.backend_xmin) DESC, a.xact_start);
    UPDATE pgrondo.segment SET older_readers = readers WHERE segment = s.segment AND older_readers IS DISTINCT FROM readers;
    RETURN split_part(readers[1], ':', 1);
END $$;

COMMENT ON FUNCTION pgrondo._older_reader(s pgrondo.segment) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._only(t pgrondo.ticket, job bigint) RETURNS pgrondo.ticket
    LANGUAGE plpgsql IMMUTABLE
    AS $$
BEGIN
    t.mask := pgrondo._bit(job);
    RETURN t;
END $$;

COMMENT ON FUNCTION pgrondo._only(t pgrondo.ticket, job bigint) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._open_segment() RETURNS smallint
    LANGUAGE sql
    AS $$
    SELECT coalesce(pg_sequence_last_value('pgrondo.open_segment'), 1)::smallint
$$;

COMMENT ON FUNCTION pgrondo._open_segment() IS 'Part of the job queue';

CREATE FUNCTION pgrondo._option(name text, value jsonb) RETURNS jsonb
    LANGUAGE plpgsql
    AS $$
BEGIN
    IF name IN ('key', 'unique_key') THEN
        -- A tenant is often a number.
        value := CASE jsonb_typeof(value) WHEN 'number' THEN to_jsonb(value::text) ELSE value END;
        IF pgrondo._text(value, name) = '' OR (name = 'key' AND NOT pgrondo._is_name(value #>> '{}')) THEN
            PERFORM pgrondo._check_name(value #>> '{}', name);
        END IF;
    ELSIF name IN ('delay', 'backoff', 'timeout', 'unique_for') THEN
        value := to_jsonb(pgrondo._seconds(value, name));
        IF name = 'timeout' AND value = '0' THEN
            PERFORM pgrondo._refuse('timeout must be above 0: leave it out for no timeout');
        END IF;
    ELSIF name IN ('max_attempts', 'key_limit') THEN
        value := to_jsonb(pgrondo._integer(value, name, 1, 1000000000));
    ELSIF name = 'priority' THEN
        value := to_jsonb(pgrondo._integer(value, name, 1, 5));
    ELSIF name = 'batch' THEN
        value := to_jsonb(pgrondo._integer(value, name, 1));
    ELSIF name IN ('run_at', 'expires_at') THEN
        value := to_jsonb(pgrondo._timestamp(value, name));
    ELSIF name = 'after' THEN
        value := nullif(to_jsonb(pgrondo._id_list(value, name)), '[]');
    ELSIF name = 'notify' THEN
        value := to_jsonb(pgrondo._boolean(value, name));
    ELSIF name = 'meta' THEN
        IF jsonb_typeof(value) <> 'object' THEN
            PERFORM pgrondo._refuse(format('meta must be an object, not %s', pgrondo._shown(value)));
        ELSIF pgrondo._large_size(value) > 1048576 THEN
            PERFORM pgrondo._refuse('meta is too large: the limit is 1 MiB', 'Put the data in the args.');
        END IF;
    ELSE
        PERFORM pgrondo._check_choice(pgrondo._text(value, name), CASE name
            WHEN 'on_duplicate' THEN ARRAY['keep', 'replace']
            WHEN 'unique_while' THEN ARRAY['live', 'waiting']
            WHEN 'on_parent_failure' THEN ARRAY['wait', 'run'] END, name);
    END IF;
    RETURN value;
END $$;

COMMENT ON FUNCTION pgrondo._option(name text, value jsonb) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._options(options jsonb) RETURNS jsonb
    LANGUAGE plpgsql
    AS $$
DECLARE
    known CONSTANT text[] := '{priority, run_at, delay, expires_at, max_attempts, backoff, timeout, unique_key, on_duplicate,
        unique_while, unique_for, key, key_limit, after, on_parent_failure, batch, meta, notify}';
    checked jsonb;
BEGIN
    IF options IS NULL OR options IN ('{}', 'null') THEN
        RETURN '{}';
    ELSIF jsonb_typeof(options) <> 'object' THEN
        PERFORM pgrondo._check_keys(options, known, 'option');
    ELSIF options - known <> '{}' THEN
        PERFORM pgrondo._check_keys(options, known, 'option');
    END IF;
    SELECT coalesce(jsonb_object_agg(key, pgrondo._option(key, value)), '{}') INTO checked
    FROM jsonb_each(options) WHERE value <> 'null' AND (key, value) <> ('after', '[]');

    IF checked ?& '{run_at, delay}' THEN
        PERFORM pgrondo._refuse('run_at and delay exclude each other: give one');
    ELSIF checked ? 'key_limit' AND NOT checked ? 'key' THEN
        PERFORM pgrondo._refuse('key_limit needs a key');
    ELSIF checked ?| '{on_duplicate, unique_while, unique_for}' AND NOT checked ? 'unique_key' THEN
        PERFORM pgrondo._refuse('on_duplicate, unique_while and unique_for need a unique_key');
    END IF;
    IF checked ? 'delay' THEN
        checked := checked - 'delay'
            || jsonb_build_object('run_at', clock_timestamp() + make_interval(secs => (checked -> 'delay')::float8));
    END IF;
    RETURN checked;
END $$;

COMMENT ON FUNCTION pgrondo._options(options jsonb) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._parse_cron(spec text, OUT period numeric, OUT seconds integer[], OUT minutes integer[], OUT hours integer[], OUT days integer[], OUT months integer[], OUT weekdays integer[], OUT fixed_times boolean) RETURNS record
    LANGUAGE plpgsql
    AS $$
DECLARE
    longest_months CONSTANT int[] := '{31,29,31,30,31,30,31,31,30,31,30,31}';
    tidy text;
    fields text[];
    hint text;
BEGIN
    PERFORM pgrondo._check_name(spec, 'schedule''s spec');
    -- The C collation, because a Turkish locale lowers the I of FRI to another letter.
    tidy := btrim(regexp_replace(lower(spec COLLATE "C"), '[[:space:]]+', ' ', 'g'));
    BEGIN
        IF tidy LIKE '@every %' THEN
            period := round(pgrondo._seconds(to_jsonb(substr(tidy, 8)), 'the interval')::numeric, 3);
            IF period < 0.1 THEN
                PERFORM pgrondo._refuse('the interval must be at least 100ms');
            END IF;
            RETURN;
        END IF;

        fields := pgrondo._cron_fields(tidy);
        seconds := pgrondo._cron_field(fields[1], 'second', 0, 59);
        minutes := pgrondo._cron_field(fields[2], 'minute', 0, 59);
        hours := pgrondo._cron_field(fields[3], 'hour', 0, 23);
        IF fields[4] <> '*' THEN
            days := pgrondo._cron_field(fields[4], 'day of month', 1, 31);
        END IF;
        months := pgrondo._cron_field(fields[5], 'month', 1, 12,
            '{january,february,march,april,may,june,july,august,september,october,november,december}');
        IF fields[6] <> '*' THEN
            weekdays := pgrondo._cron_field(fields[6], 'day of week', 0, 7,
                '{sunday,monday,tuesday,wednesday,thursday,friday,saturday}');
        END IF;
        fixed_times := strpos(fields[1] || fields[2] || fields[3], '*') = 0 AND cardinality(hours) < 24;

        IF days IS NOT NULL AND NOT EXISTS (
            SELECT FROM unnest(days) AS d, unnest(months) AS m WHERE abs(d) <= longest_months[m]
        ) THEN
            PERFORM pgrondo._refuse('that day never comes in those months', 'For the last day of a month, write L.');
        END IF;
    EXCEPTION WHEN invalid_parameter_value THEN
        GET STACKED DIAGNOSTICS hint = PG_EXCEPTION_HINT;
        PERFORM pgrondo._refuse(format('"%s" is not a schedule: %s', spec, SQLERRM), nullif(hint, ''));
    END;
END $$;

COMMENT ON FUNCTION pgrondo._parse_cron(spec text, OUT period numeric, OUT seconds integer[], OUT minutes integer[], OUT hours integer[], OUT days integer[], OUT months integer[], OUT weekdays integer[], OUT fixed_times boolean) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._parse_duration(value jsonb) RETURNS double precision
    LANGUAGE plpgsql IMMUTABLE STRICT
    AS $_$
DECLARE
    rest text := lower(btrim(value #>> '{}') COLLATE "C");
    part text[];
    total numeric;
BEGIN
    IF jsonb_typeof(value) = 'number' THEN
        total := value::numeric;
    ELSIF jsonb_typeof(value) <> 'string' OR length(rest) > 200 THEN
        RETURN NULL;
    ELSIF rest ~ '^[0-9]*[.]?[0-9]+$' THEN
        total := rest::numeric;
    ELSE
        WHILE rest <> '' LOOP
            part := regexp_match(rest, '^([0-9]*[.]?[0-9]+) *([a-z]+)[ ,]*(.*)$');
            total := coalesce(total, 0) + part[1]::numeric * CASE
                WHEN part[2] = 'ns' THEN 1e-9
                WHEN part[2] = 'us' THEN 1e-6
                WHEN part[2] IN ('ms', 'msec', 'msecs', 'millisecond', 'milliseconds') THEN 0.001
                WHEN part[2] IN ('s', 'sec', 'secs', 'second', 'seconds') THEN 1
                WHEN part[2] IN ('m', 'min', 'mins', 'minute', 'minutes') THEN 60
                WHEN part[2] IN ('h', 'hr', 'hrs', 'hour', 'hours') THEN 3600
                WHEN part[2] IN ('d', 'day', 'days') THEN 86400
                WHEN part[2] IN ('w', 'week', 'weeks') THEN 604800 END;
            EXIT WHEN total IS NULL;
            rest := part[3];
        END LOOP;
    END IF;
    RETURN CASE WHEN total BETWEEN 0 AND 3155760000 THEN round(total, 6) END;
END $_$;

COMMENT ON FUNCTION pgrondo._parse_duration(value jsonb) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._per_second(rate text) RETURNS double precision
    LANGUAGE plpgsql STRICT
    AS $_$
DECLARE
    part text[] := regexp_match(rate, '^ *([0-9]{1,10}(?:[.][0-9]{1,9})?) */ *([0-9.]*)(.+)$');
    per_second float8 := part[1]::float8
        / nullif(pgrondo._parse_duration(to_jsonb(coalesce(nullif(part[2], ''), '1') || part[3])), 0);
BEGIN
    IF (per_second > 0 AND per_second <= 1e9 AND part[3] ~ '[a-zA-Z]') IS NOT TRUE THEN
        PERFORM pgrondo._refuse(format('a rate must be a count above 0 per duration, such as "10/s", "600/m" or "5/10s", not %s',
            pgrondo._shown(to_jsonb(rate))));
    END IF;
    RETURN per_second;
END $_$;

COMMENT ON FUNCTION pgrondo._per_second(rate text) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._period(of_name text) RETURNS interval
    LANGUAGE sql STABLE
    AS $$
    SELECT make_interval(secs => pgrondo._parse_duration(to_jsonb(pgrondo._setting_value(of_name))))
$$;

COMMENT ON FUNCTION pgrondo._period(of_name text) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._pin(job bigint, place text) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
BEGIN
    CASE place
        WHEN 'ready' THEN PERFORM FROM pgrondo.ready WHERE block = job >> 6 AND mask & pgrondo._bit(job) <> 0 FOR KEY SHARE;
        WHEN 'timer' THEN PERFORM FROM pgrondo.timer WHERE id = job FOR KEY SHARE;
        WHEN 'blocked' THEN PERFORM FROM pgrondo.blocked WHERE id = job FOR KEY SHARE;
    END CASE;
    RETURN FOUND;
END $$;

COMMENT ON FUNCTION pgrondo._pin(job bigint, place text) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._place(tickets pgrondo.ticket[], ring boolean DEFAULT true) RETURNS void
    LANGUAGE plpgsql
    AS $$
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

COMMENT ON FUNCTION pgrondo._place(tickets pgrondo.ticket[], ring boolean) IS 'Part of the job queue';

CREATE TABLE pgrondo.key_state (
    version bigint NOT NULL,
    turn bigint,
    turn_priority smallint,
    idle boolean NOT NULL,
    queue text NOT NULL COLLATE pg_catalog."C",
    key text NOT NULL COLLATE pg_catalog."C",
    holders bigint[] NOT NULL,
    parked bigint[] NOT NULL,
    floors bigint[] NOT NULL
)
WITH (vacuum_truncate=off, vacuum_index_cleanup='on', autovacuum_vacuum_scale_factor='0.02', autovacuum_vacuum_threshold='1000', autovacuum_vacuum_cost_delay='0', toast.vacuum_truncate=off);

CREATE FUNCTION pgrondo._play_turn(INOUT state pgrondo.key_state, candidates pgrondo.key_candidate[], share integer, OUT started bigint[]) RETURNS record
    LANGUAGE plpgsql
    AS $$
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

COMMENT ON FUNCTION pgrondo._play_turn(INOUT state pgrondo.key_state, candidates pgrondo.key_candidate[], share integer, OUT started bigint[]) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._play_turns(q text, turns pgrondo.ticket[], share integer, default_limit integer, seen pg_snapshot, bytes bigint, OUT taken pgrondo.ticket[]) RETURNS pgrondo.ticket[]
    LANGUAGE plpgsql
    AS $$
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

COMMENT ON FUNCTION pgrondo._play_turns(q text, turns pgrondo.ticket[], share integer, default_limit integer, seen pg_snapshot, bytes bigint, OUT taken pgrondo.ticket[]) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._prune(s pgrondo.segment) RETURNS void
    LANGUAGE plpgsql
    AS $_$
DECLARE
    reader int;
    ids bigint[];
BEGIN
    IF pgrondo._is_in_use(s) THEN
        PERFORM pgrondo._unretire(s.segment);
        RETURN;
    END IF;
    IF pgrondo._setting_value('reclaim') = 'delete' THEN
        -- DELETE needs no lock and no grace. A row written meanwhile has a higher id, and is found in the free segment.
        EXECUTE format('SELECT ARRAY(SELECT id FROM pgrondo.job_%s WHERE id BETWEEN $1 AND $2 ORDER BY id LIMIT 10000)', s.segment)
        INTO ids USING s.first_id, s.last_id;
        IF cardinality(ids) > 0 THEN
            PERFORM pgrondo._delete_jobs(s.segment, ids);
            UPDATE pgrondo.segment SET first_id = ids[cardinality(ids)] WHERE segment = s.segment;
            RETURN;
        END IF;
    ELSE
        reader := pgrondo._older_reader(s);
        IF reader IS NOT NULL THEN
            PERFORM pgrondo._note_blocked(s.segment, 'snapshot', reader);
            RETURN;
        ELSIF pgrondo._forget_side_rows(s) THEN
            RETURN;
        ELSIF NOT pgrondo._lock_segment(s) THEN
            PERFORM pgrondo._note_blocked(s.segment, 'blocked', pgrondo._lock_holder(s.segment));
            RETURN;
        -- Again, under the lock: a producer that read the hint long ago may have committed since.
        ELSIF pgrondo._is_in_use(s) THEN
            PERFORM pgrondo._unretire(s.segment);
            RETURN;
        END IF;
        PERFORM pgrondo._add_enqueued(array_agg(c.queue), array_agg(c.jobs))
        FROM pgrondo.upkeep u, pgrondo._census(s.segment, u.counted_through, s.last_id) c;
        EXECUTE format('TRUNCATE pgrondo.job_%1$s, pgrondo.attempt_%1$s', s.segment);
        PERFORM pgrondo._forget_summaries(s.first_id, s.last_id);
    END IF;
    UPDATE pgrondo.segment SET state = 'free', first_id = NULL, last_id = NULL, bytes = NULL, opened_at = NULL, sealed_at = NULL,
        retired_at = NULL, next_try_at = '-infinity', tries = 0, pruned = pruned + 1, last_outcome = 'pruned', last_attempt_at = clock_timestamp()
    WHERE segment = s.segment;
END $_$;

COMMENT ON FUNCTION pgrondo._prune(s pgrondo.segment) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._queue_changed(queue text) RETURNS void
    LANGUAGE plpgsql
    AS $$
BEGIN
    PERFORM pgrondo._announce(jsonb_build_object('queue', queue)), pgrondo._ring(queue);
END $$;

COMMENT ON FUNCTION pgrondo._queue_changed(queue text) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._rates(settings pgrondo.queue) RETURNS TABLE(bucket text, shared_name text, rate text, burst integer)
    LANGUAGE sql STABLE
    AS $$
    SELECT 'rate:' || settings.name, NULL, settings.rate, settings.burst WHERE settings.rate IS NOT NULL
    UNION ALL
    SELECT 'shared:' || name, name, rate, burst FROM pgrondo.rate_limit WHERE name = ANY (settings.rate_limits)
$$;

COMMENT ON FUNCTION pgrondo._rates(settings pgrondo.queue) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._reachable_since(reconnected_at timestamp with time zone) RETURNS timestamp with time zone
    LANGUAGE sql STABLE
    AS $$
    SELECT greatest(pg_postmaster_start_time(), reconnected_at)
$$;

COMMENT ON FUNCTION pgrondo._reachable_since(reconnected_at timestamp with time zone) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._readable_segments() RETURNS SETOF smallint
    LANGUAGE sql STABLE
    AS $$
    SELECT segment FROM pgrondo.segment WHERE state <> 'retired'
$$;

COMMENT ON FUNCTION pgrondo._readable_segments() IS 'Part of the job queue';

CREATE FUNCTION pgrondo._recheck(queue text, note jsonb, weight bigint DEFAULT 1, ring boolean DEFAULT true) RETURNS void
    LANGUAGE plpgsql
    AS $$
BEGIN
    INSERT INTO pgrondo.ready (first_id, mask, ready_at, lane, queue, traits)
    VALUES (nextval('pgrondo.note_id'), 0, clock_timestamp(), 0, queue, note || jsonb_build_object('weight', weight));
    ring := CASE WHEN ring THEN pgrondo._ring(queue) END;
END $$;

COMMENT ON FUNCTION pgrondo._recheck(queue text, note jsonb, weight bigint, ring boolean) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._recheck_all_keys(q text) RETURNS void
    LANGUAGE plpgsql
    AS $$
BEGIN
    PERFORM pgrondo._recheck(q, jsonb_build_object('keys', jsonb_agg(jsonb_build_array(key, 'out', 0))), count(*))
    FROM (SELECT key, row_number() OVER () / 1000 AS part FROM pgrondo.key_state
          WHERE queue = q AND turn IS NULL AND pgrondo._best_priority(floors) IS NOT NULL) waiting
    GROUP BY part;
END $$;

COMMENT ON FUNCTION pgrondo._recheck_all_keys(q text) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._recheck_batch(of_batch bigint) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
DECLARE
    b pgrondo.batch;
    live_block bigint;
    counts record;
    doomed boolean;
BEGIN
    SELECT * INTO b FROM pgrondo.batch WHERE id = of_batch AND closed_at IS NOT NULL AND settled_at IS NULL;
    IF NOT FOUND THEN
        RETURN true;
    END IF;
    live_block := pgrondo._last_live_member(of_batch, b.last_live_block);
    IF live_block IS NULL THEN
        SELECT * INTO b FROM pgrondo.batch WHERE id = of_batch FOR UPDATE SKIP LOCKED;
        IF NOT FOUND THEN
            RETURN false;
        END IF;
        SELECT coalesce(sum(total - completed - cancelled - dead), 0) AS pending, coalesce(sum(cancelled + discarded), 0) AS lost,
               coalesce(sum(dead - discarded), 0) AS replayable
        INTO counts FROM pgrondo.batch_delta WHERE batch = of_batch;
        IF counts.pending = 0 THEN
            -- on_success waits for dead jobs, which may yet be replayed.
            doomed := counts.lost > 0 OR b.cancelled_at IS NOT NULL;
            IF NOT pgrondo._release_callback(b.on_end) THEN
                RETURN false;
            END IF;
            IF doomed OR counts.replayable = 0 THEN
                IF NOT pgrondo._release_callback(b.on_success, CASE WHEN doomed THEN format('not every job of batch %s completed', of_batch) END) THEN
                    RETURN false;
                END IF;
            END IF;
            UPDATE pgrondo.batch SET ended_at = coalesce(ended_at, clock_timestamp()), last_live_block = NULL,
                settled_at = coalesce(settled_at, CASE WHEN doomed OR counts.replayable = 0 THEN clock_timestamp() END)
            WHERE id = of_batch;
            RETURN true;
        END IF;
        live_block := pgrondo._last_live_member(of_batch, NULL);
    END IF;
    -- Only a hint, so it is not worth a wait.
    IF live_block IS DISTINCT FROM b.last_live_block THEN
        UPDATE pgrondo.batch SET last_live_block = live_block
        WHERE id = (SELECT id FROM pgrondo.batch WHERE id = of_batch FOR NO KEY UPDATE SKIP LOCKED);
    END IF;
    RETURN true;
END $$;

COMMENT ON FUNCTION pgrondo._recheck_batch(of_batch bigint) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._recheck_child(child bigint, blocks bigint[]) RETURNS jsonb
    LANGUAGE plpgsql
    AS $$
DECLARE
    waiting record;
    strict_parents boolean;
    live_block bigint;
    seen record;
    t pgrondo.ticket;
BEGIN
    SELECT ctid, * INTO waiting FROM pgrondo.blocked WHERE id = child AND why = 'parents' FOR UPDATE SKIP LOCKED;
    IF NOT FOUND THEN
        RETURN (SELECT jsonb_build_array(child, blocks) FROM pgrondo.blocked WHERE id = child AND why = 'parents');
    END IF;
    strict_parents := waiting.traits ->> 'on_parent_failure' IS DISTINCT FROM 'run';

    -- Parents mostly end in id order, so the highest live one is found at once, and a fan-in stays linear.
    IF blocks = '{}' THEN
        SELECT block INTO live_block FROM pgrondo.edge
        WHERE id = child AND block <= coalesce(waiting.last_live_block, 9223372036854775807)
          AND mask & ~done & pgrondo._live_mask(block, strict_parents) <> 0
        ORDER BY block DESC LIMIT 1;
        blocks := NULL;
    END IF;
    IF live_block IS NULL THEN
        seen := pgrondo._inspect_parents(child, blocks, strict_parents);
        t := pgrondo._ticket(child >> 6, pgrondo._bit(child), waiting.queue, waiting.priority, waiting.segment, waiting.attempt,
                             waiting.traits, greatest(waiting.ready_at, clock_timestamp()), NULL, 'blocked', waiting.ctid);
        IF seen.failed IS NOT NULL AND strict_parents THEN
            t.outcome := 'cancelled';
            t.error := format('its parent, job %s, did not complete', seen.failed);
            PERFORM pgrondo._settle(ARRAY[pgrondo._remove(t, t.mask)]);
            RETURN NULL;
        ELSIF seen.missed IS NOT NULL THEN
            RETURN jsonb_build_array(child, seen.missed);
        ELSIF blocks IS NOT NULL THEN
            RETURN pgrondo._recheck_child(child, '{}');
        ELSIF seen.last_live IS NULL THEN
            PERFORM pgrondo._place(ARRAY[pgrondo._remove(t, t.mask)]);
            RETURN NULL;
        END IF;
        live_block := seen.last_live;
    END IF;
    UPDATE pgrondo.blocked SET last_live_block = live_block WHERE ctid = waiting.ctid AND last_live_block IS DISTINCT FROM live_block;
    RETURN NULL;
END $$;

COMMENT ON FUNCTION pgrondo._recheck_child(child bigint, blocks bigint[]) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._recheck_children(q text, note jsonb) RETURNS void
    LANGUAGE plpgsql
    AS $$
DECLARE
    again CONSTANT jsonb[] := array_remove(ARRAY(
        SELECT pgrondo._recheck_child((e ->> 0)::bigint, translate(e ->> 1, '[]', '{}')::bigint[])
        FROM jsonb_array_elements(note -> 'children') e), NULL);
BEGIN
    IF cardinality(again) > 0 THEN
        PERFORM pgrondo._recheck(q, jsonb_build_object('children', again, 'again', true), cardinality(again), false);
    END IF;
END $$;

COMMENT ON FUNCTION pgrondo._recheck_children(q text, note jsonb) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._recheck_signal(q text, job bigint) RETURNS void
    LANGUAGE plpgsql
    AS $$
DECLARE
    awaited CONSTANT text := (SELECT traits ->> 'signal' FROM pgrondo.timer WHERE id = job);
    t pgrondo.ticket;
BEGIN
    IF NOT EXISTS (SELECT FROM pgrondo.sent_signal WHERE id = job AND name = awaited AND taken_by IS NULL) THEN
        RETURN;
    END IF;
    t := (pgrondo._try_lock_tickets(ARRAY[job], '{timer}'))[1];
    IF t.block IS NULL THEN
        PERFORM pgrondo._recheck(q, jsonb_build_object('signal', job, 'again', true), 5, false);
    ELSIF t.why = 'signal' THEN
        t.ready_at := clock_timestamp();
        PERFORM pgrondo._place(ARRAY[pgrondo._remove(t, t.mask)]);
    END IF;
END $$;

COMMENT ON FUNCTION pgrondo._recheck_signal(q text, job bigint) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._recheck_waiters(q text, notes jsonb[]) RETURNS void
    LANGUAGE plpgsql
    AS $$
DECLARE
    note jsonb;
    batches bigint[] := '{}';
    batch bigint;
BEGIN
    FOREACH note IN ARRAY notes LOOP
        IF note ? 'batch' THEN
            batch := (note -> 'batch')::bigint;
            batches := array_remove(batches, batch) || batch;
        ELSIF note ? 'children' THEN
            PERFORM pgrondo._recheck_children(q, note);
        ELSIF note ? 'signal' THEN
            PERFORM pgrondo._recheck_signal(q, (note -> 'signal')::bigint);
        ELSIF note ? 'all_keys' THEN
            PERFORM pgrondo._recheck_all_keys(q);
        END IF;
    END LOOP;
    FOREACH batch IN ARRAY batches LOOP
        IF NOT pgrondo._recheck_batch(batch) THEN
            PERFORM pgrondo._recheck(q, jsonb_build_object('batch', batch, 'again', true), 5, false);
        END IF;
    END LOOP;
END $$;

COMMENT ON FUNCTION pgrondo._recheck_waiters(q text, notes jsonb[]) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._record(tickets pgrondo.ticket[]) RETURNS void
    LANGUAGE plpgsql
    AS $$
DECLARE
    ended_at CONSTANT timestamptz := clock_timestamp();
    target smallint;
BEGIN
    FOREACH target IN ARRAY pgrondo._segments_of(tickets) LOOP
        PERFORM pgrondo._insert_attempts(target, tickets, ended_at);
    END LOOP;
    INSERT INTO pgrondo.tally_delta (at, queue, completed, cancelled, dead, failures, runs, wait_seconds, run_seconds)
    SELECT ended_at, queue, sum(jobs * (outcome = 'completed')::int), sum(jobs * (outcome = 'cancelled')::int),
           sum(jobs * (outcome = 'dead')::int), sum(jobs * (outcome IN ('failed', 'dead'))::int), sum(jobs * ran::int),
           coalesce(sum(jobs * date_part('epoch', started_at - ready_at)) FILTER (WHERE ran), 0),
           coalesce(sum(jobs * date_part('epoch', ended_at - started_at)) FILTER (WHERE ran), 0)
    FROM (SELECT queue COLLATE "C", outcome, started_at, ready_at, pgrondo._count(mask) AS jobs,
                 outcome IN ('completed', 'dead') AND started_at IS NOT NULL AS ran
          FROM unnest(tickets)) t
    GROUP BY queue;
END $$;

COMMENT ON FUNCTION pgrondo._record(tickets pgrondo.ticket[]) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._refuse(message text, hint text DEFAULT NULL::text) RETURNS void
    LANGUAGE plpgsql
    AS $$
BEGIN
    IF hint IS NULL THEN
        RAISE invalid_parameter_value USING MESSAGE = message;
    END IF;
    RAISE invalid_parameter_value USING MESSAGE = message, HINT = hint;
END $$;

COMMENT ON FUNCTION pgrondo._refuse(message text, hint text) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._refuse_unknown_batch(id bigint) RETURNS void
    LANGUAGE sql
    AS $$
    SELECT pgrondo._refuse(format('batch %s is unknown', id), 'Create it with create_batch, in this transaction or a committed one.')
$$;

COMMENT ON FUNCTION pgrondo._refuse_unknown_batch(id bigint) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._release_callback(job bigint, cancel_reason text DEFAULT NULL::text) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
DECLARE
    t pgrondo.ticket;
BEGIN
    IF NOT EXISTS (SELECT FROM pgrondo.blocked WHERE id = job AND why = 'batch') THEN
        RETURN true;
    END IF;
    t := (pgrondo._try_lock_tickets(ARRAY[job], '{blocked}'))[1];
    IF t.why IS DISTINCT FROM 'batch' THEN
        RETURN false;
    END IF;
    t := pgrondo._remove(t, t.mask);
    t.ready_at := greatest(t.ready_at, clock_timestamp());
    IF cancel_reason IS NULL THEN
        PERFORM pgrondo._place(ARRAY[t]);
    ELSE
        t.outcome := 'cancelled';
        t.error := cancel_reason;
        PERFORM pgrondo._settle(ARRAY[t]);
    END IF;
    RETURN true;
END $$;

COMMENT ON FUNCTION pgrondo._release_callback(job bigint, cancel_reason text) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._remember(job bigint, of_topic text, of_name text, of_nth integer, value jsonb) RETURNS jsonb
    LANGUAGE plpgsql
    AS $$
BEGIN
    PERFORM pgrondo._check_name(of_name, of_topic || '''s name');
    INSERT INTO pgrondo.step VALUES (job, of_topic, of_name, of_nth, clock_timestamp(), value) ON CONFLICT DO NOTHING;
    RETURN (SELECT result FROM pgrondo.step WHERE id = job AND topic = of_topic AND name = of_name AND nth = of_nth);
END $$;

COMMENT ON FUNCTION pgrondo._remember(job bigint, of_topic text, of_name text, of_nth integer, value jsonb) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._remove(t pgrondo.ticket, bits bigint) RETURNS pgrondo.ticket
    LANGUAGE plpgsql
    AS $$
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

COMMENT ON FUNCTION pgrondo._remove(t pgrondo.ticket, bits bigint) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._remove_rows(source smallint, ids bigint[], keep boolean) RETURNS void
    LANGUAGE plpgsql
    AS $_$
DECLARE
    names text[];
    counts bigint[];
BEGIN
    EXECUTE format($jobs$
        WITH removed AS (DELETE FROM pgrondo.job_%s WHERE id = ANY ($1) RETURNING *),
             kept AS (INSERT INTO pgrondo.job_0 SELECT * FROM removed WHERE $2)
        SELECT array_agg(queue), array_agg(1::bigint) FROM removed WHERE NOT $2 AND id > (SELECT counted_through FROM pgrondo.upkeep)
    $jobs$, source) INTO names, counts USING ids, keep;
    PERFORM pgrondo._add_enqueued(names, counts);
    EXECUTE format($attempts$
        WITH removed AS (
            DELETE FROM pgrondo.attempt_%1$s WHERE block = ANY ($1) AND mask & ($2 -> block::text)::bigint <> 0
            RETURNING *, ($2 -> block::text)::bigint AS bits
        ), kept AS (
            INSERT INTO pgrondo.attempt_0
            SELECT block, mask & bits, started_at, ended_at, retry_at, worker, attempt, final, outcome, error, result FROM removed WHERE $3
        )
        INSERT INTO pgrondo.attempt_%1$s
        SELECT block, mask & ~bits, started_at, ended_at, retry_at, worker, attempt, final, outcome, error, result FROM removed WHERE mask & ~bits <> 0
    $attempts$, source) USING ARRAY(SELECT block FROM pgrondo._masks(ids)), pgrondo._mask_index(ids), keep;
END $_$;

COMMENT ON FUNCTION pgrondo._remove_rows(source smallint, ids bigint[], keep boolean) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._remove_timers(ids bigint[], of_queue text DEFAULT NULL::text, OUT taken pgrondo.ticket[]) RETURNS pgrondo.ticket[]
    LANGUAGE plpgsql
    AS $$
BEGIN
    WITH removed AS (DELETE FROM pgrondo.timer WHERE id = ANY (ids) AND (of_queue IS NULL OR queue = of_queue) RETURNING *)
    SELECT coalesce(array_agg(pgrondo._ticket(id >> 6, pgrondo._bit(id), queue, priority, segment, attempt, traits, due)), '{}')
    INTO taken FROM removed;
END $$;

COMMENT ON FUNCTION pgrondo._remove_timers(ids bigint[], of_queue text, OUT taken pgrondo.ticket[]) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._reopen(t pgrondo.ticket) RETURNS void
    LANGUAGE plpgsql
    AS $$
BEGIN
    IF t.segment <= 8 THEN IF t.segment <= 4 THEN IF t.segment <= 2 THEN IF t.segment <= 1 THEN IF t.segment <= 0 THEN 
        WITH old AS (DELETE FROM pgrondo.attempt_0 WHERE block = t.block AND mask & t.mask <> 0 AND final RETURNING *)
        INSERT INTO pgrondo.attempt_0
        SELECT block, half.mask, started_at, ended_at, retry_at, worker, attempt, half.final, outcome, error, result
        FROM old, LATERAL (VALUES (old.mask & t.mask, false), (old.mask & ~t.mask, true)) half (mask, final)
        WHERE half.mask <> 0;
     ELSE 
        WITH old AS (DELETE FROM pgrondo.attempt_1 WHERE block = t.block AND mask & t.mask <> 0 AND final RETURNING *)
        INSERT INTO pgrondo.attempt_1
        SELECT block, half.mask, started_at, ended_at, retry_at, worker, attempt, half.final, outcome, error, result
        FROM old, LATERAL (VALUES (old.mask & t.mask, false), (old.mask & ~t.mask, true)) half (mask, final)
        WHERE half.mask <> 0;
     END IF; ELSE 
        WITH old AS (DELETE FROM pgrondo.attempt_2 WHERE block = t.block AND mask & t.mask <> 0 AND final RETURNING *)
        INSERT INTO pgrondo.attempt_2
        SELECT block, half.mask, started_at, ended_at, retry_at, worker, attempt, half.final, outcome, error, result
        FROM old, LATERAL (VALUES (old.mask & t.mask, false), (old.mask & ~t.mask, true)) half (mask, final)
        WHERE half.mask <> 0;
     END IF; ELSE IF t.segment <= 3 THEN 
        WITH old AS (DELETE FROM pgrondo.attempt_3 WHERE block = t.block AND mask & t.mask <> 0 AND final RETURNING *)
        INSERT INTO pgrondo.attempt_3
        SELECT block, half.mask, started_at, ended_at, retry_at, worker, attempt, half.final, outcome, error, result
        FROM old, LATERAL (VALUES (old.mask & t.mask, false), (old.mask & ~t.mask, true)) half (mask, final)
        WHERE half.mask <> 0;
     ELSE 
        WITH old AS (DELETE FROM pgrondo.attempt_4 WHERE block = t.block AND mask & t.mask <> 0 AND final RETURNING *)
        INSERT INTO pgrondo.attempt_4
        SELECT block, half.mask, started_at, ended_at, retry_at, worker, attempt, half.final, outcome, error, result
        FROM old, LATERAL (VALUES (old.mask & t.mask, false), (old.mask & ~t.mask, true)) half (mask, final)
        WHERE half.mask <> 0;
     END IF; END IF; ELSE IF t.segment <= 6 THEN IF t.segment <= 5 THEN 
        WITH old AS (DELETE FROM pgrondo.attempt_5 WHERE block = t.block AND mask & t.mask <> 0 AND final RETURNING *)
        INSERT INTO pgrondo.attempt_5
        SELECT block, half.mask, started_at, ended_at, retry_at, worker, attempt, half.final, outcome, error, result
        FROM old, LATERAL (VALUES (old.mask & t.mask, false), (old.mask & ~t.mask, true)) half (mask, final)
        WHERE half.mask <> 0;
     ELSE 
        WITH old AS (DELETE FROM pgrondo.attempt_6 WHERE block = t.block AND mask & t.mask <> 0 AND final RETURNING *)
        INSERT INTO pgrondo.attempt_6
        SELECT block, half.mask, started_at, ended_at, retry_at, worker, attempt, half.final, outcome, error, result
        FROM old, LATERAL (VALUES (old.mask & t.mask, false), (old.mask & ~t.mask, true)) half (mask, final)
        WHERE half.mask <> 0;
     END IF; ELSE IF t.segment <= 7 THEN 
        WITH old AS (DELETE FROM pgrondo.attempt_7 WHERE block = t.block AND mask & t.mask <> 0 AND final RETURNING *)
        INSERT INTO pgrondo.attempt_7
        SELECT block, half.mask, started_at, ended_at, retry_at, worker, attempt, half.final, outcome, error, result
        FROM old, LATERAL (VALUES (old.mask & t.mask, false), (old.mask & ~t.mask, true)) half (mask, final)
        WHERE half.mask <> 0;
     ELSE 
        WITH old AS (DELETE FROM pgrondo.attempt_8 WHERE block = t.block AND mask & t.mask <> 0 AND final RETURNING *)
        INSERT INTO pgrondo.attempt_8
        SELECT block, half.mask, started_at, ended_at, retry_at, worker, attempt, half.final, outcome, error, result
        FROM old, LATERAL (VALUES (old.mask & t.mask, false), (old.mask & ~t.mask, true)) half (mask, final)
        WHERE half.mask <> 0;
     END IF; END IF; END IF; ELSE IF t.segment <= 12 THEN IF t.segment <= 10 THEN IF t.segment <= 9 THEN 
        WITH old AS (DELETE FROM pgrondo.attempt_9 WHERE block = t.block AND mask & t.mask <> 0 AND final RETURNING *)
        INSERT INTO pgrondo.attempt_9
        SELECT block, half.mask, started_at, ended_at, retry_at, worker, attempt, half.final, outcome, error, result
        FROM old, LATERAL (VALUES (old.mask & t.mask, false), (old.mask & ~t.mask, true)) half (mask, final)
        WHERE half.mask <> 0;
     ELSE 
        WITH old AS (DELETE FROM pgrondo.attempt_10 WHERE block = t.block AND mask & t.mask <> 0 AND final RETURNING *)
        INSERT INTO pgrondo.attempt_10
        SELECT block, half.mask, started_at, ended_at, retry_at, worker, attempt, half.final, outcome, error, result
        FROM old, LATERAL (VALUES (old.mask & t.mask, false), (old.mask & ~t.mask, true)) half (mask, final)
        WHERE half.mask <> 0;
     END IF; ELSE IF t.segment <= 11 THEN 
        WITH old AS (DELETE FROM pgrondo.attempt_11 WHERE block = t.block AND mask & t.mask <> 0 AND final RETURNING *)
        INSERT INTO pgrondo.attempt_11
        SELECT block, half.mask, started_at, ended_at, retry_at, worker, attempt, half.final, outcome, error, result
        FROM old, LATERAL (VALUES (old.mask & t.mask, false), (old.mask & ~t.mask, true)) half (mask, final)
        WHERE half.mask <> 0;
     ELSE 
        WITH old AS (DELETE FROM pgrondo.attempt_12 WHERE block = t.block AND mask & t.mask <> 0 AND final RETURNING *)
        INSERT INTO pgrondo.attempt_12
        SELECT block, half.mask, started_at, ended_at, retry_at, worker, attempt, half.final, outcome, error, result
        FROM old, LATERAL (VALUES (old.mask & t.mask, false), (old.mask & ~t.mask, true)) half (mask, final)
        WHERE half.mask <> 0;
     END IF; END IF; ELSE IF t.segment <= 14 THEN IF t.segment <= 13 THEN 
        WITH old AS (DELETE FROM pgrondo.attempt_13 WHERE block = t.block AND mask & t.mask <> 0 AND final RETURNING *)
        INSERT INTO pgrondo.attempt_13
        SELECT block, half.mask, started_at, ended_at, retry_at, worker, attempt, half.final, outcome, error, result
        FROM old, LATERAL (VALUES (old.mask & t.mask, false), (old.mask & ~t.mask, true)) half (mask, final)
        WHERE half.mask <> 0;
     ELSE 
        WITH old AS (DELETE FROM pgrondo.attempt_14 WHERE block = t.block AND mask & t.mask <> 0 AND final RETURNING *)
        INSERT INTO pgrondo.attempt_14
        SELECT block, half.mask, started_at, ended_at, retry_at, worker, attempt, half.final, outcome, error, result
        FROM old, LATERAL (VALUES (old.mask & t.mask, false), (old.mask & ~t.mask, true)) half (mask, final)
        WHERE half.mask <> 0;
     END IF; ELSE IF t.segment <= 15 THEN 
        WITH old AS (DELETE FROM pgrondo.attempt_15 WHERE block = t.block AND mask & t.mask <> 0 AND final RETURNING *)
        INSERT INTO pgrondo.attempt_15
        SELECT block, half.mask, started_at, ended_at, retry_at, worker, attempt, half.final, outcome, error, result
        FROM old, LATERAL (VALUES (old.mask & t.mask, false), (old.mask & ~t.mask, true)) half (mask, final)
        WHERE half.mask <> 0;
     ELSE 
        WITH old AS (DELETE FROM pgrondo.attempt_16 WHERE block = t.block AND mask & t.mask <> 0 AND final RETURNING *)
        INSERT INTO pgrondo.attempt_16
        SELECT block, half.mask, started_at, ended_at, retry_at, worker, attempt, half.final, outcome, error, result
        FROM old, LATERAL (VALUES (old.mask & t.mask, false), (old.mask & ~t.mask, true)) half (mask, final)
        WHERE half.mask <> 0;
     END IF; END IF; END IF; END IF;
END $$;

COMMENT ON FUNCTION pgrondo._reopen(t pgrondo.ticket) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._replace(job bigint, place text, args jsonb, options jsonb) RETURNS boolean
    LANGUAGE plpgsql
    SET "TimeZone" TO 'UTC'
    AS $$
DECLARE
    t pgrondo.ticket := (pgrondo._lock_tickets(ARRAY[job], ARRAY[place]))[1];
    size CONSTANT int := greatest(pgrondo._large_size(args), pg_column_size(args));
BEGIN
    IF t.block IS NULL THEN
        RETURN false;
    END IF;
    t.ready_at := greatest((options ->> 'run_at')::timestamptz, clock_timestamp());
    t.traits := pgrondo._with(t.traits - 'bytes', pgrondo._size_trait(size));
    PERFORM pgrondo._replace_args(t.segment, job, args, t.ready_at);
    IF t.why IN ('parents', 'batch') THEN
        UPDATE pgrondo.blocked SET ready_at = t.ready_at, traits = t.traits WHERE ctid = t.address;
    ELSIF options ? 'run_at' OR t.place = 'timer' THEN
        PERFORM pgrondo._place(ARRAY[pgrondo._remove(t, t.mask)], coalesce((options -> 'notify')::boolean, true));
    ELSE
        -- Due before and due now: it keeps its place in the line.
        PERFORM pgrondo._rewrite(t);
    END IF;
    RETURN true;
END $$;

COMMENT ON FUNCTION pgrondo._replace(job bigint, place text, args jsonb, options jsonb) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._replace_args(segment smallint, job bigint, new_args jsonb, run_at timestamp with time zone) RETURNS void
    LANGUAGE plpgsql
    AS $$
BEGIN
    IF segment <= 8 THEN IF segment <= 4 THEN IF segment <= 2 THEN IF segment <= 1 THEN IF segment <= 0 THEN 
        UPDATE pgrondo.job_0 SET args = new_args, options = options || jsonb_build_object('run_at', run_at) WHERE id = job;
     ELSE 
        UPDATE pgrondo.job_1 SET args = new_args, options = options || jsonb_build_object('run_at', run_at) WHERE id = job;
     END IF; ELSE 
        UPDATE pgrondo.job_2 SET args = new_args, options = options || jsonb_build_object('run_at', run_at) WHERE id = job;
     END IF; ELSE IF segment <= 3 THEN 
        UPDATE pgrondo.job_3 SET args = new_args, options = options || jsonb_build_object('run_at', run_at) WHERE id = job;
     ELSE 
        UPDATE pgrondo.job_4 SET args = new_args, options = options || jsonb_build_object('run_at', run_at) WHERE id = job;
     END IF; END IF; ELSE IF segment <= 6 THEN IF segment <= 5 THEN 
        UPDATE pgrondo.job_5 SET args = new_args, options = options || jsonb_build_object('run_at', run_at) WHERE id = job;
     ELSE 
        UPDATE pgrondo.job_6 SET args = new_args, options = options || jsonb_build_object('run_at', run_at) WHERE id = job;
     END IF; ELSE IF segment <= 7 THEN 
        UPDATE pgrondo.job_7 SET args = new_args, options = options || jsonb_build_object('run_at', run_at) WHERE id = job;
     ELSE 
        UPDATE pgrondo.job_8 SET args = new_args, options = options || jsonb_build_object('run_at', run_at) WHERE id = job;
     END IF; END IF; END IF; ELSE IF segment <= 12 THEN IF segment <= 10 THEN IF segment <= 9 THEN 
        UPDATE pgrondo.job_9 SET args = new_args, options = options || jsonb_build_object('run_at', run_at) WHERE id = job;
     ELSE 
        UPDATE pgrondo.job_10 SET args = new_args, options = options || jsonb_build_object('run_at', run_at) WHERE id = job;
     END IF; ELSE IF segment <= 11 THEN 
        UPDATE pgrondo.job_11 SET args = new_args, options = options || jsonb_build_object('run_at', run_at) WHERE id = job;
     ELSE 
        UPDATE pgrondo.job_12 SET args = new_args, options = options || jsonb_build_object('run_at', run_at) WHERE id = job;
     END IF; END IF; ELSE IF segment <= 14 THEN IF segment <= 13 THEN 
        UPDATE pgrondo.job_13 SET args = new_args, options = options || jsonb_build_object('run_at', run_at) WHERE id = job;
     ELSE 
        UPDATE pgrondo.job_14 SET args = new_args, options = options || jsonb_build_object('run_at', run_at) WHERE id = job;
     END IF; ELSE IF segment <= 15 THEN 
        UPDATE pgrondo.job_15 SET args = new_args, options = options || jsonb_build_object('run_at', run_at) WHERE id = job;
     ELSE 
        UPDATE pgrondo.job_16 SET args = new_args, options = options || jsonb_build_object('run_at', run_at) WHERE id = job;
     END IF; END IF; END IF; END IF;
END $$;

COMMENT ON FUNCTION pgrondo._replace_args(segment smallint, job bigint, new_args jsonb, run_at timestamp with time zone) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._replay(ids bigint[], first_at timestamp with time zone, gap double precision) RETURNS integer
    LANGUAGE sql
    AS $$
    SELECT pgrondo._revive(pgrondo._lock_tickets(ids, '{dead}'), first_at, gap)
$$;

COMMENT ON FUNCTION pgrondo._replay(ids bigint[], first_at timestamp with time zone, gap double precision) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._report_progress(report jsonb) RETURNS void
    LANGUAGE plpgsql
    AS $_$
DECLARE
    job CONSTANT bigint := substring(report ->> 'id' FROM '^[0-9]{1,18}$');
BEGIN
    IF (pgrondo._try_lock_tickets(ARRAY[job], '{running}'))[1].lease::text = report ->> 'lease' THEN
        PERFORM pgrondo._store_progress(job, report - 'checkpoint');
    END IF;
END $_$;

COMMENT ON FUNCTION pgrondo._report_progress(report jsonb) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._require_lease(of_lease bigint, job bigint) RETURNS pgrondo.ticket
    LANGUAGE plpgsql
    AS $$
DECLARE
    t pgrondo.ticket := pgrondo._lock_leased(of_lease, job);
BEGIN
    IF t.block IS NULL THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('the lease on job %s is stale: the job has ended or was given to another worker', job);
    END IF;
    RETURN t;
END $$;

COMMENT ON FUNCTION pgrondo._require_lease(of_lease bigint, job bigint) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._require_read_committed(what text) RETURNS void
    LANGUAGE plpgsql
    AS $$
BEGIN
    IF current_setting('transaction_isolation') NOT IN ('read committed', 'read uncommitted') THEN
        RAISE invalid_transaction_state USING
            MESSAGE = format('%s needs READ COMMITTED, not %s', what, upper(current_setting('transaction_isolation'))),
            HINT = 'Run SET default_transaction_isolation = ''read committed'' on this connection.';
    END IF;
END $$;

COMMENT ON FUNCTION pgrondo._require_read_committed(what text) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._rescue_from(owner uuid, held bigint, name text) RETURNS integer
    LANGUAGE plpgsql
    AS $$
BEGIN
    RETURN pgrondo._rescue_tickets(
        ARRAY(SELECT ctid FROM pgrondo.running WHERE worker = owner LIMIT 2000 FOR UPDATE SKIP LOCKED),
        jsonb_build_object('outcome', 'crashed', 'alone', held = 1, 'error', format('worker %s stopped reporting', name)));
END $$;

COMMENT ON FUNCTION pgrondo._rescue_from(owner uuid, held bigint, name text) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._rescue_from_dead_workers(since timestamp with time zone) RETURNS integer
    LANGUAGE plpgsql
    AS $$
DECLARE
    at CONSTANT timestamptz := clock_timestamp();
    gone record;
    held bigint;
    rescued int;
BEGIN
    -- The row lock keeps out a second rescuer, and a heartbeat that arrives just now.
    FOR gone IN SELECT * FROM pgrondo.worker WHERE greatest(beat_at, since) + lease < at FOR UPDATE SKIP LOCKED LOOP
        SELECT coalesce(sum(pgrondo._count(mask)), 0) INTO held FROM pgrondo.running WHERE worker = gone.id;
        IF held = 0 THEN
            DELETE FROM pgrondo.worker WHERE id = gone.id;
            CONTINUE;
        END IF;
        -- The last job of many must not be taken for one that ran alone.
        UPDATE pgrondo.worker SET held_at_death = held WHERE id = gone.id AND held_at_death IS NULL;
        rescued := pgrondo._rescue_from(gone.id, coalesce(gone.held_at_death, held),
            concat(gone.id, ' on ' || (gone.info ->> 'host'), ', pid ' || (gone.info ->> 'pid') || ','));
        IF rescued > 0 THEN
            RETURN rescued;
        END IF;
    END LOOP;

    -- One that never beat has the default lease period from its last claim.
    FOR gone IN
        SELECT * FROM (SELECT worker AS id, sum(pgrondo._count(mask)) AS jobs, max(started_at) AS claimed_at FROM pgrondo.running GROUP BY 1) r
        WHERE greatest(r.claimed_at, since) + interval '30 seconds' < at AND NOT EXISTS (SELECT FROM pgrondo.worker w WHERE w.id = r.id)
    LOOP
        rescued := pgrondo._rescue_from(gone.id, gone.jobs, gone.id::text);
        IF rescued > 0 THEN
            RETURN rescued;
        END IF;
    END LOOP;
    RETURN 0;
END $$;

COMMENT ON FUNCTION pgrondo._rescue_from_dead_workers(since timestamp with time zone) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._rescue_tickets(addresses tid[], report jsonb) RETURNS integer
    LANGUAGE plpgsql
    AS $$
BEGIN
    IF cardinality(addresses) = 0 THEN
        RETURN 0;
    END IF;
    INSERT INTO pgrondo.tally_delta (queue, rescues)
    SELECT queue, sum(pgrondo._count(mask)) FROM pgrondo.running WHERE ctid = ANY (addresses) GROUP BY queue;
    RETURN pgrondo._take_back(addresses, report);
END $$;

COMMENT ON FUNCTION pgrondo._rescue_tickets(addresses tid[], report jsonb) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._restamp(q text) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
DECLARE
    tickets bigint;
    timers bigint;
BEGIN
    UPDATE pgrondo.ready SET stamp = pg_current_xact_id() WHERE ctid = ANY (ARRAY(
        SELECT r.ctid FROM generate_series(0, 10) l, LATERAL (
            SELECT ctid FROM pgrondo.ready WHERE queue = q AND lane = l::smallint AND stamp >= pg_snapshot_xmax(pg_current_snapshot())
              AND stamp IS DISTINCT FROM pg_current_xact_id_if_assigned()
            ORDER BY stamp, first_id LIMIT 5000 FOR UPDATE SKIP LOCKED) r));
    GET DIAGNOSTICS tickets = ROW_COUNT;
    UPDATE pgrondo.timer SET stamp = pg_current_xact_id() WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM pgrondo.timer WHERE queue = q AND stamp >= pg_snapshot_xmax(pg_current_snapshot())
          AND stamp IS DISTINCT FROM pg_current_xact_id_if_assigned()
        LIMIT 5000 FOR UPDATE SKIP LOCKED));
    GET DIAGNOSTICS timers = ROW_COUNT;
    RETURN tickets + timers > 0;
END $$;

COMMENT ON FUNCTION pgrondo._restamp(q text) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._retake_unique(job bigint, of_digest bytea) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
DECLARE
    holder bigint;
BEGIN
    LOOP
        holder := pgrondo._find_duplicate(of_digest, NULL, '{}');
        EXIT WHEN holder IS NULL;
        IF holder <> job AND EXISTS (SELECT FROM pgrondo._ticket_of(holder) WHERE place <> 'dead') THEN
            RETURN false;
        END IF;
        DELETE FROM pgrondo.unique_key WHERE digest = of_digest AND id = holder;
        EXIT WHEN FOUND;
    END LOOP;
    INSERT INTO pgrondo.unique_key VALUES (of_digest, job);
    DELETE FROM pgrondo.unique_end WHERE id = job;
    RETURN true;
END $$;

COMMENT ON FUNCTION pgrondo._retake_unique(job bigint, of_digest bytea) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._retry(ids bigint[], ended_too boolean, first_at timestamp with time zone, gap double precision) RETURNS integer
    LANGUAGE plpgsql
    AS $$
DECLARE
    t pgrondo.ticket;
    hastened pgrondo.ticket[] := '{}';
    changed int;
BEGIN
    IF ended_too THEN
        PERFORM pgrondo._lock_upkeep('retry');
    END IF;
    FOREACH t IN ARRAY pgrondo._lock_tickets(ids, '{timer}') LOOP
        CONTINUE WHEN t.why = 'signal';
        t.ready_at := greatest(first_at + make_interval(secs => gap * cardinality(hastened)), clock_timestamp());
        hastened := hastened || pgrondo._remove(t, t.mask);
    END LOOP;
    PERFORM pgrondo._place(hastened);
    changed := cardinality(hastened);
    changed := changed + pgrondo._replay(ids, first_at + make_interval(secs => gap * changed), gap);
    IF ended_too THEN
        changed := changed + pgrondo._revive(pgrondo._tickets_of_ended(ids), first_at + make_interval(secs => gap * changed), gap);
    END IF;
    RETURN changed;
END $$;

COMMENT ON FUNCTION pgrondo._retry(ids bigint[], ended_too boolean, first_at timestamp with time zone, gap double precision) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._revive(tickets pgrondo.ticket[], first_at timestamp with time zone, gap double precision) RETURNS integer
    LANGUAGE plpgsql
    AS $$
DECLARE
    t pgrondo.ticket;
    job bigint;
    revived pgrondo.ticket[] := '{}';
    free pgrondo.ticket[] := '{}';
BEGIN
    FOREACH t IN ARRAY tickets LOOP
        job := pgrondo._first_id(t.block, t.mask);
        IF t.traits ? 'unique' THEN
            CONTINUE WHEN NOT pgrondo._retake_unique(job, decode(t.traits ->> 'unique', 'hex'));
        END IF;
        IF t.place = 'dead' THEN
            t := pgrondo._remove(t, t.mask);
            t.outcome := 'dead';
        END IF;
        PERFORM pgrondo._reopen(t);
        t.traits := pgrondo._with(t.traits - 'expires_at', jsonb_build_object('spent', t.attempt, 'watched', true));
        t.ready_at := greatest(first_at + make_interval(secs => gap * cardinality(revived)), clock_timestamp());
        revived := revived || t;
        -- One that never started may still have parents to wait for.
        IF t.attempt = 0 AND EXISTS (SELECT FROM pgrondo.edge WHERE id = job) THEN
            t.why := 'parents';
            PERFORM pgrondo._block(ARRAY[t]), pgrondo._recheck(t.queue, jsonb_build_object('children', ARRAY[jsonb_build_array(job, NULL)]), 5);
        ELSE
            free := free || t;
        END IF;
    END LOOP;
    INSERT INTO pgrondo.tally_delta (queue, completed, cancelled, dead)
    SELECT queue, -count(*) FILTER (WHERE outcome = 'completed'), -count(*) FILTER (WHERE outcome = 'cancelled'),
           -count(*) FILTER (WHERE outcome IN ('dead', 'discarded'))
    FROM unnest(revived) GROUP BY queue;
    PERFORM pgrondo._tell_batches(revived, -1), pgrondo._place(free);
    RETURN cardinality(revived);
END $$;

COMMENT ON FUNCTION pgrondo._revive(tickets pgrondo.ticket[], first_at timestamp with time zone, gap double precision) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._rewrite(t pgrondo.ticket) RETURNS void
    LANGUAGE plpgsql
    AS $$
BEGIN
    CASE t.place
        WHEN 'ready' THEN UPDATE pgrondo.ready SET traits = t.traits, segment = t.segment WHERE ctid = t.address;
        WHEN 'running' THEN UPDATE pgrondo.running SET traits = t.traits, segment = t.segment WHERE ctid = t.address;
        WHEN 'timer' THEN UPDATE pgrondo.timer SET traits = t.traits, segment = t.segment WHERE ctid = t.address;
        WHEN 'blocked' THEN UPDATE pgrondo.blocked SET traits = t.traits, segment = t.segment WHERE ctid = t.address;
        WHEN 'dead' THEN UPDATE pgrondo.dead SET traits = t.traits, segment = t.segment WHERE ctid = t.address;
    END CASE;
END $$;

COMMENT ON FUNCTION pgrondo._rewrite(t pgrondo.ticket) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._ring(queue text) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
DECLARE
    key int := pgrondo._bell_key(queue);
BEGIN
    IF pgrondo._is_free('pgrondo.timer', key) THEN
        IF pg_try_advisory_xact_lock_shared('pgrondo.ready'::regclass::int, key) THEN
            -- A worker may have fallen asleep, and found SILENT free, since the first test.
            IF pgrondo._is_free('pgrondo.timer', key) THEN
                RETURN false;
            END IF;
        END IF;
    END IF;
    PERFORM pg_notify('pgrondo_' || 'pgrondo.ready'::regclass::oid || '_' || key, '');
    RETURN true;
END $$;

COMMENT ON FUNCTION pgrondo._ring(queue text) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._ring_pgmq_bells() RETURNS double precision
    LANGUAGE plpgsql
    AS $$
DECLARE
    at CONSTANT timestamptz := clock_timestamp();
    writing boolean;
    due text[];
BEGIN
    IF to_regclass('pgmq._owed_bell') IS NULL THEN
        RETURN NULL;
    END IF;
    -- Writers before rows: a sender that commits in between is seen as one or the other.
    writing := CASE WHEN EXISTS (SELECT FROM pgmq._throttle) THEN cardinality(pgrondo._writers('pgmq._owed_bell')) > 0 END;
    due := ARRAY(SELECT name FROM pgmq._throttle t WHERE pgmq._window_end(t) <= at AND name IN (SELECT name FROM pgmq._owed_bell)
                 FOR UPDATE SKIP LOCKED);
    IF cardinality(due) > 0 THEN
        DELETE FROM pgmq._owed_bell WHERE name = ANY (due);
        UPDATE pgmq._throttle SET last_notified_at = at WHERE name = ANY (due);
        PERFORM pg_notify(pgmq._channel(name), '') FROM unnest(due) name;
    END IF;
    RETURN (SELECT min(CASE WHEN pgmq._window_end(t) > at THEN date_part('epoch', pgmq._window_end(t) - at)
                            WHEN writing OR name IN (SELECT name FROM pgmq._owed_bell) THEN 0.1 END)
            FROM pgmq._throttle t);
END $$;

COMMENT ON FUNCTION pgrondo._ring_pgmq_bells() IS 'Part of the job queue';

CREATE FUNCTION pgrondo._save_bucket(of_name text, new_tokens double precision, at timestamp with time zone, new_leases bigint[]) RETURNS void
    LANGUAGE plpgsql
    AS $$
DECLARE
    old CONSTANT bigint := (SELECT version FROM pgrondo._newest_bucket(of_name));
BEGIN
    DELETE FROM pgrondo.bucket WHERE name = of_name AND version = old;
    INSERT INTO pgrondo.bucket VALUES (of_name, coalesce(old + 1, (pgrondo._epoch() * 1e6)::bigint), new_tokens, at, new_leases);
END $$;

COMMENT ON FUNCTION pgrondo._save_bucket(of_name text, new_tokens double precision, at timestamp with time zone, new_leases bigint[]) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._save_keys(addresses tid[], states pgrondo.key_state[]) RETURNS void
    LANGUAGE plpgsql
    AS $$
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

COMMENT ON FUNCTION pgrondo._save_keys(addresses tid[], states pgrondo.key_state[]) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._schedule_job_options(options jsonb) RETURNS jsonb
    LANGUAGE plpgsql
    AS $$
DECLARE
    own CONSTANT text[] := '{timezone,missed,overlap}';
    one_off CONSTANT text[] := '{run_at,expires_at,after,on_parent_failure,batch,notify}';
    name text;
BEGIN
    options := pgrondo._given(options, own || one_off || '{priority, delay, max_attempts, backoff, timeout,
        unique_key, on_duplicate, unique_while, unique_for, key, key_limit, meta}'::text[], 'option') - own;
    FOREACH name IN ARRAY one_off LOOP
        IF options ? name THEN
            PERFORM pgrondo._refuse(format('the option %s suits one job, and cannot be given to a schedule', name));
        END IF;
    END LOOP;
    PERFORM pgrondo._options(options);
    RETURN options;
END $$;

COMMENT ON FUNCTION pgrondo._schedule_job_options(options jsonb) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._schedule_policy(options jsonb, name text, choices text[]) RETURNS text
    LANGUAGE plpgsql
    AS $$
DECLARE
    choice CONSTANT text := coalesce(options ->> name, choices[1]);
BEGIN
    PERFORM pgrondo._check_choice(choice, choices, name || ' policy');
    RETURN choice;
END $$;

COMMENT ON FUNCTION pgrondo._schedule_policy(options jsonb, name text, choices text[]) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._seal(retention interval) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
DECLARE
    at CONSTANT timestamptz := clock_timestamp();
    floor CONSTANT bigint := least(10000, 10 * date_part('epoch', retention));
    open_now CONSTANT smallint := (SELECT segment FROM pgrondo.segment WHERE state = 'open');
    bounds CONSTANT record := pgrondo._id_range(open_now);
    age CONSTANT interval := (SELECT at - enqueued_at FROM pgrondo._job_rows(open_now, ARRAY[bounds.first_id]));
    next_open smallint;
BEGIN
    -- The hint is not transactional: a crash, a rollback or a copy can leave it behind.
    IF pg_sequence_last_value('pgrondo.open_segment') IS DISTINCT FROM open_now THEN
        PERFORM setval('pgrondo.open_segment', open_now);
    END IF;
    -- So a producer may have written to a free segment.
    UPDATE pgrondo.segment SET state = 'sealed', opened_at = at, sealed_at = at
    WHERE CASE state WHEN 'free' THEN pgrondo._next_id(segment, 0) IS NOT NULL END;

    IF (age >= retention / 2 OR (age >= retention / 8 AND bounds.last_id - bounds.first_id >= floor)) IS NOT TRUE THEN
        RETURN false;
    END IF;
    SELECT segment INTO next_open FROM pgrondo.segment WHERE state = 'free' ORDER BY segment < open_now, segment LIMIT 1;
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    UPDATE pgrondo.segment SET state = 'sealed', sealed_at = at WHERE segment = open_now;
    UPDATE pgrondo.segment SET state = 'open', opened_at = at WHERE segment = next_open;
    PERFORM setval('pgrondo.open_segment', next_open);
    RETURN true;
END $$;

COMMENT ON FUNCTION pgrondo._seal(retention interval) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._search(f pgrondo.job_filter, size integer, OUT ids bigint[], OUT next bigint) RETURNS record
    LANGUAGE plpgsql STABLE
    AS $$
DECLARE
    deadline CONSTANT timestamptz := clock_timestamp() + interval '100 milliseconds';
    counted CONSTANT bigint := (SELECT counted_through FROM pgrondo.upkeep);
    ranges int8range[];
    segments smallint[];
    near smallint[];
    high bigint := coalesce(f.before - 1, 9223372036854775806);
    low bigint;
    hits bigint[];
BEGIN
    ids := '{}';
    SELECT array_agg(s), array_agg(int8range(r.first_id, r.last_id, '[]')) INTO segments, ranges
    FROM pgrondo._readable_segments() s, pgrondo._id_range(s) r WHERE r.first_id IS NOT NULL;
    LOOP
        high := (SELECT max(least(upper(r) - 1, high)) FROM unnest(ranges) r WHERE lower(r) <= high);
        high := CASE WHEN high IS NOT NULL THEN pgrondo._skip_to(f, segments, counted, high) END;
        EXIT WHEN high IS NULL;
        low := high & ~1023;
        near := ARRAY(SELECT s FROM unnest(segments, ranges) x (s, r) WHERE r && int8range(low, high, '[]'));
        hits := ARRAY(SELECT id FROM unnest(near) s, pgrondo._matching_rows(s, f, low, high) id ORDER BY id DESC);
        IF f.state IS NOT NULL AND cardinality(hits) > 0 THEN
            hits := ARRAY(SELECT unnest(hits) INTERSECT SELECT pgrondo._in_state(f, near, low, high) ORDER BY 1 DESC);
        END IF;
        ids := ids || hits;
        IF cardinality(ids) > size THEN
            ids := ids[:size];
            next := ids[size];
            EXIT;
        END IF;
        high := low - 1;
        IF high > 0 AND clock_timestamp() > deadline THEN
            next := low;
            EXIT;
        END IF;
    END LOOP;
    -- The rollback gives up the locks on the segments.
    RAISE SQLSTATE 'PR000';
EXCEPTION WHEN SQLSTATE 'PR000' THEN
    RETURN;
END $$;

COMMENT ON FUNCTION pgrondo._search(f pgrondo.job_filter, size integer, OUT ids bigint[], OUT next bigint) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._seconds(value jsonb, what text) RETURNS double precision
    LANGUAGE plpgsql STRICT
    AS $$
DECLARE
    seconds float8 := pgrondo._parse_duration(value);
BEGIN
    IF seconds IS NULL THEN
        PERFORM pgrondo._refuse(
            format('%s must be a duration such as 90, "250ms", "1h30m" or "2 days", not %s', what, pgrondo._shown(value)),
            'A duration is 0 to 100 years. The units are ms, s, m, h, d and w.');
    END IF;
    RETURN seconds;
END $$;

COMMENT ON FUNCTION pgrondo._seconds(value jsonb, what text) IS 'Part of the job queue';

CREATE PROCEDURE pgrondo._secure(IN routine regprocedure, IN is_public boolean, IN is_pinned boolean)
    LANGUAGE plpgsql
    AS $$
BEGIN
    EXECUTE format('REVOKE ALL ON ROUTINE %s FROM PUBLIC', routine);
    EXECUTE format('COMMENT ON ROUTINE %s IS ''Part of the job queue''', routine);
    IF is_public THEN
        EXECUTE format('ALTER FUNCTION %s SECURITY DEFINER SET search_path = pg_catalog, pg_temp', routine);
    END IF;
    IF is_pinned THEN
        EXECUTE format('ALTER FUNCTION %s SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off'
            ' SET max_parallel_workers_per_gather = 0 SET plan_cache_mode = force_generic_plan SET extra_float_digits = 1', routine);
    END IF;
END $$;

COMMENT ON PROCEDURE pgrondo._secure(IN routine regprocedure, IN is_public boolean, IN is_pinned boolean) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._segment_bytes(n smallint) RETURNS bigint
    LANGUAGE sql
    AS $$
    SELECT pg_total_relation_size(('pgrondo.job_' || n)::regclass) + pg_total_relation_size(('pgrondo.attempt_' || n)::regclass)
$$;

COMMENT ON FUNCTION pgrondo._segment_bytes(n smallint) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._segment_extents() RETURNS TABLE(segment smallint, bytes bigint, first_id bigint, last_id bigint)
    LANGUAGE plpgsql STABLE SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET max_parallel_workers_per_gather TO '0'
    SET plan_cache_mode TO 'force_generic_plan'
    SET extra_float_digits TO '1'
    AS $$
BEGIN
    RETURN QUERY SELECT s, pgrondo._segment_bytes(s), r.first_id, r.last_id FROM pgrondo._readable_segments() s, pgrondo._id_range(s) r;
    RAISE SQLSTATE 'PR000';
EXCEPTION WHEN SQLSTATE 'PR000' THEN
    RETURN;
END $$;

COMMENT ON FUNCTION pgrondo._segment_extents() IS 'Part of the job queue';

CREATE FUNCTION pgrondo._segments_of(tickets pgrondo.ticket[]) RETURNS smallint[]
    LANGUAGE plpgsql IMMUTABLE
    AS $$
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

COMMENT ON FUNCTION pgrondo._segments_of(tickets pgrondo.ticket[]) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._seize(ids bigint[], places text[]) RETURNS pgrondo.ticket[]
    LANGUAGE plpgsql
    AS $$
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

COMMENT ON FUNCTION pgrondo._seize(ids bigint[], places text[]) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._serve_queue(q text, lease bigint, wanted integer, bytes bigint, OUT taken pgrondo.ticket[], OUT status jsonb) RETURNS record
    LANGUAGE plpgsql
    AS $$
DECLARE
    prefix CONSTANT text := pgrondo._setting_prefix(q);
    settings pgrondo.queue;
    due record := pgrondo._take_due(q, prefix, greatest(wanted, 1000));
    heads record;
    step record;
    mark pgrondo.bookmark;
    spans pgrondo.span[];
    lanes int;
    more boolean;
    limited boolean;
    cleared boolean := false;
    held text;
    wait float8;
    stored text;
BEGIN
    taken := '{}';
    IF cardinality(due.taken) > 0 THEN
        -- Every sleeper was told the same due time, so there is no one to ring for.
        PERFORM pgrondo._place(pgrondo._merge(due.taken), false);
    END IF;
    SELECT * INTO settings FROM pgrondo.queue WHERE name = q;
    heads := pgrondo._find_heads(q, prefix, settings.keyed);
    mark := heads.mark;
    spans := mark.spans;
    lanes := pgrondo._occupied_lanes(spans);
    wait := date_part('epoch', due.next_due - clock_timestamp());
    more := lanes <> 0 OR coalesce(wait <= 0, false);

    -- Bit 0 is the rechecks, and bits 6 to 10 the turns. A key starts nothing while a recheck that might
    -- put another job at its head is unserved.
    IF lanes & ~62 <> 0 AND NOT pgrondo._try_lock_queue(q) THEN
        lanes := lanes & 62;
    ELSIF lanes & ~62 <> 0 THEN
        -- After the recheck for a new key_limit, a key that stopped at the old one would get no other turn.
        SELECT * INTO settings FROM pgrondo.queue q_now WHERE q_now.name = q;
    END IF;
    IF lanes & 1 <> 0 THEN
        step := pgrondo._serve_rechecks(q, heads.seen, settings, spans);
        settings := step.settings;
        cleared := step.fresh AND NOT step.caught_up;
        spans := step.spans;
        lanes := pgrondo._occupied_lanes(spans) & CASE WHEN step.caught_up THEN ~1 ELSE 62 END;
    END IF;

    -- One claim that filled every key would leave nothing to start while its jobs run and finish.
    IF lanes >> 6 <> 0 THEN
        wanted := least(wanted, 500);
    END IF;
    limited := num_nonnulls(settings.max_running, settings.rate, settings.rate_limits) > 0;
    IF settings.paused_at IS NOT NULL THEN
        held := 'paused';
    ELSIF limited AND lanes <> 0 AND wanted > 0 THEN
        step := pgrondo._allowance(settings, wanted);
        wanted := step.allowed;
        held := step.held;
        wait := coalesce(step.wait, wait);
    END IF;
    IF held IS NULL AND lanes <> 0 AND wanted > 0 THEN
        step := pgrondo._take_by_priority(q, settings, lanes, heads.seen, wanted, bytes, spans);
        spans := step.spans;
        taken := pgrondo._drop_expired(pgrondo._merge(step.taken));
        cleared := cleared OR cardinality(step.taken) > 0;
        IF limited AND cardinality(taken) > 0 THEN
            PERFORM pgrondo._debit(settings, lease, (SELECT sum(pgrondo._count(mask))::int FROM unnest(taken)));
        END IF;
    END IF;

    -- A worker backs off from claims that bring no job, which would make a long run of rechecks or expired jobs crawl.
    IF cleared AND held IS NULL AND cardinality(taken) = 0 THEN
        wait := 0.001;
    END IF;

    -- The heads were read before this pass removed anything from ready, so they are facts.
    IF NOT due.frozen THEN
        mark.spans := spans;
        stored := set_config(prefix || '_ready', mark::text, false);
    END IF;
    IF more THEN
        stored := set_config(prefix || '_frozen', 'on', true);
    END IF;
    status := jsonb_strip_nulls(jsonb_build_object(
        'more', more AND held IS NULL, 'wait', CASE WHEN wait > 0 THEN wait END, 'held', held, 'limited', limited,
        'mark', CASE WHEN NOT (more OR limited OR due.frozen) AND held IS NULL THEN pgrondo._mark(due.mark) END));
END $$;

COMMENT ON FUNCTION pgrondo._serve_queue(q text, lease bigint, wanted integer, bytes bigint, OUT taken pgrondo.ticket[], OUT status jsonb) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._serve_rechecks(q text, seen pg_snapshot, INOUT settings pgrondo.queue, INOUT spans pgrondo.span[], OUT caught_up boolean, OUT fresh boolean) RETURNS record
    LANGUAGE plpgsql
    AS $$
DECLARE
    took record;
    note pgrondo.ticket;
    key_notes jsonb[] := '{}';
    waiter_notes jsonb[] := '{}';
    span pgrondo.span;
BEGIN
    took := pgrondo._take(q, 0, seen, spans, 5000, 1);
    spans := took.spans;
    caught_up := took.wanted > 0;
    fresh := false;
    FOREACH note IN ARRAY took.taken LOOP
        fresh := fresh OR NOT note.traits ? 'again';
        IF note.traits ? 'keys' THEN
            key_notes := key_notes || (note.traits -> 'keys');
        ELSE
            waiter_notes := waiter_notes || note.traits;
        END IF;
    END LOOP;
    IF cardinality(waiter_notes) > 0 THEN
        PERFORM pgrondo._serve_waiters(q, waiter_notes);
    END IF;
    IF cardinality(key_notes) > 0 THEN
        IF settings.keyed IS NOT TRUE THEN
            INSERT INTO pgrondo.queue AS old (name, keyed) VALUES (q, true)
            ON CONFLICT (name) DO UPDATE SET keyed = true RETURNING old.* INTO settings;
            spans := pgrondo._with_turn_lanes(spans);
        END IF;
        PERFORM pgrondo._fold_keys(q, settings.key_limit, key_notes);
    END IF;

    -- What this made ready lies in the tails.
    FOR i IN 1..cardinality(spans) LOOP
        span := spans[i];
        span.occupied := span.occupied OR pgrondo._is_tail(span.last_stamp);
        spans[i] := span;
    END LOOP;
END $$;

COMMENT ON FUNCTION pgrondo._serve_rechecks(q text, seen pg_snapshot, INOUT settings pgrondo.queue, INOUT spans pgrondo.span[], OUT caught_up boolean, OUT fresh boolean) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._serve_waiters(q text, notes jsonb[]) RETURNS void
    LANGUAGE plpgsql
    AS $$
DECLARE
    note jsonb;
    error text;
BEGIN
    IF pgrondo._try_waiters(q, ARRAY(SELECT n FROM unnest(notes) n WHERE NOT n ? 'error')) IS NULL THEN
        notes := ARRAY(SELECT n FROM unnest(notes) n WHERE n ? 'error');
    END IF;
    FOR note IN
        SELECT DISTINCT CASE WHEN child IS NULL THEN n ELSE jsonb_set(n, '{children}', jsonb_build_array(child)) END - '{weight, again}'::text[]
        FROM unnest(notes) n LEFT JOIN jsonb_array_elements(n -> 'children') child ON true ORDER BY 1
    LOOP
        error := pgrondo._try_waiters(q, ARRAY[note]);
        CONTINUE WHEN error IS NULL;
        IF error IS DISTINCT FROM note ->> 'error' THEN
            RAISE WARNING 'in the queue "%", the recheck % fails, so its job keeps waiting: %', q, note - 'error', error;
        END IF;
        PERFORM pgrondo._recheck(q, note || jsonb_build_object('again', true, 'error', error), 1, false);
    END LOOP;
END $$;

COMMENT ON FUNCTION pgrondo._serve_waiters(q text, notes jsonb[]) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._setting_prefix(queue text) RETURNS text
    LANGUAGE sql STABLE
    AS $$
    SELECT 'pgrondo_state.q' || encode(oidsend('pgrondo.ready'::regclass) || convert_to(queue, 'UTF8'), 'hex')
$$;

COMMENT ON FUNCTION pgrondo._setting_prefix(queue text) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._setting_value(of_name text) RETURNS text
    LANGUAGE sql STABLE
    AS $$
    SELECT value FROM pgrondo.setting WHERE name = of_name
$$;

COMMENT ON FUNCTION pgrondo._setting_value(of_name text) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._settle(tickets pgrondo.ticket[]) RETURNS void
    LANGUAGE plpgsql
    AS $$
DECLARE
    t pgrondo.ticket;
    recorded pgrondo.ticket[] := '{}';
    ended pgrondo.ticket[] := '{}';
    again pgrondo.ticket[] := '{}';
    parked pgrondo.ticket[] := '{}';
    freed text[] := '{}';
BEGIN
    FOREACH t IN ARRAY tickets LOOP
        IF t.outcome IN ('completed', 'cancelled', 'dead', 'discarded') THEN
            recorded := recorded || t;
            IF t.traits IS NOT NULL OR t.outcome = 'dead' THEN
                ended := ended || t;
            END IF;
        ELSE
            again := again || t;
            IF t.outcome IN ('failed', 'snoozed', 'crashed') THEN
                recorded := recorded || t;
            END IF;
            IF t.traits ? 'key' THEN
                parked := parked || t;
            END IF;
        END IF;
        IF t.place = 'running' AND t.queue <> ALL (freed) THEN
            freed := freed || t.queue;
        END IF;
    END LOOP;
    IF cardinality(recorded) > 0 THEN
        PERFORM pgrondo._record(recorded);
    END IF;
    IF cardinality(ended) > 0 THEN
        PERFORM pgrondo._after_ending(ended);
    END IF;
    IF cardinality(parked) > 0 THEN
        PERFORM pgrondo._tell_keys(parked, 'park');
    END IF;
    IF cardinality(again) > 0 THEN
        PERFORM pgrondo._place(again);
    END IF;
    IF cardinality(freed) > 0 THEN
        PERFORM pgrondo._ring(name) FROM pgrondo.queue WHERE name = ANY (freed) AND max_running IS NOT NULL;
    END IF;
END $$;

COMMENT ON FUNCTION pgrondo._settle(tickets pgrondo.ticket[]) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._shown(value jsonb) RETURNS text
    LANGUAGE sql IMMUTABLE
    AS $$
    SELECT CASE WHEN length(value::text) > 80 THEN left(value::text, 77) || '...' ELSE coalesce(value::text, 'null') END
$$;

COMMENT ON FUNCTION pgrondo._shown(value jsonb) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._size_trait(bytes integer) RETURNS jsonb
    LANGUAGE sql STABLE
    AS $$
    SELECT CASE WHEN bytes > 2048 THEN jsonb_build_object('bytes', 1::bigint << (33 - position(B'1' IN (bytes - 1)::bit(32)))) END
$$;

COMMENT ON FUNCTION pgrondo._size_trait(bytes integer) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._skip_to(f pgrondo.job_filter, segments smallint[], counted bigint, high bigint) RETURNS bigint
    LANGUAGE plpgsql STABLE
    AS $$
DECLARE
    bounds bigint[] := ARRAY[high];
BEGIN
    IF high <= counted THEN
        bounds := bounds || (
            SELECT chunk * 1024 + 1023 FROM pgrondo.summary
            WHERE chunk <= high >> 10 AND (f.queue IS NULL OR f.queue = ANY (queues)) AND (f.kind IS NULL OR f.kind = ANY (kinds))
              AND (f.since IS NULL OR last_at >= f.since) AND (f.until IS NULL OR first_at < f.until)
            ORDER BY chunk DESC LIMIT 1);
    END IF;
    IF f.ids IS NOT NULL THEN
        bounds := bounds || (SELECT max(id) FROM unnest(f.ids) id WHERE id <= high);
    END IF;
    IF f.batch IS NOT NULL THEN
        bounds := bounds || (SELECT block * 64 + 63 FROM pgrondo.batch_member WHERE batch = f.batch AND block <= high >> 6 ORDER BY block DESC LIMIT 1);
    END IF;
    IF f.state IS NOT NULL THEN
        bounds := bounds || CASE f.state
            WHEN 'ready' THEN (SELECT block * 64 + 63 FROM pgrondo.ready WHERE block <= high >> 6 ORDER BY block DESC LIMIT 1)
            WHEN 'running' THEN (SELECT block * 64 + 63 FROM pgrondo.running WHERE block <= high >> 6 ORDER BY block DESC LIMIT 1)
            WHEN 'scheduled' THEN (SELECT id FROM pgrondo.timer WHERE id <= high ORDER BY id DESC LIMIT 1)
            WHEN 'retrying' THEN (SELECT id FROM pgrondo.timer WHERE why = 'retry' AND id <= high ORDER BY id DESC LIMIT 1)
            WHEN 'blocked' THEN greatest((SELECT id FROM pgrondo.blocked WHERE id <= high ORDER BY id DESC LIMIT 1),
                                         (SELECT id FROM pgrondo.timer WHERE why = 'signal' AND id <= high ORDER BY id DESC LIMIT 1))
            WHEN 'dead' THEN (SELECT id FROM pgrondo.dead WHERE id <= high AND (f.cause IS NULL OR cause = f.cause) ORDER BY id DESC LIMIT 1)
            ELSE (SELECT max(pgrondo._last_ended(s, f.state, high)) FROM unnest(segments) s) END;
    END IF;
    RETURN (SELECT CASE WHEN count(b) = count(*) THEN min(b) END FROM unnest(bounds) b);
END $$;

COMMENT ON FUNCTION pgrondo._skip_to(f pgrondo.job_filter, segments smallint[], counted bigint, high bigint) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._slow_edge_writer() RETURNS text
    LANGUAGE plpgsql
    AS $$
DECLARE
    writing CONSTANT text[] := pgrondo._writers('pgrondo.edge');
    slow CONSTANT text := (SELECT min(w) FROM pgrondo.upkeep, unnest(edge_writers) w WHERE w = ANY (writing));
BEGIN
    UPDATE pgrondo.upkeep SET edge_writers = writing WHERE edge_writers <> writing;
    RETURN slow;
END $$;

COMMENT ON FUNCTION pgrondo._slow_edge_writer() IS 'Part of the job queue';

CREATE FUNCTION pgrondo._soon(moment timestamp with time zone) RETURNS text
    LANGUAGE sql
    AS $$
    SELECT format('%s, in %s', pgrondo._at(moment), pgrondo._in_words(date_part('epoch', moment - clock_timestamp())))
$$;

COMMENT ON FUNCTION pgrondo._soon(moment timestamp with time zone) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._split(t pgrondo.ticket, bits bigint, more jsonb) RETURNS void
    LANGUAGE plpgsql
    AS $$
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

COMMENT ON FUNCTION pgrondo._split(t pgrondo.ticket, bits bigint, more jsonb) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._standing(blocks bigint[], masks bigint[]) RETURNS TABLE(block bigint, mask bigint, live bigint, completed bigint, failed bigint)
    LANGUAGE plpgsql STABLE
    AS $$
BEGIN
    RETURN QUERY
    WITH asked AS MATERIALIZED (
        SELECT a.block, a.mask, a.mask & pgrondo._live_mask(a.block, true) AS live FROM unnest(blocks, masks) a (block, mask)
    ), gone AS (SELECT array_agg(a.block) AS blocks FROM asked a WHERE a.live <> a.mask)
    SELECT x.block, bit_or(x.mask), bit_or(x.live), bit_or(x.mask) & ~bit_or(x.live) & bit_or(x.completed),
           bit_or(x.mask) & ~bit_or(x.live) & bit_or(x.failed)
    FROM (
        SELECT a.block, a.mask, a.live, 0::bigint AS completed, 0::bigint AS failed FROM asked a
        UNION ALL
        SELECT e.block, 0, 0, CASE e.outcome WHEN 'completed' THEN e.mask ELSE 0 END, CASE e.outcome WHEN 'completed' THEN 0 ELSE e.mask END
        FROM gone, pgrondo._endings(gone.blocks) e WHERE gone.blocks IS NOT NULL
    ) x GROUP BY x.block;
END $$;

COMMENT ON FUNCTION pgrondo._standing(blocks bigint[], masks bigint[]) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._store_progress(job bigint, report jsonb) RETURNS void
    LANGUAGE plpgsql
    AS $$
BEGIN
    INSERT INTO pgrondo.progress AS old
    VALUES (job, CASE WHEN jsonb_typeof(report -> 'fraction') = 'number' THEN round(least(greatest((report -> 'fraction')::numeric, 0), 1), 15) END,
            left(report ->> 'message', 4096), report -> 'checkpoint')
    ON CONFLICT (id) DO UPDATE SET fraction = coalesce(excluded.fraction, old.fraction), message = coalesce(excluded.message, old.message),
        checkpoint = coalesce(excluded.checkpoint, old.checkpoint);
END $$;

COMMENT ON FUNCTION pgrondo._store_progress(job bigint, report jsonb) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._store_setting(of_name text, new_value text) RETURNS void
    LANGUAGE plpgsql
    AS $$
BEGIN
    PERFORM pg_advisory_xact_lock('pgrondo.upkeep'::regclass::int, 0);
    INSERT INTO pgrondo.setting VALUES (of_name, new_value) ON CONFLICT (name) DO UPDATE SET value = excluded.value;
    UPDATE pgrondo.segment SET next_try_at = '-infinity' WHERE state IN ('sealed', 'retired');
END $$;

COMMENT ON FUNCTION pgrondo._store_setting(of_name text, new_value text) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._stored_options(options jsonb) RETURNS jsonb
    LANGUAGE sql IMMUTABLE
    AS $$
    SELECT nullif(options - '{after, notify, on_duplicate}'::text[], '{}')
$$;

COMMENT ON FUNCTION pgrondo._stored_options(options jsonb) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._stragglers(source smallint, low bigint, high bigint, cutoff timestamp with time zone) RETURNS TABLE(block bigint, mask bigint, live boolean)
    LANGUAGE plpgsql STABLE
    AS $$
DECLARE
    has_children CONSTANT boolean := EXISTS (SELECT FROM pgrondo.edge e WHERE e.block + 0 BETWEEN low AND high);
BEGIN
    RETURN QUERY SELECT t.block, t.mask, true FROM pgrondo._tickets(low, high) t WHERE t.segment = source;
    IF source <= 8 THEN IF source <= 4 THEN IF source <= 2 THEN IF source <= 1 THEN IF source <= 0 THEN 
        RETURN QUERY SELECT * FROM (
            SELECT a.block, CASE WHEN a.ended_at > cutoff THEN a.mask ELSE pgrondo._needed_parents(a.block, a.mask) END AS kept, false
            FROM pgrondo.attempt_0 a
            WHERE a.block BETWEEN low AND high AND a.final AND a.outcome <> 'dead' AND (a.ended_at > cutoff OR has_children) OFFSET 0
        ) ended WHERE kept <> 0;
     ELSE 
        RETURN QUERY SELECT * FROM (
            SELECT a.block, CASE WHEN a.ended_at > cutoff THEN a.mask ELSE pgrondo._needed_parents(a.block, a.mask) END AS kept, false
            FROM pgrondo.attempt_1 a
            WHERE a.block BETWEEN low AND high AND a.final AND a.outcome <> 'dead' AND (a.ended_at > cutoff OR has_children) OFFSET 0
        ) ended WHERE kept <> 0;
     END IF; ELSE 
        RETURN QUERY SELECT * FROM (
            SELECT a.block, CASE WHEN a.ended_at > cutoff THEN a.mask ELSE pgrondo._needed_parents(a.block, a.mask) END AS kept, false
            FROM pgrondo.attempt_2 a
            WHERE a.block BETWEEN low AND high AND a.final AND a.outcome <> 'dead' AND (a.ended_at > cutoff OR has_children) OFFSET 0
        ) ended WHERE kept <> 0;
     END IF; ELSE IF source <= 3 THEN 
        RETURN QUERY SELECT * FROM (
            SELECT a.block, CASE WHEN a.ended_at > cutoff THEN a.mask ELSE pgrondo._needed_parents(a.block, a.mask) END AS kept, false
            FROM pgrondo.attempt_3 a
            WHERE a.block BETWEEN low AND high AND a.final AND a.outcome <> 'dead' AND (a.ended_at > cutoff OR has_children) OFFSET 0
        ) ended WHERE kept <> 0;
     ELSE 
        RETURN QUERY SELECT * FROM (
            SELECT a.block, CASE WHEN a.ended_at > cutoff THEN a.mask ELSE pgrondo._needed_parents(a.block, a.mask) END AS kept, false
            FROM pgrondo.attempt_4 a
            WHERE a.block BETWEEN low AND high AND a.final AND a.outcome <> 'dead' AND (a.ended_at > cutoff OR has_children) OFFSET 0
        ) ended WHERE kept <> 0;
     END IF; END IF; ELSE IF source <= 6 THEN IF source <= 5 THEN 
        RETURN QUERY SELECT * FROM (
            SELECT a.block, CASE WHEN a.ended_at > cutoff THEN a.mask ELSE pgrondo._needed_parents(a.block, a.mask) END AS kept, false
            FROM pgrondo.attempt_5 a
            WHERE a.block BETWEEN low AND high AND a.final AND a.outcome <> 'dead' AND (a.ended_at > cutoff OR has_children) OFFSET 0
        ) ended WHERE kept <> 0;
     ELSE 
        RETURN QUERY SELECT * FROM (
            SELECT a.block, CASE WHEN a.ended_at > cutoff THEN a.mask ELSE pgrondo._needed_parents(a.block, a.mask) END AS kept, false
            FROM pgrondo.attempt_6 a
            WHERE a.block BETWEEN low AND high AND a.final AND a.outcome <> 'dead' AND (a.ended_at > cutoff OR has_children) OFFSET 0
        ) ended WHERE kept <> 0;
     END IF; ELSE IF source <= 7 THEN 
        RETURN QUERY SELECT * FROM (
            SELECT a.block, CASE WHEN a.ended_at > cutoff THEN a.mask ELSE pgrondo._needed_parents(a.block, a.mask) END AS kept, false
            FROM pgrondo.attempt_7 a
            WHERE a.block BETWEEN low AND high AND a.final AND a.outcome <> 'dead' AND (a.ended_at > cutoff OR has_children) OFFSET 0
        ) ended WHERE kept <> 0;
     ELSE 
        RETURN QUERY SELECT * FROM (
            SELECT a.block, CASE WHEN a.ended_at > cutoff THEN a.mask ELSE pgrondo._needed_parents(a.block, a.mask) END AS kept, false
            FROM pgrondo.attempt_8 a
            WHERE a.block BETWEEN low AND high AND a.final AND a.outcome <> 'dead' AND (a.ended_at > cutoff OR has_children) OFFSET 0
        ) ended WHERE kept <> 0;
     END IF; END IF; END IF; ELSE IF source <= 12 THEN IF source <= 10 THEN IF source <= 9 THEN 
        RETURN QUERY SELECT * FROM (
            SELECT a.block, CASE WHEN a.ended_at > cutoff THEN a.mask ELSE pgrondo._needed_parents(a.block, a.mask) END AS kept, false
            FROM pgrondo.attempt_9 a
            WHERE a.block BETWEEN low AND high AND a.final AND a.outcome <> 'dead' AND (a.ended_at > cutoff OR has_children) OFFSET 0
        ) ended WHERE kept <> 0;
     ELSE 
        RETURN QUERY SELECT * FROM (
            SELECT a.block, CASE WHEN a.ended_at > cutoff THEN a.mask ELSE pgrondo._needed_parents(a.block, a.mask) END AS kept, false
            FROM pgrondo.attempt_10 a
            WHERE a.block BETWEEN low AND high AND a.final AND a.outcome <> 'dead' AND (a.ended_at > cutoff OR has_children) OFFSET 0
        ) ended WHERE kept <> 0;
     END IF; ELSE IF source <= 11 THEN 
        RETURN QUERY SELECT * FROM (
            SELECT a.block, CASE WHEN a.ended_at > cutoff THEN a.mask ELSE pgrondo._needed_parents(a.block, a.mask) END AS kept, false
            FROM pgrondo.attempt_11 a
            WHERE a.block BETWEEN low AND high AND a.final AND a.outcome <> 'dead' AND (a.ended_at > cutoff OR has_children) OFFSET 0
        ) ended WHERE kept <> 0;
     ELSE 
        RETURN QUERY SELECT * FROM (
            SELECT a.block, CASE WHEN a.ended_at > cutoff THEN a.mask ELSE pgrondo._needed_parents(a.block, a.mask) END AS kept, false
            FROM pgrondo.attempt_12 a
            WHERE a.block BETWEEN low AND high AND a.final AND a.outcome <> 'dead' AND (a.ended_at > cutoff OR has_children) OFFSET 0
        ) ended WHERE kept <> 0;
     END IF; END IF; ELSE IF source <= 14 THEN IF source <= 13 THEN 
        RETURN QUERY SELECT * FROM (
            SELECT a.block, CASE WHEN a.ended_at > cutoff THEN a.mask ELSE pgrondo._needed_parents(a.block, a.mask) END AS kept, false
            FROM pgrondo.attempt_13 a
            WHERE a.block BETWEEN low AND high AND a.final AND a.outcome <> 'dead' AND (a.ended_at > cutoff OR has_children) OFFSET 0
        ) ended WHERE kept <> 0;
     ELSE 
        RETURN QUERY SELECT * FROM (
            SELECT a.block, CASE WHEN a.ended_at > cutoff THEN a.mask ELSE pgrondo._needed_parents(a.block, a.mask) END AS kept, false
            FROM pgrondo.attempt_14 a
            WHERE a.block BETWEEN low AND high AND a.final AND a.outcome <> 'dead' AND (a.ended_at > cutoff OR has_children) OFFSET 0
        ) ended WHERE kept <> 0;
     END IF; ELSE IF source <= 15 THEN 
        RETURN QUERY SELECT * FROM (
            SELECT a.block, CASE WHEN a.ended_at > cutoff THEN a.mask ELSE pgrondo._needed_parents(a.block, a.mask) END AS kept, false
            FROM pgrondo.attempt_15 a
            WHERE a.block BETWEEN low AND high AND a.final AND a.outcome <> 'dead' AND (a.ended_at > cutoff OR has_children) OFFSET 0
        ) ended WHERE kept <> 0;
     ELSE 
        RETURN QUERY SELECT * FROM (
            SELECT a.block, CASE WHEN a.ended_at > cutoff THEN a.mask ELSE pgrondo._needed_parents(a.block, a.mask) END AS kept, false
            FROM pgrondo.attempt_16 a
            WHERE a.block BETWEEN low AND high AND a.final AND a.outcome <> 'dead' AND (a.ended_at > cutoff OR has_children) OFFSET 0
        ) ended WHERE kept <> 0;
     END IF; END IF; END IF; END IF;
END $$;

COMMENT ON FUNCTION pgrondo._stragglers(source smallint, low bigint, high bigint, cutoff timestamp with time zone) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._suggest_timezone(wrong text) RETURNS text
    LANGUAGE plpgsql
    AS $_$
DECLARE
    typed CONSTANT text := replace(lower(btrim(wrong) COLLATE "C"), ' ', '_');
    hours_east CONSTANT int := substring(typed FROM '^(?:utc|gmt)?([+-][0-9]{1,2})(?::?00)?$')::int;
    city CONSTANT text := regexp_replace(typed, '^.*/', '');
BEGIN
    IF hours_east BETWEEN -12 AND 14 THEN
        -- The names under Etc count hours to the west.
        RETURN CASE hours_east WHEN 0 THEN 'UTC' ELSE 'Etc/GMT' || to_char(-hours_east, 'FMS99') END;
    END IF;
    RETURN coalesce(
        CASE
            WHEN typed ~ '^e[sd]?t(5|$)' THEN 'America/New_York'
            WHEN typed ~ '^c[sd]?t(6|$)' THEN 'America/Chicago'
            WHEN typed ~ '^m[sd]?t(7|$)' THEN 'America/Denver'
            WHEN typed ~ '^p[sd]?t(8|$)' THEN 'America/Los_Angeles'
            WHEN typed ~ '^ces?t(-1|$)' THEN 'Europe/Berlin'
        END,
        (SELECT name
         FROM pg_timezone_names, lower(name COLLATE "C") AS known, regexp_replace(known, '^.*/', '') AS known_city
         WHERE name LIKE '%/%' AND name !~ '^(posix|right)/'
             AND CASE WHEN abs(length(known_city) - length(city)) <= 2
                         THEN pgrondo._distance(city, known_city) <= least(2, length(city) / 3) END
         ORDER BY pgrondo._distance(city, known_city), pgrondo._distance(left(typed, 60), known), name
         LIMIT 1));
END $_$;

COMMENT ON FUNCTION pgrondo._suggest_timezone(wrong text) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._surface() RETURNS TABLE(access text, name text)
    LANGUAGE sql IMMUTABLE
    AS $$
    SELECT access, unnest(names::text[]) FROM (VALUES
        ('anyone', '{version, check_version, job, results, explain, attempts, parents, children, steps, batches}'),
        ('producer', '{enqueue, enqueue_many, enqueue_jobs, wake, cancel, cancel_unique, signal, create_batch, close_batch, cancel_batch}'),
        ('reader', '{jobs, queues, tally, history, rate_limits, workers, config, segments, schedules, list_jobs, dead_causes, next_instants,
                     _uncounted, _segment_extents, _all_attempts_of}'),
        ('worker', '{claim, has_work, finish, release, heartbeat, leave, rescue, upkeep_step, maintain, _hurry_upkeep, fire_schedules,
                     set_schedule, doorbell, control_channel, fall_asleep, will_ring, wake_up, save_step, sleep_step, await_signal,
                     save_progress, isolate, complete, queues}'),
        ('operator', '{configure_queue, pause, resume, set_rate_limit, drop_rate_limit, retry, erase, change_jobs, configure, hold_upkeep,
                       release_upkeep, repair_sequences, rescue, upkeep_step, maintain, _hurry_upkeep, fire_schedules, set_schedule,
                       remove_schedule, pause_schedule, resume_schedule, run_schedule}')
    ) surface (access, names)
$$;

COMMENT ON FUNCTION pgrondo._surface() IS 'Part of the job queue';

CREATE FUNCTION pgrondo._sweep(retention interval, may_remove boolean) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
DECLARE
    at CONSTANT timestamptz := clock_timestamp();
    -- A key that is forgotten costs its next user one walk over its dead rows, so it is kept a while.
    idle_since CONSTANT timestamptz := at - least(retention, interval '1 minute');
    dead_since CONSTANT timestamptz := at - pgrondo._period('dead_retention');
    more boolean := pgrondo._sweep_unique(idle_since);
BEGIN
    more := pgrondo._sweep_keys(idle_since) OR more;
    DELETE FROM pgrondo.tally_minute WHERE minute < at - interval '1 day';
    IF may_remove THEN
        more := pgrondo._discard(pgrondo._try_lock_tickets(
            ARRAY(SELECT id FROM pgrondo.dead WHERE died_at < dead_since ORDER BY died_at LIMIT 1000), '{dead}')) = 1000 OR more;
        more := pgrondo._sweep_overflow(at - retention) OR more;
        more := pgrondo._sweep_batches(at - retention) OR more;
    END IF;
    RETURN more OR pgrondo._tend_queues();
END $$;

COMMENT ON FUNCTION pgrondo._sweep(retention interval, may_remove boolean) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._sweep_batches(cutoff timestamp with time zone) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
DECLARE
    ids CONSTANT bigint[] := ARRAY(SELECT id FROM pgrondo.batch WHERE settled_at < cutoff LIMIT 100 FOR UPDATE SKIP LOCKED);
BEGIN
    DELETE FROM pgrondo.batch_member WHERE batch = ANY (ids);
    DELETE FROM pgrondo.batch_delta WHERE batch = ANY (ids);
    DELETE FROM pgrondo.batch WHERE id = ANY (ids);
    RETURN cardinality(ids) = 100;
END $$;

COMMENT ON FUNCTION pgrondo._sweep_batches(cutoff timestamp with time zone) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._sweep_keys(cutoff timestamp with time zone) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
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

COMMENT ON FUNCTION pgrondo._sweep_keys(cutoff timestamp with time zone) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._sweep_overflow(cutoff timestamp with time zone) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
DECLARE
    ids CONSTANT bigint[] := ARRAY(
        SELECT j.id FROM (
            SELECT block, mask & ~pgrondo._needed_parents(block, mask) AS mask FROM pgrondo.attempt_0
            WHERE final AND outcome <> 'dead' AND ended_at < cutoff ORDER BY ended_at OFFSET 0
        ) a, pgrondo._ids(a.block, nullif(a.mask, 0)) j LIMIT 5000);
BEGIN
    IF cardinality(ids) > 0 THEN
        PERFORM pgrondo._delete_jobs(0::smallint, ids);
    END IF;
    RETURN cardinality(ids) = 5000;
END $$;

COMMENT ON FUNCTION pgrondo._sweep_overflow(cutoff timestamp with time zone) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._sweep_unique(cutoff timestamp with time zone) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
DECLARE
    ended record;
    swept int := 0;
BEGIN
    FOR ended IN SELECT id, digest FROM pgrondo.unique_end WHERE until < cutoff ORDER BY until LIMIT 2000 FOR UPDATE SKIP LOCKED LOOP
        PERFORM FROM pgrondo.unique_key WHERE digest = ended.digest AND id = ended.id FOR UPDATE SKIP LOCKED;
        IF FOUND THEN
            DELETE FROM pgrondo.unique_key WHERE digest = ended.digest AND id = ended.id;
            DELETE FROM pgrondo.unique_anchor WHERE digest = ended.digest;
        ELSE
            CONTINUE WHEN EXISTS (SELECT FROM pgrondo.unique_key WHERE digest = ended.digest AND id = ended.id);
        END IF;
        DELETE FROM pgrondo.unique_end WHERE id = ended.id;
        swept := swept + 1;
    END LOOP;
    RETURN swept >= 1000;
END $$;

COMMENT ON FUNCTION pgrondo._sweep_unique(cutoff timestamp with time zone) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._tail(lane integer) RETURNS pgrondo.span
    LANGUAGE sql IMMUTABLE
    AS $$
    SELECT ROW(lane, '0', 0, '9223372036854775807', 0, true, false)::pgrondo.span
$$;

COMMENT ON FUNCTION pgrondo._tail(lane integer) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._take(q text, of_lane integer, seen pg_snapshot, INOUT spans pgrondo.span[], INOUT wanted integer, INOUT bytes bigint, OUT taken pgrondo.ticket[]) RETURNS record
    LANGUAGE plpgsql
    AS $$
DECLARE
    -- A cursor is fetched one row at a time; a loop over a query would lock ten or fifty ahead.
    tickets NO SCROLL CURSOR (s pgrondo.span) FOR
        SELECT ctid, * FROM pgrondo.ready r
        WHERE r.queue = q AND r.lane = s.lane
          AND (r.stamp, r.first_id) >= (s.stamp, s.first_id) AND (r.stamp, r.first_id) <= (s.last_stamp, s.last_id)
          AND pgrondo._was_seen(r.stamp, seen)
        ORDER BY r.stamp, r.first_id FOR UPDATE SKIP LOCKED;
    span pgrondo.span;
    stuck boolean;
    emptied tid[];
    bits bigint;
    size int;
    room int;
    expired int := 0;
BEGIN
    taken := '{}';
    FOR i IN 1..cardinality(spans) LOOP
        span := spans[i];
        CONTINUE WHEN span.lane <> of_lane OR NOT span.occupied;
        EXIT WHEN wanted <= 0 OR bytes <= 0;
        stuck := span.unmoved;
        emptied := '{}';
        FOR t IN tickets (span) LOOP
            stuck := stuck AND (t.stamp, t.first_id) <> (span.stamp, span.first_id);
            bits := t.mask;
            size := pgrondo._count(bits);
            room := wanted;
            IF t.traits IS NOT NULL THEN
                IF t.traits ? 'bytes' THEN
                    room := least(wanted, (bytes - 1) / (t.traits -> 'bytes')::bigint + 1);
                    bytes := bytes - least(size, room) * (t.traits -> 'bytes')::bigint;
                END IF;
                IF bits = 0 THEN
                    size := coalesce((t.traits -> 'weight')::int, 1);
                ELSIF expired < 1000 AND (t.traits ->> 'expires_at')::timestamptz <= clock_timestamp() THEN
                    -- The caller ends these, so they take no slot.
                    expired := expired + 1;
                    size := 0;
                END IF;
            END IF;
            IF size > room AND bits <> 0 THEN
                size := room;
                bits := (SELECT bit_or(pgrondo._bit(id)) FROM (SELECT id FROM pgrondo._ids(t.block, t.mask) LIMIT room) low);
                UPDATE pgrondo.ready SET mask = mask & ~bits WHERE ctid = t.ctid;
            ELSE
                emptied := emptied || t.ctid;
            END IF;
            taken := taken || pgrondo._ticket(coalesce(t.block, t.first_id), bits, q, t.lane, t.segment, t.attempt, t.traits, t.ready_at);
            wanted := greatest(wanted - size, 0);
            EXIT WHEN wanted = 0 OR bytes <= 0;
        END LOOP;
        IF cardinality(emptied) > 0 THEN
            DELETE FROM pgrondo.ready WHERE ctid = ANY (emptied);
        END IF;

        span.unmoved := false;
        -- The same head as last time, and locked: fence it off, and let the rest of the span move on.
        IF stuck AND span.first_id > 0 AND (span.stamp, span.first_id) < (span.last_stamp, span.last_id) AND cardinality(spans) < 64 THEN
            spans := spans || ROW(span.lane, span.stamp, span.first_id, span.stamp, span.first_id, true, false)::pgrondo.span;
            span.first_id := span.first_id + 1;
        END IF;
        spans[i] := span;
    END LOOP;
END $$;

COMMENT ON FUNCTION pgrondo._take(q text, of_lane integer, seen pg_snapshot, INOUT spans pgrondo.span[], INOUT wanted integer, INOUT bytes bigint, OUT taken pgrondo.ticket[]) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._take_back(addresses tid[], report jsonb) RETURNS integer
    LANGUAGE plpgsql
    AS $$
DECLARE
    judged pgrondo.ticket[];
    jobs int;
BEGIN
    WITH removed AS (DELETE FROM pgrondo.running WHERE ctid = ANY (addresses) RETURNING *)
    SELECT array_agg(pgrondo._judge(pgrondo._ticket(block, mask, queue, priority, segment, attempt, traits, ready_at, NULL, 'running',
                                                    NULL, lease, worker, started_at), report)),
           coalesce(sum(pgrondo._count(mask)), 0)
    INTO judged, jobs FROM removed;
    -- A dead job's final row must be its own: a replay rewrites it under that job's lock alone.
    IF EXISTS (SELECT FROM unnest(judged) WHERE outcome = 'dead') THEN
        judged := ARRAY(SELECT pgrondo._only(t, j.id) FROM unnest(judged) t, pgrondo._ids(t.block, t.mask) j);
    END IF;
    IF jobs > 0 THEN
        PERFORM pgrondo._settle(judged);
    END IF;
    RETURN jobs;
END $$;

COMMENT ON FUNCTION pgrondo._take_back(addresses tid[], report jsonb) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._take_by_priority(q text, settings pgrondo.queue, lanes integer, seen pg_snapshot, wanted integer, bytes bigint, INOUT spans pgrondo.span[], OUT taken pgrondo.ticket[]) RETURNS record
    LANGUAGE plpgsql
    AS $$
DECLARE
    waiting int[] := '{}';
    priority int;
    share int;
    took record;
BEGIN
    taken := '{}';
    FOR p IN 1..5 LOOP
        IF lanes & (33 << p) <> 0 THEN
            waiting := waiting || p;
        END IF;
    END LOOP;
    IF settings.low_priority_share > 0 AND cardinality(waiting) > 1 THEN
        -- Rounded at random, so that the share also holds for claims of one job.
        share := floor(wanted * settings.low_priority_share + random());
        FOR priority IN SELECT p FROM unnest(waiting[2:]) p ORDER BY random() LOOP
            EXIT WHEN share <= 0;
            took := pgrondo._take_priority(q, priority, lanes, settings.key_limit, seen, spans, share, bytes);
            wanted := wanted - (share - took.wanted);
            share := took.wanted;
            spans := took.spans;
            bytes := took.bytes;
            taken := taken || took.taken;
        END LOOP;
    END IF;
    FOREACH priority IN ARRAY waiting LOOP
        EXIT WHEN wanted <= 0;
        IF lanes & (32 << priority) = 0 THEN
            took := pgrondo._take(q, priority, seen, spans, wanted, bytes);
        ELSE
            took := pgrondo._take_priority(q, priority, lanes, settings.key_limit, seen, spans, wanted, bytes);
        END IF;
        wanted := took.wanted;
        spans := took.spans;
        bytes := took.bytes;
        taken := taken || took.taken;
    END LOOP;
END $$;

COMMENT ON FUNCTION pgrondo._take_by_priority(q text, settings pgrondo.queue, lanes integer, seen pg_snapshot, wanted integer, bytes bigint, INOUT spans pgrondo.span[], OUT taken pgrondo.ticket[]) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._take_due(q text, prefix text, room integer, OUT taken pgrondo.ticket[], OUT next_due timestamp with time zone, OUT frozen boolean, OUT mark pgrondo.timer_bookmark) RETURNS record
    LANGUAGE plpgsql
    SET "DateStyle" TO 'ISO'
    AS $$
DECLARE
    at CONSTANT timestamptz := clock_timestamp();
    ids bigint[] := '{}';
    stored text;
BEGIN
    taken := '{}';
    mark := nullif(current_setting(prefix || '_timer', true), '')::pgrondo.timer_bookmark;
    IF (mark.lapses_at > pgrondo._epoch()) IS NOT TRUE THEN
        mark := ROW('-infinity', 0, NULL, '{}', '{}', 0, NULL);
    END IF;
    mark := pgrondo._catch_up_timers(q, mark);
    IF mark.due <= at THEN
        mark := pgrondo._advance_timers(q, mark);
    END IF;

    IF cardinality(mark.skipped) > 0 THEN
        mark.skipped := ARRAY(SELECT t.id FROM (SELECT * FROM pgrondo.timer WHERE id = ANY (mark.skipped) OFFSET 0) t
                              WHERE t.queue = q AND t.due <= at);
        ids := ARRAY(SELECT t.id FROM (SELECT id, due, queue FROM pgrondo.timer WHERE id = ANY (mark.skipped)
                                       LIMIT room FOR UPDATE SKIP LOCKED) t WHERE t.queue = q AND t.due <= at);
    END IF;
    IF mark.due <= at AND (cardinality(ids) < room OR room = 0) THEN
        ids := ids || ARRAY(
            SELECT t.id FROM pgrondo.timer t WHERE t.queue = q AND (t.due, t.id) >= (mark.due, mark.id) AND t.due <= at
            ORDER BY t.due, t.id LIMIT room - cardinality(ids) FOR UPDATE SKIP LOCKED);
        -- A head that stays locked must not hold the bookmark back.
        IF mark.id <> ALL (ids) AND cardinality(mark.skipped) < 64 THEN
            mark.skipped := mark.skipped || mark.id;
            mark.id := mark.id + 1;
        END IF;
    END IF;
    next_due := CASE WHEN cardinality(mark.skipped) > 0 THEN at ELSE nullif(mark.due, 'infinity') END;
    frozen := pgrondo._is_frozen(prefix);
    IF NOT frozen THEN
        stored := set_config(prefix || '_timer', mark::text, false);
    END IF;

    IF cardinality(ids) > 0 THEN
        taken := pgrondo._remove_timers(ids);
        stored := set_config(prefix || '_frozen', 'on', true);
    END IF;
END $$;

COMMENT ON FUNCTION pgrondo._take_due(q text, prefix text, room integer, OUT taken pgrondo.ticket[], OUT next_due timestamp with time zone, OUT frozen boolean, OUT mark pgrondo.timer_bookmark) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._take_keyed(q text, priority integer, default_limit integer, seen pg_snapshot, INOUT spans pgrondo.span[], INOUT wanted integer, INOUT bytes bigint, OUT taken pgrondo.ticket[]) RETURNS record
    LANGUAGE plpgsql
    AS $$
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

COMMENT ON FUNCTION pgrondo._take_keyed(q text, priority integer, default_limit integer, seen pg_snapshot, INOUT spans pgrondo.span[], INOUT wanted integer, INOUT bytes bigint, OUT taken pgrondo.ticket[]) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._take_priority(q text, priority integer, lanes integer, key_limit integer, seen pg_snapshot, INOUT spans pgrondo.span[], INOUT wanted integer, INOUT bytes bigint, OUT taken pgrondo.ticket[]) RETURNS record
    LANGUAGE plpgsql
    AS $$
DECLARE
    share int := CASE WHEN lanes & (1 << priority) = 0 THEN wanted ELSE floor(wanted / 2.0 + random() * 0.999) END;
    took record;
BEGIN
    taken := '{}';
    FOR round IN 1..3 LOOP
        IF round = 2 THEN
            CONTINUE WHEN lanes & (1 << priority) = 0;
            share := wanted;
            took := pgrondo._take(q, priority, seen, spans, share, bytes);
        ELSE
            CONTINUE WHEN lanes & (32 << priority) = 0 OR (round = 3 AND lanes & (1 << priority) = 0);
            share := CASE round WHEN 3 THEN wanted ELSE share END;
            took := pgrondo._take_keyed(q, priority, key_limit, seen, spans, share, bytes);
        END IF;
        spans := took.spans;
        bytes := took.bytes;
        wanted := wanted - (share - took.wanted);
        taken := taken || took.taken;
        EXIT WHEN wanted <= 0;
    END LOOP;
END $$;

COMMENT ON FUNCTION pgrondo._take_priority(q text, priority integer, lanes integer, key_limit integer, seen pg_snapshot, INOUT spans pgrondo.span[], INOUT wanted integer, INOUT bytes bigint, OUT taken pgrondo.ticket[]) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._tell_batches(members pgrondo.ticket[], sign integer) RETURNS void
    LANGUAGE plpgsql
    AS $$
DECLARE
    part record;
BEGIN
    FOR part IN
        SELECT (traits -> 'batch')::bigint AS batch, min(queue) AS queue, outcome, sign * sum(pgrondo._count(mask)) AS jobs
        FROM unnest(members) WHERE traits ? 'batch' GROUP BY 1, outcome
    LOOP
        INSERT INTO pgrondo.batch_delta (batch, completed, cancelled, dead, discarded)
        SELECT id, part.jobs * (part.outcome = 'completed')::int, part.jobs * (part.outcome = 'cancelled')::int,
               part.jobs * (part.outcome = 'dead' OR (part.outcome = 'discarded' AND sign < 0))::int,
               part.jobs * (part.outcome = 'discarded')::int
        FROM pgrondo.batch WHERE id = part.batch;
        PERFORM pgrondo._recheck(part.queue, jsonb_build_object('batch', part.batch));
    END LOOP;
END $$;

COMMENT ON FUNCTION pgrondo._tell_batches(members pgrondo.ticket[], sign integer) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._tell_children(parents pgrondo.ticket[]) RETURNS void
    LANGUAGE plpgsql
    AS $$
BEGIN
    PERFORM pgrondo._recheck(queue, jsonb_build_object('children', jsonb_agg(jsonb_build_array(id, blocks))), 5 * count(*))
    FROM (
        SELECT e.id, e.queue, row_number() OVER (ORDER BY e.id) / 200 AS part,
               coalesce(array_agg(DISTINCT e.block) FILTER (WHERE p.outcome IN ('cancelled', 'discarded')), '{}') AS blocks
        FROM unnest(parents) p, pgrondo._edges_to(p.block, p.mask) e GROUP BY e.id, e.queue
    ) children GROUP BY queue, part ORDER BY part;
END $$;

COMMENT ON FUNCTION pgrondo._tell_children(parents pgrondo.ticket[]) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._tell_keys(tickets pgrondo.ticket[], event text, ring boolean DEFAULT true) RETURNS void
    LANGUAGE plpgsql
    AS $$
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

COMMENT ON FUNCTION pgrondo._tell_keys(tickets pgrondo.ticket[], event text, ring boolean) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._tend_queues() RETURNS boolean
    LANGUAGE plpgsql
    AS $$
DECLARE
    q text;
BEGIN
    FOR q IN SELECT queue FROM pgrondo.tally_total UNION SELECT name FROM pgrondo.queue UNION SELECT 'default' LOOP
        IF pgrondo._restamp(q) THEN
            RETURN true;
        END IF;
        IF EXISTS (SELECT FROM pgrondo.ready WHERE queue = q AND lane = 0) THEN
            CONTINUE WHEN NOT pgrondo._try_lock_queue(q);
            PERFORM pgrondo._serve_queue(q, NULL, 0, 1);
            -- Those that met a lock and were put back are for the next round.
            IF EXISTS (SELECT FROM pgrondo.ready WHERE queue = q AND lane = 0 AND traits -> 'again' IS NULL
                       AND NOT EXISTS (SELECT FROM pgrondo.worker WHERE q = ANY (queues) AND beat_at + lease > clock_timestamp())) THEN
                RETURN true;
            END IF;
        END IF;
    END LOOP;
    RETURN false;
END $$;

COMMENT ON FUNCTION pgrondo._tend_queues() IS 'Part of the job queue';

CREATE FUNCTION pgrondo._text(value jsonb, what text) RETURNS text
    LANGUAGE plpgsql
    AS $$
BEGIN
    IF jsonb_typeof(value) <> 'string' THEN
        PERFORM pgrondo._refuse(format('%s must be text, not %s', what, pgrondo._shown(value)));
    END IF;
    RETURN value #>> '{}';
END $$;

COMMENT ON FUNCTION pgrondo._text(value jsonb, what text) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._text_list(value jsonb, what text) RETURNS text[]
    LANGUAGE sql STRICT
    AS $$
    SELECT ARRAY(SELECT pgrondo._text(e, 'each of ' || what) FROM jsonb_array_elements(pgrondo._array(value, what)) e)
$$;

COMMENT ON FUNCTION pgrondo._text_list(value jsonb, what text) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._ticket(block bigint, mask bigint, queue text, priority smallint, segment smallint, attempt integer, traits jsonb, ready_at timestamp with time zone, why text DEFAULT NULL::text, place text DEFAULT NULL::text, address tid DEFAULT NULL::tid, lease bigint DEFAULT NULL::bigint, worker uuid DEFAULT NULL::uuid, started_at timestamp with time zone DEFAULT NULL::timestamp with time zone) RETURNS pgrondo.ticket
    LANGUAGE sql IMMUTABLE
    AS $$
    SELECT ROW(block, mask, queue, priority, segment, attempt, traits, ready_at, why, place, address, lease, worker,
               started_at, NULL, NULL, NULL)::pgrondo.ticket
$$;

COMMENT ON FUNCTION pgrondo._ticket(block bigint, mask bigint, queue text, priority smallint, segment smallint, attempt integer, traits jsonb, ready_at timestamp with time zone, why text, place text, address tid, lease bigint, worker uuid, started_at timestamp with time zone) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._ticket_of(job bigint) RETURNS TABLE(place text, queue text, priority smallint, segment smallint, attempt integer, traits jsonb, ready_at timestamp with time zone, why text)
    LANGUAGE sql STABLE
    AS $$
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

COMMENT ON FUNCTION pgrondo._ticket_of(job bigint) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._tickets(low bigint, high bigint) RETURNS TABLE(place text, block bigint, mask bigint, queue text, priority smallint, segment smallint, attempt integer, traits jsonb, ready_at timestamp with time zone, why text)
    LANGUAGE sql STABLE
    AS $$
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

COMMENT ON FUNCTION pgrondo._tickets(low bigint, high bigint) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._tickets_of_ended(ids bigint[]) RETURNS pgrondo.ticket[]
    LANGUAGE plpgsql
    AS $$
DECLARE
    ended record;
    t pgrondo.ticket;
    tickets pgrondo.ticket[] := '{}';
BEGIN
    FOR ended IN
        SELECT j.*, s AS segment, a.attempt, a.outcome
        FROM pgrondo._readable_segments() s, pgrondo._job_rows(s, ids) j, pgrondo._attempt_rows(s, ARRAY[j.id >> 6]) a
        WHERE a.final AND a.outcome <> 'dead' AND a.mask & pgrondo._bit(j.id) <> 0 ORDER BY j.id
    LOOP
        t := pgrondo._new_ticket(ended.id >> 6, pgrondo._bit(ended.id), ended.queue, ended.segment, ended.options, clock_timestamp(),
                                 pg_column_size(ended.args));
        t.attempt := ended.attempt;
        t.outcome := ended.outcome;
        IF ended.options ? 'unique_key' THEN
            t.traits := pgrondo._with(t.traits,
                jsonb_build_object('unique', encode(pgrondo._unique_digest(ended.queue, ended.kind, ended.options ->> 'unique_key'), 'hex')));
        END IF;
        tickets := tickets || t;
    END LOOP;
    RETURN tickets;
END $$;

COMMENT ON FUNCTION pgrondo._tickets_of_ended(ids bigint[]) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._timestamp(value jsonb, what text) RETURNS timestamp with time zone
    LANGUAGE plpgsql STRICT
    AS $$
DECLARE
    parsed timestamptz;
BEGIN
    BEGIN
        parsed := CASE WHEN jsonb_typeof(value) = 'string' THEN (value #>> '{}')::timestamptz END;
    EXCEPTION WHEN data_exception THEN
        parsed := NULL;
    END;
    IF (parsed BETWEEN '0001-01-02 00:00+00' AND '9999-12-30 00:00+00') IS NOT TRUE THEN
        PERFORM pgrondo._refuse(format('%s must be a timestamp such as "2030-01-31T09:00:00Z", not %s', what, pgrondo._shown(value)));
    END IF;
    RETURN parsed;
END $$;

COMMENT ON FUNCTION pgrondo._timestamp(value jsonb, what text) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._tokens(settings pgrondo.queue, at timestamp with time zone) RETURNS TABLE(bucket text, shared_name text, rate text, tokens double precision, wait double precision)
    LANGUAGE plpgsql
    AS $$
DECLARE
    r record;
    per_second float8;
BEGIN
    FOR r IN SELECT x.*, b.tokens AS stored, b.counted_at FROM pgrondo._rates(settings) x LEFT JOIN pgrondo._newest_bucket(x.bucket) b ON true LOOP
        per_second := pgrondo._per_second(r.rate);
        bucket := r.bucket;
        shared_name := r.shared_name;
        rate := r.rate;
        -- A new bucket is full. A clock that steps back adds nothing.
        tokens := least(coalesce(r.burst, greatest(1, ceil(per_second / 20))),
                        r.stored + per_second * greatest(0, date_part('epoch', at - r.counted_at)));
        wait := (1 - tokens) / per_second;
        RETURN NEXT;
    END LOOP;
END $$;

COMMENT ON FUNCTION pgrondo._tokens(settings pgrondo.queue, at timestamp with time zone) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._traits(options jsonb) RETURNS jsonb
    LANGUAGE sql IMMUTABLE
    AS $$
    SELECT nullif(options - '{after, notify, on_duplicate, priority, run_at, meta, unique_key}'::text[], '{}')
$$;

COMMENT ON FUNCTION pgrondo._traits(options jsonb) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._try_lock_bucket(name text) RETURNS boolean
    LANGUAGE sql
    AS $$
    SELECT pg_try_advisory_xact_lock('pgrondo.bucket'::regclass::int, hashtext(name COLLATE "C"))
$$;

COMMENT ON FUNCTION pgrondo._try_lock_bucket(name text) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._try_lock_queue(queue text) RETURNS boolean
    LANGUAGE sql
    AS $$
    SELECT pg_try_advisory_xact_lock('pgrondo.queue'::regclass::int, hashtext(queue COLLATE "C"))
$$;

COMMENT ON FUNCTION pgrondo._try_lock_queue(queue text) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._try_lock_tickets(ids bigint[], places text[]) RETURNS pgrondo.ticket[]
    LANGUAGE plpgsql
    AS $$
    BEGIN
        RETURN ARRAY(
            SELECT t FROM pgrondo._masks(ids) m, LATERAL (
                SELECT pgrondo._ticket(block, mask, queue, lane, segment, attempt, traits, ready_at, NULL, 'ready', ctid) AS t
                FROM pgrondo.ready r WHERE r.block = m.block AND r.mask & m.mask <> 0 ORDER BY first_id FOR UPDATE SKIP LOCKED
            ) r WHERE 'ready' = ANY (places)
            UNION ALL
            SELECT t FROM pgrondo._masks(ids) m, LATERAL (
                SELECT pgrondo._ticket(block, mask, queue, priority, segment, attempt, traits, ready_at, NULL, 'running', ctid,
                                       lease, worker, started_at) AS t
                FROM pgrondo.running r WHERE r.block = m.block AND r.mask & m.mask <> 0 ORDER BY lease FOR UPDATE SKIP LOCKED
            ) r WHERE 'running' = ANY (places)
            UNION ALL
            SELECT t FROM (
                SELECT pgrondo._ticket(id >> 6, pgrondo._bit(id), queue, priority, segment, attempt, traits, due, why, 'timer', ctid) AS t
                FROM pgrondo.timer WHERE id = ANY (ids) AND 'timer' = ANY (places) ORDER BY id FOR UPDATE SKIP LOCKED
            ) r
            UNION ALL
            SELECT t FROM (
                SELECT pgrondo._ticket(id >> 6, pgrondo._bit(id), queue, priority, segment, attempt, traits, ready_at, why, 'blocked', ctid) AS t
                FROM pgrondo.blocked WHERE id = ANY (ids) AND 'blocked' = ANY (places) ORDER BY id FOR UPDATE SKIP LOCKED
            ) r
            UNION ALL
            SELECT t FROM (
                SELECT pgrondo._ticket(id >> 6, pgrondo._bit(id), queue, priority, segment, attempt, traits, died_at, NULL, 'dead', ctid) AS t
                FROM pgrondo.dead WHERE id = ANY (ids) AND 'dead' = ANY (places) ORDER BY id FOR UPDATE SKIP LOCKED
            ) r);
    END $$;

COMMENT ON FUNCTION pgrondo._try_lock_tickets(ids bigint[], places text[]) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._try_waiters(q text, notes jsonb[]) RETURNS text
    LANGUAGE plpgsql
    AS $$
BEGIN
    PERFORM pgrondo._recheck_waiters(q, notes);
    RETURN NULL;
EXCEPTION WHEN data_exception OR integrity_constraint_violation OR program_limit_exceeded OR plpgsql_error OR internal_error THEN
    RETURN SQLERRM;
END $$;

COMMENT ON FUNCTION pgrondo._try_waiters(q text, notes jsonb[]) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._uncounted() RETURNS TABLE(queue text, jobs bigint)
    LANGUAGE plpgsql STABLE SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET max_parallel_workers_per_gather TO '0'
    SET plan_cache_mode TO 'force_generic_plan'
    SET extra_float_digits TO '1'
    AS $$
BEGIN
    RETURN QUERY SELECT c.queue, sum(c.jobs)::bigint
    FROM (SELECT s.segment, u.counted_through FROM pgrondo.segment s, pgrondo.upkeep u
          WHERE s.state <> 'retired' OR s.last_id > u.counted_through OFFSET 0) s,
        pgrondo._census(s.segment, s.counted_through, 9223372036854775807) c
    GROUP BY 1;
    RAISE SQLSTATE 'PR000';
EXCEPTION WHEN SQLSTATE 'PR000' THEN
    RETURN;
END $$;

COMMENT ON FUNCTION pgrondo._uncounted() IS 'Part of the job queue';

CREATE FUNCTION pgrondo._unique_digest(queue text, kind text, unique_key text) RETURNS bytea
    LANGUAGE sql STABLE
    AS $$
    SELECT substr(sha256(convert_to(jsonb_build_array(queue, kind, unique_key)::text, 'UTF8')), 1, 20)
$$;

COMMENT ON FUNCTION pgrondo._unique_digest(queue text, kind text, unique_key text) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._unretire(n smallint) RETURNS void
    LANGUAGE sql
    AS $$
    UPDATE pgrondo.segment SET state = 'sealed', retired_at = NULL, tries = 0, revived = revived + 1,
        last_outcome = 'revived', last_attempt_at = clock_timestamp()
    WHERE segment = n
$$;

COMMENT ON FUNCTION pgrondo._unretire(n smallint) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._upkeep() RETURNS boolean
    LANGUAGE plpgsql
    SET lock_timeout TO '500ms'
    AS $$
DECLARE
    began CONSTANT float8 := pgrondo._epoch();
    next_sweep CONSTANT text := pgrondo._setting_prefix('') || '_sweep';
    retention interval;
    held boolean;
    slow_writer text;
    s pgrondo.segment;
BEGIN
    -- At any other level the check under a prune's lock would use an older snapshot, and miss live jobs.
    PERFORM pgrondo._require_read_committed('upkeep');
    IF NOT pg_try_advisory_xact_lock('pgrondo.upkeep'::regclass::int, 0) THEN
        RETURN false;
    END IF;
    retention := pgrondo._period('retention');
    IF pgrondo._seal(retention) OR pgrondo._fold_tally(false) THEN
        RETURN true;
    END IF;

    held := pgrondo._is_held();
    slow_writer := pgrondo._slow_edge_writer();
    SELECT * INTO s FROM pgrondo.segment
    WHERE NOT held AND next_try_at <= clock_timestamp() AND (state = 'retired' OR (state = 'sealed' AND sealed_at + retention <= clock_timestamp()))
    ORDER BY state = 'sealed', sealed_at LIMIT 1;
    IF s.segment IS NOT NULL THEN
        IF slow_writer IS NOT NULL THEN
            PERFORM pgrondo._note_blocked(s.segment, 'snapshot', nullif(split_part(slow_writer, ':', 1), 'prepared')::int);
        ELSIF s.state = 'retired' THEN
            PERFORM pgrondo._prune(s);
        ELSE
            PERFORM pgrondo._empty(s, retention);
        END IF;
        RETURN true;
    END IF;

    IF began >= coalesce(nullif(current_setting(next_sweep, true), '')::float8, 0) THEN
        IF pgrondo._sweep(retention, NOT held AND slow_writer IS NULL) THEN
            RETURN true;
        END IF;
        PERFORM set_config(next_sweep, (began + greatest(0.5, 50 * (pgrondo._epoch() - began)))::numeric::text, false);
    END IF;
    RETURN false;
END $$;

COMMENT ON FUNCTION pgrondo._upkeep() IS 'Part of the job queue';

CREATE FUNCTION pgrondo._utc_json(moment timestamp with time zone) RETURNS jsonb
    LANGUAGE plpgsql STABLE
    SET "TimeZone" TO 'UTC'
    AS $$
BEGIN
    RETURN to_jsonb(moment);
END $$;

COMMENT ON FUNCTION pgrondo._utc_json(moment timestamp with time zone) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._utc_offset(instant timestamp with time zone, zone text) RETURNS interval
    LANGUAGE sql STABLE
    AS $$
    SELECT (instant AT TIME ZONE zone) - (instant AT TIME ZONE 'UTC')
$$;

COMMENT ON FUNCTION pgrondo._utc_offset(instant timestamp with time zone, zone text) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._wait_for_parents(tickets pgrondo.ticket[], parents bigint[], ring boolean) RETURNS void
    LANGUAGE plpgsql
    AS $$
DECLARE
    children CONSTANT bigint[] := ARRAY(SELECT j.id FROM unnest(tickets) t, pgrondo._ids(t.block, t.mask) j);
    q CONSTANT text := tickets[1].queue;
    blocks bigint[];
    masks bigint[];
    dones bigint[];
    unknown bigint;
    held pgrondo.ticket;
BEGIN
    SELECT array_agg(block), array_agg(mask) INTO blocks, masks FROM pgrondo._masks(parents);
    -- The rollback gives up the locks on the segments, which would last as long as the caller's transaction.
    BEGIN
        SELECT array_agg(block), array_agg(mask), array_agg(completed),
               min(pgrondo._first_id(block, nullif(mask & ~(live | completed | failed), 0)))
        INTO blocks, masks, dones, unknown FROM pgrondo._standing(blocks, masks);
        RAISE SQLSTATE 'PR000';
    EXCEPTION WHEN SQLSTATE 'PR000' THEN
    END;
    IF unknown IS NOT NULL THEN
        PERFORM pgrondo._refuse(format('after names job %s, which is unknown', unknown),
            'A parent must be committed or in this transaction, and not older than the retention.');
    END IF;

    INSERT INTO pgrondo.edge SELECT child, e.block, e.mask, e.done, q FROM unnest(children) child, unnest(blocks, masks, dones) e (block, mask, done);
    FOR i IN 1..cardinality(tickets) LOOP
        held := tickets[i];
        held.why := 'parents';
        tickets[i] := held;
    END LOOP;
    PERFORM pgrondo._block(tickets);
    PERFORM pgrondo._recheck(q, jsonb_build_object('children', jsonb_agg(jsonb_build_array(child, NULL))), 5 * count(*), ring)
    FROM unnest(children) WITH ORDINALITY c (child, n) GROUP BY n / 200 ORDER BY n / 200;
END $$;

COMMENT ON FUNCTION pgrondo._wait_for_parents(tickets pgrondo.ticket[], parents bigint[], ring boolean) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._was_seen(stamp xid8, seen pg_snapshot) RETURNS boolean
    LANGUAGE sql STABLE
    AS $$
    SELECT pg_visible_in_snapshot(stamp, seen) OR stamp IS NOT DISTINCT FROM pg_current_xact_id_if_assigned()
        OR NOT pg_visible_in_snapshot(stamp, pg_current_snapshot())
$$;

COMMENT ON FUNCTION pgrondo._was_seen(stamp xid8, seen pg_snapshot) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._watch_holders(s pgrondo.segment) RETURNS timestamp with time zone
    LANGUAGE plpgsql
    AS $$
DECLARE
    holding CONSTANT text[] := ARRAY(
        SELECT DISTINCT concat(pid, ':', virtualtransaction) FROM pg_locks
        WHERE relation IN (('pgrondo.job_' || s.segment)::regclass, ('pgrondo.attempt_' || s.segment)::regclass) AND granted
          AND database = (SELECT oid FROM pg_database WHERE datname = current_database()) AND pid IS DISTINCT FROM pg_backend_pid());
    lasting CONSTANT text[] := nullif(ARRAY(SELECT unnest(holding) INTERSECT SELECT unnest(s.holders)), '{}');
    since CONSTANT timestamptz := CASE WHEN lasting IS NULL THEN clock_timestamp() ELSE s.held_since END;
BEGIN
    UPDATE pgrondo.segment SET holders = coalesce(lasting, holding), held_since = since WHERE segment = s.segment;
    RETURN since;
END $$;

COMMENT ON FUNCTION pgrondo._watch_holders(s pgrondo.segment) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._with(traits jsonb, more jsonb) RETURNS jsonb
    LANGUAGE sql IMMUTABLE
    AS $$
    SELECT nullif(coalesce(traits, '{}') || coalesce(more, '{}'), '{}')
$$;

COMMENT ON FUNCTION pgrondo._with(traits jsonb, more jsonb) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._with_turn_lanes(spans pgrondo.span[]) RETURNS pgrondo.span[]
    LANGUAGE plpgsql IMMUTABLE
    AS $$
DECLARE
    s pgrondo.span;
BEGIN
    FOREACH s IN ARRAY spans LOOP
        IF s.lane > 5 THEN
            RETURN spans;
        END IF;
    END LOOP;
    RETURN spans || ARRAY[pgrondo._tail(6), pgrondo._tail(7), pgrondo._tail(8), pgrondo._tail(9), pgrondo._tail(10)];
END $$;

COMMENT ON FUNCTION pgrondo._with_turn_lanes(spans pgrondo.span[]) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._without(ids bigint[], unwanted bigint[]) RETURNS bigint[]
    LANGUAGE plpgsql IMMUTABLE
    AS $$
DECLARE
    id bigint;
BEGIN
    IF unwanted IS NOT NULL AND cardinality(ids) > 0 THEN
        FOREACH id IN ARRAY unwanted LOOP
            ids := array_remove(ids, id);
        END LOOP;
    END IF;
    RETURN ids;
END $$;

COMMENT ON FUNCTION pgrondo._without(ids bigint[], unwanted bigint[]) IS 'Part of the job queue';

CREATE FUNCTION pgrondo._writers(of_relation regclass) RETURNS text[]
    LANGUAGE sql
    AS $$
    SELECT ARRAY(
        SELECT DISTINCT CASE WHEN pid IS NULL THEN 'prepared' ELSE pid || ':' || virtualtransaction END FROM pg_locks
        WHERE relation = of_relation AND mode = 'RowExclusiveLock' AND pid IS DISTINCT FROM pg_backend_pid()
          AND database = (SELECT oid FROM pg_database WHERE datname = current_database()))
$$;

COMMENT ON FUNCTION pgrondo._writers(of_relation regclass) IS 'Part of the job queue';

CREATE FUNCTION pgrondo.attempts(id bigint) RETURNS TABLE(attempt integer, outcome text, started_at timestamp with time zone, ended_at timestamp with time zone, retry_at timestamp with time zone, worker uuid, error text, result jsonb)
    LANGUAGE plpgsql STABLE SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET max_parallel_workers_per_gather TO '0'
    SET plan_cache_mode TO 'force_generic_plan'
    SET extra_float_digits TO '1'
    AS $$
BEGIN
    -- A run that cost nothing has the number of the attempt that it would have been.
    RETURN QUERY
    SELECT a.attempt + (a.outcome IN ('snoozed', 'crashed'))::int, a.outcome, a.started_at, a.ended_at, a.retry_at, a.worker, a.error, a.result
    FROM pgrondo._readable_segments() s, pgrondo._attempt_rows(s, ARRAY[id >> 6]) a
    WHERE a.mask & pgrondo._bit(id) <> 0 AND a.outcome <> 'discarded' ORDER BY a.ended_at;
    RAISE SQLSTATE 'PR000';
EXCEPTION WHEN SQLSTATE 'PR000' THEN
    RETURN;
END $$;

COMMENT ON FUNCTION pgrondo.attempts(id bigint) IS 'Part of the job queue';

CREATE FUNCTION pgrondo.await_signal(lease bigint, id bigint, name text, nth integer DEFAULT 1, timeout jsonb DEFAULT NULL::jsonb, OUT status text, OUT payload jsonb, OUT wait double precision) RETURNS record
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET max_parallel_workers_per_gather TO '0'
    SET plan_cache_mode TO 'force_generic_plan'
    SET extra_float_digits TO '1'
    AS $$
DECLARE
    deadline jsonb := to_jsonb((pgrondo._epoch() + pgrondo._seconds(nullif(timeout, 'null'), 'timeout'))::numeric);
BEGIN
    PERFORM pgrondo._integer(coalesce(to_jsonb(nth), 'null'), 'nth', 1), pgrondo._require_lease(lease, id);
    deadline := pgrondo._remember(id, 'signal', name, nth, coalesce(deadline, 'null'));
    SELECT s.payload INTO payload FROM pgrondo.sent_signal s WHERE s.id = await_signal.id AND s.name = await_signal.name AND s.taken_by = nth;
    IF NOT FOUND AND deadline <> '"passed"' THEN
        UPDATE pgrondo.sent_signal SET taken_by = nth WHERE ctid = (
            SELECT ctid FROM pgrondo.sent_signal s WHERE s.id = await_signal.id AND s.name = await_signal.name AND s.taken_by IS NULL
            ORDER BY s.sent_at LIMIT 1)
        RETURNING sent_signal.payload INTO payload;
    END IF;
    IF payload IS NOT NULL THEN
        status := 'received';
        RETURN;
    END IF;

    wait := CASE jsonb_typeof(deadline) WHEN 'number' THEN deadline::float8 - pgrondo._epoch() WHEN 'string' THEN 0 END;
    status := CASE WHEN wait <= 0 THEN 'timed_out' ELSE 'waiting' END;
    IF wait <= 0 THEN
        wait := NULL;
        UPDATE pgrondo.step s SET result = '"passed"'
        WHERE s.id = await_signal.id AND s.topic = 'signal' AND s.name = await_signal.name AND s.nth = await_signal.nth;
    END IF;
END $$;

COMMENT ON FUNCTION pgrondo.await_signal(lease bigint, id bigint, name text, nth integer, timeout jsonb, OUT status text, OUT payload jsonb, OUT wait double precision) IS 'Part of the job queue';

CREATE FUNCTION pgrondo.cancel(id bigint) RETURNS boolean
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET max_parallel_workers_per_gather TO '0'
    SET plan_cache_mode TO 'force_generic_plan'
    SET extra_float_digits TO '1'
    AS $$
BEGIN
    RETURN pgrondo._cancel(array_remove(ARRAY[id], NULL)) > 0;
END $$;

COMMENT ON FUNCTION pgrondo.cancel(id bigint) IS 'Part of the job queue';

CREATE FUNCTION pgrondo.cancel_batch(id bigint) RETURNS bigint
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET max_parallel_workers_per_gather TO '0'
    SET plan_cache_mode TO 'force_generic_plan'
    SET extra_float_digits TO '1'
    AS $$
DECLARE
    cancelled bigint := 0;
    ids bigint[];
BEGIN
    -- Waits for producers that are adding jobs, so that the next snapshot shows them all.
    PERFORM pgrondo._require_read_committed('cancel_batch');
    PERFORM FROM pgrondo.batch b WHERE b.id = cancel_batch.id FOR UPDATE;
    UPDATE pgrondo.batch b SET cancelled_at = coalesce(cancelled_at, clock_timestamp()) WHERE b.id = cancel_batch.id AND settled_at IS NULL;
    PERFORM pgrondo.close_batch(id);
    FOR ids IN
        SELECT array_agg(j.id) FROM (SELECT block, bit_or(mask) AS mask FROM pgrondo.batch_member WHERE batch = cancel_batch.id GROUP BY 1) m,
            pgrondo._ids(m.block, m.mask) j
        GROUP BY m.block / 64 ORDER BY m.block / 64
    LOOP
        cancelled := cancelled + pgrondo._cancel(ids, format('batch %s was cancelled', id));
    END LOOP;
    RETURN cancelled;
END $$;

COMMENT ON FUNCTION pgrondo.cancel_batch(id bigint) IS 'Part of the job queue';

CREATE FUNCTION pgrondo.cancel_unique(kind text, unique_key text, queue text DEFAULT 'default'::text) RETURNS boolean
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET max_parallel_workers_per_gather TO '0'
    SET plan_cache_mode TO 'force_generic_plan'
    SET extra_float_digits TO '1'
    AS $$
DECLARE
    of_digest CONSTANT bytea := pgrondo._unique_digest(queue, kind, unique_key);
BEGIN
    RETURN pgrondo._cancel(ARRAY(SELECT id FROM pgrondo.unique_key WHERE digest = of_digest ORDER BY id DESC LIMIT 1)) > 0;
END $$;

COMMENT ON FUNCTION pgrondo.cancel_unique(kind text, unique_key text, queue text) IS 'Part of the job queue';

CREATE FUNCTION pgrondo.change_jobs(action text, filter jsonb, options jsonb DEFAULT '{}'::jsonb) RETURNS jsonb
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET max_parallel_workers_per_gather TO '0'
    SET plan_cache_mode TO 'force_generic_plan'
    SET extra_float_digits TO '1'
    AS $$
DECLARE
    f pgrondo.job_filter := pgrondo._filter(filter);
    target text;
    gap float8;
    first_at timestamptz;
    dry_run boolean;
    pages bigint[];
    page record;
    ids bigint[] := '{}';
    ended_too CONSTANT boolean := coalesce(f.state IN ('completed', 'cancelled'), f.ids IS NOT NULL);
    changed bigint := 0;
    floor bigint;
BEGIN
    PERFORM pgrondo._check_choice(action, '{cancel, retry, replay, discard, move}', 'action'), pgrondo._require_read_committed('change_jobs');
    options := pgrondo._given(options, '{dry_run, rate, to, before, pages, start_at}', 'option');
    target := pgrondo._text(options -> 'to', 'to');
    gap := coalesce(1 / pgrondo._per_second(options ->> 'rate'), 0);
    dry_run := coalesce(pgrondo._boolean(options -> 'dry_run', 'dry_run'), false);
    first_at := greatest(pgrondo._timestamp(options -> 'start_at', 'start_at'), clock_timestamp());
    pages := coalesce(pgrondo._id_list(options -> 'pages', 'pages'), '{}');
    IF action = 'move' THEN
        PERFORM pgrondo._check_name(target, 'queue to move to');
    ELSIF target IS NOT NULL OR (gap > 0 AND action NOT IN ('retry', 'replay')) THEN
        PERFORM pgrondo._refuse('the option to is for move, and rate is for retry and replay');
    END IF;
    IF filter -> 'limit' <> 'null' THEN
        PERFORM pgrondo._refuse('a change applies to every job that matches, so its filter takes no limit', 'Name the jobs with ids.');
    END IF;
    IF action IN ('replay', 'discard') THEN
        f.state := coalesce(f.state, 'dead');
    END IF;

    IF cardinality(pages) = 0 OR options ? 'before' THEN
        f.before := coalesce(pgrondo._integer(options -> 'before', 'before', 1), f.before, 9223372036854775807);
        page := pgrondo._search(f, 2000);
        ids := pgrondo._eligible(action, page.ids, ended_too, target);
        IF cardinality(ids) > 0 AND NOT dry_run AND page.next IS NOT NULL THEN
            pages := ARRAY[ids[1], ids[cardinality(ids)] + 1] || pages;
            ids := '{}';
        END IF;
        options := (options - 'before') || jsonb_strip_nulls(jsonb_build_object('before', page.next));
    ELSE
        floor := pages[1];
        f.before := pages[2];
        pages := pages[3:];
        WHILE f.before > floor LOOP
            page := pgrondo._search(f, 2000);
            ids := ids || ARRAY(SELECT id FROM unnest(page.ids) id WHERE id >= floor);
            f.before := page.next;
        END LOOP;
        ids := pgrondo._eligible(action, ids, ended_too, target);
    END IF;

    IF cardinality(ids) > 0 AND NOT dry_run THEN
        changed := CASE action
            WHEN 'cancel' THEN pgrondo._cancel(ids)
            WHEN 'retry' THEN pgrondo._retry(ids, ended_too, first_at, gap)
            WHEN 'replay' THEN pgrondo._replay(ids, first_at, gap)
            WHEN 'discard' THEN pgrondo._discard(pgrondo._lock_tickets(ids, '{dead}'))
            ELSE pgrondo._move(ids, target) END;
    END IF;
    RETURN jsonb_build_object('matched', cardinality(ids), 'changed', changed, 'next',
        CASE WHEN options ? 'before' OR cardinality(pages) > 0 THEN
            options || jsonb_build_object('pages', pages, 'start_at', first_at + make_interval(secs => gap * changed)) END);
END $$;

COMMENT ON FUNCTION pgrondo.change_jobs(action text, filter jsonb, options jsonb) IS 'Part of the job queue';

CREATE FUNCTION pgrondo.check_version(client_version integer) RETURNS boolean
    LANGUAGE plpgsql STABLE SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET max_parallel_workers_per_gather TO '0'
    SET plan_cache_mode TO 'force_generic_plan'
    SET extra_float_digits TO '1'
    AS $$
DECLARE
    installed int;
    oldest_served int;
BEGIN
    SELECT v.version, v.oldest_client INTO installed, oldest_served
    FROM pgrondo.version v ORDER BY v.version DESC LIMIT 1;
    IF installed < client_version THEN
        RAISE EXCEPTION 'the schema is at version %, but version % is needed', installed, client_version
            USING ERRCODE = 'RN001', HINT = 'run `pgrondo migrate`';
    ELSIF oldest_served > client_version THEN
        RAISE EXCEPTION 'the schema is at version %, which is too new for a client of version %', installed, client_version
            USING ERRCODE = 'RN002', HINT = 'upgrade pgrondo in this program';
    END IF;
    RETURN true;
END $$;

COMMENT ON FUNCTION pgrondo.check_version(client_version integer) IS 'Part of the job queue';

CREATE FUNCTION pgrondo.children(id bigint) RETURNS SETOF pgrondo.relative
    LANGUAGE plpgsql STABLE SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET max_parallel_workers_per_gather TO '0'
    SET plan_cache_mode TO 'force_generic_plan'
    SET extra_float_digits TO '1'
    AS $$
BEGIN
    RETURN QUERY SELECT j.id, j.kind, j.state, j.result, j.error
    FROM pgrondo._look_up(ARRAY(SELECT e.id FROM pgrondo._edges_to(children.id >> 6, pgrondo._bit(children.id)) e)) j ORDER BY j.id;
END $$;

COMMENT ON FUNCTION pgrondo.children(id bigint) IS 'Part of the job queue';

CREATE FUNCTION pgrondo.claim(queue text, worker uuid, lease bigint, max_jobs integer DEFAULT 1, options jsonb DEFAULT '{}'::jsonb) RETURNS SETOF pgrondo.claimed
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET max_parallel_workers_per_gather TO '0'
    SET plan_cache_mode TO 'force_generic_plan'
    SET extra_float_digits TO '1'
    AS $$
DECLARE
    bytes bigint := 67108864;
    served record;
    tickets pgrondo.ticket[];
    source smallint;
    job pgrondo.claimed;
    wait float8;
    frozen text;
BEGIN
    IF (pgrondo._is_name(queue) AND max_jobs BETWEEN 0 AND 100000 AND worker IS NOT NULL AND lease IS NOT NULL) IS NOT TRUE THEN
        PERFORM pgrondo._check_name(queue, 'queue');
        PERFORM pgrondo._refuse('a claim needs a worker, a lease, and max_jobs from 0 to 100000');
    END IF;
    IF current_setting('transaction_isolation') <> 'read committed' THEN
        PERFORM pgrondo._require_read_committed('claim');
    END IF;
    IF options <> '{}' THEN
        bytes := coalesce(pgrondo._check_claim_options(options), bytes);
    END IF;

    IF options -> 'mark' <> 'null' AND max_jobs > 0 THEN
        wait := (options -> 'mark' ->> 2)::float8 - pgrondo._epoch();
        IF (wait <= 0) IS NOT TRUE THEN
            job := pgrondo._claim_only_job(queue, worker, lease, pgrondo._open_segment(),
                                           (options -> 'mark' ->> 0)::xid8, (options -> 'mark' ->> 1)::xid8[]);
        END IF;
        IF job.id IS NOT NULL THEN
            frozen := pgrondo._freeze_bookmarks(queue);
            RETURN NEXT job;
            RETURN NEXT ROW(NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL,
                            jsonb_strip_nulls(jsonb_build_object('more', true, 'limited', false, 'wait', wait)))::pgrondo.claimed;
            RETURN;
        END IF;
    END IF;

    served := pgrondo._serve_queue(queue, lease, max_jobs, bytes);
    tickets := served.taken;
    IF cardinality(tickets) > 0 THEN
        INSERT INTO pgrondo.running
        SELECT claim.lease, t.block, t.mask, t.ready_at, clock_timestamp(), claim.worker, t.attempt, t.priority, t.segment, t.queue, t.traits
        FROM unnest(tickets) t;
        FOREACH source IN ARRAY pgrondo._segments_of(tickets) LOOP
            IF source <= 8 THEN IF source <= 4 THEN IF source <= 2 THEN IF source <= 1 THEN IF source <= 0 THEN 
                RETURN QUERY
                SELECT j.id, j.kind, j.args, t.attempt + 1, t.priority::int, j.enqueued_at, greatest(t.ready_at, j.enqueued_at),
                       CASE WHEN t.traits ?| '{crashes, spent}' THEN pgrondo._claimed_options(j.options, t.traits) ELSE j.options END,
                       NULL::jsonb
                FROM (SELECT * FROM unnest(tickets) WHERE segment = source ORDER BY priority, pgrondo._first_id(block, mask)) t,
                LATERAL (
                    SELECT * FROM pgrondo.job_0
                    WHERE id BETWEEN pgrondo._first_id(t.block, t.mask) AND pgrondo._last_id(t.block, t.mask)
                      AND t.mask & pgrondo._bit(id) <> 0 OFFSET 0) j;
             ELSE 
                RETURN QUERY
                SELECT j.id, j.kind, j.args, t.attempt + 1, t.priority::int, j.enqueued_at, greatest(t.ready_at, j.enqueued_at),
                       CASE WHEN t.traits ?| '{crashes, spent}' THEN pgrondo._claimed_options(j.options, t.traits) ELSE j.options END,
                       NULL::jsonb
                FROM (SELECT * FROM unnest(tickets) WHERE segment = source ORDER BY priority, pgrondo._first_id(block, mask)) t,
                LATERAL (
                    SELECT * FROM pgrondo.job_1
                    WHERE id BETWEEN pgrondo._first_id(t.block, t.mask) AND pgrondo._last_id(t.block, t.mask)
                      AND t.mask & pgrondo._bit(id) <> 0 OFFSET 0) j;
             END IF; ELSE 
                RETURN QUERY
                SELECT j.id, j.kind, j.args, t.attempt + 1, t.priority::int, j.enqueued_at, greatest(t.ready_at, j.enqueued_at),
                       CASE WHEN t.traits ?| '{crashes, spent}' THEN pgrondo._claimed_options(j.options, t.traits) ELSE j.options END,
                       NULL::jsonb
                FROM (SELECT * FROM unnest(tickets) WHERE segment = source ORDER BY priority, pgrondo._first_id(block, mask)) t,
                LATERAL (
                    SELECT * FROM pgrondo.job_2
                    WHERE id BETWEEN pgrondo._first_id(t.block, t.mask) AND pgrondo._last_id(t.block, t.mask)
                      AND t.mask & pgrondo._bit(id) <> 0 OFFSET 0) j;
             END IF; ELSE IF source <= 3 THEN 
                RETURN QUERY
                SELECT j.id, j.kind, j.args, t.attempt + 1, t.priority::int, j.enqueued_at, greatest(t.ready_at, j.enqueued_at),
                       CASE WHEN t.traits ?| '{crashes, spent}' THEN pgrondo._claimed_options(j.options, t.traits) ELSE j.options END,
                       NULL::jsonb
                FROM (SELECT * FROM unnest(tickets) WHERE segment = source ORDER BY priority, pgrondo._first_id(block, mask)) t,
                LATERAL (
                    SELECT * FROM pgrondo.job_3
                    WHERE id BETWEEN pgrondo._first_id(t.block, t.mask) AND pgrondo._last_id(t.block, t.mask)
                      AND t.mask & pgrondo._bit(id) <> 0 OFFSET 0) j;
             ELSE 
                RETURN QUERY
                SELECT j.id, j.kind, j.args, t.attempt + 1, t.priority::int, j.enqueued_at, greatest(t.ready_at, j.enqueued_at),
                       CASE WHEN t.traits ?| '{crashes, spent}' THEN pgrondo._claimed_options(j.options, t.traits) ELSE j.options END,
                       NULL::jsonb
                FROM (SELECT * FROM unnest(tickets) WHERE segment = source ORDER BY priority, pgrondo._first_id(block, mask)) t,
                LATERAL (
                    SELECT * FROM pgrondo.job_4
                    WHERE id BETWEEN pgrondo._first_id(t.block, t.mask) AND pgrondo._last_id(t.block, t.mask)
                      AND t.mask & pgrondo._bit(id) <> 0 OFFSET 0) j;
             END IF; END IF; ELSE IF source <= 6 THEN IF source <= 5 THEN 
                RETURN QUERY
                SELECT j.id, j.kind, j.args, t.attempt + 1, t.priority::int, j.enqueued_at, greatest(t.ready_at, j.enqueued_at),
                       CASE WHEN t.traits ?| '{crashes, spent}' THEN pgrondo._claimed_options(j.options, t.traits) ELSE j.options END,
                       NULL::jsonb
                FROM (SELECT * FROM unnest(tickets) WHERE segment = source ORDER BY priority, pgrondo._first_id(block, mask)) t,
                LATERAL (
                    SELECT * FROM pgrondo.job_5
                    WHERE id BETWEEN pgrondo._first_id(t.block, t.mask) AND pgrondo._last_id(t.block, t.mask)
                      AND t.mask & pgrondo._bit(id) <> 0 OFFSET 0) j;
             ELSE 
                RETURN QUERY
                SELECT j.id, j.kind, j.args, t.attempt + 1, t.priority::int, j.enqueued_at, greatest(t.ready_at, j.enqueued_at),
                       CASE WHEN t.traits ?| '{crashes, spent}' THEN pgrondo._claimed_options(j.options, t.traits) ELSE j.options END,
                       NULL::jsonb
                FROM (SELECT * FROM unnest(tickets) WHERE segment = source ORDER BY priority, pgrondo._first_id(block, mask)) t,
                LATERAL (
                    SELECT * FROM pgrondo.job_6
                    WHERE id BETWEEN pgrondo._first_id(t.block, t.mask) AND pgrondo._last_id(t.block, t.mask)
                      AND t.mask & pgrondo._bit(id) <> 0 OFFSET 0) j;
             END IF; ELSE IF source <= 7 THEN 
                RETURN QUERY
                SELECT j.id, j.kind, j.args, t.attempt + 1, t.priority::int, j.enqueued_at, greatest(t.ready_at, j.enqueued_at),
                       CASE WHEN t.traits ?| '{crashes, spent}' THEN pgrondo._claimed_options(j.options, t.traits) ELSE j.options END,
                       NULL::jsonb
                FROM (SELECT * FROM unnest(tickets) WHERE segment = source ORDER BY priority, pgrondo._first_id(block, mask)) t,
                LATERAL (
                    SELECT * FROM pgrondo.job_7
                    WHERE id BETWEEN pgrondo._first_id(t.block, t.mask) AND pgrondo._last_id(t.block, t.mask)
                      AND t.mask & pgrondo._bit(id) <> 0 OFFSET 0) j;
             ELSE 
                RETURN QUERY
                SELECT j.id, j.kind, j.args, t.attempt + 1, t.priority::int, j.enqueued_at, greatest(t.ready_at, j.enqueued_at),
                       CASE WHEN t.traits ?| '{crashes, spent}' THEN pgrondo._claimed_options(j.options, t.traits) ELSE j.options END,
                       NULL::jsonb
                FROM (SELECT * FROM unnest(tickets) WHERE segment = source ORDER BY priority, pgrondo._first_id(block, mask)) t,
                LATERAL (
                    SELECT * FROM pgrondo.job_8
                    WHERE id BETWEEN pgrondo._first_id(t.block, t.mask) AND pgrondo._last_id(t.block, t.mask)
                      AND t.mask & pgrondo._bit(id) <> 0 OFFSET 0) j;
             END IF; END IF; END IF; ELSE IF source <= 12 THEN IF source <= 10 THEN IF source <= 9 THEN 
                RETURN QUERY
                SELECT j.id, j.kind, j.args, t.attempt + 1, t.priority::int, j.enqueued_at, greatest(t.ready_at, j.enqueued_at),
                       CASE WHEN t.traits ?| '{crashes, spent}' THEN pgrondo._claimed_options(j.options, t.traits) ELSE j.options END,
                       NULL::jsonb
                FROM (SELECT * FROM unnest(tickets) WHERE segment = source ORDER BY priority, pgrondo._first_id(block, mask)) t,
                LATERAL (
                    SELECT * FROM pgrondo.job_9
                    WHERE id BETWEEN pgrondo._first_id(t.block, t.mask) AND pgrondo._last_id(t.block, t.mask)
                      AND t.mask & pgrondo._bit(id) <> 0 OFFSET 0) j;
             ELSE 
                RETURN QUERY
                SELECT j.id, j.kind, j.args, t.attempt + 1, t.priority::int, j.enqueued_at, greatest(t.ready_at, j.enqueued_at),
                       CASE WHEN t.traits ?| '{crashes, spent}' THEN pgrondo._claimed_options(j.options, t.traits) ELSE j.options END,
                       NULL::jsonb
                FROM (SELECT * FROM unnest(tickets) WHERE segment = source ORDER BY priority, pgrondo._first_id(block, mask)) t,
                LATERAL (
                    SELECT * FROM pgrondo.job_10
                    WHERE id BETWEEN pgrondo._first_id(t.block, t.mask) AND pgrondo._last_id(t.block, t.mask)
                      AND t.mask & pgrondo._bit(id) <> 0 OFFSET 0) j;
             END IF; ELSE IF source <= 11 THEN 
                RETURN QUERY
                SELECT j.id, j.kind, j.args, t.attempt + 1, t.priority::int, j.enqueued_at, greatest(t.ready_at, j.enqueued_at),
                       CASE WHEN t.traits ?| '{crashes, spent}' THEN pgrondo._claimed_options(j.options, t.traits) ELSE j.options END,
                       NULL::jsonb
                FROM (SELECT * FROM unnest(tickets) WHERE segment = source ORDER BY priority, pgrondo._first_id(block, mask)) t,
                LATERAL (
                    SELECT * FROM pgrondo.job_11
                    WHERE id BETWEEN pgrondo._first_id(t.block, t.mask) AND pgrondo._last_id(t.block, t.mask)
                      AND t.mask & pgrondo._bit(id) <> 0 OFFSET 0) j;
             ELSE 
                RETURN QUERY
                SELECT j.id, j.kind, j.args, t.attempt + 1, t.priority::int, j.enqueued_at, greatest(t.ready_at, j.enqueued_at),
                       CASE WHEN t.traits ?| '{crashes, spent}' THEN pgrondo._claimed_options(j.options, t.traits) ELSE j.options END,
                       NULL::jsonb
                FROM (SELECT * FROM unnest(tickets) WHERE segment = source ORDER BY priority, pgrondo._first_id(block, mask)) t,
                LATERAL (
                    SELECT * FROM pgrondo.job_12
                    WHERE id BETWEEN pgrondo._first_id(t.block, t.mask) AND pgrondo._last_id(t.block, t.mask)
                      AND t.mask & pgrondo._bit(id) <> 0 OFFSET 0) j;
             END IF; END IF; ELSE IF source <= 14 THEN IF source <= 13 THEN 
                RETURN QUERY
                SELECT j.id, j.kind, j.args, t.attempt + 1, t.priority::int, j.enqueued_at, greatest(t.ready_at, j.enqueued_at),
                       CASE WHEN t.traits ?| '{crashes, spent}' THEN pgrondo._claimed_options(j.options, t.traits) ELSE j.options END,
                       NULL::jsonb
                FROM (SELECT * FROM unnest(tickets) WHERE segment = source ORDER BY priority, pgrondo._first_id(block, mask)) t,
                LATERAL (
                    SELECT * FROM pgrondo.job_13
                    WHERE id BETWEEN pgrondo._first_id(t.block, t.mask) AND pgrondo._last_id(t.block, t.mask)
                      AND t.mask & pgrondo._bit(id) <> 0 OFFSET 0) j;
             ELSE 
                RETURN QUERY
                SELECT j.id, j.kind, j.args, t.attempt + 1, t.priority::int, j.enqueued_at, greatest(t.ready_at, j.enqueued_at),
                       CASE WHEN t.traits ?| '{crashes, spent}' THEN pgrondo._claimed_options(j.options, t.traits) ELSE j.options END,
                       NULL::jsonb
                FROM (SELECT * FROM unnest(tickets) WHERE segment = source ORDER BY priority, pgrondo._first_id(block, mask)) t,
                LATERAL (
                    SELECT * FROM pgrondo.job_14
                    WHERE id BETWEEN pgrondo._first_id(t.block, t.mask) AND pgrondo._last_id(t.block, t.mask)
                      AND t.mask & pgrondo._bit(id) <> 0 OFFSET 0) j;
             END IF; ELSE IF source <= 15 THEN 
                RETURN QUERY
                SELECT j.id, j.kind, j.args, t.attempt + 1, t.priority::int, j.enqueued_at, greatest(t.ready_at, j.enqueued_at),
                       CASE WHEN t.traits ?| '{crashes, spent}' THEN pgrondo._claimed_options(j.options, t.traits) ELSE j.options END,
                       NULL::jsonb
                FROM (SELECT * FROM unnest(tickets) WHERE segment = source ORDER BY priority, pgrondo._first_id(block, mask)) t,
                LATERAL (
                    SELECT * FROM pgrondo.job_15
                    WHERE id BETWEEN pgrondo._first_id(t.block, t.mask) AND pgrondo._last_id(t.block, t.mask)
                      AND t.mask & pgrondo._bit(id) <> 0 OFFSET 0) j;
             ELSE 
                RETURN QUERY
                SELECT j.id, j.kind, j.args, t.attempt + 1, t.priority::int, j.enqueued_at, greatest(t.ready_at, j.enqueued_at),
                       CASE WHEN t.traits ?| '{crashes, spent}' THEN pgrondo._claimed_options(j.options, t.traits) ELSE j.options END,
                       NULL::jsonb
                FROM (SELECT * FROM unnest(tickets) WHERE segment = source ORDER BY priority, pgrondo._first_id(block, mask)) t,
                LATERAL (
                    SELECT * FROM pgrondo.job_16
                    WHERE id BETWEEN pgrondo._first_id(t.block, t.mask) AND pgrondo._last_id(t.block, t.mask)
                      AND t.mask & pgrondo._bit(id) <> 0 OFFSET 0) j;
             END IF; END IF; END IF; END IF;
        END LOOP;
    END IF;
    RETURN NEXT ROW(NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, served.status)::pgrondo.claimed;
END $$;

COMMENT ON FUNCTION pgrondo.claim(queue text, worker uuid, lease bigint, max_jobs integer, options jsonb) IS 'Part of the job queue';

CREATE FUNCTION pgrondo.close_batch(id bigint) RETURNS void
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET max_parallel_workers_per_gather TO '0'
    SET plan_cache_mode TO 'force_generic_plan'
    SET extra_float_digits TO '1'
    AS $$
DECLARE
    b pgrondo.batch;
BEGIN
    UPDATE pgrondo.batch x SET closed_at = coalesce(closed_at, clock_timestamp()) WHERE x.id = close_batch.id RETURNING * INTO b;
    IF NOT FOUND THEN
        PERFORM pgrondo._refuse_unknown_batch(id);
    END IF;
    PERFORM pgrondo._recheck(q, jsonb_build_object('batch', b.id))
    FROM unnest(coalesce((SELECT array_agg(DISTINCT queue) FROM pgrondo.blocked x WHERE x.id IN (b.on_success, b.on_end)), '{default}')) q;
END $$;

COMMENT ON FUNCTION pgrondo.close_batch(id bigint) IS 'Part of the job queue';

CREATE FUNCTION pgrondo.complete(lease bigint, id bigint, result jsonb DEFAULT NULL::jsonb) RETURNS void
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET max_parallel_workers_per_gather TO '0'
    SET plan_cache_mode TO 'force_generic_plan'
    SET extra_float_digits TO '1'
    AS $$
DECLARE
    t pgrondo.ticket := pgrondo._require_lease(lease, id);
BEGIN
    IF t.mask <> pgrondo._bit(id) THEN
        PERFORM pgrondo._refuse(format('job %s shares its ticket with other jobs, which this transaction would hold up', id),
            'Call isolate, and commit that, before the transaction begins.');
    END IF;
    PERFORM pgrondo._check_size(result, 'a result');
    PERFORM pgrondo._settle(ARRAY[pgrondo._judge(pgrondo._remove(t, t.mask), jsonb_build_object('outcome', 'completed', 'result', result))]);
END $$;

COMMENT ON FUNCTION pgrondo.complete(lease bigint, id bigint, result jsonb) IS 'Part of the job queue';

CREATE FUNCTION pgrondo.configure(name text, value text) RETURNS void
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET max_parallel_workers_per_gather TO '0'
    SET plan_cache_mode TO 'force_generic_plan'
    SET extra_float_digits TO '1'
    AS $$
DECLARE
    old CONSTANT interval := pgrondo._period('retention');
BEGIN
    PERFORM pgrondo._check_choice(name, '{retention, dead_retention, reclaim, snapshot_grace}', 'setting');
    IF name = 'reclaim' THEN
        PERFORM pgrondo._check_choice(value, '{truncate, delete}', 'way to reclaim');
    ELSIF (name, value) IS DISTINCT FROM ('dead_retention', 'forever') THEN
        IF pgrondo._seconds(coalesce(to_jsonb(value), 'null'), name) < 1 AND name = 'retention' THEN
            PERFORM pgrondo._refuse('retention must be at least 1s');
        END IF;
    END IF;
    PERFORM pgrondo._store_setting(name, value);
    IF pgrondo._period('retention') > old THEN
        UPDATE pgrondo.segment SET state = 'sealed', retired_at = NULL, carry_from = NULL WHERE state = 'retired';
    END IF;
END $$;

COMMENT ON FUNCTION pgrondo.configure(name text, value text) IS 'Part of the job queue';

CREATE FUNCTION pgrondo.configure_queue(queue text, settings jsonb) RETURNS void
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET max_parallel_workers_per_gather TO '0'
    SET plan_cache_mode TO 'force_generic_plan'
    SET extra_float_digits TO '1'
    AS $$
DECLARE
    old CONSTANT pgrondo.queue := pgrondo._lock_settings(queue);
    new pgrondo.queue := old;
    setting text;
    value jsonb;
BEGIN
    PERFORM pgrondo._check_keys(coalesce(settings, 'null'), '{key_limit, max_running, rate, burst, rate_limits, low_priority_share}', 'queue setting');
    FOR setting, value IN SELECT s.key, nullif(s.value, 'null') FROM jsonb_each(settings) s LOOP
        CASE setting
            WHEN 'key_limit' THEN new.key_limit := pgrondo._integer(value, setting, 1, 1000000000);
            WHEN 'max_running' THEN new.max_running := pgrondo._integer(value, setting, 1, 1000000000);
            WHEN 'burst' THEN new.burst := pgrondo._integer(value, setting, 1, 1000000000);
            WHEN 'rate_limits' THEN new.rate_limits := pgrondo._check_rate_limits(pgrondo._text_list(value, setting));
            WHEN 'rate' THEN
                new.rate := value #>> '{}';
                PERFORM pgrondo._per_second(new.rate);
            WHEN 'low_priority_share' THEN
                IF value NOT BETWEEN '0' AND '0.5' THEN
                    PERFORM pgrondo._refuse(format('low_priority_share must be a number from 0 to 0.5, not %s', pgrondo._shown(value)));
                END IF;
                new.low_priority_share := round(value::numeric, 9);
        END CASE;
    END LOOP;
    IF new.rate IS NULL AND settings -> 'burst' <> 'null' THEN
        PERFORM pgrondo._refuse('burst needs a rate');
    END IF;

    UPDATE pgrondo.queue SET key_limit = new.key_limit, max_running = new.max_running, rate = new.rate,
        burst = CASE WHEN new.rate IS NOT NULL THEN new.burst END, rate_limits = new.rate_limits, low_priority_share = new.low_priority_share
    WHERE name = old.name;
    IF old.max_running IS NULL THEN
        -- Claims list their leases only while there is a cap, so a list from an earlier cap is short.
        DELETE FROM pgrondo.bucket WHERE name = 'running:' || queue;
    END IF;
    IF new.key_limit IS DISTINCT FROM old.key_limit THEN
        PERFORM pgrondo._recheck(queue, '{"all_keys": true}');
    END IF;
    PERFORM pgrondo._queue_changed(queue);
END $$;

COMMENT ON FUNCTION pgrondo.configure_queue(queue text, settings jsonb) IS 'Part of the job queue';

CREATE FUNCTION pgrondo.control_channel() RETURNS text
    LANGUAGE sql STABLE SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET max_parallel_workers_per_gather TO '0'
    SET plan_cache_mode TO 'force_generic_plan'
    SET extra_float_digits TO '1'
    AS $$
    SELECT 'pgrondo_' || 'pgrondo.ready'::regclass::oid
$$;

COMMENT ON FUNCTION pgrondo.control_channel() IS 'Part of the job queue';

CREATE FUNCTION pgrondo.create_batch(options jsonb DEFAULT '{}'::jsonb) RETURNS bigint
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET max_parallel_workers_per_gather TO '0'
    SET plan_cache_mode TO 'force_generic_plan'
    SET extra_float_digits TO '1'
    AS $$
DECLARE
    new_id bigint;
BEGIN
    options := pgrondo._given(options, '{name, on_success, on_end}', 'batch option');
    IF options ? 'name' THEN
        PERFORM pgrondo._check_name(pgrondo._text(options -> 'name', 'name'), 'batch''s name');
    END IF;
    new_id := nextval('pgrondo.job_id');
    INSERT INTO pgrondo.batch (id, name, created_at, on_success, on_end)
    VALUES (new_id, options ->> 'name', clock_timestamp(), pgrondo._enqueue_callback(options -> 'on_success', 'on_success'),
            pgrondo._enqueue_callback(options -> 'on_end', 'on_end'));
    UPDATE pgrondo.blocked SET traits = pgrondo._with(traits, jsonb_build_object('awaits', new_id))
    WHERE id = ANY ((SELECT ARRAY[b.on_success, b.on_end] FROM pgrondo.batch b WHERE b.id = new_id)::bigint[]);
    RETURN new_id;
END $$;

COMMENT ON FUNCTION pgrondo.create_batch(options jsonb) IS 'Part of the job queue';

CREATE FUNCTION pgrondo.dead_causes(filter jsonb DEFAULT '{}'::jsonb) RETURNS TABLE(cause text, queue text, kind text, jobs bigint, first_at timestamp with time zone, last_at timestamp with time zone, example_id bigint, example_error text)
    LANGUAGE plpgsql STABLE SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET max_parallel_workers_per_gather TO '0'
    SET plan_cache_mode TO 'force_generic_plan'
    SET extra_float_digits TO '1'
    AS $$
DECLARE
    f CONSTANT pgrondo.job_filter := pgrondo._filter(filter);
BEGIN
    RETURN QUERY
    SELECT g.*, (SELECT d.error FROM pgrondo.dead d WHERE d.id = g.example) FROM (
        SELECT d.cause, d.queue, d.kind, count(*), min(d.died_at), max(d.died_at), max(d.id) AS example FROM pgrondo.dead d
        WHERE (f.queue IS NULL OR d.queue = f.queue) AND (f.kind IS NULL OR d.kind = f.kind) AND (f.cause IS NULL OR d.cause = f.cause)
          AND (f.key IS NULL OR d.traits ->> 'key' = f.key) AND (f.batch IS NULL OR (d.traits -> 'batch')::bigint = f.batch)
          AND (f.error IS NULL OR pgrondo._contains(d.error, f.error)) AND (f.ids IS NULL OR d.id = ANY (f.ids))
          AND (num_nonnulls(f.since, f.until, f.search) = 0 OR EXISTS (SELECT FROM pgrondo._matching_rows(d.segment, f, d.id, d.id)))
        GROUP BY 1, 2, 3 ORDER BY 4 DESC, 6 DESC LIMIT 1000) g;
END $$;

COMMENT ON FUNCTION pgrondo.dead_causes(filter jsonb) IS 'Part of the job queue';

CREATE FUNCTION pgrondo.doorbell(queue text) RETURNS text
    LANGUAGE sql STABLE SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET max_parallel_workers_per_gather TO '0'
    SET plan_cache_mode TO 'force_generic_plan'
    SET extra_float_digits TO '1'
    AS $$
    SELECT 'pgrondo_' || 'pgrondo.ready'::regclass::oid || '_' || pgrondo._bell_key(queue)
$$;

COMMENT ON FUNCTION pgrondo.doorbell(queue text) IS 'Part of the job queue';

CREATE FUNCTION pgrondo.drop_rate_limit(name text) RETURNS boolean
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET max_parallel_workers_per_gather TO '0'
    SET plan_cache_mode TO 'force_generic_plan'
    SET extra_float_digits TO '1'
    AS $$
DECLARE
    users text;
BEGIN
    -- An older snapshot would miss a queue that has begun to use it.
    PERFORM pgrondo._require_read_committed('drop_rate_limit');
    DELETE FROM pgrondo.rate_limit r WHERE r.name = drop_rate_limit.name;
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    SELECT string_agg(to_jsonb(q.name)::text, ', ') INTO users FROM pgrondo.queue q WHERE drop_rate_limit.name = ANY (q.rate_limits);
    IF users IS NOT NULL THEN
        PERFORM pgrondo._refuse(format('the rate limit %s is used by %s', to_jsonb(name), users), 'Take it out of their rate_limits first.');
    END IF;
    DELETE FROM pgrondo.bucket b WHERE b.name = 'shared:' || drop_rate_limit.name;
    RETURN true;
END $$;

COMMENT ON FUNCTION pgrondo.drop_rate_limit(name text) IS 'Part of the job queue';

CREATE FUNCTION pgrondo.enqueue(kind text, args jsonb DEFAULT '{}'::jsonb, queue text DEFAULT 'default'::text, options jsonb DEFAULT '{}'::jsonb) RETURNS bigint
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
DECLARE
    segment smallint := pgrondo._open_segment();
    at timestamptz := clock_timestamp();
    id bigint;
    rang boolean;
BEGIN
    IF options = '{}' AND pg_column_size(args) <= 2048 AND pgrondo._is_name(kind) AND pgrondo._is_name(queue) THEN
        id := pgrondo._insert_job(segment, at, queue, kind, args, NULL);
        INSERT INTO pgrondo.ready (first_id, block, mask, ready_at, lane, segment, queue)
        VALUES (id, id >> 6, pgrondo._bit(id), at, 3, segment, queue);
        rang := pgrondo._ring(queue);
        RETURN id;
    END IF;
    RETURN pgrondo._enqueue_pinned(kind, args, queue, options);
END $$;

COMMENT ON FUNCTION pgrondo.enqueue(kind text, args jsonb, queue text, options jsonb) IS 'Part of the job queue';

CREATE FUNCTION pgrondo.enqueue_jobs(jobs jsonb) RETURNS TABLE(id bigint, duplicate boolean)
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET max_parallel_workers_per_gather TO '0'
    SET plan_cache_mode TO 'force_generic_plan'
    SET extra_float_digits TO '1'
    AS $$
DECLARE
    at CONSTANT timestamptz := clock_timestamp();
    job jsonb;
    shape jsonb;
    options jsonb;
    common jsonb;
    special boolean;
    pending pgrondo.job_0[] := '{}';
BEGIN
    FOR job IN SELECT jsonb_array_elements(pgrondo._array(coalesce(jobs, 'null'), 'jobs')) LOOP
        IF jsonb_typeof(job) <> 'object' THEN
            PERFORM pgrondo._check_job(job);
        END IF;
        -- Most jobs differ from the one before only in their args and options.
        IF job - '{args, options}'::text[] IS DISTINCT FROM shape - 'options' THEN
            PERFORM pgrondo._check_job(job);
        END IF;
        IF shape IS NULL OR job -> 'options' IS DISTINCT FROM shape -> 'options' THEN
            options := pgrondo._options(job -> 'options');
        END IF;
        shape := job - 'args';

        special := options ?| '{unique_key, after}' OR coalesce(pg_column_size(job -> 'args'), 0) > 65536;
        IF cardinality(pending) > 0 AND (special OR cardinality(pending) >= 5000
            OR (options -> 'batch', options -> 'notify') IS DISTINCT FROM (common -> 'batch', common -> 'notify')) THEN
            RETURN QUERY SELECT unnest(pgrondo._enqueue_each(pending, common)), false;
            pending := '{}';
        END IF;
        IF special THEN
            RETURN QUERY SELECT * FROM pgrondo._enqueue_one(job ->> 'kind', job -> 'args', coalesce(job ->> 'queue', 'default'), options);
        ELSE
            common := options;
            pending := pending || ROW(NULL, at, coalesce(job ->> 'queue', 'default'), job ->> 'kind', coalesce(job -> 'args', '{}'),
                                      pgrondo._stored_options(options))::pgrondo.job_0;
        END IF;
    END LOOP;
    IF cardinality(pending) > 0 THEN
        RETURN QUERY SELECT unnest(pgrondo._enqueue_each(pending, common)), false;
    END IF;
END $$;

COMMENT ON FUNCTION pgrondo.enqueue_jobs(jobs jsonb) IS 'Part of the job queue';

CREATE FUNCTION pgrondo.enqueue_many(kind text, args jsonb[], queue text DEFAULT 'default'::text, options jsonb DEFAULT '{}'::jsonb) RETURNS bigint[]
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET max_parallel_workers_per_gather TO '0'
    SET plan_cache_mode TO 'force_generic_plan'
    SET extra_float_digits TO '1'
    AS $$
DECLARE
    segment CONSTANT smallint := pgrondo._open_segment();
    at timestamptz;
    largest int;
    ids bigint[];
    low bigint;
    high bigint;
    rang boolean;
BEGIN
    IF NOT (pgrondo._is_name(kind) AND pgrondo._is_name(queue)) THEN
        PERFORM pgrondo._check_names(kind, queue);
    END IF;
    options := pgrondo._options(options);
    IF coalesce(cardinality(args), 0) = 0 THEN
        RETURN '{}';
    END IF;
    largest := (SELECT max(pg_column_size(a)) FROM (SELECT unnest(args) AS a) given);
    IF options ? 'unique_key' OR largest > 65536 THEN
        RETURN ARRAY(SELECT (pgrondo._enqueue_one(kind, a, queue, options)).id FROM unnest(args) a);
    END IF;
    at := clock_timestamp();
    ids := pgrondo._insert_alike(segment, at, queue, kind, args, pgrondo._stored_options(options));
    low := ids[1];
    high := ids[cardinality(ids)];
    -- Unless another producer drew ids meanwhile, the masks follow from the two ends.
    IF options = '{}' AND largest <= 2048 AND high - low = cardinality(ids) - 1 THEN
        INSERT INTO pgrondo.ready (first_id, block, mask, ready_at, lane, segment, queue)
        SELECT first_id, block, (-1::bigint << (first_id & 63)::int) & ~(-2::bigint << least(high - block * 64, 63)::int), at, 3, segment, queue
        FROM generate_series(low >> 6, high >> 6) block, greatest(low, block * 64) first_id;
        rang := pgrondo._ring(queue);
    ELSE
        PERFORM pgrondo._admit(ARRAY(
            SELECT pgrondo._new_ticket(m.block, m.mask, queue, segment, options, at, largest) FROM pgrondo._masks(ids) m), options);
    END IF;
    RETURN ids;
END $$;

COMMENT ON FUNCTION pgrondo.enqueue_many(kind text, args jsonb[], queue text, options jsonb) IS 'Part of the job queue';

CREATE FUNCTION pgrondo.erase(id bigint) RETURNS boolean
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET max_parallel_workers_per_gather TO '0'
    SET plan_cache_mode TO 'force_generic_plan'
    SET extra_float_digits TO '1'
    AS $_$
DECLARE
    source smallint;
BEGIN
    PERFORM pgrondo._lock_upkeep('erase');
    UPDATE pgrondo.dead d SET error = 'erased', cause = 'erased' WHERE d.id = erase.id;
    IF EXISTS (SELECT FROM pgrondo._ticket_of(id) WHERE place <> 'dead') THEN
        PERFORM pgrondo._refuse(format('job %s is live, so it cannot be erased', id), 'Cancel it first, or wait until it ends.');
    END IF;
    SELECT s.segment INTO source FROM pgrondo.segment s, pgrondo._job_rows(s.segment, ARRAY[id]);
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    EXECUTE format($erase$UPDATE pgrondo.job_%s SET args = 'null', options = nullif(options - 'meta', '{}') WHERE id = $1$erase$, source) USING id;
    -- A shared row keeps its error for the other jobs.
    EXECUTE format($erase$
        WITH old AS (DELETE FROM pgrondo.attempt_%1$s WHERE block = $1 AND mask & $2 <> 0 RETURNING *)
        INSERT INTO pgrondo.attempt_%1$s
        SELECT block, $2, started_at, ended_at, retry_at, worker, attempt, final, outcome, NULL, NULL FROM old
        UNION ALL
        SELECT block, mask & ~$2, started_at, ended_at, retry_at, worker, attempt, final, outcome, error, result FROM old WHERE mask <> $2
    $erase$, source) USING id >> 6, pgrondo._bit(id);
    PERFORM pgrondo._forget_state(ARRAY[id]);
    RETURN true;
END $_$;

COMMENT ON FUNCTION pgrondo.erase(id bigint) IS 'Part of the job queue';

CREATE FUNCTION pgrondo.explain(id bigint) RETURNS TABLE(reason text, detail text)
    LANGUAGE plpgsql STABLE SECURITY DEFINER ROWS 1
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET max_parallel_workers_per_gather TO '0'
    SET plan_cache_mode TO 'force_generic_plan'
    SET extra_float_digits TO '1'
    AS $$
DECLARE
    j pgrondo.jobs;
    t record;
    settings pgrondo.queue;
    key_reason text;
    key_detail text;
    put_back boolean;
BEGIN
    SELECT * INTO j FROM pgrondo._look_up(ARRAY[id]);
    IF NOT FOUND THEN
        RETURN;
    END IF;
    SELECT * INTO t FROM pgrondo._ticket_of(id);
    SELECT * INTO settings FROM pgrondo.queue WHERE name = j.queue;
    put_back := coalesce(t.traits ? 'put_back', false);

    IF j.finished_at IS NOT NULL THEN
        reason := 'finished';
        detail := concat(format('It ended %s at %s, after %s attempt%s', j.state, pgrondo._at(j.finished_at), j.attempt,
                                CASE WHEN j.attempt <> 1 THEN 's' END), coalesce(': ' || left(j.error, 200), '.'));
    ELSIF j.state = 'running' THEN
        SELECT 'running', concat(format('Attempt %s of %s has been running since %s on worker %s', j.attempt, j.max_attempts,
                                        pgrondo._at(r.started_at), r.worker), ' (' || (w.info ->> 'host') || ')', '.',
            CASE WHEN r.traits ? 'cancel' THEN ' It has been asked to stop.' END,
            CASE WHEN w.beat_at + w.lease < clock_timestamp() THEN ' That worker has stopped reporting, so the job will be rescued.' END)
        INTO reason, detail FROM pgrondo.running r LEFT JOIN pgrondo.worker w ON w.id = r.worker
        WHERE r.block = j.id >> 6 AND r.mask & pgrondo._bit(j.id) <> 0;
    ELSIF put_back THEN
        SELECT * INTO reason, detail FROM pgrondo._explain_workers(j, true);
    END IF;
    IF reason IS NULL THEN
        SELECT * INTO reason, detail FROM pgrondo._explain_wait(j, t.place, t.why, t.traits, t.ready_at);
    END IF;
    IF reason IS NULL AND settings.paused_at IS NOT NULL THEN
        reason := 'paused';
        detail := concat(format('The queue %s was paused by %s at %s', to_jsonb(j.queue), settings.paused_by, pgrondo._at(settings.paused_at)),
                         coalesce(': ' || settings.pause_reason, '.'));
    END IF;
    IF reason IS NULL THEN
        SELECT * INTO reason, detail FROM pgrondo._explain_workers(j, false);
    END IF;
    IF reason IS NULL AND j.key IS NOT NULL THEN
        SELECT * INTO key_reason, key_detail FROM pgrondo._explain_key(j, coalesce((t.traits -> 'key_limit')::int, settings.key_limit));
        SELECT key_reason, key_detail INTO reason, detail WHERE key_reason = 'key_limit';
    END IF;
    IF reason IS NULL AND settings.name IS NOT NULL THEN
        SELECT * INTO reason, detail FROM pgrondo._explain_limits(settings);
    END IF;
    IF reason IS NULL THEN
        SELECT key_reason, key_detail INTO reason, detail;
    END IF;
    IF reason IS NULL THEN
        SELECT * INTO reason, detail FROM pgrondo._explain_line(j);
    END IF;
    RETURN NEXT;
END $$;

COMMENT ON FUNCTION pgrondo.explain(id bigint) IS 'Part of the job queue';

CREATE FUNCTION pgrondo.fall_asleep(queue text) RETURNS boolean
    LANGUAGE plpgsql STRICT SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET max_parallel_workers_per_gather TO '0'
    SET plan_cache_mode TO 'force_generic_plan'
    SET extra_float_digits TO '1'
    AS $$
DECLARE
    key int := pgrondo._bell_key(queue);
BEGIN
    PERFORM pg_advisory_lock_shared('pgrondo.timer'::regclass::int, key);
    RETURN pgrondo._is_free('pgrondo.ready', key);
END $$;

COMMENT ON FUNCTION pgrondo.fall_asleep(queue text) IS 'Part of the job queue';

CREATE FUNCTION pgrondo.finish(leases bigint[], ids bigint[], outcomes jsonb[] DEFAULT NULL::jsonb[]) RETURNS TABLE(id bigint, status text)
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET max_parallel_workers_per_gather TO '0'
    SET plan_cache_mode TO 'force_generic_plan'
    SET extra_float_digits TO '1'
    AS $$
DECLARE
    held record;
    t pgrondo.ticket;
    one pgrondo.ticket;
    judged pgrondo.ticket[] := '{}';
    emptied tid[] := '{}';
    done int := 0;
    i bigint;
BEGIN
    IF cardinality(leases) IS DISTINCT FROM cardinality(ids) OR cardinality(outcomes) <> cardinality(ids) THEN
        PERFORM pgrondo._refuse('finish needs leases, ids and outcomes of the same length');
    END IF;
    IF outcomes IS NOT NULL THEN
        -- They are read by position, and a slice starts at 1 whatever bounds the driver sent.
        ids := ids[:];
        outcomes := outcomes[:];
    END IF;
    -- A locked ticket is skipped, or one handler's transaction would hold up the whole batch.
    FOR held IN
        SELECT r.ticket, asked.mask, asked.reports FROM (
            SELECT a.lease, a.id >> 6 AS block, bit_or(pgrondo._bit(a.id)) AS mask,
                   array_agg(a.n) FILTER (WHERE a.outcome <> 'null') AS reports
            FROM unnest(leases, ids, outcomes) WITH ORDINALITY a (lease, id, outcome, n) GROUP BY 1, 2
        ) asked, LATERAL (
            SELECT pgrondo._ticket(block, mask, queue, priority, segment, attempt, traits, ready_at, NULL, 'running', ctid,
                                   lease, worker, started_at) AS ticket
            FROM pgrondo.running r WHERE r.lease = asked.lease AND r.block = asked.block AND r.mask & asked.mask <> 0
            FOR UPDATE SKIP LOCKED
        ) r
    LOOP
        t := held.ticket;
        IF t.mask & ~held.mask = 0 THEN
            emptied := emptied || t.address;
        ELSE
            t := pgrondo._remove(t, held.mask);
        END IF;
        done := done + pgrondo._count(t.mask);
        IF held.reports IS NOT NULL THEN
            FOREACH i IN ARRAY held.reports LOOP
                CONTINUE WHEN t.mask & pgrondo._bit(ids[i]) = 0;
                one := t;
                one.mask := pgrondo._bit(ids[i]);
                t.mask := t.mask & ~one.mask;
                judged := judged || pgrondo._judge(one, outcomes[i]);
            END LOOP;
        END IF;
        IF t.mask <> 0 THEN
            t.outcome := 'completed';
            t.attempt := t.attempt + 1;
            judged := judged || t;
        END IF;
    END LOOP;
    IF cardinality(emptied) > 0 THEN
        DELETE FROM pgrondo.running WHERE ctid = ANY (emptied);
    END IF;
    IF done > 0 THEN
        PERFORM pgrondo._settle(judged);
    END IF;

    -- A new snapshot: a cancel may have moved a job to a ticket that the first one could not see.
    IF done < cardinality(ids) THEN
        RETURN QUERY
        SELECT missed.id, CASE WHEN pgrondo._holds(missed.lease, missed.id) THEN 'locked' ELSE 'stale' END
        FROM (SELECT a.lease, a.id FROM unnest(leases, ids) a (lease, id)
              EXCEPT SELECT j.lease, x.id FROM unnest(judged) j, pgrondo._ids(j.block, j.mask) x) missed;
    END IF;
END $$;

COMMENT ON FUNCTION pgrondo.finish(leases bigint[], ids bigint[], outcomes jsonb[]) IS 'Part of the job queue';

CREATE FUNCTION pgrondo.fire_schedules() RETURNS double precision
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET max_parallel_workers_per_gather TO '0'
    SET plan_cache_mode TO 'force_generic_plan'
    SET extra_float_digits TO '1'
    AS $$
DECLARE
    next_bell float8;
BEGIN
    IF to_regprocedure('pgrondo._ring_pgmq_bells()') IS NOT NULL THEN
        next_bell := pgrondo._ring_pgmq_bells();
    END IF;
    RETURN least(pgrondo._fire_schedules(clock_timestamp()), next_bell);
END $$;

COMMENT ON FUNCTION pgrondo.fire_schedules() IS 'Part of the job queue';

CREATE FUNCTION pgrondo.grant_access(role name, access text) RETURNS void
    LANGUAGE plpgsql
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
DECLARE
    names text[];
    statement text;
BEGIN
    PERFORM pgrondo._check_choice(access, '{producer, worker, reader, operator}', 'access');
    IF NOT EXISTS (SELECT FROM pg_roles WHERE rolname = role) THEN
        PERFORM pgrondo._refuse(format('there is no role %s', to_jsonb(role)), 'Create it first, with CREATE ROLE.');
    END IF;
    names := ARRAY(SELECT s.name FROM pgrondo._surface() s WHERE s.access IN ('anyone', grant_access.access)
        OR (s.access = 'producer' AND grant_access.access <> 'reader') OR (s.access = 'reader' AND grant_access.access = 'operator'));
    EXECUTE format('GRANT USAGE ON SCHEMA %s TO %I', pgrondo._namespace(), role);
    FOR statement IN
        SELECT format('GRANT EXECUTE ON ROUTINE %s TO %I', oid::regprocedure, role) FROM pg_proc
        WHERE pronamespace = pgrondo._namespace() AND proname = ANY (names) AND obj_description(oid, 'pg_proc') = 'Part of the job queue'
        UNION ALL
        SELECT format('GRANT SELECT ON %s TO %I', oid::regclass, role) FROM pg_class
        WHERE relnamespace = pgrondo._namespace() AND relname = ANY (names) AND relkind IN ('r', 'v')
    LOOP
        EXECUTE statement;
    END LOOP;
END $$;

COMMENT ON FUNCTION pgrondo.grant_access(role name, access text) IS 'Part of the job queue';

CREATE FUNCTION pgrondo.has_work(queues text[]) RETURNS text[]
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET max_parallel_workers_per_gather TO '0'
    SET plan_cache_mode TO 'force_generic_plan'
    SET extra_float_digits TO '1'
    AS $$
BEGIN
    PERFORM pgrondo._require_read_committed('has_work');
    RETURN ARRAY(SELECT q FROM unnest(queues) q
                 WHERE CASE WHEN pgrondo._is_name(q) THEN ((pgrondo._serve_queue(q, NULL, 0, 1)).status -> 'more')::boolean END);
END $$;

COMMENT ON FUNCTION pgrondo.has_work(queues text[]) IS 'Part of the job queue';

CREATE FUNCTION pgrondo.heartbeat(worker uuid, leases bigint[] DEFAULT '{}'::bigint[], info jsonb DEFAULT '{}'::jsonb) RETURNS jsonb
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET max_parallel_workers_per_gather TO '0'
    SET plan_cache_mode TO 'force_generic_plan'
    SET extra_float_digits TO '1'
    AS $$
DECLARE
    at CONSTANT timestamptz := clock_timestamp();
    me pgrondo.worker;
    report jsonb;
BEGIN
    info := coalesce(info, '{}');
    IF worker IS NULL OR jsonb_typeof(info) <> 'object' THEN
        PERFORM pgrondo._refuse('a heartbeat needs a worker, and info that is an object');
    END IF;
    INSERT INTO pgrondo.worker AS w (id, started_at, beat_at, lease, grace, upkeep, leases, queues, kinds, info)
    VALUES (worker, at, at,
        make_interval(secs => coalesce(pgrondo._seconds(nullif(info -> 'lease', 'null'), 'lease'), 30)),
        make_interval(secs => coalesce(pgrondo._seconds(nullif(info -> 'grace', 'null'), 'grace'), 0)),
        coalesce(info -> 'upkeep' = 'true', false), array_remove(coalesce(leases, '{}'), NULL),
        coalesce(pgrondo._text_list(nullif(info -> 'queues', 'null'), 'queues'), '{}'),
        pgrondo._text_list(nullif(info -> 'kinds', 'null'), 'kinds'),
        info - '{lease, grace, upkeep, queues, kinds, progress}'::text[])
    ON CONFLICT (id) DO UPDATE SET
        reconnected_at = CASE WHEN at > w.beat_at + w.lease * 0.6 THEN at ELSE w.reconnected_at END,
        beat_at = at, lease = excluded.lease, grace = excluded.grace, held_at_death = NULL, upkeep = excluded.upkeep,
        leases = excluded.leases, queues = excluded.queues, kinds = excluded.kinds, info = excluded.info
    RETURNING w.* INTO me;

    IF jsonb_typeof(info -> 'progress') = 'array' THEN
        FOR report IN SELECT jsonb_array_elements(info -> 'progress') LOOP
            PERFORM pgrondo._report_progress(report);
        END LOOP;
    END IF;

    RETURN (
        SELECT jsonb_build_object(
            'cancel', ARRAY(SELECT j.id FROM pgrondo.running r, pgrondo._ids(r.block, r.mask) j
                            WHERE r.lease = ANY (me.leases) AND r.traits ? 'cancel'),
            'lost', ARRAY(SELECT unnest(me.leases) EXCEPT SELECT r.lease FROM pgrondo.running r WHERE r.lease = ANY (me.leases)),
            'upkeep', me.upkeep AND NOT bool_or(w.upkeep AND w.beat_at + w.lease > at AND (w.started_at, w.id) < (me.started_at, me.id)),
            'rescue', bool_or(greatest(w.beat_at, pgrondo._reachable_since(me.reconnected_at)) + w.lease < at))
        FROM pgrondo.worker w);
END $$;

COMMENT ON FUNCTION pgrondo.heartbeat(worker uuid, leases bigint[], info jsonb) IS 'Part of the job queue';

CREATE FUNCTION pgrondo.hold_upkeep(duration text DEFAULT NULL::text) RETURNS void
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET max_parallel_workers_per_gather TO '0'
    SET plan_cache_mode TO 'force_generic_plan'
    SET extra_float_digits TO '1'
    AS $$
BEGIN
    PERFORM pgrondo._store_setting('held_until', pgrondo._utc_json(
        coalesce(clock_timestamp() + make_interval(secs => pgrondo._seconds(to_jsonb(duration), 'the hold')), 'infinity')) #>> '{}');
END $$;

COMMENT ON FUNCTION pgrondo.hold_upkeep(duration text) IS 'Part of the job queue';

CREATE FUNCTION pgrondo.isolate(lease bigint, id bigint) RETURNS boolean
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET max_parallel_workers_per_gather TO '0'
    SET plan_cache_mode TO 'force_generic_plan'
    SET extra_float_digits TO '1'
    AS $$
DECLARE
    t pgrondo.ticket := pgrondo._lock_leased(lease, id);
BEGIN
    IF t.mask <> pgrondo._bit(id) THEN
        PERFORM pgrondo._split(t, pgrondo._bit(id), NULL);
    END IF;
    RETURN t.block IS NOT NULL;
END $$;

COMMENT ON FUNCTION pgrondo.isolate(lease bigint, id bigint) IS 'Part of the job queue';

CREATE FUNCTION pgrondo.job(id bigint) RETURNS SETOF pgrondo.jobs
    LANGUAGE plpgsql STABLE SECURITY DEFINER ROWS 1
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET max_parallel_workers_per_gather TO '0'
    SET plan_cache_mode TO 'force_generic_plan'
    SET extra_float_digits TO '1'
    AS $$
BEGIN
    RETURN QUERY SELECT * FROM pgrondo._look_up(ARRAY[id]);
END $$;

COMMENT ON FUNCTION pgrondo.job(id bigint) IS 'Part of the job queue';

CREATE FUNCTION pgrondo.leave(worker uuid) RETURNS void
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET max_parallel_workers_per_gather TO '0'
    SET plan_cache_mode TO 'force_generic_plan'
    SET extra_float_digits TO '1'
    AS $$
BEGIN
    PERFORM pgrondo._take_back(ARRAY(SELECT ctid FROM pgrondo.running r WHERE r.worker = leave.worker FOR UPDATE SKIP LOCKED),
                               '{"outcome": "released"}');
    DELETE FROM pgrondo.worker w WHERE w.id = leave.worker;
END $$;

COMMENT ON FUNCTION pgrondo.leave(worker uuid) IS 'Part of the job queue';

CREATE FUNCTION pgrondo.list_jobs(filter jsonb DEFAULT '{}'::jsonb) RETURNS jsonb
    LANGUAGE plpgsql STABLE SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET max_parallel_workers_per_gather TO '0'
    SET plan_cache_mode TO 'force_generic_plan'
    SET extra_float_digits TO '1'
    AS $$
DECLARE
    f CONSTANT pgrondo.job_filter := pgrondo._filter(filter);
    page CONSTANT record := pgrondo._search(f, f.page_size);
BEGIN
    RETURN jsonb_build_object('jobs', ARRAY(SELECT pgrondo._abridged(j) FROM pgrondo._look_up(page.ids) j ORDER BY j.id DESC), 'next', page.next);
END $$;

COMMENT ON FUNCTION pgrondo.list_jobs(filter jsonb) IS 'Part of the job queue';

CREATE PROCEDURE pgrondo.maintain()
    LANGUAGE plpgsql
    AS $$
DECLARE
    phase int := 1;
    more boolean;
BEGIN
    FOR step IN 1..100000 LOOP
        COMMIT;
        SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
        more := CASE phase
            WHEN 1 THEN pgrondo.rescue() > 0
            WHEN 2 THEN coalesce(pgrondo.fire_schedules() <= 0, false) AND step < 1000
            WHEN 3 THEN NOT pgrondo._hurry_upkeep()
            ELSE pgrondo.upkeep_step() = 0 END;
        EXIT WHEN phase = 4 AND NOT more;
        phase := phase + (NOT more)::int;
    END LOOP;
END $$;

COMMENT ON PROCEDURE pgrondo.maintain() IS 'Part of the job queue';

CREATE FUNCTION pgrondo.next_instants(spec text, timezone text DEFAULT 'UTC'::text, count integer DEFAULT 5, after timestamp with time zone DEFAULT now()) RETURNS SETOF timestamp with time zone
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET max_parallel_workers_per_gather TO '0'
    SET plan_cache_mode TO 'force_generic_plan'
    SET extra_float_digits TO '1'
    AS $$
DECLARE
    cron record := pgrondo._parse_cron(spec);
BEGIN
    PERFORM pgrondo._check_timezone(timezone);
    IF count IS NULL OR count NOT BETWEEN 0 AND 10000 THEN
        PERFORM pgrondo._refuse('count must be from 0 to 10000');
    END IF;
    IF after IS NULL OR after NOT BETWEEN '1970-01-01Z' AND '9000-01-01Z' THEN
        PERFORM pgrondo._refuse('after must be a time between the years 1970 and 9000');
    END IF;
    FOR place IN 1..count LOOP
        after := pgrondo._next_instant(cron, timezone, after);
        RETURN NEXT after;
    END LOOP;
END $$;

COMMENT ON FUNCTION pgrondo.next_instants(spec text, timezone text, count integer, after timestamp with time zone) IS 'Part of the job queue';

CREATE FUNCTION pgrondo.parents(id bigint) RETURNS SETOF pgrondo.relative
    LANGUAGE plpgsql STABLE SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET max_parallel_workers_per_gather TO '0'
    SET plan_cache_mode TO 'force_generic_plan'
    SET extra_float_digits TO '1'
    AS $$
BEGIN
    RETURN QUERY SELECT j.id, j.kind, j.state, j.result, j.error
    FROM pgrondo._look_up(ARRAY(SELECT p.id FROM pgrondo.edge e, pgrondo._ids(e.block, e.mask) p WHERE e.id = parents.id)) j ORDER BY j.id;
END $$;

COMMENT ON FUNCTION pgrondo.parents(id bigint) IS 'Part of the job queue';

CREATE FUNCTION pgrondo.pause(queue text, reason text DEFAULT NULL::text, paused_by text DEFAULT NULL::text) RETURNS boolean
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET max_parallel_workers_per_gather TO '0'
    SET plan_cache_mode TO 'force_generic_plan'
    SET extra_float_digits TO '1'
    AS $$
BEGIN
    IF (pgrondo._lock_settings(queue)).paused_at IS NOT NULL THEN
        RETURN false;
    END IF;
    UPDATE pgrondo.queue q SET paused_at = clock_timestamp(), paused_by = left(coalesce(pause.paused_by, session_user), 1000),
        pause_reason = left(reason, 4096)
    WHERE q.name = pause.queue;
    PERFORM pgrondo._queue_changed(queue);
    RETURN true;
END $$;

COMMENT ON FUNCTION pgrondo.pause(queue text, reason text, paused_by text) IS 'Part of the job queue';

CREATE FUNCTION pgrondo.pause_schedule(name text) RETURNS boolean
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET max_parallel_workers_per_gather TO '0'
    SET plan_cache_mode TO 'force_generic_plan'
    SET extra_float_digits TO '1'
    AS $$
DECLARE
    s CONSTANT pgrondo.schedule := pgrondo._lock_schedule(name);
BEGIN
    IF s.next_at IS NULL THEN
        RETURN false;
    END IF;
    UPDATE pgrondo.schedule t SET next_at = NULL, error = NULL, retry_at = NULL WHERE t.name = s.name;
    PERFORM pgrondo._announce('{"schedules": true}');
    RETURN true;
END $$;

COMMENT ON FUNCTION pgrondo.pause_schedule(name text) IS 'Part of the job queue';

CREATE FUNCTION pgrondo.release(lease bigint) RETURNS integer
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET max_parallel_workers_per_gather TO '0'
    SET plan_cache_mode TO 'force_generic_plan'
    SET extra_float_digits TO '1'
    AS $$
BEGIN
    RETURN pgrondo._take_back(ARRAY(SELECT ctid FROM pgrondo.running r WHERE r.lease = release.lease FOR UPDATE SKIP LOCKED),
                              '{"outcome": "released"}');
END $$;

COMMENT ON FUNCTION pgrondo.release(lease bigint) IS 'Part of the job queue';

CREATE FUNCTION pgrondo.release_upkeep() RETURNS void
    LANGUAGE sql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET max_parallel_workers_per_gather TO '0'
    SET plan_cache_mode TO 'force_generic_plan'
    SET extra_float_digits TO '1'
    AS $$
    DELETE FROM pgrondo.setting WHERE name = 'held_until'
$$;

COMMENT ON FUNCTION pgrondo.release_upkeep() IS 'Part of the job queue';

CREATE FUNCTION pgrondo.remove_schedule(name text) RETURNS boolean
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET max_parallel_workers_per_gather TO '0'
    SET plan_cache_mode TO 'force_generic_plan'
    SET extra_float_digits TO '1'
    AS $$
BEGIN
    DELETE FROM pgrondo.schedule s WHERE s.name = remove_schedule.name;
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    PERFORM pgrondo._announce('{"schedules": true}');
    RETURN true;
END $$;

COMMENT ON FUNCTION pgrondo.remove_schedule(name text) IS 'Part of the job queue';

CREATE FUNCTION pgrondo.repair_sequences(dry_run boolean DEFAULT false) RETURNS TABLE(sequence text, was bigint, now bigint)
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET max_parallel_workers_per_gather TO '0'
    SET plan_cache_mode TO 'force_generic_plan'
    SET extra_float_digits TO '1'
    AS $$
BEGIN
    FOR sequence, was, now IN
        SELECT 'job_id', coalesce(pg_sequence_last_value('pgrondo.job_id'), 0), greatest(
            (SELECT max(r.last_id) FROM pgrondo._readable_segments() s, pgrondo._id_range(s) r), (SELECT max(id) FROM pgrondo.batch),
            (SELECT next_through FROM pgrondo.upkeep))
        UNION ALL
        SELECT 'note_id', coalesce(pg_sequence_last_value('pgrondo.note_id'), 0), (SELECT max(first_id) FROM pgrondo.ready WHERE mask = 0)
    LOOP
        -- Read again, as was may have been read before the newest ids were drawn.
        CONTINUE WHEN (coalesce(pg_sequence_last_value(('pgrondo.' || sequence)::regclass), 0) < now) IS NOT TRUE;
        IF NOT dry_run THEN
            PERFORM setval(('pgrondo.' || sequence)::regclass, now);
        END IF;
        RETURN NEXT;
    END LOOP;
END $$;

COMMENT ON FUNCTION pgrondo.repair_sequences(dry_run boolean) IS 'Part of the job queue';

CREATE FUNCTION pgrondo.rescue(worker uuid DEFAULT NULL::uuid) RETURNS integer
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET max_parallel_workers_per_gather TO '0'
    SET plan_cache_mode TO 'force_generic_plan'
    SET extra_float_digits TO '1'
    AS $$
DECLARE
    at CONSTANT timestamptz := clock_timestamp();
    me pgrondo.worker;
    since timestamptz;
    rescued int;
BEGIN
    PERFORM pgrondo._require_read_committed('rescue');
    SELECT * INTO me FROM pgrondo.worker w WHERE w.id = rescue.worker;
    -- A caller that has itself been silent cannot tell a dead worker from an outage.
    IF at > me.beat_at + me.lease * 0.6 THEN
        RETURN 0;
    END IF;
    since := pgrondo._reachable_since(me.reconnected_at);

    rescued := pgrondo._rescue_from_dead_workers(since);
    IF rescued = 0 THEN
        -- Not listed by a beat a whole lease period after the claim. A newer claim may have crossed the beat.
        rescued := pgrondo._rescue_tickets(ARRAY(
            SELECT r.ctid FROM pgrondo.running r JOIN pgrondo.worker w ON w.id = r.worker
            WHERE w.beat_at > r.started_at + w.lease AND r.lease <> ALL (w.leases)
            LIMIT 2000 FOR UPDATE OF r SKIP LOCKED), '{"outcome": "released"}');
    END IF;
    IF rescued = 0 THEN
        rescued := pgrondo._rescue_tickets(ARRAY(
            SELECT r.ctid FROM pgrondo.running r JOIN pgrondo.worker w ON w.id = r.worker
            WHERE r.traits ? 'timeout'
              AND greatest(r.started_at + make_interval(secs => (r.traits -> 'timeout')::float8) + w.grace + w.lease, since) + w.lease < at
            LIMIT 2000 FOR UPDATE OF r SKIP LOCKED), '{"outcome": "failed", "error": "timed out, and its worker did not stop it"}');
    END IF;
    RETURN rescued;
END $$;

COMMENT ON FUNCTION pgrondo.rescue(worker uuid) IS 'Part of the job queue';

CREATE FUNCTION pgrondo.results(ids bigint[]) RETURNS TABLE(id bigint, state text, result jsonb, error text)
    LANGUAGE plpgsql STABLE SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET max_parallel_workers_per_gather TO '0'
    SET plan_cache_mode TO 'force_generic_plan'
    SET extra_float_digits TO '1'
    AS $$
DECLARE
    ended CONSTANT bigint[] := ARRAY(
        SELECT DISTINCT i FROM unnest(ids) i WHERE NOT EXISTS (SELECT FROM pgrondo._ticket_of(i) WHERE place <> 'dead'));
BEGIN
    RETURN QUERY SELECT i, j.state, j.result, j.error FROM unnest(ended) i LEFT JOIN pgrondo._look_up(ended) j ON j.id = i;
END $$;

COMMENT ON FUNCTION pgrondo.results(ids bigint[]) IS 'Part of the job queue';

CREATE FUNCTION pgrondo.resume(queue text) RETURNS boolean
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET max_parallel_workers_per_gather TO '0'
    SET plan_cache_mode TO 'force_generic_plan'
    SET extra_float_digits TO '1'
    AS $$
BEGIN
    UPDATE pgrondo.queue q SET paused_at = NULL, paused_by = NULL, pause_reason = NULL WHERE q.name = resume.queue AND paused_at IS NOT NULL;
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    PERFORM pgrondo._queue_changed(queue);
    RETURN true;
END $$;

COMMENT ON FUNCTION pgrondo.resume(queue text) IS 'Part of the job queue';

CREATE FUNCTION pgrondo.resume_schedule(name text) RETURNS boolean
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET max_parallel_workers_per_gather TO '0'
    SET plan_cache_mode TO 'force_generic_plan'
    SET extra_float_digits TO '1'
    AS $$
DECLARE
    s CONSTANT pgrondo.schedule := pgrondo._lock_schedule(name);
    cron record;
BEGIN
    IF s.next_at IS NOT NULL THEN
        RETURN false;
    END IF;
    cron := pgrondo._parse_cron(s.spec);
    UPDATE pgrondo.schedule t
    SET next_at = pgrondo._next_instant(cron, s.timezone, greatest(clock_timestamp(), s.last_at))
    WHERE t.name = s.name;
    PERFORM pgrondo._announce('{"schedules": true}');
    RETURN true;
END $$;

COMMENT ON FUNCTION pgrondo.resume_schedule(name text) IS 'Part of the job queue';

CREATE FUNCTION pgrondo.retry(id bigint) RETURNS boolean
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET max_parallel_workers_per_gather TO '0'
    SET plan_cache_mode TO 'force_generic_plan'
    SET extra_float_digits TO '1'
    AS $$
BEGIN
    RETURN pgrondo._retry(ARRAY[id], NOT EXISTS (SELECT FROM pgrondo._ticket_of(id)), clock_timestamp(), 0) > 0;
END $$;

COMMENT ON FUNCTION pgrondo.retry(id bigint) IS 'Part of the job queue';

CREATE FUNCTION pgrondo.run_schedule(name text) RETURNS bigint
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET max_parallel_workers_per_gather TO '0'
    SET plan_cache_mode TO 'force_generic_plan'
    SET extra_float_digits TO '1'
    AS $$
DECLARE
    s CONSTANT pgrondo.schedule := pgrondo._lock_schedule(name);
    moment CONSTANT timestamptz := clock_timestamp();
    job CONSTANT bigint := pgrondo._enqueue_scheduled(s, moment);
BEGIN
    UPDATE pgrondo.schedule t SET last_at = moment, last_job = job WHERE t.name = s.name;
    RETURN job;
END $$;

COMMENT ON FUNCTION pgrondo.run_schedule(name text) IS 'Part of the job queue';

CREATE FUNCTION pgrondo.save_progress(lease bigint, id bigint, progress jsonb) RETURNS void
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET max_parallel_workers_per_gather TO '0'
    SET plan_cache_mode TO 'force_generic_plan'
    SET extra_float_digits TO '1'
    AS $$
BEGIN
    PERFORM pgrondo._check_keys(coalesce(progress, 'null'), '{fraction, message, checkpoint}', 'progress field');
    IF progress -> 'fraction' <> 'null' AND progress -> 'fraction' NOT BETWEEN '0' AND '1' THEN
        PERFORM pgrondo._refuse(format('fraction must be a number from 0 to 1, not %s', pgrondo._shown(progress -> 'fraction')));
    END IF;
    PERFORM pgrondo._check_size(progress -> 'checkpoint', 'a checkpoint'), pgrondo._require_lease(lease, id);
    PERFORM pgrondo._store_progress(id, progress);
END $$;

COMMENT ON FUNCTION pgrondo.save_progress(lease bigint, id bigint, progress jsonb) IS 'Part of the job queue';

CREATE FUNCTION pgrondo.save_step(lease bigint, id bigint, name text, result jsonb) RETURNS jsonb
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET max_parallel_workers_per_gather TO '0'
    SET plan_cache_mode TO 'force_generic_plan'
    SET extra_float_digits TO '1'
    AS $$
BEGIN
    PERFORM pgrondo._check_size(result, 'a step''s result'), pgrondo._require_lease(lease, id);
    RETURN pgrondo._remember(id, 'step', name, 1, coalesce(result, 'null'));
END $$;

COMMENT ON FUNCTION pgrondo.save_step(lease bigint, id bigint, name text, result jsonb) IS 'Part of the job queue';

CREATE FUNCTION pgrondo.set_rate_limit(name text, rate text, burst integer DEFAULT NULL::integer) RETURNS void
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET max_parallel_workers_per_gather TO '0'
    SET plan_cache_mode TO 'force_generic_plan'
    SET extra_float_digits TO '1'
    AS $$
BEGIN
    PERFORM pgrondo._check_name(name, 'rate limit''s name'), pgrondo._per_second(coalesce(rate, '')),
            pgrondo._integer(to_jsonb(burst), 'burst', 1, 1000000000);
    INSERT INTO pgrondo.rate_limit VALUES (name, rate, burst)
    ON CONFLICT ON CONSTRAINT rate_limit_pkey DO UPDATE SET rate = excluded.rate, burst = excluded.burst;
    PERFORM pgrondo._queue_changed(q.name) FROM pgrondo.queue q WHERE set_rate_limit.name = ANY (q.rate_limits);
END $$;

COMMENT ON FUNCTION pgrondo.set_rate_limit(name text, rate text, burst integer) IS 'Part of the job queue';

CREATE FUNCTION pgrondo.set_schedule(name text, spec text, kind text, args jsonb DEFAULT '{}'::jsonb, queue text DEFAULT 'default'::text, options jsonb DEFAULT '{}'::jsonb) RETURNS boolean
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET max_parallel_workers_per_gather TO '0'
    SET plan_cache_mode TO 'force_generic_plan'
    SET extra_float_digits TO '1'
    AS $$
DECLARE
    cron record := pgrondo._parse_cron(spec);
    wanted pgrondo.schedule;
BEGIN
    wanted.name := name;
    wanted.spec := spec;
    wanted.kind := kind;
    wanted.args := coalesce(args, '{}');
    wanted.queue := queue;
    wanted.options := pgrondo._schedule_job_options(options);
    wanted.timezone := coalesce(options ->> 'timezone', 'UTC');
    wanted.missed := pgrondo._schedule_policy(options, 'missed', '{once,skip,all}');
    wanted.overlap := pgrondo._schedule_policy(options, 'overlap', '{allow,skip}');
    PERFORM pgrondo._check_name(name, 'schedule''s name');
    PERFORM pgrondo._check_names(kind, queue);
    PERFORM pgrondo._check_size(wanted.args, 'args');
    PERFORM pgrondo._check_timezone(wanted.timezone);

    -- Every process declares its schedules as it starts, so that must neither write nor wait.
    IF EXISTS (
        SELECT FROM pgrondo.schedule s
        WHERE (s.name, s.spec, s.timezone, s.kind, s.args, s.queue, s.options, s.missed, s.overlap)
            = (wanted.name, wanted.spec, wanted.timezone, wanted.kind, wanted.args, wanted.queue, wanted.options,
                 wanted.missed, wanted.overlap)
    ) THEN
        RETURN false;
    END IF;

    wanted.next_at := pgrondo._next_instant(cron, wanted.timezone, clock_timestamp());
    INSERT INTO pgrondo.schedule AS s SELECT wanted.*
    ON CONFLICT ON CONSTRAINT schedule_pkey DO UPDATE SET
        spec = excluded.spec, timezone = excluded.timezone, kind = excluded.kind, args = excluded.args,
        queue = excluded.queue, options = excluded.options, missed = excluded.missed, overlap = excluded.overlap,
        error = NULL, retry_at = NULL,
        next_at = CASE
            WHEN s.next_at IS NULL OR (s.spec, s.timezone) = (excluded.spec, excluded.timezone) THEN s.next_at
            -- Not `excluded.next_at`: that instant may have fired while we waited for the row.
            ELSE pgrondo._next_instant(cron, excluded.timezone, greatest(clock_timestamp(), s.last_at))
        END;
    PERFORM pgrondo._announce('{"schedules": true}');
    RETURN true;
END $$;

COMMENT ON FUNCTION pgrondo.set_schedule(name text, spec text, kind text, args jsonb, queue text, options jsonb) IS 'Part of the job queue';

CREATE FUNCTION pgrondo.signal(id bigint, name text, payload jsonb DEFAULT 'null'::jsonb) RETURNS boolean
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET max_parallel_workers_per_gather TO '0'
    SET plan_cache_mode TO 'force_generic_plan'
    SET extra_float_digits TO '1'
    AS $$
DECLARE
    q CONSTANT text := (SELECT queue FROM pgrondo._ticket_of(id));
BEGIN
    PERFORM pgrondo._check_name(name, 'signal''s name'), pgrondo._check_size(payload, 'a signal''s payload');
    IF q IS NULL THEN
        IF NOT EXISTS (SELECT FROM pgrondo._look_up(ARRAY[id])) THEN
            PERFORM pgrondo._refuse(format('job %s is unknown, so it cannot be signalled', id));
        END IF;
        RETURN false;
    END IF;
    INSERT INTO pgrondo.sent_signal VALUES (id, clock_timestamp(), NULL, name, coalesce(payload, 'null'));
    PERFORM pgrondo._recheck(q, jsonb_build_object('signal', id), 5);
    RETURN true;
END $$;

COMMENT ON FUNCTION pgrondo.signal(id bigint, name text, payload jsonb) IS 'Part of the job queue';

CREATE FUNCTION pgrondo.sleep_step(lease bigint, id bigint, name text, duration jsonb) RETURNS double precision
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET max_parallel_workers_per_gather TO '0'
    SET plan_cache_mode TO 'force_generic_plan'
    SET extra_float_digits TO '1'
    AS $$
DECLARE
    ends CONSTANT float8 := pgrondo._epoch() + pgrondo._seconds(coalesce(duration, 'null'), 'a sleep');
BEGIN
    PERFORM pgrondo._require_lease(lease, id);
    RETURN greatest(0, pgrondo._remember(id, 'sleep', name, 1, to_jsonb(ends::numeric))::float8 - pgrondo._epoch());
END $$;

COMMENT ON FUNCTION pgrondo.sleep_step(lease bigint, id bigint, name text, duration jsonb) IS 'Part of the job queue';

CREATE FUNCTION pgrondo.steps(id bigint) RETURNS TABLE(name text, result jsonb, saved_at timestamp with time zone)
    LANGUAGE sql STABLE SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET max_parallel_workers_per_gather TO '0'
    SET plan_cache_mode TO 'force_generic_plan'
    SET extra_float_digits TO '1'
    AS $$
    SELECT s.name, s.result, s.saved_at FROM pgrondo.step s WHERE s.id = steps.id AND s.topic = 'step' ORDER BY s.saved_at
$$;

COMMENT ON FUNCTION pgrondo.steps(id bigint) IS 'Part of the job queue';

CREATE FUNCTION pgrondo.upkeep_step() RETURNS double precision
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET max_parallel_workers_per_gather TO '0'
    SET plan_cache_mode TO 'force_generic_plan'
    SET extra_float_digits TO '1'
    AS $$
BEGIN
    IF pgrondo._upkeep() THEN
        RETURN 0;
    END IF;
    RETURN greatest(0.1, least(
        date_part('epoch', pgrondo._period('retention')) / 16,
        (SELECT CASE WHEN folded_at > clock_timestamp() - interval '5 seconds' THEN 1 ELSE 5 END FROM pgrondo.upkeep),
        (SELECT date_part('epoch', min(next_try_at) - clock_timestamp()) FROM pgrondo.segment WHERE next_try_at > clock_timestamp())));
-- Somebody holds a row that a sweep wanted. The step rolls back, and nothing reaches the server's log.
EXCEPTION WHEN lock_not_available THEN
    RETURN 1;
END $$;

COMMENT ON FUNCTION pgrondo.upkeep_step() IS 'Part of the job queue';

CREATE FUNCTION pgrondo.wake(queue text) RETURNS void
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET max_parallel_workers_per_gather TO '0'
    SET plan_cache_mode TO 'force_generic_plan'
    SET extra_float_digits TO '1'
    AS $$
BEGIN
    PERFORM pgrondo._check_name(queue, 'queue');
    PERFORM pgrondo._ring(queue);
END $$;

COMMENT ON FUNCTION pgrondo.wake(queue text) IS 'Part of the job queue';

CREATE FUNCTION pgrondo.wake_up(queue text) RETURNS void
    LANGUAGE plpgsql STRICT SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET max_parallel_workers_per_gather TO '0'
    SET plan_cache_mode TO 'force_generic_plan'
    SET extra_float_digits TO '1'
    AS $$
BEGIN
    PERFORM pg_advisory_unlock_shared('pgrondo.timer'::regclass::int, pgrondo._bell_key(queue));
END $$;

COMMENT ON FUNCTION pgrondo.wake_up(queue text) IS 'Part of the job queue';

CREATE FUNCTION pgrondo.will_ring(queue text) RETURNS boolean
    LANGUAGE plpgsql STRICT SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET max_parallel_workers_per_gather TO '0'
    SET plan_cache_mode TO 'force_generic_plan'
    SET extra_float_digits TO '1'
    AS $$
DECLARE
    key int := pgrondo._bell_key(queue);
BEGIN
    RETURN pgrondo._is_free('pgrondo.ready', key);
END $$;

COMMENT ON FUNCTION pgrondo.will_ring(queue text) IS 'Part of the job queue';

CREATE TABLE pgmq._imported (
    name text NOT NULL COLLATE pg_catalog."C",
    old_id bigint NOT NULL,
    id bigint NOT NULL
);

CREATE TABLE pgmq._owed_bell (
    name text NOT NULL COLLATE pg_catalog."C"
)
WITH (vacuum_truncate=off);

ALTER TABLE ONLY pgmq._owed_bell REPLICA IDENTITY FULL;

CREATE TABLE pgmq.a_load (
    msg_id bigint NOT NULL,
    read_ct integer DEFAULT 0 NOT NULL,
    enqueued_at timestamp with time zone DEFAULT now() NOT NULL,
    last_read_at timestamp with time zone,
    archived_at timestamp with time zone DEFAULT now() NOT NULL,
    vt timestamp with time zone NOT NULL,
    message jsonb,
    headers jsonb
);

CREATE TABLE pgmq.a_mixed_case (
    msg_id bigint NOT NULL,
    read_ct integer DEFAULT 0 NOT NULL,
    enqueued_at timestamp with time zone DEFAULT now() NOT NULL,
    last_read_at timestamp with time zone,
    archived_at timestamp with time zone DEFAULT now() NOT NULL,
    vt timestamp with time zone NOT NULL,
    message jsonb,
    headers jsonb
);

CREATE TABLE pgmq.a_orders (
    msg_id bigint NOT NULL,
    read_ct integer DEFAULT 0 NOT NULL,
    enqueued_at timestamp with time zone DEFAULT now() NOT NULL,
    last_read_at timestamp with time zone,
    archived_at timestamp with time zone DEFAULT now() NOT NULL,
    vt timestamp with time zone NOT NULL,
    message jsonb,
    headers jsonb
);

CREATE VIEW pgmq.meta AS
 SELECT _queue.queue_name,
    _queue.is_partitioned,
    _queue.is_unlogged,
    _queue.created_at
   FROM pgmq._queue;

CREATE VIEW pgmq.notify_insert_throttle AS
 SELECT q.queue_name,
    t.throttle_interval_ms,
    t.last_notified_at
   FROM (pgmq._throttle t
     JOIN pgmq._queue q USING (name));

CREATE VIEW pgmq.q_load AS
 SELECT _messages.msg_id,
    _messages.read_ct,
    _messages.enqueued_at,
    _messages.last_read_at,
    _messages.vt,
    _messages.message,
    _messages.headers
   FROM pgmq._messages('load'::text) _messages(msg_id, read_ct, enqueued_at, last_read_at, vt, message, headers);

CREATE VIEW pgmq.q_mixed_case AS
 SELECT _messages.msg_id,
    _messages.read_ct,
    _messages.enqueued_at,
    _messages.last_read_at,
    _messages.vt,
    _messages.message,
    _messages.headers
   FROM pgmq._messages('mixed_case'::text) _messages(msg_id, read_ct, enqueued_at, last_read_at, vt, message, headers);

CREATE VIEW pgmq.q_orders AS
 SELECT _messages.msg_id,
    _messages.read_ct,
    _messages.enqueued_at,
    _messages.last_read_at,
    _messages.vt,
    _messages.message,
    _messages.headers
   FROM pgmq._messages('orders'::text) _messages(msg_id, read_ct, enqueued_at, last_read_at, vt, message, headers);

CREATE TABLE pgmq.topic_bindings (
    pattern text NOT NULL,
    queue_name text NOT NULL,
    bound_at timestamp with time zone DEFAULT now() NOT NULL,
    compiled_regex text NOT NULL
);

CREATE TABLE pgrondo.batch (
    id bigint NOT NULL,
    name text,
    on_success bigint,
    on_end bigint,
    last_live_block bigint,
    created_at timestamp with time zone NOT NULL,
    closed_at timestamp with time zone,
    cancelled_at timestamp with time zone,
    ended_at timestamp with time zone,
    settled_at timestamp with time zone
)
WITH (vacuum_truncate=off, vacuum_index_cleanup='on', autovacuum_vacuum_scale_factor='0.02', autovacuum_vacuum_threshold='1000', autovacuum_vacuum_cost_delay='0', toast.vacuum_truncate=off);

CREATE TABLE pgrondo.batch_delta (
    batch bigint NOT NULL,
    total bigint DEFAULT 0 NOT NULL,
    completed bigint DEFAULT 0 NOT NULL,
    cancelled bigint DEFAULT 0 NOT NULL,
    dead bigint DEFAULT 0 NOT NULL,
    discarded bigint DEFAULT 0 NOT NULL
)
WITH (vacuum_truncate=off, vacuum_index_cleanup='on', autovacuum_vacuum_scale_factor='0.02', autovacuum_vacuum_threshold='1000', autovacuum_vacuum_cost_delay='0');

ALTER TABLE ONLY pgrondo.batch_delta REPLICA IDENTITY FULL;

CREATE TABLE pgrondo.batch_member (
    batch bigint NOT NULL,
    block bigint NOT NULL,
    mask bigint NOT NULL
)
WITH (vacuum_truncate=off, vacuum_index_cleanup='on', autovacuum_vacuum_scale_factor='0.02', autovacuum_vacuum_threshold='1000', autovacuum_vacuum_cost_delay='0');

ALTER TABLE ONLY pgrondo.batch_member REPLICA IDENTITY FULL;

CREATE VIEW pgrondo.batches AS
 SELECT b.id,
    b.name,
        CASE
            WHEN (b.cancelled_at IS NOT NULL) THEN 'cancelled'::text
            WHEN (b.closed_at IS NULL) THEN 'open'::text
            WHEN ((b.ended_at IS NULL) OR (c.total > ((c.completed + c.cancelled) + c.dead))) THEN 'running'::text
            WHEN (c.total = c.completed) THEN 'completed'::text
            ELSE 'failed'::text
        END AS state,
    c.total,
    (((c.total - c.completed) - c.cancelled) - c.dead) AS pending,
    c.completed,
    c.cancelled,
    c.dead,
    b.created_at,
    b.closed_at,
    b.ended_at,
    b.on_success,
    b.on_end
   FROM pgrondo.batch b,
    LATERAL ( SELECT (COALESCE(sum(batch_delta.total), (0)::numeric))::bigint AS total,
            (COALESCE(sum(batch_delta.completed), (0)::numeric))::bigint AS completed,
            (COALESCE(sum(batch_delta.cancelled), (0)::numeric))::bigint AS cancelled,
            (COALESCE(sum(batch_delta.dead), (0)::numeric))::bigint AS dead
           FROM pgrondo.batch_delta
          WHERE (batch_delta.batch = b.id)) c;

CREATE TABLE pgrondo.setting (
    name text NOT NULL,
    value text NOT NULL
);

CREATE VIEW pgrondo.config AS
 SELECT setting.name,
    setting.value
   FROM pgrondo.setting
  WHERE
        CASE setting.name
            WHEN 'held_until'::text THEN ((setting.value)::timestamp with time zone > now())
            ELSE true
        END;

CREATE TABLE pgrondo.dead (
    id bigint NOT NULL,
    died_at timestamp with time zone NOT NULL,
    attempt integer NOT NULL,
    priority smallint NOT NULL,
    segment smallint NOT NULL,
    queue text NOT NULL COLLATE pg_catalog."C",
    kind text NOT NULL COLLATE pg_catalog."C",
    cause text NOT NULL COLLATE pg_catalog."C",
    error text NOT NULL,
    traits jsonb
)
WITH (vacuum_truncate=off, vacuum_index_cleanup='on', autovacuum_vacuum_scale_factor='0.02', autovacuum_vacuum_threshold='1000', autovacuum_vacuum_cost_delay='0', toast.vacuum_truncate=off);

CREATE TABLE pgrondo.tally_minute (
    minute timestamp with time zone NOT NULL,
    queue text NOT NULL COLLATE pg_catalog."C",
    completed bigint NOT NULL,
    cancelled bigint NOT NULL,
    dead bigint NOT NULL,
    failures bigint NOT NULL,
    rescues bigint NOT NULL,
    runs bigint NOT NULL,
    wait_seconds double precision NOT NULL,
    run_seconds double precision NOT NULL,
    live bigint
)
WITH (vacuum_truncate=off, vacuum_index_cleanup='on', autovacuum_vacuum_scale_factor='0.02', autovacuum_vacuum_threshold='1000', autovacuum_vacuum_cost_delay='0', toast.vacuum_truncate=off);

CREATE VIEW pgrondo.history AS
 SELECT tally_minute.minute,
    tally_minute.queue,
    tally_minute.completed,
    tally_minute.cancelled,
    tally_minute.dead,
    tally_minute.failures,
    tally_minute.rescues,
    tally_minute.runs,
    tally_minute.wait_seconds,
    tally_minute.run_seconds,
    tally_minute.live
   FROM pgrondo.tally_minute;

CREATE SEQUENCE pgrondo.job_id
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;

CREATE SEQUENCE pgrondo.note_id
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1000;

CREATE SEQUENCE pgrondo.open_segment
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    MAXVALUE 16
    CACHE 1;

CREATE TABLE pgrondo.tally_delta (
    at timestamp with time zone DEFAULT clock_timestamp() NOT NULL,
    enqueued integer DEFAULT 0 NOT NULL,
    completed integer DEFAULT 0 NOT NULL,
    cancelled integer DEFAULT 0 NOT NULL,
    dead integer DEFAULT 0 NOT NULL,
    failures integer DEFAULT 0 NOT NULL,
    rescues integer DEFAULT 0 NOT NULL,
    runs integer DEFAULT 0 NOT NULL,
    wait_seconds real DEFAULT 0 NOT NULL,
    run_seconds real DEFAULT 0 NOT NULL,
    queue text NOT NULL COLLATE pg_catalog."C"
)
WITH (vacuum_truncate=off, vacuum_index_cleanup='on', autovacuum_vacuum_scale_factor='0.02', autovacuum_vacuum_threshold='1000', autovacuum_vacuum_cost_delay='0', toast.vacuum_truncate=off);

ALTER TABLE ONLY pgrondo.tally_delta REPLICA IDENTITY FULL;

CREATE TABLE pgrondo.tally_total (
    queue text NOT NULL COLLATE pg_catalog."C",
    enqueued bigint DEFAULT 0 NOT NULL,
    completed bigint DEFAULT 0 NOT NULL,
    cancelled bigint DEFAULT 0 NOT NULL,
    dead bigint DEFAULT 0 NOT NULL,
    failures bigint DEFAULT 0 NOT NULL,
    rescues bigint DEFAULT 0 NOT NULL
)
WITH (vacuum_truncate=off, vacuum_index_cleanup='on', autovacuum_vacuum_scale_factor='0.02', autovacuum_vacuum_threshold='1000', autovacuum_vacuum_cost_delay='0', toast.vacuum_truncate=off);

CREATE TABLE pgrondo.worker (
    id uuid NOT NULL,
    started_at timestamp with time zone NOT NULL,
    beat_at timestamp with time zone NOT NULL,
    reconnected_at timestamp with time zone,
    lease interval NOT NULL,
    grace interval NOT NULL,
    held_at_death bigint,
    upkeep boolean NOT NULL,
    leases bigint[] NOT NULL,
    queues text[] NOT NULL,
    kinds text[],
    info jsonb NOT NULL
)
WITH (fillfactor='50', vacuum_truncate=off, vacuum_index_cleanup='on', autovacuum_vacuum_scale_factor='0.02', autovacuum_vacuum_threshold='1000', autovacuum_vacuum_cost_delay='0', toast.vacuum_truncate=off);

CREATE VIEW pgrondo.queues AS
 SELECT c.queue,
    c.ready,
    c.running,
    c.scheduled,
    c.retrying,
    c.blocked,
    c.dead,
    c.oldest_ready_at,
    c.workers,
    s.paused_at,
    s.paused_by,
    s.pause_reason,
    s.key_limit,
    s.max_running,
    s.rate,
    s.burst,
    s.rate_limits,
    s.low_priority_share
   FROM (( SELECT parts.queue,
            min(parts.since) AS oldest_ready_at,
            (COALESCE(sum(parts.n) FILTER (WHERE (parts.what = 'ready'::text)), (0)::numeric))::bigint AS ready,
            (COALESCE(sum(parts.n) FILTER (WHERE (parts.what = 'running'::text)), (0)::numeric))::bigint AS running,
            (COALESCE(sum(parts.n) FILTER (WHERE (parts.what = 'scheduled'::text)), (0)::numeric))::bigint AS scheduled,
            (COALESCE(sum(parts.n) FILTER (WHERE (parts.what = 'retry'::text)), (0)::numeric))::bigint AS retrying,
            (COALESCE(sum(parts.n) FILTER (WHERE (parts.what = ANY (ARRAY['blocked'::text, 'signal'::text]))), (0)::numeric))::bigint AS blocked,
            (COALESCE(sum(parts.n) FILTER (WHERE (parts.what = 'dead'::text)), (0)::numeric))::bigint AS dead,
            (COALESCE(sum(parts.n) FILTER (WHERE (parts.what = 'worker'::text)), (0)::numeric))::bigint AS workers
           FROM ( SELECT ready.queue,
                    'ready'::text AS what,
                    sum(bit_count((ready.mask)::bit(64))) AS n,
                    min(ready.ready_at) AS since
                   FROM pgrondo.ready
                  WHERE (ready.mask <> 0)
                  GROUP BY ready.queue
                UNION ALL
                 SELECT running.queue,
                    'running'::text,
                    sum(bit_count((running.mask)::bit(64))) AS sum,
                    NULL::timestamp with time zone
                   FROM pgrondo.running
                  GROUP BY running.queue
                UNION ALL
                 SELECT timer.queue,
                    timer.why,
                    count(*) AS count,
                    min(timer.due) FILTER (WHERE (timer.due < now())) AS min
                   FROM pgrondo.timer
                  GROUP BY timer.queue, timer.why
                UNION ALL
                 SELECT blocked.queue,
                    'blocked'::text,
                    count(*) AS count,
                    min(blocked.ready_at) FILTER (WHERE (blocked.why = 'key'::text)) AS min
                   FROM pgrondo.blocked
                  GROUP BY blocked.queue
                UNION ALL
                 SELECT dead.queue,
                    'dead'::text,
                    count(*) AS count,
                    NULL::timestamp with time zone
                   FROM pgrondo.dead
                  GROUP BY dead.queue
                UNION ALL
                 SELECT (unnest(worker.queues) COLLATE "C") AS unnest,
                    'worker'::text,
                    1,
                    NULL::timestamp with time zone
                   FROM pgrondo.worker
                  WHERE ((worker.beat_at + worker.lease) > now())
                UNION ALL
                 SELECT queue.name,
                    NULL::text,
                    0,
                    NULL::timestamp with time zone
                   FROM pgrondo.queue
                UNION ALL
                 SELECT tally_total.queue,
                    NULL::text,
                    0,
                    NULL::timestamp with time zone
                   FROM pgrondo.tally_total
                UNION ALL
                 SELECT DISTINCT tally_delta.queue,
                    NULL::text,
                    0,
                    NULL::timestamp with time zone AS timestamptz
                   FROM pgrondo.tally_delta) parts
          GROUP BY parts.queue) c
     LEFT JOIN pgrondo.queue s ON ((s.name = c.queue)));

CREATE TABLE pgrondo.rate_limit (
    name text NOT NULL COLLATE pg_catalog."C",
    rate text NOT NULL,
    burst integer
);

CREATE VIEW pgrondo.rate_limits AS
 SELECT r.name,
    r.rate,
    r.burst,
    ARRAY( SELECT q.name
           FROM pgrondo.queue q
          WHERE (r.name = ANY (q.rate_limits))
          ORDER BY q.name) AS queues
   FROM pgrondo.rate_limit r;

CREATE VIEW pgrondo.schedules AS
 SELECT schedule.name,
    schedule.spec,
    schedule.timezone,
    schedule.kind,
    schedule.args,
    schedule.queue,
    schedule.options,
    schedule.missed,
    schedule.overlap,
    (schedule.next_at IS NULL) AS paused,
    schedule.next_at,
    schedule.last_at,
    schedule.last_job,
    schedule.error
   FROM pgrondo.schedule;

CREATE VIEW pgrondo.segments AS
 SELECT (s.segment)::integer AS segment,
    s.state,
    COALESCE(e.bytes, s.bytes) AS bytes,
    COALESCE(e.first_id, s.first_id) AS first_id,
    COALESCE(e.last_id, s.last_id) AS last_id,
    s.opened_at,
    s.sealed_at,
    s.retired_at,
    s.pruned,
    s.blocked,
    s.revived,
    s.last_outcome,
    s.last_attempt_at,
    s.blocker_pid,
    s.blocker_application,
    s.blocker_query,
    s.blocker_since
   FROM (pgrondo.segment s
     LEFT JOIN pgrondo._segment_extents() e(segment, bytes, first_id, last_id) ON ((e.segment = s.segment)));

CREATE TABLE pgrondo.sent_signal (
    id bigint NOT NULL,
    sent_at timestamp with time zone NOT NULL,
    taken_by integer,
    name text NOT NULL COLLATE pg_catalog."C",
    payload jsonb NOT NULL
)
WITH (vacuum_truncate=off, vacuum_index_cleanup='on', autovacuum_vacuum_scale_factor='0.02', autovacuum_vacuum_threshold='1000', autovacuum_vacuum_cost_delay='0', toast.vacuum_truncate=off);

ALTER TABLE ONLY pgrondo.sent_signal REPLICA IDENTITY FULL;

CREATE TABLE pgrondo.step (
    id bigint NOT NULL,
    topic text NOT NULL COLLATE pg_catalog."C",
    name text NOT NULL COLLATE pg_catalog."C",
    nth integer NOT NULL,
    saved_at timestamp with time zone NOT NULL,
    result jsonb NOT NULL
)
WITH (vacuum_truncate=off, vacuum_index_cleanup='on', autovacuum_vacuum_scale_factor='0.02', autovacuum_vacuum_threshold='1000', autovacuum_vacuum_cost_delay='0', toast.vacuum_truncate=off);

CREATE TABLE pgrondo.summary (
    chunk bigint NOT NULL,
    first_at timestamp with time zone NOT NULL,
    last_at timestamp with time zone NOT NULL,
    queues text[] NOT NULL,
    kinds text[] NOT NULL
)
WITH (vacuum_truncate=off, vacuum_index_cleanup='on', autovacuum_vacuum_scale_factor='0.02', autovacuum_vacuum_threshold='1000', autovacuum_vacuum_cost_delay='0', toast.vacuum_truncate=off);

CREATE VIEW pgrondo.tally AS
 SELECT parts.queue,
    (sum(parts.enqueued))::bigint AS enqueued,
    (sum(parts.completed))::bigint AS completed,
    (sum(parts.cancelled))::bigint AS cancelled,
    (sum(parts.dead))::bigint AS dead,
    (sum((((parts.enqueued - parts.completed) - parts.cancelled) - parts.dead)))::bigint AS live,
    (sum(parts.failures))::bigint AS failures,
    (sum(parts.rescues))::bigint AS rescues
   FROM ( SELECT tally_total.queue,
            tally_total.enqueued,
            tally_total.completed,
            tally_total.cancelled,
            tally_total.dead,
            tally_total.failures,
            tally_total.rescues
           FROM pgrondo.tally_total
        UNION ALL
         SELECT tally_delta.queue,
            tally_delta.enqueued,
            tally_delta.completed,
            tally_delta.cancelled,
            tally_delta.dead,
            tally_delta.failures,
            tally_delta.rescues
           FROM pgrondo.tally_delta
        UNION ALL
         SELECT (_uncounted.queue COLLATE "C") AS queue,
            _uncounted.jobs,
            0,
            0,
            0,
            0,
            0
           FROM pgrondo._uncounted() _uncounted(queue, jobs)) parts
  GROUP BY parts.queue;

CREATE TABLE pgrondo.unique_anchor (
    digest bytea NOT NULL
)
WITH (vacuum_truncate=off, vacuum_index_cleanup='on', autovacuum_vacuum_scale_factor='0.02', autovacuum_vacuum_threshold='1000', autovacuum_vacuum_cost_delay='0', toast.vacuum_truncate=off);

CREATE TABLE pgrondo.unique_end (
    id bigint NOT NULL,
    until timestamp with time zone NOT NULL,
    digest bytea NOT NULL
)
WITH (vacuum_truncate=off, vacuum_index_cleanup='on', autovacuum_vacuum_scale_factor='0.02', autovacuum_vacuum_threshold='1000', autovacuum_vacuum_cost_delay='0', toast.vacuum_truncate=off);

CREATE TABLE pgrondo.unique_key (
    digest bytea NOT NULL,
    id bigint NOT NULL
)
WITH (vacuum_truncate=off, vacuum_index_cleanup='on', autovacuum_vacuum_scale_factor='0.02', autovacuum_vacuum_threshold='1000', autovacuum_vacuum_cost_delay='0', toast.vacuum_truncate=off);

CREATE TABLE pgrondo.upkeep (
    singleton boolean DEFAULT true NOT NULL,
    counted_through bigint DEFAULT 0 NOT NULL,
    next_through bigint DEFAULT 0 NOT NULL,
    producers text[] DEFAULT '{}'::text[] NOT NULL,
    folded_at timestamp with time zone DEFAULT '-infinity'::timestamp with time zone NOT NULL,
    edge_writers text[] DEFAULT '{}'::text[] NOT NULL,
    CONSTRAINT upkeep_singleton_check CHECK (singleton)
)
WITH (vacuum_truncate=off, vacuum_index_cleanup='on', autovacuum_vacuum_scale_factor='0.02', autovacuum_vacuum_threshold='1000', autovacuum_vacuum_cost_delay='0', toast.vacuum_truncate=off);

CREATE TABLE pgrondo.version (
    version integer NOT NULL,
    oldest_client integer NOT NULL,
    applied_at timestamp with time zone DEFAULT now() NOT NULL
);

CREATE VIEW pgrondo.workers AS
 SELECT w.id,
    ((w.beat_at + w.lease) > clock_timestamp()) AS alive,
    w.started_at,
    w.beat_at,
    date_part('epoch'::text, w.lease) AS lease,
    w.queues,
    w.kinds,
    ( SELECT (COALESCE(sum(bit_count((r.mask)::bit(64))), (0)::numeric))::bigint AS "coalesce"
           FROM pgrondo.running r
          WHERE ((r.lease = ANY (w.leases)) AND (r.worker = w.id))) AS running,
    (NOT (w.id IS DISTINCT FROM ( SELECT worker.id
           FROM pgrondo.worker
          WHERE (worker.upkeep AND ((worker.beat_at + worker.lease) > now()))
          ORDER BY worker.started_at, worker.id
         LIMIT 1))) AS upkeep,
    w.info
   FROM pgrondo.worker w;

CREATE TABLE test.notes (
    notes jsonb
);

COPY pgmq._imported (name, old_id, id) FROM stdin;
\.

COPY pgmq._owed_bell (name) FROM stdin;
\.

COPY pgmq._queue (name, queue_name, is_partitioned, is_unlogged, created_at, sent_offset, imported_through) FROM stdin;
orders	orders	f	f	2026-12-25 19:05:31.448378+00	0	0
mixed_case	Mixed_Case	f	f	2026-12-25 19:05:31.496387+00	0	0
load	load	f	f	2026-12-25 19:05:31.512367+00	0	0
\.

COPY pgmq._throttle (name, throttle_interval_ms, last_notified_at) FROM stdin;
orders	250	2026-12-25 19:05:32.536487+00
\.

COPY pgmq.a_load (msg_id, read_ct, enqueued_at, last_read_at, archived_at, vt, message, headers) FROM stdin;
\.

COPY pgmq.a_mixed_case (msg_id, read_ct, enqueued_at, last_read_at, archived_at, vt, message, headers) FROM stdin;
\.

COPY pgmq.a_orders (msg_id, read_ct, enqueued_at, last_read_at, archived_at, vt, message, headers) FROM stdin;
130	0	2026-12-25 19:05:32.535399+00	\N	2026-12-25 19:05:32.545395+00	2026-12-25 19:05:32.535697+00	{"n": 0}	{"from": "shop"}
\.

COPY pgmq.topic_bindings (pattern, queue_name, bound_at, compiled_regex) FROM stdin;
shop.#	orders	2026-12-25 19:05:32.524407+00	^shop\\..*$
\.

COPY pgrondo.attempt_0 (block, mask, started_at, ended_at, retry_at, worker, attempt, final, outcome, error, result) FROM stdin;
\.

COPY pgrondo.attempt_1 (block, mask, started_at, ended_at, retry_at, worker, attempt, final, outcome, error, result) FROM stdin;
\.

COPY pgrondo.attempt_10 (block, mask, started_at, ended_at, retry_at, worker, attempt, final, outcome, error, result) FROM stdin;
\.

COPY pgrondo.attempt_11 (block, mask, started_at, ended_at, retry_at, worker, attempt, final, outcome, error, result) FROM stdin;
\.

COPY pgrondo.attempt_12 (block, mask, started_at, ended_at, retry_at, worker, attempt, final, outcome, error, result) FROM stdin;
\.

COPY pgrondo.attempt_13 (block, mask, started_at, ended_at, retry_at, worker, attempt, final, outcome, error, result) FROM stdin;
\.

COPY pgrondo.attempt_14 (block, mask, started_at, ended_at, retry_at, worker, attempt, final, outcome, error, result) FROM stdin;
\.

COPY pgrondo.attempt_15 (block, mask, started_at, ended_at, retry_at, worker, attempt, final, outcome, error, result) FROM stdin;
\.

COPY pgrondo.attempt_16 (block, mask, started_at, ended_at, retry_at, worker, attempt, final, outcome, error, result) FROM stdin;
\.

COPY pgrondo.attempt_2 (block, mask, started_at, ended_at, retry_at, worker, attempt, final, outcome, error, result) FROM stdin;
0	4096	2026-12-25 19:05:31.947661+00	2026-12-25 19:05:31.986891+00	\N	5ca20dd0-60e6-4ec7-b384-3d268834dfb8	1	t	completed	\N	{"cents": 1200}
0	8192	2026-12-25 19:05:31.947661+00	2026-12-25 19:05:31.997692+00	2109-02-13 19:05:31.997554+00	5ca20dd0-60e6-4ec7-b384-3d268834dfb8	1	f	failed	for now	\N
0	16384	2026-12-25 19:05:31.947661+00	2026-12-25 19:05:32.000937+00	\N	5ca20dd0-60e6-4ec7-b384-3d268834dfb8	1	t	dead	order 7 is missing	\N
0	32768	2026-12-25 19:05:32.015521+00	2026-12-25 19:05:32.025008+00	\N	5ca20dd0-60e6-4ec7-b384-3d268834dfb8	1	t	completed	\N	\N
0	131072	2026-12-25 19:05:32.091949+00	2026-12-25 19:05:32.096927+00	\N	5ca20dd0-60e6-4ec7-b384-3d268834dfb8	1	t	completed	\N	1
0	262144	2026-12-25 19:05:32.113378+00	2026-12-25 19:05:32.114743+00	\N	5ca20dd0-60e6-4ec7-b384-3d268834dfb8	1	t	cancelled	not wanted	\N
0	524288	2026-12-25 19:05:32.130662+00	2026-12-25 19:05:32.133735+00	\N	5ca20dd0-60e6-4ec7-b384-3d268834dfb8	1	t	dead	for good	\N
0	1048576	2026-12-25 19:05:32.141848+00	2026-12-25 19:05:32.143966+00	2109-02-13 19:05:32.14385+00	5ca20dd0-60e6-4ec7-b384-3d268834dfb8	1	f	failed	for now	\N
2	4	\N	2026-12-25 19:05:32.558967+00	\N	\N	0	t	completed	\N	\N
2	8	\N	2026-12-25 19:05:32.564689+00	\N	\N	0	t	completed	\N	\N
\.

COPY pgrondo.attempt_3 (block, mask, started_at, ended_at, retry_at, worker, attempt, final, outcome, error, result) FROM stdin;
\.

COPY pgrondo.attempt_4 (block, mask, started_at, ended_at, retry_at, worker, attempt, final, outcome, error, result) FROM stdin;
\.

COPY pgrondo.attempt_5 (block, mask, started_at, ended_at, retry_at, worker, attempt, final, outcome, error, result) FROM stdin;
\.

COPY pgrondo.attempt_6 (block, mask, started_at, ended_at, retry_at, worker, attempt, final, outcome, error, result) FROM stdin;
\.

COPY pgrondo.attempt_7 (block, mask, started_at, ended_at, retry_at, worker, attempt, final, outcome, error, result) FROM stdin;
\.

COPY pgrondo.attempt_8 (block, mask, started_at, ended_at, retry_at, worker, attempt, final, outcome, error, result) FROM stdin;
\.

COPY pgrondo.attempt_9 (block, mask, started_at, ended_at, retry_at, worker, attempt, final, outcome, error, result) FROM stdin;
\.

COPY pgrondo.batch (id, name, on_success, on_end, last_live_block, created_at, closed_at, cancelled_at, ended_at, settled_at) FROM stdin;
27	\N	28	\N	2	2026-12-25 19:05:32.233846+00	2026-12-25 19:05:32.249359+00	\N	\N	\N
\.

COPY pgrondo.batch_delta (batch, total, completed, cancelled, dead, discarded) FROM stdin;
27	100	0	0	0	0
\.

COPY pgrondo.batch_member (batch, block, mask) FROM stdin;
27	1	-1
27	2	1
27	0	-536870912
\.

COPY pgrondo.blocked (id, stamp, ready_at, last_live_block, attempt, priority, segment, why, queue, key, traits) FROM stdin;
5	755	2026-12-25 19:05:31.578108+00	\N	0	3	0	key	options	globex	{"key": "globex", "key_limit": 2}
24	822	2026-12-25 19:05:32.206079+00	\N	0	3	2	key	states	acme	{"key": "acme", "key_limit": 1}
28	825	2026-12-25 19:05:32.232656+00	\N	0	3	2	batch	states	\N	{"awaits": 27}
25	823	2026-12-25 19:05:32.207116+00	0	0	3	2	parents	states	\N	\N
\.

COPY pgrondo.bucket (name, version, tokens, counted_at, leases) FROM stdin;
\.

COPY pgrondo.dead (id, died_at, attempt, priority, segment, queue, kind, cause, error, traits) FROM stdin;
14	2026-12-25 19:05:32.001789+00	1	2	2	ended	k	order # is missing	order 7 is missing	{"timeout": 90, "max_attempts": 3}
19	2026-12-25 19:05:32.134133+00	1	3	2	states	k	for good	for good	\N
\.

COPY pgrondo.edge (id, block, mask, done, queue) FROM stdin;
25	0	3145728	0	states
\.

COPY pgrondo.job_0 (id, enqueued_at, queue, kind, args, options) FROM stdin;
1	2026-12-23 19:05:30.532992+00	options	k	{"text": "é😀\\n"}	\N
2	2026-12-23 19:05:30.552699+00	options	k	{"text": "é😀\\n"}	{"meta": {"traceparent": "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"}, "timeout": 90, "priority": 2, "max_attempts": 3}
3	2026-12-23 19:05:30.573049+00	options	k	{"text": "é😀\\n"}	{"backoff": 7200, "priority": 5}
4	2026-12-23 19:05:30.576987+00	options	k	{"text": "é😀\\n"}	{"expires_at": "2120-01-01T00:00:00+00:00"}
5	2026-12-23 19:05:30.578108+00	options	k	{"text": "é😀\\n"}	{"key": "globex", "key_limit": 2}
6	2026-12-23 19:05:30.605185+00	options	k	{"text": "é😀\\n"}	{"unique_for": 2592000000, "unique_key": "u"}
7	2026-12-23 19:05:30.60905+00	options	k	{"text": "é😀\\n"}	{"unique_key": "w", "unique_while": "waiting"}
8	2026-12-23 19:05:30.613141+00	options	k	{}	{"meta": {"traceparent": "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"}, "run_at": "2109-02-13T19:05:31.6131+00:00", "timeout": 90, "priority": 2, "max_attempts": 3}
\.

COPY pgrondo.job_1 (id, enqueued_at, queue, kind, args, options) FROM stdin;
\.

COPY pgrondo.job_10 (id, enqueued_at, queue, kind, args, options) FROM stdin;
\.

COPY pgrondo.job_11 (id, enqueued_at, queue, kind, args, options) FROM stdin;
\.

COPY pgrondo.job_12 (id, enqueued_at, queue, kind, args, options) FROM stdin;
\.

COPY pgrondo.job_13 (id, enqueued_at, queue, kind, args, options) FROM stdin;
\.

COPY pgrondo.job_14 (id, enqueued_at, queue, kind, args, options) FROM stdin;
\.

COPY pgrondo.job_15 (id, enqueued_at, queue, kind, args, options) FROM stdin;
\.

COPY pgrondo.job_16 (id, enqueued_at, queue, kind, args, options) FROM stdin;
\.

COPY pgrondo.job_2 (id, enqueued_at, queue, kind, args, options) FROM stdin;
9	2026-12-25 19:05:31.939111+00	options	k	{}	{"meta": {"traceparent": "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"}, "timeout": 90, "priority": 2, "max_attempts": 3}
10	2026-12-25 19:05:31.939111+00	options	k	{}	{"meta": {"traceparent": "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"}, "timeout": 90, "priority": 2, "max_attempts": 3}
11	2026-12-25 19:05:31.939111+00	options	k	{}	{"meta": {"traceparent": "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"}, "timeout": 90, "priority": 2, "max_attempts": 3}
12	2026-12-25 19:05:31.941583+00	ended	k	{}	{"meta": {"traceparent": "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"}, "timeout": 90, "priority": 2, "max_attempts": 3}
13	2026-12-25 19:05:31.941583+00	ended	k	{}	{"meta": {"traceparent": "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"}, "timeout": 90, "priority": 2, "max_attempts": 3}
14	2026-12-25 19:05:31.941583+00	ended	k	{}	{"meta": {"traceparent": "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"}, "timeout": 90, "priority": 2, "max_attempts": 3}
15	2026-12-25 19:05:32.0089+00	ended	k	{}	{"unique_for": 2592000000, "unique_key": "counts"}
16	2026-12-25 19:05:32.065419+00	paused	k	{}	\N
17	2026-12-25 19:05:32.084715+00	states	k	{"big": 1000000000000000000000000000000}	\N
18	2026-12-25 19:05:32.10386+00	states	k	{"big": 1000000000000000000000000000000}	\N
19	2026-12-25 19:05:32.124599+00	states	k	{"big": 1000000000000000000000000000000}	\N
20	2026-12-25 19:05:32.136528+00	states	k	{"big": 1000000000000000000000000000000}	\N
21	2026-12-25 19:05:32.145466+00	states	k	{"big": 1000000000000000000000000000000}	{"run_at": "2109-02-13T19:05:32.145402+00:00"}
22	2026-12-25 19:05:32.148551+00	states	k	{"big": 1000000000000000000000000000000}	\N
23	2026-12-25 19:05:32.173079+00	states	k	{"big": 1000000000000000000000000000000}	{"key": "acme", "key_limit": 1}
24	2026-12-25 19:05:32.206079+00	states	k	{"big": 1000000000000000000000000000000}	{"key": "acme", "key_limit": 1}
25	2026-12-25 19:05:32.207116+00	states	k	{"big": 1000000000000000000000000000000}	\N
26	2026-12-25 19:05:32.229711+00	states	k	{"big": 1000000000000000000000000000000}	{"unique_key": "once"}
28	2026-12-25 19:05:32.232656+00	states	k	{}	\N
29	2026-12-25 19:05:32.235807+00	states	k	{}	{"batch": 27}
30	2026-12-25 19:05:32.235807+00	states	k	{}	{"batch": 27}
31	2026-12-25 19:05:32.235807+00	states	k	{}	{"batch": 27}
32	2026-12-25 19:05:32.235807+00	states	k	{}	{"batch": 27}
33	2026-12-25 19:05:32.235807+00	states	k	{}	{"batch": 27}
34	2026-12-25 19:05:32.235807+00	states	k	{}	{"batch": 27}
35	2026-12-25 19:05:32.235807+00	states	k	{}	{"batch": 27}
36	2026-12-25 19:05:32.235807+00	states	k	{}	{"batch": 27}
37	2026-12-25 19:05:32.235807+00	states	k	{}	{"batch": 27}
38	2026-12-25 19:05:32.235807+00	states	k	{}	{"batch": 27}
39	2026-12-25 19:05:32.235807+00	states	k	{}	{"batch": 27}
40	2026-12-25 19:05:32.235807+00	states	k	{}	{"batch": 27}
41	2026-12-25 19:05:32.235807+00	states	k	{}	{"batch": 27}
42	2026-12-25 19:05:32.235807+00	states	k	{}	{"batch": 27}
43	2026-12-25 19:05:32.235807+00	states	k	{}	{"batch": 27}
44	2026-12-25 19:05:32.235807+00	states	k	{}	{"batch": 27}
45	2026-12-25 19:05:32.235807+00	states	k	{}	{"batch": 27}
46	2026-12-25 19:05:32.235807+00	states	k	{}	{"batch": 27}
47	2026-12-25 19:05:32.235807+00	states	k	{}	{"batch": 27}
48	2026-12-25 19:05:32.235807+00	states	k	{}	{"batch": 27}
49	2026-12-25 19:05:32.235807+00	states	k	{}	{"batch": 27}
50	2026-12-25 19:05:32.235807+00	states	k	{}	{"batch": 27}
51	2026-12-25 19:05:32.235807+00	states	k	{}	{"batch": 27}
52	2026-12-25 19:05:32.235807+00	states	k	{}	{"batch": 27}
53	2026-12-25 19:05:32.235807+00	states	k	{}	{"batch": 27}
54	2026-12-25 19:05:32.235807+00	states	k	{}	{"batch": 27}
55	2026-12-25 19:05:32.235807+00	states	k	{}	{"batch": 27}
56	2026-12-25 19:05:32.235807+00	states	k	{}	{"batch": 27}
57	2026-12-25 19:05:32.235807+00	states	k	{}	{"batch": 27}
58	2026-12-25 19:05:32.235807+00	states	k	{}	{"batch": 27}
59	2026-12-25 19:05:32.235807+00	states	k	{}	{"batch": 27}
60	2026-12-25 19:05:32.235807+00	states	k	{}	{"batch": 27}
61	2026-12-25 19:05:32.235807+00	states	k	{}	{"batch": 27}
62	2026-12-25 19:05:32.235807+00	states	k	{}	{"batch": 27}
63	2026-12-25 19:05:32.235807+00	states	k	{}	{"batch": 27}
64	2026-12-25 19:05:32.235807+00	states	k	{}	{"batch": 27}
65	2026-12-25 19:05:32.235807+00	states	k	{}	{"batch": 27}
66	2026-12-25 19:05:32.235807+00	states	k	{}	{"batch": 27}
67	2026-12-25 19:05:32.235807+00	states	k	{}	{"batch": 27}
68	2026-12-25 19:05:32.235807+00	states	k	{}	{"batch": 27}
69	2026-12-25 19:05:32.235807+00	states	k	{}	{"batch": 27}
70	2026-12-25 19:05:32.235807+00	states	k	{}	{"batch": 27}
71	2026-12-25 19:05:32.235807+00	states	k	{}	{"batch": 27}
72	2026-12-25 19:05:32.235807+00	states	k	{}	{"batch": 27}
73	2026-12-25 19:05:32.235807+00	states	k	{}	{"batch": 27}
74	2026-12-25 19:05:32.235807+00	states	k	{}	{"batch": 27}
75	2026-12-25 19:05:32.235807+00	states	k	{}	{"batch": 27}
76	2026-12-25 19:05:32.235807+00	states	k	{}	{"batch": 27}
77	2026-12-25 19:05:32.235807+00	states	k	{}	{"batch": 27}
78	2026-12-25 19:05:32.235807+00	states	k	{}	{"batch": 27}
79	2026-12-25 19:05:32.235807+00	states	k	{}	{"batch": 27}
80	2026-12-25 19:05:32.235807+00	states	k	{}	{"batch": 27}
81	2026-12-25 19:05:32.235807+00	states	k	{}	{"batch": 27}
82	2026-12-25 19:05:32.235807+00	states	k	{}	{"batch": 27}
83	2026-12-25 19:05:32.235807+00	states	k	{}	{"batch": 27}
84	2026-12-25 19:05:32.235807+00	states	k	{}	{"batch": 27}
85	2026-12-25 19:05:32.235807+00	states	k	{}	{"batch": 27}
86	2026-12-25 19:05:32.235807+00	states	k	{}	{"batch": 27}
87	2026-12-25 19:05:32.235807+00	states	k	{}	{"batch": 27}
88	2026-12-25 19:05:32.235807+00	states	k	{}	{"batch": 27}
89	2026-12-25 19:05:32.235807+00	states	k	{}	{"batch": 27}
90	2026-12-25 19:05:32.235807+00	states	k	{}	{"batch": 27}
91	2026-12-25 19:05:32.235807+00	states	k	{}	{"batch": 27}
92	2026-12-25 19:05:32.235807+00	states	k	{}	{"batch": 27}
93	2026-12-25 19:05:32.235807+00	states	k	{}	{"batch": 27}
94	2026-12-25 19:05:32.235807+00	states	k	{}	{"batch": 27}
95	2026-12-25 19:05:32.235807+00	states	k	{}	{"batch": 27}
96	2026-12-25 19:05:32.235807+00	states	k	{}	{"batch": 27}
97	2026-12-25 19:05:32.235807+00	states	k	{}	{"batch": 27}
98	2026-12-25 19:05:32.235807+00	states	k	{}	{"batch": 27}
99	2026-12-25 19:05:32.235807+00	states	k	{}	{"batch": 27}
100	2026-12-25 19:05:32.235807+00	states	k	{}	{"batch": 27}
101	2026-12-25 19:05:32.235807+00	states	k	{}	{"batch": 27}
102	2026-12-25 19:05:32.235807+00	states	k	{}	{"batch": 27}
103	2026-12-25 19:05:32.235807+00	states	k	{}	{"batch": 27}
104	2026-12-25 19:05:32.235807+00	states	k	{}	{"batch": 27}
105	2026-12-25 19:05:32.235807+00	states	k	{}	{"batch": 27}
106	2026-12-25 19:05:32.235807+00	states	k	{}	{"batch": 27}
107	2026-12-25 19:05:32.235807+00	states	k	{}	{"batch": 27}
108	2026-12-25 19:05:32.235807+00	states	k	{}	{"batch": 27}
109	2026-12-25 19:05:32.235807+00	states	k	{}	{"batch": 27}
110	2026-12-25 19:05:32.235807+00	states	k	{}	{"batch": 27}
111	2026-12-25 19:05:32.235807+00	states	k	{}	{"batch": 27}
112	2026-12-25 19:05:32.235807+00	states	k	{}	{"batch": 27}
113	2026-12-25 19:05:32.235807+00	states	k	{}	{"batch": 27}
114	2026-12-25 19:05:32.235807+00	states	k	{}	{"batch": 27}
115	2026-12-25 19:05:32.235807+00	states	k	{}	{"batch": 27}
116	2026-12-25 19:05:32.235807+00	states	k	{}	{"batch": 27}
117	2026-12-25 19:05:32.235807+00	states	k	{}	{"batch": 27}
118	2026-12-25 19:05:32.235807+00	states	k	{}	{"batch": 27}
119	2026-12-25 19:05:32.235807+00	states	k	{}	{"batch": 27}
120	2026-12-25 19:05:32.235807+00	states	k	{}	{"batch": 27}
121	2026-12-25 19:05:32.235807+00	states	k	{}	{"batch": 27}
122	2026-12-25 19:05:32.235807+00	states	k	{}	{"batch": 27}
123	2026-12-25 19:05:32.235807+00	states	k	{}	{"batch": 27}
124	2026-12-25 19:05:32.235807+00	states	k	{}	{"batch": 27}
125	2026-12-25 19:05:32.235807+00	states	k	{}	{"batch": 27}
126	2026-12-25 19:05:32.235807+00	states	k	{}	{"batch": 27}
127	2026-12-25 19:05:32.235807+00	states	k	{}	{"batch": 27}
128	2026-12-25 19:05:32.235807+00	states	k	{}	{"batch": 27}
129	2026-12-25 19:05:32.532159+00	mixed_case	mixed_case	1	\N
130	2026-12-25 19:05:32.535399+00	orders	orders	{"n": 0}	{"meta": {"from": "shop"}}
131	2026-12-25 19:05:32.537128+00	orders	orders	{"n": 1}	{"meta": {"from": "shop"}}
132	2026-12-25 19:05:32.537817+00	orders	orders	{"n": 2}	{"meta": {"from": "shop"}}
133	2026-12-25 19:05:32.540349+00	orders	orders	{"n": 3}	{"meta": {"from": "shop"}}
134	2026-12-25 19:05:32.544708+00	orders	orders	{"n": 4}	{"meta": {"from": "shop"}}
\.

COPY pgrondo.job_3 (id, enqueued_at, queue, kind, args, options) FROM stdin;
\.

COPY pgrondo.job_4 (id, enqueued_at, queue, kind, args, options) FROM stdin;
\.

COPY pgrondo.job_5 (id, enqueued_at, queue, kind, args, options) FROM stdin;
\.

COPY pgrondo.job_6 (id, enqueued_at, queue, kind, args, options) FROM stdin;
\.

COPY pgrondo.job_7 (id, enqueued_at, queue, kind, args, options) FROM stdin;
\.

COPY pgrondo.job_8 (id, enqueued_at, queue, kind, args, options) FROM stdin;
\.

COPY pgrondo.job_9 (id, enqueued_at, queue, kind, args, options) FROM stdin;
\.

COPY pgrondo.key_state (version, turn, turn_priority, idle, queue, key, holders, parked, floors) FROM stdin;
1798139130739263	2	3	f	options	globex	{}	{}	{NULL,NULL,5,NULL,NULL}
1798225532620035	10	3	f	states	acme	{23}	{}	{NULL,NULL,24,NULL,NULL}
\.

COPY pgrondo.progress (id, fraction, message, checkpoint) FROM stdin;
13	0.5	\N	{"page": 3}
\.

COPY pgrondo.queue (name, keyed, key_limit, max_running, rate, burst, rate_limits, low_priority_share, paused_at, paused_by, pause_reason) FROM stdin;
options	t	\N	\N	\N	\N	\N	\N	\N	\N	\N
paused	f	\N	\N	600/m	\N	{shared}	\N	2026-12-25 19:05:32.061419+00	ada	for the upgrade
states	t	\N	50	\N	\N	\N	\N	\N	\N	\N
\.

COPY pgrondo.rate_limit (name, rate, burst) FROM stdin;
shared	10/s	5
\.

COPY pgrondo.ready (stamp, first_id, block, mask, ready_at, attempt, lane, segment, queue, traits) FROM stdin;
765	2	\N	0	2026-12-25 19:05:31.739209+00	0	8	\N	options	{"turn": "globex"}
751	1	0	2	2026-12-25 19:05:31.532992+00	0	3	0	options	\N
752	2	0	4	2026-12-25 19:05:31.552699+00	0	2	0	options	{"timeout": 90, "max_attempts": 3}
753	3	0	8	2026-12-25 19:05:31.573049+00	0	5	0	options	{"backoff": 7200}
754	4	0	16	2026-12-25 19:05:31.576987+00	0	3	0	options	{"expires_at": "2120-01-01T00:00:00+00:00"}
756	6	0	64	2026-12-25 19:05:31.605185+00	0	3	0	options	{"unique": "3f01cde9d5120c484358a0e688350a3f7e4aa8a8", "unique_for": 2592000000}
757	7	0	128	2026-12-25 19:05:31.60905+00	0	3	0	options	{"unique": "a4bde08a0902f551f0f32c760d7709041b0b1ebe", "unique_while": "waiting"}
786	9	0	3584	2026-12-25 19:05:31.939111+00	0	2	2	options	{"timeout": 90, "max_attempts": 3}
800	16	0	65536	2026-12-25 19:05:32.065419+00	0	3	2	paused	\N
824	26	0	67108864	2026-12-25 19:05:32.229711+00	0	3	2	states	{"unique": "8c21f55c32a530d183967fd39b7c51f38a7c65d9"}
826	29	0	-536870912	2026-12-25 19:05:32.235807+00	0	3	2	states	{"batch": 27}
826	64	1	-1	2026-12-25 19:05:32.235807+00	0	3	2	states	{"batch": 27}
826	128	2	1	2026-12-25 19:05:32.235807+00	0	3	2	states	{"batch": 27}
831	129	2	2	2026-12-25 19:05:32.532659+00	0	3	2	mixed_case	{"alone": true}
836	134	2	64	2026-12-25 19:05:32.544838+00	0	3	2	orders	{"alone": true}
843	10	\N	0	2026-12-25 19:05:32.62003+00	0	8	\N	states	{"turn": "acme"}
\.

COPY pgrondo.running (lease, block, mask, ready_at, started_at, worker, attempt, priority, segment, queue, traits) FROM stdin;
398881009964355281	0	8388608	2026-12-25 19:05:32.173079+00	2026-12-25 19:05:32.198292+00	5ca20dd0-60e6-4ec7-b384-3d268834dfb8	0	3	2	states	{"key": "acme", "key_limit": 1}
\.

COPY pgrondo.schedule (name, spec, timezone, kind, args, queue, options, missed, overlap, next_at, last_at, last_job, error, retry_at) FROM stdin;
yearly	0 0 1 1 *	UTC	k	{}	default	{}	once	allow	2027-01-01 00:00:00+00	\N	\N	\N	\N
\.

COPY pgrondo.segment (segment, state, first_id, last_id, bytes, opened_at, sealed_at, retired_at, retired_by, next_try_at, carry_from, older_readers, holders, held_since, tries, pruned, blocked, revived, last_outcome, last_attempt_at, blocker_pid, blocker_application, blocker_query, blocker_since) FROM stdin;
1	free	\N	\N	\N	\N	\N	\N	780	-infinity	\N	{}	{}	2026-12-25 19:05:31.882712+00	0	1	0	0	pruned	2026-12-25 19:05:31.892059+00	\N	\N	\N	\N
0	overflow	\N	\N	\N	\N	\N	\N	\N	-infinity	\N	\N	\N	\N	0	0	0	0	\N	\N	\N	\N	\N	\N
3	free	\N	\N	\N	\N	\N	\N	\N	-infinity	\N	\N	\N	\N	0	0	0	0	\N	\N	\N	\N	\N	\N
4	free	\N	\N	\N	\N	\N	\N	\N	-infinity	\N	\N	\N	\N	0	0	0	0	\N	\N	\N	\N	\N	\N
5	free	\N	\N	\N	\N	\N	\N	\N	-infinity	\N	\N	\N	\N	0	0	0	0	\N	\N	\N	\N	\N	\N
6	free	\N	\N	\N	\N	\N	\N	\N	-infinity	\N	\N	\N	\N	0	0	0	0	\N	\N	\N	\N	\N	\N
7	free	\N	\N	\N	\N	\N	\N	\N	-infinity	\N	\N	\N	\N	0	0	0	0	\N	\N	\N	\N	\N	\N
8	free	\N	\N	\N	\N	\N	\N	\N	-infinity	\N	\N	\N	\N	0	0	0	0	\N	\N	\N	\N	\N	\N
9	free	\N	\N	\N	\N	\N	\N	\N	-infinity	\N	\N	\N	\N	0	0	0	0	\N	\N	\N	\N	\N	\N
10	free	\N	\N	\N	\N	\N	\N	\N	-infinity	\N	\N	\N	\N	0	0	0	0	\N	\N	\N	\N	\N	\N
11	free	\N	\N	\N	\N	\N	\N	\N	-infinity	\N	\N	\N	\N	0	0	0	0	\N	\N	\N	\N	\N	\N
12	free	\N	\N	\N	\N	\N	\N	\N	-infinity	\N	\N	\N	\N	0	0	0	0	\N	\N	\N	\N	\N	\N
13	free	\N	\N	\N	\N	\N	\N	\N	-infinity	\N	\N	\N	\N	0	0	0	0	\N	\N	\N	\N	\N	\N
14	free	\N	\N	\N	\N	\N	\N	\N	-infinity	\N	\N	\N	\N	0	0	0	0	\N	\N	\N	\N	\N	\N
15	free	\N	\N	\N	\N	\N	\N	\N	-infinity	\N	\N	\N	\N	0	0	0	0	\N	\N	\N	\N	\N	\N
16	free	\N	\N	\N	\N	\N	\N	\N	-infinity	\N	\N	\N	\N	0	0	0	0	\N	\N	\N	\N	\N	\N
2	open	\N	\N	\N	2026-12-25 19:05:31.678407+00	\N	\N	\N	-infinity	\N	\N	\N	\N	0	0	0	0	\N	\N	\N	\N	\N	\N
\.

COPY pgrondo.sent_signal (id, sent_at, taken_by, name, payload) FROM stdin;
13	2026-12-25 19:05:31.97805+00	\N	early	{"kept": true}
\.

COPY pgrondo.setting (name, value) FROM stdin;
dead_retention	forever
reclaim	truncate
snapshot_grace	10m
retention	30000d
\.

COPY pgrondo.step (id, topic, name, nth, saved_at, result) FROM stdin;
23	step	first	1	2026-12-25 19:05:32.204991+00	{"done": true}
\.

COPY pgrondo.summary (chunk, first_at, last_at, queues, kinds) FROM stdin;
0	2026-12-24 19:05:31.532992+00	2026-12-25 19:05:32.544708+00	{paused,states,options,orders,ended,mixed_case}	{orders,k,mixed_case}
\.

COPY pgrondo.tally_delta (at, enqueued, completed, cancelled, dead, failures, rescues, runs, wait_seconds, run_seconds, queue) FROM stdin;
\.

COPY pgrondo.tally_minute (minute, queue, completed, cancelled, dead, failures, rescues, runs, wait_seconds, run_seconds, live) FROM stdin;
2026-12-25 19:05:00+00	ended	2	0	1	2	0	3	0.01877700025215745	0.10199299920350313	1
2026-12-25 19:05:00+00	mixed_case	0	0	0	0	0	0	0	0	1
2026-12-25 19:05:00+00	options	0	0	0	0	0	0	0	0	11
2026-12-25 19:05:00+00	orders	2	0	0	0	0	0	0	0	3
2026-12-25 19:05:00+00	paused	0	0	0	0	0	0	0	0	1
2026-12-25 19:05:00+00	states	1	1	1	2	0	2	0.013296999968588352	0.008051000302657485	108
\.

COPY pgrondo.tally_total (queue, enqueued, completed, cancelled, dead, failures, rescues) FROM stdin;
paused	1	0	0	0	0	0
options	11	0	0	0	0	0
mixed_case	1	0	0	0	0	0
states	111	1	1	1	2	0
ended	4	2	0	1	2	0
orders	5	2	0	0	0	0
\.

COPY pgrondo.timer (id, stamp, due, attempt, priority, segment, why, queue, traits) FROM stdin;
8	758	2109-02-13 19:05:31.6131+00	0	2	0	scheduled	options	{"timeout": 90, "max_attempts": 3}
13	792	2109-02-13 19:05:31.997554+00	1	2	2	retry	ended	{"timeout": 90, "max_attempts": 3}
22	817	infinity	0	3	2	signal	states	{"signal": "go"}
132	840	2120-01-01 00:00:00+00	1	3	2	scheduled	orders	{"alone": true, "read_at": "2026-12-25T19:05:32.577905+00:00"}
133	841	2026-12-25 19:05:32.592964+00	1	3	2	scheduled	orders	{"alone": true, "read_at": "2026-12-25T19:05:32.577905+00:00"}
20	813	2109-02-13 19:05:32.14385+00	1	3	2	retry	states	{"watched": "843"}
21	814	2109-02-13 19:05:32.145402+00	0	3	2	scheduled	states	{"watched": "843"}
\.

COPY pgrondo.unique_anchor (digest) FROM stdin;
\\x3f01cde9d5120c484358a0e688350a3f7e4aa8a8
\\xa4bde08a0902f551f0f32c760d7709041b0b1ebe
\\x8eb4d8966630d8c07a1d799a25ee0a38ca23b6dd
\\x8c21f55c32a530d183967fd39b7c51f38a7c65d9
\.

COPY pgrondo.unique_end (id, until, digest) FROM stdin;
15	2109-02-13 19:05:32.025472+00	\\x8eb4d8966630d8c07a1d799a25ee0a38ca23b6dd
\.

COPY pgrondo.unique_key (digest, id) FROM stdin;
\\x3f01cde9d5120c484358a0e688350a3f7e4aa8a8	6
\\xa4bde08a0902f551f0f32c760d7709041b0b1ebe	7
\\x8eb4d8966630d8c07a1d799a25ee0a38ca23b6dd	15
\\x8c21f55c32a530d183967fd39b7c51f38a7c65d9	26
\.

COPY pgrondo.upkeep (singleton, counted_through, next_through, producers, folded_at, edge_writers) FROM stdin;
t	134	134	{}	2026-12-25 19:05:32.597746+00	{}
\.

COPY pgrondo.version (version, oldest_client, applied_at) FROM stdin;
1	1	2026-12-25 19:05:30.312388+00
\.

COPY pgrondo.worker (id, started_at, beat_at, reconnected_at, lease, grace, held_at_death, upkeep, leases, queues, kinds, info) FROM stdin;
5ca20dd0-60e6-4ec7-b384-3d268834dfb8	2026-12-25 19:05:32.200649+00	2026-12-25 19:05:32.200649+00	\N	720000:00:00	00:00:00	\N	f	{398881009964355281}	{}	\N	{}
\.

COPY test.notes (notes) FROM stdin;
{"dead": 19, "batch": 27, "child": 25, "later": [20, 21], "lease": 398881009964355281, "unique": 26, "running": 23, "signalled": 22}
\.

SELECT pg_catalog.setval('pgrondo.job_id', 134, true);

SELECT pg_catalog.setval('pgrondo.note_id', 1000, true);

SELECT pg_catalog.setval('pgrondo.open_segment', 2, true);

ALTER TABLE ONLY pgmq._imported
    ADD CONSTRAINT _imported_pkey PRIMARY KEY (name, old_id);

ALTER TABLE ONLY pgmq._queue
    ADD CONSTRAINT _queue_pkey PRIMARY KEY (name);

ALTER TABLE ONLY pgmq._throttle
    ADD CONSTRAINT _throttle_pkey PRIMARY KEY (name);

ALTER TABLE ONLY pgmq.a_load
    ADD CONSTRAINT a_load_pkey PRIMARY KEY (msg_id);

ALTER TABLE ONLY pgmq.a_mixed_case
    ADD CONSTRAINT a_mixed_case_pkey PRIMARY KEY (msg_id);

ALTER TABLE ONLY pgmq.a_orders
    ADD CONSTRAINT a_orders_pkey PRIMARY KEY (msg_id);

ALTER TABLE ONLY pgmq.topic_bindings
    ADD CONSTRAINT topic_bindings_pkey PRIMARY KEY (pattern, queue_name);

ALTER TABLE ONLY pgrondo.batch
    ADD CONSTRAINT batch_pkey PRIMARY KEY (id);

ALTER TABLE ONLY pgrondo.blocked
    ADD CONSTRAINT blocked_pkey PRIMARY KEY (id);

ALTER TABLE ONLY pgrondo.bucket
    ADD CONSTRAINT bucket_pkey PRIMARY KEY (name, version);

ALTER TABLE ONLY pgrondo.dead
    ADD CONSTRAINT dead_pkey PRIMARY KEY (id);

ALTER TABLE ONLY pgrondo.edge
    ADD CONSTRAINT edge_pkey PRIMARY KEY (id, block);

ALTER TABLE ONLY pgrondo.job_0
    ADD CONSTRAINT job_0_pkey PRIMARY KEY (id);

ALTER TABLE ONLY pgrondo.job_10
    ADD CONSTRAINT job_10_pkey PRIMARY KEY (id);

ALTER TABLE ONLY pgrondo.job_11
    ADD CONSTRAINT job_11_pkey PRIMARY KEY (id);

ALTER TABLE ONLY pgrondo.job_12
    ADD CONSTRAINT job_12_pkey PRIMARY KEY (id);

ALTER TABLE ONLY pgrondo.job_13
    ADD CONSTRAINT job_13_pkey PRIMARY KEY (id);

ALTER TABLE ONLY pgrondo.job_14
    ADD CONSTRAINT job_14_pkey PRIMARY KEY (id);

ALTER TABLE ONLY pgrondo.job_15
    ADD CONSTRAINT job_15_pkey PRIMARY KEY (id);

ALTER TABLE ONLY pgrondo.job_16
    ADD CONSTRAINT job_16_pkey PRIMARY KEY (id);

ALTER TABLE ONLY pgrondo.job_1
    ADD CONSTRAINT job_1_pkey PRIMARY KEY (id);

ALTER TABLE ONLY pgrondo.job_2
    ADD CONSTRAINT job_2_pkey PRIMARY KEY (id);

ALTER TABLE ONLY pgrondo.job_3
    ADD CONSTRAINT job_3_pkey PRIMARY KEY (id);

ALTER TABLE ONLY pgrondo.job_4
    ADD CONSTRAINT job_4_pkey PRIMARY KEY (id);

ALTER TABLE ONLY pgrondo.job_5
    ADD CONSTRAINT job_5_pkey PRIMARY KEY (id);

ALTER TABLE ONLY pgrondo.job_6
    ADD CONSTRAINT job_6_pkey PRIMARY KEY (id);

ALTER TABLE ONLY pgrondo.job_7
    ADD CONSTRAINT job_7_pkey PRIMARY KEY (id);

ALTER TABLE ONLY pgrondo.job_8
    ADD CONSTRAINT job_8_pkey PRIMARY KEY (id);

ALTER TABLE ONLY pgrondo.job_9
    ADD CONSTRAINT job_9_pkey PRIMARY KEY (id);

ALTER TABLE ONLY pgrondo.key_state
    ADD CONSTRAINT key_state_pkey PRIMARY KEY (queue, key, version);

ALTER TABLE ONLY pgrondo.progress
    ADD CONSTRAINT progress_pkey PRIMARY KEY (id);

ALTER TABLE ONLY pgrondo.queue
    ADD CONSTRAINT queue_pkey PRIMARY KEY (name);

ALTER TABLE ONLY pgrondo.rate_limit
    ADD CONSTRAINT rate_limit_pkey PRIMARY KEY (name);

ALTER TABLE ONLY pgrondo.schedule
    ADD CONSTRAINT schedule_pkey PRIMARY KEY (name);

ALTER TABLE ONLY pgrondo.segment
    ADD CONSTRAINT segment_pkey PRIMARY KEY (segment);

ALTER TABLE ONLY pgrondo.setting
    ADD CONSTRAINT setting_pkey PRIMARY KEY (name);

ALTER TABLE ONLY pgrondo.step
    ADD CONSTRAINT step_pkey PRIMARY KEY (id, topic, name, nth);

ALTER TABLE ONLY pgrondo.summary
    ADD CONSTRAINT summary_pkey PRIMARY KEY (chunk);

ALTER TABLE ONLY pgrondo.tally_minute
    ADD CONSTRAINT tally_minute_pkey PRIMARY KEY (minute, queue);

ALTER TABLE ONLY pgrondo.tally_total
    ADD CONSTRAINT tally_total_pkey PRIMARY KEY (queue);

ALTER TABLE ONLY pgrondo.timer
    ADD CONSTRAINT timer_pkey PRIMARY KEY (id);

ALTER TABLE ONLY pgrondo.unique_anchor
    ADD CONSTRAINT unique_anchor_pkey PRIMARY KEY (digest);

ALTER TABLE ONLY pgrondo.unique_end
    ADD CONSTRAINT unique_end_pkey PRIMARY KEY (id);

ALTER TABLE ONLY pgrondo.unique_key
    ADD CONSTRAINT unique_key_pkey PRIMARY KEY (digest, id);

ALTER TABLE ONLY pgrondo.upkeep
    ADD CONSTRAINT upkeep_pkey PRIMARY KEY (singleton);

ALTER TABLE ONLY pgrondo.version
    ADD CONSTRAINT version_pkey PRIMARY KEY (version);

ALTER TABLE ONLY pgrondo.worker
    ADD CONSTRAINT worker_pkey PRIMARY KEY (id);

CREATE INDEX a_load_archived_at_idx ON pgmq.a_load USING btree (archived_at);

CREATE INDEX a_mixed_case_archived_at_idx ON pgmq.a_mixed_case USING btree (archived_at);

CREATE INDEX a_orders_archived_at_idx ON pgmq.a_orders USING btree (archived_at);

CREATE INDEX attempt_0_block_idx ON pgrondo.attempt_0 USING btree (block);

CREATE INDEX attempt_0_cancelled ON pgrondo.attempt_0 USING btree (block) WHERE (outcome = 'cancelled'::text);

CREATE INDEX attempt_0_ended_at_idx ON pgrondo.attempt_0 USING btree (ended_at) WHERE (final AND (outcome <> 'dead'::text));

CREATE INDEX attempt_10_block_idx ON pgrondo.attempt_10 USING btree (block);

CREATE INDEX attempt_10_cancelled ON pgrondo.attempt_10 USING btree (block) WHERE (outcome = 'cancelled'::text);

CREATE INDEX attempt_11_block_idx ON pgrondo.attempt_11 USING btree (block);

CREATE INDEX attempt_11_cancelled ON pgrondo.attempt_11 USING btree (block) WHERE (outcome = 'cancelled'::text);

CREATE INDEX attempt_12_block_idx ON pgrondo.attempt_12 USING btree (block);

CREATE INDEX attempt_12_cancelled ON pgrondo.attempt_12 USING btree (block) WHERE (outcome = 'cancelled'::text);

CREATE INDEX attempt_13_block_idx ON pgrondo.attempt_13 USING btree (block);

CREATE INDEX attempt_13_cancelled ON pgrondo.attempt_13 USING btree (block) WHERE (outcome = 'cancelled'::text);

CREATE INDEX attempt_14_block_idx ON pgrondo.attempt_14 USING btree (block);

CREATE INDEX attempt_14_cancelled ON pgrondo.attempt_14 USING btree (block) WHERE (outcome = 'cancelled'::text);

CREATE INDEX attempt_15_block_idx ON pgrondo.attempt_15 USING btree (block);

CREATE INDEX attempt_15_cancelled ON pgrondo.attempt_15 USING btree (block) WHERE (outcome = 'cancelled'::text);

CREATE INDEX attempt_16_block_idx ON pgrondo.attempt_16 USING btree (block);

CREATE INDEX attempt_16_cancelled ON pgrondo.attempt_16 USING btree (block) WHERE (outcome = 'cancelled'::text);

CREATE INDEX attempt_1_block_idx ON pgrondo.attempt_1 USING btree (block);

CREATE INDEX attempt_1_cancelled ON pgrondo.attempt_1 USING btree (block) WHERE (outcome = 'cancelled'::text);

CREATE INDEX attempt_2_block_idx ON pgrondo.attempt_2 USING btree (block);

CREATE INDEX attempt_2_cancelled ON pgrondo.attempt_2 USING btree (block) WHERE (outcome = 'cancelled'::text);

CREATE INDEX attempt_3_block_idx ON pgrondo.attempt_3 USING btree (block);

CREATE INDEX attempt_3_cancelled ON pgrondo.attempt_3 USING btree (block) WHERE (outcome = 'cancelled'::text);

CREATE INDEX attempt_4_block_idx ON pgrondo.attempt_4 USING btree (block);

CREATE INDEX attempt_4_cancelled ON pgrondo.attempt_4 USING btree (block) WHERE (outcome = 'cancelled'::text);

CREATE INDEX attempt_5_block_idx ON pgrondo.attempt_5 USING btree (block);

CREATE INDEX attempt_5_cancelled ON pgrondo.attempt_5 USING btree (block) WHERE (outcome = 'cancelled'::text);

CREATE INDEX attempt_6_block_idx ON pgrondo.attempt_6 USING btree (block);

CREATE INDEX attempt_6_cancelled ON pgrondo.attempt_6 USING btree (block) WHERE (outcome = 'cancelled'::text);

CREATE INDEX attempt_7_block_idx ON pgrondo.attempt_7 USING btree (block);

CREATE INDEX attempt_7_cancelled ON pgrondo.attempt_7 USING btree (block) WHERE (outcome = 'cancelled'::text);

CREATE INDEX attempt_8_block_idx ON pgrondo.attempt_8 USING btree (block);

CREATE INDEX attempt_8_cancelled ON pgrondo.attempt_8 USING btree (block) WHERE (outcome = 'cancelled'::text);

CREATE INDEX attempt_9_block_idx ON pgrondo.attempt_9 USING btree (block);

CREATE INDEX attempt_9_cancelled ON pgrondo.attempt_9 USING btree (block) WHERE (outcome = 'cancelled'::text);

CREATE INDEX batch_delta_batch_idx ON pgrondo.batch_delta USING btree (batch);

CREATE INDEX batch_member_batch_block_idx ON pgrondo.batch_member USING btree (batch, block);

CREATE INDEX batch_settled_at_idx ON pgrondo.batch USING btree (settled_at) WHERE (settled_at IS NOT NULL);

CREATE INDEX blocked_key ON pgrondo.blocked USING btree (queue, key, priority, id) WHERE (key IS NOT NULL);

CREATE INDEX dead_died_at_idx ON pgrondo.dead USING btree (died_at);

CREATE INDEX edge_parents ON pgrondo.edge USING btree (((block + 0)));

CREATE INDEX key_state_idle ON pgrondo.key_state USING btree (version) WHERE idle;

CREATE INDEX ready_block ON pgrondo.ready USING btree (block) WHERE (block IS NOT NULL);

CREATE INDEX ready_order ON pgrondo.ready USING btree (queue, lane, stamp, first_id);

CREATE INDEX running_block ON pgrondo.running USING btree (block) WHERE (block IS NOT NULL);

CREATE INDEX running_lease ON pgrondo.running USING btree (lease, block) WHERE (lease IS NOT NULL);

CREATE INDEX sent_signal_id_name_sent_at_idx ON pgrondo.sent_signal USING btree (id, name, sent_at);

CREATE INDEX timer_due ON pgrondo.timer USING btree (queue, due, id) WHERE (due IS NOT NULL);

CREATE INDEX timer_stamp ON pgrondo.timer USING btree (queue, stamp) WHERE (stamp IS NOT NULL);

CREATE INDEX timer_why ON pgrondo.timer USING btree (why, id) WHERE (why <> 'scheduled'::text);

CREATE INDEX unique_end_until_idx ON pgrondo.unique_end USING btree (until);

ALTER TABLE ONLY pgmq._throttle
    ADD CONSTRAINT _throttle_name_fkey FOREIGN KEY (name) REFERENCES pgmq._queue(name) ON DELETE CASCADE;

GRANT USAGE ON SCHEMA pgmq TO stored_pgmq;

GRANT USAGE ON SCHEMA pgrondo TO stored_producer;
GRANT USAGE ON SCHEMA pgrondo TO stored_worker;
GRANT USAGE ON SCHEMA pgrondo TO stored_reader;
GRANT USAGE ON SCHEMA pgrondo TO stored_operator;

REVOKE ALL ON FUNCTION pgmq._allowed(q text, qty integer, OUT allowed integer, OUT settings pgrondo.queue) FROM PUBLIC;
GRANT ALL ON FUNCTION pgmq._allowed(q text, qty integer, OUT allowed integer, OUT settings pgrondo.queue) TO stored_pgmq;

REVOKE ALL ON FUNCTION pgmq._bounded(vt timestamp with time zone) FROM PUBLIC;
GRANT ALL ON FUNCTION pgmq._bounded(vt timestamp with time zone) TO stored_pgmq;

REVOKE ALL ON FUNCTION pgmq._channel(q text) FROM PUBLIC;
GRANT ALL ON FUNCTION pgmq._channel(q text) TO stored_pgmq;

REVOKE ALL ON FUNCTION pgmq._check_batch(msgs jsonb[], headers jsonb[]) FROM PUBLIC;
GRANT ALL ON FUNCTION pgmq._check_batch(msgs jsonb[], headers jsonb[]) TO stored_pgmq;

REVOKE ALL ON FUNCTION pgmq._check_dotted(value text, what text, wildcards boolean) FROM PUBLIC;
GRANT ALL ON FUNCTION pgmq._check_dotted(value text, what text, wildcards boolean) TO stored_pgmq;

REVOKE ALL ON FUNCTION pgmq._check_given(value text, what text) FROM PUBLIC;
GRANT ALL ON FUNCTION pgmq._check_given(value text, what text) TO stored_pgmq;

REVOKE ALL ON FUNCTION pgmq._create(queue_name text, partitioned boolean, unlogged boolean) FROM PUBLIC;
GRANT ALL ON FUNCTION pgmq._create(queue_name text, partitioned boolean, unlogged boolean) TO stored_pgmq;

GRANT SELECT ON TABLE pgmq._queue TO stored_pgmq;

REVOKE ALL ON FUNCTION pgmq._current_ids(q pgmq._queue, ids bigint[]) FROM PUBLIC;
GRANT ALL ON FUNCTION pgmq._current_ids(q pgmq._queue, ids bigint[]) TO stored_pgmq;

REVOKE ALL ON FUNCTION pgmq._end(tickets pgrondo.ticket[], outcome text) FROM PUBLIC;
GRANT ALL ON FUNCTION pgmq._end(tickets pgrondo.ticket[], outcome text) TO stored_pgmq;

REVOKE ALL ON FUNCTION pgmq._enqueued(q text) FROM PUBLIC;
GRANT ALL ON FUNCTION pgmq._enqueued(q text) TO stored_pgmq;

REVOKE ALL ON FUNCTION pgmq._exists(wanted text) FROM PUBLIC;
GRANT ALL ON FUNCTION pgmq._exists(wanted text) TO stored_pgmq;

REVOKE ALL ON FUNCTION pgmq._find(wanted text) FROM PUBLIC;
GRANT ALL ON FUNCTION pgmq._find(wanted text) TO stored_pgmq;

REVOKE ALL ON PROCEDURE pgmq._forward(IN signature text, IN result text, IN call text) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgmq._from_now(seconds integer) FROM PUBLIC;
GRANT ALL ON FUNCTION pgmq._from_now(seconds integer) TO stored_pgmq;

REVOKE ALL ON FUNCTION pgmq._grab(q text, ids bigint[], places text[]) FROM PUBLIC;
GRANT ALL ON FUNCTION pgmq._grab(q text, ids bigint[], places text[]) TO stored_pgmq;

REVOKE ALL ON FUNCTION pgmq._hide(q text, tickets pgrondo.ticket[], vt timestamp with time zone, is_read boolean) FROM PUBLIC;
GRANT ALL ON FUNCTION pgmq._hide(q text, tickets pgrondo.ticket[], vt timestamp with time zone, is_read boolean) TO stored_pgmq;

REVOKE ALL ON FUNCTION pgmq._import(old_schema text) FROM PUBLIC;
GRANT ALL ON FUNCTION pgmq._import(old_schema text) TO stored_pgmq;

REVOKE ALL ON FUNCTION pgmq._import_messages(source text, q text, old_ids bigint[], OUT ids bigint[]) FROM PUBLIC;
GRANT ALL ON FUNCTION pgmq._import_messages(source text, q text, old_ids bigint[], OUT ids bigint[]) TO stored_pgmq;

REVOKE ALL ON FUNCTION pgmq._import_queue(old_schema text, meta pgmq.queue_record, last_id bigint) FROM PUBLIC;
GRANT ALL ON FUNCTION pgmq._import_queue(old_schema text, meta pgmq.queue_record, last_id bigint) TO stored_pgmq;

REVOKE ALL ON FUNCTION pgmq._messages(q text) FROM PUBLIC;
GRANT ALL ON FUNCTION pgmq._messages(q text) TO stored_pgmq;

GRANT SELECT ON TABLE pgmq._throttle TO stored_pgmq;

REVOKE ALL ON FUNCTION pgmq._notify(t pgmq._throttle) FROM PUBLIC;
GRANT ALL ON FUNCTION pgmq._notify(t pgmq._throttle) TO stored_pgmq;

REVOKE ALL ON FUNCTION pgmq._open_for_sending(queue_name text, vt timestamp with time zone) FROM PUBLIC;
GRANT ALL ON FUNCTION pgmq._open_for_sending(queue_name text, vt timestamp with time zone) TO stored_pgmq;

REVOKE ALL ON FUNCTION pgmq._options(message jsonb, headers jsonb) FROM PUBLIC;
GRANT ALL ON FUNCTION pgmq._options(message jsonb, headers jsonb) TO stored_pgmq;

REVOKE ALL ON FUNCTION pgmq._poll(queue_name text, vt integer, qty integer, conditional jsonb, how text, max_seconds integer, interval_ms integer) FROM PUBLIC;
GRANT ALL ON FUNCTION pgmq._poll(queue_name text, vt integer, qty integer, conditional jsonb, how text, max_seconds integer, interval_ms integer) TO stored_pgmq;

REVOKE ALL ON FUNCTION pgmq._read(queue_name text, vt integer, qty integer, conditional jsonb, how text) FROM PUBLIC;
GRANT ALL ON FUNCTION pgmq._read(queue_name text, vt integer, qty integer, conditional jsonb, how text) TO stored_pgmq;

REVOKE ALL ON FUNCTION pgmq._records(tickets pgrondo.ticket[]) FROM PUBLIC;
GRANT ALL ON FUNCTION pgmq._records(tickets pgrondo.ticket[]) TO stored_pgmq;

REVOKE ALL ON FUNCTION pgmq._records_in(source smallint, tickets pgrondo.ticket[]) FROM PUBLIC;
GRANT ALL ON FUNCTION pgmq._records_in(source smallint, tickets pgrondo.ticket[]) TO stored_pgmq;

REVOKE ALL ON FUNCTION pgmq._refuse_missing(queue_name text) FROM PUBLIC;
GRANT ALL ON FUNCTION pgmq._refuse_missing(queue_name text) TO stored_pgmq;

REVOKE ALL ON FUNCTION pgmq._refuse_null(column_name text, relation text) FROM PUBLIC;
GRANT ALL ON FUNCTION pgmq._refuse_null(column_name text, relation text) TO stored_pgmq;

REVOKE ALL ON FUNCTION pgmq._remove(queue_name text, given bigint[], archive boolean) FROM PUBLIC;
GRANT ALL ON FUNCTION pgmq._remove(queue_name text, given bigint[], archive boolean) TO stored_pgmq;

REVOKE ALL ON FUNCTION pgmq._require(queue_name text) FROM PUBLIC;
GRANT ALL ON FUNCTION pgmq._require(queue_name text) TO stored_pgmq;

REVOKE ALL ON FUNCTION pgmq._routes(routing_key text) FROM PUBLIC;
GRANT ALL ON FUNCTION pgmq._routes(routing_key text) TO stored_pgmq;

REVOKE ALL ON FUNCTION pgmq._send(queue_name text, msg jsonb, headers jsonb, vt timestamp with time zone) FROM PUBLIC;
GRANT ALL ON FUNCTION pgmq._send(queue_name text, msg jsonb, headers jsonb, vt timestamp with time zone) TO stored_pgmq;

REVOKE ALL ON FUNCTION pgmq._send_many(queue_name text, msgs jsonb[], headers jsonb[], vt timestamp with time zone) FROM PUBLIC;
GRANT ALL ON FUNCTION pgmq._send_many(queue_name text, msgs jsonb[], headers jsonb[], vt timestamp with time zone) TO stored_pgmq;

REVOKE ALL ON FUNCTION pgmq._send_many_topic(routing_key text, msgs jsonb[], headers jsonb[], vt timestamp with time zone) FROM PUBLIC;
GRANT ALL ON FUNCTION pgmq._send_many_topic(routing_key text, msgs jsonb[], headers jsonb[], vt timestamp with time zone) TO stored_pgmq;

REVOKE ALL ON FUNCTION pgmq._set_throttle(q text, interval_ms integer) FROM PUBLIC;
GRANT ALL ON FUNCTION pgmq._set_throttle(q text, interval_ms integer) TO stored_pgmq;

REVOKE ALL ON FUNCTION pgmq._set_vt(queue_name text, ids bigint[], vt timestamp with time zone) FROM PUBLIC;
GRANT ALL ON FUNCTION pgmq._set_vt(queue_name text, ids bigint[], vt timestamp with time zone) TO stored_pgmq;

REVOKE ALL ON FUNCTION pgmq._take_grouped(q text, qty integer, how text, OUT taken pgrondo.ticket[], OUT in_order bigint[]) FROM PUBLIC;
GRANT ALL ON FUNCTION pgmq._take_grouped(q text, qty integer, how text, OUT taken pgrondo.ticket[], OUT in_order bigint[]) TO stored_pgmq;

REVOKE ALL ON FUNCTION pgmq._take_lapsed(q text, mark pgrondo.timer_bookmark, spans pgrondo.span[], qty integer) FROM PUBLIC;
GRANT ALL ON FUNCTION pgmq._take_lapsed(q text, mark pgrondo.timer_bookmark, spans pgrondo.span[], qty integer) TO stored_pgmq;

REVOKE ALL ON FUNCTION pgmq._take_matching(q text, qty integer, conditional jsonb) FROM PUBLIC;
GRANT ALL ON FUNCTION pgmq._take_matching(q text, qty integer, conditional jsonb) TO stored_pgmq;

REVOKE ALL ON FUNCTION pgmq._take_visible(q text, qty integer) FROM PUBLIC;
GRANT ALL ON FUNCTION pgmq._take_visible(q text, qty integer) TO stored_pgmq;

REVOKE ALL ON FUNCTION pgmq._tickets(q text) FROM PUBLIC;
GRANT ALL ON FUNCTION pgmq._tickets(q text) TO stored_pgmq;

REVOKE ALL ON FUNCTION pgmq._traits(message jsonb) FROM PUBLIC;
GRANT ALL ON FUNCTION pgmq._traits(message jsonb) TO stored_pgmq;

REVOKE ALL ON FUNCTION pgmq._try_take(ids bigint[]) FROM PUBLIC;
GRANT ALL ON FUNCTION pgmq._try_take(ids bigint[]) TO stored_pgmq;

REVOKE ALL ON FUNCTION pgmq._window_end(t pgmq._throttle) FROM PUBLIC;
GRANT ALL ON FUNCTION pgmq._window_end(t pgmq._throttle) TO stored_pgmq;

REVOKE ALL ON FUNCTION pgmq.acquire_queue_lock(queue_name text) FROM PUBLIC;
GRANT ALL ON FUNCTION pgmq.acquire_queue_lock(queue_name text) TO stored_pgmq;

REVOKE ALL ON FUNCTION pgmq.archive(queue_name text, msg_ids bigint[]) FROM PUBLIC;
GRANT ALL ON FUNCTION pgmq.archive(queue_name text, msg_ids bigint[]) TO stored_pgmq;

REVOKE ALL ON FUNCTION pgmq.archive(queue_name text, msg_id bigint) FROM PUBLIC;
GRANT ALL ON FUNCTION pgmq.archive(queue_name text, msg_id bigint) TO stored_pgmq;

REVOKE ALL ON FUNCTION pgmq.bind_topic(pattern text, queue_name text) FROM PUBLIC;
GRANT ALL ON FUNCTION pgmq.bind_topic(pattern text, queue_name text) TO stored_pgmq;

REVOKE ALL ON FUNCTION pgmq.convert_archive_partitioned(table_name text, partition_interval text, retention_interval text, leading_partition integer) FROM PUBLIC;
GRANT ALL ON FUNCTION pgmq.convert_archive_partitioned(table_name text, partition_interval text, retention_interval text, leading_partition integer) TO stored_pgmq;

REVOKE ALL ON FUNCTION pgmq."create"(queue_name text) FROM PUBLIC;
GRANT ALL ON FUNCTION pgmq."create"(queue_name text) TO stored_pgmq;

REVOKE ALL ON FUNCTION pgmq.create_fifo_index(queue_name text) FROM PUBLIC;
GRANT ALL ON FUNCTION pgmq.create_fifo_index(queue_name text) TO stored_pgmq;

REVOKE ALL ON FUNCTION pgmq.create_fifo_indexes_all() FROM PUBLIC;
GRANT ALL ON FUNCTION pgmq.create_fifo_indexes_all() TO stored_pgmq;

REVOKE ALL ON FUNCTION pgmq.create_non_partitioned(queue_name text) FROM PUBLIC;
GRANT ALL ON FUNCTION pgmq.create_non_partitioned(queue_name text) TO stored_pgmq;

REVOKE ALL ON FUNCTION pgmq.create_partitioned(queue_name text, partition_interval text, retention_interval text, premake integer) FROM PUBLIC;
GRANT ALL ON FUNCTION pgmq.create_partitioned(queue_name text, partition_interval text, retention_interval text, premake integer) TO stored_pgmq;

REVOKE ALL ON FUNCTION pgmq.create_unlogged(queue_name text) FROM PUBLIC;
GRANT ALL ON FUNCTION pgmq.create_unlogged(queue_name text) TO stored_pgmq;

REVOKE ALL ON FUNCTION pgmq.delete(queue_name text, msg_ids bigint[]) FROM PUBLIC;
GRANT ALL ON FUNCTION pgmq.delete(queue_name text, msg_ids bigint[]) TO stored_pgmq;

REVOKE ALL ON FUNCTION pgmq.delete(queue_name text, msg_id bigint) FROM PUBLIC;
GRANT ALL ON FUNCTION pgmq.delete(queue_name text, msg_id bigint) TO stored_pgmq;

REVOKE ALL ON FUNCTION pgmq.detach_archive(queue_name text) FROM PUBLIC;
GRANT ALL ON FUNCTION pgmq.detach_archive(queue_name text) TO stored_pgmq;

REVOKE ALL ON FUNCTION pgmq.disable_notify_insert(queue_name text) FROM PUBLIC;
GRANT ALL ON FUNCTION pgmq.disable_notify_insert(queue_name text) TO stored_pgmq;

REVOKE ALL ON FUNCTION pgmq.drop_queue(queue_name text) FROM PUBLIC;
GRANT ALL ON FUNCTION pgmq.drop_queue(queue_name text) TO stored_pgmq;

REVOKE ALL ON FUNCTION pgmq.drop_queue(queue_name text, partitioned boolean) FROM PUBLIC;
GRANT ALL ON FUNCTION pgmq.drop_queue(queue_name text, partitioned boolean) TO stored_pgmq;

REVOKE ALL ON FUNCTION pgmq.enable_notify_insert(queue_name text, throttle_interval_ms integer) FROM PUBLIC;
GRANT ALL ON FUNCTION pgmq.enable_notify_insert(queue_name text, throttle_interval_ms integer) TO stored_pgmq;

REVOKE ALL ON FUNCTION pgmq.format_table_name(queue_name text, prefix text) FROM PUBLIC;
GRANT ALL ON FUNCTION pgmq.format_table_name(queue_name text, prefix text) TO stored_pgmq;

REVOKE ALL ON FUNCTION pgmq.list_notify_insert_throttles() FROM PUBLIC;
GRANT ALL ON FUNCTION pgmq.list_notify_insert_throttles() TO stored_pgmq;

REVOKE ALL ON FUNCTION pgmq.list_queues() FROM PUBLIC;
GRANT ALL ON FUNCTION pgmq.list_queues() TO stored_pgmq;

REVOKE ALL ON FUNCTION pgmq.list_topic_bindings() FROM PUBLIC;
GRANT ALL ON FUNCTION pgmq.list_topic_bindings() TO stored_pgmq;

REVOKE ALL ON FUNCTION pgmq.list_topic_bindings(queue_name text) FROM PUBLIC;
GRANT ALL ON FUNCTION pgmq.list_topic_bindings(queue_name text) TO stored_pgmq;

REVOKE ALL ON FUNCTION pgmq.metrics(queue_name text) FROM PUBLIC;
GRANT ALL ON FUNCTION pgmq.metrics(queue_name text) TO stored_pgmq;

REVOKE ALL ON FUNCTION pgmq.metrics_all() FROM PUBLIC;
GRANT ALL ON FUNCTION pgmq.metrics_all() TO stored_pgmq;

REVOKE ALL ON FUNCTION pgmq.pop(queue_name text, qty integer) FROM PUBLIC;
GRANT ALL ON FUNCTION pgmq.pop(queue_name text, qty integer) TO stored_pgmq;

REVOKE ALL ON FUNCTION pgmq.purge_queue(queue_name text) FROM PUBLIC;
GRANT ALL ON FUNCTION pgmq.purge_queue(queue_name text) TO stored_pgmq;

REVOKE ALL ON FUNCTION pgmq.read(queue_name text, vt integer, qty integer, conditional jsonb) FROM PUBLIC;
GRANT ALL ON FUNCTION pgmq.read(queue_name text, vt integer, qty integer, conditional jsonb) TO stored_pgmq;

REVOKE ALL ON FUNCTION pgmq.read_grouped(queue_name text, vt integer, qty integer) FROM PUBLIC;
GRANT ALL ON FUNCTION pgmq.read_grouped(queue_name text, vt integer, qty integer) TO stored_pgmq;

REVOKE ALL ON FUNCTION pgmq.read_grouped_head(queue_name text, vt integer, qty integer) FROM PUBLIC;
GRANT ALL ON FUNCTION pgmq.read_grouped_head(queue_name text, vt integer, qty integer) TO stored_pgmq;

REVOKE ALL ON FUNCTION pgmq.read_grouped_head_with_poll(queue_name text, vt integer, qty integer, max_poll_seconds integer, poll_interval_ms integer) FROM PUBLIC;
GRANT ALL ON FUNCTION pgmq.read_grouped_head_with_poll(queue_name text, vt integer, qty integer, max_poll_seconds integer, poll_interval_ms integer) TO stored_pgmq;

REVOKE ALL ON FUNCTION pgmq.read_grouped_rr(queue_name text, vt integer, qty integer) FROM PUBLIC;
GRANT ALL ON FUNCTION pgmq.read_grouped_rr(queue_name text, vt integer, qty integer) TO stored_pgmq;

REVOKE ALL ON FUNCTION pgmq.read_grouped_rr_with_poll(queue_name text, vt integer, qty integer, max_poll_seconds integer, poll_interval_ms integer) FROM PUBLIC;
GRANT ALL ON FUNCTION pgmq.read_grouped_rr_with_poll(queue_name text, vt integer, qty integer, max_poll_seconds integer, poll_interval_ms integer) TO stored_pgmq;

REVOKE ALL ON FUNCTION pgmq.read_grouped_with_poll(queue_name text, vt integer, qty integer, max_poll_seconds integer, poll_interval_ms integer) FROM PUBLIC;
GRANT ALL ON FUNCTION pgmq.read_grouped_with_poll(queue_name text, vt integer, qty integer, max_poll_seconds integer, poll_interval_ms integer) TO stored_pgmq;

REVOKE ALL ON FUNCTION pgmq.read_with_poll(queue_name text, vt integer, qty integer, max_poll_seconds integer, poll_interval_ms integer, conditional jsonb) FROM PUBLIC;
GRANT ALL ON FUNCTION pgmq.read_with_poll(queue_name text, vt integer, qty integer, max_poll_seconds integer, poll_interval_ms integer, conditional jsonb) TO stored_pgmq;

REVOKE ALL ON FUNCTION pgmq.send(queue_name text, msg jsonb) FROM PUBLIC;
GRANT ALL ON FUNCTION pgmq.send(queue_name text, msg jsonb) TO stored_pgmq;

REVOKE ALL ON FUNCTION pgmq.send(queue_name text, msg jsonb, delay integer) FROM PUBLIC;
GRANT ALL ON FUNCTION pgmq.send(queue_name text, msg jsonb, delay integer) TO stored_pgmq;

REVOKE ALL ON FUNCTION pgmq.send(queue_name text, msg jsonb, headers jsonb) FROM PUBLIC;
GRANT ALL ON FUNCTION pgmq.send(queue_name text, msg jsonb, headers jsonb) TO stored_pgmq;

REVOKE ALL ON FUNCTION pgmq.send(queue_name text, msg jsonb, delay timestamp with time zone) FROM PUBLIC;
GRANT ALL ON FUNCTION pgmq.send(queue_name text, msg jsonb, delay timestamp with time zone) TO stored_pgmq;

REVOKE ALL ON FUNCTION pgmq.send(queue_name text, msg jsonb, headers jsonb, delay integer) FROM PUBLIC;
GRANT ALL ON FUNCTION pgmq.send(queue_name text, msg jsonb, headers jsonb, delay integer) TO stored_pgmq;

REVOKE ALL ON FUNCTION pgmq.send(queue_name text, msg jsonb, headers jsonb, delay timestamp with time zone) FROM PUBLIC;
GRANT ALL ON FUNCTION pgmq.send(queue_name text, msg jsonb, headers jsonb, delay timestamp with time zone) TO stored_pgmq;

REVOKE ALL ON FUNCTION pgmq.send_batch(queue_name text, msgs jsonb[]) FROM PUBLIC;
GRANT ALL ON FUNCTION pgmq.send_batch(queue_name text, msgs jsonb[]) TO stored_pgmq;

REVOKE ALL ON FUNCTION pgmq.send_batch(queue_name text, msgs jsonb[], headers jsonb[]) FROM PUBLIC;
GRANT ALL ON FUNCTION pgmq.send_batch(queue_name text, msgs jsonb[], headers jsonb[]) TO stored_pgmq;

REVOKE ALL ON FUNCTION pgmq.send_batch(queue_name text, msgs jsonb[], delay integer) FROM PUBLIC;
GRANT ALL ON FUNCTION pgmq.send_batch(queue_name text, msgs jsonb[], delay integer) TO stored_pgmq;

REVOKE ALL ON FUNCTION pgmq.send_batch(queue_name text, msgs jsonb[], delay timestamp with time zone) FROM PUBLIC;
GRANT ALL ON FUNCTION pgmq.send_batch(queue_name text, msgs jsonb[], delay timestamp with time zone) TO stored_pgmq;

REVOKE ALL ON FUNCTION pgmq.send_batch(queue_name text, msgs jsonb[], headers jsonb[], delay integer) FROM PUBLIC;
GRANT ALL ON FUNCTION pgmq.send_batch(queue_name text, msgs jsonb[], headers jsonb[], delay integer) TO stored_pgmq;

REVOKE ALL ON FUNCTION pgmq.send_batch(queue_name text, msgs jsonb[], headers jsonb[], delay timestamp with time zone) FROM PUBLIC;
GRANT ALL ON FUNCTION pgmq.send_batch(queue_name text, msgs jsonb[], headers jsonb[], delay timestamp with time zone) TO stored_pgmq;

REVOKE ALL ON FUNCTION pgmq.send_batch_topic(routing_key text, msgs jsonb[]) FROM PUBLIC;
GRANT ALL ON FUNCTION pgmq.send_batch_topic(routing_key text, msgs jsonb[]) TO stored_pgmq;

REVOKE ALL ON FUNCTION pgmq.send_batch_topic(routing_key text, msgs jsonb[], headers jsonb[]) FROM PUBLIC;
GRANT ALL ON FUNCTION pgmq.send_batch_topic(routing_key text, msgs jsonb[], headers jsonb[]) TO stored_pgmq;

REVOKE ALL ON FUNCTION pgmq.send_batch_topic(routing_key text, msgs jsonb[], delay integer) FROM PUBLIC;
GRANT ALL ON FUNCTION pgmq.send_batch_topic(routing_key text, msgs jsonb[], delay integer) TO stored_pgmq;

REVOKE ALL ON FUNCTION pgmq.send_batch_topic(routing_key text, msgs jsonb[], delay timestamp with time zone) FROM PUBLIC;
GRANT ALL ON FUNCTION pgmq.send_batch_topic(routing_key text, msgs jsonb[], delay timestamp with time zone) TO stored_pgmq;

REVOKE ALL ON FUNCTION pgmq.send_batch_topic(routing_key text, msgs jsonb[], headers jsonb[], delay integer) FROM PUBLIC;
GRANT ALL ON FUNCTION pgmq.send_batch_topic(routing_key text, msgs jsonb[], headers jsonb[], delay integer) TO stored_pgmq;

REVOKE ALL ON FUNCTION pgmq.send_batch_topic(routing_key text, msgs jsonb[], headers jsonb[], delay timestamp with time zone) FROM PUBLIC;
GRANT ALL ON FUNCTION pgmq.send_batch_topic(routing_key text, msgs jsonb[], headers jsonb[], delay timestamp with time zone) TO stored_pgmq;

REVOKE ALL ON FUNCTION pgmq.send_topic(routing_key text, msg jsonb) FROM PUBLIC;
GRANT ALL ON FUNCTION pgmq.send_topic(routing_key text, msg jsonb) TO stored_pgmq;

REVOKE ALL ON FUNCTION pgmq.send_topic(routing_key text, msg jsonb, delay integer) FROM PUBLIC;
GRANT ALL ON FUNCTION pgmq.send_topic(routing_key text, msg jsonb, delay integer) TO stored_pgmq;

REVOKE ALL ON FUNCTION pgmq.send_topic(routing_key text, msg jsonb, headers jsonb, delay integer) FROM PUBLIC;
GRANT ALL ON FUNCTION pgmq.send_topic(routing_key text, msg jsonb, headers jsonb, delay integer) TO stored_pgmq;

REVOKE ALL ON FUNCTION pgmq.set_vt(queue_name text, msg_ids bigint[], vt integer) FROM PUBLIC;
GRANT ALL ON FUNCTION pgmq.set_vt(queue_name text, msg_ids bigint[], vt integer) TO stored_pgmq;

REVOKE ALL ON FUNCTION pgmq.set_vt(queue_name text, msg_ids bigint[], vt timestamp with time zone) FROM PUBLIC;
GRANT ALL ON FUNCTION pgmq.set_vt(queue_name text, msg_ids bigint[], vt timestamp with time zone) TO stored_pgmq;

REVOKE ALL ON FUNCTION pgmq.set_vt(queue_name text, msg_id bigint, vt integer) FROM PUBLIC;
GRANT ALL ON FUNCTION pgmq.set_vt(queue_name text, msg_id bigint, vt integer) TO stored_pgmq;

REVOKE ALL ON FUNCTION pgmq.set_vt(queue_name text, msg_id bigint, vt timestamp with time zone) FROM PUBLIC;
GRANT ALL ON FUNCTION pgmq.set_vt(queue_name text, msg_id bigint, vt timestamp with time zone) TO stored_pgmq;

REVOKE ALL ON FUNCTION pgmq.test_routing(routing_key text) FROM PUBLIC;
GRANT ALL ON FUNCTION pgmq.test_routing(routing_key text) TO stored_pgmq;

REVOKE ALL ON FUNCTION pgmq.unbind_topic(pattern text, queue_name text) FROM PUBLIC;
GRANT ALL ON FUNCTION pgmq.unbind_topic(pattern text, queue_name text) TO stored_pgmq;

REVOKE ALL ON FUNCTION pgmq.update_notify_insert(queue_name text, throttle_interval_ms integer) FROM PUBLIC;
GRANT ALL ON FUNCTION pgmq.update_notify_insert(queue_name text, throttle_interval_ms integer) TO stored_pgmq;

REVOKE ALL ON FUNCTION pgmq.validate_queue_name(queue_name text) FROM PUBLIC;
GRANT ALL ON FUNCTION pgmq.validate_queue_name(queue_name text) TO stored_pgmq;

REVOKE ALL ON FUNCTION pgmq.validate_routing_key(routing_key text) FROM PUBLIC;
GRANT ALL ON FUNCTION pgmq.validate_routing_key(routing_key text) TO stored_pgmq;

REVOKE ALL ON FUNCTION pgmq.validate_topic_pattern(pattern text) FROM PUBLIC;
GRANT ALL ON FUNCTION pgmq.validate_topic_pattern(pattern text) TO stored_pgmq;

REVOKE ALL ON FUNCTION pgrondo._all_attempts_of(job bigint) FROM PUBLIC;
GRANT ALL ON FUNCTION pgrondo._all_attempts_of(job bigint) TO stored_reader;
GRANT ALL ON FUNCTION pgrondo._all_attempts_of(job bigint) TO stored_operator;

GRANT SELECT ON TABLE pgrondo.jobs TO stored_reader;
GRANT SELECT ON TABLE pgrondo.jobs TO stored_operator;

REVOKE ALL ON FUNCTION pgrondo._abridged(j pgrondo.jobs) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._add_enqueued(queues text[], counts bigint[]) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._admit(tickets pgrondo.ticket[], options jsonb) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._advance_timers(q text, mark pgrondo.timer_bookmark) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._after_ending(tickets pgrondo.ticket[]) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._allowance(settings pgrondo.queue, wanted integer, OUT allowed integer, OUT held text, OUT wait double precision) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._announce(message jsonb) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._array(value jsonb, what text) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._at(moment timestamp with time zone) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._attempt_rows(segment smallint, blocks bigint[]) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._backoff(traits jsonb, attempt integer) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._bell_key(queue text) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._best_priority(floors bigint[]) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._bit(id bigint) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._block(tickets pgrondo.ticket[]) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._boolean(value jsonb, what text) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._cancel(ids bigint[], reason text) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._carry(source smallint, from_block bigint, cutoff timestamp with time zone) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._catch_up_timers(q text, mark pgrondo.timer_bookmark) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._cause(error text) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._census(source smallint, above bigint, through bigint) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._check_choice(word text, known text[], what text) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._check_claim_options(options jsonb) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._check_job(job jsonb) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._check_keys(object jsonb, known text[], what text) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._check_name(value text, what text) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._check_names(kind text, queue text) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._check_rate_limits(names text[]) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._check_size(value jsonb, what text) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._check_timezone(zone text) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._claim_only_job(q text, of_worker uuid, of_lease bigint, source smallint, horizon xid8, holes xid8[], OUT job pgrondo.claimed) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._claimed_options(options jsonb, traits jsonb) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._clamp_error(error text) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._clock_change(early timestamp with time zone, late timestamp with time zone, zone text) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._contains(haystack text, lowered_needle text) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._count(mask bigint) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._count_enqueued(above bigint, through bigint) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._count_running(q text, OUT jobs bigint, OUT leases bigint[]) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._cron_field(list text, field text, low integer, high integer, names text[]) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._cron_fields(spec text) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._cron_has_day(cron record, day date) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._cron_range(item text, field text, low integer, high integer, names text[]) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._cron_value(word text, field text, low integer, high integer, names text[]) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._cron_wall_time(cron record, wall timestamp without time zone) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._debit(settings pgrondo.queue, lease bigint, jobs integer) FROM PUBLIC;

REVOKE ALL ON PROCEDURE pgrondo._define(IN definition text) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._delete_jobs(source smallint, ids bigint[]) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._describe(source smallint, ids bigint[]) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._discard(dead pgrondo.ticket[]) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._dispatch(variable text, statements text, low integer, high integer) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._distance(a text, b text) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._drop_expired(tickets pgrondo.ticket[]) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._edges_to(of_block bigint, of_mask bigint) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._eligible(action text, ids bigint[], ended_too boolean, target text) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._empty(s pgrondo.segment, retention interval) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._endings(blocks bigint[]) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._enqueue_callback(job jsonb, what text) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._enqueue_each(jobs pgrondo.job_0[], common jsonb) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._enqueue_one(kind text, args jsonb, queue text, options jsonb, traits jsonb, OUT id bigint, OUT duplicate boolean) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._enqueue_pinned(kind text, args jsonb, queue text, options jsonb) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._enqueue_scheduled(s pgrondo.schedule, instant timestamp with time zone) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._epoch() FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._explain_key(j pgrondo.jobs, key_limit integer, OUT reason text, OUT detail text) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._explain_limits(settings pgrondo.queue, OUT reason text, OUT detail text) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._explain_line(j pgrondo.jobs, OUT reason text, OUT detail text) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._explain_wait(j pgrondo.jobs, its_place text, its_why text, its_traits jsonb, due timestamp with time zone, OUT reason text, OUT detail text) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._explain_workers(j pgrondo.jobs, put_back boolean, OUT reason text, OUT detail text) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._filter(filter jsonb) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._find_duplicate(of_digest bytea, args jsonb, options jsonb) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._find_heads(q text, prefix text, keyed boolean, OUT mark pgrondo.bookmark, OUT seen pg_snapshot) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._fire_schedule(s pgrondo.schedule, moment timestamp with time zone) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._fire_schedules(moment timestamp with time zone) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._first_id(block bigint, mask bigint) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._fold_deltas(busy_queues text[]) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._fold_keys(q text, default_limit integer, notes jsonb[]) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._fold_tally(eager boolean) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._forget_side_rows(s pgrondo.segment) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._forget_state(ids bigint[]) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._forget_summaries(first_id bigint, last_id bigint) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._freeze_bookmarks(queue text) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._given(object jsonb, known text[], what text) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._holds(of_lease bigint, job bigint) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._how_many(jobs bigint, rows_read bigint) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._hurry_upkeep() FROM PUBLIC;
GRANT ALL ON FUNCTION pgrondo._hurry_upkeep() TO stored_worker;
GRANT ALL ON FUNCTION pgrondo._hurry_upkeep() TO stored_operator;

REVOKE ALL ON FUNCTION pgrondo._id_list(value jsonb, what text) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._id_range(segment smallint, OUT first_id bigint, OUT last_id bigint) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._ids(block bigint, mask bigint) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._in_state(f pgrondo.job_filter, segments smallint[], low bigint, high bigint) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._in_words(seconds double precision) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._insert_alike(segment smallint, at timestamp with time zone, queue text, kind text, args jsonb[], options jsonb, OUT ids bigint[]) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._insert_attempts(target smallint, tickets pgrondo.ticket[], at timestamp with time zone) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._insert_each(segment smallint, jobs pgrondo.job_0[], OUT ids bigint[]) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._insert_job(segment smallint, at timestamp with time zone, queue text, kind text, args jsonb, options jsonb, OUT new_id bigint) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._inspect_parents(child bigint, only_blocks bigint[], count_dead boolean, OUT missed bigint[], OUT last_live bigint, OUT failed bigint) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._integer(value jsonb, what text, low bigint, high bigint) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._is_alone(traits jsonb) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._is_free(class regclass, key integer) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._is_frozen(prefix text) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._is_held() FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._is_in_use(s pgrondo.segment) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._is_name(value text) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._is_repeated(instant timestamp with time zone, zone text) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._is_tail(last_stamp xid8) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._job_rows(segment smallint, ids bigint[]) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._join_batch(of_batch bigint, tickets pgrondo.ticket[]) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._judge(t pgrondo.ticket, report jsonb) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._large_size(value jsonb) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._last_ended(source smallint, of_outcome text, high bigint) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._last_id(block bigint, mask bigint) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._last_live_member(of_batch bigint, from_block bigint) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._latest_instant(cron record, zone text, known timestamp with time zone, moment timestamp with time zone) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._left_nothing(q text, holes xid8[]) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._live_mask(of_block bigint, count_dead boolean) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._lock_holder(n smallint) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._lock_leased(of_lease bigint, job bigint) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._lock_schedule(wanted text) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._lock_segment(s pgrondo.segment) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._lock_settings(queue text) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._lock_tickets(ids bigint[], places text[]) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._lock_upkeep(what text) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._look_up(ids bigint[]) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._mark(timers pgrondo.timer_bookmark) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._mask_index(ids bigint[]) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._masks(ids bigint[]) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._matching_rows(source smallint, f pgrondo.job_filter, low bigint, high bigint) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._max_attempts(traits jsonb) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._merge(tickets pgrondo.ticket[]) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._move(ids bigint[], target text) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._move_rows(t pgrondo.ticket, target text) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._name_jobs(ids bigint[]) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._namespace() FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._nearest(word text, known text[]) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._needed_parents(of_block bigint, of_mask bigint) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._new_ticket(block bigint, mask bigint, queue text, segment smallint, options jsonb, at timestamp with time zone, bytes integer) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._newest_bucket(of_name text) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._next_id(source smallint, above bigint) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._next_instant(cron record, zone text, after timestamp with time zone) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._note_blocked(n smallint, outcome text, blocker integer) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._occupied_lanes(spans pgrondo.span[]) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._older_reader(s pgrondo.segment) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._only(t pgrondo.ticket, job bigint) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._open_segment() FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._option(name text, value jsonb) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._options(options jsonb) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._parse_cron(spec text, OUT period numeric, OUT seconds integer[], OUT minutes integer[], OUT hours integer[], OUT days integer[], OUT months integer[], OUT weekdays integer[], OUT fixed_times boolean) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._parse_duration(value jsonb) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._per_second(rate text) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._period(of_name text) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._pin(job bigint, place text) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._place(tickets pgrondo.ticket[], ring boolean) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._play_turn(INOUT state pgrondo.key_state, candidates pgrondo.key_candidate[], share integer, OUT started bigint[]) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._play_turns(q text, turns pgrondo.ticket[], share integer, default_limit integer, seen pg_snapshot, bytes bigint, OUT taken pgrondo.ticket[]) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._prune(s pgrondo.segment) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._queue_changed(queue text) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._rates(settings pgrondo.queue) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._reachable_since(reconnected_at timestamp with time zone) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._readable_segments() FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._recheck(queue text, note jsonb, weight bigint, ring boolean) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._recheck_all_keys(q text) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._recheck_batch(of_batch bigint) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._recheck_child(child bigint, blocks bigint[]) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._recheck_children(q text, note jsonb) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._recheck_signal(q text, job bigint) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._recheck_waiters(q text, notes jsonb[]) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._record(tickets pgrondo.ticket[]) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._refuse(message text, hint text) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._refuse_unknown_batch(id bigint) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._release_callback(job bigint, cancel_reason text) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._remember(job bigint, of_topic text, of_name text, of_nth integer, value jsonb) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._remove(t pgrondo.ticket, bits bigint) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._remove_rows(source smallint, ids bigint[], keep boolean) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._remove_timers(ids bigint[], of_queue text, OUT taken pgrondo.ticket[]) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._reopen(t pgrondo.ticket) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._replace(job bigint, place text, args jsonb, options jsonb) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._replace_args(segment smallint, job bigint, new_args jsonb, run_at timestamp with time zone) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._replay(ids bigint[], first_at timestamp with time zone, gap double precision) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._report_progress(report jsonb) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._require_lease(of_lease bigint, job bigint) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._require_read_committed(what text) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._rescue_from(owner uuid, held bigint, name text) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._rescue_from_dead_workers(since timestamp with time zone) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._rescue_tickets(addresses tid[], report jsonb) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._restamp(q text) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._retake_unique(job bigint, of_digest bytea) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._retry(ids bigint[], ended_too boolean, first_at timestamp with time zone, gap double precision) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._revive(tickets pgrondo.ticket[], first_at timestamp with time zone, gap double precision) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._rewrite(t pgrondo.ticket) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._ring(queue text) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._ring_pgmq_bells() FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._save_bucket(of_name text, new_tokens double precision, at timestamp with time zone, new_leases bigint[]) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._save_keys(addresses tid[], states pgrondo.key_state[]) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._schedule_job_options(options jsonb) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._schedule_policy(options jsonb, name text, choices text[]) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._seal(retention interval) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._search(f pgrondo.job_filter, size integer, OUT ids bigint[], OUT next bigint) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._seconds(value jsonb, what text) FROM PUBLIC;

REVOKE ALL ON PROCEDURE pgrondo._secure(IN routine regprocedure, IN is_public boolean, IN is_pinned boolean) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._segment_bytes(n smallint) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._segment_extents() FROM PUBLIC;
GRANT ALL ON FUNCTION pgrondo._segment_extents() TO stored_reader;
GRANT ALL ON FUNCTION pgrondo._segment_extents() TO stored_operator;

REVOKE ALL ON FUNCTION pgrondo._segments_of(tickets pgrondo.ticket[]) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._seize(ids bigint[], places text[]) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._serve_queue(q text, lease bigint, wanted integer, bytes bigint, OUT taken pgrondo.ticket[], OUT status jsonb) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._serve_rechecks(q text, seen pg_snapshot, INOUT settings pgrondo.queue, INOUT spans pgrondo.span[], OUT caught_up boolean, OUT fresh boolean) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._serve_waiters(q text, notes jsonb[]) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._setting_prefix(queue text) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._setting_value(of_name text) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._settle(tickets pgrondo.ticket[]) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._shown(value jsonb) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._size_trait(bytes integer) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._skip_to(f pgrondo.job_filter, segments smallint[], counted bigint, high bigint) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._slow_edge_writer() FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._soon(moment timestamp with time zone) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._split(t pgrondo.ticket, bits bigint, more jsonb) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._standing(blocks bigint[], masks bigint[]) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._store_progress(job bigint, report jsonb) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._store_setting(of_name text, new_value text) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._stored_options(options jsonb) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._stragglers(source smallint, low bigint, high bigint, cutoff timestamp with time zone) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._suggest_timezone(wrong text) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._surface() FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._sweep(retention interval, may_remove boolean) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._sweep_batches(cutoff timestamp with time zone) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._sweep_keys(cutoff timestamp with time zone) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._sweep_overflow(cutoff timestamp with time zone) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._sweep_unique(cutoff timestamp with time zone) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._tail(lane integer) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._take(q text, of_lane integer, seen pg_snapshot, INOUT spans pgrondo.span[], INOUT wanted integer, INOUT bytes bigint, OUT taken pgrondo.ticket[]) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._take_back(addresses tid[], report jsonb) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._take_by_priority(q text, settings pgrondo.queue, lanes integer, seen pg_snapshot, wanted integer, bytes bigint, INOUT spans pgrondo.span[], OUT taken pgrondo.ticket[]) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._take_due(q text, prefix text, room integer, OUT taken pgrondo.ticket[], OUT next_due timestamp with time zone, OUT frozen boolean, OUT mark pgrondo.timer_bookmark) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._take_keyed(q text, priority integer, default_limit integer, seen pg_snapshot, INOUT spans pgrondo.span[], INOUT wanted integer, INOUT bytes bigint, OUT taken pgrondo.ticket[]) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._take_priority(q text, priority integer, lanes integer, key_limit integer, seen pg_snapshot, INOUT spans pgrondo.span[], INOUT wanted integer, INOUT bytes bigint, OUT taken pgrondo.ticket[]) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._tell_batches(members pgrondo.ticket[], sign integer) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._tell_children(parents pgrondo.ticket[]) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._tell_keys(tickets pgrondo.ticket[], event text, ring boolean) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._tend_queues() FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._text(value jsonb, what text) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._text_list(value jsonb, what text) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._ticket(block bigint, mask bigint, queue text, priority smallint, segment smallint, attempt integer, traits jsonb, ready_at timestamp with time zone, why text, place text, address tid, lease bigint, worker uuid, started_at timestamp with time zone) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._ticket_of(job bigint) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._tickets(low bigint, high bigint) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._tickets_of_ended(ids bigint[]) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._timestamp(value jsonb, what text) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._tokens(settings pgrondo.queue, at timestamp with time zone) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._traits(options jsonb) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._try_lock_bucket(name text) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._try_lock_queue(queue text) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._try_lock_tickets(ids bigint[], places text[]) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._try_waiters(q text, notes jsonb[]) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._uncounted() FROM PUBLIC;
GRANT ALL ON FUNCTION pgrondo._uncounted() TO stored_reader;
GRANT ALL ON FUNCTION pgrondo._uncounted() TO stored_operator;

REVOKE ALL ON FUNCTION pgrondo._unique_digest(queue text, kind text, unique_key text) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._unretire(n smallint) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._upkeep() FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._utc_json(moment timestamp with time zone) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._utc_offset(instant timestamp with time zone, zone text) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._wait_for_parents(tickets pgrondo.ticket[], parents bigint[], ring boolean) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._was_seen(stamp xid8, seen pg_snapshot) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._watch_holders(s pgrondo.segment) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._with(traits jsonb, more jsonb) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._with_turn_lanes(spans pgrondo.span[]) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._without(ids bigint[], unwanted bigint[]) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo._writers(of_relation regclass) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo.attempts(id bigint) FROM PUBLIC;
GRANT ALL ON FUNCTION pgrondo.attempts(id bigint) TO stored_producer;
GRANT ALL ON FUNCTION pgrondo.attempts(id bigint) TO stored_worker;
GRANT ALL ON FUNCTION pgrondo.attempts(id bigint) TO stored_reader;
GRANT ALL ON FUNCTION pgrondo.attempts(id bigint) TO stored_operator;

REVOKE ALL ON FUNCTION pgrondo.await_signal(lease bigint, id bigint, name text, nth integer, timeout jsonb, OUT status text, OUT payload jsonb, OUT wait double precision) FROM PUBLIC;
GRANT ALL ON FUNCTION pgrondo.await_signal(lease bigint, id bigint, name text, nth integer, timeout jsonb, OUT status text, OUT payload jsonb, OUT wait double precision) TO stored_worker;

REVOKE ALL ON FUNCTION pgrondo.cancel(id bigint) FROM PUBLIC;
GRANT ALL ON FUNCTION pgrondo.cancel(id bigint) TO stored_producer;
GRANT ALL ON FUNCTION pgrondo.cancel(id bigint) TO stored_worker;
GRANT ALL ON FUNCTION pgrondo.cancel(id bigint) TO stored_operator;

REVOKE ALL ON FUNCTION pgrondo.cancel_batch(id bigint) FROM PUBLIC;
GRANT ALL ON FUNCTION pgrondo.cancel_batch(id bigint) TO stored_producer;
GRANT ALL ON FUNCTION pgrondo.cancel_batch(id bigint) TO stored_worker;
GRANT ALL ON FUNCTION pgrondo.cancel_batch(id bigint) TO stored_operator;

REVOKE ALL ON FUNCTION pgrondo.cancel_unique(kind text, unique_key text, queue text) FROM PUBLIC;
GRANT ALL ON FUNCTION pgrondo.cancel_unique(kind text, unique_key text, queue text) TO stored_producer;
GRANT ALL ON FUNCTION pgrondo.cancel_unique(kind text, unique_key text, queue text) TO stored_worker;
GRANT ALL ON FUNCTION pgrondo.cancel_unique(kind text, unique_key text, queue text) TO stored_operator;

REVOKE ALL ON FUNCTION pgrondo.change_jobs(action text, filter jsonb, options jsonb) FROM PUBLIC;
GRANT ALL ON FUNCTION pgrondo.change_jobs(action text, filter jsonb, options jsonb) TO stored_operator;

REVOKE ALL ON FUNCTION pgrondo.check_version(client_version integer) FROM PUBLIC;
GRANT ALL ON FUNCTION pgrondo.check_version(client_version integer) TO stored_producer;
GRANT ALL ON FUNCTION pgrondo.check_version(client_version integer) TO stored_worker;
GRANT ALL ON FUNCTION pgrondo.check_version(client_version integer) TO stored_reader;
GRANT ALL ON FUNCTION pgrondo.check_version(client_version integer) TO stored_operator;

REVOKE ALL ON FUNCTION pgrondo.children(id bigint) FROM PUBLIC;
GRANT ALL ON FUNCTION pgrondo.children(id bigint) TO stored_producer;
GRANT ALL ON FUNCTION pgrondo.children(id bigint) TO stored_worker;
GRANT ALL ON FUNCTION pgrondo.children(id bigint) TO stored_reader;
GRANT ALL ON FUNCTION pgrondo.children(id bigint) TO stored_operator;

REVOKE ALL ON FUNCTION pgrondo.claim(queue text, worker uuid, lease bigint, max_jobs integer, options jsonb) FROM PUBLIC;
GRANT ALL ON FUNCTION pgrondo.claim(queue text, worker uuid, lease bigint, max_jobs integer, options jsonb) TO stored_worker;

REVOKE ALL ON FUNCTION pgrondo.close_batch(id bigint) FROM PUBLIC;
GRANT ALL ON FUNCTION pgrondo.close_batch(id bigint) TO stored_producer;
GRANT ALL ON FUNCTION pgrondo.close_batch(id bigint) TO stored_worker;
GRANT ALL ON FUNCTION pgrondo.close_batch(id bigint) TO stored_operator;

REVOKE ALL ON FUNCTION pgrondo.complete(lease bigint, id bigint, result jsonb) FROM PUBLIC;
GRANT ALL ON FUNCTION pgrondo.complete(lease bigint, id bigint, result jsonb) TO stored_worker;

REVOKE ALL ON FUNCTION pgrondo.configure(name text, value text) FROM PUBLIC;
GRANT ALL ON FUNCTION pgrondo.configure(name text, value text) TO stored_operator;

REVOKE ALL ON FUNCTION pgrondo.configure_queue(queue text, settings jsonb) FROM PUBLIC;
GRANT ALL ON FUNCTION pgrondo.configure_queue(queue text, settings jsonb) TO stored_operator;

REVOKE ALL ON FUNCTION pgrondo.control_channel() FROM PUBLIC;
GRANT ALL ON FUNCTION pgrondo.control_channel() TO stored_worker;

REVOKE ALL ON FUNCTION pgrondo.create_batch(options jsonb) FROM PUBLIC;
GRANT ALL ON FUNCTION pgrondo.create_batch(options jsonb) TO stored_producer;
GRANT ALL ON FUNCTION pgrondo.create_batch(options jsonb) TO stored_worker;
GRANT ALL ON FUNCTION pgrondo.create_batch(options jsonb) TO stored_operator;

REVOKE ALL ON FUNCTION pgrondo.dead_causes(filter jsonb) FROM PUBLIC;
GRANT ALL ON FUNCTION pgrondo.dead_causes(filter jsonb) TO stored_reader;
GRANT ALL ON FUNCTION pgrondo.dead_causes(filter jsonb) TO stored_operator;

REVOKE ALL ON FUNCTION pgrondo.doorbell(queue text) FROM PUBLIC;
GRANT ALL ON FUNCTION pgrondo.doorbell(queue text) TO stored_worker;

REVOKE ALL ON FUNCTION pgrondo.drop_rate_limit(name text) FROM PUBLIC;
GRANT ALL ON FUNCTION pgrondo.drop_rate_limit(name text) TO stored_operator;

REVOKE ALL ON FUNCTION pgrondo.enqueue(kind text, args jsonb, queue text, options jsonb) FROM PUBLIC;
GRANT ALL ON FUNCTION pgrondo.enqueue(kind text, args jsonb, queue text, options jsonb) TO stored_producer;
GRANT ALL ON FUNCTION pgrondo.enqueue(kind text, args jsonb, queue text, options jsonb) TO stored_worker;
GRANT ALL ON FUNCTION pgrondo.enqueue(kind text, args jsonb, queue text, options jsonb) TO stored_operator;

REVOKE ALL ON FUNCTION pgrondo.enqueue_jobs(jobs jsonb) FROM PUBLIC;
GRANT ALL ON FUNCTION pgrondo.enqueue_jobs(jobs jsonb) TO stored_producer;
GRANT ALL ON FUNCTION pgrondo.enqueue_jobs(jobs jsonb) TO stored_worker;
GRANT ALL ON FUNCTION pgrondo.enqueue_jobs(jobs jsonb) TO stored_operator;

REVOKE ALL ON FUNCTION pgrondo.enqueue_many(kind text, args jsonb[], queue text, options jsonb) FROM PUBLIC;
GRANT ALL ON FUNCTION pgrondo.enqueue_many(kind text, args jsonb[], queue text, options jsonb) TO stored_producer;
GRANT ALL ON FUNCTION pgrondo.enqueue_many(kind text, args jsonb[], queue text, options jsonb) TO stored_worker;
GRANT ALL ON FUNCTION pgrondo.enqueue_many(kind text, args jsonb[], queue text, options jsonb) TO stored_operator;

REVOKE ALL ON FUNCTION pgrondo.erase(id bigint) FROM PUBLIC;
GRANT ALL ON FUNCTION pgrondo.erase(id bigint) TO stored_operator;

REVOKE ALL ON FUNCTION pgrondo.explain(id bigint) FROM PUBLIC;
GRANT ALL ON FUNCTION pgrondo.explain(id bigint) TO stored_producer;
GRANT ALL ON FUNCTION pgrondo.explain(id bigint) TO stored_worker;
GRANT ALL ON FUNCTION pgrondo.explain(id bigint) TO stored_reader;
GRANT ALL ON FUNCTION pgrondo.explain(id bigint) TO stored_operator;

REVOKE ALL ON FUNCTION pgrondo.fall_asleep(queue text) FROM PUBLIC;
GRANT ALL ON FUNCTION pgrondo.fall_asleep(queue text) TO stored_worker;

REVOKE ALL ON FUNCTION pgrondo.finish(leases bigint[], ids bigint[], outcomes jsonb[]) FROM PUBLIC;
GRANT ALL ON FUNCTION pgrondo.finish(leases bigint[], ids bigint[], outcomes jsonb[]) TO stored_worker;

REVOKE ALL ON FUNCTION pgrondo.fire_schedules() FROM PUBLIC;
GRANT ALL ON FUNCTION pgrondo.fire_schedules() TO stored_worker;
GRANT ALL ON FUNCTION pgrondo.fire_schedules() TO stored_operator;

REVOKE ALL ON FUNCTION pgrondo.grant_access(role name, access text) FROM PUBLIC;

REVOKE ALL ON FUNCTION pgrondo.has_work(queues text[]) FROM PUBLIC;
GRANT ALL ON FUNCTION pgrondo.has_work(queues text[]) TO stored_worker;

REVOKE ALL ON FUNCTION pgrondo.heartbeat(worker uuid, leases bigint[], info jsonb) FROM PUBLIC;
GRANT ALL ON FUNCTION pgrondo.heartbeat(worker uuid, leases bigint[], info jsonb) TO stored_worker;

REVOKE ALL ON FUNCTION pgrondo.hold_upkeep(duration text) FROM PUBLIC;
GRANT ALL ON FUNCTION pgrondo.hold_upkeep(duration text) TO stored_operator;

REVOKE ALL ON FUNCTION pgrondo.isolate(lease bigint, id bigint) FROM PUBLIC;
GRANT ALL ON FUNCTION pgrondo.isolate(lease bigint, id bigint) TO stored_worker;

REVOKE ALL ON FUNCTION pgrondo.job(id bigint) FROM PUBLIC;
GRANT ALL ON FUNCTION pgrondo.job(id bigint) TO stored_producer;
GRANT ALL ON FUNCTION pgrondo.job(id bigint) TO stored_worker;
GRANT ALL ON FUNCTION pgrondo.job(id bigint) TO stored_reader;
GRANT ALL ON FUNCTION pgrondo.job(id bigint) TO stored_operator;

REVOKE ALL ON FUNCTION pgrondo.leave(worker uuid) FROM PUBLIC;
GRANT ALL ON FUNCTION pgrondo.leave(worker uuid) TO stored_worker;

REVOKE ALL ON FUNCTION pgrondo.list_jobs(filter jsonb) FROM PUBLIC;
GRANT ALL ON FUNCTION pgrondo.list_jobs(filter jsonb) TO stored_reader;
GRANT ALL ON FUNCTION pgrondo.list_jobs(filter jsonb) TO stored_operator;

REVOKE ALL ON PROCEDURE pgrondo.maintain() FROM PUBLIC;
GRANT ALL ON PROCEDURE pgrondo.maintain() TO stored_worker;
GRANT ALL ON PROCEDURE pgrondo.maintain() TO stored_operator;

REVOKE ALL ON FUNCTION pgrondo.next_instants(spec text, timezone text, count integer, after timestamp with time zone) FROM PUBLIC;
GRANT ALL ON FUNCTION pgrondo.next_instants(spec text, timezone text, count integer, after timestamp with time zone) TO stored_reader;
GRANT ALL ON FUNCTION pgrondo.next_instants(spec text, timezone text, count integer, after timestamp with time zone) TO stored_operator;

REVOKE ALL ON FUNCTION pgrondo.parents(id bigint) FROM PUBLIC;
GRANT ALL ON FUNCTION pgrondo.parents(id bigint) TO stored_producer;
GRANT ALL ON FUNCTION pgrondo.parents(id bigint) TO stored_worker;
GRANT ALL ON FUNCTION pgrondo.parents(id bigint) TO stored_reader;
GRANT ALL ON FUNCTION pgrondo.parents(id bigint) TO stored_operator;

REVOKE ALL ON FUNCTION pgrondo.pause(queue text, reason text, paused_by text) FROM PUBLIC;
GRANT ALL ON FUNCTION pgrondo.pause(queue text, reason text, paused_by text) TO stored_operator;

REVOKE ALL ON FUNCTION pgrondo.pause_schedule(name text) FROM PUBLIC;
GRANT ALL ON FUNCTION pgrondo.pause_schedule(name text) TO stored_operator;

REVOKE ALL ON FUNCTION pgrondo.release(lease bigint) FROM PUBLIC;
GRANT ALL ON FUNCTION pgrondo.release(lease bigint) TO stored_worker;

REVOKE ALL ON FUNCTION pgrondo.release_upkeep() FROM PUBLIC;
GRANT ALL ON FUNCTION pgrondo.release_upkeep() TO stored_operator;

REVOKE ALL ON FUNCTION pgrondo.remove_schedule(name text) FROM PUBLIC;
GRANT ALL ON FUNCTION pgrondo.remove_schedule(name text) TO stored_operator;

REVOKE ALL ON FUNCTION pgrondo.repair_sequences(dry_run boolean) FROM PUBLIC;
GRANT ALL ON FUNCTION pgrondo.repair_sequences(dry_run boolean) TO stored_operator;

REVOKE ALL ON FUNCTION pgrondo.rescue(worker uuid) FROM PUBLIC;
GRANT ALL ON FUNCTION pgrondo.rescue(worker uuid) TO stored_worker;
GRANT ALL ON FUNCTION pgrondo.rescue(worker uuid) TO stored_operator;

REVOKE ALL ON FUNCTION pgrondo.results(ids bigint[]) FROM PUBLIC;
GRANT ALL ON FUNCTION pgrondo.results(ids bigint[]) TO stored_producer;
GRANT ALL ON FUNCTION pgrondo.results(ids bigint[]) TO stored_worker;
GRANT ALL ON FUNCTION pgrondo.results(ids bigint[]) TO stored_reader;
GRANT ALL ON FUNCTION pgrondo.results(ids bigint[]) TO stored_operator;

REVOKE ALL ON FUNCTION pgrondo.resume(queue text) FROM PUBLIC;
GRANT ALL ON FUNCTION pgrondo.resume(queue text) TO stored_operator;

REVOKE ALL ON FUNCTION pgrondo.resume_schedule(name text) FROM PUBLIC;
GRANT ALL ON FUNCTION pgrondo.resume_schedule(name text) TO stored_operator;

REVOKE ALL ON FUNCTION pgrondo.retry(id bigint) FROM PUBLIC;
GRANT ALL ON FUNCTION pgrondo.retry(id bigint) TO stored_operator;

REVOKE ALL ON FUNCTION pgrondo.run_schedule(name text) FROM PUBLIC;
GRANT ALL ON FUNCTION pgrondo.run_schedule(name text) TO stored_operator;

REVOKE ALL ON FUNCTION pgrondo.save_progress(lease bigint, id bigint, progress jsonb) FROM PUBLIC;
GRANT ALL ON FUNCTION pgrondo.save_progress(lease bigint, id bigint, progress jsonb) TO stored_worker;

REVOKE ALL ON FUNCTION pgrondo.save_step(lease bigint, id bigint, name text, result jsonb) FROM PUBLIC;
GRANT ALL ON FUNCTION pgrondo.save_step(lease bigint, id bigint, name text, result jsonb) TO stored_worker;

REVOKE ALL ON FUNCTION pgrondo.set_rate_limit(name text, rate text, burst integer) FROM PUBLIC;
GRANT ALL ON FUNCTION pgrondo.set_rate_limit(name text, rate text, burst integer) TO stored_operator;

REVOKE ALL ON FUNCTION pgrondo.set_schedule(name text, spec text, kind text, args jsonb, queue text, options jsonb) FROM PUBLIC;
GRANT ALL ON FUNCTION pgrondo.set_schedule(name text, spec text, kind text, args jsonb, queue text, options jsonb) TO stored_worker;
GRANT ALL ON FUNCTION pgrondo.set_schedule(name text, spec text, kind text, args jsonb, queue text, options jsonb) TO stored_operator;

REVOKE ALL ON FUNCTION pgrondo.signal(id bigint, name text, payload jsonb) FROM PUBLIC;
GRANT ALL ON FUNCTION pgrondo.signal(id bigint, name text, payload jsonb) TO stored_producer;
GRANT ALL ON FUNCTION pgrondo.signal(id bigint, name text, payload jsonb) TO stored_worker;
GRANT ALL ON FUNCTION pgrondo.signal(id bigint, name text, payload jsonb) TO stored_operator;

REVOKE ALL ON FUNCTION pgrondo.sleep_step(lease bigint, id bigint, name text, duration jsonb) FROM PUBLIC;
GRANT ALL ON FUNCTION pgrondo.sleep_step(lease bigint, id bigint, name text, duration jsonb) TO stored_worker;

REVOKE ALL ON FUNCTION pgrondo.steps(id bigint) FROM PUBLIC;
GRANT ALL ON FUNCTION pgrondo.steps(id bigint) TO stored_producer;
GRANT ALL ON FUNCTION pgrondo.steps(id bigint) TO stored_worker;
GRANT ALL ON FUNCTION pgrondo.steps(id bigint) TO stored_reader;
GRANT ALL ON FUNCTION pgrondo.steps(id bigint) TO stored_operator;

REVOKE ALL ON FUNCTION pgrondo.upkeep_step() FROM PUBLIC;
GRANT ALL ON FUNCTION pgrondo.upkeep_step() TO stored_worker;
GRANT ALL ON FUNCTION pgrondo.upkeep_step() TO stored_operator;

REVOKE ALL ON FUNCTION pgrondo.wake(queue text) FROM PUBLIC;
GRANT ALL ON FUNCTION pgrondo.wake(queue text) TO stored_producer;
GRANT ALL ON FUNCTION pgrondo.wake(queue text) TO stored_worker;
GRANT ALL ON FUNCTION pgrondo.wake(queue text) TO stored_operator;

REVOKE ALL ON FUNCTION pgrondo.wake_up(queue text) FROM PUBLIC;
GRANT ALL ON FUNCTION pgrondo.wake_up(queue text) TO stored_worker;

REVOKE ALL ON FUNCTION pgrondo.will_ring(queue text) FROM PUBLIC;
GRANT ALL ON FUNCTION pgrondo.will_ring(queue text) TO stored_worker;

GRANT SELECT ON TABLE pgmq._imported TO stored_pgmq;

GRANT SELECT ON TABLE pgmq._owed_bell TO stored_pgmq;

GRANT SELECT ON TABLE pgmq.a_load TO stored_pgmq;

GRANT SELECT ON TABLE pgmq.a_mixed_case TO stored_pgmq;

GRANT SELECT ON TABLE pgmq.a_orders TO stored_pgmq;

GRANT SELECT ON TABLE pgmq.meta TO stored_pgmq;

GRANT SELECT ON TABLE pgmq.notify_insert_throttle TO stored_pgmq;

GRANT SELECT ON TABLE pgmq.q_load TO stored_pgmq;

GRANT SELECT ON TABLE pgmq.q_mixed_case TO stored_pgmq;

GRANT SELECT ON TABLE pgmq.q_orders TO stored_pgmq;

GRANT SELECT ON TABLE pgmq.topic_bindings TO stored_pgmq;

GRANT SELECT ON TABLE pgrondo.batches TO stored_producer;
GRANT SELECT ON TABLE pgrondo.batches TO stored_worker;
GRANT SELECT ON TABLE pgrondo.batches TO stored_reader;
GRANT SELECT ON TABLE pgrondo.batches TO stored_operator;

GRANT SELECT ON TABLE pgrondo.config TO stored_reader;
GRANT SELECT ON TABLE pgrondo.config TO stored_operator;

GRANT SELECT ON TABLE pgrondo.history TO stored_reader;
GRANT SELECT ON TABLE pgrondo.history TO stored_operator;

GRANT SELECT ON TABLE pgrondo.queues TO stored_worker;
GRANT SELECT ON TABLE pgrondo.queues TO stored_reader;
GRANT SELECT ON TABLE pgrondo.queues TO stored_operator;

GRANT SELECT ON TABLE pgrondo.rate_limits TO stored_reader;
GRANT SELECT ON TABLE pgrondo.rate_limits TO stored_operator;

GRANT SELECT ON TABLE pgrondo.schedules TO stored_reader;
GRANT SELECT ON TABLE pgrondo.schedules TO stored_operator;

GRANT SELECT ON TABLE pgrondo.segments TO stored_reader;
GRANT SELECT ON TABLE pgrondo.segments TO stored_operator;

GRANT SELECT ON TABLE pgrondo.tally TO stored_reader;
GRANT SELECT ON TABLE pgrondo.tally TO stored_operator;

GRANT SELECT ON TABLE pgrondo.version TO stored_producer;
GRANT SELECT ON TABLE pgrondo.version TO stored_worker;
GRANT SELECT ON TABLE pgrondo.version TO stored_reader;
GRANT SELECT ON TABLE pgrondo.version TO stored_operator;

GRANT SELECT ON TABLE pgrondo.workers TO stored_reader;
GRANT SELECT ON TABLE pgrondo.workers TO stored_operator;


