-- Finishing: the workers' reports of how their jobs ended.

-- The usual report is a success with a small result or none. It needs no judging, and its job stays
-- on the ticket that it shares.
CREATE OR REPLACE FUNCTION pgrondo._is_unusual(report jsonb) RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT report IS NOT NULL AND report <> 'null' AND (
        report ->> 'outcome' = 'completed' AND pgrondo._is_small(pg_column_size(report))
    ) IS NOT TRUE
$$;

CREATE OR REPLACE FUNCTION pgrondo._result_of(results jsonb, job bigint) RETURNS jsonb
LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    RETURN CASE WHEN results ? job::text THEN jsonb_build_object(job, results -> job::text) END;
END $$;

-- Judges each job of a ticket in hand. The report of ids[i] is reports[positions[i]].
CREATE OR REPLACE FUNCTION pgrondo._judge_each(
    t pgrondo.ticket, ids bigint[], positions bigint[], reports jsonb[]
) RETURNS pgrondo.ticket[] LANGUAGE plpgsql AS $$
DECLARE
    bits bigint := t.mask;
    judged pgrondo.ticket[] := '{}';
    job bigint;
BEGIN
    WHILE bits <> 0 LOOP
        job := pgrondo._first_id(t.block, bits);
        t.mask := pgrondo._bit(job);
        bits := pgrondo._minus(bits, t.mask);
        judged := judged || pgrondo._judge(t, reports[positions[array_position(ids, job)]]);
    END LOOP;
    RETURN judged;
END $$;

-- Takes these jobs off their running tickets, and returns them with their outcomes. A locked ticket
-- is skipped, or one handler's transaction would hold up the whole batch.
CREATE OR REPLACE FUNCTION pgrondo._take_finished(
    leases bigint[], ids bigint[], outcomes jsonb[], OUT judged pgrondo.ticket[], OUT jobs int
) LANGUAGE plpgsql AS $$
DECLARE
    held record;
    t pgrondo.ticket;
    emptied tid[] := '{}';
    succeeded bigint;
BEGIN
    judged := '{}';
    jobs := 0;
    FOR held IN
        SELECT r.ticket, asked.mask, asked.unusual,
               -- A ticket of one job takes only its own result along, not those of its block.
               CASE WHEN asked.results IS NULL OR pgrondo._count(r.mask) > 1 THEN asked.results
                    ELSE pgrondo._result_of(asked.results, pgrondo._first_id(asked.block, r.mask))
               END AS results,
               CASE WHEN pgrondo._overlap(r.mask, asked.unusual) THEN asked.ids END AS ids,
               CASE WHEN pgrondo._overlap(r.mask, asked.unusual) THEN asked.positions END
                   AS positions
        FROM (
            SELECT lease, pgrondo._block_of(id) AS block, bit_or(pgrondo._bit(id)) AS mask,
                   jsonb_object_agg(id, report -> 'result')
                       FILTER (WHERE NOT is_unusual AND report -> 'result' <> 'null') AS results,
                   bit_or(pgrondo._bit(id)) FILTER (WHERE is_unusual) AS unusual,
                   array_agg(id) FILTER (WHERE is_unusual) AS ids,
                   array_agg(n) FILTER (WHERE is_unusual) AS positions
            FROM (SELECT *, pgrondo._is_unusual(report) AS is_unusual
                  FROM unnest(leases, ids, outcomes) WITH ORDINALITY given (lease, id, report, n)
                  OFFSET 0) given
            GROUP BY 1, 2
        ) asked, LATERAL (
            SELECT pgrondo._in_hand(r, ctid) AS ticket, mask FROM pgrondo.running r
            WHERE r.lease = asked.lease AND r.block = asked.block
              AND pgrondo._overlap(r.mask, asked.mask)
            FOR UPDATE SKIP LOCKED
        ) r
    LOOP
        t := held.ticket;
        IF pgrondo._minus(t.mask, held.mask) = 0 THEN
            emptied := emptied || t.address;
        ELSE
            t := pgrondo._remove(t, held.mask);
        END IF;
        jobs := jobs + pgrondo._count(t.mask);
        IF pgrondo._overlap(t.mask, held.unusual) THEN
            succeeded := pgrondo._minus(t.mask, held.unusual);
            t.mask := t.mask & held.unusual;
            judged := judged || pgrondo._judge_each(t, held.ids, held.positions, outcomes);
            CONTINUE WHEN succeeded = 0;
            t.mask := succeeded;
        END IF;
        t.outcome := 'completed';
        t.attempt := t.attempt + 1;
        IF held.results IS NOT NULL THEN
            t.why := 'results';
            t.result := held.results;
        END IF;
        judged := judged || t;
    END LOOP;
    IF cardinality(emptied) > 0 THEN
        DELETE FROM pgrondo.running WHERE ctid = ANY (emptied);
    END IF;
