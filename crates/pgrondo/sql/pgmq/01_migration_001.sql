-- The storage of version 1. Once released, a migration never changes.

CALL pgmq._migrate(1, $migration$
-- sent_offset turns the queue's tally into pgmq's total_messages. Ids up to imported_through are
-- pgmq's own.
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
    msg_id bigint, read_ct int, enqueued_at timestamptz, last_read_at timestamptz, vt timestamptz,
        message jsonb, headers jsonb
);
CREATE TYPE pgmq.queue_record AS
    (queue_name varchar, is_partitioned boolean, is_unlogged boolean, created_at timestamptz);
CREATE TYPE pgmq.metrics_result AS (
    queue_name text, queue_length bigint, newest_msg_age_sec int, oldest_msg_age_sec int,
        total_messages bigint,
    scrape_time timestamptz, queue_visible_length bigint, default_partition_length bigint
);
$migration$);
