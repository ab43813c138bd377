-- Settling: judging how an attempt ended, recording it, and sending the job on.

-- The cause is at the start of some errors and at the end of others.
CREATE OR REPLACE FUNCTION pgrondo._clamp_error(error text) RETURNS text
LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE WHEN length(error) > 65536
                THEN left(error, 32760) || E'\n[... cut ...]\n' || right(error, 32760)
                ELSE error END
$$;

-- The line that says what went wrong. In a Python traceback it follows the last frame, and may
-- itself be followed by more of its message.
CREATE OR REPLACE FUNCTION pgrondo._telling_line(error text) RETURNS text
LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE WHEN strpos(error, 'Traceback (most recent call last)') = 0
                THEN split_part(btrim(error, E' \t\r\n'), E'\n', 1)
                ELSE coalesce(
                    substring(nullif(split_part(error, E'\n  File ', -1), error)
                              FROM E'\n([^[:space:]][^\r\n]*)'),
                    split_part(btrim(error, E' \t\r\n'), E'\n', -1)) END
$$;

-- An error's telling line, without what differs from job to job. A status stays, since a 503 and a
-- 410 call for different cures.
CREATE OR REPLACE FUNCTION pgrondo._cause(error text) RETURNS text LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    uuid_or_address CONSTANT text :=
        '[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}|[[:alnum:]._+-]+@[[:alnum:].-]+';
    word_with_digits CONSTANT text := E'(?=[[:alnum:]]*[0-9])\\m[[:alnum:]]{8,}\\M'
        || E'|(?<=_)(?=[[:alnum:]]*[0-9])[[:alnum:]]{6,}\\M';
    number CONSTANT text := '[0-9]+([.:,-][0-9]+)*';
    status CONSTANT text := E'(?i)(\\m(?:http(?:/[0-9.]+| ?error)?|status(?:_?code)?|code|errno)'
        || E'["'':= (]+)([0-9]{1,3})\\M(?![.:,-][0-9])'
        || E'|\\m([45][0-9][0-9])(?= (?:client|server|bad|unauthorized|forbidden|not|conflict|gone'
        || E'|too|unprocessable|internal|service|gateway)\\M)';
    line text := replace(left(pgrondo._telling_line(error), 300), chr(1), '');
    found_status CONSTANT text[] := regexp_match(line, status);
BEGIN
    line := regexp_replace(line, status, E'\\1' || chr(1));
    line := regexp_replace(line, uuid_or_address, '#', 'g');
    line := regexp_replace(line, word_with_digits, '#', 'g');
    line := regexp_replace(line, number, '#', 'g');
    line := replace(line, chr(1), coalesce(found_status[2], found_status[3], ''));
    RETURN coalesce(nullif(btrim(line, E' \t\r'), ''), 'no message');
END $$;

