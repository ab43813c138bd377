-- A job's options: checked once, at the enqueue, and stored in one form.

-- The one table of options. kept says where the checked value goes:
--   ticket  in the job's row and on its ticket, so that a claim or a finish need not read the row
--   row     in the job's row alone
--   none    nowhere: the enqueue acts on it
CREATE OR REPLACE FUNCTION pgrondo._option_table()
RETURNS TABLE (name text, kept text, type text, low numeric, high numeric, choices text[])
LANGUAGE sql IMMUTABLE AS $$
    VALUES
        ('priority',          'row',    'integer',  1::numeric, 5::numeric, NULL::text[]),
        ('run_at',            'row',    'time',     NULL, NULL, NULL),
        ('delay',             'none',   'duration', 0, pgrondo._longest_duration(), NULL),
        ('expires_at',        'ticket', 'time',     NULL, NULL, NULL),
        ('max_attempts',      'ticket', 'integer',  1, 1000000000, NULL),
        ('step_attempts',     'ticket', 'integer',  1, 1000000000, NULL),
        ('backoff',           'ticket', 'duration', 0, pgrondo._longest_duration(), NULL),
        ('timeout',           'ticket', 'duration', 0.000001, pgrondo._longest_duration(), NULL),
        ('unique_key',        'row',    'label',    NULL, NULL, NULL),
        ('on_duplicate',      'none',   'choice',   NULL, NULL, '{keep, replace}'),
        ('unique_while',      'ticket', 'choice',   NULL, NULL, '{live, waiting}'),
        ('unique_for',        'ticket', 'duration', 0, pgrondo._longest_duration(), NULL),
        ('key',               'ticket', 'name',     NULL, NULL, NULL),
        ('key_limit',         'ticket', 'integer',  1, 1000000000, NULL),
        ('key_rate',          'ticket', 'rate',     NULL, NULL, NULL),
        ('key_burst',         'ticket', 'integer',  1, 1000000000, NULL),
        ('cost',              'ticket', 'integer',  1, 1000000000, NULL),
        ('on_dead',           'row',    'notice',   NULL, NULL, NULL),
        ('after',             'none',   'ids',      NULL, NULL, NULL),
        ('on_parent_failure', 'ticket', 'choice',   NULL, NULL, '{wait, run}'),
        ('batch',             'ticket', 'integer',  1, pgrondo._max_id(), NULL),
        ('meta',              'row',    'object',   NULL, NULL, NULL),
        ('notify',            'none',   'boolean',  NULL, NULL, NULL)
$$;

-- The options that only say how to run a job, and not when.
CREATE OR REPLACE FUNCTION pgrondo._ordinary_options() RETURNS text[] LANGUAGE sql IMMUTABLE AS $$
    SELECT '{priority, max_attempts, backoff, timeout, meta}'::text[]
$$;

-- An enqueue runs no query to read the table: these constants are made from it now.
--
-- A value is settled if it is valid and in its stored form. _unsettled_path lists the options that
-- are not, and _ordinary_path says whether all the ordinary ones are. A path is set up once for a
-- session, where every expression of a function is set up for each transaction.
DO $$
DECLARE
    constant_function CONSTANT text := 'CREATE OR REPLACE FUNCTION pgrondo.%s() RETURNS %2$s'
        ' LANGUAGE sql IMMUTABLE AS $body$ SELECT %3$L::%2$s $body$';
    made record;
BEGIN
    SELECT array_agg(name) AS names,
           array_agg(name) FILTER (WHERE kept = 'none') AS not_stored,
           array_agg(name) FILTER (WHERE kept <> 'ticket') AS not_traits,
           jsonb_object_agg(name, jsonb_strip_nulls(to_jsonb(o))) AS rules,
           -- meta comes first, as every traced job has it.
           string_agg(format('(@.key == "%s" && %s)', name, replace(settled, 'VALUE', '@.value')),
                      ' || ' ORDER BY name <> 'meta')
               FILTER (WHERE settled IS NOT NULL) AS settled,
           string_agg(format('(!exists($.%s) || %s)', name,
                             replace(settled, 'VALUE', '$.' || name)), ' && ')
               FILTER (WHERE name = ANY (pgrondo._ordinary_options())) AS ordinary
    INTO made
    FROM pgrondo._option_table() o, LATERAL (SELECT CASE
        WHEN type IN ('integer', 'duration')
            THEN format('VALUE.type() == "number" && VALUE >= %s && VALUE <= %s', low, high)
        WHEN type IN ('object', 'boolean') THEN format('VALUE.type() == "%s"', type)
        WHEN type IN ('name', 'label') THEN 'VALUE.type() == "string" && VALUE != ""'
    END) s (settled);

    EXECUTE format(constant_function, '_option_names', 'text[]', made.names);
    EXECUTE format(constant_function, '_options_not_stored', 'text[]', made.not_stored);
    EXECUTE format(constant_function, '_options_not_traits', 'text[]', made.not_traits);
    EXECUTE format(constant_function, '_option_rules', 'jsonb', made.rules);
    EXECUTE format(constant_function, '_unsettled_path', 'jsonpath',
                   format('strict $.keyvalue() ? (!(%s)).key', made.settled));
    EXECUTE format(constant_function, '_ordinary_path', 'jsonpath', made.ordinary);
