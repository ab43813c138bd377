-- Changing all the jobs that match a filter, in bounded steps.
--
-- The changes go from the lowest id up, so that a replay or a move keeps the jobs' order, and
-- parents are retried before their children. But a search goes down. So the work that is left is a
-- list of ranges of ids, lowest first, which travels from step to step in the option pages. A step
-- searches the first range once. If that reaches its bottom, it changes the jobs found. Otherwise
-- it splits the range in two: the part that it has searched, and the part below. A change that is
-- given what a dry run counted needs no search: each step takes one piece of that.

-- Those of these jobs to which an action applies.
CREATE OR REPLACE FUNCTION pgrondo._eligible(
    action text, ids bigint[], ended_too boolean, target text
) RETURNS bigint[] LANGUAGE sql STABLE AS $$
    SELECT ARRAY(
        SELECT id FROM unnest(ids) id LEFT JOIN LATERAL pgrondo._ticket_of(id) t ON true
        WHERE CASE action
            WHEN 'cancel' THEN t.place <> 'dead'
            WHEN 'retry' THEN t.place = 'dead' OR t.why IN ('scheduled', 'retry')
                              OR (t.place IS NULL AND ended_too)
            WHEN 'move' THEN t.place <> 'running' AND t.queue <> target
            ELSE t.place = 'dead' END
        ORDER BY id)
$$;

-- Checks a change's options. pages holds, for each range, its lowest id and the id after its
-- highest. Version 1 gave the range that is not searched yet as before.
CREATE OR REPLACE FUNCTION pgrondo._read_change(
    action text, f pgrondo.job_search, options jsonb, OUT target text, OUT gap float8,
    OUT first_at timestamptz, OUT dry_run boolean, OUT pages bigint[], OUT ended_too boolean
) LANGUAGE plpgsql AS $$
BEGIN
    target := pgrondo._text(options -> 'to', 'to');
    gap := coalesce(1 / pgrondo._per_second(options ->> 'rate'), 0);
    first_at := greatest(pgrondo._timestamp(options -> 'start_at', 'start_at'), clock_timestamp());
    dry_run := coalesce(pgrondo._boolean(options -> 'dry_run', 'dry_run'), false);
    pages := coalesce(pgrondo._id_list(options -> 'pages', 'pages'), '{}');
    ended_too := coalesce(f.state IN ('completed', 'cancelled'), f.ids IS NOT NULL);
    IF action = 'move' THEN
        PERFORM pgrondo._check_target(target);
    ELSIF target IS NOT NULL OR (gap > 0 AND action NOT IN ('retry', 'replay')) THEN
        PERFORM pgrondo._refuse('the option to is for move, and rate is for retry and replay');
    END IF;
    IF cardinality(pages) % 2 <> 0 THEN
        PERFORM pgrondo._refuse('pages must be what the step before this one returned');
    ELSIF cardinality(pages) = 0 OR options ? 'before' THEN
        pages := ARRAY[1, coalesce(pgrondo._integer(options -> 'before', 'before', 1), f.before,
                                   pgrondo._highest())] || pages;
    END IF;
END $$;

-- Searches the first range, and returns the jobs to change now and the ranges that are left. A dry
-- run has no order to keep, so it takes what it finds.
CREATE OR REPLACE FUNCTION pgrondo._next_page(
    action text, f pgrondo.job_search, ended_too boolean, target text, dry_run boolean,
    INOUT pages bigint[], OUT ids bigint[]
) LANGUAGE plpgsql AS $$
DECLARE
    most_jobs CONSTANT int := 2000;
    lowest CONSTANT bigint := pages[1];
    searched record;
BEGIN
    f.before := pages[2];
    pages := pages[3:];
    searched := pgrondo._find_jobs(f, size => most_jobs, lowest => lowest);
    ids := pgrondo._eligible(action, searched.ids, ended_too, target);
    IF searched.next IS NULL THEN
        RETURN;
    ELSIF cardinality(ids) > 0 AND NOT dry_run THEN
        pages := ARRAY[ids[1], ids[cardinality(ids)] + 1] || pages;
        ids := '{}';
    END IF;
    pages := ARRAY[lowest, searched.next] || pages;
END $$;

-- Those of these jobs that their unique keys keep from an action. A key belongs to its queue, so
-- its job cannot move; and an ended job cannot run again while another job holds its key.
CREATE OR REPLACE FUNCTION pgrondo._kept_by_unique_key(action text, ids bigint[]) RETURNS bigint[]
LANGUAGE plpgsql AS $$
BEGIN
    IF action = 'move' THEN
        RETURN ARRAY(
            SELECT id FROM unnest(ids) id, pgrondo._ticket_of(id) t WHERE t.traits ? 'unique');
    END IF;
    RETURN ARRAY(
        SELECT j.id FROM pgrondo._readable_segments() s, pgrondo._job_rows(s, ids) j, LATERAL (
            SELECT k.id FROM pgrondo.unique_key k
            WHERE k.digest = pgrondo._unique_digest(j.queue, j.kind, j.options ->> 'unique_key')
            ORDER BY k.id DESC LIMIT 1) holder
        WHERE action IN ('retry', 'replay') AND j.options ? 'unique_key' AND holder.id <> j.id
          AND EXISTS (SELECT FROM pgrondo._ticket_of(holder.id) WHERE place <> 'dead')
          AND NOT EXISTS (SELECT FROM pgrondo._ticket_of(j.id) WHERE place <> 'dead'));
END $$;

