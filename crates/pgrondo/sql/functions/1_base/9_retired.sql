-- Routines that an earlier version had, and this one lacks.
--
-- A transaction that is open during an upgrade goes on running the old bodies of functions, and
-- those call their old helpers. So the upgrade only marks the helpers, and they are dropped once
-- every such transaction has ended. A helper that keeps its name must keep its meaning.

-- Waits up to 3 s for the transactions that are open now, and returns whether nothing is left to
-- drop.
CREATE OR REPLACE FUNCTION pgrondo._drop_retired() RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    deadline CONSTANT timestamptz := clock_timestamp() + interval '3 seconds';
    mark CONSTANT text := 'Retired from the job queue in ' || pgrondo._namespace()::oid;
    retired text;
    older text[];
BEGIN
    IF NOT pg_try_advisory_xact_lock('pgrondo.version'::regclass::int, 0) THEN
        RETURN false;
    END IF;
    -- By their age, it leaves those of an upgrade that has not committed.
    SELECT string_agg(objoid::regprocedure::text, ', ') INTO retired FROM pg_description
    WHERE classoid = 'pg_proc'::regclass AND description = mark AND age(xmin) > 0;
    WHILE retired IS NOT NULL LOOP
        older := ARRAY(
            SELECT l.virtualxid FROM pg_locks l JOIN pg_stat_activity a USING (pid)
            WHERE l.virtualxid = l.virtualtransaction AND l.pid <> pg_backend_pid()
              AND a.datname = current_database() AND a.usesysid IS NOT NULL
              AND (older IS NULL OR l.virtualxid = ANY (older)));
        IF older = '{}' THEN
            EXECUTE 'DROP ROUTINE IF EXISTS ' || retired;
            EXIT;
        ELSIF clock_timestamp() > deadline THEN
            RETURN false;
        END IF;
        PERFORM pg_sleep(0.02);
    END LOOP;
    RETURN true;
END $$;

CREATE OR REPLACE PROCEDURE pgrondo._retire_the_rest(of_schema regnamespace) LANGUAGE plpgsql AS $$
DECLARE
    routine regprocedure;
BEGIN
    FOR routine IN
        SELECT oid FROM pg_proc
        WHERE pronamespace = of_schema AND NOT pgrondo._is_just_written(xmin, ctid)
          AND obj_description(oid, 'pg_proc') = 'Part of the job queue'
    LOOP
        EXECUTE format('COMMENT ON ROUTINE %s IS %L', routine,
                       'Retired from the job queue in ' || pgrondo._namespace()::oid);
    END LOOP;
END $$;
