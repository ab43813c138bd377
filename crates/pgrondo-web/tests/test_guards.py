import base64
import re
import subprocess
from urllib.parse import urlencode

import pytest
from served import BINARY, PAGES, PATIENCE, TOKEN, environment


@pytest.mark.parametrize(
    ("flags", "variables", "words"),
    [
        (["--listen", "0.0.0.0:0"], {}, "a token is needed"),
        (["--listen", "[::]:0"], {}, "a token is needed"),
        (["--listen", "0"], {"PGRONDO_TOKEN": "hunter2"}, "at least 16 characters"),
        (["--listen", "0"], {"PGRONDO_TOKEN": ""}, "at least 16 characters"),
        (["--listen", "127.0.0.1"], {}, "is not an address"),
        (["--prefix", "/a/../b"], {}, "--prefix takes a path"),
        (["--allow-host", "https://jobs.example"], {}, "a bare name"),
        (["--refresh", "0"], {}, "--refresh must be"),
    ],
)
def test_an_unsafe_or_mistyped_call_does_not_start(flags, variables, words):
    run = subprocess.run(
        [BINARY, "serve", *flags],
        env=environment(variables),
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )
    assert run.returncode == 2
    assert words in run.stderr
    assert "hunter2" not in run.stderr


def test_a_foreign_host_name_learns_nothing(db, serve):
    web = serve("--allow-host", "jobs.example")
    for path in ["/", "/nowhere", "/api/queues", "/metrics"]:
        answer = web.get(path, Host="other.example")
        answer.refuses(403, "forbidden", "other.example")
        assert db.connection.info.dbname not in answer.body
    assert web.get("/", Host="jobs.example:443").status == 200
    assert web.get("/", Host="localhost:1").status == 200
    assert web.get("/healthz", Host="other.example").status == 200


def test_another_site_cannot_post(db, serve):
    web, job = serve("--allow-host", "jobs.example"), db.enqueue()
    for headers in [
        {"Origin": "https://other.example"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        {"Sec_Fetch_Site": "cross-site"},
        {"Origin": "https://jobs.example:8443", "Sec_Fetch_Site": "same-site"},
    ]:
        for path in [f"/do/cancel?id={job}", f"/api/jobs/{job}/cancel"]:
            web.post(path, **headers).refuses(403, "forbidden")
    assert web.get(f"/do/cancel?id={job}").status == 405
    assert db.state(job) == "ready"
    assert web.post(f"/do/cancel?id={job}", Origin="https://jobs.example").status == 303
    assert db.state(job) == "cancelled"


def test_with_a_token_only_probes_and_assets_are_open(db, serve, tmp_path):
    (tmp_path / "token").write_text(TOKEN + "\n")
    web, job = serve("--token-file", tmp_path / "token"), db.enqueue()
    for path in [*PAGES, f"/jobs/{job}", "/nowhere", "/metrics", "/api/jobs", "/api/nowhere"]:
        for headers in [
            {},
            {"Authorization": f"Bearer {TOKEN}!"},
            {"Cookie": "pgrondo_session=1."},
        ]:
            answer = web.get(path, **headers)
            assert answer.status == 401, path
            assert db.connection.info.dbname not in answer.body
    assert web.post(f"/do/cancel?id={job}").status == 401
    web.post(f"/api/jobs/{job}/cancel").refuses(401, "unauthorized")
    assert db.state(job) == "ready"
    for path in ["/healthz", "/readyz", "/assets/style.css"]:
        assert web.get(path).status == 200
    basic = base64.b64encode(f"anyone:{TOKEN}".encode()).decode()
    for credentials in [f"Bearer {TOKEN}", f"Basic {basic}"]:
        assert web.get(f"/api/jobs/{job}", Authorization=credentials).json["id"] == job


def test_signing_in_gives_a_session_and_leads_only_to_our_own_pages(serve):
    web, form = serve(PGRONDO_TOKEN=TOKEN), urlencode({"token": TOKEN})
    wrong = web.post("/sign-in", "token=guess")
    assert (wrong.status, wrong.headers["set-cookie"]) == (401, None)
    answer = web.post("/sign-in?then=/dead", form)
    cookie = answer.headers["set-cookie"]
    assert answer.headers["location"] == "/dead"
    assert "HttpOnly" in cookie
    assert "Secure" not in cookie
    assert web.get("/dead", Cookie="a=b; " + cookie.split(";")[0]).status == 200
    assert (
        "Secure" in web.post("/sign-in", form, Origin=f"https://{web.host}").headers["set-cookie"]
    )
    for then in ["//other.example", "https://other.example/", "/\\other.example", "http://a//b"]:
        answer = web.post("/sign-in?" + urlencode({"then": then}), form)
        assert answer.headers["location"] == "/"


def test_read_only_offers_no_change_and_takes_none(db, serve):
    dead, job = db.dead("boom"), db.enqueue()
    db.one("SELECT pgrondo.set_schedule('nightly', '@daily', 'report')")
    web = serve("--read-only")
    for path in [*PAGES, f"/jobs/{job}", f"/jobs/{dead}"]:
        assert not re.search("/do/|/bulk/", web.get(path).body), path
    assert web.submit(f"/do/cancel?id={job}").status == 403
    assert web.submit("/bulk/replay", until="2100-01-01T00:00Z").status == 403
    web.post("/api/jobs", {"kind": "greet"}).refuses(403, "read_only")
    web.request("PATCH", "/api/queues/default", {"rate": "1/s"}).refuses(403, "read_only")
    assert (db.state(job), db.state(dead)) == ("ready", "dead")


def test_under_a_prefix_every_link_stays_under_it_and_leads_somewhere(db, serve):
    db.enqueue(after=[db.dead("boom")], key="tenant")
    web = serve("--prefix", "admin/jobs/")
    assert web.url.endswith("/admin/jobs/")
    assert web.get("/").headers["location"] == "/admin/jobs/"
    assert (web.get("/queues").status, web.get("/healthz").status) == (404, 200)
    seen, left = set(), ["/admin/jobs"]
    while left:
        page = web.get(path := left.pop())
        assert page.status == 200, path
        assert "default-src 'none'" in page.headers["content-security-policy"]
        for name, link in re.findall(r' (href|src|action)="([^"#?][^"#]*)', page.body):
            link = link.replace("&#38;", "&").replace("&amp;", "&")
            assert link.startswith("/admin/jobs/"), (path, link)
            if name != "action" and link not in seen:
                seen.add(link)
                left.append(link)
    assert len(seen) > 25
    assert (
        web.post("/admin/jobs/do/pause?queue=default")
        .headers["location"]
        .startswith("/admin/jobs/?")
    )


def test_a_role_with_only_reader_access_sees_every_page_and_changes_nothing(db, serve):
    role, job = db.connection.info.dbname, db.dead("boom")
    db.connection.execute(f"CREATE ROLE {role} LOGIN PASSWORD 'reader'")
    try:
        db.one("SELECT pgrondo.grant_access(%s, 'reader')", role)
        web = serve(url=f"{db.url} user={role} password=reader")
        for path in [*PAGES, f"/jobs/{job}", "/queue?queue=default", "/readyz"]:
            assert web.get(path).status == 200, path
        assert "\npgrondo_database_up 1" in web.get("/metrics").body
        web.post(f"/api/jobs/{job}/retry").refuses(403, "forbidden", "permission denied")
    finally:
        db.connection.execute(f"DROP OWNED BY {role}; DROP ROLE {role}")
