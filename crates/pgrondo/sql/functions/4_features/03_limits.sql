-- Rate limits and the cap on running jobs, applied once per claim.
--
-- A bucket is changed only under its advisory lock. A claim that cannot have the lock takes nothing
-- and reports that more is there.
--
-- A job that costs more than one token would starve while cheap jobs take each token as it comes.
-- So its queue joins the bucket's line, and the tokens that it needs are kept for it. While there
-- is a line, any queue that lacks tokens joins it, or a row of costly jobs would starve the cheap
-- ones. A place lapses soon after its tokens have come, in case its queue never returns for them.
--
-- Those tokens may take hours, and nothing tells the line of a cancel, a move or a more urgent job.
-- So a place names its costly job and counts only while that waits, and a queue that is in line is
-- claimed from every few seconds.

CREATE OR REPLACE FUNCTION pgrondo._try_lock_bucket(name text) RETURNS boolean LANGUAGE sql AS $$
    SELECT pg_try_advisory_xact_lock('pgrondo.bucket'::regclass::int, hashtext(name COLLATE "C"))
$$;

CREATE OR REPLACE FUNCTION pgrondo._newest_bucket(of_name text) RETURNS SETOF pgrondo.bucket
LANGUAGE sql STABLE AS $$
    SELECT * FROM pgrondo.bucket WHERE name = of_name ORDER BY version DESC LIMIT 1
$$;

CREATE OR REPLACE FUNCTION pgrondo._save_bucket(
    of_name text, new_tokens float8, at timestamptz, new_leases bigint[]
) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    old CONSTANT bigint := (SELECT version FROM pgrondo._newest_bucket(of_name));
BEGIN
    DELETE FROM pgrondo.bucket WHERE name = of_name AND version = old;
    INSERT INTO pgrondo.bucket
    VALUES (of_name, coalesce(old + 1, (pgrondo._epoch() * 1e6)::bigint),
            new_tokens, at, new_leases);
END $$;

CREATE OR REPLACE FUNCTION pgrondo._rates(settings pgrondo.queue)
RETURNS TABLE (bucket text, shared_name text, rate text, burst int)
LANGUAGE sql STABLE AS $$
    SELECT 'rate:' || settings.name, NULL, settings.rate, settings.burst
    WHERE settings.rate IS NOT NULL
    UNION ALL
    SELECT 'shared:' || name, name, rate, burst FROM pgrondo.rate_limit
    WHERE name = ANY (settings.rate_limits)
$$;

-- Whether a job's key would refuse it on its turn, for a back-off, its limit or its rate. This must
-- be no stricter than the turn itself, or a costly job that could start would get no tokens.
CREATE OR REPLACE FUNCTION pgrondo._is_held_by_key(q text, job bigint, traits jsonb, at timestamptz)
RETURNS boolean LANGUAGE plpgsql STABLE STRICT AS $$
DECLARE
    its_key CONSTANT text := traits ->> 'key';
    its_limit int;
    terms jsonb;
    state pgrondo.key_state;
BEGIN
    IF its_key IS NULL THEN
        RETURN false;
    END IF;
    its_limit := coalesce((traits -> 'key_limit')::int,
                          (SELECT key_limit FROM pgrondo.queue WHERE name = q));
    SELECT * INTO state FROM pgrondo.key_state WHERE queue = q AND key = its_key
    ORDER BY version DESC LIMIT 1;
    IF pgrondo._backed_off_until(q, its_key, at) IS NOT NULL
       OR cardinality(state.holders) >= its_limit
       OR (its_limit = 1 AND EXISTS (SELECT FROM unnest(state.parked) p, pgrondo._ticket_of(p) t
                                     WHERE p < job AND t.place <> 'dead' AND t.queue = q)) THEN
        RETURN true;
    END IF;
    terms := pgrondo._key_terms(traits, pgrondo._queue_defaults(q));
    IF terms IS NULL THEN
        RETURN false;
    END IF;
    RETURN (pgrondo._pay_key(
        pgrondo._bucket_of_key(q, its_key), terms, pgrondo._cost(traits), at)).wait IS NOT NULL;
