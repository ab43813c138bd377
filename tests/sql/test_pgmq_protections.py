"""Takes each of the guards of sql/pgmq out, and sees its test fail."""

import pytest
import test_pgmq as calls
import test_pgmq_rights as rights
import test_pgmq_tables as tables
from interleaving import patch
from mutation import assert_fails_rightly
from pgmq_setup import template  # noqa: F401

mq, role = calls.mq, rights.role
ORDER = calls.test_a_single_read_keeps_to_the_order_whatever_came_since_its_last_look

GUARDS = {
    "the mark stops at the horizon": (
        ORDER, "_look_by_mark", "least(seen.stamp, seen.horizon)", "pg_current_xact_id()"),
    "an earlier timer rewinds the mark": (
        ORDER, "_look_by_mark", "IF seen.is_rewound", "IF false"),
    "a frozen mark stays": (
        calls.test_single_reads_that_are_prepared_and_rolled_back_hide_nothing,
        "_read_first", "pgrondo._are_bookmarks_frozen(q)", "false"),
    "a client's own read is checked": (
        tables.test_two_clients_that_read_by_update_never_share_a_message,
        "_update_row", "new.read_ct > old.read_ct", "false"),
    "the trigger serves only our views": (
        rights.test_what_runs_as_the_owner_serves_only_a_caller_with_the_right,
        "_write_through", "IF TG_RELID", "IF false AND TG_RELID"),
    "the engine's names are refused": (
        rights.test_a_name_that_the_engine_knows_is_only_the_owner_s_to_take,
        "_create_for", "pgmq._refuse_engine_queue(q)", "1"),
}  # fmt: skip


@pytest.mark.parametrize("guard", GUARDS)
def test_a_test_fails_without_the_guard(request, db, guard):
    test, function, old, new = GUARDS[guard]
    patch(db, f"pgmq.{function}", lambda text: text.replace(old, new))
    assert_fails_rightly(request, test, {})
