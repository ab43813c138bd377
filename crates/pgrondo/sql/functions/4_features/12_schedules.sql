-- Saving and changing schedules.
--
-- `next_at` is the one instant that a schedule may fire next. A paused schedule has none.

CREATE OR REPLACE VIEW pgrondo.schedules AS
SELECT name, spec, timezone, kind, args, queue, options, missed, overlap,
    next_at IS NULL AS paused, next_at, last_at, last_job, error
FROM pgrondo.schedule;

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
DECLARE
    own CONSTANT text[] := '{timezone,missed,overlap}';
    one_off CONSTANT text[] := '{run_at,expires_at,after,on_parent_failure,batch,notify}';
    name text;
BEGIN
    options := pgrondo._given(
        options, own || ARRAY(SELECT o.name FROM pgrondo._option_table() o), 'option') - own;
    FOREACH name IN ARRAY one_off LOOP
        IF options ? name THEN
            PERFORM pgrondo._refuse(
                format('the option %s suits one job, and cannot be given to a schedule', name));
        END IF;
    END LOOP;
    PERFORM pgrondo._options(options);
    RETURN options;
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
    RETURN pgrondo.enqueue(
        s.kind, s.args, s.queue, s.options || jsonb_build_object('meta', meta));
END $$;

CREATE OR REPLACE FUNCTION pgrondo.run_schedule(name text)
RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    s CONSTANT pgrondo.schedule := pgrondo._lock_schedule(name);
    moment CONSTANT timestamptz := clock_timestamp();
    job CONSTANT bigint := pgrondo._enqueue_scheduled(s, moment);
BEGIN
    UPDATE pgrondo.schedule t SET last_at = moment, last_job = job WHERE t.name = s.name;
    RETURN job;
END $$;