END $$;

-- The priority of the job that a place names, or null if it would not start on its tokens any more.
CREATE OR REPLACE FUNCTION pgrondo._priority_in_line(its_place jsonb, at timestamptz)
RETURNS smallint LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (
        SELECT t.priority FROM pgrondo._ticket_of((its_place -> 'job')::bigint) t
        WHERE t.place IN ('ready', 'blocked') AND t.queue = its_place ->> 'queue'
          AND NOT pgrondo._has_expired(t.traits)
          AND (SELECT paused_at FROM pgrondo.queue WHERE name = t.queue) IS NULL
          AND pgrondo._backed_off_until(t.queue, pgrondo._whole_queue(), at) IS NULL
          AND pgrondo._is_held_by_key(t.queue, (its_place -> 'job')::bigint, t.traits, at)
              IS NOT TRUE);
END $$;

-- The places in a bucket's line, in order, as {queue, need, until, job}. A change of rate voids
-- them. Only the first one's job is looked up, since those behind it wait for it anyway. That of q
-- itself is left to _review_place: its claim may have the job in hand.
CREATE OR REPLACE FUNCTION pgrondo._places(of_bucket text, of_rate text, q text, at timestamptz)
RETURNS jsonb LANGUAGE plpgsql STABLE AS $$
DECLARE
    line pgrondo.token_line;
    places jsonb;
BEGIN
    SELECT * INTO line FROM pgrondo.token_line WHERE bucket = of_bucket
    ORDER BY version DESC LIMIT 1;
    IF line.rate IS DISTINCT FROM of_rate THEN
        RETURN NULL;
    END IF;
    places := jsonb_path_query_array(line.places, '$[*] ? (@.until > $now)',
                                     jsonb_build_object('now', date_part('epoch', at)));
    WHILE places -> 0 ? 'job' AND places -> 0 ->> 'queue' <> q
          AND pgrondo._priority_in_line(places -> 0, at) IS NULL LOOP
        places := places - 0;
    END LOOP;
    RETURN nullif(places, '[]');
END $$;

-- Gives a queue this place in a line, where it stood or else at the end. With null, it leaves.
CREATE OR REPLACE FUNCTION pgrondo._save_place(
    of_bucket text, of_rate text, old_places jsonb, q text, place jsonb
) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    old CONSTANT bigint := (SELECT version FROM pgrondo.token_line WHERE bucket = of_bucket
                            ORDER BY version DESC LIMIT 1);
    new_places jsonb[] := ARRAY(
        SELECT CASE p ->> 'queue' WHEN q THEN place ELSE p END
        FROM jsonb_array_elements(old_places) p);
BEGIN
    IF (place = ANY (new_places)) IS NOT TRUE THEN
        new_places := new_places || place;
    END IF;
    DELETE FROM pgrondo.token_line WHERE bucket = of_bucket AND version = old;
    INSERT INTO pgrondo.token_line (version, bucket, rate, places)
    VALUES (greatest(old + 1, (pgrondo._epoch() * 1e6)::bigint), of_bucket, of_rate,
            to_jsonb(array_remove(new_places, NULL)));
END $$;

-- Each of a queue's buckets at a time. spare are the tokens that are not kept for a queue ahead of
-- it in line. need is what a job of this cost waits for: by default, the job that the queue is in
-- line for, or else a plain one. wait is the seconds until that many are spare.
CREATE OR REPLACE FUNCTION pgrondo._buckets(
    settings pgrondo.queue, at timestamptz, cost int DEFAULT NULL
) RETURNS TABLE (
    bucket text, shared_name text, rate text, burst float8, tokens float8, spare float8,
    need float8, wait float8, places jsonb, own_place jsonb
) LANGUAGE plpgsql AS $$
DECLARE
    r record;
    per_second float8;
