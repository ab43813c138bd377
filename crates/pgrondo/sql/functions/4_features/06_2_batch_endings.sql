-- The end of a batch: noticing it, and releasing the callbacks.
--
-- The counts decide, but there may be a row of them for each member. So a recheck first looks for
-- one live member, whose ending will leave another recheck. It looks upwards from the batch's
-- cursor, below which all had ended, and so passes each member once. A member that commits late or
-- is retried may lie below the cursor: then only the counts show it.

-- A budget is counted in rows of the counts. A block of members costs several.
CREATE OR REPLACE FUNCTION pgrondo._batch_budget() RETURNS int LANGUAGE sql IMMUTABLE AS $$
    SELECT 5000
$$;

-- found_live is null if the budget ran out first.
CREATE OR REPLACE FUNCTION pgrondo._seek_live_member(
    of_batch bigint, INOUT budget int, OUT found_live boolean
) LANGUAGE plpgsql AS $$
DECLARE
    block_cost CONSTANT int := 10;
    saved record;
    began_at bigint;
    reached bigint;
    members record;
BEGIN
    SELECT ctid, block INTO saved FROM pgrondo.batch_cursor
    WHERE batch = of_batch ORDER BY block DESC LIMIT 1;
    WHILE budget > 0 AND found_live IS NULL LOOP
        SELECT * INTO members FROM (
            SELECT block FROM pgrondo.batch_member
            WHERE batch = of_batch AND block >= coalesce(reached + 1, saved.block, 0)
            ORDER BY block LIMIT 1
        ) next, LATERAL (
            SELECT bit_or(mask) AS mask, count(*) AS rows_read FROM pgrondo.batch_member
            WHERE batch = of_batch AND block = next.block) whole;
        IF NOT FOUND THEN
            found_live := false;
            EXIT;
        END IF;
        reached := members.block;
        began_at := coalesce(began_at, reached);
        budget := budget - block_cost - members.rows_read;
        IF pgrondo._overlap(members.mask, pgrondo._live_mask(reached, count_dead => false)) THEN
            found_live := true;
        END IF;
    END LOOP;
    IF reached > began_at THEN
        DELETE FROM pgrondo.batch_cursor WHERE ctid = (
            SELECT ctid FROM pgrondo.batch_cursor WHERE ctid = saved.ctid FOR UPDATE SKIP LOCKED);
        INSERT INTO pgrondo.batch_cursor (batch, block) VALUES (of_batch, reached);
    END IF;
END $$;

-- Replaces up to so many rows of a batch's counts by their sum, and returns how many they were.
CREATE OR REPLACE FUNCTION pgrondo._fold_counts(of_batch bigint, most int, OUT folded int)
LANGUAGE plpgsql AS $$
BEGIN
    WITH removed AS (
        DELETE FROM pgrondo.batch_delta WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM pgrondo.batch_delta WHERE batch = of_batch
            LIMIT most FOR UPDATE SKIP LOCKED))
        RETURNING *
    ), summed AS (
        INSERT INTO pgrondo.batch_delta (batch, total, completed, cancelled, dead, discarded)
        SELECT batch, sum(total), sum(completed), sum(cancelled), sum(dead), sum(discarded)
        FROM removed GROUP BY batch
    )
    SELECT count(*) INTO folded FROM removed;
END $$;

-- The sums are whole only if rows_read is less than most.
CREATE OR REPLACE FUNCTION pgrondo._count_members(
    of_batch bigint, most int,
    OUT rows_read int, OUT pending bigint, OUT lost bigint, OUT replayable bigint
) LANGUAGE plpgsql AS $$
BEGIN
    SELECT count(*), coalesce(sum(total - completed - cancelled - dead), 0),
           coalesce(sum(cancelled + discarded), 0), coalesce(sum(dead - discarded), 0)
    INTO rows_read, pending, lost, replayable
    FROM (SELECT * FROM pgrondo.batch_delta WHERE batch = of_batch LIMIT most) d;
END $$;

CREATE OR REPLACE FUNCTION pgrondo._held_callbacks(b pgrondo.batch) RETURNS SETOF pgrondo.blocked
LANGUAGE sql STABLE AS $$
    SELECT * FROM pgrondo.blocked WHERE id = ANY (ARRAY[b.on_success, b.on_end]) AND why = 'batch'
$$;

-- Releases or cancels the callbacks of a locked batch that has no live member. on_success waits
-- while members are dead, since they may be replayed. Once it has been retried itself, it also
-- waits for cancelled ones, whose retry may come in a later step of the same change, until the
-- batch expires. Returns false, having done nothing, if a callback is locked.
CREATE OR REPLACE FUNCTION pgrondo._release_callbacks(
    b pgrondo.batch, lost bigint, replayable bigint, expired boolean DEFAULT false
) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    reason CONSTANT text := format('not every job of batch %s completed', b.id);
    held CONSTANT bigint[] := ARRAY(SELECT id FROM pgrondo._held_callbacks(b));
    locked CONSTANT pgrondo.ticket[] := pgrondo._try_lock_tickets(held, '{blocked}');
    ids bigint[];
    errors text[];
