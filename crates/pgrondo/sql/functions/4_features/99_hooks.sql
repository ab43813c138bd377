-- The hooks: the only way from the engine to the features.

-- Gives new jobs, which agree in their batch, parents and notify, their first tickets.
CREATE OR REPLACE FUNCTION pgrondo._admit(tickets pgrondo.ticket[], options jsonb) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    ring CONSTANT boolean := coalesce((options -> 'notify')::boolean, true);
BEGIN
    IF options ? 'batch' THEN
        PERFORM pgrondo._join_batch((options -> 'batch')::bigint, tickets);
    END IF;
    IF options ? 'after' THEN
        PERFORM pgrondo._wait_for_parents(tickets, pgrondo._id_list(options -> 'after', 'after'), ring);
    ELSE
        PERFORM pgrondo._place(tickets, ring);
    END IF;
END $$;

-- What ending a job means for the features that it uses. A plain job never comes here unless it dies.
CREATE OR REPLACE FUNCTION pgrondo._after_ending(tickets pgrondo.ticket[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    held pgrondo.ticket;
    keyed pgrondo.ticket[] := '{}';
    members pgrondo.ticket[] := '{}';
    parents pgrondo.ticket[] := '{}';
BEGIN
    FOREACH held IN ARRAY tickets LOOP
        IF held.outcome = 'dead' THEN
            INSERT INTO pgrondo.dead
            SELECT j.id, clock_timestamp(), held.attempt, held.priority, held.segment, held.queue, j.kind,
                   pgrondo._cause(held.error), held.error, nullif(held.traits - 'crashes', '{}')
            FROM pgrondo._job_rows(held.segment, ARRAY(SELECT id FROM pgrondo._ids(held.block, held.mask))) j;
        END IF;
        IF held.traits ? 'unique' AND held.outcome <> 'discarded' THEN
            INSERT INTO pgrondo.unique_end
            VALUES (pgrondo._first_id(held.block, held.mask),
                    clock_timestamp() + make_interval(secs => coalesce((held.traits -> 'unique_for')::float8, 0)),
                    decode(held.traits ->> 'unique', 'hex'))
            ON CONFLICT DO NOTHING;
        END IF;
        IF held.traits ? 'key' AND held.outcome <> 'discarded' THEN
            keyed := keyed || held;
        END IF;
        IF held.traits ? 'batch' THEN
            members := members || held;
        END IF;
        IF held.traits ? 'watched' THEN
            parents := parents || held;
        END IF;
    END LOOP;
    IF cardinality(keyed) > 0 THEN
        PERFORM pgrondo._tell_keys(keyed, 'out');
    END IF;
    IF cardinality(members) > 0 THEN
        PERFORM pgrondo._tell_batches(members, 1);
    END IF;
    IF cardinality(parents) > 0 THEN
        PERFORM pgrondo._tell_children(parents);
    END IF;
END $$;

CREATE OR REPLACE FUNCTION pgrondo._recheck_waiters(q text, notes jsonb[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    note jsonb;
    batches bigint[] := '{}';
    batch bigint;
BEGIN
    FOREACH note IN ARRAY notes LOOP
        IF note ? 'batch' THEN
            batch := (note -> 'batch')::bigint;
            batches := array_remove(batches, batch) || batch;
        ELSIF note ? 'children' THEN
            PERFORM pgrondo._recheck_children(q, note);
        ELSIF note ? 'signal' THEN
            PERFORM pgrondo._recheck_signal(q, (note -> 'signal')::bigint);
        ELSIF note ? 'all_keys' THEN
            PERFORM pgrondo._recheck_all_keys(q);
        END IF;
    END LOOP;
    FOREACH batch IN ARRAY batches LOOP
        IF NOT pgrondo._recheck_batch(batch) THEN
            PERFORM pgrondo._recheck(q, jsonb_build_object('batch', batch, 'again', true), 5, false);
        END IF;
    END LOOP;
END $$;
