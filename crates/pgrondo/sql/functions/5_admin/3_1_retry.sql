-- An operator's retry, replay and discard.

-- When the nth job starts, counted from 0, if starts are gap seconds apart.
CREATE OR REPLACE FUNCTION pgrondo._paced(first_at timestamptz, gap float8, nth bigint)
RETURNS timestamptz LANGUAGE sql STABLE AS $$
    SELECT first_at + make_interval(secs => gap * nth)
$$;

-- Tickets for those of these jobs that have ended and are not dead. The caller holds the upkeep
-- lock.
CREATE OR REPLACE FUNCTION pgrondo._tickets_of_ended(ids bigint[]) RETURNS pgrondo.ticket[]
LANGUAGE plpgsql AS $$
DECLARE
    ended record;
    t pgrondo.ticket;
    tickets pgrondo.ticket[] := '{}';
BEGIN
    FOR ended IN
        SELECT j.*, s AS segment, a.attempt, a.outcome
        FROM pgrondo._readable_segments() s, pgrondo._job_rows(s, ids) j,
             pgrondo._attempt_rows(s, ARRAY[pgrondo._block_of(j.id)]) a
        WHERE a.final AND a.outcome <> 'dead' AND pgrondo._has(a.mask, j.id) ORDER BY j.id
    LOOP
        t := pgrondo._new_ticket(
            pgrondo._block_of(ended.id), pgrondo._bit(ended.id), queue => ended.queue,
            segment => ended.segment, options => ended.options, at => clock_timestamp(),
            bytes => pgrondo._bytes(ended.args));
        t.attempt := ended.attempt;
        t.outcome := ended.outcome;
        IF ended.options ? 'unique_key' THEN
            t.traits := pgrondo._with(t.traits, pgrondo._unique_trait(
                ended.queue, ended.kind, ended.options ->> 'unique_key'));
        END IF;
        tickets := tickets || t;
    END LOOP;
    -- Upkeep may have counted these as expired, in a walk that has not ended.
    UPDATE pgrondo.segment_walk w SET staying = staying + 1
    WHERE w.segment = ANY (pgrondo._segments_of(tickets));
    RETURN tickets;
END $$;

-- Gives an ended job's ticket back what the job was enqueued to wait for. Whether that has come is
-- left to a recheck, since the same transaction may go on to retry its parents or its batch.
CREATE OR REPLACE FUNCTION pgrondo._with_its_waits(t pgrondo.ticket) RETURNS pgrondo.ticket
LANGUAGE plpgsql AS $$
DECLARE
    job CONSTANT bigint := pgrondo._first_id(t.block, t.mask);
    awaited CONSTANT bigint := pgrondo._renew_awaited_batch(job);
BEGIN
    IF awaited IS NOT NULL THEN
        t.why := 'batch';
        t.traits := pgrondo._with(t.traits, jsonb_build_object('awaits', awaited));
    ELSIF EXISTS (SELECT FROM pgrondo.edge WHERE id = job) THEN
        t.why := 'parents';
    END IF;
    IF EXISTS (SELECT FROM pgrondo.job_call WHERE id = job) THEN
        t.traits := pgrondo._with(t.traits, '{"calling": true}');
    END IF;
    RETURN t;
END $$;

-- Gives ended jobs a fresh set of attempts, starting at first_at and spaced by gap seconds. They
-- are watched, in case a child came while they had no ticket to mark.
CREATE OR REPLACE FUNCTION pgrondo._revive(
    tickets pgrondo.ticket[], first_at timestamptz, gap float8
) RETURNS int LANGUAGE plpgsql AS $$
DECLARE
    t pgrondo.ticket;
    revived pgrondo.ticket[] := '{}';
    keys_taken bytea[] := '{}';
