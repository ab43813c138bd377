-- Dependencies, from the side of the children: which of them start, and which are cancelled.
--
-- A child is judged by the present state of its parents. An edge's done remembers those that have
-- completed, for when they have been pruned and the child is retried. A child's last_live_block is
-- its place in a walk down its edges: it waits for no parent in a higher block. Parents mostly end
-- in the order of their ids, so the walk usually stops at its first edge, and a fan-in is linear.
--
-- The entries of the recheck children are:
--
--     [child, []]            walk on
--     [child, block]         look at this edge, then walk on
--     [child, null, block]   the child is new to this queue: have its parents watched, from this
--                            block down if one is given. Version 1 left lists in the place of null.

-- How many edges each stage of one claim reads.
CREATE OR REPLACE FUNCTION pgrondo._edge_budget() RETURNS int LANGUAGE sql IMMUTABLE AS $$
    SELECT 1000
$$;

-- Says of each edge what has become of its parents, and brings its done up to date. A forgotten
-- parent has been pruned, and is not known to have completed. Those in changed, an index of masks,
-- may have been retried, so their endings are read even if they were done.
CREATE OR REPLACE FUNCTION pgrondo._review_edges(edges pgrondo.edge[], changed jsonb DEFAULT NULL)
RETURNS TABLE (
    child bigint, block bigint, live bigint, dead bigint, failed bigint, forgotten bigint
) LANGUAGE plpgsql AS $$
DECLARE
    blocks bigint[];
    masks bigint[];
BEGIN
    SELECT array_agg(b.block), array_agg(b.mask | pgrondo._mask_in(changed, b.block))
    INTO blocks, masks
    FROM (SELECT e.block, bit_or(pgrondo._minus(e.mask, e.done)) AS mask
          FROM unnest(edges) e GROUP BY e.block) b;
    RETURN QUERY
    WITH reviewed AS MATERIALIZED (
        -- Both sides have the same blocks. A full join cannot be planned as a nested loop.
        SELECT e.id, e.block, e.mask, e.done, f.live, f.dead, f.completed, f.failed
        FROM unnest(edges) e FULL JOIN pgrondo._fates(blocks, masks) f ON f.block = e.block
    ), remembered AS (
        UPDATE pgrondo.edge e SET done = e.mask & pgrondo._minus(e.done | r.completed, r.failed)
        FROM reviewed r, LATERAL (
            SELECT x.ctid FROM pgrondo.edge x WHERE x.id = r.id AND x.block = r.block
            FOR UPDATE SKIP LOCKED) free (address)
        WHERE r.done <> r.mask & pgrondo._minus(r.done | r.completed, r.failed)
          AND e.ctid = free.address
    )
    SELECT r.id, r.block, r.mask & r.live, r.mask & r.dead, r.mask & r.failed,
           pgrondo._minus(r.mask, r.live | r.dead | r.completed | r.failed | r.done)
    FROM reviewed r;
END $$;

-- For the blocked children of these edges: the highest block with a parent to wait for, a parent
-- that will never complete, and how far down the edges went.
CREATE OR REPLACE FUNCTION pgrondo._judge_children(edges pgrondo.edge[])
RETURNS TABLE (child bigint, waits_at bigint, culprit bigint, lowest bigint, edges_read bigint)
LANGUAGE sql AS $$
    SELECT r.child,
           max(r.block) FILTER (WHERE r.live <> 0 OR (r.dead <> 0 AND b.needs_success)),
           -- A child that has started before was released by the parents that are now forgotten.
           min(pgrondo._first_id(r.block, nullif(
               r.failed | CASE b.attempt WHEN 0 THEN r.forgotten ELSE 0 END, 0
           ))) FILTER (WHERE b.needs_success),
           min(r.block), count(*)
    FROM pgrondo._review_edges(edges) r, LATERAL (
        SELECT attempt, traits ->> 'on_parent_failure' IS DISTINCT FROM 'run' AS needs_success
        FROM pgrondo.blocked WHERE id = r.child OFFSET 0) b
    GROUP BY r.child
$$;

