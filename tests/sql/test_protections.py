"""Takes each protection out of the installed SQL, and sees the test for it fail.

When the SQL changes so that a text below is gone, this fails too: update the entry.
"""

import pytest
import test_back_off as back_off
import test_batches as batches
import test_bookmark as bookmark
import test_calls as calls
import test_calls_at_scale as calls_at_scale
import test_cancel as cancel
import test_changes as changes
import test_claim as claim
import test_costs as costs
import test_counted_changes as counted
import test_declarations as declarations
import test_dependencies as dependencies
import test_doorbell as doorbell
import test_everyday as everyday
import test_feed as feed
import test_finish as finish
import test_isolated_producers as isolated
import test_key_rates as key_rates
import test_keys as keys
import test_leases as leases
import test_limits as limits
import test_notify_off as notify_off
import test_on_dead as on_dead
import test_only_job as only_job
import test_restored_order as restored_order
import test_retention as retention
import test_schedules as schedules
import test_signals as signals
import test_step_attempts as step_attempts
import test_steps as steps
import test_timers as timers
import test_unique as unique
import test_upkeep as upkeep
import test_waiters_at_scale as at_scale
import test_waiting_again as again
from interleaving import patch
from mutation import assert_a_plain_job_runs, assert_fails_rightly
from psycopg import errors

# The fixtures that those tests define for themselves.
batch, listener, run, worker = batches.batch, doorbell.listener, steps.run, leases.worker
two_phase, writing = upkeep.two_phase, feed.writing

PROTECTIONS = {}


def guards(test, name, function, old, new="", **parameters):
    def remove(db):
        patch(db, function, lambda text: text.replace(old, new))

    PROTECTIONS[name] = remove, test, parameters


def guards_against(test, name, statement):
    PROTECTIONS[name] = lambda db: db.run(statement), test, {}


# fmt: off
# Tickets and leases.
guards(claim.test_keyed_and_unique_jobs_never_share_a_ticket,
       "only plain jobs share a ticket", "_needs_own_ticket", "key, unique, ")
guards(steps.test_a_job_must_leave_a_shared_ticket_before_its_handler_completes_it,
       "isolate splits the ticket", "isolate", "t.mask <> pgrondo._bit(id)", "false")
guards(finish.test_a_finish_skips_a_locked_ticket_and_lands_the_rest,
       "finish skips locks", "_take_finished", "SKIP LOCKED")
guards(finish.test_a_repeated_finish_and_a_wrong_lease_change_nothing,
       "finish checks the lease", "_take_finished", "r.lease = asked.lease AND")
guards(cancel.test_a_cancel_follows_a_job_into_running,
       "cancel looks again", "_still_live", "WHERE place <> 'dead'", "WHERE false", options={})
guards(cancel.test_cancels_of_different_jobs_on_shared_tickets_do_not_wait_for_each_other,
       "a cancel waits for no other", "_cancel", "NOT pgrondo._is_free(cancelling, 0)", "false",
       state="ready")
guards(cancel.test_a_job_whose_cancel_was_postponed_never_starts,
       "a claim looks for late cancels", "_take_allowed", "IF has_rechecks", "IF false",
       obstacle="the queue's lock")
guards(keys.test_a_strict_key_s_urgent_timer_does_not_pass_its_earlier_one,
       "strict keys are not read ahead", "_lock_urgent_timers", "default_limit) = 1", "0) = -1")
guards(keys.test_a_strict_key_waits_for_a_job_that_was_moved_away_and_back,
       "a job that is back stays parked", "_parked_after", "p) = q", "p) = ''")
guards_against(claim.test_no_index_holds_a_mask,
               "no index on mask", "CREATE INDEX ON pgrondo.ready (block, mask)")
guards_against(claim.test_every_table_can_be_published,
               "replica identities", "ALTER TABLE pgrondo.ready REPLICA IDENTITY DEFAULT")
guards(claim.test_plans_made_on_empty_tables_scan_no_ticket_table,
       "pinned plans", "claim", "enable_seqscan TO 'off'", "enable_seqscan TO 'on'")
