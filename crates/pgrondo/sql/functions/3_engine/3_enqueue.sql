-- Enqueueing: a row in the open segment, a ticket, and the doorbell.

CREATE OR REPLACE FUNCTION pgrondo._new_ticket(block bigint, mask bigint, queue text, segment smallint, options jsonb, at timestamptz,
                                               bytes int)
RETURNS pgrondo.ticket LANGUAGE sql STABLE AS $$
    SELECT pgrondo._ticket(block, mask, queue, coalesce((options -> 'priority')::smallint, 3::smallint), segment, 0,
                           pgrondo._with(pgrondo._traits(options), pgrondo._size_trait(bytes)),
                           greatest((options ->> 'run_at')::timestamptz, at))
$$;

-- Any one job, with checked options. traits are for callers inside the engine.
CREATE OR REPLACE FUNCTION pgrondo._enqueue_one(
    kind text, args jsonb, queue text, options jsonb, traits jsonb DEFAULT NULL, OUT id bigint, OUT duplicate boolean
) LANGUAGE plpgsql AS $$
DECLARE
    size CONSTANT int := greatest(pgrondo._check_size(args, 'args'), pg_column_size(args));
    digest bytea;
    segment smallint;
    at timestamptz;
    t pgrondo.ticket;
BEGIN
    IF NOT (pgrondo._is_name(kind) AND pgrondo._is_name(queue)) THEN
        PERFORM pgrondo._check_names(kind, queue);
    END IF;
    args := coalesce(args, '{}');
    IF options ? 'unique_key' THEN
        digest := pgrondo._unique_digest(queue, kind, options ->> 'unique_key');
        id := pgrondo._find_duplicate(digest, args, options);
        traits := pgrondo._with(traits, jsonb_build_object('unique', encode(digest, 'hex')));
    END IF;
    duplicate := id IS NOT NULL;
    IF duplicate THEN
        RETURN;
    END IF;

    segment := pgrondo._open_segment();
    at := clock_timestamp();
    id := pgrondo._insert_job(segment, at, queue, kind, args, pgrondo._stored_options(options));
    IF digest IS NOT NULL THEN
        INSERT INTO pgrondo.unique_key VALUES (digest, id);
    END IF;
    t := pgrondo._new_ticket(id >> 6, pgrondo._bit(id), queue, segment, options, at, size);
    t.traits := pgrondo._with(t.traits, traits);
    PERFORM pgrondo._admit(ARRAY[t], options);
END $$;

CREATE OR REPLACE FUNCTION pgrondo._enqueue_pinned(kind text, args jsonb, queue text, options jsonb) RETURNS bigint LANGUAGE plpgsql AS $$
BEGIN
    RETURN (pgrondo._enqueue_one(kind, args, queue, pgrondo._options(options))).id;
END $$;

-- A plain job takes two inserts, which need no pinned plans, and setting the pins would cost it a tenth.
CREATE OR REPLACE FUNCTION pgrondo.enqueue(kind text, args jsonb DEFAULT '{}', queue text DEFAULT 'default', options jsonb DEFAULT '{}')
RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    segment smallint := pgrondo._open_segment();
    at timestamptz := clock_timestamp();
    id bigint;
    rang boolean;
BEGIN
    IF options = '{}' AND pg_column_size(args) <= 2048 AND pgrondo._is_name(kind) AND pgrondo._is_name(queue) THEN
        id := pgrondo._insert_job(segment, at, queue, kind, args, NULL);
        INSERT INTO pgrondo.ready (first_id, block, mask, ready_at, lane, segment, queue)
        VALUES (id, id >> 6, pgrondo._bit(id), at, 3, segment, queue);
        rang := pgrondo._ring(queue);
        RETURN id;
    END IF;
    RETURN pgrondo._enqueue_pinned(kind, args, queue, options);
END $$;

