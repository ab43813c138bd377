-- Batches.
--
-- Producers and finishers only append: members, and deltas to the counts. Each ending also leaves a
-- recheck. A producer holds the batch's row FOR KEY SHARE until it commits, and a batch is declared
-- ended only under FOR UPDATE, so no job can slip in behind the final count.

CREATE OR REPLACE FUNCTION pgrondo._enqueue_callback(job jsonb, what text) RETURNS bigint LANGUAGE plpgsql STRICT AS $$
DECLARE
    q CONSTANT text := coalesce(job ->> 'queue', 'default');
    segment CONSTANT smallint := pgrondo._open_segment();
    at CONSTANT timestamptz := clock_timestamp();
    options jsonb;
    size int;
    id bigint;
    t pgrondo.ticket;
BEGIN
    PERFORM pgrondo._check_job(job);
    options := pgrondo._options(job -> 'options');
    size := greatest(pgrondo._check_size(job -> 'args', 'args'), pg_column_size(job -> 'args'));
    IF options ?| '{after, unique_key}' THEN
        PERFORM pgrondo._refuse(format('%s cannot have the options after or unique_key', what));
    END IF;
    id := pgrondo._insert_job(segment, at, q, job ->> 'kind', coalesce(job -> 'args', '{}'), pgrondo._stored_options(options));
    t := pgrondo._new_ticket(id >> 6, pgrondo._bit(id), q, segment, options, at, size);
    t.why := 'batch';
    IF options ? 'batch' THEN
        PERFORM pgrondo._join_batch((options -> 'batch')::bigint, ARRAY[t]);
    END IF;
    PERFORM pgrondo._block(ARRAY[t]);
    RETURN id;
END $$;

CREATE OR REPLACE FUNCTION pgrondo.create_batch(options jsonb DEFAULT '{}') RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    new_id bigint;
BEGIN
    options := pgrondo._given(options, '{name, on_success, on_end}', 'batch option');
    IF options ? 'name' THEN
        PERFORM pgrondo._check_name(pgrondo._text(options -> 'name', 'name'), 'batch''s name');
    END IF;
    new_id := nextval('pgrondo.job_id');
    INSERT INTO pgrondo.batch (id, name, created_at, on_success, on_end)
    VALUES (new_id, options ->> 'name', clock_timestamp(), pgrondo._enqueue_callback(options -> 'on_success', 'on_success'),
            pgrondo._enqueue_callback(options -> 'on_end', 'on_end'));
    UPDATE pgrondo.blocked SET traits = pgrondo._with(traits, jsonb_build_object('awaits', new_id))
    WHERE id = ANY ((SELECT ARRAY[b.on_success, b.on_end] FROM pgrondo.batch b WHERE b.id = new_id)::bigint[]);
    RETURN new_id;
END $$;

CREATE OR REPLACE FUNCTION pgrondo._refuse_unknown_batch(id bigint) RETURNS void LANGUAGE sql AS $$
    SELECT pgrondo._refuse(format('batch %s is unknown', id), 'Create it with create_batch, in this transaction or a committed one.')
$$;

