-- Finding jobs in a large history, a bounded piece at a time.
--
-- A search walks down the ids in chunks of 1,024. It jumps over the chunks whose summary rules them out
-- and over the ids that are not in the wanted state, and stops when the page is full or its time is up.

CREATE OR REPLACE FUNCTION pgrondo._filter(filter jsonb) RETURNS pgrondo.job_filter LANGUAGE plpgsql AS $$
DECLARE
    f pgrondo.job_filter;
BEGIN
    filter := pgrondo._given(filter, '{queue, kind, key, state, batch, since, until, error, search, cause, ids, before, limit}', 'filter');
    f := ROW(pgrondo._text(filter -> 'queue', 'queue'), pgrondo._text(filter -> 'kind', 'kind'), filter ->> 'key',
        CASE WHEN filter ? 'cause' THEN coalesce(filter ->> 'state', 'dead') ELSE filter ->> 'state' END,
        pgrondo._integer(filter -> 'batch', 'batch', 1),
        pgrondo._timestamp(filter -> 'since', 'since'), pgrondo._timestamp(filter -> 'until', 'until'),
        lower(filter ->> 'error'), lower(filter ->> 'search'), pgrondo._text(filter -> 'cause', 'cause'),
        pgrondo._id_list(filter -> 'ids', 'ids'), pgrondo._integer(filter -> 'before', 'before', 1),
        coalesce(pgrondo._integer(filter -> 'limit', 'limit', 1, 1000), 50));
    IF f.state IS NOT NULL THEN
        PERFORM pgrondo._check_choice(f.state, '{scheduled, blocked, ready, running, retrying, completed, cancelled, dead}', 'state');
    END IF;
    RETURN f;
END $$;

CREATE OR REPLACE FUNCTION pgrondo._contains(haystack text, lowered_needle text) RETURNS boolean LANGUAGE sql IMMUTABLE AS $$
    SELECT strpos(lower(haystack COLLATE "default"), lowered_needle COLLATE "default") > 0
$$;

CALL pgrondo._define($define$
CREATE OR REPLACE FUNCTION pgrondo._last_ended(source smallint, of_outcome text, high bigint) RETURNS bigint LANGUAGE plpgsql STABLE AS $$
BEGIN
    IN SEGMENT source:
        IF of_outcome = 'cancelled' THEN
            RETURN (SELECT block FROM pgrondo.attempt_N WHERE outcome = 'cancelled' AND block <= high >> 6 ORDER BY block DESC LIMIT 1) * 64 + 63;
        END IF;
        RETURN (SELECT block FROM pgrondo.attempt_N WHERE block <= high >> 6 ORDER BY block DESC LIMIT 1) * 64 + 63;
    END IN SEGMENT;
END $$
$define$);

CALL pgrondo._define($define$
CREATE OR REPLACE FUNCTION pgrondo._matching_rows(source smallint, f pgrondo.job_filter, low bigint, high bigint)
RETURNS SETOF bigint LANGUAGE plpgsql STABLE AS $$
BEGIN
    IN SEGMENT source:
        RETURN QUERY SELECT j.id FROM pgrondo.job_N j
        WHERE j.id BETWEEN low AND high AND (f.queue IS NULL OR j.queue = f.queue) AND (f.kind IS NULL OR j.kind = f.kind)
          AND (f.key IS NULL OR j.options ->> 'key' = f.key) AND (f.batch IS NULL OR (j.options -> 'batch')::bigint = f.batch)
          AND (f.since IS NULL OR j.enqueued_at >= f.since) AND (f.until IS NULL OR j.enqueued_at < f.until)
          AND (f.ids IS NULL OR j.id = ANY (f.ids))
          AND (f.error IS NULL OR j.id IN (
              SELECT x.id FROM pgrondo.attempt_N a, pgrondo._ids(a.block, a.mask) x
              WHERE a.block BETWEEN low >> 6 AND high >> 6 AND pgrondo._contains(a.error, f.error)))
          AND (f.search IS NULL OR pgrondo._contains(concat(j.kind, E'\n', j.options ->> 'key', E'\n', j.args), f.search) OR j.id IN (
              SELECT x.id FROM pgrondo.attempt_N a, pgrondo._ids(a.block, a.mask) x
              WHERE a.block BETWEEN low >> 6 AND high >> 6 AND pgrondo._contains(a.error, f.search)));
    END IN SEGMENT;
END $$
$define$);

-- No job above the id returned, and up to high, matches. Null if none does.
CREATE OR REPLACE FUNCTION pgrondo._skip_to(f pgrondo.job_filter, segments smallint[], counted bigint, high bigint)
RETURNS bigint LANGUAGE plpgsql STABLE AS $$
DECLARE
    bounds bigint[] := ARRAY[high];
