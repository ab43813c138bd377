-- Pruning a retired segment, without making anyone wait.

-- The locks that others have on a segment's two tables.
CREATE OR REPLACE FUNCTION pgrondo._segment_locks(n smallint) RETURNS SETOF pg_locks
LANGUAGE sql AS $$
    SELECT * FROM pg_locks
    WHERE relation IN (('pgrondo.job_' || n)::regclass, ('pgrondo.attempt_' || n)::regclass)
      AND granted AND database = pgrondo._this_database() AND pid IS DISTINCT FROM pg_backend_pid()
$$;

CREATE OR REPLACE FUNCTION pgrondo._lock_holder(n smallint) RETURNS int LANGUAGE sql AS $$
    SELECT l.pid FROM pgrondo._segment_locks(n) l LEFT JOIN pg_stat_activity a ON a.pid = l.pid
    ORDER BY a.xact_start LIMIT 1
$$;

-- Records who is in the way, and when to try again. PostgreSQL shows another role's query only to a
-- member of pg_read_all_stats. Tries grow rarer, since whoever is in the way also keeps vacuum from
-- removing the row that each one leaves here, and every step of upkeep reads this table.
CREATE OR REPLACE FUNCTION pgrondo._note_blocked(n smallint, outcome text, blocker int)
RETURNS void LANGUAGE sql AS $$
    UPDATE pgrondo.segment
    SET blocked = blocked + (outcome = 'blocked')::int, tries = tries + (outcome = 'blocked')::int,
        last_outcome = outcome, last_attempt_at = clock_timestamp(), blocker_pid = blocker,
        next_try_at = clock_timestamp() + make_interval(secs => least(10, CASE outcome
            WHEN 'blocked' THEN 0.1 * 2 ^ least(tries, 10)
            ELSE greatest(0.5, date_part('epoch', clock_timestamp()
                - coalesce(retired_at, sealed_at + pgrondo._period('retention'))) / 4) END)),
        (blocker_application, blocker_query, blocker_since) = (
            SELECT application_name, query, xact_start FROM pg_stat_activity WHERE pid = blocker)
    WHERE segment = n
$$;

-- TRUNCATE hides rows even from older snapshots, and pg_dump takes its snapshot before its locks.
-- So the transactions that, at the first look, had a snapshot from before the segment retired get a
-- grace period to end. Returns the pid of one of them.
CREATE OR REPLACE FUNCTION pgrondo._older_reader(s pgrondo.segment) RETURNS int
LANGUAGE plpgsql AS $$
DECLARE
    readers text[];
BEGIN
    IF s.older_readers = '{}'
       OR clock_timestamp() > s.retired_at + pgrondo._period('snapshot_grace') THEN
        RETURN NULL;
    END IF;
    readers := ARRAY(
        SELECT name FROM pg_stat_activity a
        JOIN pg_locks l ON l.pid = a.pid AND l.virtualxid = l.virtualtransaction
        CROSS JOIN concat(l.pid, ':', l.virtualtransaction) name
        WHERE a.datname = current_database() AND a.usesysid IS NOT NULL
          AND a.pid <> pg_backend_pid() AND age(a.backend_xmin) >= age(s.retired_by::xid)
          AND (s.older_readers IS NULL OR name = ANY (s.older_readers))
        ORDER BY age(a.backend_xmin) DESC, a.xact_start);
    UPDATE pgrondo.segment SET older_readers = readers
    WHERE segment = s.segment AND older_readers IS DISTINCT FROM readers;
    RETURN pgrondo._pid_of(readers[1]);
END $$;

-- Whether anything was written here since the segment retired, or anything points here. It is one
-- statement, so that a ticket cannot escape it by moving from one table to another.
CREATE OR REPLACE FUNCTION pgrondo._is_in_use(s pgrondo.segment) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    low CONSTANT bigint := pgrondo._block_of(s.first_id);
    high CONSTANT bigint := pgrondo._block_of(s.last_id);
