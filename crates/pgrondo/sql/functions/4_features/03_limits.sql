-- Rate limits and the cap on running jobs, applied once per claim.
--
-- A bucket is changed only under its advisory lock. A claim that cannot have the lock takes nothing
-- and reports that more is there.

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

-- The tokens in each of a queue's buckets at a time, and the seconds until it has a whole one.
CREATE OR REPLACE FUNCTION pgrondo._tokens(settings pgrondo.queue, at timestamptz)
RETURNS TABLE (bucket text, shared_name text, rate text, tokens float8, wait float8)
LANGUAGE plpgsql AS $$
DECLARE
    -- Unless it is given, the burst is what the rate allows in a twentieth of a second.
    bursts_per_second CONSTANT int := 20;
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
        -- A new bucket is full. A clock that steps back adds nothing.
        tokens := least(coalesce(r.burst, greatest(1, ceil(per_second / bursts_per_second))),
                        r.stored + per_second * greatest(0, date_part('epoch', at - r.counted_at)));
        wait := (1 - tokens) / per_second;
        RETURN NEXT;
    END LOOP;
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
    tokens float8;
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
    SELECT min(t.tokens), max(t.wait) INTO tokens, wait
    FROM pgrondo._tokens(settings, clock_timestamp()) t;
    allowed := least(wanted, floor(tokens));
    IF allowed <= 0 THEN
        held := 'rate_limit';
    ELSE
        wait := NULL;
    END IF;
END $$;

-- Takes a token for each job that starts, and lists their lease under the queue's cap.
CREATE OR REPLACE FUNCTION pgrondo._debit(settings pgrondo.queue, lease bigint, jobs int)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    at CONSTANT timestamptz := clock_timestamp();
    cap_is_new_for CONSTANT interval := '10 seconds';
    cap pgrondo.bucket;
    new_since timestamptz;
BEGIN
    PERFORM pgrondo._save_bucket(t.bucket, t.tokens - jobs, at, new_leases => NULL)
    FROM pgrondo._tokens(settings, at) t;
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
