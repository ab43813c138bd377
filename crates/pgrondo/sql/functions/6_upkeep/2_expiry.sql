-- Which jobs have expired, and taking their rows out of a segment.
--
-- All of upkeep runs under the upkeep lock. What runs seldom names its tables with format().

-- A transaction that is adding a child may name a parent that ends, and expires, before it commits.
-- So upkeep removes only what had expired before every such transaction that is open began. This
-- moves that time on: the writers of one look are followed until they have all ended.
CREATE OR REPLACE FUNCTION pgrondo._watch_edge_writers() RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    at CONSTANT timestamptz := clock_timestamp();
    present CONSTANT text[] := pgrondo._writing('pgrondo.edge');
    earlier CONSTANT text[] := (SELECT edge_writers FROM pgrondo.upkeep);
    followed text[] := pgrondo._still_writing(earlier, present);
BEGIN
    IF followed = '{}' AND earlier <> present THEN
        followed := present;
        UPDATE pgrondo.upkeep_round SET safe_until = writers_seen_at, writers_seen_at = at;
    END IF;
    UPDATE pgrondo.upkeep SET edge_writers = followed WHERE edge_writers <> followed;
END $$;

-- The time by which to judge what has expired: the present, unless a child is being added.
CREATE OR REPLACE FUNCTION pgrondo._expiry_clock() RETURNS timestamptz LANGUAGE plpgsql AS $$
DECLARE
    at CONSTANT timestamptz := clock_timestamp();
BEGIN
    RETURN CASE pgrondo._writing('pgrondo.edge') WHEN '{}' THEN at
                ELSE least(at, (SELECT safe_until FROM pgrondo.upkeep_round)) END;
END $$;

-- Those of a block's jobs that a live or dead job runs after, or has called. It stops once all are,
-- since a parent may have a million children.
CREATE OR REPLACE FUNCTION pgrondo._needed_parents(of_block bigint, of_mask bigint) RETURNS bigint
LANGUAGE plpgsql STABLE AS $$
DECLARE
    unneeded bigint := of_mask;
    e record;
BEGIN
    FOR e IN
        SELECT id, mask FROM pgrondo._edges_to(of_block, of_mask)
        UNION ALL
        SELECT id, mask FROM pgrondo._calls_of(of_block, of_mask)
    LOOP
        CONTINUE WHEN NOT pgrondo._overlap(e.mask, unneeded);
        CONTINUE WHEN NOT EXISTS (SELECT FROM pgrondo._ticket_of(e.id));
        unneeded := pgrondo._minus(unneeded, e.mask);
        EXIT WHEN unneeded = 0;
    END LOOP;
    RETURN pgrondo._minus(of_mask, unneeded);
END $$;

-- A segment's completed, cancelled and discarded jobs, in the blocks low to high. kept are those
-- that ended after the cutoff, or are parents that are still needed, and the rest have expired.
-- oldest_ending is that of the jobs which only time keeps, or has kept.
CALL pgrondo._define($define$
CREATE OR REPLACE FUNCTION pgrondo._ended_jobs(
    source smallint, low bigint, high bigint, cutoff timestamptz
) RETURNS TABLE (block bigint, kept bigint, expired bigint, oldest_ending timestamptz)
LANGUAGE plpgsql STABLE AS $$
DECLARE
    has_children CONSTANT boolean :=
        EXISTS (SELECT FROM pgrondo.edge e WHERE e.block + 0 BETWEEN low AND high)
        OR EXISTS (SELECT FROM pgrondo.call_edge e WHERE e.block + 0 BETWEEN low AND high);
    ended record;
BEGIN
    IN SEGMENT source:
        FOR ended IN
            SELECT a.block, bit_or(a.mask) AS mask, min(a.ended_at) AS first_at,
                   coalesce(bit_or(a.mask) FILTER (WHERE a.ended_at <= cutoff), 0) AS old,
                   min(a.ended_at) FILTER (WHERE a.ended_at > cutoff) AS first_recent_at
            FROM pgrondo.attempt_N a
            WHERE a.block BETWEEN low AND high AND a.final AND a.outcome <> 'dead' GROUP BY 1
        LOOP
            block := ended.block;
            expired := ended.old;
            IF has_children AND expired <> 0 THEN
                expired := pgrondo._minus(expired, pgrondo._needed_parents(block, expired));
            END IF;
            kept := pgrondo._minus(ended.mask, expired);
            oldest_ending := CASE expired WHEN 0 THEN ended.first_recent_at ELSE ended.first_at END;
            RETURN NEXT;
        END LOOP;
    END IN SEGMENT;
END $$
$define$);

