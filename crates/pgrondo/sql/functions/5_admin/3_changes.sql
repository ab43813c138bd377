-- An operator's changes to jobs: retry, replay, discard, move and erase, singly or in bounded steps.

-- Tickets for those of these jobs that have ended and are not dead. The caller holds the upkeep lock.
CREATE OR REPLACE FUNCTION pgrondo._tickets_of_ended(ids bigint[]) RETURNS pgrondo.ticket[] LANGUAGE plpgsql AS $$
DECLARE
    ended record;
    t pgrondo.ticket;
    tickets pgrondo.ticket[] := '{}';
BEGIN
    FOR ended IN
        SELECT j.*, s AS segment, a.attempt, a.outcome
        FROM pgrondo._readable_segments() s, pgrondo._job_rows(s, ids) j, pgrondo._attempt_rows(s, ARRAY[j.id >> 6]) a
        WHERE a.final AND a.outcome <> 'dead' AND a.mask & pgrondo._bit(j.id) <> 0 ORDER BY j.id
    LOOP
        t := pgrondo._new_ticket(ended.id >> 6, pgrondo._bit(ended.id), ended.queue, ended.segment, ended.options, clock_timestamp(),
                                 pg_column_size(ended.args));
        t.attempt := ended.attempt;
        t.outcome := ended.outcome;
        IF ended.options ? 'unique_key' THEN
            t.traits := pgrondo._with(t.traits,
                jsonb_build_object('unique', encode(pgrondo._unique_digest(ended.queue, ended.kind, ended.options ->> 'unique_key'), 'hex')));
        END IF;
        tickets := tickets || t;
    END LOOP;
    -- Upkeep may have counted these as expired, in a walk that has not ended.
    UPDATE pgrondo.segment_walk w SET staying = staying + 1
    WHERE w.segment = ANY (pgrondo._segments_of(tickets));
    RETURN tickets;
END $$;

-- Gives ended jobs a fresh set of attempts, starting at first_at and spaced by gap seconds. They are
-- watched, in case a child came while they had no ticket to mark.
CREATE OR REPLACE FUNCTION pgrondo._revive(tickets pgrondo.ticket[], first_at timestamptz, gap float8) RETURNS int LANGUAGE plpgsql AS $$
DECLARE
    t pgrondo.ticket;
    job bigint;
    revived pgrondo.ticket[] := '{}';
    free pgrondo.ticket[] := '{}';
BEGIN
    FOREACH t IN ARRAY tickets LOOP
        job := pgrondo._first_id(t.block, t.mask);
        IF t.traits ? 'unique' THEN
            CONTINUE WHEN NOT pgrondo._retake_unique(job, decode(t.traits ->> 'unique', 'hex'));
        END IF;
        IF t.place = 'dead' THEN
            t := pgrondo._remove(t, t.mask);
            t.outcome := 'dead';
        END IF;
        PERFORM pgrondo._reopen(t);
        t.traits := pgrondo._with(t.traits - 'expires_at', jsonb_build_object('spent', t.attempt, 'watched', true));
        t.ready_at := greatest(first_at + make_interval(secs => gap * cardinality(revived)), clock_timestamp());
        revived := revived || t;
        -- One that never started may still have parents to wait for.
        IF t.attempt = 0 AND EXISTS (SELECT FROM pgrondo.edge WHERE id = job) THEN
            t.why := 'parents';
            PERFORM pgrondo._block(ARRAY[t]), pgrondo._recheck(t.queue, jsonb_build_object('children', ARRAY[jsonb_build_array(job, NULL)]), 5);
        ELSE
            free := free || t;
        END IF;
    END LOOP;
    INSERT INTO pgrondo.tally_delta (queue, completed, cancelled, dead)
    SELECT queue, -count(*) FILTER (WHERE outcome = 'completed'), -count(*) FILTER (WHERE outcome = 'cancelled'),
           -count(*) FILTER (WHERE outcome IN ('dead', 'discarded'))
    FROM unnest(revived) GROUP BY queue;
    PERFORM pgrondo._tell_batches(revived, -1), pgrondo._place(free);
    RETURN cardinality(revived);
