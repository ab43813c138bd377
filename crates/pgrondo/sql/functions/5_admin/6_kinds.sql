-- Comparing kinds: how often each runs and fails, and how long it waits and takes; and the kinds
-- that no worker knows.

CREATE OR REPLACE FUNCTION pgrondo._percentile(buckets int[], reached float8[], share float8)
RETURNS float8 LANGUAGE sql IMMUTABLE AS $$
    -- width_bucket gives how many of the running sums fall short of the share.
    SELECT pgrondo._bucket_seconds(
        buckets[1 + width_bucket(share * reached[cardinality(reached)] - 1e-9, reached)])
$$;

-- What a kind's counts come to. A counter may be named several times, and with negative counts.
CREATE OR REPLACE FUNCTION pgrondo._read_counts(counters smallint[], counts bigint[], length float8)
RETURNS TABLE (
    attempts bigint, completed bigint, failed bigint, per_minute float8,
    wait_p50 float8, wait_p95 float8, wait_p99 float8,
    run_p50 float8, run_p95 float8, run_p99 float8
) LANGUAGE sql IMMUTABLE ROWS 1 AS $$
    SELECT attempts, completed, failed, attempts * 60 / length,
           pgrondo._percentile(waits, waited, 0.5), pgrondo._percentile(waits, waited, 0.95),
           pgrondo._percentile(waits, waited, 0.99), pgrondo._percentile(runs, ran, 0.5),
           pgrondo._percentile(runs, ran, 0.95), pgrondo._percentile(runs, ran, 0.99)
    FROM (
        SELECT coalesce(sum(n) FILTER (WHERE counter < 256), 0)::bigint AS attempts,
               coalesce(sum(n) FILTER (WHERE counter = 0), 0)::bigint AS completed,
               coalesce(sum(n) FILTER (WHERE counter = 1), 0)::bigint AS failed,
               array_agg(counter - 256) FILTER (WHERE counter / 256 = 1) AS waits,
               array_agg(reached) FILTER (WHERE counter / 256 = 1) AS waited,
               array_agg(counter - 512) FILTER (WHERE counter / 256 = 2) AS runs,
               array_agg(reached) FILTER (WHERE counter / 256 = 2) AS ran
        FROM (
            SELECT counter, sum(n::float8) AS n,
                   sum(sum(n::float8)) OVER (PARTITION BY counter / 256 ORDER BY counter) AS reached
            FROM unnest(counters, counts) c (counter, n)
            GROUP BY counter HAVING sum(n::float8) > 0 ORDER BY counter / 256, counter) summed
    ) sums
$$;

-- previous has the same figures for the hour or day before.
CREATE OR REPLACE FUNCTION pgrondo.kind_figures(period text DEFAULT 'hour') RETURNS TABLE (
    kind text, attempts bigint, completed bigint, failed bigint, per_minute float8,
    wait_p50 float8, wait_p95 float8, wait_p99 float8,
    run_p50 float8, run_p95 float8, run_p99 float8, previous jsonb
) LANGUAGE plpgsql STABLE AS $$
DECLARE
    length CONSTANT interval := CASE period WHEN 'day' THEN '24 hours' ELSE '1 hour' END;
    grain CONSTANT interval := CASE period WHEN 'day' THEN '1 hour' ELSE '5 minutes' END;
    began CONSTANT timestamptz := pgrondo._period_of(clock_timestamp() - length, grain);
    seconds CONSTANT float8 := date_part('epoch', clock_timestamp() - began);
BEGIN
    PERFORM pgrondo._check_choice(period, '{hour, day}', 'period');
    RETURN QUERY
    WITH unfolded AS (
        SELECT d.kind, array_agg(c.counter) AS counters,
               array_agg(c.n * (d.at >= began)::int) AS recent,
               array_agg(c.n * (d.at < began)::int) AS earlier
        FROM pgrondo.kind_delta d, unnest(d.counters, d.counts) c (counter, n)
        WHERE d.at >= began - length GROUP BY d.kind
    ), parts AS MATERIALIZED (
        SELECT coalesce(t.kind, u.kind) AS kind,
               t.counters || middle.counters || u.counters AS recent_counters,
               t.counts || ARRAY(SELECT -n FROM unnest(middle.counts) n) || u.recent AS recent,
               middle.counters || first.counters || u.counters AS earlier_counters,
               middle.counts || ARRAY(SELECT -n FROM unnest(first.counts) n) || u.earlier AS earlier
        FROM pgrondo.kind_total t FULL JOIN unfolded u ON u.kind = t.kind,
        -- With no snapshot since a time, nothing has been added since, and the total stands in.
        LATERAL ((SELECT s.counters, s.counts FROM pgrondo.kind_snapshot s
                  WHERE s.kind = t.kind AND s.period >= began ORDER BY s.period LIMIT 1)
                 UNION ALL SELECT t.counters, t.counts LIMIT 1) middle,
        LATERAL ((SELECT s.counters, s.counts FROM pgrondo.kind_snapshot s
                  WHERE s.kind = t.kind AND s.period >= began - length ORDER BY s.period LIMIT 1)
                 UNION ALL SELECT t.counters, t.counts LIMIT 1) first
    )
    SELECT p.kind COLLATE "default", lately.*, to_jsonb(before)
    FROM parts p, pgrondo._read_counts(p.recent_counters, p.recent, seconds) lately,
         pgrondo._read_counts(p.earlier_counters, p.earlier, date_part('epoch', length)) before
    WHERE lately.attempts + before.attempts > 0 ORDER BY p.kind;
END $$;

-- The jobs that a worker has put back for lack of their kind, where no live worker of their queue
-- names that kind. A queue with no worker at all has a plainer trouble.
CREATE OR REPLACE FUNCTION pgrondo.unknown_kinds()
RETURNS TABLE (queue text, kind text, jobs bigint, example_id bigint) LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN QUERY
    SELECT found.queue COLLATE "default", found.kind COLLATE "default", found.jobs, found.example
    FROM (
        SELECT j.queue, j.kind, count(*) AS jobs, min(j.id) AS example FROM (
            SELECT put_back.segment, array_agg(put_back.id) AS ids FROM (
                SELECT t.segment, t.id FROM pgrondo.timer t
                WHERE t.traits ? 'put_back' AND t.why = 'scheduled'
                UNION ALL
                SELECT r.segment, x.id FROM (
                    SELECT w.segment, w.block, w.mask FROM pgrondo.ready w
                    WHERE w.traits ? 'put_back'
                    UNION ALL
                    SELECT w.segment, w.block, w.mask FROM pgrondo.running w
                    WHERE w.traits ? 'put_back') r, pgrondo._ids(r.block, r.mask) x
                LIMIT pgrondo._most_counted()) put_back
            GROUP BY put_back.segment) s, pgrondo._job_rows(s.segment, s.ids) j
        GROUP BY j.queue, j.kind) found
    WHERE (SELECT NOT bool_or(coalesce(found.kind = ANY (w.kinds), false)) FROM pgrondo.worker w
           WHERE w.beat_at + w.lease > clock_timestamp() AND found.queue = ANY (w.queues))
    ORDER BY found.jobs DESC, found.queue, found.kind LIMIT 1000;
    -- The rollback gives up the locks on the segments.
    RAISE SQLSTATE 'PR000';
EXCEPTION WHEN SQLSTATE 'PR000' THEN
    RETURN;
END $$;
