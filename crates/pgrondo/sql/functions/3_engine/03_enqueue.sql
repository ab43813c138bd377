-- Enqueueing: a row in the open segment, a ticket, and the doorbell.

CREATE OR REPLACE FUNCTION pgrondo._new_ticket(
    block bigint, mask bigint, queue text, segment smallint, options jsonb, at timestamptz,
    bytes int
) RETURNS pgrondo.ticket LANGUAGE sql STABLE AS $$
    SELECT pgrondo._ticket(
        block => block, mask => mask, queue => queue, priority => pgrondo._priority(options),
        segment => segment, attempt => 0,
        traits => pgrondo._with(pgrondo._traits(options), pgrondo._size_trait(bytes)),
        ready_at => greatest((options ->> 'run_at')::timestamptz, at))
$$;

-- False for the usual job, whose args are small and whose names are plainly good.
CREATE OR REPLACE FUNCTION pgrondo._needs_checks(kind text, args jsonb, queue text) RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT (pgrondo._is_small(pgrondo._bytes(args)) AND pgrondo._is_name(kind)
            AND pgrondo._is_name(queue)) IS NOT TRUE
$$;

-- Enqueues any one job, whose options have been checked. traits are for callers inside the engine.
--
-- Each expression that runs is set up anew in each transaction, and that is most of what a single
-- enqueue costs beyond its inserts. So what few jobs need stands behind one test.
CREATE OR REPLACE FUNCTION pgrondo._enqueue_one(
    kind text, args jsonb, queue text, options jsonb, traits jsonb DEFAULT NULL,
    OUT id bigint, OUT duplicate boolean
) LANGUAGE plpgsql AS $$
DECLARE
    segment smallint;
    at timestamptz;
    due timestamptz;
    t pgrondo.ticket;
    -- Never read: an assignment costs less than a PERFORM.
    done text;
BEGIN
    IF pgrondo._needs_checks(kind, args, queue) THEN
        args := coalesce(args, '{}');
        traits := pgrondo._with(traits, pgrondo._size_trait(
            greatest(pgrondo._check_size(args, 'args'), pgrondo._bytes(args))));
        PERFORM pgrondo._check_names(kind, queue);
    END IF;
    duplicate := options ? 'unique_key';
    IF duplicate THEN
        traits := pgrondo._with(traits, pgrondo._identity_trait(kind, queue, options));
        id := pgrondo._find_twin(args, options, traits);
        duplicate := id IS NOT NULL;
        IF duplicate THEN
            RETURN;
        END IF;
    END IF;

    segment := pgrondo._open_segment();
    at := clock_timestamp();
    id := pgrondo._insert_job(segment, at, queue, kind, args, pgrondo._stored_options(options));
    traits := CASE WHEN traits IS NULL THEN pgrondo._traits(options)
                   ELSE pgrondo._with(pgrondo._traits(options), traits) END;
    due := at;
    IF options ?| '{unique_key, batch, after, run_at, expires_at}' THEN
        IF options ? 'unique_key' THEN
            done := pgrondo._take_identity(id, traits);
        END IF;
        IF options ?| '{batch, after}' THEN
            t := pgrondo._new_ticket(pgrondo._block_of(id), pgrondo._bit(id), queue, segment,
                                     options, at, bytes => 0);
            t.traits := traits;
            PERFORM pgrondo._admit(ARRAY[t], options);
            RETURN;
        END IF;
        due := pgrondo._due(greatest((options ->> 'run_at')::timestamptz, at), traits);
    END IF;
    done := pgrondo._place_new(id, queue, pgrondo._priority(options), segment, traits, due, at);
    IF pgrondo._may_ring(options) THEN
        done := pgrondo._ring(queue);
    END IF;
END $$;

-- It has no pinned plans, which would cost it a tenth: inserts need none, and the hooks that read
-- have their own.
CREATE OR REPLACE FUNCTION pgrondo.enqueue(
    kind text, args jsonb DEFAULT '{}', queue text DEFAULT 'default', options jsonb DEFAULT '{}'
) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    segment smallint;
    at timestamptz;
    id bigint;
    rang boolean;
