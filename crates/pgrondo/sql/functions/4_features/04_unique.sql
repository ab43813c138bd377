-- Unique jobs.
--
-- unique_key names the last job enqueued under a key. Whether that job still counts is decided by the
-- next producer, from its ticket, so a claim never touches the key and an ending only appends a row.

CREATE OR REPLACE FUNCTION pgrondo._unique_digest(queue text, kind text, unique_key text) RETURNS bytea LANGUAGE sql STABLE AS $$
    SELECT substr(sha256(convert_to(jsonb_build_array(queue, kind, unique_key)::text, 'UTF8')), 1, 20)
$$;

-- A claim skips a ticket that is locked, so the job cannot run before the duplicate's data commits.
-- Duplicates share the lock and do not wait for each other.
CREATE OR REPLACE FUNCTION pgrondo._pin(job bigint, place text) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    CASE place
        WHEN 'ready' THEN PERFORM FROM pgrondo.ready WHERE block = job >> 6 AND mask & pgrondo._bit(job) <> 0 FOR KEY SHARE;
        WHEN 'timer' THEN PERFORM FROM pgrondo.timer WHERE id = job FOR KEY SHARE;
        WHEN 'blocked' THEN PERFORM FROM pgrondo.blocked WHERE id = job FOR KEY SHARE;
    END CASE;
    RETURN FOUND;
END $$;

-- In UTC for the run_at that it stores: see _utc_json.
CREATE OR REPLACE FUNCTION pgrondo._replace(job bigint, place text, args jsonb, options jsonb)
RETURNS boolean LANGUAGE plpgsql SET TimeZone = 'UTC' AS $$
DECLARE
    t pgrondo.ticket := (pgrondo._lock_tickets(ARRAY[job], ARRAY[place]))[1];
    size CONSTANT int := greatest(pgrondo._large_size(args), pg_column_size(args));
BEGIN
    IF t.block IS NULL THEN
        RETURN false;
    END IF;
    t.ready_at := greatest((options ->> 'run_at')::timestamptz, clock_timestamp());
    t.traits := pgrondo._with(t.traits - 'bytes', pgrondo._size_trait(size));
    PERFORM pgrondo._replace_args(t.segment, job, args, t.ready_at);
    IF t.why IN ('parents', 'batch') THEN
        UPDATE pgrondo.blocked SET ready_at = t.ready_at, traits = t.traits WHERE ctid = t.address;
    ELSIF options ? 'run_at' OR t.place = 'timer' THEN
        PERFORM pgrondo._place(ARRAY[pgrondo._remove(t, t.mask)], coalesce((options -> 'notify')::boolean, true));
    ELSE
        -- Due before and due now: it keeps its place in the line.
        PERFORM pgrondo._rewrite(t);
    END IF;
    RETURN true;
END $$;

-- Returns the job that holds the key. Or returns null, and then this transaction owns the key and must
-- insert its next row; other producers of the key wait until it ends.
CREATE OR REPLACE FUNCTION pgrondo._find_duplicate(of_digest bytea, args jsonb, options jsonb) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    last record;
BEGIN
    LOOP
        SELECT k.id, k.address, t.place, t.traits ->> 'unique_while' = 'waiting' AND (t.place = 'running' OR t.attempt > 0) AS lapsed,
               (SELECT e.until FROM pgrondo.unique_end e WHERE e.id = k.id) AS until
        INTO last
        FROM (SELECT id, ctid AS address FROM pgrondo.unique_key WHERE digest = of_digest ORDER BY id DESC LIMIT 1) k
        LEFT JOIN LATERAL (SELECT * FROM pgrondo._ticket_of(k.id) WHERE traits ->> 'unique' = encode(of_digest, 'hex')) t ON true;

        IF NOT FOUND THEN
            INSERT INTO pgrondo.unique_anchor VALUES (of_digest) ON CONFLICT DO NOTHING;
            EXIT WHEN FOUND;
        ELSIF last.until > clock_timestamp() OR (last.place = 'running' AND last.lapsed IS NOT TRUE) THEN
            RETURN last.id;
        ELSIF last.place IN ('ready', 'timer', 'blocked') AND last.lapsed IS NOT TRUE THEN
            IF options ->> 'on_duplicate' = 'replace' THEN
                IF pgrondo._replace(last.id, last.place, args, options) THEN
                    RETURN last.id;
                END IF;
            ELSIF pgrondo._pin(last.id, last.place) THEN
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

-- An ended job that is to run again takes its key back, unless a newer live job holds it.
CREATE OR REPLACE FUNCTION pgrondo._retake_unique(job bigint, of_digest bytea) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    holder bigint;
BEGIN
    LOOP
        holder := pgrondo._find_duplicate(of_digest, NULL, '{}');
        EXIT WHEN holder IS NULL;
        IF holder <> job AND EXISTS (SELECT FROM pgrondo._ticket_of(holder) WHERE place <> 'dead') THEN
            RETURN false;
        END IF;
        DELETE FROM pgrondo.unique_key WHERE digest = of_digest AND id = holder;
        EXIT WHEN FOUND;
    END LOOP;
    INSERT INTO pgrondo.unique_key VALUES (of_digest, job);
    DELETE FROM pgrondo.unique_end WHERE id = job;
    RETURN true;
END $$;

CREATE OR REPLACE FUNCTION pgrondo.cancel_unique(kind text, unique_key text, queue text DEFAULT 'default')
RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    of_digest CONSTANT bytea := pgrondo._unique_digest(queue, kind, unique_key);
BEGIN
    RETURN pgrondo._cancel(ARRAY(SELECT id FROM pgrondo.unique_key WHERE digest = of_digest ORDER BY id DESC LIMIT 1)) > 0;
END $$;

-- Forgets keys whose job stopped counting before the cutoff. A key in use is locked, and skipped.
CREATE OR REPLACE FUNCTION pgrondo._sweep_unique(cutoff timestamptz) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    ended record;
    swept int := 0;
BEGIN
    FOR ended IN SELECT id, digest FROM pgrondo.unique_end WHERE until < cutoff ORDER BY until LIMIT 2000 FOR UPDATE SKIP LOCKED LOOP
        PERFORM FROM pgrondo.unique_key WHERE digest = ended.digest AND id = ended.id FOR UPDATE SKIP LOCKED;
        IF FOUND THEN
            DELETE FROM pgrondo.unique_key WHERE digest = ended.digest AND id = ended.id;
            DELETE FROM pgrondo.unique_anchor WHERE digest = ended.digest;
        ELSE
            CONTINUE WHEN EXISTS (SELECT FROM pgrondo.unique_key WHERE digest = ended.digest AND id = ended.id);
        END IF;
        DELETE FROM pgrondo.unique_end WHERE id = ended.id;
        swept := swept + 1;
    END LOOP;
    RETURN swept >= 1000;
END $$;
