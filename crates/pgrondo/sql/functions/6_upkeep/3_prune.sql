-- Pruning a retired segment, without making anyone wait.

CREATE OR REPLACE FUNCTION pgrondo._lock_holder(n smallint) RETURNS int LANGUAGE sql AS $$
    SELECT l.pid FROM pg_locks l LEFT JOIN pg_stat_activity a ON a.pid = l.pid
    WHERE l.relation IN (('pgrondo.job_' || n)::regclass, ('pgrondo.attempt_' || n)::regclass) AND l.granted
      AND l.database = (SELECT oid FROM pg_database WHERE datname = current_database()) AND l.pid IS DISTINCT FROM pg_backend_pid()
    ORDER BY a.xact_start LIMIT 1
$$;

-- PostgreSQL shows another role's query only to a member of pg_read_all_stats.
CREATE OR REPLACE FUNCTION pgrondo._note_blocked(n smallint, outcome text, blocker int) RETURNS void LANGUAGE sql AS $$
    UPDATE pgrondo.segment SET blocked = blocked + (outcome = 'blocked')::int, tries = tries + (outcome = 'blocked')::int,
        last_outcome = outcome, last_attempt_at = clock_timestamp(), blocker_pid = blocker,
        next_try_at = clock_timestamp() + make_interval(secs => CASE outcome WHEN 'blocked' THEN least(0.1 * 2 ^ least(tries, 10), 10) ELSE 0.5 END),
        (blocker_application, blocker_query, blocker_since) = (
            SELECT application_name, query, xact_start FROM pg_stat_activity WHERE pid = blocker)
    WHERE segment = n
$$;

-- TRUNCATE is not MVCC-safe, and pg_dump takes its snapshot before its locks. So the transactions that had
-- a snapshot from before the retiring, at the first look, get a grace period to end. Returns one of them.
CREATE OR REPLACE FUNCTION pgrondo._older_reader(s pgrondo.segment) RETURNS int LANGUAGE plpgsql AS $$
DECLARE
    readers text[];
BEGIN
    IF s.older_readers = '{}' OR clock_timestamp() > s.retired_at + pgrondo._period('snapshot_grace') THEN
        RETURN NULL;
    END IF;
    readers := ARRAY(
        SELECT name FROM pg_stat_activity a JOIN pg_locks l ON l.pid = a.pid AND l.virtualxid = l.virtualtransaction,
            concat(l.pid, ':', l.virtualtransaction) name
        WHERE a.datname = current_database() AND a.usesysid IS NOT NULL AND a.pid <> pg_backend_pid()
          AND age(a.backend_xmin) >= age(s.retired_by::xid) AND (s.older_readers IS NULL OR name = ANY (s.older_readers))
        ORDER BY age(a.backend_xmin) DESC, a.xact_start);
    UPDATE pgrondo.segment SET older_readers = readers WHERE segment = s.segment AND older_readers IS DISTINCT FROM readers;
    RETURN split_part(readers[1], ':', 1);
END $$;

-- Whether anything was written here since the segment retired, or anything points here. One statement.
CREATE OR REPLACE FUNCTION pgrondo._is_in_use(s pgrondo.segment) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    RETURN (
        SELECT pgrondo._next_id(s.segment, coalesce(s.last_id, 0)) IS NOT NULL
            OR EXISTS (SELECT FROM pgrondo._tickets(s.first_id >> 6, s.last_id >> 6) t WHERE t.segment = s.segment)
            OR EXISTS (SELECT FROM pgrondo.edge e WHERE e.block + 0 BETWEEN s.first_id >> 6 AND s.last_id >> 6
                       AND CASE WHEN EXISTS (SELECT FROM pgrondo._ticket_of(e.id)) THEN
                           EXISTS (SELECT FROM pgrondo._job_rows(s.segment, ARRAY(SELECT id FROM pgrondo._ids(e.block, e.mask)))) END));
END $$;

CREATE OR REPLACE FUNCTION pgrondo._forget_summaries(first_id bigint, last_id bigint) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM pgrondo.summary WHERE chunk BETWEEN first_id >> 10 AND last_id >> 10 AND NOT EXISTS (
        SELECT FROM pgrondo.segment s WHERE pgrondo._next_id(s.segment, chunk * 1024 - 1) < chunk * 1024 + 1024);
