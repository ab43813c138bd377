-- Attempts for each step: a job's count of failures starts again whenever it has stored a step.
--
-- Saving a step does nothing for this. A failure counts the job's steps, and compares that with the
-- trait step, which the failure before it left:
--
--     count   how many steps the job had then
--     began   the attempts that it had used before the first failure with that many
--     last    its last attempt, unless it stores another step

-- Null if the job's attempts are counted as a whole. What the job says comes before its queue.
CREATE OR REPLACE FUNCTION pgrondo._step_attempts(of_queue text, traits jsonb) RETURNS int
LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF traits ?| '{step_attempts, max_attempts}' THEN
        RETURN (traits -> 'step_attempts')::int;
    END IF;
    RETURN (pgrondo._queue_defaults(of_queue) -> 'step_attempts')::int;
END $$;

-- The traits of a ticket whose attempt has just failed. If it counts by step, it holds one job.
CREATE OR REPLACE FUNCTION pgrondo._count_failure(t pgrondo.ticket) RETURNS jsonb
LANGUAGE plpgsql STABLE AS $$
DECLARE
    allowed CONSTANT int := pgrondo._step_attempts(t.queue, t.traits);
    steps bigint;
    began int;
BEGIN
    IF allowed IS NULL THEN
        RETURN nullif(t.traits - 'step', '{}');
    END IF;
    steps := (SELECT count(*) FROM pgrondo.step WHERE id = pgrondo._first_id(t.block, t.mask));
    began := CASE WHEN (t.traits #> '{step, count}')::bigint = steps
                  THEN (t.traits #> '{step, began}')::int ELSE t.attempt - 1 END;
    RETURN pgrondo._with(t.traits, jsonb_build_object(
        'step', jsonb_build_object('count', steps, 'began', began, 'last', began + allowed)));
END $$;
