-- Signals: messages to a job, which it may wait for without holding a slot.
-- 08_4_parking.sql has how it is woken.

-- Returns whether the job is live or dead, or null where it may have ended or be unknown.
CREATE OR REPLACE FUNCTION pgrondo._send_signal(id bigint, name text, payload jsonb)
RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    job record;
BEGIN
    PERFORM pgrondo._check_name(name, 'signal''s name'),
            pgrondo._check_size(payload, 'a signal''s payload');
    SELECT * INTO job FROM pgrondo._locate(id);
    IF job.queue IS NULL THEN
        RETURN NOT job.has_ended;
    END IF;
    INSERT INTO pgrondo.sent_signal (id, sent_at, name, payload)
    VALUES (id, clock_timestamp(), name, coalesce(payload, 'null'));
    PERFORM pgrondo._recheck_id(job.queue, 'signal', id);
    RETURN true;
END $$;

CREATE OR REPLACE FUNCTION pgrondo.signal(id bigint, name text, payload jsonb DEFAULT 'null')
RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    sent CONSTANT boolean := pgrondo._send_signal(id, name, payload);
BEGIN
    IF sent IS NULL THEN
        IF NOT EXISTS (SELECT FROM pgrondo._look_up(ARRAY[id])) THEN
            PERFORM pgrondo._refuse(format('job %s is unknown, so it cannot be signalled', id));
        END IF;
    END IF;
    RETURN sent IS TRUE;
END $$;

CREATE OR REPLACE FUNCTION pgrondo.signal_unique(
    kind text, unique_key text, name text, payload jsonb DEFAULT 'null',
    queue text DEFAULT 'default'
) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    of_digest CONSTANT bytea := pgrondo._unique_digest(queue, kind, unique_key);
BEGIN
    PERFORM pgrondo._check_names(kind, queue);
    IF coalesce(unique_key, '') = '' THEN
        PERFORM pgrondo._check_name(unique_key, 'unique_key');
    END IF;
    RETURN pgrondo._send_signal(
        (SELECT k.id FROM pgrondo.unique_key k WHERE k.digest = of_digest
         ORDER BY k.id DESC LIMIT 1), name, payload) IS TRUE;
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

-- Begins a wait, or finds it again. It is stored as a step: its deadline, null if it has none, or
-- "passed" once it has timed out. Returns what is stored.
CREATE OR REPLACE FUNCTION pgrondo._begin_wait(
    lease bigint, job bigint, topic text, name text, nth int, timeout jsonb
) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    deadline CONSTANT jsonb := to_jsonb(
        (pgrondo._epoch() + pgrondo._seconds(nullif(timeout, 'null'), 'timeout'))::numeric);
BEGIN
    PERFORM pgrondo._integer(coalesce(to_jsonb(nth), 'null'), 'nth', 1),
            pgrondo._require_lease(lease, job);
    RETURN pgrondo._remember(job, topic, name, nth, coalesce(deadline, 'null'));
END $$;

-- The answer of a wait that has found no signal.
CREATE OR REPLACE FUNCTION pgrondo._keep_waiting(
    job bigint, of_topic text, of_name text, of_nth int, deadline jsonb,
    OUT status text, OUT wait float8
) LANGUAGE plpgsql AS $$
DECLARE
    passed CONSTANT jsonb := '"passed"';
BEGIN
    wait := CASE WHEN deadline = passed THEN 0
                 WHEN deadline <> 'null' THEN deadline::float8 - pgrondo._epoch() END;
    status := CASE WHEN wait <= 0 THEN 'timed_out' ELSE 'waiting' END;
    IF wait <= 0 THEN
        wait := NULL;
        UPDATE pgrondo.step SET result = passed
        WHERE id = job AND topic = of_topic AND name = of_name AND nth = of_nth;
    END IF;
END $$;

-- Each wait takes one signal, and every later run of the job gets the same answer for it.
CREATE OR REPLACE FUNCTION pgrondo.await_signal(
    lease bigint, id bigint, name text, nth int DEFAULT 1, timeout jsonb DEFAULT NULL,
    OUT status text, OUT payload jsonb, OUT wait float8
) LANGUAGE plpgsql AS $$
DECLARE
    deadline CONSTANT jsonb := pgrondo._begin_wait(lease, id, 'signal', name, nth, timeout);
BEGIN
    payload := pgrondo._take_signal(id, name, nth, may_take => deadline <> '"passed"');
    IF payload IS NOT NULL THEN
        status := 'received';
    ELSE
        SELECT * INTO status, wait FROM pgrondo._keep_waiting(id, 'signal', name, nth, deadline);
    END IF;
END $$;

CREATE OR REPLACE FUNCTION pgrondo._most_waits() RETURNS int LANGUAGE sql IMMUTABLE AS $$
    SELECT 1000
$$;

-- Removes the oldest signal of these names that no wait has taken, and returns it.
CREATE OR REPLACE FUNCTION pgrondo._take_first_signal(job bigint, names text[], OUT taken jsonb)
LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM pgrondo.sent_signal WHERE ctid = (
        SELECT s.ctid FROM unnest(names) n, LATERAL (
            SELECT ctid, sent_at FROM pgrondo.sent_signal
            WHERE id = job AND name = n AND taken_by IS NULL ORDER BY sent_at LIMIT 1) s
        ORDER BY s.sent_at LIMIT 1)
    RETURNING jsonb_build_object('name', name, 'payload', payload) INTO taken;
END $$;

-- A wait for the first of several signals. The one that it takes becomes its step's result, so a
-- later run gets that one whatever else has come since, and the others stay for later waits.
CREATE OR REPLACE FUNCTION pgrondo.await_signals(
    lease bigint, id bigint, names text[], nth int DEFAULT 1, timeout jsonb DEFAULT NULL,
    OUT status text, OUT name text, OUT payload jsonb, OUT wait float8
) LANGUAGE plpgsql AS $$
DECLARE
    -- The names together may be too long for a key.
    list CONSTANT text := encode(sha256(convert_to(to_jsonb(names)::text, 'UTF8')), 'hex');
    stored jsonb;
    taken jsonb;
BEGIN
    IF coalesce(cardinality(names), 0) NOT BETWEEN 1 AND pgrondo._most_waits() THEN
        PERFORM pgrondo._refuse(format('a wait takes from 1 to %s names of signals, not %s',
                                       pgrondo._most_waits(), coalesce(cardinality(names), 0)));
    END IF;
    PERFORM pgrondo._check_name(n, 'signal''s name') FROM unnest(names) n;
    stored := pgrondo._begin_wait(lease, id, 'signals', list, nth, timeout);
    IF jsonb_typeof(stored) = 'object' THEN
        taken := stored;
    ELSIF stored <> '"passed"' THEN
        taken := pgrondo._take_first_signal(id, names);
        UPDATE pgrondo.step s SET result = taken
        WHERE taken IS NOT NULL AND s.id = await_signals.id AND s.topic = 'signals'
          AND s.name = list AND s.nth = await_signals.nth;
    END IF;
    IF taken IS NOT NULL THEN
        status := 'received';
        name := taken ->> 'name';
        payload := taken -> 'payload';
    ELSE
        SELECT * INTO status, wait FROM pgrondo._keep_waiting(id, 'signals', list, nth, stored);
    END IF;
END $$;
