-- Reading a schedule's spec, and noticing one that was written for another cron.

-- One value of a field: a number, or a name in full or by its first three letters.
CREATE OR REPLACE FUNCTION pgrondo._cron_value(
    word text, field text, low int, high int, names text[]
) RETURNS int LANGUAGE plpgsql AS $$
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
CREATE OR REPLACE FUNCTION pgrondo._cron_range(
    item text, field text, low int, high int, names text[]
) RETURNS int[] LANGUAGE plpgsql AS $$
DECLARE
    parts CONSTANT text[] :=
        regexp_match(item, '^(?:[*]|([a-z0-9]+)(?:-([a-z0-9]+))?)(?:/([0-9]{1,9}))?$');
    step CONSTANT int := coalesce(parts[3]::int, 1);
    first_value int := low;
    last_value int := high;
BEGIN
    IF parts IS NULL THEN
        PERFORM pgrondo._refuse(format('the %s field cannot hold "%s"', field, item),
            'A field is *, a value, a range such as 1-5, a step such as */10, or a list of those.');
    END IF;
    IF step NOT BETWEEN 1 AND high - low + 1 THEN
        PERFORM pgrondo._refuse(
            format('a step in the %s field is from 1 to %s, not %s', field, high - low + 1, step),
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
        PERFORM pgrondo._refuse(
            format('the range "%s" in the %s field runs backwards', item, field),
            format('To wrap around, write two ranges: %s-%s,%s-%s.',
                   first_value, high, low, last_value));
    END IF;
    RETURN ARRAY(SELECT generate_series(first_value, last_value, step));
END $$;

-- The value that stands for a month's nth Monday, say (mon#n). The sixth is its last (monL).
CREATE OR REPLACE FUNCTION pgrondo._nth_weekday(nth int, weekday int) RETURNS int
LANGUAGE sql IMMUTABLE AS $$
    SELECT 10 * nth + weekday
$$;

-- The values of a field, in order. In the day of the month, -1 is the last day (L), -2 the one
-- before it (L-1), and so on.
CREATE OR REPLACE FUNCTION pgrondo._cron_field(
    list text, field text, low int, high int, names text[] DEFAULT NULL
) RETURNS int[] LANGUAGE plpgsql AS $$
DECLARE
    last_week CONSTANT int := 6;
    item text;
    parts text[];
    found_values int[] := '{}';
BEGIN
    FOREACH item IN ARRAY string_to_array(list, ',') LOOP
        IF field = 'day of month' AND item ~ '^l(-([12]?[0-9]|30))?$' THEN
            found_values := found_values || (coalesce(nullif(substr(item, 2), '')::int, 0) - 1);
        ELSIF field = 'day of week' AND item ~ '^[a-z0-9]+(l|#[1-5])$' THEN
            parts := regexp_match(item, '^(.+)(?:l|#(.))$');
            found_values := found_values || pgrondo._nth_weekday(
                nth => coalesce(parts[2]::int, last_week),
                weekday => pgrondo._cron_value(parts[1], field, low, high, names) % 7);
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
        "@yearly": "0 0 1 1 *", "@annually": "0 0 1 1 *", "@monthly": "0 0 1 * *",
        "@weekly": "0 0 * * 0", "@daily": "0 0 * * *", "@midnight": "0 0 * * *",
        "@hourly": "0 * * * *", "@minutely": "* * * * *"}';
    fields CONSTANT text[] := string_to_array(coalesce(words ->> spec, spec), ' ');
BEGIN
    IF spec LIKE '@%' AND NOT words ? spec THEN
        PERFORM pgrondo._refuse('that word is unknown',
            'The words are @yearly, @monthly, @weekly, @daily, @hourly, @minutely,'
            ' and @every with a duration.');
    END IF;
    IF cardinality(fields) NOT IN (5, 6) THEN
        PERFORM pgrondo._refuse(
            'it needs 5 fields, or 6 with the seconds first, and has ' || cardinality(fields),
            'The fields are minute, hour, day of month, month and day of week.'
            ' For an interval, write "@every 90s".');
    END IF;
    RETURN array_replace(
        CASE cardinality(fields) WHEN 5 THEN '0'::text || fields ELSE fields END, '?', '*');