CREATE OR REPLACE FUNCTION pgrondo.enqueue_many(kind text, args jsonb[], queue text DEFAULT 'default', options jsonb DEFAULT '{}')
RETURNS bigint[] LANGUAGE plpgsql AS $$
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
    IF options ? 'unique_key' OR largest > 65536 THEN
        RETURN ARRAY(SELECT (pgrondo._enqueue_one(kind, a, queue, options)).id FROM unnest(args) a);
    END IF;
    at := clock_timestamp();
    ids := pgrondo._insert_alike(segment, at, queue, kind, args, pgrondo._stored_options(options));
    low := ids[1];
    high := ids[cardinality(ids)];
    -- Unless another producer drew ids meanwhile, the masks follow from the two ends.
    IF options = '{}' AND largest <= 2048 AND high - low = cardinality(ids) - 1 THEN
        INSERT INTO pgrondo.ready (first_id, block, mask, ready_at, lane, segment, queue)
        SELECT first_id, block, (-1::bigint << (first_id & 63)::int) & ~(-2::bigint << least(high - block * 64, 63)::int), at, 3, segment, queue
        FROM generate_series(low >> 6, high >> 6) block, greatest(low, block * 64) first_id;
        rang := pgrondo._ring(queue);
    ELSE
        PERFORM pgrondo._admit(ARRAY(
            SELECT pgrondo._new_ticket(m.block, m.mask, queue, segment, options, at, largest) FROM pgrondo._masks(ids) m), options);
    END IF;
    RETURN ids;
END $$;

-- Jobs with checked options of their own. Only neighbours share a ticket, or the claim order would
-- differ from the order of ids.
CREATE OR REPLACE FUNCTION pgrondo._enqueue_each(jobs pgrondo.job_0[], common jsonb) RETURNS bigint[] LANGUAGE plpgsql AS $$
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
        IF t.block = ids[i] >> 6 AND job.queue = last.queue AND job.options IS NOT DISTINCT FROM last.options
           AND pg_column_size(job.args) <= greatest(2048, (t.traits -> 'bytes')::int) THEN
            t.mask := t.mask | pgrondo._bit(ids[i]);
        ELSE
            IF i > 1 THEN
                tickets := tickets || t;
            END IF;
            t := pgrondo._new_ticket(ids[i] >> 6, pgrondo._bit(ids[i]), job.queue, segment, job.options, job.enqueued_at,
                                     pg_column_size(job.args));
            last := job;
        END IF;
    END LOOP;
    PERFORM pgrondo._admit(tickets || t, common);
    RETURN ids;
END $$;

CREATE OR REPLACE FUNCTION pgrondo._check_job(job jsonb) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pgrondo._check_keys(job, '{kind, args, queue, options}', 'job field');
    PERFORM pgrondo._check_names(pgrondo._text(nullif(job -> 'kind', 'null'), 'kind'),
                                 coalesce(pgrondo._text(nullif(job -> 'queue', 'null'), 'queue'), 'default'));
END $$;

CREATE OR REPLACE FUNCTION pgrondo.enqueue_jobs(jobs jsonb) RETURNS TABLE (id bigint, duplicate boolean) LANGUAGE plpgsql AS $$
DECLARE
    at CONSTANT timestamptz := clock_timestamp();
    job jsonb;
    shape jsonb;
    options jsonb;
    common jsonb;
    special boolean;
    pending pgrondo.job_0[] := '{}';
BEGIN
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

        special := options ?| '{unique_key, after}' OR coalesce(pg_column_size(job -> 'args'), 0) > 65536;
        IF cardinality(pending) > 0 AND (special OR cardinality(pending) >= 5000
            OR (options -> 'batch', options -> 'notify') IS DISTINCT FROM (common -> 'batch', common -> 'notify')) THEN
            RETURN QUERY SELECT unnest(pgrondo._enqueue_each(pending, common)), false;
            pending := '{}';
        END IF;
        IF special THEN
            RETURN QUERY SELECT * FROM pgrondo._enqueue_one(job ->> 'kind', job -> 'args', coalesce(job ->> 'queue', 'default'), options);
        ELSE
            common := options;
            pending := pending || ROW(NULL, at, coalesce(job ->> 'queue', 'default'), job ->> 'kind', coalesce(job -> 'args', '{}'),
                                      pgrondo._stored_options(options))::pgrondo.job_0;
        END IF;
    END LOOP;
    IF cardinality(pending) > 0 THEN
        RETURN QUERY SELECT unnest(pgrondo._enqueue_each(pending, common)), false;
    END IF;
END $$;
