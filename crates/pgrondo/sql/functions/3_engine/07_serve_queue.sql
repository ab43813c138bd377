-- One pass over a queue: promote due timers, serve rechecks, then take jobs by priority, within the
-- queue's limits.

-- Takes jobs of one priority. Where jobs with and without keys both wait, the keys are offered
-- half, then the others the rest, then the keys what is still left. cleared_way says that many keys
-- left the line without starting a job, and that more may be behind them.
CREATE OR REPLACE FUNCTION pgrondo._take_at_priority(
    q text, priority int, lanes smallint[], settings pgrondo.queue, seen pg_snapshot,
    INOUT spans pgrondo.span[], INOUT wanted int, INOUT bytes bigint, OUT taken pgrondo.ticket[],
    OUT cleared_way boolean
) LANGUAGE plpgsql AS $$
DECLARE
    side text;
    share int;
    took record;
BEGIN
    taken := '{}';
    FOREACH side IN ARRAY CASE
        WHEN pgrondo._turn_lane(priority) <> ALL (lanes) THEN '{others}'
        WHEN priority <> ALL (lanes) THEN '{keys}'
        ELSE '{half for keys, others, keys}' END::text[]
    LOOP
        -- Rounded at random, so that the halves also hold for claims of one job.
        share := CASE side WHEN 'half for keys' THEN floor(wanted / 2.0 + random() * 0.999)
                           ELSE wanted END;
        IF side = 'others' THEN
            took := pgrondo._take(q, priority, seen, spans, share, bytes);
        ELSE
            took := pgrondo._take_turns(settings, priority, seen, spans, share, bytes);
            cleared_way := cleared_way OR took.cleared_way;
        END IF;
        spans := took.spans;
        bytes := took.bytes;
        wanted := wanted - (share - took.wanted);
        taken := taken || took.taken;
        EXIT WHEN wanted <= 0;
    END LOOP;
END $$;

-- Takes the most urgent jobs, after the share that the queue keeps for the less urgent.
CREATE OR REPLACE FUNCTION pgrondo._take_jobs(
    q text, settings pgrondo.queue, lanes smallint[], seen pg_snapshot, wanted int, bytes bigint,
    INOUT spans pgrondo.span[], OUT taken pgrondo.ticket[], OUT cleared_way boolean
) LANGUAGE plpgsql AS $$
DECLARE
    waiting int[] := '{}';
    priority int;
    share int;
    took record;
BEGIN
    taken := '{}';
    FOR p IN 1..5 LOOP
        IF p = ANY (lanes) OR pgrondo._turn_lane(p) = ANY (lanes) THEN
            waiting := waiting || p;
        END IF;
    END LOOP;
    IF settings.low_priority_share > 0 AND cardinality(waiting) > 1 THEN
        -- Rounded at random, so that the share also holds for claims of one job.
        share := floor(wanted * settings.low_priority_share + random());
        FOR priority IN SELECT p FROM unnest(waiting[2:]) p ORDER BY random() LOOP
            EXIT WHEN share <= 0;
            took := pgrondo._take_at_priority(
                q, priority, lanes, settings, seen, spans, wanted => share, bytes => bytes);
            wanted := wanted - (share - took.wanted);
            share := took.wanted;
            spans := took.spans;
            bytes := took.bytes;
            taken := taken || took.taken;
        END LOOP;
    END IF;
    FOREACH priority IN ARRAY waiting LOOP
        EXIT WHEN wanted <= 0;
        IF pgrondo._turn_lane(priority) = ANY (lanes) THEN
            took := pgrondo._take_at_priority(
                q, priority, lanes, settings, seen, spans, wanted => wanted, bytes => bytes);
            cleared_way := cleared_way OR took.cleared_way;
        ELSE
            took := pgrondo._take(q, priority, seen, spans, wanted, bytes);
        END IF;
        wanted := took.wanted;
        spans := took.spans;
        bytes := took.bytes;
        taken := taken || took.taken;
    END LOOP;
END $$;

-- The stage that needs the queue's lock. It serves the rechecks, and leaves in lanes those from
-- which jobs may start. cleared_way says that it served new rechecks and that more are waiting.
-- held_for is the seconds for which the queue backs off.
CREATE OR REPLACE FUNCTION pgrondo._open_lanes(
    q text, seen pg_snapshot, INOUT settings pgrondo.queue, INOUT spans pgrondo.span[],
    INOUT lanes smallint[], OUT cleared_way boolean, OUT held_for float8
) LANGUAGE plpgsql AS $$
DECLARE
    keys_may_start boolean := pgrondo._try_lock_queue(q);
    served record;
