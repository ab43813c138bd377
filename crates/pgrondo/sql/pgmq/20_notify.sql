-- The notifications that pgmq's clients LISTEN for.
--
-- A sender rings unless the queue's throttle window is open. Then it leaves a row in _owed_bell,
-- and a worker rings once the window has closed. Whoever opens a window tells the workers to look.
-- With no worker alive to do that, every sender rings: a throttle is a saving, never a reason to
-- lose a notification. With the setting notify off no sender rings, and that worker rings for all.

CREATE OR REPLACE FUNCTION pgmq._channel(q text) RETURNS text LANGUAGE sql IMMUTABLE AS $$
    SELECT 'pgmq.q_' || q || '.INSERT'
$$;

CREATE OR REPLACE FUNCTION pgmq._window_end(t pgmq._throttle) RETURNS timestamptz
LANGUAGE sql STABLE AS $$
    SELECT t.last_notified_at + t.throttle_interval_ms * interval '1 millisecond'
$$;

CREATE OR REPLACE FUNCTION pgmq._has_upkeep() RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    RETURN EXISTS (SELECT FROM pgrondo.worker WHERE upkeep AND beat_at + lease > clock_timestamp());
END $$;

CREATE OR REPLACE FUNCTION pgmq._notify(t pgmq._throttle) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF NOT pgrondo._may_notify() THEN
        INSERT INTO pgmq._owed_bell SELECT t.name WHERE pgmq._has_upkeep();
        RETURN;
    END IF;
    -- An older snapshot could neither trust the window nor move it without a serialization failure.
    IF t.throttle_interval_ms > 0 AND current_setting('transaction_isolation') = 'read committed'
    THEN
        IF clock_timestamp() >= pgmq._window_end(t) THEN
            UPDATE pgmq._throttle SET last_notified_at = clock_timestamp()
            WHERE name = (SELECT name FROM pgmq._throttle WHERE name = t.name
                          FOR UPDATE SKIP LOCKED);
            PERFORM pgrondo._announce('{"schedules": true}') WHERE FOUND;
        ELSIF pgmq._has_upkeep() THEN
            INSERT INTO pgmq._owed_bell VALUES (t.name);
            -- The window is tested again now that the insert has locked the table, since a worker
            -- that looks after the window has closed will see that lock.
            IF clock_timestamp() < pgmq._window_end(t) THEN
                RETURN;
            END IF;
        END IF;
    END IF;
    PERFORM pg_notify(pgmq._channel(t.name), '');
END $$;

-- Called by fire_schedules. Returns the seconds until it should be called again, or null.
CREATE OR REPLACE FUNCTION pgrondo._ring_pgmq_bells() RETURNS float8 LANGUAGE plpgsql AS $$
DECLARE
    at CONSTANT timestamptz := clock_timestamp();
    -- How soon to look again for a bell that is still being written, or whose throttle is locked.
    retry_seconds CONSTANT float8 := 0.1;
    writing boolean;
    due text[];
BEGIN
    IF to_regclass('pgmq._owed_bell') IS NULL THEN
        RETURN NULL;
    END IF;
    -- It looks for writers before rows, so that it sees a sender that commits in between.
    writing := CASE WHEN EXISTS (SELECT FROM pgmq._throttle)
                    THEN cardinality(pgrondo._writing('pgmq._owed_bell')) > 0 END;
    due := ARRAY(SELECT name FROM pgmq._throttle t
                 WHERE pgmq._window_end(t) <= at AND name IN (SELECT name FROM pgmq._owed_bell)
                 FOR UPDATE SKIP LOCKED);
    IF cardinality(due) > 0 THEN
        DELETE FROM pgmq._owed_bell WHERE name = ANY (due);
        UPDATE pgmq._throttle SET last_notified_at = at WHERE name = ANY (due);
        PERFORM pg_notify(pgmq._channel(name), '') FROM unnest(due) name;
    END IF;
    RETURN (
        SELECT min(CASE
            WHEN pgmq._window_end(t) > at THEN date_part('epoch', pgmq._window_end(t) - at)
            WHEN writing OR name IN (SELECT name FROM pgmq._owed_bell) THEN retry_seconds
            ELSE pgrondo._poll_delay() END)
        FROM pgmq._throttle t);
END $$;

CREATE OR REPLACE FUNCTION pgmq._set_throttle(q text, interval_ms int) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF interval_ms IS NULL THEN
        PERFORM pgmq._refuse_null('throttle_interval_ms', 'notify_insert_throttle');
    END IF;
    -- Every consumer calls this as it starts. Where nothing changes it writes nothing, and so waits
    -- for no sender and for no other consumer.
    IF NOT EXISTS (SELECT FROM pgmq._throttle
                   WHERE name = q AND throttle_interval_ms = interval_ms) THEN
        INSERT INTO pgmq._throttle VALUES (q, interval_ms)
        ON CONFLICT (name) DO UPDATE
        SET throttle_interval_ms = interval_ms, last_notified_at = 'epoch';
        PERFORM pgrondo._announce('{"schedules": true}');
    END IF;
