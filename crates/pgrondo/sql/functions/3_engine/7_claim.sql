-- Claiming: promote due timers, serve rechecks, then take jobs by priority, within the queue's limits.

-- Takes jobs of one priority. Where jobs with and without keys both wait, each side is offered half.
CREATE OR REPLACE FUNCTION pgrondo._take_priority(
    q text, priority int, lanes int, key_limit int, seen pg_snapshot,
    INOUT spans pgrondo.span[], INOUT wanted int, INOUT bytes bigint, OUT taken pgrondo.ticket[]
) LANGUAGE plpgsql AS $$
DECLARE
    share int := CASE WHEN lanes & (1 << priority) = 0 THEN wanted ELSE floor(wanted / 2.0 + random() * 0.999) END;
    took record;
BEGIN
    taken := '{}';
    FOR round IN 1..3 LOOP
        IF round = 2 THEN
            CONTINUE WHEN lanes & (1 << priority) = 0;
            share := wanted;
            took := pgrondo._take(q, priority, seen, spans, share, bytes);
        ELSE
            CONTINUE WHEN lanes & (32 << priority) = 0 OR (round = 3 AND lanes & (1 << priority) = 0);
            share := CASE round WHEN 3 THEN wanted ELSE share END;
            took := pgrondo._take_keyed(q, priority, key_limit, seen, spans, share, bytes);
        END IF;
        spans := took.spans;
        bytes := took.bytes;
        wanted := wanted - (share - took.wanted);
        taken := taken || took.taken;
        EXIT WHEN wanted <= 0;
    END LOOP;
END $$;

CREATE OR REPLACE FUNCTION pgrondo._take_by_priority(
    q text, settings pgrondo.queue, lanes int, seen pg_snapshot, wanted int, bytes bigint,
    INOUT spans pgrondo.span[], OUT taken pgrondo.ticket[]
) LANGUAGE plpgsql AS $$
DECLARE
    waiting int[] := '{}';
    priority int;
    share int;
    took record;
BEGIN
    taken := '{}';
    FOR p IN 1..5 LOOP
        IF lanes & (33 << p) <> 0 THEN
            waiting := waiting || p;
        END IF;
    END LOOP;
    IF settings.low_priority_share > 0 AND cardinality(waiting) > 1 THEN
        -- Rounded at random, so that the share also holds for claims of one job.
        share := floor(wanted * settings.low_priority_share + random());
        FOR priority IN SELECT p FROM unnest(waiting[2:]) p ORDER BY random() LOOP
            EXIT WHEN share <= 0;
            took := pgrondo._take_priority(q, priority, lanes, settings.key_limit, seen, spans, share, bytes);
            wanted := wanted - (share - took.wanted);
            share := took.wanted;
            spans := took.spans;
            bytes := took.bytes;
            taken := taken || took.taken;
        END LOOP;
    END IF;
    FOREACH priority IN ARRAY waiting LOOP
        EXIT WHEN wanted <= 0;
        IF lanes & (32 << priority) = 0 THEN
            took := pgrondo._take(q, priority, seen, spans, wanted, bytes);
        ELSE
            took := pgrondo._take_priority(q, priority, lanes, settings.key_limit, seen, spans, wanted, bytes);
        END IF;
        wanted := took.wanted;
        spans := took.spans;
        bytes := took.bytes;
        taken := taken || took.taken;
    END LOOP;
END $$;

-- One pass over a queue. Returns the tickets to run, which the caller leases; with wanted = 0 it only
-- promotes and serves rechecks.
CREATE OR REPLACE FUNCTION pgrondo._serve_queue(
    q text, lease bigint, wanted int, bytes bigint, OUT taken pgrondo.ticket[], OUT status jsonb
) LANGUAGE plpgsql AS $$
DECLARE
    prefix CONSTANT text := pgrondo._setting_prefix(q);
    settings pgrondo.queue;
    due record := pgrondo._take_due(q, prefix, greatest(wanted, 1000));
    heads record;
    step record;
    mark pgrondo.bookmark;
    spans pgrondo.span[];
    lanes int;
    more boolean;
    limited boolean;
    cleared boolean := false;
    held text;
    wait float8;
    stored text;