BEGIN
    IF cardinality(locked) < cardinality(held) THEN
        RETURN false;
    END IF;
    SELECT array_agg(id), array_agg(CASE WHEN is_doomed THEN reason END) INTO ids, errors
    FROM unnest(locked) t, pgrondo._first_id(t.block, t.mask) id, LATERAL (
        SELECT id = b.on_success AND CASE
            WHEN t.traits ? 'spent' THEN expired AND lost + replayable > 0
            ELSE lost > 0 OR b.cancelled_at IS NOT NULL END) x (is_doomed)
    WHERE t.why = 'batch' AND (is_doomed OR id = b.on_end OR lost + replayable = 0);
    IF ids IS NOT NULL THEN
        PERFORM pgrondo._end_waits(ids, errors);
    END IF;
    RETURN true;
END $$;

-- Ends a batch whose counts showed no live member. False if it met a lock.
CREATE OR REPLACE FUNCTION pgrondo._end_batch(of_batch bigint) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    b pgrondo.batch;
    counts record;
    settles boolean;
BEGIN
    SELECT * INTO b FROM pgrondo.batch WHERE id = of_batch FOR UPDATE SKIP LOCKED;
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    -- Again, under the lock: a producer may have committed since.
    counts := pgrondo._count_members(of_batch, most => pgrondo._batch_budget());
    IF counts.rows_read = pgrondo._batch_budget() THEN
        RETURN false;
    ELSIF counts.pending > 0 THEN
        RETURN true;
    ELSIF NOT pgrondo._release_callbacks(b, counts.lost, counts.replayable) THEN
        RETURN false;
    END IF;
    settles := counts.lost > 0 OR counts.replayable = 0 OR b.cancelled_at IS NOT NULL;
    IF b.ended_at IS NULL OR (settles AND b.settled_at IS NULL) THEN
        UPDATE pgrondo.batch SET ended_at = coalesce(ended_at, clock_timestamp()),
                                 settled_at = CASE WHEN settles THEN clock_timestamp() END
        WHERE id = of_batch;
    END IF;
    RETURN true;
END $$;

-- Takes one batch as far towards its end as the budget allows, and returns what is left of that.
CREATE OR REPLACE FUNCTION pgrondo._advance_batch(q text, of_batch bigint, budget int) RETURNS int
LANGUAGE plpgsql AS $$
DECLARE
    ending_cost CONSTANT int := 25;
    -- So many rows are always summed, however little of the budget is left.
    few_rows CONSTANT int := 200;
    sought record;
    counts record;
    most int;
BEGIN
    PERFORM FROM (SELECT b FROM pgrondo.batch b WHERE id = of_batch OFFSET 0) stored
    WHERE (b).closed_at IS NOT NULL
      AND ((b).settled_at IS NULL OR EXISTS (SELECT FROM pgrondo._held_callbacks(b)));
    IF NOT FOUND THEN
        RETURN budget;
    END IF;
    sought := pgrondo._seek_live_member(of_batch, budget);
    IF sought.found_live IS NULL THEN
        PERFORM pgrondo._recheck_id(q, 'batch', of_batch);
    END IF;
    IF sought.found_live IS NOT FALSE THEN
        RETURN sought.budget;
    END IF;

    most := greatest(sought.budget, few_rows);
    counts := pgrondo._count_members(of_batch, most);
    IF counts.rows_read = most THEN
        PERFORM pgrondo._recheck_id(q, 'batch', of_batch,
                                    again => pgrondo._fold_counts(of_batch, most) < 2);
    ELSIF counts.pending = 0 THEN
        IF NOT pgrondo._end_batch(of_batch) THEN
            PERFORM pgrondo._recheck_id(q, 'batch', of_batch, again => true);
        END IF;
    END IF;
    RETURN sought.budget - counts.rows_read - ending_cost;
END $$;

CREATE OR REPLACE FUNCTION pgrondo._recheck_batches(q text, notes jsonb[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    budget int := pgrondo._batch_budget();
    batch bigint;
BEGIN
    FOREACH batch IN ARRAY pgrondo._named_ids(notes, 'batch') LOOP
        IF budget > 0 THEN
            budget := pgrondo._advance_batch(q, batch, budget);
        ELSE
            PERFORM pgrondo._recheck_id(q, 'batch', batch);
        END IF;
    END LOOP;
END $$;