END $$;

CREATE OR REPLACE FUNCTION pgrondo._replay(ids bigint[], first_at timestamptz, gap float8) RETURNS int LANGUAGE sql AS $$
    SELECT pgrondo._revive(pgrondo._lock_tickets(ids, '{dead}'), first_at, gap)
$$;

CREATE OR REPLACE FUNCTION pgrondo._retry(ids bigint[], ended_too boolean, first_at timestamptz, gap float8) RETURNS int LANGUAGE plpgsql AS $$
DECLARE
    t pgrondo.ticket;
    hastened pgrondo.ticket[] := '{}';
    changed int;
BEGIN
    IF ended_too THEN
        PERFORM pgrondo._lock_upkeep('retry');
    END IF;
    FOREACH t IN ARRAY pgrondo._lock_tickets(ids, '{timer}') LOOP
        CONTINUE WHEN t.why = 'signal';
        t.ready_at := greatest(first_at + make_interval(secs => gap * cardinality(hastened)), clock_timestamp());
        hastened := hastened || pgrondo._remove(t, t.mask);
    END LOOP;
    PERFORM pgrondo._place(hastened);
    changed := cardinality(hastened);
    changed := changed + pgrondo._replay(ids, first_at + make_interval(secs => gap * changed), gap);
    IF ended_too THEN
        changed := changed + pgrondo._revive(pgrondo._tickets_of_ended(ids), first_at + make_interval(secs => gap * changed), gap);
    END IF;
    RETURN changed;
END $$;

CREATE OR REPLACE FUNCTION pgrondo.retry(id bigint) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    RETURN pgrondo._retry(ARRAY[id], NOT EXISTS (SELECT FROM pgrondo._ticket_of(id)), clock_timestamp(), 0) > 0;
END $$;

-- A discarded job becomes history like any other, and the retention counts from now.
CREATE OR REPLACE FUNCTION pgrondo._discard(dead pgrondo.ticket[]) RETURNS int LANGUAGE plpgsql AS $$
DECLARE
    t pgrondo.ticket;
    discarded pgrondo.ticket[] := '{}';
BEGIN
    FOREACH t IN ARRAY dead LOOP
        PERFORM pgrondo._reopen(t);
        t.outcome := 'discarded';
        discarded := discarded || pgrondo._remove(t, t.mask);
    END LOOP;
    PERFORM pgrondo._settle(discarded);
    RETURN cardinality(discarded);
END $$;

-- Moves the rows and the counts of one ticket's jobs.
CREATE OR REPLACE FUNCTION pgrondo._move_rows(t pgrondo.ticket, target text) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    ids CONSTANT bigint[] := ARRAY(SELECT id FROM pgrondo._ids(t.block, t.mask));
    counted CONSTANT int := (SELECT count(*) FROM unnest(ids) id, pgrondo.upkeep WHERE id <= counted_through);
    dead CONSTANT int := (t.place = 'dead')::int;
BEGIN
    EXECUTE format('UPDATE pgrondo.job_%s SET queue = $1 WHERE id = ANY ($2)', t.segment) USING target, ids;
    UPDATE pgrondo.edge SET queue = target WHERE id = ANY (ids);
    UPDATE pgrondo.summary SET queues = queues || target WHERE chunk = t.block >> 4 AND target <> ALL (queues);
    INSERT INTO pgrondo.tally_delta (queue, enqueued, dead) VALUES (t.queue, -counted, -dead), (target, counted, dead);
END $$;

-- A unique job stays where it is: its key is scoped to its queue.
CREATE OR REPLACE FUNCTION pgrondo._move(ids bigint[], target text) RETURNS int LANGUAGE plpgsql AS $$
DECLARE
    wanted CONSTANT jsonb := pgrondo._mask_index(ids);
    t pgrondo.ticket;
    again pgrondo.ticket[] := '{}';
    changed int := 0;