BEGIN
    IF high <= counted THEN
        bounds := bounds || (
            SELECT chunk * 1024 + 1023 FROM pgrondo.summary
            WHERE chunk <= high >> 10 AND (f.queue IS NULL OR f.queue = ANY (queues)) AND (f.kind IS NULL OR f.kind = ANY (kinds))
              AND (f.since IS NULL OR last_at >= f.since) AND (f.until IS NULL OR first_at < f.until)
            ORDER BY chunk DESC LIMIT 1);
    END IF;
    IF f.ids IS NOT NULL THEN
        bounds := bounds || (SELECT max(id) FROM unnest(f.ids) id WHERE id <= high);
    END IF;
    IF f.batch IS NOT NULL THEN
        bounds := bounds || (SELECT block * 64 + 63 FROM pgrondo.batch_member WHERE batch = f.batch AND block <= high >> 6 ORDER BY block DESC LIMIT 1);
    END IF;
    IF f.state IS NOT NULL THEN
        bounds := bounds || CASE f.state
            WHEN 'ready' THEN (SELECT block * 64 + 63 FROM pgrondo.ready WHERE block <= high >> 6 ORDER BY block DESC LIMIT 1)
            WHEN 'running' THEN (SELECT block * 64 + 63 FROM pgrondo.running WHERE block <= high >> 6 ORDER BY block DESC LIMIT 1)
            WHEN 'scheduled' THEN (SELECT id FROM pgrondo.timer WHERE id <= high ORDER BY id DESC LIMIT 1)
            WHEN 'retrying' THEN (SELECT id FROM pgrondo.timer WHERE why = 'retry' AND id <= high ORDER BY id DESC LIMIT 1)
            WHEN 'blocked' THEN greatest((SELECT id FROM pgrondo.blocked WHERE id <= high ORDER BY id DESC LIMIT 1),
                                         (SELECT id FROM pgrondo.timer WHERE why = 'signal' AND id <= high ORDER BY id DESC LIMIT 1))
            WHEN 'dead' THEN (SELECT id FROM pgrondo.dead WHERE id <= high AND (f.cause IS NULL OR cause = f.cause) ORDER BY id DESC LIMIT 1)
            ELSE (SELECT max(pgrondo._last_ended(s, f.state, high)) FROM unnest(segments) s) END;
    END IF;
    RETURN (SELECT CASE WHEN count(b) = count(*) THEN min(b) END FROM unnest(bounds) b);
END $$;

-- The jobs from low to high that are in the filter's state.
CREATE OR REPLACE FUNCTION pgrondo._in_state(f pgrondo.job_filter, segments smallint[], low bigint, high bigint)
RETURNS SETOF bigint LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF f.state = 'dead' THEN
        RETURN QUERY SELECT id FROM pgrondo.dead WHERE id BETWEEN low AND high AND (f.cause IS NULL OR cause = f.cause)
            AND (f.error IS NULL OR pgrondo._contains(error, f.error));
    ELSIF f.state IN ('completed', 'cancelled') THEN
        RETURN QUERY SELECT j.id
        FROM unnest(segments) s, pgrondo._attempt_rows(s, ARRAY(SELECT generate_series(low >> 6, high >> 6))) a, pgrondo._ids(a.block, a.mask) j
        WHERE a.final AND a.outcome = f.state;
    ELSE
        RETURN QUERY SELECT j.id FROM pgrondo._tickets(low >> 6, high >> 6) t, pgrondo._ids(t.block, t.mask) j
        WHERE f.state = CASE WHEN t.place <> 'timer' THEN t.place WHEN t.why = 'retry' THEN 'retrying' WHEN t.why = 'signal' THEN 'blocked' ELSE t.why END;
    END IF;
END $$;

-- Up to size matching ids, highest first, and the id below which to go on.
CREATE OR REPLACE FUNCTION pgrondo._search(f pgrondo.job_filter, size int, OUT ids bigint[], OUT next bigint) LANGUAGE plpgsql STABLE AS $$
DECLARE
    deadline CONSTANT timestamptz := clock_timestamp() + interval '100 milliseconds';
    counted CONSTANT bigint := (SELECT counted_through FROM pgrondo.upkeep);
    ranges int8range[];
    segments smallint[];
    near smallint[];
    high bigint := coalesce(f.before - 1, 9223372036854775806);
    low bigint;
    hits bigint[];
