-- Reading a schedule's spec and time zone.

-- One value of a field: a number, or a name in full or by its first three letters.
CREATE OR REPLACE FUNCTION pgrondo._cron_value(word text, field text, low int, high int, names text[])
RETURNS int LANGUAGE plpgsql AS $$
DECLARE
    value int;
BEGIN
    IF word ~ '^[0-9]{1,9}$' THEN
        value := word::int;
    ELSE
        SELECT low + place - 1 INTO value
        FROM unnest(names) WITH ORDINALITY AS known (name, place)
        WHERE word IN (name, left(name, 3));
    END IF;
    IF value IS NULL OR value NOT BETWEEN low AND high THEN
        PERFORM pgrondo._refuse(format('the %s field takes %s to %s%s, not "%s"', field, low, high,
            ' or a name such as ' || left(names[2], 3), word));
    END IF;
    RETURN value;
END $$;

-- The values of one item of a list: *, a, a-b, each with or without /step.
CREATE OR REPLACE FUNCTION pgrondo._cron_range(item text, field text, low int, high int, names text[])
RETURNS int[] LANGUAGE plpgsql AS $$
DECLARE
    parts CONSTANT text[] := regexp_match(item, '^(?:[*]|([a-z0-9]+)(?:-([a-z0-9]+))?)(?:/([0-9]{1,9}))?$');
    step CONSTANT int := coalesce(parts[3]::int, 1);
    first_value int := low;
    last_value int := high;
BEGIN
    IF parts IS NULL THEN
        PERFORM pgrondo._refuse(format('the %s field cannot hold "%s"', field, item),
            'A field is *, a value, a range such as 1-5, a step such as */10, or a list of those.');
    END IF;
    IF step NOT BETWEEN 1 AND high - low + 1 THEN
        PERFORM pgrondo._refuse(format('a step in the %s field is from 1 to %s, not %s', field, high - low + 1, step),
            'For any other interval, write a spec such as "@every 90m".');
    END IF;
    IF parts[1] IS NOT NULL THEN
        first_value := pgrondo._cron_value(parts[1], field, low, high, names);
        IF parts[2] IS NOT NULL THEN
            last_value := pgrondo._cron_value(parts[2], field, low, high, names);
        ELSIF parts[3] IS NULL THEN
            last_value := first_value;
        END IF;
    END IF;
    -- Sunday is both 0 and 7, so fri-sun runs forwards.
    IF field = 'day of week' AND last_value = 0 AND first_value > 0 THEN
        last_value := 7;
    END IF;
    IF first_value > last_value THEN
        PERFORM pgrondo._refuse(format('the range "%s" in the %s field runs backwards', item, field),
            format('To wrap around, write two ranges: %s-%s,%s-%s.', first_value, high, low, last_value));
    END IF;
    RETURN ARRAY(SELECT generate_series(first_value, last_value, step));
END $$;

-- The values of a field, in order. Two fields have values of their own:
--   day of month: -1 is the last day (L), -2 the one before it (L-1), and so on;
--   day of week:  10 * n + d is the month's nth weekday d (d#n), and 60 + d its last (dL).
CREATE OR REPLACE FUNCTION pgrondo._cron_field(list text, field text, low int, high int, names text[] DEFAULT NULL)
RETURNS int[] LANGUAGE plpgsql AS $$
DECLARE
    item text;
    parts text[];
    found_values int[] := '{}';
BEGIN
    FOREACH item IN ARRAY string_to_array(list, ',') LOOP
        IF field = 'day of month' AND item ~ '^l(-([12]?[0-9]|30))?$' THEN
            found_values := found_values || (coalesce(nullif(substr(item, 2), '')::int, 0) - 1);
        ELSIF field = 'day of week' AND item ~ '^[a-z0-9]+(l|#[1-5])$' THEN
            parts := regexp_match(item, '^(.+)(?:l|#(.))$');
            found_values := found_values
                || (10 * coalesce(parts[2]::int, 6) + pgrondo._cron_value(parts[1], field, low, high, names) % 7);
        ELSE
            found_values := found_values || pgrondo._cron_range(item, field, low, high, names);
        END IF;
    END LOOP;
    RETURN ARRAY(
        SELECT DISTINCT CASE WHEN field = 'day of week' AND value = 7 THEN 0 ELSE value END
        FROM unnest(found_values) AS value ORDER BY 1);
END $$;

-- A spec's six fields, from the seconds to the day of the week.
CREATE OR REPLACE FUNCTION pgrondo._cron_fields(spec text)
RETURNS text[] LANGUAGE plpgsql AS $$
DECLARE
    words CONSTANT jsonb := '{
        "@yearly": "0 0 1 1 *", "@annually": "0 0 1 1 *", "@monthly": "0 0 1 * *", "@weekly": "0 0 * * 0",
        "@daily": "0 0 * * *", "@midnight": "0 0 * * *", "@hourly": "0 * * * *", "@minutely": "* * * * *"}';
    fields CONSTANT text[] := string_to_array(coalesce(words ->> spec, spec), ' ');
BEGIN
    IF spec LIKE '@%' AND NOT words ? spec THEN
        PERFORM pgrondo._refuse('that word is unknown',
            'The words are @yearly, @monthly, @weekly, @daily, @hourly, @minutely, and @every with a duration.');
    END IF;
    IF cardinality(fields) NOT IN (5, 6) THEN
        PERFORM pgrondo._refuse(format('it needs 5 fields, or 6 with the seconds first, and has %s', cardinality(fields)),
            'The fields are minute, hour, day of month, month and day of week. For an interval, write "@every 90s".');
    END IF;
    RETURN array_replace(CASE cardinality(fields) WHEN 5 THEN '0'::text || fields ELSE fields END, '?', '*');
