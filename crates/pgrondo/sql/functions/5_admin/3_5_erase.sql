-- Erasing what an ended job holds of a user's data.

-- The job gets attempt rows of its own, without errors or results. A row that it shared keeps them
-- for the other jobs.
CREATE OR REPLACE FUNCTION pgrondo._erase_attempts(source smallint, job bigint) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE format($erase$
        WITH old AS (
            DELETE FROM pgrondo.attempt_%1$s WHERE block = $1 AND pgrondo._overlap(mask, $2)
            RETURNING *
        )
        INSERT INTO pgrondo.attempt_%1$s
        SELECT block, $2, started_at, ended_at, retry_at, worker, attempt, final, outcome,
               NULL, NULL
        FROM old
        UNION ALL
        SELECT block, pgrondo._minus(mask, $2), started_at, ended_at, retry_at, worker, attempt,
               final, outcome, error, result
        FROM old WHERE mask <> $2
    $erase$, source) USING pgrondo._block_of(job), pgrondo._bit(job);
END $$;

-- It looks in retired segments too, since their rows are still there.
CREATE OR REPLACE FUNCTION pgrondo.erase(id bigint) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    source smallint;
BEGIN
    PERFORM pgrondo._lock_upkeep('erase');
    UPDATE pgrondo.dead d SET error = 'erased', cause = 'erased' WHERE d.id = erase.id;
    IF EXISTS (SELECT FROM pgrondo._ticket_of(id) WHERE place <> 'dead') THEN
        PERFORM pgrondo._refuse(format('job %s is live, so it cannot be erased', id),
                                'Cancel it first, or wait until it ends.');
    END IF;
    SELECT s.segment INTO source FROM pgrondo.segment s, pgrondo._job_rows(s.segment, ARRAY[id]);
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    EXECUTE format($erase$
        UPDATE pgrondo.job_%s
        SET args = 'null', options = coalesce(options - 'meta', '{}') || '{"erased": true}'
        WHERE id = $1
    $erase$, source) USING id;
    PERFORM pgrondo._erase_attempts(source, id), pgrondo._forget_state(ARRAY[id]),
            pgrondo._erase_from_answers(id), pgrondo._erase_feed(id);
    RETURN true;
END $$;
