-- Configuring and pausing queues, and the views of queues and workers.

-- It both rings and announces: some workers wait for a bell, and others have stopped listening for
-- one because the queue is paused or limited.
CREATE OR REPLACE FUNCTION pgrondo._queue_changed(queue text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pgrondo._announce(jsonb_build_object('queue', queue)), pgrondo._ring(queue);
END $$;

-- It takes the queue's lock too, so that a claim that marks the queue as keyed never waits for this
-- row.
CREATE OR REPLACE FUNCTION pgrondo._lock_settings(queue text) RETURNS pgrondo.queue
LANGUAGE plpgsql AS $$
DECLARE
    settings pgrondo.queue;
BEGIN
    PERFORM pgrondo._check_name(queue, 'queue');
    IF NOT EXISTS (SELECT FROM pgrondo.queue WHERE name = _lock_settings.queue AND keyed) THEN
        PERFORM pg_advisory_xact_lock('pgrondo.queue'::regclass::int, hashtext(queue COLLATE "C"));
    END IF;
    INSERT INTO pgrondo.queue (name) VALUES (queue) ON CONFLICT DO NOTHING;
    SELECT * INTO settings FROM pgrondo.queue WHERE name = _lock_settings.queue FOR UPDATE;
    RETURN settings;
END $$;

CREATE OR REPLACE FUNCTION pgrondo._check_rate_limits(names text[]) RETURNS text[]
LANGUAGE plpgsql STRICT AS $$
DECLARE
    missing text;
BEGIN
    -- The lock keeps them from being dropped before this commits.
    SELECT n INTO missing FROM unnest(names) n
    WHERE NOT EXISTS (SELECT FROM pgrondo.rate_limit WHERE name = n FOR KEY SHARE);
    IF FOUND THEN
        PERFORM pgrondo._refuse(format('there is no rate limit named %s', to_jsonb(missing)),
            concat('Did you mean "'
                   || pgrondo._nearest(missing, ARRAY(SELECT name FROM pgrondo.rate_limit))
                   || '"? ', 'Create it with set_rate_limit.'));
    END IF;
    RETURN nullif(names, '{}');
END $$;

CREATE OR REPLACE FUNCTION pgrondo._limit(value jsonb, what text) RETURNS int LANGUAGE sql AS $$
    SELECT pgrondo._integer(value, what, low => 1, high => 1000000000)::int
$$;

-- Changes those of a queue's settings that are defaults for its jobs' options, and returns them
-- all.
CREATE OR REPLACE FUNCTION pgrondo._change_defaults(q text, changes jsonb) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
    old CONSTANT jsonb := pgrondo._queue_defaults(q);
    new jsonb := old;
    setting text;
    value jsonb;
BEGIN
    FOR setting, value IN SELECT s.key, nullif(s.value, 'null') FROM jsonb_each(changes) s LOOP
        new := jsonb_set_lax(
            new, ARRAY[setting], pgrondo._option(setting, value), true, 'delete_key');
    END LOOP;
    IF NOT new ? 'key_rate' THEN
        IF changes -> 'key_burst' <> 'null' THEN
            PERFORM pgrondo._refuse('key_burst needs a key_rate');
        END IF;
        new := new - 'key_burst';
    END IF;
    IF new <> old THEN
        INSERT INTO pgrondo.queue_default (queue, options) VALUES (q, new)
        ON CONFLICT (queue) DO UPDATE SET options = excluded.options;
    END IF;
    RETURN new;
END $$;

CREATE OR REPLACE FUNCTION pgrondo.configure_queue(queue text, settings jsonb) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    limits CONSTANT text[] :=
        '{key_limit, max_running, rate, burst, rate_limits, low_priority_share}';
    for_jobs CONSTANT text[] := '{key_rate, key_burst, on_dead, step_attempts}';
    old CONSTANT pgrondo.queue := pgrondo._lock_settings(queue);
    old_defaults CONSTANT jsonb := pgrondo._queue_defaults(queue);
    new pgrondo.queue := old;
    new_defaults jsonb;
    setting text;
    value jsonb;
BEGIN
    PERFORM pgrondo._check_keys(coalesce(settings, 'null'), limits || for_jobs, 'queue setting');
    new_defaults := pgrondo._change_defaults(queue, settings - limits);
    FOR setting, value IN
        SELECT s.key, nullif(s.value, 'null') FROM jsonb_each(settings - for_jobs) s
    LOOP
        CASE setting
            WHEN 'key_limit' THEN new.key_limit := pgrondo._limit(value, setting);
            WHEN 'max_running' THEN new.max_running := pgrondo._limit(value, setting);
            WHEN 'burst' THEN new.burst := pgrondo._limit(value, setting);
            WHEN 'rate_limits' THEN
                new.rate_limits := pgrondo._check_rate_limits(pgrondo._text_list(value, setting));
            WHEN 'rate' THEN
                new.rate := value #>> '{}';
                PERFORM pgrondo._per_second(new.rate);
            WHEN 'low_priority_share' THEN
                IF value NOT BETWEEN '0' AND '0.5' THEN
                    PERFORM pgrondo._refuse(format(
                        'low_priority_share must be a number from 0 to 0.5, not %s',
                        pgrondo._shown(value)));
                END IF;
                new.low_priority_share := round(value::numeric, 9);
        END CASE;
    END LOOP;
    IF new.rate IS NULL AND settings -> 'burst' <> 'null' THEN
        PERFORM pgrondo._refuse('burst needs a rate');
    END IF;
    -- See _mark_as_limited.
    IF new_defaults ? 'key_rate' THEN
        new.rate_limits := coalesce(new.rate_limits, '{}');
    END IF;

    UPDATE pgrondo.queue
    SET key_limit = new.key_limit, max_running = new.max_running, rate = new.rate,
        burst = CASE WHEN new.rate IS NOT NULL THEN new.burst END, rate_limits = new.rate_limits,
        low_priority_share = new.low_priority_share
    WHERE name = old.name;
    IF old.max_running IS NULL THEN
        -- Claims list their leases only while there is a cap, so a list from an earlier cap lacks
        -- the claims made since.
        DELETE FROM pgrondo.bucket WHERE name = 'running:' || queue;
    END IF;
    IF (new.key_limit, new_defaults -> 'key_rate', new_defaults -> 'key_burst') IS DISTINCT FROM
       (old.key_limit, old_defaults -> 'key_rate', old_defaults -> 'key_burst') THEN
        PERFORM pgrondo._recheck(queue, '{"all_keys": true}');
    END IF;
    PERFORM pgrondo._queue_changed(queue);
END $$;

CREATE OR REPLACE FUNCTION pgrondo.pause(
    queue text, reason text DEFAULT NULL, paused_by text DEFAULT NULL
) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    IF (pgrondo._lock_settings(queue)).paused_at IS NOT NULL THEN
        RETURN false;
    END IF;
    UPDATE pgrondo.queue q
    SET paused_at = clock_timestamp(), pause_reason = left(reason, 4096),
        paused_by = left(coalesce(pause.paused_by, session_user), 1000)
    WHERE q.name = pause.queue;
    PERFORM pgrondo._queue_changed(queue);
    RETURN true;
END $$;

CREATE OR REPLACE FUNCTION pgrondo.resume(queue text) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    was_backed_off CONSTANT boolean := pgrondo._end_back_offs(queue);
BEGIN
    IF EXISTS (SELECT FROM pgrondo.queue WHERE name = resume.queue AND paused_at IS NOT NULL) THEN
        PERFORM pgrondo._lock_settings(queue);
    END IF;
    UPDATE pgrondo.queue q SET paused_at = NULL, paused_by = NULL, pause_reason = NULL
    WHERE q.name = resume.queue AND paused_at IS NOT NULL;
    IF NOT FOUND AND NOT was_backed_off THEN
        RETURN false;
    END IF;
    PERFORM pgrondo._queue_changed(queue);
    RETURN true;
END $$;

CREATE OR REPLACE FUNCTION pgrondo.set_rate_limit(name text, rate text, burst int DEFAULT NULL)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pgrondo._check_name(name, 'rate limit''s name'),
            pgrondo._per_second(coalesce(rate, '')), pgrondo._limit(to_jsonb(burst), 'burst');
    INSERT INTO pgrondo.rate_limit VALUES (name, rate, burst)
    ON CONFLICT ON CONSTRAINT rate_limit_pkey
    DO UPDATE SET rate = excluded.rate, burst = excluded.burst;
    PERFORM pgrondo._queue_changed(q.name) FROM pgrondo.queue q
    WHERE set_rate_limit.name = ANY (q.rate_limits);
END $$;

CREATE OR REPLACE FUNCTION pgrondo.drop_rate_limit(name text) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    users text;
BEGIN
    -- An older snapshot would miss a queue that has begun to use it.
    PERFORM pgrondo._require_read_committed('drop_rate_limit');
    DELETE FROM pgrondo.rate_limit r WHERE r.name = drop_rate_limit.name;
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    SELECT string_agg(to_jsonb(q.name)::text, ', ') INTO users FROM pgrondo.queue q
    WHERE drop_rate_limit.name = ANY (q.rate_limits);
    IF users IS NOT NULL THEN
        PERFORM pgrondo._refuse(format('the rate limit %s is used by %s', to_jsonb(name), users),
                                'Take it out of their rate_limits first.');
    END IF;
    DELETE FROM pgrondo.bucket b WHERE b.name = 'shared:' || drop_rate_limit.name;
    DELETE FROM pgrondo.token_line WHERE bucket = 'shared:' || drop_rate_limit.name;
    RETURN true;
END $$;

CREATE OR REPLACE VIEW pgrondo.rate_limits AS
SELECT r.name, r.rate, r.burst,
       ARRAY(SELECT q.name FROM pgrondo.queue q WHERE r.name = ANY (q.rate_limits) ORDER BY 1)
           AS queues
FROM pgrondo.rate_limit r;

-- A view calls functions as its reader, who may call none of our helpers. So these two count the
-- bits of a mask themselves.
CREATE OR REPLACE VIEW pgrondo.workers AS
SELECT w.id, w.beat_at + w.lease > clock_timestamp() AS alive, w.started_at, w.beat_at,
       date_part('epoch', w.lease) AS lease, w.queues, w.kinds,
       (SELECT coalesce(sum(bit_count(r.mask::bit(64))), 0)::bigint FROM pgrondo.running r
        WHERE r.lease = ANY (w.leases) AND r.worker = w.id) AS running,
       w.id IS NOT DISTINCT FROM (
           SELECT id FROM pgrondo.worker WHERE upkeep AND beat_at + lease > now()
           ORDER BY started_at, id LIMIT 1) AS upkeep,
       w.info,
       -- It has missed a beat, by the pace that it names or else by that which its lease implies.
       date_part('epoch', clock_timestamp() - w.beat_at) > least(
           date_part('epoch', w.lease) * 0.6,
           CASE WHEN jsonb_typeof(w.info -> 'beats_every') = 'number'
                THEN (w.info -> 'beats_every')::numeric * 2 END) AS late
FROM pgrondo.worker w;

-- The queues that need no worker, since an interface that is built on the engine lets clients read
-- them. Such an interface lists them in this view, which goes when the interface is dropped.
CREATE OR REPLACE FUNCTION pgrondo._queues_read_by_clients() RETURNS SETOF text
LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF to_regclass(format('%s._interface_queues', pgrondo._namespace())) IS NOT NULL THEN
        RETURN QUERY SELECT name FROM pgrondo._interface_queues;
    END IF;
END $$;

CREATE OR REPLACE VIEW pgrondo.queues AS
SELECT c.queue, c.ready, c.running, c.scheduled, c.retrying, c.blocked, c.dead, c.oldest_ready_at,
       c.workers, s.paused_at, s.paused_by, s.pause_reason, s.key_limit, s.max_running, s.rate,
       s.burst, nullif(s.rate_limits, '{}') AS rate_limits, s.low_priority_share,
       d.options ->> 'key_rate' AS key_rate, (d.options -> 'key_burst')::int AS key_burst,
       d.options -> 'on_dead' AS on_dead, (d.options -> 'step_attempts')::int AS step_attempts,
       (SELECT max(until) FROM pgrondo.backed_off b
        WHERE b.queue = c.queue AND b.key = '' AND until > now()) AS backed_off_until
FROM (
    SELECT queue, min(since) AS oldest_ready_at,
           coalesce(sum(n) FILTER (WHERE what = 'ready'), 0)::bigint AS ready,
           coalesce(sum(n) FILTER (WHERE what = 'running'), 0)::bigint AS running,
           coalesce(sum(n) FILTER (WHERE what = 'scheduled'), 0)::bigint AS scheduled,
           coalesce(sum(n) FILTER (WHERE what = 'retry'), 0)::bigint AS retrying,
           coalesce(sum(n) FILTER (WHERE what IN ('blocked', 'signal')), 0)::bigint AS blocked,
           coalesce(sum(n) FILTER (WHERE what = 'dead'), 0)::bigint AS dead,
           coalesce(sum(n) FILTER (WHERE what = 'worker'), 0)::bigint AS workers
    FROM (
        SELECT queue, 'ready' AS what, sum(bit_count(mask::bit(64))) AS n, min(ready_at) AS since
        FROM pgrondo.ready WHERE mask <> 0 GROUP BY 1
        UNION ALL
        SELECT queue, 'running', sum(bit_count(mask::bit(64))), NULL FROM pgrondo.running GROUP BY 1
        UNION ALL
        SELECT queue, why, count(*), min(due) FILTER (WHERE due < now() AND why <> 'key')
        FROM pgrondo.timer GROUP BY 1, 2
        UNION ALL
        SELECT queue, 'blocked', count(*), min(ready_at) FILTER (WHERE why = 'key')
        FROM pgrondo.blocked GROUP BY 1
        UNION ALL
        SELECT queue, 'dead', count(*), NULL FROM pgrondo.dead GROUP BY 1
        UNION ALL
        SELECT unnest(queues) COLLATE "C", 'worker', 1, NULL
        FROM pgrondo.worker WHERE beat_at + lease > now()
        UNION ALL
        SELECT name, NULL, 0, NULL FROM pgrondo.queue
        UNION ALL
        SELECT queue, NULL, 0, NULL FROM pgrondo.backed_off WHERE key = '' AND until > now()
        UNION ALL
        SELECT queue, NULL, 0, NULL FROM pgrondo.tally_total
        UNION ALL
        SELECT DISTINCT queue, NULL, 0, NULL::timestamptz FROM pgrondo.tally_delta
    ) parts GROUP BY queue
) c
LEFT JOIN pgrondo.queue s ON s.name = c.queue
LEFT JOIN pgrondo.queue_default d ON d.queue = c.queue;