-- These jobs, less those that have ended and are erased. Null args alone do not tell, since a job
-- can be enqueued with them. Version 1 left no mark in the options, but only a dead job's error.
CREATE OR REPLACE FUNCTION pgrondo._not_erased(ids bigint[]) RETURNS bigint[]
LANGUAGE plpgsql AS $$
BEGIN
    RETURN ARRAY(
        SELECT unnest(ids)
        EXCEPT
        SELECT j.id FROM pgrondo._readable_segments() s, pgrondo._job_rows(s, ids) j
        WHERE CASE WHEN j.options ? 'erased'
                        OR (SELECT d.error FROM pgrondo.dead d WHERE d.id = j.id) = 'erased'
                   THEN j.args = 'null' AND NOT EXISTS (
                       SELECT FROM pgrondo._ticket_of(j.id) WHERE place <> 'dead') END
        ORDER BY 1);
END $$;

CREATE OR REPLACE FUNCTION pgrondo._apply_change(
    action text, ids bigint[], ended_too boolean, target text, first_at timestamptz, gap float8
) RETURNS bigint LANGUAGE plpgsql AS $$
BEGIN
    RETURN CASE action
        WHEN 'cancel' THEN pgrondo._cancel(ids)
        WHEN 'hasten' THEN pgrondo._hasten(ids, first_at, gap)
        WHEN 'retry' THEN pgrondo._retry(ids, ended_too, first_at, gap)
        WHEN 'replay' THEN pgrondo._replay(ids, first_at, gap)
        WHEN 'discard' THEN pgrondo._discard(pgrondo._lock_tickets(ids, '{dead}'))
        WHEN 'move' THEN pgrondo._move(ids, target) END;
END $$;

CREATE OR REPLACE FUNCTION pgrondo.change_jobs(
    action text, filter jsonb, options jsonb DEFAULT '{}'
) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    f pgrondo.job_search := pgrondo._read_filter(filter);
    change record;
    page record;
    ids bigint[];
    as_of timestamptz;
    kept bigint[] := '{}';
    changed bigint := 0;
    next jsonb;
BEGIN
    PERFORM pgrondo._check_choice(action, '{cancel, retry, replay, discard, move}', 'action'),
            pgrondo._require_read_committed('change_jobs');
    options := pgrondo._given(
        options, '{dry_run, rate, to, counted, as_of, before, pages, start_at}', 'option');
    as_of := pgrondo._timestamp(options -> 'as_of', 'as_of');
    change := pgrondo._read_change(action, f, options);
    IF filter -> 'limit' <> 'null' THEN
        PERFORM pgrondo._refuse(
            'a change applies to every job that matches, so its filter takes no limit',
            'Name the jobs with ids.');
    END IF;
    IF action IN ('replay', 'discard') THEN
        f.state := coalesce(f.state, 'dead');
    END IF;

    IF options ? 'counted' THEN
        page := pgrondo._read_counted(pgrondo._text(options -> 'counted', 'counted'));
        ids := pgrondo._eligible(
            action, pgrondo._still_matching(f, page.ids), change.ended_too, change.target);
        -- A job that has failed again meanwhile is still one that was to be cancelled or moved.
        as_of := least(as_of, CASE WHEN action NOT IN ('cancel', 'move') THEN page.at END);
        next := CASE WHEN page.rest <> '' THEN jsonb_build_object('counted', page.rest) END;
    ELSE
        page := pgrondo._next_page(
            action, f, ended_too => change.ended_too, target => change.target,
            dry_run => change.dry_run, pages => change.pages);
        ids := page.ids;
        next := CASE WHEN page.pages <> '{}' THEN jsonb_build_object('pages', page.pages) END;
    END IF;
    IF as_of IS NOT NULL THEN
        IF action IN ('retry', 'replay') AND NOT change.dry_run THEN
            -- Two that were sent together take turns, so the second sees all that the first led to.
            PERFORM pgrondo._lock_upkeep('retry');
            ids := pgrondo._eligible(
                action, pgrondo._still_matching(f, ids), change.ended_too, change.target);
        END IF;
        ids := pgrondo._not_run_since(ids, as_of);
    END IF;
    IF action IN ('retry', 'replay') AND f.ids IS NULL AND cardinality(ids) > 0 THEN
        ids := pgrondo._not_erased(ids);
    ELSIF action = 'move' THEN
        kept := pgrondo._kept_by_unique_key(action, ids);
        ids := ARRAY(SELECT unnest(ids) EXCEPT SELECT unnest(kept) ORDER BY 1);
    END IF;

    IF cardinality(ids) > 0 AND NOT change.dry_run THEN
        -- A job that was expected to wait may die before it is locked, and must then stay dead.
        changed := pgrondo._apply_change(
            CASE WHEN action = 'retry' AND f.state IN ('scheduled', 'retrying') THEN 'hasten'
                 ELSE action END,
            ids, ended_too => change.ended_too, target => change.target,
            first_at => change.first_at, gap => change.gap);
    END IF;
    IF action IN ('retry', 'replay') AND changed < cardinality(ids) THEN
        kept := pgrondo._kept_by_unique_key(action, ids);
    END IF;
    RETURN jsonb_build_object(
        'matched', cardinality(ids), 'changed', changed,
        'next', (options - 'before') || next || jsonb_build_object(
            'start_at', pgrondo._paced(change.first_at, change.gap, changed))
    ) || jsonb_strip_nulls(jsonb_build_object(
        'skipped_unique', nullif(cardinality(kept), 0),
        'counted', CASE WHEN change.dry_run THEN pgrondo._write_counted(ids) END,
        'dependents', CASE WHEN change.dry_run AND action IN ('cancel', 'discard')
                           THEN nullif(pgrondo._count_dependents(ids), 0) END));
END $$;
