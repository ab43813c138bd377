-- Why a job is not running: the first reason that would stop it if all the later ones went away.

CREATE OR REPLACE FUNCTION pgrondo._at(moment timestamptz) RETURNS text LANGUAGE sql STABLE AS $$
    SELECT to_char(moment AT TIME ZONE 'UTC', 'YYYY-MM-DD HH24:MI:SS "UTC"')
$$;

CREATE OR REPLACE FUNCTION pgrondo._in_words(seconds float8) RETURNS text LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE WHEN seconds < 1 THEN ceil(greatest(seconds, 0) * 1000) || ' ms' WHEN seconds < 120 THEN round(seconds) || ' s'
                WHEN seconds < 7200 THEN round(seconds / 60) || ' min' WHEN seconds < 172800 THEN round(seconds / 3600) || ' h'
                ELSE round(seconds / 86400) || ' days' END
$$;

CREATE OR REPLACE FUNCTION pgrondo._soon(moment timestamptz) RETURNS text LANGUAGE sql AS $$
    SELECT format('%s, in %s', pgrondo._at(moment), pgrondo._in_words(date_part('epoch', moment - clock_timestamp())))
$$;

CREATE OR REPLACE FUNCTION pgrondo._name_jobs(ids bigint[]) RETURNS text LANGUAGE sql STABLE AS $$
    SELECT CASE cardinality(ids) WHEN 1 THEN 'job ' ELSE 'jobs ' END || array_to_string(ids[:10], ', ')
        || CASE WHEN cardinality(ids) > 10 THEN format(' and %s more', cardinality(ids) - 10) ELSE '' END
$$;

-- A count that was cut short at 100,000 rows says so.
CREATE OR REPLACE FUNCTION pgrondo._how_many(jobs bigint, rows_read bigint) RETURNS text LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE WHEN rows_read >= 100000 THEN 'at least ' ELSE '' END || CASE jobs WHEN 1 THEN '1 job is' ELSE jobs || ' jobs are' END
$$;

-- What the job itself waits for.
CREATE OR REPLACE FUNCTION pgrondo._explain_wait(
    j pgrondo.jobs, its_place text, its_why text, its_traits jsonb, due timestamptz, OUT reason text, OUT detail text
) LANGUAGE plpgsql STABLE AS $$
DECLARE
    live bigint[];
    dead bigint[];
BEGIN
    IF its_why = 'parents' THEN
        SELECT array_agg(p.id ORDER BY p.id) FILTER (WHERE x.place <> 'dead'), array_agg(p.id ORDER BY p.id) FILTER (WHERE x.place = 'dead')
        INTO live, dead FROM pgrondo.edge e, pgrondo._tickets(e.block, e.block) x, pgrondo._ids(e.block, nullif(e.mask & x.mask, 0)) p
        WHERE e.id = j.id AND (x.place <> 'dead' OR its_traits ->> 'on_parent_failure' IS DISTINCT FROM 'run');
        IF live IS NOT NULL OR dead IS NOT NULL THEN
            reason := 'parents';
            detail := concat_ws(' ', format('It waits for its parents: %s.', pgrondo._name_jobs(live || dead)),
                                'Dead, and waiting for a replay: ' || pgrondo._name_jobs(dead) || '.');
        END IF;
    ELSIF its_why = 'batch' THEN
        SELECT 'batch', format('It waits for batch %s, which %s %s of %s jobs pending and %s dead.', b.id,
            CASE b.state WHEN 'open' THEN 'is not closed yet and has' ELSE 'has' END, b.pending, b.total, b.dead)
        INTO reason, detail FROM pgrondo.batches b WHERE b.id = (its_traits -> 'awaits')::bigint;
    ELSIF its_place = 'timer' AND due > clock_timestamp() THEN
        IF its_why = 'retry' THEN
            reason := 'backoff';
            detail := format('Attempt %s of %s failed. The next is due at %s.', j.attempt, j.max_attempts, pgrondo._soon(due));
        ELSIF its_why = 'scheduled' THEN
            reason := 'scheduled';
            detail := format('It is due at %s.', pgrondo._soon(due));
        ELSIF its_why = 'signal' AND NOT EXISTS (
            SELECT FROM pgrondo.sent_signal s WHERE s.id = j.id AND s.name = its_traits ->> 'signal' AND s.taken_by IS NULL) THEN
            reason := 'signal';
            detail := format('It waits for the signal %s%s.', its_traits -> 'signal',
                             CASE WHEN isfinite(due) THEN ' until ' || pgrondo._soon(due) END);
        END IF;
    END IF;
END $$;

CREATE OR REPLACE FUNCTION pgrondo._explain_workers(j pgrondo.jobs, put_back boolean, OUT reason text, OUT detail text) LANGUAGE plpgsql STABLE AS $$
DECLARE
    serving record;
