-- Batches: creating, joining, closing and cancelling them.
--
-- Producers and finishers only append: members, and deltas to the counts. Each ending also leaves a
-- recheck. A producer holds the batch's row FOR KEY SHARE until it commits, and a batch is declared
-- ended only under FOR UPDATE, so no job can slip in behind the final count. The engine changes
-- that row for nothing else, since a change fails the producers that have an older snapshot.
--
-- A batch has ended once it is closed and no member is live. It is settled once no replay of a
-- member could still release its on_success, and then it takes no more jobs.

CREATE OR REPLACE FUNCTION pgrondo._refuse_unknown_batch(id bigint) RETURNS void LANGUAGE sql AS $$
    SELECT pgrondo._refuse(format('batch %s is unknown', id),
                           'Create it with create_batch, in this transaction or a committed one.')
$$;

CREATE OR REPLACE FUNCTION pgrondo._join_batch(of_batch bigint, tickets pgrondo.ticket[])
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    address tid;
    joined pgrondo.batch;
BEGIN
    IF pgrondo._is_serializable() THEN
        address := pgrondo._peek_at_batch(of_batch);
    END IF;
    IF address IS NULL THEN
        SELECT * INTO joined FROM pgrondo.batch WHERE id = of_batch FOR KEY SHARE;
    ELSE
        SELECT * INTO joined FROM pgrondo.batch WHERE ctid = address FOR KEY SHARE;
    END IF;
    IF NOT FOUND THEN
        PERFORM pgrondo._refuse_unknown_batch(of_batch);
    ELSIF joined.cancelled_at IS NOT NULL THEN
        PERFORM pgrondo._refuse(format('batch %s was cancelled and takes no more jobs', of_batch));
    ELSIF joined.settled_at IS NOT NULL THEN
        PERFORM pgrondo._refuse(format('batch %s has ended and takes no more jobs', of_batch));
    END IF;
    INSERT INTO pgrondo.batch_member (batch, block, mask)
    SELECT of_batch, block, bit_or(mask) FROM unnest(tickets) GROUP BY block;
    INSERT INTO pgrondo.batch_delta (batch, total)
    SELECT of_batch, sum(pgrondo._count(mask)) FROM unnest(tickets);
END $$;

CREATE OR REPLACE FUNCTION pgrondo._add_callback(of_batch bigint, job jsonb, what text)
RETURNS bigint LANGUAGE plpgsql STRICT AS $$
DECLARE
    q CONSTANT text := coalesce(job ->> 'queue', 'default');
    args CONSTANT jsonb := coalesce(job -> 'args', '{}');
    segment CONSTANT smallint := pgrondo._open_segment();
    at CONSTANT timestamptz := clock_timestamp();
    options jsonb;
    size int;
    new_id bigint;
    t pgrondo.ticket;
BEGIN
    PERFORM pgrondo._check_job(job);
    options := pgrondo._options(job -> 'options');
    size := greatest(pgrondo._check_size(args, 'args'), pgrondo._bytes(args));
    IF options ?| '{after, unique_key}' THEN
        PERFORM pgrondo._refuse(format('%s cannot have the options after or unique_key', what));
    END IF;
    options := options || jsonb_build_object(
        'meta', pgrondo._with(jsonb_build_object('batch', of_batch), options -> 'meta'));
    new_id := pgrondo._insert_job(segment => segment, at => at, queue => q, kind => job ->> 'kind',
                                  args => args, options => pgrondo._stored_options(options));
    t := pgrondo._new_ticket(pgrondo._block_of(new_id), pgrondo._bit(new_id), queue => q,
                             segment => segment, options => options, at => at, bytes => size);
    t.why := 'batch';
    t.traits := pgrondo._with(t.traits, jsonb_build_object('awaits', of_batch));
    IF options ? 'batch' THEN
        PERFORM pgrondo._join_batch((options -> 'batch')::bigint, ARRAY[t]);
    END IF;
    INSERT INTO pgrondo.batch_callback (id, batch) VALUES (new_id, of_batch);
    PERFORM pgrondo._route(ARRAY[t], recheck => false);
    RETURN new_id;
END $$;

