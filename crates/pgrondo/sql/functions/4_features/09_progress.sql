-- Progress: what a running job says of itself.

-- What a report leaves out stays as it was.
CREATE OR REPLACE FUNCTION pgrondo._store_progress(job bigint, report jsonb) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    longest_message CONSTANT int := 4096;
    share numeric;
BEGIN
    IF jsonb_typeof(report -> 'fraction') = 'number' THEN
        -- The rounding keeps a tiny number from being too small for float8.
        share := round(least(greatest((report -> 'fraction')::numeric, 0), 1), 15);
    END IF;
    INSERT INTO pgrondo.progress AS old (id, fraction, message, checkpoint)
    VALUES (job, share, left(report ->> 'message', longest_message), report -> 'checkpoint')
    ON CONFLICT (id) DO UPDATE SET fraction = coalesce(excluded.fraction, old.fraction),
                                   message = coalesce(excluded.message, old.message),
                                   checkpoint = coalesce(excluded.checkpoint, old.checkpoint);
END $$;

CREATE OR REPLACE FUNCTION pgrondo.save_progress(lease bigint, id bigint, progress jsonb)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pgrondo._check_keys(coalesce(progress, 'null'), '{fraction, message, checkpoint}',
                                'progress field');
    IF progress -> 'fraction' <> 'null' AND progress -> 'fraction' NOT BETWEEN '0' AND '1' THEN
        PERFORM pgrondo._refuse(format('fraction must be a number from 0 to 1, not %s',
                                       pgrondo._shown(progress -> 'fraction')));
    END IF;
    PERFORM pgrondo._check_size(progress -> 'checkpoint', 'a checkpoint'),
            pgrondo._require_lease(lease, id);
    PERFORM pgrondo._store_progress(id, progress);
END $$;

-- Progress from a heartbeat, which must never wait or fail. Whoever else writes a job's progress
-- holds its ticket, so a report for a ticket that is locked is skipped. Returns the job's id then.
CREATE OR REPLACE FUNCTION pgrondo._offer_progress(report jsonb) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    job CONSTANT bigint := substring(report ->> 'id' FROM '^[0-9]{1,18}$');
    t CONSTANT pgrondo.ticket := (pgrondo._try_lock_tickets(ARRAY[job], '{running}'))[1];
BEGIN
    IF t.lease::text = report ->> 'lease' THEN
        PERFORM pgrondo._store_progress(job, report - 'checkpoint');
    END IF;
    RETURN CASE WHEN t.lease IS NULL THEN job END;
END $$;
