-- A job's options: checked once, at the enqueue, and stored in one form.

CREATE OR REPLACE FUNCTION pgrondo._option(name text, value jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
BEGIN
    IF name IN ('key', 'unique_key') THEN
        -- A tenant is often a number.
        value := CASE jsonb_typeof(value) WHEN 'number' THEN to_jsonb(value::text) ELSE value END;
        IF pgrondo._text(value, name) = '' OR (name = 'key' AND NOT pgrondo._is_name(value #>> '{}')) THEN
            PERFORM pgrondo._check_name(value #>> '{}', name);
        END IF;
    ELSIF name IN ('delay', 'backoff', 'timeout', 'unique_for') THEN
        value := to_jsonb(pgrondo._seconds(value, name));
        IF name = 'timeout' AND value = '0' THEN
            PERFORM pgrondo._refuse('timeout must be above 0: leave it out for no timeout');
        END IF;
    ELSIF name IN ('max_attempts', 'key_limit') THEN
        value := to_jsonb(pgrondo._integer(value, name, 1, 1000000000));
    ELSIF name = 'priority' THEN
        value := to_jsonb(pgrondo._integer(value, name, 1, 5));
    ELSIF name = 'batch' THEN
        value := to_jsonb(pgrondo._integer(value, name, 1));
    ELSIF name IN ('run_at', 'expires_at') THEN
        value := to_jsonb(pgrondo._timestamp(value, name));
    ELSIF name = 'after' THEN
        value := nullif(to_jsonb(pgrondo._id_list(value, name)), '[]');
    ELSIF name = 'notify' THEN
        value := to_jsonb(pgrondo._boolean(value, name));
    ELSIF name = 'meta' THEN
        IF jsonb_typeof(value) <> 'object' THEN
            PERFORM pgrondo._refuse(format('meta must be an object, not %s', pgrondo._shown(value)));
        ELSIF pgrondo._large_size(value) > 1048576 THEN
            PERFORM pgrondo._refuse('meta is too large: the limit is 1 MiB', 'Put the data in the args.');
        END IF;
    ELSE
        PERFORM pgrondo._check_choice(pgrondo._text(value, name), CASE name
            WHEN 'on_duplicate' THEN ARRAY['keep', 'replace']
            WHEN 'unique_while' THEN ARRAY['live', 'waiting']
            WHEN 'on_parent_failure' THEN ARRAY['wait', 'run'] END, name);
    END IF;
    RETURN value;
END $$;

-- Durations become seconds, and a delay becomes a run_at.
CREATE OR REPLACE FUNCTION pgrondo._options(options jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    known CONSTANT text[] := '{priority, run_at, delay, expires_at, max_attempts, backoff, timeout, unique_key, on_duplicate,
        unique_while, unique_for, key, key_limit, after, on_parent_failure, batch, meta, notify}';
    checked jsonb;
BEGIN
    IF options IS NULL OR options IN ('{}', 'null') THEN
        RETURN '{}';
    ELSIF jsonb_typeof(options) <> 'object' THEN
        PERFORM pgrondo._check_keys(options, known, 'option');
    ELSIF options - known <> '{}' THEN
        PERFORM pgrondo._check_keys(options, known, 'option');
    END IF;
    SELECT coalesce(jsonb_object_agg(key, pgrondo._option(key, value)), '{}') INTO checked
    FROM jsonb_each(options) WHERE value <> 'null' AND (key, value) <> ('after', '[]');

    IF checked ?& '{run_at, delay}' THEN
        PERFORM pgrondo._refuse('run_at and delay exclude each other: give one');
    ELSIF checked ? 'key_limit' AND NOT checked ? 'key' THEN
        PERFORM pgrondo._refuse('key_limit needs a key');
    ELSIF checked ?| '{on_duplicate, unique_while, unique_for}' AND NOT checked ? 'unique_key' THEN
        PERFORM pgrondo._refuse('on_duplicate, unique_while and unique_for need a unique_key');
    END IF;
    IF checked ? 'delay' THEN
        checked := checked - 'delay'
            || jsonb_build_object('run_at', clock_timestamp() + make_interval(secs => (checked -> 'delay')::float8));
    END IF;
    RETURN checked;
END $$;

-- What the job's row keeps. Its parents are in edge.
CREATE OR REPLACE FUNCTION pgrondo._stored_options(options jsonb) RETURNS jsonb LANGUAGE sql IMMUTABLE AS $$
    SELECT nullif(options - '{after, notify, on_duplicate}'::text[], '{}')
$$;

-- What its ticket carries, so that a claim or a finish decides without reading the row. The engine adds:
--   unique   the digest of the unique key      bytes    about the size of each job's args, if over 2 KiB
--   cancel   asked to stop while running       watched  a child may be waiting for it
--   crashes  crashes in company so far         signal   the name that it waits for
--   spent    attempts used before its replay   alone    never to share a ticket
--   put_back its last worker lacked its kind   awaits   the batch that it follows
CREATE OR REPLACE FUNCTION pgrondo._traits(options jsonb) RETURNS jsonb LANGUAGE sql IMMUTABLE AS $$
    SELECT nullif(options - '{after, notify, on_duplicate, priority, run_at, meta, unique_key}'::text[], '{}')
$$;

-- Rounded up to a power of two, so that jobs of a like size still share tickets.
CREATE OR REPLACE FUNCTION pgrondo._size_trait(bytes int) RETURNS jsonb LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN bytes > 2048 THEN jsonb_build_object('bytes', 1::bigint << (33 - position(B'1' IN (bytes - 1)::bit(32)))) END
$$;

CREATE OR REPLACE FUNCTION pgrondo._with(traits jsonb, more jsonb) RETURNS jsonb LANGUAGE sql IMMUTABLE AS $$
    SELECT nullif(coalesce(traits, '{}') || coalesce(more, '{}'), '{}')
$$;

CREATE OR REPLACE FUNCTION pgrondo._max_attempts(traits jsonb) RETURNS int LANGUAGE sql IMMUTABLE AS $$
    SELECT coalesce((traits -> 'spent')::int, 0) + coalesce((traits -> 'max_attempts')::int, 20)
$$;