END $$;

-- In the C collation, because a Turkish locale lowers the I of FRI to another letter.
CREATE OR REPLACE FUNCTION pgrondo._tidy_spec(spec text) RETURNS text LANGUAGE sql IMMUTABLE AS $$
    SELECT btrim(regexp_replace(lower(spec COLLATE "C"), '[[:space:]]+', ' ', 'g'))
$$;

-- A day of the week field whose numbers count from 1 for Sunday, as in Quartz and on AWS, with
-- names in their place. The number after a / or a # is not a day.
CREATE OR REPLACE FUNCTION pgrondo._weekdays_from_one(list text) RETURNS text
LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    names CONSTANT text[] := '{sun,mon,tue,wed,thu,fri,sat}';
BEGIN
    FOR number IN 1..7 LOOP
        list := regexp_replace(list, format('(?<![/#0-9])%s(?![0-9])', number), names[number], 'g');
    END LOOP;
    RETURN list;
END $$;

-- Our spelling of a spec that was written for AWS, or else null. There the minute comes first and
-- the year last, and one day field must be ?. With the seconds first, a ? has no business in either
-- of those places.
CREATE OR REPLACE FUNCTION pgrondo._respell_aws(tidy text) RETURNS text
LANGUAGE sql IMMUTABLE AS $$
    SELECT replace(
        array_to_string(field[1:4] || pgrondo._weekdays_from_one(field[5]), ' '), '?', '*')
    FROM string_to_array(tidy, ' ') field
    WHERE cardinality(field) = 6 AND '?' IN (field[3], field[5])
$$;

-- A spec is either a period in seconds, or fields. `days` and `weekdays` are null for a bare *.
-- `fixed_times` says that it names times of day, each of which comes once however the clocks
-- change.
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
    tidy := pgrondo._tidy_spec(spec);
    BEGIN
        IF tidy LIKE '@every %' THEN
            period := round(
                pgrondo._seconds(to_jsonb(substr(tidy, 8)), 'the interval')::numeric, 3);
            IF period < 0.1 THEN
                PERFORM pgrondo._refuse('the interval must be at least 100ms');
            END IF;
            RETURN;
        END IF;

        fields := pgrondo._cron_fields(tidy);
        seconds := pgrondo._cron_field(fields[1], 'second', low => 0, high => 59);
        minutes := pgrondo._cron_field(fields[2], 'minute', low => 0, high => 59);
        hours := pgrondo._cron_field(fields[3], 'hour', low => 0, high => 23);
        IF fields[4] <> '*' THEN
            days := pgrondo._cron_field(fields[4], 'day of month', low => 1, high => 31);
        END IF;
        months := pgrondo._cron_field(fields[5], 'month', low => 1, high => 12,
            names => '{january,february,march,april,may,june,july,august,
                       september,october,november,december}');
        IF fields[6] <> '*' THEN
            weekdays := pgrondo._cron_field(fields[6], 'day of week', low => 0, high => 7,
                names => '{sunday,monday,tuesday,wednesday,thursday,friday,saturday}');
        END IF;
        fixed_times := strpos(fields[1] || fields[2] || fields[3], '*') = 0
            AND cardinality(hours) < 24;

        -- With both day fields given, either is enough, and every weekday comes in every month.
        IF days IS NOT NULL AND weekdays IS NULL AND NOT EXISTS (
            SELECT FROM unnest(days) AS d, unnest(months) AS m WHERE abs(d) <= longest_months[m]
        ) THEN
            PERFORM pgrondo._refuse('that day never comes in those months',
                                    'For the last day of a month, write L.');
        END IF;
    EXCEPTION WHEN invalid_parameter_value THEN
        GET STACKED DIAGNOSTICS hint = PG_EXCEPTION_HINT;
        PERFORM pgrondo._refuse(format('"%s" is not a schedule: %s', spec, SQLERRM), coalesce(
            'It looks like a spec for AWS. Here there is no year, so write "'
                || pgrondo._respell_aws(tidy) || '".',
            nullif(hint, '')));
    END;
END $$;

