-- Installs or upgrades pgrondo in the schema "{schema}", to version {version}.
-- It is one statement, so it is all or nothing, and it is safe to run again.
DO $pgrondo_migrate$
DECLARE
    target CONSTANT text := '{schema}';
    callers_search_path CONSTANT text := pg_catalog.current_setting('search_path');
    callers_lock_timeout CONSTANT text := pg_catalog.current_setting('lock_timeout');
    callers_propagation CONSTANT text :=
        pg_catalog.current_setting('citus.enable_ddl_propagation', true);
    callers_role CONSTANT text := pg_catalog.current_setting('role');
    ours CONSTANT text := 'Part of the job queue';
    routine_names CONSTANT text[] := '{routines}';
    view_names CONSTANT text[] := '{views}';
    -- Version 1 put no comment on its views.
    first_views CONSTANT text[] :=
        '{_all_attempts, _all_jobs, _live, batches, config, history, jobs, '
        'queues, rate_limits, schedules, segments, tally, workers}';
    installed int := 0;
    here oid;
    other_owner name;
    strangers oid[];
    stranger_rows tid[];
    clashes text;
    detail text;
    hint text;
BEGIN
    SET LOCAL search_path = pg_catalog, pg_temp;

    -- Citus would copy some of our objects to its other nodes, which have their own.
    IF callers_propagation = 'on' THEN
        SET LOCAL citus.enable_ddl_propagation = off;
    END IF;

    -- Migrations take turns. Nothing else wants this lock, so the wait for it holds nobody up.
    PERFORM pg_advisory_xact_lock(hashtextextended('pgrondo migrate ' || target, 0));

    -- Workers would queue behind any other lock that we wait for, so those waits are short.
    SET LOCAL lock_timeout = '500ms';

    -- CREATE SCHEMA IF NOT EXISTS would need a right on the database even when the schema is there.
    IF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = target) THEN
        EXECUTE format('CREATE SCHEMA %I', target);
    END IF;

    SELECT oid INTO here FROM pg_namespace WHERE nspname = target;

    -- An application may have a table named version too.
    IF EXISTS (
        SELECT FROM pg_class c JOIN pg_attribute a ON a.attrelid = c.oid
        WHERE c.relnamespace = here AND c.relname = 'version' AND a.attname = 'oldest_client'
    ) THEN
        EXECUTE format('SELECT coalesce(max(version), 0) FROM %I.version', target) INTO installed;
        SELECT nullif(pg_get_userbyid(relowner), current_user) INTO other_owner FROM pg_class
        WHERE relnamespace = here AND relname = 'version';
    END IF;

    IF installed > {version} THEN
        RAISE NOTICE 'the schema is at version %, which is newer than this script: '
                     'nothing was changed', installed;
    ELSE
        -- The functions run as their owner, who could not use what another role adds.
        IF other_owner IS NOT NULL THEN
            IF NOT pg_has_role(other_owner, 'MEMBER') THEN
                RAISE insufficient_privilege USING
                    MESSAGE = format('the job queue belongs to the role %I', other_owner),
                    HINT = 'Migrate as that role, or as a member of it.';
            END IF;
            -- The owner may have no right on the database.
            IF {with_pgmq} AND to_regnamespace('pgmq') IS NULL THEN
                EXECUTE format('CREATE SCHEMA pgmq AUTHORIZATION %I', other_owner);
            END IF;
            PERFORM set_config('role', other_owner, true);
        END IF;

        -- The schema may be shared with an application, and CREATE OR REPLACE would take over its
        -- objects. Ours are known by their comment, unless a restore has left all comments out.
        IF installed = 0 OR EXISTS (
            SELECT FROM pg_proc WHERE pronamespace = here AND obj_description(oid, 'pg_proc') = ours
        ) THEN
            SELECT string_agg(pg_describe_object(tableoid, oid, 0), ', ' ORDER BY relname)
            INTO clashes FROM pg_class
            WHERE relnamespace = here AND relname = ANY (view_names)
              AND obj_description(oid, 'pg_class') IS DISTINCT FROM ours
              AND NOT (installed > 0 AND relname = ANY (first_views));

            -- A routine under one of our names clashes only if its arguments are the same too. That
            -- shows once we write ours: PostgreSQL either refuses, or gives the routine a new row.
            SELECT array_agg(oid), array_agg(ctid) INTO strangers, stranger_rows FROM pg_proc
            WHERE pronamespace IN (here, to_regnamespace('pgmq')::oid)
              AND (pronamespace <> here OR proname = ANY (routine_names)
                   OR starts_with(proname, '_'))
              AND coalesce(obj_description(oid, 'pg_proc'), '') <> ours
              AND coalesce(obj_description(oid, 'pg_proc'), '')
                  NOT LIKE 'Retired from the job queue%';
        END IF;

        IF clashes IS NULL THEN
            BEGIN

{steps}

                SELECT string_agg(pg_describe_object(tableoid, oid, 0), ', ' ORDER BY proname)
                INTO clashes FROM pg_proc
                WHERE oid = ANY (strangers) AND ctid <> ALL (stranger_rows);
            EXCEPTION
            WHEN invalid_function_definition OR wrong_object_type OR insufficient_privilege THEN
                -- PostgreSQL's own advice here is to drop the application's function.
                GET STACKED DIAGNOSTICS detail = PG_EXCEPTION_DETAIL, hint = PG_EXCEPTION_HINT;
                SELECT string_agg(pg_describe_object(tableoid, oid, 0), ', ' ORDER BY proname)
                INTO clashes FROM pg_proc
                WHERE oid = ANY (strangers) AND proname = ANY (
                    regexp_split_to_array(concat_ws(' ', SQLERRM, detail, hint), '[^a-z0-9_]'));
                IF clashes IS NULL THEN
                    RAISE;
                END IF;
            END;
        END IF;

        IF clashes IS NOT NULL THEN
            RAISE duplicate_object USING
                MESSAGE = format(
                    'the job queue needs the name of %s, so nothing was changed', clashes),
                HINT = format(
                    'Rename what is yours, or give the queue a schema of its own. If it is the '
                    'queue''s, and only its comment was changed, set that back to %L.', ours);
        END IF;
    END IF;

    -- The caller's transaction may go on to migrations of its own.
    IF other_owner IS NOT NULL THEN
        PERFORM set_config('role', callers_role, true);
    END IF;
    IF callers_propagation = 'on' THEN
        SET LOCAL citus.enable_ddl_propagation = on;
    END IF;
    PERFORM set_config('lock_timeout', callers_lock_timeout, true);
    PERFORM set_config('search_path', callers_search_path, true);
END
$pgrondo_migrate$;
