-- on_dead: a job that tells of another's death, enqueued in the transaction that makes it dead.
--
-- That notice has the trait notice, which keeps its queue's on_dead from applying to it in turn.
-- The jobs that it calls inherit that, or their deaths would make more notices without end. It is
-- in their stored options too, from which a retry makes the ticket of a job that has ended.

-- The notices that these deaths call for, each as a job that is not enqueued yet.
CREATE OR REPLACE FUNCTION pgrondo._notices_of(dead pgrondo.ticket[]) RETURNS jsonb[]
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN ARRAY(
        SELECT told.on_dead || jsonb_build_object('args', jsonb_build_object(
            'job', j.id, 'kind', j.kind, 'queue', t.queue, 'error', t.error))
        FROM unnest(dead) t,
             pgrondo._job_rows(t.segment, pgrondo._id_array(t.block, t.mask)) j,
             coalesce(j.options -> 'on_dead',
                      CASE WHEN (t.traits ? 'notice') IS NOT TRUE
                           THEN pgrondo._queue_defaults(t.queue) -> 'on_dead' END) told (on_dead)
        WHERE told.on_dead IS NOT NULL
        ORDER BY j.id);
END $$;

-- Returns the error if the data is at fault, with everything undone. A lost lock or a full disk
-- still fails the caller, whose next try then enqueues them.
CREATE OR REPLACE FUNCTION pgrondo._try_notices(notices jsonb[]) RETURNS text
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pgrondo._enqueue_one(
        n ->> 'kind', n -> 'args', coalesce(n ->> 'queue', 'default'),
        pgrondo._with(pgrondo._options(n -> 'options'), '{"notice": true}'))
    FROM unnest(notices) n;
    RETURN NULL;
EXCEPTION WHEN data_exception OR integrity_constraint_violation OR program_limit_exceeded
    OR plpgsql_error OR internal_error THEN
    RETURN SQLERRM;
END $$;

-- An on_dead is checked when it is given. If one fails all the same, it must not fail the finish,
-- which would then never record any job of its batch. All share one subtransaction while that
-- works, since more than 64 of those slow down every snapshot on the server.
CREATE OR REPLACE FUNCTION pgrondo._tell_of_deaths(dead pgrondo.ticket[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    notices CONSTANT jsonb[] := pgrondo._notices_of(dead);
    notice jsonb;
    error text;
BEGIN
    IF cardinality(notices) = 0 OR pgrondo._try_notices(notices) IS NULL THEN
        RETURN;
    END IF;
    FOREACH notice IN ARRAY notices LOOP
        error := pgrondo._try_notices(ARRAY[notice]);
        IF error IS NOT NULL THEN
            RAISE WARNING 'the on_dead of job % could not be enqueued: %',
                notice #> '{args, job}', error;
        END IF;
    END LOOP;
END $$;
