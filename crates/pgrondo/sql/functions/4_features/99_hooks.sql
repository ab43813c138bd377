-- The hooks: the only way from the engine to the features.
--
-- A new feature adds its lines here, and the engine's files stay as they are. Hooks in SQL are
-- inlined. The engine calls most hooks only for jobs whose options or traits call for it, so that a
-- plain job pays nothing.

-- Enqueueing
-- ---------------------------------------------------------------------------------------

-- The trait by which a new job with a unique_key is known.
CREATE OR REPLACE FUNCTION pgrondo._identity_trait(kind text, queue text, options jsonb)
RETURNS jsonb LANGUAGE sql STABLE AS $$
    SELECT pgrondo._unique_trait(queue, kind, options ->> 'unique_key')
$$;

-- The job that stands in for a new one. If there is none, the caller must call _take_identity.
CREATE OR REPLACE FUNCTION pgrondo._find_twin(args jsonb, options jsonb, traits jsonb)
RETURNS bigint LANGUAGE sql AS $$
    SELECT pgrondo._holder_of_unique(pgrondo._digest_in(traits), args, options)
$$;

CREATE OR REPLACE FUNCTION pgrondo._take_identity(job bigint, traits jsonb) RETURNS void
LANGUAGE sql AS $$
    SELECT pgrondo._hold_unique(pgrondo._digest_in(traits), job)
$$;

-- Gives new jobs, which agree in their batch, parents and notify, their first tickets.
CREATE OR REPLACE FUNCTION pgrondo._admit(tickets pgrondo.ticket[], options jsonb) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF options ? 'batch' THEN
        PERFORM pgrondo._join_batch((options -> 'batch')::bigint, tickets);
    END IF;
    IF options ? 'after' THEN
        PERFORM pgrondo._wait_for_parents(
            tickets, pgrondo._id_list(options -> 'after', 'after'), pgrondo._may_ring(options));
    ELSE
        PERFORM pgrondo._place(tickets, pgrondo._may_ring(options));
    END IF;
END $$;

-- Placing
-- ------------------------------------------------------------------------------------------

-- These jobs now wait in blocked for their keys.
CREATE OR REPLACE FUNCTION pgrondo._after_blocking(tickets pgrondo.ticket[]) RETURNS void
LANGUAGE sql AS $$
    SELECT pgrondo._tell_keys(tickets, 'in', ring => false)
$$;

CREATE OR REPLACE FUNCTION pgrondo._after_blocking_one(
    job bigint, queue text, priority smallint, traits jsonb
) RETURNS void LANGUAGE sql AS $$
    SELECT pgrondo._tell_key(queue, traits ->> 'key', job, priority)
$$;

-- The time for which a key has waited has come.
CREATE OR REPLACE FUNCTION pgrondo._after_key_timer(t pgrondo.ticket) RETURNS void
LANGUAGE sql AS $$
    SELECT pgrondo._wake_key(t.queue, t.traits ->> 'key')
$$;

