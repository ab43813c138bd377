-- Topics: publish enqueues one job for each subscription that matches, in the caller's transaction.
--
-- A topic is words with dots between them. In a subscription's, * stands for one word and # for any
-- number, none included.

CREATE OR REPLACE VIEW pgrondo.topic_subscriptions AS
SELECT s.name, s.topic, s.kind, s.queue, s.options, d.app
FROM pgrondo.topic_subscriber s
LEFT JOIN pgrondo.declared_name d ON d.what = 'subscription' AND d.name = s.name;

CREATE OR REPLACE FUNCTION pgrondo._is_topic(topic text) RETURNS boolean
LANGUAGE sql IMMUTABLE AS $$
    SELECT octet_length(topic) <= 255
       AND topic COLLATE "C" ~ '^[^.*#[:space:][:cntrl:]]+(?:[.][^.*#[:space:][:cntrl:]]+)*$'
$$;

CREATE OR REPLACE FUNCTION pgrondo._check_topic(topic text, wildcards boolean) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    words CONSTANT text[] := string_to_array(topic, '.');
    fault CONSTANT text := CASE
        WHEN coalesce(topic, '') = '' THEN 'is empty'
        WHEN octet_length(topic) > 255
            THEN format('is %s bytes long: the limit is 255', octet_length(topic))
        WHEN '' = ANY (words) THEN 'has an empty word: a dot stands between two words'
        WHEN topic COLLATE "C" ~ '[[:space:][:cntrl:]]' THEN 'has a space or a control character'
        WHEN topic ~ '[*#]' AND NOT wildcards THEN 'has a wildcard, which only a subscription may'
        WHEN topic ~ '[^.][*#]|[*#][^.]' THEN 'has a wildcard that is not a whole word' END;
BEGIN
    IF fault IS NOT NULL THEN
        PERFORM pgrondo._refuse(
            format('the topic %s %s', pgrondo._shown(to_jsonb(topic)), fault),
            'A topic is like "order.paid". In a subscription, * is one word and # any number.');
    END IF;
END $$;

-- What a publish finds a subscription under: its topic if that has no wildcard, or else its first
-- word and a dot, or a dot alone if that word is a wildcard.
CREATE OR REPLACE FUNCTION pgrondo._stem(topic text) RETURNS text LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE WHEN topic !~ '[*#]' THEN topic
                ELSE btrim(split_part(topic, '.', 1), '*#') || '.' END
$$;

-- The expression that a dot and a published topic must match, or null if the stem says all.
CREATE OR REPLACE FUNCTION pgrondo._topic_pattern(topic text) RETURNS text
LANGUAGE sql IMMUTABLE AS $$
    SELECT '^' || string_agg(CASE word
               WHEN '*' THEN '[.][^.]+'
               WHEN '#' THEN '(?:[.][^.]+)*'
               ELSE '[.]' || regexp_replace(word, E'[][\\\\^$|?+(){}]', E'\\\\\\&', 'g') END,
               '' ORDER BY n) || '$'
    FROM unnest(string_to_array(topic, '.')) WITH ORDINALITY w (word, n)
    WHERE topic ~ '[*#]'
$$;

CREATE OR REPLACE FUNCTION pgrondo._most_subscriptions() RETURNS int LANGUAGE sql IMMUTABLE AS $$
    SELECT 10000
$$;

-- Whether subscriptions of all these names would keep within the limit.
CREATE OR REPLACE FUNCTION pgrondo._has_room_for(names text[]) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT count(*) <= pgrondo._most_subscriptions()
            FROM (SELECT name FROM pgrondo.topic_subscriber UNION SELECT unnest(names)) together);
END $$;

-- has_room spares the count, for a caller that saves many and has counted once for all.
CREATE OR REPLACE FUNCTION pgrondo._subscribe(
    name text, topic text, kind text, queue text, options jsonb, has_room boolean
) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    most_subscriptions CONSTANT int := pgrondo._most_subscriptions();
    old pgrondo.topic_subscriber;
    wanted pgrondo.topic_subscriber;
BEGIN
    PERFORM pgrondo._check_name(name, 'subscription''s name'),
            pgrondo._check_topic(topic, wildcards => true), pgrondo._check_names(kind, queue);
    wanted.name := name;
    wanted.topic := topic;
    wanted.stem := pgrondo._stem(topic);
    wanted.pattern := pgrondo._topic_pattern(topic);
    wanted.kind := kind;
    wanted.queue := queue;
    wanted.options := pgrondo._lasting_options(options, 'a subscription');
    IF pgrondo._has_only(wanted.options, pgrondo._ordinary_options()) THEN
        wanted.ordinary := pgrondo._options(wanted.options);
    END IF;

    -- Every process declares its subscriptions as it starts, so that must neither write nor wait.
    SELECT * INTO old FROM pgrondo.topic_subscriber s WHERE s.name = wanted.name;
    IF old IS NOT DISTINCT FROM wanted THEN
        RETURN false;
    ELSIF NOT (FOUND OR has_room)
          AND (SELECT count(*) FROM pgrondo.topic_subscriber) >= most_subscriptions THEN
        PERFORM pgrondo._refuse(
            format('there are %s subscriptions already, which is the limit', most_subscriptions),
            'A subscription is for a kind of job. Put a customer or an order in the payload.');
    END IF;
    INSERT INTO pgrondo.topic_subscriber SELECT wanted.*
    ON CONFLICT ON CONSTRAINT topic_subscriber_pkey DO UPDATE SET
        topic = excluded.topic, stem = excluded.stem, pattern = excluded.pattern,
        kind = excluded.kind, queue = excluded.queue, options = excluded.options,
        ordinary = excluded.ordinary;
    RETURN true;
