-- Reading and writing the ring. See _define for IN SEGMENT.

DO $$
DECLARE
    part text;
BEGIN
    FOREACH part IN ARRAY ARRAY['job', 'attempt'] LOOP
        EXECUTE format('CREATE OR REPLACE VIEW pgrondo._all_%ss AS %s', part, (
            SELECT string_agg(format('SELECT * FROM pgrondo.%s_%s', part, n),
                              ' UNION ALL ' ORDER BY n)
            FROM generate_series(0, 16) n));
    END LOOP;
END $$;

-- The sequence has no value after a copy that left sequences behind.
CREATE OR REPLACE FUNCTION pgrondo._open_segment() RETURNS smallint LANGUAGE sql AS $$
    SELECT coalesce(pg_sequence_last_value('pgrondo.open_segment'), 1)::smallint
$$;

-- A retired segment may be locked for its prune at any moment, so our readers leave it alone.
CREATE OR REPLACE FUNCTION pgrondo._readable_segments() RETURNS SETOF smallint
LANGUAGE sql STABLE AS $$
    SELECT segment FROM pgrondo.segment WHERE state <> 'retired'
$$;

-- The readers are STABLE, so a statement that joins several of them sees one snapshot, and a job
-- that is carried meanwhile exactly once.
CALL pgrondo._define($define$
CREATE OR REPLACE FUNCTION pgrondo._job_rows(segment smallint, ids bigint[])
RETURNS SETOF pgrondo.job_0 LANGUAGE plpgsql STABLE AS $$
BEGIN
    IN SEGMENT segment:
        RETURN QUERY SELECT * FROM pgrondo.job_N WHERE id = ANY (ids);
    END IN SEGMENT;
END $$
$define$);

CALL pgrondo._define($define$
CREATE OR REPLACE FUNCTION pgrondo._attempt_rows(segment smallint, blocks bigint[])
RETURNS SETOF pgrondo.attempt_0 LANGUAGE plpgsql STABLE AS $$
BEGIN
    IN SEGMENT segment:
        RETURN QUERY SELECT * FROM pgrondo.attempt_N WHERE block = ANY (blocks);
    END IN SEGMENT;
END $$
$define$);

CALL pgrondo._define($define$
CREATE OR REPLACE FUNCTION pgrondo._id_range(
    segment smallint, OUT first_id bigint, OUT last_id bigint
) LANGUAGE plpgsql STABLE AS $$
BEGIN
    IN SEGMENT segment:
        SELECT (SELECT id FROM pgrondo.job_N ORDER BY id LIMIT 1),
               (SELECT id FROM pgrondo.job_N ORDER BY id DESC LIMIT 1)
        INTO first_id, last_id;
    END IN SEGMENT;
END $$
$define$);

CALL pgrondo._define($define$
CREATE OR REPLACE FUNCTION pgrondo._next_id(source smallint, above bigint) RETURNS bigint
LANGUAGE plpgsql STABLE AS $$
BEGIN
    IN SEGMENT source:
        RETURN (SELECT id FROM pgrondo.job_N WHERE id > above ORDER BY id LIMIT 1);
    END IN SEGMENT;
END $$
$define$);

-- Every writer draws its ids inside the INSERT, after it has locked the table. Prune relies on
-- that: whatever is written to a segment after it retired has an id above all that were there.
CALL pgrondo._define($define$
CREATE OR REPLACE FUNCTION pgrondo._insert_job(
    segment smallint, at timestamptz, queue text, kind text, args jsonb, options jsonb,
    OUT new_id bigint
) LANGUAGE plpgsql AS $$
BEGIN
    IN SEGMENT segment:
        INSERT INTO pgrondo.job_N VALUES (nextval('pgrondo.job_id'), at, queue, kind, args, options)
        RETURNING id INTO new_id;
    END IN SEGMENT;
END $$
$define$);

CALL pgrondo._define($define$
CREATE OR REPLACE FUNCTION pgrondo._insert_alike(
    segment smallint, at timestamptz, queue text, kind text, args jsonb[], options jsonb,
    OUT ids bigint[]
) LANGUAGE plpgsql AS $$
BEGIN
    IN SEGMENT segment:
        WITH added AS (
            INSERT INTO pgrondo.job_N
            SELECT nextval('pgrondo.job_id'), at, queue, kind, coalesce(a, '{}'), options
            FROM (SELECT unnest(args) AS a) given
            RETURNING id
        )
        SELECT array_agg(id) INTO ids FROM added;
    END IN SEGMENT;
END $$
$define$);