BEGIN
    taken := '{}';
    IF cardinality(due.taken) > 0 THEN
        -- Every sleeper was told the same due time, so there is no one to ring for.
        PERFORM pgrondo._place(pgrondo._merge(due.taken), false);
    END IF;
    SELECT * INTO settings FROM pgrondo.queue WHERE name = q;
    heads := pgrondo._find_heads(q, prefix, settings.keyed);
    mark := heads.mark;
    spans := mark.spans;
    lanes := pgrondo._occupied_lanes(spans);
    wait := date_part('epoch', due.next_due - clock_timestamp());
    more := lanes <> 0 OR coalesce(wait <= 0, false);

    -- Bit 0 is the rechecks, and bits 6 to 10 the turns. A key starts nothing while a recheck that might
    -- put another job at its head is unserved.
    IF lanes & ~62 <> 0 AND NOT pgrondo._try_lock_queue(q) THEN
        lanes := lanes & 62;
    ELSIF lanes & ~62 <> 0 THEN
        -- After the recheck for a new key_limit, a key that stopped at the old one would get no other turn.
        SELECT * INTO settings FROM pgrondo.queue q_now WHERE q_now.name = q;
    END IF;
    IF lanes & 1 <> 0 THEN
        step := pgrondo._serve_rechecks(q, heads.seen, settings, spans);
        settings := step.settings;
        cleared := step.fresh AND NOT step.caught_up;
        spans := step.spans;
        lanes := pgrondo._occupied_lanes(spans) & CASE WHEN step.caught_up THEN ~1 ELSE 62 END;
    END IF;

    -- One claim that filled every key would leave nothing to start while its jobs run and finish.
    IF lanes >> 6 <> 0 THEN
        wanted := least(wanted, 500);
    END IF;
    limited := num_nonnulls(settings.max_running, settings.rate, settings.rate_limits) > 0;
    IF settings.paused_at IS NOT NULL THEN
        held := 'paused';
    ELSIF limited AND lanes <> 0 AND wanted > 0 THEN
        step := pgrondo._allowance(settings, wanted);
        wanted := step.allowed;
        held := step.held;
        wait := coalesce(step.wait, wait);
    END IF;
    IF held IS NULL AND lanes <> 0 AND wanted > 0 THEN
        step := pgrondo._take_by_priority(q, settings, lanes, heads.seen, wanted, bytes, spans);
        spans := step.spans;
        taken := pgrondo._drop_expired(pgrondo._merge(step.taken));
        cleared := cleared OR cardinality(step.taken) > 0;
        IF limited AND cardinality(taken) > 0 THEN
            PERFORM pgrondo._debit(settings, lease, (SELECT sum(pgrondo._count(mask))::int FROM unnest(taken)));
        END IF;
    END IF;

    -- A worker backs off from claims that bring no job, which would make a long run of rechecks or expired jobs crawl.
    IF cleared AND held IS NULL AND cardinality(taken) = 0 THEN
        wait := 0.001;
    END IF;

    -- The heads were read before this pass removed anything from ready, so they are facts.
    IF NOT due.frozen THEN
        mark.spans := spans;
        stored := set_config(prefix || '_ready', mark::text, false);
    END IF;
    IF more THEN
        stored := set_config(prefix || '_frozen', 'on', true);
    END IF;
    status := jsonb_strip_nulls(jsonb_build_object(
        'more', more AND held IS NULL, 'wait', CASE WHEN wait > 0 THEN wait END, 'held', held, 'limited', limited,
        'mark', CASE WHEN NOT (more OR limited OR due.frozen) AND held IS NULL THEN pgrondo._mark(due.mark) END));
END $$;

-- Returns max_bytes. Every claim of a fast queue comes here, so what is plainly right takes the short way.
CREATE OR REPLACE FUNCTION pgrondo._check_claim_options(options jsonb) RETURNS bigint LANGUAGE plpgsql AS $$
BEGIN
    IF (CASE jsonb_typeof(options) WHEN 'object' THEN options - '{max_bytes, mark, steps}'::text[] <> '{}' ELSE true END) THEN
        options := pgrondo._given(options, '{max_bytes, mark, steps}', 'claim option');
    END IF;
    IF jsonb_typeof(options -> 'mark') NOT IN ('array', 'null') THEN
        PERFORM pgrondo._refuse('mark must be what an earlier claim of this queue returned, not ' || pgrondo._shown(options -> 'mark'));
    END IF;
    IF NOT options ? 'max_bytes' OR (options -> 'max_bytes' BETWEEN '1' AND '1e18' AND strpos(options ->> 'max_bytes', '.') = 0) THEN
        RETURN (options -> 'max_bytes')::bigint;
    END IF;
    RETURN pgrondo._integer(nullif(options -> 'max_bytes', 'null'), 'max_bytes', 1);
END $$;

