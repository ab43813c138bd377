-- Dependencies, from the side of the parents.
--
-- A child waits in blocked, with an edge for each block of its parents. A finishing parent cannot
-- see an uncommitted child, so the enqueue leaves a recheck. The claim that serves it locks each
-- parent's ticket and marks it watched, or finds that the parent has ended. A watched job that ends
-- leaves a recheck for its children. Either way the later of the two sees the earlier.
--
-- These rechecks name parents and not children, so their number does not grow with the children:
--
--     watch    [block, mask, first child, last child]   mark these parents
--     parents  [block, mask, first child, last child]   they have changed: look at their children

-- What has become of the jobs of each block. It looks for the endings of those in masks alone.
CREATE OR REPLACE FUNCTION pgrondo._fates(blocks bigint[], masks bigint[])
RETURNS TABLE (block bigint, live bigint, dead bigint, completed bigint, failed bigint)
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN QUERY
    WITH asked AS MATERIALIZED (
        SELECT * FROM unnest(blocks, masks) a (block, mask), LATERAL (
            SELECT coalesce(bit_or(t.mask) FILTER (WHERE t.place <> 'dead'), 0) AS live,
                   coalesce(bit_or(t.mask) FILTER (WHERE t.place = 'dead'), 0) AS dead
            FROM pgrondo._tickets(a.block, a.block) t) ticketed
    ), ended AS (
        SELECT array_agg(a.block) AS blocks FROM asked a
        WHERE pgrondo._minus(a.mask, a.live | a.dead) <> 0 HAVING count(*) > 0
    )
    SELECT x.block, bit_or(x.live), bit_or(x.dead), bit_or(x.completed), bit_or(x.failed)
    FROM (
        SELECT a.block, a.live, a.dead, 0::bigint, 0::bigint FROM asked a
        UNION ALL
        SELECT a.block, 0, 0, CASE WHEN a.outcome = 'completed' THEN a.mask ELSE 0 END,
               CASE WHEN a.outcome IN ('cancelled', 'discarded') THEN a.mask ELSE 0 END
        FROM ended, pgrondo._readable_segments() s, pgrondo._attempt_rows(s, ended.blocks) a
        WHERE a.final
    ) x (block, live, dead, completed, failed) GROUP BY x.block;
END $$;

-- Those of the parents that are known to exist, and which of them have completed, by block. It
-- returns no row unless all exist, and reads no page that other producers write.
CREATE OR REPLACE FUNCTION pgrondo._peek_at_parents(parents bigint[])
RETURNS TABLE (block bigint, mask bigint, done bigint) LANGUAGE plpgsql AS $$
DECLARE
    older CONSTANT bigint[] := ARRAY(
        SELECT j.id FROM pgrondo._closed_segments() s, pgrondo._job_rows(s, parents) j);
    blocks CONSTANT bigint[] := ARRAY(SELECT m.block FROM pgrondo._masks(older) m);
    completed CONSTANT jsonb := (
        SELECT jsonb_object_agg(c.block, c.mask) FROM (
            SELECT a.block, bit_or(a.mask) AS mask
            FROM pgrondo._closed_segments() s, pgrondo._attempt_rows(s, blocks) a
            WHERE a.final AND a.outcome = 'completed' GROUP BY a.block) c);
BEGIN
    IF pgrondo._peek_at_jobs(pgrondo._open_segment(),
                             ARRAY(SELECT unnest(parents) EXCEPT SELECT unnest(older))) THEN
        RETURN QUERY SELECT m.block, m.mask, m.mask & pgrondo._mask_in(completed, m.block)
        FROM pgrondo._masks(parents) m;
    END IF;
END $$;

-- The parents by block, with those that have completed. It refuses one that is unknown.
CREATE OR REPLACE FUNCTION pgrondo._find_parents(
    parents bigint[], OUT blocks bigint[], OUT masks bigint[], OUT dones bigint[]
) LANGUAGE plpgsql AS $$
DECLARE
    wanted jsonb;
    unknown bigint;
BEGIN
    IF pgrondo._is_serializable() THEN
        SELECT array_agg(block), array_agg(mask), array_agg(done) INTO blocks, masks, dones
        FROM pgrondo._peek_at_parents(parents);
    END IF;
    IF blocks IS NULL THEN
        SELECT array_agg(block), array_agg(mask), jsonb_object_agg(block, mask)
        INTO blocks, masks, wanted FROM pgrondo._masks(parents);
        SELECT array_agg(block), array_agg(mask), array_agg(mask & completed),
               min(pgrondo._first_id(
                   block, nullif(pgrondo._minus(mask, live | dead | completed | failed), 0)))
        INTO blocks, masks, dones, unknown
        FROM pgrondo._fates(blocks, masks), pgrondo._mask_in(wanted, block) mask;
    END IF;
    IF unknown IS NOT NULL THEN
        PERFORM pgrondo._refuse(format('after names job %s, which is unknown', unknown),
            'A parent must be committed or in this transaction, and not older than the retention.');
    END IF;
    -- The rollback gives up the locks on the segments, which would block their prune.
    RAISE SQLSTATE 'PR000';
