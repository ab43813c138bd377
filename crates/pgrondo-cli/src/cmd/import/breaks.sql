-- What an import of pgmq would break: the object, what would happen to it, and whether that opens
-- data. It runs before pgrondo is installed, and reads only the catalog and pgmq.meta.
WITH queue_table AS (
    SELECT DISTINCT c.oid, c.relname, prefix, c.relkind, c.relrowsecurity
    FROM pgmq.meta, unnest('{q_, a_}'::text[]) prefix, pg_class c
    WHERE c.oid = to_regclass('pgmq.' || quote_ident(prefix || lower(queue_name)))
), its_table AS (
    SELECT oid FROM queue_table
    UNION SELECT relid FROM queue_table, pg_partition_tree(oid)
    UNION SELECT oid FROM pg_class
    WHERE relnamespace = 'pgmq'::regnamespace
      AND relname IN ('meta', 'notify_insert_throttle', 'topic_bindings')
), resident AS (
    SELECT classid, objid, CASE classid
        WHEN 'pg_class'::regclass THEN objid IN (TABLE its_table) OR EXISTS (
            SELECT FROM pg_depend column_of
            WHERE (column_of.classid, column_of.objid) = (d.classid, d.objid)
              AND column_of.refclassid = d.classid AND column_of.deptype IN ('a', 'i'))
        WHEN 'pg_type'::regclass THEN (SELECT typname FROM pg_type WHERE oid = objid)
            IN ('message_record', 'queue_record', 'metrics_result')
        WHEN 'pg_proc'::regclass THEN (SELECT proname FROM pg_proc WHERE oid = objid) = ANY ('{
            _belongs_to_pgmq, _create_fifo_index_if_not_exists, _ensure_pg_partman_installed,
            _extension_exists, _get_partition_col, _get_pg_partman_major_version,
            _get_pg_partman_schema, _send_batch, _validate_batch_params, acquire_queue_lock,
            archive, bind_topic, convert_archive_partitioned, create, create_fifo_index,
            create_fifo_indexes_all, create_non_partitioned, create_partitioned, create_unlogged,
            delete, detach_archive, disable_notify_insert, drop_queue, enable_notify_insert,
            format_table_name, list_notify_insert_throttles, list_queues, list_topic_bindings,
            metrics, metrics_all, notify_queue_listeners, pop, purge_queue, read, read_grouped,
            read_grouped_head, read_grouped_head_with_poll, read_grouped_rr,
            read_grouped_rr_with_poll, read_grouped_with_poll, read_with_poll, send, send_batch,
            send_batch_topic, send_topic, set_vt, test_routing, unbind_topic, update_notify_insert,
            validate_queue_name, validate_routing_key, validate_topic_pattern}')
        WHEN 'pg_extension'::regclass THEN
            (SELECT extname FROM pg_extension WHERE oid = objid) = 'pgmq'
        ELSE classid = 'pg_default_acl'::regclass END AS is_pgmq_s
    FROM pg_depend d WHERE refclassid = 'pg_namespace'::regclass AND refobjid = 'pgmq'::regnamespace
), in_schema AS (
    SELECT classid, objid FROM resident
    UNION SELECT 'pg_class'::regclass, oid FROM pg_class WHERE relnamespace = 'pgmq'::regnamespace
    UNION SELECT 'pg_type'::regclass, oid FROM pg_type WHERE typnamespace = 'pgmq'::regnamespace
), dependent AS (
    -- A part of a relation, such as a view's rule or a column's default, is where that relation is.
    SELECT DISTINCT d.classid, d.objid, d.objsubid, CASE d.classid
        WHEN 'pg_rewrite'::regclass THEN (SELECT ev_class FROM pg_rewrite WHERE oid = d.objid)
        WHEN 'pg_trigger'::regclass THEN (SELECT tgrelid FROM pg_trigger WHERE oid = d.objid)
        WHEN 'pg_attrdef'::regclass THEN (SELECT adrelid FROM pg_attrdef WHERE oid = d.objid)
        WHEN 'pg_policy'::regclass THEN (SELECT polrelid FROM pg_policy WHERE oid = d.objid)
        WHEN 'pg_constraint'::regclass THEN (SELECT conrelid FROM pg_constraint WHERE oid = d.objid)
        END AS part_of
    FROM pg_depend d JOIN in_schema s ON (s.classid, s.objid) = (d.refclassid, d.refobjid)
    WHERE (d.deptype = 'n' OR d.classid = 'pg_publication_rel'::regclass)
      AND (d.classid, d.objid) NOT IN (TABLE in_schema)
), shape (relation, columns) AS (
    SELECT oid, CASE prefix
        WHEN 'q_' THEN '{msg_id, read_ct, enqueued_at, last_read_at, vt, message, headers}'
        ELSE '{msg_id, read_ct, enqueued_at, last_read_at, archived_at, vt, message, headers}'
        END::name[] FROM queue_table
    UNION ALL VALUES
        (to_regclass('pgmq.message_record')::oid,
         '{msg_id, read_ct, enqueued_at, last_read_at, vt, message, headers}'::name[]),
        (to_regclass('pgmq.queue_record'), '{queue_name, is_partitioned, is_unlogged, created_at}'),
        (to_regclass('pgmq.meta'), '{queue_name, is_partitioned, is_unlogged, created_at}'),
        (to_regclass('pgmq.metrics_result'),
         '{queue_name, queue_length, newest_msg_age_sec, oldest_msg_age_sec, total_messages,
           scrape_time, queue_visible_length, default_partition_length}')
), queue_column AS (
    SELECT attrelid, attnum, attname, attnotnull FROM shape JOIN pg_attribute ON attrelid = relation
    WHERE relation IN (SELECT oid FROM queue_table) AND attname = ANY (columns)
), gone (pattern) AS (
    -- What the text of a function may use, and a view cannot give. The group is what is shown.
    VALUES ('(pgmq[.]_[a-z_]+|_msg_id_seq)'),
           ('[[:<:]]((?:truncate|lock|copy|alter table|create[a-z ]* index [a-z_ ]*on)'
            '[a-z ]* pgmq[.]"?q_)'),
           ('insert into pgmq[.]"?q_[^;]* (on conflict)'),
           ('((?:insert into|update|delete from) pgmq[.](?:meta|notify_insert_throttle))[[:>:]]')
    UNION ALL
    SELECT '(merge into pgmq[.]"?q_)' WHERE current_setting('server_version_num')::int < 170000
), found (classid, objid, objsubid, problem, opens_data) AS (
    SELECT 'pg_class'::regclass::oid, c.oid, 0,
           'its row-level security would be gone, so a right on it would reach every row', true
    FROM its_table JOIN pg_class c USING (oid) WHERE c.relrowsecurity
    UNION ALL
    SELECT tableoid, oid, 0, 'it would stop firing', false FROM pg_trigger
    WHERE tgrelid IN (TABLE its_table) AND NOT tgisinternal AND tgparentid = 0
      AND tgfoid IS DISTINCT FROM to_regprocedure('pgmq.notify_queue_listeners()')
    UNION ALL
    SELECT tableoid, oid, 0, 'it would stop applying', false FROM pg_rewrite
    WHERE ev_class IN (TABLE its_table)
    UNION ALL
    SELECT tableoid, oid, 0, 'it would no longer be enforced', false FROM pg_constraint
    WHERE conrelid IN (SELECT oid FROM queue_table) AND contype IN ('c', 'f', 'x')
    UNION ALL
    SELECT 'pg_class'::regclass, indexrelid, 0, 'it would no longer keep duplicates out', false
    FROM pg_index
    WHERE indrelid IN (SELECT oid FROM queue_table) AND indisunique AND NOT indisprimary
    UNION ALL
    SELECT c.tableoid, c.oid, 0, 'it would be gone, so queries that use it would read every row',
           false
    FROM pg_index JOIN pg_class c ON c.oid = indexrelid
    WHERE indrelid IN (SELECT oid FROM queue_table) AND NOT indisunique
      AND c.relname !~ '_(vt|fifo|part)_idx$|^archived_at_idx_'
    UNION ALL
    SELECT 'pg_class'::regclass, attrelid, attnum, 'it would lose its default', false
    FROM queue_column JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
    WHERE attname <> 'msg_id' AND (attname, pg_get_expr(adbin, adrelid))
          NOT IN (('read_ct', '0'), ('enqueued_at', 'now()'), ('archived_at', 'now()'))
    UNION ALL
    SELECT 'pg_class'::regclass, attrelid, attnum, 'it would take nulls', false
    FROM queue_column WHERE attnotnull AND attname IN ('last_read_at', 'message', 'headers')
    UNION ALL
    SELECT 'pg_class'::regclass, oid, 0,
           'it would not be partitioned, and nothing would expire by its retention_interval', false
    FROM queue_table WHERE relkind = 'p'
    UNION ALL
    SELECT classid, objid, 0, 'it would be left behind in the old schema', false
    FROM resident WHERE NOT is_pgmq_s
    UNION ALL
    SELECT coalesce(c.tableoid, d.classid), coalesce(c.oid, d.objid), d.objsubid,
           CASE WHEN c.oid IS NOT NULL
                THEN 'it would freeze, since it would still read the old schema'
                ELSE 'it would stay bound to the old schema, and be dropped with it' END, false
    FROM dependent d
    LEFT JOIN pg_class c ON d.classid = 'pg_rewrite'::regclass AND c.oid = d.part_of
                        AND c.relkind IN ('v', 'm')
    WHERE NOT EXISTS (SELECT FROM pg_class
                      WHERE oid = d.part_of AND relnamespace = 'pgmq'::regnamespace)
    UNION ALL
    SELECT p.tableoid, oid, 0, 'it seems to use what would be gone: ' || used[1], false
    FROM pg_proc p, gone,
         regexp_match(regexp_replace(prosrc, '[[:space:]]+', ' ', 'g'), pattern, 'i') used
    WHERE pronamespace <> 'pgmq'::regnamespace AND prosrc ~* 'pgmq[.]' AND used IS NOT NULL
    UNION ALL
    SELECT p.tableoid, p.oid, 0, 'it runs as its owner, and would need the rights of its caller',
           false
    FROM resident r JOIN pg_proc p ON (p.tableoid, p.oid) = (r.classid, r.objid)
    WHERE r.is_pgmq_s AND p.prosecdef
    UNION ALL
    SELECT 'pg_proc'::regclass, min(oid), 0,
           'it would gain overloads, so a call that casts no argument would be ambiguous', false
    FROM pg_proc WHERE pronamespace = 'pgmq'::regnamespace AND proname = 'set_vt'
    HAVING count(*) = 1
    UNION ALL
    SELECT tableoid, oid, 0, 'they would not apply, since the importing role would own new queues',
           false
    FROM pg_default_acl
    WHERE defaclnamespace = 'pgmq'::regnamespace AND defaclobjtype = 'r'
      AND defaclrole <> quote_ident(current_user)::regrole
      AND EXISTS (SELECT FROM aclexplode(defaclacl) WHERE grantee <> 'pg_monitor'::regrole)
    UNION ALL
    SELECT 'pg_class'::regclass, relation, attnum, 'it would not be copied', false
    FROM shape JOIN pg_attribute ON attrelid = relation
    WHERE attnum > 0 AND NOT attisdropped AND attname <> ALL (columns)
    UNION ALL
    SELECT 'pg_class'::regclass, relation, 0,
           format('its columns would shift under clients that read by position: (%s) becomes (%s)',
                  array_to_string(old, ', '), array_to_string(columns, ', ')), false
    FROM shape, LATERAL (
        SELECT array_agg(attname ORDER BY attnum) AS old FROM pg_attribute
        WHERE attrelid = relation AND attname = ANY (columns)) kept
    WHERE old <> columns[:cardinality(old)]
    UNION ALL
    SELECT c.tableoid, c.oid, attnum,
           'if it holds ids of waiting messages: reads and q_<name> would show those under new ids',
           false
    FROM pg_class c JOIN pg_attribute ON attrelid = c.oid
    WHERE $1 AND c.relkind IN ('r', 'p') AND NOT c.relispartition
      AND c.relnamespace <> 'pgmq'::regnamespace AND atttypid = 'bigint'::regtype
      AND attname ~ '^(pgmq_)?(msg|message)_id$'
      AND NOT EXISTS (SELECT FROM pg_constraint
                      WHERE conrelid = c.oid AND contype = 'f' AND attnum = ANY (conkey))
)
SELECT DISTINCT pg_describe_object(classid, objid, objsubid) AS object, problem, opens_data
FROM found ORDER BY opens_data DESC, object, problem
