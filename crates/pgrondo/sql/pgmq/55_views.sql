-- The views q_<name>, which clients read and write as they would pgmq's tables.

-- Every message of every queue. It is one join, which the planner can enter from either side: from
-- the job, for a statement that names ids, and otherwise from the tickets.
-- The block is compared with ANY, which rules out a hash of all tickets, and twice, or without
-- statistics one block would be taken for a two-hundredth of the table. The queue is hidden from
-- the statistics on both sides, so that the estimates shrink alike and stay too low for JIT.
--
-- A view calls functions as its reader, who may call none of our helpers, and a branch with a WHERE
-- could not be joined by index. A message that a worker is running is hidden until further notice.
CREATE OR REPLACE VIEW pgrondo._pgmq_messages AS
SELECT j.id AS msg_id, t.read_ct, j.enqueued_at,
       (t.traits ->> 'read_at')::timestamptz AS last_read_at, t.vt,
       CASE WHEN j.options -> 'no_message' IS NULL THEN j.args END AS message,
       coalesce(j.options -> 'meta', j.options -> 'headers') AS headers,
       t.queue || '' AS queue, j.queue || '' AS job_queue,
       t.block = j.id >> 6 AND (t.mask >> (j.id & 63)::int) & 1 = 1 AS is_joined
FROM (
    SELECT block * 64 AS anchor, block, mask, queue, attempt AS read_ct, ready_at AS vt, traits
    FROM pgrondo.ready
    UNION ALL
    SELECT block * 64, block, mask, queue, attempt + 1, 'infinity', traits FROM pgrondo.running
    UNION ALL
    SELECT id, id >> 6, 1::bigint << (id & 63)::int, queue, attempt, due, traits FROM pgrondo.timer
) t JOIN pgrondo._all_jobs j
    ON t.block = ANY (ARRAY[j.id >> 6]) AND t.block = ANY (ARRAY[j.id / 64])
   AND (t.mask >> (j.id & 63)::int) & 1 = 1 AND t.anchor = ANY (ARRAY[j.id, j.id & ~63])
   AND j.id = ANY (CASE bit_count(t.mask::bit(64))
       WHEN 1 THEN ARRAY[t.block * 64 + 64 - position(B'1' IN t.mask::bit(64))]
       ELSE ARRAY(SELECT generate_series(t.block * 64, t.block * 64 + 63)) END);

