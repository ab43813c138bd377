-- Finding jobs in a large history, a bounded piece at a time.
--
-- A search walks down the ids in chunks of 1,024. It jumps over the chunks whose summary rules them
-- out and over the ids that are not in the wanted state, and stops when the page is full or its
-- time is up.

-- The table summary has a row for each chunk.
CREATE OR REPLACE FUNCTION pgrondo._chunk_of(id bigint) RETURNS bigint LANGUAGE sql IMMUTABLE AS $$
    SELECT id >> 10
$$;

CREATE OR REPLACE FUNCTION pgrondo._chunk_start(chunk bigint) RETURNS bigint
LANGUAGE sql IMMUTABLE AS $$
    SELECT chunk * 1024
$$;

CREATE OR REPLACE FUNCTION pgrondo._chunk_end(chunk bigint) RETURNS bigint
LANGUAGE sql IMMUTABLE AS $$
    SELECT chunk * 1024 + 1023
$$;

-- Nobody knows how JSON is spaced and quoted, so between the words of a search any run of spaces,
-- quotes, colons and commas stands for any other. phrase is the pattern for that, or null for a
-- single word. word is the longest, which rules most jobs out more cheaply.
CREATE OR REPLACE FUNCTION pgrondo._read_search(search text, OUT word text, OUT phrase text)
LANGUAGE plpgsql IMMUTABLE STRICT AS $$
DECLARE
    gap CONSTANT text := '[[:space:]":,]+';
    in_word CONSTANT text := '[^[:space:]":,]';
    words text[];
BEGIN
    word := lower(coalesce(nullif(btrim(search, E' \t\r\n'), ''), search));
    IF length(word) > 1000 THEN
        RETURN;
    END IF;
    words := regexp_split_to_array(word, format('(?<=%s)%s(?=%1$s)', in_word, gap));
    IF cardinality(words) > 1 THEN
        SELECT string_agg(regexp_replace(w, E'[][\\\\^$.|?*+(){}]', E'\\\\\\&', 'g'), gap
                          ORDER BY nth),
               (array_agg(w ORDER BY length(w) DESC, nth DESC))[1]
        INTO phrase, word FROM unnest(words) WITH ORDINALITY given (w, nth);
    END IF;
END $$;

CREATE OR REPLACE FUNCTION pgrondo._read_filter(filter jsonb) RETURNS pgrondo.job_search
LANGUAGE plpgsql AS $$
DECLARE
    default_page CONSTANT int := 50;
    largest_page CONSTANT int := 1000;
    f pgrondo.job_search;
BEGIN
    filter := pgrondo._given(filter, '{queue, kind, key, unique_key, state, batch, since, until,
        error, search, cause, failed, ids, before, limit}', 'filter');
    f.queue := pgrondo._text(filter -> 'queue', 'queue');
    f.kind := pgrondo._text(filter -> 'kind', 'kind');
    f.key := filter ->> 'key';
    f.unique_key := pgrondo._option('unique_key', filter -> 'unique_key') #>> '{}';
    f.state := coalesce(filter ->> 'state', CASE WHEN filter ? 'cause' THEN 'dead' END);
    f.batch := pgrondo._integer(filter -> 'batch', 'batch', 1);
    f.since := pgrondo._timestamp(filter -> 'since', 'since');
    f.until := pgrondo._timestamp(filter -> 'until', 'until');
    f.error := lower(filter ->> 'error');
    SELECT word, phrase INTO f.search, f.phrase FROM pgrondo._read_search(filter ->> 'search');
    f.failed := pgrondo._boolean(filter -> 'failed', 'failed');
    f.cause := pgrondo._text(filter -> 'cause', 'cause');
    f.ids := pgrondo._id_list(filter -> 'ids', 'ids');
    f.before := pgrondo._integer(filter -> 'before', 'before', 1);
    f.page_size := coalesce(pgrondo._integer(filter -> 'limit', 'limit', 1, largest_page),
                            default_page);
    IF f.state IS NOT NULL THEN
        PERFORM pgrondo._check_choice(
            f.state, '{scheduled, blocked, ready, running, retrying, completed, cancelled, dead}',
            'state');
    END IF;
    -- Only a dead job has a cause.
    IF f.cause IS NOT NULL AND f.state <> 'dead' THEN
        f.ids := '{}';
    END IF;
    RETURN f;
