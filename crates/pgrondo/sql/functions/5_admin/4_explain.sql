-- Why a job is not running: the first reason that would stop it if all the later ones went away.

CREATE OR REPLACE FUNCTION pgrondo._at(moment timestamptz) RETURNS text LANGUAGE sql STABLE AS $$
    SELECT to_char(moment AT TIME ZONE 'UTC', 'YYYY-MM-DD HH24:MI:SS "UTC"')
$$;

-- Each unit is used from two of it on.
CREATE OR REPLACE FUNCTION pgrondo._in_words(seconds float8) RETURNS text
LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE WHEN seconds < 1 THEN ceil(greatest(seconds, 0) * 1000) || ' ms'
                WHEN seconds < 2 * 60 THEN round(seconds) || ' s'
                WHEN seconds < 2 * 3600 THEN round(seconds / 60) || ' min'
                WHEN seconds < 2 * 86400 THEN round(seconds / 3600) || ' h'
                ELSE round(seconds / 86400) || ' days' END
$$;

CREATE OR REPLACE FUNCTION pgrondo._soon(moment timestamptz) RETURNS text LANGUAGE sql AS $$
    SELECT format('%s, in %s', pgrondo._at(moment),
                  pgrondo._in_words(date_part('epoch', moment - clock_timestamp())))
$$;

CREATE OR REPLACE FUNCTION pgrondo._name_jobs(ids bigint[]) RETURNS text LANGUAGE sql STABLE AS $$
    SELECT CASE cardinality(ids) WHEN 1 THEN 'job ' ELSE 'jobs ' END
        || array_to_string(ids[:named], ', ')
        || CASE WHEN cardinality(ids) > named THEN format(' and %s more', cardinality(ids) - named)
                ELSE '' END
    FROM (VALUES (10)) most (named)
$$;

-- A count is cut short at so many rows.
CREATE OR REPLACE FUNCTION pgrondo._most_counted() RETURNS int LANGUAGE sql IMMUTABLE AS $$
    SELECT 100000
$$;

CREATE OR REPLACE FUNCTION pgrondo._how_many(jobs bigint, rows_read bigint) RETURNS text
LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE WHEN rows_read >= pgrondo._most_counted() THEN 'at least ' ELSE '' END
        || CASE jobs WHEN 1 THEN '1 job is' ELSE jobs || ' jobs are' END
$$;

-- Null if it waits for no parent.
CREATE OR REPLACE FUNCTION pgrondo._describe_parents(child bigint, traits jsonb) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    waits_for_dead CONSTANT boolean := traits ->> 'on_parent_failure' IS DISTINCT FROM 'run';
    live bigint[];
    dead bigint[];
BEGIN
    SELECT array_agg(p.id ORDER BY p.id) FILTER (WHERE t.place <> 'dead'),
           array_agg(p.id ORDER BY p.id) FILTER (WHERE t.place = 'dead' AND waits_for_dead)
    INTO live, dead
    FROM pgrondo.edge e, pgrondo._tickets(e.block, e.block) t,
         pgrondo._ids(e.block, nullif(e.mask & t.mask, 0)) p
    WHERE e.id = child;
    RETURN 'It waits for its parents: ' || pgrondo._name_jobs(live || dead) || '.'
        || coalesce(' Dead, and waiting for a replay: ' || pgrondo._name_jobs(dead) || '.', '');
END $$;

CREATE OR REPLACE FUNCTION pgrondo._describe_awaited_batch(callback bigint, traits jsonb)
RETURNS text LANGUAGE sql STABLE AS $$
    SELECT format('It waits for batch %s, which %s %s of %s jobs pending and %s dead.', b.id,
                  CASE b.state WHEN 'open' THEN 'is not closed yet and has' ELSE 'has' END,
                  b.pending, b.total, b.dead)
        || CASE WHEN callback = b.on_success AND traits ? 'spent' AND b.cancelled > 0
                THEN format(' It also waits for a retry of the %s cancelled.', b.cancelled)
                ELSE '' END
    FROM pgrondo.batches b WHERE b.id = (traits -> 'awaits')::bigint
$$;

-- What a parked job waits for. Nulls if one of those things is ready.
CREATE OR REPLACE FUNCTION pgrondo._explain_parked(
    job bigint, traits jsonb, due timestamptz, OUT reason text, OUT detail text
) LANGUAGE plpgsql STABLE AS $$
DECLARE
    signals CONSTANT text[] := pgrondo._awaited_signals(traits);
    named CONSTANT int := 10;
    all_live boolean;
    waits text[];
