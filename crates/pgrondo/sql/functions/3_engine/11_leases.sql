-- Heartbeats, and the rescue of jobs whose worker has stopped answering for them.

-- Since when the database is known to have been reachable. Silence before that proves nothing, so
-- after an outage every worker gets a whole lease period to report in.
CREATE OR REPLACE FUNCTION pgrondo._reachable_since(reconnected_at timestamptz) RETURNS timestamptz
LANGUAGE sql STABLE AS $$
    SELECT greatest(pg_postmaster_start_time(), reconnected_at)
$$;

-- A worker beats three times in a lease period, so after this long it has missed a beat.
CREATE OR REPLACE FUNCTION pgrondo._overdue_at(beat_at timestamptz, lease interval)
RETURNS timestamptz LANGUAGE sql STABLE AS $$
    SELECT beat_at + lease * 0.6
$$;

CREATE OR REPLACE FUNCTION pgrondo.heartbeat(
    worker uuid, leases bigint[] DEFAULT '{}', info jsonb DEFAULT '{}'
) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    at CONSTANT timestamptz := clock_timestamp();
    same_queues CONSTANT boolean := info @> '{"same_queues": true}';
    me pgrondo.worker;
    added jsonb;
BEGIN
    info := coalesce(info, '{}');
    IF worker IS NULL OR jsonb_typeof(info) <> 'object' THEN
        PERFORM pgrondo._refuse('a heartbeat needs a worker, and info that is an object');
    END IF;
    INSERT INTO pgrondo.worker AS w (
        id, started_at, beat_at, lease, grace, upkeep, leases, queues, kinds, info)
    VALUES (
        worker, at, at,
        make_interval(
            secs => coalesce(pgrondo._seconds(nullif(info -> 'lease', 'null'), 'lease'), 30)),
        make_interval(
            secs => coalesce(pgrondo._seconds(nullif(info -> 'grace', 'null'), 'grace'), 0)),
        coalesce(info -> 'upkeep' = 'true', false),
        array_remove(coalesce(leases, '{}'), NULL),
        coalesce(pgrondo._text_list(nullif(info -> 'queues', 'null'), 'queues'), '{}'),
        pgrondo._text_list(nullif(info -> 'kinds', 'null'), 'kinds'),
        info - '{lease, grace, upkeep, queues, same_queues, kinds, progress, kind_counts}'::text[])
    ON CONFLICT (id) DO UPDATE SET
        reconnected_at = CASE WHEN at > pgrondo._overdue_at(w.beat_at, w.lease) THEN at
                              ELSE w.reconnected_at END,
        beat_at = at, lease = excluded.lease, grace = excluded.grace, held_at_death = NULL,
        upkeep = excluded.upkeep, leases = excluded.leases, kinds = excluded.kinds,
        queues = CASE WHEN same_queues THEN w.queues ELSE excluded.queues END,
        info = excluded.info
    RETURNING w.* INTO me;
    added := pgrondo._after_heartbeat(info);

    RETURN added || (
        SELECT jsonb_build_object(
            'cancel', ARRAY(
                SELECT j.id FROM pgrondo.running r, pgrondo._ids(r.block, r.mask) j
                WHERE r.lease = ANY (me.leases) AND r.traits ? 'cancel'),
            'lost', ARRAY(
                SELECT unnest(me.leases)
                EXCEPT SELECT r.lease FROM pgrondo.running r WHERE r.lease = ANY (me.leases)),
            'upkeep', me.upkeep AND NOT bool_or(
                w.upkeep AND w.beat_at + w.lease > at
                AND (w.started_at, w.id) < (me.started_at, me.id)),
            'rescue', bool_or(
                greatest(w.beat_at, pgrondo._reachable_since(me.reconnected_at)) + w.lease < at))
        FROM pgrondo.worker w);
END $$;

