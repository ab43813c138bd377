-- Saving and changing schedules.
--
-- `next_at` is the one instant that a schedule may fire next. A paused schedule has none.

-- The jitter is stored among the options, in seconds.
CREATE OR REPLACE VIEW pgrondo.schedules AS
SELECT s.name, spec, timezone, kind, args, queue, options - 'jitter' AS options, missed, overlap,
    next_at IS NULL AS paused, next_at, last_at, last_job, error,
    (options -> 'jitter')::float8 AS jitter, d.app
FROM pgrondo.schedule s
LEFT JOIN pgrondo.declared_name d ON d.what = 'schedule' AND d.name = s.name;

CREATE OR REPLACE FUNCTION pgrondo._timing_options() RETURNS text[] LANGUAGE sql IMMUTABLE AS $$
    SELECT '{timezone, missed, overlap, jitter}'::text[]
$$;

-- The value of an option that is one of a few words, of which the first is the default.
CREATE OR REPLACE FUNCTION pgrondo._schedule_policy(options jsonb, name text, choices text[])
RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    choice CONSTANT text := coalesce(options ->> name, choices[1]);
BEGIN
    PERFORM pgrondo._check_choice(choice, choices, name || ' policy');
    RETURN choice;
END $$;

-- A schedule's options without its own, checked now so that firing does not fail on them.
CREATE OR REPLACE FUNCTION pgrondo._schedule_job_options(options jsonb)
RETURNS jsonb LANGUAGE plpgsql AS $$
BEGIN
    options := pgrondo._given(
        options, pgrondo._timing_options() || pgrondo._option_names(), 'option');
    RETURN pgrondo._lasting_options(options - pgrondo._timing_options(), 'a schedule');
END $$;

CREATE OR REPLACE FUNCTION pgrondo.set_schedule(
    name text, spec text, kind text, args jsonb DEFAULT '{}', queue text DEFAULT 'default',
    options jsonb DEFAULT '{}'
) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    cron record := pgrondo._parse_cron(spec);
    doubt CONSTANT text := pgrondo.cron_warning(spec);
    wanted pgrondo.schedule;
BEGIN
    wanted.name := name;
    wanted.spec := spec;
    wanted.kind := kind;
    wanted.args := coalesce(args, '{}');
    wanted.queue := queue;
    wanted.options := pgrondo._schedule_job_options(options);
    wanted.options := wanted.options || jsonb_strip_nulls(jsonb_build_object(
        'jitter', nullif(pgrondo._seconds(nullif(options -> 'jitter', 'null'), 'jitter'), 0)));
    wanted.timezone := coalesce(options ->> 'timezone', 'UTC');
    wanted.missed := pgrondo._schedule_policy(options, 'missed', '{once,skip,all}');
    wanted.overlap := pgrondo._schedule_policy(options, 'overlap', '{allow,skip}');
    PERFORM pgrondo._check_name(name, 'schedule''s name');
    PERFORM pgrondo._check_names(kind, queue);
    PERFORM pgrondo._check_size(wanted.args, 'args');
    PERFORM pgrondo._check_timezone(wanted.timezone);
    IF doubt IS NOT NULL THEN
        RAISE WARNING 'in the schedule %, %', to_jsonb(name), doubt;
    END IF;

    -- Every process declares its schedules as it starts, so that must neither write nor wait.
    IF EXISTS (
        SELECT FROM pgrondo.schedule s
        WHERE (s.name, s.spec, s.timezone, s.kind, s.args, s.queue, s.options, s.missed, s.overlap)
            = (wanted.name, wanted.spec, wanted.timezone, wanted.kind, wanted.args, wanted.queue,
               wanted.options, wanted.missed, wanted.overlap)
    ) THEN
        RETURN false;
    END IF;

    wanted.next_at := pgrondo._next_instant(cron, wanted.timezone, clock_timestamp());
    INSERT INTO pgrondo.schedule AS s SELECT wanted.*
    ON CONFLICT ON CONSTRAINT schedule_pkey DO UPDATE SET
        spec = excluded.spec, timezone = excluded.timezone, kind = excluded.kind,
        args = excluded.args, queue = excluded.queue, options = excluded.options,
        missed = excluded.missed, overlap = excluded.overlap, error = NULL, retry_at = NULL,
        next_at = CASE
            WHEN s.next_at IS NULL OR (s.spec, s.timezone) = (excluded.spec, excluded.timezone)
                THEN s.next_at
            -- Not `excluded.next_at`: that instant may have fired while we waited for the row.
            ELSE pgrondo._next_instant(
                cron, excluded.timezone, greatest(clock_timestamp(), s.last_at))
        END;
    PERFORM pgrondo._announce('{"schedules": true}');
    RETURN true;
