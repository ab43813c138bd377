-- What runs as the owner, with pinned plans as in the engine, and what is open to PUBLIC: the
-- twins, which check their caller, and with rights per queue whatever was opened to it, as in pgmq.

DO $$
DECLARE
    is_first_time CONSTANT boolean :=
        obj_description('pgmq.notify_queue_listeners'::regproc, 'pg_proc') IS NULL;
    routine record;
BEGIN
    FOR routine IN
        SELECT oid::regprocedure AS signature, proname,
               starts_with(proname, '_as_owner_') OR proname = '_write_through' AS runs_as_owner,
               starts_with(proname, '_as_owner_') OR (
                   pgmq._is_per_queue() AND pronamespace = 'pgmq'::regnamespace
                   AND NOT starts_with(proname, '_') AND obj_description(oid, 'pg_proc') IS NOT NULL
                   AND has_function_privilege('public', oid, 'EXECUTE')) AS is_open
        FROM pg_proc
        WHERE age(xmin) <= 0
          AND (pronamespace = 'pgmq'::regnamespace OR oid IN (
              'pgrondo._ring_pgmq_bells'::regproc, 'pgrondo.set_pgmq_rights'::regproc))
    LOOP
        -- As with enqueue, the pins would cost a send more than they could save.
        CALL pgrondo._secure(routine.signature, routine.runs_as_owner, is_pinned =>
            routine.runs_as_owner AND routine.proname <> '_as_owner_send');
        IF routine.is_open THEN
            EXECUTE format('GRANT EXECUTE ON FUNCTION %s TO PUBLIC', routine.signature);
        END IF;
    END LOOP;
    COMMENT ON VIEW pgrondo._pgmq_messages IS 'Part of the job queue';
    COMMENT ON VIEW pgrondo._interface_queues IS 'Part of the job queue';

    -- Only once, so that what is revoked later stays so.
    IF is_first_time THEN
        GRANT USAGE ON SCHEMA pgmq TO pg_monitor;
        GRANT SELECT ON pgmq.meta TO pg_monitor;
        GRANT EXECUTE ON FUNCTION pgmq.metrics, pgmq.metrics_all, pgmq.list_queues TO pg_monitor;
    END IF;
END $$;
