-- Counts of attempts by kind, which workers keep and hand over with their heartbeats.
--
-- A heartbeat only appends to kind_delta, so it waits for nobody. Upkeep adds the deltas to each
-- kind's running total, and copies that total to kind_snapshot before the first addition of each
-- period. What happened since some time is then the total less the first snapshot from that time
-- on, so reading a day costs no more than reading an hour.
--
-- The counters 0, 1 and 2 count attempts that completed, that failed, and that ended otherwise.
-- 256 + b counts the waits in bucket b, and 512 + b the run times. Bucket b holds the times from
-- 2 ^ (b / 4) microseconds up to the next bucket.

CREATE OR REPLACE FUNCTION pgrondo._bucket_seconds(bucket int) RETURNS float8
LANGUAGE sql IMMUTABLE AS $$
    SELECT 2 ^ ((bucket + 0.5::float8) / 4) / 1e6
$$;

CREATE OR REPLACE FUNCTION pgrondo._period_of(moment timestamptz, length interval)
RETURNS timestamptz LANGUAGE sql IMMUTABLE AS $$
    SELECT date_bin(length, moment, to_timestamp(0))
$$;

-- Counts that make no sense are dropped: a heartbeat that failed would cost its worker its jobs.
CREATE OR REPLACE FUNCTION pgrondo._take_kind_counts(given jsonb) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    received_at CONSTANT timestamptz := clock_timestamp();
BEGIN
    INSERT INTO pgrondo.kind_delta (at, kind, counters, counts)
    SELECT received_at, kind, counters, counts
    FROM jsonb_to_recordset(given) AS g (kind text, counters smallint[], counts int[])
    WHERE pgrondo._is_name(kind) AND cardinality(counters) = cardinality(counts)
      AND 0 <= ALL (counts) AND 0 <= ALL (counters) AND 768 > ALL (counters);
EXCEPTION WHEN data_exception THEN
    RAISE WARNING 'a heartbeat''s kind_counts were dropped: %', SQLERRM;
END $$;

-- Adds to a kind's total. A period before the total's own counts as that one.
CREATE OR REPLACE FUNCTION pgrondo._add_to_kind(
    of_kind text, of_period timestamptz, new_counters smallint[], new_counts bigint[]
) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    old pgrondo.kind_total;
BEGIN
    SELECT * INTO old FROM pgrondo.kind_total WHERE kind = of_kind;
    IF (old.period >= of_period) IS NOT TRUE THEN
        -- The day's figures begin on the hour, so they need only each hour's first snapshot.
        INSERT INTO pgrondo.kind_snapshot (period, expires_at, kind, counters, counts)
        VALUES (of_period, of_period + CASE
                    WHEN old.period >= pgrondo._period_of(of_period, '1 hour')
                    THEN interval '130 minutes' ELSE interval '49 hours' END,
                of_kind, coalesce(old.counters, '{}'), coalesce(old.counts, '{}'))
        ON CONFLICT DO NOTHING;
    END IF;
    INSERT INTO pgrondo.kind_total (period, kind, counters, counts)
    SELECT greatest(old.period, of_period), of_kind, array_agg(counter), array_agg(n) FROM (
        SELECT counter, sum(n) AS n
        FROM unnest(old.counters || new_counters, old.counts || new_counts) c (counter, n)
        GROUP BY counter) summed
    ON CONFLICT (kind) DO UPDATE
    SET period = excluded.period, counters = excluded.counters, counts = excluded.counts;
END $$;

-- Folds a bounded number of the oldest deltas, and says whether there may be more. It lets them
-- gather first, so that a total is rewritten once for the beats of many workers.
CREATE OR REPLACE FUNCTION pgrondo._fold_kind_counts() RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    most_deltas CONSTANT int := 1000;
    most_kinds CONSTANT int := 5000;
    oldest CONSTANT timestamptz := (SELECT min(at) FROM pgrondo.kind_delta);
    its_period CONSTANT timestamptz := pgrondo._period_of(oldest, '5 minutes');
    addresses tid[];
    kinds int;
    part record;
BEGIN
    IF (oldest < clock_timestamp() - interval '15 seconds') IS NOT TRUE THEN
        RETURN false;
    END IF;
    addresses := ARRAY(
        SELECT ctid FROM pgrondo.kind_delta
        WHERE at >= oldest AND at < its_period + interval '5 minutes'
        ORDER BY at LIMIT most_deltas);
    kinds := (SELECT count(*) FROM pgrondo.kind_total);
    FOR part IN
        SELECT d.kind, array_agg(c.counter) AS counters, array_agg(c.n) AS counts,
               NOT EXISTS (SELECT FROM pgrondo.kind_total t WHERE t.kind = d.kind) AS is_new
        FROM pgrondo.kind_delta d, unnest(d.counters, d.counts) c (counter, n)
        WHERE d.ctid = ANY (addresses) GROUP BY d.kind
    LOOP
        kinds := kinds + part.is_new::int;
        PERFORM pgrondo._add_to_kind(
            CASE WHEN part.is_new AND kinds > most_kinds THEN '(other)' ELSE part.kind END,
            its_period, part.counters, part.counts);
    END LOOP;
    DELETE FROM pgrondo.kind_delta WHERE ctid = ANY (addresses);
    RETURN true;
END $$;

-- A total outlasts its snapshots. Otherwise one that began again from zero could be less than they.
CREATE OR REPLACE FUNCTION pgrondo._sweep_kind_counts(moment timestamptz) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    most_rows CONSTANT int := 2000;
    swept int;
BEGIN
    WITH gone AS (
        DELETE FROM pgrondo.kind_snapshot WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM pgrondo.kind_snapshot WHERE expires_at < moment
            ORDER BY expires_at LIMIT most_rows))
        RETURNING kind
    ), idle AS (
        DELETE FROM pgrondo.kind_total t
        WHERE kind = ANY (ARRAY(SELECT kind FROM gone)) AND NOT EXISTS (
            SELECT FROM pgrondo.kind_snapshot s WHERE s.kind = t.kind AND s.expires_at >= moment)
    )
    SELECT count(*) INTO swept FROM gone;
    RETURN swept = most_rows;
END $$;