END $$;

CREATE OR REPLACE FUNCTION pgrondo.subscribe(
    name text, topic text, kind text, queue text DEFAULT 'default', options jsonb DEFAULT '{}'
) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    RETURN pgrondo._subscribe(name, topic, kind, queue, options, has_room => false);
END $$;

CREATE OR REPLACE FUNCTION pgrondo.unsubscribe(name text) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM pgrondo.declared_name d WHERE d.what = 'subscription' AND d.name = unsubscribe.name;
    DELETE FROM pgrondo.topic_subscriber s WHERE s.name = unsubscribe.name;
    RETURN FOUND;
END $$;

-- A subscriber's options with the publisher's on top, whose meta has the topic.
CREATE OR REPLACE FUNCTION pgrondo._published_options(own jsonb, given jsonb) RETURNS jsonb
LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN own ? 'meta'
        THEN own || given || jsonb_build_object('meta', (own -> 'meta') || (given -> 'meta'))
        ELSE own || given END
$$;

-- Enqueues the jobs of subscribers whose options, like the publisher's, are all ordinary. One
-- statement for them all costs a third of what the general way does.
CALL pgrondo._define($define$
CREATE OR REPLACE FUNCTION pgrondo._publish_ordinary(
    target smallint, subscribers pgrondo.topic_subscriber[], payload jsonb, given jsonb,
    OUT ids bigint[]
) LANGUAGE plpgsql AS $$
DECLARE
    at CONSTANT timestamptz := clock_timestamp();
    queues text[];
    queue_name text;
    rang boolean;
BEGIN
    IN SEGMENT target:
        WITH added AS (
            INSERT INTO pgrondo.job_N
            SELECT nextval('pgrondo.job_id'), at, s.queue, s.kind, payload,
                   pgrondo._published_options(s.ordinary, given)
            FROM unnest(subscribers) s
            RETURNING id, queue, options
        ), placed AS (
            INSERT INTO pgrondo.ready (
                first_id, block, mask, ready_at, lane, segment, queue, traits)
            SELECT id, pgrondo._block_of(id), pgrondo._bit(id), at, pgrondo._priority(options),
                   target, queue, pgrondo._traits(options)
            FROM added
        )
        -- From version 16 on, PostgreSQL sorts the rows of both aggregates for the DISTINCT.
        SELECT array_agg(id ORDER BY id), array_agg(DISTINCT queue) INTO ids, queues FROM added;
    END IN SEGMENT;
    FOREACH queue_name IN ARRAY queues LOOP
        rang := pgrondo._ring(queue_name);
    END LOOP;
END $$
$define$);

CREATE OR REPLACE FUNCTION pgrondo._publish_each(
    subscribers pgrondo.topic_subscriber[], payload jsonb, given jsonb
) RETURNS bigint[] LANGUAGE plpgsql AS $$
DECLARE
    -- A job has one time to start at and one way to count attempts, and the publisher's win.
    outranked CONSTANT text[] := ARRAY[
        CASE WHEN given ? 'run_at' THEN 'delay' ELSE '' END,
        CASE WHEN given ? 'max_attempts' THEN 'step_attempts' ELSE '' END];
BEGIN
    RETURN ARRAY(
        SELECT (pgrondo._enqueue_one(s.kind, payload, s.queue, pgrondo._options(
            pgrondo._published_options(s.options - outranked, given)))).id
        FROM unnest(subscribers) s);
END $$;

CREATE OR REPLACE FUNCTION pgrondo.publish(
    topic text, payload jsonb DEFAULT '{}', options jsonb DEFAULT '{}'
) RETURNS bigint[] LANGUAGE plpgsql AS $$
DECLARE
    subscribers pgrondo.topic_subscriber[];
    are_ordinary boolean;
    given jsonb := jsonb_build_object('meta', jsonb_build_object('topic', topic));
BEGIN
    IF pgrondo._is_topic(topic) IS NOT TRUE THEN
        PERFORM pgrondo._check_topic(topic, wildcards => false);
    END IF;
    -- Both are checked whether or not anyone has subscribed, so that a fault shows at once.
    IF options <> '{}' THEN
        options := pgrondo._options(options);
        given := pgrondo._published_options(options, given);
    END IF;
    IF pgrondo._is_small(pgrondo._bytes(payload)) IS NOT TRUE THEN
        payload := coalesce(payload, '{}');
        PERFORM pgrondo._check_size(payload, 'a payload');
    END IF;

    -- A session keeps only 32 compiled expressions, so most patterns are ruled out by their words.
    SELECT array_agg(s ORDER BY s.name), bool_and(s.ordinary IS NOT NULL)
    INTO subscribers, are_ordinary FROM pgrondo.topic_subscriber s
    WHERE s.stem = ANY (ARRAY[publish.topic, split_part(publish.topic, '.', 1) || '.', '.'])
      AND CASE WHEN s.pattern IS NULL THEN true
               WHEN string_to_array(s.topic, '.') <@ string_to_array(publish.topic || '.*.#', '.')
                   THEN '.' || publish.topic ~ s.pattern END;
    IF subscribers IS NULL THEN
        RETURN '{}';
    ELSIF are_ordinary AND pgrondo._has_only(given, pgrondo._ordinary_options())
          AND pgrondo._is_small(pgrondo._bytes(payload)) THEN
        RETURN pgrondo._publish_ordinary(pgrondo._open_segment(), subscribers, payload, given);
    END IF;
    RETURN pgrondo._publish_each(subscribers, payload, given);
END $$;
