-- Looking at many queues in one call, without taking or locking anything.
--
-- Most queues are idle, and three probes say so. Under an old snapshot, the probes of a queue that
-- has been busy read its dead rows. So where the probes were slow, the session looks at that queue
-- by its bookmarks for a while.

CREATE OR REPLACE FUNCTION pgrondo._look_by_bookmarks(
    q text, OUT has_tickets boolean, OUT all_locked boolean, OUT next_due timestamptz
) LANGUAGE plpgsql AS $$
DECLARE
    bookmarks CONSTANT record := pgrondo._open_bookmarks(q);
    timers CONSTANT record := pgrondo._take_timers(q, room => 0, bookmark => bookmarks.timers);
    keyed CONSTANT boolean := (SELECT keyed FROM pgrondo.queue WHERE name = q);
    heads CONSTANT record := pgrondo._find_heads(q, bookmarks.ready, keyed);
BEGIN
    PERFORM pgrondo._close_bookmarks(q, heads.bookmark, timers.bookmark, bookmarks.frozen,
                                     removed => false);
    has_tickets := cardinality(heads.lanes) > 0;
    next_due := timers.next_due;
END $$;

-- A row keeps its xmax after that transaction has ended, if it rolled back or only held a lock.
-- The id of a subtransaction or of several lockers gives false, which costs only a needless claim.
CREATE OR REPLACE FUNCTION pgrondo._is_open(locker xid) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
DECLARE
    snapshot CONSTANT pg_snapshot := pg_current_snapshot();
BEGIN
    RETURN age(locker) BETWEEN 0 AND age(pg_snapshot_xmax(snapshot)::xid)
        OR locker IN (SELECT pg_snapshot_xip(snapshot)::xid);
END $$;

CREATE OR REPLACE FUNCTION pgrondo.look(queues text[]) RETURNS TABLE (nth int, status jsonb)
LANGUAGE plpgsql AS $$
DECLARE
    slow_seconds CONSTANT float8 := 0.001;
    few CONSTANT int := 8;
    poll_delay CONSTANT float8 := pgrondo._poll_delay();
    paused text[];
    q text;
    began float8;
    seen record;
    wait float8;
BEGIN
    PERFORM pgrondo._require_read_committed('look');
    paused := ARRAY(SELECT name FROM pgrondo.queue
                    WHERE name = ANY (queues) AND paused_at IS NOT NULL);
    nth := 0;
    FOREACH q IN ARRAY coalesce(queues, '{}') LOOP
        nth := nth + 1;
        CONTINUE WHEN NOT pgrondo._is_name(q);
        began := pgrondo._epoch();
        IF pgrondo._recall('slow_until', q)::float8 > began THEN
            seen := pgrondo._look_by_bookmarks(q);
        ELSE
            SELECT count(*) > 0 AS has_tickets,
                   count(*) < few AND bool_and(is_locked) AS all_locked,
                   (SELECT due FROM pgrondo.timer WHERE queue = q AND due < 'infinity'
                    ORDER BY due LIMIT 1) AS next_due
            INTO seen
            FROM (SELECT xmax <> '0' AND pgrondo._is_open(xmax) AS is_locked FROM pgrondo.ready
                  WHERE queue = q LIMIT few) head;
            IF pgrondo._epoch() > began + slow_seconds THEN
                PERFORM pgrondo._memorize('slow_until', q, pgrondo._lapses_at(began)::text);
            END IF;
        END IF;
        wait := least(date_part('epoch', seen.next_due - clock_timestamp()), poll_delay);
        CONTINUE WHEN NOT seen.has_tickets AND wait IS NULL AND q <> ALL (paused);
        status := jsonb_strip_nulls(jsonb_build_object(
            'more', (seen.has_tickets OR coalesce(wait <= 0, false)) AND q <> ALL (paused),
            'locked', CASE WHEN seen.all_locked AND (wait <= 0) IS NOT TRUE THEN true END,
            'wait', CASE WHEN wait > 0 THEN wait END,
            'held', CASE WHEN q = ANY (paused) THEN 'paused' END));
        RETURN NEXT;
    END LOOP;
END $$;

CREATE OR REPLACE FUNCTION pgrondo.has_work(queues text[]) RETURNS text[] LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pgrondo._require_read_committed('has_work');
    RETURN ARRAY(
        SELECT q FROM unnest(queues) WITH ORDINALITY asked (q, n)
        WHERE n IN (SELECT nth FROM pgrondo.look(queues) WHERE status @> '{"more": true}')
        ORDER BY n);
END $$;