EXCEPTION WHEN SQLSTATE 'PR000' THEN
    RETURN;
END $$;

-- Entries of the kinds watch and parents, merged into one for each block, in order.
CREATE OR REPLACE FUNCTION pgrondo._by_block(entries jsonb[])
RETURNS TABLE (block bigint, mask bigint, first_child bigint, last_child bigint)
LANGUAGE sql IMMUTABLE AS $$
    SELECT (e -> 0)::bigint, bit_or((e -> 1)::bigint), min((e -> 2)::bigint), max((e -> 3)::bigint)
    FROM unnest(entries) WITH ORDINALITY x (e, n) GROUP BY 1 ORDER BY min(n)
$$;

-- Each parent may have a ticket of its own to rewrite, so each adds to the weight.
CREATE OR REPLACE FUNCTION pgrondo._ask_to_watch(
    q text, entries jsonb[], again boolean DEFAULT false, ring boolean DEFAULT true
) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pgrondo._recheck_entries(
        q, 'watch', array_agg(jsonb_build_array(block, mask, first_child, last_child)),
        again => again, ring => ring, extra => array_agg(pgrondo._count(mask)))
    FROM pgrondo._by_block(entries);
END $$;

CREATE OR REPLACE FUNCTION pgrondo._wait_for_parents(
    tickets pgrondo.ticket[], parents bigint[], ring boolean
) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    children CONSTANT bigint[] := ARRAY(
        SELECT j.id FROM unnest(tickets) t, pgrondo._ids(t.block, t.mask) j ORDER BY j.id);
    first_child CONSTANT bigint := children[1];
    last_child CONSTANT bigint := children[cardinality(children)];
    q CONSTANT text := tickets[1].queue;
    known CONSTANT record := pgrondo._find_parents(parents);
    held pgrondo.ticket;
BEGIN
    INSERT INTO pgrondo.edge (id, block, mask, done, queue)
    SELECT child, e.block, e.mask, e.done, q
    FROM unnest(children) child,
         unnest(known.blocks, known.masks, known.dones) e (block, mask, done);
    FOR i IN 1..cardinality(tickets) LOOP
        held := tickets[i];
        held.why := 'parents';
        tickets[i] := held;
    END LOOP;
    PERFORM pgrondo._route(tickets, recheck => false);
    PERFORM pgrondo._ask_to_watch(q, ring => ring, entries => ARRAY(
        SELECT jsonb_build_array(block, mask, first_child, last_child)
        FROM unnest(known.blocks, known.masks) e (block, mask)));
END $$;

-- Marks the parents as watched, and returns entries for those that are not live. One that is
-- locked may be ending without having seen the child, so it is tried again.
CREATE OR REPLACE FUNCTION pgrondo._watch_parents(q text, entries jsonb[], OUT ended jsonb[])
LANGUAGE plpgsql AS $$
DECLARE
    -- It differs by transaction, so the row is always rewritten, once. A handler at REPEATABLE
    -- READ, whose snapshot lacks the edge, then fails to complete instead of missing its child.
    watched CONSTANT jsonb := jsonb_build_object('watched', pg_current_xact_id()::text);
    locked CONSTANT pgrondo.ticket[] := pgrondo._try_lock_tickets(
        ARRAY(SELECT j.id FROM pgrondo._by_block(entries) e, pgrondo._ids(e.block, e.mask) j),
        '{ready, running, timer, blocked, dead}');
    most_watchers CONSTANT int := 16;
    watchers jsonb;
    marked jsonb;
    held pgrondo.ticket;
    missed jsonb[];