BEGIN
    FOR r IN
        SELECT x.*, b.tokens AS stored, b.counted_at
        FROM pgrondo._rates(settings) x LEFT JOIN pgrondo._newest_bucket(x.bucket) b ON true
    LOOP
        per_second := pgrondo._per_second(r.rate);
        bucket := r.bucket;
        shared_name := r.shared_name;
        rate := r.rate;
        burst := pgrondo._burst(r.burst, per_second);
        tokens := pgrondo._refilled(r.stored, r.counted_at, at, per_second, burst);
        spare := tokens;
        places := pgrondo._places(r.bucket, r.rate, settings.name, at);
        own_place := NULL;
        FOR i IN 0..coalesce(jsonb_array_length(places), 0) - 1 LOOP
            own_place := CASE WHEN places -> i ->> 'queue' = settings.name THEN places -> i END;
            EXIT WHEN own_place IS NOT NULL;
            spare := spare - (places -> i -> 'need')::float8;
        END LOOP;
        need := pgrondo._need(coalesce(cost, (own_place -> 'need')::float8, 1), burst);
        wait := pgrondo._time_for(need - spare, per_second);
        RETURN NEXT;
    END LOOP;
END $$;

-- Puts a queue in line for a job of this cost, or with nulls for the job that it is in line for
-- already. Returns the seconds until it should claim again. Tokens are not kept for a queue that
-- another bucket will hold for much longer.
CREATE OR REPLACE FUNCTION pgrondo._wait_in_line(settings pgrondo.queue, job bigint, cost int)
RETURNS float8 LANGUAGE plpgsql AS $$
DECLARE
    longest_sleep CONSTANT float8 := 5;
    much_longer CONSTANT float8 := 10;
    grace CONSTANT float8 := 1;
    at CONSTANT timestamptz := clock_timestamp();
    b record;
    until float8;
    place jsonb;
BEGIN
    FOR b IN SELECT *, max(wait) OVER () AS longest FROM pgrondo._buckets(settings, at, cost) LOOP
        -- The place must outlast this claim, which may yet meet a costly job behind a held key.
        until := date_part('epoch', at) + greatest(b.longest, 0) + grace;
        place := jsonb_strip_nulls(jsonb_build_object(
            'queue', settings.name, 'need', b.need,
            'job', CASE WHEN b.need > 1 THEN coalesce(to_jsonb(job), b.own_place -> 'job') END));
        CONTINUE WHEN (b.need <= 1 AND b.places IS NULL)
            OR b.longest > greatest(b.wait, 0) + much_longer
            OR (b.own_place @> place AND (b.own_place -> 'until')::float8 > until - grace / 2);
        PERFORM pgrondo._save_place(b.bucket, b.rate, b.places, settings.name,
                                    place || jsonb_build_object('until', until));
    END LOOP;
    RETURN least(greatest(b.longest, 0.001), longest_sleep);
END $$;

-- The job that is probably the queue's next, read from the heads of its lanes without taking one.
-- One that has expired is taken only to be ended, and a key that is held only leaves the line, so
-- their costs do not count.
CREATE OR REPLACE FUNCTION pgrondo._next_in_line(
    q text, spans pgrondo.span[], OUT job bigint, OUT cost int, OUT priority int
) LANGUAGE plpgsql STABLE AS $$
BEGIN
    SELECT coalesce(keyed.id, pgrondo._first_id(head.block, nullif(head.mask, 0))),
           CASE WHEN pgrondo._cost(its.traits) = 1 OR pgrondo._has_expired(its.traits) THEN 1
                WHEN pgrondo._is_held_by_key(q, keyed.id, keyed.traits, clock_timestamp()) THEN 1
                ELSE pgrondo._cost(its.traits) END,
           coalesce(array_position(pgrondo._turn_lanes(), s.lane), s.lane)
    INTO job, cost, priority
    FROM unnest(spans) s CROSS JOIN LATERAL (
        SELECT r.block, r.mask, r.traits FROM pgrondo.ready r
        WHERE r.queue = q AND r.lane = s.lane AND (r.stamp, r.first_id) >= (s.stamp, s.first_id)
        ORDER BY r.stamp, r.first_id LIMIT 1
    ) head LEFT JOIN LATERAL (
        SELECT b.id, b.queue, b.traits FROM (
            SELECT floors FROM pgrondo.key_state
            WHERE queue = q AND key = head.traits ->> 'turn' ORDER BY version DESC LIMIT 1
        ) k JOIN pgrondo.blocked b ON b.id = k.floors[pgrondo._best_priority(k.floors)] OFFSET 0
    ) keyed ON keyed.queue = q, coalesce(keyed.traits, head.traits) its (traits)
    WHERE s.occupied AND s.lane <> ALL (pgrondo._recheck_lanes())
    ORDER BY 3, 2 DESC LIMIT 1;
