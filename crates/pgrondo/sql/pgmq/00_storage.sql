-- pgmq's API on the engine. docs/pgmq.md lists every difference.
--
-- A message is a job, alone on its ticket, whose queue and kind are the pgmq queue's name in lower case.
-- A read moves it to timer, with its read count as the attempt. The texts of errors are pgmq's, since
-- clients match on them.

DO $$ BEGIN
    IF to_regclass('pgmq._queue') IS NOT NULL THEN
        IF to_regprocedure('pgrondo._ring_pgmq_bells()') IS NULL THEN
            RAISE duplicate_schema USING MESSAGE = 'the schema pgmq belongs to an installation in another schema',
                HINT = 'Pass that schema with --schema.';
        END IF;
        RETURN;
    ELSIF to_regclass('pgmq.meta') IS NOT NULL THEN
        RAISE duplicate_schema USING MESSAGE = 'pgmq itself is installed in this database, so nothing was changed',
            HINT = 'Run `pgrondo import pgmq` to move its queues over; add --dry-run to see them first.';
    ELSIF to_regnamespace('pgmq') IS NULL THEN
        CREATE SCHEMA pgmq;
    END IF;

    -- sent_offset turns the queue's tally into pgmq's total_messages. Ids up to imported_through are pgmq's own.
    CREATE TABLE pgmq._queue (
        name text COLLATE "C" PRIMARY KEY,
        queue_name varchar NOT NULL,
        is_partitioned boolean NOT NULL,
        is_unlogged boolean NOT NULL,
        created_at timestamptz NOT NULL,
        sent_offset bigint NOT NULL,
        imported_through bigint NOT NULL DEFAULT 0
    );
    CREATE TABLE pgmq._imported (
        name text COLLATE "C" NOT NULL,
        old_id bigint NOT NULL,
        id bigint NOT NULL,
        PRIMARY KEY (name, old_id)
    );
    CREATE TABLE pgmq._throttle (
        name text COLLATE "C" PRIMARY KEY REFERENCES pgmq._queue ON DELETE CASCADE,
        throttle_interval_ms int NOT NULL,
        last_notified_at timestamptz NOT NULL DEFAULT 'epoch'
    ) WITH (fillfactor = 50, vacuum_truncate = off);
    CREATE TABLE pgmq._owed_bell (name text COLLATE "C" NOT NULL) WITH (vacuum_truncate = off);
    ALTER TABLE pgmq._owed_bell REPLICA IDENTITY FULL;
    CREATE TABLE pgmq.topic_bindings (
        pattern text NOT NULL,
        queue_name text NOT NULL,
        bound_at timestamptz NOT NULL DEFAULT now(),
        compiled_regex text NOT NULL,
        PRIMARY KEY (pattern, queue_name)
    );

    CREATE TYPE pgmq.message_record AS (
        msg_id bigint, read_ct int, enqueued_at timestamptz, last_read_at timestamptz, vt timestamptz, message jsonb, headers jsonb
    );
    CREATE TYPE pgmq.queue_record AS (queue_name varchar, is_partitioned boolean, is_unlogged boolean, created_at timestamptz);
    CREATE TYPE pgmq.metrics_result AS (
        queue_name text, queue_length bigint, newest_msg_age_sec int, oldest_msg_age_sec int, total_messages bigint,
        scrape_time timestamptz, queue_visible_length bigint, default_partition_length bigint
    );
END $$;

CREATE OR REPLACE VIEW pgmq.meta AS SELECT queue_name, is_partitioned, is_unlogged, created_at FROM pgmq._queue;

CREATE OR REPLACE VIEW pgmq.notify_insert_throttle AS
SELECT q.queue_name, t.throttle_interval_ms, t.last_notified_at FROM pgmq._throttle t JOIN pgmq._queue q USING (name);

-- Installs a function that only passes its arguments on: pgmq has many overloads.
CREATE OR REPLACE PROCEDURE pgmq._forward(signature text, result text, call text) LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE format('CREATE OR REPLACE FUNCTION pgmq.%s RETURNS %s LANGUAGE plpgsql AS $body$ BEGIN %s %s; END $body$', signature, result,
        CASE WHEN result = 'void' THEN 'PERFORM' WHEN result ~ '^(SETOF|TABLE)' THEN 'RETURN QUERY SELECT * FROM' ELSE 'RETURN' END, call);
END $$;
