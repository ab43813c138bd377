-- Upkeep: one bounded step per transaction, under a lock that is only ever tried.

-- A transaction that is adding a child may name a parent that ends, and expires, before it commits.
-- So nothing is retired or deleted while one that was already doing so at the last look is still open.
CREATE OR REPLACE FUNCTION pgrondo._slow_edge_writer() RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    writing CONSTANT text[] := pgrondo._writers('pgrondo.edge');
    slow CONSTANT text := (SELECT min(w) FROM pgrondo.upkeep, unnest(edge_writers) w WHERE w = ANY (writing));
BEGIN
    UPDATE pgrondo.upkeep SET edge_writers = writing WHERE edge_writers <> writing;
    RETURN slow;
END $$;

-- After a restore into another cluster, stamps may lie in the future, where no bookmark can pass them.
CREATE OR REPLACE FUNCTION pgrondo._restamp(q text) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    tickets bigint;
    timers bigint;
BEGIN
    UPDATE pgrondo.ready SET stamp = pg_current_xact_id() WHERE ctid = ANY (ARRAY(
        SELECT r.ctid FROM unnest(pgrondo._all_lanes()) l, LATERAL (
            SELECT ctid FROM pgrondo.ready WHERE queue = q AND lane = l::smallint AND stamp >= pg_snapshot_xmax(pg_current_snapshot())
              AND stamp IS DISTINCT FROM pg_current_xact_id_if_assigned()
            ORDER BY stamp, first_id LIMIT 5000 FOR UPDATE SKIP LOCKED) r));
    GET DIAGNOSTICS tickets = ROW_COUNT;
    UPDATE pgrondo.timer SET stamp = pg_current_xact_id() WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM pgrondo.timer WHERE queue = q AND stamp >= pg_snapshot_xmax(pg_current_snapshot())
          AND stamp IS DISTINCT FROM pg_current_xact_id_if_assigned()
        LIMIT 5000 FOR UPDATE SKIP LOCKED));
    GET DIAGNOSTICS timers = ROW_COUNT;
    RETURN tickets + timers > 0;
END $$;

-- Serves the rechecks of queues whose workers are absent, paused or full, so that cancellations still
-- spread and batches still end.
CREATE OR REPLACE FUNCTION pgrondo._tend_queues() RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    q text;
BEGIN
    FOR q IN SELECT queue FROM pgrondo.tally_total UNION SELECT name FROM pgrondo.queue UNION SELECT 'default' LOOP
        IF pgrondo._restamp(q) THEN
            RETURN true;
        END IF;
        IF EXISTS (SELECT FROM pgrondo.ready WHERE queue = q AND lane = ANY (pgrondo._recheck_lanes())) THEN
            CONTINUE WHEN NOT pgrondo._try_lock_queue(q);
            PERFORM pgrondo._serve_queue(q, NULL, 0, 1);
            -- Those that met a lock and were put back are for the next round.
            IF EXISTS (SELECT FROM pgrondo.ready WHERE queue = q AND lane = ANY (pgrondo._recheck_lanes()) AND traits -> 'again' IS NULL
                       AND NOT EXISTS (SELECT FROM pgrondo.worker WHERE q = ANY (queues) AND beat_at + lease > clock_timestamp())) THEN
                RETURN true;
            END IF;
        END IF;
    END LOOP;
    RETURN false;
END $$;

-- The small tables' housekeeping. True if one of them has more to do.
CREATE OR REPLACE FUNCTION pgrondo._sweep(retention interval, may_remove boolean) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    at CONSTANT timestamptz := clock_timestamp();
    -- A key that is forgotten costs its next user one walk over its dead rows, so it is kept a while.
    idle_since CONSTANT timestamptz := at - least(retention, interval '1 minute');
    dead_since CONSTANT timestamptz := at - pgrondo._period('dead_retention');
    more boolean := pgrondo._sweep_unique(idle_since);
BEGIN
    more := pgrondo._sweep_keys(idle_since) OR more;
    DELETE FROM pgrondo.tally_minute WHERE minute < at - interval '1 day';
    IF may_remove THEN
        more := pgrondo._discard(pgrondo._try_lock_tickets(
            ARRAY(SELECT id FROM pgrondo.dead WHERE died_at < dead_since ORDER BY died_at LIMIT 1000), '{dead}')) = 1000 OR more;
        more := pgrondo._sweep_overflow(at - retention) OR more;
        more := pgrondo._sweep_batches(at - retention) OR more;
    END IF;
    RETURN more OR pgrondo._tend_queues();