CREATE OR REPLACE FUNCTION pgrondo.create_batch(options jsonb DEFAULT '{}') RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    new_id bigint;
BEGIN
    options := pgrondo._given(options, '{name, on_success, on_end}', 'batch option');
    IF options ? 'name' THEN
        PERFORM pgrondo._check_name(pgrondo._text(options -> 'name', 'name'), 'batch''s name');
    END IF;
    new_id := nextval('pgrondo.job_id');
    INSERT INTO pgrondo.batch (id, name, created_at, on_success, on_end)
    VALUES (new_id, options ->> 'name', clock_timestamp(),
            pgrondo._add_callback(new_id, options -> 'on_success', 'on_success'),
            pgrondo._add_callback(new_id, options -> 'on_end', 'on_end'));
    INSERT INTO pgrondo.batch_sweep (batch, swept_at) VALUES (new_id, clock_timestamp());
    RETURN new_id;
END $$;

-- Counts these endings in their batches, or with a sign of -1 takes them back. A discarded job
-- still counts as dead, so taking its ending back takes back both.
CREATE OR REPLACE FUNCTION pgrondo._tell_batches(members pgrondo.ticket[], sign int) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    part record;
BEGIN
    FOR part IN
        SELECT (traits -> 'batch')::bigint AS batch, min(queue) AS queue,
               sum(jobs) FILTER (WHERE outcome = 'completed') AS completed,
               sum(jobs) FILTER (WHERE outcome = 'cancelled') AS cancelled,
               sum(jobs) FILTER (WHERE outcome = 'dead' OR (outcome = 'discarded' AND sign < 0))
                   AS dead,
               sum(jobs) FILTER (WHERE outcome = 'discarded') AS discarded
        FROM unnest(members), LATERAL (SELECT sign * pgrondo._count(mask)) signed (jobs)
        WHERE traits ? 'batch' GROUP BY 1
    LOOP
        INSERT INTO pgrondo.batch_delta (batch, completed, cancelled, dead, discarded)
        SELECT id, coalesce(part.completed, 0), coalesce(part.cancelled, 0), coalesce(part.dead, 0),
               coalesce(part.discarded, 0)
        FROM pgrondo.batch WHERE id = part.batch;
        PERFORM pgrondo._recheck_id(part.queue, 'batch', part.batch);
    END LOOP;
END $$;