BEGIN
    SELECT bool_and(live.ids IS NOT NULL), array_agg(
        format('%s of its call %s', pgrondo._name_jobs(live.ids), to_jsonb(of_name)))
    INTO all_live, waits FROM jsonb_array_elements_text(traits -> 'calls') of_name, LATERAL (
        SELECT array_agg(j.id ORDER BY j.id) AS ids
        FROM pgrondo.call_edge e, pgrondo._tickets(e.block, e.block) t,
             pgrondo._ids(e.block, nullif(e.mask & t.mask, 0)) j
        WHERE e.id = job AND e.name = of_name AND t.place <> 'dead') live;
    IF all_live IS NOT FALSE AND NOT pgrondo._has_any_signal(job, signals) THEN
        waits := waits || ARRAY(SELECT 'the signal ' || to_jsonb(s)::text FROM unnest(signals) s);
        reason := CASE WHEN traits ? 'calls' THEN 'children' ELSE 'signal' END;
        detail := concat(
            'It waits for ', array_to_string(waits[:named], ', or '),
            CASE WHEN cardinality(waits) > named
                 THEN format(', or any of %s more', cardinality(waits) - named) END,
            CASE WHEN isfinite(due) THEN ' until ' || pgrondo._soon(due) END, '.');
    END IF;
END $$;

-- What the job itself waits for.
CREATE OR REPLACE FUNCTION pgrondo._explain_wait(
    j pgrondo.jobs, its_place text, its_why text, its_traits jsonb, due timestamptz,
    OUT reason text, OUT detail text
) LANGUAGE plpgsql STABLE AS $$
DECLARE
    is_early CONSTANT boolean := its_place = 'timer' AND due > clock_timestamp();
BEGIN
    IF its_why = 'parents' THEN
        detail := pgrondo._describe_parents(j.id, its_traits);
    ELSIF its_why = 'batch' THEN
        detail := pgrondo._describe_awaited_batch(j.id, its_traits);
    ELSIF is_early AND its_why = 'retry' THEN
        detail := format('Attempt %s of %s failed. The next is due at %s.',
                         j.attempt, j.max_attempts, pgrondo._soon(due));
    ELSIF is_early AND its_why = 'scheduled' THEN
        detail := format('It is due at %s.', pgrondo._soon(due));
    ELSIF is_early THEN
        SELECT * INTO reason, detail FROM pgrondo._explain_parked(j.id, its_traits, due);
        RETURN;
    END IF;
    IF detail IS NOT NULL THEN
        reason := CASE its_why WHEN 'retry' THEN 'backoff' ELSE its_why END;
    END IF;
END $$;

-- put_back says that a worker has returned the job for lack of its kind.
CREATE OR REPLACE FUNCTION pgrondo._explain_workers(
    j pgrondo.jobs, put_back boolean, OUT reason text, OUT detail text
) LANGUAGE plpgsql STABLE AS $$
DECLARE
    most_compared CONSTANT int := 500;
    serving record;
    nearest text;
BEGIN
    SELECT count(DISTINCT w.id) AS workers, bool_or(w.kinds IS NULL) AS any_kind,
           array_remove(array_agg(DISTINCT k), NULL) AS kinds
    INTO serving FROM pgrondo.worker w LEFT JOIN unnest(w.kinds) k ON true
    WHERE w.beat_at + w.lease > clock_timestamp() AND j.queue = ANY (w.queues);
    IF serving.workers = 0 AND j.queue IN (SELECT pgrondo._queues_read_by_clients()) THEN
        reason := 'no_worker';
        detail := format('It waits for a client to read the queue %s, which no worker serves.',
                         to_jsonb(j.queue));
    ELSIF serving.workers = 0 THEN
        nearest := pgrondo._nearest(j.queue, ARRAY(
            SELECT DISTINCT unnest(queues) FROM pgrondo.worker
            WHERE beat_at + lease > clock_timestamp() LIMIT most_compared));
        reason := 'no_worker';
        detail := concat(format('No live worker serves the queue %s.', to_jsonb(j.queue)),
                         ' The nearest queue that has one is ' || to_jsonb(nearest)::text || '.');
    ELSIF j.kind <> ALL (serving.kinds) AND (put_back OR NOT serving.any_kind) THEN
        nearest := pgrondo._nearest(j.kind, serving.kinds[:most_compared]);
        reason := 'unknown_kind';
        detail := concat(format('No worker of the queue %s knows the kind %s.',
                                to_jsonb(j.queue), to_jsonb(j.kind)),
                         ' The nearest kind that one knows is ' || to_jsonb(nearest)::text || '.');
    END IF;