END $$;

-- Does the first thing that is due, and returns whether there was one. Sweeps may read dead rows, so
-- a session spends at most a fiftieth of its time on those that find nothing.
CREATE OR REPLACE FUNCTION pgrondo._upkeep() RETURNS boolean LANGUAGE plpgsql SET lock_timeout = '500ms' AS $$
DECLARE
    began CONSTANT float8 := pgrondo._epoch();
    next_sweep CONSTANT text := pgrondo._session_setting('sweep');
    retention interval;
    held boolean;
    slow_writer text;
    s pgrondo.segment;
BEGIN
    -- At any other level the check under a prune's lock would use an older snapshot, and miss live jobs.
    PERFORM pgrondo._require_read_committed('upkeep');
    IF NOT pg_try_advisory_xact_lock('pgrondo.upkeep'::regclass::int, 0) THEN
        RETURN false;
    END IF;
    retention := pgrondo._period('retention');
    IF pgrondo._seal(retention) OR pgrondo._fold_tally(false) THEN
        RETURN true;
    END IF;

    held := pgrondo._is_held();
    slow_writer := pgrondo._slow_edge_writer();
    SELECT * INTO s FROM pgrondo.segment
    WHERE NOT held AND next_try_at <= clock_timestamp() AND (state = 'retired' OR (state = 'sealed' AND sealed_at + retention <= clock_timestamp()))
    ORDER BY state = 'sealed', sealed_at LIMIT 1;
    IF s.segment IS NOT NULL THEN
        IF slow_writer IS NOT NULL THEN
            PERFORM pgrondo._note_blocked(s.segment, 'snapshot', nullif(split_part(slow_writer, ':', 1), 'prepared')::int);
        ELSIF s.state = 'retired' THEN
            PERFORM pgrondo._prune(s);
        ELSE
            PERFORM pgrondo._empty(s, retention);
        END IF;
        RETURN true;
    END IF;

    IF began >= coalesce(nullif(current_setting(next_sweep, true), '')::float8, 0) THEN
        IF pgrondo._sweep(retention, NOT held AND slow_writer IS NULL) THEN
            RETURN true;
        END IF;
        PERFORM set_config(next_sweep, (began + greatest(0.5, 50 * (pgrondo._epoch() - began)))::numeric::text, false);
    END IF;
    RETURN false;
END $$;

CREATE OR REPLACE FUNCTION pgrondo.upkeep_step() RETURNS float8 LANGUAGE plpgsql AS $$
BEGIN
    IF pgrondo._upkeep() THEN
        RETURN 0;
    END IF;
    RETURN greatest(0.1, least(
        date_part('epoch', pgrondo._period('retention')) / 16,
        (SELECT CASE WHEN folded_at > clock_timestamp() - interval '5 seconds' THEN 1 ELSE 5 END FROM pgrondo.upkeep),
        (SELECT date_part('epoch', min(next_try_at) - clock_timestamp()) FROM pgrondo.segment WHERE next_try_at > clock_timestamp())));
-- Somebody holds a row that a sweep wanted. The step rolls back, and nothing reaches the server's log.
EXCEPTION WHEN lock_not_available THEN
    RETURN 1;
END $$;

-- Makes due at once what upkeep otherwise paces.
CREATE OR REPLACE FUNCTION pgrondo._hurry_upkeep() RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pgrondo._require_read_committed('upkeep');
    PERFORM pgrondo._fold_tally(true) WHERE pg_try_advisory_xact_lock('pgrondo.upkeep'::regclass::int, 0);
    RETURN set_config(pgrondo._session_setting('sweep'), '', false) = '';
END $$;

-- A procedure that commits can neither run as its owner nor pin its settings, so it only calls functions
-- that do. It chooses its own isolation, whatever the session's default.
CREATE OR REPLACE PROCEDURE pgrondo.maintain() LANGUAGE plpgsql AS $$
DECLARE
    phase int := 1;
    more boolean;
BEGIN
    FOR step IN 1..100000 LOOP
        COMMIT;
        SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
        more := CASE phase
            WHEN 1 THEN pgrondo.rescue() > 0
            WHEN 2 THEN coalesce(pgrondo.fire_schedules() <= 0, false) AND step < 1000
            WHEN 3 THEN NOT pgrondo._hurry_upkeep()
            ELSE pgrondo.upkeep_step() = 0 END;
        EXIT WHEN phase = 4 AND NOT more;
        phase := phase + (NOT more)::int;
    END LOOP;
END $$;
