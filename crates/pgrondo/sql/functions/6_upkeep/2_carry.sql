-- Sealing the open segment, and emptying an expired one of the jobs that must outlive it.
--
-- Everything here runs under the upkeep lock, and seldom, so it names its tables with format().

CREATE OR REPLACE FUNCTION pgrondo._seal(retention interval) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    at CONSTANT timestamptz := clock_timestamp();
    floor CONSTANT bigint := least(10000, 10 * date_part('epoch', retention));
    open_now CONSTANT smallint := (SELECT segment FROM pgrondo.segment WHERE state = 'open');
    bounds CONSTANT record := pgrondo._id_range(open_now);
    age CONSTANT interval := (SELECT at - enqueued_at FROM pgrondo._job_rows(open_now, ARRAY[bounds.first_id]));
    next_open smallint;
BEGIN
    -- The hint is not transactional: a crash, a rollback or a copy can leave it behind.
    IF pg_sequence_last_value('pgrondo.open_segment') IS DISTINCT FROM open_now THEN
        PERFORM setval('pgrondo.open_segment', open_now);
    END IF;
    -- So a producer may have written to a free segment.
    UPDATE pgrondo.segment SET state = 'sealed', opened_at = at, sealed_at = at
    WHERE CASE state WHEN 'free' THEN pgrondo._next_id(segment, 0) IS NOT NULL END;

    IF (age >= retention / 2 OR (age >= retention / 8 AND bounds.last_id - bounds.first_id >= floor)) IS NOT TRUE THEN
        RETURN false;
    END IF;
    SELECT segment INTO next_open FROM pgrondo.segment WHERE state = 'free' ORDER BY segment < open_now, segment LIMIT 1;
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    UPDATE pgrondo.segment SET state = 'sealed', sealed_at = at WHERE segment = open_now;
    UPDATE pgrondo.segment SET state = 'open', opened_at = at WHERE segment = next_open;
    PERFORM setval('pgrondo.open_segment', next_open);
    RETURN true;
END $$;

-- Those of a block's jobs that a live or dead job runs after.
CREATE OR REPLACE FUNCTION pgrondo._needed_parents(of_block bigint, of_mask bigint) RETURNS bigint LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT coalesce(bit_or(e.mask), 0) & of_mask FROM pgrondo._edges_to(of_block, of_mask) e WHERE EXISTS (SELECT FROM pgrondo._ticket_of(e.id)));
END $$;

-- The jobs of a segment, in the blocks low to high, that must stay: live or dead ones, those that ended
-- after the cutoff, and parents that are still needed. One snapshot, so a job that ends meanwhile is among them.
CALL pgrondo._define($define$
CREATE OR REPLACE FUNCTION pgrondo._stragglers(source smallint, low bigint, high bigint, cutoff timestamptz)
RETURNS TABLE (block bigint, mask bigint, live boolean) LANGUAGE plpgsql STABLE AS $$
DECLARE
    has_children CONSTANT boolean := EXISTS (SELECT FROM pgrondo.edge e WHERE e.block + 0 BETWEEN low AND high);
BEGIN
    RETURN QUERY SELECT t.block, t.mask, true FROM pgrondo._tickets(low, high) t WHERE t.segment = source;
    IN SEGMENT source:
        RETURN QUERY SELECT * FROM (
            SELECT a.block, CASE WHEN a.ended_at > cutoff THEN a.mask ELSE pgrondo._needed_parents(a.block, a.mask) END AS kept, false
            FROM pgrondo.attempt_N a
            WHERE a.block BETWEEN low AND high AND a.final AND a.outcome <> 'dead' AND (a.ended_at > cutoff OR has_children) OFFSET 0
        ) ended WHERE kept <> 0;
    END IN SEGMENT;
END $$
$define$);

-- Takes the rows of these jobs out of a segment: to the overflow segment if keep, else for good. An
-- attempt row that they share with other jobs is split.
CREATE OR REPLACE FUNCTION pgrondo._remove_rows(source smallint, ids bigint[], keep boolean) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    names text[];
    counts bigint[];
BEGIN
    EXECUTE format($jobs$
        WITH removed AS (DELETE FROM pgrondo.job_%s WHERE id = ANY ($1) RETURNING *),
             kept AS (INSERT INTO pgrondo.job_0 SELECT * FROM removed WHERE $2)
        SELECT array_agg(queue), array_agg(1::bigint) FROM removed WHERE NOT $2 AND id > (SELECT counted_through FROM pgrondo.upkeep)
    $jobs$, source) INTO names, counts USING ids, keep;
    PERFORM pgrondo._add_enqueued(names, counts);
    EXECUTE format($attempts$
        WITH removed AS (
            DELETE FROM pgrondo.attempt_%1$s WHERE block = ANY ($1) AND mask & ($2 -> block::text)::bigint <> 0
            RETURNING *, ($2 -> block::text)::bigint AS bits
        ), kept AS (
            INSERT INTO pgrondo.attempt_0
            SELECT block, mask & bits, started_at, ended_at, retry_at, worker, attempt, final, outcome, error, result FROM removed WHERE $3
        )
        INSERT INTO pgrondo.attempt_%1$s
        SELECT block, mask & ~bits, started_at, ended_at, retry_at, worker, attempt, final, outcome, error, result FROM removed WHERE mask & ~bits <> 0
    $attempts$, source) USING ARRAY(SELECT block FROM pgrondo._masks(ids)), pgrondo._mask_index(ids), keep;
