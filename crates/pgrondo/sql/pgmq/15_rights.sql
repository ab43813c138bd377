-- Which role may do what to which queue.
--
-- A call always needs EXECUTE on its function. With rights per queue it also needs what pgmq's own
-- function would: privileges on q_<name>, a_<name> and pgmq's other tables.

CREATE OR REPLACE FUNCTION pgmq._is_per_queue() RETURNS boolean LANGUAGE plpgsql STABLE AS $$
BEGIN
    PERFORM FROM pgrondo.pgmq_rights WHERE NOT per_queue;
    RETURN NOT FOUND;
END $$;

-- TRIGGER is not among them: a trigger on one of our tables would run as the owner.
CREATE OR REPLACE FUNCTION pgmq._table_rights() RETURNS text[] LANGUAGE sql IMMUTABLE AS $$
    SELECT '{SELECT, INSERT, UPDATE, DELETE, TRUNCATE}'::text[]
$$;

-- The relations all have our owner, so OWN stands for what pgmq allows only to a queue's.
CREATE OR REPLACE FUNCTION pgmq._has_right(caller name, relation regclass, needed text)
RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT CASE
        WHEN needed = 'OWN' THEN has_table_privilege(caller, relation, 'TRUNCATE WITH GRANT OPTION')
        WHEN needed = 'MEASURE' THEN has_any_column_privilege(caller, relation, 'SELECT')
                                     OR pg_has_role(caller, 'pg_monitor', 'USAGE')
        WHEN needed IN ('INSERT', 'UPDATE') THEN has_any_column_privilege(caller, relation, needed)
        ELSE has_table_privilege(caller, relation, needed) END
$$;

-- Each need is a right and a table, as 'DELETE topic_bindings', or a right and a prefix for the
-- table of each queue, as 'SELECT q_'.
CREATE OR REPLACE FUNCTION pgmq._check_rights(caller name, needs text[], queues text[])
RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    need text;
    queue_name text;
    table_name text;
    relation regclass;
BEGIN
    IF NOT pgmq._is_per_queue() THEN
        RETURN true;
    END IF;
    FOREACH need IN ARRAY needs LOOP
        FOREACH queue_name IN ARRAY coalesce(queues, '{""}') LOOP
            table_name := split_part(need, ' ', 2) || lower(queue_name COLLATE "default");
            relation := pgmq._relation(table_name);
            IF relation IS NULL AND need = 'OWN q_' THEN
                -- Each of these has its own answer for a missing queue. The lock keeps it missing.
                PERFORM pgmq.acquire_queue_lock(queue_name);
                CONTINUE WHEN NOT pgmq._exists(queue_name);
            ELSIF relation IS NULL THEN
                PERFORM pgmq._refuse_missing(queue_name);
            END IF;
            IF pgmq._has_right(caller, relation, split_part(need, ' ', 1)) IS NOT TRUE THEN
                RAISE insufficient_privilege USING MESSAGE = CASE need
                    WHEN 'OWN q_' THEN 'must be owner of table '
                    ELSE 'permission denied for table ' END || table_name;
            END IF;
        END LOOP;
    END LOOP;
    RETURN true;
END $$;

CREATE OR REPLACE FUNCTION pgmq._admit(
    caller name, routine regprocedure, needs text[], queues text[]
) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    IF has_function_privilege(caller, routine, 'EXECUTE') IS NOT TRUE THEN
        RAISE insufficient_privilege USING
            MESSAGE = format('permission denied for function %s', routine);
    END IF;
    RETURN pgmq._check_rights(caller, needs, queues);
END $$;

-- A row of _queue opens the engine's queue of that name, and GRANT ALL on the schema's tables
-- includes this one.
CREATE OR REPLACE FUNCTION pgmq._refuse_strangers() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF NOT pg_has_role((SELECT relowner FROM pg_class WHERE oid = TG_RELID), 'USAGE') THEN
        RAISE insufficient_privilege USING
            MESSAGE = 'permission denied to change the list of queues',
            HINT = 'Use pgmq.create and pgmq.drop_queue.';
    END IF;
    RETURN NULL;
END $$;

DO $$ BEGIN
    IF NOT EXISTS (SELECT FROM pg_trigger
                   WHERE tgrelid = 'pgmq._queue'::regclass AND tgname = 'only_the_owner') THEN
        CREATE TRIGGER only_the_owner BEFORE INSERT OR UPDATE OR DELETE OR TRUNCATE ON pgmq._queue
        EXECUTE FUNCTION pgmq._refuse_strangers();
    END IF;
END $$;

-- Only the owner can call this, and it runs as the caller.
CREATE OR REPLACE FUNCTION pgrondo.set_pgmq_rights(per text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    routine regprocedure;
BEGIN
    PERFORM pgrondo._check_choice(per, '{queue, function}', 'unit of rights');
    UPDATE pgrondo.pgmq_rights SET per_queue = (per = 'queue') WHERE singleton;
    -- What was harmless for PUBLIC to call would now reach every queue.
    FOR routine IN
        SELECT oid FROM pg_proc
        WHERE per = 'function' AND pronamespace = 'pgmq'::regnamespace
          AND NOT starts_with(proname, '_')
          AND obj_description(oid, 'pg_proc') = 'Part of the job queue'
    LOOP
        EXECUTE format('REVOKE ALL ON FUNCTION %s FROM PUBLIC', routine);
    END LOOP;
END $$;
