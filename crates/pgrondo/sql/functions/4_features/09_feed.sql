-- The feed: what a job emits and logs, in order.
--
-- A writer numbers its entries after the last one that it sees, and the primary key keeps a second
-- writer from using the same numbers. So entries become visible in the order of their numbers,
-- which have no gaps: a follower that reads on from its last number can skip none. An entry's bytes
-- are those of the feed up to and including it.

-- Returns a row for each entry that it did not store, unless it is a repeat of one that is stored.
CREATE OR REPLACE FUNCTION pgrondo._write_feed(
    leases bigint[], ids bigint[], types text[], vals jsonb[], nths int[]
) RETURNS TABLE (place int, status text) LANGUAGE plpgsql AS $$
DECLARE
    most_entries CONSTANT int := 100000;
    most_bytes CONSTANT int := 64 * 1024 * 1024;
    largest_entry CONSTANT int := 1024 * 1024;
BEGIN
    RETURN QUERY
    WITH given AS MATERIALIZED (
        SELECT a.*, pgrondo._holds(lease, id) AS is_held,
               coalesce(type IN ('emit', 'log', 'output'), false) AS is_known,
               octet_length(coalesce(value, 'null')::text) AS size
        FROM unnest(leases, ids, types, vals, nths)
             WITH ORDINALITY a (lease, id, type, value, nth, n)
    ), numbered AS MATERIALIZED (
        SELECT g.*, weight, last.type IS DISTINCT FROM 'truncated' AS is_open,
               coalesce(last.seq, 0) + row_number() OVER in_order AS seq,
               coalesce(last.bytes, 0) + sum(weight) OVER in_order AS bytes
        FROM given g
        CROSS JOIN LATERAL (SELECT CASE WHEN size > largest_entry THEN 0 ELSE size END) w (weight)
        LEFT JOIN LATERAL (
            SELECT e.seq, e.bytes, e.type, e.lease, e.nth FROM pgrondo.feed_entry e
            WHERE e.id = g.id ORDER BY e.seq DESC LIMIT 1) last ON true
        WHERE is_held AND is_known AND (g.lease = last.lease AND g.nth <= last.nth) IS NOT TRUE
        WINDOW in_order AS (PARTITION BY g.id ORDER BY g.n)
    ), judged AS (
        SELECT *, is_open AND seq <= most_entries AND bytes <= most_bytes AS fits FROM numbered
    ), stored AS (
        -- The first entry that does not fit gives its place to the marker.
        INSERT INTO pgrondo.feed_entry (id, seq, bytes, at, lease, nth, type, value)
        SELECT id, seq, bytes, clock_timestamp(), lease, nth,
               CASE WHEN NOT fits THEN 'truncated' WHEN size > largest_entry THEN 'omitted'
                    ELSE type END,
               CASE WHEN NOT fits
                        THEN jsonb_build_object('entries', seq - 1, 'bytes', bytes - weight)
                    WHEN size > largest_entry THEN jsonb_build_object('type', type, 'bytes', size)
                    ELSE coalesce(value, 'null') END
        FROM judged WHERE is_open AND seq - 1 <= most_entries AND bytes - weight <= most_bytes
        ORDER BY id, seq
    )
    SELECT n::int, CASE WHEN is_known THEN 'stale' ELSE 'refused' END FROM given
    WHERE NOT (is_held AND is_known)
    UNION ALL
    SELECT n::int, 'full' FROM judged WHERE NOT fits
    ORDER BY 1;
END $$;

-- The lock on a job's ticket keeps the job from ending before this commits, and so its followers
-- from leaving. Where another has that lock, as a handler does that is completing its job, it
-- writes all the same, and says so to _erase_feed.
CREATE OR REPLACE FUNCTION pgrondo.append_feed(
    leases bigint[], ids bigint[], types text[], "values" jsonb[], nths int[] DEFAULT NULL
) RETURNS TABLE (nth int, status text) LANGUAGE plpgsql AS $$
DECLARE
    places int[];
    statuses text[];
