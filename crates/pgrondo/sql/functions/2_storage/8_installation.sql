-- The installation's settings, and the locks that tell who is at work in it.

CREATE OR REPLACE FUNCTION pgrondo._setting_value(of_name text) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT value FROM pgrondo.setting WHERE name = of_name
$$;

-- Null for 'forever'.
CREATE OR REPLACE FUNCTION pgrondo._period(of_name text) RETURNS interval LANGUAGE sql STABLE AS $$
    SELECT make_interval(secs => pgrondo._parse_duration(to_jsonb(pgrondo._setting_value(of_name))))
$$;

CREATE OR REPLACE FUNCTION pgrondo._is_held() RETURNS boolean LANGUAGE sql AS $$
    SELECT coalesce(pgrondo._setting_value('held_until')::timestamptz > clock_timestamp(), false)
$$;

-- The settings of a queue that stand in for options which its jobs lack.
CREATE OR REPLACE FUNCTION pgrondo._queue_defaults(q text) RETURNS jsonb
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN coalesce((SELECT options FROM pgrondo.queue_default WHERE queue = q), '{}');
END $$;

CREATE OR REPLACE FUNCTION pgrondo._this_database() RETURNS oid LANGUAGE sql STABLE AS $$
    SELECT oid FROM pg_database WHERE datname = current_database()
$$;

-- The other transactions that hold this relation for writing. Whoever draws from a sequence holds
-- it so until their transaction ends. A running one is named by its pid and virtual id. A prepared
-- one is named by its transaction id, which lasts through a restart.
CREATE OR REPLACE FUNCTION pgrondo._writing(of_relation regclass) RETURNS text[] LANGUAGE sql AS $$
    WITH locks AS MATERIALIZED (SELECT * FROM pg_locks WHERE pid IS DISTINCT FROM pg_backend_pid())
    SELECT ARRAY(
        SELECT DISTINCT coalesce(pid || ':' || virtualtransaction, concat('prepared:', (
            SELECT min(own.transactionid::text) FROM locks own
            WHERE own.virtualtransaction = writer.virtualtransaction
              AND own.mode = 'ExclusiveLock')))
        FROM locks writer
        WHERE relation = of_relation AND mode = 'RowExclusiveLock'
          AND database = pgrondo._this_database())
$$;

-- Those of the present writers that may be among the earlier ones. A running transaction that has
-- vanished may have been prepared, which changes its name, so the prepared ones stand in for it.
-- Transactions that are prepared later do not, or a stream of short ones would never be outlasted.
CREATE OR REPLACE FUNCTION pgrondo._still_writing(earlier text[], present text[]) RETURNS text[]
LANGUAGE sql IMMUTABLE AS $$
    SELECT ARRAY(
        SELECT writer FROM unnest(present) writer
        WHERE writer = ANY (earlier) OR (starts_with(writer, 'prepared') AND EXISTS (
            SELECT FROM unnest(earlier) vanished
            WHERE vanished <> ALL (present) AND vanished !~ '^prepared:[0-9]')))
$$;

CREATE OR REPLACE FUNCTION pgrondo._pid_of(writer text) RETURNS int LANGUAGE sql IMMUTABLE AS $$
    SELECT nullif(split_part(writer, ':', 1), 'prepared')::int
$$;

-- Keeps upkeep from carrying, counting or pruning the rows that the caller is about to change.
CREATE OR REPLACE FUNCTION pgrondo._lock_upkeep(what text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pgrondo._require_read_committed(what);
    PERFORM pg_advisory_xact_lock('pgrondo.upkeep'::regclass::int, 0);
END $$;

CREATE OR REPLACE FUNCTION pgrondo._try_lock_upkeep() RETURNS boolean LANGUAGE sql AS $$
    SELECT pg_try_advisory_xact_lock('pgrondo.upkeep'::regclass::int, 0)
$$;

-- Rechecks and keys are served by one claim at a time. Producers never take this lock, and no claim
-- waits for it.
CREATE OR REPLACE FUNCTION pgrondo._try_lock_queue(queue text) RETURNS boolean LANGUAGE sql AS $$
    SELECT pg_try_advisory_xact_lock('pgrondo.queue'::regclass::int, hashtext(queue COLLATE "C"))
$$;

-- While upkeep serves a queue, this setting lists the queues that get rechecks, so that upkeep can
-- follow a chain of jobs from one queue to another. At all other times it is empty.
CREATE OR REPLACE FUNCTION pgrondo._rechecked_setting() RETURNS text LANGUAGE sql IMMUTABLE AS $$
    SELECT 'pgrondo_state.rechecked'
$$;

-- Queues past the limit are left for upkeep's next round to find.
CREATE OR REPLACE FUNCTION pgrondo._note_rechecked(queue text) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    most_queues CONSTANT int := 20;
    listed CONSTANT text[] := current_setting(pgrondo._rechecked_setting());
BEGIN
    IF queue <> ALL (listed) AND cardinality(listed) < most_queues THEN
        PERFORM set_config(pgrondo._rechecked_setting(), (listed || queue)::text, true);
    END IF;
END $$;