BEGIN
    RETURN (
        SELECT pgrondo._next_id(s.segment, above => coalesce(s.last_id, 0)) IS NOT NULL
            OR EXISTS (SELECT FROM pgrondo._tickets(low, high) t WHERE t.segment = s.segment)
            OR EXISTS (
                SELECT FROM (
                    SELECT id, block, mask FROM pgrondo.edge WHERE block + 0 BETWEEN low AND high
                    UNION ALL
                    SELECT id, block, mask FROM pgrondo.call_edge
                    WHERE block + 0 BETWEEN low AND high
                ) e
                WHERE CASE WHEN EXISTS (SELECT FROM pgrondo._ticket_of(e.id)) THEN EXISTS (
                      SELECT FROM pgrondo._job_rows(s.segment, pgrondo._id_array(e.block, e.mask))
                  ) END));
END $$;

-- Deletes a bounded part of what the side tables hold for a segment's jobs. Returns whether there
-- may be more.
CREATE OR REPLACE FUNCTION pgrondo._forget_side_rows(s pgrondo.segment) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    most_rows CONSTANT int := 10000;
    side text;
    deleted bigint;
BEGIN
    FOREACH side IN ARRAY
        '{step, sent_signal, progress, edge, feed_entry, job_call, call_edge}'::text[]
    LOOP
        EXECUTE format($delete$
            DELETE FROM pgrondo.%1$s WHERE ctid = ANY (ARRAY(
                SELECT ctid FROM pgrondo.%1$s x
                WHERE id BETWEEN $1 AND $2
                  AND EXISTS (SELECT FROM pgrondo.job_%2$s j WHERE j.id = x.id OFFSET 0)
                LIMIT $3))
        $delete$, side, s.segment) USING s.first_id, s.last_id, most_rows;
        GET DIAGNOSTICS deleted = ROW_COUNT;
        IF deleted = most_rows THEN
            RETURN true;
        END IF;
    END LOOP;
    RETURN false;
END $$;

-- Notes the transactions that have held the segment at every try since held_since, or else those
-- that hold it now, and returns since when. pg_stat_activity would not do: it hides the age of
-- another role's transaction, and lists no prepared one.
CREATE OR REPLACE FUNCTION pgrondo._watch_holders(s pgrondo.segment) RETURNS timestamptz
LANGUAGE plpgsql AS $$
DECLARE
    holding CONSTANT text[] := ARRAY(
        SELECT DISTINCT concat(pid, ':', virtualtransaction)
        FROM pgrondo._segment_locks(s.segment));
    lasting CONSTANT text[] :=
        nullif(ARRAY(SELECT unnest(holding) INTERSECT SELECT unnest(s.holders)), '{}');
    since CONSTANT timestamptz :=
        CASE WHEN lasting IS NULL THEN clock_timestamp() ELSE s.held_since END;
BEGIN
    UPDATE pgrondo.segment SET holders = coalesce(lasting, holding), held_since = since
    WHERE segment = s.segment;
    RETURN since;
END $$;

-- Never queues for the lock, unless overlapping readers have starved it. Then it waits a bounded
-- time, and only other ad-hoc readers can queue behind it. It does not wait for a holder that has
-- outlasted the longest wait, such as an idle transaction, or for a vacuum. The exception block
-- keeps a failed try out of the server's log.
CREATE OR REPLACE FUNCTION pgrondo._lock_segment(s pgrondo.segment) RETURNS boolean
LANGUAGE plpgsql SET lock_timeout = '100ms' AS $$
DECLARE
    longest_wait_ms CONSTANT int := 5000;
    long_ago CONSTANT timestamptz := clock_timestamp() - longest_wait_ms * interval '1 ms';
    held_since CONSTANT timestamptz := pgrondo._watch_holders(s);
    wait_ms CONSTANT int :=
        CASE WHEN s.tries >= 3 THEN least(200 * 2 ^ least(s.tries - 3, 10), longest_wait_ms) END;