-- For ended jobs that are retried. A batch with a live member is not settled, so it outlives that
-- member and takes the jobs that it adds. The lock keeps a claim from settling it meanwhile.
CREATE OR REPLACE FUNCTION pgrondo._reopen_batches(members pgrondo.ticket[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    ids CONSTANT bigint[] := ARRAY(
        SELECT DISTINCT (traits -> 'batch')::bigint FROM unnest(members) WHERE traits ? 'batch');
BEGIN
    PERFORM FROM pgrondo.batch WHERE id = ANY (ids) ORDER BY id FOR KEY SHARE;
    -- IS NOT NULL could be planned as a scan of the index of all settled batches.
    UPDATE pgrondo.batch SET settled_at = NULL WHERE id = ANY (ids) AND isfinite(settled_at);
    PERFORM pgrondo._tell_batches(members, -1);
END $$;

-- For an ended job that is retried: the batch whose callback it is, if that is still stored. The
-- batch's retention starts anew, which leaves the time to retry its members too.
CREATE OR REPLACE FUNCTION pgrondo._renew_awaited_batch(job bigint) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    awaited bigint := (SELECT batch FROM pgrondo.batch_callback WHERE id = job);
    was_settled boolean;
BEGIN
    IF awaited IS NOT NULL THEN
        SELECT id, settled_at IS NOT NULL INTO awaited, was_settled
        FROM pgrondo.batch WHERE id = awaited FOR KEY SHARE;
    END IF;
    IF was_settled THEN
        UPDATE pgrondo.batch
        SET settled_at = CASE WHEN settled_at IS NOT NULL THEN clock_timestamp() END
        WHERE id = awaited;
    END IF;
    RETURN awaited;
END $$;

CREATE OR REPLACE VIEW pgrondo.batches AS
SELECT b.id, b.name,
       CASE WHEN b.cancelled_at IS NOT NULL THEN 'cancelled'
            WHEN b.closed_at IS NULL THEN 'open'
            WHEN b.ended_at IS NULL OR c.total > c.completed + c.cancelled + c.dead THEN 'running'
            WHEN c.total = c.completed THEN 'completed'
            ELSE 'failed' END AS state,
       c.total, c.total - c.completed - c.cancelled - c.dead AS pending,
       c.completed, c.cancelled, c.dead,
       b.created_at, b.closed_at, b.ended_at, b.on_success, b.on_end
FROM pgrondo.batch b, LATERAL (
    SELECT coalesce(sum(total), 0)::bigint AS total,
           coalesce(sum(completed), 0)::bigint AS completed,
           coalesce(sum(cancelled), 0)::bigint AS cancelled,
           coalesce(sum(dead), 0)::bigint AS dead
    FROM pgrondo.batch_delta WHERE batch = b.id) c;

-- The last job may have ended before the close commits. The recheck goes to the queues that wait
-- for the answer, or to the default queue; upkeep serves it where no worker does.
CREATE OR REPLACE FUNCTION pgrondo.close_batch(id bigint) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    address tid;
    b pgrondo.batch;
    queues text[];
BEGIN
    IF pgrondo._is_serializable() AND id IS NOT NULL THEN
        address := pgrondo._peek_at_batch(id);
    END IF;
    IF address IS NULL THEN
        SELECT * INTO b FROM pgrondo.batch x WHERE x.id = close_batch.id;
    ELSE
        SELECT * INTO b FROM pgrondo.batch WHERE ctid = address;
    END IF;
    IF NOT FOUND THEN
        PERFORM pgrondo._refuse_unknown_batch(id);
    ELSIF b.closed_at IS NULL AND address IS NULL THEN
        UPDATE pgrondo.batch x SET closed_at = clock_timestamp()
        WHERE x.id = close_batch.id AND closed_at IS NULL;
    ELSIF b.closed_at IS NULL THEN
        UPDATE pgrondo.batch SET closed_at = clock_timestamp() WHERE ctid = address;
    END IF;
    SELECT array_agg(DISTINCT l.queue) INTO queues
    FROM unnest(ARRAY[b.on_success, b.on_end]) callback, pgrondo._locate(callback) l
    WHERE l.queue IS NOT NULL;
    PERFORM pgrondo._recheck_id(q, 'batch', b.id) FROM unnest(coalesce(queues, '{default}')) q;
END $$;

-- The live members, in pages of a few thousand ids.
CREATE OR REPLACE FUNCTION pgrondo._live_members(of_batch bigint) RETURNS SETOF bigint[]
LANGUAGE sql STABLE AS $$
    SELECT array_agg(j.id) FROM (
        SELECT block, bit_or(mask) & pgrondo._live_mask(block, count_dead => false) AS mask,
               row_number() OVER (ORDER BY block) / 64 AS page
        FROM pgrondo.batch_member WHERE batch = of_batch GROUP BY block) m,
        pgrondo._ids(m.block, nullif(m.mask, 0)) j
    GROUP BY m.page ORDER BY m.page
$$;

-- It cancels all the members in the caller's transaction, since one that was left for later could
-- start after the commit. But it waits for no ticket: whoever holds one may be waiting for this
-- batch, as a handler does that has completed a member and now adds another.
CREATE OR REPLACE FUNCTION pgrondo.cancel_batch(id bigint) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    reason CONSTANT text := format('batch %s was cancelled', id);
    tries CONSTANT int := 5;
    callback bigint;
    ids bigint[];
    tried record;
    cancelled bigint := 0;
    missed bigint[] := '{}';
BEGIN
    PERFORM pgrondo._require_read_committed('cancel_batch');
    -- It waits for producers that are adding jobs, so that the next snapshot shows them all.
    SELECT b.on_success INTO callback FROM pgrondo.batch b WHERE b.id = cancel_batch.id FOR UPDATE;
    UPDATE pgrondo.batch b SET cancelled_at = coalesce(cancelled_at, clock_timestamp())
    WHERE b.id = cancel_batch.id AND settled_at IS NULL;
    PERFORM pgrondo.close_batch(id);
    FOR ids IN SELECT * FROM pgrondo._live_members(id) LOOP
        tried := pgrondo._try_cancel(ids, reason);
        cancelled := cancelled + tried.cancelled;
        missed := missed || tried.missed;
    END LOOP;
    -- Most locks are those of claims and finishes, which are over in a moment.
    FOR try IN 1..tries LOOP
        EXIT WHEN cardinality(missed) = 0;
        PERFORM pg_sleep(0.01 * try);
        tried := pgrondo._try_cancel(missed, reason);
        cancelled := cancelled + tried.cancelled;
        missed := tried.missed;
    END LOOP;
    -- A retried on_success would otherwise go on waiting for the members to be retried.
    PERFORM pgrondo._cancel_later(missed || ARRAY(
        SELECT b.id FROM pgrondo.blocked b
        WHERE b.id = callback AND b.why = 'batch' AND b.traits ? 'spent'), reason);
    RETURN cancelled + cardinality(missed);
END $$;
