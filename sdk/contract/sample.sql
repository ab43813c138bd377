-- Gives every query in records.json some rows. Nothing in them changes while a test reads them.
-- In a fresh installation the batch is number 1 and the parent number 2, as options.json expects.
CREATE TABLE sample (parent bigint, child bigint, batch bigint);

DO $$
DECLARE
    worker CONSTANT uuid := gen_random_uuid();
    batch CONSTANT bigint := pgrondo.create_batch('{"name": "import"}');
    parent CONSTANT bigint := pgrondo.enqueue('send', '{"to": "Ada"}', 'mail',
        jsonb_build_object('batch', batch, 'max_attempts', 3, 'meta', '{"a_b": 1}'::jsonb));
    child CONSTANT bigint := pgrondo.enqueue('report', jsonb_build_object('large', repeat('x', 70000)),
        'reports', jsonb_build_object('after', ARRAY[parent], 'key', 'tenant'));
BEGIN
    INSERT INTO sample VALUES (parent, child, batch);
    PERFORM pgrondo.heartbeat(worker, '{}', '{"lease": "1h", "queues": ["mail"], "host": "web-1"}');
    PERFORM pgrondo.claim('mail', worker, 7);
    PERFORM pgrondo.save_step(7, parent, 'render', '"<p>"');
    PERFORM pgrondo.save_progress(7, parent, '{"fraction": 0.5, "message": "half", "checkpoint": 9}');
    PERFORM pgrondo.finish('{7}', ARRAY[parent],
        ARRAY['{"outcome": "failed", "error": "refused", "fatal": true}'::jsonb]);

    PERFORM pgrondo.set_rate_limit('shared', '5/s', 10);
    PERFORM pgrondo.configure_queue('mail', '{"rate_limits": ["shared"], "low_priority_share": 0.25}');
    PERFORM pgrondo.pause('mail', 'deploy', 'Bo');
    PERFORM pgrondo.set_schedule('nightly', '@daily', 'report');
    PERFORM pgrondo.subscribe('receipt', 'order.*', 'send', 'mail', '{"max_attempts": 3}');
    UPDATE pgrondo.schedule SET error = 'it could not enqueue';
    INSERT INTO pgrondo.tally_minute VALUES (date_trunc('minute', now()), 'mail', 1, 2, 3, 4, 5, 6, 7, 0.5, 9);
END $$;
