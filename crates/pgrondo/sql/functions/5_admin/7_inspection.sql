-- Bounded looks at what surrounds a job, a worker or a key.

-- How many these jobs are, and the dozen that matter most: the dead, the running, the other live.
CREATE OR REPLACE FUNCTION pgrondo._sample_of(ids bigint[]) RETURNS jsonb
LANGUAGE plpgsql STABLE AS $$
DECLARE
    most CONSTANT int := 12;
    chosen bigint[] := ARRAY(
        SELECT x.id FROM pgrondo._masks(ids) m, pgrondo._tickets(m.block, m.block) t,
             pgrondo._ids(m.block, nullif(m.mask & t.mask, 0)) x
        ORDER BY t.place <> 'dead', t.place <> 'running', x.id LIMIT most);
    live CONSTANT int := cardinality(chosen);
BEGIN
    chosen := chosen || ARRAY(
        SELECT id FROM unnest(ids) id WHERE id <> ALL (chosen) ORDER BY id LIMIT most - live);
    RETURN jsonb_build_object('total', cardinality(ids), 'jobs', ARRAY(
        SELECT jsonb_build_object('id', c.id, 'kind', j.kind, 'state', j.state,
                                  'discarded', pgrondo._is_discarded(j))
        FROM unnest(chosen) WITH ORDINALITY c (id, nth)
        LEFT JOIN pgrondo._look_up(chosen) j ON j.id = c.id ORDER BY c.nth));
END $$;

CREATE OR REPLACE FUNCTION pgrondo.job_details(job bigint) RETURNS TABLE (
    discarded boolean, signals text[], feed_length bigint, parents jsonb, children jsonb,
    called jsonb
) LANGUAGE plpgsql STABLE ROWS 1 AS $$
BEGIN
    RETURN QUERY SELECT
        pgrondo._is_discarded(j),
        ARRAY(SELECT s FROM pgrondo.timer t, unnest(pgrondo._awaited_signals(t.traits)) s
              WHERE t.id = job AND t.why = 'signal' AND NOT pgrondo._has_signal(job, s)),
        (SELECT coalesce(max(e.seq), 0) FROM pgrondo.feed_entry e WHERE e.id = job),
        pgrondo._sample_of(ARRAY(
            SELECT p.id FROM pgrondo.edge e, pgrondo._ids(e.block, e.mask) p WHERE e.id = job)),
        pgrondo._sample_of(ARRAY(
            SELECT e.id FROM pgrondo._edges_to(pgrondo._block_of(job), pgrondo._bit(job)) e)),
        pgrondo._sample_of(ARRAY(
            SELECT DISTINCT unnest(c.jobs) FROM pgrondo.job_call c WHERE c.id = job))
    FROM pgrondo._look_up(ARRAY[job]) j;
END $$;

-- The twenty jobs that each worker has held longest.
CREATE OR REPLACE FUNCTION pgrondo.worker_jobs()
RETURNS TABLE (worker uuid, id bigint, queue text, kind text, started_at timestamptz)
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN QUERY
    SELECT held.worker, j.id, j.queue COLLATE "default", j.kind COLLATE "default", held.started_at
    FROM (
        SELECT r.worker, r.segment, r.started_at, x.id,
               row_number() OVER (PARTITION BY r.worker ORDER BY r.started_at, x.id) AS nth
        FROM pgrondo.running r, pgrondo._ids(r.block, r.mask) x
    ) held, pgrondo._job_rows(held.segment, ARRAY[held.id]) j
    WHERE held.nth <= 20 ORDER BY held.worker, held.nth;
    -- The rollback gives up the locks on the segments.
    RAISE SQLSTATE 'PR000';
EXCEPTION WHEN SQLSTATE 'PR000' THEN
    RETURN;
END $$;

-- Those of the last day, newest first. One that has beaten again since is no longer lost.
CREATE OR REPLACE FUNCTION pgrondo.lost_workers() RETURNS TABLE (
    id uuid, started_at timestamptz, beat_at timestamptz, lost_at timestamptz, rescued bigint,
    jobs bigint[], info jsonb
) LANGUAGE sql STABLE AS $$
    SELECT l.id, l.started_at, l.beat_at, l.lost_at, l.rescued, l.jobs, l.info
    FROM pgrondo.lost_worker l
    WHERE l.lost_at > clock_timestamp() - interval '1 day'
      AND NOT EXISTS (SELECT FROM pgrondo.worker w WHERE w.id = l.id AND w.beat_at > l.beat_at)
    ORDER BY l.lost_at DESC LIMIT 200
$$;