BEGIN
    SELECT count(DISTINCT w.id) AS workers, bool_or(w.kinds IS NULL) AS any_kind, array_remove(array_agg(DISTINCT k), NULL) AS kinds
    INTO serving FROM pgrondo.worker w LEFT JOIN unnest(w.kinds) k ON true
    WHERE w.beat_at + w.lease > clock_timestamp() AND j.queue = ANY (w.queues);
    IF serving.workers = 0 THEN
        reason := 'no_worker';
        detail := concat(format('No live worker serves the queue %s.', to_jsonb(j.queue)), ' The nearest queue that has one is ' || to_jsonb(pgrondo._nearest(
            j.queue, ARRAY(SELECT DISTINCT unnest(queues) FROM pgrondo.worker WHERE beat_at + lease > clock_timestamp() LIMIT 500)))::text || '.');
    ELSIF j.kind <> ALL (serving.kinds) AND (put_back OR NOT serving.any_kind) THEN
        reason := 'unknown_kind';
        detail := concat(format('No worker of the queue %s knows the kind %s.', to_jsonb(j.queue), to_jsonb(j.kind)),
                         ' The nearest kind that one knows is ' || to_jsonb(pgrondo._nearest(j.kind, serving.kinds[:500]))::text || '.');
    END IF;
END $$;

-- key_limit if the key is full, key_turn if other jobs with keys go first. Reads the tickets, not
-- key_state, which lags until a worker claims.
CREATE OR REPLACE FUNCTION pgrondo._explain_key(j pgrondo.jobs, key_limit int, OUT reason text, OUT detail text) LANGUAGE plpgsql STABLE AS $$
DECLARE
    holders bigint[] := ARRAY(SELECT pgrondo._first_id(block, mask) FROM pgrondo.running WHERE queue = j.queue AND traits ->> 'key' = j.key ORDER BY 1);
    ahead record;
BEGIN
    IF key_limit = 1 AND cardinality(holders) = 0 THEN
        holders := ARRAY(
            SELECT p FROM (SELECT k.holders || k.parked AS ids FROM pgrondo.key_state k WHERE queue = j.queue AND key = j.key ORDER BY version DESC LIMIT 1) s,
                unnest(s.ids) p WHERE p < j.id AND EXISTS (SELECT FROM pgrondo.timer WHERE id = p));
    END IF;
    SELECT count(*) AS jobs, min(id) AS first_id INTO ahead FROM (
        SELECT id FROM pgrondo.blocked b WHERE b.queue = j.queue AND b.key = j.key
          AND CASE key_limit WHEN 1 THEN b.id < j.id ELSE (b.priority, b.id) < (j.priority, j.id) END LIMIT 100000) waiting;
    IF cardinality(holders) >= key_limit THEN
        reason := 'key_limit';
        detail := format('The key %s has a limit of %s, held by %s. Of those that wait for it, %s ahead.',
                         to_jsonb(j.key), key_limit, pgrondo._name_jobs(holders), pgrondo._how_many(ahead.jobs, ahead.jobs));
    ELSIF ahead.jobs > 0 THEN
        reason := 'key_turn';
        detail := format('Keys take turns, and within the key %s %s ahead, starting with job %s.',
                         to_jsonb(j.key), pgrondo._how_many(ahead.jobs, ahead.jobs), ahead.first_id);
    END IF;
END $$;

CREATE OR REPLACE FUNCTION pgrondo._explain_limits(settings pgrondo.queue, OUT reason text, OUT detail text) LANGUAGE plpgsql AS $$
BEGIN
    IF settings.max_running IS NOT NULL AND (pgrondo._count_running(settings.name)).jobs >= settings.max_running THEN
        reason := 'queue_limit';
        detail := format('The queue %s may run %s at once, and is running %s.', to_jsonb(settings.name), settings.max_running, pgrondo._name_jobs(
            ARRAY(SELECT x.id FROM pgrondo.running r, pgrondo._ids(r.block, r.mask) x WHERE r.queue = settings.name ORDER BY 1)));
        RETURN;
    END IF;
    -- A bucket that is being drained holds a whole token for moments at a time.
    SELECT 'rate_limit', format('%s is limited to %s. The next token comes in %s.',
        coalesce('The shared limit ' || to_jsonb(t.shared_name)::text, 'The queue ' || to_jsonb(settings.name)::text), t.rate, pgrondo._in_words(t.wait))
    INTO reason, detail FROM pgrondo._tokens(settings, clock_timestamp()) t LEFT JOIN pgrondo._newest_bucket(t.bucket) b ON true
    WHERE t.tokens < 1 OR (b.tokens < 1 AND b.counted_at > clock_timestamp() - interval '250 milliseconds') ORDER BY t.wait DESC LIMIT 1;
END $$;

CREATE OR REPLACE FUNCTION pgrondo._explain_line(j pgrondo.jobs, OUT reason text, OUT detail text) LANGUAGE plpgsql STABLE AS $$
DECLARE
    mine record;
    ahead record;