-- It doubles up to an hour, and a quarter more at random keeps retries from coming together.
CREATE OR REPLACE FUNCTION pgrondo._backoff(traits jsonb, attempt int) RETURNS float8
LANGUAGE plpgsql AS $$
DECLARE
    first CONSTANT float8 := coalesce((traits -> 'backoff')::float8, 1);
    doublings CONSTANT int := least(
        attempt - coalesce(traits #> '{step, began}', traits -> 'spent', '0')::int - 1, 60);
BEGIN
    RETURN least(first * 2 ^ doublings, greatest(first, 3600)) * (1 + random() / 4);
END $$;

-- Applies a worker's report to a ticket in hand. It never raises an error: a malformed report only
-- fails the attempt that it is about.
CREATE OR REPLACE FUNCTION pgrondo._judge(t pgrondo.ticket, report jsonb) RETURNS pgrondo.ticket
LANGUAGE plpgsql AS $$
DECLARE
    outcome text := report ->> 'outcome';
    delay CONSTANT float8 := pgrondo._parse_duration(report -> 'delay');
    crashes CONSTANT int := coalesce((t.traits -> 'crashes')::int, 0);
    waits record;
BEGIN
    t.error := pgrondo._clamp_error(report ->> 'error');
    IF outcome = 'completed' THEN
        t.result := nullif(report -> 'result', 'null');
        IF pgrondo._fits(t.result) THEN
            t.outcome := outcome;
            t.attempt := t.attempt + 1;
            t.error := NULL;
            RETURN t;
        END IF;
        t.result := NULL;
        t.error := 'the result is too large: the limit is 32 MiB';
        outcome := 'failed';
    ELSIF (outcome IN ('failed', 'snoozed', 'released', 'unknown_kind', 'crashed', 'cancelled',
                       'waiting')) IS NOT TRUE
       OR report ->> 'scope' NOT IN ('key', 'queue')
       OR (delay IS NULL AND report -> 'delay' <> 'null') THEN
        t.error := 'the worker reported an outcome that makes no sense: ' || pgrondo._shown(report);
        outcome := 'failed';
    ELSIF outcome = 'waiting' THEN
        waits := pgrondo._before_parking(t, report);
        IF waits.fault IS NOT NULL THEN
            t.error := format('the worker reported an outcome that makes no sense: %s: %s',
                              pgrondo._shown(report), waits.fault);
            outcome := 'failed';
        ELSIF waits.traits IS NULL THEN
            outcome := 'snoozed';
        END IF;
    -- A worker that never runs a suspect by itself must not keep it crashing for ever.
    ELSIF outcome = 'crashed' AND (report -> 'alone' = 'true' OR crashes >= 5) THEN
        outcome := 'failed';
        t.error := coalesce(t.error, 'its process died');
    END IF;

    IF t.traits ? 'cancel' OR outcome = 'cancelled' THEN
        t.attempt := t.attempt + (outcome NOT IN ('released', 'unknown_kind'))::int;
        t.outcome := 'cancelled';
        RETURN t;
    END IF;
    t.outcome := outcome;
    CASE outcome
    WHEN 'failed' THEN
        t.attempt := t.attempt + 1;
        t.error := coalesce(nullif(t.error, ''), 'failed without a message');
        t.traits := pgrondo._after_failing(t);
        IF report -> 'fatal' = 'true' OR t.attempt >= pgrondo._max_attempts(t.traits) THEN
            t.outcome := 'dead';
        ELSE
            t.why := 'retry';
            t.ready_at := pgrondo._from_now(coalesce(delay, pgrondo._backoff(t.traits, t.attempt)));
        END IF;
    WHEN 'snoozed' THEN
        t.ready_at := pgrondo._from_now(coalesce(delay, 0));
        IF report ->> 'scope' IS NOT NULL AND delay > 0 THEN
            PERFORM pgrondo._after_snoozing(t, scope => report ->> 'scope');
        END IF;
    WHEN 'unknown_kind' THEN
        t.ready_at := pgrondo._from_now(coalesce(delay, 5));
        t.traits := pgrondo._with(t.traits, '{"put_back": true}');
    WHEN 'waiting' THEN
        t.why := 'signal';
        t.traits := pgrondo._with(t.traits, waits.traits);
        t.ready_at := coalesce(pgrondo._from_now(delay), 'infinity');
    WHEN 'crashed' THEN
        t.traits := pgrondo._with(t.traits, jsonb_build_object('crashes', crashes + 1));
    ELSE NULL;
    END CASE;
    IF t.traits ?| '{key, unique}' AND outcome <> 'unknown_kind' THEN
        t.traits := t.traits || '{"started": true}';
    END IF;
    RETURN t;
END $$;

-- Writes the attempt rows and the tally's deltas.
CREATE OR REPLACE FUNCTION pgrondo._record(tickets pgrondo.ticket[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    ended_at CONSTANT timestamptz := clock_timestamp();
    target smallint;
BEGIN
    FOREACH target IN ARRAY pgrondo._segments_of(tickets) LOOP
        PERFORM pgrondo._insert_attempts(target, tickets, ended_at);
    END LOOP;
    INSERT INTO pgrondo.tally_delta (
        at, queue, completed, cancelled, dead, failures, runs, wait_seconds, run_seconds)
    SELECT ended_at, queue,
           sum(jobs * (outcome = 'completed')::int),
           sum(jobs * (outcome = 'cancelled')::int),
           sum(jobs * (outcome = 'dead')::int),
           sum(jobs * (outcome IN ('failed', 'dead'))::int),
           sum(jobs * ran::int),
           coalesce(sum(jobs * date_part('epoch', started_at - ready_at)) FILTER (WHERE ran), 0),
           coalesce(sum(jobs * date_part('epoch', ended_at - started_at)) FILTER (WHERE ran), 0)
    FROM (SELECT queue COLLATE "C", outcome, started_at, ready_at, pgrondo._count(mask) AS jobs,
                 outcome IN ('completed', 'dead') AND started_at IS NOT NULL AS ran
          FROM unnest(tickets) OFFSET 0) t
    GROUP BY queue;
END $$;

CREATE OR REPLACE FUNCTION pgrondo._keep_dead(t pgrondo.ticket) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO pgrondo.dead (
        id, died_at, attempt, priority, segment, queue, kind, cause, error, traits)
    SELECT j.id, clock_timestamp(), t.attempt, t.priority, t.segment, t.queue, j.kind,
           pgrondo._cause(t.error), t.error,
           nullif(t.traits - '{crashes, started, step}'::text[], '{}')
    FROM pgrondo._job_rows(t.segment, ARRAY(SELECT id FROM pgrondo._ids(t.block, t.mask))) j;
END $$;

-- Takes tickets in hand, each with its outcome, to wherever that leads.
CREATE OR REPLACE FUNCTION pgrondo._settle(tickets pgrondo.ticket[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    t pgrondo.ticket;
    recorded pgrondo.ticket[] := '{}';
    ended pgrondo.ticket[] := '{}';
    again pgrondo.ticket[] := '{}';
    freed text[] := '{}';
BEGIN
    FOREACH t IN ARRAY tickets LOOP
        IF t.outcome IN ('completed', 'cancelled', 'dead', 'discarded') THEN
            recorded := recorded || t;
            IF t.outcome = 'dead' THEN
                PERFORM pgrondo._keep_dead(t);
                ended := ended || t;
            ELSIF NOT pgrondo._is_ordinary(t.traits) THEN
                ended := ended || t;
            END IF;
        ELSE
            again := again || t;
            IF t.outcome IN ('failed', 'snoozed', 'crashed') THEN
                recorded := recorded || t;
            END IF;
        END IF;
        IF t.place = 'running' AND t.queue <> ALL (freed) THEN
            freed := freed || t.queue;
        END IF;
    END LOOP;
    IF cardinality(recorded) > 0 THEN
        PERFORM pgrondo._record(recorded);
    END IF;
    IF cardinality(ended) > 0 THEN
        PERFORM pgrondo._after_jobs_end(ended);
    END IF;
    IF cardinality(again) > 0 THEN
        PERFORM pgrondo._after_runs_stop(again), pgrondo._place(again);
    END IF;
    IF cardinality(freed) > 0 THEN
        PERFORM pgrondo._ring(name) FROM pgrondo.queue
        WHERE name = ANY (freed) AND max_running IS NOT NULL;
    END IF;
END $$;

-- A ticket in hand, as one for each job if each may be judged differently.
CREATE OR REPLACE FUNCTION pgrondo._parts_to_judge(t pgrondo.ticket, report jsonb)
RETURNS SETOF pgrondo.ticket LANGUAGE plpgsql AS $$
BEGIN
    IF report ->> 'outcome' <> 'released' AND pgrondo._fails_by_itself(t) THEN
        RETURN QUERY
        SELECT part.* FROM pgrondo._ids(t.block, t.mask) j, pgrondo._only(t, j.id) part;
    ELSE
        RETURN NEXT t;
    END IF;
END $$;

-- Applies one report to whole running tickets, which the caller has locked. Returns the number of
-- jobs that were on them.
CREATE OR REPLACE FUNCTION pgrondo._take_back(addresses tid[], report jsonb) RETURNS int
LANGUAGE plpgsql AS $$
DECLARE
    judged pgrondo.ticket[];
    jobs int;
BEGIN
    WITH removed AS (
        DELETE FROM pgrondo.running r WHERE ctid = ANY (addresses)
        RETURNING pgrondo._in_hand(r, NULL) AS t
    )
    SELECT array_agg(pgrondo._judge(part, report)), coalesce(sum(pgrondo._count(part.mask)), 0)
    INTO judged, jobs FROM removed, pgrondo._parts_to_judge(t, report) part;
    -- A dead job's final row must be its own: a replay rewrites it under that job's lock alone.
    IF EXISTS (SELECT FROM unnest(judged) WHERE outcome = 'dead') THEN
        judged := ARRAY(
            SELECT pgrondo._only(t, j.id) FROM unnest(judged) t, pgrondo._ids(t.block, t.mask) j);
    END IF;
    IF jobs > 0 THEN
        PERFORM pgrondo._settle(judged);
    END IF;
    RETURN jobs;
END $$;

-- Ends the tickets that have expired, and returns the rest.
CREATE OR REPLACE FUNCTION pgrondo._drop_expired(tickets pgrondo.ticket[]) RETURNS pgrondo.ticket[]
LANGUAGE plpgsql AS $$
DECLARE
    fresh pgrondo.ticket[] := '{}';
    expired pgrondo.ticket[] := '{}';
    t pgrondo.ticket;
BEGIN
    FOREACH t IN ARRAY tickets LOOP
        IF pgrondo._has_expired(t.traits) THEN
            t.outcome := 'cancelled';
            t.error := 'expired at ' || (t.traits ->> 'expires_at');
            expired := expired || t;
        ELSE
            fresh := fresh || t;
        END IF;
    END LOOP;
    IF cardinality(expired) > 0 THEN
        PERFORM pgrondo._settle(expired);
    END IF;
    RETURN fresh;
END $$;