guards(leases.test_a_claim_that_crossed_a_heartbeat_is_kept_until_a_later_one_leaves_it_out,
       "an unlisted lease needs a later beat", "rescue", "r.started_at + w.lease", "r.started_at")
guards(leases.test_after_an_outage_every_worker_gets_a_lease_period_to_report_in,
       "rescue waits after an outage", "rescue", "(me.reconnected_at)", "(NULL)")
guards(leases.test_rescue_goes_in_steps_and_blames_no_job_of_many,
       "the last of many is not alone", "_rescue_from_dead_workers", "gone.held_at_death, ")
guards(changes.test_jobs_that_died_in_one_rescue_can_be_replayed_at_once,
       "a dead job's row is its own", "_take_back", "outcome = 'dead'", "false")

# The bookmarks.
guards(bookmark.test_a_late_commit_is_not_stepped_over,
       "holes are probed", "_find_heads", "hole <= s.stamp", "false")
guards(bookmark.test_a_transaction_that_claims_does_not_step_over_its_own_later_jobs,
       "a tail stops at its own transaction", "_find_heads", ", pg_current_xact_id_if_assigned()")
guards(bookmark.test_a_late_commit_does_not_drag_the_bookmark_back,
       "a late commit has its own span", "_find_heads", "hole, 0, hole,", "hole, 0, s.last_stamp,")
guards(bookmark.test_an_open_producer_is_not_probed_until_it_ends,
       "open holes are left alone", "_find_heads", "AND pg_visible_in_snapshot(hole, now.snapshot)")
guards(bookmark.test_a_ticket_that_stays_locked_does_not_hold_the_bookmark_back,
       "a locked head has its own span", "_take", "IF NOT took_head", "IF false")
guards(claim.test_a_job_that_commits_during_a_claim_is_not_overtaken_by_a_later_one,
       "a claim keeps to one snapshot", "_take_each", "AND pgrondo._was_seen(r.stamp, seen)")
guards(bookmark.test_claims_that_are_prepared_and_rolled_back_hide_nothing,
       "a claim freezes the bookmark", "_are_bookmarks_frozen", "= 'on'", "= 'never'")
guards(bookmark.test_a_cancel_that_is_prepared_and_rolled_back_hides_nothing,
       "a cancel freezes the bookmark", "_freeze_bookmarks", "'on'", "''")
guards(timers.test_a_promotion_that_is_prepared_and_rolled_back_hides_nothing,
       "a promotion freezes the bookmark", "_close_bookmarks", "IF NOT frozen", "IF true")
guards(timers.test_a_timer_that_commits_after_its_time_was_passed_is_found,
       "timers in holes are found", "_rewind_timers", "stamp = hole", "false", hole=True)
guards(timers.test_an_empty_claim_says_how_long_to_sleep,
       "new timers are found", "_rewind_timers", "earliest <= bookmark.due", "false")
guards(timers.test_a_locked_timer_is_skipped_and_found_later,
       "skipped timers are kept", "_take_timers", " || bookmark.id")
guards(timers.test_promotion_reads_no_more_under_an_old_snapshot_behind_a_locked_timer,
       "a locked timer is passed", "_take_timers", "bookmark.id <> ALL (ids)", "false")
guards(timers.test_urgent_timers_start_before_a_backlog_of_earlier_ones,
       "a full pass reads ahead", "_take_timers", "cardinality(ids) = room AND", "false AND")
guards(everyday.test_a_claim_of_many_singles_leaves_those_that_commit_during_it,
       "singles keep to one snapshot", "_take_singles", "AND pgrondo._was_seen(r.stamp, seen)")

# The claim of an only job.
guards(only_job.test_a_mark_changes_no_order,
       "the job is the only one", "_claim_only_job", "HAVING count(*) = 1", first="job")
guards(only_job.test_a_mark_changes_no_order,
       "no timer is new", "_claim_only_job", "WHERE queue = q AND stamp >= horizon", "WHERE false",
       first="timer")
guards(only_job.test_a_mark_changes_no_order,
       "no known timer is due", "_claim_by_mark", "(wait <= 0) IS NOT TRUE", "true",
       first="known timer")