END $$;

CREATE OR REPLACE FUNCTION pgrondo._contains(haystack text, lowered_needle text) RETURNS boolean
LANGUAGE sql IMMUTABLE AS $$
    SELECT strpos(lower(haystack COLLATE "default"), lowered_needle COLLATE "default") > 0
$$;

CREATE OR REPLACE FUNCTION pgrondo._has_phrase(haystack text, phrase text) RETURNS boolean
LANGUAGE sql IMMUTABLE AS $$
    SELECT phrase IS NULL OR lower(haystack COLLATE "default") ~ (phrase COLLATE "default")
$$;

-- No job of this segment above the id returned, and up to high, has ended with this outcome. Only
-- cancellations have an index of their own.
CALL pgrondo._define($define$
CREATE OR REPLACE FUNCTION pgrondo._last_ended(source smallint, of_outcome text, high bigint)
RETURNS bigint LANGUAGE plpgsql STABLE AS $$
BEGIN
    IN SEGMENT source:
        IF of_outcome = 'cancelled' THEN
            RETURN (SELECT pgrondo._block_end(block) FROM pgrondo.attempt_N
                    WHERE outcome = 'cancelled' AND block <= pgrondo._block_of(high)
                    ORDER BY block DESC LIMIT 1);
        END IF;
        RETURN (SELECT pgrondo._block_end(block) FROM pgrondo.attempt_N
                WHERE block <= pgrondo._block_of(high) ORDER BY block DESC LIMIT 1);
    END IN SEGMENT;
END $$
$define$);

-- The jobs from low to high that match all of the filter but its state.
CALL pgrondo._define($define$
CREATE OR REPLACE FUNCTION pgrondo._matching_rows(
    source smallint, f pgrondo.job_search, low bigint, high bigint
) RETURNS SETOF bigint LANGUAGE plpgsql STABLE AS $$
DECLARE
    low_block CONSTANT bigint := pgrondo._block_of(low);
    high_block CONSTANT bigint := pgrondo._block_of(high);
BEGIN
    IN SEGMENT source:
        RETURN QUERY SELECT j.id FROM pgrondo.job_N j
        WHERE j.id BETWEEN low AND high
          AND (f.queue IS NULL OR j.queue = f.queue)
          AND (f.kind IS NULL OR j.kind = f.kind)
          AND (f.key IS NULL OR j.options ->> 'key' = f.key)
          AND (f.unique_key IS NULL OR j.options ->> 'unique_key' = f.unique_key)
          AND (f.batch IS NULL OR (j.options -> 'batch')::bigint = f.batch)
          AND (f.since IS NULL OR j.enqueued_at >= f.since)
          AND (f.until IS NULL OR j.enqueued_at < f.until)
          AND (f.ids IS NULL OR j.id IN (SELECT unnest(f.ids)))
          AND (f.error IS NULL OR j.id IN (
              SELECT x.id FROM pgrondo.attempt_N a, pgrondo._ids(a.block, a.mask) x
              WHERE a.block BETWEEN low_block AND high_block
                AND pgrondo._contains(a.error, f.error)))
          AND (f.failed IS NULL OR f.failed = (j.id IN (
              SELECT x.id FROM pgrondo.attempt_N a, pgrondo._ids(a.block, a.mask) x
              WHERE a.block BETWEEN low_block AND high_block
                AND a.outcome IN ('failed', 'crashed', 'dead'))))
          AND (f.search IS NULL
              OR CASE WHEN pgrondo._contains(
                          concat(j.kind, E'\n', j.options ->> 'key', E'\n', j.args), f.search)
                      THEN pgrondo._has_phrase(
                          concat(j.kind, E'\n', j.options ->> 'key', E'\n', j.args), f.phrase) END
              OR j.id IN (
                  SELECT x.id FROM pgrondo.attempt_N a, pgrondo._ids(a.block, a.mask) x
                  WHERE a.block BETWEEN low_block AND high_block
                    AND pgrondo._contains(a.error, f.search)
                    AND pgrondo._has_phrase(a.error, f.phrase)));
    END IN SEGMENT;
END $$
$define$);