CREATE OR REPLACE FUNCTION pgrondo.leave(worker uuid) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pgrondo._take_back(
        ARRAY(SELECT ctid FROM pgrondo.running r WHERE r.worker = leave.worker
              FOR UPDATE SKIP LOCKED),
        '{"outcome": "released"}');
    DELETE FROM pgrondo.worker w WHERE w.id = leave.worker;
    DELETE FROM pgrondo.lost_worker l WHERE l.id = leave.worker;
    PERFORM pgrondo._after_leaving(worker);
END $$;

CREATE OR REPLACE FUNCTION pgrondo._tickets_in_a_rescue() RETURNS int LANGUAGE sql IMMUTABLE AS $$
    SELECT 2000
$$;

CREATE OR REPLACE FUNCTION pgrondo._rescue_tickets(addresses tid[], report jsonb) RETURNS int
LANGUAGE plpgsql AS $$
BEGIN
    IF cardinality(addresses) = 0 THEN
        RETURN 0;
    END IF;
    INSERT INTO pgrondo.tally_delta (queue, rescues)
    SELECT queue, sum(pgrondo._count(mask)) FROM pgrondo.running WHERE ctid = ANY (addresses)
    GROUP BY queue;
    RETURN pgrondo._take_back(addresses, report);
END $$;

-- Takes a bounded part of what a dead worker holds. held is how many jobs it held when it died.
CREATE OR REPLACE FUNCTION pgrondo._rescue_from(owner uuid, held bigint, name text) RETURNS int
LANGUAGE plpgsql AS $$
BEGIN
    RETURN pgrondo._rescue_tickets(
        ARRAY(SELECT ctid FROM pgrondo.running WHERE worker = owner
              LIMIT pgrondo._tickets_in_a_rescue() FOR UPDATE SKIP LOCKED),
        jsonb_build_object('outcome', 'crashed', 'alone', held = 1,
                           'error', format('worker %s stopped reporting', name)));
END $$;

-- Keeps for a day that a worker was lost, and what it held. Its rescue may take several calls, of
-- which only the first sees all its jobs.
CREATE OR REPLACE FUNCTION pgrondo._note_lost(gone pgrondo.worker, held bigint) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM pgrondo.lost_worker WHERE id = ANY (ARRAY(
        SELECT id FROM pgrondo.lost_worker WHERE lost_at < now() - interval '1 day'
        ORDER BY lost_at LIMIT 100 FOR UPDATE SKIP LOCKED));
    INSERT INTO pgrondo.lost_worker AS l (id, started_at, beat_at, lost_at, rescued, jobs, info)
    VALUES (gone.id, gone.started_at, gone.beat_at, clock_timestamp(), held, ARRAY(
        SELECT x.id FROM pgrondo.running r, pgrondo._ids(r.block, r.mask) x
        WHERE r.worker = gone.id ORDER BY x.id LIMIT 100), gone.info - 'pools')
    ON CONFLICT (id) DO UPDATE SET
        beat_at = excluded.beat_at, lost_at = excluded.lost_at, rescued = excluded.rescued,
        jobs = excluded.jobs
    WHERE l.beat_at <> excluded.beat_at;
END $$;

CREATE OR REPLACE FUNCTION pgrondo._rescue_from_dead_workers(since timestamptz) RETURNS int
LANGUAGE plpgsql AS $$
DECLARE
    at CONSTANT timestamptz := clock_timestamp();
    gone record;
    held bigint;
    rescued int;