BEGIN
    FOREACH t IN ARRAY tickets LOOP
        IF t.traits ? 'unique' THEN
            -- One that this call has revived has no ticket yet to show that it holds the key.
            CONTINUE WHEN pgrondo._digest_in(t.traits) = ANY (keys_taken);
            keys_taken := keys_taken || pgrondo._digest_in(t.traits);
            CONTINUE WHEN NOT pgrondo._retake_unique(pgrondo._first_id(t.block, t.mask),
                                                     pgrondo._digest_in(t.traits));
        END IF;
        IF t.place = 'dead' THEN
            t := pgrondo._remove(t, t.mask);
            t.outcome := 'dead';
        END IF;
        PERFORM pgrondo._reopen(t);
        t.traits := pgrondo._with(t.traits - 'expires_at' - 'erased',
                                  jsonb_build_object('spent', t.attempt, 'watched', true));
        t.ready_at := greatest(pgrondo._paced(first_at, gap, cardinality(revived)),
                               clock_timestamp());
        revived := revived || pgrondo._with_its_waits(t);
    END LOOP;
    IF cardinality(revived) > 0 THEN
        INSERT INTO pgrondo.tally_delta (queue, completed, cancelled, dead)
        SELECT queue, -count(*) FILTER (WHERE outcome = 'completed'),
               -count(*) FILTER (WHERE outcome = 'cancelled'),
               -count(*) FILTER (WHERE outcome IN ('dead', 'discarded'))
        FROM unnest(revived) GROUP BY queue;
        PERFORM pgrondo._reopen_batches(revived), pgrondo._tell_children(revived),
                pgrondo._route(revived);
    END IF;
    RETURN cardinality(revived);
END $$;

CREATE OR REPLACE FUNCTION pgrondo._replay(ids bigint[], first_at timestamptz, gap float8)
RETURNS int LANGUAGE sql AS $$
    SELECT pgrondo._revive(pgrondo._lock_tickets(ids, '{dead}'), first_at, gap)
$$;

-- Ends the wait of jobs that wait only for their time.
CREATE OR REPLACE FUNCTION pgrondo._hasten(ids bigint[], first_at timestamptz, gap float8)
RETURNS int LANGUAGE plpgsql AS $$
DECLARE
    t pgrondo.ticket;
    hastened pgrondo.ticket[] := '{}';
BEGIN
    FOREACH t IN ARRAY pgrondo._lock_tickets(ids, '{timer}') LOOP
        CONTINUE WHEN t.why = 'signal';
        t.ready_at := greatest(pgrondo._paced(first_at, gap, cardinality(hastened)),
                               clock_timestamp());
        hastened := hastened || pgrondo._remove(t, t.mask);
    END LOOP;
    PERFORM pgrondo._route(hastened);
    RETURN cardinality(hastened);
END $$;

CREATE OR REPLACE FUNCTION pgrondo._retry(
    ids bigint[], ended_too boolean, first_at timestamptz, gap float8
) RETURNS int LANGUAGE plpgsql AS $$
DECLARE
    changed int;
BEGIN
    IF ended_too THEN
        PERFORM pgrondo._lock_upkeep('retry');
    END IF;
    changed := pgrondo._hasten(ids, first_at, gap);
    changed := changed + pgrondo._replay(ids, pgrondo._paced(first_at, gap, changed), gap);
    IF ended_too THEN
        changed := changed + pgrondo._revive(pgrondo._tickets_of_ended(ids),
                                             pgrondo._paced(first_at, gap, changed), gap);
    END IF;
    RETURN changed;
END $$;

CREATE OR REPLACE FUNCTION pgrondo.retry(id bigint) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    RETURN pgrondo._retry(ARRAY[id], ended_too => NOT EXISTS (SELECT FROM pgrondo._ticket_of(id)),
                          first_at => clock_timestamp(), gap => 0) > 0;
END $$;

-- A discarded job becomes history like any other, and the retention counts from now.
CREATE OR REPLACE FUNCTION pgrondo._discard(dead pgrondo.ticket[]) RETURNS int
LANGUAGE plpgsql AS $$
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