END $$;

-- Puts a queue that lacks tokens in line for its next job, if it stands there for one that is gone
-- or outranked. Also if that job is costly and a limit is shared: other queues might take each
-- token first, and this one would never get as far as taking the job. Returns whether it did.
CREATE OR REPLACE FUNCTION pgrondo._review_place(settings pgrondo.queue, spans pgrondo.span[])
RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    at CONSTANT timestamptz := clock_timestamp();
    shares CONSTANT boolean := coalesce(cardinality(settings.rate_limits) > 0, false);
    held record;
    next record;
BEGIN
    SELECT count(*) > 0 AS names_job, bool_or(priority IS NULL) AS is_gone,
           max(priority) AS priority
    INTO held FROM pgrondo._buckets(settings, at) b,
                   pgrondo._priority_in_line(b.own_place, at) priority
    WHERE b.own_place ? 'job';
    IF NOT (held.names_job OR shares) THEN
        RETURN false;
    END IF;
    next := pgrondo._next_in_line(settings.name, spans);
    -- A job that was picked for the share of the low priorities is not outranked.
    IF held.is_gone OR (shares AND next.cost > 1)
       OR (next.priority < held.priority AND (settings.low_priority_share > 0) IS NOT TRUE) THEN
        PERFORM pgrondo._wait_in_line(settings, next.job, coalesce(next.cost, 1));
        RETURN true;
    END IF;
    RETURN false;
END $$;

-- How many of the jobs on these tickets, in their order, the queue can pay for. Null if all.
CREATE OR REPLACE FUNCTION pgrondo._payable(
    settings pgrondo.queue, tickets pgrondo.ticket[], OUT jobs int, OUT next_job bigint,
    OUT next_cost int
) LANGUAGE plpgsql AS $$
BEGIN
    -- The allowance has made sure of one token for each.
    IF EXISTS (SELECT FROM unnest(tickets) WHERE traits ? 'cost') THEN
        SELECT j.nth - 1, j.id, j.cost INTO jobs, next_job, next_cost FROM (
            SELECT x.id, pgrondo._cost(t.traits) AS cost, row_number() OVER in_order AS nth,
                   sum(pgrondo._cost(t.traits)) OVER in_order - pgrondo._cost(t.traits) AS spent
            FROM unnest(tickets) WITH ORDINALITY t, pgrondo._ids(t.block, t.mask) x
            WHERE NOT pgrondo._has_expired(t.traits)
            WINDOW in_order AS (ORDER BY t.ordinality, x.id)
        ) j, (SELECT * FROM pgrondo._buckets(settings, clock_timestamp()) OFFSET 0) b
        WHERE b.spare - j.spent < pgrondo._need(j.cost, b.burst) ORDER BY j.nth LIMIT 1;
    END IF;
END $$;

-- The queue's running jobs and their leases. The bucket lists the leases, so that the count reads
-- no dead rows. A claim that began before the cap was set does not list its lease, so while the cap
-- is new, the count reads all of running.
CREATE OR REPLACE FUNCTION pgrondo._count_running(q text, OUT jobs bigint, OUT leases bigint[])
LANGUAGE plpgsql AS $$
DECLARE
    listed CONSTANT bigint[] := (
        SELECT b.leases FROM pgrondo._newest_bucket('running:' || q) b WHERE b.counted_at IS NULL);