END $$;

-- A path sees no sizes, and cannot tell 5.0, which workers would not read, from 5.
CREATE OR REPLACE FUNCTION pgrondo._suits_paths(options jsonb) RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT NOT pgrondo._is_large(pgrondo._bytes(options))
       AND strpos((options - 'meta')::text, '.') = 0
$$;

-- One option's value in its stored form, or null if it amounts to none.
CREATE OR REPLACE FUNCTION pgrondo._option(name text, value jsonb) RETURNS jsonb
LANGUAGE plpgsql STRICT AS $$
DECLARE
    rule CONSTANT jsonb := pgrondo._option_rules() -> name;
BEGIN
    CASE rule ->> 'type'
    WHEN 'duration' THEN
        value := to_jsonb(coalesce(pgrondo._duration(value),
                                   pgrondo._refuse_duration(value, name)));
        IF value < rule -> 'low' THEN
            PERFORM pgrondo._refuse(format('%1$s must be above 0: leave it out for no %1$s', name));
        END IF;
    WHEN 'name', 'label' THEN
        -- A tenant is often a number.
        value := CASE jsonb_typeof(value) WHEN 'number' THEN to_jsonb(value::text) ELSE value END;
        IF jsonb_typeof(value) <> 'string' OR value = '""'
           OR (rule ->> 'type' = 'name' AND NOT pgrondo._is_name(value #>> '{}')) THEN
            PERFORM pgrondo._check_name(pgrondo._text(value, name), name);
        END IF;
    WHEN 'integer' THEN
        value := to_jsonb(
            pgrondo._integer(value, name, (rule -> 'low')::bigint, (rule -> 'high')::bigint));
    WHEN 'rate' THEN
        PERFORM pgrondo._per_second(value #>> '{}');
    WHEN 'notice' THEN
        value := pgrondo._notice_option(value);
    WHEN 'time' THEN
        value := pgrondo._utc_json(pgrondo._timestamp(value, name));
    WHEN 'ids' THEN
        value := nullif(to_jsonb(pgrondo._id_list(value, name)), '[]');
    WHEN 'boolean' THEN
        value := to_jsonb(pgrondo._boolean(value, name));
    WHEN 'object' THEN
        IF jsonb_typeof(value) <> 'object' THEN
            PERFORM pgrondo._refuse(
                format('%s must be an object, not %s', name, pgrondo._shown(value)));
        ELSIF pgrondo._large_size(value) > 1024 * 1024 THEN
            PERFORM pgrondo._refuse(format('%s is too large: the limit is 1 MiB', name),
                                    'Put the data in the args.');
        END IF;
    WHEN 'choice' THEN
        IF NOT (rule -> 'choices') ? pgrondo._text(value, name) THEN
            PERFORM pgrondo._check_choice(
                value #>> '{}', pgrondo._text_list(rule -> 'choices', name), name);
        END IF;
    END CASE;
    RETURN value;
END $$;

-- The rules that concern several options. It returns them unchanged, because an assignment costs
-- the caller less than a PERFORM.
CREATE OR REPLACE FUNCTION pgrondo._check_together(options jsonb) RETURNS jsonb
LANGUAGE plpgsql AS $$
BEGIN
    IF options ?& '{run_at, delay}' THEN
        PERFORM pgrondo._refuse('run_at and delay exclude each other: give one');
    ELSIF options ? 'key_limit' AND NOT options ? 'key' THEN
        PERFORM pgrondo._refuse('key_limit needs a key');
    ELSIF options ? 'key_rate' AND NOT options ? 'key' THEN
        PERFORM pgrondo._refuse('key_rate needs a key');
    ELSIF options ? 'key_burst' AND NOT options ? 'key_rate' THEN
        PERFORM pgrondo._refuse('key_burst needs a key_rate');
    ELSIF options ?| '{on_duplicate, unique_while, unique_for}' AND NOT options ? 'unique_key' THEN
        PERFORM pgrondo._refuse('on_duplicate, unique_while and unique_for need a unique_key');
    END IF;
    RETURN options;
END $$;

-- Checks the options that a caller gave, and returns them in their stored form.
CREATE OR REPLACE FUNCTION pgrondo._options(options jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    unsettled jsonb;
    name text;
BEGIN
    IF NOT pgrondo._has_only(options, pgrondo._option_names()) THEN
        RETURN pgrondo._given(options, pgrondo._option_names(), 'option');
    END IF;
    -- Options as small as a name may be cannot hold a name that is too long.
    unsettled := jsonb_path_query_array(options, CASE
        WHEN pgrondo._suits_paths(options) AND pg_column_size(options - 'meta') <= 1000
            THEN pgrondo._unsettled_path()
        ELSE '$.keyvalue().key' END);
    FOR i IN 0..jsonb_array_length(unsettled) - 1 LOOP
        name := unsettled ->> i;
        options := jsonb_set_lax(
            options, ARRAY[name], pgrondo._option(name, nullif(options -> name, 'null')),
            false, 'delete_key');
    END LOOP;
    IF options ?| '{run_at, key_limit, key_rate, key_burst, on_duplicate, unique_while, unique_for}'
    THEN
        options := pgrondo._check_together(options);
    END IF;
    IF options ? 'delay' THEN
        RETURN options - 'delay'
            || jsonb_build_object('run_at', pgrondo._from_now((options -> 'delay')::float8));
    END IF;
    RETURN options;
END $$;

-- Checks options that are kept for jobs to come, so that enqueueing those does not fail on them.
-- They stay as they were given: a delay counts from each enqueue.
CREATE OR REPLACE FUNCTION pgrondo._lasting_options(options jsonb, holder text) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
    one_off CONSTANT text[] := '{run_at, expires_at, after, on_parent_failure, batch, notify}';
    name text;
BEGIN
    options := pgrondo._given(options, pgrondo._option_names(), 'option');
    FOREACH name IN ARRAY one_off LOOP
        IF options ? name THEN
            PERFORM pgrondo._refuse(
                format('the option %s suits one job, and cannot be given to %s', name, holder));
        END IF;
    END LOOP;
    PERFORM pgrondo._options(options);
    RETURN options;
END $$;

-- Checks an on_dead. A unique key would make the finish that enqueues it wait for a producer.
CREATE OR REPLACE FUNCTION pgrondo._notice_option(job jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
BEGIN
    IF jsonb_typeof(job) <> 'object' THEN
        PERFORM pgrondo._refuse(format(
            'on_dead must be an object such as {"kind": "alert"}, not %s', pgrondo._shown(job)));
    END IF;
    job := pgrondo._given(job, '{kind, queue, options}', 'on_dead field');
    PERFORM pgrondo._check_name(pgrondo._text(job -> 'kind', 'on_dead''s kind'), 'kind of on_dead'),
            pgrondo._check_name(
                coalesce(pgrondo._text(job -> 'queue', 'on_dead''s queue'), 'default'),
                'queue of on_dead');
    IF job #> '{options, unique_key}' <> 'null' THEN
        PERFORM pgrondo._refuse('on_dead takes no unique_key: each death gets a job of its own');
    ELSIF job #> '{options, on_dead}' <> 'null' THEN
        PERFORM pgrondo._refuse('the job that on_dead enqueues can have no on_dead itself');
    END IF;
    PERFORM pgrondo._lasting_options(job -> 'options', 'on_dead');
    RETURN job;
END $$;

CREATE OR REPLACE FUNCTION pgrondo._stored_options(options jsonb) RETURNS jsonb
LANGUAGE sql IMMUTABLE AS $$
    SELECT nullif(options - pgrondo._options_not_stored(), '{}')
$$;

CREATE OR REPLACE FUNCTION pgrondo._priority(options jsonb) RETURNS smallint
LANGUAGE sql IMMUTABLE AS $$
    SELECT coalesce((options -> 'priority')::smallint, 3::smallint)
$$;

CREATE OR REPLACE FUNCTION pgrondo._may_ring(options jsonb) RETURNS boolean
LANGUAGE sql IMMUTABLE AS $$
    SELECT NOT options @> '{"notify": false}'
$$;