BEGIN
    -- The row lock keeps out a second rescuer, and a heartbeat that arrives just now.
    FOR gone IN
        SELECT * FROM pgrondo.worker WHERE greatest(beat_at, since) + lease < at
        FOR UPDATE SKIP LOCKED
    LOOP
        SELECT coalesce(sum(pgrondo._count(mask)), 0) INTO held
        FROM pgrondo.running WHERE worker = gone.id;
        PERFORM pgrondo._note_lost(w, held) FROM pgrondo.worker w WHERE w.id = gone.id;
        IF held = 0 THEN
            DELETE FROM pgrondo.worker WHERE id = gone.id;
            CONTINUE;
        END IF;
        -- A worker over several databases may have run jobs from the others beside it. Only a
        -- suspect of two crashes is known to have had no company.
        IF held = 1 AND gone.info ? 'database' AND NOT EXISTS (
            SELECT FROM pgrondo.running WHERE worker = gone.id AND (traits -> 'crashes')::int >= 2
        ) THEN
            held := 2;
        END IF;
        -- The last job of many must not be taken for one that ran by itself.
        UPDATE pgrondo.worker SET held_at_death = held WHERE id = gone.id AND held_at_death IS NULL;
        rescued := pgrondo._rescue_from(gone.id, coalesce(gone.held_at_death, held), concat(
            gone.id, ' on ' || (gone.info ->> 'host'), ', pid ' || (gone.info ->> 'pid') || ','));
        IF rescued > 0 THEN
            RETURN rescued;
        END IF;
    END LOOP;

    -- One that never beat has the default lease period from its last claim.
    FOR gone IN
        SELECT * FROM (
            SELECT worker AS id, sum(pgrondo._count(mask)) AS jobs, max(started_at) AS claimed_at
            FROM pgrondo.running GROUP BY 1) r
        WHERE greatest(r.claimed_at, since) + interval '30 seconds' < at
          AND NOT EXISTS (SELECT FROM pgrondo.worker w WHERE w.id = r.id)
    LOOP
        rescued := pgrondo._rescue_from(gone.id, gone.jobs, gone.id::text);
        IF rescued > 0 THEN
            RETURN rescued;
        END IF;
    END LOOP;
    RETURN 0;
END $$;

CREATE OR REPLACE FUNCTION pgrondo.rescue(worker uuid DEFAULT NULL) RETURNS int
LANGUAGE plpgsql AS $$
DECLARE
    at CONSTANT timestamptz := clock_timestamp();
    me pgrondo.worker;
    since timestamptz;
    rescued int;
BEGIN
    PERFORM pgrondo._require_read_committed('rescue');
    SELECT * INTO me FROM pgrondo.worker w WHERE w.id = rescue.worker;
    -- A caller that has itself been silent cannot tell a dead worker from an outage.
    IF at > pgrondo._overdue_at(me.beat_at, me.lease) THEN
        RETURN 0;
    END IF;
    since := pgrondo._reachable_since(me.reconnected_at);

    rescued := pgrondo._rescue_from_dead_workers(since);
    IF rescued = 0 THEN
        -- Leases that their worker does not list. A claim may cross a beat, so only a beat that
        -- comes a whole lease period after the claim counts.
        rescued := pgrondo._rescue_tickets(ARRAY(
            SELECT r.ctid FROM pgrondo.running r JOIN pgrondo.worker w ON w.id = r.worker
            WHERE w.beat_at > r.started_at + w.lease AND r.lease <> ALL (w.leases)
            LIMIT pgrondo._tickets_in_a_rescue() FOR UPDATE OF r SKIP LOCKED
        ), '{"outcome": "released"}');
    END IF;
    IF rescued = 0 THEN
        -- Jobs far past their timeout. Each has one lease period to start, and one to be reported.
        rescued := pgrondo._rescue_tickets(ARRAY(
            SELECT r.ctid FROM pgrondo.running r JOIN pgrondo.worker w ON w.id = r.worker
            WHERE r.traits ? 'timeout' AND at > w.lease + greatest(
                since,
                r.started_at + w.lease
                    + make_interval(secs => (r.traits -> 'timeout')::float8) + w.grace)
            LIMIT pgrondo._tickets_in_a_rescue() FOR UPDATE OF r SKIP LOCKED
        ), '{"outcome": "failed", "error": "timed out, and its worker did not stop it"}');
    END IF;
    RETURN rescued;
END $$;