BEGIN
    PERFORM pgrondo._lock_upkeep('move');
    FOREACH t IN ARRAY pgrondo._lock_tickets(ids, '{ready, timer, blocked, dead}') LOOP
        CONTINUE WHEN t.queue = target OR t.traits ? 'unique';
        IF t.place = 'dead' THEN
            UPDATE pgrondo.dead SET queue = target WHERE ctid = t.address;
        ELSIF t.why IN ('parents', 'batch') THEN
            UPDATE pgrondo.blocked SET queue = target WHERE ctid = t.address;
            PERFORM pgrondo._recheck(target, jsonb_build_object('children', ARRAY[jsonb_build_array(pgrondo._first_id(t.block, t.mask), NULL)]), 5);
        ELSE
            t := pgrondo._remove(t, (wanted -> t.block::text)::bigint);
            IF t.traits ? 'key' THEN
                PERFORM pgrondo._tell_keys(ARRAY[t], 'out');
            END IF;
        END IF;
        PERFORM pgrondo._move_rows(t, target);
        changed := changed + pgrondo._count(t.mask);
        IF t.place IN ('ready', 'timer') OR t.why = 'key' THEN
            t.queue := target;
            again := again || t;
        END IF;
    END LOOP;
    PERFORM pgrondo._place(again);
    RETURN changed;
END $$;

-- Those of these jobs to which an action applies.
CREATE OR REPLACE FUNCTION pgrondo._eligible(action text, ids bigint[], ended_too boolean, target text) RETURNS bigint[] LANGUAGE sql STABLE AS $$
    SELECT ARRAY(
        SELECT id FROM unnest(ids) id LEFT JOIN LATERAL pgrondo._ticket_of(id) t ON true
        WHERE CASE action
            WHEN 'cancel' THEN t.place <> 'dead'
            WHEN 'retry' THEN t.place = 'dead' OR t.why IN ('scheduled', 'retry') OR (t.place IS NULL AND ended_too)
            WHEN 'move' THEN t.place <> 'running' AND t.queue <> target AND t.traits -> 'unique' IS NULL
            ELSE t.place = 'dead' END
        ORDER BY id)
$$;

-- Steps go from the lowest id up, so that a replay or a move keeps the jobs' order. The first steps only
-- walk down to find the pages, whose bounds travel in the option pages.
CREATE OR REPLACE FUNCTION pgrondo.change_jobs(action text, filter jsonb, options jsonb DEFAULT '{}') RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    f pgrondo.job_filter := pgrondo._filter(filter);
    target text;
    gap float8;
    first_at timestamptz;
    dry_run boolean;
    pages bigint[];
    page record;
    ids bigint[] := '{}';
    ended_too CONSTANT boolean := coalesce(f.state IN ('completed', 'cancelled'), f.ids IS NOT NULL);
    changed bigint := 0;
    floor bigint;
