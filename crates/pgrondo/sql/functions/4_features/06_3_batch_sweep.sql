-- Reclaiming the rows of batches, under the upkeep lock.
--
-- A settled batch goes whole when its retention has passed. One that stays open, or waits for a
-- dead member, may outlive its jobs by far. So it is swept once in each retention: its counts are
-- summed, and the members that have been pruned are forgotten.

-- Deletes the batches that settled before the cutoff, and makes their other rows due for a sweep.
-- Returns how many there were.
CREATE OR REPLACE FUNCTION pgrondo._expire_batches(cutoff timestamptz, most int, OUT expired int)
LANGUAGE plpgsql AS $$
DECLARE
    b pgrondo.batch;
    counts record;
BEGIN
    expired := 0;
    FOR b IN
        SELECT * FROM pgrondo.batch WHERE settled_at < cutoff
        ORDER BY settled_at LIMIT most FOR UPDATE SKIP LOCKED
    LOOP
        IF EXISTS (SELECT FROM pgrondo._held_callbacks(b)) THEN
            -- Its counts are few: they were read within a budget when it settled.
            counts := pgrondo._count_members(b.id, most => NULL);
            CONTINUE WHEN NOT pgrondo._release_callbacks(
                b, counts.lost, counts.replayable, expired => true);
        END IF;
        DELETE FROM pgrondo.batch WHERE id = b.id;
        DELETE FROM pgrondo.batch_callback WHERE id = ANY (ARRAY[b.on_success, b.on_end]);
        INSERT INTO pgrondo.batch_sweep (batch, swept_at) VALUES (b.id, '-infinity')
        ON CONFLICT (batch) DO UPDATE SET swept_at = excluded.swept_at;
        expired := expired + 1;
    END LOOP;
END $$;

-- Deletes up to so many rows of a batch that has expired, and returns how many.
CREATE OR REPLACE FUNCTION pgrondo._delete_batch_rows(of_batch bigint, most int) RETURNS int
LANGUAGE plpgsql AS $$
DECLARE
    members int;
    deltas int;
BEGIN
    DELETE FROM pgrondo.batch_member WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM pgrondo.batch_member WHERE batch = of_batch LIMIT most));
    GET DIAGNOSTICS members = ROW_COUNT;
    DELETE FROM pgrondo.batch_delta WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM pgrondo.batch_delta WHERE batch = of_batch LIMIT most - members));
    GET DIAGNOSTICS deltas = ROW_COUNT;
    IF members + deltas < most THEN
        DELETE FROM pgrondo.batch_cursor WHERE batch = of_batch;
        DELETE FROM pgrondo.batch_sweep WHERE batch = of_batch;
    END IF;
    RETURN members + deltas;
END $$;

-- Rewrites about so many rows of members, from a block on, as one row for each block with those
-- that are still stored. go_on_from is null at the end.
CREATE OR REPLACE FUNCTION pgrondo._forget_pruned_members(
    of_batch bigint, from_block bigint, most int, OUT rows_read int, OUT go_on_from bigint
) LANGUAGE plpgsql AS $$
DECLARE
    blocks bigint[];
BEGIN
    SELECT array_agg(DISTINCT block), count(*), CASE WHEN count(*) = most THEN max(block) + 1 END
    INTO blocks, rows_read, go_on_from
    FROM (SELECT block FROM pgrondo.batch_member WHERE batch = of_batch AND block >= from_block
          ORDER BY block LIMIT most) page;
    WITH removed AS (
        DELETE FROM pgrondo.batch_member WHERE batch = of_batch AND block = ANY (blocks)
        RETURNING block, mask
    )
    INSERT INTO pgrondo.batch_member (batch, block, mask)
    SELECT of_batch, block, bit_or(members) & bit_or(stored) FROM (
        SELECT block, mask, 0::bigint FROM removed
        UNION ALL
        SELECT b, 0, pgrondo._live_mask(b, count_dead => true) FROM unnest(blocks) b
        UNION ALL
        -- In every segment, since a retired one may yet come back into use.
        SELECT a.block, 0, a.mask FROM pgrondo.segment s, pgrondo._attempt_rows(s.segment, blocks) a
    ) x (block, members, stored)
    GROUP BY block HAVING pgrondo._overlap(bit_or(members), bit_or(stored));
END $$;

-- One part of the sweep of a batch that has not expired. Returns what it used of the budget.
CREATE OR REPLACE FUNCTION pgrondo._trim_batch(sweep pgrondo.batch_sweep, budget int) RETURNS int
LANGUAGE plpgsql AS $$
DECLARE
    member_cost CONSTANT int := 10;
    folded CONSTANT int := pgrondo._fold_counts(sweep.batch, budget);
    page record;
BEGIN
    IF folded = budget THEN
        RETURN folded;
    END IF;
    page := pgrondo._forget_pruned_members(sweep.batch, sweep.from_block,
                                           most => 1 + (budget - folded) / member_cost);
    UPDATE pgrondo.batch_sweep
    SET from_block = coalesce(page.go_on_from, 0),
        swept_at = CASE WHEN page.go_on_from IS NULL THEN clock_timestamp() ELSE swept_at END
    WHERE batch = sweep.batch;
    RETURN folded + member_cost * page.rows_read;
END $$;

-- True if there may be more to do.
CREATE OR REPLACE FUNCTION pgrondo._sweep_batches(cutoff timestamptz) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    most_batches CONSTANT int := 100;
    expired CONSTANT int := pgrondo._expire_batches(cutoff, most_batches);
    due CONSTANT pgrondo.batch_sweep[] := ARRAY(
        SELECT s FROM pgrondo.batch_sweep s WHERE swept_at < cutoff
        ORDER BY swept_at LIMIT most_batches);
    budget int := pgrondo._batch_budget();
    sweep pgrondo.batch_sweep;
    is_settled boolean;
BEGIN
    FOREACH sweep IN ARRAY due LOOP
        SELECT settled_at IS NOT NULL INTO is_settled FROM pgrondo.batch WHERE id = sweep.batch;
        IF NOT FOUND THEN
            budget := budget - pgrondo._delete_batch_rows(sweep.batch, budget);
        ELSIF is_settled THEN
            UPDATE pgrondo.batch_sweep SET swept_at = clock_timestamp() WHERE batch = sweep.batch;
        ELSE
            budget := budget - pgrondo._trim_batch(sweep, budget);
        END IF;
        EXIT WHEN budget <= 0;
    END LOOP;
    RETURN budget <= 0 OR most_batches IN (expired, cardinality(due));
END $$;