END $$;

-- The jobs that keep this one from its key: those that run, or else, for a strict key, earlier
-- ones that wait to run again. The running are read from their tickets, since key_state lags until
-- a worker claims.
CREATE OR REPLACE FUNCTION pgrondo._key_holders(j pgrondo.jobs, key_limit int, OUT ids bigint[])
LANGUAGE plpgsql STABLE AS $$
BEGIN
    ids := ARRAY(SELECT pgrondo._first_id(block, mask) FROM pgrondo.running
                 WHERE queue = j.queue AND traits ->> 'key' = j.key ORDER BY 1);
    IF key_limit = 1 AND cardinality(ids) = 0 THEN
        ids := ARRAY(
            SELECT other FROM (
                SELECT k.holders || k.parked AS others FROM pgrondo.key_state k
                WHERE queue = j.queue AND key = j.key ORDER BY version DESC LIMIT 1
            ) newest, unnest(newest.others) other
            WHERE other < j.id AND EXISTS (SELECT FROM pgrondo.timer WHERE id = other));
    END IF;
END $$;

-- key_limit if the key is full, and key_turn if other jobs of the key go first.
CREATE OR REPLACE FUNCTION pgrondo._explain_key(
    j pgrondo.jobs, key_limit int, OUT reason text, OUT detail text
) LANGUAGE plpgsql STABLE AS $$
DECLARE
    holders CONSTANT bigint[] := pgrondo._key_holders(j, key_limit);
    ahead record;
BEGIN
    SELECT count(*) AS jobs, min(id) AS first_id INTO ahead FROM (
        SELECT id FROM pgrondo.blocked b WHERE b.queue = j.queue AND b.key = j.key
          AND CASE key_limit WHEN 1 THEN b.id < j.id
                             ELSE (b.priority, b.id) < (j.priority, j.id) END
        LIMIT pgrondo._most_counted()) waiting;
    IF cardinality(holders) >= key_limit THEN
        reason := 'key_limit';
        detail := format(
            'The key %s has a limit of %s, held by %s. Of those that wait for it, %s ahead.',
            to_jsonb(j.key), key_limit, pgrondo._name_jobs(holders),
            pgrondo._how_many(ahead.jobs, rows_read => ahead.jobs));
    ELSIF ahead.jobs > 0 THEN
        reason := 'key_turn';
        detail := format(
            'Keys take turns, and within the key %s %s ahead, starting with job %s.',
            to_jsonb(j.key), pgrondo._how_many(ahead.jobs, rows_read => ahead.jobs),
            ahead.first_id);
    END IF;
END $$;

CREATE OR REPLACE FUNCTION pgrondo._describe_tokens(need float8, wait float8) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN need > 1 THEN format('The next start needs %s tokens, which come in ', need)
                ELSE 'The next token comes in ' END || pgrondo._in_words(wait) || '.'
$$;

-- Whether the job's queue, or else its key, backs off.
CREATE OR REPLACE FUNCTION pgrondo._explain_back_off(
    j pgrondo.jobs, OUT reason text, OUT detail text
) LANGUAGE plpgsql STABLE AS $$
BEGIN
    SELECT 'back_off', format('The %s backs off until %s.', who, pgrondo._soon(until))
    INTO reason, detail
    FROM (VALUES (pgrondo._whole_queue(), 'queue ' || to_jsonb(j.queue)::text),
                 (j.key, 'key ' || to_jsonb(j.key)::text)) held (key, who),
         pgrondo._backed_off_until(j.queue, held.key, clock_timestamp()) until
    WHERE until IS NOT NULL ORDER BY until DESC LIMIT 1;
END $$;

-- Whether the job's key lacks the tokens for it, or waits for those of a costlier job ahead.
CREATE OR REPLACE FUNCTION pgrondo._explain_key_rate(
    j pgrondo.jobs, traits jsonb, OUT reason text, OUT detail text
) LANGUAGE plpgsql STABLE AS $$
DECLARE
    at CONSTANT timestamptz := clock_timestamp();
    terms CONSTANT jsonb := pgrondo._key_terms(traits, pgrondo._queue_defaults(j.queue));
    bucket CONSTANT pgrondo.key_bucket := pgrondo._bucket_of_key(j.queue, j.key);
    wait float8;