END $$;

CREATE OR REPLACE FUNCTION pgrondo.finish(
    leases bigint[], ids bigint[], outcomes jsonb[] DEFAULT NULL
) RETURNS TABLE (id bigint, status text) LANGUAGE plpgsql AS $$
DECLARE
    took record;
BEGIN
    IF cardinality(leases) IS DISTINCT FROM cardinality(ids)
       OR cardinality(outcomes) <> cardinality(ids) THEN
        PERFORM pgrondo._refuse('finish needs leases, ids and outcomes of the same length');
    END IF;
    -- They are read by position, and a slice starts at 1 whatever bounds the driver sent.
    IF array_lower(outcomes, 1) <> 1 THEN
        outcomes := outcomes[:];
    END IF;
    took := pgrondo._take_finished(leases, ids, outcomes);
    IF took.jobs > 0 THEN
        PERFORM pgrondo._settle(took.judged);
    END IF;

    -- This needs a new snapshot: a cancel may have moved a job to a ticket that the first missed.
    IF took.jobs < cardinality(ids) THEN
        RETURN QUERY
        SELECT missed.id,
               CASE WHEN pgrondo._holds(missed.lease, missed.id) THEN 'locked' ELSE 'stale' END
        FROM (SELECT a.lease, a.id FROM unnest(leases, ids) a (lease, id)
              EXCEPT
              SELECT j.lease, x.id FROM unnest(took.judged) j, pgrondo._ids(j.block, j.mask) x
        ) missed;
    END IF;
END $$;

-- What is locked just now is left to rescue, which takes a lease that its worker no longer lists.
CREATE OR REPLACE FUNCTION pgrondo.release(lease bigint) RETURNS int LANGUAGE plpgsql AS $$
BEGIN
    RETURN pgrondo._take_back(
        ARRAY(SELECT ctid FROM pgrondo.running r WHERE r.lease = release.lease
              FOR UPDATE SKIP LOCKED),
        '{"outcome": "released"}');
END $$;

CREATE OR REPLACE FUNCTION pgrondo.isolate(lease bigint, id bigint) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    t pgrondo.ticket := pgrondo._lock_leased(lease, id);
BEGIN
    IF t.mask <> pgrondo._bit(id) THEN
        PERFORM pgrondo._split(t, pgrondo._bit(id), NULL);
    END IF;
    RETURN t.block IS NOT NULL;
END $$;

CREATE OR REPLACE FUNCTION pgrondo.complete(lease bigint, id bigint, result jsonb DEFAULT NULL)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    t pgrondo.ticket := pgrondo._require_lease(lease, id);
BEGIN
    IF t.mask <> pgrondo._bit(id) THEN
        PERFORM pgrondo._refuse(
            format('job %s shares its ticket with other jobs, which this transaction would hold up',
                   id),
            'Call isolate, and commit that, before the transaction begins.');
    END IF;
    PERFORM pgrondo._check_size(result, 'a result');
    PERFORM pgrondo._settle(ARRAY[pgrondo._judge(
        pgrondo._remove(t, t.mask), jsonb_build_object('outcome', 'completed', 'result', result))]);
END $$;