CREATE OR REPLACE FUNCTION pgmq._refuse_column(column_name text, verb text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    RAISE generated_always USING MESSAGE = format('cannot %s column "%s"', verb, column_name);
END $$;

CREATE OR REPLACE FUNCTION pgmq._read_trait(read_at timestamptz) RETURNS jsonb
LANGUAGE sql STABLE AS $$
    SELECT jsonb_strip_nulls(jsonb_build_object('read_at', read_at))
$$;

CREATE OR REPLACE FUNCTION pgmq._insert_row(q text, m pgmq.message_record)
RETURNS pgmq.message_record LANGUAGE plpgsql AS $$
DECLARE
    throttle CONSTANT pgmq._throttle := pgmq._open_for_sending(q, m.vt);
    segment CONSTANT smallint := pgrondo._open_segment();
BEGIN
    IF m.msg_id IS NOT NULL THEN
        PERFORM pgmq._refuse_column('msg_id', 'insert a value into');
    END IF;
    PERFORM pgrondo._check_size(m.message, 'a message');
    m.read_ct := coalesce(m.read_ct, 0);
    m.enqueued_at := coalesce(m.enqueued_at, now());
    m.vt := pgmq._bounded(m.vt);
    m.msg_id := pgrondo._insert_job(
        segment, m.enqueued_at, queue => q, kind => q, args => coalesce(m.message, 'null'),
        options => pgmq._options(m.message, m.headers));
    PERFORM pgrondo._place(ARRAY[pgrondo._ticket(
        block => pgrondo._block_of(m.msg_id), mask => pgrondo._bit(m.msg_id), queue => q,
        priority => pgrondo._priority('{}'), segment => segment, attempt => m.read_ct,
        traits => pgmq._traits(m.message) || pgmq._read_trait(m.last_read_at), ready_at => m.vt)]);
    IF throttle.throttle_interval_ms IS NOT NULL THEN
        PERFORM pgmq._notify(throttle);
    END IF;
    RETURN m;
END $$;

-- The caller has taken the job off its ticket, so a carry cannot move the row meanwhile.
CALL pgrondo._define($define$
CREATE OR REPLACE FUNCTION pgmq._rewrite_message(segment smallint, m pgmq.message_record)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pgrondo._check_size(m.message, 'a message');
    IN SEGMENT segment:
        UPDATE pgrondo.job_N
        SET args = coalesce(m.message, 'null'),
            options = pgrondo._with(options - '{meta, headers, no_message}'::text[],
                                    pgmq._options(m.message, m.headers))
        WHERE id = m.msg_id;
    END IN SEGMENT;
END $$
$define$);

-- A view's rows cannot be locked, so the message may have changed since the statement saw it as
-- old. Only the columns that the statement changed are written.
CREATE OR REPLACE FUNCTION pgmq._update_row(
    q text, old pgmq.message_record, new pgmq.message_record
) RETURNS pgmq.message_record LANGUAGE plpgsql AS $$
DECLARE
    t pgrondo.ticket;
    m pgmq.message_record;
BEGIN
    IF new.msg_id IS DISTINCT FROM old.msg_id THEN
        PERFORM pgmq._refuse_column('msg_id', 'update');
    ELSIF new.enqueued_at IS DISTINCT FROM old.enqueued_at THEN
        PERFORM pgmq._refuse_column('enqueued_at', 'update');
    ELSIF new.read_ct IS NULL OR new.vt IS NULL THEN
        PERFORM pgmq._refuse_null(CASE WHEN new.vt IS NULL THEN 'vt' ELSE 'read_ct' END, 'q_' || q);
    END IF;
    t := (pgmq._grab(q, ARRAY[old.msg_id], '{ready, timer}'))[1];
    IF t.block IS NULL THEN
        RETURN NULL;
    ELSIF new.read_ct > old.read_ct AND (t.attempt, t.ready_at) <> (old.read_ct, old.vt) THEN
        -- This is a client's own read, and another reader has come first.
        PERFORM pgmq._hide(q, ARRAY[t], t.ready_at, is_read => false);
        RETURN NULL;
    END IF;

    m := pgmq._records(ARRAY[t]);
    IF new.message::text IS DISTINCT FROM old.message::text THEN
        m.message := new.message;
        t.traits := pgrondo._with(t.traits - 'bytes', pgmq._traits(m.message));
    END IF;
    IF new.headers::text IS DISTINCT FROM old.headers::text THEN
        m.headers := new.headers;
    END IF;
    IF (new.message::text, new.headers::text) IS DISTINCT FROM
       (old.message::text, old.headers::text) THEN
        PERFORM pgmq._rewrite_message(t.segment, m);
    END IF;
    IF new.last_read_at IS DISTINCT FROM old.last_read_at THEN
        t.traits := pgrondo._with(t.traits - 'read_at', pgmq._read_trait(new.last_read_at));
    END IF;
    IF new.read_ct <> old.read_ct THEN
        t.attempt := new.read_ct;
    END IF;
    RETURN pgmq._records(pgmq._hide(
        q, ARRAY[t], CASE WHEN new.vt <> old.vt THEN new.vt ELSE t.ready_at END, is_read => false));
END $$;

-- PostgreSQL has checked the writer's rights on the view.
CREATE OR REPLACE FUNCTION pgmq._write_through() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    q CONSTANT text := substr(TG_TABLE_NAME, 3) COLLATE "default";
    m pgmq.message_record;
BEGIN
    -- Whoever may execute this can put it on a view of their own.
    IF TG_RELID IS DISTINCT FROM pgmq._relation('q_' || (pgmq._find(q)).name) THEN
        RAISE insufficient_privilege USING MESSAGE = 'this trigger serves only the views of queues';
    ELSIF TG_OP = 'DELETE' THEN
        RETURN CASE WHEN pgmq._delete(q, OLD.msg_id) THEN OLD END;
    ELSIF TG_OP = 'INSERT' THEN
        m := pgmq._insert_row(q, ROW(NEW.*)::pgmq.message_record);
    ELSE
        m := pgmq._update_row(q, ROW(OLD.*)::pgmq.message_record, ROW(NEW.*)::pgmq.message_record);
    END IF;
    RETURN CASE WHEN m.msg_id IS NOT NULL THEN m END;
END $$;

-- The planner may test a reader's conditions before the view's own, and an error in one would show
-- the job of another queue. A security barrier would prevent that, but also a join by id. So each
-- column but the id is null until its row has proved to be of this queue.
CREATE OR REPLACE FUNCTION pgmq._install_view(verb text, q text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE format(
        '%s VIEW pgmq.%I AS SELECT msg_id, %s FROM pgrondo._pgmq_messages'
        ' WHERE queue = %4$L AND job_queue = %4$L',
        verb, 'q_' || q,
        (SELECT string_agg(format('CASE WHEN queue = %L AND is_joined THEN %2$s END AS %2$s', q, c),
                           ', ')
         FROM unnest('{read_ct, enqueued_at, last_read_at, vt, message, headers}'::text[]) c),
        q);
    EXECUTE format('CREATE TRIGGER write_through INSTEAD OF INSERT OR UPDATE OR DELETE ON pgmq.%I'
                   ' FOR EACH ROW EXECUTE FUNCTION pgmq._write_through()', 'q_' || q);
END $$;

-- The views of version 1 could only be read, and had no triggers.
DO $$ BEGIN
    PERFORM pgmq._install_view('CREATE OR REPLACE', name) FROM pgmq._queue
    WHERE NOT pgmq._has_trigger(name, 'write_through');
    PERFORM pgmq._show_trigger(name) FROM pgmq._throttle;
END $$;
