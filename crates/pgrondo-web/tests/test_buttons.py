"""In Chromium: a button does what it says, no more, and says what it did."""

import os
import pty
import subprocess

import pytest
from playwright.sync_api import expect
from served import BINARY, environment, expect_address, wait_for


@pytest.fixture
def still(serve):
    """A server whose pages do not follow the database, so a test can click on a stale one."""
    return serve(refresh="1h")


def press(tab, name):
    tab.get_by_role("button", name=name, exact=True).click()


def follow(tab, name):
    tab.get_by_role("link", name=name, exact=True).click()


def test_a_count_binds_and_warns_of_children_and_a_discarded_job_looks_it(db, still, tab):
    later, parent = db.enqueue(queue="later"), db.dead("down")
    db.enqueue(after=[parent], queue="children")
    still.open(tab, "/dead?error=down")
    follow(tab, "Discard all…")
    expect(tab.locator(".banner.warning")).to_contain_text("also cancels 1 other job")
    db.work("failed", "later", error="down", fatal=True)
    press(tab, "Discard 1 job")
    expect(tab.locator("#notice")).to_have_text("Discarded 1 job.")
    assert db.one("SELECT array_agg(id) FROM pgrondo.dead") == [later]
    expect_address(tab, "/dead?error=down")

    follow(tab, "Replay all…")
    expect(tab.locator("h1")).to_have_text("Replay 1 job?")
    db.one("SELECT pgrondo.retry(%s)", later)
    press(tab, "Replay 1 job")
    expect(tab.locator("#notice.plain")).to_contain_text("Nothing changed. 1 job had moved on")

    still.open(tab, f"/jobs/{parent}")
    expect(tab.locator("h1 .badge")).to_have_text("discarded")
    expect(tab.get_by_role("link", name="Discard…")).to_have_count(0)
    still.open(tab, "/jobs?queue=default")
    expect(tab.locator("tbody .badge")).to_have_text("discarded")

    still.open(tab, "/jobs?state=dead&cause=down")
    tab.locator(".tabs .ready").click()
    expect(tab.get_by_text("Only dead jobs have a cause")).to_be_visible()
    expect(tab.get_by_role("link", name="Cancel all…")).to_have_count(0)


def test_a_stale_or_repeated_click_runs_nothing_twice(db, still, tab):
    job = db.enqueue(delay="1h")
    still.open(tab, f"/jobs/{job}")
    db.one("SELECT pgrondo.retry(%s)", job)
    db.work()
    press(tab, "Run now")
    expect(tab.locator("#notice")).to_contain_text("Nothing changed")
    db.one("SELECT pgrondo.retry(%s)", job)
    db.work()
    press(tab, "Run again")
    expect(tab.locator(".timeline")).to_contain_text("Attempt 2 completed")
    assert db.state(job) == "completed"

    db.one("SELECT pgrondo.set_schedule('nightly', '@daily', 'report')")
    still.open(tab, "/schedules")
    first_click = tab.locator("form:has-text('Run now')").get_attribute("action")
    tab.get_by_role("button", name="Run now").dblclick()
    expect(tab.locator("#notice")).to_have_text("The job is enqueued.")
    assert "Nothing more was enqueued" in still.submit(first_click).text
    assert db.one("SELECT count(*) FROM pgrondo.jobs WHERE kind = 'report'") == 1


def test_a_cancel_asks_first_if_the_job_has_got_a_child_since_its_page(db, still, tab):
    parent = db.enqueue()
    still.open(tab, f"/jobs/{parent}")
    child = db.enqueue(after=[parent])
    press(tab, "Cancel")
    expect(tab.locator("h1")).not_to_contain_text("ready")
    assert (db.state(parent), db.state(child)) == ("ready", "blocked")
    expect(tab.locator(".banner.warning")).to_contain_text("also cancels 1 other job")


def test_a_key_s_back_off_is_ended_only_by_what_says_so(db, still, tab):
    db.enqueue(key="acme")
    db.one("""SELECT pgrondo.back_off('default', '"1h"', 'acme')""")
    still.open(tab, "/queue?queue=default")
    assert "Resuming a queue also ends the back-offs" in tab.inner_text("[data-key=held]")
    press(tab, "End all back-offs")
    expect(tab.locator("#notice")).to_contain_text("nor any of its keys backs off")
    expect(tab.locator("[data-key=held]")).to_have_count(0)


def test_a_unique_key_is_given_as_the_reason_for_what_was_not_done(db, still, tab):
    dead = db.enqueue(unique_key="u")
    db.work("failed", fatal=True)
    db.enqueue(unique_key="u")
    db.one("""SELECT pgrondo.set_schedule('s', '@daily', 'greet', '{}', 'default',
                                          '{"unique_key": "u"}')""")
    for path, button, words in [
        (f"/jobs/{dead}", "Replay", "a newer job holds this one's unique key"),
        ("/bulk/replay", "Replay 1 job", "another job holds the same unique key"),
        ("/schedules", "Run now", "Nothing was enqueued"),
    ]:
        still.open(tab, path)
        press(tab, button)
        expect(tab.locator("#notice:not(.good)")).to_contain_text(words)