END $$;

CREATE OR REPLACE FUNCTION pgrondo.remove_schedule(name text)
RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM pgrondo.declared_name d WHERE d.what = 'schedule' AND d.name = remove_schedule.name;
    DELETE FROM pgrondo.schedule s WHERE s.name = remove_schedule.name;
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    PERFORM pgrondo._announce('{"schedules": true}');
    RETURN true;
END $$;

CREATE OR REPLACE FUNCTION pgrondo._lock_schedule(wanted text)
RETURNS pgrondo.schedule LANGUAGE plpgsql AS $$
DECLARE
    s pgrondo.schedule;
BEGIN
    PERFORM pgrondo._check_name(wanted, 'schedule''s name');
    SELECT * INTO s FROM pgrondo.schedule WHERE name = wanted FOR UPDATE;
    IF NOT FOUND THEN
        PERFORM pgrondo._refuse(format('there is no schedule "%s"', wanted));
    END IF;
    RETURN s;
END $$;

CREATE OR REPLACE FUNCTION pgrondo.pause_schedule(name text)
RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    s CONSTANT pgrondo.schedule := pgrondo._lock_schedule(name);
BEGIN
    IF s.next_at IS NULL THEN
        RETURN false;
    END IF;
    UPDATE pgrondo.schedule t SET next_at = NULL, error = NULL, retry_at = NULL
    WHERE t.name = s.name;
    PERFORM pgrondo._announce('{"schedules": true}');
    RETURN true;
END $$;

CREATE OR REPLACE FUNCTION pgrondo.resume_schedule(name text)
RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    s CONSTANT pgrondo.schedule := pgrondo._lock_schedule(name);
    cron record;
BEGIN
    IF s.next_at IS NOT NULL THEN
        RETURN false;
    END IF;
    cron := pgrondo._parse_cron(s.spec);
    UPDATE pgrondo.schedule t
    SET next_at = pgrondo._next_instant(cron, s.timezone, greatest(clock_timestamp(), s.last_at))
    WHERE t.name = s.name;
    PERFORM pgrondo._announce('{"schedules": true}');
    RETURN true;
END $$;

CREATE OR REPLACE FUNCTION pgrondo._enqueue_scheduled(s pgrondo.schedule, instant timestamptz)
RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    meta CONSTANT jsonb := coalesce(s.options -> 'meta', '{}') || jsonb_build_object(
        'schedule', s.name,
        'scheduled_at', (to_jsonb(instant AT TIME ZONE 'UTC') #>> '{}') || 'Z');
BEGIN
    IF s.options ? 'jitter' THEN
        s.options := s.options - 'jitter' || jsonb_build_object('delay', least(
            coalesce(pgrondo._parse_duration(s.options -> 'delay'), 0)
                + random() * (s.options -> 'jitter')::float8,
            pgrondo._longest_duration()));
    END IF;
    RETURN pgrondo.enqueue(
        s.kind, s.args, s.queue, s.options || jsonb_build_object('meta', meta));
END $$;

CREATE OR REPLACE FUNCTION pgrondo.run_schedule(name text)
RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    s pgrondo.schedule := pgrondo._lock_schedule(name);
    moment CONSTANT timestamptz := clock_timestamp();
    job bigint;
BEGIN
    s.options := s.options - 'jitter';
    job := pgrondo._enqueue_scheduled(s, moment);
    UPDATE pgrondo.schedule t SET last_at = moment, last_job = job WHERE t.name = s.name;
    RETURN job;
END $$;