BEGIN
    IF terms IS NOT NULL THEN
        wait := coalesce(
            (pgrondo._pay_key(bucket, terms, pgrondo._cost(traits), at)).wait,
            (SELECT date_part('epoch', due - at) FROM pgrondo.timer
             WHERE id = bucket.timer AND due > at));
    END IF;
    IF wait IS NOT NULL THEN
        reason := 'key_rate';
        detail := format('The key %s is limited to %s, and has the tokens for a start in %s.',
                         to_jsonb(j.key), terms ->> 'key_rate', pgrondo._in_words(wait));
    END IF;
END $$;

CREATE OR REPLACE FUNCTION pgrondo._explain_limits(
    settings pgrondo.queue, cost int, OUT reason text, OUT detail text
) LANGUAGE plpgsql AS $$
DECLARE
    -- A bucket that is being drained holds a whole token for moments at a time, so one that was
    -- empty since then counts as empty.
    lately CONSTANT timestamptz := clock_timestamp() - interval '250 milliseconds';
BEGIN
    IF settings.max_running IS NOT NULL
       AND (pgrondo._count_running(settings.name)).jobs >= settings.max_running THEN
        reason := 'queue_limit';
        detail := format(
            'The queue %s may run %s at once, and is running %s.',
            to_jsonb(settings.name), settings.max_running, pgrondo._name_jobs(ARRAY(
                SELECT x.id FROM pgrondo.running r, pgrondo._ids(r.block, r.mask) x
                WHERE r.queue = settings.name ORDER BY 1)));
        RETURN;
    END IF;
    SELECT 'rate_limit',
           format('%s is limited to %s. %s',
                  coalesce('The shared limit ' || to_jsonb(t.shared_name)::text,
                           'The queue ' || to_jsonb(settings.name)::text),
                  t.rate, pgrondo._describe_tokens(t.need, t.wait))
    INTO reason, detail
    FROM pgrondo._buckets(settings, clock_timestamp(), nullif(cost, 1)) t
    LEFT JOIN pgrondo._newest_bucket(t.bucket) b ON true
    WHERE t.spare < t.need OR (b.tokens < t.need AND b.counted_at > lately)
    ORDER BY t.wait DESC LIMIT 1;
END $$;

-- Ahead of it are all that have a better priority, and at its own the earlier jobs or, if it has a
-- key, the turns of other keys. A turn counts as one job.
CREATE OR REPLACE FUNCTION pgrondo._explain_line(j pgrondo.jobs, OUT reason text, OUT detail text)
LANGUAGE plpgsql STABLE AS $$
DECLARE
    better CONSTANT smallint[] := (pgrondo._job_lanes())[:j.priority - 1]
                               || (pgrondo._turn_lanes())[:j.priority - 1];
    mine record;
    ahead record;
    running bigint;
BEGIN
    SELECT stamp, first_id,
           (SELECT count(*) FROM pgrondo._ids(block, mask) x WHERE x.id < j.id) AS before
    INTO mine FROM pgrondo.ready
    WHERE block = pgrondo._block_of(j.id) AND pgrondo._has(mask, j.id);
    SELECT coalesce(sum(greatest(pgrondo._count(mask), 1)), 0) + coalesce(mine.before, 0) AS jobs,
           count(*) AS rows_read
    INTO ahead FROM (
        SELECT mask FROM pgrondo.ready r WHERE r.queue = j.queue AND (
            r.lane = ANY (better)
            OR (r.lane = j.priority AND j.key IS NULL
                AND ((r.stamp, r.first_id) < (mine.stamp, mine.first_id)) IS NOT FALSE)
            OR (r.lane = pgrondo._turn_lane(j.priority) AND r.traits ->> 'turn' <> j.key))
        LIMIT pgrondo._most_counted()) line;
    SELECT coalesce(sum(pgrondo._count(mask)), 0) INTO running
    FROM pgrondo.running WHERE queue = j.queue;
    reason := 'workers_busy';
    detail := format('It waits for a free slot: %s ahead of it in the queue %s, where %s running.',
                     pgrondo._how_many(ahead.jobs, ahead.rows_read), to_jsonb(j.queue),
                     pgrondo._how_many(running, rows_read => 0));
END $$;