guards(only_job.test_a_mark_changes_no_order,
       "no hole left a job", "_left_nothing", "RETURN false", "RETURN true", first="late job")
guards(only_job.test_a_mark_passes_no_pause_or_limit,
       "the queue is not held", "_claim_only_job", "paused_at IS NOT NULL OR ",
       hold="pause('default')")
guards(only_job.test_a_claim_with_a_mark_that_is_prepared_and_rolled_back_hides_nothing,
       "a claim by mark freezes the bookmark", "_claim_by_mark", "pgrondo._freeze_bookmarks(q)",
       "''")

# The doorbell.
guards(doorbell.test_a_worker_may_not_sleep_while_a_silent_producer_is_in_flight,
       "a silent producer says so", "_ring", "pg_try_advisory_xact_lock_shared", "0 < num_nonnulls",
       end="COMMIT")
guards(doorbell.test_a_worker_that_falls_asleep_between_a_producer_s_two_tests_is_rung,
       "a producer tests twice", "_ring",
       "            IF pgrondo._is_free(", "IF 0 < num_nonnulls(")
guards(doorbell.test_queues_that_share_a_doorbell_share_its_channel,
       "the channel is the key's", "doorbell", "pgrondo._bell_key(queue)",
       "hashtext(queue) & 65535")
guards(notify_off.test_a_producer_does_not_take_another_s_probe_for_a_sleeper,
       "a failed probe is made again, exactly", "_ring", " OR NOT pgrondo._has_sleeper(key)", "",
       probe=notify_off.PROBES[0])
guards(doorbell.test_a_producer_can_be_prepared_while_a_worker_sleeps_and_wake_it_later,
       "notify false is silent", "_may_ring", "false}", "null}")
guards_against(doorbell.test_a_cancelled_probe_leaks_no_lock, "the probe is one expression", """
    CREATE OR REPLACE FUNCTION pgrondo._is_free(class regclass, key int) RETURNS boolean
    LANGUAGE plpgsql AS $$ BEGIN
        IF pg_try_advisory_lock(class::int, key) THEN
            RETURN (SELECT pg_advisory_unlock(class::int, key));
        END IF;
        RETURN false;
    END $$""")

# Unique jobs, keys and limits.
guards(unique.test_a_duplicate_holds_the_job_back_until_it_commits,
       "a duplicate pins the job", "_pin", "FOR KEY SHARE", options={})
guards(unique.test_a_second_producer_waits_to_see_if_the_first_commits,
       "an anchor keeps first users apart", "_holder_of_unique", "VALUES (of_digest)",
       "VALUES (uuid_send(gen_random_uuid()))", verb="COMMIT", used_before=False)
guards(unique.test_a_hot_key_reads_no_more_under_an_old_snapshot,
       "the newest version is read first", "_find_duplicate", "id DESC", "id")
guards(unique.test_a_producer_that_saw_a_job_dead_does_not_take_the_key_from_its_replay,
       "a key is deleted by address", "_find_duplicate", "ctid = last.address", "id = last.id")
guards(keys.test_a_job_whose_recheck_is_not_served_yet_is_not_overtaken,
       "a key starts what it was told of", "_was_seen", "(stamp, seen)",
       "(stamp, seen) IS NOT NULL")
guards(keys.test_a_job_that_is_moved_during_its_turn_does_not_start_from_its_old_queue,
       "a turn locks the row that it read", "_play_turns", "AND pgrondo._was_seen(stamp, seen)")
guards(keys.test_a_job_that_is_woken_just_as_it_parks_keeps_its_slot,
       "a holder does not start again", "_play_turn", "c.id = ANY (state.holders)", "false")
guards(keys.test_a_limit_that_is_raised_during_a_claim_leaves_no_key_idle,
       "settings are read under the lock", "_open_lanes", "IF keys_may_start THEN", "IF false THEN")
guards(unique.test_a_job_that_runs_and_comes_back_during_a_duplicate_does_not_swallow_it,
       "a pinned job is judged again", "_find_duplicate",
       "WHERE pgrondo._stands_in(place, attempt, traits, ready_at)", on_duplicate="keep")
