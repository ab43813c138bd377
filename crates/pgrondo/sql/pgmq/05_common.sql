-- What the other files share.

CREATE OR REPLACE VIEW pgmq.meta AS
SELECT queue_name, is_partitioned, is_unlogged, created_at FROM pgmq._queue;

-- This tells the engine that these queues are not stranded for lack of a worker.
CREATE OR REPLACE VIEW pgrondo._interface_queues AS SELECT name FROM pgmq._queue;

CREATE OR REPLACE VIEW pgmq.notify_insert_throttle AS
SELECT q.queue_name, t.throttle_interval_ms, t.last_notified_at
FROM pgmq._throttle t JOIN pgmq._queue q USING (name);

-- Installs one of pgmq's functions, as two. The public one runs as its caller, and so can tell who
-- that is, even inside an application's SECURITY DEFINER function. It hands the name to a twin that
-- runs as the owner, which anyone may call and which therefore checks the caller's rights itself.
--
-- call gives the result, or with one_row the only row of a set. needs and queues are for _admit.
CREATE OR REPLACE PROCEDURE pgmq._expose(
    signature text, result text, call text, needs text[] DEFAULT '{}',
    queues text DEFAULT 'ARRAY[queue_name]', one_row boolean DEFAULT false
) LANGUAGE plpgsql AS $$
DECLARE
    name CONSTANT text := split_part(signature, '(', 1);
    parameters CONSTANT text :=
        regexp_replace(substring(signature FROM '[(](.*)[)]'), ' DEFAULT [^,]+', '', 'g');
    names CONSTANT text := regexp_replace(parameters, '([a-z_]+) [^,]+', E'\\1', 'g');
    types CONSTANT text := regexp_replace(parameters, '[a-z_]+ ([^,]+)', E'\\1', 'g');
    returns CONSTANT text := CASE WHEN result = 'void' THEN 'PERFORM'
                                  WHEN one_row THEN 'RETURN NEXT'
                                  WHEN result ~ '^(SETOF|TABLE)' THEN 'RETURN QUERY SELECT * FROM'
                                  ELSE 'RETURN' END;
BEGIN
    EXECUTE format($twin$
        CREATE OR REPLACE FUNCTION pgmq._as_owner_%s(%s) RETURNS %s LANGUAGE plpgsql AS $body$
        DECLARE
            admitted boolean;
        BEGIN
            IF (caller = current_user) IS NOT TRUE THEN
                admitted := pgmq._admit(caller, %L, %L, %s);
            END IF;
            %s %s;
        END $body$ $twin$,
        name, concat_ws(', ', 'caller pgmq._caller', nullif(parameters, '')),
        CASE WHEN one_row THEN replace(result, 'SETOF ', '') ELSE result END,
        format('pgmq.%s(%s)', name, types), needs,
        CASE WHEN needs::text ~ '[qa]_' THEN queues ELSE 'NULL' END,
        CASE WHEN one_row THEN 'RETURN' ELSE returns END, call);
    EXECUTE format(
        'CREATE OR REPLACE FUNCTION pgmq.%s RETURNS %s LANGUAGE plpgsql'
        ' AS $body$ BEGIN %s pgmq._as_owner_%s(%s); END $body$',
        signature, result, returns, name,
        concat_ws(', ', 'current_user::pgmq._caller', nullif(names, '')));
END $$;
