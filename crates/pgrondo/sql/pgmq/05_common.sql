-- What the other files share.

CREATE OR REPLACE VIEW pgmq.meta AS
SELECT queue_name, is_partitioned, is_unlogged, created_at FROM pgmq._queue;

CREATE OR REPLACE VIEW pgmq.notify_insert_throttle AS
SELECT q.queue_name, t.throttle_interval_ms, t.last_notified_at
FROM pgmq._throttle t JOIN pgmq._queue q USING (name);

-- Installs a function that only passes its arguments on: pgmq has many overloads.
CREATE OR REPLACE PROCEDURE pgmq._forward(signature text, result text, call text)
LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE format(
        'CREATE OR REPLACE FUNCTION pgmq.%s RETURNS %s LANGUAGE plpgsql'
        ' AS $body$ BEGIN %s %s; END $body$',
        signature, result,
        CASE WHEN result = 'void' THEN 'PERFORM'
             WHEN result ~ '^(SETOF|TABLE)' THEN 'RETURN QUERY SELECT * FROM'
             ELSE 'RETURN' END,
        call);
END $$;