END $$;

-- Clients look for pgmq's trigger to learn whether a queue notifies. Senders ring by themselves, so
-- this one has nothing left to do.
CREATE OR REPLACE FUNCTION pgmq.notify_queue_listeners() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    RETURN NULL;
END $$;

CREATE OR REPLACE FUNCTION pgmq._has_trigger(q text, trigger_name name) RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT EXISTS (SELECT FROM pg_trigger
                   WHERE tgrelid = pgmq._relation('q_' || q) AND tgname = trigger_name)
$$;

-- Producers that write to the view would queue behind a wait for its lock, so this gives up at
-- once. A client that then misses the trigger enables notifications again, which does no harm.
CREATE OR REPLACE FUNCTION pgmq._show_trigger(q text) RETURNS void
LANGUAGE plpgsql SET lock_timeout = '1ms' AS $$
BEGIN
    IF NOT pgmq._has_trigger(q, 'trigger_notify_queue_insert_listeners') THEN
        EXECUTE format(
            'CREATE OR REPLACE TRIGGER trigger_notify_queue_insert_listeners AFTER INSERT'
            ' ON pgmq.%I EXECUTE FUNCTION pgmq.notify_queue_listeners()', 'q_' || q);
    END IF;
EXCEPTION WHEN lock_not_available THEN
    RETURN;
END $$;

CREATE OR REPLACE FUNCTION pgmq._enable_notify(queue_name text, throttle_interval_ms int)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF throttle_interval_ms < 0 THEN
        RAISE EXCEPTION 'throttle_interval_ms must be non-negative';
    ELSIF NOT pgmq._exists(queue_name) THEN
        RAISE EXCEPTION 'Queue "%" does not exist. Create it first using pgmq.create()', queue_name;
    END IF;
    PERFORM pgmq._set_throttle(lower(queue_name), throttle_interval_ms),
            pgmq._show_trigger(lower(queue_name));
END $$;

CREATE OR REPLACE FUNCTION pgmq._update_notify(queue_name text, throttle_interval_ms int)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF throttle_interval_ms < 0 THEN
        RAISE EXCEPTION 'throttle_interval_ms must be non-negative, got: %', throttle_interval_ms;
    END IF;
    PERFORM pgmq._require(queue_name);
    IF NOT EXISTS (SELECT FROM pgmq._throttle WHERE name = lower(queue_name)) THEN
        RAISE EXCEPTION 'Queue "%" does not have notify_insert enabled. '
                        'Enable it first using pgmq.enable_notify_insert()', queue_name;
    END IF;
    PERFORM pgmq._set_throttle(lower(queue_name), throttle_interval_ms);
END $$;

CREATE OR REPLACE FUNCTION pgmq._disable_notify(queue_name text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    -- The view is locked before the throttle, as by a producer that writes to it.
    IF pgmq._has_trigger(lower(queue_name), 'trigger_notify_queue_insert_listeners') THEN
        EXECUTE format('DROP TRIGGER IF EXISTS trigger_notify_queue_insert_listeners ON pgmq.%I',
                       'q_' || lower(queue_name));
    END IF;
    DELETE FROM pgmq._throttle WHERE name = lower(queue_name);
    DELETE FROM pgmq._owed_bell WHERE name = lower(queue_name);
END $$;

CALL pgmq._expose('enable_notify_insert(queue_name text, throttle_interval_ms int DEFAULT 250)',
                  'void', 'pgmq._enable_notify(queue_name, throttle_interval_ms)', '{OWN q_}');
CALL pgmq._expose('update_notify_insert(queue_name text, throttle_interval_ms int)', 'void',
                  'pgmq._update_notify(queue_name, throttle_interval_ms)',
                  '{UPDATE notify_insert_throttle}');
CALL pgmq._expose('disable_notify_insert(queue_name text)', 'void',
                  'pgmq._disable_notify(queue_name)', '{OWN q_}');
CALL pgmq._expose(
    'list_notify_insert_throttles()',
    'TABLE (queue_name text, throttle_interval_ms int, last_notified_at timestamptz)',
    '(SELECT t.queue_name::text, t.throttle_interval_ms, t.last_notified_at'
    ' FROM pgmq.notify_insert_throttle t ORDER BY 1) listed',
    '{SELECT notify_insert_throttle}');

INSERT INTO pgrondo.timed_routine VALUES ('_ring_pgmq_bells') ON CONFLICT DO NOTHING;
