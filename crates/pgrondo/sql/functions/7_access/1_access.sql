-- Who may call what, and under which settings.
--
-- Every public function runs as the schema's owner, so no other role needs a right on any table,
-- and with a fixed search_path, so no caller's objects can stand in for ours. Each also pins its
-- plans: the ticket tables' statistics are always stale, and a plan made while one was empty would
-- read all of it later. The pins are on all of them, or just behind enqueue, because a session
-- keeps an inner function's plan, whoever called it first. A caller's extra_float_digits would
-- round the durations that we store as JSON.

-- A role holds its own access and, as listed in grant_access, that of others. The first name of
-- each access is a function that no other access has, by which an upgrade knows its holders.
CREATE OR REPLACE FUNCTION pgrondo._accesses() RETURNS TABLE (access text, names text[])
LANGUAGE sql IMMUTABLE AS $$
    VALUES
        ('anyone', '{check_version, version, job, results, explain, attempts, parents, children,
                     steps, batches, called_jobs, job_details, feed, feeds}'::text[]),
        ('producer', '{enqueue, enqueue_many, enqueue_jobs, wake, cancel, cancel_unique, signal,
                       signal_unique, create_batch, close_batch, cancel_batch, publish}'),
        ('reader', '{list_jobs, jobs, queues, tally, history, rate_limits, workers, config,
                     segments, schedules, dead_causes, next_instants, cron_warning, _uncounted,
                     _segment_extents, _all_attempts_of, topic_subscriptions, kind_figures,
                     unknown_kinds, worker_jobs, lost_workers, held_keys, _backlog_changes,
                     demand, _lacks_upkeep, _queues_read_by_clients}'),
        ('worker', '{claim, has_work, look, finish, release, heartbeat, leave, rescue, upkeep_step,
                     maintain, _hurry_upkeep, fire_schedules, set_schedule, doorbell,
                     control_channel, fall_asleep, will_ring, wake_up, save_step, save_steps,
                     sleep_step, await_signal, await_signals, call_jobs, append_feed,
                     save_progress, isolate, complete, queues, _queues_read_by_clients,
                     back_off, declare, subscribe, unsubscribe}'),
        ('operator', '{configure_queue, pause, resume, set_rate_limit, drop_rate_limit, retry,
                       erase, change_jobs, configure, hold_upkeep, release_upkeep,
                       repair_sequences, rescue, upkeep_step, maintain, _hurry_upkeep,
                       fire_schedules, set_schedule, remove_schedule, pause_schedule,
                       resume_schedule, run_schedule, run_schedule_once,
                       back_off, subscribe, unsubscribe}')
$$;

CREATE OR REPLACE FUNCTION pgrondo._surface() RETURNS TABLE (access text, name text)
LANGUAGE sql IMMUTABLE AS $$
    SELECT access, unnest(names) FROM pgrondo._accesses()
$$;

-- The names above that are tables and views. The others are functions, and an application that
-- shares the schema may have a table of its own under such a name.
CREATE OR REPLACE FUNCTION pgrondo._readable_relations() RETURNS text[]
LANGUAGE sql IMMUTABLE AS $$
    SELECT '{version, batches, jobs, queues, tally, history, rate_limits, workers, config, segments,
             schedules, topic_subscriptions}'::text[]
$$;