-- The one constructor of a job's row, which has no id until _insert_each writes it.
CREATE OR REPLACE FUNCTION pgrondo._new_row(
    at timestamptz, queue text, kind text, args jsonb, options jsonb
) RETURNS pgrondo.job_0 LANGUAGE sql IMMUTABLE AS $$
    SELECT ROW(NULL, at, queue, kind, args, options)::pgrondo.job_0
$$;

CALL pgrondo._define($define$
CREATE OR REPLACE FUNCTION pgrondo._insert_each(
    segment smallint, jobs pgrondo.job_0[], OUT ids bigint[]
) LANGUAGE plpgsql AS $$
BEGIN
    IN SEGMENT segment:
        WITH added AS (
            INSERT INTO pgrondo.job_N
            SELECT nextval('pgrondo.job_id'), j.enqueued_at, j.queue, j.kind, j.args, j.options
            FROM unnest(jobs) j
            RETURNING id
        )
        SELECT array_agg(id) INTO ids FROM added;
    END IN SEGMENT;
END $$
$define$);

-- Gives a job new args, and sets or, with a null, removes some options. The caller holds the job's
-- ticket, so a carry cannot move the row meanwhile.
CALL pgrondo._define($define$
CREATE OR REPLACE FUNCTION pgrondo._rewrite_job(
    segment smallint, job bigint, new_args jsonb, changes jsonb
) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    removed CONSTANT text[] := ARRAY(SELECT key FROM jsonb_each(changes) WHERE value = 'null');
BEGIN
    IN SEGMENT segment:
        UPDATE pgrondo.job_N
        SET args = new_args, options = coalesce(options || changes, changes) - removed
        WHERE id = job AND (args::text <> new_args::text OR options IS NULL
                            OR options <> (options || changes) - removed);
    END IN SEGMENT;
END $$
$define$);

-- A ticket whose why is 'results' has completed, and its result holds those of its jobs, by id.
-- Each job then gets a row of its own.
CALL pgrondo._define($define$
CREATE OR REPLACE FUNCTION pgrondo._insert_attempts(
    target smallint, tickets pgrondo.ticket[], at timestamptz
) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IN SEGMENT target:
        INSERT INTO pgrondo.attempt_N (
            block, mask, started_at, ended_at, retry_at, worker, attempt, final,
            outcome, error, result)
        SELECT block, coalesce(pgrondo._bit(id), mask), started_at, at, retry_at, worker, attempt,
               final, outcome, error,
               CASE WHEN id IS NULL THEN result ELSE result -> id::text END
        FROM (
            SELECT t.*,
                   CASE WHEN t.outcome IN ('failed', 'snoozed') THEN t.ready_at END AS retry_at,
                   t.outcome IN ('completed', 'cancelled', 'dead', 'discarded') AS final,
                   unnest(CASE t.why WHEN 'results' THEN pgrondo._id_array(t.block, t.mask)
                                     ELSE ARRAY[NULL::bigint] END) AS id
            FROM unnest(tickets) t WHERE t.segment = target) each;
    END IN SEGMENT;
END $$
$define$);

-- Turns the final rows of these jobs into ordinary history. A row may be shared, so the caller
-- holds either the upkeep lock or, for a dead job, whose row is its own, the ticket.
CALL pgrondo._define($define$
CREATE OR REPLACE FUNCTION pgrondo._reopen(t pgrondo.ticket) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IN SEGMENT t.segment:
        WITH old AS (
            DELETE FROM pgrondo.attempt_N
            WHERE block = t.block AND pgrondo._overlap(mask, t.mask) AND final RETURNING *
        )
        INSERT INTO pgrondo.attempt_N
        SELECT block, half.mask, started_at, ended_at, retry_at, worker, attempt, half.final,
               outcome, error, result
        FROM old, LATERAL (
            VALUES (old.mask & t.mask, false), (pgrondo._minus(old.mask, t.mask), true)
        ) half (mask, final)
        WHERE half.mask <> 0;
    END IN SEGMENT;
END $$
$define$);
