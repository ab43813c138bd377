-- Unique jobs.
--
-- unique_key names the last job enqueued under a key. Whether that job still counts is decided by
-- the next producer, from its ticket, so a claim never touches the key and an ending only appends a
-- row. A key has a row there exactly while it has an anchor.

CREATE OR REPLACE FUNCTION pgrondo._unique_digest(queue text, kind text, unique_key text)
RETURNS bytea LANGUAGE sql STABLE AS $$
    SELECT substr(
        sha256(convert_to(jsonb_build_array(queue, kind, unique_key)::text, 'UTF8')), 1, 20)
$$;

CREATE OR REPLACE FUNCTION pgrondo._unique_trait(queue text, kind text, unique_key text)
RETURNS jsonb LANGUAGE sql STABLE AS $$
    SELECT jsonb_build_object(
        'unique', encode(pgrondo._unique_digest(queue, kind, unique_key), 'hex'))
$$;

CREATE OR REPLACE FUNCTION pgrondo._digest_in(traits jsonb) RETURNS bytea
LANGUAGE sql IMMUTABLE AS $$
    SELECT decode(traits ->> 'unique', 'hex')
$$;

-- Whether a live job will do the work of an enqueue that comes now. If not, it must not swallow it.
CREATE OR REPLACE FUNCTION pgrondo._stands_in(
    place text, attempt int, traits jsonb, ready_at timestamptz
) RETURNS boolean LANGUAGE sql AS $$
    SELECT place <> 'dead' AND NOT traits ? 'cancel'
        AND (place = 'running' OR ((traits ->> 'expires_at')::timestamptz
                                   <= greatest(ready_at, clock_timestamp())) IS NOT TRUE)
        AND NOT (traits @> '{"unique_while": "waiting"}'
                 AND (place = 'running' OR attempt > 0 OR traits ? 'started'))
$$;

-- A claim skips a ticket that is locked, so the job cannot run before the duplicate's data commits.
-- Duplicates share the lock and do not wait for each other.
CREATE OR REPLACE FUNCTION pgrondo._pin(job bigint, place text) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    CASE place
    WHEN 'ready' THEN
        PERFORM FROM pgrondo.ready WHERE block = pgrondo._block_of(job) AND pgrondo._has(mask, job)
        FOR KEY SHARE;
    WHEN 'timer' THEN
        PERFORM FROM pgrondo.timer WHERE id = job FOR KEY SHARE;
    WHEN 'blocked' THEN
        PERFORM FROM pgrondo.blocked WHERE id = job FOR KEY SHARE;
    END CASE;
    RETURN FOUND;
END $$;

-- When a replaced job is to be due. Each move leaves a dead row that the transaction's next call
-- reads, so a debounce from a row trigger would cost more at every row. A time that only creeps
-- forward is therefore put a hundredth of the delay later, at most a second, and then stays there.
CREATE OR REPLACE FUNCTION pgrondo._debounced(t pgrondo.ticket, wanted timestamptz)
RETURNS timestamptz LANGUAGE plpgsql AS $$
DECLARE
    slack CONSTANT interval := least((wanted - clock_timestamp()) / 100, interval '1 second');
BEGIN
    IF t.place <> 'timer' OR t.ready_at NOT BETWEEN wanted - slack AND wanted + slack THEN
        RETURN wanted;
    ELSIF NOT EXISTS (SELECT FROM pgrondo.timer
                      WHERE ctid = t.address AND stamp = pg_current_xact_id()) THEN
        RETURN wanted;
    END IF;
    RETURN CASE WHEN t.ready_at >= wanted THEN t.ready_at ELSE wanted + slack END;
END $$;

-- Gives a waiting job the args and the time of its duplicate. It runs in UTC for the sake of the
-- run_at that it stores: see _utc_json.
CREATE OR REPLACE FUNCTION pgrondo._replace(job bigint, place text, args jsonb, options jsonb)
RETURNS boolean LANGUAGE plpgsql SET TimeZone = 'UTC' AS $$
DECLARE
    old CONSTANT pgrondo.ticket := (pgrondo._lock_tickets(ARRAY[job], ARRAY[place]))[1];
    size CONSTANT int := greatest(pgrondo._large_size(args), pgrondo._bytes(args));
    t pgrondo.ticket := old;
BEGIN
    -- Under the lock, it may turn out to have run and come back.
    IF pgrondo._stands_in(t.place, t.attempt, t.traits, t.ready_at) IS NOT TRUE THEN
        RETURN false;
    END IF;
    -- Its children were made from its old args, so it is left alone, as a running job is.
    IF t.traits ?| '{started, spent}' THEN
        IF EXISTS (SELECT FROM pgrondo.job_call c WHERE c.id = job) THEN
            RETURN true;
        END IF;
    END IF;
    t.ready_at := pgrondo._debounced(
        t, wanted => greatest((options ->> 'run_at')::timestamptz, clock_timestamp()));
    t.traits := pgrondo._with(t.traits - 'bytes', pgrondo._size_trait(size));
    -- The old deadline may come before the new time, and the job would then never start.
    IF (t.traits ->> 'expires_at')::timestamptz <= t.ready_at THEN
        t.traits := pgrondo._with(
            t.traits - 'expires_at',
            jsonb_strip_nulls(jsonb_build_object('expires_at', options -> 'expires_at')));
    END IF;
    PERFORM pgrondo._rewrite_job(t.segment, job, args, jsonb_build_object(
        'run_at', t.ready_at, 'expires_at', t.traits -> 'expires_at'));
    IF t.ready_at = old.ready_at AND t.traits = old.traits THEN
        NULL;
    ELSIF t.why IN ('parents', 'batch') THEN
        UPDATE pgrondo.blocked SET ready_at = t.ready_at, traits = t.traits WHERE ctid = t.address;
    ELSIF options ? 'run_at' OR t.place = 'timer' THEN
        PERFORM pgrondo._place(ARRAY[pgrondo._remove(t, t.mask)], pgrondo._may_ring(options));
        -- Its key may be asleep until it has the tokens for this job.
        IF t.why = 'key' THEN
            PERFORM pgrondo._wake_key(t.queue, t.traits ->> 'key');
        END IF;
    ELSIF t.traits <> old.traits THEN
        -- Due before and due now: it keeps its place in the line.
        PERFORM pgrondo._rewrite(t);
    END IF;
    RETURN true;
