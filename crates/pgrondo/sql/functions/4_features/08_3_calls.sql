-- Calls, from the side of the handler: starting jobs, and getting their results.
--
-- The first call of a name enqueues its jobs and stores their ids, in one transaction, so no later
-- run starts them again. Once they have all ended, the answer is stored as a step: it then lasts as
-- long as the caller, whatever becomes of them.

-- A job and those that wait for it as its callers, nearest first. key is set where it is strict.
CREATE OR REPLACE FUNCTION pgrondo._lineage(job bigint)
RETURNS TABLE (id bigint, queue text, key text) LANGUAGE plpgsql STABLE AS $$
DECLARE
    most_callers CONSTANT int := 100;
    t record;
BEGIN
    id := job;
    FOR depth IN 0..most_callers LOOP
        SELECT * INTO t FROM pgrondo._ticket_of(id) x WHERE x.place <> 'dead';
        EXIT WHEN NOT FOUND;
        queue := t.queue;
        key := CASE WHEN 1 = coalesce(
            (t.traits -> 'key_limit')::int,
            (SELECT q.key_limit FROM pgrondo.queue q WHERE q.name = t.queue)
        ) THEN t.traits ->> 'key' END;
        RETURN NEXT;
        id := (t.traits #> '{caller, 0}')::bigint;
    END LOOP;
END $$;

-- Refuses a call of which one job could not end before the caller, or a caller of that, has ended.
CREATE OR REPLACE FUNCTION pgrondo._refuse_deadlock(caller bigint, ids bigint[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    cause text;
BEGIN
    WITH waiting AS MATERIALIZED (SELECT * FROM pgrondo._lineage(caller))
    SELECT c INTO cause FROM (
        SELECT format('is a duplicate of job %s', w.id) FROM waiting w WHERE w.id = ANY (ids)
        UNION ALL
        SELECT format('runs after job %s', w.id)
        FROM (SELECT block, mask FROM pgrondo.edge WHERE id = ANY (ids) OFFSET 0) e, waiting w
        WHERE e.block = pgrondo._block_of(w.id) AND pgrondo._has(e.mask, w.id)
        UNION ALL
        SELECT format('needs the key %s, whose limit of 1 is held by job %s', to_jsonb(w.key), w.id)
        FROM pgrondo._masks(ids) m, pgrondo._tickets(m.block, m.block) t, waiting w
        WHERE pgrondo._overlap(t.mask, m.mask) AND t.queue = w.queue AND t.traits ->> 'key' = w.key
    ) causes (c) LIMIT 1;
    IF FOUND THEN
        PERFORM pgrondo._refuse(
            format('this call would wait for ever: one of its jobs %s, which waits for the call',
                   cause),
            'Give that job another key or queue, or enqueue it without waiting for it.');
    END IF;
END $$;

-- Enqueues a call's jobs, for the holder of this locked running ticket, and returns their ids.
CREATE OR REPLACE FUNCTION pgrondo._start_call(
    held pgrondo.ticket, caller bigint, of_name text, jobs jsonb, detached boolean, OUT ids bigint[]
) LANGUAGE plpgsql AS $$
DECLARE
    traits CONSTANT jsonb := jsonb_strip_nulls(jsonb_build_object(
        'caller', jsonb_build_array(caller, held.queue), 'notice', held.traits -> 'notice'));
    fresh bigint[];
    t pgrondo.ticket;
BEGIN
    SELECT coalesce(array_agg(e.id ORDER BY n), '{}'), array_agg(e.id) FILTER (WHERE NOT duplicate)
    INTO ids, fresh FROM pgrondo.enqueue_jobs(jobs) WITH ORDINALITY e (id, duplicate, n);
    IF jobs @? '$[*].options ? (exists(@.key) || exists(@.unique_key) || exists(@.after))' THEN
        PERFORM pgrondo._refuse_deadlock(caller, ids);
    END IF;
    FOREACH t IN ARRAY pgrondo._lock_tickets(fresh, '{ready, timer, blocked}') LOOP
        t.traits := pgrondo._with(t.traits, traits);
        PERFORM pgrondo._rewrite(t);
        IF traits ? 'notice' THEN
            PERFORM pgrondo._rewrite_job(t.segment, j.id, j.args, '{"notice": true}')
            FROM pgrondo._job_rows(t.segment, pgrondo._id_array(t.block, t.mask)) j;
        END IF;
    END LOOP;
    INSERT INTO pgrondo.job_call (id, name, called_at, last_live_block, jobs)
    VALUES (caller, of_name, clock_timestamp(), pgrondo._highest(), ids);
    INSERT INTO pgrondo.call_edge (id, name, block, mask, attached)
    SELECT caller, of_name, block, m.mask, CASE WHEN detached THEN 0 ELSE coalesce(f.mask, 0) END
    FROM pgrondo._masks(ids) m FULL JOIN pgrondo._masks(fresh) f USING (block);
    IF (held.traits ? 'calling') IS NOT TRUE THEN
        PERFORM pgrondo._split(held, pgrondo._bit(caller), '{"calling": true}');
    END IF;
END $$;

-- What has become of a call's jobs, in their order, or null while one is live. A result in the
-- earlier answer stands. A failure there stands only if its job has been pruned, since it may have
-- been retried since.
CREATE OR REPLACE FUNCTION pgrondo._call_answer(ids bigint[], jobs jsonb, earlier jsonb)
RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    -- Thousands of long errors must not add up to more than the limit.
    longest_error CONSTANT int := 4 * 1024 * 1024 / greatest(cardinality(ids), 1);
    answer record;
BEGIN
    SELECT bool_or(is_live) AS has_live, max(bytes) AS bytes,
           jsonb_agg(entry ORDER BY n) FILTER (WHERE bytes <= pgrondo._size_limit()) AS entries
    INTO answer FROM (
        SELECT *, sum(coalesce(octet_length((entry -> 'result')::text), 0)) OVER (ORDER BY n)
                      AS bytes
        FROM (
            SELECT n, j.state NOT IN ('completed', 'cancelled', 'dead') AS is_live, CASE
                WHEN old ->> 'state' = 'completed' OR (j.id IS NULL AND old IS NOT NULL) THEN old
                WHEN j.id IS NULL THEN jsonb_build_object(
                    'id', c.id, 'kind', job -> 'kind', 'state', 'cancelled', 'result', NULL,
                    'error', 'it ended longer ago than the retention, so its result is gone')
                ELSE jsonb_build_object(
                    'id', c.id, 'kind', j.kind, 'state', j.state, 'result', j.result,
                    'error', left(j.error, longest_error)) END AS entry
            FROM ROWS FROM (unnest(ids), jsonb_array_elements(jobs), jsonb_array_elements(earlier))
                 WITH ORDINALITY c (id, job, old, n)
            -- A full join cannot be planned as a nested loop.
            FULL JOIN pgrondo._look_up(ids) j ON j.id = c.id OFFSET 0) described) sized;
    IF answer.has_live THEN
        RETURN NULL;
    ELSIF answer.bytes > pgrondo._size_limit() THEN
        PERFORM pgrondo._refuse(
            format('the results of this call add up to %s bytes: the limit is 32 MiB',
                   answer.bytes),
            'Store the data elsewhere and return references to it, or make several calls.');
    END IF;
    RETURN coalesce(answer.entries, '[]');
END $$;

CREATE OR REPLACE FUNCTION pgrondo.call_jobs(
    lease bigint, id bigint, name text, jobs jsonb, options jsonb DEFAULT '{}'
) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    most_jobs CONSTANT int := 100000;
    waiting CONSTANT jsonb := '{"status": "waiting"}';
    size CONSTANT int := jsonb_array_length(pgrondo._array(coalesce(jobs, 'null'), 'jobs'));
    detached CONSTANT boolean := pgrondo._boolean(
        pgrondo._given(options, '{detach}', 'call option') -> 'detach', 'detach') IS TRUE;
    held pgrondo.ticket;
    ids bigint[];
    answer jsonb;
BEGIN
    PERFORM pgrondo._check_name(name, 'call''s name');
    IF size > most_jobs THEN
        PERFORM pgrondo._refuse(format('a call takes at most %s jobs, not %s', most_jobs, size),
                                'Make several calls, or use a batch.');
    END IF;
    held := pgrondo._require_lease(lease, id);
    SELECT c.jobs INTO ids FROM pgrondo.job_call c
    WHERE c.id = call_jobs.id AND c.name = call_jobs.name;
    IF NOT FOUND THEN
        ids := pgrondo._start_call(held, id, name, jobs, detached);
    ELSIF cardinality(ids) <> size THEN
        PERFORM pgrondo._refuse(
            format('the call %s was first made with %s jobs, and now with %s',
                   pgrondo._shown(to_jsonb(name)), cardinality(ids), size),
            'Give each call a name of its own, and the same jobs on every run.');
    END IF;

    SELECT s.result INTO answer FROM pgrondo.step s
    WHERE s.id = call_jobs.id AND s.topic = 'call' AND s.name = call_jobs.name;
    IF answer IS NULL OR answer @? '$[*] ? (@.state != "completed")' THEN
        IF NOT (pgrondo._seek_called_job(id, held.queue, name, budget => size + 1)).has_ended THEN
            RETURN waiting;
        END IF;
        answer := pgrondo._call_answer(ids, jobs, earlier => answer);
        IF answer IS NULL THEN
            -- A job that the walk had passed was retried.
            UPDATE pgrondo.job_call c SET last_live_block = pgrondo._highest()
            WHERE c.id = call_jobs.id AND c.name = call_jobs.name;
            RETURN waiting;
        END IF;
        INSERT INTO pgrondo.step AS s VALUES (id, 'call', name, 1, clock_timestamp(), answer)
        ON CONFLICT ON CONSTRAINT step_pkey
        DO UPDATE SET result = excluded.result WHERE s.result <> excluded.result;
    END IF;
    RETURN jsonb_build_object('status', 'ended', 'jobs', answer);
END $$;

CREATE OR REPLACE FUNCTION pgrondo.called_jobs(job bigint)
RETURNS TABLE (name text, id bigint, kind text, state text, result jsonb, error text)
LANGUAGE plpgsql STABLE AS $$
DECLARE
    ids CONSTANT bigint[] := ARRAY(SELECT unnest(c.jobs) FROM pgrondo.job_call c WHERE c.id = job);
BEGIN
    RETURN QUERY
    SELECT called.name::text COLLATE "default", called.id, j.kind::text COLLATE "default", j.state,
           j.result, j.error
    FROM (SELECT c.name, c.called_at, x.id, x.n
          FROM pgrondo.job_call c, unnest(c.jobs) WITH ORDINALITY x (id, n) WHERE c.id = job) called
    -- A full join cannot be planned as a nested loop.
    FULL JOIN pgrondo._look_up(ids) j ON j.id = called.id
    ORDER BY called.called_at, called.name, called.n;
END $$;

-- Takes a job's result and error out of the answers that its callers have stored.
CREATE OR REPLACE FUNCTION pgrondo._erase_from_answers(job bigint) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    link pgrondo.call_edge;
BEGIN
    FOR link IN SELECT * FROM pgrondo._calls_of(pgrondo._block_of(job), pgrondo._bit(job)) LOOP
        UPDATE pgrondo.step SET result = (
            SELECT jsonb_agg(CASE WHEN (entry -> 'id')::bigint = job
                                  THEN entry || '{"result": null, "error": null}' ELSE entry END
                             ORDER BY n)
            FROM jsonb_array_elements(result) WITH ORDINALITY e (entry, n))
        WHERE id = link.id AND topic = 'call' AND name = link.name;
    END LOOP;
END $$;