-- The keys that can start nothing now, with the first reason in explain's order. It looks at 200
-- keys for each reason, and counts the jobs that wait for each up to 1,000.
CREATE OR REPLACE FUNCTION pgrondo.held_keys(of_queue text DEFAULT NULL) RETURNS TABLE (
    queue text, key text, reason text, waiting bigint, key_limit int, key_rate text,
    until timestamptz
) LANGUAGE sql STABLE AS $$
    WITH held AS (
        (SELECT b.queue, b.key, 1 AS rank, 'back_off' AS reason, NULL::int AS key_limit,
                max(b.until) AS until
         FROM pgrondo.backed_off b
         WHERE b.key <> '' AND b.until > clock_timestamp()
           AND b.queue = coalesce(of_queue, b.queue)
         GROUP BY 1, 2 LIMIT 200)
        UNION ALL
        (SELECT r.queue, r.key, 2, 'key_limit', terms.key_limit, NULL FROM (
             SELECT queue, (traits ->> 'key') COLLATE "C" AS key, count(*) AS jobs,
                    min((traits -> 'key_limit')::int) AS own_limit
             FROM pgrondo.running WHERE traits ? 'key' AND queue = coalesce(of_queue, queue)
             GROUP BY 1, 2) r
         LEFT JOIN pgrondo.queue q ON q.name = r.queue
         LEFT JOIN LATERAL (
             SELECT b.id, b.traits FROM pgrondo.blocked b WHERE b.queue = r.queue AND b.key = r.key
             ORDER BY b.priority, b.id LIMIT 1) next ON true,
         LATERAL (SELECT coalesce(CASE WHEN next.id IS NULL THEN r.own_limit
                                       ELSE (next.traits -> 'key_limit')::int END,
                                  q.key_limit) AS key_limit) terms
         WHERE r.jobs >= terms.key_limit ORDER BY next.id NULLS LAST LIMIT 200)
        UNION ALL
        (SELECT k.queue, k.key, 3, 'key_rate', NULL, t.due
         FROM pgrondo.key_bucket k JOIN pgrondo.timer t ON t.id = k.timer
         WHERE t.due > clock_timestamp() AND k.queue = coalesce(of_queue, k.queue)
         ORDER BY t.due DESC LIMIT 200)
    )
    SELECT h.queue, h.key, h.reason, line.jobs, h.key_limit, terms ->> 'key_rate', h.until
    FROM (SELECT DISTINCT ON (queue, key) * FROM held ORDER BY queue, key, rank) h, LATERAL (
        SELECT count(*) AS jobs, (array_agg(traits))[1] AS first_traits FROM (
            SELECT b.traits FROM pgrondo.blocked b WHERE b.queue = h.queue AND b.key = h.key
            ORDER BY b.priority, b.id LIMIT 1000) waiting) line,
        pgrondo._key_terms(line.first_traits, pgrondo._queue_defaults(h.queue)) terms
    -- A key's timer outlives a back-off that was ended early, and a rate that was lifted.
    WHERE h.reason <> 'key_rate' OR line.jobs > 0 AND terms IS NOT NULL
    ORDER BY line.jobs DESC, h.queue, h.key
$$;

CALL pgrondo._define($define$
CREATE OR REPLACE FUNCTION pgrondo._enqueued_by_minute(source smallint, above bigint)
RETURNS TABLE (minute timestamptz, queue text, jobs bigint) LANGUAGE plpgsql STABLE AS $$
BEGIN
    IN SEGMENT source:
        RETURN QUERY SELECT date_trunc('minute', j.enqueued_at), j.queue, count(*)
        FROM pgrondo.job_N j WHERE j.id > above GROUP BY 1, 2;
    END IN SEGMENT;
END $$
$define$);

-- The view history has only what upkeep has counted. This gives each queue's live jobs as upkeep
-- left them, with no minute, and then by how much each minute since has changed that.
CREATE OR REPLACE FUNCTION pgrondo._backlog_changes()
RETURNS TABLE (minute timestamptz, queue text, jobs bigint) LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN QUERY SELECT c.at, c.name COLLATE "default", sum(c.n)::bigint FROM (
        SELECT NULL::timestamptz, t.queue, t.enqueued - t.completed - t.cancelled - t.dead
        FROM pgrondo.tally_total t
        UNION ALL
        SELECT date_trunc('minute', d.at), d.queue, d.enqueued - d.completed - d.cancelled - d.dead
        FROM pgrondo.tally_delta d
        UNION ALL
        SELECT e.minute, e.queue COLLATE "C", e.jobs
        FROM (SELECT s.segment, u.counted_through FROM pgrondo.segment s, pgrondo.upkeep u
              WHERE s.state <> 'retired' OR s.last_id > u.counted_through OFFSET 0) s,
            pgrondo._enqueued_by_minute(s.segment, above => s.counted_through) e
    ) c (at, name, n) GROUP BY c.at, c.name HAVING sum(c.n) <> 0 ORDER BY c.at NULLS FIRST;
    -- The rollback gives up the locks on the segments.
    RAISE SQLSTATE 'PR000';
EXCEPTION WHEN SQLSTATE 'PR000' THEN
    RETURN;
END $$;