guards(keys.test_jobs_that_come_back_read_none_of_their_key_s_dead_rows,
       "a job that comes back is listed", "_floors_after", "< 32", "< 0")
guards(limits.test_two_claims_at_once_do_not_spend_one_token,
       "a bucket has a lock", "_try_lock_bucket", "pg_try_advisory_xact_lock", "0 < num_nonnulls")
guards(limits.test_a_cap_counts_a_claim_that_was_under_way_when_it_was_set,
       "a new cap counts all of running", "_count_running", "b.counted_at IS NULL", "true")

# Waiters, and what they wait for.
guards(dependencies.test_a_child_that_commits_as_its_parent_ends_is_not_left_waiting,
       "a child leaves a recheck", "_wait_for_parents", "e (block, mask)))",
       "e (block, mask) WHERE false))",
       last_to_commit="child", watched=True, outcome="completed")
guards(dependencies.test_a_child_that_commits_as_its_parent_ends_is_not_left_waiting,
       "a locked parent is tried again", "_watch_parents", "missed IS NOT NULL", "false",
       last_to_commit="parent", watched=False, outcome="completed")
guards(dependencies.test_a_handler_whose_snapshot_lacks_a_marked_child_fails_to_complete,
       "each child marks anew", "_watch_parents", "pg_current_xact_id()::text", "true",
       watched=True)
guards(batches.test_a_batch_does_not_end_while_a_job_is_being_added,
       "a producer holds its batch", "_join_batch", "FOR KEY SHARE", verb="COMMIT")
guards(batches.test_a_batch_that_closes_as_its_last_job_ends_still_ends,
       "closing leaves a recheck", "close_batch", "'{default}')) q", "'{}')) q WHERE false",
       last_to_commit="closer", isolation="READ COMMITTED")
guards(dependencies.test_a_child_that_is_locked_when_its_parent_ends_is_released_later,
       "a locked child is tried again", "_lock_children", "'children', missed", "'children', NULL")
guards(again.test_a_child_waits_again_for_a_parent_that_its_walk_had_passed,
       "a retried parent tells its children", "_revive", "pgrondo._tell_children(revived),")
guards(again.test_a_retried_child_remembers_how_a_pruned_parent_ended,
       "an edge remembers", "_review_edges", "e.done | r.completed", "e.done",
       child_was="cancelled first", outcome="completed")
guards(again.test_a_moved_waiter_needs_no_claim_of_its_old_queue,
       "a move leaves rechecks", "_route", "AND recheck", "AND false",
       waits_for="batch", comes="before", served=False)
guards(again.test_a_retried_on_success_waits_for_members_retried_after_it,
       "a retried callback is patient", "_release_callbacks", "t.traits ? 'spent'", "false",
       how="cancel", served_between=True)
guards(again.test_a_member_that_is_retried_as_its_batch_settles_reopens_it,
       "a retry holds its batch", "_reopen_batches", "FOR KEY SHARE")
guards(isolated.test_a_member_that_commits_just_before_the_batch_is_locked_is_counted,
       "a batch is counted under its lock", "_end_batch", "counts.pending > 0", "false")
guards(batches.test_cancelling_a_batch_does_not_wait_for_a_member_s_handler,
       "cancel_batch waits for no ticket", "_try_cancel", "_try_lock_tickets", "_lock_tickets",
       verb="COMMIT")
guards(batches.test_cancelling_a_batch_does_not_wait_for_a_member_s_handler,
       "a locked member is cancelled later", "cancel_batch", "missed || ARRAY(", "ARRAY(",
       verb="ROLLBACK")
guards(batches.test_a_member_that_was_locked_at_the_cancel_is_not_cancelled_after_a_retry,
       "a late cancel spares a retry", "_recheck_cancels",
       "coalesce(t.traits -> 'spent', 'null') = e -> 1", "true")
guards(isolated.test_serializable_producers_with_nothing_in_common_all_commit,
       "serializable producers read quietly", "_is_serializable", "= 'serializable'", "= ''",
       use="after", sealed=False)
