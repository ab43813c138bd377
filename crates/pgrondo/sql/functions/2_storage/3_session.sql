-- What a session remembers between calls.

-- The OID tells apart two installations, and one that was dropped from its successor.
CREATE OR REPLACE FUNCTION pgrondo._setting_prefix(queue text) RETURNS text LANGUAGE sql STABLE AS $$
    SELECT 'pgrondo_state.q' || encode(oidsend('pgrondo.ready'::regclass) || convert_to(queue, 'UTF8'), 'hex')
$$;

-- What a transaction sees after it has removed tickets is not yet a fact: PREPARE TRANSACTION would keep
-- the setting, and ROLLBACK PREPARED would bring the tickets back. So from then on it moves no bookmark.
CREATE OR REPLACE FUNCTION pgrondo._freeze_bookmarks(queue text) RETURNS text LANGUAGE sql AS $$
    SELECT set_config(pgrondo._setting_prefix(queue) || '_frozen', 'on', true)
$$;

CREATE OR REPLACE FUNCTION pgrondo._is_frozen(prefix text) RETURNS boolean LANGUAGE sql AS $$
    SELECT coalesce(current_setting(prefix || '_frozen', true), '') = 'on'
$$;