-- A page of the edges to these parents, for the children from first_child to last_child in order.
-- first_child comes back as the one to go on from, or null. The index on parents has no order, so
-- it serves only a block whose edges can be read at once. For any other, this steps through the
-- primary key, from each child that has any parent to the next.
CREATE OR REPLACE FUNCTION pgrondo._page_of_edges(
    of_block bigint, of_mask bigint, INOUT first_child bigint, last_child bigint,
    INOUT budget float8, OUT edges pgrondo.edge[]
) LANGUAGE plpgsql AS $$
DECLARE
    at_once CONSTANT int := 4000;
    -- An edge that is only passed over costs a fraction of one that is reviewed.
    read_cost CONSTANT float8 := 1.0 / 32;
    probe_cost CONSTANT float8 := 1.0 / 4;
    rows_read int;
    link pgrondo.edge;
BEGIN
    IF first_child < last_child THEN
        SELECT count(*), coalesce(array_agg(e ORDER BY e.id) FILTER (
            WHERE e.id BETWEEN first_child AND last_child
              AND pgrondo._overlap(e.mask, of_mask)), '{}')
        INTO rows_read, edges FROM pgrondo._edges_into(of_block, most => at_once) e;
    END IF;
    IF rows_read < at_once THEN
        first_child := edges[ceil(budget) + 1].id;
        edges := edges[:ceil(budget)];
        budget := budget - cardinality(edges) - rows_read * read_cost;
        RETURN;
    END IF;

    edges := '{}';
    WHILE budget > 0 LOOP
        SELECT * INTO link FROM pgrondo.edge
        WHERE (id, block) >= (first_child, of_block) AND id <= last_child
        ORDER BY id, block LIMIT 1;
        first_child := CASE WHEN link.block < of_block THEN link.id ELSE link.id + 1 END;
        IF link.block = of_block AND pgrondo._overlap(link.mask, of_mask) THEN
            edges := edges || link;
            budget := budget - 1;
        ELSE
            budget := budget - probe_cost;
        END IF;
        EXIT WHEN first_child IS NULL;
    END LOOP;
    budget := budget - coalesce(rows_read, 0) * read_cost;
END $$;

-- Reads the edges to parents that have changed, and returns entries for the children that may now
-- start or be cancelled. A child that still has a live parent in the block is passed over.
CREATE OR REPLACE FUNCTION pgrondo._find_children(q text, entries jsonb[]) RETURNS jsonb[]
LANGUAGE plpgsql AS $$
DECLARE
    changed CONSTANT jsonb := (
        SELECT jsonb_object_agg(block, mask) FROM pgrondo._by_block(entries));
    budget float8 := pgrondo._edge_budget();
    told record;
    page record;
    edges pgrondo.edge[] := '{}';
    untouched jsonb[] := '{}';
    unfinished jsonb[] := '{}';
BEGIN
    FOR told IN SELECT * FROM pgrondo._by_block(entries) LOOP
        IF budget <= 0 THEN
            untouched := untouched
                || jsonb_build_array(told.block, told.mask, told.first_child, told.last_child);
            CONTINUE;
        END IF;
        page := pgrondo._page_of_edges(told.block, told.mask, first_child => told.first_child,
                                       last_child => told.last_child, budget => budget);
        edges := array_cat(edges, page.edges);
        budget := page.budget;
        IF page.first_child IS NOT NULL THEN
            unfinished := ARRAY[
                jsonb_build_array(told.block, told.mask, page.first_child, told.last_child)];
        END IF;
    END LOOP;
    -- The one that used up the budget goes last, so that large and small ones take turns.
    PERFORM pgrondo._recheck_entries(q, 'parents', untouched || unfinished);
    RETURN ARRAY(
        SELECT jsonb_build_array(r.child, CASE WHEN has_news THEN to_jsonb(r.block) ELSE '[]' END)
        FROM pgrondo._review_edges(edges, changed) r, LATERAL (
            SELECT r.failed | r.forgotten <> 0
                OR pgrondo._overlap(r.live | r.dead, pgrondo._mask_in(changed, r.block))
        ) x (has_news)
        WHERE has_news OR r.live = 0);
END $$;

