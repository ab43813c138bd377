-- Signals: messages to a job, which it may wait for without holding a slot.

CREATE OR REPLACE FUNCTION pgrondo.signal(id bigint, name text, payload jsonb DEFAULT 'null') RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    q CONSTANT text := (SELECT queue FROM pgrondo._ticket_of(id));
BEGIN
    PERFORM pgrondo._check_name(name, 'signal''s name'), pgrondo._check_size(payload, 'a signal''s payload');
    IF q IS NULL THEN
        IF NOT EXISTS (SELECT FROM pgrondo._look_up(ARRAY[id])) THEN
            PERFORM pgrondo._refuse(format('job %s is unknown, so it cannot be signalled', id));
        END IF;
        RETURN false;
    END IF;
    INSERT INTO pgrondo.sent_signal VALUES (id, clock_timestamp(), NULL, name, coalesce(payload, 'null'));
    PERFORM pgrondo._recheck(q, jsonb_build_object('signal', id), 5);
    RETURN true;
END $$;

-- Both sending and parking leave a recheck, so the later one finds the job parked and the signal stored.
CREATE OR REPLACE FUNCTION pgrondo._recheck_signal(q text, job bigint) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    awaited CONSTANT text := (SELECT traits ->> 'signal' FROM pgrondo.timer WHERE id = job);
    t pgrondo.ticket;
BEGIN
    IF NOT EXISTS (SELECT FROM pgrondo.sent_signal WHERE id = job AND name = awaited AND taken_by IS NULL) THEN
        RETURN;
    END IF;
    t := (pgrondo._try_lock_tickets(ARRAY[job], '{timer}'))[1];
    IF t.block IS NULL THEN
        PERFORM pgrondo._recheck(q, jsonb_build_object('signal', job, 'again', true), 5, false);
    ELSIF t.why = 'signal' THEN
        t.ready_at := clock_timestamp();
        PERFORM pgrondo._place(ARRAY[pgrondo._remove(t, t.mask)]);
    END IF;
END $$;

-- Each wait takes one signal, the oldest, and every later run of the job gets the same answer for it.
CREATE OR REPLACE FUNCTION pgrondo.await_signal(
    lease bigint, id bigint, name text, nth int DEFAULT 1, timeout jsonb DEFAULT NULL, OUT status text, OUT payload jsonb, OUT wait float8
) LANGUAGE plpgsql AS $$
DECLARE
    deadline jsonb := to_jsonb((pgrondo._epoch() + pgrondo._seconds(nullif(timeout, 'null'), 'timeout'))::numeric);
BEGIN
    PERFORM pgrondo._integer(coalesce(to_jsonb(nth), 'null'), 'nth', 1), pgrondo._require_lease(lease, id);
    deadline := pgrondo._remember(id, 'signal', name, nth, coalesce(deadline, 'null'));
    SELECT s.payload INTO payload FROM pgrondo.sent_signal s WHERE s.id = await_signal.id AND s.name = await_signal.name AND s.taken_by = nth;
    IF NOT FOUND AND deadline <> '"passed"' THEN
        UPDATE pgrondo.sent_signal SET taken_by = nth WHERE ctid = (
            SELECT ctid FROM pgrondo.sent_signal s WHERE s.id = await_signal.id AND s.name = await_signal.name AND s.taken_by IS NULL
            ORDER BY s.sent_at LIMIT 1)
        RETURNING sent_signal.payload INTO payload;
    END IF;
    IF payload IS NOT NULL THEN
        status := 'received';
        RETURN;
    END IF;

    wait := CASE jsonb_typeof(deadline) WHEN 'number' THEN deadline::float8 - pgrondo._epoch() WHEN 'string' THEN 0 END;
    status := CASE WHEN wait <= 0 THEN 'timed_out' ELSE 'waiting' END;
    IF wait <= 0 THEN
        wait := NULL;
        UPDATE pgrondo.step s SET result = '"passed"'
        WHERE s.id = await_signal.id AND s.topic = 'signal' AND s.name = await_signal.name AND s.nth = await_signal.nth;
    END IF;
END $$;