-- The jobs of a segment, in the blocks low to high, that must stay. It reads tickets and endings in
-- one snapshot, so a job that ends meanwhile is among them.
CREATE OR REPLACE FUNCTION pgrondo._stragglers(
    source smallint, low bigint, high bigint, cutoff timestamptz
) RETURNS TABLE (block bigint, mask bigint, live boolean) LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN QUERY
    SELECT t.block, t.mask, true FROM pgrondo._tickets(low, high) t WHERE t.segment = source
    UNION ALL
    SELECT e.block, e.kept, false FROM pgrondo._ended_jobs(source, low, high, cutoff) e
    WHERE e.kept <> 0;
END $$;

-- Takes the rows of these jobs out of a segment: to the overflow segment if keep, else for good. An
-- attempt row that they share with other jobs is split.
CREATE OR REPLACE FUNCTION pgrondo._remove_rows(source smallint, ids bigint[], keep boolean)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    uncounted_queues text[];
    counts bigint[];
BEGIN
    EXECUTE format($jobs$
        WITH removed AS (DELETE FROM pgrondo.job_%s WHERE id = ANY ($1) RETURNING *),
             kept AS (INSERT INTO pgrondo.job_0 SELECT * FROM removed WHERE $2)
        SELECT array_agg(queue), array_agg(1::bigint) FROM removed
        WHERE NOT $2 AND id > (SELECT counted_through FROM pgrondo.upkeep)
    $jobs$, source) INTO uncounted_queues, counts USING ids, keep;
    PERFORM pgrondo._add_enqueued(uncounted_queues, counts);
    EXECUTE format($attempts$
        WITH removed AS (
            DELETE FROM pgrondo.attempt_%1$s
            WHERE block = ANY ($1) AND pgrondo._overlap(mask, ($2 -> block::text)::bigint)
            RETURNING *, ($2 -> block::text)::bigint AS bits
        ), kept AS (
            INSERT INTO pgrondo.attempt_0
            SELECT block, mask & bits, started_at, ended_at, retry_at, worker, attempt, final,
                   outcome, error, result
            FROM removed WHERE $3
        )
        INSERT INTO pgrondo.attempt_%1$s
        SELECT block, pgrondo._minus(mask, bits), started_at, ended_at, retry_at, worker, attempt,
               final, outcome, error, result
        FROM removed WHERE pgrondo._minus(mask, bits) <> 0
    $attempts$, source)
    USING ARRAY(SELECT block FROM pgrondo._masks(ids)), pgrondo._mask_index(ids), keep;
END $$;

-- Deletes the summaries of those chunks, among these ids, that hold no job any more.
CREATE OR REPLACE FUNCTION pgrondo._forget_summaries(first_id bigint, last_id bigint) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM pgrondo.summary
    WHERE chunk BETWEEN pgrondo._chunk_of(first_id) AND pgrondo._chunk_of(last_id)
      AND NOT EXISTS (
        SELECT FROM pgrondo.segment s
        WHERE pgrondo._next_id(s.segment, above => pgrondo._chunk_start(chunk) - 1)
            < pgrondo._chunk_start(chunk + 1));
END $$;

-- Deletes ended jobs one by one, with all that belongs to them.
CREATE OR REPLACE FUNCTION pgrondo._delete_jobs(source smallint, ids bigint[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pgrondo._remove_rows(source, ids, keep => false), pgrondo._forget_state(ids),
            pgrondo._drop_feeds(ids);
    DELETE FROM pgrondo.edge WHERE id = ANY (ids);
    DELETE FROM pgrondo.job_call WHERE id = ANY (ids);
    DELETE FROM pgrondo.call_edge WHERE id = ANY (ids);
    PERFORM pgrondo._forget_summaries(min(id), min(id))
    FROM unnest(ids) id GROUP BY pgrondo._chunk_of(id);
END $$;
