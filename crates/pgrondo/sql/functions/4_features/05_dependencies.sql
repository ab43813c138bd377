-- Dependencies.
--
-- A finishing parent cannot see an uncommitted child. So a child waits in blocked, with its edges and a
-- recheck. The claim that serves the recheck locks each parent's ticket and marks it watched, or finds
-- that the parent has ended. A watched job that ends leaves a recheck for its children. Either way the
-- later of the two sees the earlier.
--
-- A recheck lists [child, blocks]: the blocks of parents to inspect; null for all, empty for none.

-- Those of these jobs that have ended, with how. A dead job's outcome is 'dead' until it is discarded.
CREATE OR REPLACE FUNCTION pgrondo._endings(blocks bigint[]) RETURNS SETOF pgrondo.attempt_0 LANGUAGE sql STABLE AS $$
    SELECT a.* FROM pgrondo._readable_segments() s, pgrondo._attempt_rows(s, blocks) a WHERE a.final
$$;

-- For each block of these jobs: which are live or dead, which completed, and which ended otherwise.
CREATE OR REPLACE FUNCTION pgrondo._standing(blocks bigint[], masks bigint[])
RETURNS TABLE (block bigint, mask bigint, live bigint, completed bigint, failed bigint) LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN QUERY
    WITH asked AS MATERIALIZED (
        SELECT a.block, a.mask, a.mask & pgrondo._live_mask(a.block, true) AS live FROM unnest(blocks, masks) a (block, mask)
    ), gone AS (SELECT array_agg(a.block) AS blocks FROM asked a WHERE a.live <> a.mask)
    SELECT x.block, bit_or(x.mask), bit_or(x.live), bit_or(x.mask) & ~bit_or(x.live) & bit_or(x.completed),
           bit_or(x.mask) & ~bit_or(x.live) & bit_or(x.failed)
    FROM (
        SELECT a.block, a.mask, a.live, 0::bigint AS completed, 0::bigint AS failed FROM asked a
        UNION ALL
        SELECT e.block, 0, 0, CASE e.outcome WHEN 'completed' THEN e.mask ELSE 0 END, CASE e.outcome WHEN 'completed' THEN 0 ELSE e.mask END
        FROM gone, pgrondo._endings(gone.blocks) e WHERE gone.blocks IS NOT NULL
    ) x GROUP BY x.block;
END $$;

CREATE OR REPLACE FUNCTION pgrondo._wait_for_parents(tickets pgrondo.ticket[], parents bigint[], ring boolean)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    children CONSTANT bigint[] := ARRAY(SELECT j.id FROM unnest(tickets) t, pgrondo._ids(t.block, t.mask) j);
    q CONSTANT text := tickets[1].queue;
    blocks bigint[];
    masks bigint[];
    dones bigint[];
    unknown bigint;
    held pgrondo.ticket;
BEGIN
    SELECT array_agg(block), array_agg(mask) INTO blocks, masks FROM pgrondo._masks(parents);
    -- The rollback gives up the locks on the segments, which would last as long as the caller's transaction.
    BEGIN
        SELECT array_agg(block), array_agg(mask), array_agg(completed),
               min(pgrondo._first_id(block, nullif(mask & ~(live | completed | failed), 0)))
        INTO blocks, masks, dones, unknown FROM pgrondo._standing(blocks, masks);
        RAISE SQLSTATE 'PR000';
    EXCEPTION WHEN SQLSTATE 'PR000' THEN
    END;
    IF unknown IS NOT NULL THEN
        PERFORM pgrondo._refuse(format('after names job %s, which is unknown', unknown),
            'A parent must be committed or in this transaction, and not older than the retention.');
    END IF;

    INSERT INTO pgrondo.edge SELECT child, e.block, e.mask, e.done, q FROM unnest(children) child, unnest(blocks, masks, dones) e (block, mask, done);
    FOR i IN 1..cardinality(tickets) LOOP
        held := tickets[i];
        held.why := 'parents';
        tickets[i] := held;
    END LOOP;
    PERFORM pgrondo._block(tickets);
    PERFORM pgrondo._recheck(q, jsonb_build_object('children', jsonb_agg(jsonb_build_array(child, NULL))), 5 * count(*), ring)
    FROM unnest(children) WITH ORDINALITY c (child, n) GROUP BY n / 200 ORDER BY n / 200;