END $$;

-- A spec is either a period in seconds, or fields. `days` and `weekdays` are null for a bare *.
-- `fixed_times` says that it names times of day, each of which comes once however the clocks change.
CREATE OR REPLACE FUNCTION pgrondo._parse_cron(
    spec text, OUT period numeric, OUT seconds int[], OUT minutes int[], OUT hours int[],
    OUT days int[], OUT months int[], OUT weekdays int[], OUT fixed_times boolean)
LANGUAGE plpgsql AS $$
DECLARE
    longest_months CONSTANT int[] := '{31,29,31,30,31,30,31,31,30,31,30,31}';
    tidy text;
    fields text[];
    hint text;
BEGIN
    PERFORM pgrondo._check_name(spec, 'schedule''s spec');
    -- The C collation, because a Turkish locale lowers the I of FRI to another letter.
    tidy := btrim(regexp_replace(lower(spec COLLATE "C"), '[[:space:]]+', ' ', 'g'));
    BEGIN
        IF tidy LIKE '@every %' THEN
            period := round(pgrondo._seconds(to_jsonb(substr(tidy, 8)), 'the interval')::numeric, 3);
            IF period < 0.1 THEN
                PERFORM pgrondo._refuse('the interval must be at least 100ms');
            END IF;
            RETURN;
        END IF;

        fields := pgrondo._cron_fields(tidy);
        seconds := pgrondo._cron_field(fields[1], 'second', 0, 59);
        minutes := pgrondo._cron_field(fields[2], 'minute', 0, 59);
        hours := pgrondo._cron_field(fields[3], 'hour', 0, 23);
        IF fields[4] <> '*' THEN
            days := pgrondo._cron_field(fields[4], 'day of month', 1, 31);
        END IF;
        months := pgrondo._cron_field(fields[5], 'month', 1, 12,
            '{january,february,march,april,may,june,july,august,september,october,november,december}');
        IF fields[6] <> '*' THEN
            weekdays := pgrondo._cron_field(fields[6], 'day of week', 0, 7,
                '{sunday,monday,tuesday,wednesday,thursday,friday,saturday}');
        END IF;
        fixed_times := strpos(fields[1] || fields[2] || fields[3], '*') = 0 AND cardinality(hours) < 24;

        IF days IS NOT NULL AND NOT EXISTS (
            SELECT FROM unnest(days) AS d, unnest(months) AS m WHERE abs(d) <= longest_months[m]
        ) THEN
            PERFORM pgrondo._refuse('that day never comes in those months', 'For the last day of a month, write L.');
        END IF;
    EXCEPTION WHEN invalid_parameter_value THEN
        GET STACKED DIAGNOSTICS hint = PG_EXCEPTION_HINT;
        PERFORM pgrondo._refuse(format('"%s" is not a schedule: %s', spec, SQLERRM), nullif(hint, ''));
    END;
END $$;

-- Reading pg_timezone_names opens every zone's file, so only a refusal pays for it.
CREATE OR REPLACE FUNCTION pgrondo._suggest_timezone(wrong text)
RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    typed CONSTANT text := replace(lower(btrim(wrong) COLLATE "C"), ' ', '_');
    hours_east CONSTANT int := substring(typed FROM '^(?:utc|gmt)?([+-][0-9]{1,2})(?::?00)?$')::int;
    city CONSTANT text := regexp_replace(typed, '^.*/', '');
BEGIN
    IF hours_east BETWEEN -12 AND 14 THEN
        -- The names under Etc count hours to the west.
        RETURN CASE hours_east WHEN 0 THEN 'UTC' ELSE 'Etc/GMT' || to_char(-hours_east, 'FMS99') END;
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
         FROM pg_timezone_names, lower(name COLLATE "C") AS known, regexp_replace(known, '^.*/', '') AS known_city
         WHERE name LIKE '%/%' AND name !~ '^(posix|right)/'
             AND CASE WHEN abs(length(known_city) - length(city)) <= 2
                         THEN pgrondo._distance(city, known_city) <= least(2, length(city) / 3) END
         ORDER BY pgrondo._distance(city, known_city), pgrondo._distance(left(typed, 60), known), name
         LIMIT 1));
END $$;

-- AT TIME ZONE also takes abbreviations, which ignore summer time (CET), and POSIX rules, whose sign
-- is the reverse of what people mean (UTC+3). A name with a slash and no digit can be neither.
CREATE OR REPLACE FUNCTION pgrondo._check_timezone(zone text)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pgrondo._check_name(zone, 'time zone');
    IF zone COLLATE "C" ~* '^(utc|gmt|etc/gmt([+]([0-9]|1[0-2])|-([0-9]|1[0-4]))|(?!posix/|right/)[a-z]+(/[a-z_-]+){1,2})$' THEN
        BEGIN
            PERFORM now() AT TIME ZONE zone;
            RETURN;
        EXCEPTION WHEN invalid_parameter_value THEN
            NULL;
        END;
    END IF;
    PERFORM pgrondo._refuse(
        format('unknown time zone "%s"%s', zone, '; did you mean "' || pgrondo._suggest_timezone(zone) || '"?'),
        'Use UTC or an IANA name of the form Area/City, as listed in pg_timezone_names.');
END $$;