-- For children that were retried or moved: has their parents watched from this queue, and points
-- their edges to it.
CREATE OR REPLACE FUNCTION pgrondo._adopt_children(q text, entries jsonb[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    budget int := pgrondo._edge_budget();
    asked record;
    page pgrondo.edge[];
    edges pgrondo.edge[] := '{}';
    untouched jsonb[] := '{}';
    unfinished jsonb[] := '{}';
BEGIN
    FOR asked IN
        SELECT a.*, (SELECT queue FROM pgrondo.blocked WHERE id = child AND why = 'parents')
        FROM (SELECT (e -> 0)::bigint AS child, min(n) AS nth,
                     max(coalesce((e ->> 2)::bigint, pgrondo._highest())) AS top
              FROM unnest(entries) WITH ORDINALITY x (e, n) GROUP BY 1) a ORDER BY a.nth
    LOOP
        CONTINUE WHEN asked.queue IS NULL;
        IF budget <= 0 THEN
            untouched := untouched || jsonb_build_array(asked.child, NULL, asked.top);
            CONTINUE;
        END IF;
        page := ARRAY(SELECT e FROM pgrondo.edge e WHERE id = asked.child AND block <= asked.top
                      ORDER BY block DESC LIMIT budget);
        -- An edge that is locked keeps its old queue, which serves the child all the same.
        UPDATE pgrondo.edge SET queue = asked.queue WHERE ctid = ANY (ARRAY(
            SELECT free.ctid FROM unnest(page) e, LATERAL (
                SELECT ctid FROM pgrondo.edge WHERE id = e.id AND block = e.block
                FOR UPDATE SKIP LOCKED) free
            WHERE e.queue <> asked.queue));
        IF cardinality(page) = budget THEN
            unfinished := ARRAY[jsonb_build_array(asked.child, NULL, page[budget].block - 1)];
        END IF;
        edges := edges || page;
        budget := budget - cardinality(page);
    END LOOP;
    PERFORM pgrondo._recheck_entries(q, 'children', untouched || unfinished);
    PERFORM pgrondo._ask_to_watch(q, ARRAY(
        SELECT jsonb_build_array(block, mask, id, id) FROM unnest(edges)));
END $$;

-- Locks the children of these entries that still wait, and returns them. The entries of those that
-- are locked already are put back.
CREATE OR REPLACE FUNCTION pgrondo._lock_children(q text, entries jsonb[], OUT locked bigint[])
LANGUAGE plpgsql AS $$
DECLARE
    missed jsonb[];
BEGIN
    SELECT coalesce(array_agg(DISTINCT free.id) FILTER (WHERE free.id IS NOT NULL), '{}'),
           array_agg(DISTINCT e) FILTER (WHERE free.id IS NULL AND EXISTS (
               SELECT FROM pgrondo.blocked WHERE id = (e -> 0)::bigint AND why = 'parents'
               OFFSET 0))
    INTO locked, missed
    FROM unnest(entries) e LEFT JOIN LATERAL (
        SELECT id FROM pgrondo.blocked WHERE id = (e -> 0)::bigint AND why = 'parents'
        FOR UPDATE SKIP LOCKED) free ON true;
    PERFORM pgrondo._recheck_entries(q, 'children', missed, again => true);
END $$;

CREATE OR REPLACE FUNCTION pgrondo._blame(parent bigint) RETURNS text LANGUAGE sql STABLE AS $$
    SELECT 'its parent, job ' || parent || ', did not complete'
$$;

-- Looks at the edges that entries name, of locked children. It cancels a child whose parent has
-- failed, and takes the walk back up to a parent that is live again. Returns the other children.
CREATE OR REPLACE FUNCTION pgrondo._hear_news(children bigint[], entries jsonb[])
RETURNS bigint[] LANGUAGE plpgsql AS $$
DECLARE
    edges CONSTANT pgrondo.edge[] := ARRAY(
        SELECT link FROM (
            SELECT DISTINCT (e -> 0)::bigint AS child, (e -> 1)::bigint AS block
            FROM unnest(entries) e
            WHERE jsonb_typeof(e -> 1) = 'number' AND (e -> 0)::bigint = ANY (children)) named,
        LATERAL (SELECT e AS link FROM pgrondo.edge e
                 WHERE e.id = named.child AND e.block = named.block OFFSET 0) x);
    verdict record;
    doomed bigint[] := '{}';
    errors text[] := '{}';
BEGIN
    IF cardinality(edges) = 0 THEN
        RETURN children;
    END IF;
    FOR verdict IN SELECT * FROM pgrondo._judge_children(edges) LOOP
        IF verdict.culprit IS NOT NULL THEN
            doomed := doomed || verdict.child;
            errors := errors || pgrondo._blame(verdict.culprit);
        ELSIF verdict.waits_at IS NOT NULL THEN
            UPDATE pgrondo.blocked SET last_live_block = verdict.waits_at
            WHERE id = verdict.child AND last_live_block < verdict.waits_at;
        END IF;
    END LOOP;
    PERFORM pgrondo._end_waits(doomed, errors);
    RETURN ARRAY(SELECT unnest(children) EXCEPT SELECT unnest(doomed));
END $$;

-- Walks down the edges of locked children, until each meets a parent to wait for, meets one that
-- has failed, or runs out of edges and is released. The strides grow, since most walks are short.
CREATE OR REPLACE FUNCTION pgrondo._walk_edges(q text, walking bigint[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    budget int := 2 * pgrondo._edge_budget();
    stride int := 2;
    edges pgrondo.edge[];
    verdict record;
    stop_at bigint;
    going_on bigint[];
    ended bigint[] := '{}';
    errors text[] := '{}';
BEGIN
    WHILE cardinality(walking) > 0 AND stride >= 2 LOOP
        edges := ARRAY(
            SELECT link FROM unnest(walking) child, LATERAL (
                SELECT e AS link FROM pgrondo.edge e
                WHERE e.id = child AND e.block <= coalesce(
                    (SELECT last_live_block FROM pgrondo.blocked b WHERE b.id = child),
                    pgrondo._highest())
                ORDER BY e.block DESC LIMIT stride) x);
        going_on := '{}';
        FOR verdict IN
            SELECT * FROM unnest(walking) child
            FULL JOIN pgrondo._judge_children(edges) USING (child)
        LOOP
            stop_at := coalesce(verdict.waits_at,
                                CASE WHEN verdict.edges_read = stride THEN verdict.lowest - 1 END);
            IF verdict.culprit IS NOT NULL OR stop_at IS NULL THEN
                ended := ended || verdict.child;
                errors := errors || pgrondo._blame(verdict.culprit);
                CONTINUE;
            END IF;
            UPDATE pgrondo.blocked SET last_live_block = stop_at
            WHERE id = verdict.child AND last_live_block IS DISTINCT FROM stop_at;
            IF verdict.waits_at IS NULL THEN
                going_on := going_on || verdict.child;
            END IF;
        END LOOP;
        walking := going_on;
        budget := budget - cardinality(edges);
        stride := least(8 * stride, budget / greatest(cardinality(walking), 1));
    END LOOP;
    IF cardinality(ended) > 0 THEN
        PERFORM pgrondo._end_waits(ended, errors);
    END IF;
    PERFORM pgrondo._recheck_entries(q, 'children', ARRAY(
        SELECT jsonb_build_array(child, '[]'::jsonb) FROM unnest(walking) child));
END $$;

-- Serves all of one claim's rechecks of dependencies together, so that what many children have in
-- common is read once.
CREATE OR REPLACE FUNCTION pgrondo._recheck_dependencies(q text, notes jsonb[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    watches CONSTANT jsonb[] := pgrondo._entries(notes, 'watch');
    parents jsonb[] := pgrondo._entries(notes, 'parents');
    children jsonb[];
    arrivals jsonb[];
BEGIN
    SELECT array_agg(CASE WHEN arrives THEN jsonb_build_array(e -> 0, '[]'::jsonb) ELSE e END),
           array_agg(e) FILTER (WHERE arrives)
    INTO children, arrivals
    FROM unnest(pgrondo._entries(notes, 'children')) e,
         LATERAL (SELECT jsonb_typeof(e -> 1) <> 'number' AND e -> 1 <> '[]') x (arrives);
    IF arrivals IS NOT NULL THEN
        PERFORM pgrondo._adopt_children(q, arrivals);
    END IF;
    IF cardinality(watches) > 0 THEN
        parents := parents || pgrondo._watch_parents(q, watches);
    END IF;
    IF cardinality(parents) > 0 AND notes[1] ? 'error' THEN
        -- It failed before. In rechecks of their own, a child at fault is told from its siblings.
        PERFORM pgrondo._recheck_entries(q, 'children', pgrondo._find_children(q, parents));
    ELSIF cardinality(parents) > 0 THEN
        children := children || pgrondo._find_children(q, parents);
    END IF;
    IF cardinality(children) > 0 THEN
        PERFORM pgrondo._walk_edges(
            q, pgrondo._hear_news(pgrondo._lock_children(q, children), children));
    END IF;
END $$;