BEGIN
    IF listed IS NULL THEN
        SELECT sum(pgrondo._count(mask)), array_agg(DISTINCT lease) INTO jobs, leases
        FROM pgrondo.running WHERE queue = q;
    ELSE
        SELECT sum(pgrondo._count(mask)), array_agg(DISTINCT lease) INTO jobs, leases
        FROM pgrondo.running WHERE lease = ANY (listed) AND queue = q;
    END IF;
    jobs := coalesce(jobs, 0);
END $$;

-- How many of the wanted jobs may start now. If none may, held names the limit that is in the way,
-- and wait is the seconds until it is worth asking again.
CREATE OR REPLACE FUNCTION pgrondo._allowance(
    settings pgrondo.queue, wanted int, OUT allowed int, OUT held text, OUT wait float8
) LANGUAGE plpgsql AS $$
DECLARE
    seconds_to_wait_at_cap CONSTANT float8 := 5;
    jobs float8;
    has_line boolean;
BEGIN
    allowed := 0;
    IF settings.max_running IS NOT NULL THEN
        IF NOT pgrondo._try_lock_bucket('running:' || settings.name) THEN
            RETURN;
        END IF;
        wanted := least(wanted,
                        settings.max_running - (pgrondo._count_running(settings.name)).jobs);
        IF wanted <= 0 THEN
            -- A finish rings the doorbell. The wait is for one that began before the cap was set.
            SELECT 'queue_limit', seconds_to_wait_at_cap INTO held, wait;
            RETURN;
        END IF;
    END IF;
    IF EXISTS (SELECT FROM pgrondo._rates(settings) r
               WHERE NOT pgrondo._try_lock_bucket(r.bucket)) THEN
        RETURN;
    END IF;
    SELECT min(b.spare / b.need), max(b.wait), bool_or(b.places IS NOT NULL)
    INTO jobs, wait, has_line FROM pgrondo._buckets(settings, clock_timestamp()) b;
    allowed := greatest(0, least(wanted, floor(jobs)));
    IF allowed > 0 THEN
        wait := NULL;
    ELSE
        held := 'rate_limit';
        IF has_line THEN
            wait := pgrondo._wait_in_line(settings, job => NULL, cost => NULL);
        END IF;
    END IF;
END $$;

-- Takes the tokens of the jobs that start, and lists their lease under the queue's cap. jobs counts
-- each as often as its cost says.
CREATE OR REPLACE FUNCTION pgrondo._debit(settings pgrondo.queue, lease bigint, jobs int)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    at CONSTANT timestamptz := clock_timestamp();
    cap_is_new_for CONSTANT interval := '10 seconds';
    b record;
    cap pgrondo.bucket;
    new_since timestamptz;
BEGIN
    FOR b IN SELECT * FROM pgrondo._buckets(settings, at) LOOP
        PERFORM pgrondo._save_bucket(b.bucket, b.tokens - jobs, at, new_leases => NULL);
        IF b.own_place IS NOT NULL THEN
            PERFORM pgrondo._save_place(b.bucket, b.rate, b.places, settings.name, place => NULL);
        END IF;
    END LOOP;
    IF settings.max_running IS NOT NULL THEN
        -- A cap's counted_at is its first use, and is cleared once it is no longer new.
        SELECT * INTO cap FROM pgrondo._newest_bucket('running:' || settings.name);
        new_since := CASE WHEN NOT FOUND THEN at
                          WHEN cap.counted_at > at - cap_is_new_for THEN cap.counted_at END;
        PERFORM pgrondo._save_bucket(
            'running:' || settings.name, new_tokens => NULL, at => new_since,
            new_leases => (pgrondo._count_running(settings.name)).leases || lease);
    END IF;
END $$;
