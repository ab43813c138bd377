-- Deleting, archiving and rescheduling messages by id. None of it needs a lease.

-- Takes these messages of the queue off their tickets, waiting for locks as pgmq does.
CREATE OR REPLACE FUNCTION pgmq._grab(q text, ids bigint[], places text[]) RETURNS pgrondo.ticket[]
LANGUAGE plpgsql AS $$
DECLARE
    taken pgrondo.ticket[];
    stored text;
BEGIN
    -- Most were read first, and so are in timer.
    taken := pgrondo._remove_timers(ids, q);
    stored := pgrondo._freeze_bookmarks(q);
    IF cardinality(taken) = cardinality(ids) THEN
        RETURN taken;
    END IF;
    -- A message that another reader moves meanwhile is missed, so this looks again until none of
    -- them is left in those places.
    LOOP
        ids := ARRAY(SELECT id FROM unnest(ids) id, pgrondo._ticket_of(id) t
                     WHERE t.queue = q AND t.place = ANY (places));
        EXIT WHEN cardinality(ids) = 0;
        taken := taken || pgrondo._seize(ids, places);
    END LOOP;
    RETURN taken;
END $$;

CREATE OR REPLACE FUNCTION pgmq._end(tickets pgrondo.ticket[], outcome text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    t pgrondo.ticket;
    ended pgrondo.ticket[] := '{}';
BEGIN
    -- Once they have ended, messages can share their rows like any plain jobs.
    IF cardinality(tickets) > 1 THEN
        tickets := ARRAY(
            SELECT pgrondo._ticket(block, bit_or(mask), queue, priority, segment, attempt,
                                   traits => rest, ready_at => min(ready_at), place => place)
            FROM (SELECT *, nullif(traits - '{alone, read_at, bytes}'::text[], '{}') AS rest
                  FROM unnest(tickets)) x
            GROUP BY block, CASE WHEN pgrondo._needs_own_ticket(rest) THEN mask END,
                     priority, segment, attempt, queue, place, rest);
    END IF;
    FOREACH t IN ARRAY tickets LOOP
        t.traits := nullif(t.traits - '{alone, read_at, bytes}'::text[], '{}');
        t.outcome := outcome;
        ended := ended || t;
    END LOOP;
    PERFORM pgrondo._settle(ended);
END $$;

-- The ids that pgmq gave out before an import stand for the jobs that those messages became.
CREATE OR REPLACE FUNCTION pgmq._current_ids(q pgmq._queue, ids bigint[]) RETURNS bigint[]
LANGUAGE plpgsql AS $$
BEGIN
    IF (q.imported_through >= ANY (ids)) IS NOT TRUE THEN
        RETURN ids;
    END IF;
    RETURN ARRAY(
        SELECT CASE WHEN given > q.imported_through THEN given
                    ELSE (SELECT id FROM pgmq._imported WHERE name = q.name AND old_id = given) END
        FROM unnest(ids) given);
END $$;

-- Returns the ids that it removed, as they were given.
CREATE OR REPLACE FUNCTION pgmq._remove(queue_name text, given bigint[], archive boolean)
RETURNS bigint[] LANGUAGE plpgsql AS $$
DECLARE
    q CONSTANT pgmq._queue := pgmq._find(queue_name);
    ids CONSTANT bigint[] := pgmq._current_ids(q, given);
    taken CONSTANT pgrondo.ticket[] := pgmq._grab(q.name, ids, '{ready, timer, running}');
BEGIN
    IF cardinality(taken) = 0 THEN
        RETURN '{}';
    END IF;
    IF archive THEN
        -- A message that was archived and then retried is there already.
        EXECUTE format(
            'INSERT INTO pgmq.%I (msg_id, read_ct, enqueued_at, last_read_at, vt, message, headers)'
            ' SELECT * FROM pgmq._records($1) ON CONFLICT (msg_id) DO UPDATE'
            ' SET (read_ct, last_read_at, vt, archived_at, message, headers) = (excluded.read_ct,'
            ' excluded.last_read_at, excluded.vt, excluded.archived_at, excluded.message,'
            ' excluded.headers)', 'a_' || q.name)
        USING taken;
    END IF;
    PERFORM pgmq._end(taken, 'completed');
    IF cardinality(taken) = cardinality(given) THEN
        RETURN given;
    END IF;
    RETURN ARRAY(SELECT DISTINCT asked FROM unnest(given, ids) g (asked, id)
                 WHERE id IN (SELECT j.id FROM unnest(taken) t, pgrondo._ids(t.block, t.mask) j)
                 ORDER BY 1);
END $$;

-- Most deletes are of one message that was read, and that no feature needs to hear of. This writes
-- for it what _end would, without the arrays that cost most of that.
CALL pgrondo._define($define$
CREATE OR REPLACE FUNCTION pgmq._delete(queue_name text, msg_id bigint) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    q CONSTANT text COLLATE "C" := lower(queue_name COLLATE "default");
    source smallint;
    reads int;
    frozen text;
BEGIN
    DELETE FROM pgrondo.timer
    WHERE id = msg_id AND queue = q AND traits - '{alone, read_at, bytes}'::text[] = '{}'
      AND msg_id > (SELECT imported_through FROM pgmq._queue WHERE name = q)
    RETURNING segment, attempt INTO source, reads;
    IF NOT FOUND THEN
        RETURN pgmq._remove(queue_name, ARRAY[msg_id], archive => false) <> '{}';
    END IF;
    frozen := pgrondo._freeze_bookmarks(q);
    IN SEGMENT source:
        INSERT INTO pgrondo.attempt_N (block, mask, ended_at, attempt, final, outcome)
        VALUES (pgrondo._block_of(msg_id), pgrondo._bit(msg_id), clock_timestamp(), reads, true,
                'completed');
    END IN SEGMENT;
    INSERT INTO pgrondo.tally_delta (queue, completed) VALUES (q, 1);
    RETURN true;
END $$
$define$);

CREATE OR REPLACE FUNCTION pgmq._set_vt(queue_name text, ids bigint[], vt timestamptz)
RETURNS SETOF pgmq.message_record LANGUAGE plpgsql AS $$
DECLARE
    q CONSTANT pgmq._queue := pgmq._find(queue_name);
    taken pgrondo.ticket[] := pgmq._grab(q.name, pgmq._current_ids(q, ids), '{ready, timer}');
BEGIN
    IF cardinality(taken) > 0 THEN
        taken := pgmq._hide(q.name, taken, vt, is_read => false);
        RETURN QUERY SELECT * FROM pgmq._records(taken);
    END IF;
END $$;

CREATE OR REPLACE FUNCTION pgmq._purge(queue_name text) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    ids_in_a_part CONSTANT int := 4096;
    q CONSTANT text := (pgmq._find(queue_name)).name;
    ids bigint[];
    taken pgrondo.ticket[];
    purged bigint := 0;
BEGIN
    FOR ids IN
        SELECT array_agg(j.id)
        FROM pgmq._tickets(q) t, pgrondo._ids((t.ticket).block, (t.ticket).mask) j
        GROUP BY j.id / ids_in_a_part ORDER BY j.id / ids_in_a_part
    LOOP
        taken := pgmq._grab(q, ids, '{ready, timer, running}');
        purged := purged + (SELECT coalesce(sum(pgrondo._count(mask)), 0) FROM unnest(taken));
        PERFORM pgmq._end(taken, 'cancelled');
    END LOOP;
    DELETE FROM pgmq._imported WHERE name = q;
    RETURN purged;
END $$;

DO $$
DECLARE
    records CONSTANT text := 'SETOF pgmq.message_record';
    to_archive CONSTANT text[] := '{SELECT q_, DELETE q_, INSERT a_}';
    to_hide CONSTANT text[] := '{SELECT q_, UPDATE q_}';
BEGIN
    CALL pgmq._expose('purge_queue(queue_name text)', 'bigint', 'pgmq._purge(queue_name)',
                      '{TRUNCATE q_}');
    CALL pgmq._expose('delete(queue_name text, msg_id bigint)', 'boolean',
                      'pgmq._delete(queue_name, msg_id)', '{DELETE q_}');
    CALL pgmq._expose('delete(queue_name text, msg_ids bigint[])', 'SETOF bigint',
                      'unnest(pgmq._remove(queue_name, msg_ids, archive => false))', '{DELETE q_}');
    CALL pgmq._expose('archive(queue_name text, msg_id bigint)', 'boolean',
                      'pgmq._remove(queue_name, ARRAY[msg_id], archive => true) <> ''{}''',
                      to_archive);
    CALL pgmq._expose('archive(queue_name text, msg_ids bigint[])', 'SETOF bigint',
                      'unnest(pgmq._remove(queue_name, msg_ids, archive => true))', to_archive);
    CALL pgmq._expose('set_vt(queue_name text, msg_id bigint, vt int)', records,
                      'pgmq._set_vt(queue_name, ARRAY[msg_id], pgmq._from_now(vt))', to_hide);
    CALL pgmq._expose('set_vt(queue_name text, msg_id bigint, vt timestamptz)', records,
                      'pgmq._set_vt(queue_name, ARRAY[msg_id], vt)', to_hide);
    CALL pgmq._expose('set_vt(queue_name text, msg_ids bigint[], vt int)', records,
                      'pgmq._set_vt(queue_name, msg_ids, pgmq._from_now(vt))', to_hide);
    CALL pgmq._expose('set_vt(queue_name text, msg_ids bigint[], vt timestamptz)', records,
                      'pgmq._set_vt(queue_name, msg_ids, vt)', to_hide);
END $$;
