-- Importing: copies the contents of a real pgmq. Earlier in the same transaction, the caller has
-- locked and renamed its schema.

CREATE OR REPLACE FUNCTION pgmq._import_messages(
    source text, q text, old_ids bigint[], OUT ids bigint[]
) LANGUAGE plpgsql AS $$
DECLARE
    segment CONSTANT smallint := pgrondo._open_segment();
    messages pgmq.message_record[];
BEGIN
    EXECUTE format(
        'SELECT array_agg(jsonb_populate_record(NULL::pgmq.message_record,'
        ' to_jsonb(m) - ''{message, headers}''::text[]) ORDER BY msg_id)'
        ' FROM %s m WHERE msg_id = ANY ($1)', source)
    INTO messages USING old_ids;
    -- The queues of an older pgmq have no column named headers. There the name falls through to the
    -- outer query, in which it is null.
    EXECUTE format(
        'SELECT pgrondo._insert_each($1, ARRAY('
        'SELECT ROW(NULL, enqueued_at, $2, $2, coalesce(message, ''null''),'
        ' pgmq._options(message, headers))::pgrondo.job_0'
        ' FROM %s WHERE msg_id = ANY ($3) ORDER BY msg_id))'
        ' FROM (SELECT NULL::jsonb AS headers) absent', source)
    INTO ids USING segment, q, old_ids;
    INSERT INTO pgmq._imported SELECT q, unnest(old_ids), unnest(ids);
    PERFORM pgrondo._place(ARRAY(
        SELECT pgrondo._ticket(
            block => pgrondo._block_of(id), mask => pgrondo._bit(id), queue => q,
            priority => pgrondo._priority('{}'), segment => segment, attempt => (m).read_ct,
            traits => '{"alone": true}' || pgmq._read_trait((m).last_read_at),
            ready_at => pgmq._bounded((m).vt))
        FROM (SELECT unnest(ids) AS id, unnest(messages) AS m) imported));
END $$;

CREATE OR REPLACE FUNCTION pgmq._import_queue(
    old_schema text, meta pgmq.queue_record, last_id bigint
) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    q CONSTANT text := lower(meta.queue_name);
    source CONSTANT text := format('%I.%I', old_schema, 'q_' || q);
    archive CONSTANT regclass := to_regclass(format('%I.%I', old_schema, 'a_' || q));
    old_ids bigint[];
BEGIN
    PERFORM pgmq._create_for(current_user, meta.queue_name, meta.is_partitioned, meta.is_unlogged);
    -- It copies the messages in parts of 256 ids.
    FOR old_ids IN EXECUTE format(
        'SELECT array_agg(msg_id ORDER BY msg_id) FROM %s'
        ' GROUP BY msg_id >> 8 ORDER BY msg_id >> 8', source)
    LOOP
        PERFORM pgmq._import_messages(source, q, old_ids);
    END LOOP;
    UPDATE pgmq._queue
    SET created_at = meta.created_at, imported_through = last_id,
        sent_offset = last_id - pgmq._enqueued(q)
    WHERE name = q;
    IF archive IS NOT NULL THEN
        EXECUTE (
            SELECT format('INSERT INTO pgmq.%1$I (%2$s) SELECT %2$s FROM %3$s',
                          'a_' || q, string_agg(quote_ident(attname), ', '), archive)
            FROM pg_attribute
            WHERE attrelid = archive AND NOT attisdropped AND attname IN (
                SELECT attname FROM pg_attribute
                WHERE attrelid = format('pgmq.%I', 'a_' || q)::regclass AND attnum > 0));
    END IF;
END $$;

CREATE OR REPLACE FUNCTION pgmq._import(old_schema text) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    id_margin CONSTANT int := 1000000;
    default_throttle_ms CONSTANT int := 250;
    queues pgmq.queue_record[];
    last_ids bigint[] := '{}';
    meta pgmq.queue_record;
    source text;
    last_id bigint;
    throttle int;
BEGIN
    -- pgmq keeps a row for each spelling of a name, and some for queues that are gone.
    EXECUTE format(
        'SELECT ARRAY(SELECT DISTINCT ON (lower(queue_name))'
        ' ROW(queue_name, is_partitioned, is_unlogged, created_at)::pgmq.queue_record'
        ' FROM %I.meta'
        ' WHERE to_regclass(format(''%%I.%%I'', $1, lower(''q_'' || queue_name))) IS NOT NULL'
        ' ORDER BY lower(queue_name), created_at)', old_schema)
    INTO queues USING old_schema;
    FOREACH meta IN ARRAY queues LOOP
        source := format('%I.%I', old_schema, lower('q_' || meta.queue_name));
        EXECUTE format(
            'SELECT coalesce(greatest(max(msg_id),'
            ' pg_sequence_last_value(pg_get_serial_sequence($1, ''msg_id''))), 0) FROM %s', source)
        INTO last_id USING source;
        last_ids := last_ids || last_id;
    END LOOP;
    -- New ids must lie above all of pgmq's. The margin keeps other producers from passing the new
    -- value before it is set.
    last_id := (SELECT max(id) FROM unnest(last_ids) id);
    IF nextval('pgrondo.job_id') <= last_id THEN
        PERFORM setval('pgrondo.job_id', last_id + id_margin);
    END IF;
    FOR i IN 1..cardinality(queues) LOOP
        PERFORM pgmq._import_queue(old_schema, queues[i], last_ids[i]);
    END LOOP;

    IF to_regclass(format('%I.topic_bindings', old_schema)) IS NOT NULL THEN
        EXECUTE format(
            'INSERT INTO pgmq.topic_bindings'
            ' SELECT b.pattern, q.queue_name, b.bound_at, b.compiled_regex'
            ' FROM %I.topic_bindings b JOIN pgmq._queue q ON q.name = lower(b.queue_name)'
            ' ON CONFLICT DO NOTHING', old_schema);
    END IF;
    -- The triggers tell which queues notify: a crash empties pgmq's table of throttles.
    FOR source IN
        SELECT q.name FROM pgmq._queue q
        WHERE EXISTS (SELECT FROM pg_trigger t JOIN pg_proc p ON p.oid = t.tgfoid
                      WHERE t.tgrelid = format('%I.%I', old_schema, 'q_' || q.name)::regclass
                        AND p.proname = 'notify_queue_listeners')
    LOOP
        throttle := NULL;
        IF to_regclass(format('%I.notify_insert_throttle', old_schema)) IS NOT NULL THEN
            EXECUTE format(
                'SELECT max(throttle_interval_ms) FROM %I.notify_insert_throttle'
                ' WHERE lower(queue_name) = $1', old_schema)
            INTO throttle USING source;
        END IF;
        PERFORM pgmq.enable_notify_insert(source, coalesce(throttle, default_throttle_ms));
    END LOOP;
    CALL pgmq._import_rights(quote_ident(old_schema)::regnamespace);
END $$;
