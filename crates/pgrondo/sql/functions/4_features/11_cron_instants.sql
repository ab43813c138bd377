-- Time zones, and the instants of a spec. `cron` is always a row of _parse_cron.
--
-- A wall time (timestamp) is what the zone's clocks show; an instant (timestamptz) is real time.
-- Spans added to instants are in hours, since a day's length would follow the session's time zone.

-- Reading pg_timezone_names opens every zone's file, so only a refusal pays for it.
CREATE OR REPLACE FUNCTION pgrondo._suggest_timezone(wrong text)
RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    typed CONSTANT text := replace(lower(btrim(wrong) COLLATE "C"), ' ', '_');
    hours_east CONSTANT int :=
        substring(typed FROM '^(?:utc|gmt)?([+-][0-9]{1,2})(?::?00)?$')::int;
    city CONSTANT text := regexp_replace(typed, '^.*/', '');
BEGIN
    IF hours_east BETWEEN -12 AND 14 THEN
        -- The names under Etc count hours to the west.
        RETURN CASE hours_east WHEN 0 THEN 'UTC'
                               ELSE 'Etc/GMT' || to_char(-hours_east, 'FMS99') END;
    END IF;
    RETURN coalesce(
        CASE
            WHEN typed ~ '^e[sd]?t(5|$)' THEN 'America/New_York'
            WHEN typed ~ '^c[sd]?t(6|$)' THEN 'America/Chicago'
            WHEN typed ~ '^m[sd]?t(7|$)' THEN 'America/Denver'
            WHEN typed ~ '^p[sd]?t(8|$)' THEN 'America/Los_Angeles'
            WHEN typed ~ '^ces?t(-1|$)' THEN 'Europe/Berlin'
        END,
        (SELECT name
         FROM pg_timezone_names, lower(name COLLATE "C") AS known,
              regexp_replace(known, '^.*/', '') AS known_city
         WHERE name LIKE '%/%' AND name !~ '^(posix|right)/'
             AND CASE WHEN abs(length(known_city) - length(city)) <= 2
                      THEN pgrondo._distance(city, known_city) <= least(2, length(city) / 3) END
         ORDER BY pgrondo._distance(city, known_city),
                  pgrondo._distance(left(typed, 60), known), name
         LIMIT 1));
END $$;

-- AT TIME ZONE also takes abbreviations, which ignore summer time (CET), and POSIX rules, whose
-- sign is the reverse of what people mean (UTC+3). A name with a slash and no digit can be neither.
CREATE OR REPLACE FUNCTION pgrondo._check_timezone(zone text)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pgrondo._check_name(zone, 'time zone');
    IF zone COLLATE "C" ~* '^(utc|gmt|etc/gmt([+]([0-9]|1[0-2])|-([0-9]|1[0-4])))$'
       OR zone COLLATE "C" ~* '^(?!posix/|right/)[a-z]+(/[a-z_-]+){1,2}$' THEN
        BEGIN
            PERFORM now() AT TIME ZONE zone;
            RETURN;
        EXCEPTION WHEN invalid_parameter_value THEN
            NULL;
        END;
    END IF;
    PERFORM pgrondo._refuse(
        format('unknown time zone "%s"%s', zone,
               '; did you mean "' || pgrondo._suggest_timezone(zone) || '"?'),
        'Use UTC or an IANA name of the form Area/City, as listed in pg_timezone_names.');
END $$;

-- When both day fields are given, a day need match only one of them.
CREATE OR REPLACE FUNCTION pgrondo._cron_has_day(cron record, day date)
RETURNS boolean LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    of_month CONSTANT int := extract(day FROM day);
    of_week CONSTANT int := extract(dow FROM day);
    last_week CONSTANT int := 6;
    from_end CONSTANT int :=
        day - (date_trunc('month', day::timestamp) + interval '1 month')::date;
BEGIN
    RETURN (cron.days IS NULL AND cron.weekdays IS NULL) OR coalesce(
        cron.days && ARRAY[of_month, from_end]
        OR cron.weekdays && ARRAY[of_week, pgrondo._nth_weekday((of_month + 6) / 7, of_week)]
        OR (from_end >= -7 AND pgrondo._nth_weekday(last_week, of_week) = ANY (cron.weekdays)),
        false);
END $$;

-- The first wall time that matches, at or after a whole second. _parse_cron ensures that there is
-- one.
CREATE OR REPLACE FUNCTION pgrondo._cron_wall_time(cron record, wall timestamp)
RETURNS timestamp LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    LOOP
        IF extract(month FROM wall)::int <> ALL (cron.months) THEN
            wall := date_trunc('month', wall) + interval '1 month';
        ELSIF NOT pgrondo._cron_has_day(cron, wall::date) THEN
            wall := date_trunc('day', wall) + interval '1 day';
        ELSIF extract(hour FROM wall)::int <> ALL (cron.hours) THEN
            wall := date_trunc('hour', wall) + interval '1 hour';
        ELSE
            WHILE extract(minute FROM wall)::int <> ALL (cron.minutes)
                  AND extract(minute FROM wall) < 59 LOOP
                wall := date_trunc('minute', wall) + interval '1 minute';
            END LOOP;
            WHILE extract(second FROM wall)::int <> ALL (cron.seconds)
                  AND extract(second FROM wall) < 59 LOOP
                wall := wall + interval '1 second';
            END LOOP;
            IF extract(minute FROM wall)::int = ANY (cron.minutes)
               AND extract(second FROM wall)::int = ANY (cron.seconds) THEN
                RETURN wall;
            END IF;
            wall := date_trunc('minute', wall) + interval '1 minute';
        END IF;
    END LOOP;
