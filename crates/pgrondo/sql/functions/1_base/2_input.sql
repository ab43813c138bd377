-- Checking what callers pass, with errors that name the cause.

CREATE OR REPLACE FUNCTION pgrondo._refuse(message text, hint text DEFAULT NULL) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF hint IS NULL THEN
        RAISE invalid_parameter_value USING MESSAGE = message;
    END IF;
    RAISE invalid_parameter_value USING MESSAGE = message, HINT = hint;
END $$;

CREATE OR REPLACE FUNCTION pgrondo._shown(value jsonb) RETURNS text LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE WHEN length(value::text) > 80 THEN left(value::text, 77) || '...'
                ELSE coalesce(value::text, 'null') END
$$;

-- Levenshtein's distance. It is written out here because fuzzystrmatch would need an extension.
CREATE OR REPLACE FUNCTION pgrondo._distance(a text, b text) RETURNS int
LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    above int[] := ARRAY(SELECT generate_series(0, length(b)));
    here int[];
BEGIN
    FOR i IN 1..length(a) LOOP
        here := ARRAY[i];
        FOR j IN 1..length(b) LOOP
            here := here || least(here[j] + 1, above[j + 1] + 1,
                                  above[j] + (substr(a, i, 1) <> substr(b, j, 1))::int);
        END LOOP;
        above := here;
    END LOOP;
    RETURN above[length(b) + 1];
END $$;

CREATE OR REPLACE FUNCTION pgrondo._nearest(word text, known text[]) RETURNS text
LANGUAGE sql IMMUTABLE AS $$
    SELECT k FROM unnest(known) k
    ORDER BY pgrondo._distance(lower(left(word, 40)), lower(left(k, 40)))
                 - 2 * starts_with(k, word)::int,
             k
    LIMIT 1
$$;

