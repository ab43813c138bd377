-- The installation's settings, and what operators see of the ring.

CREATE OR REPLACE VIEW pgrondo.config AS
SELECT name, value FROM pgrondo.setting
WHERE CASE name WHEN 'held_until' THEN value::timestamptz > now() ELSE true END
UNION ALL
SELECT 'notify', 'on' WHERE NOT EXISTS (SELECT FROM pgrondo.setting WHERE name = 'notify');

-- Waits for a step in progress, so that nothing is removed under the old setting once this has
-- committed. What a walk has counted under the old setting is void.
CREATE OR REPLACE FUNCTION pgrondo._store_setting(of_name text, new_value text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_advisory_xact_lock('pgrondo.upkeep'::regclass::int, 0);
    INSERT INTO pgrondo.setting VALUES (of_name, new_value)
    ON CONFLICT (name) DO UPDATE SET value = excluded.value;
    UPDATE pgrondo.segment SET next_try_at = '-infinity' WHERE state IN ('sealed', 'retired');
    DELETE FROM pgrondo.segment_walk;
END $$;

CREATE OR REPLACE FUNCTION pgrondo.configure(name text, value text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    old CONSTANT interval := pgrondo._period('retention');
BEGIN
    PERFORM pgrondo._check_choice(
        name, '{retention, dead_retention, reclaim, snapshot_grace, notify}', 'setting');
    IF name = 'reclaim' THEN
        PERFORM pgrondo._check_choice(value, '{truncate, delete}', 'way to reclaim');
    ELSIF name = 'notify' THEN
        PERFORM pgrondo._check_choice(value, '{on, off}', 'value of notify');
        -- Workers that sleep must come and hear of it, and so must the timed routines.
        PERFORM pgrondo._ring_every_bell(), pgrondo._announce('{"schedules": true}');
    ELSIF (name, value) IS DISTINCT FROM ('dead_retention', 'forever') THEN
        IF pgrondo._seconds(coalesce(to_jsonb(value), 'null'), name) < 1 AND name = 'retention' THEN
            PERFORM pgrondo._refuse('retention must be at least 1s');
        END IF;
    END IF;
    PERFORM pgrondo._store_setting(name, value);
    IF pgrondo._period('retention') > old THEN
        UPDATE pgrondo.segment SET state = 'sealed', retired_at = NULL, carry_from = NULL
        WHERE state = 'retired';
    END IF;
END $$;

CREATE OR REPLACE FUNCTION pgrondo.hold_upkeep(duration text DEFAULT NULL) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    seconds CONSTANT float8 := pgrondo._seconds(to_jsonb(duration), 'the hold');
    until CONSTANT timestamptz :=
        coalesce(clock_timestamp() + make_interval(secs => seconds), 'infinity');
BEGIN
    PERFORM pgrondo._store_setting('held_until', pgrondo._utc_json(until) #>> '{}');
END $$;

CREATE OR REPLACE FUNCTION pgrondo.release_upkeep() RETURNS void LANGUAGE sql AS $$
    DELETE FROM pgrondo.setting WHERE name = 'held_until'
$$;

-- The sizes come from the files, and asking for one takes a lock, so a retired segment's size is
-- the one that it had when it retired.
CREATE OR REPLACE FUNCTION pgrondo._segment_bytes(n smallint) RETURNS bigint LANGUAGE sql AS $$
    SELECT pg_total_relation_size(('pgrondo.job_' || n)::regclass)
         + pg_total_relation_size(('pgrondo.attempt_' || n)::regclass)
$$;

-- The rollback gives up the locks on the segments.
CREATE OR REPLACE FUNCTION pgrondo._segment_extents()
RETURNS TABLE (segment smallint, bytes bigint, first_id bigint, last_id bigint)
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN QUERY SELECT s, pgrondo._segment_bytes(s), r.first_id, r.last_id
    FROM pgrondo._readable_segments() s, pgrondo._id_range(s) r;
    RAISE SQLSTATE 'PR000';
EXCEPTION WHEN SQLSTATE 'PR000' THEN
    RETURN;
END $$;

CREATE OR REPLACE VIEW pgrondo.segments AS
SELECT s.segment::int, s.state, coalesce(e.bytes, s.bytes) AS bytes,
       coalesce(e.first_id, s.first_id) AS first_id, coalesce(e.last_id, s.last_id) AS last_id,
       s.opened_at, s.sealed_at, s.retired_at, s.pruned, s.blocked, s.revived, s.last_outcome,
       s.last_attempt_at, s.blocker_pid, s.blocker_application, s.blocker_query, s.blocker_since
FROM pgrondo.segment s LEFT JOIN pgrondo._segment_extents() e ON e.segment = s.segment;

CREATE OR REPLACE FUNCTION pgrondo.repair_sequences(dry_run boolean DEFAULT false)
RETURNS TABLE (sequence text, was bigint, now bigint) LANGUAGE plpgsql AS $$
BEGIN
    FOR sequence, was, now IN
        SELECT 'job_id', coalesce(pg_sequence_last_value('pgrondo.job_id'), 0), greatest(
            (SELECT max(r.last_id) FROM pgrondo._readable_segments() s, pgrondo._id_range(s) r),
            (SELECT max(id) FROM pgrondo.batch),
            (SELECT next_through FROM pgrondo.upkeep))
        UNION ALL
        SELECT 'note_id', coalesce(pg_sequence_last_value('pgrondo.note_id'), 0), greatest(
            (SELECT max(first_id) FROM pgrondo.ready WHERE mask = 0),
            (SELECT -min(timer) FROM pgrondo.key_bucket))
    LOOP
        -- The sequence is read again, since the first reading may have come before the newest ids
        -- were drawn.
        CONTINUE WHEN now IS NULL
            OR coalesce(pg_sequence_last_value(('pgrondo.' || sequence)::regclass), 0) >= now;
        IF NOT dry_run THEN
            PERFORM setval(('pgrondo.' || sequence)::regclass, now);
        END IF;
        RETURN NEXT;
    END LOOP;
END $$;
