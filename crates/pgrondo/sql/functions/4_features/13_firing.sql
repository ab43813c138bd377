-- Firing schedules, a bounded number in each transaction.
--
-- Whoever locks a schedule's row while its `next_at` is due enqueues the job and moves it on, in
-- one transaction. So any number of callers may try at once, and none needs the upkeep lock.
--
-- A schedule that its firing leaves still due, because it failed or has more instants to catch up
-- on, gets a `retry_at`. Those wait apart, and take turns in that order.

-- Fires a schedule that is due and locked, for at most so many instants. Returns whether it has
-- further instants to catch up on.
CREATE OR REPLACE FUNCTION pgrondo._fire_instants(
    s pgrondo.schedule, moment timestamptz, most int
) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    cron record := pgrondo._parse_cron(s.spec);
    overlapping boolean := s.overlap = 'skip' AND s.last_job IS NOT NULL;
BEGIN
    IF overlapping THEN
        overlapping := NOT EXISTS (SELECT FROM pgrondo.results(ARRAY[s.last_job]));
    END IF;
    IF s.missed <> 'all' OR s.overlap = 'skip' THEN
        s.next_at := pgrondo._latest_instant(cron, s.timezone, s.next_at, moment);
    END IF;
    FOR instant IN 1..greatest(most, 1) LOOP
        IF NOT overlapping AND (s.missed <> 'skip' OR s.next_at >= moment - interval '1 minute')
        THEN
            s.last_job := pgrondo._enqueue_scheduled(s, s.next_at);
            s.last_at := s.next_at;
        END IF;
        s.next_at := pgrondo._next_instant(cron, s.timezone, s.next_at);
        EXIT WHEN s.next_at > moment;
    END LOOP;
    UPDATE pgrondo.schedule
    SET next_at = s.next_at, last_at = s.last_at, last_job = s.last_job, error = NULL,
        retry_at = CASE WHEN s.next_at <= moment THEN moment END
    WHERE name = s.name;
    RETURN s.next_at <= moment;
END $$;

-- Locks the schedules that one transaction fires: the punctual ones, then those that an outage made
-- late, then those that wait apart. Each kind leaves a little room for the kinds after it, so that
-- none is starved. is_full says that some may have been left for lack of room.
CREATE OR REPLACE FUNCTION pgrondo._lock_due_schedules(
    moment timestamptz, OUT names text[], OUT is_full boolean
) LANGUAGE plpgsql AS $$
DECLARE
    -- Each takes a subtransaction, and more than 64 of those slow every snapshot on the server.
    room CONSTANT int := 50;
    reserve CONSTANT int := 5;
    late_before CONSTANT timestamptz := moment - interval '5 seconds';
BEGIN
    names := ARRAY(
        SELECT name FROM pgrondo.schedule
        WHERE retry_at IS NULL AND next_at BETWEEN late_before AND moment
        ORDER BY next_at, name LIMIT room - 2 * reserve FOR UPDATE SKIP LOCKED);
    -- The least late are chosen, since they fire most often, and so lose most by waiting.
    names := names || ARRAY(
        SELECT name FROM (
            SELECT name, next_at FROM pgrondo.schedule
            WHERE retry_at IS NULL AND next_at < late_before
            ORDER BY next_at DESC, name DESC
            LIMIT room - reserve - cardinality(names) FOR UPDATE SKIP LOCKED
        ) late ORDER BY next_at, name);
    names := names || ARRAY(
        SELECT name FROM pgrondo.schedule WHERE retry_at <= moment AND next_at <= moment
        ORDER BY retry_at LIMIT room - cardinality(names) FOR UPDATE SKIP LOCKED);
    is_full := cardinality(names) >= room - 2 * reserve;
END $$;

-- Returns the seconds until it is worth calling again. A schedule that fails keeps its instant, and
-- tries again later. The lock timeout is for one whose unique key an open transaction holds.
CREATE OR REPLACE FUNCTION pgrondo._fire_schedules(moment timestamptz)
RETURNS float8 LANGUAGE plpgsql SET lock_timeout = '250ms' AS $$
DECLARE
    most_jobs CONSTANT int := 1000;
    most_bytes CONSTANT int := 16 * 1024 * 1024;
    deadline timestamptz := 'infinity';
    due CONSTANT record := pgrondo._lock_due_schedules(moment);
    more boolean := due.is_full;
    next_name text;
    next_due timestamptz;
    s pgrondo.schedule;
BEGIN
    FOREACH next_name IN ARRAY due.names LOOP
        IF clock_timestamp() > deadline THEN
            RETURN 0;
        END IF;
        SELECT * INTO s FROM pgrondo.schedule WHERE name = next_name;
        BEGIN
            more := pgrondo._fire_instants(s, moment, most =>
                least(most_jobs, most_bytes / pgrondo._bytes(s.args)) / cardinality(due.names)
            ) OR more;
        EXCEPTION WHEN OTHERS THEN
            IF s.error IS DISTINCT FROM SQLERRM THEN
                RAISE WARNING 'the schedule "%" could not enqueue its job: %', s.name, SQLERRM;
            END IF;
            UPDATE pgrondo.schedule SET error = SQLERRM, retry_at = moment + interval '5 seconds'
            WHERE name = s.name;
            -- The waits of many such schedules would add up, and keep back the jobs made so far.
            deadline := least(deadline, clock_timestamp() + interval '1 second');
        END;
    END LOOP;
    IF more THEN
        RETURN 0;
    END IF;
    next_due := least(
        (SELECT min(next_at) FROM pgrondo.schedule WHERE retry_at IS NULL),
        (SELECT greatest(retry_at, next_at) FROM pgrondo.schedule
         WHERE retry_at IS NOT NULL ORDER BY retry_at LIMIT 1));
    -- What is still due is locked by a caller that may yet roll back, so look again soon.
    RETURN CASE WHEN next_due <= moment THEN 0.5
                WHEN next_due > moment
                THEN greatest(0, extract(epoch FROM next_due - clock_timestamp())) END;
END $$;

CREATE OR REPLACE FUNCTION pgrondo.fire_schedules()
RETURNS float8 LANGUAGE plpgsql AS $$
DECLARE
    routine text;
    wait float8;
    soonest float8;
BEGIN
    FOR routine IN SELECT name FROM pgrondo.timed_routine LOOP
        CONTINUE WHEN to_regprocedure(format('pgrondo.%I()', routine)) IS NULL;
        EXECUTE format('SELECT pgrondo.%I()', routine) INTO wait;
        soonest := least(soonest, wait);
    END LOOP;
    RETURN least(pgrondo._fire_schedules(clock_timestamp()), soonest);
END $$;