guards(at_scale.test_a_batch_whose_members_add_members_costs_no_more_as_it_grows,
       "a batch has a cursor", "_seek_live_member", "reached > began_at", "false",
       old_snapshot=False)
guards(steps.test_a_signal_that_commits_as_its_job_parks_wakes_it,
       "parking leaves a recheck", "_after_postponing", "t.why = 'signal'", "false",
       last_to_commit="worker")

# Upkeep and schedules.
guards(upkeep.test_a_cancel_runs_down_a_chain_without_a_pause_while_its_worker_is_full,
       "upkeep follows the rechecks that it makes", "_note_rechecked", "listed || queue", "listed",
       queues=("a", "b", "c"))
guards(upkeep.test_upkeep_leaves_a_chain_to_a_worker_that_serves_it_again,
       "upkeep gives way to a worker", "_tend_queue", "pgrondo._is_unserved(chore) AND")
guards(upkeep.test_upkeep_does_not_spin_on_a_recheck_that_meets_a_lock,
       "a recheck that was put back waits", "_tend_queue", "AND NOT traits ? 'again'")
guards(upkeep.test_a_long_carry_does_not_starve_the_chores,
       "the ring gives way to the chores", "_upkeep", "in_a_row >= most_in_a_row", "false")
guards(upkeep.test_the_unique_keys_that_upkeep_holds_are_few_and_it_commits_them_first,
       "a sweep commits by itself", "_do_chores", "AND following = '[]' AND NOT wrote")
guards(upkeep.test_history_goes_after_the_retention_however_many_jobs_stay_beside_it,
       "overdue history ends the wait", "_act_on_count", "walk.expired > 0", "false",
       history=2500, staying=17_000, how="scheduled")
guards(upkeep.test_a_job_that_runs_again_behind_a_walk_keeps_its_history,
       "a retry tells the walk", "_tickets_of_ended", "staying + 1", "staying")
guards(upkeep.test_short_prepared_transactions_that_always_overlap_stop_no_pruning,
       "prepared transactions are told apart", "_writing", "min(own.transactionid::text)", "NULL",
       carried=False)
guards(upkeep.test_nothing_expires_under_a_child_whose_transaction_is_prepared_after_upkeep_saw_it,
       "expiry waits for a new child", "_expiry_clock", "pgrondo._writing('pgrondo.edge')",
       "'{}'::text[]")
guards(retention.test_the_tally_counts_a_prepared_producer,
       "a writer is followed through its preparing", "_still_writing", "vanished <> ALL (present)",
       "false")
guards(restored_order.test_copied_jobs_are_claimed_before_a_new_one,
       "new tickets are sent back", "_send_back", "ready_at > newer_than", "false")
guards(schedules.test_catching_up_commits_in_bounded_parts_and_misses_no_instant,
       "a catch-up is bounded", "_fire_schedules", "/ cardinality(due.names)")
guards(schedules.test_a_punctual_schedule_does_not_wait_behind_late_ones,
       "punctual schedules go first", "_lock_due_schedules", "BETWEEN late_before AND moment",
       "<= moment", missed="once")

# Calls, signals and feeds.
guards(calls.test_whichever_commits_last_of_a_park_and_an_end_wakes_the_caller,
       "parking on a call leaves a recheck", "_after_postponing", "t.why = 'signal'", "false",
       last="caller")
guards(calls.test_whichever_commits_last_of_a_park_and_an_end_wakes_the_caller,
       "a called job tells its caller", "_end_calls", "traits ? 'caller'", "false", last="child")
guards(calls.test_a_caller_that_is_locked_when_its_job_ends_is_woken_later,
       "a locked caller is tried again", "_recheck_parked", "verdict := 'locked'", "CONTINUE")
guards(calls.test_a_unique_job_that_is_ending_as_it_is_called_wakes_its_second_caller,
       "a locked twin is tried again", "_review_calls", "verdict := 'locked'", "NULL")
