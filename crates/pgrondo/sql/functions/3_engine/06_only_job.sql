-- The short way for the claim of a worker that was woken for one job.
--
-- A claim that finds its queue empty hands out a mark: [horizon, holes, due]. It says that whatever
-- the queue holds later was written by a transaction from the horizon on, or by a hole, and that no
-- other timer comes before due. If that is one ordinary job, there is no order to work out, and one
-- statement can take it. In every other case the claim goes the usual way. No bookmark moves, so
-- not even a wrong mark can hide a job.

CREATE OR REPLACE FUNCTION pgrondo._mark(timers pgrondo.timer_bookmark) RETURNS jsonb
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN jsonb_build_array(timers.horizon::text, timers.holes::text,
                             nullif(date_part('epoch', timers.due), 'infinity'));
END $$;

-- STABLE, so that it sees what the statement that calls it does. As in the bookmark, holes that are
-- still open are left alone.
CREATE OR REPLACE FUNCTION pgrondo._left_nothing(q text, holes xid8[]) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
DECLARE
    hole xid8;
BEGIN
    FOREACH hole IN ARRAY holes LOOP
        CONTINUE WHEN NOT pg_visible_in_snapshot(hole, pg_current_snapshot());
        IF EXISTS (SELECT FROM pgrondo.ready
                   WHERE queue = q AND lane = ANY (pgrondo._all_lanes()) AND stamp = hole)
           OR EXISTS (SELECT FROM pgrondo.timer WHERE queue = q AND stamp = hole) THEN
            RETURN false;
        END IF;
    END LOOP;
    RETURN true;
END $$;

-- A row of a claim's answer: a job, or with only its status, the last row.
CREATE OR REPLACE FUNCTION pgrondo._status_row(status jsonb) RETURNS pgrondo.claimed
LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    last pgrondo.claimed;
BEGIN
    last.status := status;
    RETURN last;
END $$;

CREATE OR REPLACE FUNCTION pgrondo._is_limited(settings pgrondo.queue) RETURNS boolean
LANGUAGE sql IMMUTABLE AS $$
    SELECT num_nonnulls(settings.max_running, settings.rate, settings.rate_limits) > 0
$$;

CALL pgrondo._define($define$
CREATE OR REPLACE FUNCTION pgrondo._claim_only_job(
    q text, of_worker uuid, of_lease bigint, source smallint, horizon xid8, holes xid8[],
    OUT job pgrondo.claimed
) LANGUAGE plpgsql AS $$
BEGIN
    IN SEGMENT source:
        WITH taken AS (
            DELETE FROM pgrondo.ready WHERE ctid = (
                SELECT ctid FROM pgrondo.ready
                WHERE ctid = (
                        SELECT min(ctid) FROM (
                            SELECT ctid FROM pgrondo.ready
                            WHERE queue = q AND lane = ANY (pgrondo._all_lanes())
                              AND stamp >= horizon
                            LIMIT 2
                        ) new HAVING count(*) = 1)
                  AND mask = pgrondo._bit(first_id) AND pgrondo._is_ordinary(traits)
                  AND segment = source
                  AND NOT EXISTS (SELECT FROM pgrondo.timer WHERE queue = q AND stamp >= horizon)
                  AND NOT EXISTS (
                      SELECT FROM pgrondo.queue settings
                      WHERE name = q AND (paused_at IS NOT NULL OR pgrondo._is_limited(settings)))
                  AND (holes = '{}' OR pgrondo._left_nothing(q, holes))
                FOR UPDATE SKIP LOCKED)
            RETURNING first_id, block, mask, ready_at, attempt, lane, traits
        ), leased AS (
            INSERT INTO pgrondo.running (
                lease, block, mask, ready_at, started_at, worker, attempt,
                priority, segment, queue, traits)
            SELECT of_lease, block, mask, ready_at, clock_timestamp(), of_worker, attempt,
                   lane, source, q, traits
            FROM taken
        )
        SELECT j.id, j.kind, j.args, t.attempt + 1, t.lane::int, j.enqueued_at,
               greatest(t.ready_at, j.enqueued_at), j.options, NULL::jsonb
        INTO job
        FROM taken t, LATERAL (SELECT * FROM pgrondo.job_N WHERE id = t.first_id OFFSET 0) j;
    END IN SEGMENT;
END $$
$define$);

-- The whole answer of a claim that can go the short way, or nothing.
CREATE OR REPLACE FUNCTION pgrondo._claim_by_mark(
    q text, worker uuid, lease bigint, mark jsonb, OUT job pgrondo.claimed, OUT status jsonb
) LANGUAGE plpgsql AS $$
DECLARE
    wait CONSTANT float8 := (mark ->> 2)::float8 - pgrondo._epoch();
    frozen text;
BEGIN
    IF (wait <= 0) IS NOT TRUE THEN
        job := pgrondo._claim_only_job(
            q, worker, lease, pgrondo._open_segment(),
            horizon => (mark ->> 0)::xid8, holes => (mark ->> 1)::xid8[]);
    END IF;
    IF job.id IS NOT NULL THEN
        frozen := pgrondo._freeze_bookmarks(q);
        status := jsonb_strip_nulls(
            jsonb_build_object('more', true, 'limited', false, 'wait', wait));
    END IF;
END $$;
