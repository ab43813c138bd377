-- Creating, dropping and measuring queues.

CREATE OR REPLACE FUNCTION pgmq._exists(wanted text) RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT EXISTS (SELECT FROM pgmq._queue WHERE name = lower(wanted COLLATE "default") COLLATE "C")
$$;

CREATE OR REPLACE FUNCTION pgmq._require(queue_name text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF NOT pgmq._exists(queue_name) THEN
        RAISE EXCEPTION 'Queue "%" does not exist. Create the queue first using pgmq.create()',
            queue_name;
    END IF;
END $$;

CREATE OR REPLACE FUNCTION pgmq.validate_queue_name(queue_name text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF length(queue_name) > 47 THEN
        RAISE EXCEPTION 'queue name is too long, maximum length is 47 characters';
    END IF;
END $$;

-- Creating and dropping one queue take turns under this lock. Senders use another.
CALL pgmq._expose(
    'acquire_queue_lock(queue_name text)', 'void',
    'pg_advisory_xact_lock(''pgmq._throttle''::regclass::int, hashtext(lower(queue_name)))');

CREATE OR REPLACE FUNCTION pgmq._enqueued(q text) RETURNS bigint LANGUAGE sql STABLE AS $$
    SELECT coalesce((SELECT enqueued FROM pgrondo.tally WHERE queue = q), 0)
$$;

-- What names a queue in the engine, other than its jobs.
CREATE OR REPLACE FUNCTION pgmq._engine_uses(q text) RETURNS text[] LANGUAGE sql STABLE AS $$
    SELECT ARRAY(
        SELECT 'settings' FROM pgrondo.queue WHERE name = q
        UNION SELECT 'workers' FROM pgrondo.worker WHERE q = ANY (queues)
        UNION SELECT 'schedules' FROM pgrondo.schedule WHERE queue = q
        UNION SELECT 'subscriptions' FROM pgrondo.topic_subscriber WHERE queue = q
        UNION SELECT 'on_dead' FROM pgrondo.queue_default WHERE options #>> '{on_dead, queue}' = q)
$$;

-- Whoever creates a queue gets at all the jobs of that name. A queue that pgmq dropped has left
-- traces too, so only what has come since then counts.
CREATE OR REPLACE FUNCTION pgmq._refuse_engine_queue(q text) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    dropped pgrondo.pgmq_dropped;
BEGIN
    SELECT * INTO dropped FROM pgrondo.pgmq_dropped WHERE name = q;
    IF pgmq._enqueued(q) <> coalesce(dropped.enqueued, 0)
       OR NOT pgmq._engine_uses(q) <@ coalesce(dropped.uses, '{}')
       OR EXISTS (SELECT FROM pgmq._tickets(q)) THEN
        RAISE insufficient_privilege USING
            MESSAGE = format('permission denied to create queue "%s": '
                             'the job queue already uses that name', q),
            HINT = 'Choose another name, or have the owner of the schema create it.';
    END IF;
END $$;

CREATE OR REPLACE FUNCTION pgmq._create_for(
    caller name, queue_name text, partitioned boolean, unlogged boolean
) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    longest_channel CONSTANT int := 63;
    view CONSTANT text := format('pgmq.%I', pgmq.format_table_name(queue_name, 'q'));
    q CONSTANT text := lower(queue_name COLLATE "default");
    is_owner CONSTANT boolean := pg_has_role(caller, current_user, 'USAGE');
BEGIN
    PERFORM pgmq.validate_queue_name(queue_name), pgrondo._check_name(q, 'queue');
    IF octet_length(pgmq._channel(q)) > longest_channel THEN
        PERFORM pgrondo._refuse(format(
            'queue name is %s bytes long, which does not fit the name of its channel: '
            'the limit is 49', octet_length(q)));
    END IF;
    -- Consumers create their queue as they start, and must wait for nobody.
    IF pgmq._exists(q) THEN
        RETURN;
    END IF;
    PERFORM pgmq._check_rights(caller, '{INSERT meta}', NULL), pgmq.acquire_queue_lock(q);
    INSERT INTO pgmq._queue VALUES (q, queue_name, partitioned, unlogged, now(), -pgmq._enqueued(q))
    ON CONFLICT DO NOTHING;
    IF FOUND THEN
        IF NOT is_owner THEN
            PERFORM pgmq._refuse_engine_queue(q);
        END IF;
        DELETE FROM pgrondo.pgmq_dropped WHERE name = q;
        PERFORM pgmq._install_view('CREATE', q);
        EXECUTE format(
            'CREATE TABLE pgmq.%I (msg_id bigint PRIMARY KEY, read_ct int NOT NULL DEFAULT 0,'
            ' enqueued_at timestamptz NOT NULL DEFAULT now(), last_read_at timestamptz,'
            ' archived_at timestamptz NOT NULL DEFAULT now(), vt timestamptz NOT NULL,'
            ' message jsonb, headers jsonb)', 'a_' || q);
        EXECUTE format('CREATE INDEX ON pgmq.%I (archived_at)', 'a_' || q);
        IF NOT is_owner AND pgmq._is_per_queue() THEN
            EXECUTE format('GRANT %s ON %s, pgmq.%I TO %I WITH GRANT OPTION',
                           array_to_string(pgmq._table_rights(), ', '), view, 'a_' || q, caller);
        END IF;
    END IF;
END $$;

CALL pgmq._expose('create(queue_name text)', 'void',
                  'pgmq._create_for(caller, queue_name, partitioned => false, unlogged => false)');
CALL pgmq._expose('create_non_partitioned(queue_name text)', 'void',
                  'pgmq._create_for(caller, queue_name, partitioned => false, unlogged => false)');
CALL pgmq._expose('create_unlogged(queue_name text)', 'void',
                  'pgmq._create_for(caller, queue_name, partitioned => false, unlogged => true)');
CALL pgmq._expose(
    'create_partitioned(queue_name text, partition_interval text DEFAULT ''10000'','
    ' retention_interval text DEFAULT ''100000'', premake int DEFAULT 4)',
    'void', 'pgmq._create_for(caller, queue_name, partitioned => true, unlogged => false)');

CREATE OR REPLACE FUNCTION pgmq._drop(queue_name text) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    view CONSTANT text := pgmq.format_table_name(queue_name, 'q');
    q CONSTANT text COLLATE "C" := lower(queue_name COLLATE "default");
BEGIN
    PERFORM pgmq.acquire_queue_lock(q);
    IF NOT pgmq._exists(q) THEN
        RAISE NOTICE 'pgmq queue `%` does not exist', queue_name;
        RETURN false;
    END IF;
    -- These wait for the queue's senders, so that the purge sees their messages. One that writes
    -- to the view locks that first, and so must this.
    EXECUTE format('DROP VIEW IF EXISTS pgmq.%I', view);
    PERFORM pg_advisory_xact_lock('pgmq._queue'::regclass::int, hashtext(q));
    PERFORM pgmq._purge(q), pgmq._disable_notify(q);
    INSERT INTO pgrondo.pgmq_dropped VALUES (q, pgmq._enqueued(q), pgmq._engine_uses(q))
    ON CONFLICT (name) DO UPDATE SET enqueued = excluded.enqueued, uses = excluded.uses;
    DELETE FROM pgmq.topic_bindings b WHERE lower(b.queue_name) = q;
    DELETE FROM pgmq._queue WHERE name = q;
    EXECUTE format('DROP TABLE IF EXISTS pgmq.%I', 'a_' || q);
    RETURN true;
END $$;

CALL pgmq._expose('drop_queue(queue_name text)', 'boolean', 'pgmq._drop(queue_name)', '{OWN q_}');
CALL pgmq._expose('drop_queue(queue_name text, partitioned boolean)', 'boolean',
                  'pgmq._drop(queue_name) IS NOT NULL', '{OWN q_}');
CALL pgmq._expose('list_queues()', 'SETOF pgmq.queue_record',
                  'pgmq.meta ORDER BY created_at, queue_name', '{SELECT meta}');

-- There are no partitions, no index to add and nothing to detach.
CALL pgmq._expose('create_fifo_index(queue_name text)', 'void', 'pgmq._find(queue_name)');
CALL pgmq._expose('create_fifo_indexes_all()', 'void', 'NULL');
CALL pgmq._expose('detach_archive(queue_name text)', 'void', 'NULL');
CALL pgmq._expose(
    'convert_archive_partitioned(table_name text, partition_interval text DEFAULT ''10000'','
    ' retention_interval text DEFAULT ''100000'', leading_partition int DEFAULT 10)',
    'void', 'NULL');

CREATE OR REPLACE FUNCTION pgmq._metrics(queue_name text) RETURNS pgmq.metrics_result
LANGUAGE plpgsql AS $$
DECLARE
    q CONSTANT pgmq._queue := pgmq._find(queue_name);
    result pgmq.metrics_result;
BEGIN
    -- Ids rise with time, so the two ends are the only messages whose rows need reading.
    WITH counted AS (
        SELECT coalesce(sum(jobs), 0) AS length,
               coalesce(sum(jobs) FILTER (WHERE vt <= clock_timestamp()), 0) AS visible,
               ARRAY[min(id), max(id)] AS ends
        FROM (SELECT vt, pgrondo._count((ticket).mask) AS jobs,
                     pgrondo._first_id((ticket).block, (ticket).mask) AS id
              FROM pgmq._tickets(q.name)) t
    )
    SELECT _metrics.queue_name, c.length, date_part('epoch', now() - e.newest)::int,
           date_part('epoch', now() - e.oldest)::int,
           pgmq._enqueued(q.name) + q.sent_offset, now(), c.visible, NULL
    INTO result
    FROM counted c, LATERAL (
        SELECT max(enqueued_at) AS newest, min(enqueued_at) AS oldest FROM pgrondo._look_up(c.ends)
    ) e;
    RETURN result;
END $$;

CALL pgmq._expose('metrics(queue_name text)', 'pgmq.metrics_result', 'pgmq._metrics(queue_name)',
                  '{MEASURE q_}');
CALL pgmq._expose('metrics_all()', 'SETOF pgmq.metrics_result',
                  '(SELECT m.* FROM pgmq.list_queues() q, pgmq._metrics(q.queue_name) m) listed',
                  '{MEASURE q_}', queues => 'ARRAY(SELECT name FROM pgmq._queue)');
