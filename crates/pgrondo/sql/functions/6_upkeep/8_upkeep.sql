-- Upkeep: one bounded step per transaction, under a lock that is only ever tried.

-- Does the first thing that is due, and returns whether there was one. The tally and the ring come
-- first, but once they have had many steps in a row, they take turns with the chores.
CREATE OR REPLACE FUNCTION pgrondo._upkeep() RETURNS boolean
LANGUAGE plpgsql SET lock_timeout = '500ms' AS $$
DECLARE
    most_in_a_row CONSTANT int := 16;
    setting CONSTANT text := pgrondo._session_setting('storage_steps');
    in_a_row CONSTANT int := coalesce(nullif(current_setting(setting, true), '')::int, 0);
    retention interval;
BEGIN
    -- At any other level the check under a prune's lock would use an older snapshot, and so miss
    -- live jobs.
    PERFORM pgrondo._require_read_committed('upkeep');
    IF NOT pgrondo._try_lock_upkeep() THEN
        RETURN false;
    END IF;
    retention := pgrondo._period('retention');
    IF in_a_row >= most_in_a_row THEN
        PERFORM set_config(setting, (most_in_a_row - 1)::text, false);
        IF pgrondo._do_chores(retention) THEN
            RETURN true;
        END IF;
    END IF;
    IF pgrondo._seal(retention) OR pgrondo._fold_tally(eager => false)
       OR pgrondo._recycle(retention) THEN
        PERFORM set_config(setting, least(in_a_row + 1, most_in_a_row)::text, false);
        RETURN true;
    END IF;
    PERFORM set_config(setting, '0', false);
    RETURN pgrondo._do_chores(retention);
END $$;

CREATE OR REPLACE FUNCTION pgrondo.upkeep_step() RETURNS float8 LANGUAGE plpgsql AS $$
BEGIN
    IF pgrondo._upkeep() THEN
        RETURN 0;
    END IF;
    -- It comes back every second while jobs come and go, and otherwise every five.
    RETURN greatest(0.1, least(
        date_part('epoch', pgrondo._period('retention')) / 16,
        (SELECT CASE WHEN folded_at > clock_timestamp() - interval '5 seconds' THEN 1 ELSE 5 END
         FROM pgrondo.upkeep),
        (SELECT date_part('epoch', min(next_try_at) - clock_timestamp()) FROM pgrondo.segment
         WHERE next_try_at > clock_timestamp())));
-- Somebody holds a row that the step wanted. It rolls back, and nothing reaches the server's log.
EXCEPTION WHEN lock_not_available THEN
    RETURN 1;
END $$;

-- Makes due at once what upkeep otherwise paces.
CREATE OR REPLACE FUNCTION pgrondo._hurry_upkeep() RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pgrondo._require_read_committed('upkeep');
    IF pgrondo._try_lock_upkeep() THEN
        PERFORM pgrondo._fold_tally(eager => true);
    END IF;
    PERFORM set_config(pgrondo._session_setting('sweep'), '', false);
    RETURN true;
END $$;

-- A procedure that commits can neither run as its owner nor pin its settings, so it only calls
-- functions that do. It chooses its own isolation, whatever the session's default. Each phase has a
-- bound of its own, so that schedules that are always due cannot keep it from the rest.
CREATE OR REPLACE PROCEDURE pgrondo.maintain() LANGUAGE plpgsql AS $$
DECLARE
    phase text;
BEGIN
    FOREACH phase IN ARRAY ARRAY['rescue', 'schedules', 'hurry', 'upkeep'] LOOP
        FOR step IN 1..CASE phase WHEN 'schedules' THEN 10000 ELSE 100000 END LOOP
            COMMIT;
            SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
            EXIT WHEN CASE phase
                WHEN 'rescue' THEN pgrondo.rescue() = 0
                WHEN 'schedules' THEN coalesce(pgrondo.fire_schedules() > 0, true)
                WHEN 'hurry' THEN pgrondo._hurry_upkeep()
                ELSE pgrondo.upkeep_step() > 0 END;
        END LOOP;
    END LOOP;
END $$;

-- For doctor: whether jobs have ended, and upkeep has either never run or not for an hour since.
CREATE OR REPLACE FUNCTION pgrondo._lacks_upkeep() RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT EXISTS (SELECT FROM pgrondo.tally_delta, pgrondo.upkeep
                   WHERE folded_at = '-infinity' OR at < now() - interval '1 hour')
$$;
