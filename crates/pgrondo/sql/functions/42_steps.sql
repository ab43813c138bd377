-- What a handler does under its lease: steps, sleeps, signals, progress, and completing in its own transaction.

-- The lock keeps a rescue from handing the job to another run before this write commits.
CREATE OR REPLACE FUNCTION pgrondo._require_lease(of_lease bigint, job bigint) RETURNS pgrondo.ticket LANGUAGE plpgsql AS $$
DECLARE
    t pgrondo.ticket := pgrondo._lock_leased(of_lease, job);
BEGIN
    IF t.block IS NULL THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('the lease on job %s is stale: the job has ended or was given to another worker', job);
    END IF;
    RETURN t;
END $$;

CREATE OR REPLACE FUNCTION pgrondo._lock_leased(of_lease bigint, job bigint) RETURNS pgrondo.ticket LANGUAGE plpgsql AS $$
DECLARE
    t pgrondo.ticket;
BEGIN
    -- A cancel may move the job to a new ticket while this waits for the old one.
    WHILE pgrondo._holds(of_lease, job) LOOP
        t := (pgrondo._lock_tickets(ARRAY[job], '{running}'))[1];
        IF t.lease = of_lease THEN
            RETURN t;
        END IF;
    END LOOP;
    RETURN NULL;
END $$;

CREATE OR REPLACE FUNCTION pgrondo.isolate(lease bigint, id bigint) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    t pgrondo.ticket := pgrondo._lock_leased(lease, id);
BEGIN
    IF t.mask <> pgrondo._bit(id) THEN
        PERFORM pgrondo._split(t, pgrondo._bit(id), NULL);
    END IF;
    RETURN t.block IS NOT NULL;
END $$;

CREATE OR REPLACE FUNCTION pgrondo.complete(lease bigint, id bigint, result jsonb DEFAULT NULL) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    t pgrondo.ticket := pgrondo._require_lease(lease, id);
BEGIN
    IF t.mask <> pgrondo._bit(id) THEN
        PERFORM pgrondo._refuse(format('job %s shares its ticket with other jobs, which this transaction would hold up', id),
            'Call isolate, and commit that, before the transaction begins.');
    END IF;
    PERFORM pgrondo._check_size(result, 'a result');
    PERFORM pgrondo._settle(ARRAY[pgrondo._judge(pgrondo._remove(t, t.mask), jsonb_build_object('outcome', 'completed', 'result', result))]);
END $$;

-- Stores a value unless one is there, and returns the stored one.
CREATE OR REPLACE FUNCTION pgrondo._remember(job bigint, of_topic text, of_name text, of_nth int, value jsonb)
RETURNS jsonb LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pgrondo._check_name(of_name, of_topic || '''s name');
    INSERT INTO pgrondo.step VALUES (job, of_topic, of_name, of_nth, clock_timestamp(), value) ON CONFLICT DO NOTHING;
    RETURN (SELECT result FROM pgrondo.step WHERE id = job AND topic = of_topic AND name = of_name AND nth = of_nth);
END $$;

CREATE OR REPLACE FUNCTION pgrondo.save_step(lease bigint, id bigint, name text, result jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pgrondo._check_size(result, 'a step''s result'), pgrondo._require_lease(lease, id);
    RETURN pgrondo._remember(id, 'step', name, 1, coalesce(result, 'null'));
END $$;

CREATE OR REPLACE FUNCTION pgrondo.steps(id bigint) RETURNS TABLE (name text, result jsonb, saved_at timestamptz) LANGUAGE sql STABLE AS $$
    SELECT s.name, s.result, s.saved_at FROM pgrondo.step s WHERE s.id = steps.id AND s.topic = 'step' ORDER BY s.saved_at
$$;

CREATE OR REPLACE FUNCTION pgrondo.sleep_step(lease bigint, id bigint, name text, duration jsonb) RETURNS float8 LANGUAGE plpgsql AS $$
DECLARE
    ends CONSTANT float8 := pgrondo._epoch() + pgrondo._seconds(coalesce(duration, 'null'), 'a sleep');
BEGIN
    PERFORM pgrondo._require_lease(lease, id);
    RETURN greatest(0, pgrondo._remember(id, 'sleep', name, 1, to_jsonb(ends::numeric))::float8 - pgrondo._epoch());
END $$;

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

CREATE OR REPLACE FUNCTION pgrondo._store_progress(job bigint, report jsonb) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO pgrondo.progress AS old
    VALUES (job, CASE WHEN jsonb_typeof(report -> 'fraction') = 'number' THEN round(least(greatest((report -> 'fraction')::numeric, 0), 1), 15) END,
            left(report ->> 'message', 4096), report -> 'checkpoint')
    ON CONFLICT (id) DO UPDATE SET fraction = coalesce(excluded.fraction, old.fraction), message = coalesce(excluded.message, old.message),
        checkpoint = coalesce(excluded.checkpoint, old.checkpoint);
END $$;

CREATE OR REPLACE FUNCTION pgrondo.save_progress(lease bigint, id bigint, progress jsonb) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pgrondo._check_keys(coalesce(progress, 'null'), '{fraction, message, checkpoint}', 'progress field');
    IF progress -> 'fraction' <> 'null' AND progress -> 'fraction' NOT BETWEEN '0' AND '1' THEN
        PERFORM pgrondo._refuse(format('fraction must be a number from 0 to 1, not %s', pgrondo._shown(progress -> 'fraction')));
    END IF;
    PERFORM pgrondo._check_size(progress -> 'checkpoint', 'a checkpoint'), pgrondo._require_lease(lease, id);
    PERFORM pgrondo._store_progress(id, progress);
END $$;

-- Progress from a heartbeat, which must never wait or fail: whoever else writes it holds the job's ticket.
CREATE OR REPLACE FUNCTION pgrondo._report_progress(report jsonb) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    job CONSTANT bigint := substring(report ->> 'id' FROM '^[0-9]{1,18}$');
BEGIN
    IF (pgrondo._try_lock_tickets(ARRAY[job], '{running}'))[1].lease::text = report ->> 'lease' THEN
        PERFORM pgrondo._store_progress(job, report - 'checkpoint');
    END IF;
END $$;
