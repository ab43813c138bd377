-- A rate for each key.
--
-- A key's tokens lie in key_bucket, and change only on its turn, under the queue's lock. A key that
-- lacks tokens, or backs off, leaves the line and gets one timer, however many jobs it has. That is
-- a row of timer with a negative id, so bookmarks, marks and looks know of it as of any other. When
-- it is due it becomes a recheck, which gives the key a turn.

CREATE OR REPLACE FUNCTION pgrondo._cost(traits jsonb) RETURNS int LANGUAGE sql IMMUTABLE AS $$
    SELECT coalesce((traits -> 'cost')::int, 1)
$$;

-- Unless it is given, the burst is what the rate allows in a twentieth of a second.
CREATE OR REPLACE FUNCTION pgrondo._burst(given int, per_second float8) RETURNS float8
LANGUAGE sql IMMUTABLE AS $$
    SELECT coalesce(given, greatest(1, ceil(per_second / 20)))
$$;

-- A new bucket is full. A clock that steps back adds nothing.
CREATE OR REPLACE FUNCTION pgrondo._refilled(
    stored float8, counted_at timestamptz, at timestamptz, per_second float8, burst float8
) RETURNS float8 LANGUAGE sql IMMUTABLE AS $$
    SELECT least(burst, stored + per_second * greatest(0, date_part('epoch', at - counted_at)))
$$;

-- The tokens that a start waits for. A cost above the burst starts on a full bucket and leaves a
-- debt, or it would never start.
CREATE OR REPLACE FUNCTION pgrondo._need(cost float8, burst float8) RETURNS float8
LANGUAGE sql IMMUTABLE AS $$
    SELECT least(cost, burst)
$$;

-- The seconds that so many tokens take, which a huge cost at a tiny rate must not make overflow.
CREATE OR REPLACE FUNCTION pgrondo._time_for(tokens float8, per_second float8) RETURNS float8
LANGUAGE sql IMMUTABLE AS $$
    SELECT least(tokens / per_second, pgrondo._longest_duration()::float8)
$$;

-- A job's own rate and burst apply together, or else those of its queue.
CREATE OR REPLACE FUNCTION pgrondo._key_terms(traits jsonb, defaults jsonb) RETURNS jsonb
LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE WHEN traits ? 'key_rate' THEN traits WHEN defaults ? 'key_rate' THEN defaults END
$$;

-- The caller may change the row and save it, even if the key has none yet.
CREATE OR REPLACE FUNCTION pgrondo._bucket_of_key(q text, of_key text) RETURNS pgrondo.key_bucket
LANGUAGE plpgsql STABLE AS $$
DECLARE
    bucket pgrondo.key_bucket;
BEGIN
    SELECT * INTO bucket FROM pgrondo.key_bucket WHERE queue = q AND key = of_key
    ORDER BY version DESC LIMIT 1;
    bucket.queue := q;
    bucket.key := of_key;
    RETURN bucket;
END $$;

-- Pays for one start, on paper. If the tokens do not suffice, wait is the seconds until they will.
CREATE OR REPLACE FUNCTION pgrondo._pay_key(
    INOUT bucket pgrondo.key_bucket, terms jsonb, cost int, at timestamptz, OUT wait float8
) LANGUAGE plpgsql AS $$
DECLARE
    per_second CONSTANT float8 := pgrondo._per_second(terms ->> 'key_rate');
    burst CONSTANT float8 := pgrondo._burst((terms -> 'key_burst')::int, per_second);
    tokens CONSTANT float8 :=
        pgrondo._refilled(bucket.tokens, bucket.counted_at, at, per_second, burst);
BEGIN
    IF tokens < pgrondo._need(cost, burst) THEN
        wait := pgrondo._time_for(pgrondo._need(cost, burst) - tokens, per_second);
    ELSE
        bucket.tokens := tokens - cost;
        bucket.counted_at := at;
        bucket.idle_at := greatest(bucket.wakes_at, at + make_interval(
            secs => pgrondo._time_for(burst - bucket.tokens, per_second)));
    END IF;
END $$;

-- How many of these jobs, in their order, a key can pay for now. If that is not all, the bucket
-- names the timer that wakes the key. It is null if nothing in it has changed.
CREATE OR REPLACE FUNCTION pgrondo._meter_key(
    q text, of_key text, jobs bigint[], defaults jsonb,
    OUT paid int, OUT bucket pgrondo.key_bucket
) LANGUAGE plpgsql AS $$
DECLARE
    at CONSTANT timestamptz := clock_timestamp();
    old CONSTANT pgrondo.key_bucket := pgrondo._bucket_of_key(q, of_key);
    wakes_at timestamptz := pgrondo._backed_off_until(q, of_key, at);
    its_traits jsonb;
    payment record;