-- What to write for the days that match both day fields, as Vixie cron reads them when one begins
-- with *. `cron` is a row of _parse_cron. Not every such set of days has an exact spelling here.
CREATE OR REPLACE FUNCTION pgrondo._respell_vixie(
    cron record, fields text[], OUT day_fields text[], OUT is_exact boolean
) LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    names CONSTANT text[] := '{sun,mon,tue,wed,thu,fri,sat}';
    weeks int[] := ARRAY(SELECT DISTINCT (day + 6) / 7 FROM unnest(cron.days) day ORDER BY 1);
    whole_weeks CONSTANT boolean := cron.days = ARRAY(
        SELECT day FROM generate_series(1, 31) day WHERE (day + 6) / 7 = ANY (weeks));
BEGIN
    is_exact := true;
    IF cardinality(cron.days) = 31 AND whole_weeks THEN
        day_fields := ARRAY['*', fields[6]];
    ELSIF cron.weekdays @> '{0,1,2,3,4,5,6}' THEN
        day_fields := ARRAY[fields[4], '*'];
    ELSIF (whole_weeks OR fields[4] = '*/2') AND 7 > ALL (cron.weekdays) THEN
        -- A weekday falls on an odd date about every other week.
        is_exact := whole_weeks;
        weeks := CASE WHEN whole_weeks THEN weeks ELSE '{1,3}' END;
        day_fields := ARRAY['*', (
            SELECT string_agg(names[weekday + 1] || '#' || week, ',' ORDER BY weekday, week)
            FROM unnest(cron.weekdays) weekday, unnest(weeks) week)];
    ELSE
        is_exact := false;
        day_fields := CASE WHEN starts_with(fields[4], '*') THEN ARRAY['*', fields[6]]
                           ELSE ARRAY[fields[4], '*'] END;
    END IF;
END $$;

-- Says how we read a spec that another cron reads differently, and what was probably meant. It is
-- null for any other spec. Such a spec keeps its meaning here, since schedules may rely on it.
CREATE OR REPLACE FUNCTION pgrondo.cron_warning(spec text) RETURNS text
LANGUAGE plpgsql STRICT AS $$
DECLARE
    cron CONSTANT record := pgrondo._parse_cron(spec);
    tidy CONSTANT text := pgrondo._tidy_spec(spec);
    typed CONSTANT text[] := string_to_array(tidy, ' ');
    time_of_day CONSTANT text := array_to_string(typed[:cardinality(typed) - 3], ' ');
    fields text[];
    meant record;
BEGIN
    IF starts_with(tidy, '@') THEN
        RETURN NULL;
    END IF;
    fields := pgrondo._cron_fields(tidy);
    IF pgrondo._respell_aws(tidy) IS NOT NULL THEN
        RETURN format('"%s" is read as ', spec)
            || format('second %s, minute %s, hour %s, day of month %s, month %s, day of week %s. ',
                      VARIADIC fields)
            || format('On AWS the minute comes first and the year last. For that, write "%s".',
                      pgrondo._respell_aws(tidy));
    ELSIF cardinality(typed) = 6 AND typed[4] = '?'
          AND pgrondo._weekdays_from_one(typed[6]) <> typed[6] AND typed[6] !~ '(^|[,-])0' THEN
        RETURN format('"%s" is read with 1 for Monday. In Quartz 1 is Sunday. For that, write "%s".'
                      ' Days that are written as names mean the same in both.', spec,
            concat_ws(' ', time_of_day, '*', fields[5], pgrondo._weekdays_from_one(typed[6])));
    ELSIF cron.days IS NOT NULL AND cron.weekdays IS NOT NULL
          AND (starts_with(fields[4], '*') OR starts_with(fields[6], '*')) THEN
        meant := pgrondo._respell_vixie(cron, fields);
        RETURN format('"%s" is read as the days that match either day field. Vixie cron needs both'
                      ' to match when one begins with *. %s "%s". To keep this reading, write a'
                      ' range in place of the *.', spec,
            CASE WHEN meant.is_exact THEN 'For that, write' ELSE 'The nearest to that here is' END,
            concat_ws(' ', time_of_day, meant.day_fields[1], fields[5], meant.day_fields[2]));
    END IF;
    RETURN NULL;
END $$;