BEGIN
    SELECT stamp, first_id, pgrondo._count(mask & ~(-1::bigint << (j.id & 63)::int)) AS before INTO mine
    FROM pgrondo.ready WHERE block = j.id >> 6 AND mask & pgrondo._bit(j.id) <> 0;
    SELECT coalesce(sum(greatest(pgrondo._count(mask), 1)), 0) + coalesce(mine.before, 0) AS jobs, count(*) AS rows_read INTO ahead FROM (
        SELECT mask FROM pgrondo.ready r WHERE r.queue = j.queue AND r.lane <> ALL (pgrondo._recheck_lanes()) AND (
            (r.lane - 1) % 5 + 1 < j.priority
            OR (r.lane = j.priority AND j.key IS NULL AND ((r.stamp, r.first_id) < (mine.stamp, mine.first_id)) IS NOT FALSE)
            OR (r.lane = j.priority + 5 AND r.traits ->> 'turn' <> j.key))
        LIMIT 100000) line;
    reason := 'workers_busy';
    detail := format('It waits for a free slot: %s ahead of it in the queue %s, where %s running.',
        pgrondo._how_many(ahead.jobs, ahead.rows_read), to_jsonb(j.queue),
        pgrondo._how_many((SELECT coalesce(sum(pgrondo._count(mask)), 0) FROM pgrondo.running WHERE queue = j.queue), 0));
END $$;

CREATE OR REPLACE FUNCTION pgrondo.explain(id bigint) RETURNS TABLE (reason text, detail text) LANGUAGE plpgsql STABLE ROWS 1 AS $$
DECLARE
    j pgrondo.jobs;
    t record;
    settings pgrondo.queue;
    key_reason text;
    key_detail text;
    put_back boolean;
BEGIN
    SELECT * INTO j FROM pgrondo._look_up(ARRAY[id]);
    IF NOT FOUND THEN
        RETURN;
    END IF;
    SELECT * INTO t FROM pgrondo._ticket_of(id);
    SELECT * INTO settings FROM pgrondo.queue WHERE name = j.queue;
    put_back := coalesce(t.traits ? 'put_back', false);

    IF j.finished_at IS NOT NULL THEN
        reason := 'finished';
        detail := concat(format('It ended %s at %s, after %s attempt%s', j.state, pgrondo._at(j.finished_at), j.attempt,
                                CASE WHEN j.attempt <> 1 THEN 's' END), coalesce(': ' || left(j.error, 200), '.'));
    ELSIF j.state = 'running' THEN
        SELECT 'running', concat(format('Attempt %s of %s has been running since %s on worker %s', j.attempt, j.max_attempts,
                                        pgrondo._at(r.started_at), r.worker), ' (' || (w.info ->> 'host') || ')', '.',
            CASE WHEN r.traits ? 'cancel' THEN ' It has been asked to stop.' END,
            CASE WHEN w.beat_at + w.lease < clock_timestamp() THEN ' That worker has stopped reporting, so the job will be rescued.' END)
        INTO reason, detail FROM pgrondo.running r LEFT JOIN pgrondo.worker w ON w.id = r.worker
        WHERE r.block = j.id >> 6 AND r.mask & pgrondo._bit(j.id) <> 0;
    ELSIF put_back THEN
        SELECT * INTO reason, detail FROM pgrondo._explain_workers(j, true);
    END IF;
    IF reason IS NULL THEN
        SELECT * INTO reason, detail FROM pgrondo._explain_wait(j, t.place, t.why, t.traits, t.ready_at);
    END IF;
    IF reason IS NULL AND settings.paused_at IS NOT NULL THEN
        reason := 'paused';
        detail := concat(format('The queue %s was paused by %s at %s', to_jsonb(j.queue), settings.paused_by, pgrondo._at(settings.paused_at)),
                         coalesce(': ' || settings.pause_reason, '.'));
    END IF;
    IF reason IS NULL THEN
        SELECT * INTO reason, detail FROM pgrondo._explain_workers(j, false);
    END IF;
    IF reason IS NULL AND j.key IS NOT NULL THEN
        SELECT * INTO key_reason, key_detail FROM pgrondo._explain_key(j, coalesce((t.traits -> 'key_limit')::int, settings.key_limit));
        SELECT key_reason, key_detail INTO reason, detail WHERE key_reason = 'key_limit';
    END IF;
    IF reason IS NULL AND settings.name IS NOT NULL THEN
        SELECT * INTO reason, detail FROM pgrondo._explain_limits(settings);
    END IF;
    IF reason IS NULL THEN
        SELECT key_reason, key_detail INTO reason, detail;
    END IF;
    IF reason IS NULL THEN
        SELECT * INTO reason, detail FROM pgrondo._explain_line(j);
    END IF;
    RETURN NEXT;
END $$;
