-- Backing off: a time before which a key, or a whole queue, starts nothing.
--
-- Each call appends a row and the latest time counts, so a finish that backs off waits for nobody.
-- A key learns of it on its turn. A claim of plain jobs must not have to look, so a queue that
-- backs off has a recheck standing in its line until the time has passed: a claim that meets any
-- waiter's recheck looks, and no other needs to.

-- What stands for the whole queue in place of a key, which is never empty.
CREATE OR REPLACE FUNCTION pgrondo._whole_queue() RETURNS text LANGUAGE sql IMMUTABLE AS $$
    SELECT ''
$$;

-- Null unless it is later than at.
CREATE OR REPLACE FUNCTION pgrondo._backed_off_until(q text, of_key text, at timestamptz)
RETURNS timestamptz LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT until FROM pgrondo.backed_off WHERE queue = q AND key = of_key AND until > at
            ORDER BY until DESC LIMIT 1);
END $$;

CREATE OR REPLACE FUNCTION pgrondo._any_key_backs_off(q text, at timestamptz) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT until FROM pgrondo.backed_off WHERE queue = q AND key <> '' AND until > at
            ORDER BY until DESC LIMIT 1) IS NOT NULL;
END $$;

-- It never raises an error for names that a job has, since a finish calls it.
CREATE OR REPLACE FUNCTION pgrondo._back_off(q text, of_key text, new_until timestamptz)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    longest_notification CONSTANT int := 7999;
    whole_queue CONSTANT jsonb := jsonb_build_object('back_off', jsonb_build_object('queue', q));
    news jsonb;
BEGIN
    INSERT INTO pgrondo.backed_off (until, queue, key)
    VALUES (new_until, q, coalesce(of_key, pgrondo._whole_queue()));
    IF of_key IS NULL THEN
        PERFORM pgrondo._recheck(q, '{"back_off": true}', ring => false);
        -- A worker of version 1 gives back what it has claimed ahead when it hears of a change.
        news := whole_queue || jsonb_build_object('queue', q);
    ELSE
        news := jsonb_set(whole_queue, '{back_off, key}', to_jsonb(of_key));
    END IF;
    -- Two names that are full of escapes do not fit.
    PERFORM pgrondo._announce(
        CASE WHEN octet_length(news::text) <= longest_notification THEN news ELSE whole_queue END);
END $$;

CREATE OR REPLACE FUNCTION pgrondo.back_off(queue text, duration jsonb, key text DEFAULT NULL)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    seconds CONSTANT float8 := pgrondo._seconds(coalesce(duration, 'null'), 'the back-off');
BEGIN
    PERFORM pgrondo._check_name(queue, 'queue');
    IF key IS NOT NULL THEN
        PERFORM pgrondo._check_name(key, 'key');
    END IF;
    IF seconds > 0 THEN
        PERFORM pgrondo._back_off(queue, key, pgrondo._from_now(seconds));
    END IF;
END $$;

-- Puts one recheck back in place of all that a claim has taken, while the queue backs off.
CREATE OR REPLACE FUNCTION pgrondo._recheck_back_off(q text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF pgrondo._backed_off_until(q, pgrondo._whole_queue(), clock_timestamp()) IS NOT NULL THEN
        PERFORM pgrondo._recheck(q, '{"back_off": true, "again": true}', ring => false);
    END IF;
END $$;

-- Ends the back-offs of a queue and of its keys. Returns whether there were any.
CREATE OR REPLACE FUNCTION pgrondo._end_back_offs(q text) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    at CONSTANT timestamptz := clock_timestamp();
    had_keys boolean;
BEGIN
    WITH ended AS (DELETE FROM pgrondo.backed_off WHERE queue = q AND until > at RETURNING key)
    SELECT bool_or(key <> pgrondo._whole_queue()) INTO had_keys FROM ended;
    IF had_keys THEN
        PERFORM pgrondo._recheck(q, '{"all_keys": true}');
    END IF;
    RETURN had_keys IS NOT NULL;
END $$;
