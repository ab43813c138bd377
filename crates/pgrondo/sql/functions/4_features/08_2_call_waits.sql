-- Calls, from the side of the engine: noticing that a call's jobs have ended, and cancelling them.
--
-- A call has an edge for each block of its jobs. Its caller, once parked, walks down those edges to
-- the first live job, and makes sure that the end of that job will leave a recheck. Jobs mostly end
-- in the order of their ids, so the walk usually stops where it stood, and a gather is linear.
--
-- A job that the call enqueued has the trait caller from its first moment, so its end reads nothing
-- and races with nothing. Any other, such as the twin of a unique job, one that was retried or one
-- whose caller was moved, is adopted: the walk marks its ticket, under the lock that its end needs.

-- The expression is that of the index: the primary key could otherwise be chosen, and read whole.
CREATE OR REPLACE FUNCTION pgrondo._calls_of(of_block bigint, of_mask bigint)
RETURNS SETOF pgrondo.call_edge LANGUAGE sql STABLE AS $$
    SELECT * FROM pgrondo.call_edge
    WHERE block + 0 = of_block AND pgrondo._overlap(mask, of_mask) OFFSET 0
$$;

-- How many edges each stage of one claim reads.
CREATE OR REPLACE FUNCTION pgrondo._call_budget() RETURNS int LANGUAGE sql IMMUTABLE AS $$
    SELECT 500
$$;

-- Walks down a call's edges to a live job, and saves its place. The caller's ticket must be locked.
-- live_job is null if there is none, or if the budget ran out first; has_ended tells which.
-- will_tell says that the end of a job in that block is certain to leave a recheck for this caller,
-- and in its present queue.
CREATE OR REPLACE FUNCTION pgrondo._seek_called_job(
    caller bigint, its_queue text, of_name text, INOUT budget int,
    OUT has_ended boolean, OUT live_job bigint, OUT will_tell boolean
) LANGUAGE plpgsql AS $$
DECLARE
    began_at CONSTANT bigint :=
        (SELECT last_live_block FROM pgrondo.job_call WHERE id = caller AND name = of_name);
    tells_caller CONSTANT jsonb := jsonb_build_array(caller, its_queue);
    reached bigint := began_at;
    link record;
BEGIN
    LOOP
        SELECT e.block, t.live, t.will_tell INTO link FROM (
            SELECT block, mask FROM pgrondo.call_edge
            WHERE id = caller AND name = of_name AND block <= reached ORDER BY block DESC LIMIT 1
        ) e, LATERAL (
            SELECT bit_or(t.mask) & e.mask AS live,
                   coalesce(bool_or(t.traits -> 'caller' = tells_caller), false) AS will_tell
            FROM pgrondo._tickets(e.block, e.block) t
            WHERE t.place <> 'dead' AND pgrondo._overlap(t.mask, e.mask)) t;
        has_ended := NOT FOUND;
        EXIT WHEN has_ended;
        live_job := pgrondo._last_id(link.block, link.live);
        will_tell := link.will_tell;
        reached := link.block - (live_job IS NULL)::int;
        budget := budget - 1;
        EXIT WHEN live_job IS NOT NULL OR budget <= 0;
    END LOOP;
    IF reached < began_at THEN
        UPDATE pgrondo.job_call SET last_live_block = reached WHERE id = caller AND name = of_name;
    END IF;
END $$;

-- Returns false if the job's ticket is locked or gone: it may be ending without having seen the
-- call. The mark differs by transaction, so the row is always rewritten. A handler at REPEATABLE
-- READ, whose snapshot is older, then fails to complete instead of missing the mark.
CREATE OR REPLACE FUNCTION pgrondo._adopt(job bigint) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    mark CONSTANT jsonb := jsonb_build_object('adopted', pg_current_xact_id()::text);
    t pgrondo.ticket :=
        (pgrondo._try_lock_tickets(ARRAY[job], '{ready, running, timer, blocked}'))[1];
BEGIN
    IF t.block IS NOT NULL AND (t.traits @> mark) IS NOT TRUE THEN
        t.traits := pgrondo._with(t.traits, mark);
        PERFORM pgrondo._rewrite(t);
    END IF;
    RETURN t.block IS NOT NULL;
END $$;

-- For a parked job whose ticket is locked. verdict is 'ended' if one of these calls has ended,
-- 'waits' if each has a job whose end will leave a recheck, and else 'unfinished' or 'locked'.
CREATE OR REPLACE FUNCTION pgrondo._review_calls(
    caller bigint, its_queue text, names jsonb, INOUT budget int, OUT verdict text
) LANGUAGE plpgsql AS $$
DECLARE
    name text;
    sought record;
    -- Only edges that a walk has left behind count against this. The others would be read again
    -- after each pause, and a job with many calls would never get to its last.
    allowance int := greatest(budget, 2);
BEGIN
    verdict := 'waits';
    FOR name IN SELECT jsonb_array_elements_text(names) LOOP
        sought := pgrondo._seek_called_job(caller, its_queue, name, allowance);
        budget := budget - (allowance - sought.budget);
        IF sought.live_job IS NULL THEN
            verdict := CASE WHEN sought.has_ended THEN 'ended' ELSE 'unfinished' END;
            RETURN;
        END IF;
        allowance := sought.budget + 1;
        CONTINUE WHEN sought.will_tell;
        IF NOT pgrondo._adopt(sought.live_job) THEN
            verdict := 'locked';
        END IF;
    END LOOP;
END $$;