-- No job above the id returned, and up to high, is in the filter's state. Null if none is.
CREATE OR REPLACE FUNCTION pgrondo._last_in_state(
    f pgrondo.job_search, segments smallint[], high bigint
) RETURNS bigint LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN CASE f.state
        WHEN 'ready' THEN (
            SELECT pgrondo._block_end(block) FROM pgrondo.ready
            WHERE block <= pgrondo._block_of(high) ORDER BY block DESC LIMIT 1)
        WHEN 'running' THEN (
            SELECT pgrondo._block_end(block) FROM pgrondo.running
            WHERE block <= pgrondo._block_of(high) ORDER BY block DESC LIMIT 1)
        WHEN 'scheduled' THEN (
            SELECT id FROM pgrondo.timer WHERE id <= high ORDER BY id DESC LIMIT 1)
        WHEN 'retrying' THEN (
            SELECT id FROM pgrondo.timer WHERE why = 'retry' AND id <= high
            ORDER BY id DESC LIMIT 1)
        WHEN 'blocked' THEN greatest(
            (SELECT id FROM pgrondo.blocked WHERE id <= high ORDER BY id DESC LIMIT 1),
            (SELECT id FROM pgrondo.timer WHERE why = 'signal' AND id <= high
             ORDER BY id DESC LIMIT 1))
        WHEN 'dead' THEN (
            SELECT id FROM pgrondo.dead WHERE id <= high AND (f.cause IS NULL OR cause = f.cause)
            ORDER BY id DESC LIMIT 1)
        ELSE (SELECT max(pgrondo._last_ended(s, f.state, high)) FROM unnest(segments) s) END;
END $$;

-- No job above the id returned, and up to high, matches. Null if none does. The jobs up to counted
-- have summaries.
CREATE OR REPLACE FUNCTION pgrondo._skip_to(
    f pgrondo.job_search, segments smallint[], counted bigint, high bigint
) RETURNS bigint LANGUAGE plpgsql STABLE AS $$
DECLARE
    bounds bigint[] := ARRAY[high];
BEGIN
    IF high <= counted THEN
        bounds := bounds || (
            SELECT pgrondo._chunk_end(chunk) FROM pgrondo.summary
            WHERE chunk <= pgrondo._chunk_of(high)
              AND (f.queue IS NULL OR f.queue = ANY (queues))
              AND (f.kind IS NULL OR f.kind = ANY (kinds))
              AND (f.since IS NULL OR last_at >= f.since)
              AND (f.until IS NULL OR first_at < f.until)
            ORDER BY chunk DESC LIMIT 1);
    END IF;
    IF f.ids IS NOT NULL THEN
        bounds := bounds || (SELECT max(id) FROM unnest(f.ids) id WHERE id <= high);
    END IF;
    IF f.batch IS NOT NULL THEN
        bounds := bounds || (
            SELECT pgrondo._block_end(block) FROM pgrondo.batch_member
            WHERE batch = f.batch AND block <= pgrondo._block_of(high) ORDER BY block DESC LIMIT 1);
    END IF;
    IF f.state IS NOT NULL THEN
        bounds := bounds || pgrondo._last_in_state(f, segments, high);
    END IF;
    RETURN (SELECT CASE WHEN count(b) = count(*) THEN min(b) END FROM unnest(bounds) b);
END $$;

-- The jobs in the filter's state, of the blocks that hold low to high.
CREATE OR REPLACE FUNCTION pgrondo._in_state(
    f pgrondo.job_search, segments smallint[], low bigint, high bigint
) RETURNS SETOF bigint LANGUAGE plpgsql STABLE AS $$
DECLARE
    low_block CONSTANT bigint := pgrondo._block_of(low);
    high_block CONSTANT bigint := pgrondo._block_of(high);
