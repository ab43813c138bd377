"""The pages in Chromium."""

import json

from playwright.sync_api import expect
from served import PAGES, TOKEN, expect_address

MARKUP = """  <img src=x onerror="document.title='run'"></code>&amp; '  two  spaces"""


def test_job_data_is_text_exactly_as_stored_and_fits_a_phone(db, web, tab):
    error = f"\n{MARKUP}\r\n\tnext line {'x' * 300}\n"
    text = json.dumps(MARKUP)
    job = db.enqueue(MARKUP, f"[12345678901234567890123, 1.10, {text}]", MARKUP, key=MARKUP)
    db.work("failed", MARKUP, error=error, fatal=True)
    db.one("SELECT pgrondo.pause(%s, %s, %s)", MARKUP, MARKUP, MARKUP)
    db.one("SELECT pgrondo.set_schedule(%s, '@daily', %s)", MARKUP, MARKUP)
    db.one("SELECT pgrondo.create_batch(%s::jsonb)", json.dumps({"name": MARKUP}))
    db.one("SELECT pgrondo.subscribe(%s, 'a.b', %s)", MARKUP, MARKUP)
    counts = [{"kind": MARKUP, "counters": [1, 300, 550], "counts": [1, 1, 1]}]
    db.beat(kind_counts=counts)
    db.beat(host=MARKUP, queues=[MARKUP], kinds=[MARKUP], pools=[{"name": MARKUP}])
    tab.set_viewport_size({"width": 375, "height": 700})
    for path in [*PAGES, "/jobs?search=img+src", f"/jobs/{job}"]:
        web.open(tab, path)
        assert tab.locator("main img").count() == 0, path
        assert tab.evaluate("document.documentElement.scrollWidth") <= 375, path
    assert tab.locator("h1 bdi").inner_text() == MARKUP
    assert tab.locator(".timeline pre").text_content() == error
    args = tab.locator("[data-key=Args] pre").inner_text()
    assert args == f"[\n  12345678901234567890123,\n  1.10,\n  {text}\n]"
    tab.locator("dd a").first.click()
    tab.get_by_role("button", name="Resume", exact=True).click()
    expect(tab.get_by_text("The queue is resumed")).to_be_visible()


def test_updates_leave_the_focus_and_half_typed_text_alone(db, web, tab):
    db.enqueue("first")
    web.open(tab, "/jobs")
    tab.get_by_label("Search jobs").fill("half")
    tab.get_by_role("link", name="first").focus()
    db.enqueue("second")
    expect(tab.locator("tbody th a").first).to_contain_text("second")
    expect(tab.get_by_role("link", name="first")).to_be_focused()
    expect(tab.get_by_label("Search jobs")).to_have_value("half")


def test_the_keyboard_alone_signs_in_finds_a_job_and_replays_it(db, serve, tab):
    job, keys = db.dead("boom"), tab.keyboard

    def arrive(heading):
        expect(tab.locator("h1")).to_contain_text(heading)
        # The keys work once the page has arrived whole.
        tab.wait_for_load_state()

    tab.goto(serve("--prefix", "/admin", PGRONDO_TOKEN=TOKEN).url)
    expect(tab.get_by_label("Token")).to_be_focused()
    keys.type(TOKEN + "\n")
    arrive("Overview")
    keys.press("Tab")
    expect(tab.get_by_text("Skip to the content")).to_be_focused()
    tab.locator(".backlog .plot").focus()
    expect(tab.locator("#probe")).to_contain_text("0 at")
    keys.press("?")
    expect(tab.get_by_role("dialog")).to_be_visible()
    keys.press("Escape")
    keys.type("tgd")
    arrive("Dead jobs")
    expect(tab.locator("html")).to_have_attribute("data-theme", "dark")
    keys.type("j\n")
    arrive("Jobs")
    keys.type(f"/#{job}\n")
    arrive(f"#{job}")
    for key in ["Tab", "Enter", *["Tab"] * 4]:
        keys.press(key)
    expect(tab.get_by_role("button", name="Replay")).to_be_focused()
    keys.press("Enter")
    expect(tab.locator("h1 .badge")).to_have_text("ready")
    expect_address(tab, f"/admin/jobs/{job}")


def test_an_open_page_rides_out_the_databases_absence(db, proxy, serve, tab):
    db.enqueue()
    serve(url=proxy.url).open(tab, "/")
    proxy.go_away()
    expect(tab.get_by_role("alert")).to_contain_text("The database is away")
    expect(tab.locator("[data-count=ready]")).to_have_text("1")
    db.enqueue()
    proxy.come_back()
    expect(tab.locator("[data-count=ready]")).to_have_text("2")
    expect(tab.get_by_role("alert")).to_be_hidden()
