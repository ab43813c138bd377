-- Topics: patterns bound to queues. * stands for one segment of a routing key, and # for any text.

CREATE OR REPLACE FUNCTION pgmq._check_given(value text, what text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF coalesce(value, '') = '' THEN
        RAISE EXCEPTION '% cannot be NULL or empty', what;
    END IF;
END $$;

CREATE OR REPLACE FUNCTION pgmq._check_dotted(value text, what text, wildcards boolean)
RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    fault CONSTANT text := CASE
        WHEN wildcards AND value COLLATE "C" ~ '[^a-zA-Z0-9._*#-]'
            THEN 'contains invalid characters. '
                 'Only alphanumeric, dots, hyphens, underscores, *, and # are allowed'
        WHEN NOT wildcards AND value COLLATE "C" ~ '[^a-zA-Z0-9._-]'
            THEN 'contains invalid characters. '
                 'Only alphanumeric, dots, hyphens, and underscores are allowed'
        WHEN left(value, 1) = '.' THEN 'cannot start with a dot'
        WHEN right(value, 1) = '.' THEN 'cannot end with a dot'
        WHEN strpos(value, '..') > 0 THEN 'cannot contain consecutive dots'
        WHEN strpos(value, '**') > 0
            THEN 'cannot contain consecutive stars (**). Use # for multi-segment matching'
        WHEN strpos(value, '##') > 0
            THEN 'cannot contain consecutive hashes (##). '
                 'A single # already matches zero or more segments'
        WHEN value ~ '[*#]{2}'
            THEN 'cannot contain adjacent wildcards (*# or #*). Separate wildcards with dots' END;
BEGIN
    PERFORM pgmq._check_given(value, what);
    IF length(value) > 255 THEN
        RAISE EXCEPTION '% length cannot exceed 255 characters, got % characters',
            what, length(value);
    ELSIF fault IS NOT NULL THEN
        RAISE EXCEPTION '% %. Got: %', what, fault, value;
    END IF;
    RETURN true;
END $$;

CALL pgmq._expose('validate_routing_key(routing_key text)', 'boolean',
                  'pgmq._check_dotted(routing_key, ''routing_key'', wildcards => false)');
CALL pgmq._expose('validate_topic_pattern(pattern text)', 'boolean',
                  'pgmq._check_dotted(pattern, ''pattern'', wildcards => true)');

CREATE OR REPLACE FUNCTION pgmq._bind(pattern text, queue_name text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pgmq.validate_topic_pattern(pattern), pgmq._check_given(queue_name, 'queue_name'),
            pgmq._require(queue_name);
    INSERT INTO pgmq.topic_bindings
    VALUES (pattern, (pgmq._find(queue_name)).queue_name, now(),
            '^' || replace(replace(replace(pattern, '.', E'\\.'), '*', '[^.]+'), '#', '.*') || '$')
    ON CONFLICT DO NOTHING;
END $$;

CREATE OR REPLACE FUNCTION pgmq._unbind(pattern text, queue_name text) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pgmq._check_given(pattern, 'pattern'), pgmq._check_given(queue_name, 'queue_name');
    DELETE FROM pgmq.topic_bindings b
    WHERE b.pattern = _unbind.pattern AND lower(b.queue_name) = lower(_unbind.queue_name);
    RETURN FOUND;
END $$;

CALL pgmq._expose('bind_topic(pattern text, queue_name text)', 'void',
                  'pgmq._bind(pattern, queue_name)', '{INSERT topic_bindings}');
CALL pgmq._expose('unbind_topic(pattern text, queue_name text)', 'boolean',
                  'pgmq._unbind(pattern, queue_name)', '{DELETE topic_bindings}');

CALL pgmq._expose(
    'list_topic_bindings()',
    'TABLE (pattern text, queue_name text, bound_at timestamptz, compiled_regex text)',
    'pgmq.topic_bindings b ORDER BY b.bound_at DESC, b.pattern, b.queue_name',
    '{SELECT topic_bindings}');

-- An argument and a column of the result have one name, which only a function in SQL allows.
CREATE OR REPLACE FUNCTION pgmq.list_topic_bindings(queue_name text)
RETURNS TABLE (pattern text, queue_name text, bound_at timestamptz, compiled_regex text)
LANGUAGE sql AS $$
    SELECT * FROM pgmq.list_topic_bindings() b WHERE lower(b.queue_name) = lower($1)
$$;

CREATE OR REPLACE FUNCTION pgmq._test_routing(routing_key text)
RETURNS TABLE (pattern text, queue_name text, compiled_regex text)
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pgmq.validate_routing_key(routing_key);
    RETURN QUERY
    SELECT b.pattern, b.queue_name, b.compiled_regex FROM pgmq.topic_bindings b
    WHERE routing_key ~ b.compiled_regex ORDER BY 1, 2;
END $$;

CALL pgmq._expose('test_routing(routing_key text)',
                  'TABLE (pattern text, queue_name text, compiled_regex text)',
                  'pgmq._test_routing(routing_key)', '{SELECT topic_bindings}');

CREATE OR REPLACE FUNCTION pgmq._routes(routing_key text) RETURNS text[] LANGUAGE sql AS $$
    SELECT ARRAY(SELECT DISTINCT queue_name FROM pgmq._test_routing(routing_key) ORDER BY 1)
$$;

CREATE OR REPLACE FUNCTION pgmq._send_topic(routing_key text, msg jsonb, headers jsonb, delay int)
RETURNS int LANGUAGE plpgsql AS $$
DECLARE
    queues CONSTANT text[] := pgmq._routes(routing_key);
BEGIN
    IF msg IS NULL THEN
        RAISE EXCEPTION 'msg cannot be NULL';
    ELSIF delay < 0 THEN
        RAISE EXCEPTION 'delay cannot be negative, got: %', delay;
    END IF;
    PERFORM pgmq._send(q, msg, headers, pgmq._from_now(delay)) FROM unnest(queues) q;
    RETURN cardinality(queues);
END $$;

CALL pgmq._expose('send_topic(routing_key text, msg jsonb, headers jsonb, delay int)', 'int',
                  'pgmq._send_topic(routing_key, msg, headers, delay)',
                  '{INSERT q_}', queues => 'pgmq._routes(routing_key)');
CALL pgmq._expose('send_topic(routing_key text, msg jsonb)', 'int',
                  'pgmq._send_topic(routing_key, msg, headers => NULL, delay => 0)',
                  '{INSERT q_}', queues => 'pgmq._routes(routing_key)');
CALL pgmq._expose('send_topic(routing_key text, msg jsonb, delay int)', 'int',
                  'pgmq._send_topic(routing_key, msg, headers => NULL, delay => delay)',
                  '{INSERT q_}', queues => 'pgmq._routes(routing_key)');

CREATE OR REPLACE FUNCTION pgmq._send_many_topic(
    routing_key text, msgs jsonb[], headers jsonb[], vt timestamptz
) RETURNS TABLE (queue_name text, msg_id bigint) LANGUAGE plpgsql AS $$
DECLARE
    queues CONSTANT text[] := pgmq._routes(routing_key);
BEGIN
    PERFORM pgmq._check_batch(msgs, headers);
    RETURN QUERY SELECT q, unnest(pgmq._send_many(q, msgs, headers, vt)) FROM unnest(queues) q;
END $$;