def test_cancelling_a_batch_cancels_the_batch(db, still, tab):
    closed, empty = (db.one("SELECT pgrondo.create_batch()") for _ in range(2))
    job = db.enqueue(batch=closed)
    db.one("SELECT pgrondo.close_batch(%s)", closed)
    still.open(tab, "/batches")
    for batch in (closed, empty):
        tab.locator(f"tr[data-key='{batch}']").get_by_role("link", name="Cancel…").click()
        press(tab, "Cancel the batch")
        expect(tab.locator(f"tr[data-key='{batch}'] .badge")).to_have_text("cancelled")
    assert db.state(job) == "cancelled"


def test_a_wrong_value_is_told_at_its_field_and_the_form_is_kept(db, still, tab):
    def is_refused(label, value, words):
        field = tab.get_by_label(label).first
        expect(tab.locator("#fault")).to_contain_text(words)
        expect(tab.locator("#fault")).to_be_in_viewport(ratio=0.99)
        expect(field).to_have_attribute("aria-invalid", "true")
        expect(field).to_have_value(value)
        return field

    job = db.enqueue()
    db.finish(*db.claim(), "waiting", signal="paid")
    still.open(tab, "/queue?queue=default")
    tab.get_by_label("Running at once").fill("7")
    field = tab.get_by_label("Rate per key")
    field.fill("fast")
    # The field will be the last thing on the screen.
    bottom = field.evaluate("it => it.getBoundingClientRect().bottom + scrollY")
    tab.set_viewport_size({"width": 1280, "height": int(bottom) + 5})
    press(tab, "Save limits")
    is_refused("Rate per key", "fast", "fast").fill("5/s")
    press(tab, "Save limits")
    expect(tab.locator("#notice")).to_contain_text("Saved")
    assert db.one("SELECT max_running || key_rate FROM pgrondo.queues") == "75/s"
    expect_address(tab, "/queue?queue=default")

    still.open(tab, f"/jobs/{job}")
    tab.get_by_label("Name").fill("payed")
    press(tab, "Send")
    is_refused("Name", "payed", 'waits for "paid"')
    assert db.one("SELECT count(*) FROM pgrondo.sent_signal") == 0

    still.open(tab, "/jobs?batch=soon")
    is_refused("Batch", "soon", "whole number")

    still.open(tab, "/bulk/move?queue=default")
    tab.get_by_label("To the queue").fill("default ")
    press(tab, "Count them")
    is_refused("To the queue", "default ", "ends with a space").fill("defualt")
    press(tab, "Count them")
    expect(tab.get_by_text("No worker serves that queue")).to_be_visible()

    db.dead("boom")
    still.open(tab, "/bulk/replay")
    tab.get_by_label("Rate").fill("slowly")
    press(tab, "Replay 1 job")
    is_refused("Rate", "slowly", "slowly")


def test_rows_stay_under_the_pointer_and_a_notice_ends_with_its_truth(db, web, tab):
    db.enqueue(queue="mail")
    web.open(tab, "/")
    pause = tab.locator("tr[data-key=mail] button")
    pause.hover()
    place = pause.bounding_box()
    # This adds a row above, and an alert above the whole list.
    db.enqueue(queue="alpha")
    expect(tab.locator(".pulse")).to_have_text("Held")
    with tab.expect_response(lambda answer: "alpha" in answer.text()):
        pass
    expect(tab.locator("#held")).to_be_visible()
    assert pause.bounding_box() == place
    tab.mouse.move(0, 0)
    expect(tab.locator("tr[data-key=alpha]")).to_be_visible()
    expect(tab.locator(".pulse")).to_have_text("Live")

    # With the page's timers stopped, only a change of state can take the notice away.
    tab.clock.install()
    tab.clock.pause_at(tab.evaluate("Date.now()") / 1000 + 60)
    pause.press("Enter")
    expect(tab.locator("#notice")).to_contain_text("The queue is paused")
    db.one("SELECT pgrondo.resume('mail')")

    def has_gone():
        tab.evaluate("document.dispatchEvent(new Event('visibilitychange'))")
        return tab.locator("#notice").count() == 0

    wait_for(has_gone)


def test_a_yes_at_the_terminal_is_bound_by_its_count_too(db):
    db.dead("down")
    keyboard, terminal = pty.openpty()
    call = [BINARY, "dead", "discard", "--all", "--database-url", db.url]
    with subprocess.Popen(call, stdin=terminal, stderr=subprocess.PIPE, env=environment({})) as cli:
        try:
            assert cli.stderr.read(24) == b"This will discard 1 job."
            later = db.dead("down")
        finally:
            os.write(keyboard, b"y\n")
        # Leaving the block closes the pipe, which the rest of the question may yet need.
        cli.stderr.read()
    os.close(keyboard)
    os.close(terminal)
    assert db.one("SELECT array_agg(id) FROM pgrondo.dead") == [later]
