-- The doorbell. A producer sends a NOTIFY only when a worker sleeps, since a commit that notifies
-- holds a cluster-wide lock.
--
-- Each queue hashes to a key with two advisory locks. Sleepers hold ASLEEP, shared. A producer that
-- does not ring holds SILENT, shared, until it commits. Each side takes its own lock and then tests
-- the other's, so at least one of them sees the other. The lock classes are the OIDs of our tables,
-- timer for ASLEEP and ready for SILENT, which no application's locks can collide with.
--
-- With the setting notify off, no producer rings, and workers are told to poll.

CREATE OR REPLACE FUNCTION pgrondo._bell_key(queue text) RETURNS int LANGUAGE sql IMMUTABLE AS $$
    SELECT hashtext(queue COLLATE "C") & 1023
$$;

-- This must stay one expression. As two statements, a cancel between them would leak the lock.
CREATE OR REPLACE FUNCTION pgrondo._is_free(class regclass, key int) RETURNS boolean
LANGUAGE sql AS $$
    SELECT CASE WHEN pg_try_advisory_lock(class::int, key) THEN pg_advisory_unlock(class::int, key)
                ELSE false END
$$;

-- A test of ASLEEP also fails while another producer makes its own. This tells the two apart: its
-- shared hold keeps those tests out, the outer lock keeps other callers of this out, and so only a
-- sleeper is left to fail its test. Both locks last for one expression. If it cannot have them
-- within about a second it says yes, since a needless bell loses nothing.
CREATE OR REPLACE FUNCTION pgrondo._has_sleeper(key int) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    asleep CONSTANT int := 'pgrondo.timer'::regclass::int;
    asking CONSTANT int := 'pgrondo.running'::regclass::int;
    free boolean;
BEGIN
    FOR try IN 1..1000 LOOP
        free := CASE WHEN pg_try_advisory_lock(asking, key) THEN (ARRAY[
            CASE WHEN pg_try_advisory_lock_shared(asleep, key) THEN (ARRAY[
                pgrondo._is_free('pgrondo.timer', key), pg_advisory_unlock_shared(asleep, key)
            ])[1] END,
            pg_advisory_unlock(asking, key)])[1] END;
        IF free IS NOT NULL THEN
            RETURN NOT free;
        ELSIF try > 10 THEN
            PERFORM pg_sleep(0.001);
        END IF;
    END LOOP;
    RETURN true;
END $$;

-- The seconds after which an idle worker must look again. Null while producers notify.
CREATE OR REPLACE FUNCTION pgrondo._poll_delay() RETURNS float8 LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT 0.2 FROM pgrondo.setting WHERE name = 'notify' AND value = 'off');
END $$;

CREATE OR REPLACE FUNCTION pgrondo._may_notify() RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT pgrondo._poll_delay() IS NULL
$$;

CREATE OR REPLACE FUNCTION pgrondo._bell_channel(key int) RETURNS text LANGUAGE sql STABLE AS $$
    SELECT 'pgrondo_' || 'pgrondo.ready'::regclass::oid::text || '_' || key::text
$$;

-- The channel is named after the key, not the queue. So a sleeper that keeps a key ringing also
-- hears it ring, wakes, and lets go.
CREATE OR REPLACE FUNCTION pgrondo.doorbell(queue text) RETURNS text LANGUAGE sql STABLE AS $$
    SELECT pgrondo._bell_channel(pgrondo._bell_key(queue))
$$;

CREATE OR REPLACE FUNCTION pgrondo.control_channel() RETURNS text LANGUAGE sql STABLE AS $$
    SELECT 'pgrondo_' || 'pgrondo.ready'::regclass::oid
$$;

CREATE OR REPLACE FUNCTION pgrondo._announce(message jsonb) RETURNS void LANGUAGE sql AS $$
    SELECT pg_notify(pgrondo.control_channel(), message::text)
$$;

-- Returns whether it notified.
CREATE OR REPLACE FUNCTION pgrondo._ring(queue text) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    key int := pgrondo._bell_key(queue);
BEGIN
    IF pgrondo._is_free('pgrondo.timer', key) OR NOT pgrondo._has_sleeper(key) THEN
        IF pg_try_advisory_xact_lock_shared('pgrondo.ready'::regclass::int, key) THEN
            -- A worker may have fallen asleep, and found SILENT free, since the first test.
            IF pgrondo._is_free('pgrondo.timer', key) OR NOT pgrondo._has_sleeper(key) THEN
                RETURN false;
            END IF;
        END IF;
    END IF;
    PERFORM pg_notify(pgrondo._bell_channel(key), '') WHERE pgrondo._may_notify();
    RETURN FOUND;
END $$;

CREATE OR REPLACE FUNCTION pgrondo._ring_every_bell() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_notify(pgrondo._bell_channel(key), '') FROM generate_series(0, 1023) key;
END $$;

CREATE OR REPLACE FUNCTION pgrondo.wake(queue text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pgrondo._check_name(queue, 'queue');
    PERFORM pgrondo._ring(queue);
END $$;

CREATE OR REPLACE FUNCTION pgrondo.will_ring(queue text) RETURNS boolean
LANGUAGE plpgsql STRICT AS $$
DECLARE
    key int := pgrondo._bell_key(queue);
BEGIN
    RETURN pgrondo._is_free('pgrondo.ready', key) AND pgrondo._may_notify();
END $$;

CREATE OR REPLACE FUNCTION pgrondo.fall_asleep(queue text) RETURNS boolean
LANGUAGE plpgsql STRICT AS $$
DECLARE
    key int := pgrondo._bell_key(queue);
BEGIN
    PERFORM pg_advisory_lock_shared('pgrondo.timer'::regclass::int, key);
    RETURN pgrondo._is_free('pgrondo.ready', key) AND pgrondo._may_notify();
END $$;

CREATE OR REPLACE FUNCTION pgrondo.wake_up(queue text) RETURNS void LANGUAGE plpgsql STRICT AS $$
BEGIN
    PERFORM pg_advisory_unlock_shared('pgrondo.timer'::regclass::int, pgrondo._bell_key(queue));
END $$;