guards(calls.test_a_unique_job_that_is_ending_as_it_is_called_wakes_its_second_caller,
       "another's job is adopted", "_seek_called_job", "= tells_caller", "IS NOT NULL")
guards(calls.test_a_call_that_needs_the_callers_strict_key_is_refused,
       "a call cannot wait for its own key", "_refuse_deadlock", "t.queue = w.queue", "false",
       strict_by="queue")
guards(calls.test_a_caller_that_is_retried_at_once_keeps_its_jobs_until_it_is_cancelled_again,
       "a retried caller keeps its jobs", "_cancel_orphans", "_ticket_of(caller)", "_ticket_of(0)")
guards(calls.test_called_jobs_last_while_their_caller_lives_and_their_answer_while_it_is_stored,
       "called jobs outlast the retention", "_ended_jobs", "pgrondo.call_edge", "pgrondo.edge")
guards(calls.test_a_segment_that_has_retired_comes_back_for_a_job_that_is_called_then,
       "a call is a use of a segment", "_is_in_use", "pgrondo.call_edge", "pgrondo.edge")
guards(calls_at_scale.test_a_gather_is_linear,
       "a caller keeps its place", "_seek_called_job", "reached < began_at", "false",
       order="last to first")
guards(signals.test_a_wait_takes_the_oldest_signal_keeps_that_answer_and_leaves_the_others,
       "signals that lost stay", "_take_first_signal", "\nEND ",
       "DELETE FROM pgrondo.sent_signal WHERE name = ANY (names); END ")
guards(step_attempts.test_a_rescue_counts_the_steps_of_each_job_on_a_shared_ticket,
       "a rescue judges each job", "_parts_to_judge", "pgrondo._fails_by_itself(t)", "false")
guards(feed.test_a_job_does_not_end_before_its_entries_are_visible,
       "a feed's writer holds the ticket", "append_feed", "FOR KEY SHARE SKIP LOCKED")
guards(feed.test_an_erase_waits_for_a_writer_that_has_not_seen_the_end,
       "an erase waits for writers", "append_feed", "IF FOUND", "IF false")
guards(feed.test_a_write_that_is_repeated_adds_nothing,
       "a feed knows a repeat", "_write_feed", "g.nth <= last.nth", "false")
guards(calls.test_a_caller_gets_the_endings_of_its_jobs_in_order_and_starts_them_once,
       "any ending of a called job counts", "_end_calls", "<> 'discarded'", "= 'completed'")
guards(calls.test_a_called_job_that_wakes_in_the_same_claim_has_not_ended,
       "a woken job keeps its ticket", "_recheck_parked", "due := due || job",
       "t.ready_at := now(); due := due || job; woken := woken || pgrondo._remove(t, t.mask)",
       whose="its own")
guards(calls.test_a_handler_whose_snapshot_is_older_than_its_adoption_cannot_complete,
       "an adoption rewrites the ticket", "_adopt", "(t.traits @> mark) IS NOT TRUE", "false")

# Rates of keys, costs, back-offs and on_dead.
guards(key_rates.test_a_key_with_no_token_has_one_timer_whatever_happens_to_its_jobs,
       "a key keeps its timer", "_meter_key", "id = old.timer", "false")
guards(key_rates.test_a_cheaper_urgent_job_brings_its_keys_timer_forward,
       "a key's new timer replaces its old", "_save_key_buckets", "id = old_timer", "false")
guards(costs.test_a_cost_above_the_burst_starts_on_a_full_bucket_and_leaves_a_debt,
       "a full bucket pays for any cost", "_need", "least(cost, burst)", "cost")
guards(costs.test_neither_cheap_nor_costly_jobs_starve_the_others_of_a_shared_limit,
       "tokens are kept for a costly job", "_buckets", " - (places -> i -> 'need')::float8",
       order=("cheap", "costly"), key=None)
guards(costs.test_nor_do_the_queues_that_share_its_limit,
       "a place needs its job", "_places", "places -> 0 ? 'job'", "false", how="cancelled")
guards(costs.test_a_queue_does_not_wait_for_the_tokens_of_a_job_that_has_left,
       "a queue reviews its place", "_review_place", "held.is_gone OR ", how="moved", key=None)
