-- Who may call what, and under which settings.
--
-- Every public function runs as the schema's owner, so no other role needs a right on any table, and with
-- a fixed search_path, so no caller's objects can stand in for ours. Each also pins its plans: the ticket
-- tables' statistics are always stale, and a plan made while one was empty would read all of it later.
-- The pins are on all of them, or just behind enqueue, because a session keeps an inner function's plan, whoever
-- called it first. A caller's extra_float_digits would round the durations that we store as JSON.

-- A role holds its own access and, as listed in grant_access, that of others.
CREATE OR REPLACE FUNCTION pgrondo._surface() RETURNS TABLE (access text, name text) LANGUAGE sql IMMUTABLE AS $$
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

CREATE OR REPLACE FUNCTION pgrondo._namespace() RETURNS regnamespace LANGUAGE sql STABLE AS $$
    SELECT relnamespace::regnamespace FROM pg_class WHERE oid = 'pgrondo.ready'::regclass
$$;

-- Only the owner can call this, and it runs as the caller.
CREATE OR REPLACE FUNCTION pgrondo.grant_access(role name, access text) RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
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

CREATE OR REPLACE PROCEDURE pgrondo._secure(routine regprocedure, is_public boolean, is_pinned boolean) LANGUAGE plpgsql AS $$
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

-- The schema may hold an application's functions too. Ours are those that have been written since
-- 00_earlier_routines.sql, under our names; the comment marks them for grant_access.
DO $$
DECLARE
    routine record;
BEGIN
    FOR routine IN
        SELECT oid::regprocedure AS signature, proname, prokind = 'f' AND proname IN (SELECT name FROM pgrondo._surface()) AS is_public FROM pg_proc
        WHERE pronamespace = pgrondo._namespace() AND age(xmin) <= 0 AND ctid <> ALL (current_setting('pgrondo_migrate.earlier')::tid[])
          AND (starts_with(proname, '_') OR proname = 'grant_access' OR proname IN (SELECT name FROM pgrondo._surface()))
    LOOP
        CALL pgrondo._secure(routine.signature, routine.is_public, (routine.is_public AND routine.proname <> 'enqueue') OR routine.proname = '_enqueue_pinned');
    END LOOP;
END $$;