-- For jobs that have ended, and that have called others or were called. An adopted job may have any
-- number of callers, and a caller any number of jobs, so both are left to rechecks:
--
--     adopted  [block, mask, caller]   look at the callers of these jobs, above this one
--     orphans  [caller, name, block]   cancel the jobs of this caller's edges, from this one on
CREATE OR REPLACE FUNCTION pgrondo._end_calls(tickets pgrondo.ticket[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pgrondo._recheck_id(caller ->> 1, 'signal', (caller -> 0)::bigint)
    FROM (SELECT DISTINCT traits -> 'caller' AS caller FROM unnest(tickets)
          WHERE traits ? 'caller' AND outcome <> 'discarded') callers;
    PERFORM pgrondo._recheck_entries(queue, kind, array_agg(entry)) FROM (
        SELECT queue, 'adopted', jsonb_build_array(block, mask, 0) FROM unnest(tickets)
        WHERE traits ? 'adopted' AND outcome <> 'discarded'
        UNION ALL
        SELECT t.queue, 'orphans', jsonb_build_array(j.id, '', 0)
        FROM unnest(tickets) t, pgrondo._ids(t.block, t.mask) j
        WHERE t.traits ? 'calling' AND t.outcome = 'cancelled'
    ) told (queue, kind, entry) GROUP BY queue, kind;
END $$;

-- A caller that is not parked now leaves a recheck of its own when it is.
CREATE OR REPLACE FUNCTION pgrondo._recheck_adopted(q text, entries jsonb[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    budget int := pgrondo._call_budget();
    entry jsonb;
    page record;
    untouched jsonb[] := '{}';
    unfinished jsonb[] := '{}';
BEGIN
    FOREACH entry IN ARRAY entries LOOP
        IF budget <= 0 THEN
            untouched := untouched || entry;
            CONTINUE;
        END IF;
        SELECT count(*) AS edges, max(id) AS last_caller,
               array_agg(DISTINCT id) FILTER (WHERE pgrondo._overlap(mask, (entry -> 1)::bigint))
                   AS callers
        INTO page FROM (
            SELECT id, mask FROM pgrondo.call_edge
            WHERE (block + 0, id) > ((entry -> 0)::bigint, (entry -> 2)::bigint)
              AND block + 0 <= (entry -> 0)::bigint
            ORDER BY block + 0, id LIMIT budget) e;
        IF page.edges = budget THEN
            -- A caller has an edge for each call, and the next page skips the rest of this one's.
            page.callers := page.callers || page.last_caller;
            unfinished := ARRAY[jsonb_set(entry, '{2}', to_jsonb(page.last_caller))];
        END IF;
        PERFORM pgrondo._recheck_id(t.queue, 'signal', t.id)
        FROM (SELECT * FROM pgrondo.timer WHERE id = ANY (page.callers) OFFSET 0) t
        WHERE t.traits ? 'calls';
        budget := budget - greatest(page.edges::int, 1);
    END LOOP;
    PERFORM pgrondo._recheck_entries(q, 'adopted', untouched || unfinished);
END $$;

-- The live jobs that follow this edge's caller when it is cancelled. A unique job that another live
-- job has called too is still wanted.
CREATE OR REPLACE FUNCTION pgrondo._orphans(link pgrondo.call_edge) RETURNS SETOF bigint
LANGUAGE sql STABLE AS $$
    SELECT j.id
    FROM pgrondo._tickets(link.block, link.block) t,
         pgrondo._ids(t.block, nullif(t.mask & link.attached, 0)) j
    WHERE t.place <> 'dead' AND CASE WHEN t.traits ? 'unique' THEN NOT EXISTS (
        SELECT FROM pgrondo._calls_of(link.block, pgrondo._bit(j.id)) other,
                    pgrondo._ticket_of(other.id) its
        WHERE its.place <> 'dead') ELSE true END
$$;

-- A budget is counted in jobs. A caller that has been retried meanwhile keeps those that are left.
CREATE OR REPLACE FUNCTION pgrondo._cancel_orphans(q text, entries jsonb[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    edge_cost CONSTANT int := 4;
    budget int := 1000;
    entry jsonb;
    caller bigint;
    link pgrondo.call_edge;
    ids bigint[];
    reason text;
    untouched jsonb[] := '{}';
    unfinished jsonb[] := '{}';
BEGIN
    FOREACH entry IN ARRAY entries LOOP
        IF budget <= 0 THEN
            untouched := untouched || entry;
            CONTINUE;
        END IF;
        caller := (entry -> 0)::bigint;
        CONTINUE WHEN EXISTS (SELECT FROM pgrondo._ticket_of(caller));
        link.name := entry ->> 1;
        link.block := (entry -> 2)::bigint - 1;
        ids := '{}';
        LOOP
            SELECT * INTO link FROM pgrondo.call_edge e
            WHERE (e.id, e.name, e.block) > (caller, link.name, link.block) AND e.id <= caller
            ORDER BY e.id, e.name, e.block LIMIT 1;
            EXIT WHEN NOT FOUND;
            IF budget <= cardinality(ids) THEN
                unfinished := ARRAY[jsonb_build_array(caller, link.name, link.block)];
                EXIT;
            END IF;
            ids := ids || ARRAY(SELECT * FROM pgrondo._orphans(link));
            budget := budget - edge_cost;
        END LOOP;
        CONTINUE WHEN ids = '{}';
        budget := budget - cardinality(ids);
        reason := format('its caller, job %s, was cancelled', caller);
        PERFORM pgrondo._cancel_later((pgrondo._try_cancel(ids, reason)).missed, reason);
    END LOOP;
    PERFORM pgrondo._recheck_entries(q, 'orphans', untouched || unfinished);
END $$;