END $$;

-- The expression is that of the index: the primary key could otherwise be chosen, and read whole.
CREATE OR REPLACE FUNCTION pgrondo._edges_to(of_block bigint, of_mask bigint) RETURNS SETOF pgrondo.edge LANGUAGE sql STABLE AS $$
    SELECT * FROM pgrondo.edge WHERE block + 0 = of_block AND mask & of_mask <> 0 OFFSET 0
$$;

CREATE OR REPLACE FUNCTION pgrondo._tell_children(parents pgrondo.ticket[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pgrondo._recheck(queue, jsonb_build_object('children', jsonb_agg(jsonb_build_array(id, blocks))), 5 * count(*))
    FROM (
        SELECT e.id, e.queue, row_number() OVER (ORDER BY e.id) / 200 AS part,
               coalesce(array_agg(DISTINCT e.block) FILTER (WHERE p.outcome IN ('cancelled', 'discarded')), '{}') AS blocks
        FROM unnest(parents) p, pgrondo._edges_to(p.block, p.mask) e GROUP BY e.id, e.queue
    ) children GROUP BY queue, part ORDER BY part;
END $$;

-- Marks the parents in these blocks (null for all) as watched. missed are the blocks where one was locked,
-- last_live is the highest block with a parent to wait for, and failed a parent that will never complete.
CREATE OR REPLACE FUNCTION pgrondo._inspect_parents(
    child bigint, only_blocks bigint[], count_dead boolean, OUT missed bigint[], OUT last_live bigint, OUT failed bigint
) LANGUAGE plpgsql AS $$
DECLARE
    -- The mark differs by transaction, so the row is always rewritten, once: a handler at REPEATABLE READ,
    -- whose snapshot lacks this edge, then fails to complete instead of missing its child.
    mark CONSTANT jsonb := jsonb_build_object('watched', pg_current_xact_id()::text);
    blocks bigint[];
    masks bigint[];
    locked pgrondo.ticket[];
    held pgrondo.ticket;
    locked_masks jsonb;
BEGIN
    IF only_blocks IS NULL THEN
        SELECT array_agg(block), array_agg(mask & ~done) INTO blocks, masks FROM pgrondo.edge WHERE id = child AND mask <> done;
    ELSE
        SELECT array_agg(block), array_agg(mask & ~done) INTO blocks, masks FROM pgrondo.edge
        WHERE id = child AND block = ANY (only_blocks) AND mask <> done;
    END IF;
    locked := pgrondo._try_lock_tickets(ARRAY(SELECT j.id FROM unnest(blocks, masks) e (block, mask), pgrondo._ids(e.block, e.mask) j),
                                        '{ready, running, timer, blocked, dead}');
    FOREACH held IN ARRAY locked LOOP
        CONTINUE WHEN held.traits @> mark;
        held.traits := pgrondo._with(held.traits, mark);
        PERFORM pgrondo._rewrite(held);
    END LOOP;
    locked_masks := (SELECT jsonb_object_agg(block, mask) FROM (SELECT block, bit_or(mask) AS mask FROM unnest(locked) GROUP BY 1) l);

    SELECT array_agg(s.block) FILTER (WHERE s.live & ~coalesce((locked_masks -> s.block::text)::bigint, 0) <> 0),
           max(s.block) FILTER (WHERE s.live <> 0 AND (count_dead OR s.live & pgrondo._live_mask(s.block, false) <> 0)),
           min(pgrondo._first_id(s.block, nullif(s.mask & ~(s.live | s.completed), 0)))
    INTO missed, last_live, failed FROM pgrondo._standing(blocks, masks) s;
END $$;

-- Returns the blocks to come back for, as a recheck's entry, or null when done.
CREATE OR REPLACE FUNCTION pgrondo._recheck_child(child bigint, blocks bigint[]) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    waiting record;
    strict_parents boolean;
    live_block bigint;
    seen record;
    t pgrondo.ticket;
BEGIN
    SELECT ctid, * INTO waiting FROM pgrondo.blocked WHERE id = child AND why = 'parents' FOR UPDATE SKIP LOCKED;
    IF NOT FOUND THEN
        RETURN (SELECT jsonb_build_array(child, blocks) FROM pgrondo.blocked WHERE id = child AND why = 'parents');
    END IF;
    strict_parents := waiting.traits ->> 'on_parent_failure' IS DISTINCT FROM 'run';

    -- Parents mostly end in id order, so the highest live one is found at once, and a fan-in stays linear.
    IF blocks = '{}' THEN
        SELECT block INTO live_block FROM pgrondo.edge
        WHERE id = child AND block <= coalesce(waiting.last_live_block, 9223372036854775807)
          AND mask & ~done & pgrondo._live_mask(block, strict_parents) <> 0
        ORDER BY block DESC LIMIT 1;
        blocks := NULL;
    END IF;
    IF live_block IS NULL THEN
        seen := pgrondo._inspect_parents(child, blocks, strict_parents);
        t := pgrondo._ticket(child >> 6, pgrondo._bit(child), waiting.queue, waiting.priority, waiting.segment, waiting.attempt,
                             waiting.traits, greatest(waiting.ready_at, clock_timestamp()), NULL, 'blocked', waiting.ctid);
        IF seen.failed IS NOT NULL AND strict_parents THEN
            t.outcome := 'cancelled';
            t.error := format('its parent, job %s, did not complete', seen.failed);
            PERFORM pgrondo._settle(ARRAY[pgrondo._remove(t, t.mask)]);
            RETURN NULL;
        ELSIF seen.missed IS NOT NULL THEN
            RETURN jsonb_build_array(child, seen.missed);
        ELSIF blocks IS NOT NULL THEN
            RETURN pgrondo._recheck_child(child, '{}');
        ELSIF seen.last_live IS NULL THEN
            PERFORM pgrondo._place(ARRAY[pgrondo._remove(t, t.mask)]);
            RETURN NULL;
        END IF;
        live_block := seen.last_live;
    END IF;
    UPDATE pgrondo.blocked SET last_live_block = live_block WHERE ctid = waiting.ctid AND last_live_block IS DISTINCT FROM live_block;
    RETURN NULL;
END $$;

CREATE OR REPLACE FUNCTION pgrondo._recheck_children(q text, note jsonb) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    again CONSTANT jsonb[] := array_remove(ARRAY(
        SELECT pgrondo._recheck_child((e ->> 0)::bigint, translate(e ->> 1, '[]', '{}')::bigint[])
        FROM jsonb_array_elements(note -> 'children') e), NULL);
BEGIN
    IF cardinality(again) > 0 THEN
        PERFORM pgrondo._recheck(q, jsonb_build_object('children', again, 'again', true), cardinality(again), false);
    END IF;
END $$;

CREATE OR REPLACE FUNCTION pgrondo.parents(id bigint)
RETURNS SETOF pgrondo.relative LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN QUERY SELECT j.id, j.kind, j.state, j.result, j.error
    FROM pgrondo._look_up(ARRAY(SELECT p.id FROM pgrondo.edge e, pgrondo._ids(e.block, e.mask) p WHERE e.id = parents.id)) j ORDER BY j.id;
END $$;

CREATE OR REPLACE FUNCTION pgrondo.children(id bigint)
RETURNS SETOF pgrondo.relative LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN QUERY SELECT j.id, j.kind, j.state, j.result, j.error
    FROM pgrondo._look_up(ARRAY(SELECT e.id FROM pgrondo._edges_to(children.id >> 6, pgrondo._bit(children.id)) e)) j ORDER BY j.id;
END $$;