BEGIN
    IF options IS DISTINCT FROM '{}' THEN
        IF pgrondo._has_only(options, pgrondo._ordinary_options()) IS NOT TRUE THEN
            RETURN (pgrondo._enqueue_one(kind, args, queue, pgrondo._options(options))).id;
        ELSIF (options @@ pgrondo._ordinary_path() AND pgrondo._suits_paths(options)) IS NOT TRUE
        THEN
            options := pgrondo._options(options);
        END IF;
    END IF;
    IF pgrondo._needs_checks(kind, args, queue) THEN
        RETURN (pgrondo._enqueue_one(kind, args, queue, options)).id;
    END IF;

    -- An ordinary job goes straight to ready.
    segment := pgrondo._open_segment();
    at := clock_timestamp();
    id := pgrondo._insert_job(segment, at, queue, kind, args, nullif(options, '{}'));
    INSERT INTO pgrondo.ready (first_id, block, mask, ready_at, lane, segment, queue, traits)
    VALUES (id, pgrondo._block_of(id), pgrondo._bit(id), at, pgrondo._priority(options), segment,
            queue, nullif(options - '{meta, priority}'::text[], '{}'));
    rang := pgrondo._ring(queue);
    RETURN id;
END $$;

CREATE OR REPLACE FUNCTION pgrondo.enqueue_many(
    kind text, args jsonb[], queue text DEFAULT 'default', options jsonb DEFAULT '{}'
) RETURNS bigint[] LANGUAGE plpgsql AS $$
DECLARE
    segment CONSTANT smallint := pgrondo._open_segment();
    at timestamptz;
    largest int;
    ids bigint[];
    low bigint;
    high bigint;
    rang boolean;
BEGIN
    IF NOT (pgrondo._is_name(kind) AND pgrondo._is_name(queue)) THEN
        PERFORM pgrondo._check_names(kind, queue);
    END IF;
    options := pgrondo._options(options);
    IF coalesce(cardinality(args), 0) = 0 THEN
        RETURN '{}';
    END IF;
    largest := (SELECT max(pg_column_size(a)) FROM (SELECT unnest(args) AS a) given);
    IF options ? 'unique_key' OR pgrondo._is_large(largest) THEN
        RETURN ARRAY(SELECT (pgrondo._enqueue_one(kind, a, queue, options)).id FROM unnest(args) a);
    END IF;
    at := clock_timestamp();
    ids := pgrondo._insert_alike(segment, at, queue, kind, args, pgrondo._stored_options(options));
    low := ids[1];
    high := ids[cardinality(ids)];
    -- Unless another producer drew ids meanwhile, the masks follow from the two ends.
    IF options = '{}' AND pgrondo._is_small(largest) AND high - low = cardinality(ids) - 1 THEN
        INSERT INTO pgrondo.ready (first_id, block, mask, ready_at, lane, segment, queue)
        SELECT first_id, block,
               pgrondo._bits_between(first_id, least(high, pgrondo._block_end(block))),
               at, pgrondo._priority('{}'), segment, queue
        FROM generate_series(pgrondo._block_of(low), pgrondo._block_of(high)) block,
             greatest(low, pgrondo._block_start(block)) first_id;
        rang := pgrondo._ring(queue);
    ELSE
        PERFORM pgrondo._admit(ARRAY(
            SELECT pgrondo._new_ticket(m.block, m.mask, queue, segment, options, at, largest)
            FROM pgrondo._masks(ids) m), options);
    END IF;
    RETURN ids;
END $$;

-- Enqueues jobs with checked options of their own. Only neighbours share a ticket, or the claim
-- order would differ from the order of ids. They may differ in their meta, such as a trace.
CREATE OR REPLACE FUNCTION pgrondo._enqueue_each(jobs pgrondo.job_0[], common jsonb)
RETURNS bigint[] LANGUAGE plpgsql AS $$
DECLARE
    segment CONSTANT smallint := pgrondo._open_segment();
    ids CONSTANT bigint[] := pgrondo._insert_each(segment, jobs);
    tickets pgrondo.ticket[] := '{}';
    t pgrondo.ticket;
    job pgrondo.job_0;
    last pgrondo.job_0;