CALL pgrondo._define($define$
CREATE OR REPLACE FUNCTION pgrondo.claim(queue text, worker uuid, lease bigint, max_jobs int DEFAULT 1, options jsonb DEFAULT '{}')
RETURNS SETOF pgrondo.claimed LANGUAGE plpgsql AS $$
DECLARE
    bytes bigint := 67108864;
    served record;
    tickets pgrondo.ticket[];
    source smallint;
    job pgrondo.claimed;
    wait float8;
    frozen text;
    steps jsonb;
BEGIN
    IF (pgrondo._is_name(queue) AND max_jobs BETWEEN 0 AND 100000 AND worker IS NOT NULL AND lease IS NOT NULL) IS NOT TRUE THEN
        PERFORM pgrondo._check_name(queue, 'queue');
        PERFORM pgrondo._refuse('a claim needs a worker, a lease, and max_jobs from 0 to 100000');
    END IF;
    IF current_setting('transaction_isolation') <> 'read committed' THEN
        PERFORM pgrondo._require_read_committed('claim');
    END IF;
    IF options <> '{}' THEN
        bytes := coalesce(pgrondo._check_claim_options(options), bytes);
    END IF;

    IF options -> 'mark' <> 'null' AND max_jobs > 0 AND NOT options @> '{"steps": true}' THEN
        wait := (options -> 'mark' ->> 2)::float8 - pgrondo._epoch();
        IF (wait <= 0) IS NOT TRUE THEN
            job := pgrondo._claim_only_job(queue, worker, lease, pgrondo._open_segment(),
                                           (options -> 'mark' ->> 0)::xid8, (options -> 'mark' ->> 1)::xid8[]);
        END IF;
        IF job.id IS NOT NULL THEN
            frozen := pgrondo._freeze_bookmarks(queue);
            RETURN NEXT job;
            RETURN NEXT ROW(NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL,
                            jsonb_strip_nulls(jsonb_build_object('more', true, 'limited', false, 'wait', wait)))::pgrondo.claimed;
            RETURN;
        END IF;
    END IF;

    served := pgrondo._serve_queue(queue, lease, max_jobs, bytes);
    tickets := served.taken;
    IF cardinality(tickets) > 0 THEN
        INSERT INTO pgrondo.running
        SELECT claim.lease, t.block, t.mask, t.ready_at, clock_timestamp(), claim.worker, t.attempt, t.priority, t.segment, t.queue, t.traits
        FROM unnest(tickets) t;
        IF options @> '{"steps": true}' THEN
            steps := pgrondo._stored_steps(tickets);
        END IF;
        FOREACH source IN ARRAY pgrondo._segments_of(tickets) LOOP
            IN SEGMENT source:
                RETURN QUERY
                SELECT j.id, j.kind, j.args, t.attempt + 1, t.priority::int, j.enqueued_at, greatest(t.ready_at, j.enqueued_at),
                       CASE WHEN t.traits ?| '{crashes, spent}' THEN pgrondo._claimed_options(j.options, t.traits) ELSE j.options END,
                       CASE WHEN steps IS NOT NULL THEN nullif(jsonb_build_object('steps', coalesce(steps -> j.id::text, '{}')), '{"steps": null}') END
                FROM (SELECT * FROM unnest(tickets) WHERE segment = source ORDER BY priority, pgrondo._first_id(block, mask)) t,
                LATERAL (
                    SELECT * FROM pgrondo.job_N
                    WHERE id BETWEEN pgrondo._first_id(t.block, t.mask) AND pgrondo._last_id(t.block, t.mask)
                      AND t.mask & pgrondo._bit(id) <> 0 OFFSET 0) j;
            END IN SEGMENT;
        END LOOP;
    END IF;
    RETURN NEXT ROW(NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, served.status)::pgrondo.claimed;
END $$
$define$);

-- Not in SQL, which would be inlined, and set up at every claim though few jobs need it.
CREATE OR REPLACE FUNCTION pgrondo._claimed_options(options jsonb, traits jsonb) RETURNS jsonb LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN pgrondo._with(options, jsonb_strip_nulls(jsonb_build_object(
        'solo', nullif((traits -> 'crashes')::int >= 2, false),
        'max_attempts', CASE WHEN traits ? 'spent' THEN pgrondo._max_attempts(traits) END)));
END $$;

CREATE OR REPLACE FUNCTION pgrondo.has_work(queues text[]) RETURNS text[] LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pgrondo._require_read_committed('has_work');
    RETURN ARRAY(SELECT q FROM unnest(queues) q
                 WHERE CASE WHEN pgrondo._is_name(q) THEN ((pgrondo._serve_queue(q, NULL, 0, 1)).status -> 'more')::boolean END);
END $$;

CREATE OR REPLACE FUNCTION pgrondo.look(queues text[]) RETURNS TABLE (nth int, status jsonb) LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pgrondo._require_read_committed('look');
    RETURN QUERY SELECT n::int, s.status - 'mark' FROM unnest(queues) WITH ORDINALITY asked (q, n), pgrondo._serve_queue(q, NULL, 0, 1) s
    WHERE pgrondo._is_name(q) AND (s.status @> '{"more": true}' OR s.status ?| '{wait, held}');
END $$;