BEGIN
    ids := '{}';
    SELECT array_agg(s), array_agg(int8range(r.first_id, r.last_id, '[]')) INTO segments, ranges
    FROM pgrondo._readable_segments() s, pgrondo._id_range(s) r WHERE r.first_id IS NOT NULL;
    LOOP
        high := (SELECT max(least(upper(r) - 1, high)) FROM unnest(ranges) r WHERE lower(r) <= high);
        high := CASE WHEN high IS NOT NULL THEN pgrondo._skip_to(f, segments, counted, high) END;
        EXIT WHEN high IS NULL;
        low := high & ~1023;
        near := ARRAY(SELECT s FROM unnest(segments, ranges) x (s, r) WHERE r && int8range(low, high, '[]'));
        hits := ARRAY(SELECT id FROM unnest(near) s, pgrondo._matching_rows(s, f, low, high) id ORDER BY id DESC);
        IF f.state IS NOT NULL AND cardinality(hits) > 0 THEN
            hits := ARRAY(SELECT unnest(hits) INTERSECT SELECT pgrondo._in_state(f, near, low, high) ORDER BY 1 DESC);
        END IF;
        ids := ids || hits;
        IF cardinality(ids) > size THEN
            ids := ids[:size];
            next := ids[size];
            EXIT;
        END IF;
        high := low - 1;
        IF high > 0 AND clock_timestamp() > deadline THEN
            next := low;
            EXIT;
        END IF;
    END LOOP;
    -- The rollback gives up the locks on the segments.
    RAISE SQLSTATE 'PR000';
EXCEPTION WHEN SQLSTATE 'PR000' THEN
    RETURN;
END $$;

CREATE OR REPLACE FUNCTION pgrondo._abridged(j pgrondo.jobs) RETURNS jsonb LANGUAGE plpgsql STABLE AS $$
DECLARE
    -- Stored values may be compressed, so only their text tells their size.
    large CONSTANT text[] := ARRAY(
        SELECT name FROM (VALUES ('args', j.args), ('result', j.result), ('checkpoint', j.checkpoint)) v (name, value)
        WHERE CASE WHEN pg_column_size(value) > 65536 THEN true ELSE octet_length(value::text) > 65536 END);
BEGIN
    j.args := CASE WHEN 'args' <> ALL (large) THEN j.args END;
    j.result := CASE WHEN 'result' <> ALL (large) THEN j.result END;
    j.checkpoint := CASE WHEN 'checkpoint' <> ALL (large) THEN j.checkpoint END;
    RETURN to_jsonb(j) || CASE WHEN large = '{}' THEN '{}' ELSE '{"abridged": true}' END::jsonb;
END $$;

CREATE OR REPLACE FUNCTION pgrondo.list_jobs(filter jsonb DEFAULT '{}') RETURNS jsonb LANGUAGE plpgsql STABLE AS $$
DECLARE
    f CONSTANT pgrondo.job_filter := pgrondo._filter(filter);
    page CONSTANT record := pgrondo._search(f, f.page_size);
BEGIN
    RETURN jsonb_build_object('jobs', ARRAY(SELECT pgrondo._abridged(j) FROM pgrondo._look_up(page.ids) j ORDER BY j.id DESC), 'next', page.next);
END $$;

CREATE OR REPLACE FUNCTION pgrondo.dead_causes(filter jsonb DEFAULT '{}') RETURNS TABLE (
    cause text, queue text, kind text, jobs bigint, first_at timestamptz, last_at timestamptz, example_id bigint, example_error text
) LANGUAGE plpgsql STABLE AS $$
DECLARE
    f CONSTANT pgrondo.job_filter := pgrondo._filter(filter);
BEGIN
    RETURN QUERY
    SELECT g.*, (SELECT d.error FROM pgrondo.dead d WHERE d.id = g.example) FROM (
        SELECT d.cause, d.queue, d.kind, count(*), min(d.died_at), max(d.died_at), max(d.id) AS example FROM pgrondo.dead d
        WHERE (f.queue IS NULL OR d.queue = f.queue) AND (f.kind IS NULL OR d.kind = f.kind) AND (f.cause IS NULL OR d.cause = f.cause)
          AND (f.key IS NULL OR d.traits ->> 'key' = f.key) AND (f.batch IS NULL OR (d.traits -> 'batch')::bigint = f.batch)
          AND (f.error IS NULL OR pgrondo._contains(d.error, f.error)) AND (f.ids IS NULL OR d.id = ANY (f.ids))
          AND (num_nonnulls(f.since, f.until, f.search) = 0 OR EXISTS (SELECT FROM pgrondo._matching_rows(d.segment, f, d.id, d.id)))
        GROUP BY 1, 2, 3 ORDER BY 4 DESC, 6 DESC LIMIT 1000) g;
END $$;