END $$;

-- Returns the job that holds the key. Or returns null, and then this transaction owns the key and
-- must insert its next row; other producers of the key wait until it ends.
CREATE OR REPLACE FUNCTION pgrondo._find_duplicate(of_digest bytea, args jsonb, options jsonb)
RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    last record;
BEGIN
    LOOP
        SELECT k.id, k.address, t.place,
               pgrondo._stands_in(t.place, t.attempt, t.traits, t.ready_at) AS stands_in,
               (SELECT e.until FROM pgrondo.unique_end e WHERE e.id = k.id) AS until
        INTO last
        FROM (SELECT id, ctid AS address FROM pgrondo.unique_key WHERE digest = of_digest
              ORDER BY id DESC LIMIT 1) k
        LEFT JOIN LATERAL (
            SELECT * FROM pgrondo._ticket_of(k.id) WHERE pgrondo._digest_in(traits) = of_digest
        ) t ON true;

        IF NOT FOUND THEN
            INSERT INTO pgrondo.unique_anchor VALUES (of_digest) ON CONFLICT DO NOTHING;
            EXIT WHEN FOUND;
        ELSIF last.until > clock_timestamp() OR (last.stands_in AND last.place = 'running') THEN
            RETURN last.id;
        ELSIF last.stands_in AND options ->> 'on_duplicate' = 'replace' THEN
            IF pgrondo._replace(last.id, last.place, args, options) THEN
                RETURN last.id;
            END IF;
        ELSIF last.stands_in THEN
            -- Again under the pin: it may have run, and come back to the same place, meanwhile.
            CONTINUE WHEN NOT pgrondo._pin(last.id, last.place);
            IF EXISTS (SELECT FROM pgrondo._ticket_of(last.id)
                       WHERE pgrondo._stands_in(place, attempt, traits, ready_at)) THEN
                RETURN last.id;
            END IF;
        ELSE
            -- By address: a replay since the read above has written a new row with the same id.
            DELETE FROM pgrondo.unique_key WHERE ctid = last.address;
            EXIT WHEN FOUND;
        END IF;
    END LOOP;
    RETURN NULL;
END $$;

-- The same, but most keys are new, and then it reads nothing. That is quicker, and it gives
-- SERIALIZABLE producers of different keys nothing to collide on.
CREATE OR REPLACE FUNCTION pgrondo._holder_of_unique(of_digest bytea, args jsonb, options jsonb)
RETURNS bigint LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO pgrondo.unique_anchor VALUES (of_digest) ON CONFLICT DO NOTHING;
    IF FOUND THEN
        RETURN NULL;
    END IF;
    RETURN pgrondo._find_duplicate(of_digest, args, options);
END $$;

CREATE OR REPLACE FUNCTION pgrondo._hold_unique(of_digest bytea, job bigint) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO pgrondo.unique_key (digest, id) VALUES (of_digest, job);
END $$;

-- A discarded job's unique_for has counted from its death. It needs a row again only if the sweep
-- has taken that one, and kept the key for as long as the job was dead.
CREATE OR REPLACE FUNCTION pgrondo._end_unique(tickets pgrondo.ticket[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO pgrondo.unique_end (id, until, digest)
    SELECT pgrondo._first_id(block, mask),
           pgrondo._from_now(CASE WHEN outcome = 'discarded' THEN 0
                                  ELSE coalesce((traits -> 'unique_for')::float8, 0) END),
           pgrondo._digest_in(traits)
    FROM unnest(tickets) ON CONFLICT DO NOTHING;
END $$;

-- An ended job that is to run again takes its key back, unless a newer live job holds it.
CREATE OR REPLACE FUNCTION pgrondo._retake_unique(job bigint, of_digest bytea) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    holder bigint;
BEGIN
    LOOP
        holder := pgrondo._find_duplicate(of_digest, NULL, '{}');
        EXIT WHEN holder IS NULL;
        IF holder <> job AND EXISTS (SELECT FROM pgrondo._ticket_of(holder) WHERE place <> 'dead')
        THEN
            RETURN false;
        END IF;
        DELETE FROM pgrondo.unique_key WHERE digest = of_digest AND id = holder;
        EXIT WHEN FOUND;
    END LOOP;
    PERFORM pgrondo._hold_unique(of_digest, job);
    DELETE FROM pgrondo.unique_end WHERE id = job;
    RETURN true;
END $$;

CREATE OR REPLACE FUNCTION pgrondo.cancel_unique(
    kind text, unique_key text, queue text DEFAULT 'default'
) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    of_digest CONSTANT bytea := pgrondo._unique_digest(queue, kind, unique_key);
BEGIN
    RETURN pgrondo._cancel(ARRAY(
        SELECT id FROM pgrondo.unique_key WHERE digest = of_digest ORDER BY id DESC LIMIT 1)) > 0;
END $$;
