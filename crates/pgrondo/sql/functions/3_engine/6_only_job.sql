-- The short way for the claim of a worker that was woken for one job.
--
-- A claim that finds its queue empty hands out a mark: [horizon, holes, due]. It says that whatever the queue
-- holds later was written by a transaction from the horizon on, or by a hole, and that no other timer comes
-- before due. If that is one plain job, there is no order to work out, and one statement can take it. In every
-- other case the claim goes the usual way. No bookmark moves, so not even a wrong mark can hide a job.

CREATE OR REPLACE FUNCTION pgrondo._mark(timers pgrondo.timer_bookmark) RETURNS jsonb LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN jsonb_build_array(timers.horizon::text, timers.holes::text, nullif(date_part('epoch', timers.due), 'infinity'));
END $$;

-- STABLE, so that it sees what the statement that calls it does. As in the bookmark, open holes are left alone.
CREATE OR REPLACE FUNCTION pgrondo._left_nothing(q text, holes xid8[]) RETURNS boolean LANGUAGE plpgsql STABLE AS $$
DECLARE
    hole xid8;
BEGIN
    FOREACH hole IN ARRAY holes LOOP
        CONTINUE WHEN NOT pg_visible_in_snapshot(hole, pg_current_snapshot());
        IF EXISTS (SELECT FROM pgrondo.ready WHERE queue = q AND lane = ANY ('{0,1,2,3,4,5,6,7,8,9,10}') AND stamp = hole)
           OR EXISTS (SELECT FROM pgrondo.timer WHERE queue = q AND stamp = hole) THEN
            RETURN false;
        END IF;
    END LOOP;
    RETURN true;
END $$;

CALL pgrondo._define($define$
CREATE OR REPLACE FUNCTION pgrondo._claim_only_job(
    q text, of_worker uuid, of_lease bigint, source smallint, horizon xid8, holes xid8[], OUT job pgrondo.claimed
) LANGUAGE plpgsql AS $$
BEGIN
    IN SEGMENT source:
        WITH taken AS (
            DELETE FROM pgrondo.ready WHERE ctid = (
                SELECT ctid FROM pgrondo.ready
                WHERE ctid = (SELECT min(ctid) FROM (
                          SELECT ctid FROM pgrondo.ready
                          WHERE queue = q AND lane = ANY ('{0,1,2,3,4,5,6,7,8,9,10}') AND stamp >= horizon LIMIT 2
                      ) new HAVING count(*) = 1)
                  AND mask = pgrondo._bit(first_id) AND traits IS NULL AND segment = source
                  AND NOT EXISTS (SELECT FROM pgrondo.timer WHERE queue = q AND stamp >= horizon)
                  AND NOT EXISTS (SELECT FROM pgrondo.queue WHERE name = q AND num_nonnulls(paused_at, max_running, rate, rate_limits) > 0)
                  AND (holes = '{}' OR pgrondo._left_nothing(q, holes))
                FOR UPDATE SKIP LOCKED)
            RETURNING first_id, block, mask, ready_at, attempt, lane
        ), leased AS (
            INSERT INTO pgrondo.running
            SELECT of_lease, block, mask, ready_at, clock_timestamp(), of_worker, attempt, lane, source, q FROM taken
        )
        SELECT j.id, j.kind, j.args, t.attempt + 1, t.lane::int, j.enqueued_at, greatest(t.ready_at, j.enqueued_at), j.options, NULL::jsonb
        INTO job FROM taken t, LATERAL (SELECT * FROM pgrondo.job_N WHERE id = t.first_id OFFSET 0) j;
    END IN SEGMENT;
END $$
$define$);
