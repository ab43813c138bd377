-- Prepares the installation on one node of a Citus cluster. The setting pgrondo_citus.grants holds
-- the coordinator's roles and their accesses.

-- Citus prepares a transaction that writes to two nodes, and one that has notified cannot be.
SELECT pgrondo.configure('notify', 'off');

-- Each node has its own range of ids. An id that is used on the wrong node, as in a cancel on the
-- coordinator, is then unknown there, and is not taken for another job.
SELECT setval('pgrondo.job_id', range_start)
FROM (SELECT groupid * 1000000000000 AS range_start FROM pg_catalog.pg_dist_local_group) node
WHERE coalesce(pg_sequence_last_value('pgrondo.job_id'), 0) < range_start;

SELECT pgrondo.grant_access(role, access)
FROM json_to_recordset(current_setting('pgrondo_citus.grants')::json) held (role name, access text);
