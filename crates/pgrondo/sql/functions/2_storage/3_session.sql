-- What a session remembers of each queue between calls.
--
-- It lives in custom settings, so it rolls back with its transaction and dies with its session.
-- Nothing stored depends on it. A setting can never be removed, and before PostgreSQL 16 each one
-- slows every later transaction down, so queues share 256 of them, with a line for each.

-- The OID tells apart two installations, and one that was dropped from its successor.
CREATE OR REPLACE FUNCTION pgrondo._session_setting(topic text) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT 'pgrondo_state.' || topic || '_' || 'pgrondo.ready'::regclass::oid::text
$$;

CREATE OR REPLACE FUNCTION pgrondo._queue_setting(topic text, queue text) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT pgrondo._session_setting(topic) || '_' || (hashtext(queue COLLATE "C") & 255)::text
$$;

CREATE OR REPLACE FUNCTION pgrondo._line_start(queue text) RETURNS text LANGUAGE sql STABLE AS $$
    SELECT E'\n' || encode(convert_to(queue, 'UTF8'), 'hex') || '='
$$;

CREATE OR REPLACE FUNCTION pgrondo._after(lines text, line_start text) RETURNS text
LANGUAGE sql IMMUTABLE AS $$
    SELECT split_part(split_part(lines COLLATE "C", line_start, 2), E'\n', 1)
$$;

CREATE OR REPLACE FUNCTION pgrondo._recall(topic text, queue text) RETURNS text LANGUAGE sql AS $$
    SELECT nullif(pgrondo._after(current_setting(pgrondo._queue_setting(topic, queue), true),
                                 pgrondo._line_start(queue)), '')
$$;

-- A setting that has outgrown some hundred queues starts afresh, so that old names do not pile up.
CREATE OR REPLACE FUNCTION pgrondo._memorize(topic text, queue text, value text) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    setting CONSTANT text := pgrondo._queue_setting(topic, queue);
    line_start CONSTANT text := pgrondo._line_start(queue);
    lines CONSTANT text COLLATE "C" := current_setting(setting, true);
BEGIN
    RETURN set_config(setting, line_start || value || CASE
        WHEN octet_length(lines) < 128 * 1024
            THEN replace(lines, line_start || pgrondo._after(lines, line_start), '')
        ELSE '' END, false);
END $$;

-- What a transaction sees after it has removed tickets is not yet a fact: PREPARE TRANSACTION would
-- keep the setting, and ROLLBACK PREPARED would bring the tickets back. So from then on, it moves
-- no bookmark of that queue.
CREATE OR REPLACE FUNCTION pgrondo._freeze_bookmarks(queue text) RETURNS text LANGUAGE sql AS $$
    SELECT set_config(pgrondo._queue_setting('frozen', queue), 'on', true)
$$;

CREATE OR REPLACE FUNCTION pgrondo._are_bookmarks_frozen(queue text) RETURNS boolean
LANGUAGE sql AS $$
    SELECT coalesce(current_setting(pgrondo._queue_setting('frozen', queue), true), '') = 'on'
$$;

-- frozen says whether the bookmarks are frozen now, before the caller removes anything.
CREATE OR REPLACE FUNCTION pgrondo._open_bookmarks(
    queue text, OUT ready pgrondo.bookmark, OUT timers pgrondo.timer_bookmark, OUT frozen boolean
) LANGUAGE plpgsql AS $$
DECLARE
    both_of_them CONSTANT text := pgrondo._recall('bookmarks', queue);
BEGIN
    ready := split_part(both_of_them, '|', 1)::pgrondo.bookmark;
    timers := split_part(both_of_them, '|', 2)::pgrondo.timer_bookmark;
    frozen := pgrondo._are_bookmarks_frozen(queue);
END $$;

-- Bookmarks are found before their pass removes anything, so they are facts unless they were
-- frozen when it opened them.
CREATE OR REPLACE FUNCTION pgrondo._close_bookmarks(
    queue text, ready pgrondo.bookmark, timers pgrondo.timer_bookmark, frozen boolean,
    removed boolean
) RETURNS boolean LANGUAGE plpgsql SET DateStyle = 'ISO' AS $$
DECLARE
    stored text;
BEGIN
    IF NOT frozen THEN
        stored := pgrondo._memorize('bookmarks', queue, ready::text || '|' || timers::text);
    END IF;
    IF removed THEN
        stored := pgrondo._freeze_bookmarks(queue);
    END IF;
    RETURN NOT frozen;
END $$;