BEGIN
    paid := 0;
    bucket := old;
    WHILE wakes_at IS NULL AND paid < cardinality(jobs) LOOP
        SELECT traits INTO its_traits FROM pgrondo.blocked WHERE id = jobs[paid + 1];
        -- One that has expired is taken only to be ended.
        IF pgrondo._key_terms(its_traits, defaults) IS NOT NULL
           AND NOT pgrondo._has_expired(its_traits) THEN
            payment := pgrondo._pay_key(
                bucket, pgrondo._key_terms(its_traits, defaults), pgrondo._cost(its_traits), at);
            bucket := payment.bucket;
            -- Rounded up, since a time is only exact to the microsecond.
            wakes_at := at + make_interval(secs => payment.wait + 1e-6);
            -- If it expires first, the job behind it may need fewer tokens.
            IF (its_traits ->> 'expires_at')::timestamptz < wakes_at THEN
                wakes_at := (its_traits ->> 'expires_at')::timestamptz;
            END IF;
        END IF;
        paid := paid + (wakes_at IS NULL)::int;
    END LOOP;

    -- A timer that comes too early will do: the key then gets another. So will one that a claim is
    -- promoting, whose recheck is served after this turn.
    IF paid < cardinality(jobs) AND (
        (SELECT due FROM pgrondo.timer WHERE id = old.timer) <= wakes_at + interval '1 millisecond'
    ) IS NOT TRUE THEN
        bucket.timer := -nextval('pgrondo.note_id');
        bucket.wakes_at := wakes_at;
        bucket.idle_at := greatest(bucket.idle_at, wakes_at);
    END IF;
    IF bucket IS NOT DISTINCT FROM old THEN
        bucket := NULL;
    END IF;
END $$;

-- A job counts against a rate from its claim, so workers must not claim ahead where keys have one.
-- A claim says so of a queue that lists shared limits, and the empty list makes it say so here too,
-- at no cost to other queues. If an operator holds the row, a later claim comes back to it.
CREATE OR REPLACE FUNCTION pgrondo._mark_as_limited(q text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    UPDATE pgrondo.queue SET rate_limits = '{}' WHERE ctid = (
        SELECT ctid FROM pgrondo.queue WHERE name = q AND rate_limits IS NULL
        FOR UPDATE SKIP LOCKED);
END $$;

-- Replaces the buckets of a queue's keys by their next versions, and sets their new timers.
CREATE OR REPLACE FUNCTION pgrondo._save_key_buckets(q text, buckets pgrondo.key_bucket[])
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    micros CONSTANT bigint := pgrondo._epoch() * 1e6;
    b pgrondo.key_bucket;
    old_timer bigint;
    has_rates boolean := false;
    set_timers boolean := false;
BEGIN
    FOREACH b IN ARRAY buckets LOOP
        DELETE FROM pgrondo.key_bucket WHERE queue = q AND key = b.key AND version = b.version
        RETURNING timer INTO old_timer;
        b.version := greatest(b.version + 1, micros);
        INSERT INTO pgrondo.key_bucket SELECT b.*;
        has_rates := has_rates OR b.tokens IS NOT NULL;
        CONTINUE WHEN b.timer IS NOT DISTINCT FROM old_timer;
        DELETE FROM pgrondo.timer WHERE ctid = (
            SELECT ctid FROM pgrondo.timer WHERE id = old_timer FOR UPDATE SKIP LOCKED);
        INSERT INTO pgrondo.timer (id, due, attempt, priority, segment, why, queue, traits)
        VALUES (b.timer, b.wakes_at, 0, pgrondo._priority('{}'), 0, 'key', q,
                jsonb_build_object('key', b.key));
        set_timers := true;
    END LOOP;
    IF has_rates THEN
        PERFORM pgrondo._mark_as_limited(q);
    END IF;
    -- This worker may be full, or gone, when the time comes, so the sleepers must learn of it.
    IF set_timers THEN
        PERFORM pgrondo._ring(q);
    END IF;
END $$;

-- Any event gives a key that has jobs waiting a turn.
CREATE OR REPLACE FUNCTION pgrondo._wake_key(q text, key text) RETURNS void LANGUAGE sql AS $$
    SELECT pgrondo._recheck(q, ring => false, note => jsonb_build_object(
        'keys', jsonb_build_array(jsonb_build_array(key, 'out', 0))))
$$;