END $$;

-- Carries one bounded part of the stragglers from a block on, and returns the block to go on from.
CREATE OR REPLACE FUNCTION pgrondo._carry(source smallint, from_block bigint, cutoff timestamptz) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    low CONSTANT bigint := pgrondo._next_id(source, from_block * 64 - 1) >> 6;
    high bigint := low + 511;
    live_ids bigint[];
    ids bigint[];
    t pgrondo.ticket;
BEGIN
    IF low IS NULL THEN
        RETURN NULL;
    END IF;
    WITH sized AS MATERIALIZED (
        SELECT *, sum(pgrondo._count(mask)) OVER (ORDER BY block) AS running_total FROM pgrondo._stragglers(source, low, high, cutoff)
    )
    SELECT ARRAY(SELECT j.id FROM sized s, pgrondo._ids(s.block, s.mask) j WHERE s.running_total <= 2000 AND s.live),
           ARRAY(SELECT j.id FROM sized s, pgrondo._ids(s.block, s.mask) j WHERE s.running_total <= 2000 AND NOT s.live),
           coalesce((SELECT min(block) - 1 FROM sized WHERE running_total > 2000), high)
    INTO live_ids, ids, high;

    -- A ticket's lock keeps its jobs from writing to the old segment. One that is locked stays for the next round.
    FOREACH t IN ARRAY pgrondo._try_lock_tickets(live_ids, '{ready, running, timer, blocked, dead}') LOOP
        t.segment := 0;
        PERFORM pgrondo._rewrite(t);
        ids := ids || ARRAY(SELECT id FROM pgrondo._ids(t.block, t.mask));
    END LOOP;
    IF cardinality(ids) > 0 THEN
        PERFORM pgrondo._remove_rows(source, ids, true);
    END IF;
    RETURN high + 1;
END $$;

-- One step for a sealed segment whose retention has passed: carry on, wait, or retire it.
CREATE OR REPLACE FUNCTION pgrondo._empty(s pgrondo.segment, retention interval) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    at CONSTANT timestamptz := clock_timestamp();
    writing text[];
    bounds record;
    staying bigint;
    rows_in_all bigint;
BEGIN
    IF s.carry_from IS NOT NULL THEN
        UPDATE pgrondo.segment SET carry_from = pgrondo._carry(s.segment, s.carry_from, at - retention) WHERE segment = s.segment;
        RETURN;
    END IF;
    -- Writers first: what one of them commits afterwards, the count below would miss.
    writing := pgrondo._writers(('pgrondo.job_' || s.segment)::regclass);
    bounds := pgrondo._id_range(s.segment);
    SELECT coalesce(sum(pgrondo._count(mask)), 0) INTO staying FROM pgrondo._stragglers(s.segment, bounds.first_id >> 6, bounds.last_id >> 6, at - retention);
    rows_in_all := bounds.last_id - bounds.first_id + 1;

    IF staying = 0 AND cardinality(writing) = 0 THEN
        UPDATE pgrondo.segment SET state = 'retired', retired_at = at, retired_by = pg_current_xact_id(), older_readers = NULL, tries = 0,
            first_id = bounds.first_id, last_id = bounds.last_id, bytes = pgrondo._segment_bytes(segment)
        WHERE segment = s.segment;
    ELSIF staying = 0 THEN
        PERFORM pgrondo._note_blocked(s.segment, 'blocked', pgrondo._lock_holder(s.segment));
    ELSIF staying <= greatest(1000, rows_in_all / 20) OR (SELECT count(*) FROM pgrondo.segment WHERE state = 'free') < 2 THEN
        -- A second round, for tickets that were locked, waits a little.
        UPDATE pgrondo.segment SET carry_from = 0, tries = tries + 1, next_try_at = at + least(tries, 5) * least(retention / 16, interval '1 second')
        WHERE segment = s.segment;
    ELSE
        -- Mostly live: waiting is cheaper than copying. It looks less often the longer that lasts.
        UPDATE pgrondo.segment SET next_try_at = at + greatest(retention / 16, (at - sealed_at - retention) / 4) WHERE segment = s.segment;
    END IF;
END $$;