BEGIN
    PERFORM pgrondo._check_choice(action, '{cancel, retry, replay, discard, move}', 'action'), pgrondo._require_read_committed('change_jobs');
    options := pgrondo._given(options, '{dry_run, rate, to, before, pages, start_at}', 'option');
    target := pgrondo._text(options -> 'to', 'to');
    gap := coalesce(1 / pgrondo._per_second(options ->> 'rate'), 0);
    dry_run := coalesce(pgrondo._boolean(options -> 'dry_run', 'dry_run'), false);
    first_at := greatest(pgrondo._timestamp(options -> 'start_at', 'start_at'), clock_timestamp());
    pages := coalesce(pgrondo._id_list(options -> 'pages', 'pages'), '{}');
    IF action = 'move' THEN
        PERFORM pgrondo._check_name(target, 'queue to move to');
    ELSIF target IS NOT NULL OR (gap > 0 AND action NOT IN ('retry', 'replay')) THEN
        PERFORM pgrondo._refuse('the option to is for move, and rate is for retry and replay');
    END IF;
    IF filter -> 'limit' <> 'null' THEN
        PERFORM pgrondo._refuse('a change applies to every job that matches, so its filter takes no limit', 'Name the jobs with ids.');
    END IF;
    IF action IN ('replay', 'discard') THEN
        f.state := coalesce(f.state, 'dead');
    END IF;

    IF cardinality(pages) = 0 OR options ? 'before' THEN
        f.before := coalesce(pgrondo._integer(options -> 'before', 'before', 1), f.before, 9223372036854775807);
        page := pgrondo._search(f, 2000);
        ids := pgrondo._eligible(action, page.ids, ended_too, target);
        IF cardinality(ids) > 0 AND NOT dry_run AND page.next IS NOT NULL THEN
            pages := ARRAY[ids[1], ids[cardinality(ids)] + 1] || pages;
            ids := '{}';
        END IF;
        options := (options - 'before') || jsonb_strip_nulls(jsonb_build_object('before', page.next));
    ELSE
        floor := pages[1];
        f.before := pages[2];
        pages := pages[3:];
        WHILE f.before > floor LOOP
            page := pgrondo._search(f, 2000);
            ids := ids || ARRAY(SELECT id FROM unnest(page.ids) id WHERE id >= floor);
            f.before := page.next;
        END LOOP;
        ids := pgrondo._eligible(action, ids, ended_too, target);
    END IF;

    IF cardinality(ids) > 0 AND NOT dry_run THEN
        changed := CASE action
            WHEN 'cancel' THEN pgrondo._cancel(ids)
            WHEN 'retry' THEN pgrondo._retry(ids, ended_too, first_at, gap)
            WHEN 'replay' THEN pgrondo._replay(ids, first_at, gap)
            WHEN 'discard' THEN pgrondo._discard(pgrondo._lock_tickets(ids, '{dead}'))
            ELSE pgrondo._move(ids, target) END;
    END IF;
    RETURN jsonb_build_object('matched', cardinality(ids), 'changed', changed, 'next',
        CASE WHEN options ? 'before' OR cardinality(pages) > 0 THEN
            options || jsonb_build_object('pages', pages, 'start_at', first_at + make_interval(secs => gap * changed)) END);
END $$;

-- Looks in retired segments too: their rows are still there.
CREATE OR REPLACE FUNCTION pgrondo.erase(id bigint) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    source smallint;
BEGIN
    PERFORM pgrondo._lock_upkeep('erase');
    UPDATE pgrondo.dead d SET error = 'erased', cause = 'erased' WHERE d.id = erase.id;
    IF EXISTS (SELECT FROM pgrondo._ticket_of(id) WHERE place <> 'dead') THEN
        PERFORM pgrondo._refuse(format('job %s is live, so it cannot be erased', id), 'Cancel it first, or wait until it ends.');
    END IF;
    SELECT s.segment INTO source FROM pgrondo.segment s, pgrondo._job_rows(s.segment, ARRAY[id]);
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    EXECUTE format($erase$UPDATE pgrondo.job_%s SET args = 'null', options = nullif(options - 'meta', '{}') WHERE id = $1$erase$, source) USING id;
    -- A shared row keeps its error for the other jobs.
    EXECUTE format($erase$
        WITH old AS (DELETE FROM pgrondo.attempt_%1$s WHERE block = $1 AND mask & $2 <> 0 RETURNING *)
        INSERT INTO pgrondo.attempt_%1$s
        SELECT block, $2, started_at, ended_at, retry_at, worker, attempt, final, outcome, NULL, NULL FROM old
        UNION ALL
        SELECT block, mask & ~$2, started_at, ended_at, retry_at, worker, attempt, final, outcome, error, result FROM old WHERE mask <> $2
    $erase$, source) USING id >> 6, pgrondo._bit(id);
    PERFORM pgrondo._forget_state(ARRAY[id]);
    RETURN true;
END $$;