BEGIN
    IF f.state = 'dead' THEN
        RETURN QUERY SELECT id FROM pgrondo.dead
        WHERE id BETWEEN low AND high AND (f.cause IS NULL OR cause = f.cause)
          AND (f.error IS NULL OR pgrondo._contains(error, f.error));
    ELSIF f.state IN ('completed', 'cancelled') THEN
        RETURN QUERY SELECT j.id
        FROM unnest(segments) s,
             pgrondo._attempt_rows(s, ARRAY(SELECT generate_series(low_block, high_block))) a,
             pgrondo._ids(a.block, a.mask) j
        WHERE a.final AND a.outcome = f.state;
    ELSE
        RETURN QUERY SELECT j.id
        FROM pgrondo._tickets(low_block, high_block) t, pgrondo._ids(t.block, t.mask) j
        WHERE f.state = CASE WHEN t.place <> 'timer' THEN t.place
                             WHEN t.why = 'retry' THEN 'retrying'
                             WHEN t.why = 'signal' THEN 'blocked' ELSE t.why END;
    END IF;
END $$;

-- The jobs from low to high that match, highest first.
CREATE OR REPLACE FUNCTION pgrondo._matches(
    f pgrondo.job_search, segments smallint[], low bigint, high bigint, OUT hits bigint[]
) LANGUAGE plpgsql STABLE AS $$
BEGIN
    hits := ARRAY(SELECT id FROM unnest(segments) s, pgrondo._matching_rows(s, f, low, high) id
                  ORDER BY id DESC);
    IF f.state IS NOT NULL AND cardinality(hits) > 0 THEN
        hits := ARRAY(SELECT unnest(hits) INTERSECT SELECT pgrondo._in_state(f, segments, low, high)
                      ORDER BY 1 DESC);
    END IF;
END $$;

-- Up to size matching ids, highest first and none below lowest. next is the id below which to go
-- on, or null if there is no more.
CREATE OR REPLACE FUNCTION pgrondo._find_jobs(
    f pgrondo.job_search, size int, lowest bigint DEFAULT 1, OUT ids bigint[], OUT next bigint
) LANGUAGE plpgsql STABLE AS $$
DECLARE
    deadline CONSTANT timestamptz := clock_timestamp() + interval '100 milliseconds';
    counted CONSTANT bigint := (SELECT counted_through FROM pgrondo.upkeep);
    ranges int8range[];
    segments smallint[];
    near smallint[];
    high bigint := coalesce(f.before, pgrondo._highest()) - 1;
    low bigint;
BEGIN
    ids := '{}';
    SELECT array_agg(s), array_agg(int8range(r.first_id, r.last_id, '[]')) INTO segments, ranges
    FROM pgrondo._readable_segments() s, pgrondo._id_range(s) r WHERE r.first_id IS NOT NULL;
    LOOP
        high := (SELECT max(least(upper(r) - 1, high)) FROM unnest(ranges) r
                 WHERE lower(r) <= high);
        high := CASE WHEN high >= lowest THEN pgrondo._skip_to(f, segments, counted, high) END;
        EXIT WHEN (high >= lowest) IS NOT TRUE;
        low := greatest(pgrondo._chunk_start(pgrondo._chunk_of(high)), lowest);
        near := ARRAY(SELECT s FROM unnest(segments, ranges) x (s, r)
                      WHERE r && int8range(low, high, '[]'));
        ids := ids || pgrondo._matches(f, near, low, high);
        IF cardinality(ids) > size THEN
            ids := ids[:size];
            next := ids[size];
            EXIT;
        ELSIF low > lowest AND clock_timestamp() > deadline THEN
            next := low;
            EXIT;
        END IF;
        high := low - 1;
    END LOOP;
    -- The rollback gives up the locks on the segments, which would block their prune.
    RAISE SQLSTATE 'PR000';