BEGIN
    FOR i IN 1..cardinality(ids) LOOP
        job := jobs[i];
        IF t.block = pgrondo._block_of(ids[i]) AND job.queue = last.queue
           AND job.options - 'meta' IS NOT DISTINCT FROM last.options - 'meta'
           AND (pgrondo._is_small(pg_column_size(job.args))
                OR pg_column_size(job.args) <= (t.traits -> 'bytes')::int) THEN
            t.mask := t.mask | pgrondo._bit(ids[i]);
        ELSE
            IF i > 1 THEN
                tickets := tickets || t;
            END IF;
            t := pgrondo._new_ticket(
                pgrondo._block_of(ids[i]), pgrondo._bit(ids[i]), job.queue, segment, job.options,
                at => job.enqueued_at, bytes => pg_column_size(job.args));
            last := job;
        END IF;
    END LOOP;
    PERFORM pgrondo._admit(tickets || t, common);
    RETURN ids;
END $$;

CREATE OR REPLACE FUNCTION pgrondo._check_job(job jsonb) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pgrondo._check_keys(job, '{kind, args, queue, options}', 'job field');
    PERFORM pgrondo._check_names(
        pgrondo._text(nullif(job -> 'kind', 'null'), 'kind'),
        coalesce(pgrondo._text(nullif(job -> 'queue', 'null'), 'queue'), 'default'));
END $$;

-- False or null where only _check_job can tell.
CREATE OR REPLACE FUNCTION pgrondo._is_plainly_a_job(job jsonb) RETURNS boolean
LANGUAGE sql IMMUTABLE AS $$
    SELECT pgrondo._has_only(job, '{kind, args, queue, options}')
       AND job @@ '$.kind.type() == "string" && !($.queue.type() != "string")'
$$;

CREATE OR REPLACE FUNCTION pgrondo.enqueue_jobs(jobs jsonb)
RETURNS TABLE (id bigint, duplicate boolean) LANGUAGE plpgsql AS $$
DECLARE
    at CONSTANT timestamptz := clock_timestamp();
    job jsonb;
    shape jsonb;
    options jsonb;
    common jsonb;
    by_itself boolean;
    pending pgrondo.job_0[] := '{}';
    added record;
BEGIN
    -- Clients send each unique job this way, to learn whether it was a duplicate.
    job := CASE WHEN jobs -> 1 IS NULL THEN jobs -> 0 END;
    IF pgrondo._is_plainly_a_job(job) THEN
        added := pgrondo._enqueue_one(
            job ->> 'kind', job -> 'args', coalesce(job ->> 'queue', 'default'),
            pgrondo._options(job -> 'options'));
        id := added.id;
        duplicate := added.duplicate;
        RETURN NEXT;
        RETURN;
    END IF;

    FOR job IN SELECT jsonb_array_elements(pgrondo._array(coalesce(jobs, 'null'), 'jobs')) LOOP
        IF jsonb_typeof(job) <> 'object' THEN
            PERFORM pgrondo._check_job(job);
        END IF;
        -- Most jobs differ from the one before only in their args and options.
        IF job - '{args, options}'::text[] IS DISTINCT FROM shape - 'options' THEN
            PERFORM pgrondo._check_job(job);
        END IF;
        IF shape IS NULL OR job -> 'options' IS DISTINCT FROM shape -> 'options' THEN
            options := pgrondo._options(job -> 'options');
        END IF;
        shape := job - 'args';

        by_itself := options ?| '{unique_key, after}'
            OR pgrondo._is_large(coalesce(pg_column_size(job -> 'args'), 0));
        IF cardinality(pending) > 0 AND (
            by_itself OR cardinality(pending) >= 5000
            OR (options -> 'batch', options -> 'notify')
                IS DISTINCT FROM (common -> 'batch', common -> 'notify')
        ) THEN
            RETURN QUERY SELECT unnest(pgrondo._enqueue_each(pending, common)), false;
            pending := '{}';
        END IF;
        IF by_itself THEN
            RETURN QUERY SELECT * FROM pgrondo._enqueue_one(
                job ->> 'kind', job -> 'args', coalesce(job ->> 'queue', 'default'), options);
        ELSE
            common := options;
            pending := pending || pgrondo._new_row(
                at, queue => coalesce(job ->> 'queue', 'default'), kind => job ->> 'kind',
                args => coalesce(job -> 'args', '{}'), options => pgrondo._stored_options(options));
        END IF;
    END LOOP;
    IF cardinality(pending) > 0 THEN
        RETURN QUERY SELECT unnest(pgrondo._enqueue_each(pending, common)), false;
    END IF;
END $$;
