-- Finishing: the workers' reports of how their jobs ended.

CREATE OR REPLACE FUNCTION pgrondo.finish(leases bigint[], ids bigint[], outcomes jsonb[] DEFAULT NULL)
RETURNS TABLE (id bigint, status text) LANGUAGE plpgsql AS $$
DECLARE
    held record;
    t pgrondo.ticket;
    one pgrondo.ticket;
    judged pgrondo.ticket[] := '{}';
    emptied tid[] := '{}';
    done int := 0;
    i bigint;
BEGIN
    IF cardinality(leases) IS DISTINCT FROM cardinality(ids) OR cardinality(outcomes) <> cardinality(ids) THEN
        PERFORM pgrondo._refuse('finish needs leases, ids and outcomes of the same length');
    END IF;
    IF outcomes IS NOT NULL THEN
        -- They are read by position, and a slice starts at 1 whatever bounds the driver sent.
        ids := ids[:];
        outcomes := outcomes[:];
    END IF;
    -- A locked ticket is skipped, or one handler's transaction would hold up the whole batch.
    FOR held IN
        SELECT r.ticket, asked.mask, asked.reports FROM (
            SELECT a.lease, a.id >> 6 AS block, bit_or(pgrondo._bit(a.id)) AS mask,
                   array_agg(a.n) FILTER (WHERE a.outcome <> 'null') AS reports
            FROM unnest(leases, ids, outcomes) WITH ORDINALITY a (lease, id, outcome, n) GROUP BY 1, 2
        ) asked, LATERAL (
            SELECT pgrondo._ticket(block, mask, queue, priority, segment, attempt, traits, ready_at, NULL, 'running', ctid,
                                   lease, worker, started_at) AS ticket
            FROM pgrondo.running r WHERE r.lease = asked.lease AND r.block = asked.block AND r.mask & asked.mask <> 0
            FOR UPDATE SKIP LOCKED
        ) r
    LOOP
        t := held.ticket;
        IF t.mask & ~held.mask = 0 THEN
            emptied := emptied || t.address;
        ELSE
            t := pgrondo._remove(t, held.mask);
        END IF;
        done := done + pgrondo._count(t.mask);
        IF held.reports IS NOT NULL THEN
            FOREACH i IN ARRAY held.reports LOOP
                CONTINUE WHEN t.mask & pgrondo._bit(ids[i]) = 0;
                one := t;
                one.mask := pgrondo._bit(ids[i]);
                t.mask := t.mask & ~one.mask;
                judged := judged || pgrondo._judge(one, outcomes[i]);
            END LOOP;
        END IF;
        IF t.mask <> 0 THEN
            t.outcome := 'completed';
            t.attempt := t.attempt + 1;
            judged := judged || t;
        END IF;
    END LOOP;
    IF cardinality(emptied) > 0 THEN
        DELETE FROM pgrondo.running WHERE ctid = ANY (emptied);
    END IF;
    IF done > 0 THEN
        PERFORM pgrondo._settle(judged);
    END IF;

    -- A new snapshot: a cancel may have moved a job to a ticket that the first one could not see.
    IF done < cardinality(ids) THEN
        RETURN QUERY
        SELECT missed.id, CASE WHEN pgrondo._holds(missed.lease, missed.id) THEN 'locked' ELSE 'stale' END
        FROM (SELECT a.lease, a.id FROM unnest(leases, ids) a (lease, id)
              EXCEPT SELECT j.lease, x.id FROM unnest(judged) j, pgrondo._ids(j.block, j.mask) x) missed;
    END IF;
END $$;

-- What is locked just now is left to rescue, which takes a lease that its worker no longer lists.
CREATE OR REPLACE FUNCTION pgrondo.release(lease bigint) RETURNS int LANGUAGE plpgsql AS $$
BEGIN
    RETURN pgrondo._take_back(ARRAY(SELECT ctid FROM pgrondo.running r WHERE r.lease = release.lease FOR UPDATE SKIP LOCKED),
                              '{"outcome": "released"}');
END $$;

CREATE OR REPLACE FUNCTION pgrondo.isolate(lease bigint, id bigint) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    t pgrondo.ticket := pgrondo._lock_leased(lease, id);
BEGIN
    IF t.mask <> pgrondo._bit(id) THEN
        PERFORM pgrondo._split(t, pgrondo._bit(id), NULL);
    END IF;
    RETURN t.block IS NOT NULL;
END $$;

CREATE OR REPLACE FUNCTION pgrondo.complete(lease bigint, id bigint, result jsonb DEFAULT NULL) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    t pgrondo.ticket := pgrondo._require_lease(lease, id);
BEGIN
    IF t.mask <> pgrondo._bit(id) THEN
        PERFORM pgrondo._refuse(format('job %s shares its ticket with other jobs, which this transaction would hold up', id),
            'Call isolate, and commit that, before the transaction begins.');
    END IF;
    PERFORM pgrondo._check_size(result, 'a result');
    PERFORM pgrondo._settle(ARRAY[pgrondo._judge(pgrondo._remove(t, t.mask), jsonb_build_object('outcome', 'completed', 'result', result))]);
END $$;