END $$;

-- Deletes ended jobs one by one, with all that belongs to them.
CREATE OR REPLACE FUNCTION pgrondo._delete_jobs(source smallint, ids bigint[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pgrondo._remove_rows(source, ids, false), pgrondo._forget_state(ids);
    DELETE FROM pgrondo.edge WHERE id = ANY (ids);
    PERFORM pgrondo._forget_summaries(chunk * 1024, chunk * 1024) FROM (SELECT DISTINCT id >> 10 FROM unnest(ids) id) c (chunk);
END $$;

-- Deletes a bounded part of what the side tables hold for a segment's jobs. True if there may be more.
CREATE OR REPLACE FUNCTION pgrondo._forget_side_rows(s pgrondo.segment) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    side text;
    deleted bigint;
BEGIN
    FOREACH side IN ARRAY ARRAY['step', 'sent_signal', 'progress', 'edge'] LOOP
        EXECUTE format('DELETE FROM pgrondo.%1$s WHERE ctid = ANY (ARRAY(SELECT ctid FROM pgrondo.%1$s x WHERE id BETWEEN $1 AND $2'
                       ' AND EXISTS (SELECT FROM pgrondo.job_%2$s j WHERE j.id = x.id OFFSET 0) LIMIT 10000))', side, s.segment)
        USING s.first_id, s.last_id;
        GET DIAGNOSTICS deleted = ROW_COUNT;
        IF deleted = 10000 THEN
            RETURN true;
        END IF;
    END LOOP;
    RETURN false;
END $$;

-- Notes the transactions that have held the segment at every try since held_since, or else those that hold
-- it now. pg_stat_activity would not do: it hides the age of another role's, and lists no prepared one.
CREATE OR REPLACE FUNCTION pgrondo._watch_holders(s pgrondo.segment) RETURNS timestamptz LANGUAGE plpgsql AS $$
DECLARE
    holding CONSTANT text[] := ARRAY(
        SELECT DISTINCT concat(pid, ':', virtualtransaction) FROM pg_locks
        WHERE relation IN (('pgrondo.job_' || s.segment)::regclass, ('pgrondo.attempt_' || s.segment)::regclass) AND granted
          AND database = (SELECT oid FROM pg_database WHERE datname = current_database()) AND pid IS DISTINCT FROM pg_backend_pid());
    lasting CONSTANT text[] := nullif(ARRAY(SELECT unnest(holding) INTERSECT SELECT unnest(s.holders)), '{}');
    since CONSTANT timestamptz := CASE WHEN lasting IS NULL THEN clock_timestamp() ELSE s.held_since END;
BEGIN
    UPDATE pgrondo.segment SET holders = coalesce(lasting, holding), held_since = since WHERE segment = s.segment;
    RETURN since;
END $$;

-- Never queues for the lock, unless overlapping readers have starved it: then it waits a bounded time,
-- and only other ad-hoc readers can queue behind it. It does not wait for a holder that has outlasted
-- the longest wait, such as an idle transaction, or for a vacuum. The exception block keeps the log clean.
CREATE OR REPLACE FUNCTION pgrondo._lock_segment(s pgrondo.segment) RETURNS boolean LANGUAGE plpgsql SET lock_timeout = '100ms' AS $$
DECLARE
    held_since CONSTANT timestamptz := pgrondo._watch_holders(s);
    wait_ms CONSTANT int := CASE WHEN s.tries >= 3 THEN least(200 * 2 ^ least(s.tries - 3, 10), 5000) END;
BEGIN
    IF wait_ms IS NULL OR held_since < clock_timestamp() - interval '5 seconds' OR EXISTS (
        SELECT FROM pg_stat_activity WHERE pid = pgrondo._lock_holder(s.segment)
          AND (usesysid IS NULL OR xact_start < clock_timestamp() - interval '5 seconds')) THEN
        EXECUTE format('LOCK pgrondo.job_%1$s, pgrondo.attempt_%1$s IN ACCESS EXCLUSIVE MODE NOWAIT', s.segment);
    ELSE
        PERFORM set_config('lock_timeout', wait_ms::text, true);
        EXECUTE format('LOCK pgrondo.job_%s IN ACCESS EXCLUSIVE MODE', s.segment);
        -- Short, so that in a deadlock with a reader it is this that gives up.
        PERFORM set_config('lock_timeout', '100', true);
        EXECUTE format('LOCK pgrondo.attempt_%s IN ACCESS EXCLUSIVE MODE', s.segment);
    END IF;
    RETURN true;
EXCEPTION WHEN lock_not_available OR deadlock_detected THEN
    RETURN false;
END $$;

CREATE OR REPLACE FUNCTION pgrondo._unretire(n smallint) RETURNS void LANGUAGE sql AS $$
    UPDATE pgrondo.segment SET state = 'sealed', retired_at = NULL, tries = 0, revived = revived + 1,
        last_outcome = 'revived', last_attempt_at = clock_timestamp()
    WHERE segment = n
$$;

CREATE OR REPLACE FUNCTION pgrondo._prune(s pgrondo.segment) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    reader int;
    ids bigint[];
BEGIN
    IF pgrondo._is_in_use(s) THEN
        PERFORM pgrondo._unretire(s.segment);
        RETURN;
    END IF;
    IF pgrondo._setting_value('reclaim') = 'delete' THEN
        -- DELETE needs no lock and no grace. A row written meanwhile has a higher id, and is found in the free segment.
        EXECUTE format('SELECT ARRAY(SELECT id FROM pgrondo.job_%s WHERE id BETWEEN $1 AND $2 ORDER BY id LIMIT 10000)', s.segment)
        INTO ids USING s.first_id, s.last_id;
        IF cardinality(ids) > 0 THEN
            PERFORM pgrondo._delete_jobs(s.segment, ids);
            UPDATE pgrondo.segment SET first_id = ids[cardinality(ids)] WHERE segment = s.segment;
            RETURN;
        END IF;
    ELSE
        reader := pgrondo._older_reader(s);
        IF reader IS NOT NULL THEN
            PERFORM pgrondo._note_blocked(s.segment, 'snapshot', reader);
            RETURN;
        ELSIF pgrondo._forget_side_rows(s) THEN
            RETURN;
        ELSIF NOT pgrondo._lock_segment(s) THEN
            PERFORM pgrondo._note_blocked(s.segment, 'blocked', pgrondo._lock_holder(s.segment));
            RETURN;
        -- Again, under the lock: a producer that read the hint long ago may have committed since.
        ELSIF pgrondo._is_in_use(s) THEN
            PERFORM pgrondo._unretire(s.segment);
            RETURN;
        END IF;
        PERFORM pgrondo._add_enqueued(array_agg(c.queue), array_agg(c.jobs))
        FROM pgrondo.upkeep u, pgrondo._census(s.segment, u.counted_through, s.last_id) c;
        EXECUTE format('TRUNCATE pgrondo.job_%1$s, pgrondo.attempt_%1$s', s.segment);
        PERFORM pgrondo._forget_summaries(s.first_id, s.last_id);
    END IF;
    UPDATE pgrondo.segment SET state = 'free', first_id = NULL, last_id = NULL, bytes = NULL, opened_at = NULL, sealed_at = NULL,
        retired_at = NULL, next_try_at = '-infinity', tries = 0, pruned = pruned + 1, last_outcome = 'pruned', last_attempt_at = clock_timestamp()
    WHERE segment = s.segment;
END $$;

-- The overflow segment is an ordinary table: its jobs are deleted as they expire.
CREATE OR REPLACE FUNCTION pgrondo._sweep_overflow(cutoff timestamptz) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    ids CONSTANT bigint[] := ARRAY(
        SELECT j.id FROM (
            SELECT block, mask & ~pgrondo._needed_parents(block, mask) AS mask FROM pgrondo.attempt_0
            WHERE final AND outcome <> 'dead' AND ended_at < cutoff ORDER BY ended_at OFFSET 0
        ) a, pgrondo._ids(a.block, nullif(a.mask, 0)) j LIMIT 5000);
BEGIN
    IF cardinality(ids) > 0 THEN
        PERFORM pgrondo._delete_jobs(0::smallint, ids);
    END IF;
    RETURN cardinality(ids) = 5000;
END $$;