EXCEPTION WHEN SQLSTATE 'PR000' THEN
    RETURN;
END $$;

-- A discarded job's state is still dead.
CREATE OR REPLACE FUNCTION pgrondo._is_discarded(j pgrondo.jobs) RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT j.state IS NOT DISTINCT FROM 'dead'
       AND NOT EXISTS (SELECT FROM pgrondo.dead d WHERE d.id = j.id)
$$;

CREATE OR REPLACE FUNCTION pgrondo._abridged(j pgrondo.jobs) RETURNS jsonb
LANGUAGE plpgsql STABLE AS $$
DECLARE
    most_bytes CONSTANT int := 64 * 1024;
    -- Stored values may be compressed, so only their text shows that they are small.
    large CONSTANT text[] := ARRAY(
        SELECT name
        FROM (VALUES ('args', j.args), ('result', j.result), ('checkpoint', j.checkpoint))
            v (name, value)
        WHERE CASE WHEN pg_column_size(value) > most_bytes THEN true
                   ELSE octet_length(value::text) > most_bytes END);
BEGIN
    j.args := CASE WHEN 'args' <> ALL (large) THEN j.args END;
    j.result := CASE WHEN 'result' <> ALL (large) THEN j.result END;
    j.checkpoint := CASE WHEN 'checkpoint' <> ALL (large) THEN j.checkpoint END;
    RETURN to_jsonb(j) || jsonb_strip_nulls(jsonb_build_object(
        'abridged', nullif(large <> '{}', false),
        'discarded', nullif(pgrondo._is_discarded(j), false)));
END $$;

CREATE OR REPLACE FUNCTION pgrondo.list_jobs(filter jsonb DEFAULT '{}') RETURNS jsonb
LANGUAGE plpgsql STABLE AS $$
DECLARE
    f CONSTANT pgrondo.job_search := pgrondo._read_filter(filter);
    page CONSTANT record := pgrondo._find_jobs(f, f.page_size);
BEGIN
    RETURN jsonb_build_object(
        'jobs', ARRAY(SELECT pgrondo._abridged(j) FROM pgrondo._look_up(page.ids) j
                      ORDER BY j.id DESC),
        'next', page.next);
END $$;

CREATE OR REPLACE FUNCTION pgrondo.dead_causes(filter jsonb DEFAULT '{}') RETURNS TABLE (
    cause text, queue text, kind text, jobs bigint, first_at timestamptz, last_at timestamptz,
    example_id bigint, example_error text
) LANGUAGE plpgsql STABLE AS $$
DECLARE
    most_groups CONSTANT int := 1000;
    f CONSTANT pgrondo.job_search := pgrondo._read_filter(filter);
BEGIN
    RETURN QUERY
    SELECT g.*, (SELECT d.error FROM pgrondo.dead d WHERE d.id = g.example) FROM (
        SELECT d.cause, d.queue, d.kind, count(*), min(d.died_at), max(d.died_at),
               max(d.id) AS example
        FROM pgrondo.dead d
        WHERE coalesce(f.state, 'dead') = 'dead' AND f.failed IS NOT FALSE
          AND (f.before IS NULL OR d.id < f.before)
          AND (f.queue IS NULL OR d.queue = f.queue)
          AND (f.kind IS NULL OR d.kind = f.kind)
          AND (f.cause IS NULL OR d.cause = f.cause)
          AND (f.key IS NULL OR d.traits ->> 'key' = f.key)
          AND (f.batch IS NULL OR (d.traits -> 'batch')::bigint = f.batch)
          AND (f.error IS NULL OR pgrondo._contains(d.error, f.error))
          AND (f.ids IS NULL OR d.id = ANY (f.ids))
          AND (num_nonnulls(f.since, f.until, f.search, f.unique_key) = 0
               OR EXISTS (SELECT FROM pgrondo._matching_rows(d.segment, f, d.id, d.id)))
        GROUP BY d.cause, d.queue, d.kind
        ORDER BY count(*) DESC, max(d.died_at) DESC LIMIT most_groups) g;
END $$;