CREATE OR REPLACE FUNCTION pgrondo._check_choice(word text, known text[], what text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF word = ANY (known) THEN
        RETURN;
    END IF;
    PERFORM pgrondo._refuse(
        format('unknown %s %s: did you mean "%s"?',
               what, pgrondo._shown(to_jsonb(word)), pgrondo._nearest(coalesce(word, ''), known)),
        'Choose from: ' || array_to_string(known, ', ') || '.');
END $$;

CREATE OR REPLACE FUNCTION pgrondo._has_only(object jsonb, known text[]) RETURNS boolean
LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE WHEN jsonb_typeof(object) = 'object' THEN object - known = '{}' ELSE false END
$$;

CREATE OR REPLACE FUNCTION pgrondo._check_keys(object jsonb, known text[], what text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF jsonb_typeof(object) <> 'object' THEN
        PERFORM pgrondo._refuse(
            format('expected a JSON object of %ss, not %s', what, pgrondo._shown(object)));
    END IF;
    IF object - known <> '{}' THEN
        PERFORM pgrondo._check_choice(min(k), known, what) FROM jsonb_object_keys(object - known) k;
    END IF;
END $$;

-- Checks the keys and drops those set to null, leaving nested nulls alone.
CREATE OR REPLACE FUNCTION pgrondo._given(object jsonb, known text[], what text) RETURNS jsonb
LANGUAGE plpgsql AS $$
BEGIN
    IF object IS NULL OR object IN ('{}', 'null') THEN
        RETURN '{}';
    END IF;
    PERFORM pgrondo._check_keys(object, known, what);
    RETURN object - ARRAY(SELECT key FROM jsonb_each(object) WHERE value = 'null');
END $$;

CREATE OR REPLACE FUNCTION pgrondo._is_name(value text) RETURNS boolean
LANGUAGE sql IMMUTABLE AS $$
    SELECT coalesce(octet_length(value), 0) BETWEEN 1 AND 1000
$$;

CREATE OR REPLACE FUNCTION pgrondo._check_name(value text, what text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF coalesce(value, '') = '' THEN
        PERFORM pgrondo._refuse(format('the %s is empty: give it a name of 1 to 1000 bytes', what));
    ELSIF NOT pgrondo._is_name(value) THEN
        PERFORM pgrondo._refuse(
            format('the %s is %s bytes long: the limit is 1000', what, octet_length(value)));
    END IF;
END $$;

CREATE OR REPLACE FUNCTION pgrondo._check_names(kind text, queue text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pgrondo._check_name(kind, 'kind');
    PERFORM pgrondo._check_name(queue, 'queue');
END $$;

-- A value that comes from a table may be compressed. The empty path expands it.
CREATE OR REPLACE FUNCTION pgrondo._bytes(value jsonb) RETURNS int LANGUAGE sql STABLE AS $$
    SELECT pg_column_size(value #> '{}')
$$;

-- A small value counts against no budget of bytes.
CREATE OR REPLACE FUNCTION pgrondo._is_small(bytes int) RETURNS boolean
LANGUAGE sql IMMUTABLE AS $$
    SELECT bytes <= 2048
$$;

-- Only a large value can be over a limit.
CREATE OR REPLACE FUNCTION pgrondo._is_large(bytes int) RETURNS boolean
LANGUAGE sql IMMUTABLE AS $$
    SELECT bytes > 64 * 1024
$$;

-- The size of a large value as text, or 0 for any other, which is not worth printing to find out.
CREATE OR REPLACE FUNCTION pgrondo._large_size(value jsonb) RETURNS int LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN pgrondo._is_large(pgrondo._bytes(value)) THEN octet_length(value::text)
                ELSE 0 END
$$;

CREATE OR REPLACE FUNCTION pgrondo._size_limit() RETURNS int LANGUAGE sql IMMUTABLE AS $$
    SELECT 32 * 1024 * 1024
$$;

CREATE OR REPLACE FUNCTION pgrondo._fits(value jsonb) RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT pgrondo._large_size(value) <= pgrondo._size_limit()
$$;

CREATE OR REPLACE FUNCTION pgrondo._check_size(value jsonb, what text) RETURNS int
LANGUAGE plpgsql AS $$
DECLARE
    size int := pgrondo._large_size(value);
BEGIN
    IF size > pgrondo._size_limit() THEN
        PERFORM pgrondo._refuse(
            format('%s bytes is too large for %s: the limit is 32 MiB', size, what),
            'Store the data elsewhere and pass a reference to it.');
    END IF;
    RETURN size;
END $$;

CREATE OR REPLACE FUNCTION pgrondo._text(value jsonb, what text) RETURNS text
LANGUAGE plpgsql AS $$
BEGIN
    IF jsonb_typeof(value) <> 'string' THEN
        PERFORM pgrondo._refuse(format('%s must be text, not %s', what, pgrondo._shown(value)));
    END IF;
    RETURN value #>> '{}';
END $$;

CREATE OR REPLACE FUNCTION pgrondo._boolean(value jsonb, what text) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    IF jsonb_typeof(value) <> 'boolean' THEN
        PERFORM pgrondo._refuse(
            format('%s must be true or false, not %s', what, pgrondo._shown(value)));
    END IF;
    RETURN value::boolean;
END $$;

CREATE OR REPLACE FUNCTION pgrondo._max_id() RETURNS bigint LANGUAGE sql IMMUTABLE AS $$
    SELECT 9223372036854775807
$$;

-- Digits in a string count too: JavaScript has no other way to write a large id.
CREATE OR REPLACE FUNCTION pgrondo._integer(
    value jsonb, what text, low bigint, high bigint DEFAULT 9223372036854775807
) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    number numeric := CASE
        WHEN jsonb_typeof(value) = 'number' THEN value::numeric
        WHEN value #>> '{}' ~ '^[0-9]{1,19}$' THEN (value #>> '{}')::numeric END;
BEGIN
    IF value IS NOT NULL AND (number BETWEEN low AND high AND number = trunc(number)) IS NOT TRUE
    THEN
        PERFORM pgrondo._refuse(format(
            '%s must be a whole number from %s%s, not %s', what, low,
            CASE WHEN high < pgrondo._max_id() THEN ' to ' || high ELSE ' up' END,
            pgrondo._shown(value)));
    END IF;
    RETURN number;
END $$;

CREATE OR REPLACE FUNCTION pgrondo._array(value jsonb, what text) RETURNS jsonb
LANGUAGE plpgsql AS $$
BEGIN
    IF jsonb_typeof(value) <> 'array' THEN
        PERFORM pgrondo._refuse(format('%s must be an array, not %s', what, pgrondo._shown(value)));
    END IF;
    RETURN value;
END $$;

CREATE OR REPLACE FUNCTION pgrondo._id_list(value jsonb, what text) RETURNS bigint[]
LANGUAGE sql STRICT AS $$
    SELECT ARRAY(SELECT pgrondo._integer(e, 'each id in ' || what, 1)
                 FROM jsonb_array_elements(pgrondo._array(value, what)) e)
$$;

CREATE OR REPLACE FUNCTION pgrondo._text_list(value jsonb, what text) RETURNS text[]
LANGUAGE sql STRICT AS $$
    SELECT ARRAY(SELECT pgrondo._text(e, 'each of ' || what)
                 FROM jsonb_array_elements(pgrondo._array(value, what)) e)
$$;

-- Whoever decides under a lock needs a snapshot taken under that lock.
CREATE OR REPLACE FUNCTION pgrondo._require_read_committed(what text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF current_setting('transaction_isolation') NOT IN ('read committed', 'read uncommitted') THEN
        RAISE invalid_transaction_state USING
            MESSAGE = format('%s needs READ COMMITTED, not %s',
                             what, upper(current_setting('transaction_isolation'))),
            HINT = 'Run SET default_transaction_isolation = ''read committed'' on this connection.';
    END IF;
END $$;
