-- Times, durations and rates, as callers write them.

CREATE OR REPLACE FUNCTION pgrondo._epoch() RETURNS float8 LANGUAGE sql AS $$
    SELECT date_part('epoch', clock_timestamp())
$$;

-- A time as others will read it back. A session's zone may be 16 hours or more from UTC, as '+0100' is,
-- and PostgreSQL prints such an offset but refuses to parse it.
CREATE OR REPLACE FUNCTION pgrondo._utc_json(moment timestamptz) RETURNS jsonb LANGUAGE plpgsql STABLE SET TimeZone = 'UTC' AS $$
BEGIN
    RETURN to_jsonb(moment);
END $$;

CREATE OR REPLACE FUNCTION pgrondo._timestamp(value jsonb, what text) RETURNS timestamptz LANGUAGE plpgsql STRICT AS $$
DECLARE
    parsed timestamptz;
BEGIN
    BEGIN
        parsed := CASE WHEN jsonb_typeof(value) = 'string' THEN (value #>> '{}')::timestamptz END;
    EXCEPTION WHEN data_exception THEN
        parsed := NULL;
    END;
    IF (parsed BETWEEN '0001-01-02 00:00+00' AND '9999-12-30 00:00+00') IS NOT TRUE THEN
        PERFORM pgrondo._refuse(format('%s must be a timestamp such as "2030-01-31T09:00:00Z", not %s', what, pgrondo._shown(value)));
    END IF;
    RETURN parsed;
END $$;

-- Null for anything but a duration.
CREATE OR REPLACE FUNCTION pgrondo._parse_duration(value jsonb) RETURNS float8 LANGUAGE plpgsql IMMUTABLE STRICT AS $$
DECLARE
    rest text := lower(btrim(value #>> '{}') COLLATE "C");
    part text[];
    total numeric;
BEGIN
    IF jsonb_typeof(value) = 'number' THEN
        total := value::numeric;
    ELSIF jsonb_typeof(value) <> 'string' OR length(rest) > 200 THEN
        RETURN NULL;
    ELSIF rest ~ '^[0-9]*[.]?[0-9]+$' THEN
        total := rest::numeric;
    ELSE
        WHILE rest <> '' LOOP
            part := regexp_match(rest, '^([0-9]*[.]?[0-9]+) *([a-z]+)[ ,]*(.*)$');
            total := coalesce(total, 0) + part[1]::numeric * CASE
                WHEN part[2] = 'ns' THEN 1e-9
                WHEN part[2] = 'us' THEN 1e-6
                WHEN part[2] IN ('ms', 'msec', 'msecs', 'millisecond', 'milliseconds') THEN 0.001
                WHEN part[2] IN ('s', 'sec', 'secs', 'second', 'seconds') THEN 1
                WHEN part[2] IN ('m', 'min', 'mins', 'minute', 'minutes') THEN 60
                WHEN part[2] IN ('h', 'hr', 'hrs', 'hour', 'hours') THEN 3600
                WHEN part[2] IN ('d', 'day', 'days') THEN 86400
                WHEN part[2] IN ('w', 'week', 'weeks') THEN 604800 END;
            EXIT WHEN total IS NULL;
            rest := part[3];
        END LOOP;
    END IF;
    RETURN CASE WHEN total BETWEEN 0 AND 3155760000 THEN round(total, 6) END;
END $$;

CREATE OR REPLACE FUNCTION pgrondo._seconds(value jsonb, what text) RETURNS float8 LANGUAGE plpgsql STRICT AS $$
DECLARE
    seconds float8 := pgrondo._parse_duration(value);
BEGIN
    IF seconds IS NULL THEN
        PERFORM pgrondo._refuse(
            format('%s must be a duration such as 90, "250ms", "1h30m" or "2 days", not %s', what, pgrondo._shown(value)),
            'A duration is 0 to 100 years. The units are ms, s, m, h, d and w.');
    END IF;
    RETURN seconds;
END $$;

CREATE OR REPLACE FUNCTION pgrondo._per_second(rate text) RETURNS float8 LANGUAGE plpgsql STRICT AS $$
DECLARE
    part text[] := regexp_match(rate, '^ *([0-9]{1,10}(?:[.][0-9]{1,9})?) */ *([0-9.]*)(.+)$');
    per_second float8 := part[1]::float8
        / nullif(pgrondo._parse_duration(to_jsonb(coalesce(nullif(part[2], ''), '1') || part[3])), 0);
BEGIN
    IF (per_second > 0 AND per_second <= 1e9 AND part[3] ~ '[a-zA-Z]') IS NOT TRUE THEN
        PERFORM pgrondo._refuse(format('a rate must be a count above 0 per duration, such as "10/s", "600/m" or "5/10s", not %s',
            pgrondo._shown(to_jsonb(rate))));
    END IF;
    RETURN per_second;
END $$;