END $$;

CREATE OR REPLACE FUNCTION pgrondo._utc_offset(instant timestamptz, zone text)
RETURNS interval LANGUAGE sql STABLE AS $$
    SELECT (instant AT TIME ZONE zone) - (instant AT TIME ZONE 'UTC')
$$;

-- The first second of the new offset, between two whole seconds whose offsets differ.
CREATE OR REPLACE FUNCTION pgrondo._clock_change(early timestamptz, late timestamptz, zone text)
RETURNS timestamptz LANGUAGE plpgsql STABLE AS $$
DECLARE
    middle timestamptz;
BEGIN
    WHILE late - early > interval '1 second' LOOP
        middle := to_timestamp(
            floor((extract(epoch FROM early) + extract(epoch FROM late)) / 2));
        IF pgrondo._utc_offset(middle, zone) = pgrondo._utc_offset(early, zone) THEN
            early := middle;
        ELSE
            late := middle;
        END IF;
    END LOOP;
    RETURN late;
END $$;

-- Whether the clocks showed this instant's wall time before, having been put back since.
CREATE OR REPLACE FUNCTION pgrondo._is_repeated(instant timestamptz, zone text)
RETURNS boolean LANGUAGE plpgsql STABLE AS $$
DECLARE
    put_back CONSTANT interval :=
        pgrondo._utc_offset(instant - interval '24 hours', zone)
        - pgrondo._utc_offset(instant, zone);
BEGIN
    RETURN put_back > interval '0'
        AND (instant - put_back) AT TIME ZONE zone = instant AT TIME ZONE zone;
END $$;

-- The first instant after a given one. It walks through real time from one clock change to the
-- next, and relies on there being at most one in 24 hours.
CREATE OR REPLACE FUNCTION pgrondo._next_instant(cron record, zone text, after timestamptz)
RETURNS timestamptz LANGUAGE plpgsql STABLE AS $$
DECLARE
    here timestamptz := to_timestamp(floor(extract(epoch FROM after)));
    earliest timestamp := (here AT TIME ZONE zone) + interval '1 second';
    wall timestamp;
    instant timestamptz;
    ahead timestamptz;
BEGIN
    IF cron.period IS NOT NULL THEN
        RETURN to_timestamp((div(extract(epoch FROM after), cron.period) + 1) * cron.period);
    END IF;
    LOOP
        wall := pgrondo._cron_wall_time(cron, earliest);
        instant := (wall - pgrondo._utc_offset(here, zone)) AT TIME ZONE 'UTC';
        ahead := least(instant, here + interval '24 hours');
        IF pgrondo._utc_offset(ahead, zone) <> pgrondo._utc_offset(here, zone) THEN
            here := pgrondo._clock_change(here, ahead, zone);
            earliest := here AT TIME ZONE zone;
            IF cron.fixed_times AND wall < earliest THEN
                RETURN here;  -- The clocks jumped over it.
            END IF;
        ELSIF ahead < instant THEN
            here := greatest(ahead, instant - interval '48 hours');
            earliest := here AT TIME ZONE zone;
        ELSIF cron.fixed_times AND pgrondo._is_repeated(instant, zone) THEN
            here := instant;
            earliest := wall + interval '1 second';
        ELSE
            RETURN instant;
        END IF;
    END LOOP;
END $$;

-- The last instant up to a moment, given an earlier one. It bisects, since a schedule that fires
-- every second may have been missed for months.
CREATE OR REPLACE FUNCTION pgrondo._latest_instant(
    cron record, zone text, known timestamptz, moment timestamptz
) RETURNS timestamptz LANGUAGE plpgsql STABLE AS $$
DECLARE
    bound timestamptz := moment;
    middle timestamptz;
    instant timestamptz;
BEGIN
    LOOP
        instant := pgrondo._next_instant(cron, zone, known);
        EXIT WHEN instant > moment;
        middle := to_timestamp((extract(epoch FROM instant) + extract(epoch FROM bound)) / 2);
        known := pgrondo._next_instant(cron, zone, middle);
        IF known > moment THEN
            known := instant;
            bound := middle;
        END IF;
    END LOOP;
    RETURN known;
END $$;

CREATE OR REPLACE FUNCTION pgrondo.next_instants(
    spec text, timezone text DEFAULT 'UTC', count int DEFAULT 5, after timestamptz DEFAULT now()
) RETURNS SETOF timestamptz LANGUAGE plpgsql AS $$
DECLARE
    cron record := pgrondo._parse_cron(spec);
BEGIN
    PERFORM pgrondo._check_timezone(timezone);
    IF count IS NULL OR count NOT BETWEEN 0 AND 10000 THEN
        PERFORM pgrondo._refuse('count must be from 0 to 10000');
    END IF;
    IF after IS NULL OR after NOT BETWEEN '1970-01-01Z' AND '9000-01-01Z' THEN
        PERFORM pgrondo._refuse('after must be a time between the years 1970 and 9000');
    END IF;
    FOR place IN 1..count LOOP
        after := pgrondo._next_instant(cron, timezone, after);
        RETURN NEXT after;
    END LOOP;
END $$;