BEGIN
    cleared_way := false;
    IF pgrondo._waiter_recheck_lane() = ANY (lanes) THEN
        held_for := pgrondo._held_for(q);
    END IF;
    IF keys_may_start THEN
        -- Again, under the lock. If the recheck of a new key_limit has been served since the first
        -- read, a key that stopped at the old limit would get no other turn.
        SELECT * INTO settings FROM pgrondo.queue WHERE name = q;
    END IF;
    IF keys_may_start AND lanes && pgrondo._recheck_lanes() THEN
        served := pgrondo._serve_rechecks(q, seen, settings, spans);
        settings := served.settings;
        spans := served.spans;
        cleared_way := served.fresh;
        lanes := pgrondo._lanes_with_tickets(spans);
        -- A recheck that is still unserved might put another job at the head of its key.
        keys_may_start := served.caught_up;
    END IF;
    lanes := ARRAY(
        SELECT lane FROM unnest(lanes) lane
        WHERE held_for IS NULL AND (lane = ANY (pgrondo._job_lanes())
                                    OR (keys_may_start AND lane = ANY (pgrondo._turn_lanes()))));
END $$;

-- Takes only as many jobs as the queue's tokens pay for. What a job costs shows only once it is
-- taken, and it could not be put back in its place, so a take that was too large is rolled back. If
-- not even one job can be paid for, wait is the seconds until it is worth trying again.
CREATE OR REPLACE FUNCTION pgrondo._take_payable(
    q text, settings pgrondo.queue, lanes smallint[], seen pg_snapshot, wanted int, bytes bigint,
    INOUT spans pgrondo.span[], OUT taken pgrondo.ticket[], OUT cleared_way boolean, OUT wait float8
) LANGUAGE plpgsql AS $$
DECLARE
    took record;
    payable record;
BEGIN
    LOOP
        BEGIN
            took := pgrondo._take_jobs(q, settings, lanes, seen, wanted, bytes, spans);
            payable := pgrondo._before_paying(settings, took.taken);
            EXIT WHEN payable.jobs IS NULL;
            RAISE SQLSTATE 'PR000';
        EXCEPTION WHEN SQLSTATE 'PR000' THEN
            NULL;
        END;
        IF wanted = 1 THEN
            taken := '{}';
            wait := pgrondo._after_falling_short(settings, payable.next_job, payable.next_cost);
            RETURN;
        END IF;
        -- A smaller take may choose other jobs, so only a take of one shows which job is next.
        wanted := greatest(1, least(payable.jobs, wanted - 1));
    END LOOP;
    spans := took.spans;
    taken := took.taken;
    cleared_way := took.cleared_way;
END $$;

-- The stage that takes jobs, as far as the queue's limits allow. took_any counts expired jobs too,
-- and keys that left the line.
CREATE OR REPLACE FUNCTION pgrondo._take_allowed(
    q text, settings pgrondo.queue, lanes smallint[], seen pg_snapshot, lease bigint, wanted int,
    bytes bigint, has_rechecks boolean, INOUT spans pgrondo.span[], OUT taken pgrondo.ticket[],
    OUT took_any boolean, OUT held text, OUT wait float8
) LANGUAGE plpgsql AS $$
DECLARE
    -- One claim that filled every key would leave nothing to start while its jobs run and finish.
    most_beside_keys CONSTANT int := 500;
    step record;