guards(signals.test_a_discard_that_crosses_the_sweep_leaves_no_unique_key_behind,
       "the sweep locks a dead job", "_sweep_unique", "FOR KEY SHARE SKIP LOCKED")
guards(back_off.test_it_only_moves_later_and_resume_ends_it,
       "the latest back-off counts", "_backed_off_until", "until DESC", "until", key=None)
guards(back_off.test_it_only_moves_later_and_resume_ends_it,
       "a resume wakes the keys", "_end_back_offs", "IF had_keys", "IF false", key="a")
guards(back_off.test_a_queue_starts_nothing_and_says_for_how_long,
       "a back-off's recheck stays", "_recheck_back_off", "IS NOT NULL", "IS NULL")
guards(on_dead.test_a_bad_one_fails_no_finish_and_spares_its_neighbours,
       "a bad on_dead is caught", "_try_notices", "data_exception OR ")
guards(on_dead.test_a_bad_one_is_refused_when_given,
       "on_dead takes no unique key", "_notice_option", "'{options, unique_key}'", "'{none}'")
guards(on_dead.test_the_job_that_it_makes_has_no_on_dead_not_even_its_queues,
       "a notice has no on_dead", "_notices_of", "t.traits ? 'notice'", "false")

# An operator's changes.
guards(counted.test_a_count_binds_its_change_to_the_very_jobs_that_it_counted,
       "operator: a count binds", "change_jobs", "IF options ? 'counted'", "IF false")
guards(counted.test_a_cause_chooses_only_dead_jobs,
       "operator: a cause is for the dead", "_read_filter", "f.state <> 'dead'", "false")
guards(counted.test_a_retry_that_waited_for_its_twin_does_not_repeat_it,
       "operator: twins take turns", "change_jobs", "PERFORM pgrondo._lock_upkeep('retry');")

# Declarations.
guards(declarations.test_an_old_worker_that_repeats_itself_changes_nothing_but_a_rollback_wins,
       "a repeat changes nothing", "_note_declaration", "RETURN false", "RETURN true")
guards(declarations.test_a_renamed_one_goes_with_the_last_worker_that_declares_it,
       "a live worker keeps its names", "_remove_dropped", "(SELECT names FROM declared)",
       "'{}'::jsonb", how="leaves")
guards(declarations.test_stopping_workers_removes_nothing,
       "only a newer worker removes", "_remove_dropped", "AND EXISTS (",
       "AND NULL IS DISTINCT FROM EXISTS (")
guards(declarations.test_what_was_made_at_run_time_by_another_app_or_by_another_source_stays,
       "another app's name stays", "_try_declare", "owner.app <> of_app", "false")
guards(declarations.test_upkeep_removes_nothing_that_a_worker_is_declaring,
       "a removal takes the lock", "_sweep_declarations", "pg_try_advisory_xact_lock",
       "0 < num_nonnulls")
# fmt: on

# Without these, the test meets this very error. Without any other, one of its assertions fails.
ERRORS = {
    "isolate splits the ticket": (errors.InvalidParameterValue, "shares its ticket"),
    "finish skips locks": (errors.LockNotAvailable, "while locking tuple"),
    "a dead job's row is its own": (errors.LockNotAvailable, "while deleting tuple"),
    "a cancel waits for no other": (errors.LockNotAvailable, "while locking tuple"),
    "cancel_batch waits for no ticket": (errors.LockNotAvailable, "while locking tuple"),
    "serializable producers read quietly": (errors.SerializationFailure, "read/write"),
    "a bad on_dead is caught": (errors.InvalidParameterValue, "unknown option"),
    "notify false is silent": (errors.FeatureNotSupported, "cannot PREPARE"),
}


@pytest.mark.parametrize("name", PROTECTIONS)
def test_a_test_fails_without_the_protection(db, connect, request, name):
    remove, test, parameters = PROTECTIONS[name]
    remove(db)
    assert_fails_rightly(request, test, parameters, ERRORS.get(name))
    assert_a_plain_job_runs(connect())
