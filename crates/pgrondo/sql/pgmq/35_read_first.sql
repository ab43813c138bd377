-- The short way for a read of one message.
--
-- The bookmarks cost more than all the rest of such a read, so it keeps a simpler mark. As of the
-- session's last look, no message was ready before (stamp, first_id), no timer was due before due,
-- and no job of another priority was ready. Whatever that look could not see was written from the
-- horizon on. If a timer is due or anything is unusual, the read goes the usual way. No bookmark
-- moves here, and the mark follows their rules: it lapses, and is not saved while they are frozen.

CREATE OR REPLACE FUNCTION pgmq._look_by_mark(
    q text, old pgmq._read_mark, OUT mark pgmq._read_mark, OUT is_empty boolean
) LANGUAGE plpgsql AS $$
DECLARE
    at CONSTANT timestamptz := clock_timestamp();
    seen record;
BEGIN
    mark := old;
    SELECT head.stamp, head.first_id, pg_snapshot_xmin(pg_current_snapshot()) AS horizon,
           (SELECT due FROM pgrondo.timer
            WHERE queue = q AND due BETWEEN to_timestamp(old.due) AND at ORDER BY due LIMIT 1)
               AS first_due,
           EXISTS (SELECT FROM pgrondo.timer
                   WHERE queue = q AND stamp >= old.horizon
                     AND date_part('epoch', due) <= old.due) AS is_rewound,
           EXISTS (SELECT FROM pgrondo.ready
                   WHERE queue = q AND lane = ANY ('{1, 2, 4, 5}') AND stamp >= old.horizon)
           OR EXISTS (SELECT FROM pgrondo.queue
                      WHERE name = q AND num_nonnulls(paused_at, rate, rate_limits) > 0) AS is_mixed
    INTO seen
    FROM pgmq._queue LEFT JOIN (
        SELECT stamp, first_id FROM pgrondo.ready
        WHERE queue = q AND lane = 3 AND (stamp, first_id) >= (old.stamp, old.first_id)
        ORDER BY stamp, first_id LIMIT 1
    ) head ON true
    WHERE name = q;
    IF NOT FOUND THEN
        mark := NULL;
        RETURN;
    END IF;

    mark.horizon := seen.horizon;
    mark.is_mixed := seen.is_mixed;
    mark.stamp := least(seen.stamp, seen.horizon);
    mark.first_id := CASE WHEN seen.stamp < seen.horizon THEN seen.first_id ELSE 0 END;
    IF seen.is_rewound THEN
        seen.first_due := least(seen.first_due, (
            SELECT min(due) FROM (SELECT due FROM pgrondo.timer
                                  WHERE queue = q AND stamp >= old.horizon OFFSET 0) new));
    END IF;
    -- The millisecond makes up for what a float rounds away.
    mark.due := date_part('epoch', least(seen.first_due, at)) - 0.001;
    is_empty := CASE WHEN seen.first_due IS NULL AND NOT seen.is_mixed THEN seen.stamp IS NULL END;
END $$;

-- is_empty is null if the read must go the usual way.
CALL pgrondo._define($define$
CREATE OR REPLACE FUNCTION pgmq._read_first(
    q text, seconds int, OUT message pgmq.message_record, OUT is_empty boolean
) LANGUAGE plpgsql AS $$
DECLARE
    began CONSTANT float8 := pgrondo._epoch();
    snapshot CONSTANT pg_snapshot := pg_current_snapshot();
    mark pgmq._read_mark := pgrondo._recall('read_mark', q)::pgmq._read_mark;
    looked record;
    t record;
    source smallint;
    read_at timestamptz;
    vt timestamptz;
    -- Never read: an assignment costs less than a PERFORM.
    done text;
BEGIN
    -- While one transaction holds the horizon back, each look would read all that was written
    -- since it began. The bookmarks know how to step over that.
    IF pg_snapshot_xmin(snapshot) <= mark.horizon
       AND pg_snapshot_xmin(snapshot) < pg_snapshot_xmax(snapshot)
       OR mark.is_mixed AND mark.lapses_at > began OR pgrondo._are_bookmarks_frozen(q) THEN
        RETURN;
    ELSIF mark.lapses_at > began THEN
        looked := pgmq._look_by_mark(q, mark);
        mark := looked.mark;
    ELSE
        looked := pgmq._look_by_mark(q, '(0,0,-Infinity,0,,)');
        mark := looked.mark;
        mark.lapses_at := pgrondo._lapses_at(began);
    END IF;
    IF mark.horizon IS NOT NULL THEN
        done := pgrondo._memorize('read_mark', q, mark::text);
    END IF;
    is_empty := looked.is_empty;
    IF is_empty IS NOT FALSE THEN
        RETURN;
    END IF;

    DELETE FROM pgrondo.ready
    WHERE ctid = (SELECT ctid FROM pgrondo.ready
                  WHERE queue = q AND lane = 3 AND (stamp, first_id) >= (mark.stamp, mark.first_id)
                  ORDER BY stamp, first_id LIMIT 1 FOR UPDATE SKIP LOCKED)
      AND mask = pgrondo._bit(first_id) AND traits ? 'alone' AND NOT traits ? 'expires_at'
    RETURNING first_id AS id, attempt + 1 AS reads, segment, traits INTO t;
    IF NOT FOUND THEN
        is_empty := NULL;
        RETURN;
    END IF;
    done := pgrondo._freeze_bookmarks(q);
    read_at := clock_timestamp();
    vt := pgmq._bounded(read_at + make_interval(secs => seconds));
    source := t.segment;
    INSERT INTO pgrondo.timer (id, due, attempt, priority, segment, why, queue, traits)
    VALUES (t.id, vt, t.reads, 3, source, 'scheduled', q,
            t.traits || jsonb_build_object('read_at', read_at));
    done := pgrondo._ring(q);
    IN SEGMENT source:
        SELECT j.id, t.reads, j.enqueued_at, read_at, vt,
               pgmq._message_of(j.args, j.options), pgmq._headers_of(j.options)
        INTO message FROM pgrondo.job_N j WHERE j.id = t.id;
    END IN SEGMENT;
END $$
$define$);
