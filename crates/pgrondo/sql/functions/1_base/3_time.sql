-- Times, durations and rates, as callers write them.

CREATE OR REPLACE FUNCTION pgrondo._epoch() RETURNS float8 LANGUAGE sql AS $$
    SELECT date_part('epoch', clock_timestamp())
$$;

CREATE OR REPLACE FUNCTION pgrondo._from_now(seconds float8) RETURNS timestamptz LANGUAGE sql AS $$
    SELECT clock_timestamp() + make_interval(secs => seconds)
$$;

-- A time as others will read it back. A session's zone may be 16 hours or more from UTC, as '+0100'
-- is, and PostgreSQL prints such an offset but refuses to parse it.
CREATE OR REPLACE FUNCTION pgrondo._utc_json(moment timestamptz) RETURNS jsonb
LANGUAGE plpgsql STABLE SET TimeZone = 'UTC' AS $$
BEGIN
    RETURN to_jsonb(moment);
END $$;

CREATE OR REPLACE FUNCTION pgrondo._timestamp(value jsonb, what text) RETURNS timestamptz
LANGUAGE plpgsql STRICT AS $$
DECLARE
    parsed timestamptz;
BEGIN
    BEGIN
        parsed := CASE WHEN jsonb_typeof(value) = 'string' THEN (value #>> '{}')::timestamptz END;
    EXCEPTION WHEN data_exception THEN
        parsed := NULL;
    END;
    IF (parsed BETWEEN '0001-01-02 00:00+00' AND '9999-12-30 00:00+00') IS NOT TRUE THEN
        PERFORM pgrondo._refuse(format(
            '%s must be a timestamp such as "2030-01-31T09:00:00Z", not %s',
            what, pgrondo._shown(value)));
    END IF;
    RETURN parsed;
END $$;

-- The seconds in a unit, or null if the name is not that of a unit.
CREATE OR REPLACE FUNCTION pgrondo._unit(name text) RETURNS numeric LANGUAGE sql IMMUTABLE AS $$
    SELECT ('{
        "ns": 1e-9, "us": 1e-6,
        "ms": 0.001, "msec": 0.001, "msecs": 0.001, "millisecond": 0.001, "milliseconds": 0.001,
        "": 1, "s": 1, "sec": 1, "secs": 1, "second": 1, "seconds": 1,
        "m": 60, "min": 60, "mins": 60, "minute": 60, "minutes": 60,
        "h": 3600, "hr": 3600, "hrs": 3600, "hour": 3600, "hours": 3600,
        "d": 86400, "day": 86400, "days": 86400,
        "w": 604800, "week": 604800, "weeks": 604800
    }'::jsonb -> name)::numeric
$$;

-- A hundred years, in seconds.
CREATE OR REPLACE FUNCTION pgrondo._longest_duration() RETURNS numeric LANGUAGE sql IMMUTABLE AS $$
    SELECT 3155760000::numeric
$$;

-- The seconds in a duration, or null if the value is not a duration.
CREATE OR REPLACE FUNCTION pgrondo._duration(value jsonb) RETURNS numeric
LANGUAGE plpgsql IMMUTABLE STRICT AS $$
DECLARE
    rest text COLLATE "C" := lower(btrim(value #>> '{}') COLLATE "C");
    part text[];
    total numeric;
BEGIN
    -- Nearly all have one part, and trimming costs a tenth of what capturing does.
    IF length(rest) <= 200 AND rest ~ '^[0-9]*[.]?[0-9]+ *[a-z]*$' THEN
        total := rtrim(rest, ' abcdefghijklmnopqrstuvwxyz')::numeric
            * pgrondo._unit(ltrim(rest, '0123456789. '));
    ELSIF jsonb_typeof(value) = 'number' THEN
        total := value::numeric;
    ELSIF jsonb_typeof(value) = 'string' AND length(rest) <= 200 THEN
        WHILE rest <> '' LOOP
            part := regexp_match(rest, '^([0-9]*[.]?[0-9]+) *([a-z]+)[ ,]*(.*)$');
            total := coalesce(total, 0) + part[1]::numeric * pgrondo._unit(part[2]);
            EXIT WHEN total IS NULL;
            rest := part[3];
        END LOOP;
    END IF;
    RETURN CASE WHEN total BETWEEN 0 AND pgrondo._longest_duration()
                THEN trim_scale(round(total, 6)) END;
END $$;

CREATE OR REPLACE FUNCTION pgrondo._parse_duration(value jsonb) RETURNS float8
LANGUAGE sql IMMUTABLE AS $$
    SELECT pgrondo._duration(value)::float8
$$;

CREATE OR REPLACE FUNCTION pgrondo._refuse_duration(value jsonb, what text) RETURNS numeric
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pgrondo._refuse(
        format('%s must be a duration such as 90, "250ms", "1h30m" or "2 days", not %s',
               what, pgrondo._shown(value)),
        'A duration is 0 to 100 years. The units are ms, s, m, h, d and w.');
END $$;

CREATE OR REPLACE FUNCTION pgrondo._seconds(value jsonb, what text) RETURNS float8
LANGUAGE plpgsql STRICT AS $$
BEGIN
    RETURN coalesce(pgrondo._duration(value), pgrondo._refuse_duration(value, what))::float8;
END $$;

CREATE OR REPLACE FUNCTION pgrondo._per_second(rate text) RETURNS float8
LANGUAGE plpgsql STRICT AS $$
DECLARE
    part text[] := regexp_match(rate, '^ *([0-9]{1,10}(?:[.][0-9]{1,9})?) */ *([0-9.]*)(.+)$');
    period jsonb := to_jsonb(coalesce(nullif(part[2], ''), '1') || part[3]);
    per_second float8 := part[1]::float8 / nullif(pgrondo._parse_duration(period), 0);
BEGIN
    IF (per_second > 0 AND per_second <= 1e9 AND part[3] ~ '[a-zA-Z]') IS NOT TRUE THEN
        PERFORM pgrondo._refuse(format(
            'a rate must be a count above 0 per duration, '
            'such as "10/s", "600/m" or "5/10s", not %s',
            pgrondo._shown(to_jsonb(rate))));
    END IF;
    RETURN per_second;
END $$;