BEGIN
    IF (cardinality(ids) = ALL (ARRAY[cardinality(leases), cardinality(types),
        cardinality("values"), coalesce(cardinality(nths), cardinality(ids))])) IS NOT TRUE THEN
        PERFORM pgrondo._refuse(
            'append_feed needs leases, ids, types, values and nths of the same length');
    END IF;
    PERFORM pgrondo._require_read_committed('append_feed');
    PERFORM FROM (SELECT DISTINCT * FROM unnest(leases, ids) x (lease, id)) a WHERE NOT EXISTS (
        SELECT FROM pgrondo.running r
        WHERE r.lease = a.lease AND r.block = pgrondo._block_of(a.id) AND pgrondo._has(r.mask, a.id)
        FOR KEY SHARE SKIP LOCKED);
    IF FOUND THEN
        PERFORM pg_advisory_xact_lock_shared('pgrondo.feed_entry'::regclass::int, 0);
    END IF;
    LOOP
        BEGIN
            SELECT array_agg(w.place), array_agg(w.status) INTO places, statuses
            FROM pgrondo._write_feed(leases, ids, types, "values", nths) w;
            EXIT;
        EXCEPTION WHEN unique_violation THEN
            -- Another writer of one of these feeds has committed, and the next snapshot shows it.
        END;
    END LOOP;
    RETURN QUERY SELECT * FROM unnest(places, statuses);
END $$;

-- For a job that has ended. It first waits for the writers that may not have seen that yet. The
-- rollback gives their lock back, so that none of them waits for the caller's transaction.
CREATE OR REPLACE FUNCTION pgrondo._erase_feed(job bigint) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    BEGIN
        PERFORM pg_advisory_xact_lock('pgrondo.feed_entry'::regclass::int, 0);
        RAISE SQLSTATE 'PR000';
    EXCEPTION WHEN SQLSTATE 'PR000' THEN
        NULL;
    END;
    DELETE FROM pgrondo.feed_entry WHERE id = job;
END $$;

CREATE OR REPLACE FUNCTION pgrondo.feed(id bigint, after bigint DEFAULT 0)
RETURNS TABLE (seq bigint, at timestamptz, type text, value jsonb) LANGUAGE sql STABLE AS $$
    SELECT e.seq, e.at, e.type, e.value FROM pgrondo.feed_entry e
    WHERE e.id = feed.id AND e.seq > coalesce(after, 0) ORDER BY e.seq
$$;

-- A page of each feed, so that one long feed does not hold up the followers of the others.
CREATE OR REPLACE FUNCTION pgrondo.feeds(ids bigint[], afters bigint[])
RETURNS TABLE (id bigint, seq bigint, at timestamptz, type text, value jsonb)
LANGUAGE plpgsql STABLE AS $$
DECLARE
    page_entries CONSTANT int := 1000;
    page_bytes CONSTANT int := 1024 * 1024;
BEGIN
    IF cardinality(ids) IS DISTINCT FROM cardinality(afters) THEN
        PERFORM pgrondo._refuse('feeds needs ids and afters of the same length');
    END IF;
    RETURN QUERY
    SELECT page.id, page.seq, page.at, page.type, page.value FROM (
        SELECT a.id, min(coalesce(a.after, 0)) AS after FROM unnest(ids, afters) a (id, after)
        GROUP BY a.id
    ) asked, LATERAL (
        SELECT x.*, min(x.bytes) OVER () AS first_bytes FROM (
            SELECT * FROM pgrondo.feed_entry e WHERE e.id = asked.id AND e.seq > asked.after
            ORDER BY e.seq LIMIT page_entries) x
    ) page
    WHERE page.bytes - page.first_bytes <= page_bytes ORDER BY page.id, page.seq;
END $$;

-- Deletes a bounded part of these jobs' feeds, and returns whether there may be more.
CREATE OR REPLACE FUNCTION pgrondo._trim_feeds(ids bigint[]) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    most_entries CONSTANT int := 10000;
    deleted int;
BEGIN
    DELETE FROM pgrondo.feed_entry WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM pgrondo.feed_entry WHERE id = ANY (ids) LIMIT most_entries));
    GET DIAGNOSTICS deleted = ROW_COUNT;
    RETURN deleted = most_entries;
END $$;

-- For jobs that are being deleted. What does not fit in this step is left to _sweep_feeds.
CREATE OR REPLACE FUNCTION pgrondo._drop_feeds(ids bigint[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF pgrondo._trim_feeds(ids) THEN
        INSERT INTO pgrondo.feed_sweep SELECT unnest(ids) ON CONFLICT DO NOTHING;
    END IF;
END $$;

CREATE OR REPLACE FUNCTION pgrondo._sweep_feeds() RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    most_jobs CONSTANT int := 2000;
    ids CONSTANT bigint[] := ARRAY(SELECT id FROM pgrondo.feed_sweep ORDER BY id LIMIT most_jobs);
BEGIN
    IF ids = '{}' THEN
        RETURN false;
    ELSIF NOT pgrondo._trim_feeds(ids) THEN
        DELETE FROM pgrondo.feed_sweep WHERE id = ANY (ids);
    END IF;
    RETURN true;
END $$;