CREATE OR REPLACE FUNCTION pgrondo._describe_ending(j pgrondo.jobs) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT format(CASE WHEN pgrondo._is_discarded(j) THEN 'It died, and was discarded at %2$s'
                       ELSE 'It ended %s at %s' END, j.state, pgrondo._at(j.finished_at))
        || format(', after %s attempt%s', j.attempt, CASE WHEN j.attempt <> 1 THEN 's' END)
        || coalesce(': ' || left(pgrondo._telling_line(j.error), 200), '.')
$$;

CREATE OR REPLACE FUNCTION pgrondo._describe_run(j pgrondo.jobs) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT concat(
        format('Attempt %s of %s has been running since %s on worker %s',
               j.attempt, j.max_attempts, pgrondo._at(r.started_at), r.worker),
        ' (' || (w.info ->> 'host') || ')', '.',
        CASE WHEN r.traits ? 'cancel' THEN ' It has been asked to stop.' END,
        CASE WHEN w.beat_at + w.lease < clock_timestamp()
             THEN ' That worker has stopped reporting, so the job will be rescued.' END)
    FROM pgrondo.running r LEFT JOIN pgrondo.worker w ON w.id = r.worker
    WHERE r.block = pgrondo._block_of(j.id) AND pgrondo._has(r.mask, j.id)
$$;

-- What holds a job that waits for nothing of its own: its queue, the workers, its key, the limits
-- and the line.
CREATE OR REPLACE FUNCTION pgrondo._explain_queue(
    j pgrondo.jobs, traits jsonb, OUT reason text, OUT detail text
) LANGUAGE plpgsql STABLE AS $$
DECLARE
    settings pgrondo.queue;
    key_reason text;
    key_detail text;
BEGIN
    SELECT * INTO settings FROM pgrondo.queue WHERE name = j.queue;
    IF settings.paused_at IS NOT NULL THEN
        reason := 'paused';
        detail := format('The queue %s was paused by %s at %s', to_jsonb(j.queue),
                         settings.paused_by, pgrondo._at(settings.paused_at))
            || coalesce(': ' || settings.pause_reason, '.');
        RETURN;
    END IF;
    SELECT * INTO reason, detail FROM pgrondo._explain_back_off(j);
    IF reason IS NULL THEN
        SELECT * INTO reason, detail FROM pgrondo._explain_workers(j, put_back => false);
    END IF;
    IF reason IS NULL AND j.key IS NOT NULL THEN
        SELECT * INTO key_reason, key_detail
        FROM pgrondo._explain_key(j, coalesce((traits -> 'key_limit')::int, settings.key_limit));
        SELECT key_reason, key_detail INTO reason, detail WHERE key_reason = 'key_limit';
    END IF;
    IF reason IS NULL AND j.key IS NOT NULL THEN
        SELECT * INTO reason, detail FROM pgrondo._explain_key_rate(j, traits);
    END IF;
    IF reason IS NULL AND settings.name IS NOT NULL THEN
        SELECT * INTO reason, detail FROM pgrondo._explain_limits(settings, pgrondo._cost(traits));
    END IF;
    IF reason IS NULL THEN
        reason := key_reason;
        detail := key_detail;
    END IF;
    IF reason IS NULL THEN
        SELECT * INTO reason, detail FROM pgrondo._explain_line(j);
    END IF;
END $$;

CREATE OR REPLACE FUNCTION pgrondo.explain(id bigint) RETURNS TABLE (reason text, detail text)
LANGUAGE plpgsql STABLE ROWS 1 AS $$
DECLARE
    j pgrondo.jobs;
    t record;
BEGIN
    SELECT * INTO j FROM pgrondo._look_up(ARRAY[id]);
    IF NOT FOUND THEN
        RETURN;
    END IF;
    SELECT * INTO t FROM pgrondo._ticket_of(id);
    IF j.finished_at IS NOT NULL THEN
        reason := 'finished';
        detail := pgrondo._describe_ending(j);
    ELSIF j.state = 'running' THEN
        reason := 'running';
        detail := pgrondo._describe_run(j);
    ELSIF t.traits ? 'put_back' THEN
        SELECT * INTO reason, detail FROM pgrondo._explain_workers(j, put_back => true);
    END IF;
    IF reason IS NULL THEN
        SELECT * INTO reason, detail FROM pgrondo._explain_wait(
            j, its_place => t.place, its_why => t.why, its_traits => t.traits, due => t.ready_at);
    END IF;
    IF reason IS NULL THEN
        SELECT * INTO reason, detail FROM pgrondo._explain_queue(j, t.traits);
    END IF;
    RETURN NEXT;
END $$;
