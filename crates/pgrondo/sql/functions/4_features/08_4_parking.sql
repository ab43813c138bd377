-- Parking: a job that waits for signals or calls, and runs again as soon as any one is ready.
--
-- It waits in timer, due when its delay is over or never, with their names in its traits. Parking
-- leaves a recheck, and so do a signal and the end of a called job. Whichever commits later has its
-- recheck served later, and that one finds both the job parked and what it waits for.

-- The traits with which the outcome waiting parks a job, or else what is wrong with that outcome.
CREATE OR REPLACE FUNCTION pgrondo._read_waits(
    job bigint, report jsonb, OUT traits jsonb, OUT fault text
) LANGUAGE plpgsql STABLE AS $$
DECLARE
    list text;
    names jsonb;
BEGIN
    IF pgrondo._is_name(report ->> 'signal') THEN
        traits := jsonb_build_object('signal', report ->> 'signal');
    ELSIF report -> 'signal' <> 'null' THEN
        fault := 'signal must be a name';
    END IF;
    FOREACH list IN ARRAY '{signals, calls}'::text[] LOOP
        names := report -> list;
        CONTINUE WHEN names IS NULL OR names IN ('null', '[]');
        IF jsonb_typeof(names) <> 'array' THEN
            fault := format('%s must be an array of names', list);
        ELSIF jsonb_array_length(names) > pgrondo._most_waits() THEN
            fault := format('a job can wait for at most %s %s at once, not %s',
                            pgrondo._most_waits(), list, jsonb_array_length(names));
        ELSIF EXISTS (SELECT FROM jsonb_array_elements(names) n
                      WHERE jsonb_typeof(n) <> 'string' OR NOT pgrondo._is_name(n #>> '{}')) THEN
            fault := format('%s must be an array of names', list);
        END IF;
        traits := pgrondo._with(traits, jsonb_build_object(list, names));
    END LOOP;
    IF fault IS NULL AND traits ? 'calls' THEN
        SELECT format('it has made no call named %s', pgrondo._shown(to_jsonb(n))) INTO fault
        FROM jsonb_array_elements_text(traits -> 'calls') n
        WHERE NOT EXISTS (SELECT FROM pgrondo.job_call WHERE id = job AND name = n OFFSET 0)
        LIMIT 1;
    ELSIF fault IS NULL AND traits IS NULL AND coalesce(report -> 'delay', 'null') = 'null' THEN
        fault := 'it names nothing to wait for';
    END IF;
END $$;

CREATE OR REPLACE FUNCTION pgrondo._awaited_signals(traits jsonb) RETURNS text[]
LANGUAGE sql IMMUTABLE AS $$
    SELECT ARRAY(SELECT traits ->> 'signal' WHERE traits ? 'signal'
                 UNION ALL SELECT jsonb_array_elements_text(traits -> 'signals'))
$$;

CREATE OR REPLACE FUNCTION pgrondo._has_any_signal(job bigint, names text[]) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN EXISTS (SELECT FROM unnest(names) name WHERE pgrondo._has_signal(job, name));
END $$;

-- However many rechecks name a job, it costs one look, and one recheck if it is locked.
CREATE OR REPLACE FUNCTION pgrondo._recheck_parked(q text, notes jsonb[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    budget int := 4 * pgrondo._call_budget();
    job bigint;
    waits jsonb;
    signals text[];
    verdict text;
    t pgrondo.ticket;
    due bigint[] := '{}';
    woken pgrondo.ticket[] := '{}';
BEGIN
    FOREACH job IN ARRAY pgrondo._named_ids(notes, 'signal') LOOP
        IF budget <= 0 THEN
            PERFORM pgrondo._recheck_id(q, 'signal', job);
            CONTINUE;
        END IF;
        waits := (SELECT traits FROM pgrondo.timer WHERE id = job);
        signals := pgrondo._awaited_signals(waits);
        budget := budget - cardinality(signals);
        verdict := CASE WHEN pgrondo._has_any_signal(job, signals) THEN 'ended' END;
        CONTINUE WHEN verdict IS NULL AND (waits ? 'calls') IS NOT TRUE;
        t := (pgrondo._try_lock_tickets(ARRAY[job], '{timer}'))[1];
        IF t.block IS NULL THEN
            verdict := 'locked';
        ELSIF t.why <> 'signal' THEN
            CONTINUE;
        ELSIF verdict IS NULL THEN
            SELECT * INTO budget, verdict
            FROM pgrondo._review_calls(job, t.queue, t.traits -> 'calls', budget);
        END IF;
        IF verdict = 'ended' THEN
            due := due || job;
        ELSIF verdict <> 'waits' THEN
            PERFORM pgrondo._recheck_id(q, 'signal', job, again => verdict = 'locked');
        END IF;
    END LOOP;
    IF due = '{}' THEN
        RETURN;
    END IF;
    -- They keep their tickets until here, or a caller of one would take it to have ended. And they
    -- are read again, since such a caller may have adopted one.
    FOREACH t IN ARRAY pgrondo._try_lock_tickets(due, '{timer}') LOOP
        t.ready_at := clock_timestamp();
        woken := woken || pgrondo._remove(t, t.mask);
    END LOOP;
    PERFORM pgrondo._route(woken);
END $$;
