-- Moving jobs to another queue.

-- A name with a space at its end looks like another, so its jobs would be stranded unseen. It is
-- taken only if a worker or a setting has that very name. The bytes are those of UTF-8.
CREATE OR REPLACE FUNCTION pgrondo._check_target(target text) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    space CONSTANT text := '(20|09|0a|0d|c2a0|e2808[0-9a-f]|e38080|efbbbf)';
BEGIN
    PERFORM pgrondo._check_name(target, 'queue to move to');
    IF encode(convert_to(target, 'UTF8'), 'hex') ~ format('^%s|%1$s$', space)
       AND NOT EXISTS (SELECT FROM pgrondo.worker WHERE target = ANY (queues))
       AND NOT EXISTS (SELECT FROM pgrondo.queue WHERE name = target) THEN
        PERFORM pgrondo._refuse(
            format('the queue to move to, %s, begins or ends with a space, and no worker serves it',
                   to_jsonb(target)),
            'Take the space out.');
    END IF;
END $$;

-- Moves the rows and the counts of one ticket's jobs.
CREATE OR REPLACE FUNCTION pgrondo._move_records(t pgrondo.ticket, target text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    ids CONSTANT bigint[] := ARRAY(SELECT id FROM pgrondo._ids(t.block, t.mask));
    counted CONSTANT int := (
        SELECT count(*) FROM unnest(ids) id, pgrondo.upkeep WHERE id <= counted_through);
    dead CONSTANT int := (t.place = 'dead')::int;
BEGIN
    EXECUTE format('UPDATE pgrondo.job_%s SET queue = $1 WHERE id = ANY ($2)', t.segment)
    USING target, ids;
    UPDATE pgrondo.summary SET queues = queues || target
    WHERE chunk = pgrondo._chunk_of(ids[1]) AND target <> ALL (queues);
    INSERT INTO pgrondo.tally_delta (queue, enqueued, dead)
    VALUES (t.queue, -counted, -dead), (target, counted, dead);
END $$;

-- Each job is routed anew, so it depends on no recheck in its old queue. A unique job stays where
-- it is: its key is scoped to its queue.
CREATE OR REPLACE FUNCTION pgrondo._move(ids bigint[], target text) RETURNS int
LANGUAGE plpgsql AS $$
DECLARE
    wanted CONSTANT jsonb := pgrondo._mask_index(ids);
    t pgrondo.ticket;
    keyed pgrondo.ticket[] := '{}';
    moved pgrondo.ticket[] := '{}';
    changed int := 0;
BEGIN
    PERFORM pgrondo._lock_upkeep('move');
    FOREACH t IN ARRAY pgrondo._lock_tickets(ids, '{ready, timer, blocked, dead}') LOOP
        CONTINUE WHEN t.queue = target OR t.traits ? 'unique';
        IF t.place = 'dead' THEN
            UPDATE pgrondo.dead SET queue = target WHERE ctid = t.address;
        ELSE
            t := pgrondo._remove(t, pgrondo._mask_in(wanted, t.block));
        END IF;
        PERFORM pgrondo._move_records(t, target);
        changed := changed + pgrondo._count(t.mask);
        CONTINUE WHEN t.place = 'dead';
        IF t.traits ? 'key' THEN
            keyed := keyed || t;
        END IF;
        t.queue := target;
        moved := moved || t;
    END LOOP;
    PERFORM pgrondo._tell_keys(keyed, 'out'), pgrondo._route(pgrondo._drop_cancelled(moved));
    RETURN changed;
END $$;