CREATE OR REPLACE FUNCTION pgrondo._join_batch(of_batch bigint, tickets pgrondo.ticket[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    joined pgrondo.batch;
BEGIN
    SELECT * INTO joined FROM pgrondo.batch WHERE id = of_batch FOR KEY SHARE;
    IF NOT FOUND THEN
        PERFORM pgrondo._refuse_unknown_batch(of_batch);
    ELSIF joined.cancelled_at IS NOT NULL THEN
        PERFORM pgrondo._refuse(format('batch %s was cancelled and takes no more jobs', of_batch));
    ELSIF joined.settled_at IS NOT NULL THEN
        PERFORM pgrondo._refuse(format('batch %s has ended and takes no more jobs', of_batch));
    END IF;
    INSERT INTO pgrondo.batch_member SELECT of_batch, block, bit_or(mask) FROM unnest(tickets) GROUP BY block;
    INSERT INTO pgrondo.batch_delta (batch, total) SELECT of_batch, sum(pgrondo._count(mask)) FROM unnest(tickets);
END $$;

-- Counts these endings in their batches, or with a sign of -1 takes them back.
CREATE OR REPLACE FUNCTION pgrondo._tell_batches(members pgrondo.ticket[], sign int) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    part record;
BEGIN
    FOR part IN
        SELECT (traits -> 'batch')::bigint AS batch, min(queue) AS queue, outcome, sign * sum(pgrondo._count(mask)) AS jobs
        FROM unnest(members) WHERE traits ? 'batch' GROUP BY 1, outcome
    LOOP
        INSERT INTO pgrondo.batch_delta (batch, completed, cancelled, dead, discarded)
        SELECT id, part.jobs * (part.outcome = 'completed')::int, part.jobs * (part.outcome = 'cancelled')::int,
               part.jobs * (part.outcome = 'dead' OR (part.outcome = 'discarded' AND sign < 0))::int,
               part.jobs * (part.outcome = 'discarded')::int
        FROM pgrondo.batch WHERE id = part.batch;
        PERFORM pgrondo._recheck(part.queue, jsonb_build_object('batch', part.batch));
    END LOOP;
END $$;

CREATE OR REPLACE VIEW pgrondo.batches AS
SELECT b.id, b.name,
       CASE WHEN b.cancelled_at IS NOT NULL THEN 'cancelled'
            WHEN b.closed_at IS NULL THEN 'open'
            WHEN b.ended_at IS NULL OR c.total > c.completed + c.cancelled + c.dead THEN 'running'
            WHEN c.total = c.completed THEN 'completed'
            ELSE 'failed' END AS state,
       c.total, c.total - c.completed - c.cancelled - c.dead AS pending, c.completed, c.cancelled, c.dead,
       b.created_at, b.closed_at, b.ended_at, b.on_success, b.on_end
FROM pgrondo.batch b, LATERAL (
    SELECT coalesce(sum(total), 0)::bigint AS total, coalesce(sum(completed), 0)::bigint AS completed,
           coalesce(sum(cancelled), 0)::bigint AS cancelled, coalesce(sum(dead), 0)::bigint AS dead
    FROM pgrondo.batch_delta WHERE batch = b.id) c;

CREATE OR REPLACE FUNCTION pgrondo._last_live_member(of_batch bigint, from_block bigint) RETURNS bigint LANGUAGE plpgsql AS $$
BEGIN
    RETURN (SELECT block FROM pgrondo.batch_member
            WHERE batch = of_batch AND block <= coalesce(from_block, 9223372036854775807) AND mask & pgrondo._live_mask(block, false) <> 0
            ORDER BY block DESC LIMIT 1);
END $$;

-- Starts a held callback, or cancels it with a reason. False if its ticket is locked.
CREATE OR REPLACE FUNCTION pgrondo._release_callback(job bigint, cancel_reason text DEFAULT NULL) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    t pgrondo.ticket;
BEGIN
    IF NOT EXISTS (SELECT FROM pgrondo.blocked WHERE id = job AND why = 'batch') THEN
        RETURN true;
    END IF;
    t := (pgrondo._try_lock_tickets(ARRAY[job], '{blocked}'))[1];
    IF t.why IS DISTINCT FROM 'batch' THEN
        RETURN false;
    END IF;
    t := pgrondo._remove(t, t.mask);
    t.ready_at := greatest(t.ready_at, clock_timestamp());
    IF cancel_reason IS NULL THEN
        PERFORM pgrondo._place(ARRAY[t]);
    ELSE
        t.outcome := 'cancelled';
        t.error := cancel_reason;
        PERFORM pgrondo._settle(ARRAY[t]);
    END IF;
    RETURN true;
END $$;

-- False if it met a lock and must be tried again. While a member is live this reads only that member's
-- block; the counts are summed when none seems to be.
CREATE OR REPLACE FUNCTION pgrondo._recheck_batch(of_batch bigint) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    b pgrondo.batch;
    live_block bigint;
    counts record;
    doomed boolean;
BEGIN
    SELECT * INTO b FROM pgrondo.batch WHERE id = of_batch AND closed_at IS NOT NULL AND settled_at IS NULL;
    IF NOT FOUND THEN
        RETURN true;
    END IF;
    live_block := pgrondo._last_live_member(of_batch, b.last_live_block);
    IF live_block IS NULL THEN
        SELECT * INTO b FROM pgrondo.batch WHERE id = of_batch FOR UPDATE SKIP LOCKED;
        IF NOT FOUND THEN
            RETURN false;
        END IF;
        SELECT coalesce(sum(total - completed - cancelled - dead), 0) AS pending, coalesce(sum(cancelled + discarded), 0) AS lost,
               coalesce(sum(dead - discarded), 0) AS replayable
        INTO counts FROM pgrondo.batch_delta WHERE batch = of_batch;
        IF counts.pending = 0 THEN
            -- on_success waits for dead jobs, which may yet be replayed.
            doomed := counts.lost > 0 OR b.cancelled_at IS NOT NULL;
            IF NOT pgrondo._release_callback(b.on_end) THEN
                RETURN false;
            END IF;
            IF doomed OR counts.replayable = 0 THEN
                IF NOT pgrondo._release_callback(b.on_success, CASE WHEN doomed THEN format('not every job of batch %s completed', of_batch) END) THEN
                    RETURN false;
                END IF;
            END IF;
            UPDATE pgrondo.batch SET ended_at = coalesce(ended_at, clock_timestamp()), last_live_block = NULL,
                settled_at = coalesce(settled_at, CASE WHEN doomed OR counts.replayable = 0 THEN clock_timestamp() END)
            WHERE id = of_batch;
            RETURN true;
        END IF;
        live_block := pgrondo._last_live_member(of_batch, NULL);
    END IF;
    -- Only a hint, so it is not worth a wait.
    IF live_block IS DISTINCT FROM b.last_live_block THEN
        UPDATE pgrondo.batch SET last_live_block = live_block
        WHERE id = (SELECT id FROM pgrondo.batch WHERE id = of_batch FOR NO KEY UPDATE SKIP LOCKED);
    END IF;
    RETURN true;
END $$;

-- The last job may have ended before the close commits. The recheck goes to the queues that wait for
-- the answer, or to the default queue; upkeep serves it where no worker does.
CREATE OR REPLACE FUNCTION pgrondo.close_batch(id bigint) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    b pgrondo.batch;
BEGIN
    UPDATE pgrondo.batch x SET closed_at = coalesce(closed_at, clock_timestamp()) WHERE x.id = close_batch.id RETURNING * INTO b;
    IF NOT FOUND THEN
        PERFORM pgrondo._refuse_unknown_batch(id);
    END IF;
    PERFORM pgrondo._recheck(q, jsonb_build_object('batch', b.id))
    FROM unnest(coalesce((SELECT array_agg(DISTINCT queue) FROM pgrondo.blocked x WHERE x.id IN (b.on_success, b.on_end)), '{default}')) q;
END $$;

CREATE OR REPLACE FUNCTION pgrondo.cancel_batch(id bigint) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    cancelled bigint := 0;
    ids bigint[];
BEGIN
    -- Waits for producers that are adding jobs, so that the next snapshot shows them all.
    PERFORM pgrondo._require_read_committed('cancel_batch');
    PERFORM FROM pgrondo.batch b WHERE b.id = cancel_batch.id FOR UPDATE;
    UPDATE pgrondo.batch b SET cancelled_at = coalesce(cancelled_at, clock_timestamp()) WHERE b.id = cancel_batch.id AND settled_at IS NULL;
    PERFORM pgrondo.close_batch(id);
    FOR ids IN
        SELECT array_agg(j.id) FROM (SELECT block, bit_or(mask) AS mask FROM pgrondo.batch_member WHERE batch = cancel_batch.id GROUP BY 1) m,
            pgrondo._ids(m.block, m.mask) j
        GROUP BY m.block / 64 ORDER BY m.block / 64
    LOOP
        cancelled := cancelled + pgrondo._cancel(ids, format('batch %s was cancelled', id));
    END LOOP;
    RETURN cancelled;
END $$;

CREATE OR REPLACE FUNCTION pgrondo._sweep_batches(cutoff timestamptz) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    ids CONSTANT bigint[] := ARRAY(SELECT id FROM pgrondo.batch WHERE settled_at < cutoff LIMIT 100 FOR UPDATE SKIP LOCKED);
BEGIN
    DELETE FROM pgrondo.batch_member WHERE batch = ANY (ids);
    DELETE FROM pgrondo.batch_delta WHERE batch = ANY (ids);
    DELETE FROM pgrondo.batch WHERE id = ANY (ids);
    RETURN cardinality(ids) = 100;
END $$;
