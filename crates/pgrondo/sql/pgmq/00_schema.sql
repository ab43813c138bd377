-- pgmq's API on the engine. docs/reference/pgmq.md lists every difference.
--
-- A message is a job, alone on its ticket, whose queue and kind are the pgmq queue's name in lower
-- case. A read moves it to timer, with its read count as the attempt. The texts of errors are
-- pgmq's, since clients match on them.

DO $$ BEGIN
    IF to_regclass('pgmq._queue') IS NOT NULL THEN
        IF to_regprocedure('pgrondo._ring_pgmq_bells()') IS NULL THEN
            RAISE duplicate_schema USING
                MESSAGE = 'the schema pgmq belongs to an installation in another schema',
                HINT = 'Pass that schema with --schema.';
        END IF;
    ELSIF to_regclass('pgmq.meta') IS NOT NULL THEN
        RAISE duplicate_schema USING
            MESSAGE = 'pgmq itself is installed in this database, so nothing was changed',
            HINT = 'Run `pgrondo import pgmq` to move its queues over; '
                   'add --dry-run to see them first.';
    ELSIF to_regnamespace('pgmq') IS NULL THEN
        CREATE SCHEMA pgmq;
    END IF;

    IF to_regclass('pgmq._version') IS NULL THEN
        CREATE TABLE pgmq._version (version int PRIMARY KEY);
        -- Version 1 did not record itself.
        INSERT INTO pgmq._version SELECT 1 WHERE to_regclass('pgmq._queue') IS NOT NULL;
    END IF;
END $$;

-- Applies a change to this schema's storage, once. The engine's migrations cannot, since this
-- schema may be installed at any later time, or never.
CREATE OR REPLACE PROCEDURE pgmq._migrate(number int, statements text) LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO pgmq._version VALUES (number) ON CONFLICT DO NOTHING;
    IF FOUND THEN
        EXECUTE statements;
    END IF;
END $$;
