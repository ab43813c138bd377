-- Access is as in the engine. Nothing is open to PUBLIC, and the functions that clients call run as
-- the owner, with pinned plans.

DO $$
DECLARE
    routine record;
BEGIN
    FOR routine IN
        SELECT oid,
               prokind = 'f' AND (proname = '_messages' OR NOT starts_with(proname, '_'))
                   AS is_public
        FROM pg_proc
        WHERE age(xmin) <= 0
          AND (pronamespace = 'pgmq'::regnamespace OR oid = 'pgrondo._ring_pgmq_bells'::regproc)
    LOOP
        CALL pgrondo._secure(routine.oid, routine.is_public, routine.is_public);
    END LOOP;
END $$;
