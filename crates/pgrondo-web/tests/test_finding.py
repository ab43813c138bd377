"""In Chromium: finding things, on any screen and by the keyboard."""

import pytest
from playwright.sync_api import expect
from served import TOKEN


def many(db, count, kind="noise"):
    query = "SELECT pgrondo.enqueue_many(%s, array_fill('{}'::jsonb, ARRAY[%s::int]))"
    return db.one(query, kind, count)


def test_a_number_is_offered_as_an_id_and_as_text_and_matches_are_marked(db, web, tab):
    other = db.enqueue("receipt", '{"order": 77}')
    wanted = db.enqueue("receipt", f'{{"a": "{"x" * 300}", "order": {other}}}')
    web.open(tab, "/")
    for text, mark in [(f"order {other} ", f'order": {other}'), (f"{other}", f"{other}")]:
        tab.locator(".find input").fill(text)
        tab.keyboard.press("Enter")
        expect(tab.locator("tbody mark")).to_have_text(mark)
        expect(tab.locator("tbody th a")).to_have_text(f"receipt #{wanted}")
    tab.get_by_role("link", name=f"Open job #{other}").click()
    expect(tab.locator("h1")).to_contain_text(f"#{other}")


def test_a_long_search_goes_on_by_itself_and_keeps_its_rows(db, web, tab):
    needles = []
    for _ in range(4):
        needles += many(db, 1, "needle")
        many(db, 1100)
    # Each step now stops after one chunk of ids, as on a large history.
    body = db.one("SELECT pg_get_functiondef('pgrondo._find_jobs'::regproc)")
    db.connection.execute(body.replace("'100 milliseconds'", "'0'"))
    assert "Searching: " in web.get("/jobs?search=needle").text
    web.open(tab, "/jobs?search=needle")
    rows = tab.locator("tbody th a")
    expect(rows).to_have_text([f"needle #{job}" for job in needles[::-1]])
    expect(tab.get_by_role("progressbar")).to_have_count(0)
    oldest = rows.last.element_handle()
    db.enqueue("needle")
    expect(rows).to_have_count(5)
    assert oldest.evaluate("link => link.isConnected")


def test_pages_lead_both_ways_and_back_keeps_the_filter(db, web, tab):
    jobs = many(db, 120, "mail")
    web.open(tab, "/jobs?kind=mail")
    first = tab.locator("tbody th a").first
    for name, job in [("Older", jobs[69]), ("Older", jobs[19]), ("Newer", jobs[69])]:
        tab.get_by_role("link", name=name).click()
        expect(first).to_have_text(f"mail #{job}")
    address = tab.url
    first.click()
    tab.get_by_role("button", name="Cancel").click()
    expect(tab.locator("h1 .badge")).to_have_text("cancelled")
    tab.locator(".crumb").click()
    expect(tab).to_have_url(address)


def test_a_banner_has_the_exception_and_links_and_a_drawing_has_the_dead_parent(db, web, tab):
    frames = "Traceback (most recent call last):\n" + '  File "a.py", line 1\n    f()\n' * 20
    parents = many(db, 29)
    dead = db.dead(frames + "KeyError: 'total'\n")
    db.dead("HTTP 503 from partner")
    db.dead("HTTP 410 from partner")
    web.open(tab, f"/jobs/{db.enqueue(after=[*parents, dead])}")
    expect(tab.locator(".family g.dead")).to_contain_text(f"#{dead}")
    tab.locator("[data-key=explanation]").get_by_role("link", name=str(dead)).last.click()
    expect(tab.locator("[data-key=explanation]")).to_contain_text("KeyError: 'total'")

    web.open(tab, "/dead")
    causes = tab.locator("tbody th > a")
    expect(causes).to_have_count(3)
    tab.keyboard.type("jj")
    expect(causes.nth(1)).to_be_focused()
    expect(causes.nth(1)).to_have_text("HTTP 503 from partner")
    db.one("""SELECT pgrondo.change_jobs('discard', '{"error": "503"}')""")
    expect(tab.get_by_role("link", name="KeyError")).to_be_focused()


def test_a_phone_hides_no_count(db, web, tab):
    db.enqueue(batch=db.one("SELECT pgrondo.create_batch()"))
    db.work("failed", fatal=True)
    db.enqueue(delay="1h")
    tab.set_viewport_size({"width": 375, "height": 700})
    for path, states in [("/queues", "scheduled retrying blocked dead"), ("/batches", "dead")]:
        web.open(tab, path)
        for state in states.split():
            expect(tab.locator(f"[data-label={state}]")).to_be_in_viewport(ratio=1)
    expect(tab.get_by_role("link", name="Cancel…")).to_be_in_viewport(ratio=1)


@pytest.mark.parametrize("width", [375, 1280])
def test_no_match_and_no_end_of_a_long_kind_is_clipped_away(db, web, tab, width):
    kind = "shop.integrations.warehouse.tasks.synchronise_inventory_levels"
    db.enqueue(kind, '{"email": "somebody@example.com", "order": 420}')
    db.work("failed", error="down", fatal=True)
    db.beat(kind_counts=[{"kind": kind, "counters": [1], "counts": [1]}])
    tab.set_viewport_size({"width": width, "height": 1200})
    web.open(tab, "/jobs?search=order+420")
    expect(tab.locator("mark")).to_be_in_viewport(ratio=0.95)
    for path in ("/jobs", "/dead", "/kinds"):
        web.open(tab, path)
        line = tab.locator("tbody .clip", has_text=kind)
        assert line.evaluate(
            "it => it.scrollWidth <= it.clientWidth && it.scrollHeight <= it.clientHeight"
        ), path


def test_two_servers_keep_their_own_sessions_and_sign_out_is_in_view(serve, tab):
    tab.set_viewport_size({"width": 1280, "height": 720})
    servers = {token: serve("--read-only", PGRONDO_TOKEN=token) for token in (TOKEN, TOKEN + "2")}
    for token, web in servers.items():
        tab.goto(web.url)
        tab.get_by_label("Token").fill(token)
        tab.keyboard.press("Enter")
        tab.wait_for_selector("main[data-status=ready]")
    for web in servers.values():
        web.open(tab, "/")
        sign_out = tab.get_by_role("button", name="Sign out")
        expect(sign_out).to_be_in_viewport(ratio=1)
        sign_out.click()
        expect(tab.get_by_label("Token")).to_be_visible()
