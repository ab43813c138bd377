-- Progress: what a running job says of itself.

CREATE OR REPLACE FUNCTION pgrondo._store_progress(job bigint, report jsonb) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO pgrondo.progress AS old
    VALUES (job, CASE WHEN jsonb_typeof(report -> 'fraction') = 'number' THEN round(least(greatest((report -> 'fraction')::numeric, 0), 1), 15) END,
            left(report ->> 'message', 4096), report -> 'checkpoint')
    ON CONFLICT (id) DO UPDATE SET fraction = coalesce(excluded.fraction, old.fraction), message = coalesce(excluded.message, old.message),
        checkpoint = coalesce(excluded.checkpoint, old.checkpoint);
END $$;

CREATE OR REPLACE FUNCTION pgrondo.save_progress(lease bigint, id bigint, progress jsonb) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pgrondo._check_keys(coalesce(progress, 'null'), '{fraction, message, checkpoint}', 'progress field');
    IF progress -> 'fraction' <> 'null' AND progress -> 'fraction' NOT BETWEEN '0' AND '1' THEN
        PERFORM pgrondo._refuse(format('fraction must be a number from 0 to 1, not %s', pgrondo._shown(progress -> 'fraction')));
    END IF;
    PERFORM pgrondo._check_size(progress -> 'checkpoint', 'a checkpoint'), pgrondo._require_lease(lease, id);
    PERFORM pgrondo._store_progress(id, progress);
END $$;

-- Progress from a heartbeat, which must never wait or fail: whoever else writes it holds the job's ticket.
CREATE OR REPLACE FUNCTION pgrondo._report_progress(report jsonb) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    job CONSTANT bigint := substring(report ->> 'id' FROM '^[0-9]{1,18}$');
BEGIN
    IF (pgrondo._try_lock_tickets(ARRAY[job], '{running}'))[1].lease::text = report ->> 'lease' THEN
        PERFORM pgrondo._store_progress(job, report - 'checkpoint');
    END IF;
END $$;