-- These jobs now wait in timer.
CREATE OR REPLACE FUNCTION pgrondo._after_postponing(tickets pgrondo.ticket[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    t pgrondo.ticket;
    parked pgrondo.ticket[] := '{}';
BEGIN
    FOREACH t IN ARRAY tickets LOOP
        IF t.why = 'signal' THEN
            -- What it waits for may have come, and that recheck been served, before it was parked.
            PERFORM pgrondo._recheck(t.queue, jsonb_build_object('signal', id), 5, ring => false)
            FROM pgrondo._ids(t.block, t.mask);
        END IF;
        -- One that comes from running has told its key. Any other may be new to it, as after a
        -- move.
        IF pgrondo._keeps_its_place(t.traits) AND t.place IS DISTINCT FROM 'running' THEN
            parked := parked || t;
        END IF;
    END LOOP;
    IF cardinality(parked) > 0 THEN
        PERFORM pgrondo._tell_keys(parked, 'park', ring => false);
    END IF;
END $$;

-- Claiming
-- -----------------------------------------------------------------------------------------

-- Returns false if the keys must start nothing until the next claim.
CREATE OR REPLACE FUNCTION pgrondo._recheck_keys(settings pgrondo.queue, notes jsonb[])
RETURNS boolean LANGUAGE sql AS $$
    SELECT pgrondo._serve_key_notes(settings, notes)
$$;

-- Each feature is given all of a claim's rechecks at once, and bounds its own work.
CREATE OR REPLACE FUNCTION pgrondo._recheck_waiters(q text, notes jsonb[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    note jsonb;
    dependencies jsonb[] := '{}';
    batches jsonb[] := '{}';
    signals jsonb[] := '{}';
    cancels jsonb[] := '{}';
    backs_off boolean;
    calls jsonb[] := '{}';
BEGIN
    FOREACH note IN ARRAY notes LOOP
        IF note ? 'batch' THEN
            batches := batches || note;
        ELSIF note ?| '{watch, parents, children}' THEN
            dependencies := dependencies || note;
        ELSIF note ? 'signal' THEN
            signals := signals || note;
        ELSIF note ? 'cancel' THEN
            cancels := cancels || note;
        ELSIF note ?| '{adopted, orphans}' THEN
            calls := calls || note;
        ELSIF note ? 'back_off' THEN
            backs_off := true;
        ELSIF note ? 'all_keys' THEN
            -- From a claim of version 1 that is still under way.
            PERFORM pgrondo._recheck(q, note);
        ELSE
            -- It is put back, for the version that wrote it.
            RAISE data_exception USING MESSAGE = 'this version does not know that kind of recheck';
        END IF;
    END LOOP;
    IF backs_off THEN
        PERFORM pgrondo._recheck_back_off(q);
    END IF;
    IF cardinality(cancels) > 0 THEN
        PERFORM pgrondo._recheck_cancels(cancels);
    END IF;
    IF cardinality(calls) > 0 THEN
        PERFORM pgrondo._cancel_orphans(q, pgrondo._entries(calls, 'orphans')),
                pgrondo._recheck_adopted(q, pgrondo._entries(calls, 'adopted'));
    END IF;
    IF cardinality(dependencies) > 0 THEN
        PERFORM pgrondo._recheck_dependencies(q, dependencies);
    END IF;
    IF cardinality(signals) > 0 THEN
        PERFORM pgrondo._recheck_parked(q, signals);
    END IF;
    IF cardinality(batches) > 0 THEN
        PERFORM pgrondo._recheck_batches(q, batches);
    END IF;
END $$;

-- A recheck that failed, as one for each job that it concerns, so that only the culprit waits.
CREATE OR REPLACE FUNCTION pgrondo._recheck_parts(note jsonb) RETURNS SETOF jsonb
LANGUAGE sql IMMUTABLE AS $$
    SELECT jsonb_set(note, '{children}', jsonb_build_array(child))
    FROM jsonb_array_elements(note -> 'children') child
    UNION ALL
    SELECT note WHERE NOT note ? 'children'
$$;

-- The seconds for which a queue that has a waiter's recheck must start nothing, or null.
CREATE OR REPLACE FUNCTION pgrondo._held_for(q text) RETURNS float8 LANGUAGE plpgsql AS $$
DECLARE
    at CONSTANT timestamptz := clock_timestamp();
BEGIN
    RETURN date_part('epoch', pgrondo._backed_off_until(q, pgrondo._whole_queue(), at) - at);
END $$;

-- The counterpart of _take for a lane of turns.
CREATE OR REPLACE FUNCTION pgrondo._take_turns(
    settings pgrondo.queue, priority int, seen pg_snapshot,
    INOUT spans pgrondo.span[], INOUT wanted int, INOUT bytes bigint, OUT taken pgrondo.ticket[],
    OUT cleared_way boolean
) LANGUAGE plpgsql AS $$
BEGIN
    SELECT * INTO spans, wanted, bytes, taken, cleared_way
    FROM pgrondo._take_by_turns(settings.name, priority, settings.key_limit, seen, spans, wanted,
                                bytes);
END $$;

-- How many jobs a queue with limits may start, or else what holds it and for how long.
CREATE OR REPLACE FUNCTION pgrondo._before_starting(
    settings pgrondo.queue, wanted int, spans pgrondo.span[],
    OUT allowed int, OUT held text, OUT wait float8
) LANGUAGE plpgsql AS $$
BEGIN
    SELECT * INTO allowed, held, wait FROM pgrondo._allowance(settings, wanted);
    IF held = 'rate_limit' THEN
        IF pgrondo._review_place(settings, spans) THEN
            SELECT * INTO allowed, held, wait FROM pgrondo._allowance(settings, wanted);
        END IF;
    END IF;
END $$;

-- If a queue's tokens do not pay for all of these jobs: for how many, and which comes next.
CREATE OR REPLACE FUNCTION pgrondo._before_paying(
    settings pgrondo.queue, tickets pgrondo.ticket[], OUT jobs int, OUT next_job bigint,
    OUT next_cost int
) LANGUAGE plpgsql AS $$
BEGIN
    SELECT * INTO jobs, next_job, next_cost FROM pgrondo._payable(settings, tickets);
END $$;

-- The queue's next job costs more than it has. Returns the seconds until it should claim again.
CREATE OR REPLACE FUNCTION pgrondo._after_falling_short(
    settings pgrondo.queue, job bigint, cost int
) RETURNS float8 LANGUAGE sql AS $$
    SELECT pgrondo._wait_in_line(settings, job, cost)
$$;

-- Those of a claim's jobs that may start, though their queue has rechecks that are not served yet.
CREATE OR REPLACE FUNCTION pgrondo._still_wanted(tickets pgrondo.ticket[]) RETURNS pgrondo.ticket[]
LANGUAGE sql AS $$
    SELECT pgrondo._drop_cancelled(tickets)
$$;

CREATE OR REPLACE FUNCTION pgrondo._after_starting(
    settings pgrondo.queue, lease bigint, tickets pgrondo.ticket[]
) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    -- Only where no rate counts them can the costs add up to more than an int holds.
    PERFORM pgrondo._debit(settings, lease, (
        SELECT least(sum(pgrondo._count(mask) * pgrondo._cost(traits)::bigint), 2e9)::int
        FROM unnest(tickets)));
END $$;

CREATE OR REPLACE FUNCTION pgrondo._steps_to_send(tickets pgrondo.ticket[]) RETURNS jsonb
LANGUAGE sql STABLE AS $$
    SELECT pgrondo._stored_steps(tickets)
$$;

-- Running and ending
-- -------------------------------------------------------------------------------

-- Returns what the features add to the heartbeat's answer.
CREATE OR REPLACE FUNCTION pgrondo._after_heartbeat(info jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    skipped bigint[];
BEGIN
    IF jsonb_typeof(info -> 'progress') = 'array' THEN
        skipped := array_remove(ARRAY(SELECT pgrondo._offer_progress(report)
                                      FROM jsonb_array_elements(info -> 'progress') report), NULL);
    END IF;
    IF info ? 'kind_counts' THEN
        PERFORM pgrondo._take_kind_counts(info -> 'kind_counts');
    END IF;
    RETURN jsonb_strip_nulls(jsonb_build_object('skipped_progress', nullif(skipped, '{}')));
END $$;

-- The traits with which the outcome waiting parks a job, or else what is wrong with that outcome.
CREATE OR REPLACE FUNCTION pgrondo._before_parking(
    t pgrondo.ticket, report jsonb, OUT traits jsonb, OUT fault text
) LANGUAGE sql STABLE AS $$
    SELECT * FROM pgrondo._read_waits(pgrondo._first_id(t.block, t.mask), report)
$$;

-- Whether _after_failing needs a ticket for each of this one's jobs.
CREATE OR REPLACE FUNCTION pgrondo._fails_by_itself(t pgrondo.ticket) RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT pgrondo._step_attempts(t.queue, t.traits) IS NOT NULL
$$;

-- The traits of a ticket whose attempt has failed, by which it is retried or dies.
CREATE OR REPLACE FUNCTION pgrondo._after_failing(t pgrondo.ticket) RETURNS jsonb
LANGUAGE sql STABLE AS $$
    SELECT pgrondo._count_failure(t)
$$;

CREATE OR REPLACE FUNCTION pgrondo._after_leaving(worker uuid) RETURNS void LANGUAGE sql AS $$
    SELECT pgrondo._forget_declarations(worker)
$$;

-- A job has snoozed, and asks that its key or its queue wait as long. One with no key waits alone.
CREATE OR REPLACE FUNCTION pgrondo._after_snoozing(t pgrondo.ticket, scope text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF scope = 'queue' OR t.traits ? 'key' THEN
        PERFORM pgrondo._back_off(
            t.queue, CASE scope WHEN 'key' THEN t.traits ->> 'key' END, t.ready_at);
    END IF;
END $$;

-- These jobs are to be cancelled once their tickets are free.
CREATE OR REPLACE FUNCTION pgrondo._postpone_cancel(ids bigint[], reason text) RETURNS void
LANGUAGE sql AS $$
    SELECT pgrondo._cancel_later(ids, reason)
$$;

-- These jobs have stopped running, and will run again.
CREATE OR REPLACE FUNCTION pgrondo._after_runs_stop(tickets pgrondo.ticket[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    keyed CONSTANT pgrondo.ticket[] :=
        ARRAY(SELECT t FROM unnest(tickets) t WHERE t.traits ? 'key');
BEGIN
    IF cardinality(keyed) > 0 THEN
        PERFORM pgrondo._tell_keys(keyed, 'park');
    END IF;
END $$;

-- These jobs have ended. Each is dead, or not ordinary.
CREATE OR REPLACE FUNCTION pgrondo._after_jobs_end(tickets pgrondo.ticket[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    t pgrondo.ticket;
    keyed pgrondo.ticket[] := '{}';
    uniques pgrondo.ticket[] := '{}';
    members pgrondo.ticket[] := '{}';
    parents pgrondo.ticket[] := '{}';
    in_calls pgrondo.ticket[] := '{}';
    dead pgrondo.ticket[];
BEGIN
    FOREACH t IN ARRAY tickets LOOP
        IF t.outcome = 'dead' THEN
            dead := dead || t;
        END IF;
        -- A discarded job gave up its key when it died.
        IF t.traits ? 'key' AND t.outcome <> 'discarded' THEN
            keyed := keyed || t;
        END IF;
        CONTINUE WHEN NOT t.traits ?| '{unique, batch, watched, caller, adopted, calling}';
        IF t.traits ? 'unique' THEN
            uniques := uniques || t;
        END IF;
        IF t.traits ? 'batch' THEN
            members := members || t;
        END IF;
        IF t.traits ? 'watched' THEN
            parents := parents || t;
        END IF;
        IF t.traits ?| '{caller, adopted}' OR (t.traits ? 'calling' AND t.outcome = 'cancelled')
        THEN
            in_calls := in_calls || t;
        END IF;
    END LOOP;
    IF dead IS NOT NULL THEN
        PERFORM pgrondo._tell_of_deaths(dead);
    END IF;
    IF cardinality(uniques) > 0 THEN
        PERFORM pgrondo._end_unique(uniques);
    END IF;
    IF cardinality(keyed) > 0 THEN
        PERFORM pgrondo._tell_keys(keyed, 'out');
    END IF;
    IF cardinality(members) > 0 THEN
        PERFORM pgrondo._tell_batches(members, 1);
    END IF;
    IF cardinality(parents) > 0 THEN
        PERFORM pgrondo._tell_children(parents);
    END IF;
    IF cardinality(in_calls) > 0 THEN
        PERFORM pgrondo._end_calls(in_calls);
    END IF;
END $$;
