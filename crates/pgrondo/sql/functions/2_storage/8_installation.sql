-- The installation's settings, and the locks that tell who is at work in it.

CREATE OR REPLACE FUNCTION pgrondo._setting_value(of_name text) RETURNS text LANGUAGE sql STABLE AS $$
    SELECT value FROM pgrondo.setting WHERE name = of_name
$$;

-- Null for 'forever'.
CREATE OR REPLACE FUNCTION pgrondo._period(of_name text) RETURNS interval LANGUAGE sql STABLE AS $$
    SELECT make_interval(secs => pgrondo._parse_duration(to_jsonb(pgrondo._setting_value(of_name))))
$$;

CREATE OR REPLACE FUNCTION pgrondo._is_held() RETURNS boolean LANGUAGE sql AS $$
    SELECT coalesce(pgrondo._setting_value('held_until')::timestamptz > clock_timestamp(), false)
$$;

-- The transactions that hold this relation for writing. Whoever draws from a sequence holds it until
-- their transaction ends. Preparing a transaction can change its name here, so all prepared ones count as one.
CREATE OR REPLACE FUNCTION pgrondo._writers(of_relation regclass) RETURNS text[] LANGUAGE sql AS $$
    SELECT ARRAY(
        SELECT DISTINCT CASE WHEN pid IS NULL THEN 'prepared' ELSE pid || ':' || virtualtransaction END FROM pg_locks
        WHERE relation = of_relation AND mode = 'RowExclusiveLock' AND pid IS DISTINCT FROM pg_backend_pid()
          AND database = (SELECT oid FROM pg_database WHERE datname = current_database()))
$$;

-- Keeps upkeep from carrying, counting or pruning the rows that the caller is about to change.
CREATE OR REPLACE FUNCTION pgrondo._lock_upkeep(what text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pgrondo._require_read_committed(what);
    PERFORM pg_advisory_xact_lock('pgrondo.upkeep'::regclass::int, 0);
END $$;

-- Rechecks and keys are served by one claim at a time. Producers never take this lock, and nobody waits for it.
CREATE OR REPLACE FUNCTION pgrondo._try_lock_queue(queue text) RETURNS boolean LANGUAGE sql AS $$
    SELECT pg_try_advisory_xact_lock('pgrondo.queue'::regclass::int, hashtext(queue COLLATE "C"))
$$;