BEGIN
    IF wait_ms IS NULL OR held_since < long_ago OR EXISTS (
        SELECT FROM pg_stat_activity
        WHERE pid = pgrondo._lock_holder(s.segment) AND (usesysid IS NULL OR xact_start < long_ago)
    ) THEN
        EXECUTE format(
            'LOCK pgrondo.job_%1$s, pgrondo.attempt_%1$s IN ACCESS EXCLUSIVE MODE NOWAIT',
            s.segment);
    ELSE
        PERFORM set_config('lock_timeout', wait_ms::text, true);
        EXECUTE format('LOCK pgrondo.job_%s IN ACCESS EXCLUSIVE MODE', s.segment);
        -- This wait is short, so that in a deadlock with a reader it is upkeep that gives up.
        PERFORM set_config('lock_timeout', '100', true);
        EXECUTE format('LOCK pgrondo.attempt_%s IN ACCESS EXCLUSIVE MODE', s.segment);
    END IF;
    RETURN true;
EXCEPTION WHEN lock_not_available OR deadlock_detected THEN
    RETURN false;
END $$;

CREATE OR REPLACE FUNCTION pgrondo._unretire(n smallint) RETURNS void LANGUAGE sql AS $$
    UPDATE pgrondo.segment
    SET state = 'sealed', retired_at = NULL, tries = 0, revived = revived + 1,
        last_outcome = 'revived', last_attempt_at = clock_timestamp()
    WHERE segment = n
$$;

-- Deletes a bounded part of a retired segment, and returns whether it was empty already. DELETE
-- needs no lock and no grace. A row that is written meanwhile has a higher id, and is found in the
-- free segment.
CREATE OR REPLACE FUNCTION pgrondo._prune_by_delete(s pgrondo.segment) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    most_jobs CONSTANT int := 10000;
    ids bigint[];
BEGIN
    EXECUTE format(
        'SELECT ARRAY(SELECT id FROM pgrondo.job_%s WHERE id BETWEEN $1 AND $2'
        ' ORDER BY id LIMIT $3)', s.segment
    ) INTO ids USING s.first_id, s.last_id, most_jobs;
    IF ids = '{}' THEN
        RETURN true;
    END IF;
    PERFORM pgrondo._delete_jobs(s.segment, ids);
    UPDATE pgrondo.segment SET first_id = ids[cardinality(ids)] WHERE segment = s.segment;
    RETURN false;
END $$;

-- Returns whether it truncated the segment.
CREATE OR REPLACE FUNCTION pgrondo._prune_by_truncate(s pgrondo.segment) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    reader CONSTANT int := pgrondo._older_reader(s);
BEGIN
    IF reader IS NOT NULL THEN
        PERFORM pgrondo._note_blocked(s.segment, 'snapshot', reader);
    ELSIF pgrondo._forget_side_rows(s) THEN
        NULL;
    ELSIF NOT pgrondo._lock_segment(s) THEN
        PERFORM pgrondo._note_blocked(s.segment, 'blocked', pgrondo._lock_holder(s.segment));
    -- It looks again under the lock: a producer that read the hint long ago may have committed.
    ELSIF pgrondo._is_in_use(s) THEN
        PERFORM pgrondo._unretire(s.segment);
    ELSE
        PERFORM pgrondo._add_enqueued(array_agg(c.queue), array_agg(c.jobs))
        FROM pgrondo.upkeep u,
             pgrondo._census(s.segment, above => u.counted_through, through => s.last_id) c;
        EXECUTE format('TRUNCATE pgrondo.job_%1$s, pgrondo.attempt_%1$s', s.segment);
        PERFORM pgrondo._forget_summaries(s.first_id, s.last_id);
        RETURN true;
    END IF;
    RETURN false;
END $$;

CREATE OR REPLACE FUNCTION pgrondo._prune(s pgrondo.segment) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF pgrondo._is_in_use(s) THEN
        PERFORM pgrondo._unretire(s.segment);
    ELSIF (CASE pgrondo._setting_value('reclaim') WHEN 'delete' THEN pgrondo._prune_by_delete(s)
                                                  ELSE pgrondo._prune_by_truncate(s) END) THEN
        UPDATE pgrondo.segment
        SET state = 'free', first_id = NULL, last_id = NULL, bytes = NULL, opened_at = NULL,
            sealed_at = NULL, retired_at = NULL, next_try_at = '-infinity', tries = 0,
            pruned = pruned + 1, last_outcome = 'pruned', last_attempt_at = clock_timestamp()
        WHERE segment = s.segment;
    END IF;
END $$;
