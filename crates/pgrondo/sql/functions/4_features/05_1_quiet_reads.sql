-- Reads for producers at SERIALIZABLE.
--
-- At that level an ordinary read leaves a predicate lock on a whole page of an index. Recent ids
-- all lie on one page, where every other producer inserts, so two producers that have nothing in
-- common would fail each other. INSERT ... ON CONFLICT finds a row by its primary key and leaves no
-- such lock. The functions here use it as a read, in a block that always rolls back. Where it would
-- wait, or meets a row that has changed since the snapshot, they give no answer, and their caller
-- reads in the ordinary way.

CREATE OR REPLACE FUNCTION pgrondo._is_serializable() RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT current_setting('transaction_isolation') = 'serializable'
$$;

-- As the condition of ON CONFLICT DO UPDATE, it hands a value to _peeked and prevents the update.
CREATE OR REPLACE FUNCTION pgrondo._peek(value text) RETURNS boolean LANGUAGE sql AS $$
    SELECT set_config('pgrondo_peek.value', value, true) = ''
$$;

CREATE OR REPLACE FUNCTION pgrondo._peeked() RETURNS text LANGUAGE sql AS $$
    SELECT current_setting('pgrondo_peek.value')
$$;

-- No producer writes to these, so they can be read in the ordinary way.
CREATE OR REPLACE FUNCTION pgrondo._closed_segments() RETURNS SETOF smallint
LANGUAGE sql STABLE AS $$
    SELECT segment FROM pgrondo.segment WHERE state IN ('sealed', 'overflow')
$$;

-- Whether all these jobs are certain to be stored in this segment.
CALL pgrondo._define($define$
CREATE OR REPLACE FUNCTION pgrondo._peek_at_jobs(
    source smallint, ids bigint[], OUT all_there boolean
) LANGUAGE plpgsql SET lock_timeout = '20ms' AS $$
BEGIN
    all_there := false;
    IN SEGMENT source:
        INSERT INTO pgrondo.job_N (id, enqueued_at, queue, kind, args)
        SELECT unnest(ids), now(), '', '', '{}' ON CONFLICT DO NOTHING;
    END IN SEGMENT;
    all_there := NOT FOUND;
    RAISE SQLSTATE 'PR000';
EXCEPTION WHEN SQLSTATE 'PR000' OR lock_not_available OR serialization_failure THEN
    RETURN;
END $$
$define$);

CALL pgrondo._define($define$
CREATE OR REPLACE FUNCTION pgrondo._peek_at_queue(source smallint, job bigint, OUT its_queue text)
LANGUAGE plpgsql SET lock_timeout = '20ms' AS $$
BEGIN
    IN SEGMENT source:
        INSERT INTO pgrondo.job_N AS stored (id, enqueued_at, queue, kind, args)
        VALUES (job, now(), '', '', '{}')
        ON CONFLICT (id) DO UPDATE SET kind = stored.kind WHERE pgrondo._peek(stored.queue);
    END IN SEGMENT;
    IF NOT FOUND THEN
        its_queue := pgrondo._peeked();
    END IF;
    RAISE SQLSTATE 'PR000';
EXCEPTION WHEN SQLSTATE 'PR000' OR lock_not_available OR serialization_failure THEN
    RETURN;
END $$
$define$);

-- A read by this address conflicts only with those who change that same batch.
CREATE OR REPLACE FUNCTION pgrondo._peek_at_batch(of_batch bigint, OUT address tid)
LANGUAGE plpgsql SET lock_timeout = '20ms' AS $$
BEGIN
    INSERT INTO pgrondo.batch AS stored (id, created_at) VALUES (of_batch, now())
    ON CONFLICT (id) DO UPDATE SET name = stored.name WHERE pgrondo._peek(stored.ctid::text);
    IF NOT FOUND THEN
        address := pgrondo._peeked();
    END IF;
    RAISE SQLSTATE 'PR000';
EXCEPTION WHEN SQLSTATE 'PR000' OR lock_not_available OR serialization_failure THEN
    RETURN;
END $$;

-- Both are null if it has no answer. A dead job has not ended for good.
CREATE OR REPLACE FUNCTION pgrondo._peek_at_job(job bigint, OUT queue text, OUT has_ended boolean)
LANGUAGE plpgsql AS $$
DECLARE
    source smallint;
BEGIN
    SELECT s, j.queue INTO source, queue
    FROM pgrondo._closed_segments() s, pgrondo._job_rows(s, ARRAY[job]) j;
    IF NOT FOUND THEN
        source := pgrondo._open_segment();
        queue := pgrondo._peek_at_queue(source, job);
    END IF;
    IF queue IS NOT NULL THEN
        has_ended := EXISTS (
            SELECT FROM pgrondo._attempt_rows(source, ARRAY[pgrondo._block_of(job)]) a
            WHERE pgrondo._has(a.mask, job) AND a.final AND a.outcome <> 'dead');
    END IF;
    -- The rollback gives up the locks on the segments, which would block their prune.
    RAISE SQLSTATE 'PR000';
EXCEPTION WHEN SQLSTATE 'PR000' THEN
    RETURN;
END $$;

-- The queue of a live or dead job, at any isolation level. has_ended is true where the job is
-- known to have ended, and null where it may also be unknown.
CREATE OR REPLACE FUNCTION pgrondo._locate(job bigint, OUT queue text, OUT has_ended boolean)
LANGUAGE plpgsql STRICT AS $$
BEGIN
    IF pgrondo._is_serializable() THEN
        SELECT CASE WHEN NOT p.has_ended THEN p.queue END, p.has_ended INTO queue, has_ended
        FROM pgrondo._peek_at_job(job) p;
    END IF;
    IF has_ended IS NULL THEN
        queue := (SELECT t.queue FROM pgrondo._ticket_of(job) t);
    END IF;
END $$;