BEGIN
    FOREACH held IN ARRAY locked LOOP
        watchers := coalesce(held.traits -> 'watchers', '[]');
        CONTINUE WHEN held.traits @> watched AND watchers ? q;
        IF NOT watchers ? q AND jsonb_array_length(watchers) < most_watchers THEN
            watchers := watchers || to_jsonb(q);
        END IF;
        held.traits := pgrondo._with(held.traits,
                                     watched || jsonb_build_object('watchers', watchers));
        PERFORM pgrondo._rewrite(held);
    END LOOP;
    SELECT jsonb_object_agg(block, mask) INTO marked
    FROM (SELECT block, bit_or(mask) AS mask FROM unnest(locked) GROUP BY block) l;

    SELECT array_agg(jsonb_build_array(block, busy, first_child, last_child))
               FILTER (WHERE busy <> 0),
           array_agg(jsonb_build_array(block, gone, first_child, last_child))
               FILTER (WHERE gone <> 0)
    INTO missed, ended
    FROM pgrondo._by_block(entries) e,
         LATERAL (SELECT coalesce(bit_or(t.mask), 0) AS ticketed,
                         coalesce(bit_or(t.mask) FILTER (WHERE t.place <> 'dead'), 0) AS live
                  FROM pgrondo._tickets(e.block, e.block) t) present,
         pgrondo._minus(e.mask & ticketed, pgrondo._mask_in(marked, e.block)) busy,
         pgrondo._minus(e.mask, live | busy) gone;
    IF missed IS NOT NULL THEN
        PERFORM pgrondo._ask_to_watch(q, missed, again => true);
    END IF;
END $$;

-- The expression is that of the index: the primary key could otherwise be chosen, and read whole.
CREATE OR REPLACE FUNCTION pgrondo._edges_to(of_block bigint, of_mask bigint)
RETURNS SETOF pgrondo.edge LANGUAGE sql STABLE AS $$
    SELECT * FROM pgrondo.edge
    WHERE block + 0 = of_block AND pgrondo._overlap(mask, of_mask) OFFSET 0
$$;

-- Up to so many of the edges to any job of a block, in no order.
CREATE OR REPLACE FUNCTION pgrondo._edges_into(of_block bigint, most int)
RETURNS SETOF pgrondo.edge LANGUAGE sql STABLE AS $$
    SELECT * FROM pgrondo.edge WHERE block + 0 = of_block LIMIT most
$$;

-- For jobs that have ended, or that had ended and are live again. It reads a few edges for each
-- block. If those are all, it leaves a recheck in each child's queue. Otherwise it leaves one in
-- each queue that has watched these jobs, since any other may have no worker, or else in the queue
-- of one child. The claims that serve it look after the children of every queue.
CREATE OR REPLACE FUNCTION pgrondo._tell_children(parents pgrondo.ticket[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    few CONSTANT int := 256;
BEGIN
    PERFORM pgrondo._recheck_entries(
        told.queue, 'parents',
        array_agg(jsonb_build_array(p.block, p.mask, told.first_child, told.last_child)))
    FROM (
        SELECT block, bit_or(mask) AS mask, array_remove(array_agg(DISTINCT w), NULL) AS watchers
        FROM unnest(parents) LEFT JOIN jsonb_array_elements_text(traits -> 'watchers') w ON true
        GROUP BY block
    ) p, LATERAL (
        WITH sample AS MATERIALIZED (
            SELECT id, queue, pgrondo._overlap(mask, p.mask) AS is_child
            FROM pgrondo._edges_into(p.block, most => few)
        ), size AS (
            SELECT count(*) < few AS is_whole FROM sample
        )
        SELECT queue, min(id), max(id) FROM sample, size WHERE is_whole AND is_child GROUP BY queue
        UNION ALL
        SELECT queue, pgrondo._block_start(p.block), pgrondo._highest()
        FROM size, unnest(coalesce(
            nullif(p.watchers, '{}'),
            ARRAY(SELECT queue FROM sample ORDER BY is_child DESC LIMIT 1))) queue
        WHERE NOT is_whole
    ) told (queue, first_child, last_child)
    GROUP BY told.queue;
END $$;

CREATE OR REPLACE FUNCTION pgrondo.parents(id bigint)
RETURNS SETOF pgrondo.relative LANGUAGE plpgsql STABLE AS $$
DECLARE
    ids CONSTANT bigint[] := ARRAY(
        SELECT p.id FROM pgrondo.edge e, pgrondo._ids(e.block, e.mask) p WHERE e.id = parents.id);
BEGIN
    RETURN QUERY
    SELECT j.id, j.kind, j.state, j.result, j.error FROM pgrondo._look_up(ids) j ORDER BY j.id;
END $$;

CREATE OR REPLACE FUNCTION pgrondo.children(id bigint)
RETURNS SETOF pgrondo.relative LANGUAGE plpgsql STABLE AS $$
DECLARE
    ids CONSTANT bigint[] := ARRAY(
        SELECT e.id
        FROM pgrondo._edges_to(pgrondo._block_of(children.id), pgrondo._bit(children.id)) e);
BEGIN
    RETURN QUERY
    SELECT j.id, j.kind, j.state, j.result, j.error FROM pgrondo._look_up(ids) j ORDER BY j.id;
END $$;
