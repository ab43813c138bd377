-- Signals: messages to a job, which it may wait for without holding a slot.
--
-- A job that waits is parked under a timer. Both sending and parking leave a recheck, so the later
-- of the two finds the job parked and the signal stored.

CREATE OR REPLACE FUNCTION pgrondo.signal(id bigint, name text, payload jsonb DEFAULT 'null')
RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    job record;
BEGIN
    PERFORM pgrondo._check_name(name, 'signal''s name'),
            pgrondo._check_size(payload, 'a signal''s payload');
    SELECT * INTO job FROM pgrondo._locate(id);
    IF job.has_ended THEN
        RETURN false;
    ELSIF job.queue IS NULL THEN
        IF NOT EXISTS (SELECT FROM pgrondo._look_up(ARRAY[id])) THEN
            PERFORM pgrondo._refuse(format('job %s is unknown, so it cannot be signalled', id));
        END IF;
        RETURN false;
    END IF;
    INSERT INTO pgrondo.sent_signal (id, sent_at, name, payload)
    VALUES (id, clock_timestamp(), name, coalesce(payload, 'null'));
    PERFORM pgrondo._recheck_id(job.queue, 'signal', id);
    RETURN true;
END $$;

-- Whether a signal of this name has been sent to the job, and no wait has taken it.
CREATE OR REPLACE FUNCTION pgrondo._has_signal(job bigint, of_name text) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    -- Waits take the oldest, so one that is left is soonest found from the newest end.
    PERFORM FROM pgrondo.sent_signal WHERE id = job AND name = of_name AND taken_by IS NULL
    ORDER BY sent_at DESC LIMIT 1;
    RETURN FOUND;
END $$;

-- However many signals a job was sent, it costs one look, and one recheck if it is locked.
CREATE OR REPLACE FUNCTION pgrondo._recheck_signals(q text, notes jsonb[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    job bigint;
    t pgrondo.ticket;
    woken pgrondo.ticket[] := '{}';
BEGIN
    FOREACH job IN ARRAY pgrondo._named_ids(notes, 'signal') LOOP
        CONTINUE WHEN NOT pgrondo._has_signal(
            job, (SELECT traits ->> 'signal' FROM pgrondo.timer WHERE id = job));
        t := (pgrondo._try_lock_tickets(ARRAY[job], '{timer}'))[1];
        IF t.block IS NULL THEN
            PERFORM pgrondo._recheck_id(q, 'signal', job, again => true);
        ELSIF t.why = 'signal' THEN
            t.ready_at := clock_timestamp();
            woken := woken || pgrondo._remove(t, t.mask);
        END IF;
    END LOOP;
    PERFORM pgrondo._route(woken);
END $$;

-- The payload that a job's nth wait for this name has taken. If it has none and may_take, it takes
-- the oldest that is left.
CREATE OR REPLACE FUNCTION pgrondo._take_signal(
    job bigint, of_name text, nth int, may_take boolean, OUT taken jsonb
) LANGUAGE plpgsql AS $$
BEGIN
    SELECT payload INTO taken FROM pgrondo.sent_signal
    WHERE id = job AND name = of_name AND taken_by = nth;
    IF NOT FOUND AND may_take THEN
        UPDATE pgrondo.sent_signal SET taken_by = nth WHERE ctid = (
            SELECT ctid FROM pgrondo.sent_signal
            WHERE id = job AND name = of_name AND taken_by IS NULL ORDER BY sent_at LIMIT 1)
        RETURNING payload INTO taken;
    END IF;
END $$;

-- Each wait takes one signal, and every later run of the job gets the same answer for it. The wait
-- is stored as a step: its deadline, null if it has none, or "passed" once it has timed out.
CREATE OR REPLACE FUNCTION pgrondo.await_signal(
    lease bigint, id bigint, name text, nth int DEFAULT 1, timeout jsonb DEFAULT NULL,
    OUT status text, OUT payload jsonb, OUT wait float8
) LANGUAGE plpgsql AS $$
DECLARE
    passed CONSTANT jsonb := '"passed"';
    deadline jsonb := to_jsonb(
        (pgrondo._epoch() + pgrondo._seconds(nullif(timeout, 'null'), 'timeout'))::numeric);
BEGIN
    PERFORM pgrondo._integer(coalesce(to_jsonb(nth), 'null'), 'nth', 1),
            pgrondo._require_lease(lease, id);
    deadline := pgrondo._remember(id, 'signal', name, nth, coalesce(deadline, 'null'));
    payload := pgrondo._take_signal(id, name, nth, may_take => deadline <> passed);
    IF payload IS NOT NULL THEN
        status := 'received';
        RETURN;
    END IF;

    wait := CASE WHEN deadline = passed THEN 0
                 WHEN deadline <> 'null' THEN deadline::float8 - pgrondo._epoch() END;
    status := CASE WHEN wait <= 0 THEN 'timed_out' ELSE 'waiting' END;
    IF wait <= 0 THEN
        wait := NULL;
        UPDATE pgrondo.step s SET result = passed
        WHERE s.id = await_signal.id AND s.topic = 'signal' AND s.name = await_signal.name
          AND s.nth = await_signal.nth;
    END IF;
END $$;