-- Only the owner can call this, and it runs as the caller.
CREATE OR REPLACE FUNCTION pgrondo.grant_access(role name, access text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    names text[];
    statement text;
    propagates CONSTANT boolean := current_setting('citus.enable_ddl_propagation', true) = 'on';
BEGIN
    PERFORM pgrondo._check_choice(access, '{producer, worker, reader, operator}', 'access');
    IF NOT EXISTS (SELECT FROM pg_roles WHERE rolname = role) THEN
        PERFORM pgrondo._refuse(format('there is no role %s', to_jsonb(role)),
                                'Create it first, with CREATE ROLE.');
    END IF;
    names := ARRAY(
        SELECT s.name FROM pgrondo._surface() s
        WHERE s.access IN ('anyone', grant_access.access)
           OR (s.access = 'producer' AND grant_access.access <> 'reader')
           OR (s.access = 'reader' AND grant_access.access = 'operator'));
    -- Citus takes the schema for the cluster's, and would refuse this on all but its coordinator.
    IF propagates THEN
        SET LOCAL citus.enable_ddl_propagation = off;
    END IF;
    EXECUTE format('GRANT USAGE ON SCHEMA %s TO %I', pgrondo._namespace(), role);
    IF propagates THEN
        SET LOCAL citus.enable_ddl_propagation = on;
    END IF;
    FOR statement IN
        SELECT format('GRANT EXECUTE ON ROUTINE %s TO %I', oid::regprocedure, role) FROM pg_proc
        WHERE pronamespace = pgrondo._namespace() AND proname = ANY (names)
          AND obj_description(oid, 'pg_proc') = 'Part of the job queue'
        UNION ALL
        SELECT format('GRANT SELECT ON %s TO %I', oid::regclass, role) FROM pg_class
        WHERE relnamespace = pgrondo._namespace() AND relname = ANY (names)
          AND relname = ANY (pgrondo._readable_relations())
    LOOP
        EXECUTE statement;
    END LOOP;
END $$;

-- Gives a new function or view to the roles that hold its access, so that an upgrade needs no new
-- grant.
CREATE OR REPLACE PROCEDURE pgrondo._grant_to_holders(added name, privilege text)
LANGUAGE plpgsql AS $$
DECLARE
    holder text;
BEGIN
    FOR holder IN
        SELECT DISTINCT given.grantee::regrole::text
        FROM pgrondo._accesses() a
        JOIN pg_proc known ON known.pronamespace = pgrondo._namespace()
                          AND known.proname = a.names[1]
        CROSS JOIN aclexplode(known.proacl) given
        WHERE added = ANY (a.names) AND given.grantee IN (SELECT oid FROM pg_roles)
          AND obj_description(known.oid, 'pg_proc') = 'Part of the job queue'
    LOOP
        EXECUTE format('GRANT %s TO %s', privilege, holder);
    END LOOP;
END $$;

CREATE OR REPLACE PROCEDURE pgrondo._secure(
    routine regprocedure, is_public boolean, is_pinned boolean
) LANGUAGE plpgsql AS $$
DECLARE
    its_name name;
BEGIN
    IF obj_description(routine, 'pg_proc') IS DISTINCT FROM 'Part of the job queue' THEN
        SELECT proname INTO its_name FROM pg_proc
        WHERE oid = routine AND pronamespace = pgrondo._namespace();
        CALL pgrondo._grant_to_holders(its_name, format('EXECUTE ON ROUTINE %s', routine));
    END IF;
    EXECUTE format('REVOKE ALL ON ROUTINE %s FROM PUBLIC', routine);
    EXECUTE format('COMMENT ON ROUTINE %s IS ''Part of the job queue''', routine);
    IF is_public THEN
        EXECUTE format('ALTER FUNCTION %s SECURITY DEFINER SET search_path = pg_catalog, pg_temp',
                       routine);
    END IF;
    IF is_pinned THEN
        EXECUTE format('ALTER FUNCTION %s SET enable_seqscan = off SET enable_bitmapscan = off'
            ' SET jit = off SET max_parallel_workers_per_gather = 0'
            ' SET plan_cache_mode = force_generic_plan SET extra_float_digits = 1', routine);
    END IF;
END $$;

-- The next migration knows our views from an application's by this comment.
DO $$
DECLARE
    written regclass;
    its_name name;
BEGIN
    FOR written, its_name IN
        SELECT c.oid, c.relname FROM pg_class c JOIN pg_rewrite r ON r.ev_class = c.oid
        WHERE c.relnamespace = pgrondo._namespace() AND obj_description(c.oid, 'pg_class') IS NULL
          AND (c.relname = ANY (pgrondo._readable_relations()) OR starts_with(c.relname, '_'))
          AND age(r.xmin) <= 0 AND r.ctid <> ALL (current_setting('pgrondo_migrate.views')::tid[])
    LOOP
        EXECUTE format('COMMENT ON VIEW %s IS ''Part of the job queue''', written);
        -- Version 1 commented on no view, and what was revoked from those must stay so.
        IF its_name = 'topic_subscriptions' THEN
            CALL pgrondo._grant_to_holders(its_name, format('SELECT ON %s', written));
        END IF;
    END LOOP;
END $$;

-- The schema may hold an application's functions too. Ours are those that this migration has
-- written, under our names; the comment marks them for grant_access.
DO $$
DECLARE
    routine record;
BEGIN
    FOR routine IN
        SELECT oid::regprocedure AS signature, proname,
               prokind = 'f' AND proname IN (SELECT name FROM pgrondo._surface()) AS is_public
        FROM pg_proc
        WHERE pronamespace = pgrondo._namespace() AND pgrondo._is_just_written(xmin, ctid)
          AND (starts_with(proname, '_') OR proname = 'grant_access'
               OR proname IN (SELECT name FROM pgrondo._surface()))
    LOOP
        CALL pgrondo._secure(routine.signature, routine.is_public, is_pinned =>
            (routine.is_public AND routine.proname <> 'enqueue')
            OR routine.proname IN ('_admit', '_find_duplicate'));
    END LOOP;
END $$;