BEGIN
    taken := '{}';
    took_any := false;
    IF lanes && pgrondo._turn_lanes() THEN
        wanted := least(wanted, most_beside_keys);
    END IF;
    IF pgrondo._is_limited(settings) THEN
        step := pgrondo._before_starting(settings, wanted, spans);
        held := step.held;
        wait := step.wait;
        IF step.allowed <= 0 THEN
            RETURN;
        ELSIF settings.rate IS NULL AND (cardinality(settings.rate_limits) > 0) IS NOT TRUE THEN
            step := pgrondo._take_jobs(q, settings, lanes, seen, step.allowed, bytes, spans);
        ELSE
            step := pgrondo._take_payable(q, settings, lanes, seen, step.allowed, bytes, spans);
            wait := step.wait;
            held := CASE WHEN wait IS NOT NULL THEN 'rate_limit' END;
        END IF;
    ELSE
        step := pgrondo._take_jobs(q, settings, lanes, seen, wanted, bytes, spans);
    END IF;
    spans := step.spans;
    took_any := cardinality(step.taken) > 0 OR step.cleared_way IS TRUE;
    taken := pgrondo._drop_expired(pgrondo._merge(step.taken));
    IF has_rechecks AND cardinality(taken) > 0 THEN
        taken := pgrondo._still_wanted(taken);
    END IF;
    IF pgrondo._is_limited(settings) AND cardinality(taken) > 0 THEN
        PERFORM pgrondo._after_starting(settings, lease, taken);
    END IF;
END $$;

-- Returns the tickets to run, which the caller leases. With wanted = 0 it only promotes timers and
-- serves rechecks.
CREATE OR REPLACE FUNCTION pgrondo._serve_queue(
    q text, lease bigint, wanted int, bytes bigint, OUT taken pgrondo.ticket[], OUT status jsonb
) LANGUAGE plpgsql AS $$
DECLARE
    bookmarks CONSTANT record := pgrondo._open_bookmarks(q);
    timers CONSTANT record :=
        pgrondo._take_timers(q, room => greatest(wanted, 1000), bookmark => bookmarks.timers);
    settings pgrondo.queue;
    heads record;
    stage record;
    bookmark pgrondo.bookmark;
    lanes smallint[];
    more boolean;
    cleared_way boolean := false;
    held text;
    wait float8;
    saved boolean;
BEGIN
    taken := '{}';
    IF cardinality(timers.taken) > 0 THEN
        -- Every sleeper was told the same due time, so there is no one to ring for.
        PERFORM pgrondo._place(pgrondo._merge(timers.taken), ring => false);
    END IF;
    SELECT * INTO settings FROM pgrondo.queue WHERE name = q;
    heads := pgrondo._find_heads(q, bookmarks.ready, settings.keyed);
    bookmark := heads.bookmark;
    lanes := heads.lanes;
    wait := date_part('epoch', timers.next_due - clock_timestamp());
    more := cardinality(lanes) > 0 OR coalesce(wait <= 0, false);

    IF NOT lanes <@ pgrondo._job_lanes() THEN
        stage := pgrondo._open_lanes(q, heads.seen, settings, bookmark.spans, lanes);
        settings := stage.settings;
        bookmark.spans := stage.spans;
        lanes := stage.lanes;
        cleared_way := stage.cleared_way;
        IF stage.held_for IS NOT NULL THEN
            held := 'back_off';
            wait := stage.held_for;
        END IF;
    END IF;
    IF settings.paused_at IS NOT NULL THEN
        held := 'paused';
    ELSIF cardinality(lanes) > 0 AND wanted > 0 THEN
        stage := pgrondo._take_allowed(
            q, settings, lanes, heads.seen, lease, wanted, bytes, spans => bookmark.spans,
            has_rechecks => pgrondo._waiter_recheck_lane() = ANY (heads.lanes));
        bookmark.spans := stage.spans;
        taken := stage.taken;
        cleared_way := cleared_way OR stage.took_any;
        held := stage.held;
        wait := coalesce(stage.wait, wait);
    END IF;
    -- A worker backs off from claims that bring no job, and a long row of rechecks or of expired
    -- jobs would then crawl.
    IF cleared_way AND held IS NULL AND cardinality(taken) = 0 THEN
        wait := 0.001;
    ELSIF held = 'queue_limit' OR (held IS NULL AND NOT more) THEN
        -- Only a bell would end these waits. A worker that fell asleep before notify was turned
        -- off does not ask again whether one will come.
        wait := least(wait, pgrondo._poll_delay());
    END IF;

    saved := pgrondo._close_bookmarks(q, bookmark, timers.bookmark, bookmarks.frozen,
                                      removed => more);
    status := jsonb_strip_nulls(jsonb_build_object(
        'more', more AND held IS NULL,
        'wait', CASE WHEN wait > 0 THEN wait END,
        'held', held,
        'limited', pgrondo._is_limited(settings),
        'mark', CASE WHEN saved AND NOT more AND held IS NULL AND NOT pgrondo._is_limited(settings)
                     THEN pgrondo._mark(timers.bookmark) END));
END $$;
